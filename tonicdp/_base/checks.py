"""Checks of arguments. Each returns the value in its plain Python form, or says what was expected."""

import math
import numbers
import os
from typing import Any

import numpy as np

from tonicdp.errors import LimitError

SensorSize = tuple[int, int, int]

_LARGEST = 2**62  # Leaves room in int64 to add a time.
_MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 2**40
MOST_WINDOWS = 10_000_000
# So many windows, each so short, are a slip of the unit: milliseconds or seconds, where microseconds belong.
_MOST_SHORT_WINDOWS = 1_000_000
_SHORT_WINDOW_US = 100


def number(name: str, value: Any, *, minimum: float = -math.inf, maximum: float = math.inf) -> float:
    """Check a finite number within the bounds. A whole one comes back as an `int`, to keep arithmetic exact."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number, not {value!r}.")
    real: Any = value
    if abs(real) > _LARGEST:
        raise ValueError(f"{name} must be at most 2**62 in size, not {value!r}.")
    if not minimum <= real <= maximum:
        bounds = f"at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
        raise ValueError(f"{name} must be {bounds}, not {value!r}.")
    return int(real) if real == int(real) else float(real)


def positive(name: str, value: Any) -> float:
    checked = number(name, value)
    if checked <= 0:
        raise ValueError(f"{name} must be above 0, not {value!r}.")
    return checked


def microseconds(name: str, value: Any, *, minimum: float = -math.inf) -> float:
    """Check a time or a duration. One with a fraction, and under 10, was surely meant as seconds."""
    checked = number(name, value, minimum=minimum)
    if isinstance(checked, float) and abs(checked) < 10:
        raise ValueError(
            f"Times are in microseconds, and {name}={value!r} looks like seconds. "
            f"For {checked:g} s, pass {name}={round(checked * 1_000_000):_}."
        )
    return checked


def whole(name: str, value: Any, *, minimum: float = 1) -> int:
    checked = number(name, value, minimum=minimum)
    if not isinstance(checked, int):
        raise ValueError(f"{name} must be a whole number, not {value!r}.")
    return checked


def seed(value: Any) -> int:
    if not isinstance(value, numbers.Integral):
        raise ValueError(f"seed must be a whole number, not {value!r}.")
    return int(value)


def one_of(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def sensor_size(value: Any) -> SensorSize:
    sides = list(value) if np.iterable(value) else []
    try:
        width, height, polarities = (whole("sensor_size", side) for side in sides)
    except (TypeError, ValueError):
        raise ValueError(
            f"sensor_size must be (width, height, polarities), three whole numbers above 0, not {value!r}."
        ) from None
    return width, height, polarities


def window_count(count: int, stride_us: float = math.inf) -> int:
    """Check the number of windows in one recording. Give their stride if each becomes a sample."""
    limit = _MOST_SHORT_WINDOWS if stride_us < _SHORT_WINDOW_US else MOST_WINDOWS
    if count > limit:
        raise LimitError(
            f"That cuts the recording into {count:,} windows, and the limit is {limit:,}. "
            "Times are in microseconds; check the window, and that any start time is on the recording's clock."
        )
    return count


def array_shape(shape: tuple[int, ...], item_bytes: int) -> tuple[int, ...]:
    """Check that the machine could hold frames of this shape, before they are made."""
    size = math.prod(shape) * item_bytes
    if size > _MEMORY:
        raise LimitError(
            f"Frames of shape {shape} take {size / 1e9:,.0f} GB, and the machine has {_MEMORY / 1e9:,.0f} GB. "
            "Times are in microseconds; check the window, or make fewer or smaller frames."
        )
    return shape


class Unassignable:
    """An argument that has no effect once the object is made, so that assigning it is refused rather than ignored.

    A subclass that applies it declares it, as in `transform = None`, which takes this guard away. A class that reads
    its samples all by itself need not: it defines `__getitem__`, and inherits none of ours.
    """

    def __init__(self, remedy: str, *default: Any) -> None:
        self._remedy = remedy
        self._default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type) -> Any:
        if instance is not None and self._name in vars(instance):
            return vars(instance)[self._name]
        if not self._default:
            raise AttributeError(f"{owner.__name__} has no attribute {self._name!r}.")
        return self._default[0]

    def __set__(self, instance: Any, value: Any) -> None:
        kind = type(instance)
        if not _reads_its_own_samples(kind):
            raise AttributeError(
                f"Assigning {self._name} does not change this {kind.__name__}. {self._remedy} If a subclass of yours "
                f"applies it, put `{self._name} = None` in the body of that class."
            )
        vars(instance)[self._name] = value


def _reads_its_own_samples(kind: type) -> bool:
    """Whether a class defines `__getitem__`, and inherits none from this package."""
    readers = [base for base in kind.__mro__ if "__getitem__" in vars(base)]
    return kind in readers and not any(base.__module__.startswith("tonicdp.") for base in readers)
