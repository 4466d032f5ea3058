"""An AEDAT 4 file as a recording, of which only the packets that a stretch of time touches are decoded."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tonicdp._storage.byte_sources import ByteSource, path_of, read_ranges
from tonicdp.errors import CorruptFileError
from tonicdp.io.formats.aedat4.container import Aedat4File
from tonicdp.io.recordings import indexed
from tonicdp.io.recordings.blocks import COUNT, EARLIEST, LATEST, START, STATE, STOP, Blocks, gathered, summary, thinned
from tonicdp.io.recordings.by_time import within
from tonicdp.io.recordings.recording import Recording, checked
from tonicdp.io.recordings.side_streams import AEDAT_TRIGGER_DTYPE, IMU_DTYPE, during, frame_dtype, joined
from tonicdp.io.records import check_expansion, cut_short

_STREAM = STATE
_REQUEST_BYTES, _LONGEST_GAP = 2**23, 2**16
_PROBED_EVENTS = 2**21
_DTYPES = {"imu": IMU_DTYPE, "triggers": AEDAT_TRIGGER_DTYPE}


class Aedat4Recording(Recording):
    _name_in_keys = "LoadedRecording"  # What read these files in 0.1.0.
    options: dict[str, Any]
    #: The stream of events, unless it is the file's first.
    stream: int | None = None

    def __init__(self, source: ByteSource, camera: int | str | None = None, index: bool = False) -> None:
        self.source, self.path, self._file = source, path_of(source), Aedat4File(source)
        self._streams = self._file.camera(camera)
        events = self._streams["events"]
        self.sensor_size = events.size
        if any(each.kind == "events" and each.number < events.number for each in self._file.streams):
            self.stream = events.number
        if index or not indexed.is_large(source) or not self._use_its_table():
            rows, notes = indexed.load_or_build(source, ["aedat4"], self._build)
            self._use(rows)
            self._cut = str(cut_short(rows, notes["cut"])) if notes["cut"] else ""
        self.n_events, self.time_range = self._blocks["events"].count, self._blocks["events"].time_range

    def _use(self, rows: np.ndarray) -> None:
        self._blocks = {kind: Blocks(rows[rows[:, _STREAM] == each.number]) for kind, each in self._streams.items()}

    def _use_its_table(self) -> bool:
        """Whether it is there, and right about packets from all over the file."""
        if (rows := self._file.table()) is None:
            return False
        self._use(rows)
        lists_them_all = all(
            self._streams[kind].number not in rows[:, _STREAM] or blocks.count for kind, blocks in self._blocks.items()
        )
        return lists_them_all and all(
            summary(self._file.times(kind, packet)) == row[COUNT:STATE].tolist()
            for kind in self._blocks
            for row, packet in self._packets(self._probed_rows(kind))
        )

    def _probed_rows(self, kind: str) -> np.ndarray:
        """Fewer where packets are large."""
        rows = self._blocks[kind].probes()
        count = min(max(len(rows) * _PROBED_EVENTS // max(int(rows[:, COUNT].sum()), 1), 2), len(rows))
        return rows[np.linspace(0, len(rows) - 1, count, dtype=int)]

    def _build(self) -> tuple[np.ndarray, dict[str, Any]]:
        kinds, rows, total = {each.number: each.kind for each in self._file.streams if each.kind}, [], 0
        with indexed.progress(self.source) as bar:
            for stream, start, packet in self._file.packets(set(kinds)):
                total += len(times := self._file.times(kinds[stream], packet))
                check_expansion(self.source.size, 16 * total)
                rows.append([start, start + len(packet), *summary(times), stream])
                bar.update(start - bar.n)
        return np.array(rows, np.int64).reshape(-1, _STREAM + 1), {"cut": self._file.cut}

    def _packets(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, memoryview]]:
        """Packets that lie close together are read as one, and a few megabytes are held at a time."""
        batches = np.cumsum(rows[:, STOP] - rows[:, START]) // _REQUEST_BYTES
        for batch in np.split(rows, np.flatnonzero(np.diff(batches)) + 1) if len(rows) else ():
            runs = np.split(batch, np.flatnonzero(batch[1:, START] - batch[:-1, STOP] > _LONGEST_GAP) + 1)
            ranges = [(run.item(0, START), run.item(-1, STOP) - run.item(0, START)) for run in runs]
            for run, (first, _), data in zip(runs, ranges, read_ranges(self.source, ranges), strict=True):
                for row in run:
                    yield row, memoryview(data)[row[START] - first : row[STOP] - first]

    def _decode(self, kind: str, rows: np.ndarray) -> Iterator[np.ndarray]:
        for row, packet in self._packets(rows):
            items = self._file.items(kind, packet)
            count, earliest, latest = summary(items["t"])
            if count != row[COUNT]:
                raise CorruptFileError("It has changed, or its table of packets is wrong. Open it with index=True.")
            if earliest < row[EARLIEST] or latest > row[LATEST]:
                raise CorruptFileError("Its table of packets has wrong times. Open it with index=True.")
            yield items

    @checked
    def between(self, start: int, end: int) -> np.ndarray:
        rows = self._blocks["events"].touching(start, end)
        expected = min(int(rows[:, COUNT].sum()), int((rows[:, STOP] - rows[:, START]).sum()))  # A table may lie.
        return within(gathered(self._decode("events", rows), expected), start, end)

    def _times_near(self, places: range) -> np.ndarray:
        return self._blocks["events"].times_near(places)

    def _probe(self) -> np.ndarray:
        return gathered(map(thinned, self._decode("events", self._probed_rows("events"))))

    def _side_streams(self) -> Sequence[str]:
        return [kind for kind in self._streams if kind != "events"]

    def _side_between(self, stream: str, start: int, end: int) -> np.ndarray:
        blocks = self._blocks[stream]
        if parts := list(self._decode(stream, blocks.touching(start, end))):
            return during(joined(parts), start, end)
        if stream == "frames" and "_frame_dtype" not in vars(self):
            width, height, _ = self._streams[stream].size or (0, 0, 0)
            first = next(self._decode(stream, blocks.rows[:1]), None)
            self._frame_dtype = frame_dtype((height, width)) if first is None else first.dtype
        return np.empty(0, self._frame_dtype if stream == "frames" else _DTYPES[stream])

    def _side_times(self, stream: str) -> np.ndarray:
        if stream == "frames":  # A packet holds one.
            return np.sort(self._blocks[stream].rows[:, EARLIEST])
        return super()._side_times(stream)
