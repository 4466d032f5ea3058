"""Opening a long recording in whichever way its format allows."""

import contextlib
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp._base.checks import SensorSize
from tonicdp._storage.byte_sources import ByteSource, LocalSource, Where, file_name
from tonicdp.errors import CorruptFileError, TruncatedFileError
from tonicdp.events import core
from tonicdp.io.format import Format
from tonicdp.io.formats.aedat4.seeking import Aedat4Recording
from tonicdp.io.formats.prophesee.dat import DatStream
from tonicdp.io.formats.prophesee.dat_seeking import DatRecording
from tonicdp.io.formats.rosbag.decoding import file_or_bag
from tonicdp.io.read import all_options
from tonicdp.io.recordings import indexed
from tonicdp.io.recordings.loaded import LoadedRecording
from tonicdp.io.recordings.recording import Recording
from tonicdp.io.records import Bytes, mapped, reading, warn_about_file, warn_of_cut
from tonicdp.io.registry import known

# Where these versions differ from the first, it shows in a recording's `n_events`, `time_range` or every window.
_SHOWN_IN_THE_KEY = {("evt3", 2), ("text", 2)}
_MOST_STRAYS = 0.01
_HEAD_BYTES, _LONGEST_HEAD_BYTES = 2**16, 2**23


def open_recording(
    path: Where,
    *,
    format: str | Format | None = None,
    time_unit: str | None = None,
    columns: str | None = None,
    camera: str | int | None = None,
    sensor_size: SensorSize | None = None,
    index: bool = False,
    allow_truncated: bool = True,
    storage_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> Recording:
    """A recording from which any stretch of time can be read without the rest.

    HDF5 and DAT are searched in place. RAW, AEDAT 2, text and ROS bags are read through once, for an index, and so is
    an AEDAT 4 file that has none of its own. The other formats are read whole.
    See `read_events` for the arguments that are not listed here.

    Args:
        path: A path, any URL that fsspec knows, or a `ByteSource`.
        format: The format or its name; by default it is told from the file.
        time_unit: The unit of the stored times: "s", "ms", "us" or "ns". See `read_events` for the default.
        columns: The order of the columns, such as "xytp", if they have no names.
        camera: Of an MVSEC file, "left" (the default) or "right". Of an AEDAT 4 file, a number from 0 or a name.
        sensor_size: For a file that does not tell its own, or tells a wrong one.
        index: Index a DAT or AEDAT 4 file by reading it through, which is exact however far its times step back.
        allow_truncated: For a file that ends in mid-record, give a warning rather than an error.
        storage_options: For fsspec, if it is a URL.
    """
    options = all_options(time_unit, columns, options if camera is None else options | {"camera": camera})
    source = file_or_bag(path, storage_options)
    with reading(source.name):
        head = _head(source, _HEAD_BYTES)
        found = known().of(head, file_name(source), format)
        options, key = found._checked(options), found._key(head)
        stated = {"time_unit": time_unit, "columns": columns, "format": found.name}
        stated |= {name: options[name] for name in ("group", "extra", "member") if name in options}
        if found.open is Aedat4Recording:
            recording: Recording = Aedat4Recording(source, **options, index=index)
        elif found.open:
            recording = found.open(source, **options)
        elif found.stream:
            recording = _open_stream(source, _stream(source, head, found.stream, options), stated, key, index)
        else:
            recording = LoadedRecording(source, functools.partial(_for_workers(found)._events_in, **options))
        if not isinstance(recording, Recording):
            raise TypeError(
                f"The open function of the format {found.name!r} must return a Recording, not "
                f"{type(recording).__name__}."
            )
        if isinstance(recording, LoadedRecording | Aedat4Recording):
            recording.options = stated
        versions = {**recording._reader_versions, **dict(sorted(key.items() - _SHOWN_IN_THE_KEY))}
        vars(recording).update(_opened_source=source, _reader_versions=versions)  # A user's class may be frozen.
        if not found._is_built_in:
            vars(recording)["_users_format"] = _for_workers(found), dict(sorted(options.items()))
        if sensor_size is None:
            _check_stated_size(recording)
        if recording._cut and not allow_truncated:
            raise TruncatedFileError(recording._cut)
    if recording._cut:
        warn_of_cut(source.name, recording._cut)
    if sensor_size is not None:
        vars(recording)["sensor_size"] = checks.sensor_size(sensor_size)
    return recording


def _for_workers(format: Format) -> Format:
    """A sniff has done its work, and is often a lambda, which does not pickle."""
    return format if format._is_built_in else dataclasses.replace(format, sniff=None)


def _head(source: ByteSource, size: int) -> Bytes:
    """A local file costs nothing to have whole. Of another, whole records are left out, so that none seems cut."""
    return mapped(source) if isinstance(source, LocalSource) else source.read(0, size + source.size % 8)


def _stream(source: ByteSource, head: Bytes, make: Any, options: dict[str, Any]) -> Any:
    if len(head) == source.size:
        return make(head, **options)
    with contextlib.suppress(CorruptFileError):
        if 2 * (stream := make(head, **options)).start < len(head):
            return stream
    return make(_head(source, _LONGEST_HEAD_BYTES), **options)  # jAER writes all its settings into the header.


def _open_stream(
    source: ByteSource, stream: Any, options: dict[str, Any], key: dict[str, int], index: bool
) -> Recording:
    if isinstance(stream, DatStream) and not index and indexed.is_large(source):
        recording = DatRecording(source, stream)
        if recording.is_searchable():
            return recording
    return indexed.IndexedRecording(source, stream, options, key)


def _check_stated_size(recording: Recording) -> None:
    """A camera may give a few events off its sensor. More than that show the size to be wrong."""
    if recording.sensor_size is None or len(events := recording._probe()) == 0:
        return
    (width, height, _), x, y = recording.sensor_size, events["x"], core(events)["y"]
    if share := np.mean((x >= width) | (y >= height)):
        cause = f"Its sensor should be {width} x {height}, but events reach x = {x.max()} and y = {y.max()}."
        if share > _MOST_STRAYS:
            recording.sensor_size = None
            warn_about_file(f"{cause} The size is left unknown. Pass the true one as sensor_size=.")
        else:
            warn_about_file(
                f"{cause} They are few, so the size is kept. Drop them with DropOffSensor, or pass sensor_size=."
            )
