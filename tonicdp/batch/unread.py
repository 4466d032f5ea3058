"""Samples that a compiled step has yet to read: it is told where they are, and they are never copied together."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tonicdp._kernels.steps import control, sources
from tonicdp.batch.drawing import multiples
from tonicdp.batch.events import SUBPIXELS, Events, require_limits
from tonicdp.batch.program import Step
from tonicdp.events import EVENT_DTYPE, EVENT_DTYPE_1D

FROM_RECORDS = (Step(sources.from_records),)
FROM_NOTHING = (Step(sources.from_nothing),)
_KEEP_SLICE = Step(control.keep_slice)


@dataclasses.dataclass(slots=True)
class Unread:
    """The samples `table[rows]`, which `steps` bring into the columns."""

    #: They are one and the same tuple for all sources of a kind, as programs are looked up by it.
    steps: tuple[Step, ...]
    #: A row of int64 for each sample, which the steps get as `item`. It starts with the most events that it can have.
    table: np.ndarray
    rows: np.ndarray
    #: The type of the samples' own arrays, or `None` if they are files.
    dtype: np.dtype | None
    #: Reads the samples with no compiled step. It raises the proper error for one that the steps refuse, or mends it.
    read: Callable[[], Any]
    #: Whatever the addresses in `table` point into.
    owner: Any = None
    #: Whether the steps give exactly what `read` does, and sooner.
    is_exact: bool = False
    #: A bound on the events of all the samples, if one is known without adding up those in `table`.
    most_events: int | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def n_events(self) -> int:
        return sum(self.table[self.rows, 0].tolist()) if self.most_events is None else self.most_events


def of_events(events: Events) -> Unread:
    """Describe events that are in memory to the step that reads them."""
    table = np.zeros((len(events), sources.RECORDS_ITEM), np.int64)
    starts = events.offsets[:-1]
    buffer = np.ascontiguousarray(events.buffer, EVENT_DTYPE)
    table[:, 0] = lengths = events.lengths
    if starts[0] < 0 or events.offsets[-1] > len(buffer) or lengths.min() < 0:
        raise ValueError(f"The offsets of Events have to rise from 0 to at most {len(buffer):,}, the buffer's length.")
    table[:, sources.RECORDS_AT] = starts * EVENT_DTYPE.itemsize + buffer.ctypes.data
    table[:, sources.FIELDS : sources.RIGHT_AT] = 4, events.has_rows, events.extra is not None
    subpixels = []
    if events.extra is not None and has_subpixels(events.dtype):
        subpixels = [np.ascontiguousarray(events.extra[name], np.float32) for name in SUBPIXELS]
        table[:, sources.RIGHT_AT :] = 4 * starts[:, None] + [column.ctypes.data for column in subpixels]

    def read() -> Events:
        require_limits(buffer)
        return events

    return Unread(FROM_RECORDS, table, np.arange(len(events)), events.dtype, read, (events, buffer, subpixels))


def of_arrays(arrays: Sequence[np.ndarray]) -> Unread:
    """Describe arrays of events that all have the same type, without copying them together."""
    if not all(map(is_plain, arrays)):
        return of_events(Events.of(*arrays))
    dtype = arrays[0].dtype
    fields = dtype.itemsize // 8
    items = ((len(array), array.ctypes.data, fields, fields == 4, 0, 0, 0) for array in arrays)
    table = np.fromiter(itertools.chain.from_iterable(items), np.int64).reshape(len(arrays), -1)

    def read() -> Events:
        for array in arrays:
            require_limits(array)
        return Events.of(*arrays)

    return Unread(FROM_RECORDS, table, np.arange(len(arrays)), dtype, read, arrays)


def merged(parts: Sequence[Any], order: np.ndarray) -> Unread | None:
    """Samples from several sources as one, if the same steps read them all. `order` picks from them end to end."""
    first = parts[0]
    for part in parts:
        if type(part) is not Unread or part.steps is not first.steps or part.dtype is not first.dtype:
            return None
    if first.dtype is None:
        return None
    table = np.concatenate([part.table.take(part.rows, 0) for part in parts])

    def read() -> list[np.ndarray]:
        pieces = [part.read() for part in parts]
        arrays = [array for piece in pieces for array in (piece if isinstance(piece, list) else piece.items())]
        return [arrays[at] for at in order.tolist()]

    most_events = None if first.most_events is None else sum([part.n_events for part in parts])
    return Unread(first.steps, table, order, first.dtype, read, parts, first.is_exact, most_events)


def sliced(recordings: Unread, slices: np.ndarray, read: Callable[[], Any]) -> Unread:
    """One slice of each recording. A row of `slices` is its range of sorted events, and the time it counts from."""
    table = np.concatenate([recordings.table.take(recordings.rows, 0), slices], 1)
    steps = _slicing_steps(recordings.steps)
    rows = multiples(len(table), 1)
    return Unread(steps, table, rows, recordings.dtype, read, recordings, True, recordings.most_events)


def can_be_sliced(recordings: Unread) -> bool:
    """Whether `sliced` takes them. It cannot cut files, or slices again, as a row of the table holds one range."""
    return recordings.dtype is not None and recordings.steps[-1] != _KEEP_SLICE


@functools.cache
def _slicing_steps(reading_steps: tuple[Step, ...]) -> tuple[Step, ...]:
    return *reading_steps, Step(control.sort), _KEEP_SLICE


def is_plain(array: Any) -> bool:
    """Whether it is one contiguous array of one of our two types of event."""
    if type(array) is not np.ndarray or array.ndim != 1:
        return False
    dtype = array.dtype
    return (dtype is EVENT_DTYPE or dtype == EVENT_DTYPE or dtype == EVENT_DTYPE_1D) and array.flags.c_contiguous


def has_subpixels(dtype: np.dtype) -> bool:
    names = dtype.names or ()
    return SUBPIXELS[0] in names and SUBPIXELS[1] in names
