"""Memory that is used again once nothing refers to it.

For large arrays, the operating system's work in mapping fresh pages costs more than everything else.
"""

import collections
import math
import pickle
import threading
import weakref
from typing import Any

import numpy as np

_SMALLEST_POOLED_BYTES = 2**17
_HEADROOM = 1.125  # Batches vary in length, and the next should fit too.


class _Loan(weakref.ref[np.ndarray]):
    """A block of memory, with a weak reference to the array that uses it. A finalizer could swallow a Ctrl-C."""

    __slots__ = ("block", "size")
    block: Any
    size: int


class Pool:
    """Hands out arrays whose memory comes back when their last tensor or view is gone, and never sooner."""

    def __init__(self, keep: int = 0) -> None:
        #: The latest come first, as their blocks are the likeliest to be in the processor's cache.
        self._loans: collections.deque[_Loan] = collections.deque(maxlen=keep)

    def __reduce__(self) -> tuple[Any, ...]:
        return Pool, (self._loans.maxlen,)

    def take(self, shape: tuple[int, ...], dtype: np.dtype) -> tuple[np.ndarray, bool]:
        """Return an array, and whether it holds zeros."""
        size = math.prod(shape) * dtype.itemsize
        # In an array of objects, the bytes left by another array would be taken for pointers.
        if size < _SMALLEST_POOLED_BYTES or dtype.hasobject or not self._loans.maxlen:
            return np.zeros(shape, dtype), True
        for loan in self._loans.copy():
            if size <= loan.size <= 4 * size and loan() is None and self._end(loan):
                return self._lend(loan.block, loan.size, shape, dtype), False

        for loan in self._loans.copy():
            if size / 2 < loan.size < size and loan() is None:  # It has just been outgrown.
                self._end(loan)
        size = int(size * _HEADROOM)
        # Without the wrapper, NumPy would have views refer to the memory itself, and not keep the lent array alive.
        # It must not wrap a memoryview: the garbage collector may clear that first, which crashes Python.
        memory: Any = np.zeros(size, np.uint8)
        block = pickle.PickleBuffer(memory)
        return self._lend(block, size, shape, dtype), True

    def _end(self, loan: _Loan) -> bool:
        """Take a free block out of the pool. Return whether it was still there, as another thread may be quicker."""
        try:  # Each call on a deque is atomic, so there is no lock that a fork could inherit.
            self._loans.remove(loan)
        except ValueError:
            return False
        return True

    def _lend(self, block: Any, size: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        array = np.ndarray(shape, dtype, block)
        loan = _Loan(array)
        loan.block = block
        loan.size = size
        self._loans.appendleft(loan)
        return array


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
