import email.utils
import errno
import gzip
import hashlib
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock
import numpy as np
import pytest

from fixtures.archives import write, zip_bytes
from fixtures.server import HTML, QUOTA_PAGE, cut, gzip_encoded, ignore_range, reply, stall
from tonicdp._storage.download import http
from tonicdp.errors import CorruptFileError, DownloadError, MissingFileError
from tonicdp.pipes import FileOpener, GDriveResource, HashChecker, HttpReader, HttpResource, ManualResource, Saver

DATA = zip_bytes({"noise": np.random.default_rng(0).bytes(50_000)})
SHA256 = hashlib.sha256(DATA).hexdigest()
PAGE = b"\n<!DOCTYPE html><html>Please prove that you are human.</html>"


through_either_client = pytest.mark.parametrize("refuses_requests", [False, True], ids=["requests", "urllib"])


@pytest.fixture
def refuses_requests():
    return False


@pytest.fixture
def url(server, refuses_requests):
    server.files["/a.zip"], server.refuses_requests = DATA, refuses_requests
    return f"{server.url}/a.zip"


def fetch(urls, directory, sha256=SHA256, **options):
    return HttpResource(urls, "a.zip", sha256, **options).fetch(directory).read_bytes()


def visible(directory):
    return sorted(path.name for path in directory.glob("[!.]*"))


@pytest.mark.parametrize(
    ("script", "ranges"),
    [
        pytest.param([], [None], id="plain"),
        pytest.param([cut(20_000), cut(1_000)], [None, "bytes=20000-", "bytes=21000-"], id="cut"),
        pytest.param([cut(5_000)] * 8, [None, *(f"bytes={5_000 * n}-" for n in range(1, 9))], id="cut-often"),
        pytest.param([cut(20_000), ignore_range], [None, "bytes=20000-"], id="range-ignored"),
        pytest.param([cut(20_000), reply(416)], [None, "bytes=20000-", None], id="416"),
        pytest.param([stall(20_000)], [None, "bytes=20000-"], id="stall"),
        pytest.param([reply(429), reply(503)], [None] * 3, id="busy"),
        pytest.param([cut(900), reply(302, b"", {"Location": "/a.zip"})], [None, *["bytes=900-"] * 2], id="redirect"),
        pytest.param([gzip_encoded()], [None], id="gzip"),
    ],
)
@through_either_client
def test_setbacks_end_with_the_right_file(server, url, tmp_path, script, ranges):
    server.script = list(script)
    assert fetch(url, tmp_path, timeout=0.5) == DATA
    assert server.ranges == ranges
    assert visible(tmp_path) == ["a.zip"]


def test_a_host_that_refuses_requests_is_asked_once_and_told_our_name(server, url, tmp_path):
    server.refuses_requests, server.script = True, [cut(20_000)]
    assert fetch(url, tmp_path) == DATA
    assert (server.refusals, server.user_agents) == (1, {"tonicdp"})


@through_either_client
def test_a_proxy_is_used(server, url, tmp_path, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert fetch(f"http://localhost:{closed.getsockname()[1]}/a.zip", tmp_path) == DATA


@through_either_client
def test_a_cookie_follows_a_redirect(server, url, tmp_path):
    server.script = [
        reply(302, b"", {"Location": "/a.zip", "Set-Cookie": "ticket=1"}),
        lambda handler: handler.serve() if handler.headers["Cookie"] == "ticket=1" else handler.reply(404),
    ]
    assert fetch(url, tmp_path) == DATA


@through_either_client
@pytest.mark.parametrize(
    ("behaviour", "cause"),
    [
        (stall(20_000), "timed out"),
        (lambda handler: handler.server.closing.wait(60), "timed out"),
        (cut(20_000), "connection was cut"),
        (lambda handler: None, "closed connection"),
    ],
)
def test_a_lost_connection_is_named(server, url, tmp_path, behaviour, cause):
    server.script = [behaviour]
    with pytest.raises(DownloadError, match=f"(?s){cause}.*by hand"):
        fetch(url, tmp_path, timeout=0.2 if cause == "timed out" else 30, retries=0)


def test_a_lock_can_be_taken_twice_whatever_filelock_makes_of_singletons(url, tmp_path, monkeypatch):
    lock = filelock.FileLock
    monkeypatch.setattr(filelock, "FileLock", lambda path, **_: lock(path, timeout=0))
    assert fetch(url, tmp_path) == DATA


def test_a_file_that_a_scanner_holds_for_a_moment_gets_its_name(url, tmp_path, monkeypatch):
    replace, refused = Path.replace, set()

    def as_on_windows(source, target):
        if source not in refused:
            refused.add(source)
            raise PermissionError("The file is being used by another process")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    assert fetch(url, tmp_path) == DATA
    assert tmp_path / "a.zip.part" in refused


@through_either_client
def test_an_encoded_body_that_is_cut(server, url, tmp_path):
    server.script = [gzip_encoded(30_000), gzip_encoded()]
    assert fetch(url, tmp_path) == DATA


@pytest.mark.parametrize("layers", [1, 2])
def test_a_gz_file_stays_compressed_however_it_is_labelled(server, url, tmp_path, layers):
    published = gzip.compress(DATA)
    server.script = [reply(200, published if layers == 1 else gzip.compress(published), {"Content-Encoding": "gzip"})]
    resource = HttpResource(url, "a.tar.gz", md5=hashlib.md5(published).hexdigest())
    assert resource.fetch(tmp_path).read_bytes() == published


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ([reply(202)], "HTTP 202"),
        ([reply(200)], "empty"),
        ([reply(200, PAGE, HTML)], "web page"),
        ([reply(200, DATA[::-1])], f"not the published {SHA256}"),
        ([reply(404)], "HTTP 404"),
        ([reply(403)] * 2, "HTTP 403 Forbidden to both requests and urllib"),
        ([reply(200, DATA, {"Content-Encoding": "br"})], "encoding"),
        ([reply(503)] * 5, "HTTP 503"),
        ([reply(429, b"", {"Retry-After": "86400"})], "wait of 86,400 s"),
        ([reply(302, b"", {"Location": "/a.zip"})] * 40, "redirects"),
    ],
)
@through_either_client
def test_the_final_error_has_every_cause_and_the_remedy(server, url, tmp_path, script, cause):
    server.script = list(script)
    dead = f"{server.url}/gone.zip"
    with pytest.raises(DownloadError) as caught:
        fetch([dead, url], tmp_path)
    _, first, second, remedy = str(caught.value).splitlines()
    assert dead in first and "HTTP 404" in first
    assert url in second and cause in second
    assert "by hand" in remedy and str(tmp_path / "a.zip") in remedy
    assert visible(tmp_path) == []
    server.script = []
    assert fetch([dead, url], tmp_path) == DATA


def test_an_address_where_nothing_listens_is_named_and_passed_over(url, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        dead = f"http://127.0.0.1:{closed.getsockname()[1]}/a.zip"
        cause = "refused|timed out" if sys.platform == "darwin" else "refused"  # macOS ignores a port that is bound.
        with pytest.raises(DownloadError, match=f"{dead}: .*({cause})"):
            fetch(dead, tmp_path, timeout=5, retries=0)
        assert fetch([dead, url], tmp_path, timeout=5, retries=0) == DATA


def test_retry_after_is_obeyed(server, url, tmp_path, monkeypatch):
    monkeypatch.setattr(http.time, "sleep", (pauses := []).append)
    date = email.utils.formatdate(time.time() + 60, usegmt=True)
    server.script = [reply(429, b"", {"Retry-After": "7"}), reply(503, b"", {"Retry-After": date})]
    assert fetch(url, tmp_path) == DATA
    assert pauses == [7, pytest.approx(60, abs=10)]


@pytest.mark.parametrize(
    ("left", "ranges"),
    [
        (DATA[:100], ["bytes=100-"]),
        (DATA, [f"bytes={len(DATA)}-"]),
        (DATA + b"more", [f"bytes={len(DATA) + 4}-", None]),
        (b"something else", ["bytes=14-", None]),
    ],
    ids=["start", "all", "too-much", "wrong"],
)
@through_either_client
def test_whatever_an_earlier_run_left(server, url, tmp_path, left, ranges):
    write(tmp_path / "a.zip.part", left)
    assert fetch(url, tmp_path) == DATA
    assert server.ranges == ranges


def test_a_killed_process_is_continued(server, url, tmp_path):
    server.script = [stall(20_000)]
    code = f"from tonicdp.pipes import *; HttpResource({url!r}, 'a.zip', {SHA256!r}).fetch({str(tmp_path)!r})"
    partial = tmp_path / "a.zip.part"
    with subprocess.Popen([sys.executable, "-c", code]) as process:
        while process.poll() is None and not (partial.exists() and partial.stat().st_size == 20_000):
            time.sleep(0.02)
        process.kill()
    assert visible(tmp_path) == ["a.zip.part"]
    assert fetch(url, tmp_path) == DATA
    assert server.ranges == [None, "bytes=20000-"]


def test_a_full_disk(server, url, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(DownloadError, match="a.zip: No space left.*Make room"):
        patch.setattr(os, "fsync", full)
        fetch([url, url], tmp_path)
    assert (visible(tmp_path), len(server.requests)) == (["a.zip.part"], 1)
    assert fetch(url, tmp_path) == DATA


def test_without_a_hash_length_and_type_are_checked_and_it_says_so(server, url, tmp_path):
    server.script = [reply(200, DATA[:-50], {"Content-Length": None})]
    with pytest.raises(DownloadError, match="not a whole .zip"):
        fetch(url, tmp_path, None)
    with pytest.raises(DownloadError, match="not the published 5"):
        fetch(url, tmp_path, None, size=5)
    with pytest.warns(UserWarning, match="No checksum is published for a.zip"):
        assert fetch(url, tmp_path, None, size=len(DATA)) == DATA


@pytest.mark.filterwarnings("ignore:No checksum")
@pytest.mark.parametrize("changed", [False, True])
def test_without_a_hash_only_the_same_file_is_continued(server, url, tmp_path, changed):
    server.script = [cut(20_000), reply(404)]
    with pytest.raises(DownloadError):
        fetch(url, tmp_path, None)
    now = server.files["/a.zip"] = DATA[:100] + b"new" + DATA[103:] if changed else DATA
    assert fetch(url, tmp_path, None) == now
    assert server.ranges[2:] == ["bytes=20000-", *[None] * changed]


@pytest.mark.filterwarnings("ignore:No checksum")
@pytest.mark.parametrize(
    "second_reply",
    [
        reply(206, DATA[1000:2000], {"Content-Range": "bytes 1000-1999/*"}),
        reply(206, DATA[1000:]),
        reply(200, DATA[:5000], {"Content-Length": None}),
    ],
)
def test_a_length_once_stated_is_held_to(server, url, tmp_path, second_reply):
    server.script = [cut(1000), second_reply]
    assert HttpResource(url, "a.bin").fetch(tmp_path).read_bytes() == DATA


def test_a_published_size_reveals_a_silent_cut(server, url, tmp_path):
    server.script = [reply(200, DATA[:5000], {"Content-Length": None})]
    assert fetch(url, tmp_path, size=len(DATA)) == DATA
    assert server.ranges == [None, "bytes=5000-"]


def test_a_cut_gz_file_without_a_length(server, url, tmp_path):
    server.script = [reply(200, gzip.compress(DATA)[:5000], {"Content-Length": None})]
    with pytest.raises(DownloadError, match="not a whole .gz"):
        HttpResource(url, "a.tar.gz").fetch(tmp_path)


def test_a_file_put_there_meanwhile_is_kept(server, url, tmp_path):
    server.script = [lambda handler: (write(tmp_path / "a.zip", b"by hand"), handler.serve())]
    with pytest.raises(FileExistsError, match="left as it is"):
        fetch(url, tmp_path)
    assert (tmp_path / "a.zip").read_bytes() == b"by hand"


def test_the_cause_is_not_the_callers_own_exception(server, url, tmp_path):
    server.script = [reply(302, b"", {"Location": "http://[bad"})]
    try:
        raise KeyError("unrelated")
    except KeyError:
        with pytest.raises(DownloadError, match="Invalid IPv6"):
            fetch(url, tmp_path)


def test_an_empty_file_is_replaced_and_a_wrong_one_is_not(server, url, tmp_path):
    path = write(tmp_path / "a.zip", b"")
    assert fetch(url, tmp_path) == DATA
    path.write_bytes(DATA[::-1])
    with pytest.raises(CorruptFileError, match="a.zip has SHA-256.*left as it is"):
        fetch(url, tmp_path)
    assert (path.read_bytes(), len(server.requests)) == (DATA[::-1], 1)


def test_threads_share_one_transfer(server, url, tmp_path):
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: fetch(url, tmp_path), range(8))) == {DATA}
    assert len(server.requests) == 1


def test_a_manual_resource_explains_itself_unless_the_mirror_has_it(server, tmp_path, monkeypatch):
    resource = ManualResource("fill in the form", "a b.zip", SHA256)
    with pytest.raises(MissingFileError, match="fill in the form.*Name.a b.zip"):
        resource.fetch(tmp_path / "Name")
    server.files["/Name/a b.zip"] = DATA
    monkeypatch.setenv("TONICDP_MIRROR", server.url + "/")
    assert resource.fetch(tmp_path / "Name").read_bytes() == DATA


def test_drive_confirms_resumes_and_reports_its_quota(drive, tmp_path):
    drive.files["some-id"] = DATA
    resource = GDriveResource("some-id", "a.zip", SHA256)
    drive.script = [reply(200, QUOTA_PAGE, HTML)]
    with pytest.raises(DownloadError, match=r"(?s)quota.*Too many users.*by hand.*id=some-id"):
        resource.fetch(tmp_path)
    drive.script = [cut(20_000)]
    assert resource.fetch(tmp_path).read_bytes() == DATA
    assert drive.requests[-1] == ("/download", "bytes=20000-")


def test_the_pipes_chain_by_hand(url, tmp_path):
    assert list(Saver(HashChecker(HttpReader([url]), {url: SHA256}), tmp_path)) == [tmp_path / "a.zip"]
    (copy,) = Saver(HashChecker(FileOpener(tmp_path / "a.zip"), SHA256.upper()), tmp_path / "copy")
    assert copy.read_bytes() == DATA
    ((name, stream),) = HttpReader(url)
    assert (name, stream.read(2), stream.read()) == (url, DATA[:2], DATA[2:])
    with pytest.raises(CorruptFileError, match="MD5"):
        list(Saver(HashChecker(HttpReader(url), md5="0" * 32), tmp_path / "wrong"))
    assert visible(tmp_path / "wrong") == []


@pytest.mark.parametrize(
    "build",
    [
        lambda: HttpResource("", "../a.zip"),
        lambda: HttpResource("", "a.zip", "abc"),
        lambda: HttpResource("", "a.zip", published_as="../a.zip"),
        lambda: HashChecker([]),
        lambda: list(HashChecker([("a", None)], {"b": SHA256})),
        lambda: list(Saver([("http://127.0.0.1/..", None)], "nowhere")),
    ],
)
def test_bad_arguments(build):
    with pytest.raises(ValueError, match=r"filename|Invalid name|sha256|digest|file's name"):
        build()
