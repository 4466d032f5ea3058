"""`Recording`, the base class of files that are too long to read whole, and going through one in parts."""

import abc
import functools
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from tonicdp._base import checks
from tonicdp._base.checks import SensorSize
from tonicdp._base.prefetch import in_threads
from tonicdp._storage.byte_sources import ByteSource, LocalSource, file_states, path_of
from tonicdp._storage.inputs import Input, note_read
from tonicdp._storage.remote import RemotePath
from tonicdp.events import EVENT_DTYPE, as_events, copied
from tonicdp.io.recordings.filtering import (
    Filter,
    filtered,
    filtered_run,
    fitted_filter,
    has_users_code,
    hot_pixels_in,
    try_out,
)
from tonicdp.io.recordings.seeking import SeekIndex, count_before, sorted_within
from tonicdp.io.recordings.side_streams import ALL_TIME
from tonicdp.io.records import reading
from tonicdp.transforms.look_back import look_back_of

#: The number of places at which a long file is checked when it is opened.
PROBES = 32
#: About how many events a pass through a recording holds at a time.
EVENTS_A_PIECE = 2**18
#: A pass that cannot tell where the events lie takes at least so many steps for a piece of average length.
_BLIND_STEPS_A_PIECE = 16


class _Default:
    """A property that gives way to an attribute of the same name, so that a subclass may simply assign to it."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self._compute = compute

    def __get__(self, recording: Any, _: Any = None) -> Any:
        if recording is None:
            return self
        return self._compute(recording)


def _checked_stretch(start_us: float, end_us: float) -> tuple[int, int]:
    """Return the ends of a stretch of time as whole numbers, which select the same events."""
    start = math.ceil(checks.microseconds("start_us", start_us))
    end = math.ceil(checks.microseconds("end_us", end_us))
    if end < start:
        raise ValueError(f"end_us ({end_us}) must not be before start_us ({start_us}).")
    return start, end


def checked(between: Callable[[Any, int, int], np.ndarray]) -> Callable[..., np.ndarray]:
    """Wrap a `between`: it gets whole numbers in order, is spared empty files, and its errors name the file."""

    def call(self: "Recording", start_us: float, end_us: float) -> np.ndarray:
        start, end = _checked_stretch(start_us, end_us)
        note_read(self._files_read())
        with reading(self.path):
            if not self.n_events:
                return np.empty(0, EVENT_DTYPE)
            return between(self, start, end)

    # `functools.wraps` would also show the inner function's parameters, which have other names.
    call.__name__ = between.__name__
    call.__qualname__ = between.__qualname__
    call.__doc__ = between.__doc__
    return call


class Recording(abc.ABC):
    """A long recording, as `open_recording` returns it. It pickles, and threads and processes may share it.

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
    sensor_size: SensorSize | None = None
    path: Any = _Default(lambda self: self._path_of_source())
    streams: tuple[str, ...] = cast(Any, _Default(lambda self: ("events", *self._side_streams())))
    unfiltered: "Recording" = cast(Any, _Default(lambda self: self))

    _outside_the_key = ("source",)
    #: The file that `open_recording` opened.
    _opened_source: ByteSource | None = None
    #: The format and the options that `open_recording` used. One of our formats is given by its name.
    _read_as: tuple[Any, ...] = ()
    #: The message that the file ends in mid-record, if it does.
    _cut = ""

    def __len__(self) -> int:
        return self.n_events

    @checked
    def between(self, start_us: int, end_us: int) -> np.ndarray:
        """Return the events with `start_us <= t < end_us`, sorted by time, as `as_events` gives them.

        Little else is read.

        Args:
            start_us: The earliest time to include, in microseconds on the file's clock.
            end_us: The time from which events are left out.
        """
        raise NotImplementedError(f"{type(self).__name__} has to define between(start_us, end_us).")

    def position(self, t_us: int) -> int:
        """Return the number of events before a time. The first call reads the recording through once, to count them.

        Args:
            t_us: The time, in microseconds on the file's clock.
        """
        start, before = self._seek_index.last_up_to(checks.microseconds("t_us", t_us))
        return before + len(self.between(start, max(t_us, start)))

    def read(self, first: int, stop: int) -> np.ndarray:
        """Return events by their numbers, which count from 0 in order of time. See `position`.

        Args:
            first: The number of the first event.
            stop: The number from which events are left out.
        """
        first, stop = self._checked_run(first, stop)
        start, end, before = self._seek_index.around(first, stop)
        return self.between(start, end)[first - before : max(stop - before, 0)]

    def _checked_run(self, first: int, stop: int) -> tuple[int, int]:
        """Return two numbers of events, lowered to the recording's end where they lie past it."""
        first = checks.whole("first", first, minimum=0)
        stop = checks.whole("stop", stop, minimum=0)
        return min(first, self.n_events), min(stop, self.n_events)

    @functools.cached_property
    def _seek_index(self) -> SeekIndex:
        return SeekIndex(self.between, self.time_range, self.n_events)

    def map(self, filter: Filter) -> "Recording":
        """Return this recording without the events that `filter` drops. Nothing is filtered until it is read.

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
        """Return the pixels that fire far more often than the others, as rows of x and y for `DropPixel`.

        The events of both polarities are counted at each pixel, in one pass and a piece at a time.

        Args:
            n_std: A pixel is hot if its count is more than so many standard deviations above the mean. Both are
                taken over the pixels that have any event.
        """
        n_std = checks.number("n_std", n_std, minimum=0)
        return hot_pixels_in(parts_between(self, *self.time_range), n_std)

    def packets(self, duration_us: int) -> Iterator[np.ndarray]:
        """Return an iterator over the events in packets, as a camera's driver gives them, to try out `Live` on.

        The first packet starts at the first event. A stretch with no events gives an empty packet. Nothing waits for
        real time to pass.

        Args:
            duration_us: The time that each packet covers, in microseconds.
        """
        return _packets_of(self, checks.whole("duration_us", checks.microseconds("duration_us", duration_us)))

    def frames(self, start_us: int, end_us: int) -> np.ndarray:
        """Return the pictures with `start_us <= t < end_us`, as a structured array in order of time.

        `t` is the time that the file gives, which for a DAVIS is the middle of the exposure. That runs from
        `exposure_begin_t` to `exposure_end_t`; where it is unknown, both are `t`. `pixels` is (height, width), or
        (height, width, channels) in the order red, green, blue.

        Args:
            start_us: The earliest time to include, in microseconds on the file's clock.
            end_us: The time from which pictures are left out.
        """
        return self._read_side_stream("frames", start_us, end_us)

    def imu(self, start_us: int, end_us: int) -> np.ndarray:
        """Return the inertial readings with `start_us <= t < end_us`, as a structured array in order of time.

        Beside `t` it has `temperature` (°C) and, each with `_x`, `_y` and `_z`, `accelerometer` (g), `gyroscope`
        (degrees a second) and `magnetometer` (µT). What a format has no place for is NaN.

        Args:
            start_us: The earliest time to include, in microseconds on the file's clock.
            end_us: The time from which readings are left out.
        """
        return self._read_side_stream("imu", start_us, end_us)

    def triggers(self, start_us: int, end_us: int) -> np.ndarray:
        """Return the trigger signals with `start_us <= t < end_us`, as a structured array in order of time.

        Beside `t`, Prophesee's cameras give `channel` and `value`, which is 1 for a rising edge. AEDAT 4 gives
        `source`: 0 is a reset of the clock; 1, 2 and 3 an external rise, fall and pulse; 4 and 5 the generator's rise
        and fall; 6 and 7 a frame's beginning and end; 8 and 9 an exposure's.

        Args:
            start_us: The earliest time to include, in microseconds on the file's clock.
            end_us: The time from which signals are left out.
        """
        return self._read_side_stream("triggers", start_us, end_us)

    def times_of(self, stream: str) -> np.ndarray:
        """Return the times of everything in a stream, in microseconds. No pictures are held meanwhile.

        Args:
            stream: One of the recording's `streams`.
        """
        self._check_has(stream)
        if stream in self._side_streams():
            with reading(self.path):
                return self._side_times(stream)
        read = self.between if stream == "events" else getattr(self, stream)
        return read(*ALL_TIME)["t"].copy()

    def _read_side_stream(self, stream: str, start_us: int, end_us: int) -> np.ndarray:
        self._check_has(stream)
        with reading(self.path):
            return self._side_between(stream, *_checked_stretch(start_us, end_us))

    def _check_has(self, stream: str) -> None:
        if stream not in self.streams:
            raise ValueError(f"{self.path} has no {stream}. Its streams are: {', '.join(self.streams)}.")

    def _side_streams(self) -> Sequence[str]:
        """Return the names of the streams beside the events that `_side_between` can read."""
        return ()

    def _side_between(self, stream: str, start: int, end: int) -> np.ndarray:
        """Return what a side stream holds from `start` to before `end`, in order of time."""
        raise NotImplementedError(f"{type(self).__name__} has to define {stream}(start_us, end_us).")

    def _side_times(self, stream: str) -> np.ndarray:
        """Return all the times of a side stream. A subclass may know a way that decodes less."""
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
        """Return a `Pipe` of windows, each `(events, {"start_us": ..., "end_us": ...})`.

        All times are microseconds on the file's clock.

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
        """Return the file that `open_recording` opened, or else a subclass's `source`."""
        if self._opened_source is not None:
            return self._opened_source
        source = getattr(self, "source", None)
        return source if isinstance(source, ByteSource) else None

    def _path_of_source(self) -> Any:
        """Return the default `path`. For a recording with no file, that is the name of its class."""
        source = self._byte_source()
        return type(self).__name__ if source is None else path_of(source)

    def _files_read(self) -> Iterator[Input]:
        """Yield the files that it reads. The `path` of an archive's member is only a name: its source is the file."""
        if isinstance(self.path, str | os.PathLike | RemotePath):
            yield self.path
        source = self._byte_source()
        if source is not None:
            yield path_of(source)

    def _waits_for_a_store(self) -> bool:
        """Return whether a read waits for anything but a local disk."""
        source = self._byte_source()
        if source is None:
            return isinstance(self.path, RemotePath)
        return not isinstance(source, LocalSource)

    def _probe(self) -> np.ndarray:
        """Return events from all over the file, or all of a short one, to check the sensor's size against."""
        return np.empty(0, EVENT_DTYPE)

    def _times_near(self, places: range) -> Iterable[int] | None:
        """Return about when the events with these numbers come, or `None` if only reading them all would tell."""
        return None

    def cache_key(self) -> list[Any]:
        """Return plain data that differs once the file is written again, or is read differently."""
        source = self._byte_source()
        if source is not None:
            state = source.cache_key()
        elif self.path != type(self).__name__:
            state = file_states([self.path])
        else:
            state = []
        if not isinstance(state, list):  # A user's source may give anything.
            state = [state]
        return [*state, *self._read_as]

    def __repr__(self) -> str:
        return f"Recording({str(self.path)!r}, {self.n_events:,} events, time_range={self.time_range})"


class FilteredRecording(Recording):
    """A recording whose events pass through filters as they are read. `Recording.map` returns one."""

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
        kept = filtered(self._with_look_back(start, end), self.filters)
        return sorted_within(kept, start, end)

    def position(self, t_us: int) -> int:
        """Return the number of unfiltered events before this time."""
        return self.unfiltered.position(t_us)

    def read(self, first: int, stop: int) -> np.ndarray:
        """Return what the filters leave of the unfiltered events from number `first` to before `stop`."""
        first, stop = self.unfiltered._checked_run(first, stop)
        start, end, before = self.unfiltered._seek_index.around(first, stop)
        events = self._with_look_back(start, end)
        # From numbers in the recording to positions in `events`.
        shift = count_before(events, start) - before
        first += shift
        stop = min(stop + shift, len(events))
        if stop <= first:
            return events[:0].copy()
        return filtered_run(events, first, stop, self.filters, self._look_back)

    def _with_look_back(self, start: int, end: int) -> np.ndarray:
        """Return the unfiltered events of a stretch, with those before it that the filters have to see."""
        earliest, _ = ALL_TIME
        return as_events(self.unfiltered.between(max(start - self._look_back, earliest), end))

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
        """Return the key of the unfiltered recording, and the filters."""
        return [self.unfiltered.cache_key(), *self.filters]

    def __repr__(self) -> str:
        return repr(self.unfiltered) + "".join(f".map({step!r})" for step in self.filters)


def parts_between(recording: Recording, start: int, end: int) -> Iterator[np.ndarray]:
    """Return an iterator over the events of a stretch, in parts of bounded length however uneven their rate is.

    A part may be empty. Where it can be, the next is read while the caller works on this one.
    """
    start = max(start, recording.time_range[0])
    end = min(end, recording.time_range[1])
    if start >= end:
        return iter(())
    unfiltered = recording.unfiltered
    places = range(EVENTS_A_PIECE, unfiltered.n_events, EVENTS_A_PIECE)
    times = unfiltered._times_near(places) if places else ()
    if times is None:
        return _parts_step_by_step(recording, start, end)

    def read(stretch: tuple[int, int]) -> np.ndarray:
        return as_events(recording.between(*stretch))

    inner_edges = sorted({int(time) for time in times if start < time < end})
    n_threads = 1 if inner_edges else 0
    return in_threads(read, itertools.pairwise([start, *inner_edges, end]), n_threads)


def _parts_step_by_step(recording: Recording, start: int, end: int) -> Iterator[np.ndarray]:
    """Yield the parts of a user's recording. Nothing tells where its bursts are, so the steps stay short."""
    duration = recording.time_range[1] - recording.time_range[0]
    average_piece_us = duration * EVENTS_A_PIECE // recording.unfiltered.n_events
    longest_step = max(average_piece_us // _BLIND_STEPS_A_PIECE, 1)
    step = longest_step
    while start < end:
        part = as_events(recording.between(start, min(start + step, end)))
        yield part
        start += step
        step_for_a_piece = step * EVENTS_A_PIECE // (len(part) + 1)
        step = max(min(step_for_a_piece, 2 * step, longest_step), 1)


def _packets_of(recording: Recording, duration_us: int) -> Iterator[np.ndarray]:
    """Yield the packets of `Recording.packets`. They are cut from long parts, as each read has to seek."""
    first, last = recording.time_range
    end = first + duration_us
    held: list[np.ndarray] = []  # The pieces of the packet that runs up to `end`.
    for part in parts_between(recording, first, last):
        while len(part) > 0 and part["t"].item(-1) >= end:
            count = count_before(part, end)
            yield copied(*held, part[:count])
            held = []
            part = part[count:]
            end += duration_us
        held.append(part)
    if not held:
        return
    yield copied(*held)
    for _ in range(end, last, duration_us):  # A filter may have dropped the last events.
        yield held[0][:0].copy()


def pieces_of(events: np.ndarray) -> Iterator[np.ndarray]:
    """Yield an array in pieces of bounded length, which are never empty."""
    length = 2 * EVENTS_A_PIECE  # So that a part of a recording is seldom split.
    for first in range(0, len(events), length):
        yield events[first : first + length]
