"""AEDAT 4: compressed packets of several streams."""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from tonicdp._storage.byte_sources import ByteSource, HeldSource
from tonicdp._storage.placeholders import refuse_stand_in
from tonicdp.io.format import Format, starts_with
from tonicdp.io.formats.aedat4.container import Aedat4File
from tonicdp.io.formats.aedat4.seeking import Aedat4Recording
from tonicdp.io.recordings.blocks import gathered
from tonicdp.io.records import Bytes, check_expansion, cut_short


def decode_aedat4(data: Bytes, *, stream: int | None = None, camera: int | str | None = None) -> np.ndarray:
    """The events in the bytes of an AEDAT 4 file. A compressed one needs the `formats` extra.

    Of a file with several cameras, one has to be chosen.

    Args:
        data: The file's bytes.
        stream: The number that the file gives to a stream of events.
        camera: A camera's place among them, from 0, or its name, such as "DVXplorer_DXA00093".
    """
    refuse_stand_in(data)
    return _read(HeldSource("", cast(Any, data)), camera, stream)


def _read(source: ByteSource, camera: int | str | None = None, stream: int | None = None) -> np.ndarray:
    file = Aedat4File(source)
    events = gathered(_parts(file, file.camera(camera, stream)["events"].number))
    if file.cut:
        raise cut_short(events, file.cut)
    return events


def _parts(file: Aedat4File, stream: int) -> Iterator[np.ndarray]:
    total = 0
    for _, _, packet in file.packets({stream}):
        total += (part := file.items("events", packet)).nbytes
        check_expansion(file.source.size, total)
        yield part


AEDAT4 = Format(
    "aedat4",
    decode_aedat4,
    ("aedat4",),
    starts_with(b"#!AER-DAT4"),
    ("camera",),
    Aedat4Recording,
    read=_read,
    version=1,
)
