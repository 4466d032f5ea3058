"""Sparse and masked frames, which are made for a whole batch at once, against plain NumPy."""

import collections
import itertools

import numpy as np
import pytest
import torch

from fixtures.events import SENSOR, make, random_events
from fixtures.functions import Listed
from tonicdp import Loader, stacked_batch_loader
from tonicdp import transforms as T
from tonicdp.errors import EventError

WINDOW = 300


def counted(events):
    width, height, polarities = SENSOR
    if len(events) == 0:
        return np.zeros((0, polarities, height, width))
    frame = (events["t"] - events["t"][0]) // WINDOW
    frames = np.zeros((frame[-1] + 1, polarities, height, width))
    np.add.at(frames, (frame, events["p"], events["y"], events["x"]), 1)
    return frames


def recordings():
    return [random_events(0)[:40], random_events(1), make([5]), random_events(2), make([7] * 9), random_events(3)[:99]]


def sparse_pipe(samples):
    return Listed([(events, 0) for events in samples]).map(T.ToSparseTensor(SENSOR, WINDOW))


def padded(arrays, width):
    return np.stack([np.pad(array, [(0, width - len(array))] + [(0, 0)] * 3) for array in arrays])


@pytest.mark.parametrize("batch_first", [True, False])
@pytest.mark.parametrize("dtype", [None, torch.float32])
def test_a_sparse_batch_has_each_samples_counts(batch_first, dtype):
    frames = [counted(events) for events in recordings()]
    expected = padded(frames, 5)
    options = {"batch_first": batch_first, "dtype": dtype, "pad_to_multiple": 5, "with_lengths": True}
    loader = Loader(sparse_pipe(recordings()), 6, **options)
    for _ in range(2):  # The first batch is read in parts, and later ones whole.
        [(batch, _, lengths)] = loader
        assert (batch.is_sparse, batch.is_coalesced(), batch.dtype) == (True, False, dtype or torch.int16)
        assert lengths.tolist() == list(map(len, frames))
        np.testing.assert_array_equal(batch.to_dense(), expected if batch_first else expected.swapaxes(0, 1))
        assert batch.coalesce().values().sum() == sum(map(len, recordings()))


def test_each_member_of_an_ensemble_gets_its_sparse_samples():
    expected = padded([counted(events) for events in recordings()], 4)
    loader = stacked_batch_loader(sparse_pipe(recordings()), 2, 6, shuffle=False)
    for _ in range(2):
        [(batch, _)] = loader
        np.testing.assert_array_equal(batch.to_dense(), [expected, expected])


def test_sparse_samples_that_are_read_together_are_coalesced():
    pipe = sparse_pipe(recordings())
    for _ in range(2):
        for (tensor, _), events in zip(pipe.__getitems__(range(6)), recordings(), strict=True):
            assert tensor.is_coalesced()
            np.testing.assert_array_equal(tensor.indices(), np.nonzero(counted(events)))


def test_a_sparse_count_that_does_not_fit_is_refused():
    with pytest.raises(EventError, match="more than 32,767 events"):
        T.ToSparseTensor(SENSOR, WINDOW)(make([0] * 2**15))
    loader = Loader(sparse_pipe([make([0]), make([0] * 200)]), 2, dtype=torch.int8)
    for _ in range(2):
        with pytest.raises(ValueError, match="sample 1.*do not fit"):
            list(loader)


@pytest.mark.parametrize("axis", range(-3, 3))
@pytest.mark.parametrize("dtype", [bool, np.int16, np.float64])
def test_a_mask_is_one_run_along_its_axis_of_any_length_and_place(axis, dtype):
    np.random.seed(0)
    frames = np.ones((4, 5, 3), dtype)
    side = frames.shape[axis]
    runs = set()
    for _ in range(150):
        lines = np.moveaxis(T.RandomMask(3, axis)(frames), axis, 0).reshape(side, -1)
        assert (lines == lines[:, :1]).all()
        runs.add(tuple(np.flatnonzero(lines[:, 0] == 0).tolist()))
    assert runs == {tuple(range(start, start + length)) for length in range(3) for start in range(side - length + 1)}
    assert frames.all()


@pytest.mark.parametrize("axis", [0, 1])
def test_samples_of_unequal_length_are_each_masked_within_their_own_frames(axis):
    pipe = Listed([(events, 0) for events in recordings()]).map(T.ToFrame(SENSOR, WINDOW)).map(T.RandomMask(1000, axis))
    loader = Loader(pipe, 6, seed=0)
    for _ in range(2):
        assert not next(iter(loader))[0].any()  # A run is cut to its axis, and this one is nearly always longer.


def test_a_mask_along_an_axis_that_the_frames_lack_is_refused():
    with pytest.raises(ValueError, match="axis 2"):
        T.RandomMask(2, 2)(np.ones((3, 3)))


def test_each_sample_keeps_frames_of_its_own_in_order_and_every_choice_is_as_likely():
    lengths = [2, 5, 3]
    # Frame k of a sample has k + 1 events, which tells it apart.
    samples = [make(WINDOW * np.arange(length).repeat(np.arange(length) + 1)) for length in lengths]
    pipe = Listed([(events, 0) for events in samples * 500]).map(T.ToFrame(SENSOR, WINDOW)).map(T.KeepFrames(2))
    kept = torch.cat([frames.sum((2, 3, 4)) - 1 for frames, _ in Loader(pipe, 100, seed=0)]).long().tolist()
    for number, length in enumerate(lengths):
        pairs = list(itertools.combinations(range(length), 2))
        found = collections.Counter(map(tuple, kept[number::3]))
        assert sorted(found) == pairs
        assert all(abs(count - 500 / len(pairs)) < 4 * (500 / len(pairs)) ** 0.5 for count in found.values())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16])
@pytest.mark.parametrize("batch_first", [True, False])
def test_binary_numbers_are_worked_out_in_float32_whatever_the_batchs_type(dtype, batch_first):
    samples = [make([0, 0, 2 * WINDOW]), make([0, WINDOW, 2 * WINDOW])]
    pipe = Listed([(events, 0) for events in samples]).map(T.ToFrame(SENSOR, WINDOW)).map(T.ToBinaRep(1, 3))
    numbers = [np.tensordot([4, 2, 1], counted(events) > 0, 1) for events in samples]
    expected = torch.from_numpy(np.float32(numbers) / np.float32(7)).to(dtype).unsqueeze(1 if batch_first else 0)
    loader = Loader(pipe, 2, dtype=dtype, batch_first=batch_first)
    for _ in range(2):
        torch.testing.assert_close(next(iter(loader))[0], expected, rtol=0, atol=0)
