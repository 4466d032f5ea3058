"""Stretches of long recordings as samples, each with its ground truth."""

import contextlib
import copy
import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp._base.checks import SensorSize
from tonicdp._base.prefetch import Lookahead
from tonicdp._base.tree import is_plain_nest, map_leaves
from tonicdp._storage.files import is_url
from tonicdp._storage.remote import REQUESTS_AT_ONCE
from tonicdp.batch.layout import Clip
from tonicdp.io.recordings.filtering import has_users_code
from tonicdp.io.recordings.recording import FilteredRecording, Recording
from tonicdp.pipes.columns import as_targets, assignable, own_copy, read_only
from tonicdp.pipes.groups import groups_by_origin, origin_of_file
from tonicdp.pipes.pipe import Pipe
from tonicdp.pipes.sources.placing import count_windows, duration, place_windows, time_windows
from tonicdp.pipes.sources.takes import (
    StreamTruth,
    Take,
    covered_windows,
    require_covered,
    require_own_intervals,
    require_same_clock,
)
from tonicdp.transforms.facts import Facts, Groups, Windowing
from tonicdp.transforms.picture import TO_SENSOR, with_record
from tonicdp.transforms.slicers import cut

USUAL_WINDOW_US = 50_000

# The parts of a target that describe the window itself. No transform moves them.
_OWN_PARTS = ("sequence", "start_us", "end_us", "labelled")


class _TakeList:
    """The takes of some windows, as `items`.

    The list is no attribute of the pipe, as torch pickles a pipe's lists and dicts each time it searches its graph.
    """

    def __init__(self, takes: Iterable[Take]) -> None:
        self.items = list(takes)


class Windows(Pipe):
    """A pipe of `(events, target)` for each window of each take. A target has `start_us`, `end_us` and the truths.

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
            over the windows.
        history: Make each sample's events a clip, with so many windows of the same length before its own.
        event_count: Keep where each window ends, and make it each camera's last so many events before that. With no
            ground truth and no stride, the windows follow each other instead. Events count before any filter.
    """

    _gives_fresh_arrays = True

    def __init__(
        self,
        takes: Sequence[Take],
        window_us: int | None = None,
        stride_us: int | None = None,
        from_zero: bool = False,
        classes: Sequence[str] = (),
        clean: Callable[[np.ndarray, Path], np.ndarray] | None = None,
        *,
        history: int = 0,
        event_count: int | None = None,
        _include_end: bool = False,  # Whether a window holds the events at its end time too.
    ) -> None:
        self.history = checks.whole("history", history, minimum=0)
        self.window_us = None if window_us is None else duration("window_us", window_us)
        self.stride_us = None if stride_us is None else duration("stride_us", stride_us)
        self.from_zero = from_zero
        self._classes = list(classes)
        self._clean = clean
        self._include_end = bool(_include_end)
        if event_count is not None:
            takes = [self._by_count(take, checks.whole("event_count", event_count)) for take in takes]
        self.takes = _TakeList(takes)
        #: Whether any take has ground truth, so that the targets say which windows are `labelled`.
        self._has_ground_truth = any(_has_ground_truth(take) for take in takes)
        is_remote = any(recording._waits_for_a_store() for take in takes for recording in take.recordings)
        self._lookahead = Lookahead() if is_remote else None

        edges = [self._edges_of(take) for take in takes]
        labelled = [np.zeros(0, bool)]
        for take, take_edges in zip(takes, edges, strict=True):
            self._check(take, take_edges)
            labelled.append(self._labelled_of(take, take_edges))
        counts = [len(take_edges) for take_edges in edges]
        self._edges = read_only(np.concatenate([np.zeros((0, 2), np.int64), *edges]))
        #: For each window, the number of its take.
        self._owners = np.repeat(np.arange(len(takes)), counts)
        #: The position of each take's first window, and then the number of all.
        self._firsts = np.cumsum([0, *counts])
        self._labelled = np.concatenate(labelled)
        self._target_kinds = _kinds_of(takes)

    # Placing the windows.

    def _edges_of(self, take: Take) -> np.ndarray:
        """Return the start and end of each of a take's windows."""
        grid_window_us = self.window_us or self.stride_us or USUAL_WINDOW_US
        require_same_clock(take, grid_window_us)
        if take.edges is not None:
            edges = np.asarray(take.edges, np.int64).reshape(-1, 2)
            require_covered(take, edges)
            return edges
        if not self._ends_at_truth(take):
            return covered_windows(take, time_windows(take.time_range, grid_window_us, self.stride_us))
        first_truth = next(iter(take.truths.values()))
        edges = time_windows(take.time_range, self.window_us, starts_us=first_truth.starts, ends_us=first_truth.times)
        first, last = take.time_range
        starts, ends = edges.T
        may_hold_events = (starts < ends) & (first < ends) & (starts < last)
        return covered_windows(take, edges[may_hold_events])

    def _by_count(self, take: Take, count: int) -> Take:
        """Return `take` with windows of `count` events, which end where its windows in time would."""
        for name, truth in take.truths.items():
            if truth.is_span and not truth.holds_throughout:
                raise ValueError(
                    f"The target {name!r} belongs to an interval of its own, which windows by count would not match. "
                    "Leave out event_count, or that target."
                )
        has_ends = bool(take.truths) or take.edges is not None or self.stride_us is not None
        ends = self._edges_of(take)[:, 1] if has_ends else None
        edges, runs = count_windows(take.recordings, count, ends, self._include_end)
        if isinstance(take.cameras, Mapping):
            return dataclasses.replace(take, edges=edges, runs=dict(zip(take.cameras, runs, strict=True)))
        return dataclasses.replace(take, edges=edges, runs=runs[0])

    def _ends_at_truth(self, take: Take) -> bool:
        return bool(take.truths) and self.stride_us is None

    def _check(self, take: Take, edges: np.ndarray) -> None:
        if take.labels is not None and len(take.labels) != len(edges):
            raise ValueError(f"There are {len(take.labels):,} targets for {len(edges):,} windows. Give one for each.")
        if self.history and take.runs is not None:
            raise ValueError(
                "history reaches back in time, so it does not go with windows by event_count. Leave it out, and join "
                "the windows with clips()."
            )
        for name in take.truths:
            require_own_intervals(take, name, edges)

    def _labelled_of(self, take: Take, edges: np.ndarray) -> np.ndarray:
        """Return which of a take's windows have every kind of its ground truth."""
        labelled = np.full(len(edges), _has_ground_truth(take))
        for name, truth in take.truths.items():
            columns = truth.columns(name, edges, self._ends_at_truth(take))
            if "labelled" in columns:
                labelled &= np.asarray(columns["labelled"], bool)
        return labelled

    # Reading them.

    def __len__(self) -> int:
        return len(self._edges)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        position = self._position(index)
        if self._lookahead is None:
            return self._window(position)
        return self._lookahead.take(self._window, position)

    def _ahead(self, indices: np.ndarray) -> contextlib.AbstractContextManager[None] | None:
        if self._lookahead is None:
            return None
        return self._lookahead.on(self._window, dict.fromkeys(indices.tolist()), REQUESTS_AT_ONCE)

    def _window(self, position: int) -> tuple[Any, Any]:
        take = self._take_at(position)
        start, end = self._edges[position].tolist()
        number = self._number_in_take(position)
        read = self._clip if self.history else self._events
        if isinstance(take.cameras, Mapping):
            data: Any = {name: read(each, start, end, take._run(number, name)) for name, each in take.cameras.items()}
        else:
            data = read(take.cameras, start, end, take._run(number))
        return data, self._target(position)

    def _events(self, recording: Recording, start: int, end: int, run: list[int] | None) -> np.ndarray:
        """Read one window of one camera: by its `run` of events if it has one, and otherwise by time."""
        events = recording.read(*run) if run else recording.between(start, end + self._include_end)
        if self._clean:
            events = self._clean(events, recording.path)
        if self.from_zero:
            # Never in place, as a recording may hand out views of events that it keeps.
            return cut(events, 0, len(events), start)
        return events

    def _clip(self, recording: Recording, start: int, end: int, run: list[int] | None) -> Any:
        """Read the `history` windows before this one, and then this one."""
        length = end - start
        shifts = [steps_back * length for steps_back in range(self.history, -1, -1)]
        return Clip(self._events(recording, start - shift, end - shift, run) for shift in shifts)

    def _take_at(self, position: int) -> Take:
        return self.takes.items[self._owners.item(position)]

    def _number_in_take(self, position: int) -> int:
        return position - self._firsts.item(self._owners.item(position))

    def _target(self, position: int) -> Any:
        """Return a window's target. One with boxes has `to_sensor`, in which transforms record how they move those."""
        target = self._parts_of_target(position)
        return with_record(target) if isinstance(target, dict) and "boxes" in target else target

    def _parts_of_target(self, position: int) -> Any:
        take = self._take_at(position)
        start, end = self._edges[position].tolist()
        target = {}
        if take.labels is not None:
            label = _own_label(take.labels[self._number_in_take(position)])
            if not take.truths and not take.constants:
                return _with_place(label, _sequence_of(take), start, end)
            target["target"] = label
        if take.name is not None:
            target["sequence"] = take.name
        target["start_us"] = start
        target["end_us"] = end
        if self._has_ground_truth:
            target["labelled"] = self._labelled.item(position)
        origin = start if self.from_zero else 0
        for name, truth in take.truths.items():
            target |= truth.for_window(name, start, end, origin, self._ends_at_truth(take))
        if take.constants:
            # It is done for each window, as NumPy makes an array writable again when it is sent to a worker process.
            target |= map_leaves(_read_only_leaf, dict(take.constants), is_plain_nest)
        return target

    # What is known of them.

    @assignable
    def targets(self) -> np.ndarray:
        """Each window's target. It reads no events, but all the ground truth, so `metadata` is quicker to choose by."""
        return as_targets([self._target(position) for position in range(len(self))])

    @assignable
    def classes(self) -> list[str]:
        return list(self._classes)

    @assignable
    def metadata(self) -> Mapping[str, np.ndarray]:
        """Each window's `sequence`, `start_us` and `end_us`, and the columns that the truths of all takes have."""
        names = np.array([_sequence_of(take) for take in self.takes.items], object)
        metadata = {"sequence": names[self._owners], "start_us": self._edges[:, 0], "end_us": self._edges[:, 1]}
        parts: dict[str, list[np.ndarray]] = {}
        for number, take in enumerate(self.takes.items):
            edges = self._edges[self._firsts[number] : self._firsts[number + 1]]
            for name, column in self._columns_of(take, edges).items():
                parts.setdefault(name, []).append(column)
        for name, columns in parts.items():
            if sum(len(column) for column in columns) == len(self):
                metadata[name] = np.concatenate(columns)
        if self._has_ground_truth:
            metadata["labelled"] = read_only(self._labelled)
        return metadata

    def _columns_of(self, take: Take, edges: np.ndarray) -> dict[str, np.ndarray]:
        columns = {}
        if take._is_unbroken:
            columns["position"] = np.arange(len(edges))
        for name, truth in take.truths.items():
            columns.update(truth.columns(name, edges, self._ends_at_truth(take)))
        return columns

    def sample_name(self, index: int) -> str:
        start, end = self._edges[index].tolist()
        return f"{self._take_at(index).recordings[0].path} ({start} to {end} µs)"

    def cache_key(self) -> Any:
        """Return what decides the samples besides the public attributes."""
        key = [self._include_end, [take._is_unbroken for take in self.takes.items]]
        if any(_has_dict_labels(take) for take in self.takes.items):
            key.append([_sequence_of(take) for take in self.takes.items])  # Such targets name their sequence.
        if any("boxes" in take.truths for take in self.takes.items):
            key.append(TO_SENSOR)
        return key if self._clean is None else [*key, self._clean]

    def _stage_facts(self) -> Facts:
        return Facts(
            sensor_size=_common_sensor(recording for take in self.takes.items for recording in take.recordings),
            target_kinds=self._target_kinds,
            groups=self._groups,
            windows=Windowing(keeps_clock=not self.from_zero, are_clips=self.history > 0),
        )

    def _groups(self) -> Groups:
        starts, ends = self._edges.T
        spans = np.stack([starts - self.history * (ends - starts), ends + self._include_end], axis=1)
        origins = [[_origin_of(recording) for recording in take.recordings] for take in self.takes.items]
        return groups_by_origin(origins, self._owners, spans)

    def _describe(self) -> str:
        return f"Windows(window_us={self.window_us}, stride_us={self.stride_us})"

    # Filtering their recordings.

    def _over_filtered(self, step: Callable[[Any], Any]) -> Pipe:
        def filtered(recording: Recording) -> Recording:
            return FilteredRecording(self._cleaned(recording), step)

        if len(self) > 0 and has_users_code(step):  # `map` tries it out, for which one recording is enough.
            self._cleaned(self._take_at(0).recordings[0]).map(step)
        copied = copy.copy(self)
        copied.takes = _TakeList(_with_cameras(take, filtered) for take in self.takes.items)
        copied._clean = None
        if self._lookahead is not None:  # It holds windows by their position, so the two pipes cannot share one.
            copied._lookahead = Lookahead()
        return copied

    def _cleaned(self, recording: Recording) -> Recording:
        if not self._clean:
            return recording
        return FilteredRecording(recording, _CleaningFilter(self._clean, recording.path))


class _CleaningFilter:
    """The `clean` of some windows as a filter, so that later filters see only what it leaves."""

    look_back_us = 0

    def __init__(self, clean: Callable[[np.ndarray, Path], np.ndarray], path: Path) -> None:
        self._clean = clean
        self._path = path

    def __call__(self, events: np.ndarray) -> np.ndarray:
        return self._clean(events, self._path)

    def cache_key(self) -> Any:
        """Return the function. The file counts as its recording's."""
        return self._clean


def windows_of(
    recording: Recording,
    where: dict[str, Any],
    include_incomplete: bool,
    include_end: bool,
    targets: Sequence[Any] | None,
    with_streams: Sequence[str],
    from_zero: bool,
) -> Windows:
    """Return the pipe of `Recording.windows`. `where` has those of its arguments that place the windows."""
    edges, runs = place_windows(recording, where, include_incomplete, include_end)
    streams = [with_streams] if isinstance(with_streams, str) else list(with_streams)
    for name in streams:
        checks.one_of(f"A stream of {recording.path}", name, tuple(getattr(recording, "streams", ())))
    truths = {name: StreamTruth(recording) for name in streams if name != "events"}
    given = {name for name, value in where.items() if value is not None}
    if not truths and given <= {"window_us", "stride_us"}:  # `Windows` places this grid itself, and shows it in `repr`.
        take = Take(None, recording, labels=targets)
        return Windows([take], where["window_us"], where["stride_us"], from_zero, _include_end=include_end)
    take = Take(None, recording, truths, edges=edges, runs=runs, labels=targets)
    return Windows([take], from_zero=from_zero, _include_end=include_end)


def _sequence_of(take: Take) -> str:
    return take.name or str(take.recordings[0].path)


def _has_dict_labels(take: Take) -> bool:
    """Return whether some of a take's labels are dicts that make up a whole target."""
    if take.labels is None or take.truths or take.constants:
        return False
    return any(isinstance(label, dict) for label in take.labels)


def _with_place(label: Any, sequence: str, start: int, end: int) -> Any:
    """Return a dict with the window's `sequence`, `start_us` and `end_us` unless it has its own, or any other label."""
    if not isinstance(label, dict):
        return label
    placed = copy.copy(label)
    placed.setdefault("sequence", sequence)
    placed.setdefault("start_us", start)
    placed.setdefault("end_us", end)
    return placed


def _has_ground_truth(take: Take) -> bool:
    return any(truth._is_ground_truth for truth in take.truths.values())


def _kinds_of(takes: Sequence[Take]) -> dict[str | int, Any]:
    """Return the kinds of the targets' parts. One that two takes state differently is not known."""
    kinds: dict[str | int, Any] = {}
    disputed = set()
    for take in takes:
        if take.labels is not None and not take.truths and not take.constants:
            continue  # The labels are the whole target.
        take_kinds: dict[str | int, Any] = dict.fromkeys(_OWN_PARTS)
        for name, truth in take.truths.items():
            take_kinds |= truth._kinds(name)
        for part, kind in take_kinds.items():
            known = kinds.setdefault(part, kind)
            if repr(known) != repr(kind):  # As text, since a kind may hold a NaN.
                disputed.add(part)
    return {part: kind for part, kind in kinds.items() if part not in disputed}


def _common_sensor(recordings: Iterable[Recording]) -> SensorSize | None:
    """Return the size that all the recordings state, if there is one."""
    sizes: set[Any] = {tuple(each.sensor_size) if each.sensor_size else None for each in recordings}
    return sizes.pop() if len(sizes) == 1 else None


def _origin_of(recording: Recording) -> str:
    """Return the name of a recording's file or, if it has none, of that very object."""
    path = recording.path
    is_placeholder = isinstance(path, str) and not is_url(path) and not Path(path).exists()
    return f"{path} {id(recording.unfiltered)}" if is_placeholder else origin_of_file(path)


def _with_cameras(take: Take, function: Callable[[Recording], Recording]) -> Take:
    """Return `take` with `function(recording)` in place of each of its recordings."""
    if isinstance(take.cameras, Mapping):
        return dataclasses.replace(take, cameras={name: function(each) for name, each in take.cameras.items()})
    return dataclasses.replace(take, cameras=function(take.cameras))


def _read_only_leaf(part: Any, path: Any) -> Any:
    return read_only(part) if isinstance(part, np.ndarray) else part


def _own_label(label: Any) -> Any:
    """Return one of NumPy's scalars as Python's, and a copy of any other label."""
    if isinstance(label, np.generic) and not label.dtype.names:
        return label.item()
    return own_copy(label)
