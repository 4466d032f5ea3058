"""A file's bytes by range, wherever it lies."""

import contextlib
import functools
import hashlib
import io
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePath
from typing import Any, BinaryIO, Protocol, runtime_checkable

from tonicdp._base.prefetch import in_threads
from tonicdp._storage.files import PathLike, readable_size
from tonicdp._storage.masking import without_secrets
from tonicdp._storage.remote import REQUESTS_AT_ONCE, Location, RemotePath, RemoteSource, at_once, located
from tonicdp.errors import CorruptFileError, MissingFileError, TonicDPError

_BUFFER_BYTES = 2**16
_BLOCKS_REMEMBERED = 128
_SHORT_SKIP_BYTES = 2**16
_MAX_READ_AHEAD_BYTES = 2**24


@runtime_checkable
class ByteSource(Protocol):
    """A file that can be read by range. It pickles, and threads and forks may share it."""

    #: Its path or URL, for messages. It holds no credentials.
    name: str
    #: Its length in bytes.
    size: int

    def read(self, offset: int, size: int) -> bytes:
        """Return a range of the file's bytes.

        Args:
            offset: The position of the first byte.
            size: How many bytes to read. Fewer are returned at the end of the file.
        """

    def cache_key(self) -> Any:
        """Return plain data that differs once the file is written again."""


#: Anything that `open_source` takes.
Where = PathLike | RemotePath | ByteSource


def open_source(where: Where, **storage_options: Any) -> ByteSource:
    """Return a `ByteSource` for a path, or for any URL that fsspec knows.

    Args:
        where: A path or a URL. A `ByteSource` is returned as it is.
        **storage_options: For a URL, the options of its fsspec file system, such as credentials.

    >>> source = open_source(__file__)
    >>> source.read(3, 6)
    b'A file'
    """
    if isinstance(where, str | os.PathLike | RemotePath):
        path = located(where, storage_options)
        return RemoteSource(path) if isinstance(path, RemotePath) else LocalSource(path)
    if storage_options:
        raise ValueError("storage_options are for a URL, and this file is open already.")
    if not isinstance(where, LocalSource | RemoteSource | HeldSource | ByteSource):
        raise TypeError(f"Expected a path, a URL or a ByteSource, not {type(where).__name__}.")
    return where


class LocalSource:
    """The `ByteSource` of a local file.

    It opens the file for each read, as a dataset may have more files than a process may hold open.
    """

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise MissingFileError(f"{path}: {_why_no_file(path)}")
        self.path = path
        self.name = str(path)
        self.size = path.stat().st_size

    def read(self, offset: int, size: int) -> bytes:
        wanted = readable_size(self.name, self.size, offset, size)
        with self.path.open("rb") as file:
            file.seek(offset)
            data = file.read(wanted)
        if len(data) != wanted:
            raise CorruptFileError(f"{self.name}: The file has become shorter since it was opened. Open it again.")
        return data

    def cache_key(self) -> list[int]:
        return file_states([self.path])


def _why_no_file(path: Path) -> str:
    """Return the cause and the remedy, for a path that is no file."""
    if path.is_symlink() and not path.exists() and "annex" in path.readlink().parts:
        return "This is a git-annex link to a file that is not here. Fetch that with `git annex get`."
    cause = "This is a folder" if path.is_dir() else "There is no such file"
    return f"{cause}. Check the path."


class HeldSource:
    """The `ByteSource` of bytes that are in memory already."""

    def __init__(self, name: str, data: bytes) -> None:
        self.name = name
        self.size = len(data)
        self._data = data

    @classmethod
    def of_file(cls, file: Any) -> "HeldSource":
        """Read the rest of an open binary file into memory."""
        if isinstance(file, io.TextIOBase):
            raise TypeError('The file is open as text. Open it with the mode "rb".')
        path = getattr(file, "name", None) or getattr(file, "path", None)  # fsspec's files have the latter.
        name = without_secrets(str(path)) if isinstance(path, str | PurePath) else "<file>"
        return cls(name, file.read())

    def read(self, offset: int, size: int) -> bytes:
        return self._data[offset : offset + readable_size(self.name, self.size, offset, size)]

    def cache_key(self) -> str:
        return hashlib.sha256(self._data).hexdigest()


def path_of(source: ByteSource) -> Any:
    """Return the source's `Path` or `RemotePath`. Any other source has only its name."""
    return source.path if isinstance(source, LocalSource | RemoteSource) else source.name


def file_name(source: ByteSource) -> str:
    """Return the last part of the source's path."""
    path = path_of(source)
    return path.name if isinstance(path, PurePath | RemotePath) else PurePath(path).name


def read_ranges(source: ByteSource, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
    """Return the bytes at each `(offset, size)`. A store is asked for all at once, then whether the file changed."""
    if not isinstance(source, RemoteSource):
        return [source.read(offset, size) for offset, size in ranges]
    parts = at_once(lambda each: source.read_unchecked(*each), ranges)
    source.check_unchanged()
    return parts


def file_states(paths: Iterable[Any]) -> list[Any]:
    """Return values that differ once a file was written, even if its size and modification time were put back.

    Those of a `RemotePath` are its size and its ETag.
    """
    paths = list(paths)
    n_remote = sum(not isinstance(path, str | os.PathLike) for path in paths)
    threads = min(n_remote, REQUESTS_AT_ONCE) if n_remote > 1 else 0
    states = in_threads(_file_state, paths, threads)
    return [value for state in states for value in state]


def _file_state(path: Any) -> tuple[Any, ...]:
    if isinstance(path, str | os.PathLike):
        local = os.stat(path)  # noqa: PTH116 (quicker)
        return local.st_size, local.st_mtime_ns, local.st_ctime_ns
    remote = path.stat()
    return remote.st_size, remote.etag


def as_file(source: ByteSource, buffer_bytes: int = _BUFFER_BYTES) -> BinaryIO:
    """Return the source as a buffered file, for libraries that want one, such as `zipfile`."""
    return _BoundedReader(source, buffer_bytes)


def as_remembering_file(source: ByteSource) -> io.RawIOBase:
    """Return the source as a file that caches its blocks, for HDF5, which keeps coming back to its trees."""
    return _RememberingFile(source)


@contextlib.contextmanager
def opened(path: Location | RemoteSource) -> Iterator[BinaryIO]:
    """Open a local or remote file for reading.

    If its store failed or it changed within the block, that error is raised, even if a library caught it.
    """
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
    """A `ByteSource` that asks for more at a time, the longer a remote file is read straight on."""

    def __init__(self, source: RemoteSource) -> None:
        self.name = source.name
        self.size = source.size
        self.failure: Exception | None = None
        self._source = source
        self._buffer = b""
        self._buffer_start = 0

    def read(self, offset: int, size: int) -> bytes:
        buffer_end = self._buffer_start + len(self._buffer)
        is_buffered = self._buffer_start <= offset and min(offset + size, self.size) <= buffer_end
        if not is_buffered:
            wanted = size
            is_straight_on = self._buffer_start <= offset <= buffer_end + _SHORT_SKIP_BYTES
            if is_straight_on:
                wanted = max(size, min(2 * len(self._buffer), _MAX_READ_AHEAD_BYTES))
            try:
                self._buffer = self._source.read_unchecked(offset, wanted)
            except TonicDPError as error:
                self.failure = error
                raise
            self._buffer_start = offset
        start = offset - self._buffer_start
        return self._buffer[start : start + size]

    def cache_key(self) -> Any:
        return self._source.cache_key()


class _BoundedReader(io.BufferedReader):
    """A buffered file that allocates no more than its own size for a read, whatever length a damaged header claims."""

    def __init__(self, source: ByteSource, buffer_bytes: int) -> None:
        super().__init__(_File(source), buffer_bytes)
        self._size = source.size

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None:
            size = min(size, self._size)
        return super().read(size)


class _File(io.RawIOBase):
    """A `ByteSource` with a position."""

    def __init__(self, source: ByteSource) -> None:
        self.name = source.name
        self._source = source
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset
        if whence == os.SEEK_CUR:
            position += self._position
        elif whence == os.SEEK_END:
            position += self._source.size
        if position < 0:
            raise OSError(f"{self.name} has no byte {position}.")
        self._position = position
        return position

    def readall(self) -> bytes:
        data = self._source.read(self._position, self._source.size)
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        data = self._read(self._position, len(view))
        view[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _read(self, offset: int, size: int) -> bytes:
        return self._source.read(offset, size)


class _RememberingFile(_File):
    """A `_File` that serves small reads from the blocks that it read last."""

    def __init__(self, source: ByteSource) -> None:
        super().__init__(source)
        self._block_at = functools.lru_cache(_BLOCKS_REMEMBERED)(lambda start: source.read(start, _BUFFER_BYTES))

    def _read(self, offset: int, size: int) -> bytes:
        if size > _BUFFER_BYTES:
            return super()._read(offset, size)
        skipped = offset % _BUFFER_BYTES
        block_starts = range(offset - skipped, offset + size, _BUFFER_BYTES)
        blocks = b"".join(map(self._block_at, block_starts))
        return blocks[skipped : skipped + size]
