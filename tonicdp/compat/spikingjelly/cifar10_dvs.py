"""CIFAR10-DVS."""

from typing import Any

from tonicdp.compat.spikingjelly._sources import Pictures, stem_of
from tonicdp.compat.spikingjelly.base import WithoutSplits, WithSplits, split_for
from tonicdp.datasets.vision.cifar10dvs import CLASSES
from tonicdp.errors import CorruptFileError
from tonicdp.pipes import Pipe

__all__ = ["CIFAR10DVS", "CIFAR10DVSTEBNSplit"]

CIFAR10DVS_CLASS_NAMES = CLASSES
_FIRST_FOR_TRAINING = 100


class CIFAR10DVS(WithoutSplits):
    """CIFAR10-DVS, of 128 x 128 pixels.

    Args:
        root: The dataset's own folder, with any of `download/`, `extract/` and `events_np/`.
        data_type: `"event"` gives a dict of the arrays `t`, `x`, `y` and `p`. `"frame"` gives float32 counts of shape
            (T, 2, H, W), and needs exactly one of `frames_number`, `duration` and `custom_integrate_function`.
        frames_number: The number of frames.
        split_by: With `frames_number`: `"number"` for equal numbers of events, or `"time"` for equal durations.
        duration: That of a frame, in microseconds.
        custom_integrate_function: Called as `function(events, H, W)` whenever a sample is read. It returns the frames.
        custom_integrated_frames_dir_name: Has no effect, since no frames are written.
        transform: Applied to the events or frames.
        target_transform: Applied to the label.
        download: Fetch the files that are missing.
        verify: Check that the files are the published ones. Turn it off for a subset.
    """

    _source = Pictures


class CIFAR10DVSTEBNSplit(WithSplits):
    """CIFAR10-DVS, with the recordings 0 to 99 of each class as the test set.

    Args:
        root: The dataset's own folder, with any of `download/`, `extract/` and `events_np/`.
        train: The training set, or with `False` the test set.
        data_type: `"event"` gives a dict of the arrays `t`, `x`, `y` and `p`. `"frame"` gives float32 counts of shape
            (T, 2, H, W), and needs exactly one of `frames_number`, `duration` and `custom_integrate_function`.
        frames_number: The number of frames.
        split_by: With `frames_number`: `"number"` for equal numbers of events, or `"time"` for equal durations.
        duration: That of a frame, in microseconds.
        custom_integrate_function: Called as `function(events, H, W)` whenever a sample is read. It returns the frames.
        custom_integrated_frames_dir_name: Has no effect, since no frames are written.
        transform: Applied to the events or frames.
        target_transform: Applied to the label.
        download: Fetch the files that are missing.
        verify: Check that the files are the published ones. Turn it off for a subset.
    """

    _source = Pictures

    def _open(self, **options: Any) -> Pipe:
        split = split_for(self.train)
        whole = self._source(self.root, **options)
        numbers = [_recording_number(whole, index) for index in range(len(whole))]
        if split == "test":
            return whole.subset([number < _FIRST_FOR_TRAINING for number in numbers])
        return whole.subset([number >= _FIRST_FOR_TRAINING for number in numbers])


def _recording_number(pipe: Pipe, index: int) -> int:
    """Return the number that ends the name of a sample's file."""
    _, _, number = stem_of(pipe, index).rpartition("_")
    if not number.isdecimal():
        raise CorruptFileError(f"{pipe.sample_name(index)} does not end in a recording's number. Remove or rename it.")
    return int(number)
