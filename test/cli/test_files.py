import pytest

from fixtures import formats
from fixtures.archives import write
from fixtures.events import make, random_events
from tonicdp.io import open_recording, read_events, write_events
from tonicdp.transforms import Denoise, DropPixel

UNIX = 1_605_537_493_000_000


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("flags", ["--columns xypt --time-unit ms", "--option columns=xypt --option time-unit=ms"])
def test_convert_takes_the_readers_options(command, tmp_path, flags):
    (tmp_path / "a.csv").write_text("82,84,0,5\n362,37,1,9\n")
    error, output = command("convert", "a.csv", "a.raw", "--to", "evt2", "--sensor-size", "400x90", *flags.split())
    assert error is None and output.startswith("Wrote 2 events to a.raw (EVT 2")
    assert read_events("a.raw").tolist() == [(82, 84, 5_000, 0), (362, 37, 9_000, 1)]
    assert open_recording("a.raw").sensor_size == (400, 90, 2)


def test_errors_name_flags(command, tmp_path):
    write(tmp_path / "a.raw", formats.evt2(make([1])))
    write(tmp_path / "odd", bytes(range(200)))
    assert command("convert", "a.raw", "a.h5")[0] is None
    assert "pass --overwrite" in command("convert", "a.raw", "a.h5")[0]
    assert command("convert", "a.raw", "a.h5", "--overwrite")[0] is None
    assert "being read" in command("convert", "a.raw", "a.raw", "--overwrite")[0]
    assert "pass --to, one of" in command("convert", "a.raw", "b.odd")[0]
    assert "--from" in command("convert", "odd", "b.h5")[0]
    assert "--format" in command("info", "odd")[0]
    assert "640x480" in command("info", "a.raw", "--sensor-size", "big")[0]


def test_show_draws_a_stretch(command, tmp_path):
    write(tmp_path / "a.txt", formats.text(make([UNIX + 10**5 * step for step in range(50)]), head="t x y p\n"))
    assert command("show", "a.txt", "--start", 1, "--duration", "300ms")[1] == "Drew 3 events in a-0.png\n"
    assert command("show", "a.txt", "--start", "1605537497.5")[1] == "Drew 5 events in a-0.png\n"
    assert "nothing to draw" in command("show", "a.txt", "--start", 99)[0]
    assert "no sample 1" in command("show", "a.txt", "--index", 1)[0]


def test_info_lists_side_streams(command, samples):
    path = samples / "aedat4/davis346_sample.aedat4"
    assert f"Frames:   {len(open_recording(path).times_of('frames'))}, from" in command("info", path)[1]


def test_convert_cuts_the_same_stretch_as_of_the_filtered_whole(command):
    events = random_events(0, 20_000, (32, 32, 2), 3_000_000, UNIX)
    events["x"][::10] = events["y"][::10] = 5
    write_events("a.h5", events, sensor_size=(32, 32, 2))
    whole = Denoise(10_000)(DropPixel([(5, 5)])(events))
    since = whole["t"] - events["t"][0]
    expected = whole[(since >= 2_000_000) & (since < 2_500_000)]
    flags = "--start 2 --duration 500ms --hot-pixels --denoise 10ms"
    error, output = command("convert", "a.h5", "b.h5", *flags.split())
    assert error is None and output.startswith(f"Hot pixels: 1\nWrote {len(expected):,} events")
    assert read_events("b.h5").tolist() == expected.tolist() != []
    assert open_recording("b.h5").sensor_size == (32, 32, 2)
    assert command("convert", "b.h5", "c.h5", "--duration", 99, "--hot-pixels")[0] is None
    assert read_events("c.h5").tolist() == expected.tolist()
    for flags, cause in [
        ("--start 3", "outside the recording"),
        ("--start -1", "outside the recording"),
        ("--duration 0", "at least 1us"),
        ("--denoise 10000", "Add the unit"),
    ]:
        assert cause in command("convert", "a.h5", "d.h5", *flags.split())[0]
