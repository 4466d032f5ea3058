"""Recordings in HDF5: telling the layout, and the two that DSEC and MVSEC use."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp._base.checks import SensorSize
from tonicdp._base.jit import kernel
from tonicdp._storage.byte_sources import ByteSource, HeldSource
from tonicdp.errors import CorruptFileError
from tonicdp.events import EVENT_DTYPE, validate_events
from tonicdp.io.format import Format, starts_with
from tonicdp.io.formats.hdf5.file import Hdf5File
from tonicdp.io.formats.hdf5.search import places_of_events, whole_number, width_and_height
from tonicdp.io.formats.hdf5.tables import POLARITIES_TO_TELL, Hdf5Recording, TableRecording
from tonicdp.io.recordings.by_time import first_from
from tonicdp.io.records import Bytes, file_being_read
from tonicdp.io.tables import choices
from tonicdp.io.tables.columns import MICROSECONDS, from_columns, names_of_extra

_DSEC_WIDTH, _DSEC_HEIGHT = 640, 480


def decode_hdf5(data: Bytes, **options: Any) -> np.ndarray:
    return _read(HeldSource(file_being_read.get().removesuffix(": ") or "The file", bytes(data)), **options)


def _read(source: ByteSource, **options: Any) -> np.ndarray:
    recording = _recording(Hdf5File(source), **options)
    if isinstance(recording, TableRecording):
        return recording._read(0, recording.n_events)
    recording.check_size()
    return validate_events(_searchable(recording)._read(0, recording.n_events))[0]


def _open(source: ByteSource, **options: Any) -> Hdf5Recording:
    return _searchable(_recording(Hdf5File(source), **options))


def _searchable(recording: Hdf5Recording) -> Hdf5Recording:
    if not recording.is_searchable():
        recording._report_disorder()
    return recording


def _recording(
    file: Hdf5File,
    camera: str | None = None,
    group: str | None = None,
    time_unit: str | None = None,
    columns: str | None = None,
    extra: str | Sequence[str] = (),
    offset_unit: str | None = None,
) -> Hdf5Recording:
    checks.one_of("offset_unit", offset_unit, (None, *MICROSECONDS))
    if camera is not None and group is not None:
        raise ValueError("Pass camera= or group=, not both.")
    is_plain = time_unit in (None, "us") and not extra
    if group is None and "events/t" in file and camera is not None:
        raise ValueError(f"camera is for stereo files such as MVSEC's, and {file.path} holds a single camera.")
    if group is None and is_plain and offset_unit in (None, "us") and _is_like_dsec(file):
        return DsecRecording(file)
    if group is None and (cameras := [side for side in ("left", "right") if f"davis/{side}/events" in file]):
        if (camera := "left" if camera is None else camera) not in cameras:
            raise CorruptFileError(f"{file.path} has no {camera} camera. Ask for one of {cameras}.")
        if is_plain and columns is None:
            return MvsecRecording(file, camera)
    return TableRecording(file, _place(file, camera, group), time_unit, columns, names_of_extra(extra), offset_unit)


def _is_like_dsec(file: Hdf5File) -> bool:
    with file.reading():
        arrays = [file.item(name) if (name := f"events/{field}") in file else None for field in "xytp"]
        return all(getattr(array, "ndim", 0) == 1 and array.dtype.kind in "biu" for array in arrays)  # type: ignore[union-attr]


def _place(file: Hdf5File, camera: str | None, group: str | None) -> str:
    if group is not None:
        path = group if group in file else group.replace(".", "/")  # As MATLAB spells it.
        if not (places := places_of_events(file, path) if path in file else []):
            raise choices.no_such_group(group, places_of_events(file))
        return places[0] if places[0] == (path.strip("/") or "/") else choices.only_one(places)
    if not (places := places_of_events(file)):
        raise CorruptFileError(
            f"No events were found in this HDF5 file, which holds {choices.listed(file.names_in('/'))}. They are "
            "arrays or fields named t, x, y and p, or a table of four columns. Pass group= if it has some, or read it "
            "with h5py and as_events."
        )
    if camera is not None and not (places := [place for place in places if str(camera) in place]):
        raise CorruptFileError(
            f"{file.path} has no {camera} camera. Pass group=, one of {choices.listed(places_of_events(file))}."
        )
    return choices.only_one(places)


_OPTIONS = ("camera", "group", "time_unit", "columns", "extra", "offset_unit")
HDF5 = Format("hdf5", decode_hdf5, ("h5", "hdf5"), starts_with(b"\x89HDF"), _OPTIONS, _open, read=_read)


class MvsecRecording(Hdf5Recording):
    """A row of x, y, Unix seconds and p for each event."""

    def __init__(self, file: Hdf5File, camera: str) -> None:
        super().__init__(file)
        self.camera, self.sensor_size, self._name = camera, (346, 260, 2), f"davis/{camera}/events"
        self.n_events = file.length(self._name)
        self.time_range = self._find_time_range()

    def _search(self, time: int) -> int:
        with self._file.reading():
            table = self._file[self._name]
            return first_from(lambda position: table[position, 2] * 1e6, self.n_events, time)

    def _read(self, first: int, stop: int) -> np.ndarray:
        with self._file.reading():
            return from_columns(dict(zip("xytp", self._file[self._name][first:stop].T, strict=True)), "s")


class DsecRecording(Hdf5Recording):
    """An array for each field, sorted by time. Entry m of `ms_to_idx` is the first event from millisecond m on."""

    def __init__(self, file: Hdf5File) -> None:
        super().__init__(file)
        if others := _other_cameras(file):
            raise CorruptFileError(
                f"This HDF5 file holds several cameras or streams. Pass group='events', or one of {others}."
            )
        self.n_events = _length_of_columns(file)
        self._offset = whole_number(file, "t_offset") or 0
        # A picture's 0/255 is a polarity too, but 255 beside 1 may be a -1 that did not fit its type.
        self._on = 255 if np.unique(file.read("events/p", slice(POLARITIES_TO_TELL))).tolist() == [0, 255] else 1
        self.time_range = self._find_time_range()
        probe = self._probe()
        self._check_clock(probe["t"])
        self.sensor_size = width_and_height(file, "events") or _size_of_dsec(file, probe)
        self._take_table(probe["t"])

    def _check_clock(self, times: np.ndarray) -> None:
        bits = 8 * self._file.read("events/t", slice(0)).itemsize
        if bits < 64 and np.diff(times).min(initial=0) < -(2 ** (bits - 1)):
            raise CorruptFileError(
                f"The times in {self.path} fall back as if they overflowed their {bits} bits. Save them as int64."
            )

    def _take_table(self, times: np.ndarray) -> None:
        """Use `ms_to_idx` if it puts each of the probed events where it is."""
        self._table, self._table_start = None, self._offset
        if "ms_to_idx" not in self._file:
            return
        self._table_start += 1000 * (whole_number(self._file, "ms_to_idx_offset") or 0)
        with self._file.reading():
            table = np.append(self._file.read("ms_to_idx"), self.n_events).astype(np.int64)
        positions = np.concatenate([np.arange(*run) for run in self._probed_runs()])
        entries = np.minimum((times - self._table_start) // 1000, len(table) - 2)
        is_rising = (np.diff(table, prepend=0) >= 0).all()
        if len(table) > 1 and is_rising and np.array_equal(np.searchsorted(table, positions, "right") - 1, entries):
            self._table = table
        if self._table is None or self._table_start != self._offset:
            self._reader_versions = {"ms_to_idx is not DSEC's": 1}

    def _guess(self, start: int, end: int) -> tuple[int, int]:
        if (table := self._table) is None:
            return super()._guess(start, end)
        low, high = (start - self._table_start) // 1000, -((self._table_start - end) // 1000)
        return table.item(min(max(low, 0), len(table) - 2)), table.item(min(max(high, 0), len(table) - 1))

    def _search(self, time: int) -> int:
        with self._file.reading():
            times = self._file["events/t"]
            return first_from(lambda position: int(times[position]), self.n_events, time - self._offset)

    def _read(self, first: int, stop: int) -> np.ndarray:
        x, y, t, p = (self._file.read(f"events/{field}", slice(first, stop)) for field in "xytp")
        x, y, t, p = (column if column.dtype.isnative else column.astype(np.int64) for column in (x, y, t, p))
        events = np.empty(len(t), EVENT_DTYPE)
        if (bad := _join(events, x, y, t, p, self._offset, self._on)) >= 0:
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
    """DSEC's files state no size, and others copy their layout. So the events have to reach the edges, and no more."""
    sides = {"x": _DSEC_WIDTH, "y": _DSEC_HEIGHT}
    fills = all(0.95 * side <= events[field].max(initial=0) < side for field, side in sides.items())
    return (_DSEC_WIDTH, _DSEC_HEIGHT, 2) if fills and "t_offset" in file else None


def _other_cameras(file: Hdf5File) -> list[str]:
    groups = [name for name in file.names_in("/") if name != "events"]
    groups += [f"events/{name}" for name in file.names_in("events")]
    return [group for group in groups if any(f"{group}/{name}" in file for name in ("p", "events/p", "left/events"))]


@kernel
def _join(events: np.ndarray, x: np.ndarray, y: np.ndarray, t: np.ndarray, p: np.ndarray, offset: int, on: int) -> int:
    """Returns the last event that is not valid, or −1."""
    bad = -1
    for i in range(len(events)):
        event, polarity = events[i], np.int64(p[i])
        event.x, event.y, event.t, event.p = x[i], y[i], np.int64(t[i]) + offset, polarity > 0
        if ((event.x | event.y) < 0) | ((polarity != 0) & (abs(polarity) != on)):
            bad = i
    return bad
