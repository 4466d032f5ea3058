"""Transforms that lower the resolution, and bring the events of several pixels into one."""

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
    as_pair,
)
from tonicdp.transforms.cells import overflow_error
from tonicdp.transforms.clocks import CountsFromSpan, Span, retimed
from tonicdp.transforms.event_checks import raising, refusing_overflow, within
from tonicdp.transforms.facts import FROM_PIPE, REQUIRED
from tonicdp.transforms.resampling import plane_of, with_planes
from tonicdp.transforms.spatial import SpatialTransform, fixed, scaling, sources_along, width_and_height
from tonicdp.transforms.targets import KINDS, STEP_KINDS, UNKNOWN, Kinds, Part, kinds_field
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

    time_factor: Positive = 1
    spatial_factor: Factors = 1
    sensor_size: OptionalSensor = FROM_PIPE
    target_size: OptionalSize = None
    kinds: Kinds | None = kinds_field()
    version = 2
    cuts_boxes = False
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

    def sensor_after(self, before: SensorSize | None) -> SensorSize | None:
        before = super().sensor_after(before)
        if before is None:
            return None
        width, height, polarities = before
        if self.target_size is not None:
            return *width_and_height(self, self.target_size), polarities
        x_scale, y_scale = self._scales
        new_height = _scaled_side(height, y_scale) if height > 1 else 1
        return _scaled_side(width, x_scale), new_height, polarities

    def steps(self) -> Sequence[Step]:
        steps = within(self._sensor_before)
        if self._scales != (1, 1):
            steps.append(_rescaling(self._scales, moves_subpixels=True))
        if self.time_factor != 1:
            kernel = timing.scale_exactly if isinstance(self.time_factor, int) else timing.scale
            offset = 0
            steps.append(Step(kernel, self.time_factor, offset, refusal=refusing_overflow(self.time_factor)))
        return steps

    def on_frames(self, frames: Drawing, matrices: np.ndarray, draws: Draws) -> Drawing:
        if self.time_factor != 1:
            raise EventError("Frames have no times for time_factor to scale. Put Downsample before the representation.")
        # Frames of (T, P, W), from a sensor of one row, look like (T, H, W) with two rows at most.
        may_lack_rows = len(frames.shape) < 2 or (len(frames.shape) == 2 and frames.shape[0] <= 2)
        if self.sensor_size is None and may_lack_rows:
            raise EventError(
                "Downsample takes events or frames, and cannot tell whether an array of shape "
                f"{(frames.lengths.item(0), *frames.shape)} has rows of pixels. Pass sensor_size."
            )
        return with_planes(frames, plane_of(self, frames, self.sensor_size), self._added_up)

    def sources(self, matrices: np.ndarray, before: SensorSize) -> np.ndarray:
        width, height, _ = before
        x_scale, y_scale = self._scales
        return sources_along(_middle_pixels(width, x_scale), _middle_pixels(height, y_scale), width, len(matrices))

    def on_points(self, points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        without_shift = matrix * [1, 1, 0]  # Points are scaled about pixel (0, 0), as the events are.
        return super().on_points(points, without_shift)

    @property
    def _scales(self) -> tuple[float | Fraction, float | Fraction]:
        """The factors for x and for y."""
        if self.sensor_size and self.target_size is not None:
            return _exact_scales(self.sensor_size, width_and_height(self, self.target_size))
        return as_pair(self.spatial_factor)

    @property
    def _scales_target_times(self) -> bool:
        return self.time_factor != 1 and not self._follows_tonic

    def _drawing_steps(self) -> Sequence[Step]:
        x_scale, y_scale = self._scales
        return fixed(scaling(float(x_scale), float(y_scale)))

    def _added_up(self, images: np.ndarray) -> np.ndarray:
        """Return (N, H, W) images, in which each new pixel is the sum of the old ones that fall into it."""
        n_images, height, width = images.shape
        x_scale, y_scale = self._scales
        new_columns = np.array([int(x * x_scale) for x in range(width)])
        new_rows = np.array([int(y * y_scale) for y in range(height)])
        shape = (n_images, _scaled_side(height, y_scale), _scaled_side(width, x_scale))
        sums = np.zeros(shape, np.float64 if images.dtype.kind == "f" else np.int64)
        addends = images if kernels_take(images.dtype) else images.astype(sums.dtype)
        planes.add_up(addends, new_columns, new_rows, sums)
        result = sums.astype(images.dtype)
        if images.dtype.kind in "iu" and not np.array_equal(result, sums):
            raise overflow_error(images.dtype)
        return result

    def _moves_picture(self) -> bool:
        return self._scales != (1, 1)

    def _moves(self, part: Part) -> bool:
        return super()._moves(part) or (part.has_times and self._scales_target_times)

    def _moved_part(self, part: Part, matrices: np.ndarray, row: int) -> Any:
        if super()._moves(part):
            part = part._replace(value=super()._moved_part(part, matrices, row))
        if part.has_times and self._scales_target_times:
            return retimed(part, lambda times: times * self.time_factor)
        return part.value

    def _needs_declaration(self, part: Part) -> bool:
        changes_time_alone = self._scales == (1, 1)
        return super()._needs_declaration(part) and not (part.has_times and changes_time_alone)


def _exact_scales(sensor_size: SensorSize, new_size: tuple[int, int]) -> tuple[Fraction, Fraction]:
    """Return the factors for x and for y that take a sensor to a new width and height."""
    return Fraction(new_size[0], sensor_size[0]), Fraction(new_size[1], sensor_size[1])


def _rescaling(scales: Iterable[float | Fraction], moves_subpixels: bool) -> Step:
    """Return the step that multiplies x and y, in exact arithmetic where a scale is a `Fraction`."""
    arguments: list[float] = []
    for scale in scales:
        if isinstance(scale, Fraction):
            arguments.extend([scale.denominator, scale.numerator, float(scale)])
        else:
            arguments.extend([0, 0, float(scale)])
    refusal = raising("Scaled so, x or y would not fit in 32 bits. Use a smaller factor or size.")
    return Step(geometry.rescale, *arguments, moves_subpixels, refusal=refusal)


def _scaled_side(side: int, scale: float | Fraction) -> int:
    """Return the number of pixels along a scaled side, which has room for the events of the last old pixel."""
    return max(int((side - 1) * scale) + 1, int(side * scale))


def _middle_pixels(side: int, scale: float | Fraction) -> np.ndarray:
    """Return the old pixel at the middle of each new one, along one side."""
    middles = np.arange(_scaled_side(side, scale)) + 0.5
    return (middles / float(scale)).astype(int).clip(max=side - 1)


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

    sensor_size: Sensor = FROM_PIPE
    target_size: Size = REQUIRED
    downsampling_method: Method = "integrator"
    dt: OptionalPositive = None
    noise_threshold: OptionalNotNegative = None
    differentiator_time_bins: OptionalCount = None
    kinds: Kinds | None = kinds_field()
    version = 2
    _is_random = False
    _is_geometric = True

    @property
    def refuses(self) -> tuple[str, ...]:  # type: ignore[override]
        """The kinds of target that cannot follow."""
        if self._follows_tonic:
            return ()
        return tuple(kind for kind in KINDS if kind != "series" or self._restarts_clock)

    def sensor_after(self, before: SensorSize | None) -> SensorSize | None:
        _, _, polarities = self.sensor_size
        return *self._new_size, polarities

    def steps(self) -> Sequence[Step]:
        rescale = _rescaling(_exact_scales(self.sensor_size, self._new_size), moves_subpixels=False)
        steps = [*within(self.sensor_size), rescale]
        if self.downsampling_method == "naive":
            return steps
        threshold = max(math.ceil(self.noise_threshold or 0), 1)
        integrate = Step(
            filters.integrate,
            *self._new_size,
            threshold,
            self._windows_per_step,
            self._step_us,
            *self._windows().cut().arguments,
            refusal=self._refuse_to_integrate,
        )
        return [*steps, integrate]

    @property
    def _new_size(self) -> tuple[int, int]:
        return width_and_height(self, self.target_size)

    @property
    def _restarts_clock(self) -> bool:  # type: ignore[override]
        return self.downsampling_method != "naive"

    @property
    def _step_us(self) -> float:
        """`dt` in microseconds."""
        return 1000 * (self.dt or 1)

    @property
    def _windows_per_step(self) -> int:
        """The number of the differentiator's windows in a step of time, or 0 for the integrator itself."""
        if self.downsampling_method != "differentiator":
            return 0
        return self.differentiator_time_bins or 2

    def _windows(self) -> TimeWindows:
        """Return the windows of time over which each new pixel sums its events."""
        width_us = self._step_us / max(self._windows_per_step, 1)
        return TimeWindows(width_us, include_incomplete=not self._follows_tonic)

    def _needs_declaration(self, part: Part) -> bool:
        # Unlike other transforms of time, it does not pass rows with times: they may lie on the sensor too.
        return part.kind == UNKNOWN and not self._follows_tonic

    def _moves_picture(self) -> bool:
        return True

    def _picture_move(self, span: Span, row: int) -> np.ndarray:
        x_scale, y_scale = _exact_scales(self.sensor_size, self._new_size)
        return np.array(scaling(float(x_scale), float(y_scale)))

    def _moves(self, part: Part) -> bool:
        return self._restarts_clock and super()._moves(part)

    def _on_times(self, times: np.ndarray, span: Span, row: int) -> np.ndarray:
        return (times - span.first) // self._step_us * self._step_us

    def _refuse_to_integrate(self, events: np.ndarray) -> None:
        """Raise the error for events that the compiled step has refused."""
        width, height = self._new_size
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
    """Return the type of the new events that are made from events of this type."""
    return EVENT_DTYPE if "y" in (dtype.names or ()) else EVENT_DTYPE_1D
