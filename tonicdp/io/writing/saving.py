"""`write_events`: choosing a writer, checking what it is given, and putting the file in place."""

import os
import re
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from tonicdp._base import checks
from tonicdp._base.checks import SensorSize
from tonicdp._storage.source import PathLike, absolute, staged
from tonicdp.errors import EventError, LimitError
from tonicdp.events import Extent, admit, as_events, has_rows
from tonicdp.io.recordings.pieces import parts_between, pieces_of
from tonicdp.io.recordings.recording import Recording
from tonicdp.io.tables.columns import field_named
from tonicdp.io.writing.aedat4 import AEDAT4
from tonicdp.io.writing.prophesee import DAT, EVT2, EVT3
from tonicdp.io.writing.tables import CSV, HDF5, NPZ
from tonicdp.io.writing.writer import Contents, Writer

WRITERS = {"hdf5": HDF5, "npz": NPZ, "csv": CSV, "evt2": EVT2, "evt3": EVT3, "dat": DAT, "aedat4": AEDAT4}

_BY_SUFFIX = {suffix: writer for writer in WRITERS.values() for suffix in writer.suffixes}
_READERS_NAMES = {"text": CSV, "dat2": DAT}
_LARGEST_TIME = 2**62 - 1


def write_events(
    path: PathLike,
    events_or_recording: np.ndarray | Mapping[str, Any] | Recording,
    *,
    format: str | None = None,
    sensor_size: SensorSize | None = None,
    overwrite: bool = False,
) -> Path:
    """Write events to a file, piece by piece, and return its path. It gets its name only once it is whole.

    A value that the format cannot hold is an error. Whatever else is left out or changed, such as extra fields or a
    recording's frames, is named in a warning.

    Args:
        path: A local path. Missing folders are made.
        events_or_recording: Anything that `as_events` takes, or a `Recording` of any length.
        format: "hdf5", "npz", "csv", "evt2", "evt3", "dat" or "aedat4". By default the suffix's, with EVT 3 for `.raw`.
        sensor_size: The size for the file to state, which the events have to fit. By default the recording's.
        overwrite: Replace a file of that name, unless it is the one being read. Otherwise that is a `FileExistsError`.

    >>> import tempfile
    >>> from tonicdp.io import read_events
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     events = {"x": [3], "y": [4], "t": [50], "p": [1]}
    ...     read_events(write_events(f"{folder}/a.raw", events, sensor_size=(8, 8, 2))).tolist()
    [(3, 4, 50, 1)]
    """
    data, path = events_or_recording, absolute(path)
    writer = writer_for(path, format)
    check_target(path, overwrite, data.path if isinstance(data, Recording) else getattr(data, "filename", None))
    notes: list[str] = []
    contents = _contents(data, writer, sensor_size, notes)
    with (
        staged(path) as staging,
        tqdm(
            desc=f"Writing {path.name}", total=contents.n_events, unit=" events", unit_scale=True, delay=1, disable=None
        ) as bar,
    ):
        writer.write(staging, contents._replace(pieces=_checked(contents, writer, bar)))
        check_target(path, overwrite)  # Another program may have made it meanwhile.
    for note in notes:
        warnings.warn(f"{path.name}: {note}", stacklevel=2)
    return path


def writer_for(path: Path, format: str | None) -> Writer:
    if format is None:
        if (writer := _BY_SUFFIX.get(path.suffix[1:].lower())) is None:
            raise ValueError(
                f"The suffix of {path.name} names no format that can be written. End it with one of "
                f".{', .'.join(_BY_SUFFIX)}, or pass format=, one of {', '.join(WRITERS)}."
            )
        return writer
    name = re.sub(r"\.0$|[. ]", "", str(format).lower())
    if (writer := (WRITERS | _BY_SUFFIX | _READERS_NAMES).get(name)) is None:
        raise ValueError(f"The format {format!r} cannot be written. Pass format=, one of {', '.join(WRITERS)}.")
    return writer


def check_target(path: Path, overwrite: bool, origin: object = None) -> None:
    """`origin` is where the events come from, which for a ROS 2 bag is a folder."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give the name of a file.")
    is_local = isinstance(origin, str | Path) and Path(origin).exists()
    if is_local and path.exists() and any(place.samefile(str(origin)) for place in (path, path.parent)):
        raise ValueError(f"{path} is the recording that is being read. Write to another name.")
    if os.path.lexists(path) and not overwrite:
        raise FileExistsError(f"{path} exists. Choose another name, or pass overwrite=True.")


def _contents(data: Any, writer: Writer, sensor_size: SensorSize | None, notes: list[str]) -> Contents:
    if isinstance(data, Recording):
        count, (first, last) = data.n_events, (data.time_range[0], data.time_range[1] - 1)
        sample = as_events(data.between(first, first + 1))
        sensor_size = data.sensor_size if sensor_size is None else sensor_size
        if others := [name for name in getattr(data, "streams", ()) if name != "events"]:
            notes.append(f"Only events are written, and not the recording's {', '.join(others)}. Keep the original.")
    else:
        sample = data = as_events(data)
        count, (first, last) = len(data), (data["t"].min().item(), data["t"].max().item()) if len(data) else (0, 0)
        if not writer.holds_any_order and (data["t"][1:] < data["t"][:-1]).any():
            data = admit(data)[0]
            notes.append(f"The events were sorted by time, as {writer.title} needs. NPZ and CSV keep any order.")
    if not count:
        first = last = 0
    if not has_rows(sample) and not writer.holds_one_dimension:
        raise EventError(f"These events have no y, which {writer.title} needs. Write NPZ or CSV, or add a y of zeros.")
    if first < 0 and not writer.holds_negative_times:
        raise LimitError(
            f"An event has t = {first:,}, and {writer.title} has no negative times. Shift the times, or write HDF5."
        )
    if max(last, -first) >= _LARGEST_TIME:
        raise LimitError(f"The times reach {max(last, first, key=abs):,} us, past 2**62. Subtract an origin first.")
    if sensor_size is not None:
        width, height, _ = sensor_size = checks.sensor_size(sensor_size)
        if not writer.holds_size:
            notes.append(f"{writer.title} does not hold the sensor's size, {width} x {height}. Give it when you read.")
        elif max(width, height) > 2**writer.coordinate_bits:
            raise LimitError(
                f"The sensor is {width} x {height}, and {writer.title} holds sides of up to "
                f"{2**writer.coordinate_bits:,}. Crop the events, or write another format."
            )
    fields = _fields(sample, writer, notes)
    parts = parts_between(data, *data.time_range) if isinstance(data, Recording) else [data]
    pieces = (piece for part in parts for piece in pieces_of(part))
    return Contents(pieces, count, first, last, sensor_size, fields, notes.append)


def _fields(events: np.ndarray, writer: Writer, notes: list[str]) -> dict[str, np.dtype]:
    def is_kept(name: str) -> bool:
        """A reader must not take an extra field for one of the four."""
        is_plain = name.isidentifier() and field_named(name)[0] is None and events.dtype[name].base.kind in "biuf"
        return name in ("x", "y", "t", "p") or (writer.holds_extra_fields and has_rows(events) and is_plain)

    names = events.dtype.names or ()
    if lost := [name for name in names if not is_kept(name)]:
        notes.append(
            f"The fields {lost} are left out. HDF5 and NPZ keep extra numbers beside x, y, t and p, under plain names "
            "that cannot be taken for those."
        )
    return {name: events.dtype[name] for name in names if is_kept(name)}


def _checked(contents: Contents, writer: Writer, bar: Any) -> Iterable[np.ndarray]:
    """The encoders trust what passes here, also of a user's `Recording`."""
    written, previous = 0, contents.first_us
    for piece in contents.pieces:
        in_order, extent = admit(piece)
        _check_values(extent, writer, contents.sensor_size)
        piece = piece if writer.holds_any_order else in_order
        written += len(piece)
        if written > contents.n_events or not previous <= in_order["t"][0] <= in_order["t"][-1] <= contents.last_us:
            break
        yield piece
        previous = contents.first_us if writer.holds_any_order else piece["t"][-1]
        bar.update(len(piece))
    else:
        if written == contents.n_events:
            return
    raise EventError(
        f"The recording does not give the {contents.n_events:,} events that it states, in order and within its "
        "time_range. If it is a DAT file whose times step back, pass index=True."
    )


def _check_values(extent: Extent, writer: Writer, sensor_size: SensorSize | None) -> None:
    if extent.max_p > 1:
        raise EventError(f"An event has p = {extent.max_p}, and files hold 0 or 1. Merge the polarities first.")
    for axis, (name, low, high) in enumerate((("x", *extent[:2]), ("y", *extent[2:4]))):
        if low < 0:
            raise EventError(f"An event has {name} = {low}. Drop such events with DropOffSensor(sensor_size).")
        if sensor_size and high >= sensor_size[axis]:
            raise EventError(
                f"An event has {name} = {high}, which is off the sensor of {sensor_size[0]} x {sensor_size[1]}. "
                "Pass a larger sensor_size=, or drop such events with DropOffSensor."
            )
        if high >= 2**writer.coordinate_bits:
            remedy = "Crop the events" + ", or write HDF5" * (high < 2**HDF5.coordinate_bits)
            raise LimitError(
                f"An event has {name} = {high}, and {writer.title} holds up to {2**writer.coordinate_bits - 1:,}. "
                f"{remedy}."
            )
