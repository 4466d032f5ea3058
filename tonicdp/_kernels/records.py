"""Reading a cache's records. A record is pieces, each after its length and padded to a multiple of 8 bytes."""

import numpy as np

from tonicdp._base.jit import call_c, helper, kernel, stay_scalar
from tonicdp._kernels.painting import copy_items

#: Packed events start with the first time; the least x, y, p and step in time; the bits of x, y and p; the last
#: time; and the greatest x, y and p. Then comes a word for each event.
HEADER_BYTES = 96
FIRST_TIME, LEAST_X, LEAST_Y, LEAST_P, LEAST_STEP, X_BITS, Y_BITS, P_BITS = range(8)
LAST_TIME, GREATEST_X, GREATEST_Y, GREATEST_P = range(8, 12)


@helper
def is_whole(crc32: int, data: np.ndarray, row: np.ndarray, salt: int) -> bool:
    """Whether a row's offset, length and CRC are those of a record in `data`. The CRC starts from `salt`."""
    start = row[0]
    length = row[1]
    if not (0 <= start < len(data) and 0 < length <= len(data) - start):
        return False
    return call_c(crc32, (salt & 0xFFFFFFFF, np.int64(data.ctypes.data) + start, length)) & 0xFFFFFFFF == row[2]


@kernel
def are_whole(crc32: int, data: np.ndarray, rows: np.ndarray, salt: int, slots: np.ndarray) -> bool:
    """Whether the records of `slots`, which have these rows, are all whole. `salt` is that of slot 0."""
    n_whole = 0
    while n_whole < len(rows) and is_whole(crc32, data, rows[n_whole], salt + slots[n_whole]):
        n_whole += 1
    return n_whole == len(rows)


@kernel
def first_pieces(data: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the start and end of each record's first three pieces. One that it lacks is empty."""
    edges = np.zeros((6, len(rows)), np.int64)
    for i in range(len(rows)):
        at = rows[i, 0]
        stop = rows[i, 0] + rows[i, 1]
        for piece in range(0, 6, 2):
            size = data[at : at + 8].view(np.int64)[0] if at + 8 <= stop else -1
            if 0 <= size <= stop - at - 8:
                edges[piece, i] = at + 8
                edges[piece + 1, i] = at + 8 + size
                at += 8 + size + -size % 8
    return edges


@kernel
def unpack(data: np.ndarray, start: int, word_bytes: int, events: np.ndarray) -> None:
    """Unpack the events whose header is at `start`, exactly as stored, which a step's columns might not hold."""
    header = data[start:][:HEADER_BYTES].view(np.int64)
    body = data[start + HEADER_BYTES :][: len(events) * word_bytes]
    if word_bytes == 2:
        _unpack(body.view(np.uint16), header, events)
    elif word_bytes == 4:
        _unpack(body.view(np.uint32), header, events)
    else:
        _unpack(body.view(np.uint64), header, events)


@helper
def _unpack(words: np.ndarray, header: np.ndarray, events: np.ndarray) -> None:
    stay_scalar()
    t = header[FIRST_TIME]
    min_x = header[LEAST_X]
    min_y = header[LEAST_Y]
    min_p = header[LEAST_P]
    min_step = header[LEAST_STEP]
    y_shift = header[X_BITS]
    p_shift = y_shift + header[Y_BITS]
    t_shift = p_shift + header[P_BITS]
    x_mask = (1 << header[X_BITS]) - 1
    y_mask = (1 << header[Y_BITS]) - 1
    p_mask = (1 << header[P_BITS]) - 1
    for i in range(len(events)):
        word = np.int64(words[i])
        t += (word >> t_shift) + min_step
        events[i].x = (word & x_mask) + min_x
        events[i].y = (word >> y_shift & y_mask) + min_y
        events[i].t = t
        events[i].p = (word >> p_shift & p_mask) + min_p


@kernel
def draw_stored(
    out: np.ndarray,
    step: int,
    row: int,
    data: np.ndarray,
    edges: np.ndarray,
    lengths: np.ndarray,
    size: int,
    own: np.ndarray,
    limit: float,
) -> bool:
    """Draw a stored array of the type of `own`. Return whether any value's magnitude reaches a finite `limit`.

    After the outline, a sparse array has a piece of places and one of values, which may be bytes. A record with only
    one piece more is a dense array.
    """
    first = data[edges[2, row] : edges[3, row]]
    second = data[edges[4, row] : edges[5, row]]
    is_dense = edges[4, row] == 0
    if is_dense:
        if len(first) != lengths[row] * size * own.itemsize:
            return False
        copy_items(first.view(own.dtype), out, step, size, lengths[row])
        return _reaches(first.view(own.dtype), limit)
    count = len(first) // 4
    places = first[: 4 * count].view(np.uint32)
    if len(second) == count * own.itemsize:
        _scatter(out, step, size, lengths[row], places, second.view(own.dtype))
        return _reaches(second.view(own.dtype), limit)
    if len(second) == count:
        _scatter(out, step, size, lengths[row], places, second)
    return False


@helper
def _reaches(values: np.ndarray, limit: float) -> bool:
    reaches = False
    if limit < np.inf:
        for i in range(len(values)):
            reaches |= abs(np.float64(values[i])) >= limit
    return reaches


@kernel
def _scatter(out: np.ndarray, step: int, size: int, length: int, places: np.ndarray, values: np.ndarray) -> None:
    for i in range(len(places)):
        place = np.int64(places[i])
        if place < length * size:
            if step != size:
                place = place // size * step + place % size
            out[np.uint64(place)] = values[i]
