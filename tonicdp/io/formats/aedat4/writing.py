"""The encoder of AEDAT 4: a header, LZ4 packets and their index, each a FlatBuffer with a fixed layout."""

import struct
from pathlib import Path

import numpy as np

from tonicdp._base.extras import optional
from tonicdp._base.jit import kernel
from tonicdp.events import core
from tonicdp.io.formats.aedat4.container import LZ4, MAGIC, PACKET_HEADER, STORED_EVENT
from tonicdp.io.writing.checking import check_compressed_size
from tonicdp.io.writing.writer import Contents, Writer

_EVENTS_A_PACKET = 2**13
#: The number of the only stream.
_STREAM = 0
#: The start of a FlatBuffer whose root has one vector. See `_vector_head`.
_VECTOR_HEAD = struct.Struct("<II4s2x3HiII")
#: A table in the index, which describes one packet. It starts with the distance back to its vtable.
_ENTRY = np.dtype(
    [
        ("vtable", "<i4"),
        ("stream", "<i4"),
        ("size", "<i4"),
        ("padding", "<i4"),
        ("offset", "<i8"),
        ("count", "<i8"),
        ("first", "<i8"),
        ("last", "<i8"),
    ]
)
#: Its own size and an entry's. Then where an entry has its offset, stream and size, count, first time and last time.
_ENTRY_VTABLE = struct.pack("<7H2x", 14, _ENTRY.itemsize, 16, 4, 24, 32, 40)
_DESCRIPTION_BYTES = 703
_DESCRIPTION = """<dv version="2.0">
<node name="outInfo" path="/outInfo/">
<node name="0" path="/outInfo/0/">
<attr key="compression" type="string">LZ4</attr>
<attr key="originalModuleName" type="string">tonicdp</attr>
<attr key="originalOutputName" type="string">events</attr>
<attr key="typeIdentifier" type="string">EVTS</attr>
<node name="info" path="/outInfo/0/info/">
<attr key="sizeX" type="int">{}</attr>
<attr key="sizeY" type="int">{}</attr>
<attr key="source" type="string">tonicdp</attr>
</node>
</node>
</node>
</dv>"""


def _write(path: Path, contents: Contents) -> None:
    compress = optional("imagecodecs", "codecs", "Writing AEDAT 4").lz4f_encode
    assert contents.sensor_size is not None  # See `needs_size`.
    width, height, _ = contents.sensor_size
    buffer = np.empty(_VECTOR_HEAD.size // 8 + 2 * _EVENTS_A_PACKET, np.int64)
    entries = []
    unpacked = 0
    with path.open("wb") as file:
        # The header is written last, as it says where the index is.
        position = file.seek(len(_header(0, 0, 0)))
        for piece in contents.pieces:
            plain = core(piece)
            for first in range(0, len(plain), _EVENTS_A_PACKET):
                events = plain[first : first + _EVENTS_A_PACKET]
                packet = _packet(events, buffer)
                unpacked += len(packet)
                packed = compress(packet)
                position += file.write(PACKET_HEADER.pack(_STREAM, len(packed)))
                times = events["t"]
                entries.append((0, _STREAM, len(packed), 0, position, len(events), times[0], times[-1]))
                position += file.write(packed)
        file.write(compress(_index(np.array(entries, _ENTRY))))
        file.seek(0)
        file.write(_header(width, height, position))
    check_compressed_size(path, unpacked, "Write HDF5.")


def _vector_head(identifier: bytes, n_items: int, body_bytes: int) -> bytes:
    """Return what goes before the items in a FlatBuffer whose root has one vector."""
    size = _VECTOR_HEAD.size - 4 + body_bytes  # This leaves itself out.
    root_offset = 16
    vtable = (6, 8, 4)  # Its own size, the root's, and where the root has its field.
    root = (6, 4)  # The distances back to the vtable, and on to the vector.
    return _VECTOR_HEAD.pack(size, root_offset, identifier, *vtable, *root, n_items)


def _packet(events: np.ndarray, buffer: np.ndarray) -> np.ndarray:
    """Return the bytes of a packet of events, as a view of `buffer`."""
    body_bytes = STORED_EVENT.itemsize * len(events)
    data = buffer.view(np.uint8)
    data.data[: _VECTOR_HEAD.size] = _vector_head(b"EVTS", len(events), body_bytes)
    _encode(events, buffer[_VECTOR_HEAD.size // 8 :])
    return data[: _VECTOR_HEAD.size + body_bytes]


def _header(width: int, height: int, index_position: int) -> bytes:
    """Return the file's header, whose length never varies."""
    text = _DESCRIPTION.format(width, height).encode().ljust(_DESCRIPTION_BYTES)
    root_offset = 24
    vtable = (10, 20, 4, 8, 16)  # Its own size, the root's, and where the root has its three fields.
    root = (10, LZ4, index_position, 4)  # The first is the distance back to the vtable, and the last on to the text.
    table = struct.pack("<I4s6x5HiiqI", root_offset, b"IOHE", *vtable, *root)
    table += struct.pack("<I", len(text)) + text + b"\0"
    return MAGIC + struct.pack("<I", len(table)) + table


def _index(entries: np.ndarray) -> bytes:
    """Return the table of packets: a vector of offsets to the entries, the vtable that they share, and the entries."""
    numbers = np.arange(len(entries))
    n_slots = len(entries) + len(entries) % 2  # An even number keeps the entries aligned to 8 bytes.
    entries["vtable"] = len(_ENTRY_VTABLE) + _ENTRY.itemsize * numbers
    offsets = np.zeros(n_slots, "<u4")
    offsets[numbers] = 4 * (n_slots - numbers) + entries["vtable"]
    body = offsets.tobytes() + _ENTRY_VTABLE + entries.tobytes()
    return _vector_head(b"FTAB", len(entries), len(body)) + body


WRITER = Writer("AEDAT 4", _write, suffixes=("aedat4",), coordinate_bits=15, needs_size=True)


@kernel
def _encode(events: np.ndarray, words: np.ndarray) -> None:
    """Write each event as two 64-bit words, which are laid out as `STORED_EVENT`."""
    for i in range(len(events)):
        event = events[i]
        words[2 * i] = event.t
        words[2 * i + 1] = (event.p << 32) | (event.y << 16) | event.x
