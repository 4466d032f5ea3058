"""Transforms that drop events."""

import math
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
    Probability,
    Sensor,
    ShareOrRange,
    as_pair,
)
from tonicdp.transforms.event_checks import require_few_pixels, within, within_own
from tonicdp.transforms.event_transform import EventTransform
from tonicdp.transforms.facts import FROM_PIPE, Facts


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

    p: ShareOrRange

    def steps(self) -> list[Step]:
        return [Step(dropping.drop_share, *as_pair(self.p))]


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

    duration_ratio: ShareOrRange = 0.2

    def steps(self) -> list[Step]:
        return [Step(dropping.drop_stretch, *as_pair(self.duration_ratio))]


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

    sensor_size: OptionalSensor = FROM_PIPE
    area_ratio: ShareOrRange = 0.2
    _is_geometric = True

    def steps(self) -> list[Step]:
        drop = Step(dropping.drop_area, *_sides(self.sensor_size), *as_pair(self.area_ratio))
        return [*within_own(self.sensor_size), drop]


@dataclass(frozen=True)
class DropOffSensor(EventTransform):
    """Drop the events whose pixel is not on the sensor, as a few are in some published recordings.

    Args:
        sensor_size: (width, height, polarities). By default it is the pipe's.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [3, 4], "y": [0, 0], "t": [0, 1], "p": [1, 1]})
    >>> DropOffSensor((4, 4, 2))(events).tolist()
    [(3, 0, 0, 1)]
    """

    sensor_size: Sensor = FROM_PIPE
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

    sensor_size: OptionalSensor = FROM_PIPE
    _: KW_ONLY
    style: DropStyle = "tonic"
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

    coordinates: OptionalPixels = None
    hot_pixel_frequency: OptionalPositive = None
    _is_random = False
    #: Whether the pipe says that the sensor has one row.
    _is_on_line = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.coordinates is None and self.hot_pixel_frequency is None:
            raise ValueError("Give coordinates, hot_pixel_frequency or both.")

    @property
    def look_back_us(self) -> float:
        """The look-back: none for listed pixels, but a pixel's rate is that of the whole recording."""
        return 0 if self.hot_pixel_frequency is None else math.inf

    def steps(self) -> list[Step]:
        listed = self._listed_pixels()
        hertz = self.hot_pixel_frequency or 0
        refuses_short_samples = not self._follows_tonic
        return [Step(filters.drop_pixels, listed, len(listed), hertz, refuses_short_samples, refusal=self._refuse)]

    def _refuse(self, events: np.ndarray) -> None:
        """Raise the error for events that the compiled step has refused."""
        if self.hot_pixel_frequency and not self._follows_tonic:
            _require_long_enough(events, float(self.hot_pixel_frequency))
        require_few_pixels(events)

    def _fitted_to(self, facts: Facts) -> Self:
        if _has_one_row(facts.sensor_size) and not self._follows_tonic:
            return self._but(_is_on_line=True)
        return self

    def _on_raster(self, raster: np.ndarray) -> np.ndarray:
        height, width = _height_and_width(raster, self._is_on_line)
        if self.hot_pixel_frequency:
            dropped = raster.reshape(-1, height, width).sum(axis=0) > self.hot_pixel_frequency
        else:
            dropped = np.zeros((height, width), bool)
        x, y = self._listed_pixels().T
        is_inside = (x < width) & (y < height)
        dropped[y[is_inside], x[is_inside]] = True
        return _without_pixels(raster, dropped)

    def _listed_pixels(self) -> np.ndarray:
        """Return `coordinates` as an (N, 2) array."""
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

    p: Probability
    sensor_size: OptionalSensor = FROM_PIPE

    def __post_init__(self) -> None:
        if self.sensor_size is FROM_PIPE:
            self._set(sensor_size=None, _wants_size=True)
        super().__post_init__()

    def steps(self) -> list[Step]:
        return [*within(self.sensor_size), Step(dropping.drop_pixels_by_chance, self.p)]

    def _on_raster(self, raster: np.ndarray) -> np.ndarray:
        plane = _height_and_width(raster, _has_one_row(self.sensor_size) and not self._follows_tonic)
        return _without_pixels(raster, rng().random(plane) < self.p)


def choose(events: Events, counts: np.ndarray, draws: Draws, rows: np.ndarray | None) -> Events:
    """Keep `counts` events at random, in the samples that `rows` marks or else in all."""
    if rows is None or rows.all():
        return events.select(draws.choose(events.offsets, counts))
    lengths = events.lengths
    is_kept = np.ones(len(events.buffer), bool)
    is_kept[rows.repeat(lengths)] = draws[rows].choose(offsets_of(lengths[rows]), counts[rows])
    return events.select(is_kept)


def _sides(sensor_size: SensorSize | None) -> tuple[int, int]:
    """Return the width and height for a step, to which zeros are the smallest sensor that holds each recording."""
    return (0, 0) if sensor_size is None else sensor_size[:2]


def _require_long_enough(events: np.ndarray, hertz: float) -> None:
    """Refuse a sample in which every pixel that fires would count as hot. One with no duration has no rates at all."""
    duration = int(np.ptp(events["t"]))
    if duration and hertz * duration * 1e-6 < 1:
        raise EventError(
            f"A sample lasts {duration:,} µs, so a single event exceeds hot_pixel_frequency={hertz:g} Hz, and all "
            "its events would be dropped. Find the hot pixels once in a whole recording, and pass them: "
            "DropPixel(recording.hot_pixels()). Otherwise raise hot_pixel_frequency."
        )


def _has_one_row(sensor_size: SensorSize | None) -> bool:
    return sensor_size is not None and sensor_size[1] == 1


def _height_and_width(raster: np.ndarray, has_one_row: bool) -> tuple[int, ...]:
    """Return the sensor's height and width. Frames of one row have their polarities where others have rows."""
    return (1, raster.shape[-1]) if has_one_row else raster.shape[-2:]


def _without_pixels(raster: np.ndarray, dropped: np.ndarray) -> np.ndarray:
    """Return a copy of the raster, with zeros at the dropped pixels."""
    result = raster.copy()
    result[..., np.broadcast_to(dropped, raster.shape[-2:])] = 0
    return result
