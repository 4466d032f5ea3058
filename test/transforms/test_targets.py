"""Boxes and dense targets go where the events go."""

import numpy as np
import pytest

from fixtures.events import make, random_events
from fixtures.functions import Listed
from tonicdp import transforms as T
from tonicdp.errors import EventError

SENSOR = (12, 8, 2)
BOX = [(name, "f4") for name in "xywh"]


def target():
    rows, columns = np.indices((8, 12))
    return {
        "boxes": np.array([(2, 1, 4, 2), (10, 6, 2, 2)], BOX),
        "depth": 100.0 * rows + columns,
        "flow": np.stack([np.full((8, 12), 4.0), np.full((8, 12), -2.0)]),
        "flow_valid": rows == 2,
        "disparity": np.full((8, 12), 6.0),
        "rectify_map": np.stack([columns, rows], axis=-1).astype("f4"),
        "label": 3,
    }


@pytest.mark.parametrize(
    ("transform", "boxes", "flow", "disparity"),
    [
        (T.RandomFlipLR(SENSOR, 1), [(6, 1, 4, 2), (0, 6, 2, 2)], [-4, -2], 6),
        (T.RandomFlipUD(SENSOR, 1), [(2, 5, 4, 2), (10, 0, 2, 2)], [4, 2], 6),
        (T.CenterCrop(SENSOR, (6, 4)), [(0, 0, 3, 1)], [4, -2], 6),
        (T.Downsample(spatial_factor=0.5), [(1, 0.5, 2, 1), (5, 3, 1, 1)], [2, -1], 3),
        (T.Downsample(sensor_size=SENSOR, target_size=(3, 4)), [(0.5, 0.5, 1, 1), (2.5, 3, 0.5, 1)], [1, -1], 1.5),
    ],
    ids=["lr", "ud", "crop", "half", "size"],
)
def test_values(transform, boxes, flow, disparity):
    sample = make([0], 5, 3), target()
    events, moved = transform(sample)
    np.testing.assert_equal(sample[1], target())
    assert events.tolist() == transform(sample[0]).tolist()
    assert (moved["boxes"].tolist(), moved["flow"][:, 0, 0].tolist(), moved["label"]) == (boxes, flow, 3)
    assert moved["disparity"][0, 0] == disparity and moved["flow_valid"].dtype == bool
    assert moved["depth"].shape == moved["flow"].shape[1:] == moved["rectify_map"].shape[:2]


@pytest.mark.parametrize("seed", range(12))
def test_each_event_keeps_its_ground_truth_in_every_stream(seed):
    events = random_events(seed, 80, SENSOR)
    events["t"] = 100 * events["y"] + events["x"]
    steps = [T.RandomFlipUD(SENSOR), T.DropEvent(0.1), T.RandomCrop(SENSOR, (7, 5)), T.CenterCrop((7, 5, 2), 9)]
    chain = T.Compose([*steps, T.RandomFlipLR((9, 9, 2))])
    np.random.seed(seed)
    truth = {name: value for name, value in target().items() if name != "disparity"}
    streams, moved = (T.SameDraw(chain) if seed % 2 else chain)(({"left": events, "right": events[::2]}, truth))
    for stream in streams.values():
        assert len(stream) and moved["depth"][stream["y"], stream["x"]].tolist() == stream["t"].tolist()
        assert (
            moved["rectify_map"][stream["y"], stream["x"]].tolist()
            == stream[["x", "y"]].astype(BOX[:2]).view("2f4").tolist()
        )


def test_the_targets_of_a_pipe_are_the_moved_ones():
    pipe = Listed([(make([0]), target())]).map(T.RandomFlipLR(SENSOR, 1))
    assert pipe.targets[0]["boxes"]["x"].tolist() == [6, 0]


@pytest.mark.parametrize(
    ("transform", "truth"),
    [
        (T.EventDownsampling(SENSOR, (6, 4)), target()),
        (T.RandomTimeReversal(0), target()),
        (T.RandomFlipUD(SENSOR, 0), {"pose": np.eye(4)}),
        (T.RandomFlipLR(SENSOR), {"boxes": np.zeros((2, 4))}),
        (T.CenterCrop(SENSOR, 4), {"depth": np.zeros((4, 6))}),
        (T.CenterCrop(SENSOR, 4), {"flow": np.zeros((8, 12, 2))}),
    ],
)
def test_what_cannot_follow_is_refused(transform, truth):
    with pytest.raises(EventError, match="cannot"):
        transform((make([0]), truth))
