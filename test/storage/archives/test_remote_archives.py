"""Archives and folders on a store, here fsspec's one in memory."""

import io
import pickle
import tarfile
import threading
import zipfile

import fsspec
import numpy as np
import pytest
import torch
from fsspec.implementations.memory import MemoryFileSystem

from tonicdp import Loader, MultiDataset
from tonicdp._storage.archives.members import heads_of
from tonicdp.errors import CorruptFileError, MissingFileError, StoreError
from tonicdp.pipes import FileOpener, FileReader, FolderLister, Index, TarArchiveLoader, ZipArchiveLoader

KINDS = ["zip", "stored.zip", "tar", "folder"]


def contents(seed=0, count=40):
    random = np.random.default_rng(seed)
    return {f"{n % 2}/{n:03}.bin": random.bytes(5_000) for n in sorted(range(count), key=lambda n: n % 2)}


def put(url, kind, files):
    store, buffer = fsspec.filesystem("memory"), io.BytesIO()
    if kind == "folder":
        return store.pipe({f"{url}/{name}": data for name, data in (files | {"0/.DS_Store": b"junk"}).items()})
    if kind.endswith("zip"):
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED * (kind == "zip")) as archive:
            for name, data in files.items():
                archive.writestr(name, data)
    else:
        with tarfile.open(fileobj=buffer, mode="w:gz" if kind == "tgz" else "w") as archive:
            for name, data in files.items():
                entry = tarfile.TarInfo(name)
                entry.size = len(data)
                archive.addfile(entry, io.BytesIO(data))
    return store.pipe(url, buffer.getvalue())


def chain(url, kind):
    loader = ZipArchiveLoader if kind.endswith("zip") else TarArchiveLoader
    return FileReader(Index(FolderLister(url) if kind == "folder" else loader(FileOpener(url))))


@pytest.fixture
def requests_made(monkeypatch):
    """The thread of each request for data."""
    threads, cat_file = [], MemoryFileSystem.cat_file

    def counted(*arguments, **options):
        threads.append(threading.current_thread())
        return cat_file(*arguments, **options)

    monkeypatch.setattr(MemoryFileSystem, "cat_file", counted)
    return threads


@pytest.mark.parametrize("kind", [*KINDS, "tgz"])
def test_remote_members_are_what_was_written(memory, kind):
    put(memory, kind, files := contents())
    samples, written = chain(memory, kind), [(data, int(name[0])) for name, data in files.items()]
    assert list(samples) == list(pickle.loads(pickle.dumps(samples))) == written
    order = [7, 30, 8, 7, 9, 39, 0]
    assert samples.__getitems__(order) == [written[index] for index in order]
    heads = heads_of((member for member, _ in samples.source), 100)
    assert dict(heads) == {name: data[:100] for name, data in files.items()}


@pytest.mark.parametrize("kind", KINDS)
def test_no_request_waits_for_another(memory, kind, requests_made, tmp_path):
    put(memory, kind, contents())
    apart = chain(memory, kind).subset(range(0, 40, 2)).map(len, input_col=0)
    for batches in Loader(apart, 20), torch.utils.data.DataLoader(apart, 20), Loader(MultiDataset(apart), 20):
        requests_made.clear()
        assert [x.tolist() for x, _ in batches] == [[5_000] * 20]
        assert len(requests_made) == 20 and threading.main_thread() not in requests_made
    requests_made.clear()
    cached = apart.cache(tmp_path)
    assert requests_made.count(threading.main_thread()) == 6  # Three samples are probed, twice.
    requests_made.clear()
    assert list(cached) == [(5_000, n // 10) for n in range(20)] and not requests_made


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_neighbours_are_one_request(memory, kind, requests_made):
    put(memory, kind, contents())
    samples = chain(memory, kind)
    requests_made.clear()
    samples.__getitems__([5, 3, 4, 20, 21])
    assert len(requests_made) == 2


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("count", [40, 39])
def test_a_replaced_file_is_named_and_gets_a_new_cache(memory, kind, count, tmp_path):
    put(memory, kind, contents())
    (samples := chain(memory, kind)).cache(tmp_path)
    put(memory, kind, contents(1, count))
    for read in lambda: samples[3], lambda: samples.__getitems__([3, 38]):
        with pytest.raises(CorruptFileError, match=f"{memory}.* has changed since"):
            read()
    assert chain(memory, kind).cache(tmp_path)[3][0] == list(contents(1, count).values())[3]


@pytest.mark.parametrize("kind", KINDS)
def test_a_missing_file_is_named(memory, kind):
    with pytest.raises(MissingFileError, match=memory):
        chain(memory, kind)


def test_a_store_that_fails_is_not_taken_for_a_damaged_archive(memory, monkeypatch):
    def fail(*_, **__):
        raise ConnectionError("reset")

    put(memory, "zip", contents())
    monkeypatch.setattr("tonicdp._storage.remote._PAUSES", (0,))
    monkeypatch.setattr(MemoryFileSystem, "cat_file", fail)
    with pytest.raises(StoreError, match=f"{memory}.*reset"):
        chain(memory, "zip")
