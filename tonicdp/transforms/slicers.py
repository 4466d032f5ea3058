"""Slicers, which cut a recording into several. `pipe.slice(slicer)` makes each slice a sample."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, runtime_checkable

import numpy as np

from tonicdp._base import checks
from tonicdp._base.tree import is_nested, keys_of, like
from tonicdp.batch import Events
from tonicdp.errors import EventError
from tonicdp.events import copied, is_events
from tonicdp.transforms.windows import (
    AtIndices,
    AtTimes,
    CountBins,
    CountWindows,
    TimeBins,
    TimeWindows,
    Windows,
    refuse_seconds,
)


@runtime_checkable
class Slicer(Protocol):
    """What `Pipe.slice` needs: the same three methods as Tonic's slicers have."""

    def get_slice_metadata(self, data: Any, targets: Any) -> list[Any]:
        """One entry for each slice."""

    def slice_with_metadata(self, data: Any, targets: Any, metadata: list[Any]) -> tuple[list[Any], Any]:
        """The slices for these entries, and the targets."""

    def slice(self, data: Any, targets: Any) -> tuple[list[Any], Any]:
        """The two in sequence."""


class WindowSlicer:
    """An entry is a range of indices into the sorted events, and perhaps a time to subtract.

    A tuple or dict of streams is cut at the same times, and its entry has one such range for each stream.
    """

    #: As `Transform._follows_tonic`.
    _follows_tonic: ClassVar[bool] = False
    #: The arguments that are in microseconds.
    _times: ClassVar[tuple[str, ...]] = ()

    def _windows(self) -> Windows:
        raise NotImplementedError

    def __post_init__(self) -> None:
        refuse_seconds(self, *self._times)
        self._windows()
        self.__dict__.update({name: tuple(value) for name, value in vars(self).items() if np.ndim(value)})

    def entries_of(self, events: Events) -> tuple[np.ndarray, np.ndarray]:
        """The entries of several recordings as rows, and where each recording's begin."""
        bounds, windows = self._windows().bounds(events)
        return bounds - np.repeat(events.offsets[:-1], windows[1:] - windows[:-1])[:, None], windows

    def get_slice_metadata(self, data: Any, targets: Any = None) -> list[Any]:
        if streams := streams_in(data):
            return self._entries_of_streams([Events.of(stream).sorted().joined()["t"] for stream in streams])
        return list(map(tuple, self.entries_of(Events.of(data))[0].tolist()))

    def slice_with_metadata(self, data: Any, targets: Any, metadata: list[Any]) -> tuple[list[Any], Any]:
        if streams := streams_in(data):
            data = like(data, [Events.of(stream).sorted().joined() for stream in streams])
            return [cut_streams(data, entry) for entry in metadata], targets
        events = Events.of(data).sorted().joined()
        return [cut(events, *entry) for entry in metadata], targets

    def slice(self, data: Any, targets: Any = None) -> tuple[list[Any], Any]:
        if streams_in(data):
            return self.slice_with_metadata(data, targets, self.get_slice_metadata(data, targets))
        entries, whole = self.entries_of(events := Events.of(data))[0].tolist(), events.joined()
        return [cut(whole, *entry) for entry in entries], targets

    def _entries_of_streams(self, times: list[np.ndarray]) -> list[Any]:
        if not (windows := self._windows()).over_time:
            raise EventError(
                f"{type(self).__name__} counts events, so it would cut several streams at different times. "
                "Slice by time, or pick one stream first."
            )
        ends = [int(each[at]) for each in times if len(each) for at in (0, -1)] or [0]
        edges = windows.edges(np.array([[sum(map(len, times))], [min(ends)], [max(ends)]]))[0]
        origins = edges[:, : int(getattr(self, "reset_time", False))]
        ranges = [np.hstack([np.searchsorted(each, edges), origins]).tolist() for each in times]
        return [tuple(map(tuple, entry)) for entry in zip(*ranges, strict=True)]


def streams_in(data: Any) -> list[Any]:
    """The streams in a tuple, list or dict of them, and none for anything else."""
    items = [data[key] for key in keys_of(data)] if is_nested(data) else []
    if not any(map(is_events, items)):
        return []
    if not all(map(is_events, items)):
        raise EventError("Only streams of events can be sliced together. Pick them out of the sample first.")
    return items


def cut_streams(data: Any, entry: Any) -> Any:
    """Copies, in the structure of `data`."""
    return like(data, [copied(cut(stream, *own)) for stream, own in zip(streams_in(data), entry, strict=True)])


def cut(events: np.ndarray, start: int, stop: int, origin: int | None = None) -> np.ndarray:
    """A view or, with an origin, a copy whose times count from it."""
    if origin is None:
        return events[start:stop]
    shifted = copied(events[start:stop])
    shifted["t"] -= origin
    return shifted


@dataclass(frozen=True)
class SliceByTime(WindowSlicer):
    """Slices of one duration. What is left at the end is dropped, but a shorter recording still gives one slice.

    Args:
        time_window: The length of a slice, in microseconds.
        overlap: The microseconds that neighbouring slices share.
        include_incomplete: Keep a last slice that is shorter.
        start_time: Where the first slice starts, in microseconds; by default at the first event.
        end_time: Where the slices end, in microseconds; by default at the last event.
        reset_time: Count each slice's times from its own start.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 2, 3], "y": [0, 1, 2, 3], "t": [0, 10, 20, 30], "p": [1, 0, 1, 0]})
    >>> [part["t"].tolist() for part in SliceByTime(20, include_incomplete=True).slice(events, None)[0]]
    [[0, 10], [20, 30]]
    """

    time_window: float
    overlap: float = 0
    include_incomplete: bool = False
    start_time: float | None = None
    end_time: float | None = None
    reset_time: bool = False
    _times = "time_window", "overlap", "start_time", "end_time"

    def _windows(self) -> Windows:
        return TimeWindows(
            self.time_window, self.overlap, self.include_incomplete, self.start_time, self.end_time, self._follows_tonic
        )

    def entries_of(self, events: Events) -> tuple[np.ndarray, np.ndarray]:
        entries, windows = super().entries_of(events)
        checks.window_count(int(np.diff(windows).max()), self.time_window - self.overlap)
        if self.reset_time:
            entries = np.column_stack([entries, self._windows().edges(events.spans())[0][:, 0]])
        return entries, windows


@dataclass(frozen=True)
class SliceByTimeBins(WindowSlicer):
    """The windows of `ToFrame(n_time_bins=...)`.

    Args:
        bin_count: The number of slices, which have equal durations.
        overlap: The share of a slice that the next one repeats, from 0 to below 1.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 2, 3], "y": [0, 1, 2, 3], "t": [0, 10, 20, 30], "p": [1, 0, 1, 0]})
    >>> [part["t"].tolist() for part in SliceByTimeBins(2).slice(events, None)[0]]
    [[0, 10], [20, 30]]
    """

    bin_count: int
    overlap: float = 0

    def _windows(self) -> Windows:
        return TimeBins(checks.whole("bin_count", self.bin_count), self.overlap, legacy=self._follows_tonic)


@dataclass(frozen=True)
class SliceByEventCount(WindowSlicer):
    """Slices of one number of events. What is left at the end is dropped, but a shorter recording still gives one.

    Args:
        event_count: The number of events in a slice.
        overlap: The number of events that neighbouring slices share.
        include_incomplete: Keep a last slice that is not full.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 2, 3], "y": [0, 1, 2, 3], "t": [0, 10, 20, 30], "p": [1, 0, 1, 0]})
    >>> [part["t"].tolist() for part in SliceByEventCount(3, overlap=2).slice(events, None)[0]]
    [[0, 10, 20], [10, 20, 30]]
    """

    event_count: int
    overlap: int = 0
    include_incomplete: bool = False

    def _windows(self) -> Windows:
        return CountWindows(self.event_count, self.overlap, self.include_incomplete)


@dataclass(frozen=True)
class SliceByEventBins(WindowSlicer):
    """The windows of `ToFrame(n_event_bins=...)`.

    Args:
        bin_count: The number of slices, which have equal numbers of events.
        overlap: The share of a slice that the next one repeats, from 0 to below 1.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 2, 3], "y": [0, 1, 2, 3], "t": [0, 10, 20, 30], "p": [1, 0, 1, 0]})
    >>> [part["t"].tolist() for part in SliceByEventBins(2).slice(events, None)[0]]
    [[0, 10], [20, 30]]
    """

    bin_count: int
    overlap: float = 0

    def _windows(self) -> Windows:
        return CountBins(checks.whole("bin_count", self.bin_count), self.overlap, legacy=self._follows_tonic)


@dataclass(frozen=True)
class SliceAtIndices(WindowSlicer):
    """`events[start:end]` for each pair.

    Args:
        start_indices: The position of each slice's first event.
        end_indices: The position just past each slice's last event.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 2, 3], "y": [0, 1, 2, 3], "t": [0, 10, 20, 30], "p": [1, 0, 1, 0]})
    >>> [part["t"].tolist() for part in SliceAtIndices([0, 1], [1, 4]).slice(events, None)[0]]
    [[0], [10, 20, 30]]
    """

    start_indices: Sequence[int]
    end_indices: Sequence[int]

    def _windows(self) -> Windows:
        return AtIndices(self.start_indices, self.end_indices)


@dataclass(frozen=True)
class SliceAtTimePoints(WindowSlicer):
    """The events with `start <= t < end` for each pair.

    Args:
        start_tw: Each slice's start, in microseconds.
        end_tw: Each slice's end, in microseconds.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 2, 3], "y": [0, 1, 2, 3], "t": [0, 10, 20, 30], "p": [1, 0, 1, 0]})
    >>> [part["t"].tolist() for part in SliceAtTimePoints([0, 15], [15, 25]).slice(events, None)[0]]
    [[0, 10], [20]]
    """

    start_tw: Sequence[float]
    end_tw: Sequence[float]
    _times = "start_tw", "end_tw"

    def _windows(self) -> Windows:
        return AtTimes(self.start_tw, self.end_tw)
