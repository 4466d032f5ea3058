"""The ATIS 40-bit format of N-MNIST and N-Caltech101: x, y, then a polarity bit and 23 bits of time."""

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
from tonicdp._storage.placeholders import refuse_placeholder
from tonicdp.batch import Blobs, Events
from tonicdp.batch.program import Step
from tonicdp.batch.rows import batched_by
from tonicdp.batch.unread import Unread
from tonicdp.errors import CorruptFileError
from tonicdp.events import EVENT_DTYPE, sorted_by_time
from tonicdp.io.format import BuiltInFormat
from tonicdp.io.records import Bytes, cut_short

_RECORD_BYTES = 5
# A record on this row is no event. It moves the clock on, by the step of the authors' own reader.
_OVERFLOW_ROW = 240
_OVERFLOW_STEP = 1 << 13
# The format has no header to tell it by. But no run of real records is all text, such as a server's "Not Found".
_TEXT = re.compile(rb"[\t\n\r -~]{9,}+")
# In a recording time hardly ever steps back. In other data that is read as one, it does about as often as it advances.
_LARGEST_SHARE_OF_STEPS_BACK = 0.01
_STEPS_BACK_ALWAYS_ALLOWED = 2
#: No camera gives the very same event this often in a row, but padding and unwritten space do.
_MOST_REPEATS = 128


def decode_many(files: Any, sort: bool = False) -> Events | Unread | None:
    """Decode a batch of files at once, as `decode_atis` does each. Return `None` if any needs a closer look.

    The members of an archive that are still unread stay so: a compiled step will read and decode them.
    """
    if type(files) is Unread:
        are_bytes = files.dtype is None
        return _unread_events(files, sort) if are_bytes else None
    if not isinstance(files, Blobs) and not _is_list_of_bytes(files):
        return None
    data, offsets, _ = Blobs.of(files)
    events = scratch.empty(offsets[-1] // _RECORD_BYTES, EVENT_DTYPE)
    ends, is_doubtful, *survey = _decode(data, offsets, events)
    if is_doubtful:
        return None
    decoded = Events(events[: ends[-1]], ends).assume_surveyed(*survey)
    return decoded.sorted() if sort else decoded


def _is_list_of_bytes(files: Any) -> bool:
    return isinstance(files, list) and {bytes, bytearray}.issuperset(map(type, files))


def _unread_events(members: Unread, sort: bool) -> Unread:
    """Return the members as events that a step will decode. It does not sort: every compiled run begins with that."""
    table = members.table.copy()
    counts = table[:, SIZE] // _RECORD_BYTES
    table[:, 0] = counts  # A row starts with the most events that its sample can have.
    read = functools.partial(_read_now, members.read, sort)
    n_events = sum(counts.tolist())
    return Unread(_reading_steps(), table, members.rows, EVENT_DTYPE, read, members.owner, most_events=n_events)


def _read_now(read_files: Callable[[], Any], sort: bool) -> Any:
    """Read and decode the members outside a compiled run."""
    files = read_files()
    events = decode_many(files, sort)
    if events is not None:
        return events
    if isinstance(files, Blobs):
        files = files.items()
    return [decode_atis(file, sort=sort) for file in files]


@functools.cache
def _reading_steps() -> tuple[Step, ...]:
    addresses = c_functions() or ()
    return (Step(_from_member, *addresses),)


@batched_by(decode_many)
def decode_atis(data: Bytes, *, sort: bool = False) -> np.ndarray:
    """Return the events in the bytes of an ATIS `.bin` file, in file order or, with `sort`, in order of time.

    Args:
        data: The file's bytes.
        sort: Sort the events by time.

    >>> decode_atis(bytes.fromhex("070f80028e")).tolist()
    [(7, 15, 654, 1)]
    """
    refuse_placeholder(data)
    if _TEXT.fullmatch(data):
        raise CorruptFileError(_about_text(data))
    events = np.empty(len(data) // _RECORD_BYTES, EVENT_DTYPE)
    offsets = np.array([0, len(data)])
    ends, _, steps_back, *_ = _decode(np.frombuffer(data, np.uint8), offsets, events)
    events = events[: ends[1]]
    if len(data) % _RECORD_BYTES:
        raise cut_short(events, f"{len(data):,} bytes is not a multiple of {_RECORD_BYTES}, the size of an ATIS event")
    return sorted_by_time(events) if sort and steps_back else events


def _about_text(data: Bytes) -> str:
    return (
        f"This is text, starting {bytes(data[:40]).decode()!r}, and not an ATIS recording. "
        "Get a fresh copy or, if it lists events, pass format='text'."
    )


def _doubt(head: bytes) -> str | None:
    """Return the message for a file that has only the suffix of an ATIS recording, or `None` if it starts like one."""
    if _TEXT.fullmatch(head):
        return _about_text(head)
    misfit = _misfit(head)
    if misfit is None:
        return None
    return (
        f"Its suffix suggests N-MNIST's 40-bit ATIS events, but read as those, {misfit}. If it has another layout, "
        "load it with np.fromfile and pass its columns to as_events. If it does hold such events, pass format='atis'."
    )


def _misfit(head: bytes) -> str | None:
    """Return a clause that says how the records at a file's start are not a camera's, or `None`."""
    if head and head.endswith(head[-_RECORD_BYTES:] * _MOST_REPEATS):
        return f"one event is repeated {_MOST_REPEATS} times or more"
    events = np.empty(len(head) // _RECORD_BYTES, EVENT_DTYPE)
    ends, _, steps_back, *_ = _decode(np.frombuffer(head, np.uint8), np.array([0, len(head)]), events)
    if not steps_back:
        return None
    steps = np.diff(events["t"][: ends[1]])
    n_back = np.count_nonzero(steps < 0)
    n_changes = np.count_nonzero(steps)
    if n_back <= max(_STEPS_BACK_ALWAYS_ALLOWED, _LARGEST_SHARE_OF_STEPS_BACK * n_changes):
        return None
    return f"{n_back:,} of its first {n_changes:,} steps in time go back"


ATIS = BuiltInFormat("atis", decode_atis, suffixes=("bin", "bs2"), starts_anyhow=True, doubt=_doubt)


def encode_atis(events: np.ndarray) -> bytes:
    """Return the bytes of an ATIS file. The events need x below 256, y below 240 and t below 2**23."""
    word = (events["p"] << 23) | events["t"]
    return np.stack([events["x"], events["y"], word >> 16, word >> 8, word], axis=1).astype(np.uint8).tobytes()


@helper
def _is_doubtful(data: np.ndarray) -> bool:
    """Return whether a file is cut short, or starts as text does."""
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
        row = data[at + np.uint64(1)]
        high = data[at + np.uint64(2)]
        x[i] = data[at]
        y[i] = row
        middle = np.int64(data[at + np.uint64(3)])
        low = np.int64(data[at + np.uint64(4)])
        t[i] = (np.int64(high & 0x7F) << 16) | (middle << 8) | low
        p[i] = high >> 7
        has_overflows |= row == _OVERFLOW_ROW
    if has_overflows:
        n = _without_overflows(events, n)
    keep_all(events.keep, n)
    set_flags(events.state, 1, False)
    return n


@helper
def _without_overflows(events: Columns, n: int) -> int:
    """Remove the overflow records, add their steps to the times that follow, and return the number of events."""
    x, y, t, p = events.x, events.y, events.t, events.p
    count = 0
    clock = 0
    for i in range(n):
        if y[i] == _OVERFLOW_ROW:
            clock += _OVERFLOW_STEP
        else:
            x[count] = x[i]
            y[count] = y[i]
            t[count] = t[i] + clock
            p[count] = p[i]
            count += 1
    return count


@kernel
def _decode(data: np.ndarray, offsets: np.ndarray, events: np.ndarray) -> tuple[Any, ...]:
    """Decode the files that lie between `offsets` in `data`, one after another, into `events`.

    Returns:
        The files' offsets in `events`; whether any is cut short or starts as text does; whether time steps back in
        any; and the largest x, y and p.
    """
    ends = np.zeros(len(offsets), np.int64)
    count = np.uint64(0)
    is_doubtful = False
    steps_back = False
    max_x = 0
    max_y = 0
    word_bits = 0
    for row in range(len(offsets) - 1):
        file = data[offsets[row] : offsets[row + 1]]
        clock = 0
        previous = 0
        is_doubtful |= _is_doubtful(file)
        for i in range(len(file) // _RECORD_BYTES):
            at = i * _RECORD_BYTES
            x = int(file[at])
            y = int(file[at + 1])
            if y == _OVERFLOW_ROW:
                clock += _OVERFLOW_STEP
                continue
            word = (int(file[at + 2]) << 16) | (int(file[at + 3]) << 8) | int(file[at + 4])
            t = (word & 0x7FFFFF) + clock
            event = events[count]
            event.x = x
            event.y = y
            event.t = t
            event.p = word >> 23
            max_x = max(max_x, x)
            max_y = max(max_y, y)
            word_bits |= word
            steps_back |= t < previous
            previous = t
            count += np.uint64(1)
        ends[row + 1] = count
    max_p = word_bits >> 23
    return ends, is_doubtful, steps_back, max_x, max_y, max_p
