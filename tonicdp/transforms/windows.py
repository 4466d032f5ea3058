"""The four ways of cutting a recording into windows, in exact integer arithmetic."""

import abc
import functools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp._kernels.edges import find_bounds, step_edges
from tonicdp.batch import Events, offsets_of, run_indices

_NO_END = 2**63 - 1

Exact = int | Fraction
#: All the recordings' windows as a (K, 2) array of starts and ends, and where each recording's begin in it.
Edges = tuple[np.ndarray, np.ndarray]


class Windows(abc.ABC):
    """Half-open windows, over time or over the events' indices."""

    over_time: bool

    @abc.abstractmethod
    def _edges(self, n_events: Any, first: Any, last: Any) -> Edges:
        """Each argument is an array with a number for each recording or, as that is quicker, one `int`."""

    def edges(self, spans: np.ndarray) -> Edges:
        """For recordings with these `Events.spans`."""
        if spans.shape[1] == 1:
            return self._edges(*spans.ravel().tolist())
        # Over a common denominator the times could overflow int64, so then they are Python's own integers.
        is_whole = {Fraction, float}.isdisjoint(map(type, vars(self).values()))
        return self._edges(*(spans if is_whole else spans.astype(object)))

    def bounds(self, events: Events) -> Edges:
        """The same windows as ranges of indices into the sorted events' buffer."""
        edges, windows = self.edges(events.spans())
        find_bounds(events.buffer, events.offsets, edges, windows, self.over_time)
        return edges, windows


class _TimeRange(Windows):
    over_time = True

    def __init__(self, start_time: float | None, end_time: float | None, legacy: bool) -> None:
        self.start = None if start_time is None else _exact(checks.number("start_time", start_time))
        self.end = None if end_time is None else _exact(checks.number("end_time", end_time))
        if self.start is not None and self.end is not None and self.end <= self.start:
            raise ValueError(f"end_time ({end_time}) must be after start_time ({start_time}).")
        self.legacy = legacy

    def _range(self, first: Any, last: Any, *others: Exact) -> tuple[Any, ...]:
        """A whole origin and a scale; then the start and end from that origin, and the others, times the scale."""
        if self.start is None and self.end is None and Fraction not in map(type, others):  # Nearly always.
            return first, 1, 0, last - first, *others
        scale = math.lcm(*(value.denominator for value in (self.start or 0, self.end or 0, *others)))
        origin = first if self.start is None else first * 0 + math.floor(self.start)
        start = 0 if self.start is None else int(self.start % 1 * scale)
        end = (last - origin) * scale if self.end is None else int(self.end * scale) - origin * scale
        return origin, scale, start, end, *(int(value * scale) for value in others)


class TimeWindows(_TimeRange):
    """Windows of one duration."""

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

    def _edges(self, n_events: Any, first: Any, last: Any) -> Edges:
        origin, scale, start, end, width, stride = self._range(first, last, self.width, self.stride)
        span = (end - start) * (n_events > 0) if self.start is None or self.end is None else end - start
        count = _count(span, width, stride, self.include_incomplete)
        if self.legacy and scale > 1 and any(value % 1 for value in (self.start or 0, self.width, self.stride)):
            return _rounded_edges(count, first if self.start is None else self.start, self.stride, self.width)
        if self.include_incomplete and self.end is None and not self.legacy:
            # The last event may lie exactly on the last window's open end.
            count = count + (span >= (count - 1) * stride + max(width, stride))
        cut = _NO_END if self.end is None or self.legacy else math.ceil(self.end)
        return _edges(count, origin, scale, start, stride, width, cut)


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

    def _edges(self, n_events: Any, first: Any, last: Any) -> Edges:
        if not self.legacy or self.end is not None:  # Tonic has no bins that stop at an end.
            return self._covering(first, last)
        origin = first if self.start is None else first * 0 + math.ceil(self.start)
        edges, windows = self._tonics(origin, last)
        has_no_width = last - origin < self.count
        if np.any(has_no_width):  # Tonic's bins would count nothing.
            rows = np.repeat(has_no_width, self.count)
            edges[rows] = self._covering(first, last)[0][rows]
        return edges, windows

    def _covering(self, first: Any, last: Any) -> Edges:
        origin, scale, start, end = self._range(first, last + 1)
        return _covering_edges(self.count, origin, scale, start, (end - start) * (end > start), self.overlap)

    def _tonics(self, first: Any, last: Any) -> Edges:
        width = (last - first) // self.count * (1 + self.overlap)
        if self.overlap:
            return _rounded_edges(first * 0 + self.count, first, width * (1 - self.overlap), width)
        return _edges(self.count, first, 1, 0, width, width)


class CountWindows(Windows):
    """Windows of one number of events."""

    over_time = False

    def __init__(self, event_count: int, overlap: float = 0, include_incomplete: bool = False) -> None:
        self.width = checks.whole("event_count", event_count)
        self.stride = _stride("event_count", self.width, overlap)
        self.include_incomplete = include_incomplete

    def _edges(self, n_events: Any, first: Any, last: Any) -> Edges:
        stride, scale = self.stride.as_integer_ratio()
        count = _count(n_events * scale, self.width * scale, stride, self.include_incomplete)
        # These edges round down, which is rounding up from just above the number before.
        return _edges(count, n_events * 0 - 1, scale, 1, stride, self.width * scale, n_events)


class CountBins(Windows):
    """A fixed number of windows that share the events evenly."""

    over_time = False

    def __init__(self, count: int, overlap: float = 0, legacy: bool = False) -> None:
        self.count, self.overlap, self.legacy = count, _share(overlap), legacy

    def _edges(self, n_events: Any, first: Any, last: Any) -> Edges:
        if not self.legacy:
            return _covering_edges(self.count, n_events * 0, 1, 0, n_events, self.overlap)
        width = n_events // self.count * (1 + self.overlap) // 1
        return _edges(self.count, n_events * 0, 1, 0, width * (1 - self.overlap) // 1, width, n_events)


class SpanBins(_TimeRange):
    """As `TimeBins`, but the bins share the time up to the last event, which then joins the last of them."""

    def __init__(self, count: int, start_time: float | None, end_time: float | None) -> None:
        super().__init__(start_time, end_time, False)
        self.count = count

    def _edges(self, n_events: Any, first: Any, last: Any) -> Edges:
        origin, scale, start, end = self._range(first, last)
        span = (end - start) * (end > start) + (end == start)
        edges, windows = _covering_edges(self.count, origin, scale, start, span, 0)
        edges[windows[1:] - 1, 1] += self.end is None
        return edges, windows


class WholeBins(_TimeRange):
    """A fixed number of windows of one whole size, of which the last also takes what is left."""

    def __init__(self, count: int, over_time: bool, start_time: float | None, end_time: float | None) -> None:
        super().__init__(start_time and math.ceil(start_time), end_time and math.ceil(end_time), False)
        self.count, self.over_time = count, over_time

    def _edges(self, n_events: Any, first: Any, last: Any) -> Edges:
        origin, _, _, span = self._range(first, last) if self.over_time else (n_events * 0, 1, 0, n_events)
        width = span * (span > 0) // self.count
        edges, windows = _edges(self.count, origin, 1, 0, width, width)
        edges[windows[1:] - 1, 1] = origin + span * (span > 0) + (self.over_time and self.end is None) * (span >= 0)
        return edges, windows


class AtIndices(Windows):
    over_time = False

    def __init__(self, starts: Sequence[int], ends: Sequence[int]) -> None:
        pairs = zip(starts, ends, strict=False)
        self.places = np.array(
            [checks.whole("An index", at, minimum=-math.inf) for pair in pairs for at in pair], np.int64
        )

    def _edges(self, n_events: Any, first: Any, last: Any) -> Edges:
        lengths = np.reshape(n_events, (-1, 1))
        edges = np.clip(self.places + lengths * (self.places < 0), 0, lengths)
        return edges.reshape(-1, 2), np.arange(len(lengths) + 1) * (len(self.places) // 2)


class AtTimes(Windows):
    over_time = True

    def __init__(self, starts: Sequence[float], ends: Sequence[float]) -> None:
        times = [math.ceil(checks.number("A time", at)) for pair in zip(starts, ends, strict=False) for at in pair]
        self.times = np.array(times, np.int64).reshape(-1, 2)

    def _edges(self, n_events: Any, first: Any, last: Any) -> Edges:
        return np.tile(self.times, (np.size(n_events), 1)), np.arange(np.size(n_events) + 1) * len(self.times)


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
) -> Windows:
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


def _count(span: Any, width: int, stride: int, include_incomplete: bool) -> Any:
    further = -((width - span) // stride) if include_incomplete else (span - width) // stride
    return further * (further > 0) + 1


def _covering_edges(count: int, origin: Any, scale: int, start: int, span: Any, overlap: float) -> Edges:
    """`count` windows, each sharing `overlap` of its width with the next, the last ending with the span."""
    step, whole = (1 - _exact(overlap)).as_integer_ratio()
    parts = (count - 1) * step + whole
    return _edges(count, origin, scale * parts, start * parts, span * step, span * whole)


def _edges(count: Any, origin: Any, scale: int, start: Any, stride: Any, width: Any, cut: Any = _NO_END) -> Edges:
    """Window k starts at `origin + (start + k * stride) / scale`, and is `width / scale` long."""
    checks.window_count(count if isinstance(count, int) else int(count.max()))
    rows = (
        count,
        cut,
        origin + start // scale,
        start % scale,
        stride // scale,
        stride % scale,
        width // scale,
        width % scale,
    )
    if isinstance(origin, int):
        return step_edges(np.array(rows, np.int64).reshape(8, 1), scale)
    table = np.empty((8, len(origin)), np.int64)
    for place, row in enumerate(rows):
        table[place] = row
    return step_edges(table, scale)


def _rounded_edges(count: Any, *start_stride_and_width: Any) -> Edges:
    """Tonic's edges, which go through float64."""
    checks.window_count(int(np.max(count)))
    counts = np.array(count, np.int64, ndmin=1)
    start, stride, width = (np.full(len(counts), value, float).repeat(counts) for value in start_stride_and_width)
    starts = run_indices(counts * 0, counts) * stride + start
    return np.ceil(np.stack([starts, starts + width], 1)).astype(np.int64), offsets_of(counts)
