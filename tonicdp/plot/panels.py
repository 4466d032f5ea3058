"""From events, frames and grids to pictures of ON minus OFF, each with a title."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tonicdp._base import checks
from tonicdp._base.checks import SensorSize
from tonicdp.events import has_rows, is_events, is_sample, validate_events
from tonicdp.io import Recording
from tonicdp.plot.survey import Survey, stretch_of
from tonicdp.transforms import ToFrame

LAYOUTS = (None, "kp", "pk", "k")


def parts_of(value: Any) -> tuple[Any, Any]:
    """The data, and the target if there is one."""
    return value[:2] if isinstance(value, tuple) and is_sample(value) else (value, None)


def frames_of_clip(steps: Sequence[np.ndarray], sensor_size: SensorSize | None) -> np.ndarray:
    """A frame for each step of a clip of events."""
    extent = validate_events(np.concatenate(steps))[1]
    size = sensor_size or (extent.max_x + 1 or 1, extent.max_y + 1 or 1, 2)
    return np.stack([_of_events(step, 1, size)[0] for step in steps])


def chosen_frames(length: int, count: int) -> np.ndarray:
    return np.linspace(0, length - 1, min(count, length)).round().astype(int)


def as_array(value: Any) -> np.ndarray:
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    value = value.detach().cpu().to_dense()
    return (value.float() if value.is_floating_point() else value).numpy()


def panels_of(
    data: Any, count: int, sensor_size: SensorSize | None, layout: str | None = None
) -> tuple[np.ndarray, list[str]]:
    """ON minus OFF, as (panels, H, W), and a title for each."""
    count = checks.whole("n_frames", count)
    checks.one_of("layout", layout, LAYOUTS)
    if isinstance(data, Recording):
        data = Survey(stretch_of(data), sensor_size)
    if isinstance(data, Survey):
        return data.panels(count)
    if is_events(data):
        return _of_events(data, count, sensor_size)
    frames = as_array(data)
    if frames.ndim not in (3, 4) or 0 in frames.shape:
        raise ValueError(f"Expected events, or frames of shape (T, P, H, W) or (P, H, W), not shape {frames.shape}.")
    if frames.ndim == 3 and len(bins := _bins(frames, layout)) > 1:
        name = "Channel" if len(bins) == len(frames) else "Bin"
        return bins, [f"{name} {number}" for number in range(len(bins))]
    frames = frames.reshape(-1, *frames.shape[-3:])
    chosen = chosen_frames(len(frames), count)
    return np.stack([_bins(frames[number], layout).sum(0) for number in chosen]), [f"Frame {n}" for n in chosen]


def _of_events(data: np.ndarray, count: int, sensor_size: SensorSize | None) -> tuple[np.ndarray, list[str]]:
    events, extent = validate_events(data)
    if not has_rows(events):
        raise ValueError("These events have no y. Draw them with spike_raster.")
    sensor_size = sensor_size or (extent.max_x + 1 or 1, extent.max_y + 1 or 1, 2)
    frames = ToFrame(sensor_size, n_time_bins=count, dtype=np.int32)(events)
    step = (np.ptp(events["t"]) + 1) / count / 1000 if len(events) else 0
    titles = [f"{k * step:,.{int(step < 10)}f} to {(k + 1) * step:,.{int(step < 10)}f} ms" for k in range(count)]
    return np.stack([_bins(frame, None).sum(0) for frame in frames]), titles


def _bins(channels: np.ndarray, layout: str | None) -> np.ndarray:
    """The time bins among (C, H, W), as (K, H, W)."""
    count, picture = len(channels), channels.shape[1:]
    layout = layout or ("kp" if count == 2 or (count % 2 == 0 and channels.dtype == np.uint8) else "k")
    channels = channels.astype(np.float32)
    if layout == "k":
        return channels
    if count % 2:
        raise ValueError(f"layout={layout!r} takes two channels for each bin, and there are {count}. Pass layout='k'.")
    off, on = channels.reshape(2, -1, *picture) if layout == "pk" else (channels[::2], channels[1::2])
    return on - off
