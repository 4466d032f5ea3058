"""From events to arrays, and from one array to another."""

from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike

from tonicdp._base.checks import SensorSize
from tonicdp.batch import Events
from tonicdp.transforms.arguments import (
    Count,
    Decay,
    FloatType,
    NotNegative,
    NumpyType,
    Positive,
    Sensor,
    TorchType,
    checked,
)
from tonicdp.transforms.conversion import NumpyAsType, Repeat, ToBinaRep, ToOneHotEncoding, ToPointCloud, ToTensor
from tonicdp.transforms.frames import ToFrame, ToImage, ToStackedHistogram, sparse_frames
from tonicdp.transforms.surfaces import ToAveragedTimesurface, ToTimesurface, ToVoxelGrid


@checked
def numpy_as_type(data: np.ndarray, dtype: NumpyType) -> np.ndarray:
    """Cast between plain and structured arrays. See `NumpyAsType`."""
    return NumpyAsType(dtype).apply(data)


@checked
def repeat(target: Any, n_repeat: Count) -> np.ndarray:
    """A target once for each time step. See `Repeat`."""
    return Repeat(n_repeat).apply(target)


@checked
def to_averaged_timesurface(
    events: np.ndarray,
    sensor_size: Sensor,
    surface_size: Count = 5,
    cell_size: Count = 10,
    time_window: NotNegative = 1000.0,
    tau: Positive = 100,
    decay: Decay = "exp",
) -> np.ndarray:
    """The mean local time surface in each cell of the sensor. See `ToAveragedTimesurface`."""
    return ToAveragedTimesurface(sensor_size, surface_size, cell_size, time_window, tau, decay).apply(events)


@checked
def to_bina_rep(frames: np.ndarray, n_frames: Count = 1, n_bits: Count = 8) -> np.ndarray:
    """Read each run of `n_bits` frames as a binary number. See `ToBinaRep`."""
    return ToBinaRep(n_frames, n_bits).apply(frames)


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
) -> np.ndarray:
    """Count events into frames of shape (T, P, H, W). See `ToFrame`."""
    return ToFrame(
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
    ).apply(events)


def to_image(
    events: np.ndarray, sensor_size: SensorSize | None, *, dtype: DTypeLike = np.int16, clip: int | None = None
) -> np.ndarray:
    """Count all events into one frame of shape (P, H, W). See `ToImage`."""
    return ToImage(sensor_size, dtype=dtype, clip=clip).apply(events)


@checked
def to_one_hot_encoding(target: Any, n_classes: Count) -> np.ndarray:
    """A label as a vector. See `ToOneHotEncoding`."""
    return ToOneHotEncoding(n_classes).apply(target)


@checked
def to_point_cloud(events: np.ndarray, sensor_size: Sensor, n_points: Count, normalize: bool = True) -> np.ndarray:
    """A fixed number of events, drawn at random, as rows. See `ToPointCloud`."""
    return ToPointCloud(sensor_size, n_points, normalize).apply(events)


def to_sparse_tensor(events: np.ndarray, sensor_size: SensorSize | None, **windows: Any) -> torch.Tensor:
    """The frames of `to_frame` as a sparse int16 tensor. See `ToSparseTensor`."""
    return sparse_frames(ToFrame(sensor_size, **windows), Events.of(events))[0]


def to_stacked_histogram(
    events: np.ndarray,
    sensor_size: SensorSize | None,
    n_time_bins: int,
    clip: int = 255,
    start_time: float | None = None,
    end_time: float | None = None,
    **options: Any,
) -> np.ndarray:
    """Count events into uint8 channels of shape (K * P, H, W). See `ToStackedHistogram`."""
    return ToStackedHistogram(sensor_size, n_time_bins, clip, start_time, end_time, **options).apply(events)


@checked
def to_tensor(data: Any, dtype: TorchType = torch.float32) -> torch.Tensor:
    """A tensor of its own, with the axes and values as they are. See `ToTensor`."""
    return ToTensor(dtype).apply(data)


@checked
def to_timesurface(
    events: np.ndarray, sensor_size: Sensor, dt: Positive, tau: Positive, *, include_incomplete: bool = True
) -> np.ndarray:
    """Every `dt`, how recently each pixel fired. See `ToTimesurface`."""
    return ToTimesurface(sensor_size, dt, tau, include_incomplete=include_incomplete).apply(events)


@checked
def to_voxel_grid(
    events: np.ndarray,
    sensor_size: Sensor,
    n_time_bins: Count = 10,
    *,
    dtype: FloatType = np.float64,
    legacy: bool = False,
) -> np.ndarray:
    """Share each event's sign between its two nearest time bins. See `ToVoxelGrid`."""
    return ToVoxelGrid(sensor_size, n_time_bins, dtype=dtype, legacy=legacy).apply(events)


# As a class's `version`, for the caches of users' functions that call these.
for _function in to_frame, to_sparse_tensor, to_timesurface:
    vars(_function)["version"] = 2
