"""Joining the compiled steps of neighbouring transforms, so that one call takes a recording through them all.

A `Code` is the compiled steps of some transforms. `Fused` runs a `Code`, from a source of events to a sink. A `Run`
is a `Fused` together with the transforms that it stands for.
"""

import dataclasses
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tonicdp._base.random import HAS_DRAWN, KEY, current, global_word
from tonicdp._kernels.steps import control
from tonicdp._kernels.steps.sources import FIELDS, RECORDS_AT, RECORDS_HAVE_ROWS, RECORDS_ITEM
from tonicdp.batch import Draws, Events
from tonicdp.batch.events import require_limits
from tonicdp.batch.program import MOST_EVENTS_ALONE, NO_KEYS, NO_PARAMS, Line, Program, SourceRefused, Step
from tonicdp.batch.sinks import Sink, ToRecords
from tonicdp.batch.unread import FROM_RECORDS, Unread, is_plain, of_arrays, of_events
from tonicdp.errors import EventError
from tonicdp.events import EVENT_DTYPE, EVENT_DTYPE_1D, is_events

_SORT = Line(Step(control.sort))
#: The column of a source's table that has a sample's number of events.
_N_EVENTS = 0


@dataclasses.dataclass(frozen=True)
class Code:
    """The compiled form of some transforms, which take sorted events."""

    lines: tuple[Line, ...] = ()
    #: How many numbers they draw for a sample that its target needs too.
    n_params: int = 0
    may_draw: bool = False
    leaves_sorted: bool = True
    #: Whether a polarity that came as -1 and 1 goes out so.
    keeps_sign: bool = True
    #: Whether they change the true places of rectified events.
    moves_subpixels: bool = False
    #: From the type of the events to the type that they leave, for each transform that changes the fields.
    retypings: tuple[Callable[[np.dtype], np.dtype], ...] = ()

    def then(self, later: "Code") -> "Code":
        """Return the code that runs this one and then `later`, with a sort between them if that is needed."""
        lines = list(self.lines)
        if later.lines and not self.leaves_sorted:
            lines.append(_SORT)
        for line in later.lines:
            lines.append(line._replace(params_at=line.params_at + self.n_params))
        return Code(
            lines=tuple(lines),
            n_params=self.n_params + later.n_params,
            may_draw=self.may_draw or later.may_draw,
            leaves_sorted=later.leaves_sorted if later.lines else self.leaves_sorted,
            keeps_sign=self.keeps_sign and later.keeps_sign,
            moves_subpixels=self.moves_subpixels or later.moves_subpixels,
            retypings=self.retypings + later.retypings,
        )


def joined(codes: Iterable[Code]) -> Code:
    """Return the code that runs these in turn."""
    whole = Code()
    for code in codes:
        whole = whole.then(code)
    return whole


def branching(owner: str, branches: Sequence[Code], chances: Sequence[float], purpose: int) -> Code:
    """Return the code that runs one of `branches` for each sample.

    Args:
        owner: The name of the transform, for messages.
        branches: The codes to choose from.
        chances: For each branch but the last, the chance of it or an earlier one.
        purpose: A `purpose_word` if the windows of a sequence have to choose alike, and otherwise 0.
    """
    n_lines = sum(len(branch.lines) + 1 for branch in branches)
    lines: list[Line] = []
    starts = []
    for branch in branches:
        starts.append(len(lines))
        lines.extend(branch.lines)
        # Each branch ends with a jump over the later ones.
        n_later_lines = n_lines - len(lines) - 1
        lines.append(Line(Step(control.skip, n_later_lines), owner))
    choice = Line(Step(control.choose_branch, *starts, *chances), owner, begins=True, purpose=purpose)
    return Code(
        lines=(choice, *lines),
        n_params=max(branch.n_params for branch in branches),
        may_draw=True,
        leaves_sorted=all(branch.leaves_sorted for branch in branches),
        keeps_sign=all(branch.keeps_sign for branch in branches),
        moves_subpixels=any(branch.moves_subpixels for branch in branches),
    )


def guarded(steps: Iterable[Step]) -> list[Step]:
    """Return `steps` with guards around a user's: the events are compacted before it, and checked and sorted after."""
    guarded_steps = []
    for step in steps:
        if step.is_users:
            guarded_steps.extend([_BEFORE_USERS, step, _AFTER_USERS, _SORT.step])
        else:
            guarded_steps.append(step)
    return guarded_steps


def _refuse_users_result(events: np.ndarray) -> None:
    require_limits(events)
    raise EventError("A step has to return the number of events that it was given, and keep times within ±2**62.")


_BEFORE_USERS = Step(control.before_users_step)
_AFTER_USERS = Step(control.after_users_step, refusal=_refuse_users_result)


class _LoneSampleArrays(threading.local):
    """The arrays that describe a lone sample. Making them anew would take as long as a short chain does."""

    def __init__(self) -> None:
        self.table = np.zeros((1, RECORDS_ITEM), np.int64)
        self.rows = np.zeros(1, np.int64)
        self.keys = np.zeros((1, 4), np.uint64)


_lone = _LoneSampleArrays()


class Fused:
    """Compiled transforms and a sink, which by default gives events. It makes a program for each kind of source."""

    def __init__(self, code: Code, sink: Sink | None = None, sink_owner: str = "") -> None:
        self.code = code
        self._sink = sink or ToRecords(code.keeps_sign, code.moves_subpixels, code.leaves_sorted)
        lines = [_SORT, *code.lines]
        if sink is not None and not code.leaves_sorted:  # A representation needs sorted events.
            lines.append(_SORT)
        lines.extend(Line(step, sink_owner) for step in self._sink.steps)
        self._lines = tuple(lines)
        self._programs: dict[tuple[Step, ...], Program] = {}

    def many(self, data: Unread | Events, draws: Draws | None, params: np.ndarray = NO_PARAMS) -> Any:
        """Return the result for many samples, as `Events` or a `Drawing`.

        If `params` has rows, each gives a sample's parameters, and receives those that are drawn.
        """
        unread = of_events(data) if isinstance(data, Events) else data
        keys = NO_KEYS
        if draws is not None and self.code.may_draw:
            keys = draws.lend()
        dtype = self._dtype_after(unread.dtype)
        room = self._sink.room(unread.n_events, len(unread), dtype)
        try:
            written = self._program(unread.steps).run(unread.table, unread.rows, keys, params, *room)
        except SourceRefused:
            # Reading in Python either copes with what the compiled source cannot, or raises the precise error.
            read = unread.read()
            if unread.steps is FROM_RECORDS:
                raise
            if not isinstance(read, Events):
                read = of_arrays(read)
            return self.many(read, draws, params)
        if draws is not None and keys is not NO_KEYS:
            draws.take_back(keys)
        return self._sink.many(written, dtype, unread.owner)

    def one(self, events: Any) -> Any:
        """Return the result for one recording, which draws as the sample being loaded."""
        if not is_plain(events):
            return self.many(Events.of(events), Draws()).items()[0]
        n_fields = events.itemsize // 8
        has_y = n_fields == 4
        table = _lone.table
        table[0, _N_EVENTS] = len(events)
        table[0, RECORDS_AT] = events.ctypes.data
        table[0, FIELDS] = n_fields
        table[0, RECORDS_HAVE_ROWS] = has_y
        try:
            return self.one_of(FROM_RECORDS, table, 0, EVENT_DTYPE if has_y else events.dtype)
        except SourceRefused:
            require_limits(events)
            raise

    def one_of(self, source: tuple[Step, ...], table: np.ndarray, row: int, dtype: np.dtype) -> Any:
        """Return the result for one row of a source's table. It raises `SourceRefused` if Python has to read that."""
        lone = _lone
        keys = NO_KEYS
        if self.code.may_draw:
            loading = current.keys
            if loading is None:  # No sample is being loaded, so the key comes from NumPy's global generator.
                keys = lone.keys
                keys[0, KEY] = global_word()
                keys[0, HAS_DRAWN] = 0
            else:
                keys = loading.table[current.row : current.row + 1]
        lone.rows[0] = row
        if self.code.retypings:
            dtype = self._dtype_after(dtype)

        program = self._programs.get(source) or self._program(source)
        n_events = table.item(row, _N_EVENTS)
        written = None
        if not self._sink.keeps_written and n_events <= MOST_EVENTS_ALONE:
            written = program.run_alone(table, lone.rows, keys)
        if written is None:
            room = self._sink.room(n_events, 1, dtype)
            written = program.run(table, lone.rows, keys, NO_PARAMS, *room)
        return self._sink.one(written, dtype, None)

    def _program(self, source: tuple[Step, ...]) -> Program:
        if source not in self._programs:
            self._programs[source] = Program(source, self._lines, self.code.n_params)
        return self._programs[source]

    def _dtype_after(self, dtype: Any) -> np.dtype:
        for retype in self.code.retypings:
            dtype = retype(dtype)
        return dtype


class Run:
    """Neighbouring transforms that have a compiled form, of which the last may be a representation."""

    def __init__(self, transforms: Sequence[Any], codes: Sequence[Code], sink: Sink | None) -> None:
        self.transforms = transforms
        self.fused = Fused(joined(codes), sink, sink_owner=type(transforms[-1]).__name__)
        #: Where each transform's parameters start among a sample's.
        self.params_at = [sum(code.n_params for code in codes[:place]) for place in range(len(transforms))]
        #: Whether Python has to draw the first transform's parameters, before the call.
        self.draws_first = transforms[0]._draws_in_python()
        self._minds_fields = sink is None and any(transform._minds_fields for transform in transforms)

    def takes(self, data: Any) -> bool:
        """Return whether `fused.one` does what calling the transforms on `data` would."""
        if self.draws_first or type(data) is not np.ndarray:
            return False
        return data.dtype is EVENT_DTYPE or (is_events(data) and self.takes_fields(data.dtype))

    def takes_fields(self, dtype: np.dtype) -> bool:
        """Return whether it suits events of this type. Compiled steps give our own order and types of fields."""
        return not self._minds_fields or dtype in (EVENT_DTYPE, EVENT_DTYPE_1D)
