"""Prophesee DAT: a 32-bit time, then a word with x, y and the polarity."""

import numpy as np

from tonicdp._base import checks
from tonicdp._base.jit import kernel
from tonicdp._base.memory import scratch
from tonicdp.errors import CorruptFileError
from tonicdp.events import EVENT_DTYPE
from tonicdp.io.format import Format
from tonicdp.io.formats.prophesee.header import HeadedStream, header_has, origin_facts
from tonicdp.io.records import Bytes, decode_whole, not_a, unwrap_clock

_COORDINATE_BITS = {1: (9, 8), 2: (14, 14)}
_TYPES_AND_SIZES = (b"\x00\x08", b"\x0c\x08")


def decode_dat(data: Bytes, *, version: int | None = None) -> np.ndarray:
    """The events in the bytes of a DAT file. Only a file with no header needs its `version`, 1 or 2.

    Args:
        data: The file's bytes.
        version: 1 or 2; by default the header's.

    >>> decode_dat(bytes.fromhex("0700000019000210"), version=2).tolist()
    [(25, 8, 7, 1)]
    """
    return decode_whole(DatStream(data, version), data)


class DatStream(HeadedStream):
    record = np.dtype(np.uint64)

    def __init__(self, data: Bytes, version: int | None = None) -> None:
        checks.one_of("version", version, (None, 1, 2))
        super().__init__(data)
        if self.start:
            kind = bytes(data[self.start : self.start + 2])
            if kind and kind not in _TYPES_AND_SIZES:
                raise not_a("DAT", f"its type and size are {list(kind)}, and pixel events have [0, 8] or [12, 8]")
            self.start += len(kind)
        elif version is None and len(data):
            raise CorruptFileError(
                "This DAT file has no header, so its version is unknown. Pass format='dat2' (N-CARS, Gen1, Gen4) "
                "or format='dat1' (NAVGesture)."
            )
        self.version = version or (1 if self.fields.get("version") in ("0", "1") else 2)

    def decode(self, records: np.ndarray, state: np.ndarray) -> np.ndarray:
        events = scratch.empty(len(records), EVENT_DTYPE)
        spread, word_bits = _decode(events, records, *_COORDINATE_BITS[self.version])
        if self.version == 2 and word_bits >> 29:
            raise CorruptFileError(
                "Some events have a polarity above 1, so this DAT file is damaged or holds other records than pixel "
                "events. Get a fresh copy."
            )
        if len(events):
            if state[0] or (spread | state[1]) >= 2**30:
                unwrap_clock(events, state)
            else:
                state[1] = events["t"][-1]
        return events


# DAT and RAW share their kind of header, and a comment in text may look like it.
DAT = Format(
    "dat",
    decode_dat,
    ("dat",),
    header_has("version"),
    version=1,
    yields_to=("text", "raw"),
    facts=origin_facts,
    stream=DatStream,
)
DAT1, DAT2 = (DAT._variant(f"dat{number}", version=number) for number in _COORDINATE_BITS)


@kernel
def _decode(events: np.ndarray, records: np.ndarray, x_bits: int, y_bits: int) -> tuple[int, int]:
    """Returns the bitwise or of the times, and that of the words."""
    spread = word_bits = 0
    for i in range(len(records)):
        t, word = np.int64(records[i]) & 0xFFFFFFFF, np.int64(records[i]) >> 32
        event = events[i]
        event.x, event.y = word & (1 << x_bits) - 1, word >> x_bits & (1 << y_bits) - 1
        event.t, event.p = t, word >> x_bits + y_bits & 1
        spread |= int(t)
        word_bits |= int(word & 0xFFFFFFFF)
    return spread, word_bits
