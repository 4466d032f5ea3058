"""The recordings that need no index: DAT, and HDF5 as DSEC and MVSEC lay it out."""

from pathlib import Path
from typing import Any

import numpy as np

from tonicdp._kernels import kernel
from tonicdp.errors import CorruptFileError
from tonicdp.events import EVENT_DTYPE
from tonicdp.io.columns import from_columns
from tonicdp.io.dat import DatStream
from tonicdp.io.hdf5 import Hdf5File
from tonicdp.io.recording import Recording, SearchedRecording, first_from, within
from tonicdp.io.records import cut_short, read_bytes


class DatRecording(SearchedRecording):
    def __init__(self, path: Path, stream: DatStream) -> None:
        self.path, self.sensor_size, self._stream = path, stream.sensor_size, stream
        self.n_events, spare = divmod(path.stat().st_size - stream.start, 8)
        self._cut = str(cut_short(np.empty(0), f"its last record has {spare} of 8 bytes")) if spare else ""
        self.time_range = self._find_time_range()

    def _time_in(self, file: Any, position: int) -> int:
        file.seek(self._stream.start + 8 * position)
        return int.from_bytes(file.read(4), "little")

    def _search(self, time: int) -> int:
        with self.path.open("rb", buffering=0) as file:
            return first_from(lambda position: self._time_in(file, position), self.n_events, time)

    def _read(self, first: int, stop: int) -> np.ndarray:
        data = read_bytes(self.path, self._stream.start + 8 * first, self._stream.start + 8 * stop)
        return self._stream.decode_bytes(data, self._stream.first_state())


def hdf5_recording(path: Path, camera: str | None) -> Recording:
    file = Hdf5File(path)
    if (is_dsec := "events/t" in file) and camera is not None:
        raise ValueError(f"camera is for MVSEC's files, and {path} holds a single camera.")
    if is_dsec or f"davis/{camera or 'left'}/events" in file:
        recording = DsecRecording(file) if is_dsec else MvsecRecording(file, camera or "left")
        if not recording.is_searchable():
            raise CorruptFileError(f"The events in {path} are not in order of time. Sort them, and save them again.")
        return recording
    if cameras := [side for side in ("left", "right") if f"davis/{side}/events" in file]:
        raise CorruptFileError(f"{path} has no {camera or 'left'} camera. Ask for one of {cameras}.")
    raise CorruptFileError(
        f"{path} has neither DSEC's events/t nor MVSEC's davis/{camera or 'left'}/events. "
        "Read it with h5py and as_events."
    )


class MvsecRecording(SearchedRecording):
    """A row of x, y, Unix seconds and p for each event."""

    def __init__(self, file: Hdf5File, camera: str) -> None:
        self.path, self.camera, self.sensor_size = file.path, camera, (346, 260, 2)
        self._file, self._name = file, f"davis/{camera}/events"
        self.n_events = file.length(self._name)
        self.time_range = self._find_time_range()

    def _search(self, time: int) -> int:
        with self._file.reading():
            table = self._file[self._name]
            return first_from(lambda position: table[position, 2] * 1e6, self.n_events, time)

    def _read(self, first: int, stop: int) -> np.ndarray:
        with self._file.reading():
            return from_columns(dict(zip("xytp", self._file[self._name][first:stop].T, strict=True)), "s")


class DsecRecording(SearchedRecording):
    """An array for each field, sorted by time. Entry m of `ms_to_idx` is the first event from millisecond m on."""

    def __init__(self, file: Hdf5File) -> None:
        self.path, self._file = file.path, file
        with file.reading():
            self.n_events = len(file["events/t"])
            if any(file[f"events/{field}"].shape != (self.n_events,) for field in "xytp"):
                raise ValueError("its x, y, t and p differ in shape")
            if any(file[f"events/{field}"].dtype.kind not in "biu" for field in "xytp"):
                raise ValueError("its x, y, t and p are not all integers")
            self._offset = int(file["t_offset"][()].item()) if "t_offset" in file else 0
            self._by_millisecond = file["ms_to_idx"][()].astype(np.int64) if "ms_to_idx" in file else None
        self.sensor_size = (640, 480, 2) if "t_offset" in file else None
        self.time_range = self._find_time_range()

    def _between(self, start: int, end: int) -> np.ndarray:
        if (table := self._by_millisecond) is None or len(table) == 0:
            return super()._between(start, end)
        low, high = max((start - self._offset) // 1000, 0), max(-((self._offset - end) // 1000), 0)
        first, stop = table[min(low, len(table) - 1)], table[high] if high < len(table) else self.n_events
        return within(self._read(int(first), int(stop)), start, end)

    def _search(self, time: int) -> int:
        with self._file.reading():
            times = self._file["events/t"]
            return first_from(lambda position: int(times[position]), self.n_events, time - self._offset)

    def _read(self, first: int, stop: int) -> np.ndarray:
        x, y, t, p = (self._file.read(f"events/{field}", slice(first, stop)) for field in "xytp")
        x, y, t, p = (column if column.dtype.isnative else column.astype(np.int64) for column in (x, y, t, p))
        events = np.empty(len(t), EVENT_DTYPE)
        _join(events, x, y, t, p, self._offset)
        return events


@kernel
def _join(events: np.ndarray, x: np.ndarray, y: np.ndarray, t: np.ndarray, p: np.ndarray, offset: int) -> None:
    for i in range(len(events)):
        events[i].x, events[i].y, events[i].t, events[i].p = x[i], y[i], np.int64(t[i]) + offset, p[i] > 0
