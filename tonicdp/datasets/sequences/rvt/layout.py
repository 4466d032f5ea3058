"""Finding the splits, sequences and representations in a folder of RVT's layout."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from tonicdp._storage.remote import Location, located
from tonicdp.errors import MissingFileError
from tonicdp.io.tables.column_names import listed

#: The two folders of a sequence.
REPRESENTATIONS = "event_representations_v2"
LABELS = "labels_v2"

# To tell a split, only so many of a folder's entries are looked at. It may be a class with thousands of files.
_ENTRIES_TO_TELL = 8


class Place(NamedTuple):
    """The arguments of `RVTFolder` that open what lies in some folder."""

    root: Location
    splits: list[str]
    sequences: list[str] | None = None


def place_of(path: Location) -> Place | None:
    """Return how to open a root, a split or a sequence in RVT's layout. Any other path gives `None`."""
    if not path.is_dir():
        return None
    path = located(path)
    if is_sequence(path):
        return Place(path.parent.parent, [path.parent.name], [path.name])
    if is_split(path):
        return Place(path.parent, [path.name])
    if any(is_split(entry) for entry in _first_entries(path)):
        return Place(path, splits_in(path))
    return None


def _first_entries(folder: Location) -> list[Location]:
    return list(itertools.islice(folder.glob("[!.]*"), _ENTRIES_TO_TELL))


def folders_in(folder: Location) -> list[Location]:
    """Return the folders in a folder, by name, without the hidden ones."""
    return sorted(path for path in folder.glob("[!.]*") if path.is_dir())


def is_sequence(folder: Location) -> bool:
    return (folder / REPRESENTATIONS).is_dir()


def is_split(folder: Location) -> bool:
    return any(is_sequence(entry) for entry in _first_entries(folder))


def splits_in(root: Location) -> list[str]:
    """Return the names of the folders in `root` that hold sequences."""
    return [folder.name for folder in folders_in(root) if is_split(folder)]


def sequence_folders(root: Location, split: str, names: Sequence[str] | None) -> list[Location]:
    """Return the folders of the sequences that are named, or else of all in the split.

    A folder with only one of a sequence's two parts counts, so that it is reported and not passed over.
    """
    folders = {
        folder.name: folder for folder in folders_in(root / split) if is_sequence(folder) or (folder / LABELS).is_dir()
    }
    if not folders:
        raise MissingFileError(f"{root / split} holds no sequence in RVT's layout. {_advice_on_root(root)}")
    if names is None:
        return list(folders.values())
    if not names or len(set(names)) < len(names):
        raise ValueError(f"sequences has to name at least one sequence, and each only once. It is {list(names)}.")
    for name in names:
        if name not in folders:
            raise MissingFileError(f"{root / split} has no sequence {name!r}. It has {listed(list(folders))}.")
    return [folders[name] for name in names]


def _advice_on_root(root: Location) -> str:
    """Return how to correct a `root` and a split that lead to no sequence."""
    splits = splits_in(root)
    if splits:
        return f"The splits there are {splits}."
    if is_split(root):
        return f"{root} is itself a split, so pass root={str(root.parent)!r} and split={root.name!r}."
    for folder in folders_in(root):
        if splits_in(folder):
            return f"Pass the folder that holds the splits, as in root={str(folder)!r}."
    return f"Extract the archive, and pass the folder that holds <split>/<sequence>/{REPRESENTATIONS}."


def representations_of(sequence: Location) -> list[str]:
    """Return the names of a sequence's representations. It has to have one."""
    names = [folder.name for folder in folders_in(sequence / REPRESENTATIONS)]
    if not names:
        raise MissingFileError(f"{sequence} has no folder in {REPRESENTATIONS}. Extract the archive again.")
    return names


def chosen_representation(sequence: Location, name: str | None) -> str:
    """Return the representation that is named, or else the sequence's only one."""
    names = representations_of(sequence)
    if name is None and len(names) > 1:
        raise ValueError(f"{sequence} has the representations {names}. Choose one, as in representation={names[0]!r}.")
    if name is not None and name not in names:
        raise MissingFileError(f"{sequence} has no representation {name!r}. Choose one of {names}.")
    return name or names[0]


def refuse_preprocessed(path: Location) -> None:
    """Raise an error that says how to open `path`, if it is in RVT's layout and so holds no recordings."""
    place = place_of(path)
    if place is not None:
        raise ValueError(
            f"{path} holds windows that were preprocessed for RVT, and no events. Open it with "
            f"datasets.RVTFolder({str(place.root)!r}, {place.splits[0]!r})."
        )
