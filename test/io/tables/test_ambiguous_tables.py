"""Tables that could be read in two ways give the right events, or say which argument chooses."""

import numpy as np
import pytest
import scipy.io

from fixtures import formats
from fixtures.events import assert_same, make, random_events
from tonicdp.errors import CorruptFileError
from tonicdp.io import decode_events, decode_text, open_recording, read_events

UNNAMED = {
    "npy": formats.npy,
    "npz": lambda table: formats.saved(np.savez, events=table),
    "mat": lambda table: formats.saved(scipy.io.savemat, {"events": table}),
    "text": lambda table: formats.saved(np.savetxt, table, fmt="%d"),
}


def on_few_times(seed, n, times, start, step):
    events = random_events(seed, n, (128, 128, 2), times)
    events["t"] = start + step * events["t"]
    return events


def decode(format, events, order, **options):
    return decode_events(UNNAMED[format](formats.table(events, order)), format=format, **options)


@pytest.fixture(params=["whole", "indexed"])
def read(request, tmp_path, monkeypatch):
    """Reads a text at once, or a few lines at a time."""
    monkeypatch.setattr("tonicdp.io.recordings.indexed.BLOCK_BYTES", 64)

    def read(text, **options):
        (path := tmp_path / "a.csv").write_text(text, encoding="utf-8")
        if request.param == "whole":
            return read_events(path, **options)
        recording = open_recording(path, **options)
        return recording.between(*recording.time_range)

    return read


@pytest.mark.parametrize("format", UNNAMED)
def test_a_time_in_another_column_is_found_at_any_length_and_on_any_number_of_times(format):
    cases = [(n, times, 2_000, 1_000) for n in (1, 2, 3, 19, 500) for times in (1, 2, 30)]
    cases += [(n, times, 0, 1) for n in (12, 500) for times in (1, 2, 30, 1_000)]
    for seed, case in enumerate(cases):
        events = on_few_times(seed, *case)
        assert_same(decode(format, events, "txyp"), events)
        for order in "xytp", "xtyp", "xypt":
            try:
                assert_same(decode(format, events, order), events)
            except CorruptFileError as error:
                assert f"columns='{order}'" in str(error) and (len(events) < 20 or events["t"].max() < 30)
            assert_same(decode(format, events, order, columns=order), events)


@pytest.mark.parametrize("format", ["npy", "text"])
@pytest.mark.parametrize("unit", [None, "s", "ns"])
def test_a_simulator_s_frames_in_raster_order_with_the_time_third(format, unit):
    for frames in 1, 3:
        t, y, x = np.indices((frames, 20, 20)).reshape(3, -1)
        with pytest.raises(CorruptFileError, match="column 3 looks like the time.*orders that fit.*columns='xytp'"):
            decode(format, make(t, x, y), "xytp", time_unit=unit)
        assert_same(decode(format, make(t, x, y), "txyp"), make(t, x, y))


@pytest.mark.parametrize("format", ["npy", "text"])
def test_rows_in_order_are_not_taken_for_a_time(format):
    by_pixel = np.sort(random_events(0, 6_000, (240, 180, 2), 1_000), order=["y", "x"])
    with pytest.raises(CorruptFileError, match="columns='txyp' if that is right"):
        decode(format, by_pixel, "txyp")


@pytest.mark.parametrize("format", ["npy", "text"])
def test_a_time_that_comes_first_need_not_be_sorted(format):
    random = np.random.default_rng(0)
    late, shuffled = random_events(0, 500, (128, 128, 2), 1_000), random_events(1, 500, (128, 128, 2), 50_000)
    late["t"] += random.integers(10, size=500)
    by_pixel = np.sort(shuffled, order=["y", "x"])
    on_one_row, wide = make(late["t"], late["x"]), random_events(2, 50, (4_000, 100, 2), 1_000)
    for events in late, np.tile(late, 2), random.permutation(shuffled), by_pixel, on_one_row, wide, make([3, 1, 2]):
        assert_same(decode(format, events, "txyp"), events)
    assert_same(decode(format, unsorted := random.permutation(shuffled), "xytp"), unsorted)
    with pytest.raises(CorruptFileError, match="column 3"):
        decode(format, late, "xytp")


@pytest.mark.parametrize("order", ["xypt", "xytp", "tpxy", "ptxy", "pxyt", "txpy"])
@pytest.mark.parametrize("in_seconds", [False, True])
def test_the_only_order_that_fits_is_read(read, order, in_seconds):
    events = random_events(3, 4_000, (640, 480, 2), 50_000)
    table = formats.table(events, order).astype(float)
    table[:, order.index("t")] /= 1e6 if in_seconds else 1
    assert_same(read(formats.saved(np.savetxt, table, fmt="%.10g", delimiter=",").decode()), events)
    for each in table, table.T:
        assert_same(decode_events(formats.npy(each)), events)


def test_one_wrong_polarity_does_not_make_a_row_of_pixels_the_polarity(read):
    with pytest.raises(CorruptFileError, match="Line 3.*columns='txpy'"):
        read("70000 5 0 1\n70001 9 0 0\n70002 7 0 2\n")


def test_the_order_is_judged_from_the_whole_file(read):
    events = make([*[7] * 40, *range(8, 48)], [*range(40), *range(40, 0, -1)], 5)
    for cut_line in "", "3 4":
        with pytest.raises(CorruptFileError, match="column 3"):
            read(formats.text(events, "{x} {y} {t} {p}\n").decode() + cut_line)


@pytest.mark.parametrize(("mark", "line"), [(".", "{};{};{};1"), (",", "{}\t{}\t{}\t1"), (",", '"{}","{}","{}",1')])
@pytest.mark.parametrize(
    ("last", "units", "value"),
    [
        (("1_250", 3, 4), (None, "s", "ms", "us", "ns"), "1_250"),
        (("1_000", 3, 4), (None, "us"), "1_000"),
        (("1_250_000", 3, 4), (None, "s"), "1_250_000"),
        ((999, "1_000", 4), (None, "s"), "1_000"),
        ((999, 3, "1_079"), (None, "us"), "1_079"),
    ],
)
def test_thousands_are_never_taken_for_decimals(read, mark, line, last, units, value):
    rows = [("t", "x", "y"), *((t, 3, 4) for t in range(0, 1_000, 25)), last]
    text = "\n".join(line.format(*row) for row in rows).replace("_", mark).replace("1\n", "p\n", 1)
    for unit in units:
        with pytest.raises(CorruptFileError, match=f"Line 42.*{value.replace('_', f'[{mark}]')}.*thousands"):
            read(text, time_unit=unit)


@pytest.mark.parametrize("mark", ".,")
def test_three_decimals_are_read_if_the_file_or_the_caller_shows_what_they_are(read, mark):
    def text(milliseconds, head=""):
        return head + "".join(f"{t // 1000}{mark}{t % 1000:03};3;4;1\n" for t in milliseconds)

    later = range(1_250, 1_300)
    with pytest.raises(CorruptFileError, match="Line 1: .* 1.250 may mark decimals or thousands.*time_unit='s'"):
        read(text(later))
    with pytest.raises(CorruptFileError, match="thousands"):
        read(text(later, "t (us);x;y;p\n"))
    assert read(text(later), time_unit="s")["t"].tolist() == [t * 1000 for t in later]
    assert read(text(later, "t (s);x;y;p\n"))["t"].tolist() == [t * 1000 for t in later]
    assert read(text(later), time_unit="ms")["t"].tolist() == list(later)
    with pytest.raises(CorruptFileError, match="thousands.*time_unit='ms'"):
        read(text(later, "t (ms);x;y;p\n"))
    assert read(text(later, "t (ms);x;y;p\n"), time_unit="ms")["t"].tolist() == list(later)
    assert read(text([999, *later]))["t"].tolist() == [t * 1000 for t in [999, *later]]
    with pytest.raises(CorruptFileError, match="no step below 0.001"):
        read(text([*later, 1_000_000]))
    assert read(text([*later, 1_000_000]), time_unit="s")["t"][-1] == 10**9


def test_thousands_in_one_column_beside_decimals_in_another():
    with pytest.raises(CorruptFileError, match="Line 2: the point in x = 1.000"):
        decode_text(b"0,5;3;4;1\n0,75;1.000;4;1\n")


def test_polarities_that_are_mixed_far_apart(read):
    with pytest.raises(CorruptFileError, match="Line 1 has p = 0 and line 42 has p = -1"):
        read("0 3 4 0\n" + "1 3 4 1\n" * 40 + "2 3 4 -1\n")
