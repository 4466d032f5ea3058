"""Finding out from a few samples whether a chain augments, and what its targets are like.

Stages such as `split` and `slice` ask, as they would freeze one draw or hand it to a test set.
"""

import numbers
from collections.abc import Mapping, Sized
from typing import Any

import numpy as np
import torch

from tonicdp._base.datapipes import IterDataPipe
from tonicdp._base.random import watched
from tonicdp._base.tree import map_leaves
from tonicdp.pipes.cache.key import describe
from tonicdp.pipes.columns import own_copy, plain
from tonicdp.pipes.groups import count_of
from tonicdp.pipes.ops.mapper import Mapper
from tonicdp.pipes.pipe import Pipe, chain_text, facts_of, has_built_in_indexing, is_indexable
from tonicdp.pipes.plan import sample_of
from tonicdp.transforms.base import moves_targets
from tonicdp.transforms.fitting import facts_after_map

# To tell whether one item varies, so many samples are each read so many times.
_SAMPLES_TRIED = 6
_READINGS = 4


def refuse_augmented(pipe: Any, what: str, remedy: str, input_too: bool = False) -> None:
    """Raise if `pipe` augments. The message reads "The chain before `what` draws random numbers. `remedy`"."""
    sign = augmentation_in(pipe, input_too)
    if sign:
        raise ValueError(f"The chain before {what} {sign}. {remedy} The chain is {chain_text(pipe)}")


def augmentation_in(pipe: Any, input_too: bool = False) -> str | None:
    """Return what shows that `pipe` augments, or `None`. A few of its samples are read to find out.

    With `input_too`, the draws that are part of a model's input count as well, such as those of `RateEncode`.
    """
    if not facts_of(pipe).may_augment or len(pipe) == 0:
        return None
    for index in _probe_indices(pipe):
        readings = []
        for _ in range(2):  # A generator of the user's own shows only in the values.
            with watched("probe", index, globals_too=True) as drawn:
                readings.append(_numbers_in(sample_of(pipe, index)))
            if drawn.to_augment or drawn.globally or (input_too and drawn.own):
                return "draws random numbers"
        if readings[0] != readings[1]:
            return "gives other values each time it is read"
    return None


def _probe_indices(pipe: Any) -> list[int]:
    """Return the first, middle and last index, as for a cache, and the first of each dataset that was joined."""
    indices = {0, len(pipe) // 2, len(pipe) - 1}
    declared_datasets = pipe.metadata.get("dataset_index", ()) if isinstance(pipe, Pipe) else ()
    for datasets in (declared_datasets, _dataset_numbers(pipe)):
        _, firsts = np.unique(datasets, return_index=True)
        indices.update(firsts.tolist())
    return sorted(indices)


def _dataset_numbers(dataset: Any) -> np.ndarray:
    """Return, for each sample, a number for the dataset that it comes from, however deeply joins are nested."""
    if isinstance(dataset, torch.utils.data.Subset):
        return _dataset_numbers(dataset.dataset)[np.asarray(dataset.indices, np.int64)]
    is_built_in = has_built_in_indexing(dataset)
    if isinstance(dataset, torch.utils.data.ConcatDataset) or (is_built_in and hasattr(dataset, "datasets")):
        parts = []
        count = 0
        for member in dataset.datasets:
            member_numbers = _dataset_numbers(member)
            parts.append(member_numbers + count)
            count += count_of(member_numbers)
        return np.concatenate(parts)
    if is_built_in and isinstance(dataset.source, Sized) and not isinstance(dataset.source, IterDataPipe):
        through = dataset._through()
        if through is not None and through.indices is not None:
            return _dataset_numbers(dataset.source)[through.indices]
        if len(dataset.source) == len(dataset):
            return _dataset_numbers(dataset.source)
    return np.zeros(len(dataset), np.int64)


def _numbers_in(sample: Any) -> list[bytes]:
    """Return the numbers in a sample as bytes, so that a NaN equals itself."""
    found: list[bytes] = []

    def note(part: Any, path: Any) -> None:
        if isinstance(part, torch.Tensor) and not part.is_sparse:
            if part.dtype == torch.bfloat16:  # NumPy has no such type.
                part = part.float()
            part = part.numpy(force=True)
        if isinstance(part, np.ndarray | np.generic | numbers.Number):
            array = np.asarray(part)
            columns = [array[name] for name in array.dtype.names] if array.dtype.names else [array]
            found.extend(column.tobytes() for column in columns if not column.dtype.hasobject)

    map_leaves(note, sample)
    return found


def may_vary(pipe: Any) -> bool:
    """Return whether samples have to be decoded to rule out an augmentation. A map of targets is tried without."""
    return _may_vary_in_data(pipe) or has_random_targets(pipe)


def _may_vary_in_data(pipe: Any) -> bool:
    if not facts_of(pipe).may_augment:
        return False
    if not has_built_in_indexing(pipe):
        return True
    if isinstance(pipe, Mapper) and not pipe._maps_targets_only():
        # Only this stage is in question here. Its source is asked below.
        fixed_source = facts_of(pipe.source).but(may_augment=False)
        if facts_after_map(pipe.fitted.whole, fixed_source, pipe.input_col).may_augment:
            return True
    elif not hasattr(pipe, "datasets") and pipe._through() is None:
        return True  # It does more than choose or join samples, as a cache of several draws does.
    return any(_may_vary_in_data(source) for source in _sources_of(pipe))


def has_random_targets(pipe: Any) -> bool:
    """Return whether a sample's target changes from one read to the next. Steps that leave it alone are not run."""
    if not facts_of(pipe).may_augment:
        return False
    if not has_built_in_indexing(pipe):
        has_assigned_targets = "_assigned_targets" in getattr(pipe, "__dict__", ())
        return not has_assigned_targets and item_varies(pipe, 1)
    if isinstance(pipe, Mapper) and pipe._maps_targets_only() and isinstance(pipe.source, Pipe):
        targets = pipe.source.targets
        some_targets = list(plain(targets[_spread_over(len(targets))]))
        if augmentation_in(_MappedTargets(pipe, some_targets)):
            return True
    elif isinstance(pipe, Mapper) and not _leaves_targets_alone(pipe):
        return item_varies(pipe, 1)
    return any(has_random_targets(source) for source in _sources_of(pipe))


def item_varies(pipe: Any, column: int) -> bool:
    """Return whether item `column` of a sample changes from one read to the next."""
    if not augmentation_in(pipe):
        return False
    for index in _spread_over(len(pipe)).tolist():
        readings = []
        for attempt in range(_READINGS):
            with watched("probe", index, attempt, globals_too=True):
                readings.append(describe(sample_of(pipe, index)[column]))
        if any(reading != readings[0] for reading in readings):
            return True
    return False


class _MappedTargets:
    """A dataset that applies a mapper to some targets, in samples that have no data."""

    def __init__(self, mapper: Mapper, targets: list[Any]) -> None:
        self._mapper = mapper
        self._targets = targets

    def __len__(self) -> int:
        return len(self._targets)

    def __getitem__(self, index: int) -> Any:
        sample = (None, own_copy(self._targets[index]))
        return self._mapper._through().call(sample)


def _sources_of(pipe: Pipe) -> list[Any]:
    sources = getattr(pipe, "datasets", [pipe.source])
    return [source for source in sources if is_indexable(source)]


def _leaves_targets_alone(mapper: Mapper) -> bool:
    if not mapper._keeps_targets() or not isinstance(mapper.source, Pipe):
        return False
    may_move = mapper.input_col is None and moves_targets(mapper.fitted.whole)
    targets = mapper.source.targets
    are_scalars = targets.ndim == 1 and targets.dtype != object
    return are_scalars or not may_move


def _spread_over(length: int) -> np.ndarray:
    """Return a few indices, evenly spread from the first to the last."""
    return np.linspace(0, length - 1, min(_SAMPLES_TRIED, length)).astype(np.int64)


def class_targets(pipe: Pipe) -> np.ndarray | None:
    """Return each sample's class, as a label or a row such as a one-hot code. `None` if it has no one class."""
    if len(pipe) == 0 or not pipe.classes:
        return None
    # A detection dataset has classes too, but all its ground truth would be read to find that its targets are dicts.
    if facts_of(pipe).windows is not None:
        with watched("probe", globals_too=True):
            first_target = sample_of(pipe, 0)[1]
        if isinstance(first_target, Mapping):
            return None
    targets = pipe.targets
    return None if targets.dtype == object else targets


def class_labels(pipe: Pipe) -> np.ndarray | None:
    """Return each sample's label, or `None` if the targets are not the numbers of classes."""
    targets = class_targets(pipe)
    if targets is None or targets.ndim != 1 or targets.dtype.kind not in "biu":
        return None
    return targets
