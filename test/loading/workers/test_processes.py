import copy
import gc
import multiprocessing
import os
import pickle
import random
import select
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from fixtures.events import SENSOR, make
from tonicdp import Loader, stacked_batch_loader
from tonicdp._base import jit
from tonicdp._base.random import random_words
from tonicdp.pipes import Mapper
from tonicdp.transforms import ToFrame

pytestmark = pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="It needs fork and files in memory.")
FORKED = {"num_workers": 2, "method": "process", "multiprocessing_context": "fork"}
PLANES = [np.full((20 + index % 5, 1024), index, np.float32) for index in range(24)]
STEREO = [((plane, -plane), plane + 1) for plane in PLANES]


def same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0, check_stride=True)


def children():
    return {child.pid for child in multiprocessing.active_children()}


def global_draws(index):
    seed = torch.utils.data.get_worker_info().seed
    return torch.tensor([index, seed % 1000, random.random(), np.random.random(), torch.rand(())], dtype=torch.float64)


@pytest.mark.parametrize("persistent", [False, True])
def test_kept_batches_and_views_are_never_overwritten(persistent):
    def loader(**workers):
        return stacked_batch_loader(STEREO, 2, 2, seed=0, batch_first=False, target_pad_value=0, **workers)

    helped, expected = loader(**FORKED, persistent_workers=persistent), list(loader())
    kept = list(helped)
    same(kept, expected)
    views = [right.numpy()[1:] for (_, right), _ in kept]
    del kept
    for (left, _), _ in helped:
        left.fill_(7)
    helped.set_epoch(0)
    same(list(helped), expected)
    helped.close()
    same(views, [right.numpy()[1:] for (_, right), _ in expected])


def test_events_and_a_users_own_tensors_arrive_whole():
    events = [make(range(3000 + index)) for index in range(4)]
    arrived = [sample for batch in list(Loader(events, 2, **FORKED)) for sample in batch]
    assert all(np.array_equal(*pair) for pair in zip(arrived, events, strict=True))

    def join(samples):
        x = torch.tensor(samples[0])
        return x.T, x.bfloat16(), x[::2, 1:], x[:0], x.sum(), x > 1, samples[0]

    same(list(Loader(PLANES[:4], collate_fn=join, **FORKED)), list(Loader(PLANES[:4], collate_fn=join)))


def test_blocks_are_used_again_in_later_epochs_and_descriptors_stay_few():
    gc.collect()
    before = len(list(Path("/proc/self/fd").iterdir()))
    loader = Loader([PLANES[0]] * 200, **FORKED)
    assert len({x.data_ptr() for _ in range(2) for x in loader}) < 40
    kept = list(loader)
    assert len({x.data_ptr() for x in kept}) == 200
    assert len(list(Path("/proc/self/fd").iterdir())) < before + 40


@pytest.mark.parametrize("lacking", ["room", "files"])
def test_batches_arrive_without_shared_blocks(monkeypatch, lacking):
    def allocate(descriptor, start, size, real=os.posix_fallocate):
        if start:
            raise OSError(28, "No space left on device")
        real(descriptor, start, size)

    monkeypatch.setattr(os, "posix_fallocate", allocate)
    if lacking == "files":
        monkeypatch.delattr(os, "memfd_create")
    same(list(Loader(STEREO, 8, target_pad_value=0, **FORKED)), list(Loader(STEREO, 8, target_pad_value=0)))


def test_persistent_workers_draw_as_torchs_fresh_ones_do():
    pipe = Mapper(range(5), global_draws)
    loader, pids = Loader(pipe, seed=1, dtype=None, persistent_workers=True, **FORKED), []
    for epoch in 0, 1, 1:
        next(iter(loader))
        loader.set_epoch(epoch)
        generator = torch.Generator().manual_seed(random_words(1, "workers", 1, epoch, 0).item())
        plain = torch.utils.data.DataLoader(pipe, num_workers=2, generator=generator, multiprocessing_context="fork")
        same(list(loader), list(plain))
        pids.append(children())
    assert pids[0] == pids[2] and len(pids[0]) == 2
    del loader
    assert not children()


def test_iterators_copies_and_nodes_do_not_share_persistent_workers():
    alone = Loader(PLANES, 4, shuffle=True, seed=0)
    first, second = list(alone), list(alone)
    loader = Loader(PLANES, 4, shuffle=True, seed=0, persistent_workers=True, **FORKED)
    start = loader.state_dict()
    same(list(zip(loader, loader, strict=True)), list(zip(first, second, strict=True)))
    loader.load_state_dict(start | {"step": 2})
    own = children()
    for other in copy.copy(loader), pickle.loads(pickle.dumps(loader)), loader.as_node():
        same(list(other), first[2:])
        other.close()
        assert children() == own and len(own) == 2
    batches = iter(loader)
    same(next(batches), first[2])
    loader.close()
    assert not children()
    with pytest.raises(RuntimeError, match="closed"):
        next(batches)


def test_later_workers_inherit_the_kernels_of_earlier_ones_and_end_with_a_killed_parent():
    program = """
import tonicdp, tonicdp.events
from tonicdp._base import jit
from tonicdp.pipes import Mapper
from tonicdp.transforms import ToFrame
events = tonicdp.events.as_events({"x": [1], "y": [0], "t": [5], "p": [1]})
pipe = Mapper([events], ToFrame((2, 2, 2), n_time_bins=1))
loader = tonicdp.Loader(pipe, num_workers=1, method="process", multiprocessing_context="fork",
                        collate_fn=lambda _: len(jit._newly_run), persistent_workers=True)
first = list(loader)
loader.persistent_workers = False
list(loader)
loader.persistent_workers = True
print(first[0] > 0, list(loader), flush=True)
input()
"""
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        assert job.stdout.readline() == b"True [0]\n"
        job.send_signal(signal.SIGKILL)
        # The pipe ends only when the worker, which holds it too, has gone with its parent.
        assert select.select([job.stdout], [], [], 30)[0] and job.stdout.read() == b""


def test_a_fork_waits_for_a_thread_that_is_loading_a_kernel():
    has_begun = threading.Event()

    class Slow(jit.Kernel):
        def _compile(self, numba):
            has_begun.set()
            time.sleep(0.2)
            return self.function

    def load(index):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(20)  # A hang becomes a dead worker.
        return slow(index)

    slow = Slow(lambda index: index)
    thread = threading.Thread(target=slow, args=(0,))
    thread.start()
    has_begun.wait()
    assert [int(x) for x in Loader(Mapper(range(2), load), **FORKED)] == [0, 1]
    thread.join()


def test_threads_run_no_finalizer_in_which_a_ctrl_c_would_be_lost():
    pipe = Mapper([make(range(300))] * 12, ToFrame(SENSOR, n_time_bins=2000))
    loader, called = Loader(pipe, 4, num_workers=2, persistent_workers=True), set()
    list(loader)
    gc.collect()
    sys.setprofile(lambda frame, event, _: called.add(frame.f_code.co_qualname))
    try:
        assert sum(1 for _ in loader) == 3
    finally:
        sys.setprofile(None)
    assert "Loader._pass" in called
    assert not [name for name in called if name.endswith(("remove", "weakref_cb", "__del__", "finalize.__call__"))]


def test_a_lambda_that_cannot_reach_a_spawned_worker_is_explained():
    loader = Loader(
        Mapper(range(4), lambda index: index), num_workers=1, method="process", multiprocessing_context="spawn"
    )
    with pytest.raises(pickle.PicklingError, match="top level of a module"):
        list(loader)
