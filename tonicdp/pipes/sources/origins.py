"""What the recordings behind some windows say of them: which belong together, and the size of their sensor."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from tonicdp._base.checks import SensorSize
from tonicdp._storage.files import is_url
from tonicdp._storage.remote import Location, RemotePath
from tonicdp.io.recordings.recording import Recording
from tonicdp.pipes.groups import connected
from tonicdp.transforms.facts import Groups


def origin_of_file(path: Location | str) -> str:
    """A name that a file has in any pipe, however its path is spelled."""
    is_remote = isinstance(path, RemotePath) or is_url(path)
    return str(path) if is_remote else os.path.realpath(str(path))


def origin_of(recording: Recording) -> str:
    """The name of a recording's file or, if it has none, of that very object."""
    path = recording.path
    is_placeholder = isinstance(path, str) and not is_url(path) and not Path(path).exists()
    return f"{path} {id(recording.unfiltered)}" if is_placeholder else origin_of_file(path)


def groups_by_origin(origins: Sequence[Sequence[str]], owners: np.ndarray, spans: np.ndarray) -> Groups:
    """Sample i is read from the files `origins[owners[i]]`. Samples that share a file are one group."""
    files = [file for own in origins for file in own]
    holders = np.repeat(np.arange(len(origins)), [len(own) for own in origins])
    # They are numbered as they come, so that a seeded split does not depend on where the files lie.
    numbers = connected(holders, np.array(files, str))
    names: dict[int, str] = {}
    for file, number in sorted(zip(files, numbers.tolist(), strict=True)):
        names.setdefault(number, file)
    return Groups(numbers[holders.searchsorted(owners)], names.__getitem__, spans)


def common_sensor(recordings: Iterable[Recording]) -> SensorSize | None:
    """The size that all of them state, if there is one."""
    sizes = {recording.sensor_size and tuple(recording.sensor_size) for recording in recordings}
    return sizes.pop() if len(sizes) == 1 else None  # type: ignore[return-value]
