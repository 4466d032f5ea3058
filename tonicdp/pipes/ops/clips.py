"""Samples of several consecutive windows, as recurrent models are trained on."""

import functools
import itertools
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from tonicdp._base import checks, tree
from tonicdp._base.random import watched
from tonicdp.batch.layout import Clip
from tonicdp.events import is_boxes, is_events
from tonicdp.pipes.columns import as_targets, assignable, plain, read_only
from tonicdp.pipes.groups import connected, numbered, of_runs
from tonicdp.pipes.pipe import Pipe, facts_of, groups_of
from tonicdp.transforms.facts import Facts, Groups

_OF_ANY_WINDOW = {"sequence", "start_us", "end_us"}
_SEQUENCE_COLUMNS = "sequence", "recording", "dataset_index"


def sequence_starts(pipe: Any, pooled: bool = False) -> np.ndarray:
    """The samples that begin a sequence, by the pipe's `metadata`, or follow a gap in one.

    A gap is a jump in the column `position`. Without that column, it is a step well above the usual one of its
    sequence or, with `pooled`, of all sequences.
    """
    metadata = getattr(pipe, "metadata", {})
    if not {"sequence", "recording"} & metadata.keys():
        raise ValueError("sequential=True and clips() need the windows of recordings, or a pipe cut by slice().")
    begins = np.arange(len(pipe)) == 0
    for name in metadata.keys() & _SEQUENCE_COLUMNS:
        begins[1:] |= metadata[name][1:] != metadata[name][:-1]
    if "position" in metadata and "recording" not in metadata:
        return np.flatnonzero(begins | (np.diff(metadata["position"], prepend=0) != 1))
    firsts = [0] if pooled else np.flatnonzero(begins).tolist()
    for first, stop in itertools.pairwise([*firsts, len(pipe)]) if "end_us" in metadata else ():
        starts, ends = metadata["start_us"][first:stop], metadata["end_us"][first:stop]
        if len(steps := np.diff(ends)):
            begins[first + 1 : stop] |= (steps < 0) | ((starts[1:] > ends[:-1]) & (steps > 1.5 * np.median(steps)))
    return np.flatnonzero(begins)


class Clips(Pipe):
    """See `Pipe.clips`.

    Args:
        source: A pipe of windows.
        length: The number of windows in a clip.
        stride: The number of windows from one clip's start to the next; by default `length`.
        ending_at: `"labelled"` makes a clip end at each window that has ground truth.
        runs: Which stretches of a sequence are cut into clips; by default all.
    """

    def __init__(
        self, source: Pipe, length: int, stride: int | None = None, ending_at: str | None = None, runs: str = "all"
    ) -> None:
        self.source, self.length, self.ending_at, self.runs = source, checks.whole("length", length), ending_at, runs
        self.stride = None if stride is None else checks.whole("stride", stride)
        checks.one_of("ending_at", ending_at, (None, "labelled"))
        checks.one_of("runs", runs, ("all", "labelled", "from_first_label"))
        if ending_at and (stride or runs != "all"):
            raise ValueError("ending_at places each clip itself, so it takes neither stride nor runs.")
        self._rebuild()

    def _rebuild(self) -> None:
        vars(self).pop("_fixed_parts", None)
        self._labelled = self.source.metadata.get("labelled")
        labelled = np.ones(len(self.source), bool) if self._labelled is None else self._labelled
        rows = [np.zeros((0, 3), np.int64)]
        for first, stop in itertools.pairwise([*sequence_starts(self.source).tolist(), len(self.source)]):
            for low, high in self._runs(first, stop, first + np.flatnonzero(labelled[first:stop])):
                stride = self.stride or self.length
                starts = np.arange(low, max(high - max(self.length - stride, 0), low + 1), stride)
                rows.append(np.stack([starts, np.minimum(starts + self.length, high), starts == low], 1))
        #: Each clip's first window, the one past its last, and whether it begins a run.
        self._rows = np.concatenate(rows)

    def _runs(self, first: int, stop: int, labels: np.ndarray) -> list[tuple[int, int]]:
        if self.ending_at:
            return [
                (label + 1 - self.length, label + 1) for label in labels.tolist() if label + 1 - self.length >= first
            ]
        if self.runs == "all":
            return [(first, stop)]
        groups = (
            np.split(labels, np.flatnonzero(np.diff(labels) > self.length) + 1) if self.runs == "labelled" else [labels]
        )
        return [
            (max(group[0] + 1 - self.length, first), group[-1] + 1 if self.runs == "labelled" else stop)
            for group in groups
            if len(group)
        ]

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> tuple[Any, dict[str, Any]]:
        first, stop, _ = self._rows[self._position(index)].tolist()
        data, targets = zip(*(self.source[window][:2] for window in range(first, stop)), strict=True)
        steps = [*data, *[tree.map_leaves(_emptied, data[-1])] * (self.length - len(data))]
        return tree.zip_leaves(_joined_data, steps), self._target(first, targets)

    def _target(self, first: int, targets: Sequence[Any]) -> dict[str, Any]:
        count, targets = len(targets), [each if isinstance(each, Mapping) else {"target": each} for each in targets]
        is_real = np.arange(self.length) < count
        has_truth = [np.any(each.get("labelled", bool(each.keys() - _OF_ANY_WINDOW))) for each in targets]
        labelled = np.zeros(self.length, bool)
        labelled[:count] = has_truth if self._labelled is None else self._labelled[first : first + count]
        joined = tree.zip_leaves(
            lambda steps, _: _joined_truth(steps, self.length), targets, lambda steps, _: isinstance(steps[0], Mapping)
        )
        return joined | {"labelled": labelled, "padded": ~is_real}

    @assignable
    def targets(self) -> np.ndarray:
        windows = list(plain(self.source.targets))
        return as_targets([self._target(first, windows[first:stop]) for first, stop, _ in self._rows.tolist()])

    @assignable
    def metadata(self) -> Mapping[str, np.ndarray]:
        (firsts, stops, begins), windows = self._rows.T, self.source.metadata
        columns = {name: column[stops - 1 if name == "end_us" else firsts] for name, column in windows.items()}
        if self._labelled is not None:
            so_far = np.append(0, self._labelled.cumsum())
            columns["labelled"] = so_far[stops] > so_far[firsts]
        if "recording" in columns:  # Its slices would otherwise be taken for one window's.
            columns["sequence"] = columns.pop("recording")
        position = np.arange(len(self)) + begins.cumsum()
        return columns | {"position": read_only(position), "steps": read_only(stops - firsts)}

    def _stage_facts(self) -> Facts:
        facts = facts_of(self.source)
        # A clip has no items beyond its target.
        kinds = {key: kind for key, kind in facts.target_kinds.items() if isinstance(key, str) or key == 1}
        fixed = dict.fromkeys([*self._fixed_parts, "labelled", "padded"])
        windows = facts.windows and facts.windows._replace(are_clips=True)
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
        return _names_of_numbers(target)

    def _groups(self) -> Groups:
        metadata = self.source.metadata
        columns = [numbered(metadata[name]) for name in _SEQUENCE_COLUMNS if name in metadata]
        sequences = np.unique(np.stack(columns, axis=1), axis=0, return_inverse=True)[1].reshape(-1)
        firsts, stops, _ = self._rows.T
        return of_runs(_by_whole_sequences(groups_of(self.source), sequences), firsts, stops)

    def sample_name(self, index: int) -> str:
        return f"the clip from {self.source.sample_name(self._rows.item(index, 0))}"

    def _describe(self) -> str:
        return f"Clips({self.length})"


def _by_whole_sequences(groups: Groups, sequences: np.ndarray) -> Groups:
    """The windows' groups. Those that share a sequence become one, as when a user's pipe declares none."""
    if groups.recordings is not None:
        groups = groups._replace(recordings=_by_whole_sequences(groups.recordings, sequences))
    merged = connected(groups.numbers, sequences)
    _, firsts = np.unique(merged, return_index=True)
    if len(firsts) == len(np.unique(groups.numbers)):
        return groups
    return groups._replace(numbers=groups.numbers[firsts][merged], spans=None)


def _names_of_numbers(target: Mapping[str, Any]) -> list[str]:
    """The names, at any depth, that stand for one number or text."""
    names = []
    for name, part in target.items():
        if isinstance(part, Mapping):
            names += _names_of_numbers(part)
        elif isinstance(part, numbers.Number | str) or getattr(part, "shape", None) == ():
            names.append(name)
    return [name for name in names if isinstance(name, str)]


def as_padding(clip: Any) -> Any:
    """A clip with nothing in it, for a row of a batch that has finished."""
    data, target = tree.map_leaves(_emptied, clip[0]), clip[1]
    flags = {"labelled": np.zeros(len(target["padded"]), bool), "padded": np.ones(len(target["padded"]), bool)}
    return tree.like(clip, [data, tree.map_leaves(_emptied, target) | flags, *clip[2:]])


def _emptied(part: Any, path: Any = ()) -> Any:
    if isinstance(part, torch.Tensor):
        return torch.zeros_like(part)
    if not isinstance(part, np.ndarray):
        return part
    return part[:0] if is_events(part) or is_boxes(part) else np.zeros_like(part)


def _joined_data(steps: Sequence[Any], path: Any) -> Any:
    if is_events(steps[0]):
        return Clip(steps)
    return torch.stack(list(steps)) if isinstance(steps[0], torch.Tensor) else Clip.stacked(steps)


def _joined_truth(steps: Sequence[Any], length: int) -> Any:
    """Boxes gain a field `step`, and numbers and arrays a first axis. Text stays one value if it is the same."""
    if is_boxes(steps[0]):
        boxes = np.zeros(
            sum(map(len, steps)), [*((name, steps[0].dtype[name]) for name in steps[0].dtype.names), ("step", "i8")]
        )
        for name in steps[0].dtype.names:
            boxes[name] = np.concatenate([each[name] for each in steps])
        boxes["step"] = np.arange(len(steps)).repeat(list(map(len, steps)))
        return boxes
    if isinstance(steps[0], str):
        return steps[0] if len(set(steps)) == 1 else list(steps)
    arrays = [np.asarray(step) for step in steps]
    if arrays[0].dtype.kind not in "biuf" or len({array.shape for array in arrays}) > 1:
        return list(steps)
    return np.stack([*arrays, *[np.zeros_like(arrays[0])] * (length - len(arrays))])
