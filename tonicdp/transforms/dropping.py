"""Transforms that drop events."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Self

import numpy as np

from tonicdp._base.checks import SensorSize
from tonicdp._base.random import rng
from tonicdp._kernels.steps import dropping, filters
from tonicdp.batch import Draws, Events, offsets_of
from tonicdp.batch.program import Step
from tonicdp.errors import EventError
from tonicdp.transforms.arguments import (
    DropStyle,
    OptionalPixels,
    OptionalPositive,
    OptionalSensor,
    Sensor,
    Share,
    ShareOrRange,
)
from tonicdp.transforms.checking import require_few_pixels, within, within_own
from tonicdp.transforms.event_transform import EventTransform
from tonicdp.transforms.facts import FROM_PIPE, Facts
from tonicdp.transforms.timing import ends


@dataclass(frozen=True)
class DropEvent(EventTransform):
    """Drop exactly the share `p` of the events, rounded to nearest and chosen at random.

    Args:
        p: The share to drop, from 0 to 1. A pair `(low, high)` is drawn from for each sample.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 2, 3], "y": [0, 1, 2, 3], "t": [0, 10, 20, 30], "p": [1, 0, 1, 0]})
    >>> len(DropEvent(0.25)(events))
    3
    """

    p: float | Sequence[float]
    _checks = {"p": ShareOrRange}

    def steps(self) -> list[Step]:
        return [Step(dropping.drop_share, *ends(self._arguments["p"]))]


@dataclass(frozen=True)
class DropEventByTime(EventTransform):
    """Drop a random stretch that lasts `duration_ratio` of the recording.

    Args:
        duration_ratio: The stretch's share of the recording, from 0 to 1. A pair `(low, high)` is drawn from for each
            sample.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 2, 3], "y": [0, 1, 2, 3], "t": [0, 10, 20, 30], "p": [1, 0, 1, 0]})
    >>> len(DropEventByTime(0.5)(events)) < 4
    True
    """

    duration_ratio: float | Sequence[float] = 0.2
    _checks = {"duration_ratio": ShareOrRange}

    def steps(self) -> list[Step]:
        return [Step(dropping.drop_stretch, *ends(self._arguments["duration_ratio"]))]


@dataclass(frozen=True)
class DropEventByArea(EventTransform):
    """Drop a random box. `area_ratio` scales each **side** of the sensor.

    Args:
        sensor_size: (width, height, polarities). By default it is the pipe's. `None` is the smallest that holds each
            recording.
        area_ratio: The box's sides as a share of the sensor's, from 0 to 1. A pair `(low, high)` is drawn from for each
            sample.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 2, 3], "y": [0, 1, 2, 3], "t": [0, 10, 20, 30], "p": [1, 0, 1, 0]})
    >>> len(DropEventByArea((4, 4, 2), 0.25)(events)) in (3, 4)  # The box is one pixel.
    True
    """

    sensor_size: SensorSize | None = FROM_PIPE
    area_ratio: float | Sequence[float] = 0.2
    _checks = {"sensor_size": OptionalSensor, "area_ratio": ShareOrRange}
    _is_geometric = True

    def steps(self) -> list[Step]:
        drop = Step(dropping.drop_area, *_sides(self.sensor_size), *ends(self._arguments["area_ratio"]))
        return [*within_own(self.sensor_size), drop]


@dataclass(frozen=True)
class DropOffSensor(EventTransform):
    """Drop the events whose pixel is not on the sensor, such as the few strays in a published recording.

    Args:
        sensor_size: (width, height, polarities). By default it is the pipe's.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [3, 4], "y": [0, 0], "t": [0, 1], "p": [1, 1]})
    >>> DropOffSensor((4, 4, 2))(events).tolist()
    [(3, 0, 0, 1)]
    """

    sensor_size: SensorSize = FROM_PIPE
    _checks = {"sensor_size": Sensor}
    _is_random = False
    look_back_us = 0

    def steps(self) -> list[Step]:
        return [Step(dropping.drop_off_sensor, *self.sensor_size[:2])]


@dataclass(frozen=True)
class EventDrop(EventTransform):
    """With equal chances do nothing, or drop by time, by area or at random (Gu, Sng, Hu and Yu, 2021).

    Args:
        sensor_size: (width, height, polarities). By default it is the pipe's. `None` is the smallest that holds each
            recording.
        style: `"tonic"` drops a box, and a stretch within the recording. `"authors"` follows the authors' code, which
            is stronger by area and weaker by time: it drops the box's whole columns and rows, and lets the stretch
            start anywhere from time 0 on and run past the end. It never drops everything.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 2, 3], "y": [0, 1, 2, 3], "t": [0, 10, 20, 30], "p": [1, 0, 1, 0]})
    >>> len(EventDrop((4, 4, 2))(events)) <= 4
    True
    """

    sensor_size: SensorSize | None = FROM_PIPE
    _: KW_ONLY
    style: str = "tonic"
    _checks = {"sensor_size": OptionalSensor, "style": DropStyle}
    _is_geometric = True

    def steps(self) -> list[Step]:
        drop = Step(dropping.event_drop, *_sides(self.sensor_size), self.style == "authors")
        return [*within_own(self.sensor_size), drop]


@dataclass(frozen=True)
class DropPixel(EventTransform):
    """Drop pixels from events, or zero them in a raster.

    Args:
        coordinates: The (x, y) of each pixel to drop, such as `recording.hot_pixels()`. It may be empty.
        hot_pixel_frequency: Also drop pixels that fire more often than this, in Hz. For a raster it is a count. A
            sample so short that a single event exceeds this rate is refused.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 2, 3], "y": [0, 1, 2, 3], "t": [0, 10, 20, 30], "p": [1, 0, 1, 0]})
    >>> DropPixel([(1, 1)])(events)["x"].tolist()
    [0, 2, 3]
    """

    coordinates: Sequence[Sequence[int]] | None = None
    hot_pixel_frequency: float | None = None
    _checks = {"coordinates": OptionalPixels, "hot_pixel_frequency": OptionalPositive}
    _is_random = False
    #: Whether the pipe says that the sensor has one row.
    _is_on_line = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.coordinates is None and self.hot_pixel_frequency is None:
            raise ValueError("Give coordinates, hot_pixel_frequency or both.")

    @property
    def look_back_us(self) -> float:
        """A pixel's rate is that of the whole recording."""
        return 0 if self.hot_pixel_frequency is None else math.inf

    def steps(self) -> list[Step]:
        listed = self._listed()
        hertz = self._arguments["hot_pixel_frequency"] or 0
        return [Step(filters.drop_pixels, listed, len(listed), hertz, not self._follows_tonic, refusal=self._refuse)]

    def _refuse(self, events: np.ndarray) -> None:
        if self.hot_pixel_frequency and not self._follows_tonic:
            _require_rates(events, float(self.hot_pixel_frequency))
        require_few_pixels(events)

    def _fitted_to(self, facts: Facts) -> Self:
        return self._but(_is_on_line=True) if _is_line(facts.sensor_size) and not self._follows_tonic else self

    def _on_raster(self, raster: np.ndarray) -> np.ndarray:
        plane = _plane_of(raster, self._is_on_line)
        dropped = np.zeros(plane, bool)
        if self.hot_pixel_frequency:
            dropped = raster.reshape(-1, *plane).sum(axis=0) > self.hot_pixel_frequency
        listed = self._listed()
        x, y = listed[(listed < dropped.shape[::-1]).all(axis=1)].T
        dropped[y, x] = True
        return _without_pixels(raster, dropped)

    def _listed(self) -> np.ndarray:
        return np.array(self.coordinates or (), np.int64).reshape(-1, 2)


@dataclass(frozen=True)
class RandomDropPixel(EventTransform):
    """Drop each pixel with probability `p`, from events or from a raster.

    Args:
        p: The chance that a pixel is dropped, from 0 to 1.
        sensor_size: (width, height, polarities). By default it is the pipe's. `None` is the smallest that holds each
            recording.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 2, 3], "y": [0, 1, 2, 3], "t": [0, 10, 20, 30], "p": [1, 0, 1, 0]})
    >>> len(RandomDropPixel(1, (4, 4, 2))(events))
    0
    """

    p: float
    sensor_size: SensorSize | None = FROM_PIPE
    _checks = {"p": Share, "sensor_size": OptionalSensor}

    def __post_init__(self) -> None:
        if self.sensor_size is FROM_PIPE:
            self._set(sensor_size=None, _wants_size=True)
        super().__post_init__()

    def steps(self) -> list[Step]:
        return [*within(self.sensor_size), Step(dropping.drop_pixels_by_chance, self._arguments["p"])]

    def _on_raster(self, raster: np.ndarray) -> np.ndarray:
        plane = _plane_of(raster, _is_line(self.sensor_size) and not self._follows_tonic)
        return _without_pixels(raster, rng().random(plane) < self._arguments["p"])


def choose(events: Events, counts: np.ndarray, draws: Draws, rows: np.ndarray | None) -> Events:
    """Keep `counts` events at random, in the samples that `rows` marks or else in all."""
    if rows is None or rows.all():
        return events.select(draws.choose(events.offsets, counts))
    mask, lengths = np.ones(len(events.buffer), bool), events.lengths
    mask[rows.repeat(lengths)] = draws[rows].choose(offsets_of(lengths[rows]), counts[rows])
    return events.select(mask)


def _sides(sensor_size: SensorSize | None) -> tuple[int, int]:
    """The width and height. To a step, zeros stand for the smallest sensor that holds each recording."""
    return (0, 0) if sensor_size is None else sensor_size[:2]


def _require_rates(events: np.ndarray, hertz: float) -> None:
    """Refuse a sample in which every pixel that fires would count as hot. One with no duration has no rates at all."""
    duration = int(np.ptp(events["t"]))
    if duration and hertz * duration * 1e-6 < 1:
        raise EventError(
            f"A sample lasts {duration:,} µs, so a single event exceeds hot_pixel_frequency={hertz:g} Hz, and all "
            "its events would be dropped. Find the hot pixels once in a whole recording, and pass them: "
            "DropPixel(recording.hot_pixels()). Otherwise raise hot_pixel_frequency."
        )


def _is_line(sensor_size: SensorSize | None) -> bool:
    return sensor_size is not None and sensor_size[1] == 1


def _plane_of(raster: np.ndarray, is_line: bool) -> tuple[int, ...]:
    """The height and width. The frames of a sensor with one row have their polarities where others have rows."""
    return (1, raster.shape[-1]) if is_line else raster.shape[-2:]


def _without_pixels(raster: np.ndarray, dropped: np.ndarray) -> np.ndarray:
    result = raster.copy()
    result[..., np.broadcast_to(dropped, raster.shape[-2:])] = 0
    return result
