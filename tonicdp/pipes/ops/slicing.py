"""Making each slice of a recording a sample."""

import collections
from collections.abc import Mapping
from typing import Any, cast

import numpy as np
from tqdm.auto import tqdm

from tonicdp._base.random import KEY, Keys, drawing_from, word_of
from tonicdp._base.tree import like, with_item
from tonicdp.batch import Draws, Events, Labels, Rows, offsets_of
from tonicdp.batch.unread import Unread, sliced
from tonicdp.errors import EventError, LimitError, in_sample
from tonicdp.events import copied, validate_events
from tonicdp.pipes.augmenting import refuse_augmented
from tonicdp.pipes.columns import as_targets, assignable, own_copy, plain, read_only
from tonicdp.pipes.groups import recordings_in, spans_of, with_spans
from tonicdp.pipes.pipe import Pipe, facts_of, groups_of
from tonicdp.pipes.plan import Request, Timing, plan_of, read, source_plans
from tonicdp.pipes.probing import may_vary
from tonicdp.transforms.base import has_label_only
from tonicdp.transforms.built_in import is_built_in
from tonicdp.transforms.facts import Facts, Groups, Windowing
from tonicdp.transforms.slice_labels import cut_labels, refuse_other_clock, refuse_uncuttable, slice_times, timed_labels
from tonicdp.transforms.slicers import Slicer, WindowSlicer, cut, cut_streams, streams_in
from tonicdp.transforms.targets import Kinds
from tonicdp.transforms.timing import shift_times

_RECORDINGS_KEPT = 4  # One for each of a few threads.
_MOST_SLICES = 100_000_000


class _Plan:
    """Every slice's recording and entry, behind a plain object so that torch does not pickle them to search."""

    def __init__(self) -> None:
        self.recordings = np.zeros(0, np.int64)
        self.entries: list[Any] = []
        #: The entries as `unread.sliced` takes them, if compiled steps can cut the slices.
        self.ranges: np.ndarray | None = None
        #: For each recording that has timed labels, the `slice_times` of its slices.
        self.times: dict[int, np.ndarray] = {}
        self.recent: collections.deque[tuple[int, Any]] = collections.deque(maxlen=_RECORDINGS_KEPT)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"recent": collections.deque(maxlen=_RECORDINGS_KEPT)}

    def number_of(self, position: int) -> int:
        """A slice's place among those of its recording."""
        return position - int(np.searchsorted(self.recordings, self.recordings[position]))

    def labels_of(self, position: int, item: Any, column: int) -> Any:
        """What the slice at `position` gets of item `column` of its recording."""
        times = self.times.get(self.recordings.item(position))
        if times is None:
            return item
        return cut_labels(item, column, *times[self.number_of(position)].tolist())

    def with_own_labels(self, position: int, sample: Any) -> Any:
        """The sample of a slice's recording, with the slice's own items after the data."""
        sample = _with_own_target(sample)
        if not self.times:
            return sample
        items = [self.labels_of(position, sample[column], column) for column in range(1, len(sample))]
        return like(sample, [sample[0], *items])

    def event_ranges(self) -> np.ndarray:
        """For a `WindowSlicer`: each slice's first event and the one past its last, counted over all streams."""
        ranges = (entry if isinstance(entry[0], tuple) else [entry] for entry in self.entries)
        rows = [(sum(own[0] for own in streams), sum(own[1] for own in streams)) for streams in ranges]
        return np.array(rows, np.int64).reshape(-1, 2)


def _with_own_target(sample: Any) -> Any:
    """A recording's slices must not share arrays or dicts, as a later step may edit a target in place."""
    return sample if has_label_only(sample) else like(sample, [sample[0], *map(own_copy, sample[1:])])


def _request_for(recordings: np.ndarray, timings: list[Timing] | None = None) -> Request:
    """Each recording draws as it did when its slices were planned."""

    def fill(table: np.ndarray) -> None:
        table[:, KEY] = np.array([word_of("slice", recording) for recording in recordings.tolist()], np.uint64)

    return Request(recordings, Draws.of(Keys(len(recordings), fill)), timings)


def _is_left_to_steps(rows: Rows) -> bool:
    return type(rows.data) is Unread and rows.data.dtype is not None and type(rows.rest) is Labels


def _only_item(value: Any) -> Any:
    """As in Tonic, a slicer's list of one stands for its item."""
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _require_room(slices: int, recordings: int, of: int) -> None:
    if slices > _MOST_SLICES // 100 and (expected := slices * of // recordings) > _MOST_SLICES:
        raise LimitError(
            f"The first {recordings:,} recordings give {slices:,} slices, so all would give about {expected:,}, and "
            f"the limit is {_MOST_SLICES:,}. Times are in microseconds; check the slicer's window."
        )


class Sliced(Pipe):
    """See `Pipe.slice`.

    Args:
        source: The pipe to read from.
        slicer: Says where to cut, as `SliceByTime` does.
    """

    def __init__(self, source: Pipe, slicer: Slicer) -> None:
        has_methods = hasattr(slicer, "get_slice_metadata") and hasattr(slicer, "slice_with_metadata")
        if not has_methods or isinstance(slicer, type):
            raise TypeError(f"slice takes a slicer, such as SliceByTime(50_000), not {slicer!r}.")
        self.source, self.slicer = source, slicer
        self._rebuild()

    def _rebuild(self) -> None:
        if may_vary(self.source):
            refuse_augmented(
                self.source,
                "slice",
                "The slices are planned once, so one draw would be frozen. Augment after slice or, to freeze a draw "
                "on purpose, put in_memory(copies=1) before it.",
            )
        self._plan = plan = _Plan()
        kinds = facts_of(self.source).target_kinds
        recordings = []
        count = len(self.source)
        for recording in tqdm(range(count), "Slicing", delay=2, leave=False, disable=None):
            sample = self._recording(recording)
            try:
                entries = self.slicer.get_slice_metadata(sample[0], sample[1])
                if not has_label_only(sample):
                    self._plan_labels(recording, sample, entries, kinds)
            except Exception as error:
                raise in_sample(error, self.source.sample_name(recording)) from error
            plan.entries += entries
            _require_room(len(plan.entries), recording + 1, count)
            recordings += [recording] * len(entries)
        plan.recordings = np.array(recordings, np.int64)
        if is_built_in(self.slicer) and plan.entries and self._are_read_by_steps(recordings[0]):
            ranges = np.array(plan.entries, np.int64)
            plan.ranges = np.pad(ranges, [(0, 0), (0, 3 - ranges.shape[1])])

    def _are_read_by_steps(self, recording: int) -> bool:
        """Whether the source leaves its labelled recordings for compiled steps to read, as a cache or a ZIP does."""
        source = plan_of(self.source)
        if source.calls_functions or any(isinstance(entry[0], tuple) for entry in self._plan.entries):
            return False
        return _is_left_to_steps(source.read(_request_for(np.array([recording]))))

    def _plan_labels(self, recording: int, sample: Any, entries: list[Any], kinds: Kinds) -> None:
        """Note where a recording's timed labels are cut, and refuse ground truth that cannot be cut."""
        if not self._cuts_plainly:
            if len(entries):
                self._require_slicer_to_cut_labels(sample, entries[0], kinds)
            return
        refuse_uncuttable(sample, kinds)
        if timed_labels(sample):
            refuse_other_clock(sample)
            self._plan.times[recording] = slice_times(cast(WindowSlicer, self.slicer), sample[0], entries)

    def _require_slicer_to_cut_labels(self, sample: Any, entry: Any, kinds: Kinds) -> None:
        """Only a user's slicer knows when its slices are. One that gives another target is taken to have cut it."""
        sample = _with_own_target(sample)
        _, target = self.slicer.slice_with_metadata(sample[0], sample[1], [entry])
        if _only_item(target) is not sample[1]:
            return
        refuse_uncuttable((None, sample[1]), kinds)
        if timed_labels((None, sample[1])):
            raise EventError(
                f"{type(self.slicer).__name__} would give each slice all the timed labels of its recording. Have its "
                "slice_with_metadata cut the target, or use a slicer of tonicdp.transforms, which does."
            )

    @property
    def _cuts_plainly(self) -> bool:
        return type(self.slicer).slice_with_metadata is WindowSlicer.slice_with_metadata

    def _recording(self, recording: int) -> Any:
        if (sample := dict(self._plan.recent.copy()).get(recording)) is not None:
            return sample
        # The slices were planned on one reading, so a random transform upstream has to repeat it.
        with drawing_from("slice", recording):
            sample = self.source[recording]
        if self._cuts_plainly:
            try:
                streams = [validate_events(stream)[0] for stream in streams_in(sample[0])]
                sample = with_item(sample, 0, like(sample[0], streams) if streams else validate_events(sample[0])[0])
            except Exception as error:
                raise in_sample(error, self.source.sample_name(recording)) from error
        self._plan.recent.append((recording, sample))
        return sample

    def _read(self, request: Request) -> Rows | None:
        return self._left_to_steps(request) or self._cut_together(request)

    def _left_to_steps(self, request: Request) -> Rows | None:
        """If compiled steps read the recordings, one more cuts them. Each is read once for each of its slices."""
        ranges = self._plan.ranges
        if ranges is None:
            return None
        owners = self._plan.recordings.take(request.indices)
        if 2 * len(set(owners.tolist())) <= len(owners):
            return None
        (source,) = source_plans(self, [self.source])
        rows = source.read(_request_for(owners, request.timings))
        if not _is_left_to_steps(rows):
            return None
        recordings: Any = rows.data

        def one_by_one() -> list[np.ndarray]:
            return [self[index][0] for index in request.indices.tolist()]

        return Rows(sliced(recordings, ranges.take(request.indices, 0), one_by_one), rows.rest)

    def _cut_together(self, request: Request) -> Rows | None:
        """The recordings that were not just read are read together, and each only once."""
        owners, recent = self._plan.recordings[request.indices], dict(self._plan.recent.copy())
        wanted = sorted(set(owners.tolist()))
        if not self._cuts_plainly or len(wanted) <= len(request.indices) // 32 + 1:  # Those of one run are only cut.
            return None
        if any(isinstance(self._plan.entries[index][0], tuple) for index in request.indices.tolist()):
            return None  # They have several streams.
        missing = [recording for recording in wanted if recording not in recent]
        groups = [([each], Rows([recent[each]]).split()) for each in wanted if each in recent]
        if missing:
            groups.append((missing, read(self.source, _request_for(np.array(missing), request.timings))))
        entries = np.array([self._plan.entries[index] for index in request.indices.tolist()])
        lengths, runs = np.maximum(entries[:, 1] - entries[:, 0], 0), []
        rest: dict[int, Any] = {}
        for recordings, rows in groups:
            if rows.rest is None or not isinstance(events := rows.together(), Events):
                return None
            own = np.flatnonzero(np.isin(owners, recordings))
            starts = events.sorted().offsets[np.searchsorted(recordings, owners[own])] + entries[own, 0]
            runs.append((events, starts, lengths[own], offsets_of(lengths)[own]))
            rest |= dict(zip(recordings, rows.rest, strict=True))
        if len({events.dtype for events, *_ in runs}) > 1:
            return None
        if (last := owners.item(-1)) in missing:  # The next batch may go on with it.
            self._plan.recent.append((last, with_item(rest[last], 0, runs[-1][0].items()[missing.index(last)])))
        slices = Events.assembled(lengths, runs).assume(is_sorted=True)
        places = zip(request.indices.tolist(), owners.tolist(), strict=True)
        return Rows(
            shift_times(slices, -entries[:, 2]) if entries.shape[1] > 2 else slices,
            [self._plan.with_own_labels(index, rest[owner]) for index, owner in places],
        )

    def _calls_functions(self) -> bool:
        return not self._cuts_plainly or plan_of(self.source).has_users_code

    def __len__(self) -> int:
        return len(self._plan.entries)

    def __getitem__(self, index: int) -> Any:
        position = self._position(index)
        sample = self._plan.with_own_labels(position, self._recording(self._plan.recordings.item(position)))
        entry = self._plan.entries[position]
        if self._cuts_plainly:
            is_streams = isinstance(entry[0], tuple)
            return with_item(sample, 0, cut_streams(sample[0], entry) if is_streams else copied(cut(sample[0], *entry)))
        # A user's slicer may cut the target too.
        for column, item in enumerate(self.slicer.slice_with_metadata(sample[0], sample[1], [entry])):
            sample = with_item(sample, column, _only_item(item))
        return sample

    @assignable
    def targets(self) -> np.ndarray:
        if not self._cuts_plainly:
            return as_targets([sample[1] for sample in self])
        whole = self.source.targets[self._plan.recordings]
        if not self._plan.times:
            return read_only(whole)
        return as_targets([self._plan.labels_of(position, target, 1) for position, target in enumerate(plain(whole))])

    @assignable
    def metadata(self) -> Mapping[str, np.ndarray]:
        recordings = self._plan.recordings
        inherited = {name: column[recordings] for name, column in self.source.metadata.items()}
        return inherited | {"recording": read_only(recordings)}

    def sample_name(self, index: int) -> str:
        recording = self._plan.recordings.item(index)
        return f"{self.source.sample_name(recording)} (slice {self._plan.number_of(index % len(self))})"

    def cache_key(self) -> str | None:
        """Slices that were cached with all of their recording's labels are not used again."""
        return "timed labels are cut" if self._plan.times else None

    def _stage_facts(self) -> Facts:
        facts = facts_of(self.source)
        return facts.but(
            groups=self._groups,
            may_augment=facts.may_augment or not self._cuts_plainly,
            windows=self._windowing(facts.windows),
        )

    def _windowing(self, before: Windowing | None) -> Windowing:
        cut_off_by = (before and before.cut_off_by) or "slice"
        if not self._cuts_plainly or getattr(self.slicer, "reset_time", False):
            return Windowing(keeps_clock=False, cut_off_by=cut_off_by)
        has_later_slices = bool((np.diff(self._plan.recordings) == 0).any())
        return Windowing(has_later_slices or bool(before and before.keeps_clock), cut_off_by)

    def _groups(self) -> Groups:
        """A slice's span counts events, as a step before this one may have changed their times.

        Where several samples of the source are of one recording, a slice takes the span of the whole sample.
        """
        groups = groups_of(self.source)
        recordings = recordings_in(groups)
        owners = self._plan.recordings
        _, places, counts = np.unique(recordings.numbers, return_inverse=True, return_counts=True)
        is_whole_recording = (counts[places] == 1)[owners]
        has_ranges = self._cuts_plainly or type(self.slicer).__module__.startswith("tonicdp.")
        if not has_ranges or not is_whole_recording.any():
            return groups.at(owners)
        spans = np.where(is_whole_recording[:, None], self._plan.event_ranges(), spans_of(recordings)[owners])
        return with_spans(groups.at(owners), spans, clock=("events of", id(self.source)))

    def _describe(self) -> str:
        return f"Sliced({self.slicer!r})"
