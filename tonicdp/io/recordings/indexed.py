"""Seeking in a stream that can only be decoded in order, through an index of its blocks."""

import contextlib
import functools
import json
import zipfile
from collections.abc import Callable, Iterator, Sequence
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
from tonicdp.io.formats.npy import array_in
from tonicdp.io.formats.text.decoding import TextStream
from tonicdp.io.recordings.blocks import COUNT, START, STATE, STOP, Blocks, runs_of, summary
from tonicdp.io.recordings.recording import Recording, checked
from tonicdp.io.recordings.seeking import within
from tonicdp.io.recordings.side_streams import RAW_TRIGGER_DTYPE, during
from tonicdp.io.records import RecordStream

FORMAT_VERSION = 1
BLOCK_BYTES = 2**16
#: A smaller file is indexed again in less time than it takes to notice.
SMALLEST_STORED_BYTES = 2**25
_SLOWER_WHEN_REMOTE = 16
_REQUEST_BYTES = 2**24


class IndexedRecording(Recording):
    """Each block's row has its bytes, its number of events, their earliest and latest time, and the decoder's state."""

    def __init__(
        self, source: ByteSource, stream: RecordStream | TextStream, options: dict[str, Any], key: dict[str, int]
    ) -> None:
        self.source, self.path = source, path_of(source)
        self.options, self.sensor_size, self._stream = options, stream.sensor_size, stream
        if isinstance(stream, TextStream):
            stream.expect(source.size)
        rows, notes = load_or_build(source, [options, *([key] if key else [])], self._build)
        if isinstance(stream, TextStream):
            stream.time_unit = notes["time_unit"]
        self._cut = notes["cut"]
        self._index = Blocks(rows)
        self.n_events, self.time_range = self._index.count, self._index.time_range

    def _build(self) -> tuple[np.ndarray, dict[str, str]]:
        stream, rows, cut = self._stream, [], ""
        state, unit = stream.first_state(), getattr(stream, "time_unit", None)
        for start, block in self._blocks():
            before = state.tolist()
            try:
                times = stream.decode_bytes(block, state)["t"]
            except TruncatedFileError as error:
                times, cut = error.events["t"], str(error)
            if getattr(stream, "time_unit", None) != unit:
                return self._build()  # A fraction has shown that the times so far were seconds.
            rows.append([start, start + len(block), *summary(times), *before])
        return np.array(rows, np.int64).reshape(-1, STATE + len(state)), {"cut": cut, "time_unit": unit or "us"}

    def _blocks(self) -> Iterator[tuple[int, bytes]]:
        start, size, file = self._stream.start, self.source.size, as_file(self.source, read_ahead(self.source))
        with progress(self.source) as bar:
            rest, _ = b"", file.seek(start)
            while start < size:
                block = whole = rest + file.read(BLOCK_BYTES - len(rest))
                if isinstance(self._stream, TextStream) and start + len(block) < size:
                    block = block[: (block.rfind(b"\n") + 1 or block.rfind(b"\r") + 1)]
                    if not block:
                        raise CorruptFileError(
                            f"The line at byte {start:,} is longer than {BLOCK_BYTES:,} bytes. Remove it."
                        )
                yield start, block
                start, rest = start + len(block), whole[len(block) :]
                bar.update(len(block))

    @checked
    def between(self, start: int, end: int) -> np.ndarray:
        parts = self._decode(runs_of(self._index.touching(start, end)) or [self._index.rows[:1]])
        return within(parts[0] if len(parts) == 1 else np.concatenate(parts), start, end)

    def _times_near(self, places: range) -> np.ndarray:
        return self._index.times_near(places)

    def _probe(self) -> np.ndarray:
        parts = self._decode(list(self._index.probes()[:, None]))
        return np.concatenate(parts) if parts else np.empty(0, EVENT_DTYPE)

    def _decode(self, runs: list[np.ndarray]) -> list[np.ndarray]:
        return list(map(self._events_of, runs, self._read(runs)))

    def _read(self, runs: list[np.ndarray]) -> list[bytes]:
        return read_ranges(self.source, [(run.item(0, START), run.item(-1, STOP) - run.item(0, START)) for run in runs])

    def _events_of(self, run: np.ndarray, data: bytes) -> np.ndarray:
        try:
            events = self._stream.decode_bytes(data, run[0, STATE:].copy())
        except TruncatedFileError as error:
            events = error.events
        if len(events) != run[:, COUNT].sum():
            raise CorruptFileError("The file has changed since it was opened. Open it again.")
        return events

    @functools.cached_property
    def _triggers(self) -> Blocks:
        """A second index, as most programs never ask."""
        return Blocks(load_or_build(self.source, [self.options], self._find_triggers, "#triggers")[0])

    def _find_triggers(self) -> tuple[np.ndarray, dict[str, str]]:
        rows, state = [], self._stream.first_state()
        for start, block in self._blocks():
            before = state.tolist()
            if len(times := self._triggers_in(block, state)["t"]):
                rows.append([start, start + len(block), *summary(times), *before])
        return np.array(rows, np.int64).reshape(-1, STATE + len(state)), {}

    def _triggers_in(self, data: bytes, state: np.ndarray) -> np.ndarray:
        stream: Any = self._stream
        triggers = stream.triggers(np.frombuffer(data, stream.record, len(data) // stream.record.itemsize), state)
        triggers["t"] += stream.origin
        return triggers

    def _side_streams(self) -> Sequence[str]:
        return ["triggers"] if hasattr(self._stream, "triggers") and self._triggers.count else []

    def _side_between(self, stream: str, start: int, end: int) -> np.ndarray:
        rows, parts = self._triggers.touching(start, end), [np.empty(0, RAW_TRIGGER_DTYPE)]
        for first in range(0, len(rows), step := _REQUEST_BYTES // BLOCK_BYTES):
            runs = runs_of(rows[first : first + step])
            parts += map(self._triggers_in, self._read(runs), [run[0, STATE:].copy() for run in runs])
        return during(np.concatenate(parts), start, end)


def load_or_build(
    source: ByteSource, reading: list[Any], build: Callable[[], tuple[np.ndarray, dict[str, Any]]], part: str = ""
) -> tuple[np.ndarray, dict[str, Any]]:
    """The rows and notes that `build` gives. Those of a large file are stored, until it or the `reading` changes."""
    if not (isinstance(source, LocalSource) or (isinstance(source, RemoteSource) and source.has_stamp)):
        return build()
    identity = json.dumps([FORMAT_VERSION, source.cache_key(), *reading])
    if (stored := _load(source.name + part, identity)) is None:
        stored = build()
        if is_large(source):
            _store(source.name + part, identity, *stored)
    return stored


def progress(source: ByteSource) -> Any:
    return tqdm(
        desc=f"Indexing {file_name(source)}", total=source.size, unit="B", unit_scale=True, delay=1, disable=None
    )


def is_large(source: ByteSource) -> bool:
    """Whether reading it through takes long enough to be worth avoiding."""
    return source.size >= SMALLEST_STORED_BYTES // (1 if isinstance(source, LocalSource) else _SLOWER_WHEN_REMOTE)


def read_ahead(source: ByteSource) -> int:
    return BLOCK_BYTES if isinstance(source, LocalSource) else _REQUEST_BYTES


def _load(path: Any, identity: str) -> tuple[np.ndarray, dict[str, str]] | None:
    with (
        contextlib.suppress(Exception),
        zipfile.ZipFile(user_cache("indexes", path)) as stored,
    ):  # Any fault: build anew.
        if stored.read("identity").decode() == identity:
            return np.array(array_in(stored.read("rows.npy"))), json.loads(stored.read("notes.json"))
    return None


def _store(path: Any, identity: str, rows: np.ndarray, notes: dict[str, str]) -> None:
    with (
        contextlib.suppress(OSError),
        staged(user_cache("indexes", path)) as staging,
        zipfile.ZipFile(staging, "w") as stored,
    ):
        stored.writestr("identity", identity)
        stored.writestr("notes.json", json.dumps(notes))
        with stored.open("rows.npy", "w") as file:
            np.save(file, rows)
