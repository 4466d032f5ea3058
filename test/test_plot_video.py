"""Films, which are decoded again to see what they show."""

import base64
import itertools
import re
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch

from fixtures.events import make
from fixtures.functions import Listed
from tonicdp import Live, Loader, io, plot
from tonicdp import transforms as T
from tonicdp.datasets import BOX_DTYPE, RVTFolder
from tonicdp.errors import MissingExtraError

av = pytest.importorskip("av")

WIDTH = 30
SIZE = (WIDTH, 20, 2)
COLOURS = {
    "white": (255, 255, 255),
    "red": (255, 0, 0),
    "blue": (0, 0, 255),
    "green": (0, 140, 0),
    "orange": (230, 120, 0),
}
#: Window k of 50 ms has an ON event at (2k + 1, 1) and an OFF event at (2k + 1, 17).
EVENTS = make(
    [time for k in range(4) for time in (50_000 * k, 50_000 * k + 49_999)],
    np.repeat([1, 3, 5, 7], 2),
    [1, 17] * 4,
    [1, 0] * 4,
)
DOTS = [{(2 * k + 1, 1): "red", (2 * k + 1, 17): "blue"} for k in range(4)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "films" / "a.mp4"


@pytest.fixture
def recording(tmp_path):
    return io.open_recording(io.write_events(tmp_path / "a.h5", EVENTS, sensor_size=SIZE))


def decoded(path):
    with av.open(str(Path(path))) as file:
        return [frame.to_ndarray(format="rgb24").astype(int) for frame in file.decode(video=0)]


def timing(path):
    """Return when each picture appears, and when the film ends, in milliseconds."""
    with av.open(str(Path(path))) as file:
        return [round(1000 * frame.time) for frame in file.decode(video=0)], round(file.duration / 1000)


def is_coloured(picture, name):
    return np.abs(picture - COLOURS[name]).max(axis=-1) < 50


def dots(picture, width=WIDTH, height=20):
    """Return the sensor's pixels whose middle is red or blue."""
    zoom = picture.shape[1] // width
    middles = picture[zoom // 2 : height * zoom : zoom, zoom // 2 :: zoom]
    return {(x, y): name for name in ("red", "blue") for y, x in np.argwhere(is_coloured(middles, name)).tolist()}


def outline(picture, name, width=WIDTH):
    """Return x, y, w and h of what has this colour, in the pixels of a picture that is `width` wide."""
    rows, columns = np.nonzero(is_coloured(picture, name))
    if len(rows) == 0:
        return None
    zoom = picture.shape[1] / width
    left, top, right, bottom = np.rint(np.array([columns.min(), rows.min(), columns.max(), rows.max()]) / zoom)
    return [left, top, right - left, bottom - top]


def boxes(*rows):
    """Return boxes of t, x, y, w and h. They have no class, and so no caption."""
    return np.array(list(rows), [("t", "i8"), *((name, "f4") for name in "xywh")])


def window(start_ms, end_ms, data=EVENTS[:0], **target):
    if "boxes" in target:
        target["to_sensor"] = np.eye(2, 3)  # As a dataset's windows have.
    return data, {"start_us": 1000 * start_ms, "end_us": 1000 * end_ms, **target}


def test_a_film_is_what_browsers_play_and_notebooks_show(path):
    film = plot.video(EVENTS, path, sensor_size=(1281, 21, 2))
    with av.open(str(path)) as file:
        codec = file.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.width, codec.height % 2) == ("h264", "yuv420p", 1282, 0)
    content = path.read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")
    assert (Path(film), film.n_pictures, film.duration_us) == (path, 7, 200_000)
    assert base64.b64decode(re.search('<video .*base64,(.*)"', film._repr_html_())[1]) == content


@pytest.mark.parametrize(
    "shaped",
    [
        lambda windows: windows,
        lambda windows: windows.clips(3),
        lambda windows: windows.clips(5)[0],
        lambda windows: windows.map(T.ToFrame(n_time_bins=2)),
        lambda windows: windows.map(T.ToStackedHistogram(n_time_bins=2, style="rvt")).clips(3),
        lambda windows: windows.map(T.ToStackedHistogram(n_time_bins=2)).map(torch.from_numpy, input_col=0),
        lambda windows: list(windows.map(T.ToImage())),
        lambda windows: iter(windows.map(T.ToImage())),
    ],
)
def test_each_window_is_a_picture_in_real_time(recording, path, shaped):
    windows = shaped(recording.windows(50_000))
    plot.video(windows, path, sensor_size=SIZE if isinstance(windows, tuple) else None)
    pictures = decoded(path)
    assert [dots(picture) for picture in pictures] == DOTS
    assert pictures[0].shape[1] == 600
    assert timing(path) == ([0, 50, 100, 150], 200)


def test_windows_with_labels_have_their_times_from_the_pipe(recording, path):
    plot.video(recording.windows(50_000, targets=[3, 1, 4, 1]), path)
    assert timing(path) == ([0, 50, 100, 150], 200)


def test_events_of_no_stated_size_get_one_size(recording, path):
    plot.video(list(recording.windows(50_000)), path)
    assert [dots(picture, 8, 18) for picture in decoded(path)] == DOTS


def test_time_follows_the_windows_and_skips_long_gaps(path):
    edges = [(0, 50), (10, 60), (60, 260), (700, 750), (9_000, 9_050), (0, 20)]
    windows = [window(*each) for each in edges]
    plot.video(windows, path, sensor_size=SIZE)
    assert timing(path) == ([0, 50, 60, 260, 750, 800], 820)
    plot.video(windows, path, fps=4, sensor_size=SIZE)
    assert timing(path) == ([0, 250, 500, 750, 1000, 1250], 1500)


def test_a_film_has_one_scale_of_colour(path):
    frames = np.zeros((2, 1, 20, WIDTH), np.float32)
    frames[0, 0, 0, 0] = 2
    frames[1, 0, 10:] = 4
    frames[1, 0, 0, 0] = 2
    plot.video(frames, path, fps=1)
    for picture in decoded(path):
        assert picture[10, 10] == pytest.approx([255, 128, 128], abs=8)


@pytest.mark.parametrize("is_by_batch", [False, True])
def test_boxes_are_those_of_the_windows_time_and_sequence(path, is_by_batch):
    windows = [
        window(0, 50, sequence="a", boxes=boxes((50_000, 2, 3, 10, 8))),
        window(50, 100, sequence="a", boxes=boxes()),
        window(0, 50, sequence="b", boxes=boxes((50_000, -5, 3, 10, 8), (50_000, np.nan, 0, 1, 1))),
    ]
    predictions = {
        "a": boxes((50_001, 9, 9, 3, 3), (0, 0, 0, 29, 19), (50_000, 2, 3, 10, 8)),
        "b": boxes((100_000, 1, 1, 5, 5)),
    }
    if is_by_batch:
        predictions = [{"a": predictions["a"][:1]}, {"a": predictions["a"][1:], "b": predictions["b"]}]
    pictures = decoded(plot.video(windows, path, predictions, sensor_size=SIZE))
    assert [outline(picture, "green") for picture in pictures] == [[2, 3, 10, 8], None, [0, 3, 5, 8]]
    assert [outline(picture, "orange") for picture in pictures] == [[2, 3, 10, 8], [9, 9, 3, 3], None]


def test_predictions_follow_a_picture_that_was_flipped_and_halved(path):
    truth = boxes((50_000, 2, 4, 8, 6), (100_000, 4, 4, 8, 6))
    windows = Listed([window(0, 50, boxes=truth[:1]), window(50, 100, boxes=truth[1:])])
    windows.metadata = {"sequence": np.array(["a", "a"])}
    halved = T.ToStackedHistogram(SIZE, 2, pixel_step=2)
    clips = windows.clips(3).map(T.RandomFlipLR(SIZE, p=1)).map(halved)
    pictures = decoded(plot.video(clips, path, truth))
    for colour in "green", "orange":
        assert [outline(picture, colour, 15) for picture in pictures] == [[10, 2, 4, 3], [9, 2, 4, 3]]


def test_overlapping_windows_each_show_their_own_predictions(path):
    predicted = boxes((50_000, 2, 4, 8, 6), (75_000, 14, 4, 8, 6))
    pictures = decoded(plot.video([window(0, 50), window(25, 75)], path, predicted, sensor_size=SIZE))
    assert [outline(picture, "orange") for picture in pictures] == [[2, 4, 8, 6], [14, 4, 8, 6]]


def test_the_list_that_live_gives(path):
    live = Live(T.ToStackedHistogram(SIZE, 2, style="rvt"), 50_000)
    windows = live.push(EVENTS) + live.flush()
    pictures = decoded(plot.video(windows, path, boxes((100_000, 10, 5, 8, 6)), layout="pk"))
    with pytest.raises(ValueError, match="layout='pk'"):
        plot.video(windows, path)
    assert [dots(picture) for picture in pictures] == DOTS
    assert [outline(picture, "orange") for picture in pictures] == [None, [10, 5, 8, 6], None, None]


def test_a_halved_folder_of_rvt_has_its_colours_and_its_boxes(tmp_path, path):
    rvt = pytest.importorskip("fixtures.rvt")
    data = np.zeros((2, 20, 20, WIDTH), np.uint8)
    data[:, 1, 2, 3] = 1  # OFF, in the second bin.
    data[:, 10, 2, 5] = 1  # ON, in the first.
    rvt.write_sequence(tmp_path / "val/a", data, {1: [(20, 10, 16, 12, 0)]}, halved=True)
    windows = RVTFolder(tmp_path, "val")
    predictions = {"a": boxes((rvt.end_of(1), 20, 10, 16, 12))}
    pictures = decoded(plot.video(windows.clips(3), path, predictions))
    assert [dots(picture) for picture in pictures] == [{(3, 2): "blue", (5, 2): "red"}] * 2
    assert [outline(picture, "orange") for picture in pictures] == [None, [10, 5, 8, 6]]


def test_a_cameras_frame_stays_behind_the_events_of_its_sequence(path):
    grey = np.full((20, WIDTH), 100, np.uint8)
    windows = [window(0, 50, sequence="a", image=grey), window(50, 100, sequence="a"), window(0, 50, sequence="b")]
    pictures = decoded(plot.video(windows, path, sensor_size=SIZE))
    assert [picture[100, 100].mean() for picture in pictures] == pytest.approx([100, 100, 255], abs=4)


def test_captions_are_plain_text_with_the_pipes_classes(path):
    truth = np.zeros(1, BOX_DTYPE)
    truth[["x", "y", "w", "h", "class_id"]] = (2, 5, 1, 3, 1)
    windows = Listed([window(0, 50, boxes=truth)])
    windows.classes = ["a", "$\\frac{ <b>Fußgänger\n$"]
    (named,) = decoded(plot.video(windows, path, sensor_size=SIZE))
    (short,) = decoded(plot.video(windows, path, classes=["a", "b"], sensor_size=SIZE))
    assert outline(short, "green") == [2, 4, 1, 4]
    assert outline(named, "green")[2] > 8


def test_unix_times_count_from_each_sequences_first_window(path, monkeypatch):
    written = []
    monkeypatch.setattr("PIL.ImageDraw.ImageDraw.text", lambda pen, place, text, **style: written.append(text))
    starts_ms = [("a", 1_700_000_000_123), ("a", 1_700_000_002_123), ("b", 1_600_000_000_000), ("c", 7_000)]
    plot.video([window(start, start + 50, sequence=name) for name, start in starts_ms], path, sensor_size=SIZE)
    assert written == ["+0.050 s · a", "+2.050 s · a", "+0.050 s · b", "7.050 s · c"]


def test_samples_are_not_kept(path):
    alive = weakref.WeakValueDictionary()
    counts = []

    def windows():
        for number in range(20):
            alive[number] = frame = np.ones((1, 4, 40), np.float32)
            counts.append(len(alive))
            yield window(number, number + 1, frame)

    assert plot.video(windows(), path).n_pictures == 20
    assert max(counts) <= 2


@pytest.mark.parametrize("failure", [ValueError, KeyboardInterrupt])
def test_a_failure_keeps_the_earlier_film_and_leaves_nothing(path, failure):
    def failing():
        yield window(0, 50)
        raise failure

    earlier = Path(plot.video(EVENTS[:1], path)).read_bytes()
    with pytest.raises(failure):
        plot.video(failing(), path, sensor_size=SIZE)
    assert path.read_bytes() == earlier
    assert list(path.parent.iterdir()) == [path]


def test_what_cannot_be_filmed_is_refused(recording, path):
    frame = np.ones((2, 4, 4), np.uint8)
    named = [window(0, 50, frame, sequence=name) for name in "ab"]
    for windows, options, cause in [
        ([], {}, "no windows"),
        ("a.raw", {}, "open_recording"),
        (Loader(recording.windows(50_000), 2), {}, "loader's pipe"),
        ([(frame, 3)], {}, "Pass fps"),
        ([(frame, 3)], {"fps": 1, "predictions": boxes()}, "where the predictions belong"),
        ([(frame, {"start_us": 0, "end_us": 9, "boxes": boxes()})], {"predictions": boxes()}, "no 'to_sensor'"),
        (named, {"fps": 0}, "fps"),
        (named, {"predictions": boxes()}, "several sequences"),
        (named, {"predictions": {"a": boxes()}}, "nothing for the sequence 'b'"),
        (named, {"predictions": {"a": [boxes()]}}, "a list of such dicts"),
        (named, {"classes": "car"}, "a list"),
        ([window(0, 50, frame), window(50, 100, frame[:, 1:])], {}, "one size"),
        (iter([window(0, 50)]), {}, "Pass sensor_size"),
        (make([1], y=None), {}, "spike_raster"),
        ([window(0, 50, {"left": EVENTS})], {}, "several cameras"),
    ]:
        with pytest.raises((TypeError, ValueError), match=cause):
            plot.video(windows, path, **options)
    assert list(path.parent.iterdir()) == []
    with pytest.raises(ValueError, match="plot.animation"):
        plot.video(recording, path.with_suffix(".gif"))
    with pytest.raises(ValueError, match="plot.video"):
        plot.animation(EVENTS, path)


def test_a_missing_encoder_names_the_extra(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(MissingExtraError, match=r"tonicdp\[plot\]"):
        plot.video(EVENTS, path)


def test_show_films_a_file_or_a_sample(command, recording, path, tmp_path):
    said = f"Drew 3 pictures, which play for 0.150 s, in {path}\n"
    assert command("show", recording.path, "-o", path, "--start", "50ms", "--window", "50ms") == (None, said)
    assert [dots(picture) for picture in decoded(path)] == DOTS[1:]
    assert "for a film" in command("show", recording.path, "--fps", 3)[0]

    recording.windows(50_000).save_to_disk(tmp_path / "saved")
    assert command("show", tmp_path / "saved", "-o", path, "--fps", 2)[0] is None
    assert timing(path) == ([0, 500, 1000, 1500], 2000)

    io.write_events(tmp_path / "classes/cat/a.h5", EVENTS, sensor_size=SIZE)
    assert command("show", tmp_path / "classes", "-o", path)[0] is None
    assert timing(path)[1] == 200


def test_show_needs_the_layout_of_saved_histograms(command, recording, path, tmp_path):
    recording.windows(50_000).map(T.ToStackedHistogram(n_time_bins=2, style="rvt")).save_to_disk(tmp_path / "saved")
    assert "--layout" in command("show", tmp_path / "saved", "-o", path)[0]
    assert command("show", tmp_path / "saved", "-o", path, "--layout", "pk")[0] is None
    assert [dots(picture) for picture in decoded(path)] == DOTS


def test_show_takes_a_folder_of_rvt(command, path, tmp_path):
    rvt = pytest.importorskip("fixtures.rvt")
    data = np.zeros((2, 4, 20, WIDTH), np.uint8)
    data[:, 1, 2, 3] = 1  # OFF, in the second bin.
    for name, counts in ("train/a", data[:1]), ("val/b", data[:1]), ("val/c", data):
        rvt.write_sequence(tmp_path / "rvt" / name, counts, {0: [(20, 10, 6, 6, 0)]})
    for choice in [tmp_path / "rvt/val/c"], [tmp_path / "rvt", "--split", "val", "--sequence", "c"]:
        assert command("show", *choice, "-o", path)[0] is None
        assert [dots(picture) for picture in decoded(path)] == [{(3, 2): "blue"}] * 2
    assert command("show", tmp_path / "rvt", "-o", tmp_path / "a.png")[0] is None


def test_a_real_recording_looks_as_its_windows_do(samples, path):
    recording = io.open_recording(samples / "aedat4/davis346_sample.aedat4")
    first, end = recording.time_range
    film = plot.video(recording, path)
    assert film.duration_us == end - first
    for start, picture in zip(itertools.count(first, 33_333), decoded(film)):
        events = recording.between(start, start + 33_333)
        balance = np.zeros((260, 346))
        np.add.at(balance, (events["y"], events["x"]), 2 * events["p"] - 1)
        redness = (picture[..., 0] - picture[..., 2])[:520:2, ::2]
        assert (np.sign(redness) == np.sign(balance))[balance != 0].mean() > 0.99
        assert (np.abs(redness) < 40)[balance == 0].mean() > 0.99
