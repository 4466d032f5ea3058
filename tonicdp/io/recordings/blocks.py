"""An index that tells which blocks of a file a stretch of time touches."""

import itertools
from collections.abc import Iterable

import numpy as np

from tonicdp.events import EVENT_DTYPE
from tonicdp.io.recordings.recording import PROBES

#: The columns of a row: where its block lies, its number of items, their times, and what a decoder needs to start.
START, STOP, COUNT, EARLIEST, LATEST, STATE = range(6)
_GROWTH = 1.25


class Blocks:
    def __init__(self, rows: np.ndarray) -> None:
        self.rows = rows = rows[rows[:, COUNT] > 0]
        self.count = int(rows[:, COUNT].sum())
        # Both rise even where time steps back, so they can be searched.
        self._latest_so_far = np.maximum.accumulate(rows[:, LATEST])
        self._earliest_to_come = np.minimum.accumulate(rows[::-1, EARLIEST])[::-1].copy()
        self.time_range = (int(self._earliest_to_come[0]), int(self._latest_so_far[-1]) + 1) if len(rows) else (0, 0)

    def touching(self, start: int, end: int) -> np.ndarray:
        first, stop = np.searchsorted(self._latest_so_far, start), np.searchsorted(self._earliest_to_come, end)
        rows = self.rows[first:stop]
        return rows[(rows[:, LATEST] >= start) & (rows[:, EARLIEST] < end)]

    def times_near(self, places: range) -> np.ndarray:
        """The earliest time of each block that holds one of the items with these numbers."""
        rows = self.rows[self.rows[:, EARLIEST].argsort(kind="stable")]
        return rows[rows[:, COUNT].cumsum().searchsorted(places, "right"), EARLIEST]

    def probes(self) -> np.ndarray:
        """Rows from all over the file, with its first and its last."""
        return self.rows[np.linspace(0, len(self.rows) - 1, min(len(self.rows), PROBES), dtype=int)]


def summary(times: np.ndarray) -> list[int]:
    """The columns from COUNT to LATEST."""
    return [len(times), int(times.min()), int(times.max())] if len(times) else [0, 0, 0]


def runs_of(rows: np.ndarray) -> list[np.ndarray]:
    """The rows in groups that follow one another in the file."""
    edges = [0, *(np.flatnonzero(rows[1:, START] != rows[:-1, STOP]) + 1).tolist(), len(rows)]
    return [rows[first:stop] for first, stop in itertools.pairwise(edges) if stop > first]


def gathered(parts: Iterable[np.ndarray], expected: int = 0) -> np.ndarray:
    """Arrays of x, y, t and p, of any types, as events. The result grows in place, so the parts need not be held."""
    events, used = np.empty(expected, EVENT_DTYPE), 0
    for part in parts:
        if (needed := used + len(part)) > len(events):
            events.resize(max(needed, int(_GROWTH * used)), refcheck=False)
        if part.dtype == EVENT_DTYPE:
            events[used:needed].view(np.int64)[:] = part.view(np.int64)
        else:
            for field in "xytp":
                events[field][used:needed] = part[field]
        used = needed
    events.resize(used, refcheck=False)
    return events


def thinned(events: np.ndarray, most: int = 2**12) -> np.ndarray:
    return events[:: len(events) // most + 1].copy()
