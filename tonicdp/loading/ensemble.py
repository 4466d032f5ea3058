"""One loader for all the members of an ensemble."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NoReturn

import numpy as np
import torch

from tonicdp._base import checks
from tonicdp._base.random import permutation, random_words
from tonicdp.errors import LimitError
from tonicdp.loading.checkpoint import seed_in
from tonicdp.loading.loader import Loader
from tonicdp.loading.order.epochs import Job, Order, Shard
from tonicdp.pipes.groups import kept_together
from tonicdp.pipes.pipe import groups_of

_MOST_MEMBERS = 100_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class _MemberOrder(Order):
    """The order of one member, over its bag: the samples that were drawn for it once, for all epochs."""

    subset_size: int
    replacement: bool
    load_only_first: int | None

    @property
    def is_random(self) -> bool:
        return True

    def resized(self, length: int) -> NoReturn:
        self._refuse_length(length, "the members' samples were drawn from those")

    def bag(self, seed: int) -> np.ndarray:
        """Return the indices of the member's samples, ascending."""
        if self.replacement:
            words = random_words(self.subset_size, "draw", seed, self.member)
            return np.sort(words % np.uint64(self.length)).astype(np.int64)
        shuffled = permutation(self.length, "draw", seed, self.member)
        return np.sort(shuffled[: self.subset_size])

    def _size(self) -> int:
        if self.load_only_first is None:
            return self.subset_size
        return min(self.subset_size, self.load_only_first)

    def _sequence(self, seed: int, epoch: int) -> np.ndarray:
        places = self._arranged(self.subset_size, seed, epoch)
        return self.bag(seed)[places[: self.load_only_first]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class _StackedOrder(_MemberOrder):
    """The order of all members together. Each job is one batch of every member, end to end."""

    ncopies: int

    def of_member(self, member: int) -> _MemberOrder:
        """Return one member's order. A negative number counts from the end."""
        if not -self.ncopies <= operator.index(member) < self.ncopies:
            raise IndexError(f"There is no member {member}: they are numbered 0 to {self.ncopies - 1}.")
        settings: dict[str, Any] = self.settings() | {"member": int(member) % self.ncopies}
        del settings["ncopies"]
        return _MemberOrder(**settings)

    def sample_count(self, seed: int, shard: Shard, epoch: int) -> int:
        return self.ncopies * super().sample_count(seed, shard, epoch)

    def jobs(self, seed: int, shard: Shard, epoch: int, step: int) -> Iterator[Job]:
        members = (self.of_member(member).jobs(seed, shard, epoch, step) for member in range(self.ncopies))
        for jobs in zip(*members, strict=True):
            indices = [index for job in jobs for index in job.indices]
            keys = np.concatenate([job.keys for job in jobs])
            yield Job(indices, keys, repeats=jobs[0].repeats)


@dataclasses.dataclass
class _Seeds:
    """The seed by which bags were listed before a resume, and the seed of the checkpoint.

    A loader shares this record with its nodes.
    """

    named: int | None = None
    resumed: int | None = None

    def record(self, named: int | None, resumed: int | None) -> None:
        """Keep both seeds, or raise if they differ."""
        if named is not None and resumed is not None and named != resumed:
            raise ValueError(
                f"The members were asked for with the seed {named}, but the checkpoint's is {resumed}, so out-of-bag "
                f"samples would be trained on. Pass seed={resumed}, or ask after this loader's load_state_dict()."
            )
        self.named = named
        self.resumed = resumed


class StackedLoader(Loader):
    """A `Loader` for all the members of an ensemble, which also knows each member's samples.

    `stacked_batch_loader` makes one from the same arguments.

    Args:
        pipe: The samples: anything with a length and indexing.
        ncopies: The number of members.
        batch_size: The number of samples of each member in a batch.
        subset_size: The size of each member's draw; by default the length of the pipe.
        replacement: Draw with replacement, which makes bootstrap samples.
        load_only_first: End each epoch after this many samples of each member, for a quick trial.
        shuffle: Take each member's samples in a new order each epoch.
        seed: Decides the members' samples, their orders and the augmentations. By default it is drawn from torch's
            generator.
        drop_last: Leave out a last batch that is not full.
        pad_last: Fill a short batch with repeats of its own samples, and end every batch with a bool for each row that
            says whether it is real. The repeats that even out the ranks are not. `batch_transform` does not get it.
        output: `"numpy"` gives NumPy arrays in place of tensors, with no copy, and an `EventBatch` as a dict of arrays.
            `batch_transform` and `collate_fn` still work on tensors, and `dtype` may be a NumPy type.
        num_workers: How many workers load batches ahead of the training loop.
        method: The kind of worker: `"thread"`, or `"process"` for transforms written in pure Python.
        sampler: Refused, as each member's order is the loader's own. Give each member a `Loader` instead.
        batch_sampler: Refused, as each member's order is the loader's own. Give each member a `Loader` instead.
        collate_fn: Joins a list of one member's samples, in place of `tonicdp.collate` and all its arguments.
        batch_first: Give each member's data the shape (B, T, ...) rather than (T, B, ...).
        dtype: The type of the data's arrays, or `None` to keep their own. `"auto"` is float32, but leaves a tensor of
            int64 as it is. Values that do not fit are refused.
        with_lengths: Append each sample's length before padding, as in `(data, targets, lengths)`.
        device: Where the batches go. For a GPU, the events are sent and a final representation is built there.
        shard: Under `torch.distributed`, take only this rank's share. `False` takes everything, and
            `(rank, world_size)` names a share.
        exactly_once: Repeat no sample to even out the ranks' shares, as evaluation needs. It is the default for a
            loader that neither shuffles nor has a sampler, but has to be given if the ranks' steps would then differ.
        sequential: Refused, as each member's order is the loader's own. Give each member a `Loader` instead.
        random_rows: Refused, as each member's order is the loader's own. Give each member a `Loader` instead.
        multiprocessing_context: How worker processes start, such as `"spawn"`.
        persistent_workers: Keep worker processes from one epoch to the next, until `close`. Threads ignore it.
        batch_transform: Called on each member's part of a batch, once it is on `device`, such as `MixUp`.
        pad_value: What the data is padded with. For data that is a dict, it may be a dict by name.
        pad_to_multiple: Round the data's padded length up to a multiple of this, so that few shapes occur.
        target_pad_value: What the target's arrays are padded with: a number, or a dict by name or by position in the
            sample. Without it, arrays of unequal length are refused.
        step_targets: `True`, or a list of names, says that these arrays of the target have a row for each step of the
            data. They then get the data's padded length and order of axes.
        generator: A torch generator from which `seed` is drawn, once.
        pin_memory: Hand out batches in pinned memory, unless they go to a `device`, which is faster.
        pin_memory_device: Accepted as in torch, but only as `""` or `"cuda"`.
        prefetch_factor: How many batches each worker loads ahead. By default a thread loads 1, and a process 2.
        worker_init_fn: Called in each worker process with its number, at the start of each pass, once it is seeded.
        timeout: Seconds to wait for a worker process's batch before raising. 0 is no limit.
        in_order: Accepted as in torch, but only as `True`: batches always come in order.
    """

    _order: _StackedOrder

    def __init__(
        self,
        pipe: Any,
        ncopies: int,
        batch_size: int,
        *,
        subset_size: int | None = None,
        replacement: bool = False,
        load_only_first: int | None = None,
        shuffle: bool | None = True,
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
        generator: torch.Generator | None = None,
        pin_memory: bool = False,
        pin_memory_device: str = "",
        prefetch_factor: int | None = None,
        worker_init_fn: Callable[[int], Any] | None = None,
        timeout: float = 0,
        in_order: bool = True,
    ) -> None:
        if sampler is not None or batch_sampler is not None:
            raise ValueError("A stacked loader takes no sampler. Give each member a Loader, and use Stack.")
        if sequential:
            raise ValueError("A stacked loader is not sequential. Give each member a Loader, and use Stack.")
        if checks.whole("ncopies", ncopies) > _MOST_MEMBERS:
            raise LimitError(f"ncopies is the number of models, and at most {_MOST_MEMBERS:,}, not {ncopies:,}.")
        self._seeds = _Seeds()
        self._has_resumed = False
        super().__init__(
            pipe,
            batch_size,
            shuffle=shuffle,
            seed=seed,
            drop_last=drop_last,
            pad_last=pad_last,
            output=output,
            num_workers=num_workers,
            method=method,
            collate_fn=collate_fn,
            batch_first=batch_first,
            dtype=dtype,
            with_lengths=with_lengths,
            device=device,
            shard=shard,
            exactly_once=exactly_once,
            random_rows=random_rows,
            multiprocessing_context=multiprocessing_context,
            persistent_workers=persistent_workers,
            batch_transform=batch_transform,
            pad_value=pad_value,
            pad_to_multiple=pad_to_multiple,
            target_pad_value=target_pad_value,
            step_targets=step_targets,
            generator=generator,
            pin_memory=pin_memory,
            pin_memory_device=pin_memory_device,
            prefetch_factor=prefetch_factor,
            worker_init_fn=worker_init_fn,
            timeout=timeout,
            in_order=in_order,
        )

        size = len(pipe) if subset_size is None else checks.whole("subset_size", subset_size)
        can_repeat = replacement and len(pipe) > 0
        if size > len(pipe) and not can_repeat:
            raise ValueError(
                f"subset_size={size:,} is more than the pipe's {len(pipe):,} samples. Lower it, or pass "
                "replacement=True."
            )
        if load_only_first is not None:
            load_only_first = checks.whole("load_only_first", load_only_first)
        self._order = _StackedOrder(
            **self._order.settings(),
            ncopies=int(ncopies),
            subset_size=size,
            replacement=bool(replacement),
            load_only_first=load_only_first,
        )
        self._load_batch = self._load_batch.collating_with(members=self.ncopies)

    @property
    def seed(self) -> int:
        """The seed of the members' samples, their orders and the augmentations."""
        if self._seeds.named is not None and self._given_seed is None and self._shard.world_size > 1:
            raise ValueError(
                "The members' samples were listed before the ranks started. Starting the ranks changes the default "
                "seed, so those lists are now wrong. Pass a seed."
            )
        return super().seed

    @property
    def ncopies(self) -> int:
        """The number of members."""
        return self._order.ncopies

    def member_indices(self, member: int) -> np.ndarray:
        """Return the samples that a member trains on, ascending. A bootstrap draw has repeats.

        Args:
            member: The member's number, from 0.
        """
        indices = self._order.of_member(member).bag(self.seed)
        if not self._has_resumed:
            self._seeds.record(self.seed, self._seeds.resumed)
        return indices

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass the rest of a saved epoch. Raise if bags were already listed by another seed.

        Args:
            state: What `state_dict` returned, on a loader with the same settings, but for the batch size and the
                number of ranks.
        """
        if not self._has_resumed:
            self._seeds.record(self._seeds.named, seed_in(state))
        super().load_state_dict(state)
        self._has_resumed = True

    def out_of_bag(self, member: int) -> np.ndarray:
        """Return the samples of the groups that a member never sees, ascending. It is an error if there are none.

        Args:
            member: The member's number, from 0.
        """
        bag = self.member_indices(member)
        groups = self._group_numbers
        unseen = np.flatnonzero(~np.isin(groups, groups[bag]))
        if len(unseen) == 0:
            raise ValueError(
                f"No sample is out of member {member}'s bag, as it touches each of the pipe's {groups.max() + 1:,} "
                "group(s). A group is a sample and all that share its recording or, for some datasets, its person. "
                "Pass a smaller subset_size, or set test samples aside with pipe.split() first."
            )
        return unseen

    @functools.cached_property
    def _group_numbers(self) -> np.ndarray:
        return kept_together(groups_of(self.pipe))

    def member_loader(self, member: int) -> Loader:
        """Return a plain loader of one member's batches, which goes on by itself from where this one stands.

        Args:
            member: The member's number, from 0.
        """
        return Loader._like(self, self._order.of_member(member), members=None)


def stacked_batch_loader(
    pipe: Any,
    ncopies: int,
    batch_size: int,
    *,
    subset_size: int | None = None,
    replacement: bool = False,
    load_only_first: int | None = None,
    shuffle: bool | None = True,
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
    generator: torch.Generator | None = None,
    pin_memory: bool = False,
    pin_memory_device: str = "",
    prefetch_factor: int | None = None,
    worker_init_fn: Callable[[int], Any] | None = None,
    timeout: float = 0,
    in_order: bool = True,
) -> StackedLoader:
    """Return a loader whose batches have the shape (ncopies, batch_size, ...), ready for `torch.func.vmap`.

    Each member has a fixed draw of the samples, and its own order and augmentations in each epoch. A member
    depends on the seed and its number alone, so it stays the same when `ncopies` grows.

    Args:
        pipe: The samples: anything with a length and indexing.
        ncopies: The number of members.
        batch_size: The number of samples of each member in a batch.
        subset_size: The size of each member's draw; by default the length of the pipe.
        replacement: Draw with replacement, which makes bootstrap samples.
        load_only_first: End each epoch after this many samples of each member, for a quick trial.
        shuffle: Take each member's samples in a new order each epoch.
        seed: Decides the members' samples, their orders and the augmentations. By default it is drawn from torch's
            generator.
        drop_last: Leave out a last batch that is not full.
        pad_last: Fill a short batch with repeats of its own samples, and end every batch with a bool for each row that
            says whether it is real. The repeats that even out the ranks are not. `batch_transform` does not get it.
        output: `"numpy"` gives NumPy arrays in place of tensors, with no copy, and an `EventBatch` as a dict of arrays.
            `batch_transform` and `collate_fn` still work on tensors, and `dtype` may be a NumPy type.
        num_workers: How many workers load batches ahead of the training loop.
        method: The kind of worker: `"thread"`, or `"process"` for transforms written in pure Python.
        sampler: Refused, as each member's order is the loader's own. Give each member a `Loader` instead.
        batch_sampler: Refused, as each member's order is the loader's own. Give each member a `Loader` instead.
        collate_fn: Joins a list of one member's samples, in place of `tonicdp.collate` and all its arguments.
        batch_first: Give each member's data the shape (B, T, ...) rather than (T, B, ...).
        dtype: The type of the data's arrays, or `None` to keep their own. `"auto"` is float32, but leaves a tensor of
            int64 as it is. Values that do not fit are refused.
        with_lengths: Append each sample's length before padding, as in `(data, targets, lengths)`.
        device: Where the batches go. For a GPU, the events are sent and a final representation is built there.
        shard: Under `torch.distributed`, take only this rank's share. `False` takes everything, and
            `(rank, world_size)` names a share.
        exactly_once: Repeat no sample to even out the ranks' shares, as evaluation needs. It is the default for a
            loader that neither shuffles nor has a sampler, but has to be given if the ranks' steps would then differ.
        sequential: Refused, as each member's order is the loader's own. Give each member a `Loader` instead.
        random_rows: Refused, as each member's order is the loader's own. Give each member a `Loader` instead.
        multiprocessing_context: How worker processes start, such as `"spawn"`.
        persistent_workers: Keep worker processes from one epoch to the next, until `close`. Threads ignore it.
        batch_transform: Called on each member's part of a batch, once it is on `device`, such as `MixUp`.
        pad_value: What the data is padded with. For data that is a dict, it may be a dict by name.
        pad_to_multiple: Round the data's padded length up to a multiple of this, so that few shapes occur.
        target_pad_value: What the target's arrays are padded with: a number, or a dict by name or by position in the
            sample. Without it, arrays of unequal length are refused.
        step_targets: `True`, or a list of names, says that these arrays of the target have a row for each step of the
            data. They then get the data's padded length and order of axes.
        generator: A torch generator from which `seed` is drawn, once.
        pin_memory: Hand out batches in pinned memory, unless they go to a `device`, which is faster.
        pin_memory_device: Accepted as in torch, but only as `""` or `"cuda"`.
        prefetch_factor: How many batches each worker loads ahead. By default a thread loads 1, and a process 2.
        worker_init_fn: Called in each worker process with its number, at the start of each pass, once it is seeded.
        timeout: Seconds to wait for a worker process's batch before raising. 0 is no limit.
        in_order: Accepted as in torch, but only as `True`: batches always come in order.

    >>> next(iter(stacked_batch_loader(range(100), ncopies=3, batch_size=8, subset_size=50))).shape
    torch.Size([3, 8])
    """
    return StackedLoader(
        pipe,
        ncopies,
        batch_size,
        subset_size=subset_size,
        replacement=replacement,
        load_only_first=load_only_first,
        shuffle=shuffle,
        seed=seed,
        drop_last=drop_last,
        pad_last=pad_last,
        output=output,
        num_workers=num_workers,
        method=method,
        sampler=sampler,
        batch_sampler=batch_sampler,
        collate_fn=collate_fn,
        batch_first=batch_first,
        dtype=dtype,
        with_lengths=with_lengths,
        device=device,
        shard=shard,
        exactly_once=exactly_once,
        sequential=sequential,
        random_rows=random_rows,
        multiprocessing_context=multiprocessing_context,
        persistent_workers=persistent_workers,
        batch_transform=batch_transform,
        pad_value=pad_value,
        pad_to_multiple=pad_to_multiple,
        target_pad_value=target_pad_value,
        step_targets=step_targets,
        generator=generator,
        pin_memory=pin_memory,
        pin_memory_device=pin_memory_device,
        prefetch_factor=prefetch_factor,
        worker_init_fn=worker_init_fn,
        timeout=timeout,
        in_order=in_order,
    )
