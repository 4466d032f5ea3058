"""Keeping some events of a recording."""

import numpy as np

from tonicdp._kernels import event_kernel
from tonicdp.events import EVENT_DTYPE


def select(events: np.ndarray, keep: np.ndarray) -> np.ndarray:
    """`events[keep]` for a boolean mask, many times faster than NumPy indexes a structured array."""
    if events.dtype != EVENT_DTYPE:
        return events.compress(keep)
    kept = np.empty(_count_true(keep) + 1, EVENT_DTYPE)
    _compact(events, keep, kept)
    return kept[:-1]


@event_kernel
def _count_true(keep: np.ndarray) -> int:
    count = 0
    for i in range(len(keep)):
        count += keep[i]
    return count


@event_kernel
def _compact(events: np.ndarray, keep: np.ndarray, kept: np.ndarray) -> None:
    """Writes every event and advances only past those kept, so `kept` has one spare slot."""
    count = np.uint64(0)
    for i in range(len(events)):
        kept[count] = events[i]
        count += np.uint64(keep[i])
