"""The base of the recordings that need no index, as any event can be read by its number."""

import abc
import bisect
from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np

from tonicdp._base.jit import kernel, stay_scalar
from tonicdp.io.recordings.recording import PROBES, Recording, checked
from tonicdp.io.recordings.seeking import first_from, sorted_within, within

_SEARCH_MARGIN = 8_192


class SearchedRecording(Recording):
    """Events of one size each, found by binary search. Time may step back over half of `_SEARCH_MARGIN`.

    Every read checks that it does no more. The reads of neighbouring windows overlap, so a pass over the file
    gives every event or raises an error.
    """

    _probes = PROBES

    @abc.abstractmethod
    def _read(self, first: int, stop: int) -> np.ndarray: ...

    @abc.abstractmethod
    def _search(self, time: int) -> int:
        """The first event from `time` on, were the events in order."""

    @abc.abstractmethod
    def _report_disorder(self) -> NoReturn: ...

    def _guess_coarsely(self, time_at: Callable[[int], int], start: int, end: int) -> tuple[int, int]:
        """A search that asks only for the times of events a margin apart, so that there are few to remember."""
        step, count = _SEARCH_MARGIN, -(-self.n_events // _SEARCH_MARGIN)
        first, reach = first_from(lambda n: time_at(n * step), count, start), 1
        while first + reach <= count and time_at((first + reach - 1) * step) < end:  # The end is mostly near.
            reach *= 2
        stop = bisect.bisect_left(
            range(count), end, first, min(first + reach - 1, count), key=lambda n: time_at(n * step)
        )
        return max(first - 1, 0) * step, min(stop * step, self.n_events)

    def _guess(self, start: int, end: int) -> tuple[int, int]:
        """About where a stretch lies. A wrong guess costs time, but no events."""
        return self._search(start), self._search(end)

    def _read_runs(self, runs: Sequence[tuple[int, int]]) -> list[np.ndarray]:
        return [self._read(*run) for run in runs]

    def _probed_runs(self) -> list[tuple[int, int]]:
        if self.n_events <= PROBES * _SEARCH_MARGIN:
            return [(0, self.n_events)]
        length = _SEARCH_MARGIN // 8 * PROBES // self._probes
        return [
            (first, first + length)
            for first in np.linspace(0, self.n_events - length, self._probes, dtype=int).tolist()
        ]

    def _times_near(self, places: range) -> list[int]:
        return [event["t"].item() for event in self._read_runs([(place, place + 1) for place in places])]

    def _probe(self) -> np.ndarray:
        return np.concatenate(self._read_runs(self._probed_runs()))

    def is_searchable(self) -> bool:
        """Whether times spread over the file rise, which they do not if it is unsorted or its clock wraps around."""
        places = np.linspace(0, self.n_events - 1, min(self.n_events // _SEARCH_MARGIN, self._probes), dtype=int)
        times = [event["t"].item() for event in self._read_runs([(place, place + 1) for place in places.tolist()])]
        return times == sorted(times)

    def _find_time_range(self) -> tuple[int, int]:
        if self.n_events == 0:
            return 0, 0
        length = min(_SEARCH_MARGIN, self.n_events)
        head, tail = self._read_runs([(0, length), (self.n_events - length, self.n_events)])
        times = np.concatenate([head["t"], tail["t"]])
        return int(times.min()), int(times.max()) + 1

    @checked
    def between(self, start: int, end: int) -> np.ndarray:
        if self.n_events <= 2 * _SEARCH_MARGIN:
            return within(self._read(0, self.n_events), start, end)
        (first, stop), margin = self._guess(start, end), _SEARCH_MARGIN
        while True:
            first, stop = max(first - margin, 0), min(stop + margin, self.n_events)
            events = self._read(first, stop)
            head, tail = events["t"][: _SEARCH_MARGIN // 2], events["t"][-_SEARCH_MARGIN // 2 :]
            if (first == 0 or head.max() < start) and (stop == self.n_events or tail.min() >= end):
                break
            margin *= 2
        if _are_in_order(events, *self.time_range):
            return sorted_within(events, start, end)
        if not _are_nearly_in_order(events, _SEARCH_MARGIN // 2, *self.time_range):
            self._report_disorder()
        return within(events, start, end)


@kernel
def _are_in_order(events: np.ndarray, start: int, end: int) -> bool:
    """Whether they are in order of time, from `start` to below `end`."""
    stay_scalar()
    previous, rises = start, True
    for i in range(len(events)):
        rises &= previous <= events[i].t
        previous = events[i].t
    return rises and previous < end


@kernel
def _are_nearly_in_order(events: np.ndarray, reach: int, start: int, end: int) -> bool:
    """Whether all lie from `start` to `end`, and none is earlier than one that came more than `reach` before it."""
    floor, is_fine = start, True
    stay_scalar()
    for i in range(len(events)):
        if i > reach:
            floor = max(floor, events[i - reach - 1].t)
        is_fine &= (floor <= events[i].t) & (events[i].t < end)
    return is_fine
