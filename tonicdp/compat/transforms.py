"""The transforms with Tonic's defaults and results. Events keep the order of their fields, which `ordering` needs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tonicdp import transforms as ours
from tonicdp._base.checks import SensorSize
from tonicdp._base.random import rng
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
    """For the transforms that give no events, whose fields would have an order."""


class _KeepingOrder(FollowingTonic, ours.Transform):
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
SpatialJitter = with_mixin(_KeepingOrder, ours.SpatialJitter)
TimeAlignment = with_mixin(_KeepingOrder, ours.TimeAlignment)
TimeJitter = with_mixin(_KeepingOrder, ours.TimeJitter)
TimeSkew = with_mixin(_KeepingOrder, ours.TimeSkew)

NumpyAsType = with_mixin(_Plain, ours.NumpyAsType)
Repeat = with_mixin(_Plain, ours.Repeat)
ToAveragedTimesurface = with_mixin(_Plain, ours.ToAveragedTimesurface)
ToBinaRep = with_mixin(_Plain, ours.ToBinaRep)
ToImage = with_mixin(_Plain, ours.ToImage)
ToOneHotEncoding = with_mixin(_Plain, ours.ToOneHotEncoding)


def _one_from(value: Any) -> Any:
    return float(rng().uniform(*value)) if np.ndim(value) else value


class Downsample(_KeepingOrder, ours.Downsample):
    __doc__ = ours.Downsample.__doc__

    @staticmethod
    def get_params(spatial_factor: Any) -> tuple[float, float]:
        """The factors for x and for y."""
        return tuple(spatial_factor) if np.ndim(spatial_factor) else (spatial_factor, spatial_factor)


class DropEvent(_KeepingOrder, ours.DropEvent):
    __doc__ = ours.DropEvent.__doc__

    @staticmethod
    def get_params(p: Any) -> float:
        """The probability, or a draw from its range."""
        return _one_from(p)


class RefractoryPeriod(_KeepingOrder, ours.RefractoryPeriod):
    __doc__ = ours.RefractoryPeriod.__doc__

    @staticmethod
    def get_params(delta: Any) -> int:
        """The period in whole microseconds, or a draw from its range."""
        return int(_one_from(delta))


class UniformNoise(_KeepingOrder, ours.UniformNoise):
    """Add `n` events, which may be a range. `sensor_size` bounds only the noise, so other events may lie beyond it."""

    _checks_events = False

    @staticmethod
    def get_params(n: Any) -> int:
        """The number of events, or a draw from its range."""
        return int(_one_from(n))

    def sensor_after(self, before: SensorSize | None) -> SensorSize | None:
        width, height, polarities = map(max, self.sensor_size, before or self.sensor_size)
        return width, height, polarities


@dataclass(frozen=True)
class Denoise(_KeepingOrder, ours.Denoise):
    legacy: bool = field(default=True, kw_only=True)


@dataclass(frozen=True)
class ToFrame(_Plain, ours.ToFrame):
    include_incomplete: bool = False
    legacy: bool = field(default=True, kw_only=True)


@dataclass(frozen=True)
class ToTimesurface(_Plain, ours.ToTimesurface):
    include_incomplete: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class ToVoxelGrid(_Plain, ours.ToVoxelGrid):
    legacy: bool = field(default=True, kw_only=True)


@dataclass(frozen=True)
class ToSparseTensor(_Plain, ours.ToSparseTensor):
    include_incomplete: bool = False

    def __post_init__(self) -> None:
        self._set(_frames=ToFrame(**self._given()))


class Compose(_Plain, ours.Compose):
    """Its `transforms` are a list, which may be edited."""

    def __init__(self, transforms: Iterable[Callable[[Any], Any]]) -> None:
        super().__init__(transforms)
        self._set(transforms=list(self.transforms))

    @property
    def _steps(self) -> Sequence[Any]:
        return self.transforms


add_built_in([globals()[name] for name in __all__])
