"""A DAT file as a recording that needs no index."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from tonicdp._storage.byte_sources import ByteSource, LocalSource, RemoteSource, path_of, read_ranges
from tonicdp.errors import CorruptFileError
from tonicdp.io.formats.prophesee.dat import DatStream
from tonicdp.io.recordings.binary_search import SearchedRecording
from tonicdp.io.recordings.seeking import first_from
from tonicdp.io.records import cut_short


class DatRecording(SearchedRecording):
    def __init__(self, source: ByteSource, stream: DatStream) -> None:
        self.source, self.path, self.sensor_size, self._stream = source, path_of(source), stream.sensor_size, stream
        self.n_events, spare = divmod(source.size - stream.start, 8)
        self._cut = str(cut_short(np.empty(0), f"its last record has {spare} of 8 bytes")) if spare else ""
        self._known_times: dict[int, int] = {}
        self.time_range = self._find_time_range()

    def _guess(self, start: int, end: int) -> tuple[int, int]:
        if isinstance(self.source, LocalSource):
            return super()._guess(start, end)
        return self._guess_coarsely(self._remembered_time, start, end)

    def _remembered_time(self, position: int) -> int:
        if position not in self._known_times:
            read = self.source.read_unchecked if isinstance(self.source, RemoteSource) else self.source.read
            self._known_times[position] = self._time_of(read(self._stream.start + 8 * position, 4))
        return self._known_times[position]

    def _time_of(self, word: bytes) -> int:
        return int.from_bytes(word, "little") + self._stream.origin

    def _time_in(self, file: Any, position: int) -> int:
        file.seek(self._stream.start + 8 * position)
        return self._time_of(file.read(4))

    def _search(self, time: int) -> int:
        with self.path.open("rb", buffering=0) as file:
            return first_from(lambda position: self._time_in(file, position), self.n_events, time)

    def _read(self, first: int, stop: int) -> np.ndarray:
        return self._read_runs([(first, stop)])[0]

    def _read_runs(self, runs: Sequence[tuple[int, int]]) -> list[np.ndarray]:
        parts = read_ranges(self.source, [(self._stream.start + 8 * first, 8 * (stop - first)) for first, stop in runs])
        return [self._stream.decode_bytes(data, self._stream.first_state()) for data in parts]

    def _report_disorder(self) -> NoReturn:
        raise CorruptFileError("Its times step back too far to be searched. Open it with index=True.")
