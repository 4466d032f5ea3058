"""The functions under Tonic's names, with its defaults and its order of arguments. Each calls `compat`'s class."""

from typing import Any

import numpy as np

from tonicdp.compat import transforms
from tonicdp.events import as_events


def crop_numpy(events: np.ndarray, sensor_size: Any, target_size: Any) -> np.ndarray:
    return transforms.RandomCrop(sensor_size, target_size).apply(events)


def decimate_numpy(events: np.ndarray, n: int) -> np.ndarray:
    return transforms.Decimation(n).apply(events)


def denoise_numpy(events: np.ndarray, filter_time: float = 10_000, *, legacy: bool = True) -> np.ndarray:
    return transforms.Denoise(filter_time, legacy=legacy).apply(events)


def drop_by_area_numpy(events: np.ndarray, sensor_size: Any, area_ratio: Any = 0.2) -> np.ndarray:
    return transforms.DropEventByArea(sensor_size, area_ratio).apply(events)


def drop_by_time_numpy(events: np.ndarray, duration_ratio: Any = 0.2) -> np.ndarray:
    return transforms.DropEventByTime(duration_ratio).apply(events)


def drop_event_numpy(events: np.ndarray, drop_probability: float) -> np.ndarray:
    return transforms.DropEvent(drop_probability).apply(events)


def drop_pixel_numpy(events: np.ndarray, coordinates: Any) -> np.ndarray:
    return transforms.DropPixel(coordinates).apply(events)


def drop_pixel_raster(raster: np.ndarray, coordinates: Any) -> np.ndarray:
    return transforms.DropPixel(coordinates).apply(raster)


def identify_hot_pixel(events: np.ndarray, hot_pixel_frequency: float) -> np.ndarray:
    events = as_events(events)
    kept = transforms.DropPixel(hot_pixel_frequency=hot_pixel_frequency).apply(events)
    return np.array(np.setdiff1d(events[["x", "y"]], kept[["x", "y"]]).tolist(), np.int64).reshape(-1, 2)


def identify_hot_pixel_raster(events: np.ndarray, hot_pixel_frequency: float) -> tuple[tuple[int, int], ...]:
    counts = events.reshape(-1, *events.shape[-2:]).sum(axis=0)
    return tuple((x, y) for y, x in np.argwhere(counts > hot_pixel_frequency).tolist())


def integrator_downsample(
    events: np.ndarray, sensor_size: Any, target_size: Any, dt: float, noise_threshold: int = 0
) -> np.ndarray:
    return transforms.EventDownsampling(sensor_size, target_size, "integrator", dt, noise_threshold).apply(events)


def differentiator_downsample(
    events: np.ndarray,
    sensor_size: Any,
    target_size: Any,
    dt: float,
    differentiator_time_bins: int = 2,
    noise_threshold: int = 0,
) -> np.ndarray:
    return transforms.EventDownsampling(
        sensor_size, target_size, "differentiator", dt, noise_threshold, differentiator_time_bins
    ).apply(events)


def refractory_period_numpy(events: np.ndarray, refractory_period: float) -> np.ndarray:
    return transforms.RefractoryPeriod(refractory_period).apply(events)


def spatial_jitter_numpy(
    events: np.ndarray,
    sensor_size: Any,
    var_x: float = 1,
    var_y: float = 1,
    sigma_xy: float = 0,
    clip_outliers: bool = False,
) -> np.ndarray:
    return transforms.SpatialJitter(sensor_size, var_x, var_y, sigma_xy, clip_outliers).apply(events)


def time_jitter_numpy(
    events: np.ndarray, std: float = 1, clip_negative: bool = False, sort_timestamps: bool = False
) -> np.ndarray:
    return transforms.TimeJitter(std, clip_negative, sort_timestamps).apply(events)


def time_skew_numpy(events: np.ndarray, coefficient: Any, offset: Any = 0) -> np.ndarray:
    return transforms.TimeSkew(coefficient, offset).apply(events)


def to_averaged_timesurface_numpy(
    events: np.ndarray, sensor_size: Any, cell_size: int, surface_size: int, time_window: float, tau: float, decay: str
) -> np.ndarray:
    return transforms.ToAveragedTimesurface(sensor_size, surface_size, cell_size, time_window, tau, decay).apply(events)


def to_bina_rep_numpy(event_frames: np.ndarray, n_frames: int = 1, n_bits: int = 8) -> np.ndarray:
    return transforms.ToBinaRep(n_frames, n_bits).apply(event_frames)


def to_frame_numpy(
    events: np.ndarray,
    sensor_size: Any,
    time_window: float | None = None,
    event_count: int | None = None,
    n_time_bins: int | None = None,
    n_event_bins: int | None = None,
    overlap: float = 0,
    include_incomplete: bool = False,
    start_time: float | None = None,
    end_time: float | None = None,
    **options: Any,
) -> np.ndarray:
    modes = time_window, event_count, n_time_bins, n_event_bins
    to_frame = transforms.ToFrame(sensor_size, *modes, overlap, include_incomplete, start_time, end_time, **options)
    return to_frame.apply(events)


def to_timesurface_numpy(events: np.ndarray, sensor_size: Any, dt: float, tau: float) -> np.ndarray:
    return transforms.ToTimesurface(sensor_size, dt, tau).apply(events)


def to_voxel_grid_numpy(events: np.ndarray, sensor_size: Any, n_time_bins: int = 10, **options: Any) -> np.ndarray:
    return transforms.ToVoxelGrid(sensor_size, n_time_bins, **options).apply(events)


def uniform_noise_numpy(events: np.ndarray, sensor_size: Any, n: Any) -> np.ndarray:
    return transforms.UniformNoise(sensor_size, n).apply(events)
