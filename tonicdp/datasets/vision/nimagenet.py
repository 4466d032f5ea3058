"""N-ImageNet."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp._base.datapipes import Stage, items_of
from tonicdp._base.jit import kernel
from tonicdp._base.memory import scratch
from tonicdp._storage.files import PathLike
from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.decoding import in_order
from tonicdp.datasets.labels import with_published_labels
from tonicdp.datasets.sample_lists import class_names, names_in
from tonicdp.events import EVENT_DTYPE
from tonicdp.io.format import reads
from tonicdp.io.formats.npy import arrays_in_npz
from tonicdp.io.formats.tables import NPZ
from tonicdp.io.tables.columns import from_named
from tonicdp.pipes import FileReader, FolderLister, HttpResource, Index, Member, Pipe, Resource, unpack

_NAMES = "ENlabel.txt"
VARIANTS = (*(f"mode_{n}" for n in (1, 5, 6, 7, 3)), *(f"brightness_{n}" for n in (4, 5, 6, 7)))
_FULL = "https://huggingface.co/datasets/82magnolia/N-ImageNet/resolve/main"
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
_PACKED = np.dtype([("x", "<u2"), ("y", "<u2"), ("t", "<u2"), ("p", "?")])
_LAST_OF_MINI = "n01855672"
_CLASSES = 1_000
_CLASSES_OF_MINI = 100
_ID_AND_NAME = r"\t(n\d{8})\t([^\t]+)"


def _archive(folder: str, stem: str, extracted: str, **facts: Any) -> HttpResource:
    return HttpResource(f"{folder}/{stem}.zip", f"{stem}.zip", extracted=[extracted, f"*/{extracted}"], **facts)


_MINI = [
    _archive("https://zenodo.org/records/6388221/files", stem, f"extracted_{split}", size=size, sha256=sha256)
    for (stem, (size, sha256)), split in zip(_MINI_FILES.items(), ["train"] * 10 + ["val"], strict=True)
]
_VARIANTS = {name: _archive(f"{_FULL}/validation", *[f"extracted_val_{name}"] * 2) for name in VARIANTS}


class NImageNet(EventDataset):
    """ImageNet's 1,000 classes on a monitor, recorded for 50 ms by a moving Samsung DVS.

    The whole set is 440 GB, and Mini is 46 GB. Mini's training archives hold compressed ones, which are unpacked once
    and then take twice as much again. Its addresses follow Zenodo's usual form, and are unconfirmed, as is the layout
    within the other training and variant archives. A label is the place of a WordNet ID among those found. With the
    ES-ImageNet authors' `ENlabel.txt` in the folder, `classes` has English names in place of those IDs, and a copy that
    lacks classes keeps the published labels.

    Args:
        mini: Only the first 100 classes.
        variant: For the split "val", a recording with another motion (`mode_1`, `mode_3`, `mode_5` to `mode_7`) or
            another brightness (`brightness_4` to `brightness_7`).
    """

    task = "objects"
    splits = {"train": 1_281_167, "val": 50_000}
    resources = {
        "train": [_archive(f"{_FULL}/training", f"Part_{n}", "extracted_train") for n in range(1, 11)],
        "val": [_archive(f"{_FULL}/validation", "extracted_val", "extracted_val")],
    }
    needs_unpacking = True
    _optional_files = (_NAMES,)
    sensor_size = (640, 480, 2)
    citation = (
        "Kim, Bae, Park, Zhang and Kim (2021), N-ImageNet: Towards Robust, Fine-Grained Object Recognition With Event "
        "Cameras"
    )
    licence = "Unknown"

    def __init__(
        self,
        root: PathLike,
        split: str | None = None,
        *,
        mini: bool = False,
        variant: str | None = None,
        **arguments: Any,
    ) -> None:
        self.variant = {"mini": mini, "variant": variant}
        super().__init__(root, split or ("val" if variant else None), **arguments)

    @classmethod
    def resources_for(cls, split: str, mini: bool = False, variant: str | None = None) -> Sequence[Resource]:
        checks.one_of(f"For the split {split!r}, variant", variant, (None, *VARIANTS * (split == "val")))
        if variant:
            return [_VARIANTS[variant]]
        return (_MINI[:10] if split == "train" else _MINI[10:]) if mini else cls.resources[split]

    @classmethod
    def _splits_for(cls, directory: Any, variant: Any) -> list[str]:
        return ["val"] if variant.get("variant") else list(cls.splits)

    def build(self) -> Pipe:
        index = Index(WithInnerTars(self.members()), r"n\d{8}/[^/]+\.npz", _listed_from=self.files())
        if len(self._kept(index)) < self._published_class_count():
            index = with_published_labels(index, self._all_ids(), _listed_from=self.files())
        kept = self._kept(index)
        pipe = FileReader(index).map(read_sample, input_col=0)
        if len(kept) < len(index.classes):
            pipe = pipe.subset(np.flatnonzero(index.targets < len(kept)))
        pipe.classes = class_names(self.directory, _NAMES, _ID_AND_NAME, kept)
        return pipe

    def _kept(self, index: Index) -> list[str]:
        return [name for name in index.classes if not self.variant["mini"] or name <= _LAST_OF_MINI]

    def _all_ids(self) -> list[str]:
        """The WordNet IDs in label order, if the table of names is there and has them all."""
        ids = sorted(key for key, _ in names_in(self.directory / _NAMES, _ID_AND_NAME))
        return ids if len(ids) == _CLASSES else []

    def _published_class_count(self) -> int:
        return _CLASSES_OF_MINI if self.variant["mini"] else _CLASSES

    def _published_length(self) -> int | None:
        if self.variant["variant"]:
            return None
        return (
            {"train": 129_395, "val": 5_000}[self.split_name] if self.variant["mini"] else self.splits[self.split_name]
        )


@reads(NPZ)
def read_sample(data: bytes) -> np.ndarray:
    """The usual form is widened in one pass."""
    arrays = arrays_in_npz(data)
    if "event_data" not in arrays or (stored := arrays["event_data"]).dtype != _PACKED:
        return in_order(from_named(arrays, "us", None))
    events = scratch.empty(stored.size, EVENT_DTYPE)
    return in_order(events) if _widen(stored.ravel().view(np.uint8), events) else events


@kernel
def _widen(data: np.ndarray, events: np.ndarray) -> bool:
    """Returns whether time steps back."""
    previous: Any = 0
    steps_back: Any = False
    for i in range(len(events)):
        event, own = events[i], data[7 * i : 7 * i + 7]
        event.x, event.y = np.int64(own[1]) << 8 | own[0], np.int64(own[3]) << 8 | own[2]
        event.t, event.p = (t := np.int64(own[5]) << 8 | own[4]), own[6] != 0
        steps_back, previous = steps_back | (t < previous), t
    return steps_back


class WithInnerTars(Stage):
    """A listing in which each compressed tar archive is unpacked, once, and replaced by its files."""

    def __init__(self, source: Iterable[Member]) -> None:
        self.source = source

    def _items(self) -> Iterator[Member]:
        for member in items_of(self.source):
            if not member.name.endswith((".tar.gz", ".tar.GZ")):
                yield member
            else:
                is_zipped = member.container.lower().endswith(".zip")
                inner = unpack(member.container) / member.name if is_zipped else member.path
                yield from items_of(FolderLister(unpack(inner)))
