"""Samples of several consecutive windows, as recurrent models are trained on."""

import contextlib
import functools
import itertools
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from tonicdp._base import checks, tree
from tonicdp._base.random import watched
from tonicdp.batch import Rows
from tonicdp.batch.layout import Clip
from tonicdp.events import is_boxes, is_events
from tonicdp.pipes.columns import as_targets, assignable, plain, read_only
from tonicdp.pipes.groups import connected, numbered, of_runs
from tonicdp.pipes.pipe import Pipe, facts_of, groups_of, has_hooks
from tonicdp.pipes.plan import Plan, Request, ahead, plan_of, source_plans
from tonicdp.pipes.sources.array_windows import ArrayWindows
from tonicdp.transforms.facts import Facts, Groups
from tonicdp.transforms.picture import TO_SENSOR, with_records_alike

# The parts that a window's target has even without ground truth.
_PARTS_OF_ANY_WINDOW = {"sequence", "start_us", "end_us", TO_SENSOR}
# A new sequence begins wherever one of these columns of `metadata` changes.
_SEQUENCE_COLUMNS = ("sequence", "recording", "dataset_index")
# A step between two windows may be a gap if it is so many times the usual step.
_GAP_FACTOR = 1.5


def sequence_starts(pipe: Any, pooled: bool = False) -> np.ndarray:
    """Return the samples that begin a sequence, by the pipe's `metadata`, or follow a gap in one.

    A gap is a jump in the column `position`. Without that column, it is a step well above the usual one of its
    sequence. With `pooled`, which the migration of stored checkpoints needs, the usual step is that of all sequences.
    """
    metadata = getattr(pipe, "metadata", {})
    if "sequence" not in metadata and "recording" not in metadata:
        raise ValueError("sequential=True and clips() need the windows of recordings, or a pipe cut by slice().")
    begins = np.arange(len(pipe)) == 0
    for name in _SEQUENCE_COLUMNS:
        if name in metadata:
            begins[1:] |= metadata[name][1:] != metadata[name][:-1]
    if "position" in metadata and "recording" not in metadata:
        begins |= np.diff(metadata["position"], prepend=0) != 1
    elif "end_us" in metadata:
        firsts = [0] if pooled else np.flatnonzero(begins).tolist()
        for first, stop in itertools.pairwise([*firsts, len(pipe)]):
            if stop - first > 1:
                begins[first + 1 : stop] |= _gaps(metadata["start_us"][first:stop], metadata["end_us"][first:stop])
    return np.flatnonzero(begins)


def _gaps(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return, for each window but the first, whether time steps back or leaps before it."""
    steps = np.diff(ends)
    is_apart = starts[1:] > ends[:-1]
    is_long = steps > _GAP_FACTOR * np.median(steps)
    return (steps < 0) | (is_apart & is_long)


class Clips(Pipe):
    """A pipe whose samples are runs of consecutive windows. See `Pipe.clips`.

    Args:
        source: A pipe of windows.
        length: The number of windows in a clip.
        stride: The number of windows from one clip's start to the next; by default `length`.
        ending_at: `"labelled"` makes a clip end at each window that has ground truth.
        runs: Which stretches of a sequence are cut into clips; by default all.
    """

    def __init__(
        self,
        source: Pipe,
        length: int,
        stride: int | None = None,
        ending_at: str | None = None,
        runs: str = "all",
    ) -> None:
        self.source = source
        self.length = checks.whole("length", length)
        self.stride = None if stride is None else checks.whole("stride", stride)
        self.ending_at = ending_at
        self.runs = runs
        checks.one_of("ending_at", ending_at, (None, "labelled"))
        checks.one_of("runs", runs, ("all", "labelled", "from_first_label"))
        if ending_at and (stride or runs != "all"):
            raise ValueError("ending_at places each clip itself, so it takes neither stride nor runs.")
        self._rebuild()

    def _rebuild(self) -> None:
        vars(self).pop("_fixed_parts", None)
        self._labelled = self.source.metadata.get("labelled")
        is_labelled = np.ones(len(self.source), bool) if self._labelled is None else self._labelled
        bounds = [*sequence_starts(self.source).tolist(), len(self.source)]
        rows = [np.zeros((0, 3), np.int64)]
        for first, stop in itertools.pairwise(bounds):
            labelled = first + np.flatnonzero(is_labelled[first:stop])
            rows += [self._clips_of_run(*run) for run in self._runs(first, stop, labelled)]
        #: Each clip's first window, the one past its last, and whether it begins a run.
        self._rows = np.concatenate(rows)

    def _runs(self, first: int, stop: int, labelled: np.ndarray) -> list[tuple[int, int]]:
        """Return the stretches to cut from the sequence `first:stop`, whose `labelled` windows have ground truth."""
        lead = self.length - 1
        if self.ending_at:
            return [(window - lead, window + 1) for window in labelled.tolist() if window - lead >= first]
        if self.runs == "all":
            return [(first, stop)]
        if len(labelled) == 0:
            return []
        if self.runs == "from_first_label":
            return [(max(labelled[0] - lead, first), stop)]
        breaks = np.flatnonzero(np.diff(labelled) > self.length) + 1
        return [(max(group[0] - lead, first), group[-1] + 1) for group in np.split(labelled, breaks)]

    def _clips_of_run(self, first: int, stop: int) -> np.ndarray:
        """Return the `_rows` of one run. It gets at least one clip, and none that only repeats the one before."""
        stride = self.stride or self.length
        overlap = max(self.length - stride, 0)
        starts = np.arange(first, max(stop - overlap, first + 1), stride)
        stops = np.minimum(starts + self.length, stop)
        return np.stack([starts, stops, starts == first], axis=1)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> tuple[Any, dict[str, Any]]:
        position = self._position(index)
        stored = self._read_stored([position])
        if stored is not None:
            return stored.samples()[0]
        first, stop, _ = self._rows[position].tolist()
        windows = [self.source[window] for window in range(first, stop)]
        steps = [window[0] for window in windows]
        targets = [window[1] for window in windows]
        if len(steps) < self.length:
            padding = tree.map_leaves(_emptied, steps[-1])
            steps += [padding] * (self.length - len(steps))
        return tree.zip_leaves(_joined_data, steps), self._target(first, targets)

    def _read(self, request: Request) -> Rows | None:
        return self._read_stored(request.indices.tolist())

    def _calls_functions(self) -> bool:
        return self._plan_of_stored() is None

    def _plan_of_stored(self) -> Plan | None:
        """Return the source's plan if it only chooses among windows that are stored as arrays."""
        (plan,) = source_plans(self, [self.source])
        is_stored = isinstance(plan.source, ArrayWindows) and has_hooks(plan.source)
        return plan if is_stored and not plan.steps else None

    def _read_stored(self, positions: list[int]) -> Rows | None:
        """Return these clips if their windows are stored as arrays, which then go straight into the batch."""
        plan = self._plan_of_stored()
        if plan is None:
            return None
        clips = []
        rest = []
        for first, stop, _ in self._rows[positions].tolist():
            windows = plan.in_source(np.arange(first, stop)).tolist()
            clips.append(windows)
            rest.append((None, self._target(first, [plan.source._target(window) for window in windows])))
        return Rows(plan.source._clips_drawing(clips, self.length), rest)

    def _may_fetch(self) -> bool:
        return plan_of(self.source).may_fetch

    def _ahead(self, indices: np.ndarray) -> contextlib.AbstractContextManager[None] | None:
        windows = [window for first, stop, _ in self._rows[indices].tolist() for window in range(first, stop)]
        return ahead(self.source, np.array(windows, np.int64))

    def _target(self, first: int, targets: Sequence[Any]) -> dict[str, Any]:
        """Return a clip's target, from the `targets` of the windows from `first` on."""
        count = len(targets)
        targets = [target if isinstance(target, Mapping) else {"target": target} for target in targets]
        targets = with_records_alike(targets)
        labelled = np.zeros(self.length, bool)
        if self._labelled is None:
            labelled[:count] = [_has_ground_truth(target) for target in targets]
        else:
            labelled[:count] = self._labelled[first : first + count]
        joined = tree.zip_leaves(
            lambda steps, _: _joined_truth(steps, self.length),
            targets,
            lambda steps, _: isinstance(steps[0], Mapping),  # Only dicts are entered.
        )
        return joined | {"labelled": labelled, "padded": np.arange(self.length) >= count}

    @assignable
    def targets(self) -> np.ndarray:
        """Each clip's target."""
        windows = list(plain(self.source.targets))
        return as_targets([self._target(first, windows[first:stop]) for first, stop, _ in self._rows.tolist()])

    @assignable
    def metadata(self) -> Mapping[str, np.ndarray]:
        """The columns of each clip's first window, but `end_us` of its last, and its `position` and `steps`."""
        firsts, stops, begins_run = self._rows.T
        columns = {}
        for name, column in self.source.metadata.items():
            columns[name] = column[stops - 1] if name == "end_us" else column[firsts]
        if self._labelled is not None:
            labelled_before = np.append(0, self._labelled.cumsum())
            columns["labelled"] = labelled_before[stops] > labelled_before[firsts]
        if "recording" in columns:  # Its slices would otherwise be taken for one window's.
            columns["sequence"] = columns.pop("recording")
        position = np.arange(len(self)) + begins_run.cumsum()  # It jumps where a run begins.
        return columns | {"position": read_only(position), "steps": read_only(stops - firsts)}

    def _stage_facts(self) -> Facts:
        facts = facts_of(self.source)
        # A clip has no items beyond its target.
        kinds = {key: kind for key, kind in facts.target_kinds.items() if isinstance(key, str) or key == 1}
        fixed = dict.fromkeys([*self._fixed_parts, "labelled", "padded"])
        windows = None if facts.windows is None else facts.windows._replace(are_clips=True)
        return facts.but(target_kinds={**fixed, **kinds}, groups=self._groups, windows=windows)

    @functools.cached_property
    def _fixed_parts(self) -> list[str]:
        """The parts of a window's target that need no declaring, but become arrays in a clip. One window shows them."""
        if len(self.source) == 0:
            return []
        with watched("clips", globals_too=True):  # This read must not use up the program's own random numbers.
            target = self.source[0][1]
        if not isinstance(target, Mapping):
            is_declared = 1 in facts_of(self.source).target_kinds
            is_vector = getattr(target, "ndim", None) == 1 and not getattr(target.dtype, "names", None)
            if is_vector and not is_declared:
                return ["target"]
            target = {"target": target}
        return _names_of_scalars(target)

    def _groups(self) -> Groups:
        metadata = self.source.metadata
        columns = [numbered(metadata[name]) for name in _SEQUENCE_COLUMNS if name in metadata]
        _, sequences = np.unique(np.stack(columns, axis=1), axis=0, return_inverse=True)
        groups = _by_whole_sequences(groups_of(self.source), sequences.reshape(-1))
        firsts, stops, _ = self._rows.T
        return of_runs(groups, firsts, stops)

    def sample_name(self, index: int) -> str:
        first_window = self._rows.item(index, 0)
        return f"the clip from {self.source.sample_name(first_window)}"

    def _describe(self) -> str:
        return f"Clips({self.length})"


def _by_whole_sequences(groups: Groups, sequences: np.ndarray) -> Groups:
    """Merge the windows' groups that share a sequence, as they do when a user's pipe declares none."""
    if groups.recordings is not None:
        groups = groups._replace(recordings=_by_whole_sequences(groups.recordings, sequences))
    merged = connected(groups.numbers, sequences)
    _, firsts = np.unique(merged, return_index=True)
    if len(firsts) == len(np.unique(groups.numbers)):
        return groups
    return groups._replace(numbers=groups.numbers[firsts][merged], spans=None)


def _has_ground_truth(target: Mapping[str, Any]) -> bool:
    if "labelled" in target:
        return bool(np.any(target["labelled"]))
    return bool(target.keys() - _PARTS_OF_ANY_WINDOW)


def _names_of_scalars(target: Mapping[str, Any]) -> list[str]:
    """Return the names, at any depth, that stand for one number or text."""
    names = []
    for name, part in target.items():
        if isinstance(part, Mapping):
            names += _names_of_scalars(part)
        elif isinstance(part, numbers.Number | str) or getattr(part, "shape", None) == ():
            names.append(name)
    return [name for name in names if isinstance(name, str)]


def as_padding(clip: Any) -> Any:
    """Return a clip like `clip` with nothing in it, for a row of a batch that has finished."""
    data = tree.map_leaves(_emptied, clip[0])
    target = tree.map_leaves(_emptied, clip[1])
    length = len(target["padded"])
    flags = {"labelled": np.zeros(length, bool), "padded": np.ones(length, bool)}
    return tree.like(clip, [data, target | flags, *clip[2:]])


def _emptied(part: Any, path: Any = ()) -> Any:
    """Return no events for events, no boxes for boxes, and zeros for any other array."""
    if isinstance(part, torch.Tensor):
        return torch.zeros_like(part)
    if not isinstance(part, np.ndarray):
        return part
    return part[:0] if is_events(part) or is_boxes(part) else np.zeros_like(part)


def _joined_data(steps: Sequence[Any], path: Any) -> Any:
    if is_events(steps[0]):
        return Clip(steps)
    if isinstance(steps[0], torch.Tensor):
        return torch.stack(list(steps))
    return Clip.stacked(steps)


def _joined_truth(steps: Sequence[Any], length: int) -> Any:
    """Join one part of the windows' targets. Numbers and arrays gain a first axis, and text that agrees stays one."""
    if is_boxes(steps[0]):
        return _joined_boxes(steps)
    if isinstance(steps[0], str):
        return steps[0] if len(set(steps)) == 1 else list(steps)
    arrays = [np.asarray(step) for step in steps]
    if arrays[0].dtype.kind not in "biuf" or len({array.shape for array in arrays}) > 1:
        return list(steps)
    padding = [np.zeros_like(arrays[0])] * (length - len(arrays))
    return np.stack(arrays + padding)


def _joined_boxes(steps: Sequence[np.ndarray]) -> np.ndarray:
    """Return the boxes of all steps as one array, with a further field `step`."""
    dtype: Any = steps[0].dtype
    counts = [len(step) for step in steps]
    fields = [(name, dtype[name]) for name in dtype.names]
    boxes = np.zeros(sum(counts), [*fields, ("step", "i8")])
    for name in dtype.names:
        boxes[name] = np.concatenate([step[name] for step in steps])
    boxes["step"] = np.arange(len(steps)).repeat(counts)
    return boxes
