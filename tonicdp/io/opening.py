"""Opening a long recording in whichever way its format allows."""

from pathlib import Path
from typing import Any

import numpy as np

from tonicdp import _checks
from tonicdp._checks import SensorSize
from tonicdp._storage import PathLike, absolute
from tonicdp.errors import TruncatedFileError, naming
from tonicdp.io import aedat4, indexed
from tonicdp.io.dat import DatStream
from tonicdp.io.formats import RECORD_STREAMS, decode_events, format_of, mapped
from tonicdp.io.recording import LoadedRecording, Recording
from tonicdp.io.records import warn_of_cut
from tonicdp.io.searched import DatRecording, hdf5_recording
from tonicdp.io.text import TextStream


def open_recording(
    path: PathLike,
    *,
    format: str | None = None,
    time_unit: str | None = None,
    columns: str | None = None,
    camera: str | None = None,
    sensor_size: SensorSize | None = None,
    index: bool = False,
    allow_truncated: bool = True,
) -> Recording:
    """A recording from which any stretch of time can be read without the rest.

    HDF5 and DAT are searched in place. RAW, AEDAT 2 and text are read through once, for an index. The
    other formats are read whole. See `read_events` for the first three options.

    Args:
        camera: Of an MVSEC file, "left" (the default) or "right".
        sensor_size: For a file that does not tell its own.
        index: Index a DAT file too, which is exact however far its times step back.
        allow_truncated: For a file that ends in mid-record, give a warning rather than an error.
    """
    path, options = absolute(path), {"time_unit": time_unit, "columns": columns}
    with naming(path):
        data = mapped(path)
        options["format"] = format = format_of(data, path.name, format, time_unit, columns)
        if format == "hdf5":
            recording = hdf5_recording(path, camera)
        elif camera is not None:
            raise ValueError(f"camera is for MVSEC's HDF5 files, and {path} is in the format {format!r}.")
        elif format == "text":
            recording = indexed.IndexedRecording(path, TextStream(data, time_unit, columns), options)
        elif format in RECORD_STREAMS:
            stream = RECORD_STREAMS[format](data)
            is_long = not index and len(data) >= indexed.SMALLEST_STORED_BYTES
            found = DatRecording(path, stream) if is_long and isinstance(stream, DatStream) else None
            recording = found if found and found.is_searchable() else indexed.IndexedRecording(path, stream, options)
        else:
            recording = LoadedRecording(path, options, _decode_file)
            recording.sensor_size = aedat4.sensor_of(path) if format == "aedat4" else None
        if recording._cut and not allow_truncated:
            raise TruncatedFileError(recording._cut)
    if recording._cut:
        warn_of_cut(path, recording._cut)
    if sensor_size is not None:
        recording.sensor_size = _checks.sensor_size(sensor_size)
    return recording


def _decode_file(path: Path, options: dict[str, Any]) -> np.ndarray:
    return decode_events(mapped(path), **options)
