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
    latest, left, top = _pixel_grid(extent, _NEVER)
    if legacy:
        latest[-top : -top + extent.max_y + 1, -left : -left + extent.max_x + 1] = 0
    return select(events, _supported(core(events), latest, left, top, reach))


def _pixel_grid(extent: Extent, value: int) -> tuple[np.ndarray, int, int]:
    """A cell for each pixel and a margin of one, with the x and y of the first cell."""
    left, top = min(extent.min_x, 0) - 1, min(extent.min_y, 0) - 1
    height, width = extent.max_y - top + 2, extent.max_x - left + 2
    if width * height > MAX_PIXELS:
        raise LimitError(
            f"The events span {width - 2:,} x {height - 2:,} pixels, and the limit is {MAX_PIXELS:,} in all. "
            "Check that x and y are pixel coordinates."
        )
    return np.full((height, width), value), left, top


@kernel
def _supported(events: np.ndarray, grid: np.ndarray, left: int, top: int, reach: int) -> np.ndarray:
    keep = np.empty(len(events), np.bool_)
    latest = grid.reshape(-1)
    row, one = np.uint64(grid.shape[1]), np.uint64(1)
    for i, event in enumerate(events):
        at = np.uint64((event.y - top) * grid.shape[1] + event.x - left)
        keep[i] = max(latest[at - one], latest[at + one], latest[at - row], latest[at + row]) > event.t - reach
        latest[at] = event.t
    return keep
