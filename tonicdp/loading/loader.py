"""`Loader`: from a pipe to batches."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal

import torch

from tonicdp import _checks
from tonicdp._random import drawing_from, next_each, random_words
from tonicdp.errors import in_sample
from tonicdp.loading.collation import Collator, to_device
from tonicdp.loading.memory import Pool
from tonicdp.loading.order import Job, Order
from tonicdp.loading.workers import in_processes, in_threads
from tonicdp.pipes.pipe import name_of, samples_of
from tonicdp.transforms.functional.deferred import Defer


class Loader:
    """Iterates over batches. Each pass is the next epoch.

    The order and `tonicdp.rng()` depend only on the seed and the epoch, never on the workers.

    Args:
        pipe: Anything with a length and indexing.
        batch_size: The number of samples in a batch.
        shuffle: Take the samples in a new order each epoch.
        seed: Decides the order and the augmentations. By default it is drawn from torch's generator.
        drop_last: Leave out a last batch that is not full.
        num_workers: How many workers load batches ahead of the training loop.
        method: `"thread"`, or `"process"` for transforms written in pure Python.
        sampler: An iterable of indices, in place of `shuffle`. Its `set_epoch` is called, if it has one.
        batch_sampler: An iterable of lists of indices, in place of all the above that shape a batch.
        collate_fn: Joins a list of samples, in place of `tonicdp.collate`.
        batch_first: See `collate`.
        dtype: See `collate`.
        with_lengths: See `collate`.
        device: Where the batches go. For a GPU, the events are sent and a final representation is built there.
        multiprocessing_context: How worker processes start, such as `"spawn"`.
    """

    def __init__(
        self,
        pipe: Any,
        batch_size: int = 1,
        *,
        shuffle: bool = False,
        seed: int | None = None,
        drop_last: bool = False,
        num_workers: int = 0,
        method: Literal["thread", "process"] = "thread",
        sampler: Iterable[int] | None = None,
        batch_sampler: Iterable[Sequence[int]] | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        batch_first: bool = True,
        dtype: torch.dtype | None = torch.float32,
        with_lengths: bool = False,
        device: torch.device | str | None = None,
        multiprocessing_context: Any = None,
    ) -> None:
        if isinstance(pipe, torch.utils.data.IterableDataset) or not hasattr(pipe, "__getitem__"):
            raise TypeError(f"Loader needs a length and indexing, which {type(pipe).__name__} lacks.")
        if shuffle + (sampler is not None) + (batch_sampler is not None) > 1:
            raise ValueError("Give at most one of shuffle, sampler and batch_sampler.")
        if dtype is not None and not isinstance(dtype, torch.dtype):
            raise ValueError(f"dtype must be a torch type such as torch.float32, or None, not {dtype!r}.")
        _checks.one_of("method", method, ("thread", "process"))

        self.pipe = pipe
        self.batch_size = 1 if batch_sampler is not None else _checks.whole("batch_size", batch_size)
        self.num_workers = _checks.whole("num_workers", num_workers, minimum=0)
        self.method = method
        self.device = None if device is None else torch.device(device)
        self.seed = int(torch.randint(2**62, ())) if seed is None else _checks.seed(seed)
        self._context = multiprocessing_context
        self._order = Order(len(pipe), self.batch_size, self.seed, shuffle, drop_last, sampler, batch_sampler)
        self._epoch = 0

        collator = Collator(batch_first, dtype, with_lengths, Pool(keep=self.num_workers + 3))
        self._work = _LoadBatch(pipe, collate_fn or collator, Defer.NOT if collate_fn else _deferral_for(self.device))

    def __len__(self) -> int:
        return len(self._order)

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass epoch number `epoch`, counted from 0."""
        self._epoch = _checks.whole("epoch", epoch, minimum=0)

    def __iter__(self) -> Iterator[Any]:
        epoch, self._epoch = self._epoch, self._epoch + 1
        return self._pass(epoch)

    def _pass(self, epoch: int) -> Iterator[Any]:
        jobs = self._order.jobs(epoch)
        if self.num_workers == 0:
            batches: Any = (self._work(job) for job in jobs)
        elif self.method == "thread":
            batches = in_threads(self._work, jobs, self.num_workers)
        else:
            seed = random_words(1, "workers", self.seed, epoch).item()
            batches = in_processes(self._work, jobs, self.num_workers, seed, self._context)
        with contextlib.closing(batches):
            for batch in batches:
                yield batch if self.device is None else to_device(batch, self.device)


def _deferral_for(device: torch.device | None) -> Defer:
    return Defer.TO_BATCH if device is None or device.type == "cpu" else Defer.TO_DEVICE


@dataclasses.dataclass(frozen=True)
class _LoadBatch:
    """What a worker does with a job."""

    pipe: Any
    collate: Callable[..., Any]
    defer: Defer

    def __call__(self, job: Job) -> Any:
        reader = samples_of(self.pipe, job.indices, self.defer)
        samples = next_each(reader, job.keys)
        if isinstance(self.collate, Collator):
            return self.collate(samples, lambda position: name_of(self.pipe, job.indices[position]))
        try:
            with drawing_from("batch", *job.keys[0]):
                return self.collate(samples)
        except StopIteration as error:
            raise in_sample(error, f"collate_fn, on the batch of {name_of(self.pipe, job.indices[0])}") from error
