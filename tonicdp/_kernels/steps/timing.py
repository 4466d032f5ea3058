"""The steps that change times and polarities."""

import numpy as np

from tonicdp._base.jit import helper, kernel, stay_scalar
from tonicdp._kernels.randomness import between, happens, normal
from tonicdp._kernels.steps.columns import (
    HAS_PLACES,
    HAS_SUBPIXELS,
    REFUSED,
    TIME_LIMIT,
    Columns,
    compact,
    kept_range,
    step,
)

#: The parameters of a transform that counts from a sample's first or last event: what it drew; and whether it is given
#: those two times, as it is for several streams, which then follow as int64.
DRAWN, HAS_SPAN, SPAN_FIRST, SPAN_LAST = range(4)
SPAN_PARAMS = 4

#: The floats around this one are whole numbers, and their bits count on by one. So a whole number that is smaller
#: than `_SMALL_TIME` is converted exactly by adding it as one type and subtracting it as the other.
_BIAS = 1.5 * 2.0**52
_BIAS_BITS = int(np.float64(_BIAS).view(np.int64))
_SMALL_TIME = 2**50


@helper
def span_of(events: Columns, n: int) -> tuple[int, int]:
    """Return the first and the last time, as given or else of the events that are kept."""
    if events.params[HAS_SPAN]:
        times = events.params.view(np.int64)
        return times[SPAN_FIRST], times[SPAN_LAST]
    first, stop = kept_range(events.keep, n)
    return (events.t[first], events.t[stop - 1]) if first < stop else (0, 0)


@helper
def _stays_within(t: np.ndarray, n: int, factor: float, offset: float, limit: int) -> bool:
    """Whether the scaled times, which are sorted, all stay below `limit` in size."""
    return n == 0 or max(abs(t[0] * factor + offset), abs(t[n - 1] * factor + offset)) < limit


@helper
def _ready_to_scale(events: Columns, n: int, factor: float, offset: float) -> int:
    """Return the number of events, or `REFUSED` if a time would pass the limit."""
    if not _stays_within(events.t, n, factor, offset, TIME_LIMIT):
        n = compact(events, n)  # Those that were dropped do not count.
    return n if _stays_within(events.t, n, factor, offset, TIME_LIMIT) else REFUSED


@helper
def _scale_exactly(events: Columns, n: int, factor: int, offset: int) -> int:
    n = _ready_to_scale(events, n, float(factor), float(offset))
    t = events.t
    for i in range(n):
        t[i] = t[i] * factor + offset
    return n


@step
def draw_numbers(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Draw one parameter from each range in the arguments."""
    for k in range(len(floats) // 2):
        events.params[k] = between(events.rng, floats[2 * k], floats[2 * k + 1])
    return n


@step
def draw_whether(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Draw whether the transform applies to this sample. The argument is the chance."""
    events.params[DRAWN] = happens(events.rng, floats[0])
    return n


@step
def scale_exactly(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Scale the times by a whole factor and a whole offset, which are the arguments."""
    return _scale_exactly(events, n, ints[0], ints[1])


@step
def scale(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Scale the times, cutting toward zero. The factor and the offset are the arguments, or else in `params`."""
    given = floats if len(floats) else events.params
    factor = given[0]
    offset = given[1]
    if factor == 1 and offset == 0:  # A float would round times beyond 2**53.
        return n
    n = _ready_to_scale(events, n, factor, offset)
    t = events.t
    if _stays_within(t, n, 1.0, 0.0, _SMALL_TIME) and _stays_within(t, n, factor, offset, _SMALL_TIME):
        _scale_small(t, n, factor, offset)
    else:
        for i in range(n):
            t[i] = np.int64(t[i] * factor + offset)
    return n


@helper
def _scale_small(t: np.ndarray, n: int, factor: float, offset: float) -> None:
    """Scale small times. Most processors convert int64 one at a time, but add many at once. See `_BIAS`."""
    for i in range(n):
        time = np.int64(t[i] + _BIAS_BITS).view(np.float64) - _BIAS
        t[i] = np.float64(np.trunc(time * factor + offset) + _BIAS).view(np.int64) - _BIAS_BITS


@step
def align(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Make the first time 0."""
    return _scale_exactly(events, n, 1, -span_of(events, n)[0])


@step
def jitter(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Add normal noise to each time.

    The arguments are the deviation, whether to drop the events that it takes below 0, and whether to drop those that
    were there already.
    """
    stay_scalar()
    n = compact(events, n)
    t, keep, rng = events.t, events.keep, events.rng
    deviation = floats[0]
    keeps_all = not ints[1]
    spares_negative = not ints[2]
    for i in range(n):
        change = np.rint(normal(rng) * deviation)
        if max(abs(change), abs(t[i] + change)) >= TIME_LIMIT - 1024:  # Less what a float may be off by.
            return REFUSED
        was_negative = t[i] < 0
        t[i] += np.int64(change)
        keep[i] = keeps_all | (t[i] >= 0) | (was_negative & spares_negative)
    return n


@helper
def _turn(column: np.ndarray, n: int) -> None:
    for i in range(n // 2):
        other = np.uint64(n - 1 - i)
        column[i], column[other] = column[other], column[i]


@step
def reverse(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """If `draw_whether` says so, play the events backwards from the last time."""
    if not events.params[DRAWN]:
        return n
    n = _scale_exactly(events, n, -1, span_of(events, n)[1])
    _turn(events.x, n)
    _turn(events.y, n)
    _turn(events.t, n)
    _turn(events.p, n)
    _turn(events.keep.view(np.uint8), n)
    if events.state[HAS_PLACES]:
        _turn(events.place, n)
    if events.state[HAS_SUBPIXELS]:
        _turn(events.right, n)
        _turn(events.down, n)
    return n


@step
def flip_polarities(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """If `draw_whether` says so, swap ON and OFF."""
    if not events.params[DRAWN]:
        return n
    p = events.p
    for i in range(n):
        p[i] = p[i] == 0
    return n


@step
def merge_polarities(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    p = events.p
    for i in range(n):
        p[i] = 0
    return n


@kernel
def shift_records(events: np.ndarray, row: int, offsets: np.ndarray) -> None:
    """Add `offsets[row]` to a sample's times. It is for `Events.edit`, on slices that no compiled step cuts."""
    stay_scalar()
    offset = offsets[row]
    for i in range(len(events)):
        events[i].t += offset
