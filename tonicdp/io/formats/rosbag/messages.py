"""The messages of event cameras' drivers, as arrays. ROS 1 packs their fields, and ROS 2 aligns them (CDR)."""

import math
import re
import struct
from typing import Any, NamedTuple

import numpy as np

from tonicdp._base import checks
from tonicdp._base.checks import SensorSize
from tonicdp.errors import CorruptFileError
from tonicdp.events import EVENT_DTYPE
from tonicdp.io.formats.rosbag.storage import Topic
from tonicdp.io.recordings.side_streams import IMU_DTYPE, frame_dtype, in_rgb_order
from tonicdp.io.records import unsupported

PACKET_TYPES = "event_camera_msgs/EventPacket", "event_array_msgs/EventArray"
IMAGE, IMU = "sensor_msgs/Image", "sensor_msgs/Imu"
#: The encoding of a message that lists its events one by one.
LISTED = "listed"

_LISTED_FIELDS = ["header", "height", "width", "events", "x", "y", "ts", "polarity"]
_PACKED_EVENT = np.dtype([("x", "<u2"), ("y", "<u2"), ("seconds", "<u4"), ("nanoseconds", "<u4"), ("p", "?")])
_ALIGNED_EVENT = np.dtype(
    {
        "names": ["x", "y", "seconds", "nanoseconds", "p"],
        "formats": ["<u2", "<u2", "<i4", "<u4", "?"],
        "offsets": [0, 2, 6, 10, 14],
        "itemsize": 16,
    }
)
_LITTLE_ENDIAN_CDR, _BIG_ENDIAN_CDR = b"\0\1", b"\0\0"
_PICTURE = re.compile(r"(?P<order>mono|bayer_[bgr]{4}|rgba?|bgra?)(?P<bits>8|16)|(?P<depth>8|16)UC(?P<channels>[134])")
_GRAVITY = 9.80665


class Packet(NamedTuple):
    size: tuple[int, int]
    encoding: str
    #: Of "mono", in nanoseconds.
    time_base: int
    #: Records with x, y, seconds, nanoseconds and p, or else bytes.
    content: Any

    @property
    def sensor_size(self) -> SensorSize | None:
        try:
            return checks.sensor_size((*self.size, 2))
        except ValueError:
            return None


def _damaged(cause: str) -> CorruptFileError:
    return CorruptFileError(f"A message in this bag {cause}. Get a fresh copy, or choose another topic=.")


def _microseconds(seconds: Any, nanoseconds: Any) -> Any:
    return seconds * 1_000_000 + (nanoseconds + 500) // 1000


class _Fields:
    """Reads one field after another. The header, with which all these messages start, gives `t`."""

    def __init__(self, data: bytes, is_cdr: bool) -> None:
        if is_cdr and data[:2] == _BIG_ENDIAN_CDR:
            raise unsupported("a bag from a big-endian computer", "Export its events with ROS's own tools.")
        if is_cdr and data[:2] != _LITTLE_ENDIAN_CDR:
            raise _damaged("is not in plain CDR")
        self._data, self._at, self._is_cdr = memoryview(data)[4:], 0, is_cdr  # Or past ROS 1's serial number.
        self.t = _microseconds(self.number("i" if is_cdr else "I"), self.number("I"))
        self.text()

    def take(self, size: int) -> memoryview:
        if self._at + size > len(self._data):
            raise _damaged("is shorter than its fields")
        self._at += size
        return self._data[self._at - size : self._at]

    def number(self, kind: str) -> Any:
        size = struct.calcsize(kind)
        self._at += -self._at % size * self._is_cdr
        return struct.unpack("<" + kind, self.take(size))[0]

    def blob(self) -> memoryview:
        return self.take(self.number("I"))

    def text(self) -> str:
        return bytes(self.blob()).rstrip(b"\0").decode("latin-1")

    def events(self) -> np.ndarray:
        if not (count := self.number("I")) or not self._is_cdr:
            records = np.frombuffer(self.take(_PACKED_EVENT.itemsize * count), _PACKED_EVENT)
        else:  # Only the first starts on a multiple of 4. The others have their padding in the middle.
            stored = self.take(_ALIGNED_EVENT.itemsize * count - 3)
            records = np.frombuffer(b"".join([stored[:4], b"\0\0", stored[4:], b"\0"]), _ALIGNED_EVENT)
        if len(self._data) - self._at > 3:
            raise _damaged("is longer than its fields")
        return records


def holds_events(topic: Topic) -> bool:
    """Other drivers have copied dvs_msgs under their own names."""
    if topic.type in (*PACKET_TYPES, "dvs_msgs/EventArray"):
        return True
    names = re.findall(r"^[ \t]*[\w/\[\]]+[ \t]+(\w+)[ \t\r]*(?:#.*)?$", topic.definition, re.MULTILINE)
    return [name for name in names if name not in ("seq", "stamp", "frame_id", "sec", "nanosec")] == _LISTED_FIELDS


def packet(topic: Topic, data: bytes, is_cdr: bool) -> Packet:
    fields = _Fields(data, is_cdr)
    height, width = fields.number("I"), fields.number("I")
    if topic.type not in PACKET_TYPES:
        return Packet((width, height), LISTED, 0, fields.events())
    _, time_base, encoding, is_big_endian = fields.number("Q"), fields.number("Q"), fields.text(), fields.number("B")
    if encoding == LISTED or is_big_endian:
        encoding = f"{'big-endian' if is_big_endian else 'packed'} {encoding}"
    return Packet((width, height), encoding, time_base, fields.blob())


def listed_events(packets: list[Packet]) -> np.ndarray:
    events, used = np.empty(sum(len(each.content) for each in packets), EVENT_DTYPE), 0
    for records in (each.content for each in packets):
        part, used = events[used : used + len(records)], used + len(records)
        part["x"], part["y"], part["p"] = records["x"], records["y"], records["p"]
        part["t"] = _microseconds(records["seconds"].astype(np.int64), records["nanoseconds"])
    return events


def mono_events(packets: list[Packet]) -> np.ndarray:
    """A word has, from the top, a bit of polarity, 15 of y, 16 of x, and 32 of nanoseconds after the time base."""
    words = [words_of(each, "<i8") for each in packets]
    bases = np.repeat([each.time_base % 2**63 for each in packets], list(map(len, words))).astype(np.int64)
    events = np.empty(len(stored := np.concatenate(words)), EVENT_DTYPE)
    events["x"], events["y"], events["p"] = stored >> 32 & 0xFFFF, stored >> 48 & 0x7FFF, stored < 0
    events["t"] = _microseconds(0, bases + (stored & 0xFFFFFFFF))
    return events


def words_of(packet: Packet, dtype: str) -> np.ndarray:
    if len(packet.content) % np.dtype(dtype).itemsize:
        raise _damaged(f"ends in the middle of a word of {packet.encoding}")
    return np.frombuffer(packet.content, dtype)


def time_of(data: bytes, is_cdr: bool) -> int:
    return _Fields(data, is_cdr).t


def frame(data: bytes, is_cdr: bool) -> np.ndarray:
    fields = _Fields(data, is_cdr)
    height, width, encoding, is_big_endian = fields.number("I"), fields.number("I"), fields.text(), fields.number("B")
    row_bytes, content = fields.number("I"), fields.blob()
    if not (kind := _PICTURE.fullmatch(encoding)):
        raise unsupported(f"a picture in the encoding {encoding[:40]!r}", "Read it with the rosbags-image package.")
    order, pixel = kind["order"] or "", np.dtype(f"u{int(kind['bits'] or kind['depth']) // 8}")
    channels = len(order) if order[:3] in ("rgb", "bgr") else int(kind["channels"] or 1)
    used, shape = width * channels * pixel.itemsize, (height, width, *[channels] * (channels > 1))
    if len(content) != height * row_bytes or not 0 < used <= row_bytes or height == 0:
        raise _damaged("has a picture whose pixels do not fit its size")
    rows = np.frombuffer(content, np.uint8).reshape(height, row_bytes)[:, :used].copy()
    pixels = rows.view(pixel.newbyteorder(">" if is_big_endian else "<")).reshape(shape)
    return np.array(
        [(*[fields.t] * 3, in_rgb_order(pixels) if order[:3] == "bgr" else pixels)], frame_dtype(shape, pixel)
    )


def imu(data: bytes, is_cdr: bool) -> np.ndarray:
    """In the units of AEDAT 4. The orientation and the covariances are left out."""
    fields = _Fields(data, is_cdr)
    values = [fields.number("d") for _ in range(28)]
    turning, acceleration = map(math.degrees, values[13:16]), (value / _GRAVITY for value in values[25:28])
    return np.array([(fields.t, math.nan, *acceleration, *turning, *[math.nan] * 3)], IMU_DTYPE)
