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
_HUB_URL = "https://huggingface.co/datasets/82magnolia/N-ImageNet/resolve/main"
# The authors link to this folder for Mini's variants. That the archives lie directly in it is inferred.
_MINI_VARIANTS_URL = f"{_HUB_URL}/mini_validation_variations"
_MINI_URL = "https://zenodo.org/records/6388221/files"
#: The size in bytes and the SHA-256 of the archives for which they are known.
_KNOWN_FILES = {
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
    # These are from data/input_releases.csv of github.com/pz1004/n-imagenet-capture-selection, a third party.
    "mini_extracted_val_mode_6": (1_817_102_529, "91999db0d337e3aec6c63fa6a635fe7970e78d640e1ad16069fb3a568ec483a6"),
    "mini_extracted_val_mode_7": (1_838_005_846, "4b7ce58379a2bc3ac13e01a49b31d391aab3203efade37bf3685169b62660e33"),
    "extracted_val": (17_708_135_817, "d4c1534c75572a7fec0c56e34463d20b787fb747152fb99982ba9778ead45e50"),
    "extracted_val_mode_1": (17_694_012_309, "84e5683d1b39ae2ef05045461f1e495e4b6ae768c9207e763ecb211608c1061f"),
    "extracted_val_mode_3": (17_430_582_438, "fb10f2db81f4a9ae0147997bb51e6625786d437363173744607c7cca7fdf3615"),
    "extracted_val_mode_5": (17_904_278_142, "fdfb98be5c8265e013fa8356df213fb8bfc7b8e57279ca3864894207ce453365"),
    "extracted_val_mode_6": (19_363_326_293, "329e56d14bc43667705b6a36177ef0bb1c0a9c4d4af18d81b1f075c858947f11"),
    "extracted_val_mode_7": (18_174_636_440, "14ec6980bcc9f5592389448fd10e63690e93fa04a52b8ac59107f1737b3053ff"),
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


def _archive(url: str, stem: str, extracted: str, other_urls: Sequence[str] = ()) -> HttpResource:
    size, sha256 = _KNOWN_FILES.get(stem, (None, None))
    urls = [f"{url}/{stem}.zip", *other_urls]
    return HttpResource(urls, f"{stem}.zip", sha256, size=size, extracted=[extracted, f"*/{extracted}"])


def _validation_archive(stem: str, url: str = f"{_HUB_URL}/validation") -> HttpResource:
    return _archive(url, stem, extracted=stem)


_MINI_ARCHIVES = {
    "train": [_archive(_MINI_URL, f"train_Part_{part}", "extracted_train") for part in range(1, 11)],
    # The hub has a file with the same hash under another name. Its folder there is inferred.
    "val": [
        _archive(_MINI_URL, "mini_validation_split", "extracted_val", [f"{_MINI_VARIANTS_URL}/mini_extracted_val.zip"])
    ],
}
_VARIANT_ARCHIVES = {name: _validation_archive(f"extracted_val_{name}") for name in VARIANTS}
_MINI_VARIANT_ARCHIVES = {
    name: _validation_archive(f"mini_extracted_val_{name}", _MINI_VARIANTS_URL) for name in VARIANTS
}


class NImageNet(EventDataset):
    """ImageNet's 1,000 classes on a monitor, recorded for 50 ms by a moving Samsung DVS.

    The whole set is 440 GB, and Mini is 46 GB. Mini's training archives hold compressed ones, which are unpacked once
    and then take twice as much again. Its addresses follow Zenodo's usual form, and are unconfirmed, as is the layout
    within the other training and variant archives. Mini's variants have archives of their own, of about 2 GB, whose
    addresses are inferred. A whole variant that is already there is used in their place.

    A label is the place of a WordNet ID among those found. With the ES-ImageNet authors' `ENlabel.txt` in the folder,
    `classes` has English names in place of those IDs, and a copy that lacks classes keeps the published labels.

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
        "train": [_archive(f"{_HUB_URL}/training", f"Part_{part}", "extracted_train") for part in range(1, 11)],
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
            mini: Choose those with the first 100 classes.
            variant: For the split "val", the name of another recording.
        """
        allowed = (None, *VARIANTS) if split == "val" else (None,)
        checks.one_of(f"For the split {split!r}, variant", variant, allowed)
        if variant and mini:
            return [_MINI_VARIANT_ARCHIVES[variant]]
        if variant:
            return [_VARIANT_ARCHIVES[variant]]
        if mini:
            return _MINI_ARCHIVES[split]
        return cls.resources[split]

    @classmethod
    def _needs(cls, directory: Location, split: str | None, variant: Mapping[str, Any]) -> list[Resource]:
        needs = super()._needs(directory, split, variant)
        name = variant.get("variant")
        if name and not needs[0].is_available(directory) and _VARIANT_ARCHIVES[name].is_available(directory):
            return [_VARIANT_ARCHIVES[name]]  # It holds Mini's classes too.
        return needs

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
