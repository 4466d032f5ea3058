"""Decimation, under Tonic's name."""

import numpy as np

from tonicdp.compat import transforms

__all__ = ["decimate_numpy"]


def decimate_numpy(events: np.ndarray, n: int) -> np.ndarray:
    """Keep every n-th event of each pixel.

    Args:
        events: The events of one recording.
        n: One in so many of a pixel's events is kept.
    """
    return transforms.Decimation(n).apply(events)
