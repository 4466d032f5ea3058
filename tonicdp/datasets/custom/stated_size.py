"""The sensor's size that a folder's recordings state. A few are asked for it, and each is checked when it is read."""

import contextlib
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tonicdp._base.checks import SensorSize
from tonicdp.errors import CorruptFileError, EventError
from tonicdp.events import validate_events
from tonicdp.io.registry import suffix_of

#: So many files, evenly spread, are asked when a folder is opened.
_FILES_ASKED = 8
_REMEDY = "Keep one camera's files in a folder, or pass sensor_size= with a size that holds all their events."


class FolderSize(NamedTuple):
    """The sensor's size of a folder's recordings, and the name of the file that stated it."""

    size: SensorSize
    stated_by: str

    def check_stated(self, size: SensorSize | None, name: str) -> None:
        """Refuse the file `name` if the `size` that it states is another."""
        if size is not None and tuple(size) != self.size:
            raise CorruptFileError(
                f"{name} states the sensor size {tuple(size)}, but {self.stated_by} states {self.size}. {_REMEDY}"
            )

    def validate_events(self, events: np.ndarray, name: str) -> np.ndarray:
        """Return the events of the file `name`, sorted by time. An event off the sensor is an error."""
        events, extent = validate_events(events)
        width, height, _ = self.size
        if min(extent.min_x, extent.min_y) < 0 or extent.max_x >= width or extent.max_y >= height:
            raise EventError(
                f"{name} has events from x = {extent.min_x} to {extent.max_x} and y = {extent.min_y} to "
                f"{extent.max_y}, but {self.stated_by} states the sensor size {self.size}. {_REMEDY}"
            )
        return events


def size_of_folder(names: Sequence[str], size_at: Callable[[int], SensorSize | None]) -> FolderSize | None:
    """Return the size that a few of the files state, or `None` if they state none. They have to agree.

    Args:
        names: The names of all the files.
        size_at: Returns the size that the file at a position in `names` states.
    """
    positions = _positions_to_ask(names)
    sizes = []
    for position in positions:
        size = None
        # Whatever else is wrong with a file is reported when it is read.
        with contextlib.suppress(CorruptFileError, EventError), warnings.catch_warnings(action="ignore"):
            size = size_at(position)
        sizes.append(size)
    return size_that_all_state([names[position] for position in positions], sizes)


def size_that_all_state(names: Sequence[str], sizes: Sequence[SensorSize | None]) -> FolderSize | None:
    """Return the one size among those that the files `names` state, or `None` if they state none."""
    found = None
    for name, size in zip(names, sizes, strict=True):
        if found is not None:
            found.check_stated(size, name)
        elif size is not None:
            found = FolderSize(size, name)
    return found


def _positions_to_ask(names: Sequence[str]) -> list[int]:
    """Return the positions of a few files that are evenly spread, and of the first file with each suffix."""
    evenly_spread = np.linspace(0, len(names) - 1, _FILES_ASKED).round().astype(int).tolist()
    first_by_suffix: dict[str, int] = {}
    for position, name in enumerate(names):
        first_by_suffix.setdefault(suffix_of(name), position)
    firsts = list(first_by_suffix.values())[:_FILES_ASKED]
    return sorted({*evenly_spread, *firsts})


class GivenOrStated:
    """The descriptor behind a folder's `sensor_size`: the size that the user gave, or else its `_stated_size`."""

    def __get__(self, folder: Any, owner: type) -> Any:
        if folder is None:
            return None
        given = vars(folder).get("sensor_size")
        if given:
            return given
        stated = folder._stated_size
        return None if stated is None else stated.size

    def __set__(self, folder: Any, size: SensorSize | None) -> None:
        vars(folder)["sensor_size"] = size


def held_to(folder: Any) -> FolderSize | None:
    """Return the stated size that each of a folder's files has to agree with.

    It is `None` if the user gave or assigned a size, as that wins over what the files state.
    """
    if vars(folder).get("sensor_size") is not None:
        return None
    return folder._stated_size
