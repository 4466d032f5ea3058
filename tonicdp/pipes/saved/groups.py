"""A pipe's groups as columns of a saved folder."""

from collections.abc import Hashable
from functools import cache
from typing import Any

import numpy as np

from tonicdp._storage.remote import Location
from tonicdp.pipes.groups import count_of
from tonicdp.pipes.saved.checking import damaged
from tonicdp.pipes.saved.manifest import Manifest, has_column, read_column
from tonicdp.transforms.facts import Groups


def group_columns(groups: Groups, level: str = "groups") -> dict[str, np.ndarray]:
    """Return the columns that hold `groups`. They are numbered from 0 in their order, on which a split rests."""
    distinct, numbers = np.unique(groups.numbers, return_inverse=True)
    names = (_plain(groups.name_of(number)) for number in distinct.tolist())
    columns = {level: numbers.astype(np.int64), f"{level}-names": np.fromiter(names, object, len(distinct))}
    if groups.spans is not None:
        kind = "spans" if groups.clock is None else "own-spans"
        columns[f"{level}-{kind}"] = groups.spans.astype(np.int64)
    if groups.recordings is not None:
        columns |= group_columns(groups.recordings, "recordings")
    return columns


def _plain(name: Any) -> Hashable:
    """Return a group's name in types that a record holds."""
    if isinstance(name, tuple):
        return tuple(_plain(part) for part in name)
    if isinstance(name, np.generic):
        name = name.item()
    return name if name is None or type(name) in (bool, int, float, bytes) else str(name)


def read_groups(folder: Location, manifest: Manifest, level: str = "groups") -> Groups:
    length = manifest.records // manifest.copies
    numbers = read_column(folder, manifest, level, length)
    if numbers.dtype != np.int64 or numbers.ndim != 1 or ((numbers < 0) | (numbers >= length)).any():
        raise damaged(folder, f"its {level} are not numbered from 0")
    # Only a join of several pipes asks for the names.
    names = cache(lambda: read_column(folder, manifest, f"{level}-names", count_of(numbers)))
    groups = Groups(numbers, lambda number: _plain(names()[number]))

    for kind, clock in (("spans", None), ("own-spans", ("saved", manifest.salt))):
        if has_column(manifest, f"{level}-{kind}"):
            spans = read_column(folder, manifest, f"{level}-{kind}", length)
            if spans.dtype != np.int64 or spans.shape != (length, 2):
                raise damaged(folder, f"the spans of its {level} are no pairs of times")
            groups = groups._replace(spans=spans, clock=clock)
    if level == "groups" and has_column(manifest, "recordings"):
        groups = groups._replace(recordings=read_groups(folder, manifest, "recordings"))
    return groups
