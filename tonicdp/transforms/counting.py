"""The sinks that count events into frames."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import numpy as np

from tonicdp._base import checks
from tonicdp._base.memory import scratch
from tonicdp._kernels import painting
from tonicdp._kernels.steps import sinks
from tonicdp.batch import Canvas, Drawing
from tonicdp.batch.drawing import kernels_take
from tonicdp.batch.program import SIDE_COUNTS, Step, Written
from tonicdp.events import EVENT_DTYPE, EVENT_DTYPE_1D
from tonicdp.transforms import devices
from tonicdp.transforms.cells import ToCells, cells_in, largest_count, overflow_error, plane_of
from tonicdp.transforms.thinning import kept_pixels

#: What a column or a row that is left out adds to a cell. Nothing that the other adds makes up for it.
_LEFT_OUT = -(2**40)


class _Frame(NamedTuple):
    """How one window's counts lie in a sample's array."""

    size: int
    #: How far it reaches along the first axis, and the other axes.
    items: int
    item_shape: tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class ToCounts(ToCells):
    """Counts the events of each window into a frame. Until that is drawn, it keeps four bytes an event."""

    dtype: np.dtype
    clip: int | None
    #: Whether time and polarity share one axis.
    is_stacked: bool
    #: Whether a frame has one axis.
    is_flat: bool

    keeps_written = False

    def many(self, written: Written, dtype: np.dtype, source: Any) -> Drawing:
        frame = self._frames[dtype is EVENT_DTYPE or "y" in (dtype.names or ())]
        cells, bounds, windows = cells_in(written)
        lengths = written.ends[SIDE_COUNTS, :-1]
        if frame.items != 1:
            lengths = lengths * frame.items
        paint = functools.partial(self._paint, frame, cells, bounds, windows)
        scatters = functools.partial(
            devices.frame_scatters, cells, bounds, windows, frame.size, (self.dtype, self.clip)
        )
        return Drawing(lengths, frame.item_shape, self.dtype, paint=paint, scatters=scatters, n_writes=len(cells))

    def one(self, written: Written, dtype: np.dtype, source: Any) -> Any:
        if not self._counts_in_own_type:
            return super().one(written, dtype, source)
        frame = self._frames[dtype is EVENT_DTYPE or "y" in (dtype.names or ())]
        out, side, ends = written
        count = ends.item(1, 1)
        shape = checks.array_shape((count * frame.items, *frame.item_shape), self.dtype.itemsize)
        flat = scratch.zeros(count * frame.size, self.dtype)
        if painting.count_alone(flat, frame.size, out, side, count, self._most, self.clip is not None):
            raise overflow_error(self.dtype)
        return flat.reshape(shape)

    @functools.cached_property
    def _frames(self) -> tuple[_Frame, ...]:
        """For events with no y, and then for those with one."""
        return tuple(self._frame(self.frame_shape(dtype)) for dtype in (EVENT_DTYPE_1D, EVENT_DTYPE))

    def _frame(self, shape: tuple[int, ...]) -> _Frame:
        size = math.prod(shape)
        if self.is_stacked:
            return _Frame(size, shape[0], shape[1:])
        return _Frame(size, 1, (size,) if self.is_flat else shape)

    @functools.cached_property
    def _counts_in_own_type(self) -> bool:
        return kernels_take(self.dtype)

    @functools.cached_property
    def _most(self) -> int:
        return self.clip or largest_count(self.dtype)

    def _paint(self, frame: _Frame, cells: np.ndarray, bounds: np.ndarray, windows: np.ndarray, canvas: Canvas) -> bool:
        flat, starts, step, size, room = canvas
        if self.is_stacked:
            # A frame's channels have to follow each other, and the padding has to be whole frames.
            if step != size or room % frame.items:
                return False
            step = size = frame.size
            room //= frame.items
        ceiling = min(self._most, largest_count(flat.dtype))
        is_clipped = ceiling == self.clip
        overflows = painting.count_each(flat, starts, (step, size, room), cells, bounds, windows, ceiling, is_clipped)
        if overflows and ceiling == self._most:
            raise overflow_error(self.dtype)
        return not overflows


@dataclasses.dataclass(frozen=True)
class ToStackedCounts(ToCounts):
    """Counts all of a sample's bins into one frame, which may order its channels otherwise or leave pixels out."""

    #: Whether the bins of one polarity follow each other.
    is_polarity_first: bool
    pixel_step: int

    def _locating_step(self) -> Step:
        width, height, polarities = self.sensor_size
        columns, new_width = kept_pixels(width, self.pixel_step)
        rows, new_height = kept_pixels(height, self.pixel_step)
        lines = np.where(rows < 0, _LEFT_OUT, rows.astype(np.int64) * new_width)
        columns = np.where(columns < 0, _LEFT_OUT, columns.astype(np.int64))
        bin_step, polarity_step = (1, self.cut.n_bins) if self.is_polarity_first else (polarities, 1)
        if polarities == 1:  # The one polarity may have any value.
            polarity_step = 0
        layout = columns, lines, new_width, new_height, bin_step, polarity_step
        return Step(sinks.to_stacked_cells, *self.sensor_size, *layout, *self.cut, refusal=self._refuse)

    def n_cells(self) -> int:
        return math.prod(self._frame_shape)

    @functools.cached_property
    def _frame_shape(self) -> tuple[int, int, int]:
        width, height, polarities = self.sensor_size
        return self.cut.n_bins * polarities, max(height // self.pixel_step, 1), max(width // self.pixel_step, 1)

    def frame_shape(self, dtype: np.dtype) -> tuple[int, ...]:
        channels, height, width = self._frame_shape
        return channels, *plane_of(width, height, dtype)
