"""The steps that fill the columns. Each checks once, on the way in, that the values fit them."""

import numpy as np

from tonicdp._base.jit import LINE_BYTES, call_c, helper, kernel, prefetch
from tonicdp._base.linking import array_at
from tonicdp._kernels.records import (
    FIRST_TIME,
    GREATEST_P,
    GREATEST_X,
    GREATEST_Y,
    HEADER_BYTES,
    LAST_TIME,
    LEAST_P,
    LEAST_STEP,
    LEAST_X,
    LEAST_Y,
    P_BITS,
    X_BITS,
    Y_BITS,
    unpack,
)
from tonicdp._kernels.steps.columns import (
    HAS_PLACES,
    HAS_ROWS,
    HAS_SUBPIXELS,
    IS_SIGNED,
    IS_SORTED,
    NEXT_ITEM,
    REFUSED,
    TIME_LIMIT,
    Columns,
    keep_all,
    step,
)

#: An item of `from_records`: the number of events, their address, and the int64 fields of each, which are four or
#: three; whether they have a y, and extra fields; and the addresses of their subpixels as float32, or 0.
RECORDS_AT, FIELDS, RECORDS_HAVE_ROWS, HAS_EXTRA, RIGHT_AT, DOWN_AT = range(1, 7)
RECORDS_ITEM = 7
#: An item of `from_cache`: the number of events, the address of their header, and the bytes of each; whether they
#: have a y; and their record's address, length, and the CRC with what it starts from. The length is 0 for a record
#: that has just been checked.
HEADER_AT, WORD_BYTES, PACKED_HAVE_ROWS, RECORD_AT, RECORD_BYTES, CRC, SALT = range(1, 8)
CACHE_ITEM = 8

#: A line of the next record is fetched for each run of this many events, up to what stays in the cache.
_RUN = 12
_MOST_BYTES_AHEAD = 2**17


@helper
def set_flags(state: np.ndarray, has_rows: int, is_signed: bool) -> None:
    state[HAS_ROWS] = has_rows
    state[IS_SIGNED] = is_signed
    state[HAS_PLACES] = state[HAS_SUBPIXELS] = state[IS_SORTED] = 0


@step
def from_nothing(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Give no events, for a program that only draws."""
    set_flags(events.state, 1, False)
    return 0


@helper
def _beyond_limits(x: int, y: int, t: int, p: int) -> int:
    """Return something other than 0 if one of these does not fit its column. A polarity of -1 fits."""
    is_time_beyond = np.uint64(t + (TIME_LIMIT - 1)) > np.uint64(2 * (TIME_LIMIT - 1))
    return (x + 2**31 | y + 2**31) >> 32 | np.int64(is_time_beyond) | np.int64(np.uint64(p + 1) > np.uint64(256))


@step
def from_records(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Fill the columns from an array of events in memory."""
    item = events.item
    words = array_at(item[RECORDS_AT], item[FIELDS] * n, np.int64)
    x, y, t, p = events.x, events.y, events.t, events.p
    beyond = 0
    signs = 0
    if item[FIELDS] == 4:
        for i in range(n):
            own_x = words[4 * i]
            own_y = words[4 * i + 1]
            own_t = words[4 * i + 2]
            own_p = words[4 * i + 3]
            x[i] = np.int32(own_x)
            y[i] = np.int32(own_y)
            t[i] = own_t
            p[i] = np.uint8(max(own_p, 0))
            beyond |= _beyond_limits(own_x, own_y, own_t, own_p)
            signs |= own_p
    else:
        for i in range(n):
            own_x = words[3 * i]
            own_t = words[3 * i + 1]
            own_p = words[3 * i + 2]
            x[i] = np.int32(own_x)
            y[i] = 0
            t[i] = own_t
            p[i] = np.uint8(max(own_p, 0))
            beyond |= _beyond_limits(own_x, 0, own_t, own_p)
            signs |= own_p
    keep_all(events.keep, n)
    set_flags(events.state, item[RECORDS_HAVE_ROWS], signs < 0)
    if item[HAS_EXTRA]:
        _number_events(events, n)
    return REFUSED if beyond else n


@helper
def _number_events(events: Columns, n: int) -> None:
    """Note each event's position, by which its extra fields are found again, and copy its subpixels."""
    events.state[HAS_PLACES] = 1
    place = events.place
    for i in range(n):
        place[i] = i
    if events.item[RIGHT_AT]:
        events.state[HAS_SUBPIXELS] = 1
        given_right = array_at(events.item[RIGHT_AT], n, np.float32)
        given_down = array_at(events.item[DOWN_AT], n, np.float32)
        right, down = events.right, events.down
        for i in range(n):
            right[i] = given_right[i]
            down[i] = given_down[i]


@helper
def _is_unchanged(crc32: int, item: np.ndarray) -> bool:
    """Whether the record of an item of `from_cache` has its CRC. An item without a record was checked before."""
    record = item[SALT], item[RECORD_AT], item[RECORD_BYTES]
    return item[RECORD_BYTES] == 0 or call_c(crc32, record) & 0xFFFFFFFF == item[CRC]


@kernel
def unpack_items(crc32: int, data: np.ndarray, items: np.ndarray, events: np.ndarray) -> bool:
    """Unpack the events of these items of `from_cache` end to end, for Python to read. They lie in `data`.

    Returns whether all their records are unchanged.
    """
    first = 0
    for item in items:
        if not _is_unchanged(crc32, item):
            return False
        stop = first + item[0]
        unpack(data, item[HEADER_AT] - np.int64(data.ctypes.data), item[WORD_BYTES], events[first:stop])
        first = stop
    return True


@step
def from_cache(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Check a cache's record, with the CRC function at `ints[0]`, and unpack its events. See `records`."""
    item = events.item
    if not _is_unchanged(ints[0], item):
        return REFUSED
    header = array_at(item[HEADER_AT], HEADER_BYTES // 8, np.int64)
    first_time = header[FIRST_TIME]
    least_x = header[LEAST_X]
    least_y = header[LEAST_Y]
    least_p = header[LEAST_P]
    least_step = header[LEAST_STEP]
    if _beyond_limits(least_x, least_y, first_time, least_p) or least_step <= -TIME_LIMIT:
        return REFUSED
    if _beyond_limits(header[GREATEST_X], header[GREATEST_Y], header[LAST_TIME], header[GREATEST_P]):
        return REFUSED
    at = item[HEADER_AT] + HEADER_BYTES
    if item[WORD_BYTES] == 4:
        _unpack(events, array_at(at, n, np.uint32), header, np.uint32(0))
    elif item[WORD_BYTES] == 2:
        _unpack(events, array_at(at, n, np.uint16), header, np.uint32(0))
    else:
        _unpack(events, array_at(at, n, np.uint64), header, np.uint64(0))
    set_flags(events.state, item[PACKED_HAVE_ROWS], least_p < 0)
    if least_step < 0 or item[WORD_BYTES] == 8:  # The first and the last time then say nothing of the others.
        for i in range(n):
            if _beyond_limits(0, 0, events.t[i], 0):
                return REFUSED
    else:
        events.state[IS_SORTED] = 1
    return n


@helper
def _unpack(events: Columns, words: np.ndarray, header: np.ndarray, zero: np.unsignedinteger) -> None:
    """Fill the columns from packed words.

    `zero` has the type to work in. Casting back to it after each operation lets the loops use narrow vectors.
    """
    word_type = type(zero)
    x, y, t, p = events.x, events.y, events.t, events.p
    least_x = np.int32(header[LEAST_X])
    least_y = np.int32(header[LEAST_Y])
    least_p = np.int32(header[LEAST_P])
    last_bit = 63 if words.itemsize == 8 else 31  # A field that would start beyond it has no bits.
    y_shift = word_type(header[X_BITS] & last_bit)
    p_shift = word_type(header[X_BITS] + header[Y_BITS] & last_bit)
    x_mask = word_type((1 << header[X_BITS]) - 1)
    y_mask = word_type((1 << header[Y_BITS]) - 1)
    p_mask = word_type((1 << header[P_BITS]) - 1)
    for i in range(len(words)):
        x[i] = np.int32(words[i] & x_mask) + least_x
        y[i] = np.int32(word_type(words[i] >> y_shift) & y_mask) + least_y
        p[i] = max(np.int32(np.int32(word_type(words[i] >> p_shift) & p_mask) + least_p), np.int32(0))
    keep_all(events.keep, len(words))
    time_shift = np.uint64(header[X_BITS] + header[Y_BITS] + header[P_BITS])
    least_step = header[LEAST_STEP]
    _add_up_times(events, words, time_shift, header[FIRST_TIME])
    if least_step != 0:  # It is 0 if any two events share a time.
        for i in range(len(words)):
            t[i] += (i + 1) * least_step


@helper
def _add_up_times(events: Columns, words: np.ndarray, time_shift: np.uint64, now: int) -> None:
    """Fill the column of times from their steps.

    Each sum waits for the one before, which leaves time to fetch the start of the next record from memory.
    """
    t = events.t
    upcoming = array_at(events.state[NEXT_ITEM], CACHE_ITEM, np.int64)
    ahead = upcoming[RECORD_AT]
    end = ahead + min(upcoming[0] * upcoming[WORD_BYTES], _MOST_BYTES_AHEAD)
    n_in_runs = len(words) - len(words) % _RUN
    for first in range(0, n_in_runs, _RUN):
        prefetch(min(ahead, end))
        ahead += LINE_BYTES
        for k in range(_RUN):
            i = np.uint64(first + k)
            now += np.int64(np.uint64(words[i]) >> time_shift)
            t[i] = now
    for rest in range(n_in_runs, len(words)):
        now += np.int64(np.uint64(words[rest]) >> time_shift)
        t[rest] = now
