"""From events, frames and grids to panels: pictures of ON minus OFF, each with a title."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from tonicdp._base import checks
from tonicdp._base.checks import SensorSize
from tonicdp.events import has_rows, is_events, is_sample, validate_events
from tonicdp.io import Recording
from tonicdp.pipes import Pipe
from tonicdp.plot.survey import Survey, stretch_of
from tonicdp.transforms import ToFrame

LAYOUTS = (None, "kp", "pk", "k")


def data_and_target(value: Any) -> tuple[Any, Any]:
    """Return the data and the target of a sample. Bare data has the target `None`."""
    is_list_with_target = isinstance(value, list) and len(value) >= 2 and isinstance(value[1], Mapping)
    if is_list_with_target or (isinstance(value, tuple) and is_sample(value)):
        return value[0], value[1]
    return value, None


def data_of(value: Any) -> Any:
    """Return the data of a sample, or `value` itself if it is bare data."""
    data, _ = data_and_target(value)
    return data


def events_of(value: Any) -> Any:
    """Return the data of a sample as `data_of` does, but with the steps of a clip of events joined."""
    data = data_of(value)
    _refuse_several(data)
    return np.concatenate(data) if is_clip_of_events(data) else data


def _refuse_several(data: Any) -> None:
    """Refuse what holds several samples or several cameras, of which NumPy would make no sense."""
    if isinstance(data, Mapping) and "t" not in data:
        raise TypeError(f"The data is a dict of {list(data)}. Choose one of them to draw.")
    is_list_of_samples = isinstance(data, list) and any(isinstance(item, tuple) for item in data)
    if is_list_of_samples or isinstance(data, Pipe):
        raise TypeError("This draws one sample, such as pipe[0]. For many windows, use plot.video.")


def is_clip_of_events(data: Any) -> bool:
    """Return whether `data` is a list with the events of each step."""
    return isinstance(data, list) and len(data) > 0 and all(is_events(step) for step in data)


def frames_of_clip(steps: Sequence[np.ndarray], sensor_size: SensorSize | None) -> np.ndarray:
    """Return a frame for each step of a clip of events."""
    _, extent = validate_events(np.concatenate(steps))
    sensor_size = sensor_size or smallest_sensor(extent)
    frames = []
    for step in steps:
        images, _ = _panels_of_events(step, 1, sensor_size)
        frames.append(images)
    return np.stack(frames)


def chosen_frames(length: int, count: int) -> np.ndarray:
    """Return the numbers of up to `count` frames, spread evenly from the first to the last."""
    return np.linspace(0, length - 1, min(count, length)).round().astype(int)


def as_array(value: Any) -> np.ndarray:
    """Return `value` as a NumPy array. It may be a tensor of any type and layout, on any device."""
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    tensor = value.detach().cpu().to_dense()
    if tensor.is_floating_point():
        tensor = tensor.float()
    return tensor.numpy()


def panels_of(
    data: Any, count: int, sensor_size: SensorSize | None, layout: str | None = None
) -> tuple[np.ndarray, list[str]]:
    """Return ON minus OFF, as (panels, H, W), and a title for each panel."""
    count = checks.whole("n_frames", count)
    checks.one_of("layout", layout, LAYOUTS)
    _refuse_several(data)
    if isinstance(data, Recording):
        data = Survey(stretch_of(data), sensor_size)
    if isinstance(data, Survey):
        return data.panels(count)
    if is_events(data):
        return _panels_of_events(data, count, sensor_size)

    frames = frames_of_clip(data, sensor_size) if is_clip_of_events(data) else as_array(data)
    if frames.ndim not in (3, 4) or 0 in frames.shape:
        raise ValueError(f"Expected events, or frames of shape (T, P, H, W) or (P, H, W), not shape {frames.shape}.")
    if frames.ndim == 3:
        bins = _signed_bins(frames, layout)
        if len(bins) > 1:
            name = "Channel" if len(bins) == len(frames) else "Bin"
            return bins, [f"{name} {number}" for number in range(len(bins))]
        frames = frames[np.newaxis]
    chosen = chosen_frames(len(frames), count)
    images = np.stack([_signed_bins(frames[number], layout).sum(axis=0) for number in chosen])
    return images, [f"Frame {number}" for number in chosen]


def balance_of(data: Any, sensor_size: SensorSize | None, layout: str | None) -> np.ndarray:
    """Return ON minus OFF over all the time of some events or frames, as (H, W)."""
    _refuse_several(data)
    count = 1
    if not is_events(data):
        data = as_array(data)
        if data.ndim == 4:
            count = max(len(data), 1)
    panels, _ = panels_of(data, count, sensor_size, layout)
    return panels.sum(axis=0)


def _panels_of_events(data: np.ndarray, count: int, sensor_size: SensorSize | None) -> tuple[np.ndarray, list[str]]:
    events, extent = validate_events(data)
    if not has_rows(events):
        raise ValueError("These events have no y. Draw them with spike_raster.")
    frames = ToFrame(sensor_size or smallest_sensor(extent), n_time_bins=count, dtype=np.int32)(events)
    images = np.stack([_signed_bins(frame, None).sum(axis=0) for frame in frames])
    step_ms = (np.ptp(events["t"]) + 1) / count / 1000 if len(events) else 0
    decimals = 1 if step_ms < 10 else 0
    titles = [f"{k * step_ms:,.{decimals}f} to {(k + 1) * step_ms:,.{decimals}f} ms" for k in range(count)]
    return images, titles


def smallest_sensor(extent: Any) -> SensorSize:
    """Return the smallest sensor that holds events of this extent. For no events it has one pixel."""
    return max(extent.max_x + 1, 1), max(extent.max_y + 1, 1), 2


def _signed_bins(channels: np.ndarray, layout: str | None) -> np.ndarray:
    """Return ON minus OFF for each time bin among the channels (C, H, W), as (K, H, W)."""
    count, height, width = channels.shape
    if layout is None:
        has_pairs = count == 2 or (count % 2 == 0 and channels.dtype == np.uint8)
        layout = "kp" if has_pairs else "k"
    channels = channels.astype(np.float32)
    if layout == "k":
        return channels
    if count % 2:
        raise ValueError(f"layout={layout!r} takes two channels for each bin, and there are {count}. Pass layout='k'.")
    if layout == "pk":
        off, on = channels.reshape(2, -1, height, width)
        return on - off
    return channels[1::2] - channels[::2]
