"""Transforms that lower the resolution, and bring the events of several pixels into one."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from tonicdp._base.checks import SensorSize
from tonicdp._kernels import planes
from tonicdp._kernels.steps import filters, geometry, timing
from tonicdp._kernels.steps.columns import MAX_PIXELS
from tonicdp.batch import Drawing, Draws, Events
from tonicdp.batch.drawing import kernels_take
from tonicdp.batch.program import Step
from tonicdp.errors import EventError, LimitError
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
)
from tonicdp.transforms.checking import refuse, within
from tonicdp.transforms.clocks import CountsFromSpan, Span, retimed
from tonicdp.transforms.facts import FROM_PIPE, REQUIRED
from tonicdp.transforms.pixels import overflow_error
from tonicdp.transforms.resampling import plane_of, with_planes
from tonicdp.transforms.spatial import SpatialTransform, fixed, keep_one_row, scaling, sources_along
from tonicdp.transforms.targets import KINDS, STEP_KINDS, UNKNOWN, Kinds, Part, kinds_field
from tonicdp.transforms.timing import refusing_overflow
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

    def _drawing_steps(self) -> Sequence[Step]:
        return fixed(scaling(*map(float, self._scales)))

    def sensor_after(self, before: SensorSize | None) -> SensorSize | None:
        if (size := super().sensor_after(before)) is None or self.target_size is not None:
            return size
        (width, height, polarities), (x, y) = size, self._scales
        return _scaled_side(width, x), _scaled_side(height, y) if height > 1 else 1, polarities

    def steps(self) -> Sequence[Step]:
        steps = within(self._before)
        if self._scales != (1, 1):
            steps.append(_rescaling(self._scales, moves_subpixels=True))
        if (factor := self._arguments["time_factor"]) != 1:
            kernel = timing.scale_exactly if isinstance(factor, int) else timing.scale
            steps.append(Step(kernel, factor, 0, refusal=refusing_overflow(factor)))
        return steps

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


def _rescaling(scales: Iterable[float | Fraction], moves_subpixels: bool) -> Step:
    """The step that multiplies x and y, in exact arithmetic where a scale is a `Fraction`."""
    arguments: list[float] = []
    for scale in scales:
        old, new = (scale.denominator, scale.numerator) if isinstance(scale, Fraction) else (0, 0)
        arguments += [old, new, float(scale)]
    overflow = "Scaled so, x or y would not fit in 32 bits. Use a smaller factor or size."
    return Step(geometry.rescale, *arguments, moves_subpixels, refusal=functools.partial(refuse, overflow))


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

    @property
    def _parts(self) -> int:
        """The differentiator's windows in a step of time, or 0 for the integrator itself."""
        return (self._arguments["differentiator_time_bins"] or 2) if self.downsampling_method == "differentiator" else 0

    def _windows(self) -> TimeWindows:
        return TimeWindows(self._step_us / max(self._parts, 1), include_incomplete=not self._follows_tonic)

    def steps(self) -> Sequence[Step]:
        sensor_size, target_size = self._arguments["sensor_size"], self._arguments["target_size"]
        steps = [*within(sensor_size), _rescaling(map(Fraction, target_size, sensor_size), moves_subpixels=False)]
        if self.downsampling_method == "naive":
            return steps
        threshold = max(math.ceil(self._arguments["noise_threshold"] or 0), 1)
        arguments = *target_size, threshold, self._parts, self._step_us, *self._windows().cut()
        return [*steps, Step(filters.integrate, *arguments, refusal=self._refuse_to_integrate)]

    def _refuse_to_integrate(self, events: np.ndarray) -> None:
        width, height = self._arguments["target_size"]
        if width * height > MAX_PIXELS:
            raise LimitError(f"target_size is {width:,} x {height:,} pixels, and the limit is {MAX_PIXELS:,} in all.")
        self._windows().edges(Events.of(events).spans())  # It raises if this stream alone has too many windows.
        raise LimitError(
            "The events lie too far from the first one of their sample. Check that times are microseconds, and that "
            "all streams are on one clock."
        )

    def _retyping(self) -> Callable[[np.dtype], np.dtype] | None:
        return None if self.downsampling_method == "naive" else _without_extra_fields


def _without_extra_fields(dtype: np.dtype) -> np.dtype:
    return EVENT_DTYPE if "y" in (dtype.names or ()) else EVENT_DTYPE_1D
