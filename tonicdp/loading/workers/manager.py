"""`Workers`, which starts and stops the threads or processes of one loader."""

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
from tonicdp.loading.workers.process_pool import WorkerPool

Batches = Generator[Any, None, None]


class Workers:
    """The workers of one loader.

    Each pass under way has workers of its own. One pool of processes is kept for the next pass.
    """

    def __init__(self, context: Any, options: WorkerOptions) -> None:
        self.context = context
        self.options = options
        self._passes: set[Batches] = set()
        # By process id, as a fork must neither use nor stop its parent's pool.
        self._idle_pools: dict[int, WorkerPool] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy has the settings, and none of the running workers.
        return Workers, (self.context, self.options)

    def in_threads(self, load_batch: LoadBatch, jobs: Iterator[Job], count: int) -> Batches:
        """Return the batches of `jobs`, loaded by `count` threads, or by the caller if that is 0."""
        if count == 0:
            return in_threads(load_batch, jobs, 0)
        # The first job reads the sampler. That is done now, so that the watch does not blame a transform for it.
        first = list(itertools.islice(jobs, 1))
        batches = in_threads(load_batch, itertools.chain(first, jobs), count, self.options.prefetch_factor or 1)
        if load_batch.has_users_code:
            batches = _watching_globals(batches)
        return self._closable(batches)

    def in_processes(
        self, load_batch: LoadBatch, jobs: Iterator[Job], count: int, seed: int, persists: bool
    ) -> Batches:
        """Return the batches of `jobs`, loaded by `count` processes. See `WorkerPool.run` for the rest."""
        return self._closable(self._from_pool(load_batch, jobs, count, seed, persists))

    def close(self) -> None:
        """End every pass under way, and stop the idle processes."""
        while self._passes:
            self._passes.pop().close()
        pool = self._idle_pools.pop(os.getpid(), None)
        if pool is not None:
            pool.close()

    def _from_pool(self, load_batch: LoadBatch, jobs: Iterator[Job], count: int, seed: int, persists: bool) -> Batches:
        pool = self._idle_pools.pop(os.getpid(), None)
        if pool is None or pool.count != count:
            pool = WorkerPool(count, self.context, self.options)
        try:
            yield from pool.run(load_batch, jobs, seed, persists)
        finally:
            kept = self._idle_pools.setdefault(os.getpid(), pool)
            if kept is not pool:  # Another pass has left its pool there already.
                pool.close()

    def _closable(self, batches: Batches) -> Batches:
        """Yield the batches, as a pass that `close` can end."""
        self._passes.add(batches)
        try:
            yield from batches
            if batches not in self._passes:
                raise RuntimeError("The loader was closed in the middle of this pass. Begin a new one.")
        finally:
            self._passes.discard(batches)


def _watching_globals(batches: Batches) -> Batches:
    """Yield the batches, and warn once if a worker thread draws from a global generator.

    While the main thread waits for a batch, only a worker can move such a generator.
    """
    is_watching = threading.current_thread() is threading.main_thread()
    with contextlib.closing(batches):
        before = global_states() if is_watching else None
        for batch in batches:
            if is_watching and global_states() != before:
                is_watching = False
                warnings.warn(
                    "A transform draws from the global generator of torch, NumPy or Python. Worker threads share it, "
                    'so no seed makes these batches repeat. Draw from tonicdp.rng(), or pass method="process".',
                    stacklevel=4,
                )
            yield batch
            if is_watching:
                before = global_states()
