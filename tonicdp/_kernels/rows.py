"""Loops over recordings that lie end to end. Recording `row` is `events[offsets[row] : offsets[row + 1]]`."""

from typing import Any

import numpy as np

from tonicdp._base.jit import helper, inner, kernel, stay_scalar

_DIGIT_BITS = 11


@kernel
def edit_each(events: np.ndarray, offsets: np.ndarray, arguments: Any) -> None:
    for row in range(len(offsets) - 1):
        inner(events[offsets[row] : offsets[row + 1]], row, *arguments)


@kernel
def keep_marked(events: np.ndarray, keep: np.ndarray, row: int) -> None:
    """For a mask that is filled already."""


@kernel
def keep_each(events: np.ndarray, offsets: np.ndarray, mask: np.ndarray, kept: np.ndarray, arguments: Any) -> Any:
    """Returns the offsets into `kept`, which may be `events` itself."""
    ends, count = np.zeros(len(offsets), np.int64), np.uint64(0)
    for row in range(len(offsets) - 1):
        own, keep = events[offsets[row] : offsets[row + 1]], mask[offsets[row] : offsets[row + 1]]
        inner(own, keep, row, *arguments)
        is_in_place = count == offsets[row] and kept.ctypes.data == events.ctypes.data and keep.all()
        count += np.uint64(len(own) * is_in_place)
        # Writing every event and advancing past those kept leaves no branch to mispredict.
        for i in range(0 if is_in_place else len(own)):
            kept[count] = own[i]
            count += np.uint64(keep[i])
        ends[row + 1] = count
    return ends


@kernel
def survey(events: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """For each recording and then for all: whether time steps back, then the least and greatest x, y and p."""
    stay_scalar()
    table = np.empty((len(offsets), 7), np.int64)
    is_first = True
    for row in range(len(offsets)):
        for column in range(7):
            table[row, column] = -1 if column and column % 2 == 0 else 0
    for row in range(len(offsets) - 1):
        own = events[offsets[row] : offsets[row + 1]]
        if len(own) == 0:
            continue
        min_x = max_x = own[0].x
        min_y = max_y = own[0].y
        min_p = max_p = own[0].p
        steps_back, previous = False, own[0].t
        for i in range(len(own)):
            event = own[i]
            min_x, max_x = min(min_x, event.x), max(max_x, event.x)
            min_y, max_y = min(min_y, event.y), max(max_y, event.y)
            min_p, max_p = min(min_p, event.p), max(max_p, event.p)
            steps_back |= event.t < previous
            previous = event.t
        for column, value in enumerate((np.int64(steps_back), min_x, max_x, min_y, max_y, min_p, max_p)):
            table[row, column], so_far = value, value if is_first else table[-1, column]
            table[-1, column] = min(so_far, value) if column % 2 else max(so_far, value)
        is_first = False
    return table


@kernel
def spans(events: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Three rows: each recording's number of events, first time and last time. An empty one has zeros."""
    table = np.zeros((3, len(offsets) - 1), np.int64)
    for row in range(len(offsets) - 1):
        own = events[offsets[row] : offsets[row + 1]]
        if len(own):
            table[0, row], table[1, row], table[2, row] = len(own), own[0].t, own[-1].t
    return table


@helper
def radix_order(values: np.ndarray, offset: int, order: np.ndarray, spare: np.ndarray) -> None:
    """Fill `order` with the indices that sort int64 values, stably, plus `offset`."""
    stay_scalar()
    low = high = values[0] if len(values) else 0
    is_sorted = True
    for i in range(len(values)):
        is_sorted &= values[i] >= high
        low = min(low, values[i])
        high = max(high, values[i])
        order[i] = i
    digits = 0
    while not is_sorted and digits * _DIGIT_BITS < 64 and np.uint64(high - low) >> np.uint64(digits * _DIGIT_BITS):
        digits += 1
    places = np.empty(1 << _DIGIT_BITS, np.int64)
    mask = np.uint64(len(places) - 1)
    source, target = order, spare
    for digit in range(digits):
        shift = np.uint64(digit * _DIGIT_BITS)
        for k in range(len(places)):
            places[k] = 0
        for i in range(len(values)):
            places[np.uint64(values[i] - low) >> shift & mask] += 1
        total = 0
        for k in range(len(places)):
            places[k], total = total, total + places[k]
        for i in range(len(values)):
            key = np.uint64(values[np.uint64(source[i])] - low) >> shift & mask
            target[np.uint64(places[key])] = source[i]
            places[key] += 1
        source, target = target, source
    for i in range(len(values)):
        order[i] = source[i] + offset


@kernel
def time_order(events: np.ndarray, offsets: np.ndarray, order: np.ndarray, spare: np.ndarray) -> None:
    """Fill `order` with the indices that sort each recording by time, stably."""
    for row in range(len(offsets) - 1):
        start, stop = offsets[row], offsets[row + 1]
        radix_order(events["t"][start:stop], start, order[start:stop], spare[start:stop])


@kernel
def unsign_polarities(events: np.ndarray, row: int) -> None:
    stay_scalar()
    for i in range(len(events)):
        events[i].p = max(events[i].p, 0)


@kernel
def merge(
    events: np.ndarray, offsets: np.ndarray, added: np.ndarray, starts: np.ndarray, merged: np.ndarray
) -> np.ndarray:
    """Returns which of the merged events are from `events`."""
    is_own = np.empty(len(merged), np.bool_)
    for row in range(len(offsets) - 1):
        i, j = np.uint64(offsets[row]), np.uint64(starts[row])
        for at in range(i + j, np.uint64(offsets[row + 1] + starts[row + 1])):
            is_own[at] = j == starts[row + 1] or (i < offsets[row + 1] and events[i].t <= added[j].t)
            if is_own[at]:
                merged[at], i = events[i], i + np.uint64(1)
            else:
                merged[at], j = added[j], j + np.uint64(1)
    return is_own


@kernel
def gather(events: np.ndarray, order: np.ndarray, taken: np.ndarray) -> bool:
    """Returns whether every index is one of the events'."""
    for i in range(len(order)):
        if np.uint64(order[i]) >= len(events):
            return False
        taken[i] = events[np.uint64(order[i])]
    return True


@kernel
def copy_runs(source: np.ndarray, starts: np.ndarray, counts: np.ndarray, target: np.ndarray, to: np.ndarray) -> None:
    for run in range(len(counts)):
        own, copy = source[starts[run] :], target[to[run] :]
        for i in range(counts[run]):
            copy[i] = own[i]


@kernel
def add_row(events: np.ndarray, result: np.ndarray) -> None:
    stay_scalar()
    for i in range(len(events)):
        result[i].x, result[i].y, result[i].t, result[i].p = events[i].x, 0, events[i].t, events[i].p


@kernel
def drop_row(events: np.ndarray, result: np.ndarray) -> None:
    stay_scalar()
    for i in range(len(events)):
        result[i].x, result[i].t, result[i].p = events[i].x, events[i].t, events[i].p


@kernel
def to_columns(events: np.ndarray, table: np.ndarray) -> int:
    """A negative polarity becomes 0. Returns the least that there was."""
    stay_scalar()
    x, y, t, p, least = table[0], table[1], table[2], table[3], 0
    for i in range(len(events)):
        x[i], y[i], t[i], p[i], least = (
            events[i].x,
            events[i].y,
            events[i].t,
            max(events[i].p, 0),
            min(least, events[i].p),
        )
    return least
