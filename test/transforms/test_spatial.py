"""One matrix moves events, frames and every kind of target alike."""

import warnings
from dataclasses import dataclass

import numpy as np
import pytest
import torch

from fixtures.events import assert_same, make, random_events
from fixtures.functions import Listed
from tonicdp import Loader
from tonicdp import transforms as T
from tonicdp.errors import EventError

SENSOR = (12, 8, 2)
BOX = [(name, "f4") for name in "xywh"]
OURS = [
    T.RandomFlipLR(SENSOR),
    T.RandomFlipUD(SENSOR),
    T.RandomCrop(SENSOR, (7, 5)),
    T.CenterCrop(SENSOR, (15, 4)),
    T.Downsample(spatial_factor=(0.75, 0.5), sensor_size=SENSOR),
    T.Downsample(sensor_size=SENSOR, target_size=(5, 11)),
]


@dataclass(frozen=True)
class Fixed(T.SpatialTransform):
    sensor_size: tuple
    matrix: tuple
    after: tuple = SENSOR
    kinds: dict = None

    def draw(self, draws):
        return self.matrix

    def sensor_after(self, before):
        return self.after


def quarter_turn(**kinds):
    """Anticlockwise, as `np.rot90` turns."""
    return Fixed(SENSOR, ((0, 1, 0), (-1, 0, 11)), (8, 12, 2), kinds)


@pytest.mark.parametrize("step", [*OURS, quarter_turn()], ids=repr)
@pytest.mark.parametrize("batch_first", [True, False])
def test_moving_frames_is_counting_the_moved_events(step, batch_first):
    pipe = Listed([(random_events(seed, 40 * seed, SENSOR), seed) for seed in range(6)])
    counting = [T.ToFrame(size, 300, start_time=0, end_time=900) for size in (SENSOR, step.sensor_after(SENSOR))]
    before, after = pipe.map(step).map(counting[1]), pipe.map(counting[0]).map(step)
    [(x, _)], [(expected, _)] = (Loader(each, 6, seed=3, batch_first=batch_first) for each in (after, before))
    assert torch.equal(x, expected) and x.sum() > 0 and after.sensor_size == before.sensor_size
    assert "python" not in Loader(after, 6).explain().partition("Frame")[2]
    np.random.seed(1)
    lone = after[5][0]
    np.random.seed(1)
    assert_same(lone, before[5][0])


@pytest.mark.parametrize("shape", [(8, 12), (2, 8, 12), (0, 2, 8, 12), (2, 3, 2, 8, 12)])
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float16, np.float64])
def test_frames_of_any_shape_and_type_keep_both(shape, dtype):
    frames = np.random.default_rng(0).integers(3, size=shape).astype(dtype)
    assert_same(T.RandomFlipLR(SENSOR, 1)(frames), frames[..., ::-1])
    assert_same(quarter_turn()(frames), np.rot90(frames, axes=(-2, -1)))
    assert torch.equal(T.CenterCrop(SENSOR, 4)(torch.tensor(frames)), torch.tensor(frames[..., 2:6, 4:8]))


def test_the_frames_of_a_sensor_without_rows():
    frames, line = np.arange(24).reshape(3, 1, 8), (8, 1, 1)
    assert_same(T.RandomFlipLR(line, 1)(frames), frames[..., ::-1])
    assert_same(T.CenterCrop(line, 4)(frames[:, 0]), frames[:, 0, 2:6])
    assert_same(T.Downsample(spatial_factor=0.5, sensor_size=line)(frames), frames[..., ::2] + frames[..., 1::2])


def test_frames_that_cannot_be_moved_are_refused():
    with pytest.raises(EventError, match=r"sensor_size \(12, 8, 2\).*\(3, 12, 8\)"):
        T.RandomFlipLR(SENSOR)(np.zeros((3, 12, 8)))
    with pytest.raises(EventError, match="time_factor"):
        T.Downsample(0.5)(np.zeros((3, 8, 12)))
    with pytest.raises(EventError, match="uint8 cannot count"):
        T.Downsample(spatial_factor=0.5)(np.full((3, 8, 12), 100, np.uint8))
    with pytest.raises(ValueError, match="no inverse"):
        Fixed(SENSOR, np.ones((2, 3)))(np.zeros((3, 8, 12)))


@pytest.mark.parametrize("seed", range(8))
def test_any_matrix_moves_as_plain_arithmetic_does(seed):
    random = np.random.default_rng(seed)
    matrix = np.eye(2, 3) + random.normal(size=(2, 3)) * [0.4, 0.4, 2]
    events, image = random_events(seed, 200, SENSOR), random.random((8, 12))
    moved, target = Fixed(SENSOR, matrix)((events, {"depth": image}))
    x, y = np.rint(matrix @ [events["x"], events["y"], np.ones(200)]).astype(int)
    assert_same(moved, make(events["t"], x, y, events["p"])[(x >= 0) & (x < 12) & (y >= 0) & (y < 8)])
    inverse = np.linalg.inv([*matrix, [0, 0, 1]])
    for row, column in np.ndindex(8, 12):
        u, v, _ = np.rint(inverse @ [column, row, 1]).astype(int)
        assert target["depth"][row, column] == (image[v, u] if 0 <= u < 12 and 0 <= v < 8 else 0)


def test_a_point_follows_its_event_through_one_compiled_chain():
    steps = [T.RandomFlipLR(), T.RandomShift(max_shift=1), T.RandomFlipUD(), T.RandomCrop(target_size=(11, 7))]
    pipe = Listed([(make([0], 5, 3), {"eye": np.array([5.0, 3.0])})] * 50)
    pipe.sensor_size, pipe.target_kinds = SENSOR, {"eye": "points"}
    pipe = pipe.map(T.Compose([*steps, T.RandomRotation(degrees=40)]))
    [samples] = Loader(pipe, 50, seed=0, collate_fn=list)
    places = [events[["x", "y"]].item() for events, _ in samples]
    assert places == [tuple(np.rint(target["eye"])) for _, target in samples] and len(set(places)) > 8


def test_scaling_beyond_32_bits_is_refused():
    assert T.Downsample(spatial_factor=2**30)(make([0], 1))["x"].item() == 2**30
    with pytest.raises(EventError, match="32 bits"):
        T.Downsample(spatial_factor=2**30)(make([0], 2))


def test_each_declared_kind_follows():
    colours, flow = np.arange(288).reshape(8, 12, 3), np.stack([np.full((8, 12), 4.0), np.full((8, 12), np.nan)])
    kinds = {"a": "xyxy", "b": "xywh", "c": "cxcywh", "d": "points", "e": "image_hwc", "f": "flow", "g": None}
    target = {"a": [[1, 2, 5, 3]], "b": np.array([[1, 2, 4, 1, 7]]), "c": torch.tensor([3, 2.5, 4, 1])}
    target |= {"d": {"left": np.array([[1, 2, 0.5]]), "right": make([0], 1, 2)}, "e": colours, "f": flow}
    _, moved = quarter_turn(**kinds)((make([0]), target | {"g": colours, "boxes": np.array([(1, 2, 4, 1)], BOX)}))
    assert moved["a"] == [[2, 7, 3, 11]] and moved["b"].tolist() == [[2, 7, 1, 4, 7]]
    assert torch.equal(moved["c"], torch.tensor([2.5, 9, 1, 4])) and moved["boxes"].tolist() == [(2, 7, 1, 4)]
    assert moved["d"]["left"].tolist() == [[2, 10, 0.5]] and moved["d"]["right"][["x", "y"]].tolist() == [(2, 10)]
    assert_same(moved["e"], np.rot90(colours))
    np.testing.assert_equal(moved["f"][:, 0, 0], [np.nan, -4])
    assert moved["g"] is colours


def test_a_crop_keeps_the_rows_of_plain_boxes_as_their_labels_lie_elsewhere():
    crop = T.CenterCrop(SENSOR, (6, 4), kinds={1: "xyxy"})
    assert crop((make([0]), np.array([[2, 1, 6, 3], [10, 6, 12, 8]])))[1].tolist() == [[0, 0, 3, 1], [6, 4, 6, 4]]
    assert crop((make([0]), np.zeros((0, 4))))[1].shape == (0, 4) and crop((make([0]), []))[1] == []


def test_boxes_follow_in_lists_and_beyond_the_target():
    boxes = np.array([(1, 1, 2, 2)], BOX)
    pipe = Listed([(make([0]), {"boxes": [boxes, boxes]}, boxes)]).map(T.RandomFlipLR(SENSOR, 1))
    for _, target, third in pipe[0], *next(iter(Loader(pipe, collate_fn=list))):
        assert [each["x"].item() for each in (*target["boxes"], third)] == [9, 9, 9]


@pytest.mark.parametrize(
    "part", [np.ones((1, 4)), np.ones((8, 12, 3)), [[1.0, 2.0]], torch.ones(3, 3), make([0]), object()], ids=type
)
@pytest.mark.parametrize("kind", [T.RandomFlipLR, T.EventDownsampling])
def test_what_is_not_declared_is_refused_until_it_is(kind, part):
    arguments, sample = (SENSOR, 1) if kind is T.RandomFlipLR else (SENSOR, (6, 4)), (make([0]), {"odd": part})
    with pytest.raises(EventError, match=r"cannot tell whether the target's 'odd'.*kinds=\{'odd': "):
        kind(*arguments)(sample)
    with warnings.catch_warnings(action="error"):
        assert kind(*arguments, kinds={"odd": None})(sample)[1]["odd"] is part


def test_two_planes_are_not_taken_for_flow_or_for_maps_in_silence():
    flip, ones = T.RandomFlipLR(SENSOR, 1), np.ones((2, 8, 12), "f4")
    for name in "gt_flow", "gt":
        with pytest.raises(EventError, match=f"cannot tell whether the target's '{name}'"):
            flip((make([0]), {name: ones}))
    for mask in ones > 0, ones[0] > 0, ones:
        assert_same(flip((make([0]), {"flow_mask": mask}))[1]["flow_mask"], mask)


def test_what_cannot_follow_may_be_declared_fixed():
    sample = make([0]), {"pose": np.eye(4)}
    with pytest.raises(EventError, match=r"kinds=\{'pose': None\}"):
        T.RandomFlipUD(SENSOR)(sample)
    assert T.RandomFlipUD(SENSOR, kinds={"pose": None})(sample)[1]["pose"] is sample[1]["pose"]
    with pytest.raises(EventError, match="disparity cannot follow"):
        quarter_turn()((make([0]), {"disparity": np.ones((8, 12))}))


@pytest.mark.parametrize("kinds", [{"a": "box"}, ["flow"], {1.5: "flow"}])
def test_an_unknown_kind_fails_in_the_constructor(kinds):
    with pytest.raises(ValueError, match="kind"):
        T.RandomFlipLR(SENSOR, kinds=kinds)


@pytest.mark.parametrize(
    ("kinds", "target"),
    [
        ({"eye": "points"}, {"eye": {"x": 3, "y": 4}}),
        ({"eyes": "points"}, {"eye": np.array([3.0, 4])}),
        ({"found": "xyxy"}, {"found": {"labels": np.array([1, 2, 3, 4])}}),
        (None, {"box": np.ones(1, BOX)[0]}),
        (None, {"pose": [0, 0, 1.0], "image_sizes": [(8, 12), (8, 12)]}),
    ],
)
def test_a_part_that_may_not_be_what_it_seems_is_refused(kinds, target):
    with pytest.raises(EventError, match="RandomFlipLR"):
        T.RandomFlipLR(SENSOR, 1, kinds=kinds)((make([0]), target))


@pytest.mark.parametrize(
    ("kind", "part"),
    [("points", np.arange(6)), ("cxcywh", np.ones(1, BOX)), ("points", np.ones(1, [("x", "u2"), ("y", "u2")]))],
)
def test_a_declared_part_that_would_be_moved_wrongly_is_refused(kind, part):
    with pytest.raises(EventError, match="cannot"):
        T.CenterCrop(SENSOR, 4, kinds={1: kind})((make([0]), part))


@pytest.mark.parametrize("shape", [(10, 2, 700), (100, 700), (50, 4)])
def test_without_a_sensor_an_array_that_may_have_no_rows_is_refused(shape):
    with pytest.raises(EventError, match="Pass sensor_size"):
        T.Downsample(spatial_factor=0.5)(np.ones(shape))


def test_steps_that_differ_draw_apart_along_a_sequence():
    pipe = Listed([(make([0], 5, 3), 0)] * 80)
    pipe.metadata = {"sequence": np.arange(80) // 2}
    flips = [T.RandomApply(T.Compose([kind(SENSOR, 1)])) for kind in (T.RandomFlipLR, T.RandomFlipUD)]
    loader = Loader(pipe.map(T.Compose(flips)), seed=0, sequential=True)
    places = [(events.x.item(), events.y.item()) for events, *_ in loader]
    assert len(set(places)) == 4 and places[::2] == places[1::2]
