"""MATLAB 5 files. SciPy's reader crashes the interpreter on some damaged ones, so the numbers are read here."""

import struct
import zlib
from collections.abc import Iterator, Sequence

import numpy as np

from tonicdp._storage.placeholders import refuse_stand_in
from tonicdp.errors import CorruptFileError, TonicDPError
from tonicdp.io.formats.hdf5.layouts import decode_hdf5
from tonicdp.io.records import Bytes, check_expansion, not_a
from tonicdp.io.tables import choices
from tonicdp.io.tables.columns import check_extra, fields_among, from_columns, from_named, names_of_extra, tables_among

_HEADER_BYTES = 128
_VERSION_5 = {b"\x00\x01IM": "<", b"\x01\x00MI": ">"}
_MATRIX, _COMPRESSED = 14, 15
_STORED_AS = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
_STRUCT_CLASS, _NUMERIC_CLASSES, _COMPLEX_FLAG = 2, range(6, 16), 0x800
_TAXELS = 100
#: Version 7.3 is an HDF5 file behind a header.
_HDF5_START = 512
MAX_DEPTH = 8


def decode_mat(
    data: Bytes,
    *,
    time_unit: str | None = None,
    columns: str | None = None,
    group: str | None = None,
    extra: str | Sequence[str] = (),
    offset_unit: str | None = None,
) -> np.ndarray:
    """The events in the bytes of a MAT file: variables or struct fields t, x, y and p, a table, or ST-MNIST's.

    `group` names one of several structs or tables, as in "aedat.data.polarity". See `read_events` for the rest.

    Args:
        data: The file's bytes.
        time_unit: The unit of the stored times: "s", "ms", "us" or "ns". See `read_events` for the default.
        columns: The order of the columns, such as "xytp", if they have no names.
        group: Which struct or table to read, if there are several.
        extra: The names of other columns to keep.
        offset_unit: The unit of a `t_offset`, which only a file of version 7.3 has added to its times.
    """
    refuse_stand_in(data)
    if data[_HDF5_START : _HDF5_START + 4] == b"\x89HDF":
        return decode_hdf5(
            data, time_unit=time_unit, columns=columns, group=group, extra=extra, offset_unit=offset_unit
        )
    if (order := _VERSION_5.get(bytes(data[_HEADER_BYTES - 4 : _HEADER_BYTES]))) is None:
        raise CorruptFileError("This is not a MAT file of version 5 to 7.3. In MATLAB, save it again with '-v7'.")
    try:
        groups: dict[str, dict[str, np.ndarray]] = {"": {}}
        for struct_name, name, array in _variables(memoryview(data)[_HEADER_BYTES:], order):
            groups.setdefault(struct_name, {})[name] = array
    except TonicDPError:
        raise
    except (ValueError, LookupError, struct.error, zlib.error) as error:
        raise not_a("MAT", error) from None
    if "spiketrain" in groups[""] and group is None:
        check_extra(names_of_extra(extra), [])
        return _from_spiketrain(groups[""]["spiketrain"])
    return from_named(_chosen(groups, group), time_unit, columns, names_of_extra(extra))


def _chosen(groups: dict[str, dict[str, np.ndarray]], group: str | None) -> dict[str, np.ndarray]:
    """The fields of a struct, or the variables. Inner structs count only if nothing above them has events."""
    arrays = {f"{parent}.{name}".lstrip("."): array for parent in groups for name, array in groups[parent].items()}
    structs = [name for name, fields in groups.items() if fields_among(list(fields))[0]]
    if group is None:
        shallow = [name for name in structs if "." not in name]
        if not shallow and tables_among(groups[""]):
            return groups[""]
        if not (found := shallow or structs or tables_among(arrays)):
            if not groups[""]:
                raise CorruptFileError(
                    "The file holds no numeric variable, and no single struct with the fields t, x, y and p."
                )
            return groups[""]
        group = choices.only_one(found)
    if (group := group.replace("/", ".")) in arrays:
        return {group: arrays[group]}
    if not (inside := [name for name in structs if f"{name}.".startswith(f"{group}.")]):
        raise choices.no_such_group(group, structs + tables_among(arrays))
    fields = groups[name := group if group in inside else choices.only_one(inside)]
    if choices.counts_from_one(name.replace(".", "/")) and np.unique(fields.get("p", ())).tolist() in ([1, 2], [2]):
        return fields | {"p": fields["p"] - 1}
    return fields


def _from_spiketrain(table: np.ndarray) -> np.ndarray:
    """ST-MNIST has a row for each taxel, and one for the time in seconds."""
    if table.ndim != 2 or (len(table) != _TAXELS + 1 and table.size):
        raise not_a("ST-MNIST", f"spiketrain has the shape {table.shape}, not {_TAXELS + 1} rows")
    table = table.T.reshape(-1, _TAXELS + 1)
    column, taxel = np.nonzero(table[:, :_TAXELS])
    with np.errstate(all="ignore"):
        # Cut off, not rounded, as in the published values. The small term keeps whole microseconds whole.
        t = np.floor(table[column, _TAXELS].astype(np.float64) * 1e6 + 1e-6)
    return from_columns({"x": taxel % 10, "y": taxel // 10, "t": t, "p": table[column, taxel]}, "us")


def _variables(data: memoryview, order: str) -> Iterator[tuple[str, str, np.ndarray]]:
    """For each array: the struct that it is in, if any; its name; and its values."""
    expanded = 0
    for kind, content in _elements(data, order):
        if kind == _COMPRESSED:
            kind, size = struct.unpack(f"{order}II", zlib.decompressobj().decompress(content, 8))
            check_expansion(len(data), expanded := expanded + size)
            inflater = zlib.decompressobj()
            content = memoryview(inflater.decompress(content, size + 16))[8:]
            if not inflater.eof:
                raise ValueError("a variable does not inflate to its size")
        if kind == _MATRIX:
            yield from _arrays(content, order)


def _arrays(
    matrix: memoryview, order: str, parent: str = "", field: str | None = None, depth: int = 0
) -> Iterator[tuple[str, str, np.ndarray]]:
    """A numeric variable, or the numeric fields of a single struct and of those in it. Anything else is passed over."""
    parts = list(_elements(matrix, order))
    if not parts:
        return
    (flags,) = struct.unpack_from(f"{order}I", parts[0][1])
    if flags & 0xFF in _NUMERIC_CLASSES and not flags & _COMPLEX_FLAG:
        shape, (kind, numbers) = np.frombuffer(parts[1][1], f"{order}u4").tolist(), parts[3]
        array = np.frombuffer(numbers, order + _STORED_AS[kind]).reshape(shape, order="F")
        yield parent, field or _text(parts[2][1]), array
    elif flags & 0xFF == _STRUCT_CLASS and depth < MAX_DEPTH and (np.frombuffer(parts[1][1], f"{order}u4") == 1).all():
        (step,), names = struct.unpack(f"{order}I", parts[3][1]), parts[4][1]
        path = _text(parts[2][1]) if field is None else f"{parent}.{field}"
        for number, (_, content) in enumerate(parts[5:]):
            yield from _arrays(content, order, path, _text(names[number * step :][:step]), depth + 1)


def _elements(data: memoryview, order: str) -> Iterator[tuple[int, memoryview]]:
    while len(data):
        kind, size = struct.unpack_from(f"{order}II", data)
        if kind >> 16:  # A small element shares eight bytes with its tag.
            yield kind & 0xFFFF, data[4:8][: kind >> 16]
            data = data[8:]
            continue
        if 8 + size > len(data):
            raise ValueError("it ends inside a variable")
        yield kind, data[8 : 8 + size]
        data = data[8 + size + (0 if kind == _COMPRESSED else -size % 8) :]


def _text(name: memoryview) -> str:
    return bytes(name).partition(b"\0")[0].decode("latin-1")
