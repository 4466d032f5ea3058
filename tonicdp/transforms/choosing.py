"""Transforms that decide at random which other one runs."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np

from tonicdp._base import checks
from tonicdp._base.checks import SensorSize
from tonicdp._base.random import as_one_sample
from tonicdp._base.tree import with_item
from tonicdp.batch import Draws
from tonicdp.batch.draws import purpose_word
from tonicdp.batch.rows import are_stacked
from tonicdp.transforms.base import (
    Compose,
    Transform,
    are_same_steps,
    has_label_only,
    inner_codes,
    keeps_targets,
    lone_run,
    moves_targets,
    purpose_of,
)
from tonicdp.transforms.facts import Facts
from tonicdp.transforms.following import moves_picture
from tonicdp.transforms.fusing import Code, branching
from tonicdp.transforms.picture import takes_record, with_record

Function = Callable[[Any], Any]


class Forking(Transform):
    """Base class of the transforms that hold several branches, which all start from the same data."""

    _branches: list[Compose]

    def sensor_after(self, before: SensorSize | None) -> SensorSize | None:
        sizes = {branch.sensor_after(before) for branch in self._branches}
        return sizes.pop() if len(sizes) == 1 else None

    def _inner_steps(self) -> Sequence[Any]:
        return self._branches

    def _on_item(self, item: Any) -> Any:
        return self.apply(item)  # A branch is given all the streams of a sample.

    def _fitted_to(self, facts: Facts) -> Self:
        # A filter that runs in only one branch cannot be run on the recording.
        facts = facts.cut_off(type(self).__name__)
        branches = [branch._fitted_to(facts) for branch in self._branches]
        if are_same_steps(branches, self._branches):
            return self
        return self._but(_branches=branches)

    def _facts_after(self, facts: Facts) -> Facts:
        after = super()._facts_after(facts)
        if any(branch._facts_after(facts).windows is None for branch in self._branches):
            return after.but(windows=None)  # A user's code may have had the windows.
        return after


class Branching(Forking):
    """Base class of the transforms that send each sample down one of several branches.

    The engine runs each branch on all the samples that drew it together.
    """

    #: For each branch but the last, the chance of it or an earlier one.
    _chances: np.ndarray
    #: What it draws for. See `Draws.of_sequence`.
    _purpose: str

    def apply(self, data: Any) -> Any:
        run = lone_run(self)
        if run is not None and run.takes(data):
            return run.fused.one(data)
        with as_one_sample():
            number = self._chosen(Draws()).item()
            return self._branches[number].apply(data)

    def apply_sample(self, sample: Any) -> Any:
        if has_label_only(sample) and self._keeps_labels():
            return super().apply_sample(sample)
        with as_one_sample():
            number = self._chosen(Draws()).item()
            sample = self._branches[number].apply_sample(sample)
        return self._with_same_keys([sample])[0]

    def _with_same_keys(self, samples: Sequence[Any]) -> Sequence[Any]:
        """Return the samples, with `to_sensor` in each window's target if any branch would put it there."""
        if are_stacked(samples) or not any(takes_record(sample[1]) for sample in samples) or not moves_picture(self):
            return samples
        return [with_item(each, 1, with_record(each[1])) if takes_record(each[1]) else each for each in samples]

    def _set_branches(self, steps: Iterable[Function | None], weights: Sequence[float]) -> None:
        """Store a branch for each step. A subclass calls it once its own arguments are set."""
        branches = [Compose([] if step is None else [step]) for step in steps]
        totals = np.cumsum(weights)
        self._set(_branches=branches, _chances=totals[:-1] / totals[-1], _purpose=purpose_of(self))

    def _chosen(self, draws: Draws) -> np.ndarray:
        """Draw the number of a branch for each sample."""
        if self._may_move_targets():  # The view must not jump in the middle of a sequence.
            draws = draws.of_sequence(self._purpose)
        return self._chances.searchsorted(draws.random(), "right")

    def _code(self) -> Code | None:
        codes = inner_codes(self._branches)
        if codes is None or any(code.retypings for code in codes):  # A batch's events have one type.
            return None
        purpose = purpose_word(self._purpose) if self._may_move_targets() else 0
        return branching(type(self).__name__, codes, self._chances.tolist(), purpose)

    def _may_move_targets(self) -> bool:
        return any(moves_targets(branch) for branch in self._branches)

    def _may_change_labels(self) -> bool:
        return super()._may_change_labels() or not all(keeps_targets(branch) for branch in self._branches)


@dataclasses.dataclass(frozen=True, init=False)
class RandomChoice(Branching):
    """Apply one of `steps`, drawn anew for each sample.

    Args:
        steps: Transforms or functions of the data. `None` does nothing.
        weights: How likely each is, in proportion. By default they have equal chances.

    >>> RandomChoice([abs, None], weights=[1, 0])((-3, "target"))
    (3, 'target')
    """

    steps: tuple[Function | None, ...]
    weights: tuple[float, ...] | None = None

    def __init__(self, steps: Iterable[Function | None], weights: Iterable[float] | None = None) -> None:
        if weights is not None:
            weights = tuple(checks.number("A weight", weight, minimum=0) for weight in weights)
        self._set(steps=tuple(steps), weights=weights)
        if not self.steps:
            raise ValueError("RandomChoice needs at least one step.")
        if self.weights is not None and (len(self.weights) != len(self.steps) or not any(self.weights)):
            raise ValueError(f"RandomChoice needs one weight for each step, and at least one above 0, not {weights}.")
        self._set_branches(self.steps, self.weights or [1] * len(self.steps))


@dataclasses.dataclass(frozen=True)
class RandomApply(Branching):
    """Apply `step` with probability `p`, drawn anew for each sample.

    Args:
        step: A transform, or a function of the data. For several, give a `Compose`.
        p: The probability.

    >>> RandomApply(abs, p=1)((-3, "target"))
    (3, 'target')
    """

    step: Function
    p: float = 0.5

    def __post_init__(self) -> None:
        chance = checks.number("p", self.p, minimum=0, maximum=1)
        step = Compose(self.step) if isinstance(self.step, list) else self.step
        self._set_branches([step, None], [chance, 1 - chance])
