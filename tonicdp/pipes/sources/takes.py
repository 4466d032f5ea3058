"""What `Windows` is made from: a `Take` is one sequence, and a `Truth` one kind of its ground truth.

The functions at the end refuse ground truth that does not belong to the windows that would get it.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tonicdp.errors import EventError
from tonicdp.io.recordings.recording import Recording
from tonicdp.transforms.targets import checked_kinds

# An IMU's axes are the camera's. Frames have no kind, as no transform can move the pixels within their records.
_STREAM_KINDS = {"imu": "pose", "triggers": None}
# The share of an interval by which a window's edge may miss it, as cameras' timestamps jitter.
_JITTER = 0.01


class Truth:
    """Base class of the kinds of ground truth of a `Take`. A subclass sets `times` and defines `read`.

    Attributes:
        times: When it is known: whole microseconds on the events' clock, in rising order.
        starts: Where each one's own stretch of time starts; by default at the one before.
        is_span: Whether each describes that whole stretch, as flow does. Any window but that very stretch is then
            refused. Otherwise a window gets the one nearest to its end.
        holds_throughout: With `is_span`: each is true of any part of its stretch too, as the name of an action is.
            It then belongs to all the windows that end within it.
        target_kinds: What the items of `read` are, as a transform's `kinds`, such as `{"gt": "flow"}`.
    """

    times: np.ndarray
    starts: np.ndarray | None = None
    is_span = False
    holds_throughout = False
    target_kinds: Mapping[str, Any] = {}
    #: False for what comes with a window, but does not make it `labelled`.
    _is_ground_truth = True
    #: How to get windows that are not its intervals, for the error that refuses them.
    _other_windows = "If a truth of your own is true of any part of its interval, give it holds_throughout=True."

    def read(self, position: int) -> dict[str, Any]:
        """Return the items that a window's target gets from one of the truths. Threads may call it at once.

        Args:
            position: That truth's place in `times`.
        """
        raise NotImplementedError(f"{type(self).__name__} has to define read(position).")

    def covers(self, edges: np.ndarray) -> np.ndarray:
        """Return which windows end within one of its spans, or else within half its usual interval of one of its times.

        The other windows are left out.

        Args:
            edges: A row for each window, with its start and its end in microseconds.
        """
        if len(self.times) == 0:
            return np.zeros(len(edges), bool)
        ends = edges[:, 1]
        if self.is_span and self.starts is not None:
            following = self._following(ends)
            return (self.starts[following] < ends) & (ends <= self.times[following])
        intervals = np.diff(self.times) if self.starts is None else self.times - self.starts
        usual_interval = np.median(intervals) if len(intervals) > 0 else ends - edges[:, 0]
        distances = np.abs(self.times[self._choose(ends)] - ends)
        return 2 * distances <= usual_interval

    def for_window(self, name: str, start: int, end: int, origin: int, ends_here: bool) -> dict[str, Any]:
        """Return its items of a window's target: those of `read`, and its own time as `<name>_us`.

        Args:
            name: Its key in `Take.truths`.
            start: The window's start, in microseconds.
            end: The window's end.
            origin: What to subtract from times: `start` with `from_zero`, and otherwise 0.
            ends_here: Whether the windows end at the times of the first truth, rather than on a grid.
        """
        position = int(self._choose(np.array([end]))[0])
        times = {f"{name}_us": self.times.item(position) - origin}
        if self.is_span and self.starts is not None:
            times[f"{name}_start_us"] = self.starts.item(position) - origin
        return self.read(position) | times

    def columns(self, name: str, edges: np.ndarray, ends_here: bool) -> dict[str, np.ndarray]:
        """Return what it adds to `metadata`. A column `labelled` says which of the windows have ground truth.

        Args:
            name: Its key in `Take.truths`.
            edges: A row for each window, with its start and its end in microseconds.
            ends_here: Whether the windows end at the times of the first truth, rather than on a grid.
        """
        return {}

    def _choose(self, ends: np.ndarray) -> np.ndarray:
        """Return, for each window's end, the position of its truth."""
        after = self._following(ends)
        if self.is_span and self.holds_throughout:
            return after
        before = np.maximum(after - 1, 0)
        is_before_nearer = ends - self.times[before] <= self.times[after] - ends
        return np.where(is_before_nearer, before, after)

    def _following(self, ends: np.ndarray) -> np.ndarray:
        """Return, for each end, the position of the first time that is not before it, or else of the last."""
        return np.minimum(np.searchsorted(self.times, ends), len(self.times) - 1)

    def _stated_times(self) -> np.ndarray:
        """Return the times that show which clock it is on. They include any that an argument has filtered out."""
        return self.times

    def _kinds(self, name: str) -> dict[str | int, Any]:
        """Return the kinds of the items that `for_window` gives."""
        declared = checked_kinds(self.target_kinds) or {}
        return {f"{name}_us": None, f"{name}_start_us": None, **declared}


class StreamTruth(Truth):
    """What one of a recording's side streams, such as its IMU, holds during each window."""

    times = np.zeros(0, np.int64)
    _is_ground_truth = False

    def __init__(self, recording: Recording) -> None:
        self._recording = recording

    def covers(self, edges: np.ndarray) -> np.ndarray:
        return np.ones(len(edges), bool)

    def for_window(self, name: str, start: int, end: int, origin: int, ends_here: bool) -> dict[str, Any]:
        read_stream = getattr(self._recording, name)
        items = read_stream(start, end).copy()
        for field in items.dtype.names:
            if field == "t" or field.endswith("_t"):
                items[field] -= origin
        return {name: items}

    def _kinds(self, name: str) -> dict[str | int, Any]:
        return {name: _STREAM_KINDS[name]} if name in _STREAM_KINDS else {}


@dataclasses.dataclass
class Take:
    """One sequence, for `Windows`.

    Args:
        name: Each target's `"sequence"`. With `None`, the targets have none.
        cameras: A recording, or several by name, which make each sample's events a dict.
        truths: The kinds of ground truth by name. The first decides where the windows end.
        constants: Items that every window's target gets, such as a calibration. Its arrays are read-only.
        edges: A row for each window with its start and end in microseconds, if `Windows` is not to place them.
        runs: With `edges`: a row for each with its first event and the one past its last, if it goes by count.
            For cameras by name, it may be a dict with those of each.
        labels: One for each window, which is its whole target or, beside any truths, its `"target"`. A dict that is
            the whole target gains the window's `sequence`, `start_us` and `end_us`.
    """

    name: str | None
    cameras: Recording | Mapping[str, Recording]
    truths: Mapping[str, Truth] = dataclasses.field(default_factory=dict)
    constants: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    edges: np.ndarray | None = None
    runs: np.ndarray | Mapping[str, np.ndarray] | None = None
    labels: Sequence[Any] | None = None
    #: Whether each window follows the one before, however long the gap between them.
    _is_unbroken: bool = dataclasses.field(default=False, kw_only=True, repr=False)

    @property
    def recordings(self) -> list[Recording]:
        """The cameras, as a list."""
        return list(self.cameras.values()) if isinstance(self.cameras, Mapping) else [self.cameras]

    def _run(self, number: int, camera: str = "") -> list[int] | None:
        """Return a window's first event and the one past its last, or `None` if it goes by time."""
        runs = self.runs[camera] if isinstance(self.runs, Mapping) else self.runs
        return None if runs is None else runs[number].tolist()

    @property
    def time_range(self) -> tuple[int, int]:
        """The time from the first event of any camera to just past the last."""
        ranges = [recording.time_range for recording in self.recordings if recording.unfiltered.n_events]
        if not ranges:
            return 0, 0
        return min(start for start, _ in ranges), max(end for _, end in ranges)


def require_same_clock(take: Take, window_us: int) -> None:
    """Refuse a truth that lies wholly outside the take's events. A window of `window_us` may end just after them."""
    first, last = take.time_range
    for name, truth in take.truths.items():
        times = truth._stated_times()
        if first == last or len(times) == 0:
            continue
        starts = truth.starts if truth.is_span and truth.starts is not None else times - window_us
        meets_events = (times > first) & (starts < last)
        if not meets_events.any():
            raise EventError(
                f"The target {name!r} runs from {times[0]:,} to {times[-1]:,} µs, and so lies wholly outside "
                f"{take.recordings[0].path}, whose events run from {first:,} to {last - 1:,}. Ground truth has to be "
                "in microseconds on the events' clock. If its times count from the first event, add "
                "recording.time_range[0] to them. Otherwise, check that the two belong together."
            )


def require_covered(take: Take, edges: np.ndarray) -> None:
    """Refuse windows that were placed by hand where a truth has nothing for them."""
    for name, truth in take.truths.items():
        is_covered = truth.covers(edges)
        if not is_covered.all():
            start, end = edges[~is_covered][0].tolist()
            raise EventError(
                f"The window from {start:,} to {end:,} µs of {take.recordings[0].path} has no {name!r} near its end, "
                "and would get that of another time. Keep only the windows that have one, as in "
                "edges[truth.covers(edges)]."
            )


def covered_windows(take: Take, edges: np.ndarray) -> np.ndarray:
    """Return the windows that every truth covers. A truth that would leave the take without any is refused."""
    for name, truth in take.truths.items():
        is_covered = truth.covers(edges)
        if len(edges) > 0 and len(truth.times) > 0 and not is_covered.any():
            raise EventError(
                f"No window of {take.recordings[0].path} ends near a time of the target {name!r}. Check that it is on "
                f"the events' clock. To have the windows end at its times, name {name!r} first and leave out stride_us."
            )
        edges = edges[is_covered]
    return edges


def require_own_intervals(take: Take, name: str, edges: np.ndarray) -> None:
    """Refuse to give a window what accrued over another interval, such as the flow of a longer one."""
    truth = take.truths[name]
    if not truth.is_span or truth.holds_throughout or len(edges) == 0:
        return
    chosen = truth._choose(edges[:, 1])
    ends = truth.times[chosen]
    if truth.starts is None:  # Nothing says where the first interval starts, so it starts with its window.
        starts = np.where(chosen > 0, truth.times[chosen - 1], edges[:, 0])
    else:
        starts = truth.starts[chosen]
    intervals = np.stack([starts, ends], axis=1)
    # Two stretches that both start before the first event hold the same events.
    first, _ = take.time_range
    misses = np.abs(edges.clip(min=first) - intervals.clip(min=first)).max(axis=1)
    differs = misses > _JITTER * (ends - starts)
    if not differs.any():
        return
    start, end = edges[differs][0].tolist()
    own_start, own_end = intervals[differs][0].tolist()
    raise EventError(
        f"The window from {start:,} to {end:,} µs of {take.recordings[0].path} would get the {name!r} of another "
        f"interval, from {own_start:,} to {own_end:,}. Leave out window_us and stride_us, and name {name!r} as the "
        f"first target, so that the windows are its intervals. {truth._other_windows}"
    )
