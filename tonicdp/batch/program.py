"""A chain of compiled steps as data. Nothing is compiled for a chain: it is a table of addresses and arguments."""

import functools
import numbers
import threading
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tonicdp._base.linking import StepKernel, UsersStepKernel
from tonicdp._base.memory import scratch
from tonicdp._base.random import note_draw
from tonicdp._kernels.steps import columns, runner
from tonicdp.errors import EventError, LimitError, in_step
from tonicdp.events import EVENT_DTYPE

#: Raises the error for the events that a step has refused.
Refusal = Callable[[np.ndarray], Any]

_MOST_EVENTS = 2**31 - 2**20
#: A thread keeps its columns between calls, unless they have room for more events than this.
_MOST_ROOM_KEPT = 2**22
#: Beyond this many events, the time that `Program.run_alone` saves no longer shows.
MOST_EVENTS_ALONE = 2**16
_LONE_OUT_BYTES = 4 * MOST_EVENTS_ALONE
_LONE_SIDE_BYTES = 2**16


class Step:
    """A function that numba compiles, with its arguments. It runs inside the one call that a batch takes.

    The function is `function(events, n, ints, floats)`, for one recording that is sorted by time. `events` has the
    columns `x`, `y`, `t`, `p` and `keep`, of which the first `n` items count. The function changes them in place,
    clears `keep` to drop an event, and returns `n`. It draws random numbers with `uniform`.

    Args:
        function: The function. Define it at the top level of a module, so that it is compiled only once.
        arguments: Numbers. The function finds each in `ints`, exactly if it is whole, and in `floats`.
        refusal: For the package's own steps: raises the error for the events that the step has refused.

    >>> from tonicdp import as_events
    >>> from tonicdp.transforms import EventTransform
    >>> def delay(events, n, ints, floats):
    ...     events.t[:n] += ints[0]
    ...     return n
    >>> class Delay(EventTransform):
    ...     def steps(self):
    ...         return [Step(delay, 500)]
    >>> Delay()(as_events({"x": [3], "t": [20], "p": [1]}))["t"].tolist()
    [520]
    """

    def __init__(self, function: Any, *arguments: Any, refusal: Refusal | None = None) -> None:
        self.kernel = function if isinstance(function, StepKernel) else _users_kernel(function)
        #: Our own steps are given an array as its address, so it is held here.
        self.arguments = arguments
        self.refusal = refusal
        if self.is_users:
            for argument in arguments:
                if not isinstance(argument, numbers.Real | np.bool_):
                    raise TypeError(f"The arguments of a Step are numbers, not {argument!r}.")

    @property
    def is_users(self) -> bool:
        return isinstance(self.kernel, UsersStepKernel)


@functools.lru_cache(maxsize=256)
def _users_kernel(function: Any) -> UsersStepKernel:
    return UsersStepKernel(function, columns.example)


class Line(NamedTuple):
    """A step in its place in a program."""

    step: Step
    #: The transform or the source that it is of, for errors.
    owner: str = ""
    #: Where its transform's parameters start among a sample's.
    params_at: int = 0
    #: Whether it begins a transform, which draws from a generator of its own.
    begins: bool = False
    #: What the transform draws for along a sequence, as `purpose_word` gives it, or 0.
    purpose: int = 0


class SourceRefused(Exception):
    """A source's step met a sample that needs a closer look, such as a damaged one."""


class Written(NamedTuple):
    """What a program's last step has written, as bytes."""

    out: np.ndarray
    side: np.ndarray
    #: Its first two rows have the number of items in `out`, and in `side`, before each sample and after the last.
    ends: np.ndarray


#: The row of `Written.ends` with each sample's number of items in `side`. Its last column is not used.
SIDE_COUNTS = 2


class _Memory(threading.local):
    """A thread's columns, in one block that `runner.run` divides."""

    def __init__(self) -> None:
        self.make_room(0)
        #: What `Program.run_alone` writes to.
        self.written = Written(
            np.empty(_LONE_OUT_BYTES, np.uint8), np.empty(_LONE_SIDE_BYTES, np.uint8), np.empty((3, 2), np.int64)
        )

    def make_room(self, events: int) -> None:
        self.room = (events | 4095) + 1 + 5 * 64  # Columns a multiple of 4 kB apart would share the cache's sets.
        self.block = np.empty(runner.BYTES_AN_EVENT * self.room + runner.BYTES_BESIDES, np.uint8)
        self.state = self.block[: 8 * columns.STATE_WORDS].view(np.int64)
        self.state[columns.ROOM] = self.room

    def kept_events(self) -> np.ndarray:
        """The events that are in the columns now."""
        start = ((self.block.ctypes.data + runner.BYTES_BESIDES) & -64) - self.block.ctypes.data
        count = self.state.item(columns.COUNT)

        def column(at: int, dtype: Any) -> np.ndarray:
            return np.frombuffer(self.block.data, dtype, count, start + at * self.room)

        events = np.empty(count, EVENT_DTYPE)
        events["t"] = column(runner.T_AT, np.int64)
        events["x"] = column(runner.X_AT, np.int32)
        events["y"] = column(runner.Y_AT, np.int32)
        events["p"] = column(runner.P_AT, np.uint8)
        return events[column(runner.KEEP_AT, np.uint8) != 0]


_memory = _Memory()
NO_KEYS = np.zeros((0, 4), np.uint64)
NO_PARAMS = np.zeros((0, 0))


class Program:
    """Steps that take a recording from its source to a sink. It holds addresses, so it stays in its process."""

    def __init__(self, source: Iterable[Step], lines: Iterable[Line], n_params: int) -> None:
        self._lines = [Line(step) for step in source]
        self._n_source_lines = len(self._lines)
        self._lines += lines
        self._words = _assembled(self._lines, n_params)
        #: The bytes for each sample that `out` and `side` have turned out to need beyond the caller's estimate.
        self._extra_out = self._extra_side = 0

    def run(
        self, items: np.ndarray, rows: np.ndarray, keys: np.ndarray, params: np.ndarray, out_bytes: int, side_bytes: int
    ) -> Written:
        """Run it on the samples `items[rows]`. `keys` and `params` are changed in place. See `runner.run`."""
        memory = _memory
        count = len(rows)
        ends = np.empty((3, count + 1), np.int64)
        first_keys = keys.copy() if len(keys) else keys
        while True:
            out, side = _sink_memory(out_bytes + self._extra_out * count, side_bytes + self._extra_side * count)
            code = self._call(items, rows, keys, params, out, side, ends)
            if code == 0:
                break
            keys[:] = first_keys  # A run changes nothing else, so it can be done again.
            self._make_room(code, out_bytes // count, side_bytes // count)
        if memory.room > _MOST_ROOM_KEPT:
            memory.make_room(0)
        return Written(out, side, ends)

    def run_alone(self, items: np.ndarray, rows: np.ndarray, keys: np.ndarray) -> Written | None:
        """As `run`, for one sample and into memory that the next call uses again, which is quicker.

        If it gives `None`, the call has changed nothing, and `run` has to make room or raise the error.
        """
        written = _memory.written
        first_keys = keys.tolist()
        if self._call(items, rows, keys, NO_PARAMS, *written) == 0:
            return written
        if first_keys:
            keys[:] = first_keys
        return None

    def _call(
        self,
        items: np.ndarray,
        rows: np.ndarray,
        keys: np.ndarray,
        params: np.ndarray,
        out: np.ndarray,
        side: np.ndarray,
        ends: np.ndarray,
    ) -> int:
        """Make the compiled call, and return its code."""
        memory = _memory
        try:
            code: int = runner.run(self._words, items, rows, keys, params, memory.block, out, side, ends)
        except Exception as error:  # A user's step raised it.
            raise self._named(error) from error
        if code == 0 and len(keys) and memory.state.item(columns.HAS_DRAWN_ANY):
            note_draw()
        return code

    def _make_room(self, code: int, out_bytes: int, side_bytes: int) -> None:
        """Give a step what it has asked for, with some to spare, or raise the error that it has stopped for."""
        wanted = _memory.state.item(columns.WANTED)
        for_each = wanted // (_memory.state.item(columns.ROW) + 1)
        if self._stopped_at().step.is_users:
            raise self._named(EventError(f"A step has to return the number of its events, not {code}."))
        if code == columns.NEEDS_OUT:
            self._extra_out = max(self._extra_out * 2, for_each * 9 // 8 - out_bytes) + 64
        elif code == columns.NEEDS_SIDE:
            self._extra_side = max(self._extra_side * 2, for_each * 9 // 8 - side_bytes) + 64
        elif code != columns.NEEDS_ROOM:
            self._refuse()
        elif wanted > _MOST_EVENTS:
            limit = LimitError(f"That is over {_MOST_EVENTS:,} events, the limit for one sample. Cut it into windows.")
            raise self._named(limit)
        else:
            _memory.make_room(min(wanted + min(wanted // 2, 2**20), _MOST_EVENTS))

    def _stopped_at(self) -> Line:
        return self._lines[_memory.state.item(columns.LINE)]

    def _refuse(self) -> NoReturn:
        """Raise the error for the events that a step has refused."""
        if _memory.state.item(columns.LINE) < self._n_source_lines:
            raise SourceRefused
        refusal = self._stopped_at().step.refusal
        try:
            if refusal is not None:
                refusal(_memory.kept_events())
            raise EventError("It cannot take these events.")
        except Exception as error:
            raise self._named(error) from None

    def _named(self, error: Exception) -> Exception:
        """The error with the name of its step, and the number of its sample as `row`."""
        named = in_step(error, self._stopped_at().owner)
        vars(named)["row"] = _memory.state.item(columns.ROW)
        return named


def _sink_memory(out_bytes: int, side_bytes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a sink's `out` and `side`, each in a multiple of 16 bytes so that it can be viewed as any type."""
    out_bytes += -out_bytes % 16
    side_bytes += -side_bytes % 16
    block = scratch.empty(out_bytes + side_bytes, np.uint8)
    return block[:out_bytes], block[out_bytes:]


def _assembled(lines: list[Line], n_params: int) -> np.ndarray:
    """The words that `runner.run` takes: a head, the table, and the arguments as integers and then as floats."""
    table: list[int] = []
    values: list[Any] = []
    for line in lines:
        first = len(values)
        values += [each.ctypes.data if isinstance(each, np.ndarray) else each for each in line.step.arguments]
        table += [line.step.kernel.address, first, len(values), line.params_at, line.begins, line.purpose]
    floats = np.array(values, np.float64).view(np.int64).tolist()
    return np.array([len(lines), len(values), n_params, *table, *map(_as_int64, values), *floats], np.int64)


def _as_int64(value: Any) -> int:
    """Return the nearest int64 toward zero, or 0 for a NaN."""
    if value != value:
        return 0
    return int(min(max(value, -(2**63)), 2**63 - 1))
