"""Prophesee RAW: a header that says which of three encodings follows."""

from typing import Any, cast

import numpy as np

from tonicdp._base import checks
from tonicdp.errors import CorruptFileError
from tonicdp.io.format import BuiltInFormat, Format
from tonicdp.io.formats.prophesee.evt2 import EVT2, EVT21
from tonicdp.io.formats.prophesee.evt3 import EVT3
from tonicdp.io.formats.prophesee.header import camera_of, header_has, read_header, sensor_of_camera
from tonicdp.io.records import Bytes, unsupported

_ENCODINGS = {format.name: format for format in (EVT2, EVT21, EVT3)}

_EVT3_CAMERAS = {0x1E, 0x28, 0x2E, 0x30, 0x31, 0x32}


def decode_raw(data: Bytes, *, encoding: str | None = None) -> np.ndarray:
    """Return the events in the bytes of a RAW file.

    Args:
        data: The file's bytes.
        encoding: "evt2", "evt21" or "evt3". By default it is the header's.

    >>> words = np.array([0x8001, 0x6005, 0x0007, 0x280A, 0x3014, 0x4005], "<u2")
    >>> decode_raw(words.tobytes(), encoding="evt3").tolist()
    [(10, 7, 4101, 1), (20, 7, 4101, 0), (22, 7, 4101, 0)]
    """
    checks.one_of("encoding", encoding, (None, *_ENCODINGS))
    format = _ENCODINGS[encoding] if encoding else encoding_of(data)
    return format.decode(data)


def encoding_of(head: Bytes) -> Format:
    """Return the encoding that a header names or, in an old file that names none, that of its camera."""
    fields, _ = read_header(head)
    named = fields.get("format", "")
    if not named and "evt" in fields:
        named = "evt" + fields["evt"]
    encoding = named.removesuffix(".0").replace(".", "")
    if encoding in _ENCODINGS:
        return _ENCODINGS[encoding]
    if named:  # No format= is suggested, as any of ours would make up events.
        raise unsupported(f"a RAW file in the encoding {named.upper()!r}", "Export its events as DAT with Metavision.")
    camera = camera_of(fields)
    if sensor_of_camera(camera) is not None:
        return EVT3 if camera in _EVT3_CAMERAS else EVT2
    raise CorruptFileError(
        "This RAW file does not name its encoding. If it holds events, pass format='evt2', 'evt21' or 'evt3'."
    )


def _stream(data: Bytes) -> Any:
    make_stream = cast(Any, encoding_of(data).stream)
    return make_stream(data)


RAW = BuiltInFormat(
    "raw",
    decode_raw,
    suffixes=("raw",),
    sniff=header_has("evt", "format"),
    yields_to=("text",),
    encoding=encoding_of,
    stream=_stream,
)
