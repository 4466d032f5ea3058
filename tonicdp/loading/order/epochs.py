"""Which samples make up each batch of an epoch, on each rank. It is all arithmetic on integers."""

import contextlib
import dataclasses
import itertools
import operator
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np
import torch

from tonicdp._base.random import global_states, permutation, random_words, watched, words_at
from tonicdp.errors import LimitError
from tonicdp.loading.order.mixing import MixingSampler

_MOST_ITEMS_WITHOUT_LENGTH = 2_000_000
# Keys are made for this many batches at a time, which takes little longer than for one.
_BATCHES_A_BLOCK = 64


class Job(NamedTuple):
    """One batch to load: the samples' indices, and for each the key of its random generator.

    In a sequential order, each also has a key for its stretch of a sequence, and a flag if it begins that.
    """

    indices: list[int] | np.ndarray
    #: uint64, as `words_at` gives them.
    keys: np.ndarray
    sequences: np.ndarray | None = None
    begins: list[bool] | None = None
    #: How many samples, at the end, only even out the ranks' shares.
    repeats: int = 0
    #: The rows whose clips are to be emptied, as their sequences have ended.
    padding: range = range(0)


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

    @property
    def is_random(self) -> bool:
        """Whether the seed decides the samples of a batch, so that the ranks have to agree on it."""
        return self.shuffle

    def shards_itself(self) -> bool:
        """Whether a sampler has already taken this rank's share."""
        return False

    def resized(self, length: int) -> Self:
        """The same order over a dataset whose length has changed."""
        return dataclasses.replace(self, length=length)

    def _refuse_length(self, length: int, reason: str) -> NoReturn:
        raise ValueError(
            f"The dataset has {length:,} samples now. It had {self.length:,} when the loader was made, and {reason}. "
            "Make a new loader."
        )

    def has_equal_steps(self, world_size: int) -> bool:
        """Whether all ranks get as many batches. None gets more than the first, or fewer than the last."""
        return self.count(Shard(0, world_size)) == self.count(Shard(world_size - 1, world_size))

    def count(self, shard: Shard) -> int:
        """The number of batches in an epoch."""
        return len(self._edges(self._size(), shard)) - 1

    def sample_count(self, seed: int, shard: Shard, epoch: int) -> int:
        return self._edges(self._size(), shard)[-1]

    def jobs(self, seed: int, shard: Shard, epoch: int, step: int) -> Iterator[Job]:
        """The batches of an epoch, from number `step` on."""
        return self._batches(self._sequence(seed, epoch), seed, shard, epoch, step)

    def _batches(self, sequence: Any, seed: int, shard: Shard, epoch: int, step: int) -> Iterator[Job]:
        size = len(sequence)
        own = self._positions(size, shard)
        edges = self._edges(size, shard)
        for first in range(step, len(edges) - 1, _BATCHES_A_BLOCK):
            block = edges[first : first + _BATCHES_A_BLOCK + 1]
            positions = np.arange(own.start + own.step * block[0], own.start + own.step * block[-1], own.step)
            keys = self._keys(positions, seed, shard, epoch)
            # A sampler that is read lazily must not be read ahead of its batches.
            is_lazy = isinstance(sequence, _Unrolled)
            taken = positions if is_lazy else sequence.take(positions, mode="wrap")
            for start, stop in itertools.pairwise(block):
                rows = slice(start - block[0], stop - block[0])
                indices = sequence.take(positions[rows], mode="wrap") if is_lazy else taken[rows]
                yield Job(indices, keys[rows], repeats=int(own[stop - 1] >= size))

    def _keys(self, positions: Any, seed: int, shard: Shard, epoch: int) -> np.ndarray:
        """The keys of the samples at these positions of an epoch."""
        # Ranks with a sequence each would otherwise share their positions, and so their augmentations.
        owner = (shard.rank,) if self.shards_itself() else ()
        return words_at(positions, "sample", seed, self.member, epoch, *owner)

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
        mine = len(self._positions(size, shard))
        most = len(self._positions(size, shard._replace(rank=0))) if shard.rank else mine
        if self.drop_last:
            return list(range(0, mine + 1, self.batch_size))
        edges = [*range(0, mine, self.batch_size), mine]
        if 0 < mine < most and mine % self.batch_size == 0 and self.batch_size > 1:
            edges.insert(-1, mine - 1)  # One sample short would be one step short, so the last batch becomes two.
        return edges


class _Unrolled:
    """An iterator of known length as a sequence. It is read no further than it is indexed."""

    def __init__(self, items: Iterator[Any], length: int) -> None:
        self._known, self._rest, self._length = list(itertools.islice(items, 1)), items, length

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, position: int) -> Any:
        self._known += itertools.islice(self._rest, max(position + 1 - len(self._known), 0))
        return self._known[position]

    def take(self, positions: np.ndarray, mode: str) -> np.ndarray:
        return np.array([self[position % self._length] for position in positions.tolist()])


@dataclasses.dataclass(frozen=True, kw_only=True)
class SamplerOrder(Order):
    """The indices of a user's sampler."""

    sampler: Any

    def settings(self) -> dict[str, Any]:
        size = len(self.sampler) if hasattr(self.sampler, "__len__") else None
        own = self.sampler._settings() if isinstance(self.sampler, MixingSampler) else {}
        return super().settings() | {"sampler": type(self.sampler).__name__, "sampler_length": size} | own

    @property
    def is_random(self) -> bool:
        return True

    def _size(self) -> int:
        return len(self.sampler)

    def _positions(self, size: int, shard: Shard) -> range:
        return range(size) if self.shards_itself() else super()._positions(size, shard)

    def jobs(self, seed: int, shard: Shard, epoch: int, step: int) -> Iterator[Job]:
        items = self._drawn(seed, shard, epoch)
        sequence = items if isinstance(items, _Unrolled) else self._checked(items)
        yield from self._batches(sequence, seed, shard, epoch, step)

    def _samplers(self) -> tuple[Any, Any]:
        return self.sampler, getattr(self.sampler, "sampler", None)  # torch's BatchSampler wraps another.

    def shards_itself(self) -> bool:
        return any(getattr(sampler, "num_replicas", 1) > 1 for sampler in self._samplers())

    def _drawn(self, seed: int, shard: Shard, epoch: int) -> Any:
        # Ranks that share out one sequence must all draw the same one, whichever global generator it comes from.
        is_shared = shard.world_size > 1 and not self.shards_itself()
        with watched("sampler", seed, epoch, globals_too=True) if is_shared else contextlib.nullcontext():
            before = global_states()
            items = self._read(seed, epoch)
            if not is_shared and global_states() != before:
                warnings.warn(
                    "The sampler draws from a global generator that the loader does not seed, so its order does not "
                    "follow the loader's seed or resume from a checkpoint. Draw from torch's, in its __iter__.",
                    stacklevel=2,
                )
        return items

    def _read(self, seed: int, epoch: int) -> Any:
        for sampler in self._samplers():
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)
        limit = None if hasattr(self.sampler, "__len__") else _MOST_ITEMS_WITHOUT_LENGTH
        # torch's samplers draw from its global generator. Seeded, they repeat on every rank and after a restart.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(random_words(1, "sampler", seed, epoch).item())
            if isinstance(self.sampler, MixingSampler) and self.sampler._is_lazy_within(self.length):
                return _Unrolled(iter(self.sampler), len(self.sampler))
            items = list(itertools.islice(self.sampler, limit and limit + 1))
        if limit and len(items) > limit:
            raise LimitError(f"The sampler gave over {limit:,} items, the limit without a __len__. Is it endless?")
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

    def sample_count(self, seed: int, shard: Shard, epoch: int) -> int:
        return sum(len(job.indices) for job in self.jobs(seed, shard, epoch, 0))

    def jobs(self, seed: int, shard: Shard, epoch: int, step: int) -> Iterator[Job]:
        batches = self._drawn(seed, shard, epoch)
        starts = _Unrolled(itertools.accumulate(map(len, batches), initial=0), len(batches) + 1)
        for number in self._positions(len(batches), shard)[step:]:
            laps, which = divmod(number, len(batches))
            if not (indices := self._checked(batches[which]).tolist()):
                raise ValueError("The batch sampler gave an empty batch.")
            first = starts[which] + (laps and laps * starts[len(batches)])
            keys = self._keys(first + np.arange(len(indices)), seed, shard, epoch)
            yield Job(indices, keys, repeats=len(indices) if laps else 0)
