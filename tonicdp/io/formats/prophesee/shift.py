"""The shift that Metavision subtracts from a RAW file's times. Labels that were made with it are on that clock."""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from tonicdp._storage.byte_sources import ByteSource, Where, open_source
from tonicdp.io.formats.prophesee.raw import encoding_of
from tonicdp.io.records import reading

#: The header lies within the first piece.
_PIECE_BYTES = 2**16


def metavision_shift(path: Where) -> int:
    """Return the microseconds to subtract from the times of a RAW file, to get those that Metavision gives.

    That is the time of the file's first TIME_HIGH word. For EVT3 it is 4,096 less, unless it is 0. A `t0` in the
    header counts too, as Metavision does not add it. Only the start of the file is read.

    Args:
        path: A path, any URL that fsspec knows, or a `ByteSource`.
    """
    source = open_source(path)
    with reading(source.name):
        head = source.read(0, _PIECE_BYTES)
        make_stream = cast(Any, encoding_of(head).stream)
        stream = make_stream(head)
        for records in _pieces(source, stream.start, stream.record):
            shift = stream.metavision_shift(records)
            if shift is not None:
                return stream.origin + shift
    return 0  # A file with no time has no events either.


def _pieces(source: ByteSource, start: int, record: np.dtype) -> Iterator[np.ndarray]:
    """Yield the whole records from the byte `start` on, a piece at a time."""
    for offset in range(start, source.size, _PIECE_BYTES):
        data = source.read(offset, _PIECE_BYTES)
        yield np.frombuffer(data, record, len(data) // record.itemsize)
