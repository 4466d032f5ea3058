"""Keeping one pixel of each square, as `ToStackedHistogram(pixel_step=...)` does, and moving the target to match."""

import dataclasses
from typing import Any

import numpy as np

from tonicdp._base.checks import SensorSize
from tonicdp.batch import Draws
from tonicdp.transforms.built_in import add_built_in
from tonicdp.transforms.spatial import SpatialTransform, scaling
from tonicdp.transforms.targets import Kinds

_LEFT_OUT = -(2**31)


def kept_pixels(side: int, step: int) -> tuple[np.ndarray, int]:
    """Return the new place of each pixel along one side, and the new length of that side.

    The middle pixel of every `step` is kept. The place of any other is far below 0.
    """
    step = min(step, side)
    new_side = side // step
    new_places = np.arange(new_side)
    places = np.full(side, _LEFT_OUT)
    places[new_places * step + step // 2] = new_places
    return places, new_side


@dataclasses.dataclass(frozen=True)
class Thinning(SpatialTransform):
    """The transform that moves a target to match frames that keep only one pixel of each square."""

    sensor_size: SensorSize
    step: int
    kinds: Kinds | None = None
    refuses = ()

    @property
    def _name(self) -> str:
        return "ToStackedHistogram"

    def sensor_after(self, before: SensorSize | None) -> SensorSize:
        width, height, polarities = self.sensor_size
        return width // self.step, max(height // self.step, 1), polarities

    def draw(self, draws: Draws) -> Any:
        return scaling(1 / self.step, 1 / self.step)

    def on_boxes(self, corners: np.ndarray, sizes: np.ndarray, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Scale the boxes as RVT does, which holds the far corner to the last pixel and not to the edge."""
        width, height, _ = self.sensor_after(None)
        last_pixel = np.array([width - 1, height - 1])
        near = corners / self.step
        far = np.minimum((corners + sizes) / self.step, last_pixel)
        return near, np.maximum(far - near, 0)

    def move_targets(self, sample: Any) -> Any:
        """Return the sample with everything but its data moved."""
        if not self._reaches(sample):
            return sample
        return self._on_rest(sample, self._drawn(Draws(), None), 0)


add_built_in([Thinning])
