import gc
import hashlib
import json
import multiprocessing
import os
import re
import socket
import sys
from pathlib import Path

import fsspec
import pytest
import requests
import torch

from fixtures.archives import nmnist_recordings, write_nmnist
from fixtures.server import running
from fixtures.stores import running_s3, running_web
from tonicdp.cli import main
from tonicdp.datasets import NMNIST
from tonicdp.pipes import HttpResource

torch.set_num_threads(1)
pytest.register_assert_rewrite("fixtures.dataset_contract")
# Compiling makes millions of objects. At the usual thresholds, the collector would go over them again and again.
gc.set_threshold(50_000, 20, 100)


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "user-cache"))
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, Path(__file__).parents[:2])))  # Children use this tree.
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # Children that spin for a busy core take several times as long.
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")  # botocore would ask a cloud's host for credentials.
    monkeypatch.delenv("TONICDP_MIRROR", raising=False)


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    def checked(function, host_of):
        def call(*arguments, **options):
            if host_of(arguments) not in (None, "127.0.0.1", "localhost", "::1"):
                pytest.fail(f"The tests may not reach {host_of(arguments)}.")
            return function(*arguments, **options)

        return call

    def peer(arguments):
        return arguments[1][0] if isinstance(arguments[1], tuple) else None

    monkeypatch.setattr(socket, "getaddrinfo", checked(socket.getaddrinfo, lambda arguments: arguments[0]))
    monkeypatch.setattr(socket.socket, "connect", checked(socket.socket.connect, peer))
    # Child processes are out of the patches' reach, so their requests meet a proxy that is not there.
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        for variable in "http_proxy", "https_proxy":
            monkeypatch.setenv(variable, f"http://127.0.0.1:{closed_port.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield


@pytest.fixture
def fork():
    """The context whose processes inherit a test's patches."""
    if sys.platform != "linux":
        pytest.skip("Windows cannot fork, and on macOS it is unsafe")
    return multiprocessing.get_context("fork")


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr("tonicdp._storage.download.http._FIRST_PAUSE", 0.001)
    with running() as server:
        yield server


@pytest.fixture
def web():
    pytest.importorskip("aiohttp")
    with running_web() as server:
        yield server


@pytest.fixture
def in_memory():
    """Writes a file of fsspec's memory store, and returns its URL."""
    files = fsspec.filesystem("memory")

    def write(name, data):
        files.pipe_file(f"/io-tests/{name}", data)
        return f"memory://io-tests/{name}"

    yield write
    if files.exists("/io-tests"):
        files.rm("/io-tests", recursive=True)


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr("tonicdp._storage.remote._PAUSES", (0, 0, 0))


@pytest.fixture(scope="session")
def s3_server():
    for package in "moto", "flask", "s3fs":
        pytest.importorskip(package)
    with running_s3() as store:
        yield store


@pytest.fixture
def s3(s3_server):
    """The session's S3 server, with no requests counted yet and no fault left from another test."""
    s3_server.reset()
    return s3_server


@pytest.fixture
def memory(tmp_path):
    """The URL of an empty folder on fsspec's store in memory."""
    yield f"memory://bucket/{tmp_path.name}"
    fsspec.filesystem("memory").store.clear()
    fsspec.filesystem("memory").pseudo_dirs[:] = [""]


@pytest.fixture
def mirror(server, monkeypatch):
    monkeypatch.setenv("TONICDP_MIRROR", server.url)
    return server


@pytest.fixture
def drive(server, monkeypatch):
    """Sends what is meant for Google Drive to the loopback server."""
    send = requests.adapters.HTTPAdapter.send

    def to_loopback(adapter, request, **options):
        request.url = re.sub(r"^https://drive(\.usercontent)?\.google\.com", server.url, request.url)
        return send(adapter, request, **options | {"proxies": {}})

    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", to_loopback)
    return server


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs `tonicdp ...`, and returns its error message, or None, and its output. `said` has its warnings."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["tonicdp", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        output, run.said = capsys.readouterr()
        return stopped.value.code or None, output

    return run


@pytest.fixture
def published_nmnist(mirror, monkeypatch, tmp_path, recordings):
    """Makes a small synthetic archive on the mirror count as N-MNIST's only split."""
    data = mirror.files["/NMNIST/train.zip"] = write_nmnist(tmp_path / "origin", recordings).read_bytes()
    resource = HttpResource(
        [], "train.zip", hashlib.sha256(data).hexdigest(), published_as="Train.zip", extracted="Train"
    )
    monkeypatch.setattr(NMNIST, "resources", {"train": [resource]})
    monkeypatch.setattr(NMNIST, "splits", {"train": len(recordings)})
    return mirror


@pytest.fixture(scope="session")
def samples():
    if not os.environ.get("TONICDP_SAMPLES"):
        pytest.skip("TONICDP_SAMPLES does not name a folder of real recordings")
    return Path(os.environ["TONICDP_SAMPLES"])


@pytest.fixture(scope="session")
def expected(samples):
    return json.loads((samples / "expected.json").read_text("utf-8"))


@pytest.fixture(scope="session")
def real_recordings(samples):
    splits = (NMNIST(samples, split, download=False, verify=False) for split in ("train", "test"))
    return [events for split in splits for events, _ in split]


@pytest.fixture(scope="session")
def tonic():
    return pytest.importorskip("tonic", reason="the bench extra is not installed")


@pytest.fixture
def recordings():
    return nmnist_recordings()


@pytest.fixture
def dataset(tmp_path, recordings):
    write_nmnist(tmp_path, recordings)
    return NMNIST(tmp_path, download=False, verify=False)
