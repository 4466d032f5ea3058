"""The sensor's size as a file states it, without reading the file's events."""

from collections.abc import Mapping
from typing import Any

from tonicdp._base.checks import SensorSize
from tonicdp._storage.byte_sources import ByteSource, Where, file_name
from tonicdp.io.format import Format
from tonicdp.io.formats.rosbag.decoding import file_or_bag
from tonicdp.io.opening import _HEAD_BYTES, _head, _stream
from tonicdp.io.records import Bytes, reading
from tonicdp.io.registry import known


def can_state_size(format: Format) -> bool:
    """A format that is only ever decoded whole gives events, and nothing else."""
    return format.open is not None or format.stream is not None


def size_in(source: ByteSource, head: Bytes, format: Format, options: Mapping[str, Any]) -> SensorSize | None:
    """The size that a file of this format states, or `None`. Options that the format lacks are passed over."""
    taken = format._taken(options)
    if format.open is not None:
        return format.open(source, **taken).sensor_size
    if format.stream is not None:
        return _stream(source, head, format.stream, taken).sensor_size
    return None


def stated_size(path: Where, options: Mapping[str, Any]) -> SensorSize | None:
    """The size that a file states, or `None`. `options` are those of `open_recording`."""
    source = file_or_bag(path, options.get("storage_options"))
    with reading(source.name):
        head = _head(source, _HEAD_BYTES)
        format = known().of(head, file_name(source), options.get("format"))
        return size_in(source, head, format, {name: value for name, value in options.items() if value is not None})
