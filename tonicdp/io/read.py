"""Reading a whole file, whatever its format."""

from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np

from tonicdp._storage.byte_sources import ByteSource, HeldSource, Where, file_name, path_of
from tonicdp._storage.inputs import note_read
from tonicdp.errors import TruncatedFileError
from tonicdp.io.format import SNIFFED_BYTES, Format
from tonicdp.io.records import Bytes, reading, warn_of_cut
from tonicdp.io.registry import known, open_file_or_folder
from tonicdp.io.tables.column_names import check_order, check_time_unit

# These are refused before a file is opened. Its store would otherwise be asked with other credentials, or be another.
_STORAGE_OPTIONS = {
    "key",
    "secret",
    "token",
    "endpoint_url",
    "profile",
    "anon",
    "client_kwargs",
    "account_name",
    "username",
}


def read_events(
    path: Where | BinaryIO,
    *,
    format: str | Format | None = None,
    time_unit: str | None = None,
    columns: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> np.ndarray:
    """Return the events in a file of any supported format: in file order, as stored, on the file's own clock.

    A recording that ends in mid-record gives its whole events, and a warning.

    Args:
        path: A path, any URL that fsspec knows, a `ByteSource`, or a binary file, which is read from where it stands.
        format: A name or a `Format`. Needed only if neither the file's header nor its suffix tells.
        time_unit: For text and arrays: "s", "ms", "us" or "ns". By default it is what the name of the column
            says or else, if any time has a fraction, seconds, and otherwise microseconds. Where that is
            unlikely, as for Unix nanoseconds, an error asks for it.
        columns: For text and arrays with no names: the order of the columns, such as "xypt". Further columns are
            passed over, and so is each that is marked with "_".
        storage_options: For a URL: what fsspec needs to reach the store, such as credentials.
        **options: Those that the file's format declares. Any other is a `ValueError`. `group` chooses among the
            groups, structs or arrays of an HDF5, MAT or NPZ file, `member` among the files in a ZIP archive, `camera`
            among the cameras of an MVSEC or AEDAT 4 file, and `topic` among those of a ROS bag. `extra` names
            columns to keep beside x, y, t and p. `offset_unit` is the unit of an HDF5 file's `t_offset`.
    """
    options = all_options(time_unit, columns, options)
    if hasattr(path, "read") and not isinstance(path, ByteSource):
        path = HeldSource.of_file(path)
    source = open_file_or_folder(path, storage_options)
    note_read([path_of(source)])
    with reading(source.name):
        found = known().of(source.read(0, SNIFFED_BYTES), file_name(source), format)
        try:
            return found._decode_source(source, **found._checked_options(options))
        except TruncatedFileError as error:
            if error.events is None:
                raise
            warn_of_cut(source.name, error)
            return error.events


def decode_events(
    data: Bytes,
    name: str = "",
    *,
    format: str | Format | None = None,
    time_unit: str | None = None,
    columns: str | None = None,
    **options: Any,
) -> np.ndarray:
    """Return the events in the bytes of a file, as `read_events` does. One that is cut short is a `TruncatedFileError`.

    Args:
        data: The file's bytes.
        name: The file's name, whose suffix may tell the format.
        format: The format or its name; by default it is told from the bytes and the name.
        time_unit: The unit of the stored times: "s", "ms", "us" or "ns". See `read_events` for the default.
        columns: The order of the columns, such as "xytp", if they have no names.
        **options: Those that the file's format declares, such as `group` or `extra`. `read_events` lists ours.
    """
    options = all_options(time_unit, columns, options)
    found = known().of(data, name, format)
    return found._decode_bytes(data, **found._checked_options(options))


def all_options(time_unit: str | None, columns: str | None, others: Mapping[str, Any]) -> dict[str, Any]:
    """Return a reader's options in one dict, after the checks that need no file. What was not given is left out."""
    check_time_unit(time_unit)
    check_order(columns)
    for name in others:
        if name in _STORAGE_OPTIONS and not _is_an_option_of_any_format(name):
            raise ValueError(f"No format has the option {name}=. What a store needs goes in storage_options=.")

    options: dict[str, Any] = {}
    if time_unit:
        options["time_unit"] = time_unit
    if columns:
        options["columns"] = columns
    options.update(others)
    return options


def _is_an_option_of_any_format(name: str) -> bool:
    return any(name in format.options for format in known().by_name.values())
