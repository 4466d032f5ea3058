"""Memory that is used again once nothing refers to it.

For large arrays, the operating system's work in mapping fresh pages costs more than everything else.
"""

import collections
import math
import threading
import weakref
from typing import Any

import numpy as np

_SMALLEST_POOLED_BYTES = 2**17
_HEADROOM = 1.125  # Batches vary in length, and the next should fit too.


class Pool:
    """Hands out arrays whose memory comes back when their last tensor or view is gone, and never sooner."""

    def __init__(self, keep: int = 0) -> None:
        # Each block, with a weak reference to its user. A finalizer in its place could swallow a Ctrl-C.
        self._blocks: collections.deque[tuple[memoryview, weakref.ref[np.ndarray]]] = collections.deque(maxlen=keep)

    def __reduce__(self) -> tuple[Any, ...]:
        return Pool, (self._blocks.maxlen,)

    def take(self, shape: tuple[int, ...], dtype: np.dtype) -> tuple[np.ndarray, bool]:
        """Return an array, and whether it holds zeros."""
        count = math.prod(shape)
        size = count * dtype.itemsize
        if size < _SMALLEST_POOLED_BYTES or not self._blocks.maxlen:
            return np.zeros(shape, dtype), True
        used = self._reuse(size)
        block = np.zeros(int(size * _HEADROOM), np.uint8).data if used is None else used
        # Through a memoryview, every later view keeps `lease` alive rather than the block behind it.
        lease = np.frombuffer(block, dtype, count)
        self._blocks.append((block, weakref.ref(lease)))
        array = lease if len(shape) == 1 else lease.reshape(shape)
        return array, used is None

    def _reuse(self, size: int) -> memoryview | None:
        """Take the latest free block that fits, which is the likeliest to be in the processor's cache."""
        found = None
        passed = []
        while found is None:
            try:  # Each call on a deque is atomic, so there is no lock that a fork could inherit.
                block, user = entry = self._blocks.pop()
            except IndexError:
                break
            if user() is None and size <= len(block) <= 4 * size:
                found = block
            elif user() is not None or not size / 2 < len(block) < size:  # One that was just outgrown is let go.
                passed.append(entry)
        if passed:
            self._blocks.extend(reversed(passed))
        return found


class _Scratch(threading.local):
    """Where this thread's short-lived arrays come from."""

    pool: Pool | None = None
    #: The most bytes that one step has handed the next, in the part of a batch that is being read.
    largest = 0

    def zeros(self, count: int, dtype: Any) -> np.ndarray:
        if self.pool is None:
            return np.zeros(count, dtype)
        array = self.empty(count, dtype)
        array.view(np.uint8).fill(0)  # For bytes NumPy uses memset.
        return array

    def empty(self, count: int, dtype: Any) -> np.ndarray:
        if self.pool is None:
            return np.empty(count, dtype)
        dtype = np.dtype(dtype)
        size = int(count) * dtype.itemsize
        return np.empty(count, dtype) if size < _SMALLEST_POOLED_BYTES else self.pool.take((int(count),), dtype)[0]


scratch = _Scratch()
