"""Keeping one pixel of each square, as `ToStackedHistogram(pixel_step=...)` does."""

import dataclasses
from typing import Any

import numpy as np

from tonicdp._base.checks import SensorSize
from tonicdp.batch import Draws
from tonicdp.transforms.built_in import add_built_in
from tonicdp.transforms.spatial import SpatialTransform, scaling
from tonicdp.transforms.targets import Kinds


def kept_pixels(side: int, step: int) -> tuple[np.ndarray, int]:
    """Each pixel's new place, which is far below 0 if it is left out, and the number of those."""
    step, places = min(step, side), np.full(side, -(2**31))
    places[step // 2 :: step][: side // step] = np.arange(side // step)
    return places, side // step


@dataclasses.dataclass(frozen=True)
class Thinning(SpatialTransform):
    """Moves a target to match frames that keep only one pixel of each square."""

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
        """RVT holds the far corner to the last pixel, not to the edge."""
        low, far = corners / self.step, np.subtract(self.sensor_after(None)[:2], 1)
        return low, np.maximum(np.minimum((corners + sizes) / self.step, far) - low, 0)

    def on_rest(self, sample: Any) -> Any:
        return self._on_rest(sample, self._drawn(Draws(), None), 0) if self._reaches(sample) else sample


add_built_in([Thinning])
