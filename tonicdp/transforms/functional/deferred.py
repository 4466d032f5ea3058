"""An array whose shape is known before its values are computed."""

import abc
import dataclasses
import enum
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

#: The distances in a flat batch from one sample to the next, and along a sample's first axis; and the size of
#: one item on that axis.
Steps = tuple[int, int, int]


class Defer(enum.IntEnum):
    """What the next stage can finish by itself: a representation at the end of a chain, or packed events."""

    NOT = enum.auto()
    TO_BATCH = enum.auto()
    TO_DEVICE = enum.auto()
    TO_FRAMES = enum.auto()


@dataclasses.dataclass(frozen=True)
class Pending:
    """Events that are to cross to a device as they are, and there be given to `build(batch, dtype)`."""

    build: Callable[[Any, Any], Any]
    events: np.ndarray
    length: int

    def __len__(self) -> int:
        return self.length


class Deferred(abc.ABC):
    """Lets a loader size a whole batch first, then have its samples drawn in place, with no copy."""

    shape: tuple[int, ...]
    dtype: np.dtype

    def __len__(self) -> int:
        return self.shape[0]

    @abc.abstractmethod
    def draw(self) -> np.ndarray:
        """The array by itself."""

    @classmethod
    @abc.abstractmethod
    def draw_together(cls, items: Sequence[Self], batch: np.ndarray, steps: Steps, dirty: bool) -> bool:
        """Draw `items` into the flat array `batch`, or return False if each must be drawn by itself.

        `batch` holds zeros unless it is `dirty`.
        """


def drawn(item: Any) -> Any:
    return item.draw() if isinstance(item, Deferred) else item


def joined(arrays: Sequence[Any]) -> np.ndarray:
    """Contiguous arrays end to end. `np.concatenate` would give up the GIL, and wait for it, once an array."""
    return np.frombuffer(bytearray().join(arrays), arrays[0].dtype)
