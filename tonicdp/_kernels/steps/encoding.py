"""The steps that fill the columns from an array of numbers. They are sources: the encoders' compiled form."""

import math

import numpy as np

from tonicdp._base.jit import helper
from tonicdp._base.linking import array_at
from tonicdp._kernels.randomness import GOLDEN, mixed
from tonicdp._kernels.steps.columns import IS_SORTED, NEEDS_ROOM, REFUSED, ROOM, Columns, keep_all, step, wants
from tonicdp._kernels.steps.sources import set_flags

#: An item of these steps: a 0, as each asks for the room that it needs; the address of the values, as float64; their
#: shape; whether the events have a y; and the key of the sample's draws. The encoder's arguments follow.
VALUES_AT, LENGTH, CHANNELS, HEIGHT, WIDTH, VALUES_HAVE_ROWS, DRAWS_KEY, ARGUMENTS = range(1, 9)

#: A count beyond this is over the limit for one sample by itself.
_MOST_COUNTED = 2.0**31
#: A cell fires if so many random bits, as a number, are below its limit. The limit for certainty still fits 32 bits.
_CHANCE_BITS = 31


@helper
def values_of(events: Columns) -> np.ndarray:
    """Return the sample's values, flattened."""
    item = events.item
    return array_at(item[VALUES_AT], item[LENGTH] * item[CHANNELS] * item[HEIGHT] * item[WIDTH], np.float64)


@helper
def int_argument(events: Columns, place: int) -> int:
    """Return an argument that the encoder gave as an `int`."""
    return events.item[ARGUMENTS + place]


@helper
def float_argument(events: Columns, place: int) -> float:
    """Return an argument that the encoder gave as a `float`."""
    return events.item.view(np.float64)[ARGUMENTS + place]


@helper
def finished(events: Columns, n: int, is_sorted: bool) -> int:
    """Mark the first `n` places of the columns as the sample's events, and return `n`."""
    keep_all(events.keep, n)
    set_flags(events.state, events.item[VALUES_HAVE_ROWS], False)
    events.state[IS_SORTED] = is_sorted
    return n


@helper
def _are_shares(values: np.ndarray) -> bool:
    """Return whether all the values are from 0 to 1. A NaN is not."""
    are_within = True
    for i in range(len(values)):
        are_within &= (values[i] >= 0) & (values[i] <= 1)
    return are_within


@step
def from_counts(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Give each cell of each frame as many events as it counts. The arguments are `dt` and the offset."""
    item = events.item
    counts = values_of(events)
    total = 0
    for count in counts:
        if not 0 <= count < math.inf or count != np.floor(count):
            return REFUSED
        total += np.int64(min(count, _MOST_COUNTED))
    if total >= events.state[ROOM]:
        return wants(events.state, NEEDS_ROOM, total + 1)

    x, y, t, p = events.x, events.y, events.t, events.p
    n = 0
    cell = 0
    for frame in range(item[LENGTH]):
        now = frame * int_argument(events, 0) + int_argument(events, 1)
        for channel in range(item[CHANNELS]):
            for row in range(item[HEIGHT]):
                for column in range(item[WIDTH]):
                    for _ in range(np.int64(counts[cell])):
                        x[n] = column
                        y[n] = row
                        t[n] = now
                        p[n] = channel
                        n += 1
                    cell += 1
    return finished(events, n, True)


@step
def from_rates(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Let each cell fire at each step by chance. The arguments are the number of steps, `dt` and the gain."""
    values = values_of(events)
    if not _are_shares(values):
        return REFUSED
    n_steps = int_argument(events, 0)
    dt = int_argument(events, 1)
    places = np.empty(len(values) + 1, np.uint64)
    limits = np.empty(len(values) + 1, np.uint32)
    n_lit = _find_lit(events, values, float_argument(events, 2), places, limits)

    words = np.empty(n_lit // 2 + 1, np.uint64)
    state = np.uint64(events.item[DRAWS_KEY])
    t = events.t
    n = 0
    for number in range(n_steps):
        if n + n_lit >= events.state[ROOM]:
            per_step = n // max(number, 1) + 1
            expected = per_step * min(n_steps, int(_MOST_COUNTED))  # More steps could overflow the product.
            return wants(events.state, NEEDS_ROOM, expected + n_lit + 1)
        for i in range(len(words)):
            words[i] = mixed(state + np.uint64(i + 1) * GOLDEN)
        state += np.uint64(len(words)) * GOLDEN
        # The column of times holds the places of those that fire, until they are unpacked.
        fired = t[n:].view(np.uint64)
        n_fired = _pick_fired(words.view(np.uint32), limits[:n_lit], places, fired)
        _unpack_places(fired[:n_fired], events.x[n:], events.y[n:], events.p[n:])
        t[n : n + n_fired] = number * dt
        n += n_fired
    return finished(events, n, True)


@helper
def _find_lit(events: Columns, values: np.ndarray, gain: float, places: np.ndarray, limits: np.ndarray) -> int:
    """List the cells that can fire, and return their number. A place has x and y in 28 bits each, and then p."""
    item = events.item
    n_lit = np.uint64(0)
    cell = np.uint64(0)
    for channel in range(item[CHANNELS]):
        for row in range(item[HEIGHT]):
            for column in range(item[WIDTH]):
                limit = np.uint32(min(gain * values[cell], 1.0) * 2.0**_CHANCE_BITS)
                limits[n_lit] = limit
                places[n_lit] = np.uint64(channel) << np.uint64(56) | np.uint64(row << 28 | column)
                n_lit += np.uint64(limit > 0)
                cell += np.uint64(1)
    return np.int64(n_lit)


@helper
def _pick_fired(bits: np.ndarray, limits: np.ndarray, places: np.ndarray, fired: np.ndarray) -> int:
    at = np.uint64(0)
    for i in range(len(limits)):  # Writing each, and moving on past those that fire, leaves no branch to mispredict.
        fired[at] = places[i]
        at += np.uint64(bits[i] >> np.uint32(32 - _CHANCE_BITS) < limits[i])
    return np.int64(at)


@helper
def _unpack_places(places: np.ndarray, x: np.ndarray, y: np.ndarray, p: np.ndarray) -> None:
    side = np.uint64(2**28 - 1)
    for i in range(len(places)):
        x[i] = np.int32(places[i] & side)
        y[i] = np.int32(places[i] >> np.uint64(28) & side)
        p[i] = np.uint8(places[i] >> np.uint64(56))


@step
def from_latencies(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Let each cell fire once, and the greater values first. The events are left unsorted.

    The arguments are the number of steps, `dt`, the threshold, and tau or 0.
    """
    item = events.item
    values = values_of(events)
    if not _are_shares(values):
        return REFUSED
    if len(values) >= events.state[ROOM]:
        return wants(events.state, NEEDS_ROOM, len(values) + 1)
    n_steps = int_argument(events, 0)
    dt = int_argument(events, 1)
    threshold = float_argument(events, 2)
    tau = float_argument(events, 3)

    x, y, t, p = events.x, events.y, events.t, events.p
    n = 0
    cell = 0
    for channel in range(item[CHANNELS]):
        for row in range(item[HEIGHT]):
            for column in range(item[WIDTH]):
                number = _latency(values[cell], n_steps, threshold, tau)
                cell += 1
                if number < n_steps:
                    x[n] = column
                    y[n] = row
                    t[n] = np.int64(number) * dt
                    p[n] = channel
                    n += 1
    return finished(events, n, False)


@helper
def _latency(value: float, n_steps: int, threshold: float, tau: float) -> float:
    """Return the step at which a value fires, or infinity."""
    if tau == 0:
        return np.rint((n_steps - 1) * (1 - value)) if value >= threshold else math.inf
    return np.rint(tau * math.log(value / (value - threshold))) if value > threshold else math.inf


@step
def from_deltas(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Let each channel's level follow its signal, with an event for each move. The arguments are `dt` and the move."""
    values = values_of(events)
    for value in values:
        if not math.isfinite(value):
            return REFUSED
    if len(values) >= events.state[ROOM]:
        return wants(events.state, NEEDS_ROOM, len(values) + 1)
    dt = int_argument(events, 0)
    threshold = float_argument(events, 1)
    width = events.item[WIDTH]
    levels = np.empty(width)
    for column in range(min(width, len(values))):
        levels[column] = np.rint(values[column])

    x, y, t, p = events.x, events.y, events.t, events.p
    n = 0
    for number in range(events.item[LENGTH]):
        for column in range(width):
            gap = values[number * width + column] - levels[column]
            if abs(gap) > threshold:
                levels[column] += math.copysign(threshold, gap)
                x[n] = column
                y[n] = 0
                t[n] = number * dt
                p[n] = gap > 0
                n += 1
    return finished(events, n, True)
