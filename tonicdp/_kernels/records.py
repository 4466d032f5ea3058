"""Reading a cache's records. A record is pieces, each after its length and padded to a multiple of 8 bytes."""

import numpy as np

from tonicdp._base.jit import call_c, helper, kernel, stay_scalar

#: Packed events start with the first time; the least x, y, p and step in time; the bits of x, y and p; the last
#: time; and the greatest x, y and p. Then comes a word for each event.
HEADER_BYTES = 96
FIRST_TIME, LEAST_X, LEAST_Y, LEAST_P, LEAST_STEP, X_BITS, Y_BITS, P_BITS = range(8)
LAST_TIME, GREATEST_X, GREATEST_Y, GREATEST_P = range(8, 12)


@kernel
def are_whole(crc32: int, data: np.ndarray, size: int, rows: np.ndarray, salts: np.ndarray) -> bool:
    """Whether each row's offset, length and CRC are those of a record in the first `size` bytes."""
    for i in range(len(rows)):
        start = rows[i, 0]
        length = rows[i, 1]
        crc = rows[i, 2]
        if not (0 <= start < size and 0 < length <= size - start):
            return False
        if call_c(crc32, (salts[i], np.int64(data.ctypes.data) + start, length)) & 0xFFFFFFFF != crc:
            return False
    return True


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
def unpack(
    data: np.ndarray, starts: np.ndarray, word_bytes: np.ndarray, offsets: np.ndarray, events: np.ndarray
) -> None:
    """Unpack the events exactly as they were stored, which the columns of a compiled step might not hold."""
    for row in range(len(starts)):
        own = events[offsets[row] : offsets[row + 1]]
        header = data[starts[row] :][:HEADER_BYTES].view(np.int64)
        body = data[starts[row] + HEADER_BYTES :][: len(own) * word_bytes[row]]
        if word_bytes[row] == 2:
            _unpack(body.view(np.uint16), header, own)
        elif word_bytes[row] == 4:
            _unpack(body.view(np.uint32), header, own)
        else:
            _unpack(body.view(np.uint64), header, own)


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
def scatter(
    out: np.ndarray,
    step: int,
    row: int,
    data: np.ndarray,
    edges: np.ndarray,
    lengths: np.ndarray,
    size: int,
    own: np.ndarray,
) -> bool:
    """Draw an array from the places and values of what is not zero. Its values are bytes, or of the type of `own`."""
    # The pieces of `first_pieces` are the outline, the places and the values.
    count = (edges[3, row] - edges[2, row]) // 4
    places = data[edges[2, row] : edges[2, row] + 4 * count].view(np.uint32)
    values = data[edges[4, row] : edges[5, row]]
    if len(values) == count * own.itemsize:
        _scatter(out, step, size, lengths[row], places, values.view(own.dtype))
    elif len(values) == count:
        _scatter(out, step, size, lengths[row], places, values)
    return False


@kernel
def _scatter(out: np.ndarray, step: int, size: int, length: int, places: np.ndarray, values: np.ndarray) -> None:
    for i in range(len(places)):
        place = np.int64(places[i])
        if place < length * size:
            if step != size:
                place = place // size * step + place % size
            out[np.uint64(place)] = values[i]
