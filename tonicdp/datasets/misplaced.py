"""Noticing a dataset's file that lies in the root, and not in the dataset's own folder below it."""

import glob
from collections.abc import Iterator
from pathlib import Path

from tonicdp._storage.download.checksums import digest_of
from tonicdp._storage.download.resources import Resource
from tonicdp.errors import MissingFileError


def refuse_misplaced(resource: Resource, directory: Path, verify: bool) -> None:
    """Raise if the folder above `directory` holds the resource's file, which a download would fetch a second time.

    The file is not used where it is. Datasets share the root, and only a person can tell whose a `train.zip` is.
    """
    root = directory.parent
    for path, name in _misplaced_files(resource, root, verify):
        place = directory / name
        if root.name == directory.name and path == root / name:
            remedy = f"The root is the folder above the dataset's own, so pass {root.parent}."
        else:
            remedy = f"Move it to {place}, or link to it there. If it is not this dataset's, choose another root."
        raise MissingFileError(f"{place} is missing, but there is {path}, so nothing was downloaded. {remedy}")


def _misplaced_files(resource: Resource, root: Path, verify: bool) -> Iterator[tuple[Path, str]]:
    """Yield each file in `root` that may be the resource or its content, and its name in the dataset's folder."""
    for name in resource._names:
        for path in dict.fromkeys([root / name, root / Path(name).name]):
            if _is_filled(path) and not (verify and _is_another_file(resource, path)):
                yield path, name
    # A wildcard would match other datasets' files.
    for name in resource.extracted:
        if not glob.has_magic(name) and _is_filled(root / name):
            yield root / name, name


def _is_filled(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def _is_another_file(resource: Resource, path: Path) -> bool:
    """Return whether the published size or checksum shows that `path` only has the resource's name."""
    if resource.size is not None and path.stat().st_size != resource.size:
        return True
    checksum = resource._checksum
    return checksum is not None and digest_of(path, checksum.algorithm) != checksum.digest
