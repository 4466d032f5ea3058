"""The pipe that reads a saved folder, or the folder of a cache."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import deflate
import numpy as np

from tonicdp._kernels.checking import are_known_sound, locate_checked, note_sound
from tonicdp._kernels.locating import OTHER, WITH_ROWS
from tonicdp._kernels.records import are_whole
from tonicdp._kernels.steps.sources import CACHE_ITEM
from tonicdp._storage.archives.inflating import c_functions
from tonicdp._storage.byte_sources import file_states
from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import Location, located
from tonicdp.batch import Draws, Events, Labels, Rows
from tonicdp.batch.drawing import multiples
from tonicdp.batch.unread import Unread
from tonicdp.errors import CorruptFileError, MissingFileError
from tonicdp.events import EVENT_DTYPE, EVENT_DTYPE_1D
from tonicdp.pipes.cache.codec import Codec, reading_steps, unpack_events
from tonicdp.pipes.columns import as_targets, assignable
from tonicdp.pipes.groups import each_alone
from tonicdp.pipes.pipe import Pipe
from tonicdp.pipes.plan import Request
from tonicdp.pipes.saved.checking import damaged, reporting_damage, require_sound
from tonicdp.pipes.saved.files import Found, MappedFiles, RemoteFiles, open_files, salt_of_cache
from tonicdp.pipes.saved.groups import read_groups
from tonicdp.pipes.saved.manifest import MANIFEST, has_column, read_column, read_manifest
from tonicdp.transforms.facts import Facts, Groups

#: How many records a pass over the whole folder asks for at a time.
_RECORDS_PER_BLOCK = 1024


def load_from_disk(folder_or_url: PathLike | Location, storage_options: Mapping[str, Any] | None = None) -> "Saved":
    """Return a pipe of the samples that `Pipe.save_to_disk` stored, or of those in the folder of a cache.

    It needs no source file and none of the code that made them, and it unpickles nothing.

    Args:
        folder_or_url: A local folder, or any URL that fsspec knows. A remote folder is read by range.
        storage_options: For a URL, the options of its fsspec file system, such as credentials.
    """
    return Saved(located(folder_or_url, storage_options))


def is_saved(where: PathLike | Location, storage_options: Mapping[str, Any] | None = None) -> bool:
    """Return whether a path or URL is a saved folder or that of a cache, be it sound or not."""
    folder = located(where, storage_options)
    if not (folder / MANIFEST).is_file():
        return False
    if (folder / "table").is_file() or (folder / "records").is_file():
        return True
    try:
        read_manifest(folder)
    except CorruptFileError:  # Other programs write files of that name too.
        return False
    return True


class _PackedEvents(NamedTuple):
    """Sound `(events, label)` records, as compiled steps read them."""

    #: A row for each, as `from_cache` takes it.
    items: np.ndarray
    labels: np.ndarray
    dtype: np.dtype
    n_events: int


class Saved(Pipe):
    """A pipe of the samples in a saved folder. See `load_from_disk`.

    Args:
        folder: The folder, local or remote.
    """

    # A record is located, and its CRC checked, every time that it is read. All that is kept for it is one bit.

    _gives_fresh_arrays = True

    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self._manifest = read_manifest(folder)
        self._copies = self._manifest.copies
        self._salt = self._manifest.salt or 0
        files = self._files
        if self._manifest.salt is None and len(self) > 0:
            self._salt = salt_of_cache(folder, files)

    @functools.cached_property
    def _files(self) -> MappedFiles | RemoteFiles:
        return open_files(self._folder, self._manifest.records)

    @functools.cached_property
    def _codec(self) -> Codec:
        return self._manifest.codec()

    @functools.cached_property
    def _sound_bits(self) -> np.ndarray:
        """A bit for each record of a local folder, which is set once its layout has been checked."""
        return np.zeros(0 if self._may_fetch() else self._manifest.records // 8 + 1, np.uint8)

    def __getstate__(self) -> Any:
        opened = ("_files", "_sound_bits", "_codec", "_targets", "_metadata", "_groups")
        return {name: value for name, value in super().__getstate__().items() if name not in opened}

    # Reading

    def __len__(self) -> int:
        return self._manifest.records // self._copies

    def __getitem__(self, index: int) -> Any:
        slot = self._position(index) * self._copies
        if self._copies > 1:
            slot += Draws().integers(self._copies).item()
        return self._sample(slot)

    def _calls_functions(self) -> bool:
        return False

    def _may_fetch(self) -> bool:
        return not isinstance(self._folder, Path)

    def _ahead(self, indices: np.ndarray) -> contextlib.AbstractContextManager[None] | None:
        if not self._may_fetch() or self._copies > 1:  # Which copies are read is only drawn in `_read`.
            return None
        return self._files.ahead(indices)

    def _read(self, request: Request) -> Rows | None:
        slots = np.ascontiguousarray(request.indices, np.int64)
        if self._copies == 1:
            found = self._files.find(slots)
        else:
            request.draws.begin_step()
            slots = slots * self._copies + request.draws.integers(self._copies)
            with self._files.ahead(slots):
                found = self._files.find(slots)

        data = found.data
        packed = self._located(found, slots)
        if packed is not None:
            items, labels, dtype, n_events = packed
            read = functools.partial(self._events, data, items, slots, dtype)
            places = multiples(len(slots), 1)
            return Rows(Unread(reading_steps(), items, places, dtype, read, data, most_events=n_events), Labels(labels))

        rows = found.rows()
        self._require_sound(data, rows, slots)
        try:
            together = self._codec.decode_together(data, rows)
        except Exception:
            with reporting_damage(self._folder / "records"):  # Entering it for every batch would slow them.
                raise
        if together is not None:
            return together
        records = zip(slots.tolist(), rows.tolist(), strict=True)
        return Rows([self._decoded(data, slot, row) for slot, row in records]).split()

    def _lone_sample(self, position: int) -> tuple[Any, ...] | None:
        if type(position) is not int or not 0 <= position < len(self) or self._copies > 1 or self._may_fetch():
            return None
        slots = np.array([position])
        packed = self._located(self._files.find(slots), slots)
        if packed is None:
            return None
        return reading_steps(), packed.items, 0, packed.dtype, packed.labels.item()

    def _require_sound(self, data: Any, rows: np.ndarray, slots: np.ndarray) -> None:
        """Raise for a damaged record. Those that were checked before only need CRCs that show them unchanged."""
        functions = c_functions()
        if functions is not None and are_known_sound(self._sound_bits, slots):
            whole = np.frombuffer(data, np.uint8)
            if are_whole(functions.libdeflate_crc32, whole, rows, self._salt, slots):
                return
        for slot, row in zip(slots.tolist(), rows.tolist(), strict=True):
            self._check(data, slot, row)

    def _located(self, found: Found, slots: np.ndarray) -> _PackedEvents | None:
        """Return where the records' events lie, if all are sound `(events, label)`."""
        functions = c_functions()
        if functions is None:
            return None
        items = np.empty((len(slots), CACHE_ITEM), np.int64)
        labels = np.empty(len(slots), np.int64)
        data, table, places = found
        whole = np.frombuffer(data, np.uint8)
        crc32 = functions.libdeflate_crc32
        form, n_events = locate_checked(crc32, whole, table, places, self._salt, slots, self._sound_bits, items, labels)
        if form == OTHER:
            return None
        return _PackedEvents(items, labels, EVENT_DTYPE if form == WITH_ROWS else EVENT_DTYPE_1D, n_events)

    def _events(self, data: Any, items: np.ndarray, slots: np.ndarray, dtype: np.dtype) -> Events | list[np.ndarray]:
        """Return the events of slots that were sound when they were located. Raise for one that is damaged by now."""
        events = unpack_events(data, items, dtype)
        return [self._sample(slot)[0] for slot in slots.tolist()] if events is None else events

    def _sample(self, slot: int, has_data: bool = True) -> Any:
        data, table, places = self._files.find(np.array([slot]))
        row = table[places.item()].tolist()
        self._check(data, slot, row)
        return self._decoded(data, slot, row, has_data)

    def _check(self, data: Any, slot: int, row: list[int]) -> None:
        start, length, crc = row
        stop = start + length
        if not 0 <= start < stop <= len(data) or start % 8:
            raise damaged(self._record_name(slot), "its record is missing, or lies outside the file")
        if deflate.crc32(memoryview(data)[start:stop], (self._salt + slot) % 2**32) != crc:
            raise damaged(self._record_name(slot), "its CRC is not the one in the table")
        if are_known_sound(self._sound_bits, np.array([slot])):
            return
        with reporting_damage(self._record_name(slot)):
            require_sound(data, start, stop)
        note_sound(self._sound_bits, slot)

    def _decoded(self, data: Any, slot: int, row: list[int], has_data: bool = True) -> Any:
        start, length, _ = row
        try:
            return self._codec.decode(data, start, start + length, has_data)
        except Exception:
            with reporting_damage(self._record_name(slot)):  # Naming every record would slow each read.
                raise

    def _record_name(self, slot: int) -> str:
        return self.sample_name(slot // self._copies)

    def _each_slot(self, step: int) -> Iterator[int]:
        """Yield every `step`-th slot, while the next are being fetched."""
        count = self._manifest.records
        for first in range(0, count, _RECORDS_PER_BLOCK * step):
            slots = np.arange(first, min(first + _RECORDS_PER_BLOCK * step, count), step)
            with self._files.ahead(slots):
                yield from slots.tolist()

    def problems(self) -> Iterator[str]:
        """Read every record and every column, and yield a message for each that is damaged."""
        for slot in self._each_slot(1):
            try:
                self._sample(slot)
            except CorruptFileError as error:
                yield str(error)
        for read in (self._saved_targets, lambda: self._metadata, self._first_group_names):
            try:
                read()
            except (CorruptFileError, MissingFileError) as error:
                yield str(error)

    def _first_group_names(self) -> list[Any]:
        """Return the name of group 0 at each level, for which all the names are read."""
        levels = [self._groups, self._groups.recordings] if len(self) > 0 and self._has_groups() else []
        return [groups.name_of(0) for groups in levels if groups is not None]

    # What is known of the samples. Each column is read when it is first asked for.

    @assignable
    def targets(self) -> np.ndarray:
        """Each sample's target. Any but numbers and text are read from the records."""
        return self._targets

    @functools.cached_property
    def _targets(self) -> np.ndarray:
        saved = self._saved_targets()
        if saved is not None:
            return saved
        return as_targets([self._sample(slot, has_data=False)[1] for slot in self._each_slot(self._copies)])

    def _saved_targets(self) -> np.ndarray | None:
        return self._column("targets") if has_column(self._manifest, "targets") else None

    @assignable
    def classes(self) -> list[str]:
        return list(self._manifest.classes)

    @assignable
    def metadata(self) -> Mapping[str, np.ndarray]:
        return dict(self._metadata)

    @functools.cached_property
    def _metadata(self) -> dict[str, np.ndarray]:
        return {name: self._column(f"metadata-{number}") for number, name in enumerate(self._manifest.metadata)}

    def _column(self, name: str) -> np.ndarray:
        return read_column(self._folder, self._manifest, name, len(self))

    def _has_groups(self) -> bool:
        return has_column(self._manifest, "groups")

    @functools.cached_property
    def _groups(self) -> Groups:
        return read_groups(self._folder, self._manifest) if self._has_groups() else each_alone(self)

    def _stage_facts(self) -> Facts:
        return self._manifest.facts.but(groups=lambda: self._groups)

    def sample_name(self, index: int) -> str:
        return f"{self._folder} (sample {index})"

    def cache_key(self) -> Any:
        """Return what differs for another folder's samples."""
        states = file_states([self._folder / "records"]) if len(self) > 0 else []
        return [self._salt, self._manifest.records, states]

    def _describe(self) -> str:
        return f"Saved({str(self._folder)!r})"
