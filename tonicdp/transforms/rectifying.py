"""The steps before and after a voxel grid that flow and reconstruction models need."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tonicdp._base.checks import SensorSize
from tonicdp._base.memory import scratch
from tonicdp._kernels import grids
from tonicdp._kernels.steps import geometry
from tonicdp.batch import Drawing, Draws
from tonicdp.batch.events import SUBPIXELS
from tonicdp.batch.program import Step
from tonicdp.batch.unread import has_subpixels
from tonicdp.errors import EventError
from tonicdp.transforms.arguments import Natural
from tonicdp.transforms.event_checks import require_sensor
from tonicdp.transforms.event_transform import EventTransform
from tonicdp.transforms.facts import Facts
from tonicdp.transforms.masking import FrameTransform

#: Beyond this, a float32 no longer holds every whole number.
_FURTHEST_PLACE = 2**24


@dataclass(frozen=True, eq=False, repr=False)
class Rectify(EventTransform):
    """Move each event to its rectified place, without rounding and without dropping any.

    `x` and `y` become the nearest pixel on the sensor, and the float32 fields `x_subpixel` and `y_subpixel` say how far
    the true place is from it. Geometric transforms move the true place, and `ToVoxelGrid` spreads the event over the
    pixels around it. The other representations leave out an event whose true place is off the sensor. The target is
    left as it is.

    Args:
        rectify_map: Of shape (H, W, 2): the new x and y of each pixel, as DSEC gives it.

    >>> from tonicdp import as_events
    >>> Rectify([[[0.25, 0], [1.75, 0]]])(as_events({"x": [1], "y": [0], "t": [0], "p": [1]})).tolist()
    [(1, 0, 0, 1, 0.75, 0.0)]
    """

    rectify_map: Any

    _is_random = False

    def __post_init__(self) -> None:
        places = np.array(self.rectify_map)
        has_map_shape = places.ndim == 3 and places.shape[2] == 2 and places.size > 0
        if not has_map_shape or places.dtype.kind not in "iuf":
            raise ValueError(f"rectify_map must be numbers of shape (H, W, 2), not {str(self.rectify_map)[:40]!r}.")
        if not (np.abs(places) < _FURTHEST_PLACE).all():
            raise ValueError(
                "rectify_map holds a NaN, or a place that is no pixel's. Move such places just off the sensor."
            )
        self._set(rectify_map=places.astype(np.float32, order="C"))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and np.array_equal(self.rectify_map, other.rectify_map)

    def __hash__(self) -> int:
        return hash(self.rectify_map.shape)

    def __repr__(self) -> str:
        return f"Rectify(a map of shape {self.rectify_map.shape})"

    def _fitted_to(self, facts: Facts) -> Self:
        height, width, _ = self.rectify_map.shape
        if facts.sensor_size and facts.sensor_size[:2] != (width, height):
            raise ValueError(
                f"rectify_map has the shape {self.rectify_map.shape}, but the data is on the sensor_size "
                f"{facts.sensor_size} at this point of the chain. Pass that sensor's map, and rectify before any "
                "step that changes the size."
            )
        return self

    def sensor_after(self, before: SensorSize | None) -> SensorSize:
        height, width, _ = self.rectify_map.shape
        polarities = before[2] if before else 2
        return width, height, polarities

    def steps(self) -> Sequence[Step]:
        sensor_size = self.sensor_after(None)
        width, height, _ = sensor_size
        refusal = functools.partial(require_sensor, sensor_size)
        return [Step(geometry.rectify, width, height, self.rectify_map, refusal=refusal)]

    def _retyping(self) -> Callable[[np.dtype], np.dtype]:
        return _with_subpixels


@functools.lru_cache(maxsize=64)
def _with_subpixels(dtype: np.dtype) -> np.dtype:
    """Return the type that events have after `Rectify`."""
    if has_subpixels(dtype) or "y" not in (dtype.names or ()):
        raise EventError("Rectify takes events that have a y, and that are not rectified yet. Leave it out.")
    return np.dtype([*dtype.descr, *((name, np.float32) for name in SUBPIXELS)])


@dataclass(frozen=True)
class NormalizeNonzero(FrameTransform):
    """Give the cells of a grid that are not 0 a mean of 0 and a deviation of 1. Integers become float32.

    A grid is the last three axes, or the last four of (K, 1, H, W). So each step of a clip is normalised by itself.

    Args:
        ddof: The variance is divided by the number of those cells less this. E2VID has 0, and E-RAFT 1.

    >>> NormalizeNonzero()(np.array([[[0, 1, 5]]])).tolist()
    [[[0.0, -1.0, 1.0]]]
    """

    ddof: Natural = 0

    _is_random = False

    def on_frames(self, frames: Drawing, params: None, draws: Draws) -> Drawing:
        dtype = np.dtype(np.float64 if frames.dtype == np.float64 else np.float32)
        joined = frames.joined()
        may_be_callers = joined is frames.whole
        if may_be_callers or joined.dtype != dtype:
            copy = scratch.empty(joined.size, dtype).reshape(joined.shape)
            copy[...] = joined
            joined = copy
        for sample in np.split(joined, frames.lengths.cumsum()[:-1]):
            has_one_channel = sample.ndim >= 3 and sample.shape[-3] == 1
            grid_shape = sample.shape[-4:] if has_one_channel else sample.shape[-3:]
            grid_size = math.prod(grid_shape)
            if grid_size > 0:
                grids.normalize(sample.reshape(-1, grid_size), self.ddof)
        return Drawing.of(joined, frames.lengths)
