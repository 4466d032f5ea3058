"""Finding the long recordings in a user's folder, by a pattern or by the names in a table."""

import collections
import re
from pathlib import PurePosixPath
from typing import Any

from tonicdp._storage.archives.names import composed, with_lower_suffix
from tonicdp._storage.remote import Location, RemotePath
from tonicdp.datasets.custom.contents import contents_of, refuse_packed, warn_of_unknown, without_packing
from tonicdp.errors import CorruptFileError, MissingFileError
from tonicdp.io.format import Format
from tonicdp.io.registry import FOLDER_FORMATS, known
from tonicdp.pipes import FolderLister


def matching(folder: Location, pattern: str | None, format: Format | None) -> dict[str, dict[str, Any]]:
    """Return the recordings in `folder` that match `pattern`, each with the values of the pattern's named groups.

    A pattern with named groups is a regular expression, and any other a glob. With `None`, every recording matches.
    A recording's folder that matches stands for the files in it.
    """
    members = FolderLister(folder)
    if pattern is None:
        contents = contents_of(members, known(), format)
        refuse_packed(folder, contents.packed)
        names = sorted([*contents.files, *contents.folders], key=composed)
        if names:
            warn_of_unknown(folder, contents.unknown, "pass pattern= and reader_options={'format': ...}")
        return {name: {} for name in names}

    suffix = re.search(r"\.(\w+)$", pattern.lower())
    contents = contents_of(members, known(), format, any_suffix=True, wanted_suffix=suffix[1] if suffix else "")
    refuse_packed(folder, list(_matches(contents.packed, pattern)))
    found = _matches(sorted([*contents.files, *contents.folders, *contents.parts], key=composed), pattern)
    parts = set(contents.parts)
    return {
        name: groups
        for name, groups in found.items()
        if name not in parts or str(PurePosixPath(name).parent) not in found
    }


def _matches(names: list[str], pattern: str) -> dict[str, dict[str, Any]]:
    if "(?P<" not in pattern:
        glob = pattern.lower().removeprefix("**/")
        return {name: {} for name in names if PurePosixPath(name.lower()).match(glob)}
    expression = re.compile(rf"(?:^|/)(?:{composed(pattern)})$")
    found = {}
    for name in names:
        match = expression.search(composed(name)) or expression.search(composed(with_lower_suffix(name)))
        if match:
            found[name] = match.groupdict()
    return found


def files_of_recording(recording: Location) -> list[Location]:
    """Return the files that a recording consists of: itself, or those in its folder."""
    if recording.name in FOLDER_FORMATS:
        recording = recording.parent
    if not recording.is_dir():
        return [recording]
    names = sorted((member.name for member in FolderLister(recording)), key=composed)
    return [recording / name for name in names]


class FileFinder:
    """Finds the file that a table's cell means, as people write it: on Windows, in another case, or with no suffix."""

    def __init__(self, folder: Location, format: Format | None, table_name: str) -> None:
        self._folder = folder
        self._format = format
        self._table_name = table_name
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
        # A table is often named after its recording, and its suffix may be that of a format.
        candidates = [each for each in candidates if str(self._folder / each) != self._table_name]
        if len(candidates) > 1:
            raise CorruptFileError(f"{row}: {cell!r} could be any of {candidates[:5]}. Write the whole name.")
        if not candidates:
            raise MissingFileError(f"{row}: {self._folder} has no file {cell!r}. Correct the row, or the folder.")
        return candidates[0]

    def _list_spellings(self) -> None:
        members = list(FolderLister(self._folder))
        contents = contents_of(members, known(), self._format)
        # A packed file is found as a recording is, so that reading it says what to do.
        recordings = {*contents.files, *contents.parts, *contents.packed}
        for name in sorted([*(member.name for member in members), *contents.folders], key=composed):
            path = PurePosixPath(composed(name).casefold())
            spellings = {str(path), path.name}
            if name in recordings:
                stem = PurePosixPath(without_packing(str(path))).with_suffix("")
                spellings.update([str(path.with_suffix("")), path.stem, str(stem), stem.name])
            for spelling in spellings:
                self._by_spelling[spelling].append(name)
