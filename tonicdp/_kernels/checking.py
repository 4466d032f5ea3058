"""Checking records that someone else wrote. A CRC can be forged, so a header has to agree with its events."""

import numpy as np

from tonicdp._base.jit import helper, kernel
from tonicdp._kernels.locating import OTHER, locate
from tonicdp._kernels.records import FIRST_TIME, GREATEST_X, HEADER_BYTES, LAST_TIME, LEAST_STEP, LEAST_X, X_BITS
from tonicdp._kernels.steps.sources import HEADER_AT, RECORD_BYTES, WORD_BYTES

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


@kernel
def locate_checked(
    crc32: int, data: np.ndarray, rows: np.ndarray, salts: np.ndarray, items: np.ndarray, labels: np.ndarray
) -> int:
    """Fill in an item and a label for each of `rows`, as `locate` does, and return the form that they share.

    That is `OTHER` unless all are sound `(events, label)` records of one form.
    """
    shared = OTHER
    first = np.zeros(1, np.int64)
    for i in range(len(rows)):
        if rows[i, 0] % 8:
            return OTHER
        form = np.int64(locate(crc32, data, rows[i:], salts[i], first, items[i:], labels[i:])[0])
        if form == OTHER or (i > 0 and form != shared):
            return OTHER
        shared = form
        start = items[i, HEADER_AT] - np.int64(data.ctypes.data)
        stop = start + data[start - 8 : start].view(np.int64)[0]
        if not are_sound_events(data, start, stop, items[i, WORD_BYTES]):
            return OTHER
        items[i, RECORD_BYTES] = 0  # Its CRC has just been checked.
    return shared
