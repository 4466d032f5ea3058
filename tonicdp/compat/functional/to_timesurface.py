"""Time surfaces, under Tonic's name."""

from typing import Any

import numpy as np

from tonicdp.compat import transforms

__all__ = ["to_timesurface_numpy"]


def to_timesurface_numpy(events: np.ndarray, sensor_size: Any, dt: float, tau: float) -> np.ndarray:
    """Return, every `dt`, how recently each pixel fired, with the shape (K, P, H, W).

    Args:
        events: The events of one recording.
        sensor_size: (width, height, polarities).
        dt: The time from one surface to the next, in microseconds.
        tau: The time constant of the decay, in microseconds.
    """
    return transforms.ToTimesurface(sensor_size, dt, tau).apply(events)
