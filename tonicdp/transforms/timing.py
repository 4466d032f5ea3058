"""Transforms of time and polarity."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tonicdp.transforms import functional
from tonicdp.transforms.base import OverFunction
from tonicdp.transforms.functional.timing import require_order
from tonicdp.transforms.spatial import Refusing


@dataclass(frozen=True)
class CropTime(OverFunction, function=functional.crop_time):
    """Keep the events from `min` to `max` microseconds, **both included**. Times are not shifted."""

    min: float | None = 0
    max: float | None = None

    def _check_together(self, **arguments: Any) -> None:
        require_order(self.min, self.max)


@dataclass(frozen=True)
class TimeAlignment(OverFunction, function=functional.time_alignment):
    """Shift the recording so that it starts at t = 0."""


@dataclass(frozen=True)
class TimeSkew(OverFunction, function=functional.time_skew):
    """Make t into `t * coefficient + offset`, cut toward zero. Either may be a range.

    With whole numbers it is exact. Otherwise it is computed in float64, which holds microseconds for 285 years.
    """

    coefficient: float | Sequence[float]
    offset: float | Sequence[float] = 0


@dataclass(frozen=True)
class TimeJitter(OverFunction, function=functional.time_jitter):
    """Move each event in time by a normal draw, rounded to nearest.

    Args:
        std: The standard deviation, in microseconds.
        clip_negative: Drop events that end up before t = 0.
        sort_timestamps: Sort the result. Our transforms sort their input anyway.
    """

    std: float
    clip_negative: bool = True
    sort_timestamps: bool = False


@dataclass(frozen=True)
class RandomTimeReversal(Refusing, function=functional.random_time_reversal):
    """With probability `p`, play events or a raster backwards. Reversed events start at t = 0.

    `flip_polarities` also swaps ON and OFF, as a scene played backwards would. Polarity that came as −1/1 stays so.
    """

    p: float = 0.5
    flip_polarities: bool = True


@dataclass(frozen=True)
class RandomFlipPolarity(OverFunction, function=functional.random_flip_polarity):
    """With probability `p`, swap ON and OFF in the **whole** recording. Polarity that came as −1/1 stays so."""

    p: float = 0.5


@dataclass(frozen=True)
class MergePolarities(OverFunction, function=functional.merge_polarities):
    """Set every polarity to 0."""
