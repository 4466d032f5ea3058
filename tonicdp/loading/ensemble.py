"""One loader for all the members of an ensemble."""

import dataclasses
import functools
import operator
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import numpy as np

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
    """One member's fixed draw, in an order of its own."""

    subset_size: int
    replacement: bool
    load_only_first: int | None

    @property
    def is_random(self) -> bool:
        return True

    def resized(self, length: int) -> NoReturn:
        self._refuse_length(length, "the members' samples were drawn from those")

    def draw(self, seed: int) -> np.ndarray:
        if self.replacement:
            words = random_words(self.subset_size, "draw", seed, self.member)
            return np.sort(words % np.uint64(self.length)).astype(np.int64)
        return np.sort(permutation(self.length, "draw", seed, self.member)[: self.subset_size])

    def _size(self) -> int:
        return min(self.subset_size, self.load_only_first or self.subset_size)

    def _sequence(self, seed: int, epoch: int) -> np.ndarray:
        return self.draw(seed)[self._arranged(self.subset_size, seed, epoch)[: self.load_only_first]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class _StackedOrder(_MemberOrder):
    """Each job is one batch of every member, end to end."""

    ncopies: int

    def of_member(self, member: int) -> _MemberOrder:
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
            yield Job([index for job in jobs for index in job.indices], np.concatenate([job.keys for job in jobs]))


@dataclasses.dataclass
class _Seeds:
    """The seed by which members were named before a resume, and the seed resumed. A loader's nodes share them."""

    named: int | None = None
    resumed: int | None = None

    def require_agreement(self, named: int | None, resumed: int | None) -> None:
        if None not in (named, resumed) and named != resumed:
            raise ValueError(
                f"The members were asked for with the seed {named}, but the checkpoint's is {resumed}, so out-of-bag "
                f"samples would be trained on. Pass seed={resumed}, or ask after this loader's load_state_dict()."
            )
        self.named, self.resumed = named, resumed


class StackedLoader(Loader):
    """What `stacked_batch_loader` returns: a `Loader` that also knows its members."""

    _order: _StackedOrder
    _has_resumed = False

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._seeds = _Seeds()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"_seeds": _Seeds()} | state)  # One made from a plain loader has none yet.

    @property
    def seed(self) -> int:
        if self._seeds.named is not None and self._given_seed is None and self._shard.world_size > 1:
            raise ValueError(
                "The members' samples were listed before the ranks started. Starting the ranks changes the default "
                "seed, so those lists are now wrong. Pass a seed."
            )
        return super().seed

    @property
    def ncopies(self) -> int:
        return self._order.ncopies

    def member_indices(self, member: int) -> np.ndarray:
        """The samples that a member trains on, ascending. A bootstrap draw has repeats."""
        indices = self._order.of_member(member).draw(self.seed)
        if not self._has_resumed:
            self._seeds.require_agreement(self.seed, self._seeds.resumed)
        return indices

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if not self._has_resumed:
            self._seeds.require_agreement(self._seeds.named, seed_in(state))
        super().load_state_dict(state)
        self._has_resumed = True

    def out_of_bag(self, member: int) -> np.ndarray:
        """The samples of the groups that a member never sees, ascending. It is an error if there are none."""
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
        """A plain loader of one member's batches, which goes on by itself from where this one stands."""
        return Loader._like(self, self._order.of_member(member), None)


def stacked_batch_loader(
    pipe: Any,
    ncopies: int,
    batch_size: int,
    *,
    subset_size: int | None = None,
    replacement: bool = False,
    load_only_first: int | None = None,
    **loader_arguments: Any,
) -> StackedLoader:
    """A loader whose batches have the shape (ncopies, batch_size, ...), ready for `torch.func.vmap`.

    Each member has a fixed draw of the samples, and its own order and augmentations in each epoch. A member
    depends on the seed and its number alone, so it stays the same when `ncopies` grows.

    Args:
        pipe: Anything with a length and indexing.
        ncopies: The number of members.
        batch_size: The number of samples of each member in a batch.
        subset_size: The size of each member's draw; by default the length of the pipe.
        replacement: Draw with replacement, which makes bootstrap samples.
        load_only_first: End each epoch after this many samples of each member, for a quick trial.
        loader_arguments: Those of `Loader`, samplers aside. `shuffle` is on by default.

    >>> next(iter(stacked_batch_loader(range(100), ncopies=3, batch_size=8, subset_size=50))).shape
    torch.Size([3, 8])
    """
    if any(loader_arguments.get(name) is not None for name in ("sampler", "batch_sampler")):
        raise ValueError("A stacked loader takes no sampler. Give each member a Loader, and use Stack.")
    if loader_arguments.get("sequential"):
        raise ValueError("A stacked loader is not sequential. Give each member a Loader, and use Stack.")
    if checks.whole("ncopies", ncopies) > _MOST_MEMBERS:
        raise LimitError(f"ncopies is the number of models, and at most {_MOST_MEMBERS:,}, not {ncopies:,}.")
    loader_arguments.setdefault("shuffle", True)
    loader = Loader(pipe, batch_size, **loader_arguments)
    size = len(pipe) if subset_size is None else checks.whole("subset_size", subset_size)
    if size > len(pipe) and not (replacement and len(pipe)):
        raise ValueError(
            f"subset_size={size:,} is more than the pipe's {len(pipe):,} samples. Lower it, or pass replacement=True."
        )
    order = _StackedOrder(
        **loader._order.settings(),
        ncopies=int(ncopies),
        subset_size=size,
        replacement=bool(replacement),
        load_only_first=None if load_only_first is None else checks.whole("load_only_first", load_only_first),
    )
    return StackedLoader._like(loader, order, order.ncopies)
