"""The events that have arrived from a camera, and wait for their window to end."""

from typing import Any, NamedTuple

import numpy as np

from tonicdp._base.memory import Pool
from tonicdp._kernels.packets import widen
from tonicdp._kernels.steps.columns import TIME_LIMIT
from tonicdp.errors import EventError, LimitError
from tonicdp.events import EVENT_DTYPE, as_events, copied, short_named, sorted_by_time, unwrapped, validate_events
from tonicdp.io.recordings.seeking import count_before

#: The most events that may wait. They take 2 GB.
MOST_EVENTS = 2**26
#: The blocks of memory that are used again, once the windows in them have been let go.
_BLOCKS_KEPT = 4


class Box(NamedTuple):
    """Bounds on the x and y of some events, which hold pixel (0, 0) too."""

    left: int = 0
    top: int = 0
    right: int = 0
    bottom: int = 0

    @classmethod
    def around(cls, events: np.ndarray) -> "Box":
        _, extent = validate_events(events)
        return cls().joined(cls(extent.min_x, extent.min_y, extent.max_x, extent.max_y))

    @property
    def n_pixels(self) -> int:
        return (self.right - self.left + 1) * (self.bottom - self.top + 1)

    def joined(self, other: "Box") -> "Box":
        """Return the box that holds both."""
        return Box(
            min(self.left, other.left),
            min(self.top, other.top),
            max(self.right, other.right),
            max(self.bottom, other.bottom),
        )


def require_few_events(count: int) -> None:
    """Refuse to hold more events than any window has."""
    if count > MOST_EVENTS:
        raise LimitError(
            f"Live would have to hold {count:,} events, and the limit is {MOST_EVENTS:,}. Check that the camera's "
            "clock runs, and that its times are microseconds. Otherwise use shorter windows and packets."
        )


class Pending:
    """A queue of events in order of time. A packet is copied once, and a window usually leaves without a copy."""

    def __init__(self) -> None:
        self._pool = Pool(_BLOCKS_KEPT)
        self._block = np.empty(0, EVENT_DTYPE)
        self._first = 0
        self._stop = 0
        #: About how many events are taken at a time. The next block has room for twice as many.
        self._usual_size = 0
        self._has_type = False
        #: A box that holds all the events that wait.
        self.box = Box()

    def __len__(self) -> int:
        return self._stop - self._first

    @property
    def events(self) -> np.ndarray:
        """A view of the events that wait."""
        return self._block[self._first : self._stop]

    def clear(self) -> None:
        """Forget the events, but keep the memory for the next stream."""
        self._first = self._stop
        self._has_type = False

    def stage(self, packet: Any) -> tuple[np.ndarray, Box]:
        """Copy a packet behind the events that wait, and return it sorted, with its box. `add` then makes it count."""
        packet = unwrapped(packet)
        is_array = type(packet) is np.ndarray and packet.ndim == 1 and packet.flags.c_contiguous
        dtype = short_named(packet.dtype) if is_array else None
        if dtype is None:
            packet = as_events(packet)
            dtype = short_named(packet.dtype)
        if len(packet) == 0:
            return self._block[:0], Box()
        if dtype is None:  # The events have other fields too, or no y.
            staged = self._room(len(packet), packet.dtype)
            staged[:] = packet
        else:
            staged = self._room(len(packet), EVENT_DTYPE)
            is_usual, right, bottom = widen(packet.view(dtype), staged)
            if is_usual:
                return _within_time_limit(staged), Box(0, 0, right, bottom)
            if any(dtype[name] == np.uint64 for name in "xytp"):
                as_events(packet)  # This refuses a value that has wrapped around to a negative one.
        staged[:] = validate_events(staged)[0]
        return _within_time_limit(staged), Box.around(staged)

    def add(self, staged: np.ndarray, box: Box, n_late: int) -> None:
        """Put what `stage` returned in its place among the events that wait, but for its first `n_late` events."""
        count = len(staged) - n_late
        if count == 0:
            return
        if n_late:
            staged[:count] = staged[n_late:]
        waiting = self.events
        self.box = self.box.joined(box) if len(waiting) else box
        self._has_type = True
        self._stop += count
        first_time = staged["t"].item(0)
        if len(waiting) and first_time < waiting["t"].item(-1):
            mixed = self.events[count_before(waiting, first_time) :]
            mixed[:] = sorted_by_time(mixed)

    def take(self, count: int) -> np.ndarray:
        """Remove the first `count` events, and return them as an array that the caller may keep and change."""
        taken = self.events[:count]
        self._first += count
        # A short window is copied, so that it does not keep a long block alive.
        if 8 * count < len(self._block):
            self._usual_size = max(count, self._usual_size // 2)
            return copied(taken)
        self._usual_size = count
        # If little has to move, the next window starts a block. It then fits, and need not move when it is long.
        if 8 * len(self) <= count:
            self._move_to_block(len(self), self._block.dtype)
        return taken

    def _room(self, count: int, dtype: np.dtype) -> np.ndarray:
        """Return the room for `count` more events."""
        if dtype != self._block.dtype and self._has_type:
            raise EventError(
                f"This packet has the fields {dtype.descr}, and earlier ones had {self._block.dtype.descr}. Give each "
                "camera a Live of its own."
            )
        needed = len(self) + count
        require_few_events(needed)
        if dtype != self._block.dtype or self._stop + count > len(self._block):
            self._move_to_block(needed, dtype)
        return self._block[self._stop : self._stop + count]

    def _move_to_block(self, needed: int, dtype: np.dtype) -> None:
        """Move the events that wait to the start of another block, with room to spare."""
        waiting = self.events
        size = 2 * max(needed, self._usual_size)
        self._block, _ = self._pool.take((size,), dtype)
        self._first = 0
        self._stop = len(waiting)
        if len(waiting):
            self.events.view(np.uint8)[:] = waiting.view(np.uint8)  # NumPy copies bytes many times faster.


def _within_time_limit(events: np.ndarray) -> np.ndarray:
    """Return sorted events, unless the difference of two times might overflow."""
    times = events["t"]
    if max(-times.item(0), times.item(-1)) >= TIME_LIMIT:
        raise EventError("This packet has a time of 2**62 or more in size. Check that its times are microseconds.")
    return events
