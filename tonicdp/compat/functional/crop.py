"""A random crop, under Tonic's name."""

from typing import Any

import numpy as np

from tonicdp.compat import transforms

__all__ = ["crop_numpy"]


def crop_numpy(events: np.ndarray, sensor_size: Any, target_size: Any) -> np.ndarray:
    """Keep a random part of the sensor.

    Args:
        events: The events of one recording.
        sensor_size: The (width, height, polarities) before.
        target_size: The (width, height) of the result, in pixels.
    """
    return transforms.RandomCrop(sensor_size, target_size).apply(events)
