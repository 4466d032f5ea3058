"""MATLAB 5 files. SciPy's reader crashes the interpreter on some damaged ones, so the numbers are read here.

A file is a header and a run of *elements*, each with a type and a length. A variable is an element of the type
"matrix", which holds further elements: its flags, its shape, its name, and then its numbers or its fields.
"""

import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tonicdp._storage.placeholders import refuse_placeholder
from tonicdp.errors import CorruptFileError, TonicDPError
from tonicdp.io.format import BuiltInFormat, starts_with
from tonicdp.io.formats.hdf5.decoding import HDF5_SIGNATURE, decode_hdf5
from tonicdp.io.records import Bytes, check_expansion, not_a
from tonicdp.io.tables.column_names import are_event_names, check_extra, names_of_extra
from tonicdp.io.tables.columns import (
    TABLE_OPTIONS,
    from_columns,
    from_named,
    no_such_group,
    only_group,
    tables_among,
)

#: How deep structs are followed into each other.
MAX_DEPTH = 8

_HEADER_BYTES = 128
#: By the header's last four bytes, which are those of version 5.
_BYTE_ORDERS = {b"\x00\x01IM": "<", b"\x01\x00MI": ">"}
#: Version 7.3 is an HDF5 file behind a header.
_HDF5_START = 512

# The types of elements.
_MATRIX = 14
_COMPRESSED = 15
_NUMBER_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
_TAG_BYTES = 8

# The elements of a matrix, by position. After the name, numeric arrays and structs differ.
_FLAGS, _SHAPE, _NAME, _NUMBERS = range(4)
_FIELD_NAME_LENGTH, _FIELD_NAMES, _FIRST_FIELD = range(3, 6)

# The lowest byte of a matrix's flags is its class.
_STRUCT_CLASS = 2
_NUMERIC_CLASSES = range(6, 16)
_COMPLEX_FLAG = 0x800

# ST-MNIST's tactile sensor.
_TAXELS_A_SIDE = 10
_TAXELS = 100

#: The arrays in each struct, by the struct's dotted name. The file's own variables are under "".
_Structs = dict[str, dict[str, np.ndarray]]


class _Element(NamedTuple):
    type: int
    content: memoryview


def decode_mat(
    data: Bytes,
    *,
    time_unit: str | None = None,
    columns: str | None = None,
    group: str | None = None,
    extra: str | Sequence[str] = (),
    offset_unit: str | None = None,
) -> np.ndarray:
    """Return the events in the bytes of a MAT file. See `read_events`.

    They may be variables or a struct's fields named t, x, y and p, a table, or ST-MNIST's `spiketrain`.

    Args:
        data: The file's bytes.
        time_unit: The unit of the stored times: "s", "ms", "us" or "ns". See `read_events` for the default.
        columns: The order of the columns, such as "xytp", if they have no names.
        group: Which struct or table to read, if there are several, as in "aedat.data.polarity".
        extra: The names of other columns to keep.
        offset_unit: The unit of a `t_offset`, which only a file of version 7.3 has added to its times.
    """
    refuse_placeholder(data)
    if data[_HDF5_START : _HDF5_START + len(HDF5_SIGNATURE)] == HDF5_SIGNATURE:
        return decode_hdf5(
            data, time_unit=time_unit, columns=columns, group=group, extra=extra, offset_unit=offset_unit
        )
    structs = _read_structs(data)
    variables = structs[""]
    if "spiketrain" in variables and group is None:
        check_extra(names_of_extra(extra), [])
        return _from_spiketrain(variables["spiketrain"])
    return from_named(_arrays_of_events(structs, group), time_unit, columns, names_of_extra(extra))


MAT = BuiltInFormat(
    "mat",
    decode_mat,
    suffixes=("mat",),
    sniff=starts_with(b"MATLAB "),
    options=(*TABLE_OPTIONS, "group", "offset_unit"),
)


def _arrays_of_events(structs: _Structs, group: str | None) -> dict[str, np.ndarray]:
    """Return the struct's fields, the table or the variables that hold the events.

    Inner structs count only if nothing above them has events.
    """
    variables = structs[""]
    by_path = {}
    for parent, fields in structs.items():
        for name, array in fields.items():
            by_path[f"{parent}.{name}".lstrip(".")] = array
    with_events = [name for name, fields in structs.items() if are_event_names(list(fields))]

    if group is None:
        outermost = [name for name in with_events if "." not in name]
        if not outermost and tables_among(variables):
            return variables
        candidates = outermost or with_events or tables_among(by_path)
        if not candidates and not variables:
            raise CorruptFileError(
                "The file holds no numeric variable, and no single struct with the fields t, x, y and p."
            )
        if not candidates:
            return variables
        group = only_group(candidates)

    group = group.replace("/", ".")
    if group in by_path:
        return {group: by_path[group]}
    if group not in with_events:
        inside = [name for name in with_events if name.startswith(f"{group}.")]
        if not inside:
            raise no_such_group(group, with_events + tables_among(by_path))
        group = only_group(inside)
    return structs[group]


def _from_spiketrain(table: np.ndarray) -> np.ndarray:
    """Return the events of ST-MNIST's table, which has a row for each taxel, and then one for the time in seconds."""
    if table.ndim != 2 or (len(table) != _TAXELS + 1 and table.size):
        raise not_a("ST-MNIST", f"spiketrain has the shape {table.shape}, not {_TAXELS + 1} rows")
    by_step = table.T.reshape(-1, _TAXELS + 1)
    step, taxel = np.nonzero(by_step[:, :_TAXELS])
    with np.errstate(all="ignore"):
        # Cut off, not rounded, as in the published values. The small term keeps whole microseconds whole.
        t = np.floor(by_step[step, _TAXELS].astype(np.float64) * 1e6 + 1e-6)
    x = taxel % _TAXELS_A_SIDE
    y = taxel // _TAXELS_A_SIDE
    return from_columns({"x": x, "y": y, "t": t, "p": by_step[step, taxel]}, "us")


def _read_structs(data: Bytes) -> _Structs:
    byte_order = _BYTE_ORDERS.get(bytes(data[_HEADER_BYTES - 4 : _HEADER_BYTES]))
    if byte_order is None:
        raise CorruptFileError("This is not a MAT file of version 5 to 7.3. In MATLAB, save it again with '-v7'.")
    structs: _Structs = {"": {}}
    try:
        for matrix in _matrices(memoryview(data)[_HEADER_BYTES:], byte_order):
            for parent, name, array in _arrays_in(matrix, byte_order):
                structs.setdefault(parent, {})[name] = array
    except TonicDPError:
        raise
    except (ValueError, LookupError, struct.error, zlib.error) as error:
        raise not_a("MAT", error) from None
    return structs


def _matrices(data: memoryview, byte_order: str) -> Iterator[memoryview]:
    """Yield the content of each variable, inflated if it is compressed."""
    total_inflated = 0
    for element_type, content in _elements(data, byte_order):
        if element_type == _COMPRESSED:
            tag = zlib.decompressobj().decompress(content, _TAG_BYTES)
            element_type, size = struct.unpack(f"{byte_order}II", tag)
            total_inflated += size
            check_expansion(len(data), total_inflated)
            inflater = zlib.decompressobj()
            inflated = inflater.decompress(content, _TAG_BYTES + size + 8)  # With room for any padding.
            if not inflater.eof:
                raise ValueError("a variable does not inflate to its size")
            content = memoryview(inflated)[_TAG_BYTES:]
        if element_type == _MATRIX:
            yield content


def _arrays_in(
    matrix: memoryview,
    byte_order: str,
    parent: str = "",
    field: str | None = None,
    depth: int = 0,
) -> Iterator[tuple[str, str, np.ndarray]]:
    """Yield the struct, the name and the values of each real array in a matrix.

    That is the matrix itself or, if it is a single struct, what is in its fields. Anything else is passed over.
    `parent` and `field` say where the matrix lies, if it is a field of a struct.
    """
    elements = list(_elements(matrix, byte_order))
    if not elements:
        return
    (flags,) = struct.unpack_from(f"{byte_order}I", elements[_FLAGS].content)
    matrix_class = flags & 0xFF
    is_real_array = matrix_class in _NUMERIC_CLASSES and not flags & _COMPLEX_FLAG
    is_struct = matrix_class == _STRUCT_CLASS and depth < MAX_DEPTH
    if not is_real_array and not is_struct:
        return
    shape = np.frombuffer(elements[_SHAPE].content, f"{byte_order}u4").tolist()

    if is_real_array:
        numbers = elements[_NUMBERS]
        array = np.frombuffer(numbers.content, byte_order + _NUMBER_TYPES[numbers.type]).reshape(shape, order="F")
        yield parent, field or _text(elements[_NAME].content), array
    elif all(length == 1 for length in shape):
        (name_length,) = struct.unpack(f"{byte_order}I", elements[_FIELD_NAME_LENGTH].content)
        names = elements[_FIELD_NAMES].content
        path = _text(elements[_NAME].content) if field is None else f"{parent}.{field}"
        for number, element in enumerate(elements[_FIRST_FIELD:]):
            name = _text(names[number * name_length : (number + 1) * name_length])
            yield from _arrays_in(element.content, byte_order, path, name, depth + 1)


def _elements(data: memoryview, byte_order: str) -> Iterator[_Element]:
    while len(data) > 0:
        element_type, size = struct.unpack_from(f"{byte_order}II", data)
        small_size = element_type >> 16
        if small_size:  # A small element has its size and type in the first half of the tag, its content in the second.
            yield _Element(element_type & 0xFFFF, data[4:_TAG_BYTES][:small_size])
            data = data[_TAG_BYTES:]
            continue
        end = _TAG_BYTES + size
        if end > len(data):
            raise ValueError("it ends inside a variable")
        yield _Element(element_type, data[_TAG_BYTES:end])
        padding = 0 if element_type == _COMPRESSED else -size % 8
        data = data[end + padding :]


def _text(name: memoryview) -> str:
    """Return a name, which ends at its first zero byte."""
    return bytes(name).partition(b"\0")[0].decode("latin-1")
