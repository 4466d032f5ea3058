"""AEDAT 2.0: a big-endian address and time for each event, with the address laid out by the camera."""

import re

import numpy as np

from tonicdp._base import checks
from tonicdp._base.jit import kernel
from tonicdp._storage.placeholders import refuse_placeholder
from tonicdp.errors import CorruptFileError
from tonicdp.events import EVENT_DTYPE
from tonicdp.io.format import BuiltInFormat, starts_with
from tonicdp.io.records import Bytes, RecordStream, decode_whole, has_prefix, not_a, unwrap_clock, warn_about_file

RECORD_BYTES = 8
AEDAT1_RECORD_BYTES = 6
_TIME_BYTES = 4

# A DAVIS event can start with "#", but holds bytes that text does not.
_LINE = re.compile(rb"#[^\x00-\x08\x0a-\x0c\x0e-\x1f]*\n")
_CUT_LINE = re.compile(rb"#[\t\r -~]{7,}")
_CHIP = re.compile(rb"#\s*AEChip:\s*(\S+)")
#: For each layout of addresses, a pattern for the names of the chips that have it.
_FAMILIES = {"davis": "davis|sbret", "dvs128": "dvs128|tmpdiff128"}
#: The sensor's size, by the number in a chip's name.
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
    """Return the events in the bytes of an AEDAT 2.0 file. A DVS128 stores ON as 0, so its polarity is inverted.

    Args:
        data: The file's bytes.
        camera: "dvs128" or "davis". By default the header says which or, failing that, the addresses do. Addresses
            that do not bear this out are an error.
    """
    return decode_whole(Aedat2Stream(data, camera), data)


class Aedat2Stream(RecordStream):
    """The decoder of AEDAT 2.0. See `decode_aedat2` for `camera`."""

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
        n_records = (len(data) - self.start) // RECORD_BYTES
        addresses_and_times = np.frombuffer(data, ">u4", 2 * n_records, self.start)
        addresses = addresses_and_times[::2]
        self.camera = camera or _family_of_chip(chip) or _family_of_addresses(addresses[:_RECORDS_TO_TELL])
        self.sensor_size = _sensor_size_of(self.camera, chip)
        if camera is None and len(addresses) > 0:
            self._check_camera(_sample_of(addresses), chip)

    def _check_camera(self, addresses: np.ndarray, chip: str) -> None:
        """Raise an error if the addresses do not fit the camera that the header named, or that was inferred."""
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
    """Return the events in the bytes of whole records. `state` is that of `unwrap_clock`."""
    events = np.empty(len(records) // RECORD_BYTES, EVENT_DTYPE)
    count = _decode(events, records, davis)
    events = events[:count]
    unwrap_clock(events, state)
    return events


AEDAT2 = BuiltInFormat(
    "aedat2",
    decode_aedat2,
    suffixes=("aedat2",),
    sniff=starts_with(b"#!AER-DAT2"),
    stream=Aedat2Stream,
)
AEDAT2_DVS128 = AEDAT2.variant("aedat2-dvs128", camera="dvs128")
AEDAT2_DAVIS = AEDAT2.variant("aedat2-davis", camera="davis")


def _check_version(data: Bytes) -> None:
    """Raise an error unless the first line or, without one, the records show AEDAT 2.0."""
    refuse_placeholder(data)
    states_version = has_prefix(data, b"#!")
    if has_prefix(data, b"#!AER-DAT2") or (not states_version and has_records_of(RECORD_BYTES, data)):
        return
    if has_prefix(data, b"#!AER-DAT1") or (not states_version and has_records_of(AEDAT1_RECORD_BYTES, data)):
        raise CorruptFileError("This is AEDAT 1.0, not 2.0. Pass format='aedat1'.")
    raise not_a("AEDAT 2.0", "it does not start with #!AER-DAT2.0")


def has_records_of(size: int, data: Bytes) -> bool:
    """Return whether a file with no version line has records of `size` bytes: their times rise, mostly by little."""
    start, _ = read_header(data, size)
    count = min((len(data) - start) // size, _RECORDS_TO_TELL)
    if count < 2:
        return False
    record = [("address", f">u{size - _TIME_BYTES}"), ("t", ">u4")]
    times = np.frombuffer(data, record, count, start)["t"].astype(np.int64)
    steps = np.diff(times)
    changes = steps[steps != 0]  # Otherwise any file that is mostly zeros would pass.
    is_usual = (changes > 0) & (changes < _LONGEST_USUAL_STEP_US)
    return bool(len(changes) > 0 and np.mean(is_usual) > 0.9)


def read_header(data: Bytes, record_bytes: int = RECORD_BYTES) -> tuple[int, str]:
    """Return the header's length, and the chip that it names or ""."""
    length = 0
    chip = ""
    last_line = b""
    while b"end of ascii header" not in last_line.lower():
        line = _LINE.match(data, length)
        if line is None:
            break
        length = line.end()
        last_line = bytes(line[0])
        named = _CHIP.match(last_line)
        if named:
            chip = named[1].decode("latin-1")

    first_line_is_cut = length == 0 and has_prefix(data, b"#!AER-DAT")
    if first_line_is_cut or _CUT_LINE.fullmatch(data, length):
        raise not_a("AEDAT", "its header does not end")
    # What looks like a very short last line is the start of an event, if the records then come out whole.
    if len(last_line) < 4 and (len(data) - length + len(last_line)) % record_bytes == 0:
        length -= len(last_line)
    return length, chip


def is_one_dvs128(chip: str) -> bool:
    return bool(re.search(_FAMILIES["dvs128"], chip, re.IGNORECASE)) and not _SEVERAL_SENSORS.search(chip)


def _family_of_chip(chip: str) -> str | None:
    """Return "davis" or "dvs128", or `None` if the header names no chip. Any other chip is an error."""
    for family, pattern in _FAMILIES.items():
        if re.search(pattern, chip, re.IGNORECASE):
            return family
    if chip:
        raise CorruptFileError(f"This AEDAT 2.0 file is from a {chip}, whose addresses are unknown. {_NAME_THE_CAMERA}")
    return None


def _family_of_addresses(addresses: np.ndarray) -> str:
    """Return "dvs128" if most addresses fit its 16 bits, and otherwise "davis"."""
    n_short = np.count_nonzero(addresses < 2**16)
    return "dvs128" if 2 * n_short > len(addresses) else "davis"


def _sensor_size_of(family: str, chip: str) -> checks.SensorSize | None:
    if family == "dvs128":
        return _SENSORS["128"]
    _, _, class_name = chip.rpartition(".")  # jAER names a chip by its Java class.
    model = re.search("|".join(_SENSORS), class_name)
    return _SENSORS[model[0]] if model else None


def _sample_of(addresses: np.ndarray) -> np.ndarray:
    """Return addresses from all over the file, or all of a short one."""
    parts = np.array_split(addresses, _RUNS_TO_CHECK)
    return np.concatenate([part[:_RECORDS_TO_TELL] for part in parts])


def _misfit_of_davis(addresses: np.ndarray) -> str | None:
    """Return a clause that says how over a tenth of the addresses are not a DAVIS's, or `None`."""
    pixels = addresses[(addresses & _DAVIS_NO_PIXEL) == 0]
    if 10 * np.count_nonzero(pixels & 0x3FF) > len(pixels):
        return "use bits that a DAVIS leaves empty, as those of another sensor or of several cameras do"
    return None


def misfit_of_dvs128(addresses: np.ndarray) -> str | None:
    """Return a clause that says how over a tenth of the addresses are not a DVS128's, or `None`."""
    is_external = (addresses & _DVS128_NO_PIXEL) != 0
    if 10 * np.count_nonzero(addresses[~is_external] >> 16) > len(addresses):
        return "have more than a DVS128's 16 bits"
    # External events have few addresses between them.
    if 10 * np.count_nonzero(is_external) > len(addresses) and len(np.unique(addresses[is_external])) > 16:
        return "use bit 15 as those of a stereo pair of cameras or of a larger sensor do"
    return None


def span_a_dvs128(addresses: np.ndarray) -> bool:
    """Return whether the events reach the last quarter of a DVS128 in both x and y."""
    pixels = addresses[(addresses & _DVS128_NO_PIXEL) == 0]
    x = (pixels >> 1) & 0x7F
    y = (pixels >> 8) & 0x7F
    return bool(x.max(initial=0) >= 96 and y.max(initial=0) >= 96)


@kernel
def _decode(events: np.ndarray, data: np.ndarray, davis: bool) -> int:
    """Write the pixels' events into `events`, and return their number. Any other record is overwritten by the next."""
    count = 0
    for i in range(len(events)):
        address = np.int64(0)
        t = np.int64(0)
        for byte in range(4):
            address = (address << 8) | data[8 * i + byte]
            t = (t << 8) | data[8 * i + 4 + byte]
        event = events[count]
        event.t = t
        if davis:
            event.x = (address >> 12) & 0x3FF
            event.y = (address >> 22) & 0x1FF
            event.p = (address >> 11) & 1
            count += not address & _DAVIS_NO_PIXEL
        else:
            event.x = (address >> 1) & 0x7F
            event.y = (address >> 8) & 0x7F
            event.p = ~address & 1
            count += not address & _DVS128_NO_PIXEL
    return count
