"""Samplers that mix the pipes of a `MultiDataset`."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp._base.random import permutation, random_words
from tonicdp.loading.order.seeded import SeededSampler
from tonicdp.pipes import Cache, Mapper
from tonicdp.pipes.ops.multi import MultiDataset


class MixingSampler(SeededSampler):
    """Base class of the samplers that give each pipe of a `MultiDataset` a share.

    Within an epoch, no sample of a pipe comes again until all of that pipe's have come.

    Args:
        multi: A `MultiDataset`, with at most maps and caches after it.
        shares: A number for each pipe.
        name: What the subclass calls `shares`, for errors.
        seed: Decides the order. With `None`, each pass draws one from torch's generator.
    """

    def __init__(self, multi: Any, shares: Sequence[float], name: str, seed: int | None) -> None:
        self._offsets = _multi_behind(multi).offsets
        self._sizes = np.diff(self._offsets).tolist()
        if len(shares) != len(self._sizes):
            raise ValueError(f"{name} needs a number for each of the {len(self._sizes)} datasets, not {shares!r}.")
        self._shares = [checks.number(f"Each of {name}", share, minimum=0) for share in shares]
        if not any(self._shares):
            raise ValueError(f"{name} must not all be 0.")
        for number, (share, size) in enumerate(zip(self._shares, self._sizes, strict=True)):
            if share > 0 and size == 0:
                raise ValueError(f"Dataset {number} is empty, so its share in {name} must be 0.")
        super().__init__(self._offsets[-1], seed)

    def _settings(self) -> dict[str, Any]:
        return {"sampler_shares": self._shares, "sampler_sizes": self._sizes, "sampler_seed": self.seed}

    def _draws(self, key: tuple[int, int]) -> list[Iterator[int]]:
        """Return an endless iterator of each pipe's indices, lap after lap.

        A lap is shuffled when it is reached, as a small pipe has very many.
        """

        def laps(number: int) -> Iterator[list[int]]:
            for lap in itertools.count():
                shuffled = permutation(self._sizes[number], "mix", *key, number, lap)
                yield (self._offsets[number] + shuffled).tolist()

        return [itertools.chain.from_iterable(laps(number)) for number in range(len(self._sizes))]


def _multi_behind(pipe: Any) -> MultiDataset:
    """Return the `MultiDataset` that `pipe` is, or maps or caches."""
    while isinstance(pipe, Mapper | Cache):
        pipe = pipe.source
    if not isinstance(pipe, MultiDataset):
        raise TypeError(f"Expected a MultiDataset, with at most maps and caches after it, not {type(pipe).__name__}.")
    return pipe


class MultiDatasetSampler(MixingSampler):
    """A sampler of indices in random order, of which each pipe has its share, whatever its size.

    Args:
        multi: A `MultiDataset`.
        weights: Each pipe's rate, such as `(3, 1)`. By default, its length.
        num_samples: The length of an epoch; by default that of `multi`.
        seed: By default the `Loader`'s seed decides or, anywhere else, `torch.manual_seed`.
    """

    def __init__(
        self,
        multi: Any,
        weights: Sequence[float] | None = None,
        *,
        num_samples: int | None = None,
        seed: int | None = None,
    ) -> None:
        given = np.diff(_multi_behind(multi).offsets) if weights is None else np.asarray(weights)
        super().__init__(multi, given.tolist(), "weights", seed)
        self.num_samples = len(multi) if num_samples is None else checks.whole("num_samples", num_samples)

    def __len__(self) -> int:
        return self.num_samples

    def __iter__(self) -> Iterator[int]:
        key = self._next_key()
        totals = np.cumsum(self._shares)
        # The counts are rounded at a random point, from 20 random bits, so that even a tiny share is met on average.
        chance = (random_words(1, "round", *key).item() >> 44) / 2**20
        ends = np.floor(totals / totals[-1] * len(self) + chance)
        counts = np.diff(ends, prepend=0).astype(int).tolist()

        # The number of the pipe that each sample of the epoch comes from.
        owners = np.repeat(np.arange(len(counts)), counts)
        owners = owners[permutation(len(self), "mix", *key)]
        draws = self._draws(key)
        for owner in owners.tolist():
            yield next(draws[owner])


class MultiDatasetBatchSampler(MixingSampler):
    """A sampler of batches that each hold the same number of samples from each pipe, in the pipes' order.

    Args:
        multi: A `MultiDataset`.
        batch_size: The number of samples in a batch.
        samples_per_dataset: Those numbers, such as `(3, 1)`. They add up to `batch_size`.
        num_batches: The length of an epoch. By default it ends once every sample has come, so smaller pipes repeat.
        seed: By default the `Loader`'s seed decides or, anywhere else, `torch.manual_seed`.
    """

    def __init__(
        self,
        multi: Any,
        batch_size: int,
        samples_per_dataset: Sequence[int],
        *,
        num_batches: int | None = None,
        seed: int | None = None,
    ) -> None:
        self.samples_per_dataset = [
            checks.whole("Each of samples_per_dataset", n, minimum=0) for n in samples_per_dataset
        ]
        super().__init__(multi, self.samples_per_dataset, "samples_per_dataset", seed)
        self.batch_size = checks.whole("batch_size", batch_size)
        total = sum(self.samples_per_dataset)
        if total != self.batch_size:
            raise ValueError(f"samples_per_dataset adds up to {total}, and must add up to batch_size, {batch_size}.")
        if num_batches is None:
            sizes_and_counts = zip(self._sizes, self.samples_per_dataset, strict=True)
            self.num_batches = max(math.ceil(size / count) for size, count in sizes_and_counts if count > 0)
        else:
            self.num_batches = checks.whole("num_batches", num_batches)

    def __len__(self) -> int:
        return self.num_batches

    def __iter__(self) -> Iterator[list[int]]:
        draws = self._draws(self._next_key())
        shares = list(zip(draws, self.samples_per_dataset, strict=True))
        for _ in range(len(self)):
            batch: list[int] = []
            for indices, count in shares:
                batch.extend(itertools.islice(indices, count))
            yield batch
