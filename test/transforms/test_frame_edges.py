"""`ToFrame(edges=...)`, and what `ToFrame` says about two common mistakes."""

import pickle

import numpy as np
import pytest
import torch

from fixtures.events import make, random_events
from tonicdp import EventBatch, Loader
from tonicdp.datasets import SyntheticNMNIST
from tonicdp.errors import EventError
from tonicdp.transforms import Compose, CropTime, ToFrame

SENSOR = (5, 4, 2)


def counted(events, edges, sensor=SENSOR):
    frames = np.zeros((len(edges) - 1, *sensor[::-1]), np.int16)
    for frame, start, end in zip(frames, edges, edges[1:], strict=False):
        inside = events[(start <= events["t"]) & (events["t"] < end)]
        np.add.at(frame, (inside["p"], inside["y"], inside["x"]), 1)
    return frames


@pytest.mark.parametrize(
    "edges",
    [[0, 1], [-50, 10, 10.2, 10.7, 11, 333.5, 700], [2_000, 3_000], range(0, 15_000, 3), np.array([5, 80, 999], "u2")],
    ids=["one", "fractions", "after the events", "many", "array"],
)
def test_each_frame_counts_from_its_edge_to_before_the_next(edges):
    recordings = [random_events(seed, n, SENSOR, 1_000) for seed, n in enumerate([900, 0, 1, 70])]
    expected = np.stack([counted(events, list(edges)) for events in recordings])
    to_frame = pickle.loads(pickle.dumps(ToFrame(SENSOR, edges=edges)))
    np.testing.assert_array_equal([to_frame(events) for events in recordings], expected)
    np.testing.assert_array_equal(to_frame(EventBatch.from_events(recordings)), expected)
    after_dropping = Compose([CropTime(7, 500), to_frame])(recordings[0])
    np.testing.assert_array_equal(after_dropping, to_frame(CropTime(7, 500)(recordings[0])))


def test_edges_are_exact_on_a_late_clock_and_work_for_audio():
    late = 2**60
    events = make(late + np.array([0, 1, 1, 2, 3]), [0, 1, 1, 0, 1], None)
    edges = [late + 1, late + 2, late + 3]
    assert ToFrame((2, 1, 1), edges=edges, flatten=True)(events).tolist() == [[0, 2], [1, 0]]
    assert ToFrame(None, edges=edges, clip=1)(events).tolist() == [[[0, 1]], [[1, 0]]]


def test_a_loader_compiles_the_edges_and_a_cache_tells_them_apart(tmp_path):
    digits = SyntheticNMNIST(tmp_path, n_samples=3)
    for edges in [0, 1_000, 90_000], [0, 50_000, 90_000]:
        expected = np.stack([counted(events, edges, digits.sensor_size) for events, _ in digits])
        frames = digits.map(ToFrame(edges=torch.tensor(edges)))
        for pipe in frames, frames.cache(tmp_path / "cache"):
            [(batch, _)] = Loader(pipe, 3)
            np.testing.assert_array_equal(batch, expected)
        lines = str(Loader(frames, 3).explain()).splitlines()
        assert "compiled" in next(line for line in lines if "ToFrame" in line)


def test_editing_the_list_afterwards_changes_nothing():
    edges = [0, 10]
    to_frame = ToFrame(SENSOR, edges=edges)
    edges.append(20)
    assert to_frame == ToFrame(SENSOR, edges=(0, 10))


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ([], "at least two"),
        ([5], "at least two"),
        (10, "n_time_bins"),
        ("012", "at least two"),
        ([[0, 1], [1, 2]], r"edges\[0\] must be a finite number"),
        ([0, np.inf], r"edges\[1\] must be a finite number"),
        ([0, 20, 10], r"edges\[1\] is 20 and edges\[2\] is 10"),
        ([0, 10, 10], "must increase"),
        (np.arange(250) * 0.004, r"looks like seconds.*edges\[1\]=4_000"),
    ],
)
def test_bad_edges_are_refused(edges, message):
    with pytest.raises(ValueError, match=message):
        ToFrame(SENSOR, edges=edges)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, 10) for name in ("time_window", "event_count", "n_time_bins", "n_event_bins", "overlap", "end_time")),
        ("start_time", 0),
        ("include_incomplete", False),
        ("legacy", True),
        ("remainder", "last"),
    ],
)
def test_an_argument_that_edges_would_override_is_refused(name, value):
    with pytest.raises(ValueError, match=f"leave out {name}"):
        ToFrame(SENSOR, edges=[0, 10], **{name: value})


@pytest.mark.parametrize(("window", "count"), [(4_000, 250), (1_000 / 3, 10)])
def test_a_window_and_a_number_of_bins_are_told_the_call_that_gives_both(window, count):
    with pytest.raises(ValueError, match="exactly one") as refusal:
        ToFrame(time_window=window, n_time_bins=count)
    advice = str(refusal.value).partition("use ")[2].removesuffix(".")
    to_frame = eval(advice.replace("(", "(SENSOR, "))
    assert to_frame.time_window == window and len(to_frame(random_events(0, 20, SENSOR, 900))) == count


def test_a_frames_shape_as_the_sensor_size_is_told_the_right_order():
    with pytest.raises(EventError, match=r"order is \(width, height, polarities\). Pass \(40, 30, 2\)"):
        ToFrame((2, 30, 40), n_time_bins=3)(random_events(0, 200, (40, 30, 2), 1_000))
