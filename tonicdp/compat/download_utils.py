"""Tonic's helpers for fetching and extracting files. Downloads resume, and a file appears only once it is whole."""

import bz2
import gzip
import hashlib
import lzma
import os
import shutil
import tarfile
import zipfile
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import parse_qs, urlsplit

from tonicdp._storage.archives.unpacking import explaining_damage, tar_entries
from tonicdp._storage.files import PathLike, staged
from tonicdp.compat._left_out import explaining
from tonicdp.pipes import GDriveResource, HttpResource

__all__ = [
    "calculate_md5",
    "check_integrity",
    "check_md5",
    "download_and_extract_archive",
    "download_file_from_google_drive",
    "download_url",
    "extract_archive",
    "iterable_to_str",
    "list_files",
]
__getattr__ = explaining(__name__)  # Says what to use in place of a name of Tonic's that is left out.

_DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_TAR_SUFFIXES = (".tar", ".tgz", ".tbz", ".tbz2")


def calculate_md5(fpath: PathLike, chunk_size: int = 2**20) -> str:
    """Return a file's MD5, in hexadecimal.

    Args:
        fpath: The file's path.
        chunk_size: How many bytes are read at a time.
    """
    digest = hashlib.md5(usedforsecurity=False)
    with Path(fpath).open("rb") as file:
        while block := file.read(chunk_size):
            digest.update(block)
    return digest.hexdigest()


def check_md5(fpath: PathLike, md5: str, **kwargs: Any) -> bool:
    """Whether a file has that MD5.

    Args:
        fpath: The file's path.
        md5: The MD5, in hexadecimal.
        kwargs: Only `chunk_size`, the number of bytes that are read at a time. The signature is Tonic's.
    """
    return calculate_md5(fpath, **kwargs) == md5.lower()


def check_integrity(fpath: PathLike, md5: str | None = None) -> bool:
    """Whether a file exists and, if `md5` is given, has that MD5.

    Args:
        fpath: The file's path.
        md5: The MD5 that the file must have, in hexadecimal. By default it is not checked.
    """
    return Path(fpath).is_file() and (md5 is None or check_md5(fpath, md5))


def download_url(
    url: str, root: PathLike, filename: str | None = None, md5: str | None = None, max_redirect_hops: int = 3
) -> None:
    """Fetch `url` to `<root>/<filename>`, unless that is there. A file with another MD5 than `md5` is an error.

    Args:
        url: The address, which may be a link to Google Drive.
        root: The folder to fetch into.
        filename: The file's name; by default the last part of the address.
        md5: The MD5 that the file must have, in hexadecimal. By default it is not checked.
        max_redirect_hops: Has no effect: up to 30 redirects are followed.
    """
    filename = filename or _name_in(url)
    file_id = _google_drive_id(url)
    if file_id is not None:
        download_file_from_google_drive(file_id, root, filename, md5)
    else:
        HttpResource(url, filename, md5=md5).fetch(root, verify=md5 is not None)


def download_file_from_google_drive(
    file_id: str, root: PathLike, filename: str | None = None, md5: str | None = None
) -> None:
    """Fetch a file from Google Drive to `<root>/<filename>`, unless that is there.

    Args:
        file_id: The file's id, as in its sharing link.
        root: The folder to fetch into.
        filename: The file's name; by default its id.
        md5: The MD5 that the file must have, in hexadecimal. By default it is not checked.
    """
    GDriveResource(file_id, filename or file_id, md5=md5).fetch(root, verify=md5 is not None)


def extract_archive(from_path: PathLike, to_path: PathLike | None = None, remove_finished: bool = False) -> str:
    """Extract a ZIP or tar archive, or decompress a .gz, .bz2 or .xz file. Return the folder, or the new file.

    Args:
        from_path: The archive.
        to_path: The folder to extract into; by default the archive's own. Nothing is written outside it.
        remove_finished: Delete the archive afterwards.
    """
    archive = Path(from_path)
    folder = archive.parent if to_path is None else Path(to_path)
    suffix = archive.suffix.lower()
    is_tar = any(each.lower() in _TAR_SUFFIXES for each in archive.suffixes[-2:])  # As in ".tar.gz".
    result = folder
    with explaining_damage(archive):
        if suffix == ".zip":
            with zipfile.ZipFile(archive) as zipped:
                zipped.extractall(folder)
        elif is_tar:
            with tarfile.open(archive) as tar:
                tar.extractall(folder, tar_entries(tar), filter="data")
        elif suffix in _DECOMPRESSORS:
            result = folder / archive.stem
            with _DECOMPRESSORS[suffix](archive) as source, staged(result) as path, path.open("wb") as file:
                shutil.copyfileobj(source, file)
        else:
            raise RuntimeError(f"{archive} does not end in .zip, .tar, .tgz, .gz, .bz2 or .xz. Extract it yourself.")
    if remove_finished:
        archive.unlink()
    return str(result)


def download_and_extract_archive(
    url: str,
    download_root: PathLike,
    extract_root: PathLike | None = None,
    filename: str | None = None,
    md5: str | None = None,
    remove_finished: bool = False,
) -> None:
    """Fetch an archive with `download_url`, and extract it with `extract_archive`.

    Args:
        url: The address of the archive.
        download_root: The folder to fetch into.
        extract_root: The folder to extract into; by default the same.
        filename: The archive's name; by default the last part of the address.
        md5: The MD5 that the file must have, in hexadecimal. By default it is not checked.
        remove_finished: Delete the archive afterwards.
    """
    filename = filename or _name_in(url)
    folder = Path(download_root).expanduser()
    download_url(url, download_root, filename, md5)
    extract_archive(folder / filename, extract_root or folder, remove_finished)


def iterable_to_str(iterable: Iterable[Any]) -> str:
    """Return the items in quotes, with commas between them.

    Args:
        iterable: The items.
    """
    return ", ".join(f"'{item}'" for item in iterable)


def list_files(root: PathLike, suffix: str | tuple[str, ...], prefix: bool = False) -> list[str]:
    """Return the sorted names of the files in a folder that end in `suffix`.

    Args:
        root: The folder.
        suffix: An ending, or a tuple of them.
        prefix: Return paths that begin with `root`, rather than names.
    """
    found = [entry for entry in os.scandir(Path(root).expanduser()) if entry.is_file() and entry.name.endswith(suffix)]
    return sorted(entry.path if prefix else entry.name for entry in found)


def _google_drive_id(url: str) -> str | None:
    """Return the id in a link of the form `/file/d/<id>` or `?id=<id>` to Google Drive, and otherwise `None`."""
    address = urlsplit(url)
    if address.hostname not in ("drive.google.com", "docs.google.com"):
        return None
    match address.path.split("/"):
        case [_, "file", "d", file_id, *_]:
            return file_id
        case [_, "file", "d"]:
            return None
    ids = parse_qs(address.query).get("id")
    return ids[0] if ids else None


def _name_in(url: str) -> str:
    return PurePosixPath(urlsplit(url).path).name
