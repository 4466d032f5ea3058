"""Transforms that turn pictures, signals and counts into events."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tonicdp._kernels.steps import control, encoding
from tonicdp.batch.program import Step
from tonicdp.errors import EventError
from tonicdp.transforms.arguments import Count, NotNegative, OptionalPositive, Positive, Share, Whole
from tonicdp.transforms.encoding import Encoder, Layout, StepDuration
from tonicdp.transforms.facts import TimeSteps

#: The greatest value in each mode of PIL's that holds brightness.
_WHITE_OF_MODE = {"1": 1, "L": 255, "RGB": 255, "I;16": 65_535, "F": 1}
#: A picture with one of these sides last, and a longer one first, has its channels last.
_CHANNEL_COUNTS = (1, 3, 4)


@dataclass(frozen=True)
class ToEvents(Encoder):
    """Turn frames of counts into events. A count of n in frame k gives n events at the time `k * dt + offset`.

    It takes an array or a tensor of shape (T, P, H, W), (T, P, W) or (T, channels). The last two give events with no
    `y`. `ToFrame(time_window=dt, start_time=0, end_time=T * dt)` gives the counts back.

    Args:
        dt: The duration of a frame, in microseconds.
        offset: The time of the first frame's events. `dt // 2` puts them in the middle of their frames.
        sensor_size: (width, height, polarities) of the events. By default it is that of a pipe's first sample.

    >>> ToEvents(1000)(np.array([[0, 2], [1, 0]])).tolist()
    [(1, 0, 0), (1, 0, 0), (0, 1000, 0)]
    """

    dt: StepDuration
    offset: Whole = 0

    _source = (Step(encoding.from_counts),)
    _axes: ClassVar[dict[int, str]] = {4: "TPHW", 3: "TPW", 2: "TW"}

    def _arguments(self) -> tuple[int, int]:
        return self.dt, self.offset

    def _require_values(self, values: np.ndarray) -> None:
        are_counts = np.isfinite(values) & (values >= 0) & (values == np.floor(values))
        if not are_counts.all():
            raise EventError(
                f"ToEvents takes counts, which are whole and not negative, but one is {values[~are_counts][0]:g}. "
                "Round them, and give negative spikes a polarity of their own. For intensities, use RateEncode."
            )

    def _latest_time(self, length: int) -> float:
        return length * self.dt + abs(self.offset)

    def _expected_events(self, values: np.ndarray) -> float:
        return _sum_of(values)

    def _time_steps(self) -> TimeSteps:
        return TimeSteps(type(self).__name__, self.offset // self.dt * self.dt, None)


@dataclass(frozen=True)
class _PictureEncoder(Encoder):
    """Base class of the encoders that spread a picture, with values from 0 to 1, over steps of time."""

    n_steps: Count
    dt: StepDuration

    _axes: ClassVar[dict[int, str]] = {1: "W", 2: "HW", 3: "PHW"}

    def _array_of(self, data: Any) -> np.ndarray:
        is_pil_image = hasattr(data, "getbands")
        if not is_pil_image:
            return super()._array_of(data)
        if data.mode not in _WHITE_OF_MODE:
            raise EventError(
                f"{type(self).__name__} cannot read brightness from a PIL image of mode {data.mode!r}. "
                'Use image.convert("L") or image.convert("RGB") first.'
            )
        values = np.asarray(data) / _WHITE_OF_MODE[data.mode]
        return values.transpose(2, 0, 1) if values.ndim == 3 else values

    def _layout_of(self, array: np.ndarray) -> Layout:
        if array.ndim == 3 and array.shape[-1] in _CHANNEL_COUNTS and array.shape[0] > max(_CHANNEL_COUNTS):
            raise EventError(
                f"{type(self).__name__} takes (P, H, W), but the shape {array.shape} seems to have its channels last. "
                "Use np.moveaxis(picture, -1, 0) first."
            )
        return super()._layout_of(array)

    def _require_values(self, values: np.ndarray) -> None:
        if not ((values >= 0) & (values <= 1)).all():
            raise EventError(
                f"{type(self).__name__} takes values from 0 to 1, but these are from {values.min():g} to "
                f"{values.max():g}. For bytes, map(lambda picture: picture / 255, input_col=0) first. Otherwise leave "
                "out any normalisation, or clip them."
            )

    def _latest_time(self, length: int) -> float:
        return self.n_steps * self.dt

    def _time_steps(self) -> TimeSteps:
        return TimeSteps(type(self).__name__, 0, self.n_steps * self.dt)


@dataclass(frozen=True)
class RateEncode(_PictureEncoder):
    """Turn a picture into spikes. Each cell fires at each step independently, with the chance `min(gain * value, 1)`.

    It takes a PIL image, or an array or a tensor of values from 0 to 1, of shape (P, H, W), (H, W) or (channels,). The
    last gives events with no `y`. The spikes are drawn anew each time. They are no augmentation, so the pipe can still
    be split.

    Args:
        n_steps: The number of steps. Step k is at the time `k * dt`.
        dt: The duration of a step, in microseconds.
        gain: The chance that a value of 1 fires.
        sensor_size: (width, height, polarities) of the events. By default it is that of a pipe's first sample.

    >>> RateEncode(3, 1000)(np.array([0.0, 1.0])).tolist()
    [(1, 0, 0), (1, 1000, 0), (1, 2000, 0)]
    """

    gain: NotNegative = 1

    _source = (Step(encoding.from_rates),)
    _is_random = True

    def _arguments(self) -> tuple[int, int, float]:
        return self.n_steps, self.dt, float(self.gain)

    def _expected_events(self, values: np.ndarray) -> float:
        mean = self.n_steps * min(self.gain * _sum_of(values), len(values))
        return mean + 6 * abs(mean) ** 0.5  # Six deviations, at the least.


@dataclass(frozen=True)
class LatencyEncode(_PictureEncoder):
    """Turn a picture into one spike for each cell. A value fires at the step `round((n_steps - 1) * (1 - value))`.

    It takes what `RateEncode` does. A half rounds to the even step.

    Args:
        n_steps: The number of steps. Step k is at the time `k * dt`.
        dt: The duration of a step, in microseconds.
        threshold: Values below it do not fire.
        tau: The time constant of a leaky neuron, in steps. With it, a value above the threshold fires at the step
            `round(tau * log(value / (value - threshold)))`, unless that is past the last.
        sensor_size: (width, height, polarities) of the events. By default it is that of a pipe's first sample.

    >>> LatencyEncode(5, 1000)(np.array([0.0, 0.5, 1.0])).tolist()
    [(2, 0, 0), (1, 2000, 0)]
    """

    threshold: Share = 0.01
    tau: OptionalPositive = None

    _source = (Step(encoding.from_latencies), Step(control.sort))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tau is None:
            return
        can_fire = self.threshold < 1 and round(self.tau * math.log(1 / (1 - self.threshold))) < self.n_steps
        if not can_fire:
            raise ValueError(
                f"With tau={self.tau} and threshold={self.threshold}, not even a value of 1 fires within "
                f"{self.n_steps} steps. tau counts steps, not microseconds. Lower it or the threshold."
            )

    def _arguments(self) -> tuple[int, int, float, float]:
        return self.n_steps, self.dt, float(self.threshold), float(self.tau or 0)


@dataclass(frozen=True)
class DeltaEncode(Encoder):
    """Turn signals of shape (T, channels) into ON and OFF spikes with no `y`, as Speech2Spikes does.

    Each channel has a level, which starts at its first value, rounded. At a step where the signal is more than
    `threshold` above the level, the channel fires ON and its level rises by `threshold`. OFF goes likewise.

    Args:
        threshold: How far the level moves with each spike.
        dt: The duration of a step, in microseconds. Step k is at the time `k * dt`.
        sensor_size: (width, height, polarities) of the events. By default it is that of a pipe's first sample.

    >>> DeltaEncode(1, 1000)(np.array([[0.0], [1.5], [-0.5]])).tolist()
    [(0, 1000, 1), (0, 2000, 0)]
    """

    threshold: Positive
    dt: StepDuration

    _source = (Step(encoding.from_deltas),)
    _axes: ClassVar[dict[int, str]] = {2: "TW"}
    _is_signed = True

    def _arguments(self) -> tuple[int, float]:
        return self.dt, float(self.threshold)

    def _require_values(self, values: np.ndarray) -> None:
        if not np.isfinite(values).all():
            raise EventError(
                "DeltaEncode cannot follow a signal that is NaN or infinite. If it is a logarithm, add a small number "
                "before you take that."
            )

    def _latest_time(self, length: int) -> float:
        return length * self.dt

    def _time_steps(self) -> TimeSteps:
        return TimeSteps(type(self).__name__, 0, None)


def _sum_of(values: np.ndarray) -> float:
    """Return the sum of values that are not checked yet, with no warning if it is not finite."""
    with np.errstate(all="ignore"):
        return float(values.sum())
