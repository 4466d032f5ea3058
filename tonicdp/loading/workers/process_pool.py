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
from tonicdp.loading.workers.shared_buffer import new_arena


class Crew:
    """Worker processes that serve one pass at a time, and their shared memory, which outlasts them."""

    def __init__(self, count: int, context: Any, options: WorkerOptions) -> None:
        self.count, self._context, self._options = count, context, options
        self._arenas = [new_arena() for _ in range(count)]
        self._feed = _Feed(list(filter(None, self._arenas)))
        self._kernels: set[bytes] = set()
        self._loader: Any = None
        self._results: Any = None

    def run(self, work: LoadBatch, jobs: Iterable[Job], seed: int, persists: bool) -> Generator[Any, None, None]:
        """`map(work, jobs)`. `seed` seeds the workers' global generators. An error stops even those that persist."""
        self._feed.jobs, self._feed.seed, stays = jobs, seed, False
        try:
            self._begin(work)
            for worker, kernels, parcel in self._results:
                self._kernels.update(kernels)
                arena = self._arenas[worker]
                yield arena.unpack(parcel) if arena else ForkingPickler.loads(parcel)
                for arena in self._feed.arenas:
                    arena.collect()
            stays = persists
        except GeneratorExit:
            stays = persists
            raise
        finally:
            if not stays:
                self._stop()

    def close(self) -> None:
        self._stop()
        for arena in self._feed.arenas:
            arena.recall(keep_pages=False)

    def _stop(self) -> None:
        results, self._results, self._loader = self._results, None, None
        if results is not None:
            # Left to `__del__`, the workers would live as long as any traceback that mentions the iterator.
            results._shutdown_workers()

    def _begin(self, work: LoadBatch) -> None:
        if self._results is None or not all(worker.is_alive() for worker in self._results._workers):
            self._stop()  # A Ctrl-C between two epochs ends the workers too.
            self._loader = DataLoader(
                _Work(work, self._arenas, self._options.init),
                batch_size=None,
                sampler=self._feed,
                collate_fn=_unchanged,
                num_workers=self.count,
                worker_init_fn=_settle_in,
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
class _Feed:
    """The jobs of the coming pass. torch asks for the first once the workers have finished those of the last."""

    arenas: list[Any]
    jobs: Iterable[Job] = ()
    seed: int = 0

    def __iter__(self) -> Iterator[tuple[int, int, Job]]:
        for arena in self.arenas:
            arena.recall()
        seed = int(torch.empty((), dtype=torch.int64).random_(generator=torch.Generator().manual_seed(self.seed)))
        for number, job in enumerate(self.jobs):
            yield number, seed, job


class _Work(Dataset[Any]):
    def __init__(self, work: LoadBatch, arenas: list[Any], init: Any) -> None:
        self.work, self.arenas, self.init = work, arenas, init

    def __getitem__(self, item: tuple[int, int, Job]) -> Any:
        number, seed, job = item
        worker: Any = get_worker_info()
        if number < worker.num_workers:  # They take turns, so this is its first job of the pass.
            _seed_as_torch_does(worker, seed)
            if self.init is not None:
                self.init(worker.id)
        # Left to torch's queue, a result that cannot be pickled would hang the consumer.
        if arena := self.arenas[worker.id]:
            parcel = arena.pack(self.work.collating_with(pool=arena)(job))
        else:
            parcel = bytes(ForkingPickler.dumps(self.work(job)))
        return worker.id, jit.newly_loaded(), parcel


def _seed_as_torch_does(worker: Any, seed: int) -> None:
    """torch does it only when a worker starts."""
    object.__setattr__(worker, "seed", seed + worker.id)
    random.seed(worker.seed)
    torch.manual_seed(worker.seed)
    np.random.seed(np.random.SeedSequence([worker.id, seed % 2**32, seed >> 32, 0]).generate_state(4))


def _settle_in(worker: int) -> None:
    gc.freeze()  # A collection would copy each page of the parent's objects.
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """torch's own watch takes seconds, and under a fork server it watches the server."""
    parent: Any = multiprocessing.parent_process()
    parent.join()
    os._exit(1)


def _unchanged(result: Any) -> Any:
    return result
