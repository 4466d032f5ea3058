"""`Loader`: from a pipe to batches."""

import copy
import dataclasses
import itertools
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from typing import Any, Literal, Self

import torch
from torchdata.nodes import BaseNode

from tonicdp._base import checks
from tonicdp._base.memory import Pool
from tonicdp._base.random import random_words
from tonicdp.loading import arguments, empty_passes
from tonicdp.loading.adapters import InOrderView, LoaderNode, SamplerView
from tonicdp.loading.batches import BatchTransform, LoadBatch
from tonicdp.loading.checkpoint import Progress, progress_in, require_same_split, seed_in, write_state
from tonicdp.loading.collation.collator import Collator, checked_layout
from tonicdp.loading.collation.stacking import stack, unstack
from tonicdp.loading.devices import arriving, draws_on, is_same_device, pinned, resolved
from tonicdp.loading.explaining import explain
from tonicdp.loading.order.epochs import BatchSamplerOrder, Job, Order, Shard
from tonicdp.loading.order.sequences import SequentialOrder
from tonicdp.loading.seeding import DrawnSeed
from tonicdp.loading.workers.manager import Workers
from tonicdp.pipes.plan import Reader

_REBUILD = "Pass it to a new Loader."


class Loader:
    """Iterates over batches. Each pass is the next epoch.

    The order and `tonicdp.rng()` depend only on the seed and the epoch, never on the workers.

    Args:
        pipe: Anything with a length and indexing.
        batch_size: The number of samples in a batch, on each rank.
        shuffle: Take the samples in a new order each epoch.
        seed: Decides the order and the augmentations. By default it is drawn from torch's generator. Ranks that have
            to agree on an order take the one that rank 0 draws.
        drop_last: Leave out a last batch that is not full.
        num_workers: How many workers load batches ahead of the training loop.
        method: `"thread"`, or `"process"` for transforms written in pure Python.
        sampler: An iterable of indices, in place of `shuffle`. Its `set_epoch` is called, if it has one.
        batch_sampler: An iterable of lists of indices, in place of all the above that shape a batch.
        collate_fn: Joins a list of samples, in place of `tonicdp.collate` and all its arguments.
        batch_first: See `collate`.
        dtype: See `collate`.
        with_lengths: See `collate`.
        device: Where the batches go. For a GPU, the events are sent and a final representation is built there.
        shard: Under `torch.distributed`, take only this rank's share. `False` takes everything, and
            `(rank, world_size)` names a share.
        exactly_once: Repeat no sample to even out the ranks' shares, as evaluation needs. It is the default for a
            loader that neither shuffles nor has a sampler, but has to be given if the ranks' steps would then differ.
        sequential: Give each row consecutive windows of one sequence, and append to each batch a bool for each
            row that says whether it begins one. `shuffle` then orders whole sequences. `"whole"` never cuts a
            sequence, so that an evaluation does not depend on the batch size or the ranks.
        random_rows: With `sequential`, the last so many rows of each batch are labelled samples drawn at random.
        multiprocessing_context: How worker processes start, such as `"spawn"`.
        persistent_workers: Keep worker processes from one epoch to the next, until `close`. Threads ignore it.
        batch_transform: Called on each collated batch, once it is on `device`, such as `MixUp`. `tonicdp.rng()` is
            then the batch's own generator. It takes the pipe's `sensor_size`, and may be assigned between epochs.
        pad_value: See `collate`.
        pad_to_multiple: See `collate`.
        target_pad_value: See `collate`.
        step_targets: See `collate`.
        dataset: torch's name for `pipe`.
        generator: A torch generator from which `seed` is drawn, once.
        pin_memory: Hand out batches in pinned memory, unless they go to a `device`, which is faster.
        pin_memory_device: Only `""` or `"cuda"`.
        prefetch_factor: How many batches each worker loads ahead. By default a thread loads 1, and a process 2.
        worker_init_fn: Called in each worker process with its number, at the start of each pass, once it is seeded.
        timeout: Seconds to wait for a worker process's batch before raising. 0 is no limit.
        in_order: Only `True`.
    """

    batch_sampler = checks.Unassignable(_REBUILD, None)  # Lightning looks for one wherever it finds `sampler`.
    shuffle = checks.Unassignable(_REBUILD)
    drop_last = checks.Unassignable(_REBUILD)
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
    _job_handed_out: Job | None = None
    _around_pass: Any = None  # A framework's `(loader, batches) -> batches`.

    def __init__(
        self,
        pipe: Any = None,
        batch_size: int | None = 1,
        shuffle: bool | None = False,
        *,
        seed: int | None = None,
        drop_last: bool = False,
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
        self._order = arguments.order_of(
            pipe,
            batch_size,
            sampler,
            batch_sampler,
            sequential,
            random_rows,
            in_order,
            shuffle=bool(shuffle),
            drop_last=bool(drop_last),
            exactly_once=exactly_once,
        )
        #: Who chose the order's `exactly_once`. Each of these overrides those before it.
        self._once_chosen_by: Literal["default", "framework", "checkpoint", "user"]
        self._once_chosen_by = "default" if exactly_once is None else "user"
        layout = checked_layout(batch_first, dtype, pad_value, pad_to_multiple, target_pad_value, step_targets)
        if collate_fn is not None:
            arguments.refuse_beside_collate_fn(layout, with_lengths)
        if with_lengths:
            layout = layout._replace(lengths_at=-2 if sequential else -1)

        self.num_workers = checks.whole("num_workers", num_workers, minimum=0)
        self.method = method
        self.persistent_workers = bool(persistent_workers)
        options = arguments.worker_options(
            method, self.num_workers, multiprocessing_context, prefetch_factor, timeout, worker_init_fn
        )
        self._workers = Workers(multiprocessing_context, options)
        self._pins = arguments.should_pin(pin_memory, pin_memory_device)
        self._fixed_shard = arguments.fixed_shard(shard)
        self._given_seed = arguments.given_seed(seed, generator)
        self._upcoming = Progress()
        self._under_way: Progress | None = None

        pool = Pool((1 + (options.prefetch_factor or 1)) * self.num_workers + 6)
        reader = Reader(pipe, max(self.num_workers, 1))
        self._work = LoadBatch(reader, Collator(layout, with_lengths, pool), collate_fn)
        self.device = device
        self.batch_transform = batch_transform
        if seed is None:
            self._drawn_seed = DrawnSeed.for_loader(generator, self._order, self._fixed_shard)

    @classmethod
    def _like(cls, loader: "Loader", order: Order, members: int | None) -> Self:
        """A loader with another order and number of members, which goes on by itself from where `loader` stands."""
        new, work = cls.__new__(cls), loader._work.collating_with(members=members)
        place = {"_upcoming": copy.copy(loader._progress), "_under_way": None}
        new.__setstate__(vars(loader) | place | {"_order": order, "_work": work})
        return new

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _workers=copy.copy(state["_workers"]))  # A copy starts its own.

    @property
    def pipe(self) -> Any:
        return self._work.reader.dataset

    #: The pipe, under the name that torch's `DataLoader` has for it.
    dataset = pipe

    @property
    def batch_size(self) -> int | None:
        """`None` with a batch sampler."""
        return None if isinstance(self._order, BatchSamplerOrder) else self._order.batch_size

    @property
    def device(self) -> torch.device | None:
        return self._device

    @device.setter
    def device(self, device: torch.device | str | None) -> None:
        self.close()  # Persistent workers would go on preparing batches for the old one.
        self._device = None if device is None else resolved(device)
        self._work = self._work.collating_with(for_device=draws_on(self._device))

    @property
    def batch_transform(self) -> Callable[[Any], Any] | None:
        """As it was given."""
        return None if self._batch_transform is None else self._batch_transform.given

    @batch_transform.setter
    def batch_transform(self, step: Callable[[Any], Any] | None) -> None:
        if isinstance(self._order, SequentialOrder):
            arguments.refuse_time_reversal([step])
        self._batch_transform = None if step is None else BatchTransform.after(self._work, step)
        self._work = self._work.collating_with(is_followed=step is not None)

    @property
    def seed(self) -> int:
        if self._given_seed is None and self._shares_its_seed:
            self._given_seed = self._drawn_seed.shared(self._shard)
        return self._drawn_seed.own if self._given_seed is None else self._given_seed

    @property
    def _shares_its_seed(self) -> bool:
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
        is_in_order = type(self._order) is Order and not self._order.shuffle
        return (InOrderView if is_in_order else SamplerView)(self)

    @property
    def _progress(self) -> Progress:
        return self._under_way or self._upcoming

    @property
    def _shard(self) -> Shard:
        # Asked each time, as a framework may start its ranks after the loader is made.
        return self._fixed_shard or Shard.of_process()

    @property
    def _has_length(self) -> bool:
        return hasattr(getattr(self._order, "sampler", ()), "__len__")

    def __len__(self) -> int:
        return self._checked_order().count(self._shard)

    def __iter__(self) -> Generator[Any, None, None]:
        self._under_way = None
        self._follow_length()
        self._checked_order()
        batches = self._around_pass(self, self._pass()) if self._around_pass else self._pass()
        if self._is_finished(self._upcoming):
            empty_passes.waiting[batches] = self
        return batches

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass epoch number `epoch`. If a checkpoint from within that epoch was loaded, it holds."""
        if checks.whole("epoch", epoch, minimum=0) != self._upcoming.epoch:
            self._upcoming = Progress(int(epoch))
        self._under_way = None

    def state_dict(self) -> dict[str, Any]:
        """The place just after the last batch that was handed out, as a few plain values. Any rank's will do."""
        if self._under_way is None:
            self._follow_length()
        return write_state(self.seed, self._progress, self._settings())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass the rest of the state's epoch, with its seed, and its `exactly_once` unless given."""
        seed = seed_in(state)
        require_same_split(state, self.pipe)
        order = self._current_order()
        if isinstance(order, SequentialOrder):
            order = order.as_saved(state, self.pipe)
        if self._once_chosen_by != "user":
            order = dataclasses.replace(order, exactly_once=bool(state.get("exactly_once")))
        self._upcoming = progress_in(state, self._settings(order))
        self._under_way = None
        self._given_seed = seed
        self._take_order(order)
        if self._once_chosen_by != "user":
            self._once_chosen_by = "checkpoint"

    def as_node(self) -> BaseNode:
        """The batches as a `torchdata.nodes` source, which goes on by itself from where this loader stands."""
        return LoaderNode(self)

    def explain(self) -> str:
        """Time one batch, and say how each step ran and which kind of worker suits. The epoch stays as it is."""
        return explain(self._work, self._order)

    def close(self) -> None:
        """Stop all workers, and free the shared memory that no batch uses. A new pass starts them again."""
        self._workers.close()

    def _placed(self, device: torch.device | None, shard: Shard | None) -> Self:
        """Take a framework's device and share, where the user has named none."""
        if device is not None and self.device is None:
            self.device = device
        elif device and self.device and not is_same_device(device, self.device):
            raise ValueError(f"The loader's device is {self.device}, but this rank's is {device}. Leave out device=.")
        self._fixed_shard = self._fixed_shard or shard
        return self

    def _take_exactly_once(self, exactly_once: bool) -> None:
        """Take a framework's choice, where neither the user nor a checkpoint has made one."""
        if self._once_chosen_by == "default":
            self._order = dataclasses.replace(self._order, exactly_once=exactly_once)
            self._once_chosen_by = "framework"

    def _current_order(self) -> Order:
        """The order over the dataset as it is now, which may have grown or shrunk."""
        length = len(self.pipe)
        return self._order if length == self._order.length else self._order.resized(length)

    def _checked_order(self) -> Order:
        """The current order, unless a default would leave some ranks waiting for a step that others never take."""
        order, ranks = self._current_order(), self._shard.world_size
        if self._once_chosen_by == "default" and order.exactly_once and ranks > 1 and not order.has_equal_steps(ranks):
            raise ValueError(
                f"If each sample is given once, the {ranks} ranks take unequal numbers of steps. Pass "
                "exactly_once=True if they do not wait for each other within the loop, as in most evaluation. "
                "Pass exactly_once=False to repeat samples until the steps are equal, as training needs."
            )
        return order

    def _follow_length(self) -> None:
        """Between passes, go over to the dataset's present length."""
        order = self._current_order()
        if order is not self._order and 0 < self._upcoming.step < self._order.count(self._shard):
            raise ValueError(
                f"The loader is to go on within an epoch of {self._order.length:,} samples, but the dataset has "
                f"{order.length:,} now. Call set_epoch({self._upcoming.epoch + 1}) to begin the next epoch instead."
            )
        self._take_order(order)

    def _take_order(self, order: Order) -> None:
        if order.length != self._order.length:
            self.close()  # Persistent workers have their own copy of the dataset as it was.
        self._order = order

    def _settings(self, order: Order | None = None) -> dict[str, Any]:
        return (order or self._order).settings() | {"world_size": self._shard.world_size}

    def _is_finished(self, progress: Progress) -> bool:
        return progress.step > 0 and self._has_length and progress.step >= len(self)

    def _transformed(self, transform: BatchTransform, batch: Any, progress: Progress) -> Any:
        key = (self.seed, progress.epoch, progress.step, self._shard.rank)
        members = self._work.collator.members
        if members is None:
            return transform(batch, (*key, self._order.member))
        parts = [transform(part, (*key, member)) for member, part in enumerate(unstack(batch, members))]
        return stack(parts, transform.layout)

    def _pass(self) -> Generator[Any, None, None]:
        self._follow_length()
        seed = self.seed
        # The epoch is claimed at the first batch, so an iterator that a framework makes and drops costs none.
        progress = self._under_way = Progress(self._upcoming.epoch, self._upcoming.step)
        self._upcoming = Progress(progress.epoch + 1)
        if self._is_finished(progress):
            empty_passes.end_all()
        count = len(self) if self._has_length else None
        jobs, jobs_done = itertools.tee(self._order.jobs(seed, self._shard, progress.epoch, progress.step))
        if self.num_workers == 0 or self.method == "thread":
            batches = self._workers.in_threads(self._work, jobs, self.num_workers)
        else:
            theirs = random_words(1, "workers", seed, progress.epoch, self._shard.rank).item()
            batches = self._workers.in_processes(self._work, jobs, self.num_workers, theirs, self.persistent_workers)
        if self.device is not None:
            batches = arriving(batches, self.device, ahead=self.num_workers > 0)
        try:
            for batch in batches:
                if self._batch_transform is not None:
                    batch = self._transformed(self._batch_transform, batch, progress)
                progress.step += 1
                self._job_handed_out = next(jobs_done)
                yield pinned(batch) if self._pins and not draws_on(self.device) else batch
            count = progress.step
        finally:
            batches.close()
            # `zip` drops an iterator after its last batch, without asking for more. That ends the epoch too.
            if self._under_way is progress and progress.step == count:
                self._under_way = None
