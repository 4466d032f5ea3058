"""Recordings that are a folder of NPY arrays, as in EVREAL and EVIMO2. Nothing is ever unpickled."""

import functools
import io
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tonicdp._base.checks import SensorSize
from tonicdp._base.field_names import MICROSECONDS
from tonicdp._storage.byte_sources import ByteSource, LocalSource, RemoteSource, file_name, open_source
from tonicdp._storage.inputs import Input, note_read
from tonicdp._storage.placeholders import refuse_placeholder
from tonicdp.errors import CorruptFileError, MissingFileError
from tonicdp.io.format import BuiltInFormat
from tonicdp.io.recordings.binary_search import SearchedRecording
from tonicdp.io.recordings.indexed import gathered
from tonicdp.io.recordings.seeking import first_from
from tonicdp.io.recordings.side_streams import FRAME_TIMES, frame_dtype
from tonicdp.io.records import Bytes, cut_short, mapped, unsupported
from tonicdp.io.tables.columns import MIXED_POLARITIES, from_columns
from tonicdp.io.tables.time_unit import unit_by_values

_METADATA = "metadata.json"
_IMAGES = "images.npy"
_IMAGE_TIMES = "images_ts.npy"
_LONGEST_HEADER = 10_016
_LONGEST_METADATA = 2**22
_LONGEST_SIDE = 2**16
_EVENTS_A_PIECE = 2**16


class _Layout(NamedTuple):
    """The names of the files that hold a folder's events."""

    times: str
    pixels: str
    polarities: str


class _Array:
    """An NPY file that is read by rows.

    A local one is mapped anew for each read, as a dataset may have more files than a process may hold open.

    Attributes:
        whole_rows: The number of rows that are there, which is less than `shape` says if the file is cut short.
    """

    def __init__(self, source: ByteSource) -> None:
        self.source = source
        self.name = file_name(source)
        head = source.read(0, _LONGEST_HEADER)
        refuse_placeholder(head)
        header = io.BytesIO(head)
        try:
            major_version, _ = np.lib.format.read_magic(header)
            parse = np.lib.format.read_array_header_1_0 if major_version == 1 else np.lib.format.read_array_header_2_0
            self.shape, is_fortran_order, self.dtype = parse(header)
        except Exception as error:
            raise CorruptFileError(f"{self.name} is not a whole NPY file: {error}. Get a fresh copy.") from None
        if self.dtype.kind not in "biuf" or not self.shape or min(self.shape) < 0:
            raise self.refusal("rows of plain numbers")
        self._start = header.tell()
        self._row_length = math.prod(self.shape[1:])
        self._is_by_column = is_fortran_order and self._row_length > 1

        n_values = (source.size - self._start) // self.dtype.itemsize
        if self._is_by_column:  # A row is whole once the last column reaches it.
            n_rows = max(n_values - (self._row_length - 1) * self.shape[0], 0)
        else:
            n_rows = n_values // max(self._row_length, 1)
        self.whole_rows = min(n_rows, self.shape[0])

    def refusal(self, wanted: str) -> CorruptFileError:
        """Return the error for an array of the wrong type or shape."""
        return CorruptFileError(f"{self.name} is {self.dtype} {self.shape}, but should be {wanted}. Save it as that.")

    def check_is_column(self) -> None:
        if self._row_length != 1:
            raise self.refusal("one column")

    def rows(self, first: int, stop: int) -> np.ndarray:
        """Return some of the whole rows. They are read-only."""
        count = stop - first
        if not self._is_by_column:
            values = self._values(first * self._row_length, count * self._row_length)
            return values.reshape(count, *self.shape[1:])
        if len(self.shape) == 2:
            columns = [self._values(column * self.shape[0] + first, count) for column in range(self._row_length)]
            return np.stack(columns, axis=1)
        return self._values(0, math.prod(self.shape)).reshape(self.shape, order="F")[first:stop]

    def column(self, first: int, stop: int) -> np.ndarray:
        return self.rows(first, stop).reshape(-1)

    def _values(self, first: int, count: int) -> np.ndarray:
        start = self._start + first * self.dtype.itemsize
        size = count * self.dtype.itemsize
        data: Bytes
        if isinstance(self.source, LocalSource):
            data = memoryview(mapped(self.source))[start : start + size]
        else:
            data = self.source.read(start, size)
        if len(data) != size:
            raise CorruptFileError(f"{self.name} has become shorter since it was opened. Open it again.")
        return np.frombuffer(data, self.dtype)


class NpyFolderRecording(SearchedRecording):
    """A folder with an array of times, one of x and y, one of polarities, and perhaps pictures and a sensor's size.

    Args:
        layout: The names of the arrays.
        source: The file of times.
        time_unit: As for `read_events`. It applies to the pictures' times too.
    """

    def __init__(self, layout: _Layout, source: ByteSource, time_unit: str | None = None) -> None:
        if not isinstance(source, LocalSource | RemoteSource):
            _refuse_lone_file()
        self.path = source.path.parent
        self._layout = layout
        self._times = self._array(layout.times)
        self._pixels = self._array(layout.pixels)
        self._polarities = self._array(layout.polarities)
        self._count_events()
        self.time_unit = time_unit or self._unit_of_times()
        self._counts_from_one = self._has_polarities_from_one()
        self.sensor_size = self._stated_size()
        self.time_range = self._find_time_range()

    def _array(self, name: str) -> _Array:
        if not (self.path / name).is_file():
            raise MissingFileError(f"Its folder lacks {name}, which belongs with it. Restore that file.")
        return _Array(open_source(self.path / name))

    def _count_events(self) -> None:
        """Set `n_events` and `_cut`, and refuse arrays that do not fit together."""
        self._times.check_is_column()
        self._polarities.check_is_column()
        if self._pixels.shape[1:] != (2,):
            raise self._pixels.refusal("a row of x and y for each event")
        arrays = [self._times, self._pixels, self._polarities]
        lengths = {array.name: array.shape[0] for array in arrays}
        if len(set(lengths.values())) > 1:
            raise CorruptFileError(f"The arrays differ in length: {lengths}. Save them again.")
        shortest = min(arrays, key=lambda array: array.whole_rows)
        self.n_events = shortest.whole_rows
        self._missing_rows = ""
        if self.n_events < shortest.shape[0]:
            self._missing_rows = f"{shortest.name} has {self.n_events:,} of its {shortest.shape[0]:,} rows"
            self._cut = str(cut_short(np.empty(0), self._missing_rows))

    def _pieces(self) -> Iterator[tuple[int, int]]:
        """Yield runs that cover the recording."""
        for first in range(0, self.n_events, _EVENTS_A_PIECE):
            yield first, min(first + _EVENTS_A_PIECE, self.n_events)

    def _unit_of_times(self) -> str:
        """Return the unit that the times show. Of integers, the first and the last will do."""
        runs: Iterable[tuple[int, int]] = self._pieces()
        if self._times.dtype.kind != "f" and self.n_events > 0:
            runs = [(0, 1), (self.n_events - 1, self.n_events)]
        return unit_by_values(self._times.column(*run) for run in runs)

    def _has_polarities_from_one(self) -> bool:
        """Return whether the first events show polarity to be 1 for OFF and 2 for ON."""
        values = np.unique(self._polarities.column(0, min(_EVENTS_A_PIECE, self.n_events))).tolist()
        return values in ([1, 2], [2])

    def _stated_size(self) -> SensorSize | None:
        if not (self.path / _METADATA).is_file():
            return None
        try:
            metadata = json.loads(open_source(self.path / _METADATA).read(0, _LONGEST_METADATA))
        except (ValueError, RecursionError) as error:
            raise CorruptFileError(f"{_METADATA} is not JSON: {error}. Correct it, or move it away.") from None
        sides = metadata.get("sensor_resolution") if isinstance(metadata, dict) else None
        if sides is None:
            return None
        if not isinstance(sides, list) or len(sides) != 2 or not all(_is_a_side(side) for side in sides):
            raise CorruptFileError(
                f"In {_METADATA}, sensor_resolution is {sides!r}, and not [height, width]. Correct it, or move it away."
            )
        height, width = sides
        return int(width), int(height), 2

    # Events

    def _read(self, first: int, stop: int) -> np.ndarray:
        pixels = self._pixels.rows(first, stop)
        columns = {
            "t": self._times.column(first, stop),
            "x": pixels[:, 0],
            "y": pixels[:, 1],
            "p": self._polarities.column(first, stop),
        }
        if self._counts_from_one:
            if not np.isin(columns["p"], (1, 2)).all():
                raise CorruptFileError(
                    f"{self._polarities.name} starts with 1 and 2, and then has others. {MIXED_POLARITIES}"
                )
            columns["p"] = columns["p"] - 1
        return from_columns(columns, self.time_unit, first)

    def _search(self, time: int) -> int:
        times = self._times.column(0, self.n_events)
        return first_from(lambda position: times.item(position) * self._scale(), self.n_events, time)

    def _guess(self, start: int, end: int) -> tuple[int, int]:
        if isinstance(self._times.source, LocalSource):
            return super()._guess(start, end)
        return self._guess_coarsely(self._fetched_time, start, end)

    def _fetched_time(self, position: int) -> Any:
        return self._times.column(position, position + 1).item() * self._scale()

    def _scale(self) -> float:
        return 1e-3 if self.time_unit == "ns" else MICROSECONDS[self.time_unit]

    def _report_disorder(self) -> NoReturn:
        raise CorruptFileError(
            f"The events in {self.path} are not in order of time. Sort them and save them again, or read them whole "
            "with read_events."
        )

    # Pictures

    @functools.cached_property
    def _has_images(self) -> bool:
        return (self.path / _IMAGES).is_file() and (self.path / _IMAGE_TIMES).is_file()

    @functools.cached_property
    def _images(self) -> _Array:
        images = self._array(_IMAGES)
        if len(images.shape) not in (3, 4) or 0 in images.shape[1:] or images.shape[3:] > (4,):
            raise images.refusal("(pictures, height, width), or that with up to 4 channels")
        if images.whole_rows < images.shape[0] or max(images.shape[1:]) > _LONGEST_SIDE:
            raise CorruptFileError(f"{_IMAGES} does not hold the {images.shape} that it declares. Get a fresh copy.")
        return images

    @functools.cached_property
    def _image_times(self) -> np.ndarray:
        """The pictures' times in microseconds, in file order."""
        array = self._array(_IMAGE_TIMES)
        array.check_is_column()
        count = self._images.shape[0]
        if array.shape[0] != count or array.whole_rows != count:
            raise CorruptFileError(
                f"{_IMAGES} has {count:,} pictures, and {_IMAGE_TIMES} {array.whole_rows:,} times. Save them again."
            )
        # They are converted as the events' times are, so that a picture and an event of one time stay so.
        zeros = np.zeros(count, np.int64)
        try:
            events = from_columns({"t": array.column(0, count), "x": zeros, "y": zeros, "p": zeros}, self.time_unit)
        except CorruptFileError:
            raise array.refusal("times on the events' clock") from None
        return events["t"].copy()

    def _side_streams(self) -> Sequence[str]:
        return ["frames"] if self._has_images else []

    def _side_times(self, stream: str) -> np.ndarray:
        return np.sort(self._image_times)

    def _side_between(self, stream: str, start: int, end: int) -> np.ndarray:
        times = self._image_times
        chosen = np.flatnonzero((times >= start) & (times < end))
        chosen = chosen[np.argsort(times[chosen], kind="stable")]
        shape = self._images.shape[1:]
        if shape[2:] == (1,):
            shape = shape[:2]
        frames = np.empty(len(chosen), frame_dtype(shape, self._images.dtype.newbyteorder("=")))
        for field in FRAME_TIMES:
            frames[field] = times[chosen]
        for position, number in enumerate(chosen.tolist()):
            frames["pixels"][position] = self._images.rows(number, number + 1).reshape(shape)
        return frames

    # Its files

    def _files_read(self) -> Iterator[Input]:
        for name in *self._layout, _METADATA, _IMAGES, _IMAGE_TIMES:
            yield self.path / name

    def cache_key(self) -> list[Any]:
        """Return the state of each of the folder's files that is read, and how they are read."""
        paths: list[Any] = list(self._files_read())
        return [*(open_source(path).cache_key() for path in paths if path.is_file()), *self._read_as]


def _is_a_side(value: object) -> bool:
    return isinstance(value, int | float) and 0 < value <= _LONGEST_SIDE and value == int(value)


def _refuse_lone_file(*_: Any, **__: Any) -> NoReturn:
    raise unsupported("one array of a folder of NPY arrays, without that folder", "Give the folder's path.")


def _open(layout: _Layout, source: ByteSource, time_unit: str | None = None) -> NpyFolderRecording:
    recording = NpyFolderRecording(layout, source, time_unit)
    if not recording.is_searchable():
        recording._report_disorder()
    return recording


def _read(layout: _Layout, source: ByteSource, time_unit: str | None = None) -> np.ndarray:
    recording = NpyFolderRecording(layout, source, time_unit)
    note_read(recording._files_read())
    events = gathered((recording._read(*run) for run in recording._pieces()), recording.n_events)
    if recording._missing_rows:
        raise cut_short(events, recording._missing_rows)
    return events


def _format(name: str, layout: _Layout) -> BuiltInFormat:
    return BuiltInFormat(
        name,
        _refuse_lone_file,
        options=("time_unit",),
        read=functools.partial(_read, layout),
        open=functools.partial(_open, layout),
        folder_listing=layout.times,
    )


EVREAL = _format("npy-evreal", _Layout("events_ts.npy", "events_xy.npy", "events_p.npy"))
EVIMO2 = _format("npy-evimo2", _Layout("dataset_events_t.npy", "dataset_events_xy.npy", "dataset_events_p.npy"))
