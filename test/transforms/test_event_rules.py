"""Events are not lost in silence. Each rule is tried on every exported transform that it applies to."""

import dataclasses
import inspect
import re

import numpy as np
import pytest
import torch

from fixtures.events import make, random_events
from fixtures.functions import Listed
from tonicdp import EventBatch, Loader, io
from tonicdp import transforms as T
from tonicdp.errors import EventError
from tonicdp.transforms import devices
from tonicdp.transforms.facts import REQUIRED

SENSOR = (8, 6, 2)
CLASSES = {
    name: kind for name in T.__all__ if isinstance(kind := getattr(T, name), type) and dataclasses.is_dataclass(kind)
}
#: A value for each argument that has no default.
NEEDED = {"n_time_bins": 3, "dt": 250, "tau": 100, "n_points": 20, "radius": 2, "time_window": 250, "coefficient": 2}
NEEDED |= {"start_tw": [0], "end_tw": [500], "event_count": 40, "filter_time": 100, "delta": 100, "std": 30}
NEEDED |= {"duration": 400, "n": 3, "n_steps": 5, "threshold": 0.1}
#: These begin with "To" and take no events, or keep them as they are.
CONVERSIONS = {"ToBinaRep", "ToEvents", "ToOneHotEncoding", "ToTensor"}
REPRESENTATIONS = sorted(name for name in CLASSES if name.startswith("To") and name not in CONVERSIONS)


def arguments_of(name):
    return {field.name: field for field in dataclasses.fields(CLASSES[name]) if field.init}


def built(name, **given):
    fields = arguments_of(name)
    needed = {key: NEEDED[key] for key, field in fields.items() if field.default in (REQUIRED, dataclasses.MISSING)}
    if "sensor_size" in fields:
        needed["sensor_size"] = SENSOR
    if "n_event_bins" in fields and not {"time_window", "event_count", "edges"} & set(given):
        needed["n_time_bins"] = 3
    return CLASSES[name](**needed | given)


def having(*arguments):
    return [(name, argument) for name in CLASSES for argument in arguments if argument in arguments_of(name)]


def times():
    """The arguments that a docstring gives in microseconds, and the ends of ranges."""
    found = set(having("start_time", "end_time"))
    for name, kind in CLASSES.items():
        for argument, text in re.findall(r"^    (\w+): (.*(?:\n        .*)*)", inspect.cleandoc(kind.__doc__), re.M):
            if argument in arguments_of(name) and re.search("[Ii]n microseconds|The microseconds", text):
                found.add((name, argument))
    return sorted(found)


def dense(result):
    if isinstance(result, dict):
        return np.concatenate([dense(part).ravel() for part in result.values()])
    return result.to_dense().numpy() if isinstance(result, torch.Tensor) else result


@pytest.mark.parametrize("name", [name for name, _ in having("include_incomplete") if name in REPRESENTATIONS])
def test_a_representation_keeps_the_last_shorter_window(name):
    events = make([*range(0, 500, 10), 620], x=[0] * 50 + [7])
    modes = [{"time_window": 250}, {"event_count": 25}] if "event_count" in arguments_of(name) else [{}]
    for mode in modes:
        kept = dense(built(name, **mode)(events))
        assert len(kept) == 3 and np.count_nonzero(kept[-1, ..., 7]) == 1
        np.testing.assert_array_equal(dense(built(name, **mode, include_incomplete=False)(events)), kept[:2])
    function = {each.replace("_", ""): each for each in T.functional.__all__}[name.lower()]
    options = modes[0] or {"dt": 250, "tau": 100}
    assert len(getattr(T.functional, function)(events, SENSOR, **options)) == 3


@pytest.mark.parametrize("mode", [{"time_window": 300}, {"event_count": 70}])
def test_frames_count_every_event_on_every_path(mode):
    recordings = [random_events(seed, 100 + 50 * seed, SENSOR) for seed in range(3)]
    to_frame = T.ToFrame(SENSOR, **mode)
    batch, _ = next(iter(Loader(Listed([(events, 0) for events in recordings]).map(to_frame), 3)))
    for frames in batch, to_frame(EventBatch.from_events(recordings)):
        assert frames.flatten(1).sum(1).tolist() == [100, 150, 200]


@pytest.mark.parametrize("name", [name for name, _ in having("include_incomplete") if name not in REPRESENTATIONS])
def test_a_slicer_drops_the_rest_but_not_a_short_recording(name):
    size = {"time_window": 40} if "time_window" in arguments_of(name) else {}
    for length, expected in (100, [40, 40]), (30, [30]):
        slices = Listed([(make(range(length)), 0)]).slice(built(name, **size))
        assert [len(events) for events, _ in slices] == expected


def test_the_times_are_found():
    assert {("Denoise", "filter_time"), ("ToTORE", "max_age"), ("SliceByTime", "overlap")} <= set(times())


@pytest.mark.parametrize(("name", "argument"), times())
def test_seconds_are_refused(name, argument):
    seconds = {"start_tw": [0.3], "end_tw": [0.3], "edges": [0, 0.3]}.get(argument, 0.3)
    named = r"edges\[1\]" if argument == "edges" else argument
    with pytest.raises(ValueError, match=f"microseconds.*{named}=300_000"):
        built(name, **{argument: seconds})


def test_seconds_are_refused_in_a_range_an_overlap_and_a_function():
    for call in (
        lambda: T.RefractoryPeriod((0, 0.3)),
        lambda: T.ToFrame(time_window=1000, overlap=0.3),
        lambda: T.functional.denoise(make([0]), 0.3),
        lambda: T.functional.slice_events_by_time(make([0]), 0.3),
    ):
        with pytest.raises(ValueError, match="300_000"):
            call()
    assert T.ToFrame(n_time_bins=4, overlap=0.3).overlap == 0.3  # With bins it is a share.


@pytest.mark.parametrize("name", [name for name, _ in having("end_time") if "n_time_bins" in arguments_of(name)])
def test_a_range_of_fewer_microseconds_than_bins_is_refused(name):
    for start in None, 0, 1:
        with pytest.raises(ValueError, match="end_time=2_000_000"):
            built(name, n_time_bins=10, start_time=start, end_time=2)
    assert built(name, n_time_bins=10, start_time=0, end_time=10)(make([3])).any()


@pytest.mark.parametrize(
    ("name", "argument"), [case for case in having("start_time", "end_time") if case[0] in REPRESENTATIONS]
)
def test_a_fixed_time_is_refused_on_the_recordings_clock(tmp_path, name, argument):
    recording = io.open_recording(io.write_events(tmp_path / "long.npz", make(range(0, 3000, 10))))
    step = built(name, **{argument: 0 if argument == "start_time" else 1000})
    for wrapped in step, T.Compose([T.MergePolarities(), step]):
        with pytest.raises(ValueError, match=f"{argument}=.*from_zero=True"):
            recording.windows(1000).map(wrapped)
    for windows in recording.windows(1000, from_zero=True), recording.windows(1000).map(T.TimeAlignment()):
        first, _, last = (data for data, _ in windows.map(step))
        assert first.any()
        np.testing.assert_array_equal(last, first)


@pytest.mark.parametrize("name", sorted(set(REPRESENTATIONS) - {"ToVoxelGrid"}))
def test_rectified_events_off_the_sensor_are_left_out(name):
    places = np.moveaxis(np.indices((6, 8))[::-1], 0, 2) * 1.5 - 1.5  # Some lie just half a pixel off.
    events = random_events(0, 200, SENSOR)
    rectified = T.Rectify(places)(events)
    true_pixels = np.floor(places[events["y"], events["x"]] + 0.5).astype(int)
    stays = ((true_pixels >= 0) & (true_pixels < SENSOR[:2])).all(axis=1)
    assert 20 < stays.sum() < 150
    step = built(name, **{"n_points": int(stays.sum())} if name == "ToPointCloud" else {})
    expected = dense(step(make(events["t"][stays], *true_pixels[stays].T, events["p"][stays])))
    np.testing.assert_array_equal(dense(step(rectified)), expected)
    for data, _ in Listed([(rectified, 0)] * 2).map(step).__getitems__([0, 1]):
        np.testing.assert_array_equal(dense(data), expected)
    if name in ("ToFrame", "ToImage", "ToStackedHistogram"):
        np.testing.assert_array_equal(step(EventBatch.from_events([rectified] * 2)), [expected] * 2)


def test_a_larger_canvas_has_no_pile_on_the_sensors_border():
    rectified = T.Rectify([[[0, 0], [1, 0], [5, 0]]])(make([0, 1, 2], x=[0, 1, 2]))
    assert T.ToImage((8, 1, 1))(rectified).ravel().tolist() == [1, 1, 0, 0, 0, 0, 0, 0]


def test_the_lengths_of_tokens_leave_out_events_off_the_sensor():
    rectified = T.Rectify([[[0, 0], [1, 0], [5, 0]]])(make([0, 1, 2, 3], x=[0, 2, 1, 1]))
    loader = Loader(Listed([(rectified, 0)]), 1, with_lengths=True, batch_transform=T.ToTokens((3, 1, 1)))
    x, _, lengths = next(iter(loader))
    assert (x["tokens"].tolist(), lengths.tolist()) == ([[0, 1]], [2])


@pytest.mark.parametrize(
    ("value", "own", "dtype"),
    [
        (300, "int16", "uint8"),
        (-1, "int16", "uint8"),
        (2**31, "int64", "int32"),
        (2**63, "uint64", "int64"),
        (70_000, "int32", "float16"),
        (1e39, "float64", "float32"),
        (300.0, "float32", "int8"),
        (np.nan, "float32", "int64"),
    ],
)
def test_no_value_wraps_around(value, own, dtype):
    array = np.array([[1, value]], own)
    for step in T.NumpyAsType(dtype), T.ToTensor(getattr(torch, dtype)):
        pipe = Listed([(array, 0)] * 2).map(step)
        for read in step, lambda data: step(torch.from_numpy(data)), lambda _: pipe.__getitems__([0, 1]):  # noqa: B023
            with pytest.raises(EventError, match=f"do not fit {dtype}"):
                read(array)
        assert step(array[:, :1]).tolist() == [[1]]


def test_counts_do_not_wrap_around_after_frames():
    frames = Listed([(make(range(70_000)), 0)] * 2).map(T.ToImage(SENSOR, dtype=np.int32))
    for step in T.ToTensor(torch.uint8), T.ToTensor(torch.float16), T.NumpyAsType(np.int16):
        with pytest.raises(EventError, match="70000.*clip="):
            next(iter(Loader(frames.map(step), 2)))
    with pytest.raises(EventError, match="70,000.*clip="):
        devices.frame_scatters(
            np.zeros(70_000, np.uint32),
            np.array([[0, 70_000]]),
            np.array([0, 1]),
            1,
            (np.dtype(np.int32), None),
            np.array([0]),
            torch.float16,
        )


def test_a_float_keeps_what_is_not_finite():
    values = np.array([np.nan, -np.inf, 2.0])
    for step in T.NumpyAsType(np.float16), T.ToTensor(torch.float16):
        np.testing.assert_array_equal(step(values), values)


@pytest.mark.parametrize("label", [-1, np.int64(-1), np.array([0, -3]), 3])
def test_a_label_outside_the_classes_is_refused(label):
    pipe = Listed([(make([0]), label)] * 2).map(T.ToOneHotEncoding(3))
    for read in lambda: pipe[0], lambda: pipe.__getitems__([0, 1]):
        with pytest.raises(ValueError, match="from 0 to below 3"):
            read()


def test_a_sample_too_short_for_a_rate_is_refused():
    step = T.DropPixel(hot_pixel_frequency=100)
    with pytest.raises(EventError, match=r"9,999 µs.*hot_pixels\(\)"):
        step(make([0, 9_999], x=[0, 1]))
    assert step(make([0, 5, 10_000], x=[0, 0, 1]))["x"].tolist() == [1]


@pytest.mark.parametrize(
    ("pixels", "kept"), [([], [0, 1]), (np.empty((0, 2), np.int64), [0, 1]), (np.array([[1, 0], [5, 5]], "u2"), [0])]
)
def test_pixels_may_be_an_array_or_empty(pixels, kept):
    step = T.DropPixel(pixels)
    assert step(make([0, 1], x=[0, 1]))["x"].tolist() == kept
    assert np.flatnonzero(step(np.ones((1, 1, 1, 2)))).tolist() == kept


def test_both_polarities_of_a_lines_pixel_are_dropped_from_frames():
    line = Listed([(make(range(80), x=np.arange(80) // 2, y=None, p=np.arange(80) % 2), 0)])
    line.sensor_size = (40, 1, 2)
    frames = line.map(T.ToFrame(n_time_bins=1))
    for step in T.DropPixel([(3, 0)]), T.RandomDropPixel(0.5):
        off, on = frames.map(step)[0][0][0]
        assert off.tolist() == on.tolist() and 0 < on.sum() < 40
