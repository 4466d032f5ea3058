"""What the formats share: streams of fixed-size records, their errors and warnings, and clocks that wrap around."""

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

#: A compressed file may expand to this many times its size, and in any case to `ALWAYS_ALLOWED_BYTES`.
MAX_EXPANSION = 100
ALWAYS_ALLOWED_BYTES = 2**28

#: A jump in time that misses a clock's whole period by less than this is still a wrap.
_WRAP_TOLERANCE_US = 10_000_000

#: What goes before a warning: the name of the file being read and a colon, or nothing.
file_being_read = contextvars.ContextVar("file_being_read", default="")


class RecordStream(abc.ABC):
    """Base class of the decoders of fixed-size records, which can decode a file piece by piece.

    A subclass is made from the start of a file. It reads the header, sets the attributes and defines `decode`. If its
    records can hold trigger signals, it also defines `triggers`, with the arguments of `decode`.

    Attributes:
        start: The byte at which the records start.
        record: The type of one record.
        sensor_size: The size that the header states, or `None`.
        origin: What the header says to add to every time.
    """

    start: int
    record: np.dtype
    sensor_size: SensorSize | None
    origin = 0

    def first_state(self) -> np.ndarray:
        """Return the decoder's state before the first record. By default it is that of `unwrap_clock`."""
        return np.zeros(2, np.int64)

    @abc.abstractmethod
    def decode(self, records: np.ndarray, state: np.ndarray) -> np.ndarray:
        """Return the events in a piece. `state` is what the pieces before it left, and is updated."""

    def decode_bytes(self, data: Bytes, state: np.ndarray) -> np.ndarray:
        """Return the events in a piece's bytes. If it ends in mid-record, they come with a `TruncatedFileError`."""
        count, spare = divmod(len(data), self.record.itemsize)
        events = self.decode(np.frombuffer(data, self.record, count), state)
        if self.origin:
            events["t"] += self.origin
        if spare:
            raise cut_short(events, f"its last record has {spare} of {self.record.itemsize} bytes")
        return events


def decode_whole(stream: Any, data: Bytes) -> np.ndarray:
    """Return the events in a whole file, decoded as one piece of its stream."""
    return stream.decode_bytes(memoryview(data)[stream.start :], stream.first_state())


def has_prefix(data: Bytes, prefix: bytes) -> bool:
    """Return whether `data` starts with `prefix`. A memory map has no `startswith`."""
    return data[: len(prefix)] == prefix


def mapped(file: Where) -> Bytes:
    """Return a whole file's bytes. Those of a local one are mapped, and so only read as they are used."""
    source = open_source(file)
    if not isinstance(source, LocalSource):
        return source.read(0, source.size)
    with source.path.open("rb") as opened:
        if source.path.stat().st_size == 0:  # An empty file cannot be mapped.
            return b""
        return mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)


def cut_short(events: np.ndarray, sign: str) -> TruncatedFileError:
    """Return the error for a file that ends early. It carries the whole events before the cut."""
    error = TruncatedFileError(f"The recording is cut short, or in another format: {sign}. Get a fresh copy.")
    error.events = events
    return error


def warn_of_cut(path: object, cause: object) -> None:
    """Turn the error of `cut_short` into a warning, for a reader that goes on with the whole events."""
    sign = str(cause).removesuffix(" Get a fresh copy.")
    warnings.warn(f"{path}: {sign} The events before that are read.", stacklevel=3)


@contextlib.contextmanager
def reading(file: object) -> Iterator[None]:
    """Put the name of a file before the package's errors, and before the warnings of `warn_about_file`."""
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
    """Return the error for an intact file of a kind that cannot be read."""
    return CorruptFileError(f"This is {kind}, which is not supported. {remedy}")


def not_a(kind: str, cause: object) -> CorruptFileError:
    """Return the error for a file that is damaged, or is not in the format `kind`."""
    return CorruptFileError(f"This is not a whole {kind} file: {cause}. Get a fresh copy, or name its format=.")


def check_expansion(packed: int, unpacked: int) -> None:
    """Raise an error if `packed` bytes would expand to more than a plausible size."""
    limit = max(MAX_EXPANSION * packed, ALWAYS_ALLOWED_BYTES)
    if unpacked > limit:
        raise LimitError(
            f"The file expands to {unpacked:,} bytes, and the limit for its size is {limit:,}. "
            "If you trust it, save it again without compression."
        )


def zstd(purpose: str) -> Any:
    """Return the Zstandard module. `purpose` is named in the error if it is not installed."""
    module = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
    return optional(module, "formats", purpose)


@kernel
def unwrap_clock(events: np.ndarray, state: np.ndarray) -> None:
    """Make 32-bit times run on. `state` holds the time to add, and the last time as it was stored."""
    offset = state[0]
    previous = state[1]
    for i in range(len(events)):
        t = events[i].t
        drop = previous - t
        if drop > 2**31:
            offset += 2**32
        elif drop > 2**31 - _WRAP_TOLERANCE_US and previous < 2**31:  # Some writers count in 31 bits.
            offset += 2**31
        elif -drop > 2**32 - _WRAP_TOLERANCE_US and offset:  # A late event from just before the wrap.
            offset -= 2**32
        events[i].t = t + offset
        previous = t
    state[0] = offset
    state[1] = previous
