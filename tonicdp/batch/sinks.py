"""How a program ends: its last steps, and what makes the result from what they wrote."""

from typing import Any

import numpy as np

from tonicdp._base.memory import scratch
from tonicdp._kernels.steps import sinks
from tonicdp.batch.events import SUBPIXELS, Events
from tonicdp.batch.program import NO_KEYS, NO_PARAMS, Line, Program, SourceRefused, Step, Written
from tonicdp.batch.unread import Unread, has_subpixels
from tonicdp.events import EVENT_DTYPE, EVENT_DTYPE_1D


class Sink:
    """Base class of the ends of a program. A subclass has `steps`, and defines `many`."""

    steps: tuple[Step, ...] = ()
    #: Whether the result of `one` may refer to what the steps wrote.
    keeps_written = True

    def room(self, n_events: int, n_samples: int, dtype: np.dtype) -> tuple[int, int]:
        """The bytes that `out` and `side` are likely to need. They grow if they need more."""
        return 0, 0

    def many(self, written: Written, dtype: np.dtype, source: Any) -> Any:
        """Return `Events` or a `Drawing`. `dtype` is that of the events at the sink, and `source` is `Unread.owner`."""

    def one(self, written: Written, dtype: np.dtype, source: Any) -> Any:
        """The array of a lone sample."""
        return self.many(written, dtype, source).items()[0]


class ToRecords(Sink):
    """The sink of a chain that gives events."""

    def __init__(self, keeps_sign: bool = False, moves_subpixels: bool = False, is_sorted: bool = False) -> None:
        self.steps = (Step(sinks.to_records, keeps_sign),)
        self._moves_subpixels = moves_subpixels
        self._is_sorted = is_sorted and not keeps_sign

    def room(self, n_events: int, n_samples: int, dtype: np.dtype) -> tuple[int, int]:
        has_extra = dtype is not EVENT_DTYPE and dtype not in (EVENT_DTYPE, EVENT_DTYPE_1D)
        return EVENT_DTYPE.itemsize * (n_events + 1), sinks.RIDERS.itemsize * n_events if has_extra else 0

    def many(self, written: Written, dtype: np.dtype, source: Any) -> Events:
        offsets = written.ends[0]
        events = Events(_records(written), offsets, dtype).assume(self._is_sorted)
        if dtype != EVENT_DTYPE and dtype != EVENT_DTYPE_1D:
            riders = np.frombuffer(written.side.data, sinks.RIDERS, offsets.item(-1))
            events.extra = self._extra_fields(riders, events, source[0] if type(source) is tuple else None)
        return events

    def one(self, written: Written, dtype: np.dtype, source: Any) -> np.ndarray:
        return _records(written) if dtype is EVENT_DTYPE else super().one(written, dtype, source)

    def _extra_fields(self, riders: np.ndarray, events: Events, source: Events | None) -> np.ndarray:
        """Each event gets the extra fields that it came with. One that a step has added gets zeros."""
        extra = scratch.zeros(len(riders), events.dtype)
        given = None if source is None else source.extra
        names = [name for name in events.dtype.names or () if name not in ("x", "y", "t", "p")]
        if self._moves_subpixels and has_subpixels(events.dtype):
            extra[SUBPIXELS[0]] = riders["right"]
            extra[SUBPIXELS[1]] = riders["down"]
            names = [name for name in names if name not in SUBPIXELS]
        if names and source is not None and given is not None:
            came = riders["place"] >= 0
            places = (riders["place"] + source.starts.repeat(events.lengths))[came]
            for name in names:
                extra[name][came] = given[name][places]
        return extra


def _records(written: Written) -> np.ndarray:
    return np.ndarray(written.ends.item(0, -1), EVENT_DTYPE, written.out)


_AS_THEY_ARE = ToRecords()
_readers: dict[tuple[Step, ...], Program] = {}


def read_now(unread: Unread) -> Any:
    """The samples for a step that is not compiled: `Events`, or whatever `unread.read` gives."""
    if not unread.is_exact or unread.dtype is None:
        return unread.read()
    try:
        return _AS_THEY_ARE.many(read_by_steps(unread), unread.dtype, None)
    except SourceRefused:
        return unread.read()


def read_by_steps(unread: Unread) -> Written:
    """Run the source's steps alone, and write the events as they are."""
    program = _readers.get(unread.steps)
    if program is None:
        program = _readers[unread.steps] = Program(unread.steps, map(Line, _AS_THEY_ARE.steps), 0)
    room = _AS_THEY_ARE.room(unread.n_events, len(unread), EVENT_DTYPE)
    return program.run(unread.table, unread.rows, NO_KEYS, NO_PARAMS, *room)
