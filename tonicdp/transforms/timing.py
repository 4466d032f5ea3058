"""Transforms of time and polarity."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from tonicdp._kernels.steps import control, dropping, time_crop, timing
from tonicdp.batch import Draws, Events
from tonicdp.batch.program import Step
from tonicdp.errors import EventError
from tonicdp.events import is_boxes
from tonicdp.transforms import reversal
from tonicdp.transforms.arguments import (
    ArrayLayout,
    Duration,
    OptionalTime,
    PositiveDuration,
    PositiveOrRange,
    Probability,
    TimeOrRange,
    as_pair,
)
from tonicdp.transforms.base import on_each_stream
from tonicdp.transforms.clocks import ChangesClock, CountsFromSpan, Span, is_frames, refuse_long_span
from tonicdp.transforms.event_checks import raising, refusing_overflow
from tonicdp.transforms.event_transform import EventTransform
from tonicdp.transforms.facts import Facts
from tonicdp.transforms.slice_labels import cut_rows, is_of_one_time, is_window_target, refuse_far_labels
from tonicdp.transforms.targets import (
    KINDS,
    STEP_KINDS,
    Kinds,
    Part,
    described,
    is_of_clip,
    kinds_field,
    map_parts,
    parts_of,
)


@dataclass(frozen=True)
class CropTime(ChangesClock):
    """Keep the events from `min` to `max` microseconds, **both included**. Times are not shifted.

    The rows of a target that have a field `t` are cut in the same way. A window that so loses all its boxes is no
    longer `labelled`. Flow is refused, as it spans the whole window.

    Args:
        min: The earliest time to keep, in microseconds.
        max: The latest time to keep, in microseconds; by default there is none.
        kinds: What the parts of a target are. See `SpatialTransform`.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 2, 3], "y": [0, 1, 2, 3], "t": [0, 10, 20, 30], "p": [1, 0, 1, 0]})
    >>> CropTime(10, 20)(events)["t"].tolist()
    [10, 20]
    """

    min: OptionalTime = 0
    max: OptionalTime = None
    kinds: Kinds | None = kinds_field()
    version = 2
    _tied_to_clock = (*STEP_KINDS, "flow")
    _is_random = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min is not None and self.max is not None and self.max < self.min:
            raise ValueError(f"max ({self.max}) must not be before min ({self.min}).")

    def steps(self) -> list[Step]:
        return [Step(dropping.keep_between, *self._kept_times)]

    def on_target(self, target: Any, params: None, row: int) -> Any:
        return _with_labelled_updated(target, super().on_target(target, params, row))

    @property
    def _kept_times(self) -> tuple[int, int]:
        """The first and the last whole microsecond that is kept."""
        first = -(2**63) if self.min is None else math.ceil(self.min)
        last = 2**63 - 1 if self.max is None else math.floor(self.max)
        return first, last

    def _moves(self, part: Part) -> bool:
        return part.has_timed_rows and super()._moves(part)

    def _moved_part(self, part: Part, params: None, row: int) -> Any:
        first, last = self._kept_times
        rows = np.atleast_1d(part.value)
        return rows[(first <= rows["t"]) & (rows["t"] <= last)]


@dataclass(frozen=True)
class RandomTimeCrop(CountsFromSpan):
    """Keep a random stretch of `duration` microseconds, and count the times from its start.

    The start is a whole time, drawn evenly from the first event's to `duration` before the last event's. A shorter
    recording stays whole, and starts at 0. So `ToFrame(time_window=..., start_time=0, end_time=duration)` then gives
    one shape for all samples. `SliceEvenly` cuts such stretches for testing.

    All the streams of a sample get the same stretch. The rows of a target that have a field `t` are cut and shifted
    with the events. As in `slice`, tracks, series, flow and ground truth of one time, such as a window's boxes, are
    refused.

    Args:
        duration: The length of the stretch, in microseconds. An event on its end is left out.
        kinds: What the parts of a target are. See `SpatialTransform`.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": range(100), "t": range(500, 600), "p": [1] * 100})
    >>> RandomTimeCrop(3)(events)["t"].tolist()
    [0, 1, 2]
    """

    duration: PositiveDuration
    kinds: Kinds | None = kinds_field()
    _tied_to_clock = (*STEP_KINDS, "flow")
    _restarts_clock = True

    def steps(self) -> list[Step]:
        return [Step(time_crop.crop_at_share, self._whole_duration)]

    def on_target(self, target: Any, span: Span, row: int) -> Any:
        return _with_labelled_updated(target, super().on_target(target, span, row))

    @property
    def _whole_duration(self) -> int:
        """The duration, rounded up. Times are whole, so that keeps the same events."""
        return math.ceil(self.duration)

    def _drawing_steps(self) -> list[Step]:
        # The start depends on the events, so what is drawn is how far along the possible starts it lies.
        return [Step(timing.draw_numbers, 0, 1)]

    def _params_of(self, table: np.ndarray) -> np.ndarray:
        return table[:, timing.DRAWN]

    def _on_rest(self, sample: Any, span: Span, row: int) -> Any:
        self._refuse_uncuttable(sample, span)
        return super()._on_rest(sample, span, row)

    def _refuse_uncuttable(self, sample: Any, span: Span) -> None:
        """Raise for a part of the target that has times, but cannot be cut by them."""
        target = sample[1]
        parts = [part for part in parts_of(sample, *self._declarations) if self._moves(part)]
        for part in parts:
            if is_of_one_time(part, target):
                raise EventError(
                    f"RandomTimeCrop cannot cut {described(part.key)}, which is about one time or interval that the "
                    "crop may leave out. Use a dataset's shorter windows instead or, if you do not need it, take it "
                    "out of the target first."
                )
        if span.first < span.last and not is_window_target(target):
            refuse_far_labels([part.value for part in parts], span.first, span.last)

    def _moved_part(self, part: Part, span: Span, row: int) -> Any:
        start = time_crop.crop_start(span.first, span.last, self._whole_duration, span.drawn.item(row))
        return cut_rows(part, start, start + self._whole_duration, origin=start)


def _with_labelled_updated(target: Any, cut: Any) -> Any:
    """Return `cut`, which is `target` with its timed rows cut, with a `labelled` that fits the boxes that are left."""
    has_labelled_boxes = isinstance(target, Mapping) and "labelled" in target and is_boxes(target.get("boxes"))
    if not has_labelled_boxes:
        return cut
    return cut | {"labelled": _still_labelled(target["labelled"], target["boxes"], cut["boxes"])}


def _still_labelled(labelled: Any, before: np.ndarray, after: np.ndarray) -> Any:
    """Return `labelled` for a window, or for each step of a clip, whose boxes have been cut from `before` to `after`.

    One that has lost all its boxes is no longer labelled, as it would look like an empty scene.
    """
    if "step" not in (before.dtype.names or ()):
        is_emptied = len(before) > 0 and len(after) == 0
        return False if is_emptied else labelled
    emptied = np.setdiff1d(before["step"], after["step"])
    return labelled & ~np.isin(np.arange(len(labelled)), emptied)


@dataclass(frozen=True)
class TimeAlignment(CountsFromSpan):
    """Shift the recording so that it starts at t = 0.

    All the streams of a stereo pair or a clip, and the times in the target, are shifted by the same amount.

    Args:
        kinds: What the parts of a target are. See `SpatialTransform`.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 2, 3], "y": [0, 1, 2, 3], "t": [0, 10, 20, 30], "p": [1, 0, 1, 0]})
    >>> TimeAlignment()(events[2:])["t"].tolist()
    [0, 10]
    """

    kinds: Kinds | None = kinds_field()
    version = 2
    _is_random = False
    _restarts_clock = True

    def steps(self) -> list[Step]:
        return [Step(timing.align, refusal=refuse_long_span)]

    def _on_times(self, times: np.ndarray, span: Span, row: int) -> np.ndarray:
        return times - span.first


@dataclass(frozen=True)
class TimeSkew(ChangesClock):
    """Make t into `t * coefficient + offset`, cut toward zero.

    With whole numbers it is exact. Otherwise it is computed in float64, which holds microseconds for 285 years.
    The times in a target change in the same way.

    Args:
        coefficient: The factor; 2 plays the recording at half its speed. A pair `(low, high)` is drawn from for each
            sample.
        offset: The shift, in microseconds. A pair `(low, high)` is drawn from for each sample.
        kinds: What the parts of a target are. See `SpatialTransform`.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 2, 3], "y": [0, 1, 2, 3], "t": [0, 10, 20, 30], "p": [1, 0, 1, 0]})
    >>> TimeSkew(2, offset=5)(events)["t"].tolist()
    [5, 25, 45, 65]
    """

    coefficient: PositiveOrRange
    offset: TimeOrRange = 0
    kinds: Kinds | None = kinds_field()
    version = 2
    _n_params = 2

    def steps(self) -> list[Step]:
        refusal = refusing_overflow(self.coefficient)
        whole = self._whole_numbers
        if whole is not None:
            return [Step(timing.scale_exactly, *whole, refusal=refusal)]
        return [Step(timing.scale, refusal=refusal)]

    def _drawing_steps(self) -> list[Step]:
        return [Step(timing.draw_numbers, *as_pair(self.coefficient), *as_pair(self.offset))]

    @property
    def _whole_numbers(self) -> tuple[int, int] | None:
        """The factor and the offset, if both are fixed integers. As parameters they would be rounded to floats."""
        if isinstance(self.coefficient, int) and isinstance(self.offset, int) and not self._draws_in_python():
            return self.coefficient, self.offset
        return None

    def _params_of(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        factors = table[:, 0]
        offsets = table[:, 1]
        return factors, offsets

    def _table_of(self, params: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        return super()._table_of(np.stack(params, 1))

    def _on_times(self, times: np.ndarray, params: tuple[np.ndarray, np.ndarray], row: int) -> np.ndarray:
        factors, offsets = params
        factor, offset = self._whole_numbers or (factors[row], offsets[row])
        return times * factor + offset


@dataclass(frozen=True)
class TimeJitter(EventTransform):
    """Move each event in time by a normal draw, rounded to nearest.

    Args:
        std: The standard deviation, in microseconds.
        clip_negative: Drop the events that the jitter takes below t = 0. Those that were there already stay.
        sort_timestamps: Sort the result. Our transforms sort their input anyway.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 2, 3], "y": [0, 1, 2, 3], "t": [0, 10, 20, 30], "p": [1, 0, 1, 0]})
    >>> len(TimeJitter(5, clip_negative=False)(events))
    4
    """

    std: Duration
    clip_negative: bool = True
    sort_timestamps: bool = False
    version = 2

    def steps(self) -> list[Step]:
        refusal = raising(f"A jitter with std={self.std:g} takes a time beyond the limit of ±2**62 µs.")
        steps = [Step(timing.jitter, self.std, bool(self.clip_negative), self._follows_tonic, refusal=refusal)]
        if self.sort_timestamps:
            steps.append(Step(control.sort))
        return steps

    @property
    def _unsorts(self) -> bool:  # type: ignore[override]
        return not self.sort_timestamps

    def _moves_times(self) -> bool:
        return True


@dataclass(frozen=True)
class RandomTimeReversal(CountsFromSpan):
    """With probability `p`, play events, frames or a clip backwards. Reversed events start at t = 0.

    `flip_polarities` also swaps ON and OFF, as a scene played backwards would. Polarity that came as −1/1 stays so.
    A clip's last window comes first, in its target too, and its padding stays at the end. A reversed window ends
    where it started, so the boxes at a window's end go to the step before, and `labelled` with them. Those at the
    clip's end are dropped.

    Args:
        p: The chance of a reversal, from 0 to 1.
        flip_polarities: Also swap ON and OFF, which in a voxel grid turns the signs.
        layout: What an array is, if it could be several things: `"frames"`, (T, P, ...); `"image"`, (P, ...);
            `"voxels"`, (K, ...) with ON counted up and OFF down; or `"histogram"`, as `ToStackedHistogram` gives.
        kinds: What the parts of the target are. Boxes and points with a field `t` follow, and other kinds are refused.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 0, 0, 0], "y": [0, 0, 0, 0], "t": [0, 10, 20, 90], "p": [1, 1, 1, 1]})
    >>> RandomTimeReversal(p=1)(events)[["t", "p"]].tolist()
    [(0, 0), (70, 0), (80, 0), (90, 0)]
    """

    p: Probability = 0.5
    flip_polarities: bool = True
    layout: ArrayLayout = field(default=None, kw_only=True, repr=False)
    kinds: Kinds | None = kinds_field()
    version = 3
    _tied_to_clock = KINDS
    _follows_if_timed = ("boxes", "xywh", "points")
    _keeps_sign = True
    #: The pipe's `sensor_size`, which says whether an array has rows of pixels.
    _pipe_sensor = None
    #: False if the pipe says that each window's times count from its own start.
    _pipe_keeps_clock = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.layout == "histogram" and not self.flip_polarities:
            raise ValueError(
                'layout="histogram" reverses time and polarity together, as they share an axis. To keep the '
                "polarities, put RandomTimeReversal before the histogram."
            )

    def steps(self) -> list[Step]:
        steps = [Step(timing.reverse, refusal=refuse_long_span)]
        if self.flip_polarities:
            steps.append(Step(timing.flip_polarities))
        return steps

    def on_target(self, target: Any, span: Span, row: int) -> Any:
        if not is_of_clip(target):
            return super().on_target(target, span, row)
        # Boxes that cannot follow are an error whatever was drawn.
        handed_on, last_time = self._with_boxes_handed_on(target)
        if span.last is None:
            span = span._replace(last=last_time)
        if not span.drawn[row]:
            return super().on_target(target, span, row)
        moved = super().on_target(handed_on, span, row)
        return reversal.reversed_target(moved, reversal.count_real_steps(target))

    def _with_boxes_handed_on(self, target: Any) -> tuple[Any, int | None]:
        """Return a clip's target with each box in the step that has it after a reversal, and where the clip ends.

        That needs boxes, and the edges of windows. Without them the target stays as it is, and the time is `None`.
        """

        def follows(part: Part) -> bool:
            return reversal.is_clips_boxes(part.value) and self._moves(part)

        arrays = [part.value for part in parts_of((None, target), *self._declarations) if follows(part)]
        if not arrays or not is_window_target(target):
            return target, None
        boxes = reversal.times_and_steps(arrays)
        windows = reversal.ClipWindows.of(target, boxes, self._pipe_keeps_clock)
        successors = windows.successors()

        def handed_on(part: Part) -> Any:
            return windows.handed_on(part.value, successors) if follows(part) else part.value

        moved = map_parts(handed_on, target, 1, *self._declarations)
        labelled = windows.labelled_after(target["labelled"], boxes, successors)
        return {**moved, "labelled": labelled}, windows.last_time

    def _drawing_steps(self) -> list[Step]:
        return [Step(timing.draw_whether, self.p)]

    def _fitted_to(self, facts: Facts) -> Self:
        fitted = super()._fitted_to(facts)
        if facts.windows is not None and not facts.windows.keeps_clock:
            fitted = fitted._but(_pipe_keeps_clock=False)
        return fitted if facts.sensor_size is None else fitted._but(_pipe_sensor=facts.sensor_size)

    def _reaches(self, sample: Any) -> bool:
        return super()._reaches(sample) or (is_of_clip(sample[1]) and not self._follows_tonic)

    def _on_raster(self, raster: np.ndarray) -> np.ndarray:
        return self._on_array(raster, reverses=self.draw(Draws()).item())

    def _on_array(self, array: np.ndarray, reverses: bool) -> np.ndarray:
        """Return a copy of a plain array, reversed or not. One of unclear layout is an error either way."""
        layout = self.layout or self._layout_of(array)
        if not reverses:
            return array.copy()
        return reversal.reversed_array(array, layout, self.flip_polarities)

    def _layout_of(self, array: np.ndarray) -> str:
        """Return the layout of an array, where none was given."""
        if self._follows_tonic:
            return "frames" if array.ndim == 4 or array.shape[1] <= 2 else "image"
        possible = reversal.possible_layouts(array, self._pipe_sensor)
        if possible == {"frames", "voxels"} and not self.flip_polarities:
            return "frames"  # Either has time first, and nothing else changes.
        if len(possible) != 1:
            raise EventError(
                f"RandomTimeReversal cannot tell where time and polarity are in an array of {array.dtype} and shape "
                f'{array.shape}. Put it before the representation, or pass layout="frames" for (T, P, ...), '
                'layout="image" for (P, ...), layout="voxels" for a grid of signed values or layout="histogram" for '
                "a stacked histogram."
            )
        return possible.pop()

    def _on_streams(self, data: Any, target: Any, span: Span, draws: Draws) -> Any:
        reverses = span.drawn.item()
        n_real_steps = reversal.count_real_steps(target) if is_of_clip(target) else None

        def on_stream(stream: Any) -> Any:
            if not is_frames(stream):
                return self._on_stream(stream, span, draws)
            if n_real_steps is None:
                return self._on_array(stream, reverses)
            # The first axis is that of a clip's steps.
            steps = [self._on_array(step, reverses) for step in stream]
            if reverses:
                steps = reversal.reversed_steps(steps, n_real_steps)
            return np.stack(steps)

        data = on_each_stream(on_stream, data)
        return reversal.with_clips_reversed(data, n_real_steps) if reverses else data

    def _moved_part(self, part: Part, span: Span, row: int) -> Any:
        are_frames = span.first is None
        if are_frames and (span.last is None or not reversal.is_clips_boxes(part.value)):
            raise EventError(
                f"RandomTimeReversal cannot move the times in {described(part.key)}, as frames do not say when they "
                f"end. Put it before the representation or, to leave those times, pass kinds={{{part.key!r}: None}}."
            )
        if not span.drawn[row]:
            return part.value
        moved = super()._moved_part(part, span, row)
        if part.has_timed_rows and moved.ndim == 1:
            return moved[::-1].copy()  # Rows that were in order of time stay so.
        return moved

    def _on_times(self, times: np.ndarray, span: Span, row: int) -> np.ndarray:
        return span.last - times


@dataclass(frozen=True)
class RandomFlipPolarity(EventTransform):
    """With probability `p`, swap ON and OFF in the **whole** recording. Polarity that came as −1/1 stays so.

    Args:
        p: The chance of a swap, from 0 to 1.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 2, 3], "y": [0, 1, 2, 3], "t": [0, 10, 20, 30], "p": [1, 0, 1, 0]})
    >>> RandomFlipPolarity(p=1)(events)["p"].tolist()
    [0, 1, 0, 1]
    """

    p: Probability = 0.5
    _n_params = 1
    _keeps_sign = True

    def steps(self) -> list[Step]:
        return [Step(timing.flip_polarities)]

    def _drawing_steps(self) -> list[Step]:
        return [Step(timing.draw_whether, self.p)]

    def _purpose(self) -> str:
        return "polarity"

    def _params_of(self, table: np.ndarray) -> np.ndarray:
        return table[:, timing.DRAWN] != 0


@dataclass(frozen=True)
class MergePolarities(EventTransform):
    """Set every polarity to 0.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 2, 3], "y": [0, 1, 2, 3], "t": [0, 10, 20, 30], "p": [1, 0, 1, 0]})
    >>> MergePolarities()(events)["p"].tolist()
    [0, 0, 0, 0]
    """

    _is_random = False

    def steps(self) -> list[Step]:
        return [Step(timing.merge_polarities)]


def shift_times(events: Events, offsets: np.ndarray) -> Events:
    """Add its own whole offset to each sample's times."""
    return events.edit(timing.shift_records, offsets, keeps_order=True, sensor=events.sorted().sensor)
