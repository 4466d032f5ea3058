"""A folder of long recordings, with or without a table of labelled segments."""

import os
import pickle

import fsspec
import numpy as np
import pytest

from fixtures import bags, formats
from fixtures.archives import write
from fixtures.events import assert_same, random_events
from fixtures.functions import Listed
from tonicdp import Loader
from tonicdp.datasets import Recordings, Segments
from tonicdp.errors import CorruptFileError, MissingFileError

SENSOR = (32, 24, 2)
ORIGINS = {"ann_wave.dat": 1_300_000, "day 2/Bö_clap.raw": 7_100_000, "cy_wave.npy": 1_605_537_493_718_788}
EVENTS = {name: random_events(origin % 99, 900, SENSOR, 4_000_000, origin) for name, origin in ORIGINS.items()}
ROWS = [
    ("ann_wave.dat", 0.5, 1.25, "wave", "007"),
    ("day 2/Bö_clap.raw", 0, 2, "clap", "12"),
    ("cy_wave.npy", 3, 9, "wave", "9"),
]
CLEAN = "file,start,end,label,person\n" + "".join(",".join(map(str, row)) + "\n" for row in ROWS)


@pytest.fixture
def folder(tmp_path):
    writers = {"dat": formats.dat, "raw": formats.evt3, "npy": formats.npy}
    for name, events in EVENTS.items():
        write(tmp_path / "lab" / name, writers[name[-3:]](events))
    return tmp_path / "lab"


def opened(folder, text=CLEAN, **options):
    return Segments(folder, write(folder / "labels.csv", text if isinstance(text, bytes) else text.encode()), **options)


def expected(name, start, end):
    since = EVENTS[name]["t"] - EVENTS[name]["t"][0]
    return EVENTS[name][(start * 1e6 <= since) & (since < end * 1e6)]


def assert_rows(segments):
    assert (segments.classes, segments.targets.tolist()) == (["clap", "wave"], [1, 0, 1])
    assert segments.metadata["file"].tolist() == list(ORIGINS) and segments.metadata["person"].tolist() == [
        "007",
        "12",
        "9",
    ]
    for (events, label), (name, start, end, word, _) in zip(segments, ROWS, strict=True):
        assert_same(events, expected(name, start, end))
        assert segments.classes[label] == word


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeffMy labels\r\n\r\n"
        + CLEAN.replace(",", ";").replace(".5;1.25", ",5;1,250").replace("\n", "\r\n;;;;\r\n"),
        CLEAN.replace(",", "\t").replace("file\tstart\tend\tlabel", "File name\tStart time (s)\tEND\tLabel"),
        CLEAN.replace("start,end", "startMs,end_ms")
        .replace("0.5,1.25", "500,1250")
        .replace("0,2,", "0,2000,")
        .replace("3,9,w", "3000,9000,w"),
        CLEAN.replace("0.5,1.25", "0:00:00.5,0:01.25"),
        CLEAN.replace("ann_wave.dat", "ANN_wave").replace("day 2/Bö", '"day 2\\Bo\u0308').replace(".raw", '.raw"'),
    ],
    ids=["clean", "spreadsheet", "tabs", "milliseconds", "clock", "names"],
)
def test_a_table_is_read_as_people_save_it(folder, text):
    assert_rows(opened(folder, text))


def test_a_table_may_be_columns_with_other_names_or_lie_on_a_store(folder, memory):
    columns = dict(zip(["clip", "from", "to", "gesture", "person"], zip(*ROWS, strict=True), strict=True))
    segments = Segments(folder, columns, file="clip", start="from", end="to", label="gesture")
    assert_rows(pickle.loads(pickle.dumps(segments)))
    opened(folder)
    assert_rows(Segments(folder, "labels.csv"))
    fsspec.filesystem("memory").put(str(folder), f"{memory}/lab", recursive=True)
    assert_rows(Segments(f"{memory}/lab", f"{memory}/lab/labels.csv"))


def test_the_files_own_clock_and_times_from_zero(folder):
    table = {"file": ["cy_wave.npy"], "start": [1605537494.718788], "end": [1605537495.718788], "label": [4]}
    events, label = Segments(folder, table, clock="file", from_zero=True, classes=range(9))[0]
    since = EVENTS["cy_wave.npy"]["t"] - ORIGINS["cy_wave.npy"] - 10**6
    assert (events["t"].tolist(), label) == (since[(since >= 0) & (since < 10**6)].tolist(), 4)


def test_labels_need_no_file_decoded_and_a_cache_sees_every_file(folder, tmp_path):
    opened(folder).cache(tmp_path)
    opened(folder).cache(tmp_path)
    opened(folder, CLEAN.replace("1.25", "1.5")).cache(tmp_path)
    write(folder / "ann_wave.dat", formats.dat(EVENTS["ann_wave.dat"][:-1]))
    opened(folder).cache(tmp_path)
    assert len(list(tmp_path.glob("tonicdp-cache-*"))) == 3
    write(folder / "cy_wave.npy", b"damaged")
    assert opened(folder).class_counts().tolist() == [1, 2]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("3,9,", "30,90,", r"labels.csv: Line 4: the segment .* lies outside .*cy_wave.npy"),
        ("3,9,", "9,3,", "Line 4: a segment cannot run from 9 to 3"),
        ("3,9,", "3,soon,", "Line 4: 'soon' is no time"),
        ("3,9,", '3,"9,000",', "Line 4: the comma in 9,000 may mark decimals or thousands"),
        ("0.5,1.25", "0,1", "time_unit="),
        ("clap,12", ",12", "Line 3 has no value for label"),
        ("cy_wave.npy", "dee.npy", "Line 4: .* has no file 'dee.npy'"),
        (",label,", ",kind,", "No column is called label. The table has .*kind.* label=\\."),
        ("file,start,end,label", "a,b,c,d", "No header names the columns file, start, end, label"),
        ("person", "Label", "could each be label"),
        ("start,", "start (min),", "unit"),
    ],
)
def test_a_fault_names_its_row(folder, old, new, cause):
    with pytest.raises((CorruptFileError, MissingFileError), match=cause):
        list(opened(folder, CLEAN.replace(old, new)))


def test_whole_numbers_that_fit_as_milliseconds_too_need_their_unit(folder):
    table = {"file": ["ann_wave"] * 2, "start": [0, 1_000], "end": [1_000, 4_100], "label": ["a", "b"]}
    for use in lambda segments: segments[0], lambda segments: segments.windows(500):
        with pytest.raises(CorruptFileError, match='Row 0: .*ann_wave.dat as milliseconds too. Pass time_unit="ms"'):
            use(Segments(folder, table))
    assert_same(Segments(folder, table, time_unit="ms")[1][0], expected("ann_wave.dat", 1, 4.1))
    assert_same(Segments(folder, table, time_unit="us")[1][0], expected("ann_wave.dat", 0.001, 0.0041))
    assert_same(Segments(folder, table | {"end": [1_000, 900_000]})[0][0], expected("ann_wave.dat", 0, 0.001))


def test_windows_keep_the_label_and_stay_within_their_segment(folder):
    windows = opened(folder).windows(500_000)
    assert windows.metadata["sequence"].tolist() == [0] * 2 + [1] * 4 + [2] * 2  # The last file ends after 4 s.
    assert_same(windows[1][0], expected("ann_wave.dat", 1, 1.25))
    assert windows.targets[:3].tolist() == [1, 1, 0]
    assert_same(windows[-1][0], expected("cy_wave.npy", 3.5, 4))
    assert sum(begins.sum() for *_, begins in Loader(windows, 1, sequential=True)) == 3


def test_no_window_of_a_segment_lies_outside_its_recording(folder):
    table = {"file": ["ann_wave"], "start": [0], "end": [9_000_000], "label": ["a"]}
    windows = Segments(folder, table, time_unit="us", clock="file").windows(1_000_000)
    assert windows.metadata["start_us"].tolist() == [1_000_000, 2_000_000, 3_000_000, 4_000_000, 5_000_000]
    assert windows.metadata["end_us"][-1] == EVENTS["ann_wave.dat"]["t"][-1] + 1
    assert_same(np.concatenate([events for events, _ in windows]), EVENTS["ann_wave.dat"])
    with pytest.raises(CorruptFileError, match="Line 4: the segment .* lies outside"):
        opened(folder, CLEAN.replace("3,9,", "30,90,")).windows(500_000)


def test_recordings_need_no_table(folder):
    opened(folder)
    assert Recordings(folder).targets.tolist() == sorted(ORIGINS) and len(Recordings(folder, "*.RAW")) == 1
    labelled = Recordings(folder, r"(?P<person>\w+)_(?P<label>\w+)\.\w+")
    assert (labelled.targets.tolist(), labelled.metadata["person"].tolist()) == ([1, 1, 0], ["ann", "cy", "Bö"])
    whole = np.concatenate([EVENTS[name] for name in sorted(ORIGINS)])
    for pipe in labelled, labelled.windows(700_000):
        assert_same(np.concatenate([events for events, _ in pipe]), whole)


def grouped(sizes, labels):
    pipe = Listed([(0, label) for size, label in zip(sizes, labels, strict=True) for _ in range(size)])
    pipe.metadata = {"person": np.repeat([f"p{number}" for number in range(len(sizes))], sizes)}
    return pipe


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("stratify", [False, True])
def test_a_split_keeps_each_group_on_one_side(seed, stratify):
    pipe = grouped(np.random.default_rng(seed).integers(5, 15, 60), [0, 1, 2] * 20)
    parts = pipe.split([0.6, 0.3, 0.1], seed, stratify, by="person")
    assert sum(len(set(part.metadata["person"])) for part in parts) == 60
    for part, share in zip(parts, [0.6, 0.3, 0.1], strict=True):
        counts = np.bincount(part.targets, minlength=3) - share * np.bincount(pipe.targets)
        assert abs(counts).max() < 15 if stratify else abs(counts.sum()) < 15
    assert {*parts[2].metadata["person"]} != {*pipe.split([0.6, 0.3, 0.1], seed + 1, by="person")[2].metadata["person"]}


def test_few_groups_leave_no_part_empty_and_too_few_are_refused():
    pipe = grouped([50, 40, 45], [0, 0, 0])
    for shuffle in True, False:
        assert sorted(map(len, pipe.split([0.98, 0.01, 0.01], shuffle=shuffle, by="person"))) == [40, 45, 50]
    assert list(map(len, pipe.split([0.6, 0.4], shuffle=False, by="person"))) == [90, 45]
    with pytest.raises(ValueError, match="too few"):
        pipe.split([0.25] * 4, by="person")
    with pytest.raises(ValueError, match=r"by='file' is no column .* \['person'\]"):
        pipe.split([0.5, 0.5], by="file")


@pytest.mark.parametrize("name", ["position", "sequence", "labelled", "steps"])
def test_a_column_of_the_table_does_not_decide_where_sequences_begin(folder, name):
    segments = opened(folder, f"file,start,end,label,{name}\nann_wave,0.5,1.5,a,0\nann_wave,1.5,2.5,b,0\n")
    with pytest.warns(UserWarning, match=f"own_{name}"):
        windows = segments.windows(500_000)
    assert windows.metadata[f"own_{name}"].tolist() == [0] * 4 and len(windows.clips(2, ending_at="labelled")) == 2
    assert [begins.item() for *_, begins in Loader(windows, sequential="whole")] == [True, False] * 2


@pytest.mark.parametrize("spelling", ["WAVE", "wave.", "\uff57ave"])
def test_labels_that_look_alike_are_refused_unless_both_are_listed(folder, spelling):
    text = CLEAN.replace("wave,9", f"{spelling},9")
    with pytest.raises(CorruptFileError, match="would be two classes.*classes="):
        opened(folder, text)
    assert opened(folder, text, classes=["clap", "wave", spelling]).targets.tolist() == [1, 0, 2]


def test_a_person_is_one_however_an_accent_is_stored(folder):
    segments = opened(folder, CLEAN.replace("007", "B\u00f6").replace(",12", ",Bo\u0308"))
    assert segments.metadata["person"].tolist() == ["B\u00f6", "B\u00f6", "9"]


@pytest.mark.parametrize("kind", ["db3", "mcap"])
def test_a_ros_2_bags_folder_is_one_recording(tmp_path, kind):
    (lab := tmp_path / "lab/day 1").mkdir(parents=True)
    with bags.writing(lab, kind) as bag:
        bag.listed(EVENTS["ann_wave.dat"])
    bag.path.rename(lab / "wave")
    for pattern in None, r"day 1/(?P<label>\w+)":
        whole = Recordings(lab.parent, pattern)
        assert whole.metadata["file"].tolist() == ["day 1/wave"]
        assert_same(whole[0][0], EVENTS["ann_wave.dat"])
    assert Recordings(lab, f"*.{kind}").metadata["file"].tolist() == [f"wave/a.{kind}"]
    segments = Segments(lab.parent, {"file": ["wave"], "start": [0.5], "end": [1.25], "label": ["a"]})
    assert_same(segments.cache(tmp_path / "cache")[0][0], expected("ann_wave.dat", 0.5, 1.25))
    key = repr(segments.cache_key())
    os.utime(lab / f"wave/a.{kind}", (0, 0))
    assert repr(segments.cache_key()) != key
