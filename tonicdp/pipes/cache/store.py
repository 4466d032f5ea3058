"""A cache's folder: records end to end in one file, and a table that says where each lies and what its CRC is."""

import contextlib
import json
import mmap
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import deflate
import filelock
import numpy as np

from tonicdp._kernels.records import are_whole
from tonicdp._storage.archives.inflating import c_functions
from tonicdp._storage.files import lock_for, staged
from tonicdp.pipes.cache.folders import own_files
from tonicdp.pipes.cache.locations import Locations

FORMAT_VERSION = 1

_FOLDER_PREFIX = "tonicdp-cache-"
_ROW_BYTES = 24  # The offset, the length and the CRC. A length of 0 marks a record that is missing.


class Store:
    """Any number of processes may add records. A record counts once its row is written, which comes last."""

    def __init__(self, directory: Path, key: str, slots: int) -> None:
        self.folder, self.slots = directory / f"{_FOLDER_PREFIX}{key[:32]}", slots
        self._salt = int(key[:8], 16)
        self._table = np.zeros((slots, 3), np.int64)
        self.data: Any = b""
        self._locations: Locations | None = None

    @classmethod
    def all_in(cls, directory: Path, slots: int) -> Iterator["Store"]:
        """The caches in `directory` that have this many slots."""
        for folder in sorted(directory.glob(_FOLDER_PREFIX + "[0-9a-f]" * 32)):
            store = cls(directory, folder.name.removeprefix(_FOLDER_PREFIX), slots)
            if store.facts().get("records") == slots:
                yield store

    def has_key(self, key: str) -> bool:
        return self.folder.name == _FOLDER_PREFIX + key[:32]

    def locations(self) -> Locations:
        """Those of the present mapping."""
        found = self._locations
        if found is None or found.data is not self.data:
            found = self._locations = Locations(self.data, self._table, self._salt)
        return found

    def facts(self) -> dict[str, Any]:
        """What the manifest says; nothing if it is missing or damaged."""
        with contextlib.suppress(OSError, ValueError):
            if isinstance(facts := json.loads((self.folder / "manifest.json").read_text()), dict):
                return facts
        return {}

    def note(self, facts: Mapping[str, Any]) -> None:
        """Add to the manifest what it does not say yet."""
        with lock_for(self.folder / "records"):
            known = self.facts()
            with staged(self.folder / "manifest.json") as staging:
                staging.write_text(
                    json.dumps({"format": FORMAT_VERSION, "records": self.slots, **facts, **known}, indent=1)
                )

    def empty_if(self, is_wrong: Callable[[dict[str, Any]], bool]) -> None:
        """Of several processes, only the first finds the manifest wrong, so none deletes what another has made."""
        if is_wrong(self.facts()):
            with lock_for(self.folder / "records"):
                for name in ("table", "records", "manifest.json") if is_wrong(self.facts()) else ():
                    (self.folder / name).unlink(missing_ok=True)

    def refresh(self, slot: int | None = None) -> None:
        """See what has been written since, for one slot or for all."""
        if slot is None:
            self._table = _rows(self.folder, 0, self.slots)
        else:
            self._table[slot] = _rows(self.folder, slot, slot + 1)[0]
        try:
            with (self.folder / "records").open("rb") as file:
                self.data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except (FileNotFoundError, ValueError):  # An empty file cannot be mapped.
            self.data = b""

    def missing(self, start: int, stop: int) -> list[int]:
        """The slots in a range that hold no record on disk now."""
        return (start + np.flatnonzero(~_are_written(self.folder, _rows(self.folder, start, stop)))).tolist()

    def find(self, slots: list[int]) -> tuple[Any, list[tuple[int, int] | None]]:
        """The mapped file, and where each record starts and ends in it, or `None` for a damaged one."""
        data, places = self.data, []
        # Touching what was cut off a mapped file would kill the process.
        size, view = min(len(data), data.size()) if data else 0, memoryview(data)
        for slot, (start, length, crc) in zip(slots, self._table[slots].tolist(), strict=True):
            is_whole = 0 <= start < start + length <= size and self._crc(view[start : start + length], slot) == crc
            places.append((start, start + length) if is_whole else None)
        return data, places

    def find_together(self, slots: np.ndarray) -> tuple[Any, np.ndarray] | None:
        """The mapped file and the records' rows of the table, unless any is damaged."""
        data, rows = self.data, self._table[slots]
        if (functions := c_functions()) is None or not data:
            return (data, rows) if all(self.find(slots.tolist())[1]) and data is self.data else None
        size, salts = min(len(data), data.size()), (self._salt + slots) % 2**32
        return (
            (data, rows)
            if are_whole(functions.libdeflate_crc32, np.frombuffer(data, np.uint8), size, rows, salts)
            else None
        )

    def add(self, records: Mapping[int, bytes]) -> None:
        with lock_for(self.folder / "records"), _opened(self.folder / "records") as file:
            end = file.seek(0, os.SEEK_END)
            rows, start = {}, end + -end % 8
            for slot, record in records.items():
                rows[slot], start = (start, len(record), self._crc(record, slot)), start + len(record)
            try:
                _write_all(file, b"".join([bytes(-end % 8), *records.values()]))
            except OSError:
                file.truncate(end)
                raise
            file.close()  # A network disk shows the records to other machines only now.
            self._write_rows(rows)

    def prepare_to_add(self, facts: Mapping[str, Any]) -> None:
        """Note `facts`, and clear the rows that point past the end before new records make them look right."""
        self.note(facts)
        with lock_for(self.folder / "records"):
            rows = _rows(self.folder, 0, self.slots)
            cut = np.flatnonzero(rows.any(axis=1) & ~_are_written(self.folder, rows))
            self._write_rows(dict.fromkeys(cut.tolist(), (0, 0, 0)))

    def forget_what_is_damaged(self) -> None:
        """Clear the rows of all damaged records, which then count as missing. It reads the whole cache."""
        with lock_for(self.folder / "records"):
            self.refresh()
            _, places = self.find(list(range(self.slots)))
            self._write_rows({slot: (0, 0, 0) for slot, place in enumerate(places) if place is None})

    def held_another(self, slot: int, record: bytes) -> bool:
        """Whether the slot's row looks sound, and is not that of this record."""
        start, length, crc = self._table[slot].tolist()
        return bool(0 <= start < start + length <= len(self.data) and crc != self._crc(record, slot))

    @contextlib.contextmanager
    def claim(self, block: int, wait: bool) -> Iterator[bool]:
        """Whether this process may build a block. A claim only saves work: two copies of a record do no harm."""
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

    def _write_rows(self, rows: Mapping[int, tuple[int, int, int]]) -> None:
        with _opened(self.folder / "table") as file:
            for slot, row in rows.items():
                file.seek(slot * _ROW_BYTES)
                _write_all(file, np.array(row, "<i8").tobytes())

    def _crc(self, record: Any, slot: int) -> int:
        """It starts from the key and the slot, so that a whole record in the wrong place fails too."""
        return deflate.crc32(record, (self._salt + slot) % 2**32)


def _opened(path: Path) -> Any:
    path.touch()
    return path.open("r+b", buffering=0)


def _write_all(file: Any, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) :]


def _rows(folder: Path, start: int, stop: int) -> np.ndarray:
    rows = np.zeros((stop - start, 3), "<i8")
    with contextlib.suppress(FileNotFoundError), (folder / "table").open("rb") as file:
        file.seek(start * _ROW_BYTES)
        rows[file.readinto(rows.reshape(-1).view(np.uint8).data) // _ROW_BYTES :] = 0
    return rows


def _are_written(folder: Path, rows: np.ndarray) -> np.ndarray:
    size = path.stat().st_size if (path := folder / "records").exists() else 0
    return (rows[:, 1] > 0) & (rows[:, 0] >= 0) & (rows[:, 0] <= size - rows[:, 1])


def summary(folder: Path) -> tuple[int, str]:
    """The bytes that a cache takes, and a line about what it holds."""
    size = sum(path.stat().st_size for path in own_files(folder))
    try:
        facts = json.loads((folder / "manifest.json").read_text())
        rows = _rows(folder, 0, min(facts["records"], size // _ROW_BYTES))
        return (
            size,
            f"{np.count_nonzero(_are_written(folder, rows)):,} of {facts['records']:,} records  {facts['chain']}",
        )
    except (OSError, ValueError, KeyError, TypeError):
        return size, "its manifest is damaged"
