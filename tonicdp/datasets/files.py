"""Declaring where a dataset's files are, listing them, and finding them in an archive that was repacked."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tonicdp._base.datapipes import IterDataPipe
from tonicdp._storage.archives.listing import refuse_placeholder_file
from tonicdp._storage.archives.names import with_lower_suffix
from tonicdp._storage.download.resources import EXTRACTED
from tonicdp._storage.remote import Location
from tonicdp.errors import CorruptFileError
from tonicdp.pipes import FileOpener, FolderLister, TarArchiveLoader, ZipArchiveLoader, unpack

_TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_MOST_FOLDERS_ABOVE = 3


# Declaring resources


def figshare(file_id: int) -> list[str]:
    """Return the URLs of a file on figshare. The API's is first, as others may answer a program with an empty page."""
    return [
        f"https://api.figshare.com/v2/file/download/{file_id}",
        f"https://ndownloader.figshare.com/files/{file_id}",
    ]


def near_the_top(*names: str) -> list[str]:
    """Return globs for a resource's `extracted` that find these names up to three folders down.

    Unlike `**`, they never walk a huge tree.
    """
    return ["*/" * depth + name for name in names for depth in range(_MOST_FOLDERS_ABOVE + 1)]


# Listing a dataset's files


def members_of(paths: Sequence[Location], directory: Location) -> IterDataPipe[Any]:
    """Return one listing of the ZIP archives, tar archives and folders `paths`, which lie in `directory`."""
    runs = itertools.groupby(paths, lambda path: (_archive_kind(path), _top_folder(path, directory)))
    first, *others = [_listing(kind, list(run), top) for (kind, top), run in runs]
    return first.concat(*others) if others else first


def name_in(directory: Any, path: Location) -> str:
    """Return `path` relative to `directory`, with forward slashes."""
    return path.relative_to(directory).as_posix()


def _archive_kind(path: Location) -> str | None:
    """Return "zip" or "tar" for an archive, and `None` for a folder or any other file."""
    name = path.name.lower()
    if name.endswith(".zip") and not path.is_dir():
        return "zip"
    if name.endswith(_TAR_SUFFIXES) and not path.is_dir():
        return "tar"
    return None


def _top_folder(path: Location, directory: Location) -> Location:
    """Return the folder from which the names of the files in `path` count.

    Files in SpikingJelly's folder for extracted files are named as in their archive, which keeps their order.
    """
    extracted = directory / EXTRACTED
    with_separator = str(extracted / "_").removesuffix("_")
    return extracted if str(path).startswith(with_separator) else directory


def _listing(kind: str | None, paths: list[Location], directory: Location) -> Any:
    if kind == "zip":
        return ZipArchiveLoader(FileOpener(paths), nested=True)
    if kind == "tar":
        return TarArchiveLoader(FileOpener(paths))
    return FolderLister(directory, [name_in(directory, path) for path in paths])


# Finding a file in an archive that may have been repacked, with a top folder or with upper-case suffixes


def is_zip(path: Location) -> bool:
    return path.suffix.lower() == ".zip"


def files_in(archive: Location) -> list[Path]:
    """Unpack an archive, if that is not yet done, and return the paths of its files."""
    refuse_placeholder_file(archive)
    return sorted(Path(member.path) for member in FolderLister(unpack(archive)))


def file_in(archive: Location, name: str) -> Location:
    """Unpack a ZIP archive, if that is not yet done, and return its file `name` that is nearest the top.

    If `archive` is no ZIP archive, it is the file itself, which the user has extracted.
    """
    if not is_zip(archive):
        return archive
    refuse_placeholder_file(archive)
    published = unpack(archive) / name
    if published.is_file():
        return published
    found = [path for path in files_in(archive) if with_lower_suffix(path.name) == name]
    if not found:
        raise CorruptFileError(f"{archive} holds no {name}. Move it away to get a fresh copy.")
    least_depth = min(len(path.parts) for path in found)
    first, *others = (path for path in found if len(path.parts) == least_depth)
    if others:
        raise CorruptFileError(f"{archive} holds both {first} and {others[0]}. Repack it with only one {name}.")
    return first


def beside(path: Location, name: str) -> Location:
    """Return the file `name` in the same folder as `path`, whatever the case of its suffix. It may not exist."""
    published = path.with_name(name)
    if published.exists():
        return published
    for other in path.parent.glob("*"):
        if with_lower_suffix(other.name) == name:
            return other
    return published
