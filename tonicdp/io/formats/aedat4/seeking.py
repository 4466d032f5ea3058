"""An AEDAT 4 file as a recording, of which only the packets that a stretch of time touches are decoded."""

from collections.abc import Iterator, Sequence

import numpy as np

from tonicdp._storage.byte_sources import ByteSource, path_of
from tonicdp.errors import CorruptFileError
from tonicdp.io.formats.aedat4.container import RECORD_DTYPES, STORED_EVENT, Aedat4File
from tonicdp.io.recordings import indexed
from tonicdp.io.recordings.indexed import (
    COUNT,
    EARLIEST,
    LATEST,
    START,
    STATE,
    STOP,
    Blocks,
    RowsAndNotes,
    evenly_chosen,
    gathered,
    read_runs,
    runs_of,
    summary,
    thinned,
)
from tonicdp.io.recordings.recording import Recording, checked
from tonicdp.io.recordings.seeking import within
from tonicdp.io.recordings.side_streams import during, frame_dtype, joined
from tonicdp.io.records import check_expansion, cut_short

#: A block is a packet. Its decoder needs no state, so that column has the number of its stream.
_STREAM = STATE
_REQUEST_BYTES = 2**23
#: Packets with no more bytes than this between them are read in one request.
_LONGEST_GAP = 2**16
_PROBED_EVENTS = 2**21


class Aedat4Recording(Recording):
    """One camera of an AEDAT 4 file. It seeks by the file's own table of packets if that is right, or else by an index.

    Args:
        source: The file.
        camera: The camera's place among those in the file, or its name.
        index: Build an index even if the file has a table.
    """

    def __init__(self, source: ByteSource, camera: int | str | None = None, index: bool = False) -> None:
        self.source = source
        self.path = path_of(source)
        self._file = Aedat4File(source)
        self._streams = self._file.camera(camera)
        self._frame_dtype: np.dtype | None = None
        self.sensor_size = self._streams["events"].size

        may_use_table = not index and indexed.is_large(source)
        if not (may_use_table and self._try_its_table()):
            rows, notes = indexed.load_or_build(source, ["aedat4"], self._build)
            self._split_by_stream(rows)
            if notes["cut"]:
                self._cut = str(cut_short(rows, notes["cut"]))
        self.n_events = self._blocks["events"].count
        self.time_range = self._blocks["events"].time_range

    def _split_by_stream(self, rows: np.ndarray) -> None:
        """Set `_blocks`, the index of each of the camera's streams by kind."""
        self._blocks: dict[str, Blocks] = {}
        for kind, stream in self._streams.items():
            self._blocks[kind] = Blocks(rows[rows[:, _STREAM] == stream.number])

    def _try_its_table(self) -> bool:
        """Set `_blocks` from the file's table. Return whether it has one that is right about packets from all over."""
        rows = self._file.table()
        if rows is None:
            return False
        self._split_by_stream(rows)
        for kind, blocks in self._blocks.items():
            has_packets = self._streams[kind].number in rows[:, _STREAM]
            if has_packets and blocks.count == 0:
                return False
        for kind in self._blocks:
            for row, packet in self._packets(self._probed_rows(kind)):
                if summary(self._file.times(kind, packet)) != row[COUNT:STATE].tolist():
                    return False
        return True

    def _probed_rows(self, kind: str) -> np.ndarray:
        """Return the rows of packets from all over the file: fewer where they are large, but the first and the last."""
        rows = self._blocks[kind].probes()
        n_items = max(int(rows[:, COUNT].sum()), 1)
        affordable = len(rows) * _PROBED_EVENTS // n_items
        return evenly_chosen(rows, max(affordable, 2))

    def _build(self) -> RowsAndNotes:
        """Index the packets of all cameras, so that one stored index serves each."""
        kinds = {stream.number: stream.kind for stream in self._file.streams if stream.kind}
        rows = []
        n_items = 0
        with indexed.progress(self.source) as bar:
            for stream, start, packet in self._file.packets(set(kinds)):
                times = self._file.times(kinds[stream], packet)
                n_items += len(times)
                check_expansion(self.source.size, STORED_EVENT.itemsize * n_items)
                rows.append([start, start + len(packet), *summary(times), stream])
                bar.update(start - bar.n)
        return np.array(rows, np.int64).reshape(-1, _STREAM + 1), {"cut": self._file.cut}

    def _packets(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, memoryview]]:
        """Yield each row with its packet. A few megabytes are held at a time."""
        if len(rows) == 0:
            return
        batch_of_row = np.cumsum(rows[:, STOP] - rows[:, START]) // _REQUEST_BYTES
        batch_starts = np.flatnonzero(np.diff(batch_of_row)) + 1
        for batch in np.split(rows, batch_starts):
            runs = runs_of(batch, _LONGEST_GAP)
            for run, data in zip(runs, read_runs(self.source, runs), strict=True):
                first = run.item(0, START)
                for row in run:
                    yield row, memoryview(data)[row[START] - first : row[STOP] - first]

    def _decode(self, kind: str, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Yield what each row's packet holds, once that is known to agree with the row."""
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
        n_stated = int(rows[:, COUNT].sum())
        n_bytes = int((rows[:, STOP] - rows[:, START]).sum())
        # The file's table may lie, so it alone does not decide how much is allocated.
        events = gathered(self._decode("events", rows), expected=min(n_stated, n_bytes))
        return within(events, start, end)

    def _times_near(self, places: range) -> np.ndarray:
        return self._blocks["events"].times_near(places)

    def _probe(self) -> np.ndarray:
        parts = self._decode("events", self._probed_rows("events"))
        return gathered(thinned(part) for part in parts)

    def _side_streams(self) -> Sequence[str]:
        return [kind for kind in self._streams if kind != "events"]

    def _side_between(self, stream: str, start: int, end: int) -> np.ndarray:
        parts = list(self._decode(stream, self._blocks[stream].touching(start, end)))
        if parts:
            return during(joined(parts), start, end)
        if stream == "frames":
            return np.empty(0, self._dtype_of_frames())
        return np.empty(0, RECORD_DTYPES[stream])

    def _dtype_of_frames(self) -> np.dtype:
        """Return the type of the first frame or, if there is none, that of a grey one of the stated size."""
        if self._frame_dtype is None:
            first_row = self._blocks["frames"].rows[:1]
            first = next(self._decode("frames", first_row), None)
            stated_size = self._streams["frames"].size
            if first is not None:
                self._frame_dtype = first.dtype
            elif stated_size is None:
                self._frame_dtype = frame_dtype((0, 0))
            else:
                width, height, _ = stated_size
                self._frame_dtype = frame_dtype((height, width))
        return self._frame_dtype

    def _side_times(self, stream: str) -> np.ndarray:
        if stream == "frames":  # A packet holds one.
            return np.sort(self._blocks[stream].rows[:, EARLIEST])
        return super()._side_times(stream)
