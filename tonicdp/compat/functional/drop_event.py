"""Dropping random events, under Tonic's names."""

from typing import Any

import numpy as np

from tonicdp.compat import transforms

__all__ = ["drop_by_area_numpy", "drop_by_time_numpy", "drop_event_numpy"]


def drop_by_area_numpy(events: np.ndarray, sensor_size: Any, area_ratio: Any = 0.2) -> np.ndarray:
    """Drop the events in a random box.

    Args:
        events: The events of one recording.
        sensor_size: (width, height, polarities), or `None` for the smallest sensor that holds the recording.
        area_ratio: The box's sides as a share of the sensor's, from 0 to 1, or a range `(low, high)` to draw that from.
    """
    return transforms.DropEventByArea(sensor_size, area_ratio).apply(events)


def drop_by_time_numpy(events: np.ndarray, duration_ratio: Any = 0.2) -> np.ndarray:
    """Drop the events in a random stretch of time.

    Args:
        events: The events of one recording.
        duration_ratio: The stretch's share of the recording, from 0 to 1, or a range `(low, high)` to draw that from.
    """
    return transforms.DropEventByTime(duration_ratio).apply(events)


def drop_event_numpy(events: np.ndarray, drop_probability: float) -> np.ndarray:
    """Drop a share of the events, chosen at random.

    Args:
        events: The events of one recording.
        drop_probability: The share to drop, from 0 to 1.
    """
    return transforms.DropEvent(drop_probability).apply(events)
