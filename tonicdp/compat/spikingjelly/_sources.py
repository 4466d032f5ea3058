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
from tonicdp.datasets.decoding import read_npz
from tonicdp.datasets.vision.cifar10dvs import CLASSES
from tonicdp.datasets.vision.dvsgesture import GESTURES, Gestures
from tonicdp.datasets.vision.dvslip import WORDS
from tonicdp.datasets.vision.esimagenet import as_stored
from tonicdp.errors import CorruptFileError
from tonicdp.pipes import FileReader, FolderLister, Index, Pipe
from tonicdp.transforms import RandomFlipLR, RandomFlipUD


def numbers_as_text(count: int) -> list[str]:
    """Return the numbers below `count` in the order of folder names: "0", "1", "10", "2", ..."""
    return sorted(map(str, range(count)))


def by_class(pipe: Pipe, classes: Sequence[str], names: Sequence[str] | None = None) -> Pipe:
    """Return the samples in SpikingJelly's order: by label, and then by the name of the file.

    Args:
        pipe: The samples.
        classes: The names of the class folders, in the order of SpikingJelly's labels.
        names: The name of each sample's file. If they are given, label k first becomes `classes.index(str(k))`.
            If not, the labels stay, and the samples of a label keep their order.
    """
    if names is None:
        order = np.argsort(pipe.targets, kind="stable")
    else:
        places = tuple(classes.index(str(label)) for label in range(len(classes)))
        pipe = pipe.map(functools.partial(_place, places), input_col=1)
        order = np.lexsort([np.array(names, str), pipe.targets])
    ordered = pipe.subset(order)
    ordered.classes = classes
    return ordered


def _place(places: tuple[int, ...], label: int) -> int:
    """Return SpikingJelly's label for one of the dataset's own."""
    if not 0 <= label < len(places):
        raise CorruptFileError(f"The label {label} is none of the dataset's {len(places)}. Get a fresh copy.")
    return places[label]


def stem_of(pipe: Pipe, index: int) -> str:
    """Return the name of a sample's file without its suffix. Either kind of slash ends a folder."""
    return PureWindowsPath(pipe.sample_name(index)).stem


class _InItsOwnFolder(EventDataset):
    """Base class of the datasets whose root is the dataset's own folder.

    A subclass has the published dataset, such as `NMNIST`, as its last base. A mirror holds its files under that name.
    """

    group_by: Any = None  # SpikingJelly's programs split by sample.

    def __init_subclass__(cls, **arguments: Any) -> None:
        super().__init_subclass__(**arguments)
        cls._published_name = cls.__bases__[-1].__name__

    @classmethod
    def directory_in(cls, root: Any) -> Location:
        return located(root)


class _Camera(_InItsOwnFolder):
    """Base class of the cameras' datasets. As in SpikingJelly, `events_np/` is read if it is there."""

    #: The names of the class folders, sorted as text; by default those that are found.
    folders: ClassVar[Sequence[str]] = ()

    def _converted(self) -> str:
        """Return the folder in which SpikingJelly leaves this split as NPZ files."""
        return "events_np" if self.split_name == "all" else f"events_np/{self.split_name}"

    def build(self) -> Pipe:
        converted = self._converted()
        if not (self.directory / converted).is_dir():
            return self.from_published()

        index = Index(FolderLister(self.directory, converted), rf"{converted}/[^/]+/[^/]+\.npz", self.folders)
        published = self._published_length()
        is_incomplete = self._verify and published is not None and published != len(index)
        if len(index) == 0 or is_incomplete:
            expected = f"{published:,}" if published else "number"
            raise CorruptFileError(
                f"{self.directory / converted} holds {len(index):,} samples, not the published {expected}. Move it "
                "away to read the archives or, to use a subset, pass verify=False."
            )
        return by_class(FileReader(index).map(read_npz, input_col=0), index.classes)

    def from_published(self) -> Pipe:
        """Return the samples of the published archives, as SpikingJelly would have converted them."""
        pipe = super().build()
        return by_class(pipe, self.folders or pipe.classes)


class Digits(_Camera, NMNIST):
    """N-MNIST in a SpikingJelly folder."""

    folders = numbers_as_text(10)


class Objects(_Camera, NCALTECH101):
    """N-Caltech101 in a SpikingJelly folder."""

    known_classes = ()  # SpikingJelly numbers the folders that it finds.


class Pictures(_Camera, CIFAR10DVS):
    """CIFAR10-DVS in a SpikingJelly folder."""

    folders = CLASSES


class Words(_Camera, DVSLip):
    """DVS-Lip in a SpikingJelly folder."""

    folders = WORDS


class Letters(_Camera, ASLDVS):
    """ASL-DVS in a SpikingJelly folder."""

    folders = tuple("abcdefghiklmnopqrstuvwxy")

    def from_published(self) -> Pipe:
        return super().from_published().map(RandomFlipLR(ASLDVS.sensor_size, p=1), input_col=0)


class Steps(_Camera, ESImageNet):
    """ES-ImageNet in a SpikingJelly folder."""

    folders = [f"class{number}" for number in numbers_as_text(1_000)]
    sensor_size = (256, 256, 2)

    def _converted(self) -> str:
        return "events_np/train" if self.split_name == "train" else "events_np/test"

    def from_published(self) -> Pipe:
        labels_in_folder_order = [int(number) for number in numbers_as_text(1_000)]
        places = tuple(np.argsort(labels_in_folder_order).tolist())
        relabelled = self._listed(as_stored).map(functools.partial(_place, places), input_col=1)
        return by_class(relabelled, self.folders)


class Actions(_Camera, HARDVS):
    """HARDVS in a SpikingJelly folder."""

    folders = [f"action_{number:03}" for number in range(1, 301)]

    def from_published(self) -> Pipe:
        return by_class(self._listed(read_npz), self.folders)


class Swipes(_Camera, NavGesture):
    """NavGesture in a SpikingJelly folder."""

    folders = tuple(SWIPES)

    def from_published(self) -> Pipe:
        return super().from_published().map(RandomFlipUD(NavGesture.sensor_size, p=1), input_col=0)


class GesturesOnTheClock(Gestures):
    """The gestures of DVS128 Gesture, with times that count from the start of the recording."""

    def read_rows(self, rows: Sequence[int]) -> Iterator[np.ndarray]:
        for events, row in zip(super().read_rows(rows), rows, strict=True):
            start_time = self._table[row, 2]
            events["t"] += start_time
            yield events


class Movements(_Camera, DVSGesture):
    """DVS128 Gesture in a SpikingJelly folder."""

    folders = numbers_as_text(len(GESTURES))

    def from_published(self) -> Pipe:
        pipe = GesturesOnTheClock(DVSGesture.build(self).source, self.split_name, self.directory)
        # SpikingJelly names a file by its trial, and by how often that trial has had the gesture before.
        seen: collections.Counter[tuple[str, int]] = collections.Counter()
        names = []
        for index, label in enumerate(pipe.targets.tolist()):
            trial = stem_of(pipe, index)
            names.append(f"{trial}_{seen[trial, label]}.npz")
            seen[trial, label] += 1
        return by_class(pipe, self.folders, names)


class _Audio(_InItsOwnFolder):
    """Base class of the audio datasets. As in SpikingJelly, `events_h5/` is read if it is there."""

    def files(self) -> list[Location]:
        (archive,) = self.resources_for(self.split_name)
        converted = self.directory / "events_h5" / archive.filename.removesuffix(".zip")
        return [converted] if converted.is_file() else super().files()


class SpokenDigits(_Audio, SHD):
    """SHD in a SpikingJelly folder."""


class SpokenCommands(_Audio, SSC):
    """SSC in a SpikingJelly folder."""


class StoredSpikes(HeidelbergReader):
    """A reader of the spikes as they are stored. Rounding their float16 seconds to microseconds would change some."""

    def read_rows(self, rows: Sequence[int]) -> list[dict[str, np.ndarray]]:
        spikes = [{"t": seconds.copy(), "x": channels.copy()} for channels, seconds in self._spikes(rows)]
        for row, each in zip(rows, spikes, strict=True):
            if each["t"].shape != each["x"].shape or not np.isfinite(each["t"]).all():
                raise CorruptFileError(f"{self.sample_name(row)} lacks a time for some spike. Get a fresh copy.")
        return spikes
