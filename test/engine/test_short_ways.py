"""Slices, joined caches and stacked targets stay out of Python's loops, and give what plain NumPy gives."""

import numpy as np
import pytest
import torch

from fixtures.events import assert_same, make, random_events
from fixtures.functions import Listed
from tonicdp import Loader, MultiDataset
from tonicdp import transforms as T
from tonicdp.batch.unread import Unread
from tonicdp.pipes.plan import Request, read
from tonicdp.transforms import Draws

SENSOR = (34, 34, 2)
RECORDINGS = [(random_events(seed, 50 + 40 * seed, SENSOR), seed % 3) for seed in range(12)]


@pytest.fixture
def cached(tmp_path):
    return Listed(RECORDINGS).cache(tmp_path)


def image_of(events):
    image = np.zeros((2, 34, 34), np.float32)
    np.add.at(image, (events["p"], events["y"], events["x"]), 1)
    return image


@pytest.mark.parametrize("reset_time", [False, True])
def test_slices_of_different_recordings_are_cut_by_a_step(tmp_path, reset_time):
    recordings = [(make([40, 0, 25, 10 + k, 31], [1, 2, 3, 4, 5], 0, [1, -1, 1, -1, 1]), k) for k in range(4)]
    slices = Listed(recordings).cache(tmp_path).slice(T.SliceByTime(20, reset_time=reset_time))
    origin = 20 if reset_time else 0
    expected = [
        make([0, 10], [2, 4], 0, 0),
        make([25 - origin, 31 - origin], [3, 5], 0, 1),
        make([0, 13], [2, 4], 0, 0),
    ]
    chosen = [0, 3, 6]
    assert type(read(slices, Request(np.array(chosen), Draws(3))).data) is Unread
    for pipe in slices, slices.map(T.CropTime(None, None)):
        samples = pipe.__getitems__(chosen)
        assert [label for _, label in samples] == [0, 1, 3]
        for (events, _), wanted in zip(samples, expected, strict=True):
            assert_same(events, wanted)


@pytest.mark.parametrize("batch_size", [1, 5, 36])
def test_shuffled_slices_are_counted_like_the_recordings_own_ranges(cached, batch_size):
    starts, stops = [0, 30, 400], [20, 200, 10**6]
    slices = cached.slice(T.SliceAtIndices(starts, stops)).map(T.ToImage(SENSOR))
    expected = [(events[a:b], label) for events, label in RECORDINGS for a, b in zip(starts, stops, strict=True)]
    order = np.random.default_rng(0).permutation(len(expected)).tolist()
    images, labels = map(torch.cat, zip(*Loader(slices, batch_size, sampler=order), strict=True))
    np.testing.assert_array_equal(images, [image_of(expected[at][0]) for at in order])
    assert labels.tolist() == [expected[at][1] for at in order]


@pytest.mark.parametrize("is_joined", [False, True])
def test_slices_of_slices_are_cut_from_their_own_slice(cached, is_joined):
    outer = cached.slice(T.SliceAtIndices([0, 20], [20, 40]))
    if is_joined:
        outer = MultiDataset(outer.subset(range(12)), outer.subset(range(12, 24)))
    inner = outer.slice(T.SliceByEventCount(10)).map(T.ToImage(SENSOR))
    expected = [image_of(events[start : start + 10]) for events, _ in RECORDINGS for start in (0, 10, 20, 30)]
    order = np.random.default_rng(0).permutation(len(expected)).tolist()
    images = torch.cat([batch for batch, _ in Loader(inner, 4, sampler=order)])
    np.testing.assert_array_equal(images, [expected[at] for at in order])


@pytest.mark.parametrize("order", [[23, 0, 12, 11, 11, 5], [14, 13, 20], [7, 2]])
def test_joined_caches_keep_the_order_of_the_batch(cached, order):
    joined = MultiDataset(cached, cached.subset(range(11, -1, -1))).map(T.ToImage(SENSOR))
    expected = [(RECORDINGS + RECORDINGS[::-1])[at] for at in order]
    for images, labels in Loader(joined, len(order), sampler=order * 3):
        np.testing.assert_array_equal(images, [image_of(events) for events, _ in expected])
        assert labels.tolist() == [label for _, label in expected]


@pytest.mark.parametrize("options", [{}, {"with_lengths": True}, {"target_pad_value": 0}])
def test_targets_that_are_mapped_together_are_those_of_each_sample(cached, options):
    pipe = cached.map(T.ToImage(SENSOR)).map(T.ToOneHotEncoding(3)).map(T.Repeat(2))
    targets = torch.cat([batch[1] for batch in Loader(pipe, 5, **options)])
    assert targets.dtype == torch.float64
    np.testing.assert_array_equal(targets, [[np.eye(3)[label]] * 2 for _, label in RECORDINGS])


@pytest.mark.parametrize(
    "last", [T.ToFrame(SENSOR, time_window=20_000), T.ToVoxelGrid(SENSOR, 5, dtype=np.float32), T.ToImage(SENSOR)]
)
def test_what_a_user_wrote_into_a_batch_never_reaches_a_later_one(cached, last):
    """Batches use the same memory again, and each frame is cleared only just before it is drawn."""
    pipe = cached.map(last).subset(list(range(12)) * 12)
    expected = torch.nn.utils.rnn.pad_sequence([torch.tensor(pipe[at][0]).float() for at in range(24)], True)
    for batch, _ in Loader(pipe, 24):
        assert torch.equal(batch, expected)
        batch.fill_(7)
