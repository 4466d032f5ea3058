"""Crops, flips and jitter: the transforms that move events in space at their own scale."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tonicdp._base.checks import SensorSize
from tonicdp._kernels.steps import geometry
from tonicdp.batch.program import Step
from tonicdp.errors import EventError
from tonicdp.transforms.arguments import NotNegative, Number, Probability, Sensor, Size
from tonicdp.transforms.event_checks import require_sensor, within
from tonicdp.transforms.event_transform import EventTransform
from tonicdp.transforms.facts import FROM_PIPE, REQUIRED
from tonicdp.transforms.spatial import SpatialTransform, fixed, width_and_height
from tonicdp.transforms.targets import Kinds, kinds_field

# The axes, as kernels number them and as `sensor_size` orders them.
_X = 0
_Y = 1


class _Crop(SpatialTransform):
    """Base class of the transforms that keep a box of the sensor."""

    refuses = ()

    @property
    def _new_size(self) -> tuple[int, int]:
        """The width and height of the box. A subclass defines it."""
        raise NotImplementedError

    def sensor_after(self, before: SensorSize | None) -> SensorSize | None:
        _, _, polarities = self._sensor_before
        return *self._new_size, polarities

    def steps(self) -> Sequence[Step]:
        # An event that is off the sensor is an error. Tonic drops it.
        drops = self._follows_tonic
        return [
            Step(geometry.drop_out_of_bounds, *self._sensor_before, drops, refusal=self._refuse_out_of_bounds),
            Step(geometry.warp, *self._warp_arguments),
        ]

    def _refuse_out_of_bounds(self, events: np.ndarray) -> None:
        """Raise the error for events that are off the sensor."""
        width, height, _ = self._sensor_before
        x = events["x"]
        y = events["y"]
        n_outside = np.count_nonzero((x < 0) | (x >= width) | (y < 0) | (y >= height))
        if n_outside:
            raise EventError(
                f"{n_outside:,} events of one sample are off the sensor_size {self.sensor_size} of {self._name}. Pass "
                "the size that they are on, or leave it out to take the pipe's. If they really are strays, put "
                "DropOffSensor first."
            )
        require_sensor(self._sensor_before, events)  # It is a polarity that is off.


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

    sensor_size: Sensor = FROM_PIPE
    size: Size = REQUIRED
    min_box_side: float = field(default=0, kw_only=True, repr=False)
    kinds: Kinds | None = kinds_field()
    version = 2
    _is_random = False

    @property
    def _new_size(self) -> tuple[int, int]:
        return width_and_height(self, self.size)

    def _drawing_steps(self) -> Sequence[Step]:
        width, height, _ = self.sensor_size
        new_width, new_height = self._new_size
        left = (width - new_width) // 2
        top = (height - new_height) // 2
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

    sensor_size: Sensor = FROM_PIPE
    target_size: Size = REQUIRED
    min_box_side: float = field(default=0, kw_only=True, repr=False)
    kinds: Kinds | None = kinds_field()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sensor_size is FROM_PIPE:
            return
        width, height, _ = self.sensor_size
        new_width, new_height = self._new_size
        # A sensor of one row has no rows to cut, whatever the height.
        if new_width > width or (height > 1 and new_height > height):
            raise ValueError(f"target_size {self._new_size} must fit inside sensor_size {self.sensor_size}.")

    @property
    def _new_size(self) -> tuple[int, int]:
        return width_and_height(self, self.target_size)

    def _purpose(self) -> str:
        return "crop"

    def _drawing_steps(self) -> Sequence[Step]:
        width, height, _ = self.sensor_size
        new_width, new_height = self._new_size
        spare_x = max(width - new_width, 0)
        spare_y = max(height - new_height, 0)
        deviation = 0  # Every shift is equally likely.
        return [Step(geometry.draw_shift, -spare_x, 0, -spare_y, 0, deviation)]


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

    sensor_size: Sensor = FROM_PIPE
    p: Probability = 0.5
    kinds: Kinds | None = kinds_field()
    cuts_boxes = False

    def _purpose(self) -> str:
        return "left and right"

    def _drawing_steps(self) -> Sequence[Step]:
        return [Step(geometry.draw_flip, _X, self.sensor_size[_X], self.p)]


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

    sensor_size: Sensor = FROM_PIPE
    p: Probability = 0.5
    kinds: Kinds | None = kinds_field()
    refuses = ("pose",)
    cuts_boxes = False

    def _purpose(self) -> str:
        return "up and down"

    def _drawing_steps(self) -> Sequence[Step]:
        return [Step(geometry.draw_flip, _Y, self.sensor_size[_Y], self.p)]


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

    sensor_size: Sensor = FROM_PIPE
    var_x: NotNegative = 1
    var_y: NotNegative = 1
    sigma_xy: Number = 0
    clip_outliers: bool = False
    _is_geometric = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sigma_xy**2 > self.var_x * self.var_y * (1 + 1e-9):
            raise ValueError(f"sigma_xy ({self.sigma_xy}) is a covariance, so its square is at most var_x * var_y.")

    def steps(self) -> Sequence[Step]:
        width, height, _ = self.sensor_size
        # The Cholesky factor of the covariance, which turns two independent normal draws into the two moves.
        x_by_x = math.sqrt(self.var_x)
        y_by_x = self.sigma_xy / x_by_x if self.var_x else 0
        y_by_y = math.sqrt(max(self.var_y - y_by_x**2, 0))
        jitter = Step(geometry.jitter, width, height, x_by_x, y_by_x, y_by_y, bool(self.clip_outliers))
        return [*within(self.sensor_size), jitter]
