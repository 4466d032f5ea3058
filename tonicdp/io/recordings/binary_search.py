"""The base of the recordings that need no index, as any event can be read by its number."""

import abc
import bisect
from collections.abc import Callable, Iterable, Sequence
from typing import NoReturn

import numpy as np

from tonicdp._base.jit import kernel, stay_scalar
from tonicdp.io.recordings.recording import PROBES, Recording, checked
from tonicdp.io.recordings.seeking import first_from, sorted_within, within

#: The number of events that are read on either side of where a search ends.
_SEARCH_MARGIN = 8_192


class SearchedRecording(Recording):
    """Base class of the recordings whose events have one size each, and are found by binary search.

    Time may step back over half of `_SEARCH_MARGIN` events, and every read checks that it does no more. The reads of
    neighbouring windows overlap, so a pass over the file gives every event or raises an error.

    A run is a pair of event numbers, from the first to before the second.
    """

    _probes = PROBES

    @abc.abstractmethod
    def _read(self, first: int, stop: int) -> np.ndarray:
        """Return the events of a run, in file order."""

    @abc.abstractmethod
    def _search(self, time: int) -> int:
        """Return the number of the first event from `time` on, were the events in order."""

    @abc.abstractmethod
    def _report_disorder(self) -> NoReturn:
        """Raise the error for times that step back too far, with this format's remedy."""

    def _read_runs(self, runs: Sequence[tuple[int, int]]) -> list[np.ndarray]:
        """Return the events of each run. A subclass may ask for them all at once."""
        return [self._read(first, stop) for first, stop in runs]

    @checked
    def between(self, start: int, end: int) -> np.ndarray:
        if self.n_events <= 2 * _SEARCH_MARGIN:
            return within(self._read(0, self.n_events), start, end)

        # Widen the run until both its ends lie well outside the stretch.
        first, stop = self._guess(start, end)
        margin = _SEARCH_MARGIN
        reach = _SEARCH_MARGIN // 2
        while True:
            first = max(first - margin, 0)
            stop = min(stop + margin, self.n_events)
            events = self._read(first, stop)
            times = events["t"]
            covers_start = first == 0 or times[:reach].max() < start
            covers_end = stop == self.n_events or times[-reach:].min() >= end
            if covers_start and covers_end:
                break
            margin *= 2

        if _are_in_order(events, *self.time_range):
            return sorted_within(events, start, end)
        if not _are_nearly_in_order(events, reach, *self.time_range):
            self._report_disorder()
        return within(events, start, end)

    def _guess(self, start: int, end: int) -> tuple[int, int]:
        """Return the run in which a stretch roughly lies. A wrong guess costs time, but no events."""
        return self._search(start), self._search(end)

    def _guess_coarsely(self, time_at: Callable[[int], int], start: int, end: int) -> tuple[int, int]:
        """Guess as `_guess` does, from the times of events a margin apart only, so that there are few to remember."""
        step = _SEARCH_MARGIN
        n_marks = (self.n_events + step - 1) // step

        def time_of_mark(mark: int) -> int:
            return time_at(mark * step)

        first = first_from(time_of_mark, n_marks, start)
        # The end is mostly near, so it is looked for in steps that double.
        reach = 1
        while first + reach <= n_marks and time_of_mark(first + reach - 1) < end:
            reach *= 2
        limit = min(first + reach - 1, n_marks)
        stop = bisect.bisect_left(range(n_marks), end, first, limit, key=time_of_mark)
        return max(first - 1, 0) * step, min(stop * step, self.n_events)

    def _probed_runs(self) -> list[tuple[int, int]]:
        """Return runs from all over the file, or the whole of a short one. Fewer probes are longer."""
        if self.n_events <= PROBES * _SEARCH_MARGIN:
            return [(0, self.n_events)]
        length = _SEARCH_MARGIN // 8 * PROBES // self._probes
        firsts = np.linspace(0, self.n_events - length, self._probes, dtype=int).tolist()
        return [(first, first + length) for first in firsts]

    def _probe(self) -> np.ndarray:
        return np.concatenate(self._read_runs(self._probed_runs()))

    def _times_near(self, places: Iterable[int]) -> list[int]:
        single_events = self._read_runs([(place, place + 1) for place in places])
        return [event["t"].item() for event in single_events]

    def is_searchable(self) -> bool:
        """Return whether times from all over the file rise. They do not if it is unsorted or its clock wraps around."""
        n_places = min(self.n_events // _SEARCH_MARGIN, self._probes)
        places = np.linspace(0, self.n_events - 1, n_places, dtype=int).tolist()
        times = self._times_near(places)
        return times == sorted(times)

    def _find_time_range(self) -> tuple[int, int]:
        """Return the `time_range`, from a margin of events at either end of the file."""
        if self.n_events == 0:
            return 0, 0
        length = min(_SEARCH_MARGIN, self.n_events)
        head, tail = self._read_runs([(0, length), (self.n_events - length, self.n_events)])
        times = np.concatenate([head["t"], tail["t"]])
        return int(times.min()), int(times.max()) + 1


@kernel
def _are_in_order(events: np.ndarray, start: int, end: int) -> bool:
    """Return whether the events are in order of time, from `start` to below `end`."""
    stay_scalar()
    previous = start
    rises = True
    for i in range(len(events)):
        rises &= previous <= events[i].t
        previous = events[i].t
    return rises and previous < end


@kernel
def _are_nearly_in_order(events: np.ndarray, reach: int, start: int, end: int) -> bool:
    """Return whether all lie from `start` to `end`, and none is earlier than one more than `reach` events before it."""
    floor = start
    is_fine = True
    stay_scalar()
    for i in range(len(events)):
        if i > reach:
            floor = max(floor, events[i - reach - 1].t)
        is_fine &= (floor <= events[i].t) & (events[i].t < end)
    return is_fine
