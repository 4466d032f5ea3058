"""Reading samples: a chain is flattened once into a source and steps, and every way of reading it runs those."""

import contextlib
import dataclasses
import functools
import itertools
import math
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from tonicdp._base.edits import edit_count, kept
from tonicdp._base.jit import meter
from tonicdp._base.memory import Pool, scratch
from tonicdp._base.random import as_one_sample, current
from tonicdp._base.tree import map_leaves
from tonicdp.batch import Draws, Rows
from tonicdp.batch.program import SourceRefused
from tonicdp.batch.unread import Unread
from tonicdp.errors import in_sample
from tonicdp.events import EVENT_DTYPE, copied
from tonicdp.pipes.pipe import Pipe, Through, gives_fresh_arrays, has_hooks, is_seen_through, name_of, through_of
from tonicdp.transforms.base import editable_lists_in, has_label_only
from tonicdp.transforms.chain import AnyStep, CompiledRun, Link, fuse, has_users_code, links_of

# What the steps of a chain hand each other is kept below this, about 250,000 events, by reading a batch in parts.
_PART_BYTES = 2**23
# If fewer samples fit, each is so large that holding them together costs more than it saves.
_SMALLEST_PART = 4
_BLOCKS_A_THREAD = 8
#: Two reasons why a step goes sample by sample.
_BY_INDEX = "read by index"
_BETWEEN = "between two functions"


class Timing(NamedTuple):
    """How long one step took on a batch, for `Loader.explain`."""

    #: The stage, function or transform, or the name of a compiled run.
    what: Any
    #: Why the step went sample by sample, or `None` if it did not.
    obstacle: str | None
    seconds: float
    kernel_seconds: float
    is_compiled: bool = False


@dataclasses.dataclass(slots=True)
class Request:
    """Valid indices from 0, and a generator for each."""

    indices: np.ndarray
    draws: Draws
    #: If it is a list, each step's time is added to it.
    timings: list[Timing] | None = None

    def part(self, rows: np.ndarray | slice, indices: np.ndarray | None = None) -> "Request":
        return Request(self.indices[rows] if indices is None else indices, self.draws[rows], self.timings)


class _Stages(NamedTuple):
    """Steps in three stretches. From the first function to the last, each sample is finished before the next begins.

    So functions may share anything, and nothing has to guess whether they do.
    """

    before: Sequence[AnyStep]
    one_by_one: Sequence[AnyStep]
    after: Sequence[AnyStep]

    @classmethod
    def of(cls, steps: Sequence[AnyStep]) -> "_Stages":
        functions = [place for place, step in enumerate(steps) if step.obstacle]
        if not functions:
            return cls(steps, [], [])
        first = functions[0]
        stop = functions[-1] + 1
        return cls(steps[:first], steps[first:stop], steps[stop:])


class Plan:
    """A chain as a source, the choices of samples on the way to it, and the steps after it."""

    def __init__(self, dataset: Any, through: Through | None = None) -> None:
        """`through` is what `dataset` does, if it is to be seen through even though a subclass has its own indexing."""
        dataset = _pipe_behind(dataset)
        # A pipe keeps its plan. A cycle would hold a dropped chain's memory and files until the next full collection.
        self._dataset = weakref.ref(dataset) if isinstance(dataset, Pipe) else lambda: dataset
        #: The indices that each stage picks from the one before it, from the last stage back.
        self.choices: list[np.ndarray] = []
        #: The lists of steps that a user could edit in place, which would outdate this plan.
        self.editable_lists: list[list[Any]] = []
        self.source, links = self._flatten(dataset, through or through_of(dataset))
        self.steps = fuse(links)
        self._length = len(self.choices[0]) if self.choices else None

        source = self.source
        self._read_together = _Stages.of(self.steps)
        by_index = Link(source, None, functools.partial(sample_of, source), _BY_INDEX)
        self._read_by_index = _Stages.of([by_index, *self.steps])
        self._only_run: Any = _only_run_of(self.steps) if has_hooks(source) else None

        has_functions = bool(self._read_together.one_by_one)
        source_has_functions = not has_hooks(source) or source._calls_functions()
        #: Whether reading a sample calls a function or indexes a dataset, either of which may be a user's.
        self.calls_functions = has_functions or source_has_functions
        self.has_users_code = source_has_functions or has_users_code(self.steps)
        # With functions on both sides, each sample has to pass through all of them before the next is read.
        self._asks_source = has_hooks(source) and not (has_functions and source_has_functions)
        #: Whether the source may have to fetch its samples. See `Pipe._ahead`.
        self.may_fetch = isinstance(source, Pipe) and source._may_fetch()

        #: The samples read so far, and the most bytes that their steps have handed each other.
        self._count = 0
        self._bytes = 0
        #: Whether a function has changed a transform, which then has to run before the function is called again.
        self._edits_itself = False

    def _flatten(self, stage: Any, through: Through | None) -> tuple[Any, list[Link]]:
        """Walk back over the stages that only choose or map samples. Returns their source, and their steps in order."""
        links: list[Link] = []
        while through is not None:
            if through.indices is not None:
                self.choices.append(through.indices)
            if through.fn is not None:
                links = links_of(through.fn, through.column, through.call) + links
                self.editable_lists += editable_lists_in(through.fn)
            stage = _pipe_behind(stage._pipe_to_read())
            through = through_of(stage)
        return stage, links

    @property
    def dataset(self) -> Any:
        return self._dataset()

    def in_source(self, indices: np.ndarray) -> np.ndarray:
        """Turn indices into the dataset into indices into its source."""
        for choice in self.choices:
            indices = choice[indices]
        return indices

    def sample(self, index: int) -> Any:
        """Return `dataset[index]`."""
        if self._length is not None or not isinstance(self.source, Pipe):
            is_valid = type(index) is int and self._length is not None and 0 <= index < self._length
            index = index if is_valid else self.dataset._position(index)
        position = index
        for choice in self.choices:
            position = choice.item(position)
        found = None if self._only_run is None else self.source._lone_sample(position)
        if found is not None:
            steps, table, row, dtype, label = found
            try:
                return self._only_run.one_of(steps, table, row, dtype), label
            except SourceRefused:
                pass
            except Exception as error:
                raise in_sample(error, name_of(self.dataset, index)) from error
        with as_one_sample():
            sample = self.source[position]
            try:
                for step in self.steps:
                    current.generator = None
                    sample = step.call(sample)
            except Exception as error:
                raise in_sample(error, name_of(self.dataset, index)) from error
        return sample

    def read(self, request: Request) -> Rows:
        """Read the samples. An error in a batch step does not yet name one."""
        indices = self.in_source(request.indices)
        rows = None
        if self._asks_source:
            own = Request(indices, request.draws, request.timings) if self.choices else request
            rows = timed(request, self.source, None, self.source._read)(own)
        stages = self._read_together
        if rows is None:
            rows = Rows(indices.tolist())
            stages = self._read_by_index
        rows = self._together(stages.before, rows, request)
        if stages.one_by_one:
            before = edit_count()
            rows = self._one_by_one(stages.one_by_one, rows, request, is_followed=bool(stages.after))
            self._edits_itself |= edit_count() != before
        return self._together(stages.after, rows, request) if stages.after else rows

    def read_in_parts(self, request: Request) -> Rows:
        """As `read`, in parts that bound the memory, and with nothing left for a compiled step to read.

        It learns from the first samples how large the parts may be.
        """
        count = len(request.indices)
        if self._part_size(count) == count:
            rows = self._read_part(request)
        else:
            parts: list[Rows] = []
            edges = [0]
            while edges[-1] < count:
                edges.append(edges[-1] + self._part_size(count - edges[-1]))
                parts.append(self._read_part(request.part(slice(*edges[-2:]))))
            rows = Rows.merged(parts, [np.arange(*pair) for pair in itertools.pairwise(edges)])
        if type(rows.data) is not Unread:
            return rows
        try:
            return rows.read()
        except Exception as error:
            raise_for_sample(error, self.dataset, request)
            raise

    def _read_part(self, request: Request) -> Rows:
        outer = scratch.largest
        scratch.largest = 0
        try:
            rows = self.read(request)
        except Exception as error:
            raise_for_sample(error, self.dataset, request)
            raise
        self._count += len(request.indices)
        self._bytes += scratch.largest
        scratch.largest = outer
        return rows

    def _part_size(self, left: int) -> int:
        """Return how many of the samples that are `left` to read next."""
        if not self._count or self._edits_itself:
            return 1
        if not self._bytes and left <= self._count:
            return left
        # It grows by steps, as the first samples may be small ones.
        size = min(_PART_BYTES * self._count / max(self._bytes, 1), 64 * self._count)
        if size < _SMALLEST_PART:
            return 1
        n_parts = max(round(left / size), 1)
        return math.ceil(left / n_parts)

    def _together(self, steps: Sequence[AnyStep], rows: Rows, request: Request) -> Rows:
        """Run each step on all the samples at once."""
        for step in steps:
            request.draws.begin_step()
            if isinstance(step, CompiledRun):
                rows = self._compiled(step, _held(rows), request)
            elif step.is_choice and rows.rest is not None:
                rows = timed(request, step, None, self._branched)(step, _held(rows.read()), request)
            else:
                rows = timed(request, step, None, self._batched)(step, rows, request)
        return rows

    def _batched(self, step: Link, rows: Rows, request: Request) -> Rows:
        """Run a batch step, or call it on each sample if it declines these."""
        if type(rows.data) is Unread and not step.takes_targets and not step.decodes:
            rows = rows.read()
        result = step.on_rows(_held(rows), request.draws)
        if result is not None:
            return result
        declined = step._replace(obstacle="not for samples of this form")
        return self._one_by_one([declined], rows, request, is_followed=False)

    def _compiled(self, run: CompiledRun, rows: Rows, request: Request) -> Rows:
        """Make one compiled call, or run the steps that it gives in its place."""
        try:
            result = timed(request, run, None, run.on_rows)(rows, request.draws)
        except Exception as error:
            row = vars(error).pop("row", None)
            if row is None:
                raise
            raise in_sample(error, name_of(self.dataset, request.indices.item(row))) from error
        if isinstance(result, Rows):
            return result
        if request.timings is not None:
            request.timings.pop()
        return self._together(result, rows, request)

    def _branched(self, choice: Link, rows: Rows, request: Request) -> Rows:
        """Run each branch of a random choice on the samples that drew it."""
        if choice.column is None:
            rows = Rows(rows.data, choice.fn._with_same_keys(rows.rest))
        branches = choice.branches(request.draws)
        places = [chosen for chosen, _ in branches]
        parts = zip(rows.parts(places), branches, strict=True)
        results = [self._together(steps, part, request.part(chosen)) for part, (chosen, steps) in parts]
        return Rows.merged(results, places)

    def _one_by_one(self, steps: Sequence[AnyStep], rows: Rows, request: Request, is_followed: bool) -> Rows:
        """Take each sample through all of `steps` in turn. `is_followed` says whether batch steps come after."""

        def through_all(row: int, sample: Any) -> Any:
            for step in steps:
                current.generator = None
                try:
                    sample = timed(request, step, step.obstacle or _BETWEEN, step.call)(sample)
                except Exception as error:
                    if step.obstacle == _BY_INDEX:
                        raise
                    raise in_sample(error, name_of(self.dataset, request.indices.item(row))) from error
            return sample

        numbers = range(len(request.indices))
        if rows.rest is not None and all(step.takes_targets for step in steps):
            return rows.with_rest(request.draws.each(through_all, numbers, rows.rest))
        rows, given = timed(request, "arrays for Python", None, _with_items)(rows)

        def with_copy(row: int, sample: Any) -> Any:
            """Copy the result, as a user's code may write the next sample into the same array."""
            sample = through_all(row, sample)
            if type(sample) is tuple and has_label_only(sample) and type(sample[0]) is np.ndarray:
                return _own_copy(sample[0], given[row]), sample[1]
            return map_leaves(lambda leaf, path: _own_copy(leaf, given[row]), sample)

        may_reuse = is_followed and len(numbers) > 1 and not (len(steps) == 1 and gives_fresh_arrays(steps[0].fn))
        samples = request.draws.each(with_copy if may_reuse else through_all, numbers, Rows(given, rows.rest).samples())
        return Rows(samples).split()


def _only_run_of(steps: Sequence[AnyStep]) -> Any:
    """If a whole chain is one compiled call, return that. A lone sample then takes the shortest way through it."""
    if len(steps) == 1 and isinstance(steps[0], CompiledRun) and steps[0].takes_lone_labels:
        return steps[0].fused
    return None


def _with_items(rows: Rows) -> tuple[Rows, list[Any]]:
    rows = _held(rows.read())
    return rows, rows.items()


def _own_copy(value: Any, given: Any) -> Any:
    """A copy of an array or a tensor, unless it is the one that was `given` for this sample alone."""
    if value is given:
        return value
    if isinstance(value, np.ndarray):
        return copied(value) if value.dtype == EVENT_DTYPE and value.ndim == 1 else value.copy("K")
    return value.clone() if isinstance(value, torch.Tensor) else value


def _held(rows: Rows) -> Rows:
    """Note the size of what one step hands the next."""
    if type(rows.data) is not Unread:
        scratch.largest = max(scratch.largest, rows.n_bytes())
    return rows


def raise_for_sample(error: Exception, dataset: Any, request: Request) -> None:
    """After a step has failed on many samples, read them again one by one, and raise the error of the one at fault."""
    if hasattr(error, "sample_name"):
        return
    try:
        request.draws.afresh().each(functools.partial(sample_of, dataset), request.indices.tolist())
    except Exception as named:
        raise named from named.__cause__


def plan_of(dataset: Any) -> Plan:
    """The plan of a dataset, which a chain keeps until it is edited. A bare source's would refer to its keeper."""
    dataset = _pipe_behind(dataset)
    return kept(dataset, "_kept_plan", Plan) if is_seen_through(dataset) else Plan(dataset)


def source_plans(stage: Any, sources: Sequence[Any]) -> list[Plan]:
    """The plans of a stage's sources. It keeps them, as a bare source cannot keep its own."""
    return kept(stage, "_kept_source_plans", lambda _: _Plans(sources))


class _Plans(list[Plan]):
    def __init__(self, sources: Sequence[Any]) -> None:
        super().__init__(map(plan_of, sources))
        self.editable_lists = [each for plan in self for each in plan.editable_lists]


def _pipe_behind(dataset: Any) -> Any:
    """A plain dataset that only wraps a chain offers it as `__pipe__`. A wrapper that forwards attributes does not."""
    return dataset.__pipe__() if hasattr(type(dataset), "__pipe__") else dataset


def read(dataset: Any, request: Request) -> Rows:
    return plan_of(dataset).read(request)


def samples_of(dataset: Any, indices: Sequence[int] | np.ndarray) -> list[Any]:
    """`dataset[i]` for each of some valid indices from 0."""
    if len(indices) == 0:
        return []
    request = Request(np.asarray(indices, np.int64), Draws(len(indices)))
    rows = Reader(dataset)(request)
    try:
        return rows.samples()
    except Exception as error:
        raise_for_sample(error, dataset, request)
        raise


def ahead(dataset: Any, indices: np.ndarray) -> contextlib.AbstractContextManager[None] | None:
    """See `Pipe._ahead`. Nothing is fetched until the block is entered."""
    plan = plan_of(dataset)
    return plan.source._ahead(plan.in_source(indices)) if plan.may_fetch else None


def sample_of(dataset: Any, index: int) -> Any:
    """`dataset[index]`, with the sample's name on any error."""
    try:
        return dataset[index]
    except Exception as error:
        name = name_of(dataset, index)
        if name in str(error):
            raise
        raise in_sample(error, name) from error


def timed(request: Request, what: Any, obstacle: str | None, work: Callable[..., Any]) -> Callable[..., Any]:
    """Return `work`, wrapped to note its time if the request asks for that. See `Timing` for the rest."""
    if request.timings is None:
        return work
    is_compiled = isinstance(what, CompiledRun) and obstacle is None
    name = what.fn if isinstance(what, CompiledRun | Link) else what
    return _timing(request.timings, Timing(name, obstacle, 0, 0, is_compiled))(work)


@contextlib.contextmanager
def _timing(timings: list[Timing], entry: Timing) -> Iterator[None]:
    """Add an entry for the time spent in this context, less that of the steps that are timed within it."""
    count = len(timings)
    outer = meter.seconds
    meter.seconds = 0.0
    started = time.perf_counter()
    try:
        yield
        seconds = time.perf_counter() - started - sum(inner.seconds for inner in timings[count:])
        timings.append(entry._replace(seconds=seconds, kernel_seconds=meter.seconds))
    finally:
        meter.seconds = outer


class Reader:
    """Reads a dataset's requests, into memory that it uses again."""

    def __init__(self, dataset: Any, threads: int = 0) -> None:
        self.dataset = dataset
        self._is_chain = is_seen_through(dataset)
        self._pool = Pool(_BLOCKS_A_THREAD * threads) if threads else _SHARED_POOL

    @property
    def plan(self) -> Plan:
        if self._is_chain:
            return kept(self.dataset, "_kept_plan", Plan)
        if hasattr(type(self.dataset), "__pipe__"):
            return plan_of(self.dataset)
        return kept(self, "_kept_plan", lambda reader: Plan(reader.dataset))

    def __call__(self, request: Request) -> Rows:
        plan = self.plan
        outer = scratch.pool
        scratch.pool = self._pool
        try:
            is_remote = plan.may_fetch and len(request.indices) > 1
            fetching = plan.source._ahead(plan.in_source(request.indices)) if is_remote else None
            if fetching is None:
                return plan.read_in_parts(request)
            with contextlib.ExitStack() as held:
                timed(request, "waiting for the store", None, held.enter_context)(fetching)
                return plan.read_in_parts(request)
        finally:
            scratch.pool = outer


_SHARED_POOL = Pool(0)
