"""The Heidelberg datasets. Their spikes are mappings of `t`, in seconds as stored, and the channel `x`."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp._storage.files import PathLike
from tonicdp.compat._adapter import Step
from tonicdp.compat.spikingjelly._frames import counted_by_duration, counted_by_segment, segments, within
from tonicdp.compat.spikingjelly._sources import SpokenCommands, SpokenDigits, StoredSpikes, by_class, numbers_as_text
from tonicdp.compat.spikingjelly.base import WithSplits, split_for
from tonicdp.pipes import Pipe

__all__ = [
    "SpikingHeidelbergDigits",
    "SpikingSpeechCommands",
    "integrate_events_by_fixed_duration_shd",
    "integrate_events_by_fixed_frames_number_shd",
]

SHD_N_CLASSES, SSC_N_CLASSES = 20, 35
_CHANNELS = 700


def integrate_events_by_fixed_frames_number_shd(
    events: Mapping[str, Any], split_by: str, frames_num: int, W: int
) -> np.ndarray:
    """Counts of `W` channels as float64 (frames_num, W), split by `"number"` or, in the times' type, by `"time"`."""
    starts, stops = segments(events["t"], split_by, frames_num, whole=False)
    return counted_by_segment(within("x", events["x"], W), W, starts, stops)


def integrate_events_by_fixed_duration_shd(events: Mapping[str, Any], duration: int, W: int) -> np.ndarray:
    """Counts of `W` channels as float64 (T, W), each frame `duration` milliseconds long in the times' type."""
    seconds = np.asarray(events["t"])
    milliseconds = np.multiply(seconds, 1000, dtype=seconds.dtype)  # NumPy 1 would widen float16.
    return counted_by_duration(within("x", events["x"], W), W, milliseconds, duration)


def _frames_of(integrate: Callable[..., np.ndarray], arguments: tuple[Any, ...], events: Any) -> np.ndarray:
    return integrate(events, *arguments, _CHANNELS).astype(np.float32)


class _Heidelberg(WithSplits):
    _n_classes: int

    @classmethod
    def get_H_W(cls) -> tuple[None, int]:
        """`None`, and the number of channels."""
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
        self._path = dataset.source.file.path
        return self._arranged(dataset)

    def _arranged(self, pipe: Pipe) -> Pipe:
        """Frames would be files named by their row, in a folder for each class. Events stay as in the file."""
        if self.data_type == "frame":
            return by_class(pipe, numbers_as_text(self._n_classes), [str(row) for row in range(len(pipe))])
        pipe.classes = [str(label) for label in range(self._n_classes)]
        return pipe

    def _samples_of(self, events: Pipe) -> Pipe:
        spikes = self._arranged(StoredSpikes(self._path))
        if self.data_type == "event":
            return spikes
        rule = (
            (integrate_events_by_fixed_duration_shd, (self.duration,))
            if self.frames_number is None
            else (integrate_events_by_fixed_frames_number_shd, (self.split_by, self.frames_number))
        )
        return spikes.map(functools.partial(_frames_of, *rule), input_col=0)


class SpikingHeidelbergDigits(_Heidelberg):
    """SHD. Frames are (T, 700), and their labels sort as text. See `NeuromorphicDatasetFolder` for the arguments."""

    _source, _n_classes = SpokenDigits, SHD_N_CLASSES


class SpikingSpeechCommands(_Heidelberg):
    """SSC, as `SpikingHeidelbergDigits`. `split` is `"train"`, `"valid"` or `"test"`."""

    _source, _n_classes = SpokenCommands, SSC_N_CLASSES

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
        self.split, train = split, split == "train"
        frames = frames_number, split_by, duration, custom_integrate_function, custom_integrated_frames_dir_name
        super().__init__(root, train, data_type, *frames, transform, target_transform, download=download, verify=verify)

    def _split(self) -> str:
        return self.split
