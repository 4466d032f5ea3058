"""Running work ahead of its consumer, in threads."""

import atexit
import collections
import contextlib
import itertools
import os
import threading
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

#: A queue that gets a job's result and `None`, or `None` and its error.
_Outcome = SimpleQueue[tuple[Any, BaseException | None]]


class Prefetcher:
    """Work that was started under a key. Its result, or its error, goes to whoever takes that key."""

    def __init__(self, threads: int) -> None:
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix="tonicdp")
        self.pending: dict[Hashable, Future[Any]] = {}

    def start(self, key: Hashable, work: Callable[..., Any], *arguments: Any) -> None:
        if key not in self.pending:
            self.pending[key] = self._pool.submit(work, *arguments)

    def take(self, key: Hashable) -> Any:
        return self.pending.pop(key).result()

    def cancel(self, keys: Iterable[Hashable]) -> None:
        for key in list(keys):
            future = self.pending.pop(key, None)
            if future is not None:
                future.cancel()

    def close(self) -> None:
        self.pending.clear()
        self._pool.shutdown(cancel_futures=True)


class Lookahead:
    """Work on keys that are announced, a bounded number ahead of whoever then asks for them, in any thread."""

    def __init__(self) -> None:
        self._queues: list[tuple[int, Prefetcher, Iterator[Hashable]]] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Lookahead, ()

    @contextlib.contextmanager
    def on(self, work: Callable[[Any], Any], keys: Iterable[Hashable], count: int) -> Iterator[None]:
        """Within this context, `count` threads work ahead on `keys`, in their order."""
        prefetcher = Prefetcher(count)
        rest = iter(list(keys))
        queue = os.getpid(), prefetcher, rest
        self._queues.append(queue)
        try:
            for key in itertools.islice(rest, count):
                prefetcher.start(key, work, key)
            yield
        finally:
            self._queues.remove(queue)
            prefetcher.close()

    def take(self, work: Callable[[Any], Any], key: Hashable) -> Any:
        """Return `work(key)`, which may be under way already."""
        for process, prefetcher, rest in self._queues.copy():
            if process != os.getpid():  # A fork has none of its parent's threads.
                continue
            future = prefetcher.pending.pop(key, None)
            if future is None:
                continue
            with contextlib.suppress(StopIteration, RuntimeError):  # It is at its end, or was just closed.
                following = next(rest)
                prefetcher.start(following, work, following)
            with contextlib.suppress(CancelledError):
                return future.result()
        return work(key)


class _Threads:
    """Up to `count` threads, which begin jobs in the order in which they are given.

    An executor's futures and conditions are Python, and hold the GIL for about half as long as a light batch does.
    """

    def __init__(self, count: int) -> None:
        self._count = count
        self._threads: list[threading.Thread] = []
        #: The jobs that no thread has begun. `None` ends the threads.
        self._waiting: SimpleQueue[Any] = SimpleQueue()
        self._is_closed = False

    def start(self, work: Callable[[Any], Any], job: Any) -> _Outcome:
        """Have `work(job)` called by the next thread that is free."""
        if self._is_closed:
            raise RuntimeError("The threads have ended, as Python is exiting.")
        outcome: _Outcome = SimpleQueue()
        self._waiting.put((work, job, outcome))
        if len(self._threads) < self._count:
            # It is a daemon, or Python would wait for it at exit before `_close_all` could end it.
            thread = threading.Thread(target=self._serve, name=f"tonicdp_{len(self._threads)}", daemon=True)
            self._threads.append(thread)
            thread.start()
        return outcome

    def close(self) -> None:
        """Wait for the jobs that have begun, cancel the others, and end the threads."""
        self._is_closed = True
        self._waiting.put(None)  # The threads do all the rest, so a Ctrl-C from here on leaves nothing behind.
        for thread in self._threads:
            if thread.is_alive() and thread is not threading.current_thread():
                thread.join()

    def _serve(self) -> None:
        _running.append(self)
        _ended.clear()
        for work, job, outcome in iter(self._waiting.get, None):
            try:
                if self._is_closed:
                    raise CancelledError
                outcome.put((work(job), None))
            except BaseException as error:
                outcome.put((None, error))
            del work, job, outcome  # An idle thread must keep nothing alive.
        self._waiting.put(None)  # For the next thread.
        _ended.append(self)
        _running.remove(self)


def _result_of(outcome: _Outcome) -> Any:
    """Wait for a job, and return its result or raise its error."""
    result, error = outcome.get()
    if error is None:
        return result
    try:
        raise error
    finally:
        del error  # Its traceback holds this frame. The cycle would keep the job's memory and files.


#: It has an entry for each thread that is running.
_running: list[_Threads] = []
#: These are left for the next worker to free. Freeing a thread runs a weak reference's callback, which would swallow a
#: Ctrl-C in the main thread.
_ended: list[_Threads] = []


@atexit.register
def _close_all() -> None:
    """End the threads of abandoned iterators, before Python frees the memory that their kernels are using."""
    for threads in _running.copy():
        threads.close()


def in_threads(
    work: Callable[[Any], Any], jobs: Iterable[Any], count: int, each: int = 1
) -> Generator[Any, None, None]:
    """Yield `work(job)` for each job, from `count` threads that are each up to `each` jobs ahead. With 0, use none."""
    if count == 0:
        for job in jobs:
            yield work(job)
        return
    threads = _Threads(count)
    outcomes: collections.deque[_Outcome] = collections.deque()
    try:
        for job in jobs:
            outcomes.append(threads.start(work, job))
            if len(outcomes) > count * each:
                yield _result_of(outcomes.popleft())
        while outcomes:
            yield _result_of(outcomes.popleft())
    finally:
        threads.close()
