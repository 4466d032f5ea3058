"""Finding the cell of a frame that each event falls in, and how far a cell can count.

A cell is one pixel of one polarity. Its number is its place in the flattened frame.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from tonicdp._base import checks
from tonicdp._base.checks import SensorSize
from tonicdp._kernels import edges
from tonicdp._kernels.steps import dropping, sinks
from tonicdp.batch import Events
from tonicdp.batch.program import Step, Written
from tonicdp.batch.sinks import Sink
from tonicdp.errors import EventError, LimitError
from tonicdp.events import EVENT_DTYPE, Extent, sensor_around
from tonicdp.transforms.event_checks import require_sensor
from tonicdp.transforms.fusing import Code, Fused
from tonicdp.transforms.windows import Cut, RegularWindows

#: A cell's number has 32 bits.
MOST_CELLS = 2**32 - 1
#: The rows of `Written.ends` that have the samples' offsets in `out`, and in `side`.
OUT_OFFSETS = 0
SIDE_OFFSETS = 1

_CELL_BYTES = 4
_WINDOW_BYTES = 16
#: The first guess at a recording's number of windows, and the highest. The room grows if a recording has more.
_USUAL_WINDOWS = 512
_MOST_GUESSED_WINDOWS = 16 * _USUAL_WINDOWS
_HIGHEST_COUNT = 2**62


class Located(NamedTuple):
    """The cells and the windows that the events of some samples fall in."""

    #: The cell of each sorted event.
    cells: np.ndarray
    #: A row for each window: its range of `cells`.
    bounds: np.ndarray
    #: Where each sample's rows begin in `bounds`, and where the last sample's end.
    window_offsets: np.ndarray
    frame_shape: tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class ToCells(Sink):
    """The sink that finds each event's cell, and each window's range of those cells. Its result is `Located`."""

    sensor_size: SensorSize
    cut: Cut
    #: Whether it leaves out the rectified events whose true place is off the sensor.
    drops_off_sensor: bool

    @functools.cached_property
    def steps(self) -> tuple[Step, ...]:  # type: ignore[override]
        if not self.drops_off_sensor:
            return (self._locating_step(),)
        width, height, _ = self.sensor_size
        return Step(dropping.drop_beyond_border, width, height), self._locating_step()

    def _locating_step(self) -> Step:
        return Step(sinks.to_cells, *self.sensor_size, *self.cut.arguments, refusal=self._refuse)

    def _refuse(self, events: np.ndarray) -> None:
        """Raise the error that the step stopped for: too many windows, or an event off the sensor."""
        self.cut.edges(Events.of(events).spans())
        require_sensor(self.sensor_size, events)

    def n_cells(self) -> int:
        """Return the number of cells that it tells apart."""
        width, height, polarities = self.sensor_size
        return width * height * polarities

    def room(self, n_events: int, n_samples: int, dtype: np.dtype) -> tuple[int, int]:
        return _CELL_BYTES * n_events, _WINDOW_BYTES * self._likely_windows * n_samples

    @functools.cached_property
    def _likely_windows(self) -> int:
        if self.cut.way in (edges.TIME_WINDOWS, edges.COUNT_WINDOWS):
            return _USUAL_WINDOWS
        return min(self.cut.n_bins, _MOST_GUESSED_WINDOWS)

    def many(self, written: Written, dtype: np.dtype, source: Any) -> Any:
        return Located(*cells_in(written), self.frame_shape(dtype))

    def frame_shape(self, dtype: np.dtype) -> tuple[int, ...]:
        """Return the shape of one frame, for events of this type."""
        width, height, polarities = self.sensor_size
        return polarities, *channel_shape(width, height, dtype)


def cells_in(written: Written) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the `cells`, `bounds` and `window_offsets` of `Located`, from the bytes that the locating step wrote."""
    out, side, ends = written
    n_events = ends.item(OUT_OFFSETS, -1)
    n_windows = ends.item(SIDE_OFFSETS, -1)
    cells = np.ndarray(n_events, np.uint32, out)
    bounds = np.ndarray((n_windows, 2), np.int64, side)
    return cells, bounds, ends[SIDE_OFFSETS]


def channel_shape(width: int, height: int, dtype: np.dtype) -> tuple[int, ...]:
    """Return the shape of one channel, for events of this type. Those without a `y` have no axis of rows."""
    if dtype is EVENT_DTYPE or "y" in (dtype.names or ()):
        return height, width
    return (width,)


def sensor_of(events: Events, sensor_size: SensorSize | None) -> SensorSize:
    """Return `sensor_size` or, for `None`, the smallest sensor that holds the events."""
    if not sensor_size:
        extent_of_all = events.sorted().extents()[-1]
        sensor_size = sensor_around(Extent(*extent_of_all.tolist()))
    width, height, polarities = sensor_size
    return width, height, polarities


def through_sink(sink: Sink, events: Events, owner: str = "") -> Any:
    """Return what `sink` makes of events that are in memory. `owner` is the transform that errors name."""
    return _program_of(sink, owner).many(events, None)


@functools.lru_cache(maxsize=64)
def _program_of(sink: Sink, owner: str) -> Fused:
    return Fused(Code(), sink, owner)


def require_few_cells(sink: ToCells) -> None:
    if sink.n_cells() > MOST_CELLS:
        raise LimitError(f"A frame for sensor_size {sink.sensor_size} has more than the limit of 2**32 cells.")


def locate(events: Events, sensor_size: SensorSize | None, windows: RegularWindows, owner: str = "") -> Located:
    """Find the cells and windows of events that are in memory. The cells run beside `events.sorted().buffer`."""
    sink = ToCells(sensor_of(events, sensor_size), windows.cut(), drops_off_sensor=False)
    require_few_cells(sink)
    located: Located = through_sink(sink, events, owner)
    return located


def check_counts(dtype: DTypeLike, clip: int | None) -> tuple[np.dtype, int | None]:
    """Check the arguments `dtype` and `clip` of a transform that counts, and return them in their plain forms."""
    try:
        checked = np.dtype(dtype)
    except TypeError:
        checked = np.dtype(object)  # It is refused below.
    if checked.kind not in "biuf":
        raise ValueError(f"dtype must be a NumPy integer, float or bool type, not {dtype!r}.")
    if clip is not None:
        clip = checks.whole("clip", clip)
        if clip > largest_count(checked):
            raise ValueError(f"clip={clip} does not fit {checked}, which counts to {largest_count(checked):,}.")
    return checked, clip


@functools.cache
def largest_count(dtype: np.dtype) -> int:
    """Return how far `dtype` counts in steps of one."""
    if dtype.kind == "b":
        return 1
    if dtype.kind == "f":
        return min(2 ** (np.finfo(dtype).nmant + 1), _HIGHEST_COUNT)
    return min(np.iinfo(dtype).max, _HIGHEST_COUNT)


def overflow_error(dtype: np.dtype) -> EventError:
    return EventError(
        f"A pixel has more than {largest_count(dtype):,} events in one frame, which {dtype} cannot count. "
        "Pass a wider dtype, or clip=, to the transform that makes the frames."
    )
