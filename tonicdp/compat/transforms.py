"""The transforms with Tonic's defaults and results. Events keep the order of their fields, which `ordering` needs.

Each class is one of `tonicdp.transforms` with a mixin. Those that differ in more than the mixin are written out.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tonicdp import transforms as ours
from tonicdp._base.checks import SensorSize
from tonicdp._base.random import rng
from tonicdp.batch.program import Step
from tonicdp.compat import functional as functional  # Programs import it from here too.
from tonicdp.compat._adapter import FollowingTonic, ordered_as, with_mixin
from tonicdp.transforms.built_in import add_built_in

__all__ = [
    "CenterCrop",
    "Compose",
    "CropTime",
    "Decimation",
    "Denoise",
    "Downsample",
    "DropEvent",
    "DropEventByArea",
    "DropEventByTime",
    "DropPixel",
    "EventDownsampling",
    "EventDrop",
    "MergePolarities",
    "NumpyAsType",
    "RandomCrop",
    "RandomDropPixel",
    "RandomFlipLR",
    "RandomFlipPolarity",
    "RandomFlipUD",
    "RandomTimeReversal",
    "RefractoryPeriod",
    "Repeat",
    "SpatialJitter",
    "TimeAlignment",
    "TimeJitter",
    "TimeSkew",
    "ToAveragedTimesurface",
    "ToBinaRep",
    "ToFrame",
    "ToImage",
    "ToOneHotEncoding",
    "ToSparseTensor",
    "ToTimesurface",
    "ToVoxelGrid",
    "UniformNoise",
]


class _Plain(FollowingTonic, ours.Transform):
    """Mixin for every transform here. Those that give no events, and so keep no order of fields, need no other."""

    def __post_init__(self) -> None:
        # Tonic never looks at the height of audio, so programs that scale a sensor down arrive at 0.
        size: Any = getattr(self, "sensor_size", None)
        if np.shape(size) == (3,) and size[1] == 0:
            self._set(sensor_size=(size[0], 1, size[2]))
        check_arguments = getattr(super(), "__post_init__", None)
        if check_arguments is not None:
            check_arguments()


class _KeepingOrder(_Plain):
    """Mixin for the transforms that give events. Their fields are in the order of the given events'."""

    _minds_fields = True

    def apply(self, data: Any) -> Any:
        return ordered_as(data, super().apply(data))


CenterCrop = with_mixin(_KeepingOrder, ours.CenterCrop)
CropTime = with_mixin(_KeepingOrder, ours.CropTime)
Decimation = with_mixin(_KeepingOrder, ours.Decimation)
DropEventByArea = with_mixin(_KeepingOrder, ours.DropEventByArea)
DropEventByTime = with_mixin(_KeepingOrder, ours.DropEventByTime)
DropPixel = with_mixin(_KeepingOrder, ours.DropPixel)
EventDownsampling = with_mixin(_KeepingOrder, ours.EventDownsampling)
EventDrop = with_mixin(_KeepingOrder, ours.EventDrop)
MergePolarities = with_mixin(_KeepingOrder, ours.MergePolarities)
RandomCrop = with_mixin(_KeepingOrder, ours.RandomCrop)
RandomDropPixel = with_mixin(_KeepingOrder, ours.RandomDropPixel)
RandomFlipLR = with_mixin(_KeepingOrder, ours.RandomFlipLR)
RandomFlipPolarity = with_mixin(_KeepingOrder, ours.RandomFlipPolarity)
RandomFlipUD = with_mixin(_KeepingOrder, ours.RandomFlipUD)
RandomTimeReversal = with_mixin(_KeepingOrder, ours.RandomTimeReversal)
TimeAlignment = with_mixin(_KeepingOrder, ours.TimeAlignment)
TimeJitter = with_mixin(_KeepingOrder, ours.TimeJitter)
TimeSkew = with_mixin(_KeepingOrder, ours.TimeSkew)

NumpyAsType = with_mixin(_Plain, ours.NumpyAsType)
Repeat = with_mixin(_Plain, ours.Repeat)
ToAveragedTimesurface = with_mixin(_Plain, ours.ToAveragedTimesurface)
ToBinaRep = with_mixin(_Plain, ours.ToBinaRep)
ToImage = with_mixin(_Plain, ours.ToImage)
ToOneHotEncoding = with_mixin(_Plain, ours.ToOneHotEncoding)


class Downsample(_KeepingOrder, ours.Downsample):
    __doc__ = ours.Downsample.__doc__

    @staticmethod
    def get_params(spatial_factor: Any) -> tuple[float, float]:
        """Return the factors for x and for y.

        Args:
            spatial_factor: One number for both, or one for each.
        """
        if np.ndim(spatial_factor) == 0:
            return spatial_factor, spatial_factor
        return tuple(spatial_factor)


class DropEvent(_KeepingOrder, ours.DropEvent):
    __doc__ = ours.DropEvent.__doc__

    @staticmethod
    def get_params(p: Any) -> float:
        """Return the share of the events to drop.

        Args:
            p: The share, or a range `(low, high)` to draw it from.
        """
        return _number_or_draw(p)


class RefractoryPeriod(_KeepingOrder, ours.RefractoryPeriod):
    __doc__ = ours.RefractoryPeriod.__doc__

    @staticmethod
    def get_params(delta: Any) -> int:
        """Return the period in whole microseconds.

        Args:
            delta: The period, or a range `(low, high)` to draw it from.
        """
        return int(_number_or_draw(delta))


class SpatialJitter(_KeepingOrder, ours.SpatialJitter):
    __doc__ = ours.SpatialJitter.__doc__

    def steps(self) -> Sequence[Step]:
        *sensor_checks, jitter = super().steps()
        # Tonic drops whatever ends up off the sensor, also if it began there.
        return [jitter] if self.clip_outliers else [*sensor_checks, jitter]


class UniformNoise(_KeepingOrder, ours.UniformNoise):
    """Add `n` events, spread evenly over the sensor and the recording.

    Args:
        sensor_size: (width, height, polarities). It bounds only the noise, so other events may lie beyond it.
        n: The number of events to add, or a range `(low, high)` to draw it from.
    """

    _checks_events = False

    @staticmethod
    def get_params(n: Any) -> int:
        """Return the number of events to add.

        Args:
            n: The number, or a range `(low, high)` to draw it from.
        """
        return int(_number_or_draw(n))

    def sensor_after(self, before: SensorSize | None) -> SensorSize | None:
        if before is None:
            return self.sensor_size
        width, height, polarities = self.sensor_size
        old_width, old_height, old_polarities = before
        return max(width, old_width), max(height, old_height), max(polarities, old_polarities)


@dataclass(frozen=True)
class Denoise(_KeepingOrder, ours.Denoise):
    __doc__ = ours.Denoise.__doc__

    legacy: bool = field(default=True, kw_only=True)


@dataclass(frozen=True)
class ToFrame(_Plain, ours.ToFrame):
    """Count events into frames of shape (T, P, H, W), with Tonic's edges. Give exactly one of the four modes.

    Args:
        sensor_size: (width, height, polarities), or `None` for the smallest sensor that holds the recording.
        time_window: The duration of a frame, in microseconds.
        event_count: The number of events in a frame.
        n_time_bins: The number of frames, of equal duration.
        n_event_bins: The number of frames, with equal shares of the events.
        overlap: What neighbouring frames share: microseconds, events or, with bins, a fraction of a bin.
        include_incomplete: Keep a last frame that the recording does not fill. `False` drops its events.
        start_time: Where the first frame starts, in place of the first event.
        end_time: Where the frames end. Events at or after it are not counted.
        dtype: The type of the counts. One that does not fit is an error.
        clip: The largest count; 1 gives binary spikes.
        legacy: Use the bin edges of Tonic 1.7.0, which lose events, to compare with published numbers.
        remainder: With bins: `"spread"` shares out what does not divide, and `"last"` gives it to the last bin.
        flatten: Give the shape (T, P * H * W), which for audio is (T, channels).
        edges: In place of a mode: increasing times in microseconds. Frame k counts `edges[k] <= t < edges[k + 1]`.
    """

    include_incomplete: bool = False
    legacy: bool = field(default=True, kw_only=True)


@dataclass(frozen=True)
class ToTimesurface(_Plain, ours.ToTimesurface):
    """Give, every `dt`, how recently each pixel fired: float64 of shape (K, P, H, W).

    Args:
        sensor_size: (width, height, polarities).
        dt: The time from one surface to the next, in microseconds.
        tau: The time constant of the decay, in microseconds.
        include_incomplete: Give a surface for a last `dt` that the recording does not fill. Tonic drops its events.
    """

    include_incomplete: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class ToVoxelGrid(_Plain, ours.ToVoxelGrid):
    """Share each event's sign between its two nearest time bins, with Tonic's weights. The shape is (K, 1, H, W).

    Args:
        sensor_size: (width, height, polarities).
        n_time_bins: K, the number of bins.
        dtype: `np.float64` or, for speed on large sensors, `np.float32`.
        legacy: Use the weights of Tonic 1.7.0, which lose part of the last events.
        start_time: The time of the first bin, in place of the first event's. Earlier events are left out.
        end_time: The time of the last bin, in place of the last event's. Later events are left out.
        squeeze: Give the shape (K, H, W).
        style: `"eraft"` copies E-RAFT's rounding toward zero.
    """

    legacy: bool = field(default=True, kw_only=True)


@dataclass(frozen=True)
class ToSparseTensor(_Plain, ours.ToSparseTensor):
    __doc__ = ours.ToSparseTensor.__doc__

    include_incomplete: bool = False

    def __post_init__(self) -> None:
        self._set(_frames=ToFrame(**self._frame_arguments()))


class Compose(_Plain, ours.Compose):
    """Apply `transforms` in turn. As in Tonic, the attribute `transforms` is a list, which may be edited.

    Args:
        transforms: The steps, in order.
    """

    def __init__(self, transforms: Iterable[Callable[[Any], Any]]) -> None:
        super().__init__(transforms)
        self._set(transforms=list(self.transforms))

    @property
    def _steps(self) -> Sequence[Any]:
        return self.transforms


def _number_or_draw(value: Any) -> Any:
    """Return a number as it is, or a uniform draw from a range `(low, high)`."""
    if np.ndim(value) == 0:
        return value
    return float(rng().uniform(*value))


add_built_in([globals()[name] for name in __all__])
