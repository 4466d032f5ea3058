"""The papers' augmentations, against torch's own resampling and against plain loops."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from fixtures.events import assert_same, make, random_events
from fixtures.functions import Listed
from tonicdp import Loader
from tonicdp import transforms as T
from tonicdp.errors import EventError

SENSOR = (22, 16, 2)
FRAMES = np.random.default_rng(0).integers(1, 9, (3, 2, 16, 22), np.int16)
BOX = [(name, "f4") for name in "xywh"]


def many(step, data=FRAMES, count=200):
    return [
        each
        for batch in Loader(Listed([(data, 0)] * count).map(step), 50, seed=0, collate_fn=list)
        for each, _ in batch
    ]


@pytest.mark.parametrize("size", [(8, 6), (48, 48), (22, 16), (7, 37), (1, 1)])
def test_resizing_is_torchs(size):
    floats = torch.tensor(FRAMES).float()
    assert_same(T.Resize(SENSOR, size)(FRAMES), F.interpolate(floats, size[::-1]).short().numpy())
    for corners in False, True:
        expected = F.interpolate(floats, size[::-1], mode="bilinear", align_corners=corners)
        got = T.Resize(SENSOR, size, "bilinear", align_corners=corners)(FRAMES)
        torch.testing.assert_close(torch.from_numpy(got), expected)


@pytest.mark.parametrize(
    "step",
    [
        T.Resize(SENSOR, (8, 37), "nearest"),
        T.RandomShift(SENSOR, 30, True),
        T.RandomShift(SENSOR, 4),
        T.Cutout(SENSOR, 7),
    ],
    ids=repr,
)
def test_events_give_the_frames_that_their_frames_do(step):
    pipe = Listed([(random_events(seed, 90 * seed, SENSOR), 0) for seed in range(6)])
    counting = [T.ToFrame(size, 300, start_time=0, end_time=900) for size in (SENSOR, step.sensor_after(SENSOR))]
    chains = pipe.map(counting[0]).map(step), pipe.map(step).map(counting[1])
    [(x, _)], [(other, _)] = (Loader(chain, 6, seed=3) for chain in chains)
    assert torch.equal(x, other) and x.sum() > 0


def test_a_roll_is_torchs_and_takes_every_shift_up_to_its_limit():
    rolls = {torch.tensor(FRAMES).roll((y, x), (-2, -1)).numpy().tobytes() for x in range(-2, 3) for y in range(-1, 2)}
    assert {each.tobytes() for each in many(T.RandomShift(SENSOR, (2, 1), wrap=True))} == rolls


def test_a_shift_is_a_padded_crop():
    padded = np.pad(FRAMES, [(0, 0), (0, 0), (1, 1), (1, 1)])
    crops = {padded[..., y : y + 16, x : x + 22].tobytes() for x in range(3) for y in range(3)}
    assert {each.tobytes() for each in many(T.RandomShift(SENSOR, 1))} == crops


def test_a_normal_shift_has_its_deviation():
    step = T.RandomShift((700, 1, 1), 100, deviation=2)
    assert np.std([each["x"].item() for each in many(step, make([0], 350, None, 1), 500)]) == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize("value", [-29.3, -7.1, 0.0, 13.7, 41.9])
@pytest.mark.parametrize("kind", [T.RandomRotation, T.RandomShear, T.RandomZoom])
def test_turning_shearing_and_zooming_are_grid_sampling(kind, value):
    cos, sin, factor = math.cos(math.radians(value)), math.sin(math.radians(value)), 1.013 + value / 100
    inverse = {T.RandomRotation: [[cos, -sin], [sin, cos]], T.RandomShear: [[1, sin / cos], [0, 1]]}
    inverse = torch.tensor(inverse.get(kind, [[1 / factor, 0], [0, 1 / factor]]), dtype=torch.float64)
    v, u = torch.meshgrid(torch.arange(16.0) - 7.5, torch.arange(22.0) - 10.5, indexing="ij")
    grid = torch.stack([u, v], -1).double() @ inverse.T / torch.tensor([11, 8])
    expected = F.grid_sample(torch.tensor(FRAMES).double(), grid.expand(3, -1, -1, -1), "nearest", align_corners=False)
    assert_same(kind(SENSOR, factor if kind is T.RandomZoom else (value, value))(FRAMES), expected.short().numpy())


def test_what_geometry_cannot_do_is_refused():
    with pytest.raises(EventError, match="bilinear.*after ToFrame"):
        T.Resize(SENSOR, 8, "bilinear")(make([0]))
    with pytest.raises(EventError, match="cannot change the target's 'boxes'"):
        T.RandomShift(SENSOR, 2, wrap=True)((FRAMES, {"boxes": np.zeros(1, BOX)}))
    with pytest.raises(EventError, match="takes frames"):
        T.KeepFrames(2)(make([0]))
    with pytest.raises(EventError, match="cannot keep 4 of 3"):
        T.KeepFrames(4)(FRAMES)


def holes(step):
    """The left, top, width and height of what is zero, which has to be one box through all the frames."""
    for frames in many(step):
        y, x = np.nonzero(frames[0, 0] == 0)
        box = x.min(), y.min(), np.ptp(x) + 1, np.ptp(y) + 1
        assert (frames == 0).sum() == 6 * box[2] * box[3] and (frames == FRAMES)[frames > 0].all()
        yield box


def test_a_cutout_may_be_cut_by_the_edge_and_an_erased_square_not():
    cut = list(holes(T.Cutout(SENSOR, 7)))
    assert {width for _, _, width, _ in cut} == {3, 4, 5, 6}
    assert all(width == 6 or left in (0, 22 - width) for left, _, width, _ in cut)
    assert {(width, height) for *_, width, height in holes(T.Cutout(SENSOR, area=(0.02, 0.1)))} == {
        (side, side) for side in range(3, 7)
    }


def test_kept_frames_and_masked_runs():
    steps = np.arange(1, 6)[:, None].repeat(4, 1)
    assert len({tuple(each[:, 0]) for each in many(T.KeepFrames(2), steps)}) == 10
    assert all(each[0, 0] < each[1, 0] for each in many(T.KeepFrames(2), steps))
    masked = {tuple(each[0]) for each in many(T.RandomMask(3, -1), steps)}
    assert masked == {tuple(int(not a <= k < a + n) for k in range(4)) for n in range(3) for a in range(5 - n)}


def test_runs_of_events():
    events = make(range(6))
    assert {tuple(each["t"]) for each in many(T.RandomEventRun(4), events)} == {
        tuple(range(a, a + 4)) for a in range(3)
    }
    assert len(T.RandomEventRun(9)(events)) == 6
    left = {(*range(a), *range(a + n, 6)) for n in (1, 2, 3) for a in range(7 - n)}
    assert {tuple(each["t"]) for each in many(T.DropEventRun(0.5), events, 400)} == left


def test_the_authors_event_drop_takes_a_cross_and_never_everything():
    x, y = np.indices((20, 20)).reshape(2, -1)
    results = many(T.EventDrop((20, 20, 2), style="authors"), make([0] * 400, x, y))
    crosses = {len(each) for each in results if len(set(each["x"])) * len(set(each["y"])) == len(each) < 400}
    assert crosses == {(20 - side) ** 2 for side in range(1, 6)}
    assert all(len(each) == 1 for each in many(T.EventDrop((20, 20, 2), style="authors"), make([5], 3, 3)))


def test_the_authors_stretch_of_time_may_run_past_the_end():
    results = many(T.EventDrop((1, 1, 2), style="authors"), make(range(1000)), 2000)
    stretches = [1000 - len(each) for each in results if len(each) < 1000 and (np.diff(each["t"]) > 1).sum() <= 1]
    assert np.mean(stretches) == pytest.approx(np.mean([r - r * r / 2 for r in np.arange(1, 10) / 10]) * 1000, rel=0.1)


def test_each_sample_takes_one_choice_with_its_chance_and_its_boxes_follow():
    choice = T.RandomChoice([T.RandomFlipLR(SENSOR, 1), None, lambda events: events[:0]], [2, 1, 1])
    pipe = Listed([(make([0], row % 22), {"boxes": np.array([(row % 22, 0, 1, 1)], BOX)}) for row in range(400)])
    samples = [sample for batch in Loader(pipe.map(choice), 64, seed=0, collate_fn=list) for sample in batch]
    assert all(events["x"].tolist() in ([], target["boxes"]["x"].tolist()) for events, target in samples)
    ways = [events["x"].tolist() != [row % 22] if len(events) else 2 for row, (events, _) in enumerate(samples)]
    assert np.bincount(ways) / 400 == pytest.approx([0.25, 0.5, 0.25], abs=0.06)
    assert np.mean([len(each) for each in many(T.RandomApply(T.DropEvent(1), 0.3), make([0]))]) == pytest.approx(
        0.7, abs=0.08
    )


def test_a_choice_is_the_same_for_both_cameras_and_tells_its_sensor():
    step = T.RandomApply(T.RandomShift(SENSOR, 5))
    assert all(np.array_equal(*pair.values()) for pair in many(step, {"left": FRAMES, "right": FRAMES}, 20))
    assert step.sensor_after(SENSOR) == SENSOR and T.RandomApply(T.CenterCrop(SENSOR, 4)).sensor_after(SENSOR) is None


def test_an_error_in_a_branch_names_its_sample():
    pipe = Listed([(make([0], 99 * (row == 13)), 0) for row in range(20)])
    with pytest.raises(EventError, match="sample 13"):
        list(Loader(pipe.map(T.RandomChoice([T.RandomFlipLR(SENSOR), T.RandomFlipUD(SENSOR)])), 20))


@pytest.mark.parametrize("count", [1, 3, 4, 7])
def test_the_last_bin_may_take_the_remainder(count):
    recordings = [random_events(seed, n, (1, 1, 1), 50, 7) for seed, n in enumerate([0, 1, 3, 11, 40])]
    for mode in "n_event_bins", "n_time_bins":
        step = T.ToFrame((1, 1, 1), **{mode: count}, remainder="last", flatten=True)
        [(x, _)] = Loader(Listed([(each, 0) for each in recordings]).map(step), 5)
        for events, frames in zip(recordings, x, strict=True):
            places = np.arange(len(events)) if mode == "n_event_bins" else events["t"] - events["t"][:1].sum()
            width = (len(events) if mode == "n_event_bins" else places.max(initial=0)) // count
            bins = np.minimum(places // width, count - 1) if width else places * 0 + count - 1
            assert frames.tolist() == step(events).tolist() == np.bincount(bins, minlength=count)[:, None].tolist()
    bounded = T.ToFrame((1, 1, 1), n_time_bins=3, start_time=1, end_time=12, remainder="last")
    assert bounded(make(range(20))).ravel().tolist() == [3, 3, 5]
