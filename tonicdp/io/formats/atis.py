"""The ATIS 40-bit format of N-MNIST and N-Caltech101: x, y, then a polarity bit and 23 bits of time."""

import dataclasses
import functools
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from tonicdp._base.jit import helper, kernel
from tonicdp._base.memory import scratch
from tonicdp._kernels.steps.columns import REFUSED, Columns, keep_all, step
from tonicdp._kernels.steps.sources import set_flags
from tonicdp._storage.archives.inflating import SIZE, c_functions, read_member
from tonicdp._storage.placeholders import refuse_stand_in
from tonicdp.batch import Blobs, Events
from tonicdp.batch.program import Step
from tonicdp.batch.rows import batched_by
from tonicdp.batch.unread import Unread
from tonicdp.errors import CorruptFileError
from tonicdp.events import EVENT_DTYPE, sorted_by_time
from tonicdp.io.format import Format
from tonicdp.io.records import Bytes, cut_short

_RECORD_BYTES = 5
# A record on this row is no event. It moves the clock on, by the step of the authors' own reader.
_OVERFLOW_ROW = 240
_OVERFLOW_STEP = 1 << 13
# The format has no header to tell it by. But no run of real records is all text, such as a server's "Not Found".
_TEXT = re.compile(rb"[\t\n\r -~]{9,}+")


def decode_many(files: Any, sort: bool = False) -> Events | Unread | None:
    """As `decode_atis` on each. `None` if any needs a closer look. An archive's members are left to a step."""
    if type(files) is Unread:
        return _unread_events(files, sort) if files.dtype is None else None
    if not isinstance(files, Blobs) and not (
        isinstance(files, list) and {bytes, bytearray}.issuperset(map(type, files))
    ):
        return None
    data, offsets, _ = Blobs.of(files)
    events = scratch.empty(offsets[-1] // _RECORD_BYTES, EVENT_DTYPE)
    ends, is_doubtful, *survey = _decode(data, offsets, events)
    if is_doubtful:
        return None
    decoded = Events(events[: ends[-1]], ends).assume_surveyed(*survey)
    return decoded.sorted() if sort else decoded


def _unread_events(members: Unread, sort: bool) -> Unread:
    """The step does not sort, as every compiled run begins with that."""
    table = members.table.copy()
    table[:, 0] = table[:, SIZE] // _RECORD_BYTES
    read = functools.partial(_read_now, members.read, sort)
    return dataclasses.replace(members, steps=_reading_steps(), table=table, dtype=EVENT_DTYPE, read=read)


def _read_now(read_files: Callable[[], Any], sort: bool) -> Any:
    files = read_files()
    if (events := decode_many(files, sort)) is not None:
        return events
    return [decode_atis(file, sort=sort) for file in (files.items() if isinstance(files, Blobs) else files)]


@functools.cache
def _reading_steps() -> tuple[Step, ...]:
    return (Step(_from_member, *c_functions() or ()),)


@batched_by(decode_many)
def decode_atis(data: Bytes, *, sort: bool = False) -> np.ndarray:
    """The events in the bytes of an ATIS `.bin` file, in file order or, with `sort`, in order of time.

    Args:
        data: The file's bytes.
        sort: Sort the events by time.

    >>> decode_atis(bytes.fromhex("070f80028e")).tolist()
    [(7, 15, 654, 1)]
    """
    refuse_stand_in(data)
    if _TEXT.fullmatch(data):
        raise CorruptFileError(
            f"This is text, starting {bytes(data[:40]).decode()!r}, and not an ATIS recording. "
            "Get a fresh copy or, if it lists events, pass format='text'."
        )
    events = np.empty(len(data) // _RECORD_BYTES, EVENT_DTYPE)
    ends, _, steps_back, *_ = _decode(np.frombuffer(data, np.uint8), np.array([0, len(data)]), events)
    events = events[: ends[1]]
    if len(data) % _RECORD_BYTES:
        raise cut_short(events, f"{len(data):,} bytes is not a multiple of {_RECORD_BYTES}, the size of an ATIS event")
    return sorted_by_time(events) if sort and steps_back else events


ATIS = Format("atis", decode_atis, ("bin", "bs2"), version=1)


def encode_atis(events: np.ndarray) -> bytes:
    """The reverse, for events with x below 256, y below 240 and t below 2**23."""
    word = events["p"] << 23 | events["t"]
    return np.stack([events["x"], events["y"], word >> 16, word >> 8, word], axis=1).astype(np.uint8).tobytes()


@helper
def _is_doubtful(data: np.ndarray) -> bool:
    """Whether a file is cut short, or starts as text does."""
    is_text = len(data) > 0
    for letter in data[3:9]:  # After a byte-order mark.
        is_text &= 9 <= letter < 127
    return is_text or len(data) % _RECORD_BYTES != 0


@step
def _from_member(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Read, inflate, check and decode a member of an archive. The arguments are the addresses of `Functions`."""
    data = np.empty(events.item[SIZE], np.uint8)
    if not read_member(ints, events.item, np.int64(data.ctypes.data)) or _is_doubtful(data):
        return REFUSED
    x, y, t, p = events.x, events.y, events.t, events.p
    has_overflows = False
    for i in range(n):
        at = np.uint64(i) * np.uint64(_RECORD_BYTES)
        row, high = data[at + np.uint64(1)], data[at + np.uint64(2)]
        x[i] = data[at]
        y[i] = row
        t[i] = np.int64(high & 0x7F) << 16 | np.int64(data[at + np.uint64(3)]) << 8 | np.int64(data[at + np.uint64(4)])
        p[i] = high >> 7
        has_overflows |= row == _OVERFLOW_ROW
    if has_overflows:
        n = _without_overflows(events, n)
    keep_all(events.keep, n)
    set_flags(events.state, 1, False)
    return n


@helper
def _without_overflows(events: Columns, n: int) -> int:
    x, y, t, p = events.x, events.y, events.t, events.p
    count = clock = 0
    for i in range(n):
        if y[i] == _OVERFLOW_ROW:
            clock += _OVERFLOW_STEP
        else:
            x[count], y[count], t[count], p[count] = x[i], y[i], t[i] + clock, p[i]
            count += 1
    return count


@kernel
def _decode(data: np.ndarray, offsets: np.ndarray, events: np.ndarray) -> tuple[Any, ...]:
    """Returns the files' offsets in `events`, whether one is cut short or starts as text does, and a survey."""
    ends, count, is_doubtful, steps_back = np.zeros(len(offsets), np.int64), np.uint64(0), False, False
    max_x = max_y = max_p = 0
    for row in range(len(offsets) - 1):
        own, clock, previous = data[offsets[row] : offsets[row + 1]], 0, 0
        is_doubtful |= _is_doubtful(own)
        for i in range(len(own) // _RECORD_BYTES):
            at = i * _RECORD_BYTES
            x, y = int(own[at]), int(own[at + 1])
            if y == _OVERFLOW_ROW:
                clock += _OVERFLOW_STEP
                continue
            word = int(own[at + 2]) << 16 | int(own[at + 3]) << 8 | int(own[at + 4])
            t, event = (word & 0x7FFFFF) + clock, events[count]
            event.x, event.y, event.t, event.p = x, y, t, word >> 23
            max_x, max_y, max_p = max(max_x, x), max(max_y, y), max_p | word
            steps_back |= t < previous
            previous, count = t, count + np.uint64(1)
        ends[row + 1] = count
    return ends, is_doubtful, steps_back, max_x, max_y, max_p >> 23
