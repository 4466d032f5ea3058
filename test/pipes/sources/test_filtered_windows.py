"""A filter that is mapped over windows leaves exactly what it leaves of the whole recording."""

import pickle
import shutil

import fsspec
import numpy as np
import pytest

from fixtures import arguments, formats
from fixtures.archives import write
from fixtures.events import assert_same, random_events
from fixtures.functions import ENCODERS
from fixtures.inputs import SENSOR
from tonicdp import Loader, MultiDataset
from tonicdp import transforms as T
from tonicdp.datasets import BOX_DTYPE, Gen1, Recordings, Segments, Take, Windows
from tonicdp.io import open_recording, read_events
from tonicdp.io.recordings.recording import FilteredRecording

FILTERS = {
    "Denoise": T.Denoise(300),
    "RefractoryPeriod": T.RefractoryPeriod(900),
    "DropPixel": T.DropPixel([(3, 2), (0, 0)]),
    "Compose": T.Compose([T.DropPixel([(3, 2)]), T.RefractoryPeriod(500), T.Denoise(400)]),
}
each_filter = pytest.mark.parametrize("step", FILTERS.values(), ids=FILTERS)
START = 7_000_000


def events_of(seed):
    """Many of them share their time, so that windows by count cut among equal times."""
    events = random_events(seed, 1_500, SENSOR, 1_000)
    events["t"] = START + 20 * events["t"]
    return events


def recorded(folder, seed=0):
    return open_recording(write(folder / f"{seed}.dat", formats.dat(events_of(seed), size=SENSOR[:2])))


def within(events, start, end, origin=0):
    kept = events[(start <= events["t"]) & (events["t"] < end)].copy()
    kept["t"] -= origin
    return kept


def both_ways(pipe):
    """The samples by index, once a loader has been seen to give the same."""
    by_index = [pipe[index] for index in range(len(pipe))]
    loaded = [sample for batch in Loader(pipe, 7, collate_fn=list) for sample in batch]
    assert len(by_index) > 0
    np.testing.assert_equal([sample[0] for sample in loaded], [sample[0] for sample in by_index])
    return by_index


def joined(pipe):
    return np.concatenate([events for events, _ in both_ways(pipe)])


def assert_cut_from(pipe, whole):
    for events, target in both_ways(pipe):
        assert_same(events, within(whole, target["start_us"], target["end_us"]))


@pytest.mark.parametrize("name", ["evt2/evt2_sample.raw", "evt3/triggers_vga.raw", "aedat4/dvxplorer_sample.aedat4"])
def test_windows_of_real_recordings_join_to_the_filtered_whole(samples, tmp_path, name):
    path = shutil.copy(samples / name, tmp_path)
    recording = open_recording(path)
    raw = read_events(path)
    duration = recording.time_range[1] - recording.time_range[0]
    # The look-backs are longer than the short windows, and shorter than the long ones.
    alone = [T.DropPixel(recording.hot_pixels(3)), T.RefractoryPeriod(duration // 25), T.Denoise(duration // 20)]
    for step in *alone, T.Compose(alone):
        whole = step(raw)
        assert 0 < len(whole) < len(raw)
        for where in {"window_us": duration // 31}, {"window_us": duration // 3}, {"event_count": len(raw) // 5}:
            where |= {"include_incomplete": "event_count" in where}
            assert_same(np.concatenate([events for events, _ in recording.map(step).windows(**where)]), whole)
            loader = Loader(recording.windows(**where).map(step), 4, collate_fn=list)
            assert_same(np.concatenate([events for batch in loader for events, _ in batch]), whole)


@each_filter
@pytest.mark.parametrize("seed", range(4))
def test_windows_of_any_length_join_to_the_filtered_whole(tmp_path, step, seed):
    recording = recorded(tmp_path, seed)
    whole = step(events_of(seed))
    assert 0 < len(whole) < recording.n_events
    random = np.random.default_rng(seed)
    window_us = int(10 ** random.uniform(2.2, 4.5))
    event_count = int(10 ** random.uniform(1.2, 3.3))
    for where in {"window_us": window_us}, {"event_count": event_count, "include_incomplete": True}:
        assert_same(joined(recording.windows(**where).map(step)), whole)
        assert_same(joined(recording.map(step).windows(**where)), whole)


@each_filter
def test_a_filter_reads_through_the_stages_that_choose_and_join(tmp_path, step):
    windows = recorded(tmp_path).windows(700, 500)
    whole = step(events_of(0))
    chosen = [windows.subset([9, 3, 3]), windows.shuffle(1), *windows.split([0.7, 0.3]), MultiDataset(windows, windows)]
    for pipe in chosen:
        assert_cut_from(pipe.map(step), whole)
    assert_cut_from(pickle.loads(pickle.dumps(windows.map(step))), whole)
    assert_cut_from(windows, events_of(0))
    clips = recorded(tmp_path).windows(700).clips(4).map(step)
    assert_same(np.concatenate([events for clip, _ in both_ways(clips) for events in clip]), whole)


def test_filters_in_a_row_and_at_the_head_of_a_compose_all_look_back(tmp_path):
    windows = recorded(tmp_path).windows(700)
    first, second = T.RefractoryPeriod(500), T.Denoise(400)
    whole = second(first(events_of(0)))
    assert_cut_from(windows.map(first).shuffle().map(second, input_col=0), whole)
    images = windows.map(T.Compose([first, second, T.ToImage()]))
    assert_same(sum(image for image, _ in both_ways(images)), T.ToImage(SENSOR)(whole))


@each_filter
def test_stereo_windows_with_history_that_hold_their_end_and_count_from_zero(tmp_path, step):
    take = Take("a", {"left": recorded(tmp_path, 0), "right": recorded(tmp_path, 1)})
    wholes = {"left": step(events_of(0)), "right": step(events_of(1))}
    windows = Windows([take], 1_000, from_zero=True, history=2, _include_end=True)
    for cameras, target in both_ways(windows.map(step)):
        for name, clip in cameras.items():
            for events, back in zip(clip, (2_000, 1_000, 0), strict=True):
                start = target["start_us"] - back
                assert_same(events, within(wholes[name], start, start + 1_001, origin=start))


@each_filter
def test_segments_and_their_windows(tmp_path, step):
    wholes = [step(events_of(seed)) for seed in (0, 1)]
    files = [recorded(tmp_path, seed).path.name for seed in (0, 1)]
    table = {"file": files, "start": [START + 3_000] * 2, "end": [START + 9_000] * 2, "label": ["a", "b"]}
    segments = Segments(tmp_path, table, time_unit="us", clock="file", from_zero=True)
    for (events, _), whole in zip(both_ways(segments.map(step)), wholes, strict=True):
        assert_same(events, within(whole, START + 3_000, START + 9_000, origin=START + 3_000))
    expected = np.concatenate([within(whole, START + 3_000, START + 9_000) for whole in wholes])
    assert_same(joined(segments.windows(700, from_zero=False).map(step)), expected)
    for pipe in Recordings(tmp_path), Recordings(tmp_path).windows(3_000):
        assert_same(joined(pipe.map(step)), np.concatenate(wholes))


@each_filter
@pytest.mark.filterwarnings("ignore:.*has events off its sensor")
def test_a_filter_sees_gen1_without_its_strays(tmp_path, step):
    events = events_of(0)
    events["x"][events["y"] > 3] += 297  # Strays next to the last column would vouch for its events.
    write(tmp_path / "Gen1/train/a_td.dat", formats.dat(events, size=(304, 240)))
    boxes = np.zeros(3, BOX_DTYPE)
    boxes["t"] = START + np.array([5_000, 10_000, 15_000])
    np.save(tmp_path / "Gen1/train/a_bbox.npy", boxes)
    whole = step(events[events["x"] < 304])

    def gen1(**options):
        return Gen1(tmp_path, download=False, verify=False, **options)

    assert_same(joined(gen1(stride_us=700).map(step)), whole)
    assert_cut_from(gen1(window_us=2_000, transform=step), whole)
    counted = gen1(align="targets", stride_us=5_000, event_count=10**6).map(step)
    for own, target in both_ways(counted):
        assert_same(own, within(whole, 0, target["end_us"]))


def test_remote_windows_are_fetched_ahead_apart_from_the_unfiltered_ones(memory):
    fsspec.filesystem("memory").pipe(f"{memory}/a.dat", formats.dat(events_of(0), size=SENSOR[:2]))
    windows = open_recording(f"{memory}/a.dat").windows(2_000)
    filtered = windows.map(FILTERS["Denoise"])
    with windows._ahead(np.arange(len(windows))):
        assert_same(joined(filtered), FILTERS["Denoise"](events_of(0)))
        assert_same(joined(windows), events_of(0))


def test_a_cache_tells_filters_apart(tmp_path):
    recording = recorded(tmp_path)
    for step in T.Denoise(300), T.Denoise(301), T.Denoise(300):
        for pipe in recording.windows(700).map(step), recording.map(step).windows(700):
            assert_same(joined(pipe.cache(tmp_path / "caches")), step(events_of(0)))
    assert len(list(tmp_path.glob("caches/tonicdp-cache-*"))) == 4


def test_windows_are_placed_without_counting_what_a_filter_leaves(tmp_path, monkeypatch):
    raw = recorded(tmp_path)
    clean = raw.map(T.Denoise(300))
    monkeypatch.setattr(FilteredRecording, "n_events", property(lambda _: pytest.fail("The events were counted.")))
    ends = [START + 5_000, START + 9_000]
    for where in {"window_us": 700}, {"event_count": 99}, {"ends_us": ends}, {"ends_us": ends, "event_count": 99}:
        assert [target for _, target in clean.windows(**where)] == [target for _, target in raw.windows(**where)]


def test_a_users_filter_gets_its_look_back_and_is_tried_out(tmp_path):
    def after_a_pause(events):
        return events[np.diff(events["t"], prepend=-(10**9)) >= 40]

    def at_random(events):
        return events[np.random.default_rng().random(len(events)) < 0.5]

    after_a_pause.look_back_us = at_random.look_back_us = 40
    for windows in recorded(tmp_path).windows(330), Recordings(tmp_path).windows(330):
        assert_same(joined(windows.map(after_a_pause)), after_a_pause(events_of(0)))
        with pytest.raises(ValueError, match="draws random numbers"):
            windows.map(at_random)


_BASES = {"Transform", "EventTransform", "SpatialTransform", "Representation"}
_FILTERS = {"Decimation", "Denoise", "RefractoryPeriod", "DropPixel", "DropOffSensor"}
#: They act on the target alone, or on whole batches.
_NOT_ON_A_WINDOWS_EVENTS = {"Repeat", "ToOneHotEncoding", "MixUp", "CutMix", "EventMix"}
_ARGUMENTS = {
    "Compose": lambda: [[T.RandomFlipPolarity()]],
    "Cutout": lambda: [SENSOR, 3],
    "DropEventRun": lambda: [0.5],
    "KeepFrames": lambda: [2],
    "RandomApply": lambda: [T.RandomFlipPolarity()],
    "RandomChoice": lambda: [[T.RandomFlipPolarity(), T.MergePolarities()]],
    "RandomEventRun": lambda: [5],
    "RandomMask": lambda: [2],
    "RandomRotation": lambda: [SENSOR, 10],
    "RandomShear": lambda: [SENSOR, 10],
    "RandomShift": lambda: [SENSOR, 2],
    "RandomZoom": lambda: [SENSOR, (0.8, 1.2)],
    "Rectify": lambda: [np.zeros((*SENSOR[1::-1], 2), np.float32)],
    "Resize": lambda: [SENSOR, (28, 20)],
    "SameDraw": lambda: [T.RandomFlipPolarity()],
    "ToGraph": lambda: [SENSOR, 3.0],
    "Views": lambda: [T.RandomFlipPolarity(), None],
}
_OTHER_TRANSFORMS = [
    name
    for name in T.__all__
    if isinstance(getattr(T, name), type) and issubclass(getattr(T, name), T.Transform)
    if name not in _BASES | _FILTERS | _NOT_ON_A_WINDOWS_EVENTS | ENCODERS
]


@pytest.mark.parametrize("name", _OTHER_TRANSFORMS)
def test_a_filter_is_refused_after_any_other_transform(tmp_path, name):
    if name in arguments.TRANSFORMS:
        step = arguments.call(getattr(T, name), arguments.TRANSFORMS[name][0], "events")
    else:
        step = getattr(T, name)(*_ARGUMENTS.get(name, list)())
    windows = recorded(tmp_path).windows(5_000, from_zero=True)
    denoise = T.Denoise(300)
    windows.map(denoise).map(step)
    with pytest.raises(ValueError, match="Put it before"):
        windows.map(step).map(denoise)
    with pytest.raises(ValueError, match="Put it before"):
        windows.map(T.Compose([step, denoise]))


def test_a_filter_is_refused_after_a_cache_or_a_slicer_and_where_it_needs_the_whole(tmp_path):
    windows = recorded(tmp_path).windows(5_000)
    for pipe in windows.cache(tmp_path / "cache"), windows.slice(T.SliceByTime(1_000)):
        with pytest.raises(ValueError, match="Put it before"):
            pipe.map(T.Denoise(300))
    for pipe in windows, windows.clips(2), Recordings(tmp_path, "*.dat").windows(5_000):
        for step in T.DropPixel(hot_pixel_frequency=100), T.RefractoryPeriod((100, 200)), T.Decimation(2):
            with pytest.raises(ValueError, match="hot_pixels"):
                pipe.map(step)
