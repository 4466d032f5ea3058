"""An array whose shape is known before its values are computed."""

import abc
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

#: The distances in a flat batch from one sample to the next, and along a sample's first axis.
Steps = tuple[int, int]


class Deferred(abc.ABC):
    """Lets a loader size a whole batch first, then have its samples drawn in place, with no copy."""

    shape: tuple[int, ...]
    dtype: np.dtype

    @abc.abstractmethod
    def draw(self) -> np.ndarray:
        """The array by itself."""

    @classmethod
    @abc.abstractmethod
    def draw_together(cls, items: Sequence[Self], batch: np.ndarray, steps: Steps, dirty: bool) -> bool:
        """Draw `items` into the flat array `batch`, or return False if each must be drawn by itself.

        `batch` holds zeros unless it is `dirty`.
        """


def joined(arrays: Sequence[Any]) -> np.ndarray:
    """Contiguous arrays end to end. `np.concatenate` would give up the GIL, and wait for it, once an array."""
    return np.frombuffer(bytearray().join(arrays), arrays[0].dtype)
