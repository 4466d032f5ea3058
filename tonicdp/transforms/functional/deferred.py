"""An array whose shape is known before its values are computed."""

import abc

import numpy as np


class Deferred(abc.ABC):
    """Lets a loader size a whole batch first, then have each sample drawn in its place, with no copy."""

    shape: tuple[int, ...]
    dtype: np.dtype

    @abc.abstractmethod
    def draw_into(self, out: np.ndarray) -> None:
        """Add the values to `out`: zeros of `shape` in any type, contiguous but for the first axis."""

    def draw(self) -> np.ndarray:
        out = np.zeros(self.shape, self.dtype)
        self.draw_into(out)
        return out
