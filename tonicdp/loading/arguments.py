"""Checking a loader's arguments, those of torch's `DataLoader` among them."""

import dataclasses
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from tonicdp._base import checks
from tonicdp._base.datapipes import MapDataPipe
from tonicdp.batch.layout import Layout
from tonicdp.graph import list_dps
from tonicdp.loading.collation.collator import data_arguments, target_arguments
from tonicdp.loading.order.epochs import BatchSamplerOrder, Order, SamplerOrder, Shard
from tonicdp.loading.order.sequences import SequentialOrder, WholeOrder
from tonicdp.pipes.ops.clips import sequence_starts
from tonicdp.pipes.ops.mapper import Mapper
from tonicdp.transforms import RandomTimeReversal
from tonicdp.transforms.base import check_callable
from tonicdp.transforms.fitting import steps_in


@dataclasses.dataclass(frozen=True)
class WorkerOptions:
    prefetch_factor: int | None = None
    timeout: float = 0
    init: Callable[[int], Any] | None = None


def warn(message: str) -> None:
    """From a function here, at the line that made the loader."""
    warnings.warn(message, stacklevel=4)


def checked_pipe(pipe: Any, dataset: Any) -> Any:
    if (pipe is None) == (dataset is None):
        raise TypeError("Loader needs one pipe, as its first argument or as dataset=.")
    pipe = dataset if pipe is None else pipe
    if isinstance(pipe, torch.utils.data.IterableDataset) or not hasattr(pipe, "__getitem__"):
        raise TypeError(f"Loader needs a length and indexing, which {type(pipe).__name__} lacks.")
    return pipe


def order_of(
    pipe: Any,
    batch_size: Any,
    sampler: Any,
    batch_sampler: Any,
    sequential: Any,
    random_rows: int,
    in_order: bool,
    *,
    shuffle: bool,
    drop_last: bool,
    exactly_once: bool | None,
) -> Order:
    """The order that a loader's arguments ask for."""
    if exactly_once is None:
        # What goes through the samples in order may be an evaluation, in which none must count twice.
        exactly_once = sampler is None and batch_sampler is None and not (shuffle or drop_last or random_rows)
    facts: dict[str, Any] = {"shuffle": shuffle, "drop_last": drop_last, "exactly_once": bool(exactly_once)}
    if facts["shuffle"] + (sampler is not None) + (batch_sampler is not None) > 1:
        raise ValueError("Give at most one of shuffle, sampler and batch_sampler.")
    if sequential and (sampler is not None or batch_sampler is not None):
        raise ValueError("sequential=True makes its own order, so it takes no sampler.")
    if facts["drop_last"] and facts["exactly_once"]:
        raise ValueError("drop_last leaves samples out, so it does not go with exactly_once.")
    if not in_order:
        raise ValueError(
            "Batches always come in order, so that a run can be repeated and resumed. Leave out in_order=False. Raise "
            "prefetch_factor if slow batches hold up the others."
        )
    if random_rows and not sequential:
        raise ValueError("random_rows needs sequential=True. To make every row random, pass shuffle=True instead.")
    if exactly_once:
        _refuse_padding_sampler(getattr(batch_sampler, "sampler", sampler), len(pipe))
    if batch_sampler is not None:
        if batch_size not in (1, None, getattr(batch_sampler, "batch_size", None)):
            raise ValueError("batch_sampler decides the batches, so batch_size has no effect. Leave it out.")
        if drop_last:
            raise ValueError("batch_sampler decides the batches, a short last one too. Leave out drop_last.")
        return BatchSamplerOrder(**facts, length=len(pipe), batch_size=1, sampler=batch_sampler)
    if batch_size is None:
        raise ValueError(
            "batch_size must be a whole number, as Loader always makes batches. For single samples, pass batch_size=1 "
            "and collate_fn=operator.itemgetter(0). A sampler of lists goes in batch_sampler=."
        )
    facts |= {"length": len(pipe), "batch_size": checks.whole("batch_size", batch_size)}
    if sequential:
        return _sequential(pipe, sequential, random_rows, facts)
    return Order(**facts) if sampler is None else SamplerOrder(**facts, sampler=sampler)


def _refuse_padding_sampler(sampler: Any, length: int) -> None:
    if isinstance(sampler, torch.utils.data.DistributedSampler) and sampler.total_size != length:
        raise ValueError(
            "DistributedSampler repeats or drops samples to even out the ranks, so exactly_once has no effect. Leave "
            "out the sampler: the loader takes this rank's share by itself."
        )


def refuse_beside_collate_fn(layout: Layout, with_lengths: bool) -> None:
    """A `collate_fn` overrides every argument of `collate`."""
    given = [argument.name for argument in (*data_arguments(layout), *target_arguments(layout))]
    if with_lengths:
        given.append("with_lengths")
    if layout.dtype == torch.float32 and not layout.keeps_int64:
        given.append("dtype")
    if given:
        raise ValueError(
            f"The collate_fn makes the batch, so {given[0]} has no effect. Leave it out, or pass it to "
            "tonicdp.collate inside your function."
        )


def refuse_time_reversal(steps: Iterable[Any]) -> None:
    """For the functions and transforms that a sequential loader applies."""
    if any(isinstance(inner, RandomTimeReversal) for step in steps for inner in steps_in(step)):
        raise ValueError(
            "RandomTimeReversal would play single windows backwards in a sequence that runs forwards. Remove it, or "
            "leave out sequential=True."
        )


def worker_options(
    method: str, count: int, context: Any, prefetch_factor: Any, timeout: Any, init: Any
) -> WorkerOptions:
    checks.one_of("method", method, ("thread", "process"))
    if context is not None and method == "thread":
        warn('multiprocessing_context has no effect on threads. Pass method="process".')
    if prefetch_factor is not None:
        prefetch_factor = checks.whole("prefetch_factor", prefetch_factor)
        if count == 0:
            raise ValueError("prefetch_factor needs workers to load ahead. Pass num_workers=, or leave it out.")
    if checks.number("timeout", timeout, minimum=0) and (method == "thread" or count == 0):
        raise ValueError('timeout works only with worker processes. Pass num_workers= and method="process".')
    if init is not None:
        check_callable(init)
        if method == "thread" and count:
            raise ValueError(
                'worker_init_fn sets up a process, and these workers are threads. Pass method="process". If it only '
                "seeds the workers, leave it out: tonicdp.rng() is seeded for each sample."
            )
    return WorkerOptions(prefetch_factor, timeout, init)


def should_pin(pin_memory: bool, pin_memory_device: str) -> bool:
    if pin_memory_device not in ("", "cuda"):
        raise ValueError(f"Memory is pinned for the current CUDA device only. Pass device={pin_memory_device!r}.")
    if pin_memory_device and not pin_memory:
        raise ValueError("pin_memory_device needs pin_memory=True.")
    if pin_memory and not torch.cuda.is_available():
        warn("pin_memory=True has no effect, as there is no CUDA device.")
        return False
    return bool(pin_memory)


def given_seed(seed: int | None, generator: torch.Generator | None) -> int | None:
    if seed is not None and generator is not None:
        raise ValueError("Give seed or generator, not both: the generator serves only to draw a seed.")
    return None if seed is None else checks.seed(seed)


def fixed_shard(shard: Any) -> Shard | None:
    if isinstance(shard, bool):
        return None if shard else Shard()
    if not isinstance(shard, tuple | list) or len(shard) != 2 or not 0 <= shard[0] < shard[1]:
        raise ValueError(f"shard must be True, False or (rank, world_size) with the rank the smaller, not {shard!r}.")
    return Shard(checks.whole("The rank", shard[0], minimum=0), checks.whole("world_size", shard[1]))


def _sequential(pipe: Any, sequential: Any, random_rows: int, facts: dict[str, Any]) -> SequentialOrder:
    checks.one_of("sequential", sequential, (False, True, "whole"))
    stages = list_dps(pipe) if isinstance(pipe, MapDataPipe) else []
    refuse_time_reversal(stage.fn for stage in stages if isinstance(stage, Mapper))
    facts = facts | {"starts": sequence_starts(pipe)}
    if checks.whole("random_rows", random_rows, minimum=0):
        candidates = np.flatnonzero(pipe.metadata.get("labelled", np.ones(len(pipe))))
        if random_rows >= facts["batch_size"]:
            raise ValueError(f"random_rows={random_rows} leaves no row for the sequences. Pass a larger batch_size.")
        if facts["exactly_once"]:
            raise ValueError("random_rows repeats samples, which exactly_once=True forbids. Leave out one of the two.")
        if not len(candidates):
            raise ValueError("random_rows draws from the labelled samples, and this pipe has none. Leave it out.")
        facts |= {"random_rows": int(random_rows), "candidates": candidates}
    return WholeOrder(**facts, pads="steps" in pipe.metadata) if sequential == "whole" else SequentialOrder(**facts)
