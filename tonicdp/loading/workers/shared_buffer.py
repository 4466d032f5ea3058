"""Handing a worker process's batches to its parent through memory that both have mapped."""

import contextlib
import io
import math
import mmap
import os
import pickle
import weakref
from multiprocessing import reduction
from typing import Any, NamedTuple

import numpy as np
import torch

_SMALLEST_SHARED_BYTES = 2**16
_MOST_BLOCKS = 2**12
_SPARE_BLOCKS_OF_A_SIZE = 6
# `filled` is how much of a block has pages. The worker sets `is_lent`, and whoever has the block clears it.
_BLOCK = np.dtype([(name, np.int64) for name in ("start", "capacity", "filled", "is_lent")])
_TABLE_BYTES = _MOST_BLOCKS * _BLOCK.itemsize
_MADV_POPULATE_READ = 22  # Linux 5.14 has it, but Python has no name for it.

#: Where an array lies in a shared buffer: the block's number, and the offset and size in bytes.
Place = tuple[int, int, int]


class Message(NamedTuple):
    """A batch as it goes from a worker to its parent."""

    pickled: bytes
    #: The place of each array that the pickle leaves out.
    places: list[Place]


def new_shared_buffer() -> "SharedBuffer | None":
    """Return an empty buffer, or `None` where the system has no files in memory, as on Windows and macOS."""
    try:
        file = _File(os.memfd_create("tonicdp"), "r+")
        os.posix_fallocate(file.fileno(), 0, _TABLE_BYTES)
        return SharedBuffer(file)
    except (AttributeError, OSError):
        return None


class _File(io.FileIO):
    """A file that closes when it is dropped, with no warning and no Python code in which a Ctrl-C could be lost."""

    __del__ = io.FileIO.close


class SharedBuffer:
    """One worker's shared memory: a file in memory with a table of blocks, and then the blocks.

    The file has no name, so it goes with its last user and does not count against the size of /dev/shm.
    """

    def __init__(self, file: _File) -> None:
        self._file = file
        self._map = mmap.mmap(file.fileno(), _TABLE_BYTES)
        self._table = np.frombuffer(self._map, _BLOCK)
        #: In the worker: the blocks that were taken for the batch under way, by number.
        self._taken: dict[int, np.ndarray] = {}
        #: In the worker: how many bytes of each block have their pages mapped.
        self._mapped: dict[int, int] = {}
        #: In the parent: the array behind the tensors of each block. These weak references are polled, since a
        #: finalizer could swallow a Ctrl-C.
        self._users: dict[int, weakref.ref[np.ndarray]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _inherited, (reduction.DupFd(self._file.fileno()),)

    def take(self, shape: tuple[int, ...], dtype: np.dtype) -> tuple[np.ndarray, bool]:
        """Return an array, and whether it holds zeros. It is an ordinary one if no block can be had. For the worker."""
        size = math.prod(shape) * dtype.itemsize
        if size >= _SMALLEST_SHARED_BYTES:
            with contextlib.suppress(OSError):
                block, is_zero = self._lend(size)
                return block.view(dtype).reshape(shape), is_zero
        return np.zeros(shape, dtype), True

    def pack(self, batch: Any) -> Message:
        """Pickle a batch, with its large arrays left in blocks or copied into them. For the worker."""
        file = io.BytesIO()
        places: list[Place] = []

        def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
            data = np.frombuffer(buffer.raw(), np.uint8)
            place = self._place_of(data)
            if place is None and len(data) >= _SMALLEST_SHARED_BYTES:
                with contextlib.suppress(OSError):
                    block, _ = self._lend(len(data))
                    block[:] = data
                    place = self._place_of(block)
            if place is None:
                return True
            places.append(place)
            return False

        _Pickler(file, protocol=5, buffer_callback=stays_in_pickle).dump(batch)
        unused = self._taken.keys() - {number for number, _, _ in places}
        self._taken = {}
        self._table["is_lent"][list(unused)] = False  # The parent never hears of these.
        return Message(file.getvalue(), places)

    def unpack(self, message: Message) -> Any:
        """Return a message's batch. A block stays lent until every tensor and view of it is gone. For the parent."""
        blocks = {number: self._block(number) for number, _, _ in message.places}
        for number, block in blocks.items():
            self._users[number] = weakref.ref(block)
        buffers = [blocks[number][start : start + size] for number, start, size in message.places]
        return pickle.loads(message.pickled, buffers=buffers)

    def release_unused(self) -> None:
        """Give the worker back the blocks that no tensor uses any longer. For the parent."""
        table = self._table
        unused = [number for number, user in self._users.items() if user() is None]
        for number in unused:
            del self._users[number]
            is_alike = (table["capacity"] == table["capacity"][number]) & (table["filled"] > 0)
            spare_blocks = np.sum(is_alike & (table["is_lent"] == 0))
            if spare_blocks >= _SPARE_BLOCKS_OF_A_SIZE:
                self._free_pages(number)
            table["is_lent"][number] = False

    def reclaim(self, *, keep_pages: bool = True) -> None:
        """Also release the blocks of batches that never arrived. For the parent, while the worker is idle."""
        self.release_unused()
        filled = set(np.flatnonzero(self._table["filled"]).tolist())
        for number in filled - self._users.keys():
            self._table["is_lent"][number] = False
            if not keep_pages:
                self._free_pages(number)

    def _lend(self, size: int) -> tuple[np.ndarray, bool]:
        """Return `size` bytes of a free block, and whether they are zeros. Raise `OSError` if there is no room."""
        table = self._table
        # Only the pages that are used cost memory, so a block can be large enough for longer batches too.
        capacity = 1 << (size - 1).bit_length()
        free = np.flatnonzero((table["is_lent"] == 0) & np.isin(table["capacity"], (capacity, 2 * capacity)))
        if len(free) > 0:
            has_pages = table["filled"][free] > 0
            number = int(free[np.argmax(has_pages)])  # The first that has pages, or else the first of all.
        else:
            number = self._add_block(capacity)

        start, _, filled, _ = table[number].item()
        if size > filled:  # With no room, this is an error here rather than a bus error later.
            os.posix_fallocate(self._file.fileno(), start, size)
            table["filled"][number] = size
        block = self._block(number)[:size]
        self._taken[number] = block
        table["is_lent"][number] = True
        if size > self._mapped.get(number, 0):
            self._mapped[number] = size
            with contextlib.suppress(OSError):  # It is several times faster than a fault for each page.
                self._map.madvise(_MADV_POPULATE_READ, start, size)
        return block, filled == 0

    def _add_block(self, capacity: int) -> int:
        """Append a block to the file, and return its number."""
        number = int(np.count_nonzero(self._table["capacity"]))
        if number == _MOST_BLOCKS:
            raise OSError("Every block is in use.")
        start = _TABLE_BYTES + int(self._table["capacity"].sum())
        # Each mapping holds a descriptor. As the file grows by doubling, there are few.
        os.ftruncate(self._file.fileno(), 1 << (start + capacity).bit_length())
        self._table[number] = (start, capacity, 0, False)
        return number

    def _block(self, number: int) -> np.ndarray:
        """Return the bytes of a block. The file is mapped again if it has outgrown the mapping."""
        start, capacity, _, _ = self._table[number].item()
        if start + capacity > len(self._map):
            self._map = mmap.mmap(self._file.fileno(), 0)
            self._mapped = {}
        return np.frombuffer(self._map, np.uint8, capacity, start)

    def _place_of(self, data: np.ndarray) -> Place | None:
        """Return where `data` lies within the blocks that were taken, or `None` if it lies elsewhere."""
        for number, block in self._taken.items():
            offset = data.ctypes.data - block.ctypes.data
            if 0 <= offset < len(block):
                return number, offset, len(data)
        return None

    def _free_pages(self, number: int) -> None:
        size = len(self._block(number))
        with contextlib.suppress(OSError):
            self._map.madvise(mmap.MADV_REMOVE, int(self._table["start"][number]), size)
            self._table["filled"][number] = 0


def _inherited(descriptor: Any) -> SharedBuffer:
    """Return the buffer whose file descriptor a spawned worker was sent."""
    return SharedBuffer(_File(descriptor.detach(), "r+"))


class _Pickler(pickle.Pickler):
    """A pickler that sends a dense tensor as its bytes. torch would give each a file and a descriptor of its own."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.dispatch_table = reduction.ForkingPickler(io.BytesIO()).dispatch_table

    def reducer_override(self, value: Any) -> Any:
        if type(value) is not torch.Tensor or value.layout != torch.strided or not value.is_cpu:
            return NotImplemented
        if value.requires_grad or value.is_quantized or value.is_nested or value.numel() == 0:
            return NotImplemented
        value = value.resolve_conj().resolve_neg()
        # The number of elements from the first to the last, with any that the strides skip.
        span = 1 + sum((size - 1) * stride for size, stride in zip(value.shape, value.stride(), strict=True))
        data = value.as_strided((span,), (1,)).view(torch.uint8).numpy()
        return _tensor_from_bytes, (data, value.dtype, tuple(value.shape), value.stride())


def _tensor_from_bytes(
    data: np.ndarray, dtype: torch.dtype, shape: tuple[int, ...], strides: tuple[int, ...]
) -> torch.Tensor:
    return torch.from_numpy(data).view(dtype).as_strided(shape, strides)
