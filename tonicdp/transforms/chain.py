"""Sorting the mapped functions of a pipe into the three kinds of step that the engine runs.

- A `CompiledRun` is neighbouring transforms in one compiled call.
- A batch step is Python that is called once for many samples: a `Link` without an obstacle.
- A function is called for each sample: a `Link` with an obstacle.

`links_of` takes one `map` apart into links, and `fuse` joins neighbouring links into compiled runs.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tonicdp._base.edits import edit_count, kept
from tonicdp._base.random import refusing_rng
from tonicdp._base.tree import with_item
from tonicdp.batch import Drawing, Draws, Events, Labels, Rows
from tonicdp.batch.layout import Clip
from tonicdp.batch.program import NO_PARAMS
from tonicdp.batch.rows import StackedTargets, are_stacked
from tonicdp.batch.unread import Unread, of_arrays
from tonicdp.events import EVENT_DTYPE, EVENT_DTYPE_1D, is_sample
from tonicdp.transforms.base import (
    Transform,
    acts_on_targets,
    apply_to_item,
    apply_to_sample,
    compiled_runs,
    has_label_only,
    is_batched,
    is_plain,
    steps_in_turn,
)
from tonicdp.transforms.built_in import is_built_in
from tonicdp.transforms.choosing import Branching
from tonicdp.transforms.encoding import Encoder
from tonicdp.transforms.fusing import Run

Function = Callable[[Any], Any]
#: The item of each sample that a step is given, or `None` for the whole sample.
Column = int | str | None


class Link(NamedTuple):
    """One function or transform of a chain: a batch step, or a function."""

    fn: Any
    column: Column
    #: The step on one sample.
    call: Function
    #: Why it goes sample by sample, whatever the samples are. `None` for a batch step.
    obstacle: str | None

    @property
    def takes_targets(self) -> bool:
        """Whether it leaves the data alone."""
        if self.column is None:
            return acts_on_targets(self.fn)
        return type(self.column) is int and self.column > 0

    @property
    def is_choice(self) -> bool:
        """Whether it sends each sample down one of several `branches`."""
        return isinstance(self.fn, Branching)

    @property
    def decodes(self) -> bool:
        """Whether it is a function of ours with a form for many samples, which takes files that are not read yet."""
        return not isinstance(self.fn, Transform)

    def on_rows(self, rows: Rows, draws: Draws) -> Rows | None:
        """Run a batch step on many samples. Return `None` if these have to go one by one."""
        fn = self.fn
        rest = rows.rest
        if rest is None:
            return None
        if acts_on_targets(fn):
            return _on_targets(fn, rows.data, rest, draws) if self.column in (None, 1) else None
        if type(self.column) is int and self.column > 0:
            return None

        if not isinstance(fn, Transform):
            data = fn.on_many(rows.data) if self.column == 0 else None
            return None if data is None else Rows(data, rest)

        if isinstance(fn, Encoder):
            unread = fn._on_arrays(rows.items(), draws)
            return None if unread is None else Rows(unread, rest)

        if type(rows.data) is not Drawing:  # Frames are together already.
            data = rows.together() if _keeps_field_order(fn, rows) else None
            if data is None:
                return None
            rows = Rows(data, rest)
        if self.column is None:
            return refusing_rng(fn._on_rows, rows, draws)
        data = refusing_rng(fn._on_many, rows.data, draws)
        return None if data is None else Rows(data, rest)

    def branches(self, draws: Draws) -> list[tuple[np.ndarray, list["AnyStep"]]]:
        """Draw a random choice. For each branch that was drawn, return the rows that drew it and its steps."""
        chosen = self.fn._chosen(draws)
        make_steps = functools.partial(_branch_steps, column=self.column)
        steps = kept(self.fn, f"_kept_steps_{self.column}", make_steps)
        return [((chosen == number).nonzero()[0], steps[number]) for number in sorted(set(chosen.tolist()))]


def _on_targets(transform: Transform, data: Any, rest: Sequence[Any], draws: Draws) -> Rows | None:
    """Run a transform of targets on many samples. Return `None` if it declines."""
    if are_stacked(rest):
        stacked = transform._on_stacked(rest.array)
        if stacked is not None:
            return Rows(data, StackedTargets(stacked))
    targets = transform._on_many([sample[1] for sample in rest], draws)
    if targets is None:
        return None
    return Rows(data, [with_item(sample, 1, target) for sample, target in zip(rest, targets, strict=True)])


def _keeps_field_order(transform: Transform, rows: Rows) -> bool:
    """Return whether the transform loses nothing by `Events`, which have only our order and types of fields."""
    if not isinstance(rows.data, list) or not transform._minds_fields:
        return True
    return getattr(rows.data[0], "dtype", None) in (EVENT_DTYPE, EVENT_DTYPE_1D)


def _branch_steps(choice: Branching, column: Column) -> list[list["AnyStep"]]:
    """Return the steps of each branch of a random choice."""
    steps = []
    for branch in choice._inner_steps():
        call = branch if column is None else functools.partial(on_column, branch, column)
        steps.append(fuse(links_of(branch, column, call)))
    return steps


class CompiledRun:
    """Neighbouring transforms from events to events, perhaps with a representation, which take one compiled call."""

    obstacle = None
    takes_targets = False

    def __init__(self, run: Run, links: Sequence[Link]) -> None:
        self.fused = run.fused
        self.links = links
        self._run = run
        #: After an edit, as by a function earlier in the chain, only the links are sure to be up to date.
        self._edit_count = edit_count()
        #: Each transform that is given the targets and may move them, with where its parameters start.
        self._movers = [
            (link.fn, params_at)
            for link, params_at in zip(links, run.params_at, strict=True)
            if link.column is None and _as_transform(link.fn)._may_move_targets()
        ]
        self._keeps_labels = all(transform._keeps_labels() for transform, _ in self._movers)
        #: Whether `fused` alone does all that is needed for a sample whose target is a label.
        self.takes_lone_labels = self._keeps_labels and not run.draws_first

    @property
    def fn(self) -> str:
        """The name of the run, for messages."""
        names = [getattr(link.fn, "__name__", None) or type(link.fn).__name__ for link in self.links]
        return " + ".join(names)

    def call(self, sample: Any) -> Any:
        """Run the transforms on one sample."""
        has_fixed_label = type(sample) is tuple and has_label_only(sample) and self._keeps_labels
        if has_fixed_label and self._run.takes(sample[0]) and self._edit_count == edit_count():
            return self.fused.one(sample[0]), sample[1]
        for link in self.links:
            sample = link.call(sample)
        return sample

    def on_rows(self, rows: Rows, draws: Draws) -> "Rows | Sequence[AnyStep]":
        """Run the transforms on many samples. If the one call cannot take them, return the steps to run instead."""
        rest = rows.rest
        data = self._compiled_input(rows)
        if rest is None or data is None or self._edit_count != edit_count():
            return self.links
        moves_targets = bool(self._movers) and not (self._keeps_labels and _are_labels(rest))
        if moves_targets and self._split_for_targets is not None:
            return self._split_for_targets

        params = NO_PARAMS
        if moves_targets or self._run.draws_first:
            params = np.zeros((len(rest), self.fused.code.n_params))
        if self._run.draws_first:
            first = self._run.transforms[0]
            samples = rest if self.links[0].column is None else None
            drawn = first._table_of(refusing_rng(first._drawn, draws, samples))
            params[:, : drawn.shape[1]] = drawn

        result = self.fused.many(data, draws, params)
        if moves_targets:
            for transform, params_at in self._movers:
                rest = transform._moved_targets(rest, params[:, params_at:], draws)
        return Rows(result, rest)

    def _compiled_input(self, rows: Rows) -> Unread | Events | None:
        """Return the data in a form that the compiled call reads, or `None` if it has none."""
        data = rows.data
        if isinstance(data, Events) or (type(data) is Unread and data.dtype is not None):
            return data
        if isinstance(data, list) and rows.are_events() and self._run.takes_fields(data[0].dtype):
            return of_arrays(data)
        return None

    @functools.cached_property
    def _split_for_targets(self) -> "list[AnyStep] | None":
        """The run, cut around each transform that has to see the targets before it runs. `None` if none has to."""
        runs_alone = [link.column is None and _as_transform(link.fn)._sees_targets_first() for link in self.links]
        if not any(runs_alone):
            return None
        steps: list[AnyStep] = []
        waiting: list[Link] = []
        for link, is_alone in zip(self.links, runs_alone, strict=True):
            if is_alone:
                steps.extend(fuse(waiting))
                steps.append(link)
                waiting = []
            else:
                waiting.append(link)
        return steps + fuse(waiting)


def _are_labels(rest: Sequence[Any]) -> bool:
    """Return whether each sample has just a number or a text beside its data."""
    if type(rest) is Labels:
        return True
    return all(len(sample) == 2 and type(sample[1]) in (int, float, str) for sample in rest)


AnyStep = Link | CompiledRun


def links_of(fn: Any, column: Column, call: Function) -> list[Link]:
    """Return the links of one `map`, whose step on a sample is `call`. A `Compose` is taken apart."""
    parts = steps_in_turn(fn)
    is_one_step = len(parts) == 1 and parts[0] is fn
    if is_one_step or not _is_position(column):
        return [Link(fn, column, call, _obstacle(fn, column))]

    links = []
    for place, part in enumerate(parts):
        if column is None:
            part_call = functools.partial(apply_to_sample, part)
            part_column: Column = None if is_plain(part) else 0  # Compose hands a function the bare data.
        else:
            part_call = functools.partial(on_column, part, column)
            part_column = column
        step = _StepOfCompose(part_call, call, column, is_first=place == 0, is_last=place == len(parts) - 1)
        links.append(Link(part, part_column, step, _obstacle(part, part_column)))
    return links


def fuse(links: Sequence[Link]) -> list[AnyStep]:
    """Return the same steps, with neighbours that have a compiled form joined."""
    transforms = []
    for link in links:
        may_be_compiled = link.obstacle is None and link.column in (None, 0)
        transforms.append(_as_transform(link.fn) if may_be_compiled else None)

    steps: list[AnyStep] = []
    start = 0
    for item in compiled_runs(transforms):
        if isinstance(item, Run):
            stop = start + len(item.transforms)
            steps.append(CompiledRun(item, links[start:stop]))
        else:
            stop = start + 1
            steps.append(links[start])
        start = stop
    return steps


def has_users_code(steps: Iterable[AnyStep]) -> bool:
    """Return whether any step runs Python that is not the package's own."""
    for step in steps:
        links = step.links if isinstance(step, CompiledRun) else [step]
        for link in links:
            if link.obstacle or (isinstance(link.fn, Transform) and not _is_all_built_in(link.fn)):
                return True
    return False


def _is_all_built_in(step: Any) -> bool:
    return is_built_in(step) and all(_is_all_built_in(inner) for inner in step._inner_steps())


def on_column(fn: Function, column: int | str, sample: Any) -> Any:
    """Return the sample, with `fn` applied to one of its items."""
    return with_item(sample, column, apply_to_item(fn, sample[column]))


@dataclasses.dataclass(frozen=True)
class _Finished:
    """A sample that a whole `Compose` has been applied to, on its way past the later links of that `Compose`."""

    sample: Any


@dataclasses.dataclass(frozen=True)
class _StepOfCompose:
    """One step of a `Compose` on a sample. A sample of an unusual form is given to the `Compose` as a whole."""

    call: Function
    call_whole: Function
    column: Column
    is_first: bool
    is_last: bool

    def __call__(self, sample: Any) -> Any:
        if self.is_first and not self._is_usual(sample):
            sample = _Finished(self.call_whole(sample))
        if type(sample) is _Finished:
            return sample.sample if self.is_last else sample
        return self.call(sample)

    def _is_usual(self, sample: Any) -> bool:
        if self.column is None:
            return is_sample(sample)
        item = sample[self.column]
        return type(item) is Clip or not isinstance(item, tuple | list)


def _is_position(column: Column) -> bool:
    """Return whether `column` is the whole sample or counts from its start, and is no name."""
    return column is None or (not isinstance(column, str) and column >= 0)


def _obstacle(fn: Any, column: Column) -> str | None:
    """Return why a step has to go sample by sample, in the words of `explain`, or `None` if it need not."""
    if not _is_position(column):
        return "input_col is not a position"
    if not isinstance(fn, Transform):
        # A function of ours with a form for many samples is marked with itself. functools.wraps would copy a flag.
        stands_for = getattr(fn, "__dict__", {}).get("stands_for")
        is_ours = stands_for is not None and stands_for is fn
        return None if is_ours else "a function"
    if not is_batched(fn):
        return "a subclass of your own"
    for step in fn._inner_steps():
        if any(_obstacle(part, 0) for part in steps_in_turn(step)):
            return "it has a function in it"
    return None


def _as_transform(fn: Any) -> Any:
    """Return `fn` if it is a transform, or the one that a function of ours stands for. See `compiled_as`."""
    return fn if isinstance(fn, Transform) else getattr(fn, "transform", None)
