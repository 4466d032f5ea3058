"""Cutting a stream into the windows that `Recording.windows` places on a whole recording."""

import abc
import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tonicdp.errors import LimitError
from tonicdp.events import copied
from tonicdp.io.recordings.filtering import Filter, has_users_code
from tonicdp.io.recordings.seeking import count_before
from tonicdp.live.filters import over_stream
from tonicdp.live.pending import Box, Pending


class Window(NamedTuple):
    """The filtered events of a window, and its edges in microseconds."""

    events: np.ndarray
    start_us: int
    end_us: int


class _Piece(NamedTuple):
    """The events between two neighbouring edges of any windows."""

    #: The place at which it starts.
    start: int
    #: The time of its first event before the filters, or `None` if it had none.
    first_time: int | None
    kept: np.ndarray


class Cutter(abc.ABC):
    """The state of one stream. Its windows start and end at *places*, which are times or numbers of events.

    Events wait unfiltered until a window ends, so that a packet that is out of order can still take its place. Each
    is then filtered once, however many windows it is in.

    Args:
        pending: An empty queue for the events.
        filters: What the events go through first.
        length: From a window's start to its end.
        stride: From one window's start to the next.
    """

    def __init__(self, pending: Pending, filters: Sequence[Filter], length: int, stride: int) -> None:
        self._filters = [over_stream(step) for step in filters]
        self._are_users = [has_users_code(step) for step in filters]
        self._length = length
        self._stride = stride
        self._pending = pending
        #: The filtered pieces that a later window still needs.
        self._pieces: collections.deque[_Piece] = collections.deque()
        #: Where the next window starts, and up to where the events have been filtered.
        self._start = 0
        self._done = 0
        self._n_windows = 0
        #: The time before which an event is late, or `None` if the stream has not begun.
        self._earliest: int | None = None

    def add(self, packet: object) -> int:
        """Take in a packet, and return how many of its events were late. One that is refused changes nothing."""
        staged, box = self._pending.stage(packet)
        if len(staged) == 0:
            return 0
        n_late = 0
        if self._earliest is not None and staged["t"].item(0) < self._earliest:
            n_late = count_before(staged, self._earliest)
        if n_late < len(staged):
            self._admit(staged["t"][n_late:])
        self._pending.add(staged, box, n_late)
        return n_late

    @abc.abstractmethod
    def advance(self, now_us: int) -> None:
        """Note that no more events will come before this time."""

    @abc.abstractmethod
    def complete_windows(self) -> list[Window]:
        """Return the windows that have ended since the last call."""

    @abc.abstractmethod
    def last_windows(self) -> list[Window]:
        """Return the remaining windows of a recording that ends here."""

    @abc.abstractmethod
    def _admit(self, times: np.ndarray) -> None:
        """Note the sorted times of events that are about to be added, or refuse them."""

    @abc.abstractmethod
    def _n_pending_before(self, place: int) -> int:
        """Return how many of the events that wait lie before a place."""

    def _next_pieces(self, end: int) -> list[_Piece]:
        """Return the pieces of the next window, which ends at `end`, and move on to the window after it."""
        start = self._start
        self._start += self._stride
        self._n_windows += 1
        while self._done < end:
            next_start = self._done + self._stride - (self._done - start) % self._stride
            self._filter_up_to(min(next_start, end))
        pieces = [piece for piece in self._pieces if piece.start >= start]
        while self._pieces and self._pieces[0].start < self._start:
            self._pieces.popleft()
        return pieces

    def _filter_up_to(self, place: int) -> None:
        """Make a piece of the events that wait before a place."""
        start = self._done
        box = self._pending.box
        events = self._pending.take(self._n_pending_before(place))
        self._done = place
        first_time = events["t"].item(0) if len(events) else None
        for step, is_users in zip(self._filters, self._are_users, strict=True):
            if len(events):
                events = step(events, box)
            if is_users and len(events):  # It may have moved events, and a kernel would write outside its table.
                box = Box.around(events)
        self._pieces.append(_Piece(start, first_time, events))

    def _joined(self, pieces: list[_Piece]) -> np.ndarray:
        """Return the events of a window's pieces, in memory that no other window shares."""
        if len(pieces) == 1 and self._stride >= self._length:
            return pieces[0].kept
        return copied(self._pending.events[:0], *(piece.kept for piece in pieces))


class ByTime(Cutter):
    """Windows on a grid in time. See `Live` for the arguments."""

    def __init__(
        self,
        pending: Pending,
        filters: Sequence[Filter],
        window_us: int,
        stride_us: int,
        origin_us: int | None,
        max_empty: int,
    ) -> None:
        super().__init__(pending, filters, window_us, stride_us)
        self._origin_us = origin_us
        self._max_empty = max_empty
        #: The time of the latest event, and the latest time that an event or `advance` has told.
        self._last_time = 0
        self._now = 0

    def advance(self, now_us: int) -> None:
        if self._earliest is not None and now_us > self._now:
            self._require_few_empty(np.array([now_us]), self._now)
            self._now = now_us

    def complete_windows(self) -> list[Window]:
        windows = []
        while self._earliest is not None and self._start + self._length <= self._now:
            windows.append(self._next_window())
        return windows

    def last_windows(self) -> list[Window]:
        if self._earliest is None:
            return []
        windows = self.complete_windows()
        overlap = max(self._length - self._stride, 0)
        while self._n_windows == 0 or self._start + overlap <= self._last_time:
            windows.append(self._next_window())
        return windows

    def _admit(self, times: np.ndarray) -> None:
        first = times.item(0)
        last = times.item(-1)
        if self._earliest is not None:
            self._require_few_empty(times, self._now)
            self._last_time = max(self._last_time, last)
            self._now = max(self._now, last)
            return
        self._require_few_empty(times, first)
        self._start = first if self._origin_us is None else first - (first - self._origin_us) % self._stride
        self._done = self._earliest = self._start
        self._now = self._last_time = last

    def _require_few_empty(self, times: np.ndarray, now: int) -> None:
        """Refuse sorted times if the silences between them, from `now` on, hold too many windows."""
        last = times.item(-1)
        if last - now <= self._max_empty * self._stride:
            return
        silences = np.diff(np.maximum(times, now), prepend=now)
        n_empty = int((np.maximum(silences - self._length, 0) // self._stride).sum())
        if n_empty > self._max_empty:
            raise LimitError(
                f"The clock jumps from {now:,} to {last:,} µs, which would give about {n_empty:,} empty windows at "
                f"once, and max_empty is {self._max_empty:,}. The call has changed nothing. Times have to be "
                "microseconds on the camera's clock. If that clock was set anew, call flush() and go on. If the scene "
                "was silent, call advance() meanwhile, or raise max_empty."
            )

    def _n_pending_before(self, place: int) -> int:
        return count_before(self._pending.events, place)

    def _next_window(self) -> Window:
        start = self._start
        end = start + self._length
        self._earliest = end
        return Window(self._joined(self._next_pieces(end)), start, end)


class ByCount(Cutter):
    """Windows of a number of events, which count before the filters. See `Live` for the arguments."""

    def __init__(
        self,
        pending: Pending,
        filters: Sequence[Filter],
        event_count: int,
        stride_events: int,
        include_incomplete: bool,
    ) -> None:
        super().__init__(pending, filters, event_count, stride_events)
        self._include_incomplete = include_incomplete

    def advance(self, now_us: int) -> None:
        """Do nothing, as only events end these windows."""

    def complete_windows(self) -> list[Window]:
        windows = []
        while self._start + self._length <= self._done + len(self._pending):
            windows.append(self._next_window(self._start + self._length))
        return windows

    def last_windows(self) -> list[Window]:
        windows = self.complete_windows()
        total = self._done + len(self._pending)
        has_rest = len(self._pending) > 0 and self._start < total
        if has_rest and (self._include_incomplete or self._n_windows == 0):
            windows.append(self._next_window(total))
        return windows

    def _admit(self, times: np.ndarray) -> None:
        """Do nothing, as no time is too far ahead."""

    def _n_pending_before(self, place: int) -> int:
        return place - self._done

    def _next_window(self, stop: int) -> Window:
        last_time = self._pending.events["t"].item(stop - self._done - 1)
        self._earliest = last_time
        pieces = self._next_pieces(stop)
        first_time = pieces[0].first_time
        assert first_time is not None
        return Window(self._joined(pieces), first_time, last_time + 1)
