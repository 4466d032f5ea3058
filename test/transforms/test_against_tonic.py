"""Where Tonic is right, our results on real recordings equal its."""

import importlib

import numpy as np
import pytest

from tonicdp import compat, transforms

SIZE = (34, 34, 2)


def cases(*rows):
    return pytest.mark.parametrize(("name", "arguments"), [(row[0], row[1:]) for row in rows])


def both(tonic, name, arguments, data):
    options = {"include_incomplete": False} if name in ("ToTimesurface", "ToSparseTensor") else {}
    module = compat.transforms if name == "EventDownsampling" else transforms  # Ours always keeps the last dt.
    ours, theirs = getattr(module, name)(*arguments, **options), getattr(tonic.transforms, name)(*arguments)
    return ours(data.copy()), theirs(data.copy())


@pytest.fixture
def some(real_recordings):
    assert real_recordings
    return real_recordings[0], real_recordings[-1]


@cases(
    ("CenterCrop", SIZE, (20, 15)), ("CenterCrop", SIZE, 41), ("CropTime", 5000, 90_000), ("Decimation", 3),
    ("DropPixel", [(17, 17), (10, 20)]), ("DropPixel", None, 40), ("Downsample", 0.001, (0.5, 0.3)),
    ("Downsample", 1, 1, SIZE, (17, 17)), ("MergePolarities",), ("RefractoryPeriod", 5000), ("TimeAlignment",),
    ("TimeSkew", 1.1, -17.5), ("RandomFlipLR", SIZE, 1), ("RandomFlipUD", SIZE, 1), ("RandomFlipPolarity", 1),
    ("RandomTimeReversal", 1), ("EventDownsampling", SIZE, (17, 17), "integrator", 10, 2),
    ("EventDownsampling", SIZE, (17, 17), "differentiator", 10, 2, 2),
)  # fmt: skip
def test_events(tonic, some, name, arguments):
    for events in some:
        later = events.copy()
        later["t"] += 1  # Tonic's refractory filter loses an event at t = 0.
        ours, theirs = both(tonic, name, arguments, later)
        assert len(ours)
        assert ours[list("xytp")].tolist() == theirs[list("xytp")].tolist()


@cases(
    ("ToImage", SIZE), ("ToTimesurface", SIZE, 20_000, 30_000), ("ToAveragedTimesurface", SIZE), ("NumpyAsType", int),
    ("ToAveragedTimesurface", SIZE, 3, 8, 3000, 1000, "lin"),
)  # fmt: skip
def test_arrays(tonic, some, name, arguments):
    tolerance = 1e-5 if name == "ToAveragedTimesurface" else 1e-12  # Tonic sums those in float32.
    for events in some:
        np.testing.assert_allclose(*both(tonic, name, arguments, events), tolerance, tolerance, strict=True)


def test_legacy_voxel_grid(tonic, some):
    for events in some:
        ours, theirs = transforms.ToVoxelGrid(SIZE, 5, legacy=True), tonic.transforms.ToVoxelGrid(SIZE, 5)
        np.testing.assert_allclose(ours(events), theirs(events.copy()), atol=1e-9, strict=True)


def test_forms_of_frames(tonic, some):
    for events in some:
        ours, theirs = (tensor.to_dense().numpy() for tensor in both(tonic, "ToSparseTensor", (SIZE, 10_000), events))
        np.testing.assert_array_equal(ours, theirs, strict=True)
        np.testing.assert_allclose(*both(tonic, "ToBinaRep", (2, 8), ours[:16]), 1e-6, strict=True)


@cases(("Repeat", 3), ("ToOneHotEncoding", 10))
@pytest.mark.parametrize("target", [3, [1, 2], [[1, 2], [3, 9]]])
def test_targets(tonic, name, arguments, target):
    np.testing.assert_array_equal(*both(tonic, name, arguments, np.array(target)), strict=True)


@cases(
    ("SliceByTime", 50_000), ("SliceByTime", 30_000, 10_000), ("SliceByEventCount", 500, 100),
    ("SliceByEventCount", 700, 0, True), ("SliceByEventBins", 4), ("SliceAtIndices", [0, 50], [100, 99_999]),
    ("SliceAtTimePoints", [0, 40_000], [50_000, 200_000]),
)  # fmt: skip
def test_slicers(tonic, some, name, arguments):
    slicers = [getattr(module, name)(*arguments) for module in (transforms, importlib.import_module("tonic.slicers"))]
    for events in some:
        even = events[: len(events) // 4 * 4]  # Tonic's event bins lose the remainder.
        ours, theirs = ([part.tolist() for part in slicer.slice(even.copy(), 7)[0]] for slicer in slicers)
        assert ours == theirs
