"""The text header that Prophesee's DAT and RAW files share: reading it, and writing it."""

import contextlib
import re
from collections.abc import Callable

from tonicdp._base import checks
from tonicdp._base.checks import SensorSize
from tonicdp._storage.placeholders import refuse_placeholder
from tonicdp.errors import CorruptFileError
from tonicdp.io.records import Bytes, RecordStream, not_a
from tonicdp.io.writing.writer import Contents

# Data can start with "% " too, so a line has to look like text. A very short one counts only if more follow.
_LINE = re.compile(rb"(?:%[ -~]{0,3}\r?\n){0,8}% ([ -~]{3}[^\x00-\x08\x0a-\x1f]{0,65535})\r?\n")
_CUT_LINE = re.compile(rb"% [\r -~]{2,}")
# Old files state no size, only the camera's system_ID.
_VGA_CAMERAS = {0x15, 0x17, 0x19, 0x1C, 0x1D, 0x21, 0x22, 0x23, 0x28, 0x29, 0x34, 0x36, 0x97, 0x99, 0xA1, 0xA2}
_HD_CAMERAS = {0x1A, 0x1E, 0x1F, 0x27, 0x2E, 0x30, 0x31, 0x32, 0x35, 0x3A}

#: The remedy for times that neither DAT nor RAW can hold.
OTHER_FORMATS = "Write HDF5, NPZ, CSV or AEDAT 4, which hold any time, or write the parts as files of their own."


def read_header(data: Bytes) -> tuple[dict[str, str], int]:
    """Return the header's fields in lower case, with the options of `format` among them, and its length."""
    refuse_placeholder(data)
    fields, length = _read_lines(data)
    if _CUT_LINE.fullmatch(data, length):
        raise not_a("DAT or RAW", "its header does not end")
    if "format" in fields:
        # Such as "evt3;height=720;width=1280".
        name, *options = fields["format"].split(";")
        fields["format"] = name
        for option in options:
            key, _, value = option.strip().partition("=")
            fields[key] = value
    return fields, length


def _read_lines(data: Bytes) -> tuple[dict[str, str], int]:
    """Return the first word and the rest of each line of the header, and its length."""
    fields: dict[str, str] = {}
    length = 0
    while "end" not in fields:
        line = _LINE.match(data, length)
        if line is None:
            break
        key, _, value = line[1].decode("latin-1").lower().partition(" ")
        fields[key] = value.strip()
        length = line.end()
    return fields, length


def header_has(*names: str) -> Callable[[bytes], bool]:
    """Return a sniff for a header with any of these fields."""

    def sniff(head: bytes) -> bool:
        if not head.startswith(b"%"):
            return False
        fields, _ = _read_lines(head)
        return any(name in fields for name in names)

    return sniff


class HeadedStream(RecordStream):
    """Base class of the decoders of the records behind this header."""

    def __init__(self, data: Bytes) -> None:
        self.fields, self.start = read_header(data)
        self.sensor_size = _sensor_in(self.fields)
        self.origin = _origin_in(self.fields)


def _origin_in(fields: dict[str, str]) -> int:
    """Return what to add to every time. The faery package counts from the first event, and states its time as `t0`."""
    stated = fields.get("t0", "0")
    if not re.fullmatch("-?[0-9]{1,18}", stated):
        raise CorruptFileError(f"The header's t0 is {stated[:40]!r}, not whole microseconds. Correct that line.")
    return int(stated)


def camera_of(fields: dict[str, str]) -> int:
    """Return the system_ID of one of Prophesee's cameras, or 0. Other makers number theirs in their own way."""
    maker = fields.get("camera_integrator_name", fields.get("integrator_name", "prophesee"))
    number = fields.get("system_id", "")
    if maker == "prophesee" and re.fullmatch("[0-9]{1,9}", number):
        return int(number)
    return 0


def sensor_of_camera(camera: int) -> SensorSize | None:
    """Return the size of the camera with this system_ID, if it is a known one."""
    if camera in _VGA_CAMERAS:
        return (640, 480, 2)
    if camera in _HD_CAMERAS:
        return (1280, 720, 2)
    return None


def _sensor_in(fields: dict[str, str]) -> SensorSize | None:
    """Return the size that a header states in either of two ways, or else that of its camera."""
    as_two_fields = [fields.get("width", ""), fields.get("height", "")]
    as_geometry = fields.get("geometry", "").split("x")
    for sides in as_two_fields, as_geometry:
        with contextlib.suppress(ValueError):
            width, height = sides
            return checks.sensor_size((int(width), int(height), 2))
    return sensor_of_camera(camera_of(fields))


def encode_header(lines: list[str]) -> bytes:
    return "".join(f"% {line}\n" for line in lines).encode()


def choose_origin(contents: Contents, latest_start: int) -> int:
    """Return the time to count from in a written file: 0, unless the events start at `latest_start` or later."""
    if contents.first_us < latest_start:
        return 0
    contents.tell(
        f"The times are too large for this format's clock, so they count from {contents.first_us:,} us, which the "
        "header states as t0. tonicdp adds it back, and a reader that ignores it gives times from 0."
    )
    return contents.first_us
