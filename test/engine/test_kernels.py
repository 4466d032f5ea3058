"""Sorting and window edges against plain references, and how kernels are compiled."""

import importlib
import math
import os
import runpy
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from fixtures.events import assert_same, make, random_events
from fixtures.inputs import Listed
from tonicdp import Loader
from tonicdp import transforms as T
from tonicdp._base import jit, linking
from tonicdp._kernels.rows import gather
from tonicdp._kernels.steps import columns, control
from tonicdp.errors import SampleError
from tonicdp.transforms import Step


def in_one_batch(recordings, step):
    [batch] = Loader(Listed([(events, 0) for events in recordings]).map(step), len(recordings), collate_fn=list)
    return [data for data, _ in batch]


@pytest.mark.parametrize("bits", [2, 10, 11, 12, 22, 23, 33, 44, 56, 62, 63])
def test_events_are_sorted_stably_however_wide_their_times(bits):
    random, recordings = np.random.default_rng(bits), []
    for count in 5, 0, 1, 2, 3000, 0, 40, 300:
        times = random.integers(1 - 2 ** (bits - 1), 2 ** (bits - 1), count // 3 + 2)
        recordings.append(make(random.choice(times, count), np.arange(count)))
    recordings.append(make(np.arange(50), np.arange(50)))
    for events, result in zip(recordings, in_one_batch(recordings, T.DropEvent(0)), strict=True):
        assert_same(result, events[np.argsort(events["t"], kind="stable")])


def test_added_events_follow_those_of_the_same_time():
    own = [random_events(seed, count, duration=20) for seed, count in enumerate([30, 0, 5, 0])]
    added = [random_events(9 + seed, count, duration=20) for seed, count in enumerate([40, 3, 0, 0])]
    results = T.Events.of(*own).concat(T.Events.of(*added)).items()
    for result, pair in zip(results, zip(own, added, strict=True), strict=True):
        both = np.concatenate(pair)
        assert_same(result, both[np.argsort(both["t"], kind="stable")])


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


@pytest.mark.parametrize("origin", [0, -700, 2**62 - 3000])
@pytest.mark.parametrize("width", [100, Fraction(1000, 3), Fraction(771, 10), Fraction(123_456_789, 999_983)])
@pytest.mark.parametrize("overlap", [0, 30, Fraction(71, 7), Fraction(-45, 2)])
def test_windows_of_one_duration_have_exact_edges(origin, width, overlap):
    def windows_of(first, last):
        stride = width - overlap
        return [first + k * stride for k in range(max((last - first - width) // stride, 0) + 1)], width

    assert_counts(recordings_from(origin), windows_of, time_window=width, overlap=overlap, include_incomplete=False)


@pytest.mark.parametrize("origin", [0, -700, 2**62 - 3000])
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

def delay(events, n, ints, floats):
    events.t[:n] += int(T.uniform(events, 0, floats[0]))
    return n

class Delay(T.EventTransform):
    def steps(self):
        return [T.Step(delay, 9000)]

def batch(root):
    sensor = (34, 34, 2)
    digits = tonicdp.datasets.NMNIST(root, download=False, verify=False).subset(range(4))
    steps = [T.RandomFlipLR(sensor), T.RandomCrop(sensor, (8, 8)), T.DropEvent(0.1), T.TimeJitter(500)]
    steps += [T.RandomApply(T.RandomTimeReversal(1)), Delay(), T.CropTime(20_000)]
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


def test_a_stored_kernel_keeps_its_types_if_two_processes_compile_at_once(tmp_path, monkeypatch):
    (tmp_path / "racing.py").write_text("def first(values): return values[0]")
    monkeypatch.syspath_prepend(tmp_path)
    function = importlib.import_module("racing").first
    one_process = jit.kernel(function)
    assert one_process(np.array([7])) == 7
    (index,) = Path(one_process.compiled().stats.cache_path).glob("racing.*.nbi")
    saved = index.read_bytes()

    # The other process finds no index yet, and then has its own replaced by that of the first.
    index.unlink()
    assert jit.kernel(function)(np.array([0.5])) == 0.5
    index.write_bytes(saved)

    later = jit.kernel(function)
    assert later(np.array([7])) == 7
    (signature,) = later.compiled().signatures
    assert str(signature[0].dtype) == "int64" and later.compiled().stats.cache_hits


@pytest.mark.skipif(os.environ.get("NUMBA_BOUNDSCHECK") != "1", reason="this is for `make bounds`")
def test_bounds_are_checked_when_asked():
    with pytest.raises(IndexError):
        gather(make([1, 2]), np.array([0, 1]), make([0, 0])[:1])  # It checks the indices, but not the room.


@pytest.mark.skipif(os.environ.get("NUMBA_BOUNDSCHECK") != "1", reason="this is for `make bounds`")
def test_a_steps_bounds_are_checked_when_asked():
    class NoRoom(T.EventTransform):
        def steps(self):
            return [Step(control.set_params, 1.0)]  # It has declared no parameters.

    with pytest.raises(SampleError, match="NoRoom.*IndexError"):
        NoRoom()(make([1, 2]))


def test_numba_has_the_internals_that_we_rely_on():
    """If this fails with a new release of numba, `_base/linking.py` and `_base/jit.py` need a look."""
    numba = jit.load_numba()
    from numba.core import cgutils, compiler_lock
    from numba.core.runtime import rtsys

    address, dispatcher = control.skip.address, control.skip.compiled()
    kinds = numba.typeof(columns.example()), numba.int64, numba.int64[::1], numba.float64[::1]
    result = dispatcher.overloads[kinds]
    assert result.library.get_pointer_to_function(result.fndesc.llvm_func_name) == address != 0

    relied_on = [
        (dispatcher.targetctx.call_conv, ["get_function_type", "call_function", "return_status_propagate"]),
        (dispatcher, ["_numba_type_"]),
        (cgutils, ["if_unlikely", "voidptr_t"]),
        (compiler_lock.global_compiler_lock, ["acquire", "release"]),
        (numba.types.StarArgTuple, ["from_types"]),
    ]
    if numba.version_info.short in jit._LOADS_WITHOUT_COMPILER:
        relied_on += [(dispatcher._cache, ["_load_overload", "_guard_against_spurious_io_errors"])]
        relied_on += [(rtsys, ["initialize"])]
    assert [name for owner, names in relied_on for name in names if not hasattr(owner, name)] == []


def test_a_step_that_is_called_by_its_address_returns_and_raises():
    def step(events, n, ints, floats):
        if n < 0:
            raise ValueError("Too few.")
        return n + ints[0]

    call_step = linking.call_step.compiled()
    caller = jit.load_numba().njit(lambda at, events, n, ints, floats: call_step(at, events, n, ints, floats))
    linked = linking.UsersStepKernel(step, columns.example)
    assert caller(linked.address, columns.example(), 2, np.array([40]), np.zeros(1)) == 42
    with pytest.raises(ValueError, match="Too few"):
        caller(linked.address, columns.example(), -1, np.array([40]), np.zeros(1))


def test_a_new_chain_compiles_nothing():
    from numba.core import event

    sensor = (4, 3, 2)
    events, frames = random_events(0), T.ToFrame(sensor, n_time_bins=2)
    T.Compose([T.RandomFlipLR(sensor), T.DropEvent(0.1), T.TimeSkew(1.5), frames])(events)
    with event.install_recorder("numba:compile") as recorder:
        counts = T.Compose([T.TimeSkew(0.7), T.DropEvent(0.5), T.RandomFlipUD(sensor), T.DropEvent(0.5), frames])(
            events
        )
    assert counts.sum() == len(events) / 4
    assert recorder.buffer == []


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
