"""A part of a target moves, stays because it is known to be fixed, or stops the chain."""

import numpy as np
import pytest
import torch

from fixtures.events import make, random_events
from fixtures.functions import Listed
from tonicdp import Loader, compat, io
from tonicdp import transforms as T
from tonicdp.batch.layout import Clip
from tonicdp.errors import EventError
from tonicdp.transforms.targets import parts_of

SENSOR = (10, 10, 2)
TIMED_BOX = [("t", "i8"), *((name, "f4") for name in "xywh")]
TIMED_POINT = [("t", "i8"), ("x", "f4"), ("y", "f4")]

#: Arguments with which each transform changes something, whatever it draws.
IN_SPACE = {
    "CenterCrop": {"size": 14},
    "Downsample": {"target_size": 5},
    "RandomCrop": {"target_size": 8},
    "RandomFlipLR": {"p": 1},
    "RandomFlipUD": {"p": 1},
    "RandomRotation": {"degrees": (30, 30)},
    "RandomShear": {"degrees": (30, 30)},
    "RandomShift": {"max_shift": 3},
    "RandomZoom": {"factors": 0.5},
    "Resize": {"target_size": 20},
    "ToStackedHistogram": {"n_time_bins": 1, "pixel_step": 2},
}
IN_TIME = {
    "CropTime": {"min": 2_000, "max": 6_000},
    "Downsample": {"time_factor": 0.37},
    "EventDownsampling": {"target_size": 10},
    "RandomTimeCrop": {"duration": 4_000},
    "RandomTimeReversal": {"p": 1},
    "TimeAlignment": {},
    "TimeSkew": {"coefficient": (0.5, 2), "offset": (-900, 900)},
}
FOLLOWED = [*IN_SPACE.items(), *IN_TIME.items()]


def through(name, arguments, sample, target_kinds=None, **more):
    pipe = Listed([sample])
    pipe.sensor_size = SENSOR
    pipe.target_kinds = target_kinds or {}
    return pipe.map(getattr(T, name)(**arguments, **more))


def timed_events():
    return make([1_234, 2_000, 4_567, 6_000, 9_001], x=[1, 2, 3, 4, 5], y=1, p=1)


def test_every_transform_that_takes_kinds_is_tried_here():
    public = {name: getattr(T, name) for name in T.__all__}
    takes_kinds = {name for name, value in public.items() if isinstance(value, type) and hasattr(value, "kinds")}
    assert takes_kinds - {"SpatialTransform"} == {*IN_SPACE, *IN_TIME}


@pytest.mark.parametrize(("name", "arguments"), FOLLOWED)
def test_an_array_that_nothing_accounts_for_stops_the_chain_until_it_is_declared(name, arguments):
    for target, key in [
        (np.eye(10), 1),
        (torch.ones(2, 10, 10), 1),
        ({"centre": np.array([3.0, 4.0])}, "centre"),
        ({"box": [1, 2, 3, 4]}, "box"),
        ({"image_size": np.array([10, 10])}, "image_size"),
        ({"deep": {"thing": object()}}, "thing"),
    ]:
        sample = timed_events(), target
        with pytest.raises(EventError, match=f"{name} cannot tell .* kinds={{{key!r}: "):
            through(name, arguments, sample)[0]
        for pipe in through(name, arguments, sample, {key: None}), through(name, arguments, sample, kinds={key: None}):
            assert parts_of(pipe[0])[0].value is parts_of(sample)[0].value


@pytest.mark.parametrize(("name", "arguments"), FOLLOWED)
def test_what_is_known_to_be_fixed_needs_no_declaration(name, arguments):
    window = {"sequence": "a", "start_us": 0, "end_us": 10_000, "labelled": True, "target": np.arange(4)}
    for target in 3, "wave", np.arange(4.0), [1, 2], {"n": np.float32(2), "words": ["a", "b"], "none": None}:
        np.testing.assert_equal(through(name, arguments, (timed_events(), target))[0][1], target)
    after = dict(through(name, arguments, (timed_events(), window))[0][1])
    after.pop("to_sensor", None)  # A window's target gains the record of a move, and nothing else.
    np.testing.assert_equal(after, window)


@pytest.mark.parametrize(("name", "arguments"), FOLLOWED)
@pytest.mark.parametrize("kind", ["series", None])
def test_a_misspelt_name_is_an_error_but_a_pipe_may_declare_more_than_it_gives(name, arguments, kind):
    sample = timed_events(), {"label": 3}
    with pytest.raises(EventError, match="name 'lable', which this sample does not have.*'label'"):
        through(name, arguments, sample, kinds={"lable": kind})[0]
    assert through(name, arguments, sample, {"other": None})[0][1] == {"label": 3}


@pytest.mark.parametrize(("name", "arguments"), IN_SPACE.items())
def test_geometry_moves_a_track_as_points_and_leaves_a_series(name, arguments):
    rows = np.array([[1.0, 2.0], [7.0, 3.0]])
    sample = timed_events(), {"eye": rows, "joints": rows, "blinks": rows, "held": rows}
    declared = {"eye": "track", "joints": "points", "blinks": "series", "held": "points"}
    np.random.seed(1)
    moved = through(name, arguments, sample, declared, kinds={"held": None})[0][1]
    assert moved["eye"].tolist() == moved["joints"].tolist() != rows.tolist()
    assert moved["blinks"] is rows and moved["held"] is rows


@pytest.mark.parametrize(("name", "arguments"), IN_SPACE.items())
def test_an_empty_edge_gets_the_fill_of_its_map(name, arguments):
    ones = np.ones((10, 10), np.uint8)
    target = {"semantic": ones, "parts": ones, "depth": ones.astype("f4"), "mask": ones}
    np.random.seed(1)
    moved = through(name, arguments, (timed_events(), target), {"parts": ("map", 9), "depth": ("depth", np.nan)})[0][1]
    is_empty = moved["mask"] == 0
    assert is_empty.any() == (name in ("CenterCrop", "RandomRotation", "RandomShear", "RandomShift", "RandomZoom"))
    for part, fill in {"semantic": 255, "parts": 9, "depth": np.nan}.items():
        np.testing.assert_array_equal(moved[part], np.where(is_empty, fill, 1))
        assert moved[part].dtype == target[part].dtype


def test_numbers_do_not_pass_for_fixed_where_they_are_declared_otherwise():
    flip = T.RandomFlipLR(SENSOR, 1, kinds={"eye": "points", "steering": "pose"})
    with pytest.raises(EventError, match="finds no array in the target's 'eye'"):
        flip((timed_events(), {"eye": {"x": 3, "y": 4}, "steering": None}))
    with pytest.raises(EventError, match="cannot change the target's 'steering'"):
        flip((timed_events(), {"eye": None, "steering": 0.3}))
    moved = flip((timed_events(), {"eye": {"places": [[3, 4]], "count": 1}, "steering": None}))[1]
    assert moved["eye"] == {"places": [[6, 4]], "count": 1}


def test_a_fill_that_the_map_cannot_hold_is_refused():
    with pytest.raises(EventError, match="255, which int8 cannot hold"):
        T.CenterCrop(SENSOR, 12)((timed_events(), {"semantic": np.ones((10, 10), np.int8)}))


# RandomTimeCrop refuses ground truth of one time, such as `depth_us`. test_time_crops.py has its streams and rows.
@pytest.mark.parametrize(("name", "arguments"), [case for case in IN_TIME.items() if case[0] != "RandomTimeCrop"])
def test_times_in_a_target_stay_those_of_their_events_in_every_stream(name, arguments):
    events = timed_events()
    triggers = np.zeros(5, [("t", "i8"), ("start_t", "i8"), ("id", "i8")])
    triggers["t"] = triggers["start_t"] = events["t"]
    triggers["id"] = events["x"]
    given = triggers.copy()
    target = {"start_us": 0, "end_us": 10_000, "triggers": triggers, "depth_us": 4_567}
    pipe = through(name, arguments, ({"left": events[1:3], "right": events}, target), {"triggers": None})
    streams, moved = pipe[0]
    when = dict(streams["right"][["x", "t"]].tolist())
    assert len(when) == (3 if name == "CropTime" else 5)
    assert moved["triggers"].tolist() == [(t, t, x) for x, t in when.items()] != given.tolist()
    assert dict(streams["left"][["x", "t"]].tolist()) == {2: when[2], 3: when[3]}
    assert (moved["start_us"], moved["end_us"], moved["depth_us"]) == (0, 10_000, when[3])
    assert triggers.tolist() == given.tolist()


@pytest.mark.parametrize("name", [name for name in IN_TIME if name != "EventDownsampling"])
def test_boxes_and_points_follow_in_a_loader_as_they_do_alone(name):
    events = timed_events()
    target = {
        "boxes": np.array([(t, x, 1, 2, 2) for x, t in events[["x", "t"]].tolist()], TIMED_BOX),
        "eyes": np.array([(t, x, 1) for x, t in events[["x", "t"]].tolist()], TIMED_POINT),
    }
    pipe = through(name, IN_TIME[name], (events, target), {"eyes": "points"})
    for moved_events, moved in pipe[0], *next(iter(Loader(pipe, batch_size=1, collate_fn=list))):
        expected = moved_events[["t", "x"]].tolist()
        assert moved["boxes"][["t", "x"]].tolist() == moved["eyes"][["t", "x"]].tolist() == expected
        assert expected != events[["t", "x"]].tolist()


@pytest.mark.parametrize(("name", "arguments"), IN_TIME.items())
@pytest.mark.parametrize("kind", ["track", "series"])
def test_rows_for_each_step_are_refused_when_the_chain_is_built(name, arguments, kind):
    sample = timed_events(), np.ones((3, 2))
    with pytest.raises(EventError, match=f"{name} cannot change the target, of the kind '{kind}'"):
        through(name, arguments, sample, {1: kind})
    assert through(name, arguments, sample, {1: kind}, kinds={1: None})[0][1] is sample[1]


def test_a_time_that_its_type_cannot_hold_is_refused():
    with pytest.raises(EventError, match="uint32 holds"):
        T.TimeAlignment()((timed_events(), np.array([(5,)], [("t", "u4")])))


def test_a_window_whose_boxes_are_cut_off_is_not_an_empty_scene():
    boxes = np.array([(9_000, 1, 1, 2, 2)], TIMED_BOX)
    target = {"boxes": boxes, "labelled": True}
    assert T.CropTime(max=5_000)((timed_events(), target))[1]["labelled"] is False
    assert T.CropTime(min=5_000)((timed_events(), target))[1]["labelled"] is True
    with pytest.raises(EventError, match="cannot change the target's 'flow'"):
        T.CropTime(max=5_000)((timed_events(), {"flow": np.zeros((2, 10, 10))}))


def test_a_clip_is_reversed_as_a_whole_with_its_target_and_its_padding_last(tmp_path):
    events = random_events(0, 200, SENSOR)
    events["t"] = np.arange(200) * 10
    io.write_events(tmp_path / "a.h5", events, sensor_size=SENSOR)
    clips = io.open_recording(tmp_path / "a.h5").windows(700).clips(4)
    reverse = T.RandomTimeReversal(1)
    steps, target = clips.map(reverse)[0]
    assert isinstance(steps, Clip) and np.concatenate(steps).tolist() == reverse(events).tolist()
    assert target["start_us"].tolist() == [1_400, 700, 0, 0]
    assert target["padded"].tolist() == [False, False, False, True]
    for frames in T.ToImage(), T.ToFrame(n_time_bins=1):
        np.testing.assert_equal(clips.map(frames).map(reverse)[0], clips.map(reverse).map(frames)[0])


def test_the_boxes_of_a_reversed_clip_stay_with_their_step():
    boxes = np.array([(15, 1, 1, 2, 2, 0), (45, 5, 1, 2, 2, 1)], [*TIMED_BOX, ("step", "i8")])
    target = {"boxes": boxes, "labelled": np.ones(2, bool), "padded": np.zeros(2, bool)}
    steps, moved = T.RandomTimeReversal(1)((Clip([make([15], 1), make([45], 5)]), target))
    assert moved["boxes"][["step", "t", "x"]].tolist() == [(0, 0, 5), (1, 30, 1)]
    assert [step[["t", "x"]].tolist() for step in steps] == [[(0, 5)], [(30, 1)]]


@pytest.mark.parametrize("squeeze", [False, True])
@pytest.mark.parametrize("flips", [False, True])
def test_a_reversed_voxel_grid_is_the_grid_of_the_reversed_events(squeeze, flips):
    events = random_events(0, 200, SENSOR)
    grid = T.ToVoxelGrid(SENSOR, 5, squeeze=squeeze)
    reverse = T.RandomTimeReversal(1, flips, layout="voxels")
    np.testing.assert_allclose(reverse(grid(events)), grid(reverse(events)), atol=1e-9)


@pytest.mark.parametrize(
    "representation",
    [T.ToVoxelGrid(SENSOR, 5), T.ToVoxelGrid(SENSOR, 2, squeeze=True), T.ToStackedHistogram(SENSOR, 3)],
    ids=["grid", "grid of two bins", "histogram"],
)
def test_an_array_that_could_be_several_things_is_not_reversed(representation):
    with pytest.raises(EventError, match="layout="):
        T.Compose([representation, T.RandomTimeReversal(1)])(timed_events())


@pytest.mark.parametrize("name", ["RandomFlipLR", "RandomFlipUD", "RandomRotation", "RandomShear"])
def test_a_declared_pose_is_refused_when_the_chain_is_built(name):
    sample = timed_events(), {"camera": np.eye(4)}
    with pytest.raises(EventError, match="kinds={'camera': None}"):
        through(name, IN_SPACE[name], sample, {"camera": "pose"})
    assert through(name, IN_SPACE[name], sample, {"camera": "pose"}, kinds={"camera": None})[0][1] is sample[1]


def test_a_batch_transform_leaves_only_what_is_fixed():
    def first_batch(target, step, kinds=None):
        pipe = Listed([(np.ones((3, 2, 10, 10), "f4"), target)] * 2)
        pipe.target_kinds = kinds or {}
        return next(iter(Loader(pipe, batch_size=2, batch_transform=step)))

    flip = T.RandomFlipLR(SENSOR, 1)
    point = np.array([1.0, 2.0])
    assert first_batch({"label": 3}, flip)[1]["label"].tolist() == [3, 3]
    assert first_batch(point, flip)[1].tolist() == [[1, 2], [1, 2]]
    for target, kinds in ({"eye": point}, None), (point, {1: "points"}), (np.eye(10), None):
        with pytest.raises(EventError, match="cannot change a batch's targets"):
            first_batch(target, flip, kinds)
    for mixing in T.MixUp, T.CutMix, T.EventMix:
        with pytest.raises(ValueError, match="cannot mix the target"):
            first_batch(point, mixing(2), {1: "points"})
        with pytest.raises(ValueError, match="cannot mix item 2"):
            mixing(2)((torch.ones(2, 3, 2, 10, 10), torch.tensor([0, 1]), torch.ones(2, 10, 10)))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [(name, {key: 20}) for name, given in FOLLOWED for key in given if key in ("size", "target_size")],
)
def test_one_number_as_a_size_keeps_a_sensor_of_one_row(name, arguments):
    pipe = Listed([(np.array([(30, 0, 0)], [(field, "i8") for field in "xtp"]), 0)])
    pipe.sensor_size = (60, 1, 1)
    assert pipe.map(getattr(T, name)(**arguments)).sensor_size == (20, 1, 1)


def test_resize_shrinks_events_only_if_the_mode_is_named(tmp_path):
    events = timed_events()
    with pytest.raises(EventError, match='mode="nearest"'):
        T.Resize(SENSOR, (20, 5))(events)
    assert len(T.Resize(SENSOR, 20)(events)) == 4 * len(events)
    frames = T.ToImage(SENSOR)(events)
    np.testing.assert_array_equal(T.Resize(SENSOR, 5)(frames), T.Resize(SENSOR, 5, "nearest")(frames))
    io.write_events(tmp_path / "a.h5", events, sensor_size=SENSOR)
    with pytest.raises(EventError, match='mode="nearest"'):
        io.open_recording(tmp_path / "a.h5").windows(2_000).map(T.Resize(target_size=5))


@pytest.mark.parametrize("crop", ["CenterCrop", "RandomCrop"])
def test_many_events_off_a_crops_sensor_are_an_error(crop):
    events = make(np.arange(100), x=np.arange(100) % 20)
    with pytest.raises(EventError, match="50 events of one sample are off"):
        getattr(T, crop)(SENSOR, 10)(events)
    assert len(getattr(T, crop)(SENSOR, 10)(events[:12])) == 10
    assert len(getattr(compat.transforms, crop)(SENSOR, (10, 10))(events)) == 50


def test_jitter_drops_only_the_events_that_it_takes_below_zero():
    events = make(np.arange(-500, 500), x=np.arange(1_000))

    def jittered(step):
        np.random.seed(0)
        return step(events)

    everything = jittered(T.TimeJitter(50, clip_negative=False))
    expected = everything[(everything["t"] >= 0) | (everything["x"] < 500)]
    assert 500 < len(expected) < 1_000 and jittered(T.TimeJitter(50)).tolist() == expected.tolist()
    assert jittered(compat.transforms.TimeJitter(50))["t"].min() >= 0


def test_tonics_classes_leave_a_target_as_tonic_does():
    target = {"boxes": np.array([(9_000, 1, 1, 2, 2)], TIMED_BOX), "one_hot": np.eye(10)}
    for step in compat.transforms.TimeSkew(2), compat.transforms.TimeAlignment(), compat.transforms.CropTime(0, 100):
        assert step((timed_events(), target))[1] is target
    assert compat.transforms.RandomFlipLR(SENSOR, 1)((timed_events(), target))[1]["one_hot"] is target["one_hot"]
