"""The text header that Prophesee's DAT and RAW files share."""

import contextlib
import re
from collections.abc import Callable

from tonicdp._base import checks
from tonicdp._base.checks import SensorSize
from tonicdp._storage.placeholders import refuse_stand_in
from tonicdp.errors import CorruptFileError
from tonicdp.io.records import Bytes, RecordStream, not_a

# Data can start with "% " too, so a line has to look like text. A very short one counts only if more follow.
_LINE = re.compile(rb"(?:%[ -~]{0,3}\r?\n){0,8}% ([ -~]{3}[^\x00-\x08\x0a-\x1f]{0,65535})\r?\n")
_CUT_LINE = re.compile(rb"% [\r -~]{2,}")
# Old files state no size, only the camera's system_ID.
_VGA_CAMERAS = {0x15, 0x17, 0x19, 0x1C, 0x1D, 0x21, 0x22, 0x23, 0x28, 0x29, 0x34, 0x36, 0x97, 0x99, 0xA1, 0xA2}
_HD_CAMERAS = {0x1A, 0x1E, 0x1F, 0x27, 0x2E, 0x30, 0x31, 0x32, 0x35, 0x3A}


def read_header(data: Bytes) -> tuple[dict[str, str], int]:
    """The header's fields in lower case, with the options of `format` among them, and its length."""
    refuse_stand_in(data)
    fields, length = _lines(data)
    if _CUT_LINE.fullmatch(data, length):
        raise not_a("DAT or RAW", "its header does not end")
    if "format" in fields:
        fields["format"], *options = fields["format"].split(";")
        fields.update(option.strip().partition("=")[::2] for option in options)
    return fields, length


def _lines(data: Bytes) -> tuple[dict[str, str], int]:
    fields: dict[str, str] = {}
    length = 0
    while "end" not in fields and (line := _LINE.match(data, length)):
        key, _, value = line[1].decode("latin-1").lower().partition(" ")
        fields[key], length = value.strip(), line.end()
    return fields, length


def header_has(*names: str) -> Callable[[bytes], bool]:
    """A sniff for a header with any of these fields."""
    return lambda head: head.startswith(b"%") and not _lines(head)[0].keys().isdisjoint(names)


def origin_in(fields: dict[str, str]) -> int:
    """The faery package counts times from the first event, and states that event's time as `t0`."""
    if not re.fullmatch("-?[0-9]{1,18}", stated := fields.get("t0", "0")):
        raise CorruptFileError(f"The header's t0 is {stated[:40]!r}, not whole microseconds. Correct that line.")
    return int(stated)


def origin_facts(head: Bytes) -> dict[str, int]:
    return {"t0": origin} if (origin := origin_in(read_header(head)[0])) else {}


class HeadedStream(RecordStream):
    """Records behind this header."""

    def __init__(self, data: Bytes) -> None:
        self.fields, self.start = read_header(data)
        self.sensor_size, self.origin = sensor_in(self.fields), origin_in(self.fields)


def camera_of(fields: dict[str, str]) -> int:
    """The system_ID, or 0. Other makers number their cameras in their own way."""
    maker = fields.get("camera_integrator_name", fields.get("integrator_name", "prophesee"))
    number = fields.get("system_id", "")
    return int(number) if maker == "prophesee" and re.fullmatch("[0-9]{1,9}", number) else 0


def sensor_in(fields: dict[str, str]) -> SensorSize | None:
    for sides in (fields.get("width", ""), fields.get("height", "")), fields.get("geometry", "").split("x"):
        with contextlib.suppress(ValueError):
            return checks.sensor_size((*map(int, sides), 2))
    camera = camera_of(fields)
    return (640, 480, 2) if camera in _VGA_CAMERAS else (1280, 720, 2) if camera in _HD_CAMERAS else None
