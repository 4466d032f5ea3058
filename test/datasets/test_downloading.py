import hashlib
from pathlib import Path

import fsspec
import pytest

from fixtures.archives import write, zip_bytes
from tonicdp import DataModule, Loader, datasets
from tonicdp.datasets import NCALTECH101, NMNIST, EventFolder, SyntheticNMNIST
from tonicdp.errors import CorruptFileError, MissingFileError
from tonicdp.io import read_events
from tonicdp.transforms import ToFrame


def forbid_hashing(monkeypatch):
    monkeypatch.setattr(hashlib, "file_digest", lambda *_: pytest.fail("A file on disk was hashed."))


def test_from_an_empty_folder_to_batches_hashing_only_the_stream(published_nmnist, tmp_path, monkeypatch):
    forbid_hashing(monkeypatch)
    assert not NMNIST.is_downloaded(tmp_path)
    with pytest.raises(MissingFileError, match="download=True"):
        NMNIST(tmp_path, download=False)
    for _ in range(2):
        frames = NMNIST(tmp_path).map(ToFrame(NMNIST.sensor_size, n_time_bins=3))
        assert next(iter(Loader(frames, 4)))[0].shape == (4, 3, 2, 34, 34)
    assert NMNIST.is_downloaded(tmp_path)
    assert published_nmnist.requests == [("/NMNIST/train.zip", None)]


def test_eight_processes_cause_one_transfer(published_nmnist, tmp_path, fork):
    write(tmp_path / "NMNIST/train.zip", b"")
    processes = [fork.Process(target=NMNIST, args=(tmp_path,)) for _ in range(8)]
    for process in processes:
        process.start()
    assert [process.join() or process.exitcode for process in processes] == [0] * 8
    assert len(published_nmnist.requests) == 1


def test_a_read_only_root_is_hashed_once_too(published_nmnist, tmp_path, monkeypatch):
    root, write_text = tmp_path / "origin", Path.write_text

    def refuse_in_root(path, text):
        if root in path.parents:
            raise PermissionError
        return write_text(path, text)

    monkeypatch.setattr(Path, "write_text", refuse_in_root)
    NMNIST(root)
    forbid_hashing(monkeypatch)
    assert len(NMNIST(root)) == 23
    assert [path.name for path in (root / "NMNIST").iterdir()] == ["train.zip"]


def test_downloading_needs_no_instance_and_respects_extracted_files(published_nmnist, tmp_path):
    write(tmp_path / "tonic/NMNIST/Train/0/1.bin", b"")
    NMNIST.download(tmp_path / "tonic")
    assert NMNIST.is_downloaded(tmp_path / "tonic") and not published_nmnist.requests
    NMNIST.download(tmp_path)
    assert len(datasets.load("n-mnist", tmp_path, "train", download=False)) == 23


@pytest.mark.parametrize(
    ("dataset", "split", "filename", "member"),
    [
        (NMNIST, "train", "Train.zip", "Train/0/1.bin"),
        (NMNIST, "test", "Test.zip", "Test/0/1.bin"),
        (NMNIST, "test", "TEST.ZIP", "Test/0/1.bin"),
        (NCALTECH101, "all", "Caltech101.zip", "Caltech101/ant/image_0001.bin"),
        (NCALTECH101, "all", "caltech101.zip", "Caltech101/ant/image_0001.bin"),
        (NCALTECH101, "all", "n-caltech101-archive.zip", "Caltech101/ant/image_0001.bin"),
    ],
)
def test_a_file_is_found_as_a_browser_saves_it(tmp_path, dataset, split, filename, member):
    with pytest.raises(MissingFileError, match=f"(?i){filename}"):
        dataset(tmp_path, split, download=False)
    write(dataset.directory_in(tmp_path) / filename, zip_bytes({member: bytes([1, 2, 0x80, 0, 3])}))
    assert dataset.is_downloaded(tmp_path, split)
    ((events, _),) = dataset(tmp_path, split, download=False, verify=False)
    assert events.tolist() == [(1, 2, 3, 1)]
    with pytest.raises(CorruptFileError, match=f"(?i){filename} has SHA-256"):
        dataset(tmp_path, split, download=False)


def test_the_empty_file_that_tonic_leaves_hides_no_whole_one(published_nmnist, tmp_path):
    write(tmp_path / "NMNIST/train.zip", b"")
    write(tmp_path / "NMNIST/Train.zip", published_nmnist.files["/NMNIST/train.zip"])
    assert (len(NMNIST(tmp_path)), published_nmnist.requests) == (23, [])


def test_a_mirror_may_keep_the_published_name(published_nmnist, tmp_path):
    published_nmnist.files = {"/NMNIST/Train.zip": published_nmnist.files["/NMNIST/train.zip"]}
    assert len(NMNIST(tmp_path)) == 23


@pytest.mark.parametrize("kind", [str, Path])
@pytest.mark.parametrize("url", ["memory://bucket/data", "simplecache::memory://bucket"])
def test_a_url_never_becomes_a_local_folder(dataset, published_nmnist, tmp_path, monkeypatch, url, kind):
    (here := tmp_path / "here").mkdir()
    monkeypatch.chdir(here)
    assert not NMNIST.is_downloaded(kind(url))
    for use in NMNIST, NMNIST.download, SyntheticNMNIST, EventFolder, read_events:
        with pytest.raises(MissingFileError, match="bucket"):
            use(kind(url))
    for use in dataset.cache, lambda local: DataModule(NMNIST, tmp_path, local_root=local):
        with pytest.raises(ValueError, match="is a URL.*has to be a local path"):
            use(kind(url))
    assert (list(here.iterdir()), published_nmnist.requests, fsspec.filesystem("memory").find("bucket")) == ([], [], [])
