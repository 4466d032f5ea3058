"""Sorting and window edges against plain references, and how kernels are compiled."""

import importlib
import math
import os
import runpy
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest

from fixtures.events import assert_same, make, random_events
from fixtures.inputs import Listed
from tonicdp import Loader
from tonicdp import transforms as T
from tonicdp._base import jit
from tonicdp._kernels.rows import gather


def in_one_batch(recordings, step):
    [batch] = Loader(Listed([(events, 0) for events in recordings]).map(step), len(recordings), collate_fn=list)
    return [data for data, _ in batch]


@pytest.mark.parametrize("bits", [1, 10, 11, 12, 22, 23, 33, 44, 56, 63, 64])
def test_events_are_sorted_stably_however_wide_their_times(bits):
    random, recordings = np.random.default_rng(bits), []
    for count in 5, 0, 1, 2, 3000, 0, 40, 300:
        times = random.integers(-(2 ** (bits - 1)), 2 ** (bits - 1), count // 3 + 2)
        recordings.append(make(random.choice(times, count), np.arange(count)))
    recordings.append(make(np.arange(50), np.arange(50)))
    for events, result in zip(recordings, in_one_batch(recordings, T.DropEvent(0)), strict=True):
        assert_same(result, events[np.argsort(events["t"], kind="stable")])


def recordings_from(origin):
    shapes = [(60, 900), (1, 1), (2, 3), (400, 1000), (30, 5), (90, 2500)]
    return [random_events(seed, n, (1, 1, 1), duration, origin + seed) for seed, (n, duration) in enumerate(shapes)]


def assert_counts(recordings, windows_of, **arguments):
    """`windows_of` gives the starts and the width of a recording's windows, from its first and last time."""
    numbers = {name: float(value) if type(value) is Fraction else value for name, value in arguments.items()}
    step = T.ToFrame((1, 1, 1), **numbers)
    for events, frames in zip(recordings, in_one_batch(recordings, step), strict=True):
        times = events["t"].tolist()
        starts, width = windows_of(times[0], times[-1])
        edges = [(math.ceil(start), math.ceil(start + width)) for start in starts]
        assert frames.ravel().tolist() == [sum(low <= t < high for t in times) for low, high in edges]
        assert_same(step(events), frames)


@pytest.mark.parametrize("origin", [0, -700, 2**62])
@pytest.mark.parametrize("width", [100, Fraction(1000, 3), Fraction(771, 10), Fraction(123_456_789, 999_983)])
@pytest.mark.parametrize("overlap", [0, 30, Fraction(71, 7), Fraction(-45, 2)])
def test_windows_of_one_duration_have_exact_edges(origin, width, overlap):
    def windows_of(first, last):
        stride = width - overlap
        return [first + k * stride for k in range(max((last - first - width) // stride, 0) + 1)], width

    assert_counts(recordings_from(origin), windows_of, time_window=width, overlap=overlap, include_incomplete=False)


@pytest.mark.parametrize("origin", [0, -700, 2**62])
@pytest.mark.parametrize("bins", [1, 3, 17])
@pytest.mark.parametrize("overlap", [0, Fraction(1, 3), Fraction(-3, 10)])
def test_bins_have_exact_edges(origin, bins, overlap):
    def windows_of(first, last):
        width = Fraction(last + 1 - first) / ((bins - 1) * (1 - overlap) + 1)
        return [first + k * width * (1 - overlap) for k in range(bins)], width

    assert_counts(recordings_from(origin), windows_of, n_time_bins=bins, overlap=overlap)


INTERPRETED = """
import sys, numpy as np, tonicdp
from tonicdp import transforms as T

def batch(root):
    sensor = (34, 34, 2)
    digits = tonicdp.datasets.NMNIST(root, download=False, verify=False).subset(range(4))
    steps = [T.RandomFlipLR(sensor), T.RandomCrop(sensor, (8, 8)), T.DropEvent(0.1), T.TimeJitter(500)]
    pipe = digits.in_memory().map(T.Compose([*steps, T.ToFrame((8, 8, 2), n_time_bins=3)]))
    return next(iter(tonicdp.Loader(pipe, 4, seed=0)))[0].numpy()

if __name__ == "__main__":
    np.save(sys.argv[2], batch(sys.argv[1]))
"""


def test_a_chain_gives_the_same_with_the_compiler_off(dataset, tmp_path):
    (script := tmp_path / "chain.py").write_text(INTERPRETED)
    command = [sys.executable, script, tmp_path, tmp_path / "frames.npy"]
    subprocess.run(command, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, check=True)
    frames = runpy.run_path(script)["batch"](tmp_path)
    assert frames.any()
    assert_same(np.load(tmp_path / "frames.npy"), frames)


def test_a_stored_kernel_is_used_until_a_file_that_it_calls_changes(tmp_path, monkeypatch):
    head = "from tonicdp._base.jit import kernel\n"
    (tmp_path / "caller.py").write_text(f"{head}from callee import number\n@kernel\ndef twice(): return 2 * number()")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def in_a_new_program(number):
        (tmp_path / "callee.py").write_text(f"{head}@kernel\ndef number(): return {number}")
        jit._digest_of_file.cache_clear()
        twice = importlib.import_module("caller").twice
        try:
            return twice(), bool(twice.compiled().stats.cache_hits)
        finally:
            del sys.modules["caller"], sys.modules["callee"]

    assert [in_a_new_program(number) for number in (1, 1, 50)] == [(2, False), (2, True), (100, False)]


@pytest.mark.skipif(os.environ.get("NUMBA_BOUNDSCHECK") != "1", reason="this is for `make bounds`")
def test_bounds_are_checked_when_asked():
    with pytest.raises(IndexError):
        gather(make([1, 2]), np.array([0, 1]), make([0, 0])[:1])  # It checks the indices, but not the room.


def test_cached_events_are_counted_and_their_frames_moved_twice_as_numpy_does_it(tmp_path):
    sensor = (9, 5, 2)
    recordings = [random_events(seed, count, sensor) for seed, count in enumerate([40, 0, 1, 300, 17])]
    expected = np.zeros((len(recordings), 1, 2, 5, 9))
    for frames, events in zip(expected, recordings, strict=True):
        np.add.at(frames[0], (events["p"], events["y"], events["x"]), 1)
    to_frame = T.ToFrame(sensor, time_window=10**6, start_time=0, end_time=10**6)
    frames = Listed([(events, 0) for events in recordings]).cache(tmp_path).map(to_frame)
    [(plain, _)] = Loader(frames, 5)
    [(moved, _)] = Loader(frames.map(T.Resize(sensor, (18, 10))).map(T.Resize((18, 10, 2), (36, 20))), 5)
    np.testing.assert_array_equal(plain, expected)
    np.testing.assert_array_equal(moved, expected.repeat(4, -1).repeat(4, -2))
