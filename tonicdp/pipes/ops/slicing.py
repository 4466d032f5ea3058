"""Making each slice of a recording a sample."""

import collections
from collections.abc import Mapping
from typing import Any, cast

import numpy as np
from tqdm.auto import tqdm

from tonicdp._base.random import KEY, Keys, drawing_from, word_of
from tonicdp._base.tree import like, with_item
from tonicdp.batch import Draws, Events, Labels, Rows, offsets_of
from tonicdp.batch.unread import Unread, can_be_sliced, sliced
from tonicdp.errors import EventError, LimitError, in_sample
from tonicdp.events import copied, validate_events
from tonicdp.pipes.columns import as_targets, assignable, own_copy, plain, read_only
from tonicdp.pipes.groups import recordings_in, spans_of, with_spans
from tonicdp.pipes.pipe import Pipe, facts_of, groups_of
from tonicdp.pipes.plan import Request, Timing, plan_of, read, source_plans
from tonicdp.pipes.probing import may_vary, refuse_augmented
from tonicdp.transforms.base import has_label_only
from tonicdp.transforms.built_in import is_built_in
from tonicdp.transforms.facts import Facts, Groups, Windowing
from tonicdp.transforms.slice_labels import cut_labels, refuse_other_clock, refuse_uncuttable, slice_times, timed_labels
from tonicdp.transforms.slicers import Slicer, WindowSlicer, cut, cut_streams, streams_in
from tonicdp.transforms.targets import Kinds
from tonicdp.transforms.time_steps import refuse_slices_from_first_spike
from tonicdp.transforms.timing import shift_times

_RECORDINGS_KEPT = 4  # One for each of a few threads.
_MOST_SLICES = 100_000_000
# A batch with about this many slices for each recording is taken to be in order. Its slices are cut one by one, as
# their recordings are then among those that are kept.
_SLICES_OF_A_RUN = 32


class _SliceTable:
    """Where every slice lies, and the recordings that were read last.

    They are not attributes of the pipe, as torch pickles a pipe's lists and dicts each time it searches its graph.
    """

    def __init__(self) -> None:
        #: For each slice, the index of its recording in the source.
        self.recordings = np.zeros(0, np.int64)
        #: For each slice, what the slicer's `get_slice_metadata` gave. A `WindowSlicer` gives `(first, stop)`, which
        #: are positions of events, or `(first, stop, time to subtract)`. With several streams, it gives one for each.
        self.entries: list[Any] = []
        #: The entries as `unread.sliced` takes them, if compiled steps can cut the slices.
        self.ranges: np.ndarray | None = None
        #: For each recording that has timed labels, the `slice_times` of its slices.
        self.times: dict[int, np.ndarray] = {}
        #: Pairs of a recording's index and its sample. Copy it to go through it, as other threads may append.
        self.recent: collections.deque[tuple[int, Any]] = collections.deque(maxlen=_RECORDINGS_KEPT)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"recent": collections.deque(maxlen=_RECORDINGS_KEPT)}

    def number_of(self, position: int) -> int:
        """Return a slice's place among those of its recording."""
        return position - int(np.searchsorted(self.recordings, self.recordings[position]))

    def labels_of(self, position: int, item: Any, column: int) -> Any:
        """Return what the slice at `position` gets of item `column` of its recording."""
        times = self.times.get(self.recordings.item(position))
        if times is None:
            return item
        return cut_labels(item, column, *times[self.number_of(position)].tolist())

    def with_own_labels(self, position: int, sample: Any) -> Any:
        """Return the sample of a slice's recording, with the slice's own items after the data."""
        sample = _with_own_target(sample)
        if not self.times:
            return sample
        items = [self.labels_of(position, sample[column], column) for column in range(1, len(sample))]
        return like(sample, [sample[0], *items])

    def event_ranges(self) -> np.ndarray:
        """Return each slice's first event and the one past its last, counted over all streams of a `WindowSlicer`."""
        rows = []
        for entry in self.entries:
            streams = entry if _has_streams(entry) else [entry]
            first = sum(stream[0] for stream in streams)
            stop = sum(stream[1] for stream in streams)
            rows.append((first, stop))
        return np.array(rows, np.int64).reshape(-1, 2)


class Sliced(Pipe):
    """A pipe whose samples are the slices of its source's recordings. See `Pipe.slice`.

    Args:
        source: The pipe to read from.
        slicer: Says where to cut, as `SliceByTime` does.
    """

    def __init__(self, source: Pipe, slicer: Slicer) -> None:
        has_methods = hasattr(slicer, "get_slice_metadata") and hasattr(slicer, "slice_with_metadata")
        if not has_methods or isinstance(slicer, type):
            raise TypeError(f"slice takes a slicer, such as SliceByTime(50_000), not {slicer!r}.")
        self.source = source
        self.slicer = slicer
        self._rebuild()

    @property
    def _cuts_plainly(self) -> bool:
        """Whether a slice is just a range of events, so that it can be cut without calling the slicer."""
        return type(self.slicer).slice_with_metadata is WindowSlicer.slice_with_metadata

    # Planning the slices.

    def _rebuild(self) -> None:
        if may_vary(self.source):
            refuse_augmented(
                self.source,
                "slice",
                "The slices are planned once, so one draw would be frozen. Augment after slice or, to freeze a draw "
                "on purpose, put in_memory(copies=1) before it.",
                input_too=True,
            )
        refuse_slices_from_first_spike(self.slicer, facts_of(self.source))
        table = _SliceTable()
        self._slices = table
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
            table.entries += entries
            _refuse_too_many(len(table.entries), recording + 1, count)
            recordings += [recording] * len(entries)
        table.recordings = np.array(recordings, np.int64)
        if is_built_in(self.slicer) and table.entries and self._is_read_by_steps(recordings[0]):
            ranges = np.array(table.entries, np.int64)
            # Entries with no time to subtract get a third column of zeros.
            table.ranges = np.pad(ranges, [(0, 0), (0, 3 - ranges.shape[1])])

    def _is_read_by_steps(self, recording: int) -> bool:
        """Return whether the source leaves a labelled recording for compiled steps to read, as a cache does."""
        source = plan_of(self.source)
        if source.calls_functions or any(_has_streams(entry) for entry in self._slices.entries):
            return False
        return _is_left_to_steps(source.read(_request_for(np.array([recording]))))

    def _plan_labels(self, recording: int, sample: Any, entries: list[Any], kinds: Kinds) -> None:
        """Note where a recording's timed labels are cut, and refuse ground truth that cannot be cut."""
        if not self._cuts_plainly:
            if len(entries) > 0:
                self._require_slicer_to_cut_labels(sample, entries[0], kinds)
            return
        refuse_uncuttable(sample, kinds)
        if timed_labels(sample):
            refuse_other_clock(sample)
            self._slices.times[recording] = slice_times(cast(WindowSlicer, self.slicer), sample[0], entries)

    def _require_slicer_to_cut_labels(self, sample: Any, entry: Any, kinds: Kinds) -> None:
        """Refuse timed labels that a user's slicer hands on whole. Only that slicer knows when its slices are."""
        sample = _with_own_target(sample)
        _, target = self.slicer.slice_with_metadata(sample[0], sample[1], [entry])
        if _only_item(target) is not sample[1]:
            return  # A slicer that gives another target is taken to have cut it.
        refuse_uncuttable((None, sample[1]), kinds)
        if timed_labels((None, sample[1])):
            raise EventError(
                f"{type(self.slicer).__name__} would give each slice all the timed labels of its recording. Have its "
                "slice_with_metadata cut the target, or use a slicer of tonicdp.transforms, which does."
            )

    # Reading one slice.

    def __len__(self) -> int:
        return len(self._slices.entries)

    def __getitem__(self, index: int) -> Any:
        position = self._position(index)
        whole = self._recording(self._slices.recordings.item(position))
        sample = self._slices.with_own_labels(position, whole)
        entry = self._slices.entries[position]
        if not self._cuts_plainly:
            # A user's slicer may cut the target too.
            for column, item in enumerate(self.slicer.slice_with_metadata(sample[0], sample[1], [entry])):
                sample = with_item(sample, column, _only_item(item))
            return sample
        if _has_streams(entry):
            return with_item(sample, 0, cut_streams(sample[0], entry))
        return with_item(sample, 0, copied(cut(sample[0], *entry)))

    def _recording(self, recording: int) -> Any:
        """Return a sample of the source, which is read unless it is one of the last few."""
        sample = dict(self._slices.recent.copy()).get(recording)
        if sample is not None:
            return sample
        # The slices were planned on one reading, so a random transform upstream has to repeat it.
        with drawing_from("slice", recording):
            sample = self.source[recording]
        if self._cuts_plainly:
            try:
                streams = [validate_events(stream)[0] for stream in streams_in(sample[0])]
                data = like(sample[0], streams) if streams else validate_events(sample[0])[0]
                sample = with_item(sample, 0, data)
            except Exception as error:
                raise in_sample(error, self.source.sample_name(recording)) from error
        self._slices.recent.append((recording, sample))
        return sample

    # Reading many slices.

    def _read(self, request: Request) -> Rows | None:
        return self._left_to_steps(request) or self._cut_together(request)

    def _calls_functions(self) -> bool:
        return not self._cuts_plainly or plan_of(self.source).has_users_code

    def _left_to_steps(self, request: Request) -> Rows | None:
        """Return the slices unread, for one more compiled step to cut, if compiled steps read the recordings."""
        ranges = self._slices.ranges
        if ranges is None:
            return None
        owners = self._slices.recordings[request.indices]
        # A recording is read once for each of its slices, which does not pay if it has two or more on average.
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
        """Return the slices as one batch. The recordings that were not just read are read together, each once."""
        table = self._slices
        indices = request.indices.tolist()
        owners = table.recordings[request.indices]
        wanted = sorted(set(owners.tolist()))
        seems_in_order = len(wanted) <= len(indices) // _SLICES_OF_A_RUN + 1
        if not self._cuts_plainly or seems_in_order:
            return None
        listed_entries = [table.entries[index] for index in indices]
        if any(_has_streams(entry) for entry in listed_entries):
            return None

        batches, missing = self._read_recordings(wanted, request)
        entries = np.array(listed_entries)
        firsts = entries[:, 0]
        lengths = np.maximum(entries[:, 1] - firsts, 0)
        destinations = offsets_of(lengths)
        runs = []
        rest: dict[int, Any] = {}
        for recordings, rows in batches:
            events = None if rows.rest is None else rows.together()
            if rows.rest is None or not isinstance(events, Events):
                return None
            own = np.flatnonzero(np.isin(owners, recordings))
            places_in_batch = np.searchsorted(recordings, owners[own])
            starts = events.sorted().offsets[places_in_batch] + firsts[own]
            runs.append((events, starts, lengths[own], destinations[own]))
            rest.update(zip(recordings, rows.rest, strict=True))
        if len({run_events.dtype for run_events, *_ in runs}) > 1:
            return None

        last = owners.item(-1)
        if last in missing:  # The next batch may go on with it.
            just_read, *_ = runs[-1]
            last_events = just_read.items()[missing.index(last)]
            table.recent.append((last, with_item(rest[last], 0, last_events)))

        slices = Events.assembled(lengths, runs).assume(is_sorted=True)
        if entries.shape[1] > 2:  # The slicer resets the time.
            slices = shift_times(slices, -entries[:, 2])
        pairs = zip(indices, owners.tolist(), strict=True)
        return Rows(slices, [table.with_own_labels(index, rest[owner]) for index, owner in pairs])

    def _read_recordings(self, wanted: list[int], request: Request) -> tuple[list[tuple[list[int], Rows]], list[int]]:
        """Return batches of recordings, each with their indices, and the indices of those that had to be read.

        Each recording that was kept is a batch of its own. All the others are read together, as the last batch.
        """
        recent = dict(self._slices.recent.copy())
        batches = [([recording], Rows([recent[recording]]).split()) for recording in wanted if recording in recent]
        missing = [recording for recording in wanted if recording not in recent]
        if missing:
            batches.append((missing, read(self.source, _request_for(np.array(missing), request.timings))))
        return batches, missing

    # What is known of the slices.

    @assignable
    def targets(self) -> np.ndarray:
        """Each slice's target: that of its recording, with any timed labels cut."""
        if not self._cuts_plainly:
            return as_targets([sample[1] for sample in self])
        whole = self.source.targets[self._slices.recordings]
        if not self._slices.times:
            return read_only(whole)
        return as_targets([self._slices.labels_of(position, target, 1) for position, target in enumerate(plain(whole))])

    @assignable
    def metadata(self) -> Mapping[str, np.ndarray]:
        """The columns of each slice's recording, and that recording's index as `recording`."""
        recordings = self._slices.recordings
        inherited = {name: column[recordings] for name, column in self.source.metadata.items()}
        return inherited | {"recording": read_only(recordings)}

    def sample_name(self, index: int) -> str:
        recording = self._slices.recordings.item(index)
        return f"{self.source.sample_name(recording)} (slice {self._slices.number_of(index % len(self))})"

    def _stage_facts(self) -> Facts:
        facts = facts_of(self.source)
        return facts.retimed("slice").but(
            groups=self._groups,
            may_augment=facts.may_augment or not self._cuts_plainly,
            windows=self._windowing(facts.windows),
        )

    def _windowing(self, before: Windowing | None) -> Windowing:
        """Return how the slices lie in their recordings, given how the source's samples do."""
        cut_off_by = "slice"
        if before is not None and before.cut_off_by:
            cut_off_by = before.cut_off_by
        if not self._cuts_plainly or getattr(self.slicer, "reset_time", False):
            return Windowing(keeps_clock=False, cut_off_by=cut_off_by)
        has_later_slices = bool((np.diff(self._slices.recordings) == 0).any())
        source_keeps_clock = before is not None and before.keeps_clock
        return Windowing(keeps_clock=has_later_slices or source_keeps_clock, cut_off_by=cut_off_by)

    def _groups(self) -> Groups:
        """Return the slices' groups. A span counts events, as a step before this one may have changed their times.

        Where several samples of the source are of one recording, a slice takes the span of the whole sample.
        """
        groups = groups_of(self.source)
        recordings = recordings_in(groups)
        owners = self._slices.recordings
        _, places, counts = np.unique(recordings.numbers, return_inverse=True, return_counts=True)
        is_whole_recording = (counts[places] == 1)[owners]
        has_ranges = self._cuts_plainly or type(self.slicer).__module__.startswith("tonicdp.")
        if not has_ranges or not is_whole_recording.any():
            return groups.at(owners)
        spans = np.where(is_whole_recording[:, None], self._slices.event_ranges(), spans_of(recordings)[owners])
        return with_spans(groups.at(owners), spans, clock=("events of", id(self.source)))

    def _describe(self) -> str:
        return f"Sliced({self.slicer!r})"


def _has_streams(entry: Any) -> bool:
    return isinstance(entry[0], tuple)


def _with_own_target(sample: Any) -> Any:
    """Copy all but a sample's data. Slices must not share arrays or dicts, as a step may edit a target in place."""
    if has_label_only(sample):
        return sample
    return like(sample, [sample[0], *map(own_copy, sample[1:])])


def _request_for(recordings: np.ndarray, timings: list[Timing] | None = None) -> Request:
    """Return a request in which each recording draws as it did when its slices were planned."""

    def fill(table: np.ndarray) -> None:
        table[:, KEY] = np.array([word_of("slice", recording) for recording in recordings.tolist()], np.uint64)

    return Request(recordings, Draws.of(Keys(len(recordings), fill)), timings)


def _is_left_to_steps(rows: Rows) -> bool:
    """Return whether `rows` are labelled events that compiled steps have yet to read."""
    return type(rows.data) is Unread and can_be_sliced(rows.data) and type(rows.rest) is Labels


def _only_item(value: Any) -> Any:
    """Return the item of a slicer's list of one, which stands for it as in Tonic, and any other value as it is."""
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _refuse_too_many(slices: int, recordings_done: int, all_recordings: int) -> None:
    """Raise an error if, at the rate so far, all the recordings would give too many slices.

    The rate is trusted only once a hundredth of the limit is reached.
    """
    expected = slices * all_recordings // recordings_done
    if slices > _MOST_SLICES // 100 and expected > _MOST_SLICES:
        raise LimitError(
            f"The first {recordings_done:,} recordings give {slices:,} slices, so all would give about {expected:,}, "
            f"and the limit is {_MOST_SLICES:,}. Times are in microseconds; check the slicer's window."
        )
