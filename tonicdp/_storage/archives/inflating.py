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

#: The columns of a table of members: the container's number, the fields of `Member` from `size` on, and the open
#: archive's descriptor. Once there is a descriptor, the first column is free for whoever decodes the member.
CONTAINER, SIZE, STORAGE, OFFSET, STORED_SIZE, CRC, DESCRIPTOR = range(7)
#: The values of the column `STORAGE`.
FILE, ZIP_STORED, ZIP_DEFLATED, TAR = range(4)

# A ZIP member's header has a fixed part, then the member's name and an extra field.
ZIP_SIGNATURE = b"PK\x03\x04"
_SIGNATURE_BYTES = tuple(ZIP_SIGNATURE)
_FIXED_HEADER_BYTES = 30
_NAME_LENGTH_AT = 26
_EXTRA_LENGTH_AT = 28
_HEADER_ROOM = 1_024

_READ_ONLY = os.O_RDONLY | getattr(os, "O_CLOEXEC", 0)
_INT = 0xFFFFFFFF  # The bits of a C function's result that count, if that is an `int`.

#: The files' bytes end to end, and where each starts. `None` if anything is wrong, or if it cannot be done here.
Contents = tuple[np.ndarray, np.ndarray] | None


class Functions(NamedTuple):
    """The addresses of the C functions that the kernels call."""

    pread: int
    open: int
    close: int
    libdeflate_alloc_decompressor: int
    libdeflate_free_decompressor: int
    libdeflate_deflate_decompress: int
    libdeflate_crc32: int


# The positions in `Functions`, as kernels get it without its names.
_PREAD, _OPEN, _CLOSE, _ALLOCATE, _FREE, _DECOMPRESS, _CRC32 = range(7)


@functools.cache
def c_functions() -> Functions | None:
    """Return the C functions, or `None` where they cannot be found."""
    addresses = []
    try:
        system = ctypes.CDLL(None)
        extension = ctypes.CDLL(deflate._deflate.__file__)
        for name in Functions._fields:
            library = extension if name.startswith("libdeflate") else system
            pointer = ctypes.cast(getattr(library, name), ctypes.c_void_p)
            addresses.append(pointer.value or 0)
    except (AttributeError, OSError, TypeError):  # The extension is private, and Windows has no such library.
        return None
    return Functions(*addresses)


def read_members(table: np.ndarray) -> Contents:
    """Read the members of open archives that the table's rows describe."""
    functions = c_functions()
    if functions is None:
        return None
    data, offsets = _room_for(table)
    if not _read_members(np.array(functions), table, data, offsets):
        return None
    return data, offsets


def read_files(paths: Sequence[str], table: np.ndarray) -> Contents:
    """Read local files, which must have the sizes in the table."""
    functions = c_functions()
    if functions is None:
        return None
    c_strings = np.frombuffer(os.fsencode("\0".join([*paths, ""])), np.uint8)
    data, offsets = _room_for(table)
    if not _read_files(tuple(functions), c_strings, data, offsets):
        return None
    return data, offsets


def _room_for(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a buffer for all the files, with a byte to spare, and where each starts in it."""
    offsets = np.append(0, table[:, SIZE].cumsum())
    return scratch.empty(offsets[-1] + 1, np.uint8), offsets


@kernel
def _read_members(functions: np.ndarray, table: np.ndarray, target: np.ndarray, offsets: np.ndarray) -> bool:
    done = 0
    while done < len(table) and read_member(functions, table[done], np.int64(target.ctypes.data) + offsets[done]):
        done += 1
    return done == len(table)


@helper
def read_member(functions: np.ndarray, member: np.ndarray, target: int) -> bool:
    """Read a member to the memory address `target`, and return whether it is whole.

    `functions` is `Functions` as an array, and `member` is a row of a table of members.
    """
    pread = functions[_PREAD]
    descriptor = member[DESCRIPTOR]
    size = member[SIZE]
    offset = member[OFFSET]
    if member[STORAGE] == TAR:
        return call_c(pread, (descriptor, target, size, offset)) == size

    is_deflated = member[STORAGE] == ZIP_DEFLATED
    stored = np.empty(_HEADER_ROOM + (member[STORED_SIZE] if is_deflated else 0), np.uint8)
    n_read = call_c(pread, (descriptor, np.int64(stored.ctypes.data), len(stored), offset))
    if n_read < _FIXED_HEADER_BYTES or (stored[0], stored[1], stored[2], stored[3]) != _SIGNATURE_BYTES:
        return False
    # The lengths of the name and of the extra field have two bytes each, the low one first.
    low_bytes = np.int64(stored[_NAME_LENGTH_AT]) + stored[_EXTRA_LENGTH_AT]
    high_bytes = np.int64(stored[_NAME_LENGTH_AT + 1]) + stored[_EXTRA_LENGTH_AT + 1]
    start = _FIXED_HEADER_BYTES + low_bytes + 256 * high_bytes
    stop = start + member[STORED_SIZE]
    if is_deflated:
        is_read = stop <= n_read and _inflate(functions, stored[start:stop], target, size)
    else:
        is_read = call_c(pread, (descriptor, target, size, offset + start)) == size
    return is_read and call_c(functions[_CRC32], (0, target, size)) & _INT == member[CRC]


@helper
def _inflate(functions: np.ndarray, stored: np.ndarray, target: int, size: int) -> bool:
    """Inflate `stored` to the memory address `target`, and return whether that gave `size` bytes."""
    decompressor = call_c(functions[_ALLOCATE], (0,))
    if not decompressor:
        return False
    # With no address to report a size to, libdeflate fails unless it writes exactly the size given.
    arguments = (decompressor, np.int64(stored.ctypes.data), len(stored), target, size, 0)
    error = call_c(functions[_DECOMPRESS], arguments) & _INT
    call_c(functions[_FREE], (decompressor,))
    return error == 0


@kernel
def _read_files(functions: tuple[int, ...], paths: np.ndarray, target: np.ndarray, offsets: np.ndarray) -> bool:
    """Read each file to its offset in `target`, and return whether all had their sizes. `paths` holds C strings."""
    path_at = 0
    for row in range(len(offsets) - 1):
        size = offsets[row + 1] - offsets[row]
        result = call_c(functions[_OPEN], (np.int64(paths.ctypes.data) + path_at, _READ_ONLY))
        descriptor = np.int64(np.int32(result & _INT))
        if descriptor < 0:
            return False
        # Ask for a byte more than the file should have, to notice one that has grown.
        n_read = call_c(functions[_PREAD], (descriptor, np.int64(target.ctypes.data) + offsets[row], size + 1, 0))
        call_c(functions[_CLOSE], (descriptor,))
        if n_read != size:
            return False
        while paths[path_at]:
            path_at += 1
        path_at += 1
    return True
