"""Which samples make up each batch of an epoch. It is all arithmetic on integers."""

import dataclasses
import operator
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tonicdp._random import permutation


class Job(NamedTuple):
    """One batch to load: the samples' indices, and for each the key of its random generator."""

    indices: list[int]
    keys: list[tuple[int, ...]]


@dataclasses.dataclass(frozen=True)
class Order:
    length: int
    batch_size: int
    seed: int
    shuffle: bool
    drop_last: bool
    sampler: Any = None
    batch_sampler: Any = None

    def __len__(self) -> int:
        if self.batch_sampler is not None:
            return len(self.batch_sampler)
        length = self.length if self.sampler is None else len(self.sampler)
        return length // self.batch_size if self.drop_last else -(-length // self.batch_size)

    def jobs(self, epoch: int) -> Iterator[Job]:
        position = 0
        for batch in self._batches(epoch):
            indices = self._checked(batch)
            yield Job(indices, [(self.seed, 0, epoch, position + offset) for offset in range(len(indices))])
            position += len(indices)

    def _checked(self, batch: Iterable[int]) -> list[int]:
        indices = list(map(operator.index, batch))
        if not indices:
            raise ValueError("The batch sampler gave an empty batch.")
        for index in min(indices), max(indices):
            if not -self.length <= index < self.length:
                raise IndexError(f"The sampler gave index {index}, but the pipe has {self.length:,} samples.")
        return [index % self.length for index in indices]

    def _batches(self, epoch: int) -> Iterable[Iterable[int]]:
        for sampler in self.sampler, self.batch_sampler:
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)
        if self.batch_sampler is not None:
            return self.batch_sampler
        if self.sampler is not None:
            order = np.fromiter(map(operator.index, self.sampler), np.int64)
        else:
            order = permutation(self.length, "order", self.seed, 0, epoch) if self.shuffle else np.arange(self.length)
        stop = len(order) - len(order) % self.batch_size if self.drop_last else len(order)
        return (order[start : start + self.batch_size].tolist() for start in range(0, stop, self.batch_size))
