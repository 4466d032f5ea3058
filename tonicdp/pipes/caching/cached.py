"""The stage that stores what the chain before it gives."""

import contextlib
import functools
import hashlib
import json
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from tonicdp import _checks
from tonicdp._prefetch import in_threads
from tonicdp._random import Draws, rng, watched
from tonicdp._storage import PathLike, absolute
from tonicdp.errors import CorruptFileError, in_sample
from tonicdp.pipes.caching import shared_memory
from tonicdp.pipes.caching.fingerprint import describe, digest, still_holds, unchanged
from tonicdp.pipes.caching.records import Codec
from tonicdp.pipes.caching.store import FORMAT_VERSION, Store
from tonicdp.pipes.mapper import Mapper
from tonicdp.pipes.pipe import Pipe, as_targets, chain_text, samples_of
from tonicdp.transforms.functional.deferred import Defer

_MAX_BLOCK = 256
_SAMPLES_A_WRITE = 32


class Cache(Pipe):
    """See `Pipe.cache`. With no directory it is `Pipe.in_memory`."""

    def __init__(
        self, source: Pipe, directory: PathLike | None, copies: int | None = None, *, num_workers: int = 0
    ) -> None:
        self.source = source
        self.directory = None if directory is None else absolute(directory)
        self.copies = None if copies is None else _checks.whole("copies", copies)
        self._num_workers = _checks.whole("num_workers", num_workers, minimum=0)
        self._rebuild()

    def _rebuild(self) -> None:
        self._length, self._codec, self._seeds_globals = len(self.source), Codec(), True
        self._slots = self._length * (self.copies or 1)
        before = describe(self.source)
        probes, self._seeds_globals, self._expected_bytes = self._probe()
        chain = unchanged(before, describe(self.source))
        self._built_from = json.dumps([chain, probes])
        self._codec.is_learning = False
        self._key = digest(FORMAT_VERSION, chain, self._length, self.copies, probes)
        is_known = self.directory is not None and Store(self.directory, self._key, 0).folder.exists()
        if not is_known and self._probe()[0] != probes:
            self._refuse_unless_copies("gives other values each time it is read")
            self._key = digest(FORMAT_VERSION, chain, self._length, self.copies)
            self._built_from = json.dumps([chain, None])
        self._store = self._open()

    def _probe(self) -> tuple[list[str], bool, int]:
        """The hashes of three samples, whether they drew from a global generator, and the size of all."""
        slots = sorted({0, self._slots // 2, self._slots - 1}) if self._slots else []
        made = [self._make(slot, watch_globals=True) for slot in slots]
        size = sum(len(record) for record, _ in made) * self._slots // max(len(made), 1)
        return (
            [hashlib.sha256(record).hexdigest() for record, _ in made],
            any(draws.globally for _, draws in made),
            size,
        )

    def _make(self, slot: int, watch_globals: bool) -> tuple[bytes, Draws]:
        index, copy = divmod(slot, self.copies or 1)
        with watched("cache", index, copy, globals_too=watch_globals) as draws:
            sample = next(samples_of(self.source, [index]))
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

    def _require_same_chain(self, store: Store) -> None:
        """Records made later, or in another process, must be those that the key stands for."""
        chain, probes = json.loads(self._built_from)
        if not still_holds(chain, describe(self.source)) or probes not in (None, self._probe()[0]):
            raise CorruptFileError(
                f"The cache {store.folder} is damaged or gone, and its chain has changed since it was built, or is "
                "another in this process. Call cache() again."
            )

    def _open(self, is_later: bool = False) -> Store:
        directory = self.directory or shared_memory.directory_for(self._key, self._expected_bytes)
        store = Store(directory, self._key, self._slots)
        if self.directory is None:
            self._lease = shared_memory.Lease(store.folder)
        if missing := store.missing(0, self._slots):
            if is_later:
                self._require_same_chain(store)
            with _explaining_writes(store):
                store.create({"copies": self.copies, "chain": chain_text(self.source)})
                store.forget_what_was_cut()
            self._build(store, missing)
        store.refresh()
        return store

    @functools.cached_property
    def _store(self) -> Store:
        return self._open(is_later=True)

    def _build(self, store: Store, missing: list[int]) -> None:
        """Each process takes the blocks that no other has, and then waits for the rest. No rank needs another."""
        size = min(max(self._slots // 64, 4), _MAX_BLOCK)
        blocks = sorted({slot // size for slot in missing})
        done = self._slots - len(missing)
        with tqdm(desc="Caching", total=self._slots, initial=done, delay=1, disable=None, leave=False) as progress:
            for wait in False, True:
                for block in list(blocks):
                    with store.claim(block, wait) as claimed:
                        if claimed:
                            self._build_block(store, store.missing(block * size, min((block + 1) * size, self._slots)))
                            blocks.remove(block)
                            progress.update(min(size, self._slots - progress.n))

    def _build_block(self, store: Store, slots: list[int]) -> None:
        make = functools.partial(self._make, watch_globals=self._seeds_globals)
        for start in range(0, len(slots), _SAMPLES_A_WRITE):
            part = slots[start : start + _SAMPLES_A_WRITE]
            # Watching the global generators is slow, so those that the probes left alone are watched a part at a time.
            with watched("cache", part[0], globals_too=True) as draws:
                records = [
                    record for record, _ in in_threads(make, part, 0 if self._seeds_globals else self._num_workers)
                ]
            if draws.globally:
                self._refuse_unless_copies("draws random numbers")
            with _explaining_writes(store):
                store.add(dict(zip(part, records, strict=True)))

    def __getstate__(self) -> Any:
        return {name: value for name, value in super().__getstate__().items() if name not in ("_store", "_lease")}

    def __len__(self) -> int:
        return self._length

    @functools.cached_property
    def _stored_targets(self) -> np.ndarray:
        return as_targets(
            [sample[1] for sample in self._read(list(range(0, self._slots, self.copies or 1)), Defer.TO_FRAMES)]
        )

    @property
    def targets(self) -> np.ndarray:
        """Where a function before the cache may have changed them, they are the stored ones, of the first copy."""
        stage = self.source
        while isinstance(stage, Pipe) and not (isinstance(stage, Mapper) and not stage._keeps_targets()):
            stage = stage.source
        return self._stored_targets if isinstance(stage, Mapper) else self.source.targets

    def __getitem__(self, index: int) -> Any:
        return next(self._samples([self._position(index)], Defer.NOT))

    def _samples(self, indices: Sequence[int], defer: Defer) -> Iterator[Any]:
        if (copies := self.copies or 1) == 1:
            return self._read(list(indices), defer)
        return (next(self._read([index * copies + int(rng().integers(copies))], defer)) for index in indices)

    def _read(self, slots: list[int], defer: Defer) -> Iterator[Any]:
        data, places = self._store.find(slots)
        decode = self._codec.decode
        for slot, place in zip(slots, places, strict=True):
            yield decode(data, *place, defer) if place else decode(*self._repaired(slot), defer)

    def _repaired(self, slot: int) -> tuple[Any, int, int]:
        store = self._store
        store.refresh()  # Another worker may have repaired it.
        data, (place,) = store.find([slot])
        if place:
            return data, *place
        self._require_same_chain(store)
        warnings.warn(f"The cache {store.folder} is damaged or gone. Its samples are made again.", stacklevel=2)
        record, _ = self._make(slot, self._seeds_globals)
        with contextlib.suppress(OSError):  # A read-only cache still gives the right sample.
            store.forget_what_was_cut()
            store.add({slot: record})
        return record, 0, len(record)

    def _describe(self) -> str:
        place = "in memory" if self.directory is None else repr(str(self.directory))
        return f"Cache({place}{f', copies={self.copies}' if self.copies else ''})"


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
