"""Filters over a stream. Each is given the events piece by piece, and leaves what it would leave of the whole."""

import numpy as np

from tonicdp._kernels.steps.columns import MAX_PIXELS
from tonicdp._kernels.steps.filters import filter_stream
from tonicdp.errors import LimitError
from tonicdp.events import copied, core
from tonicdp.io.recordings.filtering import Filter, filtered, has_users_code, try_out
from tonicdp.io.recordings.seeking import count_before
from tonicdp.live.pending import Box, require_few_events
from tonicdp.transforms.look_back import look_back_of
from tonicdp.transforms.noise import Denoise, RefractoryPeriod

#: The greatest time that a table of four bytes a pixel is given.
_NARROW_CLOCK = 2**31
#: A table may grow to this size without a look at where the events really are.
_MOST_PIXELS_UNASKED = 2**21


class PixelTimes:
    """`Denoise` or `RefractoryPeriod`, with the time of each pixel kept from one piece to the next.

    Args:
        reach: The filter's time or period, in microseconds.
        neighbours: Those of `Denoise`, or 0 for `RefractoryPeriod`.
    """

    def __init__(self, reach: int, neighbours: int) -> None:
        self._reach = reach
        self._neighbours = neighbours
        self._box = Box()
        #: A time for each pixel of the box, with a margin of one. They count from `_origin`.
        self._times: np.ndarray = np.zeros((3, 3), np.uint32)
        self._origin: int | None = None

    def __call__(self, events: np.ndarray, box: Box) -> np.ndarray:
        """Return those of the next events that are kept. It overwrites `events`, which lie within `box`."""
        wanted = self._box.joined(box)
        if wanted != self._box:
            # A large box may be due to stray events, which an earlier filter has dropped.
            self._grow(box if wanted.n_pixels <= _MOST_PIXELS_UNASKED else Box.around(events))
        origin = self._origin_for(events["t"].item(0), events["t"].item(-1))
        height, width = self._times.shape
        grid = (self._box.left - 1, self._box.top - 1, width, height)
        plain = core(events)
        keep = np.empty(len(events), bool)
        count = filter_stream(plain, keep, grid, self._times.reshape(-1), origin, self._reach, self._neighbours)
        return events[:count] if plain is events else events[keep]

    def _grow(self, box: Box) -> None:
        """Make the table hold this box too."""
        old = self._box
        new = old.joined(box)
        if new == old:
            return
        width = new.right - new.left + 1
        height = new.bottom - new.top + 1
        if (width + 2) * (height + 2) > MAX_PIXELS:
            raise LimitError(
                f"The events span {width:,} x {height:,} pixels, and the limit is {MAX_PIXELS:,} in all. Check that x "
                "and y are pixel coordinates, or begin the transform with DropOffSensor()."
            )
        rows = (old.top - new.top, new.bottom - old.bottom)
        columns = (old.left - new.left, new.right - old.right)
        self._times = np.pad(self._times, [rows, columns])
        self._box = new

    def _origin_for(self, first: int, last: int) -> int:
        """Return the time that the table counts from, which moves on whenever these times would not fit."""
        if self._origin is None:
            self._origin = first
        if last - self._origin + self._reach < _NARROW_CLOCK:
            return self._origin
        if last - first + self._reach >= _NARROW_CLOCK:
            self._times = self._times.astype(np.uint64, copy=False)
        shift = min(first - self._origin, np.iinfo(self._times.dtype).max)
        self._times -= np.minimum(self._times, self._times.dtype.type(shift))  # A time that has passed becomes 0.
        self._origin = first
        return first


class LookingBack:
    """Any filter, which is shown its look-back again before each piece.

    Args:
        step: The filter.
    """

    def __init__(self, step: Filter) -> None:
        self._step = step
        self._look_back = look_back_of(step)
        self._is_tried = not has_users_code(step)
        #: The events of the last look-back, before the filter.
        self._recent: np.ndarray | None = None
        #: The last time so far, and how many events with that time have been kept.
        self._last_time: int | None = None
        self._n_kept_then = 0

    def __call__(self, events: np.ndarray, box: Box) -> np.ndarray:
        """Return those of the next events that are kept."""
        if not self._is_tried:
            try_out(self._step, [events])
            self._is_tried = True
        first = events["t"].item(0)
        last = events["t"].item(-1)
        if self._recent is not None:
            require_few_events(len(self._recent) + len(events))
            events = copied(self._recent, events)
        kept = filtered(events, [self._step])
        n_given = count_before(kept, first)
        if first == self._last_time:  # The cut fell among events of one time.
            n_given += self._n_kept_then
        self._recent = copied(events[count_before(events, last - self._look_back) :])
        self._last_time = last
        self._n_kept_then = len(kept) - count_before(kept, last)
        return kept[n_given:]


def over_stream(step: Filter) -> PixelTimes | LookingBack:
    """Return a filter's form for a stream that is about to begin. A user's subclass may do anything, so looks back."""
    if type(step) is Denoise and not step.legacy:
        return PixelTimes(step.look_back_us, step.neighbours)
    if type(step) is RefractoryPeriod and isinstance(step.delta, int):
        return PixelTimes(step.delta, neighbours=0)
    return LookingBack(step)
