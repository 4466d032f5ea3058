"""The iterable head of a chain: pipes that list files and read none of their content."""

import contextlib
import io
import os
import struct
import tarfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tonicdp._base import datapipes
from tonicdp._base.datapipes import IterDataPipe, Stage
from tonicdp._storage.archives.members import Member, Storage, etag_crc
from tonicdp._storage.archives.names import is_junk, with_lower_suffix, zip_names
from tonicdp._storage.archives.unpacking import (
    ZIP_ENCRYPTED_FLAG,
    explaining_damage,
    is_compressed_tar,
    tar_entries,
    unpack,
)
from tonicdp._storage.byte_sources import as_file, opened
from tonicdp._storage.files import PathLike, is_url
from tonicdp._storage.placeholders import refuse_placeholder_file
from tonicdp._storage.remote import RemotePath, RemoteSource, RemoteUrl, at_once, located, path_as_text
from tonicdp.errors import CorruptFileError, MissingFileError, TonicDPError

_MAX_NESTING = 2
_ZIP_END = struct.Struct("<4s6xH10x")  # The closing record's signature, and its count of entries.
_ZIP_STORAGE = {zipfile.ZIP_STORED: Storage.ZIP_STORED, zipfile.ZIP_DEFLATED: Storage.ZIP_DEFLATED}


class FileOpener(datapipes.FileOpener):
    """torch's `FileOpener`, yielding `(path, stream)`, but binary by default and at home with `Path` and URLs.

    A remote file is read by range, and only as far as it is asked for.

    Args:
        source: A path or URL, or several.
        mode: As for `open`.
        storage_options: For fsspec, if it is a URL.
    """

    def __init__(
        self,
        source: PathLike | RemotePath | Iterable[PathLike | RemotePath],
        mode: str = "rb",
        *,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        #: Only for the URLs that another pipe yields. Those that are given here carry their options with them.
        self._storage_options: Mapping[str, Any] | None = None
        if isinstance(source, IterDataPipe):
            self._storage_options = storage_options
        else:
            paths = [source] if isinstance(source, str | os.PathLike | RemotePath) else source
            source = [path_as_text(located(path, storage_options)) for path in paths]
        super().__init__(source, mode)

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return self._items()  # See `Stage`.

    def _items(self) -> Iterator[tuple[str, Any]]:
        for path in self.datapipe:
            location = located(path, self._storage_options) if is_url(path) else None
            if isinstance(location, RemotePath):
                yield self._open_remote(location)
            else:
                yield from datapipes.FileOpener([path], self.mode, self.encoding)

    def _open_remote(self, path: RemotePath) -> tuple[str, Any]:
        source = RemoteSource(path)
        stream: Any = as_file(source)
        if "b" not in self.mode:
            stream = io.TextIOWrapper(stream, self.encoding)
        return path_as_text(path, source), stream


class ZipArchiveLoader(Stage):
    """A pipe from `(path, stream)` pairs to a `Member` for each file in each ZIP archive.

    Args:
        source: An iterable of `(path, stream)` pairs, such as a `FileOpener`.
        nested: Also list what is in the ZIP archives within an archive. The outer one is then unpacked, once.
    """

    def __init__(self, source: Iterable[tuple[str, Any]], nested: bool = False) -> None:
        self.source = source
        self.nested = nested

    def _items(self) -> Iterator[Member]:
        levels = _MAX_NESTING if self.nested else 0
        for path, stream in self.source:
            yield from _zip_members(_as_container(path), stream, levels)


def _as_container(path: str) -> str:
    """Return an archive's absolute path, or its `RemoteUrl` with the file as it is now."""
    location = located(path)
    if isinstance(location, Path):
        return str(location)
    if hasattr(path, "source"):
        return path
    return path_as_text(location, RemoteSource(location))


def _zip_members(container: str, stream: Any, levels: int) -> Iterator[Member]:
    """Yield an archive's members, and those of the archives in it, `levels` deep."""
    path = located(container)
    entries = _zip_entries(container, stream)
    # Of two entries with one name the later counts, as it does on extraction.
    by_name = dict(zip(zip_names(path, entries), entries, strict=True))
    for name, entry in by_name.items():
        if name.endswith("/") or is_junk(name):
            continue
        if levels > 0 and with_lower_suffix(name).endswith(".zip"):
            inner = unpack(path) / entry.filename.replace("\\", "/")  # As `unpack` spells it.
            yield from _zip_members(str(inner), inner.open("rb"), levels - 1)
        else:
            yield _zip_member(container, name, entry)


def _zip_entries(container: str, stream: Any) -> list[zipfile.ZipInfo]:
    """Return the entries of an archive's directory, and close the stream."""
    reading = opened(container.source) if isinstance(container, RemoteUrl) else contextlib.nullcontext(stream)
    try:
        with contextlib.closing(stream), reading as file, zipfile.ZipFile(file) as archive:
            entries = archive.infolist()
            _check_count(file, len(entries), len(archive.comment))
    except TonicDPError:
        raise
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError, struct.error) as error:
        path = located(container)
        refuse_placeholder_file(path)
        raise CorruptFileError(
            f"{path} is not a whole ZIP archive ({error}). It is cut short or damaged; replace it with a fresh copy."
        ) from None
    return entries


def _check_count(stream: Any, listed: int, comment_bytes: int) -> None:
    """Compare the number of entries with the closing record's, as `zipfile` stops without a word at a damaged one."""
    stream.seek(-_ZIP_END.size - comment_bytes, os.SEEK_END)
    signature, declared = _ZIP_END.unpack(stream.read(_ZIP_END.size))
    # The count has 16 bits. For more entries, writers let it wrap around or give the largest value.
    if signature == b"PK\x05\x06" and declared not in (listed % 2**16, 2**16 - 1):
        raise zipfile.BadZipFile(f"its directory lists {listed:,} of {declared:,} entries")


def _zip_member(container: str, name: str, entry: zipfile.ZipInfo) -> Member:
    is_encrypted = entry.flag_bits & ZIP_ENCRYPTED_FLAG
    if is_encrypted or entry.compress_type not in _ZIP_STORAGE:
        cause = "is encrypted" if is_encrypted else f"uses compression method {entry.compress_type}"
        raise CorruptFileError(
            f"{container}/{name} {cause}, and only stored and deflated members can be read. "
            "Extract the archive where it is, and move it away."
        )
    if max(entry.file_size, entry.header_offset, entry.compress_size) >= 2**62:
        raise CorruptFileError(f"{container}/{name} declares an impossible size. Get a fresh copy of the archive.")
    storage = _ZIP_STORAGE[entry.compress_type]
    return Member(container, name, entry.file_size, storage, entry.header_offset, entry.compress_size, entry.CRC)


class TarArchiveLoader(Stage):
    """A pipe from `(path, stream)` pairs to a `Member` for each file in each tar archive.

    A plain archive is read in place. A compressed one has no random access, so it is unpacked, once.

    Args:
        source: An iterable of `(path, stream)` pairs, such as a `FileOpener`.
        max_bytes: The most to write when unpacking. See `unpack`.
    """

    def __init__(self, source: Iterable[tuple[str, Any]], max_bytes: int | None = None) -> None:
        self.source = source
        self.max_bytes = max_bytes

    def _items(self) -> Iterator[Member]:
        for path, stream in self.source:
            stream.close()
            container = _as_container(path)
            archive = located(container)
            refuse_placeholder_file(archive)
            if is_compressed_tar(archive):
                yield from FolderLister(unpack(archive, max_bytes=self.max_bytes))
            else:
                yield from _tar_members(container)


def _tar_members(container: str) -> Iterator[Member]:
    """Yield the members of a tar archive that is not compressed."""
    archive = located(container)
    source = container.source if isinstance(container, RemoteUrl) else archive
    by_name: dict[str, tarfile.TarInfo] = {}
    with explaining_damage(archive), opened(source) as file, tarfile.open(fileobj=file, mode="r:") as tar:
        for entry in tar_entries(tar):
            name = entry.name.removeprefix("./")
            content = entry
            if entry.islnk():  # tar stores a second name for the same file as a hard link.
                content = by_name.get(entry.linkname.removeprefix("./"), entry)
            if not is_junk(name) and (content.isreg() or content.islnk()):
                by_name[name] = content
    for name, entry in by_name.items():
        if entry.issparse() or entry.islnk():
            raise CorruptFileError(
                f"{archive}/{name} is a sparse file or a link to a missing one, which cannot be read in "
                "place. Extract the archive where it is, and move it away."
            )
        yield Member(container, name, entry.size, Storage.TAR, entry.offset_data)


class FolderLister(Stage):
    """A pipe of a `Member` for each file below `root`, named as it would be in an archive.

    Args:
        root: A folder, or its URL.
        within: The name of a file or folder in it to list, or several; by default all.
        storage_options: For fsspec, if it is a URL.
    """

    def __init__(
        self,
        root: PathLike | RemotePath,
        within: str | Iterable[str] = "",
        *,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.root = path_as_text(located(root, storage_options))
        self.within = (within,) if isinstance(within, str) else tuple(within)

    def _items(self) -> Iterator[Member]:
        if isinstance(self.root, RemoteUrl):
            for members in at_once(self._remote_members, self.within):
                yield from members
            return
        for name in self.within:
            start = Path(self.root, name)
            if name and start.is_file():
                yield Member(self.root, name, start.stat().st_size)
            elif start.is_dir():
                prefix = f"{name}/" if name else ""
                yield from self._walk(start, prefix, above=frozenset())
            else:
                raise MissingFileError(f"{start} is not a folder. Check the path.")

    def _remote_members(self, within: str) -> list[Member]:
        root: Any = located(self.root)
        start = root / within
        if start.is_dir():
            prefix = f"{within}/" if within else ""
            statuses = {prefix + name: status for name, status in start.files_below().items()}
        elif within and start.exists():
            statuses = {within: start.stat()}
        else:
            raise MissingFileError(f"{start} is not a folder. {start.advice_on_folders()}")

        # A web server's listing has names alone.
        unknown = [name for name, status in statuses.items() if not status.etag and not status.st_size]
        looked_up = at_once(lambda name: (root / name).stat(), unknown)
        statuses.update(zip(unknown, looked_up, strict=True))
        return [
            Member(self.root, name, status.st_size, crc=etag_crc(status.etag))
            for name, status in statuses.items()
            if not is_junk(name.removeprefix(within))
        ]

    def _walk(self, folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[Member]:
        """Yield the files below a local folder. `above` holds the real paths of the folders that led to it."""
        real = folder.resolve()
        if real in above:  # A link back up the tree.
            return
        with os.scandir(folder) as entries:
            for entry in entries:
                if is_junk(entry.name):
                    continue
                if entry.is_dir():
                    yield from self._walk(Path(entry.path), f"{prefix}{entry.name}/", above | {real})
                else:
                    # A broken link is listed, and fails only if it is read.
                    size = entry.stat().st_size if entry.is_file() else 0
                    yield Member(self.root, prefix + entry.name, size)
