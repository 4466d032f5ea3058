"""Decoding all the events of an intact, LZ4-compressed AEDAT 4 file in two compiled calls.

That is what DV writes by default. A packet holds only a few thousand events, so Python would take longer for each
than decompressing does. The `lz4` package has no call for several, but on Linux and macOS its extension exports LZ4's
own functions, which a kernel can call in a loop.

Nothing here raises for a damaged file. It gives up, and the packets are read one by one, which says what is wrong.
"""

import ctypes
import functools
from typing import Any, NamedTuple

import numpy as np

from tonicdp._base.extras import optional
from tonicdp._base.jit import call_c, helper, kernel, stay_scalar
from tonicdp.events import EVENT_DTYPE
from tonicdp.io.formats.aedat4.container import PACKET_HEADER, STORED_EVENT
from tonicdp.io.records import ALWAYS_ALLOWED_BYTES, MAX_EXPANSION, Bytes

_PACKET_HEADER_BYTES = PACKET_HEADER.size
_EVENT_BYTES = STORED_EVENT.itemsize
_EVENTS_IDENTIFIER = int.from_bytes(b"EVTS", "little")
_GIVE_UP = -1

# From the specification of LZ4's frames.
_LZ4_VERSION = 100
_HAS_CONTENT_SIZE = 0x08
_HAS_DICTIONARY = 0x01
_IS_UNCOMPRESSED_BLOCK = 0x80000000


class _Lz4(NamedTuple):
    """The functions of LZ4's frame interface."""

    create_context: Any
    free_context: Any
    decompress_address: int


def events_in(data: Bytes, start: int, end: int, stream: int, listed: list[int]) -> np.ndarray | None:
    """Return the events of one stream, or `None` if the packets have to be read one by one.

    Args:
        data: The whole file.
        start: The byte at which the packets start.
        end: The byte at which they end.
        stream: The number of the stream of events.
        listed: The numbers of all the file's streams.
    """
    lz4 = _functions_of(optional("lz4.frame", "formats", "AEDAT 4"))
    if lz4 is None or not start <= end <= len(data):
        return None
    packets = np.frombuffer(data, np.uint8)[start:end]
    packets.flags.writeable = False  # Otherwise numba would compile for both kinds of buffer.
    total, longest = _claimed_bytes(packets, stream, np.array(listed, np.int64))
    if total == _GIVE_UP or longest > ALWAYS_ALLOWED_BYTES:
        return None
    if total > max(MAX_EXPANSION * len(data), ALWAYS_ALLOWED_BYTES):
        return None

    events = np.empty(total // _EVENT_BYTES, EVENT_DTYPE)
    content = np.empty(longest, np.uint8)
    context = ctypes.c_void_p()
    if lz4.create_context(ctypes.byref(context), _LZ4_VERSION) != 0:
        return None
    try:
        count = _decode(lz4.decompress_address, context.value, packets, stream, content, events)
    finally:
        lz4.free_context(context)
    return None if count == _GIVE_UP else events[:count]


@functools.cache
def _functions_of(frame_module: Any) -> _Lz4 | None:
    """Return LZ4's functions, or `None` where the extension does not export them."""
    try:
        library = ctypes.CDLL(frame_module._frame.__file__)
        address = ctypes.cast(library.LZ4F_decompress, ctypes.c_void_p).value or 0
        return _Lz4(library.LZ4F_createDecompressionContext, library.LZ4F_freeDecompressionContext, address)
    except (AttributeError, OSError):
        return None


@helper
def _number_at(data: np.ndarray, at: int, n_bytes: int) -> int:
    """Return the unsigned little-endian number at `at`, or `_GIVE_UP` if it does not lie within `data`."""
    if at < 0 or at + n_bytes > len(data):
        return _GIVE_UP
    number = 0
    for k in range(n_bytes):
        number |= np.int64(data[at + k]) << 8 * k
    return number


@helper
def _claimed_length(frame: np.ndarray) -> int:
    """Return the bytes that a packet claims to expand to, or `_GIVE_UP`.

    Its content starts with its own length, and LZ4 nearly always stores the first bytes as they are.
    """
    flags = _number_at(frame, 4, 1)
    at = 7
    if flags & _HAS_CONTENT_SIZE:
        at += 8
    if flags & _HAS_DICTIONARY:
        at += 4
    block_size = _number_at(frame, at, 4)
    at += 4
    if not block_size & _IS_UNCOMPRESSED_BLOCK:
        n_literals = _number_at(frame, at, 1) >> 4
        at += 1
        if n_literals < 4:
            return _GIVE_UP
        if n_literals == 15:  # Their number goes on, up to the first byte below 255.
            while _number_at(frame, at, 1) == 255:
                at += 1
            at += 1
    length = _number_at(frame, at, 4)
    return _GIVE_UP if length == _GIVE_UP else 4 + length


@kernel
def _claimed_bytes(packets: np.ndarray, stream: int, listed: np.ndarray) -> tuple[int, int]:
    """Return what the stream's packets claim to expand to, all together and at most. It checks every packet's size."""
    total = 0
    longest = 0
    at = 0
    while at < len(packets):
        number = _number_at(packets, at, 4)
        size = _number_at(packets, at + 4, 4)
        at += _PACKET_HEADER_BYTES
        is_listed = False
        for each in listed:
            is_listed |= each == number
        if not is_listed or size <= 0 or at + size > len(packets):
            return _GIVE_UP, 0
        if number == stream:
            length = _claimed_length(packets[at : at + size])
            if length == _GIVE_UP:
                return _GIVE_UP, 0
            total += length
            longest = max(longest, length)
        at += size
    return total, longest


@helper
def _stored_events(buffer: np.ndarray) -> tuple[int, int]:
    """Return where the events start in a packet's FlatBuffer, and their number or `_GIVE_UP`. See `Table`."""
    table = _number_at(buffer, 0, 4)
    to_vtable = _number_at(buffer, table, 4)
    if _number_at(buffer, 4, 4) != _EVENTS_IDENTIFIER or to_vtable == _GIVE_UP:
        return 0, _GIVE_UP
    vtable = table - np.int32(to_vtable)
    vtable_bytes = _number_at(buffer, vtable, 2)
    field = _number_at(buffer, vtable + 4, 2) if vtable_bytes > 4 else 0
    if vtable_bytes == _GIVE_UP or field == _GIVE_UP:
        return 0, _GIVE_UP
    if field == 0:  # An empty list may be left out.
        return 0, 0
    to_list = _number_at(buffer, table + field, 4)
    first = table + field + to_list + 4
    count = _number_at(buffer, first - 4, 4)
    if to_list == _GIVE_UP or first + count * _EVENT_BYTES > len(buffer):
        return 0, _GIVE_UP
    return first, count


@helper
def _widen(words: np.ndarray, events: np.ndarray) -> None:
    """Copy events from the two words that each is stored as: its time, and then x, y and the polarity."""
    stay_scalar()
    for i in range(len(events)):
        rest = words[2 * i + 1]
        events[i].x = rest & 0xFFFF
        events[i].y = rest >> 16 & 0xFFFF
        events[i].t = words[2 * i]
        events[i].p = (rest >> 32 & 0xFF) != 0


@kernel
def _decode(
    decompress: int, context: int, packets: np.ndarray, stream: int, content: np.ndarray, events: np.ndarray
) -> int:
    """Fill `events` from packets whose sizes have been checked. Returns their number, or `_GIVE_UP`."""
    # LZ4 takes the room for its output and the length of its input here, and replaces them by what it has used.
    lengths = np.empty(2, np.int64)
    lengths_at = np.int64(lengths.ctypes.data)
    content_at = np.int64(content.ctypes.data)
    used = 0
    at = 0
    while at < len(packets):
        number = _number_at(packets, at, 4)
        size = _number_at(packets, at + 4, 4)
        frame = packets[at + _PACKET_HEADER_BYTES :][:size]
        at += _PACKET_HEADER_BYTES + max(size, 0)
        if number != stream:
            continue
        lengths[0] = len(content)
        lengths[1] = len(frame)
        frame_at = np.int64(frame.ctypes.data)
        is_finished = call_c(decompress, (context, content_at, lengths_at, frame_at, lengths_at + 8, 0)) == 0
        if not is_finished or lengths[0] != 4 + _number_at(content, 0, 4):
            return _GIVE_UP
        buffer = content[4 : lengths[0]]
        first, count = _stored_events(buffer)
        if count == _GIVE_UP or used + count > len(events):
            return _GIVE_UP
        _widen(buffer[first : first + count * _EVENT_BYTES].view(np.int64), events[used : used + count])
        used += count
    return used
