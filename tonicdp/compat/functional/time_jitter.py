"""Jitter in time, under Tonic's name."""

import numpy as np

from tonicdp.compat import transforms

__all__ = ["time_jitter_numpy"]


def time_jitter_numpy(
    events: np.ndarray, std: float = 1, clip_negative: bool = False, sort_timestamps: bool = False
) -> np.ndarray:
    """Move each event in time by a normal draw.

    Args:
        events: The events of one recording.
        std: The standard deviation, in microseconds.
        clip_negative: Drop the events that the jitter takes below t = 0.
        sort_timestamps: Sort the result by time.
    """
    return transforms.TimeJitter(std, clip_negative, sort_timestamps).apply(events)
