"""What a camera records beside its events, as structured arrays that are the same for every format."""

import numpy as np
import numpy.typing as npt

from tonicdp.io.records import unsupported

#: A stretch of time that holds every item of any stream.
ALL_TIME = (-(2**62), 2**62)

IMU_DTYPE = np.dtype(
    [
        ("t", np.int64),
        ("temperature", np.float32),
        ("accelerometer_x", np.float32),
        ("accelerometer_y", np.float32),
        ("accelerometer_z", np.float32),
        ("gyroscope_x", np.float32),
        ("gyroscope_y", np.float32),
        ("gyroscope_z", np.float32),
        ("magnetometer_x", np.float32),
        ("magnetometer_y", np.float32),
        ("magnetometer_z", np.float32),
    ]
)
AEDAT_TRIGGER_DTYPE = np.dtype([("t", np.int64), ("source", np.uint8)])
RAW_TRIGGER_DTYPE = np.dtype([("t", np.int64), ("channel", np.uint8), ("value", np.uint8)])
FRAME_TIMES = ("t", "exposure_begin_t", "exposure_end_t")


def frame_dtype(shape: tuple[int, ...], pixel: npt.DTypeLike = np.uint8) -> np.dtype:
    """Return the type of a frame whose pixels have this shape and type."""
    times = [(name, np.int64) for name in FRAME_TIMES]
    return np.dtype([*times, ("pixels", pixel, shape)])


def during(items: np.ndarray, start: int, end: int) -> np.ndarray:
    """Return the items with `start <= t < end`, in order of time."""
    times = items["t"]
    chosen = np.flatnonzero((times >= start) & (times < end))
    order = np.argsort(times[chosen], kind="stable")
    return items[chosen[order]]


def joined(parts: list[np.ndarray]) -> np.ndarray:
    """Return the parts of a side stream as one array. Frames of several shapes are an error."""
    if len({part.dtype for part in parts}) > 1:
        raise unsupported("a stretch whose frames differ in size or colour", "Ask for one frame at a time.")
    return np.concatenate(parts)


def in_rgb_order(pixels: np.ndarray) -> np.ndarray:
    """Turn a picture's channels from blue, green, red to red, green, blue. Any alpha stays last."""
    if pixels.ndim != 3 or pixels.shape[2] < 3:
        return pixels
    later_channels = range(3, pixels.shape[2])
    return pixels[..., [2, 1, 0, *later_channels]]


def is_side_stream(value: object) -> bool:
    """Return whether a value is what `Recording.frames`, `imu` or `triggers` gives."""
    if not isinstance(value, np.ndarray):
        return False
    if value.dtype in (IMU_DTYPE, AEDAT_TRIGGER_DTYPE, RAW_TRIGGER_DTYPE):
        return True
    return value.dtype.names == (*FRAME_TIMES, "pixels")
