"""Cutting a pipe into disjoint parts."""

import copy
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from tonicdp._base import checks
from tonicdp._base.random import permutation
from tonicdp.pipes.augmenting import refuse_augmented
from tonicdp.pipes.columns import read_only
from tonicdp.pipes.groups import WHOLE, connected, kept_together, numbered, recordings_in, sharing_events
from tonicdp.pipes.ops.selection import Selection
from tonicdp.pipes.ops.sharing_out import allot, cut_in_order, cut_in_time, deal, deal_in_order
from tonicdp.pipes.pipe import Pipe, groups_of
from tonicdp.pipes.probing import class_labels, may_vary

_BY_SAMPLE = 'To ignore the groups, pass by="sample" (split_by="sample" to DataModule).'


class _Division(NamedTuple):
    """All the parts of one split."""

    indices: list[np.ndarray]
    #: Whether groups that `by` did not name decided them.
    is_grouped: bool = False


class Split(Selection):
    """One part of `Pipe.split`.

    Args:
        source: The pipe to read from.
        fractions: The share of the samples in each part.
        part: This part's place in `fractions`.
        seed: Decides which sample goes where.
        stratify: Give each part the same mix of classes.
        shuffle: Draw the parts at random, rather than in order.
        by: A column of `metadata`, whose values each stay in one part, or `"sample"`. By default the pipe's groups do.
    """

    is_shuffled = True
    by: str | None = None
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
        self._set_arguments(source, fractions, seed, stratify, shuffle, by)
        self.part = part
        self._rebuild()

    @classmethod
    def _all_parts(cls, *arguments: Any) -> tuple[Self, ...]:
        """A split for each fraction, from one division of the samples. It takes the arguments of `_set_arguments`."""
        template = cls.__new__(cls)
        template._set_arguments(*arguments)
        division = template._divide()
        parts = tuple(copy.copy(template) for _ in template.fractions)
        for number, part in enumerate(parts):
            part.part = number
            part._take(division)
        return parts

    def _set_arguments(
        self, source: Pipe, fractions: Sequence[float], seed: int, stratify: bool, shuffle: bool, by: str | None
    ) -> None:
        self.source = source
        self.fractions = tuple(checks.number("A fraction", share, minimum=0, maximum=1) for share in fractions)
        if not math.isclose(sum(self.fractions), 1, abs_tol=1e-6):
            raise ValueError(f"The fractions must add up to 1, as (0.9, 0.1) do, not {self.fractions}.")
        self.seed = checks.seed(seed)
        self.stratify = stratify
        self.is_shuffled = bool(shuffle)
        self.by = by
        if seed and not shuffle:
            raise ValueError("With shuffle=False nothing is drawn, so a seed has no effect. Leave one of them out.")

    def _rebuild(self) -> None:
        self._take(self._divide())

    def _take(self, division: _Division) -> None:
        self.indices = read_only(division.indices[self.part])
        self._is_grouped = division.is_grouped

    @property
    def _shares(self) -> np.ndarray:
        return np.array(self.fractions) / sum(self.fractions)

    def _divide(self) -> _Division:
        if may_vary(self.source):
            refuse_augmented(
                self.source,
                "split",
                "Every part would be augmented, the test part too. Split first, and then map the augmentation over "
                "the training part, in place of any transform= that augments.",
            )
        if self.by == "sample":
            return self._ignoring_groups()
        return self._by_own_groups() if self.by is None else self._by_column(self.by)

    def _ignoring_groups(self) -> _Division:
        if "sample" in self.source.metadata:
            raise ValueError(
                'by="sample" ignores groups, but the metadata has a column of that name too. Rename the column.'
            )
        return self._by_sample()

    def _by_sample(self) -> _Division:
        length = len(self.source)
        order = permutation(length, "split", self.seed) if self.is_shuffled else np.arange(length)
        labels = self._strata()
        order = order[np.argsort(labels[order], kind="stable")]
        if self.is_shuffled:
            parts = np.empty(length, np.int64)
            parts[order] = allot(np.bincount(labels), self._shares)
            indices = self._indices_of(parts)
        else:
            indices = [order[own] for own in self._indices_of(cut_in_order(np.bincount(labels), self.fractions))]
        self._refuse_empty(indices, f"{length:,} samples", "Pass a larger share.")
        return _Division(indices)

    def _by_own_groups(self) -> _Division:
        groups = groups_of(self.source)
        numbers = kept_together(groups)
        count = numbers.max(initial=-1) + 1
        if count == len(numbers):
            return self._by_sample()
        if count >= np.count_nonzero(self.fractions):
            return _Division(self._whole_groups(numbers), is_grouped=True)
        recordings = recordings_in(groups)
        is_one_recording = len(np.unique(recordings.numbers)) == 1
        if is_one_recording and recordings.spans is not None and not (recordings.spans == WHOLE).all(axis=1).any():
            return _Division(self._in_time(recordings.spans), is_grouped=True)
        raise ValueError(
            f"The {len(numbers):,} samples form {count} group(s), too few for {np.count_nonzero(self.fractions)} "
            "parts. A group is the samples of one recording or, for some datasets, of one person, and stays in one "
            f"part. Ask for fewer parts, or name a column of the metadata as by=. {_BY_SAMPLE}"
        )

    def _by_column(self, by: str) -> _Division:
        metadata = self.source.metadata
        if not isinstance(by, str) or by not in metadata:
            raise ValueError(
                f"by={by!r} is no column of the pipe's metadata. Its columns are {list(metadata)}. Name one of them. "
                "To make columns from the names of your own files, open them with datasets.Recordings."
            )
        values = numbered(metadata[by])
        recordings = recordings_in(groups_of(self.source))
        # The column that `slice` adds numbers the samples that it cut, and several may be of one recording.
        numbers = connected(values, recordings.numbers if by == "recording" else sharing_events(recordings))
        n_values = values.max(initial=-1) + 1
        count = numbers.max(initial=-1) + 1
        if count < np.count_nonzero(self.fractions):
            merged = f" which form {count} group(s) as they share recordings," if count < n_values else ""
            raise ValueError(
                f"The column {by!r} has {n_values} values,{merged} too few for the parts. Split by another, or leave "
                "out by=."
            )
        return _Division(self._whole_groups(numbers), is_grouped=bool(count < n_values))

    def _whole_groups(self, numbers: np.ndarray) -> list[np.ndarray]:
        if self.stratify and not self.is_shuffled:
            raise ValueError(
                "With stratify=True, keeping groups whole has to reorder them. Leave out shuffle=False or stratify. "
                + _BY_SAMPLE
            )
        firsts = np.unique(numbers, return_index=True)[1]
        order = permutation(len(firsts), "split", self.seed) if self.is_shuffled else np.argsort(firsts)
        turns = np.argsort(order)[numbers]
        parts = deal(turns, self._strata(), self._shares) if self.is_shuffled else deal_in_order(turns, self._shares)
        indices = self._indices_of(parts[turns])
        self._refuse_missing_class(indices[0], "Keeping each group whole")
        return indices

    def _in_time(self, spans: np.ndarray) -> list[np.ndarray]:
        indices = self._indices_of(cut_in_time(spans, self._strata(), self._shares))
        self._refuse_empty(
            indices,
            f"one recording's {len(spans):,} samples, cut in time and without those that straddle a cut,",
            f"Pass a larger share, or make shorter samples. {_BY_SAMPLE}",
        )
        self._refuse_missing_class(indices[0], "Cutting the one recording in time")
        return indices

    def _indices_of(self, parts: np.ndarray) -> list[np.ndarray]:
        return [np.flatnonzero(parts == part) for part in range(len(self.fractions))]

    def _strata(self) -> np.ndarray:
        """For each sample, the number of its class if the split is stratified, and otherwise 0."""
        if not self.stratify:
            return np.zeros(len(self.source), np.int64)
        targets = self.source.targets
        try:
            return np.unique(targets, return_inverse=True, axis=0)[1].reshape(-1)
        except TypeError as error:
            raise TypeError(
                f"stratify needs labels, and the first target is a {type(targets[0]).__name__}. Map the targets to "
                "labels first, or leave out stratify."
            ) from error

    def _refuse_empty(self, indices: list[np.ndarray], whole: str, remedy: str) -> None:
        for part, share in enumerate(self.fractions):
            if share and len(indices[part]) == 0:
                raise ValueError(f"A share of {share:g} of {whole} leaves part {part} empty. {remedy}")

    def _refuse_missing_class(self, first_part: np.ndarray, cause: str) -> None:
        labels = class_labels(self.source) if self.fractions[0] else None
        if labels is None:
            return
        classes = self.source.classes
        missing = np.setdiff1d(labels, labels[first_part]).tolist()
        if names := [classes[label] for label in missing if 0 <= label < len(classes)]:
            remedy = "Give it a larger share" if self.stratify else "Pass stratify=True"
            raise ValueError(
                f"{cause} leaves the first part without {len(names)} class(es), such as {names[0]!r}. {remedy}. "
                f"To hold out whole classes on purpose, choose them with filter or subset. {_BY_SAMPLE}"
            )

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
