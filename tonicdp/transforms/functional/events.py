"""From events to events."""

from collections.abc import Sequence

import numpy as np

from tonicdp.transforms.arguments import (
    Count,
    Factors,
    Method,
    NaturalOrRange,
    NotNegative,
    NotNegativeOrRange,
    Number,
    NumberOrRange,
    OptionalCount,
    OptionalNotNegative,
    OptionalNumber,
    OptionalPixels,
    OptionalPositive,
    OptionalSensor,
    OptionalSize,
    Positive,
    PositiveOrRange,
    Sensor,
    Share,
    ShareOrRange,
    Size,
    checked,
)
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
from tonicdp.transforms.geometry import CenterCrop, RandomCrop, RandomFlipLR, RandomFlipUD, SpatialJitter
from tonicdp.transforms.noise import Decimation, Denoise, RefractoryPeriod, UniformNoise
from tonicdp.transforms.reversal import RandomTimeReversal
from tonicdp.transforms.slicers import (
    SliceAtIndices,
    SliceAtTimePoints,
    SliceByEventBins,
    SliceByEventCount,
    SliceByTime,
    SliceByTimeBins,
)
from tonicdp.transforms.timing import CropTime, MergePolarities, RandomFlipPolarity, TimeAlignment, TimeJitter, TimeSkew


@checked
def center_crop(events: np.ndarray, sensor_size: Sensor, size: Size) -> np.ndarray:
    """Keep the middle of the sensor. See `CenterCrop`."""
    return CenterCrop(sensor_size, size).apply(events)


@checked
def crop_time(events: np.ndarray, min: OptionalNumber = 0, max: OptionalNumber = None) -> np.ndarray:
    """Keep the events from `min` to `max`, both included. See `CropTime`."""
    return CropTime(min, max).apply(events)


@checked
def decimation(events: np.ndarray, n: Count) -> np.ndarray:
    """Keep every n-th event of each pixel. See `Decimation`."""
    return Decimation(n).apply(events)


@checked
def denoise(events: np.ndarray, filter_time: Positive = 10_000, *, legacy: bool = False) -> np.ndarray:
    """Keep events that follow one on a neighbouring pixel within `filter_time`. See `Denoise`."""
    return Denoise(filter_time, legacy=legacy).apply(events)


@checked
def downsample(
    events: np.ndarray,
    time_factor: Positive = 1,
    spatial_factor: Factors = (1, 1),
    sensor_size: OptionalSensor = None,
    target_size: OptionalSize = None,
) -> np.ndarray:
    """Scale times and coordinates. See `Downsample`."""
    return Downsample(time_factor, spatial_factor, sensor_size, target_size).apply(events)


@checked
def drop_event(events: np.ndarray, p: ShareOrRange) -> np.ndarray:
    """Drop exactly the share `p` of the events, chosen at random. See `DropEvent`."""
    return DropEvent(p).apply(events)


@checked
def drop_event_by_area(events: np.ndarray, sensor_size: OptionalSensor, area_ratio: ShareOrRange = 0.2) -> np.ndarray:
    """Drop a random box. See `DropEventByArea`."""
    return DropEventByArea(sensor_size, area_ratio).apply(events)


@checked
def drop_event_by_time(events: np.ndarray, duration_ratio: ShareOrRange = 0.2) -> np.ndarray:
    """Drop a random stretch of time. See `DropEventByTime`."""
    return DropEventByTime(duration_ratio).apply(events)


@checked
def drop_off_sensor(events: np.ndarray, sensor_size: Sensor) -> np.ndarray:
    """Drop the events whose pixel is not on the sensor. See `DropOffSensor`."""
    return DropOffSensor(sensor_size).apply(events)


@checked
def drop_pixel(
    data: np.ndarray, coordinates: OptionalPixels = None, hot_pixel_frequency: OptionalPositive = None
) -> np.ndarray:
    """Drop the listed pixels and the hot ones, from events or from a raster. See `DropPixel`."""
    return DropPixel(coordinates, hot_pixel_frequency).apply(data)


@checked
def event_downsampling(
    events: np.ndarray,
    sensor_size: Sensor,
    target_size: Size,
    downsampling_method: Method = "integrator",
    dt: OptionalPositive = None,
    noise_threshold: OptionalNotNegative = None,
    differentiator_time_bins: OptionalCount = None,
) -> np.ndarray:
    """Reduce the resolution and the number of events together. See `EventDownsampling`."""
    return EventDownsampling(
        sensor_size, target_size, downsampling_method, dt, noise_threshold, differentiator_time_bins
    ).apply(events)


@checked
def event_drop(events: np.ndarray, sensor_size: OptionalSensor) -> np.ndarray:
    """Do nothing, or drop by time, by area or at random. See `EventDrop`."""
    return EventDrop(sensor_size).apply(events)


@checked
def merge_polarities(events: np.ndarray) -> np.ndarray:
    """Set every polarity to 0. See `MergePolarities`."""
    return MergePolarities().apply(events)


@checked
def random_crop(events: np.ndarray, sensor_size: Sensor, target_size: Size) -> np.ndarray:
    """Keep a random part of the sensor. See `RandomCrop`."""
    return RandomCrop(sensor_size, target_size).apply(events)


@checked
def random_drop_pixel(data: np.ndarray, p: Share, sensor_size: OptionalSensor = None) -> np.ndarray:
    """Drop each pixel with probability `p`, from events or from a raster. See `RandomDropPixel`."""
    return RandomDropPixel(p, sensor_size).apply(data)


@checked
def random_flip_lr(events: np.ndarray, sensor_size: Sensor, p: Share = 0.5) -> np.ndarray:
    """Mirror x with probability `p`. See `RandomFlipLR`."""
    return RandomFlipLR(sensor_size, p).apply(events)


@checked
def random_flip_polarity(events: np.ndarray, p: Share = 0.5) -> np.ndarray:
    """With probability `p`, swap ON and OFF in the whole recording. See `RandomFlipPolarity`."""
    return RandomFlipPolarity(p).apply(events)


@checked
def random_flip_ud(events: np.ndarray, sensor_size: Sensor, p: Share = 0.5) -> np.ndarray:
    """Mirror y with probability `p`. See `RandomFlipUD`."""
    return RandomFlipUD(sensor_size, p).apply(events)


@checked
def random_time_reversal(
    data: np.ndarray, p: Share = 0.5, flip_polarities: bool = True, *, layout: str | None = None
) -> np.ndarray:
    """With probability `p`, play events or a raster backwards. See `RandomTimeReversal`."""
    return RandomTimeReversal(p, flip_polarities, layout=layout).apply(data)


@checked
def refractory_period(events: np.ndarray, delta: NotNegativeOrRange) -> np.ndarray:
    """Drop events that follow their pixel's last by `delta` or less. See `RefractoryPeriod`."""
    return RefractoryPeriod(delta).apply(events)


def slice_events_at_indices(
    events: np.ndarray, start_indices: Sequence[int], end_indices: Sequence[int]
) -> list[np.ndarray]:
    """See `SliceAtIndices`."""
    return SliceAtIndices(start_indices, end_indices).slice(events)[0]


def slice_events_at_timepoints(
    events: np.ndarray, start_tw: Sequence[float], end_tw: Sequence[float]
) -> list[np.ndarray]:
    """See `SliceAtTimePoints`."""
    return SliceAtTimePoints(start_tw, end_tw).slice(events)[0]


def slice_events_by_count(
    events: np.ndarray, event_count: int, overlap: int = 0, include_incomplete: bool = False
) -> list[np.ndarray]:
    """See `SliceByEventCount`."""
    return SliceByEventCount(event_count, overlap, include_incomplete).slice(events)[0]


def slice_events_by_event_bins(events: np.ndarray, bin_count: int, overlap: float = 0) -> list[np.ndarray]:
    """See `SliceByEventBins`."""
    return SliceByEventBins(bin_count, overlap).slice(events)[0]


def slice_events_by_time(
    events: np.ndarray,
    time_window: float,
    overlap: float = 0,
    include_incomplete: bool = False,
    start_time: float | None = None,
    end_time: float | None = None,
) -> list[np.ndarray]:
    """See `SliceByTime`."""
    return SliceByTime(time_window, overlap, include_incomplete, start_time, end_time).slice(events)[0]


def slice_events_by_time_bins(events: np.ndarray, bin_count: int, overlap: float = 0) -> list[np.ndarray]:
    """See `SliceByTimeBins`."""
    return SliceByTimeBins(bin_count, overlap).slice(events)[0]


@checked
def spatial_jitter(
    events: np.ndarray,
    sensor_size: Sensor,
    var_x: NotNegative = 1,
    var_y: NotNegative = 1,
    sigma_xy: Number = 0,
    clip_outliers: bool = False,
) -> np.ndarray:
    """Move each event by a normal draw. See `SpatialJitter`."""
    return SpatialJitter(sensor_size, var_x, var_y, sigma_xy, clip_outliers).apply(events)


@checked
def time_alignment(events: np.ndarray) -> np.ndarray:
    """Start the recording at t = 0. See `TimeAlignment`."""
    return TimeAlignment().apply(events)


@checked
def time_jitter(
    events: np.ndarray, std: NotNegative, clip_negative: bool = True, sort_timestamps: bool = False
) -> np.ndarray:
    """Move each event in time by a normal draw. See `TimeJitter`."""
    return TimeJitter(std, clip_negative, sort_timestamps).apply(events)


@checked
def time_skew(events: np.ndarray, coefficient: PositiveOrRange, offset: NumberOrRange = 0) -> np.ndarray:
    """Stretch and shift time. See `TimeSkew`."""
    return TimeSkew(coefficient, offset).apply(events)


@checked
def uniform_noise(events: np.ndarray, sensor_size: Sensor, n: NaturalOrRange) -> np.ndarray:
    """Add `n` events spread evenly over the sensor and the recording. See `UniformNoise`."""
    return UniformNoise(sensor_size, n).apply(events)
