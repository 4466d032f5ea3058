"""Finding a stretch of time in an array of events, and finding events by their number in a recording."""

import bisect
import itertools
from collections.abc import Callable

import numpy as np

from tonicdp.events import validate_events

_EVENTS_A_READ = 2**20
_EVENTS_AN_ENTRY = 2**13


def first_from(time_at: Callable[[int], int], count: int, time: int) -> int:
    """Return the first of `count` positions whose time is at least `time`, or `count`. The times have to rise."""
    return bisect.bisect_left(range(count), time, key=time_at)


def count_before(events: np.ndarray, time: int) -> int:
    """Return how many of these sorted events come before a time. `np.searchsorted` would first copy their times."""
    return bisect.bisect_left(range(len(events)), time, key=events["t"].item)


def within(events: np.ndarray, start: int, end: int) -> np.ndarray:
    """Return the events with `start <= t < end`, sorted by time."""
    in_order, _ = validate_events(events)
    return sorted_within(in_order, start, end)


def sorted_within(events: np.ndarray, start: int, end: int) -> np.ndarray:
    """Return those of these sorted events that have `start <= t < end`."""
    first = count_before(events, start)
    stop = count_before(events, end)
    if 2 * (stop - first) < len(events):
        return events[first:stop].copy()  # A small view would keep all the events in memory.
    return events[first:stop]


class SeekIndex:
    """A table that finds events by their number in a recording that can only be read by time.

    Each entry is a time and the number of events before it. They reach from the first event to past the last. Making
    the table reads the recording through once, a piece at a time.
    """

    def __init__(self, between: Callable[[int, int], np.ndarray], time_range: tuple[int, int], n_events: int) -> None:
        start, end = time_range
        n_pieces = n_events // _EVENTS_A_READ + 1
        edges = [start + (end - start) * piece // n_pieces for piece in range(n_pieces + 1)]
        times = []
        counts = []
        total = 0
        for piece_start, piece_end in itertools.pairwise(edges):
            event_times = between(piece_start, piece_end)["t"]
            chosen = np.unique(event_times[::_EVENTS_AN_ENTRY])
            times.append(chosen)
            counts.append(total + event_times.searchsorted(chosen))
            total += len(event_times)
        self._times = np.concatenate([*times, [end]]).astype(np.int64)
        self._counts = np.concatenate([*counts, [total]]).astype(np.int64)

    def last_up_to(self, time: float) -> tuple[int, int]:
        """Return the time and the count of the last entry up to `time`, or else of the first."""
        entry = max(int(self._times.searchsorted(time, "right")) - 1, 0)
        return self._times.item(entry), self._counts.item(entry)

    def around(self, first: int, stop: int) -> tuple[int, int, int]:
        """Return the start and end of a stretch that holds the events with these numbers, and the count before it."""
        last_entry = len(self._times) - 1
        low = min(int(self._counts.searchsorted(first, "right")) - 1, last_entry)
        high = int(self._counts.searchsorted(stop))
        high = min(max(high, low), last_entry)
        return self._times.item(low), self._times.item(high), self._counts.item(low)
