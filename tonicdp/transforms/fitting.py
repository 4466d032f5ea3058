"""Fitting a step to a pipe: what `map` checks and fills in when it is given a function or a transform."""

from collections.abc import Callable, Iterator
from typing import Any

from tonicdp.transforms.base import Compose, Transform, facts_after, fitted, is_batched, is_plain
from tonicdp.transforms.facts import FROM_PIPE, Facts
from tonicdp.transforms.look_back import stated_look_back

Function = Callable[[Any], Any]
Column = int | str | None


def fitted_to_pipe(step: Function, facts: Facts, column: Column = None) -> Function:
    """`step` as it runs on item `column` of samples with these facts. No `sensor_size` in it is left open."""
    if _is_beside_data(column):
        facts = Facts()  # They describe the data, which this step is not given.
    elif column == 0:
        facts = facts.but(target_kinds={})  # It never sees the target.
    step = fitted(step, facts)
    for inner in steps_in(step):
        if isinstance(inner, Transform) and getattr(inner, "sensor_size", None) is FROM_PIPE:
            raise ValueError(
                f"{type(inner).__name__} needs sensor_size=(width, height, polarities) here, as the pipe does not know "
                "the size at this point. It is not known if the dataset states none, or after a function of your own "
                "that is given the data."
            )
    return step


def facts_after_map(step: Function, facts: Facts, column: Column) -> Facts:
    """The facts after `pipe.map(step, column)`. The step has to be a fitted one."""
    if _is_beside_data(column):
        kinds = {key: kind for key, kind in facts.target_kinds.items() if _is_elsewhere(key, column)}
        return facts.but(target_kinds=kinds, may_augment=facts_after(step, facts).may_augment)
    after = facts_after(step, facts)
    if column == 0:
        return after.but(target_kinds=facts.target_kinds)
    is_given_data_alone = column is None and (is_plain(step) or stated_look_back(step) is not None)
    return after if is_given_data_alone else after.but(target_kinds={})


def leading_filters(step: Function) -> tuple[list[Function], Function | None]:
    """The filters that `step` begins with, and the rest of it, or `None` if nothing is left."""
    steps = _in_turn(step)
    count = next((place for place, each in enumerate(steps) if stated_look_back(each) is None), len(steps))
    if count == 0:
        return [], step
    return steps[:count], Compose(steps[count:]) if steps[count:] else None


def steps_in(step: Any) -> Iterator[Any]:
    """`step`, and every step within it."""
    yield step
    if isinstance(step, Transform):
        for inner in step._inner_steps():
            yield from steps_in(inner)


def _in_turn(step: Function) -> list[Function]:
    if isinstance(step, Compose) and is_batched(step):
        return [inner for each in step._inner_steps() for inner in _in_turn(each)]
    return [step]


def _is_beside_data(column: Column) -> bool:
    return isinstance(column, int) and column > 0


def _is_elsewhere(key: str | int, column: Column) -> bool:
    """Whether a key of `target_kinds` is about another item of the sample. Names are about the target."""
    return key != column if isinstance(key, int) else column != 1
