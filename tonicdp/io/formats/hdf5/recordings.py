"""Recordings in HDF5: the layouts of MVSEC and DSEC, and a general one for any other table of events."""

import functools
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from tonicdp._base.checks import SensorSize
from tonicdp._base.field_names import MICROSECONDS, field_named
from tonicdp._base.jit import kernel
from tonicdp._storage.byte_sources import ByteSource
from tonicdp.errors import CorruptFileError
from tonicdp.events import EVENT_DTYPE
from tonicdp.io.formats.hdf5.file import Hdf5File
from tonicdp.io.formats.hdf5.search import (
    column_names_of,
    groups_with_events,
    is_h5py_array,
    prefixes_upwards,
    size_in_file,
    small_value,
    stored_integer,
    width_and_height,
)
from tonicdp.io.formats.hdf5.streams import find_streams, list_frames, read_frames, read_triggers
from tonicdp.io.formats.hdf5.unwritten import bytes_behind, check_written, never_written
from tonicdp.io.recordings.binary_search import SearchedRecording
from tonicdp.io.recordings.indexed import START, STATE, STOP, Blocks, RowsAndNotes, load_or_build, runs_of, summary
from tonicdp.io.recordings.recording import checked
from tonicdp.io.recordings.seeking import first_from, within
from tonicdp.io.recordings.side_streams import during
from tonicdp.io.records import ALWAYS_ALLOWED_BYTES, check_expansion
from tonicdp.io.tables.column_names import check_extra, check_nothing_is_missed, fields_among, positions_in, unit_of
from tonicdp.io.tables.columns import (
    MIXED_POLARITIES,
    from_columns,
    has_a_row_for_each_event,
    order_of_columns,
    with_extra,
)
from tonicdp.io.tables.time_unit import LATEST_DATE_US, unit_by_values

#: This many events from the start show how polarity is written.
POLARITIES_TO_TELL = 8_192
#: The attributes in which the array of times may state its unit.
UNIT_ATTRIBUTES = ("unit", "units")

# h5py makes one request at a time, and each place costs several.
_REMOTE_PROBES = 4
_EVENTS_A_PIECE = 2**20
_EVENTS_A_BLOCK = 2**14
_BYTES_AN_EVENT = 8
_MVSEC_SIZE = (346, 260, 2)
_MVSEC_COLUMNS = "xytp"
_DSEC_WIDTH = 640
_DSEC_HEIGHT = 480


class Hdf5Recording(SearchedRecording):
    """Base class of the recordings in HDF5 files. `group` is the path of the events' group or table.

    A new one can only be read whole. `prepare` makes it ready for windows.
    """

    time_unit = "us"
    #: What is added to the stored times, in microseconds.
    _offset = 0
    #: The index that `index=True` asks for. Its blocks are runs of events, where other formats' are runs of bytes.
    _blocks: Blocks | None = None

    def __init__(self, file: Hdf5File, group: str) -> None:
        self.path = file.path
        self.group = group
        self._file = file
        self._arrays: list[str] = []
        if not isinstance(file.path, Path):
            self._probes = _REMOTE_PROBES

    def _check_arrays(self, paths: list[str]) -> None:
        """Check the events' arrays before any is read. They may claim any length, with no bytes behind it."""
        self._arrays = paths
        check_expansion(bytes_behind(self._file, paths), _BYTES_AN_EVENT * self.n_events)
        for path in paths:
            check_written(self._file, path, is_read_through=False)

    def _check_all_chunks(self) -> None:
        """Make up for what `_check_arrays` leaves out in a file that is not local."""
        if not isinstance(self._file.path, Path):
            for path in self._arrays:
                check_written(self._file, path)

    def _check_end(self, first_events: np.ndarray, last_events: np.ndarray) -> None:
        """Refuse a table that ends in zeros. HDF5 cannot tell how much of a chunk or of a plain array was written."""
        if len(last_events) == 0:
            return
        last = last_events[-1]
        is_blank = last["t"] == self._offset and not any(last[field] for field in "xyp" if field in last.dtype.names)
        if is_blank and first_events["t"].max() > self._offset:
            raise never_written("the last event is all zeros, and earlier than the first ones")

    def read_whole(self) -> np.ndarray:
        """Return all the events, in file order."""
        self._check_all_chunks()
        events = self._read(0, self.n_events)
        self._check_end(events[:_EVENTS_A_BLOCK], events)
        return events

    def prepare(self, source: ByteSource, index_key: list[Any] | None) -> None:
        """Get ready for windows: by a search or, given a key for `load_or_build`, through an index."""
        n_events = self.n_events
        self._check_end(self._read(0, min(POLARITIES_TO_TELL, n_events)), self._read(max(n_events - 1, 0), n_events))
        self._prepare_search()
        if index_key is None:
            self.time_range = self._find_time_range()
            self.check_order()
        else:
            rows, _ = load_or_build(source, index_key, self._build_index)
            self._blocks = Blocks(rows)
            self.time_range = self._blocks.time_range

    def _prepare_search(self) -> None:
        """Read whatever only windows need, so that reading a whole file is spared it."""

    def _build_index(self) -> RowsAndNotes:
        self._check_all_chunks()
        rows = []
        for piece_start in range(0, self.n_events, _EVENTS_A_PIECE):
            times = self._read(piece_start, min(piece_start + _EVENTS_A_PIECE, self.n_events))["t"]
            for place in range(0, len(times), _EVENTS_A_BLOCK):
                block = times[place : place + _EVENTS_A_BLOCK]
                first = piece_start + place
                rows.append([first, first + len(block), *summary(block)])
        return np.array(rows, np.int64).reshape(-1, STATE), {}

    @checked
    def between(self, start: int, end: int) -> np.ndarray:
        if self._blocks is None:
            return self._searched_between(start, end)
        runs = runs_of(self._blocks.touching(start, end))
        parts = [self._read(run.item(0, START), run.item(-1, STOP)) for run in runs]
        if not parts:
            return self._read(0, 0)
        events = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return within(events, start, end)

    def _searched_between(self, start: int, end: int) -> np.ndarray:
        return super().between(start, end)

    def _times_near(self, places: Iterable[int]) -> list[int]:
        if self._blocks is not None and isinstance(places, range):
            return self._blocks.times_near(places).tolist()
        return super()._times_near(places)

    def _report_disorder(self) -> NoReturn:
        raise CorruptFileError(
            f"The events in {self.path} are not in order of time. Pass index=True to open_recording, or to a "
            "dataset that takes it, to find them in any order. A published file may instead be damaged."
        )

    def check_order(self) -> None:
        if not self.is_searchable():
            self._report_disorder()

    @functools.cached_property
    def _stream_paths(self) -> dict[str, str]:
        return find_streams(self._file, self.group)

    @functools.cached_property
    def _triggers(self) -> np.ndarray:
        triggers = read_triggers(self._file, self._stream_paths["triggers"])
        triggers["t"] = self._on_the_events_clock(triggers["t"])
        return triggers

    @functools.cached_property
    def _frame_list(self) -> tuple[list[str], np.ndarray]:
        """The path and the time of each frame, in order of time."""
        paths, stored_times = list_frames(self._file, self._stream_paths["frames"])
        times = self._on_the_events_clock(stored_times)
        order = times.argsort(kind="stable")
        return [paths[position] for position in order], times[order]

    def _on_the_events_clock(self, stored_times: np.ndarray) -> np.ndarray:
        """Return times in microseconds, converted and rounded exactly as those of the events are."""
        zeros = np.zeros(len(stored_times), np.int64)
        as_if_events = from_columns({"x": zeros, "y": zeros, "t": stored_times.copy(), "p": zeros}, self.time_unit)
        return as_if_events["t"] + self._offset

    def _side_streams(self) -> Sequence[str]:
        return sorted(self._stream_paths)

    def _side_between(self, stream: str, start: int, end: int) -> np.ndarray:
        if stream == "triggers":
            return during(self._triggers, start, end)
        paths, times = self._frame_list
        first, stop = times.searchsorted([start, end])
        if first == stop:  # The first frame gives the empty result its shape.
            return read_frames(self._file, paths[:1], times[:1])[:0]
        return read_frames(self._file, paths[first:stop], times[first:stop])

    def _side_times(self, stream: str) -> np.ndarray:
        if stream == "frames":
            _, times = self._frame_list
            return times.copy()
        return super()._side_times(stream)


class MvsecRecording(Hdf5Recording):
    """MVSEC's layout: a row of x, y, Unix seconds and p for each event."""

    time_unit = "s"

    def __init__(self, file: Hdf5File, camera: str) -> None:
        super().__init__(file, f"davis/{camera}/events")
        self.camera = camera
        self.sensor_size = _MVSEC_SIZE
        with file.reading():
            shape = file[self.group].shape
        if shape[1:] != (len(_MVSEC_COLUMNS),):
            raise CorruptFileError(
                f"{self.group} has the shape {shape}, and not MVSEC's four columns. Save it as x, y, t and p."
            )
        self.n_events = shape[0]
        self._check_arrays([self.group])

    def _search(self, time: int) -> int:
        column = _MVSEC_COLUMNS.index("t")
        with self._file.reading():
            table = self._file[self.group]
            return first_from(lambda position: table[position, column] * 1e6, self.n_events, time)

    def _read(self, first: int, stop: int) -> np.ndarray:
        with self._file.reading():
            rows = self._file[self.group][first:stop]
            return from_columns(dict(zip(_MVSEC_COLUMNS, rows.T, strict=True)), "s")


class DsecRecording(Hdf5Recording):
    """DSEC's layout: an array for each field, sorted by time, and a seek index.

    Entry m of the index, `ms_to_idx`, is the first event from millisecond m on.
    """

    def __init__(self, file: Hdf5File) -> None:
        super().__init__(file, "events")
        others = groups_with_events(file, beside="events")
        if others:
            raise CorruptFileError(
                f"This HDF5 file holds several cameras or streams. Pass group='events', or one of {others}."
            )
        self.n_events = _length_of_columns(file)
        self._check_arrays([f"events/{field}" for field in "xytp"])
        self._offset = stored_integer(file, "t_offset") or 0
        # A picture's 0/255 is a polarity too, but 255 beside 1 may be a -1 that did not fit its type.
        polarities = np.unique(file.read("events/p", slice(POLARITIES_TO_TELL))).tolist()
        self._on = 255 if polarities == [0, 255] else 1
        probed = self._probe()
        self._check_clock(probed["t"])
        self.sensor_size = width_and_height(file, "events") or _size_of_dsec(file, probed)

        #: `ms_to_idx` with the number of events at its end, if it can be trusted, and the time of its entry 0.
        self._index: np.ndarray | None = None
        self._index_start = self._offset
        if "ms_to_idx" in file and _is_short_enough(file, "ms_to_idx"):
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
                "are never negative, and polarity is one of 0/1, -1/1 and 1/2. Correct the arrays, and save them again."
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


def _is_short_enough(file: Hdf5File, name: str) -> bool:
    """Return whether an array that can be done without is small enough to be read."""
    with file.reading():
        return 8 * file.item(name).size <= max(file.size, ALWAYS_ALLOWED_BYTES)


@kernel
def _join(events: np.ndarray, x: np.ndarray, y: np.ndarray, t: np.ndarray, p: np.ndarray, offset: int, on: int) -> int:
    """Fill `events`, and return the last that is not valid, or −1. `on` is the stored polarity of an ON event."""
    bad = -1
    for i in range(len(events)):
        event = events[i]
        polarity = np.int64(p[i])
        event.x = x[i]
        event.y = y[i]
        event.t = np.int64(t[i]) + offset
        event.p = polarity > 0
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
        super().__init__(file, group)
        self.extra = tuple(extra)
        #: For each field, its name or its column's number.
        self.columns: dict[str, Any] = {}
        with file.reading():
            item = file.item(group)
            self._is_one_array = is_h5py_array(item)
            names = column_names_of(item)
        check_extra(self.extra, names)
        if names:
            stated_unit = self._find_named_columns(names, columns)
        else:
            stated_unit = None
            self._find_unnamed_columns(columns)
        self.time_unit = unit_of(time_unit, stated_unit) or unit_by_values(self._times_that_show_the_unit())
        self._on = self._stored_value_of_on()
        self._offset = self._find_offset(offset_unit)
        self.sensor_size = size_in_file(file, group)

    def _find_named_columns(self, names: list[str], columns: str | None) -> str | None:
        """Set `columns` and `n_events`, and return the unit of time that the file states."""
        positions, unit = fields_among(names, columns)
        check_nothing_is_missed(names, positions, columns)
        self.columns = {field: names[position] for field, position in positions.items()}
        self.columns |= {name: name for name in self.extra}
        paths = [self.group] if self._is_one_array else [self._path_of(field) for field in self.columns]
        lengths = [self._length_of(path) for path in paths]
        if len(set(lengths)) > 1:
            raise CorruptFileError(f"The columns {paths} differ in length: {lengths}. Save the file again.")
        self.n_events = lengths[0]
        self._check_arrays(paths)
        if unit is None and not self._is_one_array:
            return self._unit_in_attributes()
        return unit

    def _find_unnamed_columns(self, columns: str | None) -> None:
        """Set `columns` and `n_events`. Unless the caller gave the order, a sample of the events shows it."""
        with self._file.reading():
            shape = self._file[self.group].shape
        self._has_a_row_for_each_event = has_a_row_for_each_event(shape, columns)
        self.n_events = shape[0] if self._has_a_row_for_each_event else shape[1]
        self._check_arrays([self.group])
        sample = np.concatenate([self._rows(first, stop) for first, stop in self._probed_runs()])
        self.columns = positions_in(order_of_columns(sample, columns))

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
        for name in UNIT_ATTRIBUTES:
            text = self._file.attribute(self._path_of("t"), name)
            if isinstance(text, bytes):
                text = text.decode(errors="replace")
            if isinstance(text, str):
                _, unit = field_named(f"t ({text})")
                return unit
        return None

    def _times_that_show_the_unit(self) -> Iterator[np.ndarray]:
        """Yield the stored times in pieces. Integers have no fractions to look for, so their two ends will do."""
        first = min(POLARITIES_TO_TELL, self.n_events)  # A short first read mostly settles it.
        times = self._stored_column("t", 0, first)
        yield times
        if times.dtype.kind != "f":
            first = max(first, self.n_events - 1)
        for start in range(first, self.n_events, _EVENTS_A_PIECE):
            yield self._stored_column("t", start, min(start + _EVENTS_A_PIECE, self.n_events))

    def _stored_value_of_on(self) -> int:
        """Return the polarity that the file gives an ON event."""
        values = set(self._stored_column("p", 0, min(POLARITIES_TO_TELL, self.n_events)).tolist())
        if values == {0, 255}:
            return 255
        if values in ({1, 2}, {2}):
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
            whole_offset = stored_integer(self._file, name) or 0
            if unit is None and abs(whole_offset) >= LATEST_DATE_US:
                raise CorruptFileError(
                    f"{name} = {whole_offset} µs is beyond any date. Pass its unit, as in offset_unit='ns', and "
                    "that of the times unless they are microseconds."
                )
            return whole_offset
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
            p = columns["p"]
            if (p < 1).any():
                raise CorruptFileError(f"Event {first + p.argmin():,} has p = {p.min()}. {MIXED_POLARITIES}")
            columns["p"] = np.where(p <= 2, p - 1, p)
        events = from_columns(columns, self.time_unit, first)
        if self._offset:
            events["t"] += self._offset
        return with_extra(events, extra)
