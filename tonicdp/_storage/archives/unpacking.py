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
from typing import Any, Self

from tqdm.auto import tqdm

from tonicdp._storage.archives.members import is_junk
from tonicdp._storage.archives.places import location_of, opened
from tonicdp._storage.files import PathLike, is_writable, lock_for, move, user_cache
from tonicdp._storage.remote import Location, RemotePath
from tonicdp.errors import CorruptFileError, LimitError, TonicDPError

MAX_FILES = 1_000_000
MAX_EXPANSION = 100
ALWAYS_ALLOWED_BYTES = 2**30

_FORMAT = 1
_MARKER = ".tonicdp-unpacked"
_BLOCK_BYTES = 2**20
_MAX_PADDING_BYTES = 2**24
_TAR_MAGIC, _TAR_MAGIC_OFFSET = b"ustar", 257
_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}

# A file's name, its declared size, and how to open it; None for a link or anything else that is not a file.
_Entry = tuple[str, int, Callable[[], Any] | None]


def unpack(
    archive: PathLike | RemotePath, *, max_bytes: int | None = None, storage_options: Mapping[str, Any] | None = None
) -> Path:
    """The folder that holds the content of a ZIP or tar archive, made now if it does not exist yet.

    It is `<archive>.unpacked` or, where that is remote or cannot be written, in the user's cache. Links, and names
    that lead outside it, are refused.

    Args:
        archive: Its path or URL.
        max_bytes: The most to write. By default 100 times the archive's size, and at least 1 GiB.
        storage_options: For fsspec, if the archive is a URL.
    """
    archive = location_of(archive, storage_options)
    fingerprint = _fingerprint(archive)
    in_cache = user_cache("unpacked", archive)
    beside = archive.with_name(f"{archive.name}.unpacked") if isinstance(archive, Path) else in_cache
    for folder in beside, in_cache:
        if _marker_in(folder) == fingerprint:
            return folder
    folder = beside if is_writable(beside.parent) else in_cache
    with lock_for(folder):
        marker = _marker_in(folder)
        if marker != fingerprint:
            if marker is None and folder.exists():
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
    """`tarfile` takes any header that it cannot read for the end of the archive. Only a block of zeros is."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except tarfile.HeaderError as error:
            raise tarfile.ReadError(f"{error} at byte {archive.offset:,}") from None


def tar_entries(archive: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    """Iterates as `archive` does, but without taking a cut or damaged header for the end."""
    archive.tarinfo = _StrictHeader
    for entry in archive:
        if entry.size < 0:
            raise tarfile.ReadError(f"{entry.name} has a negative size")
        yield entry
    stream: Any = archive.fileobj
    rest = stream.read(_MAX_PADDING_BYTES)  # This also reaches the place where a decompressor tests its checksum.
    has_header = any(rest.startswith(_TAR_MAGIC, at) for at in range(_TAR_MAGIC_OFFSET, len(rest), tarfile.BLOCKSIZE))
    if has_header or any(rest[: tarfile.BLOCKSIZE]) or len(rest) == _MAX_PADDING_BYTES:
        raise tarfile.ReadError(f"it goes on after the zeros at byte {archive.offset:,}, which should close it")


@contextlib.contextmanager
def explaining_damage(archive: Location) -> Iterator[None]:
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
    """The end of a ZIP or gzip file holds the checksums of all its content, and survives copying."""
    size = archive.stat().st_size
    if isinstance(archive, RemotePath) and (stamp := archive.stat().stamp):
        return f"format {_FORMAT}, {size} bytes, stamped {stamp}"
    with opened(archive) as file:
        if isinstance(archive, Path) and not is_compressed_tar(archive) and not zipfile.is_zipfile(file):
            return f"format {_FORMAT}, {size} bytes, modified {archive.stat().st_mtime_ns}"
        file.seek(max(size - _BLOCK_BYTES, 0))
        return f"format {_FORMAT}, {size} bytes, ending in {hashlib.sha256(file.read()).hexdigest()}"


def _marker_in(folder: Path) -> str | None:
    try:
        return (folder / _MARKER).read_text()
    except OSError:
        return None


def _replace_folder(folder: Path, archive: Location, fingerprint: str, max_bytes: int) -> None:
    staging, outdated = (folder.with_name(f".{folder.name}.{stage}") for stage in ("partial", "outdated"))
    for leftover in staging, outdated:
        shutil.rmtree(leftover, ignore_errors=True)
    try:
        staging.mkdir()
        with explaining_damage(archive):
            _write_entries(archive, staging, max_bytes)
        (staging / _MARKER).write_text(fingerprint)
        if folder.exists():
            move(folder, outdated)
        move(staging, folder)
    except OSError as error:
        if isinstance(error, TonicDPError):
            raise
        raise OSError(f"Could not unpack {archive} into {folder}: {error}. Put that right and try again.") from None
    finally:
        for leftover in staging, outdated:
            shutil.rmtree(leftover, ignore_errors=True)


def _write_entries(archive: Location, folder: Path, max_bytes: int) -> None:
    is_zip = not is_compressed_tar(archive) and is_zip_file(archive)
    with (
        contextlib.closing((_files_in_zip if is_zip else _files_in_tar)(archive)) as entries,
        tqdm(desc=f"Unpacking {archive.name}", unit="B", unit_scale=True, delay=1, disable=None) as progress,
    ):
        total, written = 0, set()
        for count, (name, size, open_entry) in enumerate(entries, 1):
            total += size
            if total > max_bytes or count > MAX_FILES:
                raise LimitError(
                    f"{archive} unpacks to more than the limit of {max_bytes:,} bytes or {MAX_FILES:,} files. "
                    "If you trust it, extract it yourself, or call unpack(max_bytes=...)."
                )
            # Windows' rules are the stricter: they split at both slashes, and know drives.
            path = PureWindowsPath(name)
            if open_entry is None or path.anchor or ".." in path.parts or not path.parts:
                cause = "a link or special file" if open_entry is None else "a path that leads outside it"
                raise CorruptFileError(f"{archive} holds {cause}, {name!r}. Nothing was unpacked; get another copy.")
            if is_junk(name := path.as_posix()):
                continue
            target = folder / name
            if name not in written and target.is_file():
                raise FileExistsError(
                    f"{name} would overwrite another file of the archive, as this disk ignores letter case"
                )
            written.add(name)
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as file, open_entry() as source:
                while block := source.read(_BLOCK_BYTES):
                    progress.update(file.write(block))


def _files_in_zip(archive: Location) -> Generator[_Entry, None, None]:
    with opened(archive) as file, zipfile.ZipFile(file) as zipped:
        for entry in zipped.infolist():
            if entry.flag_bits & 1:
                raise CorruptFileError(f"{archive} is encrypted. Extract it yourself.")
            if not entry.is_dir():
                is_link = stat.S_ISLNK(entry.external_attr >> 16)
                yield entry.filename, entry.file_size, None if is_link else functools.partial(zipped.open, entry)


def _files_in_tar(archive: Location) -> Generator[_Entry, None, None]:
    decompress = _decompressor(archive)
    with (
        opened(archive) as file,
        decompress(file) if decompress else file as stream,
        tarfile.open(fileobj=stream, mode="r:") as tar,
    ):
        for entry in tar_entries(tar):
            if not entry.isdir():
                yield entry.name, entry.size, functools.partial(tar.extractfile, entry) if entry.isreg() else None


def _decompressor(archive: Location) -> Callable[[Any], Any] | None:
    with opened(archive) as file:
        start = file.read(8)
    return next((opener for magic, opener in _DECOMPRESSORS.items() if start.startswith(magic)), None)
