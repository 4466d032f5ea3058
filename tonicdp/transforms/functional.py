"""The transforms as functions. Each takes bare data, without the rest of its sample, and leaves it unchanged."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, DTypeLike

from tonicdp._base.checks import SensorSize
from tonicdp.batch import Events
from tonicdp.transforms.affine import RandomRotation, RandomShear, RandomShift, RandomZoom, Resize
from tonicdp.transforms.conversion import NumpyAsType, Repeat, ToBinaRep, ToOneHotEncoding, ToPointCloud, ToTensor
from tonicdp.transforms.downsampling import Downsample, EventDownsampling
from tonicdp.transforms.dropping import (
    DropEvent,
    DropEventByArea,
    DropEventByTime,
    DropOffSensor,
    DropPixel,
    EventDrop,
    RandomDropPixel,
)
from tonicdp.transforms.frames import ToFrame, ToImage, ToStackedHistogram, sparse_frames
from tonicdp.transforms.geometry import CenterCrop, RandomCrop, RandomFlipLR, RandomFlipUD, SpatialJitter
from tonicdp.transforms.graphs import ToGraph
from tonicdp.transforms.images import ToERGO12, ToMixedDensityStack, ToTimestampImage, ToTORE
from tonicdp.transforms.masking import Cutout, DropEventRun, KeepFrames, RandomEventRun, RandomMask
from tonicdp.transforms.noise import Decimation, Denoise, RefractoryPeriod, UniformNoise
from tonicdp.transforms.rectifying import NormalizeNonzero, Rectify
from tonicdp.transforms.slicers import (
    SliceAtIndices,
    SliceAtTimePoints,
    SliceByEventBins,
    SliceByEventCount,
    SliceByTime,
    SliceByTimeBins,
)
from tonicdp.transforms.surfaces import ToAveragedTimesurface, ToTimesurface, ToVoxelGrid
from tonicdp.transforms.timing import (
    CropTime,
    MergePolarities,
    RandomFlipPolarity,
    RandomTimeReversal,
    TimeAlignment,
    TimeJitter,
    TimeSkew,
)
from tonicdp.transforms.tokens import ToTokens

__all__ = [
    "center_crop",
    "crop_time",
    "cutout",
    "decimation",
    "denoise",
    "downsample",
    "drop_event",
    "drop_event_by_area",
    "drop_event_by_time",
    "drop_event_run",
    "drop_off_sensor",
    "drop_pixel",
    "event_downsampling",
    "event_drop",
    "keep_frames",
    "merge_polarities",
    "normalize_nonzero",
    "numpy_as_type",
    "random_crop",
    "random_drop_pixel",
    "random_event_run",
    "random_flip_lr",
    "random_flip_polarity",
    "random_flip_ud",
    "random_mask",
    "random_rotation",
    "random_shear",
    "random_shift",
    "random_time_reversal",
    "random_zoom",
    "rectify",
    "refractory_period",
    "repeat",
    "resize",
    "slice_events_at_indices",
    "slice_events_at_timepoints",
    "slice_events_by_count",
    "slice_events_by_event_bins",
    "slice_events_by_time",
    "slice_events_by_time_bins",
    "spatial_jitter",
    "time_alignment",
    "time_jitter",
    "time_skew",
    "to_averaged_timesurface",
    "to_bina_rep",
    "to_ergo12",
    "to_frame",
    "to_graph",
    "to_image",
    "to_mixed_density_stack",
    "to_one_hot_encoding",
    "to_point_cloud",
    "to_sparse_tensor",
    "to_stacked_histogram",
    "to_tensor",
    "to_timestamp_image",
    "to_timesurface",
    "to_tokens",
    "to_tore",
    "to_voxel_grid",
    "uniform_noise",
]

#: One number, or a range (low, high).
_Range = float | Sequence[float]
#: One side in pixels, or (width, height).
_Size = int | Sequence[int]


def center_crop(events: np.ndarray, sensor_size: SensorSize, size: _Size) -> np.ndarray:
    """Keep the middle of the sensor. See `CenterCrop`.

    Args:
        events: The events of one recording.
        sensor_size: (width, height, polarities).
        size: The side of the result in pixels, or its (width, height).
    """
    return CenterCrop(sensor_size, size).apply(events)


def crop_time(events: np.ndarray, min: float | None = 0, max: float | None = None) -> np.ndarray:
    """Keep the events from `min` to `max`, both included. See `CropTime`.

    Args:
        events: The events of one recording.
        min: The earliest time to keep, in microseconds.
        max: The latest time to keep, in microseconds; by default there is none.
    """
    return CropTime(min, max).apply(events)


def cutout(data: Any, sensor_size: SensorSize, length: int | None = None, *, area: _Range | None = None) -> Any:
    """Empty a random square. Give `length` or `area`. See `Cutout`.

    Args:
        data: The events of one recording, or its frames.
        sensor_size: (width, height, polarities).
        length: The square's side, in pixels, rounded down to an even number. The edge of the sensor may cut it.
        area: The square's share of the sensor, or a range to draw that from. It lies wholly inside.
    """
    return Cutout(sensor_size, length, area=area).apply(data)


def decimation(events: np.ndarray, n: int) -> np.ndarray:
    """Keep every n-th event of each pixel. See `Decimation`.

    Args:
        events: The events of one recording.
        n: One in so many of a pixel's events is kept.
    """
    return Decimation(n).apply(events)


def denoise(
    events: np.ndarray, filter_time: float = 10_000, neighbours: int = 4, *, legacy: bool = False
) -> np.ndarray:
    """Keep the events that follow one on a neighbouring pixel within `filter_time`. See `Denoise`.

    Args:
        events: The events of one recording.
        filter_time: How long an event supports its neighbours, in microseconds.
        neighbours: 4, or 8 to count the diagonal ones too.
        legacy: Act as if every pixel had fired at t = 0, as Tonic 1.7.0 does.
    """
    return Denoise(filter_time, neighbours, legacy=legacy).apply(events)


def downsample(
    events: np.ndarray,
    time_factor: float = 1,
    spatial_factor: float | Sequence[float] = (1, 1),
    sensor_size: SensorSize | None = None,
    target_size: _Size | None = None,
) -> np.ndarray:
    """Scale times and coordinates. See `Downsample`.

    Args:
        events: The events of one recording.
        time_factor: Multiplies t; 0.001 gives milliseconds.
        spatial_factor: Multiplies x and y: one number, or one for each.
        sensor_size: The (width, height, polarities) before, which `target_size` needs.
        target_size: The new (width, height), in place of `spatial_factor` and in exact arithmetic.
    """
    return Downsample(time_factor, spatial_factor, sensor_size, target_size).apply(events)


def drop_event(events: np.ndarray, p: _Range) -> np.ndarray:
    """Drop exactly the share `p` of the events, chosen at random. See `DropEvent`.

    Args:
        events: The events of one recording.
        p: The share to drop, from 0 to 1, or a range `(low, high)` to draw it from.
    """
    return DropEvent(p).apply(events)


def drop_event_by_area(events: np.ndarray, sensor_size: SensorSize | None, area_ratio: _Range = 0.2) -> np.ndarray:
    """Drop the events in a random box. See `DropEventByArea`.

    Args:
        events: The events of one recording.
        sensor_size: (width, height, polarities), or `None` for the smallest sensor that holds the recording.
        area_ratio: The box's sides as a share of the sensor's, from 0 to 1, or a range `(low, high)` to draw that from.
    """
    return DropEventByArea(sensor_size, area_ratio).apply(events)


def drop_event_by_time(events: np.ndarray, duration_ratio: _Range = 0.2) -> np.ndarray:
    """Drop the events in a random stretch of time. See `DropEventByTime`.

    Args:
        events: The events of one recording.
        duration_ratio: The stretch's share of the recording, from 0 to 1, or a range `(low, high)` to draw that from.
    """
    return DropEventByTime(duration_ratio).apply(events)


def drop_event_run(data: np.ndarray, max_share: float) -> np.ndarray:
    """Drop a run of consecutive events from a random place. See `DropEventRun`.

    Args:
        data: The events of one recording.
        max_share: The run has from one event up to this share of the recording's. If that is under one, none goes.
    """
    return DropEventRun(max_share).apply(data)


def drop_off_sensor(events: np.ndarray, sensor_size: SensorSize) -> np.ndarray:
    """Drop the events whose pixel is not on the sensor. See `DropOffSensor`.

    Args:
        events: The events of one recording.
        sensor_size: (width, height, polarities).
    """
    return DropOffSensor(sensor_size).apply(events)


def drop_pixel(
    data: np.ndarray, coordinates: Sequence[Sequence[int]] | None = None, hot_pixel_frequency: float | None = None
) -> np.ndarray:
    """Drop the listed pixels and the hot ones. See `DropPixel`.

    Args:
        data: The events of one recording, or its frames.
        coordinates: The (x, y) of each pixel to drop. It may be empty.
        hot_pixel_frequency: Also drop pixels that fire more often than this, in Hz. For frames it is a count.
    """
    return DropPixel(coordinates, hot_pixel_frequency).apply(data)


def event_downsampling(
    events: np.ndarray,
    sensor_size: SensorSize,
    target_size: _Size,
    downsampling_method: str = "integrator",
    dt: float | None = None,
    noise_threshold: float | None = None,
    differentiator_time_bins: int | None = None,
) -> np.ndarray:
    """Reduce the resolution and the number of events together. See `EventDownsampling`.

    Args:
        events: The events of one recording.
        sensor_size: The (width, height, polarities) before.
        target_size: The (width, height) of the result, in pixels.
        downsampling_method: With `"integrator"`, each new pixel sums ON minus OFF, and fires when that reaches
            the threshold. `"differentiator"` fires where the integrator's rate rises. `"naive"` only rescales.
        dt: The time step in **milliseconds**; 1 by default.
        noise_threshold: The threshold. By default any imbalance fires.
        differentiator_time_bins: The integrator's steps in each `dt`; 2 by default.
    """
    transform = EventDownsampling(
        sensor_size, target_size, downsampling_method, dt, noise_threshold, differentiator_time_bins
    )
    return transform.apply(events)


def event_drop(events: np.ndarray, sensor_size: SensorSize | None) -> np.ndarray:
    """Do one of four things at random: nothing, or drop events by time, by area or one by one. See `EventDrop`.

    Args:
        events: The events of one recording.
        sensor_size: (width, height, polarities), or `None` for the smallest sensor that holds the recording.
    """
    return EventDrop(sensor_size).apply(events)


def keep_frames(data: Any, count: int) -> Any:
    """Keep `count` frames, drawn without replacement, in their order. See `KeepFrames`.

    Args:
        data: The frames of one recording, as an array or a tensor.
        count: The number of frames to keep. A sample with fewer is an error.
    """
    return KeepFrames(count).apply(data)


def merge_polarities(events: np.ndarray) -> np.ndarray:
    """Set every polarity to 0. See `MergePolarities`.

    Args:
        events: The events of one recording.
    """
    return MergePolarities().apply(events)


def normalize_nonzero(data: Any, ddof: int = 0) -> Any:
    """Give the cells of a grid that are not 0 a mean of 0 and a deviation of 1. See `NormalizeNonzero`.

    Args:
        data: One grid or several, as an array or a tensor.
        ddof: The variance is divided by the number of those cells less this. E2VID has 0, and E-RAFT 1.
    """
    return NormalizeNonzero(ddof).apply(data)


def numpy_as_type(data: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Cast between plain and structured arrays. See `NumpyAsType`.

    Args:
        data: A plain or structured array.
        dtype: A plain or structured NumPy type.
    """
    return NumpyAsType(dtype).apply(data)


def random_crop(events: np.ndarray, sensor_size: SensorSize, target_size: _Size) -> np.ndarray:
    """Keep a random part of the sensor. See `RandomCrop`.

    Args:
        events: The events of one recording.
        sensor_size: The (width, height, polarities) before.
        target_size: The (width, height) of the result, in pixels.
    """
    return RandomCrop(sensor_size, target_size).apply(events)


def random_drop_pixel(data: np.ndarray, p: float, sensor_size: SensorSize | None = None) -> np.ndarray:
    """Drop each pixel with probability `p`. See `RandomDropPixel`.

    Args:
        data: The events of one recording, or its frames.
        p: The chance that a pixel is dropped, from 0 to 1.
        sensor_size: (width, height, polarities), or `None` for the smallest sensor that holds the recording.
    """
    return RandomDropPixel(p, sensor_size).apply(data)


def random_event_run(data: np.ndarray, count: int) -> np.ndarray:
    """Keep `count` consecutive events from a random place. See `RandomEventRun`.

    Args:
        data: The events of one recording.
        count: The number of events to keep. A shorter recording stays whole.
    """
    return RandomEventRun(count).apply(data)


def random_flip_lr(events: np.ndarray, sensor_size: SensorSize, p: float = 0.5) -> np.ndarray:
    """Mirror x with probability `p`. See `RandomFlipLR`.

    Args:
        events: The events of one recording.
        sensor_size: (width, height, polarities).
        p: The chance of a flip, from 0 to 1.
    """
    return RandomFlipLR(sensor_size, p).apply(events)


def random_flip_polarity(events: np.ndarray, p: float = 0.5) -> np.ndarray:
    """With probability `p`, swap ON and OFF in the whole recording. See `RandomFlipPolarity`.

    Args:
        events: The events of one recording.
        p: The chance of a swap, from 0 to 1.
    """
    return RandomFlipPolarity(p).apply(events)


def random_flip_ud(events: np.ndarray, sensor_size: SensorSize, p: float = 0.5) -> np.ndarray:
    """Mirror y with probability `p`. See `RandomFlipUD`.

    Args:
        events: The events of one recording.
        sensor_size: (width, height, polarities).
        p: The chance of a flip, from 0 to 1.
    """
    return RandomFlipUD(sensor_size, p).apply(events)


def random_mask(data: Any, max_length: int, axis: int = 0) -> Any:
    """Zero a random run along one axis of the frames. See `RandomMask`.

    Args:
        data: The frames of one recording, as an array or a tensor.
        max_length: The run's length is drawn from 0 to below this.
        axis: 0 is time, and −1 the channels or columns.
    """
    return RandomMask(max_length, axis).apply(data)


def random_rotation(data: Any, sensor_size: SensorSize, degrees: _Range) -> Any:
    """Rotate by a random angle. See `RandomRotation`.

    Args:
        data: The events of one recording, or its frames.
        sensor_size: (width, height, polarities).
        degrees: The greatest angle either way, or a range (low, high). A positive angle is anticlockwise.
    """
    return RandomRotation(sensor_size, degrees).apply(data)


def random_shear(data: Any, sensor_size: SensorSize, degrees: _Range) -> Any:
    """Shear by a random angle. See `RandomShear`.

    Args:
        data: The events of one recording, or its frames.
        sensor_size: (width, height, polarities).
        degrees: The greatest angle either way, below 90, or a range (low, high). A positive one moves the top right.
    """
    return RandomShear(sensor_size, degrees).apply(data)


def random_shift(
    data: Any,
    sensor_size: SensorSize,
    max_shift: int | Sequence[int],
    wrap: bool = False,
    *,
    deviation: float | None = None,
) -> Any:
    """Shift by a random number of whole pixels. See `RandomShift`.

    Args:
        data: The events of one recording, or its frames.
        sensor_size: (width, height, polarities).
        max_shift: The greatest shift either way, in pixels: one number, or (x, y). Every shift is equally likely.
        wrap: What leaves at one edge comes back at the other. Otherwise it is lost.
        deviation: Draw from a normal distribution of this many pixels instead, rounded and held to `max_shift`.
    """
    return RandomShift(sensor_size, max_shift, wrap, deviation=deviation).apply(data)


def random_time_reversal(
    data: np.ndarray, p: float = 0.5, flip_polarities: bool = True, *, layout: str | None = None
) -> np.ndarray:
    """With probability `p`, play a recording backwards. See `RandomTimeReversal`.

    Args:
        data: The events of one recording, or its frames.
        p: The chance of a reversal, from 0 to 1.
        flip_polarities: Also swap ON and OFF, which in a voxel grid turns the signs.
        layout: What an array is, if it could be several things: `"frames"`, (T, P, ...); `"image"`, (P, ...); or
            `"voxels"`, (K, ...) with ON counted up and OFF down.
    """
    return RandomTimeReversal(p, flip_polarities, layout=layout).apply(data)


def random_zoom(
    data: Any, sensor_size: SensorSize, factors: _Range, *, anywhere: bool = False, min_box_side: float = 0
) -> Any:
    """Zoom in or out by a random factor. See `RandomZoom`.

    Args:
        data: The events of one recording, or its frames.
        sensor_size: (width, height, polarities).
        factors: A range (low, high) to draw from, or one number. Above 1 zooms in.
        anywhere: Zoom at a random place and to whole pixels, as RVT does, rather than about the middle.
        min_box_side: It has no effect here, as it is about a target's boxes.
    """
    return RandomZoom(sensor_size, factors, anywhere=anywhere, min_box_side=min_box_side).apply(data)


def rectify(data: np.ndarray, rectify_map: ArrayLike) -> np.ndarray:
    """Move each event to its rectified place, without rounding and without dropping any. See `Rectify`.

    Args:
        data: The events of one recording.
        rectify_map: Of shape (H, W, 2): the new x and y of each pixel, as DSEC gives it.
    """
    return Rectify(rectify_map).apply(data)


def refractory_period(events: np.ndarray, delta: _Range) -> np.ndarray:
    """Drop the events that follow their pixel's last by `delta` or less. See `RefractoryPeriod`.

    Args:
        events: The events of one recording.
        delta: The period, in microseconds, or a range `(low, high)` to draw it from.
    """
    return RefractoryPeriod(delta).apply(events)


def repeat(target: Any, n_repeat: int) -> np.ndarray:
    """Repeat a target, once for each time step. See `Repeat`.

    Args:
        target: A number, which becomes shape (n, 1), or a vector of C, which becomes (n, C).
        n_repeat: The number of copies, n.
    """
    return Repeat(n_repeat).apply(target)


def resize(
    data: Any, sensor_size: SensorSize, target_size: _Size, mode: str | None = None, *, align_corners: bool = False
) -> Any:
    """Scale to a new width and height. See `Resize`.

    Args:
        data: The events of one recording, or its frames.
        sensor_size: The (width, height, polarities) before.
        target_size: The new (width, height), or one number for both.
        mode: `"nearest"`, for events or frames, or `"bilinear"`, which takes frames and gives floats. The default is
            `"nearest"`, but to shrink events you have to name it, as that drops some.
        align_corners: For `"bilinear"`: put the corner pixels' middles on each other.
    """
    return Resize(sensor_size, target_size, mode, align_corners=align_corners).apply(data)


def slice_events_at_indices(
    events: np.ndarray, start_indices: Sequence[int], end_indices: Sequence[int]
) -> list[np.ndarray]:
    """Return `events[start:end]` for each pair of indices. See `SliceAtIndices`.

    Args:
        events: The events of one recording.
        start_indices: The position of each slice's first event.
        end_indices: The position just past each slice's last event.
    """
    slices, _ = SliceAtIndices(start_indices, end_indices).slice(events)
    return slices


def slice_events_at_timepoints(
    events: np.ndarray, start_tw: Sequence[float], end_tw: Sequence[float]
) -> list[np.ndarray]:
    """Return the events with `start <= t < end` for each pair of times. See `SliceAtTimePoints`.

    Args:
        events: The events of one recording.
        start_tw: Each slice's start, in microseconds.
        end_tw: Each slice's end, in microseconds.
    """
    slices, _ = SliceAtTimePoints(start_tw, end_tw).slice(events)
    return slices


def slice_events_by_count(
    events: np.ndarray, event_count: int, overlap: int = 0, include_incomplete: bool = False
) -> list[np.ndarray]:
    """Return slices that all have the same number of events. See `SliceByEventCount`.

    Args:
        events: The events of one recording.
        event_count: The number of events in a slice.
        overlap: The number of events that neighbouring slices share.
        include_incomplete: Keep a last slice that is not full.
    """
    slices, _ = SliceByEventCount(event_count, overlap, include_incomplete).slice(events)
    return slices


def slice_events_by_event_bins(events: np.ndarray, bin_count: int, overlap: float = 0) -> list[np.ndarray]:
    """Return a fixed number of slices that share the events evenly. See `SliceByEventBins`.

    Args:
        events: The events of one recording.
        bin_count: The number of slices.
        overlap: The share of a slice that the next one repeats, from 0 to below 1.
    """
    slices, _ = SliceByEventBins(bin_count, overlap).slice(events)
    return slices


def slice_events_by_time(
    events: np.ndarray,
    time_window: float,
    overlap: float = 0,
    include_incomplete: bool = False,
    start_time: float | None = None,
    end_time: float | None = None,
) -> list[np.ndarray]:
    """Return slices that all have the same duration. See `SliceByTime`.

    Args:
        events: The events of one recording.
        time_window: The length of a slice, in microseconds.
        overlap: The microseconds that neighbouring slices share.
        include_incomplete: Keep a last slice that is shorter.
        start_time: Where the first slice starts, in microseconds; by default at the first event.
        end_time: Where the slices end, in microseconds; by default at the last event.
    """
    slices, _ = SliceByTime(time_window, overlap, include_incomplete, start_time, end_time).slice(events)
    return slices


def slice_events_by_time_bins(events: np.ndarray, bin_count: int, overlap: float = 0) -> list[np.ndarray]:
    """Return a fixed number of slices of equal duration. See `SliceByTimeBins`.

    Args:
        events: The events of one recording.
        bin_count: The number of slices.
        overlap: The share of a slice that the next one repeats, from 0 to below 1.
    """
    slices, _ = SliceByTimeBins(bin_count, overlap).slice(events)
    return slices


def spatial_jitter(
    events: np.ndarray,
    sensor_size: SensorSize,
    var_x: float = 1,
    var_y: float = 1,
    sigma_xy: float = 0,
    clip_outliers: bool = False,
) -> np.ndarray:
    """Move each event by a normal draw. See `SpatialJitter`.

    Args:
        events: The events of one recording.
        sensor_size: (width, height, polarities).
        var_x: The variance in x.
        var_y: The variance in y.
        sigma_xy: Their covariance.
        clip_outliers: Drop the events that leave the sensor, rather than holding them at its edge.
    """
    return SpatialJitter(sensor_size, var_x, var_y, sigma_xy, clip_outliers).apply(events)


def time_alignment(events: np.ndarray) -> np.ndarray:
    """Start the recording at t = 0. See `TimeAlignment`.

    Args:
        events: The events of one recording.
    """
    return TimeAlignment().apply(events)


def time_jitter(
    events: np.ndarray, std: float, clip_negative: bool = True, sort_timestamps: bool = False
) -> np.ndarray:
    """Move each event in time by a normal draw. See `TimeJitter`.

    Args:
        events: The events of one recording.
        std: The standard deviation, in microseconds.
        clip_negative: Drop the events that the jitter takes below t = 0.
        sort_timestamps: Sort the result by time.
    """
    return TimeJitter(std, clip_negative, sort_timestamps).apply(events)


def time_skew(events: np.ndarray, coefficient: _Range, offset: _Range = 0) -> np.ndarray:
    """Stretch and shift time. See `TimeSkew`.

    Args:
        events: The events of one recording.
        coefficient: The factor, or a range `(low, high)` to draw it from. 2 plays the recording at half its speed.
        offset: The shift, in microseconds, or a range `(low, high)` to draw it from.
    """
    return TimeSkew(coefficient, offset).apply(events)


def to_averaged_timesurface(
    events: np.ndarray,
    sensor_size: SensorSize,
    surface_size: int = 5,
    cell_size: int = 10,
    time_window: float = 1000.0,
    tau: float = 100,
    decay: str = "exp",
) -> np.ndarray:
    """Return the mean local time surface of each cell of the sensor: (cells, P, S, S). See `ToAveragedTimesurface`.

    Args:
        events: The events of one recording.
        sensor_size: (width, height, polarities).
        surface_size: S, the odd side of the patch around each event.
        cell_size: The side of the cells that tile the sensor. Each gives the mean of its events' patches.
        time_window: How far back a patch looks, in microseconds.
        tau: The time constant of the decay, in microseconds.
        decay: `"exp"`, or `"lin"` for a line that reaches 0 at 3 `tau` and stays there.
    """
    return ToAveragedTimesurface(sensor_size, surface_size, cell_size, time_window, tau, decay).apply(events)


def to_bina_rep(frames: np.ndarray, n_frames: int = 1, n_bits: int = 8) -> np.ndarray:
    """Read each run of `n_bits` frames as a binary number. See `ToBinaRep`.

    Args:
        frames: An array of `n_frames * n_bits` frames.
        n_frames: The number of frames in the result.
        n_bits: The number of frames that go into each.
    """
    return ToBinaRep(n_frames, n_bits).apply(frames)


def to_ergo12(data: np.ndarray, sensor_size: SensorSize) -> np.ndarray:
    """Return the twelve statistics of ERGO-12, as float32 of shape (12, H, W). See `ToERGO12`.

    Args:
        data: The events of one recording.
        sensor_size: (width, height, polarities).
    """
    return ToERGO12(sensor_size).apply(data)


def to_frame(
    events: np.ndarray,
    sensor_size: SensorSize | None,
    time_window: float | None = None,
    event_count: int | None = None,
    n_time_bins: int | None = None,
    n_event_bins: int | None = None,
    overlap: float = 0,
    include_incomplete: bool = True,
    start_time: float | None = None,
    end_time: float | None = None,
    *,
    dtype: DTypeLike = np.int16,
    clip: int | None = None,
    legacy: bool = False,
    remainder: str = "spread",
    flatten: bool = False,
    edges: Sequence[float] | None = None,
) -> np.ndarray:
    """Count events into frames of shape (T, P, H, W). Give exactly one of the four modes. See `ToFrame`.

    Args:
        events: The events of one recording.
        sensor_size: (width, height, polarities), or `None` for the smallest sensor that holds the recording.
        time_window: The duration of a frame, in microseconds.
        event_count: The number of events in a frame.
        n_time_bins: The number of frames, of equal duration.
        n_event_bins: The number of frames, with equal shares of the events.
        overlap: What neighbouring frames share: microseconds, events or, with bins, a fraction of a bin.
        include_incomplete: Keep a last frame that the recording does not fill. `False` drops its events.
        start_time: Where the first frame starts, in place of the first event.
        end_time: Where the frames end. Events at or after it are not counted.
        dtype: The type of the counts. One that does not fit is an error.
        clip: The largest count; 1 gives binary spikes.
        legacy: Use the bin edges of Tonic 1.7.0, which lose events, to compare with published numbers.
        remainder: With bins: `"spread"` shares out what does not divide, and `"last"` gives it to the last bin.
        flatten: Give the shape (T, P * H * W), which for audio is (T, channels).
        edges: In place of a mode: increasing times in microseconds. Frame k counts `edges[k] <= t < edges[k + 1]`.
    """
    transform = ToFrame(
        sensor_size,
        time_window,
        event_count,
        n_time_bins,
        n_event_bins,
        overlap,
        include_incomplete,
        start_time,
        end_time,
        dtype=dtype,
        clip=clip,
        legacy=legacy,
        remainder=remainder,
        flatten=flatten,
        edges=edges,
    )
    return transform.apply(events)


def to_graph(
    data: np.ndarray,
    sensor_size: SensorSize,
    radius: float,
    max_neighbours: int = 32,
    time_scale: float = 5e-6,
    causal: bool = False,
    *,
    n_nodes: int | None = None,
) -> dict[str, np.ndarray]:
    """Return a graph with a node for each event, as a dict of `x`, `pos` and `edge_index`. See `ToGraph`.

    Args:
        data: The events of one recording.
        sensor_size: (width, height, polarities).
        radius: How far a neighbour may be, in the units of `pos`.
        max_neighbours: The most edges that lead to one node.
        time_scale: What a microsecond is in `pos`.
        causal: Take only earlier events as neighbours.
        n_nodes: First draw this many events without replacement. A shorter recording keeps all.
    """
    return ToGraph(sensor_size, radius, max_neighbours, time_scale, causal, n_nodes=n_nodes).apply(data)


def to_image(
    events: np.ndarray, sensor_size: SensorSize | None, *, dtype: DTypeLike = np.int16, clip: int | None = None
) -> np.ndarray:
    """Count all events into one frame of shape (P, H, W). See `ToImage`.

    Args:
        events: The events of one recording.
        sensor_size: (width, height, polarities), or `None` for the smallest sensor that holds the recording.
        dtype: The type of the counts. One that does not fit is an error.
        clip: The largest count; 1 gives binary spikes.
    """
    return ToImage(sensor_size, dtype=dtype, clip=clip).apply(events)


def to_mixed_density_stack(
    data: np.ndarray, sensor_size: SensorSize, n_time_bins: int = 10, clip: int = 32
) -> np.ndarray:
    """Sum the events' signs over ever longer parts of the time, into int8 (K, H, W). See `ToMixedDensityStack`.

    Args:
        data: The events of one recording.
        sensor_size: (width, height, polarities).
        n_time_bins: K, the number of channels.
        clip: The sums are held to this, either way. At most 127.
    """
    return ToMixedDensityStack(sensor_size, n_time_bins, clip).apply(data)


def to_one_hot_encoding(target: Any, n_classes: int) -> np.ndarray:
    """Turn a label into a float64 vector. See `ToOneHotEncoding`.

    Args:
        target: An integer from 0 to below `n_classes`, or an array of them.
        n_classes: The length of the vector.
    """
    return ToOneHotEncoding(n_classes).apply(target)


def to_point_cloud(events: np.ndarray, sensor_size: SensorSize, n_points: int, normalize: bool = True) -> np.ndarray:
    """Return a fixed number of events, drawn at random, as float32 rows of x, y, t, p. See `ToPointCloud`.

    Args:
        events: The events of one recording.
        sensor_size: (width, height, polarities).
        n_points: The number of rows in the result.
        normalize: Scale x, y and t to run from 0 to 1.
    """
    return ToPointCloud(sensor_size, n_points, normalize).apply(events)


def to_sparse_tensor(
    events: np.ndarray,
    sensor_size: SensorSize | None,
    time_window: float | None = None,
    event_count: int | None = None,
    n_time_bins: int | None = None,
    n_event_bins: int | None = None,
    overlap: float = 0,
    include_incomplete: bool = True,
    start_time: float | None = None,
    end_time: float | None = None,
    *,
    legacy: bool = False,
    remainder: str = "spread",
) -> torch.Tensor:
    """Return the frames of `to_frame` as a sparse int16 tensor. See `ToSparseTensor`.

    Args:
        events: The events of one recording.
        sensor_size: (width, height, polarities), or `None` for the smallest sensor that holds the recording.
        time_window: The duration of a frame, in microseconds.
        event_count: The number of events in a frame.
        n_time_bins: The number of frames, of equal duration.
        n_event_bins: The number of frames, with equal shares of the events.
        overlap: What neighbouring frames share: microseconds, events or, with bins, a fraction of a bin.
        include_incomplete: Keep a last frame that the recording does not fill. `False` drops its events.
        start_time: Where the first frame starts, in place of the first event.
        end_time: Where the frames end. Events at or after it are not counted.
        legacy: Use the bin edges of Tonic 1.7.0, which lose events, to compare with published numbers.
        remainder: With bins: `"spread"` shares out what does not divide, and `"last"` gives it to the last bin.
    """
    dense = ToFrame(
        sensor_size,
        time_window,
        event_count,
        n_time_bins,
        n_event_bins,
        overlap,
        include_incomplete,
        start_time,
        end_time,
        legacy=legacy,
        remainder=remainder,
    )
    return sparse_frames(dense, Events.of(events)).items()[0]


def to_stacked_histogram(
    events: np.ndarray,
    sensor_size: SensorSize | None,
    n_time_bins: int,
    clip: int = 255,
    start_time: float | None = None,
    end_time: float | None = None,
    *,
    style: str | None = None,
    pixel_step: int = 1,
) -> np.ndarray:
    """Count events into uint8 channels of shape (K * P, H, W). See `ToStackedHistogram`.

    Args:
        events: The events of one recording.
        sensor_size: (width, height, polarities), or `None` for the smallest sensor that holds the recording.
        n_time_bins: K, the number of bins of equal duration.
        clip: Counts stop at this.
        start_time: Where the first bin starts, in place of the first event.
        end_time: Where the bins end. Events at or after it are not counted.
        style: By default channel `k * P + p` holds polarity p in bin k. `"rvt"` gives the input of RVT: channel
            `p * K + k`, and its edges between bins.
        pixel_step: Keep only the middle pixel of each square of this side.
    """
    transform = ToStackedHistogram(
        sensor_size, n_time_bins, clip, start_time, end_time, style=style, pixel_step=pixel_step
    )
    return transform.apply(events)


def to_tensor(data: Any, dtype: torch.dtype | None = torch.float32) -> torch.Tensor:
    """Copy an array into a tensor, with the axes and values as they are. See `ToTensor`.

    Args:
        data: An array or a tensor. Events become int64 rows of x, y, t, p.
        dtype: The tensor's type, or `None` to keep the array's.
    """
    return ToTensor(dtype).apply(data)


def to_timestamp_image(
    data: np.ndarray, sensor_size: SensorSize, kind: str = "timestamp", tau: float = 0.3
) -> np.ndarray:
    """Return when each pixel last fired, from 0 to 1, as float32 channels with ON first. See `ToTimestampImage`.

    Args:
        data: The events of one recording.
        sensor_size: (width, height, polarities).
        kind: `"timestamp"`, `"surface"`, `"event_image"` or `"dist"`, which the class explains.
        tau: The decay of a `"surface"`, as a share of the recording's duration.
    """
    return ToTimestampImage(sensor_size, kind, tau).apply(data)


def to_timesurface(
    events: np.ndarray, sensor_size: SensorSize, dt: float, tau: float, *, include_incomplete: bool = True
) -> np.ndarray:
    """Return, every `dt`, how recently each pixel fired: float64 of shape (K, P, H, W). See `ToTimesurface`.

    Args:
        events: The events of one recording.
        sensor_size: (width, height, polarities).
        dt: The time from one surface to the next, in microseconds.
        tau: The time constant of the decay, in microseconds.
        include_incomplete: Give a surface for a last `dt` that the recording does not fill. `False` drops its events.
    """
    return ToTimesurface(sensor_size, dt, tau, include_incomplete=include_incomplete).apply(events)


def to_tokens(data: np.ndarray, sensor_size: SensorSize) -> dict[str, np.ndarray]:
    """Return a token for each event and the time to the next, as a dict of `tokens` and `steps`. See `ToTokens`.

    Args:
        data: The events of one recording.
        sensor_size: (width, height, polarities).
    """
    return ToTokens(sensor_size).apply(data)


def to_tore(
    data: np.ndarray,
    sensor_size: SensorSize,
    k: int = 3,
    min_age: float = 150,
    max_age: float = 5_000_000,
    end_time: int | None = None,
) -> np.ndarray:
    """Return the logarithmic ages of each pixel's `k` latest events: float32 of shape (2k, H, W). See `ToTORE`.

    Args:
        data: The events of one recording.
        sensor_size: (width, height, polarities).
        k: The number of events for each pixel and polarity.
        min_age: The age up to which the value is 0, in microseconds.
        max_age: The age that stands for no event, in microseconds.
        end_time: When the ages are taken, from the events before it. By default 1 µs after the last event.
    """
    return ToTORE(sensor_size, k, min_age, max_age, end_time).apply(data)


def to_voxel_grid(
    events: np.ndarray,
    sensor_size: SensorSize,
    n_time_bins: int = 10,
    *,
    dtype: DTypeLike = np.float64,
    legacy: bool = False,
    start_time: int | None = None,
    end_time: int | None = None,
    squeeze: bool = False,
    style: str | None = None,
) -> np.ndarray:
    """Share each event's sign between its two nearest time bins, in a grid of shape (K, 1, H, W). See `ToVoxelGrid`.

    Args:
        events: The events of one recording.
        sensor_size: (width, height, polarities).
        n_time_bins: K, the number of bins.
        dtype: `np.float64` or, for speed on large sensors, `np.float32`.
        legacy: Use the weights of Tonic 1.7.0, which lose part of the last events.
        start_time: The time of the first bin, in place of the first event's. Earlier events are left out.
        end_time: The time of the last bin, in place of the last event's. Later events are left out.
        squeeze: Give the shape (K, H, W).
        style: `"eraft"` copies E-RAFT's rounding toward zero.
    """
    transform = ToVoxelGrid(
        sensor_size,
        n_time_bins,
        dtype=dtype,
        legacy=legacy,
        start_time=start_time,
        end_time=end_time,
        squeeze=squeeze,
        style=style,
    )
    return transform.apply(events)


def uniform_noise(events: np.ndarray, sensor_size: SensorSize, n: int | Sequence[int]) -> np.ndarray:
    """Add `n` events, spread evenly over the sensor and the recording. See `UniformNoise`.

    Args:
        events: The events of one recording.
        sensor_size: (width, height, polarities).
        n: The number of events to add, or a range `(low, high)` to draw it from.
    """
    return UniformNoise(sensor_size, n).apply(events)
