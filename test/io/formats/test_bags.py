import concurrent.futures
import contextlib
import itertools
import math
import pickle
import re
import sqlite3
import struct

import numpy as np
import pytest

from fixtures import bags, fuzz
from fixtures.events import assert_same, make, random_events
from tonicdp.errors import CorruptFileError, LimitError, MissingFileError
from tonicdp.io import decode_events, open_recording, read_events
from tonicdp.io.formats.rosbag import storage
from tonicdp.io.recordings import indexed
from tonicdp.io.records import zstd

EVENTS = random_events(0, 1_001, (128, 100, 2), 200_000, 2**24 - 100_000)
EVERYTHING = 0, 2**62
each_kind = pytest.mark.parametrize("kind", bags.KINDS)


@pytest.fixture(autouse=True)
def tiny_blocks(monkeypatch):
    monkeypatch.setattr(indexed, "BLOCK_BYTES", 500)
    monkeypatch.setattr(indexed, "SMALLEST_STORED_BYTES", 0)


@pytest.mark.parametrize("write", [bags.Bag.listed, bags.Bag.evt3])
@pytest.mark.parametrize(
    ("kind", "compression"),
    [
        ("bag", None),
        ("bag", "BZ2"),
        ("bag", "LZ4"),
        ("db3", None),
        ("db3", "MESSAGE"),
        ("mcap", None),
        ("mcap", "STORAGE"),
    ],
)
def test_any_stretch_is_what_was_written(kind, compression, write, tmp_path):
    with bags.writing(tmp_path, kind, compression) as bag:
        write(bag, EVENTS)
    folder = tmp_path.rename(tmp_path.with_name(f"{tmp_path.name} #1?%41é"))
    files = sorted(folder.rglob("*"))
    for path in {folder / each.relative_to(tmp_path) for each in (bag.path, bag.file)}:
        assert_same(read_events(path), EVENTS)
        recording = pickle.loads(pickle.dumps(open_recording(path)))
        assert (recording.n_events, recording.sensor_size, recording.streams) == (1_001, (128, 100, 2), ("events",))
        stretches = list(itertools.combinations([0, *EVENTS["t"][[0, 49, 50, 700, -1]].tolist(), 2**40], 2))
        with concurrent.futures.ThreadPoolExecutor(3) as pool:
            for (start, end), events in zip(
                stretches, pool.map(lambda each, r=recording: r.between(*each), stretches), strict=True
            ):
                assert_same(events, EVENTS[(EVENTS["t"] >= start) & (EVENTS["t"] < end)])
    assert_same(decode_events((folder / bag.file.relative_to(tmp_path)).read_bytes()), EVENTS)
    assert sorted(folder.rglob("*")) == files


@each_kind
def test_a_remote_bag_is_read_and_searched(kind, tmp_path, in_memory):
    with bags.writing(tmp_path, kind) as bag:
        bag.evt3(EVENTS)
    url = in_memory(f"a/{bag.file.name}", bag.file.read_bytes())
    if kind != "bag":
        url = in_memory("a/metadata.yaml", (bag.path / "metadata.yaml").read_bytes()).rpartition("/")[0]
    assert_same(open_recording(url).between(*EVERYTHING), EVENTS)


@each_kind
def test_a_window_goes_through_few_messages_and_the_index_is_kept(kind, tmp_path, monkeypatch):
    with bags.writing(tmp_path, kind) as bag:
        for number in range(60):
            bag.packet(struct.pack("<3H", 0x8000 | number, 7, 0x2001) + b"\0\xe0" * 2**15)
    open_recording(bag.path)
    monkeypatch.setattr(
        "tonicdp.io.formats.rosbag.seeking.BagRecording._build", lambda *_: pytest.fail("It was built again.")
    )
    recording = open_recording(bag.path)
    (file,) = recording._camera.files
    assert recording.between(50 << 12, 51 << 12).tolist() == [(1, 7, 50 << 12, 0)]
    with file._narrowed(storage.copy.copy(file._reader), 10**18 + 10**7, 10**18 + 10**7 + 1) as reader:
        if kind == "db3":
            statements = []
            reader.dbconn.set_trace_callback(statements.append)
            assert len(list(reader.messages(reader.connections, 10**18 + 10**7, 10**18 + 10**7 + 1))) == 3
            assert "timestamp_idx" in str(reader.dbconn.execute(f"EXPLAIN QUERY PLAN {statements[0]}").fetchall())
        elif kind == "bag":
            assert len(reader.indexes[0]) == 3
        else:
            assert 1 <= len(reader.chunks) <= 2 < len(file._reader.chunks)


def test_the_files_of_a_split_bag_run_on_and_enter_its_key(tmp_path):
    words = struct.pack("<2H", 0x8001, 7), struct.pack("<H", 0x2003)
    for name, content in zip("ab", words, strict=True):
        (tmp_path / name).mkdir()
        with bags.writing(tmp_path / name, "db3") as bag:
            bag.packet(content)
        bag.file.rename(tmp_path / f"{name}.db3")
    (tmp_path / "metadata.yaml").write_text("rosbag2_bagfile_information:\n  relative_file_paths: [x/a.db3, b.db3]\n")
    recording = open_recording(tmp_path)
    assert recording.between(*EVERYTHING).tolist() == read_events(tmp_path).tolist() == [(3, 7, 4096, 0)]
    key = recording.cache_key()
    with contextlib.closing(sqlite3.connect(tmp_path / "b.db3")) as database:
        database.execute("CREATE TABLE more (a)")
    assert open_recording(tmp_path).cache_key() != key
    (tmp_path / "b.db3").unlink()
    with pytest.raises(MissingFileError, match="lacks its file b.db3"):
        read_events(tmp_path)


@each_kind
def test_a_topic_is_needed_only_among_several(kind, tmp_path):
    with bags.writing(tmp_path, kind) as bag:
        bag.listed(EVENTS[:3], "/left/events")
        bag.listed(EVENTS[3:5], "/right/events", "copied_msgs/msg/EventArray")
        bag.packet(bytes(8), "trigger", "/left/trigger")
        bag.image(1, np.ones((1, 1), "u1"), topic="/left/image_raw")
    with pytest.raises(ValueError, match="several.*topic=, one of '/left/events', '/right/events'\\."):
        read_events(bag.path)
    with pytest.raises(ValueError, match="no events on the topic '/left/image_raw'"):
        read_events(bag.path, topic="/left/image_raw")
    assert_same(read_events(bag.path, topic="right/events"), EVENTS[3:5])
    left, right = (open_recording(bag.path, topic=f"/{side}/events") for side in ("left", "right"))
    assert (left.n_events, left.streams, right.n_events, right.streams) == (3, ("events", "frames"), 2, ("events",))


@each_kind
def test_pictures_and_imu_readings_come_in_the_units_of_aedat4(kind, tmp_path):
    with bags.writing(tmp_path, kind) as bag:
        bag.listed(make([10, 40]))
        bag.image(10, np.array([[1, 2, 3], [4, 5, 6]], "u1"))
        bag.image(20, np.array([[[1, 2, 3]]], "u1"), "bgr8")
        bag.image(30, np.array([[1, 999]], "<u2"), "mono16")
        bag.image(5, np.ones((1, 1), "u1"), topic="/dvs/rendering")
        bag.imu(15, (math.pi, 0, -math.pi / 2), (0, 9.80665, 0))
    recording = open_recording(bag.path)
    assert (recording.streams, recording.times_of("frames").tolist()) == (("events", "frames", "imu"), [10, 20, 30])
    pictures = [recording.frames(t, t + 10)["pixels"].tolist() for t in (0, 10, 20, 30)]
    assert pictures == [[], [[[1, 2, 3], [4, 5, 6]]], [[[[3, 2, 1]]]], [[[1, 999]]]]
    np.testing.assert_allclose(recording.imu(15, 16).item(), [15, np.nan, 0, 1, 0, 180, 0, -90, *[np.nan] * 3])
    assert len(recording.imu(0, 15)) == 0
    with pytest.raises(CorruptFileError, match="differ in size or colour"):
        recording.frames(*EVERYTHING)


def test_mono_packets_add_their_time_base(tmp_path):
    with bags.writing(tmp_path, "bag") as bag:
        bag.packet(struct.pack("<2Q", 1 << 63 | 4 << 48 | 3 << 32 | 2_000, 2**32 - 1), "mono", base=10**18)
    assert read_events(bag.path).tolist() == [(3, 4, 10**15 + 2, 1), (0, 0, 10**15 + 4_294_967, 0)]


@pytest.mark.parametrize(
    ("kind", "compression", "write", "cause"),
    [
        ("bag", None, lambda bag: bag.packet(bytes(8), "libcaer_cmp"), "'libcaer_cmp'.*event_camera_py"),
        ("mcap", None, lambda bag: bag.image(1, np.ones((1, 1), "u1")), r"holds /dvs/image_raw \(sensor_msgs/Image\)"),
        ("db3", "FILE", lambda bag: bag.evt3(EVENTS), "compressed whole.*zstd -d"),
    ],
)
def test_an_intact_bag_that_cannot_be_read_is_named_for_what_it_is(kind, compression, write, cause, tmp_path):
    with bags.writing(tmp_path, kind, compression) as bag:
        write(bag)
    with pytest.raises(CorruptFileError, match=cause) as error:
        read_events(bag.path)
    assert "fresh copy" not in str(error.value)
    if compression:
        bag.file.write_bytes(zstd("This test").decompress(bag.file.with_suffix(".db3.zstd").read_bytes()))
        assert_same(read_events(bag.path), EVENTS)


def test_another_database_is_no_bag(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "a.db3")) as database:
        database.execute("CREATE TABLE events (t)")
    with pytest.raises(CorruptFileError, match="SQLite database, but no ROS 2 bag"):
        read_events(tmp_path / "a.db3")


@pytest.mark.parametrize(("kind", "remedy"), [("bag", "rosbag reindex"), ("mcap", "mcap recover")])
def test_a_bag_that_was_never_closed_names_the_tool_that_mends_it(kind, remedy, tmp_path):
    with bags.writing(tmp_path, kind) as bag:
        bag.evt3(EVENTS)
    with pytest.raises(CorruptFileError, match=remedy):
        decode_events(bag.file.read_bytes()[:-3_000])


def test_a_message_past_the_limit_is_refused(tmp_path, monkeypatch):
    for module in "formats.rosbag.storage", "records":
        monkeypatch.setattr(f"tonicdp.io.{module}.ALWAYS_ALLOWED_BYTES", 1_000)
    with bags.writing(tmp_path, "db3", "MESSAGE") as bag:
        bag.packet(bytes(10_000))
    with pytest.raises(LimitError, match="1,001 bytes"):
        read_events(bag.path)


@pytest.mark.filterwarnings("ignore")
def test_damage_gives_one_of_our_errors():
    outcomes = {fuzz.survives(*file) is None for file in itertools.islice(fuzz.damaged_files("rosbag"), 150)}
    assert outcomes == {True, False}


def test_real_bags(samples, monkeypatch):
    monkeypatch.setattr(indexed, "BLOCK_BYTES", 2**16)
    ros1, ros2 = samples / "rosbag/test_events_ros1_1.bag", samples / "more/ros2_evt3.db3"
    assert_same(read_events(ros1), read_events(samples / "evt3/triggers_vga.raw"))
    events = read_events(ros2)
    assert (len(events), *events[[0, -1]].tolist()) == (378266, (593, 348, 15024708, 0), (512, 381, 16823766, 0))
    assert [events[field].sum() for field in "xyp"] == [162181438, 127507361, 139584]
    for path in ros1, ros2:
        recording, events = open_recording(path), read_events(path)
        assert recording.sensor_size == (640, 480, 2)
        in_order = events[np.argsort(events["t"], kind="stable")]
        assert_same(np.concatenate([window for window, _ in recording.windows(70_000)]), in_order)


def test_a_bag_with_messages_in_its_log_is_refused_until_they_are_moved_in(tmp_path):
    with bags.writing(tmp_path, "db3") as bag:
        bag.packet(struct.pack("<3H", 0x8001, 7, 0x2003))
    with contextlib.closing(sqlite3.connect(bag.file, isolation_level=None)) as recorder:
        recorder.execute("PRAGMA journal_mode = WAL")
        recorder.execute(
            "INSERT INTO messages (topic_id, timestamp, data) SELECT topic_id, timestamp + 1, data FROM messages"
        )
        with pytest.raises(CorruptFileError, match=f"{bag.file.name}-wal") as refusal:
            read_events(bag.file)
        recorder.execute(re.search("'(PRAGMA.*)'", str(refusal.value))[1])
        assert read_events(bag.file).tolist() == [(3, 7, 4096, 0)] * 2
