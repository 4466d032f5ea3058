"""Representations that give a fixed number of channels, each a statistic of every pixel's events."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from tonicdp._kernels import grids
from tonicdp._kernels.grids import BOTH, MAX, MEAN, MIN, ONE, SIGN, SUM, TIME, VARIANCE
from tonicdp.batch import Drawing, Events
from tonicdp.batch.drawing import for_each
from tonicdp.transforms.arguments import (
    Checked,
    Count,
    Duration,
    ImageKind,
    OptionalWhole,
    Positive,
    PositiveDuration,
    Sensor,
)
from tonicdp.transforms.facts import FROM_PIPE
from tonicdp.transforms.representation import Representation
from tonicdp.transforms.windows import refuse_seconds

_OFF = 0
_ON = 1
#: The runs of a sample's events that a statistic may be taken over, in the order that `_event_runs` gives them.
_ALL, _FIRST_THIRD, _SECOND_THIRD, _LAST_THIRD, _LAST_HALF, _LAST_QUARTER, _LAST_EIGHTH = range(7)


class _Statistic(NamedTuple):
    """What one channel holds for each pixel. It is a row of the table that `grids.reduce_pixels` takes."""

    run: int
    polarity: int
    #: What each event contributes: 1, its sign, or its time from 0 to 1.
    value: int
    reduction: int


_LATEST_ON = _Statistic(_ALL, _ON, TIME, MAX)
_LATEST_OFF = _Statistic(_ALL, _OFF, TIME, MAX)
_EARLIEST_ON = _Statistic(_ALL, _ON, TIME, MIN)
_EARLIEST_OFF = _Statistic(_ALL, _OFF, TIME, MIN)
_COUNT_ON = _Statistic(_ALL, _ON, ONE, SUM)
_COUNT_OFF = _Statistic(_ALL, _OFF, ONE, SUM)
_ERGO_12 = [
    _Statistic(_ALL, BOTH, SIGN, VARIANCE),
    _Statistic(_LAST_THIRD, _OFF, TIME, VARIANCE),
    _Statistic(_SECOND_THIRD, _OFF, ONE, MAX),
    _Statistic(_LAST_EIGHTH, BOTH, SIGN, SUM),
    _Statistic(_LAST_QUARTER, _ON, ONE, MAX),
    _Statistic(_LAST_EIGHTH, BOTH, ONE, SUM),
    _Statistic(_SECOND_THIRD, _ON, TIME, MEAN),
    _Statistic(_LAST_QUARTER, _OFF, ONE, MAX),
    _Statistic(_FIRST_THIRD, _OFF, TIME, MAX),
    _Statistic(_ALL, _ON, TIME, MAX),
    _Statistic(_LAST_HALF, BOTH, TIME, MAX),
    _Statistic(_FIRST_THIRD, BOTH, ONE, MAX),
]

#: DiST's constants: the side of a pixel's neighbourhood, the weight of its discount, and where counts are clipped.
_DIST_SIDE = 5
_DIST_DISCOUNT = 3
_DIST_QUANTILE = 0.99


class _Channels(Checked, Representation):
    """Base class of the representations that give every sample the same number of channels."""

    def _drawing(
        self, events: Events, n_channels: int, fill: Callable[[np.ndarray], Any], dtype: Any = np.float32
    ) -> Drawing:
        """Return a drawing that hands `fill` an array of shape (B, n_channels, H, W). H is 1 for events with no `y`."""
        events.within(self.sensor_size).within_limits()
        width, height, _ = self.sensor_size
        shape = (height, width) if events.has_rows else (width,)
        n_rows = height if events.has_rows else 1
        batch_shape = len(events), n_channels, n_rows, width
        return Drawing(for_each(len(events), n_channels), shape, dtype, lambda out: fill(out.reshape(batch_shape)))


def _event_runs(count: np.ndarray) -> np.ndarray:
    """Return the start and stop of each run in samples of `count` events, with the shape (B, runs, 2)."""
    zero = np.zeros_like(count)
    third = count // 3
    half = count // 2
    three_quarters = half + count // 4
    seven_eighths = three_quarters + count // 8
    runs = [
        (zero, count),
        (zero, third),
        (third, 2 * third),
        (2 * third, 3 * third),
        (half, count),
        (three_quarters, count),
        (seven_eighths, count),
    ]
    return np.array(runs).transpose(2, 0, 1).copy()


def _fill_statistics(events: Events, out: np.ndarray, statistics: Sequence[_Statistic]) -> None:
    """Write one statistic into each channel of `out`."""
    events.visit(grids.reduce_pixels, out, np.array(statistics), _event_runs(events.lengths))


@dataclass(frozen=True)
class ToTimestampImage(_Channels):
    """Give when each pixel last fired, from 0 at the first event to 1 at the last: float32, (2, H, W), **ON first**.

    The kinds are those of N-ImageNet (Kim and others, 2021). Below, L is that image, which is 0 where nothing fired.

    Args:
        sensor_size: (width, height, polarities). By default it is the pipe's.
        kind: `"timestamp"` is L. `"surface"` is `exp(-(1 - L) / tau)`. `"event_image"` has four channels: the ON
            count over its greatest, ON's L, and the same for OFF. `"dist"` is the discounted, sorted L of DiST.
        tau: The decay of a `"surface"`, as a share of the recording's duration.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 1], "y": [0, 0, 0], "t": [0, 25, 100], "p": [1, 0, 1]})
    >>> ToTimestampImage((2, 1, 2))(events).tolist()
    [[[0.0, 1.0]], [[0.0, 0.25]]]
    """

    sensor_size: Sensor = FROM_PIPE
    kind: ImageKind = "timestamp"
    tau: Positive = 0.3

    def prepare(self, events: Events) -> Drawing:
        if self.kind == "event_image":
            return self._drawing(events, 4, lambda out: _fill_event_image(events, out))
        if self.kind == "dist":
            return self._drawing(events, 2, lambda out: _fill_dist(events, out))

        def fill(out: np.ndarray) -> None:
            _fill_statistics(events, out, [_LATEST_ON, _LATEST_OFF])
            if self.kind == "surface":
                np.exp((out - 1) / np.float32(self.tau), out=out)

        return self._drawing(events, 2, fill)


def _fill_event_image(events: Events, out: np.ndarray) -> None:
    _fill_statistics(events, out, [_COUNT_ON, _LATEST_ON, _COUNT_OFF, _LATEST_OFF])
    counts = out[:, ::2]
    counts /= np.maximum(counts.max(axis=(2, 3), keepdims=True), 1)


def _fill_dist(events: Events, out: np.ndarray) -> None:
    n_samples, n_polarities, height, width = out.shape
    statistics = [_LATEST_ON, _EARLIEST_ON, _COUNT_ON, _LATEST_OFF, _EARLIEST_OFF, _COUNT_OFF]
    images = np.zeros((n_samples, len(statistics), height, width), out.dtype)
    _fill_statistics(events, images, statistics)
    by_polarity = images.reshape(n_samples, n_polarities, -1, height, width)
    for row, channel in np.ndindex(n_samples, n_polarities):
        latest, earliest, counts = by_polarity[row, channel]
        out[row, channel] = _discounted_ranks(latest, earliest, counts)


def _discounted_ranks(latest: np.ndarray, earliest: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return one channel of DiST: the ranks of the latest times, each less a discount for sparse neighbours."""
    _, pixels_per_count = np.unique(counts, return_counts=True)
    highest_count = np.count_nonzero(pixels_per_count.cumsum() < _DIST_QUANTILE * counts.size)
    counts = np.minimum(counts, highest_count)
    has_fired = counts > 0

    # The greatest of the negated times is the earliest, so the sum of the two maxima is the neighbours' time span.
    times = torch.from_numpy(np.stack([latest, -np.where(has_fired, earliest, 1)]).astype(np.float32))
    count_image = torch.from_numpy(counts[None].astype(np.float32))
    padding = _DIST_SIDE // 2
    maxima = torch.nn.functional.max_pool2d(times, _DIST_SIDE, stride=1, padding=padding)
    sums = torch.nn.functional.avg_pool2d(count_image, _DIST_SIDE, stride=1, padding=padding, divisor_override=1)
    span = maxima.sum(0).numpy()
    n_near = sums[0].numpy()

    discount = _DIST_DISCOUNT * span / np.maximum(n_near, 1)
    discounted = np.where(has_fired, np.maximum(latest - discount, 0), latest)
    discounted[n_near == 1] = 0  # A lone event is taken for noise.
    values, ranks = np.unique(discounted, return_inverse=True)
    return ranks.reshape(latest.shape) / len(values)


@dataclass(frozen=True)
class ToERGO12(_Channels):
    """Give the twelve statistics of ERGO-12 (Zubić and others, 2023), as float32 of shape (12, H, W).

    They are counts, sums, means and variances of the events' signs and times, over parts of the recording. The authors'
    detector multiplies them by 255.

    Args:
        sensor_size: (width, height, polarities). By default it is the pipe's.

    >>> from tonicdp import as_events
    >>> ToERGO12((4, 3, 2))(as_events({"x": [1], "y": [2], "t": [0], "p": [1]})).shape
    (12, 3, 4)
    """

    sensor_size: Sensor = FROM_PIPE

    def prepare(self, events: Events) -> Drawing:
        return self._drawing(events, len(_ERGO_12), lambda out: _fill_statistics(events, out, _ERGO_12))


@dataclass(frozen=True)
class ToMixedDensityStack(_Channels):
    """Sum the events' signs over ever longer parts of the time, as RVT's code does: int8, (K, H, W).

    The last channel has all the events, the one before it those of the earlier half of the time, and so on.

    Args:
        sensor_size: (width, height, polarities). By default it is the pipe's.
        n_time_bins: K.
        clip: The sums are held to this, either way. At most 127.

    >>> from tonicdp import as_events
    >>> ToMixedDensityStack((1, 1, 2), 2)(as_events({"x": [0, 0, 0], "t": [0, 60, 100], "p": [1, 1, 1]})).tolist()
    [[1], [3]]
    """

    sensor_size: Sensor = FROM_PIPE
    n_time_bins: Count = 10
    clip: Count = 32

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.clip > 127:
            raise ValueError(f"clip={self.clip} does not fit int8, which counts to 127.")

    def prepare(self, events: Events) -> Drawing:
        def fill(out: np.ndarray) -> None:
            events.visit(grids.mix_densities, out, self.clip)

        return self._drawing(events, self.n_time_bins, fill, np.int8)


@dataclass(frozen=True)
class ToTORE(_Channels):
    """Give the logarithmic ages of each pixel's `k` latest events (Baldwin and others, 2022): float32, (2k, H, W).

    The ON channels come first, each from the youngest event on. A value is `log((age + 1) / (min_age + 1))`, at
    least 0, and that of `max_age` where there is no event. The ages of the published code carry over from one window to
    the next, so to match it a window has to reach back by `max_age`.

    Args:
        sensor_size: (width, height, polarities). By default it is the pipe's.
        k: The number of events for each pixel and polarity.
        min_age: In microseconds.
        max_age: In microseconds.
        end_time: When the ages are taken, from the events before it. By default 1 µs after the last event.

    >>> from tonicdp import as_events
    >>> ToTORE((4, 3, 2), 2)(as_events({"x": [1], "y": [2], "t": [0], "p": [1]})).shape
    (4, 3, 4)
    """

    sensor_size: Sensor = FROM_PIPE
    k: Count = 3
    min_age: Duration = 150
    max_age: PositiveDuration = 5_000_000
    end_time: OptionalWhole = None

    def __post_init__(self) -> None:
        refuse_seconds(self, "end_time")  # Before it is refused as a fraction, which would not say why.
        super().__post_init__()

    def prepare(self, events: Events) -> Drawing:
        def fill(out: np.ndarray) -> None:
            without_event = math.log((self.max_age + 1) / (self.min_age + 1))
            out.fill(max(without_event, 0))
            if self.end_time is None:
                _, _, last = events.spans()
                end_times = last + 1
            else:
                end_times = for_each(len(events), self.end_time)
            events.visit(grids.recent_ages, out, end_times, (float(self.min_age), float(self.max_age)))

        return self._drawing(events, 2 * self.k, fill)
