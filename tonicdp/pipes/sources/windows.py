"""Stretches of long recordings as samples, each with its ground truth."""

import contextlib
import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp._base.prefetch import Lookahead
from tonicdp._base.tree import is_plain_nest, map_leaves
from tonicdp._storage.stores import REQUESTS_AT_ONCE
from tonicdp.batch.layout import Clip
from tonicdp.io.recordings.filtering import has_users_code
from tonicdp.io.recordings.recording import FilteredRecording, Recording, waits_for_a_store
from tonicdp.pipes.columns import as_targets, assignable, own_copy, read_only
from tonicdp.pipes.pipe import Pipe
from tonicdp.pipes.sources import truth_checks
from tonicdp.pipes.sources.origins import common_sensor, groups_by_origin, origin_of
from tonicdp.pipes.sources.placing import duration, grid, placed
from tonicdp.transforms.facts import Facts, Groups, Windowing
from tonicdp.transforms.slicers import cut
from tonicdp.transforms.targets import checked_kinds

USUAL_WINDOW_US = 50_000

_OWN_PARTS = "sequence", "start_us", "end_us", "labelled"
# An IMU's axes are the camera's. Frames have no kind, as no transform can move the pixels within their records.
_STREAM_KINDS = {"imu": "pose", "triggers": None}


class Truth:
    """One kind of ground truth of a `Take`. A subclass sets `times` and defines `read`.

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
        """The items that a window's target gets from the truth at `times[position]`. Threads may call it at once."""
        raise NotImplementedError(f"{type(self).__name__} has to define read(position).")

    def covers(self, edges: np.ndarray) -> np.ndarray:
        """Which windows end within one of its spans, or else within half its usual interval of one of its times.

        `edges` has a row for each window, with its start and its end in microseconds. The others are left out.
        """
        if len(self.times) == 0:
            return np.zeros(len(edges), bool)
        if self.is_span and self.starts is not None:
            chosen = self._next(edges[:, 1])
            return (self.starts[chosen] < edges[:, 1]) & (edges[:, 1] <= self.times[chosen])
        spans = np.diff(self.times) if self.starts is None else self.times - self.starts
        interval = np.median(spans) if len(spans) else edges[:, 1] - edges[:, 0]
        return 2 * np.abs(self.times[self._choose(edges[:, 1])] - edges[:, 1]) <= interval

    def for_window(self, name: str, start: int, end: int, origin: int, ends_here: bool) -> dict[str, Any]:
        """Its items of a window's target: those of `read`, and its own time as `<name>_us`.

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
        """What it adds to `metadata` for these windows. A column `labelled` says which of them have ground truth."""
        return {}

    def _choose(self, ends: np.ndarray) -> np.ndarray:
        """For each window's end, the position of its truth."""
        after = self._next(ends)
        if self.is_span and self.holds_throughout:
            return after
        before = np.maximum(after - 1, 0)
        return np.where(ends - self.times[before] <= self.times[after] - ends, before, after)

    def _next(self, ends: np.ndarray) -> np.ndarray:
        """For each end, the position of the first time that is not before it, or else of the last."""
        return np.minimum(np.searchsorted(self.times, ends), len(self.times) - 1)

    def _stated_times(self) -> np.ndarray:
        """The times that show which clock it is on. They include any that an argument has filtered out."""
        return self.times

    def _kinds(self, name: str) -> dict[str | int, Any]:
        """The kinds of the items that `for_window` gives."""
        return {f"{name}_us": None, f"{name}_start_us": None, **(checked_kinds(self.target_kinds) or {})}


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
        labels: One for each window, which is its whole target or, beside any truths, its `"target"`.
        is_unbroken: Whether each window follows the one before, however long the gap between them.
    """

    name: str | None
    cameras: Recording | Mapping[str, Recording]
    truths: Mapping[str, Truth] = dataclasses.field(default_factory=dict)
    constants: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    edges: np.ndarray | None = None
    runs: np.ndarray | None = None
    labels: Sequence[Any] | None = None
    is_unbroken: bool = False

    @property
    def recordings(self) -> list[Recording]:
        """The cameras, as a list."""
        return list(self.cameras.values()) if isinstance(self.cameras, Mapping) else [self.cameras]

    @property
    def time_range(self) -> tuple[int, int]:
        """From the first event of any camera to just past the last."""
        ranges = [each.time_range for each in self.recordings if each.unfiltered.n_events] or [(0, 0)]
        return min(start for start, _ in ranges), max(end for _, end in ranges)


class Windows(Pipe):
    """`(events, target)` for each window of each take. A target has `start_us`, `end_us` and the ground truth.

    With ground truth and no `stride_us`, a window ends at each time of the first kind. Otherwise they are on a grid.
    The target's `labelled` then says whether the window has ground truth. Ground truth that lies wholly outside its
    recording, or belongs to another interval than the window, is refused.

    The windows of a batch are fetched several at once if the recordings are remote.

    Args:
        takes: The sequences.
        window_us: A window's length in microseconds. By default it reaches back to the previous truth or, on a
            grid, is `stride_us` or else 50 ms.
        stride_us: From one window's start to the next; by default its length.
        from_zero: Count each window's times from its own start.
        classes: The names of the classes that the ground truth numbers.
        clean: `clean(events, path)` drops events from each window as it is read, ahead of any filter that is mapped
            over the windows. It does not enter a cache's key.
        include_end: Let a window hold the events at its end time too.
        history: Make each sample's events a clip, with so many windows of the same length before its own.
    """

    #: Only remote recordings have one.
    _lookahead: Lookahead | None = None
    _gives_fresh_arrays = True
    include_end = False
    history = 0
    #: Whether any take has ground truth, so that the targets say which windows are `labelled`.
    has_ground_truth = False

    def __init__(
        self,
        takes: Sequence[Take],
        window_us: int | None = None,
        stride_us: int | None = None,
        from_zero: bool = False,
        classes: Sequence[str] = (),
        clean: Callable[[np.ndarray, Path], np.ndarray] | None = None,
        *,
        include_end: bool = False,
        history: int = 0,
    ) -> None:
        self.include_end = bool(include_end)
        self.history = checks.whole("history", history, minimum=0)
        self.window_us = None if window_us is None else duration("window_us", window_us)
        self.stride_us = None if stride_us is None else duration("stride_us", stride_us)
        self.from_zero = from_zero
        self.takes = _Takes(takes)
        self.has_ground_truth = any(map(_has_ground_truth, takes))
        self._classes = list(classes)
        self._clean = clean
        if any(waits_for_a_store(recording) for take in takes for recording in take.recordings):
            self._lookahead = Lookahead()

        edges = [self._edges_of(take) for take in takes]
        for take, own in zip(takes, edges, strict=True):
            self._check(take, own)
        self._edges = read_only(np.concatenate([np.zeros((0, 2), np.int64), *edges]))
        self._owners = np.repeat(np.arange(len(takes)), list(map(len, edges)))
        self._firsts = np.cumsum([0, *map(len, edges)])
        self._labelled = np.concatenate([np.zeros(0, bool), *map(self._labelled_of, takes, edges)])
        self._target_kinds = _kinds_of(takes)

    def _edges_of(self, take: Take) -> np.ndarray:
        truth_checks.require_same_clock(take, self._usual_width())
        if take.edges is not None:
            edges = np.asarray(take.edges, np.int64).reshape(-1, 2)
            for name, truth in take.truths.items():
                truth_checks.require_covered(take, name, edges, truth.covers(edges))
            return edges
        first, last = take.time_range
        if self._ends_at_truth(take):
            truth = next(iter(take.truths.values()))
            starts = np.append(first, truth.times)[:-1] if truth.starts is None else truth.starts
            edges = np.stack([truth.times - self.window_us if self.window_us else starts, truth.times], axis=1)
            edges = edges[(edges[:, 1] > np.maximum(first, edges[:, 0])) & (edges[:, 0] < last)]
        else:
            edges = grid(first, last, self._usual_width(), self.stride_us)
        for name, truth in take.truths.items():
            is_covered = truth.covers(edges)
            truth_checks.require_some_covered(take, name, is_covered)
            edges = edges[is_covered]
        return edges

    def _check(self, take: Take, edges: np.ndarray) -> None:
        if take.labels is not None and len(take.labels) != len(edges):
            raise ValueError(f"There are {len(take.labels):,} targets for {len(edges):,} windows. Give one for each.")
        if self.history and take.runs is not None:
            raise ValueError(
                "history reaches back in time, so it does not go with windows by event_count. Leave it out, and join "
                "the windows with clips()."
            )
        for name, truth in take.truths.items():
            truth_checks.require_own_intervals(take, name, truth, edges)

    def _labelled_of(self, take: Take, edges: np.ndarray) -> np.ndarray:
        """Which of a take's windows have every kind of its ground truth."""
        labelled = np.full(len(edges), _has_ground_truth(take))
        for name, truth in take.truths.items():
            labelled &= np.asarray(truth.columns(name, edges, self._ends_at_truth(take)).get("labelled", True), bool)
        return labelled

    def _usual_width(self) -> int:
        return self.window_us or self.stride_us or USUAL_WINDOW_US

    def _ends_at_truth(self, take: Take) -> bool:
        return bool(take.truths) and self.stride_us is None

    def __len__(self) -> int:
        return len(self._edges)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        position = self._position(index)
        return self._lookahead.take(self._window, position) if self._lookahead else self._window(position)

    def _window(self, position: int) -> tuple[Any, Any]:
        take, (start, end) = self._take(position), self._edges[position].tolist()
        cameras, run = take.cameras, None if take.runs is None else take.runs[self._number(position)].tolist()

        def read(recording: Recording, start: int = start, end: int = end) -> np.ndarray:
            events = recording.read(*run) if run else recording.between(start, end + self.include_end)
            if self._clean:
                events = self._clean(events, recording.path)
            # Never in place, as a recording may hand out views of events that it keeps.
            return cut(events, 0, len(events), start) if self.from_zero else events

        def steps(recording: Recording) -> Any:
            backs = (back * (end - start) for back in range(self.history, -1, -1))
            return (
                Clip(read(recording, start - back, end - back) for back in backs) if self.history else read(recording)
            )

        data = {name: steps(each) for name, each in cameras.items()} if isinstance(cameras, Mapping) else steps(cameras)
        return data, self._target(position)

    def _ahead(self, indices: np.ndarray) -> contextlib.AbstractContextManager[None] | None:
        if self._lookahead is None:
            return None
        return self._lookahead.on(self._window, dict.fromkeys(indices.tolist()), REQUESTS_AT_ONCE)

    def _take(self, position: int) -> Take:
        return self.takes.items[self._owners.item(position)]

    def _number(self, position: int) -> int:
        """A window's place in its own take."""
        return position - self._firsts.item(self._owners.item(position))

    def _target(self, position: int) -> Any:
        take, (start, end) = self._take(position), self._edges[position].tolist()
        label = {} if take.labels is None else {"target": _plain(take.labels[self._number(position)])}
        if label and not take.truths and not take.constants:
            return label["target"]
        target = label | ({} if take.name is None else {"sequence": take.name}) | {"start_us": start, "end_us": end}
        if self.has_ground_truth:
            target["labelled"] = self._labelled.item(position)
        for name, truth in take.truths.items():
            target |= truth.for_window(name, start, end, start * self.from_zero, self._ends_at_truth(take))
        return target | (map_leaves(_unwritable, dict(take.constants), is_plain_nest) if take.constants else {})

    @assignable
    def targets(self) -> np.ndarray:
        """It reads no events, but all the ground truth. To choose among windows, `metadata` is quicker."""
        return as_targets([self._target(position) for position in range(len(self))])

    @assignable
    def classes(self) -> list[str]:
        return list(self._classes)

    @assignable
    def metadata(self) -> Mapping[str, np.ndarray]:
        names = np.array([take.name or str(take.recordings[0].path) for take in self.takes.items], object)
        found = {"sequence": names[self._owners], "start_us": self._edges[:, 0], "end_us": self._edges[:, 1]}
        parts: dict[str, list[np.ndarray]] = {}
        for take, edges in zip(self.takes.items, np.split(self._edges, self._firsts[1:-1]), strict=False):
            own = {"position": np.arange(len(edges))} if take.is_unbroken else {}
            for name, truth in take.truths.items():
                own |= truth.columns(name, edges, self._ends_at_truth(take))
            for name, column in own.items():
                parts.setdefault(name, []).append(column)
        columns = {name: np.concatenate(each) for name, each in parts.items()}
        if self.has_ground_truth:
            columns["labelled"] = read_only(self._labelled)
        return found | {name: column for name, column in columns.items() if len(column) == len(self)}

    def sample_name(self, index: int) -> str:
        start, end = self._edges[index].tolist()
        return f"{self._take(index).recordings[0].path} ({start} to {end} µs)"

    def _stage_facts(self) -> Facts:
        return Facts(
            sensor_size=common_sensor(recording for take in self.takes.items for recording in take.recordings),
            target_kinds=self._target_kinds,
            groups=self._groups,
            windows=Windowing(keeps_clock=not self.from_zero, are_clips=self.history > 0),
        )

    def _groups(self) -> Groups:
        starts, ends = self._edges.T
        spans = np.stack([starts - self.history * (ends - starts), ends + self.include_end], axis=1)
        origins = [list(map(origin_of, take.recordings)) for take in self.takes.items]
        return groups_by_origin(origins, self._owners, spans)

    def _over_filtered(self, step: Callable[[Any], Any]) -> Pipe:
        def filtered(recording: Recording) -> Recording:
            return FilteredRecording(self._cleaned(recording), step)

        if len(self) and has_users_code(step):  # `map` tries it out, for which one recording is enough.
            self._cleaned(self._take(0).recordings[0]).map(step)
        copied = copy.copy(self)
        copied.takes = _Takes([_with_cameras(take, filtered) for take in self.takes.items])
        copied._clean = None
        if self._lookahead:  # It holds windows by their position, so the two pipes cannot share one.
            copied._lookahead = Lookahead()
        return copied

    def _cleaned(self, recording: Recording) -> Recording:
        return FilteredRecording(recording, _Cleaning(self._clean, recording.path)) if self._clean else recording

    def _describe(self) -> str:
        return f"Windows(window_us={self.window_us}, stride_us={self.stride_us})"


def _has_ground_truth(take: Take) -> bool:
    return any(truth._is_ground_truth for truth in take.truths.values())


def _kinds_of(takes: Sequence[Take]) -> dict[str | int, Any]:
    """The kinds of the targets' parts. One that two takes state differently is not known."""
    kinds: dict[str | int, Any] = {}
    disputed = set()
    for take in takes:
        if take.labels is not None and not take.truths and not take.constants:
            continue  # The labels are the whole target.
        own: dict[str | int, Any] = dict.fromkeys(_OWN_PARTS)
        for name, truth in take.truths.items():
            own |= truth._kinds(name)
        disputed |= {name for name, kind in own.items() if repr(kinds.setdefault(name, kind)) != repr(kind)}
    return {name: kind for name, kind in kinds.items() if name not in disputed}


def _with_cameras(take: Take, function: Callable[[Recording], Recording]) -> Take:
    """`take` with `function(recording)` in place of each of its recordings."""
    if isinstance(take.cameras, Mapping):
        return dataclasses.replace(take, cameras={name: function(each) for name, each in take.cameras.items()})
    return dataclasses.replace(take, cameras=function(take.cameras))


class _Cleaning:
    """The `clean` of some windows as a filter, so that later filters see only what it leaves."""

    look_back_us = 0

    def __init__(self, clean: Callable[[np.ndarray, Path], np.ndarray], path: Path) -> None:
        self._clean = clean
        self._path = path

    def __call__(self, events: np.ndarray) -> np.ndarray:
        return self._clean(events, self._path)


def _unwritable(part: Any, path: Any) -> Any:
    """It is done for each window, as NumPy makes an array writable again when it is sent to a worker process."""
    return read_only(part) if isinstance(part, np.ndarray) else part


def _plain(label: Any) -> Any:
    return label.item() if isinstance(label, np.generic) and not label.dtype.names else own_copy(label)


class _Takes:
    """torch pickles a pipe's collections to find its graph, but skips a plain object."""

    def __init__(self, takes: Sequence[Take]) -> None:
        self.items = list(takes)


class StreamTruth(Truth):
    """What one of a recording's side streams holds during each window."""

    times = np.zeros(0, np.int64)
    _is_ground_truth = False

    def __init__(self, recording: Recording) -> None:
        self._recording = recording

    def covers(self, edges: np.ndarray) -> np.ndarray:
        return np.ones(len(edges), bool)

    def for_window(self, name: str, start: int, end: int, origin: int, ends_here: bool) -> dict[str, Any]:
        items = getattr(self._recording, name)(start, end).copy()
        for field in filter(lambda field: field == "t" or field.endswith("_t"), items.dtype.names):
            items[field] -= origin
        return {name: items}

    def _kinds(self, name: str) -> dict[str | int, Any]:
        return {name: _STREAM_KINDS[name]} if name in _STREAM_KINDS else {}


def windows_of(
    recording: Recording,
    where: dict[str, Any],
    include_incomplete: bool,
    include_end: bool,
    targets: Sequence[Any] | None,
    with_streams: Sequence[str],
    from_zero: bool,
) -> Windows:
    """See `Recording.windows`."""
    edges, runs = placed(recording, include_incomplete, include_end, **where)
    streams = [with_streams] if isinstance(with_streams, str) else list(with_streams)
    for name in streams:
        checks.one_of(f"A stream of {recording.path}", name, tuple(getattr(recording, "streams", ())))
    take = Take(None, recording, {name: StreamTruth(recording) for name in streams if name != "events"}, labels=targets)
    if not take.truths and {name for name, value in where.items() if value is not None} <= {"window_us", "stride_us"}:
        return Windows([take], where["window_us"], where["stride_us"], from_zero, include_end=include_end)
    return Windows([dataclasses.replace(take, edges=edges, runs=runs)], from_zero=from_zero, include_end=include_end)
