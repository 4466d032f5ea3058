"""Datasets whose root is on a real S3 server, on loopback."""

import hashlib
import itertools
import json
import traceback

import pytest

from fixtures import formats, torchrun
from fixtures.archives import nmnist_recordings, write, write_nmnist
from fixtures.events import assert_same, random_events
from fixtures.remote_job import assert_equal, batches, pipes
from tonicdp import DataModule, Loader, compat
from tonicdp.datasets import NMNIST
from tonicdp.datasets.local_copy import LocalCopy
from tonicdp.errors import CorruptFileError, MissingFileError, StoreError
from tonicdp.pipes import HttpResource


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("remote") / "data"
    write_nmnist(folder, {f"Train/{n % 10}/{n}.bin": random_events(n, 2_000, (34, 34, 2), 90_000) for n in range(14)})
    write(folder / "long.dat", formats.dat(random_events(0, 30_000, (34, 34, 2), 130_000), size=(34, 34)))
    return folder


@pytest.fixture
def url(s3, folder):
    return s3.upload(folder)


@pytest.fixture
def remote(s3, url):
    return NMNIST(url, verify=False, storage_options=s3.options)


@pytest.fixture
def published(folder, monkeypatch):
    data = (folder / "NMNIST/train.zip").read_bytes()
    resource = HttpResource([], "train.zip", hashlib.sha256(data).hexdigest(), size=len(data))
    monkeypatch.setattr(NMNIST, "resources", {"train": [resource]})
    monkeypatch.setattr(NMNIST, "splits", {"train": 14})
    return data


@pytest.mark.parametrize("method", ["thread", "process"])
def test_workers_give_the_batches_of_the_local_files(s3, url, folder, method):
    for remote, local in zip(pipes(url, s3.options), pipes(folder), strict=True):
        assert_equal(batches(remote, num_workers=2, method=method), batches(local))


def test_two_ranks_give_the_batches_of_the_local_files(s3, url, folder):
    torchrun.run(2, "-m", "fixtures.remote_job", folder, url, json.dumps(s3.options))
    assert [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)] == [[7, 7], [7, 6]]


def test_real_recordings_are_opened_by_a_small_part_and_give_the_same_batches(s3, samples, tmp_path):
    archive = write(tmp_path / "data/NMNIST/test.zip", (samples / "NMNIST/test.zip").read_bytes())
    remote = NMNIST(s3.upload(tmp_path / "data"), "test", verify=False, storage_options=s3.options)
    assert s3.bytes_sent < 0.05 * archive.stat().st_size
    local = NMNIST(samples, "test", download=False, verify=False)
    assert_equal(batches(remote.subset(range(0, 100, 4)), num_workers=2), batches(local.subset(range(0, 100, 4))))


def test_opening_checks_size_and_count_from_a_small_part(s3, url, published, monkeypatch):
    assert len(NMNIST(url, storage_options=s3.options)) == 14
    assert s3.bytes_sent < 0.05 * len(published)
    assert {request.method for request in s3.requests} <= {"GET", "HEAD"}
    monkeypatch.setattr(NMNIST, "splits", {"train": 15})
    with pytest.raises(CorruptFileError, match="holds 14 samples.*not the published 15"):
        NMNIST(url, storage_options=s3.options)
    s3.put(f"{url}/NMNIST/train.zip", published[:-1])
    with pytest.raises(CorruptFileError, match="train.zip has .* bytes, not the published"):
        NMNIST(url, storage_options=s3.options)


def test_windows_are_fetched_together_and_a_cache_then_asks_for_nothing(s3, url, folder, tmp_path):
    for remote, local in zip(pipes(url, s3.options), pipes(folder), strict=True):
        s3.delay, s3.most_at_once = 0.02, 0
        cached = remote.subset(range(0, 13, 2)).cache(tmp_path)
        assert s3.most_at_once > 1
        s3.reset()
        assert_equal(batches(cached), batches(local.subset(range(0, 13, 2))))
        assert s3.requests == []


def test_the_local_copy_is_hashed_and_follows_the_store(s3, url, published, tmp_path):
    data = DataModule(NMNIST, url, local_root=tmp_path, storage_options=s3.options)
    assert data.is_downloaded() and not data.is_on_local()
    data.move_to_local()
    assert (tmp_path / "NMNIST/train.zip").read_bytes() == published
    s3.reset()
    assert len(list(data.get_dataloader(7))) == 2 and s3.reads == []
    s3.put(f"{url}/NMNIST/train.zip", published[:100] + b"?" + published[101:])
    assert not data.is_on_local()
    with pytest.raises(CorruptFileError, match=f"{url}/NMNIST/train.zip has SHA-256 .* so it was not copied"):
        data.move_to_local()
    assert (tmp_path / "NMNIST/train.zip").read_bytes() == published


def test_compat_reads_a_remote_root(s3, url, remote):
    assert_same(compat.datasets.NMNIST(url, storage_options=s3.options)[3][0], remote[3][0])


def test_dropped_connections_are_retried_and_then_named(s3, url, remote, folder, monkeypatch):
    turns = itertools.count()
    s3.drops = lambda method, path: method == "GET" and next(turns) in (0, 2, 5)
    assert_equal(batches(remote), batches(next(pipes(folder))))
    assert next(turns) > 6
    s3.drops = lambda method, path: method == "GET"
    monkeypatch.setattr("tonicdp._storage.remote._PAUSES", ())
    with pytest.raises(StoreError, match=f"{url}/NMNIST/train.zip"):
        remote.__getitems__([0, 1])


def test_an_archive_replaced_in_mid_epoch_is_named(s3, url, remote, tmp_path):
    epoch = iter(Loader(remote, 4))
    next(epoch)
    s3.put(f"{url}/NMNIST/train.zip", write_nmnist(tmp_path, nmnist_recordings(60)).read_bytes())
    with pytest.raises(CorruptFileError, match=f"{url}/NMNIST/train.zip has changed since it was opened"):
        list(epoch)


def test_credentials_reach_no_text_and_no_file(s3, url, remote, tmp_path):
    cached = remote.cache(tmp_path / "cache")
    node = tmp_path / "node"
    LocalCopy(NMNIST, remote.root, node, ["train"], {"verify": False}).make()
    with pytest.raises(MissingFileError, match=f"put it at {url}/NMNIST/test.zip") as error:
        NMNIST(url, "test", storage_options=s3.options)
    member = next(iter(remote.members()))
    shown = [cached, cached.sample_name(0), vars(remote), member, Loader(cached).state_dict()]
    written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    text = repr([shown, written, traceback.format_exception(error.value)])
    assert url in text and s3.options["key"] not in text and s3.options["secret"] not in text
    NMNIST(url, verify=False, storage_options=s3.options | {"secret": "a-later-secret"}).cache(tmp_path / "cache")
    assert len(list(tmp_path.glob("cache/tonicdp-cache-*"))) == 1
