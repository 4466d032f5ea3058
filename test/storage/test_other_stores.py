"""Stores that differ from S3: file systems that read ahead, the hub's way of telling versions, and web folders."""

import functools
import hashlib
import io
import random
import tarfile
import threading
import types
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest
from fsspec.spec import AbstractBufferedFile

from fixtures import formats
from fixtures.archives import write
from fixtures.events import assert_same, random_events
from tonicdp._storage.remote import located
from tonicdp.datasets import EventFolder, Recordings
from tonicdp.datasets.files import files_in, members_of
from tonicdp.errors import CorruptFileError, MissingFileError, StoreError
from tonicdp.io import open_source
from tonicdp.pipes import FolderLister, HttpResource

DATA = random.Random(0).randbytes(100_000)


class CountedFile(AbstractBufferedFile):
    def _fetch_range(self, start, end):
        data = self.fs.data[start:end]
        self.fs.sent.append(len(data))
        return data


class Buffering(fsspec.AbstractFileSystem):
    """A store of one file, which inherits `cat_file` and ignores the options of `open`."""

    protocol = "buffering"
    data = DATA

    def info(self, path, **_):
        return {"name": path, "type": "file", "size": len(self.data)}

    def _open(self, path, **_):
        return CountedFile(self, path)


class Hub(Buffering):
    """A store that answers `info` as huggingface_hub 2.8 does."""

    protocol = "hf"
    mark = "blob_id"
    is_listed = False

    def invalidate_cache(self, path=None):
        self.is_listed = False

    def resolve_path(self, path):
        return types.SimpleNamespace(path=path)

    def info(self, path, refresh=False, expand_info=False):
        if not refresh and not self.is_listed:
            self.listings.append(path)
            self.is_listed = True
        info = super().info(path)
        if expand_info or not refresh:
            info[self.mark] = hashlib.sha256(self.data).hexdigest()
        return info

    def _open(self, path, block_size=None, size=None, **_):
        self.info(path)  # The hub asks whether it is a folder, to make its URL.
        return CountedFile(self, path, size=len(self.data) if block_size == 0 else size)


@pytest.fixture
def url_on(monkeypatch):
    def open_store(kind):
        monkeypatch.setattr(kind, "sent", [], raising=False)
        monkeypatch.setattr(kind, "listings", [], raising=False)
        monkeypatch.setattr(fsspec.core, "url_to_fs", lambda url: (kind(), "lab/a"))
        return f"{kind.protocol}://lab/a"

    return open_store


@pytest.mark.parametrize("kind", [Buffering, Hub])
def test_a_range_fetches_its_own_bytes_and_does_not_list_again(url_on, kind):
    url = url_on(kind)
    source = open_source(url)
    for offset, size in (0, 10), (5_000, 700), (99_990, 50):
        assert source.read(offset, size) == DATA[offset : offset + size]
    assert kind.sent == [10, 700, 10]
    assert located(url).read_bytes() == DATA
    assert len(kind.listings) <= 1


@pytest.mark.parametrize("mark", ["blob_id", "xet_hash"])
def test_a_file_of_the_hub_that_is_replaced_at_its_size_is_noticed(url_on, monkeypatch, mark):
    monkeypatch.setattr(Hub, "mark", mark)
    url = url_on(Hub)
    source = open_source(url)
    monkeypatch.setattr(Hub, "data", DATA[::-1])
    assert open_source(url).cache_key() != source.cache_key()
    with pytest.raises(CorruptFileError, match="has changed"):
        source.read(0, 10)


def zipped(name, data):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(name, data)
    return buffer.getvalue()


def tarred(name, data):
    entry = tarfile.TarInfo(name)
    entry.size = len(data)
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


def read_members(path):
    return [member.read() for member in members_of([path], path.parent)]


def read_unpacked(path):
    return [file.read_bytes() for file in files_in(path)]


@pytest.mark.parametrize(
    ("name", "stored", "read"),
    [
        ("a.zip", zipped("a.h5", DATA), read_unpacked),
        ("a.tar.gz", tarred("a.bin", DATA), read_members),
        ("a.zip", zipped("inner.zip", zipped("a.bin", DATA)), read_members),
        ("a.bin", DATA, lambda path: [path.read_bytes()]),
    ],
    ids=["zip", "tar.gz", "zip in zip", "whole file"],
)
def test_a_remote_file_that_is_fetched_whole_is_hashed(in_memory, tmp_path, monkeypatch, name, stored, read):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    folder = in_memory(name, stored).rpartition("/")[0]
    digest = hashlib.sha256(stored).hexdigest()
    wrong = HttpResource([], name, hashlib.sha256(b"another file").hexdigest())
    for _ in range(2):  # The second time, it has been unpacked unchecked.
        with pytest.raises(CorruptFileError, match=f"{folder}/{name} has SHA-256 {digest}.*verify=False"):
            read(wrong.fetch(folder))
        assert read(wrong.fetch(folder, verify=False)) == [DATA]
    assert read(HttpResource([], name, digest).fetch(folder)) == [DATA]
    assert not list(tmp_path.rglob("*.fetched"))


def test_a_hashed_archive_is_fetched_once(web, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    large = DATA * 20  # Each look at the archive's type reads its last 64 kB.
    stored = zipped("a.h5", large)
    web.files["/a.zip"] = stored
    resource = HttpResource([], "a.zip", hashlib.sha256(stored).hexdigest())
    for _ in range(2):
        assert read_unpacked(resource.fetch(web.url)) == [large]
    assert len(stored) <= web.bytes_sent < 1.5 * len(stored)


@pytest.fixture
def site(tmp_path, monkeypatch):
    """The URL of `tmp_path` on Python's own web server."""
    pytest.importorskip("aiohttp")
    monkeypatch.setattr(SimpleHTTPRequestHandler, "log_message", lambda *_: None)
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("end", ["", "/", "?token=1"])
def test_a_web_folder_lists_the_files_of_the_local_one(site, tmp_path, end):
    files = {name: name.encode() for name in ("a.bin", "b c/d&e.bin", "b c/é/#1 %41.bin")}
    for name, data in files.items():
        write(tmp_path / "data" / name, data)
    assert {member.name: member.read() for member in FolderLister(f"{site}/data{end}")} == files
    assert [path.name for path in located(f"{site}/data{end}").glob("*/*.bin")] == ["d&e.bin"]


def test_a_web_folder_gives_the_samples_of_the_local_one(site, tmp_path):
    for seed, name in enumerate(["left", "right"]):
        write(tmp_path / f"data/{name}/a.dat", formats.dat(random_events(seed, 50, (34, 34, 2), 9_000)))
    remote = EventFolder(f"{site}/data/", (34, 34, 2))
    assert remote.classes == ["left", "right"]
    for seed in range(2):
        assert_same(remote[seed][0], random_events(seed, 50, (34, 34, 2), 9_000))


@pytest.mark.parametrize("kind", [EventFolder, Recordings])
def test_a_page_that_a_person_wrote_is_not_taken_for_a_listing(site, tmp_path, kind):
    write(tmp_path / "data/left/index.html", b'<title>Our data</title><a href="a.dat">one of many</a>')
    with pytest.raises(StoreError, match="data/left cannot be listed.*index page.*ZIP archive"):
        kind(f"{site}/data")
    with pytest.raises(MissingFileError, match="web server can be listed only"):
        kind(f"{site}/data/left")
