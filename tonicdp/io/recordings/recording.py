"""A recording that is too long to read whole."""

import abc
import functools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np

from tonicdp._base import checks
from tonicdp._base.checks import SensorSize
from tonicdp._storage.byte_sources import ByteSource, LocalSource, path_of
from tonicdp._storage.files import file_states
from tonicdp._storage.inputs import Input, note_read
from tonicdp._storage.remote import RemotePath
from tonicdp.events import EVENT_DTYPE, as_events
from tonicdp.io.recordings.filtering import Filter, filtered, filtered_run, fitted_filter, has_users_code, try_out
from tonicdp.io.recordings.hot_pixels import hot_pixels_in
from tonicdp.io.recordings.milestones import Milestones
from tonicdp.io.recordings.pieces import parts_between
from tonicdp.io.recordings.seeking import first_from, sorted_within
from tonicdp.io.recordings.side_streams import ALL_TIME
from tonicdp.io.records import reading
from tonicdp.transforms.look_back import look_back_of

#: The number of places at which a long file is checked when it is opened.
PROBES = 32


class _UnlessSet:
    """An attribute that is worked out unless it was set. Unlike a plain default, it hides no value from cache keys."""

    def __init__(self, value_for: Callable[[Any], Any]) -> None:
        self._value_for = value_for

    def __get__(self, recording: Any, _: Any = None) -> Any:
        return self if recording is None else self._value_for(recording)


def _checked_stretch(start_us: float, end_us: float) -> tuple[int, int]:
    start = math.ceil(checks.microseconds("start_us", start_us))
    end = math.ceil(checks.microseconds("end_us", end_us))
    if end < start:
        raise ValueError(f"end_us ({end_us}) must not be before start_us ({start_us}).")
    return start, end


def checked(between: Callable[[Any, int, int], np.ndarray]) -> Callable[..., np.ndarray]:
    """Gives a `between` whole numbers in order, spares it empty files, and names the file in its errors."""

    def call(self: "Recording", start_us: float, end_us: float) -> np.ndarray:
        start, end = _checked_stretch(start_us, end_us)
        note_read(self._files_read())
        with reading(self.path):
            return between(self, start, end) if self.n_events else np.empty(0, EVENT_DTYPE)

    call.__name__, call.__qualname__, call.__doc__ = between.__name__, between.__qualname__, between.__doc__
    return call


class Recording(abc.ABC):
    """What `open_recording` returns. It pickles, and threads and processes may share it.

    A subclass sets `n_events` and `time_range`, and defines `between`. If it keeps its file's `ByteSource` as
    `source`, that gives its `path` and its `cache_key`. One with more than events also sets `streams`, and defines
    `frames`, `imu` or `triggers`.

    Attributes:
        n_events: The number of events.
        time_range: From the first event's time to just past the last one's, in microseconds.
        sensor_size: (width, height, polarities), or `None` if the file does not tell.
        path: The file's path or URL.
        streams: "events", and those of "frames", "imu" and "triggers" that the file has.
        unfiltered: The recording before any `map`, which is this one itself if it has no filter.
    """

    n_events: int
    time_range: tuple[int, int]
    sensor_size: SensorSize | None = cast(Any, _UnlessSet(lambda _: None))
    path: Any = _UnlessSet(lambda self: path_of(source) if (source := self._byte_source()) else type(self).__name__)
    streams: tuple[str, ...] = cast(Any, _UnlessSet(lambda self: ("events", *self._side_streams())))
    unfiltered: "Recording" = cast(Any, _UnlessSet(lambda self: self))
    _outside_the_key = ("source",)
    _opened_source: ByteSource | None = None
    #: The sign that the file ends in mid-record, if it does.
    _cut = ""
    #: The versions and facts that set this reading of the file apart from earlier ones.
    _reader_versions: Mapping[str, int] = {}
    #: A user's format and its options, for the key.
    _users_format: tuple[Any, ...] = ()

    def __len__(self) -> int:
        return self.n_events

    @checked
    def between(self, start_us: int, end_us: int) -> np.ndarray:
        """The events with `start_us <= t < end_us`, sorted by time, as `as_events` gives them. Little else is read."""
        if not hasattr(self, "_between"):  # What a subclass defined for 0.1.0.
            raise NotImplementedError(f"{type(self).__name__} has to define between(start_us, end_us).")
        return self._between(start_us, end_us)

    def position(self, t_us: int) -> int:
        """The number of events before this time. The first call reads the recording through once, to count them."""
        start, before = self._milestones.last_up_to(checks.microseconds("t_us", t_us))
        return before + len(self.between(start, max(t_us, start)))

    def read(self, first: int, stop: int) -> np.ndarray:
        """The events from number `first` to before `stop`, counted from 0 in order of time. See `position`."""
        first = min(checks.whole("first", first, minimum=0), self.n_events)
        stop = min(checks.whole("stop", stop, minimum=0), self.n_events)
        start, end, before = self._milestones.around(first, stop)
        return self.between(start, end)[first - before : max(stop - before, 0)]

    @functools.cached_property
    def _milestones(self) -> Milestones:
        return Milestones(self.between, self.time_range, self.n_events)

    def map(self, filter: Filter) -> "Recording":
        """This recording without the events that `filter` drops. Nothing is filtered until it is read.

        Any stretch of the result holds exactly what filtering the whole recording leaves there, as the filter is also
        shown its look-back before the stretch. The result keeps this recording's `time_range`, `sensor_size`, `path`
        and other streams. Its `n_events` takes a pass through the file when it is first asked for. `read`, `position`
        and windows by count go on numbering the unfiltered events.

        Args:
            filter: `Denoise`, `RefractoryPeriod`, `DropPixel`, `DropOffSensor`, or a `Compose` of them. A function of
                your own may only drop events, may draw no random numbers, and needs an attribute `look_back_us`: how
                many microseconds before an event it has to see.
        """
        step = fitted_filter(filter, self.sensor_size)
        if has_users_code(step):
            try_out(step, parts_between(self, *self.time_range))
        return FilteredRecording(self, step)

    def hot_pixels(self, n_std: float = 10) -> np.ndarray:
        """The pixels that fire far more often than the others, as rows of x and y for `DropPixel`.

        The events of both polarities are counted at each pixel, in one pass and a piece at a time.

        Args:
            n_std: A pixel is hot if its count is more than so many standard deviations above the mean. Both are
                taken over the pixels that have any event.
        """
        n_std = checks.number("n_std", n_std, minimum=0)
        return hot_pixels_in(parts_between(self, *self.time_range), n_std)

    def frames(self, start_us: int, end_us: int) -> np.ndarray:
        """The pictures with `start_us <= t < end_us`, as a structured array in order of time.

        `t` is the time that the file gives, which for a DAVIS is the middle of the exposure. That runs from
        `exposure_begin_t` to `exposure_end_t`; where it is unknown, both are `t`. `pixels` is (height, width), or
        (height, width, channels) in the order red, green, blue.
        """
        return self._read_side_stream("frames", start_us, end_us)

    def imu(self, start_us: int, end_us: int) -> np.ndarray:
        """The inertial readings with `start_us <= t < end_us`, as a structured array in order of time.

        Beside `t` it has `temperature` (°C) and, each with `_x`, `_y` and `_z`, `accelerometer` (g), `gyroscope`
        (degrees a second) and `magnetometer` (µT). What a format has no place for is NaN.
        """
        return self._read_side_stream("imu", start_us, end_us)

    def triggers(self, start_us: int, end_us: int) -> np.ndarray:
        """The trigger signals with `start_us <= t < end_us`, as a structured array in order of time.

        Beside `t`, Prophesee's cameras give `channel` and `value`, which is 1 for a rising edge. AEDAT 4 gives
        `source`: 0 is a reset of the clock; 1, 2 and 3 an external rise, fall and pulse; 4 and 5 the generator's rise
        and fall; 6 and 7 a frame's beginning and end; 8 and 9 an exposure's.
        """
        return self._read_side_stream("triggers", start_us, end_us)

    def times_of(self, stream: str) -> np.ndarray:
        """The times of everything in one of the `streams`, in microseconds. No pictures are held meanwhile."""
        self._check_has(stream)
        if stream in self._side_streams():
            with reading(self.path):
                return self._side_times(stream)
        return getattr(self, "between" if stream == "events" else stream)(*ALL_TIME)["t"].copy()

    def _read_side_stream(self, stream: str, start_us: int, end_us: int) -> np.ndarray:
        self._check_has(stream)
        with reading(self.path):
            return self._side_between(stream, *_checked_stretch(start_us, end_us))

    def _check_has(self, stream: str) -> None:
        if stream not in self.streams:
            raise ValueError(f"{self.path} has no {stream}. Its streams are: {', '.join(self.streams)}.")

    def _side_streams(self) -> Sequence[str]:
        return ()

    def _side_between(self, stream: str, start: int, end: int) -> np.ndarray:
        raise NotImplementedError(f"{type(self).__name__} has to define {stream}(start_us, end_us).")

    def _side_times(self, stream: str) -> np.ndarray:
        return self._side_between(stream, *ALL_TIME)["t"].copy()

    def windows(
        self,
        window_us: int | None = None,
        stride_us: int | None = None,
        *,
        origin_us: int | None = None,
        starts_us: Sequence[int] | str | None = None,
        ends_us: Sequence[int] | str | None = None,
        event_count: int | None = None,
        stride_events: int | None = None,
        include_incomplete: bool = False,
        include_end: bool = False,
        targets: Sequence[Any] | None = None,
        with_streams: Sequence[str] = (),
        from_zero: bool = False,
    ) -> Any:
        """A `Pipe` of `(events, {"start_us": ..., "end_us": ...})`. All times are microseconds on the file's clock.

        Args:
            window_us: A window's length. Alone, it gives a grid that covers the recording to its last event.
            stride_us: From one start to the next on that grid; by default `window_us`.
            origin_us: A time that the grid passes through, so that two files can share it. By default the first event.
            starts_us: Where each window starts, with `ends_us` or `window_us`.
            ends_us: Where each ends. It reaches back by `window_us`, or by `event_count`, or to `starts_us`, or else
                to the end before. `"frames"` and `"triggers"` stand for the times of those streams.
            event_count: The number of events in a window. Alone, it cuts the recording by position and drops the
                rest, but a recording with fewer events still gives one window. Events count before any `map`.
            stride_events: From one such window's start to the next; by default `event_count`.
            include_incomplete: Keep the rest too, as a last window with fewer than `event_count` events.
            include_end: Let a window hold the events at its end time too.
            targets: One for each window, which becomes its target. With `with_streams`, it is under `"target"`.
            with_streams: Names from `streams`. The target then has what they hold during the window.
            from_zero: Count each window's times from its own start.
        """
        from tonicdp.pipes.sources.windows import windows_of  # Late, as the pipes import this module.

        for name, time in {"window_us": window_us, "stride_us": stride_us, "origin_us": origin_us}.items():
            if time is not None:
                checks.microseconds(name, time)
        where: dict[str, Any] = {
            "window_us": window_us,
            "stride_us": stride_us,
            "origin_us": origin_us,
            "starts_us": starts_us,
            "ends_us": ends_us,
            "event_count": event_count,
            "stride_events": stride_events,
        }
        return windows_of(self, where, include_incomplete, include_end, targets, with_streams, from_zero)

    def _byte_source(self) -> ByteSource | None:
        return self._opened_source or (
            source if isinstance(source := getattr(self, "source", None), ByteSource) else None
        )

    def _files_read(self) -> Iterator[Input]:
        """What it reads. The `path` of an archive's member is only a name, but its source is the archive."""
        if isinstance(self.path, str | os.PathLike | RemotePath):
            yield self.path
        if source := self._byte_source():
            yield path_of(source)

    def _waits_for_a_store(self) -> bool:
        source = self._byte_source()
        return isinstance(self.path, RemotePath) if source is None else not isinstance(source, LocalSource)

    def _probe(self) -> np.ndarray:
        """Events from all over the file, or all of a short one."""
        return np.empty(0, EVENT_DTYPE)

    def _times_near(self, places: range) -> Iterable[int] | None:
        """About when the events with these numbers come, if that can be had without reading the events between."""
        return None

    def cache_key(self) -> list[Any]:
        """Plain data that differs once the file is written again, or is read differently."""
        if source := self._byte_source():
            state = source.cache_key()
        else:
            state = file_states([self.path]) if self.path != type(self).__name__ else []
        return [*(state if isinstance(state, list) else [state]), *self._reader_versions.items(), *self._users_format]

    def __repr__(self) -> str:
        return f"Recording({str(self.path)!r}, {self.n_events:,} events, time_range={self.time_range})"


class FilteredRecording(Recording):
    """What `Recording.map` returns."""

    def __init__(self, recording: Recording, step: Filter) -> None:
        self.unfiltered = recording
        self.filters: tuple[Filter, ...] = (step,)
        if isinstance(recording, FilteredRecording):
            self.unfiltered = recording.unfiltered
            self.filters = (*recording.filters, step)
        self.path = recording.path
        self.sensor_size = recording.sensor_size
        self.time_range = recording.time_range
        self._look_back = sum(look_back_of(each) for each in self.filters)

    @functools.cached_property
    def n_events(self) -> int:  # type: ignore[override]
        """The number of events that the filters leave."""
        return sum(len(part) for part in parts_between(self, *self.time_range))

    @property
    def streams(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.unfiltered.streams

    def between(self, start_us: int, end_us: int) -> np.ndarray:
        start, end = _checked_stretch(start_us, end_us)
        return sorted_within(filtered(self._with_look_back(start, end), self.filters), start, end)

    def position(self, t_us: int) -> int:
        """The number of unfiltered events before this time."""
        return self.unfiltered.position(t_us)

    def read(self, first: int, stop: int) -> np.ndarray:
        """What the filters leave of the unfiltered events from number `first` to before `stop`."""
        first = min(checks.whole("first", first, minimum=0), self.unfiltered.n_events)
        stop = min(checks.whole("stop", stop, minimum=0), self.unfiltered.n_events)
        start, end, before = self.unfiltered._milestones.around(first, stop)
        events = self._with_look_back(start, end)
        shift = first_from(events["t"].item, len(events), start) - before
        first += shift
        stop = min(stop + shift, len(events))
        if stop <= first:
            return events[:0].copy()
        return filtered_run(events, first, stop, self.filters, self._look_back)

    def _with_look_back(self, start: int, end: int) -> np.ndarray:
        return as_events(self.unfiltered.between(max(start - self._look_back, ALL_TIME[0]), end))

    def times_of(self, stream: str) -> np.ndarray:
        return super().times_of(stream) if stream == "events" else self.unfiltered.times_of(stream)

    def _read_side_stream(self, stream: str, start_us: int, end_us: int) -> np.ndarray:
        return getattr(self.unfiltered, stream)(start_us, end_us)

    def _byte_source(self) -> ByteSource | None:
        return self.unfiltered._byte_source()

    def _files_read(self) -> Iterator[Input]:
        return self.unfiltered._files_read()

    def _waits_for_a_store(self) -> bool:
        return self.unfiltered._waits_for_a_store()

    def cache_key(self) -> list[Any]:
        """That of the unfiltered recording, and the filters."""
        return [self.unfiltered.cache_key(), *self.filters]

    def __repr__(self) -> str:
        return repr(self.unfiltered) + "".join(f".map({step!r})" for step in self.filters)


def files_of(recording: Recording) -> Iterator[Input]:
    return recording._files_read()


def waits_for_a_store(recording: Recording) -> bool:
    return recording._waits_for_a_store()
