"""Where the time of one batch goes."""

import dataclasses
import time
import types
from typing import Any

from tonicdp._base.random import watched
from tonicdp.loading.batches import LoadBatch
from tonicdp.loading.order.epochs import Order, SamplerOrder, Shard
from tonicdp.pipes.plan import Reader, Timing
from tonicdp.transforms.base import SameDraw, Transform

_BATCH_SIZE_IF_UNKNOWN = 32
# With more than this under the GIL, no number of threads is twice as fast as one.
_MOST_FOR_THREADS = 0.5


def explain(work: LoadBatch, order: Order) -> str:
    if isinstance(order, SamplerOrder):  # Reading a user's sampler could use it up, or move its generator.
        size = order.batch_size if type(order) is SamplerOrder else getattr(order.sampler, "batch_size", None)
        size = size or _BATCH_SIZE_IF_UNKNOWN
        order = Order(length=order.length, batch_size=size, shuffle=True, drop_last=False, exactly_once=False)
    if (job := next(order.jobs(0, Shard(), 0, 0), None)) is None:
        raise ValueError("The loader has no batch to time.")
    work = dataclasses.replace(work, reader=Reader(work.reader.dataset, 1))
    timings: list[Timing] = []
    with watched("explain", globals_too=True):
        work(job)  # It loads the kernels, and the plan learns its size of part.
        started = time.perf_counter()
        work(job, timings)
        seconds = time.perf_counter() - started
    return _report(timings, seconds, len(job.indices)).encode("ascii", "backslashreplace").decode()


def _report(timings: list[Timing], seconds: float, samples: int) -> str:
    steps: dict[Any, list[Timing]] = {}
    for timing in timings:
        what = timing.what.transform if isinstance(timing.what, SameDraw) else timing.what
        key = id(what) if isinstance(what, Transform | types.FunctionType) else _name(what)
        steps.setdefault(key, []).append(timing._replace(what=what))
    rows = [_row(entries) for entries in steps.values()]
    names, ways = max(len(row[0]) for row in rows), max(len(row[1]) for row in rows)
    outside = 1 - sum(timing.kernel_seconds for timing in timings) / seconds
    return "\n".join(
        [
            f"A batch of {samples:,} took {seconds * 1e3:.2f} ms.",
            *(f"  {name:{names}}  {way:{ways}}  {spent * 1e3:8.2f} ms" for name, way, spent in rows),
            f"{outside:.0%} of the time is outside kernels, so at most that much holds the GIL.",
            'Threads suit this chain (method="thread").'
            if outside <= _MOST_FOR_THREADS
            else 'Processes suit this chain (method="process"), unless its slow steps release the GIL themselves.',
        ]
    )


def _row(entries: list[Timing]) -> tuple[str, str, float]:
    """A step that went sample by sample may first have declined the whole batch, which is left out."""
    entries = [entry for entry in entries if entry.obstacle] or entries
    return _name(entries[0].what), _way(entries[0]), sum(entry.seconds for entry in entries)


def _way(timing: Timing) -> str:
    if timing.obstacle:
        return f"python ({timing.obstacle})"
    return "batched (compiled)" if timing.is_compiled else "batched"


def _name(what: Any) -> str:
    what = getattr(what, "func", what)
    return what if isinstance(what, str) else getattr(what, "__name__", type(what).__name__)
