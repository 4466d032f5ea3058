"""The transforms with `legacy` on. Events keep the order of their fields, on which `ordering` relies."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from tonicdp import transforms as ours
from tonicdp.compat._adapter import ordered_as
from tonicdp.transforms import (
    NumpyAsType,
    Repeat,
    ToAveragedTimesurface,
    ToBinaRep,
    ToImage,
    ToOneHotEncoding,
    ToTimesurface,
)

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


class _KeepingOrder(ours.Transform):
    def apply(self, data: Any) -> Any:
        return ordered_as(data, super().apply(data))


def _keeping_order(transform: type) -> Any:
    return type(transform.__name__, (_KeepingOrder, transform), {"__module__": __name__, "__doc__": transform.__doc__})


CenterCrop = _keeping_order(ours.CenterCrop)
CropTime = _keeping_order(ours.CropTime)
Decimation = _keeping_order(ours.Decimation)
Downsample = _keeping_order(ours.Downsample)
DropEvent = _keeping_order(ours.DropEvent)
DropEventByArea = _keeping_order(ours.DropEventByArea)
DropEventByTime = _keeping_order(ours.DropEventByTime)
DropPixel = _keeping_order(ours.DropPixel)
EventDownsampling = _keeping_order(ours.EventDownsampling)
EventDrop = _keeping_order(ours.EventDrop)
MergePolarities = _keeping_order(ours.MergePolarities)
RandomCrop = _keeping_order(ours.RandomCrop)
RandomDropPixel = _keeping_order(ours.RandomDropPixel)
RandomFlipLR = _keeping_order(ours.RandomFlipLR)
RandomFlipPolarity = _keeping_order(ours.RandomFlipPolarity)
RandomFlipUD = _keeping_order(ours.RandomFlipUD)
RandomTimeReversal = _keeping_order(ours.RandomTimeReversal)
RefractoryPeriod = _keeping_order(ours.RefractoryPeriod)
SpatialJitter = _keeping_order(ours.SpatialJitter)
TimeAlignment = _keeping_order(ours.TimeAlignment)
TimeJitter = _keeping_order(ours.TimeJitter)
TimeSkew = _keeping_order(ours.TimeSkew)
UniformNoise = _keeping_order(ours.UniformNoise)


@dataclass(frozen=True)
class Denoise(_KeepingOrder, ours.Denoise):
    legacy: bool = field(default=True, kw_only=True)


@dataclass(frozen=True)
class ToFrame(ours.ToFrame):
    legacy: bool = field(default=True, kw_only=True)


@dataclass(frozen=True)
class ToVoxelGrid(ours.ToVoxelGrid):
    legacy: bool = field(default=True, kw_only=True)


class ToSparseTensor(ours.ToSparseTensor):
    def __post_init__(self) -> None:
        self._set(_frames=ToFrame(**vars(self)))


class Compose(ours.Compose):
    """Its `transforms` are a list, which may be edited."""

    def __init__(self, transforms: Iterable[Callable[[Any], Any]]) -> None:
        super().__init__(transforms)
        self._set(transforms=list(self.transforms))
