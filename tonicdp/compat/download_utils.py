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
__getattr__ = explaining(__name__)

_DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def calculate_md5(fpath: PathLike, chunk_size: int = 2**20) -> str:
    """The file's MD5 in hexadecimal. It is read `chunk_size` bytes at a time."""
    digest = hashlib.md5(usedforsecurity=False)
    with Path(fpath).open("rb") as file:
        while block := file.read(chunk_size):
            digest.update(block)
    return digest.hexdigest()


def check_md5(fpath: PathLike, md5: str, **kwargs: Any) -> bool:
    """Whether the file has that MD5. `kwargs` go to `calculate_md5`."""
    return calculate_md5(fpath, **kwargs) == md5.lower()


def check_integrity(fpath: PathLike, md5: str | None = None) -> bool:
    """Whether the file is there and, if `md5` is given, has it."""
    return Path(fpath).is_file() and (md5 is None or check_md5(fpath, md5))


def download_url(
    url: str, root: PathLike, filename: str | None = None, md5: str | None = None, max_redirect_hops: int = 3
) -> None:
    """Fetch `url` to `<root>/<filename>`, unless that is there. A file that lacks the `md5` is an error.

    `filename` is by default the last part of the address. Up to 30 redirects are followed, whatever
    `max_redirect_hops` says.
    """
    filename, address = filename or _name_in(url), urlsplit(url)
    parts = address.path.split("/")
    ids = parts[3:4] if parts[1:3] == ["file", "d"] else parse_qs(address.query).get("id", [])
    if address.hostname in ("drive.google.com", "docs.google.com") and ids:
        download_file_from_google_drive(ids[0], root, filename, md5)
    else:
        HttpResource(url, filename, md5=md5).fetch(root, verify=md5 is not None)


def download_file_from_google_drive(
    file_id: str, root: PathLike, filename: str | None = None, md5: str | None = None
) -> None:
    """As `download_url`, for the file with that id, which is also the default `filename`."""
    GDriveResource(file_id, filename or file_id, md5=md5).fetch(root, verify=md5 is not None)


def extract_archive(from_path: PathLike, to_path: PathLike | None = None, remove_finished: bool = False) -> str:
    """Extract a ZIP or tar archive into `to_path`, by default its own folder, or decompress a .gz, .bz2 or .xz file.

    Nothing is written outside that folder. It returns the folder, or the decompressed file. `remove_finished`
    then deletes the archive.
    """
    archive, folder = Path(from_path), Path(from_path).parent if to_path is None else Path(to_path)
    result = folder
    with explaining_damage(archive):
        if (suffix := archive.suffix.lower()) == ".zip":
            with zipfile.ZipFile(archive) as zipped:
                zipped.extractall(folder)
        elif {".tar", ".tgz", ".tbz", ".tbz2"} & {each.lower() for each in archive.suffixes[-2:]}:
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
    """`download_url` into `download_root`, and then `extract_archive` into `extract_root`, by default the same."""
    archive = Path(download_root).expanduser() / (filename := filename or _name_in(url))
    download_url(url, download_root, filename, md5)
    extract_archive(archive, extract_root or Path(download_root).expanduser(), remove_finished)


def iterable_to_str(iterable: Iterable[Any]) -> str:
    """The items in quotes, with commas between them."""
    return ", ".join(f"'{item}'" for item in iterable)


def list_files(root: PathLike, suffix: str | tuple[str, ...], prefix: bool = False) -> list[str]:
    """The sorted names of the files in `root` that end in `suffix` or, with `prefix`, their paths."""
    found = [entry for entry in os.scandir(Path(root).expanduser()) if entry.is_file() and entry.name.endswith(suffix)]
    return sorted(entry.path if prefix else entry.name for entry in found)


def _name_in(url: str) -> str:
    return PurePosixPath(urlsplit(url).path).name
