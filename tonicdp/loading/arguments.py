"""Checking a loader's arguments, those of torch's `DataLoader` among them."""

import dataclasses
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from tonicdp._base import checks
from tonicdp._base.datapipes import MapDataPipe
from tonicdp.batch.casting import torch_dtype
from tonicdp.batch.layout import Layout
from tonicdp.graph import list_dps
from tonicdp.loading.collation.collator import data_arguments, target_arguments
from tonicdp.loading.collation.padding import NUMPY_TYPES
from tonicdp.loading.order.episodes import EpisodeSampler
from tonicdp.loading.order.epochs import BatchSamplerOrder, Order, SamplerOrder, Shard
from tonicdp.loading.order.sequences import SequentialOrder, WholeOrder
from tonicdp.pipes.ops.clips import sequence_starts
from tonicdp.pipes.ops.mapper import Mapper
from tonicdp.transforms import Compose, RandomTimeReversal, ToSparseTensor
from tonicdp.transforms.base import check_callable
from tonicdp.transforms.fitting import steps_in


@dataclasses.dataclass(frozen=True)
class WorkerOptions:
    """The loader's `prefetch_factor`, `timeout` and `worker_init_fn`."""

    prefetch_factor: int | None = None
    timeout: float = 0
    init: Callable[[int], Any] | None = None


def _warn(message: str) -> None:
    """Warn at the line that made the loader. Only for the functions here that `Loader.__init__` calls."""
    warnings.warn(message, stacklevel=4)


def checked_pipe(pipe: Any, dataset: Any) -> Any:
    """Return whichever of `pipe` and `dataset` was given, if it can be indexed."""
    if (pipe is None) == (dataset is None):
        raise TypeError("Loader needs one pipe, as its first argument or as dataset=.")
    if pipe is None:
        pipe = dataset
    if isinstance(pipe, torch.utils.data.IterableDataset) or not hasattr(pipe, "__getitem__"):
        raise TypeError(f"Loader needs a length and indexing, which {type(pipe).__name__} lacks.")
    return pipe


def make_order(
    pipe: Any,
    *,
    batch_size: Any,
    sampler: Any,
    batch_sampler: Any,
    sequential: Any,
    random_rows: int,
    in_order: bool,
    shuffle: bool,
    drop_last: bool,
    pad_last: bool,
    exactly_once: bool | None,
) -> Order:
    """Return the order that a loader's arguments ask for. Raise if they contradict each other."""
    has_sampler = sampler is not None or batch_sampler is not None
    if exactly_once is None:
        # What goes through the samples in order may be an evaluation, in which none must count twice.
        # With pad_last none does, as the mask marks the repeats.
        exactly_once = not (has_sampler or shuffle or drop_last or pad_last or random_rows)

    if [shuffle, sampler is not None, batch_sampler is not None].count(True) > 1:
        raise ValueError("Give at most one of shuffle, sampler and batch_sampler.")
    if sequential and has_sampler:
        raise ValueError("sequential=True makes its own order, so it takes no sampler.")
    if drop_last and exactly_once:
        raise ValueError("drop_last leaves samples out, so it does not go with exactly_once.")
    if not in_order:
        raise ValueError(
            "Batches always come in order, so that a run can be repeated and resumed. Leave out in_order=False. Raise "
            "prefetch_factor if slow batches hold up the others."
        )
    if random_rows and not sequential:
        raise ValueError("random_rows needs sequential=True. To make every row random, pass shuffle=True instead.")
    _check_episodes(sampler, batch_sampler, len(pipe))
    if pad_last:
        _refuse_beside_pad_last(drop_last, batch_sampler, random_rows)
        _refuse_padding_sampler(sampler, len(pipe), "pad_last cannot mark the real ones")
    if exactly_once:
        _refuse_padding_sampler(getattr(batch_sampler, "sampler", sampler), len(pipe), "exactly_once has no effect")

    fields: dict[str, Any] = {
        "length": len(pipe),
        "shuffle": shuffle,
        "drop_last": drop_last,
        "exactly_once": bool(exactly_once),
    }
    if batch_sampler is not None:
        if batch_size not in (1, None, getattr(batch_sampler, "batch_size", None)):
            raise ValueError("batch_sampler decides the batches, so batch_size has no effect. Leave it out.")
        if drop_last:
            raise ValueError("batch_sampler decides the batches, a short last one too. Leave out drop_last.")
        return BatchSamplerOrder(**fields, batch_size=1, sampler=batch_sampler)

    if batch_size is None:
        raise ValueError(
            "batch_size must be a whole number, as Loader always makes batches. For single samples, pass batch_size=1 "
            "and collate_fn=operator.itemgetter(0). A sampler of lists goes in batch_sampler=."
        )
    fields["batch_size"] = checks.whole("batch_size", batch_size)
    if sequential:
        return _sequential_order(pipe, sequential, random_rows, fields)
    if sampler is not None:
        return SamplerOrder(**fields, sampler=sampler)
    return Order(**fields)


def _check_episodes(sampler: Any, batch_sampler: Any, length: int) -> None:
    if isinstance(sampler, EpisodeSampler):
        raise ValueError("EpisodeSampler gives whole batches. Pass it as batch_sampler=, and not as sampler=.")
    if isinstance(batch_sampler, EpisodeSampler) and batch_sampler._length != length:
        raise ValueError(
            f"The EpisodeSampler was made for a pipe of {batch_sampler._length:,} samples, but the loader's has "
            f"{length:,}, so its indices would stand for other samples. Give both the same pipe."
        )


def _refuse_beside_pad_last(drop_last: bool, batch_sampler: Any, random_rows: int) -> None:
    if drop_last:
        raise ValueError("drop_last leaves out the short batch that pad_last would fill. Leave out one of the two.")
    if batch_sampler is not None:
        raise ValueError("batch_sampler decides the batches, so pad_last has no size to fill. Pass sampler= instead.")
    if random_rows:
        raise ValueError("pad_last would put rows after the random_rows, which end a batch. Pass drop_last instead.")


def _refuse_padding_sampler(sampler: Any, length: int, consequence: str) -> None:
    if isinstance(sampler, torch.utils.data.DistributedSampler) and sampler.total_size != length:
        raise ValueError(
            f"DistributedSampler repeats or drops samples to even out the ranks, so {consequence}. Leave "
            "out the sampler: the loader takes this rank's share by itself."
        )


def refuse_beside_collate_fn(layout: Layout, with_lengths: bool) -> None:
    """Raise if an argument of `collate` was given, as a `collate_fn` overrides them all."""
    given = [argument.name for argument in (*data_arguments(layout), *target_arguments(layout))]
    if with_lengths:
        given.append("with_lengths")
    if layout.dtype == torch.float32 and not layout.keeps_int64:  # It was named, and is not that of "auto".
        given.append("dtype")
    if given:
        raise ValueError(
            f"The collate_fn makes the batch, so {given[0]} has no effect. Leave it out, or pass it to "
            "tonicdp.collate inside your function."
        )


def refuse_time_reversal(steps: Iterable[Any]) -> None:
    """Raise if the steps that a sequential loader applies include `RandomTimeReversal`."""
    if any(isinstance(inner, RandomTimeReversal) for step in steps for inner in steps_in(step)):
        raise ValueError(
            "RandomTimeReversal would play single windows backwards in a sequence that runs forwards. Remove it, or "
            "leave out sequential=True."
        )


def worker_options(
    method: str, count: int, context: Any, prefetch_factor: Any, timeout: Any, init: Any
) -> WorkerOptions:
    """Return the options for `count` workers. Raise, or warn, if one does not apply to that kind of worker."""
    checks.one_of("method", method, ("thread", "process"))
    if context is not None and method == "thread":
        _warn('multiprocessing_context has no effect on threads. Pass method="process".')
    if prefetch_factor is not None:
        prefetch_factor = checks.whole("prefetch_factor", prefetch_factor)
        if count == 0:
            raise ValueError("prefetch_factor needs workers to load ahead. Pass num_workers=, or leave it out.")
    checks.number("timeout", timeout, minimum=0)
    if timeout > 0 and (method == "thread" or count == 0):
        raise ValueError('timeout works only with worker processes. Pass num_workers= and method="process".')
    if init is not None:
        check_callable(init)
        if method == "thread" and count > 0:
            raise ValueError(
                'worker_init_fn sets up a process, and these workers are threads. Pass method="process". If it only '
                "seeds the workers, leave it out: tonicdp.rng() is seeded for each sample."
            )
    return WorkerOptions(prefetch_factor, timeout, init)


def should_pin(pin_memory: bool, pin_memory_device: str) -> bool:
    """Whether batches are to be pinned: it was asked for, and there is a CUDA device."""
    if pin_memory_device not in ("", "cuda"):
        raise ValueError(f"Memory is pinned for the current CUDA device only. Pass device={pin_memory_device!r}.")
    if pin_memory_device and not pin_memory:
        raise ValueError("pin_memory_device needs pin_memory=True.")
    if pin_memory and not torch.cuda.is_available():
        _warn("pin_memory=True has no effect, as there is no CUDA device.")
        return False
    return bool(pin_memory)


def dtype_for_numpy(dtype: Any) -> Any:
    """Return the `dtype` of a loader of NumPy arrays as torch names it. It may be a NumPy type too."""
    if isinstance(dtype, np.dtype) or (isinstance(dtype, type) and issubclass(dtype, np.number | np.bool_)):
        dtype = torch_dtype(np.dtype(dtype))
    if isinstance(dtype, torch.dtype) and dtype not in NUMPY_TYPES:
        raise ValueError(f'output="numpy" cannot give {dtype}. Pass dtype=np.float32, and convert it in the model.')
    return dtype


def refuse_sparse(step: Any) -> None:
    """Raise if the last step before a loader's NumPy arrays is known to make sparse tensors."""
    while isinstance(step, Compose) and step.transforms:
        step = step.transforms[-1]
    if isinstance(step, ToSparseTensor):
        raise ValueError('output="numpy" cannot give sparse tensors. Use ToFrame or ToSpikeList for ToSparseTensor.')


def check_numpy_output(pipe: Any, pin_memory: bool, is_pipe_last: bool) -> None:
    """Raise for what NumPy arrays cannot be. `is_pipe_last` says that no function changes the samples afterwards."""
    if pin_memory:
        raise ValueError('output="numpy" gives arrays in ordinary memory, so pin_memory has no effect. Leave it out.')
    if is_pipe_last and isinstance(pipe, Mapper):
        refuse_sparse(pipe.fn)


def given_seed(seed: int | None, generator: torch.Generator | None) -> int | None:
    """Return the user's seed, or `None` if one is to be drawn."""
    if seed is not None and generator is not None:
        raise ValueError("Give seed or generator, not both: the generator serves only to draw a seed.")
    return None if seed is None else checks.seed(seed)


def fixed_shard(shard: Any) -> Shard | None:
    """Return the shard that the user named, or `None` if the process group decides."""
    if shard is True:
        return None
    if shard is False:
        return Shard()
    if not isinstance(shard, tuple | list) or len(shard) != 2 or not 0 <= shard[0] < shard[1]:
        raise ValueError(f"shard must be True, False or (rank, world_size) with the rank the smaller, not {shard!r}.")
    rank, world_size = shard
    return Shard(checks.whole("The rank", rank, minimum=0), checks.whole("world_size", world_size))


def _sequential_order(pipe: Any, sequential: Any, random_rows: int, fields: dict[str, Any]) -> SequentialOrder:
    """Return the order of a sequential loader. `fields` are those that every `Order` has."""
    checks.one_of("sequential", sequential, (False, True, "whole"))
    if isinstance(pipe, MapDataPipe):
        refuse_time_reversal(stage.fn for stage in list_dps(pipe) if isinstance(stage, Mapper))

    fields = fields | {"starts": sequence_starts(pipe)}
    if checks.whole("random_rows", random_rows, minimum=0) > 0:
        is_labelled = pipe.metadata.get("labelled", np.ones(len(pipe)))
        candidates = np.flatnonzero(is_labelled)
        if random_rows >= fields["batch_size"]:
            raise ValueError(f"random_rows={random_rows} leaves no row for the sequences. Pass a larger batch_size.")
        if fields["exactly_once"]:
            raise ValueError("random_rows repeats samples, which exactly_once=True forbids. Leave out one of the two.")
        if len(candidates) == 0:
            raise ValueError("random_rows draws from the labelled samples, and this pipe has none. Leave it out.")
        fields |= {"random_rows": int(random_rows), "candidates": candidates}

    if sequential == "whole":
        return WholeOrder(**fields, pads="steps" in pipe.metadata)
    return SequentialOrder(**fields)
