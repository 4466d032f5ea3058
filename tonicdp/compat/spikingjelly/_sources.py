"""Our datasets, read from a SpikingJelly folder and given its labels, order and orientation."""

import collections
import functools
from collections.abc import Iterator, Sequence
from pathlib import PureWindowsPath
from typing import Any, ClassVar

import numpy as np

from tonicdp._storage.remote import Location, located
from tonicdp.datasets import (
    ASLDVS,
    CIFAR10DVS,
    HARDVS,
    NCALTECH101,
    NMNIST,
    SHD,
    SSC,
    DVSGesture,
    DVSLip,
    ESImageNet,
    EventDataset,
    NavGesture,
)
from tonicdp.datasets.actions.navgesture import GESTURES as SWIPES
from tonicdp.datasets.audio.heidelberg import HeidelbergReader
from tonicdp.datasets.shared import read_npz
from tonicdp.datasets.vision.cifar10dvs import CLASSES
from tonicdp.datasets.vision.dvsgesture import GESTURES, Gestures
from tonicdp.datasets.vision.dvslip import WORDS
from tonicdp.datasets.vision.esimagenet import as_stored
from tonicdp.errors import CorruptFileError
from tonicdp.pipes import FileReader, FolderLister, Index, Pipe
from tonicdp.transforms import RandomFlipLR, RandomFlipUD


def numbers_as_text(count: int) -> list[str]:
    return sorted(map(str, range(count)))


def by_class(pipe: Pipe, classes: Sequence[str], names: Sequence[str] | None = None) -> Pipe:
    """The samples by label and then by name. With `names`, label k is first replaced by the place of `str(k)`."""
    if names is not None:
        places = tuple(classes.index(str(label)) for label in range(len(classes)))
        pipe = pipe.map(functools.partial(_place, places), input_col=1)
    ordered = pipe.subset(np.lexsort([pipe.targets] if names is None else [np.array(names, str), pipe.targets]))
    ordered.classes = classes
    return ordered


def _place(places: tuple[int, ...], label: int) -> int:
    if not 0 <= label < len(places):
        raise CorruptFileError(f"The label {label} is none of the dataset's {len(places)}. Get a fresh copy.")
    return places[label]


def stem_of(pipe: Pipe, index: int) -> str:
    return PureWindowsPath(pipe.sample_name(index)).stem


class _InItsOwnFolder(EventDataset):
    """The root is the dataset's folder. Its name on a mirror stays that of the dataset which it is mixed with."""

    group_by: Any = None  # SpikingJelly's programs split by sample.

    def __init_subclass__(cls, **arguments: Any) -> None:
        super().__init_subclass__(**arguments)
        cls._published_name = cls.__bases__[-1].__name__

    @classmethod
    def directory_in(cls, root: Any) -> Location:
        return located(root)


class _Camera(_InItsOwnFolder):
    """As in SpikingJelly, `events_np/` is read if it is there."""

    #: The names of the class folders, sorted as text; by default those that are found.
    folders: ClassVar[Sequence[str]] = ()

    def _converted(self) -> str:
        return "events_np" if self.split_name == "all" else f"events_np/{self.split_name}"

    def build(self) -> Pipe:
        converted = self._converted()
        if (self.directory / converted).is_dir():
            index = Index(FolderLister(self.directory, converted), rf"{converted}/[^/]+/[^/]+\.npz", self.folders)
            published = self._published_length()
            if not len(index) or (self._verify and published not in (None, len(index))):
                raise CorruptFileError(
                    f"{self.directory / converted} holds {len(index):,} samples, not the published "
                    f"{f'{published:,}' if published else 'number'}. Move it away to read the archives or, to use a "
                    "subset, pass verify=False."
                )
            return by_class(FileReader(index).map(read_npz, input_col=0), index.classes)
        return self.from_published()

    def from_published(self) -> Pipe:
        pipe = super().build()
        return by_class(pipe, self.folders or pipe.classes)


class Digits(_Camera, NMNIST):
    folders = numbers_as_text(10)


class Objects(_Camera, NCALTECH101):
    known_classes = ()  # SpikingJelly numbers the folders that it finds.


class Pictures(_Camera, CIFAR10DVS):
    folders = CLASSES


class Words(_Camera, DVSLip):
    folders = WORDS


class Letters(_Camera, ASLDVS):
    folders = tuple("abcdefghiklmnopqrstuvwxy")

    def from_published(self) -> Pipe:
        return super().from_published().map(RandomFlipLR(ASLDVS.sensor_size, p=1), input_col=0)


class Steps(_Camera, ESImageNet):
    folders = [f"class{number}" for number in numbers_as_text(1_000)]
    sensor_size = (256, 256, 2)

    def _converted(self) -> str:
        return f"events_np/{'train' if self.split_name == 'train' else 'test'}"

    def from_published(self) -> Pipe:
        places = tuple(np.argsort(list(map(int, numbers_as_text(1_000)))).tolist())
        return by_class(self._listed(as_stored).map(functools.partial(_place, places), input_col=1), self.folders)


class Actions(_Camera, HARDVS):
    folders = [f"action_{number:03}" for number in range(1, 301)]

    def from_published(self) -> Pipe:
        return by_class(self._listed(read_npz), self.folders)


class Swipes(_Camera, NavGesture):
    folders = tuple(SWIPES)

    def from_published(self) -> Pipe:
        return super().from_published().map(RandomFlipUD(NavGesture.sensor_size, p=1), input_col=0)


class GesturesOnTheClock(Gestures):
    """Times count from the start of the recording."""

    def read_rows(self, rows: Sequence[int]) -> Iterator[np.ndarray]:
        for events, row in zip(super().read_rows(rows), rows, strict=True):
            events["t"] += self._table[row, 2]
            yield events


class Movements(_Camera, DVSGesture):
    folders = numbers_as_text(len(GESTURES))

    def from_published(self) -> Pipe:
        pipe = GesturesOnTheClock(DVSGesture.build(self).source, self.split_name, self.directory)
        seen: collections.Counter[tuple[str, int]] = collections.Counter()
        names = []
        for index, label in enumerate(pipe.targets.tolist()):
            trial = stem_of(pipe, index)
            names.append(f"{trial}_{seen[trial, label]}.npz")
            seen[trial, label] += 1
        return by_class(pipe, self.folders, names)


class _Audio(_InItsOwnFolder):
    def files(self) -> list[Location]:
        (archive,) = self.resources_for(self.split_name)
        converted = self.directory / "events_h5" / archive.filename.removesuffix(".zip")
        return [converted] if converted.is_file() else super().files()


class SpokenDigits(_Audio, SHD):
    pass


class SpokenCommands(_Audio, SSC):
    pass


class StoredSpikes(HeidelbergReader):
    """The rows as they are stored. Whole microseconds would lose some of the float16 seconds."""

    def read_rows(self, rows: Sequence[int]) -> list[dict[str, np.ndarray]]:
        spikes = [{"t": seconds.copy(), "x": channels.copy()} for channels, seconds in self._spikes(rows)]
        for row, each in zip(rows, spikes, strict=True):
            if each["t"].shape != each["x"].shape or not np.isfinite(each["t"]).all():
                raise CorruptFileError(f"{self.sample_name(row)} lacks a time for some spike. Get a fresh copy.")
        return spikes
