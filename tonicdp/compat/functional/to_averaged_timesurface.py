"""The HATS descriptor, under Tonic's name."""

from typing import Any

import numpy as np

from tonicdp.compat import transforms

__all__ = ["to_averaged_timesurface_numpy"]


def to_averaged_timesurface_numpy(
    events: np.ndarray, sensor_size: Any, cell_size: int, surface_size: int, time_window: float, tau: float, decay: str
) -> np.ndarray:
    """Return the mean local time surface of each cell of the sensor, with the shape (cells, P, S, S).

    Args:
        events: The events of one recording.
        sensor_size: (width, height, polarities).
        cell_size: The side of the cells that tile the sensor. Each gives the mean of its events' patches.
        surface_size: S, the odd side of the patch around each event.
        time_window: How far back a patch looks, in microseconds.
        tau: The time constant of the decay, in microseconds.
        decay: `"exp"`, or `"lin"` for a line that reaches 0 at 3 `tau` and stays there.
    """
    transform = transforms.ToAveragedTimesurface(sensor_size, surface_size, cell_size, time_window, tau, decay)
    return transform.apply(events)
