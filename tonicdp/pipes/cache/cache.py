"""The stage that stores what the chain before it gives."""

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
from tonicdp.pipes.cache.codec import Codec
from tonicdp.pipes.cache.key import (
    Description,
    describe_fully,
    digest,
    still_holds,
    unchanged,
    unknown_parts,
    without_details,
)
from tonicdp.pipes.cache.locations import Locations
from tonicdp.pipes.cache.packing import reading_steps, unpacked
from tonicdp.pipes.cache.store import FORMAT_VERSION, Store
from tonicdp.pipes.columns import as_targets, assignable
from tonicdp.pipes.ops.mapper import Mapper
from tonicdp.pipes.pipe import Pipe, chain_text, facts_of
from tonicdp.pipes.plan import Request, ahead, sample_of
from tonicdp.transforms.facts import Facts

_MAX_BLOCK = 256
_SAMPLES_A_WRITE = 32
#: How seeds become numbers. A manifest that does not say is of 0.2.0 or earlier, whose steps drew other numbers.
_DRAWS_VERSION = 2


class Cache(Pipe):
    """See `Pipe.cache`. With no directory it is `Pipe.in_memory`.

    Only the call that makes a cache seeds or watches the global generators. A read may run beside a training step.

    Args:
        source: The pipe to read from.
        directory: The folder to keep it in, or `None` for memory.
        copies: The number of draws to keep of each sample, for a chain with random steps.
        num_workers: The number of workers that build it.
        key: A name for the chain, in place of the description that is worked out from it.
    """

    key: str | None = None
    _draws_globally = False
    _has_earlier_draws = False
    _gives_fresh_arrays = True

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
            raise (ValueError if isinstance(key, str) else TypeError)(
                f"key must be a text that names the chain, such as 'denoised-v1', not {key!r}."
            )
        self.source, self.key = source, key
        self.directory = None if directory is None else absolute(directory)
        self.copies = None if copies is None else checks.whole("copies", copies)
        self._num_workers = checks.whole("num_workers", num_workers, minimum=0)
        self._rebuild()

    def _rebuild(self) -> None:
        self._length, self._codec = len(self.source), Codec()
        self._slots = self._length * self._slots_a_sample
        with watched("cache", globals_too=True):  # Describing may import a module that seeds them.
            before = self._chain()
        if self.directory is not None:
            self._refuse_unknown_parts(before)
        # Memory outlives no run, so a chain that cannot be described only loses the sharing of it.
        unique = [uuid.uuid4().hex] if any(unknown_parts(before)) else []
        probes, drawn, self._expected_bytes = self._probe(watch_globals=True)
        self._draws_globally = self._seeds_globals = drawn.globally
        chain = unchanged(before, self._chain())
        self._details, self._codec.is_learning = digest(chain), False
        self._built_from = json.dumps([chain, probes])
        facts = FORMAT_VERSION, without_details(chain), self._length, self.copies, *unique
        self._key = digest(*facts, probes)
        is_known = self.directory is not None and Store(self.directory, self._key, 0).folder.exists()
        earlier_key = self._key_of_earlier_draws(facts) if drawn.own and not is_known else None
        self._has_earlier_draws = earlier_key is not None
        if earlier_key is not None:
            self._key = earlier_key
        elif not is_known and self._probe(watch_globals=True)[0] != probes:
            self._refuse_unless_copies("gives other values each time it is read")
            self._key, self._built_from = digest(*facts), json.dumps([chain, None])
        self._key = self._unclaimed_key(self._key)
        self._store = self._open(is_reopening=False, may_seed=True)

    @property
    def _slots_a_sample(self) -> int:
        return self.copies or 1

    def _chain(self) -> Description:
        return describe_fully(self.source) if self.key is None else {"key": repr(self.key)}

    def _refuse_unknown_parts(self, chain: Description) -> None:
        for path, reason in unknown_parts(chain):
            names = [name.lstrip(".") for name in path if name != "state"]
            place = " -> ".join(names if len(names) < 12 else [*names[:8], "...", *names[-2:]])
            raise TypeError(
                f"The cache cannot tell when this chain changes, as it cannot describe the part {place}: {reason}. "
                "Name the chain yourself with cache(key=...), or key= in compat, and change that key whenever the "
                f"samples change. The chain is {chain_text(self.source)}"
            )

    def _key_of_earlier_draws(self, facts: tuple[Any, ...]) -> str | None:
        """The key of this chain's cache from a release that drew other numbers, if there is exactly one.

        Its copies are as good as new ones. But its key holds the hashes of three of them, so it is worked out from
        the stored ones.
        """
        keys = set()
        for store in Store.all_in(self.directory, self._slots) if self.directory else ():
            known = store.facts()
            is_same_chain = known.get("copies") == self.copies and known.get("details", self._details) == self._details
            if "draws" in known or not is_same_chain:
                continue
            store.refresh()
            data, places = store.find(self._probed_slots)
            key = digest(*facts, [place and _hash_of(data[place[0] : place[1]]) for place in places])
            if store.has_key(key) or store.has_key(digest(key, self._details)):
                keys.add(key)
        return keys.pop() if len(keys) == 1 else None

    def _unclaimed_key(self, key: str) -> str:
        """`key`, unless its folder belongs to a chain that differs from this one in a detail."""
        exact = digest(key, self._details)
        if self.directory is None or Store(self.directory, exact, 0).folder.exists():
            return exact
        store, legacy_steps = Store(self.directory, key, self._slots), chain_text(self.source).count("legacy=True")
        with _explaining_writes(store):
            # 0.1.0 gave compat's transforms the keys of ours, and noted no details.
            store.empty_if(
                lambda facts: "details" not in facts and str(facts.get("chain")).count("legacy=True") > legacy_steps
            )
            if not store.facts() and len(store.missing(0, self._slots)) == self._slots > 0:
                store.note(self._manifest())
        facts = store.facts()
        return key if not self._slots or (facts and facts.get("details", self._details) == self._details) else exact

    def _manifest(self) -> dict[str, Any]:
        named = {} if self.key is None else {"key": self.key}
        draws = {} if self.copies is None or self._has_earlier_draws else {"draws": _DRAWS_VERSION}
        return {"copies": self.copies, "chain": chain_text(self.source), "details": self._details, **named, **draws}

    def cache_key(self) -> str | None:
        """For a later cache, a given key stands for the source."""
        return None if self.key is None else digest(self._built_from, self._length)

    @property
    def _outside_the_key(self) -> tuple[str, ...]:
        return () if self.key is None else ("source",)

    @property
    def _probed_slots(self) -> list[int]:
        return sorted({0, self._slots // 2, self._slots - 1}) if self._slots else []

    def _probe(self, watch_globals: bool) -> tuple[list[str], Drawn, int]:
        """The hashes of three samples, what they drew from, and the size of all."""
        made = [self._make(slot, watch_globals) for slot in self._probed_slots]
        size = sum(len(record) for record, _ in made) * self._slots // max(len(made), 1)
        drawn = Drawn(own=any(draws.own for _, draws in made), globally=any(draws.globally for _, draws in made))
        return [_hash_of(record) for record, _ in made], drawn, size

    def _make(self, slot: int, watch_globals: bool) -> tuple[bytes, Drawn]:
        index, copy = divmod(slot, self._slots_a_sample)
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

    def _require_same_chain(self, store: Store, may_seed: bool = False) -> None:
        """Records made later, or in another process, must be those that the key stands for."""
        if not may_seed and (self._draws_globally or store.facts().get("draws_globally")):
            with contextlib.suppress(OSError):
                store.forget_what_is_damaged()
            raise CorruptFileError(
                f"The cache {store.folder} is damaged or gone. Its chain draws from a global random generator, which "
                "must not be seeded while other code may use it. Call cache() again, which makes only the lost "
                "samples. A chain that draws from tonicdp.rng() is repaired as it is read."
            )
        chain, probes = json.loads(self._built_from)
        is_of_another_chain = store.facts().get("details", self._details) != self._details
        if (
            is_of_another_chain
            or not still_holds(chain, self._chain())
            or probes not in (None, self._probe(may_seed)[0])
        ):
            raise CorruptFileError(
                f"The cache {store.folder} is damaged or gone, and cannot be repaired. Its chain has changed since it "
                "was built, or is different in this process. Call cache() again."
            )

    def _open(self, is_reopening: bool, may_seed: bool) -> Store:
        directory = self.directory or shared_memory.directory_for(self._key, self._expected_bytes)
        store, self._is_checked = Store(directory, self._key, self._slots), False
        if self.directory is None:
            self._lease = shared_memory.Lease(store)
        if missing := store.missing(0, self._slots):
            if is_reopening:
                self._require_same_chain(store, may_seed)
            with _explaining_writes(store):
                store.prepare_to_add(self._manifest())
            self._build(store, missing, may_seed)
        self._draws_globally |= bool(store.facts().get("draws_globally"))
        store.refresh()
        return store

    @functools.cached_property
    def _store(self) -> Store:
        return self._open(is_reopening=True, may_seed=False)

    def _build(self, store: Store, missing: list[int], may_seed: bool) -> None:
        """Each process takes the blocks that no other has, and then waits for the rest. No rank needs another."""
        is_remote = ahead(self.source, np.zeros(0, np.int64)) is not None
        size = _MAX_BLOCK if is_remote else min(max(self._slots // 64, 4), _MAX_BLOCK)
        blocks = sorted({slot // size for slot in missing})
        done = self._slots - len(missing)
        with tqdm(desc="Caching", total=self._slots, initial=done, delay=1, disable=None, leave=False) as progress:
            for wait in False, True:
                for block in list(blocks):
                    with store.claim(block, wait) as claimed:
                        if claimed:
                            slots = store.missing(block * size, min((block + 1) * size, self._slots))
                            indices = np.array(slots, np.int64) // self._slots_a_sample
                            with ahead(self.source, indices) or contextlib.nullcontext():
                                self._build_block(store, slots, may_seed)
                            blocks.remove(block)
                            progress.update(min(size, self._slots - progress.n))

    def _build_block(self, store: Store, slots: list[int], may_seed: bool) -> None:
        make = functools.partial(self._make, watch_globals=self._seeds_globals)
        for start in range(0, len(slots), _SAMPLES_A_WRITE):
            part = slots[start : start + _SAMPLES_A_WRITE]
            # Watching the global generators is slow, so those that the probes left alone are watched a part at a time.
            with watched("cache", part[0], globals_too=may_seed) as draws:
                records = [
                    record for record, _ in in_threads(make, part, 0 if self._seeds_globals else self._num_workers)
                ]
            if draws.globally:
                self._refuse_unless_copies("draws random numbers")
            with _explaining_writes(store):
                if draws.globally and not self._draws_globally:
                    self._draws_globally = True
                    store.note({"draws_globally": True})
                store.add(dict(zip(part, records, strict=True)))

    def __getstate__(self) -> Any:
        return {name: value for name, value in super().__getstate__().items() if name not in ("_store", "_lease")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._draws_globally:  # No read could make it again, were it gone.
            self._store = self._open(is_reopening=True, may_seed=True)

    def __len__(self) -> int:
        return self._length

    @functools.cached_property
    def _stored_targets(self) -> np.ndarray:
        return as_targets(
            [self._sample(slot, has_data=False)[1] for slot in range(0, self._slots, self._slots_a_sample)]
        )

    @assignable
    def targets(self) -> np.ndarray:
        """Where a function before the cache may have changed them, they are the stored ones, of the first copy."""
        stage = self.source
        while isinstance(stage, Pipe) and not (isinstance(stage, Mapper) and not stage._keeps_targets()):
            stage = stage.source
        return self._stored_targets if isinstance(stage, Mapper) else self.source.targets

    def _stage_facts(self) -> Facts:
        facts = facts_of(self.source)
        name = "in_memory" if self.directory is None else "cache"
        return facts.cut_off(name).but(may_augment=self._slots_a_sample > 1)

    def _calls_functions(self) -> bool:
        """Only a repair does, and that draws from keys of its own."""
        return False

    def __getitem__(self, index: int) -> Any:
        position, copies = self._position(index), self._slots_a_sample
        return self._sample(position * copies + Draws().integers(copies).item() if copies > 1 else position)

    def _lone_sample(self, position: int) -> tuple[Any, ...] | None:
        if type(position) is not int or not 0 <= position < self._length or self._slots != self._length:
            return None
        locations = self._store.locations()
        dtype = locations.dtype_at(position)
        if dtype is None:
            return None
        return reading_steps(), locations.items, position, dtype, locations.labels.item(position)

    def _read(self, request: Request) -> Rows | None:
        slots, copies = np.ascontiguousarray(request.indices, np.int64), self._slots_a_sample
        if copies > 1:
            request.draws.begin_step()
            slots = slots * copies + request.draws.integers(copies)
        locations = self._store.locations()
        if (dtype := locations.dtype_of(slots)) is not None:
            read = functools.partial(self._events, locations, slots, dtype)
            most_events = locations.most_events(len(slots))
            unread = Unread(reading_steps(), locations.items, slots, dtype, read, locations, most_events=most_events)
            return Rows(unread, Labels(locations.labels.take(slots)))
        found = self._store.find_together(slots)
        return (found and self._codec.decode_together(*found)) or Rows(list(map(self._sample, slots.tolist()))).split()

    def _events(self, locations: Locations, slots: np.ndarray, dtype: np.dtype) -> Events | list[np.ndarray]:
        """The events of slots that were whole when they were located. Any that are damaged by now are made again."""
        found = self._store.find_together(slots)
        if found and found[0] is locations.data:
            return unpacked(locations.data, locations.items[slots], dtype)
        return [self._sample(slot)[0] for slot in slots.tolist()]

    def _sample(self, slot: int, has_data: bool = True) -> Any:
        data, (place,) = self._store.find([slot])
        return self._codec.decode(*((data, *place) if place else self._repaired(slot)), has_data)

    def _repaired(self, slot: int) -> tuple[Any, int, int]:
        store = self._store
        store.refresh(slot)  # Another worker may have repaired it.
        data, (place,) = store.find([slot])
        if place:
            return data, *place
        if not self._is_checked:
            self._require_same_chain(store)
            with contextlib.suppress(OSError):
                store.prepare_to_add(self._manifest())
            self._is_checked = True
        record, _ = self._make(slot, watch_globals=False)
        if self.copies is None and store.held_another(slot, record):
            self._require_same_chain(store)
        warnings.warn(f"The cache {store.folder} is damaged or gone. Its samples are made again.", stacklevel=2)
        with contextlib.suppress(OSError):  # A read-only cache still gives the right sample.
            store.add({slot: record})
        return record, 0, len(record)

    def _describe(self) -> str:
        place = "in memory" if self.directory is None else repr(str(self.directory))
        options = [f"{name}={value!r}" for name, value in (("copies", self.copies), ("key", self.key)) if value]
        return f"Cache({', '.join([place, *options])})"


def _hash_of(record: bytes) -> str:
    return hashlib.sha256(record).hexdigest()


@contextlib.contextmanager
def _explaining_writes(store: Store) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(
            error.errno,
            f"Could not write the cache {store.folder}: {error.strerror or error}. Make room there, or choose "
            "another directory; building continues where it stopped.",
        ) from None
