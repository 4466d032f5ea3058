"""`in_threads`, which hands a loader's jobs to its threads."""

import contextlib
import gc
import random
import subprocess
import sys
import threading
import time
import weakref

import pytest

from tonicdp._base.prefetch import in_threads


class Result:
    """Something that a weak reference can watch."""


@pytest.mark.parametrize("seed", range(20))
def test_results_come_in_order_and_a_bounded_number_ahead(seed):
    chance = random.Random(seed)
    count = chance.randint(1, 4)
    each = chance.randint(1, 3)
    pauses = [chance.random() / 2_000 for _ in range(chance.randint(0, 30))]
    begun = []

    def work(job):
        begun.append(job)
        time.sleep(pauses[job])
        return job * job

    results = []
    for result in in_threads(work, range(len(pauses)), count, each):
        results.append(result)
        assert len(begun) <= len(results) + count * each
    assert results == [job * job for job in range(len(pauses))]


def test_all_threads_work_at_once():
    barrier = threading.Barrier(3, timeout=30)
    assert sorted(in_threads(lambda _: barrier.wait(), range(3), 3)) == [0, 1, 2]


@pytest.mark.parametrize("kind", [ValueError, SystemExit, KeyboardInterrupt])
def test_an_error_comes_in_its_turn_and_ends_the_threads(kind):
    def work(job):
        if job == 2:
            raise kind("the third")
        return job

    before = set(threading.enumerate())
    results = in_threads(work, range(9), 2)
    assert [next(results), next(results)] == [0, 1]
    with pytest.raises(kind, match="the third"):
        next(results)
    assert set(threading.enumerate()) <= before


def test_closing_waits_for_the_job_under_way_and_begins_no_other():
    has_begun = threading.Event()
    finished = []

    def work(job):
        if job == 1:
            has_begun.set()
            time.sleep(0.3)
        finished.append(job)

    results = in_threads(work, range(9), 1, each=5)
    next(results)
    assert has_begun.wait(30)
    results.close()
    assert finished == [0, 1]


def test_all_threads_end_if_the_wait_for_them_is_interrupted(monkeypatch):
    def interrupt(thread):
        raise KeyboardInterrupt

    before = set(threading.enumerate())
    results = in_threads(time.sleep, [0, 0.2, 0.2, 0.2], 3)
    next(results)
    started = set(threading.enumerate()) - before
    with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
        patch.setattr(threading.Thread, "join", interrupt)
        results.close()
    for thread in started:
        thread.join(30)
    assert len(started) == 3 and not any(thread.is_alive() for thread in started)


def test_an_idle_thread_keeps_no_result_alive():
    results = in_threads(lambda _: Result(), range(2), 2)
    first = weakref.ref(next(results))
    deadline = time.monotonic() + 30
    while first() is not None and time.monotonic() < deadline:
        time.sleep(0.001)
    assert first() is None


def test_an_error_frees_its_job_with_no_garbage_collection():
    held = []

    def work(_):
        result = Result()
        held.append(weakref.ref(result))
        raise ValueError

    gc.disable()
    try:
        with pytest.raises(ValueError):
            list(in_threads(work, [0], 1))
        assert held[0]() is None
    finally:
        gc.enable()


def test_threads_end_once_an_iterator_that_its_own_work_refers_to_is_collected():
    class Trainer:
        def work(self, job):
            return job

    before = set(threading.enumerate())
    trainer = Trainer()
    trainer.results = in_threads(trainer.work, range(9), 2)
    next(trainer.results)
    del trainer
    deadline = time.monotonic() + 30
    while not set(threading.enumerate()) <= before and time.monotonic() < deadline:
        time.sleep(0.01)
        gc.collect()
    assert set(threading.enumerate()) <= before


def test_python_exits_after_the_job_of_an_abandoned_iterator():
    program = """
import threading, time
from tonicdp._base.prefetch import in_threads

has_begun = threading.Event()

def work(job):
    if job == 1:
        has_begun.set()
        time.sleep(0.5)
        print("finished")

results = in_threads(work, range(9), 1)
next(results)
has_begun.wait()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120, check=True)
    assert (done.stdout, done.stderr) == ("finished\n", "")
