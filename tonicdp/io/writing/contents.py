"""Turning an array, a recording or an iterator of arrays into the `Contents` that every writer takes."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tonicdp._base.checks import SensorSize
from tonicdp.errors import EventError
from tonicdp.events import EVENT_DTYPE, as_events, is_sample, validate_events
from tonicdp.io.recordings.recording import FilteredRecording, Recording, parts_between, pieces_of
from tonicdp.io.writing.checking import check_times, checked_size, kept_fields
from tonicdp.io.writing.writer import Contents, Writer

#: Takes a sentence for the user. See `Contents.tell`.
Tell = Callable[[str], None]


class Cut(NamedTuple):
    """The events of a recording from `start` to before `end`."""

    recording: Recording
    start: int
    end: int


def is_one_array(data: Any) -> bool:
    """Return whether `data` is for `as_events`, which also explains what is wrong with a value that has no events."""
    return isinstance(data, np.ndarray | Mapping | str) or not isinstance(data, Iterable | Recording)


def contents_of(data: Any, writer: Writer, sensor_size: SensorSize | None, tell: Tell) -> Contents:
    """Return `data` as a writer takes it. Of a recording, a cut or an iterator, only the first events are read."""
    if isinstance(data, Recording):
        data = Cut(data, *data.time_range)
    if isinstance(data, Cut) and sensor_size is None:
        sensor_size = data.recording.sensor_size
    if sensor_size is not None:
        sensor_size = checked_size(sensor_size, writer, tell)
    if isinstance(data, Cut):
        contents = _of_cut(data, writer, tell)
    elif is_one_array(data):
        contents = _of_array(as_events(data), writer, tell)
    else:
        contents = _of_parts(data, writer, tell)
    latest_known = contents.first_us if contents.last_us is None else contents.last_us
    check_times(contents.first_us, latest_known, writer)
    return contents._replace(sensor_size=sensor_size)


def _of_array(events: np.ndarray, writer: Writer, tell: Tell) -> Contents:
    contents = _of_parts([events], writer, tell)
    if len(events) == 0:
        return contents
    times = events["t"]
    return contents._replace(n_events=len(events), first_us=times.min().item(), last_us=times.max().item())


def _of_cut(cut: Cut, writer: Writer, tell: Tell) -> Contents:
    recording = cut.recording
    others = [name for name in recording.streams if name != "events"]
    if others:
        tell(f"Only events are written, and not the recording's {', '.join(others)}. Keep the original.")
    contents = _of_parts(parts_between(recording, cut.start, cut.end), writer, tell)
    first, end = recording.time_range
    is_whole = cut.start <= first and end <= cut.end
    if not is_whole or isinstance(recording, FilteredRecording) or recording.n_events == 0:
        return contents  # Only a pass through the events tells their number and their last time.
    return contents._replace(n_events=recording.n_events, first_us=first, last_us=end - 1)


def _of_parts(parts: Iterable[Any], writer: Writer, tell: Tell) -> Contents:
    """Return the contents of consecutive arrays. The first with any event settles the fields and the first time."""
    arrays = (_in_order(_events_of(part), writer, tell) for part in parts)
    first = np.empty(0, EVENT_DTYPE)
    for first in arrays:
        if len(first):
            break
    fields = kept_fields(first, writer, tell)
    if len(first) == 0:
        return Contents(pieces=(), n_events=0, first_us=0, last_us=0, sensor_size=None, fields=fields, tell=tell)
    pieces = _pieces(itertools.chain(iter([first]), arrays), first.dtype)
    first_us = first["t"].item(0)
    return Contents(pieces, n_events=None, first_us=first_us, last_us=None, sensor_size=None, fields=fields, tell=tell)


def _events_of(part: Any) -> np.ndarray:
    if is_sample(part) and isinstance(part[0], np.ndarray):
        raise EventError("Only events are written, and these are samples. Pass (events for events, _ in samples).")
    return as_events(part)


def _in_order(events: np.ndarray, writer: Writer, tell: Tell) -> np.ndarray:
    """Return the events, sorted by time if the format needs that."""
    times = events["t"]
    if writer.holds_any_order or not (times[1:] < times[:-1]).any():
        return events
    tell(f"The events were sorted by time, as {writer.title} needs. NPZ and CSV keep any order.")
    in_order, _ = validate_events(events)
    return in_order


def _pieces(arrays: Iterable[np.ndarray], dtype: np.dtype) -> Iterator[np.ndarray]:
    for events in arrays:
        if len(events) == 0:
            continue
        if events.dtype != dtype:
            raise EventError(f"The arrays have to have the same fields, but {events.dtype} follows {dtype}.")
        yield from pieces_of(events)
