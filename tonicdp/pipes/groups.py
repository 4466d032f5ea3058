"""Which samples share source material: where a chain's groups come from, and how they are joined."""

import collections
import functools
import hashlib
import os
import pickle
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from tonicdp._storage.files import is_url
from tonicdp.transforms.facts import Groups

#: The span of a sample that may hold any of its recording's events.
WHOLE = (np.iinfo(np.int64).min, np.iinfo(np.int64).max)


def each_alone(dataset: Any) -> Groups:
    """A group for each sample, which only its own repeats join, and the same sample of the same files."""
    numbers = np.arange(len(dataset))
    if not type(dataset).__module__.startswith("tonicdp.") or not hasattr(dataset, "sample_name") or len(dataset) == 0:
        return Groups(numbers, lambda number: (id(dataset), number))
    if dataset.sample_name(0) == "sample 0":  # It names no file, as it holds its samples in memory.
        return Groups(numbers, lambda number: (number, hashlib.sha256(pickle.dumps(dataset[number][0])).digest()))
    names = functools.cache(lambda: _names_in_files(dataset))
    return Groups(numbers, lambda number: names()[number])


def _names_in_files(pipe: Any) -> list[Hashable]:
    """Each sample's file. Further samples from one file are numbered."""
    seen: collections.Counter[str] = collections.Counter()
    real_folder = functools.cache(os.path.realpath)
    names: list[Hashable] = []
    for name in map(pipe.sample_name, range(len(pipe))):
        if not is_url(name):  # One folder may be reached by several paths.
            folder, file = os.path.split(name)
            name = real_folder(folder) + os.sep + file
        names.append((name, seen[name]) if seen[name] else name)
        seen[name] += 1
    return names


def of_plain_dataset(dataset: Any, groups_of: Callable[[Any], Groups]) -> Groups:
    """The groups of a dataset that is no pipe. `groups_of` gives those of any that it wraps."""
    if isinstance(dataset, torch.utils.data.Subset):
        return groups_of(dataset.dataset).at(np.asarray(dataset.indices, np.int64))
    if isinstance(dataset, torch.utils.data.ConcatDataset):
        return joined([groups_of(each) for each in dataset.datasets])
    if (group_by := getattr(dataset, "group_by", None)) is not None:
        metadata = {name: np.asarray(column) for name, column in getattr(dataset, "metadata", {}).items()}
        return by_columns(metadata, group_by, type(dataset).__name__, each_alone(dataset))
    return each_alone(dataset)


def by_columns(metadata: Mapping[str, np.ndarray], group_by: str | Sequence[str], owner: str, within: Groups) -> Groups:
    """The samples that agree in these columns are one group.

    `owner` tells one dataset's groups from another's, and `within` are the groups that the samples have otherwise.
    """
    names = [group_by] if isinstance(group_by, str) else list(group_by)
    for name in names:
        if name not in metadata:
            raise ValueError(f"group_by names {name!r}, which is no column of the metadata. It has {list(metadata)}.")
    codes = np.stack([numbered(metadata[name]) for name in names], axis=1)
    _, firsts, numbers = np.unique(codes, axis=0, return_index=True, return_inverse=True)
    return Groups(
        numbers.reshape(-1),
        lambda number: (owner, *(metadata[name][firsts[number]] for name in names)),
        recordings=recordings_in(within),
    )


def recordings_in(groups: Groups) -> Groups:
    """The same samples, grouped by their recordings alone."""
    return groups if groups.recordings is None else groups.recordings


def with_spans(groups: Groups, spans: np.ndarray | None, clock: Hashable) -> Groups:
    """The same groups, of samples that cover other stretches of their recordings."""
    recordings = recordings_in(groups)._replace(spans=spans, clock=clock)
    return recordings if groups.recordings is None else groups._replace(recordings=recordings)


def spans_of(recordings: Groups) -> np.ndarray:
    """A span for each sample, which is `WHOLE` where none is known."""
    return np.tile(WHOLE, (len(recordings.numbers), 1)) if recordings.spans is None else recordings.spans


def of_runs(groups: Groups, firsts: np.ndarray, stops: np.ndarray) -> Groups:
    """The groups of samples that each join the run `firsts[k]:stops[k]` of one recording's pieces."""
    recordings = recordings_in(groups)
    if recordings.spans is None or len(firsts) == 0:
        return groups.at(firsts)
    bounds = np.stack([firsts, stops], axis=1).reshape(-1)
    pieces = np.concatenate([recordings.spans, recordings.spans[-1:]])  # The last stop has to be an index too.
    starts = np.minimum.reduceat(pieces[:, 0], bounds)[::2]
    ends = np.maximum.reduceat(pieces[:, 1], bounds)[::2]
    return with_spans(groups.at(firsts), np.stack([starts, ends], axis=1), recordings.clock)


def joined(members: Sequence[Groups]) -> Groups:
    """The groups of several pipes' samples, end to end. Groups with the same name become one."""
    recordings = _joined_recordings([recordings_in(groups) for groups in members])
    if all(groups.recordings is None for groups in members):
        return recordings
    return _joined_by_name(members)._replace(recordings=recordings)


def _joined_by_name(members: Sequence[Groups]) -> Groups:
    number_of: dict[Hashable, int] = {}
    numbers = [np.zeros(0, np.int64)]
    for groups in members:
        own, places = np.unique(groups.numbers, return_inverse=True)
        renumbered = [number_of.setdefault(groups.name_of(number), len(number_of)) for number in own.tolist()]
        numbers.append(np.array(renumbered, np.int64)[places])
    return Groups(np.concatenate(numbers), list(number_of).__getitem__)


def _joined_recordings(members: Sequence[Groups]) -> Groups:
    recordings = _joined_by_name(members)
    clocks = list(dict.fromkeys(groups.clock for groups in members if groups.spans is not None))
    if not clocks:
        return recordings
    spans = np.concatenate([spans_of(groups) for groups in members])
    if len(clocks) == 1:
        return recordings._replace(spans=spans, clock=clocks[0])
    # Where a recording's pieces count in two clocks, any of them may overlap any other.
    clock_numbers = np.repeat(
        [0 if groups.spans is None else clocks.index(groups.clock) for groups in members],
        [len(groups.numbers) for groups in members],
    )
    pairs = np.unique(np.stack([recordings.numbers, clock_numbers], axis=1), axis=0)
    spans[np.bincount(pairs[:, 0])[recordings.numbers] > 1] = WHOLE
    return recordings._replace(spans=spans, clock=tuple(clocks))


def kept_together(groups: Groups) -> np.ndarray:
    """For each sample, the number from 0 of the set that no split may separate.

    Declared groups become one where they share events, as two people's overlapping segments of one file do.
    """
    if groups.recordings is None:
        return numbered(groups.numbers)
    return connected(groups.numbers, sharing_events(groups.recordings))


def sharing_events(recordings: Groups) -> np.ndarray:
    """A number for each sample. Repeats have the same, and so have pieces that overlap, directly or through others."""
    if recordings.spans is None:
        return recordings.numbers
    # As ranks, the recordings' spans can be laid end to end on one axis without overflowing.
    ranks = numbered(recordings.spans.reshape(-1)).reshape(-1, 2)
    starts, ends = (ranks + numbered(recordings.numbers)[:, None] * ranks.size).T
    order = np.lexsort((ends, starts))
    is_apart = starts[order][1:] >= np.maximum.accumulate(ends[order])[:-1]
    is_repeat = (np.diff(starts[order]) == 0) & (np.diff(ends[order]) == 0)
    numbers = np.zeros(len(order), np.int64)
    numbers[order[1:]] = np.cumsum(is_apart & ~is_repeat)
    return numbers


def connected(numbers: np.ndarray, links: np.ndarray) -> np.ndarray:
    """`numbers` counted from 0 in their order, after merging those that have a value of `links` in common."""
    numbers = numbered(numbers)
    parents = list(range(numbers.max(initial=-1) + 1))

    def root(number: int) -> int:
        while parents[number] != number:
            parents[number] = parents[parents[number]]
            number = parents[number]
        return number

    _, firsts, places = np.unique(links, return_index=True, return_inverse=True)
    pairs = np.stack([numbers, numbers[firsts][places]], axis=1)
    for one, other in pairs[pairs[:, 0] != pairs[:, 1]].tolist():
        low, high = sorted([root(one), root(other)])
        parents[high] = low
    return numbered(np.array([root(number) for number in range(len(parents))], np.int64)[numbers])


def numbered(values: np.ndarray) -> np.ndarray:
    """Each value's place among the distinct values, in rising order."""
    return np.unique(values, return_inverse=True)[1].reshape(-1)
