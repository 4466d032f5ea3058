"""Stretching time, under Tonic's name."""

from typing import Any

import numpy as np

from tonicdp.compat import transforms

__all__ = ["time_skew_numpy"]


def time_skew_numpy(events: np.ndarray, coefficient: Any, offset: Any = 0) -> np.ndarray:
    """Stretch and shift time.

    Args:
        events: The events of one recording.
        coefficient: The factor, or a range `(low, high)` to draw it from. 2 plays the recording at half its speed.
        offset: The shift, in microseconds, or a range `(low, high)` to draw it from.
    """
    return transforms.TimeSkew(coefficient, offset).apply(events)
