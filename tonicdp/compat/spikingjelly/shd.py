"""The Heidelberg datasets. Their spikes are mappings of `t`, in seconds as stored, and the channel `x`."""

import functools
import io
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp._storage.files import PathLike
from tonicdp.compat._adapter import Step
from tonicdp.compat.spikingjelly._frames import checked_column, counted_by_duration, counted_by_segment, segments
from tonicdp.compat.spikingjelly._sources import SpokenCommands, SpokenDigits, StoredSpikes, by_class, numbers_as_text
from tonicdp.compat.spikingjelly.base import WithSplits, split_for
from tonicdp.pipes import Pipe

__all__ = [
    "SpikingHeidelbergDigits",
    "SpikingSpeechCommands",
    "integrate_events_by_fixed_duration_shd",
    "integrate_events_by_fixed_frames_number_shd",
]

SHD_N_CLASSES = 20
SSC_N_CLASSES = 35
_CHANNELS = 700


def integrate_events_by_fixed_frames_number_shd(
    events: Mapping[str, Any], split_by: str, frames_num: int, W: int
) -> np.ndarray:
    """Return the counts of spikes in a fixed number of frames, as float64 (frames_num, W).

    Args:
        events: A mapping with the times `t`, in seconds, and the channels `x`.
        split_by: `"number"` for equal numbers of events, or `"time"` for equal durations. Durations are worked out in
            the dtype of `t`.
        frames_num: The number of frames.
        W: The number of channels.
    """
    starts, stops = segments(events["t"], split_by, frames_num, whole=False)
    return counted_by_segment(checked_column("x", events["x"], W), W, starts, stops)


def integrate_events_by_fixed_duration_shd(events: Mapping[str, Any], duration: int, W: int) -> np.ndarray:
    """Return the counts of spikes in frames of a fixed duration, as float64 (T, W).

    Args:
        events: A mapping with the times `t`, in seconds, and the channels `x`.
        duration: The length of a frame, in milliseconds. Times are converted in the dtype of `t`.
        W: The number of channels.
    """
    seconds = np.asarray(events["t"])
    milliseconds = np.multiply(seconds, 1000, dtype=seconds.dtype)  # NumPy 1 would widen float16.
    return counted_by_duration(checked_column("x", events["x"], W), W, milliseconds, duration)


def _frames_of(integrate: Callable[..., np.ndarray], arguments: tuple[Any, ...], events: Any) -> np.ndarray:
    return integrate(events, *arguments, _CHANNELS).astype(np.float32)


class _FrameFiles(Sequence[Any]):
    """Each sample's frames as an NPZ file in memory, made when it is asked for. `np.load` takes one for a path."""

    def __init__(self, frames: Pipe) -> None:
        self._frames = frames

    def __len__(self) -> int:
        return len(self._frames)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return _FrameFiles(self._frames.subset(index))
        file = io.BytesIO()
        np.savez(file, frames=self._frames[index][0])
        file.seek(0)
        return file


class _Heidelberg(WithSplits):
    """Base class of SHD and SSC. Subclasses written for SpikingJelly 0.0.0.0.14 read the properties."""

    _n_classes: int

    @property
    def frames_path(self) -> Sequence[Any]:
        """For each sample, a file in memory from which `np.load(...)["frames"]` reads its frames."""
        self._require_frames("frames_path")
        return _FrameFiles(self.pipe)

    @property
    def frames_label(self) -> list[int]:
        """The label of each item of `frames_path`."""
        self._require_frames("frames_label")
        return self.targets

    @property
    def h5_file(self) -> Any:
        """The split's `h5py.File`, with its own order and labels. Each process opens it for itself."""
        with self._file.reading():
            return self._file.item("/").file

    @property
    def length(self) -> int:
        """The number of samples."""
        return len(self.pipe)

    def _require_frames(self, name: str) -> None:
        if self.data_type != "frame":
            raise AttributeError(f'{name} needs data_type="frame". The events are in h5_file.')

    @classmethod
    def get_H_W(cls) -> tuple[None, int]:
        """Return `None`, and the number of channels."""
        return None, _CHANNELS

    def _check_frames(self) -> None:
        super()._check_frames()
        if self.custom_integrate_function is not None:
            raise NotImplementedError(
                "For audio, tonicdp takes no custom_integrate_function, as that would write frames to disk. Pass "
                'data_type="event" and a transform that returns the frames. The labels are then those of the file.'
            )

    def _split(self) -> str:
        return split_for(self.train)

    def _open(self, **options: Any) -> Pipe:
        dataset = self._source(self.root, self._split(), **options)
        self._file = dataset.source.file
        return self._arranged(dataset)

    def _arranged(self, pipe: Pipe) -> Pipe:
        """Return the samples with SpikingJelly's order and labels.

        SpikingJelly saves frames as files named by their row, in a folder for each class, and lists both as text.
        It reads events in the order of the HDF5 file, with that file's labels.
        """
        if self.data_type == "frame":
            return by_class(pipe, numbers_as_text(self._n_classes), [str(row) for row in range(len(pipe))])
        pipe.classes = [str(label) for label in range(self._n_classes)]
        return pipe

    def _samples_of(self, events: Pipe) -> Pipe:
        # `events` has times in whole microseconds, so the file is read again for the seconds as stored.
        spikes = self._arranged(StoredSpikes(self._file.path))
        if self.data_type == "event":
            return spikes
        if self.frames_number is None:
            to_frames = functools.partial(_frames_of, integrate_events_by_fixed_duration_shd, (self.duration,))
        else:
            arguments = (self.split_by, self.frames_number)
            to_frames = functools.partial(_frames_of, integrate_events_by_fixed_frames_number_shd, arguments)
        return spikes.map(to_frames, input_col=0)


class SpikingHeidelbergDigits(_Heidelberg):
    """Spiking Heidelberg Digits (SHD).

    With `data_type="frame"`, the classes are numbered in the order "0", "1", "10", "11", ..., as in SpikingJelly.

    Args:
        root: The dataset's own folder, with any of `download/`, `extract/` and `events_h5/`.
        train: The training set, or with `False` the test set.
        data_type: `"event"` gives a dict of the arrays `t` and `x`. `"frame"` gives float32 counts of shape (T, 700),
            and needs exactly one of `frames_number` and `duration`.
        frames_number: The number of frames.
        split_by: With `frames_number`: `"number"` for equal numbers of events, or `"time"` for equal durations.
        duration: The length of a frame, in milliseconds.
        custom_integrate_function: Refused. Pass `data_type="event"` and a `transform` that returns the frames.
        custom_integrated_frames_dir_name: Has no effect, since no frames are written.
        transform: Applied to the events or frames.
        target_transform: Applied to the label.
        download: Fetch the files that are missing.
        verify: Check that the files are the published ones. Turn it off for a subset.
    """

    _source = SpokenDigits
    _n_classes = SHD_N_CLASSES


class SpikingSpeechCommands(_Heidelberg):
    """Spiking Speech Commands (SSC).

    With `data_type="frame"`, the classes are numbered in the order "0", "1", "10", "11", ..., as in SpikingJelly.

    Args:
        root: The dataset's own folder, with any of `download/`, `extract/` and `events_h5/`.
        split: `"train"`, `"valid"` or `"test"`.
        data_type: `"event"` gives a dict of the arrays `t` and `x`. `"frame"` gives float32 counts of shape (T, 700),
            and needs exactly one of `frames_number` and `duration`.
        frames_number: The number of frames.
        split_by: With `frames_number`: `"number"` for equal numbers of events, or `"time"` for equal durations.
        duration: The length of a frame, in milliseconds.
        custom_integrate_function: Refused. Pass `data_type="event"` and a `transform` that returns the frames.
        custom_integrated_frames_dir_name: Has no effect, since no frames are written.
        transform: Applied to the events or frames.
        target_transform: Applied to the label.
        download: Fetch the files that are missing.
        verify: Check that the files are the published ones. Turn it off for a subset.
    """

    _source = SpokenCommands
    _n_classes = SSC_N_CLASSES

    def __init__(
        self,
        root: PathLike,
        split: str = "train",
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
        checks.one_of("split", split, ("train", "valid", "test"))
        self.split = split
        super().__init__(
            root,
            train=split == "train",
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

    def _split(self) -> str:
        return self.split
