"""Crops, flips and jitter: the transforms that move events in space at their own scale."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tonicdp._base.checks import SensorSize
from tonicdp._kernels.steps import geometry
from tonicdp.batch.program import Step
from tonicdp.errors import EventError
from tonicdp.transforms.arguments import NotNegative, Number, Sensor, Share, Size
from tonicdp.transforms.checking import require_sensor, within
from tonicdp.transforms.event_transform import EventTransform
from tonicdp.transforms.facts import FROM_PIPE, REQUIRED
from tonicdp.transforms.spatial import SpatialTransform, fixed
from tonicdp.transforms.targets import Kinds, kinds_field


class _Crop(SpatialTransform):
    refuses = ()

    @property
    def _size(self) -> tuple[int, int]:
        return self._arguments.get("size") or self._arguments["target_size"]

    def steps(self) -> Sequence[Step]:
        return [
            Step(geometry.drop_strays, *self._before, self._follows_tonic, refusal=self._refuse_strays),
            Step(geometry.warp, *self._warp_arguments),
        ]

    def _refuse_strays(self, events: np.ndarray) -> None:
        width, height, _ = self._before
        x, y = events["x"], events["y"]
        if strays := np.count_nonzero((x < 0) | (x >= width) | (y < 0) | (y >= height)):
            raise EventError(
                f"{strays:,} events of one sample are off the sensor_size {self.sensor_size} of {self._name}. Pass the "
                "size that they are on, or leave it out to take the pipe's. If they really are strays, put "
                "DropOffSensor first."
            )
        require_sensor(self._before, events)  # It is a polarity that is off.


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

    def _drawing_steps(self) -> Sequence[Step]:
        left, top = ((side - new) // 2 for side, new in zip(self.sensor_size, self._size, strict=False))
        return fixed([[1, 0, -left], [0, 1, -top]])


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

    def _purpose(self) -> str:
        return "crop"

    def _drawing_steps(self) -> Sequence[Step]:
        spare_x, spare_y = (max(side - new, 0) for side, new in zip(self.sensor_size, self._size, strict=False))
        return [Step(geometry.draw_shift, -spare_x, 0, -spare_y, 0, 0)]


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

    def _purpose(self) -> str:
        return "left and right"

    def _drawing_steps(self) -> Sequence[Step]:
        return [Step(geometry.draw_flip, 0, self.sensor_size[0], self._arguments["p"])]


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

    def _purpose(self) -> str:
        return "up and down"

    def _drawing_steps(self) -> Sequence[Step]:
        return [Step(geometry.draw_flip, 1, self.sensor_size[1], self._arguments["p"])]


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

    def steps(self) -> Sequence[Step]:
        (width, height, _), var_x, var_y, sigma_xy, drops = self._arguments.values()
        x_by_x = math.sqrt(var_x)
        y_by_x = sigma_xy / x_by_x if var_x else 0
        y_by_y = math.sqrt(max(var_y - y_by_x**2, 0))
        return [*within(self.sensor_size), Step(geometry.jitter, width, height, x_by_x, y_by_x, y_by_y, bool(drops))]
