"""The source step that reads two recordings with the steps of their own source, and blends them.

It divides the columns in three. The blend goes to the front, the two recordings lie behind it, and the rest is scratch.
"""

import numpy as np

from tonicdp._base.jit import helper, stay_scalar
from tonicdp._base.linking import call_step
from tonicdp._kernels.randomness import GOLDEN, mixed
from tonicdp._kernels.steps.columns import (
    HAS_PLACES,
    HAS_SUBPIXELS,
    IS_SIGNED,
    IS_SORTED,
    NEEDS_ROOM,
    NEXT_ITEM,
    TIME_LIMIT,
    WANTED,
    Columns,
    compact,
    keep_all,
    step,
    wants,
)

#: An item of `from_pair`: the most events of both recordings, the key that thins them, and then the items of the two.
THINNING_KEY = 1
PAIR_AT = 2
#: Its arguments: the chance of keeping an event, the sensor's width and height, and then the steps that read a
#: recording, each as its address, its number of arguments and those arguments.
_CHANCE, _WIDTH, _HEIGHT, _STEPS_AT = range(4)


@step
def from_pair(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Read a sample and its partner, move each halfway to the other, thin both, and merge them by time."""
    state = events.state
    item_words = (len(events.item) - PAIR_AT) // 2
    own_item = events.item[PAIR_AT : PAIR_AT + item_words]
    partner_item = events.item[PAIR_AT + item_words :]
    own_at = _beyond(n)
    partner_at = own_at + _beyond(own_item[0])
    scratch_at = partner_at + _beyond(partner_item[0])
    if len(events.t) < scratch_at + own_at:
        return wants(state, NEEDS_ROOM, scratch_at + own_at)

    # A source's step may fetch the start of the next recording, so each is told which that is.
    next_pair = state[NEXT_ITEM]
    state[NEXT_ITEM] = np.int64(partner_item.ctypes.data)
    own = _columns_from(events, own_at, own_item)
    n_own = _read(own, own_at, ints[_STEPS_AT:], floats[_STEPS_AT:])
    if n_own < 0:
        return n_own
    state[NEXT_ITEM] = next_pair + 8 * PAIR_AT
    partner = _columns_from(events, partner_at, partner_item)
    n_partner = _read(partner, partner_at, ints[_STEPS_AT:], floats[_STEPS_AT:])
    if n_partner < 0:
        return n_partner

    dx = dy = dt = 0
    if n_own and n_partner:
        own_x, own_y, own_t = _centre(own, n_own)
        partner_x, partner_y, partner_t = _centre(partner, n_partner)
        dx = np.int64((partner_x - own_x) / 2)
        dy = np.int64((partner_y - own_y) / 2)
        dt = np.int64((partner_t - own_t) / 2)

    chances = _random_words(np.uint64(events.item[THINNING_KEY]), events.t[: (n_own + n_partner + 1) // 2])
    limit = np.int64(floats[_CHANCE] * 2.0**32)
    _move_and_thin(own, n_own, dx, dy, dt, ints[_WIDTH], ints[_HEIGHT], chances, limit)
    _move_and_thin(partner, n_partner, -dx, -dy, -dt, ints[_WIDTH], ints[_HEIGHT], chances[n_own:], limit)

    # The times that are left lie in two runs from `own_at - 1` on, and `origins` says where each one's event is.
    times = events.t[own_at - 1 :]
    origins = events.x[scratch_at:].view(np.uint32)
    own_kept = _list_kept(events, own_at, n_own, times, origins)
    partner_kept = _list_kept(events, partner_at, n_partner, times[own_kept + 2 :], origins[own_kept + 2 :])
    count = own_kept + partner_kept
    order = events.y[scratch_at : scratch_at + count].view(np.uint32)
    _merge(times, own_kept, partner_kept, order)
    _gather(events, times, origins, order)

    if state[HAS_PLACES]:  # The partner's extra fields lie after the sample's.
        for i in range(n_partner):
            partner.place[i] += own_item[0]
        _gather_column(events.place, origins, order)
    if state[HAS_SUBPIXELS]:
        _gather_column(events.right, origins, order)
        _gather_column(events.down, origins, order)
    keep_all(events.keep, count)
    state[IS_SIGNED] = 0
    state[IS_SORTED] = 1
    return count


@helper
def _beyond(n: int) -> int:
    """Return the room for `n` events and a few more, as a multiple of 64, so that every part starts a cache line."""
    return (n + 8 | 63) + 1


@helper
def _columns_from(events: Columns, at: int, item: np.ndarray) -> Columns:
    """Return the columns from position `at` on, for the recording that `item` describes."""
    return Columns(
        events.x[at:],
        events.y[at:],
        events.t[at:],
        events.p[at:],
        events.keep[at:],
        events.place[at:],
        events.right[at:],
        events.down[at:],
        events.rng,
        events.state,
        item,
        events.params,
        events.out,
        events.side,
    )


@helper
def _read(recording: Columns, at: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Run the listed steps on columns that start at position `at`. Returns the number of events, or a step's code."""
    n = recording.item[0]
    word = 0
    while word < len(ints):
        first = word + 2
        stop = first + ints[word + 1]
        n = call_step(ints[word], recording, n, ints[first:stop], floats[first:stop])
        if n == NEEDS_ROOM:
            recording.state[WANTED] += at
        if n < 0:
            return n
        word = stop
    return compact(recording, n)


@helper
def _centre(recording: Columns, n: int) -> tuple[float, float, float]:
    """Return the mean x, y and t. Times are added up in two halves, as their sum may not fit in int64."""
    x, y, t = recording.x, recording.y, recording.t
    sum_x = sum_y = sum_high = sum_low = 0
    for i in range(n):
        sum_x += np.int64(x[i])
        sum_y += np.int64(y[i])
        sum_high += t[i] >> 32
        sum_low += t[i] & 0xFFFFFFFF
    return sum_x / n, sum_y / n, (sum_high * 2.0**32 + sum_low) / n


@helper
def _random_words(key: np.uint64, memory: np.ndarray) -> np.ndarray:
    """Fill 64-bit `memory` with SplitMix64's numbers after `key`, and return it as twice as many uint32."""
    words = memory.view(np.uint64)
    for i in range(len(words)):
        key += GOLDEN
        words[i] = mixed(key)
    return memory.view(np.uint32)


@helper
def _move_and_thin(
    recording: Columns, n: int, dx: int, dy: int, dt: int, width: int, height: int, chances: np.ndarray, limit: int
) -> None:
    """Move the events. Keep those that stay on the sensor and after time 0, and whose chance is below `limit`."""
    x, y, t = recording.x, recording.y, recording.t
    marks = recording.keep.view(np.uint8)
    for i in range(n):
        new_x = np.int64(x[i]) + dx
        new_y = np.int64(y[i]) + dy
        new_t = t[i] + dt
        x[i] = new_x
        y[i] = new_y
        t[i] = new_t
        # As an unsigned number, a negative one is huge.
        is_on_sensor = (np.uint64(new_x) < np.uint64(width)) & (np.uint64(new_y) < np.uint64(height))
        marks[i] = is_on_sensor & (np.uint64(new_t) < np.uint64(TIME_LIMIT)) & (np.int64(chances[i]) < limit)


@helper
def _list_kept(events: Columns, first: int, n: int, times: np.ndarray, origins: np.ndarray) -> int:
    """List the times and the positions of those that are kept among `n` events, and return their number.

    The list starts at index 1. Before and after it go times that no event has, at which a merge stops taking from it.
    """
    t = events.t
    marks = events.keep.view(np.uint8)
    at = np.uint64(1)
    for i in range(np.uint64(first), np.uint64(first + n)):  # Writing each leaves no branch to mispredict.
        times[at] = t[i]
        origins[at] = i
        at += np.uint64(marks[i])
    times[0] = -1
    times[at] = TIME_LIMIT
    return np.int64(at) - 1


@helper
def _merge(times: np.ndarray, n_own: int, n_partner: int, order: np.ndarray) -> None:
    """Fill `order` with the indices that merge two lists of `_list_kept`. Of equal times, the first list's go first.

    Each comparison waits for the one before it, so two merges run at once, one from either end.
    """
    stay_scalar()
    one = np.uint64(1)
    own_head = one
    own_tail = np.uint64(n_own)
    partner_head = np.uint64(n_own + 3)
    partner_tail = np.uint64(n_own + 2 + n_partner)
    last = np.uint64(len(order)) - one
    for k in range(np.uint64((len(order) + 1) // 2)):
        takes_partner = np.uint64(times[partner_head] < times[own_head])
        order[k] = own_head + takes_partner * (partner_head - own_head)
        partner_head += takes_partner
        own_head += one - takes_partner

        takes_own = np.uint64(times[partner_tail] < times[own_tail])
        order[last - k] = partner_tail - takes_own * (partner_tail - own_tail)
        own_tail -= takes_own
        partner_tail -= one - takes_own


@helper
def _gather(events: Columns, times: np.ndarray, origins: np.ndarray, order: np.ndarray) -> None:
    """Copy the listed events to the front of the columns, in this order."""
    stay_scalar()
    x, y, t, p = events.x, events.y, events.t, events.p
    for k in range(len(order)):
        listed = order[k]
        origin = origins[listed]
        t[k] = times[listed]
        x[k] = x[origin]
        y[k] = y[origin]
        p[k] = p[origin]


@helper
def _gather_column(column: np.ndarray, origins: np.ndarray, order: np.ndarray) -> None:
    for k in range(len(order)):
        column[k] = column[origins[order[k]]]
