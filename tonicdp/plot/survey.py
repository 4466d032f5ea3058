"""Counting a long recording's events by time and by pixel, in one pass and in bounded memory."""

import dataclasses
import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from tonicdp._base import checks
from tonicdp._base.checks import SensorSize
from tonicdp.errors import EventError, LimitError
from tonicdp.events import has_rows, validate_events
from tonicdp.io import Recording
from tonicdp.io.recordings.recording import parts_between

#: The time that a panel of a recording holds by default, unless that leaves it nearly blank.
_PANEL_US = 30_000
#: A panel is nearly blank with fewer events than this share of the pixels that have any, or than the number below.
_PANEL_SHARE_OF_PIXELS = 0.1
_PLENTY_OF_EVENTS = 2_000
_SMALL_SHARE_OF_SENSOR = 0.1
_EVENTS_PER_BIN = 50
_FEWEST_BINS = 20
_MOST_BINS = 600
_MOST_PIXELS = 2**25


@dataclasses.dataclass(frozen=True)
class Stretch:
    """A stretch of a recording or of sorted events, from `start` to before `end`."""

    data: Any
    start: int
    end: int

    def parts(self, start: int, end: int) -> Iterable[np.ndarray]:
        """Return the events from `start` to before `end`, in parts that fit in memory."""
        if isinstance(self.data, Recording):
            return parts_between(self.data, start, end)
        return [self.between(start, end)]

    def between(self, start: int, end: int) -> np.ndarray:
        """Return the events from `start` to before `end`, all at once."""
        if isinstance(self.data, Recording):
            return self.data.between(start, end)
        first, stop = self.data["t"].searchsorted([start, end])
        return self.data[first:stop]


def stretch_of(data: Any, start_us: int | None = None, end_us: int | None = None) -> Stretch:
    """Return the part of a time range that a recording or some events cover. It lasts at least 1 us."""
    if isinstance(data, Recording):
        first, stop = data.time_range
    else:
        data, _ = validate_events(data)
        first = data["t"].item(0) if len(data) else 0
        stop = data["t"].item(-1) + 1 if len(data) else 0
    start = first if start_us is None else math.ceil(checks.number("start_us", start_us))
    end = stop if end_us is None else math.ceil(checks.number("end_us", end_us))
    is_chosen = start_us is not None or end_us is not None
    if is_chosen and max(start, first) >= min(end, stop):
        raise ValueError(
            f"From {start:,} to {end:,} us there is nothing to draw, as the events run from {first:,} to {stop:,} us. "
            "Choose a stretch within that."
        )
    return Stretch(data, max(start, first), max(min(end, stop), first + 1))


class Survey:
    """The counts of a stretch's events, by time and by pixel.

    Args:
        stretch: What to count.
        sensor_size: By default the recording's. The counts grow to hold events beyond it.

    Attributes:
        edges: The edges of the bins of time.
        by_time: The counts of OFF and ON in each bin, as (bins, 2).
        by_pixel: The count at each pixel, as (H, W). For a one-dimensional sensor it has a row for each bin.
        has_rows: Whether the sensor has two dimensions.
    """

    def __init__(self, stretch: Stretch, sensor_size: SensorSize | None) -> None:
        if sensor_size is None:
            sensor_size = getattr(stretch.data, "sensor_size", None)
        width, height, _ = (1, 1, 2) if sensor_size is None else checks.sensor_size(sensor_size)
        n_bins = min(max(len(stretch.data) // _EVENTS_PER_BIN, _FEWEST_BINS), _MOST_BINS)
        bin_us = (stretch.end - stretch.start + n_bins - 1) // n_bins

        self.stretch = stretch
        self.edges = np.append(np.arange(stretch.start, stretch.end, bin_us), stretch.end)
        self.by_time = np.zeros((len(self.edges) - 1, 2), np.int64)
        self.by_pixel = _grown(np.zeros((0, 0), np.int64), height, width)
        self.has_rows = True
        #: The time of each bin's first event, or the stretch's end if it has none.
        self._first_times = np.full(len(self.by_time), stretch.end)
        with tqdm(desc="Counting", unit=" events", unit_scale=True, delay=1, disable=None, leave=False) as progress:
            for part in stretch.parts(stretch.start, stretch.end):
                if len(part) > 0:
                    self._add(part)
                    progress.update(len(part))

    def _add(self, part: np.ndarray) -> None:
        events, extent = validate_events(part)
        if min(extent.min_x, extent.min_y) < 0:
            raise EventError("An event has a negative x or y. Drop such events with DropOffSensor(sensor_size).")
        bounds = events["t"].searchsorted(self.edges)
        counts = np.diff(bounds)
        on_before = np.append(0, np.cumsum(events["p"] > 0))
        on_counts = np.diff(on_before[bounds])
        self.by_time += np.stack([counts - on_counts, on_counts], axis=1)
        filled = np.flatnonzero(counts)
        np.minimum.at(self._first_times, filled, events["t"][bounds[filled]])

        self.has_rows = has_rows(events)
        if self.has_rows:
            rows = events["y"]
            height = extent.max_y + 1
        else:
            rows = np.arange(len(counts)).repeat(counts)
            height = len(counts)
        self.by_pixel = _grown(self.by_pixel, height, extent.max_x + 1)
        np.add.at(self.by_pixel.reshape(-1), rows * self.by_pixel.shape[1] + events["x"], 1)

    def windows(self, count: int, window_us: int | None = None) -> list[tuple[int, int]]:
        """Return a window in each of `count` equal shares of the time.

        It lies in the share's middle. If it would be nearly blank there, it goes to the share's busiest bin and,
        unless `window_us` fixes its length, grows until it has enough events or fills the share.
        """
        duration = self.stretch.end - self.stretch.start
        bounds = [self.stretch.start + duration * share // count for share in range(count + 1)]
        wanted = min(math.ceil(_PANEL_SHARE_OF_PIXELS * np.count_nonzero(self.by_pixel)), _PLENTY_OF_EVENTS)
        return [self._window_in(low, high, window_us, wanted) for low, high in itertools.pairwise(bounds)]

    def _window_in(self, low: int, high: int, window_us: int | None, wanted: int) -> tuple[int, int]:
        """Return the window of the share from `low` to `high`, which should hold `wanted` events."""
        length = min(window_us or _PANEL_US, high - low)
        start = (low + high - length) // 2
        if self._count(start, start + length) >= wanted:
            return start, start + length

        is_in_share = (self._first_times >= low) & (self._first_times < high)
        totals = np.where(is_in_share, self.by_time.sum(axis=1), 0)
        busiest = self._first_times.item(totals.argmax()) if totals.any() else start
        while True:
            start = min(busiest, high - length)
            may_grow = window_us is None and length < high - low
            if not may_grow or self._count(start, start + length) >= wanted:
                return start, start + length
            length = min(2 * length, high - low)

    def _count(self, start: int, end: int) -> int:
        return sum(len(part) for part in self.stretch.parts(start, end))

    def active_area(self) -> tuple[slice, slice]:
        """Return the rows and columns that hold all events if they are a small part of the sensor, and else all."""
        height, width = self.by_pixel.shape
        rows = np.flatnonzero(self.by_pixel.any(axis=1))
        columns = np.flatnonzero(self.by_pixel.any(axis=0))
        if len(rows) == 0 or (np.ptp(rows) + 1) * (np.ptp(columns) + 1) > _SMALL_SHARE_OF_SENSOR * height * width:
            return slice(0, height), slice(0, width)
        return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)

    def panels(self, count: int, window_us: int | None = None) -> tuple[np.ndarray, list[str]]:
        """Return ON minus OFF in each of the `windows`, as (count, H, W), and a title for each."""
        if not self.has_rows:
            raise ValueError("These events have no y. Draw them with overview or spike_raster.")
        windows = self.windows(count, window_us)
        images = np.zeros((count, *self.by_pixel.shape), np.float32)
        for image, (start, end) in zip(images, windows, strict=True):
            for part in self.stretch.parts(start, end):
                signs = np.where(part["p"] > 0, np.float32(1), np.float32(-1))
                np.add.at(image.reshape(-1), part["y"] * image.shape[1] + part["x"], signs)
        return images, [_title(start, end) for start, end in windows]


def _grown(counts: np.ndarray, height: int, width: int) -> np.ndarray:
    """Return `counts`, padded with zeros to at least this size."""
    old_height, old_width = counts.shape
    height = max(height, old_height)
    width = max(width, old_width)
    if height * width > _MOST_PIXELS:
        raise LimitError(
            f"The picture would be {width:,} x {height:,}, and the limit is {_MOST_PIXELS:,} pixels. "
            "Check the order of the file's columns, and the sensor's size."
        )
    if counts.shape == (height, width):
        return counts
    return np.pad(counts, ((0, height - old_height), (0, width - old_width)))


def _title(start: int, end: int) -> str:
    """Return a window's start and length. The shorter it is, the more decimals they have."""
    length = end - start
    if length >= 5_000:
        decimals = 3
    elif length >= 500:
        decimals = 4
    else:
        decimals = 6
    return f"{start / 1e6:,.{decimals}f} s + {round(length / 1000, decimals - 3):,g} ms"
