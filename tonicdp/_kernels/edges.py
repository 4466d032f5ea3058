"""The edges of windows, in exact integer arithmetic, and the events between them.

A way of cutting is a row of arguments, which `transforms.windows` makes. A time with a fraction is a whole number and
a part over `SCALE`, kept apart so as not to overflow. Times are whole, so rounding an edge up changes nothing.
"""

import math

import numpy as np

from tonicdp._base.checks import MOST_WINDOWS
from tonicdp._base.jit import helper, kernel

#: The ways of cutting.
TIME_WINDOWS, TIME_BINS, SPAN_BINS, COUNT_WINDOWS, COUNT_BINS, WHOLE_BINS, GIVEN_EDGES = range(7)
#: The places of the arguments, in the order of `transforms.windows.Cut`.
WAY, OVER_TIME, N_BINS, SCALE, HAS_START, START, START_PART, HAS_END, END, END_PART, WIDTH, WIDTH_PART = range(12)
STRIDE, KEEPS_INCOMPLETE, IS_LEGACY, CLOSES, BIN_STRIDE, BIN_WIDTH = range(12, 18)
OVERLAP, GOES_BY_FLOATS, FLOAT_START, FLOAT_STRIDE, FLOAT_WIDTH = range(18, 23)
#: With `GIVEN_EDGES`, the `N_BINS + 1` times follow from here on.
FIRST_EDGE = 23

_NO_END = 2**63 - 1
_MOST = 2**62


@helper
def _divided(a: int, b: int, c: int, d: int) -> tuple[int, int]:
    """`divmod(a * b + c, d)` with no overflow, for `a` from 0. A quotient beyond 2**63 is cut to 2**62."""
    if float(a) * b < 2.0**61:
        return divmod(a * b + c, d)
    if float(a // d) * b >= 2.0**63:
        return _MOST, 0
    quotient = remainder = 0
    for bit in range(62, -1, -1):  # Long multiplication of `a % d` by `b`.
        carried, remainder = divmod(2 * remainder, d)
        added, remainder = divmod(remainder + (a % d if b >> bit & 1 else 0), d)
        quotient = 2 * quotient + carried + added
    added, remainder = divmod(remainder + c, d)
    return a // d * b + quotient + added, remainder


@helper
def _step(
    edges: np.ndarray,
    count: int,
    start: tuple[int, int],
    stride: tuple[int, int],
    width: tuple[int, int],
    scale: int,
    limit: int,
) -> int:
    """Write the edges, if there is room. Window k starts at `start + k * stride`, and no edge is beyond `limit`."""
    if 2 * count > len(edges):
        return count
    at, at_part = start
    for k in range(count):
        end_part = at_part + width[1]
        edges[2 * k] = min(at + (at_part > 0), limit)
        edges[2 * k + 1] = min(_sum(at, width[0]) + (end_part > 0) + (end_part > scale), limit)
        at = _sum(at, stride[0])
        at_part += stride[1]
        if at_part >= scale:
            at += 1
            at_part -= scale
    return count


@helper
def _sum(time: int, duration: int) -> int:
    """Add a duration to a time. The sum stops short of overflowing, far beyond every event."""
    return time + duration if time < _NO_END - 4 - duration else _NO_END - 4


@helper
def _step_by_floats(edges: np.ndarray, count: int, start: float, stride: float, width: float) -> int:
    """Write Tonic's edges, which go through float64, if there is room."""
    if 2 * count > len(edges):
        return count
    for k in range(count):
        edges[2 * k] = math.ceil(min(k * stride + start, 9e18))
        edges[2 * k + 1] = math.ceil(min(k * stride + start + width, 9e18))
    return count


@helper
def _cover(edges: np.ndarray, ints: np.ndarray, origin: int, span: int, span_part: int) -> int:
    """Write bins that each share a part of their width with the next, the last ending with the span."""
    if span < 0 or (span == 0 and span_part < 0):
        span = span_part = 0
    count = ints[N_BINS]
    scale = ints[SCALE]
    parts = (count - 1) * ints[BIN_STRIDE] + ints[BIN_WIDTH]
    stride = _divided(span, scale * ints[BIN_STRIDE], span_part * ints[BIN_STRIDE], scale * parts)
    width = _divided(span, scale * ints[BIN_WIDTH], span_part * ints[BIN_WIDTH], scale * parts)
    return _step(edges, count, (origin, ints[START_PART] * parts), stride, width, scale * parts, _NO_END)


@helper
def _count(ints: np.ndarray, span: int, span_part: int) -> tuple[int, bool]:
    """Return the number of windows of a fixed width, and whether the last ends exactly with the span."""
    if span < ints[WIDTH]:
        return 1, False
    further, left = _divided(span - ints[WIDTH], ints[SCALE], span_part - ints[WIDTH_PART], ints[STRIDE])
    if further < 0:
        return 1, False
    return min(further, _MOST // 4) + (ints[KEEPS_INCOMPLETE] != 0 and left > 0) + 1, left == 0


@helper
def cut(ints: np.ndarray, floats: np.ndarray, n: int, first: int, last: int, edges: np.ndarray) -> int:
    """Return the number of windows of a recording. If there is room, `edges` gets the start and end of each."""
    way = ints[WAY]
    scale = ints[SCALE]
    count = ints[N_BINS]
    if count > MOST_WINDOWS:  # The caller refuses so many, and twice their number might overflow.
        return count
    origin = ints[START] if ints[HAS_START] else first
    span = (ints[END] if ints[HAS_END] else last) - origin
    span_part = ints[END_PART] - ints[START_PART]
    stride = divmod(ints[STRIDE], scale)
    width = ints[WIDTH], ints[WIDTH_PART]
    last_end = _NO_END  # Unless the last window has an end of its own.
    closes = ints[CLOSES]

    if way == TIME_WINDOWS:
        if n == 0 and not (ints[HAS_START] and ints[HAS_END]):
            span = span_part = 0
        count, is_flush = _count(ints, span, span_part)
        if is_flush and ints[KEEPS_INCOMPLETE] and not (ints[HAS_END] or ints[IS_LEGACY]) and stride <= width:
            count += 1  # The last event lies on the last window's open end.
        if ints[GOES_BY_FLOATS]:
            start = floats[FLOAT_START] if ints[HAS_START] else float(first)
            _step_by_floats(edges, count, start, floats[FLOAT_STRIDE], floats[FLOAT_WIDTH])
        else:
            limit = ints[END] + (ints[END_PART] > 0) if ints[HAS_END] and not ints[IS_LEGACY] else _NO_END
            _step(edges, count, (origin, ints[START_PART]), stride, width, scale, limit)
    elif way == TIME_BINS:
        whole_origin = origin + (ints[START_PART] > 0)
        size = (last - whole_origin) // count
        # Tonic has no bins that stop at an end, and those of no width would count nothing.
        if not ints[IS_LEGACY] or ints[HAS_END] or size < 1:
            _cover(edges, ints, origin, span + (not ints[HAS_END]), span_part)
        elif floats[OVERLAP]:
            wide = size * (1 + floats[OVERLAP])
            _step_by_floats(edges, count, float(whole_origin), wide * (1 - floats[OVERLAP]), wide)
        else:
            _step(edges, count, (whole_origin, 0), (size, 0), (size, 0), 1, _NO_END)
    elif way == SPAN_BINS:
        _cover(edges, ints, origin, span, 1 if span == 0 and span_part == 0 else span_part)
        closes = 1 - ints[HAS_END]
    elif way == GIVEN_EDGES:
        if 2 * count <= len(edges):
            for k in range(count):
                edges[2 * k] = ints[FIRST_EDGE + k]
                edges[2 * k + 1] = ints[FIRST_EDGE + k + 1]
    elif way == COUNT_WINDOWS:
        count, _ = _count(ints, n, 0)
        # These edges round down, which is rounding up from just above the number before.
        first_edge = (-1, 1) if scale > 1 else (0, 0)
        _step(edges, count, first_edge, stride, width, scale, n)
    elif way == COUNT_BINS and not ints[IS_LEGACY]:
        _cover(edges, ints, 0, n, 0)
    elif way == COUNT_BINS:
        size = math.floor(n // count * (1 + floats[OVERLAP]))
        _step(edges, count, (0, 0), (math.floor(size * (1 - floats[OVERLAP])), 0), (size, 0), 1, n)
    else:
        if not ints[OVER_TIME]:
            origin = 0
            span = n
        size = max(span, 0) // count
        _step(edges, count, (origin, 0), (size, 0), (size, 0), 1, _NO_END)
        last_end = origin + max(span, 0) + (ints[OVER_TIME] != 0 and not ints[HAS_END] and span >= 0)

    if 2 * count <= len(edges):
        if last_end == _NO_END:
            edges[2 * count - 1] += closes
        else:
            edges[2 * count - 1] = last_end
    return count


@kernel
def cut_each(ints: np.ndarray, floats: np.ndarray, spans: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """As `cut`, for recordings with these `Events.spans`.

    Returns all the windows as rows of start and end, and where each recording's begin. If one recording has too many,
    the third result is their number, and the others mean nothing.
    """
    windows = np.zeros(spans.shape[1] + 1, np.int64)
    no_room = np.empty(0, np.int64)
    for row in range(spans.shape[1]):
        count = cut(ints, floats, spans[0, row], spans[1, row], spans[2, row], no_room)
        if count > MOST_WINDOWS:
            return no_room.reshape(0, 2), windows, count
        windows[row + 1] = windows[row] + count
    edges = np.empty(2 * windows[-1], np.int64)
    for row in range(spans.shape[1]):
        cut(ints, floats, spans[0, row], spans[1, row], spans[2, row], edges[2 * windows[row] :])
    return edges.reshape(windows[-1], 2), windows, 0


@helper
def find_positions(times: np.ndarray, edges: np.ndarray, positions: np.ndarray) -> None:
    """Replace each edge by the position of the first of the sorted `times` that is not before it.

    `positions` is room for some of them. Their binary searches go in step, so that none waits for another.
    """
    for start in range(0, len(edges), len(positions)):
        some = edges[start : start + len(positions)]
        for k in range(len(some)):
            positions[k] = 0
        left = len(times) + 1
        while left > 1:
            half = np.uint64(left >> 1)
            for k in range(len(some)):
                positions[k] += half * np.uint64(times[positions[k] + half - np.uint64(1)] < some[k])
            left -= left >> 1
        for k in range(len(some)):
            some[k] = positions[k]


@kernel
def find_bounds(
    events: np.ndarray, offsets: np.ndarray, edges: np.ndarray, windows: np.ndarray, over_time: bool
) -> None:
    """Replace the edges of recordings that lie end to end by indices into `events`. See `cut_each`."""
    positions = np.empty(32, np.uint64)
    for row in range(len(offsets) - 1):
        own = edges[2 * windows[row] : 2 * windows[row + 1]]
        if over_time:
            find_positions(events[offsets[row] : offsets[row + 1]]["t"], own, positions)
        for k in range(len(own)):
            own[k] += offsets[row]
