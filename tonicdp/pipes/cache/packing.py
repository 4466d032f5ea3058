"""The two compact forms in a cache: events packed into a word each, and frames without their zeros."""

import functools
import math
import struct
from typing import Any

import numpy as np

from tonicdp._base.memory import scratch
from tonicdp._kernels import records
from tonicdp._kernels.steps import sources
from tonicdp._storage.archives.inflating import c_functions
from tonicdp.batch import Canvas, Drawing, Events, offsets_of
from tonicdp.batch.program import Step
from tonicdp.batch.unread import Unread
from tonicdp.events import EVENT_DTYPE, EVENT_DTYPE_1D, core

_HEADER = struct.Struct("<12q")  # See `records.HEADER_BYTES`.


def pack_events(events: np.ndarray) -> tuple[int, bytes] | None:
    """The bytes in a word, and a header and a word for each event. `None` if they would not fit."""
    events = core(events)
    if len(events) == 0:
        return None
    columns = events["x"], events["y"], events["p"], np.diff(events["t"], prepend=events["t"][0])
    least, most = ([int(bound(column)) for column in columns] for bound in (np.min, np.max))
    bits = [(high - low).bit_length() for low, high in zip(least, most, strict=True)]
    if sum(bits) > 62:
        return None
    words = np.zeros(len(events), np.int64)
    for column, low, width in reversed(list(zip(columns, least, bits, strict=True))):
        words = words << width | column - low
    size = next(size for size in (2, 4, 8) if sum(bits) <= 8 * size)
    header = _HEADER.pack(events["t"][0], *least, *bits[:3], events["t"][-1], *most[:3])
    return size, header + words.astype(f"<u{size}").tobytes()


@functools.cache
def reading_steps() -> tuple[Step, ...]:
    """The steps that bring a cache's packed events into the columns."""
    functions = c_functions()
    return (Step(sources.from_cache, functions.libdeflate_crc32 if functions else 0),)


def unread_events(data: Any, edges: np.ndarray, word_bytes: np.ndarray, has_rows: bool) -> Unread:
    """The packed events in records whose CRCs have been checked. `edges` is a row of starts and a row of ends."""
    items = np.zeros((len(word_bytes), sources.CACHE_ITEM), np.int64)
    items[:, 0] = np.maximum(edges[1] - edges[0] - _HEADER.size, 0) // word_bytes
    items[:, sources.HEADER_AT] = edges[0] + np.frombuffer(data, np.uint8).ctypes.data
    items[:, sources.WORD_BYTES] = word_bytes
    items[:, sources.PACKED_HAVE_ROWS] = has_rows
    dtype = EVENT_DTYPE if has_rows else EVENT_DTYPE_1D
    return Unread(reading_steps(), items, np.arange(len(items)), dtype, lambda: unpacked(data, items, dtype), data)


def unpacked(data: Any, items: np.ndarray, dtype: np.dtype) -> Events:
    """The events of these items of `from_cache`, exactly as they were stored."""
    whole = np.frombuffer(data, np.uint8)
    offsets = offsets_of(items[:, 0])
    buffer = scratch.empty(offsets[-1], EVENT_DTYPE)
    starts = items[:, sources.HEADER_AT] - whole.ctypes.data
    records.unpack(whole, starts, items[:, sources.WORD_BYTES].copy(), offsets, buffer)
    return Events(buffer, offsets, dtype)


def unpacked_one(data: Any, start: int, stop: int, word_bytes: int, has_rows: bool) -> np.ndarray:
    """The events that are packed from `start` to `stop`."""
    count = max(stop - start - _HEADER.size, 0) // word_bytes
    offsets = np.array([0, count])
    buffer = scratch.empty(count, EVENT_DTYPE)
    records.unpack(np.frombuffer(data, np.uint8), np.array([start]), np.array([word_bytes]), offsets, buffer)
    return buffer if has_rows else Events(buffer, offsets, EVENT_DTYPE_1D).joined()


def without_zeros(array: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The places and values of what is not zero, if that is smaller. The values are bytes where those hold them."""
    if array.dtype.kind not in "biuf" or not array.dtype.isnative or array.itemsize > 8 or not 64 <= array.size < 2**32:
        return None
    flat = array.reshape(-1)
    places = np.flatnonzero(flat.view(f"u{array.itemsize}") != 0)  # By their bits, which keeps -0.0.
    values = flat[places]
    with np.errstate(invalid="ignore"):
        if (small := values.astype(np.uint8)).astype(array.dtype).tobytes() == values.tobytes():
            values = small
    return (places.astype("<u4"), values) if 4 * len(places) + values.nbytes < array.nbytes else None


def with_zeros(data: Any, edges: np.ndarray, lengths: np.ndarray, shape: tuple[int, ...], dtype: np.dtype) -> Drawing:
    """The arrays whose places and values are the pieces at `edges` in `data`. Their zeros are left to the batch."""

    def wide_values() -> np.ndarray:
        """The values that are not stored as bytes. Only they can be too large for a batch of floats."""
        rows = np.flatnonzero(edges[5] - edges[4] == (edges[3] - edges[2]) // 4 * dtype.itemsize)
        return np.frombuffer(b"".join(data[edges[4, row] : edges[5, row]] for row in rows), dtype)

    def paint(canvas: Canvas) -> bool:
        is_surely_held = dtype == canvas.flat.dtype or dtype.itemsize <= 2
        if not (canvas.holds(dtype) if is_surely_held else canvas.holds_values(wide_values())):
            return False
        canvas.paint(
            records.scatter, np.frombuffer(data, np.uint8), edges, lengths, math.prod(shape), np.empty(0, dtype)
        )
        return True

    return Drawing(lengths, shape, dtype, paint=paint)
