import itertools
import pickle
import random

import numpy as np
import pytest

from fixtures import formats
from fixtures.archives import write
from fixtures.events import assert_same, make, random_events
from fixtures.long_datasets import UNIX_US, between, dsec_file, mvsec_file, stepping_back
from tonicdp._storage.files import user_cache
from tonicdp.errors import CorruptFileError
from tonicdp.io import open_recording, read_events
from tonicdp.io.recordings import indexed

WRITERS = formats.WRITERS | {
    "dsec": ("a.h5", lambda events: dsec_file(events, offset=int(events["t"][0]) - 2_500)),
    "dsec with no table": ("a.h5", lambda events: dsec_file(events, table=False)),
    "mvsec": ("a.hdf5", lambda events: mvsec_file(left=events)),
}
WRAPS = {"evt3": 2**24, "evt2": 2**34, "evt21": 2**34, "dat2": 2**32, "dvs128": 2**32, "mvsec": UNIX_US}


@pytest.fixture
def tiny_blocks(monkeypatch):
    monkeypatch.setattr(indexed, "BLOCK_BYTES", 128)
    monkeypatch.setattr(indexed, "SMALLEST_STORED_BYTES", 0)
    monkeypatch.setattr("tonicdp.io.recordings.binary_search._SEARCH_MARGIN", 96)


def joined(windows):
    return np.concatenate([events for events, _ in windows])


@pytest.mark.parametrize("key", WRITERS)
def test_any_stretch_is_what_a_mask_gives(key, tmp_path, tiny_blocks):
    events = random_events(0, 600, (128, 128, 2), 200_000, WRAPS.get(key, 150_000) - 100_000)
    events[300:340] = make(events["t"][[300] * 40], range(40))  # Vectors, and equal times across blocks.
    if "dsec" not in key:
        events = stepping_back(events) if key == "mvsec" or key not in WRAPS else events
        events["t"][[50, 51]] = events["t"][[51, 50]]
    name, writer = WRITERS[key]
    format = "atis" if key == "atis" else None  # With times like these, its suffix alone is not believed.
    recording = pickle.loads(pickle.dumps(open_recording(write(tmp_path / name, writer(events)), format=format)))
    assert key != "aedat4" or recording.sensor_size == (128, 128, 2)
    first, last = int(events["t"].min()), int(events["t"].max())
    assert (len(recording), recording.time_range) == (600, (first, last + 1))
    times = [
        0,
        last + 1,
        last + 9_999,
        first,
        last,
        *random.Random(0).sample(events["t"].tolist(), 9),
        events["t"][300],
    ]
    for start, end in itertools.combinations_with_replacement(sorted(times), 2):
        assert_same(recording.between(start, end), between(events, start, end))
    for width in 1_000, 33_333, last - first, last - first + 1:
        assert_same(joined(recording.windows(width)), between(events, first, last + 1))


@pytest.mark.parametrize(
    "name", ["evt2/evt2_sample.raw", "evt3/evt3_sample.raw", "evt3/triggers_vga.raw", "text/slider_depth_chunk.txt"]
)
def test_windows_of_real_files_join_to_the_whole(samples, expected, name):
    recording, whole = open_recording(samples / name), read_events(samples / name)
    assert recording.n_events == expected[name]["n_events"]
    assert recording.sensor_size == (None if "text" in name else (*expected[name]["sensor_size"], 2))
    assert_same(joined(recording.windows(int(np.ptp(whole["t"])) // 37)), whole)


def test_windows_with_a_stride(tmp_path):
    recording = open_recording(write(tmp_path / "a.txt", formats.text(make([10, 14, 20, 30]))))
    assert [(events["t"].tolist(), target) for events, target in recording.windows(15, 10, from_zero=True)] == [
        ([0, 4, 10], {"start_us": 10, "end_us": 25}),
        ([0, 10], {"start_us": 20, "end_us": 35}),
    ]
    assert recording.windows(2, 10).metadata["start_us"].tolist() == [10, 20, 30]
    with pytest.raises(ValueError, match="window_us"):
        recording.windows(0)
    with pytest.raises(ValueError, match="before start_us"):
        recording.between(5, 4)


@pytest.mark.parametrize("key", ["evt3", "dat2", "text", "npy", "mvsec"])
def test_an_empty_recording(key, tmp_path):
    recording = open_recording(write(tmp_path / WRITERS[key][0], WRITERS[key][1](make([]))))
    assert (len(recording), len(recording.windows(5)), len(recording.between(0, 9))) == (0, 0, 0)


def test_an_index_is_exact_however_far_time_steps_back(tmp_path, tiny_blocks):
    events = make([*range(1_000, 1_900), 5, *range(1_900, 2_000)])
    recording = open_recording(write(tmp_path / "a.dat", formats.dat(events)), index=True)
    assert recording.between(0, 1_002)["t"].tolist() == [5, 1_000, 1_001]


def test_text_whose_first_fraction_comes_late_and_whose_fault_does(tmp_path, tiny_blocks):
    lines = b"t,x,y,p\r\n" + b"0,1,1,1\r\n" * 20 + b"1,1,1,1\r\n" * 20 + b"1.5,1,1,1\r\n"
    for _ in range(2):
        recording = open_recording(tmp_path / "a.csv" if _ else write(tmp_path / "a.csv", lines))
        assert recording.between(1, 10**7)["t"].tolist() == [10**6] * 20 + [1_500_000]
    with pytest.raises(CorruptFileError, match="a.csv: Line 43"):
        open_recording(write(tmp_path / "a.csv", lines + b"2,x,1,1\r\n"))


def test_a_stored_index_is_used_only_while_it_is_right(tmp_path, tiny_blocks, monkeypatch):
    path = write(tmp_path / "a.raw", formats.evt3(make(range(100))))
    first = open_recording(path)
    with monkeypatch.context() as patch:
        patch.setattr(indexed.IndexedRecording, "_build", None)
        assert len(open_recording(path).between(10, 20)) == 10
    write(stored := user_cache("indexes", path), stored.read_bytes()[:-30])
    assert len(open_recording(path)) == 100
    assert len(open_recording(write(path, formats.evt3(make(range(50)))))) == 50
    with pytest.raises(CorruptFileError, match="a.raw.*Open it again"):
        first.between(0, 100)


@pytest.mark.parametrize("key", ["evt2", "dat2", "text", "atis"])
def test_a_cut_recording(key, tmp_path, tiny_blocks):
    path = write(tmp_path / WRITERS[key][0], WRITERS[key][1](make(range(99)))[:-3])
    with pytest.warns(UserWarning, match="cut short"):
        assert joined(open_recording(path).windows(7))["t"].tolist() == list(range(98))
    with pytest.raises(CorruptFileError, match="cut short"):
        open_recording(path, allow_truncated=False)


def test_unsorted_hdf5_is_refused(tmp_path, tiny_blocks):
    with pytest.raises(CorruptFileError, match="not in order"):
        open_recording(write(tmp_path / "a.h5", dsec_file(make(range(500, 0, -1)), table=False)))


def test_hdf5_cameras(tmp_path):
    path = write(tmp_path / "a.hdf5", mvsec_file(right=make([UNIX_US], p=0)))
    assert open_recording(path, camera="right").between(0, 2 * UNIX_US).tolist() == [(0, 0, UNIX_US, 0)]
    with pytest.raises(CorruptFileError, match=r"no left camera.*\['right'\]"):
        read_events(path)


@pytest.mark.parametrize("key", ["dat2", "evt2", "evt21", "evt3"])
def test_a_time_origin_in_the_header_is_added(key, tmp_path, tiny_blocks):
    name, writer = WRITERS[key]
    events = random_events(0, 600, (128, 128, 2), 50_000)
    path = write(tmp_path / name, b"% T0 11718656\n" + writer(events))
    events["t"] += 11_718_656
    assert_same(read_events(path), events)
    assert_same(joined(open_recording(path).windows(999)), events)


def test_a_dat_file_whose_time_steps_back_too_far_needs_an_index(tmp_path, tiny_blocks):
    times = [*range(1_000, 1_905), 1_005, *range(1_905, 2_000)]
    path = write(tmp_path / "a.dat", formats.dat(make(times)))
    with pytest.raises(CorruptFileError, match="a.dat: .*index=True"):
        joined(open_recording(path).windows(50))
    assert joined(open_recording(path, index=True).windows(50))["t"].tolist() == sorted(times)


@pytest.mark.parametrize("write_with_size", [formats.dat, formats.evt2, formats.evt3, formats.aedat4])
def test_a_stated_size_is_held_against_the_events(write_with_size, tmp_path):
    events = make(range(500), 5, 5)
    events["x"][70] = 80
    path = write(tmp_path / "recording", write_with_size(events, size=(64, 64)))
    with pytest.warns(UserWarning, match="64 x 64.*x = 80.*DropOffSensor"):
        assert open_recording(path).sensor_size == (64, 64, 2)
    events["x"][::2] = 90
    write(path, write_with_size(events, size=(64, 64)))
    with pytest.warns(UserWarning, match="x = 90.*left unknown"):
        assert open_recording(path).sensor_size is None
    assert open_recording(path, sensor_size=(96, 64, 2)).sensor_size == (96, 64, 2)
