"""Representations that give a fixed number of channels, each a statistic of every pixel's events."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tonicdp._base.checks import SensorSize
from tonicdp._kernels import grids
from tonicdp._kernels.grids import BOTH, MAX, MEAN, MIN, ONE, SIGN, SUM, TIME, VARIANCE
from tonicdp.batch import Drawing, Events
from tonicdp.transforms.arguments import (
    Checked,
    Count,
    Duration,
    ImageKind,
    OptionalWhole,
    Positive,
    PositiveDuration,
    Sensor,
    for_each,
)
from tonicdp.transforms.facts import FROM_PIPE
from tonicdp.transforms.representation import Representation
from tonicdp.transforms.windows import refuse_seconds

_ON, _OFF = 1, 0
# Each is the run of events, the polarity, the value and the reduction.
_LATEST = [(0, _ON, TIME, MAX), (0, _OFF, TIME, MAX)]
_COUNTS = [(0, _ON, ONE, SUM), (0, _OFF, ONE, SUM)]
_EARLIEST = [(0, _ON, TIME, MIN), (0, _OFF, TIME, MIN)]
_ERGO = [
    *[(0, BOTH, SIGN, VARIANCE), (3, _OFF, TIME, VARIANCE), (2, _OFF, ONE, MAX), (6, BOTH, SIGN, SUM)],
    *[(5, _ON, ONE, MAX), (6, BOTH, ONE, SUM), (2, _ON, TIME, MEAN), (5, _OFF, ONE, MAX)],
    *[(1, _OFF, TIME, MAX), (0, _ON, TIME, MAX), (4, BOTH, TIME, MAX), (1, BOTH, ONE, MAX)],
]


class _Channels(Checked, Representation):
    def _drawing(
        self, events: Events, count: int, fill: Callable[[np.ndarray], Any], dtype: Any = np.float32
    ) -> Drawing:
        """`fill` is given (B, count, H, W), in which H is 1 for events with no rows."""
        width, height, _ = self.sensor_size
        shape = (height, width) if events.within(self.sensor_size).within_limits().has_rows else (width,)
        planes = len(events), count, math.prod(shape[:-1]), width
        return Drawing(for_each(len(events), count), shape, dtype, lambda out: fill(out.reshape(planes)))


def _reduce(events: Events, out: np.ndarray, channels: Sequence[tuple[int, ...]]) -> np.ndarray:
    """The runs are all events, their three thirds, and about their last half, quarter and eighth."""
    count = events.lengths
    none, third, half = count * 0, count // 3, count // 2
    starts = [none, none, third, 2 * third, half, half + count // 4, half + count // 4 + count // 8]
    stops = [count, third, 2 * third, 3 * third, count, count, count]
    events.visit(grids.reduce_pixels, out, np.array(channels), np.array([starts, stops]).T.copy())
    return out


@dataclass(frozen=True)
class ToTimestampImage(_Channels):
    """When each pixel last fired, from 0 at the first event to 1 at the last: float32 of shape (2, H, W), **ON first**.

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

    sensor_size: SensorSize = FROM_PIPE
    kind: str = "timestamp"
    tau: float = 0.3
    _checks = {"sensor_size": Sensor, "kind": ImageKind, "tau": Positive}

    def prepare(self, events: Events) -> Drawing:
        def fill(out: np.ndarray) -> None:
            if self.kind == "event_image":
                counts = _reduce(events, out, [_COUNTS[0], _LATEST[0], _COUNTS[1], _LATEST[1]])[:, ::2]
                counts /= np.maximum(counts.max((2, 3), keepdims=True), 1)
            elif self.kind == "dist":
                parts = _reduce(events, np.zeros_like(out).repeat(3, 1), _LATEST + _EARLIEST + _COUNTS)
                for row, side in np.ndindex(out.shape[:2]):
                    out[row, side] = _discounted_ranks(*parts[row, side::2])
            else:
                _reduce(events, out, _LATEST)
                if self.kind == "surface":
                    np.exp((out - 1) / np.float32(self.tau), out=out)

        return self._drawing(events, 4 if self.kind == "event_image" else 2, fill)


def _discounted_ranks(latest: np.ndarray, earliest: np.ndarray, counts: np.ndarray) -> np.ndarray:
    _, pixels = np.unique(counts, return_counts=True)
    counts = np.minimum(counts, np.count_nonzero(pixels.cumsum() < 0.99 * counts.size))
    planes = torch.from_numpy(np.stack([latest, -np.where(counts > 0, earliest, 1), counts]).astype(np.float32))
    span = torch.nn.functional.max_pool2d(planes[:2], 5, 1, 2).sum(0).numpy()
    near = torch.nn.functional.avg_pool2d(planes[2:], 5, 1, 2, divisor_override=1)[0].numpy()
    discounted = np.where(counts > 0, np.maximum(latest - 3 * span / np.maximum(near, 1), 0), latest) * (near != 1)
    values, ranks = np.unique(discounted, return_inverse=True)
    return ranks.reshape(latest.shape) / len(values)


@dataclass(frozen=True)
class ToERGO12(_Channels):
    """The twelve statistics of ERGO-12 (Zubić and others, 2023), as float32 of shape (12, H, W).

    They are counts, sums, means and variances of the events' signs and times, over parts of the recording. The authors'
    detector multiplies them by 255.

    Args:
        sensor_size: (width, height, polarities). By default it is the pipe's.

    >>> from tonicdp import as_events
    >>> ToERGO12((4, 3, 2))(as_events({"x": [1], "y": [2], "t": [0], "p": [1]})).shape
    (12, 3, 4)
    """

    sensor_size: SensorSize = FROM_PIPE
    _checks = {"sensor_size": Sensor}

    def prepare(self, events: Events) -> Drawing:
        return self._drawing(events, len(_ERGO), lambda out: _reduce(events, out, _ERGO))


@dataclass(frozen=True)
class ToMixedDensityStack(_Channels):
    """Sums of the events' signs over ever longer parts of the time, as RVT's code has them: int8, (K, H, W).

    The last channel has all the events, the one before it those of the earlier half of the time, and so on.

    Args:
        sensor_size: (width, height, polarities). By default it is the pipe's.
        n_time_bins: K.
        clip: The sums are held to this, either way. At most 127.

    >>> from tonicdp import as_events
    >>> ToMixedDensityStack((1, 1, 2), 2)(as_events({"x": [0, 0, 0], "t": [0, 60, 100], "p": [1, 1, 1]})).tolist()
    [[1], [3]]
    """

    sensor_size: SensorSize = FROM_PIPE
    n_time_bins: int = 10
    clip: int = 32
    _checks = {"sensor_size": Sensor, "n_time_bins": Count, "clip": Count}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.clip > 127:
            raise ValueError(f"clip={self.clip} does not fit int8, which counts to 127.")

    def prepare(self, events: Events) -> Drawing:
        _, bins, clip = self._arguments.values()
        return self._drawing(events, bins, lambda out: events.visit(grids.mix_densities, out, clip), np.int8)


@dataclass(frozen=True)
class ToTORE(_Channels):
    """The logarithmic ages of each pixel's `k` latest events (Baldwin and others, 2022): float32, (2k, H, W).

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

    sensor_size: SensorSize = FROM_PIPE
    k: int = 3
    min_age: float = 150
    max_age: float = 5_000_000
    end_time: int | None = None
    _checks = {
        "sensor_size": Sensor,
        "k": Count,
        "min_age": Duration,
        "max_age": PositiveDuration,
        "end_time": OptionalWhole,
    }

    def __post_init__(self) -> None:
        refuse_seconds(self, "end_time")  # Before it is refused as a fraction, which would not say why.
        super().__post_init__()

    def prepare(self, events: Events) -> Drawing:
        _, depth, youngest, oldest, end = self._arguments.values()

        def fill(out: np.ndarray) -> None:
            out.fill(max(math.log((oldest + 1) / (youngest + 1)), 0))
            ends = events.spans()[2] + 1 if end is None else for_each(len(events), end)
            events.visit(grids.recent_ages, out, ends, (float(youngest), float(oldest)))

        return self._drawing(events, 2 * depth, fill)
