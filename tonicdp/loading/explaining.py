"""`Loader.explain`: a report of where the time of one batch goes."""

import dataclasses
import time
import types
from typing import Any, NamedTuple

from tonicdp._base.random import watched
from tonicdp.loading.batches import LoadBatch
from tonicdp.loading.order.epochs import BatchSamplerOrder, Order, SamplerOrder, Shard
from tonicdp.pipes.plan import Reader, Timing
from tonicdp.transforms.base import SameDraw, Transform

_BATCH_SIZE_IF_UNKNOWN = 32
# With more than this under the GIL, no number of threads is twice as fast as one.
_MOST_FOR_THREADS = 0.5


class _Row(NamedTuple):
    """One step's line in the report."""

    name: str
    way: str
    seconds: float


def explain(load_batch: LoadBatch, order: Order) -> str:
    """Load the first batch of `order` twice, and report on the second time. The text is ASCII."""
    if isinstance(order, SamplerOrder):
        order = _without_sampler(order)
    job = next(order.jobs(seed=0, shard=Shard(), epoch=0, step=0), None)
    if job is None:
        raise ValueError("The loader has no batch to time.")

    load_batch = dataclasses.replace(load_batch, reader=Reader(load_batch.reader.dataset, 1))
    timings: list[Timing] = []
    with watched("explain", globals_too=True):
        load_batch(job)  # It loads the kernels, and the plan learns its size of part.
        started = time.perf_counter()
        load_batch(job, timings)
        seconds = time.perf_counter() - started
    report = _report(timings, seconds, len(job.indices))
    return report.encode("ascii", "backslashreplace").decode()


def _without_sampler(order: SamplerOrder) -> Order:
    """Return a shuffled order with batches of that size. Reading a sampler could use it up, or move its generator."""
    if isinstance(order, BatchSamplerOrder):
        size = getattr(order.sampler, "batch_size", None) or _BATCH_SIZE_IF_UNKNOWN
    else:
        size = order.batch_size
    return Order(length=order.length, batch_size=size, shuffle=True, drop_last=False, exactly_once=False)


def _report(timings: list[Timing], seconds: float, samples: int) -> str:
    rows = [_row(entries) for entries in _by_step(timings)]
    name_width = max(len(row.name) for row in rows)
    way_width = max(len(row.way) for row in rows)
    lines = [f"A batch of {samples:,} took {seconds * 1e3:.2f} ms."]
    for row in rows:
        lines.append(f"  {row.name:{name_width}}  {row.way:{way_width}}  {row.seconds * 1e3:8.2f} ms")

    outside = 1 - sum(timing.kernel_seconds for timing in timings) / seconds
    lines.append(f"{outside:.0%} of the time is outside kernels, so at most that much holds the GIL.")
    if outside <= _MOST_FOR_THREADS:
        lines.append('Threads suit this chain (method="thread").')
    else:
        lines.append('Processes suit this chain (method="process"), unless its slow steps release the GIL themselves.')
    return "\n".join(lines)


def _by_step(timings: list[Timing]) -> list[list[Timing]]:
    """Group the timings by step. Transforms and functions are told apart by identity, and anything else by name."""
    steps: dict[Any, list[Timing]] = {}
    for timing in timings:
        what = timing.what.transform if isinstance(timing.what, SameDraw) else timing.what
        key = id(what) if isinstance(what, Transform | types.FunctionType) else _name(what)
        steps.setdefault(key, []).append(timing._replace(what=what))
    return list(steps.values())


def _row(entries: list[Timing]) -> _Row:
    # A step that went sample by sample may first have declined the whole batch. That attempt is left out.
    sample_by_sample = [entry for entry in entries if entry.obstacle]
    if sample_by_sample:
        entries = sample_by_sample
    return _Row(_name(entries[0].what), _way(entries[0]), sum(entry.seconds for entry in entries))


def _way(timing: Timing) -> str:
    if timing.obstacle:
        return f"python ({timing.obstacle})"
    return "batched (compiled)" if timing.is_compiled else "batched"


def _name(what: Any) -> str:
    what = getattr(what, "func", what)  # That of a `functools.partial`.
    if isinstance(what, str):
        return what
    return getattr(what, "__name__", type(what).__name__)
