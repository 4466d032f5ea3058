"""Recordings in HDF5: the layouts of MVSEC and DSEC, and a general one for any other table of events."""

import posixpath
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from tonicdp._base.checks import SensorSize
from tonicdp._base.jit import kernel
from tonicdp.errors import CorruptFileError
from tonicdp.events import EVENT_DTYPE
from tonicdp.io.formats.hdf5.file import Hdf5File
from tonicdp.io.formats.hdf5.search import (
    column_names_of,
    is_h5py_array,
    prefixes_upwards,
    size_in_file,
    small_value,
    stored_integer,
    width_and_height,
)
from tonicdp.io.recordings.binary_search import SearchedRecording
from tonicdp.io.recordings.seeking import first_from
from tonicdp.io.records import check_expansion
from tonicdp.io.tables.column_names import (
    MICROSECONDS,
    check_extra,
    check_nothing_is_missed,
    field_named,
    fields_among,
    unit_of,
)
from tonicdp.io.tables.columns import are_whole, counts_from_one, from_columns, from_unnamed, with_extra

#: This many events from the start show how polarity is written.
POLARITIES_TO_TELL = 8_192

# h5py makes one request at a time, and each place costs several.
_REMOTE_PROBES = 4
_EVENTS_A_PIECE = 2**20
_BYTES_AN_EVENT = 8
_MVSEC_SIZE = (346, 260, 2)
_MVSEC_COLUMNS = "xytp"
_DSEC_WIDTH = 640
_DSEC_HEIGHT = 480


class Hdf5Recording(SearchedRecording):
    """Base class of the recordings in HDF5 files."""

    def __init__(self, file: Hdf5File) -> None:
        self.path = file.path
        self._file = file
        if not isinstance(file.path, Path):
            self._probes = _REMOTE_PROBES

    def _report_disorder(self) -> NoReturn:
        raise CorruptFileError(f"The events in {self.path} are not in order of time. Sort them, and save them again.")

    def _check_order(self) -> None:
        if not self.is_searchable():
            self._report_disorder()

    def _check_size(self) -> None:
        """Refuse far more events than the file can hold. An array may claim any length, with no bytes behind it."""
        check_expansion(self._file.size, _BYTES_AN_EVENT * self.n_events)


class MvsecRecording(Hdf5Recording):
    """MVSEC's layout: a row of x, y, Unix seconds and p for each event."""

    def __init__(self, file: Hdf5File, camera: str) -> None:
        super().__init__(file)
        self.camera = camera
        self.sensor_size = _MVSEC_SIZE
        self._name = f"davis/{camera}/events"
        self.n_events = file.length(self._name)
        self.time_range = self._find_time_range()

    def _search(self, time: int) -> int:
        column = _MVSEC_COLUMNS.index("t")
        with self._file.reading():
            table = self._file[self._name]
            return first_from(lambda position: table[position, column] * 1e6, self.n_events, time)

    def _read(self, first: int, stop: int) -> np.ndarray:
        with self._file.reading():
            rows = self._file[self._name][first:stop]
            return from_columns(dict(zip(_MVSEC_COLUMNS, rows.T, strict=True)), "s")


class DsecRecording(Hdf5Recording):
    """DSEC's layout: an array for each field, sorted by time, and a seek index.

    Entry m of the index, `ms_to_idx`, is the first event from millisecond m on.
    """

    def __init__(self, file: Hdf5File) -> None:
        super().__init__(file)
        others = _other_cameras(file)
        if others:
            raise CorruptFileError(
                f"This HDF5 file holds several cameras or streams. Pass group='events', or one of {others}."
            )
        self.n_events = _length_of_columns(file)
        self._offset = stored_integer(file, "t_offset") or 0
        # A picture's 0/255 is a polarity too, but 255 beside 1 may be a -1 that did not fit its type.
        polarities = np.unique(file.read("events/p", slice(POLARITIES_TO_TELL))).tolist()
        self._on = 255 if polarities == [0, 255] else 1
        self.time_range = self._find_time_range()
        probed = self._probe()
        self._check_clock(probed["t"])
        self.sensor_size = width_and_height(file, "events") or _size_of_dsec(file, probed)

        #: `ms_to_idx` with the number of events at its end, if it can be trusted, and the time of its entry 0.
        self._index: np.ndarray | None = None
        self._index_start = self._offset
        if "ms_to_idx" in file:
            self._index_start += 1000 * (stored_integer(file, "ms_to_idx_offset") or 0)
            self._index = self._trusted_index(probed["t"])

    def _check_clock(self, times: np.ndarray) -> None:
        bits = 8 * self._file.read("events/t", slice(0)).itemsize
        if bits < 64 and np.diff(times).min(initial=0) < -(2 ** (bits - 1)):
            raise CorruptFileError(
                f"The times in {self.path} fall back as if they overflowed their {bits} bits. Save them as int64."
            )

    def _trusted_index(self, probed_times: np.ndarray) -> np.ndarray | None:
        """Return the seek index if it puts each of the probed events where it is."""
        with self._file.reading():
            index = np.append(self._file.read("ms_to_idx"), self.n_events).astype(np.int64)
        is_rising = (np.diff(index, prepend=0) >= 0).all()
        if len(index) <= 1 or not is_rising:
            return None
        positions = np.concatenate([np.arange(first, stop) for first, stop in self._probed_runs()])
        entries_by_position = np.searchsorted(index, positions, "right") - 1
        entries_by_time = np.minimum((probed_times - self._index_start) // 1000, len(index) - 2)
        return index if np.array_equal(entries_by_position, entries_by_time) else None

    def _guess(self, start: int, end: int) -> tuple[int, int]:
        index = self._index
        if index is None:
            return super()._guess(start, end)
        first_entry = (start - self._index_start) // 1000
        stop_entry = -((self._index_start - end) // 1000)  # Rounded up.
        first_entry = min(max(first_entry, 0), len(index) - 2)
        stop_entry = min(max(stop_entry, 0), len(index) - 1)
        return index.item(first_entry), index.item(stop_entry)

    def _search(self, time: int) -> int:
        with self._file.reading():
            times = self._file["events/t"]
            return first_from(lambda position: int(times[position]), self.n_events, time - self._offset)

    def _read(self, first: int, stop: int) -> np.ndarray:
        columns = (self._file.read(f"events/{field}", slice(first, stop)) for field in "xytp")
        x, y, t, p = (column if column.dtype.isnative else column.astype(np.int64) for column in columns)
        events = np.empty(len(t), EVENT_DTYPE)
        bad = _join(events, x, y, t, p, self._offset, self._on)
        if bad >= 0:
            raise CorruptFileError(
                f"Event {first + bad:,} of {self.path} has x = {x[bad]}, y = {y[bad]} and p = {p[bad]}, but x and y "
                "are never negative, and polarity is 0/1 or -1/1. Correct the arrays, and save them again."
            )
        return events


def _length_of_columns(file: Hdf5File) -> int:
    with file.reading():
        shapes = {field: file[f"events/{field}"].shape for field in "xytp"}
    if len(set(shapes.values())) > 1:
        raise CorruptFileError(
            f"In {file.path}, x, y, t and p must be flat arrays of one length, but their shapes are {shapes}. "
            "Save the file again."
        )
    return shapes["t"][0]


def _size_of_dsec(file: Hdf5File, events: np.ndarray) -> SensorSize | None:
    """Return DSEC's size if the events reach its edges and no further.

    DSEC's files state no size, and others copy their layout.
    """
    for field, side in (("x", _DSEC_WIDTH), ("y", _DSEC_HEIGHT)):
        if not 0.95 * side <= events[field].max(initial=0) < side:
            return None
    return (_DSEC_WIDTH, _DSEC_HEIGHT, 2) if "t_offset" in file else None


def _other_cameras(file: Hdf5File) -> list[str]:
    """Return the groups beside or within `events` that seem to hold events too."""
    groups = [name for name in file.names_in("/") if name != "events"]
    groups += [f"events/{name}" for name in file.names_in("events")]
    return [group for group in groups if any(f"{group}/{name}" in file for name in ("p", "events/p", "left/events"))]


@kernel
def _join(events: np.ndarray, x: np.ndarray, y: np.ndarray, t: np.ndarray, p: np.ndarray, offset: int, on: int) -> int:
    """Fill `events`, and return the last that is not valid, or −1. `on` is the stored polarity of an ON event."""
    bad = -1
    for i in range(len(events)):
        event = events[i]
        polarity = np.int64(p[i])
        event.x, event.y, event.t, event.p = x[i], y[i], np.int64(t[i]) + offset, polarity > 0
        is_negative = (event.x | event.y) < 0
        is_no_polarity = (polarity != 0) & (abs(polarity) != on)
        if is_negative | is_no_polarity:
            bad = i
    return bad


class TableRecording(Hdf5Recording):
    """Events anywhere in an HDF5 file: an array for each field, a compound table, or a table of four columns.

    `group` is the path of the group or the table. The other arguments are the options of `read_events`.
    """

    def __init__(
        self,
        file: Hdf5File,
        group: str,
        time_unit: str | None,
        columns: str | None,
        extra: Sequence[str],
        offset_unit: str | None,
    ) -> None:
        super().__init__(file)
        self.group = group
        self.extra = tuple(extra)
        #: For each field, its name or its column's number.
        self.columns: dict[str, Any] = {}
        with file.reading():
            item = file.item(group)
            self._is_one_array = is_h5py_array(item)
            names = column_names_of(item)
        check_extra(self.extra, names)
        if names:
            stated_unit = self._find_named_columns(names)
        else:
            stated_unit = None
            self._find_unnamed_columns(columns)
        self.time_unit = unit_of(time_unit, stated_unit) or self._unit_by_fractions()
        self._on = self._stored_value_of_on()
        self._offset = self._find_offset(offset_unit)
        self.sensor_size = size_in_file(file, group)
        self.time_range = self._find_time_range()

    def _find_named_columns(self, names: list[str]) -> str | None:
        """Set `columns` and `n_events`, and return the unit of time that the file states."""
        positions, unit = fields_among(names)
        check_nothing_is_missed(names, positions)
        self.columns = {field: names[position] for field, position in positions.items()}
        self.columns |= {name: name for name in self.extra}
        paths = [self.group] if self._is_one_array else [self._path_of(field) for field in self.columns]
        lengths = [self._length_of(path) for path in paths]
        if len(set(lengths)) > 1:
            raise CorruptFileError(f"The columns {paths} differ in length: {lengths}. Save the file again.")
        self.n_events = lengths[0]
        self._check_size()
        if unit is None and not self._is_one_array:
            return self._unit_in_attributes()
        return unit

    def _find_unnamed_columns(self, columns: str | None) -> None:
        """Set `columns` and `n_events`. Unless the caller gave the order, a sample of the events shows it."""
        with self._file.reading():
            n_rows, n_columns = self._file[self.group].shape
        self._has_a_row_for_each_event = n_columns == 4
        self.n_events = n_rows if self._has_a_row_for_each_event else n_columns
        self._check_size()
        sample = np.concatenate([self._rows(first, stop) for first, stop in self._probed_runs()])
        _, order = from_unnamed(sample, None, columns)
        self.columns = {field: position for position, field in enumerate(order)}

    def _path_of(self, field: str) -> str:
        return posixpath.join(self.group, self.columns[field])

    def _length_of(self, path: str) -> int:
        with self._file.reading():
            array = self._file[path]
            is_one_column = array.size == 0 or array.size in (array.shape or ())
            if array.ndim > 2 or not is_one_column:
                raise CorruptFileError(
                    f"{path} has the shape {array.shape}, but should be a column. Save it as a flat array."
                )
            return 0 if "MATLAB_empty" in array.attrs else int(array.size)

    def _unit_in_attributes(self) -> str | None:
        for name in ("unit", "units"):
            text = self._file.attribute(self._path_of("t"), name)
            if isinstance(text, bytes):
                text = text.decode(errors="replace")
            if isinstance(text, str):
                _, unit = field_named(f"t ({text})")
                return unit
        return None

    def _unit_by_fractions(self) -> str:
        """Return "s" if any time in the file has a fraction, and else "us"."""
        first = 0
        length = POLARITIES_TO_TELL  # A short first read mostly settles it.
        while True:
            times = self._stored_column("t", first, min(first + length, self.n_events))
            if times.size == 0 or times.dtype.kind != "f":
                return "us"
            if not are_whole(times):
                return "s"
            first += length
            length = _EVENTS_A_PIECE

    def _stored_value_of_on(self) -> int:
        """Return the polarity that the file gives an ON event."""
        values = set(self._stored_column("p", 0, min(POLARITIES_TO_TELL, self.n_events)).tolist())
        if values == {0, 255}:
            return 255
        if values == {1, 2} and counts_from_one(self.group):
            return 2
        return 1

    def _find_offset(self, unit: str | None) -> int:
        """Return DSEC's `t_offset` in microseconds. It lies beside the events, or beside their group."""
        for prefix in prefixes_upwards(self.group)[:2]:
            name = f"{prefix}t_offset"
            if small_value(self._file, name) is not None:
                return self._offset_in_microseconds(name, unit)
        return 0

    def _offset_in_microseconds(self, name: str, unit: str | None) -> int:
        if (unit or self.time_unit) == "us":
            return stored_integer(self._file, name) or 0
        value = np.asarray(small_value(self._file, name))
        if value.size != 1 or value.dtype.kind not in "iuf" or not np.isfinite(value).all():
            raise CorruptFileError(f"In {self.path}, {name} is {value.tolist()!r}, and not one number. Correct it.")
        offset = value.item()
        if offset == 0:
            return 0
        if unit is None:
            raise CorruptFileError(
                f"The times are in {self.time_unit}, and {name} = {offset} may be in that unit or, as in DSEC, in "
                f"microseconds. Pass offset_unit={self.time_unit!r} or offset_unit='us'."
            )
        microseconds = offset // 1000 if unit == "ns" else offset * MICROSECONDS[unit]
        if abs(microseconds) >= 2**62:
            raise CorruptFileError(f"{name} = {offset} {unit} is beyond any date. Pass its true offset_unit=.")
        return round(microseconds)

    def _rows(self, first: int, stop: int) -> np.ndarray:
        """Return part of a table without names, with a row for each event."""
        if self._has_a_row_for_each_event:
            return self._file.read(self.group, slice(first, stop))
        return self._file.read(self.group, (slice(None), slice(first, stop))).T

    def _part_of(self, path: str, first: int, stop: int) -> np.ndarray:
        """Return part of an array as a flat one. MATLAB has no flat arrays, only rows and columns."""
        with self._file.reading():
            array = self._file[path]
            is_a_row = array.ndim == 2 and array.shape[0] == 1
            part = array[0, first:stop] if is_a_row else array[first:stop]
            return part.reshape(-1)

    def _stored_columns(self, fields: Sequence[str], first: int, stop: int) -> dict[str, np.ndarray]:
        """Return part of some fields, as they are in the file."""
        if not self._is_one_array:
            return {field: self._part_of(self._path_of(field), first, stop) for field in fields}
        is_compound = isinstance(self.columns["t"], str)
        table = self._part_of(self.group, first, stop) if is_compound else self._rows(first, stop).T
        return {field: table[self.columns[field]] for field in fields}

    def _stored_column(self, field: str, first: int, stop: int) -> np.ndarray:
        return self._stored_columns([field], first, stop)[field]

    def _search(self, time: int) -> int:
        scale = 1e-3 if self.time_unit == "ns" else MICROSECONDS[self.time_unit]

        def time_at(position: int) -> Any:
            return self._stored_column("t", position, position + 1).item() * scale

        return first_from(time_at, self.n_events, time - self._offset)

    def _read(self, first: int, stop: int) -> np.ndarray:
        columns = self._stored_columns(list(self.columns), first, stop)
        extra = {name: columns.pop(name) for name in self.extra}
        if self._on == 255:
            columns["p"] = np.where(columns["p"] == 255, 1, columns["p"])
        elif self._on == 2:
            columns["p"] = columns["p"].astype(np.int64) - 1
        events = from_columns(columns, self.time_unit, first)
        if self._offset:
            events["t"] += self._offset
        return with_extra(events, extra)
