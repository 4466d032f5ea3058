"""The table and the records of a saved folder: mapped if it is local, and read by range if not."""

import contextlib
import mmap
import re
from pathlib import Path
from typing import Any, NamedTuple

import deflate
import numpy as np

from tonicdp._base.prefetch import Lookahead
from tonicdp._storage.byte_sources import LocalSource
from tonicdp._storage.remote import REQUESTS_AT_ONCE, Location, RemotePath, RemoteSource
from tonicdp.pipes.cache.folders import FOLDER_PREFIX, KEY_DIGITS
from tonicdp.pipes.cache.store import ROW_BYTES
from tonicdp.pipes.saved.checking import damaged

#: A table up to this size is read whole. A larger remote one costs a second request for each sample.
_SMALL_TABLE_BYTES = 2**21
_CACHE_NAME = re.compile(rf"{FOLDER_PREFIX}([0-9a-f]{{{KEY_DIGITS}}})")


class Found(NamedTuple):
    """Where some records lie. Nothing about them has been checked."""

    #: Bytes that hold the records.
    data: Any
    #: Rows of an offset in `data`, a length and a CRC.
    table: np.ndarray
    #: Each record's row in `table`.
    places: np.ndarray

    def rows(self) -> np.ndarray:
        """Return each record's offset, length and CRC."""
        return self.table.take(self.places, 0)


class MappedFiles:
    """The files of a local folder with `count` records."""

    def __init__(self, folder: Path, count: int) -> None:
        self._folder = folder
        table = _mapped(folder / "table", count)
        _require_rows(folder, len(table), count)
        if len(table) <= _SMALL_TABLE_BYTES:
            table = bytes(table)
        self._table = np.frombuffer(table, "<i8").reshape(-1, 3)
        self._data = _mapped(folder / "records", count)
        self._mappings = [each for each in (table, self._data) if isinstance(each, mmap.mmap)]

    def find(self, slots: np.ndarray) -> Found:
        """Return where the records of these slots lie."""
        for mapping in self._mappings:
            # Touching what was cut off a mapped file would kill the process.
            if mapping.size() < len(mapping):
                raise damaged(self._folder, "a file has become shorter since it was opened")
        return Found(self._data, self._table, slots)

    def ahead(self, slots: np.ndarray) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()


class RemoteFiles:
    """The files of a remote folder with `count` records. The CRCs show a file that has changed."""

    def __init__(self, folder: RemotePath, count: int) -> None:
        self._lookahead = Lookahead()
        if count == 0:
            return
        self._table = RemoteSource(folder / "table")
        _require_rows(folder, self._table.size, count)
        self._records = RemoteSource(folder / "records")
        is_small = self._table.size <= _SMALL_TABLE_BYTES
        self._whole_table = self._table.read_unchecked(0, self._table.size) if is_small else None

    def find(self, slots: np.ndarray) -> Found:
        """Fetch the records of these slots, and return where they lie."""
        rows = np.zeros((len(slots), 3), np.int64)
        parts = []
        start = 0
        for row, slot in enumerate(slots.tolist()):
            record, crc = self._lookahead.take(self._fetch, slot)
            rows[row] = start, len(record), crc
            parts.append(record + bytes(-len(record) % 8))
            start += len(parts[-1])
        return Found(b"".join(parts), rows, np.arange(len(slots)))

    def ahead(self, slots: np.ndarray) -> contextlib.AbstractContextManager[None]:
        """Return a context within which `find` has these records fetched many at once."""
        return self._lookahead.on(self._fetch, dict.fromkeys(slots.tolist()), REQUESTS_AT_ONCE)

    def _fetch(self, slot: int) -> tuple[bytes, int]:
        """Return a record and its CRC. The record is empty if its row points outside the file."""
        at = slot * ROW_BYTES
        if self._whole_table is None:
            row = self._table.read_unchecked(at, ROW_BYTES)
        else:
            row = self._whole_table[at : at + ROW_BYTES]
        start, length, crc = np.frombuffer(row, "<i8").tolist()
        if not 0 <= start < start + length <= self._records.size:
            return b"", crc
        return self._records.read_unchecked(start, length), crc


def open_files(folder: Location, count: int) -> MappedFiles | RemoteFiles:
    return MappedFiles(folder, count) if isinstance(folder, Path) else RemoteFiles(folder, count)


def _mapped(path: Path, count: int) -> Any:
    if count == 0 or LocalSource(path).size == 0:  # An empty file cannot be mapped.
        return b""
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _require_rows(folder: Location, table_bytes: int, count: int) -> None:
    if table_bytes != count * ROW_BYTES:
        raise damaged(
            folder / "table", f"it has {table_bytes:,} bytes, and {count:,} records take {count * ROW_BYTES:,}"
        )


def salt_of_cache(folder: Location, files: MappedFiles | RemoteFiles) -> int:
    """Return what the CRC of a cache's record 0 starts from. If the folder was renamed, that record tells."""
    name = _CACHE_NAME.fullmatch(folder.name)
    if name:
        return int(name[1][:8], 16)
    found = files.find(np.zeros(1, np.int64))
    start, length, crc = found.rows()[0].tolist()
    return _start_of_crc(found.data[start : start + length], crc % 2**32)


def _start_of_crc(record: bytes, crc: int) -> int:
    """Return the starting value that gives `record` this CRC. A CRC is linear in it, so elimination finds it."""
    from_zero = deflate.crc32(record, 0)
    # Each row has a change of the CRC in its upper half, and the change of the start that causes it in its lower.
    basis: list[int] = []
    for bit in range(32):
        row = (deflate.crc32(record, 1 << bit) ^ from_zero) << 32 | 1 << bit
        basis.append(_reduced(row, basis))
    return _reduced((crc ^ from_zero) << 32, basis) % 2**32


def _reduced(row: int, basis: list[int]) -> int:
    for other in basis:
        row = min(row, row ^ other)
    return row
