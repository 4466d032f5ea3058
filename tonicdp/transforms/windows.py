"""The ways of cutting a recording into windows, and the checks of the times that describe them.

Each way is a `WindowScheme`. The edges themselves are found by `_kernels.edges`, in exact integer arithmetic.
"""

import abc
import functools
import itertools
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

_LARGEST_DIVISOR = 2**62

Exact = int | Fraction
#: The windows of several recordings: a (K, 2) array of starts and ends, and the offset of each recording's rows in it.
Edges = tuple[np.ndarray, np.ndarray]


class Cut(NamedTuple):
    """A way of cutting, as the row of arguments that the kernels take. `_kernels.edges` relies on their order.

    A time is a whole number of microseconds, plus its `_part` divided by `scale`.
    """

    #: One of the constants of `_kernels.edges`, such as `TIME_BINS`.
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
    #: The whole stride, times `scale`.
    stride: int = 1
    keeps_incomplete: bool = False
    is_legacy: bool = False
    #: Whether an event on the last window's end belongs to that window.
    closes: bool = False
    #: The stride of the bins, as a share of their width, is `bin_stride / bin_width`.
    bin_stride: int = 1
    bin_width: int = 1
    #: The next five are for Tonic's edges, which go through float64.
    overlap: float = 0
    goes_by_floats: bool = False
    float_start: float = 0
    float_stride: float = 0
    float_width: float = 0
    #: For `GIVEN_EDGES`: the times between the windows, and at both ends.
    times: tuple[int, ...] = ()

    @property
    def arguments(self) -> tuple[Any, ...]:
        """The row of numbers that a compiled step is given."""
        return *self[: kernels.FIRST_EDGE], *self.times

    def edges(self, spans: np.ndarray) -> Edges:
        """Return the windows of recordings with these `Events.spans`."""
        edges, offsets, excessive_count = kernels.cut_each(*_as_arrays(self), spans)
        checks.window_count(excessive_count)
        return edges, offsets


@functools.lru_cache(maxsize=64)
def _as_arrays(cut: Cut) -> tuple[np.ndarray, np.ndarray]:
    """Return the cut as a row of integers and as a row of floats. A kernel reads each field from one of them."""
    arguments = cut.arguments
    ints = np.zeros(len(arguments), np.int64)
    ints[: kernels.FLOAT_START] = [int(value) for value in arguments[: kernels.FLOAT_START]]
    ints[kernels.FIRST_EDGE :] = cut.times
    return ints, np.array(arguments, np.float64)


class WindowScheme(abc.ABC):
    """Base class of the ways to cut a recording into half-open windows."""

    #: Whether the edges are times. Otherwise they are indices of events.
    over_time: bool

    @abc.abstractmethod
    def edges(self, spans: np.ndarray) -> Edges:
        """Return the windows of recordings with these `Events.spans`."""

    def bounds(self, events: Events) -> Edges:
        """Return the windows as ranges of indices into the buffer of the sorted events."""
        if self.over_time:
            events.within_limits()
        edges, offsets = self.edges(events.spans())
        # It turns the edges into indices in place.
        kernels.find_bounds(events.buffer, events.offsets, edges.reshape(-1), offsets, self.over_time)
        return edges, offsets


class RegularWindows(WindowScheme):
    """Base class of the windows that follow from a rule, so that a compiled step can cut them."""

    @abc.abstractmethod
    def cut(self) -> Cut:
        """Return the rule."""

    def edges(self, spans: np.ndarray) -> Edges:
        return self.cut().edges(spans)


class _TimeRange(RegularWindows):
    """Base class of the windows that may start and end at given times, rather than with the events."""

    over_time = True

    def __init__(self, start_time: float | None, end_time: float | None, legacy: bool) -> None:
        self.start = _exact_time("start_time", start_time)
        self.end = _exact_time("end_time", end_time)
        require_end_after_start(start_time, end_time)
        self.legacy = legacy

    def _cut_of_range(self, way: int, *durations: Exact) -> Cut:
        """Return a cut from the start to the end, with a scale that makes these durations whole too."""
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
    """Windows that all have the same duration."""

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
        cut = self._cut_of_range(kernels.TIME_WINDOWS, self.width, self.stride)
        start = self.start or 0
        return cut._replace(
            width=math.floor(self.width),
            width_part=int(self.width % 1 * cut.scale),
            stride=_scaled(self.stride, cut.scale),
            keeps_incomplete=bool(self.include_incomplete),
            closes=self.closes,
            goes_by_floats=cut.is_legacy and any(value % 1 != 0 for value in (start, self.width, self.stride)),
            float_start=float(start),
            float_stride=float(self.stride),
            float_width=float(self.width),
        )


class TimeBins(_TimeRange):
    """A fixed number of windows of equal duration, which cover the recording."""

    def __init__(
        self,
        count: int,
        overlap: float = 0,
        start_time: float | None = None,
        end_time: float | None = None,
        legacy: bool = False,
    ) -> None:
        super().__init__(start_time, end_time, legacy)
        self.count = count
        self.overlap = _bin_overlap(overlap)

    def cut(self) -> Cut:
        return _with_bins(self._cut_of_range(kernels.TIME_BINS), self.count, self.overlap)


class CountWindows(RegularWindows):
    """Windows that all have the same number of events."""

    over_time = False

    def __init__(self, event_count: int, overlap: float = 0, include_incomplete: bool = False) -> None:
        self.width = checks.whole("event_count", event_count)
        self.stride = _stride("event_count", self.width, overlap)
        self.include_incomplete = include_incomplete

    def cut(self) -> Cut:
        scale = self.stride.denominator
        return Cut(
            kernels.COUNT_WINDOWS,
            self.over_time,
            scale=scale,
            width=self.width,
            stride=_scaled(self.stride, scale),
            keeps_incomplete=bool(self.include_incomplete),
        )


class CountBins(RegularWindows):
    """A fixed number of windows, which share the events evenly."""

    over_time = False

    def __init__(self, count: int, overlap: float = 0, legacy: bool = False) -> None:
        self.count = count
        self.overlap = _bin_overlap(overlap)
        self.legacy = legacy

    def cut(self) -> Cut:
        cut = Cut(kernels.COUNT_BINS, self.over_time, is_legacy=bool(self.legacy))
        return _with_bins(cut, self.count, self.overlap)


class SpanBins(_TimeRange):
    """RVT's time bins. Unlike `TimeBins`, they share the time up to the last event, which then joins the last bin."""

    def __init__(self, count: int, start_time: float | None, end_time: float | None) -> None:
        super().__init__(start_time, end_time, legacy=False)
        self.count = count

    def cut(self) -> Cut:
        return _with_bins(self._cut_of_range(kernels.SPAN_BINS), self.count, overlap=0)


class WholeBins(_TimeRange):
    """A fixed number of windows whose size is a whole number. The last one also takes what is left."""

    def __init__(self, count: int, over_time: bool, start_time: float | None, end_time: float | None) -> None:
        start = None if start_time is None else math.ceil(start_time)
        end = None if end_time is None else math.ceil(end_time)
        super().__init__(start, end, legacy=False)
        self.count = count
        self.over_time = over_time

    def cut(self) -> Cut:
        return _with_bins(self._cut_of_range(kernels.WHOLE_BINS), self.count, overlap=0)


class BetweenEdges(RegularWindows):
    """Windows that each reach from one of the given times to the next. Those are from `checked_edges`."""

    over_time = True

    def __init__(self, edges: Sequence[float]) -> None:
        self.times = tuple(math.ceil(edge) for edge in edges)

    def cut(self) -> Cut:
        return Cut(kernels.GIVEN_EDGES, self.over_time, n_bins=len(self.times) - 1, times=self.times)


class AtIndices(WindowScheme):
    """Windows between given indices. As in a Python slice, a negative index counts from the end."""

    over_time = False

    def __init__(self, starts: Sequence[int], ends: Sequence[int]) -> None:
        indices = [checks.whole("An index", index, minimum=-math.inf) for index in _interleaved(starts, ends)]
        self.indices = np.array(indices, np.int64)

    def edges(self, spans: np.ndarray) -> Edges:
        event_counts, _, _ = spans
        lengths = event_counts[:, None]
        from_start = np.where(self.indices < 0, self.indices + lengths, self.indices)
        edges = np.clip(from_start, 0, lengths).reshape(-1, 2)
        n_windows = len(self.indices) // 2
        return edges, np.arange(len(lengths) + 1) * n_windows


class AtTimes(WindowScheme):
    """Windows between given times, which are the same for every recording."""

    over_time = True

    def __init__(self, starts: Sequence[float], ends: Sequence[float]) -> None:
        times = [math.ceil(checks.number("A time", time)) for time in _interleaved(starts, ends)]
        self.times = np.array(times, np.int64).reshape(-1, 2)

    def edges(self, spans: np.ndarray) -> Edges:
        n_recordings = spans.shape[1]
        return np.tile(self.times, (n_recordings, 1)), np.arange(n_recordings + 1) * len(self.times)


class EvenlySpread(WindowScheme):
    """A fixed number of windows of one duration, spread over the recording as Attention-SNN spreads its test clips."""

    over_time = True

    def __init__(self, count: int, duration: float) -> None:
        self.count = checks.window_count(checks.whole("n", count))
        self.duration = math.ceil(checks.positive("duration", duration))

    def edges(self, spans: np.ndarray) -> Edges:
        _, first, last = spans
        lengths = last - first
        strides, left_over = np.divmod(lengths, self.count)
        # The stride rounds toward the duration: up if the windows overlap, and down if they leave gaps.
        strides += (strides < self.duration) & (left_over > 0)
        latest = np.maximum(lengths - self.duration, 0)
        starts = first[:, None] + np.minimum(strides[:, None] * np.arange(self.count), latest[:, None])
        edges = np.stack([starts, starts + self.duration], axis=-1)
        return edges.reshape(-1, 2), np.arange(len(lengths) + 1) * self.count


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
    """Return the windows that `ToFrame`'s arguments describe."""
    modes = [time_window, event_count, n_time_bins, n_event_bins]
    if sum(mode is not None for mode in modes) != 1:
        message = "Give exactly one of time_window, event_count, n_time_bins and n_event_bins, or ToFrame's edges."
        if time_window is not None and n_time_bins is not None:
            message += " " + _how_to_fix_both(time_window, n_time_bins, start_time or 0)
        raise ValueError(message)
    checks.one_of("remainder", remainder, ("spread", "last"))
    has_bins = n_time_bins is not None or n_event_bins is not None
    if remainder == "last" and (overlap or legacy or not has_bins):
        raise ValueError('remainder="last" goes with n_time_bins or n_event_bins, and with neither overlap nor legacy.')

    if time_window is not None:
        return TimeWindows(time_window, overlap, include_incomplete, start_time, end_time, legacy)
    if n_time_bins is not None:
        count = checks.whole("n_time_bins", n_time_bins)
        if remainder == "last":
            return WholeBins(count, over_time=True, start_time=start_time, end_time=end_time)
        return TimeBins(count, overlap, start_time, end_time, legacy)

    if not legacy and (start_time is not None or end_time is not None):
        raise ValueError("start_time and end_time go with time_window or n_time_bins. Crop the events instead.")
    if event_count is not None:
        return CountWindows(event_count, overlap, include_incomplete)
    count = checks.whole("n_event_bins", n_event_bins)
    if remainder == "last":
        return WholeBins(count, over_time=False, start_time=None, end_time=None)
    return CountBins(count, overlap, legacy)


def _how_to_fix_both(time_window: float, n_time_bins: int, start_time: float) -> str:
    """Return the advice for a caller who wants to fix both the frames' duration and their number."""
    duration = _exact(checks.positive("time_window", time_window)) * checks.whole("n_time_bins", n_time_bins)
    end_time = math.floor(checks.number("start_time", start_time) + duration)
    return (
        f"For {n_time_bins} frames of {time_window} µs each, use "
        f"ToFrame(time_window={time_window}, start_time={start_time}, end_time={end_time:_})."
    )


def checked_edges(edges: Any) -> tuple[float, ...]:
    """Check `ToFrame`'s argument `edges`, and return it as a tuple, which is hashable and safe from edits."""
    listed = edges.tolist() if hasattr(edges, "tolist") else edges
    if not isinstance(listed, Sequence) or isinstance(listed, str | bytes) or len(listed) < 2:
        raise ValueError(
            f"edges must be a list of at least two times, one more than there are frames, not {edges!r}. For a number "
            "of equal frames, use n_time_bins."
        )
    checks.window_count(len(listed) - 1)
    times = tuple(checks.number(f"edges[{k}]", time) for k, time in enumerate(listed))
    for k, (before, after) in enumerate(itertools.pairwise(times)):
        if after <= before:
            raise ValueError(f"edges must increase, but edges[{k}] is {before} and edges[{k + 1}] is {after}.")
    return times


def refuse_seconds(step: Any, *names: str) -> None:
    """Raise if any of these arguments of a transform or slicer looks like seconds. `compat` has no such rule."""
    if not step._follows_tonic:
        for name in names:
            in_microseconds(name, getattr(step, name))


def refuse_narrow_bins(step: Any) -> None:
    """Raise if a transform's range has fewer microseconds than `n_time_bins`, as one given in whole seconds does."""
    if step._follows_tonic or step.n_time_bins is None or step.end_time is None:
        return
    start = step.start_time or 0
    if 0 < step.end_time - start < step.n_time_bins:
        raise ValueError(
            f"Times are in microseconds, and the range from {start} to end_time={step.end_time} has fewer than one "
            f"for each of n_time_bins={step.n_time_bins}. For {step.end_time} s, pass "
            f"end_time={round(step.end_time * 1_000_000):_}."
        )


def require_end_after_start(start_time: float | None, end_time: float | None) -> None:
    if start_time is not None and end_time is not None and _exact(end_time) <= _exact(start_time):
        raise ValueError(f"end_time ({end_time}) must be after start_time ({start_time}).")


@functools.lru_cache(maxsize=64)
def _exact(value: float) -> Exact:
    """Return the simple fraction that a float stands for: 0.1 is 1/10, and 1000 / 3 is 1000/3."""
    if value == int(value):
        return int(value)
    return Fraction(float(value)).limit_denominator(1_000_000)


def _exact_time(name: str, time: float | None) -> Exact | None:
    return None if time is None else _exact(checks.number(name, time))


def _interleaved(starts: Sequence[Any], ends: Sequence[Any]) -> list[Any]:
    """Return the first start, the first end, the second start and so on, as far as both go."""
    return [edge for pair in zip(starts, ends, strict=False) for edge in pair]


def _stride(name: str, width: Exact, overlap: float) -> Exact:
    """Return the distance from one window's start to the next one's. `name` is the argument that gave `width`."""
    stride = width - _exact(checks.number("overlap", overlap))
    if stride <= 0:
        raise ValueError(f"overlap ({overlap}) must be less than {name} ({float(width):g}).")
    return stride


def _bin_overlap(overlap: float) -> float:
    share = checks.number("overlap", overlap)
    if not -1 < share < 1:
        raise ValueError(f"With bins, overlap is a fraction of a bin, between -1 and 1, not {overlap!r}.")
    return share


def _with_bins(cut: Cut, count: int, overlap: float) -> Cut:
    """Return `cut` with `count` bins, each of which shares `overlap` of its width with the next."""
    stride, width = (1 - _exact(overlap)).as_integer_ratio()
    if count <= checks.MOST_WINDOWS:  # More are refused for their number.
        whole_range = (count - 1) * stride + width
        _require_divisor(whole_range, cut.scale)
    return cut._replace(n_bins=count, bin_stride=stride, bin_width=width, overlap=overlap)


def _scaled(value: Exact, scale: int) -> int:
    _require_divisor(value, scale)
    return int(value * scale)


def _require_divisor(value: Exact, scale: int) -> None:
    """Raise unless the kernels can divide by `value * scale`."""
    if max(value, 1) * scale > _LARGEST_DIVISOR:
        raise LimitError(
            "The edges of these windows cannot be found exactly in 64 bits. Round the window, overlap, start_time "
            "and end_time to fewer decimals."
        )
