import itertools

import numpy as np
import pytest

from fixtures import formats
from fixtures.events import make
from tonicdp.io import open_recording
from tonicdp.io.recordings import indexed


def evt3(t, channel, value):
    return [0x8000 | t >> 12 & 0xFFF, 0x6000 | t & 0xFFF, 0xA000 | channel << 8 | value]


def evt2(t, channel, value):
    return [0x8 << 28 | t >> 6 & 0xFFFFFFF, 0xA << 28 | (t & 63) << 22 | channel << 8 | value]


ENCODINGS = {
    "evt3": ("evt 3.0", evt3, "<u2", 0, 2**24),
    "evt2": ("evt 2.0", evt2, "<u4", 0, 2**34),
    "evt21": ("evt 2.1", evt2, "<u8", 32, 2**34),
    "evt21 legacy": ("evt 2.1\n% endianness legacy", evt2, "<u8", 0, 2**34),
}


@pytest.mark.parametrize("key", ENCODINGS)
def test_triggers_of_any_stretch_are_those_written_across_a_wrap_of_the_clock(key, tmp_path, monkeypatch):
    monkeypatch.setattr(indexed, "BLOCK_BYTES", 40)
    monkeypatch.setattr(indexed, "SMALLEST_STORED_BYTES", 0)
    header, encode, dtype, shift, wrap = ENCODINGS[key]
    written = [(wrap + 777 * number, number % 16, number % 2) for number in range(-50, 50)]
    words = [encode(0, 1, 1)[-1], *(word for trigger in written for word in encode(*trigger))]  # The first has no time.
    path = tmp_path / "a.raw"
    path.write_bytes(f"% {header}\n% t0 5\n% end\n".encode() + np.array([w << shift for w in words], dtype).tobytes())
    for recording in open_recording(path), open_recording(path):  # The second finds the index stored.
        assert recording.streams == ("events", "triggers")
        for start, end in itertools.combinations([0, wrap - 9_000, wrap + 5, wrap + 6, 2**40], 2):
            expected = [(t + 5, channel, value) for t, channel, value in written if start <= t + 5 < end]
            assert recording.triggers(start, end).tolist() == expected


@pytest.mark.parametrize("write", [formats.evt3, formats.evt2, formats.dat])
def test_a_file_with_no_triggers_says_so(write, tmp_path):
    (path := tmp_path / "a").write_bytes(write(make([1, 2])))
    recording = open_recording(path)
    assert recording.streams == ("events",)
    with pytest.raises(ValueError, match="has no triggers"):
        recording.windows(ends_us="triggers")


@pytest.mark.parametrize("name", ["evt3/triggers_vga.raw", "rosbag/test_events_ros1_1.bag"])
def test_the_triggers_of_a_real_camera(name, samples):
    triggers = open_recording(samples / name).triggers(0, 2**40)
    assert (len(triggers), (triggers["value"] == 0).sum(), triggers["t"].sum()) == (4157, 2078, 33999437880)
    assert triggers[:3].tolist() == [(7139840, 6, 1), (7140340, 6, 0), (7140840, 6, 1)]
