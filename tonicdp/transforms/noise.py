"""Transforms that remove noise, or add it."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

from tonicdp._base import checks
from tonicdp._kernels.steps import filters
from tonicdp.batch.program import Step
from tonicdp.transforms.arguments import (
    Check,
    Count,
    DurationOrRange,
    NaturalOrRange,
    PositiveDuration,
    Sensor,
    as_pair,
)
from tonicdp.transforms.event_checks import require_few_pixels, within
from tonicdp.transforms.event_transform import EventTransform
from tonicdp.transforms.facts import FROM_PIPE, REQUIRED


def _four_or_eight(name: str, value: Any) -> int:
    checks.one_of(name, value, (4, 8))
    return int(value)


@dataclass(frozen=True)
class Denoise(EventTransform):
    """Drop isolated events.

    An event is kept if the pixel to its left, right, top or bottom fired less than `filter_time`
    microseconds before it. Polarity is ignored, and dropped events still support later ones.

    Args:
        filter_time: How long an event supports its neighbours, in microseconds.
        neighbours: 4, or 8 to count the diagonal ones too, as dv-processing does.
        legacy: Act as if every pixel had fired at t = 0, as Tonic 1.7.0 does.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 2], "y": [0, 0, 0], "t": [100, 109, 119], "p": [1, 1, 1]})
    >>> Denoise(10)(events).tolist()
    [(1, 0, 109, 1)]
    """

    filter_time: PositiveDuration
    neighbours: Annotated[int, Check(_four_or_eight)] = 4
    _: KW_ONLY
    legacy: bool = False
    _is_random = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.legacy and self.neighbours == 8:
            raise ValueError("legacy follows Tonic, which has four neighbours only. Pass legacy=False for eight.")

    @property
    def _outside_the_key(self) -> tuple[str, ...]:
        """Caches from before there was a choice of neighbours stay valid."""
        return ("neighbours",) if self.neighbours == 4 else ()

    @property
    def look_back_us(self) -> int:
        """The look-back, which is `filter_time`."""
        return math.ceil(self.filter_time)

    def steps(self) -> list[Step]:
        reach = math.ceil(self.filter_time)
        with_diagonals = self.neighbours == 8
        return [Step(filters.denoise, reach, bool(self.legacy), with_diagonals, refusal=require_few_pixels)]


@dataclass(frozen=True)
class RefractoryPeriod(EventTransform):
    """Drop events that come `delta` microseconds or less after their pixel's last, of either polarity.

    A dropped event restarts the period too, unlike a spike that a neuron suppresses.

    Args:
        delta: The period, in microseconds. A pair `(low, high)` is drawn from for each sample.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 0, 0, 0], "y": [0, 0, 0, 0], "t": [0, 10, 20, 90], "p": [1, 1, 1, 1]})
    >>> RefractoryPeriod(50)(events)["t"].tolist()
    [0, 90]
    """

    delta: DurationOrRange

    @property
    def look_back_us(self) -> float:
        """The look-back, which is `delta`. A period that is drawn would have to be the same for the whole recording."""
        return math.inf if isinstance(self.delta, Sequence) else math.ceil(self.delta)

    def steps(self) -> list[Step]:
        return [Step(filters.refractory, *as_pair(self.delta), refusal=require_few_pixels)]


@dataclass(frozen=True)
class Decimation(EventTransform):
    """Keep the n-th, 2n-th, ... event of each pixel, counting both polarities together.

    Args:
        n: One in so many of a pixel's events is kept.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 0, 0, 0], "y": [0, 0, 0, 0], "t": [0, 10, 20, 90], "p": [1, 1, 1, 1]})
    >>> Decimation(2)(events)["t"].tolist()
    [10, 90]
    """

    n: Count
    _is_random = False
    look_back_us = math.inf  # It counts from the recording's start.

    def steps(self) -> list[Step]:
        return [Step(filters.decimate, self.n, refusal=require_few_pixels)]


@dataclass(frozen=True)
class UniformNoise(EventTransform):
    """Add `n` events, spread evenly over the sensor and the recording's duration.

    On a sensor with one polarity the noise takes the recording's. Its extra fields are zero.

    Args:
        sensor_size: (width, height, polarities). By default it is the pipe's.
        n: The number of events to add. A pair `(low, high)` is drawn from for each sample.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 2, 3], "y": [0, 1, 2, 3], "t": [0, 10, 20, 30], "p": [1, 0, 1, 0]})
    >>> len(UniformNoise((4, 4, 2), 6)(events))
    10
    """

    sensor_size: Sensor = FROM_PIPE
    n: NaturalOrRange = REQUIRED
    #: Whether the events that it is given have to be on the sensor too.
    _checks_events = True
    _is_geometric = True

    def steps(self) -> list[Step]:
        add = Step(filters.add_noise, *self.sensor_size, *as_pair(self.n))
        if self._checks_events:
            return [*within(self.sensor_size), add]
        return [add]
