"""Prophesee RAW: a header that says which of three encodings follows."""

import numpy as np

from tonicdp import _checks
from tonicdp.errors import CorruptFileError
from tonicdp.io.evt2 import Evt2Stream, Evt21Stream
from tonicdp.io.evt3 import Evt3Stream
from tonicdp.io.prophesee import camera_of, read_header, sensor_in
from tonicdp.io.records import Bytes, RecordStream, decode_whole

ENCODINGS = ("evt2", "evt21", "evt3")

_FIRST_LITTLE_ENDIAN_CAMERA = 0x37
_EVT3_CAMERAS = {0x1E, 0x28, 0x2E, 0x30, 0x31, 0x32}


def decode_raw(data: Bytes, *, encoding: str | None = None) -> np.ndarray:
    """The events in the bytes of a RAW file. `encoding` is "evt2", "evt21" or "evt3", by default the header's.

    >>> words = np.array([0x8001, 0x6005, 0x0007, 0x280A, 0x3014, 0x4005], "<u2")
    >>> decode_raw(words.tobytes(), encoding="evt3").tolist()
    [(10, 7, 4101, 1), (20, 7, 4101, 0), (22, 7, 4101, 0)]
    """
    return decode_whole(raw_stream(data, encoding), data)


def raw_stream(data: Bytes, encoding: str | None = None) -> RecordStream:
    _checks.one_of("encoding", encoding, (None, *ENCODINGS))
    fields, start = read_header(data)
    encoding, sensor_size = encoding or encoding_in(fields), sensor_in(fields)
    if encoding == "evt21":
        usual = "legacy" if 0 < camera_of(fields) < _FIRST_LITTLE_ENDIAN_CAMERA else "little"
        return Evt21Stream(start, sensor_size, swapped=fields.get("endianness", usual) == "legacy")
    return Evt2Stream(start, sensor_size) if encoding == "evt2" else Evt3Stream(start, sensor_size)


def encoding_in(fields: dict[str, str]) -> str:
    named = fields.get("format") or ("evt" + fields["evt"] if "evt" in fields else "")
    if (encoding := named.removesuffix(".0").replace(".", "")) in ENCODINGS:
        return encoding
    if not named and sensor_in({"system_id": str(camera := camera_of(fields))}):
        return "evt3" if camera in _EVT3_CAMERAS else "evt2"
    found = f"is in the encoding {named.upper()!r}, which is not supported" if named else "does not name its encoding"
    raise CorruptFileError(f"This RAW file {found}. If it is one of them, pass format='evt2', 'evt21' or 'evt3'.")
