"""Which files of a folder become samples. The folders are synthetic."""

import collections
import gzip
import pickle
import shutil

import fsspec
import numpy as np
import pytest

from fixtures import bags, formats
from fixtures.archives import write
from fixtures.events import make, random_events
from fixtures.fuzz import zipped
from fixtures.npy_folders import write_folder
from tonicdp import Loader
from tonicdp.datasets import EventFolder, Recordings, Segments, custom
from tonicdp.errors import CorruptFileError, EventError
from tonicdp.io import Format, write_events

EVENTS = random_events(0, 30, (40, 30, 2))
RAW = formats.evt2(EVENTS)
SIZE = (40, 30, 2)
SIDE_FILES = [
    "a.bias",
    "a.BIAS",
    "a.bias.gz",
    "a.raw.tmp_index",
    "a_bbox.npy",
    "a.json",
    "a_labels.csv",
    "a_trigger.dat",
    "a_triggers.csv",
    "a-timecode.txt",
    "a.aeidx",
    "a.xml",
    "a.mp4",
    "metadata.yaml",
    "Thumbs.db",
    "desktop.ini",
    "._a.raw",
    ".DS_Store",
    "README",
    "notes.txt",
    "calib.txt",
    "tonicdp-cache-0123abcd/records",
    "tonicdp/listings/0123abcd.npz",
]


def names_in(dataset, folder):
    return [dataset.sample_name(index).removeprefix(f"{folder}/") for index in range(len(dataset))]


def with_format(kind, folder, format):
    if kind is EventFolder:
        return EventFolder(folder, SIZE, format=format)
    return Recordings(folder, sensor_size=SIZE, reader_options={"format": format})


def assert_all_hold_the_events(dataset, count):
    assert [events.tolist() for events, _ in dataset] == [EVENTS.tolist()] * count


def one_segment(folder, file, **options):
    table = {"file": [file], "start": [0], "end": [2**40], "label": ["wave"]}
    return Segments(folder, table, time_unit="us", **options)


@pytest.mark.parametrize("format", [None, "evt2"])
def test_no_side_file_becomes_a_sample(tmp_path, format):
    for name in "wave/a.raw", *(f"wave/{name}" for name in SIDE_FILES):
        write(tmp_path / name, RAW)  # Only the names can tell them apart.
    options = {"reader_options": {"format": format}}
    for dataset in (
        with_format(EventFolder, tmp_path, format),
        with_format(Recordings, tmp_path, format),
        Recordings(tmp_path, "*", **options),
        Recordings(tmp_path, r"(?P<label>\w+)/.*", **options),
    ):
        assert names_in(dataset, tmp_path) == ["wave/a.raw"]
    assert one_segment(tmp_path, "a", **options).metadata["file"].tolist() == ["wave/a.raw"]


@pytest.mark.parametrize("kind", [EventFolder, Recordings])
def test_no_recording_is_skipped(tmp_path, kind):
    lab = tmp_path / "lab"
    for name in "A.RAW", "ann_trigger.raw", "by_header.evt", "notes.raw":
        write(lab / "wave" / name, RAW)
    write(lab / "wave/b.ZIP", zipped({"b.raw": RAW, "b.bias": b"0 % bias_diff"}))
    write_folder(lab / "wave/evimo", EVENTS, "evimo2")
    write(lab / "wave/evimo/dataset_depth.npz", b"")
    write_folder(lab / "wave/evreal.1", EVENTS, images=np.zeros((1, 30, 40, 1)), image_times=[5])
    write(lab / "wave/evreal.1/flow/0.npy", b"")
    with bags.writing(tmp_path, "mcap") as bag:
        bag.listed(EVENTS)
    bag.path.rename(lab / "wave/ros")

    dataset = with_format(kind, lab, None)
    expected = ["A.RAW", "ann_trigger.raw", "b.ZIP", "by_header.evt", "evimo", "evreal.1", "notes.raw", "ros"]
    assert names_in(dataset, lab) == [f"wave/{name}" for name in expected]
    assert_all_hold_the_events(pickle.loads(pickle.dumps(dataset)), 8)
    (batch,) = Loader(dataset, 8, collate_fn=list)
    assert_all_hold_the_events(batch, 8)


@pytest.mark.parametrize("kind", [EventFolder, Recordings])
@pytest.mark.parametrize(("name", "format"), [("b.raw.gz", None), ("b.raw.GZ", "evt2"), ("b.raw.zip", "evt2")])
def test_a_packed_recording_is_named_until_it_is_unpacked(tmp_path, kind, name, format):
    write(tmp_path / "wave/a.raw", RAW)
    write(tmp_path / "wave" / name, gzip.compress(RAW))
    with pytest.raises(CorruptFileError, match=f"wave/{name}.*Unpack"):
        with_format(kind, tmp_path, format)
    write(tmp_path / "wave/b.raw", RAW)
    assert_all_hold_the_events(with_format(kind, tmp_path, format), 2)


def test_a_row_that_means_a_packed_file_says_to_unpack_it(tmp_path):
    write(tmp_path / "a.raw.gz", gzip.compress(RAW))
    with pytest.raises(CorruptFileError, match="a.raw.gz.*gzip"):
        one_segment(tmp_path, "a")[0]


def test_a_file_of_an_unknown_kind_is_named_and_read_as_advised(tmp_path):
    write(tmp_path / "wave/b.events", formats.text(EVENTS))
    with pytest.raises(CorruptFileError, match="pass format="):
        EventFolder(tmp_path)
    with pytest.raises(FileNotFoundError, match="pattern="):
        Recordings(tmp_path)
    assert_all_hold_the_events(Recordings(tmp_path, "*.events", reader_options={"format": "text"}), 1)
    write(tmp_path / "wave/a.txt", formats.text(EVENTS))
    for kind in EventFolder, Recordings:
        with pytest.warns(UserWarning, match="wave/b.events.*format"):
            assert len(kind(tmp_path)) == 1
        assert_all_hold_the_events(with_format(kind, tmp_path, "text"), 2)


def test_a_side_files_suffix_can_be_asked_for(tmp_path):
    write(tmp_path / "wave/a.json", RAW)
    assert len(EventFolder(tmp_path, format=Format("mine", lambda _: EVENTS, ("json",)))) == 1
    assert_all_hold_the_events(Recordings(tmp_path, "*.json", reader_options={"format": "evt2"}), 1)


def test_a_recording_outside_the_classes_is_named(tmp_path):
    write(tmp_path / "wave/a.raw", RAW)
    write(tmp_path / "people.csv", b"name\nann\n")
    write(tmp_path / "wave.zip", zipped({"wave/a.raw": RAW}))
    assert len(EventFolder(tmp_path)) == 1
    write(tmp_path / "b.raw", RAW)
    write_folder(tmp_path / "c", EVENTS)
    with pytest.raises(CorruptFileError, match=r"\['b.raw', 'c'\] lie in no class's folder"):
        EventFolder(tmp_path)


def test_folders_of_arrays_have_labels_a_size_and_a_cache_that_follows_them(tmp_path, memory):
    lab = tmp_path / "lab"
    for name in "clap/1", "wave/1", "wave/2":
        write_folder(lab / name, EVENTS, size=(40, 30))
    fsspec.filesystem("memory").put(str(lab), f"{memory}/lab", recursive=True)
    classes = ["wave", "jump", "clap"]
    for place in lab, f"{memory}/lab":
        for dataset in EventFolder(place, classes=classes), Recordings(place, r"(?P<label>\w+)/\d", classes=classes):
            assert ([label for _, label in dataset], dataset.sensor_size) == ([2, 0, 0], SIZE)
            assert_all_hold_the_events(dataset, 3)
    assert_all_hold_the_events(one_segment(lab, "wave/2"), 1)

    makers = [lambda: EventFolder(lab), lambda: Recordings(lab), lambda: Recordings(lab / "clap/1")]
    for polarity in 0, 1:
        np.save(lab / "clap/1/events_p.npy", np.full(len(EVENTS), polarity, [np.uint8, np.int64][polarity]))
        assert [set(maker().cache(tmp_path / "cache")[0][0]["p"].tolist()) for maker in makers] == [{polarity}] * 3

    archive = shutil.make_archive(tmp_path / "packed", "zip", lab)
    with pytest.raises(CorruptFileError, match="clap/1.*Extract it"):
        EventFolder(archive)


def test_the_arguments_that_the_errors_suggest_work(tmp_path):
    write(tmp_path / "cut/wave/a.raw", RAW[:-1])
    with pytest.raises(CorruptFileError, match="allow_truncated=True"):
        EventFolder(tmp_path / "cut", SIZE)[0]
    with pytest.warns(UserWarning, match="cut short"):
        assert EventFolder(tmp_path / "cut", SIZE, allow_truncated=True)[0][0].tolist() == EVENTS[:-1].tolist()

    write_events(tmp_path / "sizes/wave/a.raw", EVENTS, sensor_size=SIZE)
    write_events(tmp_path / "sizes/wave/b.raw", EVENTS, sensor_size=(64, 64, 2))
    write_events(tmp_path / "beyond/wave/a.raw", make([1]), sensor_size=(8, 8, 2))
    write_events(tmp_path / "beyond/wave/b.csv", EVENTS)
    for kind in EventFolder, Recordings:
        for name in "sizes", "beyond":
            with pytest.raises((CorruptFileError, EventError), match="pass sensor_size="):
                kind(tmp_path / name)[1]
            assert kind(tmp_path / name, sensor_size=(64, 64, 2))[1][0].tolist() == EVENTS.tolist()

    write(tmp_path / "labelled/wave/a.dat", b"t,x,y,p,kind\n5,1,2,1,7\n")
    with pytest.raises(ValueError, match="no option extra=.*pass format="):
        EventFolder(tmp_path / "labelled", extra="kind")
    assert EventFolder(tmp_path / "labelled", extra="kind", format="text")[0][0]["kind"].tolist() == [7]
    with pytest.raises(ValueError, match="Add a group to pattern="):
        Recordings(tmp_path / "sizes", sensor_size=SIZE, classes=["b", "a"])
    labelled = Recordings(tmp_path / "sizes", r"(?P<label>\w)\.raw", sensor_size=SIZE, classes=["b", "a"])
    assert labelled.targets.tolist() == [1, 0]


def test_the_arguments_that_a_tables_errors_suggest_work(tmp_path):
    write_events(tmp_path / "a.csv", make([5_000_000, 5_001_500, 9_000_000]))

    def times(start, end, **options):
        return Segments(tmp_path, {"file": ["a"], "start": [start], "end": [end], "label": ["a"]}, **options)[0][0]["t"]

    with pytest.raises(CorruptFileError, match='Pass time_unit="ms" or "us"'):
        times(1_000, 5_000)
    assert times(1_000, 5_000, time_unit="ms").tolist() == [9_000_000]
    assert times(1_000, 5_000, time_unit="us").tolist() == [5_001_500]
    with pytest.raises(CorruptFileError, match="clock="):
        times(8.5, 9.5)
    assert times(8.5, 9.5, clock="file").tolist() == [9_000_000]
    table = {"file": ["a", "a"], "start": [0.5, 1.5], "end": [1.5, 2.5], "label": ["wave", "Wave"]}
    with pytest.raises(CorruptFileError, match="both in classes="):
        Segments(tmp_path, table)
    assert Segments(tmp_path, table, classes=["wave", "Wave"]).targets.tolist() == [0, 1]


def test_opening_a_file_looks_at_no_more_than_a_few_earlier_ones(tmp_path, monkeypatch):
    class Counting(collections.deque):
        looks = 0

        def __iter__(self):
            Counting.looks += len(self)
            return super().__iter__()

        def __getitem__(self, index):
            Counting.looks += 1
            return super().__getitem__(index)

    for number in range(100):
        write(tmp_path / f"{number:03}.bin", formats.atis(make([1, 2])))
    monkeypatch.setattr(custom.lazy_recordings, "_MOST_EVENTS_HELD", 120)
    dataset = Recordings(tmp_path)
    dataset._recordings._loaded = Counting()
    assert [len(events) for events, _ in dataset] == [2] * 100
    assert 0 < Counting.looks <= 2 * 100
    assert sorted(dataset._recordings._open) == list(range(40, 100))


@pytest.mark.parametrize("kind", [EventFolder, Recordings])
@pytest.mark.parametrize("labels", ["", "0 0.5 0.5 0.25 1\r\n", "12 0.512 5e-05 0.25 0.125\n" * 1000], ids=len)
def test_yolo_labels_are_no_samples_but_events_of_the_same_name_are(tmp_path, kind, labels):
    folder = tmp_path / "car"
    folder.mkdir()
    (folder / "a.raw").write_bytes(RAW)
    (folder / "a.txt").write_text(labels)
    (folder / "b.raw").write_bytes(RAW)
    (folder / "b.txt").write_text("0.5 1 1 0\n")
    dataset = kind(tmp_path, sensor_size=SIZE)
    assert names_in(dataset, tmp_path) == ["car/a.raw", "car/b.raw", "car/b.txt"]


def test_yolo_labels_in_a_folder_of_their_own_are_no_samples(tmp_path):
    (tmp_path / "events").mkdir()
    (tmp_path / "events/a.raw").write_bytes(RAW)
    (tmp_path / "yolo").mkdir()
    (tmp_path / "yolo/a.txt").write_text("0 0.5 0.5 0.25 0.25\n")
    assert names_in(Recordings(tmp_path, sensor_size=SIZE), tmp_path) == ["events/a.raw"]
