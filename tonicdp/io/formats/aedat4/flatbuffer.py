"""Reading FlatBuffers, with every offset checked. What does not fit is a `ValueError`."""

import struct
from typing import Any

import numpy as np


class Table:
    """A field is known by its place in the schema, from 0. One that is left out is zero, or empty."""

    def __init__(self, data: Any) -> None:
        self._data = data
        self._at = self._number("I", 0)
        self._layout = self._at - self._number("i", self._at)
        self._layout_bytes = self._number("H", self._layout)

    def _number(self, kind: str, at: int) -> Any:
        if not 0 <= at <= len(self._data) - struct.calcsize(kind):
            raise ValueError("it points outside itself")
        return struct.unpack_from("<" + kind, self._data, at)[0]

    def _place(self, field: int) -> int:
        slot = 4 + 2 * field
        offset = self._number("H", self._layout + slot) if slot < self._layout_bytes else 0
        return offset and self._at + offset

    def number(self, field: int, kind: str, default: int = 0) -> Any:
        return self._number(kind, at) if (at := self._place(field)) else default

    def _vector(self, field: int, item_bytes: int) -> tuple[int, int]:
        if not (at := self._place(field)):
            return 0, 0
        at += self._number("I", at)
        if at + 4 + item_bytes * (count := self._number("I", at)) > len(self._data):
            raise ValueError("a list in it does not end")
        return at + 4, count

    def array(self, field: int, dtype: Any) -> np.ndarray:
        at, count = self._vector(field, np.dtype(dtype).itemsize)
        return np.frombuffer(self._data, dtype, count, at)

    def records(self, field: int, dtype: np.dtype) -> np.ndarray:
        """A list of tables, whose first fields are those of `dtype`."""
        at, count = self._vector(field, 4)
        tables = at + 4 * np.arange(count) + np.frombuffer(self._data, "<u4", count, at)
        layouts = tables - self._gather("<i4", tables)
        lengths, records = self._gather("<u2", layouts), np.zeros(count, dtype)
        for number, name in enumerate(dtype.names or ()):
            listed = np.flatnonzero(4 + 2 * number < lengths)
            offsets = self._gather("<u2", layouts[listed] + 4 + 2 * number)
            given = listed[offsets > 0]
            records[name][given] = self._gather(dtype[name], tables[given] + offsets[offsets > 0])
        return records

    def _gather(self, dtype: Any, places: np.ndarray) -> np.ndarray:
        room = len(self._data) - np.dtype(dtype).itemsize + 1
        if len(places) == 0:
            return np.empty(0, dtype)
        if places.min() < 0 or places.max() >= room:
            raise ValueError("it points outside itself")
        return np.ndarray(room, dtype, self._data, strides=(1,))[places]
