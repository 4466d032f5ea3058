"""Which samples share source material: where a chain's groups come from, and how they are joined.

A split keeps each group in one part. `Groups` has a number for each sample and a name for each number, by which the
groups of several pipes are matched. A sample's span is the stretch of its recording that it covers.
"""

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
from tonicdp._storage.remote import Location, RemotePath
from tonicdp.transforms.facts import Groups

#: The span of a sample that may hold any of its recording's events.
WHOLE = (np.iinfo(np.int64).min, np.iinfo(np.int64).max)


def each_alone(dataset: Any) -> Groups:
    """Return a group for each sample. Only its own repeats join it, and the same sample of the same files."""
    numbers = np.arange(len(dataset))
    has_trusted_names = type(dataset).__module__.startswith("tonicdp.") and hasattr(dataset, "sample_name")
    if not has_trusted_names or len(dataset) == 0:
        return Groups(numbers, lambda number: (id(dataset), number))
    if dataset.sample_name(0) == "sample 0":  # It names no file, as it holds its samples in memory.
        return Groups(numbers, lambda number: (number, hashlib.sha256(pickle.dumps(dataset[number][0])).digest()))
    names = functools.cache(lambda: _names_by_file(dataset))
    return Groups(numbers, lambda number: names()[number])


def _names_by_file(pipe: Any) -> list[Hashable]:
    """Return each sample's file. Further samples from one file are numbered."""
    seen: collections.Counter[str] = collections.Counter()
    real_folder = functools.cache(os.path.realpath)
    names: list[Hashable] = []
    for index in range(len(pipe)):
        name = pipe.sample_name(index)
        if not is_url(name):  # One folder may be reached by several paths.
            folder, file = os.path.split(name)
            name = real_folder(folder) + os.sep + file
        names.append((name, seen[name]) if seen[name] else name)
        seen[name] += 1
    return names


def of_plain_dataset(dataset: Any, groups_of: Callable[[Any], Groups]) -> Groups:
    """Return the groups of a dataset that is no pipe. `groups_of` gives those of any that it wraps."""
    if isinstance(dataset, torch.utils.data.Subset):
        return groups_of(dataset.dataset).at(np.asarray(dataset.indices, np.int64))
    if isinstance(dataset, torch.utils.data.ConcatDataset):
        return joined([groups_of(member) for member in dataset.datasets])
    group_by = getattr(dataset, "group_by", None)
    if group_by is None:
        return each_alone(dataset)
    metadata = {name: np.asarray(column) for name, column in getattr(dataset, "metadata", {}).items()}
    return by_columns(metadata, group_by, type(dataset).__name__, each_alone(dataset))


def by_columns(metadata: Mapping[str, np.ndarray], group_by: str | Sequence[str], owner: str, within: Groups) -> Groups:
    """Return the groups of the samples that agree in the columns `group_by`.

    `owner` tells one dataset's groups from another's, and `within` are the groups that the samples have otherwise.
    """
    names = [group_by] if isinstance(group_by, str) else list(group_by)
    for name in names:
        if name not in metadata:
            raise ValueError(f"group_by names {name!r}, which is no column of the metadata. It has {list(metadata)}.")
    codes = np.stack([numbered(metadata[name]) for name in names], axis=1)
    _, first_samples, numbers = np.unique(codes, axis=0, return_index=True, return_inverse=True)

    def name_of(number: int) -> Hashable:
        values = [metadata[name][first_samples[number]] for name in names]
        return (owner, *values)

    return Groups(numbers.reshape(-1), name_of, recordings=recordings_in(within))


def origin_of_file(path: Location | str) -> str:
    """Return a name that a file has in any pipe, however its path is spelled."""
    is_remote = isinstance(path, RemotePath) or is_url(path)
    return str(path) if is_remote else os.path.realpath(str(path))


def groups_by_origin(origins: Sequence[Sequence[str]], owners: np.ndarray, spans: np.ndarray) -> Groups:
    """Return the groups of the samples that share a file. Sample i is read from the files `origins[owners[i]]`."""
    files = [file for origin in origins for file in origin]
    origin_numbers = np.repeat(np.arange(len(origins)), [len(origin) for origin in origins])
    # The groups are numbered as they come, so that a seeded split does not depend on where the files lie.
    file_groups = connected(origin_numbers, np.array(files, str))
    names: dict[int, str] = {}
    for file, number in sorted(zip(files, file_groups.tolist(), strict=True)):
        names.setdefault(number, file)
    first_files = origin_numbers.searchsorted(owners)
    return Groups(file_groups[first_files], names.__getitem__, spans)


def recordings_in(groups: Groups) -> Groups:
    """Return the same samples, grouped by their recordings alone."""
    return groups if groups.recordings is None else groups.recordings


def with_spans(groups: Groups, spans: np.ndarray | None, clock: Hashable) -> Groups:
    """Return the same groups, of samples that cover other stretches of their recordings."""
    recordings = recordings_in(groups)._replace(spans=spans, clock=clock)
    return recordings if groups.recordings is None else groups._replace(recordings=recordings)


def spans_of(recordings: Groups) -> np.ndarray:
    """Return a span for each sample, which is `WHOLE` where none is known."""
    if recordings.spans is None:
        return np.tile(WHOLE, (len(recordings.numbers), 1))
    return recordings.spans


def of_runs(groups: Groups, firsts: np.ndarray, stops: np.ndarray) -> Groups:
    """Return the groups of samples that each join the run `firsts[k]:stops[k]` of one recording's pieces."""
    recordings = recordings_in(groups)
    if recordings.spans is None or len(firsts) == 0:
        return groups.at(firsts)
    # reduceat reduces from each bound to the next, so every second result is that of a run.
    bounds = np.stack([firsts, stops], axis=1).reshape(-1)
    pieces = np.concatenate([recordings.spans, recordings.spans[-1:]])  # The last stop has to be an index too.
    starts = np.minimum.reduceat(pieces[:, 0], bounds)[::2]
    ends = np.maximum.reduceat(pieces[:, 1], bounds)[::2]
    return with_spans(groups.at(firsts), np.stack([starts, ends], axis=1), recordings.clock)


def joined(members: Sequence[Groups]) -> Groups:
    """Return the groups of several pipes' samples, end to end. Groups with the same name become one."""
    recordings = _joined_recordings([recordings_in(groups) for groups in members])
    if all(groups.recordings is None for groups in members):
        return recordings
    return _joined_by_name(members)._replace(recordings=recordings)


def _joined_by_name(members: Sequence[Groups]) -> Groups:
    number_of: dict[Hashable, int] = {}
    numbers = [np.zeros(0, np.int64)]
    for groups in members:
        old_numbers, places = np.unique(groups.numbers, return_inverse=True)
        names = [groups.name_of(number) for number in old_numbers.tolist()]
        new_numbers = [number_of.setdefault(name, len(number_of)) for name in names]
        numbers.append(np.array(new_numbers, np.int64)[places])
    return Groups(np.concatenate(numbers), list(number_of).__getitem__)


def _joined_recordings(members: Sequence[Groups]) -> Groups:
    """Join groups by name, and keep the spans that can still be compared."""
    recordings = _joined_by_name(members)
    clocks = list(dict.fromkeys(groups.clock for groups in members if groups.spans is not None))
    if not clocks:
        return recordings
    spans = np.concatenate([spans_of(groups) for groups in members])
    if len(clocks) == 1:
        return recordings._replace(spans=spans, clock=clocks[0])
    # Where a recording's pieces count in two clocks, any of them may overlap any other.
    member_clocks = [0 if groups.spans is None else clocks.index(groups.clock) for groups in members]
    sample_clocks = np.repeat(member_clocks, [len(groups.numbers) for groups in members])
    pairs = np.unique(np.stack([recordings.numbers, sample_clocks], axis=1), axis=0)
    clock_counts = np.bincount(pairs[:, 0])
    spans[clock_counts[recordings.numbers] > 1] = WHOLE
    return recordings._replace(spans=spans, clock=tuple(clocks))


def kept_together(groups: Groups) -> np.ndarray:
    """Return, for each sample, the number from 0 of the set that no split may separate.

    Declared groups become one where they share events, as two people's overlapping segments of one file do.
    """
    if groups.recordings is None:
        return numbered(groups.numbers)
    return connected(groups.numbers, sharing_events(groups.recordings))


def sharing_events(recordings: Groups) -> np.ndarray:
    """Return a number for each sample. Repeats share one, and so do pieces that overlap, even through others."""
    if recordings.spans is None:
        return recordings.numbers
    # As ranks, the recordings' spans can be laid end to end on one axis without overflowing.
    ranks = numbered(recordings.spans.reshape(-1)).reshape(-1, 2)
    offsets = numbered(recordings.numbers) * ranks.size
    starts = ranks[:, 0] + offsets
    ends = ranks[:, 1] + offsets
    order = np.lexsort((ends, starts))
    starts = starts[order]
    ends = ends[order]
    is_apart = starts[1:] >= np.maximum.accumulate(ends)[:-1]
    is_repeat = (np.diff(starts) == 0) & (np.diff(ends) == 0)
    numbers = np.zeros(len(order), np.int64)
    numbers[order[1:]] = np.cumsum(is_apart & ~is_repeat)
    return numbers


def connected(numbers: np.ndarray, links: np.ndarray) -> np.ndarray:
    """Merge the `numbers` that have a value of `links` in common, by union-find, and count them from 0 in order."""
    numbers = numbered(numbers)
    parents = list(range(count_of(numbers)))

    def root(number: int) -> int:
        while parents[number] != number:
            parents[number] = parents[parents[number]]
            number = parents[number]
        return number

    # Each number is joined to the first that has the same link.
    _, firsts, places = np.unique(links, return_index=True, return_inverse=True)
    partners = numbers[firsts][places]
    differs = numbers != partners
    for one, other in zip(numbers[differs].tolist(), partners[differs].tolist(), strict=True):
        low, high = sorted([root(one), root(other)])
        parents[high] = low
    roots = np.array([root(number) for number in range(len(parents))], np.int64)
    return numbered(roots[numbers])


def numbered(values: np.ndarray) -> np.ndarray:
    """Return each value's place among the distinct values, in rising order."""
    _, places = np.unique(values, return_inverse=True)
    return places.reshape(-1)


def count_of(numbers: np.ndarray) -> int:
    """Return how many numbers there are from 0 up to the largest of `numbers`."""
    return int(numbers.max(initial=-1)) + 1
