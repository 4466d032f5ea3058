"""Joining the compiled steps of neighbouring transforms, so that one call takes a recording through them all."""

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
from tonicdp.events import EVENT_DTYPE

_SORT = Line(Step(control.sort))


@dataclasses.dataclass(frozen=True)
class Code:
    """The compiled form of some transforms, which take sorted events."""

    lines: tuple[Line, ...] = ()
    #: The numbers that they draw for a sample, and that its target needs too.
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
        between = () if self.leaves_sorted or not later.lines else (_SORT,)
        moved = (line._replace(params_at=line.params_at + self.n_params) for line in later.lines)
        return Code(
            (*self.lines, *between, *moved),
            self.n_params + later.n_params,
            self.may_draw or later.may_draw,
            later.leaves_sorted if later.lines else self.leaves_sorted,
            self.keeps_sign and later.keeps_sign,
            self.moves_subpixels or later.moves_subpixels,
            self.retypings + later.retypings,
        )


def joined(codes: Iterable[Code]) -> Code:
    whole = Code()
    for code in codes:
        whole = whole.then(code)
    return whole


def branching(owner: str, branches: Sequence[Code], chances: Sequence[float], purpose: int) -> Code:
    """One of `branches` for each sample. `chances` has that of each but the last, or an earlier one."""
    lines: list[Line] = []
    starts = []
    total = sum(len(branch.lines) + 1 for branch in branches)
    for branch in branches:
        starts.append(len(lines))
        lines += branch.lines
        lines.append(Line(Step(control.skip, total - len(lines) - 1), owner))
    choice = Line(Step(control.choose_branch, *starts, *chances), owner, begins=True, purpose=purpose)
    return Code(
        (choice, *lines),
        max(branch.n_params for branch in branches),
        may_draw=True,
        leaves_sorted=all(branch.leaves_sorted for branch in branches),
        keeps_sign=all(branch.keeps_sign for branch in branches),
        moves_subpixels=any(branch.moves_subpixels for branch in branches),
    )


def guarded(steps: Iterable[Step]) -> list[Step]:
    """`steps`, with what a user's needs around it: compact events before it, and checked and sorted ones after."""
    found = []
    for step in steps:
        found += [_BEFORE_USERS, step, _AFTER_USERS, _SORT.step] if step.is_users else [step]
    return found


def _refuse_users_result(events: np.ndarray) -> None:
    require_limits(events)
    raise EventError("A step has to return the number of events that it was given, and keep times within ±2**62.")


_BEFORE_USERS = Step(control.before_users_step)
_AFTER_USERS = Step(control.after_users_step, refusal=_refuse_users_result)


class _Lone(threading.local):
    """The arrays that describe a lone sample. Making them anew would take as long as a short chain does."""

    def __init__(self) -> None:
        self.table = np.zeros((1, RECORDS_ITEM), np.int64)
        self.first_row = np.zeros(1, np.int64)
        self.rows = np.zeros(1, np.int64)
        self.keys = np.zeros((1, 4), np.uint64)


_lone = _Lone()


class Fused:
    """Compiled transforms and a sink, which by default gives events. It makes a program for each kind of source."""

    def __init__(self, code: Code, sink: Sink | None = None, sink_owner: str = "") -> None:
        self.code = code
        self._sink = sink or ToRecords(code.keeps_sign, code.moves_subpixels, code.leaves_sorted)
        ending = Code(tuple(Line(step, sink_owner) for step in self._sink.steps))
        is_sorted_for_sink = code.leaves_sorted or sink is None
        self._lines = (_SORT, *code.lines, *(() if is_sorted_for_sink else (_SORT,)), *ending.lines)
        self._programs: dict[tuple[Step, ...], Program] = {}

    def many(self, data: Unread | Events, draws: Draws | None, params: np.ndarray = NO_PARAMS) -> Any:
        """`Events` or a `Drawing`. `params`, if it has rows, gives each sample's parameters and gets those drawn."""
        unread = of_events(data) if isinstance(data, Events) else data
        keys = draws.lend() if draws is not None and self.code.may_draw else NO_KEYS
        dtype = self._dtype_after(unread.dtype)
        room = self._sink.room(unread.n_events, len(unread), dtype)
        try:
            written = self._program(unread.steps).run(unread.table, unread.rows, keys, params, *room)
        except SourceRefused:
            mended = unread.read()
            if unread.steps is FROM_RECORDS:
                raise
            return self.many(mended if isinstance(mended, Events) else of_arrays(mended), draws, params)
        if draws is not None and keys is not NO_KEYS:
            draws.take_back(keys)
        return self._sink.many(written, dtype, unread.owner)

    def one(self, events: Any) -> Any:
        """The result for one recording, which draws as the sample being loaded."""
        if not is_plain(events):
            return self.many(Events.of(events), Draws()).items()[0]
        table = _lone.table
        fields = events.itemsize // 8
        table[0, 0] = len(events)
        table[0, RECORDS_AT] = events.ctypes.data
        table[0, FIELDS] = fields
        table[0, RECORDS_HAVE_ROWS] = fields == 4
        try:
            return self.one_of(FROM_RECORDS, table, 0, EVENT_DTYPE if fields == 4 else events.dtype)
        except SourceRefused:
            require_limits(events)
            raise

    def one_of(self, source: tuple[Step, ...], table: np.ndarray, row: int, dtype: np.dtype) -> Any:
        """As `one`, for a row of a source's table. It raises `SourceRefused` if that has to be read another way."""
        lone = _lone
        keys = NO_KEYS
        if self.code.may_draw:
            outer = current.keys
            if outer is None:
                keys = lone.keys
                keys[0, KEY] = global_word()
                keys[0, HAS_DRAWN] = 0
            else:
                keys = outer.table[current.row : current.row + 1]
        lone.rows[0] = row
        if self.code.retypings:
            dtype = self._dtype_after(dtype)
        program = self._programs.get(source) or self._program(source)
        n_events = table.item(row, 0)
        written = None
        if not self._sink.keeps_written and n_events <= MOST_EVENTS_ALONE:
            written = program.run_alone(table, lone.rows, keys)
        if written is None:
            written = program.run(table, lone.rows, keys, NO_PARAMS, *self._sink.room(n_events, 1, dtype))
        return self._sink.one(written, dtype, None)

    def _program(self, source: tuple[Step, ...]) -> Program:
        if source not in self._programs:
            self._programs[source] = Program(source, self._lines, self.code.n_params)
        return self._programs[source]

    def _dtype_after(self, dtype: Any) -> np.dtype:
        for retype in self.code.retypings:
            dtype = retype(dtype)
        return dtype
