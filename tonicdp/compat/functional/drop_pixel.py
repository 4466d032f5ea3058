"""Finding and dropping hot pixels, under Tonic's names."""

from typing import Any

import numpy as np

from tonicdp.compat import transforms
from tonicdp.events import as_events

__all__ = ["drop_pixel_numpy", "drop_pixel_raster", "identify_hot_pixel", "identify_hot_pixel_raster"]


def drop_pixel_numpy(events: np.ndarray, coordinates: Any) -> np.ndarray:
    """Drop the events of the listed pixels.

    Args:
        events: The events of one recording.
        coordinates: The (x, y) of each pixel to drop. It may be empty.
    """
    return transforms.DropPixel(coordinates).apply(events)


def drop_pixel_raster(raster: np.ndarray, coordinates: Any) -> np.ndarray:
    """Zero the listed pixels in every frame.

    Args:
        raster: Frames, whose last two axes are (H, W).
        coordinates: The (x, y) of each pixel to drop. It may be empty.
    """
    return transforms.DropPixel(coordinates).apply(raster)


def identify_hot_pixel(events: np.ndarray, hot_pixel_frequency: float) -> np.ndarray:
    """Return the (x, y) of each hot pixel, as rows.

    Args:
        events: The events of one recording.
        hot_pixel_frequency: A pixel is hot if it fires more often than this, in Hz.
    """
    events = as_events(events)
    kept = transforms.DropPixel(hot_pixel_frequency=hot_pixel_frequency).apply(events)
    hot_pixels = np.setdiff1d(events[["x", "y"]], kept[["x", "y"]])
    return np.array(hot_pixels.tolist(), np.int64).reshape(-1, 2)


def identify_hot_pixel_raster(events: np.ndarray, hot_pixel_frequency: float) -> tuple[tuple[int, int], ...]:
    """Return the (x, y) of each hot pixel in some frames.

    Args:
        events: Frames, whose last two axes are (H, W). The name is Tonic's.
        hot_pixel_frequency: A pixel is hot if its count over all frames and polarities is above this.
    """
    height, width = events.shape[-2:]
    counts = events.reshape(-1, height, width).sum(axis=0)
    return tuple((x, y) for y, x in np.argwhere(counts > hot_pixel_frequency).tolist())
