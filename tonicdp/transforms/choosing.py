"""Transforms that decide at random which other one runs."""

import dataclasses
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np

from tonicdp._base import checks
from tonicdp._base.checks import SensorSize
from tonicdp._base.random import as_one_sample
from tonicdp.batch import Draws
from tonicdp.batch.draws import purpose_word
from tonicdp.transforms.base import (
    Compose,
    Transform,
    has_label_only,
    inner_code,
    keeps_targets,
    lone_run,
    moves_targets,
    purpose_of,
)
from tonicdp.transforms.facts import Facts
from tonicdp.transforms.fusing import Code, branching

Function = Callable[[Any], Any]


class Branching(Transform):
    """Each sample takes one of `_branches`. The engine runs each branch on its own samples together."""

    _branches: list[Compose]
    #: The chance of each branch or an earlier one.
    _chances: np.ndarray
    _purpose: str

    def _prepare(self, steps: Iterable[Function | None], weights: Iterable[float]) -> None:
        branches, totals = [Compose([] if step is None else [step]) for step in steps], np.cumsum(list(weights))
        self._set(_branches=branches, _chances=totals[:-1] / totals[-1], _purpose=purpose_of(self))

    def _inner_steps(self) -> Sequence[Any]:
        return self._branches

    def _fitted_to(self, facts: Facts) -> Self:
        # A filter that runs on some samples only cannot be one of their recording.
        branches = [branch._fitted_to(facts.cut_off(type(self).__name__)) for branch in self._branches]
        return self if all(map(operator.is_, branches, self._branches)) else self._but(_branches=branches)

    def _facts_after(self, facts: Facts) -> Facts:
        after = super()._facts_after(facts)
        is_users = any(branch._facts_after(facts).windows is None for branch in self._branches)
        return after.but(windows=None) if is_users else after

    def _code(self) -> Code | None:
        branches = list(map(inner_code, self._branches))
        if any(code is None or code.retypings for code in branches):  # A batch's events have one type.
            return None
        purpose = purpose_word(self._purpose) if self._may_move_targets() else 0
        return branching(type(self).__name__, list(filter(None, branches)), self._chances.tolist(), purpose)

    def _chosen(self, draws: Draws) -> np.ndarray:
        if self._may_move_targets():  # The view must not jump in the middle of a sequence.
            draws = draws.of_sequence(self._purpose)
        return self._chances.searchsorted(draws.random(), "right")

    def apply(self, data: Any) -> Any:
        run = lone_run(self)
        if run is not None and run.takes(data):
            return run.fused.one(data)
        with as_one_sample():
            return self._branches[self._chosen(Draws()).item()].apply(data)

    def apply_sample(self, sample: Any) -> Any:
        if has_label_only(sample) and self._keeps_labels():
            return super().apply_sample(sample)
        with as_one_sample():
            return self._branches[self._chosen(Draws()).item()].apply_sample(sample)

    def _on_item(self, item: Any) -> Any:
        return self.apply(item)

    def sensor_after(self, before: SensorSize | None) -> SensorSize | None:
        sizes = {branch.sensor_after(before) for branch in self._branches}
        return sizes.pop() if len(sizes) == 1 else None

    def _may_move_targets(self) -> bool:
        return any(map(moves_targets, self._branches))

    def _may_change_labels(self) -> bool:
        return super()._may_change_labels() or not all(map(keeps_targets, self._branches))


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
        shares = None if weights is None else tuple(checks.number("A weight", each, minimum=0) for each in weights)
        self._set(steps=tuple(steps), weights=shares)
        if not self.steps:
            raise ValueError("RandomChoice needs at least one step.")
        if shares is not None and (len(shares) != len(self.steps) or not any(shares)):
            raise ValueError(f"RandomChoice needs one weight for each step, and at least one above 0, not {shares}.")
        self._prepare(self.steps, shares or [1] * len(self.steps))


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
        self._prepare([Compose(self.step) if isinstance(self.step, list) else self.step, None], [chance, 1 - chance])
