"""The stage that stores the samples of the chain before it."""

import contextlib
import functools
import hashlib
import json
import uuid
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from tonicdp._base import checks
from tonicdp._base.prefetch import in_threads
from tonicdp._base.random import Drawn, watched
from tonicdp._storage.files import PathLike, absolute
from tonicdp.batch import Draws, Events, Labels, Rows
from tonicdp.batch.unread import Unread
from tonicdp.errors import CorruptFileError, in_sample
from tonicdp.pipes.cache import memory as shared_memory
from tonicdp.pipes.cache.codec import Codec, reading_steps, unpack_events
from tonicdp.pipes.cache.key import DECODERS_VERSION, Snapshot
from tonicdp.pipes.cache.migration import is_same_chain
from tonicdp.pipes.cache.store import FORMAT_VERSION, Locations, RecordStore
from tonicdp.pipes.columns import as_targets, assignable
from tonicdp.pipes.ops.mapper import Mapper
from tonicdp.pipes.pipe import Pipe, chain_text, facts_of
from tonicdp.pipes.plan import Request, ahead, sample_of
from tonicdp.transforms.facts import Facts
from tonicdp.transforms.picture import TO_SENSOR, is_of_window

#: A block is the records that one process builds at a time.
_MIN_BLOCK = 4
_MAX_BLOCK = 256
_BLOCKS_WANTED = 64
_RECORDS_PER_WRITE = 32
#: How seeds become random numbers. It is noted in the manifest of a cache with copies.
_DRAWS_VERSION = 2


class Cache(Pipe):
    """A pipe that stores its source's samples, and reads them from there. See `Pipe.cache` and `Pipe.in_memory`.

    Args:
        source: The pipe to read from.
        directory: The folder to keep it in, or `None` for memory.
        copies: The number of draws to keep of each sample, for a chain with random steps.
        num_workers: The number of threads that build it.
        key: A name for the chain, in place of the hash that is worked out from it.
    """

    # Each copy of each sample is one record, and a slot is a record's number. The probes are the first, the middle and
    # the last record. They are made again by every call, and their hashes are part of the key.
    #
    # Only the call that makes a cache seeds or watches the global generators. A read may run beside a training step.

    key: str | None = None
    #: Whether the chain is known to draw from a global generator.
    _draws_globally = False
    #: Whether the stored copies were drawn before `_DRAWS_VERSION`.
    _has_earlier_draws = False
    _gives_fresh_arrays = True
    _progress_title = "Caching"

    def __init__(
        self,
        source: Pipe,
        directory: PathLike | None,
        copies: int | None = None,
        *,
        num_workers: int = 0,
        key: str | None = None,
    ) -> None:
        if key is not None and not (isinstance(key, str) and key):
            error = ValueError if isinstance(key, str) else TypeError
            raise error(f"key must be a text that names the chain, such as 'denoised-v1', not {key!r}.")
        self.source = source
        self.key = key
        self.directory = None if directory is None else absolute(directory)
        self.copies = None if copies is None else checks.whole("copies", copies)
        self._num_workers = checks.whole("num_workers", num_workers, minimum=0)
        self._rebuild()

    def _rebuild(self) -> None:
        """Work out the key, and open or build the cache that has it."""
        self._length = len(self.source)
        self._slots = self._length * self._slots_per_sample
        self._codec = Codec()

        with watched("cache", globals_too=True):  # Hashing may import a module that seeds them.
            self._snapshot = self._take_snapshot()
        if self.directory is not None:
            self._refuse_unhashable_parts()

        probes, drawn, self._expected_bytes = self._probe(watch_globals=True)
        self._codec.is_learning = False
        self._draws_globally = drawn.globally
        self._seeds_globals = drawn.globally
        self._snapshot.keep_what_is_constant(self._take_snapshot())

        #: The hashes of the probes, or `None` if they differ from one reading to the next.
        self._probes: list[str] | None = probes
        identity = self._identity()
        self._key = _digest(*identity, probes)
        self._has_earlier_draws = False
        if not self._is_on_disk():
            probes_again, _, _ = self._probe(watch_globals=True)
            if probes_again != probes:
                self._refuse_unless_copies("gives other values each time it is read")
                self._probes = None
                self._key = _digest(*identity)
        if drawn.own and self.directory is not None and not self._is_on_disk():
            self._migrate_earlier_draws(identity)
        self._store = self._open(is_reopening=False, may_seed=True)

    # The key

    def _take_snapshot(self) -> Snapshot:
        """Hash the chain as it is now. With a given key, the chain is not looked at."""
        return Snapshot(self.source if self.key is None else None)

    def _identity(self) -> list[Any]:
        """Return what goes into the key besides the probes. Stored caches with a given key depend on its form."""
        chain: dict[str, Any]
        if self.key is not None:
            chain = {"key": repr(self.key)}
        elif self._snapshot.problems:
            # Memory outlives no run, so there a chain that cannot be hashed only loses the sharing of its cache.
            chain = {"unique": uuid.uuid4().hex}
        else:
            chain = {"hash": self._snapshot.digest(), "decoders": DECODERS_VERSION}
        return [FORMAT_VERSION, chain, self._length, self.copies]

    def _is_on_disk(self) -> bool:
        return self.directory is not None and RecordStore(self.directory, self._key, 0).folder.exists()

    def _refuse_unhashable_parts(self) -> None:
        if not self._snapshot.problems:
            return
        path, reason = self._snapshot.problems[0]
        names = [name.lstrip(".") for name in path]
        if len(names) >= 12:
            names = [*names[:8], "...", *names[-2:]]
        raise TypeError(
            f"The cache cannot tell when this chain changes, as it cannot describe the part {' -> '.join(names)}: "
            f"{reason}. Name the chain yourself with cache(key=...), or key= in compat, and change that key whenever "
            f"the samples change. The chain is {chain_text(self.source)}"
        )

    def cache_key(self) -> str | None:
        """Return what stands for the source in the key of a later cache, if this one was given a key."""
        return None if self.key is None else self._key

    @property
    def _outside_the_key(self) -> tuple[str, ...]:
        return () if self.key is None else ("source",)

    # Migration of the copies that releases up to 0.2.0 stored. Those drew other numbers from the same seed, so their
    # copies cannot be made again, and do not agree with today's probes. They are as good as new ones, and are kept.

    def _migrate_earlier_draws(self, identity: list[Any]) -> None:
        """Take over the key of this chain's earlier cache, if there is exactly one."""
        assert self.directory is not None
        matches = []
        for store in RecordStore.all_in(self.directory, self._slots):
            manifest = store.manifest()
            if "draws" in manifest or manifest.get("copies") != self.copies or manifest.get("key") != self.key:
                continue
            store.refresh()
            if self.key is None:
                is_match = self._resembles(store)
            else:
                is_match = store.key == self._key_from_stored_probes(store, identity)
            if is_match and not self._lacks_to_sensor(store):
                matches.append(store)
        if len(matches) != 1:
            return
        store = matches[0]
        if self.key is None and store.adopted_by() is None:
            self._adopt(store)
        self._key = store.key
        self._has_earlier_draws = True

    def _lacks_to_sensor(self, store: RecordStore) -> bool:
        """Return whether the chain's targets say how their picture has moved, and an earlier cache's do not."""
        data, places = store.find(self._probed_slots)
        for slot, place in zip(self._probed_slots, places, strict=True):
            if place is None:
                continue
            record, _ = self._make(slot, watch_globals=True)
            is_needed = _has_to_sensor(self._codec.decode(record, 0, len(record)))
            if is_needed and not _has_to_sensor(self._codec.decode(data, *place)):
                return True
        return False

    def _key_from_stored_probes(self, store: RecordStore, identity: list[Any]) -> str:
        data, places = store.find(self._probed_slots)
        probes = [None if place is None else _hash_of(data[place[0] : place[1]]) for place in places]
        return RecordStore.shortened(_digest(*identity, probes))

    def _resembles(self, store: RecordStore) -> bool:
        """Return whether an earlier cache without a given key seems to be this chain's.

        Its key cannot be worked out any more. So the chain's text and the probes' labels have to agree, until one
        chain has adopted it. From then on it belongs to that chain's key alone.
        """
        owner = store.adopted_by()
        if owner is not None:
            return owner == self._key
        if not is_same_chain(str(store.manifest().get("chain")), chain_text(self.source)):
            return False
        data, places = store.find(self._probed_slots)
        for slot, place in zip(self._probed_slots, places, strict=True):
            if place is None:
                return False
            record, _ = self._make(slot, watch_globals=True)
            if _label_of(self._codec.decode(data, *place)) != _label_of(self._codec.decode(record, 0, len(record))):
                return False
        return True

    def _adopt(self, store: RecordStore) -> None:
        warnings.warn(
            f"The copies in {store.folder} were stored by an earlier release, and are used as they are. The chain's "
            "text and labels agree with them, but its code and its files could not be compared. If those have changed "
            "since, remove that folder.",
            stacklevel=2,
        )
        with contextlib.suppress(OSError):  # A read-only cache is still used, and warns each time.
            store.adopt(self._key)

    # Making records

    @property
    def _slots_per_sample(self) -> int:
        return self.copies or 1

    @property
    def _probed_slots(self) -> list[int]:
        if self._slots == 0:
            return []
        return sorted({0, self._slots // 2, self._slots - 1})

    def _probe(self, watch_globals: bool) -> tuple[list[str], Drawn, int]:
        """Return the hashes of the probes, what they drew from, and an estimate of the whole cache's bytes."""
        hashes = []
        drawn = Drawn()
        size = 0
        for slot in self._probed_slots:
            record, draws = self._make(slot, watch_globals)
            hashes.append(_hash_of(record))
            drawn.own |= draws.own
            drawn.globally |= draws.globally
            size += len(record)
        return hashes, drawn, size * self._slots // max(len(hashes), 1)

    def _make(self, slot: int, watch_globals: bool) -> tuple[bytes, Drawn]:
        """Return the record for a slot, and what the chain drew from to make it."""
        index, copy = divmod(slot, self._slots_per_sample)
        with watched("cache", index, copy, globals_too=watch_globals) as draws:
            sample = sample_of(self.source, index)
        if draws.own or draws.globally:
            self._refuse_unless_copies("draws random numbers")
        try:
            return self._codec.encode(sample), draws
        except TypeError as error:
            raise in_sample(error, self.sample_name(index)) from None

    def _refuse_unless_copies(self, sign: str) -> None:
        if self.copies is None:
            raise ValueError(
                f"The chain before the cache {sign}, and the cache would freeze one draw for every epoch. Move the "
                f"random transform after the cache, or pass copies=n for n frozen draws. "
                f"The chain is {chain_text(self.source)}"
            )

    # Opening and building

    @functools.cached_property
    def _store(self) -> RecordStore:
        """The open store. A pickle leaves it out, so a worker opens its own."""
        return self._open(is_reopening=True, may_seed=False)

    def _open(self, is_reopening: bool, may_seed: bool) -> RecordStore:
        """Open the store, and build whatever it lacks. `may_seed` allows seeding the global generators for that."""
        directory = self.directory or shared_memory.directory_for(self._key, self._expected_bytes)
        store = RecordStore(directory, self._key, self._slots)
        self._is_ready_to_repair = False
        if self.directory is None:
            self._lease = shared_memory.Lease(store)
        missing = store.missing(0, self._slots)
        if missing:
            if is_reopening:
                self._require_same_chain(store, may_seed)
            with _explaining_write_errors(store):
                store.prepare_to_add(self._manifest())
            self._build(store, missing, may_seed)
        if store.manifest().get("draws_globally"):
            self._draws_globally = True
        store.refresh()
        return store

    def _manifest(self) -> dict[str, Any]:
        manifest: dict[str, Any] = {"copies": self.copies, "chain": chain_text(self.source)}
        if self.key is not None:
            manifest["key"] = self.key
        if self.copies is not None and not self._has_earlier_draws:
            manifest["draws"] = _DRAWS_VERSION
        return manifest

    def _build(self, store: RecordStore, missing: list[int], may_seed: bool) -> None:
        """Make the missing records, together with any other process that builds the same cache.

        Each process takes the blocks that no other has, and then waits for the rest. No rank needs another.
        """
        is_remote = ahead(self.source, np.zeros(0, np.int64)) is not None
        block_size = min(max(self._slots // _BLOCKS_WANTED, _MIN_BLOCK), _MAX_BLOCK)
        if is_remote:  # A block's bytes are fetched at once.
            block_size = _MAX_BLOCK
        blocks = sorted({slot // block_size for slot in missing})
        done = self._slots - len(missing)
        title = self._progress_title
        with tqdm(desc=title, total=self._slots, initial=done, delay=1, disable=None, leave=False) as progress:
            for wait in (False, True):
                for block in list(blocks):
                    with store.claim(block, wait) as is_claimed:
                        if not is_claimed:
                            continue
                        start = block * block_size
                        slots = store.missing(start, min(start + block_size, self._slots))
                        self._build_block(store, slots, may_seed)
                        blocks.remove(block)
                        progress.update(min(block_size, self._slots - progress.n))

    def _build_block(self, store: RecordStore, slots: list[int], may_seed: bool) -> None:
        indices = np.array(slots, np.int64) // self._slots_per_sample
        with ahead(self.source, indices) or contextlib.nullcontext():
            for start in range(0, len(slots), _RECORDS_PER_WRITE):
                self._add_records(store, slots[start : start + _RECORDS_PER_WRITE], may_seed)

    def _add_records(self, store: RecordStore, slots: list[int], may_seed: bool) -> None:
        make = functools.partial(self._make, watch_globals=self._seeds_globals)
        threads = 0 if self._seeds_globals else self._num_workers
        # Watching the global generators is slow. If the probes left them alone, they are watched once for all slots.
        with watched("cache", slots[0], globals_too=may_seed) as draws:
            records = [record for record, _ in in_threads(make, slots, threads)]
        if draws.globally:
            self._refuse_unless_copies("draws random numbers")
        with _explaining_write_errors(store):
            if draws.globally and not self._draws_globally:
                self._draws_globally = True
                store.add_to_manifest({"draws_globally": True})
            store.add(dict(zip(slots, records, strict=True)))

    def __getstate__(self) -> Any:
        return {name: value for name, value in super().__getstate__().items() if name not in ("_store", "_lease")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._draws_globally:  # If the cache were gone by the first read, that could not make it again.
            self._store = self._open(is_reopening=True, may_seed=True)

    # Reading

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Any:
        position = self._position(index)
        copies = self._slots_per_sample
        if copies == 1:
            return self._sample(position)
        return self._sample(position * copies + Draws().integers(copies).item())

    @assignable
    def targets(self) -> np.ndarray:
        """Each sample's target. If a function before the cache may have changed them, they are the stored ones."""
        stage = self.source
        while isinstance(stage, Pipe):
            if isinstance(stage, Mapper) and not stage._keeps_targets():
                return self._stored_targets
            stage = stage.source
        return self.source.targets

    @functools.cached_property
    def _stored_targets(self) -> np.ndarray:
        """The target of each sample's first copy."""
        slots = range(0, self._slots, self._slots_per_sample)
        return as_targets([self._sample(slot, has_data=False)[1] for slot in slots])

    def _stage_facts(self) -> Facts:
        name = "in_memory" if self.directory is None else "cache"
        return facts_of(self.source).cut_off(name).but(may_augment=self._slots_per_sample > 1)

    def _calls_functions(self) -> bool:
        """Return `False`: only a repair calls the user's code, and that draws from keys of its own."""
        return False

    def _lone_sample(self, position: int) -> tuple[Any, ...] | None:
        if type(position) is not int or not 0 <= position < self._length or self._slots != self._length:
            return None
        locations = self._store.locations()
        dtype = locations.dtype_at(position)
        if dtype is None:
            return None
        return reading_steps(), locations.items, position, dtype, locations.labels.item(position)

    def _read(self, request: Request) -> Rows | None:
        slots = np.ascontiguousarray(request.indices, np.int64)
        copies = self._slots_per_sample
        if copies > 1:
            request.draws.begin_step()
            slots = slots * copies + request.draws.integers(copies)

        # The quickest way: compiled steps read packed events straight from the mapped file.
        locations = self._store.locations()
        dtype = locations.dtype_of(slots)
        if dtype is not None:
            read = functools.partial(self._events, locations, slots, dtype)
            most_events = locations.most_events(len(slots))
            unread = Unread(reading_steps(), locations.items, slots, dtype, read, locations, most_events=most_events)
            return Rows(unread, Labels(locations.labels[slots]))

        found = self._store.find_together(slots)
        if found is None:
            return Rows([self._sample(slot) for slot in slots.tolist()]).split()
        data, places = found
        together = self._codec.decode_together(data, places)
        if together is not None:
            return together
        return Rows([self._codec.decode(data, start, start + length) for start, length, _ in places.tolist()]).split()

    def _events(self, locations: Locations, slots: np.ndarray, dtype: np.dtype) -> Events | list[np.ndarray]:
        """Return the events of slots that were whole when they were located. Any damaged by now are made again."""
        events = unpack_events(locations.data, locations.items.take(slots, 0), dtype)
        return [self._sample(slot)[0] for slot in slots.tolist()] if events is None else events

    def _sample(self, slot: int, has_data: bool = True) -> Any:
        data, (place,) = self._store.find([slot])
        if place is None:
            data, place = self._repair(slot)
        start, stop = place
        return self._codec.decode(data, start, stop, has_data)

    # Repairing

    def _repair(self, slot: int) -> tuple[Any, tuple[int, int]]:
        """Make a damaged record again. Return the bytes that hold it, and where it starts and ends in them."""
        store = self._store
        store.refresh(slot)  # Another worker may have repaired it.
        data, (place,) = store.find([slot])
        if place is not None:
            return data, place
        if not self._is_ready_to_repair:
            self._require_same_chain(store)
            with contextlib.suppress(OSError):
                store.prepare_to_add(self._manifest())
            self._is_ready_to_repair = True
        record, _ = self._make(slot, watch_globals=False)
        if self.copies is None and store.held_another(slot, record):
            self._require_same_chain(store)
        warnings.warn(f"The cache {store.folder} is damaged or gone. Its samples are made again.", stacklevel=2)
        with contextlib.suppress(OSError):  # A read-only cache still gives the right sample.
            store.add({slot: record})
        return record, (0, len(record))

    def _require_same_chain(self, store: RecordStore, may_seed: bool = False) -> None:
        """Raise unless records that are made now, perhaps in another process, are those that the key stands for."""
        if not may_seed and (self._draws_globally or store.manifest().get("draws_globally")):
            with contextlib.suppress(OSError):
                store.forget_damaged_records()
            raise CorruptFileError(
                f"The cache {store.folder} is damaged or gone. Its chain draws from a global random generator, which "
                "must not be seeded while other code may use it. Call cache() again, which makes only the lost "
                "samples. A chain that draws from tonicdp.rng() is repaired as it is read."
            )
        is_same = self._snapshot.agrees_with(self._take_snapshot())
        if is_same and self._probes is not None:
            probes, _, _ = self._probe(may_seed)
            is_same = probes == self._probes
        if not is_same:
            raise CorruptFileError(
                f"The cache {store.folder} is damaged or gone, and cannot be repaired. Its chain has changed since it "
                "was built, or is different in this process. Call cache() again."
            )

    def _describe(self) -> str:
        arguments = ["in memory" if self.directory is None else repr(str(self.directory))]
        if self.copies is not None:
            arguments.append(f"copies={self.copies!r}")
        if self.key is not None:
            arguments.append(f"key={self.key!r}")
        return f"Cache({', '.join(arguments)})"


def _digest(*parts: Any) -> str:
    return _hash_of(json.dumps(parts, sort_keys=True).encode())


def _hash_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _has_to_sensor(sample: Any) -> bool:
    return isinstance(sample, tuple) and len(sample) > 1 and is_of_window(sample[1]) and TO_SENSOR in sample[1]


def _label_of(sample: Any) -> Any:
    """Return a sample's target if it is a whole number or a text, and otherwise `None`."""
    if isinstance(sample, tuple) and len(sample) > 1 and isinstance(sample[1], int | np.integer | str):
        return sample[1]
    return None


@contextlib.contextmanager
def _explaining_write_errors(store: RecordStore) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(
            error.errno,
            f"Could not write the cache {store.folder}: {error.strerror or error}. Make room there, or choose "
            "another directory; building continues where it stopped.",
        ) from None
