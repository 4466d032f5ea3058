"""Transforms that remove noise."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from tonicdp import _checks
from tonicdp.transforms import functional
from tonicdp.transforms.base import Transform


@dataclass(frozen=True)
class Denoise(Transform):
    """Drop isolated events.

    An event is kept if the pixel to its left, right, top or bottom fired less than `filter_time`
    microseconds before it. Polarity is ignored, and dropped events still support later ones.

    Args:
        filter_time: How long an event supports its neighbours, in microseconds.
        legacy: Act as if every pixel had fired at t = 0, as Tonic 1.7.0 does.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 2], "y": [0, 0, 0], "t": [100, 109, 119], "p": [1, 1, 1]})
    >>> Denoise(10)(events).tolist()
    [(1, 0, 109, 1)]
    """

    filter_time: float
    _: KW_ONLY
    legacy: bool = False

    def __post_init__(self) -> None:
        _checks.positive("filter_time", self.filter_time)

    def apply(self, data: np.ndarray) -> np.ndarray:
        return functional.denoise(data, self.filter_time, legacy=self.legacy)
