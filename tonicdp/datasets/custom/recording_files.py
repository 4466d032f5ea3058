"""Finding the long recordings in a user's folder, by a pattern or by the names in a table."""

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

_STEMS_OF_NOTES = ("readme", "license", "licence", "notes", "labels")


def matching(folder: Location, pattern: str | None) -> dict[str, dict[str, Any]]:
    """Return the names in `folder` that match `pattern`, each with the values of the pattern's named groups.

    A pattern with named groups is a regular expression, and any other a glob. With `None`, every recording matches.
    A ROS 2 bag that matches stands for the files in it.
    """
    names, bags = _files_and_bags(folder)
    found: dict[str, dict[str, Any]] = {}
    if pattern is None:
        found = {name: {} for name in names if name in bags or _is_recording(name)}
    elif "(?P<" in pattern:
        expression = re.compile(rf"(?:^|/)(?:{composed(pattern)})$")
        for name in names:
            match = expression.search(composed(name))
            if match:
                found[name] = match.groupdict()
    else:
        glob = pattern.lower().removeprefix("**/")
        found = {name: {} for name in names if PurePosixPath(name.lower()).match(glob)}
    return {name: groups for name, groups in found.items() if str(PurePosixPath(name).parent) not in found}


def files_of_recording(recording: Location) -> list[Location]:
    """Return the files that a recording consists of: itself, or those in the folder of a ROS 2 bag."""
    if not recording.is_dir():
        return [recording]
    names, _ = _files_and_bags(recording)
    return [recording / name for name in names]


class FileFinder:
    """Finds the file that a table's cell means, as people write it: on Windows, in another case, or with no suffix."""

    def __init__(self, folder: Location) -> None:
        self._folder = folder
        #: The files that each spelling may mean. The folder is only listed once a cell is no exact local name.
        self._by_spelling: dict[str, list[str]] = collections.defaultdict(list)

    def named(self, cell: str, row: str) -> str:
        """Return the name in the folder of the file that `cell` means. An error starts with `row`."""
        name = PurePosixPath(cell.replace("\\", "/")).as_posix()
        is_remote = isinstance(self._folder, RemotePath)
        if not is_remote and (self._folder / name).is_file():
            return name
        if not self._by_spelling:
            self._list_spellings()
        candidates = self._by_spelling.get(composed(name).casefold(), [])
        if name in candidates:
            return name
        if len(candidates) > 1:
            raise CorruptFileError(f"{row}: {cell!r} could be any of {candidates[:5]}. Write the whole name.")
        if not candidates:
            raise MissingFileError(f"{row}: {self._folder} has no file {cell!r}. Correct the row, or the folder.")
        return candidates[0]

    def _list_spellings(self) -> None:
        names, _ = _files_and_bags(self._folder)
        for name in names:
            path = PurePosixPath(composed(name).casefold())
            spellings = {str(path), path.name}
            if _is_recording(name):
                spellings.update([str(path.with_suffix("")), path.stem])
            for spelling in spellings:
                self._by_spelling[spelling].append(name)


def _files_and_bags(folder: Location) -> tuple[list[str], set[str]]:
    """Return the sorted names of the files and the ROS 2 bags in `folder`, and then those of the bags alone.

    A ROS 2 bag is a folder with a file of metadata and one or more of messages.
    """
    paths = [PurePosixPath(member.name) for member in FolderLister(folder)]
    with_messages = {path.parent for path in paths if path.suffix in (".db3", ".mcap")}
    bags = {str(path.parent) for path in paths if path.name == METADATA and path.parent in with_messages}
    bags.discard(".")
    files = {str(path) for path in paths}
    return sorted(files | bags, key=composed), bags


def _is_recording(name: str) -> bool:
    path = PurePosixPath(name.lower())
    return path.suffix.removeprefix(".") in known().suffixes and path.stem not in _STEMS_OF_NOTES
