"""Telling a file's format, and reading it whatever that is."""

import functools
import mmap
import re
from collections.abc import Callable
from pathlib import Path, PurePath

import numpy as np

from tonicdp._storage import PathLike, absolute
from tonicdp.errors import CorruptFileError, MissingFileError, TruncatedFileError, naming
from tonicdp.io.aedat2 import Aedat2Stream
from tonicdp.io.aedat3 import decode_aedat3
from tonicdp.io.aedat4 import decode_aedat4, read_aedat4
from tonicdp.io.atis import decode_atis
from tonicdp.io.columns import check_order, check_time_unit
from tonicdp.io.dat import DatStream
from tonicdp.io.mat import decode_mat
from tonicdp.io.npy import decode_npy, decode_npz
from tonicdp.io.prophesee import read_header
from tonicdp.io.raw import ENCODINGS, raw_stream
from tonicdp.io.records import Bytes, RecordStream, decode_whole, warn_of_cut
from tonicdp.io.searched import hdf5_recording
from tonicdp.io.text import decode_text

TABLES: dict[str, Callable[..., np.ndarray]] = {
    "mat": decode_mat,
    "npy": decode_npy,
    "npz": decode_npz,
    "text": decode_text,
}
RECORD_STREAMS: dict[str, Callable[[Bytes], RecordStream]] = {
    "dat": DatStream,
    "dat1": functools.partial(DatStream, version=1),
    "dat2": functools.partial(DatStream, version=2),
    "raw": raw_stream,
    **{encoding: functools.partial(raw_stream, encoding=encoding) for encoding in ENCODINGS},
    "aedat2": Aedat2Stream,
    "aedat2-dvs128": functools.partial(Aedat2Stream, camera="dvs128"),
    "aedat2-davis": functools.partial(Aedat2Stream, camera="davis"),
}
_OTHERS: dict[str, Callable[[Bytes], np.ndarray]] = {
    "atis": decode_atis,
    "aedat3": decode_aedat3,
    "aedat4": decode_aedat4,
}
_FORMATS = [*_OTHERS, *RECORD_STREAMS, *TABLES, "hdf5"]
_NAMES = ", ".join(_FORMATS)
SUFFIXES = {
    **dict.fromkeys(["bin", "bs2"], "atis"),
    **dict.fromkeys(["txt", "csv", "tsv"], "text"),
    **{name: name for name in ("dat", "raw", "aedat2", "aedat3", "aedat4", "mat", "npy", "npz")},
    "aedat": "aedat2",
}
_SIGNATURES = {
    b"#!AER-DAT2": "aedat2",
    b"#!AER-DAT3": "aedat3",
    b"#!AER-DAT4": "aedat4",
    b"MATLAB ": "mat",
    b"\x89HDF": "hdf5",
    b"\x93NUMPY": "npy",
}


def read_events(
    path: PathLike, *, format: str | None = None, time_unit: str | None = None, columns: str | None = None
) -> np.ndarray:
    """The events in a file of any supported format: in file order, as stored, on the file's own clock.

    A recording that ends in mid-record gives its whole events, and a warning.

    Args:
        format: Needed only if neither the file's header nor its suffix tells.
        time_unit: For text and arrays: "s", "ms", "us" or "ns". By default it is what the name of the column
            says or else, if any time has a fraction, seconds, and otherwise microseconds.
        columns: For text and arrays with no names: the order of the columns, if it is not "txyp".
    """
    path = absolute(path)
    with naming(path):
        data = mapped(path)
        format = format_of(data, path.name, format, time_unit, columns)
        try:
            if format == "hdf5":
                recording = hdf5_recording(path, None)
                return recording.between(*recording.time_range)
            if format == "aedat4":
                return read_aedat4(path, data)
            return decode_events(data, format=format, time_unit=time_unit, columns=columns)
        except TruncatedFileError as error:
            warn_of_cut(path, error)
            return error.events


def decode_events(
    data: Bytes, name: str = "", *, format: str | None = None, time_unit: str | None = None, columns: str | None = None
) -> np.ndarray:
    """As `read_events`, for the bytes of a file called `name`. One that is cut short is a `TruncatedFileError`."""
    format = format_of(data, name, format, time_unit, columns)
    if format in TABLES:
        return TABLES[format](data, time_unit=time_unit, columns=columns)
    if format == "hdf5":
        raise CorruptFileError("An HDF5 file cannot be decoded from its bytes. Pass its path to open_recording.")
    return decode_whole(RECORD_STREAMS[format](data), data) if format in RECORD_STREAMS else _OTHERS[format](data)


def format_of(data: Bytes, name: str, format: str | None, time_unit: str | None, columns: str | None) -> str:
    """The format that was asked for, or else the one found, checked against the other arguments."""
    format = check_options(format, time_unit, columns) or _found(data, name)
    if format not in TABLES and (time_unit not in (None, "us") or columns):
        raise ValueError(f"time_unit and columns are for text and arrays. The format {format!r} fixes both.")
    return format


def check_options(format: str | None = None, time_unit: str | None = None, columns: str | None = None) -> str | None:
    """Returns the format's usual name, so that "EVT 2.1" and "csv" will do too."""
    check_time_unit(time_unit)
    check_order(columns)
    if format in (None, "aedat"):
        return None
    name = re.sub(r"\.0$|(?<=3)\.1$|[. ]", "", str(format).lower())
    if (name := SUFFIXES.get(name, name)) not in _FORMATS:
        raise ValueError(f"format must be one of {_NAMES}, not {format!r}.")
    return name


def _found(data: Bytes, name: str) -> str:
    for signature, format in _SIGNATURES.items():
        if data[: len(signature)] == signature:
            return format
    by_suffix = SUFFIXES.get(PurePath(name).suffix[1:].lower())
    fields, _ = read_header(data) if by_suffix != "text" else ({}, 0)
    if "version" in fields and by_suffix != "raw":
        return "dat"
    if fields.keys() & {"evt", "format"}:
        return "raw"
    if by_suffix is None:
        raise CorruptFileError(f"Neither its header nor its suffix tells its format. Pass format=, one of {_NAMES}.")
    return by_suffix


def mapped(path: Path) -> Bytes:
    if not path.is_file():
        raise MissingFileError(f"{'This is a folder' if path.is_dir() else 'There is no such file'}. Check the path.")
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b""
