"""Event Stream, AEDAT 1, the MATLAB toolboxes' structs, ZIP archives, extra columns and files of other kinds."""

import gzip
import itertools
import json
import pickle
import warnings

import numpy as np
import pytest
import scipy.io

from fixtures import formats, fuzz
from fixtures.archives import write
from fixtures.events import assert_same, make, random_events
from tonicdp.datasets import EventFolder
from tonicdp.errors import CorruptFileError, LimitError, TruncatedFileError
from tonicdp.io import decode_events, open_recording, read_events

EVENTS = random_events(0, 300, (128, 128, 2), 90_000)
OTHERS = random_events(1, 200, (128, 128, 2), 90_000)
COLUMNS = {field: EVENTS[field] for field in "xytp"}
REAL = ["metavision_ecoli.hdf5", "loris_test.es", "faery_dvs.es", "atis_example_data.mat", "building_xypt.mat"]


def mat(**variables):
    return formats.saved(scipy.io.savemat, variables)


def whole(recording, width=7_000):
    return np.concatenate([events for events, _ in recording.windows(width)])


@pytest.mark.parametrize("name", [*REAL, "metavision_xypt.csv"])
def test_real_files_need_no_argument(samples, name):
    expected = json.loads((samples / "more/expected.json").read_text("utf-8"))[name]
    events = read_events(samples / "more" / name)
    assert [len(events), list(events[0].item()), list(events[-1].item())] == [
        expected[key] for key in ("n_events", "first", "last")
    ]
    assert {field: events[field].sum() for field in "xyp"} == expected["sums"]
    recording = open_recording(samples / "more" / name)
    assert_same(whole(recording, np.ptp(events["t"]) // 5), events[np.argsort(events["t"], kind="stable")])


@pytest.mark.parametrize("atis", [False, True])
def test_event_stream_whole_in_blocks_and_cut(tmp_path, monkeypatch, atis):
    monkeypatch.setattr("tonicdp.io.recordings.indexed.BLOCK_BYTES", 64)
    events = np.concatenate([EVENTS, make([95_000], 0x2FF, 0x1FE)])
    path = write(tmp_path / "a.es", data := formats.event_stream(events, atis))
    assert_same(read_events(path), events)
    assert_same(whole(recording := open_recording(path)), events)
    assert recording.sensor_size == (1280, 720, 2)
    write(path, data[: -2 - 5 * atis])
    with pytest.warns(UserWarning, match="3 of 5 bytes"):
        assert_same(read_events(path), EVENTS)
    with pytest.raises(TruncatedFileError):
        open_recording(path, allow_truncated=False)


@pytest.mark.parametrize("atis", [False, True])
def test_faery_agrees_on_event_stream(tmp_path, atis):
    faery = pytest.importorskip("faery")
    path = write(tmp_path / "a.es", formats.event_stream(EVENTS, atis))
    theirs, ours = faery.events_stream_from_file(path).to_array(), read_events(path)
    for field, column in {"t": theirs["t"], "x": theirs["x"], "y": 719 - theirs["y"], "p": theirs["on"]}.items():
        assert ours[field].tolist() == column.tolist()


@pytest.mark.parametrize("head", [b"#!AER-DAT1.0\r\n", b"# A comment\r\n", b""])
def test_aedat1_with_or_without_a_header_across_a_wrap(head):
    events = random_events(0, 300, (128, 128, 2), 90_000, 2**32 - 40_000)
    assert_same(decode_events(data := formats.aedat1(events, head), "a.aedat"), events)
    assert_same(decode_events(data, "a.dat"), events)
    with pytest.raises(TruncatedFileError, match="5 of 6"):
        decode_events(data[:-1], "a.aedat")
    with pytest.raises(CorruptFileError, match="format='aedat1'"):
        decode_events(data, format="aedat2")


def test_aedat2_records_with_no_header_and_bytes_that_are_neither():
    records = formats.aedat2(EVENTS)[-8 * len(EVENTS) :]
    for format in None, "aedat2-dvs128":
        assert_same(decode_events(records, "a.aedat", format=format), EVENTS)
    with pytest.raises(CorruptFileError, match="whether it is read as AEDAT 1.0 or 2.0"):
        decode_events(np.random.default_rng(0).bytes(600), "a.aedat")


@pytest.mark.parametrize("p", [EVENTS["p"], 2 * EVENTS["p"] - 1, EVENTS["p"] + 1])
def test_the_atis_toolbox_s_events_and_not_its_exposures(p):
    em = {"x": OTHERS["x"], "y": OTHERS["y"], "ts": OTHERS["t"], "p": OTHERS["p"]}
    data = mat(EM=em, TD={"x": EVENTS["x"], "y": EVENTS["y"], "ts": EVENTS["t"], "p": p})
    assert_same(decode_events(data), EVENTS)
    assert_same(decode_events(data, group="EM"), OTHERS)


def test_the_struct_of_aedat_tools():
    polarity = {"timeStamp": EVENTS["t"], "x": EVENTS["x"], "y": EVENTS["y"], "polarity": EVENTS["p"] > 0}
    imu = {"timeStamp": [1, 2], "accelX": [0.5, 0.25]}
    data = mat(aedat={"info": {"source": "Dvs128"}, "data": {"imu6": imu, "polarity": polarity | {"numEvents": 300}}})
    for group in None, "aedat", "aedat.data.polarity":
        assert_same(decode_events(data, group=group), EVENTS)


@pytest.mark.parametrize(("name", "save"), [("a.mat", mat), ("a.npz", lambda **all: formats.saved(np.savez, **all))])
def test_one_of_several_arrays(name, save):
    data = save(left=formats.table(EVENTS), right=formats.table(OTHERS, "xypt"), rate=np.ones(3))
    with pytest.raises(CorruptFileError, match=r"\['left', 'right'\] each hold events.*group='left'"):
        decode_events(data, name)
    with pytest.raises(CorruptFileError, match=r"group='top'.*\['left', 'right'\]"):
        decode_events(data, name, group="top")
    assert_same(decode_events(data, name, group="right"), OTHERS)
    assert_same(decode_events(save(walk=formats.table(EVENTS), rate=np.ones(3)), name), EVENTS)


def test_n_imagenet_s_two_forms():
    names = dict(zip(("x_pos", "y_pos", "timestamp", "polarity"), COLUMNS.values(), strict=True))
    for arrays in names, {"event_data": EVENTS}:
        assert_same(decode_events(formats.saved(np.savez, **arrays), "a.npz"), EVENTS)


@pytest.mark.parametrize("name", ["a.npz", "a.npy", "a.mat", "a.csv"])
def test_extra_columns_are_kept_on_request(tmp_path, name):
    columns = COLUMNS | {"label": np.arange(300) - 5, "other": np.ones(300, int)}
    table = np.rec.fromarrays(list(columns.values()), names=list(columns))
    data = {
        "a.npz": formats.saved(np.savez, **columns),
        "a.npy": formats.npy(table),
        "a.mat": mat(**columns),
        "a.csv": formats.saved(np.savetxt, table, fmt="%d", delimiter=",", header=",".join(columns), comments=""),
    }[name]
    path = write(tmp_path / "class" / name, data)
    assert_same(read_events(path), EVENTS)
    for events in (
        read_events(path, extra=["label"]),
        whole(open_recording(path, extra="label")),
        EventFolder(tmp_path, extra=["label"])[0][0],
    ):
        assert events.tolist() == table[[*"xytp", "label"]].tolist()
    with pytest.raises(CorruptFileError, match=r"'lable'.*\['label', 'other'\]"):
        read_events(path, extra=["lable"])


def test_an_extra_column_of_text_is_never_rounded():
    with pytest.raises(CorruptFileError, match="'2,3,4,1,0.5', depth is not a whole number"):
        decode_events(b"t,x,y,p,depth\n1,3,4,1,2\n2,3,4,1,0.5\n", "a.csv", extra="depth")


def test_a_zip_of_one_recording(tmp_path):
    members = {"walk/events.txt": formats.text(EVENTS, head="128 128\n"), "README.txt": b"Hi", "__MACOSX/._a.txt": b""}
    assert_same(read_events(path := write(tmp_path / "a.zip", fuzz.zipped(members))), EVENTS)
    recording = pickle.loads(pickle.dumps(open_recording(path)))
    assert_same(whole(recording), EVENTS)
    assert recording.sensor_size == (128, 128, 2)
    write(path, fuzz.zipped(members | {"b.npy": formats.npy(OTHERS)}))
    with pytest.raises(CorruptFileError, match=r"member=, one of \['walk/events.txt', 'b.npy'\]"):
        read_events(path)
    assert_same(read_events(path, member="b.npy"), OTHERS)


def test_a_zip_that_claims_too_much_is_refused():
    data = bytearray(fuzz.zipped({"a.txt": b"1 2 3 1\n"}))
    size = data.index(b"PK\1\2") + 24
    data[size : size + 4] = b"\0\0\0\x7f"
    with pytest.raises(LimitError):
        decode_events(data, "a.zip")


@pytest.mark.parametrize(
    ("name", "data", "kind"),
    [("a.csv.gz", gzip.compress(b"1 2 3 1\n", mtime=0), "gzip"), ("a.npy", pickle.dumps([1, 2], 4), "pickle")],
    ids=["gzip", "pickle"],
)
def test_a_file_of_another_kind_is_named(name, data, kind):
    with pytest.raises(CorruptFileError, match=f"This is a.*{kind}, which is not supported"):
        decode_events(data, name)


@pytest.mark.parametrize("key", sorted(fuzz.WRITERS.keys() - formats.WRITERS.keys()))
def test_damage_gives_events_or_one_of_our_errors(key):
    with warnings.catch_warnings(action="ignore"):
        counts = [fuzz.survives(name, data) for name, data in itertools.islice(fuzz.damaged_files(key), 100)]
    assert None in counts and any(counts)


def test_two_arrays_of_one_file_have_caches_of_their_own(tmp_path):
    np.savez(path := tmp_path / "two.npz", a=[[5_000, 1, 2, 1]], b=[[5_000, 3, 4, 0]])
    found = [open_recording(path, group=name).windows(10).cache(tmp_path)[0][0].tolist() for name in "ab"]
    assert found == [[(1, 2, 5_000, 1)], [(3, 4, 5_000, 0)]]
