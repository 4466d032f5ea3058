"""A file's bytes by range, wherever it lies."""

import functools
import hashlib
import io
import os
from collections.abc import Callable, Sequence
from pathlib import Path, PurePath
from typing import Any, BinaryIO, Protocol, runtime_checkable

from tonicdp._base.prefetch import in_threads
from tonicdp._storage.files import PathLike, file_states
from tonicdp._storage.masking import without_secrets
from tonicdp._storage.remote import RemotePath, located
from tonicdp._storage.stores import REQUESTS_AT_ONCE
from tonicdp.errors import CorruptFileError, MissingFileError

_BUFFER_BYTES = 2**16
_BLOCKS_REMEMBERED = 128


@runtime_checkable
class ByteSource(Protocol):
    """A file that can be read by range. It pickles, and threads and forks may share it."""

    #: Its path or URL, for messages. It holds no credentials.
    name: str
    #: Its length in bytes.
    size: int

    def read(self, offset: int, size: int) -> bytes:
        """`size` bytes from `offset` on, or fewer at the end of the file."""

    def cache_key(self) -> Any:
        """Plain data that differs once the file is written again."""


Where = PathLike | RemotePath | ByteSource


def open_source(where: Where, **storage_options: Any) -> ByteSource:
    """A `ByteSource` for a path, or for any URL that fsspec knows. `storage_options` go to fsspec.

    Args:
        where: A path or a URL.

    >>> source = open_source(__file__)
    >>> source.read(3, 6)
    b'A file'
    """
    if not isinstance(where, str | os.PathLike | RemotePath):
        if storage_options:
            raise ValueError("storage_options are for a URL, and this file is open already.")
        if not isinstance(where, LocalSource | RemoteSource | ByteSource):
            raise TypeError(f"Expected a path, a URL or a ByteSource, not {type(where).__name__}.")
        return where
    path = located(where, storage_options)
    return RemoteSource(path) if isinstance(path, RemotePath) else LocalSource(path)


class LocalSource:
    """It opens the file for each read, as a dataset may have more files than a process may hold open."""

    def __init__(self, path: Path) -> None:
        if path.is_symlink() and not path.exists() and "annex" in path.readlink().parts:
            raise MissingFileError(
                f"{path}: This is a git-annex link to a file that is not here. Fetch that with `git annex get`."
            )
        if not path.is_file():
            cause = "This is a folder" if path.is_dir() else "There is no such file"
            raise MissingFileError(f"{path}: {cause}. Check the path.")
        self.path, self.name, self.size = path, str(path), path.stat().st_size

    def read(self, offset: int, size: int) -> bytes:
        wanted = _within(self, offset, size)
        with self.path.open("rb") as file:
            file.seek(offset)
            if len(data := file.read(wanted)) != wanted:
                raise CorruptFileError(f"{self.name}: The file has become shorter since it was opened. Open it again.")
        return data

    def cache_key(self) -> list[int]:
        return file_states([self.path])


class RemoteSource:
    """Each read is followed by a look at the file's stamp, so that no bytes of a later file pass for this one's."""

    def __init__(self, path: RemotePath) -> None:
        self.path, self.name, self._status = path, path.url, path.stat()
        if self._status.is_dir:
            raise MissingFileError(f"{path}: This is a folder. Check the address.")
        self.size = self._status.st_size

    def read(self, offset: int, size: int) -> bytes:
        data = self.read_unchecked(offset, size)
        self.check_unchanged()
        return data

    def read_unchecked(self, offset: int, size: int) -> bytes:
        """One request, for bytes that have a checksum or that only guide a search."""
        try:
            data = self.path.read_range(offset, offset + (wanted := _within(self, offset, size)))
        except OSError:
            self.check_unchanged()  # A range past the end of a shorter file is refused.
            raise
        if len(data) != wanted:
            raise self._changed()
        return data

    @property
    def has_stamp(self) -> bool:
        """Without one, a file that is written again at the same size passes for the same."""
        return bool(self._status.stamp)

    def check_unchanged(self) -> None:
        if self.path.stat() != self._status:
            raise self._changed()

    def cache_key(self) -> list[Any]:
        return [self.size, self._status.stamp]

    def _changed(self) -> CorruptFileError:
        return CorruptFileError(f"{self.name} has changed since it was opened. Open it again.")


class HeldSource:
    """Bytes that are in memory already."""

    def __init__(self, name: str, data: bytes) -> None:
        self.name, self.size, self._data = name, len(data), data

    @classmethod
    def of_file(cls, file: Any) -> "HeldSource":
        if isinstance(file, io.TextIOBase):
            raise TypeError('The file is open as text. Open it with the mode "rb".')
        name = getattr(file, "name", None) or getattr(file, "path", None)  # fsspec's files have the latter.
        return cls(without_secrets(str(name)) if isinstance(name, str | PurePath) else "<file>", file.read())

    def read(self, offset: int, size: int) -> bytes:
        return self._data[offset : offset + _within(self, offset, size)]

    def cache_key(self) -> str:
        return hashlib.sha256(self._data).hexdigest()


def path_of(source: ByteSource) -> Any:
    """Its `Path` or `RemotePath`. Any other source has only its name."""
    return source.path if isinstance(source, LocalSource | RemoteSource) else source.name


def file_name(source: ByteSource) -> str:
    return (path if isinstance(path := path_of(source), RemotePath) else PurePath(path)).name


def read_ranges(source: ByteSource, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
    """The bytes at each offset and size. A store is asked for all at once, and then whether the file has changed."""
    if not isinstance(source, RemoteSource):
        return [source.read(*each) for each in ranges]
    parts = at_once(lambda each: source.read_unchecked(*each), ranges)
    source.check_unchanged()
    return parts


def _within(source: ByteSource, offset: int, size: int) -> int:
    if offset < 0 or size < 0:
        raise ValueError(f"A read of {source.name} needs an offset and a size from 0, not {offset} and {size}.")
    return int(max(min(size, source.size - offset), 0))


def at_once(request: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """`request` on each item, several at a time, so that the waits for a store overlap."""
    return list(in_threads(request, items, min(len(items), REQUESTS_AT_ONCE) if len(items) > 1 else 0))


def as_file(source: ByteSource, buffer_bytes: int = _BUFFER_BYTES) -> BinaryIO:
    """For libraries that want a file, such as `zipfile` and h5py."""
    return io.BufferedReader(_File(source), buffer_bytes)


def as_remembering_file(source: ByteSource) -> io.RawIOBase:
    """For a library that makes many small reads and comes back to them, as HDF5 does to its trees."""
    return _RememberingFile(source)


class _File(io.RawIOBase):
    def __init__(self, source: ByteSource) -> None:
        self.name, self._source, self._position = source.name, source, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._source.size)[whence]) < 0:
            raise OSError(f"{self.name} has no byte {position}.")
        self._position = position
        return position

    def readall(self) -> bytes:
        data = self._source.read(self._position, self._source.size)
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self._read(self._position, len(view := memoryview(buffer).cast("B")))
        view[: len(data)], self._position = data, self._position + len(data)
        return len(data)

    def _read(self, offset: int, size: int) -> bytes:
        return self._source.read(offset, size)


class _RememberingFile(_File):
    def __init__(self, source: ByteSource) -> None:
        super().__init__(source)
        self._block = functools.lru_cache(_BLOCKS_REMEMBERED)(lambda start: source.read(start, _BUFFER_BYTES))

    def _read(self, offset: int, size: int) -> bytes:
        if size > _BUFFER_BYTES:
            return super()._read(offset, size)
        skipped = offset % _BUFFER_BYTES
        return b"".join(map(self._block, range(offset - skipped, offset + size, _BUFFER_BYTES)))[skipped:][:size]
