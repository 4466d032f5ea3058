"""Prophesee's ECF, the compression of each chunk of events in Metavision's HDF5 files.

A chunk is little-endian and unaligned. After its header come the times, and then y, x and p in one of three modes.
Whatever is stored as runs is first noted as a step at the start of each run, and summed up as the events are written.
That way no branch depends on the length of a run, which the processor could not predict.
"""

import struct

import numpy as np

from tonicdp._base.jit import helper, kernel, stay_scalar
from tonicdp.errors import CorruptFileError

#: The number that HDF5 knows the filter by.
ECF_FILTER = 0x8ECF
MOST_EVENTS_A_CHUNK = 65_535

# The number of events above two bits for the mode, and the time from which the steps count.
_HEADER = struct.Struct("<Iq")
_HEADER_BYTES = _HEADER.size
_PACKED_PIXELS = 2
_PACKED_COLUMNS = 1
# A last group or mask may reach this far past the last event.
_SLACK = 8
#: What a section's reader returns in place of the next section's start.
_DAMAGED = -1


def count_and_time(chunk: bytes) -> tuple[int, int]:
    """Return the number of events in a chunk, and the time at which it starts."""
    if len(chunk) < _HEADER_BYTES:
        raise _damaged(f"it has only {len(chunk)} bytes")
    word, time = _HEADER.unpack_from(chunk)
    return word >> 2, time


def decode_chunk(chunk: bytes, events: np.ndarray) -> None:
    """Fill `events` with the first events of a chunk, which has to hold at least as many."""
    count, time = count_and_time(chunk)
    if not len(events) <= count <= MOST_EVENTS_A_CHUNK:
        raise _damaged(f"it claims {count:,} events in place of {len(events):,}")
    time_steps = np.zeros(count, np.int64)
    pixels = np.zeros((3, count + _SLACK), np.int16)
    data = np.frombuffer(chunk, np.uint8)
    if not _decode(data, time, time_steps, pixels[0], pixels[1], pixels[2], events):
        raise _damaged(f"its bytes do not add up to its {count:,} events")


def _damaged(cause: str) -> CorruptFileError:
    return CorruptFileError(f"A chunk of ECF-compressed events is damaged: {cause}. Get a fresh copy.")


@kernel
def _decode(
    data: np.ndarray,
    time: int,
    time_steps: np.ndarray,
    xs: np.ndarray,
    ys: np.ndarray,
    ps: np.ndarray,
    events: np.ndarray,
) -> bool:
    """Fill `events`, and return whether the chunk is whole. The arrays between are zeros, to work in."""
    count = len(time_steps)
    if len(data) < _HEADER_BYTES or len(events) > count or min(len(xs), len(ys), len(ps)) < count + _SLACK:
        return False
    has_runs_of_y = data[0] & _PACKED_PIXELS == 0
    has_runs_of_p = has_runs_of_y and data[0] & _PACKED_COLUMNS == 0

    at = _read_times(data, _HEADER_BYTES, time_steps)
    if at != _DAMAGED and has_runs_of_y:
        at = _read_rows(data, at, count, ys)
    if at == _DAMAGED:
        return False
    if has_runs_of_p:
        at = _read_masked_columns(data, at, count, xs)
        if at != _DAMAGED:
            at = _read_polarities(data, at, count, ps)
    elif has_runs_of_y:
        at = _read_packed_columns(data, at, count, xs, ps)
    else:
        at = _read_packed_pixels(data, at, count, xs, ys, ps)
    if at == _DAMAGED:
        return False

    stay_scalar()
    y = 0
    p = 0
    for i in range(len(events)):
        time += time_steps[i]
        y = y + ys[i] if has_runs_of_y else ys[i]
        p = p + ps[i] if has_runs_of_p else ps[i]
        event = events[i]
        event.x = xs[i]
        event.y = y
        event.t = time
        event.p = p
    return True


# Indices are unsigned below, which spares numba's test for one that counts from the end.


@helper
def _uint8(data: np.ndarray, at: int) -> int:
    return np.int64(data[np.uint64(at)])


@helper
def _uint16(data: np.ndarray, at: int) -> int:
    return np.int64(data[np.uint64(at)]) | np.int64(data[np.uint64(at + 1)]) << 8


@helper
def _read_times(data: np.ndarray, at: int, steps: np.ndarray) -> int:
    """Read bytes of a step and a count. Those whose step is 15 hold the nibbles of a longer step instead."""
    filled = 0
    shift = 0
    while filled < len(steps):
        if at >= len(data):
            return _DAMAGED
        byte = _uint8(data, at)
        at += 1
        step = byte >> 4
        length = byte & 15
        if step == 15:
            if shift == 64:
                return _DAMAGED
            steps[np.uint64(filled)] += length << shift
            shift += 4
            continue
        if length == 15:
            if at + 2 > len(data):
                return _DAMAGED
            length = _uint16(data, at)
            at += 2
        steps[np.uint64(filled)] += step
        filled += length
        shift = 0
    return at if filled == len(steps) else _DAMAGED


@helper
def _read_rows(data: np.ndarray, at: int, count: int, steps: np.ndarray) -> int:
    """Read runs of y: 11 bits, above a count of 5."""
    filled = 0
    previous = 0
    while filled < count:
        if at + 2 > len(data):
            return _DAMAGED
        word = _uint16(data, at)
        at += 2
        length = word & 31
        if length == 31:
            if at + 2 > len(data):
                return _DAMAGED
            length = _uint16(data, at)
            at += 2
        steps[np.uint64(filled)] += (word >> 5) - previous
        previous = word >> 5
        filled += length
    return at if filled == count else _DAMAGED


@helper
def _read_polarities(data: np.ndarray, at: int, count: int, steps: np.ndarray) -> int:
    """Read runs of p: one bit, above a count of 7."""
    filled = 0
    previous = 0
    while filled < count:
        if at >= len(data):
            return _DAMAGED
        byte = _uint8(data, at)
        at += 1
        length = byte & 127
        if length == 127:
            if at + 2 > len(data):
                return _DAMAGED
            length = _uint16(data, at)
            at += 2
        steps[np.uint64(filled)] += (byte >> 7) - previous
        previous = byte >> 7
        filled += length
    return at if filled == count else _DAMAGED


@helper
def _read_masked_columns(data: np.ndarray, at: int, count: int, xs: np.ndarray) -> int:
    """Read words of an x, above a mask of the five columns to its right."""
    filled = 0
    while filled < count:
        if at + 2 > len(data):
            return _DAMAGED
        word = _uint16(data, at)
        at += 2
        x = word >> 5
        xs[np.uint64(filled)] = x
        filled += 1
        for distance in range(1, 6):
            xs[np.uint64(filled)] = x + distance  # It is overwritten unless its bit is set.
            filled += word >> (5 - distance) & 1
    return at


@helper
def _read_packed_columns(data: np.ndarray, at: int, count: int, xs: np.ndarray, ps: np.ndarray) -> int:
    """Read x and p: four values of 12 bits in every three uint16."""
    n_groups = (count + 3) // 4
    if at + 6 * n_groups > len(data):
        return _DAMAGED
    for group in range(n_groups):
        a = _uint16(data, at)
        b = _uint16(data, at + 2)
        c = _uint16(data, at + 4)
        at += 6
        values = (a >> 4, a & 0xF | (b >> 8) << 4, b & 0xFF | (c >> 12) << 8, c & 0xFFF)
        for place in range(4):
            i = np.uint64(4 * group + place)
            xs[i] = values[place] >> 1
            ps[i] = values[place] & 1
    return at


@helper
def _read_packed_pixels(data: np.ndarray, at: int, count: int, xs: np.ndarray, ys: np.ndarray, ps: np.ndarray) -> int:
    """Read y, x and p: four values of 24 bits in every three uint32."""
    n_groups = (count + 3) // 4
    if at + 12 * n_groups > len(data):
        return _DAMAGED
    for group in range(n_groups):
        a = _uint16(data, at) | _uint16(data, at + 2) << 16
        b = _uint16(data, at + 4) | _uint16(data, at + 6) << 16
        c = _uint16(data, at + 8) | _uint16(data, at + 10) << 16
        at += 12
        values = (a >> 8, a & 0xFF | (b >> 16) << 8, b & 0xFFFF | (c >> 24) << 16, c & 0xFFFFFF)
        for place in range(4):
            i = np.uint64(4 * group + place)
            ys[i] = values[place] >> 12 & 0x7FF
            xs[i] = values[place] >> 1 & 0x7FF
            ps[i] = values[place] & 1
    return at
