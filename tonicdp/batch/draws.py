"""The random generators of several samples."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tonicdp._base.memory import scratch
from tonicdp._base.random import Key, current, generator, rng, seed_bytes
from tonicdp._kernels import pcg


class Draws:
    """A random generator for each sample. In a loader it is the sample's own, and elsewhere all share `rng()`.

    `counts` is how many numbers each sample draws: one number for all, or an array. They come back end to end.

    Args:
        count: The number of samples.
    """

    #: Whether the samples share a generator, so that the order in which they draw matters.
    is_shared = True

    def __init__(self, count: int = 1) -> None:
        self._count = count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, rows: np.ndarray | slice) -> "Draws":
        """Some of the samples' generators. Drawing from them moves them here too."""
        return Draws(len(np.arange(self._count)[rows]))

    def afresh(self) -> "Draws":
        """The same generators before their first draw, as far as they can be put back."""
        return self

    def of_sequence(self, purpose: str) -> "Draws":
        """Generators that are the same for all the windows that a sequential loader's row takes from one sequence."""
        return self if current.sequence is None else KeyedDraws([("sequence", purpose, *current.sequence)] * len(self))

    def random(self, counts: np.ndarray | int = 1) -> np.ndarray:
        """Floats from 0 to below 1."""
        return rng().random(self._count * counts if isinstance(counts, int) else self._each(counts).sum())

    def choose(self, offsets: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """A mask over runs that lie end to end, which marks `counts` items of each at random."""
        mask, unused = np.empty(offsets[-1], bool), np.zeros(self._count, np.int64)
        pcg.choose(np.zeros((1, 6), np.uint64), unused, rng().random(len(mask)), offsets, counts, mask)
        return mask

    def uniform(self, low: float = 0, high: float = 1, counts: np.ndarray | int = 1) -> np.ndarray:
        """Floats from `low` to below `high`."""
        return low + (high - low) * self.random(counts)

    def integers(self, sizes: np.ndarray | int, counts: np.ndarray | int = 1) -> np.ndarray:
        """Whole numbers from 0 to below each sample's size."""
        pairs = self._each(sizes, 1).tolist(), self._each(counts).tolist()
        return np.concatenate(self.each(lambda size, count: rng().integers(size, size=count), *pairs))

    def normal(self, counts: np.ndarray | int = 1, dtype: Any = np.float64) -> np.ndarray:
        """Floats with a mean of 0 and a deviation of 1."""
        counts = self._each(counts)
        values, ends = scratch.empty(counts.sum(), dtype), counts.cumsum().tolist()
        self.each(
            lambda count, end: rng().standard_normal(None, dtype, values[end - count : end]), counts.tolist(), ends
        )
        return values

    def each(self, function: Callable[..., Any], *columns: Sequence[Any]) -> list[Any]:
        """`map(function, *columns)`, while `rng()` is each sample's generator in turn."""
        return [function(*items) for items in zip(*columns, strict=True)]

    def refusing_rng(self) -> contextlib.AbstractContextManager[None]:
        """While a step has many samples at once, `rng()` is no sample's generator, so it is refused."""
        return contextlib.nullcontext() if self.is_shared else _without_rng()

    def _each(self, numbers: Any, least: int = 0) -> np.ndarray:
        """Kernels trust what this has checked."""
        numbers = np.asarray(numbers)
        if numbers.dtype.kind not in "biu" or numbers.shape not in ((), (self._count,)) or (numbers < least).any():
            raise ValueError(
                f"Expected a whole number from {least}, or one for each of {len(self)} samples: {numbers}."
            )
        return np.full(self._count, numbers, np.int64)


class KeyedDraws(Draws):
    """Each sample's generator is that of its key. They are rows of a table, from which kernels draw."""

    is_shared = False

    def __init__(self, keys: Sequence[Key], sequences: Sequence[Key] | None = None) -> None:
        self._keys, self._sequences, self._rows = keys, sequences, np.arange(len(keys))
        self._count = len(keys)
        self._table: list[np.ndarray] = []  # Seeded at the first draw, and shared with every selection.

    def __getitem__(self, rows: np.ndarray | slice) -> "KeyedDraws":
        chosen = object.__new__(KeyedDraws)
        vars(chosen).update(vars(self), _rows=(own := np.ascontiguousarray(self._rows[rows])), _count=len(own))
        return chosen

    def afresh(self) -> "KeyedDraws":
        rows = self._rows.tolist()
        return KeyedDraws([self._keys[row] for row in rows], self._sequences and [self._sequences[row] for row in rows])

    def of_sequence(self, purpose: str) -> Draws:
        if self._sequences is None:
            return self
        return KeyedDraws([("sequence", purpose, *self._sequences[row]) for row in self._rows.tolist()])

    def _states(self) -> np.ndarray:
        current.was_asked = current.has_augmented = True
        if not self._table:
            words = np.frombuffer(b"".join([seed_bytes(key, 32) for key in self._keys]), "<u8")
            self._table.append(pcg.seed(words.reshape(-1, 4)))
        return self._table[0]

    def random(self, counts: np.ndarray | int = 1) -> np.ndarray:
        counts = counts if isinstance(counts, int) else self._each(counts)
        values = np.empty(self._count * counts) if isinstance(counts, int) else scratch.empty(counts.sum(), np.float64)
        pcg.uniforms(self._states(), self._rows, self._rows[:0] if isinstance(counts, int) else counts, values)
        return values

    def choose(self, offsets: np.ndarray, counts: np.ndarray) -> np.ndarray:
        pcg.choose(self._states(), self._rows, None, offsets, counts, mask := np.empty(offsets[-1], bool))
        return mask

    def integers(self, sizes: np.ndarray | int, counts: np.ndarray | int = 1) -> np.ndarray:
        values = scratch.empty((counts := self._each(counts)).sum(), np.int64)
        pcg.integers(self._states(), self._rows, counts, self._each(sizes, 1), values)
        return values

    def each(self, function: Callable[..., Any], *columns: Sequence[Any]) -> list[Any]:
        """A sample's state is lent to a generator of NumPy's only if `rng()` is called."""
        results, outer = [], (current.source, current.sequence)

        def lend() -> np.random.Generator:
            high, low, add_high, add_low, has_half, half = self._states()[row].tolist()
            state = {"state": high << 64 | low, "inc": add_high << 64 | add_low}
            borrower = generator()
            borrower.bit_generator.state = _STATE | {"state": state, "has_uint32": has_half, "uinteger": half}
            return borrower

        try:
            for row, *items in zip(self._rows.tolist(), *columns, strict=True):
                current.source, current.sequence = lend, self._sequences[row] if self._sequences else None
                results.append(function(*items))
                if current.source is not lend:
                    lent, own = current.source.bit_generator.state, self._table[0][row]
                    own[0], own[1] = divmod(lent["state"]["state"], 2**64)
                    own[4], own[5] = lent["has_uint32"], lent["uinteger"]
        finally:
            current.source, current.sequence = outer
        return results


_STATE = {"bit_generator": "PCG64"}


def _refuse() -> None:
    raise RuntimeError(
        "This step is handed many samples at once, so tonicdp.rng() would be none's own. Draw from its `draws`, which "
        "has each sample's generator. Within draws.each(function, ...), rng() is each of them in turn."
    )


@contextlib.contextmanager
def _without_rng() -> Iterator[None]:
    outer, current.source = current.source, _refuse
    try:
        yield
    finally:
        current.source = outer
