"""The names of a dataset's classes, and keeping its published labels in a copy that lacks some of the classes."""

import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from tonicdp._storage.remote import Location
from tonicdp.errors import naming
from tonicdp.io.tables.text import text_lines
from tonicdp.pipes import Index

_NUMBER_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
#: The classes of the MNIST family, from a folder's name to the name that is shown, such as "7 - seven".
DIGITS = {str(digit): f"{digit} - {word}" for digit, word in enumerate(_NUMBER_WORDS)}


def read_class_table(path: Location, pattern: str) -> list[tuple[str, str]]:
    """Return each class's key and name from the authors' table of classes, or nothing if that file is missing.

    The two groups of `pattern` find the key and the name in a line. Other lines are passed over.
    """
    if not path.is_file():
        return []
    with naming(path):
        lines = text_lines(path.read_bytes())
    rows = []
    for line in lines:
        match = re.search(pattern, line)
        if match:
            key, name = match.groups()
            rows.append((key, name.strip(' "')))
    return rows


def class_names(path: Location, pattern: str, keys: Sequence[str]) -> list[str]:
    """Return the name that the authors' table of classes gives each key. Without that file, return the keys.

    Leading zeros of a key do not matter. `pattern` is as for `read_class_table`.
    """
    if not path.is_file():
        return list(keys)
    names = {key.lstrip("0"): name for key, name in read_class_table(path, pattern)}
    missing = [key for key in keys if key.lstrip("0") not in names]
    if missing:
        warnings.warn(f"{path} has no name for class {missing[0]}, so it is not used. Get a fresh copy.", stacklevel=2)
        return list(keys)
    return [names[key.lstrip("0")] for key in keys]


def with_published_labels(
    index: Index,
    published: Sequence[str],
    misspellings: Mapping[str, str] | None = None,
    listed_files: Sequence[Any] = (),
) -> Index:
    """Return `index` with the labels that its classes have in the whole dataset.

    An index with a folder that is not in `published` is returned as it is.

    Args:
        index: An index whose classes are the folders that it found.
        published: The names of all the folders, in label order. Letter case does not matter.
        misspellings: From another name that a folder may have to its name in `published`.
        listed_files: The archives and folders that `index` lists, if a long listing of them is to be saved.
    """
    found = index.classes
    if len(found) >= len(published):
        return index
    misspellings = misspellings or {}
    folder_by_name = {misspellings.get(folder, folder).casefold(): folder for folder in found}
    labels = [folder_by_name.get(name.casefold(), name) for name in published]
    if not set(found) <= set(labels):
        return index
    return Index(index.source, index.pattern, labels, _listed_from=listed_files)
