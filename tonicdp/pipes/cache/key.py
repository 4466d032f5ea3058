"""A description of a chain that is the same in every process, and changes with whatever decides its samples."""

import collections
import dataclasses
import enum
import hashlib
import json
import types
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np

from tonicdp.pipes.cache.marks import DETAIL, UNKNOWN, Alone, Lenient
from tonicdp.pipes.cache.object_parts import PLAIN, declares_its_key, file_state, parts_of
from tonicdp.pipes.cache.origins import is_ours, is_users, module_of
from tonicdp.pipes.sources.table import TablePipe

#: Text, or a mapping from the names of parts to their descriptions.
Description = str | dict[str, Any]

_VOLATILE = "changes as it is used"
_REPEAT = "as above: "
_MAX_DEPTH = 200


def describe(value: Any) -> Description:
    return without_details(describe_fully(value))


def describe_fully(value: Any) -> Description:
    return _Describer({}).describe(value, _Place())


def without_details(description: Description) -> Description:
    if isinstance(description, str):
        return description
    return {name: without_details(part) for name, part in description.items() if not name.startswith(DETAIL)}


def unknown_parts(description: Description, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    """The path to each part that could not be described, and the reason."""
    for name, part in () if isinstance(description, str) else description.items():
        if name == UNKNOWN:
            yield path, part
        else:
            yield from unknown_parts(part, (*path, name))


def unchanged(before: Description, after: Description) -> Description:
    """Without what reading samples has changed, such as a count of calls, which is no argument of the chain."""
    if before == after or _are_repeats(before, after):
        return before
    if isinstance(before, str) or isinstance(after, str) or before.get("length") != after.get("length"):
        return _VOLATILE
    imported = {name: part for name, part in after.items() if name.startswith("module ")}
    return imported | {name: unchanged(part, after.get(name, _VOLATILE)) for name, part in before.items()}


def still_holds(known: Description, now: Description) -> bool:
    if isinstance(known, str) or isinstance(now, str):
        return known in (_VOLATILE, now) or _are_repeats(known, now)
    return all(still_holds(part, now[name]) for name, part in known.items() if name in now)


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def _are_repeats(*descriptions: Description) -> bool:
    """Their details tell whether they repeat the same object."""
    return all(isinstance(each, str) and each.startswith(_REPEAT) for each in descriptions)


class _Place(NamedTuple):
    path: tuple[str, ...] = ()
    is_lenient: bool = False
    is_detail: bool = False
    #: Whether a path here stands for its file too. Whatever has a `cache_key` names its files itself.
    counts_files: bool = True
    #: Whether a library laid this out, as it does a decorator's closure or an enumeration's tables.
    is_fixed: bool = False


class _Describer:
    def __init__(self, enclosing: dict[int, int]) -> None:
        #: The depth of each value that is being described.
        self._enclosing = enclosing
        #: The objects met so far, and where. It keeps each alive, so that no other takes its id.
        self._seen: dict[int, tuple[Any, tuple[str, ...]]] = {}
        self._sorts: collections.Counter[Any] = collections.Counter()

    def describe(self, value: Any, place: _Place) -> Description:
        if (text := _as_text(value)) is not None:
            return text
        if id(value) in self._seen:
            return self._repeat(value, place)
        if id(value) in self._enclosing:
            return f"what encloses it, {len(place.path) - self._enclosing[id(value)]} up"
        if len(place.path) > _MAX_DEPTH:
            return {} if place.is_lenient else {UNKNOWN: f"it is nested more than {_MAX_DEPTH} deep"}
        if _has_identity(value):
            self._seen[id(value)] = value, place.path
            self._sorts[_sort_of(value, place.path)] += 1
        if type(value) not in (tuple, list, dict, set, frozenset):
            names_its_files = declares_its_key(value) and not isinstance(value, TablePipe)  # That may name none.
            place = place._replace(counts_files=not (is_ours(type(value)) or names_its_files))
        if isinstance(value, types.FunctionType):
            place = place._replace(is_fixed=not is_users(value.__globals__.get("__name__", "")))
        elif isinstance(value, enum.EnumType):
            place = place._replace(is_fixed=True)
        self._enclosing[id(value)] = len(place.path)
        try:
            description: dict[str, Any] = {}
            for name, part in parts_of(value):
                self._add(description, name, part, place)
            return description
        except Exception as error:  # An object may answer the plainest question in any way.
            return {} if place.is_lenient else {UNKNOWN: f"looking at a {type(value).__qualname__} raised {error!r}"}
        finally:
            del self._enclosing[id(value)]

    def _add(self, description: dict[str, Any], name: str, part: Any, holder: _Place) -> None:
        place = _Place((*holder.path, name), *holder[1:])
        while type(part) is Lenient:
            part, place = part.value, place._replace(is_lenient=True)
        if name == UNKNOWN:
            description |= {} if place.is_lenient else {name: part}
        elif type(part) is Alone:
            self._add_collection(description, part.value, holder)
        elif name.startswith(DETAIL) and not place.is_detail:
            description[name] = self._describe_aside(part, place._replace(is_detail=True))
        else:
            if id(part) in self._seen:
                description[f"{DETAIL}{name} repeats"] = digest(self._seen[id(part)][1])
            elif issubclass(type(part), Path) and place.counts_files:
                description[f"{DETAIL}{name} file"] = str(file_state(part))
            description[name] = self.describe(part, place)

    def _add_collection(self, description: dict[str, Any], collection: Any, place: _Place) -> None:
        """A mapping's keys and a set's members are each described alone."""

        def alone(item: Any) -> dict[str, Any]:
            found: dict[str, Any] = {}
            _Describer(self._enclosing)._add(found, "member", item, place)
            return found

        if isinstance(collection, Mapping):
            for number, (key, item) in enumerate(list(collection.items())):
                found = {"member": repr(key)} if type(key) in PLAIN else alone(key)
                self._add(description, f"key {number} {json.dumps(without_details(found['member']))}", item, place)
                description |= {} if type(key) in PLAIN else {f"{DETAIL}key {number}": found}
            return
        members = list(map(alone, collection))
        self._add(description, "set", sorted(digest(without_details(each["member"])) for each in members), place)
        description |= {f"{DETAIL}{digest(each)}": each for each in members if each != without_details(each)}

    def _describe_aside(self, value: Any, place: _Place) -> Description:
        """What only a detail has met is not a repeat later on, so that details leave the rest as it is."""
        count = len(self._seen)
        found: dict[str, Any] = {}
        self._add(found, "detail", value, place)
        while len(self._seen) > count:
            self._sorts[_sort_of(*self._seen.popitem()[1])] -= 1
        return found

    def _repeat(self, value: Any, place: _Place) -> str:
        """A detail always says which object this is. The text says so too where 0.1.0 could have confused two."""
        first, name = self._seen[id(value)][1], place.path[-1]
        is_same_variable = name.startswith(("global ", "module ")) and first[-1:] == (name,)
        is_alone = self._sorts[_sort_of(value, first)] == 1
        text = _REPEAT + (value.__qualname__ if isinstance(value, type | types.FunctionType) else "")
        is_clear = is_alone or is_same_variable or place.is_fixed or id(value) in self._enclosing
        return text if is_clear else f"{text} {digest(first)}"


def _as_text(value: Any) -> str | None:
    kind = type(value)
    if kind in PLAIN or isinstance(value, np.dtype) or (isinstance(value, PurePath) and not is_users(module_of(kind))):
        return repr(value)
    if kind in (bytes, bytearray, np.bytes_):
        return hashlib.sha256(value).hexdigest()
    if isinstance(value, types.ModuleType) and not is_users(value.__name__):
        return value.__name__
    return None


def _sort_of(value: Any, path: tuple[str, ...]) -> Any:
    """Objects of one sort can be mistaken for each other."""
    if isinstance(value, type | types.FunctionType):
        return value.__qualname__
    return type(value), type(value) is dict and path[-1:] in (("state",), ("attributes",))


def _has_identity(value: Any) -> bool:
    """Whether it can lead back to itself. Whether two equal values of any other kind are one object is chance."""
    if isinstance(value, type):
        return is_users(module_of(value))
    if isinstance(value, list | dict):
        return any(type(item) not in PLAIN for item in (value.values() if isinstance(value, dict) else value))
    is_frozen = is_ours(type(value)) and dataclasses.is_dataclass(value)
    return isinstance(value, types.FunctionType) or (hasattr(value, "__dict__") and not is_frozen)
