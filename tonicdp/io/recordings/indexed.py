"""Seeking in a file that can only be decoded in order: an index of its blocks, which is stored for large files."""

import contextlib
import functools
import io
import itertools
import json
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from tonicdp._storage.byte_sources import (
    ByteSource,
    LocalSource,
    RemoteSource,
    as_file,
    file_name,
    path_of,
    read_ranges,
)
from tonicdp._storage.files import staged, user_cache
from tonicdp.errors import CorruptFileError, TruncatedFileError
from tonicdp.events import EVENT_DTYPE
from tonicdp.io.recordings.recording import PROBES, Recording, checked
from tonicdp.io.recordings.seeking import within
from tonicdp.io.recordings.side_streams import RAW_TRIGGER_DTYPE, during

#: The version of the stored index's own layout.
FORMAT_VERSION = 1
BLOCK_BYTES = 2**16
#: A smaller file is indexed again in less time than it takes to notice.
SMALLEST_STORED_BYTES = 2**25
_SLOWER_WHEN_REMOTE = 16
_REQUEST_BYTES = 2**24
_GROWTH_FACTOR = 1.25

#: The columns of a block's row: where it lies, its number of items, and their earliest and latest time. From `STATE`
#: on follows what a decoder needs in order to start there.
START, STOP, COUNT, EARLIEST, LATEST, STATE = range(6)

#: An index as it is built and stored: a row for each block, and notes on the file as plain data.
RowsAndNotes = tuple[np.ndarray, dict[str, Any]]


class Blocks:
    """An index that tells which blocks of a file a stretch of time touches. Empty blocks are left out.

    Attributes:
        rows: A row for each block, in file order.
        count: The number of items in all blocks.
        time_range: From the earliest time to just past the latest.
    """

    def __init__(self, rows: np.ndarray) -> None:
        rows = rows[rows[:, COUNT] > 0]
        self.rows = rows
        self.count = int(rows[:, COUNT].sum())
        # Both rise even where time steps back, so they can be searched.
        self._latest_so_far = np.maximum.accumulate(rows[:, LATEST])
        self._earliest_to_come = np.minimum.accumulate(rows[::-1, EARLIEST])[::-1].copy()
        self.time_range = (0, 0)
        if len(rows) > 0:
            self.time_range = (int(self._earliest_to_come[0]), int(self._latest_so_far[-1]) + 1)

    def touching(self, start: int, end: int) -> np.ndarray:
        """Return the rows of the blocks that may hold items with `start <= t < end`."""
        first = np.searchsorted(self._latest_so_far, start)
        stop = np.searchsorted(self._earliest_to_come, end)
        rows = self.rows[first:stop]
        return rows[(rows[:, LATEST] >= start) & (rows[:, EARLIEST] < end)]

    def times_near(self, places: range) -> np.ndarray:
        """Return the earliest time of each block that holds one of the items with these numbers."""
        rows = self.rows[self.rows[:, EARLIEST].argsort(kind="stable")]
        chosen = rows[:, COUNT].cumsum().searchsorted(places, "right")
        return rows[chosen, EARLIEST]

    def probes(self) -> np.ndarray:
        """Return rows from all over the file, with its first and its last."""
        return evenly_chosen(self.rows, PROBES)


def evenly_chosen(rows: np.ndarray, most: int) -> np.ndarray:
    """Return up to `most` rows, at even steps from the first to the last."""
    return rows[np.linspace(0, len(rows) - 1, min(len(rows), most), dtype=int)]


def summary(times: np.ndarray) -> list[int]:
    """Return the columns `COUNT`, `EARLIEST` and `LATEST` for a block with these times."""
    if len(times) == 0:
        return [0, 0, 0]
    return [len(times), int(times.min()), int(times.max())]


def runs_of(rows: np.ndarray, longest_gap: int | None = None) -> list[np.ndarray]:
    """Split rows into runs of blocks that follow one another in the file, directly or within `longest_gap` bytes."""
    if longest_gap is None:
        is_break = rows[1:, START] != rows[:-1, STOP]
    else:
        is_break = rows[1:, START] - rows[:-1, STOP] > longest_gap
    edges = [0, *(np.flatnonzero(is_break) + 1).tolist(), len(rows)]
    return [rows[first:stop] for first, stop in itertools.pairwise(edges) if stop > first]


def read_runs(source: ByteSource, runs: list[np.ndarray]) -> list[bytes]:
    """Return the bytes of each run of blocks."""
    ranges = []
    for run in runs:
        start = run.item(0, START)
        ranges.append((start, run.item(-1, STOP) - start))
    return read_ranges(source, ranges)


def gathered(parts: Iterable[np.ndarray], expected: int = 0) -> np.ndarray:
    """Join arrays of x, y, t and p, of any types, into events. The result grows in place, so no part is held."""
    events = np.empty(expected, EVENT_DTYPE)
    used = 0
    for part in parts:
        needed = used + len(part)
        if needed > len(events):
            events.resize(max(needed, int(_GROWTH_FACTOR * used)), refcheck=False)
        if part.dtype == EVENT_DTYPE:
            events[used:needed].view(np.int64)[:] = part.view(np.int64)
        else:
            for field in "xytp":
                events[field][used:needed] = part[field]
        used = needed
    events.resize(used, refcheck=False)
    return events


def thinned(events: np.ndarray, most: int = 2**12) -> np.ndarray:
    """Return a copy of up to `most` of the events, at even steps."""
    step = len(events) // most + 1
    return events[::step].copy()


class IndexedRecording(Recording):
    """A recording that reads a stream through an index, which has the decoder's state at the start of each block.

    Args:
        source: The file.
        stream: Its decoder: a `RecordStream`, or an object with the same attributes and `decode_bytes`.
        options: The readers' arguments, which a stored index has to agree in.
        versions: The versions of the decoders that are past their first, likewise.
    """

    def __init__(self, source: ByteSource, stream: Any, options: dict[str, Any], versions: dict[str, int]) -> None:
        self.source = source
        self.path = path_of(source)
        self.sensor_size = stream.sensor_size
        self._stream = stream
        self._options = options
        self._versions = versions
        rows, notes = self._load_index()
        self._cut = notes["cut"]
        self._index = Blocks(rows)
        self.n_events = self._index.count
        self.time_range = self._index.time_range

    def _load_index(self) -> RowsAndNotes:
        corrections = dict(self._versions)
        origin = getattr(self._stream, "origin", 0)
        if origin:
            corrections["t0"] = origin  # A stored index that does not name the origin was built without it.
        key = [self._options, corrections] if corrections else [self._options]
        return load_or_build(self.source, key, self._build)

    def _time_unit(self) -> str | None:
        """Return the unit that the stream takes its times to be in. Decoding may change that of a subclass's stream."""
        return None

    def _decodable_part(self, block: bytes, start: int) -> bytes:
        """Return as much of a full block, from byte `start` of the file, as can be decoded without what follows."""
        return block

    def _build(self) -> RowsAndNotes:
        rows = []
        cut = ""
        state = self._stream.first_state()
        unit = self._time_unit()
        for start, block in self._blocks():
            state_before = state.tolist()
            try:
                times = self._stream.decode_bytes(block, state)["t"]
            except TruncatedFileError as error:
                times = error.events["t"]
                cut = str(error)
            if self._time_unit() != unit:
                return self._build()  # The times so far were taken in the wrong unit.
            rows.append([start, start + len(block), *summary(times), *state_before])
        table = np.array(rows, np.int64).reshape(-1, STATE + len(state))
        return table, {"cut": cut, "time_unit": unit or "us"}

    def _blocks(self) -> Iterator[tuple[int, bytes]]:
        """Yield the first byte and the content of each block, in one pass through the file."""
        start = self._stream.start
        size = self.source.size
        file = as_file(self.source, read_ahead(self.source))
        left_over = b""
        with progress(self.source) as bar:
            file.seek(start)
            while start < size:
                data = left_over + file.read(BLOCK_BYTES - len(left_over))
                is_last = start + len(data) >= size
                block = data if is_last else self._decodable_part(data, start)
                yield start, block
                start += len(block)
                left_over = data[len(block) :]
                bar.update(len(block))

    @checked
    def between(self, start: int, end: int) -> np.ndarray:
        runs = runs_of(self._index.touching(start, end))
        if not runs:
            runs = [self._index.rows[:1]]  # The first block gives the empty result its fields.
        parts = self._decode_runs(runs)
        events = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return within(events, start, end)

    def _times_near(self, places: range) -> np.ndarray:
        return self._index.times_near(places)

    def _probe(self) -> np.ndarray:
        single_blocks = [row[np.newaxis] for row in self._index.probes()]
        parts = self._decode_runs(single_blocks)
        return np.concatenate(parts) if parts else np.empty(0, EVENT_DTYPE)

    def _decode_runs(self, runs: list[np.ndarray]) -> list[np.ndarray]:
        parts = []
        for run, data in zip(runs, read_runs(self.source, runs), strict=True):
            try:
                events = self._stream.decode_bytes(data, run[0, STATE:].copy())
            except TruncatedFileError as error:
                events = error.events
            if len(events) != run[:, COUNT].sum():
                raise CorruptFileError("The file has changed since it was opened. Open it again.")
            parts.append(events)
        return parts

    @functools.cached_property
    def _triggers(self) -> Blocks:
        """The index of the blocks with triggers. It is built apart, as most programs never ask for them."""
        rows, _ = load_or_build(self.source, [self._options], self._build_for_triggers, "#triggers")
        return Blocks(rows)

    def _build_for_triggers(self) -> RowsAndNotes:
        rows = []
        state = self._stream.first_state()
        for start, block in self._blocks():
            state_before = state.tolist()
            times = self._triggers_in(block, state)["t"]
            if len(times) > 0:
                rows.append([start, start + len(block), *summary(times), *state_before])
        return np.array(rows, np.int64).reshape(-1, STATE + len(state)), {}

    def _triggers_in(self, data: bytes, state: np.ndarray) -> np.ndarray:
        record = self._stream.record
        records = np.frombuffer(data, record, len(data) // record.itemsize)
        triggers = self._stream.triggers(records, state)
        triggers["t"] += self._stream.origin
        return triggers

    def _side_streams(self) -> Sequence[str]:
        if hasattr(self._stream, "triggers") and self._triggers.count > 0:
            return ["triggers"]
        return []

    def _side_between(self, stream: str, start: int, end: int) -> np.ndarray:
        rows = self._triggers.touching(start, end)
        parts = [np.empty(0, RAW_TRIGGER_DTYPE)]
        blocks_a_request = _REQUEST_BYTES // BLOCK_BYTES
        for first in range(0, len(rows), blocks_a_request):
            runs = runs_of(rows[first : first + blocks_a_request])
            for run, data in zip(runs, read_runs(self.source, runs), strict=True):
                parts.append(self._triggers_in(data, run[0, STATE:].copy()))
        return during(np.concatenate(parts), start, end)


def load_or_build(
    source: ByteSource, key: list[Any], build: Callable[[], RowsAndNotes], part: str = ""
) -> RowsAndNotes:
    """Return the index that `build` gives. That of a large file is stored, and used until the file or `key` changes.

    Args:
        source: The file.
        key: Plain data that says how the file is read.
        build: Reads the file through.
        part: A suffix that tells several indexes of one file apart.
    """
    shows_changes = isinstance(source, LocalSource) or (isinstance(source, RemoteSource) and source.has_etag)
    if not shows_changes:
        return build()
    name = source.name + part
    identity = json.dumps([FORMAT_VERSION, source.cache_key(), *key])
    stored = _load(name, identity)
    if stored is not None:
        return stored
    rows, notes = build()
    if is_large(source):
        _store(name, identity, rows, notes)
    return rows, notes


def progress(source: ByteSource, knows_total: bool = True) -> Any:
    """Return a progress bar for indexing a file. It shows only on a terminal, and after a second."""
    total = source.size if knows_total else None
    return tqdm(desc=f"Indexing {file_name(source)}", total=total, unit="B", unit_scale=True, delay=1, disable=None)


def is_large(source: ByteSource) -> bool:
    """Return whether reading a file through takes long enough to be worth avoiding."""
    if isinstance(source, LocalSource):
        return source.size >= SMALLEST_STORED_BYTES
    return source.size >= SMALLEST_STORED_BYTES // _SLOWER_WHEN_REMOTE


def read_ahead(source: ByteSource) -> int:
    """Return how many bytes to ask for at once in a pass through a file."""
    return BLOCK_BYTES if isinstance(source, LocalSource) else _REQUEST_BYTES


def _load(name: Any, identity: str) -> RowsAndNotes | None:
    """Return a stored index, or `None` if it is missing, out of date or damaged in any way."""
    with contextlib.suppress(Exception), zipfile.ZipFile(user_cache("indexes", name)) as stored:
        if stored.read("identity").decode() == identity:
            rows = np.load(io.BytesIO(stored.read("rows.npy")), allow_pickle=False)
            return rows, json.loads(stored.read("notes.json"))
    return None


def _store(name: Any, identity: str, rows: np.ndarray, notes: dict[str, Any]) -> None:
    """Store an index in the user's cache, unless that cannot be written to."""
    with (
        contextlib.suppress(OSError),
        staged(user_cache("indexes", name)) as staging,
        zipfile.ZipFile(staging, "w") as stored,
    ):
        stored.writestr("identity", identity)
        stored.writestr("notes.json", json.dumps(notes))
        with stored.open("rows.npy", "w") as file:
            np.save(file, rows)
