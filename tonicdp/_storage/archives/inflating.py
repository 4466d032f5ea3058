"""Reading, inflating and checking many small files in one call that never needs the GIL.

With calls for each file, worker threads spend a third of their time waiting for one another. The
`deflate` package has no call for several, but on Linux and macOS its extension exports libdeflate's own
functions, which a kernel can call in a loop.
"""

import ctypes
import functools
import os
from collections.abc import Sequence
from typing import NamedTuple

import deflate
import numpy as np

from tonicdp._base.jit import call_c, helper, kernel
from tonicdp._base.memory import scratch

_HEADER_ROOM = 1_024  # A member's header is 30 bytes, then its name and an extra field.
_SIGNATURE = tuple(b"PK\x03\x04")
_READ_ONLY = os.O_RDONLY | getattr(os, "O_CLOEXEC", 0)
_INT = 0xFFFFFFFF  # The bits of a C function's result that count, if that is an `int`.

#: A row for a member of an archive has the fields of `Member` from `size` on, and then the archive's descriptor.
#: The first place is left for whoever decodes it.
SIZE, STORAGE, OFFSET, STORED_SIZE, CRC, DESCRIPTOR = range(1, 7)
FILE, ZIP_STORED, ZIP_DEFLATED, TAR = range(4)

#: The files' bytes end to end, and where each starts. `None` if anything is wrong, or if it cannot be done here.
Contents = tuple[np.ndarray, np.ndarray] | None


class Functions(NamedTuple):
    """The addresses of C functions."""

    pread: int
    open: int
    close: int
    libdeflate_alloc_decompressor: int
    libdeflate_free_decompressor: int
    libdeflate_deflate_decompress: int
    libdeflate_crc32: int


@functools.cache
def c_functions() -> Functions | None:
    try:
        system, own = ctypes.CDLL(None), ctypes.CDLL(deflate._deflate.__file__)
        found = (getattr(own if "deflate" in name else system, name) for name in Functions._fields)
        return Functions(*(ctypes.cast(function, ctypes.c_void_p).value or 0 for function in found))
    except (AttributeError, OSError, TypeError):  # The extension is private, and Windows has no such library.
        return None


def _room_for(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    offsets = np.append(0, table[:, SIZE].cumsum())
    return scratch.empty(offsets[-1] + 1, np.uint8), offsets


def read_members(table: np.ndarray) -> Contents:
    if (functions := c_functions()) is None:
        return None
    contents = _room_for(table)
    return contents if _read_members(np.array(functions), table, *contents) else None


def read_files(paths: Sequence[str], table: np.ndarray) -> Contents:
    if (functions := c_functions()) is None:
        return None
    names, contents = np.frombuffer(os.fsencode("\0".join([*paths, ""])), np.uint8), _room_for(table)
    return contents if _read_files(tuple(functions), names, *contents) else None


@kernel
def _read_members(functions: np.ndarray, table: np.ndarray, target: np.ndarray, offsets: np.ndarray) -> bool:
    done = 0
    while done < len(table) and read_member(functions, table[done], np.int64(target.ctypes.data) + offsets[done]):
        done += 1
    return done == len(table)


@helper
def read_member(functions: np.ndarray, member: np.ndarray, target: int) -> bool:
    """Whether the member is whole. Its bytes go to the address `target`. `functions` is as `Functions`."""
    read_at, crc32 = functions[0], functions[6]
    descriptor, size, offset = member[DESCRIPTOR], member[SIZE], member[OFFSET]
    if member[STORAGE] == TAR:
        return call_c(read_at, (descriptor, target, size, offset)) == size
    is_deflated = member[STORAGE] == ZIP_DEFLATED
    stored = np.empty(_HEADER_ROOM + (member[STORED_SIZE] if is_deflated else 0), np.uint8)
    read = call_c(read_at, (descriptor, np.int64(stored.ctypes.data), len(stored), offset))
    if read < 30 or (stored[0], stored[1], stored[2], stored[3]) != _SIGNATURE:
        return False
    start = 30 + np.int64(stored[26]) + stored[28] + 256 * (np.int64(stored[27]) + stored[29])
    stop = start + member[STORED_SIZE]
    if is_deflated:
        is_read = stop <= read and _inflate(functions, stored[start:stop], target, size)
    else:
        is_read = call_c(read_at, (descriptor, target, size, offset + start)) == size
    return is_read and call_c(crc32, (0, target, size)) & _INT == member[CRC]


@helper
def _inflate(functions: np.ndarray, stored: np.ndarray, target: int, size: int) -> bool:
    allocate, free, decompress = functions[3], functions[4], functions[5]
    decompressor = call_c(allocate, (0,))
    if not decompressor:
        return False
    # With no address to report a size to, libdeflate fails unless it writes exactly the size given.
    error = call_c(decompress, (decompressor, np.int64(stored.ctypes.data), len(stored), target, size, 0)) & _INT
    call_c(free, (decompressor,))
    return error == 0


@kernel
def _read_files(functions: tuple[int, ...], names: np.ndarray, target: np.ndarray, offsets: np.ndarray) -> bool:
    """It asks for a byte more than each file should have, to notice one that has grown."""
    read_at, open_file, close, at = functions[0], functions[1], functions[2], 0
    for row in range(len(offsets) - 1):
        size = offsets[row + 1] - offsets[row]
        descriptor = np.int64(np.int32(call_c(open_file, (np.int64(names.ctypes.data) + at, _READ_ONLY)) & _INT))
        if descriptor < 0:
            return False
        read = call_c(read_at, (descriptor, np.int64(target.ctypes.data) + offsets[row], size + 1, 0))
        call_c(close, (descriptor,))
        if read != size:
            return False
        while names[at]:
            at += 1
        at += 1
    return True
