"""The steps that end a program. They write events, or what a second call then draws into the batch."""

import numpy as np

from tonicdp._base.checks import MOST_WINDOWS
from tonicdp._base.jit import helper, pick_eight, stay_scalar
from tonicdp._base.linking import array_at
from tonicdp._kernels.edges import OVER_TIME, cut, find_positions
from tonicdp._kernels.steps.columns import (
    HAS_PLACES,
    HAS_ROWS,
    HAS_SUBPIXELS,
    IS_SIGNED,
    NEEDS_OUT,
    NEEDS_SIDE,
    ONES,
    OUT_AT,
    PACKING,
    REFUSED,
    SIDE_AT,
    Columns,
    compact,
    count_kept,
    is_on_sensor,
    kept_range,
    last_of,
    least_polarity,
    step,
    wants,
)

#: What `to_records` writes to `side` for each event that has extra fields.
RIDERS = np.dtype([("place", np.int32), ("right", np.float32), ("down", np.float32)])
#: What `to_weights` writes to `out` for each event between pixels. `y_and_sign` is 2 * y, plus 1 for ON.
SPOTS = np.dtype([("x", np.uint32), ("y_and_sign", np.uint32), ("right", np.float32), ("down", np.float32)])


def _kept_first() -> np.ndarray:
    """For each set of eight flags, as the bits of a byte: the order for `pick_eight` that puts those set first."""
    is_clear = ~np.arange(256)[:, None] >> np.arange(8) & 1
    return (is_clear.argsort(axis=1, kind="stable") << 4 * np.arange(8)).sum(1)


_KEPT_FIRST = _kept_first()


@step
def to_records(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Write the events as `EVENT_DTYPE`. With `ints[0]`, OFF is -1 again if it came so."""
    state = events.state
    has_riders = state[HAS_PLACES] or state[HAS_SUBPIXELS]
    if has_riders:
        n = compact(events, n)
    count = count_kept(events.keep, n)
    at = state[OUT_AT]
    if len(events.out) < 32 * (at + count + 1):
        return wants(state, NEEDS_OUT, 32 * (at + count + 1))
    out = events.out.view(np.int64)[4 * at :]
    first, stop = kept_range(events.keep, n)
    x = events.x[first:]
    y = events.y[first:]
    t = events.t[first:]
    p = events.p[first:]
    if count == stop - first:
        for i in range(count):
            out[4 * i] = x[i]
            out[4 * i + 1] = y[i]
            out[4 * i + 2] = t[i]
            out[4 * i + 3] = p[i]
    else:
        _write_kept(events, n, out)
    if ints[0] and state[IS_SIGNED]:
        for i in range(count):
            out[4 * i + 3] -= out[4 * i + 3] == 0
    state[OUT_AT] += count
    return _write_riders(events, n, at) if has_riders else n


@helper
def _write_kept(events: Columns, n: int, out: np.ndarray) -> None:
    x, y, t, p = events.x, events.y, events.t, events.p
    marks = events.keep.view(np.uint8)
    at = np.uint64(0)
    for i in range(n):  # Writing each, and moving on past those kept, leaves no branch to mispredict.
        out[at] = x[i]
        out[at + np.uint64(1)] = y[i]
        out[at + np.uint64(2)] = t[i]
        out[at + np.uint64(3)] = p[i]
        at += np.uint64(4) * np.uint64(marks[i])


@helper
def _write_riders(events: Columns, n: int, at: int) -> int:
    if len(events.side) < 12 * (at + n):
        return wants(events.state, NEEDS_SIDE, 12 * (at + n))
    places = events.side.view(np.int32)[3 * at :]
    subpixels = events.side.view(np.float32)[3 * at :]
    place, right, down = events.place, events.right, events.down
    for i in range(n):
        places[3 * i] = place[i]
        subpixels[3 * i + 1] = right[i]
        subpixels[3 * i + 2] = down[i]
    return n


@helper
def frame_height(events: Columns, n: int, height: int) -> int:
    """Return the frames' height. Events with no y are put in one row, whatever a step has left in that column."""
    if events.state[HAS_ROWS]:
        return height
    y = events.y
    for i in range(n):
        y[i] = 0
    return 1


@helper
def find_cells(events: Columns, n: int, width: int, height: int, polarities: int, cells: np.ndarray) -> bool:
    """Write each event's place in a flattened frame. Returns whether all that are kept lie on the sensor."""
    x, y, p = events.x, events.y, events.p
    least_p = np.uint32(least_polarity(events, n, polarities))
    line = np.uint32(width)
    plane = np.uint32(width * height)
    most_x = most_y = most_p = np.uint32(0)
    for i in range(n):
        own_x = np.uint32(x[i])
        own_y = np.uint32(y[i])
        own_p = np.uint32(p[i] - least_p)
        cells[i] = np.uint32(own_p * plane) + np.uint32(own_y * line) + own_x
        most_x = max(most_x, own_x)
        most_y = max(most_y, own_y)
        most_p = max(most_p, own_p)
    are_all_on = most_x <= last_of(width) and most_y <= last_of(height) and most_p <= last_of(polarities)
    return are_all_on or is_on_sensor(events, n, width, height, polarities)


@helper
def _cut_kept(events: Columns, n: int, count: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Write the edges of the windows to `side`, with times turned into positions. Returns their number, or a code."""
    state = events.state
    first, stop = kept_range(events.keep, n)
    first_time = events.t[first] if count else 0
    last_time = events.t[stop - 1] if count else 0
    edges = events.side.view(np.int64)[2 * state[SIDE_AT] :]
    n_windows = cut(ints, floats, count, first_time, last_time, edges)
    if n_windows > MOST_WINDOWS:
        return REFUSED
    if 2 * n_windows > len(edges):
        return wants(state, NEEDS_SIDE, 16 * (state[SIDE_AT] + n_windows))
    if ints[OVER_TIME]:
        find_positions(events.t[:n], edges[: 2 * n_windows], events.down[:64].view(np.uint64))
    return n_windows


@step
def to_cells(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Write each event's cell to `out`, and each window's range of those cells to `side`.

    The arguments are the sensor's size, and then a way of cutting.
    """
    state = events.state
    at = state[OUT_AT]
    if len(events.out) < 4 * (at + n):
        return wants(state, NEEDS_OUT, 4 * (at + n))
    cells = events.out.view(np.uint32)[at:]
    if not find_cells(events, n, ints[0], frame_height(events, n, ints[1]), ints[2], cells):
        return REFUSED
    count = count_kept(events.keep, n)
    n_windows = _cut_kept(events, n, count, ints[3:], floats[3:])
    if n_windows < 0:
        return n_windows
    bounds = events.side.view(np.int64)[2 * state[SIDE_AT] :][: 2 * n_windows]
    if count < n:
        kept_before = events.place  # No later step needs that column.
        _close_up_cells(cells, events.keep, n, kept_before)
        if ints[3 + OVER_TIME]:
            _count_kept_before(events.keep, kept_before, bounds)
    for k in range(len(bounds)):
        bounds[k] = at + min(max(bounds[k], 0), count)
    state[OUT_AT] += count
    state[SIDE_AT] += n_windows
    return n


@helper
def _close_up_cells(cells: np.ndarray, keep: np.ndarray, n: int, kept_before: np.ndarray) -> None:
    """Move the cells of the events that are kept together, eight at a time, and note how many precede each eight."""
    words = keep[: n // 8 * 8].view(np.uint64)
    start = np.int64(cells.ctypes.data)
    at = 0
    for i in range(len(words)):
        flags = words[i]
        kept_before[i] = at
        pick_eight(start + 32 * i, _KEPT_FIRST[flags * PACKING >> np.uint64(56)], start + 4 * at)
        at += np.int64(flags * ONES >> np.uint64(56))
    kept_before[len(words)] = at
    for i in range(8 * len(words), n):
        cells[at] = cells[i]
        at += keep[i]


@helper
def _count_kept_before(keep: np.ndarray, kept_before: np.ndarray, positions: np.ndarray) -> None:
    """Replace each position by the number of events before it that are kept. See `_close_up_cells`."""
    stay_scalar()
    words = keep.view(np.uint64)
    for k in range(len(positions)):
        eight = positions[k] >> 3
        n_bits = np.uint64(8 * (positions[k] & 7))
        earlier_flags = words[eight] & (np.uint64(1) << n_bits) - np.uint64(1)
        positions[k] = kept_before[eight] + np.int64(earlier_flags * ONES >> np.uint64(56))


@step
def to_stacked_cells(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """As `to_cells`, for one window whose cells take in the time bins, and that may leave pixels out.

    The arguments are the sensor's size; the addresses of what each column and each row adds to a cell, where far below
    0 leaves the event out; the new width and height; the channels from one bin to the next, and from one polarity to
    the next; and a way of cutting.
    """
    state = events.state
    width = ints[0]
    height = ints[1]
    polarities = ints[2]
    columns_at = ints[3]
    lines_at = ints[4]
    new_width = ints[5]
    new_height = ints[6]
    n = compact(events, n)
    if not is_on_sensor(events, n, width, frame_height(events, n, height), polarities):
        return REFUSED
    if len(events.out) < 4 * (state[OUT_AT] + n):
        return wants(state, NEEDS_OUT, 4 * (state[OUT_AT] + n))
    n_bins = _cut_kept(events, n, n, ints[9:], floats[9:])
    if n_bins < 0:
        return n_bins
    bounds = events.side.view(np.int64)[2 * state[SIDE_AT] :]
    bins = bounds[: 2 * n_bins]
    channel = new_width * new_height if state[HAS_ROWS] else new_width
    bin_step = ints[7] * channel
    polarity_step = ints[8] * channel
    if new_width == width and new_height == height:
        stop = _stack_all(events, bins, width, bin_step, polarity_step)
    else:
        columns = array_at(columns_at, width, np.int64)
        lines = array_at(lines_at, height, np.int64) if state[HAS_ROWS] else np.zeros(1, np.int64)
        stop = _stack(events, bins, columns, lines, bin_step, polarity_step)
    bounds[0] = state[OUT_AT]
    bounds[1] = stop
    state[OUT_AT] = stop
    state[SIDE_AT] += 1
    return n


@helper
def _stack_all(events: Columns, bins: np.ndarray, width: int, bin_step: int, polarity_step: int) -> int:
    """Write the cells when no pixel is left out. With nothing to look up, the loop runs on vectors."""
    line = np.uint32(width)
    plane = np.uint32(polarity_step)
    at = events.state[OUT_AT]
    for k in range(len(bins) // 2):
        first = bins[2 * k]
        count = max(bins[2 * k + 1] - first, 0)
        x = events.x[first:]
        y = events.y[first:]
        p = events.p[first:]
        cells = events.out.view(np.uint32)[at:]
        origin = np.uint32(k * bin_step)
        for i in range(count):
            cells[i] = origin + np.uint32(p[i] * plane) + np.uint32(np.uint32(y[i]) * line) + np.uint32(x[i])
        at += count
    return at


@helper
def _stack(
    events: Columns, bins: np.ndarray, columns: np.ndarray, lines: np.ndarray, bin_step: int, polarity_step: int
) -> int:
    stay_scalar()
    x, y, p = events.x, events.y, events.p
    cells = events.out.view(np.uint32)
    at = np.uint64(events.state[OUT_AT])
    for k in range(len(bins) // 2):
        for i in range(np.uint64(bins[2 * k]), np.uint64(bins[2 * k + 1])):
            pixel = columns[np.uint32(x[i])] + lines[np.uint32(y[i])]
            cells[at] = k * bin_step + np.int64(p[i]) * polarity_step + max(pixel, 0)
            at += np.uint64(pixel >= 0)  # No branch, as the processor could not predict which are left out.
    return np.int64(at)


@step
def to_weights(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """For a voxel grid. Write each event's time since the first bin to `side`, and then the time of the last bin.

    `out` gets `2 * pixel + sign` for each, or `SPOTS` if they are rectified or the bins have fixed times. The arguments
    are the sensor's size, and whether there is a start and an end, each followed by its time.
    """
    state = events.state
    n = compact(events, n)
    if not is_on_sensor(events, n, ints[0], frame_height(events, n, ints[1]), ints[2]):
        return REFUSED
    x, y, t, p = events.x, events.y, events.t, events.p
    has_start = ints[3]
    has_end = ints[5]
    start = t[0] if n else 0
    end = t[n - 1] if n else 0
    if has_start:
        start = ints[4]
    if has_end:
        end = ints[6]
    first = 0
    stop = n
    while first < stop and t[first] < start:
        first += 1
    while stop > first and t[stop - 1] > end:
        stop -= 1
    count = stop - first
    words = 4 if state[HAS_SUBPIXELS] or has_start or has_end else 1
    if len(events.out) < 4 * words * (state[OUT_AT] + count):
        return wants(state, NEEDS_OUT, 4 * words * (state[OUT_AT] + count))
    if len(events.side) < 8 * (state[SIDE_AT] + count + 1):
        return wants(state, NEEDS_SIDE, 8 * (state[SIDE_AT] + count + 1))

    x = x[first:]
    y = y[first:]
    t = t[first:]
    p = p[first:]
    elapsed = events.side.view(np.int64)[state[SIDE_AT] :]
    for i in range(count):
        elapsed[i] = t[i] - start
    elapsed[count] = max(end - start, 1)
    out = events.out.view(np.uint32)[words * state[OUT_AT] :]
    if words == 1:
        width = np.uint32(ints[0])
        for i in range(count):
            out[i] = 2 * (np.uint32(y[i]) * width + np.uint32(x[i])) + (p[i] > 0)
    else:
        subpixels = out.view(np.float32)
        right = events.right[first:]
        down = events.down[first:]
        has_subpixels = state[HAS_SUBPIXELS]
        for i in range(count):
            out[4 * i] = x[i]
            out[4 * i + 1] = 2 * y[i] + (p[i] > 0)
            subpixels[4 * i + 2] = right[i] if has_subpixels else np.float32(0)
            subpixels[4 * i + 3] = down[i] if has_subpixels else np.float32(0)
    state[OUT_AT] += count
    state[SIDE_AT] += count + 1
    return n
