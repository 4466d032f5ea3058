"""Decoding all the events of an intact, LZ4-compressed AEDAT 4 file in a few compiled calls.

That is what DV writes by default. A packet holds only a few thousand events, so Python would take longer for each
than decompressing does. The `lz4` package has no call for several, but on Linux and macOS its extension exports LZ4's
own functions, which a kernel can call in a loop.

Nothing here raises for a damaged file. It gives up, and the packets are read one by one, which says what is wrong.
"""

import contextlib
import ctypes
import functools
import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from tonicdp._base.extras import optional
from tonicdp._base.jit import call_c, helper, kernel, stay_scalar, take_turn
from tonicdp.events import EVENT_DTYPE
from tonicdp.io.formats.aedat4.container import PACKET_HEADER, STORED_EVENT
from tonicdp.io.records import ALWAYS_ALLOWED_BYTES, MAX_EXPANSION, Bytes

_PACKET_HEADER_BYTES = PACKET_HEADER.size
_EVENT_BYTES = STORED_EVENT.itemsize
_EVENTS_IDENTIFIER = int.from_bytes(b"EVTS", "little")
_GIVE_UP = -1
#: So much of a packet's content holds its length and its number of events, as writers put the events last.
_HEAD_BYTES = 128
#: The columns of the table of a stream's packets: its bytes in the file, the length that it claims to expand to, and
#: where its events go in the result.
_START, _STOP, _LENGTH, _FIRST_EVENT, _STOP_EVENT = range(5)
_N_COLUMNS = 5
_NO_TABLE = np.empty((0, _N_COLUMNS), np.int64)

#: A thread pays for being woken if it has this many events to decode.
_EVENTS_A_THREAD = 40_000
_MOST_THREADS = 4
#: The packets are divided into about this many runs. Each thread takes the next, so one that starts late does fewer.
_N_RUNS = 64
#: The calling thread keeps about so many events for last. The others then end first, and it never has to be woken.
_EVENTS_KEPT_BACK = 8_000

# From the specification of LZ4's frames.
_LZ4_VERSION = 100
_HAS_CONTENT_SIZE = 0x08
_HAS_DICTIONARY = 0x01
_IS_UNCOMPRESSED_BLOCK = 0x80000000
#: With less room than a block may need, LZ4 decompresses into a buffer of its own and then copies.
_USUAL_BLOCK_BYTES = 2**16


class _Lz4(NamedTuple):
    """The addresses of the functions of LZ4 that the kernels call."""

    create_context: int
    free_context: int
    decompress_frame: int
    decompress_start_of_block: int


def events_in(data: Bytes, start: int, end: int, stream: int, listed: list[int]) -> np.ndarray | None:
    """Return the events of one stream, or `None` if the packets have to be read one by one.

    Args:
        data: The whole file.
        start: The byte at which the packets start.
        end: The byte at which they end.
        stream: The number of the stream of events.
        listed: The numbers of all the file's streams.
    """
    lz4 = _lz4_functions()
    if lz4 is None or not start <= end <= len(data):
        return None
    packets = np.frombuffer(memoryview(data).toreadonly()[start:end], np.uint8)  # numba then compiles for one type.
    numbers = np.array(listed, np.int64)
    list_into = functools.partial(_list_packets, lz4.decompress_start_of_block, packets, stream, numbers)
    n_packets = list_into(_NO_TABLE)  # With no rows to fill in, it only counts.
    if n_packets <= 0:
        return None
    table = np.empty((n_packets, _N_COLUMNS), np.int64)
    if list_into(table) != n_packets:
        return None
    count = table.item(-1, _STOP_EVENT)
    longest = max(table[:, _LENGTH].tolist())
    if longest > ALWAYS_ALLOWED_BYTES or count * _EVENT_BYTES > max(MAX_EXPANSION * len(data), ALWAYS_ALLOWED_BYTES):
        return None

    events = np.empty(count, EVENT_DTYPE)
    runs_taken = np.array([0], np.int64)
    functions = lz4.create_context, lz4.free_context, lz4.decompress_frame
    decode = functools.partial(_decode_share, *functions, packets, table, longest, runs_taken, events)
    shares = []
    with contextlib.suppress(RuntimeError):  # No other thread takes work while Python exits.
        for _ in range(_n_threads(count) - 1):
            shares.append(_helper_threads(os.getpid()).submit(decode, False))
    results = [decode(True)]
    results += [share.result() for share in shares if not share.cancel()]  # One that has not begun is not needed.
    return events if all(results) else None


@functools.cache
def _helper_threads(process: int) -> ThreadPoolExecutor:
    """Return a process's own threads. They are kept, as starting one takes a sixth of a small file's time."""
    return ThreadPoolExecutor(_MOST_THREADS - 1, thread_name_prefix="aedat4-decoder")


def _n_threads(n_events: int) -> int:
    """Return how many threads to decode on. A loader's worker stays on one, as the others use the other cores."""
    if threading.current_thread() is not threading.main_thread() or multiprocessing.parent_process() is not None:
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(min(n_events // _EVENTS_A_THREAD, cores, _MOST_THREADS), 1)


@functools.cache
def _lz4_functions() -> _Lz4 | None:
    """Return LZ4's functions, or `None` where the extension does not export them."""
    frame_module = optional("lz4.frame", "formats", "AEDAT 4")
    try:
        library = ctypes.CDLL(frame_module._frame.__file__)
        functions = (
            library.LZ4F_createDecompressionContext,
            library.LZ4F_freeDecompressionContext,
            library.LZ4F_decompress,
            library.LZ4_decompress_safe_partial,
        )
    except (AttributeError, OSError):
        return None
    return _Lz4(*(ctypes.cast(function, ctypes.c_void_p).value or 0 for function in functions))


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
def _read_head(decompress_start: int, frame: np.ndarray, head: np.ndarray) -> int:
    """Decompress the start of an LZ4 frame into `head`. Returns how many bytes that gave, or less than 0."""
    flags = _number_at(frame, 4, 1)
    at = 7
    if flags & _HAS_CONTENT_SIZE:
        at += 8
    if flags & _HAS_DICTIONARY:
        at += 4
    size_and_flag = _number_at(frame, at, 4)
    if size_and_flag == _GIVE_UP:
        return _GIVE_UP
    block = frame[at + 4 :][: size_and_flag & ~_IS_UNCOMPRESSED_BLOCK]
    if size_and_flag & _IS_UNCOMPRESSED_BLOCK:
        size = min(len(block), len(head))
        for i in range(size):
            head[i] = block[i]
        return size
    arguments = np.int64(block.ctypes.data), np.int64(head.ctypes.data), len(block), len(head), len(head)
    return np.int64(np.int32(call_c(decompress_start, arguments)))


@kernel
def _list_packets(
    decompress_start: int, packets: np.ndarray, stream: int, listed: np.ndarray, table: np.ndarray
) -> int:
    """Check every packet's size, and return the number of the stream's, or `_GIVE_UP`.

    The stream's packets get a row of `table` each, as far as it has any.
    """
    head = np.empty(_HEAD_BYTES, np.uint8)
    n_packets = 0
    n_events = 0
    stop = 0
    while stop < len(packets):
        number = _number_at(packets, stop, 4)
        size = _number_at(packets, stop + 4, 4)
        start = stop + _PACKET_HEADER_BYTES
        stop = start + size
        is_listed = False
        for each in listed:
            is_listed |= each == number
        if not is_listed or size <= 0 or stop > len(packets):
            return _GIVE_UP
        if number == stream and n_packets < len(table):
            known = _read_head(decompress_start, packets[start:stop], head)
            if known < 4:
                return _GIVE_UP
            length = _number_at(head, 0, 4)
            _, count = _stored_events(head[4:known], length)
            if count == _GIVE_UP:
                return _GIVE_UP
            row = table[n_packets]
            row[_START] = start
            row[_STOP] = stop
            row[_LENGTH] = 4 + length
            row[_FIRST_EVENT] = n_events
            n_events += count
            row[_STOP_EVENT] = n_events
        n_packets += number == stream
    return n_packets


@helper
def _stored_events(buffer: np.ndarray, length: int) -> tuple[int, int]:
    """Return where the events start in a packet's FlatBuffer, and their number or `_GIVE_UP`. See `Table`.

    `buffer` may be only its start, and `length` is that of the whole.
    """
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
    if to_list == _GIVE_UP or first + count * _EVENT_BYTES > length:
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
def _decode_share(
    create_context: int,
    free_context: int,
    decompress: int,
    packets: np.ndarray,
    table: np.ndarray,
    longest: int,
    runs_taken: np.ndarray,
    events: np.ndarray,
    is_caller: bool,
) -> bool:
    """Decode runs of the table's rows while any are left. The last rows are the calling thread's alone.

    Returns as `_decode` does.
    """
    n_shared = len(table)
    while n_shared > 0 and table[n_shared - 1, _FIRST_EVENT] >= len(events) - _EVENTS_KEPT_BACK:
        n_shared -= 1
    run_length = n_shared // _N_RUNS + 1
    content = np.empty(longest + _USUAL_BLOCK_BYTES, np.uint8)
    handle = np.zeros(1, np.int64)
    if call_c(create_context, (np.int64(handle.ctypes.data), _LZ4_VERSION)) != 0:
        return False
    context = handle[0]

    is_decoded = True
    while is_decoded:
        first = run_length * take_turn(np.int64(runs_taken.ctypes.data))
        if first >= n_shared:
            break
        run = table[first : min(first + run_length, n_shared)]
        is_decoded = _decode(decompress, context, packets, run, content, events)
    if is_decoded and is_caller:
        is_decoded = _decode(decompress, context, packets, table[n_shared:], content, events)
    call_c(free_context, (context,))
    return is_decoded


@helper
def _decode(
    decompress: int, context: int, packets: np.ndarray, table: np.ndarray, content: np.ndarray, events: np.ndarray
) -> bool:
    """Put the events of some rows of the table in their places. Returns whether the packets hold what they claimed."""
    # LZ4 takes the room for its output and the length of its input here, and replaces them by what it has used.
    lengths = np.empty(2, np.int64)
    lengths_at = np.int64(lengths.ctypes.data)
    content_at = np.int64(content.ctypes.data)
    for row in table:
        frame = packets[row[_START] : row[_STOP]]
        lengths[0] = len(content)
        lengths[1] = len(frame)
        frame_at = np.int64(frame.ctypes.data)
        is_finished = call_c(decompress, (context, content_at, lengths_at, frame_at, lengths_at + 8, 0)) == 0
        if not is_finished or lengths[0] != row[_LENGTH]:
            return False
        buffer = content[4 : lengths[0]]
        own = events[row[_FIRST_EVENT] : row[_STOP_EVENT]]
        first, count = _stored_events(buffer, len(buffer))
        if count != len(own):
            return False
        _widen(buffer[first : first + count * _EVENT_BYTES].view(np.int64), own)
    return True
