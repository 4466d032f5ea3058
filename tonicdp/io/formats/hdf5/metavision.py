"""A recording in Metavision's HDF5, whose chunks are read as they are stored and decoded without a plugin."""

import numpy as np

from tonicdp.errors import CorruptFileError
from tonicdp.events import EVENT_DTYPE
from tonicdp.io.formats.hdf5.ecf import ECF_FILTER, MOST_EVENTS_A_CHUNK, count_and_time, decode_chunk
from tonicdp.io.formats.hdf5.file import Hdf5File, filters_of
from tonicdp.io.formats.hdf5.recordings import Hdf5Recording
from tonicdp.io.formats.hdf5.search import is_h5py_array, size_in_file
from tonicdp.io.recordings.seeking import first_from, within
from tonicdp.io.tables.columns import from_columns

_FIELDS = ("x", "y", "p", "t")


def is_ecf(file: Hdf5File, path: str) -> bool:
    """Return whether the object at `path` is a table of Metavision's events that is compressed with ECF alone."""
    with file.reading():
        item = file.item(path)
        is_a_table = is_h5py_array(item) and item.ndim == 1 and item.dtype.names == _FIELDS
        return is_a_table and filters_of(item) == [ECF_FILTER]


class EcfRecording(Hdf5Recording):
    """Metavision's layout. Each chunk starts with its time, so a window is found without decoding any other."""

    def __init__(self, file: Hdf5File, group: str) -> None:
        super().__init__(file, group)
        with file.reading():
            table = file.item(group)
            self.n_events = len(table)
            (self._chunk_length,) = table.chunks
        if self._chunk_length > MOST_EVENTS_A_CHUNK:
            raise CorruptFileError(
                f"Its chunks have {self._chunk_length:,} events each, which is more than ECF holds. Get a fresh copy."
            )
        self._n_chunks = -(-self.n_events // self._chunk_length)
        self._start_times: dict[int, int] = {}
        self._check_arrays([group])

    def _prepare_search(self) -> None:
        self.sensor_size = size_in_file(self._file, self.group)

    def _read(self, first: int, stop: int) -> np.ndarray:
        length = self._chunk_length
        skipped = first % length
        events = np.empty(stop - first + skipped, EVENT_DTYPE)
        with self._file.reading():
            table = self._file.packed(self.group)
            for place in range(0, len(events), length):
                position = first - skipped + place
                part = events[place : place + length]
                is_plain, chunk = table.id.read_direct_chunk((position,))
                if is_plain:  # The filter is optional, so HDF5 stores a chunk as it is if the filter fails.
                    rows = np.frombuffer(chunk, table.dtype, len(part))
                    part[:] = from_columns({field: rows[field] for field in _FIELDS}, "us", position)
                else:
                    self._check_count(chunk, position)
                    decode_chunk(chunk, part)
        return events[skipped:]

    def _check_count(self, chunk: bytes, position: int) -> None:
        """Refuse a chunk with another number of events than the table gives it. The last may be filled up."""
        count, _ = count_and_time(chunk)
        expected = min(self._chunk_length, self.n_events - position)
        if not expected <= count <= self._chunk_length:
            raise CorruptFileError(
                f"The chunk from event {position:,} on holds {count:,} events, not {expected:,}. Get a fresh copy."
            )

    def _start_time(self, number: int) -> int:
        """Return the time at which a chunk starts."""
        if number not in self._start_times:
            with self._file.reading():
                table = self._file.packed(self.group)
                is_plain, chunk = table.id.read_direct_chunk((number * self._chunk_length,))
                if is_plain:
                    time = np.frombuffer(chunk, table.dtype, 1)["t"].item()
                else:
                    _, time = count_and_time(chunk)
            self._start_times[number] = time
        return self._start_times[number]

    def _search(self, time: int) -> int:
        """Return the first event of the first chunk that starts at `time` or later."""
        number = first_from(self._start_time, self._n_chunks, time)
        return min(number * self._chunk_length, self.n_events)

    def _searched_between(self, start: int, end: int) -> np.ndarray:
        # Windows that cover the recording thus cover every chunk, whatever the chunks' times are.
        length = self._chunk_length
        earliest, latest = self.time_range
        first = 0 if start <= earliest else max(self._search(start) - 1, 0) // length * length
        stop = self.n_events if end >= latest else max(self._search(end), first)
        events = self._read(first, stop)
        for place in range(0, len(events), length):
            self._check_times((first + place) // length, events["t"][place : place + length])
        return within(events, start, end)

    def _check_times(self, number: int, times: np.ndarray) -> None:
        """Refuse a chunk with an event that the search would look for in another, or that no window would cover."""
        earliest, latest = self.time_range
        latest -= 1
        earliest = max(earliest, self._start_time(number))
        if number + 1 < self._n_chunks:
            latest = min(latest, self._start_time(number + 1))
        if times.min() < earliest or times.max() > latest:
            self._report_disorder()
