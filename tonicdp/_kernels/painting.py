"""Loops that draw samples into a batch, and the kernels that draw one.

A kernel is given `(out, step, row, ...)`. It draws item k of sample `row` from `out[k * step]` on, over zeros.
"""

import math
from typing import Any

import numpy as np

from tonicdp._base.jit import LINE_BYTES, finish_streaming, helper, inner, kernel, prefetch, stay_scalar, stream_line
from tonicdp._base.linking import array_at

_AHEAD = 48  # A large grid is not in the cache, so the cells of the event this far on are fetched early.
_PIECE_BYTES = 1_920  # From 2 kB on, memset uses a string instruction, which took a tenth longer.
_TILE_BYTES = 2**15  # It fits the processor's first cache.
_FAINTEST = 1e-300  # Below this, floats turn denormal and arithmetic slows a hundredfold.


@kernel
def paint_each(flat: np.ndarray, starts: np.ndarray, layout: tuple[int, int, int], arguments: Any) -> bool:
    """Clear each sample, and have the inner kernel draw it. Returns whether that gave True for any.

    `layout` is the step between items, their size, and how many to clear.
    """
    said = False
    for row in range(len(starts)):
        _clear(flat[starts[row] :], layout)  # Just before it is drawn, so that it is still in the cache.
        said |= bool(inner(flat[starts[row] :], layout[0], row, *arguments))
    return said


@kernel
def paint_each_aside(
    flat: np.ndarray,
    starts: np.ndarray,
    layout: tuple[int, int, int],
    lengths: np.ndarray,
    own: np.ndarray,
    arguments: Any,
) -> bool:
    """As `paint_each`, for sums that have to be made in the type of `own` and only then converted."""
    step, size, room = layout
    said = False
    for row in range(len(starts)):
        _clear(own, (size, size, lengths[row]))
        said |= bool(inner(own, size, row, *arguments))
        copy_items(own, flat[starts[row] :], step, size, lengths[row])
        _clear(flat[starts[row] + lengths[row] * step :], (step, size, room - lengths[row]))
    return said


@kernel
def _clear(out: np.ndarray, layout: tuple[int, int, int]) -> None:
    _fill(out, layout, 0)  # LLVM makes this a memset.


@helper
def _fill(out: np.ndarray, layout: tuple[int, int, int], value: Any) -> None:
    step, size, count = layout
    if step == size and count > 0:  # The items follow each other, so they are filled as one.
        size *= count
        count = 1
    for k in range(count):
        item = out[k * step :]
        for i in range(size):
            item[i] = value


@kernel
def copy_items(values: np.ndarray, out: np.ndarray, step: int, size: int, count: int) -> None:
    """Copy `count` items of `size` values, which follow each other in `values` and lie `step` apart in `out`."""
    if step == size:
        size *= count
        count = 1
    for k in range(count):
        source = values[k * size :]
        item = out[k * step :]
        for i in range(size):
            item[i] = source[i]


@kernel
def copy_each(
    flat: np.ndarray, starts: np.ndarray, layout: tuple[int, int, int], values: np.ndarray, lengths: np.ndarray
) -> None:
    """Draw samples whose arrays exist already, end to end in `values`. `layout` is as for `paint_each`."""
    step, size, n_to_clear = layout
    first = 0
    for row in range(len(starts)):
        out = flat[starts[row] :]
        copy_items(values[first * size :], out, step, size, lengths[row])
        _clear(out[lengths[row] * step :], (step, size, n_to_clear - lengths[row]))
        first += lengths[row]


@kernel
def copy_sequences(
    number_rows: np.ndarray,
    time_rows: np.ndarray,
    numbers: np.ndarray,
    times: np.ndarray,
    lengths: np.ndarray,
    number_padding: float,
    time_padding: float,
) -> None:
    """Fill a padded row for each sample, from the samples' numbers and times end to end."""
    _copy_padded(number_rows, numbers, lengths, number_padding)
    _copy_padded(time_rows, times, lengths, time_padding)


@helper
def _copy_padded(rows: np.ndarray, values: np.ndarray, lengths: np.ndarray, padding: float) -> None:
    first = 0
    for row, length in enumerate(lengths):
        copy_items(values[first:], rows[row], 1, 1, length)
        _fill(rows[row, length:], (1, 1, rows.shape[1] - length), padding)
        first += length


@kernel
def pad_each(
    flat: np.ndarray, starts: np.ndarray, layout: tuple[int, int, int], lengths: np.ndarray, value: Any
) -> None:
    """Put `value` after each sample. `layout` is the step between items, their size, and the padded length."""
    step, size, width = layout
    for row in range(len(starts)):
        _fill(flat[starts[row] + lengths[row] * step :], (step, size, width - lengths[row]), value)


@helper
def _clear_item(item: np.ndarray, size: int) -> None:
    """Clear what is about to be drawn in, which brings it into the cache."""
    length = _PIECE_BYTES // item.itemsize
    for start in range(0, size, length):
        piece = item[start:]
        for i in range(min(length, size - start)):
            piece[i] = 0


@helper
def _count(frame: np.ndarray, cells: np.ndarray, ceiling: int, is_clipped: bool) -> bool:
    """Add one at each cell. Returns whether a count would pass the ceiling, unless counts are clipped there anyway."""
    one = frame.dtype.type(1)  # With a plain 1, a float32 would be added to as a float64.
    overflows = False
    if len(cells) <= ceiling:
        for cell in cells:
            frame[cell] += one
    elif is_clipped:
        top = frame.dtype.type(ceiling)  # Each operation less lets more cache misses overlap.
        for cell in cells:
            frame[cell] += frame[cell] < top
    else:
        for cell in cells:
            if frame[cell] < ceiling:
                frame[cell] += one
            else:
                overflows = True
    return overflows


@helper
def _located(out: np.ndarray, side: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the cells, each window's range of them, and each sample's first window.

    It does as `cells_in`, whose views take longer in Python.
    """
    n_events = ends[0, -1]
    windows = ends[1]
    n_windows = windows[-1]
    cells = array_at(np.int64(out.ctypes.data), n_events, np.uint32)
    bounds = side.view(np.int64)[: 2 * n_windows].reshape(n_windows, 2)
    return cells, bounds, windows


@kernel
def count_each(
    flat: np.ndarray,
    starts: np.ndarray,
    layout: tuple[int, int, int],
    out: np.ndarray,
    side: np.ndarray,
    ends: np.ndarray,
    ceiling: int,
    is_clipped: bool,
) -> bool:
    """Count every sample's windows into its frames, from what `sinks.to_cells` has written.

    `layout` is as for `paint_each`, and the result as for `_count`.
    """
    step, size, n_to_clear = layout
    overflows = False
    # numba counts no references to arrays that are made from addresses. Counting would stall the clearing.
    flat = array_at(np.int64(flat.ctypes.data), len(flat), flat.dtype.type)
    cells, bounds, windows = _located(out, side, ends)
    for row in range(len(starts)):
        own = bounds[windows[row] : windows[row + 1]]
        for k in range(max(len(own), n_to_clear)):
            frame = flat[starts[row] + k * step :]
            if k < n_to_clear:
                _clear_item(frame, size)
            if k < len(own):
                overflows |= _count(frame, cells[own[k, 0] : own[k, 1]], ceiling, is_clipped)
    return overflows


@kernel
def stream_each(
    flat: np.ndarray,
    starts: np.ndarray,
    layout: tuple[int, int, int],
    out: np.ndarray,
    side: np.ndarray,
    ends: np.ndarray,
    ceiling: int,
    is_clipped: bool,
) -> bool:
    """Do as `count_each`, for a batch that is too large for the cache.

    A few frames at a time are counted in a tile that stays in the cache, so the batch is written once and never read.
    """
    step, size, n_to_clear = layout
    frames_a_tile = max(_TILE_BYTES // (size * flat.itemsize), 1) if step == size else 1
    memory = np.zeros(frames_a_tile * size, flat.dtype)
    tile = array_at(np.int64(memory.ctypes.data), len(memory), flat.dtype.type)
    cells, bounds, windows = _located(out, side, ends)
    overflows = False
    for row in range(len(starts)):
        n_windows = windows[row + 1] - windows[row]
        n_frames = max(n_windows, n_to_clear)
        for first in range(0, n_frames, frames_a_tile):
            stop = min(first + frames_a_tile, n_frames)
            target = np.int64(flat.ctypes.data) + (starts[row] + first * step) * flat.itemsize
            n_bytes = (stop - first) * size * flat.itemsize
            for k in range(first, min(stop, n_windows)):
                window = windows[row] + k
                own_cells = cells[bounds[window, 0] : bounds[window, 1]]
                overflows |= _count(tile[(k - first) * size :], own_cells, ceiling, is_clipped)
            _stream(np.int64(memory.ctypes.data), target, n_bytes)
    finish_streaming()
    return overflows


@helper
def _stream(source: int, target: int, n_bytes: int) -> None:
    """Move bytes from one address to another, and leave zeros behind. Only whole cache lines can be streamed."""
    first = min(-target % LINE_BYTES, n_bytes)
    stop = n_bytes - (n_bytes - first) % LINE_BYTES
    if stop < n_bytes:
        prefetch(target + stop)
    for at in range(first, stop, LINE_BYTES):
        stream_line(source + at, target + at)
    _move(source, target, first)
    _move(source + stop, target + stop, n_bytes - stop)


@helper
def _move(source: int, target: int, n_bytes: int) -> None:
    given = array_at(source, n_bytes, np.uint8)
    out = array_at(target, n_bytes, np.uint8)
    for i in range(n_bytes):
        out[i] = given[i]
        given[i] = 0


@kernel
def count_alone(
    out: np.ndarray, size: int, cells: np.ndarray, side: np.ndarray, count: int, ceiling: int, is_clipped: bool
) -> bool:
    """Count a lone sample over zeros, from the bytes that `sinks.to_cells` has written. Views take longer in Python."""
    own_cells = cells.view(np.uint32)
    bounds = side.view(np.int64)
    overflows = False
    for k in range(count):
        overflows |= _count(out[k * size :], own_cells[bounds[2 * k] : bounds[2 * k + 1]], ceiling, is_clipped)
    return overflows


@kernel
def highest_count(cells: np.ndarray, bounds: np.ndarray, size: int) -> int:
    """Return the most events that any cell has in one window."""
    counts = np.zeros(size, np.int64)
    highest = 0
    for k in range(len(bounds)):
        for cell in cells[bounds[k, 0] : bounds[k, 1]]:
            counts[cell] += 1
            highest = max(highest, counts[cell])
        for cell in cells[bounds[k, 0] : bounds[k, 1]]:
            counts[cell] = 0
    return highest


@kernel
def spread(
    out: np.ndarray,
    step: int,
    row: int,
    codes: np.ndarray,
    times: np.ndarray,
    offsets: np.ndarray,
    bins: int,
    last_bin: int,
) -> bool:
    """Draw one sample's voxel grid over zeros. See `sinks.to_weights`."""
    _spread(out, (step, 0, 0), codes[offsets[row] : offsets[row + 1]], times[offsets[row] + row :], bins, last_bin)
    return False


@kernel
def spread_each(
    flat: np.ndarray,
    starts: np.ndarray,
    layout: tuple[int, int, int],
    codes: np.ndarray,
    times: np.ndarray,
    offsets: np.ndarray,
    bins: int,
    last_bin: int,
) -> None:
    """Draw every sample's voxel grid, and clear each bin as its first event comes. `layout` is as for `paint_each`."""
    for row in range(len(starts)):
        own = codes[offsets[row] : offsets[row + 1]]
        _spread(flat[starts[row] :], layout, own, times[offsets[row] + row :], bins, last_bin)


@helper
def _spread(
    out: np.ndarray, layout: tuple[int, int, int], codes: np.ndarray, elapsed: np.ndarray, bins: int, last_bin: int
) -> None:
    """Share each event's sign between its two nearest time bins."""
    stay_scalar()
    step, size, n_to_clear = layout
    span = elapsed[len(codes)]
    address = np.int64(out.ctypes.data)
    cleared = 0
    for i in range(len(codes)):
        place = last_bin * float(elapsed[i]) / span
        k = int(place)
        while cleared < min(k + 2, n_to_clear):
            _clear_item(out[cleared * step :], size)
            cleared += 1
        pixel = np.int64(codes[i] >> 1)
        sign = 2 * np.int64(codes[i] & 1) - 1
        soon = address + out.itemsize * (k * step + np.int64(codes[min(i + _AHEAD, len(codes) - 1)] >> 1))
        prefetch(soon)
        prefetch(soon + out.itemsize * step)
        if k < bins:
            out[np.uint64(k * step + pixel)] += sign * (k + 1 - place)
        if k + 1 < bins:
            out[np.uint64((k + 1) * step + pixel)] += sign * (place - k)
    for k in range(cleared, n_to_clear):
        _clear_item(out[k * step :], size)


@kernel
def decay(
    out: np.ndarray,
    step: int,
    row: int,
    events: np.ndarray,
    cells: np.ndarray,
    bounds: np.ndarray,
    windows: np.ndarray,
    size: int,
    dt: float,
    tau: float,
) -> bool:
    """Draw time surfaces. Each is the last one faded, with the new events drawn over it."""
    fade = math.exp(-dt / tau)
    own = bounds[windows[row] : windows[row + 1]]
    for k in range(len(own)):
        surface = out[k * step :]
        before = out[max(k - 1, 0) * step :]
        if k > 0:
            for cell in range(size):
                surface[cell] = before[cell] * fade if before[cell] > _FAINTEST else 0.0
        for i in range(own[k, 0], own[k, 1]):
            surface[cells[i]] = math.exp((events[i].t - events[own[0, 0]].t - (k + 1) * dt) / tau)
    return False


@kernel
def sum_patches(
    events: np.ndarray,
    row: int,
    all_sums: np.ndarray,
    all_counts: np.ndarray,
    sensor: tuple[int, int],
    cell_size: int,
    reach: int,
    tau: float,
    exponential: bool,
) -> None:
    """Add up the time surfaces of `ToAveragedTimesurface`, and count the events of each cell.

    Each pixel keeps the total weight of its recent events, so the work does not grow with their rate.
    """
    sums = all_sums[row]
    counts = all_counts[row]
    width, height = sensor
    polarities = sums.shape[1]
    radius = sums.shape[2] // 2
    recent = np.zeros((polarities, height, width), np.int32)
    weight = np.zeros((polarities, height, width))
    as_of = np.zeros((polarities, height, width), np.int64)
    oldest = 0
    for event in events:
        while event.t - events[oldest].t > reach:
            old = events[oldest]
            at = (min(old.p, polarities - 1), old.y, old.x)
            recent[at] -= 1
            weight[at] -= _faded(1.0, 1, as_of[at] - old.t, tau, exponential)
            oldest += 1
        p = min(event.p, polarities - 1)
        left = event.x - event.x % cell_size
        top = event.y - event.y % cell_size
        cell = top // cell_size * -(-width // cell_size) + left // cell_size
        counts[cell, p] += 1
        sums[cell, p, radius, radius] += 1
        for y in range(max(event.y - radius, top), min(event.y + radius + 1, top + cell_size, height)):
            for x in range(max(event.x - radius, left), min(event.x + radius + 1, left + cell_size, width)):
                if recent[p, y, x]:
                    now = _faded(weight[p, y, x], recent[p, y, x], event.t - as_of[p, y, x], tau, exponential)
                    sums[cell, p, y - event.y + radius, x - event.x + radius] += now
        at = (p, event.y, event.x)
        if recent[at]:
            weight[at] = 1 + _faded(weight[at], recent[at], event.t - as_of[at], tau, exponential)
        else:
            weight[at] = 1
        as_of[at] = event.t
        recent[at] += 1


@kernel
def _faded(weight: float, n_events: int, age: int, tau: float, exponential: bool) -> float:
    """Return the total weight of some events, `age` microseconds later."""
    return weight * math.exp(-age / tau) if exponential else weight - n_events * age / (3 * tau)
