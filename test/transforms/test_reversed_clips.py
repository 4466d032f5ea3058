"""Clips played backwards. A dot moves one pixel in every 100 µs, and a box marks where it is."""

import pickle

import numpy as np
import pytest

from fixtures.events import make
from fixtures.rvt import counts, write_sequence
from tonicdp import Loader, datasets, io
from tonicdp import transforms as T
from tonicdp.errors import EventError

SENSOR = (64, 4, 2)
TIMES = np.arange(0, 6_000, 25)
REVERSE = T.RandomTimeReversal(1)


@pytest.fixture
def windows(tmp_path):
    events = make(TIMES, TIMES // 100, 1, np.arange(len(TIMES)) % 3 == 0)
    io.write_events(tmp_path / "dot.h5", events, sensor_size=SENSOR)

    def cut(box_times, ends_us=None, from_zero=False):
        """On a grid a window has all the boxes within it. With `ends_us` it has those at its end."""
        boxes = np.array([(t, t / 100, 0, 1, 2, 0, 1, 0) for t in box_times], datasets.BOX_DTYPE)
        edges = np.array([(end - 1_000, end) for end in ends_us or range(1_000, 7_000, 1_000)])
        recording = io.open_recording(tmp_path / "dot.h5")
        take = datasets.Take("dot", recording, {"boxes": datasets.BoxTruth(boxes)}, edges=edges)
        return datasets.Windows([take], stride_us=None if ends_us else 1_000, from_zero=from_zero)

    return cut


def placed(target):
    return target["boxes"][["step", "x"]].tolist()


@pytest.mark.parametrize("from_zero", [False, True])
def test_a_box_is_where_its_reversed_step_ends(windows, from_zero):
    clips = windows([1_000, 2_000, 4_000], from_zero=from_zero).clips(4)
    steps, target = clips.map(REVERSE)[0]
    assert placed(target) == [(1, 20), (2, 10)]
    assert target["labelled"].tolist() == [False, True, True, False]
    for box in target["boxes"]:
        last_event = steps[box["step"]][-1]
        assert (box["t"], box["x"]) == (last_event["t"], last_event["x"])
    assert placed(clips[0][1]) == [(0, 10), (1, 20), (3, 40)]


@pytest.mark.parametrize("from_zero", [False, True])
def test_a_box_of_the_first_window_alone_is_on_the_right_clock(windows, from_zero):
    steps, target = windows([1_000], from_zero=from_zero).clips(3).map(REVERSE)[0]
    assert target["boxes"][["step", "t"]].tolist() == [(1, steps[1]["t"][-1])]


def test_padding_stays_last_and_unlabelled(windows):
    ends = [1_000, 2_000, 3_000]
    steps, target = windows(ends, ends_us=ends).clips(5).map(REVERSE)[0]
    assert placed(target) == [(0, 20), (1, 10)]
    assert target["labelled"].tolist() == [True, True, False, False, False]
    assert target["padded"].tolist() == [False, False, False, True, True]
    assert [len(step) for step in steps] == [40, 40, 40, 0, 0]


@pytest.mark.parametrize("seed", range(5))
def test_each_reversed_step_has_the_boxes_from_its_start_to_before_its_end(windows, seed):
    times = np.unique(np.random.default_rng(seed).integers(1, 11, 6)) * 500
    _, target = windows(times).clips(5).map(REVERSE)[0]
    expected = [(4 - t // 1_000, t / 100) for t in times[::-1] if t < 5_000]
    assert placed(target) == expected
    assert np.flatnonzero(target["labelled"]).tolist() == sorted({step for step, _ in expected})


def test_windows_that_overlap_or_nearly_meet_hand_on_their_boxes(windows):
    ends = [1_000, 1_500, 2_000, 2_500]
    assert placed(windows(ends, ends_us=ends).clips(4).map(REVERSE)[0][1]) == [(0, 15), (1, 10)]
    ends = [1_000, 2_050, 3_000]
    assert placed(windows(ends, ends_us=ends).clips(3).map(REVERSE)[0][1]) == [(0, 20.5), (1, 10)]
    ends = [1_000, 3_500, 6_000]  # In the proportions of RVT's windows of Gen1.
    assert placed(windows(ends, ends_us=ends).clips(3).map(REVERSE)[0][1]) == [(0, 35), (1, 10)]


def test_a_step_that_a_crop_has_emptied_hands_on_its_label(windows):
    clips = windows([1_000, 3_000]).clips(4).map(T.CenterCrop(size=(20, 4)))
    _, target = clips.map(REVERSE)[0]
    assert placed(target) == [(0, 8)]
    assert target["labelled"].tolist() == [True, False, True, False]


@pytest.mark.parametrize("from_zero", [False, True])
@pytest.mark.parametrize(
    ("representation", "layout"),
    [
        (T.ToStackedHistogram(n_time_bins=2), "histogram"),
        (T.ToStackedHistogram(n_time_bins=2, style="rvt"), "histogram"),
        (T.ToStackedHistogram(n_time_bins=2, style="rvt", pixel_step=2), "histogram"),
        (T.ToVoxelGrid(n_time_bins=3, squeeze=True), "voxels"),
        (T.ToImage(), None),
    ],
)
def test_arrays_are_reversed_as_their_events_are(windows, representation, layout, from_zero):
    ends = [1_000, 2_000, 3_000]
    clips = windows(ends, ends_us=ends, from_zero=from_zero).clips(4)
    arrays, target = clips.map(representation).map(T.RandomTimeReversal(1, layout=layout))[0]
    expected_arrays, expected = clips.map(REVERSE).map(representation)[0]
    np.testing.assert_allclose(arrays, expected_arrays, atol=1e-9)
    assert placed(target) == placed(expected) and len(placed(target)) == 2
    assert target["boxes"]["t"].tolist() == [1_000, 1_000 if from_zero else 2_000]
    others = target.keys() - {"boxes"}
    np.testing.assert_equal({key: target[key] for key in others}, {key: expected[key] for key in others})


def test_a_clip_that_is_not_drawn_stays_as_it_is(windows):
    clips = windows([1_000, 4_000]).clips(4).map(T.ToImage())
    np.testing.assert_equal(clips.map(T.RandomTimeReversal(0))[0], clips[0])


@pytest.mark.parametrize("workers", [0, 2])
def test_a_loader_gives_reversed_boxes_but_not_in_sequence(windows, workers):
    chain = T.Compose([T.ToStackedHistogram(n_time_bins=2), T.RandomTimeReversal(1, layout="histogram")])
    clips = windows([1_000, 2_000, 4_000]).clips(3).map(pickle.loads(pickle.dumps(chain)))
    _, target = next(iter(Loader(clips, 2, num_workers=workers)))
    assert target["boxes"]["valid"][0, :, 0].tolist() == target["labelled"][0].tolist() == [True, True, False]
    assert target["boxes"]["x"][target["boxes"]["valid"]].tolist() == [20, 10, 40]
    with pytest.raises(ValueError, match="leave out sequential"):
        Loader(clips, 2, sequential=True)


@pytest.mark.parametrize("p", [0, 1])
def test_boxes_that_cannot_follow_are_refused_whatever_is_drawn(windows, p):
    ends = [1_000, 5_000]
    with pytest.raises(EventError, match="3,000 µs apart"):
        windows(ends, ends_us=ends).clips(3).map(T.RandomTimeReversal(p))[0]
    with pytest.raises(EventError, match="before any other transform of time"):
        windows(ends).clips(3).map(T.TimeSkew(2)).map(T.RandomTimeReversal(p))[0]


def test_a_histogram_cannot_keep_its_polarities():
    with pytest.raises(ValueError, match="before the histogram"):
        T.RandomTimeReversal(flip_polarities=False, layout="histogram")


def test_stored_histograms_are_reversed_with_their_boxes(tmp_path):
    data = counts((5, 4, 24, 32))
    write_sequence(tmp_path / "train" / "a", data, {0: [(2, 4, 6, 8, 0)], 2: [], 3: [(9, 4, 6, 8, 1)]})
    clips = datasets.RVTFolder(tmp_path, "train").clips(6)
    arrays, target = clips.map(T.RandomFlipUD(p=1)).map(T.RandomTimeReversal(1, layout="histogram"))[0]
    np.testing.assert_array_equal(arrays[:5], data[::-1, ::-1, ::-1])
    assert target["boxes"][["step", "t", "x", "y"]].tolist() == [(0, 50_000, 9, 12), (3, 200_000, 2, 12)]
    assert target["labelled"].tolist() == [True, True, False, True, False, False]
    assert not arrays[5].any()
