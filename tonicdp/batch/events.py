"""The events of several samples, end to end in one array."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from tonicdp._base.checks import SensorSize
from tonicdp._base.jit import Loop, as_kernel
from tonicdp._base.memory import scratch
from tonicdp._kernels import rows
from tonicdp._kernels.steps.columns import TIME_LIMIT
from tonicdp.errors import EventError
from tonicdp.events import (
    EVENT_DTYPE,
    EVENT_DTYPE_1D,
    Extent,
    check_on_sensor,
    check_polarity,
    copied,
    core,
    time_order,
    with_native_fields,
)

#: The fields that say how far an event's true place is from its pixel.
SUBPIXELS = "x_subpixel", "y_subpixel"


def offsets_of(lengths: Any) -> np.ndarray:
    """Return where each of some runs starts when they are laid end to end, and then where the last one ends."""
    if len(lengths) == 1:
        return np.array([0, lengths[0]])
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=offsets[1:])
    return offsets


def run_indices(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return each index of each run, in turn."""
    offsets = offsets_of(counts)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], counts)


def require_limits(events: np.ndarray) -> None:
    """Refuse events that the columns of a compiled step cannot hold."""
    if len(events) == 0:
        return
    limits = {"x": (-(2**31), 2**31 - 1), "y": (-(2**31), 2**31 - 1), "t": (1 - TIME_LIMIT, TIME_LIMIT - 1)}
    for name in events.dtype.names or ():
        low, high = limits.get(name, (-1, 255))
        least = int(events[name].min())
        greatest = int(events[name].max())
        if name == "p":
            check_polarity(least)
        if least < low or greatest > high:
            raise EventError(f"An event has {name} = {least if least < low else greatest}, but {_LIMITS[name]}.")


_LIMITS = {
    **dict.fromkeys("xy", "x and y have to fit in 32 bits. Check that they are pixel coordinates"),
    "t": "times have to lie within ±2**62 µs. A NaN turns into such a time. Drop those events, or subtract an origin",
    "p": "a polarity is at most 255. Keep other values in an extra field",
}


class Events:
    """The events of several samples, end to end in one array.

    Sample `row` is `buffer[offsets[row] : offsets[row + 1]]`. The methods change the object in place, and return it.
    It remembers what is known of its order and range, so that a chain checks them once. So read `buffer` after
    `sorted` or `within`, and change it only through the methods. A caller's array is copied before it is written to.

    A `kernel` is a function for one sample that numba can compile, plain or from `numba.njit`. It is looped over the
    samples in one call that does not hold the GIL. Its `row` is the sample's number, for looking up its parameters.

    Args:
        buffer: All the samples' events end to end, as `EVENT_DTYPE`.
        offsets: Where each sample begins, and then where the last one ends.
        dtype: The type that the samples have when they are handed out.
    """

    def __init__(self, buffer: np.ndarray, offsets: np.ndarray, dtype: np.dtype = EVENT_DTYPE) -> None:
        #: Always of `EVENT_DTYPE`, the one type that kernels take. A missing `y` is 0.
        self.buffer = buffer
        self.offsets = offsets
        #: The type of the samples' own arrays.
        self.dtype = dtype
        #: If that has further fields, an array of it that runs beside `buffer`. Its x, y, t and p are stale.
        self.extra: np.ndarray | None = None
        #: Whether `buffer` is a caller's array, which has to be copied before it is written to.
        self.is_shared = False
        self.assume()

    def assume(self, is_sorted: bool = False, sensor: SensorSize | None = None) -> Self:
        """Say what is known: that times are in order and no polarity is negative, and a sensor that holds all."""
        self.is_sorted = is_sorted
        self.sensor = sensor
        self._survey: np.ndarray | None = None
        return self

    def assume_surveyed(self, steps_back: bool, *greatest: int) -> Self:
        """As `assume`, from a decoder's look at the order and at the greatest x, y and p as unsigned numbers."""
        x, y, p = map(int, greatest)
        if max(x, y, p) >= 2**62:  # One of them is negative.
            return self
        return self.assume(not steps_back, (x + 1, y + 1, p + 1))

    @classmethod
    def of(cls, *arrays: Any) -> "Events":
        """Join anything that `as_events` takes, all with the same fields."""
        if len(arrays) == 1:
            whole = with_native_fields(arrays[0])
            offsets = np.array([0, len(whole)])
        else:
            native = list(map(with_native_fields, arrays))
            offsets = offsets_of([len(array) for array in native])
            whole = copied(*native)
        events = cls(core(whole), offsets, whole.dtype)
        events.is_shared = events.buffer is arrays[0]
        if events.buffer is not whole and whole.dtype != EVENT_DTYPE_1D:
            events.extra = whole
        return events

    @classmethod
    def assembled(
        cls, lengths: np.ndarray, runs: Sequence[tuple["Events", np.ndarray, np.ndarray, np.ndarray]]
    ) -> Self:
        """Copy samples of these lengths together from others. `runs` has `(events, starts, counts, new starts)`."""
        offsets = offsets_of(lengths)
        first = runs[0][0]
        result = cls(scratch.empty(offsets[-1], EVENT_DTYPE), offsets, first.dtype)
        result.extra = None if first.extra is None else np.zeros(offsets[-1], first.dtype)
        for events, starts, counts, to in runs:
            rows.copy_runs(events.buffer, starts, counts, result.buffer, to)
            if result.extra is not None and events.extra is not None:
                result.extra[run_indices(to, counts)] = events.extra[run_indices(starts, counts)]
        return result

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def starts(self) -> np.ndarray:
        """Where each sample begins in `buffer`."""
        return self.offsets[:-1]

    @property
    def stops(self) -> np.ndarray:
        """Where each sample ends in `buffer`."""
        return self.offsets[1:]

    def rows(self) -> np.ndarray:
        """The sample that each event in `buffer` belongs to."""
        return np.arange(len(self)).repeat(self.lengths)

    @property
    def lengths(self) -> np.ndarray:
        """The number of events in each sample."""
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def has_rows(self) -> bool:
        """False for the events of a one-dimensional sensor, which have no `y`."""
        return self.dtype is EVENT_DTYPE or "y" in (self.dtype.names or ())

    def add_fields(self, fields: Sequence[tuple[str, Any]]) -> Self:
        """Give the sorted events further fields, as `(name, type)`. They are in `extra`, and hold zeros."""
        old = self.sorted().extra
        self.dtype = np.dtype([*self.dtype.descr, *fields])
        self.extra = scratch.zeros(len(self.buffer), self.dtype)
        if old is not None:
            for name in old.dtype.names or ():
                self.extra[name] = old[name]
        return self

    def subpixels(self) -> tuple[np.ndarray, ...]:
        """Views of the sorted events' `x_subpixel` and `y_subpixel`, or nothing if they were not rectified."""
        if self.extra is None or not set(SUBPIXELS) <= set(self.dtype.names or ()):
            return ()
        return tuple(self.sorted().extra[name] for name in SUBPIXELS)  # type: ignore[index]

    def joined(self) -> np.ndarray:
        """All the events, in the samples' own type."""
        if self.extra is not None:
            whole = self.extra.copy()
            for name in "xytp" if self.has_rows else "xtp":
                whole[name] = self.buffer[name]
            return whole
        if not self.has_rows:
            whole = scratch.empty(len(self.buffer), EVENT_DTYPE_1D)
            rows.drop_row(self.buffer, whole)
            return whole
        return self.buffer

    def items(self) -> list[np.ndarray]:
        """Each sample's events."""
        whole = self.joined()
        if len(self) <= 1:
            return [whole]
        return [whole[start:stop] for start, stop in itertools.pairwise(self.offsets.tolist())]

    def parts(self, places: Sequence[np.ndarray]) -> Iterator["Events"]:
        """Copies of the samples in each of these sets of rows."""
        for chosen in places:
            lengths = self.lengths[chosen]
            runs = [(self, self.offsets[chosen], lengths, offsets_of(lengths)[:-1])]
            yield Events.assembled(lengths, runs).assume(self.is_sorted, self.sensor)

    def extents(self) -> np.ndarray:
        """The fields of `Extent` as columns, with a row for each sample and then one for all."""
        return self._surveyed()[:, 1:]

    def _surveyed(self) -> np.ndarray:
        if self._survey is None:
            self._survey = rows.survey(self.buffer, self.offsets)
        return self._survey

    def spans(self) -> np.ndarray:
        """Three rows: each sample's number of events, first time and last time."""
        return self.sorted().raw_spans()

    def sorted(self) -> Self:
        """Sort each sample by time, stably, and make a polarity of −1 a 0. Every step starts with this."""
        if self.is_sorted:
            return self
        survey = self._surveyed()
        steps_back, min_x, max_x, min_y, max_y, min_p, max_p = survey[-1].tolist()
        self.sensor = (max_x + 1, max_y + 1, max_p + 1) if min(min_x, min_y) >= 0 else None
        if steps_back:
            self.take(time_order(self.buffer, self.offsets))
            self._survey = survey  # A new order changes no range.
        self.is_sorted = True
        if min_p < 0:
            check_polarity(min_p)
            self.edit(rows.unsign_polarities, keeps_order=True)
        return self

    def within_limits(self) -> Self:
        """Raise unless the times are within the limit that lets a kernel subtract any two."""
        _, first, last = self.spans().tolist()  # For so few, NumPy's calls take longer.
        if min(first) <= -TIME_LIMIT or max(last) >= TIME_LIMIT:
            require_limits(self.buffer)
        return self

    def is_known_within(self, sensor_size: SensorSize | None) -> bool:
        """Whether every event is known to be on the sensor, without a look at them."""
        known = self.sensor
        if not self.is_sorted or known is None or sensor_size is None:
            return False
        return known[0] <= sensor_size[0] and known[1] <= sensor_size[1] and known[2] <= sensor_size[2]

    def within(self, sensor_size: SensorSize | None) -> Self:
        """Raise unless every event is on the sensor."""
        if self.sorted().is_known_within(sensor_size) or sensor_size is None:
            return self
        extents = self.extents()
        extent = Extent(*extents[-1].tolist())
        if sensor_size[2] == 1 and extent.min_p < extent.max_p:
            *_, least_p, greatest_p = extents[:-1].T
            if not (least_p < greatest_p).any():  # Each sample may have its own value of the one polarity.
                extent = extent._replace(min_p=extent.max_p)
        check_on_sensor(extent, sensor_size)
        self.sensor = sensor_size[0], sensor_size[1], extent.max_p + 1
        return self

    def edit(self, kernel: Loop, *arguments: Any, keeps_order: bool = False, sensor: SensorSize | None = None) -> Self:
        """Call `kernel(events, row, *arguments)` on each sample's sorted events, which it changes in place.

        Args:
            keeps_order: Whether the result is sure to be sorted, with no negative polarity.
            sensor: One that the result is sure to be on.
        """
        self.sorted()._own().visit(kernel, *arguments)
        return self.assume(keeps_order, sensor)

    def visit(self, kernel: Loop, *arguments: Any) -> None:
        """As `edit`, for a kernel that only reads the events."""
        as_kernel(kernel).inside(rows.edit_each)(self.sorted().buffer, self.offsets, arguments)

    def raw_spans(self) -> np.ndarray:
        """As `spans`, of the events in the order that they have."""
        return rows.spans(self.buffer, self.offsets)

    def ask(self, kernel: Loop, *arguments: Any) -> bool:
        """As `visit`, on the events in the order that they have. Returns whether any call gave True."""
        samples = np.split(self.buffer, self.offsets[1:-1])
        answers = [as_kernel(kernel)(events, row, *arguments) for row, events in enumerate(samples)]
        return any(answers)

    def keep(self, kernel: Loop, *arguments: Any, edits: bool = False, mask: np.ndarray | None = None) -> Self:
        """Call `kernel(events, keep, row, *arguments)` on each sample's sorted events, to clear some of `keep`.

        One that also changes the events has to say so with `edits`.
        """
        self.sorted()
        if edits:
            self._own()
        buffer = self.buffer
        kept = scratch.empty(len(buffer), EVENT_DTYPE) if self.is_shared else buffer
        mask = np.ones(len(buffer), bool) if mask is None else mask
        self.offsets = as_kernel(kernel).inside(rows.keep_each)(buffer, self.offsets, mask, kept, arguments)
        self.buffer = kept[: self.offsets[-1]]
        self.is_shared = False
        self.extra = None if self.extra is None else self.extra.compress(mask)
        return self.assume() if edits else self.assume(True, self.sensor)

    def select(self, mask: np.ndarray) -> Self:
        """Keep the sorted events that `mask` marks."""
        if mask.dtype != bool or mask.shape != (self.offsets[-1],):
            raise ValueError(
                f"select needs a bool for each of {self.offsets[-1]:,} events, not {mask.dtype} {mask.shape}."
            )
        return self.keep(rows.keep_marked, mask=np.ascontiguousarray(mask))

    def take(self, order: np.ndarray, offsets: np.ndarray | None = None) -> Self:
        """Make the events those at these indices into `buffer`, with new `offsets` if the samples' lengths change."""
        if offsets is None:
            offsets = self.offsets
        if offsets[-1] != len(order):
            raise ValueError("If take changes the number of events, it needs the samples' new offsets too.")
        taken = scratch.empty(len(order), EVENT_DTYPE)
        if not rows.gather(self.buffer, order, taken):
            raise ValueError(f"take needs indices from 0 to below {len(self.buffer):,}.")
        self.buffer = taken
        self.offsets = offsets
        self.is_shared = False
        self.extra = None if self.extra is None else self.extra.take(order)
        return self.assume(sensor=self.sensor)

    def reverse(self, flags: np.ndarray) -> Self:
        """Reverse the order of the flagged samples' sorted events. A kernel has to make their times rise again."""
        forward = np.arange(len(self.sorted().buffer))
        backward = (self.offsets[:-1] + self.offsets[1:] - 1).repeat(self.lengths) - forward
        order = np.where(np.repeat(flags, self.lengths), backward, forward)
        return self.take(order).assume(True, self.sensor)

    def concat(self, other: "Events") -> Self:
        """Add the events of each of `other`'s samples, after any of the same time. Their extra fields are zero."""
        if len(other) != len(self):
            raise ValueError(f"concat needs as many samples on both sides, not {len(self)} and {len(other)}.")
        merged = scratch.empty(len(self.buffer) + len(other.buffer), EVENT_DTYPE)
        offsets = self.offsets + other.offsets
        is_own = rows.merge(self.sorted().buffer, self.offsets, other.sorted().buffer, other.offsets, merged)
        if self.extra is not None:
            extra = np.zeros(len(merged), self.dtype)
            extra[is_own] = self.extra
            self.extra = extra
        self.buffer = merged
        self.offsets = offsets
        self.is_shared = False
        return self.assume(True)

    def _own(self) -> Self:
        """Copy the buffer if it is a caller's."""
        if self.is_shared:
            self.buffer = copied(self.buffer)
            self.is_shared = False
        return self
