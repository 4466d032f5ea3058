"""What a camera's file states beside its events: its sensor and the start of its clock. And real files' values."""

import pytest

from fixtures import formats
from fixtures.archives import write
from fixtures.events import make, random_events
from tonicdp.datasets import EventFolder
from tonicdp.io import metavision_shift, open_recording, read_events

EVENTS = random_events(0, 100, (100, 100, 2), 10_000)


@pytest.mark.parametrize(
    ("lines", "size"),
    [
        (["Source 1: DVS128"], (128, 128, 2)),
        (["Source 0: DAVIS240C"], (240, 180, 2)),
        (["Source 1: DAVIS346Cbsi", "Source 2: DAVIS346B"], (346, 260, 2)),
        (["Source 1: File", "-Source 1: DAVIS640"], (640, 480, 2)),
        (["Source 1: DVS128", "Source 2: DAVIS640"], None),
        (["Source 1: Unheard", "Source 2: DVS128"], None),
        (["Source 1: File"], None),
    ],
)
def test_the_source_of_aedat3_gives_its_sensor(lines, size, tmp_path):
    sources = formats.header(*lines, ending="\r\n", mark="#")
    path = write(tmp_path / "wave" / "a.aedat", formats.aedat3(EVENTS).replace(b"#Source 1: DVS128\r\n", sources))
    assert open_recording(path).sensor_size == size
    assert EventFolder(tmp_path).sensor_size == size


@pytest.mark.parametrize(
    ("encode", "first_us", "shift"),
    [
        (formats.evt2, 359_004_208, 359_004_160),
        (formats.evt21, 359_004_208, 359_004_160),
        (lambda events: formats.evt21(events, legacy=True), 130, 128),
        (formats.evt2, 63, 0),
        (formats.evt3, 5 * 4096 + 7, 4 * 4096),
        (formats.evt3, 4096, 0),
        (formats.evt3, 7, 0),
    ],
)
def test_metavisions_shift_is_the_first_time_high(encode, first_us, shift, tmp_path):
    data = encode(make([first_us, first_us + 50_000]))
    assert metavision_shift(write(tmp_path / "a.raw", data)) == shift
    assert metavision_shift(write(tmp_path / "b.raw", formats.header("t0 1000") + data)) == shift + 1000


def test_metavisions_shift_after_many_words_with_no_time(tmp_path):
    untimed = [0x2001] * 50_000
    assert metavision_shift(write(tmp_path / "a.raw", formats.raw("EVT3", [*untimed, 0x8003]) + b"\0")) == 2 * 4096
    assert metavision_shift(write(tmp_path / "b.raw", formats.raw("EVT3", untimed))) == 0


@pytest.mark.parametrize(
    ("name", "count", "first", "sums"),
    [
        ("test_data_mono_cd_0.db3", 100, (320, 240, 0, 0), [34450, 26450, 4950, 50]),
        ("mnist_0_scale04_0001.aedat", 15_744, (72, 67, 0, 1), [1053121, 987962, 16402402820, 7870]),
    ],
)
def test_real_files_need_no_argument(name, count, first, sums, samples):
    path = samples / "field" / name
    for events in read_events(path), open_recording(path).between(0, 2**62):
        assert len(events) == count
        assert events[0].tolist() == first
        assert [int(events[field].sum()) for field in "xytp"] == sums
