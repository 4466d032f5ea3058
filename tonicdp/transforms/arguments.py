"""The validation of the transforms' arguments, and their types, each annotated with its check.

A transform declares an argument as `p: Probability = 0.5`, and `Checked` runs the check.
"""

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import numpy as np
import torch

from tonicdp._base import checks
from tonicdp._base.checks import SensorSize
from tonicdp.transforms.base import Transform
from tonicdp.transforms.facts import FROM_PIPE, REQUIRED

#: From an argument's name and value to the value in its plain form. It raises `ValueError` for a bad one.
Validator = Callable[[str, Any], Any]


@dataclasses.dataclass(frozen=True)
class Check:
    """The check of an argument, as in `Annotated[float, Check(checks.positive)]`."""

    #: It has to accept its own result and return that unchanged, as a transform's checks may run again.
    validate: Validator
    #: Whether a transform also refuses a value that looks like seconds. Those of `compat` do not.
    is_time: bool = False


def check_in(annotation: Any) -> Check | None:
    """Return the check that an annotation carries, if any."""
    for item in getattr(annotation, "__metadata__", ()):
        if isinstance(item, Check):
            return item
    return None


def missing_argument(step: Transform, name: str) -> TypeError:
    """Return the error for an argument that is still `REQUIRED`."""
    return TypeError(
        f"{type(step).__name__} needs the argument {name}. If you leave out sensor_size, give the other arguments as "
        f"keywords: {type(step).__name__}({name}=...)."
    )


class Checked(Transform):
    """Base class of the dataclasses whose arguments are validated, and stored in their plain form.

    A field's annotation carries its check, as in `p: Probability = 0.5`. A subclass that declares
    such a field again, to give it another default, keeps the check.
    """

    _is_random = False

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

    def _field_checks(self) -> dict[str, "Check"]:
        kind: type = type(self)
        return _checks_of(kind)

    def _validate_arguments(self) -> None:
        """Replace each argument with its checked value. `FROM_PIPE` stays until a pipe fills it in."""
        check_of = self._field_checks()
        # A missing argument is reported first: RandomShift(2) lacks max_shift, more than it has a wrong sensor_size.
        for name in check_of:
            if getattr(self, name) is REQUIRED:
                raise missing_argument(self, name)
        for name, check in check_of.items():
            value = getattr(self, name)
            if value is FROM_PIPE:
                continue
            value = check.validate(name, value)
            if check.is_time and not self._follows_tonic:
                in_microseconds(name, value)
            self._set(**{name: value})

    def sensor_after(self, before: SensorSize | None) -> SensorSize | None:
        if "sensor_size" in self._field_checks():
            return getattr(self, "sensor_size", None) or before
        return before


@functools.lru_cache(maxsize=1024)
def _checks_of(kind: type) -> dict[str, Check]:
    """Return the check of each field that a class, or a base of it, annotates with one."""
    check_of = {}
    for base in reversed(kind.__mro__):
        for name, annotation in inspect.get_annotations(base).items():
            check = check_in(annotation)
            if check is not None:
                check_of[name] = check
    return check_of


def as_pair(value: Any) -> tuple[Any, Any]:
    """Return a checked argument that is one number or two as two.

    For a range these are its ends. A compiled step draws nothing if they are equal.
    """
    return value if isinstance(value, tuple) else (value, value)


def optional(validate: Validator) -> Validator:
    """Return a validator that also takes `None`."""
    return lambda name, value: None if value is None else validate(name, value)


def choice(*choices: str) -> Validator:
    """Return a validator that takes only these values."""

    def validate(name: str, value: Any) -> Any:
        checks.one_of(name, value, choices)
        return value

    return validate


def _one_or_two(validate: Validator) -> Validator:
    """Return a validator that takes one number, or two as a tuple."""

    def validate_each(name: str, value: Any) -> Any:
        if np.shape(value) == ():
            return validate(name, value)
        if np.shape(value) != (2,):
            raise ValueError(f"{name} must be one number or two, not {value!r}.")
        return tuple(validate(name, item) for item in value)

    return validate_each


def _or_range(validate: Validator) -> Validator:
    """Return a validator that takes one number, or a range (low, high)."""

    def validate_range(name: str, value: Any) -> Any:
        valid = _one_or_two(validate)(name, value)
        low, high = as_pair(valid)
        if low > high:
            raise ValueError(f"As a range, {name} is (low, high), not {value!r}.")
        return valid

    return validate_range


def _angles(name: str, value: Any) -> Any:
    """Validate a range of angles, or the greatest angle either way."""
    if np.ndim(value) == 0:
        return _not_negative(name, value)
    return _or_range(checks.number)(name, value)


def sensor(name: str, value: Any) -> SensorSize:
    """Validate a sensor's size. (width, height) alone has two polarities."""
    if np.shape(value) == (2,):
        value = (*value, 2)
    return checks.sensor_size(value)


def _size(name: str, value: Any) -> Any:
    """Validate one side, or (width, height). A third item, as in a sensor's size, is ignored."""
    if np.shape(value) == (3,):
        value = value[:2]
    return _one_or_two(checks.whole)(name, value)


def _pixels(name: str, value: Any) -> tuple[tuple[int, int], ...]:
    """Validate a list of (x, y). One number is an x in the first row."""
    pixels = [(pixel, 0) if np.ndim(pixel) == 0 else pixel for pixel in value]
    return tuple(_one_or_two(_natural)(name, pixel) for pixel in pixels)


def _float_type(name: str, value: Any) -> np.dtype:
    if value not in (np.float32, np.float64, "float32", "float64", float):
        raise ValueError(f"{name} must be np.float32 or np.float64, not {value!r}.")
    return np.dtype(value)


def _numpy_type(name: str, value: Any) -> np.dtype:
    try:
        return np.dtype(value)
    except TypeError:
        raise ValueError(f"{name} must be a NumPy type, not {value!r}.") from None


def _torch_type(name: str, value: Any) -> torch.dtype | None:
    if value is not None and not isinstance(value, torch.dtype):
        raise ValueError(f"{name} must be a torch type or None, not {value!r}.")
    return value


def in_microseconds(name: str, value: Any) -> None:
    """Refuse a time, or an end of a range of times, that looks like seconds."""
    if value is None:
        return
    for time in np.ravel(value).tolist():
        checks.microseconds(name, time)


_fraction = functools.partial(checks.number, minimum=0, maximum=1)
_not_negative = functools.partial(checks.number, minimum=0)
_natural = functools.partial(checks.whole, minimum=0)
_integer = functools.partial(checks.whole, minimum=-math.inf)
_Range = float | Sequence[float]

# Numbers. A "share" is a fraction from 0 to 1.
Number = Annotated[float, Check(checks.number)]
Positive = Annotated[float, Check(checks.positive)]
OptionalPositive = Annotated[float | None, Check(optional(checks.positive))]
PositiveOrRange = Annotated[_Range, Check(_or_range(checks.positive))]
NotNegative = Annotated[float, Check(_not_negative)]
OptionalNotNegative = Annotated[float | None, Check(optional(_not_negative))]
Probability = Annotated[float, Check(_fraction)]
Share = Annotated[float, Check(_fraction)]
ShareOrRange = Annotated[_Range, Check(_or_range(_fraction))]
OptionalShareOrRange = Annotated[_Range | None, Check(optional(_or_range(_fraction)))]

# Whole numbers. A count starts at 1, a natural number at 0.
Whole = Annotated[int, Check(_integer)]
OptionalWhole = Annotated[int | None, Check(optional(_integer))]
Count = Annotated[int, Check(checks.whole)]
OptionalCount = Annotated[int | None, Check(optional(checks.whole))]
Natural = Annotated[int, Check(_natural)]
NaturalOrRange = Annotated[int | Sequence[int], Check(_or_range(_natural))]

# Microseconds.
OptionalTime = Annotated[float | None, Check(optional(checks.number), is_time=True)]
TimeOrRange = Annotated[_Range, Check(_or_range(checks.number), is_time=True)]
Duration = Annotated[float, Check(_not_negative, is_time=True)]
DurationOrRange = Annotated[_Range, Check(_or_range(_not_negative), is_time=True)]
PositiveDuration = Annotated[float, Check(checks.positive, is_time=True)]

# Geometry. Where one number may stand for two it stays one, and `as_pair` gives both.
Sensor = Annotated[SensorSize, Check(sensor)]
OptionalSensor = Annotated[SensorSize | None, Check(optional(sensor))]
Size = Annotated[int | Sequence[int], Check(_size)]
OptionalSize = Annotated[int | Sequence[int] | None, Check(optional(_size))]
Factors = Annotated[_Range, Check(_one_or_two(checks.positive))]
NaturalPair = Annotated[int | Sequence[int], Check(_one_or_two(_natural))]
Angles = Annotated[_Range, Check(_angles)]
OptionalPixels = Annotated[Sequence[Sequence[int]] | None, Check(optional(_pixels))]

# Types of arrays.
FloatType = Annotated[Any, Check(_float_type)]
NumpyType = Annotated[Any, Check(_numpy_type)]
TorchType = Annotated[torch.dtype | None, Check(_torch_type)]

# Choices.
Along = Annotated[str, Check(choice("space", "time", "events"))]
ArrayLayout = Annotated[str | None, Check(optional(choice("frames", "image", "voxels", "histogram")))]
Decay = Annotated[str, Check(choice("exp", "lin"))]
DropStyle = Annotated[str, Check(choice("tonic", "authors"))]
ImageKind = Annotated[str, Check(choice("timestamp", "surface", "event_image", "dist"))]
Interpolation = Annotated[str | None, Check(choice("nearest", "bilinear"))]
Method = Annotated[str, Check(choice("integrator", "differentiator", "naive"))]
