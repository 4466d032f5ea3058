"""Local and remote files behind the same few calls, for code that lists and unpacks archives."""

import contextlib
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from tonicdp._storage.byte_sources import RemoteSource, as_file
from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import Location, RemotePath, located
from tonicdp.errors import TonicDPError

_SHORT_SKIP_BYTES = 2**16
_MOST_AHEAD_BYTES = 2**24


class Address(str):
    """A URL with no secrets, which still knows how to reach its store. A listing has one where it would have a path."""

    location: RemotePath
    #: For an archive: the file as it was when it was listed.
    source: RemoteSource


def address_of(path: Location, source: RemoteSource | None = None) -> str:
    if isinstance(path, Path):
        return str(path)
    address = Address(path.url)
    address.location = path
    if source is not None:
        address.source = source
    return address


def location_of(where: PathLike | RemotePath, storage_options: Mapping[str, Any] | None = None) -> Location:
    return located(where.location if isinstance(where, Address) else where, storage_options)


def stamp_number(stamp: str) -> int:
    """A remote file's stamp, in a form that fits a listing's table."""
    return zlib.crc32(stamp.encode())


@contextlib.contextmanager
def opened(path: Location | RemoteSource) -> Iterator[BinaryIO]:
    """The file, for reading. If its store failed or it changed meanwhile, that is the error, whoever caught it."""
    if isinstance(path, Path):
        with path.open("rb") as file:
            yield file
        return
    source = path if isinstance(path, RemoteSource) else RemoteSource(path)
    reader = _ReadAhead(source)
    try:
        yield as_file(reader)
    finally:
        if reader.failure:  # `zipfile` reports any OSError as a bad archive.
            raise reader.failure from None
        source.check_unchanged()


class _ReadAhead:
    """Asks for more at a time the longer a file is read straight on."""

    def __init__(self, source: RemoteSource) -> None:
        self.name, self.size, self._source = source.name, source.size, source
        self.failure: Exception | None = None
        self._start, self._held = 0, b""

    def read(self, offset: int, size: int) -> bytes:
        end = self._start + len(self._held)
        if not (self._start <= offset and min(offset + size, self.size) <= end):
            is_straight_on = self._start <= offset <= end + _SHORT_SKIP_BYTES
            ahead = min(2 * len(self._held), _MOST_AHEAD_BYTES) * is_straight_on
            try:
                self._start, self._held = offset, self._source.read_unchecked(offset, max(size, ahead))
            except TonicDPError as error:
                self.failure = error
                raise
        return self._held[offset - self._start : offset - self._start + size]

    def cache_key(self) -> Any:
        return self._source.cache_key()
