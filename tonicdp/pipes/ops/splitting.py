"""Cutting a pipe into disjoint parts."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tonicdp._base import checks
from tonicdp._base.random import permutation
from tonicdp.pipes.ops.selection import Selection
from tonicdp.pipes.pipe import Pipe


class Split(Selection):
    """One part of `Pipe.split`.

    Args:
        source: The pipe to read from.
        fractions: The share of the samples in each part.
        part: This part's place in `fractions`.
        seed: Decides which sample goes where.
        stratify: Give each part the same mix of classes.
        shuffle: Draw the parts at random, rather than in order.
        by: A column of `metadata`. Samples with the same value stay in one part.
    """

    is_shuffled = True
    by: str | None = None
    #: Whether the samples' groups, which `by` did not ask for, decided the parts.
    _is_grouped = False

    def __init__(
        self,
        source: Pipe,
        fractions: Sequence[float],
        part: int,
        seed: int,
        stratify: bool,
        shuffle: bool = True,
        by: str | None = None,
    ) -> None:
        self.fractions = tuple(checks.number("A fraction", share, minimum=0, maximum=1) for share in fractions)
        if not math.isclose(sum(self.fractions), 1, abs_tol=1e-6):
            raise ValueError(f"The fractions must add up to 1, as (0.9, 0.1) do, not {self.fractions}.")
        self.part = part
        self.seed = checks.seed(seed)
        self.stratify, self.is_shuffled, self.by = stratify, bool(shuffle), by
        if seed and not shuffle:
            raise ValueError("With shuffle=False nothing is drawn, so a seed has no effect. Leave one of them out.")
        super().__init__(source)

    def _choose(self) -> np.ndarray:
        if self.by is not None:
            return self._choose_groups(self.by)
        order = permutation(len(self.source), "split", self.seed) if self.is_shuffled else np.arange(len(self.source))
        labels = np.zeros(len(order), np.int64)
        if self.stratify:
            labels = self._class_numbers()
            order = order[np.argsort(labels[order], kind="stable")]
        if not self.is_shuffled:
            return order[np.repeat(*_cut_in_order(np.bincount(labels), self.fractions)) == self.part]
        shares = np.array(self.fractions) / sum(self.fractions)
        parts = np.repeat(*_allot(np.bincount(labels), shares))
        return np.sort(order[parts == self.part])

    def _class_numbers(self) -> np.ndarray:
        targets = self.source.targets
        try:
            return np.unique(targets, return_inverse=True, axis=0)[1].reshape(-1)
        except TypeError as error:
            raise TypeError(
                f"stratify needs labels, and the first target is a {type(targets[0]).__name__}. Map the targets to "
                "labels first, or leave out stratify."
            ) from error

    def _choose_groups(self, by: str) -> np.ndarray:
        metadata, shares = self.source.metadata, np.array(self.fractions) / sum(self.fractions)
        if not isinstance(by, str) or by not in metadata:
            raise ValueError(
                f"by={by!r} is no column of the pipe's metadata. Its columns are {list(metadata)}. Name one of them. "
                "To make columns from the names of your own files, open them with datasets.Recordings."
            )
        _, firsts, groups = np.unique(metadata[by], return_index=True, return_inverse=True)
        if len(firsts) < np.count_nonzero(shares):
            raise ValueError(f"The column {by!r} has {len(firsts)} values, too few for the parts. Split by another.")
        if self.stratify and not self.is_shuffled:
            raise ValueError("by= with stratify=True has to reorder the groups. Leave out shuffle=False or stratify.")
        labels = self._class_numbers() if self.stratify else groups * 0
        counts = np.zeros((len(firsts), labels.max() + 1), np.int64)
        np.add.at(counts, (groups, labels), 1)
        order = permutation(len(firsts), "split", self.seed) if self.is_shuffled else np.argsort(firsts)
        return np.flatnonzero(np.isin(groups, order[_deal(counts[order], shares, not self.is_shuffled) == self.part]))

    def _describe(self) -> str:
        way = f"seed={self.seed}" if self.is_shuffled else "in order"
        return f"Split(part {self.part} of {self.fractions}, {way}{f', by={self.by!r}' if self.by else ''})"


def is_grouped_split(pipe: Any) -> bool:
    """Whether the chain has a split that groups decide. In release 0.2.0, the same call gave other parts."""
    if isinstance(pipe, Split) and pipe._is_grouped:
        return True
    if not isinstance(pipe, torch.utils.data.Dataset):
        return False
    # Our stages, torch's wrappers and compat's classes keep what they read under these names.
    held = [vars(pipe).get(name) for name in ("source", "dataset", "datasets", "datapipe", "datapipes", "pipe")]
    sources = [source for each in held for source in (each if isinstance(each, list | tuple) else [each])]
    return any(map(is_grouped_split, sources))


def _cut_in_order(group_sizes: np.ndarray, fractions: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """As `_allot`, by SpikingJelly's rule: a part ends at its float product, rounded up."""
    sizes = group_sizes[:, None]
    ends = np.minimum(np.ceil(sizes * [math.fsum(fractions[: part + 1]) for part in range(len(fractions) - 1)]), sizes)
    counts = np.diff(ends.astype(np.int64), prepend=0, append=sizes)
    return np.tile(np.arange(len(fractions)), len(group_sizes)), counts.reshape(-1)


def _allot(group_sizes: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Runs of part numbers and their lengths, group after group.

    Each part gets its share of each group to within one sample. The samples left over by rounding down
    go to the parts that are furthest behind, so that the totals stay true as well.
    """
    counts = np.zeros((len(group_sizes), len(shares)), np.int64)
    behind = np.zeros(len(shares))
    for row, size in zip(counts, group_sizes, strict=True):
        row[:] = np.floor(size * shares + 1e-9)
        behind += (rounded_off := size * shares - row)
        lucky = np.argsort(np.where(rounded_off > 1e-9, -behind, np.inf), kind="stable")[: size - row.sum()]
        row[lucky] += 1
        behind[lucky] -= 1
    return np.tile(np.arange(len(shares)), len(group_sizes)), counts.reshape(-1)


def _deal(counts: np.ndarray, shares: np.ndarray, in_order: bool) -> np.ndarray:
    """The part of each group, given a row for each with its number of samples in each class.

    Each goes to the part that lacks the most of what it has or, in order, to the part in which its middle lies.
    """
    sizes, wanted = counts.sum(1), np.flatnonzero(shares)
    if in_order:
        parts = np.cumsum(shares)[:-1].searchsorted((sizes.cumsum() - sizes / 2) / sizes.sum())
    else:
        lacking, parts = shares[:, None] * counts.sum(0), np.zeros(len(counts), np.int64)
        for group in np.argsort(
            -(sizes // max(sizes.sum() * shares[wanted].min(), 1)), kind="stable"
        ):  # Huge ones first.
            parts[group] = wanted[(lacking[wanted] @ counts[group]).argmax()]
            lacking[parts[group]] -= counts[group]
    for empty in np.setdiff1d(wanted, parts):
        parts[np.flatnonzero(parts == np.bincount(parts).argmax())[-1]] = empty
    return parts
