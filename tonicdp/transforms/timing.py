"""Transforms of time and polarity."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tonicdp._kernels import filters, moving
from tonicdp.batch import Draws, Events
from tonicdp.errors import EventError
from tonicdp.transforms.arguments import (
    NotNegative,
    NumberOrRange,
    OptionalNumber,
    PositiveOrRange,
    Share,
    drawn,
    for_each,
    happens,
)
from tonicdp.transforms.event_transform import EventTransform
from tonicdp.transforms.targets import ChangesView, Kinds, kinds_field


@dataclass(frozen=True)
class CropTime(EventTransform):
    """Keep the events from `min` to `max` microseconds, **both included**. Times are not shifted.

    Args:
        min: The earliest time to keep, in microseconds.
        max: The latest time to keep, in microseconds; by default there is none.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 2, 3], "y": [0, 1, 2, 3], "t": [0, 10, 20, 30], "p": [1, 0, 1, 0]})
    >>> CropTime(10, 20)(events)["t"].tolist()
    [10, 20]
    """

    min: float | None = 0
    max: float | None = None
    _checks = {"min": OptionalNumber, "max": OptionalNumber}
    _is_random = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min is not None and self.max is not None and self.max < self.min:
            raise ValueError(f"max ({self.max}) must not be before min ({self.min}).")

    def on_events(self, events: Events, params: None, draws: Draws) -> Events:
        first = -(2**63) if self.min is None else math.ceil(self._arguments["min"])
        last = 2**63 - 1 if self.max is None else math.floor(self._arguments["max"])
        return events.keep(filters.between_times, first, last)


@dataclass(frozen=True)
class TimeAlignment(EventTransform):
    """Shift the recording so that it starts at t = 0.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 2, 3], "y": [0, 1, 2, 3], "t": [0, 10, 20, 30], "p": [1, 0, 1, 0]})
    >>> TimeAlignment()(events[2:])["t"].tolist()
    [0, 10]
    """

    _is_random = False
    _restarts_clock = True

    def on_events(self, events: Events, params: None, draws: Draws) -> Events:
        return shift_times(events, -events.spans()[1])


@dataclass(frozen=True)
class TimeSkew(EventTransform):
    """Make t into `t * coefficient + offset`, cut toward zero.

    With whole numbers it is exact. Otherwise it is computed in float64, which holds microseconds for 285 years.

    Args:
        coefficient: The factor; 2 plays the recording at half its speed. A pair `(low, high)` is drawn from for each
            sample.
        offset: The shift, in microseconds. A pair `(low, high)` is drawn from for each sample.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 2, 3], "y": [0, 1, 2, 3], "t": [0, 10, 20, 30], "p": [1, 0, 1, 0]})
    >>> TimeSkew(2, offset=5)(events)["t"].tolist()
    [5, 25, 45, 65]
    """

    coefficient: float | Sequence[float]
    offset: float | Sequence[float] = 0
    _checks = {"coefficient": PositiveOrRange, "offset": NumberOrRange}

    def draw(self, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
        return drawn(self._arguments["coefficient"], draws), drawn(self._arguments["offset"], draws)

    def on_events(self, events: Events, params: tuple[np.ndarray, np.ndarray], draws: Draws) -> Events:
        return scale_times(events, *params)


@dataclass(frozen=True)
class TimeJitter(EventTransform):
    """Move each event in time by a normal draw, rounded to nearest.

    Args:
        std: The standard deviation, in microseconds.
        clip_negative: Drop events that end up before t = 0.
        sort_timestamps: Sort the result. Our transforms sort their input anyway.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 2, 3], "y": [0, 1, 2, 3], "t": [0, 10, 20, 30], "p": [1, 0, 1, 0]})
    >>> len(TimeJitter(5, clip_negative=False)(events))
    4
    """

    std: float
    clip_negative: bool = True
    sort_timestamps: bool = False
    _checks = {"std": NotNegative, "clip_negative": bool, "sort_timestamps": bool}

    def on_events(self, events: Events, params: None, draws: Draws) -> Events:
        steps = draws.normal(events.lengths), events.offsets, float(self.std)
        sensor = events.sorted().sensor
        events.keep(moving.jitter_times, *steps, bool(self.clip_negative), edits=True).assume(sensor=sensor)
        return events.sorted() if self.sort_timestamps else events


@dataclass(frozen=True)
class RandomTimeReversal(ChangesView):
    """With probability `p`, play events or a raster backwards. Reversed events start at t = 0.

    `flip_polarities` also swaps ON and OFF, as a scene played backwards would. Polarity that came as −1/1 stays so.

    Args:
        p: The chance of a reversal, from 0 to 1.
        flip_polarities: Also swap ON and OFF.
        kinds: What the parts of the target are. See `SpatialTransform`.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 0, 0, 0], "y": [0, 0, 0, 0], "t": [0, 10, 20, 90], "p": [1, 1, 1, 1]})
    >>> RandomTimeReversal(p=1)(events)[["t", "p"]].tolist()
    [(0, 0), (70, 0), (80, 0), (90, 0)]
    """

    p: float = 0.5
    flip_polarities: bool = True
    kinds: Kinds | None = kinds_field()
    _checks = {"p": Share, "flip_polarities": bool}

    def draw(self, draws: Draws) -> np.ndarray:
        return happens(self._arguments["p"], draws)

    def on_events(self, events: Events, reverses: np.ndarray, draws: Draws) -> Events:
        is_signed = _is_signed(events)
        events.reverse(reverses).edit(moving.reverse_times, reverses, keeps_order=True, sensor=events.sensor)
        return _with_polarities(events, reverses & bool(self.flip_polarities), is_signed)

    def _on_raster(self, raster: np.ndarray) -> np.ndarray:
        # Of three axes, (T, P, W) has at most two polarities where (P, H, W) has its rows.
        has_time = raster.ndim == 4 or raster.shape[1] <= 2
        axes = (0,) * has_time + (int(has_time),) * self.flip_polarities
        return np.flip(raster, axes if self.draw(Draws()).item() else ()).copy()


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
        return _with_polarities(events, flips, _is_signed(events))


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


def _is_signed(events: Events) -> np.ndarray:
    """For each sample, whether OFF came as −1."""
    return np.zeros(len(events), bool) if events.is_sorted else events.extents()[:-1, 4] < 0


def _with_polarities(events: Events, flips: np.ndarray, is_signed: np.ndarray) -> Events:
    """A flip answers in the convention that it was given."""
    is_plain, sensor = not is_signed.any(), events.sorted().sensor
    sensor = (*sensor[:2], max(sensor[2], 2)) if sensor and is_plain else None
    return events.edit(moving.write_polarities, flips, is_signed, keeps_order=is_plain, sensor=sensor)
