"""The three kinds of step in a chain, and how a list of mapped functions is sorted into them.

A `CompiledRun` is neighbouring transforms in one compiled call. A batch step is Python that is called once for many
samples. A function is called for each sample.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tonicdp._base.edits import edit_count, kept
from tonicdp._base.tree import with_item
from tonicdp.batch import Draws, Events, Labels, Rows
from tonicdp.batch.layout import Clip
from tonicdp.batch.program import NO_PARAMS
from tonicdp.batch.rows import StackedTargets, are_stacked
from tonicdp.batch.unread import Unread, of_arrays
from tonicdp.events import EVENT_DTYPE, EVENT_DTYPE_1D, is_sample
from tonicdp.transforms.base import (
    Compose,
    Run,
    Transform,
    acts_on_targets,
    apply_to_item,
    apply_to_sample,
    compiled_runs,
    has_label_only,
    is_batched,
    is_plain,
)
from tonicdp.transforms.built_in import is_built_in
from tonicdp.transforms.choosing import Branching

Function = Callable[[Any], Any]
Column = int | str | None


class Link(NamedTuple):
    """One function or transform of a chain: a batch step, or a function."""

    fn: Any
    #: The item of each sample that `fn` is given, or `None` for all of it.
    column: Column
    #: The step on one sample.
    call: Function
    #: Why it goes sample by sample, whatever the samples are. `None` for a batch step.
    obstacle: str | None

    @property
    def takes_targets(self) -> bool:
        """Whether it leaves the data alone."""
        return (type(self.column) is int and self.column > 0) or (self.column is None and acts_on_targets(self.fn))

    @property
    def is_choice(self) -> bool:
        return isinstance(self.fn, Branching)

    @property
    def decodes(self) -> bool:
        """Whether it is a function of ours with a form for many samples, which takes files that are not read yet."""
        return not isinstance(self.fn, Transform)

    def on_rows(self, rows: Rows, draws: Draws) -> Rows | None:
        """`None` if these samples have to go one by one."""
        fn, rest = self.fn, rows.rest
        if rest is None:
            return None
        is_of_targets = acts_on_targets(fn)
        if is_of_targets or (type(self.column) is int and self.column > 0):
            if self.column not in (None, 1) or not is_of_targets:
                return None
            stacked = fn._on_stacked(rest.array) if are_stacked(rest) else None
            if stacked is not None:
                return Rows(rows.data, StackedTargets(stacked))
            targets = fn._on_many([sample[1] for sample in rest], draws)
            return targets and Rows(rows.data, [with_item(old, 1, new) for old, new in zip(rest, targets, strict=True)])
        if not isinstance(fn, Transform):
            data = fn.on_many(rows.data) if self.column == 0 else None
        elif not _keeps_field_order(fn, rows) or (data := rows.together()) is None:
            return None
        else:
            with draws.refusing_rng():
                if self.column is None:
                    return fn._on_rows(Rows(data, rest), draws)
                data = fn._on_many(data, draws)
        return None if data is None else Rows(data, rest)

    def branches(self, draws: Draws) -> list[tuple[np.ndarray, list["AnyStep"]]]:
        """For a random choice: the steps of each branch that was drawn, with the rows that drew it."""
        chosen = self.fn._chosen(draws)
        steps = kept(self.fn, f"_kept_steps_{self.column}", functools.partial(_branch_steps, column=self.column))
        return [(np.flatnonzero(chosen == number), steps[number]) for number in np.unique(chosen).tolist()]


def _branch_steps(choice: Branching, column: Column) -> list[list["AnyStep"]]:
    branches = choice._inner_steps()
    calls = (branch if column is None else functools.partial(on_column, branch, column) for branch in branches)
    return [fuse(links_of(branch, column, call)) for branch, call in zip(branches, calls, strict=True)]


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
            (link.fn, at)
            for link, at in zip(links, run.params_at, strict=True)
            if link.column is None and _as_transform(link.fn)._may_move_targets()
        ]
        self._keeps_labels = all(fn._keeps_labels() for fn, _ in self._movers)
        #: Whether `fused` alone does all that is needed for a sample whose target is a label.
        self.takes_lone_labels = self._keeps_labels and not run.draws_first

    @property
    def fn(self) -> str:
        """Its name."""
        return " + ".join(getattr(link.fn, "__name__", None) or type(link.fn).__name__ for link in self.links)

    def call(self, sample: Any) -> Any:
        has_fixed_label = type(sample) is tuple and has_label_only(sample) and self._keeps_labels
        if has_fixed_label and self._run.takes(sample[0]) and self._edit_count == edit_count():
            return self.fused.one(sample[0]), sample[1]
        for link in self.links:
            sample = link.call(sample)
        return sample

    def on_rows(self, rows: Rows, draws: Draws) -> "Rows | Sequence[AnyStep]":
        """The result or, for samples that the one call cannot take, the steps to run in its place."""
        rest = rows.rest
        data = self._readable(rows)
        if rest is None or data is None or self._edit_count != edit_count():
            return self.links
        first = self._run.transforms[0]
        moves_targets = bool(self._movers) and not (self._keeps_labels and _are_labels(rest))
        if moves_targets and self._apart is not None:
            return self._apart
        params = NO_PARAMS
        if moves_targets or self._run.draws_first:
            params = np.zeros((len(rest), self.fused.code.n_params))
        if self._run.draws_first:
            with draws.refusing_rng():
                drawn = first._table_of(first._drawn(draws, rest if self.links[0].column is None else None))
            params[:, : drawn.shape[1]] = drawn
        result = self.fused.many(data, draws, params)
        for fn, at in self._movers if moves_targets else ():
            rest = fn._moved_targets(rest, params[:, at:], draws)
        return Rows(result, rest)

    def _readable(self, rows: Rows) -> Unread | Events | None:
        data = rows.data
        if isinstance(data, Events) or (type(data) is Unread and data.dtype is not None):
            return data
        if not isinstance(data, list) or not rows.are_events() or not self._run.takes_fields(data[0].dtype):
            return None
        return of_arrays(data)

    @functools.cached_property
    def _apart(self) -> "list[AnyStep] | None":
        """For targets that may move: the run, cut around each transform that has to see them before it runs."""
        alone = [link.column is None and _as_transform(link.fn)._sees_targets_first() for link in self.links]
        if not any(alone):
            return None
        steps: list[AnyStep] = []
        waiting: list[Link] = []
        for link, is_alone in zip(self.links, alone, strict=True):
            if is_alone:
                steps += [*fuse(waiting), link]
                waiting = []
            else:
                waiting.append(link)
        return steps + fuse(waiting)


AnyStep = Link | CompiledRun


def links_of(fn: Any, column: Column, call: Function) -> list[Link]:
    """The links of one `map`, whose step on a sample is `call`. A `Compose` is taken apart."""
    parts = list(_parts(fn))
    if (len(parts) == 1 and parts[0] is fn) or not _is_position(column):
        return [Link(fn, column, call, _obstacle(fn, column))]
    links = []
    for place, part in enumerate(parts):
        own = functools.partial(apply_to_sample, part) if column is None else functools.partial(on_column, part, column)
        own_call = _Part(own, call, column, is_first=place == 0, is_last=place == len(parts) - 1)
        own_column = 0 if column is None and not is_plain(part) else column
        links.append(Link(part, own_column, own_call, _obstacle(part, own_column)))
    return links


def fuse(links: Sequence[Link]) -> list[AnyStep]:
    """The same steps, with neighbours that have a compiled form joined."""
    transforms = [
        _as_transform(link.fn) if link.obstacle is None and link.column in (None, 0) else None for link in links
    ]
    steps: list[AnyStep] = []
    at = 0
    for item in compiled_runs(transforms):
        count = len(item.transforms) if isinstance(item, Run) else 1
        steps.append(CompiledRun(item, links[at : at + count]) if isinstance(item, Run) else links[at])
        at += count
    return steps


def has_users_code(steps: Iterable[AnyStep]) -> bool:
    """Whether any step runs Python that is not the package's own."""
    for step in steps:
        for link in step.links if isinstance(step, CompiledRun) else [step]:
            if link.obstacle or (isinstance(link.fn, Transform) and not _is_all_built_in(link.fn)):
                return True
    return False


def on_column(fn: Function, column: int | str, sample: Any) -> Any:
    return with_item(sample, column, apply_to_item(fn, sample[column]))


@dataclasses.dataclass(frozen=True)
class _Done:
    """A sample that a whole `Compose` has been applied to, on its way past the later parts of that."""

    sample: Any


@dataclasses.dataclass(frozen=True)
class _Part:
    """One step of a `Compose` on a sample. A sample of an unusual form is given to the `Compose` as a whole."""

    call: Function
    whole: Function
    column: Column
    is_first: bool
    is_last: bool

    def __call__(self, sample: Any) -> Any:
        if self.is_first and not self._is_usual(sample):
            sample = _Done(self.whole(sample))
        if type(sample) is _Done:
            return sample.sample if self.is_last else sample
        return self.call(sample)

    def _is_usual(self, sample: Any) -> bool:
        if self.column is None:
            return is_sample(sample)
        item = sample[self.column]
        return type(item) is Clip or not isinstance(item, tuple | list)


def _parts(fn: Any) -> Iterator[Any]:
    if isinstance(fn, Compose) and is_batched(fn):
        for step in fn._inner_steps():
            yield from _parts(step)
    else:
        yield fn


def _is_position(column: Column) -> bool:
    return column is None or (not isinstance(column, str) and column >= 0)


def _obstacle(fn: Any, column: Column) -> str | None:
    if not _is_position(column):
        return "input_col is not a position"
    if not isinstance(fn, Transform):
        # functools.wraps would copy the mark to another function.
        return None if getattr(fn, "__dict__", {}).get("stands_for") is fn and fn is not None else "a function"
    if not is_batched(fn):
        return "a subclass of your own"
    inner = [part for step in fn._inner_steps() for part in _parts(step)]
    return "it has a function in it" if any(_obstacle(part, 0) for part in inner) else None


def _as_transform(fn: Any) -> Any:
    """A function of ours may stand for a transform. See `compiled_as`."""
    return fn if isinstance(fn, Transform) else getattr(fn, "transform", None)


def _is_all_built_in(step: Any) -> bool:
    return is_built_in(step) and all(map(_is_all_built_in, step._inner_steps()))


def _are_labels(rest: Sequence[Any]) -> bool:
    return type(rest) is Labels or all(len(sample) == 2 and type(sample[1]) in (int, float, str) for sample in rest)


def _keeps_field_order(transform: Transform, rows: Rows) -> bool:
    """`Events` have only our order and types of fields."""
    if not isinstance(rows.data, list) or not transform._minds_fields:
        return True
    return getattr(rows.data[0], "dtype", None) in (EVENT_DTYPE, EVENT_DTYPE_1D)
