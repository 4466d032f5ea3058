"""A window's record of how its picture has moved, and the way of boxes back to the sensor's pixels."""

import json

import numpy as np
import pytest
import torch

import tonicdp
from fixtures import formats
from fixtures.archives import write
from fixtures.events import random_events
from tonicdp import Loader, io
from tonicdp import transforms as T
from tonicdp.datasets import BOX_DTYPE, Gen1, boxes_by_sequence

SIZE = (304, 240, 2)
# They lie in the middle, where no crop or zoom below cuts them.
BOXES = np.array(
    [
        (50_000 * step, 131 + step, 101 + copy, 20, 31, copy, 1, 0)
        for step in range(1, 8)
        for copy in range(1 + step % 2)
    ],
    BOX_DTYPE,
)
FRAMES = T.ToFrame(n_time_bins=1)
MOVES = {
    "downsample": T.Downsample(spatial_factor=(0.3, 0.5)),
    "downsample to a size": T.Downsample(target_size=(100, 70)),
    "resize": T.Resize(target_size=(111, 250), mode="nearest"),
    "crop": T.RandomCrop(target_size=(250, 200)),
    "canvas": T.CenterCrop(size=321),
    "flips": T.Compose([T.RandomFlipLR(), T.RandomFlipUD(p=1)]),
    "shift": T.RandomShift(max_shift=30),
    "zoom": T.RandomZoom(factors=(0.6, 1.7)),
    "quarter turn": T.RandomRotation(degrees=(90, 90)),
    "branches": T.RandomChoice([T.RandomFlipLR(p=1), None, T.RandomZoom(factors=0.7, anywhere=True)]),
    "chain": T.Compose([T.CenterCrop(size=200), T.RandomFlipLR(p=1), T.Downsample(spatial_factor=1 / 3)]),
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("picture")
    write(root / "Gen1/train/a_td.dat", formats.dat(random_events(0, 300, SIZE, 400_000)))
    np.save(root / "Gen1/train/a_bbox.npy", BOXES)
    return root


@pytest.fixture
def windows(root):
    return Gen1(root, download=False, verify=False)


@pytest.fixture
def bare(root):
    """Windows with no ground truth."""
    return io.open_recording(root / "Gen1/train/a_td.dat", sensor_size=SIZE).windows(50_000)


def target_of(pipe, **options):
    [(_, target)] = Loader(pipe, len(pipe), seed=0, **options)
    return target


def assert_back_on_the_sensor(target):
    for found in boxes_by_sequence(target), boxes_by_sequence(target, target["boxes"]):
        assert found["a"].tolist() == BOXES.tolist()


@pytest.mark.parametrize("name", MOVES)
def test_boxes_come_back_from_moved_events_frames_and_clips(windows, name):
    move = MOVES[name]
    unmoved = target_of(windows)["boxes"]["x"]
    assert not torch.equal(target_of(windows.map(move))["boxes"]["x"], unmoved)
    for pipe in windows, windows.map(FRAMES), windows.clips(3):
        assert_back_on_the_sensor(target_of(pipe.map(move)))
    assert_back_on_the_sensor(target_of(windows.map(move).clips(3)))


def test_boxes_come_back_from_a_pixel_step(root, windows, tmp_path):
    histogram = T.ToStackedHistogram(SIZE, 1, pixel_step=3)
    halved = windows.map(histogram)
    assert halved[0][1]["to_sensor"] == pytest.approx(np.array([[3, 0, 0], [0, 3, 0]]))
    halved.save_to_disk(tmp_path / "saved")
    for pipe in [
        windows.clips(3).map(histogram).map(T.RandomFlipLR(p=1)),
        Gen1(root, download=False, verify=False, transform=histogram),
        halved.cache(tmp_path / "cache"),
        tonicdp.load_from_disk(tmp_path / "saved"),
    ]:
        assert_back_on_the_sensor(target_of(pipe))
    assert_back_on_the_sensor(target_of(halved, num_workers=2))


def test_a_window_with_no_boxes_gets_the_record_and_its_source_stays_as_it_was(bare):
    sample = bare[0]
    for step in T.Downsample(spatial_factor=0.5), T.EventDownsampling(SIZE, (152, 120), "naive"):
        assert step(sample)[1]["to_sensor"].tolist() == [[2, 0, 0], [0, 2, 0]]
    assert "to_sensor" not in sample[1] and "to_sensor" not in T.Downsample(time_factor=0.5)(sample)[1]


@pytest.mark.parametrize("target", [3, "car", {"label": 3}])
def test_other_targets_stay_as_they_are(bare, target):
    assert T.RandomApply(T.RandomFlipLR(SIZE, p=1), 1)((bare[0][0], target))[1] == target


def test_windows_that_drew_different_branches_collate_with_torchs_function_too(bare):
    pipe = bare.map(FRAMES).map(T.RandomApply(T.RandomFlipLR(p=1), 0.5))
    np.random.seed(0)
    _, target = torch.utils.data.default_collate([pipe[0] for _ in range(16)])
    assert set(target["to_sensor"][:, 0, 0].tolist()) == {-1, 1}


def test_windows_of_chains_with_and_without_a_move_collate(bare):
    _, target = tonicdp.collate([bare[0], bare.map(T.RandomFlipLR(p=1))[0]])
    assert target["to_sensor"][:, 0].tolist() == [[1, 0, 0], [-1, 0, 304]]


def test_the_record_is_not_taken_for_a_target_with_steps():
    sample = np.ones((5, 2, 4, 4)), {"start_us": 0, "end_us": 5, "speed": np.ones(5)}
    flipped = T.RandomFlipLR((4, 4, 2), kinds={"speed": None})(sample)
    _, target = tonicdp.collate([flipped] * 3, step_targets=True, batch_first=False)
    assert target["speed"].shape == (5, 3) and target["to_sensor"].shape == (3, 2, 3)


@pytest.mark.parametrize("options", [{}, {"batch_first": False}, {"batch_first": False, "step_targets": True}])
def test_a_batch_transform_records_each_rows_own_draw(bare, options):
    def lit(sample):
        frames = np.zeros((3, 1, 9, 9), np.float32)
        frames[..., 4, 4] = 1
        return frames, sample[1]

    clips = bare.clips(3, stride=1).map(lit)
    [(x, target)] = Loader(clips, len(clips), seed=0, batch_transform=T.RandomShift((9, 9, 1), 4), **options)
    x = x if options.get("batch_first", True) else x.transpose(0, 1)
    records = target["to_sensor"].transpose(0, 1) if "step_targets" in options else target["to_sensor"]
    places = x.nonzero()[:, [4, 3]].reshape(len(clips), 3, 2)
    assert len(places.unique()) > 2 and (places + records[..., 2] == 4).all()


def test_a_pixel_step_on_a_batch_of_events_is_recorded(bare):
    target = target_of(bare, batch_transform=T.ToStackedHistogram(SIZE, 1, pixel_step=2))
    assert target["to_sensor"].tolist() == [[[2, 0, 0], [0, 2, 0]]] * len(bare)


class OwnRule(T.SpatialTransform):
    def draw(self, draws):
        return np.eye(2, 3)

    def on_boxes(self, corners, sizes, matrix):
        return corners + 1, sizes


@pytest.mark.parametrize(
    "step",
    [
        T.RandomRotation(degrees=(10, 10)),
        T.RandomShear(degrees=(10, 10)),
        T.RandomShift(max_shift=9, wrap=True, kinds={"boxes": None}),
        T.Downsample(spatial_factor=0.5, kinds={"boxes": None}),
        OwnRule(),
    ],
)
def test_boxes_that_cannot_be_taken_back_are_refused(windows, step):
    target = target_of(windows.map(step).map(T.RandomFlipLR()))
    with pytest.raises(ValueError, match="cannot be taken back"):
        boxes_by_sequence(target, target["boxes"])


@pytest.mark.parametrize("step", [T.RandomShift(max_shift=9, wrap=True), T.Views(T.RandomFlipLR(), None)])
def test_a_wrap_and_views_leave_no_way_back(bare, step):
    pipe = bare.map(step)
    assert np.isnan(pipe[0][1]["to_sensor"]).all() and target_of(pipe)["to_sensor"].isnan().all()


def test_a_function_that_drops_the_record_is_caught(windows):
    def rebuilt(target):
        return {name: target[name] for name in ("sequence", "start_us", "end_us", "boxes")}

    pipe = windows.map(T.Downsample(spatial_factor=0.5)).map(rebuilt, input_col=1)
    for dropped in pipe, pipe.map(T.RandomFlipLR(p=1)), pipe.map(T.RandomApply(T.RandomFlipLR(), 0.5)):
        with pytest.raises(ValueError, match="to_sensor"):
            boxes_by_sequence(target_of(dropped))


def test_a_confidence_under_another_name_is_refused(windows):
    target = target_of(windows)
    detections = {name: target["boxes"][name] for name in (*"xywh", "class_id")}
    with pytest.raises(ValueError, match="'scores' would be ignored"):
        boxes_by_sequence(target, detections | {"scores": detections["x"]})


def test_a_move_of_the_data_alone_leaves_boxes_and_record_on_the_sensor(windows):
    assert_back_on_the_sensor(target_of(windows.map(T.Downsample(spatial_factor=0.5), input_col=0)))


def test_a_window_that_a_batch_repeats_is_taken_once(windows):
    [(_, filled, _)] = Loader(windows, len(windows) + 3, pad_last=True)
    assert_back_on_the_sensor(filled)
    assert_back_on_the_sensor(target_of(windows.clips(3, stride=1)))


def test_detections_in_a_reversed_clip_are_refused(windows):
    target = target_of(windows.clips(4).map(T.RandomTimeReversal(p=1)))
    with pytest.raises(ValueError, match="played backwards"):
        boxes_by_sequence(target, target["boxes"])


@pytest.mark.parametrize("detections", [torch.ones(7, 2, 6), [{"boxes": torch.ones(2, 4)}] * 7])
def test_detections_in_another_form_are_told_which_to_take(windows, detections):
    with pytest.raises(TypeError, match="dict of columns"):
        boxes_by_sequence(target_of(windows), detections)


@pytest.mark.parametrize("key", [None, "halved"])
@pytest.mark.parametrize("copies", [None, 2])
def test_a_cache_from_before_the_record_is_built_again(bare, tmp_path, monkeypatch, copies, key):
    halved = bare.map(T.Downsample(spatial_factor=0.5))
    pipe = halved.map(T.DropEvent(0.5)) if copies else halved
    with monkeypatch.context() as earlier:
        earlier.setattr("tonicdp.transforms.following.takes_record", lambda target: False)
        assert "to_sensor" not in pipe.cache(tmp_path, copies=copies, key=key)[0][1]
    [path] = tmp_path.glob("*/manifest.json")
    manifest = json.loads(path.read_text())
    manifest.pop("draws", None)
    path.write_text(json.dumps(manifest))

    _, target = pipe.cache(tmp_path, copies=copies, key=key)[0]
    assert target["to_sensor"].tolist() == [[2, 0, 0], [0, 2, 0]]


@pytest.mark.parametrize("before", [[], [FRAMES]], ids=["events", "frames"])
@pytest.mark.parametrize("batch_size", [1, 3])
def test_a_window_has_a_record_whichever_branch_it_draws(before, batch_size):
    events = tonicdp.as_events({"x": [1], "y": [1], "t": [5], "p": [1]})
    windows = tonicdp.as_pipe([(events, {"start_us": 0, "end_us": 10})] * 12)
    windows.sensor_size = SIZE
    pipe = windows.map(T.Compose([*before, T.RandomApply(T.RandomFlipLR(p=1), 0.5)]))
    batches = Loader(pipe, batch_size, seed=0, collate_fn=list)
    assert {target["to_sensor"][0, 0] for batch in batches for _, target in batch} == {1, -1}
