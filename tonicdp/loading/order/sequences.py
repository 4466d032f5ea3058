"""An order in which each row of a batch follows one sequence, as a recurrent model needs."""

import dataclasses
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import numpy as np

from tonicdp._base.random import random_words, words_at
from tonicdp.batch import run_indices
from tonicdp.loading.order.epochs import Job, Order, Shard
from tonicdp.pipes.ops.clips import sequence_starts

#: The first index of the sequence of a row that is only padding.
_NO_SEQUENCE = -1


@dataclasses.dataclass(frozen=True, kw_only=True)
class SequentialOrder(Order):
    """The order of `sequential=True`.

    The sequences are laid end to end, and that line is cut into one stretch for each row of each rank.
    """

    #: The index at which each sequence starts.
    starts: np.ndarray
    #: How many further rows each batch has, and the samples that they are drawn from.
    random_rows: int = 0
    candidates: np.ndarray | None = None

    def settings(self) -> dict[str, Any]:
        settings = super().settings()
        settings["starts"] = len(self.starts)
        del settings["candidates"]
        if self.random_rows == 0:
            del settings["random_rows"]
        return settings

    @property
    def is_random(self) -> bool:
        return self.shuffle or self.random_rows > 0

    def why_fixed(self) -> str:
        return "it is sequential, so each row is in the middle of a sequence of its own"

    def resized(self, length: int) -> NoReturn:
        self._refuse_length(length, "the sequences were found among those")

    @property
    def _streaming_rows(self) -> int:
        """The number of rows of a batch that follow a sequence."""
        return self.batch_size - self.random_rows

    @property
    def _lengths(self) -> np.ndarray:
        """The length of each sequence."""
        return np.diff(self.starts, append=self.length)

    def as_saved(self, state: Any, pipe: Any) -> "SequentialOrder":
        """Migrate a checkpoint of release 0.1.0: return the order with the gaps that it was made with."""
        saved = state.get("starts") if isinstance(state, Mapping) else None
        if saved is None or saved == len(self.starts):
            return self
        starts = sequence_starts(pipe, pooled=True)
        if saved != len(starts):
            return self
        warnings.warn(
            "This checkpoint is from tonicdp 0.1.0, which found gaps by the usual step of all sequences together. "
            "The run keeps those gaps. To find each sequence's own gaps, call set_epoch() on a new loader instead.",
            stacklevel=3,
        )
        return dataclasses.replace(self, starts=starts)

    def count(self, shard: Shard) -> int:
        _, sizes = self._rows(shard)
        return int(sizes.max(initial=0))

    def sample_count(self, seed: int, shard: Shard, epoch: int) -> int:
        return sum(len(job.indices) for job in self.jobs(seed, shard, epoch, 0))

    def jobs(self, seed: int, shard: Shard, epoch: int, step: int) -> Iterator[Job]:
        for number, job in enumerate(self._streamed(seed, shard, epoch, step), start=step):
            if self.random_rows > 0:
                job = self._with_random_rows(job, key=(seed, 0, epoch, number, shard.rank))
            yield job

    def _with_random_rows(self, job: Job, key: tuple[int, ...]) -> Job:
        """Append the random rows to a job. Each of them begins a sequence of its own."""
        if self.candidates is None or job.sequences is None or job.begins is None:
            return job
        choices = random_words(self.random_rows, "random rows", *key) % np.uint64(len(self.candidates))
        keys = words_at(np.arange(self.random_rows), "random row", *key)
        return job._replace(
            indices=[*job.indices, *self.candidates[choices].tolist()],
            keys=np.concatenate([job.keys, keys]),
            sequences=np.concatenate([job.sequences, keys]),
            begins=job.begins + [True] * self.random_rows,
        )

    def _streamed(self, seed: int, shard: Shard, epoch: int, step: int) -> Iterator[Job]:
        """Yield the jobs of the rows that follow a sequence."""
        order = self._arranged(len(self.starts), seed, epoch)
        lengths = self._lengths[order]
        line = run_indices(self.starts[order], lengths)
        begins = np.repeat(np.cumsum(lengths) - lengths, lengths)  # Where each place's sequence begins in the line.
        firsts, sizes = self._rows(shard)
        for number in range(step, self.count(shard)):
            row_starts = firsts[sizes > number]
            positions = row_starts + number
            laps, places = np.divmod(positions, self.length)
            # A row's run of one sequence began with that sequence, or with the row if that was later.
            run_starts = np.maximum(begins[places] + laps * self.length, row_starts)
            yield Job(
                indices=line[places].tolist(),
                keys=self._keys(positions, seed, shard, epoch),
                sequences=words_at(run_starts, "sequence", seed, epoch),
                begins=(run_starts == positions).tolist(),
                repeats=int(np.count_nonzero(laps)),
            )

    def _rows(self, shard: Shard) -> tuple[np.ndarray, np.ndarray]:
        """Return where each of this rank's rows starts in the line, and its length. Longer rows come first."""
        count = self._streaming_rows * shard.world_size
        size = self.length
        if self.drop_last:
            size -= size % count
        if not self.exactly_once:
            size += -size % shard.world_size

        shortest, longer_rows = divmod(size, count)
        sizes = np.full(count, shortest)
        sizes[:longer_rows] += 1
        starts = np.cumsum(sizes) - sizes
        mine = slice(shard.rank, None, shard.world_size)
        return starts[mine], sizes[mine]


@dataclasses.dataclass(frozen=True, kw_only=True)
class WholeOrder(SequentialOrder):
    """The order of `sequential="whole"`, which cuts no sequence.

    The sequences are dealt to the rows of all ranks, longest first, back and forth.
    """

    #: Whether the samples are clips, with which a row that has finished can be padded.
    pads: bool

    def as_saved(self, state: Any, pipe: Any) -> "WholeOrder":
        """Return this order, whose checkpoints need no migration."""
        return self

    def count(self, shard: Shard) -> int:
        totals = [int(self._lengths[row].sum()) for row in self._dealt(shard.world_size)]
        if self.drop_last:
            return min(totals)
        if self.exactly_once and not self.pads:
            return max(totals[shard.rank :: shard.world_size])
        return max(totals)

    def _streamed(self, seed: int, shard: Shard, epoch: int, step: int) -> Iterator[Job]:
        rows = self._row_contents(seed, shard, epoch)
        for number in range(step, self.count(shard)):
            indices = []
            firsts = []
            for row_indices, row_firsts in rows:
                if number < len(row_indices):
                    indices.append(int(row_indices[number]))
                    firsts.append(int(row_firsts[number]))

            padding = range(0)
            repeats = 0
            if self.pads:
                # Longer rows come first, so those that have finished are the last. They get sample 0, emptied.
                padding = range(len(indices), len(rows))
                indices += [0] * len(padding)
                firsts += [_NO_SEQUENCE] * len(padding)
            elif not indices:
                # A rank must not run out before the others, so it repeats sample 0.
                indices = [0]
                firsts = [0]
                repeats = 1

            yield Job(
                indices=indices,
                keys=self._keys(indices, seed, shard, epoch),
                sequences=words_at(firsts, "sequence", seed, epoch),
                begins=[index == first for index, first in zip(indices, firsts, strict=True)],
                repeats=repeats,
                padding=padding,
            )

    def _row_contents(self, seed: int, shard: Shard, epoch: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return, for each of this rank's rows, its samples' indices and the first index of each one's sequence."""
        turns = np.argsort(self._arranged(len(self.starts), seed, epoch))
        rows = []
        for dealt in self._dealt(shard.world_size)[shard.rank :: shard.world_size]:
            sequences = dealt[np.argsort(turns[dealt])]
            starts = self.starts[sequences]
            lengths = self._lengths[sequences]
            rows.append((run_indices(starts, lengths), starts.repeat(lengths)))
        return rows

    def _dealt(self, world_size: int) -> list[np.ndarray]:
        """Return the numbers of the sequences of each row of all ranks, from the longest row on."""
        count = self._streaming_rows * world_size
        lengths = self._lengths
        longest_first = np.argsort(-lengths, kind="stable")
        laps, places = np.divmod(np.arange(len(longest_first)), count)
        owners = np.where(laps % 2 == 1, count - 1 - places, places)
        rows = [longest_first[owners == row] for row in range(count)]
        return sorted(rows, key=lambda sequences: -lengths[sequences].sum())
