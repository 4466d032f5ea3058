"""AEDAT 3.1: packets of one type of event each, of which the polarity packets are read."""

import re
from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp._base.jit import kernel
from tonicdp._storage.placeholders import refuse_stand_in
from tonicdp.errors import CorruptFileError
from tonicdp.events import EVENT_DTYPE
from tonicdp.io.format import Format, starts_with
from tonicdp.io.records import Bytes, cut_short, not_a, unsupported

_HEADER_END = re.compile(rb"#!END-HEADER\r?\n")
_FORMAT = re.compile(rb"#Format: *([ -~]+)")
_PACKET_HEADER_BYTES = 28
_POLARITY = 1
_ANY_SOURCE = -1
_WHOLE, _CUT, _DAMAGED, _SECOND_SOURCE = range(4)


def decode_aedat3(
    data: Bytes, *, start_us: int = -(2**63), end_us: int = 2**63 - 1, source: int | None = None
) -> np.ndarray:
    """The events in the bytes of an AEDAT 3.1 file, or those with `start_us <= t < end_us`.

    Only a file of several cameras needs `source`, the number of one of them in the header.

    Args:
        data: The file's bytes.
        start_us: The earliest time to keep, in microseconds.
        end_us: The time from which events are left out, in microseconds.
        source: A camera's number.
    """
    refuse_stand_in(data)
    wanted = _ANY_SOURCE if source is None else checks.whole("source", source, minimum=0)
    end = _HEADER_END.search(data) if data[:11] == b"#!AER-DAT3." else None
    if end is None and data[:12] == b"#!AER-DAT3.0":
        raise unsupported("AEDAT 3.0", "Convert it to AEDAT 3.1 or 4 with the camera maker's software.")
    if end is None:
        raise not_a("AEDAT 3.1", "it has no header from #!AER-DAT3.1 to #!END-HEADER")
    if (stated := _FORMAT.search(data, 0, end.start())) and stated[1].strip() != b"RAW":
        raise not_a("uncompressed AEDAT 3.1", f"its format is {stated[1].decode()}, not RAW")
    body = np.frombuffer(data, np.uint8, offset=end.end())
    count, outcome, position, found = _decode(body, np.empty(0, EVENT_DTYPE), start_us, end_us, wanted)
    if outcome == _SECOND_SOURCE:
        raise CorruptFileError(
            f"This AEDAT 3.1 file holds several cameras, among them the sources {found} and "
            f"{_word(body, position) >> 16}. Read one at a time, as in decode_aedat3(data, source={found})."
        )
    if outcome == _WHOLE and source is not None and found != source:
        raise ValueError(f"No camera in this AEDAT 3.1 file is source {source}. Its header lists the sources.")
    if outcome == _DAMAGED:
        raise not_a("AEDAT 3.1", f"the packet at byte {end.end() + position:,} has impossible sizes")
    events = np.empty(count, EVENT_DTYPE)
    _decode(body, events, start_us, end_us, wanted)
    if outcome == _CUT:
        raise cut_short(events, f"the packet at byte {end.end() + position:,} does not end")
    return events


AEDAT3 = Format("aedat3", decode_aedat3, ("aedat3",), starts_with(b"#!AER-DAT3"), version=1)


@kernel
def _word(data: np.ndarray, at: int) -> Any:
    word = np.int64(0)
    for byte in range(4):
        word |= np.int64(data[np.uint64(at + byte)]) << 8 * byte
    return word


@kernel
def _decode(data: np.ndarray, events: np.ndarray, start_us: int, end_us: int, wanted: int) -> tuple[int, int, int, int]:
    """Counts the events, and writes those that fit. Returns the count, how it ended, where, and the source read."""
    count = at = 0
    found = _ANY_SOURCE
    while at < len(data):
        first = at + _PACKET_HEADER_BYTES
        if first > len(data):
            return count, _CUT, at, found
        is_polarity, size, overflow = _word(data, at) & 0xFFFF == _POLARITY, _word(data, at + 4), _word(data, at + 12)
        capacity, used = _word(data, at + 16), _word(data, at + 20)
        if not size or (size | overflow | capacity) >> 31 or used > capacity or (is_polarity and size != 8):
            return count, _DAMAGED, at, found
        source = _word(data, at) >> 16
        is_read = is_polarity and used > 0 and wanted in (_ANY_SOURCE, source)
        if is_read:
            if found not in (_ANY_SOURCE, source):
                return count, _SECOND_SOURCE, at, found
            found = source
        for slot in range(min(used, (len(data) - first) // 8) if is_read else 0):
            word, t = _word(data, first + 8 * slot), (overflow << 31) + _word(data, first + 8 * slot + 4)
            if word & 1 and start_us <= t < end_us:
                if count < len(events):
                    event = events[count]
                    event.x, event.y, event.t, event.p = word >> 17, word >> 2 & 0x7FFF, t, word >> 1 & 1
                count += 1
        if first + size * capacity > len(data):
            return count, _CUT, at, found
        at = first + int(size * capacity)
    return count, _WHOLE, at, found
