"""The particulars of the cameras' formats, on words written out from their specifications."""

import struct

import numpy as np
import pytest

from fixtures import formats
from fixtures.archives import write
from fixtures.events import assert_same, make, random_events
from tonicdp.compat.io import read_aedat4
from tonicdp.errors import CorruptFileError
from tonicdp.io import (
    decode_aedat2,
    decode_aedat3,
    decode_aedat4,
    decode_dat,
    decode_events,
    decode_raw,
    open_recording,
    read_events,
)

EVENTS = random_events(0, 100, (128, 128, 2), 10_000)
VGA = random_events(0, 100, (640, 480, 2), 10_000)


def unnamed(addresses):
    return b"#!AER-DAT2.0\r\n" + np.stack([addresses, np.arange(len(addresses))], 1).astype(">u4").tobytes()


def evt3(words, **options):
    return decode_raw(formats.raw("EVT3", [int(word, 16) for word in words.split()], **options)).tolist()


@pytest.mark.parametrize(
    ("write", "others"),
    [
        (formats.evt2, [0xA0000101, 0xD1234567, 0xE0000001, 0xF7654321, 0x30000000]),
        (formats.evt21, [0xA0000101, 0xE0000001, 0xF7654321]),
        (formats.evt3, [0xA101, 0x7003, 0xD123, 0xE456, 0xF789, 0x9000]),
        (formats.aedat2, [0x8000, 0xFFFF]),
        (formats.WRITERS["davis"][1], [0x80001234, 0x80000800, 0x00000400]),
        (formats.aedat3, formats.aedat3_packet(3, [b"\1" * 36], size=36) + formats.aedat3_packet(0, [b"\1" * 8])),
    ],
    ids=["evt2", "evt21", "evt3", "dvs128", "davis", "aedat3"],
)
def test_trigger_imu_and_frame_words_are_no_events(write, others):
    assert_same(decode_events(write(EVENTS, others=others)), EVENTS)


def test_evt3_vectors():
    pixels = [(10, 1), (20, 0), (22, 0), (51, 0), (52, 0)]
    assert evt3("8001 6005 0007 3014 280A 4005 4000 5F80 4001") == [(x, 7, 4101, p) for x, p in pixels]


def test_evt3_vectors_with_no_base_or_past_the_width_are_dropped():
    def columns(words, **options):
        return [x for x, _, _, _ in evt3(f"8001 0007 {words}", **options)]

    assert columns("4003 4000 5001 3005 4001") == columns("4003 3005 4001", size=None) == [5]
    assert columns("34FF 4FFF 4001 5081 3005 4001") == [5]
    assert columns("34FE 4003 4001") == [1278, 1279]


def test_evt3_time():
    times = [t for _, _, t, _ in evt3("8001 0000 6009 8001 2000 6004 2000 8002 2000 8001 2000 8FFF 8000 2000")]
    assert times == [4105, 4100, 8192, 4096, 2**24]


def test_evt3_pixels_without_a_time_or_a_row_are_dropped():
    assert evt3("0001 2001 8000 2002 0803 2003 1003 2004 4FFF 0004 2005 02D0 2006") == [(3, 3, 0, 0), (5, 4, 0, 0)]


def test_evt2_drops_events_before_the_first_time_and_ignores_a_glitch():
    words = [0x10000801, 0x8C000000, 0x10400802, 0x80000001, 0x00000803]
    assert decode_raw(formats.raw("EVT2", words)).tolist() == [(1, 2, 0xC000000 * 64 + 1, 1), (1, 3, 64, 0)]


@pytest.mark.parametrize(
    ("line", "legacy"), [("system_ID 49", True), ("system_ID 64", False), ("endianness legacy", True)]
)
def test_the_halves_of_evt21_follow_the_header(line, legacy):
    body = formats.evt21(EVENTS, legacy=legacy).partition(b"% end\n")[2]
    assert_same(decode_raw(formats.header("evt 2.1", line) + body), EVENTS)


def test_data_that_starts_like_a_header_line():
    assert evt3("2025 8000 000A 2001", size=None) == [(1, 10, 0, 0)]
    for x in 10, 160, 210:
        events = make([0x41414141, 0x4141410A], x, 140)
        assert_same(decode_aedat2(formats.aedat2(events, "DAVIS346")), events)


def test_a_dat_file_with_no_header_needs_its_version():
    data = formats.dat(EVENTS, version=1, bare=True)
    assert_same(decode_events(data, format="dat1"), EVENTS)
    with pytest.raises(CorruptFileError, match="no header.*dat2.*dat1"):
        decode_dat(data)


def test_32_bit_clocks():
    late = [2**32 - 5, 2**32 + 1, 2**32 - 2, 2**32 + 7]
    assert decode_dat(formats.dat(make(late)))["t"].tolist() == late
    assert decode_aedat2(formats.aedat2(make([2**31 - 9, 4])))["t"].tolist() == [2**31 - 9, 2**31 + 4]


def test_aedat3_skips_invalid_events_and_unused_slots():
    invalid = formats.aedat3_packet(1, [struct.pack("<II", 0xFFFFFFFE, 9)])
    assert_same(decode_aedat3(formats.aedat3(EVENTS, invalid, spare=3)), EVENTS)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (formats.dat(EVENTS).replace(b"\x0c\x08", b"\x0e\x08", 1), r"\[14, 8\]"),
        (formats.header("format HISTO3D", "end"), "HISTO3D"),
        (formats.aedat2(EVENTS, "CochleaAMS1c"), "CochleaAMS1c.*aedat2-davis"),
        (formats.aedat3(EVENTS).replace(b"RAW", b"PNGFrames"), "PNGFrames"),
        (formats.aedat3(EVENTS) + formats.aedat3_packet(1, [], size=-8), "impossible"),
        (formats.aedat2(EVENTS, "multicamera.MultiDAVIS346BCameraChip"), "MultiDAVIS346B.*several cameras"),
        (formats.aedat2(EVENTS, "DVS128StereoPair"), "StereoPair.*several cameras"),
        (unnamed(VGA["y"] << 11 | VGA["x"] << 1 | VGA["p"]), "no chip.*another sensor"),
        (unnamed(EVENTS["y"] << 22 | EVENTS["x"] << 12 | np.arange(100) % 4), "no chip.*several cameras"),
        (unnamed(EVENTS["p"] << 15 | EVENTS["y"] << 8 | EVENTS["x"] << 1), "no chip.*stereo pair"),
        (b"#!AER-DAT1.0\r\n# AEChip: Cochlea\r\n" + bytes(12), "AEDAT 1.0 from a Cochlea, which is not supported"),
        (b"#!AER-DAT3.0\r\n#Format: RAW\r\n" + bytes(28), "AEDAT 3.0, which is not supported"),
        (b"Event Stream\2\0\0\4", "colour events, which is not supported"),
        (b"Event Stream\1\0\0\1", "Event Stream 1.0, which is not supported"),
        (b"% evt 2.0\n% t0 noon\n", "t0 is 'noon'"),
        (b"#!AER-DAT4.0\r\n\xff\xff\xff\xff", "header"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_says_why(data, cause):
    with pytest.raises(CorruptFileError, match=cause):
        decode_events(data)


def test_an_unnamed_chip_is_a_dvs128_only_if_the_events_span_one(tmp_path):
    path = write(tmp_path / "a.aedat", formats.aedat2(EVENTS, named=False))
    assert open_recording(path).sensor_size == (128, 128, 2)
    write(path, unnamed(np.arange(1024)))
    with pytest.raises(CorruptFileError, match="a.aedat: .*names no chip.*cochlea.*format='aedat2-dvs128'"):
        open_recording(path)
    assert open_recording(path, format="aedat2-dvs128").sensor_size == (128, 128, 2)


def test_aedat1_of_part_of_a_sensor_needs_its_camera_named(tmp_path):
    events = random_events(0, 100, (32, 32, 2), 10_000)
    path = write(tmp_path / "a.aedat", formats.aedat1(events, b"#!AER-DAT1.0\r\n"))
    with pytest.raises(CorruptFileError, match="a.aedat: .*cochlea.*format='aedat1-dvs128'"):
        read_events(path)
    assert_same(read_events(path, format="aedat1-dvs128"), events)


def test_a_chip_that_the_addresses_contradict_is_refused(tmp_path):
    path = write(tmp_path / "a.aedat", formats.aedat2(EVENTS, "DAVIS240C").replace(b"DAVIS240C", b"DVS128"))
    for read in read_events, open_recording:
        with pytest.raises(CorruptFileError, match="a.aedat: .*names a .*DVS128.*16 bits.*format='aedat2-davis'"):
            read(path)
    assert_same(read_events(path, format="aedat2-davis"), EVENTS)


def test_several_sensors_that_are_read_as_one_on_request_are_warned_of():
    with pytest.warns(UserWarning, match="several cameras"):
        decode_aedat2(formats.aedat2(EVENTS, "MultiDAVIS346"), camera="davis")


def test_aedat3_of_two_cameras_is_read_one_at_a_time():
    second = formats.aedat3_packet(1, [struct.pack("<II", 3 << 17 | 4 << 2 | 3, 9)], source=2)
    data = formats.aedat3(EVENTS) + second
    with pytest.raises(CorruptFileError, match="several cameras.*1 and 2.*source=1"):
        decode_events(data)
    assert_same(decode_aedat3(data, source=1), EVENTS)
    assert decode_aedat3(data, source=2).tolist() == [(3, 4, 9, 1)]
    with pytest.raises(ValueError, match="source 3"):
        decode_aedat3(data, source=3)


def test_aedat4_of_two_cameras_is_read_one_at_a_time():
    data = formats.aedat4(EVENTS, EVENTS[:7])
    with pytest.raises(CorruptFileError, match="several cameras.*camera=0"):
        decode_events(data)
    assert_same(decode_events(data, camera=0), EVENTS)
    assert_same(decode_aedat4(data, stream=1), EVENTS[:7])
    with pytest.raises(ValueError, match="not 2"):
        decode_aedat4(data, stream=2)


def test_a_dat_polarity_above_one_is_refused():
    with pytest.raises(CorruptFileError, match="polarity above 1.*fresh copy"):
        decode_dat(formats.dat(make([1, 2], p=[1, 2])))


def test_compat_reads_the_first_camera_of_aedat4_as_tonic_does(tmp_path):
    path = write(tmp_path / "a.aedat4", formats.aedat4(EVENTS, EVENTS[:7]))
    assert read_aedat4(path)["t"].tolist() == EVENTS["t"].tolist()
