"""The base of the transforms from events to arrays."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import torch

from tonicdp._base.checks import SensorSize
from tonicdp._base.random import drawing_input
from tonicdp._base.tree import is_nested, map_leaves, with_item
from tonicdp.batch import Drawing, Draws, EventBatch, Events
from tonicdp.batch.drawing import kernels_take
from tonicdp.batch.events import SUBPIXELS
from tonicdp.batch.layout import Clip, batch_layout
from tonicdp.errors import EventError
from tonicdp.events import is_events
from tonicdp.transforms.base import Transform, lone_run, takes
from tonicdp.transforms.built_in import is_overridden
from tonicdp.transforms.facts import FROM_PIPE, Facts
from tonicdp.transforms.windows import refuse_fixed_times


class Representation(Transform):
    """From events to an array, for many samples at once. The arrays are first sized, and later drawn into the batch.

    A subclass defines `prepare`. If its `sensor_size` is `None`, it is handed one sample at a time, as each may then
    have a size of its own. It is not handed the rectified events whose true place is off the sensor.

    >>> import numpy as np
    >>> from tonicdp import as_events
    >>> class Count(Representation):
    ...     def prepare(self, events):
    ...         def fill(out):
    ...             out[:, 0] = events.lengths
    ...         return Drawing([1] * len(events), (), np.int64, fill)
    >>> Count()(as_events({"x": [3, 4], "t": [0, 1], "p": [0, 1]})).tolist()
    [2]
    """

    sensor_size: Any
    _is_random = False
    #: Whether it draws a rectified event at its true place, and so takes those beyond the border too.
    _uses_subpixels: ClassVar[bool] = False

    def prepare(self, events: Events) -> Drawing:
        """The size of each sample's array, and how to draw it. A random one also takes a parameter `draws`."""
        raise NotImplementedError(f"{type(self).__name__} has to define prepare.")

    def on_device(self, batch: EventBatch, dtype: torch.dtype | None) -> torch.Tensor:
        """Optional: the padded arrays of a batch, made with torch on its device, in `dtype` if that is given."""
        raise EventError(
            f"{type(self).__name__} takes one sample's events, not an EventBatch. Map it over the dataset."
        )

    def apply(self, data: Any) -> Any:
        run = lone_run(self)
        if run is not None and run.takes(data):
            return run.fused.one(data)
        if isinstance(data, EventBatch):
            if self._leaves_out_off_sensor():
                data = batch_without_off_sensor(data, getattr(self, "sensor_size", None))
            return self.on_device(data, None)
        return self._prepared(Events.of(data), Draws()).items()[0]

    def apply_sample(self, sample: Any) -> Any:
        if not isinstance(batch := sample[0], EventBatch) or (layout := batch_layout.get()) is None:
            return super().apply_sample(sample)
        drawing = self._prepared(Events.of(*batch.to("cpu")), Draws(len(batch)))
        x = layout.padded(drawing.items()).to(batch.device, layout.dtype)
        return with_item(layout.with_lengths(sample, drawing.lengths), 0, x)

    def sensor_after(self, before: SensorSize | None) -> SensorSize | None:
        return getattr(self, "sensor_size", None)

    def _fitted_to(self, facts: Facts) -> Self:
        refuse_fixed_times(self, facts)
        return super()._fitted_to(facts)

    def _may_be_compiled(self) -> bool:
        """Whether a sink can stand for `prepare`. It needs to know the sensor before it sees the events."""
        is_sized = self.sensor_size is not None and self.sensor_size is not FROM_PIPE
        return is_sized and not is_overridden(self, "prepare")

    def _leaves_out_off_sensor(self) -> bool:
        return not self._uses_subpixels and not self._follows_tonic

    def _on_many(self, data: Any, draws: Draws) -> Any:
        if not getattr(self, "sensor_size", True) or isinstance(data, Drawing):
            return None
        if isinstance(data, Events):
            return self._prepared(data, draws)
        if (
            self._may_draw()
            or len(set(map(len, data))) > 1
            or not all(is_events(step) for clip in data for step in clip)
        ):
            return None
        steps = [self._prepared(Events.of(step), Draws()) for clip in data for step in clip]
        is_even = len({(step.lengths.item(), step.shape) for step in steps}) == 1 and steps[0].lengths.item()
        return Drawing.of_clips(steps, len(data)) if is_even and kernels_take(steps[0].dtype) else None

    def _on_item(self, item: Any) -> Any:
        def stacked(part: Any, _: Any) -> Any:
            return Clip.stacked(part) if isinstance(part, Clip) else part

        arrays = super()._on_item(item)
        return map_leaves(stacked, arrays, lambda part: type(part) is not Clip and is_nested(part))

    def _may_draw(self) -> bool:
        return takes(type(self).prepare, "draws")

    def _prepared(self, events: Events, draws: Draws) -> Drawing:
        if events.extra is not None and self._leaves_out_off_sensor():
            events = without_off_sensor(events, getattr(self, "sensor_size", None))
        if self._may_draw():
            with drawing_input():
                drawing = self.prepare(events, draws=draws)  # type: ignore[call-arg]
        else:
            drawing = self.prepare(events)
        if not isinstance(drawing, Drawing) or len(drawing) != len(events):
            raise TypeError(f"{type(self).__name__}.prepare has to return a Drawing, with a length for each sample.")
        return drawing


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
