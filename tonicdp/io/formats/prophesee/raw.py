"""Prophesee RAW: a header that says which of three encodings follows."""

from typing import Any, cast

import numpy as np

from tonicdp._base import checks
from tonicdp.errors import CorruptFileError
from tonicdp.io.format import Format
from tonicdp.io.formats.prophesee.evt2 import EVT2, EVT21
from tonicdp.io.formats.prophesee.evt3 import EVT3
from tonicdp.io.formats.prophesee.header import camera_of, header_has, read_header, sensor_in
from tonicdp.io.records import Bytes

ENCODINGS = {format.name: format for format in (EVT2, EVT21, EVT3)}

_EVT3_CAMERAS = {0x1E, 0x28, 0x2E, 0x30, 0x31, 0x32}


def decode_raw(data: Bytes, *, encoding: str | None = None) -> np.ndarray:
    """The events in the bytes of a RAW file. `encoding` is "evt2", "evt21" or "evt3", by default the header's.

    Args:
        data: The file's bytes.
        encoding: "evt2", "evt21" or "evt3".

    >>> words = np.array([0x8001, 0x6005, 0x0007, 0x280A, 0x3014, 0x4005], "<u2")
    >>> decode_raw(words.tobytes(), encoding="evt3").tolist()
    [(10, 7, 4101, 1), (20, 7, 4101, 0), (22, 7, 4101, 0)]
    """
    checks.one_of("encoding", encoding, (None, *ENCODINGS))
    return (ENCODINGS[encoding] if encoding else encoding_of(data)).decode(data)


def encoding_of(head: Bytes) -> Format:
    fields, _ = read_header(head)
    named = fields.get("format") or ("evt" + fields["evt"] if "evt" in fields else "")
    if (encoding := named.removesuffix(".0").replace(".", "")) in ENCODINGS:
        return ENCODINGS[encoding]
    if not named and sensor_in({"system_id": str(camera := camera_of(fields))}):
        return EVT3 if camera in _EVT3_CAMERAS else EVT2
    found = f"is in the encoding {named.upper()!r}, which is not supported" if named else "does not name its encoding"
    raise CorruptFileError(f"This RAW file {found}. If it is one of them, pass format='evt2', 'evt21' or 'evt3'.")


def _stream(data: Bytes) -> Any:
    return cast(Any, encoding_of(data).stream)(data)


RAW = Format(
    "raw",
    decode_raw,
    ("raw",),
    header_has("evt", "format"),
    version=1,
    yields_to=("text",),
    encoding=encoding_of,
    stream=_stream,
)
