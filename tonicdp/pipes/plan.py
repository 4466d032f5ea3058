"""Reading many samples: a chain is flattened into a source and steps, which run one at a time over all of them."""

import collections
import contextlib
import functools
import itertools
import math
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tonicdp._base.jit import meter
from tonicdp._base.memory import Pool, scratch
from tonicdp._base.random import global_states
from tonicdp._base.tree import with_item
from tonicdp.batch import Draws, Events, Rows
from tonicdp.errors import in_sample
from tonicdp.events import EVENT_DTYPE, copied
from tonicdp.pipes.pipe import Pipe, name_of
from tonicdp.transforms.steps import Step, may_hold_state

# About 250,000 events. Larger parts spill out of the processor's cache, and smaller ones spend longer under the GIL.
_PART_BYTES = 2**23
# If fewer samples fit, each is so large that copying them together costs more than it saves.
_SMALLEST_PART = 4
_BLOCKS_A_THREAD = 8
_NOT_TIMED = contextlib.nullcontext()


class Timing(NamedTuple):
    #: The stage, function or transform.
    what: Any
    #: Why the step went sample by sample, or `None` if it did not.
    obstacle: str | None
    seconds: float
    kernel_seconds: float


class Request(NamedTuple):
    """Valid indices from 0, and a generator for each."""

    indices: np.ndarray
    draws: Draws
    #: If it is a list, each step's time is added to it.
    timings: list[Timing] | None = None

    def part(self, rows: np.ndarray | slice, indices: np.ndarray | None = None) -> "Request":
        return Request(self.indices[rows] if indices is None else indices, self.draws[rows], self.timings)


class Plan(NamedTuple):
    """Read `source` at `indices`, and then apply `steps`."""

    source: Any
    indices: np.ndarray
    steps: collections.deque[Step]


def plan(dataset: Any, indices: np.ndarray) -> Plan:
    """Stages that only choose or map samples are seen through. A chain can be edited, so a plan is not kept."""
    steps: collections.deque[Step] = collections.deque()
    while _has_hooks(dataset := _pipe_behind(dataset)) and (through := dataset._through(indices)):
        (indices, step), dataset = through, dataset._pipe_to_read()
        steps.extendleft([step] if step else [])
    return Plan(dataset, indices, steps)


def _pipe_behind(dataset: Any) -> Any:
    """A plain dataset that only wraps a chain offers it as `__pipe__`. A wrapper that forwards attributes does not."""
    return dataset.__pipe__() if hasattr(type(dataset), "__pipe__") else dataset


def _has_hooks(dataset: Any) -> bool:
    """A subclass that changes how one sample is read must not be bypassed when many are."""
    for base in type(dataset).__mro__ if isinstance(dataset, Pipe) else ():
        if (has_hook := "_through" in vars(base) or "_read" in vars(base)) or "__getitem__" in vars(base):
            return has_hook and base.__module__.startswith("tonicdp.")
    return False


def read(dataset: Any, request: Request) -> Rows:
    """Run a plan. An error in a step that takes many samples at once does not yet name one."""
    source, indices, steps = plan(dataset, request.indices)
    with timing(request, source, None):
        rows = source._read(request._replace(indices=indices)) if _has_hooks(source) else None
    if rows is not None:
        return _run(rows, [], steps, request)
    by_index = Step(source, None, functools.partial(sample_of, source), None)
    return _run(Rows(indices.tolist()), [(by_index, "read by index")], steps, request)


def _run(rows: Rows, waiting: list[tuple[Step, str]], steps: collections.deque[Step], request: Request) -> Rows:
    """`waiting` has the steps that have to go sample by sample, and why. Neighbours among those run together."""
    while steps:
        step = steps.popleft()
        if obstacle := step.obstacle() or _shared_generator(request, step, bool(waiting), steps):
            waiting.append((step, obstacle))
            continue
        rows, waiting = _one_by_one(rows, waiting, request, is_followed=True), []
        if (parts := step.parts(rows)) is not None:
            steps.extendleft(reversed(parts))
            continue
        with timing(request, step.fn, None):
            result = _branched(step, rows, request) or step.on_rows(rows, request.draws)
        if result is None:
            _seen.has_declined = True
            waiting.append((step, "not for samples of this form"))
        rows = result or rows
    return _one_by_one(rows, waiting, request)


def _branched(step: Step, rows: Rows, request: Request) -> Rows | None:
    if (branches := step.branches(request.draws)) is None:
        return None
    places = [chosen for chosen, _ in branches]
    parts = zip(rows.parts(places), branches, strict=True)
    return Rows.merged(
        [_run(part, [], collections.deque([own]), request.part(chosen)) for part, (chosen, own) in parts], places
    )


def samples_of(dataset: Any, indices: Sequence[int]) -> list[Any]:
    """`dataset[i]` for each of some valid indices from 0."""
    return Reader(dataset).samples(Request(np.array(indices, np.int64), Draws(len(indices))))


def ahead(dataset: Any, indices: np.ndarray) -> contextlib.AbstractContextManager[None] | None:
    """See `Pipe._ahead`. Nothing is fetched until the block is entered."""
    source, indices, _ = plan(dataset, indices)
    return source._ahead(indices) if isinstance(source, Pipe) else None


def may_draw(dataset: Any) -> bool:
    source, _, steps = plan(dataset, np.zeros(0, np.int64))
    return not _has_hooks(source) or source._may_draw() or any(step.may_draw() for step in steps)


def sample_of(dataset: Any, index: int) -> Any:
    """`dataset[index]`, with the sample's name on any error."""
    try:
        return dataset[index]
    except Exception as error:
        if (name := name_of(dataset, index)) in str(error):
            raise
        raise in_sample(error, name) from error


def _shared_generator(request: Request, step: Step, follows_python: bool, later: Sequence[Step]) -> str | None:
    """With one generator for all, each sample has to make all its draws before the next makes any."""
    if not request.draws.is_shared or len(request.indices) == 1:
        return None
    if follows_python:
        return "it shares a generator" if any(each.may_draw() for each in (step, *later)) else None
    return "it shares a generator" if step.may_draw() and not step.has_parts() else None


def _one_by_one(rows: Rows, steps: list[tuple[Step, str]], request: Request, is_followed: bool = False) -> Rows:
    if not steps:
        return rows
    users_code = [step.fn for step, _ in steps if step.obstacle() and not _is_our_pipe(step.fn)]
    if _seen.runs is not None:
        _seen.runs.append(users_code)

    def through_all(row: int, sample: Any) -> Any:
        for step, obstacle in steps:
            try:
                with timing(request, step.fn, obstacle):
                    sample = step.call(sample)
            except Exception as error:
                if step.name_of is None:
                    raise
                raise in_sample(error, step.name_of(row)) from error
        return sample

    numbers = range(len(request.indices))
    if rows.rest is not None and all(step.takes_targets for step, _ in steps):
        return rows.with_rest(request.draws.each(through_all, numbers, rows.rest))
    with timing(request, "arrays for Python", None):
        given = rows.items()

    def with_copy(row: int, sample: Any) -> Any:
        """A user's code may write the next sample into the same array, before the next step has read this one."""
        is_whole = isinstance(sample := through_all(row, sample), tuple) and sample
        if (data := sample[0] if is_whole else sample) is given[row] or not isinstance(data, np.ndarray):
            return sample
        data = copied(data) if data.dtype == EVENT_DTYPE and data.ndim == 1 else data.copy("K")
        return with_item(sample, 0, data) if is_whole else data

    call = with_copy if is_followed and users_code and len(numbers) > 1 else through_all
    result = Rows(request.draws.each(call, numbers, Rows(given, rows.rest).samples())).split()
    if isinstance(rows.data, Events) and _are_still(rows.data, given, result.items()):
        rows.data.assume().is_shared = True  # There is nothing to copy together.
        return Rows(rows.data, result.rest)
    return result


def _are_still(events: Events, given: list[np.ndarray], returned: list[Any]) -> bool:
    """Whether the arrays that were cut from `events` came back with their type and length."""
    return events.dtype == EVENT_DTYPE and all(
        new is old and new.dtype == EVENT_DTYPE and new.shape == (length,)
        for new, old, length in zip(returned, given, events.lengths.tolist(), strict=True)
    )


def _is_our_pipe(stage: Any) -> bool:
    return isinstance(stage, Pipe) and type(stage).__module__.startswith("tonicdp.")


def timing(request: Request, what: Any, obstacle: str | None) -> contextlib.AbstractContextManager[None]:
    return _NOT_TIMED if request.timings is None else _timed(request.timings, what, obstacle)


@contextlib.contextmanager
def _timed(timings: list[Timing], what: Any, obstacle: str | None) -> Iterator[None]:
    """Steps that are timed within it count for themselves alone."""
    count, outer, meter.seconds, started = len(timings), meter.seconds, 0.0, time.perf_counter()
    try:
        yield
        seconds = time.perf_counter() - started - sum(inner.seconds for inner in timings[count:])
        timings.append(Timing(what, obstacle, seconds, meter.seconds))
    finally:
        meter.seconds = outer


class _Seen(threading.local):
    """What this thread's steps have shown of themselves."""

    #: While a reader's first sample is read: the user's code in each run of steps that went sample by sample.
    runs: list[list[Any]] | None = None
    has_declined = False


_seen = _Seen()


class Reader:
    """Reads a request in parts, which bounds the memory. It learns from its first samples how large they should be."""

    def __init__(self, dataset: Any, threads: int = 0) -> None:
        self.dataset, self._pool = dataset, Pool(_BLOCKS_A_THREAD * threads)
        self._count = self._bytes = 0
        self._goes_singly, self._keeps_order = False, threads <= 1

    def __call__(self, request: Request) -> Rows:
        if len(request.indices) == 1 or (fetching := ahead(self.dataset, request.indices)) is None:
            return self._in_parts(request)
        with contextlib.ExitStack() as held:
            with timing(request, "waiting for the store", None):
                held.enter_context(fetching)
            return self._in_parts(request)

    def _in_parts(self, request: Request) -> Rows:
        parts, edges, outer = [], [0], (scratch.pool, scratch.largest)
        try:
            while left := len(request.indices) - edges[-1]:
                edges.append(edges[-1] + self._part_size(left))
                scratch.pool, scratch.largest = self._pool, 0
                part = request if edges == [0, left] else request.part(slice(*edges[-2:]))
                with self.naming(part):
                    parts.append(read(self.dataset, part) if self._count else self._first(part))
                self._count, self._bytes = self._count + len(part.indices), self._bytes + scratch.largest
            return Rows.merged(parts, [np.arange(*pair) for pair in itertools.pairwise(edges)])
        finally:
            scratch.pool, scratch.largest = outer

    def samples(self, request: Request) -> list[Any]:
        rows = self(request) if len(request.indices) else Rows([])
        with self.naming(request):
            return rows.samples()

    @contextlib.contextmanager
    def naming(self, request: Request) -> Iterator[None]:
        """If many samples fail together, they are read again one by one, to find the one at fault."""
        try:
            yield
        except Exception as error:
            if not hasattr(error, "sample_name"):
                try:
                    request.draws.afresh().each(functools.partial(sample_of, self.dataset), request.indices.tolist())
                except Exception as named:
                    raise named from named.__cause__
            raise

    def _part_size(self, left: int) -> int:
        if self._goes_singly or not self._count:
            return 1
        # It grows by steps, as the first samples may be small ones.
        size = min(_PART_BYTES * self._count / max(self._bytes, 1), 64 * self._count)
        return math.ceil(left / max(round(left / size), 1)) if size >= _SMALLEST_PART else 1

    def _first(self, request: Request) -> Rows:
        """Code that shares a generator or other state needs each sample finished before the next begins."""
        runs: list[list[Any]] = []
        before = threading.current_thread() is threading.main_thread() and global_states()
        outer, _seen.runs, _seen.has_declined = _seen.runs, runs, False
        try:
            rows = read(self.dataset, request)
        finally:
            _seen.runs = outer
        # The members of a MultiDataset are read in turn, so even one run changes its order.
        most = 0 if hasattr(plan(self.dataset, request.indices).source, "datasets") else 1
        if self._keeps_order and len(runs) > most:
            stateful = sum(any(map(may_hold_state, run)) for run in runs)
            self._goes_singly = stateful > most or bool(before and global_states() != before)
        if request.draws.is_shared:
            self._goes_singly |= _seen.has_declined  # Even a fixed transform draws once for several streams.
        return rows
