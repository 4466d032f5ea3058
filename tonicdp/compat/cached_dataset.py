"""`Pipe.cache` and `Pipe.in_memory` as Tonic's classes. As there, a random transform inside is frozen."""

import copy
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from tonicdp._base.random import rng
from tonicdp._base.tree import map_leaves
from tonicdp._storage.files import PathLike, absolute
from tonicdp.batch import Events
from tonicdp.batch.rows import batched_by
from tonicdp.batch.unread import Unread
from tonicdp.compat._adapter import Adapter, Step
from tonicdp.compat._left_out import explaining
from tonicdp.compat.transforms import Compose
from tonicdp.loading.devices import to_device
from tonicdp.pipes import Pipe
from tonicdp.pipes.cache.folders import caches_in, remove
from tonicdp.pipes.pipe import as_pipe

__all__ = ["Aug_DiskCachedDataset", "CachedDataset", "DiskCachedDataset", "MemoryCachedDataset"]
__getattr__ = explaining(__name__)

_STAGES = "pre_aug", "augmentations", "post_aug"


def _is_numbers(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, int | float | np.number) for item in value)


def _leaf_as_numpy(leaf: Any, _: Any) -> Any:
    if isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided and leaf.dtype != torch.bfloat16:
        return leaf.numpy(force=True)[()]
    return np.array(leaf)[()] if isinstance(leaf, int | float | list) else leaf


def _if_events(data: Any) -> Any:
    """Events are NumPy's already, so those that a compiled step is to read can stay unread."""
    return data if isinstance(data, Events) or (isinstance(data, Unread) and data.dtype is not None) else None


@batched_by(_if_events)
def _as_numpy(item: Any) -> Any:
    """Tonic's cache is HDF5, from which tensors and numbers come back as NumPy's."""
    return map_leaves(
        _leaf_as_numpy, item, lambda value: isinstance(value, tuple | list | dict) and not _is_numbers(value)
    )


class DiskCachedDataset(Adapter):
    """It is built at once, and always packed, whatever `compress` says. For `key`, see `Pipe.cache`.

    As in Tonic, tensors, numbers and lists of numbers come back as NumPy's.
    """

    reset_cache, compress = False, True
    _outside_the_key = ("reset_cache", "compress")

    def __init__(
        self,
        dataset: Any,
        cache_path: PathLike,
        reset_cache: bool = False,
        transform: Step = None,
        target_transform: Step = None,
        transforms: Step = None,
        num_copies: int = 1,
        compress: bool = True,
        *,
        key: str | None = None,
    ) -> None:
        if dataset is None:
            raise ValueError("With dataset=None, tonicdp cannot find or check the cache. Pass the dataset.")
        for folder in caches_in(absolute(cache_path)) if reset_cache else ():
            remove(folder)
        self.dataset, self.cache_path, self.num_copies, self.n_samples = dataset, cache_path, num_copies, len(dataset)
        self.reset_cache, self.compress = reset_cache, compress
        pipe = self._cached(key).map(_as_numpy, input_col=0).map(_as_numpy, input_col=1)
        super().__init__(pipe, transform, target_transform, transforms)

    def _cached(self, key: str | None) -> Pipe:
        return as_pipe(self.dataset).cache(self.cache_path, self.num_copies, key=key)


CachedDataset = DiskCachedDataset


class _AnyCopy:
    """`copies` has all the samples once for each copy, end to end."""

    def __init__(self, copies: Pipe, n_samples: int) -> None:
        self.copies, self.n_samples = copies, n_samples

    def __len__(self) -> int:
        return self.n_samples

    def __getitem__(self, index: int) -> Any:
        number = int(rng().integers(len(self.copies) // self.n_samples))
        return self.copies[number * self.n_samples + range(self.n_samples)[index]]


class Aug_DiskCachedDataset(DiskCachedDataset):
    """A cache in which each copy has its own setting of an augmentation. A read gives any one of the copies.

    Args:
        all_transforms: Lists of steps under "pre_aug", "augmentations" and "post_aug". They run in that order, in
            place of the dataset's `transform`. For copy c, the first augmentation has `aug_index = c`.
    """

    all_transforms: Any = None

    def __init__(
        self,
        dataset: Any,
        cache_path: PathLike,
        reset_cache: bool = False,
        transform: Step = None,
        target_transform: Step = None,
        transforms: Step = None,
        num_copies: int = 1,
        compress: bool = True,
        all_transforms: Mapping[str, Any] | None = None,
        *,
        key: str | None = None,
    ) -> None:
        if all_transforms is None or set(all_transforms) != set(_STAGES) or not all_transforms["augmentations"]:
            raise ValueError(
                f"all_transforms must be a dict with a list for each of {_STAGES}. Give at least one augmentation."
            )
        self.all_transforms = all_transforms
        steps = transform, target_transform, transforms
        super().__init__(dataset, cache_path, reset_cache, *steps, num_copies, compress, key=key)

    def _cached(self, key: str | None) -> Pipe:
        copies: Any = torch.utils.data.ConcatDataset([self._augmented(number) for number in range(self.num_copies)])
        return as_pipe(_AnyCopy(as_pipe(copies).cache(self.cache_path, 1, key=key), self.n_samples))

    def _augmented(self, number: int) -> Any:
        before, (first, *others), after = (self.all_transforms[stage] for stage in _STAGES)
        if hasattr(first, "aug_index"):
            object.__setattr__(first := copy.copy(first), "aug_index", number)
        chain = Compose([*before, first, *others, *after])
        if not hasattr(self.dataset, "transform"):
            return Adapter(as_pipe(self.dataset), chain, None, None)
        (dataset := copy.copy(self.dataset)).transform = chain
        return dataset

    def generate_all(self, item: int) -> None:
        """Only checks the index, as the constructor has made every copy."""
        self.generate_copy(item, 0)

    def generate_copy(self, item: int, copy: int) -> None:
        """Only checks the two indices, as the constructor has made every copy."""
        if not (-len(self) <= item < len(self) and 0 <= copy < self.num_copies):
            raise IndexError(f"There is no copy {copy} of sample {item}, of {self.num_copies} copies of {len(self)}.")


class _Stored(Mapping[int, Any]):
    def __init__(self, pipe: Pipe) -> None:
        self._pipe = pipe

    def __len__(self) -> int:
        return len(self._pipe)

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __getitem__(self, index: int) -> Any:
        if index not in range(len(self)):
            raise KeyError(index)
        return self._pipe[index]


class MemoryCachedDataset(Adapter):
    """It is built at once, and shared by workers. Tensors go to `device` as they are read."""

    def __init__(
        self,
        dataset: Any,
        device: Any = None,
        transform: Step = None,
        target_transform: Step = None,
        transforms: Step = None,
        *,
        key: str | None = None,
    ) -> None:
        self.dataset, self.device, pipe = dataset, device, as_pipe(dataset).in_memory(copies=1, key=key)
        moved = pipe if device is None else pipe.map(functools.partial(to_device, device=device))
        super().__init__(moved, transform, target_transform, transforms)

    @property
    def samples_dict(self) -> Mapping[int, Any]:
        """Every stored pair by its index, before the transforms. It is read-only."""
        return _Stored(self.pipe)
