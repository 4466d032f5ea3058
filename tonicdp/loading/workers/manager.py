"""Who runs a loader's jobs, and for how long they live."""

import contextlib
import itertools
import os
import threading
import warnings
from collections.abc import Generator, Iterator
from typing import Any

from tonicdp._base.prefetch import in_threads
from tonicdp._base.random import global_states
from tonicdp.loading.arguments import WorkerOptions
from tonicdp.loading.batches import LoadBatch
from tonicdp.loading.order.epochs import Job
from tonicdp.loading.workers.process_pool import Crew

Batches = Generator[Any, None, None]


class Workers:
    """Each pass under way has workers of its own. One crew of processes is kept for the next."""

    def __init__(self, context: Any, options: WorkerOptions | None = None) -> None:
        self.context, self.options = context, options or WorkerOptions()
        self._passes: set[Batches] = set()
        # By process, as a fork must neither use nor stop its parent's crew.
        self._idle: dict[int, Crew] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Workers, (self.context, self.options)

    def in_threads(self, work: LoadBatch, jobs: Iterator[Job], count: int) -> Batches:
        if count == 0:
            return in_threads(work, jobs, 0)
        jobs = itertools.chain(list(itertools.islice(jobs, 1)), jobs)  # A sampler is read before the watch begins.
        batches = in_threads(work, jobs, count, self.options.prefetch_factor or 1)
        return self._closable(_watching_globals(batches) if work.has_users_code else batches)

    def in_processes(self, work: LoadBatch, jobs: Iterator[Job], count: int, seed: int, persists: bool) -> Batches:
        return self._closable(self._with_crew(work, jobs, count, seed, persists))

    def close(self) -> None:
        while self._passes:
            self._passes.pop().close()
        if crew := self._idle.pop(os.getpid(), None):
            crew.close()

    def _with_crew(self, work: LoadBatch, jobs: Iterator[Job], count: int, seed: int, persists: bool) -> Batches:
        crew = self._idle.pop(os.getpid(), None)
        if crew is None or crew.count != count:
            crew = Crew(count, self.context, self.options)
        try:
            yield from crew.run(work, jobs, seed, persists)
        finally:
            if self._idle.setdefault(os.getpid(), crew) is not crew:
                crew.close()

    def _closable(self, batches: Batches) -> Batches:
        self._passes.add(batches)
        try:
            yield from batches
            if batches not in self._passes:
                raise RuntimeError("The loader was closed in the middle of this pass. Begin a new one.")
        finally:
            self._passes.discard(batches)


def _watching_globals(batches: Batches) -> Batches:
    """While the main thread waits for a batch, only a worker can move a global generator."""
    is_watching = threading.current_thread() is threading.main_thread()
    with contextlib.closing(batches):
        before = is_watching and global_states()
        for batch in batches:
            if is_watching and global_states() != before:
                is_watching = False
                warnings.warn(
                    "A transform draws from the global generator of torch, NumPy or Python. Worker threads share it, "
                    'so no seed makes these batches repeat. Draw from tonicdp.rng(), or pass method="process".',
                    stacklevel=4,
                )
            yield batch
            before = is_watching and global_states()
