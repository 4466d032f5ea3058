"""From pipes, clips, lists and recordings to scenes: what each picture of a film shows."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from tonicdp import graph
from tonicdp._base.checks import SensorSize
from tonicdp.datasets.sequences.rvt.folder import RVTFolder
from tonicdp.events import has_rows, is_boxes, is_events, validate_events
from tonicdp.io import Recording
from tonicdp.pipes import Pipe
from tonicdp.pipes.pipe import facts_of
from tonicdp.plot.panels import as_array, chosen_frames, data_and_target, is_clip_of_events, smallest_sensor
from tonicdp.plot.survey import Stretch, stretch_of
from tonicdp.transforms import ToStackedHistogram
from tonicdp.transforms.fitting import steps_in

#: The time in each picture of a recording, which gives 30 pictures a second.
_PICTURE_US = 33_333
_NAMES_OF_WINDOW = ("sequence", "start_us", "end_us")


class Scene(NamedTuple):
    """One window, or one step of a clip."""

    #: Events, or an array whose channels and frames are summed.
    data: Any
    #: The window's target. It has `start_us`, `end_us` and `sequence` as far as they are known.
    target: Mapping[str, Any]

    @property
    def sequence(self) -> str | None:
        return self.target.get("sequence")

    @property
    def edges(self) -> tuple[int, int] | None:
        """Its start and its end in microseconds, if they are known."""
        if "start_us" not in self.target or "end_us" not in self.target:
            return None
        return int(self.target["start_us"]), int(self.target["end_us"])


class CutStretch:
    """A stretch of a recording or of events, as windows that are read when they are asked for."""

    def __init__(self, stretch: Stretch, sensor_size: SensorSize | None = None, window_us: int | None = None) -> None:
        self.sensor_size = sensor_size or getattr(stretch.data, "sensor_size", None)
        self._stretch = stretch
        self._starts = range(stretch.start, stretch.end, window_us or _PICTURE_US)

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: int) -> tuple[np.ndarray, dict[str, int]]:
        start = self._starts[index]
        end = min(start + self._starts.step, self._stretch.end)
        return self._stretch.between(start, end), {"start_us": start, "end_us": end}


class Scenes:
    """The scenes of whatever `video` takes. They are read one sample at a time."""

    def __init__(self, windows: Any) -> None:
        if isinstance(windows, torch.utils.data.DataLoader) or hasattr(windows, "batch_size"):
            raise TypeError("video takes samples, and a loader gives batches. Pass the loader's pipe.")
        if isinstance(windows, str | Mapping) or not (isinstance(windows, Iterable) or hasattr(windows, "__len__")):
            raise TypeError(
                f"video takes windows, clips or a recording, not a {type(windows).__name__}. For a file, pass "
                "io.open_recording(path)."
            )
        self._samples = _samples_of(windows)
        self._can_be_indexed = hasattr(self._samples, "__len__") and hasattr(self._samples, "__getitem__")
        self._columns: dict[str, np.ndarray] = {}
        self._has_history = False
        if isinstance(windows, Pipe):
            # A window whose target is a label has its times only there.
            self._columns = {name: column for name, column in windows.metadata.items() if name in _NAMES_OF_WINDOW}
            windowing = facts_of(windows).windows
            self._has_history = windowing is not None and windowing.are_clips

    def __iter__(self) -> Iterator[Scene]:
        if self._can_be_indexed:
            for index in range(len(self._samples)):
                yield from self._scenes_of(self._samples[index], index)
        else:
            for index, sample in enumerate(self._samples):
                yield from self._scenes_of(sample, index)

    def spread(self, count: int) -> Iterator[Scene]:
        """Yield the scenes of up to `count` samples from all over the film, or none if it can be read only once."""
        if self._can_be_indexed:
            for index in chosen_frames(len(self._samples), count).tolist():
                yield from self._scenes_of(self._samples[index], index)

    def sensor_size(self) -> SensorSize | None:
        """Return the size that the windows state or, by reading them through, the smallest that holds their events."""
        stated = getattr(self._samples, "sensor_size", None)
        if stated is not None or not self._can_be_indexed:
            return stated
        width = 1
        height = 1
        for scene in self:
            if not is_events(scene.data):
                return None
            _, extent = validate_events(scene.data)
            own_width, own_height, _ = smallest_sensor(extent)
            width = max(width, own_width)
            height = max(height, own_height)
        return width, height, 2

    def _scenes_of(self, sample: Any, index: int) -> Iterator[Scene]:
        data, target = data_and_target(sample)
        if isinstance(data, Mapping):
            raise TypeError(
                f"A film shows events or frames, and a sample has a dict of {list(data)}. For one of several cameras, "
                "choose it first, as in windows.map(lambda cameras: cameras['left'], input_col=0)."
            )
        if not isinstance(target, Mapping):
            target = {"boxes": target} if is_boxes(target) else {}
        known = {name: column[index] for name, column in self._columns.items()}
        if _is_clip(target):
            named = {"sequence": known.get("sequence")}  # The other columns are those of the whole clip.
            scenes = [Scene(data[step], named | _of_step(target, step)) for step in _real_steps(target)]
        else:
            is_after_history = self._has_history or is_clip_of_events(data)
            scenes = [Scene(data[-1] if is_after_history else data, {**known, **target})]
        for scene in scenes:
            if is_events(scene.data) and not has_rows(scene.data):
                raise ValueError("These events have no y. Draw them with spike_raster.")
            yield scene


def stated_layout(samples: Any) -> str | None:
    """Return the order of the channels, if these are a pipe that shows them to be those of a stacked histogram."""
    stages = graph.list_dps(samples) if isinstance(samples, Pipe) else []
    for stage in stages:
        if isinstance(stage, RVTFolder) and stage.representation.startswith("stacked_histogram"):
            return "pk"
        for step in steps_in(vars(stage).get("fn")):
            if isinstance(step, ToStackedHistogram):
                return "pk" if step.style == "rvt" else "kp"
    return None


def _samples_of(windows: Any) -> Any:
    """Return the samples of a film, where it is given a recording or a single sample."""
    data, target = data_and_target(windows)
    if isinstance(data, tuple) or (target is None and isinstance(data, list) and not is_clip_of_events(data)):
        return windows
    is_window = isinstance(target, Mapping) and ("end_us" in target or _is_clip(target))
    if is_window:
        return [windows]
    if isinstance(data, Recording) or is_events(data):
        return CutStretch(stretch_of(data))
    if is_clip_of_events(data):
        return data
    if isinstance(data, np.ndarray | torch.Tensor):
        return as_array(data) if data.ndim == 4 else [windows]
    return windows


def _is_clip(target: Mapping[str, Any]) -> bool:
    return "padded" in target


def _real_steps(target: Mapping[str, Any]) -> list[int]:
    """Return the steps of a clip that are not padding."""
    is_padded = as_array(target["padded"])
    if is_padded.ndim != 1:
        raise ValueError("video takes samples, and this is a batch of clips. Pass the pipe, or one of its clips.")
    return np.flatnonzero(~is_padded).tolist()


def _of_step(target: Mapping[str, Any], step: int) -> dict[str, Any]:
    """Return the target of one window, from that of its clip."""
    parts = {}
    for name, part in target.items():
        if is_boxes(part) and "step" in part.dtype.names:
            parts[name] = part[part["step"] == step]
        elif isinstance(part, str):
            parts[name] = part
        elif isinstance(part, list | np.ndarray | torch.Tensor) and step < len(part):
            parts[name] = part[step]
    return parts
