"""Where a resource's file is in a dataset's folder, or what it was extracted to."""

import itertools
from typing import TYPE_CHECKING, Any

from tonicdp._storage.byte_sources import at_once
from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import Location, RemotePath, located

if TYPE_CHECKING:
    from tonicdp._storage.download.resources import Resource

#: Where SpikingJelly keeps archives, and what they unpack to. They count only if the dataset's folder has neither.
DOWNLOADED, EXTRACTED = "download", "extract"


def path_in(resource: "Resource", directory: PathLike | RemotePath) -> Location:
    """Where the file is or, if it is missing, where it belongs."""
    directory = located(directory)
    if path := _file_in(resource, directory):
        return path
    if (path := _file_in(resource, directory / DOWNLOADED)) and not _extracted_directly_in(resource, directory):
        return path
    return directory / resource.filename


def _file_in(resource: "Resource", directory: Location) -> Location | None:
    paths = [directory / name for name in resource._names]
    spellings = {path.name.casefold() for path in paths}
    if _has_content(paths[0]):
        return paths[0]
    others = sorted(path for path in paths[0].parent.glob("*") if path.name.casefold() in spellings)
    return next(filter(_has_content, paths + others), None)


def is_present(resource: "Resource", directory: PathLike | RemotePath) -> bool:
    """An empty file does not count: it is what Tonic leaves when a host turns it away."""
    return _has_content(path_in(resource, directory))


def extracted_in(resource: "Resource", directory: PathLike | RemotePath) -> list[Location]:
    """What the file was extracted to, if anything."""
    directory = located(directory)
    if (
        (paths := _extracted_directly_in(resource, directory))
        or not resource.extracted
        or _file_in(resource, directory)
    ):
        return paths
    return _extracted_directly_in(resource, directory / EXTRACTED) or _extracted_directly_in(
        resource, directory / DOWNLOADED
    )


def _extracted_directly_in(resource: "Resource", directory: Location) -> list[Location]:
    for pattern in resource.extracted:
        found: list[Any] = sorted(directory.glob(pattern))
        is_full = at_once(_holds_anything, found) if isinstance(directory, RemotePath) else map(_holds_anything, found)
        if paths := list(itertools.compress(found, is_full)):
            return paths
    return []


def _holds_anything(path: Location) -> bool:
    return any(path.iterdir()) if path.is_dir() else _has_content(path)


def _has_content(path: Location) -> bool:
    return path.is_file() and path.stat().st_size > 0
