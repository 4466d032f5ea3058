"""Leaving out the rectified events whose true place is off the sensor.

`Rectify` keeps such an event on the nearest pixel of the border. It is the only kind of event that lies more than half
a pixel from its own.
"""

from collections.abc import Mapping
from typing import Any

import torch

from tonicdp._base.checks import SensorSize
from tonicdp.batch import EventBatch, Events
from tonicdp.batch.events import SUBPIXELS


def without_off_sensor(events: Events, sensor_size: SensorSize | None) -> Events:
    """`events`, without the rectified ones that left the sensor."""
    subpixels = events.subpixels()
    if not subpixels:
        return events
    return events.select(_are_on_sensor(events.buffer, subpixels, sensor_size))


def batch_without_off_sensor(batch: EventBatch, sensor_size: SensorSize | None) -> EventBatch:
    """As `without_off_sensor`, on the batch's device."""
    if batch.y is None or not set(SUBPIXELS) <= set(batch.extra):
        return batch
    kept = _are_on_sensor({"x": batch.x, "y": batch.y}, [batch.extra[name] for name in SUBPIXELS], sensor_size)
    offsets = torch.nn.functional.pad(kept.cumsum(0), (1, 0))[batch.offsets]
    extra = {name: column[kept] for name, column in batch.extra.items()}
    return EventBatch(batch.x[kept], batch.y[kept], batch.t[kept], batch.p[kept], offsets, extra)


def _are_on_sensor(pixels: Mapping[str, Any] | Any, subpixels: Any, sensor_size: SensorSize | None) -> Any:
    """A mask, from arrays or from tensors."""
    right, down = subpixels
    kept = (abs(right) <= 0.5) & (abs(down) <= 0.5)
    if sensor_size:  # A half rounds up, which from the last pixel is off the sensor.
        kept &= (right < 0.5) | (pixels["x"] != sensor_size[0] - 1)
        kept &= (down < 0.5) | (pixels["y"] != sensor_size[1] - 1)
    return kept
