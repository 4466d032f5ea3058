"""Files on a store give what the local files give, for few requests."""

import gc
import io
import json
import pickle
import zipfile

import numpy as np
import pytest

from fixtures import formats
from fixtures.archives import write
from fixtures.events import assert_same, make, random_events
from fixtures.long_datasets import UNIX_US, between, dsec_file, mvsec_file
from tonicdp import Loader
from tonicdp._storage.files import user_cache
from tonicdp.datasets import EventFolder
from tonicdp.errors import CorruptFileError, StoreError
from tonicdp.io import open_recording, read_events
from tonicdp.io.recordings import indexed
from tonicdp.pipes.cache.key import describe

pytestmark = pytest.mark.usefixtures("no_pauses")

WRITERS = formats.WRITERS | {"dsec": ("a.h5", dsec_file), "mvsec": ("a.hdf5", lambda events: mvsec_file(left=events))}


def long_events(count):
    draws = np.random.default_rng(0)
    return make(
        np.cumsum(draws.integers(0, 3, count)), *draws.integers(0, 128, (2, count)), draws.integers(0, 2, count)
    )


@pytest.fixture(scope="module")
def long_dat(s3_server, tmp_path_factory):
    """Its events, its path and its URL."""
    path = write(tmp_path_factory.mktemp("long") / "a.dat", formats.dat(events := long_events(400_000)))
    return events, path, s3_server.upload(path)


@pytest.mark.parametrize("key", WRITERS)
def test_every_format_is_read_from_a_url_and_from_a_file_object(key, in_memory):
    events = random_events(0, 600, (128, 128, 2), 200_000, UNIX_US if key == "mvsec" else 0)
    name, writer = WRITERS[key]
    (file := io.BytesIO(data := writer(events))).name = name
    assert_same(read_events(file), events)
    assert_same(read_events(url := in_memory(name, data)), events)
    recording = pickle.loads(pickle.dumps(open_recording(url)))
    assert_same(np.concatenate([window for window, _ in recording.windows(33_333)]), events)
    assert key != "aedat4" or recording.sensor_size == (128, 128, 2)


def test_a_file_that_is_open_as_text_is_refused():
    with pytest.raises(TypeError, match='"rb"'):
        read_events(io.StringIO("1 2 3 1\n"), format="text")


@pytest.mark.parametrize("key", ["dat2", "evt2", "evt3", "dvs128", "text"])
def test_any_stretch_of_a_file_longer_than_its_head_is_what_a_mask_gives(key, in_memory, monkeypatch):
    monkeypatch.setattr(indexed, "SMALLEST_STORED_BYTES", 0)
    monkeypatch.setattr(indexed, "_REQUEST_BYTES", 100_001)
    monkeypatch.setattr("tonicdp.io.recordings.binary_search._SEARCH_MARGIN", 96)
    name, writer = WRITERS[key]
    recording = open_recording(in_memory(name, writer(events := long_events(20_001))))
    assert len(recording) == len(events)
    for start, end in [
        (-5, 0),
        (0, 10**6),
        (10**6, 10**7),
        *np.sort(np.random.default_rng(1).choice(events["t"], (30, 2))),
    ]:
        assert_same(recording.between(start, end), between(events, start, end))


def test_a_header_may_be_longer_than_the_first_request(in_memory):
    first, _, rest = formats.aedat2(events := long_events(20_000)).partition(b"\n")
    url = in_memory("a.aedat", first + b"\n" + b"# <entry key='a setting of jAER'/>\r\n" * 5_000 + rest)
    assert_same(open_recording(url).between(0, 10**6), events)


def test_remote_text_is_judged_as_a_whole(in_memory):
    url = in_memory("a.txt", formats.text(events := long_events(20_000), "{x} {y} {t} {p}\n"))
    assert_same(open_recording(url).between(0, 2**40), events)


def test_a_dat_file_is_opened_and_searched_by_range(s3, long_dat):
    events, path, url = long_dat
    recording = open_recording(url, storage_options=s3.options)
    assert s3.bytes_sent < 0.15 * path.stat().st_size
    assert len(s3.requests) - len(s3.reads) <= 5
    for most_requests in 10, 2:  # The second time, the search is remembered.
        s3.reset()
        assert_same(recording.between(200_000, 201_000), between(events, 200_000, 201_000))
        assert len(s3.requests) <= most_requests
        assert s3.bytes_sent < 300_000


@pytest.mark.parametrize("method", ["one", "thread", "fork"])
def test_windows_of_a_dat_file_give_the_local_batches(method, s3, long_dat, request):
    _, path, url = long_dat
    workers = {"one": {}, "thread": {"num_workers": 2}}.get(method)
    if workers is None:
        workers = {"num_workers": 2, "method": "process", "multiprocessing_context": request.getfixturevalue("fork")}
    remote, local = open_recording(url, storage_options=s3.options), open_recording(path)
    s3.reset()
    s3.delay = 0.02 * (method == "one")
    loaders = (
        Loader(each.windows(1_000, 32_000, from_zero=True), 7, shuffle=True, seed=0, collate_fn=list, **workers)
        for each in (remote, local)
    )
    ours, theirs = ([(x.tolist(), y) for batch in loader for x, y in batch] for loader in loaders)
    assert (len(ours), ours) == (13, theirs)
    assert method != "one" or s3.most_at_once >= 3


@pytest.mark.parametrize("key", ["dsec", "mvsec"])
def test_an_hdf5_file_is_read_by_range(key, web):
    events = long_events(1_500_000 if key == "dsec" else 400_000)
    data = web.files["/a.h5"] = dsec_file(events, chunk=4_096) if key == "dsec" else mvsec_file(left=events)
    assert_same(open_recording(f"{web.url}/a.h5").between(300_000, 301_000), between(events, 300_000, 301_000))
    assert web.bytes_sent < len(data) / 2
    assert len(web.seen) < 80


def test_a_remote_hdf5_read_does_not_count_the_frozen_objects(in_memory, monkeypatch):
    """A worker process freezes all of its parent's objects, and counting them takes milliseconds."""
    events = long_events(600)
    recording = open_recording(in_memory("a.h5", dsec_file(events)))
    recording.between(0, 100)  # Imports and the loading of kernels may count them, as they happen once.
    counted = []
    monkeypatch.setattr(gc, "get_freeze_count", lambda: counted.append(True) or 1)
    assert_same(recording.between(300, 400), between(events, 300, 400))
    assert counted == []
    assert gc.isenabled()


@pytest.mark.parametrize("key", ["dat2", "evt2", "dsec"])
def test_a_change_or_a_failing_store_in_mid_epoch_names_the_file(key, web, monkeypatch):
    monkeypatch.setattr(indexed, "SMALLEST_STORED_BYTES", 0)
    monkeypatch.setattr("tonicdp._storage.byte_sources._BLOCKS_REMEMBERED", 0)
    name, writer = WRITERS[key]
    web.files[f"/{name}"] = writer(events := long_events(300))
    saved = pickle.dumps(open_recording(url := f"{web.url}/{name}").windows(100))
    events["p"] ^= 1
    web.files[f"/{name}"] = writer(events)
    for web.status, error, cause in (200, CorruptFileError, "has changed"), (500, StoreError, "in 4 tries"):
        with pytest.raises(error, match=cause) as caught:
            list(Loader(pickle.loads(saved), 3, collate_fn=list))
        assert url in str(caught.value)


def test_a_remote_index_is_kept_until_the_file_changes_and_holds_no_credentials(web, monkeypatch, tmp_path):
    monkeypatch.setattr(indexed, "SMALLEST_STORED_BYTES", 0)
    web.files["/a.raw"] = formats.evt2(make(range(100)))
    secret = web.url.replace("//", "//reader:hunter22@") + "/a.raw?signature="
    windows = open_recording(secret + "sesame99").windows(10)
    with monkeypatch.context() as patch:
        patch.setattr(indexed.IndexedRecording, "_build", None)
        assert describe(open_recording(secret + "sesame00").windows(10)) == describe(windows)
    shown = [repr(windows), repr(windows.takes.items), windows.sample_name(0), *windows.metadata["sequence"]]
    shown += [json.dumps(key := describe(windows))]
    with zipfile.ZipFile(user_cache("indexes", f"{web.url}/a.raw")) as index:
        shown += [repr(index.read(name)) for name in index.namelist()]
    windows.cache(tmp_path)
    shown += [repr(file.read_bytes()) for file in tmp_path.rglob("*") if file.is_file()]
    assert [text for text in shown if "hunter22" in text or "sesame" in text] == []
    web.files["/a.raw"] = formats.evt2(make(range(100), p=0))
    assert describe((again := open_recording(secret)).windows(10)) != key
    assert again.between(0, 100)["p"].max() == 0


@pytest.mark.parametrize("key", ["atis", "dat2"])
def test_a_remote_folder_gives_the_local_samples_several_at_once(key, s3, tmp_path):
    name, writer = WRITERS[key]
    for number in range(8):
        write(tmp_path / "data" / "ab"[number % 2] / f"{number}{name}", writer(random_events(number)))
    folder = EventFolder(s3.upload(tmp_path / "data"), storage_options=s3.options)
    s3.delay = 0.02
    (batch,) = Loader(folder, 8, collate_fn=list)
    assert [(x.tolist(), y) for x, y in batch] == [(x.tolist(), y) for x, y in EventFolder(tmp_path / "data")]
    assert s3.most_at_once >= 3
    assert s3.options["secret"] not in json.dumps(describe(folder)) + repr(folder) + folder.sample_name(0)


def test_the_commands_take_a_url(web, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    web.files["/a.raw"] = formats.evt2(make(range(100), 3, 4), size=(8, 8))
    error, output = command("info", url := f"{web.url}/a.raw?signature=sesame99")
    assert (error, output.splitlines()[:2]) == (None, [f"{web.url}/a.raw", "Format:   evt2"])
    assert command("show", url) == (None, "Drew 100 events in a-0.png\n")
    assert f"There is no sample 5: {web.url}/a.raw has 1." in command("show", url, "--index", 5)[0]
