"""Cutting a pipe into disjoint parts: `Split` chooses a rule, and the functions after it do the arithmetic.

Programs rely on a seed giving the same parts for ever, so no rule may change its result.
"""

import copy
import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from tonicdp._base import checks
from tonicdp._base.random import permutation
from tonicdp.pipes.columns import read_only
from tonicdp.pipes.groups import WHOLE, connected, count_of, kept_together, numbered, recordings_in, sharing_events
from tonicdp.pipes.ops.selection import Selection
from tonicdp.pipes.pipe import Pipe, groups_of
from tonicdp.pipes.probing import class_labels, may_vary, refuse_augmented

_BY_SAMPLE = 'To ignore the groups, pass by="sample" (split_by="sample" to DataModule).'
# In place of a part's number, for a sample that no part gets.
_LEFT_OUT = -1
# How often the cuts of one recording are moved to make up for the pieces that straddle them.
_MOST_ADJUSTMENTS = 20
# The rounding error up to which a share of some samples counts as a whole number.
_TOLERANCE = 1e-9


class _Division(NamedTuple):
    """All the parts of one split."""

    indices: list[np.ndarray]
    #: Whether groups that `by` did not name decided them.
    is_grouped: bool = False
    #: If one recording was cut in time: the stretch of it that each sample covers.
    spans: np.ndarray | None = None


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

    #: The method of `Pipe` that makes it, for messages.
    _method = "split"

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
    def _all_parts(
        cls,
        source: Pipe,
        fractions: Sequence[float],
        seed: int,
        stratify: bool,
        shuffle: bool,
        by: str | None,
    ) -> tuple[Self, ...]:
        """Return a split for each fraction. The samples are divided only once."""
        template = cls.__new__(cls)
        template._set_arguments(source, fractions, seed, stratify, shuffle, by)
        return template._copies()

    def _copies(self) -> tuple[Self, ...]:
        """Divide the samples, and return a copy of this split for each part."""
        division = self._divide()
        parts = tuple(copy.copy(self) for _ in division.indices)
        for number, part in enumerate(parts):
            part.part = number
            part._adopt(division)
        return parts

    def _set_arguments(
        self, source: Pipe, fractions: Sequence[float], seed: int, stratify: bool, shuffle: bool, by: str | None
    ) -> None:
        _refuse_one_number(fractions)
        self.source = source
        self.fractions = tuple(checks.number("A fraction", share, minimum=0, maximum=1) for share in fractions)
        if not math.isclose(sum(self.fractions), 1, abs_tol=1e-6):
            raise ValueError(f"The fractions must add up to 1, as (0.9, 0.1) do, not {self.fractions}.")
        self.seed = checks.seed(seed)
        self.stratify = stratify
        self._is_shuffled = bool(shuffle)
        self.by = by
        if seed and not shuffle:
            raise ValueError("With shuffle=False nothing is drawn, so a seed has no effect. Leave one of them out.")

    def _rebuild(self) -> None:
        self._adopt(self._divide())

    def _adopt(self, division: _Division) -> None:
        """Take this part's samples from the division."""
        self.indices = read_only(division.indices[self.part])
        self._is_grouped = division.is_grouped

    @property
    def _shares(self) -> np.ndarray:
        return np.array(self.fractions) / sum(self.fractions)

    @property
    def _n_parts(self) -> int:
        """The number of parts that need samples."""
        return int(np.count_nonzero(self.fractions))

    def _divide(self) -> _Division:
        if may_vary(self.source):
            refuse_augmented(
                self.source,
                self._method,
                "Every part would be augmented, the test part too. Split first, and then map the augmentation over "
                "the training part, in place of any transform= that augments.",
            )
        if self.by == "sample":
            return self._ignoring_groups()
        if self.by is None:
            return self._by_own_groups()
        return self._by_column(self.by)

    def _ignoring_groups(self) -> _Division:
        if "sample" in self.source.metadata:
            raise ValueError(
                'by="sample" ignores groups, but the metadata has a column of that name too. Rename the column.'
            )
        return self._by_sample()

    def _by_sample(self) -> _Division:
        length = len(self.source)
        order = permutation(length, "split", self.seed) if self._is_shuffled else np.arange(length)
        labels = self._strata()
        order = order[np.argsort(labels[order], kind="stable")]  # Class after class.
        class_sizes = np.bincount(labels)
        if self._is_shuffled:
            parts = np.empty(length, np.int64)
            parts[order] = _share_out(class_sizes, self._shares)
            indices = self._indices_of(parts)
        else:
            parts = _share_out_in_order(class_sizes, self.fractions)
            indices = [order[places] for places in self._indices_of(parts)]
        self._refuse_empty(indices, f"{length:,} samples", "Pass a larger share.")
        return _Division(indices)

    def _by_own_groups(self) -> _Division:
        """Keep the pipe's groups whole or, if there is only one recording, cut it in time."""
        groups = groups_of(self.source)
        numbers = kept_together(groups)
        count = count_of(numbers)
        if count == len(numbers):
            return self._by_sample()
        if count >= self._n_parts:
            return _Division(self._whole_groups(numbers), is_grouped=True)
        recordings = recordings_in(groups)
        is_one_recording = len(np.unique(recordings.numbers)) == 1
        if is_one_recording and recordings.spans is not None:
            may_hold_everything = (recordings.spans == WHOLE).all(axis=1)
            if not may_hold_everything.any():
                return _Division(self._in_time(recordings.spans), is_grouped=True, spans=recordings.spans)
        raise ValueError(
            f"The {len(numbers):,} samples form {count} group(s), too few for {self._n_parts} "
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
        links = recordings.numbers if by == "recording" else sharing_events(recordings)
        numbers = connected(values, links)
        n_values = count_of(values)
        count = count_of(numbers)
        if count < self._n_parts:
            merged = f" which form {count} group(s) as they share recordings," if count < n_values else ""
            raise ValueError(
                f"The column {by!r} has {n_values} values,{merged} too few for the parts. Split by another, or leave "
                "out by=."
            )
        return _Division(self._whole_groups(numbers), is_grouped=count < n_values)

    def _whole_groups(self, numbers: np.ndarray) -> list[np.ndarray]:
        """Return each part's indices, given the number of each sample's group."""
        if self.stratify and not self._is_shuffled:
            raise ValueError(
                "With stratify=True, keeping groups whole has to reorder them. Leave out shuffle=False or stratify. "
                + _BY_SAMPLE
            )
        _, firsts = np.unique(numbers, return_index=True)
        order = permutation(len(firsts), "split", self.seed) if self._is_shuffled else np.argsort(firsts)
        turns = np.argsort(order)[numbers]  # For each sample, when its group is placed.
        if self._is_shuffled:
            parts = _place_groups(turns, self._strata(), self._shares)
        else:
            parts = _place_groups_in_order(turns, self._shares)
        indices = self._indices_of(parts[turns])
        self._refuse_missing_class(indices[0], "Keeping each group whole")
        return indices

    def _in_time(self, spans: np.ndarray) -> list[np.ndarray]:
        """Return each part's indices, given the span of each sample in the one recording."""
        indices = self._indices_of(_cut_in_time(spans, self._strata(), self._shares))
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
        """Return, for each sample, the number of its class if the split is stratified, and otherwise 0."""
        if not self.stratify:
            return np.zeros(len(self.source), np.int64)
        targets = self.source.targets
        try:
            _, classes = np.unique(targets, return_inverse=True, axis=0)
        except TypeError as error:
            raise TypeError(
                f"stratify needs labels, and the first target is a {type(targets[0]).__name__}. Map the targets to "
                "labels first, or leave out stratify."
            ) from error
        return classes.reshape(-1)

    def _refuse_empty(self, indices: list[np.ndarray], whole: str, remedy: str) -> None:
        for part, share in enumerate(self.fractions):
            if share and len(indices[part]) == 0:
                raise ValueError(f"A share of {share:g} of {whole} leaves part {part} empty. {remedy}")

    def _refuse_missing_class(self, first_part: np.ndarray, cause: str) -> None:
        labels = class_labels(self.source) if self.fractions[0] else None
        if labels is None:
            return
        names = self._missing_classes(labels, first_part)
        if names:
            remedy = "Give it a larger share" if self.stratify else "Pass stratify=True"
            raise ValueError(
                f"{cause} leaves the first part without {len(names)} class(es), such as {names[0]!r}. {remedy}. "
                f"To hold out whole classes on purpose, choose them with filter or subset. {_BY_SAMPLE}"
            )

    def _missing_classes(self, labels: np.ndarray, part: np.ndarray) -> list[str]:
        """Return the names of the classes that the source has samples of, and `part` has not."""
        classes = self.source.classes
        missing = np.setdiff1d(labels, labels[part]).tolist()
        return [classes[label] for label in missing if 0 <= label < len(classes)]

    def _describe(self) -> str:
        way = f"seed={self.seed}" if self._is_shuffled else "in order"
        by = f", by={self.by!r}" if self.by else ""
        return f"Split(part {self.part} of {self.fractions}, {way}{by})"


class Fold(Split):
    """The training part or the held-out part of one of `Pipe.folds`. The held-out parts are those of an even split.

    Args:
        source: The pipe to read from.
        k: The number of folds, or `None` for one for each group.
        part: Twice the fold's number for its training part, and one more for its held-out part.
        seed: Decides which sample goes where.
        stratify: Give each held-out part the same mix of classes.
        by: As for `Split`.
    """

    _method = "folds"

    def __init__(self, source: Pipe, k: int | None, part: int, seed: int, stratify: bool, by: str | None) -> None:
        self._set_fold_arguments(source, k, seed, stratify, by)
        self.part = part
        self._rebuild()

    @classmethod
    def _all_pairs(
        cls, source: Pipe, k: int | None, seed: int, stratify: bool, by: str | None
    ) -> list[tuple[Pipe, Pipe]]:
        """Return the training part and the held-out part of each fold."""
        template = cls.__new__(cls)
        template._set_fold_arguments(source, k, seed, stratify, by)
        parts = template._copies()
        return list(zip(parts[::2], parts[1::2], strict=True))

    def _set_fold_arguments(self, source: Pipe, k: int | None, seed: int, stratify: bool, by: str | None) -> None:
        if isinstance(k, str):
            raise TypeError(f"k is the number of folds. To leave out each {k} in turn, write folds(by={k!r}).")
        self.k = None if k is None else checks.whole("k", k, minimum=2)
        if k is None and (seed or stratify):
            raise ValueError("With no k, each group is left out in turn, so seed and stratify have no effect. Pass k.")
        count = self.k or 2  # Leaving one group out needs two at least.
        if count > len(source):
            raise ValueError(f"{len(source):,} samples are too few for {count} folds. Ask for fewer.")
        self._set_arguments(source, [1 / count] * count, seed, stratify, True, by)

    def _divide(self) -> _Division:
        division = super()._divide()
        labels = class_labels(self.source)
        indices = []
        for fold, held_out in enumerate(division.indices):
            training = _apart_from(held_out, len(self.source), division.spans)
            self._require_training(fold, training, labels)
            indices += [training, held_out]
        return division._replace(indices=indices)

    def _adopt(self, division: _Division) -> None:
        if self.part >= len(division.indices):
            raise ValueError(f"The pipe has too few groups for a fold {self.part // 2}. Call folds again.")
        super()._adopt(division)

    def _by_sample(self) -> _Division:
        self._require_k("these samples form no groups")
        return super()._by_sample()

    def _whole_groups(self, numbers: np.ndarray) -> list[np.ndarray]:
        if self.k is None:
            return [np.flatnonzero(numbers == number) for number in range(count_of(numbers))]
        return super()._whole_groups(numbers)

    def _in_time(self, spans: np.ndarray) -> list[np.ndarray]:
        """Return each held-out part. None loses a piece, as it is the training part that keeps clear of it."""
        self._require_k("these samples are all of one recording")
        indices = self._indices_of(_in_order_of_time(spans, self._strata(), self._shares))
        self._refuse_empty(indices, f"one recording's {len(spans):,} samples", "Ask for fewer folds.")
        return indices

    def _refuse_missing_class(self, first_part: np.ndarray, cause: str) -> None:
        """A held-out part may lack a class. See `_require_training`."""

    def _require_k(self, reason: str) -> None:
        if self.k is None:
            raise ValueError(
                f"With no k, folds leaves out each group in turn, but {reason}. Pass k, as in folds(5), or name a "
                f"column of the metadata as by=. Its columns are {list(self.source.metadata)}."
            )

    def _require_training(self, fold: int, training: np.ndarray, labels: np.ndarray | None) -> None:
        """Raise if a fold has nothing to train on, or would test a class that it does not train on."""
        if len(training) == 0:
            raise ValueError(
                f"Every sample overlaps those that fold {fold} holds out. Ask for more folds, or make shorter samples."
            )
        names = [] if labels is None else self._missing_classes(labels, training)
        if names:
            raise ValueError(
                f"Fold {fold} would train without {len(names)} class(es), such as {names[0]!r}. Pass k and "
                "stratify=True or, if a class has only one group or sample, leave that class out with filter. "
                'To ignore the groups, pass by="sample".'
            )

    def _describe(self) -> str:
        fold, is_held_out = divmod(self.part, 2)
        way = "" if self.k is None else f" of {self.k}, seed={self.seed}"
        by = f", by={self.by!r}" if self.by else ""
        return f"Fold({'held-out' if is_held_out else 'training'} part of fold {fold}{way}{by})"


def _refuse_one_number(fractions: Any) -> None:
    """Explain `split(0.8)` and `split(5)`."""
    if not isinstance(fractions, Real):
        return
    share = float(fractions)
    shares = f"[{share:g}, {1 - share:g}]" if 0 < share < 1 else "[0.8, 0.2]"
    remedy = f"Write split({shares})."
    if share >= 2 and share.is_integer():
        count = int(share)
        remedy = (
            f"For {count} equal parts, write split([1 / {count}] * {count}). For cross-validation, write "
            f"folds({count}), and for the first {count} samples, subset(range({count}))."
        )
    raise TypeError(f"split takes a list with each part's share, not the one number {fractions}. {remedy}")


def is_grouped_split(pipe: Any) -> bool:
    """Return whether the chain has a split that groups decide.

    The migration of stored checkpoints asks, as the same call gave other parts in release 0.2.0.
    """
    if isinstance(pipe, Split) and pipe._is_grouped:
        return True
    if not isinstance(pipe, torch.utils.data.Dataset):
        return False
    # Our stages, torch's wrappers and compat's classes keep what they read under these names.
    for name in ("source", "dataset", "datasets", "datapipe", "datapipes", "pipe"):
        value = vars(pipe).get(name)
        sources = value if isinstance(value, list | tuple) else [value]
        if any(is_grouped_split(source) for source in sources):
            return True
    return False


def _share_out(class_sizes: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return the part of each sample, for samples that are listed class after class.

    Each part gets its share of each class to within one sample. The samples left over by rounding down
    go to the parts that are furthest behind, so that the totals stay true as well.
    """
    counts = np.zeros((len(class_sizes), len(shares)), np.int64)
    behind = np.zeros(len(shares))
    for row, size in zip(counts, class_sizes, strict=True):
        row[:] = np.floor(size * shares + _TOLERANCE)
        rounded_off = size * shares - row
        behind += rounded_off
        left_over = size - row.sum()
        rank = np.where(rounded_off > _TOLERANCE, -behind, np.inf)  # A part that has its exact share comes last.
        receivers = np.argsort(rank, kind="stable")[:left_over]
        row[receivers] += 1
        behind[receivers] -= 1
    return _parts_from_counts(counts)


def _share_out_in_order(class_sizes: np.ndarray, fractions: Sequence[float]) -> np.ndarray:
    """Return the same as `_share_out`, by SpikingJelly's rule: a part ends at its float product, rounded up."""
    sizes = class_sizes[:, None]
    cumulative = [math.fsum(fractions[: part + 1]) for part in range(len(fractions) - 1)]
    ends = np.minimum(np.ceil(sizes * cumulative), sizes).astype(np.int64)
    return _parts_from_counts(np.diff(ends, prepend=0, append=sizes))


def _parts_from_counts(counts: np.ndarray) -> np.ndarray:
    """Return the part of each sample, given a row for each class with its number of samples in each part."""
    classes, parts = counts.shape
    return np.repeat(np.tile(np.arange(parts), classes), counts.reshape(-1))


def _place_groups(groups: np.ndarray, labels: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return the part of each group. In turn, each goes to the part that most lacks its labels."""
    sizes = np.bincount(groups)
    labels_of = np.split(labels[np.argsort(groups, kind="stable")], sizes.cumsum()[:-1])
    open_parts = np.flatnonzero(shares)
    lacking = shares[:, None] * np.bincount(labels)  # For each part and label.
    parts = np.zeros(len(sizes), np.int64)
    smallest_part = max(sizes.sum() * shares[open_parts].min(), 1)
    for group in np.argsort(-(sizes // smallest_part), kind="stable"):  # Groups that overfill a part go first.
        counts = np.bincount(labels_of[group], minlength=lacking.shape[1])
        needs = lacking[open_parts] @ counts
        part = open_parts[needs.argmax()]
        parts[group] = part
        lacking[part] -= counts
    return _fill_empty_parts(parts, shares)


def _place_groups_in_order(groups: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return the part of each group. They are laid end to end by their numbers, and each goes where its middle lies."""
    sizes = np.bincount(groups)
    middles = (sizes.cumsum() - sizes / 2) / sizes.sum()
    cuts = np.cumsum(shares)[:-1]
    return _fill_empty_parts(cuts.searchsorted(middles), shares)


def _fill_empty_parts(parts: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Give each part that has a share but no group the last group of the part with the most."""
    for empty in np.setdiff1d(np.flatnonzero(shares), parts):
        fullest = np.bincount(parts).argmax()
        last_group = np.flatnonzero(parts == fullest)[-1]
        parts[last_group] = empty
    return parts


def _cut_in_time(spans: np.ndarray, labels: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return the part of each piece of one recording. For each label the parts follow each other in time."""
    # Repeats of a piece count once, and so stay together.
    pieces, places = np.unique(np.column_stack([spans, labels]), axis=0, return_inverse=True)
    piece_spans = pieces[:, :2]
    piece_labels = pieces[:, 2]
    parts = np.zeros(len(pieces), np.int64)
    for label in np.unique(labels):
        has_label = piece_labels == label
        parts[has_label] = _cut_pieces(piece_spans[has_label], shares)
    parts[_straddling(piece_spans, parts)] = _LEFT_OUT
    return parts[places.reshape(-1)]


def _in_order_of_time(spans: np.ndarray, labels: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return the same as `_cut_in_time`, but with a part for every piece, even if it straddles a cut."""
    pieces, places = np.unique(np.column_stack([labels, spans]), axis=0, return_inverse=True)
    return _share_out(np.bincount(pieces[:, 0]), shares)[places.reshape(-1)]


def _apart_from(held_out: np.ndarray, length: int, spans: np.ndarray | None) -> np.ndarray:
    """Return the indices below `length` that are not held out and, if there are spans, overlap none that is."""
    is_held_out = np.zeros(length, bool)
    is_held_out[held_out] = True
    is_kept = ~is_held_out
    if spans is not None:
        order = spans[:, 0].argsort()
        overlaps = _straddling(spans[order], is_held_out[order].astype(np.int64))
        is_kept[order[overlaps]] = False
    return np.flatnonzero(is_kept)


def _cut_pieces(spans: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return the parts of pieces, which are sorted by start. The shares are of those that straddle no cut."""
    lost = np.zeros(len(shares), np.int64)
    for _ in range(_MOST_ADJUSTMENTS):
        usable = np.array([len(spans) - lost.sum()])
        kept = np.bincount(_share_out(usable, shares), minlength=len(shares))
        parts = np.repeat(np.arange(len(shares)), kept + lost)
        now_lost = np.bincount(parts[_straddling(spans, parts)], minlength=len(shares))
        if np.array_equal(now_lost, lost):
            break
        lost = now_lost
    return parts


def _straddling(spans: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """Return which pieces overlap one of a later part. The pieces are in the order of their starts."""
    found = np.zeros(len(spans), bool)
    for part in np.unique(parts)[:-1]:
        starts, ends = spans[parts == part].T
        later_starts, later_ends = spans[parts > part].T
        begun = np.searchsorted(later_starts, ends)  # How many later pieces start before each one ends.
        latest_end = np.maximum.accumulate(later_ends)[begun - 1]
        found[parts == part] = (begun > 0) & (latest_end > starts)
    return found
