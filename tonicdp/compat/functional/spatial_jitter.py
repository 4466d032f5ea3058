"""Jitter in space, under Tonic's name."""

from typing import Any

import numpy as np

from tonicdp.compat import transforms

__all__ = ["spatial_jitter_numpy"]


def spatial_jitter_numpy(
    events: np.ndarray,
    sensor_size: Any,
    var_x: float = 1,
    var_y: float = 1,
    sigma_xy: float = 0,
    clip_outliers: bool = False,
) -> np.ndarray:
    """Move each event by a normal draw.

    Args:
        events: The events of one recording.
        sensor_size: (width, height, polarities).
        var_x: The variance in x.
        var_y: The variance in y.
        sigma_xy: Their covariance.
        clip_outliers: Drop the events that leave the sensor, rather than holding them at its edge.
    """
    return transforms.SpatialJitter(sensor_size, var_x, var_y, sigma_xy, clip_outliers).apply(events)
