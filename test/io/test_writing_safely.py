"""Writers on a full disk, files that can be read back, compression, and the remedies that their errors name."""

import contextlib
import errno
import io
import os

import h5py
import numpy as np
import pytest

from fixtures import formats
from fixtures.events import make, random_events
from tonicdp.errors import EventError, LimitError, TonicDPError
from tonicdp.io import open_recording, read_events, records, write_events
from tonicdp.io.formats.hdf5 import writing as hdf5_writing
from tonicdp.io.recordings import indexed
from tonicdp.io.recordings import recording as recording_module
from tonicdp.transforms import DropOffSensor

SENSOR = (640, 480, 2)
UNIX = 1_605_537_493_718_345
#: For each way of writing, a file's name and the arguments.
WAYS = {
    "hdf5": ("a.h5", {}),
    "compressed hdf5": ("a.h5", {"compress": True}),
    "npz": ("a.npz", {}),
    "csv": ("a.csv", {}),
    "evt2": ("a.raw", {"format": "evt2"}),
    "evt3": ("a.raw", {}),
    "dat": ("a.dat", {}),
    "aedat4": ("a.aedat4", {}),
}

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(does not hold the sensor|states as t0|starts again after|no ms_to_idx)"
)
every_way = pytest.mark.parametrize("way", WAYS)


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(way, events, sensor_size=SENSOR):
    name, options = WAYS[way]
    return write_events(name, events, sensor_size=sensor_size, overwrite=True, **options)


@contextlib.contextmanager
def room_for(n_bytes):
    """Make every write fail that goes past `n_bytes` of a file."""
    resource = pytest.importorskip("resource")
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))


@every_way
@pytest.mark.parametrize("as_given", [np.asarray, lambda events: iter([events])], ids=["array", "iterator"])
def test_a_full_disk_is_an_oserror_that_leaves_the_old_file_and_no_other(tmp_path, way, as_given):
    events = random_events(0, 5_000, SENSOR, 100_000)
    path = write(way, as_given(events))
    whole = path.read_bytes()
    for room in [0, 1, 100, 800, 3_000, *range(5_000, len(whole), len(whole) // 6), len(whole) - 1]:
        with pytest.raises(OSError, match=f"{path.name} was not written.*Make room") as caught, room_for(room):
            write(way, as_given(events))
        assert caught.value.errno == errno.EFBIG
        assert list(tmp_path.iterdir()) == [path]
        assert path.read_bytes() == whole
    assert read_events(write(way, as_given(events))).tolist() == events.tolist()


@pytest.mark.parametrize("way", ["hdf5", "compressed hdf5"])
@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), KeyboardInterrupt()])
def test_any_one_of_hdf5s_writes_may_fail(tmp_path, monkeypatch, way, failure):
    """A real disk also refuses to fill a hole early in a file, which a limit on its size does not."""

    class Disk(io.FileIO):
        n_left = 0

        def write(self, data):
            Disk.n_left -= 1
            if Disk.n_left < 0:
                raise failure
            return super().write(data)

    quiet = type("Quiet", (hdf5_writing._QuietFile, Disk), {})
    monkeypatch.setattr(hdf5_writing, "_QuietFile", quiet)
    events = random_events(0, 500, SENSOR, 100_000)
    Disk.n_left = 1_000
    write(way, events).unlink()
    n_writes = 1_000 - Disk.n_left
    assert n_writes > 5
    for n_allowed in range(n_writes):
        Disk.n_left = n_allowed
        with pytest.raises(type(failure)):
            write(way, events)
        assert list(tmp_path.iterdir()) == []


def extreme_events(random):
    """Return events, and a sensor's size or `None`, at the edges of what the formats hold."""
    n_events = random.choice([0, 1, 2, 4, 5, 70])
    starts = [0, 0, 0, 1, -1, 2**24, 2**31, 2**32, 2**36, UNIX, UNIX, -UNIX, 2**53, 10**16, 1_000 * UNIX, 2**62]
    steps = random.choice([0, 1, 1_000, 2**12, 2**24, 2**31, 2**36, UNIX], random.integers(1, 3))
    if steps.max() in (2**24, 2**31):  # Long enough for a clock to turn, and too short to spare HDF5 a large index.
        n_events = min(n_events, 2)
    times = random.choice(starts) - random.integers(2) + np.cumsum(random.choice(steps, n_events))
    width, height = random.choice([1, 2, 640, 640, 2**11, 2**11, 2**11 + 1, 2**14, 2**15, 2**16], 2).tolist()
    x = random.choice([0, width - 1], n_events)
    y = random.choice([0, height - 1], n_events)
    polarities = [[0], [1], [0, 1], [0, 1], [0, 1], [1, 2]][random.integers(6)]
    events = make(times, x, y, random.choice(polarities, n_events))
    return events, (width, height, 2) if random.integers(5) else None


@every_way
def test_events_are_refused_or_read_back_the_same_with_no_argument(tmp_path, monkeypatch, way):
    monkeypatch.setattr(hdf5_writing, "_MOST_IDLE_MILLISECONDS", 2**15)
    n_written = 0
    for seed in range(40):
        events, size = extreme_events(np.random.default_rng(seed))
        try:
            path = write(way, iter(np.array_split(events, 3)) if seed % 2 else events, size)
        except (EventError, LimitError, ValueError) as error:
            assert isinstance(error, TonicDPError) or "Pass sensor_size=" in str(error), seed
            assert list(tmp_path.iterdir()) == [], seed
            continue
        n_written += 1
        recording = open_recording(path)
        assert read_events(path).tolist() == events.tolist(), seed
        assert recording.between(*recording.time_range).tolist() == events.tolist(), seed
        if size and way not in ("npz", "csv"):
            assert recording.sensor_size == size, seed
        del recording
        path.unlink()
    assert n_written >= 5


@every_way
def test_unix_nanoseconds_are_refused_and_either_remedy_works(way):
    times = 1_000 * (UNIX + np.arange(3))
    with pytest.raises(LimitError, match="past the year 2286.*divide them by 1,000.*subtract an origin"):
        write(way, make(times))
    for mended in times // 1_000, times - times[0]:
        assert read_events(write(way, make(mended)))["t"].tolist() == mended.tolist()


@pytest.mark.parametrize("way", ["hdf5", "npz", "csv"])
def test_the_latest_time_that_is_written_is_read(way):
    latest = 10**16 - 1
    for times in [latest], [-latest], [-latest, latest]:
        path = write(way, make(times))
        recording = open_recording(path)
        assert read_events(path)["t"].tolist() == times
        assert recording.between(*recording.time_range)["t"].tolist() == times
        del recording
    with pytest.raises(LimitError, match="past the year 2286"):
        write(way, make([latest + 1]))


def test_compressed_hdf5_is_smaller_and_plain_h5py_and_windows_read_it(monkeypatch):
    monkeypatch.setattr(recording_module, "EVENTS_A_PIECE", 7_000)
    events = random_events(0, 50_000, SENSOR, 200_000, UNIX)
    plain = write_events("plain.h5", events)
    path = write_events("small.h5", events, compress=True)
    assert path.stat().st_size < 0.6 * plain.stat().st_size
    with h5py.File(path) as small, h5py.File(plain) as large:
        for name in "events/x", "events/y", "events/t", "events/p", "ms_to_idx":
            assert small[name].compression == "gzip"
            assert large[name].compression is None
            np.testing.assert_array_equal(small[name], large[name])
    recording = open_recording(path)
    for start in range(UNIX - 500, UNIX + 200_000, 32_500):
        expected = events[(events["t"] >= start) & (events["t"] < start + 2_000)]
        assert recording.between(start, start + 2_000).tolist() == expected.tolist()
    windows = [window for window, _ in recording.windows(30_000)]
    assert np.concatenate(windows)[["x", "y", "p"]].tolist() == events[["x", "y", "p"]].tolist()


def test_compressed_hdf5_keeps_extra_fields():
    path = write_events("a.h5", {"x": [1], "y": [2], "t": [3], "p": [1], "uv": [[0.5, 2]]}, compress=True)
    with h5py.File(path) as file:
        assert file["events/uv"][()].tolist() == [[0.5, 2]]


def test_an_extra_field_that_a_reader_would_take_for_more_events_is_left_out():
    with pytest.warns(UserWarning, match=r"\['events'\] are left out"):
        path = write_events("a.h5", {"x": [1], "y": [2], "t": [3], "p": [1], "events": [[5, 6, 7, 1]]})
    assert read_events(path).tolist() == [(1, 2, 3, 1)]


def test_only_hdf5_takes_compress():
    with pytest.raises(ValueError, match="compress=True is for HDF5, and a.csv would be CSV"):
        write_events("a.csv", make([1]), compress=True)
    with pytest.raises(TypeError, match="True or False, not 'lzf'"):
        write_events("a.h5", make([1]), compress="lzf")


@pytest.mark.parametrize(("way", "remedy"), [("compressed hdf5", "Leave out compress=True"), ("aedat4", "Write HDF5")])
def test_a_file_that_the_readers_would_not_unpack_is_not_written(monkeypatch, way, remedy):
    monkeypatch.setattr(records, "ALWAYS_ALLOWED_BYTES", 2**18)
    monkeypatch.setattr(records, "MAX_EXPANSION", 10)
    events = make(np.full(50_000, 5), 1, 1)
    with pytest.raises(LimitError, match=remedy):
        write(way, events)
    assert len(read_events(write("hdf5", events))) == len(events)


def test_convert_compresses_and_its_errors_name_flags_that_work(command):
    events = random_events(0, 50, SENSOR)
    write_events("a.npz", events)
    assert command("convert", "a.npz", "a.h5", "--compress")[0] is None
    with h5py.File("a.h5") as file:
        assert file["events/x"].compression == "gzip"
    assert "--compress is for HDF5" in command("convert", "a.npz", "a.dat", "--compress")[0]
    assert command("convert", "a.npz", "a.dat")[0] is None
    assert "Pass --sensor-size" in command("convert", "a.npz", "a.raw")[0]
    assert command("convert", "a.npz", "a.raw", "--sensor-size", "640x480")[0] is None
    assert open_recording("a.raw").sensor_size == SENSOR
    for name in "a.h5", "a.dat", "a.raw":
        assert read_events(name).tolist() == events.tolist()


def test_each_format_that_an_error_lists_can_be_written():
    with pytest.raises(ValueError, match="pass format=") as caught:
        write_events("a.odd", make([1]))
    names = str(caught.value).rpartition("one of ")[2].removesuffix(".").split(", ")
    assert len(names) == 7
    for name in names:
        path = write_events(f"{name}.odd", make([1]), format=name, sensor_size=SENSOR)
        assert read_events(path, format=name).tolist() == [(0, 0, 1, 1)]


def test_the_remedies_for_events_off_the_sensor_work():
    events = make([1, 2], [5, 700])
    with pytest.raises(EventError, match="larger sensor_size=.*DropOffSensor"):
        write("evt3", events)
    assert read_events(write("evt3", events, (701, 480, 2)))["x"].tolist() == [5, 700]
    assert read_events(write("evt3", DropOffSensor(SENSOR)(events)))["x"].tolist() == [5]
    events = make([1, 2], [5, -1])
    with pytest.raises(EventError, match="DropOffSensor"):
        write("evt3", events)
    assert read_events(write("evt3", DropOffSensor(SENSOR)(events)))["x"].tolist() == [5]


@pytest.mark.parametrize(
    ("way", "events", "remedy", "others"),
    [
        ("dat", make([-1]), "write HDF5", ["hdf5"]),
        ("dat", make([1], [2**14]), "write HDF5", ["hdf5"]),
        ("dat", make([0, UNIX]), "Write HDF5, NPZ, CSV or AEDAT 4", ["hdf5", "npz", "csv", "aedat4"]),
        ("hdf5", make([1], [3], None), "Write NPZ or CSV", ["npz", "csv"]),
    ],
)
def test_the_formats_that_an_error_suggests_hold_the_events(way, events, remedy, others):
    with pytest.raises((EventError, LimitError), match=remedy):
        write(way, events, None)
    for other in others:
        assert read_events(write(other, events, SENSOR if other == "aedat4" else None)).tolist() == events.tolist()


def test_samples_are_written_as_their_error_says():
    samples = [(make([1]), 0), (make([2]), 1)]
    with pytest.raises(EventError, match=r"Pass \(events for events, _ in samples\)"):
        write("hdf5", iter(samples))
    assert read_events(write("hdf5", (events for events, _ in samples)))["t"].tolist() == [1, 2]


def test_a_dat_file_whose_times_step_back_is_written_with_the_index_that_the_error_asks_for(tmp_path, monkeypatch):
    monkeypatch.setattr(recording_module, "EVENTS_A_PIECE", 5_000)
    monkeypatch.setattr(indexed, "SMALLEST_STORED_BYTES", 0)  # A small file gets an index anyway.
    times = [*range(1_000, 11_000), 5, *range(11_000, 21_000)]
    (tmp_path / "source.dat").write_bytes(formats.dat(make(times)))
    with pytest.raises(TonicDPError, match="index=True"):
        write("hdf5", open_recording("source.dat"))
    assert read_events(write("hdf5", open_recording("source.dat", index=True)))["t"].tolist() == sorted(times)
