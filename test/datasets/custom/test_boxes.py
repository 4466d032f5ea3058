"""A folder of long recordings with a table of bounding boxes."""

import pickle

import fsspec
import numpy as np
import pytest
import torch

from fixtures import formats
from fixtures.archives import write
from fixtures.events import assert_same, random_events
from tonicdp import Loader, io, load_from_disk, metrics
from tonicdp import transforms as T
from tonicdp.datasets import BOX_DTYPE, Boxes, boxes_by_sequence, custom
from tonicdp.errors import CorruptFileError, EventError, MissingFileError

SENSOR = (32, 24, 2)
ORIGINS = {"a.dat": 1_300_000, "day 2/b.npz": 1_605_537_493_718_788}
EVENTS = {name: random_events(origin % 99, 3_000, SENSOR, 1_000_000, origin) for name, origin in ORIGINS.items()}
HEADER = "file,t,x,y,w,h,label\n"
CLEAN = (
    "file,t,x,y,w,h,label,track_id,person,quality\n"
    "a,0.5,1,2,3,4.5,car,7,ann,good\n"
    "b,0.25,9,8,7,6,van,1,bo,good\n"
    "a,0.125,5,6,7,8,van,8,ann,poor\n"
    "a,0.5,-2,20,6,9,van,8,ann,good\n"
    "a,0.75,,,,,,,ann,good\n"
)


@pytest.fixture
def folder(tmp_path):
    write(tmp_path / "lab/a.dat", formats.dat(EVENTS["a.dat"]))
    (tmp_path / "lab/day 2").mkdir()
    io.write_events(tmp_path / "lab/day 2/b.npz", EVENTS["day 2/b.npz"])
    return tmp_path / "lab"


def opened(folder, text=CLEAN, *arguments, **options):
    return Boxes(folder, write(folder / "labels.csv", text.encode()), *arguments, **{"sensor_size": SENSOR, **options})


def first(name):
    return EVENTS[name]["t"].item(0)


def within(events, target):
    return events[(target["start_us"] <= events["t"]) & (events["t"] < target["end_us"])]


def assert_clean(windows):
    a, b = map(first, EVENTS)
    assert windows.classes == ["car", "van"]
    assert windows.boxes("a.dat").tolist() == [
        (a + 125_000, 5, 6, 7, 8, 1, 1, 8),
        (a + 500_000, 1, 2, 3, 4.5, 0, 1, 7),
        (a + 500_000, -2, 20, 6, 9, 1, 1, 8),
    ]
    assert windows.boxes("day 2/b.npz").tolist() == [(b + 250_000, 9, 8, 7, 6, 1, 1, 1)]
    assert windows.metadata["end_us"].tolist() == [a + 125_000, a + 500_000, a + 750_000, b + 250_000]


def test_a_window_ends_at_each_time_of_the_table(folder):
    windows = opened(folder)
    assert_clean(windows)
    assert windows.boxes("b").tolist() == windows.boxes("day 2/b.npz").tolist()
    assert [len(target["boxes"]) for _, target in windows] == [1, 2, 0, 1]
    for events, target in windows:
        assert list(target) == ["sequence", "start_us", "end_us", "labelled", "boxes", "to_sensor"]
        assert target["labelled"] and target["boxes"].dtype == BOX_DTYPE
        assert target["end_us"] - target["start_us"] == 50_000
        assert_same(events, within(EVENTS[target["sequence"]], target))
    with pytest.raises(ValueError, match="a.dat"):
        windows.boxes("c")


def test_columns_with_one_value_for_each_file_are_metadata(folder):
    windows = opened(folder)
    assert windows.metadata["person"].tolist() == ["ann", "ann", "ann", "bo"]
    assert "quality" not in windows.metadata
    for options in {}, {"by": "person"}:
        parts = windows.split([0.5, 0.5], **options)
        assert sorted(part.metadata["file"].tolist() for part in parts) == [["a.dat"] * 3, ["day 2/b.npz"]]
    with pytest.warns(UserWarning, match="own_sequence"):
        renamed = opened(folder, CLEAN.replace("person", "sequence"))
    assert (renamed.metadata["sequence"][0], renamed.metadata["own_sequence"][0]) == ("a.dat", "ann")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffOur boxes\r\n\r\n" + CLEAN.replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
        CLEAN.replace("file,t,x,y,w,h,label,track_id", "File name,Timestamp (s),X (px),y_px,W,H,Label,Track ID"),
        CLEAN.replace(",", "\t").replace("0.75", "0:00:00.75"),
    ],
    ids=["spreadsheet", "names", "tabs"],
)
def test_tables_as_people_save_them(folder, text):
    assert_clean(opened(folder, text))


def test_three_decimals_are_read_if_another_box_shows_the_mark(folder):
    windows = opened(folder, "file;t;x;y;w;h;label\na;0,5;1,125;12,375;3;4;car")
    assert windows.boxes("a")[["x", "y"]].tolist() == [(1.125, 12.375)]


def test_a_mapping_with_its_own_names_units_and_clock(folder):
    table = {
        "clip": ["a", "a", "a"],
        "at": [1_500, 1_600, 1_700],
        "left": [1, np.nan, 2],
        "top": [2, None, 3],
        "width": [3, np.nan, 4],
        "height": [4, np.nan, 5],
        "kind": [2.0, np.nan, 0.0],
        "who": ["van 1", None, "car 1"],
    }
    names = dict(zip(["file", "t", *"xywh", "label", "track_id"], table, strict=True))
    windows = Boxes(folder, table, 10_000, **names, time_unit="ms", clock="file", classes=range(3), from_zero=True)
    assert windows.boxes("a").tolist() == [(1_500_000, 1, 2, 3, 4, 2, 1, 0), (1_700_000, 2, 3, 4, 5, 0, 1, 1)]
    events, target = windows[0]
    assert target["boxes"]["t"].tolist() == [10_000]
    assert events["t"].tolist() == (within(EVENTS["a.dat"], target)["t"] - 1_490_000).tolist()


@pytest.mark.parametrize(
    ("rows", "error", "message"),
    [
        ("a,0.5,1,2,3,4,car\na,1.5,1,2,3,4,car", CorruptFileError, "Line 3: the time .* lies outside .*a.dat"),
        ("a,1.8,1,2,3,4,car", CorruptFileError, 'table.s 1,800,000 µs was counted .* pass clock="file"'),
        ("a,-0.1,1,2,3,4,car", CorruptFileError, "Line 2: the time .* lies outside"),
        ("a,500,1,2,3,4,car", CorruptFileError, "milliseconds too"),
        ("c,0.5,1,2,3,4,car", MissingFileError, "Line 2: .* no file 'c'"),
        ("a,0.5,1,2,3,,car", CorruptFileError, "Line 2 has no value for h"),
        ("a,0.5,1,2,3,4", CorruptFileError, "Line 2 has no value for label"),
        ("a,0.5,1,2,0,4,car", CorruptFileError, "Line 2: a box cannot be 0 wide"),
        ("a,0.5,nan,2,3,4,car", CorruptFileError, "Line 2: x, 'nan', is no number"),
        ("a,0.5,1.010,2,3,4,car", CorruptFileError, "Line 2: 1.010 may have decimals or thousands"),
        ('a,0.5,"1,010.5",2,3,4,car', CorruptFileError, "Line 2: x, .* separators of thousands"),
        ("a,0.5,32,2,3,4,car", CorruptFileError, "Line 2: .* wholly off the sensor"),
        ("a,0.5,0.5,0.5,0.2,0.1,car", CorruptFileError, "shares of the picture"),
        ("a,0.5,1,2,3,4,car\na,0.5,1,2,3,4,Car", CorruptFileError, "two classes"),
        ("", CorruptFileError, "one for each box"),
    ],
)
def test_a_row_that_cannot_be_used_is_refused(folder, rows, error, message):
    with pytest.raises(error, match=message):
        opened(folder, HEADER + rows)


def test_columns_that_may_mean_something_else_are_refused(folder):
    with pytest.raises(CorruptFileError, match="No column is called w.* w=, h= and label="):
        opened(folder, CLEAN.replace(",w,", ",width,"))
    remarked = CLEAN.replace(",x,", ",x (centre),")
    with pytest.raises(CorruptFileError, match=r"pass x='x \(centre\)'"):
        opened(folder, remarked)
    assert_clean(opened(folder, remarked, x="x (centre)"))


def test_boxes_just_beyond_the_events_keep_their_windows(folder):
    windows = opened(folder, HEADER + "a,0,1,2,3,4,car\nb,1.03,1,2,3,4,car")
    assert [len(target["boxes"]) for _, target in windows] == [1, 1]
    assert len(windows[0][0]) == 0


def test_a_stride_fills_the_gaps_with_windows_that_are_not_labelled(folder):
    rows = "".join(f"a,{time},1,2,3,4,car\n" for time in (0.25, 0.26, 0.56, 0.661))
    windows = opened(folder, HEADER + rows, 100_000, 100_000)
    ends = (windows.metadata["end_us"] - first("a.dat")) / 1_000
    assert ends.tolist() == [50, 150, 250, 260, 360, 460, 560, 661, 761, 861, 961, 1_061]
    assert ends[windows.metadata["labelled"]].tolist() == [250, 260, 560, 661]
    assert [len(target["boxes"]) for _, target in windows] == windows.metadata["labelled"].tolist()


@pytest.mark.parametrize(("stride_us", "from_zero"), [(None, False), (50_000, False), (20_000, True), (300_000, False)])
def test_perfect_detections_score_one_wherever_the_boxes_lie(folder, stride_us, from_zero):
    random = np.random.default_rng(stride_us or 0)
    table = {name: random.integers(1, 20, 60) for name in "xywh"}
    table["t"] = random.choice(random.integers(0, 990_000, 25), 60)
    table["file"] = random.choice(["a", "b"], 60)
    table["label"] = random.choice(["car", "van"], 60)
    windows = Boxes(folder, table, stride_us=stride_us, sensor_size=SENSOR, from_zero=from_zero)
    clips = windows.clips(4).map(T.ToFrame(n_time_bins=1))
    parts = {}
    n_begins = 0
    for _, target, begins in Loader(clips, 2, sequential="whole", exactly_once=True):
        n_begins += int((begins & ~target["padded"].all(-1)).sum())
        for name, boxes in boxes_by_sequence(target, target["boxes"]).items():
            parts.setdefault(name, []).append(boxes)
    detected = {name: np.concatenate(each) for name, each in parts.items()}
    truth = {name: windows.boxes(name) for name in EVENTS}
    assert sum(map(len, truth.values())) == sum(map(len, detected.values())) == 60
    assert metrics.detection_ap(detected, truth)["AP"] == pytest.approx(1)
    assert stride_us is None or n_begins == 2


def test_filters_see_the_events_before_a_window(folder):
    windows = opened(folder)
    dropped = T.DropPixel([(x, 3) for x in range(32)])
    filtered = windows.map(dropped).map(T.Denoise(40_000))
    for events, target in filtered:
        assert_same(events, within(T.Denoise(40_000)(dropped(EVENTS[target["sequence"]])), target))
    assert len(filtered[1][0]) > len(T.Denoise(40_000)(dropped(windows[1][0])))


def test_transforms_move_the_boxes(folder):
    _, target = opened(folder).map(T.RandomFlipLR(p=1))[0]
    assert target["boxes"]["x"].tolist() == [32 - 5 - 7]


def test_every_way_of_reading_gives_the_same_windows(folder, tmp_path):
    windows = opened(folder)
    windows.save_to_disk(tmp_path / "saved")
    memory = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").put(str(folder), memory, recursive=True)
    for pipe in (
        pickle.loads(pickle.dumps(windows)),
        windows.cache(tmp_path / "cache"),
        load_from_disk(tmp_path / "saved"),
        Boxes(memory, "labels.csv"),
        torch.utils.data.DataLoader(windows, None, collate_fn=tuple),
    ):
        np.testing.assert_equal(list(pipe), list(windows))


def test_a_cache_follows_the_table_and_the_files(folder, tmp_path):
    assert opened(folder).cache(tmp_path)[3][1]["boxes"]["x"] == 9
    assert opened(folder, CLEAN.replace("0.25,9", "0.25,4")).cache(tmp_path)[3][1]["boxes"]["x"] == 4
    fewer = EVENTS["day 2/b.npz"][::2]
    (folder / "day 2/b.npz").unlink()
    io.write_events(folder / "day 2/b.npz", fewer)
    events, target = opened(folder).cache(tmp_path)[3]
    assert_same(events, within(fewer, target))


def test_files_that_are_read_whole_do_not_all_stay_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(custom.lazy_recordings, "_MOST_EVENTS_HELD", 4_000)
    for name in "abc":
        io.write_events(tmp_path / f"{name}.npz", EVENTS["a.dat"])
    windows = opened(tmp_path, HEADER + "".join(f"{name},0.5,1,2,3,4,car\n" for name in "abc"))
    for events, target in windows:
        assert_same(events, within(EVENTS["a.dat"], target))
    assert len(windows.takes.items[0].cameras._recordings._open) == 1


def test_the_sensor_is_the_one_that_the_files_state(tmp_path):
    def with_b(suffix, events, **options):
        io.write_events(tmp_path / f"b.{suffix}", events, **options)
        return opened(tmp_path, HEADER + f"a,0.5,1,2,3,4,car\nb.{suffix},0.5,1,2,3,4,car", sensor_size=None)

    io.write_events(tmp_path / "a.dat", EVENTS["a.dat"], sensor_size=SENSOR)
    with pytest.raises(CorruptFileError, match="b.dat states the sensor size"):
        with_b("dat", EVENTS["a.dat"], sensor_size=(64, 48, 2))
    mixed = with_b("npz", random_events(0, 3_000, (64, 48, 2), 1_000_000, 0))
    assert mixed.sensor_size == SENSOR
    with pytest.raises(EventError, match="a.dat states"):
        mixed[1]


def test_a_table_that_is_named_after_its_recording_is_not_taken_for_it(folder):
    table = write(folder / "a.csv", f"{HEADER}a,0.5,1,2,3,4,car\n".encode())
    for given in table, "a.csv":
        assert Boxes(folder, given, sensor_size=SENSOR).metadata["sequence"].tolist() == ["a.dat"]
