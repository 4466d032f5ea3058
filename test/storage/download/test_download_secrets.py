"""Nothing that a download shows or notes holds a password or a token."""

import contextlib
import logging
import socket
import traceback
import warnings

import pytest

from fixtures.server import cut, reply
from tonicdp._storage.download import http
from tonicdp._storage.masking import shown_url
from tonicdp.errors import TonicDPError
from tonicdp.pipes import HashChecker, HttpReader, HttpResource, ManualResource, Saver

SECRET = "SEKRET"
WRONG_HASH = "0" * 64
ADDRESSES = [
    "http://ann:SEKRET@{}/a.bin",
    "http://SEKRET@{}/a.bin",
    "http://ann:SEKRET/SEKRET@{}/a.bin",
    "http://ann:SEKRET#SEKRET?SEKRET@SEKRET SEKRET@{}/a.bin",
    "HTTP://{}/a.bin?dl=1&id=SEKRET&token=it's SEKRET",
    "http://{}/a.bin?SEKRET",
    "ann:SEKRET@{}/a.bin",
    "odd://ann:SEKRET@{}/a.bin?sig=SEKRET",
]


@pytest.fixture
def shown_by(server, tmp_path, caplog, capsys):
    """Runs something that fails, and checks all that it shows: also chained errors that a traceback would hide."""
    server.files["/a.bin"] = bytes(2_000)
    caplog.set_level(logging.DEBUG)

    def run(action):
        with warnings.catch_warnings(record=True) as warned, pytest.raises((TonicDPError, ValueError)) as caught:
            action()
        texts = [*capsys.readouterr(), caplog.text, *map(str, warned)]
        error = caught.value
        while error:
            texts += traceback.format_exception_only(error)
            error = error.__cause__ or error.__context__
        texts += [path.read_text() for path in tmp_path.rglob("*.json")]
        assert SECRET not in "\n".join(texts)
        return str(caught.value)

    return run  # It also sees the name of `tmp_path`, so no test's id may begin with the secret.


@contextlib.contextmanager
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def host_of(server):
    return server.url.removeprefix("http://")


@pytest.mark.parametrize("address", ADDRESSES)
@pytest.mark.parametrize("fault", ["hash", "status", "cut", "no server", "not asked for"])
def test_of_an_address(shown_by, server, tmp_path, address, fault):
    server.script = {"status": [reply(404)], "cut": [cut(900), reply(404)]}.get(fault, [])
    with closed_port() as nobody:
        host = nobody if fault == "no server" else host_of(server)
        resource = HttpResource(address.format(host), "a.bin", WRONG_HASH, retries=int(fault == "cut"))
        message = shown_by(lambda: resource.fetch(tmp_path, download=fault != "not asked for"))
    assert f"{host}/a.bin" in message


@pytest.mark.parametrize("mirror", ["http://ann:SEKRET@{}", "http://{}/?token=SEKRET", "ann:SEKRET@{}"], ids=range(3))
def test_of_a_mirror(shown_by, server, tmp_path, monkeypatch, command, mirror):
    monkeypatch.setenv("TONICDP_MIRROR", mirror.format(host_of(server)))
    resource = ManualResource("from http://ann:SEKRET@127.0.0.1/form?key=SEKRET.", "a.bin", retries=0)
    message = shown_by(lambda: resource.fetch(tmp_path, name="Mine"))
    assert f"{host_of(server)}/Mine/a.bin" in message and "(from http://127.0.0.1/form.)" in message
    error, output = command("prepare", "NMNIST", "--root", tmp_path)
    assert "NMNIST/train.zip" in error and SECRET not in error + output + command.said


def test_a_mirrors_token_reaches_the_server(server, tmp_path, monkeypatch):
    asked = []
    server.files["/Mine/a.bin"] = b"hello"
    server.script = [lambda handler: (asked.append(handler.path), handler.serve())]
    monkeypatch.setenv("TONICDP_MIRROR", f"{server.url}/?token=SEKRET")
    assert ManualResource("", "a.bin").fetch(tmp_path, name="Mine", verify=False).read_bytes() == b"hello"
    assert asked == ["/Mine/a.bin?token=SEKRET"]


@pytest.mark.parametrize("location", [*ADDRESSES, "/b.bin?sig=SEKRET", "http://ann:SEKRET@{}x/a.bin"])
@pytest.mark.parametrize("refuses_requests", [False, True], ids=["requests", "urllib"])
def test_of_a_redirect(shown_by, server, tmp_path, location, refuses_requests):
    server.refuses_requests = refuses_requests
    with closed_port() as nobody:
        server.script = [reply(302, b"", {"Location": location.format(nobody)})]
        shown_by(lambda: HttpResource(f"{server.url}/a.bin", "a.bin", retries=0).fetch(tmp_path))


@pytest.mark.parametrize(
    "proxy", ["http://ann:SEKRET@{}", "ann:SEKRET@{}", "http://ann:SEKRET/SEKRET@{}"], ids=range(3)
)
def test_of_a_proxy(shown_by, server, tmp_path, monkeypatch, proxy):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.delenv("NO_PROXY", raising=False)
    with closed_port() as nobody:
        monkeypatch.setenv("http_proxy", proxy.format(nobody))
        shown_by(lambda: HttpResource(f"{server.url}/a.bin?sig=SEKRET", "a.bin", retries=0).fetch(tmp_path))
    assert server.requests == []


def test_of_the_pipes(shown_by, server, tmp_path):
    url = f"http://ann:SEKRET@{host_of(server)}/a.bin?sig=SEKRET"
    reader = HttpReader(url)
    assert "has SHA-256" in shown_by(lambda: list(Saver(HashChecker(reader, WRONG_HASH), tmp_path)))
    assert "no digest" in shown_by(lambda: list(HashChecker(reader, {})))
    assert "is odd" in shown_by(lambda: list(Saver(reader, tmp_path, check=lambda _: "is odd")))
    nameless = HttpReader(f"http://ann:SEKRET@{host_of(server)}")
    assert "file's name" in shown_by(lambda: list(Saver(nameless, tmp_path)))
    ((_, stream),) = nameless
    title = http._Transfer(stream, None, hashed=False).progress.desc
    assert SECRET not in f"{title} {stream!r} {reader!r} {HttpResource(url, 'a.bin')!r}"


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://drive.google.com/uc?id=A-b_1&at=SEKRET", "https://drive.google.com/uc?id=A-b_1"),
        ("http://127.0.0.1/a.zip?rlkey=SEKRET&dl=1", "http://127.0.0.1/a.zip?dl=1"),
        ("http://127.0.0.1/a.zip#SEKRET", "http://127.0.0.1/a.zip"),
    ],
)
def test_what_says_which_file_it_is_stays(url, shown):
    assert shown_url(url) == shown


def test_the_advice_gives_a_public_link_whole(tmp_path):
    url = "http://127.0.0.1/a.zip?rlkey=published&dl=1"
    with pytest.raises(TonicDPError) as caught:
        HttpResource(url, "a.zip", public=True).fetch(tmp_path, download=False)
    assert url in str(caught.value)
