"""The compiled steps that check events, and the errors for those that they refuse."""

import functools

import numpy as np

from tonicdp._base.checks import SensorSize
from tonicdp._kernels.steps import control, dropping
from tonicdp._kernels.steps.columns import MAX_PIXELS
from tonicdp.batch import Events
from tonicdp.batch.program import Step
from tonicdp.errors import EventError, LimitError
from tonicdp.events import Extent, check_on_sensor, sensor_around


def within(sensor_size: SensorSize | None) -> list[Step]:
    """The step that refuses events off this sensor, if one is given."""
    if sensor_size is None:
        return []
    return [Step(control.require_sensor, *sensor_size, refusal=functools.partial(require_sensor, sensor_size))]


def within_own(sensor_size: SensorSize | None) -> list[Step]:
    """As `within`, where `None` is the smallest sensor that holds each recording."""
    return within(sensor_size) or [Step(dropping.require_corner, refusal=lambda events: sensor_around(extent(events)))]


def refusing(message: str) -> Step:
    """A step that takes no events at all."""
    return Step(control.refuse, refusal=functools.partial(refuse, message))


def refuse(message: str, events: np.ndarray) -> None:
    raise EventError(message)


def extent(events: np.ndarray) -> Extent:
    return Extent(*Events.of(events).extents()[-1].tolist())


def require_sensor(sensor_size: SensorSize, events: np.ndarray) -> None:
    check_on_sensor(extent(events), sensor_size)


def require_few_pixels(events: np.ndarray) -> None:
    """A filter keeps something for each pixel from (0, 0) to the furthest event."""
    min_x, max_x, min_y, max_y, *_ = extent(events)
    width = max(max_x, 0) - min(min_x, 0) + 1
    height = max(max_y, 0) - min(min_y, 0) + 1
    if (width + 2) * (height + 2) > MAX_PIXELS:
        raise LimitError(
            f"The events span {width:,} x {height:,} pixels, and the limit is {MAX_PIXELS:,} in all. "
            "Check that x and y are pixel coordinates."
        )
