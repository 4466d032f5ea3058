"""Transforms of time and polarity."""

import functools
import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tonicdp._kernels.steps import control, dropping, timing
from tonicdp.batch import Events
from tonicdp.batch.program import Refusal, Step
from tonicdp.events import is_boxes
from tonicdp.transforms.arguments import Duration, OptionalTime, PositiveOrRange, Share, TimeOrRange
from tonicdp.transforms.checking import refuse
from tonicdp.transforms.clocks import ChangesClock, CountsFromSpan, Span, refuse_long_span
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

    def steps(self) -> list[Step]:
        return [Step(dropping.keep_between, *self._kept_times)]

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

    coefficient: float | Sequence[float]
    offset: float | Sequence[float] = 0
    kinds: Kinds | None = kinds_field()
    version = 2
    _checks = {"coefficient": PositiveOrRange, "offset": TimeOrRange}
    _n_params = 2

    def steps(self) -> list[Step]:
        refusal = refusing_overflow(self._arguments["coefficient"])
        if whole := self._whole_numbers:
            return [Step(timing.scale_exactly, *whole, refusal=refusal)]
        return [Step(timing.scale, refusal=refusal)]

    def _drawing_steps(self) -> list[Step]:
        return [Step(timing.draw_numbers, *ends(self._arguments["coefficient"]), *ends(self._arguments["offset"]))]

    @property
    def _whole_numbers(self) -> tuple[int, int] | None:
        """The factor and the offset, if both are fixed integers. As parameters they would be rounded to floats."""
        pair = self._arguments["coefficient"], self._arguments["offset"]
        are_whole = all(isinstance(value, numbers.Integral) for value in pair)
        return pair if are_whole and not self._draws_in_python() else None

    def _params_of(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return table[:, 0], table[:, 1]

    def _table_of(self, params: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        return super()._table_of(np.stack(params, 1))

    def _on_times(self, times: np.ndarray, params: tuple[np.ndarray, np.ndarray], row: int) -> np.ndarray:
        factor, offset = self._whole_numbers or (params[0][row], params[1][row])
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

    std: float
    clip_negative: bool = True
    sort_timestamps: bool = False
    version = 2
    _checks = {"std": Duration, "clip_negative": bool, "sort_timestamps": bool}

    def steps(self) -> list[Step]:
        std = self._arguments["std"]
        refusal = functools.partial(refuse, f"A jitter with std={std:g} takes a time beyond the limit of ±2**62 µs.")
        jitter = Step(timing.jitter, std, bool(self.clip_negative), self._follows_tonic, refusal=refusal)
        return [jitter, Step(control.sort)] if self.sort_timestamps else [jitter]

    @property
    def _unsorts(self) -> bool:  # type: ignore[override]
        return not self.sort_timestamps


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
    _n_params = 1
    _keeps_sign = True

    def steps(self) -> list[Step]:
        return [Step(timing.flip_polarities)]

    def _drawing_steps(self) -> list[Step]:
        return [Step(timing.draw_whether, self._arguments["p"])]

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


def ends(value: float | tuple[float, float]) -> tuple[float, float]:
    """A number or a range, as the range that a step draws from. A step draws nothing if the ends are equal."""
    return value if isinstance(value, tuple) else (value, value)


def refusing_overflow(factor: float | tuple[float, float]) -> Refusal:
    """For a step that multiplies the times by this factor, or by one from this range."""
    amount = f"up to {factor[1]:g}" if isinstance(factor, tuple) else f"{factor:g}"
    return functools.partial(refuse, f"Multiplying the times by {amount} overflows int64. Apply TimeAlignment first.")


def shift_times(events: Events, offsets: np.ndarray) -> Events:
    """Add its own whole offset to each sample's times."""
    return events.edit(timing.shift_records, offsets, keeps_order=True, sensor=events.sorted().sensor)
