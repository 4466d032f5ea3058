"""Stretches of long recordings as samples, each with its ground truth."""

import contextlib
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
from tonicdp.io.recordings.recording import Recording, waits_for_a_store
from tonicdp.pipes.columns import as_targets, assignable, own_copy, read_only
from tonicdp.pipes.pipe import Pipe
from tonicdp.pipes.sources.placing import grid, placed
from tonicdp.transforms.facts import Facts
from tonicdp.transforms.slicers import cut

USUAL_WINDOW_US = 50_000


class Truth:
    """One kind of ground truth of a `Take`. A subclass sets `times` and defines `read`.

    Attributes:
        times: When it is known: whole microseconds on the events' clock, in rising order.
        starts: Where each one's own stretch of time starts; by default at the one before.
        is_span: Whether each describes that whole stretch, as flow does, and so belongs to the windows that end
            within it. Otherwise a window gets the one nearest to its end.
    """

    times: np.ndarray
    starts: np.ndarray | None = None
    is_span = False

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
            chosen = self._choose(edges[:, 1])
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
        after = np.minimum(np.searchsorted(self.times, ends), len(self.times) - 1)
        before = after if self.is_span else np.maximum(after - 1, 0)
        return np.where(ends - self.times[before] <= self.times[after] - ends, before, after)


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


class Windows(Pipe):
    """`(events, target)` for each window of each take. A target has `start_us`, `end_us` and the ground truth.

    With ground truth and no `stride_us`, a window ends at each time of the first kind. Otherwise they are on a grid.
    The windows of a batch are fetched several at once if the recordings are remote.

    Args:
        takes: The sequences.
        window_us: A window's length in microseconds. By default it reaches back to the previous truth or, on a
            grid, is `stride_us` or else 50 ms.
        stride_us: From one window's start to the next; by default its length.
        from_zero: Count each window's times from its own start.
        classes: The names of the classes that the ground truth numbers.
        clean: `clean(events, path)` is applied to each window as it is read. It does not enter a cache's key.
        include_end: Let a window hold the events at its end time too.
        history: Make each sample's events a clip, with so many windows of the same length before its own.
    """

    #: Only remote recordings have one.
    _lookahead: Lookahead | None = None
    include_end = False
    history = 0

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
        self.include_end, self.history = bool(include_end), checks.whole("history", history, minimum=0)
        if any(waits_for_a_store(recording) for take in takes for recording in take.recordings):
            self._lookahead = Lookahead()
        self.takes, self.from_zero, self._classes, self._clean = _Takes(takes), from_zero, list(classes), clean
        self.window_us = None if window_us is None else checks.whole("window_us", window_us)
        self.stride_us = None if stride_us is None else checks.whole("stride_us", stride_us)
        edges = [self._edges_of(take) for take in takes]
        self._edges = read_only(np.concatenate([np.zeros((0, 2), np.int64), *edges]))
        self._owners = np.repeat(np.arange(len(takes)), list(map(len, edges)))
        self._firsts = np.cumsum([0, *map(len, edges)])
        for take, own in zip(takes, edges, strict=True):
            if take.labels is not None and len(take.labels) != len(own):
                raise ValueError(f"There are {len(take.labels):,} targets for {len(own):,} windows. Give one for each.")

    def _edges_of(self, take: Take) -> np.ndarray:
        if take.edges is not None:
            return np.asarray(take.edges, np.int64).reshape(-1, 2)
        ranges = [recording.time_range for recording in take.recordings if recording.n_events] or [(0, 0)]
        first, last = min(start for start, _ in ranges), max(end for _, end in ranges)
        if self._ends_at_truth(take):
            truth = next(iter(take.truths.values()))
            starts = np.append(first, truth.times)[:-1] if truth.starts is None else truth.starts
            edges = np.stack([truth.times - self.window_us if self.window_us else starts, truth.times], axis=1)
            edges = edges[(edges[:, 1] > np.maximum(first, edges[:, 0])) & (edges[:, 0] < last)]
        else:
            edges = grid(first, last, self.window_us or self.stride_us or USUAL_WINDOW_US, self.stride_us)
        for truth in take.truths.values():
            edges = edges[truth.covers(edges)]
        return edges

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
        labelled = {} if take.labels is None else {"target": _plain(take.labels[self._number(position)])}
        if labelled and not take.truths and not take.constants:
            return labelled["target"]
        target = labelled | ({} if take.name is None else {"sequence": take.name}) | {"start_us": start, "end_us": end}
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
        return found | {name: column for name, column in columns.items() if len(column) == len(self)}

    def sample_name(self, index: int) -> str:
        start, end = self._edges[index].tolist()
        return f"{self._take(index).recordings[0].path} ({start} to {end} µs)"

    def _stage_facts(self) -> Facts:
        return Facts(sensor_size=self.takes.items[0].recordings[0].sensor_size if self.takes.items else None)

    def _describe(self) -> str:
        return f"Windows(window_us={self.window_us}, stride_us={self.stride_us})"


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

    def __init__(self, recording: Recording) -> None:
        self._recording = recording

    def covers(self, edges: np.ndarray) -> np.ndarray:
        return np.ones(len(edges), bool)

    def for_window(self, name: str, start: int, end: int, origin: int, ends_here: bool) -> dict[str, Any]:
        items = getattr(self._recording, name)(start, end).copy()
        for field in filter(lambda field: field == "t" or field.endswith("_t"), items.dtype.names):
            items[field] -= origin
        return {name: items}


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
