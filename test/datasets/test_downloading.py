import hashlib
import multiprocessing
from pathlib import Path

import pytest

from fixtures.archives import write
from tonicdp import Loader, datasets
from tonicdp.datasets import NMNIST
from tonicdp.errors import MissingFileError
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


def test_eight_processes_cause_one_transfer(published_nmnist, tmp_path):
    write(tmp_path / "NMNIST/train.zip", b"")
    processes = [multiprocessing.get_context("fork").Process(target=NMNIST, args=(tmp_path,)) for _ in range(8)]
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
