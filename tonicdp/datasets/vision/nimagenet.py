"""N-ImageNet."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp._base.datapipes import Stage, items_of
from tonicdp._base.jit import kernel
from tonicdp._base.memory import scratch
from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import Location, RemotePath
from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.decoding import in_order
from tonicdp.datasets.labels import class_names, read_class_table, with_published_labels
from tonicdp.events import EVENT_DTYPE
from tonicdp.io.formats.npy import arrays_in_npz
from tonicdp.io.tables.columns import from_named
from tonicdp.pipes import FileReader, FolderLister, HttpResource, Index, Member, Pipe, Resource, unpack

VARIANTS = (
    "mode_1",
    "mode_5",
    "mode_6",
    "mode_7",
    "mode_3",
    "brightness_4",
    "brightness_5",
    "brightness_6",
    "brightness_7",
)
_FULL_URL = "https://huggingface.co/datasets/82magnolia/N-ImageNet/resolve/main"
_MINI_URL = "https://zenodo.org/records/6388221/files"
#: The size in bytes and the SHA-256 of each of Mini's archives.
_MINI_FILES = {
    "train_Part_1": (3_980_913_126, "889f4579f7e00feb0443d0d3a6790e3d95544448e219e9e3df0deb0e4a9dbc85"),
    "train_Part_2": (4_542_923_050, "fbb788eccce90dccb83533583bc7bcdd461891f212214182b88e46359b48d54d"),
    "train_Part_3": (4_569_810_447, "f4c784771d6d7b24a9e233dba705e61904b0e7cc223af2cc121e9a6af307fd5d"),
    "train_Part_4": (4_765_076_845, "23b4b675275ead95866f93095596b04411ef9407f8719285ef7b17d3828b1cc4"),
    "train_Part_5": (4_754_785_021, "3881ce0d08554575661019d05c08eca251403ef2a9f4d23b48188e3c268d31f0"),
    "train_Part_6": (4_399_589_605, "2cb89a8ba6c1129e03c377e58bf7ad37bd4434ec345793589cb7bc43e3ecb7ff"),
    "train_Part_7": (4_422_662_924, "ebe274400959ff16a7cd314b737971d3b1e81c3c507c0311077da0859aa34f4e"),
    "train_Part_8": (3_965_416_106, "ba4e02c893c3f5f5782563ae3c7b976e1f5e5326c2ed44ecfe6585fb8cd51923"),
    "train_Part_9": (4_351_519_665, "0645dc8db7419dab37c41874ae7d1d83ff753328ce427765762c28fa0974d7e7"),
    "train_Part_10": (4_094_854_553, "c1fee50fd39339ebefc781580b0ab53f6f3da0cde6ad4006ee25176acbfe4717"),
    "mini_validation_split": (1_645_254_938, "167c3676146ff1456299c42bd2878ec5e8316696223978e30bfe682b4cc703fd"),
}
_MINI_COUNTS = {"train": 129_395, "val": 5_000}
_CLASS_COUNT = 1_000
_MINI_CLASS_COUNT = 100
#: The WordNet ID of Mini's last class.
_LAST_OF_MINI = "n01855672"
_CLASS_TABLE = "ENlabel.txt"
_ID_AND_NAME = r"\t(n\d{8})\t([^\t]+)"
#: How the files usually store an event, in 7 bytes.
_PACKED = np.dtype([("x", "<u2"), ("y", "<u2"), ("t", "<u2"), ("p", "?")])


def _archive(url: str, stem: str, extracted: str, size: int | None = None, sha256: str | None = None) -> HttpResource:
    return HttpResource(f"{url}/{stem}.zip", f"{stem}.zip", sha256, size=size, extracted=[extracted, f"*/{extracted}"])


def _mini_archive(stem: str, split: str) -> HttpResource:
    size, sha256 = _MINI_FILES[stem]
    return _archive(_MINI_URL, stem, f"extracted_{split}", size, sha256)


def _validation_archive(stem: str) -> HttpResource:
    return _archive(f"{_FULL_URL}/validation", stem, extracted=stem)


_MINI_ARCHIVES = {
    "train": [_mini_archive(f"train_Part_{part}", "train") for part in range(1, 11)],
    "val": [_mini_archive("mini_validation_split", "val")],
}
_VARIANT_ARCHIVES = {name: _validation_archive(f"extracted_val_{name}") for name in VARIANTS}


class NImageNet(EventDataset):
    """ImageNet's 1,000 classes on a monitor, recorded for 50 ms by a moving Samsung DVS.

    The whole set is 440 GB, and Mini is 46 GB. Mini's training archives hold compressed ones, which are unpacked once
    and then take twice as much again. Its addresses follow Zenodo's usual form, and are unconfirmed, as is the layout
    within the other training and variant archives. A label is the place of a WordNet ID among those found. With the
    ES-ImageNet authors' `ENlabel.txt` in the folder, `classes` has English names in place of those IDs, and a copy that
    lacks classes keeps the published labels.

    Args:
        root: The folder or URL that holds the dataset's folder. It may be given as `save_to`.
        split: "train" or "val". The default is "train", or "val" with a `variant`.
        mini: Only the first 100 classes.
        variant: For the split "val", a recording with another motion (`mode_1`, `mode_3`, `mode_5` to `mode_7`) or
            another brightness (`brightness_4` to `brightness_7`).
        train: `True` stands for `split="train"`. There is no test split for `False`.
        download: Fetch the files that are missing.
        verify: Check that the files are the published ones. Turn it off for a subset or a repacked archive.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        storage_options: For fsspec, if `root` is a URL.
    """

    task = "objects"
    splits = {"train": 1_281_167, "val": 50_000}
    resources = {
        "train": [_archive(f"{_FULL_URL}/training", f"Part_{part}", "extracted_train") for part in range(1, 11)],
        "val": [_validation_archive("extracted_val")],
    }
    needs_unpacking = True
    _optional_files = (_CLASS_TABLE,)
    sensor_size = (640, 480, 2)
    citation = (
        "Kim, Bae, Park, Zhang and Kim (2021), N-ImageNet: Towards Robust, Fine-Grained Object Recognition With Event "
        "Cameras"
    )
    licence = "Unknown"

    def __init__(
        self,
        root: PathLike | RemotePath,
        split: str | None = None,
        *,
        mini: bool = False,
        variant: str | None = None,
        train: bool | None = None,
        download: bool = True,
        verify: bool = True,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        transforms: Callable[[Any, Any], Any] | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.variant = {"mini": mini, "variant": variant}
        if variant and split is None:
            split = "val"
        super().__init__(
            root,
            split,
            train=train,
            download=download,
            verify=verify,
            transform=transform,
            target_transform=target_transform,
            transforms=transforms,
            storage_options=storage_options,
        )

    @classmethod
    def resources_for(cls, split: str, mini: bool = False, variant: str | None = None) -> Sequence[Resource]:
        """Return the archives of a split.

        Args:
            split: "train" or "val".
            mini: Choose those with the first 100 classes. A variant has no such archive.
            variant: For the split "val", the name of another recording.
        """
        allowed = (None, *VARIANTS) if split == "val" else (None,)
        checks.one_of(f"For the split {split!r}, variant", variant, allowed)
        if variant:
            return [_VARIANT_ARCHIVES[variant]]
        if mini:
            return _MINI_ARCHIVES[split]
        return cls.resources[split]

    @classmethod
    def _splits_for(cls, directory: Location, variant: Mapping[str, Any]) -> list[str]:
        return ["val"] if variant.get("variant") else list(cls.splits)

    def build(self) -> Pipe:
        index = Index(WithInnerTars(self.members()), r"n\d{8}/[^/]+\.npz", _listed_from=self.files())
        if len(self._wanted_ids(index)) < self._published_class_count():
            index = with_published_labels(index, self._published_ids(), listed_files=self.files())
        wanted = self._wanted_ids(index)
        pipe = FileReader(index).map(read_sample, input_col=0)
        if len(wanted) < len(index.classes):  # Mini's classes come first, so they keep their labels.
            pipe = pipe.subset(np.flatnonzero(index.targets < len(wanted)))
        pipe.classes = class_names(self.directory / _CLASS_TABLE, _ID_AND_NAME, wanted)
        return pipe

    def _wanted_ids(self, index: Index) -> list[str]:
        """Return the WordNet IDs of the index's classes, or of those that are in Mini if that was asked for."""
        if self.variant["mini"]:
            return [name for name in index.classes if name <= _LAST_OF_MINI]
        return list(index.classes)

    def _published_ids(self) -> list[str]:
        """Return every WordNet ID in label order, if the table of classes is there and has them all."""
        ids = sorted(key for key, _ in read_class_table(self.directory / _CLASS_TABLE, _ID_AND_NAME))
        return ids if len(ids) == _CLASS_COUNT else []

    def _published_class_count(self) -> int:
        return _MINI_CLASS_COUNT if self.variant["mini"] else _CLASS_COUNT

    def _published_length(self) -> int | None:
        if self.variant["variant"]:
            return None
        if self.variant["mini"]:
            return _MINI_COUNTS[self.split_name]
        return self.splits[self.split_name]


def read_sample(data: bytes) -> np.ndarray:
    """Decode a file. Events in the usual packed form are converted in one pass."""
    arrays = arrays_in_npz(data)
    if "event_data" in arrays:
        stored = arrays["event_data"]
        if stored.dtype == _PACKED:
            events = scratch.empty(stored.size, EVENT_DTYPE)
            steps_back = _widen(stored.ravel().view(np.uint8), events)
            return in_order(events) if steps_back else events
    return in_order(from_named(arrays, "us", None))


@kernel
def _widen(data: np.ndarray, events: np.ndarray) -> bool:
    """Fill `events` from the bytes of `_PACKED` records, and return whether time steps back."""
    previous: Any = 0
    steps_back: Any = False
    for i in range(len(events)):
        event = events[i]
        record = data[7 * i : 7 * i + 7]
        x = np.int64(record[1]) << 8 | record[0]
        y = np.int64(record[3]) << 8 | record[2]
        event.x = x
        event.y = y
        t = np.int64(record[5]) << 8 | record[4]
        p = record[6] != 0
        event.t = t
        event.p = p
        steps_back = steps_back | (t < previous)
        previous = t
    return steps_back


class WithInnerTars(Stage):
    """A listing in which each compressed tar archive is unpacked, once, and replaced by its files."""

    def __init__(self, source: Iterable[Member]) -> None:
        self.source = source

    def _items(self) -> Iterator[Member]:
        for member in items_of(self.source):
            if not member.name.endswith((".tar.gz", ".tar.GZ")):
                yield member
                continue
            if member.container.lower().endswith(".zip"):
                inner: Any = unpack(member.container) / member.name
            else:
                inner = member.path
            yield from items_of(FolderLister(unpack(inner)))
