"""NavGesture."""

from typing import Any

from tonicdp.compat.spikingjelly._sources import Swipes
from tonicdp.compat.spikingjelly.base import WithoutSplits
from tonicdp.pipes import Pipe

__all__ = ["NAVGestureSit", "NAVGestureWalk"]


class NAVGestureSit(WithoutSplits):
    """The seated set of NavGesture, with y mirrored.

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

    _source = Swipes


class NAVGestureWalk(NAVGestureSit):
    """The walking set of NavGesture, with y mirrored.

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

    def _open(self, **options: Any) -> Pipe:
        return super()._open(walk=True, **options)
