"""Folders of NPY arrays, as in EVREAL and EVIMO2. All are synthetic."""

import pickle
import random
import warnings

import fsspec
import numpy as np
import pytest

from fixtures.fuzz import damaged
from fixtures.npy_folders import NAMES, write_folder
from tonicdp.errors import CorruptFileError, MissingFileError, TonicDPError, TruncatedFileError
from tonicdp.events import EVENT_DTYPE
from tonicdp.io import decode_events, open_recording, read_events
from tonicdp.io.formats import npy_folder

IMAGES = np.arange(3 * 30 * 40, dtype=np.uint8).reshape(3, 30, 40, 1)
IMAGE_TIMES = [100, 2_500, 900]
EVERYTHING = (-(2**62), 2**62)


def drawn(count):
    chance = np.random.default_rng(count)
    events = np.zeros(count, EVENT_DTYPE)
    events["t"] = chance.integers(0, 40, count).cumsum() + 7
    events["x"] = chance.integers(0, 40, count)
    events["y"] = chance.integers(0, 30, count)
    events["p"] = chance.integers(0, 2, count)
    return events


def plainly_between(events, start, end):
    kept = events[(events["t"] >= start) & (events["t"] < end)]
    return kept[np.argsort(kept["t"], kind="stable")]


@pytest.mark.parametrize(
    ("layout", "order", "is_remote"), [("evreal", "C", False), ("evimo2", "F", False), ("evreal", "F", True)]
)
def test_windows_hold_what_a_plain_selection_does(tmp_path, memory, layout, order, is_remote):
    events = drawn(60_000)
    events[30_000:30_500] = events[30_000:30_500][::-1].copy()
    folder = write_folder(tmp_path / "a", events, layout, order=order)
    if is_remote:
        fsspec.filesystem("memory").put(str(folder), f"{memory}/a", recursive=True)
        folder = f"{memory}/a"
    assert np.array_equal(read_events(folder), events)
    recording = pickle.loads(pickle.dumps(open_recording(folder)))
    assert (recording.n_events, recording.time_range) == (60_000, (events["t"][0], events["t"][-1] + 1))
    assert (recording.sensor_size, recording.streams) == (None, ("events",))
    starts = [*np.random.default_rng(0).integers(-9_000, events["t"][-1], 15).tolist(), events["t"].item(30_200)]
    for start in starts:
        assert np.array_equal(recording.between(start, start + 20_000), plainly_between(events, start, start + 20_000))


def test_a_window_decodes_only_the_events_near_it(tmp_path, monkeypatch):
    recording = open_recording(write_folder(tmp_path, drawn(200_000)))
    counts = []
    convert = npy_folder.from_columns

    def counting(columns, *others, **options):
        counts.append(len(columns["t"]))
        return convert(columns, *others, **options)

    monkeypatch.setattr(npy_folder, "from_columns", counting)
    assert len(recording.between(2_000_000, 2_001_000)) > 0
    assert 0 < sum(counts) < 20_000
    assert len(pickle.dumps(recording)) < 5_000


def test_times_that_step_far_back_are_refused_and_can_be_read_whole(tmp_path):
    events = np.roll(drawn(60_000), 20_000)
    write_folder(tmp_path, events)
    with pytest.raises(CorruptFileError, match="not in order of time.*read_events"):
        open_recording(tmp_path)
    assert np.array_equal(read_events(tmp_path), events)


def test_evimo2s_float32_columns_are_widened_before_they_are_scaled(tmp_path):
    write_folder(tmp_path, drawn(3), "evimo2")
    np.save(tmp_path / "dataset_events_t.npy", np.array([[0.5], [0.50025], [100.015625]], np.float32))
    np.save(tmp_path / "dataset_events_p.npy", np.array([[True], [True], [False]]))
    np.savez(tmp_path / "dataset_info.npz", meta=np.array({"frames": []}))
    assert read_events(tmp_path)[["t", "p"]].tolist() == [(500_000, 1), (500_250, 1), (100_015_625, 0)]
    assert read_events(tmp_path, time_unit="ms")["t"].tolist() == [500, 500, 100_016]


def test_unix_nanoseconds_are_refused_and_read_as_advised(tmp_path):
    write_folder(tmp_path, drawn(2))
    np.save(tmp_path / "events_ts.npy", np.array([1_600_000_000_000_000_000, 1_600_000_000_000_007_000]))
    expected = [1_600_000_000_000_000, 1_600_000_000_000_007]
    assert read_events(tmp_path, time_unit="ns")["t"].tolist() == expected
    assert open_recording(tmp_path, time_unit="ns").between(*EVERYTHING)["t"].tolist() == expected
    for read in read_events, open_recording:
        with pytest.raises(CorruptFileError, match="time_unit='ns'"):
            read(tmp_path)


def test_polarity_may_be_one_and_two_but_no_mix(tmp_path):
    events = drawn(70_000)
    write_folder(tmp_path, events)
    polarities = events["p"] + 1
    np.save(tmp_path / "events_p.npy", polarities)
    assert np.array_equal(read_events(tmp_path), events)
    polarities[-1] = 0
    np.save(tmp_path / "events_p.npy", polarities)
    with pytest.raises(CorruptFileError, match="events_p.npy starts with 1 and 2"):
        read_events(tmp_path)


@pytest.mark.parametrize("order", "CF")
def test_the_size_and_the_pictures_are_found(tmp_path, order, command):
    write_folder(tmp_path, drawn(200), size=(40, 30), images=IMAGES, image_times=IMAGE_TIMES, order=order)
    recording = open_recording(tmp_path)
    assert (recording.sensor_size, recording.streams) == ((40, 30, 2), ("events", "frames"))
    assert recording.times_of("frames").tolist() == [100, 900, 2_500]
    frames = recording.frames(101, 2_501)
    assert frames["t"].tolist() == frames["exposure_end_t"].tolist() == [900, 2_500]
    assert np.array_equal(frames["pixels"], IMAGES[[2, 1], :, :, 0])
    assert recording.frames(0, 100)["pixels"].shape == (0, 30, 40)
    error, output = command("info", str(tmp_path))
    assert error is None
    assert all(text in output for text in ("npy-evreal", "40 x 30 x 2", "Events:   200", "Frames:   3"))


@pytest.mark.parametrize("order", "CF")
def test_a_cut_array_gives_its_whole_events(tmp_path, order):
    events = drawn(100)
    file = write_folder(tmp_path, events, order=order) / "events_xy.npy"
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.warns(UserWarning, match="events_xy.npy has 99 of its 100 rows"):
        assert np.array_equal(read_events(tmp_path), events[:99])
    with pytest.warns(UserWarning, match="cut short"):
        assert np.array_equal(open_recording(tmp_path).between(*EVERYTHING), events[:99])
    with pytest.raises(TruncatedFileError):
        open_recording(tmp_path, allow_truncated=False)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("events_p.npy", np.zeros(9, np.uint8), "differ in length"),
        ("events_p.npy", np.array([{}] * 10), "events_p.npy is object.*plain numbers"),
        ("events_xy.npy", np.zeros((2, 10), np.uint16), "events_xy.npy.*a row of x and y"),
        ("events_ts.npy", np.zeros((10, 2)), "events_ts.npy.*one column"),
        ("events_p.npy", None, "lacks events_p.npy"),
        ("images_ts.npy", np.zeros(2), "3 pictures.*2 times"),
        ("images.npy", np.zeros((3, 5)), "images.npy.*height, width"),
        ("metadata.json", '{"sensor_resolution": [0, 4]}', "sensor_resolution is"),
        ("metadata.json", "{", "metadata.json is not JSON"),
    ],
)
def test_a_fault_names_its_file(tmp_path, name, content, cause):
    file = write_folder(tmp_path, drawn(10), images=IMAGES, image_times=IMAGE_TIMES) / name
    if content is None:
        file.unlink()
    elif isinstance(content, str):
        file.write_text(content)
    else:
        np.save(file, content)
    with pytest.raises((CorruptFileError, MissingFileError), match=cause):
        open_recording(tmp_path).frames(*EVERYTHING)


def test_one_array_is_no_recording_without_its_folder(tmp_path):
    file = write_folder(tmp_path, drawn(10)) / "events_ts.npy"
    with pytest.raises(CorruptFileError, match="folder's path"):
        decode_events(file.read_bytes(), file.name)
    assert np.array_equal(read_events(file), drawn(10))


def test_the_key_follows_every_array(tmp_path):
    write_folder(tmp_path, drawn(10))
    before = open_recording(tmp_path).cache_key()
    np.save(tmp_path / "events_p.npy", np.ones(10, np.int64))
    assert open_recording(tmp_path).cache_key() != before


def test_damaged_folders_give_events_or_one_of_our_errors(tmp_path):
    write_folder(tmp_path, drawn(20), size=(40, 30), images=IMAGES[:, :2, :2], image_times=IMAGE_TIMES)
    names = [*NAMES["evreal"], "metadata.json", "images.npy", "images_ts.npy"]
    chance = random.Random(0)
    outcomes = set()
    for name in names * 30:
        intact = (tmp_path / name).read_bytes()
        (tmp_path / name).write_bytes(damaged(intact, chance))
        try:
            with warnings.catch_warnings(action="ignore"):
                assert set(read_events(tmp_path)["p"].tolist()) <= {0, 1}
                recording = open_recording(tmp_path)
                recording.between(*EVERYTHING)
                recording.frames(*EVERYTHING)
            outcomes.add("read")
        except TonicDPError:
            outcomes.add("refused")
        (tmp_path / name).write_bytes(intact)
    assert outcomes == {"read", "refused"}
