"""Archives and folders with very many files."""

import os
import zipfile

import pytest

from fixtures.archives import write, zip_bytes
from tonicdp.pipes import FileOpener, FileReader, FolderLister, Index, ZipArchiveLoader
from tonicdp.pipes.sources import saved_listings

MEMBERS = {"b/2.bin": b"two" * 99, "a/": b"", "a/.DS_Store": b"junk", "a/10.bin": b"ten" * 99, "b/1.bin": b"one"}
PATTERN = r"[a-z]/(?P<number>\d+)\.bin"


@pytest.fixture(autouse=True)
def few_are_many(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for module, name in (saved_listings, "MANY"), (zipfile, "ZIP_FILECOUNT_LIMIT"):
        monkeypatch.setattr(module, name, 1)


def facts(index):
    return [(data, label) for data, label in FileReader(index)], index.classes, index.metadata["number"].tolist()


def test_the_index_of_an_archive_is_kept_until_the_archive_changes(tmp_path):
    path = write(tmp_path / "a.zip", zip_bytes(MEMBERS))
    first = Index(ZipArchiveLoader(FileOpener(path)), PATTERN, _listed_from=[path])
    expected = [(b"ten" * 99, 0), (b"one", 1), (b"two" * 99, 1)], ["a", "b"], [10, 1, 2]
    assert facts(first) == facts(Index([], PATTERN, _listed_from=[path])) == expected
    (saved,) = (tmp_path / "cache").rglob("*.npz")
    saved.write_bytes(saved.read_bytes()[:-30])
    assert facts(Index(ZipArchiveLoader(FileOpener(path)), PATTERN, _listed_from=[path])) == expected
    write(path, zip_bytes({"c/5.bin": b"five"}))
    assert facts(Index(ZipArchiveLoader(FileOpener(path)), PATTERN, _listed_from=[path])) == (
        [(b"five", 0)],
        ["c"],
        [5],
    )


def test_the_index_of_a_folder_is_kept_until_a_file_comes_or_goes(tmp_path):
    def index(source=None):
        return Index(FolderLister(tmp_path, "top") if source is None else source, PATTERN, _listed_from=[top])

    write((top := tmp_path / "top") / "a/1.bin", b"one")
    (top / "b").mkdir()
    assert (len(index()), len(index([]))) == (1, 0)  # It has only just changed.
    for folder in top, top / "a", top / "b":
        os.utime(folder, (0, 0))
    assert (len(index()), len(index([]))) == (1, 1)
    write(top / "b/2.bin", b"two")
    assert len(index()) == 2
