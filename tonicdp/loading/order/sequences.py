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


@dataclasses.dataclass(frozen=True, kw_only=True)
class SequentialOrder(Order):
    """The sequences are laid end to end, and that line is cut into one stretch for each row of each rank."""

    starts: np.ndarray
    #: How many further rows each batch has, and the samples that they are drawn from.
    random_rows: int = 0
    candidates: np.ndarray | None = None

    def settings(self) -> dict[str, Any]:
        own = super().settings() | {"starts": len(self.starts)}
        return {name: value for name, value in own.items() if name != "candidates" and (value or name != "random_rows")}

    @property
    def is_random(self) -> bool:
        return self.shuffle or self.random_rows > 0

    def resized(self, length: int) -> NoReturn:
        self._refuse_length(length, "the sequences were found among those")

    @property
    def _streaming_rows(self) -> int:
        return self.batch_size - self.random_rows

    @property
    def _lengths(self) -> np.ndarray:
        return np.diff(self.starts, append=self.length)

    def as_saved(self, state: Any, pipe: Any) -> "SequentialOrder":
        """A checkpoint of release 0.1.0 goes on with the gaps that it was made with."""
        saved = state.get("starts") if isinstance(state, Mapping) else None
        if saved in (None, len(self.starts)) or saved != len(starts := sequence_starts(pipe, pooled=True)):
            return self
        warnings.warn(
            "This checkpoint is from tonicdp 0.1.0, which found gaps by the usual step of all sequences together. "
            "The run keeps those gaps. To find each sequence's own gaps, call set_epoch() on a new loader instead.",
            stacklevel=3,
        )
        return dataclasses.replace(self, starts=starts)

    def count(self, shard: Shard) -> int:
        return int(self._rows(shard)[1].max(initial=0))

    def sample_count(self, seed: int, shard: Shard, epoch: int) -> int:
        return sum(len(job.indices) for job in self.jobs(seed, shard, epoch, 0))

    def jobs(self, seed: int, shard: Shard, epoch: int, step: int) -> Iterator[Job]:
        for number, job in enumerate(self._streamed(seed, shard, epoch, step), step):
            if self.candidates is not None and job.sequences is not None:
                key = seed, 0, epoch, number, shard.rank
                words = random_words(self.random_rows, "random rows", *key) % np.uint64(len(self.candidates))
                keys = words_at(np.arange(self.random_rows), "random row", *key)
                job = job._replace(
                    indices=[*job.indices, *self.candidates[words].tolist()],
                    keys=np.concatenate([job.keys, keys]),
                    sequences=np.concatenate([job.sequences, keys]),
                    begins=[*(job.begins or ()), *[True] * self.random_rows],
                )
            yield job

    def _streamed(self, seed: int, shard: Shard, epoch: int, step: int) -> Iterator[Job]:
        order = self._arranged(len(self.starts), seed, epoch)
        lengths = self._lengths[order]
        line = run_indices(self.starts[order], lengths)
        begins = np.repeat(np.cumsum(lengths) - lengths, lengths)  # Where each place's sequence begins in the line.
        firsts, sizes = self._rows(shard)
        for number in range(step, self.count(shard)):
            row_starts = firsts[sizes > number]
            positions = row_starts + number
            laps, places = np.divmod(positions, self.length)
            runs = np.maximum(begins[places] + laps * self.length, row_starts)
            yield Job(
                line[places].tolist(),
                self._keys(positions, seed, shard, epoch),
                words_at(runs, "sequence", seed, epoch),
                (runs == positions).tolist(),
            )

    def _rows(self, shard: Shard) -> tuple[np.ndarray, np.ndarray]:
        """Where each of this rank's rows starts in the line, and its length. Longer rows come first."""
        count = self._streaming_rows * shard.world_size
        size = self.length - self.length % count if self.drop_last else self.length
        size += 0 if self.exactly_once else -size % shard.world_size
        sizes = size // count + (np.arange(count) < size % count)
        mine = slice(shard.rank, None, shard.world_size)
        return (np.cumsum(sizes) - sizes)[mine], sizes[mine]


@dataclasses.dataclass(frozen=True, kw_only=True)
class WholeOrder(SequentialOrder):
    """No sequence is cut. They are dealt to the rows of all ranks, longest first, back and forth."""

    #: Whether the samples are clips, with which a row that has finished can be padded.
    pads: bool

    def as_saved(self, state: Any, pipe: Any) -> "WholeOrder":
        return self

    def count(self, shard: Shard) -> int:
        totals = [int(self._lengths[row].sum()) for row in self._dealt(shard.world_size)]
        if self.drop_last:
            return min(totals)
        return max(totals[shard.rank :: shard.world_size] if self.exactly_once and not self.pads else totals)

    def _streamed(self, seed: int, shard: Shard, epoch: int, step: int) -> Iterator[Job]:
        turns, rows = np.argsort(self._arranged(len(self.starts), seed, epoch)), []
        for own in self._dealt(shard.world_size)[shard.rank :: shard.world_size]:
            own = own[np.argsort(turns[own])]
            rows.append(
                (run_indices(self.starts[own], self._lengths[own]), self.starts[own].repeat(self._lengths[own]))
            )
        for number in range(step, self.count(shard)):
            live = [(int(indices[number]), int(firsts[number])) for indices, firsts in rows if number < len(indices)]
            # Longer rows come first, so those that have finished are the last.
            filling = len(rows) - len(live) if self.pads else int(not live)
            pairs = [*live, *[(0, -1 if self.pads else 0)] * filling]  # A rank must not run out before the others.
            indices = [index for index, _ in pairs]
            yield Job(
                indices,
                self._keys(indices, seed, shard, epoch),
                words_at([first for _, first in pairs], "sequence", seed, epoch),
                [index == first for index, first in pairs],
                padding=range(len(live), len(pairs) if self.pads else 0),
            )

    def _dealt(self, world_size: int) -> list[np.ndarray]:
        """The sequences of each row, from the longest row on."""
        count, lengths = self._streaming_rows * world_size, self._lengths
        order = np.argsort(-lengths, kind="stable")
        laps, places = np.divmod(np.arange(len(order)), count)
        owners = np.where(laps % 2, count - 1 - places, places)
        return sorted((order[owners == row] for row in range(count)), key=lambda own: -lengths[own].sum())
