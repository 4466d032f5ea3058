import inspect
import operator
import random
import threading
import time

import pytest
import torch

from tonicdp import Loader


class Calling:
    def __init__(self, function):
        self.function = function

    def __len__(self):
        return 12

    def __getitem__(self, index):
        return self.function(index)


def listed(loader):
    return [batch.tolist() for batch in loader]


def test_each_argument_of_torchs_loader_is_taken_with_its_default():
    defaults = {name: each.default for name, each in inspect.signature(torch.utils.data.DataLoader).parameters.items()}
    assert listed(Loader(**defaults | {"dataset": range(2)})) == [[0], [1]]
    assert listed(Loader(range(9), 3, True, seed=0)) == listed(Loader(range(9), 3, shuffle=True, seed=0))


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ({"batch_size": None}, "itemgetter"),
        ({"in_order": False}, "Leave out in_order"),
        ({"prefetch_factor": 2}, "num_workers="),
        ({"timeout": 5, "num_workers": 1}, 'method="process"'),
        ({"worker_init_fn": print, "num_workers": 1}, 'method="process"'),
        ({"pin_memory": True, "pin_memory_device": "xpu"}, "device='xpu'"),
        ({"seed": 0, "generator": torch.Generator()}, "not both"),
        ({"dataset": range(2)}, "one pipe"),
    ],
)
def test_what_cannot_be_done_is_refused_with_a_remedy(arguments, remedy):
    with pytest.raises((TypeError, ValueError), match=remedy):
        Loader(range(4), **arguments)


def test_the_remedy_for_single_samples_works():
    assert list(Loader(range(3), 1, collate_fn=operator.itemgetter(0))) == [0, 1, 2]


def test_a_generator_decides_the_order():
    def order(seed, **more):
        return listed(Loader(range(30), 5, True, generator=torch.Generator().manual_seed(seed), **more))

    assert order(1) == order(1) != order(2)
    with pytest.raises(ValueError, match="Pass the same seed="):
        order(1, shard=(0, 2))


def test_batches_are_pinned_or_a_warning_says_why_not():
    if torch.cuda.is_available():
        assert next(iter(Loader(range(4), 2, pin_memory=True))).is_pinned()
    else:
        with pytest.warns(UserWarning, match="no CUDA device"):
            assert listed(Loader(range(2), 2, pin_memory=True)) == [[0, 1]]


def test_threads_load_as_far_ahead_as_asked():
    read, reached = [], threading.Event()

    def note(index):
        read.append(index)
        if index == 5:
            reached.set()
        return index

    batches = iter(Loader(Calling(note), num_workers=1, prefetch_factor=5))
    assert next(batches).item() == 0 and reached.wait(30) and max(read) == 5
    assert listed(batches) == [[index] for index in range(1, 12)]


def test_a_worker_process_is_set_up_after_it_is_seeded():
    processes = {"num_workers": 1, "method": "process", "multiprocessing_context": "fork", "prefetch_factor": 4}
    loader = Loader(Calling(lambda _: random.getrandbits(30)), 3, worker_init_fn=random.seed, **processes)
    reference = random.Random(0)
    assert listed(loader) == [[reference.getrandbits(30) for _ in range(3)] for _ in range(4)]


def test_a_slow_worker_process_times_out():
    processes = {"num_workers": 1, "method": "process", "multiprocessing_context": "fork"}
    with pytest.raises(RuntimeError, match="timed out"):
        listed(Loader(Calling(lambda _: time.sleep(0.5)), timeout=0.05, **processes))
