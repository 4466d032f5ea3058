"""AEDAT 2.0: a big-endian address and time for each event, with the address laid out by the camera."""

import re

import numpy as np

from tonicdp import _checks
from tonicdp._kernels import event_kernel
from tonicdp.errors import CorruptFileError
from tonicdp.events import EVENT_DTYPE
from tonicdp.io.records import Bytes, RecordStream, decode_whole, not_a, unwrap_clock

# A DAVIS event can start with "#", but holds bytes that text does not.
_LINE = re.compile(rb"#[^\x00-\x08\x0a-\x0c\x0e-\x1f]*\n")
_CUT_LINE = re.compile(rb"#[\t\r -~]{7,}")
_CHIP = re.compile(rb"#\s*AEChip:\s*(\S+)")
_FAMILIES = {"davis": "davis|sbret", "dvs128": "dvs128|tmpdiff128"}
_SENSORS = {"128": (128, 128, 2), "240": (240, 180, 2), "346": (346, 260, 2), "640": (640, 480, 2)}
_RECORDS_TO_TELL = 4096


def decode_aedat2(data: Bytes, *, camera: str | None = None) -> np.ndarray:
    """The events in the bytes of an AEDAT 2.0 file. A DVS128 stores ON as 0, so its polarity is inverted.

    `camera` is "dvs128" or "davis". By default the header says which or, failing that, the addresses do.
    """
    return decode_whole(Aedat2Stream(data, camera), data)


class Aedat2Stream(RecordStream):
    record = np.dtype(np.uint64)

    def __init__(self, data: Bytes, camera: str | None = None) -> None:
        _checks.one_of("camera", camera, (None, *_FAMILIES))
        if data[:10] != b"#!AER-DAT2":
            raise not_a("AEDAT 2.0", "it does not start with #!AER-DAT2.0")
        self.start, chip = _read_header(data)
        self.camera = camera or _family_of(chip) or self._family_by_addresses(data)
        model = re.search("|".join(_SENSORS), chip.rpartition(".")[2] if self.camera == "davis" else "128")
        self.sensor_size = _SENSORS[model[0]] if model else None

    def _family_by_addresses(self, data: Bytes) -> str:
        count = min((len(data) - self.start) // 8, _RECORDS_TO_TELL)
        addresses = np.frombuffer(data, ">u4", 2 * count, self.start)[::2]
        return "dvs128" if 2 * np.count_nonzero(addresses < 2**16) > count else "davis"

    def decode(self, records: np.ndarray, state: np.ndarray) -> np.ndarray:
        events = np.empty(len(records), EVENT_DTYPE)
        events = events[: _decode(events, records.view(np.uint8), self.camera == "davis")]
        unwrap_clock(events, state)
        return events


def _read_header(data: Bytes) -> tuple[int, str]:
    length, chip, last = 0, "", b""
    while b"end of ascii header" not in last.lower() and (line := _LINE.match(data, length)):
        length, last = line.end(), bytes(line[0])
        if named := _CHIP.match(last):
            chip = named[1].decode("latin-1")
    if length == 0 or _CUT_LINE.fullmatch(data, length):
        raise not_a("AEDAT 2.0", "its header does not end")
    # What looks like a very short last line is the start of an event, if the records then come out whole.
    if len(last) < 4 and (len(data) - length + len(last)) % 8 == 0:
        length -= len(last)
    return length, chip


def _family_of(chip: str) -> str | None:
    for family, pattern in _FAMILIES.items():
        if re.search(pattern, chip, re.IGNORECASE):
            return family
    if chip:
        raise CorruptFileError(
            f"This AEDAT 2.0 file is from a {chip}, whose addresses are unknown. If they are laid out like "
            "those of a DVS128 or a DAVIS, pass format='aedat2-dvs128' or format='aedat2-davis'."
        )
    return None


@event_kernel
def _decode(events: np.ndarray, data: np.ndarray, davis: bool) -> int:
    count = 0
    for i in range(len(events)):
        address = t = np.int64(0)
        for byte in range(4):
            address, t = address << 8 | data[8 * i + byte], t << 8 | data[8 * i + 4 + byte]
        event = events[count]
        event.t = t
        if davis:
            event.x, event.y, event.p = address >> 12 & 0x3FF, address >> 22 & 0x1FF, address >> 11 & 1
            count += not address & 0x80000400  # A frame or IMU sample, or an external event.
        else:
            event.x, event.y, event.p = address >> 1 & 0x7F, address >> 8 & 0x7F, ~address & 1
            count += not address & 0x8000  # An external event.
    return count
