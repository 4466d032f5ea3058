"""Finding where an HDF5 file keeps its events, and what it says of its sensor."""

import collections
import contextlib
import posixpath
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp._base.checks import SensorSize
from tonicdp.errors import CorruptFileError
from tonicdp.io.formats.hdf5.file import Hdf5File
from tonicdp.io.tables.choices import likeliest
from tonicdp.io.tables.columns import fields_among, is_table

#: A group may hold an array for each of a million pictures, and links may form a loop.
MEMBERS_SEARCHED, OBJECTS_SEARCHED = 64, 2_000


def places_of_events(file: Hdf5File, top: str = "/") -> list[str]:
    """The groups and tables whose columns have the usual names or, if there are none, the tables of four columns."""
    named, unnamed = [], []
    with file.reading():
        for path, item in _walk(file, top):
            is_array = hasattr(item, "dtype")
            if fields_among((item.dtype.names or ()) if is_array else arrays_in(item))[0]:
                named.append(path)
            elif is_array and is_table(item):
                unnamed.append(path)
    return named or likeliest(unnamed)


def arrays_in(group: Any) -> list[str]:
    """Nothing is opened unless the names are those of events."""
    names = [name for name in group if isinstance(name, str)]
    if not fields_among(names)[0]:
        return []
    return [name for name in names if hasattr(_member(group, name), "dtype")]


def _walk(file: Hdf5File, top: str) -> Iterator[tuple[str, Any]]:
    waiting = collections.deque([(top, file.item(top))])
    seen: set[Any] = set()
    while waiting and len(seen) < OBJECTS_SEARCHED:
        path, item = waiting.popleft()
        if item.id in seen:
            continue
        seen.add(item.id)
        yield path.strip("/") or "/", item
        if not hasattr(item, "dtype"):
            names = [name for name in item if isinstance(name, str) and name != "#refs#"]  # MATLAB's cells
            names.sort(key=lambda name: "event" not in name.lower())
            members = ((posixpath.join(path, name), _member(item, name)) for name in names[:MEMBERS_SEARCHED])
            waiting.extend(member for member in members if member[1] is not None)


def _member(group: Any, name: str) -> Any:
    """A group or an array of this file. A link to another file is not followed."""
    import h5py

    item = None if isinstance(group.get(name, getlink=True), h5py.ExternalLink) else group.get(name)
    return item if isinstance(item, h5py.Group | h5py.Dataset) else None


def stored(file: Hdf5File, name: str) -> Any:
    """A few values that are kept as an array, or as an attribute of its group."""
    group, _, attribute = name.rpartition("/")
    if name not in file:
        return file.attribute(f"/{group}", attribute) if f"/{group}" in file else None
    with file.reading():
        is_small = (getattr(item := file.item(name), "size", None) or 99) <= 2
        return file.read(name) if is_small else str(item)


def whole_number(file: Hdf5File, name: str) -> int | None:
    if (value := stored(file, name)) is None:
        return None
    number = np.asarray(value)
    if number.size != 1 or number.dtype.kind not in "iuf" or not abs(number.item()) < 2**62 or number.item() % 1:
        raise CorruptFileError(f"In {file.path}, {name} is {value!r}, and not one whole number. Correct it.")
    return int(number.item())


def upwards_from(place: str) -> list[str]:
    """
    >>> upwards_from("left/events")
    ['left/events/', 'left/', '']
    """
    parts = [part for part in place.split("/") if part]
    return ["".join(f"{part}/" for part in parts[:length]) for length in range(len(parts), -1, -1)]


def width_and_height(file: Hdf5File, place: str) -> SensorSize | None:
    for group in upwards_from(place):
        with contextlib.suppress(ValueError):  # Whatever else has these names states no size.
            width, height = (whole_number(file, group + side) for side in ("width", "height"))
            if width and height:
                return checks.sensor_size((width, height, 2))
    return None


def stated_size(file: Hdf5File, place: str) -> SensorSize | None:
    """Or else as Metavision, M3ED and event_utils state it. The last puts the height first."""
    if size := width_and_height(file, place):
        return size
    for group in upwards_from(place):
        for name, step in ("geometry", 1), ("calib/resolution", 1), ("sensor_resolution", -1):
            value = stored(file, group + name)
            text = value.decode("latin-1") if isinstance(value, bytes) else str(value)
            if sides := re.fullmatch(r"\[? *([1-9]\d{0,4})\.?[x ]+([1-9]\d{0,4})\.?]?", text):
                width, height = map(int, sides.groups()[::step])
                return width, height, 2
    return None
