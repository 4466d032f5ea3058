"""Reading the outlines of a cache's commonest records, with no Python for each sample."""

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
_Y, _MINUS, _ZERO, _COMMA, _OPENING_BRACKET, _CLOSING_BRACKET = b"y-0,[]"
_MOST_DIGITS = 18  # More might not fit in int64.
#: Larger dense arrays are read one by one. A later step would otherwise hold all of a batch's at once.
_MOST_DENSE_BYTES = 2**16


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
    has_label, label = _label_at(outline, at + 1 + len(_BEFORE_LABEL))
    if has_label and (word_bytes == 2 or word_bytes == 4 or word_bytes == 8):
        return has_rows, word_bytes, label
    return 0, 0, 0


@helper
def _number_at(text: np.ndarray, start: int) -> tuple[int, int]:
    """Return the number whose digits begin at `start`, and where they end. Digits beyond a limit are left unread."""
    number = 0
    stop = start
    while stop < min(len(text), start + _MOST_DIGITS) and _ZERO <= text[stop] <= _ZERO + 9:
        number = 10 * number + np.int64(text[stop]) - _ZERO
        stop += 1
    return number, stop


@helper
def _label_at(outline: np.ndarray, at: int) -> tuple[bool, int]:
    """Return whether the outline ends with a label that begins at `at`, and that label."""
    is_negative = outline[at] == _MINUS
    start = at + np.int64(is_negative)
    number, stop = _number_at(outline, start)
    is_label = start < stop == len(outline) - 1 and outline[stop] == _CLOSING_BRACKET
    return is_label, -number if is_negative else number


@helper
def _after_last(text: np.ndarray, character: int) -> int:
    """Return the place after the last such character, or 0."""
    at = len(text)
    while at > 0 and text[at - 1] != character:
        at -= 1
    return at


@helper
def _is_same(text: np.ndarray, other: np.ndarray) -> bool:
    is_same = len(text) == len(other)
    for i in range(min(len(text), len(other))):
        is_same &= text[i] == other[i]
    return is_same


@helper
def _is_of_kind(data: np.ndarray, kind: np.ndarray, before_length: np.ndarray, before_label: np.ndarray) -> bool:
    """Whether these two texts of an outline are the ones whose starts and ends in `data` are `kind`."""
    return _is_same(before_length, data[kind[0] : kind[1]]) and _is_same(before_label, data[kind[2] : kind[3]])


@kernel
def read_array_outlines(
    data: np.ndarray, edges: np.ndarray, lengths: np.ndarray, labels: np.ndarray, examples: np.ndarray
) -> int:
    """Read the outlines of records of an array and a label. Return how many kinds there are, or 0 for other records.

    Outlines are of one kind if they differ only in the length and the label, which are 31 and 7 in
    ["container","tuple",["sparse",0,"<i2",[31,2,34,34],"|u1"],7]. Python has to look at one of each kind to be sure of
    what they hold, so `examples` gets the first record of each. `edges` is as `first_pieces` gives it.
    """
    kinds = np.empty((len(lengths), 4), np.int64)
    n_kinds = 0
    for row in range(len(lengths)):
        start = edges[0, row]
        outline = data[start : edges[1, row]]
        length_at = _after_last(outline, _OPENING_BRACKET)
        label_at = _after_last(outline, _COMMA)
        lengths[row], length_end = _number_at(outline, length_at)
        if not length_at < length_end < label_at < len(outline):
            return 0
        has_label, labels[row] = _label_at(outline, label_at)
        is_large_and_dense = edges[4, row] == 0 and edges[3, row] - edges[2, row] > _MOST_DENSE_BYTES
        if not has_label or is_large_and_dense:
            return 0

        is_known = False
        for kind in kinds[:n_kinds]:
            is_known = is_known or _is_of_kind(data, kind, outline[:length_at], outline[length_end:label_at])
        if not is_known:
            kinds[n_kinds] = start, start + length_at, start + length_end, start + label_at
            examples[n_kinds] = row
            n_kinds += 1
    return n_kinds
