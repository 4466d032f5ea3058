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
from tonicdp.transforms.plain_data import Storable
from tonicdp.transforms.windows import (
    AtIndices,
    AtTimes,
    CountBins,
    CountWindows,
    EvenlySpread,
    TimeBins,
    TimeWindows,
    WindowScheme,
    refuse_seconds,
)


@runtime_checkable
class Slicer(Protocol):
    """The methods that `Pipe.slice` needs. They are the same three that Tonic's slicers have."""

    def get_slice_metadata(self, data: Any, targets: Any) -> list[Any]:
        """Return one entry for each slice, which says how to cut it.

        Args:
            data: One recording.
            targets: Its target.
        """

    def slice_with_metadata(self, data: Any, targets: Any, metadata: list[Any]) -> tuple[list[Any], Any]:
        """Return the slices for these entries, and the targets.

        Args:
            data: One recording.
            targets: Its target.
            metadata: Some of the entries that `get_slice_metadata` gave for it.
        """

    def slice(self, data: Any, targets: Any) -> tuple[list[Any], Any]:
        """Return all the slices of a recording, and the targets.

        Args:
            data: One recording.
            targets: Its target.
        """


class WindowSlicer(Storable):
    """Base class of the package's slicers. A subclass is a frozen dataclass that defines `_windows`.

    A slice's entry is `(start, stop)`, a range of indices into the sorted events. If the slice's times are reset, the
    time to subtract follows. A tuple or dict of streams is cut at the same times, and its entry has one such tuple for
    each stream.
    """

    #: As `Transform._follows_tonic`.
    _follows_tonic: ClassVar[bool] = False
    #: The names of the arguments that are in microseconds.
    _time_arguments: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        refuse_seconds(self, *self._time_arguments)
        self._windows()  # It checks the other arguments.
        # Lists and arrays become tuples, which are hashable and safe from edits.
        tuples = {name: tuple(value) for name, value in vars(self).items() if np.ndim(value) > 0}
        vars(self).update(tuples)

    def _windows(self) -> WindowScheme:
        raise NotImplementedError

    def _resets_time(self) -> bool:
        """Return whether each slice's times count from its own start."""
        return False

    def get_slice_metadata(self, data: Any, targets: Any = None) -> list[Any]:
        """Return one entry for each slice, which says how to cut it.

        Args:
            data: The events of one recording, or a tuple or dict of streams.
            targets: It is not used.
        """
        streams = streams_in(data)
        if streams:
            return self._entries_of_streams(streams)
        return [tuple(entry) for entry in self._entries_of(Events.of(data)).tolist()]

    def slice_with_metadata(self, data: Any, targets: Any, metadata: list[Any]) -> tuple[list[Any], Any]:
        """Return the slices for these entries, and the targets.

        Args:
            data: The events of one recording, or a tuple or dict of streams.
            targets: It is returned as it is.
            metadata: Some of the entries that `get_slice_metadata` gave for this recording.
        """
        streams = streams_in(data)
        if streams:
            data = like(data, [_sorted_events(stream) for stream in streams])
            return [cut_streams(data, entry) for entry in metadata], targets
        events = _sorted_events(data)
        return [cut(events, *entry) for entry in metadata], targets

    def slice(self, data: Any, targets: Any = None) -> tuple[list[Any], Any]:
        """Return all the slices of a recording, and the targets.

        Args:
            data: The events of one recording, or a tuple or dict of streams.
            targets: It is returned as it is.
        """
        if streams_in(data):
            return self.slice_with_metadata(data, targets, self.get_slice_metadata(data, targets))
        events = Events.of(data)
        entries = self._entries_of(events).tolist()
        in_order = events.joined()  # Finding the entries has sorted them.
        return [cut(in_order, *entry) for entry in entries], targets

    def _entries_of(self, events: Events) -> np.ndarray:
        """Return the entries of one recording, as rows."""
        windows = self._windows()
        bounds, _ = windows.bounds(events)
        if not self._resets_time():
            return bounds
        edges, _ = windows.edges(events.spans())
        return np.column_stack([bounds, edges[:, 0]])

    def _entries_of_streams(self, streams: list[Any]) -> list[Any]:
        stream_times = [_sorted_events(stream)["t"] for stream in streams]
        windows = self._windows()
        if not windows.over_time:
            raise EventError(
                f"{type(self).__name__} counts events, so it would cut several streams at different times. "
                "Slice by time, or pick one stream first."
            )
        edges = edges_over(windows, stream_times)
        entries_by_stream = []
        for times in stream_times:
            entries = np.searchsorted(times, edges)
            if self._resets_time():
                entries = np.column_stack([entries, edges[:, 0]])
            entries_by_stream.append([tuple(entry) for entry in entries.tolist()])
        return list(zip(*entries_by_stream, strict=True))


def _sorted_events(stream: Any) -> np.ndarray:
    return Events.of(stream).sorted().joined()


def edges_over(windows: WindowScheme, stream_times: Sequence[np.ndarray]) -> np.ndarray:
    """Return the start and end of each window over one recording, given the sorted times of each of its streams."""
    count = sum(len(times) for times in stream_times)
    first = min((times.item(0) for times in stream_times if len(times) > 0), default=0)
    last = max((times.item(-1) for times in stream_times if len(times) > 0), default=0)
    spans = np.array([[count], [first], [last]], np.int64)
    edges, _ = windows.edges(spans)
    return edges


def streams_in(data: Any) -> list[Any]:
    """Return the streams in a tuple, list or dict of them, and an empty list for anything else."""
    if not is_nested(data):
        return []
    items = [data[key] for key in keys_of(data)]
    are_events = [is_events(item) for item in items]
    if not any(are_events):
        return []
    if not all(are_events):
        raise EventError("Only streams of events can be sliced together. Pick them out of the sample first.")
    return items


def cut_streams(data: Any, entry: Any) -> Any:
    """Return one slice of several streams, as copies in the structure of `data`."""
    pairs = zip(streams_in(data), entry, strict=True)
    return like(data, [copied(cut(stream, *stream_entry)) for stream, stream_entry in pairs])


def cut(events: np.ndarray, start: int, stop: int, origin: int | None = None) -> np.ndarray:
    """Return `events[start:stop]` as a view or, with an origin, as a copy whose times count from it."""
    if origin is None:
        return events[start:stop]
    shifted = copied(events[start:stop])
    shifted["t"] -= origin
    return shifted


@dataclass(frozen=True)
class SliceByTime(WindowSlicer):
    """Cut slices of one duration. What is left at the end is dropped, but a shorter recording still gives one slice.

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

    _time_arguments = "time_window", "overlap", "start_time", "end_time"

    def _windows(self) -> WindowScheme:
        return TimeWindows(
            self.time_window,
            self.overlap,
            self.include_incomplete,
            self.start_time,
            self.end_time,
            legacy=self._follows_tonic,
        )

    def _resets_time(self) -> bool:
        return self.reset_time

    def _entries_of(self, events: Events) -> np.ndarray:
        entries = super()._entries_of(events)
        checks.window_count(len(entries), self.time_window - self.overlap)
        return entries


@dataclass(frozen=True)
class SliceEvenly(WindowSlicer):
    """Cut `n` slices of one duration, spread over the recording. It tests a network that `RandomTimeCrop` trained.

    The slices start an `n`th of the recording apart, from its first event on, and none ends after its last event. So
    they may overlap or leave gaps, and a recording shorter than `duration` is given whole, `n` times.

    Args:
        n: The number of slices of each recording.
        duration: The length of a slice, in microseconds.
        reset_time: Count each slice's times from its own start, as `RandomTimeCrop` does.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 2, 3, 4], "t": [0, 10, 35, 50, 60], "p": [1, 0, 1, 0, 1]})
    >>> [part["t"].tolist() for part in SliceEvenly(2, 25).slice(events, None)[0]]
    [[0, 10], [5, 20]]
    """

    n: int
    duration: float
    reset_time: bool = True

    _time_arguments = ("duration",)

    def _windows(self) -> WindowScheme:
        return EvenlySpread(self.n, self.duration)

    def _resets_time(self) -> bool:
        return self.reset_time


@dataclass(frozen=True)
class SliceByTimeBins(WindowSlicer):
    """Cut a fixed number of slices of equal duration, which are the windows of `ToFrame(n_time_bins=...)`.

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

    def _windows(self) -> WindowScheme:
        return TimeBins(checks.whole("bin_count", self.bin_count), self.overlap, legacy=self._follows_tonic)


@dataclass(frozen=True)
class SliceByEventCount(WindowSlicer):
    """Cut slices of one number of events. The rest at the end is dropped, but a shorter recording still gives one.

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

    def _windows(self) -> WindowScheme:
        return CountWindows(self.event_count, self.overlap, self.include_incomplete)


@dataclass(frozen=True)
class SliceByEventBins(WindowSlicer):
    """Cut a fixed number of slices that share the events evenly, which are the windows of `ToFrame(n_event_bins=...)`.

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

    def _windows(self) -> WindowScheme:
        return CountBins(checks.whole("bin_count", self.bin_count), self.overlap, legacy=self._follows_tonic)


@dataclass(frozen=True)
class SliceAtIndices(WindowSlicer):
    """Cut out `events[start:end]` for each pair of indices.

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

    def _windows(self) -> WindowScheme:
        return AtIndices(self.start_indices, self.end_indices)


@dataclass(frozen=True)
class SliceAtTimePoints(WindowSlicer):
    """Cut out the events with `start <= t < end` for each pair of times.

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

    _time_arguments = "start_tw", "end_tw"

    def _windows(self) -> WindowScheme:
        return AtTimes(self.start_tw, self.end_tw)
