"""The base classes of the datasets, which have SpikingJelly's arguments."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from tonicdp._base import checks
from tonicdp._storage.files import PathLike
from tonicdp.compat._adapter import Adapter, Step
from tonicdp.compat.spikingjelly._frames import FramesByDuration, FramesByTime
from tonicdp.datasets import EventDataset
from tonicdp.pipes import Pipe
from tonicdp.transforms import ToFrame

__all__ = ["NeuromorphicDatasetFolder"]


def as_columns(events: np.ndarray, dtype: Any) -> dict[str, np.ndarray]:
    """Return the events as SpikingJelly has them: a dict with an array of `dtype` for each field."""
    return {name: events[name].astype(dtype) for name in "txyp"}


def _integrated_by(function: Callable[..., Any], height: int, width: int, events: Any) -> np.ndarray:
    return np.asarray(function(events, height, width), np.float32)


def split_for(train: bool | None) -> str:
    """Return the name of the split that the argument `train` asks for."""
    checks.one_of("train", train, (True, False))
    return "train" if train else "test"


class NeuromorphicDatasetFolder(Adapter):
    """Base class of the datasets, with SpikingJelly's arguments, samples, labels and order.

    Args:
        root: The dataset's own folder, with any of `download/`, `extract/` and `events_np/` (`events_h5/` for audio).
        train: The training or the test set, in the datasets that have them.
        data_type: `"event"` gives a dict of the arrays `t`, `x`, `y` and `p`. `"frame"` gives float32 counts of shape
            (T, 2, H, W), and needs exactly one of `frames_number`, `duration` and `custom_integrate_function`.
        frames_number: The number of frames.
        split_by: With `frames_number`: `"number"` for equal numbers of events, or `"time"` for equal durations.
        duration: That of a frame: microseconds for cameras, and milliseconds for audio.
        custom_integrate_function: Called as `function(events, H, W)` whenever a sample is read. It returns the frames.
        custom_integrated_frames_dir_name: Has no effect, since no frames are written.
        transform: Applied to the events or frames.
        target_transform: Applied to the label.
        download: Fetch the files that are missing.
        verify: Check that the files are the published ones. Turn it off for a subset.

    Attributes:
        pipe: The samples before `transform` and `target_transform`, as a `Pipe`.
        events: A `Pipe` of the same recordings and labels as tonicdp's events, in microseconds.
        to_frames: For a camera's frames, the step that makes them from `events`.
        classes: The names of the class folders, in the order of their labels.
        class_to_idx: The label of each name.
        targets: Each sample's label.
    """

    #: The dataset of this package that reads the files.
    _source: ClassVar[type[EventDataset]]
    #: The type that SpikingJelly gives the columns of the events.
    _event_type: ClassVar[Any] = np.int64
    to_frames: Any = None

    def __init__(
        self,
        root: PathLike,
        train: bool | None = None,
        data_type: str = "event",
        frames_number: int | None = None,
        split_by: str | None = None,
        duration: int | None = None,
        custom_integrate_function: Step = None,
        custom_integrated_frames_dir_name: str | None = None,
        transform: Step = None,
        target_transform: Step = None,
        *,
        download: bool = True,
        verify: bool = True,
    ) -> None:
        if not hasattr(self, "_source"):
            raise NotImplementedError(
                f"tonicdp has no counterpart of {type(self).__name__}. Convert it once with SpikingJelly, and read its "
                "events_np folder with tonicdp.datasets.EventFolder. For a dataset of your own, subclass EventDataset."
            )
        checks.one_of("data_type", data_type, ("event", "frame"))
        self.root = root
        self.train = train
        self.data_type = data_type
        self.frames_number = frames_number
        self.split_by = split_by
        self.duration = duration
        self.custom_integrate_function = custom_integrate_function
        if data_type == "frame":
            self._check_frames()
        self.events = self._open(download=download, verify=verify)
        super().__init__(self._samples_of(self.events), transform, target_transform, None)
        self.classes = list(self.events.classes)
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}
        self.targets = self.events.targets.tolist()

    @classmethod
    def get_H_W(cls) -> tuple[Any, int]:
        """Return the sensor's height and width."""
        width, height, _ = cls._source.sensor_size
        return height, width

    @functools.cached_property
    def samples(self) -> list[tuple[str, int]]:
        """Where each sample comes from, which may be within an archive, and its label."""
        return [(self.events.sample_name(index), label) for index, label in enumerate(self.events.targets.tolist())]

    def __pipe__(self) -> Any:
        """Return the samples with both transforms as they are now, for `Loader`."""
        if type(self).__getitem__ is not Adapter.__getitem__ or self.transforms is not None:
            return self
        return self._transformed()

    def _check_frames(self) -> None:
        """Raise unless the arguments name one valid way to make frames."""
        ways = [self.frames_number, self.duration, self.custom_integrate_function]
        if sum(way is not None for way in ways) != 1:
            raise ValueError(
                'data_type="frame" needs exactly one of frames_number, duration and custom_integrate_function.'
            )
        if self.frames_number is not None:
            checks.whole("frames_number", self.frames_number)
            checks.one_of("split_by", self.split_by, ("time", "number"))
        elif self.duration is not None:
            checks.whole("duration", self.duration)
        elif not callable(self.custom_integrate_function):
            raise TypeError(f"custom_integrate_function has to be callable, not {self.custom_integrate_function!r}.")

    def _open(self, **options: Any) -> Pipe:
        """Return the recordings, as this package's events. `options` are those of the source's constructor."""
        return self._source(self.root, split_for(self.train), **options)

    def _samples_of(self, events: Pipe) -> Pipe:
        """Return the samples that `data_type` asks for."""
        columns = events.map(functools.partial(as_columns, dtype=self._event_type), input_col=0)
        if self.data_type == "event":
            return columns
        if self.custom_integrate_function is not None:
            height, width = self.get_H_W()
            integrate = functools.partial(_integrated_by, self.custom_integrate_function, height, width)
            return columns.map(integrate, input_col=0)

        sensor = self._source.sensor_size
        count = self.frames_number
        if count is None:
            self.to_frames = FramesByDuration(sensor, time_window=self.duration, dtype=np.float32)
        elif self.split_by == "time":
            self.to_frames = FramesByTime(sensor, n_time_bins=count, remainder="last", dtype=np.float32)
        else:
            self.to_frames = ToFrame(sensor, n_event_bins=count, remainder="last", dtype=np.float32)
        return events.map(self.to_frames)


class WithSplits(NeuromorphicDatasetFolder):
    """Base class of the datasets whose second argument is `train`."""

    def __init__(
        self,
        root: PathLike,
        train: bool = True,
        data_type: str = "event",
        frames_number: int | None = None,
        split_by: str | None = None,
        duration: int | None = None,
        custom_integrate_function: Step = None,
        custom_integrated_frames_dir_name: str | None = None,
        transform: Step = None,
        target_transform: Step = None,
        *,
        download: bool = True,
        verify: bool = True,
    ) -> None:
        super().__init__(
            root,
            train,
            data_type=data_type,
            frames_number=frames_number,
            split_by=split_by,
            duration=duration,
            custom_integrate_function=custom_integrate_function,
            custom_integrated_frames_dir_name=custom_integrated_frames_dir_name,
            transform=transform,
            target_transform=target_transform,
            download=download,
            verify=verify,
        )


class WithoutSplits(NeuromorphicDatasetFolder):
    """Base class of the datasets that have no argument `train`."""

    def __init__(
        self,
        root: PathLike,
        data_type: str = "event",
        frames_number: int | None = None,
        split_by: str | None = None,
        duration: int | None = None,
        custom_integrate_function: Step = None,
        custom_integrated_frames_dir_name: str | None = None,
        transform: Step = None,
        target_transform: Step = None,
        *,
        download: bool = True,
        verify: bool = True,
    ) -> None:
        super().__init__(
            root,
            train=None,
            data_type=data_type,
            frames_number=frames_number,
            split_by=split_by,
            duration=duration,
            custom_integrate_function=custom_integrate_function,
            custom_integrated_frames_dir_name=custom_integrated_frames_dir_name,
            transform=transform,
            target_transform=target_transform,
            download=download,
            verify=verify,
        )

    def _open(self, **options: Any) -> Pipe:
        return self._source(self.root, **options)


class WithoutCounterpart(NeuromorphicDatasetFolder):
    """Base class of the datasets that tonicdp lacks. They can be imported, and say so when they are constructed."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__("")
