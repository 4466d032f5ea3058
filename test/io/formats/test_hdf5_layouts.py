"""HDF5 files in layouts other than DSEC's and MVSEC's."""

import pickle

import h5py
import numpy as np
import pytest

from fixtures import formats
from fixtures.events import assert_same, random_events
from fixtures.fuzz import zipped
from tonicdp.datasets import EventFolder
from tonicdp.errors import CorruptFileError, LimitError
from tonicdp.io import open_recording, read_events
from tonicdp.io.formats.hdf5.recordings import TableRecording

EVENTS = random_events(0, 2_000, (128, 96, 2), 50_000, 11_000_000)
OTHERS = random_events(1, 500, (128, 96, 2), 50_000)
SECONDS = EVENTS["t"] / 1e6


def under(group, events=EVENTS, ending="", **others):
    return {f"{group}/{name}{ending}": value for name, value in ({f: events[f] for f in "xytp"} | others).items()}


LAYOUTS = {
    "at the top": under(""),
    "seconds": under("events", t=SECONDS),
    "event_utils": under("events", ending="s", t=SECONDS, p=EVENTS["p"] > 0) | {"images/image0": np.ones((4, 4))},
    "Metavision": {"CD/events": EVENTS[["x", "y", "p", "t"]], "EXT_TRIGGER/events": EVENTS[["p", "t"]]},
    "table": {"walk/events": formats.table(EVENTS, "xytp"), "poses": np.ones((9, 4))},
    "table on its side": {"data": formats.table(EVENTS, "xypt").T},
    "unit in the name": {"x": EVENTS["x"], "y": EVENTS["y"], "time_ns": EVENTS["t"] * 1000, "pol": EVENTS["p"] * 255},
    "offset": under("left/events", t=EVENTS["t"] - 11_000_000) | {"left/t_offset": 11_000_000},
}


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.setattr("tonicdp.io.recordings.binary_search._SEARCH_MARGIN", 32)

    def save(arrays, name="a.h5", attributes=(), **options):
        with h5py.File(tmp_path / name, "w", **options) as file:
            file.update(arrays)
            file.attrs.update(attributes)
        return tmp_path / name

    return save


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_usual_layout_is_read_whole_and_by_window(save, layout, monkeypatch):
    assert_same(read_events(path := save(LAYOUTS[layout])), EVENTS)
    recording, lengths, read = pickle.loads(pickle.dumps(open_recording(path))), [], TableRecording._read
    monkeypatch.setattr(TableRecording, "_read", lambda self, a, b: lengths.append(b - a) or read(self, a, b))
    assert_same(np.concatenate([events for events, _ in recording.windows(5_000)]), EVENTS)
    assert max(lengths) < 400 and recording.sensor_size is None


def test_a_cameras_number_is_looked_for_in_the_names_of_groups(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.update({f"cam{number}/{field}": [number] for number in (0, 1) for field in "xytp"})
    assert [read_events(path, camera=number).tolist() for number in (0, 1)] == [[(0,) * 4], [(1,) * 4]]


def test_one_of_several_cameras(save):
    path = save(under("prophesee/left") | under("prophesee/right", OTHERS))
    for options, cause in ({}, "each hold"), ({"group": "ovc"}, "no events under"), ({"camera": "top"}, "no top"):
        with pytest.raises(CorruptFileError, match=cause) as error:
            read_events(path, **options)
        assert "['prophesee/left', 'prophesee/right']" in str(error.value)
    for options in {"group": "prophesee/right"}, {"camera": "right"}:
        assert_same(read_events(path, **options), OTHERS)


def test_the_unit_is_the_whole_file_s(save, monkeypatch):
    monkeypatch.setattr("tonicdp.io.formats.hdf5.recordings.POLARITIES_TO_TELL", 8)
    path = save(under("", t=[*range(1_998), 1_999.4999, 1_999.5]))
    assert open_recording(path).between(0, 2_000_001)["t"].tolist() == [0, 1_000_000, 2_000_000]
    assert read_events(path, time_unit="ms")["t"][-1] == 1_999_500
    with h5py.File(path := save(under("", t=np.arange(2_000)), "b.h5"), "a") as file:
        file["t"].attrs["units"] = "ms"
    assert read_events(path)["t"][-1] == 1_999_000


@pytest.mark.parametrize(
    ("arrays", "attributes"),
    [
        ({}, {"geometry": "128x96"}),
        ({}, {"sensor_resolution": (96, 128)}),
        ({}, {"width": 128, "height": 96}),
        ({"left/calib/resolution": [128, 96]}, {}),
    ],
)
def test_the_size_that_a_file_states(save, arrays, attributes):
    assert open_recording(save(under("left") | arrays, attributes=attributes)).sensor_size == (128, 96, 2)


def test_extra_columns(save):
    path = save(under("events", label=np.arange(2_000, dtype=">u2")))
    assert read_events(path, extra=["label"])["label"].tolist() == list(range(2_000))
    windows = open_recording(path, extra=["label"]).windows(9_000)
    assert np.concatenate([events["label"] for events, _ in windows]).tolist() == list(range(2_000))


def test_mat_7_3(save):
    fields = {name: column[None].astype(float) for name, column in under("TD", p=EVENTS["p"] + 1).items()}
    path = save(fields | under("EM", OTHERS), "a.mat", userblock_size=512)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    assert_same(read_events(path), EVENTS)


def test_event_folder_in_a_folder_an_archive_and_a_store(save, tmp_path, in_memory):
    (tmp_path / "all/a").mkdir(parents=True)
    files = {
        f"a/{n}": save(LAYOUTS[key], f"all/a/{n}").read_bytes() for n, key in (("1.h5", "table"), ("2.HDF5", "seconds"))
    }
    (tmp_path / "all.zip").write_bytes(zipped(files))
    urls = [in_memory(f"all/{name}", data) for name, data in files.items()]
    for path in tmp_path / "all", tmp_path / "all.zip", urls[0].removesuffix("/a/1.h5"):
        assert [events.tolist() for events, _ in EventFolder(path)] == [EVENTS.tolist()] * 2
    assert_same(open_recording(urls[0]).between(0, 2**40), EVENTS)


def test_a_filter_that_is_not_installed_is_named(tmp_path):
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        table = file.create_dataset("CD/events", (9,), EVENTS.dtype, compression=400, allow_unknown_filter=True)
        table.id.write_direct_chunk((0,), b"packed")
    with pytest.raises(CorruptFileError, match="filter 400") as error:
        read_events(tmp_path / "a.hdf5")
    assert "fresh copy" not in str(error.value)


def test_links_that_loop_or_leave_the_file_are_not_followed(save):
    outside = h5py.ExternalLink(str(save(under(""), "b.h5")), "/")
    with pytest.raises(CorruptFileError, match=r"No events were found.*\['loop', 'outside'\]"):
        read_events(save({"loop": h5py.SoftLink("/"), "outside": outside}))


@pytest.mark.parametrize(("group", "kind"), [("events", "i8"), ("other", "f8")])
def test_arrays_that_claim_more_than_the_file_can_hold_are_refused(tmp_path, group, kind):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for field in "xytp":
            file.create_dataset(f"{group}/{field}", (2**40,), kind, chunks=(1_024,))
    with pytest.raises(LimitError):
        read_events(tmp_path / "a.h5")
