"""The rules that hold for HDF5 in every layout: what is refused, what is passed over, and advice that works."""

import ast
import io
import pickle
import re

import h5py
import numpy as np
import pytest

from fixtures import formats
from fixtures.events import assert_same, make, random_events
from fixtures.hdf5 import columns, saved
from tonicdp.errors import CorruptFileError, LimitError
from tonicdp.io import decode_events, open_recording, read_events
from tonicdp.io.formats.hdf5.file import Hdf5File

EVENTS = random_events(0, 1_000, (128, 96, 2), 50_000, 1_000_000)
OTHERS = random_events(1, 300, (128, 96, 2), 50_000, 1_000_000)
UNIX_US = 1_700_000_000_000_000


def in_seconds(events):
    return np.stack([events["x"], events["y"], events["t"] / 1e6, events["p"]], axis=1)


LAYOUTS = {
    "DSEC": columns,
    "MVSEC": lambda events: {"davis/left/events": in_seconds(events)},
    "columns": lambda events: columns(events, "cam", "s"),
    "compound": lambda events: {"CD/events": events},
    "table": lambda events: {"data": formats.table(events, "xytp")},
}


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.setattr("tonicdp.io.recordings.binary_search._SEARCH_MARGIN", 32)
    monkeypatch.setattr("tonicdp.io.formats.hdf5.recordings._EVENTS_A_BLOCK", 64)

    def save(arrays, name="a.h5", **options):
        (tmp_path / name).write_bytes(saved(arrays, **options))
        return tmp_path / name

    return save


def in_windows(path, **options):
    return np.concatenate([events for events, _ in open_recording(path, **options).windows(10_000)])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("chunk", "written"),
    [(100, np.r_[:500]), (100, np.r_[:300, 400:1_000]), (100, np.r_[:950]), (None, np.r_[:950]), (None, [])],
    ids=["last chunks", "a middle chunk", "half a chunk", "a plain array's end", "all of a plain array"],
)
def test_rows_that_were_never_written_are_refused(tmp_path, layout, chunk, written):
    path = tmp_path / "a.h5"
    with h5py.File(path, "w") as file:
        for name, values in LAYOUTS[layout](EVENTS).items():
            chunks = (chunk, *values.shape[1:]) if chunk else None
            array = file.create_dataset(name, values.shape, values.dtype, chunks=chunks)
            if len(written):
                array[written] = values[written]
    options = {"columns": "xytp"} if layout == "table" else {}
    with pytest.raises(CorruptFileError, match="a.h5.*never written"):
        read_events(path, **options)
    with pytest.raises(CorruptFileError, match="a.h5.*never written"):
        open_recording(path, index=True, **options)


def test_a_long_array_in_memory_has_its_chunks_counted_too():
    buffer = io.BytesIO(saved({name: values for name, values in columns(EVENTS).items() if name != "events/x"}))
    with h5py.File(buffer, "a") as file:
        file.create_dataset("events/x", (1_000,), "i8", chunks=(2,))[2:] = EVENTS["x"][2:]
    with pytest.raises(CorruptFileError, match="499 of its 500 chunks"):
        decode_events(buffer.getvalue())


def test_a_virtual_file_needs_all_of_its_sources(save, tmp_path):
    def virtual(length=1_000):
        with h5py.File(tmp_path / "all.h5", "w") as file:
            for field in "xytp":
                layout = h5py.VirtualLayout((length,), "i8")
                layout[:500] = h5py.VirtualSource("a.h5", f"events/{field}", (500,))
                layout[500:1_000] = h5py.VirtualSource("b.h5", f"events/{field}", (1_000,))[500:]
                file.create_virtual_dataset(f"events/{field}", layout)
        return tmp_path / "all.h5"

    save(columns(EVENTS[:500]))
    with pytest.raises(CorruptFileError, match="all.h5.*values are in b.h5"):
        read_events(virtual())
    save(columns(EVENTS[:900]), "b.h5")
    with pytest.raises(CorruptFileError, match="all.h5.*never written"):
        read_events(virtual())
    save(columns(EVENTS), "b.h5")
    with pytest.raises(CorruptFileError, match="1,000 of the 1,001 values"):
        read_events(virtual(1_001))
    assert_same(read_events(virtual()), EVENTS)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_claimed_size_is_refused_before_it_is_allocated(tmp_path, layout):
    path = tmp_path / "a.h5"
    with h5py.File(path, "w") as file:
        for name, values in LAYOUTS[layout](EVENTS).items():
            file.create_dataset(name, (2**40, *values.shape[1:]), values.dtype, chunks=values.shape)[:1_000] = values
    for read in read_events, open_recording, lambda path: Hdf5File(path).read(name):
        with pytest.raises(LimitError, match="a.h5"):
            read(path)


def test_a_seek_index_that_claims_too_much_is_done_without(save):
    path = save(columns(EVENTS))
    with h5py.File(path, "a") as file:
        file.create_dataset("ms_to_idx", (2**40,), "u8", chunks=(8,))
    assert_same(in_windows(path), EVENTS)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_index_finds_events_however_far_their_times_step_back(save, layout):
    events = make(1_000_000 + 50 * np.arange(1_000), EVENTS["x"], EVENTS["y"], EVENTS["p"])
    events["t"][400:600] -= 30_001
    path = save(LAYOUTS[layout](events))
    options = {"columns": "xytp"} if layout == "table" else {}
    with pytest.raises(CorruptFileError, match="not in order.*index=True"):
        in_windows(path, **options)
    expected = events[events["t"].argsort(kind="stable")]
    assert_same(in_windows(path, index=True, **options), expected)
    recording = pickle.loads(pickle.dumps(open_recording(path, index=True, **options)))
    assert_same(recording.read(350, 700), expected[350:700])
    assert_same(recording.between(0, 5), expected[:0])


@pytest.mark.parametrize("group", ["events", "cam"])
def test_further_arrays_are_passed_over(save, group):
    further = {f"{group}/time": [1.5, 2.5], f"{group}/label": EVENTS["x"], f"{group}/boxes": np.ones((9, 4))}
    assert_same(read_events(save(columns(EVENTS, group) | further | {"timestamps": [1, 2]})), EVENTS)


def test_a_sensor_without_y_may_have_further_arrays(save):
    events = read_events(save({field: EVENTS[field] for field in "xtp"} | {"channels": 128}))
    assert events.tolist() == EVENTS[["x", "t", "p"]].tolist()


@pytest.mark.parametrize(
    ("arrays", "options"),
    [
        (columns(EVENTS) | columns(OTHERS, "second", "s"), {}),
        (columns(EVENTS) | {"right/CD/events": OTHERS}, {}),
        (columns(EVENTS, "left") | {"events_right": formats.table(OTHERS, "xytp")}, {}),
        ({"davis/left/events": in_seconds(EVENTS), "davis/right/events": in_seconds(OTHERS)}, {}),
        ({"davis/right/events": in_seconds(EVENTS)}, {}),
        (columns(EVENTS, "a") | columns(OTHERS, "b"), {"camera": "c"}),
        (columns(EVENTS, t=EVENTS["t"] / 1e6 - 1) | {"t_offset": 1}, {}),
        (columns(EVENTS, "cam", z=EVENTS["t"]) | {"cam/time": EVENTS["t"]}, {}),
        ({"data": np.c_[formats.table(EVENTS, "xypt"), np.full(1_000, 0.25)]}, {}),
    ],
    ids=["names", "compound", "table", "MVSEC", "no left", "no such camera", "offset", "two times", "five columns"],
)
def test_the_first_argument_that_an_error_suggests_reads_the_file(save, arrays, options):
    path = save(arrays)
    for read in read_events, in_windows:
        with pytest.raises(CorruptFileError, match="a.h5") as error:
            read(path, **options)
        name, value = re.search(r"(\w+)=('[^']*')", str(error.value)).groups()
        assert_same(read(path, **{name: ast.literal_eval(value)}), EVENTS)


def test_a_camera_beside_dsecs_group_is_chosen_by_its_name(save):
    assert_same(read_events(save(columns(EVENTS) | columns(OTHERS, "events_right")), camera="right"), OTHERS)


def test_a_group_that_the_search_misses_can_be_named(save):
    path = save({f"a{number}": 0 for number in range(64)} | columns(EVENTS, "z"))
    with pytest.raises(CorruptFileError, match="Pass group="):
        read_events(path)
    assert_same(read_events(path, group="z"), EVENTS)


@pytest.mark.parametrize(
    ("arrays", "option"),
    [
        (columns(EVENTS, t=(UNIX_US + EVENTS["t"]) * 1_000), "time_unit"),
        (columns(EVENTS) | {"t_offset": UNIX_US * 1_000}, "offset_unit"),
    ],
)
def test_unix_nanoseconds_ask_for_their_unit(save, arrays, option):
    path = save(arrays)
    with pytest.raises(CorruptFileError, match=f"{option}='ns'"):
        open_recording(path)
    assert in_windows(path, **{option: "ns"})["t"].tolist() == (UNIX_US + EVENTS["t"]).tolist()


def test_a_stated_unit_holds_in_dsecs_layout_too(save):
    path = save(columns(EVENTS))
    with h5py.File(path, "a") as file:
        file["events/t"].attrs["unit"] = "ms"
    assert read_events(path)["t"].tolist() == (EVENTS["t"] * 1_000).tolist()


def test_frames_are_on_the_events_clock_and_in_order_of_time(save):
    pictures = np.arange(3 * 4 * 5, dtype="u1").reshape(3, 4, 5, 1)
    frames = [(time, pixels, "greyscale") for time, pixels in zip([1.01, 1.03, 1.02], pictures, strict=True)]
    recording = open_recording(save(columns(EVENTS, ending="s", t=EVENTS["t"] / 1e6), frames=frames))
    assert recording.streams == ("events", "frames")
    assert recording.times_of("frames").tolist() == [1_010_000, 1_020_000, 1_030_000]
    found = recording.frames(1_010_000, 1_030_000)
    assert found[["t", "exposure_begin_t", "exposure_end_t"]].tolist() == [(1_010_000,) * 3, (1_020_000,) * 3]
    assert found["pixels"].tolist() == pictures[[0, 2], ..., 0].tolist()
    assert recording.frames(0, 9)["pixels"].shape == (0, 4, 5)


def test_frames_in_colour_have_red_first(save):
    path = save(columns(EVENTS) | {"t_offset": 5}, frames=[(7, np.array([[[1, 2, 3]]], "u1"), "color_bgr")])
    found = open_recording(path).frames(0, 99)
    assert (found["t"].tolist(), found["pixels"].tolist()) == ([12], [[[[3, 2, 1]]]])
