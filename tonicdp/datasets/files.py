"""Which files a dataset needs, and finding, fetching and listing them."""

import inspect
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tonicdp._base.datapipes import IterDataPipe
from tonicdp._storage.download.finding import EXTRACTED, extracted_in, is_present
from tonicdp._storage.download.resources import Resource, readers_of
from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import Location, RemotePath
from tonicdp.pipes import FileOpener, FolderLister, TarArchiveLoader, ZipArchiveLoader

if TYPE_CHECKING:
    from tonicdp.datasets.base import EventDataset

_TAR = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


def variant_in(dataset: type["EventDataset"], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the constructor's arguments that choose among files."""
    return {name: arguments[name] for name in inspect.signature(dataset.resources_for).parameters if name in arguments}


def offered_splits(
    dataset: type["EventDataset"], root: PathLike | RemotePath, arguments: Mapping[str, Any]
) -> list[str]:
    """The splits that count when none is named, and that have samples with the constructor's arguments."""
    return dataset._splits_for(dataset.directory_in(root), variant_in(dataset, arguments))


def needed(
    dataset: type["EventDataset"], root: PathLike | RemotePath, split: str, arguments: Mapping[str, Any]
) -> list[Resource]:
    """The files that a split needs with the constructor's arguments."""
    return dataset._needs(dataset.directory_in(root), split, variant_in(dataset, arguments))


def published_length(dataset: "EventDataset") -> int | None:
    return dataset._published_length()


def shortfalls(dataset: "EventDataset") -> list[str]:
    """The classes and listed files that a copy lacks, which `verify=True` would have refused."""
    return dataset._shortfalls


def locate_all(
    dataset: type["EventDataset"], resources: Sequence[Resource], directory: Location, download: bool, verify: bool
) -> list[Location]:
    if download and isinstance(directory, Path):
        name = dataset._published_name
        if missing := [each for each in resources if not each.is_available(directory) and readers_of(each, name)]:
            dataset._announce(missing)
    return [path for each in resources for path in locate(dataset, each, directory, download, verify)]


def locate(
    dataset: type["EventDataset"], resource: Resource, directory: Location, download: bool, verify: bool
) -> list[Location]:
    """The checked file, or else what it was extracted to."""
    is_read_in_place = resource.filename.endswith(".zip") and not dataset.needs_unpacking
    if not (is_read_in_place and is_present(resource, directory)) and (paths := extracted_in(resource, directory)):
        return paths
    return [resource.fetch(directory, download=download, verify=verify, name=dataset._published_name)]


def members_of(paths: Sequence[Location], directory: Location) -> IterDataPipe[Any]:
    """A listing of ZIP archives, tar archives and folders that lie in `directory`."""
    runs = itertools.groupby(paths, lambda path: (_archive_kind(path), _top_of(path, directory)))
    listings = [_listing(kind, list(run), top) for (kind, top), run in runs]
    return listings[0].concat(*listings[1:]) if len(listings) > 1 else listings[0]


def _top_of(path: Location, directory: Location) -> Location:
    """Files in SpikingJelly's folder are named as in their archive, which keeps their place in the order."""
    return directory / EXTRACTED if str(path).startswith(str(directory / EXTRACTED / "_")[:-1]) else directory


def _listing(kind: str | None, paths: list[Location], directory: Location) -> Any:
    if kind is None:
        return FolderLister(directory, [name_in(directory, path) for path in paths])
    opener = FileOpener(paths)
    return ZipArchiveLoader(opener, nested=True) if kind == "zip" else TarArchiveLoader(opener)


def _archive_kind(path: Location) -> str | None:
    name = path.name.lower()
    kind = "zip" if name.endswith(".zip") else "tar" if name.endswith(_TAR) else None
    return None if kind is None or path.is_dir() else kind


def name_in(directory: Any, path: Location) -> str:
    return path.relative_to(directory).as_posix()
