"""No input takes a step out of its arrays, which `make bounds` checks. An error names its sample and its step."""

import concurrent.futures
import contextlib
import functools
import importlib
import pkgutil

import numpy as np
import pytest

from fixtures.events import assert_same, make
from fixtures.every_transform import ARGUMENTS, FLIP, FRAMES, made
from fixtures.inputs import SENSOR, Listed, laid_out, recording, samples
from tonicdp import Loader
from tonicdp import transforms as T
from tonicdp._base.linking import StepKernel
from tonicdp._kernels import steps
from tonicdp.batch import program
from tonicdp.errors import EventError, LimitError

LAST_TIME, LAST_PIXEL = 2**62 - 1, 2**31 - 1
EXTREMES = [
    make([]),
    make([0]),
    make([7] * 40, 13, 9),
    make([-LAST_TIME, 0, LAST_TIME], [0, 5, 13], [0, 5, 9], [0, 1, 0]),
    make([LAST_TIME, -LAST_TIME]),
    make([LAST_TIME - 900, LAST_TIME - 1, LAST_TIME]),
    make([-LAST_TIME, 1 - LAST_TIME, 900 - LAST_TIME]),
    make([0, 1000, 2000], [0, LAST_PIXEL, 3], [LAST_PIXEL, 0, 3]),
    make([0, 1000, 2000], [0, -LAST_PIXEL - 1, LAST_PIXEL], [-LAST_PIXEL - 1, 0, LAST_PIXEL]),
    make([0, 1000, 2000], [-1, 14, 3], [3, 10, -1]),
    make([0, 1000, 2000], p=[0, 2, 255]),
    make([0, 1000, 2000], [0, 13, 5], None, [-1, 1, -1]),
]
RECTIFY = T.Rectify(np.random.default_rng(0).uniform(-3, 17, (*SENSOR[1::-1], 2)))


def is_within_limits(result):
    if not getattr(getattr(result, "dtype", None), "names", None) or result.dtype["t"] != np.int64:
        return True
    return all(abs(t) <= LAST_TIME for t in result["t"].tolist())


@pytest.mark.parametrize("name", sorted(set(ARGUMENTS) - {"NumpyAsType", "Repeat", "ToOneHotEncoding"}))
def test_extreme_events_give_a_result_or_one_of_our_errors(name):
    np.random.seed(0)
    for step in made(name):
        # After a filter the columns still hold the events that it has dropped, however far off they are.
        for chain in step, T.Compose([T.DropOffSensor(SENSOR), step]), T.Compose([RECTIFY, step]):
            for events in EXTREMES:
                with contextlib.suppress(EventError, LimitError):
                    assert is_within_limits(chain(events)), (chain, events)


VAST = (2**31, 2**31, 2)
EXTREME_ARGUMENTS = [
    (T.CenterCrop, VAST, 3),
    (T.CenterCrop, SENSOR, 2**40),
    (T.CropTime, -1e300, 1e300),
    (T.Cutout, VAST, 2**40),
    (T.Decimation, 2**63),
    (T.Denoise, 1e300),
    (T.Downsample, 1e300, 1),
    (T.Downsample, 1, 1e300),
    (T.Downsample, 1e-300, 1e-300),
    (T.DropEventByArea, VAST, 1),
    (T.DropEventByTime, 1),
    (T.DropEventRun, 1),
    (T.DropPixel, [(2**40, 0), (LAST_PIXEL, LAST_PIXEL)]),
    (T.EventDownsampling, VAST, (2, 2)),
    (T.EventDownsampling, SENSOR, (2, 2), "differentiator", 1e15),
    (T.EventDrop, VAST),
    (T.RandomCrop, VAST, 1),
    (T.RandomEventRun, 2**63),
    (T.RandomFlipLR, VAST, 1),
    (T.RandomFlipUD, (2**40, 2**40, 2), 1),
    (T.RandomRotation, VAST, 1e300),
    (T.RandomShear, SENSOR, 89.9999999999),
    (T.RandomShift, SENSOR, 2**61),
    (T.RandomShift, VAST, 2**61, True),
    (T.RandomZoom, SENSOR, (1e-300, 1e300)),
    (functools.partial(T.RandomZoom, anywhere=True), SENSOR, 1e-300),
    (T.RefractoryPeriod, 1e300),
    (T.SpatialJitter, VAST, 1e100, 1e100),
    (T.TimeJitter, 1e300),
    (T.TimeSkew, 2**62, -(2**62)),
    (T.TimeSkew, 1e300, 1e300),
    (T.ToFrame, SENSOR, 1e300),
    (T.ToFrame, SENSOR, 1e-300),
    (T.ToFrame, SENSOR, None, 2**63),
    (T.ToFrame, SENSOR, None, None, 2**62),
    (T.ToFrame, SENSOR, None, None, None, 2**62),
    (T.ToImage, VAST),
    (T.ToStackedHistogram, SENSOR, 3, 255, -(2**62), 2**62),
    (functools.partial(T.ToVoxelGrid, start_time=-(2**62), end_time=2**62), SENSOR, 3),
    (T.ToVoxelGrid, VAST, 3),
    (T.UniformNoise, (2**40, 2**40, 2), 50),
    (T.UniformNoise, SENSOR, 2**62),
]


@pytest.mark.parametrize(
    "case", EXTREME_ARGUMENTS, ids=lambda case: f"{getattr(case[0], 'func', case[0]).__name__}{case[1:]}"
)
def test_extreme_arguments_give_a_result_or_a_value_error(case):
    kind, *arguments = case
    np.random.seed(0)
    for events in recording(0), *EXTREMES:
        with contextlib.suppress(ValueError):
            step = kind(*arguments)
            assert is_within_limits(step(events)), events
            if not isinstance(step, T.Representation):
                T.Compose([step, T.Denoise(5), T.DropEvent(0.5)])(events)


@pytest.mark.parametrize("name", sorted(set(ARGUMENTS) - {"ToOneHotEncoding"}))
def test_a_dropped_event_leaves_no_trace(name):
    events = recording(0)
    strays = make([-LAST_TIME, 2000, 3000, LAST_TIME], [LAST_PIXEL, -1, 14, 0], [0, -LAST_PIXEL, 3, 10], 255)
    for step in made(name):
        chain = T.Compose([T.DropOffSensor(SENSOR), step])
        results = []
        for given in events, np.concatenate([strays, events]):
            np.random.seed(0)
            results.append(chain(given))
        np.testing.assert_equal(*(each.to_dense().numpy() if hasattr(each, "to_dense") else each for each in results))


@pytest.mark.parametrize("count", range(4413, 4419))
def test_a_recording_that_just_fills_the_columns(count):
    """A new thread starts with the least room."""
    events = recording(0, count)
    wider = (2 * SENSOR[0], SENSOR[1])
    chains = [FLIP, T.Denoise(10**9, legacy=True), T.UniformNoise(SENSOR, 2), T.Resize(SENSOR, wider, mode="nearest")]
    for chain, expected in zip(chains, [count, count, count + 2, 2 * count], strict=True):
        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            assert thread.submit(lambda: program._memory.room).result() == 4416
            assert len(thread.submit(chain, events).result()) == expected


def leave(events, n, ints, floats):
    return n


def test_the_tests_here_reach_every_step(dataset, tmp_path, monkeypatch):
    """So a new step cannot miss the bounds checks."""

    class Own(T.EventTransform):
        def steps(self):
            return [T.Step(leave)]

    reached, run = set(), program.Program.run
    monkeypatch.setattr(
        program.Program,
        "run",
        lambda own, *rest: reached.update(line.step.kernel for line in own._lines) or run(own, *rest),
    )
    cached = Listed(samples("plain")).cache(tmp_path)
    for step in [Own(), *(step for name in ARGUMENTS for step in made(name))]:
        cached.map(step).__getitems__([0, 1])
        step(samples("plain")[0])
    for step in made("RandomFlipLR"):
        step(samples("boxes")[0])
    with pytest.raises(EventError):
        T.Resize(SENSOR, (7, 5))(recording(0))
    FRAMES(RECTIFY(recording(0)))
    dataset.map(T.TimeSkew(2))[0]
    cached.slice(T.SliceByEventBins(1)).__getitems__([0, 1])
    labelled = Listed([(recording(0), 0)] * 2)
    labelled.sensor_size = SENSOR
    labelled.in_memory().blend().__getitems__([0, 1])
    for encoder in T.RateEncode(3, 10), T.LatencyEncode(3, 10), T.DeltaEncode(0.1, 10), T.ToEvents(10):
        encoder(np.eye(3, dtype=np.float32))

    modules = [
        importlib.import_module(f"{package.__name__}.{each.name}")
        for package in (steps, T)
        for each in pkgutil.iter_modules(package.__path__)
    ]
    ours = {value for module in modules for value in vars(module).values() if isinstance(value, StepKernel)}
    assert len(ours) > 40
    assert sorted(kernel.function.__name__ for kernel in ours - reached) == []


def test_events_at_the_limits_pass_unchanged(tmp_path):
    events = make([-LAST_TIME, 0, LAST_TIME], [-(2**31), 0, LAST_PIXEL], [LAST_PIXEL, 0, -(2**31)], [0, 255, 1])
    assert_same(T.DropEvent(0)(events), events)
    assert_same(Listed([(events, 0)]).cache(tmp_path).map(T.DropEvent(0))[0][0], events)


def by_loader(pipe):
    return list(Loader(pipe, 6, collate_fn=list))


WAYS = {
    "index": lambda pipe: [pipe[index] for index in range(len(pipe))],
    "indices": lambda pipe: pipe.__getitems__(list(range(len(pipe)))),
    "loader": by_loader,
    "threads": lambda pipe: list(Loader(pipe, 2, num_workers=2)),
}
BEYOND = [
    ("x", 2**31, "32 bits"),
    ("x", 2**32 + 3, "32 bits"),
    ("y", -(2**31) - 1, "32 bits"),
    ("t", 2**62, r"2\*\*62"),
    ("t", -(2**62), r"2\*\*62"),
    ("t", -(2**63), r"2\*\*62"),
    ("p", 256, "255"),
    ("p", -2, "-2"),
]


def with_one_bad(field, value):
    recordings = [recording(n) for n in range(6)]
    recordings[4][field][20] = value
    return Listed([(events, 0) for events in recordings])


@pytest.mark.parametrize("field, value, limit", BEYOND)
def test_events_beyond_the_limits_are_refused(field, value, limit):
    source = with_one_bad(field, value)
    bad = source[4][0]
    for events in bad, bad[::-1], laid_out(bad, [*bad.dtype.descr, ("id", "i4")], id=0):
        with pytest.raises(EventError, match=limit):
            T.DropEvent(0)(events)
    for stored in source, source.in_memory():
        for read in WAYS.values():
            with pytest.raises(EventError, match=f"sample 4.*{limit}"):
                read(stored.map(T.Compose([T.DropEvent(0), FRAMES])))


@pytest.mark.parametrize("bins", [2, 3])
def test_a_voxel_grid_refuses_the_time_that_a_nan_becomes(bins):
    with pytest.raises(EventError, match=f"t = {-(2**63)}"):
        T.ToVoxelGrid(SENSOR, bins)(with_one_bad("t", -(2**63))[4][0])


@pytest.mark.parametrize("bins", [2, 3])
def test_a_voxel_grid_over_all_of_time_gives_each_event_a_weight_of_one(bins):
    grid = T.ToVoxelGrid(SENSOR, bins)(make([-LAST_TIME, 0, LAST_TIME], [0, 1, 2]))
    np.testing.assert_allclose(grid.sum(axis=0)[0, 0, :4], [1, 1, 1, 0])
    assert grid[0, 0, 0, 0] == grid[-1, 0, 0, 2] == 1


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("is_cached", [False, True])
@pytest.mark.parametrize(
    "field, value, failing",
    [
        ("x", 14, T.RandomFlipLR(SENSOR)),
        ("y", -1, T.ToVoxelGrid(SENSOR, 3)),
        ("p", 2, FRAMES),
        ("t", 2**61, T.TimeSkew(4)),
        ("x", 14, T.RandomApply(T.RandomShift(SENSOR, 2), 1)),
    ],
    ids=["flip", "voxel grid", "frames", "skew", "in a branch"],
)
def test_an_error_names_the_sample_and_the_step(way, is_cached, field, value, failing):
    source = with_one_bad(field, value)
    pipe = (source.in_memory() if is_cached else source).map(T.Compose([T.CropTime(0), T.DropEvent(0), failing]))
    name = type(getattr(failing, "step", failing)).__name__
    with pytest.raises((EventError, LimitError), match=f"sample 4.*{name}") as raised:
        WAYS[way](pipe)
    assert "CropTime" not in str(raised.value)
    assert str(raised.value).count("sample 4") == 1
    assert len(pipe[3][0])  # The failure has left nothing behind.
