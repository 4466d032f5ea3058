"""Transforms that leave out a part: a square of pixels, some frames, or a run of events."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import torch

from tonicdp._base.memory import scratch
from tonicdp._base.tree import with_item
from tonicdp._kernels import grids, planes, randomness
from tonicdp._kernels.steps import dropping
from tonicdp.batch import Drawing, Draws, Events
from tonicdp.batch.drawing import common_length, for_each
from tonicdp.batch.layout import batch_layout
from tonicdp.batch.program import Step
from tonicdp.errors import EventError
from tonicdp.transforms.arguments import (
    Count,
    OptionalCount,
    OptionalShareOrRange,
    Sensor,
    Share,
    Whole,
    as_pair,
)
from tonicdp.transforms.event_checks import within
from tonicdp.transforms.event_transform import EventTransform
from tonicdp.transforms.facts import FROM_PIPE, Facts
from tonicdp.transforms.resampling import plane_of, resampled
from tonicdp.transforms.targets import STEP_KINDS, described, without_fill


@dataclass(frozen=True)
class Cutout(EventTransform):
    """Empty a random square, in events or in every frame. Give `length` or `area`.

    Args:
        sensor_size: (width, height, polarities). By default it is the pipe's.
        length: The square's side, in pixels, rounded down to an even number. Its middle is any pixel, so the edge of
            the sensor may cut it (DeVries and Taylor, 2017).
        area: The square's share of the sensor, or a range to draw that from. It lies wholly inside, as in the papers'
            random erasing.

    >>> int(Cutout((8, 8, 2), area=0.25)(np.ones((8, 8))).sum())
    48
    """

    sensor_size: Sensor = FROM_PIPE
    length: OptionalCount = None
    _: KW_ONLY
    area: OptionalShareOrRange = None

    _is_geometric = True
    #: The square's left, top, width and height.
    _n_params = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.length is None) == (self.area is None):
            raise ValueError("Give exactly one of length and area.")

    def steps(self) -> list[Step]:
        return [*within(self.sensor_size), Step(dropping.drop_square)]

    def _drawing_steps(self) -> list[Step]:
        width, height, _ = self.sensor_size
        # The step takes 0 for the argument that was left out.
        least_area, most_area = as_pair(self.area or 0)
        return [Step(dropping.draw_square, width, height, self.length or 0, least_area, most_area)]

    def _params_of(self, table: np.ndarray) -> np.ndarray:
        return table[:, : self._n_params].astype(np.int64)

    def on_frames(self, frames: Drawing, boxes: np.ndarray, draws: Draws) -> Drawing:
        plane = plane_of(self, frames, self.sensor_size)
        width, height, _ = self.sensor_size
        sources = scratch.empty(len(frames) * height * width, np.int32).reshape(len(frames), height, width)
        boxes = np.asarray(boxes, np.int64).reshape(len(frames), 4)  # A subclass's `draw` may have given them.
        planes.find_sources_around(boxes, sources)
        return resampled(frames, plane, sources)


class FrameTransform(EventTransform[Any]):
    """Base class of the transforms that take frames and refuse events."""

    def on_events(self, events: Events, params: Any, draws: Draws) -> Events:
        raise EventError(f"{type(self).__name__} takes frames, not events. Put it after ToFrame.")


@dataclass(frozen=True)
class RandomMask(FrameTransform):
    """Zero a random run along one axis of the frames: some time steps, or some of an audio sample's channels.

    Args:
        max_length: The run's length is drawn from 0 to below this.
        axis: 0 is time, and −1 the channels or columns.

    >>> RandomMask(1)(np.ones((2, 3), int)).tolist()
    [[1, 1, 1], [1, 1, 1]]
    """

    max_length: Count
    axis: Whole = 0

    def on_frames(self, frames: Drawing, params: None, draws: Draws) -> Drawing:
        # An array that exists already may be a caller's, so it is copied.
        joined = frames.joined() if frames.whole is None else frames.whole.astype(frames.dtype, order="C")
        if not -joined.ndim <= self.axis < joined.ndim:
            raise np.exceptions.AxisError(self.axis, joined.ndim)
        axis = self.axis % joined.ndim
        as_bytes = joined.ravel().view(np.uint8)  # As bytes, every type takes the same kernel.
        item_bytes = math.prod(frames.shape) * joined.itemsize
        step_bytes = math.prod(frames.shape[axis:]) * joined.itemsize
        sides = item_bytes, step_bytes, joined.shape[axis] if axis else -1
        grids.clear_runs(*draws._for_kernel(), as_bytes, frames.lengths, sides, self.max_length)
        return Drawing.of(joined, frames.lengths)


@dataclass(frozen=True)
class KeepFrames(FrameTransform):
    """Keep `count` frames, drawn without replacement, in their order.

    Mapped over a pipe it draws for each sample. As a loader's `batch_transform` it draws once for the batch.

    Args:
        count: The number of frames to keep. A sample with fewer is an error.

    >>> KeepFrames(2)(np.ones((5, 2, 4, 4))).shape
    (2, 2, 4, 4)
    """

    count: Count

    def _fitted_to(self, facts: Facts) -> Self:
        _refuse_step_targets(self, facts)
        return super()._fitted_to(facts)

    def on_frames(self, frames: Drawing, params: None, draws: Draws) -> Drawing:
        kept = frames.joined().take(self._choose(frames.lengths, draws), axis=0)
        return Drawing.of(kept, for_each(len(frames), self.count))

    def apply_sample(self, sample: Any) -> Any:
        layout = batch_layout.get()
        if layout is None or not isinstance(sample[0], torch.Tensor):
            return super().apply_sample(sample)
        # It is a loader's `batch_transform`, and the sample is a whole batch.
        frames = sample[0]
        time_axis = 1 if layout.batch_first else 0
        places = self._choose(np.array([frames.shape[time_axis]]), Draws())
        kept = torch.from_numpy(places).to(frames.device)
        if layout.lengths_at is not None:
            lengths = sample[layout.lengths_at]
            sample = layout.with_lengths(sample, (kept < lengths[:, None]).sum(1))
        return with_item(sample, 0, frames.index_select(time_axis, kept))

    def _choose(self, lengths: np.ndarray, draws: Draws) -> np.ndarray:
        """Return the places of the frames to keep, among those of samples with these lengths, laid end to end."""
        fewest = common_length(lengths) or min(lengths.tolist())
        if fewest < self.count:
            raise EventError(f"KeepFrames cannot keep {self.count} of {fewest} frames. Make more, or keep fewer.")
        return randomness.chosen_places(*draws._for_kernel(), lengths, self.count)


@dataclass(frozen=True)
class RandomEventRun(EventTransform):
    """Keep `count` consecutive events from a random place. A shorter recording stays whole.

    Args:
        count: The number of events to keep. Their times stay as they are.

    >>> from tonicdp import as_events
    >>> len(RandomEventRun(2)(as_events({"x": [0, 1, 2], "t": [0, 1, 2], "p": [1, 1, 1]})))
    2
    """

    count: Count

    def _fitted_to(self, facts: Facts) -> Self:
        _refuse_step_targets(self, facts)
        return super()._fitted_to(facts)

    def steps(self) -> list[Step]:
        return [Step(dropping.keep_run, self.count)]


@dataclass(frozen=True)
class DropEventRun(EventTransform):
    """Drop a run of consecutive events from a random place, as Event-SSM does (Schöne and others, 2024).

    Args:
        max_share: The run has from one event up to this share of the recording's. If that is under one, none goes.

    >>> from tonicdp import as_events
    >>> len(DropEventRun(0.5)(as_events({"x": [0, 1, 2], "t": [0, 1, 2], "p": [1, 1, 1]})))
    2
    """

    max_share: Share

    def steps(self) -> list[Step]:
        return [Step(dropping.drop_run, self.max_share)]


def _refuse_step_targets(step: EventTransform[Any], facts: Facts) -> None:
    """Raise for a target with a row for each time step. After `step`, its rows would lie beside the wrong data."""
    for key, kind in facts.target_kinds.items():
        if without_fill(kind) in STEP_KINDS:
            raise EventError(
                f"{type(step).__name__} keeps a part of a sample's time, and cannot cut {described(key)}, of the kind "
                f"{kind!r}, to match. Cut both in a function of your own or, to leave the target whole, map it with "
                "input_col=0."
            )
