"""The kinds of argument. Each carries its check, which a function and its class then share."""

import functools
import inspect
import math
import typing
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeVar, cast

import numpy as np
import torch

from tonicdp._base import checks
from tonicdp._base.checks import SensorSize

Check = Callable[[str, Any], Any]
Function = TypeVar("Function", bound=Callable[..., Any])


def checked(function: Function) -> Function:
    """Check each argument whose annotation says how.

    A cache's key holds this closure for a function that a user's own calls by name, so its variables have to stay.
    """
    signature = inspect.signature(function)
    checks = {
        name: parameter.annotation.__metadata__[0]
        for name, parameter in signature.parameters.items()
        if typing.get_origin(parameter.annotation) is Annotated
    }

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        given = signature.bind(*arguments, **keywords).arguments
        return function(
            **{name: checks[name](name, value) if name in checks else value for name, value in given.items()}
        )

    return cast(Function, call)


def for_each(count: int, value: Any) -> np.ndarray:
    """A number, or a row of them, for each sample. `np.full` takes several times as long."""
    return np.array([value]).repeat(count, 0)


def optional(check: Check) -> Check:
    return lambda name, value: None if value is None else check(name, value)


def _or_range(check: Check) -> Check:
    def either(name: str, value: Any) -> Any:
        if np.ndim(value) == 0:
            return check(name, value)
        low, high = _pair(check)(name, value)
        if low > high:
            raise ValueError(f"As a range, {name} is (low, high), not {value!r}.")
        return low, high

    return either


def _pair(check: Check) -> Check:
    """One value stands for both."""

    def both(name: str, value: Any) -> Any:
        if np.shape(value) not in ((), (2,)):
            raise ValueError(f"{name} must be one number or two, not {value!r}.")
        return tuple(check(name, item) for item in (value if np.ndim(value) else (value, value)))

    return both


def _either_way(name: str, value: Any) -> tuple[float, float]:
    """One number stands for the range from its negative to it."""
    return _or_range(checks.number)(name, value) if np.ndim(value) else (-_not_negative(name, value), value)


def choice(*choices: str) -> Check:
    def check(name: str, value: Any) -> Any:
        checks.one_of(name, value, choices)
        return value

    return check


def sensor(name: str, value: Any) -> SensorSize:
    return checks.sensor_size((*value, 2) if np.shape(value) == (2,) else value)


def _size(name: str, value: Any) -> tuple[int, int]:
    """A third item, as in a sensor's size, is ignored."""
    return tuple(_pair(checks.whole)(name, value[:2] if np.shape(value) == (3,) else value))


def _pixels(name: str, value: Any) -> tuple[tuple[int, int], ...]:
    pixels = [(pixel, 0) if np.ndim(pixel) == 0 else pixel for pixel in value]
    return tuple(_pair(_natural)(name, pixel) for pixel in pixels)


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
    for time in () if value is None else np.ravel(value).tolist():
        checks.microseconds(name, time)


_share = functools.partial(checks.number, minimum=0, maximum=1)
_not_negative = functools.partial(checks.number, minimum=0)
_natural = functools.partial(checks.whole, minimum=0)
_Range = float | Sequence[float]

Number = Annotated[float, checks.number]
OptionalNumber = Annotated[float | None, optional(checks.number)]
NumberOrRange = Annotated[_Range, _or_range(checks.number)]
Positive = Annotated[float, checks.positive]
OptionalPositive = Annotated[float | None, optional(checks.positive)]
PositiveOrRange = Annotated[_Range, _or_range(checks.positive)]
NotNegative = Annotated[float, _not_negative]
OptionalNotNegative = Annotated[float | None, optional(_not_negative)]
NotNegativeOrRange = Annotated[_Range, _or_range(_not_negative)]
Share = Annotated[float, _share]
ShareOrRange = Annotated[_Range, _or_range(_share)]
Count = Annotated[int, checks.whole]
OptionalCount = Annotated[int | None, optional(checks.whole)]
NaturalOrRange = Annotated[int | Sequence[int], _or_range(_natural)]
Factors = Annotated[Any, _pair(checks.positive)]
Sensor = Annotated[SensorSize, sensor]
OptionalSensor = Annotated[SensorSize | None, optional(sensor)]
Size = Annotated[Any, _size]
OptionalSize = Annotated[Any, optional(_size)]
OptionalPixels = Annotated[Any, optional(_pixels)]
FloatType = Annotated[Any, _float_type]
NumpyType = Annotated[Any, _numpy_type]
TorchType = Annotated[torch.dtype | None, _torch_type]
Decay = Annotated[str, choice("exp", "lin")]
Method = Annotated[str, choice("integrator", "differentiator", "naive")]
Whole = Annotated[int, functools.partial(checks.whole, minimum=-math.inf)]
NaturalPair = Annotated[Any, _pair(_natural)]
OptionalShareOrRange = Annotated[Any, optional(_or_range(_share))]
Angles = Annotated[_Range, _either_way]
Interpolation = Annotated[str, choice("nearest", "bilinear")]
Along = Annotated[str, choice("space", "time", "events")]
DropStyle = Annotated[str, choice("tonic", "authors")]
Natural = Annotated[int, _natural]
OptionalWhole = Annotated[int | None, optional(functools.partial(checks.whole, minimum=-math.inf))]
ImageKind = Annotated[str, choice("timestamp", "surface", "event_image", "dist")]

# What follows the first check of a kind is a rule of our own, which `compat` does without. See `Checked`.
Time = Annotated[Number, in_microseconds]
OptionalTime = Annotated[OptionalNumber, in_microseconds]
TimeOrRange = Annotated[NumberOrRange, in_microseconds]
Duration = Annotated[NotNegative, in_microseconds]
OptionalDuration = Annotated[OptionalNotNegative, in_microseconds]
DurationOrRange = Annotated[NotNegativeOrRange, in_microseconds]
PositiveDuration = Annotated[Positive, in_microseconds]
OptionalPositiveDuration = Annotated[OptionalPositive, in_microseconds]
