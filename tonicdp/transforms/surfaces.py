"""Representations that weigh events by their time."""

import dataclasses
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
from tonicdp.batch.events import SUBPIXELS
from tonicdp.batch.program import Step, Written
from tonicdp.batch.sinks import Sink
from tonicdp.batch.unread import has_subpixels
from tonicdp.errors import LimitError
from tonicdp.events import EVENT_DTYPE
from tonicdp.transforms import devices
from tonicdp.transforms.arguments import Checked, Count, Decay, Duration, FloatType, PositiveDuration, Sensor, for_each
from tonicdp.transforms.cells import locate, plane_of, through_sink
from tonicdp.transforms.event_checks import require_sensor
from tonicdp.transforms.facts import FROM_PIPE, REQUIRED
from tonicdp.transforms.representation import Representation
from tonicdp.transforms.windows import TimeWindows, refuse_narrow_bins, refuse_seconds


@dataclass(frozen=True)
class ToVoxelGrid(Checked, Representation):
    """A grid of shape (K, 1, H, W) in which each event's sign is shared between its two nearest time bins.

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

    sensor_size: SensorSize = FROM_PIPE
    n_time_bins: int = REQUIRED
    _: KW_ONLY
    dtype: Any = np.float64
    legacy: bool = False
    start_time: int | None = None
    end_time: int | None = None
    squeeze: bool = False
    style: str | None = None
    _checks = {"sensor_size": Sensor, "n_time_bins": Count, "dtype": FloatType, "legacy": bool}
    _uses_subpixels = True

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.one_of("style", self.style, (None, "eraft"))
        refuse_seconds(self, "start_time", "end_time")
        given = {"start_time": self.start_time, "end_time": self.end_time}
        times = [checks.whole(name, time, minimum=-math.inf) for name, time in given.items() if time is not None]
        if len(times) == 2 and times[1] <= times[0]:
            raise ValueError(f"end_time ({self.end_time}) must be after start_time ({self.start_time}).")
        refuse_narrow_bins(self)

    def prepare(self, events: Events) -> Drawing:
        if not self._has_few_pixels():
            raise LimitError(f"A grid for sensor_size {self.sensor_size} has more than the limit of 2**31 pixels.")
        drawing: Drawing = through_sink(self._weigher(), events, type(self).__name__)
        return drawing

    def _sink(self) -> Sink | None:
        return self._weigher() if self._may_be_compiled() and self._has_few_pixels() else None

    def _has_few_pixels(self) -> bool:
        width, height, _ = self.sensor_size
        return width * height <= MOST_VOXEL_PIXELS

    def _weigher(self) -> "ToWeights":
        sensor_size, bins, dtype, legacy = self._arguments.values()
        return ToWeights(
            sensor_size,
            bins,
            last_bin=bins if legacy else bins - 1,
            dtype=dtype,
            start_time=None if self.start_time is None else int(self.start_time),
            end_time=None if self.end_time is None else int(self.end_time),
            is_squeezed=bool(self.squeeze),
            truncates=self.style == "eraft",
        )

    def _is_plain(self, fields: Any) -> bool:
        """Whether the events are at whole pixels, and set the bins' times themselves."""
        return self.start_time is None and self.end_time is None and not set(SUBPIXELS) <= set(fields)

    def on_device(self, batch: EventBatch, dtype: torch.dtype | None) -> torch.Tensor:
        if not self._is_plain(batch.extra):  # These are made on the host.
            return torch.from_numpy(np.stack(self.prepare(Events.of(*batch)).items())).to(batch.device, dtype)
        _, bins, own, legacy = self._arguments.values()
        made = devices.to_voxel_grids(
            batch, self.sensor_size, bins, bins if legacy else bins - 1, getattr(torch, own.name)
        )
        return (made[:, :, 0] if self.squeeze else made).to(dtype)


@dataclass(frozen=True)
class ToTimesurface(Checked, Representation):
    """Every `dt` microseconds, `exp(-age / tau)` of each pixel's latest event: float64, (K, P, H, W).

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

    sensor_size: SensorSize = FROM_PIPE
    dt: float = REQUIRED
    tau: float = REQUIRED
    _: KW_ONLY
    include_incomplete: bool = True
    version = 2
    _checks = {"sensor_size": Sensor, "dt": PositiveDuration, "tau": PositiveDuration}

    def prepare(self, events: Events) -> Drawing:
        steps = TimeWindows(self._arguments["dt"], include_incomplete=self.include_incomplete)
        cells, bounds, windows, shape = locate(events.sorted(), self.sensor_size, steps, type(self).__name__)
        lengths, dtype = windows[1:] - windows[:-1], np.dtype(np.float64)
        arguments = events.buffer, cells, bounds, windows, math.prod(shape), float(self.dt), float(self.tau)
        return Drawing(
            lengths, shape, dtype, paint=lambda canvas: canvas.paint_in(dtype, lengths, painting.decay, *arguments)
        )


@dataclass(frozen=True)
class ToAveragedTimesurface(Checked, Representation):
    """The HATS descriptor (Sironi and others, 2018): float32, (cells, P, S, S).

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

    sensor_size: SensorSize = FROM_PIPE
    surface_size: int = 5
    cell_size: int = 10
    time_window: float = 1000.0
    tau: float = 100
    decay: str = "exp"
    _checks = {"sensor_size": Sensor, "surface_size": Count, "cell_size": Count, "time_window": Duration}
    _checks |= {"tau": PositiveDuration, "decay": Decay}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.surface_size % 2 == 0 or self.surface_size > self.cell_size:
            raise ValueError(
                f"surface_size must be odd and at most cell_size ({self.cell_size}), not {self.surface_size}."
            )

    def prepare(self, events: Events) -> Drawing:
        (width, height, polarities), side, cell_size, time_window, tau, decay = self._arguments.values()
        height = height if events.within(self.sensor_size).within_limits().has_rows else 1
        shape = len(events), -(-height // cell_size) * -(-width // cell_size), polarities, side, side
        sums, counts = scratch.zeros(math.prod(shape), float).reshape(shape), np.zeros(shape[:3], np.int64)
        reach = int(time_window if decay == "exp" else min(time_window, 3 * tau))
        events.visit(painting.sum_patches, sums, counts, (width, height), cell_size, reach, float(tau), decay == "exp")
        means = (sums / np.maximum(counts, 1)[..., None, None]).astype(np.float32)
        return Drawing.of(means.reshape(-1, *shape[2:]), for_each(len(events), shape[1]))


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
