"""The recipes that cut time: clips of gestures, BRF's frames of SHD, and a frame for each step of a reach."""

import functools

import numpy as np
import pytest

from fixtures import datasets as copies
from fixtures import formats, more_datasets
from fixtures.archives import tar_bytes, write
from fixtures.events import random_events
from fixtures.recipes import code_of
from tonicdp import Loader, datasets
from tonicdp import transforms as T
from tonicdp.errors import EventError


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "SHD", "DVSGesture":
        monkeypatch.setattr(datasets, name, functools.partial(getattr(datasets, name), download=False, verify=False))

    def run(code):
        scope = {}
        exec(code, scope)
        return scope

    return run


def gesture_frames(events, start):
    frames = np.zeros((30, 2, 128, 128), np.int16)
    kept = events[(start <= events["t"]) & (events["t"] < start + 900_000)]
    np.add.at(frames, ((kept["t"] - start) // 30_000, kept["p"], kept["y"], kept["x"]), 1)
    return frames


def test_gesture_clips_have_one_shape_in_training_and_testing(run, tmp_path):
    long = random_events(0, 500, (128, 128, 2), 6_000_000)
    long["t"][[0, -1]] = 0, 6_000_000
    short = random_events(1, 50, (128, 128, 2), 400_000)
    for folder in "ibmGestureTrain", "ibmGestureTest":
        tables = [formats.npy(formats.table(events, "xypt") / [1, 1, 1, 1000]) for events in (long, short)]
        members = {f"{folder}/user01_lab/{label}.npy": table for label, table in enumerate(tables)}
        write(tmp_path / f"data/DVSGesture/{folder}.tar.gz", tar_bytes(members))
    scope = run(code_of("DVS Gesture in clips"))

    [(frames, labels)] = scope["loader"]
    assert frames.shape == (2, 30, 2, 128, 128)
    cropped, whole = frames[labels.argsort()].numpy()
    np.testing.assert_array_equal(whole, gesture_frames(short, short["t"][0]))
    assert 40 < cropped.sum() < 110  # 900 ms of 6 s hold about 75 of the 500 events.

    starts = [*range(0, 4_800_001, 600_000), 5_100_000]
    expected = [[gesture_frames(long, start) for start in starts], [whole] * 10]
    for label, ((clips, labels), frames) in enumerate(zip(scope["test_loader"], expected, strict=True)):
        assert labels.tolist() == [label] * 10
        assert np.array_equal(clips.numpy(), frames)


def brf_frames(run, tmp_path, channels, seconds, step):
    trains = [(np.array(channels, "u2"), np.array(seconds, "f2"))]
    write(tmp_path / "data/SHD/shd_train.h5", copies.heidelberg_file(trains, [0]))
    [(frames, _)] = run(code_of("BRF").replace("0.004", str(step)))["loader"]
    assert frames.shape == (1, int(1 / step), 700)
    return frames[0].numpy()


def test_brf_puts_spikes_where_the_authors_function_does(run, tmp_path):
    seconds = [0, 0.001, 0.004, 0.0041, 0.5, 0.7, 0.704, 0.996, 0.998]
    frames = brf_frames(run, tmp_path, [1, 2, 3, 4, 0, 699, 10, 11, 12], seconds, 0.004)
    assert np.argwhere(frames).tolist() == [[0, 699], [1, 697], [1, 698], [2, 696], [175, 1], [176, 690], [249, 689]]


@pytest.mark.parametrize("step", [0.004, 0.001])
def test_brf_follows_the_rule_for_every_time_that_a_file_can_hold(run, tmp_path, step):
    seconds = np.arange(2**14, dtype="u2").view("f2")
    seconds = seconds[(seconds == 0) | (seconds > 0.5e-6)]  # Those between are read as 0 µs.
    channels = np.arange(len(seconds)) % 700
    edges = (np.arange(int(1 / step)) * step).astype("f2")
    numbers = np.searchsorted(edges, seconds)
    is_kept = (numbers < len(edges)) & (channels > 0)
    expected = np.zeros((len(edges), 700))
    expected[numbers[is_kept], 700 - channels[is_kept]] = 1
    np.testing.assert_array_equal(brf_frames(run, tmp_path, channels, seconds, step), expected)


def test_a_reach_has_a_frame_for_each_row_of_its_target(tmp_path):
    copy = more_datasets.primate()
    for name, data in copy.files.items():
        write(tmp_path / "PrimateReaching" / name, data)
    reaches = datasets.PrimateReaching(tmp_path, download=False, verify=False)
    for last, before in (np.inf, []), (4_000, [T.CropTime(max=4_000, kinds={1: None})]):
        pipe = reaches.map(T.Compose([*before, reaches.to_frames()]))
        [(batch, targets)] = Loader(pipe, 16, step_targets=True, target_pad_value=0)
        assert batch.shape[:2] == targets.shape[:2]
        for k, (events, velocity) in enumerate(copy.samples):
            expected = np.zeros((reaches.metadata["steps"][k], 96))
            kept = events[events["t"] <= last]
            expected[kept["t"] // 4_000, kept["x"]] = 1
            np.testing.assert_array_equal(pipe[k][0], expected)
            np.testing.assert_array_equal(batch[k, : len(velocity)], expected)
    assert len(reaches.map(reaches.to_frames()).split([0.5, 0.5])[0]) == 2
    with pytest.raises(EventError, match="needs whole samples"):
        reaches.to_frames()(reaches[0][0])
