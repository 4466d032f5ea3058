"""Finding a stretch of time among events."""

import bisect
from collections.abc import Callable

import numpy as np

from tonicdp.events import validate_events


def first_from(time_at: Callable[[int], int], count: int, time: int) -> int:
    return bisect.bisect_left(range(count), time, key=time_at)


def within(events: np.ndarray, start: int, end: int) -> np.ndarray:
    return sorted_within(validate_events(events)[0], start, end)


def sorted_within(events: np.ndarray, start: int, end: int) -> np.ndarray:
    """A small part is copied, so that it does not keep all the events in memory."""
    first, stop = (first_from(events["t"].item, len(events), time) for time in (start, end))
    return events[first:stop].copy() if 2 * (stop - first) < len(events) else events[first:stop]
