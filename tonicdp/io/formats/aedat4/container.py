"""The parts of an AEDAT 4 file: a header that lists its streams, compressed packets, and a table of the packets."""

import contextlib
import functools
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from tonicdp._base import checks
from tonicdp._base.checks import SensorSize
from tonicdp._base.extras import optional
from tonicdp._storage.byte_sources import ByteSource, as_file
from tonicdp.errors import CorruptFileError, TonicDPError
from tonicdp.io.formats.aedat4.flatbuffer import Table
from tonicdp.io.recordings.indexed import read_ahead
from tonicdp.io.recordings.side_streams import AEDAT_TRIGGER_DTYPE, IMU_DTYPE, frame_dtype, in_rgb_order
from tonicdp.io.records import ALWAYS_ALLOWED_BYTES, check_expansion, not_a, unsupported, zstd

MAGIC = b"#!AER-DAT4.0\r\n"
#: Before each packet: the number of its stream, and its size.
PACKET_HEADER = struct.Struct("<iI")
STORED_EVENT = np.dtype(
    {
        "names": ["x", "y", "t", "p"],
        "formats": ["<u2", "<u2", "<i8", "?"],
        "offsets": [8, 10, 0, 12],
        "itemsize": 16,
    }
)
#: The type of the items of each side stream but the frames.
RECORD_DTYPES = {"imu": IMU_DTYPE, "triggers": AEDAT_TRIGGER_DTYPE}
#: The kinds of compression.
_NONE, LZ4, _LZ4_HIGH, _ZSTD, _ZSTD_HIGH = range(5)

#: A length of this size goes before each FlatBuffer.
_LENGTH_BYTES = 4
_HEADER_START = len(MAGIC) + _LENGTH_BYTES
_LONGEST_HEADER = 2**24
_MOST_ITEMS_A_PACKET = 2**28
_KINDS = {"EVTS": "events", "FRME": "frames", "IMUS": "imu", "TRIG": "triggers"}
#: An entry in the file's table of packets.
_ENTRY = np.dtype(
    [
        ("start", "<i8"),
        ("head", [("stream", "<i4"), ("size", "<u4")]),
        ("count", "<i8"),
        ("first", "<i8"),
        ("last", "<i8"),
    ]
)
#: So much of a frame's packet mostly holds its time.
_FRAME_HEAD_BYTES = 256

# The fields of the header.
_COMPRESSION, _TABLE_START, _DESCRIPTION = range(3)
# The only field of the table of packets, and of every packet but a frame's.
_ITEMS = 0
# The fields of a frame.
_TIME = 0
_EXPOSURE_BEGIN = 3
_EXPOSURE_END = 4
_FORMAT = 5
_WIDTH = 6
_HEIGHT = 7
_PIXELS = 10
_EXPOSURE = 11
_DEPTHS = {0: "u1", 2: "<u2"}  # OpenCV's numbers.


class Stream(NamedTuple):
    """A stream, as the header describes it."""

    number: int
    #: "events", "frames", "imu" or "triggers", or "" for any other.
    kind: str
    #: The camera's name, or "".
    source: str
    size: SensorSize | None


@contextlib.contextmanager
def _parsing(part: str) -> Iterator[None]:
    """Turn what goes wrong in parsing into an error that says which part of the file is damaged."""
    try:
        yield
    except TonicDPError:
        raise
    except (ValueError, LookupError, ElementTree.ParseError) as error:
        raise not_a("AEDAT 4", f"{part} is damaged ({error})") from None


class Aedat4File:
    """An AEDAT 4 file whose header has been read.

    Attributes:
        streams: The streams that the header lists, by their numbers.
        packets_start: The byte at which the packets start.
        packets_end: The byte at which they end, by the header. A file that is cut short ends before it.
        cut: The sign that the file ends in mid-packet, once `packets` has come to it.
    """

    def __init__(self, source: ByteSource) -> None:
        self.source = source
        self.cut = ""
        head = bytes(source.read(0, _HEADER_START))
        if not head.startswith(MAGIC):
            raise not_a("AEDAT 4", "it does not start with #!AER-DAT4.0")
        length = int.from_bytes(head[len(MAGIC) :], "little")
        self.packets_start = _HEADER_START + length
        if self.packets_start > source.size or length > _LONGEST_HEADER:
            raise not_a("AEDAT 4", f"its header does not end within the file, or within {_LONGEST_HEADER >> 20} MiB")

        with _parsing("its header"):
            header = Table(source.read(_HEADER_START, length))
            self._compression = header.number(_COMPRESSION, "I")
            table_start = header.number(_TABLE_START, "q", default=-1)
            if self._compression > _ZSTD_HIGH:
                raise ValueError(f"there is no compression {self._compression}")
            description = header.array(_DESCRIPTION, "u1").tobytes()
            self.streams = _sorted_streams(description)
        self.packets_end = source.size if table_start < 0 else table_start

    @property
    def is_lz4(self) -> bool:
        """Whether the packets are compressed with LZ4."""
        return self._compression in (LZ4, _LZ4_HIGH)

    def camera(self, camera: int | str | None = None, stream: int | None = None) -> dict[str, Stream]:
        """Return one camera's streams, by kind. See `decode_aedat4` for the arguments."""
        cameras = self._of_kind("events")
        if not cameras:
            raise unsupported("an AEDAT 4 file with no stream of events", "Its frames can be read with dv-processing.")
        chosen = _choose_camera(cameras, camera, stream)
        of_same_name = [each for each in cameras if each.source == chosen.source]
        streams = {"events": chosen}
        for kind in "frames", "imu", "triggers":
            candidates = [each for each in self._of_kind(kind) if each.source == chosen.source]
            if not candidates and len(cameras) == 1:
                candidates = self._of_kind(kind)
            if not candidates:
                continue
            if len(candidates) == len(of_same_name):  # Cameras of one name are paired with their streams by order.
                streams[kind] = candidates[of_same_name.index(chosen)]
            elif len(of_same_name) == 1 or chosen.source:
                streams[kind] = candidates[0]
        return streams

    def _of_kind(self, kind: str) -> list[Stream]:
        return [stream for stream in self.streams if stream.kind == kind]

    def packets(self, wanted: set[int]) -> Iterator[tuple[int, int, bytes]]:
        """Yield the stream, first byte and content of each whole packet of the wanted streams."""
        file = as_file(self.source, read_ahead(self.source))
        end = min(self.packets_end, self.source.size)
        listed = {stream.number for stream in self.streams}
        position = self.packets_start
        count = 0
        while position != self.packets_end:
            count += 1
            start = position + PACKET_HEADER.size
            number = 0
            size = 0
            if start <= end:
                file.seek(position)
                number, size = PACKET_HEADER.unpack(file.read(PACKET_HEADER.size))
            position = start + size
            if position > end:
                self.cut = f"packet {count:,} does not end"
                return
            if number not in listed or size == 0:
                raise not_a("AEDAT 4", f"packet {count:,} is empty, or of a stream that its header does not list")
            if number in wanted:
                yield number, start, file.read(size)

    def table(self) -> np.ndarray | None:
        """Return the file's own table of packets, or `None` if it has none that fits the file.

        A packet's row holds its start, stop, count, first time, last time and stream.
        """
        table_start = self.packets_end
        if not self.packets_start < table_start < self.source.size <= table_start + ALWAYS_ALLOWED_BYTES:
            return None
        packed = self.source.read(table_start, self.source.size)
        try:
            entries = Table(self._unpacked(packed)).records(_ITEMS, _ENTRY)
        except ValueError:
            return None
        starts = entries["start"]
        stops = starts + entries["head"]["size"]
        counts = entries["count"]
        first = entries["first"]
        last = entries["last"]

        # Each packet has to begin where the one before it ends, from the header to the table.
        beginnings = np.append(starts - PACKET_HEADER.size, table_start)
        endings = np.append(self.packets_start, stops)
        if not np.array_equal(beginnings, endings):
            return None
        if (counts < 0).any() or (counts > _MOST_ITEMS_A_PACKET).any():
            return None
        if (first > last)[counts > 0].any():
            return None
        return np.stack([starts, stops, counts, first, last, entries["head"]["stream"]], axis=1)

    def items(self, kind: str, packet: Any) -> np.ndarray:
        """Return what a packet holds. Events have the type `STORED_EVENT`."""
        with _parsing(f"a packet of {kind}"):
            content = self._unpacked(packet)
            table = Table(content)
            identifier = bytes(content[4:8]).decode()  # A FlatBuffer names its type after the offset of its root.
            if _KINDS.get(identifier) != kind:
                raise ValueError("it holds something else")
            if kind == "frames":
                return _frame(table)
            if kind == "events":
                return table.array(_ITEMS, STORED_EVENT)
            return table.records(_ITEMS, RECORD_DTYPES[kind])

    def times(self, kind: str, packet: Any) -> np.ndarray:
        """Return the times of what a packet holds, if possible without unpacking a frame's pixels."""
        if kind != "frames":
            return self.items(kind, packet)["t"]
        with _parsing("a packet of frames"):
            try:
                time = Table(self._unpacked(packet, _FRAME_HEAD_BYTES)).number(_TIME, "q")
            except ValueError:  # Writers put the pixels last, though they need not.
                time = Table(self._unpacked(packet)).number(_TIME, "q")
            return np.array([time])

    def _unpacked(self, packet: Any, most: int | None = None) -> Any:
        """Return the FlatBuffer in a packet, without its length. `most` limits how many bytes are decompressed."""
        if self._compression == _NONE:
            return memoryview(packet)[_LENGTH_BYTES:]
        if self.is_lz4:
            decompressor = optional("lz4.frame", "formats", "AEDAT 4").LZ4FrameDecompressor()
            failure = RuntimeError
        else:
            module = zstd("AEDAT 4")
            decompressor = module.ZstdDecompressor()
            failure = module.ZstdError
        try:
            length = int.from_bytes(decompressor.decompress(bytes(packet), _LENGTH_BYTES), "little")
            check_expansion(len(packet), length)
            if most is not None:
                length = min(length, most)
            return decompressor.decompress(b"", length)
        except (failure, EOFError) as error:
            raise ValueError(str(error)) from None


@functools.lru_cache(maxsize=8)
def _sorted_streams(description: bytes) -> tuple[Stream, ...]:
    """Return the streams by their numbers. A file is often opened again, and its XML takes as long as 20,000 events."""
    return tuple(sorted(_streams_in(description), key=lambda stream: stream.number))


def _streams_in(description: bytes) -> Iterator[Stream]:
    """Yield the streams in the header's XML."""
    text = description.decode()
    if "<!DOCTYPE" in text:  # Its entities could expand without end.
        raise ValueError("its XML declares a document type")
    for node in ElementTree.fromstring(text).iterfind("node[@name='outInfo']/node"):
        attributes = {each.get("key"): (each.text or "").strip() for each in node.iter("attr")}
        size = None
        with contextlib.suppress(KeyError, ValueError):
            size = checks.sensor_size((int(attributes["sizeX"]), int(attributes["sizeY"]), 2))
        yield Stream(
            number=int(node.attrib["name"]),
            kind=_KINDS.get(attributes["typeIdentifier"], ""),
            source=attributes.get("source", ""),
            size=size,
        )


def _choose_camera(cameras: list[Stream], camera: int | str | None, stream: int | None) -> Stream:
    """Return the stream of events that `camera` or `stream` names, or else the only one."""
    if stream is not None:
        if camera is not None:
            raise ValueError("Give camera or stream, not both.")
        numbers = [each.number for each in cameras]
        if stream not in numbers:
            raise ValueError(f"stream must be one of this file's streams of events, {numbers}, not {stream!r}.")
        return cameras[numbers.index(stream)]

    labels = []
    for place, each in enumerate(cameras):
        labels.append(f"{place} ({each.source!r})" if each.source else str(place))
    choices = ", ".join(labels)
    if camera is None:
        if len(cameras) > 1:
            raise CorruptFileError(
                f"This AEDAT 4 file holds several cameras or streams of events: {choices}. Choose one by its number "
                "or name, as in read_events(path, camera=0)."
            )
        return cameras[0]

    found = [each for place, each in enumerate(cameras) if str(camera) in (str(place), each.source)]
    if len(found) != 1:
        raise ValueError(f"camera must be the number or the name of a camera in this file: {choices}, not {camera!r}.")
    return found[0]


def _frame(table: Table) -> np.ndarray:
    """Return the frame in a packet, as an array of one item."""
    t = table.number(_TIME, "q")
    more_channels, depth = divmod(table.number(_FORMAT, "B"), 8)  # OpenCV's code for a type of picture.
    if depth not in _DEPTHS:
        raise unsupported("an AEDAT 4 frame of neither 8 nor 16 bits", "Read it with dv-processing.")
    shape: tuple[int, ...] = (table.number(_HEIGHT, "H"), table.number(_WIDTH, "H"))
    if more_channels > 0:
        shape = (*shape, more_channels + 1)
    stored = table.array(_PIXELS, "u1").view(_DEPTHS[depth])
    pixels = in_rgb_order(stored.reshape(shape))

    # A time of the exposure that is zero was not stated.
    begin = table.number(_EXPOSURE_BEGIN, "q")
    if begin == 0:
        begin = t
    end = table.number(_EXPOSURE_END, "q")
    if end == 0:
        end = begin + table.number(_EXPOSURE, "q")
    if abs(end) >= 2**63:
        raise ValueError("its exposure does not end")
    return np.array([(t, begin, end, pixels)], frame_dtype(shape, pixels.dtype))
