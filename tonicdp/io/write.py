"""`write_events`: choosing a writer, and putting the file in place."""

import os
import re
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from tonicdp._base.checks import SensorSize
from tonicdp._storage.files import PathLike, absolute, staged
from tonicdp._storage.inputs import Input, refuse_if_input, settled, watching_reads
from tonicdp.io.recordings.recording import Recording
from tonicdp.io.registry import BUILT_IN, suffix_of
from tonicdp.io.writing.checking import checked_pieces
from tonicdp.io.writing.contents import Cut, contents_of, is_one_array
from tonicdp.io.writing.writer import Writer

_BY_FORMAT_NAME = {format.name: format.writer for format in BUILT_IN if format.writer is not None}
#: The writers that the formats declare, by the names that messages and the commands list.
WRITERS = {writer.name: writer for writer in _BY_FORMAT_NAME.values()}
_BY_SUFFIX = {suffix: writer for writer in WRITERS.values() for suffix in writer.suffixes}


def write_events(
    path: PathLike,
    events_or_recording: np.ndarray | Mapping[str, Any] | Recording | Iterable[np.ndarray | Mapping[str, Any]],
    *,
    format: str | None = None,
    sensor_size: SensorSize | None = None,
    compress: bool = False,
    overwrite: bool = False,
) -> Path:
    """Write events to a file, piece by piece, and return its path. It gets its name only once it is whole.

    A value that the format cannot hold is an error. Whatever else is left out or changed, such as extra fields or a
    recording's frames, is named in a warning. A full disk is an `OSError`, and leaves no file.

    Args:
        path: A local path. Missing folders are made.
        events_or_recording: Anything that `as_events` takes; a `Recording` of any length, filtered or not; or an
            iterator of such arrays, which follow one another in time.
        format: "hdf5", "npz", "csv", "evt2", "evt3", "dat" or "aedat4". By default the suffix's, with EVT 3 for `.raw`.
        sensor_size: The size for the file to state, which the events have to fit. By default the recording's.
            RAW and AEDAT 4 cannot do without one.
        compress: Compress HDF5 with gzip, which h5py reads with no plugin. For another format it is an error.
        overwrite: Replace a file of that name, unless it is the one being read. Otherwise that is a `FileExistsError`.

    >>> import tempfile
    >>> from tonicdp.io import read_events
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     events = {"x": [3], "y": [4], "t": [50], "p": [1]}
    ...     read_events(write_events(f"{folder}/a.raw", events, sensor_size=(8, 8, 2))).tolist()
    [(3, 4, 50, 1)]
    """
    path = absolute(path)
    writer = writer_for(path, format)
    check_compression(path, writer, compress)
    save(path, events_or_recording, writer, sensor_size, overwrite, compress)
    return path


def save(path: Path, data: Any, writer: Writer, sensor_size: SensorSize | None, overwrite: bool, compress: bool) -> int:
    """Write a file as `write_events` does, also from a `Cut`, and return the number of events that were written."""
    inputs = _files_behind(data)
    check_target(path, overwrite, inputs)
    notes: dict[str, None] = {}  # A set that keeps its order.
    written = 0

    def count(n_events: int) -> None:
        nonlocal written
        written += n_events
        bar.update(n_events)

    with watching_reads() as read:
        contents = contents_of(data, writer, sensor_size, notes.setdefault)
        if writer.needs_size and contents.sensor_size is None:
            raise ValueError(
                f"{path.name} cannot be written, as {writer.title} has to state the sensor's size, and that of these "
                "events is unknown. Pass sensor_size=."
            )
        bar = tqdm(
            desc=f"Writing {path.name}",
            total=contents.n_events,
            unit=" events",
            unit_scale=True,
            delay=1,
            disable=None,
        )
        with bar, staged(path) as staging:
            pieces = checked_pieces(contents, writer, count)
            writer.write(staging, contents._replace(pieces=pieces, compress=compress))
            # Only now is it known what an iterator reads, and another program may have made the file meanwhile.
            if not is_one_array(data):
                inputs.extend(read.copy())
            check_target(path, overwrite, inputs)
    for note in notes:
        warnings.warn(f"{path.name}: {note}", stacklevel=3)
    return written


def writer_for(path: Path, format: str | None) -> Writer:
    """Return the writer that `format` names, or else that of the path's suffix."""
    if format is None:
        writer = _BY_SUFFIX.get(suffix_of(path.name))
        if writer is None:
            raise ValueError(
                f"The suffix of {path.name} names no format that can be written. End it with one of "
                f".{', .'.join(_BY_SUFFIX)}, or pass format=, one of {', '.join(WRITERS)}."
            )
        return writer
    name = re.sub(r"\.0$|[. ]", "", str(format).lower())  # So that "EVT 3.0" will do.
    writer = (WRITERS | _BY_SUFFIX | _BY_FORMAT_NAME).get(name)
    if writer is None:
        raise ValueError(f"The format {format!r} cannot be written. Pass format=, one of {', '.join(WRITERS)}.")
    return writer


def check_compression(path: Path, writer: Writer, compress: bool) -> None:
    """Raise an error if compression is asked of a format that offers no such choice."""
    if not isinstance(compress, bool | np.bool_):
        raise TypeError(f"compress must be True or False, not {compress!r}. The codec is always gzip.")
    if compress and not writer.can_compress:
        raise ValueError(
            f"compress=True is for HDF5, and {path.name} would be {writer.title}. Leave it out, or write HDF5."
        )


def check_target(path: Path, overwrite: bool, inputs: Iterable[Input]) -> None:
    """Raise an error if `path` is a folder, is one of the inputs, or exists and may not be replaced."""
    place = settled(path)
    if place.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give the name of a file.")
    refuse_if_input(path, inputs)
    if os.path.lexists(place) and not overwrite:
        raise FileExistsError(f"{path} exists. Choose another name, or pass overwrite=True.")


def _files_behind(data: Any) -> list[Input]:
    """Return the files that a recording or a mapped array reads."""
    if isinstance(data, Cut):
        data = data.recording
    if isinstance(data, Recording):
        return list(data._files_read())
    arrays = data.values() if isinstance(data, dict) else [data]
    return [array.filename for array in arrays if isinstance(array, np.memmap) and array.filename]
