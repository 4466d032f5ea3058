"""Inflating many small members in one call that never needs the GIL.

With a call for each member, worker threads spend a third of their time waiting for one another. The
`deflate` package has no call for several, but on Linux and macOS its extension exports libdeflate's own
functions, which a kernel can call in a loop.
"""

import ctypes
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import deflate
import numpy as np

from tonicdp._kernels import kernel


@functools.cache
def _library() -> Any:
    address, size = ctypes.c_size_t, ctypes.c_size_t
    library = ctypes.CDLL(deflate._deflate.__file__)
    if not hasattr(library, "libdeflate_deflate_decompress"):
        return None
    library.libdeflate_alloc_decompressor.restype = address
    library.libdeflate_free_decompressor.argtypes = [address]
    library.libdeflate_free_decompressor.restype = None
    library.libdeflate_deflate_decompress.argtypes = [address, address, size, address, size, address]
    return library


def inflate_together(streams: Sequence[memoryview], sizes: Sequence[int]) -> list[bytearray] | None:
    """Each raw deflate stream, inflated to exactly its size. `None` if that fails, or cannot be done here."""
    library = _library()
    if library is None or not (decompressor := library.libdeflate_alloc_decompressor()):
        return None
    source, target = np.frombuffer(bytearray().join(streams), np.uint8), np.empty(sum(sizes), np.uint8)
    lengths = np.array([list(map(len, streams)), sizes], np.uint64)
    try:
        if not _inflate(library.libdeflate_deflate_decompress, decompressor, source, target, lengths):
            return None
    finally:
        library.libdeflate_free_decompressor(decompressor)
    whole = target.data
    return [bytearray(whole[end - size : end]) for size, end in zip(sizes, itertools.accumulate(sizes), strict=True)]


@kernel
def _inflate(decompress: Any, decompressor: int, source: np.ndarray, target: np.ndarray, lengths: np.ndarray) -> bool:
    read, written = np.uint64(source.ctypes.data), np.uint64(target.ctypes.data)
    for i in range(lengths.shape[1]):
        # With no address to report a size to, libdeflate fails unless it writes exactly the size given.
        if decompress(decompressor, read, lengths[0, i], written, lengths[1, i], 0):
            return False
        read, written = read + lengths[0, i], written + lengths[1, i]
    return True
