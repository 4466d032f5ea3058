"""The rules that all tables share: units, polarities, comments, thousands, stated sizes and names."""

import os
from pathlib import Path

import numpy as np
import pytest

from fixtures import formats
from fixtures.events import assert_same, make, random_events
from tonicdp import as_events, transforms
from tonicdp.errors import CorruptFileError, EventError
from tonicdp.io import decode_events, decode_text, open_recording, read_events
from tonicdp.io.tables.segment_table import segment_table

EVENTS = random_events(0, 60, (240, 180, 2), 3_000_000)


def segments(text, time_unit=None):
    return segment_table(text.encode(), ("file", "start", "end", "label"), time_unit)


@pytest.fixture(params=["text", "indexed text", "npy"])
def read(request, tmp_path, monkeypatch):
    """Saves a table of t, x, y and p, and reads it."""
    monkeypatch.setattr("tonicdp.io.recordings.indexed.BLOCK_BYTES", 128)

    def read(t, p):
        table = np.column_stack([t, np.full(len(t), 3), np.full(len(t), 4), p])
        if request.param == "npy":
            return decode_events(formats.npy(table))
        np.savetxt(tmp_path / "a.txt", table, fmt="%.6f %d %d %d")
        if request.param == "text":
            return read_events(tmp_path / "a.txt")
        recording = open_recording(tmp_path / "a.txt")
        return recording.between(*recording.time_range)

    return read


@pytest.mark.parametrize("seed", range(12))
def test_fractional_times_are_seconds_unless_they_are_coarse_and_long(read, seed):
    random = np.random.default_rng(seed)
    steps = random.integers(0, [200, 2_000][seed % 2], 30) * 1_000
    if seed % 3 == 0:
        steps[random.integers(1, 30)] = random.integers(1, 900)
    t = np.cumsum(steps)
    has_fine_step = any(0 < step < 1_000 for step in steps[1:])
    if has_fine_step or t[-1] - t[0] <= 10_000_000:
        assert read(t / 1e6, np.ones(30))["t"].tolist() == t.tolist()
    else:
        with pytest.raises(CorruptFileError, match="time_unit="):
            read(t / 1e6, np.ones(30))


def test_milliseconds_in_float32_are_not_taken_for_seconds():
    t = (np.arange(6_000_000, 6_020_000) / 1_000).astype(np.float32)
    data = formats.saved(np.savez, t=t, x=t * 0, y=t * 0, p=t * 0)
    with pytest.raises(CorruptFileError, match="no step below"):
        decode_events(data, format="npz")


def test_a_late_2_makes_every_1_off(read):
    t = 5_000 + np.arange(40)
    assert read(t, [1] * 39 + [2])["p"].tolist() == [0] * 39 + [1]
    for other in 0, -1, 3:
        with pytest.raises(CorruptFileError):
            read(t, [other] + [1] * 38 + [2])


@pytest.mark.skipif("TONICDP_SAMPLES" not in os.environ, reason="needs real recordings")
def test_slayer_s_real_file():
    path = Path(os.environ["TONICDP_SAMPLES"], "field", "slayer_raw_spikes.csv")
    if not path.exists():
        pytest.skip("needs SLAYER's file")
    events = read_events(path)
    assert len(events) == 4_681
    assert events[0].tolist() == (19, 17, 893, 1)
    assert [events[field].sum() for field in "xytp"] == [80_796, 86_987, 625_535_240, 2_328]


def test_the_header_of_pandas_is_no_event_and_text_may_be_named_dat():
    assert_same(decode_text(formats.text(EVENTS, "{x},{y},{p},{t}\n", "0,1,2,3\n")), EVENTS)
    assert_same(decode_events(formats.text(EVENTS, "{t} {x} {y} {p}\n", "% t x y p\n"), "a.dat"), EVENTS)


@pytest.mark.parametrize(
    ("head", "size"),
    [
        ("%geometry:320,240\n", (320, 240, 2)),
        ("% format EVT3;height=240;width=320\nt,x,y,p\n", (320, 240, 2)),
        ("# Sensor size: (320, 240)\n", (320, 240, 2)),
        ("# width = 320\n# height = 240\n", (320, 240, 2)),
        ("Resolution: 320 x 240\n", (320, 240, 2)),
        ("320,240\nt,x,y,p\n", (320, 240, 2)),
        ("t,x@320,y@240,on\n", (320, 240, 2)),
        ("# pulse width: 20, step height: 30\n# time resolution: 1, 2\n", None),
    ],
)
def test_a_stated_size_is_found(tmp_path, head, size):
    (tmp_path / "a.csv").write_bytes(formats.text(EVENTS, "{t},{x},{y},{p}\n", head))
    recording = open_recording(tmp_path / "a.csv")
    assert recording.sensor_size == size
    assert_same(recording.between(*recording.time_range), EVENTS)


@pytest.mark.parametrize("cell", ["%", "//", "#", '"#2"', '"% of them"', '"//server/a"'])
def test_a_complete_row_is_no_comment(cell):
    comments = '# a note, with commas, 1\n"# saved, by Excel",,,,\n'
    labels = f"label,file,start,end\n{cell},a,0.5,1\n# b,a,1,2\n{comments}c,a,2,3\n"
    assert segments(labels).labels == [cell.strip('"'), "c"]
    events = f"label,t,x,y,p\n{cell},5,3,4,1\n# b,6,3,4,1\n{comments}{cell},7,3,4,1\n"
    assert decode_text(events.encode())["t"].tolist() == [5, 7]


@pytest.mark.parametrize("cell", ["#2", "%wave", "//server/a"])
def test_a_line_that_may_be_a_row_or_a_comment_is_refused(cell):
    with pytest.raises(CorruptFileError, match="Line 2.*a row or a comment"):
        segments(f"label,file,start,end\n{cell},a,0.5,1\nc,a,2,3\n")
    with pytest.raises(CorruptFileError, match="Line 2.*a row or a comment"):
        decode_text(f"label,t,x,y,p\n{cell},5,3,4,1\nc,6,3,4,1\n".encode())


@pytest.mark.parametrize("unit", [None, "s", "ms", "us"])
@pytest.mark.parametrize(
    ("times", "is_decimal_in"),
    [
        (("1.250", "2.500"), ("s", "ms")),
        (("1,250", "2,500"), ("s", "ms")),
        (("0.250", "2.500"), (None, "s", "ms", "us")),
        (("1,25", "2,500"), (None, "s", "ms", "us")),
        (("950", "2.500"), ()),
        (("0,5", "2.500"), ()),
        (("1", "1.60554E+15"), ()),
    ],
)
def test_events_and_labels_read_numbers_alike(times, is_decimal_in, unit):
    start, end = times
    labels = f"file;start;end;label\na;{start};{end};wave\n"
    events = f"t;x;y;p\n{start};3;4;1\n{end};3;4;1\n".encode()
    if unit in is_decimal_in:
        scale = {None: 1e6, "s": 1e6, "ms": 1e3, "us": 1}[unit]
        expected = [round(float(time.replace(",", ".")) * scale) for time in times]
        assert segments(labels, unit).edges.tolist() == [expected]
        assert decode_text(events, time_unit=unit)["t"].tolist() == expected
        return
    with pytest.raises(CorruptFileError):
        segments(labels, unit)
    with pytest.raises(CorruptFileError):
        decode_text(events, time_unit=unit)


@pytest.mark.parametrize(
    ("line", "columns"), [("3,4,1,{t:,}\n", "xypt"), ("{t:,},3,4,1\n", "_txyp"), ("3 4 1 {t:_}\n", "xypt")]
)
def test_the_thousands_of_a_time_are_no_further_column(line, columns):
    text = "".join(line.format(t=t) for t in range(2_000, 90_000, 125)).replace("_", " ")
    with pytest.raises(CorruptFileError, match="2.000 may be two columns or one time in thousands"):
        decode_text(text.encode(), columns=columns)


def test_as_events_and_the_transforms_know_the_readers_names():
    layout = [("timestamp", "<i8"), ("x", "<i2"), ("y", "<i2"), ("polarity", "i1")]
    packet = np.array([(1000, 3, 4, 1), (1005, 5, 6, 0)], layout)
    assert as_events(packet).tolist() == [(3, 4, 1000, 1), (5, 6, 1005, 0)]
    assert transforms.TimeAlignment()(packet).tolist() == [(3, 4, 0, 1), (5, 6, 5, 0)]


@pytest.mark.parametrize(
    ("name", "time", "microseconds"),
    [
        ("t_ms", 1.25, 1_250),
        ("Time (s)", 1_700_000_000.5, 1_700_000_000_500_000),
        ("ts_ns", 10**18 + 1_501, 10**15 + 2),
    ],
)
def test_as_events_follows_the_unit_in_a_name(name, time, microseconds):
    assert_same(as_events({name: [time], "X": [3], "Y": [4], "pol": [1]}), make([microseconds], 3, 4, 1))


@pytest.mark.parametrize(
    ("times", "cause"),
    [({"time": [1], "ts": [2]}, "could each be t"), ({"t (min)": [1]}, "unknown"), ({"t_ms": [np.nan]}, "finite")],
)
def test_as_events_refuses_unclear_times(times, cause):
    with pytest.raises(EventError, match=cause):
        as_events(times | {"x": [3], "y": [4], "p": [1]})


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_data_frame_is_events(library):
    columns = {"timestamp": [5, 9], "x": [1, 2], "y": [0, 3], "polarity": [True, False]}
    frame = pytest.importorskip(library).DataFrame(columns)
    assert as_events(frame).tolist() == [(1, 0, 5, 1), (2, 3, 9, 0)]
    assert transforms.Compose([transforms.TimeAlignment()])(frame).tolist() == [(1, 0, 0, 1), (2, 3, 4, 0)]
