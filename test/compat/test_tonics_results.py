"""`compat` gives Tonic's results for the arguments that our own classes refuse, or treat in another way."""

import dataclasses
import inspect

import numpy as np
import pytest
import torch

from fixtures.events import make, random_events
from tonicdp import compat, io, transforms
from tonicdp.pipes.pipe import as_pipe

SENSOR = (8, 6, 2)
EVENTS = random_events(0, 203, SENSOR, start=1)
FRAMES = compat.transforms.ToFrame(SENSOR, n_time_bins=4)(EVENTS)
WINDOWS = [
    {"time_window": 300},
    {"time_window": 7.5, "overlap": 2.5},
    {"time_window": 300, "include_incomplete": True},
    {"event_count": 70},
    {"n_time_bins": 7},
    {"n_event_bins": 7, "overlap": 0.5},
]
SIZED = {"sensor_size": SENSOR}
#: For each transform, its arguments. Those of the random ones leave nothing to chance.
TRANSFORMS = {
    "CenterCrop": [SIZED | {"size": 4}, {"sensor_size": (4, 4, 2), "size": 2}],
    "Compose": [{"transforms": [np.copy]}],
    "CropTime": [{"min": 0.5, "max": 9.5}],
    "Decimation": [{"n": 2}],
    "Denoise": [{"filter_time": 9.5}],
    "Downsample": [{"time_factor": 0.5, "spatial_factor": 0.5}],
    "DropEvent": [{"p": 0}],
    "DropEventByArea": [SIZED | {"area_ratio": 0.0}],
    "DropEventByTime": [{"duration_ratio": 0.0}],
    "DropPixel": [{"hot_pixel_frequency": 100}, {"coordinates": [(1, 1)]}],
    "EventDownsampling": [
        SIZED | {"target_size": (4, 3), "downsampling_method": "integrator", "dt": 0.3, "noise_threshold": 2}
    ],
    "MergePolarities": [{}],
    "NumpyAsType": [{"dtype": np.int8}],
    "RandomDropPixel": [SIZED | {"p": 0}],
    "RandomFlipLR": [{"sensor_size": (20, 20, 2), "p": 1}],
    "RandomFlipPolarity": [{"p": 1}],
    "RandomFlipUD": [{"sensor_size": (20, 20, 2), "p": 1}],
    "RandomTimeReversal": [{"p": 1}],
    "RefractoryPeriod": [{"delta": 0.5}],
    "Repeat": [{"n_repeat": 2}],
    "SpatialJitter": [SIZED | {"var_x": 0, "var_y": 0}],
    "TimeAlignment": [{}],
    "TimeJitter": [{"std": 0}],
    "TimeSkew": [{"coefficient": 2, "offset": 0.5}],
    "ToAveragedTimesurface": [SIZED | {"surface_size": 3, "cell_size": 4, "time_window": 9.5, "tau": 2.5}],
    "ToBinaRep": [{"n_frames": 2, "n_bits": 2}],
    "ToFrame": [SIZED | windows for windows in WINDOWS],
    "ToImage": [SIZED],
    "ToOneHotEncoding": [{"n_classes": 3}],
    "ToSparseTensor": [SIZED | windows for windows in WINDOWS],
    "ToTimesurface": [SIZED | {"dt": 300, "tau": 2.5}],
    "ToVoxelGrid": [SIZED | {"n_time_bins": 3}],
    "UniformNoise": [SIZED | {"n": 0}],
}
#: These always draw, and not Tonic's numbers.
RANDOM = {"EventDrop", "RandomCrop"}
INPUTS = {"Repeat": -1, "ToOneHotEncoding": -1, "ToBinaRep": FRAMES}
SLICERS = {
    "SliceAtIndices": ("at_indices", [([0, 50], [100, 999])]),
    "SliceAtTimePoints": ("at_timepoints", [([0.5, 9.5], [300, 900])]),
    "SliceByEventBins": ("by_event_bins", [(7,), (7, 0.5)]),
    "SliceByEventCount": ("by_count", [(70,), (70, 20, True), (999,)]),
    "SliceByTime": ("by_time", [(300,), (7.5, 2.5), (300, 0, True, 100, 500)]),
    "SliceByTimeBins": ("by_time_bins", [(7,), (7, 0.5)]),
}


def assert_equal(ours, theirs):
    if isinstance(theirs, torch.Tensor):
        ours, theirs = ours.to_dense().numpy(), theirs.to_dense().numpy()
    assert ours.shape == theirs.shape
    if theirs.dtype.names:  # Tonic's sorts shuffle events of one time.
        assert sorted(ours[list("txyp")].tolist()) == sorted(theirs[list("txyp")].tolist())
    else:
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_every_class_has_the_rules_switched_off_and_a_case():
    assert {*TRANSFORMS, *RANDOM} == set(compat.transforms.__all__)
    assert set(SLICERS) == {name for name in compat.slicers.__all__ if name.startswith(("SliceAt", "SliceBy"))}
    for module, names in (compat.transforms, compat.transforms.__all__), (compat.slicers, SLICERS):
        for name in names:
            assert getattr(module, name)._follows_tonic and not getattr(transforms, name)._follows_tonic


def test_every_default_is_tonics(tonic):
    for module in "transforms", "slicers", "functional":
        for name in set(getattr(compat, module).__all__) - {"Slicer"}:
            ours, theirs = (inspect.signature(getattr(getattr(each, module), name)) for each in (compat, tonic))
            for argument, parameter in theirs.parameters.items():
                if argument in ours.parameters and isinstance(parameter.default, bool):
                    assert ours.parameters[argument].default is parameter.default, (name, argument)


@pytest.mark.parametrize(("name", "arguments"), [(name, each) for name, cases in TRANSFORMS.items() for each in cases])
def test_a_transform(tonic, name, arguments):
    data = INPUTS.get(name, EVENTS)
    ours, theirs = (getattr(each.transforms, name)(**arguments)(np.copy(data)) for each in (compat, tonic))
    assert_equal(ours, theirs)


@pytest.mark.parametrize(
    ("name", "arguments", "data"),
    [
        ("TimeJitter", {"std": 0, "clip_negative": True}, make([-5, 0, 5])),
        ("RandomTimeReversal", {"p": 1}, FRAMES.astype(float)),
        ("ToImage", SIZED, transforms.Rectify(np.full((6, 8, 2), -3))(EVENTS)),
    ],
)
def test_a_transform_on_other_data(tonic, name, arguments, data):
    assert_equal(*(getattr(each.transforms, name)(**arguments)(data.copy()) for each in (compat, tonic)))


@pytest.mark.parametrize("name", sorted({*TRANSFORMS, *RANDOM} - {*INPUTS}))
def test_a_target_of_no_known_kind_is_left_as_it_is(name):
    arguments = {"EventDrop": [SIZED], "RandomCrop": [SIZED | {"target_size": (4, 4)}], **TRANSFORMS}[name][0]
    _, target = getattr(compat.transforms, name)(**arguments)((EVENTS, {"pupil": np.ones((3, 2))}))
    assert target["pupil"].tolist() == [[1, 1]] * 3


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("denoise_numpy", [9.5]),
        ("refractory_period_numpy", [0.5]),
        ("time_skew_numpy", [2, 0.5]),
        ("to_averaged_timesurface_numpy", [SENSOR, 4, 3, 9.5, 2.5, "exp"]),
        ("to_frame_numpy", [SENSOR, 300]),
        ("to_frame_numpy", [SENSOR, 7.5]),
        ("to_timesurface_numpy", [SENSOR, 300, 2.5]),
        ("integrator_downsample", [SENSOR, (4, 3), 0.3, 2]),
        ("differentiator_downsample", [SENSOR, (4, 3), 0.3, 2, 1]),
        ("identify_hot_pixel", [100]),
    ],
)
def test_a_function(tonic, name, arguments):
    assert_equal(*(getattr(each.functional, name)(EVENTS.copy(), *arguments) for each in (compat, tonic)))


@pytest.mark.parametrize(("name", "arguments"), [(name, each) for name in SLICERS for each in SLICERS[name][1]])
def test_a_slicer(tonic, name, arguments):
    slicer = getattr(compat.slicers, name)(*arguments)
    expected = [part.tolist() for part in getattr(tonic.slicers, name)(*arguments).slice(EVENTS.copy(), 0)[0]]
    for parts in (
        slicer.slice(EVENTS, 0)[0],
        getattr(compat.slicers, f"slice_events_{SLICERS[name][0]}")(EVENTS, *arguments),
        [part for part, _ in compat.SlicedDataset([(EVENTS, 0)], slicer)],
    ):
        assert [part.tolist() for part in parts] == expected


@pytest.mark.parametrize("name", sorted({*TRANSFORMS} - {*INPUTS}))
def test_a_pipe_refuses_nothing(tmp_path, name):
    """Neither another size than the pipe's, nor a filter or a fixed time over windows."""
    recording = io.open_recording(io.write_events(tmp_path / "long.npz", EVENTS), sensor_size=SENSOR)
    windows = recording.windows(400).map(transforms.TimeSkew(1))
    step = getattr(compat.transforms, name)(**TRANSFORMS[name][-1])
    if name == "ToFrame":
        step = compat.transforms.ToFrame(SENSOR, n_time_bins=7, start_time=0, end_time=5)
    assert_equal(windows.map(step)[1][0], step(windows[1][0]))


def test_the_two_departures(tonic):
    steps = make(np.arange(8).repeat(10))
    assert tonic.transforms.ToFrame(SENSOR, n_time_bins=8)(steps).sum() == 0
    to_frame = compat.transforms.ToFrame(SENSOR, n_time_bins=8)
    mixed = compat.MemoryCachedDataset([(steps, 0), (make(range(85)), 0)], transform=to_frame)
    assert [frames.sum((1, 2, 3)).tolist() for frames, _ in mixed.__getitems__([0, 1])] == [[10] * 8] * 2
    ranged = dataclasses.replace(to_frame, n_time_bins=2, start_time=2, end_time=6)
    assert ranged(steps).sum((1, 2, 3)).tolist() == [20, 20]


def test_slices_of_a_random_dataset_are_drawn_anew_and_keep_the_whole_target(tonic):
    labels = np.array([(5, 1), (900, 2)], [("t", "i8"), ("x", "i8")])

    def shaken(times):
        return make(times, x=np.random.randint(0, 1000, len(times))), labels

    dataset = as_pipe([range(100)]).map(shaken)
    results = []
    for module in compat, tonic:
        sliced = module.SlicedDataset(dataset, module.slicers.SliceByEventCount(40))
        np.random.seed(0)
        results.append([(events.tolist(), target.tolist()) for events, target in (sliced[0], sliced[0], sliced[1])])
    assert results[0] == results[1] and results[0][0] != results[0][1]


@pytest.mark.parametrize("batch_first", [True, False])
@pytest.mark.parametrize("targets", [(1, 2), (0.5, 0.1), (True, False), (np.float64(0.1), np.float64(2))])
def test_batches(tonic, batch_first, targets):
    batch = [(FRAMES[:length], target) for length, target in zip((2, 4), targets, strict=True)]
    ours, theirs = (each.collation.PadTensors(batch_first)(list(batch)) for each in (compat, tonic))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
