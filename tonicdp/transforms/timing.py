"""Transforms of time and polarity."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tonicdp._kernels import filters, moving
from tonicdp.batch import Draws, Events
from tonicdp.errors import EventError
from tonicdp.events import is_boxes
from tonicdp.transforms.arguments import (
    Duration,
    OptionalTime,
    PositiveOrRange,
    Share,
    TimeOrRange,
    drawn,
    for_each,
    happens,
)
from tonicdp.transforms.clocks import ChangesClock, CountsFromSpan, Span
from tonicdp.transforms.event_transform import EventTransform
from tonicdp.transforms.targets import STEP_KINDS, Kinds, Part, kinds_field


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

    min: float | None = 0
    max: float | None = None
    kinds: Kinds | None = kinds_field()
    version = 2
    _checks = {"min": OptionalTime, "max": OptionalTime}
    _tied_to_clock = (*STEP_KINDS, "flow")
    _is_random = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min is not None and self.max is not None and self.max < self.min:
            raise ValueError(f"max ({self.max}) must not be before min ({self.min}).")

    def on_events(self, events: Events, params: None, draws: Draws) -> Events:
        return events.keep(filters.between_times, *self._kept_times)

    def on_target(self, target: Any, params: None, row: int) -> Any:
        cut = super().on_target(target, params, row)
        if not isinstance(target, Mapping) or "labelled" not in target or not is_boxes(target.get("boxes")):
            return cut
        return cut | {"labelled": _still_labelled(target["labelled"], target["boxes"], cut["boxes"])}

    @property
    def _kept_times(self) -> tuple[int, int]:
        first = -(2**63) if self.min is None else math.ceil(self._arguments["min"])
        last = 2**63 - 1 if self.max is None else math.floor(self._arguments["max"])
        return first, last

    def _moves(self, part: Part) -> bool:
        return part.has_timed_rows and super()._moves(part)

    def _moved_part(self, part: Part, params: None, row: int) -> Any:
        first, last = self._kept_times
        rows = np.atleast_1d(part.value)
        return rows[(first <= rows["t"]) & (rows["t"] <= last)]


def _still_labelled(labelled: Any, before: np.ndarray, after: np.ndarray) -> Any:
    """A window, or a step of a clip, whose boxes are all cut off would otherwise look like an empty scene."""
    if "step" not in (before.dtype.names or ()):
        return False if len(before) and not len(after) else labelled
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

    def on_events(self, events: Events, span: Span | None, draws: Draws) -> Events:
        firsts = events.spans()[1] if span is None else for_each(len(events), span.first)
        return shift_times(events, -firsts)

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

    coefficient: float | Sequence[float]
    offset: float | Sequence[float] = 0
    kinds: Kinds | None = kinds_field()
    version = 2
    _checks = {"coefficient": PositiveOrRange, "offset": TimeOrRange}

    def draw(self, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
        return drawn(self._arguments["coefficient"], draws), drawn(self._arguments["offset"], draws)

    def on_events(self, events: Events, params: tuple[np.ndarray, np.ndarray], draws: Draws) -> Events:
        return scale_times(events, *params)

    def _on_times(self, times: np.ndarray, params: tuple[np.ndarray, np.ndarray], row: int) -> np.ndarray:
        factors, offsets = params
        return times * factors[row] + offsets[row]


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

    std: float
    clip_negative: bool = True
    sort_timestamps: bool = False
    version = 2
    _checks = {"std": Duration, "clip_negative": bool, "sort_timestamps": bool}

    def on_events(self, events: Events, params: None, draws: Draws) -> Events:
        normals = draws.normal(events.lengths)
        std = float(self.std)
        drops = bool(self.clip_negative)
        sensor = events.sorted().sensor
        if drops and not self._follows_tonic and (events.spans()[1] < 0).any():
            # The kernel would drop every negative time, so the choice is made here.
            times = events.buffer["t"]
            is_kept = (times < 0) | (times + np.rint(normals * std) >= 0)
            events.select(is_kept)
            normals = normals[is_kept]
            drops = False
        events.keep(moving.jitter_times, normals, events.offsets, std, drops, edits=True).assume(sensor=sensor)
        return events.sorted() if self.sort_timestamps else events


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

    p: float = 0.5
    _checks = {"p": Share}

    def draw(self, draws: Draws) -> np.ndarray:
        return happens(self._arguments["p"], draws.of_sequence("polarity"))

    def on_events(self, events: Events, flips: np.ndarray, draws: Draws) -> Events:
        return with_polarities(events, flips, came_signed(events))


@dataclass(frozen=True)
class MergePolarities(EventTransform):
    """Set every polarity to 0.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 2, 3], "y": [0, 1, 2, 3], "t": [0, 10, 20, 30], "p": [1, 0, 1, 0]})
    >>> MergePolarities()(events)["p"].tolist()
    [0, 0, 0, 0]
    """

    _is_random = False

    def on_events(self, events: Events, params: None, draws: Draws) -> Events:
        sensor = events.sorted().sensor
        return events.edit(moving.clear_polarities, keeps_order=True, sensor=sensor and (*sensor[:2], 1))


def scale_times(events: Events, factors: np.ndarray, offsets: np.ndarray) -> Events:
    """With whole numbers it is exact, and otherwise it cuts toward zero."""
    overflows = np.zeros(1)
    events.edit(moving.scale_times, factors, offsets, overflows, keeps_order=True, sensor=events.sorted().sensor)
    if factor := overflows.item():
        raise EventError(f"Multiplying the times by {factor:g} overflows int64. Apply TimeAlignment first.")
    return events


def shift_times(events: Events, offsets: np.ndarray) -> Events:
    return scale_times(events, for_each(len(events), 1), offsets)


def came_signed(events: Events) -> np.ndarray:
    """For each sample, whether OFF came as −1."""
    return np.zeros(len(events), bool) if events.is_sorted else events.extents()[:-1, 4] < 0


def with_polarities(events: Events, flips: np.ndarray, is_signed: np.ndarray) -> Events:
    """A flip answers in the convention that it was given."""
    is_plain, sensor = not is_signed.any(), events.sorted().sensor
    sensor = (*sensor[:2], max(sensor[2], 2)) if sensor and is_plain else None
    return events.edit(moving.write_polarities, flips, is_signed, keeps_order=is_plain, sensor=sensor)
