"""ES-ImageNet."""

from typing import Any

from tonicdp.compat.spikingjelly._sources import Steps
from tonicdp.compat.spikingjelly.base import WithSplits
from tonicdp.pipes import Pipe

__all__ = ["ESImageNet"]


class ESImageNet(WithSplits):
    """ES-ImageNet on 256 x 256 pixels, not centred, with its steps from 1.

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

    _source = Steps

    def _open(self, **options: Any) -> Pipe:
        return self._source(self.root, "train" if self.train else "val", **options)
