"""A cache's folder: its records end to end in one file, and a table of where each lies and what its CRC is."""

import contextlib
import json
import mmap
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import deflate
import filelock
import numpy as np

from tonicdp._kernels.locating import OTHER, UNSEEN, WITH_ROWS, WITHOUT_ROWS, locate
from tonicdp._kernels.records import are_whole
from tonicdp._kernels.steps.sources import CACHE_ITEM
from tonicdp._storage.archives.inflating import c_functions
from tonicdp._storage.files import lock_for, staged
from tonicdp.events import EVENT_DTYPE, EVENT_DTYPE_1D
from tonicdp.pipes.cache.folders import FOLDER_PREFIX, KEY_DIGITS, caches_in, own_files

FORMAT_VERSION = 1

#: A row of the table is three int64: the record's offset, length and CRC. A length of 0 marks a missing record.
ROW_BYTES = 24
_EMPTY_ROW = (0, 0, 0)

_DTYPE_OF_FORM = {WITH_ROWS: EVENT_DTYPE, WITHOUT_ROWS: EVENT_DTYPE_1D}
_LARGEST_USEFUL_BOUND = 2**20


class RecordStore:
    """The files of one cache.

    Any number of processes may add records. A record counts once its row is written, which comes last.

    Args:
        directory: The directory that holds the cache's folder.
        key: The cache's key, in hexadecimal digits.
        slots: The number of records in the complete cache.
    """

    def __init__(self, directory: Path, key: str, slots: int) -> None:
        self.key = self.shortened(key)
        self.folder = directory / f"{FOLDER_PREFIX}{self.key}"
        self.slots = slots
        #: The mapped file of records, as of the last `refresh`.
        self.data: Any = b""
        #: What the CRC of slot 0 starts from.
        self.salt = int(key[:8], 16)
        self._table = np.zeros((slots, 3), np.int64)
        self._locations: Locations | None = None

    @staticmethod
    def shortened(key: str) -> str:
        """Return the part of a key that a folder's name holds."""
        return key[:KEY_DIGITS]

    @classmethod
    def all_in(cls, directory: Path, slots: int) -> Iterator["RecordStore"]:
        """Yield the caches in `directory` that have this many slots."""
        for folder in caches_in(directory, follow_links=True):
            store = cls(directory, folder.name.removeprefix(FOLDER_PREFIX), slots)
            if store.manifest().get("records") == slots:
                yield store

    def manifest(self) -> dict[str, Any]:
        """Return the manifest, which is empty if its file is missing or damaged."""
        try:
            manifest = json.loads((self.folder / "manifest.json").read_text())
        except (OSError, ValueError):
            return {}
        return manifest if isinstance(manifest, dict) else {}

    def add_to_manifest(self, fields: Mapping[str, Any]) -> None:
        """Add those of `fields` that the manifest does not have yet."""
        with self._write_lock():
            manifest = {"format": FORMAT_VERSION, "records": self.slots, **fields, **self.manifest()}
            with staged(self.folder / "manifest.json") as staging:
                staging.write_text(json.dumps(manifest, indent=1))

    def adopted_by(self) -> str | None:
        """Return the key of the chain that took this cache over in a migration, if one did."""
        try:
            return (self.folder / "adopted-by").read_text()
        except (OSError, ValueError):
            return None

    def adopt(self, key: str) -> None:
        """Note that this cache is now that of the chain with `key`."""
        with self._write_lock(), staged(self.folder / "adopted-by") as staging:
            staging.write_text(key)

    def refresh(self, slot: int | None = None) -> None:
        """Take in what has been written since the last call, for one slot or for all."""
        if slot is None:
            self._table = _read_rows(self.folder, 0, self.slots)
        else:
            self._table[slot] = _read_rows(self.folder, slot, slot + 1)[0]
        try:
            with (self.folder / "records").open("rb") as file:
                self.data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except (FileNotFoundError, ValueError):  # An empty file cannot be mapped.
            self.data = b""

    def missing(self, start: int, stop: int) -> list[int]:
        """Return the slots in a range that hold no record on disk now."""
        is_written = _are_written(self.folder, _read_rows(self.folder, start, stop))
        return (start + np.flatnonzero(~is_written)).tolist()

    def locations(self) -> "Locations":
        """Return the locations of the events in the file as it is mapped now."""
        locations = self._locations
        if locations is None or locations.data is not self.data:
            locations = Locations(self.data, self._table, self.salt)
            self._locations = locations
        return locations

    def find(self, slots: list[int]) -> tuple[Any, list[tuple[int, int] | None]]:
        """Return the mapped file, and where each record starts and ends in it, or `None` for a damaged one."""
        data = self.data
        # Touching what was cut off a mapped file would kill the process.
        size = min(len(data), data.size()) if data else 0
        view = memoryview(data)
        places: list[tuple[int, int] | None] = []
        for slot, (start, length, crc) in zip(slots, self._table[slots].tolist(), strict=True):
            stop = start + length
            if 0 <= start < stop <= size and self._crc(view[start:stop], slot) == crc:
                places.append((start, stop))
            else:
                places.append(None)
        return data, places

    def find_together(self, slots: np.ndarray) -> tuple[Any, np.ndarray] | None:
        """Return the mapped file and the records' rows of the table, or `None` if any record is damaged."""
        data = self.data
        rows = self._table.take(slots, 0)
        functions = c_functions()
        if functions is None or not data:
            _, places = self.find(slots.tolist())
            is_whole = all(places) and data is self.data
        else:
            still_there = np.frombuffer(data, np.uint8, min(len(data), data.size()))
            is_whole = are_whole(functions.libdeflate_crc32, still_there, rows, self.salt, slots)
        return (data, rows) if is_whole else None

    def add(self, records: Mapping[int, bytes]) -> None:
        """Append `records`, which are given by their slots."""
        with self._write_lock(), _open_to_update(self.folder / "records") as file:
            end = file.seek(0, os.SEEK_END)
            padding = -end % 8
            rows = {}
            start = end + padding
            for slot, record in records.items():
                rows[slot] = (start, len(record), self._crc(record, slot))
                start += len(record)
            try:
                _write_all(file, b"".join([bytes(padding), *records.values()]))
            except OSError:
                file.truncate(end)
                raise
            file.close()  # A network disk shows the records to other machines only now.
            self._write_rows(rows)

    def prepare_to_add(self, manifest: Mapping[str, Any]) -> None:
        """Write the manifest, and clear the rows that point past the end before new records make them look right."""
        self.add_to_manifest(manifest)
        with self._write_lock():
            rows = _read_rows(self.folder, 0, self.slots)
            cut_off = np.flatnonzero(rows.any(axis=1) & ~_are_written(self.folder, rows))
            self._write_rows(dict.fromkeys(cut_off.tolist(), _EMPTY_ROW))

    def forget_damaged_records(self) -> None:
        """Clear the rows of all damaged records, which then count as missing. It reads the whole cache."""
        with self._write_lock():
            self.refresh()
            _, places = self.find(list(range(self.slots)))
            self._write_rows({slot: _EMPTY_ROW for slot, place in enumerate(places) if place is None})

    def held_another(self, slot: int, record: bytes) -> bool:
        """Return whether the slot's row looks sound, and is not that of `record`."""
        start, length, crc = self._table[slot].tolist()
        return bool(0 <= start < start + length <= len(self.data) and crc != self._crc(record, slot))

    @contextlib.contextmanager
    def claim(self, block: int, wait: bool) -> Iterator[bool]:
        """Lock a block of slots for building, and yield whether that succeeded.

        A claim only saves work: two copies of a record do no harm.
        """
        lock = lock_for(self.folder / f"block-{block}")
        try:
            lock.acquire(blocking=wait)
        except filelock.Timeout:
            yield False
            return
        try:
            yield True
        finally:
            lock.release()
            with contextlib.suppress(OSError):
                Path(lock.lock_file).unlink()

    def _write_lock(self) -> filelock.BaseFileLock:
        return lock_for(self.folder / "records")

    def _write_rows(self, rows: Mapping[int, tuple[int, int, int]]) -> None:
        with _open_to_update(self.folder / "table") as file:
            for slot, row in rows.items():
                file.seek(slot * ROW_BYTES)
                _write_all(file, np.array(row, "<i8").tobytes())

    def _crc(self, record: Any, slot: int) -> int:
        """Return a record's CRC. It starts from the key and the slot, so a whole record in the wrong place fails."""
        return deflate.crc32(record, (self.salt + slot) % 2**32)


class _ArrayWithMapping(np.ndarray):
    """An array of addresses that holds the mapping which they point into, so that it outlives every view."""

    mapping: Any


class Locations:
    """Where a cache's `(events, label)` samples lie in memory, so that compiled steps can read them without Python.

    It is valid for one mapping of the cache's file. A slot is located when it is first read.

    Args:
        data: The mapped file.
        table: Each slot's offset, length and CRC.
        salt: The starting value of slot 0's CRC.

    Attributes:
        items: A row for each slot, as the compiled step `from_cache` takes it.
        labels: Each slot's label.
    """

    def __init__(self, data: Any, table: np.ndarray, salt: int) -> None:
        self.data = data
        self.labels = np.empty(len(table), np.int64)
        owner = _ArrayWithMapping((len(table), CACHE_ITEM), np.int64)
        owner.mapping = data
        self.items = owner.view(np.ndarray)
        self._table = table
        self._salt = salt
        self._functions = c_functions() if data else None
        #: What `locate` found each slot to hold.
        self._forms = np.full(len(table), UNSEEN, np.uint8)
        #: The most events in any slot that has been located.
        self._longest = 0
        self._n_located = 0
        #: The type of the events, once every slot has been found to hold that one.
        self._dtype_of_all: np.dtype | None = None

    def dtype_of(self, slots: np.ndarray) -> np.dtype | None:
        """Return the type of these slots' events, if all have the same and their rows of `items` can be used."""
        if self._dtype_of_all is not None:
            return self._dtype_of_all if self._is_readable() else None
        if self._forms.item(slots.item(0)) == OTHER or not self._is_readable():
            return None
        forms = self._forms[slots].tobytes()
        if UNSEEN in forms:
            self._locate(slots[np.frombuffer(forms, np.uint8) == UNSEEN])
            forms = self._forms[slots].tobytes()
        if forms.count(forms[0]) != len(forms):
            return None
        return _DTYPE_OF_FORM.get(forms[0])

    def dtype_at(self, slot: int) -> np.dtype | None:
        """Return what `dtype_of` does, for one slot."""
        form = self._forms.item(slot)
        if form == UNSEEN:
            return self.dtype_of(np.array([slot]))
        return _DTYPE_OF_FORM.get(form) if self._is_readable() else None

    def most_events(self, count: int) -> int | None:
        """Return a bound on the events of `count` slots, if it is small. It is quicker than adding up their own."""
        bound = count * self._longest
        return bound if bound <= _LARGEST_USEFUL_BOUND else None

    def _is_readable(self) -> bool:
        # Touching what was cut off a mapped file would kill the process.
        return self._functions is not None and self.data.size() >= len(self.data)

    def _locate(self, slots: np.ndarray) -> None:
        functions: Any = self._functions
        data = np.frombuffer(self.data, np.uint8)
        forms = locate(functions.libdeflate_crc32, data, self._table, self._salt, slots, self.items, self.labels)
        is_usable = np.isin(forms, list(_DTYPE_OF_FORM))
        event_counts = self.items[slots[is_usable], 0]
        self._longest = max(self._longest, int(event_counts.max(initial=0)))
        self._forms[slots] = forms  # It comes last, as other threads then use the rows.
        self._n_located += len(slots)
        if self._n_located >= len(self._forms) and (self._forms == forms[0]).all():
            self._dtype_of_all = _DTYPE_OF_FORM.get(forms.item(0))


def summary(folder: Path) -> tuple[int, str]:
    """Return the bytes that a cache takes, and a line about what it holds."""
    size = sum(path.stat().st_size for path in own_files(folder))
    try:
        manifest = json.loads((folder / "manifest.json").read_text())
        rows = _read_rows(folder, 0, min(manifest["records"], size // ROW_BYTES))
        written = np.count_nonzero(_are_written(folder, rows))
        return size, f"{written:,} of {manifest['records']:,} records  {manifest['chain']}"
    except (OSError, ValueError, KeyError, TypeError):
        return size, "its manifest is damaged"


def _open_to_update(path: Path) -> Any:
    path.touch()
    return path.open("r+b", buffering=0)


def _write_all(file: Any, data: bytes) -> None:
    """Write all of `data` to an unbuffered file, which may take less at a time."""
    rest = memoryview(data)
    while rest:
        written = file.write(rest)
        rest = rest[written:]


def _read_rows(folder: Path, start: int, stop: int) -> np.ndarray:
    """Return rows of the table. Those that its file does not hold whole are zeros."""
    rows = np.zeros((stop - start, 3), "<i8")
    with contextlib.suppress(FileNotFoundError), (folder / "table").open("rb") as file:
        file.seek(start * ROW_BYTES)
        bytes_read = file.readinto(rows.reshape(-1).view(np.uint8).data)
        rows[bytes_read // ROW_BYTES :] = 0
    return rows


def _are_written(folder: Path, rows: np.ndarray) -> np.ndarray:
    """Return for each row whether it names a record that lies within the file."""
    path = folder / "records"
    size = path.stat().st_size if path.exists() else 0
    offsets, lengths, _ = rows.T
    return (lengths > 0) & (offsets >= 0) & (offsets <= size - lengths)
