"""The encoder of AEDAT 4: a header, LZ4 packets and their index, each a FlatBuffer with a fixed layout."""

import struct
from pathlib import Path

import numpy as np

from tonicdp._base.extras import optional
from tonicdp._base.jit import kernel
from tonicdp.events import core
from tonicdp.io.writing.writer import Contents, Writer

_EVENTS_A_PACKET = 2**13
_LZ4 = 1
# Its size, the root's offset, its kind, the root's layout, the root, and the length of the root's one vector.
_VECTOR_HEAD = struct.Struct("<II4s2x3HiII")
_ENTRY = np.dtype(
    [("layout", "<i4"), ("stream", "<i4"), ("size", "<i4"), ("padding", "<i4")]
    + [(name, "<i8") for name in ("offset", "count", "first", "last")]
)
_ENTRY_LAYOUT = struct.pack("<7H2x", 14, _ENTRY.itemsize, 16, 4, 24, 32, 40)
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
    packet = np.empty(_VECTOR_HEAD.size // 8 + 2 * _EVENTS_A_PACKET, np.int64)
    assert contents.sensor_size is not None  # See `needs_size`.
    width, height, _ = contents.sensor_size
    entries = []
    with path.open("wb") as file:
        position = file.seek(len(_header(0, 0, 0)))
        for piece in map(core, contents.pieces):
            for first in range(0, len(piece), _EVENTS_A_PACKET):
                events = piece[first : first + _EVENTS_A_PACKET]
                size = _VECTOR_HEAD.size + 16 * len(events)
                _VECTOR_HEAD.pack_into(packet.data, 0, size - 4, 16, b"EVTS", 6, 8, 4, 6, 4, len(events))
                _encode(events, packet[_VECTOR_HEAD.size // 8 :])
                packed = compress(packet.view(np.uint8)[:size])
                position += file.write(struct.pack("<ii", 0, len(packed)))
                entries.append((0, 0, len(packed), 0, position, len(events), events["t"][0], events["t"][-1]))
                position += file.write(packed)
        file.write(compress(_index(np.array(entries, _ENTRY))))
        file.seek(0)
        file.write(_header(width, height, position))


def _header(width: int, height: int, index_position: int) -> bytes:
    """Its length never varies, as it is written last."""
    text = _DESCRIPTION.format(width, height).encode().ljust(_DESCRIPTION_BYTES)
    table = struct.pack("<I4s6x5HiiqI", 24, b"IOHE", 10, 20, 4, 8, 16, 10, _LZ4, index_position, 4)
    table += struct.pack("<I", len(text)) + text + b"\0"
    return b"#!AER-DAT4.0\r\n" + struct.pack("<I", len(table)) + table


def _index(entries: np.ndarray) -> bytes:
    """A vector of offsets to the entries, then the layout that they share, then the entries."""
    numbers, slots = np.arange(len(entries)), len(entries) + len(entries) % 2
    entries["layout"] = len(_ENTRY_LAYOUT) + _ENTRY.itemsize * numbers
    offsets = np.zeros(slots, "<u4")
    offsets[numbers] = 4 * (slots - numbers) + entries["layout"]
    body = offsets.tobytes() + _ENTRY_LAYOUT + entries.tobytes()
    return _VECTOR_HEAD.pack(_VECTOR_HEAD.size - 4 + len(body), 16, b"FTAB", 6, 8, 4, 6, 4, len(entries)) + body


AEDAT4 = Writer("AEDAT 4", _write, ("aedat4",), 15, needs_size=True)


@kernel
def _encode(events: np.ndarray, words: np.ndarray) -> None:
    for i in range(len(events)):
        event = events[i]
        words[2 * i], words[2 * i + 1] = event.t, event.p << 32 | event.y << 16 | event.x
