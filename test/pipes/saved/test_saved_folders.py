"""`save_to_disk` and `load_from_disk`: a loaded pipe is the saved one, wherever its folder lies."""

import collections
import functools
import pickle
import shutil
import subprocess
import sys
import tarfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from fixtures.built_in import opened
from fixtures.events import random_events
from release.file_cases import READS_OF_COPIES
from release.pinning import digest, pinned
from tonicdp import Loader, MultiDataset, load_from_disk, pipes
from tonicdp.datasets import NMNIST
from tonicdp.errors import MissingFileError
from tonicdp.pipes.saved.loading import is_saved
from tonicdp.transforms import Denoise, DropEvent, RandomFlipLR, SliceByEventCount, SliceByTime, ToFrame

STORED = Path(__file__).parents[2] / "release" / "stored"
FILES = pinned("files")
Pair = collections.namedtuple("Pair", "data label")

JOB = """
import pickle, sys, tonicdp
from release.pinning import digest
for where, options in pickle.load(sys.stdin.buffer):
    pipe = tonicdp.load_from_disk(where, options)
    print(digest(list(tonicdp.Loader(pipe, 4, shuffle=True, seed=1, collate_fn=list))))
"""


class Numbered(pipes.Pipe):
    """Samples of four people, labelled from `first` on. While the file `breaker` exists, sample 70 fails."""

    group_by = "person"

    def __init__(self, count=12, first=0, breaker=None):
        self.count = count
        self.first = first
        self.breaker = breaker and bytes(breaker)
        self.metadata = {"person": np.arange(count) % 4, "place": np.array(["in", None] * (count // 2), object)}

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        if index == 70 and self.breaker and Path(self.breaker.decode()).exists():
            raise OSError("interrupted")
        return random_events(index, 20), self.first + index


def through_disk(pipe, folder, **options):
    pipe.save_to_disk(folder, **options)
    return load_from_disk(folder)


def served(web, folder):
    web.files |= {f"/{folder.name}/{file.name}": file.read_bytes() for file in folder.iterdir()}
    return f"{web.url}/{folder.name}"


def batches(pipe, **options):
    return digest(list(Loader(pipe, 4, seed=1, collate_fn=list, **options)))


@pytest.fixture
def windows(tmp_path):
    return opened("Gen1", tmp_path / "sources")


def test_moved_folders_give_equal_batches_in_another_process_from_disk_web_and_s3(tmp_path, samples, windows, web, s3):
    shutil.copytree(samples / "NMNIST", tmp_path / "sources" / "NMNIST")
    digits = NMNIST(tmp_path / "sources", "test", download=False, verify=False)
    places = []
    expected = []
    for name, pipe in {"digits": digits.subset(slice(12)), "windows": windows}.items():
        pipe.save_to_disk(tmp_path / "first", num_workers=2)
        folder = (tmp_path / "first").rename(tmp_path / name)
        places += [(folder, None), (served(web, folder), None), (s3.upload(folder), s3.options)]
        expected += [batches(pipe, shuffle=True)] * 3
    shutil.rmtree(tmp_path / "sources")
    job = subprocess.run([sys.executable, "-c", JOB], input=pickle.dumps(places), capture_output=True, check=False)
    assert job.stdout.decode().split() == expected, job.stderr.decode()


def test_windows_keep_their_facts(tmp_path, windows):
    loaded = through_disk(windows, tmp_path / "saved")
    assert (loaded.classes, loaded.sensor_size) == (windows.classes, windows.sensor_size)
    assert loaded.target_kinds == windows.shuffle().target_kinds  # What any later stage is told.
    assert loaded.target_kinds["boxes"] == "boxes"
    np.testing.assert_equal(loaded.metadata, dict(windows.metadata))
    np.testing.assert_equal(list(loaded.targets), list(windows.targets))
    for change in [
        lambda pipe: pipe.split([0.5, 0.5], seed=2)[0],
        lambda pipe: pipe.subset([0, 1, 2]).split([0.6, 0.4])[1],
        lambda pipe: pipe.clips(2),
        lambda pipe: pipe.map(RandomFlipLR(p=1)),
    ]:
        assert batches(change(loaded)) == batches(change(windows))
    assert batches(loaded.clips(2), sequential=True) == batches(windows.clips(2), sequential=True)
    with pytest.raises(ValueError, match="Put it before save_to_disk"):
        loaded.map(Denoise(1000))


@pytest.mark.parametrize("slicer", [SliceByTime(300), SliceByEventCount(8)])
def test_groups_are_split_as_before_even_across_two_folders(tmp_path, slicer):
    pipe = Numbered().slice(slicer)
    loaded = through_disk(pipe, tmp_path / "all")
    assert digest(list(loaded.split([0.5, 0.5], seed=3)[0])) == digest(list(pipe.split([0.5, 0.5], seed=3)[0]))
    halves = [through_disk(pipe.subset(slice(start, None, 2)), tmp_path / str(start)) for start in (0, 1)]
    one, other = MultiDataset(*halves).split([0.5, 0.5])
    assert set(one.metadata["person"]).isdisjoint(other.metadata["person"])


def test_frames_and_named_tuples_come_back_and_reach_a_worker(tmp_path, dataset):
    frames = dataset.map(ToFrame(n_time_bins=3))
    loaded = pickle.loads(pickle.dumps(through_disk(frames, tmp_path / "frames")))
    for actual, expected in zip(Loader(loaded, 4), Loader(frames, 4), strict=True):
        np.testing.assert_equal([part.numpy() for part in actual], [part.numpy() for part in expected])
    np.testing.assert_array_equal(loaded.targets, dataset.targets, strict=True)
    pairs = through_disk(Numbered().map(Pair._make), tmp_path / "pairs")
    assert pickle.loads(pickle.dumps(pairs[3])).label == 3
    assert pairs.metadata["place"].tolist() == ["in", None] * 6


def test_a_pipe_with_no_samples_is_saved(tmp_path):
    loaded = through_disk(Numbered().subset([]), tmp_path / "saved")
    assert (len(loaded), list(loaded.problems()), is_saved(tmp_path / "saved")) == (0, [], True)


def test_a_random_chain_is_refused_and_nothing_is_overwritten(tmp_path):
    with pytest.raises(ValueError, match="before save_to_disk draws random numbers"):
        Numbered().map(DropEvent(0.5)).save_to_disk(tmp_path / "saved")
    Numbered().save_to_disk(tmp_path / "saved")
    for used in (tmp_path / "saved", tmp_path, tmp_path / "saved" / "table"):
        with pytest.raises(FileExistsError, match="never overwrites"):
            Numbered(first=5).save_to_disk(used)
    assert load_from_disk(tmp_path / "saved")[0][1] == 0
    assert not is_saved(tmp_path)


@pytest.mark.parametrize("first", [0, 1000])
def test_saving_goes_on_where_it_stopped_unless_the_chain_is_another(tmp_path, first):
    breaker = tmp_path / "breaker"
    breaker.touch()
    folder = tmp_path / "saved"
    with pytest.raises(OSError, match="interrupted"):
        Numbered(80, breaker=breaker).save_to_disk(folder)
    with pytest.raises(MissingFileError, match="Call save_to_disk again"):
        load_from_disk(folder)
    breaker.unlink()
    (records,) = folder.glob(".unfinished/*/records")
    begun = bytes(8) + records.read_bytes()[8:]  # The first record is damaged meanwhile.
    records.write_bytes(begun)

    loaded = through_disk(Numbered(80, first, breaker), folder)
    assert digest(list(loaded)) == digest(list(Numbered(80, first)))
    assert (folder / "records").read_bytes().startswith(begun) == (first == 0)
    assert not list(folder.glob(".*"))


def test_another_chain_keeps_no_column_of_a_save_that_was_interrupted_late(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("tonicdp.pipes.saved.saving.move", interrupt)
        Numbered().save_to_disk(tmp_path)
    assert list(tmp_path.glob("metadata-*"))
    anonymous = Numbered(first=5).subset([0, 1])
    anonymous.metadata = {}
    assert through_disk(anonymous, tmp_path).targets.tolist() == [5, 6]
    assert not list(tmp_path.glob("metadata-*"))


@pytest.mark.parametrize("name", ["targets.npy", "records", ".unfinished/notes.txt"])
def test_resuming_spares_a_users_file(tmp_path, name):
    (tmp_path / ".unfinished").mkdir()
    (tmp_path / name).write_text("mine")
    with pytest.raises(FileExistsError, match="never overwrites"):
        Numbered().save_to_disk(tmp_path)
    assert (tmp_path / name).read_text() == "mine"


def test_targets_that_were_assigned_earlier_in_the_chain_are_kept(tmp_path):
    relabelled = Numbered(4).subset([0, 1, 2])
    relabelled.targets = [9, 8, 7]
    loaded = through_disk(relabelled.subset([2, 0]), tmp_path / "first")
    assert loaded.targets.tolist() == [7, 9]
    joined = MultiDataset(loaded, loaded)
    assert through_disk(joined, tmp_path / "second").targets.tolist() == joined.targets.tolist()


def test_no_secret_of_a_source_or_of_a_function_is_saved(tmp_path, web):
    Numbered().map(tuple).save_to_disk(tmp_path / "first")
    url = served(web, tmp_path / "first").replace("://", "://me:hunter2@")
    keep = functools.partial(lambda sample, token: sample, token="it's hunter2")
    load_from_disk(url).map(keep).save_to_disk(tmp_path / "second")
    assert not [file.name for file in (tmp_path / "second").iterdir() if b"hunter2" in file.read_bytes()]


@pytest.mark.parametrize(("release", "name"), [case for case in FILES if case[1].startswith("cache")])
def test_the_cache_of_any_release_opens_under_any_name(tmp_path, release, name):
    with tarfile.open(STORED / release / f"{name}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    (folder,) = tmp_path.glob("caches/tonicdp-cache-*")
    with pytest.raises(MissingFileError, match=folder.name):
        load_from_disk(folder.parent)
    for place in (folder, shutil.copytree(folder, tmp_path / "renamed")):
        loaded = load_from_disk(place)
        if "copies" in name:
            np.random.seed(0)
            found = [sorted({digest(loaded[index]) for _ in range(READS_OF_COPIES)}) for index in range(len(loaded))]
            drawn = loaded.__getitems__([0] * READS_OF_COPIES)
            assert sorted({digest(sample) for sample in drawn}) == found[0]
        else:
            found = list(loaded), list(Loader(loaded, 2, collate_fn=list))
        assert digest(found) == FILES[release, name]


@pytest.mark.parametrize("small_table_bytes", [0, 2**21])
def test_a_remote_batch_fetches_only_its_records_many_at_once(tmp_path, s3, monkeypatch, small_table_bytes):
    monkeypatch.setattr("tonicdp.pipes.saved.files._SMALL_TABLE_BYTES", small_table_bytes)
    local = through_disk(Numbered(100), tmp_path / "saved")
    remote = load_from_disk(s3.upload(tmp_path / "saved"), s3.options)
    s3.reset()
    s3.delay = 0.05
    indices = list(range(0, 100, 10))
    assert digest(remote.__getitems__(indices)) == digest([local[index] for index in indices])
    assert len(s3.requests) == (10 if small_table_bytes else 20)
    assert s3.most_at_once > 1
    assert s3.bytes_sent < (tmp_path / "saved" / "records").stat().st_size / 5


def test_the_windows_of_remote_clips_are_fetched_many_at_once(tmp_path, windows, s3):
    windows.save_to_disk(tmp_path / "saved")
    clips = load_from_disk(s3.upload(tmp_path / "saved"), s3.options).clips(3)
    s3.reset()
    s3.delay = 0.05
    actual = clips.__getitems__([0, 1])
    assert s3.most_at_once > 1
    assert digest(actual) == digest(windows.clips(3).__getitems__([0, 1]))


def test_a_cache_takes_the_facts_that_are_assigned_to_it(tmp_path):
    Numbered().cache(tmp_path)
    loaded = load_from_disk(next(tmp_path.glob("tonicdp-cache-*")))
    loaded.metadata = {"person": np.arange(12) % 4}
    loaded.group_by = "person"
    loaded.sensor_size = (128, 128, 2)
    one, other = loaded.split([0.5, 0.5])
    assert set(one.targets % 4).isdisjoint(other.targets % 4)
    assert one.map(ToFrame(n_time_bins=1))[0][0].shape == (1, 2, 128, 128)


def test_opening_and_reading_keep_nothing_for_each_sample(tmp_path):
    pipes.Mapper([(random_events(0, 4), 1)] * 2000, tuple).save_to_disk(tmp_path / "saved")
    load_from_disk(tmp_path / "saved").__getitems__([0, 1, 2])
    tracemalloc.start()
    loaded = load_from_disk(tmp_path / "saved")
    for start in range(0, 2000, 50):
        loaded.__getitems__(range(start, start + 50))
    arrays = tracemalloc.take_snapshot().filter_traces([tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)])
    tracemalloc.stop()
    assert sum(trace.size for trace in arrays.traces if "saved" in trace.traceback[0].filename) < 2000
