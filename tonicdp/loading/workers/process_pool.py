"""Running jobs in worker processes, through torch's `DataLoader`, which notices one that dies."""

import dataclasses
import gc
import multiprocessing
import os
import pickle
import random
import threading
from collections.abc import Generator, Iterable, Iterator
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

from tonicdp._base import jit
from tonicdp.loading.arguments import WorkerOptions
from tonicdp.loading.batches import LoadBatch
from tonicdp.loading.order.epochs import Job
from tonicdp.loading.workers.shared_buffer import SharedBuffer, new_shared_buffer


class WorkerPool:
    """Worker processes that serve one pass at a time, and their shared memory, which outlasts them."""

    def __init__(self, count: int, context: Any, options: WorkerOptions) -> None:
        self.count = count
        self._context = context
        self._options = options
        #: Each worker's shared buffer, or `None` where the system cannot make one.
        self._buffers = [new_shared_buffer() for _ in range(count)]
        self._feed = _JobFeed([buffer for buffer in self._buffers if buffer is not None])
        #: The compiled kernels that the workers have had to load.
        self._kernels: set[bytes] = set()
        self._loader: Any = None
        self._results: Any = None

    def run(self, load_batch: LoadBatch, jobs: Iterable[Job], seed: int, persists: bool) -> Generator[Any, None, None]:
        """Yield the batch of each job, in order.

        `seed` seeds the workers' global generators. With `persists`, the workers stay for the next pass, unless this
        one ends in an error.
        """
        self._feed.jobs = jobs
        self._feed.seed = seed
        keep_workers = False
        try:
            self._begin_pass(load_batch)
            for worker, kernels, message in self._results:
                self._kernels.update(kernels)
                buffer = self._buffers[worker]
                if buffer is None:
                    yield ForkingPickler.loads(message)
                else:
                    yield buffer.unpack(message)
                for buffer in self._feed.buffers:
                    buffer.release_unused()
            keep_workers = persists
        except GeneratorExit:  # The training loop has left early, which is no error.
            keep_workers = persists
            raise
        finally:
            if not keep_workers:
                self._stop()

    def close(self) -> None:
        """Stop the workers, and free the shared memory that no batch uses."""
        self._stop()
        for buffer in self._feed.buffers:
            buffer.reclaim(keep_pages=False)

    def _stop(self) -> None:
        results = self._results
        self._results = None
        self._loader = None
        if results is not None:
            # Left to `__del__`, the workers would live as long as any traceback that mentions the iterator.
            results._shutdown_workers()

    def _begin_pass(self, load_batch: LoadBatch) -> None:
        """Set the workers to the feed's jobs. They are started first if any is missing."""
        if self._results is None or not all(worker.is_alive() for worker in self._results._workers):
            self._stop()  # A Ctrl-C between two epochs ends the workers too.
            self._loader = DataLoader(
                _JobRunner(load_batch, self._buffers, self._options.init),
                batch_size=None,
                sampler=self._feed,
                collate_fn=_unchanged,
                num_workers=self.count,
                worker_init_fn=_set_up_worker,
                multiprocessing_context=self._context,
                generator=torch.Generator(),
                persistent_workers=True,
                prefetch_factor=self._options.prefetch_factor,
                timeout=self._options.timeout,
            )
            # What earlier workers had to load, forked ones inherit. None of the user's code runs here.
            context = self._loader.multiprocessing_context or multiprocessing
            while self._kernels and context.get_start_method() == "fork":
                jit.load(self._kernels.pop())
        try:
            self._results = iter(self._loader)
        except (pickle.PicklingError, AttributeError) as error:
            if "pickle" not in str(error) and "local object" not in str(error):
                raise
            raise pickle.PicklingError(
                f"{error}. Worker processes that are not forked need a chain that pickles, which a lambda or a local "
                'function does not. Define it at the top level of a module, or pass method="thread".'
            ) from error


@dataclasses.dataclass
class _JobFeed:
    """The jobs of the coming pass, as the `DataLoader`'s sampler.

    torch asks for the first once the workers have finished those of the last pass.
    """

    buffers: list[SharedBuffer]
    jobs: Iterable[Job] = ()
    seed: int = 0

    def __iter__(self) -> Iterator[tuple[int, int, Job]]:
        for buffer in self.buffers:
            buffer.reclaim()
        generator = torch.Generator().manual_seed(self.seed)
        base_seed = int(torch.empty((), dtype=torch.int64).random_(generator=generator))
        for number, job in enumerate(self.jobs):
            yield number, base_seed, job


class _JobRunner(Dataset[Any]):
    """The `DataLoader`'s dataset. Indexed with an item of the feed, in a worker, it loads and packs that batch."""

    def __init__(self, load_batch: LoadBatch, buffers: list[SharedBuffer | None], init: Any) -> None:
        self.load_batch = load_batch
        self.buffers = buffers
        self.init = init

    def __getitem__(self, item: tuple[int, int, Job]) -> Any:
        number, seed, job = item
        worker: Any = get_worker_info()
        if number < worker.num_workers:  # They take turns, so this is its first job of the pass.
            _seed_as_torch_does(worker, seed)
            if self.init is not None:
                self.init(worker.id)

        # The batch is pickled here. Left to torch's queue, one that cannot be pickled would hang the consumer.
        buffer = self.buffers[worker.id]
        message: Any
        if buffer is None:
            message = bytes(ForkingPickler.dumps(self.load_batch(job)))
        else:
            load_into_buffer = self.load_batch.collating_with(pool=buffer)
            message = buffer.pack(load_into_buffer(job))
        return worker.id, jit.newly_loaded(), message


def _seed_as_torch_does(worker: Any, seed: int) -> None:
    """Seed a worker's global generators for a pass. torch does that only when a worker starts."""
    object.__setattr__(worker, "seed", seed + worker.id)
    random.seed(worker.seed)
    torch.manual_seed(worker.seed)
    np.random.seed(np.random.SeedSequence([worker.id, seed % 2**32, seed >> 32, 0]).generate_state(4))


def _set_up_worker(worker: int) -> None:
    gc.freeze()  # A collection would copy each page of the parent's objects.
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """End this worker as soon as its parent ends.

    torch's own watch takes seconds, and under a fork server it watches the server.
    """
    parent: Any = multiprocessing.parent_process()
    parent.join()
    os._exit(1)


def _unchanged(result: Any) -> Any:
    return result
