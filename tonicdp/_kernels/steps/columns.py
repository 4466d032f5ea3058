"""One recording as columns, and what all compiled steps share.

A step is `step(events, n, ints, floats) -> n`. It changes the first `n` events in place, and returns their new number
or one of the codes below. `ints` and `floats` hold the same arguments in both types, so that a time stays exact.

A step drops an event by clearing `keep`, and nothing moves until a step calls `compact`. A dropped event's time stays
in order, but its pixel may be anything. So a step that looks pixels up has to compact first.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tonicdp._base.jit import helper
from tonicdp._base.linking import StepKernel
from tonicdp._kernels.randomness import between
from tonicdp._kernels.rows import radix_order

#: Times stay below this in size, so that the difference of two fits in int64.
TIME_LIMIT = 2**62
#: The most pixels that a step keeps something for.
MAX_PIXELS = 2**26

#: In place of a number of events: the step refuses them, or it needs `state[WANTED]` of the columns' or the outputs'
#: room. The runner's caller then makes that room and starts again.
REFUSED = -1
NEEDS_ROOM = -2
NEEDS_OUT = -3
NEEDS_SIDE = -4

# The places in `Columns.state`. The first four are flags of the sample, which its source sets.
HAS_ROWS = 0  # Whether the events have a y.
HAS_PLACES = 1  # Whether `place` is in use.
HAS_SUBPIXELS = 2  # Whether `right` and `down` are in use.
IS_SIGNED = 3  # Whether OFF came as -1.
COUNT = 4  # The number of events in the columns.
SKIP = 5  # The number of steps to pass over next.
WANTED = 6
OUT_AT = 7  # The number of items in `out` so far.
SIDE_AT = 8
ROW = 9  # Which sample and which step the runner is at.
LINE = 10
HAS_DRAWN_ANY = 11
ROOM = 12  # The length of the columns.
IS_SORTED = 13  # Whether the source knows so. It holds only for the first step.
NEXT_ITEM = 14  # The address of the next sample's item, or of this one's if it is the last.
STATE_WORDS = 16

#: Multiplying eight flags, as the bytes of a word, by this gathers them as the bits of the top byte.
PACKING = np.uint64(0x0102040810204080)
#: Multiplying them by this puts their sum in the top byte.
ONES = np.uint64(0x0101010101010101)


class Columns(NamedTuple):
    """The events of one recording. Narrow columns let the processor work on many events at once."""

    x: np.ndarray
    y: np.ndarray
    t: np.ndarray
    p: np.ndarray
    keep: np.ndarray
    #: Each event's first position, or -1 if a step added it. Extra fields ride on this.
    place: np.ndarray
    #: How far a rectified event's true place is from its pixel.
    right: np.ndarray
    down: np.ndarray
    #: The generator of the present transform.
    rng: np.ndarray
    state: np.ndarray
    #: Where the sample is, for the source. It starts with the number of events.
    item: np.ndarray
    #: What the present transform has drawn for this sample, which its target needs too.
    params: np.ndarray
    #: Where the last step writes, as bytes.
    out: np.ndarray
    side: np.ndarray


def example() -> Columns:
    """Return empty columns, from which numba takes the type of a step's first argument."""
    kinds = "i4", "i4", "i8", "u1", "?", "i4", "f4", "f4", "u8", "i8", "i8", "f8", "u1", "u1"
    return Columns(*(np.empty(0, kind) for kind in kinds))


def step(function: Callable[..., Any]) -> StepKernel:
    """Declare one of the package's own compiled steps."""
    return StepKernel(function, example)


@helper
def uniform(events: Columns, low: float, high: float) -> float:
    """In a compiled step: a random number from `low` to below `high`, from the sample's own generator.

    Args:
        events: The step's first argument.
        low: The least value.
        high: The limit.
    """
    return between(events.rng, np.float64(low), np.float64(high))


@helper
def wants(state: np.ndarray, code: int, amount: int) -> int:
    """Note how much room a step needs, and return `code` for the step to return."""
    state[WANTED] = amount
    return code


@helper
def count_kept(keep: np.ndarray, n: int) -> int:
    marks = keep.view(np.uint8)
    count = np.uint32(0)
    for i in range(n):
        count = np.uint32(count + marks[i])
    return np.int64(count)


@helper
def kept_range(keep: np.ndarray, n: int) -> tuple[int, int]:
    """Return the position of the first event that is kept, and the one after the last. With none, they are equal."""
    first = 0
    while first < n and not keep[first]:
        first += 1
    stop = n
    while stop > first and not keep[stop - 1]:
        stop -= 1
    return first, stop


@helper
def _close_up(column: np.ndarray, marks: np.ndarray, n: int) -> None:
    at = np.uint64(0)
    for i in range(n):
        column[at] = column[i]
        at += np.uint64(marks[i])


@helper
def compact(events: Columns, n: int) -> int:
    """Move the events that are kept together, and return their number."""
    count = count_kept(events.keep, n)
    if count == n:
        return n
    x, y, t, p = events.x, events.y, events.t, events.p
    marks = events.keep.view(np.uint8)
    at = np.uint64(0)
    for i in range(n):  # Writing each, and moving on past those kept, leaves no branch to mispredict.
        x[at] = x[i]
        y[at] = y[i]
        t[at] = t[i]
        p[at] = p[i]
        at += np.uint64(marks[i])
    if events.state[HAS_PLACES]:
        _close_up(events.place, marks, n)
    if events.state[HAS_SUBPIXELS]:
        _close_up(events.right, marks, n)
        _close_up(events.down, marks, n)
    keep_all(events.keep, count)
    events.state[COUNT] = count
    return count


@helper
def keep_all(keep: np.ndarray, n: int) -> None:
    for i in range(n):
        keep[i] = True


@helper
def _arrange(column: np.ndarray, order: np.ndarray) -> None:
    old = column[: len(order)].copy()
    for i in range(len(order)):
        column[i] = old[np.uint64(order[i])]


@helper
def arrange(events: Columns, order: np.ndarray) -> None:
    """Make the events those at these positions. All of them have to be kept."""
    _arrange(events.x, order)
    _arrange(events.y, order)
    _arrange(events.t, order)
    _arrange(events.p, order)
    if events.state[HAS_PLACES]:
        _arrange(events.place, order)
    if events.state[HAS_SUBPIXELS]:
        _arrange(events.right, order)
        _arrange(events.down, order)
    keep_all(events.keep, len(order))


@helper
def order_of(values: np.ndarray) -> np.ndarray:
    """The positions that sort int64 values, stably."""
    order = np.empty(len(values), np.int64)
    radix_order(values, 0, order, np.empty(len(values), np.int64))
    return order


@helper
def is_on_sensor(events: Columns, n: int, width: int, height: int, polarities: int) -> bool:
    """Whether every event that is kept lies on the sensor. A lone polarity may have any value."""
    x, y, p = events.x, events.y, events.p
    marks = events.keep.view(np.uint8)
    least_p = least_polarity(events, n, polarities)
    last_x = last_of(width)
    last_y = last_of(height)
    last_p = np.uint8(min(polarities, 256) - 1)
    # Usually the dropped events are on it too, and loops over columns of one width are several times quicker.
    most_x, most_y = _greatest(x, y, n)
    if most_x <= last_x and most_y <= last_y and _greatest_polarity(p, n, least_p) <= last_p:
        return True
    is_off = np.uint8(0)
    for i in range(n):  # As an unsigned number, a negative one is huge.
        outside = (np.uint32(x[i]) > last_x) | (np.uint32(y[i]) > last_y) | (np.uint8(p[i] - least_p) > last_p)
        is_off = np.uint8(is_off | marks[i] & outside)
    return not is_off


@helper
def _greatest(x: np.ndarray, y: np.ndarray, n: int) -> tuple[np.uint32, np.uint32]:
    most_x = most_y = np.uint32(0)
    for i in range(n):
        most_x = max(most_x, np.uint32(x[i]))
        most_y = max(most_y, np.uint32(y[i]))
    return most_x, most_y


@helper
def _greatest_polarity(p: np.ndarray, n: int, least: np.uint8) -> np.uint8:
    greatest = np.uint8(0)
    for i in range(n):
        greatest = max(greatest, np.uint8(p[i] - least))
    return greatest


@helper
def last_of(side: int) -> np.uint32:
    """The last pixel of a side that a column can hold."""
    return np.uint32(min(side, 2**31) - 1)


@helper
def least_polarity(events: Columns, n: int, polarities: int) -> np.uint8:
    """The value of p that goes in a frame's first channel."""
    if polarities > 1:
        return np.uint8(0)
    first, stop = kept_range(events.keep, n)
    return events.p[first] if first < stop else np.uint8(0)


@helper
def range_of(column: np.ndarray, n: int) -> tuple[int, int]:
    """The least and the greatest of a column's values and 0."""
    least = greatest = np.int32(0)
    for i in range(n):
        least = min(least, column[i])
        greatest = max(greatest, column[i])
    return np.int64(least), np.int64(greatest)
