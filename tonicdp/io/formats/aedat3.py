"""AEDAT 3.1: packets of one type of event each, of which the polarity packets are read."""

import re
from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp._base.jit import kernel
from tonicdp._storage.placeholders import refuse_placeholder
from tonicdp.errors import CorruptFileError
from tonicdp.events import EVENT_DTYPE
from tonicdp.io.format import BuiltInFormat, starts_with
from tonicdp.io.records import Bytes, cut_short, has_prefix, not_a, unsupported

_HEADER_END = re.compile(rb"#!END-HEADER\r?\n")
_FORMAT = re.compile(rb"#Format: *([ -~]+)")
#: A file that was recorded from another keeps the old one's sources, behind a minus sign.
_SOURCE = re.compile(rb"^#-?Source \d+: *([!-~]+)", re.MULTILINE)
#: The sources that only pass on the events of another.
_RELAYS = {"file", "network"}
_SENSORS = {
    "dvs128": (128, 128, 2),
    "davis128": (128, 128, 2),
    "davis208": (208, 192, 2),
    "davis240a": (240, 180, 2),
    "davis240b": (240, 180, 2),
    "davis240c": (240, 180, 2),
    "davis346a": (346, 260, 2),
    "davis346b": (346, 260, 2),
    "davis346cbsi": (346, 260, 2),
    "davis640": (640, 480, 2),
}
_PACKET_HEADER_BYTES = 28
#: The type of the packets that are read.
_POLARITY = 1
_ANY_SOURCE = -1
#: The ways in which a pass through the packets can end.
_WHOLE, _CUT, _DAMAGED, _SECOND_SOURCE = range(4)


def decode_aedat3(
    data: Bytes, *, start_us: int = -(2**63), end_us: int = 2**63 - 1, source: int | None = None
) -> np.ndarray:
    """Return the events in the bytes of an AEDAT 3.1 file, or those with `start_us <= t < end_us`.

    Args:
        data: The file's bytes.
        start_us: The earliest time to keep, in microseconds.
        end_us: The time from which events are left out, in microseconds.
        source: A camera's number in the header. Only a file of several cameras needs it.
    """
    refuse_placeholder(data)
    wanted = _ANY_SOURCE if source is None else checks.whole("source", source, minimum=0)
    start = _header_length(data)
    body = np.frombuffer(data, np.uint8, offset=start)

    # The first pass has no room for events, and so only counts them.
    count, outcome, position, found = _decode(body, np.empty(0, EVENT_DTYPE), start_us, end_us, wanted)
    if outcome == _SECOND_SOURCE:
        raise CorruptFileError(
            f"This AEDAT 3.1 file holds several cameras, among them the sources {found} and "
            f"{_word(body, position) >> 16}. Read one at a time, as in decode_aedat3(data, source={found})."
        )
    if outcome == _WHOLE and source is not None and found != source:
        raise ValueError(f"No camera in this AEDAT 3.1 file is source {source}. Its header lists the sources.")
    if outcome == _DAMAGED:
        raise not_a("AEDAT 3.1", f"the packet at byte {start + position:,} has impossible sizes")

    events = np.empty(count, EVENT_DTYPE)
    _decode(body, events, start_us, end_us, wanted)
    if outcome == _CUT:
        raise cut_short(events, f"the packet at byte {start + position:,} does not end")
    return events


def _header_length(data: Bytes) -> int:
    """Return where the packets start. Raise an error unless the header is that of uncompressed AEDAT 3.1."""
    end = _HEADER_END.search(data) if has_prefix(data, b"#!AER-DAT3.") else None
    if end is None and has_prefix(data, b"#!AER-DAT3.0"):
        raise unsupported("AEDAT 3.0", "Convert it to AEDAT 3.1 or 4 with the camera maker's software.")
    if end is None:
        raise not_a("AEDAT 3.1", "it has no header from #!AER-DAT3.1 to #!END-HEADER")
    stated = _FORMAT.search(data, 0, end.start())
    if stated and stated[1].strip() != b"RAW":
        raise not_a("uncompressed AEDAT 3.1", f"its format is {stated[1].decode()}, not RAW")
    return end.end()


def _sensor_in(head: Bytes) -> checks.SensorSize | None:
    """Return the size of the cameras that the header names as its sources, if they are known and have one size."""
    end = _HEADER_END.search(head)
    if end is None:
        return None
    names = {name.decode().lower() for name in _SOURCE.findall(bytes(head[: end.start()]))}
    sizes = {_SENSORS.get(name) for name in names - _RELAYS}
    return sizes.pop() if len(sizes) == 1 else None


AEDAT3 = BuiltInFormat(
    "aedat3",
    decode_aedat3,
    suffixes=("aedat3",),
    sniff=starts_with(b"#!AER-DAT3"),
    sensor_in=_sensor_in,
)


@kernel
def _word(data: np.ndarray, at: int) -> Any:
    """Return the little-endian 32-bit word at this byte."""
    word = np.int64(0)
    for byte in range(4):
        word |= np.int64(data[np.uint64(at + byte)]) << (8 * byte)
    return word


@kernel
def _decode(data: np.ndarray, events: np.ndarray, start_us: int, end_us: int, wanted: int) -> tuple[int, int, int, int]:
    """Count the events, and write those that fit. Return the count, how the pass ended, where, and the source read."""
    count = 0
    at = 0
    found = _ANY_SOURCE
    while at < len(data):
        first = at + _PACKET_HEADER_BYTES
        if first > len(data):
            return count, _CUT, at, found
        is_polarity = (_word(data, at) & 0xFFFF) == _POLARITY
        size = _word(data, at + 4)
        overflow = _word(data, at + 12)  # The bits of time above the 31 that each event has.
        capacity = _word(data, at + 16)
        used = _word(data, at + 20)
        any_is_negative = (size | overflow | capacity) >> 31
        if not size or any_is_negative or used > capacity or (is_polarity and size != 8):
            return count, _DAMAGED, at, found

        source = _word(data, at) >> 16
        if is_polarity and used > 0 and wanted in (_ANY_SOURCE, source):
            if found not in (_ANY_SOURCE, source):
                return count, _SECOND_SOURCE, at, found
            found = source
            for slot in range(min(used, (len(data) - first) // 8)):
                word = _word(data, first + 8 * slot)
                t = (overflow << 31) + _word(data, first + 8 * slot + 4)
                is_valid = word & 1
                if is_valid and start_us <= t < end_us:
                    if count < len(events):
                        event = events[count]
                        event.x = word >> 17
                        event.y = (word >> 2) & 0x7FFF
                        event.t = t
                        event.p = (word >> 1) & 1
                    count += 1

        if first + size * capacity > len(data):
            return count, _CUT, at, found
        at = first + int(size * capacity)
    return count, _WHOLE, at, found
