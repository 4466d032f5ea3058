"""Applying a function to each sample."""

import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tonicdp._base.edits import kept, note_edit
from tonicdp.errors import in_sample
from tonicdp.events import is_events
from tonicdp.pipes.columns import are_labels, as_targets, assignable, plain
from tonicdp.pipes.ops.whole_sample import on_whole_sample
from tonicdp.pipes.pipe import Pipe, Through, facts_of, function_text, name_of
from tonicdp.pipes.plan import Plan
from tonicdp.transforms.base import Compose, Transform, acts_on_targets, check_callable, keeps_targets, moves_targets
from tonicdp.transforms.chain import on_column
from tonicdp.transforms.facts import Facts
from tonicdp.transforms.fitting import facts_after_map, fitted_to_pipe, leading_filters, with_encoder_sized
from tonicdp.transforms.look_back import stated_look_back

_AMBIGUOUS_PAIR = (
    "A sample is (events, events). The second may be a target or another camera. If it is the "
    "target, use map(transform, input_col=0). For two cameras, give ((left, right), target), or a dict of them."
)


@dataclasses.dataclass(frozen=True)
class Fitted:
    """A mapped function, with what its pipe has filled in, such as the sensor's size."""

    whole: Callable[[Any], Any]
    #: What is applied to each sample: all of it, but for any leading filters that the recordings apply.
    on_samples: Callable[[Any], Any] | None
    #: With such filters: the same windows as the source's, of the filtered recordings.
    filtered_source: Pipe | None = None


class Mapper(Pipe):
    """A pipe that applies `fn` to each sample of `source`, or to one item of it. See `Pipe.map`.

    Args:
        source: The pipe to read from.
        fn: A function or a transform.
        input_col: Give `fn` only this item of the sample; 0 is the data and 1 the target.
    """

    def __init__(self, source: Any, fn: Callable[[Any], Any], input_col: int | str | None = None) -> None:
        check_callable(fn)
        self.source = source
        self.fn: Callable[[Any], Any] = fn
        self.input_col = input_col
        self._rebuild()

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in ("source", "fn", "input_col") and "fitted" in vars(self):
            self._rebuild()
            note_edit()

    def __getitem__(self, index: int) -> Any:
        return kept(self, "_kept_own_plan", _own_plan).sample(index)

    def _rebuild(self) -> None:
        vars(self)["fitted"] = self._fit()

    @functools.cached_property
    def fitted(self) -> Fitted:
        """The function as it runs on this source. A copy of the mapper works it out again."""
        return self._fit()

    def _fit(self) -> Fitted:
        facts = facts_of(self.source)
        step = self.fn
        # A function that states a look-back takes events, whether the samples are windows or whole recordings.
        is_bare_filter = not isinstance(step, Transform) and stated_look_back(step) is not None
        if is_bare_filter and self.input_col is None:
            step = Compose([step])
        step = with_encoder_sized(step, self.source, self.input_col)
        step = fitted_to_pipe(step, facts, self.input_col)

        reaches_recordings = facts.windows is not None and not facts.windows.cut_off_by
        if not reaches_recordings or self.input_col not in (None, 0):
            return Fitted(step, step)
        # A filter has to see the events before each window, so the recordings apply it.
        filters, rest = leading_filters(step)
        if not filters:
            return Fitted(step, rest)
        source = self.source
        for each in filters:
            source = source._over_filtered(each)
        return Fitted(step, rest, source)

    def _pipe_to_read(self) -> Any:
        filtered = self.fitted.filtered_source
        return self.source if filtered is None else filtered

    def _over_filtered(self, step: Callable[[Any], Any]) -> Pipe:
        copied = copy.copy(self)
        source = self._pipe_to_read()._over_filtered(step)
        vars(copied)["fitted"] = dataclasses.replace(self.fitted, filtered_source=source)
        return copied

    def _stage_facts(self) -> Facts:
        return facts_after_map(self.fitted.whole, facts_of(self.source), self.input_col)

    def cache_key(self) -> Any:
        """Return what the pipe's facts add to `fn`: its sensor, the kinds of targets it moves, and where it filters."""
        kinds = facts_of(self.source).target_kinds if moves_targets(self.fitted.whole) else {}
        return [self.fitted.whole, repr(kinds), self.fitted.filtered_source is not None]

    def _through(self) -> Through:
        step = self.fitted.on_samples
        return Through(fn=step, column=self.input_col, call=functools.partial(_on_sample, step, self.input_col))

    @assignable
    def targets(self) -> np.ndarray:
        """Each sample's target. Samples are decoded only if the function may need their data to make it."""
        if not self._keeps_targets():
            return self._mapped_targets
        targets = super().targets
        are_scalars = targets.ndim == 1 and targets.dtype.kind in "biufU"
        if not are_scalars and self.input_col is None and moves_targets(self.fitted.whole):
            return self._mapped_targets
        return targets

    @assignable
    def classes(self) -> list[str]:
        """The name of each label. After a map of the targets, it joins the names of the classes that became it."""
        names = super().classes
        if not names or not self._maps_targets_only():
            return names
        after = self.targets
        if not are_labels(after):
            return names
        before = super().targets
        if not are_labels(before) or np.array_equal(before, after):
            return names
        merged: list[list[str]] = [[] for _ in range(int(after.max()) + 1)]
        for old, new in sorted(set(zip(before.tolist(), after.tolist(), strict=True))):
            merged[new].append(names[old] if old < len(names) else str(old))
        return [" / ".join(old_names) or str(label) for label, old_names in enumerate(merged)]

    @functools.cached_property
    def _mapped_targets(self) -> np.ndarray:
        if not self._maps_targets_only() or not isinstance(self.source, Pipe):
            return as_targets([sample[1] for sample in self])
        mapped = []
        for index, target in enumerate(plain(self.source.targets)):
            try:
                sample = _on_sample(self.fitted.on_samples, self.input_col, (None, target))
            except Exception as error:
                raise in_sample(error, name_of(self.source, index)) from error
            mapped.append(sample[1])
        return as_targets(mapped)

    def _maps_targets_only(self) -> bool:
        return acts_on_targets(self.fn) if self.input_col is None else self.input_col == 1

    def _keeps_targets(self) -> bool:
        return keeps_targets(self.fn) if self.input_col is None else self.input_col == 0

    def _describe(self) -> str:
        return f"Mapper({function_text(self.fn, self.input_col)})"


def map_data(pipe: Pipe, step: Callable[[Any], Any]) -> Pipe:
    """Map `step` over the data. One of our transforms also sees the target, which it may move."""
    return pipe.map(step, input_col=None if isinstance(step, Transform) else 0)


def _own_plan(mapper: Mapper) -> Plan:
    """Return the plan behind `Mapper.__getitem__`, which a subclass with its own indexing may still call."""
    return Plan(mapper, Mapper._through(mapper))


def _on_sample(step: Callable[[Any], Any] | None, input_col: int | str | None, sample: Any) -> Any:
    """Apply `step` to one sample, and explain the two usual mistakes."""
    if step is None:
        return sample
    if input_col is not None:
        return on_column(step, input_col, sample)
    if isinstance(step, Transform):
        if _has_events_for_target(sample):
            raise ValueError(_AMBIGUOUS_PAIR)
    elif type(sample) is tuple and len(sample) >= 2:
        return on_whole_sample(step, sample)
    return step(sample)


def _has_events_for_target(sample: Any) -> bool:
    return isinstance(sample, tuple | list) and len(sample) == 2 and is_events(sample[1])
