"""The ATIS 40-bit format of N-MNIST and N-Caltech101: x, y, then a polarity bit and 23 bits of time."""

import numpy as np

from tonicdp._kernels import kernel
from tonicdp.errors import CorruptFileError
from tonicdp.events import EVENT_DTYPE

_RECORD_BYTES = 5
# A record on this row is no event. It moves the clock on, by the step of the authors' own reader.
_OVERFLOW_ROW = 240
_OVERFLOW_STEP = 1 << 13


def decode_atis(data: bytes | bytearray) -> np.ndarray:
    """The events in the bytes of an ATIS `.bin` file, in file order.

    >>> decode_atis(bytes.fromhex("070f80028e")).tolist()
    [(7, 15, 654, 1)]
    """
    if len(data) % _RECORD_BYTES:
        raise CorruptFileError(
            f"{len(data):,} bytes is not a multiple of {_RECORD_BYTES}, the size of an ATIS event. "
            "The recording is cut short or in another format; get a fresh copy."
        )
    events = np.empty(len(data) // _RECORD_BYTES, EVENT_DTYPE)
    return events[: _decode(np.frombuffer(data, np.uint8), events)]


def encode_atis(events: np.ndarray) -> bytes:
    """The reverse, for events with x below 256, y below 240 and t below 2**23."""
    word = events["p"] << 23 | events["t"]
    return np.stack([events["x"], events["y"], word >> 16, word >> 8, word], axis=1).astype(np.uint8).tobytes()


@kernel
def _decode(data: np.ndarray, events: np.ndarray) -> int:
    count = 0
    clock = 0
    for i in range(len(events)):
        at = i * _RECORD_BYTES
        y = np.int64(data[at + 1])
        if y == _OVERFLOW_ROW:
            clock += _OVERFLOW_STEP
            continue
        word = np.int64(data[at + 2]) << 16 | np.int64(data[at + 3]) << 8 | np.int64(data[at + 4])
        event = events[np.uint64(count)]
        event.x, event.y, event.t, event.p = data[at], y, clock + (word & 0x7FFFFF), word >> 23
        count += 1
    return count
