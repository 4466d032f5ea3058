"""Counting events into frames, under Tonic's name."""

from typing import Any

import numpy as np

from tonicdp.compat import transforms

__all__ = ["to_frame_numpy"]


def to_frame_numpy(
    events: np.ndarray,
    sensor_size: Any,
    time_window: float | None = None,
    event_count: int | None = None,
    n_time_bins: int | None = None,
    n_event_bins: int | None = None,
    overlap: float = 0,
    include_incomplete: bool = False,
    start_time: float | None = None,
    end_time: float | None = None,
    *,
    dtype: Any = np.int16,
    clip: int | None = None,
    legacy: bool = True,
    remainder: str = "spread",
    flatten: bool = False,
) -> np.ndarray:
    """Count events into frames of shape (T, P, H, W). Give exactly one of the four modes.

    Args:
        events: The events of one recording.
        sensor_size: (width, height, polarities), or `None` for the smallest sensor that holds the recording.
        time_window: The duration of a frame, in microseconds.
        event_count: The number of events in a frame.
        n_time_bins: The number of frames, of equal duration.
        n_event_bins: The number of frames, with equal shares of the events.
        overlap: What neighbouring frames share: microseconds, events or, with bins, a fraction of a bin.
        include_incomplete: Keep a last frame that the recording does not fill. `False` drops its events.
        start_time: Where the first frame starts, in place of the first event.
        end_time: Where the frames end. Events at or after it are not counted.
        dtype: The type of the counts. One that does not fit is an error.
        clip: The largest count; 1 gives binary spikes.
        legacy: Use the bin edges of Tonic 1.7.0, which lose events, to compare with published numbers.
        remainder: With bins: `"spread"` shares out what does not divide, and `"last"` gives it to the last bin.
        flatten: Give the shape (T, P * H * W), which for audio is (T, channels).
    """
    transform = transforms.ToFrame(
        sensor_size,
        time_window,
        event_count,
        n_time_bins,
        n_event_bins,
        overlap,
        include_incomplete,
        start_time,
        end_time,
        dtype=dtype,
        clip=clip,
        legacy=legacy,
        remainder=remainder,
        flatten=flatten,
    )
    return transform.apply(events)
