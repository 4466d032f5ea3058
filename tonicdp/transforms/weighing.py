"""The sink that makes voxel grids."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp._base.checks import SensorSize
from tonicdp._base.jit import Kernel
from tonicdp._base.memory import scratch
from tonicdp._kernels import grids, painting
from tonicdp._kernels.steps import sinks
from tonicdp.batch import Canvas, Drawing
from tonicdp.batch.program import Step, Written
from tonicdp.batch.sinks import Sink
from tonicdp.batch.unread import has_subpixels
from tonicdp.events import EVENT_DTYPE
from tonicdp.transforms import devices
from tonicdp.transforms.checking import require_sensor
from tonicdp.transforms.pixels import plane_of

#: A pixel's number and a sign share 32 bits.
MOST_VOXEL_PIXELS = 2**31


@dataclasses.dataclass(frozen=True)
class ToWeights(Sink):
    """Shares each event's sign among the cells around it. See `ToVoxelGrid`."""

    sensor_size: SensorSize
    n_bins: int
    #: The bin that the end of the time falls on.
    last_bin: int
    dtype: np.dtype
    start_time: int | None
    end_time: int | None
    is_squeezed: bool
    #: Whether places are rounded toward zero, and not down.
    truncates: bool

    @functools.cached_property
    def steps(self) -> tuple[Step, ...]:  # type: ignore[override]
        start = self.start_time is not None, self.start_time or 0
        end = self.end_time is not None, self.end_time or 0
        refusal = functools.partial(require_sensor, self.sensor_size)
        return (Step(sinks.to_weights, *self.sensor_size, *start, *end, refusal=refusal),)

    def room(self, n_events: int, n_samples: int, dtype: np.dtype) -> tuple[int, int]:
        event_bytes = 4 if self._is_plain(dtype) else sinks.SPOTS.itemsize
        return event_bytes * n_events, 8 * (n_events + n_samples)

    def many(self, written: Written, dtype: np.dtype, source: Any) -> Drawing:
        shape = self._bin_shape(dtype)
        lengths = np.full(written.ends.shape[1] - 1, self.n_bins, np.int64)
        kernel, arguments = self._spreading(written, dtype)

        def paint(canvas: Canvas) -> bool:
            if kernel is not painting.spread or canvas.flat.dtype != self.dtype:
                return canvas.paint_in(self.dtype, lengths, kernel, *arguments)
            painting.spread_each(canvas.flat, canvas.starts, canvas.layout, *arguments)
            return True

        if not self._is_plain(dtype):
            return Drawing(lengths, shape, self.dtype, paint=paint)
        scatters = functools.partial(devices.voxel_scatters, math.prod(shape), *arguments)
        return Drawing(
            lengths, shape, self.dtype, paint=paint, scatters=scatters, n_writes=2 * written.ends.item(0, -1)
        )

    def one(self, written: Written, dtype: np.dtype, source: Any) -> Any:
        shape = checks.array_shape((self.n_bins, *self._bin_shape(dtype)), self.dtype.itemsize)
        flat = scratch.zeros(math.prod(shape), self.dtype)
        kernel, arguments = self._spreading(written, dtype)
        kernel(flat, len(flat) // self.n_bins, 0, *arguments)
        return flat.reshape(shape)

    def _is_plain(self, dtype: np.dtype) -> bool:
        """Whether the events are at whole pixels, and set the bins' times themselves."""
        return self.start_time is None and self.end_time is None and (dtype is EVENT_DTYPE or not has_subpixels(dtype))

    def _bin_shape(self, dtype: np.dtype) -> tuple[int, ...]:
        plane = plane_of(self.sensor_size[0], self.sensor_size[1], dtype)
        return plane if self.is_squeezed else (1, *plane)

    def _spreading(self, written: Written, dtype: np.dtype) -> tuple[Kernel, tuple[Any, ...]]:
        """The kernel that draws a sample, and its arguments."""
        out, side, ends = written
        count = ends.item(0, -1)
        times = np.ndarray(ends.item(1, -1), np.int64, side)
        if self._is_plain(dtype):
            return painting.spread, (np.ndarray(count, np.uint32, out), times, ends[0], self.n_bins, self.last_bin)
        *height, width = plane_of(self.sensor_size[0], self.sensor_size[1], dtype)
        grid = self.n_bins, math.prod(height), width
        spots = np.ndarray(count, sinks.SPOTS, out)
        return grids.spread_widely, (spots, times, ends[0], grid, self.last_bin, self.truncates)
