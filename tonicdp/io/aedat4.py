"""AEDAT 4: compressed packets of several streams, decoded by the `aedat` package."""

import itertools
import struct
import tempfile
from pathlib import Path

import numpy as np

from tonicdp._checks import SensorSize
from tonicdp._extras import optional
from tonicdp.events import EVENT_DTYPE, as_events
from tonicdp.io.records import Bytes, cut_short, not_a

_MAGIC = b"#!AER-DAT4.0\r\n"
_HEADER_START = len(_MAGIC) + 4
_PACKET_HEADER = struct.Struct("<iI")


def decode_aedat4(data: Bytes) -> np.ndarray:
    """The events in the bytes of an AEDAT 4 file: of a stereo pair, the first camera's. Needs the `formats` extra."""
    with tempfile.TemporaryDirectory() as folder:  # `aedat` reads only from a path.
        path = Path(folder, "events.aedat4")
        path.write_bytes(data)
        return read_aedat4(path, data)


def read_aedat4(path: Path, data: Bytes) -> np.ndarray:
    aedat = optional("aedat", "formats", "AEDAT 4")
    try:
        packets, is_whole = _count_packets(data)
        decoder = aedat.Decoder(str(path))
        streams = [number for number, stream in decoder.id_to_stream().items() if stream["type"] == "events"]
        if not streams:
            raise ValueError("it has no stream of events")
        parts = [
            packet["events"] for packet in itertools.islice(decoder, packets) if packet["stream_id"] == min(streams)
        ]
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A panic in Rust arrives as no ordinary exception.
        raise not_a("AEDAT 4", error) from None
    events = as_events(np.concatenate(parts)) if parts else np.empty(0, EVENT_DTYPE)
    if not is_whole:
        raise cut_short(events, f"packet {packets + 1:,} does not end")
    return events


def sensor_of(path: Path) -> SensorSize:
    """Of a file that has been read without an error."""
    streams = optional("aedat", "formats", "AEDAT 4").Decoder(str(path)).id_to_stream()
    first = streams[min(number for number, stream in streams.items() if stream["type"] == "events")]
    return first["width"], first["height"], 2


def _count_packets(data: Bytes) -> tuple[int, bool]:
    """The number of whole packets, and whether they are all. `aedat` would believe any size that it reads."""
    if data[: len(_MAGIC)] != _MAGIC:
        raise ValueError("it does not start with #!AER-DAT4.0")
    (length,) = struct.unpack_from("<I", data, len(_MAGIC))
    if (position := _HEADER_START + length) > len(data):
        raise ValueError("its header does not end")
    index = _index_position(bytes(data[_HEADER_START:position]))
    end = len(data) if index < 0 else index
    for count in itertools.count():
        if position == end:
            return count, True
        if position + _PACKET_HEADER.size > min(end, len(data)):
            break
        position += _PACKET_HEADER.size + _PACKET_HEADER.unpack_from(data, position)[1]
        if position > min(end, len(data)):
            break
    return count, False


def _index_position(header: bytes) -> int:
    """Where the packets end, or −1. The header is a FlatBuffer, which `aedat` follows without checking it."""

    def number(kind: str, at: int) -> int:
        if not 0 <= at <= len(header) - struct.calcsize(kind):
            raise ValueError("its header is damaged")
        return struct.unpack_from(kind, header, at)[0]

    table = number("<I", 0)
    layout = table - number("<i", table)
    compression, index, description = (
        number("<H", layout + slot) if slot < number("<H", layout) else 0 for slot in (4, 6, 8)
    )
    text = table + description + number("<I", table + description)
    end = text + 4 + number("<I", text)
    if not description or end > len(header) or (compression and number("<I", table + compression) > 4):
        raise ValueError("its header is damaged")
    header[text + 4 : end].decode()
    return number("<q", table + index) if index else -1
