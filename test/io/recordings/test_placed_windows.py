"""Windows at given times, on a shared grid and by count, against plain slicing."""

import numpy as np
import pytest

from fixtures import formats
from fixtures.events import assert_same, make, random_events
from tonicdp.io import open_recording
from tonicdp.io.recordings import seeking

EVENTS = random_events(0, 3000, (64, 48, 2), 2000, 7_000_003)  # Many share their time.
TIMES = EVENTS["t"]


@pytest.fixture
def recording(tmp_path, monkeypatch):
    monkeypatch.setattr(seeking, "_EVENTS_A_READ", 700)
    monkeypatch.setattr(seeking, "_EVENTS_AN_ENTRY", 64)
    (tmp_path / "a.dat").write_bytes(formats.dat(EVENTS, size=(64, 48)))
    return open_recording(tmp_path / "a.dat")


def assert_windows(pipe, edges, last=0):
    assert [(target["start_us"], target["end_us"]) for _, target in pipe] == edges
    for (events, _), (start, end) in zip(pipe, edges, strict=True):
        assert_same(events, EVENTS[(start <= TIMES) & (end + last > TIMES)])


def test_events_are_counted_and_read_by_position(recording):
    random = np.random.default_rng(0)
    for time in 0, TIMES[0], TIMES[-1], TIMES[-1] + 1, 2**40, *random.choice(TIMES, 40):
        assert recording.position(time) == (time > TIMES).sum()
    for first, stop in (0, 0), (0, 9999), (3000, 3001), (70, 3), *np.sort(random.integers(3000, size=(40, 2))):
        assert_same(recording.read(first, stop), EVENTS[first:stop])


def test_an_origin_anchors_the_grid(recording):
    starts = range(7_000_000, 7_002_400, 600)
    assert_windows(recording.windows(600, origin_us=400), [(start, start + 600) for start in starts])


@pytest.mark.parametrize("include_end", [False, True])
def test_windows_lie_at_the_times_given(recording, include_end):
    ends, options = TIMES[[1500, 400, 2999]].tolist(), {"include_end": include_end}
    edges = [(end - 300, end) for end in ends]
    assert_windows(recording.windows(300, ends_us=ends, **options), edges, include_end)
    assert_windows(recording.windows(300, starts_us=np.subtract(ends, 300), **options), edges, include_end)
    assert_windows(recording.windows(starts_us=np.subtract(ends, 300.0), ends_us=ends, **options), edges, include_end)
    assert_windows(recording.windows(ends_us=ends[1:], **options), [(TIMES[0], ends[1]), tuple(ends[1:])], include_end)
    latest = recording.windows(ends_us=ends, event_count=1000, **options)
    for (events, target), end in zip(latest, ends, strict=True):
        assert_same(events, EVENTS[end + include_end > TIMES][-1000:])
        assert (target["start_us"], target["end_us"]) == (events["t"][0], end)


@pytest.mark.parametrize(
    ("count", "stride", "tail", "firsts"),
    [
        (700, None, False, range(0, 2101, 700)),
        (700, None, True, range(0, 2801, 700)),
        (1000, 500, True, range(0, 2001, 500)),
        (100, 1450, True, [0, 1450, 2900]),
        (4000, None, False, [0]),
        (4000, None, True, [0]),
    ],
)
def test_windows_by_count(recording, count, stride, tail, firsts):
    pipe = recording.windows(event_count=count, stride_events=stride, include_incomplete=tail)
    for (events, target), first in zip(pipe, firsts, strict=True):
        assert_same(events, EVENTS[first : first + count])
        assert (target["start_us"], target["end_us"]) == (events["t"][0], events["t"][-1] + 1)


def test_each_window_may_have_a_target_and_a_cache_tells_them_apart(recording, tmp_path):
    for ends, labels in (
        ([7_000_500, 7_001_000], [3, 1]),
        ([7_000_500, 7_001_000], [3, 2]),
        ([7_000_600, 7_001_000], [3, 2]),
    ):
        pipe = recording.windows(100, ends_us=ends, targets=np.array(labels), from_zero=True).cache(tmp_path)
        assert pipe.targets.tolist() == [label for _, label in pipe] == labels and pipe[0][0]["t"].max() < 100
    assert len(list(tmp_path.glob("tonicdp-cache-*"))) == 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "Give window_us"),
        ({"window_us": 5, "event_count": 5}, "That is not window_us, event_count"),
        ({"window_us": 5, "stride_us": 5, "ends_us": [7_000_100]}, "That is not"),
        ({"window_us": 5, "ends_us": [1000, 2000]}, r"add recording.time_range\[0\]"),
        ({"window_us": 5, "starts_us": [1000, 2000]}, r"add recording.time_range\[0\]"),
        ({"window_us": 5, "ends_us": [2**50]}, r"add recording.time_range\[0\]"),
        ({"window_us": 5, "ends_us": [7.0005]}, "whole microseconds"),
        ({"starts_us": [7_000_200], "ends_us": [7_000_100]}, "before its start"),
        ({"window_us": 500, "targets": [1]}, "1 targets for 4 windows"),
        ({"window_us": 500, "with_streams": ["imu"]}, "A stream of"),
    ],
)
def test_a_request_that_makes_no_sense_is_refused(recording, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        recording.windows(**arguments)


def test_a_recording_with_no_events_has_no_windows(tmp_path):
    (tmp_path / "a.dat").write_bytes(formats.dat(make([]), size=(64, 48)))
    empty = open_recording(tmp_path / "a.dat")
    assert (len(empty.windows(event_count=5, include_incomplete=True)), empty.position(5), len(empty.read(0, 5))) == (
        0,
    ) * 3


def test_editing_a_target_in_place_leaves_the_next_reading_as_it_was(recording):
    pipe = recording.windows(100, ends_us=[7_000_500], targets=np.ones((1, 2)))
    pipe[0][1][:] = 5
    assert pipe[0][1].tolist() == [1, 1]
