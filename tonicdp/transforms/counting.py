"""The sinks that count events into frames. They are the compiled form of the transforms in `frames`."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np
import torch

from tonicdp._base import checks
from tonicdp._base.memory import scratch
from tonicdp._kernels import painting
from tonicdp._kernels.steps import sinks
from tonicdp.batch import Canvas, Drawing
from tonicdp.batch.drawing import DeviceScatter, kernels_take
from tonicdp.batch.program import SIDE_COUNTS, Step, Written
from tonicdp.events import EVENT_DTYPE, EVENT_DTYPE_1D
from tonicdp.transforms import devices
from tonicdp.transforms.cells import (
    OUT_OFFSETS,
    SIDE_OFFSETS,
    ToCells,
    cells_in,
    channel_shape,
    largest_count,
    overflow_error,
)
from tonicdp.transforms.thinning import kept_pixels

#: What a column or a row that is left out adds to a cell's number. The sum stays negative, whatever the other adds.
_LEFT_OUT = -(2**40)
#: A batch beyond this size does not stay in the processor's cache, so its frames are streamed into it.
_LEAST_STREAMED_BYTES = 2**22
#: A frame is streamed from the cache, so it may have no more cells than this.
_MOST_STREAMED_CELLS = 2**21


@dataclasses.dataclass(frozen=True, slots=True)
class _FrameLayout:
    """How one window's counts lie in a sample's array."""

    #: The number of cells.
    size: int
    #: How far the frame reaches along the array's first axis: 1, or its number of channels if they are stacked.
    n_items: int
    #: The array's other axes.
    item_shape: tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class ToCounts(ToCells):
    """The sink that counts the events of each window into a frame. Until that is drawn, it keeps four bytes an event.

    `many`, `one` and `_paint` run for every batch or sample, so what they need is worked out once and cached.
    """

    dtype: np.dtype
    clip: int | None
    #: Whether time and polarity share one axis.
    is_stacked: bool
    #: Whether a frame has only one axis.
    is_flat: bool

    keeps_written = False

    def many(self, written: Written, dtype: np.dtype, source: Any) -> Drawing:
        has_rows = dtype is EVENT_DTYPE or "y" in (dtype.names or ())
        frame = self._layout_with_rows if has_rows else self._layout_without_rows
        lengths = written.ends[SIDE_COUNTS, :-1]
        if frame.n_items != 1:
            lengths = lengths * frame.n_items
        paint = functools.partial(self._paint, frame, written)
        scatters = functools.partial(self._scatters, frame, written)
        n_writes = None if frame.size <= _MOST_STREAMED_CELLS else written.ends.item(OUT_OFFSETS, -1)
        return Drawing(lengths, frame.item_shape, self.dtype, paint=paint, scatters=scatters, n_writes=n_writes)

    def one(self, written: Written, dtype: np.dtype, source: Any) -> Any:
        if not self._counts_in_own_type:
            return super().one(written, dtype, source)
        has_rows = dtype is EVENT_DTYPE or "y" in (dtype.names or ())
        frame = self._layout_with_rows if has_rows else self._layout_without_rows
        out, side, ends = written
        n_frames = ends.item(SIDE_OFFSETS, -1)
        shape = checks.array_shape((n_frames * frame.n_items, *frame.item_shape), self.dtype.itemsize)
        flat = scratch.zeros(n_frames * frame.size, self.dtype)
        overflows = painting.count_alone(flat, frame.size, out, side, n_frames, self._ceiling, self.clip is not None)
        if overflows:
            raise overflow_error(self.dtype)
        return flat.reshape(shape)

    @functools.cached_property
    def _layout_with_rows(self) -> _FrameLayout:
        return self._layout(self.frame_shape(EVENT_DTYPE))

    @functools.cached_property
    def _layout_without_rows(self) -> _FrameLayout:
        return self._layout(self.frame_shape(EVENT_DTYPE_1D))

    def _layout(self, shape: tuple[int, ...]) -> _FrameLayout:
        size = math.prod(shape)
        if self.is_stacked:
            return _FrameLayout(size, n_items=shape[0], item_shape=shape[1:])
        if self.is_flat:
            return _FrameLayout(size, n_items=1, item_shape=(size,))
        return _FrameLayout(size, n_items=1, item_shape=shape)

    @functools.cached_property
    def _counts_in_own_type(self) -> bool:
        return kernels_take(self.dtype)

    @functools.cached_property
    def _ceiling(self) -> int:
        """The highest count that a cell may have."""
        return self.clip or largest_count(self.dtype)

    def _scatters(
        self, frame: _FrameLayout, written: Written, starts: np.ndarray, into: torch.dtype
    ) -> list[DeviceScatter]:
        """Return the operations that count the frames on a device."""
        return devices.frame_scatters(*cells_in(written), frame.size, (self.dtype, self.clip), starts, into)

    def _paint(self, frame: _FrameLayout, written: Written, canvas: Canvas) -> bool:
        """Count straight into `canvas`. Return false if its layout or its type cannot take the counts."""
        flat, starts, step, size, room = canvas
        if self.is_stacked:
            # A frame's channels have to follow each other, and the padding has to be whole frames.
            if step != size or room % frame.n_items != 0:
                return False
            step = frame.size
            size = frame.size
            room //= frame.n_items
        ceiling = min(self._ceiling, largest_count(flat.dtype))
        is_clipped = ceiling == self.clip
        is_streamed = room > 0 and flat.nbytes > _LEAST_STREAMED_BYTES and 0 < size <= _MOST_STREAMED_CELLS
        count = painting.stream_each if is_streamed else painting.count_each
        out, side, ends = written
        overflows = count(flat, starts, (step, size, room), out, side, ends, ceiling, is_clipped)
        if overflows and ceiling == self._ceiling:
            raise overflow_error(self.dtype)
        return not overflows


@dataclasses.dataclass(frozen=True)
class ToStackedCounts(ToCounts):
    """The sink that counts all of a sample's bins into one frame, which may reorder channels or leave pixels out."""

    #: Whether the bins of one polarity follow each other.
    is_polarity_first: bool
    pixel_step: int

    def _locating_step(self) -> Step:
        width, height, polarities = self.sensor_size
        new_columns, new_width = kept_pixels(width, self.pixel_step)
        new_rows, new_height = kept_pixels(height, self.pixel_step)
        # What each column and each row of the sensor adds to the number of a cell.
        column_terms = np.where(new_columns < 0, _LEFT_OUT, new_columns.astype(np.int64))
        row_terms = np.where(new_rows < 0, _LEFT_OUT, new_rows.astype(np.int64) * new_width)
        # How many channels lie from one bin to the next, and from one polarity to the next.
        if self.is_polarity_first:
            bin_step = 1
            polarity_step = self.cut.n_bins
        else:
            bin_step = polarities
            polarity_step = 1
        if polarities == 1:  # The one polarity may have any value.
            polarity_step = 0
        layout = column_terms, row_terms, new_width, new_height, bin_step, polarity_step
        return Step(sinks.to_stacked_cells, *self.sensor_size, *layout, *self.cut.arguments, refusal=self._refuse)

    def n_cells(self) -> int:
        return math.prod(self._full_shape)

    @functools.cached_property
    def _full_shape(self) -> tuple[int, int, int]:
        """The frame's channels, height and width."""
        width, height, polarities = self.sensor_size
        return self.cut.n_bins * polarities, max(height // self.pixel_step, 1), max(width // self.pixel_step, 1)

    def frame_shape(self, dtype: np.dtype) -> tuple[int, ...]:
        channels, height, width = self._full_shape
        return channels, *channel_shape(width, height, dtype)
