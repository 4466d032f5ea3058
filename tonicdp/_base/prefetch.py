"""Running work ahead of its consumer, in threads."""

import _thread
import contextlib
import itertools
import os
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any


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


def in_threads(
    work: Callable[[Any], Any], jobs: Iterable[Any], count: int, each: int = 1
) -> Generator[Any, None, None]:
    """Yield `work(job)` for each job, from `count` threads that are each up to `each` jobs ahead. With 0, use none."""
    if count == 0:
        for job in jobs:
            yield work(job)
        return
    prefetcher = Prefetcher(count)
    numbered = enumerate(jobs)
    try:
        for turn in itertools.count():
            for number, job in itertools.islice(numbered, count * each + 1 - len(prefetcher.pending)):
                prefetcher.start(number, work, job)
            if not prefetcher.pending:
                return
            yield prefetcher.take(turn)
    finally:
        prefetcher.close()
        # Threads and their pool run weak references' callbacks as they are freed, which would swallow a Ctrl-C
        # in the main thread. So another frees them.
        remains = [prefetcher]
        del prefetcher
        with contextlib.suppress(RuntimeError):  # No thread starts while Python exits.
            _thread.start_new_thread(remains.clear, ())
