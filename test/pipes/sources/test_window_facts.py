"""What windows, clips and segments know of themselves, and the ground truth that they refuse."""

import functools
import inspect

import h5py
import numpy as np
import pytest
import torch

from fixtures import formats
from fixtures import long_datasets as copies
from fixtures.archives import write
from fixtures.events import assert_same, random_events
from fixtures.functions import Listed
from fixtures.more_datasets import MORE_COPIES
from tonicdp import Loader, datasets
from tonicdp import transforms as T
from tonicdp.datasets import (
    BOX_DTYPE,
    DSEC,
    MVSEC,
    ArrayTruth,
    BoxTruth,
    Recordings,
    Segments,
    Take,
    Truth,
    WindowedDataset,
    Windows,
    boxes_by_sequence,
)
from tonicdp.errors import CorruptFileError, EventError
from tonicdp.io import open_recording
from tonicdp.pipes.pipe import facts_of, groups_of

SENSOR = (32, 24, 2)
START = 7_000_000
LOCAL = {"download": False, "verify": False}
COPIES = copies.LONG_COPIES | MORE_COPIES
WITH_GROUND_TRUTH = [
    name
    for name in datasets.__all__
    if isinstance(kind := getattr(datasets, name), type) and issubclass(kind, WindowedDataset) and kind.known_targets
]


def recorded(folder, name="a", size=SENSOR):
    """100 ms, from exactly `START`."""
    events = random_events(0, 500, SENSOR, 100_000, START)
    events["t"][[0, -1]] = START, START + 99_999
    return open_recording(write(folder / f"{name}.dat", formats.dat(events, size=size[:2])))


def boxes_at(times):
    boxes = np.zeros(len(times), BOX_DTYPE)
    boxes["t"] = times
    boxes[["x", "y", "w", "h"]] = 2, 3, 4, 5
    return boxes


def placed(key, root):
    """A function that opens a dataset's synthetic copy, with any other arguments."""
    kind = getattr(datasets, key.split()[0])
    copy = COPIES[key]()
    for name, data in copy.extracted.items():
        write(root / kind.folder / name, data)
    return functools.partial(kind, root, **(copy.arguments | LOCAL))


def names_of(pipe):
    groups = groups_of(pipe)
    return [groups.name_of(number) for number in groups.numbers.tolist()]


def test_the_size_is_known_only_if_the_recordings_agree(tmp_path):
    takes = [Take(name, recorded(tmp_path, name)) for name in "ab"]
    table = {"file": ["a", "b"], "start": [0, 0], "end": [0.05, 0.05], "label": ["x", "y"]}
    for pipe in Windows(takes), Windows(takes).clips(2), Segments(tmp_path, table), Recordings(tmp_path).windows(9_000):
        assert pipe.sensor_size == SENSOR
    other = recorded(tmp_path, "c", (64, 48, 2))
    stereo = Take("s", {"left": takes[0].cameras, "right": other})
    for pipe in Windows([*takes, Take("c", other)]), Windows([stereo]):
        assert pipe.sensor_size is None
    with pytest.raises(CorruptFileError, match=r"c\.dat states the sensor size.*sensor_size="):
        Segments(tmp_path, table | {"file": ["a", "c"]})


def test_a_dataset_knows_the_kinds_of_just_the_targets_that_were_chosen(tmp_path):
    mvsec = placed("MVSEC", tmp_path)
    kinds = facts_of(mvsec(targets=["flow", "pose"])).target_kinds
    assert {name for name, kind in kinds.items() if kind} == {"flow", "pose"}
    kinds = facts_of(placed("DSEC", tmp_path)(targets="flow")).target_kinds
    assert {name for name, kind in kinds.items() if kind} == {"flow", "flow_valid"}


def test_every_pipe_over_a_file_names_its_group_alike(tmp_path, monkeypatch):
    windows = recorded(tmp_path).windows(30_000)
    monkeypatch.chdir(tmp_path)
    table = {"file": ["a", "a"], "start": [0, 0.05], "end": [0.05, 0.1], "label": ["x", "y"]}
    pipes = [windows.clips(2), open_recording("a.dat").map(T.Denoise(99)).windows(event_count=99)]
    pipes += [Segments(".", table), Segments(".", table).windows(9_000), Recordings(".")]
    assert len({name for pipe in (windows, *pipes) for name in names_of(pipe)}) == 1
    spans = groups_of(Segments(".", table).windows(50_000)).spans
    assert (spans - START).tolist() == [[0, 50_000], [50_000, 100_000]]
    assert groups_of(Segments(".", table)).spans.tolist() == [[0, 50_000], [50_000, 100_000]]


def test_takes_that_share_a_file_are_one_group(tmp_path):
    a, b, c = (recorded(tmp_path, name) for name in "abc")
    takes = [Take("pair", {"left": b, "right": a}), Take("alone", c), Take("left again", b)]
    assert groups_of(Windows(takes, 100_000)).numbers.tolist() == [0, 1, 0]
    table = {"file": list("bab"), "start": [0] * 3, "end": [0.05] * 3, "label": list("xyz")}
    assert names_of(Segments(tmp_path, table)) == [names_of(each.windows(100_000))[0] for each in (b, a, b)]


def test_a_span_covers_all_the_events_that_a_sample_holds(tmp_path):
    windows = Windows([Take("a", recorded(tmp_path))], 20_000, 10_000, history=2, _include_end=True)
    assert (groups_of(windows).spans[[0, 3]] - START).tolist() == [[-40_000, 20_001], [-10_000, 50_001]]
    clips = recorded(tmp_path).windows(30_000).clips(3)
    assert (groups_of(clips).spans - START).tolist() == [[0, 90_000], [90_000, 120_000]]
    counted = recorded(tmp_path).windows(event_count=70)
    assert groups_of(counted).spans.tolist() == [[events["t"][0], events["t"][-1] + 1] for events, _ in counted]


def test_clips_of_a_users_windows_are_grouped_by_sequence():
    pipe = Listed([(np.zeros(1), index) for index in range(8)])
    pipe.metadata = {"sequence": np.repeat(["a", "b"], 4)}
    first, second, third, fourth = names_of(pipe.clips(3, 1))
    assert first == second != third == fourth


def test_windows_say_whether_they_keep_the_clock(tmp_path):
    recording = recorded(tmp_path)
    table = {"file": ["a"], "start": [0], "end": [0.05], "label": ["x"]}
    for from_zero in False, True:
        windows = recording.windows(30_000, from_zero=from_zero)
        segments = Segments(tmp_path, table, from_zero=from_zero)
        for pipe in windows, windows.clips(2), segments, segments.windows(9_000):
            assert facts_of(pipe).windows.keeps_clock is not from_zero
    assert facts_of(Recordings(tmp_path)).windows is None


class Gaze(Truth):
    times = START + np.array([50_000, 100_000])
    target_kinds = {"gaze": "points"}

    def read(self, position):
        return {"gaze": np.array([[3.0, 4.0]]), "blinks": position}


def test_a_flip_of_a_clip_moves_what_its_truths_declare_and_leaves_what_was_added(tmp_path):
    truths = {
        "flow": ArrayTruth("flow", Gaze.times, np.ones((2, 2, 24, 32)), starts=Gaze.times - 50_000),
        "eye": Gaze(),
        "grip": ArrayTruth("grip", Gaze.times, [[1, 2], [3, 4]], kind=None),
        "speed": ArrayTruth("speed", Gaze.times, [1.5, 2.5]),
    }
    clips = Windows([Take("a", recorded(tmp_path), truths, labels=[5, 6])]).clips(2)
    before = clips[0][1]
    _, after = clips.map(T.RandomFlipLR(p=1))[0]
    assert after.pop("gaze").tolist() == [[[28, 4]]] * 2
    assert after.pop("to_sensor").tolist() == [[[-1, 0, 32], [0, 1, 0]]] * 2
    assert after.pop("flow")[:, :, 0, 0].tolist() == [[-1, 1]] * 2
    np.testing.assert_equal(after, {name: before[name] for name in before.keys() - {"gaze", "flow"}})
    for labels in [5, 6], np.eye(2):
        labelled = recorded(tmp_path).windows(50_000, targets=labels).clips(2)
        np.testing.assert_equal(labelled.map(T.RandomFlipLR(p=1))[0][1]["target"], labels)


def test_side_streams_are_declared(samples):
    recording = open_recording(samples / "aedat4/davis346_sample.aedat4")
    windows = recording.windows(50_000, with_streams=["imu"])
    assert "labelled" not in windows[0][1]
    with pytest.raises(EventError, match="imu"):
        windows.map(T.RandomFlipLR(p=1))[0]
    assert_same(windows.map(T.CenterCrop(size=100))[0][1]["imu"], windows[0][1]["imu"])


@pytest.mark.parametrize("stride_us", [None, 20_000])
@pytest.mark.parametrize("times", [[1_000, 60_000], [10**15, 10**15 + 50_000], [1_000, 10**15]])
def test_every_kind_of_truth_is_refused_on_another_clock(tmp_path, times, stride_us):
    own = Gaze()
    own.times = np.array(times)
    recording = recorded(tmp_path)
    spans = ArrayTruth("it", times, [1, 2], starts=np.subtract(times, 500))
    for truth in BoxTruth(boxes_at(times)), ArrayTruth("it", times, [1, 2]), spans, own:
        for truths in {"it": truth}, {"good": Gaze(), "it": truth}:
            with pytest.raises(EventError, match=r"'it' runs from .* wholly outside .*a\.dat"):
                Windows([Take("a", recording, truths)], stride_us=stride_us)


@pytest.mark.parametrize("key", [key for key in COPIES if key.split()[0] in WITH_GROUND_TRUTH])
def test_every_dataset_says_what_is_labelled_and_refuses_events_on_another_clock(tmp_path, monkeypatch, key):
    assert {key.split()[0] for key in COPIES} >= set(WITH_GROUND_TRUTH)
    dataset = placed(key, tmp_path)
    windows = dataset()
    assert (
        [target["labelled"] for _, target in windows] == windows.metadata["labelled"].tolist() == [True] * len(windows)
    )

    open_take = dataset.func.take

    def an_hour_later(self, sequence, files):
        take = open_take(self, sequence, files)
        for recording in take.recordings:
            recording.time_range = tuple(time + 3_600_000_000 for time in recording.time_range)
        return take

    monkeypatch.setattr(dataset.func, "take", an_hour_later)
    variants = [{}, {"stride_us": 50_000}]
    if "align" in inspect.signature(dataset.func).parameters:
        variants += [{"align": "targets"}, {"align": "rvt"}]
    for variant in variants:
        with pytest.raises(EventError, match="wholly outside"):
            dataset(**variant)


def test_boxes_that_a_filter_drops_still_show_the_clock(tmp_path):
    gen1 = placed("Gen1", tmp_path)
    boxes = boxes_at([400_000, 900_000])  # The events end at 0.7 s.
    boxes["class_id"] = 0, 1
    np.save(tmp_path / "Gen1/train/a_td_0_60_bbox.npy", boxes)
    assert set(gen1(classes=[1]).metadata["sequence"]) == {"b_td_60_120"}


def test_ebssas_points_are_refused_outside_their_recording(tmp_path):
    ebssa = placed("EBSSA", tmp_path)
    with h5py.File(tmp_path / "EBSSA/labelled_ebssa.h5", "a") as file:
        name = next(name for name in file if f"{name}/Obj/ts" in file)
        file[f"{name}/Obj/ts"][...] += 10**9
    with pytest.raises(CorruptFileError, match="wholly outside its events"):
        list(ebssa())


def test_a_window_never_gets_the_truth_of_another_time(tmp_path):
    recording = recorded(tmp_path)
    early = ArrayTruth("early", START + np.array([1_000, 2_000, 3_000]), [1, 2, 3])
    with pytest.raises(EventError, match="No window .* ends near a time of the target 'early'"):
        Windows([Take("a", recording, {"eye": Gaze(), "early": early})])
    with pytest.raises(EventError, match="has no 'early' near its end"):
        Windows([Take("a", recording, {"early": early}, edges=START + np.array([[0, 2_000], [0, 50_000]]))])


@pytest.mark.parametrize("where", [{"window_us": 20_000}, {"window_us": 150_000}, {"stride_us": 20_000}])
def test_flow_is_refused_for_windows_that_are_not_its_intervals(tmp_path, where):
    for key in "DSEC", "MVSEC":
        with pytest.raises(EventError, match="'flow' of another interval.*Leave out window_us and stride_us"):
            placed(key, tmp_path)(targets="flow", **where)
    turn = ArrayTruth("turn", Gaze.times, [1, 2], starts=Gaze.times - 50_000)
    with pytest.raises(EventError, match="holds_throughout=True"):
        Windows([Take("a", recorded(tmp_path), {"turn": turn})], **where)


def test_flow_goes_with_windows_that_miss_its_intervals_by_a_jitter(tmp_path):
    times = START + np.array([30_000, 60_000, 90_000])
    flow = ArrayTruth("flow", times, [1, 2, 3], starts=times - 30_000)
    depth = ArrayTruth("depth", times + np.array([7, -9, -2]), [4, 5, 6])
    windows = Windows([Take("a", recorded(tmp_path), {"depth": depth, "flow": flow})])
    assert [(target["flow"], target["depth"]) for _, target in windows] == [(1, 4), (2, 5), (3, 6)]


def test_only_labelled_windows_go_to_the_evaluator(tmp_path):
    truth = BoxTruth(boxes_at(START + np.array([15_000, 60_000])))
    windows = Windows([Take("a", recorded(tmp_path), {"boxes": truth})], stride_us=20_000)
    [(_, target)] = Loader(windows, 5)
    assert target["labelled"].tolist() == [True, False, True, False, False]
    detections = {name: torch.ones(5, 1) for name in (*"xywh", "class_id")}
    assert (boxes_by_sequence(target, detections)["a"]["t"] - START).tolist() == [20_000, 60_000]


def test_dsec_rectifies_its_events_when_a_target_is_rectified(tmp_path):
    dsec = placed("DSEC", tmp_path)
    placed("DSEC semantic", tmp_path)
    times = "".join(f"{copies.DSEC_OFFSET + 50_000 * k}\n" for k in range(8))
    write(tmp_path / "DSEC/thun_00_a/image_timestamps.txt", times.encode())
    semantic = {"targets": "semantic", "sequences": "zurich_city_00_a"}
    for choice in {"targets": "flow"}, {"targets": "disparity"}, {"targets": "flow_times"}, semantic:
        raw = dsec(**choice, rectify=False)[0][0]
        assert dsec(**choice)[0][0].tolist() == [
            (x + 1, y - 2, t, p) for x, y, t, p in raw.tolist() if x < 639 and y > 1
        ]
    for targets in (), ["flow", "rectify_map"]:
        assert_same(dsec(targets=targets)[0][0], dsec(targets=targets, rectify=False)[0][0])
    for rectified in sorted(set(DSEC.known_targets) - {"boxes", "rectify_map", "image_distorted", "image_rectified"}):
        with pytest.raises(ValueError, match="no events fit both.*rectify=False"):
            dsec(targets=["boxes", rectified])


def test_a_window_or_stride_in_seconds_is_refused(tmp_path):
    recording = recorded(tmp_path)
    makers = [recording.windows, Recordings(tmp_path).windows, functools.partial(Windows, [Take("a", recording)])]
    makers.append(functools.partial(MVSEC, tmp_path, **LOCAL))
    for make in makers:
        for where in {"window_us": 0.05}, {"window_us": 50_000, "stride_us": 1.5}:
            with pytest.raises(ValueError, match="Times are in microseconds"):
                make(**where)


def test_history_is_refused_for_windows_by_count(tmp_path):
    with pytest.raises(ValueError, match="history reaches back in time"):
        placed("Gen1", tmp_path)(align="targets", event_count=20, history=1)
