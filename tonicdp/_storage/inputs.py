"""Keeping a writer from replacing a file that it reads, however either path is spelled."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from tonicdp._storage.files import is_url
from tonicdp._storage.remote import RemotePath, located

Input = str | os.PathLike[str] | RemotePath

#: The set of each `watching_reads` block that is under way.
_watchers: list[set[Input]] = []


@contextlib.contextmanager
def watching_reads() -> Iterator[set[Input]]:
    """Yield a set that gains each file whose events are read within the block.

    A writer needs this when it is given an iterator, which cannot be asked what it will read.
    """
    files: set[Input] = set()
    _watchers.append(files)
    try:
        yield files
    finally:
        _watchers[:] = [watcher for watcher in _watchers if watcher is not files]


def note_read(files: Iterable[Input]) -> None:
    """Tell every `watching_reads` block that these files are being read."""
    if not _watchers:
        return
    files = list(files)
    for watcher in _watchers.copy():
        watcher.update(files)


def settled(path: Path) -> Path:
    """Return where `path` leads once its missing folders are made: `new/../a.h5` is `a.h5`.

    If its last part is a link, that is not followed.
    """
    return Path(os.path.realpath(path.parent), path.name)


def refuse_if_input(target: Path, inputs: Iterable[Input]) -> None:
    """Raise if `target` is one of the `inputs`, or a file in a folder that is one, as a ROS 2 bag is."""
    place = settled(target)
    if not place.exists():
        return
    for each in list(inputs):
        file = _local_path(each)
        if file is None or not os.path.exists(file):  # noqa: PTH110 (never raises)
            continue
        if place.samefile(file) or (file.is_dir() and _is_among(place, file.iterdir())):
            raise ValueError(f"{target} is the recording that is being read. Write to another name.")


def refuse_link_into(target: Path, folder: Input) -> None:
    """Raise if writing to `target` would change a file of another name in `folder`, or below it."""
    place = settled(target)
    is_link = place.exists() and (place.is_symlink() or place.stat().st_nlink > 1)
    local_folder = _local_path(folder)
    if not is_link or local_folder is None:
        return
    others = (file for file in local_folder.rglob("*") if settled(file) != place)
    if _is_among(place, others):
        raise ValueError(f"{target} is a link to a file in {folder}, which is being read. Write to another name.")


def _local_path(where: Input) -> Path | None:
    """Return the local file or folder that `where` is, or the archive that it lies in. `None` if it is remote."""
    if isinstance(where, RemotePath):
        return where.on_disk()
    if not is_url(where):
        return Path(os.path.expanduser(where))  # noqa: PTH111 (never raises)
    if os.fspath(where).lower().startswith(("file:", "local:")):
        return _local_path(located(where))
    # Any other store would have to be reached, and text has none of the credentials for that.
    return None


def _is_among(place: Path, files: Iterable[Path]) -> bool:
    return any(file.is_file() and place.samefile(file) for file in files)
