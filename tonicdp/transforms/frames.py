"""Transforms that count events into frames."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any, Self

import numpy as np
import torch

from tonicdp._base import checks
from tonicdp._base.checks import SensorSize
from tonicdp._base.memory import scratch
from tonicdp._kernels import grids
from tonicdp.batch import Drawing, Draws, EventBatch, Events, Rows
from tonicdp.batch.sinks import Sink
from tonicdp.batch.sparse import SparseFrames
from tonicdp.transforms import devices
from tonicdp.transforms.arguments import missing_argument
from tonicdp.transforms.base import Transform
from tonicdp.transforms.cells import (
    MOST_CELLS,
    check_counts,
    largest_count,
    locate,
    overflow_error,
    require_few_cells,
    sensor_of,
    through_sink,
)
from tonicdp.transforms.counting import ToCounts, ToStackedCounts
from tonicdp.transforms.facts import FROM_PIPE, REQUIRED, Facts
from tonicdp.transforms.representation import Representation, without_off_sensor
from tonicdp.transforms.targets import Kinds, kinds_field
from tonicdp.transforms.thinning import Thinning, kept_pixels
from tonicdp.transforms.windows import (
    BetweenEdges,
    RegularWindows,
    SpanBins,
    checked_edges,
    choose_windows,
    refuse_narrow_bins,
    refuse_seconds,
)

#: In frames of shape (B, T, P, H, W), the first axis of pixels.
_FIRST_PIXEL_AXIS = 3
#: The arguments of `ToFrame` that say where its frames lie, as `edges` does.
_CUTTING_ARGUMENTS = (
    "time_window",
    "event_count",
    "n_time_bins",
    "n_event_bins",
    "overlap",
    "include_incomplete",
    "start_time",
    "end_time",
    "legacy",
    "remainder",
)


class _Counting(Representation):
    """Base class of the transforms that count the events of each window into a frame."""

    #: Whether time and polarity share one axis.
    _is_stacked = False
    #: Only `ToFrame` has this argument.
    flatten = False
    _windows: RegularWindows
    _counts: devices.Counts
    #: Only a `ToStackedHistogram` with a `pixel_step` has one.
    _thinning: Thinning

    def _prepare(self, windows: RegularWindows, dtype: Any, clip: int | None) -> None:
        """Check the arguments that all subclasses have, and keep how to count."""
        if self.sensor_size is not None and self.sensor_size is not FROM_PIPE:
            self._set(sensor_size=checks.sensor_size(self.sensor_size))
        self._set(_windows=windows, _counts=check_counts(dtype, clip))

    def prepare(self, events: Events) -> Drawing:
        # The drawing keeps four bytes an event, and lets go of the events.
        sink = self._counter(sensor_of(events, self.sensor_size), drops_off_sensor=False)
        require_few_cells(sink)
        drawing: Drawing = through_sink(sink, events, type(self).__name__)
        return drawing

    def _sink(self) -> Sink | None:
        if not self._may_be_compiled():
            return None
        sink = self._counter(self.sensor_size, self._leaves_out_off_sensor())
        if sink.n_cells() > MOST_CELLS:
            return None  # So that `prepare` runs, which refuses so many.
        return sink

    def _counter(self, sensor_size: SensorSize, drops_off_sensor: bool) -> ToCounts:
        """Return the sink that counts on this sensor."""
        dtype, clip = self._counts
        return ToCounts(
            sensor_size,
            self._windows.cut(),
            drops_off_sensor,
            dtype,
            clip,
            is_stacked=self._is_stacked,
            is_flat=bool(self.flatten),
        )

    def on_device(self, batch: EventBatch, dtype: torch.dtype | None) -> torch.Tensor:
        frames = devices.to_frames(batch, self.sensor_size, self._windows, self._counts).to(dtype)
        if self._is_stacked:
            return frames.flatten(1, 2)
        if self.flatten:
            return frames.flatten(2)
        return frames


@dataclass(frozen=True)
class ToFrame(_Counting):
    """Count events into frames of shape (T, P, H, W), or (T, P, W) without a `y` field.

    Give exactly one of the four modes, or `edges`. Each mode counts every event, so with `time_window` or
    `event_count` the last frame may be shorter than the others.

    Args:
        sensor_size: (width, height, polarities). By default it is the pipe's. `None` is the smallest that holds each
            recording.
        time_window: The duration of a frame, in microseconds.
        event_count: The number of events in a frame.
        n_time_bins: The number of frames, of equal duration.
        n_event_bins: The number of frames, with equal shares of the events.
        overlap: What neighbouring frames share: microseconds, events or, with bins, a fraction of a bin.
        include_incomplete: Keep a last frame that the recording does not fill. `False` drops its events.
        start_time: Where the first frame starts, in place of the first event.
        end_time: Where the frames end. Events at or after it are not counted.
        dtype: The type of the frames. A count that does not fit is an error.
        clip: The largest count; 1 gives binary spikes.
        legacy: Use the bin edges of Tonic 1.7.0, which lose events, to compare with published numbers. Tonic's own
            default is also `include_incomplete=False`.
        remainder: With bins: `"spread"` shares out what does not divide. `"last"` rounds the bins' size down and gives
            the rest to the last one, as SpikingJelly does.
        flatten: Give the shape (T, P * H * W), which for audio is (T, channels).
        edges: Increasing times in microseconds, for frames of any durations. Frame k counts the events with
            `edges[k] <= t < edges[k + 1]`, and those outside all frames are not counted. It replaces the modes, and
            the arguments that adjust them.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 0, 1], "t": [0, 4, 9], "p": [1, 1, 1]})
    >>> ToFrame((2, 1, 1), n_time_bins=2)(events).tolist()
    [[[2, 0]], [[0, 1]]]
    >>> ToFrame((2, 1, 1), edges=[0, 1, 10])(events).tolist()
    [[[1, 0]], [[1, 1]]]
    """

    sensor_size: SensorSize | None = FROM_PIPE
    time_window: float | None = None
    event_count: int | None = None
    n_time_bins: int | None = None
    n_event_bins: int | None = None
    overlap: float = 0
    include_incomplete: bool = True
    start_time: float | None = None
    end_time: float | None = None
    _: KW_ONLY
    dtype: Any = np.int16
    clip: int | None = None
    legacy: bool = False
    remainder: str = "spread"
    flatten: bool = False
    edges: Sequence[float] | None = None

    _bins_time = True

    def __post_init__(self) -> None:
        windows = self._windows_of_mode() if self.edges is None else self._windows_between_edges()
        self._prepare(windows, self.dtype, self.clip)

    def _windows_of_mode(self) -> RegularWindows:
        refuse_seconds(self, "time_window", "start_time", "end_time")
        if self.time_window is not None:  # In the other modes, the overlap is no time.
            refuse_seconds(self, "overlap")
        windows = choose_windows(
            self.time_window,
            self.event_count,
            self.n_time_bins,
            self.n_event_bins,
            self.overlap,
            self.include_incomplete,
            self.start_time,
            self.end_time,
            self.legacy,
            self.remainder,
        )
        refuse_narrow_bins(self)
        return windows

    def _windows_between_edges(self) -> RegularWindows:
        defaults = {each.name: each.default for each in fields(self)}
        overridden = [name for name in _CUTTING_ARGUMENTS if getattr(self, name) != defaults[name]]
        if overridden:
            raise ValueError(f"edges says where every frame starts and ends, so leave out {' and '.join(overridden)}.")
        edges = checked_edges(self.edges)
        if not self._follows_tonic:
            for k, edge in enumerate(edges):
                checks.microseconds(f"edges[{k}]", edge)
        self._set(edges=edges)
        return BetweenEdges(edges)

    def _refuse_fixed_times(self) -> None:
        if self.edges is not None:
            raise ValueError(
                f"{type(self).__name__} has fixed edges, but these windows keep their recording's clock, so each "
                "starts at another time. Make them with from_zero=True, or for slices use reset_time=True. Otherwise "
                "map TimeAlignment() first."
            )
        super()._refuse_fixed_times()


@dataclass(frozen=True)
class ToImage(_Counting):
    """Count all events into one frame of shape (P, H, W), or (P, W) without `y`.

    Args:
        sensor_size: (width, height, polarities). By default it is the pipe's. `None` is the smallest that holds each
            recording.
        dtype: The type of the counts. One that does not fit is an error.
        clip: The highest count; 1 gives a binary picture.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 2, 3], "y": [0, 1, 2, 3], "t": [0, 10, 20, 30], "p": [1, 0, 1, 0]})
    >>> ToImage((4, 4, 2))(events).sum(axis=(1, 2)).tolist()
    [2, 2]
    """

    sensor_size: SensorSize | None = FROM_PIPE
    _: KW_ONLY
    dtype: Any = np.int16
    clip: int | None = None

    _is_stacked = True

    def __post_init__(self) -> None:
        self._prepare(choose_windows(n_event_bins=1), self.dtype, self.clip)


@dataclass(frozen=True)
class ToStackedHistogram(_Counting):
    """Count events into uint8 channels of shape (K * P, H, W), as detectors take them.

    Args:
        sensor_size: (width, height, polarities). By default it is the pipe's. A larger size pads the channels on the
            right and below.
        n_time_bins: K, the number of bins of equal duration.
        clip: Counts stop at this.
        start_time: Where the first bin starts, in place of the first event.
        end_time: Where the bins end. Events at or after it are not counted.
        style: By default channel `k * P + p` holds polarity p in bin k. `"rvt"` gives the input of RVT (Gehrig and
            Scaramuzza, 2023), whose weights need it: channel `p * K + k`, and its edges between bins.
        pixel_step: Keep only the middle pixel of each square of this side, as RVT halves its 1 Mpx data. Given a whole
            sample, the target is scaled too.
        kinds: What the parts of a target are, for `pixel_step`. See `SpatialTransform`.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 0, 0], "t": [0, 9, 9], "p": [1, 0, 0]})
    >>> ToStackedHistogram((1, 1, 2), 2, style="rvt")(events).ravel().tolist()
    [0, 2, 1, 0]
    """

    sensor_size: SensorSize | None = FROM_PIPE
    n_time_bins: int = REQUIRED
    clip: int = 255
    start_time: float | None = None
    end_time: float | None = None
    _: KW_ONLY
    style: str | None = None
    pixel_step: int = 1
    kinds: Kinds | None = kinds_field()

    _is_stacked = True
    _bins_time = True

    def __post_init__(self) -> None:
        if self.n_time_bins is REQUIRED:
            raise missing_argument(self, "n_time_bins")
        checks.one_of("style", self.style, (None, "rvt"))
        refuse_seconds(self, "start_time", "end_time")
        windows = choose_windows(n_time_bins=self.n_time_bins, start_time=self.start_time, end_time=self.end_time)
        refuse_narrow_bins(self)
        if self.style == "rvt":
            windows = SpanBins(int(self.n_time_bins), self.start_time, self.end_time)
        self._prepare(windows, np.uint8, self.clip)

        pixel_step = checks.whole("pixel_step", self.pixel_step)
        if self._has_thinning():
            if self.sensor_size is None or pixel_step > self.sensor_size[0]:
                raise ValueError("pixel_step needs a sensor_size, of at least that width.")
            self._set(_thinning=Thinning(self.sensor_size, pixel_step, self.kinds))

    def _has_thinning(self) -> bool:
        """Return whether it has a `_thinning` for its targets. That cannot be made until the sensor is known."""
        return self.pixel_step > 1 and self.sensor_size is not FROM_PIPE

    def _fitted_to(self, facts: Facts) -> Self:
        fitted = super()._fitted_to(facts)
        if not fitted._has_thinning():
            return fitted
        return fitted._but(_thinning=fitted._thinning._with_kinds(facts.target_kinds))

    def sensor_after(self, before: SensorSize | None) -> SensorSize | None:
        if self.pixel_step > 1:
            return self._thinning.sensor_after(before)
        return self.sensor_size

    def _counter(self, sensor_size: SensorSize, drops_off_sensor: bool) -> ToCounts:
        if self.style is None and self.pixel_step == 1:
            return super()._counter(sensor_size, drops_off_sensor)
        dtype, clip = self._counts
        return ToStackedCounts(
            sensor_size,
            self._windows.cut(),
            drops_off_sensor,
            dtype,
            clip,
            is_stacked=True,
            is_flat=False,
            is_polarity_first=self.style == "rvt",
            pixel_step=int(self.pixel_step),
        )

    def on_device(self, batch: EventBatch, dtype: torch.dtype | None) -> torch.Tensor:
        frames = devices.to_frames(batch, self.sensor_size, self._windows, self._counts)
        if self.pixel_step > 1:
            for axis in range(_FIRST_PIXEL_AXIS, frames.ndim):
                new_places, _ = kept_pixels(frames.shape[axis], int(self.pixel_step))
                kept = torch.from_numpy(np.flatnonzero(new_places >= 0))
                frames = frames.index_select(axis, kept.to(frames.device))
        if self.style == "rvt":
            frames = frames.transpose(1, 2)  # Polarity before time.
        return frames.flatten(1, 2).to(dtype)

    def apply_sample(self, sample: Any) -> Any:
        if self.pixel_step > 1:
            sample = self._thinning.move_targets(sample)
        return super().apply_sample(sample)

    def _on_rows(self, rows: Rows, draws: Draws) -> Rows | None:
        drawn = super()._on_rows(rows, draws)
        if drawn is None or drawn.rest is None or self.pixel_step == 1:
            return drawn
        return Rows(drawn.data, [self._thinning.move_targets(sample) for sample in drawn.rest])

    def _moved_targets(self, samples: Sequence[Any], params: np.ndarray, draws: Draws) -> Sequence[Any]:
        return [self._thinning.move_targets(sample) for sample in samples]

    def _sees_targets_first(self) -> bool:
        return False

    def _keeps_labels(self) -> bool:
        if self._has_thinning() and not self._thinning._keeps_labels():
            return False
        return super()._keeps_labels()

    def _may_move_targets(self) -> bool:
        return self.pixel_step > 1

    def _reaches(self, sample: Any) -> bool:
        return self.pixel_step > 1


@dataclass(frozen=True)
class ToSparseTensor(Transform):
    """Make the frames of `ToFrame` as a sparse COO tensor of int16. The dense frames are never made.

    Args:
        sensor_size: (width, height, polarities). By default it is the pipe's.
        time_window: The length of a frame, in microseconds. Give one of these four.
        event_count: The number of events in a frame.
        n_time_bins: The number of frames, of equal duration.
        n_event_bins: The number of frames, with equal numbers of events.
        overlap: How much neighbouring frames share, in the unit of the mode, or in fractions of a bin.
        include_incomplete: Keep a last frame that is not full. `False` drops its events.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 2, 3], "y": [0, 1, 2, 3], "t": [0, 10, 20, 30], "p": [1, 0, 1, 0]})
    >>> ToSparseTensor((4, 4, 2), n_time_bins=3)(events).shape
    torch.Size([3, 2, 4, 4])
    """

    sensor_size: SensorSize | None = FROM_PIPE
    time_window: float | None = None
    event_count: int | None = None
    n_time_bins: int | None = None
    n_event_bins: int | None = None
    overlap: float = 0
    include_incomplete: bool = True
    #: The dense transform, which checks the arguments and chooses the windows.
    _frames: ToFrame = field(init=False, repr=False, compare=False)

    _is_random = False
    _bins_time = True

    def __post_init__(self) -> None:
        frames = ToFrame(**self._frame_arguments())
        self._set(sensor_size=frames.sensor_size, _frames=frames)

    def _frame_arguments(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(ToSparseTensor) if each.init}

    def sensor_after(self, before: SensorSize | None) -> SensorSize | None:
        return self.sensor_size

    def apply(self, data: Any) -> torch.Tensor:
        return sparse_frames(self._frames, Events.of(data)).items()[0]

    def _on_many(self, data: Any, draws: Draws) -> Any:
        if not isinstance(data, Events) or not self.sensor_size:
            return None
        return sparse_frames(self._frames, data)


def sparse_frames(to_frame: ToFrame, events: Events) -> SparseFrames:
    """Return the frames that `to_frame` would make, in int16 and without their zeros."""
    if to_frame._leaves_out_off_sensor():
        events = without_off_sensor(events, to_frame.sensor_size)
    cells, bounds, frame_offsets, shape = locate(events, to_frame.sensor_size, to_frame._windows, "ToSparseTensor")

    # A place is an index into the flattened frames of all the samples, laid end to end.
    places = grids.places_in_frames(cells, bounds, math.prod(shape))
    places.sort()
    n_cells = grids.count_distinct(places)
    n_axes = 2 + len(shape)
    indices = scratch.empty(n_axes * n_cells, np.int64).reshape(n_axes, n_cells)
    values = scratch.empty(n_cells, np.int16)
    highest_count = grids.list_cells(places, frame_offsets, np.array(shape), indices, values)
    if highest_count > largest_count(values.dtype):
        raise overflow_error(values.dtype)
    return SparseFrames(indices, values, frame_offsets[1:] - frame_offsets[:-1], shape)
