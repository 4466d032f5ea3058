"""The pool that batches take their memory from."""

import random
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from tonicdp._base.memory import Pool

FLOAT = np.dtype(np.float32)
SHAPE = (64, 1024)
HOLDERS = {
    "the array": lambda array: array,
    "a view of a view": lambda array: array[1:][:, 2].view(np.int32),
    "an array on its buffer": lambda array: np.ndarray(9, np.uint8, array.ravel()),
    "a memoryview": lambda array: array[3].data,
    "a view of a tensor": lambda array: torch.from_numpy(array[1:])[2].numpy(),
}


@pytest.mark.parametrize("name", HOLDERS)
def test_memory_comes_back_when_its_last_user_is_gone_and_no_sooner(name):
    pool = Pool(4)
    array, is_zero = pool.take(SHAPE, FLOAT)
    assert is_zero and not array.any()
    address = array.ctypes.data
    holder = HOLDERS[name](array)
    del array
    other, _ = pool.take(SHAPE, FLOAT)
    assert other.ctypes.data != address
    del holder
    again, is_zero = pool.take((32, 2, 1000), FLOAT)
    assert (again.ctypes.data, again.shape, is_zero) == (address, (32, 2, 1000), False)


def test_objects_never_get_used_memory():
    pool = Pool(4)
    pool.take(SHAPE, FLOAT)[0].fill(1)
    objects, is_zero = pool.take((2**14,), np.dtype([("t", np.int64), ("name", object)]))
    assert is_zero and objects.tolist() == [(0, 0)] * 2**14


def test_blocks_that_are_outgrown_are_let_go():
    pool = Pool(50)
    tracemalloc.start()
    try:
        for number in range(10):
            pool.take((int(2**20 * 1.3**number),), np.dtype(np.uint8))
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 1.2 * 2**20 * 1.3**9


def test_the_garbage_collector_frees_a_pool_that_is_older_than_its_blocks():
    program = """
import gc, numpy as np
from tonicdp._base.memory import Pool

gc.collect()
cycle = [Pool(4)]
cycle.append(cycle)
gc.collect(0)
cycle[0].take((2**18,), np.dtype(np.uint8))
del cycle
gc.collect()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120, check=False)
    assert (done.returncode, done.stderr) == (0, "")


def test_no_two_threads_get_the_same_memory():
    pool = Pool(6)

    def n_overwritten(seed):
        chance = random.Random(seed)
        count = 0
        for _ in range(2_000):
            array, _ = pool.take((chance.choice([40_000, 50_000, 400_000]),), FLOAT)
            array[:2_000] = seed
            count += (array[:2_000] != seed).any()
        return count

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as threads:
            assert list(threads.map(n_overwritten, range(4))) == [0] * 4
    finally:
        sys.setswitchinterval(interval)
