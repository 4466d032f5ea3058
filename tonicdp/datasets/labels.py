"""Keeping the published labels in a copy that lacks some of the classes' folders."""

from collections.abc import Mapping, Sequence
from typing import Any

from tonicdp.pipes import Index


def with_published_labels(
    index: Index, published: Sequence[str], misspellings: Mapping[str, str] | None = None, **options: Any
) -> Index:
    """`index`, numbered as the whole dataset is. One with a folder that is not in `published` is left as it is.

    Args:
        index: An index whose classes are the folders that it found.
        published: The names of all the folders, in label order. Letter case does not matter.
        misspellings: From another name that a folder may have to its name in `published`.
        options: For the new `Index`.
    """
    found = index.classes
    if len(found) >= len(published):
        return index
    folders = {(misspellings or {}).get(folder, folder).casefold(): folder for folder in found}
    labels = [folders.get(name.casefold(), name) for name in published]
    if not set(found) <= set(labels):
        return index
    return Index(index.source, index.pattern, labels, **options)
