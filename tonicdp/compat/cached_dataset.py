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

_STAGES = ("pre_aug", "augmentations", "post_aug")


def _is_numbers(value: Any) -> bool:
    """Whether `value` is a list of one number or more."""
    if not isinstance(value, list) or not value:
        return False
    return all(isinstance(item, int | float | np.number) for item in value)


def _is_branch(value: Any) -> bool:
    return isinstance(value, tuple | list | dict) and not _is_numbers(value)


def _leaf_as_numpy(leaf: Any, path: Any) -> Any:
    # Indexing with `()` turns an array of no axes into a scalar, and leaves any other as it is.
    if isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided and leaf.dtype != torch.bfloat16:
        return leaf.numpy(force=True)[()]
    if isinstance(leaf, int | float | list):
        return np.array(leaf)[()]
    return leaf


def _if_events(data: Any) -> Any:
    """Return a batch of events as it is, and `None` for any other data.

    Events are NumPy's already, so those that a compiled step is to read can stay unread.
    """
    if isinstance(data, Events) or (isinstance(data, Unread) and data.dtype is not None):
        return data
    return None


@batched_by(_if_events)
def _as_numpy(item: Any) -> Any:
    """Return tensors and numbers as NumPy's, as they come back from Tonic's cache, which is HDF5."""
    return map_leaves(_leaf_as_numpy, item, _is_branch)


class DiskCachedDataset(Adapter):
    """A dataset that is cached on disk. The cache is built at once.

    As in Tonic, tensors, numbers and lists of numbers come back as NumPy's.

    Args:
        dataset: The `(data, target)` samples to keep. A random transform in it is frozen.
        cache_path: The folder of the cache.
        reset_cache: Remove the caches in that folder first.
        transform: Applied to the data, at each read.
        target_transform: Applied to the target, at each read.
        transforms: Called with the data and the target after those two. It returns both.
        num_copies: How many draws of each sample are kept. A read gives any one of them.
        compress: Has no effect, as events are always packed.
        key: Names the cache, in place of a hash of the dataset. See `Pipe.cache`.
    """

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
        if reset_cache:
            for folder in caches_in(absolute(cache_path)):
                remove(folder)
        self.dataset = dataset
        self.cache_path = cache_path
        self.num_copies = num_copies
        self.n_samples = len(dataset)
        self.reset_cache = reset_cache
        self.compress = compress
        pipe = self._cached(key).map(_as_numpy, input_col=0).map(_as_numpy, input_col=1)
        super().__init__(pipe, transform, target_transform, transforms)

    def _cached(self, key: str | None) -> Pipe:
        return as_pipe(self.dataset).cache(self.cache_path, self.num_copies, key=key)


CachedDataset = DiskCachedDataset


class _AnyCopy:
    """A dataset that reads a random copy of each sample. `copies` has all the samples once for each copy."""

    def __init__(self, copies: Pipe, n_samples: int) -> None:
        self.copies = copies
        self.n_samples = n_samples

    def __len__(self) -> int:
        return self.n_samples

    def __getitem__(self, index: int) -> Any:
        number = int(rng().integers(len(self.copies) // self.n_samples))
        index = range(self.n_samples)[index]  # It checks the index, and counts a negative one from the end.
        return self.copies[number * self.n_samples + index]


class Aug_DiskCachedDataset(DiskCachedDataset):
    """A cache in which each copy has its own setting of an augmentation. A read gives any one of the copies.

    Args:
        dataset: The `(data, target)` samples to keep. A random transform in it is frozen.
        cache_path: The folder of the cache.
        reset_cache: Remove the caches in that folder first.
        transform: Applied to the data, at each read.
        target_transform: Applied to the target, at each read.
        transforms: Called with the data and the target after those two. It returns both.
        num_copies: How many draws of each sample are kept. A read gives any one of them.
        compress: Has no effect, as events are always packed.
        all_transforms: Lists of steps under "pre_aug", "augmentations" and "post_aug". They run in that order, in place
            of the dataset's `transform`. For copy c, the first augmentation has `aug_index = c`.
        key: Names the cache, in place of a hash of the dataset. See `Pipe.cache`.
    """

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
        super().__init__(
            dataset, cache_path, reset_cache, transform, target_transform, transforms, num_copies, compress, key=key
        )

    def _cached(self, key: str | None) -> Pipe:
        copies: Any = torch.utils.data.ConcatDataset([self._augmented(number) for number in range(self.num_copies)])
        cached = as_pipe(copies).cache(self.cache_path, 1, key=key)
        return as_pipe(_AnyCopy(cached, self.n_samples))

    def _augmented(self, number: int) -> Any:
        """Return the dataset with the transforms of copy `number`."""
        first, *others = self.all_transforms["augmentations"]
        if hasattr(first, "aug_index"):
            first = copy.copy(first)
            object.__setattr__(first, "aug_index", number)  # It may be a frozen dataclass.
        chain = Compose([*self.all_transforms["pre_aug"], first, *others, *self.all_transforms["post_aug"]])
        if not hasattr(self.dataset, "transform"):
            return Adapter(as_pipe(self.dataset), chain, None, None)
        dataset = copy.copy(self.dataset)
        dataset.transform = chain
        return dataset

    def generate_all(self, item: int) -> None:
        """Only check the index, as the constructor has made every copy.

        Args:
            item: The sample's index.
        """
        self.generate_copy(item, 0)

    def generate_copy(self, item: int, copy: int) -> None:
        """Only check the two indices, as the constructor has made every copy.

        Args:
            item: The sample's index.
            copy: The copy's number.
        """
        if not (-len(self) <= item < len(self) and 0 <= copy < self.num_copies):
            raise IndexError(f"There is no copy {copy} of sample {item}, of {self.num_copies} copies of {len(self)}.")


class _Stored(Mapping[int, Any]):
    """A pipe as a read-only mapping from index to sample."""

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
    """A dataset that is cached in memory. The cache is built at once, and shared by workers.

    Args:
        dataset: The `(data, target)` samples to keep. A random transform in it is frozen.
        device: Where tensors go as they are read. By default they stay on the CPU.
        transform: Applied to the data, at each read.
        target_transform: Applied to the target, at each read.
        transforms: Called with the data and the target after those two. It returns both.
        key: Names the cache, in place of a hash of the dataset. See `Pipe.cache`.
    """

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
        self.dataset = dataset
        self.device = device
        pipe = as_pipe(dataset).in_memory(copies=1, key=key)
        if device is not None:
            pipe = pipe.map(functools.partial(to_device, device=device))
        super().__init__(pipe, transform, target_transform, transforms)

    @property
    def samples_dict(self) -> Mapping[int, Any]:
        """Every stored pair by its index, before the transforms. It is read-only."""
        return _Stored(self.pipe)
