"""Going through a recording a bounded number of events at a time, however uneven their rate."""

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from tonicdp._base.prefetch import in_threads
from tonicdp.events import as_events

if TYPE_CHECKING:
    from tonicdp.io.recordings.recording import Recording

EVENTS_A_PIECE = 2**18
_BLIND_STEPS_A_PIECE = 16


def pieces_of(events: np.ndarray) -> Iterator[np.ndarray]:
    """An array in pieces of bounded length, which are never empty."""
    for first in range(0, len(events), 2 * EVENTS_A_PIECE):
        yield events[first : first + 2 * EVENTS_A_PIECE]


def parts_between(recording: "Recording", start: int, end: int) -> Iterator[np.ndarray]:
    """The events of a stretch, in parts that may be empty. The next is read while the caller works on this one."""
    start = max(start, recording.time_range[0])
    end = min(end, recording.time_range[1])
    if start >= end:
        return iter(())
    unfiltered = recording.unfiltered
    places = range(EVENTS_A_PIECE, unfiltered.n_events, EVENTS_A_PIECE)
    landmarks = unfiltered._times_near(places) if places else ()
    if landmarks is None:
        return _step_by_step(recording, start, end)
    edges = [start, *sorted({int(time) for time in landmarks if start < time < end}), end]
    return in_threads(lambda edge: as_events(recording.between(*edge)), itertools.pairwise(edges), int(len(edges) > 2))


def _step_by_step(recording: "Recording", start: int, end: int) -> Iterator[np.ndarray]:
    """Of a user's class, nothing tells where a burst is. So steps stay well short of a piece's average length."""
    duration = recording.time_range[1] - recording.time_range[0]
    longest = max(duration * EVENTS_A_PIECE // recording.unfiltered.n_events // _BLIND_STEPS_A_PIECE, 1)
    step = longest
    while start < end:
        part = as_events(recording.between(start, min(start + step, end)))
        yield part
        start += step
        step = max(min(step * EVENTS_A_PIECE // (len(part) + 1), 2 * step, longest), 1)
