"""Finding a lab's recordings in its folder, by a pattern or by the names in a table."""

import collections
import re
from pathlib import PurePosixPath
from typing import Any

from tonicdp._storage.archives.names import composed
from tonicdp._storage.remote import Location, RemotePath
from tonicdp.errors import CorruptFileError, MissingFileError
from tonicdp.io.formats.rosbag.storage import METADATA
from tonicdp.io.registry import known
from tonicdp.pipes import FolderLister


def _listing(folder: Location) -> tuple[list[str], set[str]]:
    """The names of the files and of the ROS 2 bags, each of which is a folder, and which of them are those bags."""
    paths = [PurePosixPath(member.name) for member in FolderLister(folder)]
    holders = {path.parent for path in paths if path.suffix in (".db3", ".mcap")}
    bags = {str(path.parent) for path in paths if path.name == METADATA and path.parent in holders} - {"."}
    return sorted({*map(str, paths), *bags}, key=composed), bags


def matching(folder: Location, pattern: str | None) -> dict[str, dict[str, Any]]:
    """The names that match, and their named groups. A bag that matches stands for the files in it."""
    names, bags = _listing(folder)
    found: dict[str, dict[str, Any]]
    if pattern is None:
        found = {name: {} for name in names if name in bags or _is_recording(name)}
    elif "(?P<" not in pattern:
        found = {name: {} for name in names if PurePosixPath(name.lower()).match(pattern.lower().removeprefix("**/"))}
    else:
        expression = re.compile(rf"(?:^|/)(?:{composed(pattern)})$")
        found = {name: match.groupdict() for name in names if (match := expression.search(composed(name)))}
    return {name: groups for name, groups in found.items() if name.rpartition("/")[0] not in found}


def files_of_recording(recording: Location) -> list[Location]:
    """The file itself, or those of a ROS 2 bag."""
    return [recording / name for name in _listing(recording)[0]] if recording.is_dir() else [recording]


def _is_recording(name: str) -> bool:
    path = PurePosixPath(name.lower())
    return path.suffix[1:] in known().suffixes and path.stem not in ("readme", "license", "licence", "notes", "labels")


class FileFinder:
    """Finds the file that a table's cell means, as people write it: on Windows, in another case, or with no suffix."""

    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self._by_spelling: dict[str, list[str]] = collections.defaultdict(list)

    def named(self, cell: str, row: str) -> str:
        name = PurePosixPath(cell.replace("\\", "/")).as_posix()
        is_remote = isinstance(self._folder, RemotePath)
        if not is_remote and (self._folder / name).is_file():
            return name
        for each in () if self._by_spelling else _listing(self._folder)[0]:
            path = PurePosixPath(composed(each).casefold())
            for spelling in {str(path), path.name, *[str(path.with_suffix("")), path.stem] * _is_recording(each)}:
                self._by_spelling[spelling].append(each)
        found = self._by_spelling.get(composed(name).casefold(), [])
        if len(found := [name] if name in found else found) > 1:
            raise CorruptFileError(f"{row}: {cell!r} could be any of {found[:5]}. Write the whole name.")
        if not found:
            raise MissingFileError(f"{row}: {self._folder} has no file {cell!r}. Correct the row, or the folder.")
        return found[0]
