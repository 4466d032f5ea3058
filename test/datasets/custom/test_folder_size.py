"""`EventFolder` and `Recordings` take the sensor's size from their files, and know the other facts of a pipe."""

import pickle
import shutil

import fsspec
import numpy as np
import pytest

from fixtures import formats
from fixtures.archives import write
from fixtures.events import make, random_events
from tonicdp import Loader, io
from tonicdp.datasets import EventFolder, Recordings
from tonicdp.errors import CorruptFileError, EventError
from tonicdp.pipes.pipe import facts_of
from tonicdp.transforms import Denoise, ToImage

VGA = (640, 480, 2)
CORNER = make([0, 10], [0, 99], [0, 49], [0, 1])
SUFFIXES = {"evt2": "raw", "evt3": "raw", "dat": "dat", "aedat4": "aedat4", "hdf5": "h5"}
both = pytest.mark.parametrize("kind", [EventFolder, Recordings])


def record(folder, names, size=VGA, format="evt3", events=CORNER):
    for name in names:
        io.write_events(folder / f"{name}.{SUFFIXES[format]}", events, format=format, sensor_size=size, overwrite=True)


@both
@pytest.mark.parametrize("format", SUFFIXES)
def test_the_size_is_the_one_that_the_files_state(kind, format, tmp_path):
    record(tmp_path, ["clap/0", "wave/0"], format=format)
    dataset = pickle.loads(pickle.dumps(kind(tmp_path)))
    assert dataset.sensor_size == VGA
    images, _ = next(iter(Loader(dataset.map(ToImage()), 2)))
    assert images.shape == (2, 2, 480, 640)
    record(tmp_path, ["wave/1"], (320, 240, 2), format)
    with pytest.raises(CorruptFileError, match=r"wave/1.*\(320, 240, 2\).*clap/0.*\(640, 480, 2\).*sensor_size="):
        kind(tmp_path)
    assert [len(events) for events, _ in kind(tmp_path, sensor_size=VGA)] == [2, 2, 2]


def test_the_size_is_found_in_an_archive_and_on_a_store(tmp_path, memory):
    record(tmp_path / "lab", ["clap/0", "wave/0"])
    assert EventFolder(shutil.make_archive(tmp_path / "lab", "zip", tmp_path / "lab")).sensor_size == VGA
    fsspec.filesystem("memory").pipe(f"{memory}/clap/0.raw", (tmp_path / "lab/clap/0.raw").read_bytes())
    assert EventFolder(memory).sensor_size == Recordings(memory).sensor_size == VGA


@both
def test_a_large_folder_opens_few_files_and_refuses_an_odd_one_when_it_is_read(kind, tmp_path):
    record(tmp_path, [f"wave/{number:02}" for number in range(60)])
    record(tmp_path, ["wave/31"], (320, 240, 2))
    dataset = kind(tmp_path)
    assert dataset.sensor_size == VGA and len(dataset[30][0]) == 2
    with pytest.raises(CorruptFileError, match=r"31\.raw states the sensor size \(320, 240, 2\)"):
        list(Loader(dataset, 16))
    if kind is Recordings:
        with pytest.raises(CorruptFileError, match=r"31\.raw states"):
            dataset.windows(5)


@both
def test_a_file_that_states_no_size_has_to_fit_that_of_the_others(kind, tmp_path):
    write(tmp_path / "clap/0.npy", formats.npy(CORNER))
    assert kind(tmp_path).sensor_size is None
    record(tmp_path, ["wave/0"], (100, 50, 2))
    assert [image.shape for image, _ in kind(tmp_path).map(ToImage())] == [(2, 50, 100)] * 2
    write(tmp_path / "clap/0.npy", formats.npy(make([0], [100], [0], [1])))
    with pytest.raises(EventError, match=r"0\.npy.* has events from x = 100.*0\.raw states.*sensor_size="):
        kind(tmp_path)[0]


@both
def test_a_damaged_file_is_named_only_when_it_is_read(kind, tmp_path):
    write(tmp_path / "clap/0.aedat4", b"#!AER-DAT4.0\r\n" + bytes(3))
    record(tmp_path, ["wave/0"])
    dataset = kind(tmp_path)
    assert dataset.sensor_size == VGA
    with pytest.raises(CorruptFileError, match=r"0\.aedat4"):
        dataset[0]


def test_real_files_state_the_size_that_open_recording_finds(samples, tmp_path):
    paths = [path for path in samples.rglob("*") if path.suffix in (".raw", ".aedat4", ".dat")]
    sizes = set()
    for number, path in enumerate(paths):
        link = tmp_path / str(number) / "class" / path.name
        link.parent.mkdir(parents=True)
        link.symlink_to(path)
        size = io.open_recording(path).sensor_size
        assert EventFolder(link.parents[1]).sensor_size == Recordings(link.parents[1]).sensor_size == size, path
        sizes.add(size)
    assert len(sizes - {None}) > 1


@both
def test_a_folder_takes_declarations_as_any_pipe_does(kind, tmp_path):
    record(tmp_path, [f"{label}/{number}" for label in ("clap", "wave") for number in range(4)])
    dataset = kind(tmp_path)
    dataset.metadata = {"person": list("abcd") * 2}
    dataset.group_by = "person"
    dataset.target_kinds = {"gaze": "points"}
    assert not facts_of(dataset).may_augment
    assert dataset.map(ToImage()).target_kinds == {"gaze": "points"}
    for seed in range(4):
        first, second = (set(part.metadata["person"]) for part in dataset.split([0.5, 0.5], seed))
        assert len(first) == len(second) == 2 and first.isdisjoint(second)


@pytest.mark.parametrize("group_by", ["person", None])
def test_windows_of_recordings_keep_the_size_the_groups_and_the_recording(group_by, tmp_path):
    events = random_events(0, 600, (8, 8, 2), 60_000)
    record(tmp_path, [f"{person}_{take}" for person in "abcd" for take in (1, 2)], events=events)
    recordings = Recordings(tmp_path, r"(?P<person>\w)_\d\.raw")
    recordings.group_by = group_by
    windows = recordings.windows(10_000)
    assert windows.sensor_size == windows.map(ToImage()).sensor_size == VGA
    for seed in range(4):
        first, second = (set(part.metadata[group_by or "file"]) for part in windows.split([0.5, 0.5], seed))
        assert first and second and first.isdisjoint(second)
    denoised = windows.subset(windows.metadata["file"] == "a_1.raw").map(Denoise(2_000))
    assert np.concatenate([events for events, _ in denoised]).tolist() == Denoise(2_000)(recordings[0][0]).tolist()
