"""Checking records that someone else wrote. A CRC can be forged, so a header has to agree with its events."""

import numpy as np

from tonicdp._base.jit import LINE_BYTES, helper, kernel, prefetch
from tonicdp._base.linking import array_at
from tonicdp._kernels.locating import OTHER, locate_one
from tonicdp._kernels.records import (
    FIRST_TIME,
    GREATEST_X,
    HEADER_BYTES,
    LAST_TIME,
    LEAST_STEP,
    LEAST_X,
    X_BITS,
    is_whole,
)
from tonicdp._kernels.steps.sources import HEADER_AT, WORD_BYTES

_MAX_WORD_BITS = 62


@kernel
def are_sound_events(data: np.ndarray, start: int, stop: int, word_bytes: int) -> bool:
    """Whether `data[start:stop]` is a header and packed events that agree with it."""
    if start < 0 or start % 8 or not start + HEADER_BYTES < stop <= len(data):
        return False
    if not (word_bytes == 2 or word_bytes == 4 or word_bytes == 8) or (stop - start) % word_bytes:
        return False
    header = data[start : start + HEADER_BYTES].view(np.int64)
    time_shift = 0
    for field in range(3):
        bits = header[X_BITS + field]
        least = header[LEAST_X + field]
        greatest = header[GREATEST_X + field]
        if not 0 <= bits <= _MAX_WORD_BITS or greatest < least:
            return False
        extent = greatest - least
        if extent >> bits != 0 or extent < (1 << bits) >> 1:  # The field is exactly as wide as its values need.
            return False
        time_shift += bits
    # The first event's step is 0, so the least step is never above that.
    if time_shift > min(8 * word_bytes, _MAX_WORD_BITS) or header[LEAST_STEP] > 0:
        return False

    body = data[start + HEADER_BYTES : stop]
    if word_bytes == 2:
        steps = _sum_of_steps(body.view(np.uint16), time_shift)
    elif word_bytes == 4:
        steps = _sum_of_steps(body.view(np.uint32), time_shift)
    else:
        steps = _sum_of_steps(body.view(np.uint64), time_shift)
    return header[FIRST_TIME] + steps + len(body) // word_bytes * header[LEAST_STEP] == header[LAST_TIME]


@helper
def _sum_of_steps(words: np.ndarray, time_shift: int) -> int:
    shift = np.uint64(time_shift)
    total = 0
    for i in range(len(words)):
        total += np.int64(np.uint64(words[i]) >> shift)
    return total


@helper
def _is_known_sound(sound_bits: np.ndarray, slot: int) -> bool:
    """Whether a slot's bit is set. A folder that keeps no bits has an empty array."""
    return len(sound_bits) > 0 and (sound_bits[slot >> 3] >> (slot & 7) & 1) == 1


@kernel
def are_known_sound(sound_bits: np.ndarray, slots: np.ndarray) -> bool:
    """Whether the bits of all these slots are set."""
    are_known = True
    for slot in slots:
        are_known = are_known and _is_known_sound(sound_bits, slot)
    return are_known


@kernel
def note_sound(sound_bits: np.ndarray, slot: int) -> None:
    """Set a slot's bit. Two threads at once may lose a bit, which only costs another check."""
    if len(sound_bits) > 0:
        sound_bits[slot >> 3] |= 1 << (slot & 7)


@kernel
def locate_checked(
    crc32: int,
    data: np.ndarray,
    table: np.ndarray,
    places: np.ndarray,
    salt: int,
    slots: np.ndarray,
    sound_bits: np.ndarray,
    items: np.ndarray,
    labels: np.ndarray,
) -> tuple[int, int]:
    """Fill in an item and a label for each of the records `table[places]`, as `locate` does.

    Returns their form, and their number of events. The form is `OTHER` unless all are sound `(events, label)` records
    of one form. A record that is known to be sound only has to be unchanged, so whoever reads it checks its CRC.
    Each of `places` has to be a row of the table, as the indices of a `Request` are.
    """
    # numba counts no references to arrays that are made from addresses. Counting would take half of the time.
    address = np.int64(data.ctypes.data)
    data = array_at(address, len(data), np.uint8)
    for place in places:  # Each would otherwise be waited for in turn.
        prefetch(address + table[place, 0])
        prefetch(address + table[place, 0] + LINE_BYTES)
    shared = OTHER
    n_events = 0
    for i in range(len(places)):
        row = array_at(np.int64(table.ctypes.data) + places[i] * table.strides[0], table.shape[1], np.int64)
        item = array_at(np.int64(items.ctypes.data) + i * items.strides[0], items.shape[1], np.int64)
        if row[0] % 8:
            return OTHER, 0
        form, labels[i] = locate_one(data, row, salt + slots[i], item)
        if form == OTHER or (i > 0 and form != shared):
            return OTHER, 0
        shared = form
        n_events += item[0]
        if not _is_known_sound(sound_bits, slots[i]):
            start = item[HEADER_AT] - address
            stop = start + data[start - 8 : start].view(np.int64)[0]
            has_more_pieces = stop + -stop % 8 != row[0] + row[1]
            if has_more_pieces or not is_whole(crc32, data, row, salt + slots[i]):
                return OTHER, 0
            if not are_sound_events(data, start, stop, item[WORD_BYTES]):
                return OTHER, 0
            note_sound(sound_bits, slots[i])
    return shared, n_events
