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

#: The types of message that hold events as bytes, in an encoding that they name.
PACKET_TYPES = ("event_camera_msgs/EventPacket", "event_array_msgs/EventArray")
#: The types that list events, and are known by name, as a bag from ROS 2 Humble or earlier holds no definitions.
#: prophesee_event_msgs is not among them, as one ROS 2 driver uses that name for other fields.
_LISTING_TYPES = ("dvs_msgs/EventArray", "dv_ros2_msgs/EventArray")
IMAGE = "sensor_msgs/Image"
IMU = "sensor_msgs/Imu"
#: The encoding of a message that lists its events one by one.
LISTED = "listed"

_LISTED_FIELDS = ["header", "height", "width", "events", "x", "y", "ts", "polarity"]
_FIELDS_OF_HEADERS_AND_TIMES = ("seq", "stamp", "frame_id", "sec", "nanosec")
#: A line of a definition that declares a field: a type, a name, and perhaps a comment.
_FIELD = re.compile(r"^[ \t]*[\w/\[\]]+[ \t]+(\w+)[ \t\r]*(?:#.*)?$", re.MULTILINE)
_PACKED_EVENT = np.dtype([("x", "<u2"), ("y", "<u2"), ("seconds", "<u4"), ("nanoseconds", "<u4"), ("p", "?")])
_ALIGNED_EVENT = np.dtype(
    {
        "names": ["x", "y", "seconds", "nanoseconds", "p"],
        "formats": ["<u2", "<u2", "<i4", "<u4", "?"],
        "offsets": [0, 2, 6, 10, 14],
        "itemsize": 16,
    }
)
_LITTLE_ENDIAN_CDR = b"\0\1"
_BIG_ENDIAN_CDR = b"\0\0"
#: A message may be padded to a multiple of four bytes.
_MOST_PADDING = 3
_PICTURE = re.compile(r"(?P<order>mono|bayer_[bgr]{4}|rgba?|bgra?)(?P<bits>8|16)|(?P<depth>8|16)UC(?P<channels>[134])")
_GRAVITY = 9.80665


class Packet(NamedTuple):
    """A message with events, which are not decoded yet."""

    #: The width and height that it states.
    size: tuple[int, int]
    encoding: str
    #: In the encoding "mono", the time that the events count from, in nanoseconds.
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
    """A reader of one field of a message after another.

    It starts after the header, which all these messages have, and keeps the header's time as `t`.
    """

    def __init__(self, data: bytes, is_cdr: bool) -> None:
        if is_cdr and data[:2] == _BIG_ENDIAN_CDR:
            raise unsupported("a bag from a big-endian computer", "Export its events with ROS's own tools.")
        if is_cdr and data[:2] != _LITTLE_ENDIAN_CDR:
            raise _damaged("is not in plain CDR")
        self._data = memoryview(data)[4:]  # Past the header of CDR, or the serial number of ROS 1.
        self._at = 0
        self._is_cdr = is_cdr
        seconds = self.number("i" if is_cdr else "I")
        nanoseconds = self.number("I")
        self.t = _microseconds(seconds, nanoseconds)
        self.text()  # The name of a frame of reference.

    def take(self, size: int) -> memoryview:
        if self._at + size > len(self._data):
            raise _damaged("is shorter than its fields")
        self._at += size
        return self._data[self._at - size : self._at]

    def number(self, kind: str) -> Any:
        """Read a number, whose `kind` is a type code of the `struct` module."""
        size = struct.calcsize(kind)
        if self._is_cdr:
            self._at += -self._at % size  # On to a multiple of its size.
        (number,) = struct.unpack("<" + kind, self.take(size))
        return number

    def blob(self) -> memoryview:
        """Read a length, and so many bytes."""
        return self.take(self.number("I"))

    def text(self) -> str:
        return bytes(self.blob()).rstrip(b"\0").decode("latin-1")

    def events(self) -> np.ndarray:
        """Read the list of events with which a message ends."""
        count = self.number("I")
        if count == 0 or not self._is_cdr:
            records = np.frombuffer(self.take(_PACKED_EVENT.itemsize * count), _PACKED_EVENT)
        else:  # Only the first starts on a multiple of 4. The others have their padding in the middle.
            stored = self.take(_ALIGNED_EVENT.itemsize * count - 3)
            evenly_padded = b"".join([stored[:4], b"\0\0", stored[4:], b"\0"])
            records = np.frombuffer(evenly_padded, _ALIGNED_EVENT)
        if len(self._data) - self._at > _MOST_PADDING:
            raise _damaged("is longer than its fields")
        return records


def holds_events(topic: Topic) -> bool:
    """Return whether a topic's messages are events. Drivers have copied dvs_msgs under their own names."""
    if topic.type in (*PACKET_TYPES, *_LISTING_TYPES):
        return True
    names = _FIELD.findall(topic.definition)
    own_names = [name for name in names if name not in _FIELDS_OF_HEADERS_AND_TIMES]
    return own_names == _LISTED_FIELDS


def packet(topic: Topic, data: bytes, is_cdr: bool) -> Packet:
    """Return the fields of a message with events."""
    fields = _Fields(data, is_cdr)
    height = fields.number("I")
    width = fields.number("I")
    if topic.type not in PACKET_TYPES:
        return Packet((width, height), LISTED, 0, fields.events())

    fields.number("Q")  # A serial number.
    time_base = fields.number("Q")
    encoding = fields.text()
    is_big_endian = fields.number("B")
    # Neither of these can be decoded, so they get names that no decoder has.
    if is_big_endian:
        encoding = f"big-endian {encoding}"
    elif encoding == LISTED:
        encoding = f"packed {encoding}"
    return Packet((width, height), encoding, time_base, fields.blob())


def listed_events(packets: list[Packet]) -> np.ndarray:
    """Return the events in packets that list them one by one."""
    events = np.empty(sum(len(each.content) for each in packets), EVENT_DTYPE)
    used = 0
    for each in packets:
        records = each.content
        part = events[used : used + len(records)]
        part["x"] = records["x"]
        part["y"] = records["y"]
        part["p"] = records["p"]
        part["t"] = _microseconds(records["seconds"].astype(np.int64), records["nanoseconds"])
        used += len(records)
    return events


def mono_events(packets: list[Packet]) -> np.ndarray:
    """Return the events in packets of the encoding "mono".

    A word has, from the top, a bit of polarity, 15 of y, 16 of x, and 32 of nanoseconds after the time base.
    """
    parts = [words_of(each, "<i8") for each in packets]
    time_bases = [each.time_base % 2**63 for each in packets]
    base_of_word = np.repeat(time_bases, [len(part) for part in parts]).astype(np.int64)
    words = np.concatenate(parts)
    events = np.empty(len(words), EVENT_DTYPE)
    events["x"] = (words >> 32) & 0xFFFF
    events["y"] = (words >> 48) & 0x7FFF
    events["p"] = words < 0
    events["t"] = _microseconds(0, base_of_word + (words & 0xFFFFFFFF))
    return events


def words_of(packet: Packet, dtype: str) -> np.ndarray:
    if len(packet.content) % np.dtype(dtype).itemsize:
        raise _damaged(f"ends in the middle of a word of {packet.encoding}")
    return np.frombuffer(packet.content, dtype)


def time_of(data: bytes, is_cdr: bool) -> int:
    """Return the time in a message's header, in microseconds."""
    return _Fields(data, is_cdr).t


def frame(data: bytes, is_cdr: bool) -> np.ndarray:
    """Return the picture in a message, as an array of one frame."""
    fields = _Fields(data, is_cdr)
    height = fields.number("I")
    width = fields.number("I")
    encoding = fields.text()
    is_big_endian = fields.number("B")
    row_bytes = fields.number("I")
    content = fields.blob()

    pixel, channels = _pixels_of(encoding)
    used_bytes = width * channels * pixel.itemsize  # A row may end in padding.
    if len(content) != height * row_bytes or not 0 < used_bytes <= row_bytes or height == 0:
        raise _damaged("has a picture whose pixels do not fit its size")
    shape = (height, width, channels) if channels > 1 else (height, width)
    rows = np.frombuffer(content, np.uint8).reshape(height, row_bytes)[:, :used_bytes].copy()
    pixels = rows.view(pixel.newbyteorder(">" if is_big_endian else "<")).reshape(shape)
    if encoding.startswith("bgr"):
        pixels = in_rgb_order(pixels)
    t = fields.t  # It also stands for both ends of the exposure, which a message does not state.
    return np.array([(t, t, t, pixels)], frame_dtype(shape, pixel))


def _pixels_of(encoding: str) -> tuple[np.dtype, int]:
    """Return the type of a value and the number of channels, for an encoding such as "bgr8" or "16UC1"."""
    match = _PICTURE.fullmatch(encoding)
    if match is None:
        raise unsupported(f"a picture in the encoding {encoding[:40]!r}", "Read it with the rosbags-image package.")
    if match["channels"]:
        bits = int(match["depth"])
        channels = int(match["channels"])
    else:
        bits = int(match["bits"])
        channels = len(match["order"]) if encoding.startswith(("rgb", "bgr")) else 1
    return np.dtype(f"u{bits // 8}"), channels


def imu(data: bytes, is_cdr: bool) -> np.ndarray:
    """Return the inertial reading in a message, as an array of one item in the units of AEDAT 4."""
    fields = _Fields(data, is_cdr)

    def numbers(count: int) -> list[float]:
        return [fields.number("d") for _ in range(count)]

    numbers(4 + 9)  # The orientation and its covariance.
    gyroscope = [math.degrees(value) for value in numbers(3)]
    numbers(9)  # Its covariance.
    accelerometer = [value / _GRAVITY for value in numbers(3)]
    temperature = math.nan
    magnetometer = [math.nan] * 3
    return np.array([(fields.t, temperature, *accelerometer, *gyroscope, *magnetometer)], IMU_DTYPE)
