"""Batches of stored frames, whose lengths and labels a kernel reads, against the samples that were stored."""

import itertools
import tracemalloc

import numpy as np
import pytest
import torch

from fixtures.functions import Listed
from tonicdp import Loader, load_from_disk
from tonicdp.transforms import CenterCrop, ToBinaRep

LABELS = [0, 7, -1, 10, 999, -(10**17), 10**18 - 1]
#: Ways in which one sample's record differs from the others by more than its length and its label.
ODD_ONES = {
    "none": lambda frames, label: (frames, label),
    "a label of 19 digits": lambda frames, label: (frames, 2**63 - 1),
    "a fraction": lambda frames, label: (frames, 2.5),
    "a bool": lambda frames, label: (frames, True),
    "counts beyond a byte": lambda frames, label: (frames * 300, label),
    "another type": lambda frames, label: (frames.astype(np.int32), label),
    "wide integers": lambda frames, label: (frames.astype(np.int64) * 2**20, label),
    "no zeros": lambda frames, label: (frames + 1, label),
    "no frames": lambda frames, label: (frames[:0], label),
}


def stored(samples, way, folder):
    if way == "cache":
        return Listed(samples).cache(folder)
    Listed(samples).save_to_disk(folder / "saved")
    return load_from_disk(folder / "saved")


def sparse_samples(seed):
    rng = np.random.default_rng(seed)
    lengths = rng.permutation([1, 2, 9, 10, 11, 99, 100])
    frames = [(rng.random((length, 2, 6, 8)) < 0.05).astype(np.int16) for length in lengths]
    return list(zip(frames, rng.permutation(LABELS).tolist(), strict=True))


@pytest.mark.parametrize("way", ["cache", "saved"])
@pytest.mark.parametrize("place", [0, 3, 6])
@pytest.mark.parametrize("oddity", ODD_ONES)
def test_a_batch_holds_what_was_stored(tmp_path, way, place, oddity):
    samples = sparse_samples(place)
    samples[place] = ODD_ONES[oddity](*samples[place])
    expected = np.zeros((len(samples), max(len(frames) for frames, _ in samples), 2, 6, 8), np.float32)
    for row, (frames, _) in zip(expected, samples, strict=True):
        row[: len(frames)] = frames
    loader = Loader(stored(samples, way, tmp_path), len(samples), with_lengths=True)
    for _ in range(2):  # The first batch is read in parts, and a later one whole.
        [(batch, labels, lengths)] = loader
        np.testing.assert_array_equal(batch, expected)
        np.testing.assert_array_equal(labels, np.array([label for _, label in samples]), strict=True)
        assert lengths.tolist() == [len(frames) for frames, _ in samples]


@pytest.mark.parametrize("seed", range(12))
def test_dense_and_sparse_arrays_share_a_batch_in_any_type_and_layout(tmp_path, seed):
    rng = np.random.default_rng(seed)
    dtype = [np.uint8, np.int16, np.int32, np.int64, np.float32, np.float64][seed % 6]
    shape = [(), (70,), (2, 6, 8)][rng.integers(3)]
    arrays = []
    for density in rng.permutation([0, 0.02, 0.1, 0.5, 1, 1]):
        values = rng.random((rng.integers(1, 12), *shape)) * rng.choice([5, 250])
        arrays.append((values * (rng.random(values.shape) < density)).astype(dtype))
    expected = torch.nn.utils.rnn.pad_sequence(list(map(torch.from_numpy, arrays)), padding_value=3)
    pipe = stored([(array, 0) for array in arrays], ["cache", "saved"][seed // 6], tmp_path)
    for batch_type, batch_first in itertools.product([None, torch.float32, torch.float16], [False, True]):
        loader = Loader(pipe, 6, dtype=batch_type, batch_first=batch_first, pad_value=3)
        for _ in range(2):
            [(batch, _)] = loader
            time_first = batch.transpose(0, 1) if batch_first else batch
            torch.testing.assert_close(time_first, expected.to(batch_type), rtol=0, atol=0)


@pytest.mark.parametrize("n_cells", [1, 100], ids=["sparse", "dense"])
@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float64])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_large_value_is_kept_if_the_batch_holds_it_and_refused_if_not(tmp_path, n_cells, dtype, sign):
    arrays = np.zeros((4, 1, 100), dtype)
    arrays[:, 0, :n_cells] = sign * np.array([[300], [2**24], [2**30], [2**24 + 1]])
    pipe = stored([(array, 0) for array in arrays], "cache", tmp_path)
    batches = iter(Loader(pipe, batch_sampler=[[0, 1, 2], [0, 1, 2], [0, 3]]))
    for _ in range(2):
        assert next(batches)[0].tolist() == arrays[:3].tolist()
    with pytest.raises(ValueError, match="would be rounded"):
        next(batches)


def test_large_dense_arrays_and_those_with_array_targets_are_whole(tmp_path):
    rng = np.random.default_rng(0)
    large = [(rng.random((length, 2**13)), length) for length in (1, 2, 1)]
    with_arrays = [(rng.random((3, 40)), rng.random(3)) for _ in range(3)]
    for samples in large, with_arrays:
        pipe = stored(samples, "cache", tmp_path)
        for _ in range(2):
            np.testing.assert_equal(pipe.__getitems__([0, 1, 2]), samples)


def test_large_dense_arrays_are_not_all_held_at_once_for_a_step_that_shrinks_them(tmp_path):
    frames = np.ones((8, 128, 128), np.float32)
    pipe = stored([(frames, 0)] * 128, "cache", tmp_path).map(CenterCrop((128, 128, 2), (8, 8)))
    pipe[0]  # It loads the kernels.
    tracemalloc.start()
    try:
        [(batch, _)] = Loader(pipe, 128)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert batch.shape == (128, 8, 8, 8)
    assert peak < 128 * frames.nbytes / 2


def test_an_array_with_one_axis_is_no_frames_for_binary_numbers(tmp_path):
    pipe = stored([(np.array([1, 0, 1, 1], np.int16), 0)] * 4, "cache", tmp_path).map(ToBinaRep(2, 2))
    with pytest.raises(ValueError, match=r"not an array of shape \(4,\)"):
        next(iter(Loader(pipe, 4)))


def test_stored_tensors_come_back_as_tensors(tmp_path):
    samples = [(torch.from_numpy(frames), label) for frames, label in sparse_samples(0)]
    pipe = stored(samples, "cache", tmp_path)
    for _ in range(2):
        torch.testing.assert_close(pipe.__getitems__(list(range(len(samples)))), samples, rtol=0, atol=0)


def test_frames_of_another_width_are_refused(tmp_path):
    samples = sparse_samples(0)
    samples[4] = (np.zeros((3, 2, 6, 80), np.int16), 1)
    pipe = stored(samples, "cache", tmp_path)
    loader = Loader(pipe, batch_sampler=[[0, 1, 2, 3]] * 2 + [[0, 4]])
    with pytest.raises(ValueError, match=r"shape \(3, 2, 6, 80\)"):
        list(loader)
