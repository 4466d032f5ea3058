"""The random generators of several samples."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tonicdp._base.memory import scratch
from tonicdp._base.random import HAS_DRAWN, SEQUENCE, Keys, current, drawing_with, note_draw, word_of
from tonicdp._kernels import randomness
from tonicdp.batch.drawing import for_each, multiples


class Draws:
    """A random generator for each sample, so that a sample's numbers depend on no other in its batch.

    In a loader the generators follow from its seed, and elsewhere from NumPy's global generator.
    `counts` is how many numbers each sample draws: one number for all, or an array. They come back end to end.

    Args:
        count: The number of samples.
    """

    __slots__ = ("_keys", "_rows")

    def __init__(self, count: int = 1) -> None:
        if count == 1 and current.keys is not None:  # It is the sample being loaded, at its next step.
            self._keys = current.keys
            self._rows = np.array([current.row])
            self.begin_step()
        else:
            self._keys = Keys.fresh(count)
            self._rows = np.arange(count)

    @classmethod
    def of(cls, keys: Keys, rows: np.ndarray | None = None) -> "Draws":
        """The generators of these rows of `keys`, or of all."""
        draws = object.__new__(cls)
        draws._keys = keys
        draws._rows = multiples(keys.count, 1) if rows is None else rows
        return draws

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, rows: np.ndarray | slice) -> "Draws":
        """Some of the samples' generators. Drawing from them moves them here too."""
        return Draws.of(self._keys, np.ascontiguousarray(self._rows[rows]))

    def afresh(self) -> "Draws":
        """The same generators before their first draw."""
        return Draws.of(self._keys.afresh(), self._rows)

    def of_sequence(self, purpose: str) -> "Draws":
        """Generators that are the same for all the windows that a sequential loader's row takes from one sequence."""
        if not self._keys.has_sequences:
            return self
        return Draws.of(Keys.of(self._keys.table[self._rows, SEQUENCE] ^ np.uint64(purpose_word(purpose))))

    def random(self, counts: np.ndarray | int = 1) -> np.ndarray:
        """Floats from 0 to below 1."""
        return self._floats(counts, are_normal=False)

    def uniform(self, low: float = 0, high: float = 1, counts: np.ndarray | int = 1) -> np.ndarray:
        """Floats from `low` to below `high`."""
        return low + (high - low) * self.random(counts)

    def normal(self, counts: np.ndarray | int = 1, dtype: Any = np.float64) -> np.ndarray:
        """Floats with a mean of 0 and a deviation of 1."""
        return self._floats(counts, are_normal=True).astype(dtype, copy=False)

    def integers(self, sizes: np.ndarray | int, counts: np.ndarray | int = 1) -> np.ndarray:
        """Whole numbers from 0 to below each sample's size."""
        counts = self._each(counts)
        values = scratch.empty(sum(counts.tolist()), np.int64)
        randomness.fill_integers(*self._for_kernel(), counts, self._each(sizes, 1), values)
        return values

    def choose(self, offsets: np.ndarray, counts: np.ndarray | int) -> np.ndarray:
        """A mask over runs that lie end to end, which marks `counts` items of each at random."""
        offsets = np.asarray(offsets)
        lengths = self._each(offsets[1:] - offsets[:-1])
        mask = np.empty(sum(lengths.tolist()), bool)
        randomness.fill_choices(*self._for_kernel(), lengths, self._each(counts), mask)
        return mask

    def each(self, function: Callable[..., Any], *columns: Sequence[Any]) -> list[Any]:
        """`map(function, *columns)`, while `rng()` is each sample's generator in turn."""
        results = []
        with drawing_with(self._keys):
            for row, *items in zip(self._rows.tolist(), *columns, strict=True):
                current.row = row
                current.generator = None
                results.append(function(*items))
        return results

    def begin_step(self) -> None:
        """Have the next numbers come from each sample's next key. The engine calls it between the steps of a chain."""
        if self._keys.made is not None:
            self._keys.made[self._rows, HAS_DRAWN] = 0

    def lend(self) -> np.ndarray:
        """The samples' rows of `Keys.table`, for compiled steps to draw from. Hand them back with `take_back`."""
        keys = self._keys
        return keys.table if self._rows is multiples(keys.count, 1) else keys.table.take(self._rows, axis=0)

    def take_back(self, table: np.ndarray) -> None:
        if table is not self._keys.made:
            self._keys.table[self._rows] = table

    def _for_kernel(self) -> tuple[np.ndarray, np.ndarray]:
        """Return `Keys.table` and the samples' rows in it, for a kernel that draws with `randomness.generator_of`."""
        note_draw()
        return self._keys.table, self._rows

    def _floats(self, counts: np.ndarray | int, are_normal: bool) -> np.ndarray:
        counts = self._each(counts)
        values = scratch.empty(sum(counts.tolist()), np.float64)
        randomness.fill_floats(*self._for_kernel(), counts, are_normal, values)
        return values

    def _each(self, numbers: Any, least: int = 0) -> np.ndarray:
        """Kernels trust what this has checked."""
        if type(numbers) is int and numbers >= least:
            return for_each(len(self._rows), numbers)
        numbers = np.asarray(numbers)
        if self._are_counts(numbers):
            checked = numbers.astype(np.int64) if numbers.ndim else numbers.astype(np.int64).repeat(len(self))
            if min(checked.tolist(), default=least) >= least:  # For so few, NumPy's calls take longer.
                return checked
        raise ValueError(f"Expected a whole number from {least}, or one for each of {len(self)} samples: {numbers}.")

    def _are_counts(self, numbers: np.ndarray) -> bool:
        return numbers.dtype.kind in "biu" and numbers.shape in ((), (len(self),))


def purpose_word(purpose: str) -> int:
    """What a sequence's key is combined with, so that transforms which differ draw apart. It is never 0."""
    return word_of("sequence", purpose) >> 1 | 1
