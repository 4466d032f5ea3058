"""NumPy's NPY and NPZ files. Nothing is ever unpickled."""

import contextlib
import functools
import io
import math
import shutil
import struct
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import deflate
import numpy as np

from tonicdp._storage.archives.members import ZIP_HEADER
from tonicdp._storage.placeholders import refuse_placeholder
from tonicdp.errors import CorruptFileError, TonicDPError
from tonicdp.io.format import BuiltInFormat, starts_with
from tonicdp.io.records import Bytes, check_expansion, not_a
from tonicdp.io.tables.column_names import names_of_extra
from tonicdp.io.tables.columns import TABLE_OPTIONS, from_array, from_named, no_such_group, stored_types, tables_among
from tonicdp.io.writing.writer import Contents, Writer

_SIGNATURE = b"\x93NUMPY"
# The signature and the version come first, then the length of the header's text.
_PREFIX_OF_VERSION_1 = struct.Struct("<8xH")
_PREFIX_OF_LATER_VERSIONS = struct.Struct("<8xI")
_LONGEST_HEADER = 10_016
_COPIED_BYTES = 2**20


def decode_npy(
    data: Bytes,
    *,
    time_unit: str | None = None,
    columns: str | None = None,
    extra: str | Sequence[str] = (),
) -> np.ndarray:
    """Return the events in the bytes of an NPY file: a structured array, or a row an event. See `read_events`.

    Args:
        data: The file's bytes.
        time_unit: The unit of the stored times: "s", "ms", "us" or "ns". See `read_events` for the default.
        columns: The order of the columns, such as "xytp", if they have no names.
        extra: The names of other columns to keep.
    """
    refuse_placeholder(data)
    return from_array(array_in(data), time_unit, columns, names_of_extra(extra))


def decode_npz(
    data: Bytes,
    *,
    time_unit: str | None = None,
    columns: str | None = None,
    group: str | None = None,
    extra: str | Sequence[str] = (),
) -> np.ndarray:
    """Return the events in the bytes of an NPZ file: arrays t, x, y and p, or one as in NPY. See `read_events`.

    Args:
        data: The file's bytes.
        time_unit: The unit of the stored times: "s", "ms", "us" or "ns". See `read_events` for the default.
        columns: The order of the columns, such as "xytp", if they have no names.
        group: Which array to read, if several could hold events.
        extra: The names of other columns to keep.
    """
    arrays = arrays_in_npz(data)
    if group is None:
        return from_named(arrays, time_unit, columns, names_of_extra(extra))
    if group not in arrays:
        raise no_such_group(group, tables_among(arrays))
    return from_array(arrays[group], time_unit, columns, names_of_extra(extra))


def array_in(data: Bytes) -> np.ndarray:
    """Return a view of the array in an NPY file. `np.load` would first allocate whatever size the header claims."""
    try:
        major_version = data[len(_SIGNATURE)]
        prefix = _PREFIX_OF_VERSION_1 if major_version == 1 else _PREFIX_OF_LATER_VERSIONS
        (text_length,) = prefix.unpack_from(data)
        start = prefix.size + text_length
        shape, is_fortran_order, dtype = _parse_header(bytes(data[: min(start, _LONGEST_HEADER)]))
    except Exception as error:
        raise not_a("NPY", error) from None
    if dtype.hasobject:
        raise CorruptFileError("The array holds pickled objects, which are never loaded. Save it as plain numbers.")
    size = math.prod(shape) * dtype.itemsize
    if size > len(data) - start:
        raise not_a("NPY", f"its array needs {size:,} bytes, and {len(data) - start:,} are there")
    try:
        return np.ndarray(shape, dtype, memoryview(data)[start:], order="F" if is_fortran_order else "C")
    except (ValueError, TypeError, OverflowError) as error:
        raise not_a("NPY", error) from None


@functools.lru_cache(64)  # NumPy parses a header as Python, which takes longer than reading a window's boxes.
def _parse_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    file = io.BytesIO(header)
    major_version, _ = np.lib.format.read_magic(file)
    if major_version == 1:
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)


def arrays_in_npz(data: Bytes) -> Mapping[str, np.ndarray]:
    """Return the arrays in an NPZ file, by name."""
    refuse_placeholder(data)
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            check_expansion(len(data), sum(entry.file_size for entry in archive.infolist()))
            entries = {entry.filename.removesuffix(".npy"): entry for entry in archive.infolist()}
            files = {name: _inflated(data, entry) or archive.read(entry) for name, entry in entries.items()}
            return _LazyArrays(files)
    except TonicDPError:
        raise
    except Exception as error:
        raise not_a("NPZ", error) from None


def _inflated(data: Bytes, entry: zipfile.ZipInfo) -> bytearray | None:
    """Return a member as libdeflate inflates it, three times as fast as `zipfile`. `None` leaves it to `zipfile`."""
    if entry.compress_type != zipfile.ZIP_DEFLATED or entry.file_size == 0:
        return None
    try:
        _, name_bytes, extra_bytes = ZIP_HEADER.unpack_from(data, entry.header_offset)
        start = entry.header_offset + ZIP_HEADER.size + name_bytes + extra_bytes
        whole = deflate.deflate_decompress(memoryview(data)[start : start + entry.compress_size], entry.file_size)
    except (deflate.DeflateError, struct.error):
        return None
    return whole if deflate.crc32(whole) == entry.CRC else None


class _LazyArrays(dict):
    """NPY files by name, each parsed only when it is asked for, as the others may hold anything."""

    def __getitem__(self, name: str) -> np.ndarray:
        return array_in(super().__getitem__(name))


def _write_npz(path: Path, contents: Contents) -> None:
    """Write an array for each field. A ZIP takes one member at a time, so the columns wait in files of their own."""
    types = stored_types(contents.fields)
    with contextlib.ExitStack() as stack:
        columns = {name: stack.enter_context(tempfile.TemporaryFile(dir=path.parent)) for name in types}
        n_events = 0
        for piece in contents.pieces:
            n_events += len(piece)
            for name, column in columns.items():
                column.write(np.ascontiguousarray(piece[name], types[name].base).data)
        archive = stack.enter_context(zipfile.ZipFile(path, "w"))
        for name, column in columns.items():
            dtype = types[name]
            header: Any = {"descr": dtype.base.str, "shape": (n_events, *dtype.shape), "fortran_order": False}
            with column, archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array_header_1_0(member, header)
                column.seek(0)
                shutil.copyfileobj(column, member, _COPIED_BYTES)


NPZ_WRITER = Writer(
    "NPZ",
    _write_npz,
    suffixes=("npz",),
    coordinate_bits=16,
    holds_size=False,
    holds_negative_times=True,
    holds_any_order=True,
    holds_one_dimension=True,
    holds_extra_fields=True,
)

NPY = BuiltInFormat("npy", decode_npy, suffixes=("npy",), sniff=starts_with(_SIGNATURE), options=TABLE_OPTIONS)
NPZ = BuiltInFormat("npz", decode_npz, suffixes=("npz",), options=(*TABLE_OPTIONS, "group"), writer=NPZ_WRITER)
