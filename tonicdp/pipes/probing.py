"""Finding out what a chain's targets are like, and whether they are random, from a few samples at most."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tonicdp._base.datapipes import IterDataPipe
from tonicdp._base.random import watched
from tonicdp.pipes.augmenting import augmentation_in
from tonicdp.pipes.cache.key import describe
from tonicdp.pipes.columns import own_copy, plain
from tonicdp.pipes.ops.mapper import Mapper
from tonicdp.pipes.pipe import Pipe, facts_of
from tonicdp.pipes.plan import sample_of
from tonicdp.transforms.base import moves_targets
from tonicdp.transforms.fitting import facts_after_map

_SAMPLES_TRIED = 6
_READINGS = 4


def class_targets(pipe: Pipe) -> np.ndarray | None:
    """Each sample's class, as a label or a row such as a one-hot code. `None` if it has no one class.

    A detection dataset has classes too, but all its ground truth would be read to find that its targets are dicts.
    """
    if len(pipe) == 0 or not pipe.classes:
        return None
    if facts_of(pipe).windows is not None:
        with watched("probe", globals_too=True):
            if isinstance(sample_of(pipe, 0)[1], Mapping):
                return None
    targets = pipe.targets
    return None if targets.dtype == object else targets


def class_labels(pipe: Pipe) -> np.ndarray | None:
    """Each sample's label, or `None` if the targets are not the numbers of classes."""
    targets = class_targets(pipe)
    return targets if targets is not None and targets.ndim == 1 and targets.dtype.kind in "biu" else None


def may_vary(pipe: Any) -> bool:
    """Whether samples have to be decoded to rule out an augmentation. A map of the targets is tried without them."""
    return _may_vary_in_data(pipe) or has_random_targets(pipe)


def _may_vary_in_data(pipe: Any) -> bool:
    if not facts_of(pipe).may_augment:
        return False
    if _is_users(pipe):
        return True
    if isinstance(pipe, Mapper) and not pipe._maps_targets_only():
        settled = facts_of(pipe.source).but(may_augment=False)
        if facts_after_map(pipe.fitted.whole, settled, pipe.input_col).may_augment:
            return True
    elif not hasattr(pipe, "datasets") and pipe._through() is None:
        return True  # It does more than choose or join samples, as a cache of several draws does.
    return any(map(_may_vary_in_data, _sources_of(pipe)))


def has_random_targets(pipe: Any) -> bool:
    """Whether a sample's target changes from one read to the next. Steps that leave it alone are not run."""
    if not facts_of(pipe).may_augment:
        return False
    if _is_users(pipe):
        return "_assigned_targets" not in getattr(pipe, "__dict__", ()) and item_varies(pipe, 1)
    if isinstance(pipe, Mapper) and pipe._maps_targets_only() and isinstance(pipe.source, Pipe):
        targets = pipe.source.targets
        if augmentation_in(_TargetsMapped(pipe, list(plain(targets[_spread_over(len(targets))])))):
            return True
    elif isinstance(pipe, Mapper) and not _leaves_targets(pipe):
        return item_varies(pipe, 1)
    return any(map(has_random_targets, _sources_of(pipe)))


def item_varies(pipe: Any, column: int) -> bool:
    """Whether item `column` of a sample changes from one read to the next."""
    if not augmentation_in(pipe):
        return False
    for index in _spread_over(len(pipe)).tolist():
        readings = []
        for reading in range(_READINGS):
            with watched("probe", index, reading, globals_too=True):
                readings.append(describe(sample_of(pipe, index)[column]))
        if any(reading != readings[0] for reading in readings):
            return True
    return False


class _TargetsMapped:
    """A map of targets alone, over samples that have no data."""

    def __init__(self, mapper: Mapper, targets: list[Any]) -> None:
        self._mapper = mapper
        self._targets = targets

    def __len__(self) -> int:
        return len(self._targets)

    def __getitem__(self, index: int) -> Any:
        return self._mapper._through().call((None, own_copy(self._targets[index])))


def _is_users(dataset: Any) -> bool:
    return not isinstance(dataset, Pipe) or not type(dataset).__getitem__.__module__.startswith("tonicdp.")


def _sources_of(pipe: Pipe) -> list[Any]:
    sources = getattr(pipe, "datasets", [pipe.source])
    return [source for source in sources if hasattr(source, "__getitem__") and not isinstance(source, IterDataPipe)]


def _leaves_targets(mapper: Mapper) -> bool:
    if not mapper._keeps_targets() or not isinstance(mapper.source, Pipe):
        return False
    may_move = mapper.input_col is None and moves_targets(mapper.fitted.whole)
    targets = mapper.source.targets
    return not may_move or (targets.ndim == 1 and targets.dtype != object)


def _spread_over(length: int) -> np.ndarray:
    return np.linspace(0, length - 1, min(_SAMPLES_TRIED, length)).astype(np.int64)
