"""Reading FlatBuffers, with every offset checked. What does not fit is a `ValueError`."""

import struct
from typing import Any

import numpy as np

#: The size of an offset, and of the length before a vector's items.
_OFFSET_BYTES = 4


def _slot_of(field: int) -> int:
    """Return where a vtable has a field's 16-bit offset. The sizes of the vtable and of the table come first."""
    return 4 + 2 * field


class Table:
    """The root table of a FlatBuffer.

    A field is known by its place in the schema, from 0. The table's vtable tells where it lies. A field that is left
    out is zero, or empty. A `kind` is a type code of the `struct` module.
    """

    def __init__(self, data: Any) -> None:
        self._data = data
        self._start = self._number_at("I", 0)
        self._vtable = self._start - self._number_at("i", self._start)
        self._vtable_bytes = self._number_at("H", self._vtable)

    def number(self, field: int, kind: str, default: int = 0) -> Any:
        at = self._position_of(field)
        return default if at is None else self._number_at(kind, at)

    def array(self, field: int, dtype: Any) -> np.ndarray:
        """Return a vector of numbers or structs, as a view of the buffer."""
        at, count = self._vector(field, np.dtype(dtype).itemsize)
        return np.frombuffer(self._data, dtype, count, at)

    def records(self, field: int, dtype: np.dtype) -> np.ndarray:
        """Return a vector of tables as a structured array. Their first fields have to be those of `dtype`."""
        at, count = self._vector(field, _OFFSET_BYTES)
        tables = at + _OFFSET_BYTES * np.arange(count) + np.frombuffer(self._data, "<u4", count, at)
        vtables = tables - self._gather("<i4", tables)
        vtable_bytes = self._gather("<u2", vtables)
        records = np.zeros(count, dtype)
        for number, name in enumerate(dtype.names or ()):
            slot = _slot_of(number)
            with_slot = np.flatnonzero(slot < vtable_bytes)
            offsets = self._gather("<u2", vtables[with_slot] + slot)
            is_given = offsets > 0
            given = with_slot[is_given]
            records[name][given] = self._gather(dtype[name], tables[given] + offsets[is_given])
        return records

    def _number_at(self, kind: str, at: int) -> Any:
        if not 0 <= at <= len(self._data) - struct.calcsize(kind):
            raise ValueError("it points outside itself")
        (number,) = struct.unpack_from("<" + kind, self._data, at)
        return number

    def _position_of(self, field: int) -> int | None:
        """Return the byte at which a field lies, or `None` if it is left out."""
        slot = _slot_of(field)
        if slot >= self._vtable_bytes:
            return None
        offset = self._number_at("H", self._vtable + slot)
        return self._start + offset if offset else None

    def _vector(self, field: int, item_bytes: int) -> tuple[int, int]:
        """Return the byte at which a vector's items start, and their number."""
        at = self._position_of(field)
        if at is None:
            return 0, 0
        at += self._number_at("I", at)
        count = self._number_at("I", at)
        first = at + _OFFSET_BYTES
        if first + item_bytes * count > len(self._data):
            raise ValueError("a list in it does not end")
        return first, count

    def _gather(self, dtype: Any, places: np.ndarray) -> np.ndarray:
        """Return the values that start at these bytes, which need not be aligned."""
        if len(places) == 0:
            return np.empty(0, dtype)
        n_starts = len(self._data) - np.dtype(dtype).itemsize + 1
        if places.min() < 0 or places.max() >= n_starts:
            raise ValueError("it points outside itself")
        value_at_each_byte = np.ndarray(n_starts, dtype, self._data, strides=(1,))
        return value_at_each_byte[places]
