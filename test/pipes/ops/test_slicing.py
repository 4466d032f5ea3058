import pickle

import numpy as np
import pytest

from fixtures.events import make as make_events
from fixtures.events import random_events
from fixtures.functions import Listed
from tonicdp import Loader, transforms
from tonicdp.errors import EventError
from tonicdp.transforms import Denoise, SliceByEventCount, SliceByTime, ToFrame


def scale_in_place(target):
    (target["point"] if isinstance(target, dict) else target)[:] *= 2
    return target


@pytest.mark.parametrize("make", [lambda _: np.ones(2), lambda _: {"point": np.ones(2)}], ids=["array", "dict"])
@pytest.mark.parametrize("together", [False, True])
def test_editing_one_slices_target_leaves_the_others_alone(make, together):
    recordings = Listed([(random_events(seed, n=200), 0) for seed in range(3)]).map(make, input_col=1)
    slices = recordings.slice(SliceByEventCount(50)).map(scale_in_place, input_col=1)
    targets = Loader(slices, 12, collate_fn=list) if together else [slices]
    points = [each["point"] if isinstance(each, dict) else each for samples in targets for _, each in samples]
    assert np.array_equal(points, np.full((12, 2), 2))


@pytest.mark.parametrize("together", [False, True])
def test_editing_one_slices_third_item_leaves_the_others_alone(together):
    recordings = Listed([(random_events(seed, n=200), 0) for seed in range(3)]).map(lambda pair: (*pair, np.ones(2)))
    slices = recordings.slice(SliceByEventCount(50)).map(scale_in_place, input_col=2)
    batches = Loader(slices, 12, collate_fn=list) if together else [slices]
    assert np.array_equal([third for samples in batches for *_, third in samples], np.full((12, 2), 2))


SLICERS = {
    "SliceByTime": {"time_window": 300, "overlap": 100},
    "SliceByTimeBins": {"bin_count": 3},
    "SliceByEventCount": {"event_count": 30, "overlap": 10},
    "SliceByEventBins": {"bin_count": 3},
    "SliceAtIndices": {"start_indices": [0, 50], "end_indices": [20, 100]},
    "SliceAtTimePoints": {"start_tw": [1_000, 1_500], "end_tw": [1_200, 1_990]},
    "SliceEvenly": {"n": 3, "duration": 400},
}


def timed(times):
    return np.array([(t, t + 5, 1) for t in times], [("t", "u8"), ("end_t", "i8"), ("x", "f4")])


def labelled(target, **kinds):
    """Three recordings with an event every 10 µs, from 1,000 to 1,990."""
    pipe = Listed([(make_events(range(1_000, 2_000, 10)), target)] * 3)
    pipe.target_kinds = kinds
    return pipe


@pytest.mark.parametrize("name", [name for name in transforms.__all__ if name.startswith("Slice") and name != "Slicer"])
def test_every_slicer_cuts_timed_labels_as_it_cuts_the_events(name):
    points = timed(range(1_000, 2_000, 10))
    recordings = labelled({"points": points, "imu": points, "label": 3}, imu=None)
    slicer = getattr(transforms, name)(**SLICERS[name])
    plain = pickle.loads(pickle.dumps(recordings.slice(slicer)))
    with_third = labelled(0).map(lambda sample: (*sample, points)).slice(slicer)
    together = [sample for batch in Loader(plain, 64, collate_fn=list) for sample in batch]
    assert len(plain) >= 6
    for (events, target), (_, batched), listed, (*_, third) in zip(
        plain, together, plain.targets, with_third, strict=True
    ):
        for cut in target["points"], target["imu"], batched["points"], listed["points"], third:
            assert cut["t"].tolist() == events["t"].tolist()
        assert target["label"] == 3


def test_labels_between_two_slices_by_count_go_to_the_first():
    slices = labelled(timed([1_495, 1_500])).slice(SliceByEventCount(50))
    assert [target["t"].tolist() for _, target in slices][:2] == [[1_495], [1_500]]


@pytest.mark.parametrize("is_stereo", [False, True])
def test_reset_time_shifts_the_labels_too(is_stereo):
    recordings = labelled(timed([1_020, 1_420]))
    recordings = recordings.map(lambda events: (events, events[5:]), input_col=0) if is_stereo else recordings
    slices = recordings.slice(SliceByTime(400, reset_time=True))
    assert [slices[index][1].tolist() for index in (0, 1)] == [[(20, 25, 1.0)]] * 2
    assert recordings[0][1]["t"].tolist() == [1_020, 1_420]


@pytest.mark.parametrize(
    ("target", "kinds", "reason"),
    [
        ({"pupil": np.zeros((9, 2))}, {"pupil": "track"}, "a row for each step"),
        ({"speed": np.zeros(9)}, {"speed": "series"}, "a row for each step"),
        ({"rows": np.zeros((9, 2))}, {}, "no known kind"),
        ({"rows": [[0, 1], [2, 3]]}, {}, "no known kind"),
        ({"flow": np.zeros((2, 3, 4))}, {}, "motion during the whole recording"),
    ],
)
def test_ground_truth_that_cannot_be_cut_is_refused_unless_it_is_fixed(target, kinds, reason):
    name = next(iter(target))
    with pytest.raises(EventError, match=f"'{name}', which .*{reason}.*target_kinds = {{'{name}': None}}"):
        labelled(target, **kinds).slice(SliceByEventCount(50))
    assert len(labelled(target, **{name: None}).slice(SliceByEventCount(50))) == 6


@pytest.mark.parametrize("window", [{}, {"start_us": 1_000, "end_us": 2_000}])
def test_ground_truth_of_one_time_is_refused(window):
    with pytest.raises(EventError, match="'depth.*about one time or interval"):
        labelled({"depth": np.zeros((3, 4)), "depth_us": 1_500} | window).slice(SliceByEventCount(50))


def test_labels_on_another_clock_are_refused():
    with pytest.raises(EventError, match="lie outside the events'"):
        labelled(timed([10**9])).slice(SliceByTime(500))


class Halves:
    def __init__(self, cuts_target):
        self.cuts_target = cuts_target

    def get_slice_metadata(self, data, targets):
        return [slice(0, 50), slice(50, 100)]

    def slice_with_metadata(self, data, targets, metadata):
        return [data[half] for half in metadata], [targets[half] for half in metadata] if self.cuts_target else targets


def test_a_users_slicer_has_to_cut_timed_labels_itself():
    recordings = labelled(timed(range(1_000, 2_000, 10)))
    assert [len(target) for _, target in recordings.slice(Halves(cuts_target=True))] == [50] * 6
    with pytest.raises(EventError, match="Halves would give each slice all"):
        recordings.slice(Halves(cuts_target=False))


def test_what_follows_slices_knows_that_they_are_cut_off_from_their_recording():
    with pytest.raises(ValueError, match="Put it before slice"):
        labelled(0).slice(SliceByTime(250)).map(Denoise(100))
    frames = ToFrame((4, 3, 2), time_window=50, start_time=0, end_time=250)
    with pytest.raises(ValueError, match="start_time"):
        labelled(0).slice(SliceByTime(250)).map(frames)
    assert labelled(0).slice(SliceByTime(250, reset_time=True)).map(frames)[1][0].sum() == 25
