"""`Recording.map` and `Recording.hot_pixels`, against filtering and counting the whole recording at once."""

import functools
import itertools
import pickle
import random

import numpy as np
import pytest

import tonicdp
from tonicdp import transforms
from tonicdp.errors import EventError
from tonicdp.io import Recording, open_recording, read_events, write_events
from tonicdp.io.recordings import recording as recording_module
from tonicdp.io.recordings import seeking
from tonicdp.pipes.cache.key import describe
from tonicdp.transforms import Compose, Decimation, Denoise, DropEvent, DropOffSensor, DropPixel, RefractoryPeriod

SIZE = 8, 6, 2


def second_at_a_pixel(events):
    """A user's filter that tells equal events apart: it keeps those whose pixel fired within the last 4 µs."""
    latest = {}
    keep = []
    for x, y, t in events[["x", "y", "t"]].tolist():
        keep.append(t - latest.get((x, y), -99) <= 4)
        latest[x, y] = t
    return events[np.array(keep)]


second_at_a_pixel.look_back_us = 4

FILTERS = {
    "Denoise": Denoise(3),
    "RefractoryPeriod": RefractoryPeriod(7),
    "DropPixel": DropPixel([(1, 1), (7, 0)]),
    "DropOffSensor": DropOffSensor((5, 5, 2)),
    "Compose": Compose([Denoise(3), DropPixel([(2, 2)]), RefractoryPeriod(7)]),
    "a user's": second_at_a_pixel,
}


def crowded_events():
    """Many share a time, and some are equal in every field."""
    draws = np.random.default_rng(0)
    columns = {name: draws.integers(0, side, 1500) for name, side in zip("xyp", SIZE, strict=True)}
    return tonicdp.as_events(columns | {"t": 1000 + np.sort(draws.integers(0, 300, 1500))})


EVENTS = crowded_events()


class Held(Recording):
    def __init__(self, events):
        self.events = events
        self.n_events = len(events)
        self.time_range = (events["t"].item(0), events["t"].item(-1) + 1) if len(events) else (0, 0)
        self.reads = 0

    def between(self, start_us, end_us):
        self.reads += 1
        return self.events[slice(*self.events["t"].searchsorted([start_us, end_us]))]


@pytest.fixture
def recording(tmp_path, monkeypatch):
    monkeypatch.setattr(recording_module, "EVENTS_A_PIECE", 100)
    monkeypatch.setattr(seeking, "_EVENTS_AN_ENTRY", 50)
    return open_recording(write_events(tmp_path / "a.h5", EVENTS, sensor_size=SIZE))


def joined_stretches(recording, length):
    return np.concatenate([recording.between(start, start + length) for start in range(*recording.time_range, length)])


def joined_runs(recording, length):
    return np.concatenate([recording.read(i, i + length) for i in range(0, recording.unfiltered.n_events, length)])


def test_every_built_in_filter_is_tried_here():
    classes = [getattr(transforms, name) for name in transforms.__all__]
    filters = {kind.__name__ for kind in classes if getattr(kind, "look_back_us", None) is not None}
    assert filters - {"Decimation", "SameDraw"} == FILTERS.keys() - {"a user's"}


@pytest.mark.parametrize("step", FILTERS.values(), ids=FILTERS)
def test_stretches_and_runs_of_any_length_join_to_the_filtered_whole(recording, step):
    clean = recording.map(step)
    expected = step(EVENTS)
    assert 0 < len(expected) < len(EVENTS)
    for length in 2, 37, 5000:
        assert np.array_equal(joined_stretches(clean, length), expected)
        assert np.array_equal(joined_runs(clean, 3 * length), expected)
    assert clean.n_events == len(clean) == len(expected)
    assert np.array_equal(clean.times_of("events"), expected["t"])


@pytest.mark.parametrize("step", FILTERS.values(), ids=FILTERS)
def test_a_run_goes_by_the_unfiltered_events_even_among_equal_ones(step):
    numbered = tonicdp.as_events({name: EVENTS[name] for name in "xytp"} | {"number": np.arange(len(EVENTS))})
    kept = step(numbered)["number"]
    clean = Held(EVENTS).map(step)
    for first, length in itertools.product(range(0, 1520, 23), [0, 1, 2, 40]):
        expected = EVENTS[kept[(kept >= first) & (kept < first + length)]]
        assert np.array_equal(clean.read(first, first + length), expected)
    assert clean.position(1100) == np.sum(EVENTS["t"] < 1100)


def test_a_filtered_recording_is_mapped_again_and_pickled(recording):
    twice = pickle.loads(pickle.dumps(recording.map(Denoise(3)).map(RefractoryPeriod(7))))
    expected = RefractoryPeriod(7)(Denoise(3)(EVENTS))
    assert np.array_equal(joined_stretches(twice, 5), expected)
    assert np.array_equal(joined_runs(twice, 31), expected)
    assert (twice.time_range, twice.sensor_size, twice.path) == (recording.time_range, SIZE, recording.path)


def test_nothing_is_read_until_it_is_asked_for():
    held = Held(EVENTS)
    clean = held.map(FILTERS["Compose"])
    assert "Denoise" in repr(clean)
    assert clean.unfiltered is held.unfiltered is held
    assert held.reads == 0


def test_a_left_out_size_is_the_recordings(recording):
    assert recording.map(DropOffSensor()).filters == (DropOffSensor(SIZE),)
    with pytest.raises(ValueError, match="needs sensor_size"):
        Held(EVENTS).map(DropOffSensor())


def test_a_key_covers_the_filter_and_not_the_count(recording):
    cleaned = [recording.map(step) for step in (Denoise(3), Denoise(3), Denoise(4))]
    assert cleaned[0].n_events
    for key in describe, lambda each: each.cache_key():
        assert key(cleaned[0]) == key(cleaned[1]) != key(cleaned[2]) != key(recording)


def test_an_empty_recording_stays_empty():
    clean = Held(EVENTS[:0]).map(second_at_a_pixel)
    assert clean.n_events == len(clean.between(0, 50)) == len(clean.read(0, 50)) == len(clean.hot_pixels()) == 0


def stating_a_look_back(function):
    step = functools.partial(function)
    step.look_back_us = 0
    return step


OWN_GENERATOR = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (DropEvent(0.5), "no look-back"),
        (lambda events: events, "no look-back"),
        (Compose([Denoise(3), DropEvent(0.5)]), "no look-back"),
        (DropPixel(hot_pixel_frequency=50), r"hot_pixels\(\)"),
        (RefractoryPeriod((10, 50)), "one period"),
        (Decimation(2), "piece by piece"),
        (stating_a_look_back(lambda events: events[tonicdp.rng().random(len(events)) < 2]), "random"),
        (stating_a_look_back(lambda events: events[np.random.rand(len(events)) < 2]), "random"),
        (stating_a_look_back(lambda events: events[: random.randrange(9)]), "random"),
        (stating_a_look_back(lambda events: events[OWN_GENERATOR.random(len(events)) < 0.5]), "random"),
        (stating_a_look_back(lambda events: events[::-1]), "may only drop"),
        (stating_a_look_back(lambda events: events["x"] > 0), "has to return the events"),
    ],
)
def test_a_step_that_cannot_filter_piece_by_piece_is_refused(step, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Held(EVENTS).map(step)


def test_seconds_are_not_taken_for_microseconds(recording):
    clean = recording.map(Denoise(3))
    for call in (
        lambda: recording.between(0, 0.05),
        lambda: clean.between(1.5, 2000),
        lambda: recording.position(0.5),
        lambda: recording.windows(0.05),
        lambda: recording.windows(50, 0.01),
        lambda: recording.windows(50, origin_us=1.5),
    ):
        with pytest.raises(ValueError, match="looks like seconds"):
            call()


@pytest.mark.parametrize("n_std", [0, 1.5, 10])
def test_hot_pixels_are_those_far_above_the_mean_of_the_active_ones(recording, n_std):
    pixels, counts = np.unique(np.stack([EVENTS["y"], EVENTS["x"]], axis=1), axis=0, return_counts=True)
    is_hot = counts > counts.mean() + n_std * counts.std()
    hot = recording.hot_pixels(n_std)
    assert np.array_equal(hot, pixels[is_hot, ::-1])
    assert recording.map(DropPixel(hot)).n_events == counts[~is_hot].sum()


def test_hot_pixels_name_the_remedy_for_events_off_the_sensor():
    events = EVENTS.copy()
    events["x"][5] = -1
    with pytest.raises(EventError, match="DropOffSensor"):
        Held(events).hot_pixels()
    assert Held(events).map(DropOffSensor(SIZE)).hot_pixels().shape == (0, 2)


def test_a_remote_recording_is_filtered_too(recording, in_memory):
    clean = open_recording(in_memory("a.h5", recording.path.read_bytes())).map(Denoise(3))
    assert clean._waits_for_a_store()
    assert np.array_equal(joined_stretches(pickle.loads(pickle.dumps(clean)), 100), Denoise(3)(EVENTS))


@pytest.mark.parametrize(
    ("name", "n_std", "n_hot", "n_kept"),
    [
        ("evt2/evt2_sample.raw", 10, 6, 532_668),
        ("evt2/evt2_sample.raw", 3, 9, 532_157),
        ("evt3/triggers_vga.raw", 10, 13, 342_036),
        ("evt3/triggers_vga.raw", 3, 729, 319_365),
    ],
)
def test_the_hot_pixels_of_real_recordings(samples, name, n_std, n_hot, n_kept):
    recording = open_recording(samples / name)
    hot = recording.hot_pixels(n_std)
    assert (len(hot), recording.map(DropPixel(hot)).n_events) == (n_hot, n_kept)
    if n_hot == 6:
        assert hot.tolist() == [[99, 37], [284, 104], [482, 272], [565, 296], [285, 389], [123, 438]]


@pytest.mark.parametrize("name", ["evt2/evt2_sample.raw", "evt3/triggers_vga.raw", "aedat4/davis346_sample.aedat4"])
def test_a_real_recording_joins_to_the_filtered_whole_and_keeps_its_other_streams(samples, name):
    recording = open_recording(samples / name)
    step = Compose([DropPixel(recording.hot_pixels()), Denoise(10_000), RefractoryPeriod(1_000)])
    clean = recording.map(step)
    expected = step(read_events(samples / name))
    first, end = recording.time_range
    assert np.array_equal(joined_stretches(clean, (end - first) // 13), expected)
    assert np.array_equal(joined_runs(clean, recording.n_events // 7), expected)
    assert clean.streams == recording.streams
    for stream in recording.streams[1:]:
        assert getattr(clean, stream)(first, end).tobytes() == getattr(recording, stream)(first, end).tobytes()
        assert np.array_equal(clean.times_of(stream), recording.times_of(stream))
