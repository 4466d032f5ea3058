"""Measuring every sample of a pipe, a few megabytes at a time."""

from typing import Any

import numpy as np
import torch

from tonicdp._base.random import Keys, words_at
from tonicdp.batch import Drawing, Draws, Events, Rows
from tonicdp.events import is_events, is_sample
from tonicdp.pipes.pipe import Pipe
from tonicdp.pipes.plan import Reader, Request, raise_for_sample

Columns = dict[str, np.ndarray]

_OF_EVENTS = ("n_events", "first_us", "last_us")
# A batch holds about so many bytes, or one sample if that is larger.
_BATCH_BYTES = 2**23
# The next samples may be far larger than those so far, so batches grow by steps, and only up to a limit.
_GROWTH = 4
_LARGEST_BATCH = 128


def statistics_of(pipe: Pipe) -> Columns:
    """See `Pipe.statistics`."""
    reader = Reader(pipe)
    batches: list[Columns] = []
    start = 0
    size = 1
    while start < len(pipe):
        indices = np.arange(start, min(start + size, len(pipe)))
        request = Request(indices, Draws.of(Keys.of(words_at(indices, "statistics"))))
        rows = reader(request)
        try:
            data = _data_of(rows)
        except Exception as error:
            raise_for_sample(error, pipe, request)
            raise
        if isinstance(data, Events):
            batches.append(_of_events(data))
        else:
            named = zip(indices.tolist(), data, strict=True)
            batches.extend(_of_sample(item, pipe, index) for index, item in named)

        start += len(indices)
        n_bytes = data.buffer.nbytes if isinstance(data, Events) else sum(map(_bytes_in, data))
        fitting = _BATCH_BYTES * len(indices) // max(n_bytes, 1)
        size = max(min(fitting, _GROWTH * size, _LARGEST_BATCH), 1)
    return _joined(batches)


def _data_of(rows: Rows) -> Events | list[Any]:
    """Return the samples' data: as `Events` if they are all events of one type, and otherwise one by one."""
    if isinstance(rows.data, Events):
        return rows.data
    items = rows.items()
    if rows.rest is None and not isinstance(rows.data, Drawing):
        items = [item[0] if is_sample(item) else item for item in items]
    return Events.of(*items) if Rows(items).are_events() else items


def _of_events(events: Events) -> Columns:
    counts, firsts, lasts = events.spans()
    columns = (counts.copy(), np.where(counts > 0, firsts, 0), np.where(counts > 0, lasts, 0))
    return dict(zip(_OF_EVENTS, columns, strict=True))


def _of_sample(data: Any, pipe: Pipe, index: int) -> Columns:
    """Return the columns of one sample's data, which has to be events or an array of numbers."""
    if is_events(data):
        return _of_events(Events.of(data))
    is_array = isinstance(data, torch.Tensor) or (isinstance(data, np.ndarray) and data.dtype.kind in "biuf")
    if not is_array or data.ndim == 0:
        raise TypeError(
            f"statistics measures one array of events or of frames, but the data of {pipe.sample_name(index)} is a "
            f"{type(data).__name__}. Call it earlier in the chain, or choose one array with map(function, input_col=0)."
        )
    if isinstance(data, torch.Tensor) and data.is_sparse:
        data = data.to_dense()
    largest = 0 if 0 in data.shape else data.max().item()
    return {"n_steps": np.array([len(data)]), "max_value": np.array([largest])}


def _bytes_in(data: Any) -> int:
    return (data.numel() if isinstance(data, torch.Tensor) else data.size) * data.itemsize


def _joined(batches: list[Columns]) -> Columns:
    if not batches:
        return {name: np.zeros(0, np.int64) for name in _OF_EVENTS}
    if any(batch.keys() != batches[0].keys() for batch in batches):
        raise TypeError("Some of the samples are events and some are frames. Call statistics on each kind by itself.")
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
