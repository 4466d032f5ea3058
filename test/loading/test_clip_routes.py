"""Clips together with other features, where a batch can take several ways through the engine."""

import numpy as np
import pytest

from fixtures.events import random_events
from tonicdp import Loader, MultiDataset, io
from tonicdp import transforms as T
from tonicdp.datasets import BOX_DTYPE, BoxTruth, Take, Windows, boxes_by_sequence

SENSOR = (12, 8, 2)
FRAMES = T.ToFrame(n_time_bins=1)
BOXES = np.array([(t, t // 1_000, 1, 3, 4, 0, 1, 0) for t in range(2_000, 8_000, 1_000)], BOX_DTYPE)


@pytest.fixture
def takes(tmp_path):
    takes = []
    for seed, name in enumerate("ab"):
        path = tmp_path / f"{name}.npz"
        io.write_events(path, random_events(seed, 400, SENSOR, 7_000))
        recording = io.open_recording(path, sensor_size=SENSOR)
        takes.append(Take(name, recording, {"boxes": BoxTruth(BOXES)}))
    return takes


def epoch(pipe, batch_size):
    loader = Loader(pipe, batch_size, shuffle=True, seed=0, collate_fn=list)
    return [frames.tolist() for batch in loader for frames, _ in batch]


def test_clips_of_several_lengths_draw_the_same_for_any_batch_size(takes):
    windows = Windows(takes, 1_000)
    frames = MultiDataset(windows.clips(2), windows.clips(3)).map(FRAMES)
    flipped = frames.map(T.RandomFlipLR())
    assert epoch(flipped, 1) != epoch(frames, 1)
    assert epoch(flipped, 1) == epoch(flipped, 3) == epoch(flipped, len(flipped))


def test_clips_with_history_give_the_same_frames_in_either_order(takes):
    windows = Windows(takes, 1_000, history=1)
    clips = windows.clips(4).map(FRAMES)
    expected = windows.map(FRAMES).clips(4)
    [(batch, _)] = Loader(clips, len(clips))
    assert batch.shape == (4, 4, 2, 1, 2, 8, 12)
    assert batch.tolist() == [expected[index][0].tolist() for index in range(4)]


def test_a_reversed_clip_with_history_has_its_steps_in_the_order_of_its_target(takes):
    clips = Windows(takes, 1_000, history=1).clips(4)
    (before, during), _ = clips[1]
    (first, second), target = clips.map(T.RandomTimeReversal(1))[1]
    assert target["end_us"].tolist() == [7_000, 6_000, 0, 0]
    for forwards, backwards in [(during, first), (before, second)]:
        expected = [forwards[step]["x"][::-1].tolist() for step in (1, 0, 2, 3)]
        assert [events["x"].tolist() for events in backwards] == expected


@pytest.mark.parametrize("step_targets", [True, ["boxes"]])
@pytest.mark.parametrize("batch_size", [2, 3])  # With 3 rows of 3 steps, the shapes do not show the order.
def test_boxes_with_their_steps_first_are_not_given_to_other_windows(takes, batch_size, step_targets):
    clips = Windows(takes, 1_000).clips(3).map(FRAMES)
    _, target = next(iter(Loader(clips, batch_size, batch_first=False, step_targets=step_targets)))
    with pytest.raises(ValueError, match="Leave step_targets out"):
        boxes_by_sequence(target)
    _, target = next(iter(Loader(clips, batch_size, batch_first=False)))
    assert boxes_by_sequence(target)["a"].tolist() == BOXES.tolist()
