"""A whole LZ4-compressed AEDAT 4 file is decoded in compiled calls, and gives what its packets give one by one."""

import random

import pytest

from fixtures import aedat4
from fixtures.events import assert_same, make, random_events
from tonicdp.errors import TonicDPError
from tonicdp.io import decode_aedat4
from tonicdp.io.formats.aedat4 import lz4_packets
from tonicdp.io.formats.aedat4.container import Aedat4File

EVENTS = random_events(0, 300, (128, 128, 2), 200_000, 10**15)


def outcome(data):
    try:
        return decode_aedat4(data).tobytes()
    except TonicDPError as error:
        return str(error)


def test_no_packet_of_an_intact_file_goes_through_python(monkeypatch):
    widest = make([10**15 + 300_000], 32_767, 32_767, 1)
    parts = [EVENTS[:100], EVENTS[:0], EVENTS[100:], widest]
    packets = [(1, aedat4.triggers([(5, 1)])), *((0, aedat4.events(part)) for part in parts)]
    data = aedat4.encoded([("EVTS", "a"), ("TRIG", "a")], packets)
    monkeypatch.setattr(Aedat4File, "items", lambda *_: pytest.fail("A packet was read by itself."))
    events = decode_aedat4(data)
    assert_same(events[:-1], EVENTS)
    assert_same(events[-1:], widest)
    assert events.flags.writeable


@pytest.mark.parametrize("n_threads", [2, 3, 40])
def test_threads_share_out_the_packets(monkeypatch, n_threads):
    monkeypatch.setattr(lz4_packets, "_n_threads", lambda n_events: n_threads)
    monkeypatch.setattr(Aedat4File, "items", lambda *_: pytest.fail("A packet was read by itself."))
    assert_same(decode_aedat4(aedat4.davis(EVENTS)), EVENTS)


def test_a_forked_process_has_threads_of_its_own(monkeypatch, fork):
    monkeypatch.setattr(lz4_packets, "_n_threads", lambda n_events: 2)
    data = aedat4.davis(EVENTS)
    decode_aedat4(data)
    with fork.Pool(1) as pool:
        assert_same(pool.apply(decode_aedat4, (data,)), EVENTS)


def test_a_damaged_file_gives_what_its_packets_give_one_by_one(monkeypatch):
    intact = aedat4.davis(EVENTS[:130])
    first_packet = intact.index(b"</dv>")
    generator = random.Random(0)
    damaged = []
    for _ in range(400):
        data = bytearray(intact)
        data[generator.randrange(first_packet, first_packet + 120)] = generator.choice([0, 1, 4, 16, 127, 255])
        damaged.append(bytes(data))
    outcomes = [outcome(data) for data in damaged]
    assert {type(each) for each in outcomes} == {bytes, str}
    monkeypatch.setattr(lz4_packets, "events_in", lambda *_: None)
    assert outcomes == [outcome(data) for data in damaged]
