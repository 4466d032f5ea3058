"""Representations that weigh events by their time: voxel grids and time surfaces."""

import functools
import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import torch

from tonicdp._base import checks
from tonicdp._base.checks import SensorSize
from tonicdp._base.jit import Kernel
from tonicdp._base.memory import scratch
from tonicdp._kernels import grids, painting
from tonicdp._kernels.steps import sinks
from tonicdp.batch import Canvas, Drawing, EventBatch, Events
from tonicdp.batch.drawing import for_each
from tonicdp.batch.events import SUBPIXELS
from tonicdp.batch.program import Step, Written
from tonicdp.batch.sinks import Sink
from tonicdp.batch.unread import has_subpixels
from tonicdp.errors import LimitError
from tonicdp.events import EVENT_DTYPE
from tonicdp.transforms import devices
from tonicdp.transforms.arguments import Checked, Count, Decay, Duration, FloatType, PositiveDuration, Sensor
from tonicdp.transforms.cells import OUT_OFFSETS, SIDE_OFFSETS, channel_shape, locate, through_sink
from tonicdp.transforms.event_checks import require_sensor
from tonicdp.transforms.facts import FROM_PIPE, REQUIRED
from tonicdp.transforms.representation import Representation
from tonicdp.transforms.windows import TimeWindows, refuse_narrow_bins, refuse_seconds, require_end_after_start

#: A pixel's number and a sign share 32 bits.
_MOST_VOXEL_PIXELS = 2**31
_CODE_BYTES = 4
_TIME_BYTES = 8


@dataclass(frozen=True)
class ToVoxelGrid(Checked, Representation):
    """Make a grid of shape (K, 1, H, W) in which each event's sign is shared between its two nearest time bins.

    The first event falls on the first bin and the last on the last, so every event weighs 1 (Zhu, Yuan,
    Chaney and Daniilidis, 2019). After `Rectify`, it is also shared among the four nearest pixels.

    On a GPU the last bits of its sums vary from run to run, unless `torch.use_deterministic_algorithms(True)` is set.

    Args:
        sensor_size: (width, height, polarities). By default it is the pipe's.
        n_time_bins: K.
        dtype: `np.float64` or, for speed on large sensors, `np.float32`.
        legacy: Use the weights of Tonic 1.7.0, which lose part of the last events.
        start_time: The time of the first bin, in place of the first event's. Earlier events are left out.
        end_time: The time of the last bin, in place of the last event's. Later events are left out.
        squeeze: Give the shape (K, H, W).
        style: `"eraft"` copies E-RAFT's rounding toward zero, by which an event just left of the sensor or above it
            also gives the second column or row a weight of the opposite sign.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 2, 3], "y": [0, 1, 2, 3], "t": [0, 10, 20, 30], "p": [1, 0, 1, 0]})
    >>> ToVoxelGrid((4, 4, 2), n_time_bins=4)(events).sum(axis=(1, 2, 3)).tolist()
    [1.0, -1.0, 1.0, -1.0]
    """

    sensor_size: Sensor = FROM_PIPE
    n_time_bins: Count = REQUIRED
    _: KW_ONLY
    dtype: FloatType = np.float64
    legacy: bool = False
    start_time: int | None = None
    end_time: int | None = None
    squeeze: bool = False
    style: str | None = None

    _uses_subpixels = True
    _bins_time = True

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.one_of("style", self.style, (None, "eraft"))
        refuse_seconds(self, "start_time", "end_time")  # Before they are refused as fractions, which would not say why.
        if self.start_time is not None:
            self._set(start_time=checks.whole("start_time", self.start_time, minimum=-math.inf))
        if self.end_time is not None:
            self._set(end_time=checks.whole("end_time", self.end_time, minimum=-math.inf))
        require_end_after_start(self.start_time, self.end_time)
        refuse_narrow_bins(self)

    def prepare(self, events: Events) -> Drawing:
        if not self._has_few_pixels():
            raise LimitError(f"A grid for sensor_size {self.sensor_size} has more than the limit of 2**31 pixels.")
        drawing: Drawing = through_sink(self._grid_sink(), events, type(self).__name__)
        return drawing

    def _sink(self) -> Sink | None:
        if self._may_be_compiled() and self._has_few_pixels():
            return self._grid_sink()
        return None

    def _has_few_pixels(self) -> bool:
        width, height, _ = self.sensor_size
        return width * height <= _MOST_VOXEL_PIXELS

    def _last_bin(self) -> int:
        """Return the bin that the last event falls on. Tonic's lies past the grid, which is how it loses weight."""
        return self.n_time_bins if self.legacy else self.n_time_bins - 1

    def _grid_sink(self) -> "ToWeights":
        return ToWeights(
            self.sensor_size,
            self.n_time_bins,
            last_bin=self._last_bin(),
            dtype=self.dtype,
            start_time=self.start_time,
            end_time=self.end_time,
            is_squeezed=bool(self.squeeze),
            truncates=self.style == "eraft",
        )

    def on_device(self, batch: EventBatch, dtype: torch.dtype | None) -> torch.Tensor:
        has_fixed_times = self.start_time is not None or self.end_time is not None
        is_rectified = set(SUBPIXELS) <= set(batch.extra)
        if has_fixed_times or is_rectified:  # These are made on the host.
            arrays = self.prepare(Events.of(*batch)).items()
            return torch.from_numpy(np.stack(arrays)).to(batch.device, dtype)
        own_type = getattr(torch, self.dtype.name)
        voxels = devices.to_voxel_grids(batch, self.sensor_size, self.n_time_bins, self._last_bin(), own_type)
        if self.squeeze:
            voxels = voxels.squeeze(2)
        return voxels.to(dtype)


@dataclass(frozen=True)
class ToWeights(Sink):
    """The sink that makes the grids of `ToVoxelGrid`. It shares each event's sign among the cells around it.

    Its step writes a record for each event to `out`. To `side` it writes their times, and then the sample's duration.
    """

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
        step = Step(
            sinks.to_weights,
            *self.sensor_size,
            self.start_time is not None,
            self.start_time or 0,
            self.end_time is not None,
            self.end_time or 0,
            refusal=functools.partial(require_sensor, self.sensor_size),
        )
        return (step,)

    def room(self, n_events: int, n_samples: int, dtype: np.dtype) -> tuple[int, int]:
        event_bytes = _CODE_BYTES if self._is_simple(dtype) else sinks.SPOTS.itemsize
        return event_bytes * n_events, _TIME_BYTES * (n_events + n_samples)

    def many(self, written: Written, dtype: np.dtype, source: Any) -> Drawing:
        shape = self._bin_shape(dtype)
        n_samples = written.ends.shape[1] - 1
        lengths = np.full(n_samples, self.n_bins, np.int64)
        kernel, arguments = self._kernel_and_arguments(written, dtype)

        def paint(canvas: Canvas) -> bool:
            if kernel is painting.spread and canvas.flat.dtype == self.dtype:
                painting.spread_each(canvas.flat, canvas.starts, canvas.layout, *arguments)
                return True
            return canvas.paint_in(self.dtype, lengths, kernel, *arguments)

        if not self._is_simple(dtype):
            return Drawing(lengths, shape, self.dtype, paint=paint)
        scatters = functools.partial(devices.voxel_scatters, math.prod(shape), *arguments)
        n_events = written.ends.item(OUT_OFFSETS, -1)
        return Drawing(lengths, shape, self.dtype, paint=paint, scatters=scatters, n_writes=2 * n_events)

    def one(self, written: Written, dtype: np.dtype, source: Any) -> Any:
        shape = checks.array_shape((self.n_bins, *self._bin_shape(dtype)), self.dtype.itemsize)
        flat = scratch.zeros(math.prod(shape), self.dtype)
        kernel, arguments = self._kernel_and_arguments(written, dtype)
        bin_size = len(flat) // self.n_bins
        kernel(flat, bin_size, 0, *arguments)
        return flat.reshape(shape)

    def _is_simple(self, dtype: np.dtype) -> bool:
        """Return whether events of this type are at whole pixels, and set the bins' times themselves."""
        if self.start_time is not None or self.end_time is not None:
            return False
        return dtype is EVENT_DTYPE or not has_subpixels(dtype)

    def _bin_shape(self, dtype: np.dtype) -> tuple[int, ...]:
        width, height, _ = self.sensor_size
        shape = channel_shape(width, height, dtype)
        return shape if self.is_squeezed else (1, *shape)

    def _kernel_and_arguments(self, written: Written, dtype: np.dtype) -> tuple[Kernel, tuple[Any, ...]]:
        """Return the kernel that draws one sample, and what it takes after the grid, its step and the sample's row."""
        out, side, ends = written
        n_events = ends.item(OUT_OFFSETS, -1)
        times = np.ndarray(ends.item(SIDE_OFFSETS, -1), np.int64, side)
        offsets = ends[OUT_OFFSETS]
        if self._is_simple(dtype):
            codes = np.ndarray(n_events, np.uint32, out)
            return painting.spread, (codes, times, offsets, self.n_bins, self.last_bin)
        width, height, _ = self.sensor_size
        n_rows = height if "y" in (dtype.names or ()) else 1
        grid = self.n_bins, n_rows, width
        spots = np.ndarray(n_events, sinks.SPOTS, out)
        return grids.spread_widely, (spots, times, offsets, grid, self.last_bin, self.truncates)


@dataclass(frozen=True)
class ToTimesurface(Checked, Representation):
    """Every `dt` microseconds, give `exp(-age / tau)` of each pixel's latest event: float64, (K, P, H, W).

    This is the time surface of Lagorce, Orchard, Galluppi, Shi and Benosman (2017).

    Args:
        sensor_size: (width, height, polarities). By default it is the pipe's.
        dt: The time from one surface to the next, in microseconds.
        tau: The time constant of the decay, in microseconds.
        include_incomplete: Give a surface for a last `dt` that the recording does not fill. `False` drops its events.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 2, 3], "y": [0, 1, 2, 3], "t": [0, 10, 20, 30], "p": [1, 0, 1, 0]})
    >>> ToTimesurface((4, 4, 2), dt=10, tau=100)(events).shape
    (4, 2, 4, 4)
    """

    sensor_size: Sensor = FROM_PIPE
    dt: PositiveDuration = REQUIRED
    tau: PositiveDuration = REQUIRED
    _: KW_ONLY
    include_incomplete: bool = True

    def prepare(self, events: Events) -> Drawing:
        windows = TimeWindows(self.dt, include_incomplete=self.include_incomplete)
        cells, bounds, offsets, shape = locate(events.sorted(), self.sensor_size, windows, type(self).__name__)
        lengths = offsets[1:] - offsets[:-1]
        dtype = np.dtype(np.float64)
        arguments = events.buffer, cells, bounds, offsets, math.prod(shape), float(self.dt), float(self.tau)

        def paint(canvas: Canvas) -> bool:
            return canvas.paint_in(dtype, lengths, painting.decay, *arguments)

        return Drawing(lengths, shape, dtype, paint=paint)


@dataclass(frozen=True)
class ToAveragedTimesurface(Checked, Representation):
    """Make the HATS descriptor (Sironi and others, 2018): float32, (cells, P, S, S).

    Args:
        sensor_size: (width, height, polarities). By default it is the pipe's.
        surface_size: S, the odd side of the patch around each event.
        cell_size: The side of the cells that tile the sensor. Each gives the mean of its events' patches.
        time_window: How far back a patch looks, in microseconds.
        tau: The time constant of the decay, in microseconds.
        decay: `"exp"`, or `"lin"` for a line that reaches 0 at 3 `tau` and stays there.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 2, 3], "y": [0, 1, 2, 3], "t": [0, 10, 20, 30], "p": [1, 0, 1, 0]})
    >>> ToAveragedTimesurface((4, 4, 2), surface_size=3, cell_size=4)(events).shape
    (1, 2, 3, 3)
    """

    sensor_size: Sensor = FROM_PIPE
    surface_size: Count = 5
    cell_size: Count = 10
    time_window: Duration = 1000.0
    tau: PositiveDuration = 100
    decay: Decay = "exp"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.surface_size % 2 == 0 or self.surface_size > self.cell_size:
            raise ValueError(
                f"surface_size must be odd and at most cell_size ({self.cell_size}), not {self.surface_size}."
            )

    def prepare(self, events: Events) -> Drawing:
        events.within(self.sensor_size).within_limits()
        width, height, polarities = self.sensor_size
        if not events.has_rows:
            height = 1
        n_cells = math.ceil(height / self.cell_size) * math.ceil(width / self.cell_size)
        cell_shape = polarities, self.surface_size, self.surface_size
        shape = len(events), n_cells, *cell_shape
        sums = scratch.zeros(math.prod(shape), float).reshape(shape)
        counts = np.zeros((len(events), n_cells, polarities), np.int64)

        is_exponential = self.decay == "exp"
        # A linear decay is 0 from 3 tau on, so there is no need to look further back.
        look_back = self.time_window if is_exponential else min(self.time_window, 3 * self.tau)
        events.visit(
            painting.sum_patches,
            sums,
            counts,
            (width, height),
            self.cell_size,
            int(look_back),
            float(self.tau),
            is_exponential,
        )
        means = (sums / np.maximum(counts, 1)[..., None, None]).astype(np.float32)
        return Drawing.of(means.reshape(-1, *cell_shape), for_each(len(events), n_cells))
