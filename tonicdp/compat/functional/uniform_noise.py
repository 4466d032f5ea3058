"""Uniform noise, under Tonic's name."""

from typing import Any

import numpy as np

from tonicdp.compat import transforms

__all__ = ["uniform_noise_numpy"]


def uniform_noise_numpy(events: np.ndarray, sensor_size: Any, n: Any) -> np.ndarray:
    """Add `n` events, spread evenly over the sensor and the recording.

    Args:
        events: The events of one recording.
        sensor_size: (width, height, polarities).
        n: The number of events to add, or a range `(low, high)` to draw it from.
    """
    return transforms.UniformNoise(sensor_size, n).apply(events)
