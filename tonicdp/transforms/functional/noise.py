"""Filters that remember something about each pixel."""

import math

import numpy as np

from tonicdp import _checks
from tonicdp._kernels import kernel
from tonicdp.errors import LimitError
from tonicdp.events import Extent, admit, core
from tonicdp.transforms.functional.selection import select

MAX_PIXELS = 2**26
_NEVER = -(2**63)


def denoise(events: np.ndarray, filter_time: float = 10_000, *, legacy: bool = False) -> np.ndarray:
    """Keep events that follow one on a neighbouring pixel within `filter_time`. See `Denoise`."""
    reach = math.ceil(_checks.positive("filter_time", filter_time))
    events, extent = admit(events)
    return select(events, _supported(core(events), _pixel_grid(extent), reach, 0 if legacy else _NEVER))


Grid = tuple[int, int, int, int]


def _pixel_grid(extent: Extent) -> Grid:
    """The left, top, width and height of a grid with a cell for each pixel, and a margin of one."""
    left, top = min(extent.min_x, 0) - 1, min(extent.min_y, 0) - 1
    width, height = extent.max_x - left + 2, extent.max_y - top + 2
    if width * height > MAX_PIXELS:
        raise LimitError(
            f"The events span {width - 2:,} x {height - 2:,} pixels, and the limit is {MAX_PIXELS:,} in all. "
            "Check that x and y are pixel coordinates."
        )
    return left, top, width, height


@kernel
def _supported(events: np.ndarray, grid: Grid, reach: int, at_first: int) -> np.ndarray:
    left, top, width, height = grid
    latest = np.full(width * height, _NEVER)
    latest.reshape(height, width)[-top:-1, -left:-1] = at_first
    keep = np.empty(len(events), np.bool_)
    row, one = np.uint64(width), np.uint64(1)
    for i in range(len(events)):
        event = events[i]
        at = np.uint64((event.y - top) * width + event.x - left)
        since = event.t - reach
        beside = (latest[at - one] > since) | (latest[at + one] > since)
        keep[i] = beside | (latest[at - row] > since) | (latest[at + row] > since)
        latest[at] = event.t
    return keep
