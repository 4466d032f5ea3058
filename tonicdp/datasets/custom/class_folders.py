"""The folders that lie where an `EventFolder`'s classes do, whether or not they hold a recording."""

import zipfile
from collections.abc import Iterable
from pathlib import Path

from tonicdp._storage.archives.members import Member, is_junk
from tonicdp._storage.archives.names import composed, zip_names
from tonicdp._storage.archives.places import opened
from tonicdp._storage.remote import Location


def folders_beside(recording: str, path: Location, listing: Iterable[Member]) -> set[str]:
    """The name of the folder of `recording`, and those of its neighbours. `listing` has the files in `path`."""
    above = recording.split("/")[:-2]
    if not path.is_dir():
        names = _entries_of(path)
    elif isinstance(path, Path):
        names = ["/".join([*above, each.name, ""]) for each in path.joinpath(*above).iterdir() if each.is_dir()]
    else:  # In an object store, a folder exists only through its files.
        names = [member.name for member in listing]
    folders = (name.split("/")[:-1] for name in names if not is_junk(name))
    return {
        composed(parts[len(above)]) for parts in folders if len(parts) > len(above) and parts[: len(above)] == above
    }


def _entries_of(path: Location) -> list[str]:
    """Unlike a listing's members, a ZIP archive's entries include empty folders."""
    with opened(path) as file, zipfile.ZipFile(file) as archive:
        return zip_names(path, archive.infolist())
