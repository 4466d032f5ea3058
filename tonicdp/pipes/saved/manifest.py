"""The manifest of a saved folder or of a cache, and the columns that it lists. It holds no paths."""

import dataclasses
import io
import json
import os
from pathlib import Path
from typing import Any

import deflate
import numpy as np

from tonicdp._storage.byte_sources import open_source
from tonicdp._storage.remote import Location
from tonicdp.errors import CorruptFileError, MissingFileError
from tonicdp.pipes.cache.codec import Codec
from tonicdp.pipes.cache.folders import caches_in
from tonicdp.pipes.cache.store import FORMAT_VERSION
from tonicdp.pipes.columns import read_only
from tonicdp.pipes.saved.checking import ForeignCodec, damaged, named_tuple, reporting_damage, require_sound
from tonicdp.transforms.facts import Facts, TimeSteps, Windowing
from tonicdp.transforms.targets import checked_kinds

MANIFEST = "manifest.json"
#: The folder that records are written to, until all are there.
UNFINISHED = ".unfinished"
#: The version of what a saved folder adds to a cache's files.
SAVED_VERSION = 1

_MAX_MANIFEST_BYTES = 2**26


@dataclasses.dataclass(frozen=True)
class Manifest:
    """A manifest whose fields have been checked. That of a cache has only the first three."""

    records: int
    copies: int
    chain: str
    #: What the CRC of record 0 starts from.
    salt: int | None = None
    classes: tuple[str, ...] = ()
    facts: Facts = dataclasses.field(default_factory=Facts)
    #: The names of the metadata's columns.
    metadata: tuple[str, ...] = ()
    #: The fields of each class of named tuple.
    named_tuples: dict[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    #: The CRC of each column's file.
    checksums: dict[str, int] = dataclasses.field(default_factory=dict)

    def codec(self) -> Codec:
        return ForeignCodec({name: named_tuple(name, fields) for name, fields in self.named_tuples.items()})


def read_manifest(folder: Location) -> Manifest:
    try:
        source = open_source(folder / MANIFEST)
    except MissingFileError:
        raise MissingFileError(f"{folder} has no {MANIFEST}. {_remedy_for_no_manifest(folder)}") from None
    if source.size > _MAX_MANIFEST_BYTES:
        raise damaged(source.name, f"it has {source.size:,} bytes")
    content = source.read(0, source.size)
    with reporting_damage(source.name):
        fields = json.loads(content)
        if _field(fields, "format", int) > FORMAT_VERSION or fields.get("saved", 0) > SAVED_VERSION:
            raise CorruptFileError(f"{folder} was written by a later release. Run `pip install -U tonicdp`.")
        return _parsed(fields)


def _remedy_for_no_manifest(folder: Location) -> str:
    if isinstance(folder, Path):
        if (folder / UNFINISHED).is_dir():
            return "Its saving was interrupted. Call save_to_disk again, which goes on where it stopped."
        caches = caches_in(folder, follow_links=True)
        if caches:
            return f"Pass one of the caches in it, such as {caches[0]}."
    return "Pass a folder that save_to_disk wrote, or the folder of one cache."


def _parsed(fields: dict[str, Any]) -> Manifest:
    records = _field(fields, "records", int)
    copies = 1 if fields.get("copies") is None else _field(fields, "copies", int)
    if records < 0 or not 0 < copies < 2**31 or records % copies:
        raise ValueError(f"it claims {records} records in {copies} copies")
    chain = _field(fields, "chain", str)
    if "saved" not in fields:
        return Manifest(records, copies, chain, facts=Facts(may_augment=copies > 1))

    named_tuples = _field(fields, "named_tuples", dict)
    manifest = Manifest(
        records,
        copies,
        chain,
        salt=_field(fields, "salt", int) % 2**32,
        classes=tuple(_field(fields, "classes", list)),
        facts=_facts(fields).but(may_augment=copies > 1),
        metadata=_texts(fields, "metadata"),
        named_tuples={name: _texts(named_tuples, name) for name in named_tuples},
        checksums=_field(fields, "checksums", dict),
    )
    manifest.codec()  # It refuses a name that no class can have.
    return manifest


def _facts(fields: dict[str, Any]) -> Facts:
    facts = Facts(target_kinds=checked_kinds(dict(_field(fields, "target_kinds", list))) or {})
    if fields.get("sensor_size") is not None:
        size = _field(fields, "sensor_size", list)
        if len(size) != 3 or not all(type(side) is int and 0 < side < 2**31 for side in size):
            raise ValueError(f"it claims the sensor_size {size}")
        facts = facts.but(sensor_size=tuple(size))
    if fields.get("windows") is not None:
        windows = _field(fields, "windows", dict)
        keeps_clock = _field(windows, "keeps_clock", bool)
        facts = facts.but(windows=Windowing(keeps_clock, "save_to_disk", _field(windows, "are_clips", bool)))
    if fields.get("time_steps") is not None:
        facts = facts.but(time_steps=_time_steps(_field(fields, "time_steps", dict)))
    return facts


def _time_steps(fields: dict[str, Any]) -> TimeSteps:
    def optional(name: str, kind: type) -> Any:
        return None if fields.get(name) is None else _field(fields, name, kind)

    encoder = _field(fields, "encoder", str)
    return TimeSteps(encoder, optional("start_us", int), optional("end_us", int), optional("retimed_by", str))


def _field(fields: Any, name: str, kind: type) -> Any:
    if not isinstance(fields, dict) or type(fields.get(name)) is not kind:
        raise ValueError(f"its field {name!r} is missing, or is no {kind.__name__}")
    return fields[name]


def _texts(fields: dict[str, Any], name: str) -> tuple[str, ...]:
    texts = _field(fields, name, list)
    if not all(isinstance(text, str) for text in texts):
        raise ValueError(f"its field {name!r} holds something other than text")
    return tuple(texts)


# A column is NAME.npy or, if it holds Python's objects, NAME.record with a list of them.


def column_file(name: str, column: np.ndarray) -> tuple[str, bytes]:
    """Return the name and the content of a column's file."""
    if column.dtype.hasobject:
        values = [os.fspath(value) if isinstance(value, os.PathLike) else value for value in column.tolist()]
        return f"{name}.record", Codec().encode(values)
    file = io.BytesIO()
    np.save(file, column, allow_pickle=False)
    return f"{name}.npy", file.getvalue()


def has_column(manifest: Manifest, name: str) -> bool:
    return f"{name}.npy" in manifest.checksums or f"{name}.record" in manifest.checksums


def read_column(folder: Location, manifest: Manifest, name: str, length: int) -> np.ndarray:
    """Return a column, which has to have `length` rows."""
    is_array = f"{name}.npy" in manifest.checksums
    file = f"{name}.npy" if is_array else f"{name}.record"
    source = open_source(folder / file)
    content = source.read(0, source.size)
    if deflate.crc32(content) != manifest.checksums.get(file):
        raise damaged(source.name, "its CRC is not the one in the manifest")
    with reporting_damage(source.name):
        if is_array:
            column = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
        else:
            require_sound(content, 0, len(content))
            values = manifest.codec().decode(content, 0, len(content))
            column = np.fromiter(values, object, len(values))
        if len(column) != length:
            raise ValueError(f"it has {len(column):,} rows, where {length:,} belong")
    return read_only(column)
