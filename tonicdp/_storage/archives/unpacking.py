"""Unpacking what has no random access: once, all or nothing, and only inside a folder of our own."""

import bz2
import contextlib
import functools
import gzip
import hashlib
import lzma
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple, Self

from tqdm.auto import tqdm

from tonicdp._storage.archives.names import is_junk
from tonicdp._storage.byte_sources import opened
from tonicdp._storage.checksum import Checksum
from tonicdp._storage.files import PathLike, is_writable, lock_for, move, user_cache
from tonicdp._storage.remote import Location, RemotePath, located
from tonicdp.errors import CorruptFileError, LimitError, TonicDPError

MAX_FILES = 1_000_000
MAX_EXPANSION = 100
ALWAYS_ALLOWED_BYTES = 2**30
ZIP_ENCRYPTED_FLAG = 1

#: A file in the unpacked folder that holds the archive's fingerprint.
_MARKER = ".tonicdp-unpacked"
_MARKER_FORMAT = 1
#: A file beside the marker, with the published hash that the remote archive was found to have.
_HASH_MARKER = ".tonicdp-hashed"
_BLOCK_BYTES = 2**20
_MAX_PADDING_BYTES = 2**24
_TAR_MAGIC = b"ustar"
_TAR_MAGIC_OFFSET = 257
_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}


class _Entry(NamedTuple):
    """An entry of a ZIP or tar archive that is not a folder."""

    name: str
    declared_size: int
    #: `None` for a link, or anything else that is not a file.
    open: Callable[[], Any] | None


def unpack(
    archive: PathLike | RemotePath,
    *,
    max_bytes: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Path:
    """Return the folder that holds the content of a ZIP or tar archive, made now if it does not exist yet.

    It is `<archive>.unpacked` or, where that is remote or cannot be written, in the user's cache. Links, and names
    that lead outside it, are refused.

    Args:
        archive: Its path or URL.
        max_bytes: The most to write. By default 100 times the archive's size, and at least 1 GiB.
        storage_options: For fsspec, if the archive is a URL.
    """
    archive = located(archive, storage_options)
    fingerprint = _fingerprint(archive)
    in_cache = user_cache("unpacked", archive)
    beside = archive.with_name(f"{archive.name}.unpacked") if isinstance(archive, Path) else in_cache
    for folder in (beside, in_cache):
        if _is_current(folder, archive, fingerprint):
            return folder

    folder = beside if is_writable(beside.parent) else in_cache
    with lock_for(folder):
        if _is_current(folder, archive, fingerprint):  # Another process has unpacked it in the meantime.
            return folder
        if _marker_in(folder) is None and folder.exists():
            raise FileExistsError(f"{folder} is in the way of unpacking {archive.name}. Move it elsewhere.")
        if max_bytes is None:
            max_bytes = max(MAX_EXPANSION * archive.stat().st_size, ALWAYS_ALLOWED_BYTES)
        _replace_folder(folder, archive, fingerprint, max_bytes)
    return folder


def is_compressed_tar(archive: Location) -> bool:
    return _decompressor(archive) is not None


def is_zip_file(archive: Location) -> bool:
    with opened(archive) as file:
        return zipfile.is_zipfile(file)


class _StrictHeader(tarfile.TarInfo):
    """A tar header that reports damage. `tarfile` takes any that it cannot read for the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise  # A block of zeros, which is the true end.
        except tarfile.HeaderError as error:
            raise tarfile.ReadError(f"{error} at byte {archive.offset:,}") from None


def tar_entries(archive: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    """Yield the archive's entries, without taking a cut or damaged header for the end."""
    archive.tarinfo = _StrictHeader
    for entry in archive:
        if entry.size < 0:
            raise tarfile.ReadError(f"{entry.name} has a negative size")
        yield entry
    stream: Any = archive.fileobj
    rest = stream.read(_MAX_PADDING_BYTES)  # This also reaches the place where a decompressor tests its checksum.
    magic_offsets = range(_TAR_MAGIC_OFFSET, len(rest), tarfile.BLOCKSIZE)
    has_header = any(rest.startswith(_TAR_MAGIC, offset) for offset in magic_offsets)
    if has_header or any(rest[: tarfile.BLOCKSIZE]) or len(rest) == _MAX_PADDING_BYTES:
        raise tarfile.ReadError(f"it goes on after the zeros at byte {archive.offset:,}, which should close it")


@contextlib.contextmanager
def explaining_damage(archive: Location) -> Iterator[None]:
    """Turn the standard library's errors about an archive into a `CorruptFileError` that names it."""
    try:
        yield
    except (
        tarfile.TarError,
        zipfile.BadZipFile,
        gzip.BadGzipFile,
        lzma.LZMAError,
        zlib.error,
        EOFError,
        NotImplementedError,
    ) as error:
        cause = str(error).splitlines()[0] if str(error) else "it ends too soon"
        raise CorruptFileError(
            f"{archive} is not a whole, readable archive ({cause}). Replace it with a fresh copy."
        ) from None


def _fingerprint(archive: Location) -> str:
    """Return a line of text that differs once the archive's content does."""
    status: Any = archive.stat()
    start = f"format {_MARKER_FORMAT}, {status.st_size} bytes"
    if isinstance(archive, RemotePath) and status.etag:
        return f"{start}, stamped {status.etag}"
    with opened(archive) as file:
        if isinstance(archive, Path) and not is_compressed_tar(archive) and not zipfile.is_zipfile(file):
            return f"{start}, modified {status.st_mtime_ns}"
        # The end of a ZIP or gzip file holds the checksums of all its content, and survives copying.
        file.seek(max(status.st_size - _BLOCK_BYTES, 0))
        return f"{start}, ending in {hashlib.sha256(file.read()).hexdigest()}"


def _is_current(folder: Path, archive: Location, fingerprint: str) -> bool:
    """Return whether the folder holds the archive as it is now, and its hash was checked if it is to be."""
    if _marker_in(folder) != fingerprint:
        return False
    if isinstance(archive, RemotePath) and archive._checksum is not None:
        return _marker_in(folder, _HASH_MARKER) == archive._checksum.digest
    return True


def _marker_in(folder: Path, name: str = _MARKER) -> str | None:
    try:
        return (folder / name).read_text()
    except OSError:
        return None


def _replace_folder(folder: Path, archive: Location, fingerprint: str, max_bytes: int) -> None:
    """Unpack the archive beside `folder`, and only then put the result in its place."""
    staging = folder.with_name(f".{folder.name}.partial")
    outdated = folder.with_name(f".{folder.name}.outdated")
    fetched = folder.with_name(f".{folder.name}.fetched")

    def remove_leftovers() -> None:
        shutil.rmtree(staging, ignore_errors=True)
        shutil.rmtree(outdated, ignore_errors=True)
        fetched.unlink(missing_ok=True)

    remove_leftovers()
    try:
        staging.mkdir()
        stored = archive
        if isinstance(archive, RemotePath) and archive._checksum is not None:
            _fetch_and_check(archive, archive._checksum, fetched)
            (staging / _HASH_MARKER).write_text(archive._checksum.digest)
            stored = fetched
        with explaining_damage(archive):
            _write_entries(archive, stored, staging, max_bytes)
        (staging / _MARKER).write_text(fingerprint)
        if folder.exists():
            move(folder, outdated)
        move(staging, folder)
    except TonicDPError:
        raise
    except OSError as error:
        raise OSError(f"Could not unpack {archive} into {folder}: {error}. Put that right and try again.") from None
    finally:
        remove_leftovers()


def _fetch_and_check(archive: RemotePath, checksum: Checksum, target: Path) -> None:
    """Copy a remote archive to `target`, and require its hash. Unpacking alone would not read its bytes in order."""
    hasher = checksum.hasher()
    with (
        opened(archive) as source,
        target.open("wb") as file,
        tqdm(desc=f"Fetching {archive.name}", unit="B", unit_scale=True, delay=1, disable=None) as progress,
    ):
        while True:
            block = source.read(_BLOCK_BYTES)
            if not block:
                break
            hasher.update(block)
            progress.update(file.write(block))
    checksum.require(hasher.hexdigest(), archive.url)


def _write_entries(archive: Location, stored: Location, folder: Path, max_bytes: int) -> None:
    """Write the archive's files into `folder`. They are read from `stored`, which is the archive or a copy of it."""
    is_zip = not is_compressed_tar(stored) and is_zip_file(stored)
    entries = _entries_of_zip(stored) if is_zip else _entries_of_tar(stored)
    total = 0
    written = set()
    with (
        contextlib.closing(entries),
        tqdm(desc=f"Unpacking {archive.name}", unit="B", unit_scale=True, delay=1, disable=None) as progress,
    ):
        for count, entry in enumerate(entries, 1):
            total += entry.declared_size
            if total > max_bytes or count > MAX_FILES:
                raise LimitError(
                    f"{archive} unpacks to more than the limit of {max_bytes:,} bytes or {MAX_FILES:,} files. "
                    "If you trust it, extract it yourself, or call unpack(max_bytes=...)."
                )
            # Windows' rules are the stricter: they split at both slashes, and know drives.
            path = PureWindowsPath(entry.name)
            leads_outside = path.anchor or ".." in path.parts or not path.parts
            if entry.open is None or leads_outside:
                cause = "a link or special file" if entry.open is None else "a path that leads outside it"
                raise CorruptFileError(
                    f"{archive} holds {cause}, {entry.name!r}. Nothing was unpacked; get another copy."
                )
            name = path.as_posix()
            if is_junk(name):
                continue
            target = folder / name
            if name not in written and target.is_file():
                raise FileExistsError(
                    f"{name} would overwrite another file of the archive, as this disk ignores letter case"
                )
            written.add(name)
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as file, entry.open() as source:
                while block := source.read(_BLOCK_BYTES):
                    progress.update(file.write(block))


def _entries_of_zip(archive: Location) -> Generator[_Entry, None, None]:
    with opened(archive) as file, zipfile.ZipFile(file) as zipped:
        for entry in zipped.infolist():
            if entry.flag_bits & ZIP_ENCRYPTED_FLAG:
                raise CorruptFileError(f"{archive} is encrypted. Extract it yourself.")
            if entry.is_dir():
                continue
            unix_mode = entry.external_attr >> 16
            open_entry = None if stat.S_ISLNK(unix_mode) else functools.partial(zipped.open, entry)
            yield _Entry(entry.filename, entry.file_size, open_entry)


def _entries_of_tar(archive: Location) -> Generator[_Entry, None, None]:
    decompress = _decompressor(archive) or contextlib.nullcontext
    with opened(archive) as file, decompress(file) as stream, tarfile.open(fileobj=stream, mode="r:") as tar:
        for entry in tar_entries(tar):
            if entry.isdir():
                continue
            open_entry = functools.partial(tar.extractfile, entry) if entry.isreg() else None
            yield _Entry(entry.name, entry.size, open_entry)


def _decompressor(archive: Location) -> Callable[[Any], Any] | None:
    """Return the function that opens the archive's compression, such as `gzip.open`, if it has any."""
    with opened(archive) as file:
        start = file.read(8)
    for magic, decompress in _DECOMPRESSORS.items():
        if start.startswith(magic):
            return decompress
    return None
