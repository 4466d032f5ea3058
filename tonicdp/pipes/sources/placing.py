"""Where the windows of a recording lie.

A window's edges are its start and its end in microseconds. A window that goes by count also has a run: its first
event and the one past its last. Both come as arrays with a row for each window.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp.io.recordings.recording import Recording

_GRID_ARGUMENTS = {"window_us", "stride_us", "origin_us"}
# The other sets of arguments that place windows in time.
_TIME_ARGUMENTS = ({"starts_us", "ends_us"}, {"starts_us", "window_us"}, {"ends_us", "window_us"})
_CHOICES = (
    "Give window_us, with any stride_us and origin_us; or starts_us and ends_us; or one of those two with window_us; "
    "or event_count, with any stride_events; or ends_us and event_count."
)
# A larger time could overflow when a window's length is added.
_LARGEST_TIME = 2**62
# The most events that are read at once to look up their times.
_PIECE_EVENTS = 2**20


def duration(name: str, value: Any) -> int:
    """Return a window's length or stride, which has to be whole microseconds."""
    return checks.whole(name, checks.microseconds(name, value))


def time_windows(
    time_range: tuple[int, int],
    window_us: int | None = None,
    stride_us: int | None = None,
    *,
    origin_us: int | None = None,
    starts_us: np.ndarray | None = None,
    ends_us: np.ndarray | None = None,
) -> np.ndarray:
    """Return the edges of windows in time. Everything that cuts a recording into windows does so here.

    Args:
        time_range: The first time to cover, and the one past the last.
        window_us: A window's length. It is needed unless `ends_us` is given.
        stride_us: From one start to the next on a grid; by default `window_us`.
        origin_us: A time that the grid passes through; by default the start of `time_range`.
        starts_us: Where the windows start, in place of a grid.
        ends_us: Where they end, in place of a grid. A window is then `window_us` long. Without that it starts at its
            `starts_us`, and without those where the previous window ends.
    """
    first, last = time_range
    if ends_us is None:
        assert window_us is not None
        if starts_us is None:
            starts_us = _grid_starts(first, last, window_us, stride_us or window_us, origin_us)
        ends_us = starts_us + window_us
    elif window_us is not None:
        starts_us = ends_us - window_us
    elif starts_us is None:
        earliest = np.minimum(first, ends_us[:1])
        starts_us = np.concatenate([earliest, ends_us[:-1]])
    return np.stack([starts_us, ends_us], axis=1)


def _grid_starts(first: int, last: int, window_us: int, stride_us: int, origin_us: int | None) -> np.ndarray:
    """Return the starts of the fewest windows that reach `last`. None of them starts at or after it."""
    if last <= first:
        return np.zeros(0, np.int64)
    if origin_us is not None:
        first -= (first - origin_us) % stride_us
    beyond_first_window = max(last - first - max(window_us, stride_us), 0)
    count = 1 + (beyond_first_window + stride_us - 1) // stride_us
    return first + np.arange(checks.window_count(count, stride_us)) * stride_us


def place_windows(
    recording: Recording,
    where: Mapping[str, Any],
    include_incomplete: bool = False,
    include_end: bool = False,
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the windows' edges, and their runs or `None`. `where` holds the arguments of `Recording.windows`."""
    recording = recording.unfiltered  # Filters change no window's place, and counting what they leave takes a pass.
    given = {name: _checked(recording, name, value) for name, value in where.items() if value is not None}
    names = set(given)
    if include_incomplete and ("event_count" not in names or "ends_us" in names):
        raise ValueError("include_incomplete goes with event_count alone. Other windows cover the last event anyway.")

    if "window_us" in names and names <= _GRID_ARGUMENTS:
        return time_windows(recording.time_range, **given), None
    if names == {"ends_us"} and len(given["ends_us"]) > 0:
        edges = time_windows(recording.time_range, **given)
        _require_forward(edges)
        return edges, None
    if names in _TIME_ARGUMENTS:
        if "window_us" not in names and len(given["starts_us"]) != len(given["ends_us"]):
            raise ValueError(f"There are {len(given['starts_us']):,} starts_us for {len(given['ends_us']):,} ends_us.")
        edges = time_windows(recording.time_range, **given)
        _require_forward(edges)
        _require_some_within(recording, edges, include_end)
        return edges, None
    if names in ({"event_count"}, {"event_count", "stride_events"}) and not include_end:
        count = given["event_count"]
        return _by_count(recording, recording.n_events, count, given.get("stride_events"), include_incomplete)
    if names == {"ends_us", "event_count"}:
        return _by_count_up_to(recording, given["ends_us"], given["event_count"], include_end)

    passed = [*given, "include_end"] if include_end else list(given)
    raise ValueError(f"{_CHOICES} That is not {', '.join(passed) or 'nothing'}.")


def count_windows(
    recordings: Sequence[Recording],
    count: int,
    ends: np.ndarray | None,
    include_end: bool,
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the edges of windows of `count` events, and the runs of each of a sequence's cameras.

    A window holds each camera's last events before one of `ends`, and starts with the earliest of them. With no
    `ends`, the windows follow each other, which only one camera's can.
    """
    recordings = [recording.unfiltered for recording in recordings]
    if ends is not None:
        placed = [_by_count_up_to(recording, ends, count, include_end) for recording in recordings]
        return np.min([edges for edges, _ in placed], axis=0), [runs for _, runs in placed]
    recording, *others = recordings
    if others:
        raise ValueError(
            "Several cameras reach event_count at different times. Choose one camera, or say where the windows end, "
            "with stride_us or a target."
        )
    _, end = recording.time_range
    total = recording.position(end)  # `n_events` also counts those that a rectified recording drops.
    edges, runs = _by_count(recording, total, count, stride=None, include_incomplete=False)
    return edges, [runs]


def _checked(recording: Recording, name: str, value: Any) -> Any:
    """Return an argument of `Recording.windows` as a whole number, or as an array of times."""
    if name in ("window_us", "stride_us"):
        return duration(name, value)
    if name == "origin_us":
        return checks.whole(name, checks.microseconds(name, value), minimum=-np.inf)
    if name in ("event_count", "stride_events"):
        return checks.whole(name, value)
    return _checked_times(recording, name, value)


def _checked_times(recording: Recording, name: str, given: Any) -> np.ndarray:
    if isinstance(given, str):
        checks.one_of(f"As text, {name}", given, ("frames", "triggers"))
        return np.unique(recording.times_of(given))
    times = np.asarray(given)
    are_numbers = times.ndim == 1 and times.dtype.kind in "iuf"
    if not are_numbers or not (np.abs(times) < _LARGEST_TIME).all() or (times % 1).any():
        raise ValueError(f"{name} must be a list of whole microseconds. Multiply seconds by 1e6, and round.")
    times = times.astype(np.int64)
    # Cameras' clocks start anywhere, so times that count from the start would give empty windows and no error.
    first, last = recording.time_range
    if len(times) > 0 and recording.n_events:
        are_outside = times.max() < first if name == "ends_us" else times.min() >= last
        if are_outside:
            raise _other_clock(f"{name} runs", times, recording)
    return times


def _require_forward(edges: np.ndarray) -> None:
    backward = np.flatnonzero(edges[:, 1] < edges[:, 0])
    if len(backward) > 0:
        number = backward[0]
        start, end = edges[number]
        raise ValueError(f"Window {number} would end at {end:,} µs, before its start at {start:,}.")


def _require_some_within(recording: Recording, edges: np.ndarray, include_end: bool) -> None:
    """Refuse windows of which every one lies outside the recording."""
    first, last = recording.time_range
    starts, ends = edges.T
    is_within = (ends + include_end > first) & (starts < last)
    if len(edges) > 0 and recording.n_events and not is_within.any():
        raise _other_clock("The windows run", edges, recording)


def _other_clock(what_runs: str, times: np.ndarray, recording: Recording) -> ValueError:
    """Return the error for times that all miss the recording. `what_runs` begins it, as in "The windows run"."""
    first, last = recording.time_range
    return ValueError(
        f"{what_runs} from {times.min():,} to {times.max():,}, but the events of {recording.path} from {first:,} "
        f"to {last - 1:,}. Times are in microseconds on the file's clock; add recording.time_range[0] to others."
    )


def _by_count(
    recording: Recording,
    total: int,
    count: int,
    stride: int | None,
    include_incomplete: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the edges and runs of windows of `count` events, from the first of the recording's `total` on."""
    stride = stride or count
    n_windows = checks.window_count(max((total - count) // stride + 1, 0))
    if n_windows == 0:  # A recording that is shorter than one window would otherwise vanish.
        has_tail = total > 0
    else:
        next_start = n_windows * stride
        last_stop = next_start - stride + count
        has_tail = include_incomplete and next_start < total and last_stop < total
    if has_tail:
        n_windows += 1
    firsts = np.arange(n_windows) * stride
    stops = np.minimum(firsts + count, total)
    edges = _times_of(recording, np.stack([firsts, stops - 1], axis=1))
    edges[:, 1] += 1  # A window ends just after its last event.
    return edges, np.stack([firsts, stops], axis=1)


def _by_count_up_to(
    recording: Recording,
    ends: np.ndarray,
    count: int,
    include_end: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the edges and runs of windows that hold the last `count` events before each of `ends`."""
    stops = np.array([recording.position(end + include_end) for end in ends.tolist()], np.int64)
    firsts = np.maximum(stops - count, 0)
    has_events = stops > 0
    starts = ends.copy()
    starts[has_events] = _times_of(recording, firsts[has_events])
    return np.stack([starts, ends], axis=1), np.stack([firsts, stops], axis=1)


def _times_of(recording: Recording, positions: np.ndarray) -> np.ndarray:
    """Return the times of the events at `positions`, from one pass in pieces."""
    times = np.zeros(positions.shape, np.int64)
    pieces = positions // _PIECE_EVENTS
    for piece in np.unique(pieces).tolist():
        is_in_piece = pieces == piece
        wanted = positions[is_in_piece]
        first = wanted.min()
        events = recording.read(first, wanted.max() + 1)
        times[is_in_piece] = events["t"][wanted - first]
    return times
