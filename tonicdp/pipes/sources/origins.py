"""What the recordings behind some windows say of them: which belong together, and the size of their sensor."""

import os
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path

import numpy as np

from tonicdp._base.checks import SensorSize
from tonicdp._storage.remote import Location, RemotePath
from tonicdp._storage.source import is_url
from tonicdp.io.recordings.recording import Recording
from tonicdp.transforms.facts import Groups


def origin_of_file(path: Location | str) -> str:
    """A name that a file has in any pipe, however its path is spelled."""
    is_remote = isinstance(path, RemotePath) or is_url(path)
    return str(path) if is_remote else os.path.realpath(path)


def origin_of(recording: Recording) -> str:
    """The name of a recording's file or, if it has none, of that very object."""
    path = recording.path
    is_placeholder = isinstance(path, str) and not is_url(path) and not Path(path).exists()
    return f"{path} {id(recording.unfiltered)}" if is_placeholder else origin_of_file(path)


def groups_by_origin(origins: Sequence[Sequence[str]], owners: np.ndarray, spans: np.ndarray | None) -> Groups:
    """Sample i is read from the files `origins[owners[i]]`. Samples that share a file are one group."""
    leaders = first_of_linked(origins)
    # They are numbered as they come, so that a seeded split does not depend on where the files lie.
    names = list(dict.fromkeys(leaders[files[0]] for files in origins))
    number_of = {name: number for number, name in enumerate(names)}
    numbers = np.array([number_of[leaders[files[0]]] for files in origins], np.int64)
    return Groups(numbers[owners], names.__getitem__, spans)


def first_of_linked(links: Iterable[Sequence]) -> dict:
    """For each item, the least of those that it is linked with, directly or through others."""
    parents: dict = {}

    def root(item: Hashable) -> Hashable:
        while parents.setdefault(item, item) != item:
            item = parents[item]
        return item

    for linked in links:
        roots = sorted({root(item) for item in linked})  # type: ignore[type-var]
        parents |= dict.fromkeys(roots, roots[0])
    return {item: root(item) for item in list(parents)}


def common_sensor(recordings: Iterable[Recording]) -> SensorSize | None:
    """The size that all of them state, if there is one."""
    sizes = {recording.sensor_size and tuple(recording.sensor_size) for recording in recordings}
    return sizes.pop() if len(sizes) == 1 else None  # type: ignore[return-value]
