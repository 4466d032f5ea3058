"""The parts of an AEDAT 4 file: a header that lists its streams, compressed packets, and a table of the packets."""

import contextlib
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
PACKET_HEADER = struct.Struct("<iI")
STORED_EVENT = np.dtype(
    {"names": [*"xytp"], "formats": ["<u2", "<u2", "<i8", "?"], "offsets": [8, 10, 0, 12], "itemsize": 16}
)

_HEADER_START, _LONGEST_HEADER = len(MAGIC) + 4, 2**24
_KINDS = {"EVTS": "events", "FRME": "frames", "IMUS": "imu", "TRIG": "triggers"}
_NONE, _LZ4, _LZ4_HIGH, _ZSTD, _ZSTD_HIGH = range(5)
_RECORDS = {"imu": IMU_DTYPE, "triggers": AEDAT_TRIGGER_DTYPE}
_ENTRY = np.dtype(
    [
        ("start", "<i8"),
        ("head", [("stream", "<i4"), ("size", "<u4")]),
        ("count", "<i8"),
        ("first", "<i8"),
        ("last", "<i8"),
    ]
)
_FRAME_HEAD_BYTES = 256
# The fields of a frame.
_TIME, _EXPOSURE_BEGIN, _EXPOSURE_END, _FORMAT, _WIDTH, _HEIGHT, _PIXELS, _EXPOSURE = 0, 3, 4, 5, 6, 7, 10, 11
_DEPTHS = {0: "u1", 2: "<u2"}  # OpenCV's numbers.


class Stream(NamedTuple):
    number: int
    kind: str
    #: The camera's name, or "".
    source: str
    size: SensorSize | None


@contextlib.contextmanager
def _parsing(part: str) -> Iterator[None]:
    try:
        yield
    except TonicDPError:
        raise
    except (ValueError, LookupError, ElementTree.ParseError) as error:
        raise not_a("AEDAT 4", f"{part} is damaged ({error})") from None


class Aedat4File:
    def __init__(self, source: ByteSource) -> None:
        self.source, head = source, bytes(source.read(0, _HEADER_START))
        if not head.startswith(MAGIC):
            raise not_a("AEDAT 4", "it does not start with #!AER-DAT4.0")
        length = int.from_bytes(head[len(MAGIC) :], "little")
        self._start = _HEADER_START + length
        if self._start > source.size or length > _LONGEST_HEADER:
            raise not_a("AEDAT 4", f"its header does not end within the file, or within {_LONGEST_HEADER >> 20} MiB")
        with _parsing("its header"):
            header = Table(source.read(_HEADER_START, length))
            self._compression, table_start = header.number(0, "I"), header.number(1, "q", -1)
            if self._compression > _ZSTD_HIGH:
                raise ValueError(f"there is no compression {self._compression}")
            self.streams = sorted(_streams_in(header.array(2, "u1").tobytes()), key=lambda stream: stream.number)
        self._end = source.size if table_start < 0 else table_start
        #: The sign that the file ends in mid-packet, once `packets` has come to it.
        self.cut = ""

    def camera(self, camera: int | str | None = None, stream: int | None = None) -> dict[str, Stream]:
        """One camera's streams, by kind."""
        if not (cameras := self._of_kind("events")):
            raise unsupported("an AEDAT 4 file with no stream of events", "Its frames can be read with dv-processing.")
        chosen = _chosen(cameras, camera, stream)
        twins, streams = [each for each in cameras if each.source == chosen.source], {"events": chosen}
        for kind in "frames", "imu", "triggers":
            own = [each for each in self._of_kind(kind) if each.source == chosen.source]
            if own := own or self._of_kind(kind) * (len(cameras) == 1):
                if len(own) == len(twins):
                    streams[kind] = own[twins.index(chosen)]
                elif len(twins) == 1 or chosen.source:
                    streams[kind] = own[0]
        return streams

    def _of_kind(self, kind: str) -> list[Stream]:
        return [stream for stream in self.streams if stream.kind == kind]

    def packets(self, wanted: set[int]) -> Iterator[tuple[int, int, bytes]]:
        """The stream, first byte and content of each whole packet of the wanted streams."""
        file, end = as_file(self.source, read_ahead(self.source)), min(self._end, self.source.size)
        position, count, known = self._start, 0, {stream.number for stream in self.streams}
        while position != self._end:
            start, count = position + PACKET_HEADER.size, count + 1
            file.seek(position)
            number, size = PACKET_HEADER.unpack(file.read(PACKET_HEADER.size)) if start <= end else (0, 0)
            if (position := start + size) > end:
                self.cut = f"packet {count:,} does not end"
                return
            if number not in known or size == 0:
                raise not_a("AEDAT 4", f"packet {count:,} is empty, or of a stream that its header does not list")
            if number in wanted:
                yield number, start, file.read(size)

    def table(self) -> np.ndarray | None:
        """A row of start, stop, count, first time, last time and stream for each packet, if the file's table fits."""
        if not self._start < self._end < self.source.size <= self._end + ALWAYS_ALLOWED_BYTES:
            return None
        packed = self.source.read(self._end, self.source.size)
        try:
            entries = Table(self._unpacked(packed)).records(0, _ENTRY)
        except ValueError:
            return None
        starts, counts, first, last = (entries[name] for name in ("start", "count", "first", "last"))
        stops = starts + entries["head"]["size"]
        fills_the_file = np.array_equal(
            np.append(starts - PACKET_HEADER.size, self._end), np.append(self._start, stops)
        )
        if not fills_the_file or (counts < 0).any() or (counts > 2**28).any() or (first > last)[counts > 0].any():
            return None
        return np.stack([starts, stops, counts, first, last, entries["head"]["stream"]], axis=1)

    def items(self, kind: str, packet: Any) -> np.ndarray:
        """What a packet holds. Events are as they are stored."""
        with _parsing(f"a packet of {kind}"):
            table = Table(content := self._unpacked(packet))
            if _KINDS.get(bytes(content[4:8]).decode()) != kind:
                raise ValueError("it holds something else")
            if kind == "frames":
                return _frame(table)
            return table.array(0, STORED_EVENT) if kind == "events" else table.records(0, _RECORDS[kind])

    def times(self, kind: str, packet: Any) -> np.ndarray:
        if kind != "frames":
            return self.items(kind, packet)["t"]
        with _parsing("a packet of frames"):
            with contextlib.suppress(ValueError):  # Writers put the pixels last, though they need not.
                return np.array([Table(self._unpacked(packet, _FRAME_HEAD_BYTES)).number(_TIME, "q")])
            return np.array([Table(self._unpacked(packet)).number(_TIME, "q")])

    def _unpacked(self, packet: Any, most: int | None = None) -> Any:
        """The FlatBuffer, whose length comes first."""
        if self._compression == _NONE:
            return memoryview(packet)[4:]
        if self._compression in (_LZ4, _LZ4_HIGH):
            unpacker, failure = optional("lz4.frame", "formats", "AEDAT 4").LZ4FrameDecompressor(), RuntimeError
        else:
            unpacker, failure = (module := zstd("AEDAT 4")).ZstdDecompressor(), module.ZstdError
        try:
            length = int.from_bytes(unpacker.decompress(bytes(packet), 4), "little")
            check_expansion(len(packet), length)
            return unpacker.decompress(b"", min(length, most or length))
        except (failure, EOFError) as error:
            raise ValueError(str(error)) from None


def _streams_in(description: bytes) -> Iterator[Stream]:
    if "<!DOCTYPE" in (text := description.decode()):  # Its entities could expand without end.
        raise ValueError("its XML declares a document type")
    for node in ElementTree.fromstring(text).iterfind("node[@name='outInfo']/node"):
        facts = {each.get("key"): (each.text or "").strip() for each in node.iter("attr")}
        size = None
        with contextlib.suppress(KeyError, ValueError):
            size = checks.sensor_size((int(facts["sizeX"]), int(facts["sizeY"]), 2))
        yield Stream(int(node.attrib["name"]), _KINDS.get(facts["typeIdentifier"], ""), facts.get("source", ""), size)


def _chosen(cameras: list[Stream], camera: int | str | None, stream: int | None) -> Stream:
    numbers = [each.number for each in cameras]
    choices = ", ".join(
        f"{place} ({each.source!r})" if each.source else str(place) for place, each in enumerate(cameras)
    )
    if stream is not None:
        if camera is not None:
            raise ValueError("Give camera or stream, not both.")
        if stream not in numbers:
            raise ValueError(f"stream must be one of this file's streams of events, {numbers}, not {stream!r}.")
        return cameras[numbers.index(stream)]
    if camera is None:
        if len(cameras) > 1:
            raise CorruptFileError(
                f"This AEDAT 4 file holds several cameras or streams of events: {choices}. Choose one by its number "
                "or name, as in read_events(path, camera=0)."
            )
        return cameras[0]
    if len(found := [each for place, each in enumerate(cameras) if str(camera) in (str(place), each.source)]) != 1:
        raise ValueError(f"camera must be the number or the name of a camera in this file: {choices}, not {camera!r}.")
    return found[0]


def _frame(table: Table) -> np.ndarray:
    t, (channels, depth) = table.number(_TIME, "q"), divmod(table.number(_FORMAT, "B"), 8)
    if depth not in _DEPTHS:
        raise unsupported("an AEDAT 4 frame of neither 8 nor 16 bits", "Read it with dv-processing.")
    shape = table.number(_HEIGHT, "H"), table.number(_WIDTH, "H"), *[channels + 1] * (channels > 0)
    pixels = in_rgb_order(table.array(_PIXELS, "u1").view(_DEPTHS[depth]).reshape(shape))
    begin = table.number(_EXPOSURE_BEGIN, "q") or t
    end = table.number(_EXPOSURE_END, "q") or begin + table.number(_EXPOSURE, "q")
    if abs(end) >= 2**63:
        raise ValueError("its exposure does not end")
    return np.array([(t, begin, end, pixels)], frame_dtype(shape, pixels.dtype))
