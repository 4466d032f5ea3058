"""HDF5 chunks in Blosc's container, unpacked without Blosc.

A chunk is a header, a table of where its blocks start, and the blocks, each after its length. Blosc sets up a new
Zstandard decoder for every block, and copies the result. One call for all the blocks takes about half as long.
"""

import struct
import time
from typing import Any

import numpy as np

from tonicdp._base.jit import meter

BLOSC_FILTER = 32_001

# The container's version, the codec's version, flags, a value's bytes, all bytes, a block's bytes, the packed bytes.
_HEADER = struct.Struct("<BBBBIII")
_BLOCK_LENGTH = struct.Struct("<I")
_VERSION = 2
# In the flags.
_IS_STORED = 0x02
_IS_BIT_SHUFFLED = 0x04
_CODEC_SHIFT = 5
_ZSTANDARD = 4


def unpack_into(chunk: bytes, out: np.ndarray, codecs: Any) -> bool:
    """Unpack a chunk of one-byte values in Zstandard. Returns False for any other kind, which is left to HDF5.

    A damaged chunk raises a `ValueError` or a `RuntimeError`, as in h5py.

    Args:
        chunk: The chunk as the file has it.
        out: A flat array of uint8, of the chunk's unpacked size.
        codecs: The module `imagecodecs`, which does not hold the GIL while it decodes.
    """
    if len(chunk) < _HEADER.size:
        raise ValueError("a Blosc chunk is shorter than its header")
    version, _, flags, value_bytes, n_bytes, block_bytes, packed_bytes = _HEADER.unpack_from(chunk)
    if n_bytes != len(out) or packed_bytes > len(chunk):
        raise ValueError("a Blosc chunk states a wrong size")
    # Blosc's other shuffle, of each value's bytes, leaves values of one byte as they are.
    is_plain = version == _VERSION and value_bytes == 1 and not flags & (_IS_STORED | _IS_BIT_SHUFFLED)
    if not is_plain or flags >> _CODEC_SHIFT != _ZSTANDARD:
        return False

    frames = []
    start = 0  # Where in `out` the `frames` belong.
    for offset, block in _blocks(chunk, n_bytes, block_bytes):
        stop = min(offset + block_bytes, n_bytes)
        if len(block) != stop - offset:
            frames.append(block)
            continue
        # A block that did not shrink is stored as it is.
        _decode(frames, out[start:offset], codecs)
        out[offset:stop] = np.frombuffer(block, np.uint8)
        frames = []
        start = stop
    _decode(frames, out[start:], codecs)
    return True


def _blocks(chunk: bytes, n_bytes: int, block_bytes: int) -> list[tuple[int, memoryview]]:
    """Return where each block belongs in the unpacked chunk, and its packed bytes."""
    if block_bytes == 0:
        raise ValueError("a Blosc chunk states blocks of no size")
    offsets = range(0, n_bytes, block_bytes)
    view = memoryview(chunk)
    blocks = []
    try:
        for position in struct.unpack_from(f"<{len(offsets)}I", chunk, _HEADER.size):
            (length,) = _BLOCK_LENGTH.unpack_from(chunk, position)
            first = position + _BLOCK_LENGTH.size
            blocks.append(view[first : first + length])
    except struct.error:
        raise ValueError("a block lies outside its Blosc chunk") from None
    return list(zip(offsets, blocks, strict=True))


def _decode(frames: list[memoryview], out: np.ndarray, codecs: Any) -> None:
    """Decode Zstandard frames, which have to fill `out` between them."""
    if not frames:
        return
    packed = b"".join(frames)
    started = time.perf_counter()
    decoded = codecs.zstd_decode(packed, out=out)
    if meter.seconds is not None:  # `Loader.explain` counts the time without the GIL.
        meter.seconds += time.perf_counter() - started
    if len(decoded) != len(out):
        raise ValueError("a Blosc chunk holds less than it states")
