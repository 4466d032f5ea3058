"""Finding the pixels that fire far more often than the others."""

from collections.abc import Iterable

import numpy as np

from tonicdp._kernels.steps.columns import MAX_PIXELS
from tonicdp.errors import EventError, LimitError
from tonicdp.events import core

_REMEDY = "Drop the events that are off the sensor first: recording.map(DropOffSensor(sensor_size)).hot_pixels()."


def hot_pixels_in(parts: Iterable[np.ndarray], n_std: float) -> np.ndarray:
    """The x and y of each hot pixel, row by row. See `Recording.hot_pixels`."""
    counts = _counts(parts)
    active = counts[counts > 0]
    threshold = active.mean() + n_std * active.std() if len(active) else 0
    y, x = np.nonzero(counts > threshold)
    return np.stack([x, y], axis=1).astype(np.int64)


def _counts(parts: Iterable[np.ndarray]) -> np.ndarray:
    """The number of events at each pixel. The picture grows to hold them, as a file need not state its size."""
    counts = np.zeros((0, 0), np.int64)
    for events in map(core, filter(len, parts)):
        x = events["x"]
        y = events["y"]
        if min(x.min(), y.min()) < 0:
            raise EventError(f"An event has a negative x or y. {_REMEDY}")
        counts = _grown(counts, int(x.max()) + 1, int(y.max()) + 1)
        np.add.at(counts.reshape(-1), y * counts.shape[1] + x, 1)
    return counts


def _grown(counts: np.ndarray, width: int, height: int) -> np.ndarray:
    height = max(height, counts.shape[0])
    width = max(width, counts.shape[1])
    if (height, width) == counts.shape:
        return counts
    if width * height > MAX_PIXELS:
        raise LimitError(f"The events span {width:,} x {height:,} pixels, and the limit is {MAX_PIXELS:,}. {_REMEDY}")
    return np.pad(counts, [(0, height - counts.shape[0]), (0, width - counts.shape[1])])
