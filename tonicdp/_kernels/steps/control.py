"""The steps that stand between those of transforms: checks, sorting, and the choice of a branch."""

import numpy as np

from tonicdp._base.jit import helper
from tonicdp._kernels.randomness import share
from tonicdp._kernels.steps.columns import (
    COUNT,
    IS_SIGNED,
    IS_SORTED,
    REFUSED,
    SKIP,
    TIME_LIMIT,
    WANTED,
    Columns,
    arrange,
    compact,
    is_on_sensor,
    order_of,
    step,
)


@step
def sort(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Sort the events by time, stably. Checking costs so little that nothing is remembered about the order."""
    if events.state[IS_SORTED]:
        events.state[IS_SORTED] = 0
        return n
    t = events.t
    later = t[1:]
    steps_back = False
    for i in range(n - 1):
        steps_back |= later[i] < t[i]
    if steps_back:
        n = compact(events, n)
        arrange(events, order_of(t[:n]))
    return n


@step
def keep_slice(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Keep one slice of sorted events. The item ends with its range of events, and the time that it counts from."""
    n = compact(events, n)
    start = min(max(events.item[-3], 0), n)
    count = max(min(events.item[-2], n) - start, 0)
    origin = events.item[-1]
    if count and (events.t[start] <= origin - TIME_LIMIT or events.t[start + count - 1] - TIME_LIMIT >= origin):
        return REFUSED
    _move_to_front(events.x, start, count, 0)
    _move_to_front(events.y, start, count, 0)
    _move_to_front(events.p, start, count, 0)
    _move_to_front(events.t, start, count, origin)
    events.state[IS_SIGNED] = 0
    events.state[IS_SORTED] = 1
    return count


@helper
def _move_to_front(column: np.ndarray, start: int, count: int, origin: int) -> None:
    moved = column[start:]
    for i in range(count):
        column[i] = moved[i] - origin


@step
def require_sensor(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    return n if is_on_sensor(events, n, ints[0], ints[1], ints[2]) else REFUSED


@step
def refuse(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    return REFUSED


@step
def before_users_step(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Compact the events, so that a user's step is given only those that are kept."""
    n = compact(events, n)
    events.state[WANTED] = n
    return n


@step
def after_users_step(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Check the number of events and the size of their times, on which later steps rely."""
    if n > events.state[WANTED]:
        events.state[COUNT] = 0
        return REFUSED
    t = events.t
    is_beyond = False
    for i in range(n):
        is_beyond |= (t[i] >= TIME_LIMIT) | (t[i] <= -TIME_LIMIT)
    return REFUSED if is_beyond else n


@step
def set_params(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Copy the arguments to `params`, for a transform whose parameters are the same for every sample."""
    for k in range(len(floats)):
        events.params[k] = floats[k]
    return n


@step
def choose_branch(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Draw a branch, and jump to it.

    The arguments are the steps to skip for each branch, and then the cumulative chances of all but the last.
    """
    count = (len(ints) + 1) // 2
    drawn = share(events.rng)
    chosen = 0
    while chosen < count - 1 and floats[count + chosen] <= drawn:
        chosen += 1
    events.state[SKIP] = ints[chosen]
    return n


@step
def skip(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Jump over as many steps as the argument says."""
    events.state[SKIP] = ints[0]
    return n
