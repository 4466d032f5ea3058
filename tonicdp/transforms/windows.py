"""The ways of cutting a recording into windows. `_kernels.edges` finds the edges, in exact integer arithmetic."""

import abc
import functools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tonicdp._base import checks
from tonicdp._kernels import edges as kernels
from tonicdp.batch import Events
from tonicdp.errors import LimitError
from tonicdp.transforms.arguments import in_microseconds
from tonicdp.transforms.facts import Facts

_LARGEST = 2**62

Exact = int | Fraction
#: All the recordings' windows as a (K, 2) array of starts and ends, and where each recording's begin in it.
Edges = tuple[np.ndarray, np.ndarray]


class Cut(NamedTuple):
    """A way of cutting, as the arguments of `edges.cut`. A time is a whole number and a part over `scale`."""

    way: int
    over_time: bool
    n_bins: int = 1
    scale: int = 1
    has_start: bool = False
    start: int = 0
    start_part: int = 0
    has_end: bool = False
    end: int = 0
    end_part: int = 0
    width: int = 0
    width_part: int = 0
    #: All of it is over `scale`.
    stride: int = 1
    keeps_incomplete: bool = False
    is_legacy: bool = False
    #: Whether the last window takes in its end.
    closes: bool = False
    #: The stride of bins is to their width as these are to each other.
    bin_stride: int = 1
    bin_width: int = 1
    #: The rest are for Tonic's edges, which go through float64.
    overlap: float = 0
    goes_by_floats: bool = False
    float_start: float = 0
    float_stride: float = 0
    float_width: float = 0

    def edges(self, spans: np.ndarray) -> Edges:
        """For recordings with these `Events.spans`."""
        edges, windows, too_many = kernels.cut_each(*_as_arrays(self), spans)
        checks.window_count(too_many)
        return edges, windows


@functools.lru_cache(maxsize=64)
def _as_arrays(cut: Cut) -> tuple[np.ndarray, np.ndarray]:
    ints = np.zeros(len(cut), np.int64)
    ints[: kernels.FLOAT_START] = [int(value) for value in cut[: kernels.FLOAT_START]]
    return ints, np.array(cut, np.float64)


class Windows(abc.ABC):
    """Half-open windows, over time or over the events' indices."""

    over_time: bool

    @abc.abstractmethod
    def edges(self, spans: np.ndarray) -> Edges:
        """For recordings with these `Events.spans`."""

    def bounds(self, events: Events) -> Edges:
        """The same windows as ranges of indices into the sorted events' buffer."""
        if self.over_time:
            events.within_limits()
        edges, windows = self.edges(events.spans())
        kernels.find_bounds(events.buffer, events.offsets, edges.reshape(-1), windows, self.over_time)
        return edges, windows


class RegularWindows(Windows):
    """Windows that follow from a rule, so that a compiled step can cut them."""

    @abc.abstractmethod
    def cut(self) -> Cut:
        """The rule."""

    def edges(self, spans: np.ndarray) -> Edges:
        return self.cut().edges(spans)


class _TimeRange(RegularWindows):
    over_time = True

    def __init__(self, start_time: float | None, end_time: float | None, legacy: bool) -> None:
        self.start = None if start_time is None else _exact(checks.number("start_time", start_time))
        self.end = None if end_time is None else _exact(checks.number("end_time", end_time))
        if self.start is not None and self.end is not None and self.end <= self.start:
            raise ValueError(f"end_time ({end_time}) must be after start_time ({start_time}).")
        self.legacy = legacy

    def _in_range(self, way: int, *durations: Exact) -> Cut:
        """A cut from the start to the end, with a scale that these durations are whole in too."""
        start = self.start or 0
        end = self.end or 0
        scale = math.lcm(*(value.denominator for value in (start, end, *durations)))
        return Cut(
            way,
            self.over_time,
            scale=scale,
            has_start=self.start is not None,
            start=math.floor(start),
            start_part=int(start % 1 * scale),
            has_end=self.end is not None,
            end=math.floor(end),
            end_part=int(end % 1 * scale),
            is_legacy=bool(self.legacy),
        )


class TimeWindows(_TimeRange):
    """Windows of one duration."""

    #: Whether an event on the last window's end joins that window.
    closes: ClassVar[bool] = False

    def __init__(
        self,
        time_window: float,
        overlap: float = 0,
        include_incomplete: bool = False,
        start_time: float | None = None,
        end_time: float | None = None,
        legacy: bool = False,
    ) -> None:
        super().__init__(start_time, end_time, legacy)
        self.width = _exact(checks.number("time_window", time_window, minimum=1e-6))
        self.stride = _stride("time_window", self.width, overlap)
        self.include_incomplete = include_incomplete

    def cut(self) -> Cut:
        cut = self._in_range(kernels.TIME_WINDOWS, self.width, self.stride)
        start = self.start or 0
        return cut._replace(
            width=math.floor(self.width),
            width_part=int(self.width % 1 * cut.scale),
            stride=_scaled(self.stride, cut.scale),
            keeps_incomplete=bool(self.include_incomplete),
            closes=self.closes,
            goes_by_floats=cut.is_legacy and any(value % 1 for value in (start, self.width, self.stride)),
            float_start=float(start),
            float_stride=float(self.stride),
            float_width=float(self.width),
        )


class TimeBins(_TimeRange):
    """A fixed number of equal windows that cover the recording."""

    def __init__(
        self,
        count: int,
        overlap: float = 0,
        start_time: float | None = None,
        end_time: float | None = None,
        legacy: bool = False,
    ) -> None:
        super().__init__(start_time, end_time, legacy)
        self.count, self.overlap = count, _share(overlap)

    def cut(self) -> Cut:
        return _in_bins(self._in_range(kernels.TIME_BINS), self.count, self.overlap)


class CountWindows(RegularWindows):
    """Windows of one number of events."""

    over_time = False

    def __init__(self, event_count: int, overlap: float = 0, include_incomplete: bool = False) -> None:
        self.width = checks.whole("event_count", event_count)
        self.stride = _stride("event_count", self.width, overlap)
        self.include_incomplete = include_incomplete

    def cut(self) -> Cut:
        return Cut(
            kernels.COUNT_WINDOWS,
            self.over_time,
            scale=self.stride.denominator,
            width=self.width,
            stride=_scaled(self.stride, self.stride.denominator),
            keeps_incomplete=bool(self.include_incomplete),
        )


class CountBins(RegularWindows):
    """A fixed number of windows that share the events evenly."""

    over_time = False

    def __init__(self, count: int, overlap: float = 0, legacy: bool = False) -> None:
        self.count, self.overlap, self.legacy = count, _share(overlap), legacy

    def cut(self) -> Cut:
        cut = Cut(kernels.COUNT_BINS, self.over_time, is_legacy=bool(self.legacy))
        return _in_bins(cut, self.count, self.overlap)


class SpanBins(_TimeRange):
    """As `TimeBins`, but the bins share the time up to the last event, which then joins the last of them."""

    def __init__(self, count: int, start_time: float | None, end_time: float | None) -> None:
        super().__init__(start_time, end_time, False)
        self.count = count

    def cut(self) -> Cut:
        return _in_bins(self._in_range(kernels.SPAN_BINS), self.count, 0)


class WholeBins(_TimeRange):
    """A fixed number of windows of one whole size, of which the last also takes what is left."""

    def __init__(self, count: int, over_time: bool, start_time: float | None, end_time: float | None) -> None:
        super().__init__(start_time and math.ceil(start_time), end_time and math.ceil(end_time), False)
        self.count, self.over_time = count, over_time

    def cut(self) -> Cut:
        return _in_bins(self._in_range(kernels.WHOLE_BINS), self.count, 0)


class AtIndices(Windows):
    over_time = False

    def __init__(self, starts: Sequence[int], ends: Sequence[int]) -> None:
        pairs = zip(starts, ends, strict=False)
        self.places = np.array(
            [checks.whole("An index", at, minimum=-math.inf) for pair in pairs for at in pair], np.int64
        )

    def edges(self, spans: np.ndarray) -> Edges:
        lengths = spans[0, :, None]
        edges = np.clip(self.places + lengths * (self.places < 0), 0, lengths)
        return edges.reshape(-1, 2), np.arange(len(lengths) + 1) * (len(self.places) // 2)


class AtTimes(Windows):
    over_time = True

    def __init__(self, starts: Sequence[float], ends: Sequence[float]) -> None:
        times = [math.ceil(checks.number("A time", at)) for pair in zip(starts, ends, strict=False) for at in pair]
        self.times = np.array(times, np.int64).reshape(-1, 2)

    def edges(self, spans: np.ndarray) -> Edges:
        count = spans.shape[1]
        return np.tile(self.times, (count, 1)), np.arange(count + 1) * len(self.times)


def choose_windows(
    time_window: float | None = None,
    event_count: int | None = None,
    n_time_bins: int | None = None,
    n_event_bins: int | None = None,
    overlap: float = 0,
    include_incomplete: bool = False,
    start_time: float | None = None,
    end_time: float | None = None,
    legacy: bool = False,
    remainder: str = "spread",
) -> RegularWindows:
    """The windows that `ToFrame`'s arguments describe."""
    if [time_window, event_count, n_time_bins, n_event_bins].count(None) != 3:
        raise ValueError("Give exactly one of time_window, event_count, n_time_bins and n_event_bins.")
    checks.one_of("remainder", remainder, ("spread", "last"))
    if remainder == "last" and (overlap or legacy or (n_time_bins is None and n_event_bins is None)):
        raise ValueError('remainder="last" goes with n_time_bins or n_event_bins, and with neither overlap nor legacy.')
    if remainder == "last" and n_time_bins is not None:
        return WholeBins(checks.whole("n_time_bins", n_time_bins), True, start_time, end_time)
    if time_window is not None:
        return TimeWindows(time_window, overlap, include_incomplete, start_time, end_time, legacy)
    if n_time_bins is not None:
        return TimeBins(checks.whole("n_time_bins", n_time_bins), overlap, start_time, end_time, legacy)
    if not legacy and (start_time is not None or end_time is not None):
        raise ValueError("start_time and end_time go with time_window or n_time_bins. Crop the events instead.")
    if event_count is not None:
        return CountWindows(event_count, overlap, include_incomplete)
    count = checks.whole("n_event_bins", n_event_bins)
    return WholeBins(count, False, None, None) if remainder == "last" else CountBins(count, overlap, legacy)


@functools.lru_cache(maxsize=64)
def _exact(value: float) -> Exact:
    """The simple fraction that a float stands for: 0.1 is 1/10, and 1000 / 3 is 1000/3."""
    return int(value) if value == int(value) else Fraction(value).limit_denominator(1_000_000)


def _stride(name: str, width: Exact, overlap: float) -> Exact:
    stride = width - _exact(checks.number("overlap", overlap))
    if stride <= 0:
        raise ValueError(f"overlap ({overlap}) must be less than {name} ({float(width):g}).")
    return stride


def _share(overlap: float) -> float:
    share = checks.number("overlap", overlap)
    if not -1 < share < 1:
        raise ValueError(f"With bins, overlap is a fraction of a bin, between -1 and 1, not {overlap!r}.")
    return share


def _in_bins(cut: Cut, count: int, overlap: float) -> Cut:
    """`cut` with `count` bins, each sharing `overlap` of its width with the next."""
    stride, width = (1 - _exact(overlap)).as_integer_ratio()
    if count <= checks.MOST_WINDOWS:  # More are refused for their number.
        _scaled((count - 1) * stride + width, cut.scale)
    return cut._replace(n_bins=count, bin_stride=stride, bin_width=width, overlap=overlap)


def _scaled(value: Exact, scale: int) -> int:
    """`value * scale`, if the kernels can divide by that."""
    if max(value, 1) * scale > _LARGEST:
        raise LimitError(
            "The edges of these windows cannot be found exactly in 64 bits. Round the window, overlap, start_time "
            "and end_time to fewer decimals."
        )
    return int(value * scale)


_FIXED_TIMES = "start_time", "end_time"


def refuse_seconds(step: Any, *names: str) -> None:
    """Refuse any of these arguments of `step` that looks like seconds."""
    if not step._follows_tonic:
        for name in names:
            in_microseconds(name, getattr(step, name))


def refuse_narrow_bins(step: Any) -> None:
    """Refuse a range that has fewer microseconds than `n_time_bins`, as one in whole seconds does."""
    if step._follows_tonic or step.n_time_bins is None or step.end_time is None:
        return
    start = step.start_time or 0
    if 0 < step.end_time - start < step.n_time_bins:
        raise ValueError(
            f"Times are in microseconds, and the range from {start} to end_time={step.end_time} has fewer than one "
            f"for each of n_time_bins={step.n_time_bins}. For {step.end_time} s, pass "
            f"end_time={round(step.end_time * 1_000_000):_}."
        )


def refuse_fixed_times(step: Any, facts: Facts) -> None:
    """Refuse a fixed start or end over windows that each start at another time. Most would come out empty."""
    if step._follows_tonic or facts.windows is None or not facts.windows.keeps_clock:
        return
    for name in _FIXED_TIMES:
        if getattr(step, name, None) is not None:
            raise ValueError(
                f"{type(step).__name__} has {name}={getattr(step, name)}, but these windows keep their recording's "
                "clock, so each starts at another time. Make them with from_zero=True, or for slices use "
                f"SliceByTime(reset_time=True). Otherwise map TimeAlignment() first, or leave out {name}."
            )
