"""Finding where an HDF5 file keeps its events, and what it says of its sensor."""

import collections
import contextlib
import posixpath
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp._base.checks import SensorSize
from tonicdp._base.field_names import fields_of, words_in
from tonicdp.errors import CorruptFileError
from tonicdp.io.formats.hdf5.file import Hdf5File
from tonicdp.io.tables.column_names import are_event_names
from tonicdp.io.tables.columns import is_table, likeliest_tables

# A group may hold an array for each of a million pictures, and links may form a loop.
MEMBERS_SEARCHED = 64
OBJECTS_SEARCHED = 2_000

#: Where Metavision, M3ED and event_utils state the sensor's size, and whether the height comes first.
_SIZE_NAMES = {"geometry": False, "calib/resolution": False, "sensor_resolution": True}
#: As in "640x480" or "[640 480]".
_TWO_SIDES = re.compile(r"\[? *([1-9]\d{0,4})\.?[x ]+([1-9]\d{0,4})\.?]?")


def is_h5py_array(item: Any) -> bool:
    return hasattr(item, "dtype")


def groups_with_events(file: Hdf5File, top: str = "/", beside: str | None = None) -> list[str]:
    """Return the groups and tables whose columns have the usual names or, failing that, the tables without names.

    Beside named columns, such a table counts only if it is called events. `beside` is the path of events that are
    known already, and are left out.
    """
    named = []
    unnamed = []
    wide = []
    with file.reading():
        for path, item in _walk(file, top):
            if path == beside:
                continue
            if are_event_names(column_names_of(item)):
                named.append(path)
            elif is_h5py_array(item) and is_table(item):
                unnamed.append(path)
            elif is_h5py_array(item) and is_table(item, wide=True):
                wide.append(path)
    if named or beside:
        return named + [path for path in unnamed + wide if "events" in words_in(posixpath.basename(path))]
    return likeliest_tables(unnamed or wide)


def column_names_of(item: Any) -> list[str]:
    """Return the fields of a compound table, or the arrays in a group that may be columns of its events.

    A group's members are opened only if their names are those of events. Otherwise it counts as having none.
    """
    if is_h5py_array(item):
        return list(item.dtype.names or ())
    names = [name for name in item if isinstance(name, str)]
    if not are_event_names(names):
        return []
    members = {name: _member(item, name) for name in names}
    sizes = {name: member.size for name, member in members.items() if is_h5py_array(member)}

    # An array of another size is no column, unless it is the only one with a field's name.
    n_fields = _count_fields(sizes)
    by_size = [[name for name in sizes if sizes[name] == size] for size in dict.fromkeys(sizes.values())]
    complete = [alike for alike in by_size if _count_fields(alike) == n_fields]
    return complete[0] if len(complete) == 1 else list(sizes)


def _count_fields(names: Iterable[str]) -> int:
    """Return how many of t, x, y and p the names stand for."""
    fields = {field for field, _ in fields_of(tuple(names))}
    return len(fields - {None})


def _walk(file: Hdf5File, top: str) -> Iterator[tuple[str, Any]]:
    """Yield the path and the object of each group and array from `top` down, breadth first."""
    waiting = collections.deque([(top, file.item(top))])
    seen: set[Any] = set()
    while waiting and len(seen) < OBJECTS_SEARCHED:
        path, item = waiting.popleft()
        if item.id in seen:
            continue
        seen.add(item.id)
        yield path.strip("/") or "/", item
        if is_h5py_array(item):
            continue
        names = [name for name in item if isinstance(name, str) and name != "#refs#"]  # MATLAB's cells
        names.sort(key=lambda name: "event" not in name.lower())
        for name in names[:MEMBERS_SEARCHED]:
            member = _member(item, name)
            if member is not None:
                waiting.append((posixpath.join(path, name), member))


def _member(group: Any, name: str) -> Any:
    """Return a group or an array of this file, or `None`. A link to another file is not followed."""
    import h5py

    if isinstance(group.get(name, getlink=True), h5py.ExternalLink):
        return None
    item = group.get(name)
    return item if isinstance(item, h5py.Group | h5py.Dataset) else None


def small_value(file: Hdf5File, name: str) -> Any:
    """Return one or two values that are kept as an array, or as an attribute of its group. `None` if there are none.

    Anything else of that name is not read, and gives a description for an error message.
    """
    if name not in file:
        group, _, attribute = name.rpartition("/")
        return file.attribute(f"/{group}", attribute) if f"/{group}" in file else None
    with file.reading():
        item = file.item(name)
        if getattr(item, "size", None) in (1, 2):
            return file.read(name)
        return str(item)


def stored_integer(file: Hdf5File, name: str) -> int | None:
    """Return the `small_value` of that name, which has to be one whole number if it is there."""
    value = small_value(file, name)
    if value is None:
        return None
    number = np.asarray(value)
    is_one_number = number.size == 1 and number.dtype.kind in "iuf"
    if not (is_one_number and abs(number.item()) < 2**62 and number.item() % 1 == 0):
        raise CorruptFileError(f"In {file.path}, {name} is {value!r}, and not one whole number. Correct it.")
    return int(number.item())


def prefixes_upwards(path: str) -> list[str]:
    """Return the prefix of the names in a group, and in each group above it.

    >>> prefixes_upwards("left/events")
    ['left/events/', 'left/', '']
    """
    prefixes = [""]
    for part in path.split("/"):
        if part:
            prefixes.append(f"{prefixes[-1]}{part}/")
    return prefixes[::-1]


def width_and_height(file: Hdf5File, group: str) -> SensorSize | None:
    """Return the sensor's size from a `width` and a `height` in the group or above it."""
    for prefix in prefixes_upwards(group):
        with contextlib.suppress(ValueError):  # Whatever else has these names states no size.
            width = stored_integer(file, f"{prefix}width")
            height = stored_integer(file, f"{prefix}height")
            if width and height:
                return checks.sensor_size((width, height, 2))
    return None


def size_in_file(file: Hdf5File, group: str) -> SensorSize | None:
    """Return the sensor's size, under any of the names that it is known to have in the group or above it."""
    size = width_and_height(file, group)
    if size is not None:
        return size
    for prefix in prefixes_upwards(group):
        for name, is_height_first in _SIZE_NAMES.items():
            value = small_value(file, prefix + name)
            text = value.decode("latin-1") if isinstance(value, bytes) else str(value)
            sides = _TWO_SIDES.fullmatch(text)
            if sides is None:
                continue
            width, height = (int(side) for side in sides.groups())
            if is_height_first:
                width, height = height, width
            return width, height, 2
    return None
