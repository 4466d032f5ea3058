"""Removing noise, and adding it."""

import math

import numpy as np

from tonicdp._kernels import kernel
from tonicdp._random import rng
from tonicdp.events import admit, core, has_rows, sorted_by_time
from tonicdp.transforms.functional.arguments import (
    Count,
    NaturalOrRange,
    NotNegativeOrRange,
    Positive,
    Sensor,
    checked,
    draw,
)
from tonicdp.transforms.functional.pixels import Grid, cell_of, grid_around
from tonicdp.transforms.functional.selection import select

_NEVER = -(2**63)


@checked
def denoise(events: np.ndarray, filter_time: Positive = 10_000, *, legacy: bool = False) -> np.ndarray:
    """Keep events that follow one on a neighbouring pixel within `filter_time`. See `Denoise`."""
    events, extent = admit(events)
    return select(
        events, _supported(core(events), grid_around(extent), math.ceil(filter_time), 0 if legacy else _NEVER)
    )


@checked
def refractory_period(events: np.ndarray, delta: NotNegativeOrRange) -> np.ndarray:
    """Drop events that follow their pixel's last by `delta` or less. See `RefractoryPeriod`."""
    events, extent = admit(events)
    return select(events, _rested(core(events), grid_around(extent), int(draw(delta))))


@checked
def decimation(events: np.ndarray, n: Count) -> np.ndarray:
    """Keep every n-th event of each pixel. See `Decimation`."""
    events, extent = admit(events)
    return select(events, _every_nth(core(events), grid_around(extent), n))


@checked
def uniform_noise(events: np.ndarray, sensor_size: Sensor, n: NaturalOrRange) -> np.ndarray:
    """Add `n` events spread evenly over the sensor and the recording. See `UniformNoise`."""
    events, extent = admit(events, sensor_size)
    if len(events) == 0:
        return events
    random, (width, height, polarities) = rng(), sensor_size
    noise = np.zeros(int(draw(n)), events.dtype)
    first, last = events["t"][[0, -1]]
    noise["t"] = random.integers(first, max(last, first + 1), len(noise))
    noise["x"] = random.integers(width, size=len(noise))
    noise["p"] = extent.max_p if polarities == 1 else random.integers(polarities, size=len(noise))
    if has_rows(events):
        noise["y"] = random.integers(height, size=len(noise))
    noise = sorted_by_time(noise)
    # After the recording's own events of the same time, as a stable sort would put it.
    places = np.searchsorted(events["t"], noise["t"], side="right")
    rows = np.dtype((np.void, events.itemsize))
    return np.insert(events.view(rows), places, noise.view(rows)).view(events.dtype)


@kernel
def _supported(events: np.ndarray, grid: Grid, reach: int, at_first: int) -> np.ndarray:
    latest = np.full(grid.width * grid.height, _NEVER)
    latest.reshape(grid.height, grid.width)[-grid.top : -1, -grid.left : -1] = at_first
    keep = np.empty(len(events), np.bool_)
    row, one = np.uint64(grid.width), np.uint64(1)
    for i in range(len(events)):
        at, since = cell_of(events[i], grid), events[i].t - reach
        beside = (latest[at - one] > since) | (latest[at + one] > since)
        keep[i] = beside | (latest[at - row] > since) | (latest[at + row] > since)
        latest[at] = events[i].t
    return keep


@kernel
def _rested(events: np.ndarray, grid: Grid, delta: int) -> np.ndarray:
    latest = np.full(grid.width * grid.height, _NEVER)
    keep = np.empty(len(events), np.bool_)
    for i in range(len(events)):
        at = cell_of(events[i], grid)
        keep[i] = latest[at] < events[i].t - delta
        latest[at] = events[i].t
    return keep


@kernel
def _every_nth(events: np.ndarray, grid: Grid, n: int) -> np.ndarray:
    seen = np.zeros(grid.width * grid.height, np.uint32)
    keep = np.empty(len(events), np.bool_)
    for i in range(len(events)):
        at = cell_of(events[i], grid)
        count = seen[at] + 1
        keep[i] = count == n
        seen[at] = count * (count != n)
    return keep
