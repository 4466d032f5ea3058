"""`Transform`, the base class of all transforms, and the two that combine others: `Compose` and `SameDraw`.

In this package a *step* is any item of a chain: a transform, or a plain function. The functions here that take a step
answer for both.
"""

import copy
import dataclasses
import functools
import inspect
import operator
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Self, TypeGuard

import numpy as np

from tonicdp._base.checks import SensorSize
from tonicdp._base.edits import kept, without_kept
from tonicdp._base.random import as_one_sample, drawing_alike
from tonicdp._base.tree import is_nested, keys_of, like, with_item
from tonicdp.batch import Draws, EventBatch, Rows
from tonicdp.batch.layout import Clip
from tonicdp.batch.sinks import Sink
from tonicdp.events import is_events, is_sample
from tonicdp.transforms.built_in import is_built_in, is_overridden
from tonicdp.transforms.facts import FROM_PIPE, Facts
from tonicdp.transforms.fusing import Code, Run, joined
from tonicdp.transforms.look_back import require_recording, stated_look_back
from tonicdp.transforms.plain_data import Storable
from tonicdp.transforms.time_steps import on_time_steps, with_times_after


class Transform(Storable):
    """A callable that takes bare data or a whole sample, and returns the same structure.

    A subclass defines `apply`. Data that is a tuple or dict of streams, such as a stereo pair, has each
    stream transformed with the same random draws. To change the target too, define `apply_sample`.

    Such a subclass is handed one sample at a time. Those of `EventTransform`, `SpatialTransform` and
    `Representation` are handed whole batches.
    """

    #: Raise it when the results change, so that caches are built again. Caches see edits to your own scripts anyway.
    version: ClassVar[int] = 1
    #: For a filter, which only drops events: how many microseconds before an event it has to see. With that, it
    #: gives the same result on windows as on their whole recording. `math.inf` says that it needs all of it.
    look_back_us: Any = None

    #: The item of a sample that it acts on: 0 for the data, 1 for the target.
    _column: ClassVar[int] = 0
    #: Whether it may draw random numbers.
    _is_random: ClassVar[bool] = True
    #: Whether its result depends on the order and types of the fields that it is given.
    _minds_fields: ClassVar[bool] = False
    #: Whether its results are wrong unless its `sensor_size` is the one that the data is on.
    _is_geometric: ClassVar[bool] = False
    #: Whether the times of its result count from the sample's own start.
    _restarts_clock: ClassVar[bool] = False
    #: Whether it makes frames by a `time_window` or `n_time_bins`, which then have to cover an encoder's steps.
    _bins_time: ClassVar[bool] = False
    #: True in `compat`, whose classes take Tonic's arguments and give its results. It switches our own rules off.
    _follows_tonic: ClassVar[bool] = False
    #: Whether it was made without a `sensor_size` that it can do without, and takes the pipe's if there is one.
    _wants_size = False

    def __call__(self, value: Any) -> Any:
        """Transform bare data or a whole sample.

        Args:
            value: The data, or a `(data, target, ...)` sample.
        """
        # To a transform of targets, a list of labels is one target and not a sample.
        is_whole_sample = is_sample(value) and (self._column == 0 or isinstance(value, tuple))
        if is_whole_sample:
            return self.apply_sample(value)
        return self._on_item(value)

    def apply(self, data: Any) -> Any:
        """Return one stream of bare data, transformed.

        Args:
            data: Events, frames or whatever else the transform takes. It has to be left unchanged.
        """
        raise NotImplementedError

    def apply_sample(self, sample: Any) -> Any:
        """Return a whole sample, transformed. `pipe.map` and `Compose` both call it.

        Args:
            sample: `(data, target, ...)`.
        """
        return with_item(sample, self._column, self._on_item(sample[self._column]))

    def sensor_after(self, before: SensorSize | None) -> SensorSize | None:
        """Return the (width, height, polarities) of the sensor that the result is on, or `None` if that is not known.

        Args:
            before: The size of the sensor that the input is on, if that is known.
        """
        return None

    def cache_key(self) -> Any:
        """Return plain data for a cache's key, about whatever decides the results besides the attributes, or `None`."""
        return None

    # Hooks for running in Python.

    def _on_item(self, item: Any) -> Any:
        """Return one item of a sample, transformed stream by stream. `__call__` and `apply_sample` call it."""
        if self._column == 0:
            return on_each_stream(self.apply, item)
        return self.apply(item)

    def _on_many(self, data: Any, draws: Draws) -> Any:
        """Return `apply` of many samples at once, or `None` if they have to go one by one.

        `_on_rows` and `Link.on_rows` call it, with `Events`, a `Drawing` or a list of targets.
        """
        return None

    def _on_rows(self, rows: Rows, draws: Draws) -> Rows | None:
        """Return `apply_sample` of many samples at once, or `None` to decline. `Link.on_rows` calls it."""
        data = self._on_many(rows.data, draws)
        return None if data is None else Rows(data, rows.rest)

    def _on_stacked(self, targets: np.ndarray) -> np.ndarray | None:
        """Return the transformed targets, given as the rows of one array, or `None` to decline.

        `Link.on_rows` calls it on a transform of targets, before it tries `_on_many`.
        """
        return None

    # Hooks for running as compiled code.

    def _code(self) -> Code | None:
        """Return the compiled form of a transform from events to events, if it has one. `compiled_runs` calls it."""
        return None

    def _sink(self) -> Sink | None:
        """Return the compiled form of a representation, if it has one. `compiled_runs` calls it."""
        return None

    def _draws_in_python(self) -> bool:
        """Return whether Python draws the parameters of its compiled form. `compiled_runs` then starts a new run."""
        return False

    def _moved_targets(self, samples: Sequence[Any], params: np.ndarray, draws: Draws) -> Sequence[Any]:
        """Return `Rows.rest` with the targets moved. `CompiledRun` calls it after the compiled form has run.

        Each row of `params` starts with what this transform drew for that sample.
        """
        return samples

    def _sees_targets_first(self) -> bool:
        """Return whether it needs the targets before it runs, so that `_moved_targets` would come too late.

        `CompiledRun` then runs it by itself, unless the targets are labels.
        """
        return self._may_move_targets()

    # Hooks that say what happens to targets. A label is a target that is just a number or a text.

    def _may_move_targets(self) -> bool:
        """Return whether boxes, points or maps may change. If not, the engine and containers skip the targets."""
        return False

    def _may_change_labels(self) -> bool:
        """Return whether its own code may change even a label. `keeps_targets` and `_keeps_labels` call it."""
        return is_overridden(self, "apply_sample")

    def _keeps_labels(self) -> bool:
        """Return whether it and its inner steps leave a label alone. Callers then run its compiled form alone."""
        if self._may_change_labels():
            return False
        return all(step._keeps_labels() for step in self._inner_steps() if isinstance(step, Transform))

    def _reaches(self, sample: Any) -> bool:
        """Return whether it may change anything but the data of this sample. It raises if a target cannot follow.

        `apply_to_sample` and the subclasses' `apply_sample` call it.
        """
        return False

    # Hooks for fitting it to a pipe.

    def _inner_steps(self) -> Sequence[Any]:
        """Return the steps of a container, such as `Compose`. Whatever walks through a chain calls it."""
        return ()

    def _may_draw(self) -> bool:
        """Return whether it may draw random numbers. `_facts_after` and its compiled form record the answer."""
        return self._is_random

    def _moves_times(self) -> bool:
        """Return whether it, or a step in it, may move events in time. `with_times_after` calls it."""
        if not is_built_in(self):
            return True
        return any(not isinstance(step, Transform) or step._moves_times() for step in self._inner_steps())

    def _fitted_to(self, facts: Facts) -> Self:
        """Return this transform, or a copy, as it runs on samples with these facts. `fitted` calls it.

        It raises if the transform contradicts them.
        """
        size = getattr(self, "sensor_size", None)
        if size is FROM_PIPE or self._wants_size:
            return self if facts.sensor_size is None else self._with_size(facts.sensor_size)
        if self._is_geometric and size and not self._follows_tonic:
            self._require_size(tuple(size), facts)
        return self

    def _facts_after(self, facts: Facts) -> Facts:
        """Return the facts of whole samples after this transform, which is fitted. `facts_after` calls it."""
        runs_users_code = not is_batched(self) or not is_built_in(self)
        facts = facts.but(may_augment=facts.may_augment or runs_users_code or self._may_draw())
        if acts_on_targets(self):
            return facts.but(target_kinds={})
        if self._may_change_labels():
            facts = facts.but(target_kinds={})

        is_filter = stated_look_back(self) is not None
        if is_filter:
            return facts.but(sensor_size=sensor_after(self, facts.sensor_size) or facts.sensor_size)

        if runs_users_code or facts.windows is None:
            facts = facts.but(windows=None)
        elif self._restarts_clock and not facts.windows.are_clips:  # Only a clip's first window would start at 0.
            facts = facts.but(windows=facts.windows._replace(keeps_clock=False))
        facts = facts.cut_off(type(self).__name__)
        return facts.but(sensor_size=sensor_after(self, facts.sensor_size))

    # Helpers for subclasses.

    def _with_size(self, size: SensorSize) -> Self:
        """Return a copy for a sensor of this size, with its arguments checked again."""
        sized = self._but(sensor_size=size, _wants_size=False)
        if hasattr(sized, "__post_init__"):
            sized.__post_init__()
        return sized

    def _require_size(self, size: tuple[int, ...], facts: Facts) -> None:
        """Raise if the data is known to be on a sensor of another width or height."""
        if facts.sensor_size and size[:2] != facts.sensor_size[:2]:
            raise ValueError(
                f"{type(self).__name__} is made for the sensor_size {size}, but the data is on {facts.sensor_size} at "
                "this point of the chain. Leave out sensor_size, or pass that one. To pad, use CenterCrop with a "
                "larger size."
            )

    def _set(self, **fields: Any) -> None:
        """Set attributes, even on a frozen dataclass."""
        self.__dict__.update(fields)

    def _but(self, **fields: Any) -> Self:
        """Return a copy with these attributes replaced, and without the compiled forms that the original keeps."""
        changed = copy.copy(self)
        object.__setattr__(changed, "__dict__", without_kept(vars(self)))
        changed._set(**fields)
        return changed


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Compose(Transform):
    """Apply `transforms` in turn. Each is handed the bare data, so any callable can be a step.

    Args:
        transforms: The steps, in order.

    >>> Compose([abs, str])((-3, "target"))
    ('3', 'target')
    """

    transforms: tuple[Callable[[Any], Any], ...]

    def __init__(self, transforms: Iterable[Callable[[Any], Any]]) -> None:
        self._set(transforms=tuple(transforms))
        for step in self.transforms:
            check_callable(step)
        self._inner_steps()  # Steps whose sizes contradict each other are refused now.

    def __repr__(self) -> str:
        steps = ", ".join(repr(step) for step in self.transforms)
        return f"Compose([{steps}])"

    @property
    def look_back_us(self) -> float | None:
        """The sum of the steps' look-backs, if they are all filters."""
        look_backs = [stated_look_back(step) for step in self.transforms]
        if not look_backs or None in look_backs or not is_batched(self):
            return None
        return sum(look_back for look_back in look_backs if look_back is not None)

    def apply(self, data: Any) -> Any:
        with as_one_sample():
            for item in kept(self, "_kept_runs", _Runs).items:
                if type(item) is not Run:
                    data = apply_to_item(item, data)
                elif item.takes(data):
                    data = item.fused.one(data)
                else:
                    for step in item.transforms:
                        data = apply_to_item(step, data)
        return data

    def apply_sample(self, sample: Any) -> Any:
        if type(self).apply is not Compose.apply:
            return super().apply_sample(sample)
        with as_one_sample():
            for item in kept(self, "_kept_runs", _Runs).items:
                if type(item) is not Run:
                    sample = apply_to_sample(item, sample)
                    continue
                fits_one_call = has_label_only(sample) and item.takes(sample[0])
                if fits_one_call and all(step._keeps_labels() for step in item.transforms):
                    sample = with_item(sample, 0, item.fused.one(sample[0]))
                else:
                    for step in item.transforms:
                        sample = apply_to_sample(step, sample)
        return sample

    def sensor_after(self, before: SensorSize | None) -> SensorSize | None:
        size = before
        for step in self._steps:
            size = sensor_after(step, size)
        return size

    @functools.cached_property
    def _steps(self) -> Sequence[Any]:
        """`transforms`, with the sizes filled in that follow from earlier steps."""
        return _fitted_in_turn(self.transforms, Facts())

    def _inner_steps(self) -> Sequence[Any]:
        return self._steps

    def _on_item(self, item: Any) -> Any:
        return self.apply(item)  # Each step takes the streams apart for itself.

    def _code(self) -> Code | None:
        codes = inner_codes(self._steps)
        return None if codes is None else joined(codes)

    def _may_move_targets(self) -> bool:
        return moves_targets(self)

    def _fitted_to(self, facts: Facts) -> Self:
        steps = _fitted_in_turn(self.transforms, facts)
        if are_same_steps(steps, self._inner_steps()):
            return self
        return self._but(transforms=steps, _steps=steps)

    def _facts_after(self, facts: Facts) -> Facts:
        after = facts
        for step in self._inner_steps():
            after = facts_after(step, after)
        if is_batched(self):
            return after
        # A user's subclass may do more than its steps. Only what they say of the size is trusted.
        return super()._facts_after(facts).but(sensor_size=after.sensor_size)


@dataclasses.dataclass(frozen=True)
class SameDraw(Transform):
    """Apply any function that draws from `tonicdp.rng()` to each stream of a sample, with the same draws.

    The package's own transforms do this by themselves.

    Args:
        transform: A function of one stream.

    >>> from tonicdp import rng
    >>> dim = SameDraw(lambda frames: frames * rng().random())
    >>> pair = dim({"left": np.ones((1, 1)), "right": np.ones((1, 1))})
    >>> bool(pair["left"] == pair["right"])
    True
    """

    transform: Callable[[Any], Any]

    def __post_init__(self) -> None:
        check_callable(self.transform)

    @property
    def look_back_us(self) -> float | None:
        """The look-back of `transform`."""
        return stated_look_back(self.transform)

    def apply(self, data: Any) -> Any:
        return self.transform(data)

    def apply_sample(self, sample: Any) -> Any:
        if isinstance(self.transform, Compose):
            return _same_draw_for_each_step(self.transform).apply_sample(sample)
        if moves_targets(self.transform):
            return self.transform(sample)
        return super().apply_sample(sample)

    def sensor_after(self, before: SensorSize | None) -> SensorSize | None:
        return sensor_after(self.transform, before)

    def _inner_steps(self) -> Sequence[Any]:
        return [self.transform]

    def _on_item(self, item: Any) -> Any:
        if isinstance(self.transform, Compose):
            return _same_draw_for_each_step(self.transform).apply(item)
        return super()._on_item(item)

    def _code(self) -> Code | None:
        return inner_code(self.transform)

    def _may_move_targets(self) -> bool:
        return moves_targets(self.transform)

    def _fitted_to(self, facts: Facts) -> Self:
        step = fitted(self.transform, facts)
        return self if step is self.transform else self._but(transform=step)

    def _facts_after(self, facts: Facts) -> Facts:
        return facts_after(self.transform, facts)


def _same_draw_for_each_step(chain: Compose) -> Compose:
    """Return the chain with each step in a `SameDraw` of its own, as one may use up more draws on a longer stream."""
    return Compose([SameDraw(step) for step in chain._steps])


# Calling a step.


def check_callable(step: Any) -> None:
    """Raise unless `step` can be a step of a chain. A transform's class, in place of an instance, cannot."""
    is_transform_class = isinstance(step, type) and issubclass(step, Transform)
    if callable(step) and not is_transform_class:
        return
    message = f"Expected a function or an instance of a transform, not {step!r}."
    if isinstance(step, list | tuple):
        message += " To apply several in turn, wrap them in Compose([...])."
    elif hasattr(step, "slice_with_metadata"):
        message += " A slicer makes several samples of each, so give it to pipe.slice(slicer)."
    raise TypeError(message)


def apply_to_item(step: Callable[[Any], Any], item: Any) -> Any:
    """Apply a step to one item of a sample, which a transform must not take for a whole sample if it is a tuple."""
    if isinstance(item, (tuple, list)) and isinstance(step, Transform):
        return step._on_item(item)
    return step(item)


def apply_to_sample(step: Callable[[Any], Any], sample: Any) -> Any:
    """Apply a step of `Compose` to a sample. A transform sees the target too, unless it has its own `__call__`."""
    if is_plain(step):
        return step.apply_sample(sample)
    if isinstance(step, Transform):
        has_more_than_a_label = len(sample) > 2 or not isinstance(sample[1], int | float | str | None)
        if has_more_than_a_label and step._may_move_targets() and step._reaches(sample):
            return step(sample)
        if has_more_than_a_label and type(step).apply is Transform.apply:
            warnings.warn(
                f"{type(step).__name__} overrides __call__, so Compose hands it the data without the target. Define "
                "apply if it changes the data alone, and apply_sample if it changes the target too.",
                stacklevel=1,
            )
    return with_item(sample, 0, step(sample[0]))


def on_each_stream(function: Callable[[Any], Any], data: Any) -> Any:
    """Apply `function` to `data` or, with one and the same random draw, to each stream in a tuple or dict of them."""
    if type(data) is np.ndarray or not is_nested(data) or not data:
        return function(data)
    streams = [data[key] for key in keys_of(data)]
    for stream in streams:
        is_stream = is_events(stream) or isinstance(stream, Clip | EventBatch) or getattr(stream, "ndim", 0) > 1
        if not is_stream:  # The data is one thing, such as a dict of columns.
            return function(data)

    results = []
    for stream, same_draws in zip(streams, drawing_alike(len(streams)), strict=True):
        with same_draws:
            if isinstance(stream, Clip):
                results.append(on_each_stream(function, stream))
            else:
                results.append(function(stream))
    return like(data, results)


def has_label_only(sample: Any) -> bool:
    """Return whether a sample is `(data, label)` with a whole number as its label."""
    return len(sample) == 2 and type(sample[1]) is int


# Questions about a step.


def is_plain(step: Any) -> TypeGuard[Transform]:
    """Return whether `step` is a transform that has not overridden `__call__`."""
    return isinstance(step, Transform) and type(step).__call__ is Transform.__call__


def is_batched(step: Any) -> TypeGuard[Transform]:
    """Return whether `step` is a transform whose form for many samples is sure to do what calling it does."""
    return is_plain(step) and not is_overridden(step, "apply") and not is_overridden(step, "apply_sample")


@functools.lru_cache(maxsize=1024)
def takes(method: Callable[..., Any], name: str) -> bool:
    """Return whether a method has a parameter of this name."""
    return name in inspect.signature(method).parameters


def acts_on_targets(step: Any) -> bool:
    """Return whether `step` is a transform of targets, such as `ToOneHotEncoding`."""
    return isinstance(step, Transform) and step._column == 1


def keeps_targets(step: Any) -> bool:
    """Return whether `step`, given whole samples, is sure to leave the targets alone, but for `moves_targets`."""
    if not is_plain(step) or acts_on_targets(step) or step._may_change_labels():
        return False
    if isinstance(step, Compose | SameDraw):
        # The other steps are handed the bare data.
        return all(keeps_targets(inner) for inner in step._inner_steps() if is_plain(inner))
    return True


def moves_targets(step: Any) -> bool:
    """Return whether `step` may move the boxes, points or maps in a target."""
    if isinstance(step, Compose | SameDraw):
        return any(moves_targets(inner) for inner in step._inner_steps())
    return isinstance(step, Transform) and (step._may_move_targets() or step._may_change_labels())


def steps_in_turn(step: Any) -> list[Any]:
    """Return the steps of a `Compose`, however it is nested, or else `step` alone. A user's subclass stays whole."""
    if not isinstance(step, Compose) or not is_batched(step):
        return [step]
    steps = []
    for inner in step._inner_steps():
        steps.extend(steps_in_turn(inner))
    return steps


def are_same_steps(steps: Iterable[Any], others: Iterable[Any]) -> bool:
    """Return whether two lists of steps hold the very same objects."""
    return all(map(operator.is_, steps, others))


def purpose_of(step: Any) -> str:
    """Return a name for `Draws.of_sequence`, so that steps which differ draw apart. Every process gives the same."""
    return re.sub(r" at 0x\w+", "", repr(step))


# Following a pipe's facts through a step.


def sensor_after(step: Any, before: SensorSize | None) -> SensorSize | None:
    """Return the sensor after `step`, if that is known. If `before` is not, a transform is told its own size."""
    own = getattr(step, "sensor_size", None)
    if not isinstance(step, Transform) or own is FROM_PIPE:
        return None
    return step.sensor_after(before or own)


def last_known_sensor(step: Any, before: SensorSize | None) -> SensorSize | None:
    """Return the sensor after `step`, if the functions in it that do not tell are taken to leave it alone."""
    if not isinstance(step, Compose):
        return sensor_after(step, before) or before
    size = before
    for inner in step._steps:
        size = last_known_sensor(inner, size)
    return size


def fitted(step: Any, facts: Facts) -> Any:
    """Return `step` as it runs on samples with these facts. A `sensor_size` that they do not settle stays open."""
    if not isinstance(step, Compose | SameDraw):
        require_recording(step, facts.windows)
    return on_time_steps(step, facts)._fitted_to(facts) if isinstance(step, Transform) else step


def facts_after(step: Any, facts: Facts) -> Facts:
    """Return the facts after a fitted step of a `Compose`, where a function is given the data alone."""
    if type(step) is not Compose:  # It asks each of its steps, so that a message names the step itself.
        facts = with_times_after(step, facts)
    if isinstance(step, Transform):
        return step._facts_after(facts)
    if stated_look_back(step) is not None:
        return facts.but(may_augment=True)
    return facts.but(sensor_size=None, may_augment=True, windows=None)


def _fitted_in_turn(steps: Iterable[Any], facts: Facts) -> tuple[Any, ...]:
    """Return the steps, each fitted to the facts that the one before it leaves."""
    fitted_steps = []
    for step in steps:
        fitted_step = fitted(step, facts)
        fitted_steps.append(fitted_step)
        facts = facts_after(fitted_step, facts)
    return tuple(fitted_steps)


# Finding the compiled form of steps.


def compiled_runs(steps: Iterable[Any]) -> list[Any]:
    """Return `steps`, with a `Run` in the place of each stretch that has a compiled form."""
    items: list[Any] = []
    transforms: list[Any] = []
    codes: list[Code] = []

    def end_run(sink: Sink | None = None) -> None:
        if transforms:
            items.append(Run(transforms.copy(), codes.copy(), sink))
        transforms.clear()
        codes.clear()

    for step in steps:
        code = step._code() if is_batched(step) else None
        if code is not None:
            if step._draws_in_python():  # Python can draw only for the first transform of a run.
                end_run()
            transforms.append(step)
            codes.append(code)
            continue
        sink = step._sink() if is_batched(step) else None
        if sink is not None:
            transforms.append(step)
            end_run(sink)
        else:
            end_run()
            items.append(step)
    end_run()
    return items


def inner_code(step: Any) -> Code | None:
    """Return the compiled form of a step within a container, where Python cannot draw for it, or `None`."""
    if not is_batched(step):
        return None
    code = step._code()
    return None if step._draws_in_python() else code


def inner_codes(steps: Iterable[Any]) -> list[Code] | None:
    """Return the `inner_code` of each step, or `None` if any has none."""
    codes = []
    for step in steps:
        code = inner_code(step)
        if code is None:
            return None
        codes.append(code)
    return codes


def lone_run(transform: Transform) -> Run | None:
    """Return the compiled form of a transform that is called directly, if it has one."""
    run = kept(transform, "_kept_runs", _Runs).items[0]
    return run if type(run) is Run else None


def editable_lists_in(step: Any) -> Iterator[list[Any]]:
    """Yield the lists of steps within `step` that may be edited in place, as those of Tonic's `Compose` may."""
    if not isinstance(step, Transform):
        return
    inner_steps = step._inner_steps()
    if isinstance(step, Compose) and isinstance(inner_steps, list):
        yield inner_steps
    for inner in inner_steps:
        yield from editable_lists_in(inner)


class _Runs:
    """The `compiled_runs` of a transform, or of the steps of a `Compose`, which it keeps between direct calls."""

    def __init__(self, transform: Transform) -> None:
        steps = transform._steps if isinstance(transform, Compose) else [transform]
        self.items = compiled_runs(steps)
        #: `kept` makes the runs again if one of these lists is edited.
        self.editable_lists = list(editable_lists_in(transform))
