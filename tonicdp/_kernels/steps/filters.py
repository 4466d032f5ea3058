"""The steps that keep something for each pixel, and the one that adds noise."""

import numpy as np

from tonicdp._base.checks import MOST_WINDOWS
from tonicdp._base.jit import helper, kernel, prefetch, stay_scalar
from tonicdp._base.linking import array_at
from tonicdp._kernels.edges import cut
from tonicdp._kernels.randomness import below, between, next_word
from tonicdp._kernels.steps.columns import (
    HAS_PLACES,
    HAS_ROWS,
    HAS_SUBPIXELS,
    MAX_PIXELS,
    NEEDS_ROOM,
    REFUSED,
    TIME_LIMIT,
    Columns,
    compact,
    keep_all,
    order_of,
    range_of,
    step,
    wants,
)
from tonicdp._kernels.steps.timing import span_of

#: The left, top, width and height of a table with a cell for each pixel.
Grid = tuple[int, int, int, int]
#: A stream is filtered so many events at a time, which are then still in the processor's cache to be moved together.
_BLOCK = 128


@helper
def _grid_around(events: Columns, n: int) -> Grid:
    """Return a grid that holds the events and pixel (0, 0), with a margin of one."""
    left, right = range_of(events.x, n)
    top, bottom = range_of(events.y, n)
    return left - 1, top - 1, right - left + 3, bottom - top + 3


@helper
def _is_too_large(grid: Grid) -> bool:
    _, _, width, height = grid
    return float(width) * height > MAX_PIXELS


@helper
def _n_cells(grid: Grid) -> int:
    _, _, width, height = grid
    return width * height


@helper
def _cell(x: int, y: int, grid: Grid) -> np.uint64:
    left, top, width, _ = grid
    return np.uint64((y - top) * width + x - left)


@helper
def _needs_wide_clock(t: np.ndarray, n: int, reach: int) -> bool:
    """Whether a pixel's time needs eight bytes. Four keep twice as much in the cache."""
    return t[n - 1] - t[0] >= 2**31 - 2 - reach


@step
def denoise(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Drop the events that have no recent neighbour.

    The arguments are how long an event supports its neighbours, whether every pixel fired at time 0, and whether the
    diagonals are neighbours too.
    """
    n = compact(events, n)
    grid = _grid_around(events, n)
    if _is_too_large(grid):
        return REFUSED
    if n == 0:
        return n
    reach = ints[0]
    if _needs_wide_clock(events.t, n, reach):
        _denoise(events, n, grid, np.zeros(_n_cells(grid), np.uint64), ints)
    else:
        _denoise(events, n, grid, np.zeros(_n_cells(grid), np.uint32), ints)
    return n


@helper
def _denoise(events: Columns, n: int, grid: Grid, times: np.ndarray, ints: np.ndarray) -> None:
    reach = ints[0]
    fired_at_zero = ints[1] != 0
    with_diagonals = ints[2] != 0
    first = events.t[0]
    if fired_at_zero and first <= reach:
        _denoise_as_tonic(events, n, grid, times, reach)
    else:
        _keep_supported(events.x[:n], events.y, events.t, events.keep, grid, times, first, reach, with_diagonals)


@helper
def _keep_supported(
    x: np.ndarray,
    y: np.ndarray,
    t: np.ndarray,
    keep: np.ndarray,
    grid: Grid,
    until: np.ndarray,
    origin: int,
    reach: int,
    with_diagonals: bool,
) -> None:
    """Flag the events with a recent neighbour. `until` has the time, since `origin`, when each pixel's support ends.

    An event writes to its neighbours, which is much quicker than reading them, as nothing has to wait for a write.
    """
    _, _, width, _ = grid
    one = np.uint64(1)
    for i in range(len(x)):
        at = _cell(x[i], y[i], grid)
        above = at - np.uint64(width)
        under = at + np.uint64(width)
        elapsed = np.uint64(t[i] - origin)
        end = elapsed + np.uint64(reach)
        keep[i] = elapsed < until[at]
        until[at - one] = end
        until[at + one] = end
        if with_diagonals:  # In this order, the compiler joins neighbouring writes.
            until[above - one] = until[above] = until[above + one] = end
            until[under - one] = until[under] = until[under + one] = end
        else:
            until[above] = end
            until[under] = end


@helper
def _denoise_as_tonic(events: Columns, n: int, grid: Grid, latest: np.ndarray, reach: int) -> None:
    """Denoise as if every pixel had fired at time 0, which may be later than the events.

    `latest` gets each pixel's last time. It counts from out of every event's reach, so that 0 stands for never.
    """
    stay_scalar()
    left, top, width, height = grid
    x, y, t, keep = events.x, events.y, events.t, events.keep
    first = t[0]
    lead = np.uint64(reach + 1)
    zero = np.uint64(min(-first, t[n - 1] - first)) + lead  # No later time is needed to support them all.
    for row in range(-top, height - 1):
        for column in range(-left, width - 1):
            latest[row * width + column] = zero
    down = np.uint64(width)
    one = np.uint64(1)
    for i in range(n):
        at = _cell(x[i], y[i], grid)
        elapsed = np.uint64(t[i] - first)
        nearby = max(max(latest[at - one], latest[at + one]), max(latest[at - down], latest[at + down]))
        keep[i] = nearby > elapsed + one
        latest[at] = elapsed + lead


@step
def refractory(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Drop the events that follow their pixel's last one too soon. The period is from the range in the arguments."""
    period = ints[0] if ints[0] == ints[1] else np.int64(between(events.rng, floats[0], floats[1]))
    n = compact(events, n)
    grid = _grid_around(events, n)
    if _is_too_large(grid):
        return REFUSED
    if n == 0:
        return n
    x, y, t, keep = events.x[:n], events.y, events.t, events.keep
    if _needs_wide_clock(t, n, period):
        _keep_rested(x, y, t, keep, grid, np.zeros(_n_cells(grid), np.uint64), t[0], period)
    else:
        _keep_rested(x, y, t, keep, grid, np.zeros(_n_cells(grid), np.uint32), t[0], period)
    return n


@helper
def _keep_rested(
    x: np.ndarray,
    y: np.ndarray,
    t: np.ndarray,
    keep: np.ndarray,
    grid: Grid,
    ready: np.ndarray,
    origin: int,
    period: int,
) -> None:
    """Flag the events whose pixel has rested. `ready` has the time, since `origin`, from which each may fire again."""
    for i in range(len(x)):
        at = _cell(x[i], y[i], grid)
        elapsed = np.uint64(t[i] - origin)
        keep[i] = ready[at] <= elapsed
        ready[at] = elapsed + np.uint64(period + 1)


@kernel
def filter_stream(
    events: np.ndarray,
    keep: np.ndarray,
    grid: Grid,
    times: np.ndarray,
    origin: int,
    reach: int,
    neighbours: int,
) -> int:
    """Filter the next events of a stream as `denoise` does or, with no neighbours, as `refractory` does.

    `times` is their table, which counts from `origin` and is kept from call to call. The grid has to hold the events
    with a margin of one. Those that are kept are flagged in `keep` and moved to the front. Returns their number.
    """
    # numba counts no references to arrays that are made from addresses, which each block would pay for.
    events = array_at(np.int64(events.ctypes.data), len(events), events.dtype)
    keep = array_at(np.int64(keep.ctypes.data), len(keep), np.bool_)
    times = array_at(np.int64(times.ctypes.data), len(times), times.dtype.type)
    count = np.uint64(0)
    for first in range(0, len(events), _BLOCK):
        block = events[first : first + _BLOCK]
        flags = keep[first : first + _BLOCK]
        if neighbours:
            _keep_supported(block["x"], block["y"], block["t"], flags, grid, times, origin, reach, neighbours == 8)
        else:
            _keep_rested(block["x"], block["y"], block["t"], flags, grid, times, origin, reach)
        later_block = np.int64(events.ctypes.data) + (first + 2 * _BLOCK) * events.itemsize
        for i in range(len(block)):  # Writing each, and moving on past those kept, leaves no branch to mispredict.
            prefetch(later_block + i * events.itemsize)
            events[count] = block[i]
            count += np.uint64(flags[i])
    return np.int64(count)


@step
def decimate(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Keep every so many events of each pixel, as the argument says."""
    n = compact(events, n)
    grid = _grid_around(events, n)
    if _is_too_large(grid):
        return REFUSED
    x, y, keep = events.x, events.y, events.keep
    seen = np.zeros(_n_cells(grid), np.int32)
    every = ints[0]
    for i in range(n):
        at = _cell(x[i], y[i], grid)
        count = seen[at] + 1
        keep[i] = count == every
        seen[at] = count * (count != every)
    return n


@step
def drop_pixels(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Drop the pixels that are listed or hot. A recording with no duration has no rates, and so no hot pixels.

    The arguments are the address and the number of the listed pairs, the highest rate in Hz or 0, and whether to refuse
    a recording in which one event exceeds that.
    """
    n = compact(events, n)
    grid = _grid_around(events, n)
    span = events.t[n - 1] - events.t[0] if n else 0
    most = floats[2] * span * 1e-6 if span and floats[2] else np.inf
    if _is_too_large(grid) or (most < 1 and ints[3]):
        return REFUSED
    x, y, keep = events.x, events.y, events.keep
    counts = np.zeros(_n_cells(grid), np.int32)
    if most < np.inf:
        for i in range(n):
            counts[_cell(x[i], y[i], grid)] += 1
    left, top, width, height = grid
    listed = array_at(ints[0], 2 * ints[1], np.int64)
    for k in range(ints[1]):
        if listed[2 * k] < left + width and listed[2 * k + 1] < top + height:
            counts[_cell(listed[2 * k], listed[2 * k + 1], grid)] = -1
    _keep_sound(x[:n], y, keep, counts, grid, most)
    return n


@helper
def _keep_sound(x: np.ndarray, y: np.ndarray, keep: np.ndarray, counts: np.ndarray, grid: Grid, most: float) -> None:
    """Keep the events of the pixels that count at most `most`. A count of -1 is huge as an unsigned number."""
    stay_scalar()
    highest = np.uint32(min(most, 2.0**31))
    for i in range(len(x)):
        keep[i] = np.uint32(counts[_cell(x[i], y[i], grid)]) <= highest


@step
def add_noise(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Add events at random pixels and times, each after any that has the same time.

    The arguments are the sensor's size, and a range for the number of events.
    """
    rng = events.rng
    next_word(rng)  # It counts as random even on a sample with no events.
    n = compact(events, n)
    count = np.int64(between(rng, floats[3], floats[4])) if n else 0
    if count >= len(events.t) - n:
        return wants(events.state, NEEDS_ROOM, n + count + 1)
    x, y, t, p, place, right, down = events.x, events.y, events.t, events.p, events.place, events.right, events.down
    times = np.empty(count, np.int64)
    for k in range(count):
        times[k] = t[0] + below(rng, max(t[n - 1] - t[0], 1))
    order = order_of(times)
    own_polarity = p[0]
    has_riders = events.state[HAS_PLACES] or events.state[HAS_SUBPIXELS]
    i = n - 1
    for k in range(count - 1, -1, -1):  # Merged from the end, in place.
        time = times[order[k]]
        while i >= 0 and t[i] > time:
            old = np.uint64(i)
            new = np.uint64(i + k + 1)
            x[new] = x[old]
            y[new] = y[old]
            t[new] = t[old]
            p[new] = p[old]
            if has_riders:
                place[new] = place[old]
                right[new] = right[old]
                down[new] = down[old]
            i -= 1
        at = i + k + 1
        x[at] = below(rng, min(ints[0], 2**31))
        y[at] = below(rng, min(ints[1], 2**31)) if events.state[HAS_ROWS] else 0
        t[at] = time
        p[at] = own_polarity if ints[2] == 1 else np.uint8(below(rng, min(ints[2], 256)))
        place[at] = -1
        right[at] = 0
        down[at] = 0
    keep_all(events.keep, n + count)
    return n + count


@step
def integrate(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Replace compact events on the sensor by what integrating pixels emit, or by the rises in that.

    The arguments are the width and height; the threshold; the windows in a step of time, or 0 for the integrator
    itself; the length of a step; and a way of cutting.
    """
    width = ints[0]
    pixels = ints[0] * ints[1]
    parts = ints[3]
    first, _ = span_of(events, n)
    last = events.t[n - 1] if n else first
    n_windows = cut(ints[5:], floats[5:], n, first, last, ints[:0])
    if n_windows > MOST_WINDOWS or pixels > MAX_PIXELS or last - first >= TIME_LIMIT:
        return REFUSED
    edges = np.empty(2 * n_windows, np.int64)
    cut(ints[5:], floats[5:], n, first, last, edges)
    codes = _emissions(events, n, edges, width, pixels, ints[2], parts)
    codes = codes[order_of(codes)]
    if parts:
        codes = _rises(codes, 2 * pixels)
    x, y, t, p = events.x, events.y, events.t, events.p
    for i in range(len(codes)):
        moment, cell = divmod(codes[i], 2 * pixels)
        pixel = cell // 2 if parts else cell % pixels
        y[i], x[i] = divmod(pixel, width)
        t[i] = moment * ints[4] if ints[4] == floats[4] else np.int64(moment * floats[4])
        p[i] = cell % 2 if parts else cell < pixels
    events.state[HAS_PLACES] = events.state[HAS_SUBPIXELS] = 0
    return len(codes)


@helper
def _emissions(
    events: Columns, n: int, edges: np.ndarray, width: int, pixels: int, threshold: int, parts: int
) -> np.ndarray:
    """Return a code for each spike, which sorts as they are to be ordered. A pixel crosses only after an event."""
    x, y, t, p = events.x, events.y, events.t, events.p
    potential = np.zeros(pixels, np.int32)
    codes = np.empty(n, np.int64)
    count = stop = 0
    for window in range(len(edges) // 2):
        start = stop
        while stop < n and t[stop] < edges[2 * window + 1]:
            potential[y[stop] * width + x[stop]] += 1 if p[stop] else -1
            stop += 1
        for i in range(start, stop):
            pixel = y[i] * width + x[i]
            if abs(potential[pixel]) >= threshold:
                is_on = potential[pixel] > 0
                if parts:
                    codes[count] = window // parts * 2 * pixels + 2 * pixel + is_on
                else:
                    codes[count] = window * 2 * pixels + (0 if is_on else pixels) + pixel
                potential[pixel] = 0
                count += 1
    return codes[:count]


@helper
def _rises(codes: np.ndarray, cells: int) -> np.ndarray:
    """Return those of some sorted codes whose cells fire more often in the next step than in this one."""
    rises = np.empty(len(codes), np.int64)
    count = at = behind = 0
    while at < len(codes):
        code = codes[at]
        change = 0
        while at < len(codes) and codes[at] == code:
            change += 1
            at += 1
        while codes[behind] <= code - cells:
            change -= codes[behind] == code - cells
            behind += 1
        if code >= cells and change > 0:
            rises[count] = code - cells
            count += 1
    return rises[:count]
