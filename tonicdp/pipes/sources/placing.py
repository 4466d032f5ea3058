"""Where the windows of a recording lie."""

from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp.io.recordings.recording import Recording

_OF_A_GRID = {"window_us", "stride_us", "origin_us"}
_LAST = np.array([0, 1])  # From a window's open end to its last event.
_CHOICES = (
    "Give window_us, with any stride_us and origin_us; or starts_us and ends_us; or one of those two with window_us; "
    "or event_count, with any stride_events; or ends_us and event_count."
)


def duration(name: str, value: Any) -> int:
    """A window's length or stride, in whole microseconds."""
    return checks.whole(name, checks.microseconds(name, value))


def grid(first: int, last: int, width: int, stride: int | None, origin: int | None = None) -> np.ndarray:
    """Windows that cover the times from `first` to before `last`. They start at `first`, or on the grid of `origin`."""
    stride = stride or width
    is_empty = last <= first
    first -= 0 if origin is None else (first - origin) % stride
    count = 0 if is_empty else max(-((max(width, stride) - (last - first)) // stride), 0) + 1
    return first + np.arange(checks.window_count(count, stride))[:, None] * stride + (0, width)


def placed(recording: Recording, include_incomplete: bool, include_end: bool, **given: Any) -> tuple[np.ndarray, Any]:
    """Each window's start and end in time and, if it goes by count, in events. See `Recording.windows`."""
    recording = recording.unfiltered  # Filters change no window's place, and counting what they leave takes a pass.
    given = {name: value for name, value in given.items() if value is not None}
    for name in given.keys() & {"window_us", "stride_us"}:
        given[name] = duration(name, given[name])
    if "origin_us" in given:
        origin = checks.microseconds("origin_us", given["origin_us"])
        given["origin_us"] = checks.whole("origin_us", origin, minimum=-np.inf)
    for name in given.keys() & {"event_count", "stride_events"}:
        given[name] = checks.whole(name, given[name])
    for name in given.keys() & {"starts_us", "ends_us"}:
        given[name] = _times(recording, name, given[name])
    if include_incomplete and ("event_count" not in given or "ends_us" in given):
        raise ValueError("include_incomplete goes with event_count alone. Other windows cover the last event anyway.")
    width, count = given.get("window_us", 0), given.get("event_count", 0)
    match sorted(given.keys() - {"stride_us", "origin_us"} if given.keys() <= _OF_A_GRID else given):
        case ["window_us"]:
            return grid(*recording.time_range, width, given.get("stride_us"), given.get("origin_us")), None
        case ["ends_us", "starts_us"]:
            return _on_clock(recording, _between(given["starts_us"], given["ends_us"]), include_end), None
        case ["ends_us", "window_us"]:
            return _on_clock(recording, _between(given["ends_us"] - width, given["ends_us"]), include_end), None
        case ["starts_us", "window_us"]:
            return _on_clock(recording, _between(given["starts_us"], given["starts_us"] + width), include_end), None
        case ["ends_us"] if len(given["ends_us"]):
            ends = given["ends_us"]
            return _between(np.append(min(recording.time_range[0], ends[0]), ends[:-1]), ends), None
        case ["event_count"] | ["event_count", "stride_events"] if not include_end:
            runs = _runs(recording.n_events, given["event_count"], given.get("stride_events"), include_incomplete)
            return _times_of(recording, runs - _LAST) + _LAST, runs
        case ["ends_us", "event_count"]:
            stops = np.array([recording.position(end + include_end) for end in given["ends_us"].tolist()], np.int64)
            runs, edges = np.stack([np.maximum(stops - count, 0), stops], 1), _between(*[given["ends_us"]] * 2)
            edges[stops > 0, 0] = _times_of(recording, runs[stops > 0, 0])
            return edges, runs
    raise ValueError(f"{_CHOICES} That is not {', '.join([*given, *['include_end'] * include_end]) or 'nothing'}.")


def _times(recording: Recording, name: str, given: Any) -> np.ndarray:
    if isinstance(given, str):
        checks.one_of(f"As text, {name}", given, ("frames", "triggers"))
        return np.unique(recording.times_of(given))
    times = np.asarray(given)
    if times.ndim != 1 or times.dtype.kind not in "iuf" or not (np.abs(times) < 2**62).all() or (times % 1).any():
        raise ValueError(f"{name} must be a list of whole microseconds. Multiply seconds by 1e6, and round.")
    times, (first, last) = times.astype(np.int64), recording.time_range
    # Cameras' clocks start anywhere, so times that count from the start would give empty windows and no error.
    if len(times) and recording.n_events and (times.max() < first if name == "ends_us" else times.min() >= last):
        raise ValueError(
            f"{name} runs from {times.min():,} to {times.max():,}, but the events of {recording.path} from {first:,} "
            f"to {last - 1:,}. Times are in microseconds on the file's clock; add recording.time_range[0] to others."
        )
    return times


def _on_clock(recording: Recording, edges: np.ndarray, include_end: bool) -> np.ndarray:
    """`edges`, unless every one of those windows lies outside the recording."""
    first, last = recording.time_range
    is_within = (edges[:, 1] + include_end > first) & (edges[:, 0] < last)
    if len(edges) and recording.n_events and not is_within.any():
        raise ValueError(
            f"The windows run from {edges.min():,} to {edges.max():,}, but the events of {recording.path} from "
            f"{first:,} to {last - 1:,}. Times are in microseconds on the file's clock; add recording.time_range[0] "
            "to others."
        )
    return edges


def _between(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    if len(starts) != len(ends):
        raise ValueError(f"There are {len(starts):,} starts_us for {len(ends):,} ends_us.")
    for place in np.flatnonzero(ends < starts)[:1].tolist():
        raise ValueError(f"Window {place} would end at {ends[place]:,} µs, before its start at {starts[place]:,}.")
    return np.stack([starts, ends], 1)


def _runs(total: int, count: int, stride: int | None, include_incomplete: bool) -> np.ndarray:
    stride = stride or count
    number = checks.window_count(max((total - count) // stride + 1, 0))
    if number == 0:  # A recording that is shorter than one window would otherwise vanish.
        has_tail = total > 0
    else:
        has_tail = include_incomplete and number * stride < total and (number - 1) * stride + count < total
    return (np.arange(number + has_tail)[:, None] * stride + (0, count)).clip(max=total)


def _times_of(recording: Recording, positions: np.ndarray) -> np.ndarray:
    """The times of these events, from one pass in pieces."""
    times, pieces = np.zeros(positions.shape, np.int64), positions >> 20
    for piece in np.unique(pieces).tolist():
        wanted = positions[pieces == piece]
        times[pieces == piece] = recording.read(wanted.min(), wanted.max() + 1)["t"][wanted - wanted.min()]
    return times
