"""The compiled steps that check events, and their errors.

A compiled step cannot raise. When it refuses a sample, its `refusal` is called with those events, and raises the error.
"""

import functools
from typing import Any

import numpy as np

from tonicdp._base.checks import SensorSize
from tonicdp._kernels.steps import control, dropping
from tonicdp._kernels.steps.columns import MAX_PIXELS
from tonicdp.batch import Events
from tonicdp.batch.program import Refusal, Step
from tonicdp.errors import EventError, LimitError
from tonicdp.events import Extent, check_on_sensor, sensor_around


def within(sensor_size: SensorSize | None) -> list[Step]:
    """Return the step that refuses events off this sensor, or no step if none is given."""
    if sensor_size is None:
        return []
    return [Step(control.require_sensor, *sensor_size, refusal=functools.partial(require_sensor, sensor_size))]


def within_own(sensor_size: SensorSize | None) -> list[Step]:
    """Return steps as `within` does, where `None` is the smallest sensor that holds each recording."""
    if sensor_size is not None:
        return within(sensor_size)
    return [Step(dropping.require_corner, refusal=_require_some_sensor)]


def refusing(message: str) -> Step:
    """Return a step that refuses all events, with this message."""
    return Step(control.refuse, refusal=raising(message))


def raising(message: str) -> Refusal:
    """Return a step's refusal that raises an `EventError` with this message."""
    return functools.partial(_raise_event_error, message)


def _raise_event_error(message: str, events: np.ndarray) -> None:
    raise EventError(message)


def refusing_overflow(factor: Any) -> Refusal:
    """Return the refusal of a step that multiplies the times by this factor, or by one from this range."""
    amount = f"up to {factor[1]:g}" if isinstance(factor, tuple) else f"{factor:g}"
    return raising(f"Multiplying the times by {amount} overflows int64. Apply TimeAlignment first.")


def _extent_of(events: np.ndarray) -> Extent:
    return Extent(*Events.of(events).extents()[-1].tolist())


def require_sensor(sensor_size: SensorSize, events: np.ndarray) -> None:
    """Raise if any event is off this sensor."""
    check_on_sensor(_extent_of(events), sensor_size)


def _require_some_sensor(events: np.ndarray) -> None:
    """Raise if no sensor could hold the events."""
    sensor_around(_extent_of(events))


def require_few_pixels(events: np.ndarray) -> None:
    """Raise if the events span too many pixels for a filter, which keeps a value for each from (0, 0) on."""
    min_x, max_x, min_y, max_y, *_ = _extent_of(events)
    width = max(max_x, 0) - min(min_x, 0) + 1
    height = max(max_y, 0) - min(min_y, 0) + 1
    if (width + 2) * (height + 2) > MAX_PIXELS:
        raise LimitError(
            f"The events span {width:,} x {height:,} pixels, and the limit is {MAX_PIXELS:,} in all. "
            "Check that x and y are pixel coordinates."
        )
