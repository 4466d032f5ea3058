"""NumPy's NPY and NPZ files. Nothing is ever unpickled."""

import contextlib
import functools
import io
import math
import struct
import zipfile
from collections.abc import Mapping, Sequence

import deflate
import numpy as np

from tonicdp._storage.placeholders import refuse_stand_in
from tonicdp.errors import CorruptFileError, TonicDPError
from tonicdp.io.records import Bytes, check_expansion, not_a
from tonicdp.io.tables.choices import no_such_group
from tonicdp.io.tables.columns import from_array, from_named, names_of_extra, tables_among

_LONGEST_HEADER = 10_016


def decode_npy(
    data: Bytes, *, time_unit: str | None = None, columns: str | None = None, extra: str | Sequence[str] = ()
) -> np.ndarray:
    """The events in the bytes of an NPY file: a structured array, or a row an event. See `read_events`.

    Args:
        data: The file's bytes.
        time_unit: The unit of the stored times: "s", "ms", "us" or "ns". See `read_events` for the default.
        columns: The order of the columns, such as "xytp", if they have no names.
        extra: The names of other columns to keep.
    """
    refuse_stand_in(data)
    return from_array(array_in(data), time_unit, columns, names_of_extra(extra))


def decode_npz(
    data: Bytes,
    *,
    time_unit: str | None = None,
    columns: str | None = None,
    group: str | None = None,
    extra: str | Sequence[str] = (),
) -> np.ndarray:
    """The events in the bytes of an NPZ file: arrays t, x, y and p, or one as in an NPY file. See `read_events`.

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


def arrays_in_npz(data: Bytes) -> Mapping[str, np.ndarray]:
    refuse_stand_in(data)
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            check_expansion(len(data), sum(entry.file_size for entry in archive.infolist()))
            entries = {entry.filename.removesuffix(".npy"): entry for entry in archive.infolist()}
            return _Arrays({name: _inflated(data, entry) or archive.read(entry) for name, entry in entries.items()})
    except TonicDPError:
        raise
    except Exception as error:
        raise not_a("NPZ", error) from None


def _inflated(data: Bytes, entry: zipfile.ZipInfo) -> bytearray | None:
    """libdeflate is three times as fast as `zipfile`, which gets whatever this cannot read."""
    with contextlib.suppress(deflate.DeflateError, struct.error):
        start = entry.header_offset + 30 + sum(struct.unpack_from("<HH", data, entry.header_offset + 26))
        if entry.compress_type == zipfile.ZIP_DEFLATED and entry.file_size:
            whole = deflate.deflate_decompress(memoryview(data)[start : start + entry.compress_size], entry.file_size)
            return whole if deflate.crc32(whole) == entry.CRC else None
    return None


class _Arrays(dict):
    """Parses only the arrays that are asked for, as the others may hold anything."""

    def __getitem__(self, name: str) -> np.ndarray:
        return array_in(super().__getitem__(name))


def array_in(data: Bytes) -> np.ndarray:
    """A view of the array. `np.load` would first allocate whatever size the header claims."""
    try:
        length, start = (
            (struct.unpack_from("<H", data, 8)[0], 10) if data[6] == 1 else (struct.unpack_from("<I", data, 8)[0], 12)
        )
        shape, fortran_order, dtype = _header(bytes(data[: min(start := start + length, _LONGEST_HEADER)]))
    except Exception as error:
        raise not_a("NPY", error) from None
    if dtype.hasobject:
        raise CorruptFileError("The array holds pickled objects, which are never loaded. Save it as plain numbers.")
    if (size := math.prod(shape) * dtype.itemsize) > len(data) - start:
        raise not_a("NPY", f"its array needs {size:,} bytes, and {len(data) - start:,} are there")
    try:
        return np.ndarray(shape, dtype, memoryview(data)[start:], order="F" if fortran_order else "C")
    except (ValueError, TypeError, OverflowError) as error:
        raise not_a("NPY", error) from None


@functools.lru_cache(64)  # NumPy parses a header as Python, which takes longer than reading a window's boxes.
def _header(text: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    major, _ = np.lib.format.read_magic(head := io.BytesIO(text))
    return (np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0)(head)
