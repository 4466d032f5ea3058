"""Checks of arguments. Each returns the value in its plain Python form, or says what was expected."""

import math
import numbers
from typing import Any

SensorSize = tuple[int, int, int]

_LARGEST = 2**62  # Leaves room in int64 to add a time.


def number(name: str, value: Any, *, minimum: float = -math.inf, maximum: float = math.inf) -> float:
    """A finite number within the bounds. A whole one comes back as an `int`, to keep arithmetic exact."""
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
    try:
        width, height, polarities = (whole("sensor_size", side) for side in value)
    except (TypeError, ValueError):
        raise ValueError(
            f"sensor_size must be (width, height, polarities), three whole numbers above 0, not {value!r}."
        ) from None
    return width, height, polarities
