"""The source step that reads two recordings with the steps of their own source, and blends them.

The two lie one after the other in the columns, and as much room again is scratch. Usually each event fits in one word
with its time on top, so that only one column has to be thinned and merged. If not, the columns are sorted.
"""

from typing import NamedTuple

import numpy as np

from tonicdp._base.jit import helper, pick_eight, stay_scalar
from tonicdp._base.linking import call_step
from tonicdp._kernels.randomness import GOLDEN, mixed
from tonicdp._kernels.steps.columns import (
    HAS_PLACES,
    IS_SIGNED,
    IS_SORTED,
    NEEDS_ROOM,
    NEXT_ITEM,
    ONES,
    PACKING,
    TIME_LIMIT,
    WANTED,
    Columns,
    arrange,
    compact,
    keep_all,
    order_of,
    step,
    wants,
)

#: An item of `from_pair`: the most events of both recordings, the key that thins them, and then the items of the two.
THINNING_KEY = 1
PAIR_AT = 2
#: Its arguments: the chance of keeping an event, the sensor's width and height, and then the steps that read a
#: recording, each as its address, its number of arguments and those arguments.
_CHANCE, _WIDTH, _HEIGHT, _STEPS_AT = range(4)

_P_BITS = 8
#: A pixel beyond this would wrap around in its column.
_LONGEST_SIDE = 2**31
#: The words of events are below this, so it ends a list of them.
_END = 2**62
#: Each comparison of a merge waits for the one before it, so this many stretches of the result are merged in turns.
_STRETCHES = 8


def _kept_first() -> np.ndarray:
    """For each set of four flags, as bits: the order for `pick_eight` that puts the 64-bit words of those set first."""
    is_clear = ~np.arange(16)[:, None] >> np.arange(4) & 1
    words = is_clear.argsort(axis=1, kind="stable")
    halves = 2 * words | 2 * words + 1 << 4
    return (halves << 8 * np.arange(4)).sum(1)


_KEPT_FIRST = _kept_first()


class _Shift(NamedTuple):
    x: int
    y: int
    t: int


class _Layout(NamedTuple):
    """Where an event's fields start in its word. From the lowest bit: x, y, p, whether it is the partner's, and t."""

    y_at: int
    p_at: int
    t_at: int
    #: The time that the words count from.
    origin: int


@step
def from_pair(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Read a sample and its partner, move each halfway to the other, thin both, and merge them by time."""
    state = events.state
    item_words = (len(events.item) - PAIR_AT) // 2
    own_item = events.item[PAIR_AT : PAIR_AT + item_words]
    partner_item = events.item[PAIR_AT + item_words :]
    partner_at = _beyond(own_item[0])
    scratch_at = partner_at + _beyond(partner_item[0])
    if len(events.t) < 2 * scratch_at:
        return wants(state, NEEDS_ROOM, 2 * scratch_at)

    # A source's step may fetch the start of the next recording, so each is told which that is.
    next_pair = state[NEXT_ITEM]
    state[NEXT_ITEM] = np.int64(partner_item.ctypes.data)
    own = _columns_from(events, np.int64(0), own_item)
    n_own = _read(own, np.int64(0), ints[_STEPS_AT:], floats[_STEPS_AT:])
    if n_own < 0:
        return n_own
    state[NEXT_ITEM] = next_pair + 8 * PAIR_AT
    partner = _columns_from(events, partner_at, partner_item)
    n_partner = _read(partner, partner_at, ints[_STEPS_AT:], floats[_STEPS_AT:])
    if n_partner < 0:
        return n_partner

    shift = _halfway(own, n_own, partner, n_partner)
    back = _Shift(-shift.x, -shift.y, -shift.t)
    key = np.uint64(events.item[THINNING_KEY])
    _thin(own.keep, n_own, floats[_CHANCE], key, events.t[scratch_at:])
    _thin(partner.keep, n_partner, floats[_CHANCE], mixed(key), events.t[scratch_at:])
    state[IS_SIGNED] = 0
    state[IS_SORTED] = 1

    width = min(ints[_WIDTH], _LONGEST_SIDE)
    height = min(ints[_HEIGHT], _LONGEST_SIDE)
    if n_own and n_partner and not state[HAS_PLACES]:
        first_time = max(min(own.t[0] + shift.t, partner.t[0] + back.t), 0)
        last_time = max(own.t[n_own - 1] + shift.t, partner.t[n_partner - 1] + back.t)
        p_at = _bits_of(width - 1) + _bits_of(height - 1)
        layout = _Layout(_bits_of(width - 1), p_at, p_at + _P_BITS + 1, first_time)
        if layout.t_at + _bits_of(last_time - first_time) <= 62:
            _pack(own, n_own, shift, width, height, layout, False)
            _pack(partner, n_partner, back, width, height, layout, True)
            lists = events.t[scratch_at:]
            own_kept = _list_kept(own, n_own, lists)
            partner_kept = _list_kept(partner, n_partner, lists[own_kept + 1 :])
            _merge(lists, own_kept, partner_kept, events.t)
            _unpack(events, own_kept + partner_kept, layout)
            return own_kept + partner_kept

    # The events do not fit in words, or one recording has none. Sorting both as one gives the same result.
    _move(own, n_own, shift, width, height)
    _move(partner, n_partner, back, width, height)
    for i in range(n_own, partner_at):
        events.keep[i] = False
    for i in range(n_partner):  # The partner's extra fields lie after the sample's.
        partner.place[i] += own_item[0]
    count = compact(events, partner_at + n_partner)
    arrange(events, order_of(events.t[:count]))
    return count


@helper
def _beyond(n: int) -> int:
    """Return the room for `n` events and a few more, as a multiple of 64, so that every part starts a cache line."""
    return (n + 2 * _STRETCHES | 63) + 1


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
def _halfway(own: Columns, n_own: int, partner: Columns, n_partner: int) -> _Shift:
    """Return half of the way from the sample's centre to the partner's, toward zero. With no events there is none."""
    dx = dy = dt = 0
    if n_own and n_partner:
        own_x, own_y, own_t = _centre(own, n_own)
        partner_x, partner_y, partner_t = _centre(partner, n_partner)
        dx = np.int64((partner_x - own_x) / 2)
        dy = np.int64((partner_y - own_y) / 2)
        dt = np.int64((partner_t - own_t) / 2)
    return _Shift(dx, dy, dt)


@helper
def _thin(keep: np.ndarray, n: int, chance: float, key: np.uint64, scratch: np.ndarray) -> None:
    """Set each of `n` flags with this chance. Each of SplitMix64's numbers after `key` serves two."""
    if chance == 1:
        return
    words = scratch.view(np.uint64)
    for i in range((n + 1) // 2):
        key += GOLDEN
        words[i] = mixed(key)
    drawn = scratch.view(np.uint32)
    limit = np.uint32(chance * 2.0**32)
    for i in range(n):
        keep[i] = drawn[i] < limit


@helper
def _stays(x: int, y: int, t: int, width: int, height: int) -> bool:
    """Whether a moved event is on the sensor, and not before time 0. As an unsigned number, a negative one is huge."""
    is_on_sensor = (np.uint64(x) < np.uint64(width)) & (np.uint64(y) < np.uint64(height))
    return is_on_sensor & (np.uint64(t) < np.uint64(TIME_LIMIT))


@helper
def _move(recording: Columns, n: int, shift: _Shift, width: int, height: int) -> None:
    """Move the events in their columns, and drop those that do not stay."""
    x, y, t, keep = recording.x, recording.y, recording.t, recording.keep
    for i in range(n):
        keep[i] &= _stays(x[i] + shift.x, y[i] + shift.y, t[i] + shift.t, width, height)
        x[i] += shift.x
        y[i] += shift.y
        t[i] += shift.t


@helper
def _bits_of(value: int) -> int:
    """Return the number of bits that hold `value`, or 0 if it is negative."""
    bits = 0
    while value >> bits > 0:
        bits += 1
    return bits


@helper
def _pack(
    recording: Columns, n: int, shift: _Shift, width: int, height: int, layout: _Layout, is_partner: bool
) -> None:
    """As `_move`, but each event becomes one word in the column of times. Of equal times, a partner's is greater."""
    x, y, t, p = recording.x, recording.y, recording.t, recording.p
    marks = recording.keep.view(np.uint8)
    side = np.int64(is_partner) << layout.t_at - 1
    for i in range(n):
        new_x = x[i] + shift.x
        new_y = y[i] + shift.y
        new_t = t[i] + shift.t
        marks[i] &= _stays(new_x, new_y, new_t, width, height)
        cell = new_x | (new_y << layout.y_at) | (np.int64(p[i]) << layout.p_at)
        t[i] = cell | side | ((new_t - layout.origin) << layout.t_at)


@helper
def _list_kept(recording: Columns, n: int, words: np.ndarray) -> int:
    """Copy the packed events that are kept to `words`, four at a time, and return their number."""
    eights = recording.keep[: n // 8 * 8].view(np.uint64)
    source = np.int64(recording.t.ctypes.data)
    target = np.int64(words.ctypes.data)
    at = 0
    for i in range(len(eights)):
        flags = eights[i]
        bits = flags * PACKING >> np.uint64(56)
        counts = flags * ONES  # Each byte has the number of flags up to its own.
        halfway = at + np.int64(counts >> np.uint64(24) & np.uint64(255))
        pick_eight(source + 64 * i, _KEPT_FIRST[bits & np.uint64(15)], target + 8 * at)
        pick_eight(source + 64 * i + 32, _KEPT_FIRST[bits >> np.uint64(4)], target + 8 * halfway)
        at += np.int64(counts >> np.uint64(56))
    for i in range(8 * len(eights), n):
        words[at] = recording.t[i]
        at += recording.keep[i]
    return at


@helper
def _merge(lists: np.ndarray, n_own: int, n_partner: int, merged: np.ndarray) -> None:
    """Merge two lists of words, with no branch. They lie one after the other, with a free place between them.

    The stretches have one length, so the last takes a few words more, which are put after the partner's.
    """
    stay_scalar()
    lists[n_own] = _END + 1
    partner_at = n_own + 1
    for i in range(_STRETCHES):
        lists[partner_at + n_partner + i] = _END
    length = (n_own + n_partner + _STRETCHES - 1) // _STRETCHES
    own_taken = np.empty(_STRETCHES, np.uint64)
    for stretch in range(_STRETCHES):
        own_taken[stretch] = _own_among_first(lists, n_own, n_partner + _STRETCHES - 1, stretch * length)
    for turn in range(length):
        for stretch in range(_STRETCHES):
            at = np.uint64(stretch * length + turn)
            taken = own_taken[stretch]
            own_word = lists[taken]
            partner_word = lists[np.uint64(partner_at) + at - taken]
            merged[at] = min(own_word, partner_word)
            own_taken[stretch] = taken + np.uint64(own_word < partner_word)


@helper
def _own_among_first(lists: np.ndarray, n_own: int, n_partner: int, count: int) -> int:
    """Return how many of the first `count` words of `_merge` come from the first list, by bisection."""
    low = max(count - n_partner, 0)
    high = min(count, n_own)
    while low < high:
        middle = (low + high) // 2
        if lists[middle] < lists[n_own + count - middle]:
            low = middle + 1
        else:
            high = middle
    return low


@helper
def _unpack(events: Columns, n: int, layout: _Layout) -> None:
    """Spread the words in the column of times over the columns again."""
    x, y, t, p = events.x, events.y, events.t, events.p
    x_mask = (1 << layout.y_at) - 1
    y_mask = (1 << layout.p_at - layout.y_at) - 1
    for i in range(n):
        word = t[i]
        x[i] = word & x_mask
        y[i] = word >> layout.y_at & y_mask
        p[i] = np.uint8(word >> layout.p_at & 255)
        t[i] = (word >> layout.t_at) + layout.origin
    keep_all(events.keep, n)
