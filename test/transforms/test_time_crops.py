"""`RandomTimeCrop`, and `SliceEvenly`, which cuts its counterparts for testing."""

import pickle

import numpy as np
import pytest
import torch

from fixtures.events import make, random_events
from tonicdp import Loader
from tonicdp import transforms as T
from tonicdp.errors import EventError
from tonicdp.pipes import TablePipe

SENSOR = (10, 10, 2)
WINDOW = {"start_us": 0, "end_us": 100}
BOXES = np.array([(99, 1, 1, 2, 2)], [("t", "i8"), *((name, "f4") for name in "xywh")])


class Held(TablePipe):
    sensor_size = SENSOR

    def __init__(self, recordings, targets=None):
        super().__init__(targets or list(range(len(recordings))))
        self.recordings = recordings

    def read_rows(self, rows):
        return [self.recordings[row].copy() for row in rows]


def numbered(times):
    """Events whose x is their position, so that a crop shows where it was taken."""
    return make(times, x=np.arange(len(times)), y=0, p=1)


def labels_at(times):
    return np.array([(t, t + 1, k) for k, t in enumerate(times)], [("t", "u8"), ("end_t", "i8"), ("id", "i8")])


def stretch(events, start, duration):
    kept = events[(start <= events["t"]) & (events["t"] < start + duration)]
    kept["t"] -= start
    return kept


def loaded(pipe, batch_size, **options):
    return [sample for batch in Loader(pipe, batch_size, collate_fn=list, seed=3, **options) for sample in batch]


@pytest.mark.parametrize("first", [0, -50, 2**61 + 1])
def test_every_start_is_equally_likely_and_both_ends_are_drawn(first):
    events = numbered(first + np.arange(10))
    crops = [crop for crop, _ in loaded(Held([events] * 1200).map(T.RandomTimeCrop(4)), 400)]
    starts = [crop["x"].item(0) for crop in crops]
    assert all(crop.tolist() == stretch(events, first + k, 4).tolist() for crop, k in zip(crops, starts, strict=True))
    counts = np.bincount(starts)
    assert len(counts) == 6 and counts.min() > 150 and counts.max() < 250


def test_times_count_from_the_start_and_not_from_the_first_event_kept():
    np.random.seed(0)
    events = numbered([0, 50, 100])
    crops = [T.RandomTimeCrop(60)(events) for _ in range(400)]
    assert {crop["t"].item(-1) for crop in crops} == set(range(10, 51))


@pytest.mark.parametrize("y", [0, None])
def test_a_short_recording_stays_whole_and_an_empty_one_empty(y):
    events = make([700, 720, 799], [1, 2, 3], y)
    assert T.RandomTimeCrop(100)(events)["t"].tolist() == [0, 20, 99]
    assert T.RandomTimeCrop(99.5)(events)["t"].tolist() == [0, 20, 99]
    assert T.RandomTimeCrop(99)(events)["t"].tolist() == [0, 20]
    empty = T.RandomTimeCrop(100)(events[:0])
    assert len(empty) == 0 and empty.dtype == events.dtype


def test_the_crop_goes_by_the_events_that_earlier_steps_kept():
    chain = T.Compose([T.CropTime(40, 49), T.RandomTimeCrop(20)])
    assert chain(numbered(np.arange(100)))[["x", "t"]].tolist() == [(40 + t, t) for t in range(10)]


def test_extra_fields_stay_with_their_events():
    events = np.zeros(50, [(name, "i8") for name in ("x", "y", "t", "p", "id")])
    events["t"] = events["x"] = events["id"] = np.arange(50)
    crop = T.RandomTimeCrop(7)(events)
    assert len(crop) == 7 and crop["id"].tolist() == crop["x"].tolist()


def test_crops_are_compiled_and_do_not_depend_on_batches_or_workers():
    recordings = Held([random_events(seed, 300 * seed, SENSOR, 2_000 * seed + 1) for seed in range(8)])
    frames = recordings.map(T.RandomTimeCrop(3_000)).map(T.ToFrame(time_window=500, start_time=0, end_time=3_000))
    assert frames[0][0].shape == frames[7][0].shape == (6, 2, 10, 10)
    [(whole, _)] = Loader(frames, 8, seed=1)
    in_threes = Loader(pickle.loads(pickle.dumps(frames)), 3, seed=1, num_workers=2)
    assert torch.equal(torch.cat([x for x, _ in in_threes]), whole)
    assert "compiled" in next(line for line in str(in_threes.explain()).splitlines() if "RandomTimeCrop" in line)
    with pytest.raises(ValueError, match="RandomTimeCrop"):
        frames.split([0.5, 0.5])


def test_a_timed_target_is_cut_with_the_events_and_does_not_change_the_draw():
    times = 1_000 + 7 * np.arange(60)
    plain = Held([numbered(times)] * 20)
    timed = plain.map(lambda _: {"marks": labels_at(times)}, input_col=1)
    crop = T.RandomTimeCrop(100)
    for (expected, _), (events, target) in zip(loaded(plain.map(crop), 5), loaded(timed.map(crop), 5), strict=True):
        assert events.tolist() == expected.tolist()
        assert target["marks"].tolist() == [(t, t + 1, x) for x, t in events[["x", "t"]].tolist()]


def test_streams_share_one_stretch_of_their_joint_span():
    np.random.seed(0)
    events = numbered(np.arange(100))
    starts = set()
    for _ in range(40):
        streams = T.RandomTimeCrop(30)({"early": events[:60], "late": events[60:], "none": events[:0]})
        joined = np.concatenate(list(streams.values()))
        starts.add(joined["x"].item(0))
        assert joined.tolist() == stretch(events, joined["x"].item(0), 30).tolist()
    assert min(starts) < 10 and max(starts) > 60


def test_a_sample_that_loses_its_boxes_is_not_labelled():
    sample = numbered(np.arange(100)), {"boxes": BOXES, "labelled": True}
    assert T.RandomTimeCrop(10)(sample)[1]["labelled"] is False
    assert T.RandomTimeCrop(100)(sample)[1]["labelled"] is True


@pytest.mark.parametrize(
    ("target", "kinds", "message"),
    [
        (np.ones((5, 2)), {1: "series"}, "of the kind 'series'"),
        ({"flow": np.ones((2, 10, 10))}, None, "of the kind 'flow'"),
        (WINDOW | {"depth": np.ones((10, 10)), "depth_us": 50}, None, "'depth_us', which is about one time"),
        (WINDOW | {"boxes": BOXES}, None, "'boxes', which is about one time"),
        (labels_at([10**9]), None, "on the events' clock"),
    ],
)
def test_a_target_that_cannot_be_cut_is_refused(target, kinds, message):
    with pytest.raises(EventError, match=message):
        T.RandomTimeCrop(10, kinds=kinds)((numbered(np.arange(100)), target))


@pytest.mark.parametrize("build", [T.RandomTimeCrop, lambda duration: T.SliceEvenly(3, duration)])
def test_a_bad_duration_is_refused(build):
    with pytest.raises(ValueError, match="duration=500_000"):
        build(0.5)
    for duration in 0, -5, None, float("nan"), (100, 200):
        with pytest.raises(ValueError, match="duration"):
            build(duration)


@pytest.mark.parametrize("n", [0, 2.5, None, True])
def test_a_bad_number_of_slices_is_refused(n):
    with pytest.raises(ValueError, match="n must"):
        T.SliceEvenly(n, 100)


@pytest.mark.parametrize(
    ("length", "starts"),
    [(6_000, [*range(0, 4_801, 600), 5_100]), (20_000, range(0, 18_001, 2_000)), (899, [0] * 10)],
)
def test_slices_start_where_attention_snn_starts_them(length, starts):
    events = numbered(77 + np.arange(length + 1))
    slices, _ = T.SliceEvenly(10, 900, reset_time=False).slice(events)
    assert [part["t"].tolist() for part in slices] == [list(range(77 + start, 977 + start)) for start in starts]


def even_slices(events, n, duration):
    if len(events) == 0:
        return [events] * n
    length = int(np.ptp(events["t"]))
    gap = abs(n * duration - length) // n
    stride = duration - gap if n * duration > length else duration + gap
    return [stretch(events, events["t"][0] + max(min(j * stride, length - duration), 0), duration) for j in range(n)]


@pytest.mark.parametrize(("n", "duration"), [(1, 50), (3, 100), (7, 43), (10, 11)])
def test_slices_follow_the_rule_however_they_are_read(n, duration, tmp_path):
    recordings = [random_events(seed, 40 * seed, SENSOR, 37 * seed + 1) for seed in range(12)]
    expected = [part.tolist() for events in recordings for part in even_slices(events, n, duration)]
    for source in Held(recordings), Held(recordings).cache(tmp_path, key="recordings"):
        slices = pickle.loads(pickle.dumps(source.slice(T.SliceEvenly(n, duration))))
        assert slices.metadata["recording"].tolist() == np.arange(12).repeat(n).tolist()
        assert [events.tolist() for events, _ in slices] == expected
        order = np.random.default_rng(0).permutation(len(slices))
        assert [events.tolist() for events, _ in loaded(slices.subset(order), 4)] == [expected[k] for k in order]


def test_slices_of_a_recording_stay_in_one_part():
    slices = Held([numbered(np.arange(100))] * 6).slice(T.SliceEvenly(4, 50))
    first, second = (set(part.metadata["recording"].tolist()) for part in slices.split([0.5, 0.5]))
    assert len(first) == len(second) == 3 and not first & second


def test_slices_cut_streams_and_labels_at_the_same_times():
    events = numbered(500 + np.arange(101))
    source = Held([events]).map(lambda _: ((events[:30], events[30:]), labels_at(events["t"])))
    for (streams, labels), expected in zip(source.slice(T.SliceEvenly(3, 40)), even_slices(events, 3, 40), strict=True):
        assert np.concatenate(streams).tolist() == expected.tolist()
        assert labels[["id", "t"]].tolist() == expected[["x", "t"]].tolist()


def test_frames_from_zero_need_slices_or_crops_that_count_from_zero():
    recordings = Held([random_events(0, 200, SENSOR, 1_000)])
    on_own_clock = recordings.slice(T.SliceEvenly(3, 100, reset_time=False))
    for to_frame in T.ToFrame(time_window=50, start_time=0, end_time=100), T.ToFrame(edges=[0, 30, 100]):
        with pytest.raises(ValueError, match="keep their recording's clock"):
            on_own_clock.map(to_frame)
        for pipe in recordings.slice(T.SliceEvenly(3, 100)), on_own_clock.map(T.RandomTimeCrop(100)):
            assert pipe.map(to_frame)[2][0].sum() == len(on_own_clock[2][0]) > 0
