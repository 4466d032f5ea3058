import multiprocessing
import threading
import time

import numpy as np
import pytest
import torch
from torch.utils.data import BatchSampler

from fixtures import functions
from fixtures.events import SENSOR, make
from tonicdp import Loader
from tonicdp.errors import EventError
from tonicdp.pipes import Mapper
from tonicdp.transforms import Compose, Denoise, ToFrame

FRAMES = ToFrame((34, 34, 2), time_window=2_000)
WORKERS = [{"num_workers": count, "method": method} for count in (1, 2) for method in ("thread", "process")]


def order(loader):
    return [batch.tolist() for batch in loader]


def no_workers_left():
    return not multiprocessing.active_children() and not any("tonicdp" in t.name for t in threading.enumerate())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.uint8, None])
@pytest.mark.parametrize("batch_first", [True, False])
def test_counting_into_the_batch_equals_padding_each_sample(dataset, dtype, batch_first):
    pipe = dataset.map(Compose([Denoise(10**5), FRAMES])).shuffle(0).map(abs, input_col=1)
    loader = Loader(pipe, 5, dtype=dtype, batch_first=batch_first, with_lengths=True)
    for _ in range(2):
        for step, (x, y, lengths) in enumerate(loader):
            frames, labels = zip(*pipe.subset(slice(5 * step, 5 * step + 5)), strict=True)
            padded = torch.nn.utils.rnn.pad_sequence(list(map(torch.from_numpy, frames)), batch_first)
            assert torch.equal(x, padded.to(dtype or torch.int16))
            assert (y.tolist(), lengths.tolist()) == (list(labels), list(map(len, frames)))
            x.fill_(7)  # What a user leaves in a batch must not show in a later one.


def test_counts_in_the_batch_obey_the_transforms_limits():
    def first(**arguments):
        dtype = arguments.pop("batch", torch.float32)
        pipe = Mapper([(make(range(300)), 0)], ToFrame(SENSOR, n_time_bins=1, **arguments))
        return next(iter(Loader(pipe, 1, dtype=dtype)))[0].max().item()

    assert (first(), first(clip=2), first(clip=255, batch=torch.uint8)) == (300, 2, 255)
    with pytest.raises(EventError, match="sample 0.*255"):
        first(dtype=np.uint8)
    with pytest.raises(ValueError, match="sample 0.*uint8"):
        first(batch=torch.uint8)


def test_a_batch_in_any_form_is_never_overwritten(dataset):
    loader = Loader(dataset.map(FRAMES), 4, shuffle=True, num_workers=2)
    held = [(keep(x), x.clone()) for keep in (lambda x: x, lambda x: x[:], lambda x: x.numpy()[:]) for x, _ in loader]
    assert sum(1 for _ in range(3) for _ in loader) == 18
    assert all(torch.equal(torch.as_tensor(kept), copy) for kept, copy in held)


@pytest.mark.parametrize("workers", [*WORKERS, {**WORKERS[1], "multiprocessing_context": "spawn"}], ids=str)
def test_workers_change_nothing(dataset, workers):
    pipe = dataset.map(FRAMES).map(functions.random_number, input_col=1)
    alone, helped = Loader(pipe, 4, shuffle=True, seed=3), Loader(pipe, 4, shuffle=True, seed=3, **workers)
    for _ in range(1 if "multiprocessing_context" in workers else 2):
        torch.testing.assert_close(list(helped), list(alone), rtol=0, atol=0)


def test_each_pass_is_a_new_epoch_of_every_sample():
    loader = Loader(range(10), 4, shuffle=True, seed=0)
    first, second = order(loader), order(loader)
    assert first != second
    assert list(map(len, first)) == [4, 4, 2]
    assert sorted(np.concatenate(first)) == sorted(np.concatenate(second)) == list(range(10))
    loader.set_epoch(1)
    assert order(loader) == second


def test_torchs_seed_decides_by_default():
    def shuffled(seed):
        torch.manual_seed(seed)
        return order(Loader(range(20), 20, shuffle=True))

    assert shuffled(1) == shuffled(1) != shuffled(2)


def test_lengths_and_samplers():
    for loader, batches in [
        (Loader(range(5), 2, drop_last=True), [[0, 1], [2, 3]]),
        (Loader(range(5), 2, sampler=[4, -1, 0]), [[4, 4], [0]]),
        (Loader(range(5), batch_sampler=BatchSampler(range(3), 2, False)), [[0, 1], [2]]),
        (Loader([], 2, num_workers=2), []),
    ]:
        assert (order(loader), len(loader)) == (batches, len(batches))
    with pytest.raises(IndexError, match="index 5"):
        order(Loader(range(5), 2, sampler=[5]))


def test_a_custom_collate_function_gets_finished_samples(dataset):
    (frames, _), *_ = next(iter(Loader(dataset.map(FRAMES), 2, collate_fn=list)))
    assert frames.dtype == np.int16


@pytest.mark.parametrize(
    "arguments",
    [{"batch_size": 0}, {"num_workers": -1}, {"method": "fork"}, {"shuffle": True, "sampler": [0]}, {"dtype": "f4"}],
)
def test_bad_arguments(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        Loader(range(3), **arguments)


def test_prefetching_is_bounded():
    seen = []
    batches = iter(Loader(Mapper(range(100), lambda index: seen.append(index) or index), 1, num_workers=2))
    next(batches)
    time.sleep(0.05)
    batches.close()
    assert len(seen) <= 3


@pytest.mark.parametrize("workers", WORKERS[2:], ids=str)
def test_no_worker_outlives_a_break_an_interrupt_or_an_error(dataset, workers):
    for _ in Loader(dataset, 2, **workers):
        assert not no_workers_left()
        break
    assert no_workers_left()
    with pytest.raises(KeyboardInterrupt):
        for _ in Loader(dataset, 2, **workers):
            raise KeyboardInterrupt
    assert no_workers_left()
    with pytest.raises(EventError, match="00000.bin.*off the sensor") as caught:
        list(Loader(dataset.map(ToFrame(SENSOR, n_time_bins=1)), 2, **workers))
    assert caught.traceback and no_workers_left()


def test_a_dead_worker_is_reported(dataset):
    with pytest.raises(RuntimeError, match="exited unexpectedly"):
        list(Loader(dataset.map(functions.die), 2, num_workers=1, method="process"))


@pytest.mark.parametrize(
    ("collate_fn", "message"), [(functions.stop, "StopIteration"), (functions.unpicklable, "pickle|local")]
)
def test_a_process_worker_neither_stops_early_nor_hangs(collate_fn, message):
    with pytest.raises(Exception, match=message):
        list(Loader(range(4), 2, num_workers=1, method="process", collate_fn=collate_fn))
