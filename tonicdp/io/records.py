"""What the binary formats share: fixed-size records behind a header, and clocks that wrap around."""

import abc
import contextlib
import contextvars
import mmap
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from tonicdp._base.checks import SensorSize
from tonicdp._base.extras import optional
from tonicdp._base.jit import kernel
from tonicdp._storage.byte_sources import LocalSource, Where, open_source
from tonicdp.errors import CorruptFileError, LimitError, TruncatedFileError, naming

Bytes = bytes | bytearray | memoryview | mmap.mmap

MAX_EXPANSION = 100
ALWAYS_ALLOWED_BYTES = 2**28

_NEAR_US = 10_000_000
file_being_read = contextvars.ContextVar("file_being_read", default="")


class RecordStream(abc.ABC):
    """A recording's records, which start at byte `start` and can be decoded piece by piece."""

    start: int
    record: np.dtype
    sensor_size: SensorSize | None
    #: What the header says to add to every time.
    origin = 0

    def first_state(self) -> np.ndarray:
        return np.zeros(2, np.int64)

    @abc.abstractmethod
    def decode(self, records: np.ndarray, state: np.ndarray) -> np.ndarray:
        """The events in a piece. `state` is what the pieces before it left, and is updated."""

    def decode_bytes(self, data: Bytes, state: np.ndarray) -> np.ndarray:
        count, spare = divmod(len(data), self.record.itemsize)
        events = self.decode(np.frombuffer(data, self.record, count), state)
        if self.origin:
            events["t"] += self.origin
        if spare:
            raise cut_short(events, f"its last record has {spare} of {self.record.itemsize} bytes")
        return events


def decode_whole(stream: Any, data: Bytes) -> np.ndarray:
    return stream.decode_bytes(memoryview(data)[stream.start :], stream.first_state())


def mapped(file: Where) -> Bytes:
    """A whole file's bytes. Those of a local one are read as they are used."""
    if not isinstance(source := open_source(file), LocalSource):
        return source.read(0, source.size)
    with source.path.open("rb") as opened:
        return mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) if source.path.stat().st_size else b""


def cut_short(events: np.ndarray, sign: str) -> TruncatedFileError:
    error = TruncatedFileError(f"The recording is cut short, or in another format: {sign}. Get a fresh copy.")
    error.events = events
    return error


def warn_of_cut(path: object, cause: object) -> None:
    warnings.warn(
        f"{path}: {str(cause).removesuffix(' Get a fresh copy.')} The events before that are read.", stacklevel=3
    )


@contextlib.contextmanager
def reading(file: object) -> Iterator[None]:
    """Puts the name of a file before the package's errors, and before the warnings of `doubt`."""
    token = file_being_read.set(f"{file}: ")
    try:
        with naming(file):
            yield
    finally:
        file_being_read.reset(token)


def warn_about_file(cause: str) -> None:
    """Warn of something odd about the file being read. Whatever would give wrong events is an error instead."""
    warnings.warn(file_being_read.get() + cause, stacklevel=3)


def unsupported(kind: str, remedy: str) -> CorruptFileError:
    return CorruptFileError(f"This is {kind}, which is not supported. {remedy}")


def not_a(kind: str, cause: object) -> CorruptFileError:
    return CorruptFileError(f"This is not a whole {kind} file: {cause}. Get a fresh copy, or name its format=.")


def check_expansion(packed: int, unpacked: int) -> None:
    if unpacked > (limit := max(MAX_EXPANSION * packed, ALWAYS_ALLOWED_BYTES)):
        raise LimitError(
            f"The file expands to {unpacked:,} bytes, and the limit for its size is {limit:,}. "
            "If you trust it, save it again without compression."
        )


def zstd(purpose: str) -> Any:
    return optional("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd", "formats", purpose)


@kernel
def unwrap_clock(events: np.ndarray, state: np.ndarray) -> None:
    """Make 32-bit times run on. `state` holds the time to add, and the last time as it was stored."""
    offset, previous = state[0], state[1]
    for i in range(len(events)):
        t = events[i].t
        drop = previous - t
        if drop > 2**31:
            offset += 2**32
        elif drop > 2**31 - _NEAR_US and previous < 2**31:  # Some writers count in 31 bits.
            offset += 2**31
        elif -drop > 2**32 - _NEAR_US and offset:  # A late event from just before the wrap.
            offset -= 2**32
        events[i].t, previous = t + offset, t
    state[0], state[1] = offset, previous
