"""Streams of bytes on their way to disk: checking them, and saving them whole or not at all."""

import functools
import hashlib
import io
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any
from urllib.parse import unquote, urlsplit

from tonicdp._base.datapipes import Stage
from tonicdp._storage.checksum import Checksum
from tonicdp._storage.download.checksums import remember
from tonicdp._storage.files import PathLike, absolute, is_url, lock_for, move
from tonicdp._storage.masking import shown_url
from tonicdp.errors import CorruptFileError, DownloadError

BLOCK_BYTES = 2**20
_MAX_STARTS = 3


class StartOver(Exception):
    """Raised by a stream when what was saved so far is not its start."""


class PartialFile:
    """An unfinished file, and a note of where its bytes came from."""

    def __init__(self, final: Path) -> None:
        self.path = final.with_name(f"{final.name}.part")
        self.note = final.with_name(f".{final.name}.part.json")

    @property
    def size(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
        self.note.unlink(missing_ok=True)


class ByteStream:
    """Base class of the streams that can be iterated in blocks or `read`, and that `Saver` can resume."""

    def blocks(self, after: PartialFile | None = None, hashed: bool = False) -> Iterator[bytes]:
        """Yield the bytes that follow those in `after`. `hashed` says that a wrong join would be caught later."""
        raise NotImplementedError

    def saved_as(self, path: Path) -> None:
        """Take note that the whole stream is now in the file `path`."""

    def __iter__(self) -> Iterator[bytes]:
        return self.blocks()

    def read(self, size: int = -1) -> bytes:
        return self._reader.read(size)

    @functools.cached_property
    def _reader(self) -> io.BufferedReader:
        return io.BufferedReader(BlockReader(self.blocks()))


class BlockReader(io.RawIOBase):
    """An iterator of blocks as a raw file."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = (block for block in blocks if block)  # An empty block would be taken for the end.
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._rest:
            self._rest = memoryview(next(self._blocks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count] = self._rest[:count]
        self._rest = self._rest[count:]
        return count


def blocks_from(read: Callable[[int], bytes]) -> Iterator[bytes]:
    """Yield what a file's `read` method gives, until that is empty."""
    while block := read(BLOCK_BYTES):
        yield block


class _FileStream(ByteStream):
    """An open file as a stream. It cannot be resumed."""

    def __init__(self, file: Any) -> None:
        self._file = file

    def blocks(self, after: PartialFile | None = None, hashed: bool = False) -> Iterator[bytes]:
        if after is not None and after.size:
            raise StartOver
        return blocks_from(self._file.read)


def _as_stream(stream: Any) -> ByteStream:
    return stream if isinstance(stream, ByteStream) else _FileStream(stream)


class _HashedStream(ByteStream):
    """A stream that raises at its end unless it had the right hash."""

    def __init__(self, name: str, stream: ByteStream, checksum: Checksum) -> None:
        self._name = name
        self._stream = stream
        self._checksum = checksum

    def blocks(self, after: PartialFile | None = None, hashed: bool = False) -> Iterator[bytes]:
        hasher = hashlib.new(self._checksum.algorithm, usedforsecurity=False)
        if after is not None and after.size:
            with after.path.open("rb") as file:
                hashlib.file_digest(file, lambda: hasher)
        for block in self._stream.blocks(after, hashed=True):
            hasher.update(block)
            yield block
        found = hasher.hexdigest()
        if found != self._checksum.digest:
            raise CorruptFileError(f"{self._name} {self._checksum.mismatch(found)}. Get it from another source.")

    def saved_as(self, path: Path) -> None:
        remember(path, self._checksum.algorithm, self._checksum.digest)


class HashChecker(Stage):
    """A pipe that passes `(name, stream)` pairs on. Each is hashed as it is read, and raises at its end if wrong.

    Args:
        source: An iterable of `(name, stream)` pairs, such as an `HttpReader`.
        sha256: The SHA-256 of the one file in hexadecimal, or a mapping from each name to its SHA-256.
        md5: The MD5 likewise, which is used only without a SHA-256.
    """

    def __init__(
        self,
        source: Iterable[tuple[str, Any]],
        sha256: str | Mapping[str, str] | None = None,
        md5: str | Mapping[str, str] | None = None,
    ) -> None:
        if sha256 is None and md5 is None:
            raise ValueError("HashChecker needs sha256 or md5.")
        self.source = source
        self.sha256 = sha256
        self.md5 = md5

    def _items(self) -> Iterator[tuple[str, ByteStream]]:
        for name, stream in self.source:
            checksum = Checksum.best_of(_digest_for(name, self.sha256), _digest_for(name, self.md5))
            if checksum is None:
                raise ValueError(f"HashChecker has no digest for {_shown(name)}. Add it to the mapping.")
            yield name, _HashedStream(_shown(name), _as_stream(stream), checksum)


def _digest_for(name: str, digests: str | Mapping[str, str] | None) -> str | None:
    return digests.get(name) if isinstance(digests, Mapping) else digests


class Saver(Stage):
    """A pipe that writes each `(name, stream)` to a file, and yields its path.

    The bytes go to `<file>.part`, which gets the final name only when the stream has ended well. A download
    that broke off continues from there, even in a later run. An existing file is never replaced, unless empty.

    Args:
        source: An iterable of `(name, stream)` pairs, such as an `HttpReader`.
        destination: A folder, in which a file is called by the last part of its name; or a function from
            the name to the path.
        check: Given the finished but still unnamed file, returns what is wrong with it, or `None`.
    """

    def __init__(
        self,
        source: Iterable[tuple[str, Any]],
        destination: PathLike | Callable[[str], PathLike],
        *,
        check: Callable[[Path], str | None] | None = None,
    ) -> None:
        self.source = source
        self.destination = destination
        self.check = check

    def _items(self) -> Iterator[Path]:
        for name, stream in self.source:
            path = self._path_for(name)
            with lock_for(path):
                self._save(_shown(name), _as_stream(stream), path)
            yield path

    def _path_for(self, name: str) -> Path:
        if callable(self.destination):
            return absolute(self.destination(name))
        path = unquote(urlsplit(name).path) if "://" in name else name
        filename = PureWindowsPath(path).name
        if filename in ("", ".."):
            raise ValueError(
                f"{_shown(name)} does not end in a file's name. Give Saver a function that chooses the path."
            )
        return absolute(self.destination) / filename

    def _save(self, name: str, stream: ByteStream, path: Path) -> None:
        _require_vacant(path)
        partial = PartialFile(path)
        self._complete(name, stream, partial)
        _require_vacant(path)
        partial.path.touch()  # An empty stream has left no file.
        move(partial.path, path)
        partial.discard()
        stream.saved_as(path)

    def _complete(self, name: str, stream: ByteStream, partial: PartialFile) -> None:
        """Get the whole stream into the partial file, starting over if what is there does not belong to it."""
        for _ in range(_MAX_STARTS):
            is_resumed = partial.size > 0
            try:
                _append(stream, partial)
                fault = self.check(partial.path) if self.check else None
                if fault:
                    raise CorruptFileError(f"{name} {fault}. Get it from another source.")
                return
            except StartOver:
                partial.discard()
            except CorruptFileError:
                partial.discard()
                # Wrong bytes may be those of an earlier run, so they are worth one clean try.
                if not is_resumed:
                    raise
            finally:
                if partial.size == 0:
                    partial.discard()
        raise DownloadError(f"{name} keeps changing while it is read. Try again later.")


def _shown(name: str) -> str:
    return shown_url(name) if is_url(name) else name


def _require_vacant(path: Path) -> None:
    if path.is_symlink() or path.is_dir() or (path.exists() and path.stat().st_size):
        raise FileExistsError(f"{path} already exists, and was left as it is. Move it away to save a new one.")


def _append(stream: ByteStream, partial: PartialFile) -> None:
    with partial.path.open("ab") as file:
        for block in stream.blocks(partial):
            file.write(block)
            file.flush()
        os.fsync(file.fileno())
