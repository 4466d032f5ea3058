"""AEDAT 2.0: a big-endian address and time for each event, with the address laid out by the camera."""

import re

import numpy as np

from tonicdp._base import checks
from tonicdp._base.jit import kernel
from tonicdp._storage.placeholders import refuse_stand_in
from tonicdp.errors import CorruptFileError
from tonicdp.events import EVENT_DTYPE
from tonicdp.io.format import Format, starts_with
from tonicdp.io.records import Bytes, RecordStream, decode_whole, not_a, unwrap_clock, warn_about_file

# A DAVIS event can start with "#", but holds bytes that text does not.
_LINE = re.compile(rb"#[^\x00-\x08\x0a-\x0c\x0e-\x1f]*\n")
_CUT_LINE = re.compile(rb"#[\t\r -~]{7,}")
_CHIP = re.compile(rb"#\s*AEChip:\s*(\S+)")
_FAMILIES = {"davis": "davis|sbret", "dvs128": "dvs128|tmpdiff128"}
_SENSORS = {"128": (128, 128, 2), "240": (240, 180, 2), "346": (346, 260, 2), "640": (640, 480, 2)}
_SEVERAL_SENSORS = re.compile("multi|stereo|(?:dvs128|davis).*cochlea", re.IGNORECASE)
_RECORDS_TO_TELL = 4096
_LONGEST_USUAL_STEP_US = 2**20
_RUNS_TO_CHECK = 8
_DAVIS_NO_PIXEL = 0x80000400  # A frame or IMU sample, or an external event.
_DVS128_NO_PIXEL = 0x8000  # An external event.
_NAME_THE_CAMERA = (
    "If they are laid out like those of a DVS128 or a DAVIS, pass format='aedat2-dvs128' or format='aedat2-davis'."
)


def decode_aedat2(data: Bytes, *, camera: str | None = None) -> np.ndarray:
    """The events in the bytes of an AEDAT 2.0 file. A DVS128 stores ON as 0, so its polarity is inverted.

    `camera` is "dvs128" or "davis". By default the header says which or, failing that, the addresses do.
    Addresses that do not bear this out are an error.

    Args:
        data: The file's bytes.
        camera: "dvs128" or "davis".
    """
    return decode_whole(Aedat2Stream(data, camera), data)


class Aedat2Stream(RecordStream):
    record = np.dtype(np.uint64)

    def __init__(self, data: Bytes, camera: str | None = None) -> None:
        checks.one_of("camera", camera, (None, *_FAMILIES))
        _check_version(data)
        self.start, chip = read_header(data)
        if _SEVERAL_SENSORS.search(chip):
            cause = f"This AEDAT 2.0 file is from a {chip}, which joins several cameras or sensors"
            if camera is None:
                raise CorruptFileError(f"{cause}. Telling them apart is not supported. Save each in a file of its own.")
            warn_about_file(f"{cause}. Read as one camera's, their events are laid over each other or dropped.")
        addresses = np.frombuffer(data, ">u4", (len(data) - self.start) // 8 * 2, self.start)[::2]
        self.camera = camera or _family_of(chip) or _family_by(addresses[:_RECORDS_TO_TELL])
        model = re.search("|".join(_SENSORS), chip.rpartition(".")[2] if self.camera == "davis" else "128")
        self.sensor_size = _SENSORS[model[0]] if model else None
        if camera is None and len(addresses):
            self._check(_runs_of(addresses), chip)

    def _check(self, addresses: np.ndarray, chip: str) -> None:
        """Hold the camera that the header named, or that was inferred, against the addresses."""
        misfit = _misfit_of_davis(addresses) if self.camera == "davis" else misfit_of_dvs128(addresses)
        if misfit and chip:
            raise CorruptFileError(f"The header names a {chip}, but the addresses {misfit}. {_NAME_THE_CAMERA}")
        if misfit:
            raise CorruptFileError(f"This AEDAT 2.0 file names no chip, and its addresses {misfit}. {_NAME_THE_CAMERA}")
        if not chip and self.camera == "dvs128" and not span_a_dvs128(addresses):
            raise CorruptFileError(
                "This AEDAT 2.0 file names no chip, and its events cover only part of a DVS128, so it may be from "
                "another sensor, such as a cochlea. If it is from a DVS128, pass format='aedat2-dvs128'."
            )

    def decode(self, records: np.ndarray, state: np.ndarray) -> np.ndarray:
        return events_of(records.view(np.uint8), state, davis=self.camera == "davis")


def events_of(records: np.ndarray, state: np.ndarray, *, davis: bool) -> np.ndarray:
    events = np.empty(len(records) // 8, EVENT_DTYPE)
    events = events[: _decode(events, records, davis)]
    unwrap_clock(events, state)
    return events


AEDAT2 = Format("aedat2", decode_aedat2, ("aedat2",), starts_with(b"#!AER-DAT2"), stream=Aedat2Stream, version=1)
AEDAT2_DVS128, AEDAT2_DAVIS = (AEDAT2._variant(f"aedat2-{camera}", camera=camera) for camera in ("dvs128", "davis"))


def _check_version(data: Bytes) -> None:
    refuse_stand_in(data)
    if data[:10] == b"#!AER-DAT2" or (data[:2] != b"#!" and has_records_of(8, data)):
        return
    if data[:10] == b"#!AER-DAT1" or (data[:2] != b"#!" and has_records_of(6, data)):
        raise CorruptFileError("This is AEDAT 1.0, not 2.0. Pass format='aedat1'.")
    raise not_a("AEDAT 2.0", "it does not start with #!AER-DAT2.0")


def has_records_of(size: int, data: Bytes) -> bool:
    """Whether a file with no version line has records of this many bytes: their times rise, mostly by little."""
    start, _ = read_header(data, size)
    if (count := min((len(data) - start) // size, _RECORDS_TO_TELL)) < 2:
        return False
    times = np.frombuffer(data, [("address", f">u{size - 4}"), ("t", ">u4")], count, start)["t"].astype(np.int64)
    steps = np.diff(times)
    return bool(steps.any() and np.mean((steps >= 0) & (steps < _LONGEST_USUAL_STEP_US)) > 0.9)


def read_header(data: Bytes, record_bytes: int = 8) -> tuple[int, str]:
    length, chip, last = 0, "", b""
    while b"end of ascii header" not in last.lower() and (line := _LINE.match(data, length)):
        length, last = line.end(), bytes(line[0])
        if named := _CHIP.match(last):
            chip = named[1].decode("latin-1")
    if (length == 0 and data[:9] == b"#!AER-DAT") or _CUT_LINE.fullmatch(data, length):
        raise not_a("AEDAT", "its header does not end")
    # What looks like a very short last line is the start of an event, if the records then come out whole.
    if len(last) < 4 and (len(data) - length + len(last)) % record_bytes == 0:
        length -= len(last)
    return length, chip


def is_one_dvs128(chip: str) -> bool:
    return bool(re.search(_FAMILIES["dvs128"], chip, re.IGNORECASE)) and not _SEVERAL_SENSORS.search(chip)


def _family_of(chip: str) -> str | None:
    for family, pattern in _FAMILIES.items():
        if re.search(pattern, chip, re.IGNORECASE):
            return family
    if chip:
        raise CorruptFileError(f"This AEDAT 2.0 file is from a {chip}, whose addresses are unknown. {_NAME_THE_CAMERA}")
    return None


def _family_by(addresses: np.ndarray) -> str:
    return "dvs128" if 2 * np.count_nonzero(addresses < 2**16) > len(addresses) else "davis"


def _runs_of(addresses: np.ndarray) -> np.ndarray:
    """Some from all over the file, or all of a short one."""
    return np.concatenate([part[:_RECORDS_TO_TELL] for part in np.array_split(addresses, _RUNS_TO_CHECK)])


def _misfit_of_davis(addresses: np.ndarray) -> str | None:
    pixels = addresses[addresses & _DAVIS_NO_PIXEL == 0]
    if 10 * np.count_nonzero(pixels & 0x3FF) > len(pixels):
        return "use bits that a DAVIS leaves empty, as those of another sensor or of several cameras do"
    return None


def misfit_of_dvs128(addresses: np.ndarray) -> str | None:
    is_external = addresses & _DVS128_NO_PIXEL != 0
    if 10 * np.count_nonzero(addresses[~is_external] >> 16) > len(addresses):
        return "have more than a DVS128's 16 bits"
    # External events have few addresses between them.
    if 10 * np.count_nonzero(is_external) > len(addresses) and len(np.unique(addresses[is_external])) > 16:
        return "use bit 15 as those of a stereo pair of cameras or of a larger sensor do"
    return None


def span_a_dvs128(addresses: np.ndarray) -> bool:
    pixels = addresses[addresses & _DVS128_NO_PIXEL == 0]
    return all((pixels >> shift & 0x7F).max(initial=0) >= 96 for shift in (1, 8))


@kernel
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
            count += not address & _DAVIS_NO_PIXEL
        else:
            event.x, event.y, event.p = address >> 1 & 0x7F, address >> 8 & 0x7F, ~address & 1
            count += not address & _DVS128_NO_PIXEL
    return count
