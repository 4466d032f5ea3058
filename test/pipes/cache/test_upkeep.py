"""Repairs, and the end of a cache in memory."""

import gc
import multiprocessing
import os
import pickle
import random
import signal
import time
from pathlib import Path

import numpy as np
import pytest

from fixtures.functions import Listed
from tonicdp import rng
from tonicdp.errors import CorruptFileError
from tonicdp.pipes.cache import cache as cached
from tonicdp.pipes.cache import store

pytestmark = pytest.mark.filterwarnings("ignore:The cache")


def wipe(directory):
    (records,) = directory.glob("*/records")
    with records.open("r+b") as file:
        file.write(bytes(records.stat().st_size))


def global_draw(i):
    return np.random.rand()


@pytest.mark.parametrize(("step", "copies"), [(lambda i: i, None), (lambda i: rng().random(), 1)])
def test_repairs_leave_the_global_generators_alone_and_check_the_chain_once(step, copies, tmp_path, monkeypatch):
    pipe = Listed(range(40)).map(step).cache(tmp_path, copies)
    expected, rows, descriptions = list(pipe), [], []
    read_rows, snapshot = store._read_rows, cached.Snapshot
    monkeypatch.setattr("tonicdp._base.random._seeded_globals", lambda *_: pytest.fail("It seeded them."))
    monkeypatch.setattr(store, "_read_rows", lambda folder, a, b: rows.append(b - a) or read_rows(folder, a, b))
    monkeypatch.setattr(cached, "Snapshot", lambda value: descriptions.append(1) or snapshot(value))
    wipe(tmp_path)
    assert list(pipe) == expected
    assert len(descriptions) == 1 and sum(rows) <= 2 * 40
    (next(tmp_path.glob("*/table"))).unlink()
    del pipe._store  # As in a worker.
    assert list(pipe) == expected


def test_a_change_between_two_repairs_is_noticed(tmp_path):
    settings = {"step": 100}
    pipe = Listed(range(9)).map(lambda i: i + settings["step"]).cache(tmp_path)
    wipe(tmp_path)
    assert pipe[1] == 101
    settings["step"] = 200
    with pytest.raises(CorruptFileError, match="chain has changed"):
        pipe[2]


@pytest.mark.parametrize("step", [global_draw, lambda i: random.random() if i == 1 else 0])
def test_global_draws_are_made_again_only_by_the_next_call(step, tmp_path):
    source = Listed(range(9)).map(step)
    expected, pipe = list(source.cache(tmp_path, 1)), source.cache(tmp_path, 1)
    wipe(tmp_path)
    with pytest.raises(CorruptFileError, match=r"global random generator.*Call cache\(\) again"):
        pipe[1]
    assert list(source.cache(tmp_path, 1)) == expected


def test_unpickling_makes_global_draws_again():
    pipe = Listed(range(9)).map(global_draw).in_memory(copies=1)
    expected, pickled, folder = list(pipe), pickle.dumps(pipe), pipe._store.folder
    del pipe
    gc.collect()
    assert not folder.exists()
    assert list(pickle.loads(pickled)) == expected


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows keeps it among the temporary files")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_the_memory_goes_when_its_last_user_is_killed(name, tmp_path):
    shared = Listed([str(tmp_path), "shared"])
    kept = shared.in_memory()

    def use():
        pipes = shared.in_memory(), Listed([str(tmp_path)]).in_memory()
        (tmp_path / "folder").write_text(str(pipes[1]._store.folder))
        os.kill(os.getpid(), getattr(signal, name))

    process = multiprocessing.get_context("fork").Process(target=use)
    process.start()
    process.join()
    assert process.exitcode == -getattr(signal, name)
    folder, deadline = Path((tmp_path / "folder").read_text()), time.monotonic() + 30
    while folder.exists() and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not folder.exists() and (kept._store.folder / "records").exists()


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="It needs the list of mapped files")
def test_the_memory_goes_where_a_mapped_file_cannot_be_deleted(tmp_path, monkeypatch):
    unlink = Path.unlink

    def as_on_windows(path, missing_ok=False):
        if str(path) in Path("/proc/self/maps").read_text():
            raise PermissionError(13, "The file is mapped")
        unlink(path, missing_ok)

    monkeypatch.setattr(Path, "unlink", as_on_windows)
    pipe = Listed([str(tmp_path)]).in_memory()
    folder = pipe._store.folder
    del pipe
    gc.collect()
    assert not folder.exists()


def test_a_lease_that_is_collected_does_not_sweep_away_the_next_one(monkeypatch):
    """The collector may run at any moment, unless it is paused."""
    older = Listed([("collected", 0)]).in_memory()
    older.itself = older
    real_open = os.open

    def collect_and_open(path, *arguments, **options):
        if ".lease-" in str(path) and gc.isenabled():
            gc.collect()
        return real_open(path, *arguments, **options)

    monkeypatch.setattr(os, "open", collect_and_open)
    gc.collect()
    del older
    newer = Listed([("collected", 1)]).in_memory()
    assert any(newer._store.folder.glob(".lease-*")) and newer[0][1] == 1
