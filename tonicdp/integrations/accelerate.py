"""Wrappers that let accelerate's `Accelerator` take a `Loader`.

A prepared loader is the same object, which now reports where its pass stands.
"""

import dataclasses
import functools
import importlib
from collections.abc import Generator
from typing import Any, NoReturn

import numpy as np
import torch

from tonicdp._base import checks, tree
from tonicdp.integrations.wrapping import Wrapper, wraps
from tonicdp.loading.checkpoint import Progress
from tonicdp.loading.loader import Loader
from tonicdp.loading.order.epochs import Shard
from tonicdp.loading.order.sequences import SequentialOrder
from tonicdp.loading.output import n_real_rows

_wraps = functools.partial(wraps, ("accelerate",))


@dataclasses.dataclass(eq=False)
class _Pass:
    """What accelerate's `GradientState` asks of the loader under way."""

    loader: Loader
    batches_left: int
    #: The position from which the ranks share out the epoch.
    start: int = 0
    remainder: int = 0

    @property
    def end_of_dataloader(self) -> bool:
        return self.batches_left == 0


def _reporting(loader: Loader, batches: Generator[Any, None, None]) -> Generator[Any, None, None]:
    """Yield the batches of a pass, and keep accelerate informed of how many are left."""
    state = importlib.import_module("accelerate.state").GradientState()
    upcoming = loader._upcoming
    current = _Pass(loader, batches_left=loader._last_step(upcoming) - upcoming.step, start=upcoming.start)
    state._add_dataloader(current)
    try:
        for batch in batches:
            current.batches_left -= 1
            yield batch
    finally:
        batches.close()
        state._remove_dataloader(current)


@_wraps("accelerator", "Accelerator.prepare")
def _prepare(original: Wrapper, accelerator: Any, *objects: Any, device_placement: Any = None) -> Any:
    """Also prepare the loaders among the objects. The original hands them back as they are."""
    prepared = original(accelerator, *objects, device_placement=device_placement)
    placements = device_placement or [None] * len(objects)
    for each, placement in zip(objects, placements, strict=True):
        if isinstance(each, Loader):
            accelerator.prepare_data_loader(each, placement)
    return prepared


@_wraps("accelerator", "Accelerator.prepare_data_loader")
def _prepare_data_loader(
    original: Wrapper, accelerator: Any, data_loader: Any, device_placement: Any = None, *more: Any, **keywords: Any
) -> Any:
    """Give a loader this rank's device and shard, and register it with the accelerator."""
    if not isinstance(data_loader, Loader):
        return original(accelerator, data_loader, device_placement, *more, **keywords)
    loader = data_loader
    _check_settings(accelerator, loader)
    if not accelerator.dataloader_config.even_batches:
        loader._take_exactly_once(loader._order.exactly_once)
    elif _is_gatherable(loader):
        loader._take_exactly_once(False)  # `gather_for_metrics` leaves out the repeats.

    is_placed = accelerator.device_placement if device_placement is None else device_placement
    shard = Shard(accelerator.process_index, accelerator.num_processes)
    loader._take_placement(accelerator.device if is_placed else None, shard)
    loader._around_pass = _reporting
    vars(loader)["use_stateful_dataloader"] = accelerator.use_stateful_dataloader  # `save_state` looks for it.
    if loader not in accelerator._dataloaders:
        accelerator._dataloaders.append(loader)
    return loader


def _check_settings(accelerator: Any, loader: Loader) -> None:
    """Raise if the accelerator has a setting that the loader cannot follow."""
    settings = accelerator.dataloader_config
    has_several_ranks = accelerator.num_processes > 1
    parallelism = getattr(accelerator, "parallelism_config", None)
    shares_model = parallelism is not None and parallelism.non_data_parallel_size > 1

    if has_several_ranks and settings.split_batches:
        _refuse("split_batches=True. Give it one rank's batch_size instead")
    if settings.dispatch_batches:
        _refuse("dispatch_batches=True. Leave that out: each rank loads its own share")
    if has_several_ranks and not settings.even_batches and not loader._order.exactly_once:
        _refuse("even_batches=False, unless you pass it exactly_once=True")
    if settings.data_seed not in (None, loader._given_seed):
        _refuse("data_seed, unless you pass it the same seed=")
    if shares_model and loader._fixed_shard is None:
        _refuse("a model spread over ranks, unless you pass it shard=(rank, world_size) of the data-parallel group")
    if not loader._has_length:
        _refuse("a sampler with no length, as accelerate must know the last batch. Give it a __len__")


def _refuse(setting: str) -> NoReturn:
    raise ValueError(f"A tonicdp.Loader cannot be prepared with {setting}.")


@_wraps("data_loader", "skip_first_batches")
def _skip_first_batches(original: Wrapper, dataloader: Any, num_batches: int = 0) -> Any:
    """Make the loader's next pass start after `num_batches`.

    They are counted from the start of the epoch, so that batches which a loaded state has passed are not skipped twice.
    If the state had another batch size or number of ranks, its place holds, as the count is of other batches.
    """
    if not isinstance(dataloader, Loader):
        return original(dataloader, num_batches)
    step = min(checks.whole("num_batches", num_batches, minimum=0), len(dataloader))
    dataloader._follow_ranks()
    if dataloader._upcoming.start == 0:
        dataloader._upcoming = Progress(dataloader._upcoming.epoch, step)
    dataloader._under_way = None
    return dataloader


@_wraps("accelerator", "Accelerator.gather_for_metrics")
def _gather_for_metrics(original: Wrapper, accelerator: Any, input_data: Any, use_gather_object: bool = False) -> Any:
    """Gather the ranks' results, without those of the rows that only even out their shares or fill a batch."""
    current = accelerator.gradient_state.active_dataloader
    job = current.loader._job_handed_out if isinstance(current, _Pass) else None
    if job is None:
        return original(accelerator, input_data, use_gather_object)
    loader = current.loader
    leaves: list[Any] = []
    tree.map_leaves(lambda leaf, _: leaves.append(leaf), input_data)
    # The original takes NumPy arrays for objects, and would join a pair of them to a list.
    has_arrays = loader._output.is_numpy and any(isinstance(leaf, np.ndarray) for leaf in leaves)
    is_filled = loader._output.pads_last and len(job.indices) != loader.batch_size

    if loader._shard.world_size == 1:
        suits_original = not (is_filled and _is_gatherable(loader))
    else:
        _check_gatherable(loader, current.start)
        # Without a batch sampler, only in the last two steps can the ranks' batches differ in size, or hold repeats.
        suits_original = current.batches_left > 1 and loader.batch_size is not None and not has_arrays
    if suits_original:
        return original(accelerator, input_data, use_gather_object)

    gather_object = importlib.import_module("accelerate.utils").gather_object
    rows = slice(n_real_rows(job, None) if is_filled or job.repeats > 0 else None)

    def gathered(leaf: Any, path: Any) -> Any:
        if isinstance(leaf, np.ndarray):
            return np.concatenate(gather_object([np.atleast_1d(leaf)[rows]]))
        own = torch.atleast_1d(leaf).detach()[rows].cpu().clone()
        return torch.cat(gather_object([own])).to(leaf.device)

    joinable = (torch.Tensor, np.ndarray) if has_arrays else torch.Tensor
    if use_gather_object or not all(isinstance(leaf, joinable) for leaf in leaves):
        return gather_object(list(input_data)[rows])
    return tree.map_leaves(gathered, input_data)


def _is_gatherable(loader: Loader) -> bool:
    """Whether each row of a batch is a sample by itself, so that repeats can be cut off."""
    return not loader._load_batch.collator.members and not isinstance(loader._order, SequentialOrder)


def _check_gatherable(loader: Loader, start: int) -> None:
    if not _is_gatherable(loader):
        raise ValueError(
            "gather_for_metrics cannot pick out the samples of a stacked or sequential loader. Pass exactly_once=True, "
            "add up each rank's results, and call accelerator.reduce after the loop."
        )
    if not loader._order.has_equal_steps(loader._shard.world_size, start):
        raise ValueError(
            "With exactly_once=True these ranks take unequal steps, so gather_for_metrics would hang. Pass "
            "exactly_once=False: gather_for_metrics leaves out the repeats."
        )
