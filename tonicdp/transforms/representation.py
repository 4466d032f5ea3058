"""The base class of the transforms from events to arrays, and the rule for rectified events that they share."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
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


class Representation(Transform):
    """Base class of the transforms from events to an array. It handles many samples at once.

    A subclass defines `prepare`, which sizes the arrays. They are drawn later, straight into the batch. If its
    `sensor_size` is `None`, it is handed one sample at a time, as each may then have a size of its own. It is not
    handed the rectified events whose true place is off the sensor.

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
        """Return the size of each sample's array, and how to draw it. A random one also takes a parameter `draws`.

        Args:
            events: The events of all the samples.
        """
        raise NotImplementedError(f"{type(self).__name__} has to define prepare.")

    def on_device(self, batch: EventBatch, dtype: torch.dtype | None) -> torch.Tensor:
        """Return the padded arrays of a batch, made with torch on its device. A subclass need not define it.

        Args:
            batch: The events of all the samples, on any device.
            dtype: The type of the result, or `None` for the representation's own.
        """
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
        batch = sample[0]
        layout = batch_layout.get() if isinstance(batch, EventBatch) else None
        if layout is None:
            return super().apply_sample(sample)
        # It is a loader's `batch_transform`, so the result is laid out as that loader's batches are.
        drawing = self._prepared(Events.of(*batch.to("cpu")), Draws(len(batch)))
        arrays = layout.padded(drawing.items()).to(batch.device, layout.dtype)
        return with_item(layout.with_lengths(sample, drawing.lengths), 0, arrays)

    def sensor_after(self, before: SensorSize | None) -> SensorSize | None:
        return getattr(self, "sensor_size", None)

    def _fitted_to(self, facts: Facts) -> Self:
        if not self._follows_tonic and facts.windows is not None and facts.windows.keeps_clock:
            self._refuse_fixed_times()
        return super()._fitted_to(facts)

    def _refuse_fixed_times(self) -> None:
        """Raise for a fixed start or end over windows that each start at another time. Most would come out empty."""
        for name in ("start_time", "end_time"):
            time = getattr(self, name, None)
            if time is not None:
                raise ValueError(
                    f"{type(self).__name__} has {name}={time}, but these windows keep their recording's clock, so "
                    "each starts at another time. Make them with from_zero=True, or for slices use "
                    f"SliceByTime(reset_time=True). Otherwise map TimeAlignment() first, or leave out {name}."
                )

    def _may_be_compiled(self) -> bool:
        """Return whether a sink can stand for `prepare`. A sink needs to know the sensor before it sees the events."""
        is_sized = self.sensor_size is not None and self.sensor_size is not FROM_PIPE
        return is_sized and not is_overridden(self, "prepare")

    def _leaves_out_off_sensor(self) -> bool:
        return not self._uses_subpixels and not self._follows_tonic

    def _on_many(self, data: Any, draws: Draws) -> Any:
        sizes_each_sample = hasattr(self, "sensor_size") and not self.sensor_size
        if sizes_each_sample or isinstance(data, Drawing):
            return None
        if isinstance(data, Events):
            return self._prepared(data, draws)
        return self._on_clips(data)

    def _on_clips(self, clips: Sequence[Any]) -> Drawing | None:
        """Return one drawing for clips of events, or `None` unless all their windows give arrays of one shape."""
        clip_lengths = {len(clip) for clip in clips}
        if self._may_draw() or len(clip_lengths) > 1:
            return None
        windows = [window for clip in clips for window in clip]
        if not all(is_events(window) for window in windows):
            return None
        drawings = [self._prepared(Events.of(window), Draws()) for window in windows]
        sizes = {(drawing.lengths.item(), drawing.shape) for drawing in drawings}
        if len(sizes) != 1:
            return None
        if drawings[0].lengths.item() == 0 or not kernels_take(drawings[0].dtype):
            return None
        return Drawing.of_clips(drawings, len(clips))

    def _on_item(self, item: Any) -> Any:
        """Transform each stream, and stack the windows of each clip into one array."""

        def stacked(part: Any, _path: Any) -> Any:
            return Clip.stacked(part) if isinstance(part, Clip) else part

        def is_branch(part: Any) -> bool:
            return type(part) is not Clip and is_nested(part)

        return map_leaves(stacked, super()._on_item(item), is_branch)

    def _may_draw(self) -> bool:
        return takes(type(self).prepare, "draws")

    def _prepared(self, events: Events, draws: Draws) -> Drawing:
        """Call `prepare` with the events and the draws that it takes, and check what it returns."""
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
    """Leave out the rectified events whose true place is off the sensor.

    `Rectify` keeps such an event on the nearest pixel of the border. It is the only kind of event that lies more than
    half a pixel from its own.
    """
    subpixels = events.subpixels()
    if not subpixels:
        return events
    return events.select(_on_sensor_mask(events.buffer, subpixels, sensor_size))


def batch_without_off_sensor(batch: EventBatch, sensor_size: SensorSize | None) -> EventBatch:
    """Do what `without_off_sensor` does, on the batch's device."""
    if batch.y is None or not set(SUBPIXELS) <= set(batch.extra):
        return batch
    subpixels = [batch.extra[name] for name in SUBPIXELS]
    kept = _on_sensor_mask({"x": batch.x, "y": batch.y}, subpixels, sensor_size)
    kept_before = torch.nn.functional.pad(kept.cumsum(0), (1, 0))
    extra = {name: column[kept] for name, column in batch.extra.items()}
    return EventBatch(batch.x[kept], batch.y[kept], batch.t[kept], batch.p[kept], kept_before[batch.offsets], extra)


def _on_sensor_mask(pixels: Mapping[str, Any] | np.ndarray, subpixels: Any, sensor_size: SensorSize | None) -> Any:
    """Return which events have their true place on the sensor. It takes arrays or tensors."""
    right, down = subpixels
    kept = (abs(right) <= 0.5) & (abs(down) <= 0.5)
    if sensor_size:
        # A half rounds up, which from the last pixel is off the sensor.
        width, height = sensor_size[:2]
        kept &= (right < 0.5) | (pixels["x"] != width - 1)
        kept &= (down < 0.5) | (pixels["y"] != height - 1)
    return kept
