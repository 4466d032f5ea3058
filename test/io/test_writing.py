import warnings

import h5py
import numpy as np
import pytest

from fixtures import formats
from fixtures.events import make
from tonicdp import as_events
from tonicdp.errors import EventError, LimitError
from tonicdp.io import Recording, open_recording, read_events, write_events
from tonicdp.io.recordings import indexed
from tonicdp.io.recordings import recording as recording_module
from tonicdp.transforms import DropPixel

SUFFIXES = {"hdf5": "h5", "npz": "npz", "csv": "csv", "evt2": "raw", "evt3": "raw", "dat": "dat", "aedat4": "aedat4"}
SENSOR = (1280, 720, 2)
UNIX = 1_605_537_493_718_345
#: The first time, and the longest step between events.
CLOCKS = {
    "dense": (0, 2),
    "late start": (913_716_224, 900),
    "Unix": (UNIX, 900),
    "over a turn of each clock": (2**34 - 9_000, 40),
    "silences": (2**32 - 1, 2**26),
}

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(does not hold the sensor|states as t0|starts again after|no ms_to_idx)"
)
every_format = pytest.mark.parametrize("format", SUFFIXES)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(recording_module, "EVENTS_A_PIECE", 150)


@pytest.fixture
def written(tmp_path):
    def write(format, events, **options):
        path = tmp_path / f"{format}.{SUFFIXES[format]}"
        return write_events(path, events, format=format, **{"sensor_size": SENSOR, "overwrite": True} | options)

    return write


def random_events(first=0, step=50, count=1_000):
    random = np.random.default_rng(step)
    steps = random.integers(step, size=count) * random.integers(2, size=count)
    x, y, p = (random.integers(size, size=count) for size in SENSOR)
    y[1::3] = y[:-1:3]
    return as_events({"x": x, "y": y, "t": first + steps.cumsum() - steps[0], "p": p})


def assert_same(found, events):
    for field in events.dtype.names:
        np.testing.assert_array_equal(np.asarray(found[field]).astype(np.int64), events[field], field)


def with_h5py(path):
    with h5py.File(path) as file:
        columns = {name: column[()] for name, column in file["events"].items()}
        return columns | {"t": columns["t"].astype(np.int64) + file["t_offset"][()]}


def with_aedat(path):
    events = np.concatenate([packet["events"] for packet in pytest.importorskip("aedat").Decoder(str(path))])
    return {"p": events["on"]} | {field: events[field] for field in "xyt"}


def with_faery(path):
    events = pytest.importorskip("faery").events_stream_from_file(path).to_array()
    return {"p": events["on"]} | {field: events[field] for field in "xyt"}


OTHER_READERS = {
    "hdf5": with_h5py,
    "npz": lambda path: dict(np.load(path)),
    "csv": lambda path: np.genfromtxt(path, np.int64, delimiter=",", names=True),
    "aedat4": with_aedat,
}


@every_format
@pytest.mark.parametrize("clock", CLOCKS)
def test_events_read_back_equal(written, format, clock):
    events = random_events(*CLOCKS[clock])
    recording = open_recording(path := written(format, events))
    assert read_events(path).tolist() == recording.between(*recording.time_range).tolist() == events.tolist()
    assert recording.sensor_size == (None if format in ("npz", "csv") else SENSOR)


@every_format
@pytest.mark.parametrize("clock", CLOCKS)
def test_another_library_reads_the_same(written, format, clock):
    events = random_events(*CLOCKS[clock])
    assert_same(OTHER_READERS.get(format, with_faery)(written(format, events)), events)


@pytest.mark.parametrize("format", ["evt2", "dat"])
def test_expelliarmus_reads_the_same(written, format):
    events = random_events(*CLOCKS["late start"])
    assert_same(pytest.importorskip("expelliarmus").Wizard(encoding=format).read(written(format, events)), events)


@pytest.mark.parametrize("clock", ["dense", "late start", "silences"])
def test_the_evt3_package_reads_the_same(written, clock):
    events = random_events(*CLOCKS[clock])
    found = pytest.importorskip("evt3").decode_file(str(written("evt3", events)))
    assert_same({"x": found.x, "y": found.y, "t": found.timestamp, "p": found.polarity}, events)


@pytest.mark.parametrize("format", ["evt2", "evt3"])
def test_a_raw_clock_runs_through_any_silence(written, format):
    edges = [base + offset for base in (2**12, 2**22, 2**24, 2**25, 2**34, 2**36) for offset in (-1, 0, 1)]
    for times in edges, edges[::3], edges[1::3], [0, 2**38], [2**36 - 1]:
        assert read_events(written(format, make(times)))["t"].tolist() == times


@every_format
def test_no_events_make_a_file_with_none(written, tmp_path, format):
    assert len(read_events(path := written(format, make([])))) == 0
    assert len(read_events(write_events(tmp_path / "again.h5", open_recording(path)))) == 0


@every_format
def test_a_real_recording_converts(written, samples, format):
    recording_module.EVENTS_A_PIECE = 30_000
    recording = open_recording(source := samples / "aedat4/dvxplorer_sample.aedat4")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Only events are written")
        path = written(format, recording, sensor_size=None)
    assert_same(read_events(path), read_events(source))


def test_hdf5_has_dsecs_table_of_milliseconds(written):
    times = np.array([0, 500, 2100, 5000, 5000, 7100, 7200, 7200, 8100, 9000])
    recording_module.EVENTS_A_PIECE = 1
    with h5py.File(written("hdf5", make(UNIX + times))) as file:
        assert file["ms_to_idx"][()].tolist() == [0, 2, 2, 3, 3, 3, 5, 5, 8, 9]
        assert (file["t_offset"][()], file["events/t"][()].tolist()) == (UNIX, times.tolist())
        assert dict(file["events"].attrs) == {"width": 1280, "height": 720}
    with pytest.warns(UserWarning, match="no ms_to_idx"):
        assert read_events(written("hdf5", make([-5, UNIX])))["t"].tolist() == [-5, UNIX]


@every_format
def test_unsorted_events_keep_their_order_or_are_sorted_aloud(written, format):
    events = make([9, 3, 3, 7], [0, 1, 2, 3])
    if format in ("npz", "csv"):
        assert read_events(written(format, events)).tolist() == events.tolist()
    else:
        with pytest.warns(UserWarning, match="sorted by time"):
            assert read_events(written(format, events))["x"].tolist() == [1, 2, 3, 0]


@every_format
def test_a_one_dimensional_sensor_stays_one_or_is_refused(written, format):
    events = make([-4, 9], [699, 0], None) if format in ("npz", "csv") else make([4, 9], [699, 0], None)
    if format in ("npz", "csv"):
        assert (found := read_events(written(format, events))).dtype == events.dtype
        assert found.tolist() == events.tolist()
    else:
        with pytest.raises(EventError, match="no y.*NPZ or CSV"):
            written(format, events)


@every_format
def test_extra_fields_are_kept_or_named(written, format):
    events = as_events({"x": [1], "y": [2], "t": [3], "p": [-1], "label": [7], "uv": [[0.5, 2]], "ts": [1]})
    lost = ["ts"] if format in ("hdf5", "npz") else ["label", "uv", "ts"]
    with pytest.warns(UserWarning) as caught:
        path = written(format, events)
    assert any(f"{lost} are left out" in str(each.message) for each in caught)
    assert read_events(path).tolist() == [(1, 2, 3, 0)]
    if lost == ["ts"]:
        found = OTHER_READERS[format](path)
        assert (found["label"].tolist(), found["uv"].tolist()) == ([7], [[0.5, 2]])


def test_what_a_format_does_not_hold_is_said(written):
    for format, events, size, said in [
        ("csv", make([1]), SENSOR, "does not hold the sensor's size, 1280 x 720"),
        ("evt3", make([UNIX]), SENSOR, "states as t0"),
        ("dat", make([2**32 - 1, 2**32]), SENSOR, "starts again"),
    ]:
        with pytest.warns(UserWarning, match=said):
            written(format, events, sensor_size=size)


@pytest.mark.parametrize("format", ["evt2", "evt3", "aedat4"])
def test_raw_and_aedat4_need_the_sensors_size(written, tmp_path, format):
    with pytest.raises(ValueError, match=f"{format}.{SUFFIXES[format]} cannot be written.*sensor_size="):
        written(format, make([1], [4], [6]), sensor_size=None)
    assert list(tmp_path.iterdir()) == []
    assert open_recording(written(format, make([1], [4], [6]))).sensor_size == SENSOR


@pytest.mark.parametrize(
    ("format", "events", "size", "cause"),
    [
        ("evt2", make([1], [2048]), (2048, 8, 2), "x = 2048.*off the sensor"),
        ("evt3", make([1], [0], [2048]), (8, 2048, 2), "y = 2048"),
        ("evt3", make([1]), (4096, 8, 2), "sides of up to 2,048"),
        ("dat", make([1], [2**14]), None, "up to 16,383.*write HDF5"),
        ("aedat4", make([1], [2**15]), (2**15 + 1, 8, 2), "up to 32,768"),
        ("npz", make([1], [2**16]), None, "up to 65,535"),
        ("csv", make([1], [-1]), None, "x = -1"),
        ("hdf5", make([1], [0], [0], [2]), None, "p = 2"),
        ("hdf5", make([1], [8]), (8, 8, 2), "off the sensor"),
        ("hdf5", make([2**62]), None, "subtract an origin"),
        ("aedat4", make([-1]), None, "no negative times"),
        ("evt3", make([0, UNIX]), SENSOR, "limit for RAW"),
        ("dat", make([0, 2**32]), None, "silence before t = 4,294,967,296"),
    ],
)
def test_a_value_that_does_not_fit_is_an_error_and_leaves_no_file(written, tmp_path, format, events, size, cause):
    with pytest.raises((EventError, LimitError), match=cause):
        written(format, events, sensor_size=size)
    assert list(tmp_path.iterdir()) == []


def test_nothing_is_overwritten_unless_asked_and_never_the_input(tmp_path):
    before = (path := write_events(tmp_path / "new/a.dat", make([1]))).read_bytes()
    with pytest.raises(FileExistsError, match="overwrite=True"):
        write_events(path, make([2]))
    with pytest.raises(LimitError):
        write_events(path, make([2], [50_000]), overwrite=True)
    with pytest.raises(ValueError, match="being read"):
        write_events(tmp_path / "new/../new/a.dat", open_recording(path), overwrite=True)
    assert path.read_bytes() == before
    assert read_events(write_events(path, make([2]), overwrite=True))["t"].tolist() == [2]
    for name, format in ("a.mat", None), ("b.raw", "evt21"):
        with pytest.raises(ValueError, match="one of hdf5, npz"):
            write_events(tmp_path / name, make([1]), format=format)


class Own(Recording):
    streams = ("events", "imu")

    def __init__(self, events, n_events=None):
        self.events, self.n_events = events, n_events or len(events)
        self.time_range = events["t"].item(0), events["t"].item(-1) + 1

    def between(self, start_us, end_us):
        return self.events[slice(*self.events["t"].searchsorted([start_us, end_us]))]


def test_a_users_recording_is_written_and_held_to_its_count(written):
    events = random_events()
    with pytest.warns(UserWarning, match="not the recording's imu"):
        assert read_events(written("evt2", Own(events))).tolist() == events.tolist()
    for count in 999, 1_001:
        with pytest.raises(EventError, match=f"does not give the {count:,} events"):
            written("hdf5", Own(events, count))


@pytest.mark.parametrize("kind", ["dat", "evt2", "npz", "hdf5", "aedat4"])
def test_a_burst_between_long_silences_is_read_in_small_parts(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(indexed, "BLOCK_BYTES", 512)
    monkeypatch.setattr(indexed, "SMALLEST_STORED_BYTES", 0 if kind == "dat" else 2**25)
    events = make([0, *range(10**8, 10**8 + 5_000), 10**9])
    if kind == "hdf5":
        path = write_events(tmp_path / "a.h5", events)
    else:
        (path := tmp_path / f"a.{SUFFIXES[kind]}").write_bytes(getattr(formats, kind)(events))
    recording = open_recording(path)
    parts = list(recording_module.parts_between(recording, *recording.time_range))
    assert np.concatenate(parts).tolist() == events.tolist()
    assert max(map(len, parts)) <= 300 and len(parts) < 50


@every_format
@pytest.mark.parametrize("clock", ["dense", "Unix", "silences"])
def test_an_unknown_number_of_events_gives_the_same_file_as_an_array(written, tmp_path, format, clock):
    events = random_events(*CLOCKS[clock])
    step = DropPixel(events[["x", "y"]][[0, 7, -1]].tolist())
    kept = step(events)
    clean = open_recording(write_events(tmp_path / "source.npz", events)).map(step)
    arrays = iter([kept[:0], *np.array_split(kept, 7)])
    whole = written(format, kept).read_bytes()
    for data in clean, arrays:
        path = written(format, data)
        assert read_events(path).tolist() == kept.tolist()
        assert format in ("npz", "aedat4") or path.read_bytes() == whole  # Those hold a date, and the pieces' edges.
    assert "n_events" not in vars(clean)


@every_format
def test_an_iterator_may_be_empty_or_reuse_its_buffer(written, format):
    def refilled(buffer):
        for time in range(5):
            buffer["t"] = time
            yield buffer

    assert read_events(written(format, refilled(make([0]))))["t"].tolist() == [0, 1, 2, 3, 4]
    assert len(read_events(written(format, iter([])))) == len(read_events(written(format, [make([])]))) == 0


def test_an_iterators_extra_fields_wait_with_its_events(written):
    arrays = [{"x": [1], "y": [2], "t": [t], "p": [1], "uv": [[0.5, t]]} for t in (3, 4)]
    assert with_h5py(written("hdf5", iter(arrays)))["uv"].tolist() == [[0.5, 3], [0.5, 4]]


@pytest.mark.parametrize(
    ("format", "arrays", "cause"),
    [
        ("hdf5", [make([5, 9]), make([7])], "starts at t = 7, after one that reached 9"),
        ("npz", [make([5]), make([7], [0], None)], "same fields"),
        ("csv", [make([5]), make([-(2**62)])], "subtract an origin"),
        ("evt3", [make([0]), make([UNIX])], "limit for RAW"),
        ("hdf5", [make([5]), make([7], [2**16])], "off the sensor"),
        ("dat", [(make([5]), 0)], "these are samples"),
    ],
)
def test_a_fault_in_an_iterator_is_an_error_and_leaves_no_file(written, tmp_path, format, arrays, cause):
    with pytest.raises((EventError, LimitError), match=cause):
        written(format, iter(arrays))
    assert list(tmp_path.iterdir()) == []
