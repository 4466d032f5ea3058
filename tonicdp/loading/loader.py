"""`Loader`, which turns a pipe into batches, and its views as a sampler and as a node."""

import copy
import dataclasses
import itertools
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Self

import torch
from torchdata.nodes import BaseNode

from tonicdp._base import checks
from tonicdp._base.memory import Pool
from tonicdp._base.random import random_words
from tonicdp.loading import arguments
from tonicdp.loading.batches import BatchTransform, LoadBatch
from tonicdp.loading.checkpoint import Progress, is_reshaped, progress_in, require_same_split, seed_in, write_state
from tonicdp.loading.collation.collator import Collator, checked_layout
from tonicdp.loading.collation.stacking import stack, unstack
from tonicdp.loading.devices import is_accelerator, is_same_device, on_device, resolve_device
from tonicdp.loading.explaining import explain
from tonicdp.loading.order.epochs import BatchSamplerOrder, Job, Order, SamplerOrder, Shard
from tonicdp.loading.order.sequences import SequentialOrder
from tonicdp.loading.output import Output, filled
from tonicdp.loading.seeding import DrawnSeed
from tonicdp.loading.workers.manager import Batches, Workers
from tonicdp.pipes.plan import Reader

_REBUILD = "Pass it to a new Loader."
#: How many buffers the memory pool keeps beyond those that the workers fill.
_SPARE_BUFFERS = 6


class Loader:
    """An iterable of batches, in which each pass is the next epoch.

    The order and `tonicdp.rng()` depend only on the seed and the epoch, never on the workers.

    Args:
        pipe: The samples: anything with a length and indexing.
        batch_size: The number of samples in a batch, on each rank.
        shuffle: Take the samples in a new order each epoch.
        seed: Decides the order and the augmentations. By default it is drawn from torch's generator. Ranks that have
            to agree on an order take the one that rank 0 draws.
        drop_last: Leave out a last batch that is not full.
        pad_last: Fill a short batch with repeats of its own samples, and end every batch with a bool for each row that
            says whether it is real. The repeats that even out the ranks are not. `batch_transform` does not get it.
        output: `"numpy"` gives NumPy arrays in place of tensors, with no copy, and an `EventBatch` as a dict of arrays.
            `batch_transform` and `collate_fn` still work on tensors, and `dtype` may be a NumPy type.
        num_workers: How many workers load batches ahead of the training loop.
        method: The kind of worker: `"thread"`, or `"process"` for transforms written in pure Python.
        sampler: An iterable of indices, in place of `shuffle`. Its `set_epoch` is called, if it has one.
        batch_sampler: An iterable of lists of indices, in place of `batch_size`, `shuffle`, `drop_last` and `sampler`.
        collate_fn: Joins a list of samples, in place of `tonicdp.collate` and all its arguments.
        batch_first: Give the data the shape (B, T, ...) rather than (T, B, ...).
        dtype: The type of the data's arrays, or `None` to keep their own. `"auto"` is float32, but leaves a tensor of
            int64 as it is. Values that do not fit are refused.
        with_lengths: Append each sample's length before padding, as in `(data, targets, lengths)`.
        device: Where the batches go. For a GPU, the events are sent and a final representation is built there.
        shard: Under `torch.distributed`, take only this rank's share. `False` takes everything, and
            `(rank, world_size)` names a share.
        exactly_once: Repeat no sample to even out the ranks' shares, as evaluation needs. It is the default for a
            loader that neither shuffles nor has a sampler, but has to be given if the ranks' steps would then differ.
        sequential: Give each row consecutive windows of one sequence, and append to each batch a bool for each
            row that says whether it begins one. `shuffle` then orders whole sequences. `"whole"` never cuts a
            sequence, so that an evaluation does not depend on the batch size or the ranks.
        random_rows: With `sequential`, how many rows at the end of each batch are labelled samples drawn at random.
        multiprocessing_context: How worker processes start, such as `"spawn"`.
        persistent_workers: Keep worker processes from one epoch to the next, until `close`. Threads ignore it.
        batch_transform: Called on each collated batch, once it is on `device`, such as `MixUp`. `tonicdp.rng()` is
            then the batch's own generator. It takes the pipe's `sensor_size`, and may be assigned between epochs.
        pad_value: What the data is padded with. For data that is a dict, it may be a dict by name.
        pad_to_multiple: Round the data's padded length up to a multiple of this, so that few shapes occur.
        target_pad_value: What the target's arrays are padded with: a number, or a dict by name or by position in the
            sample. Without it, arrays of unequal length are refused.
        step_targets: `True`, or a list of names, says that these arrays of the target have a row for each step of the
            data. They then get the data's padded length and order of axes.
        dataset: torch's name for `pipe`.
        generator: A torch generator from which `seed` is drawn, once.
        pin_memory: Hand out batches in pinned memory, unless they go to a `device`, which is faster.
        pin_memory_device: Accepted as in torch, but only as `""` or `"cuda"`.
        prefetch_factor: How many batches each worker loads ahead. By default a thread loads 1, and a process 2.
        worker_init_fn: Called in each worker process with its number, at the start of each pass, once it is seeded.
        timeout: Seconds to wait for a worker process's batch before raising. 0 is no limit.
        in_order: Accepted as in torch, but only as `True`: batches always come in order.
    """

    # Assigning to one of these would have no effect, so it raises.
    batch_sampler = checks.Unassignable(_REBUILD, None)  # Lightning looks for one wherever it finds `sampler`.
    shuffle = checks.Unassignable(_REBUILD)
    drop_last = checks.Unassignable(_REBUILD)
    pad_last = checks.Unassignable(_REBUILD)
    output = checks.Unassignable(_REBUILD)
    collate_fn = checks.Unassignable(_REBUILD)
    batch_first = checks.Unassignable(_REBUILD)
    dtype = checks.Unassignable(_REBUILD)
    with_lengths = checks.Unassignable(_REBUILD)
    pad_value = checks.Unassignable(_REBUILD)
    pad_to_multiple = checks.Unassignable(_REBUILD)
    target_pad_value = checks.Unassignable(_REBUILD)
    step_targets = checks.Unassignable(_REBUILD)
    shard = checks.Unassignable(_REBUILD)
    exactly_once = checks.Unassignable(_REBUILD)
    sequential = checks.Unassignable(_REBUILD)
    random_rows = checks.Unassignable(_REBUILD)
    generator = checks.Unassignable(_REBUILD)
    pin_memory = checks.Unassignable(_REBUILD)
    pin_memory_device = checks.Unassignable(_REBUILD)
    multiprocessing_context = checks.Unassignable(_REBUILD)
    in_order = checks.Unassignable(_REBUILD)
    prefetch_factor = checks.Unassignable(_REBUILD)
    worker_init_fn = checks.Unassignable(_REBUILD)
    timeout = checks.Unassignable(_REBUILD)

    #: The job of the batch that the training loop got last, for the integrations to look at.
    _job_handed_out: Job | None = None
    #: A framework's function `(loader, batches) -> batches`, which wraps each pass.
    _around_pass: Any = None

    def __init__(
        self,
        pipe: Any = None,
        batch_size: int | None = 1,
        shuffle: bool | None = False,
        *,
        seed: int | None = None,
        drop_last: bool = False,
        pad_last: bool = False,
        output: Literal["torch", "numpy"] = "torch",
        num_workers: int = 0,
        method: Literal["thread", "process"] = "thread",
        sampler: Iterable[int] | None = None,
        batch_sampler: Iterable[Sequence[int]] | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        batch_first: bool = True,
        dtype: torch.dtype | Literal["auto"] | None = "auto",
        with_lengths: bool = False,
        device: torch.device | str | None = None,
        shard: bool | tuple[int, int] = True,
        exactly_once: bool | None = None,
        sequential: bool | Literal["whole"] = False,
        random_rows: int = 0,
        multiprocessing_context: Any = None,
        persistent_workers: bool = False,
        batch_transform: Callable[[Any], Any] | None = None,
        pad_value: float | Mapping[str, float] = 0,
        pad_to_multiple: int | None = None,
        target_pad_value: float | Mapping[str | int, float] | None = None,
        step_targets: bool | Sequence[str | int] = False,
        dataset: Any = None,
        generator: torch.Generator | None = None,
        pin_memory: bool = False,
        pin_memory_device: str = "",
        prefetch_factor: int | None = None,
        worker_init_fn: Callable[[int], Any] | None = None,
        timeout: float = 0,
        in_order: bool = True,
    ) -> None:
        pipe = arguments.checked_pipe(pipe, dataset)
        self._order = arguments.make_order(
            pipe,
            batch_size=batch_size,
            sampler=sampler,
            batch_sampler=batch_sampler,
            sequential=sequential,
            random_rows=random_rows,
            in_order=in_order,
            shuffle=bool(shuffle),
            drop_last=bool(drop_last),
            pad_last=bool(pad_last),
            exactly_once=exactly_once,
        )
        #: Who chose the order's `exactly_once`. Each of these overrides those before it.
        self._once_chosen_by: Literal["default", "framework", "checkpoint", "user"]
        self._once_chosen_by = "default" if exactly_once is None else "user"

        checks.one_of("output", output, ("torch", "numpy"))
        if output == "numpy":
            arguments.check_numpy_output(pipe, pin_memory, is_pipe_last=collate_fn is None and batch_transform is None)
            dtype = arguments.dtype_for_numpy(dtype)
        layout = checked_layout(batch_first, dtype, pad_value, pad_to_multiple, target_pad_value, step_targets)
        if collate_fn is not None:
            arguments.refuse_beside_collate_fn(layout, with_lengths)
        if with_lengths:
            # The lengths end a batch, except that a sequential loader appends its flags after them.
            layout = layout._replace(lengths_at=-2 if sequential else -1)

        self.num_workers = checks.whole("num_workers", num_workers, minimum=0)
        self.method = method
        self.persistent_workers = bool(persistent_workers)
        options = arguments.worker_options(
            method, self.num_workers, multiprocessing_context, prefetch_factor, timeout, worker_init_fn
        )
        self._workers = Workers(multiprocessing_context, options)
        self._output = Output(output == "numpy", arguments.should_pin(pin_memory, pin_memory_device), bool(pad_last))
        self._fixed_shard = arguments.fixed_shard(shard)
        self._given_seed = arguments.given_seed(seed, generator)

        #: Where the next pass starts.
        self._upcoming = Progress()
        #: Where the running pass stands, or `None` between passes.
        self._under_way: Progress | None = None

        buffers_per_worker = 1 + (options.prefetch_factor or 1)
        pool = Pool(buffers_per_worker * self.num_workers + _SPARE_BUFFERS)
        reader = Reader(pipe, max(self.num_workers, 1))
        self._load_batch = LoadBatch(reader, Collator(layout, with_lengths, pool), collate_fn)
        self.device = device
        self.batch_transform = batch_transform
        if seed is None:
            self._drawn_seed = DrawnSeed.for_loader(generator, self._order, self._fixed_shard)

    @classmethod
    def _like(cls, loader: "Loader", order: Order, members: int | None) -> Self:
        """Return a copy of `loader` with another order and number of members, which goes on from where that stands."""
        changes = {
            "_order": order,
            "_load_batch": loader._load_batch.collating_with(members=members),
            "_upcoming": copy.copy(loader._progress),
            "_under_way": None,
        }
        new = cls.__new__(cls)
        new.__setstate__(vars(loader) | changes)
        return new

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._workers = copy.copy(self._workers)  # A copy of a loader starts workers of its own.

    @property
    def pipe(self) -> Any:
        """The samples that are loaded."""
        return self._load_batch.reader.dataset

    #: The pipe, under the name that torch's `DataLoader` has for it.
    dataset = pipe

    @property
    def batch_size(self) -> int | None:
        """The number of samples in a batch, or `None` with a batch sampler."""
        if isinstance(self._order, BatchSamplerOrder):
            return None
        return self._order.batch_size

    @property
    def device(self) -> torch.device | None:
        """The device that the batches go to. Assigning another stops the workers."""
        return self._device

    @device.setter
    def device(self, device: torch.device | str | None) -> None:
        if self._output.is_numpy and device is not None and is_accelerator(torch.device(device)):
            raise ValueError(
                f'output="numpy" gives arrays on the host, so they cannot go to {device}. Leave out device=, and send '
                "them with your own library, as with jax.device_put."
            )
        self.close()  # Persistent workers would go on preparing batches for the old one.
        self._device = None if device is None else resolve_device(device)
        self._load_batch = self._load_batch.collating_with(for_device=is_accelerator(self._device))

    @property
    def batch_transform(self) -> Callable[[Any], Any] | None:
        """The batch transform, as it was given. It may be assigned between epochs."""
        if self._batch_transform is None:
            return None
        return self._batch_transform.given

    @batch_transform.setter
    def batch_transform(self, step: Callable[[Any], Any] | None) -> None:
        if isinstance(self._order, SequentialOrder):
            arguments.refuse_time_reversal([step])
        if self._output.is_numpy:
            arguments.refuse_sparse(step)
        self._batch_transform = None if step is None else BatchTransform.after(self._load_batch, step)
        self._load_batch = self._load_batch.collating_with(has_batch_transform=step is not None)

    @property
    def seed(self) -> int:
        """The seed of the order and the augmentations, whether it was given, drawn or restored."""
        if self._given_seed is None and self._needs_shared_seed:
            self._given_seed = self._drawn_seed.shared(self._shard)
        if self._given_seed is None:
            return self._drawn_seed.own
        return self._given_seed

    @property
    def _needs_shared_seed(self) -> bool:
        if self._shard.world_size == 1 or not self._order.is_random:
            return False
        # A sampler that takes its own share agrees with the other ranks' by itself.
        return not self._order.shards_itself() or Shard.of_process().world_size >= self._shard.world_size

    @property
    def epoch(self) -> int:
        """The epoch under way, or else the one that the next pass gives. Counted from 0."""
        return self._progress.epoch

    @property
    def sampler(self) -> Any:
        """This rank's indices in the current epoch. Its `set_epoch`, which frameworks call, is the loader's."""
        if type(self._order) is Order and not self._order.shuffle:
            return InOrderView(self)
        return SamplerView(self)

    @property
    def _progress(self) -> Progress:
        return self._under_way or self._upcoming

    @property
    def _shard(self) -> Shard:
        # Asked each time, as a framework may start its ranks after the loader is made.
        return self._fixed_shard or Shard.of_process()

    @property
    def _has_length(self) -> bool:
        if isinstance(self._order, SamplerOrder):
            return hasattr(self._order.sampler, "__len__")
        return True

    def __len__(self) -> int:
        return self._checked_order().count(self._shard)

    def __iter__(self) -> Generator[Any, None, None]:
        self._under_way = None
        self._follow_changes()
        self._checked_order()
        batches = self._pass()
        if self._around_pass:
            batches = self._around_pass(self, batches)
        if self._is_finished(self._upcoming):
            _empty_passes[batches] = self
        return batches

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that the next pass gives. If a checkpoint from within that epoch was loaded, it holds.

        Args:
            epoch: The epoch's number, counted from 0.
        """
        if checks.whole("epoch", epoch, minimum=0) != self._upcoming.epoch:
            self._upcoming = Progress(int(epoch))
        self._under_way = None

    def state_dict(self) -> dict[str, Any]:
        """Return the place just after the last batch that was handed out, as plain values. Any rank's will do."""
        if self._under_way is None:
            self._follow_changes()
        return write_state(self.seed, self._progress, self._order, self._shard.world_size)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass the rest of a saved epoch.

        The loader takes the state's seed. It also takes its `exactly_once`, unless that argument was given.
        With another batch size or number of ranks, the rest is the samples that were not yet seen.

        Args:
            state: What `state_dict` returned, on a loader with the same settings but for those two. They too have to
                be the same with `sequential`, a batch sampler, a `DistributedSampler` or a sampler with no length.
        """
        seed = seed_in(state)
        require_same_split(state, self.pipe)
        order = self._current_order()
        if isinstance(order, SequentialOrder):
            order = order.as_saved(state, self.pipe)
        if self._once_chosen_by != "user":
            order = dataclasses.replace(order, exactly_once=bool(state.get("exactly_once")))

        ranks = self._shard.world_size
        progress = progress_in(state, order, ranks)
        if is_reshaped(state, order, ranks):
            self._require_equal_steps_from(progress, order)

        # The checks are over, so a state that is refused leaves the loader as it was.
        self._upcoming = progress
        self._under_way = None
        self._given_seed = seed
        self._set_order(order)
        if self._once_chosen_by != "user":
            self._once_chosen_by = "checkpoint"

    def as_node(self) -> BaseNode:
        """Return the batches as a `torchdata.nodes` source, which goes on by itself from where this loader stands."""
        return LoaderNode(self)

    def explain(self) -> str:
        """Time one batch, and say how each step ran and which kind of worker suits. The epoch stays as it is."""
        return explain(self._load_batch, self._order)

    def close(self) -> None:
        """Stop all workers, and free the shared memory that no batch uses. A new pass starts them again."""
        self._workers.close()

    def _take_placement(self, device: torch.device | None, shard: Shard | None) -> None:
        """Take a framework's device and shard, where the user has named none. NumPy arrays stay on the host."""
        if device is not None and not self._output.is_numpy:
            if self.device is None:
                self.device = device
            elif not is_same_device(device, self.device):
                raise ValueError(
                    f"The loader's device is {self.device}, but this rank's is {device}. Leave out device=."
                )
        if self._fixed_shard is None:
            self._fixed_shard = shard

    def _take_exactly_once(self, exactly_once: bool) -> None:
        """Take a framework's `exactly_once`, where neither the user nor a checkpoint has chosen."""
        if self._once_chosen_by == "default":
            self._order = dataclasses.replace(self._order, exactly_once=exactly_once)
            self._once_chosen_by = "framework"

    def _current_order(self) -> Order:
        """Return the order over the dataset as it is now, which may have grown or shrunk."""
        length = len(self.pipe)
        if length == self._order.length:
            return self._order
        return self._order.resized(length)

    def _checked_order(self) -> Order:
        """Return the current order. Raise if a default would leave some ranks waiting for a step that others lack."""
        order = self._current_order()
        is_once_by_default = self._once_chosen_by == "default" and order.exactly_once
        if is_once_by_default and self._shard.world_size > 1:
            _require_equal_steps(order, self._shard.world_size)
        return order

    def _require_equal_steps_from(self, progress: Progress, order: Order) -> None:
        """Raise if a checkpoint's `exactly_once` would leave some ranks waiting, in its epoch or in a later one."""
        if self._once_chosen_by != "user":
            _require_equal_steps(order, self._shard.world_size, progress.start)
            _require_equal_steps(order, self._shard.world_size)

    def _follow_changes(self) -> None:
        """Adopt the dataset's present length and the present ranks. Call it only between passes."""
        self._follow_ranks()
        self._follow_length()

    def _follow_ranks(self) -> None:
        """Share out the rest of a restored epoch again, if the ranks were started after it was loaded."""
        loaded = self._upcoming
        if loaded.world_size is None or loaded.world_size == self._shard.world_size:
            return
        ranks = self._shard.world_size
        samples_done = loaded.samples_done(self._order, loaded.world_size)
        progress = Progress.after(loaded.epoch, samples_done, self._order, ranks)
        self._require_equal_steps_from(progress, self._order)
        self._upcoming = progress

    def _follow_length(self) -> None:
        """Adopt the dataset's present length."""
        order = self._current_order()
        if order is self._order:
            return
        is_partly_done = 0 < self._upcoming.step < self._order.count(self._shard)
        if is_partly_done or self._upcoming.start > 0:
            raise ValueError(
                f"The loader is to go on within an epoch of {self._order.length:,} samples, but the dataset has "
                f"{order.length:,} now. Call set_epoch({self._upcoming.epoch + 1}) to begin the next epoch instead."
            )
        self._set_order(order)

    def _set_order(self, order: Order) -> None:
        if order.length != self._order.length:
            self.close()  # Persistent workers have their own copy of the dataset as it was.
        self._order = order

    def _last_step(self, progress: Progress) -> int:
        """Return the step at which this rank ends the epoch of `progress`."""
        order = self._checked_order()
        shard = self._shard._replace(start=progress.start)
        return order.first_step(shard.world_size, shard.start) + order.count(shard)

    def _is_finished(self, progress: Progress) -> bool:
        """Whether `progress` stands after the last batch of its epoch."""
        return progress.has_begun and self._has_length and progress.step >= self._last_step(progress)

    def _transformed(self, transform: BatchTransform, batch: Any, progress: Progress) -> Any:
        """Apply the batch transform. Each member of an ensemble gets a call and a generator of its own."""
        key = (self.seed, progress.epoch, progress.step, self._shard.rank)
        members = self._load_batch.collator.members
        if members is None:
            return transform(batch, (*key, self._order.member))
        parts = [transform(part, (*key, member)) for member, part in enumerate(unstack(batch, members))]
        return stack(parts, transform.layout)

    def _start_workers(self, jobs: Iterator[Job], seed: int, epoch: int) -> Batches:
        """Return the batches of `jobs`, as the workers load them."""
        if self.num_workers == 0 or self.method == "thread":
            return self._workers.in_threads(self._load_batch, jobs, self.num_workers)
        worker_seed = random_words(1, "workers", seed, epoch, self._shard.rank).item()
        return self._workers.in_processes(
            self._load_batch, jobs, self.num_workers, worker_seed, self.persistent_workers
        )

    def _pass(self) -> Batches:
        """Yield the batches of the upcoming epoch, or of the rest of it."""
        self._follow_changes()
        seed = self.seed

        # The epoch is claimed at the first batch, so an iterator that a framework makes and drops costs none.
        progress = Progress(**vars(self._upcoming))
        self._under_way = progress
        self._upcoming = Progress(progress.epoch + 1)
        if self._is_finished(progress):
            _finish_empty_passes()

        shard = self._shard._replace(start=progress.start)
        count = self._last_step(progress) if self._has_length else None
        steps_done = progress.step - self._order.first_step(shard.world_size, shard.start)
        jobs: Iterator[Job]
        jobs, jobs_done = itertools.tee(self._order.jobs(seed, shard, progress.epoch, steps_done))
        output = self._output
        is_plain = not any(output)
        size = self._order.batch_size
        members = self._load_batch.collator.members
        if output.pads_last:
            jobs = (filled(job, size, members) for job in jobs)
        batches = self._start_workers(jobs, seed, progress.epoch)
        if self.device is not None:
            batches = on_device(batches, self.device, ahead=self.num_workers > 0)
        try:
            for batch in batches:
                if self._batch_transform is not None:
                    batch = self._transformed(self._batch_transform, batch, progress)
                progress.step += 1
                self._job_handed_out = next(jobs_done)
                if is_plain:
                    yield batch
                else:
                    yield output.finished(batch, self._job_handed_out, size, members, self.device)
            count = progress.step
        finally:
            batches.close()
            # `zip` drops an iterator after its last batch, without asking for more. That ends the epoch too.
            if self._under_way is progress and progress.step == count:
                self._under_way = None


def _require_equal_steps(order: Order, ranks: int, start: int = 0) -> None:
    """Raise if the ranks take unequal numbers of steps from position `start` to the end of an epoch."""
    if not order.has_equal_steps(ranks, start):
        raise ValueError(
            f"If each sample is given once, the {ranks} ranks take unequal numbers of steps. Pass "
            "exactly_once=True if they do not wait for each other within the loop, as in most evaluation. "
            "Pass exactly_once=False to repeat samples until the steps are equal, as training needs."
        )


#: The iterators that were made for a restored epoch with no batch left, and their loaders.
_empty_passes: "weakref.WeakKeyDictionary[Batches, Loader]" = weakref.WeakKeyDictionary()


def _finish_empty_passes() -> None:
    """End the epoch of every loader whose iterator is known to be empty.

    `zip` stops at the first empty iterator and never starts the others, though their epochs are over too.
    """
    while _empty_passes:
        batches, loader = _empty_passes.popitem()
        if loader._is_finished(loader._upcoming):
            next(batches, None)


class SamplerView(torch.utils.data.Sampler[int]):
    """A loader's order, as the sampler that frameworks look for."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self.set_epoch = loader.set_epoch

    def __iter__(self) -> Iterator[int]:
        loader = self._loader
        jobs = loader._checked_order().jobs(loader.seed, loader._shard, loader.epoch, step=0)
        return (int(index) for job in jobs for index in job.indices)

    def __len__(self) -> int:
        loader = self._loader
        return loader._checked_order().sample_count(loader.seed, loader._shard, loader.epoch)


class InOrderView(SamplerView, torch.utils.data.SequentialSampler):
    """The view of a loader that does not shuffle. Frameworks tell so by the base `SequentialSampler`."""


class LoaderNode(BaseNode):
    """A copy of a loader as a `torchdata.nodes` source. A node's epoch ends with `reset`, not with its last batch."""

    def __init__(self, loader: Loader) -> None:
        super().__init__()
        self._loader = copy.copy(loader)
        self._progress = copy.copy(loader._progress)
        self._batches: Batches | None = None
        self._has_begun_epoch = False

    def reset(self, initial_state: dict[str, Any] | None = None) -> None:
        """Go on from `initial_state`. Without one, start the next epoch if this one has begun."""
        super().reset(initial_state)
        if self._batches is not None:
            self._batches.close()
        if initial_state is not None:
            self._loader.load_state_dict(initial_state)
            self._progress = self._loader._upcoming
        elif self._has_begun_epoch:
            self._progress = Progress(self._progress.epoch + 1)
        self._has_begun_epoch = initial_state is not None and self._progress.has_begun
        self._loader._upcoming = self._progress
        self._batches = iter(self._loader)
        self._progress = self._loader._upcoming  # The loader may have counted it again, for other ranks.

    def next(self) -> Any:
        self._has_begun_epoch = True
        if self._batches is None:
            raise StopIteration
        batch = next(self._batches)
        self._progress.step += 1
        return batch

    def get_state(self) -> dict[str, Any]:
        loader = self._loader
        return write_state(loader.seed, self._progress, loader._order, loader._shard.world_size)

    def close(self) -> None:
        """Stop the node's workers, as `Loader.close` does."""
        self._loader.close()
