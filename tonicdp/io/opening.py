"""Opening a long recording in whichever way its format declares, and finding the sensor's size that a file states."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp._base.checks import SensorSize
from tonicdp._storage.byte_sources import ByteSource, LocalSource, Where, file_name
from tonicdp.errors import CorruptFileError, TruncatedFileError
from tonicdp.events import core
from tonicdp.io.format import BuiltInFormat, Format, is_built_in
from tonicdp.io.read import all_options
from tonicdp.io.recordings.indexed import IndexedRecording, is_large
from tonicdp.io.recordings.loaded import LoadedRecording
from tonicdp.io.recordings.recording import Recording
from tonicdp.io.records import Bytes, mapped, reading, warn_about_file, warn_of_cut
from tonicdp.io.registry import known, open_file_or_folder

#: A camera may give a few events off its sensor. A larger share than this shows the stated size to be wrong.
_LARGEST_SHARE_OFF_SENSOR = 0.01
_HEAD_BYTES = 2**16
#: jAER writes all its settings into the header.
_LONGEST_HEAD_BYTES = 2**23
#: The size of every format's records divides this.
_RECORD_ALIGNMENT = 8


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
    """Return a recording from which any stretch of time can be read without the rest.

    HDF5, DAT and folders of NPY arrays are searched in place. RAW, AEDAT 2, text and ROS bags are read through once,
    for an index, and so is an AEDAT 4 file that has none of its own. The other formats are read whole.

    Args:
        path: A path, any URL that fsspec knows, or a `ByteSource`.
        format: The format or its name; by default it is told from the file.
        time_unit: The unit of the stored times: "s", "ms", "us" or "ns". See `read_events` for the default.
        columns: The order of the columns, such as "xytp", if they have no names.
        camera: Of an MVSEC file, "left" or "right". Of an AEDAT 4 file, a number from 0 or a name.
        sensor_size: For a file that does not tell its own, or tells a wrong one.
        index: Index a DAT, HDF5 or AEDAT 4 file by reading it through, which is exact however far its times step back.
        allow_truncated: For a file that ends in mid-record, give a warning rather than an error.
        storage_options: For fsspec, if it is a URL.
        **options: Those that the file's format declares, such as `group` or `topic`. `read_events` lists ours.
    """
    if camera is not None:
        options["camera"] = camera
    options = all_options(time_unit, columns, options)
    source = open_file_or_folder(path, storage_options)
    with reading(source.name):
        head = _head(source, _HEAD_BYTES)
        found = known().of(head, file_name(source), format)
        own_options = found._checked_options(options)
        recording: Recording | None
        if found.open:
            recording = _open_with_own_function(source, found, found.open, own_options, index)
        elif found.stream:
            stream = _start_stream(source, head, found.stream, own_options)
            recording = None if index else _search_in_place(source, found, stream)
            if recording is None:
                recording = _open_indexed(source, found, stream, head, options)
        else:
            read = functools.partial(_for_workers(found)._decode_source, **own_options)
            recording = LoadedRecording(source, read)
            recording.sensor_size = size_in(source, head, found, options)

        # These go through `vars`, as a user's class may be frozen.
        format_in_key = found.name if is_built_in(found) else _for_workers(found)
        vars(recording)["_read_as"] = (format_in_key, dict(sorted(own_options.items())))
        vars(recording)["_opened_source"] = source

        if sensor_size is None:
            _check_stated_size(recording)
        if recording._cut and not allow_truncated:
            raise TruncatedFileError(recording._cut)
    if recording._cut:
        warn_of_cut(source.name, recording._cut)
    if sensor_size is not None:
        vars(recording)["sensor_size"] = checks.sensor_size(sensor_size)
    return recording


def _open_with_own_function(
    source: ByteSource,
    format: Format,
    open_file: Callable[..., Recording],
    options: dict[str, Any],
    index: bool,
) -> Recording:
    if isinstance(format, BuiltInFormat) and format.open_takes_index:
        return open_file(source, **options, index=index)
    recording = open_file(source, **options)
    if not isinstance(recording, Recording):
        raise TypeError(
            f"The open function of the format {format.name!r} must return a Recording, not {type(recording).__name__}."
        )
    return recording


def _search_in_place(source: ByteSource, format: Format, stream: Any) -> Recording | None:
    """Return a recording that needs no index, if the format can search this file and it is large enough to matter."""
    if isinstance(format, BuiltInFormat) and format.search and is_large(source):
        return format.search(source, stream)
    return None


def _open_indexed(source: ByteSource, format: Format, stream: Any, head: Bytes, options: dict[str, Any]) -> Recording:
    """Return a recording that reads a stream through an index."""
    # A stored index holds the arguments and versions as JSON. A change to their order or spelling has it built again.
    arguments = {"time_unit": options.get("time_unit"), "columns": options.get("columns"), "format": format.name}
    for name in "group", "extra", "member":
        if name in options:
            arguments[name] = options[name]

    decoders = [format]
    if format.encoding:
        decoders.append(format.encoding(head))
    versions = {decoder.name: decoder.version for decoder in decoders if decoder.version != 1}

    indexed_by = format.indexed_by if isinstance(format, BuiltInFormat) else IndexedRecording
    return indexed_by(source, stream, arguments, versions)


def _for_workers(format: Format) -> Format:
    """Return a user's format without its sniff, which has done its work and is often a lambda that cannot pickle."""
    if is_built_in(format):
        return format
    return dataclasses.replace(format, sniff=None)


def _head(source: ByteSource, size: int) -> Bytes:
    """Return at least the first `size` bytes of a file. A local one is mapped whole, which costs nothing."""
    if isinstance(source, LocalSource):
        return mapped(source)
    # What is left out is a whole number of records, so that the head seems cut only if the file is.
    return source.read(0, size + source.size % _RECORD_ALIGNMENT)


def _start_stream(source: ByteSource, head: Bytes, make_stream: Callable[..., Any], options: dict[str, Any]) -> Any:
    """Return the decoder of a file's pieces. More of the file is read if its header fills half of `head`."""
    if len(head) == source.size:
        return make_stream(head, **options)
    with contextlib.suppress(CorruptFileError):
        stream = make_stream(head, **options)
        if 2 * stream.start < len(head):
            return stream
    return make_stream(_head(source, _LONGEST_HEAD_BYTES), **options)


def _check_stated_size(recording: Recording) -> None:
    """Warn if events lie off the sensor that the file states, and forget that size if many do."""
    if recording.sensor_size is None:
        return
    events = recording._probe()
    if len(events) == 0:
        return
    width, height, _ = recording.sensor_size
    x = events["x"]
    y = core(events)["y"]
    share = np.mean((x >= width) | (y >= height))
    if share == 0:
        return

    cause = f"Its sensor should be {width} x {height}, but events reach x = {x.max()} and y = {y.max()}."
    if share > _LARGEST_SHARE_OFF_SENSOR:
        recording.sensor_size = None
        warn_about_file(f"{cause} The size is left unknown. Pass the true one as sensor_size=.")
    else:
        warn_about_file(
            f"{cause} They are few, so the size is kept. Drop them with DropOffSensor, or pass sensor_size=."
        )


def can_state_size(format: Format) -> bool:
    """Return whether a format can give a sensor's size. Most that are only ever decoded whole give just events."""
    if isinstance(format, BuiltInFormat) and format.sensor_in is not None:
        return True
    return format.open is not None or format.stream is not None


def size_in(source: ByteSource, head: Bytes, format: Format, options: Mapping[str, Any]) -> SensorSize | None:
    """Return the size that a file of this format states, or `None`. Options that the format lacks are passed over."""
    if isinstance(format, BuiltInFormat) and format.sensor_in is not None:
        return format.sensor_in(head)
    own_options = format._own_options(options)
    if format.open is not None:
        return format.open(source, **own_options).sensor_size
    if format.stream is not None:
        return _start_stream(source, head, format.stream, own_options).sensor_size
    return None


def stated_size(path: Where, options: Mapping[str, Any]) -> SensorSize | None:
    """Return the size that a file states, or `None`. `options` are the arguments of `open_recording`."""
    source = open_file_or_folder(path, options.get("storage_options"))
    given = {name: value for name, value in options.items() if value is not None}
    with reading(source.name):
        head = _head(source, _HEAD_BYTES)
        format = known().of(head, file_name(source), options.get("format"))
        return size_in(source, head, format, given)
