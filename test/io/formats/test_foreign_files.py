"""Files that are not what their names or headers claim, or that are cut short. None gives events that it lacks."""

import contextlib
import gzip
import sqlite3
import struct
import tracemalloc

import numpy as np
import pytest

from fixtures import bags, formats, fuzz
from fixtures.archives import write
from fixtures.events import assert_same, make, random_events
from tonicdp.datasets import EventFolder
from tonicdp.errors import CorruptFileError, TonicDPError, TruncatedFileError
from tonicdp.io import decode_events, open_recording, read_events

EVENTS = random_events(0, 3_000, (128, 100, 2), 3_000_000)
BINARY_SUFFIXES = ["bin", "bs2", "dat", "raw", "es", "aedat", "aedat2", "aedat3", "aedat4", "bag", "db3", "mcap", "zip"]


def foreign_files():
    random = np.random.default_rng(0)
    x, y, t, p = formats.table(EVENTS, "xytp").T.astype(np.int64)
    words = 1 << 31 | t % 4096 << 19 | p << 18 | x << 9 | y
    sparse = random.integers(256, size=30_000) * (random.random(30_000) < 0.005)
    files = {
        "words": words.astype(">u4").tobytes(),
        "structured": EVENTS.tobytes(),
        "noise": random.bytes(30_000),
        "a little noise": random.bytes(120),
        "weights": random.normal(size=3_000).astype("f4").tobytes(),
        "a ramp": bytes(range(256)) * 120,
        "mostly zeros": sparse.astype("u1").tobytes(),
        "zeros": bytes(30_000),
        "a header and zeros": b"MAGIC\1\0\0\0\0" + bytes(30_000),
        "ones": np.ones(3_000).tobytes(),
    }
    for kind in "<f4", "<f8", "<i8", "<i4", ">i4", "<u2":
        files[f"rows of {kind}"] = np.c_[t, x, y, p].astype(kind).tobytes()
        files[f"columns of {kind}"] = np.r_[x, y, t, p].astype(kind).tobytes()
    return files


@pytest.mark.parametrize("suffix", BINARY_SUFFIXES)
def test_a_foreign_file_is_refused_under_any_suffix(suffix):
    were_read = []
    for kind, data in foreign_files().items():
        with contextlib.suppress(CorruptFileError):
            with contextlib.suppress(TruncatedFileError):  # A reader would go on with its events.
                decode_events(data, f"a.{suffix}")
            were_read.append(kind)
    assert were_read == []


def test_every_reader_refuses_a_foreign_bin_by_name(tmp_path):
    write(tmp_path / "wave" / "a.bin", formats.atis(EVENTS))
    path = write(tmp_path / "wave" / "b.bin", foreign_files()["words"])
    for read in read_events, open_recording:
        with pytest.raises(CorruptFileError, match="b.bin: .*go back.*as_events"):
            read(path)
    with pytest.raises(TonicDPError, match="b.bin.*go back"):
        list(EventFolder(tmp_path).batch(2))


def test_a_bin_of_a_well_known_kind_is_called_that():
    with pytest.raises(CorruptFileError, match="gzip"):
        decode_events(gzip.compress(formats.atis(EVENTS), mtime=0), "a.bin")


def test_a_bin_with_a_few_late_events_or_overflows_is_read():
    events = EVENTS.copy()
    events["t"][200::200] -= 5_000
    assert_same(decode_events(formats.atis(events), "a.bin"), events)
    wrapping = make([8_000, 0, 5] * 50, y=[1, 240, 2] * 50)[1:]
    assert (np.diff(decode_events(formats.atis(wrapping), "a.bin")["t"]) > 0).all()


def test_a_raw_file_in_an_unknown_encoding_is_offered_none_of_ours():
    with pytest.raises(CorruptFileError, match="EVT4.*not supported") as told:
        decode_events(formats.header("format EVT4", "end") + bytes(8))
    assert "format=" not in str(told.value)


# Claimed sizes


def small_bag(kind, folder):
    with bags.writing(folder, kind) as bag:
        bag.packet(struct.pack("<3H", 0x8001, 7, 0x2001))
    return bag.file.read_bytes()


@pytest.mark.parametrize("key", ["aedat3", "zip", "bag", "mcap"])
def test_a_claimed_size_is_not_allocated(key, tmp_path):
    if key in bags.KINDS:
        name = f"a.{key}"
        data = small_bag(key, tmp_path)
    else:
        name, encode = fuzz.WRITERS[key]
        data = encode(EVENTS[:3])
    decode_events(data, name)
    # Whatever could be a small length is made a huge one.
    places = [at for at in range(len(data) - 3) if 0 < int.from_bytes(data[at : at + 4], "little") < 256]
    assert places
    tracemalloc.start()
    try:
        for at in places[:: len(places) // 40 + 1]:
            with contextlib.suppress(TonicDPError):
                decode_events(data[:at] + struct.pack("<I", 200_000_000) + data[at + 4 :], name)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 50_000_000


# A ROS 2 bag's SQLite file


def humble_bag(path, parts, kind="dv_ros2_msgs/msg/EventArray"):
    """Write a bag with no definitions, as ROS 2 Humble does, with one message for each array of events."""
    with contextlib.closing(sqlite3.connect(path)) as bag, bag:
        bag.executescript("""
            PRAGMA synchronous = OFF;
            CREATE TABLE schema(schema_version INTEGER PRIMARY KEY, ros_distro TEXT);
            CREATE TABLE topics(id INTEGER PRIMARY KEY, name, type, serialization_format, offered_qos_profiles);
            CREATE TABLE messages(id INTEGER PRIMARY KEY, topic_id INTEGER, timestamp INTEGER, data BLOB);
            CREATE INDEX timestamp_idx ON messages (timestamp ASC);
            INSERT INTO schema VALUES (3, 'humble');""")
        bag.execute("INSERT INTO topics VALUES (1, '/events', ?, 'cdr', '')", [kind])
        for number, events in enumerate(parts):
            message = b"\0\1\0\0" + struct.pack("<iII4sIII", 0, 0, 4, b"dvs", 100, 128, len(events))
            for x, y, t, p in events.tolist():
                message += bytes(len(message) % 2) + struct.pack("<HH", x, y)
                message += bytes(-len(message) % 4) + struct.pack("<iI?", t // 10**6, t % 10**6 * 1000, p)
            bag.execute("INSERT INTO messages VALUES (?, 1, ?, ?)", [number + 1, number, message])
    return path


def test_dv_ros2_msgs_is_known_without_a_definition(tmp_path):
    assert_same(read_events(humble_bag(tmp_path / "a.db3", [EVENTS])), EVENTS)
    with pytest.raises(CorruptFileError, match="It holds /events .prophesee_event_msgs"):
        read_events(humble_bag(tmp_path / "b.db3", [EVENTS], "prophesee_event_msgs/msg/EventArray"))


@pytest.mark.parametrize("events_a_message", [20, 600])
@pytest.mark.parametrize("lost_bytes", [1, 2_000, 4_096, 15_000])
def test_a_cut_db3_gives_its_whole_messages_and_a_warning(events_a_message, lost_bytes, tmp_path):
    parts = np.split(EVENTS, len(EVENTS) // events_a_message)
    data = humble_bag(tmp_path / "whole.db3", parts).read_bytes()[:-lost_bytes]
    path = write(tmp_path / "cut" / "a.db3", data)
    with pytest.warns(UserWarning, match="a.db3.*cut short"):
        events = read_events(path)
    assert_same(events, EVENTS[: len(events)])
    # An event takes 16 bytes. Beside what is cut off, at most a page and a message are lost.
    most_lost = (lost_bytes + 4_096) // 16 + events_a_message
    assert 0 < len(EVENTS) - len(events) <= most_lost

    with pytest.warns(UserWarning, match="a.db3.*cut short"):
        assert_same(open_recording(path).between(0, 2**40), events)
    with pytest.raises(TruncatedFileError):
        decode_events(data)
    assert list(path.parent.iterdir()) == [path]


def test_a_db3_with_no_whole_message_or_cut_amid_a_bag_is_refused(tmp_path):
    data = humble_bag(tmp_path / "b.db3", [EVENTS]).read_bytes()
    with pytest.raises(CorruptFileError, match="a.db3.*before its first whole message"):
        read_events(write(tmp_path / "a.db3", data[:-5_000]))
    (tmp_path / "metadata.yaml").write_text("rosbag2_bagfile_information:\n  relative_file_paths: [a.db3, b.db3]\n")
    with pytest.raises(CorruptFileError, match="a.db3 is cut short.*one by one"):
        read_events(tmp_path)


@pytest.mark.parametrize("lost_bytes", [2_000, 1_000_000])
def test_a_real_db3_that_is_cut(lost_bytes, samples, tmp_path):
    whole = samples / "more/ros2_evt3.db3"
    with pytest.warns(UserWarning, match="cut short"):
        events = read_events(write(tmp_path / "a.db3", whole.read_bytes()[:-lost_bytes]))
    assert_same(events, read_events(whole)[: len(events)])
    assert len(events) > 378_266 * (0.9 - lost_bytes / whole.stat().st_size)
