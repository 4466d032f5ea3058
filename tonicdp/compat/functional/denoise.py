"""The filter of isolated events, under Tonic's name."""

import numpy as np

from tonicdp.compat import transforms

__all__ = ["denoise_numpy"]


def denoise_numpy(events: np.ndarray, filter_time: float = 10_000, *, legacy: bool = True) -> np.ndarray:
    """Keep the events that follow one on a neighbouring pixel within `filter_time`.

    Args:
        events: The events of one recording.
        filter_time: How long an event supports its neighbours, in microseconds.
        legacy: Act as if every pixel had fired at t = 0, as Tonic 1.7.0 does.
    """
    return transforms.Denoise(filter_time, legacy=legacy).apply(events)
