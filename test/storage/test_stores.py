"""Byte sources, remote paths and the requests beneath them."""

import base64
import pickle
import random
import traceback

import fsspec
import pytest

from fixtures.archives import write
from tonicdp._storage.byte_sources import as_file, as_remembering_file
from tonicdp._storage.masking import without_secrets
from tonicdp._storage.remote import Connection, located
from tonicdp.errors import CorruptFileError, MissingExtraError, MissingFileError, StoreError
from tonicdp.io import ByteSource, open_source

pytestmark = pytest.mark.usefixtures("no_pauses")

DATA = random.Random(0).randbytes(200_000)


@pytest.fixture(params=["local", "memory", "web", "s3"])
def place(request, tmp_path, in_memory):
    """A file's address, its storage options, and a function that writes it again."""
    if request.param == "local":
        return write(tmp_path / "a", DATA), {}, lambda data: write(tmp_path / "a", data)
    if request.param == "memory":
        return in_memory("a", DATA), {}, lambda data: in_memory("a", data)
    store = request.getfixturevalue(request.param)
    if request.param == "web":
        store.files["/a"] = DATA
        return f"{store.url}/a", {}, lambda data: store.files.update({"/a": data})
    url = store.upload(write(tmp_path / "a", DATA))
    return url, store.options, lambda data: store.put(url, data)


def test_a_source_gives_what_a_slice_does(place):
    where, options, _ = place
    source = pickle.loads(pickle.dumps(open_source(where, **options)))
    assert isinstance(source, ByteSource)
    assert (source.name, source.size) == (str(where), len(DATA))
    for offset, size in (0, 1), (5, 0), (70_000, 999), (199_990, 50), (200_000, 1), (300_000, 1):
        assert source.read(offset, size) == DATA[offset : offset + size]
    with pytest.raises(ValueError, match="from 0"):
        source.read(-1, 1)
    with pytest.raises(MissingFileError, match="a-b"):
        open_source(f"{where}-b", **options)


def test_a_file_that_is_written_again_is_noticed(place):
    where, options, write_again = place
    key = (source := open_source(where, **options)).cache_key()
    write_again(DATA[::-1])
    assert open_source(where, **options).cache_key() != key
    if isinstance(where, str):
        with pytest.raises(CorruptFileError, match="/a has changed.*Open it again"):
            source.read(0, 10)
    write_again(DATA[:100])
    with pytest.raises(CorruptFileError, match="/a.*Open it again"):
        source.read(1_000, 10)


@pytest.mark.parametrize("wrap", [as_file, as_remembering_file])
def test_a_source_serves_as_a_file(wrap, in_memory):
    file, draws = wrap(open_source(in_memory("a", DATA))), random.Random(1)
    for _ in range(200):
        start, size = draws.randrange(210_000), draws.randrange(2 ** draws.randrange(18))
        assert (file.seek(start), file.read(size)) == (start, DATA[start : start + size])


def test_a_dropped_connection_is_tried_again_and_then_named(s3, tmp_path, monkeypatch):
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)  # Its own come first, with long pauses.
    source = open_source(url := s3.upload(write(tmp_path / "a", DATA)), **s3.options)
    drops = iter([True, True])
    s3.drops = lambda method, _: method == "GET" and next(drops, False)
    assert source.read(5, 1_000) == DATA[5:1_005]
    assert len(s3.reads) == 3
    s3.drops = lambda method, _: method == "GET"
    with pytest.raises(StoreError, match=f"Could not read {url} in 4 tries"):
        source.read(5, 1_000)


def test_a_remote_folder_is_listed_as_a_local_one(s3, tmp_path):
    for name in "a/1.bin", "a/2.txt", "b/c/3.bin":
        write(tmp_path / "data" / name, name.encode())
    folder = located(s3.upload(tmp_path / "data") + "/", s3.options)
    assert {name: status.st_size for name, status in folder.files_below().items()} == {
        "a/1.bin": 7,
        "a/2.txt": 7,
        "b/c/3.bin": 9,
    }
    assert [path.read_bytes() for path in folder.glob("*/*.bin")] == [b"a/1.bin"]
    assert [(path.name, path.is_dir()) for path in folder.iterdir()] == [("a", True), ("b", True)]
    assert ((folder / "a/1.bin").with_name("2.txt").is_file(), (folder / "d").exists()) == (True, False)


@pytest.mark.parametrize(
    ("fault", "error", "cause"),
    [
        ({"has_ranges": False}, StoreError, "sends whole files"),
        ({"has_sizes": False}, StoreError, "does not tell the size"),
        ({"status": 403}, StoreError, "refuses access"),
        ({"status": 500}, StoreError, "in 4 tries"),
        ({"status": 404}, MissingFileError, "There is no"),
    ],
)
def test_a_web_servers_fault_is_named_without_credentials(fault, error, cause, web):
    web.files["/a"] = DATA
    vars(web).update(fault)
    url = web.url.replace("//", "//reader:hunter22@") + "/a?signature=sesame99"
    with pytest.raises(error, match=cause) as caught:
        open_source(url).read(5, 10)
    report = "".join(traceback.format_exception(caught.value))
    assert f"{web.url}/a" in str(caught.value)
    assert "hunter22" not in report
    assert "sesame99" not in report
    assert web.seen[0] == ("/a?signature=sesame99", f"Basic {base64.b64encode(b'reader:hunter22').decode()}")


def test_a_secret_option_that_a_library_repeats_is_struck_out():
    def request(_):
        raise PermissionError("token sesame99 is too old")

    with pytest.raises(StoreError, match=r"refuses access to a .*token \*\*\* is") as caught:
        Connection("memory://a", {"client_kwargs": {"token": "sesame99"}}).ask("a", request)
    assert caught.value.__context__ is None


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:p@ss@host/a.dat?sig=1", "https://host/a.dat"),
        ("s3://KEY:se/cr+et@bucket/a.dat", "s3://bucket/a.dat"),
        ("zip://a.dat::sftp://me:pass@host/b.zip", "zip://a.dat::sftp://host/b.zip"),
        ("s3:/KEY:secret@bucket/a.dat", "s3:/bucket/a.dat"),
        ("http://host:8000/run@2/a.dat", "http://host:8000/run@2/a.dat"),
        ("s3://bucket/run@2/a?.dat", "s3://bucket/run@2/a?.dat"),
        ("abfs://box@account/a.dat", "abfs://box@account/a.dat"),
    ],
)
def test_a_url_loses_its_secrets_and_no_more(url, shown):
    assert without_secrets(url) == shown


def test_an_unknown_scheme_and_a_missing_package_are_explained(monkeypatch):
    with pytest.raises(StoreError, match="nowhere://a/b.*not known"):
        open_source("nowhere://a/b")

    def absent(_):
        raise ImportError("Install s3fs to access S3")

    monkeypatch.setattr(fsspec.core, "get_filesystem_class", absent)
    with pytest.raises(MissingExtraError, match=r"pip install 'tonicdp\[s3\]'"):
        open_source("s3://bucket/a", endpoint_url="http://127.0.0.1:1")


def test_storage_options_are_never_ignored():
    for where in __file__, open_source(__file__):
        with pytest.raises(ValueError, match="are for a URL"):
            open_source(where, anon=True)
