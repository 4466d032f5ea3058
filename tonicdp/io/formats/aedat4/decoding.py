"""Decoding a whole AEDAT 4 file, and the declaration of the format."""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from tonicdp._storage.byte_sources import ByteSource, HeldSource, LocalSource
from tonicdp._storage.placeholders import refuse_placeholder
from tonicdp.io.format import BuiltInFormat, starts_with
from tonicdp.io.formats.aedat4 import lz4_packets
from tonicdp.io.formats.aedat4.container import Aedat4File
from tonicdp.io.formats.aedat4.seeking import Aedat4Recording
from tonicdp.io.formats.aedat4.writing import WRITER
from tonicdp.io.recordings.indexed import gathered
from tonicdp.io.records import Bytes, check_expansion, cut_short, mapped

#: Up to this size, one read of the whole file is quicker than mapping it.
_SMALL_FILE_BYTES = 2**22


def decode_aedat4(data: Bytes, *, stream: int | None = None, camera: int | str | None = None) -> np.ndarray:
    """Return the events in the bytes of an AEDAT 4 file. A compressed one needs the `formats` extra.

    Of a file with several cameras, one has to be chosen.

    Args:
        data: The file's bytes.
        stream: The number that the file gives to a stream of events.
        camera: A camera's place among them, from 0, or its name, such as "DVXplorer_DXA00093".
    """
    refuse_placeholder(data)
    return _read(HeldSource("", cast(Any, data)), camera, stream)


def _read(source: ByteSource, camera: int | str | None = None, stream: int | None = None) -> np.ndarray:
    if source.size <= _SMALL_FILE_BYTES:
        source = HeldSource(source.name, source.read(0, source.size))
    file = Aedat4File(source)
    number = file.camera(camera, stream)["events"].number
    if file.is_lz4 and isinstance(source, LocalSource | HeldSource):  # A remote file is never held whole.
        listed = [each.number for each in file.streams]
        whole = lz4_packets.events_in(mapped(source), file.packets_start, file.packets_end, number, listed)
        if whole is not None:
            return whole
    events = gathered(_events_by_packet(file, number))
    if file.cut:
        raise cut_short(events, file.cut)
    return events


def _events_by_packet(file: Aedat4File, stream: int) -> Iterator[np.ndarray]:
    total = 0
    for _, _, packet in file.packets({stream}):
        events = file.items("events", packet)
        total += events.nbytes
        check_expansion(file.source.size, total)
        yield events


AEDAT4 = BuiltInFormat(
    "aedat4",
    decode_aedat4,
    suffixes=("aedat4",),
    sniff=starts_with(b"#!AER-DAT4"),
    options=("camera",),
    read=_read,
    open=Aedat4Recording,
    open_takes_index=True,
    writer=WRITER,
)
