"""The sensor's size of a folder of recordings: a few files tell it, and each file is held to it when it is read."""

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
    """A sensor's size, and the file that stated it."""

    size: SensorSize
    stated_by: str

    def check_stated(self, size: SensorSize | None, name: str) -> None:
        """Refuse a file that states another size."""
        if size is not None and tuple(size) != self.size:
            raise CorruptFileError(
                f"{name} states the sensor size {tuple(size)}, but {self.stated_by} states {self.size}. {_REMEDY}"
            )

    def validate_events(self, events: np.ndarray, name: str) -> np.ndarray:
        """The events, sorted. Any that is off the sensor is refused."""
        events, extent = validate_events(events)
        width, height, _ = self.size
        if min(extent.min_x, extent.min_y) < 0 or extent.max_x >= width or extent.max_y >= height:
            raise EventError(
                f"{name} has events from x = {extent.min_x} to {extent.max_x} and y = {extent.min_y} to "
                f"{extent.max_y}, but {self.stated_by} states the sensor size {self.size}. {_REMEDY}"
            )
        return events


def size_of_folder(names: Sequence[str], size_at: Callable[[int], SensorSize | None]) -> FolderSize | None:
    """What a few of the files state, among them the first with each suffix. `size_at` asks the file at a position."""
    positions = set(np.linspace(0, len(names) - 1, _FILES_ASKED).round().astype(int).tolist())
    first_by_suffix = {suffix_of(names[position]): position for position in reversed(range(len(names)))}
    positions.update(sorted(first_by_suffix.values())[:_FILES_ASKED])
    found = None
    for position in sorted(positions):
        size = None
        # Whatever else is wrong with a file is said when it is read.
        with contextlib.suppress(CorruptFileError, EventError), warnings.catch_warnings(action="ignore"):
            size = size_at(position)
        if found is not None:
            found.check_stated(size, names[position])
        elif size is not None:
            found = FolderSize(size, names[position])
    return found


class GivenOrStated:
    """The `sensor_size` of a folder: the argument, or else its `_stated_size`. Only the former is in a cache's key."""

    def __get__(self, folder: Any, kind: type) -> Any:
        if folder is None:
            return None
        stated = folder._stated_size
        return vars(folder).get("sensor_size") or (stated and stated.size)

    def __set__(self, folder: Any, size: SensorSize | None) -> None:
        vars(folder)["sensor_size"] = size


def held_to(folder: Any) -> FolderSize | None:
    """What each of a folder's files has to agree with. A size that was given or assigned wins over the files' own."""
    return folder._stated_size if vars(folder).get("sensor_size") is None else None
