"""Pipes that choose and order samples by index."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp._base.random import permutation
from tonicdp.errors import in_sample
from tonicdp.pipes.columns import assignable, plain, read_only
from tonicdp.pipes.pipe import Pipe, Through, chain_text, facts_of, function_text, groups_of
from tonicdp.pipes.probing import has_random_targets, item_varies, refuse_augmented
from tonicdp.transforms.facts import Facts


class Selection(Pipe):
    """Base class of the pipes that give the samples of `source` at `indices`, which `_choose` works out."""

    indices: np.ndarray

    def __init__(self, source: Pipe) -> None:
        self.source = source
        self._rebuild()

    def _choose(self) -> np.ndarray:
        """Return the index in `source` of each sample."""
        raise NotImplementedError

    def _rebuild(self) -> None:
        self.indices = read_only(self._choose())

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Any:
        return self.source[self.indices.item(self._position(index))]

    @assignable
    def targets(self) -> np.ndarray:
        return read_only(self.source.targets[self.indices])

    @assignable
    def metadata(self) -> Mapping[str, np.ndarray]:
        return {name: column[self.indices] for name, column in self.source.metadata.items()}

    def _stage_facts(self) -> Facts:
        facts = facts_of(self.source)
        if facts.groups is None:  # The indices may repeat.
            facts = facts.but(groups=lambda: groups_of(self.source))
        return facts.at(self.indices)

    def sample_name(self, index: int) -> str:
        return self.source.sample_name(self.indices.item(index))

    def _through(self) -> Through:
        return Through(self.indices)


class Subset(Selection):
    """The samples at some indices. See `Pipe.subset`.

    Args:
        source: The pipe to read from.
        indices: Indices, a slice or a boolean mask.
    """

    def __init__(self, source: Pipe, indices: Iterable[int] | slice) -> None:
        self._wanted = indices if isinstance(indices, slice) else np.array(_listed(indices))
        super().__init__(source)

    def _choose(self) -> np.ndarray:
        wanted = self._wanted
        length = len(self.source)
        if isinstance(wanted, slice):
            return np.arange(length)[wanted]
        if wanted.ndim != 1 or (len(wanted) > 0 and wanted.dtype.kind not in "biu"):
            raise TypeError(f"subset takes a flat sequence of integers, not {wanted.dtype} of shape {wanted.shape}.")
        if wanted.dtype == bool:
            if len(wanted) != length:
                raise IndexError(f"A mask of {len(wanted):,} does not fit a pipe of {length:,} samples.")
            return np.flatnonzero(wanted)
        outside = wanted[(wanted < -length) | (wanted >= length)]
        if len(outside) > 0:
            raise IndexError(f"Index {outside[0]} is out of range for a pipe of {length:,} samples.")
        return wanted.astype(np.int64) % max(length, 1)  # Negative indices count from the end.


def _listed(indices: Any) -> Any:
    """Return an array, a tensor or any iterable as a list of Python's numbers."""
    return indices.tolist() if hasattr(indices, "tolist") else list(indices)


class Filter(Selection):
    """The samples for which a function is true. See `Pipe.filter`.

    Args:
        source: The pipe to read from.
        fn: Says whether to keep a sample.
        input_col: Give `fn` only this item of the sample; 1 is the target.
    """

    def __init__(self, source: Pipe, fn: Callable[[Any], Any], input_col: int | str | None = None) -> None:
        self._fn: Callable[[Any], Any] | None = fn
        self.input_col = input_col
        self._text = function_text(fn, input_col)
        super().__init__(source)

    def _choose(self) -> np.ndarray:
        if self._fn is None:
            raise ValueError("A filter loses its function in pickling. Edit the chain before it is pickled.")
        self._refuse_random_input()
        if self.input_col == 1:
            values = plain(self.source.targets)
        elif self.input_col is None:
            values = iter(self.source)
        else:
            values = (sample[self.input_col] for sample in self.source)
        kept = []
        for index, value in enumerate(values):
            try:
                kept.append(bool(self._fn(value)))
            except Exception as error:
                raise in_sample(error, self.source.sample_name(index)) from error
        return np.flatnonzero(kept)

    def _refuse_random_input(self) -> None:
        remedy = "A sample would be kept for one draw, and then read with others. Filter first, and then augment."
        if not isinstance(self.input_col, int) or self.input_col < 1:
            refuse_augmented(self.source, "filter", remedy, input_too=True)
            return
        # The data may be augmented, as long as the item that decides is not.
        is_random = has_random_targets(self.source) if self.input_col == 1 else item_varies(self.source, self.input_col)
        if is_random:
            raise ValueError(
                f"The chain before filter changes item {self.input_col} of a sample at random. {remedy} "
                f"The chain is {chain_text(self.source)}"
            )

    def __getstate__(self) -> Any:
        # The function has done its work, and a lambda would stop the pipe from reaching a worker.
        return super().__getstate__() | {"_fn": None}

    def _describe(self) -> str:
        return f"Filter({self._text})"


class Shuffler(Selection):
    """The samples in one fixed random order. See `Pipe.shuffle`.

    Args:
        source: The pipe to read from.
        seed: Decides the one order.
    """

    def __init__(self, source: Pipe, seed: int) -> None:
        self.seed = checks.seed(seed)
        super().__init__(source)

    def _choose(self) -> np.ndarray:
        return permutation(len(self.source), "shuffle", self.seed)

    def _describe(self) -> str:
        return f"Shuffler(seed={self.seed})"
