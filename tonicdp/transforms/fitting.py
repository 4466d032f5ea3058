"""Fitting a step to a pipe: what `map` checks and fills in when it is given a function or a transform."""

import itertools
from collections.abc import Callable, Iterator, Sized
from typing import Any

from tonicdp._base.datapipes import IterDataPipe
from tonicdp._base.random import watched
from tonicdp.events import is_sample
from tonicdp.transforms.base import Compose, Transform, apply_to_sample, facts_after, fitted, is_plain, steps_in_turn
from tonicdp.transforms.encoding import Encoder
from tonicdp.transforms.facts import FROM_PIPE, Facts
from tonicdp.transforms.look_back import stated_look_back

Function = Callable[[Any], Any]
Column = int | str | None


def fitted_to_pipe(step: Function, facts: Facts, column: Column = None) -> Function:
    """Return `step` as it runs on item `column` of samples with these facts.

    It raises if a `sensor_size` in it is left open.
    """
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


def with_encoder_sized(step: Function, source: Any, column: Column) -> Function:
    """Return `step`, with the size of the source's first sample filled in to an encoder in it that was given none."""
    steps = steps_in_turn(step)
    unsized = [place for place, inner in enumerate(steps) if isinstance(inner, Encoder) and inner.sensor_size is None]
    if not unsized or _is_beside_data(column) or not _has_first_sample(source):
        return step
    with watched("probe", globals_too=True):
        sample = source[0]
        is_whole = column is None and is_sample(sample)
        if not is_whole:
            sample = (sample if column is None else sample[column], None)
        for place, inner in enumerate(steps[: unsized[-1] + 1]):
            if isinstance(sample[0], tuple | dict) and place in unsized:  # Each stream may have a size of its own.
                return step
            if place in unsized:
                steps[place] = inner._sized_for(sample[0])
            if place < unsized[-1]:
                sample = apply_to_sample(steps[place], sample)
    return Compose(steps) if isinstance(step, Compose) else steps[0]


def _has_first_sample(source: Any) -> bool:
    is_indexed = hasattr(source, "__getitem__") and not isinstance(source, IterDataPipe)
    return is_indexed and isinstance(source, Sized) and len(source) > 0


def facts_after_map(step: Function, facts: Facts, column: Column) -> Facts:
    """Return the facts after `pipe.map(step, column)`. The step has to be a fitted one."""
    if _is_beside_data(column):
        kinds = {key: kind for key, kind in facts.target_kinds.items() if _is_elsewhere(key, column)}
        return facts.but(target_kinds=kinds, may_augment=facts_after(step, facts).may_augment)
    after = facts_after(step, facts)
    if column == 0:
        return after.but(target_kinds=facts.target_kinds)
    is_given_data_alone = column is None and (is_plain(step) or stated_look_back(step) is not None)
    if is_given_data_alone:
        return after
    return after.but(target_kinds={})  # It may have changed the target in any way.


def leading_filters(step: Function) -> tuple[list[Function], Function | None]:
    """Return the filters that `step` begins with, and the rest of it, or `None` if nothing is left."""
    steps = steps_in_turn(step)
    filters = list(itertools.takewhile(lambda inner: stated_look_back(inner) is not None, steps))
    if not filters:
        return [], step
    rest = steps[len(filters) :]
    return filters, Compose(rest) if rest else None


def steps_in(step: Any) -> Iterator[Any]:
    """Yield `step`, and every step within it."""
    yield step
    if isinstance(step, Transform):
        for inner in step._inner_steps():
            yield from steps_in(inner)


def _is_beside_data(column: Column) -> bool:
    """Return whether `column` is the position of the target or of a later item."""
    return isinstance(column, int) and column > 0


def _is_elsewhere(key: str | int, column: Column) -> bool:
    """Return whether a key of `target_kinds` is about another item of the sample than `column`."""
    position = key if isinstance(key, int) else 1  # A name is that of a part of the target.
    return position != column
