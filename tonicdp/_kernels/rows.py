"""Loops over recordings that lie end to end. Recording `row` is `events[offsets[row] : offsets[row + 1]]`."""

from typing import Any

import numpy as np

from tonicdp._base.jit import helper, inner, kernel, stay_scalar

_DIGIT_BITS = 11


@kernel
def edit_each(events: np.ndarray, offsets: np.ndarray, arguments: Any) -> None:
    """Call the inner kernel on each recording."""
    for row in range(len(offsets) - 1):
        inner(events[offsets[row] : offsets[row + 1]], row, *arguments)


@kernel
def keep_marked(events: np.ndarray, keep: np.ndarray, row: int) -> None:
    """The inner kernel of `keep_each` for a mask that is filled already."""


@kernel
def keep_each(events: np.ndarray, offsets: np.ndarray, mask: np.ndarray, kept: np.ndarray, arguments: Any) -> Any:
    """Let the inner kernel clear flags of `mask`, and copy the other events to `kept`. Returns their offsets.

    `kept` may be `events` itself.
    """
    ends = np.zeros(len(offsets), np.int64)
    count = np.uint64(0)
    for row in range(len(offsets) - 1):
        own = events[offsets[row] : offsets[row + 1]]
        keep = mask[offsets[row] : offsets[row + 1]]
        inner(own, keep, row, *arguments)
        is_in_place = count == offsets[row] and kept.ctypes.data == events.ctypes.data and keep.all()
        if is_in_place:
            count += np.uint64(len(own))
        else:
            # Writing every event and advancing past those kept leaves no branch to mispredict.
            for i in range(len(own)):
                kept[count] = own[i]
                count += np.uint64(keep[i])
        ends[row + 1] = count
    return ends


@kernel
def survey(events: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return a row for each recording, and then one for all of them.

    Its columns say whether time steps back, and then give the least and the greatest x, y and p. Without events, each
    range runs from 0 to -1.
    """
    stay_scalar()
    table = np.zeros((len(offsets), 7), np.int64)
    for row in range(len(offsets)):
        for greatest_column in range(2, 7, 2):
            table[row, greatest_column] = -1
    is_first = True
    for row in range(len(offsets) - 1):
        own = events[offsets[row] : offsets[row + 1]]
        if len(own) == 0:
            continue
        min_x = max_x = own[0].x
        min_y = max_y = own[0].y
        min_p = max_p = own[0].p
        steps_back = False
        previous = own[0].t
        for i in range(len(own)):
            event = own[i]
            min_x = min(min_x, event.x)
            max_x = max(max_x, event.x)
            min_y = min(min_y, event.y)
            max_y = max(max_y, event.y)
            min_p = min(min_p, event.p)
            max_p = max(max_p, event.p)
            steps_back |= event.t < previous
            previous = event.t
        for column, value in enumerate((np.int64(steps_back), min_x, max_x, min_y, max_y, min_p, max_p)):
            table[row, column] = value
            is_least = column % 2 == 1
            if is_first:
                table[-1, column] = value
            elif is_least:
                table[-1, column] = min(table[-1, column], value)
            else:
                table[-1, column] = max(table[-1, column], value)
        is_first = False
    return table


@kernel
def spans(events: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return three rows: each recording's number of events, first time and last time. An empty one has zeros."""
    table = np.zeros((3, len(offsets) - 1), np.int64)
    for row in range(len(offsets) - 1):
        own = events[offsets[row] : offsets[row + 1]]
        if len(own):
            table[0, row] = len(own)
            table[1, row] = own[0].t
            table[2, row] = own[-1].t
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
    source = order
    target = spare
    for digit in range(digits):
        shift = np.uint64(digit * _DIGIT_BITS)
        for k in range(len(places)):
            places[k] = 0
        for i in range(len(values)):
            places[np.uint64(values[i] - low) >> shift & mask] += 1
        total = 0
        for k in range(len(places)):
            count = places[k]
            places[k] = total
            total += count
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
        start = offsets[row]
        stop = offsets[row + 1]
        radix_order(events["t"][start:stop], start, order[start:stop], spare[start:stop])


@kernel
def unsign_polarities(events: np.ndarray, row: int) -> None:
    """Make a polarity of -1 a 0."""
    stay_scalar()
    for i in range(len(events)):
        events[i].p = max(events[i].p, 0)


@kernel
def merge(
    events: np.ndarray, offsets: np.ndarray, added: np.ndarray, starts: np.ndarray, merged: np.ndarray
) -> np.ndarray:
    """Merge each recording with its `added` events, by time. Returns which of the result are from `events`."""
    is_own = np.empty(len(merged), np.bool_)
    for row in range(len(offsets) - 1):
        i = np.uint64(offsets[row])
        j = np.uint64(starts[row])
        for at in range(i + j, np.uint64(offsets[row + 1] + starts[row + 1])):
            is_own[at] = j == starts[row + 1] or (i < offsets[row + 1] and events[i].t <= added[j].t)
            if is_own[at]:
                merged[at] = events[i]
                i += np.uint64(1)
            else:
                merged[at] = added[j]
                j += np.uint64(1)
    return is_own


@kernel
def gather(events: np.ndarray, order: np.ndarray, taken: np.ndarray) -> bool:
    """Copy `events[order]` to `taken`. Returns whether every index is in range."""
    for i in range(len(order)):
        if np.uint64(order[i]) >= len(events):
            return False
        taken[i] = events[np.uint64(order[i])]
    return True


@kernel
def copy_runs(source: np.ndarray, starts: np.ndarray, counts: np.ndarray, target: np.ndarray, to: np.ndarray) -> None:
    """Copy runs of events, each from `starts[run]` in `source` to `to[run]` in `target`."""
    for run in range(len(counts)):
        own = source[starts[run] :]
        copy = target[to[run] :]
        for i in range(counts[run]):
            copy[i] = own[i]


@kernel
def add_row(events: np.ndarray, result: np.ndarray) -> None:
    """Copy events that have no y to `result`, with a y of 0."""
    stay_scalar()
    for i in range(len(events)):
        result[i].x = events[i].x
        result[i].y = 0
        result[i].t = events[i].t
        result[i].p = events[i].p


@kernel
def drop_row(events: np.ndarray, result: np.ndarray) -> None:
    """Copy events to `result`, which has no y."""
    stay_scalar()
    for i in range(len(events)):
        result[i].x = events[i].x
        result[i].t = events[i].t
        result[i].p = events[i].p


@kernel
def to_columns(events: np.ndarray, table: np.ndarray) -> int:
    """Copy x, y, t and p to the rows of `table`. A negative polarity becomes 0, and the least one is returned."""
    stay_scalar()
    x = table[0]
    y = table[1]
    t = table[2]
    p = table[3]
    least = 0
    for i in range(len(events)):
        event = events[i]
        polarity = event.p
        x[i] = event.x
        y[i] = event.y
        t[i] = event.t
        p[i] = max(polarity, 0)
        least = min(least, polarity)
    return least
