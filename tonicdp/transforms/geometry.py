"""Crops, flips and jitter: the transforms that move events in space at their own scale."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tonicdp._base.checks import SensorSize
from tonicdp._kernels import moving
from tonicdp.batch import Draws, Events
from tonicdp.errors import EventError
from tonicdp.transforms.arguments import NotNegative, Number, Sensor, Share, Size, happens
from tonicdp.transforms.downsampling import Downsample, EventDownsampling  # noqa: F401 (0.1.0's pickles look here)
from tonicdp.transforms.dropping import on_sensor
from tonicdp.transforms.event_transform import EventTransform
from tonicdp.transforms.facts import FROM_PIPE, REQUIRED
from tonicdp.transforms.spatial import SpatialTransform, shifts
from tonicdp.transforms.targets import Kinds, kinds_field


class _Crop(SpatialTransform):
    refuses = ()

    @property
    def _size(self) -> tuple[int, int]:
        return self._arguments.get("size") or self._arguments["target_size"]

    def on_events(self, events: Events, matrices: np.ndarray, draws: Draws) -> Events:
        if not events.sorted().is_known_within(self.sensor_size):
            lengths = events.lengths
            strays = lengths - on_sensor(events, self.sensor_size).lengths
            may_stray = self._follows_tonic or events.subpixels()  # Rectifying moves events off the sensor.
            if not may_stray and (strays > np.maximum(20, lengths / 20)).any():
                raise EventError(
                    f"{strays.max():,} events of one sample are off the sensor_size {self.sensor_size} of "
                    f"{self._name}. Pass the size that they are on, or leave it out to take the pipe's. If they really "
                    "are strays, put DropOffSensor first."
                )
        return super().on_events(events, matrices, draws)


@dataclass(frozen=True)
class CenterCrop(_Crop):
    """Keep the middle `size` of the sensor: one number, or (width, height). A larger size centres it on a canvas.

    Args:
        sensor_size: (width, height, polarities). By default it is the pipe's.
        size: The side of the result in pixels, or its (width, height).
        min_box_side: Drop the boxes that the cut leaves narrower or lower than this, in pixels.
        kinds: What the parts of a target are. See `SpatialTransform`.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 2, 3], "y": [0, 1, 2, 3], "t": [0, 10, 20, 30], "p": [1, 0, 1, 0]})
    >>> CenterCrop((4, 4, 2), 2)(events)[["x", "y", "t"]].tolist()
    [(0, 0, 10), (1, 1, 20)]
    """

    sensor_size: SensorSize = FROM_PIPE
    size: int | Sequence[int] = REQUIRED
    min_box_side: float = field(default=0, kw_only=True, repr=False)
    kinds: Kinds | None = kinds_field()
    version = 2
    _checks = {"sensor_size": Sensor, "size": Size}
    _is_random = False

    def draw(self, draws: Draws) -> Any:
        left, top = ((side - new) // 2 for side, new in zip(self.sensor_size, self._size, strict=False))
        return [[1, 0, -left], [0, 1, -top]]


@dataclass(frozen=True)
class RandomCrop(_Crop):
    """Keep a random box of `target_size`, (width, height), and move its corner to (0, 0).

    Args:
        sensor_size: (width, height, polarities). By default it is the pipe's.
        target_size: The (width, height) of the result, in pixels.
        min_box_side: Drop the boxes that the cut leaves narrower or lower than this, in pixels.
        kinds: What the parts of a target are. See `SpatialTransform`.

    >>> RandomCrop((4, 4, 2), (3, 2))(np.ones((5, 2, 4, 4))).shape
    (5, 2, 2, 3)
    """

    sensor_size: SensorSize = FROM_PIPE
    target_size: int | Sequence[int] = REQUIRED
    min_box_side: float = field(default=0, kw_only=True, repr=False)
    kinds: Kinds | None = kinds_field()
    _checks = {"sensor_size": Sensor, "target_size": Size}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sensor_size is FROM_PIPE:
            return
        # A sensor of one row has no rows to cut, whatever the height.
        if self._size[0] > self.sensor_size[0] or self._size[1] > self.sensor_size[1] > 1:
            raise ValueError(f"target_size {self._size} must fit inside sensor_size {self.sensor_size}.")

    def draw(self, draws: Draws) -> np.ndarray:
        places = draws.of_sequence("crop").random(2).reshape(-1, 2)
        room = [max(side - new + 1, 0) for side, new in zip(self.sensor_size, self._size, strict=False)]
        return shifts(-(places * room).astype(np.int64))


@dataclass(frozen=True)
class RandomFlipLR(SpatialTransform):
    """With probability `p`, mirror left and right.

    Args:
        sensor_size: (width, height, polarities). By default it is the pipe's.
        p: The chance of a flip, from 0 to 1.
        kinds: What the parts of a target are. See `SpatialTransform`.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 2, 3], "y": [0, 1, 2, 3], "t": [0, 10, 20, 30], "p": [1, 0, 1, 0]})
    >>> RandomFlipLR((4, 4, 2), p=1)(events)["x"].tolist()
    [3, 2, 1, 0]
    """

    sensor_size: SensorSize = FROM_PIPE
    p: float = 0.5
    kinds: Kinds | None = kinds_field()
    cuts_boxes = False
    _checks = {"sensor_size": Sensor, "p": Share}

    def draw(self, draws: Draws) -> np.ndarray:
        flips = happens(self._arguments["p"], draws.of_sequence("left and right"))
        return _mirrors(0, self.sensor_size[0]).take(flips, 0)


@dataclass(frozen=True)
class RandomFlipUD(SpatialTransform):
    """With probability `p`, mirror top and bottom.

    Args:
        sensor_size: (width, height, polarities). By default it is the pipe's.
        p: The chance of a flip, from 0 to 1.
        kinds: What the parts of a target are. See `SpatialTransform`.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 2, 3], "y": [0, 1, 2, 3], "t": [0, 10, 20, 30], "p": [1, 0, 1, 0]})
    >>> RandomFlipUD((4, 4, 2), p=1)(events)["y"].tolist()
    [3, 2, 1, 0]
    """

    sensor_size: SensorSize = FROM_PIPE
    p: float = 0.5
    kinds: Kinds | None = kinds_field()
    refuses = ("pose",)
    cuts_boxes = False
    _checks = {"sensor_size": Sensor, "p": Share}

    def draw(self, draws: Draws) -> np.ndarray:
        flips = happens(self._arguments["p"], draws.of_sequence("up and down"))
        return _mirrors(1, self.sensor_size[1]).take(flips, 0)


@functools.cache
def _mirrors(axis: int, side: int) -> np.ndarray:
    """The matrix that changes nothing, and the one that mirrors this axis."""
    matrices = shifts(np.zeros((2, 2)))
    matrices[1, axis, axis], matrices[1, axis, 2] = -1, side - 1
    return matrices


@dataclass(frozen=True)
class SpatialJitter(EventTransform):
    """Move each event by a normal draw, rounded to the nearest pixel.

    Args:
        sensor_size: The sensor that events stay on. By default it is the pipe's.
        var_x: The variance in x.
        var_y: The variance in y.
        sigma_xy: Their covariance.
        clip_outliers: Drop events that leave the sensor, rather than holding them at its edge.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 2, 3], "y": [0, 1, 2, 3], "t": [0, 10, 20, 30], "p": [1, 0, 1, 0]})
    >>> len(SpatialJitter((4, 4, 2))(events))  # Events at the edge are held there.
    4
    """

    sensor_size: SensorSize = FROM_PIPE
    var_x: float = 1
    var_y: float = 1
    sigma_xy: float = 0
    clip_outliers: bool = False
    _checks = {
        "sensor_size": Sensor,
        "var_x": NotNegative,
        "var_y": NotNegative,
        "sigma_xy": Number,
        "clip_outliers": bool,
    }
    _is_geometric = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sigma_xy**2 > self.var_x * self.var_y * (1 + 1e-9):
            raise ValueError(f"sigma_xy ({self.sigma_xy}) is a covariance, so its square is at most var_x * var_y.")

    def on_events(self, events: Events, params: None, draws: Draws) -> Events:
        (width, height, _), var_x, var_y, sigma_xy, drops = self._arguments.values()
        shared, known = sigma_xy / math.sqrt(var_x) if var_x else 0, events.within(self.sensor_size).sensor
        along_y = (shared, math.sqrt(max(var_y - shared**2, 0))) if events.has_rows and height > 1 else (0, 0)
        steps = (
            draws.normal(2 * events.lengths, np.float32),
            events.offsets,
            np.array([math.sqrt(var_x), *along_y], "f4"),
        )
        events.keep(moving.jitter_pixels, *steps, (width, height), bool(drops), edits=True)
        return events.assume(True, known and (width, height, known[2]))
