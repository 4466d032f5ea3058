"""Which samples make up each batch of an epoch, on each rank. It is all arithmetic on integers."""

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
from tonicdp.loading.order.seeded import SeededSampler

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
    #: How many samples, at the end, only even out the ranks' shares. In an ensemble, each member has so many.
    repeats: int = 0
    #: The rows whose clips are to be emptied, as their sequences have ended.
    padding: range = range(0)


class Shard(NamedTuple):
    """One rank's share of an epoch. The default is all of it."""

    rank: int = 0
    world_size: int = 1
    #: The position from which the ranks share out the epoch. Those before it were seen by a run of another shape.
    start: int = 0

    @classmethod
    def of_process(cls) -> "Shard":
        """Return this process's shard under `torch.distributed`, or else the whole."""
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return cls(torch.distributed.get_rank(), torch.distributed.get_world_size())
        return cls()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Order:
    """The order that gives every sample of a pipe, in batches. It is also the base class of the other orders.

    An epoch is one sequence of indices for all ranks, and each takes every n-th position of it. A subclass changes
    `_size` and `_sequence`, or else `count` and `jobs`.

    A checkpoint holds only the seed, the epoch, the place in it and `settings()`. So the names of the fields, and the
    batches and keys that follow from them, must never change.
    """

    length: int
    batch_size: int
    shuffle: bool
    drop_last: bool
    exactly_once: bool
    #: The member's number, in an ensemble.
    member: int = 0

    def settings(self) -> dict[str, Any]:
        """Return what a checkpoint has to agree with."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @property
    def is_random(self) -> bool:
        """Whether the seed decides the samples of a batch, so that the ranks have to agree on it."""
        return self.shuffle

    def shards_itself(self) -> bool:
        """Whether a sampler has already taken this rank's share."""
        return False

    def why_fixed(self) -> str | None:
        """Return why an epoch cannot go on with other ranks or another batch size, or `None` if it can."""
        return None

    def samples_done(self, world_size: int, start: int, steps: int) -> int:
        """Return the position that all ranks together reach in `steps` from `start`. All before it have been given."""
        size = self._size()
        each = steps * self.batch_size
        left = size - start - each * world_size
        if self.exactly_once and self.batch_size > 1 and steps > 0 and 0 < left < world_size:
            return size - world_size  # `_edges` has kept a sample for the last step of every rank.
        return size - max(left, 0)

    def first_step(self, world_size: int, start: int) -> int:
        """Return the number of the batch at position `start`, such that the epoch ends at its usual step."""
        if start == 0:
            return 0
        return self.count(Shard(0, world_size)) - self.count(Shard(0, world_size, start))

    def resized(self, length: int) -> Self:
        """Return the same order over a dataset whose length has changed."""
        return dataclasses.replace(self, length=length)

    def _refuse_length(self, length: int, reason: str) -> NoReturn:
        raise ValueError(
            f"The dataset has {length:,} samples now. It had {self.length:,} when the loader was made, and {reason}. "
            "Make a new loader."
        )

    def has_equal_steps(self, world_size: int, start: int = 0) -> bool:
        """Whether all ranks get as many batches. None gets more than the first, or fewer than the last."""
        return self.count(Shard(0, world_size, start)) == self.count(Shard(world_size - 1, world_size, start))

    def count(self, shard: Shard) -> int:
        """Return the number of batches in an epoch."""
        return len(self._edges(self._size(), shard)) - 1

    def sample_count(self, seed: int, shard: Shard, epoch: int) -> int:
        """Return the number of samples in an epoch's batches."""
        return self._edges(self._size(), shard)[-1]

    def jobs(self, seed: int, shard: Shard, epoch: int, step: int) -> Iterator[Job]:
        """Yield the batches of an epoch, from number `step` on."""
        return self._batches(self._sequence(seed, epoch), seed, shard, epoch, step)

    def _batches(self, sequence: Any, seed: int, shard: Shard, epoch: int, step: int) -> Iterator[Job]:
        """Cut this rank's share of an epoch's `sequence` into jobs."""
        # The inner loop runs for each batch with the GIL held, so it only takes slices of its block's arrays.
        size = len(sequence)
        own = self._positions(size, shard)
        edges = self._edges(size, shard)
        # A sampler that is read lazily must not be read ahead of its batches.
        is_lazy = isinstance(sequence, _LazySequence)
        for first in range(step, len(edges) - 1, _BATCHES_A_BLOCK):
            block = edges[first : first + _BATCHES_A_BLOCK + 1]
            block_start = block[0]
            block_stop = block[-1]
            positions = np.arange(own.start + own.step * block_start, own.start + own.step * block_stop, own.step)
            keys = self._keys(positions, seed, shard, epoch)
            if not is_lazy:
                block_indices = sequence.take(positions, mode="wrap")
            for start, stop in itertools.pairwise(block):
                rows = slice(start - block_start, stop - block_start)
                indices = sequence.take(positions[rows], mode="wrap") if is_lazy else block_indices[rows]
                repeats = 1 if own[stop - 1] >= size else 0  # Only a rank's last position can be past the end.
                yield Job(indices, keys[rows], repeats=repeats)

    def _keys(self, positions: Any, seed: int, shard: Shard, epoch: int) -> np.ndarray:
        """Return the keys of the samples at these positions of an epoch."""
        # Ranks with a sequence each would otherwise share their positions, and so their augmentations.
        owner = (shard.rank,) if self.shards_itself() else ()
        return words_at(positions, "sample", seed, self.member, epoch, *owner)

    def _size(self) -> int:
        """Return the length of an epoch's sequence."""
        return self.length

    def _sequence(self, seed: int, epoch: int) -> np.ndarray:
        """Return the indices of an epoch, for all ranks together."""
        return self._arranged(self.length, seed, epoch)

    def _arranged(self, size: int, seed: int, epoch: int) -> np.ndarray:
        """Return the numbers below `size`, shuffled for this epoch if the order shuffles."""
        if self.shuffle:
            return permutation(size, "order", seed, self.member, epoch)
        return np.arange(size)

    def _positions(self, size: int, shard: Shard) -> range:
        """Return this rank's positions in a sequence of `size`.

        Those past the end even out the ranks' shares, and start the sequence again.
        """
        shared = size - shard.start
        if self.drop_last:
            size -= shared % shard.world_size
        elif not self.exactly_once:
            size += -shared % shard.world_size
        return range(shard.start + shard.rank, size, shard.world_size)

    def _edges(self, size: int, shard: Shard) -> list[int]:
        """Return where each of this rank's batches starts among its positions, and where the last ends."""
        mine = len(self._positions(size, shard))
        most = len(self._positions(size, shard._replace(rank=0))) if shard.rank else mine
        if self.drop_last:
            return list(range(0, mine + 1, self.batch_size))
        edges = [*range(0, mine, self.batch_size), mine]
        if 0 < mine < most and mine % self.batch_size == 0 and self.batch_size > 1:
            edges.insert(-1, mine - 1)  # One sample short would be one step short, so the last batch becomes two.
        return edges


class _LazySequence:
    """An iterator of known length, as a sequence. It is read no further than it is indexed."""

    def __init__(self, items: Iterator[Any], length: int) -> None:
        # The first item is read now: a mixing sampler draws its seed then, while torch's generator is seeded for it.
        self._known = list(itertools.islice(items, 1))
        self._rest = items
        self._length = length

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, position: int) -> Any:
        missing = position + 1 - len(self._known)
        if missing > 0:
            self._known.extend(itertools.islice(self._rest, missing))
        return self._known[position]

    def take(self, positions: np.ndarray, mode: str) -> np.ndarray:
        """Return the items at `positions`, as `ndarray.take` does with the mode "wrap"."""
        return np.array([self[position % self._length] for position in positions.tolist()])


@dataclasses.dataclass(frozen=True, kw_only=True)
class SamplerOrder(Order):
    """The order in which a user's sampler gives its indices."""

    sampler: Any

    def settings(self) -> dict[str, Any]:
        settings = super().settings()
        settings["sampler"] = type(self.sampler).__name__
        settings["sampler_length"] = len(self.sampler) if hasattr(self.sampler, "__len__") else None
        if isinstance(self.sampler, SeededSampler):
            settings |= self.sampler._settings()
        return settings

    @property
    def is_random(self) -> bool:
        return True

    def why_fixed(self) -> str | None:
        if any(hasattr(sampler, "num_replicas") for sampler in self._samplers()):
            return "its sampler takes each rank's share by itself"
        if not hasattr(self.sampler, "__len__"):
            return "its sampler has no length"
        return None

    def _size(self) -> int:
        return len(self.sampler)

    def _positions(self, size: int, shard: Shard) -> range:
        if self.shards_itself():
            return range(size)
        return super()._positions(size, shard)

    def jobs(self, seed: int, shard: Shard, epoch: int, step: int) -> Iterator[Job]:
        items = self._items(seed, shard, epoch)
        sequence = items if isinstance(items, _LazySequence) else self._checked(items)
        yield from self._batches(sequence, seed, shard, epoch, step)

    def _samplers(self) -> tuple[Any, Any]:
        return self.sampler, getattr(self.sampler, "sampler", None)  # torch's BatchSampler wraps another.

    def shards_itself(self) -> bool:
        return any(getattr(sampler, "num_replicas", 1) > 1 for sampler in self._samplers())

    def _items(self, seed: int, shard: Shard, epoch: int) -> Any:
        """Return the sampler's items for an epoch."""
        may_be_shared = shard.world_size > 1 or shard.start > 0  # Several ranks may have begun this epoch.
        if may_be_shared and not self.shards_itself():
            # Ranks that share out one sequence must all draw the same one, whichever global generator it comes from.
            with watched("sampler", seed, epoch, globals_too=True):
                return self._read(seed, epoch)

        before = global_states()
        items = self._read(seed, epoch)
        if global_states() != before:
            warnings.warn(
                "The sampler draws from a global generator that the loader does not seed, so its order does not "
                "follow the loader's seed or resume from a checkpoint. Draw from torch's, in its __iter__.",
                stacklevel=2,
            )
        return items

    def _read(self, seed: int, epoch: int) -> Any:
        """Read the sampler into a list or, if it is one of ours, lazily."""
        for sampler in self._samplers():
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)

        # torch's samplers draw from its global generator. Seeded, they repeat on every rank and after a restart.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(random_words(1, "sampler", seed, epoch).item())
            if isinstance(self.sampler, SeededSampler) and self.sampler._is_lazy_within(self.length):
                return _LazySequence(iter(self.sampler), len(self.sampler))
            if hasattr(self.sampler, "__len__"):
                return list(iter(self.sampler))
            limit = _MOST_ITEMS_WITHOUT_LENGTH
            items = list(itertools.islice(self.sampler, limit + 1))
        if len(items) > limit:
            raise LimitError(f"The sampler gave over {limit:,} items, the limit without a __len__. Is it endless?")
        return items

    def _checked(self, indices: Iterable[int]) -> np.ndarray:
        """Return the indices as an array, with negative ones counted from the end. Raise if one is out of range."""
        array = np.fromiter(map(operator.index, indices), np.int64)
        outside = array[(array < -self.length) | (array >= self.length)]
        if len(outside) > 0:
            raise IndexError(f"The sampler gave index {outside[0]}, but the pipe has {self.length:,} samples.")
        return array % max(self.length, 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class BatchSamplerOrder(SamplerOrder):
    """The order of a user's batch sampler. Ranks take its batches whole, in turn."""

    def why_fixed(self) -> str:
        return "its batch sampler decides the batches"

    def count(self, shard: Shard) -> int:
        return len(self._positions(len(self.sampler), shard))

    def sample_count(self, seed: int, shard: Shard, epoch: int) -> int:
        return sum(len(job.indices) for job in self.jobs(seed, shard, epoch, 0))

    def jobs(self, seed: int, shard: Shard, epoch: int, step: int) -> Iterator[Job]:
        batches = self._items(seed, shard, epoch)
        # Where each batch starts in the epoch's sequence, and where the last ends. The keys go by those positions.
        starts = _LazySequence(itertools.accumulate(map(len, batches), initial=0), len(batches) + 1)
        for number in self._positions(len(batches), shard)[step:]:
            laps, which = divmod(number, len(batches))
            indices = self._checked(batches[which]).tolist()
            if not indices:
                raise ValueError("The batch sampler gave an empty batch.")
            first = starts[which]
            repeats = 0
            if laps > 0:  # The batch comes again, only to even out the ranks.
                first += laps * starts[len(batches)]
                repeats = len(indices)
            keys = self._keys(first + np.arange(len(indices)), seed, shard, epoch)
            yield Job(indices, keys, repeats=repeats)
