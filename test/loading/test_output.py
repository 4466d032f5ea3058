"""Batches as NumPy arrays, and batches of one size with a mask of their real rows."""

import itertools

import numpy as np
import pytest
import torch

import tonicdp
from fixtures.events import random_events
from fixtures.functions import Listed
from tonicdp import Loader, stacked_batch_loader
from tonicdp import transforms as T
from tonicdp.datasets import SyntheticNMNIST

SENSOR = (64, 48, 2)
EVENTS = Listed([(random_events(label, 20 + label, SENSOR), label) for label in range(10)])
FRAMES = EVENTS.map(T.DropEvent(0.3)).map(T.ToFrame(SENSOR, n_time_bins=3))
WORKERS = [{}, {"num_workers": 2}, {"num_workers": 2, "method": "process"}]


def assert_same(arrays, tensors):
    assert len(arrays) == len(tensors)
    for array, tensor in zip(itertools.chain(*arrays), itertools.chain(*tensors), strict=True):
        assert type(array) is np.ndarray
        np.testing.assert_array_equal(array, np.asarray(tensor), strict=True)


@pytest.mark.parametrize("workers", WORKERS)
def test_arrays_equal_the_tensors_and_are_not_overwritten_while_held(workers):
    settings = {"batch_size": 4, "shuffle": True, "seed": 0, "with_lengths": True, "pad_last": True}
    pipe = torch.utils.data.ConcatDataset([FRAMES] * 7)
    assert_same(list(Loader(pipe, output="numpy", **settings, **workers)), list(Loader(pipe, **settings)))


def test_an_array_is_the_memory_of_the_tensor_that_a_batch_transform_gave():
    tensors = []

    def noted(batch):
        tensors.append(batch[0])
        return batch

    frames, _ = next(iter(Loader(FRAMES, 4, output="numpy", batch_transform=noted)))
    assert frames.ctypes.data == tensors[0].data_ptr()


def test_events_become_a_dict_of_columns():
    events = [tonicdp.as_events({"x": x, "t": x, "p": [1] * len(x), "size": x}) for x in ([1, 2], [3])]
    columns, names = next(iter(Loader([(events[0], "a"), (events[1], "b")], 2, output="numpy")))
    found = {name: column.tolist() for name, column in columns.items() if type(column) is np.ndarray}
    assert found == {"x": [1, 2, 3], "t": [1, 2, 3], "p": [1, 1, 1], "size": [1, 2, 3], "offsets": [0, 2, 3]}
    assert names == ["a", "b"]


def test_the_type_may_be_named_as_numpy_does():
    assert next(iter(Loader(FRAMES, 2, output="numpy", dtype=np.uint8)))[0].dtype == np.uint8


def test_mixed_batches_resume_from_a_checkpoint_of_either_output():
    def loader(output):
        return Loader(FRAMES, 4, shuffle=True, seed=1, batch_transform=T.MixUp(10), pad_last=True, output=output)

    whole = list(loader("torch"))
    for step in range(1, 3):
        stopped = loader("torch")
        list(itertools.islice(stopped, step))
        resumed = loader("numpy")
        resumed.load_state_dict(stopped.state_dict())
        assert_same(list(resumed), whole[step:])


@pytest.mark.parametrize(
    ("pipe", "arguments", "message"),
    [
        (FRAMES, {"output": "jax"}, "output"),
        (FRAMES, {"output": "numpy", "device": "meta"}, "jax.device_put"),
        (FRAMES, {"output": "numpy", "pin_memory": True}, "pin_memory"),
        (FRAMES, {"output": "numpy", "dtype": torch.bfloat16}, "bfloat16"),
        (EVENTS.map(T.ToSparseTensor(SENSOR, n_time_bins=2)), {"output": "numpy"}, "sparse"),
        (FRAMES, {"pad_last": True, "drop_last": True}, "drop_last"),
        (FRAMES, {"pad_last": True, "batch_sampler": [[0]]}, "batch_sampler"),
        (FRAMES, {"pad_last": True, "sequential": True, "random_rows": 1}, "random_rows"),
        (FRAMES, {"pad_last": True, "sampler": torch.utils.data.DistributedSampler(FRAMES, 3, 0)}, "cannot mark"),
    ],
)
def test_what_cannot_apply_is_refused_when_the_loader_is_made(pipe, arguments, message):
    with pytest.raises(ValueError, match=message):
        Loader(pipe, **arguments)


def test_a_tensor_that_numpy_cannot_hold_is_refused_at_the_first_batch():
    loader = Loader(FRAMES, 2, output="numpy", batch_transform=lambda batch: batch[0].bfloat16())
    with pytest.raises(ValueError, match="holds one of torch.bfloat16"):
        next(iter(loader))


def test_the_real_rows_are_the_batches_without_padding():
    plain = Loader(FRAMES, 4, shuffle=True, seed=0)
    padded = Loader(FRAMES, 4, shuffle=True, seed=0, pad_last=True)
    for (frames, labels, is_real), (real_frames, real_labels) in zip(padded, plain, strict=True):
        assert len(frames) == len(labels) == len(is_real) == 4
        assert torch.equal(frames[is_real], real_frames)
        assert torch.equal(labels[is_real], real_labels)
    assert is_real.tolist() == [True, True, False, False]
    assert torch.equal(frames[2:], frames[:2])


@pytest.mark.parametrize(
    "order", [{}, {"shuffle": True}, {"exactly_once": True}, {"sampler": range(0)}], ids=lambda order: str(*order)
)
def test_over_all_ranks_each_sample_is_real_once(order):
    for length, size, ranks in itertools.product((1, 2, 7, 12, 13), (1, 3, 4), (1, 2, 3)):
        arguments = {"sampler": range(length)} if "sampler" in order else order
        loaders = [
            Loader(range(length), size, seed=0, shard=(rank, ranks), pad_last=True, **arguments)
            for rank in range(ranks)
        ]
        batches = list(itertools.chain(*loaders))
        assert {len(numbers) for numbers, _ in batches} == {size}
        assert sorted(number for numbers, is_real in batches for number in numbers[is_real]) == list(range(length))
        assert "exactly_once" in order or len(set(map(len, loaders))) == 1


class Sequences(Listed):
    def __init__(self, lengths):
        super().__init__(list(range(sum(lengths))))
        self.lengths = lengths

    @property
    def metadata(self):
        return {"sequence": np.repeat(np.arange(len(self.lengths)), self.lengths)}


@pytest.mark.parametrize("sequential", [True, "whole"])
def test_each_window_of_a_sequential_loader_is_real_once(sequential):
    for size, ranks in itertools.product((1, 2, 3), (1, 2, 3)):
        real = []
        for rank in range(ranks):
            loader = Loader(Sequences([6, 2, 3]), size, shard=(rank, ranks), sequential=sequential, pad_last=True)
            for numbers, begins, is_real in loader:
                assert len(numbers) == len(begins) == size
                real += numbers[is_real].tolist()
        assert sorted(real) == list(range(11))


def test_each_member_of_an_ensemble_sees_its_bag_once():
    settings = {"subset_size": 7, "seed": 0, "pad_last": True, "output": "numpy"}
    loaders = [stacked_batch_loader(FRAMES, 3, 3, shard=(rank, 2), **settings) for rank in range(2)]
    alone = list(loaders[1].member_loader(2))
    batches = list(itertools.chain(*loaders))
    assert {(frames.shape[:2], is_real.shape) for frames, _, is_real in batches} == {((3, 3), (3, 3))}
    for member in range(3):
        seen = np.concatenate([labels[member][is_real[member]] for _, labels, is_real in batches])
        assert sorted(seen) == loaders[0].member_indices(member).tolist()
    assert_same(alone, [[item[2] for item in batch] for batch in batches[2:]])


def test_the_mask_goes_to_the_device_of_the_batch():
    _, is_real = next(iter(Loader(range(3), 4, pad_last=True, device="meta")))
    assert is_real.is_meta


def test_a_data_module_evaluates_on_equal_steps_of_one_shape(tmp_path):
    arguments = {"pad_last": True, "output": "numpy"}
    data = tonicdp.DataModule(SyntheticNMNIST, tmp_path, n_samples=3, loader_arguments=arguments)
    ranks = [data.get_dataloader(1, "test", shard=(rank, 2)) for rank in range(2)]
    assert [[batch[-1].item() for batch in loader] for loader in ranks] == [[True, True], [True, False]]


def test_labels_and_a_mask_of_steps_each_get_their_own_padding():
    samples = [(np.ones((steps, 2)), np.full(steps, 3), np.ones(steps, np.int64)) for steps in (3, 1)]
    settings = {"batch_first": False, "step_targets": True, "target_pad_value": {1: -1, 2: 0}}
    _, labels, steps = next(iter(Loader(samples, 2, output="numpy", **settings)))
    assert labels.tolist() == [[3, 3], [3, -1], [3, -1]]
    assert steps.tolist() == [[1, 1], [1, 0], [1, 0]]
