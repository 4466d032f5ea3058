"""The arithmetic of a split: which part gets each sample, each group, or each stretch of one recording."""

import math
from collections.abc import Sequence

import numpy as np

#: In place of a part's number, for a sample that no part gets.
LEFT_OUT = -1
_MOST_ADJUSTMENTS = 20


def cut_in_order(class_sizes: np.ndarray, fractions: Sequence[float]) -> np.ndarray:
    """As `allot`, by SpikingJelly's rule: a part ends at its float product, rounded up."""
    sizes = class_sizes[:, None]
    ends = np.minimum(np.ceil(sizes * [math.fsum(fractions[: part + 1]) for part in range(len(fractions) - 1)]), sizes)
    return _parts_in_turn(np.diff(ends.astype(np.int64), prepend=0, append=sizes))


def allot(class_sizes: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The part of each sample, for samples that are listed class after class.

    Each part gets its share of each class to within one sample. The samples left over by rounding down
    go to the parts that are furthest behind, so that the totals stay true as well.
    """
    counts = np.zeros((len(class_sizes), len(shares)), np.int64)
    behind = np.zeros(len(shares))
    for row, size in zip(counts, class_sizes, strict=True):
        row[:] = np.floor(size * shares + 1e-9)
        rounded_off = size * shares - row
        behind += rounded_off
        lucky = np.argsort(np.where(rounded_off > 1e-9, -behind, np.inf), kind="stable")[: size - row.sum()]
        row[lucky] += 1
        behind[lucky] -= 1
    return _parts_in_turn(counts)


def _parts_in_turn(counts: np.ndarray) -> np.ndarray:
    """From a row for each class, with its number of samples in each part, to the part of each sample."""
    classes, parts = counts.shape
    return np.repeat(np.tile(np.arange(parts), classes), counts.reshape(-1))


def deal(groups: np.ndarray, labels: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The part of each group. In the order of their numbers, each goes to the part that most lacks what it has."""
    sizes = np.bincount(groups)
    labels_of = np.split(labels[np.argsort(groups, kind="stable")], sizes.cumsum()[:-1])
    wanted = np.flatnonzero(shares)
    lacking = shares[:, None] * np.bincount(labels)
    parts = np.zeros(len(sizes), np.int64)
    smallest_part = max(sizes.sum() * shares[wanted].min(), 1)
    for group in np.argsort(-(sizes // smallest_part), kind="stable"):  # Groups that overfill a part go first.
        counts = np.bincount(labels_of[group], minlength=lacking.shape[1])
        parts[group] = wanted[(lacking[wanted] @ counts).argmax()]
        lacking[parts[group]] -= counts
    return _with_none_empty(parts, shares)


def deal_in_order(groups: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The part of each group. They are laid end to end by their numbers, and each goes where its middle lies."""
    sizes = np.bincount(groups)
    middles = (sizes.cumsum() - sizes / 2) / sizes.sum()
    return _with_none_empty(np.cumsum(shares)[:-1].searchsorted(middles), shares)


def _with_none_empty(parts: np.ndarray, shares: np.ndarray) -> np.ndarray:
    for empty in np.setdiff1d(np.flatnonzero(shares), parts):
        parts[np.flatnonzero(parts == np.bincount(parts).argmax())[-1]] = empty
    return parts


def cut_in_time(spans: np.ndarray, labels: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The part of each piece of one recording. For each label the parts follow each other in time."""
    # Repeats of a piece count once, and so stay together.
    pieces, places = np.unique(np.column_stack([spans, labels]), axis=0, return_inverse=True)
    parts = np.zeros(len(pieces), np.int64)
    for label in np.unique(labels):
        own = pieces[:, 2] == label
        parts[own] = _cut_pieces(pieces[own, :2], shares)
    parts[_straddling(pieces[:, :2], parts)] = LEFT_OUT
    return parts[places.reshape(-1)]


def _cut_pieces(spans: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The parts of pieces in the order of their starts. The shares are of those that straddle no cut."""
    lost = np.zeros(len(shares), np.int64)
    for _ in range(_MOST_ADJUSTMENTS):
        kept = np.bincount(allot(np.array([len(spans) - lost.sum()]), shares), minlength=len(shares))
        parts = np.repeat(np.arange(len(shares)), kept + lost)
        now_lost = np.bincount(parts[_straddling(spans, parts)], minlength=len(shares))
        if np.array_equal(now_lost, lost):
            break
        lost = now_lost
    return parts


def _straddling(spans: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """Which pieces overlap one of a later part. The pieces are in the order of their starts."""
    found = np.zeros(len(spans), bool)
    for part in np.unique(parts)[:-1]:
        own = spans[parts == part]
        later = spans[parts > part]
        begun = np.searchsorted(later[:, 0], own[:, 1])  # How many later pieces start before each one ends.
        latest_end = np.maximum.accumulate(later[:, 1])[begun - 1]
        found[parts == part] = (begun > 0) & (latest_end > own[:, 0])
    return found
