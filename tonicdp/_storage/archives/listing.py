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
from tonicdp._storage.archives.directory import plain_members
from tonicdp._storage.archives.members import Member, Storage, is_junk
from tonicdp._storage.archives.names import with_lower_suffix, zip_names
from tonicdp._storage.archives.places import Address, address_of, location_of, opened, stamp_number
from tonicdp._storage.archives.unpacking import explaining_damage, is_compressed_tar, tar_entries, unpack
from tonicdp._storage.byte_sources import RemoteSource, as_file, at_once
from tonicdp._storage.files import PathLike, is_url
from tonicdp._storage.placeholders import refuse_stand_in
from tonicdp._storage.remote import Location, RemotePath
from tonicdp.errors import CorruptFileError, MissingFileError, TonicDPError, naming

_MAX_NESTING = 2
_ZIP_END = struct.Struct("<4s6xH10x")
_ZIP_STORAGE = {zipfile.ZIP_STORED: Storage.ZIP_STORED, zipfile.ZIP_DEFLATED: Storage.ZIP_DEFLATED}


class FileOpener(datapipes.FileOpener):
    """torch's `FileOpener`, yielding `(path, stream)`, but binary by default and at home with `Path` and URLs.

    `storage_options` go to fsspec. A remote file is read by range, and only as far as it is asked for.

    Args:
        source: A path or URL, or several.
        mode: As for `open`.
        storage_options: For fsspec, if it is a URL.
    """

    _storage_options: Mapping[str, Any] | None = None

    def __init__(
        self,
        source: PathLike | RemotePath | Iterable[PathLike | RemotePath],
        mode: str = "rb",
        *,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        if isinstance(source, IterDataPipe):
            self._storage_options = storage_options
        else:
            paths = [source] if isinstance(source, str | os.PathLike | RemotePath) else source
            source = [address_of(location_of(path, storage_options)) for path in paths]
        super().__init__(source, mode)

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return self._items()  # See `Stage`.

    def _items(self) -> Iterator[tuple[str, Any]]:
        for path in self.datapipe:
            if not (is_url(path) and isinstance(remote := location_of(path, self._storage_options), RemotePath)):
                yield from datapipes.FileOpener([path], self.mode, self.encoding)
                continue
            file = as_file(source := RemoteSource(remote))
            yield address_of(remote, source), file if "b" in self.mode else io.TextIOWrapper(file, self.encoding)


class ZipArchiveLoader(Stage):
    """From `(path, stream)` pairs to a `Member` for each file in each ZIP archive.

    With `nested`, an archive that holds ZIP archives is unpacked, once, and their members are listed too.

    Args:
        source: An iterable of `(path, stream)` pairs, such as a `FileOpener`.
        nested: Also list what is in the archives within an archive.
    """

    def __init__(self, source: Iterable[tuple[str, Any]], nested: bool = False) -> None:
        self.source = source
        self.nested = nested

    def _items(self) -> Iterator[Member]:
        for path, stream in self.source:
            yield from _zip_members(_as_listed(path), stream, _MAX_NESTING if self.nested else 0)


def _as_listed(path: str) -> str:
    """An archive's path, or its address with the file as it is now."""
    location = location_of(path)
    if isinstance(location, Path):
        return str(location)
    return path if hasattr(path, "source") else address_of(location, RemoteSource(location))


def check_not_stand_in(archive: Location) -> None:
    """Names a Git LFS pointer or a web page that lies where the archive should."""
    if archive.is_file():
        with naming(archive), opened(archive) as file:
            refuse_stand_in(file.read(512))


def _zip_members(container: str, stream: Any, levels: int) -> Iterator[Member]:
    path = location_of(container)
    reading = opened(container.source) if isinstance(container, Address) else contextlib.nullcontext(stream)
    try:
        with contextlib.closing(stream), reading as file:
            if (members := plain_members(container, file)) is None:
                with zipfile.ZipFile(file) as archive:
                    entries = archive.infolist()
                    _check_count(file, len(entries), len(archive.comment))
    except TonicDPError:
        raise
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError, struct.error) as error:
        check_not_stand_in(path)
        raise CorruptFileError(
            f"{path} is not a whole ZIP archive ({error}). It is cut short or damaged; replace it with a fresh copy."
        ) from None
    if members is not None:
        yield from members
        return
    # Of two entries with one name the later counts, as it does on extraction.
    for name, entry in dict(zip(zip_names(path, entries), entries, strict=True)).items():
        if name.endswith("/") or is_junk(name):
            continue
        if levels and with_lower_suffix(name).endswith(".zip"):
            inner = unpack(path) / entry.filename.replace("\\", "/")  # As `unpack` spells it.
            yield from _zip_members(str(inner), inner.open("rb"), levels - 1)
        else:
            yield _zip_member(container, name, entry)


def _check_count(stream: Any, listed: int, comment_bytes: int) -> None:
    """`zipfile` stops without a word at a damaged entry, so compare with the count in the closing record."""
    stream.seek(-_ZIP_END.size - comment_bytes, os.SEEK_END)
    signature, declared = _ZIP_END.unpack(stream.read(_ZIP_END.size))
    if signature == b"PK\x05\x06" and declared not in (listed % 2**16, 2**16 - 1):
        raise zipfile.BadZipFile(f"its directory lists {listed:,} of {declared:,} entries")


def _zip_member(container: str, name: str, entry: zipfile.ZipInfo) -> Member:
    encrypted = entry.flag_bits & 1
    if encrypted or entry.compress_type not in _ZIP_STORAGE:
        cause = "is encrypted" if encrypted else f"uses compression method {entry.compress_type}"
        raise CorruptFileError(
            f"{container}/{name} {cause}, and only stored and deflated members can be read. "
            "Extract the archive where it is, and move it away."
        )
    if max(entry.file_size, entry.header_offset, entry.compress_size) >= 2**62:
        raise CorruptFileError(f"{container}/{name} declares an impossible size. Get a fresh copy of the archive.")
    storage = _ZIP_STORAGE[entry.compress_type]
    return Member(container, name, entry.file_size, storage, entry.header_offset, entry.compress_size, entry.CRC)


class TarArchiveLoader(Stage):
    """From `(path, stream)` pairs to a `Member` for each file in each tar archive.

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
            archive = location_of(container := _as_listed(path))
            check_not_stand_in(archive)
            if is_compressed_tar(archive):
                yield from FolderLister(unpack(archive, max_bytes=self.max_bytes))
                continue
            reading = opened(container.source if isinstance(container, Address) else archive)
            with explaining_damage(archive), reading as file, tarfile.open(fileobj=file, mode="r:") as tar:
                entries: dict[str, tarfile.TarInfo] = {}
                for entry in tar_entries(tar):
                    # tar stores a second name for the same file as a hard link.
                    content = entries.get(entry.linkname.removeprefix("./"), entry) if entry.islnk() else entry
                    if not is_junk(name := entry.name.removeprefix("./")) and (content.isreg() or content.islnk()):
                        entries[name] = content
            for name, entry in entries.items():
                if entry.issparse() or entry.islnk():
                    raise CorruptFileError(
                        f"{archive}/{name} is a sparse file or a link to a missing one, which cannot be read in "
                        "place. Extract the archive where it is, and move it away."
                    )
                yield Member(container, name, entry.size, Storage.TAR, entry.offset_data)


class FolderLister(Stage):
    """A `Member` for each file below `root`, named as it would be in an archive.

    `within` limits it to one file or folder in `root`, or to several. `root` may be a URL, whose
    `storage_options` go to fsspec.

    Args:
        root: A folder, or its URL.
        within: The names of the files or folders in it to list; by default all.
        storage_options: For fsspec, if it is a URL.
    """

    def __init__(
        self,
        root: PathLike | RemotePath,
        within: str | Iterable[str] = "",
        *,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.root = address_of(location_of(root, storage_options))
        self.within = (within,) if isinstance(within, str) else tuple(within)

    def _items(self) -> Iterator[Member]:
        if isinstance(self.root, Address):
            for members in at_once(self._remote_members, self.within):
                yield from members
            return
        for name in self.within:
            start = Path(self.root, name)
            if name and start.is_file():
                yield Member(self.root, name, start.stat().st_size)
            elif start.is_dir():
                yield from self._walk(start, f"{name}/" if name else "", frozenset())
            else:
                raise MissingFileError(f"{start} is not a folder. Check the path.")

    def _remote_members(self, within: str) -> list[Member]:
        root: Any = location_of(self.root)
        if (start := root / within).is_dir():
            found = {f"{within}/{name}" if within else name: status for name, status in start.files_below().items()}
        elif within and start.exists():
            found = {within: start.stat()}
        else:
            raise MissingFileError(f"{start} is not a folder. Check the address.")
        # A web server's listing has names alone.
        unknown = [name for name, status in found.items() if not status.stamp and not status.st_size]
        found |= zip(unknown, at_once(lambda name: (root / name).stat(), unknown), strict=True)
        return [
            Member(self.root, name, status.st_size, crc=stamp_number(status.stamp))
            for name, status in found.items()
            if not is_junk(name[len(within) :])
        ]

    def _walk(self, folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[Member]:
        if (real := folder.resolve()) in above:  # A link back up the tree.
            return
        with os.scandir(folder) as entries:
            for entry in entries:
                if is_junk(entry.name):
                    continue
                if entry.is_dir():
                    yield from self._walk(Path(entry.path), f"{prefix}{entry.name}/", above | {real})
                else:  # A broken link is listed, and fails only if it is read.
                    yield Member(self.root, prefix + entry.name, entry.stat().st_size if entry.is_file() else 0)
