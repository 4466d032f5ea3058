"""Transforms that lower the resolution, and bring the events of several pixels into one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from tonicdp._base.checks import SensorSize
from tonicdp._kernels import filters, moving, planes
from tonicdp.batch import Drawing, Draws, Events
from tonicdp.batch.drawing import kernels_take
from tonicdp.errors import EventError
from tonicdp.events import EVENT_DTYPE, EVENT_DTYPE_1D
from tonicdp.transforms.arguments import (
    Factors,
    Method,
    OptionalCount,
    OptionalNotNegative,
    OptionalPositive,
    OptionalSensor,
    OptionalSize,
    Positive,
    Sensor,
    Size,
    for_each,
)
from tonicdp.transforms.clocks import CountsFromSpan, Span, retimed
from tonicdp.transforms.facts import FROM_PIPE, REQUIRED
from tonicdp.transforms.pixels import overflow_error
from tonicdp.transforms.resampling import plane_of, with_planes
from tonicdp.transforms.spatial import SpatialTransform, keep_one_row, scaling, sources_along
from tonicdp.transforms.targets import KINDS, STEP_KINDS, UNKNOWN, Kinds, Part, kinds_field
from tonicdp.transforms.timing import scale_times, shift_times
from tonicdp.transforms.windows import TimeWindows


@dataclass(frozen=True)
class Downsample(SpatialTransform):
    """Scale times and coordinates, cutting toward zero. No event is dropped or merged, so in frames counts add up.

    Args:
        time_factor: Multiplies t, in the target too; 0.001 gives milliseconds.
        spatial_factor: Multiplies x and y: one number, or one for each.
        sensor_size: The size before, which `target_size` needs. By default it is the pipe's.
        target_size: The new (width, height), in place of `spatial_factor` and in exact arithmetic.
        kinds: What the parts of a target are. See `SpatialTransform`.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 2, 3], "y": [0, 1, 2, 3], "t": [0, 10, 20, 30], "p": [1, 0, 1, 0]})
    >>> Downsample(spatial_factor=0.5)(events)["x"].tolist()
    [0, 0, 1, 1]
    """

    time_factor: float = 1
    spatial_factor: float | Sequence[float] = 1
    sensor_size: SensorSize | None = FROM_PIPE
    target_size: Sequence[int] | None = None
    kinds: Kinds | None = kinds_field()
    version = 2
    cuts_boxes = False
    _checks = {
        "time_factor": Positive,
        "spatial_factor": Factors,
        "sensor_size": OptionalSensor,
        "target_size": OptionalSize,
    }
    _is_random = False

    def __post_init__(self) -> None:
        if self.sensor_size is FROM_PIPE and self.target_size is None:
            self._set(sensor_size=None, _wants_size=True)
        super().__post_init__()
        if self.target_size is not None and self.sensor_size is None:
            raise ValueError("target_size needs sensor_size.")

    @property
    def refuses(self) -> tuple[str, ...]:  # type: ignore[override]
        """The kinds of target that cannot follow."""
        return STEP_KINDS if self._scales_target_times else ()

    @property
    def _scales_target_times(self) -> bool:
        return self.time_factor != 1 and not self._follows_tonic

    def _moves(self, part: Part) -> bool:
        return super()._moves(part) or (part.has_times and self._scales_target_times)

    def _moved_part(self, part: Part, matrices: np.ndarray, row: int) -> Any:
        if super()._moves(part):
            part = part._replace(value=super()._moved_part(part, matrices, row))
        if part.has_times and self._scales_target_times:
            return retimed(part, lambda times: times * self._arguments["time_factor"])
        return part.value

    def _is_in_doubt(self, part: Part) -> bool:
        changes_time_alone = all(scale == 1 for scale in self._scales)
        return super()._is_in_doubt(part) and not (part.has_times and changes_time_alone)

    @property
    def _scales(self) -> tuple[float | Fraction, ...]:
        if self.sensor_size and (target_size := self._arguments["target_size"]):
            return tuple(map(Fraction, target_size, self.sensor_size))
        return self._arguments["spatial_factor"]

    def draw(self, draws: Draws) -> Any:
        return scaling(*map(float, self._scales))

    def sensor_after(self, before: SensorSize | None) -> SensorSize | None:
        if (size := super().sensor_after(before)) is None or self.target_size is not None:
            return size
        (width, height, polarities), (x, y) = size, self._scales
        return _scaled_side(width, x), _scaled_side(height, y) if height > 1 else 1, polarities

    def on_events(self, events: Events, matrices: np.ndarray, draws: Draws) -> Events:
        subpixels = events.subpixels()
        places = [
            (events.buffer[name] + part) * float(scale)
            for name, part, scale in zip("xy", subpixels, self._scales, strict=False)
        ]
        if self.sensor_size and self.target_size is not None:
            _resize(events, self.sensor_size, self._arguments["target_size"])
        else:
            events.within(self.sensor_size).edit(moving.scale_pixels, *self._scales, keeps_order=True)
        for name, part, place in zip("xy", subpixels, places, strict=False):
            part[:] = place - events.buffer[name]
        if (factor := self._arguments["time_factor"]) == 1:
            return events
        return scale_times(events, for_each(len(events), factor), np.zeros(len(events), np.int64))

    def on_frames(self, frames: Drawing, matrices: np.ndarray, draws: Draws) -> Drawing:
        if self.time_factor != 1:
            raise EventError("Frames have no times for time_factor to scale. Put Downsample before the representation.")
        if self.sensor_size is None and (len(frames.shape) < 2 or (len(frames.shape) == 2 and frames.shape[0] <= 2)):
            raise EventError(
                "Downsample takes events or frames, and cannot tell whether an array of shape "
                f"{(frames.lengths.item(0), *frames.shape)} has rows of pixels. Pass sensor_size."
            )
        return with_planes(frames, plane_of(self, frames, self.sensor_size), self._added_up)

    def _added_up(self, images: np.ndarray) -> np.ndarray:
        _, height, width = images.shape
        columns, rows = (
            np.array([int(pixel * scale) for pixel in range(side)])
            for side, scale in zip((width, height), self._scales, strict=True)
        )
        shape = len(images), *map(_scaled_side, (height, width), self._scales[::-1])
        sums = np.zeros(shape, np.float64 if images.dtype.kind == "f" else np.int64)
        planes.add_up(images if kernels_take(images.dtype) else images.astype(sums.dtype), columns, rows, sums)
        if images.dtype.kind in "iu" and not np.array_equal(sums.astype(images.dtype), sums):
            raise overflow_error(images.dtype)
        return sums.astype(images.dtype)

    def sources(self, matrices: np.ndarray, before: SensorSize) -> np.ndarray:
        x, y = (
            ((np.arange(_scaled_side(side, scale)) + 0.5) / float(scale)).astype(int).clip(max=side - 1)
            for side, scale in zip(before, self._scales, strict=False)
        )
        return sources_along(x, y, before[0], len(matrices))

    def on_points(self, points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        """They are scaled about pixel (0, 0), as the events are."""
        return super().on_points(points, matrix * [1, 1, 0])


def _scaled_side(side: int, scale: float | Fraction) -> int:
    return max(int((side - 1) * scale) + 1, int(side * scale))


@dataclass(frozen=True)
class EventDownsampling(CountsFromSpan):
    """Reduce the resolution and the number of events together (Ghosh, Nowotny and Knight, 2023).

    The result is new events, with no extra fields, whose time starts at 0. The last `dt` counts even if it is not
    complete. Parts of a target that lie on the sensor are refused, and the times of others follow the events.

    Args:
        sensor_size: The size before. By default it is the pipe's.
        target_size: The (width, height) after.
        downsampling_method: With `"integrator"`, each new pixel sums ON minus OFF, and fires when that reaches
            the threshold. `"differentiator"` fires where the integrator's rate rises. `"naive"` only rescales.
        dt: The time step in **milliseconds**; 1 by default.
        noise_threshold: The threshold. By default any imbalance fires.
        differentiator_time_bins: The integrator's steps in each `dt`; 2 by default.
        kinds: What the parts of the target are. See `SpatialTransform`.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 2, 3], "y": [0, 1, 2, 3], "t": [0, 10, 20, 30], "p": [1, 0, 1, 0]})
    >>> EventDownsampling((4, 4, 2), (2, 2), "naive")(events)["x"].tolist()
    [0, 0, 1, 1]
    """

    sensor_size: SensorSize = FROM_PIPE
    target_size: Sequence[int] = REQUIRED
    downsampling_method: str = "integrator"
    dt: float | None = None
    noise_threshold: float | None = None
    differentiator_time_bins: int | None = None
    kinds: Kinds | None = kinds_field()
    version = 2
    _checks = {"sensor_size": Sensor, "target_size": Size, "downsampling_method": Method, "dt": OptionalPositive}
    _checks |= {"noise_threshold": OptionalNotNegative, "differentiator_time_bins": OptionalCount}
    _is_random = False
    _is_geometric = True

    def __post_init__(self) -> None:
        super().__post_init__()
        keep_one_row(self)

    @property
    def refuses(self) -> tuple[str, ...]:  # type: ignore[override]
        """The kinds of target that cannot follow."""
        if self._follows_tonic:
            return ()
        return tuple(kind for kind in KINDS if kind != "series" or self._restarts_clock)

    @property
    def _restarts_clock(self) -> bool:  # type: ignore[override]
        return self.downsampling_method != "naive"

    @property
    def _step_us(self) -> float:
        return 1000 * (self._arguments["dt"] or 1)

    def _is_in_doubt(self, part: Part) -> bool:
        """Rows with times may lie on the sensor too."""
        return part.kind == UNKNOWN and not self._follows_tonic

    def _moves(self, part: Part) -> bool:
        return self._restarts_clock and super()._moves(part)

    def _on_times(self, times: np.ndarray, span: Span, row: int) -> np.ndarray:
        return (times - span.first) // self._step_us * self._step_us

    def on_events(self, events: Events, span: Span | None, draws: Draws) -> Events:
        _, (width, height), method, _, threshold, parts = self._arguments.values()
        _resize(events, self.sensor_size, (width, height))
        if method == "naive":
            return events
        step_us = self._step_us
        parts = (parts or 2) if method == "differentiator" else 1
        if span is not None:
            shift_times(events, for_each(len(events), -span.first))
        cuts = TimeWindows(
            step_us / parts, include_incomplete=not self._follows_tonic, start_time=None if span is None else 0
        )
        bounds, windows = cuts.bounds(events)
        steps, pixels, on = filters.fire(
            events.buffer, bounds, windows, width, height, max(math.ceil(threshold or 0), 1)
        )
        rows, cells = np.searchsorted(windows, steps, "right") - 1, 2 * width * height
        steps = (steps - windows[rows]) // parts
        # One key orders the emissions of all the samples, with a step to spare before each sample's.
        stride = int(steps.max(initial=0)) + 2
        if method == "integrator":
            keys = np.sort((rows * stride + steps) * cells + (1 - on) * (width * height) + pixels)
            moments, cell = np.divmod(keys, cells)
            on, pixels = cell < width * height, cell % (width * height)
        else:
            moments, cell = np.divmod(_rises((rows * stride + steps) * cells + pixels * 2 + on, cells, stride), cells)
            on, pixels = cell % 2, cell // 2
        result, (rows, steps) = np.empty(len(moments), EVENT_DTYPE), np.divmod(moments, stride)
        result["x"], result["y"], result["t"], result["p"] = pixels % width, pixels // width, steps * step_us, on
        dtype = EVENT_DTYPE if events.has_rows else EVENT_DTYPE_1D
        return Events(result, np.searchsorted(rows, np.arange(len(events) + 1)), dtype)


def _resize(events: Events, sensor_size: SensorSize, target_size: tuple[int, int]) -> Events:
    known = events.within(sensor_size).sensor
    tables = (np.arange(side) * new // side for side, new in zip(sensor_size, target_size, strict=False))
    return events.edit(moving.resize, *tables, keeps_order=True, sensor=known and (*target_size, known[2]))


def _rises(keys: np.ndarray, cells: int, stride: int) -> np.ndarray:
    """The keys of the cells that fire more often in the next step than in this one."""
    keys, counts = np.unique(keys, return_counts=True)
    earlier = keys - cells
    found = np.searchsorted(keys, earlier)
    before = np.where(keys[found] == earlier, counts[found], 0)
    return earlier[(keys // cells % stride > 0) & (counts > before)]
