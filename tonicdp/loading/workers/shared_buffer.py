"""Handing a worker process's batches to its parent through memory that both have mapped."""

import contextlib
import io
import math
import mmap
import os
import pickle
import weakref
from multiprocessing import reduction
from typing import Any

import numpy as np
import torch

_SMALLEST_SHARED_BYTES = 2**16
_MOST_BLOCKS = 2**12
_SPARE_BLOCKS_OF_A_SIZE = 6
# `filled` is how much of a block has pages. The worker sets `is_lent`, and whoever has the block clears it.
_BLOCK = np.dtype([(name, np.int64) for name in ("start", "capacity", "filled", "is_lent")])
_TABLE_BYTES = _MOST_BLOCKS * _BLOCK.itemsize
_MADV_POPULATE_READ = 22  # Linux 5.14 has it, but Python has no name for it.

#: A pickle, and the block, offset and size of each buffer that it leaves out.
Parcel = tuple[bytes, list[tuple[int, int, int]]]


def new_arena() -> "Arena | None":
    """`None` where the system has no such files, as on Windows and macOS."""
    with contextlib.suppress(AttributeError, OSError):
        file = _File(os.memfd_create("tonicdp"), "r+")
        os.posix_fallocate(file.fileno(), 0, _TABLE_BYTES)
        return Arena(file)
    return None


class _File(io.FileIO):
    """It closes when it is dropped, with no warning and no Python code in which a Ctrl-C could be lost."""

    __del__ = io.FileIO.close


class Arena:
    """One worker's blocks, after a table of them, in a file in memory.

    The file has no name, so it goes with its last user and does not count against the size of /dev/shm.
    """

    def __init__(self, file: _File) -> None:
        self._file = file
        self._map = mmap.mmap(file.fileno(), _TABLE_BYTES)
        self._table = np.frombuffer(self._map, _BLOCK)
        self._taken: dict[int, np.ndarray] = {}
        self._mapped: dict[int, int] = {}
        # Weak references that are looked at, since a finalizer could swallow a Ctrl-C.
        self._users: dict[int, weakref.ref[np.ndarray]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _inherited, (reduction.DupFd(self._file.fileno()),)

    def take(self, shape: tuple[int, ...], dtype: np.dtype) -> tuple[np.ndarray, bool]:
        """In the worker: an array, and whether it holds zeros. It is an ordinary one if no block can be had."""
        if (size := math.prod(shape) * dtype.itemsize) >= _SMALLEST_SHARED_BYTES:
            with contextlib.suppress(OSError):
                block, is_zero = self._lend(size)
                return block.view(dtype).reshape(shape), is_zero
        return np.zeros(shape, dtype), True

    def pack(self, batch: Any) -> Parcel:
        """In the worker. Large arrays that were not taken from here are copied into blocks."""
        file, places = io.BytesIO(), []

        def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
            data = np.frombuffer(buffer.raw(), np.uint8)
            if not (place := self._place(data)) and len(data) >= _SMALLEST_SHARED_BYTES:
                with contextlib.suppress(OSError):
                    (copy := self._lend(len(data))[0])[:] = data
                    place = self._place(copy)
            places.extend([place] if place else [])
            return not place

        _Pickler(file, 5, buffer_callback=stays_in_pickle).dump(batch)
        unused, self._taken = self._taken.keys() - {number for number, _, _ in places}, {}
        self._table["is_lent"][list(unused)] = False  # The parent never hears of these.
        return file.getvalue(), places

    def unpack(self, parcel: Parcel) -> Any:
        """In the parent. A block stays lent until every tensor and view of it is gone."""
        data, places = parcel
        leases = {number: self._bytes(number) for number, _, _ in places}
        self._users |= {number: weakref.ref(lease) for number, lease in leases.items()}
        return pickle.loads(data, buffers=[leases[number][start : start + size] for number, start, size in places])

    def collect(self) -> None:
        """In the parent: give the worker back the blocks that are no longer used."""
        table = self._table
        for number in [number for number, user in self._users.items() if user() is None]:
            del self._users[number]
            is_alike = (table["capacity"] == table["capacity"][number]) & (table["filled"] > 0)
            if np.sum(is_alike & (table["is_lent"] == 0)) >= _SPARE_BLOCKS_OF_A_SIZE:
                self._empty(number)
            table["is_lent"][number] = False

    def recall(self, *, keep_pages: bool = True) -> None:
        """In the parent, while the worker is idle: also take back the blocks of batches that never arrived."""
        self.collect()
        for number in set(np.flatnonzero(self._table["filled"]).tolist()) - self._users.keys():
            self._table["is_lent"][number] = False
            if not keep_pages:
                self._empty(number)

    def _lend(self, size: int) -> tuple[np.ndarray, bool]:
        # Only the pages that are used cost memory, so a block can be large enough for longer batches too.
        table, capacity = self._table, 1 << (size - 1).bit_length()
        free = np.flatnonzero((table["is_lent"] == 0) & np.isin(table["capacity"], (capacity, 2 * capacity)))
        number = int(free[np.argmax(table["filled"][free] > 0)]) if len(free) else self._append(capacity)
        start, _, filled, _ = table[number].item()
        if size > filled:  # With no room, this is an error here rather than a bus error later.
            os.posix_fallocate(self._file.fileno(), start, size)
            table["filled"][number] = size
        self._taken[number] = block = self._bytes(number)[:size]
        table["is_lent"][number] = True
        if size > self._mapped.get(number, 0):
            self._mapped[number] = size
            with contextlib.suppress(OSError):  # It is several times faster than a fault for each page.
                self._map.madvise(_MADV_POPULATE_READ, start, size)
        return block, filled == 0

    def _append(self, capacity: int) -> int:
        if (number := int(np.count_nonzero(self._table["capacity"]))) == _MOST_BLOCKS:
            raise OSError("Every block is in use.")
        start = _TABLE_BYTES + int(self._table["capacity"].sum())
        # Each mapping holds a descriptor. As the file grows by doubling, there are few.
        os.ftruncate(self._file.fileno(), 1 << (start + capacity).bit_length())
        self._table[number] = start, capacity, 0, False
        return number

    def _bytes(self, number: int) -> np.ndarray:
        start, capacity, _, _ = self._table[number].item()
        if start + capacity > len(self._map):
            self._map, self._mapped = mmap.mmap(self._file.fileno(), 0), {}
        return np.frombuffer(self._map, np.uint8, capacity, start)

    def _place(self, data: np.ndarray) -> tuple[int, int, int] | None:
        for number, block in self._taken.items():
            if 0 <= (offset := data.ctypes.data - block.ctypes.data) < len(block):
                return number, offset, len(data)
        return None

    def _empty(self, number: int) -> None:
        size = len(self._bytes(number))
        with contextlib.suppress(OSError):
            self._map.madvise(mmap.MADV_REMOVE, int(self._table["start"][number]), size)
            self._table["filled"][number] = 0


def _inherited(descriptor: Any) -> Arena:
    return Arena(_File(descriptor.detach(), "r+"))


class _Pickler(pickle.Pickler):
    """It sends a dense tensor as an array of bytes. torch would give each a file and a descriptor of its own."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.dispatch_table = reduction.ForkingPickler(io.BytesIO()).dispatch_table

    def reducer_override(self, value: Any) -> Any:
        if type(value) is not torch.Tensor or value.layout != torch.strided or not value.is_cpu:
            return NotImplemented
        if value.requires_grad or value.is_quantized or value.is_nested or value.numel() == 0:
            return NotImplemented
        value = value.resolve_conj().resolve_neg()
        span = 1 + sum((size - 1) * stride for size, stride in zip(value.shape, value.stride(), strict=True))
        data = value.as_strided((span,), (1,)).view(torch.uint8).numpy()
        return _tensor, (data, value.dtype, tuple(value.shape), value.stride())


def _tensor(data: np.ndarray, dtype: torch.dtype, shape: tuple[int, ...], strides: tuple[int, ...]) -> torch.Tensor:
    return torch.from_numpy(data).view(dtype).as_strided(shape, strides)
