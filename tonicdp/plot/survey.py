"""Counting a long recording's events by time and by pixel, in one pass and in bounded memory."""

import dataclasses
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
from tonicdp.io.recordings.pieces import parts_between

PANEL_US = 30_000
_MOST_BINS, _EVENTS_A_BIN, _FEWEST_BINS = 600, 50, 20
_MOST_PIXELS = 2**25


@dataclasses.dataclass(frozen=True)
class Stretch:
    """From `start` to before `end`, of a recording or of sorted events."""

    data: Any
    start: int
    end: int

    def parts(self, start: int, end: int) -> Iterable[np.ndarray]:
        if isinstance(self.data, Recording):
            return parts_between(self.data, start, end)
        return [self.data[slice(*self.data["t"].searchsorted([start, end]))]]


def stretch_of(data: Any, start_us: int | None = None, end_us: int | None = None) -> Stretch:
    if isinstance(data, Recording):
        first, stop = data.time_range
    else:
        data = validate_events(data)[0]
        first, stop = (data["t"].item(0), data["t"].item(-1) + 1) if len(data) else (0, 0)
    start = first if start_us is None else math.ceil(checks.number("start_us", start_us))
    end = stop if end_us is None else math.ceil(checks.number("end_us", end_us))
    if (start_us, end_us) != (None, None) and max(start, first) >= min(end, stop):
        raise ValueError(
            f"From {start:,} to {end:,} us there is nothing to draw, as the events run from {first:,} to {stop:,} us. "
            "Choose a stretch within that."
        )
    return Stretch(data, max(start, first), max(min(end, stop), first + 1))


class Survey:
    """`by_time` has the counts of OFF and ON between `edges`. Without rows, `by_pixel` has a row for each such bin."""

    def __init__(self, stretch: Stretch, sensor_size: SensorSize | None) -> None:
        self.stretch, start, end = stretch, stretch.start, stretch.end
        sensor_size = getattr(stretch.data, "sensor_size", None) if sensor_size is None else sensor_size
        width, height, _ = (1, 1, 2) if sensor_size is None else checks.sensor_size(sensor_size)
        bins = min(max(len(stretch.data) // _EVENTS_A_BIN, _FEWEST_BINS), _MOST_BINS)
        self.edges = np.append(np.arange(start, end, -(-(end - start) // bins)), end)
        self.by_time = np.zeros((len(self.edges) - 1, 2), np.int64)
        self.by_pixel, self.has_rows = _grown(np.zeros((0, 0), np.int64), height, width), True
        self._first_times = np.full(len(self.by_time), end)
        with tqdm(desc="Counting", unit=" events", unit_scale=True, delay=1, disable=None, leave=False) as bar:
            for part in filter(len, stretch.parts(start, end)):
                self._add(part)
                bar.update(len(part))

    def _add(self, part: np.ndarray) -> None:
        events, extent = validate_events(part)
        if min(extent.min_x, extent.min_y) < 0:
            raise EventError("An event has a negative x or y. Drop such events with DropOffSensor(sensor_size).")
        bounds = events["t"].searchsorted(self.edges)
        counts, on = np.diff(bounds), np.diff(np.append(0, np.cumsum(events["p"] > 0))[bounds])
        self.by_time += np.stack([counts - on, on], axis=1)
        np.minimum.at(self._first_times, np.flatnonzero(counts), events["t"][bounds[:-1][counts > 0]])
        self.has_rows = has_rows(events)
        rows = events["y"] if self.has_rows else np.arange(len(counts)).repeat(counts)
        self.by_pixel = _grown(self.by_pixel, extent.max_y + 1 if self.has_rows else len(counts), extent.max_x + 1)
        np.add.at(self.by_pixel.reshape(-1), rows * self.by_pixel.shape[1] + events["x"], 1)

    def windows(self, count: int, window_us: int = PANEL_US) -> list[tuple[int, int]]:
        """One in the middle of each of `count` equal shares of the time or, if that is silent, at its busiest."""
        start, end, found = self.stretch.start, self.stretch.end, []
        for share in range(count):
            low, high = (start + (end - start) * k // count for k in (share, share + 1))
            length = min(window_us, high - low)
            first = (low + high - length) // 2
            totals = np.where((self._first_times >= low) & (self._first_times < high), self.by_time.sum(axis=1), 0)
            if totals.any() and not any(map(len, self.stretch.parts(first, first + length))):
                first = min(self._first_times.item(totals.argmax()), high - length)
            found.append((first, first + length))
        return found

    def panels(self, count: int, window_us: int = PANEL_US) -> tuple[np.ndarray, list[str]]:
        if not self.has_rows:
            raise ValueError("These events have no y. Draw them with overview or spike_raster.")
        windows = self.windows(count, window_us)
        images = np.zeros((count, *self.by_pixel.shape), np.float32)
        for image, window in zip(images, windows, strict=True):
            for part in self.stretch.parts(*window):
                signs = np.where(part["p"] > 0, np.float32(1), np.float32(-1))
                np.add.at(image.reshape(-1), part["y"] * image.shape[1] + part["x"], signs)
        return images, [_title(*window) for window in windows]


def _grown(counts: np.ndarray, height: int, width: int) -> np.ndarray:
    height, width = max(height, counts.shape[0]), max(width, counts.shape[1])
    if height * width > _MOST_PIXELS:
        raise LimitError(
            f"The picture would be {width:,} x {height:,}, and the limit is {_MOST_PIXELS:,} pixels. "
            "Check the order of the file's columns, and the sensor's size."
        )
    more = (0, height - counts.shape[0]), (0, width - counts.shape[1])
    return counts if counts.shape == (height, width) else np.pad(counts, more)


def _title(start: int, end: int) -> str:
    decimals = 3 if end - start >= 5_000 else 4 if end - start >= 500 else 6
    return f"{start / 1e6:,.{decimals}f} s + {round((end - start) / 1000, decimals - 3):,g} ms"
