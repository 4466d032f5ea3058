"""What all transforms share, and the two that combine others."""

import copy
import dataclasses
import functools
import inspect
import itertools
import operator
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Self, TypeGuard

import numpy as np

from tonicdp._base.checks import SensorSize
from tonicdp._base.edits import kept, without_kept
from tonicdp._base.random import as_one_sample, drawing_from, fresh_key
from tonicdp._base.tree import is_nested, keys_of, like, with_item
from tonicdp.batch import Draws, EventBatch, Rows
from tonicdp.batch.layout import Clip
from tonicdp.batch.sinks import Sink
from tonicdp.events import EVENT_DTYPE, EVENT_DTYPE_1D, is_events, is_sample
from tonicdp.transforms.arguments import Check, check_in, in_microseconds
from tonicdp.transforms.built_in import is_built_in, is_overridden
from tonicdp.transforms.facts import FROM_PIPE, REQUIRED, Facts
from tonicdp.transforms.fusing import Code, Fused, joined
from tonicdp.transforms.look_back import require_recording, stated_look_back


def check_callable(step: Any) -> None:
    if not callable(step) or (isinstance(step, type) and issubclass(step, Transform)):
        raise TypeError(f"Expected a function or an instance of a transform, not {step!r}.")


def apply_to_item(fn: Callable[[Any], Any], item: Any) -> Any:
    """`fn` on one item of a sample, which a transform must not take for a whole sample even if it is a tuple."""
    return fn._on_item(item) if isinstance(item, (tuple, list)) and isinstance(fn, Transform) else fn(item)


def apply_to_sample(step: Callable[[Any], Any], sample: Any) -> Any:
    """A step of `Compose`. A transform sees the target too, unless it has a `__call__` of its own."""
    if is_plain(step):
        return step.apply_sample(sample)
    if isinstance(step, Transform) and (len(sample) > 2 or not isinstance(sample[1], int | float | str | None)):
        if step._may_move_targets() and step._reaches(sample):
            return step(sample)
        if type(step).apply is Transform.apply:
            warnings.warn(
                f"{type(step).__name__} overrides __call__, so Compose hands it the data without the target. Define "
                "apply if it changes the data alone, and apply_sample if it changes the target too.",
                stacklevel=1,
            )
    return with_item(sample, 0, step(sample[0]))


def is_plain(step: Any) -> TypeGuard["Transform"]:
    return isinstance(step, Transform) and type(step).__call__ is Transform.__call__


def is_batched(step: Any) -> TypeGuard["Transform"]:
    """Whether its form for many samples is sure to do what calling it does."""
    return is_plain(step) and not is_overridden(step, "apply") and not is_overridden(step, "apply_sample")


@functools.lru_cache(maxsize=1024)
def takes(method: Callable[..., Any], name: str) -> bool:
    return name in inspect.signature(method).parameters


def on_each_stream(function: Callable[[Any], Any], data: Any) -> Any:
    """`function` on `data` or, with one and the same random draw, on each stream in a tuple or dict of them."""
    if type(data) is np.ndarray or not is_nested(data) or not data:
        return function(data)
    streams = [data[key] for key in keys_of(data)]
    if not all(
        is_events(item) or isinstance(item, Clip | EventBatch) or getattr(item, "ndim", 0) > 1 for item in streams
    ):
        return function(data)
    key, results = fresh_key(), []
    for stream in streams:
        with drawing_from("streams", key):
            results.append(on_each_stream(function, stream) if isinstance(stream, Clip) else function(stream))
    return like(data, results)


class Transform:
    """A callable that takes bare data or a whole sample, and returns the same structure.

    A subclass defines `apply`. Data that is a tuple or dict of streams, such as a stereo pair, has each
    stream transformed with the same random draws. To change the target too, define `apply_sample`.

    Such a subclass is handed one sample at a time. Those of `EventTransform`, `SpatialTransform` and
    `Representation` are handed whole batches.
    """

    #: Raise it when the results change, so that caches are built again. Caches see edits to your own scripts anyway.
    version: ClassVar[int] = 1

    #: The item of a sample that it acts on.
    _column: ClassVar[int] = 0
    #: Whether it may draw random numbers.
    _is_random: ClassVar[bool] = True
    #: Whether its result depends on the order and types of the fields that it is given.
    _minds_fields: ClassVar[bool] = False
    #: Whether its results are wrong unless its `sensor_size` is the one that the data is on.
    _is_geometric: ClassVar[bool] = False
    #: Whether the times of its result count from the sample's own start.
    _restarts_clock: ClassVar[bool] = False
    #: True in `compat`, whose classes take Tonic's arguments and give its results. It switches our own rules off.
    _follows_tonic: ClassVar[bool] = False

    #: For a filter, which only drops events: how many microseconds before an event it has to see. With that, it
    #: gives the same result on windows as on their whole recording. `math.inf` says that it needs all of it.
    look_back_us: Any = None
    #: Whether it was made without a `sensor_size` that it can do without, and takes the pipe's if there is one.
    _wants_size = False

    def apply(self, data: Any) -> Any:
        """Transform one stream of bare data, leaving it unchanged."""
        raise NotImplementedError

    def sensor_after(self, before: SensorSize | None) -> SensorSize | None:
        """The sensor that the result is on, if that is known."""
        return None

    def cache_key(self) -> Any:
        """Plain data for a cache's key, about whatever decides the results besides the attributes, or `None`."""
        return None

    def __call__(self, value: Any) -> Any:
        # A list of labels is a target, not a sample.
        whole = is_sample(value) and (self._column == 0 or isinstance(value, tuple))
        return self.apply_sample(value) if whole else self._on_item(value)

    def apply_sample(self, sample: Any) -> Any:
        """Transform a whole `(data, target, ...)` sample. `pipe.map` and `Compose` both call it."""
        return with_item(sample, self._column, self._on_item(sample[self._column]))

    def _on_item(self, item: Any) -> Any:
        return self.apply(item) if self._column else on_each_stream(self.apply, item)

    def _on_many(self, data: Any, draws: Draws) -> Any:
        """`apply` on `Events`, a `Drawing` or a list of targets. `None` if they have to go one by one."""
        return None

    def _on_stacked(self, targets: np.ndarray) -> np.ndarray | None:
        """For a transform of targets: its result for those that are the rows of one array, or `None` to decline."""
        return None

    def _on_rows(self, rows: Rows, draws: Draws) -> Rows | None:
        """`apply_sample` on samples whose data is together."""
        return None if (data := self._on_many(rows.data, draws)) is None else Rows(data, rows.rest)

    def _code(self) -> Code | None:
        """The compiled form of a transform from events to events, if it has one."""
        return None

    def _sink(self) -> Sink | None:
        """The compiled form of a representation, if it has one."""
        return None

    def _draws_in_python(self) -> bool:
        """Whether its compiled form has to be given its parameters."""
        return False

    def _keeps_labels(self) -> bool:
        """Whether a target that is just a number stays as it is."""
        inner = (step for step in self._inner_steps() if isinstance(step, Transform))
        return not self._may_change_labels() and all(step._keeps_labels() for step in inner)

    def _sees_targets_first(self) -> bool:
        """Whether targets that are no labels keep it from being fused, as `_moved_targets` could not move them."""
        return self._may_move_targets()

    def _moved_targets(self, samples: Sequence[Any], params: np.ndarray, draws: Draws) -> Sequence[Any]:
        """`Rows.rest` after its compiled form has run. Each row of `params` starts with what that drew."""
        return samples

    def _inner_steps(self) -> Sequence[Any]:
        """The steps of a container, such as `Compose`."""
        return ()

    def _fitted_to(self, facts: Facts) -> Self:
        """This transform, or a copy, as it runs on samples with these facts. One that contradicts them is refused."""
        size = getattr(self, "sensor_size", None)
        if size is FROM_PIPE or self._wants_size:
            return self if facts.sensor_size is None else self._with_size(facts.sensor_size)
        if self._is_geometric and size and not self._follows_tonic:
            self._require_size(tuple(size), facts)
        return self

    def _with_size(self, size: SensorSize) -> Self:
        sized = self._but(sensor_size=size, _wants_size=False)
        if hasattr(sized, "__post_init__"):
            sized.__post_init__()
        return sized

    def _require_size(self, size: tuple[int, ...], facts: Facts) -> None:
        if facts.sensor_size and size[:2] != facts.sensor_size[:2]:
            raise ValueError(
                f"{type(self).__name__} is made for the sensor_size {size}, but the data is on {facts.sensor_size} at "
                "this point of the chain. Leave out sensor_size, or pass that one. To pad, use CenterCrop with a "
                "larger size."
            )

    def _facts_after(self, facts: Facts) -> Facts:
        """The facts of whole samples after this transform, which has been fitted to them."""
        is_users = not is_batched(self) or not is_built_in(self)
        facts = facts.but(may_augment=facts.may_augment or is_users or self._may_draw())
        if acts_on_targets(self) or self._may_change_labels():
            facts = facts.but(target_kinds={})
        if acts_on_targets(self):
            return facts
        if stated_look_back(self) is not None:
            return facts.but(sensor_size=sensor_after(self, facts.sensor_size) or facts.sensor_size)
        if is_users or facts.windows is None:
            facts = facts.but(windows=None)
        elif self._restarts_clock and not facts.windows.are_clips:  # Only a clip's first window would start at 0.
            facts = facts.but(windows=facts.windows._replace(keeps_clock=False))
        return facts.cut_off(type(self).__name__).but(sensor_size=sensor_after(self, facts.sensor_size))

    def _may_draw(self) -> bool:
        return self._is_random

    def _may_move_targets(self) -> bool:
        """Whether boxes and dense targets are an exception to `keeps_targets`."""
        return False

    def _may_change_labels(self) -> bool:
        return is_overridden(self, "apply_sample")

    def _reaches(self, sample: Any) -> bool:
        """Whether anything but the data may change."""
        return False

    def _set(self, **fields: Any) -> None:
        """Store checked arguments on a frozen instance."""
        self.__dict__.update(fields)

    def _but(self, **fields: Any) -> Self:
        """A copy with these fields replaced."""
        changed = copy.copy(self)
        object.__setattr__(changed, "__dict__", without_kept(vars(self)))
        changed._set(**fields)
        return changed


def missing_argument(step: Transform, name: str) -> TypeError:
    return TypeError(
        f"{type(step).__name__} needs the argument {name}. If you leave out sensor_size, give the other arguments as "
        f"keywords: {type(step).__name__}({name}=...)."
    )


class Checked(Transform):
    """Base class of the dataclasses whose arguments are validated, and stored in their plain form.

    A field's annotation carries its check, as in `p: Probability = 0.5`. The types are in `arguments.py`. A subclass
    that declares such a field again, to give it another default, keeps the check.
    """

    _is_random = False
    _checks: ClassVar[dict[str, Any]] = {}  # TRANSITION

    @property  # TRANSITION
    def _arguments(self) -> dict[str, Any]:  # TRANSITION
        return {name: getattr(self, name) for name in self._checks or _checks_of(type(self))}  # TRANSITION

    def __post_init__(self) -> None:
        self._validate_arguments()

    def __setstate__(self, state: Any) -> None:
        """Restore a pickle or a copy."""
        slots = {}
        if isinstance(state, tuple):  # A subclass has __slots__.
            state, slots = state
        vars(self).update(state or {})
        for name, value in slots.items():
            object.__setattr__(self, name, value)
        # Migration: pickles of release 0.2.0 and earlier hold raw arguments, and the checked ones beside them.
        if vars(self).pop("_arguments", None):
            self._validate_arguments()

    def _validate_arguments(self) -> None:
        """Replace each argument with its checked value. `FROM_PIPE` stays until a pipe fills it in."""
        checks = _checks_of(type(self))
        # A missing argument is reported first: RandomShift(2) lacks max_shift, more than it has a wrong sensor_size.
        for name in checks:
            if getattr(self, name) is REQUIRED:
                raise missing_argument(self, name)
        for name, check in checks.items():
            value = getattr(self, name)
            if value is FROM_PIPE:
                continue
            value = check.validate(name, value)
            if check.is_time and not self._follows_tonic:
                in_microseconds(name, value)
            self._set(**{name: value})

    def sensor_after(self, before: SensorSize | None) -> SensorSize | None:
        if "sensor_size" in _checks_of(type(self)):
            return getattr(self, "sensor_size", None) or before
        return before


@functools.lru_cache(maxsize=1024)
def _checks_of(kind: type) -> dict[str, Check]:
    """Return the check of each field that a class, or a base of it, annotates with one."""
    checks = {}
    for base in reversed(kind.__mro__):
        for name, annotation in (inspect.get_annotations(base) | vars(base).get("_checks", {})).items():  # TRANSITION
            check = check_in(annotation)
            if check is not None:
                checks[name] = check
    return checks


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

    @functools.cached_property
    def _steps(self) -> Sequence[Any]:
        """`transforms`, with the sizes filled in that follow from earlier steps."""
        return _fitted_in_turn(self.transforms, Facts())

    def _inner_steps(self) -> Sequence[Any]:
        return self._steps

    def _fitted_to(self, facts: Facts) -> Self:
        steps = _fitted_in_turn(self.transforms, facts)
        is_same = all(map(operator.is_, steps, self._inner_steps()))
        return self if is_same else self._but(transforms=steps, _steps=steps)

    def _facts_after(self, facts: Facts) -> Facts:
        after = facts
        for step in self._inner_steps():
            after = facts_after(step, after)
        if is_batched(self):
            return after
        return super()._facts_after(facts).but(sensor_size=after.sensor_size)

    @property
    def look_back_us(self) -> float | None:
        """The sum of the steps' look-backs, if they are all filters."""
        parts = [stated_look_back(step) for step in self.transforms]
        if None in parts or not parts or not is_batched(self):
            return None
        return sum(filter(None, parts))

    def apply(self, data: Any) -> Any:
        with as_one_sample():
            for item in kept(self, "_kept_runs", _Runs).items:
                if type(item) is Run and item.takes(data):
                    data = item.fused.one(data)
                    continue
                for step in item.transforms if type(item) is Run else [item]:
                    data = apply_to_item(step, data)
        return data

    def _on_item(self, item: Any) -> Any:
        return self.apply(item)

    def _may_move_targets(self) -> bool:
        return moves_targets(self)

    def apply_sample(self, sample: Any) -> Any:
        if type(self).apply is not Compose.apply:
            return super().apply_sample(sample)
        with as_one_sample():
            for item in kept(self, "_kept_runs", _Runs).items:
                steps = item.transforms if type(item) is Run else [item]
                is_fused = type(item) is Run and has_label_only(sample) and item.takes(sample[0])
                if is_fused and all(step._keeps_labels() for step in steps):
                    sample = with_item(sample, 0, item.fused.one(sample[0]))
                    continue
                for step in steps:
                    sample = apply_to_sample(step, sample)
        return sample

    def _code(self) -> Code | None:
        codes = list(map(inner_code, self._steps))
        return None if None in codes else joined(filter(None, codes))

    def sensor_after(self, before: SensorSize | None) -> SensorSize | None:
        for step in self._steps:
            before = sensor_after(step, before)
        return before

    def __repr__(self) -> str:
        return f"Compose([{', '.join(map(repr, self.transforms))}])"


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

    def _inner_steps(self) -> Sequence[Any]:
        return [self.transform]

    def _code(self) -> Code | None:
        return inner_code(self.transform)

    def _may_move_targets(self) -> bool:
        return moves_targets(self.transform)

    def _fitted_to(self, facts: Facts) -> Self:
        step = fitted(self.transform, facts)
        return self if step is self.transform else self._but(transform=step)

    def _facts_after(self, facts: Facts) -> Facts:
        return facts_after(self.transform, facts)

    @property
    def look_back_us(self) -> float | None:
        """That of `transform`."""
        return stated_look_back(self.transform)

    def apply(self, data: Any) -> Any:
        return self.transform(data)

    def sensor_after(self, before: SensorSize | None) -> SensorSize | None:
        return sensor_after(self.transform, before)

    def apply_sample(self, sample: Any) -> Any:
        if isinstance(self.transform, Compose):
            return Compose(map(SameDraw, self.transform._steps)).apply_sample(sample)
        return self.transform(sample) if moves_targets(self.transform) else super().apply_sample(sample)

    def _on_item(self, item: Any) -> Any:
        if isinstance(self.transform, Compose):  # Step by step, as one may use up more draws on a longer stream.
            return Compose(map(SameDraw, self.transform._steps)).apply(item)
        return super()._on_item(item)


class Run:
    """Neighbouring transforms that have a compiled form, of which the last may be a representation."""

    def __init__(self, transforms: Sequence[Any], codes: Sequence[Code], sink: Sink | None) -> None:
        self.transforms = transforms
        self.fused = Fused(joined(codes), sink, type(transforms[-1]).__name__)
        #: Where each transform's parameters start among a sample's.
        self.params_at = [0, *itertools.accumulate(code.n_params for code in codes)][: len(transforms)]
        #: Whether Python has to draw the first transform's parameters, before the call.
        self.draws_first = transforms[0]._draws_in_python()
        self._minds_fields = sink is None and any(each._minds_fields for each in transforms)

    def takes(self, data: Any) -> bool:
        """Whether `fused.one` does what calling the transforms on `data` would."""
        if self.draws_first or type(data) is not np.ndarray:
            return False
        return data.dtype is EVENT_DTYPE or (is_events(data) and self.takes_fields(data.dtype))

    def takes_fields(self, dtype: np.dtype) -> bool:
        """Compiled steps give events with our own order and types of fields."""
        return not self._minds_fields or dtype in (EVENT_DTYPE, EVENT_DTYPE_1D)


def compiled_runs(steps: Iterable[Any]) -> list[Any]:
    """`steps`, with a `Run` in the place of each stretch that has a compiled form."""
    found: list[Any] = []
    transforms: list[Any] = []
    codes: list[Code] = []

    def end_run(sink: Sink | None = None) -> None:
        if transforms:
            found.append(Run(transforms.copy(), codes.copy(), sink))
        transforms.clear()
        codes.clear()

    for step in steps:
        code = code_of(step)
        sink = step._sink() if code is None and is_batched(step) else None
        if code is not None:
            if step._draws_in_python():
                end_run()
            transforms.append(step)
            codes.append(code)
        elif sink is not None:
            transforms.append(step)
            end_run(sink)
        else:
            end_run()
            found.append(step)
    end_run()
    return found


def code_of(step: Any) -> Code | None:
    return step._code() if is_batched(step) else None


def inner_code(step: Any) -> Code | None:
    """The compiled form of a step within a container, where Python cannot draw for it."""
    code = code_of(step)
    return None if code is None or step._draws_in_python() else code


def editable_lists_in(step: Any) -> Iterator[list[Any]]:
    """The lists of steps that may be edited in place, as those of Tonic's `Compose` may."""
    if isinstance(step, Transform):
        inner = step._inner_steps()
        if isinstance(step, Compose) and isinstance(inner, list):
            yield inner
        for each in inner:
            yield from editable_lists_in(each)


class _Runs:
    """A transform, or the steps of a `Compose`, with neighbours fused."""

    def __init__(self, transform: Transform) -> None:
        self.items = compiled_runs(transform._steps if isinstance(transform, Compose) else [transform])
        self.editable_lists = list(editable_lists_in(transform))


def lone_run(transform: Transform) -> Run | None:
    """The compiled form of a transform that is called directly, if it has one."""
    run = kept(transform, "_kept_runs", _Runs).items[0]
    return run if type(run) is Run else None


def has_label_only(sample: Any) -> bool:
    return len(sample) == 2 and type(sample[1]) is int


def _steps_within(step: Any) -> Sequence[Any]:
    return step._inner_steps() if isinstance(step, Compose | SameDraw) else ()


def moves_targets(step: Any) -> bool:
    """Whether boxes and dense targets are an exception to `keeps_targets`."""
    if isinstance(step, Compose | SameDraw):
        return any(map(moves_targets, _steps_within(step)))
    return isinstance(step, Transform) and (step._may_move_targets() or step._may_change_labels())


def keeps_targets(step: Any) -> bool:
    """Whether, given whole samples, it is sure to leave each target as it was."""
    if not is_plain(step) or acts_on_targets(step) or step._may_change_labels():
        return False
    return all(keeps_targets(each) for each in _steps_within(step) if is_plain(each))


def acts_on_targets(step: Any) -> bool:
    return isinstance(step, Transform) and step._column == 1


def sensor_after(step: Any, before: SensorSize | None) -> SensorSize | None:
    """If the sensor is not known, a transform is told its own."""
    own = getattr(step, "sensor_size", None)
    if not isinstance(step, Transform) or own is FROM_PIPE:
        return None
    return step.sensor_after(before or own)


def fitted(step: Any, facts: Facts) -> Any:
    """`step` as it runs on samples with these facts. A `sensor_size` that they do not settle stays open."""
    if not isinstance(step, Compose | SameDraw):
        require_recording(step, facts.windows)
    return step._fitted_to(facts) if isinstance(step, Transform) else step


def facts_after(step: Any, facts: Facts) -> Facts:
    """The facts after a fitted step of a `Compose`, where a function is given the data alone."""
    if isinstance(step, Transform):
        return step._facts_after(facts)
    if stated_look_back(step) is not None:
        return facts.but(may_augment=True)
    return facts.but(sensor_size=None, may_augment=True, windows=None)


def _fitted_in_turn(steps: Iterable[Any], facts: Facts) -> tuple[Any, ...]:
    done = []
    for step in steps:
        done.append(fitted(step, facts))
        facts = facts_after(done[-1], facts)
    return tuple(done)


def purpose_of(step: Any) -> str:
    """For `Draws.of_sequence`, so that steps which differ draw apart. It is the same in every process."""
    return re.sub(r" at 0x\w+", "", repr(step))


def last_known_sensor(step: Any, before: SensorSize | None) -> SensorSize | None:
    """The sensor after `step`, if the functions in it that do not tell are taken to leave it alone."""
    if not isinstance(step, Compose):
        return sensor_after(step, before) or before
    for inner in step._steps:
        before = last_known_sensor(inner, before)
    return before
