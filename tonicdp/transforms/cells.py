"""Pixels as the cells of a flat grid, and how far a cell can count."""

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
#: For the first guess at the room for windows, which grows if a recording has more.
_USUAL_WINDOWS = 512


class Located(NamedTuple):
    """Where the events of some samples fall."""

    #: The place of each sorted event in a flattened frame.
    cells: np.ndarray
    #: As `Windows.bounds`.
    bounds: np.ndarray
    windows: np.ndarray
    #: That of a frame.
    shape: tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class ToCells(Sink):
    """Finds each event's cell, and each window's range of those cells. Its result is `Located`."""

    sensor_size: SensorSize
    cut: Cut
    #: Whether it leaves out the rectified events whose true place is off the sensor.
    drops_off_sensor: bool

    @functools.cached_property
    def steps(self) -> tuple[Step, ...]:  # type: ignore[override]
        if not self.drops_off_sensor:
            return (self._locating_step(),)
        return Step(dropping.drop_beyond_border, *self.sensor_size[:2]), self._locating_step()

    def _locating_step(self) -> Step:
        return Step(sinks.to_cells, *self.sensor_size, *self.cut, refusal=self._refuse)

    def _refuse(self, events: np.ndarray) -> None:
        """The step refuses too many windows, and events off the sensor."""
        self.cut.edges(Events.of(events).spans())
        require_sensor(self.sensor_size, events)

    def n_cells(self) -> int:
        """The number of cells that it tells apart."""
        width, height, polarities = self.sensor_size
        return width * height * polarities

    def room(self, n_events: int, n_samples: int, dtype: np.dtype) -> tuple[int, int]:
        return 4 * n_events, 16 * self._likely_windows * n_samples

    @functools.cached_property
    def _likely_windows(self) -> int:
        is_open = self.cut.way in (edges.TIME_WINDOWS, edges.COUNT_WINDOWS)
        return _USUAL_WINDOWS if is_open else min(self.cut.n_bins, 16 * _USUAL_WINDOWS)

    def many(self, written: Written, dtype: np.dtype, source: Any) -> Any:
        return Located(*cells_in(written), self.frame_shape(dtype))

    def frame_shape(self, dtype: np.dtype) -> tuple[int, ...]:
        width, height, polarities = self.sensor_size
        return polarities, *plane_of(width, height, dtype)


def cells_in(written: Written) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `cells`, `bounds` and `windows` of `Located`, from the bytes that the locating step wrote."""
    out, side, ends = written
    cells = np.ndarray(ends.item(0, -1), np.uint32, out)
    bounds = np.ndarray((ends.item(1, -1), 2), np.int64, side)
    return cells, bounds, ends[1]


def plane_of(width: int, height: int, dtype: np.dtype) -> tuple[int, ...]:
    """The shape of one channel, for events of this type."""
    return (height, width) if dtype is EVENT_DTYPE or "y" in (dtype.names or ()) else (width,)


def sensor_of(events: Events, sensor_size: SensorSize | None) -> SensorSize:
    """`sensor_size` or, for `None`, the smallest that holds the events."""
    width, height, polarities = sensor_size or sensor_around(Extent(*events.sorted().extents()[-1].tolist()))
    return width, height, polarities


def through_sink(sink: Sink, events: Events, owner: str = "") -> Any:
    """What `sink` makes of events that are in memory. `owner` is the transform that errors name."""
    return _alone(sink, owner).many(events, None)


@functools.lru_cache(maxsize=64)
def _alone(sink: Sink, owner: str) -> Fused:
    return Fused(Code(), sink, owner)


def require_few_cells(sink: ToCells) -> None:
    if sink.n_cells() > MOST_CELLS:
        raise LimitError(f"A frame for sensor_size {sink.sensor_size} has more than the limit of 2**32 cells.")


def locate(events: Events, sensor_size: SensorSize | None, windows: RegularWindows, owner: str = "") -> Located:
    """The cells run beside `events.sorted().buffer`."""
    sink = ToCells(sensor_of(events, sensor_size), windows.cut(), drops_off_sensor=False)
    require_few_cells(sink)
    located: Located = through_sink(sink, events, owner)
    return located


def check_counts(dtype: DTypeLike, clip: int | None) -> tuple[np.dtype, int | None]:
    try:
        checked = np.dtype(dtype)
    except TypeError:
        checked = np.dtype(object)
    if checked.kind not in "biuf":
        raise ValueError(f"dtype must be a NumPy integer, float or bool type, not {dtype!r}.")
    if clip is not None and (clip := checks.whole("clip", clip)) > largest_count(checked):
        raise ValueError(f"clip={clip} does not fit {checked}, which counts to {largest_count(checked):,}.")
    return checked, clip


@functools.cache
def largest_count(dtype: np.dtype) -> int:
    """How far `dtype` counts in steps of one."""
    if dtype.kind == "f":
        return min(2 ** (np.finfo(dtype).nmant + 1), 2**62)
    return 1 if dtype.kind == "b" else min(np.iinfo(dtype).max, 2**62)


def overflow_error(dtype: np.dtype) -> EventError:
    return EventError(
        f"A pixel has more than {largest_count(dtype):,} events in one frame, which {dtype} cannot count. "
        "Pass a wider dtype, or clip=, to the transform that makes the frames."
    )
