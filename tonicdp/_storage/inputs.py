"""Keeping a writer from replacing a file that it reads, however either path is spelled."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from tonicdp._storage.files import is_url
from tonicdp._storage.remote import RemotePath, located

Input = str | os.PathLike[str] | RemotePath

_watchers: list[set[Input]] = []


@contextlib.contextmanager
def watching_reads() -> Iterator[set[Input]]:
    """A set that gains each file whose events are read meanwhile. An iterator cannot be asked what it will read."""
    files: set[Input] = set()
    _watchers.append(files)
    try:
        yield files
    finally:
        _watchers[:] = [each for each in _watchers if each is not files]


def note_read(files: Iterable[Input]) -> None:
    if _watchers:
        files = list(files)
        for watcher in _watchers.copy():
            watcher.update(files)


def settled(path: Path) -> Path:
    """Where `path` leads once its missing folders are made: `new/../a.h5` is `a.h5`. A last link is not followed."""
    return Path(os.path.realpath(path.parent), path.name)


def refuse_if_input(target: Path, inputs: Iterable[Input]) -> None:
    """Raise if `target` is one of the `inputs`, or a file in a folder that is one, as a ROS 2 bag is."""
    place = settled(target)
    if not place.exists():
        return
    for file in map(on_disk, list(inputs)):
        if file is None or not os.path.exists(file):  # noqa: PTH110 (never raises)
            continue
        if place.samefile(file) or (file.is_dir() and _is_among(place, file.iterdir())):
            raise ValueError(f"{target} is the recording that is being read. Write to another name.")


def refuse_link_into(target: Path, folder: Input) -> None:
    """Raise if writing to `target` would change a file of another name in `folder`, or below it."""
    place = settled(target)
    is_link = place.exists() and (place.is_symlink() or place.stat().st_nlink > 1)
    local = on_disk(folder)
    if is_link and local and _is_among(place, (file for file in local.rglob("*") if settled(file) != place)):
        raise ValueError(f"{target} is a link to a file in {folder}, which is being read. Write to another name.")


def on_disk(where: Input) -> Path | None:
    """The local file or folder that `where` is or, as a member of an archive, lies in. `None` for a remote one."""
    if isinstance(where, RemotePath):
        return where.on_disk()
    if not is_url(where):
        return Path(os.path.expanduser(where))  # noqa: PTH111 (never raises)
    # Any other store would have to be reached, and text has none of the credentials for that.
    is_local = os.fspath(where).lower().startswith(("file:", "local:"))
    return on_disk(located(where)) if is_local else None


def _is_among(place: Path, files: Iterable[Path]) -> bool:
    return any(file.is_file() and place.samefile(file) for file in files)
