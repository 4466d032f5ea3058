"""Events anywhere in an HDF5 file: an array for each field, a compound table, or a table of four columns."""

import posixpath
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from tonicdp.errors import CorruptFileError
from tonicdp.io.formats.hdf5.file import Hdf5File
from tonicdp.io.formats.hdf5.search import arrays_in, stated_size, stored, upwards_from, whole_number
from tonicdp.io.recordings.binary_search import SearchedRecording
from tonicdp.io.recordings.by_time import first_from
from tonicdp.io.records import check_expansion
from tonicdp.io.tables import columns as table
from tonicdp.io.tables.choices import counts_from_one

POLARITIES_TO_TELL = 8_192
# h5py makes one request at a time, and each place costs several.
_REMOTE_PROBES = 4
_EVENTS_A_PIECE = 2**20
_BYTES_AN_EVENT = 8


class Hdf5Recording(SearchedRecording):
    def __init__(self, file: Hdf5File) -> None:
        self.path, self._file = file.path, file
        if not isinstance(file.path, Path):
            self._probes = _REMOTE_PROBES

    def _report_disorder(self) -> NoReturn:
        raise CorruptFileError(f"The events in {self.path} are not in order of time. Sort them, and save them again.")

    def check_size(self) -> None:
        """An array may claim any length, with no bytes behind it."""
        check_expansion(self._file.size, _BYTES_AN_EVENT * self.n_events)


class TableRecording(Hdf5Recording):
    """`group` is the path of the group or the table."""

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
        self.group, self.extra, self._offset, self._on = group, tuple(extra), 0, 1
        with file.reading():
            item = file.item(group)
            self._is_one_array = hasattr(item, "dtype")
            names = list(item.dtype.names or ()) if self._is_one_array else arrays_in(item)
        table.check_extra(self.extra, names)
        stated_unit = self._take_names(names) if names else None
        if not names:
            self._take_order(columns)
        self.time_unit = table.unit_of(time_unit, stated_unit) or self._unit_by_fractions()
        self._take_polarity()
        self._take_offset(offset_unit)
        self.sensor_size, self.time_range = stated_size(file, group), self._find_time_range()

    def _take_names(self, names: list[str]) -> str | None:
        positions, unit = table.fields_among(names)
        table.check_nothing_is_missed(names, positions)
        #: For each field, its name or its column's number.
        self.columns: dict[str, Any] = {field: names[at] for field, at in positions.items()}
        self.columns |= {name: name for name in self.extra}
        paths = [self.group] if self._is_one_array else [self._path_of(field) for field in self.columns]
        if len(set(lengths := list(map(self._length_of, paths)))) > 1:
            raise CorruptFileError(f"The columns {paths} differ in length: {lengths}. Save the file again.")
        self.n_events = lengths[0]
        self.check_size()
        return unit or (None if self._is_one_array else self._unit_in_attributes())

    def _path_of(self, field: str) -> str:
        return posixpath.join(self.group, self.columns[field])

    def _length_of(self, path: str) -> int:
        with self._file.reading():
            array = self._file[path]
            if array.ndim > 2 or array.size not in (*(array.shape or ()), 0):
                raise CorruptFileError(
                    f"{path} has the shape {array.shape}, but should be a column. Save it as a flat array."
                )
            return 0 if "MATLAB_empty" in array.attrs else int(array.size)

    def _unit_in_attributes(self) -> str | None:
        for name in "unit", "units":
            if isinstance(unit := self._file.attribute(self._path_of("t"), name), str | bytes):
                return table.field_named(f"t ({unit.decode(errors='replace') if isinstance(unit, bytes) else unit})")[1]
        return None

    def _take_order(self, columns: str | None) -> None:
        with self._file.reading():
            shape = self._file[self.group].shape
        self._is_upright = shape[1] == 4
        self.n_events = shape[0] if self._is_upright else shape[1]
        self.check_size()
        sample = np.concatenate([self._rows(slice(*run)) for run in self._probed_runs()])
        order = table.ordered(sample, None, columns)[1]
        self.columns = {field: order.index(field) for field in order}

    def _rows(self, rows: slice) -> np.ndarray:
        if self._is_upright:
            return self._file.read(self.group, rows)
        return self._file.read(self.group, (slice(None), rows)).T

    def _stored(self, fields: Sequence[str], first: int, stop: int) -> dict[str, np.ndarray]:
        if not self._is_one_array:
            return {field: self._part_of(self._path_of(field), first, stop) for field in fields}
        is_compound = isinstance(self.columns["t"], str)
        rows = self._part_of(self.group, first, stop) if is_compound else self._rows(slice(first, stop)).T
        return {field: rows[self.columns[field]] for field in fields}

    def _part_of(self, path: str, first: int, stop: int) -> np.ndarray:
        """MATLAB has no flat arrays, only rows and columns."""
        with self._file.reading():
            array = self._file[path]
            is_a_row = array.ndim == 2 and array.shape[0] == 1
            return (array[0, first:stop] if is_a_row else array[first:stop]).reshape(-1)

    def _unit_by_fractions(self) -> str:
        first, length = 0, POLARITIES_TO_TELL
        while (times := self._stored("t", first, min(first + length, self.n_events))["t"]).size:
            if times.dtype.kind != "f":
                break
            if not table.are_whole(times):
                return "s"
            first, length = first + length, _EVENTS_A_PIECE
        return "us"

    def _take_polarity(self) -> None:
        values = set(self._stored("p", 0, min(POLARITIES_TO_TELL, self.n_events))["p"].tolist())
        self._on = 255 if values == {0, 255} else 2 if values == {1, 2} and counts_from_one(self.group) else 1

    def _take_offset(self, unit: str | None) -> None:
        """DSEC's `t_offset`, which lies beside the events or beside their group."""
        for name in (f"{group}t_offset" for group in upwards_from(self.group)[:2]):
            if stored(self._file, name) is not None:
                self._offset = self._offset_in_microseconds(name, unit)
                return

    def _offset_in_microseconds(self, name: str, unit: str | None) -> int:
        if (unit or self.time_unit) == "us":
            return whole_number(self._file, name) or 0
        value = np.asarray(stored(self._file, name))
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
        microseconds = offset // 1000 if unit == "ns" else offset * table.MICROSECONDS[unit]
        if abs(microseconds) >= 2**62:
            raise CorruptFileError(f"{name} = {offset} {unit} is beyond any date. Pass its true offset_unit=.")
        return round(microseconds)

    def _search(self, time: int) -> int:
        scale = table.MICROSECONDS[self.time_unit] or 1e-3
        return first_from(
            lambda at: self._stored("t", at, at + 1)["t"].item() * scale, self.n_events, time - self._offset
        )

    def _read(self, first: int, stop: int) -> np.ndarray:
        columns = self._stored(list(self.columns), first, stop)
        extra = {name: columns.pop(name) for name in self.extra}
        if self._on != 1:
            p = columns["p"]
            columns["p"] = np.where(p == 255, 1, p) if self._on == 255 else p.astype(np.int64) - 1
        events = table.from_columns(columns, self.time_unit, first)
        if self._offset:
            events["t"] += self._offset
        return table.with_extra(events, extra)
