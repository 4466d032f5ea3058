"""The two compact forms in a cache: events packed into a word each, and frames without their zeros."""

import math
import struct
from typing import Any, Self

import numpy as np

from tonicdp._base.jit import Loop, as_kernel
from tonicdp._base.memory import scratch
from tonicdp._kernels import records
from tonicdp.batch import Canvas, Drawing, Events, offsets_of
from tonicdp.events import EVENT_DTYPE, EVENT_DTYPE_1D, core

_HEADER = struct.Struct("<12q")  # See `records.HEADER_BYTES`.
_NO_EVENTS = np.empty(0, EVENT_DTYPE)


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


class Packed(Events):
    """The events that are packed in `data`. A step that only reads them once does not need `buffer` made."""

    def __init__(self, data: Any, edges: np.ndarray, word_bytes: np.ndarray, has_rows: bool) -> None:
        """`edges` is a row of starts and a row of ends."""
        offsets = offsets_of(np.maximum(edges[1] - edges[0] - _HEADER.size, 0) // word_bytes)
        super().__init__(_NO_EVENTS, offsets, EVENT_DTYPE if has_rows else EVENT_DTYPE_1D)
        self._packed: tuple[np.ndarray, ...] = np.frombuffer(data, np.uint8), edges[0], word_bytes, offsets

    @property
    def buffer(self) -> np.ndarray:
        return self._unpacked()._buffer

    @buffer.setter
    def buffer(self, events: np.ndarray) -> None:
        self._buffer, self._packed = events, ()

    def _unpacked(self) -> Self:
        if packed := self._packed:
            self.buffer = scratch.empty(packed[-1][-1], EVENT_DTYPE)
            self.assume_surveyed(*records.unpack(*packed, self._buffer))
        return self

    def sorted(self) -> Self:
        self._unpacked()  # That tells whether they are in order.
        return super().sorted()

    def raw_spans(self) -> np.ndarray:
        return records.spans(*self._packed) if self._packed else super().raw_spans()

    def ask(self, kernel: Loop, *arguments: Any) -> bool:
        if not self._packed:
            return super().ask(kernel, *arguments)
        room = scratch.empty(self.lengths.max(), EVENT_DTYPE)
        return as_kernel(kernel).inside(records.ask_each)(*self._packed, room, arguments)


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
