"""No spelling of either path lets a writer replace the file that it reads."""

import itertools
import zipfile
from pathlib import Path

import numpy as np
import pytest

from fixtures import bags
from fixtures.events import random_events
from tonicdp.io import Recording, open_recording, read_events, write_events
from tonicdp.io.recordings.recording import parts_between
from tonicdp.transforms import Denoise

EVENTS = random_events(0, 500, (16, 16, 2), 20_000)
#: Names of `a.raw` in the working folder, which is also the home.
LOCAL_NAMES = ["a.raw", "{}/a.raw", "~/a.raw", "soft.raw", "hard.raw", "here/a.raw", "deep/../../a.raw"]
URLS = ["file://{}/a.raw", "file:{}/a.raw", "local://{}/a.raw", "file://a.raw", "file://~/a.raw"]
CHAINS = ["simplecache::file://{}/a.raw", "dir://a.raw::file://{}"]
TARGETS = [*LOCAL_NAMES, "new/../a.raw", "new/newer/../../here/soft.raw"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    path = write_events("a.raw", EVENTS, format="evt2", sensor_size=(16, 16, 2))
    Path("soft.raw").symlink_to(path)
    Path("hard.raw").hardlink_to(path)
    Path("here").symlink_to(tmp_path)
    Path("one/two").mkdir(parents=True)
    Path("deep").symlink_to(tmp_path / "one/two")
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.write("a.raw")
    before = {name: Path(name).read_bytes() for name in ("a.raw", "a.zip")}
    yield tmp_path
    assert {name: Path(name).read_bytes() for name in before} == before
    assert not list(tmp_path.glob(".*.tmp"))


def assert_refused(target, data):
    with pytest.raises(ValueError, match="being read"):
        write_events(target, data, format="evt3", sensor_size=(16, 16, 2), overwrite=True)


@pytest.mark.parametrize("source", LOCAL_NAMES + URLS + CHAINS)
def test_under_any_name(folder, source):
    recording = open_recording(source.format(folder))
    for target in TARGETS:
        assert_refused(target.format(folder), recording)
    assert not Path("new").exists()


@pytest.mark.parametrize(
    "source", ["a.zip", "file://{}/a.zip", "zip://a.raw::a.zip", "zip://a.raw::simplecache::file://{}/a.zip"]
)
def test_the_archive_of_a_member(folder, source):
    recording = open_recording(source.format(folder))
    assert_refused("new/../a.zip", recording)
    assert_refused("a.zip", parts_between(recording, *recording.time_range))
    Path("a.raw").rename("aside")
    Path("a.raw").touch()  # A file that only shares the member's name may be replaced.
    assert len(read_events(write_events("a.raw", recording, overwrite=True))) == len(EVENTS)
    Path("aside").replace("a.raw")


class Wrapped(Recording):
    def __init__(self, recording):
        self.n_events = recording.n_events
        self.time_range = recording.time_range
        self.inner = recording

    def between(self, start_us, end_us):
        return self.inner.between(start_us, end_us)


@pytest.mark.parametrize(
    "view",
    [
        lambda recording: recording.map(Denoise(500)).map(Denoise(400)),
        lambda recording: parts_between(recording.map(Denoise(500)), *recording.time_range),
        lambda recording: (events for events, _ in recording.windows(5_000)),
        lambda recording: (read_events(each) if each else EVENTS[:1] for each in (None, recording.path)),
        Wrapped,
    ],
    ids=["filtered", "parts", "windows", "read later", "wrapped"],
)
def test_through_whatever_reads_it(folder, view):
    for source in "a.raw", f"file://{folder}/a.raw":
        assert_refused("hard.raw", view(open_recording(source)))


def test_each_file_of_a_bag(folder):
    Path("bag").mkdir()
    with bags.writing(folder / "bag", "db3") as bag:
        bag.listed(EVENTS)
    assert_refused(bag.file, open_recording(bag.path))


def test_an_array_that_is_mapped_from_it():
    np.save("a.npy", EVENTS)
    mapped = np.load("a.npy", mmap_mode="r")
    assert_refused("new/../a.npy", mapped)
    assert_refused("a.npy", {name: mapped[name] for name in "xytp"})


def test_the_commands(folder, command):
    for source, target in itertools.product(["~/a.raw", f"file://{folder}/a.raw"], TARGETS):
        assert "being read" in command("convert", source, target.format(folder), "--overwrite", "--hot-pixels")[0]
        assert "being read" in command("show", source, "-o", target.format(folder))[0]
    assert "being read" in command("convert", "zip://a.raw::a.zip", "a.zip", "--to", "evt2", "--overwrite")[0]
    Path("a-0.png").symlink_to("a.raw")  # The picture's name by default.
    assert "being read" in command("show", "a.raw")[0]
    Path("classes/cat").mkdir(parents=True)
    Path("classes/cat/a.raw").hardlink_to("a.raw")
    assert "being read" in command("show", "classes", "-o", "a-0.png")[0]
