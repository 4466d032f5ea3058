"""HDF5 files as other programs write them."""

import concurrent.futures
import shutil

import h5py
import numpy as np
import pytest

from fixtures.events import assert_same, make, random_events
from tonicdp.errors import CorruptFileError
from tonicdp.io import open_recording, read_events
from tonicdp.io.formats.hdf5 import file as hdf5

EVENTS = random_events(0, 2_000, (128, 128, 2), 50_000, 11_000_000)


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.setattr("tonicdp.io.recordings.binary_search._SEARCH_MARGIN", 32)

    def save(events=EVENTS, attributes=(), **arrays):
        """In the names of `arrays`, `__` stands for a slash."""
        columns = {f"events__{field}": events[field] for field in "xytp"}
        with h5py.File(tmp_path / "a.h5", "w") as file:
            file.update({name.replace("__", "/"): value for name, value in (columns | arrays).items()})
            file.attrs.update(attributes)
        return tmp_path / "a.h5"

    return save


def in_windows(path, width=700):
    return np.concatenate([events for events, _ in open_recording(path).windows(width)])


def table(times, start=0):
    return np.searchsorted(np.maximum.accumulate(times), np.arange(start, times.max() + 1, 1000))


@pytest.mark.parametrize(
    "arrays",
    [
        {"ms_to_idx": table(EVENTS["t"])},
        {"ms_to_idx": table(EVENTS["t"], 11_000_000), "ms_to_idx_offset": 11_000},
        {"ms_to_idx": table(EVENTS["t"], 11_000_000)},
        {"ms_to_idx": table(EVENTS["t"]) // 2},
        {"ms_to_idx": table(EVENTS["t"])[::-1] - 7},
    ],
    ids=["right", "with its offset", "offset not stated", "stale", "nonsense"],
)
def test_the_index_never_costs_events(save, arrays):
    path = save(**arrays)
    assert_same(read_events(path), EVENTS)
    assert_same(in_windows(path), EVENTS)


def test_times_that_step_back_a_little_are_sorted(save):
    events = make(np.arange(2_000) * 5 + np.random.default_rng(0).integers(0, 60, 2_000))
    assert in_windows(save(events, ms_to_idx=table(events["t"])), 1_000)["t"].tolist() == sorted(events["t"])


def test_disorder_gives_every_event_or_an_error(save):
    chance, refused = np.random.default_rng(0), 0
    for _ in range(20):
        times = np.arange(1_500) * 10
        place, length, shift = chance.integers(1_500), chance.choice([1, 20, 500]), chance.choice([100, 900, 90_000])
        times[place : place + length] += chance.choice([-1, 1]) * shift
        for read in read_events, in_windows:
            try:
                assert read(save(make(times)))["t"].tolist() == sorted(times)
            except CorruptFileError as error:
                assert "not in order" in str(error)
                refused += 1
    assert 0 < refused < 40


@pytest.mark.parametrize(
    ("off", "on", "kind"), [(-1, 1, "i1"), (False, True, "?"), (0, 255, "u1"), (1, 2, "u1"), (-1, 1, ">i2")]
)
def test_the_usual_polarities(save, off, on, kind):
    assert_same(read_events(save(events__p=np.where(EVENTS["p"], on, off).astype(kind))), EVENTS)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"events__p": EVENTS["p"] * 2}, "p = 2.*polarity is"),
        ({"events__p": (2 * EVENTS["p"] - 1).astype("u1")}, "p = 255.*polarity is"),
        ({"events__x": EVENTS["x"] - 64}, "never negative"),
        ({"events__t": (EVENTS["t"] - 11_025_000).astype("u4")}, "overflowed their 32 bits"),
        ({"events__y": EVENTS["y"][1:]}, r"one length.*\(1999,\)"),
        ({"t_offset": 1.5}, "t_offset.*whole number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_arrays_with_no_sure_reading_are_refused(save, arrays, cause):
    with pytest.raises(CorruptFileError, match=f"a.h5.*{cause}"):
        read_events(save(**arrays))


def test_the_size_is_stated_or_shown_or_unknown(save):
    assert open_recording(save(t_offset=0, events__width=346, events__height=260)).sensor_size == (346, 260, 2)
    assert open_recording(save(attributes={"width": 346, "height": 260})).sensor_size == (346, 260, 2)
    for size, known in ((640, 480, 2), True), ((346, 260, 2), False), ((1280, 720, 2), False):
        assert open_recording(save(random_events(0, 500, size), t_offset=5)).sensor_size == (size if known else None)
    with pytest.warns(UserWarning, match="left unknown"):
        assert open_recording(save(events__width=64, events__height=64)).sensor_size is None


def test_of_two_cameras_one_has_to_be_chosen(save):
    path = save(t_offset=5, **{f"events_right__{field}": EVENTS[field][:7] for field in "xytp"})
    for read in read_events, open_recording:
        with pytest.raises(CorruptFileError, match=r"a.h5: .*several cameras.*group='events'.*\['events_right'\]"):
            read(path)
    assert read_events(path, group="events")["t"].tolist() == (EVENTS["t"] + 5).tolist()
    assert open_recording(path, group="events_right").n_events == 7


@pytest.mark.parametrize(("offset", "unit"), [(2.5, "s"), (2_500, "ms"), (2_500_000, "us"), (2_500_000_000, "ns")])
def test_an_offset_beside_seconds_needs_its_unit(save, offset, unit):
    path = save(events__t=EVENTS["t"] / 1e6, t_offset=offset)
    with pytest.raises(CorruptFileError, match="a.h5: .*t_offset.*offset_unit='s'"):
        read_events(path)
    expected = (EVENTS["t"] + 2_500_000).tolist()
    assert read_events(path, offset_unit=unit)["t"].tolist() == expected
    assert open_recording(path, offset_unit=unit).between(0, 2**40)["t"].tolist() == expected
    assert read_events(save(t_offset=offset), offset_unit=unit)["t"].tolist() == expected


def test_an_offset_of_zero_needs_no_unit(save):
    assert_same(read_events(save(events__t=EVENTS["t"] / 1e6, t_offset=0)), EVENTS)


def test_a_file_that_cannot_be_locked_is_read(save):
    fcntl = pytest.importorskip("fcntl")
    with (path := save()).open("rb") as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        assert_same(read_events(path), EVENTS)


def test_the_user_may_open_the_file_too(save):
    with h5py.File(path := save(), locking=False):
        assert_same(read_events(path), EVENTS)
    recording = open_recording(path)
    with h5py.File(path) as file:
        assert len(file["events/t"]) == len(recording.between(0, 2**40))


def test_few_files_stay_open_while_threads_read_many(save, tmp_path):
    def count_open():
        return h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE)

    before, first = count_open(), save(EVENTS[:50])
    paths = [shutil.copy(first, tmp_path / f"{number}.h5") for number in range(hdf5.MAX_OPEN_FILES + 20)]
    recordings = list(map(open_recording, paths))
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        for events in threads.map(lambda recording: recording.between(0, 2**40), recordings * 2):
            assert_same(events, EVENTS[:50])
    assert 0 < count_open() - before <= hdf5.MAX_OPEN_FILES


def test_a_file_that_changed_while_it_was_closed_is_an_error(save, tmp_path):
    recording = open_recording(path := save())
    others = [hdf5.Hdf5File(path) for _ in range(hdf5.MAX_OPEN_FILES)]
    assert all("events" in other for other in others)
    others.clear()
    save(EVENTS[:9])
    with pytest.raises(CorruptFileError, match="a.h5 has changed"):
        recording.between(0, 2**40)
