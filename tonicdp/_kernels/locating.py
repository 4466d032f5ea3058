"""Finding the events and the label in a cache's commonest record, with no Python for each sample."""

import numpy as np

from tonicdp._base.jit import helper, kernel
from tonicdp._kernels.records import HEADER_BYTES, is_whole
from tonicdp._kernels.steps.sources import CRC, HEADER_AT, PACKED_HAVE_ROWS, RECORD_AT, RECORD_BYTES, SALT, WORD_BYTES

#: What a slot holds: it is not known yet; `(events, label)` without a y, or with one; anything else, or damage.
UNSEEN, WITHOUT_ROWS, WITH_ROWS, OTHER = range(4)

# The outline of such a record is, for example, ["container","tuple",["events",0,"xytp",4],7]
_OPENING = np.frombuffer(b'["container","tuple",["events",0,"x', np.uint8)
_AFTER_FIELDS = np.frombuffer(b'tp",', np.uint8)
_BEFORE_LABEL = np.frombuffer(b"],", np.uint8)
_Y, _MINUS, _ZERO, _CLOSING = b"y-0]"
_MOST_DIGITS = 18  # More might not fit in int64.


@kernel
def locate(
    crc32: int,
    data: np.ndarray,
    places: np.ndarray,
    salt: int,
    slots: np.ndarray,
    items: np.ndarray,
    labels: np.ndarray,
) -> np.ndarray:
    """Return what each of `slots` holds. For `(events, label)`, also fill in its label and its `from_cache` item.

    `places` has each slot's offset, length and CRC. A label is used without another look, so the CRC is checked here.
    """
    forms = np.full(len(slots), OTHER, np.uint8)
    for i in range(len(slots)):
        slot = slots[i]
        if is_whole(crc32, data, places[slot], salt + slot):
            forms[i], labels[slot] = locate_one(data, places[slot], salt + slot, items[slot])
    return forms


@helper
def locate_one(data: np.ndarray, place: np.ndarray, salt: int, item: np.ndarray) -> tuple[int, int]:
    """Return what a record holds, and its label. For `(events, label)`, fill in its item. The CRC is not checked."""
    start = place[0]
    length = place[1]
    if not (0 <= start < len(data) and 8 <= length <= len(data) - start):
        return OTHER, 0
    record = data[start : start + length]
    outline_bytes = _length_at(record, 0)
    if outline_bytes < 0:
        return OTHER, 0
    has_rows, word_bytes, label = _parsed(record[8 : 8 + outline_bytes])
    header_at = 16 + outline_bytes + -outline_bytes % 8
    packed_bytes = _length_at(record, header_at - 8)
    if not word_bytes or packed_bytes < HEADER_BYTES:
        return OTHER, 0
    address = np.int64(record.ctypes.data)
    item[0] = (packed_bytes - HEADER_BYTES) // word_bytes
    item[HEADER_AT] = address + header_at
    item[WORD_BYTES] = word_bytes
    item[PACKED_HAVE_ROWS] = has_rows
    item[RECORD_AT] = address
    item[RECORD_BYTES] = length
    item[CRC] = place[2]
    item[SALT] = salt & 0xFFFFFFFF
    return WITH_ROWS if has_rows else WITHOUT_ROWS, label


@helper
def _length_at(record: np.ndarray, at: int) -> int:
    """The length of the piece at `at`, or -1 if that would not end within the record."""
    if at + 8 > len(record):
        return -1
    length = record[at : at + 8].view(np.int64)[0]
    return length if 0 <= length <= len(record) - at - 8 else -1


@helper
def _has_at(text: np.ndarray, at: int, expected: np.ndarray) -> bool:
    """Whether `expected` is at `at`, with something after it."""
    if at + len(expected) >= len(text):
        return False
    is_there = True
    for i in range(len(expected)):
        is_there &= text[at + i] == expected[i]
    return is_there


@helper
def _parsed(outline: np.ndarray) -> tuple[int, int, int]:
    """Whether the events have a y, the bytes of each, and the label. The bytes are 0 for any other outline."""
    if not _has_at(outline, 0, _OPENING):
        return 0, 0, 0
    has_rows = np.int64(outline[len(_OPENING)] == _Y)
    at = len(_OPENING) + has_rows + len(_AFTER_FIELDS)
    if not (_has_at(outline, at - len(_AFTER_FIELDS), _AFTER_FIELDS) and _has_at(outline, at + 1, _BEFORE_LABEL)):
        return 0, 0, 0
    word_bytes = np.int64(outline[at]) - _ZERO
    at += 1 + len(_BEFORE_LABEL)
    is_negative = np.int64(outline[at] == _MINUS)
    digits = outline[at + is_negative : len(outline) - 1]
    is_sound = word_bytes == 2 or word_bytes == 4 or word_bytes == 8
    is_sound &= outline[len(outline) - 1] == _CLOSING and 0 < len(digits) <= _MOST_DIGITS
    if not is_sound:
        return 0, 0, 0
    label = 0
    for i in range(len(digits)):
        digit = np.int64(digits[i]) - _ZERO
        if not 0 <= digit <= 9:
            return 0, 0, 0
        label = 10 * label + digit
    if is_negative:
        label = -label
    return has_rows, word_bytes, label
