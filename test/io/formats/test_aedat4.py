import itertools
import pickle
import struct
import sys

import aedat
import numpy as np
import pytest

from fixtures import aedat4, fuzz
from fixtures.events import assert_same, make, random_events
from tonicdp import Loader
from tonicdp.errors import CorruptFileError, LimitError, MissingExtraError, TruncatedFileError
from tonicdp.io import decode_events, open_recording, read_events
from tonicdp.io.formats.aedat4 import lz4_packets
from tonicdp.io.formats.aedat4.container import Aedat4File
from tonicdp.io.recordings import indexed

EVENTS = random_events(0, 6_400, (128, 128, 2), 200_000, 10**15)
TIMES = EVENTS["t"][::64]
EVERYTHING = 0, 2**62


def between(events, start, end):
    return (chosen := events[(events["t"] >= start) & (events["t"] < end)])[np.argsort(chosen["t"], kind="stable")]


@pytest.fixture
def large(monkeypatch):
    monkeypatch.setattr(indexed, "SMALLEST_STORED_BYTES", 0)


@pytest.fixture
def saved(tmp_path):
    def save(data):
        (path := tmp_path / "a.aedat4").write_bytes(data)
        return path

    return save


@pytest.fixture
def unpacked(monkeypatch):
    """The size of each packet that is decompressed."""
    sizes, unpack = [], Aedat4File._unpacked

    def counting(*arguments):
        sizes.append(len(content := unpack(*arguments)))
        return content

    monkeypatch.setattr(Aedat4File, "_unpacked", counting)
    return sizes


def assert_as_the_aedat_package_reads(path):
    recording, packets = open_recording(path), list(aedat.Decoder(str(path)))
    theirs = np.concatenate([packet["events"] for packet in packets if "events" in packet])
    assert_same(read_events(path), make(theirs["t"], theirs["x"], theirs["y"], theirs["on"]))
    for ours, name in (recording.imu(*EVERYTHING), "imus"), (recording.triggers(*EVERYTHING), "triggers"):
        parts = [packet[name] for packet in packets if name in packet]
        assert ours.tolist() == sorted((row for part in parts for row in part.tolist()), key=lambda row: row[0])
        assert all(part.dtype.names == ours.dtype.names for part in parts)
    if frames := [packet["frame"] for packet in packets if "frame" in packet]:
        for field in "t", "exposure_begin_t", "exposure_end_t", "pixels":
            np.testing.assert_array_equal(recording.frames(*EVERYTHING)[field], [frame[field] for frame in frames])


@pytest.mark.parametrize("compression", aedat4.COMPRESSIONS)
@pytest.mark.parametrize("with_table", [True, False])
def test_every_stream_of_any_stretch_is_what_was_written(compression, with_table, saved, large):
    path = saved(aedat4.davis(EVENTS, compression=compression, with_table=with_table))
    assert_as_the_aedat_package_reads(path)
    recording = pickle.loads(pickle.dumps(open_recording(path)))
    assert recording.streams == ("events", "frames", "imu", "triggers")
    for start, end in itertools.combinations_with_replacement([0, TIMES[3], TIMES[3] + 1, TIMES[50], 2**61], 2):
        assert_same(recording.between(start, end), between(EVENTS, start, end))
        numbers, frames = np.flatnonzero((start <= TIMES) & (end > TIMES)), recording.frames(start, end)
        assert frames["pixels"].shape == (len(numbers), 3, 4)
        assert frames["pixels"][:, 0, 0].tolist() == numbers.tolist()
        assert recording.triggers(start, end).tolist() == [(TIMES[number], number % 10) for number in numbers]
        assert recording.imu(start, end)["t"].tolist() == sorted(t for t in [*TIMES, *TIMES + 1] if start <= t < end)


@pytest.mark.parametrize("with_table", [True, False])
def test_a_window_decodes_only_its_packets_and_opening_again_not_all(with_table, saved, large, unpacked):
    path = saved(aedat4.davis(EVENTS, with_table=with_table))
    open_recording(path)
    assert (len(unpacked) < 200) == with_table
    unpacked.clear()
    recording = open_recording(path)
    assert len(unpacked) < 200  # Of 400.
    unpacked.clear()
    recording.between(TIMES[40] + 1, TIMES[41] + 1)
    assert recording.times_of("frames").tolist() == TIMES.tolist()
    assert len(unpacked) == 2


def test_indexing_leaves_the_pixels_packed(saved, unpacked):
    packets = [(0, aedat4.events(make([5]))), (1, aedat4.frame(7, np.ones((99, 99), "u1")))]
    recording = open_recording(saved(aedat4.encoded([("EVTS", "a"), ("FRME", "a")], packets)))
    assert recording.times_of("frames").tolist() == [7]
    assert max(unpacked) < 1_000


@pytest.mark.parametrize("change", [(1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 900, 900), None])
def test_a_table_that_is_wrong_or_has_no_counts_is_not_used(change, saved, large):
    edit = (lambda entry: np.add(entry, change).tolist()) if change else (lambda entry: [entry[0], 0, 0, 0])
    recording = open_recording(saved(aedat4.davis(EVENTS, edit=edit)))
    assert recording.n_events == len(EVENTS)
    assert_same(recording.between(TIMES[9], TIMES[9] + 500), between(EVENTS, TIMES[9], TIMES[9] + 500))


def test_a_step_back_that_the_table_hides_is_refused_with_a_remedy(saved, large):
    events = EVENTS.copy()
    events["t"][70] = TIMES[0]
    path = saved(aedat4.davis(events))
    with pytest.raises(CorruptFileError, match="a.aedat4: .*index=True"):
        open_recording(path).between(*EVERYTHING)
    assert_same(open_recording(path, index=True).between(0, TIMES[0] + 1), between(events, 0, TIMES[0] + 1))


def test_a_file_that_is_cut_short_gives_its_whole_packets(saved, large):
    data = aedat4.davis(EVENTS[:640], compression=None)
    path = saved(data[: data.rindex(b"EVTS") + 50])
    with pytest.warns(UserWarning, match="packet 37 does not end"):
        recording = open_recording(path)
    assert_same(recording.between(*EVERYTHING), EVENTS[:576])
    assert len(recording.frames(*EVERYTHING)) == 9
    with pytest.raises(TruncatedFileError):
        open_recording(path, allow_truncated=False)
    assert_same(open_recording(saved(data[:-40])).between(*EVERYTHING), EVENTS[:640])  # Only its table is cut.


def test_a_camera_of_two_comes_with_its_own_side_streams(saved):
    streams = [("EVTS", "L"), ("TRIG", "R"), ("EVTS", "R"), ("TRIG", "L"), ("IMUS", "L")]
    parts = aedat4.events(make([1])), aedat4.triggers([(2, 2)]), aedat4.events(make([3])), aedat4.triggers([(4, 4)])
    path = saved(aedat4.encoded(streams, enumerate(parts)))
    for camera in 1, "1", "R":
        right = open_recording(path, camera=camera)
        assert (right.streams, right.time_range) == (("events", "triggers"), (3, 4))
        assert right.triggers(0, 9).tolist() == [(2, 2)]
        assert_same(read_events(path, camera=camera), make([3]))
    with pytest.raises(CorruptFileError, match=r"a.aedat4: .*0 \('L'\), 1 \('R'\).*camera=0"):
        open_recording(path)
    assert open_recording(path, camera=0).triggers(0, 9).tolist() == [(4, 4)]
    with pytest.raises(ValueError, match="'R'.*not 'right'"):
        open_recording(path, camera="right")
    with pytest.raises(ValueError, match="a.aedat4 has no imu. Its streams are: events, triggers"):
        right.imu(0, 9)


@pytest.mark.parametrize(
    ("stored", "expected"), [(np.array([[[1, 2, 3]]], "u1"), [[[3, 2, 1]]]), (np.array([[1, 999]], "u2"), [[1, 999]])]
)
def test_colour_is_red_first_and_16_bits_are_kept(stored, expected, saved):
    data = aedat4.encoded([("EVTS", "a"), ("FRME", "a")], [(1, aedat4.frame(50, stored))])
    assert open_recording(saved(data)).frames(0, 99)["pixels"].tolist() == [expected]


def test_windows_end_at_frames_and_hold_the_side_streams(saved):
    windows = open_recording(saved(aedat4.davis(EVENTS))).windows(
        ends_us="frames", with_streams=["frames"], from_zero=True
    )
    events, target = windows[5]
    assert len(events) == len(between(EVENTS, TIMES[4], TIMES[5]))
    assert target["frames"][["t", "exposure_begin_t", "exposure_end_t"]].tolist() == [(0, -10, 10)]


@pytest.mark.parametrize("compression", ["lz4", "zstd"])
def test_a_packet_past_the_limit_is_refused_before_it_is_unpacked(compression):
    data = aedat4.encoded([("EVTS", "a")], [(0, (struct.pack("<I", 2**31), []))], compression)
    with pytest.raises(LimitError, match="2,147,483,648"):
        decode_events(data)


def test_entities_in_the_header_are_refused():
    data = aedat4.davis(EVENTS[:1]).replace(b'<dv version="2.0">', b"<!DOCTYPE dv> <dv>")
    with pytest.raises(CorruptFileError, match="document type"):
        decode_events(data)


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    data = aedat4.davis(EVENTS[:1])
    monkeypatch.setitem(sys.modules, "lz4.frame", None)
    monkeypatch.setattr(lz4_packets, "_lz4_functions", lz4_packets._lz4_functions.__wrapped__)  # As if never found.
    with pytest.raises(MissingExtraError, match=r"pip install 'tonicdp\[formats\]'"):
        decode_events(data)


@pytest.mark.filterwarnings("ignore")
def test_damage_to_any_stream_gives_one_of_our_errors(large):
    outcomes = {fuzz.survives(*file) is None for file in itertools.islice(fuzz.damaged_files("aedat4 streams"), 200)}
    assert outcomes == {True, False}


@pytest.mark.parametrize(("name", "counts"), [("davis346", (160, 17)), ("dvxplorer", (475, 0))])
@pytest.mark.parametrize("smallest", [0, 2**25])
def test_real_files(name, counts, smallest, samples, monkeypatch):
    monkeypatch.setattr(indexed, "SMALLEST_STORED_BYTES", smallest)
    assert_as_the_aedat_package_reads(path := samples / f"aedat4/{name}_sample.aedat4")
    recording = open_recording(path)
    assert (len(recording.imu(*EVERYTHING)), len(recording.triggers(*EVERYTHING))) == counts
    assert_same(
        np.concatenate([events for events, _ in recording.windows(7_000)]), between(read_events(path), *EVERYTHING)
    )
    if name == "davis346":
        frames = recording.frames(*EVERYTHING)
        assert frames["pixels"].sum((1, 2)).tolist() == [6949660, 6883041, 6961512, 6941188]
        assert frames[0].item()[:3] == (1589163147365215, 1589163147364965, 1589163147365465)


def test_side_streams_are_batched_as_padded_columns(samples):
    recording = open_recording(
        next(path for path in samples.rglob("*.aedat4") if "imu" in open_recording(path).streams)
    )
    windows = recording.windows(20_000, with_streams=["imu"])
    _, target = next(iter(Loader(windows, 3)))
    for row in range(3):
        own = recording.imu(target["start_us"][row].item(), target["end_us"][row].item())
        assert target["imu"]["gyroscope_x"][row][target["imu"]["valid"][row]].tolist() == own["gyroscope_x"].tolist()
