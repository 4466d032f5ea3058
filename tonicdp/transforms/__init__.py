"""Transforms and slicers. A transform takes bare events or a whole `(events, target)` sample."""

from tonicdp._kernels.steps.columns import uniform
from tonicdp.batch import Canvas, Drawing, Draws, Events
from tonicdp.batch.program import Step
from tonicdp.transforms import functional
from tonicdp.transforms.affine import RandomRotation, RandomShear, RandomShift, RandomZoom, Resize
from tonicdp.transforms.base import Compose, SameDraw, Transform
from tonicdp.transforms.built_in import add_built_in
from tonicdp.transforms.calibration import rectify_map
from tonicdp.transforms.choosing import RandomApply, RandomChoice
from tonicdp.transforms.conversion import NumpyAsType, Repeat, ToBinaRep, ToOneHotEncoding, ToPointCloud, ToTensor
from tonicdp.transforms.downsampling import Downsample, EventDownsampling
from tonicdp.transforms.dropping import (
    DropEvent,
    DropEventByArea,
    DropEventByTime,
    DropOffSensor,
    DropPixel,
    EventDrop,
    RandomDropPixel,
)
from tonicdp.transforms.encoders import DeltaEncode, LatencyEncode, RateEncode, ToEvents
from tonicdp.transforms.event_transform import EventTransform
from tonicdp.transforms.facts import FROM_PIPE
from tonicdp.transforms.frames import ToFrame, ToImage, ToSparseTensor, ToStackedHistogram
from tonicdp.transforms.geometry import (
    CenterCrop,
    RandomCrop,
    RandomFlipLR,
    RandomFlipUD,
    SpatialJitter,
)
from tonicdp.transforms.graphs import ToGraph
from tonicdp.transforms.images import ToERGO12, ToMixedDensityStack, ToTimestampImage, ToTORE
from tonicdp.transforms.masking import Cutout, DropEventRun, KeepFrames, RandomEventRun, RandomMask
from tonicdp.transforms.mixing import CutMix, EventMix, MixUp
from tonicdp.transforms.noise import Decimation, Denoise, RefractoryPeriod, UniformNoise
from tonicdp.transforms.plain_data import from_dict
from tonicdp.transforms.rectifying import NormalizeNonzero, Rectify
from tonicdp.transforms.representation import Representation
from tonicdp.transforms.simulating import SimulateEvents
from tonicdp.transforms.slicers import (
    SliceAtIndices,
    SliceAtTimePoints,
    SliceByEventBins,
    SliceByEventCount,
    SliceByTime,
    SliceByTimeBins,
    SliceEvenly,
    Slicer,
)
from tonicdp.transforms.spatial import SpatialTransform
from tonicdp.transforms.surfaces import ToAveragedTimesurface, ToTimesurface, ToVoxelGrid
from tonicdp.transforms.timing import (
    CropTime,
    MergePolarities,
    RandomFlipPolarity,
    RandomTimeCrop,
    RandomTimeReversal,
    TimeAlignment,
    TimeJitter,
    TimeSkew,
)
from tonicdp.transforms.tokens import ToSpikeList, ToTokens
from tonicdp.transforms.views import Views

__all__ = [
    "FROM_PIPE",
    "Canvas",
    "CenterCrop",
    "Compose",
    "CropTime",
    "CutMix",
    "Cutout",
    "Decimation",
    "DeltaEncode",
    "Denoise",
    "Downsample",
    "Drawing",
    "Draws",
    "DropEvent",
    "DropEventByArea",
    "DropEventByTime",
    "DropEventRun",
    "DropOffSensor",
    "DropPixel",
    "EventDownsampling",
    "EventDrop",
    "EventMix",
    "EventTransform",
    "Events",
    "KeepFrames",
    "LatencyEncode",
    "MergePolarities",
    "MixUp",
    "NormalizeNonzero",
    "NumpyAsType",
    "RandomApply",
    "RandomChoice",
    "RandomCrop",
    "RandomDropPixel",
    "RandomEventRun",
    "RandomFlipLR",
    "RandomFlipPolarity",
    "RandomFlipUD",
    "RandomMask",
    "RandomRotation",
    "RandomShear",
    "RandomShift",
    "RandomTimeCrop",
    "RandomTimeReversal",
    "RandomZoom",
    "RateEncode",
    "Rectify",
    "RefractoryPeriod",
    "Repeat",
    "Representation",
    "Resize",
    "SameDraw",
    "SimulateEvents",
    "SliceAtIndices",
    "SliceAtTimePoints",
    "SliceByEventBins",
    "SliceByEventCount",
    "SliceByTime",
    "SliceByTimeBins",
    "SliceEvenly",
    "Slicer",
    "SpatialJitter",
    "SpatialTransform",
    "Step",
    "TimeAlignment",
    "TimeJitter",
    "TimeSkew",
    "ToAveragedTimesurface",
    "ToBinaRep",
    "ToERGO12",
    "ToEvents",
    "ToFrame",
    "ToGraph",
    "ToImage",
    "ToMixedDensityStack",
    "ToOneHotEncoding",
    "ToPointCloud",
    "ToSparseTensor",
    "ToSpikeList",
    "ToStackedHistogram",
    "ToTORE",
    "ToTensor",
    "ToTimestampImage",
    "ToTimesurface",
    "ToTokens",
    "ToVoxelGrid",
    "Transform",
    "UniformNoise",
    "Views",
    "from_dict",
    "functional",
    "rectify_map",
    "uniform",
]

# Exporting a class also lists it as one of the package's own, which the engine may run on whole batches.
add_built_in(globals()[name] for name in __all__)
