"""Which samples make up each batch of an epoch, on each rank. It is all arithmetic on integers."""

import dataclasses
import itertools
import operator
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from tonicdp._random import permutation, random_words
from tonicdp.errors import LimitError
from tonicdp.loading.mixing import MixingSampler

_MOST_ITEMS_WITHOUT_LENGTH = 2_000_000


class Job(NamedTuple):
    """One batch to load: the samples' indices, and for each the key of its random generator.

    In a sequential order, each also has a key for its stretch of a sequence, and a flag if it begins that.
    """

    indices: list[int]
    keys: list[tuple[int, ...]]
    sequences: list[tuple[int, ...]] | None = None
    begins: list[bool] | None = None


class Shard(NamedTuple):
    rank: int = 0
    world_size: int = 1

    @classmethod
    def of_process(cls) -> "Shard":
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return cls(torch.distributed.get_rank(), torch.distributed.get_world_size())
        return cls()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Order:
    """Every sample of a pipe, in batches. A subclass changes `_size` and `_sequence`, or else `count` and `jobs`.

    An epoch is one sequence for all ranks, and each takes every n-th position of it.
    """

    length: int
    batch_size: int
    shuffle: bool
    drop_last: bool
    exactly_once: bool
    member: int = 0

    def settings(self) -> dict[str, Any]:
        """What a checkpoint has to agree with."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def count(self, shard: Shard) -> int:
        """The number of batches in an epoch."""
        return len(self._edges(self._size(), shard)) - 1

    def jobs(self, seed: int, shard: Shard, epoch: int, step: int) -> Iterator[Job]:
        """The batches of an epoch, from number `step` on."""
        sequence = self._sequence(seed, epoch)
        positions = self._positions(len(sequence), shard)
        for start, stop in itertools.pairwise(self._edges(len(sequence), shard)[step:]):
            batch = positions[start:stop]
            indices = sequence.take(batch, mode="wrap").tolist()
            yield Job(indices, [(seed, self.member, epoch, position) for position in batch])

    def _size(self) -> int:
        return self.length

    def _sequence(self, seed: int, epoch: int) -> np.ndarray:
        return self._arranged(self.length, seed, epoch)

    def _arranged(self, size: int, seed: int, epoch: int) -> np.ndarray:
        return permutation(size, "order", seed, self.member, epoch) if self.shuffle else np.arange(size)

    def _positions(self, size: int, shard: Shard) -> range:
        """Those past the end are padding, and start the sequence again."""
        if self.drop_last:
            size -= size % shard.world_size
        elif not self.exactly_once:
            size += -size % shard.world_size
        return range(shard.rank, size, shard.world_size)

    def _edges(self, size: int, shard: Shard) -> list[int]:
        mine, most = (len(self._positions(size, each)) for each in (shard, shard._replace(rank=0)))
        if self.drop_last:
            return list(range(0, mine + 1, self.batch_size))
        edges = [*range(0, mine, self.batch_size), mine]
        if 0 < mine < most and mine % self.batch_size == 0 and self.batch_size > 1:
            edges.insert(-1, mine - 1)  # One sample short would be one step short, so the last batch becomes two.
        return edges


@dataclasses.dataclass(frozen=True, kw_only=True)
class SamplerOrder(Order):
    """The indices of a user's sampler."""

    sampler: Any

    def settings(self) -> dict[str, Any]:
        size = len(self.sampler) if hasattr(self.sampler, "__len__") else None
        own = self.sampler._settings() if isinstance(self.sampler, MixingSampler) else {}
        return super().settings() | {"sampler": type(self.sampler).__name__, "sampler_length": size} | own

    def _size(self) -> int:
        return len(self.sampler)

    def _sequence(self, seed: int, epoch: int) -> np.ndarray:
        return self._checked(self._drawn(seed, epoch))

    def _positions(self, size: int, shard: Shard) -> range:
        return range(size) if self._shards_itself() else super()._positions(size, shard)

    def jobs(self, seed: int, shard: Shard, epoch: int, step: int) -> Iterator[Job]:
        for job in self._jobs(seed, shard, epoch, step):
            # Ranks with a sequence each would otherwise share their positions, and so their augmentations.
            yield job._replace(keys=[(*key, shard.rank) for key in job.keys]) if self._shards_itself() else job

    def _jobs(self, seed: int, shard: Shard, epoch: int, step: int) -> Iterator[Job]:
        return super().jobs(seed, shard, epoch, step)

    def _samplers(self) -> tuple[Any, Any]:
        return self.sampler, getattr(self.sampler, "sampler", None)  # torch's BatchSampler wraps another.

    def _shards_itself(self) -> bool:
        return any(getattr(sampler, "num_replicas", 1) > 1 for sampler in self._samplers())

    def _drawn(self, seed: int, epoch: int) -> list[Any]:
        for sampler in self._samplers():
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)
        limit = None if hasattr(self.sampler, "__len__") else _MOST_ITEMS_WITHOUT_LENGTH
        # torch's samplers draw from its global generator. Seeded, they repeat on every rank and after a restart.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(random_words(1, "sampler", seed, epoch).item())
            items = list(itertools.islice(self.sampler, limit))
        if len(items) == limit:
            raise LimitError(f"The sampler gave {limit:,} items, the limit for one with no __len__. Is it endless?")
        return items

    def _checked(self, indices: Iterable[int]) -> np.ndarray:
        array = np.fromiter(map(operator.index, indices), np.int64)
        if len(outside := array[(array < -self.length) | (array >= self.length)]):
            raise IndexError(f"The sampler gave index {outside[0]}, but the pipe has {self.length:,} samples.")
        return array % max(self.length, 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class BatchSamplerOrder(SamplerOrder):
    """The batches of a user's batch sampler. Ranks take them whole, in turn."""

    def count(self, shard: Shard) -> int:
        return len(self._positions(len(self.sampler), shard))

    def _jobs(self, seed: int, shard: Shard, epoch: int, step: int) -> Iterator[Job]:
        batches = self._drawn(seed, epoch)
        starts = [0, *itertools.accumulate(map(len, batches))]
        for number in self._positions(len(batches), shard)[step:]:
            laps, which = divmod(number, len(batches))
            if not (indices := self._checked(batches[which]).tolist()):
                raise ValueError("The batch sampler gave an empty batch.")
            first = laps * starts[-1] + starts[which]
            yield Job(indices, [(seed, 0, epoch, first + offset) for offset in range(len(indices))])
