"""N-MNIST."""

import numpy as np

from tonicdp.compat.spikingjelly._sources import Digits
from tonicdp.compat.spikingjelly.base import WithSplits

__all__ = ["NMNIST"]


class NMNIST(WithSplits):
    """N-MNIST, of 34 x 34 pixels.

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

    _source = Digits
    _event_type = np.uint32
