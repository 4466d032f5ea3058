"""Text and arrays, as people save them."""

import numpy as np
import pytest
import scipy.io

from fixtures import formats
from fixtures.archives import zip_bytes
from fixtures.events import assert_same, make, random_events
from tonicdp.errors import CorruptFileError, LimitError
from tonicdp.io import decode_mat, decode_npy, decode_npz, decode_text

EVENTS = random_events(0, 60, (240, 180, 2), 3_000_000)


@pytest.mark.parametrize(
    ("head", "line"),
    [
        ("", "{seconds} {x} {y} {p}\n"),
        ("\ufeff", "{t},{x},{y},{sign}\r\n"),
        ("", "{t}.0\t{x}.00\t{y}e0\t+{p}\r"),
        ("", "  {t}   {x}\t\t{y} {p}  \n\n"),
        ("240 180\n", "{seconds}, {x}, {y}, {p} # an event\n% a note\n"),
        ("\ufeffPolarity;Y;X;Timestamp;\r\n", "{sign};{y};{x};{seconds};\r\n;;;;\r\n"),
        ("sep=;\nRecorded on 3 May\n\nx;y;t;p\n", "{x};{y};{t};{p}\n"),
        ("# My camera\n# columns: x y p t\n", "{x} {y} {p} {t}\n"),
        ("# x and y in pixels, t in us, p is 0/1\n", "{t} {x} {y} {p}\n"),
        ('"time (ns)","x [px]","y [px]","pol"\n', '"{t}000","{x}","{y}","{p}"\n'),
        ("file,t,x,y,p\n----\n", "/data/C#,{t},{x},{y},{p}\n"),
        ("Time [µs] x y p\n", "{t} {x} {y} {p}\n"),
        (",t,note,x@240,y@180,on\n", '0,{t},"a, b",{x},{y},{on}\n'),
        ("t,x,y,p,note\n", "{t},{x},{y},{p},left; fast | 1;2;3;4;5\n"),
        ("note\tt\tx\ty\tp\tmore; or less\n", "1,2,3,4,5; 6\t{t}\t{x}\t{y}\t{p}\ta, b\n"),
        ("t\tnote\tx\ty\tp\n", "{t}\t\t{x}\t{y}\t{p}\n"),
        ("t\t\tx\ty\tp\n", "{t}\t{x}\t\t{y} {p}\n"),
        ("t x y p note\n", "{t} {x} {y} {p} left,fast;far\n"),
        ("t x y p\n", "{t},\t{x},\t{y},\t{p}\n"),
        ("# t, x, y, p, note\n", "{t}, {x}, {y}, {p}, a;b\n"),
        ("Run 7, gains 10 20 30\nt|x|y|p\n", "{t}|{x}|{y}|{p}\n"),
        ("# t,y,x,p,note\n", "{t},{y},{x},{p},\n"),
        ("note,t,x,y,p\n", ' a,"{t}",{x},{y},{p}\n'),
        ("sep=,\n", "{t},{x},{y},{p}\n"),
        ("Time Stamp (micro seconds),X Coord,Y Coord,On/Off\n", "{t},{x},{y},{p}\n"),
        ("y_addr;x_addr [px];polarity (0/1);timestampNs\n", "{y};{x};{p};{t}000\n"),
        ("event_time pos_x pos_y pol\n", "{t} {x} {y} {p}\n"),
        ("x_pos,y_pos,t,x,y,p\n", "0.5,0.25,{t},{x},{y},{p}\n"),
        ("", "{seconds} {x}.000 {y}.000 {p}.000\n"),
        ("", "{t} {x}.000 {y} {p}\n"),
        ("\tts_us\tx\ty\tp\n", "7\t{t}\t{x}\t{y}\t{p}\n"),
    ],
)
def test_text_as_people_save_it(head, line):
    data = formats.text(EVENTS, line, head)
    assert_same(decode_text(data), EVENTS)
    assert_same(decode_text(data.rstrip()), EVENTS)


def test_numbers_as_programs_write_them():
    assert_same(decode_text(formats.text(EVENTS, "{seconds};{x};{y};{p}\n").replace(b".", b",")), EVENTS)
    for line in "{seconds} {x} {y} {p}\n", '"{seconds}",{x},{y},{p}\n':
        assert_same(decode_text(formats.text(EVENTS, line).replace(b".", b",")), EVENTS)
    assert_same(decode_text(formats.saved(np.savetxt, formats.table(EVENTS))), EVENTS)
    assert_same(decode_text(formats.saved(np.savetxt, formats.table(EVENTS) / [1e6, 1, 1, 1])), EVENTS)


@pytest.mark.parametrize(
    ("times", "unit", "microseconds"),
    [
        ("0 1 1.5", None, [0, 1_000_000, 1_500_000]),
        ("0 1 2", None, [0, 1, 2]),
        ("1 2", "s", [1_000_000, 2_000_000]),
        ("-1.0004 1.0006", "ms", [-1000, 1001]),
        ("1605537493718345499 1605537493718345501", "ns", [1605537493718345, 1605537493718346]),
        ("1605537493.718345499 1605537493.718345599", None, [1605537493718345, 1605537493718346]),
    ],
)
def test_units_of_time(times, unit, microseconds):
    data = "".join(f"{time} 0 0 1\n" for time in times.split()).encode()
    assert decode_text(data, time_unit=unit)["t"].tolist() == microseconds


def test_named_orders_and_one_dimensional_sensors():
    assert_same(decode_text(formats.text(EVENTS, "{x},{y},{p},{t}\n", "a,b,c,d\n"), columns="xypt"), EVENTS)
    assert_same(decode_text(b"t,x,p\n5,600,True\n"), make([5], 600, None))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"1 2 3 1\n\n2 2 three 1\n", "Line 3, '2 2 three 1', holds something"),
        (b"1,2,3,1\r2,,3,1\r", "Line 2"),
        (b"1 2 3 1\n2 2 3\n3 2 3 1\n", "Line 2.*fewer than 4"),
        (b"1 2 3 1 9\n", "more than 4"),
        (b"1 2.5 3 1\n", "whole numbers"),
        (b"t,x,y,p\n#DIV/0!,2,3,1\n", "Line 2"),
        (b"1,2,3,1\n#N/A,2,3,1\n", "Line 2"),
        (b"t,x,y,p\n10,NA,NA,1\n20,4,5,1\n", "Line 2"),
        (b"t,x,y,p\nms,px,px,-\n1.5,3,4,1\n", "Line 2"),
        (b"t,x,y,p\n10,3", "cut short"),
        ("t (µs),x,y,p\n10.5,3,4,1\n".encode("cp1252"), "unit of time is unknown"),
        (b"time (min),x,y,p\n1,3,4,1\n", "unit of time is unknown"),
        (b"1e30 2 3 1\n", "Line 1"),
        (b"1 2 3 1\nnan 2 3 1\n", "Line 2"),
        (b"col,row,when,sign\n1,2,3,1\n", "'col,row,when,sign' is neither"),
        (b"t,time,x,y,p\n1,2,3,4,1\n", "could each be t"),
        (b"t,x,row,p\n1,2,3,1\n", "is y"),
        (b"3,811;2;3;1\n3,820;2;3;1\n", "3,811 may mark decimals or thousands"),
        (b"t,x_pos,x_addr,y,p\n1,2,3,4,1\n", "could each be x"),
        (b"t (?s),x,y,p\n10,3,4,1\n", "unit of time is unknown"),
        (b"t (10 us),x,y,p\n10,3,4,1\n", "unit of time is unknown"),
        (b"t,x,y,p\n1,#DIV/0!,3,1\n", "Line 2.*not a plain number"),
        (b't,x,y,p,note\n1,2,3,1,"two\nlines"\n', "Line 3.*several lines"),
        (b"1 2 3 1\n2 2 3 0\n3 2 3 -1\n", "Line 2 has p = 0 and line 3 has p = -1"),
        ("1 2 3 1\n".encode("utf-16"), "UTF-8"),
        (formats.text(EVENTS, "{x} {y} 2 {t}\n"), "another order"),
        (b"9 1 5 1\n2 2 6 0\n7 3 7 1\n", "column 3 looks like the time"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_text_that_is_wrong_or_unclear_names_the_cause(data, cause):
    with pytest.raises(CorruptFileError, match=cause):
        decode_text(data)


def test_a_damaged_first_event_is_not_taken_for_a_title():
    with pytest.raises(CorruptFileError, match="Line 1"):
        decode_text(b"10,NA,NA,1\n20,4,5,1\n", columns="txyp")


def test_arrays_as_people_save_them():
    seconds = formats.table(EVENTS) / [1e6, 1, 1, 1]
    narrow = EVENTS.astype([("X", ">u2"), ("Y", "f2"), ("ts", "u8"), ("on", "?")])
    for array in seconds, np.asfortranarray(seconds), narrow, narrow[:, None]:
        assert_same(decode_npy(formats.npy(array)), EVENTS)
    assert_same(decode_npy(formats.npy(formats.table(EVENTS, "xypt")), columns="xypt"), EVENTS)
    assert_same(decode_npz(formats.saved(np.savez, events=seconds, notes=np.array([{}]))), EVENTS)
    fields = {"x": EVENTS["x"], "y": EVENTS["y"], "ts": EVENTS["t"], "p": 2 * EVENTS["p"] - 1, "camera": "DVS"}
    for variables in {"TD": fields, "Obj": {"x": 1, "y": 1, "ts": 1}}, fields, {"recording": seconds}:
        assert_same(decode_mat(formats.saved(scipy.io.savemat, variables)), EVENTS)


@pytest.mark.parametrize(
    ("decode", "data", "cause"),
    [
        (decode_npy, formats.npy(np.array([{}])), "pickled"),
        (decode_npy, formats.npy(np.zeros((5, 3))), r"\(5, 3\)"),
        (decode_npy, formats.npy(np.full((1, 4), np.nan)), "Event 0 has t = nan"),
        (
            decode_npy,
            formats.npy(np.zeros((1, 4))).replace(b"(1, 4), }" + b" " * 12, b"(9999999999999, 4), }"),
            "needs",
        ),
        (decode_npy, formats.npy(np.array([[1, 2, 3, -1], [2, 2, 3, 0]])), "Event 1 has p = 0 and event 0 has p = -1"),
        (decode_npz, formats.saved(np.savez, a=[1], b=[2]), r"\['a', 'b'\]"),
        (decode_npz, formats.saved(np.savez, t=[1], x=[2, 3], y=[1], p=[1]), "differ in length"),
        (decode_npz, formats.saved(np.savez, t=[1], x=[2], row=[1], p=[1]), "is y"),
        (decode_mat, formats.saved(scipy.io.savemat, dict.fromkeys("ab", dict.fromkeys("txyp", 1))), "each hold"),
        (decode_mat, b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM", "-v7"),
        (decode_mat, formats.mat(EVENTS)[:-9], "ends inside"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_arrays_that_are_wrong_name_the_cause(decode, data, cause):
    with pytest.raises(CorruptFileError, match=cause):
        decode(data)


def test_compressed_arrays_have_a_limit(monkeypatch):
    monkeypatch.setattr("tonicdp.io.records.ALWAYS_ALLOWED_BYTES", 1000)
    zeros = np.zeros((100_000, 4))
    with pytest.raises(LimitError):
        decode_npz(zip_bytes({"events.npy": formats.npy(zeros)}))
    with pytest.raises(LimitError):
        decode_mat(formats.saved(scipy.io.savemat, {"events": zeros}, do_compression=True))
