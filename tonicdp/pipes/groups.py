"""Where a chain's groups come from: each sample by itself, or the columns of metadata that `group_by` names."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from tonicdp.transforms.facts import Groups


def of_plain_dataset(dataset: Any, groups_of: Callable[[Any], Groups]) -> Groups:
    """The groups of a dataset that is no pipe. `groups_of` gives those of any that it wraps."""
    if isinstance(dataset, torch.utils.data.Subset):
        return groups_of(dataset.dataset).at(np.asarray(dataset.indices, np.int64))
    if (group_by := getattr(dataset, "group_by", None)) is not None:
        metadata = {name: np.asarray(column) for name, column in getattr(dataset, "metadata", {}).items()}
        return by_columns(metadata, group_by, type(dataset).__name__, each_alone(dataset))
    return each_alone(dataset)


def each_alone(dataset: Any) -> Groups:
    """A group for each sample, which only its own repeats join."""
    return Groups(np.arange(len(dataset)), lambda number: (id(dataset), number))


def by_columns(metadata: Mapping[str, np.ndarray], group_by: str | Sequence[str], owner: str, within: Groups) -> Groups:
    """The samples that agree in these columns are one group. `owner` tells one dataset's groups from another's."""
    names = [group_by] if isinstance(group_by, str) else list(group_by)
    for name in names:
        if name not in metadata:
            raise ValueError(f"group_by names {name!r}, which is no column of the metadata. It has {list(metadata)}.")
    codes = np.stack([np.unique(metadata[name], return_inverse=True)[1] for name in names], axis=1)
    _, firsts, numbers = np.unique(codes, axis=0, return_index=True, return_inverse=True)
    return Groups(
        numbers.reshape(-1),
        lambda number: (owner, *(metadata[name][firsts[number]] for name in names)),
        recordings=within.recordings or within,
    )
