"""From a listing to random access, and from there to bytes."""

import array
import contextlib
import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tonicdp._base.collector import collector_paused
from tonicdp._base.datapipes import items_of
from tonicdp._storage.archives.members import MAX_MEMBER_BYTES, Member, MemberReader, Storage, files_holding
from tonicdp._storage.archives.names import MEND_NAMES, GarbledName, composed, with_lower_suffix
from tonicdp._storage.archives.places import Address
from tonicdp._storage.files import file_states, is_url
from tonicdp.batch import Blobs, Labels, Rows
from tonicdp.batch.unread import Unread
from tonicdp.errors import CorruptFileError
from tonicdp.pipes.columns import assignable, read_only
from tonicdp.pipes.pipe import Pipe
from tonicdp.pipes.plan import Request, plan_of
from tonicdp.pipes.sources import saved_listings
from tonicdp.pipes.sources.saved_listings import SavedListing

_AT_ONCE, _USUAL_NAME_BYTES = 2**13, 256


class _Numbering(dict[str, int]):
    def __missing__(self, key: str) -> int:
        return self.setdefault(key, len(self))


class _Table:
    """The index's columns. torch pickles a pipe's collections to find its graph, but skips a plain object."""

    #: As UTF-8, which sorts as the text does.
    names: np.ndarray
    containers: list[str]
    rows: np.ndarray
    groups: dict[str, np.ndarray]
    #: The labels as the files spell them, and for each member which of those it has.
    spellings: list[str]
    labels: np.ndarray
    has_decomposed_names: bool

    def __init__(self, members: Iterable[Member], pattern: str, saved: SavedListing | None = None) -> None:
        if saved and (found := saved.load()):
            self._restore(*found)
        else:
            with collector_paused():
                self._list(members, re.compile(rf"(?:^|/)(?:{composed(pattern)})$"))
            if saved and len(self.names) >= saved_listings.MANY and not self.names.dtype.hasobject:
                saved.save(*self._to_save(), self.containers)
        self.is_remote = any(isinstance(container, Address) for container in self.containers)

    def _list(self, members: Iterable[Member], expression: re.Pattern[str]) -> None:
        """A million members fit, as none of them stays a Python object."""
        containers, spellings, names = _Numbering(), _Numbering(), [np.zeros(0, "S1")]
        groups: dict[str, list[Any]] = {name: [] for name in expression.groupindex if name != "label"}
        label_of = _label_in_group if "label" in expression.groupindex else _label_in_folder
        numbers, labels = array.array("q"), array.array("q")
        matches = ((member, match) for member in items_of(members) if (match := _search(expression, member.name)))
        self.has_decomposed_names = False
        while found := list(itertools.islice(matches, _AT_ONCE)):
            in_containers, own, *places = zip(*(member for member, _ in found), strict=True)
            numbers.frombytes(np.array([[containers[each] for each in in_containers], *places], np.int64).T.tobytes())
            labels.extend(spellings[label_of(match)] for _, match in found)
            for name, column in groups.items():
                column.extend(match[name] for _, match in found)
            self.has_decomposed_names |= not unicodedata.is_normalized("NFC", joined := "\0".join(own))
            if not joined.isascii():
                _refuse_garbled_classes((member, label_of(match)) for member, match in found)
            encoded = joined.encode(errors="surrogatepass").split(b"\0")
            names.append(np.array(encoded, bytes if max(map(len, encoded)) <= _USUAL_NAME_BYTES else object))
        self.names = np.concatenate(names)
        del names
        order = self.names.argsort(kind="stable")
        if self.has_decomposed_names:
            order = order[np.array([composed(self.name(at)) for at in order], object).argsort(kind="stable")]
        self.names, self.labels, self.spellings = self.names[order], np.asarray(labels, np.int64)[order], [*spellings]
        self.rows = np.asarray(numbers, np.int64).reshape(-1, 6)
        for numbered in self.rows.T:
            numbered[:] = numbered[order]
        # Containers are numbered in the order of their first members.
        firsts = np.unique(self.rows[:, 0], return_index=True)[1].argsort()
        self.rows[:, 0], self.containers = firsts.argsort()[self.rows[:, 0]], [*map([*containers].__getitem__, firsts)]
        self.groups = {name: as_column(column)[order] for name, column in groups.items()}

    def _to_save(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        facts = {name: getattr(self, name) for name in ("containers", "spellings", "has_decomposed_names")}
        groups = {f"group {name}": column for name, column in self.groups.items()}
        return facts, {"names": self.names, "rows": self.rows, "labels": self.labels, **groups}

    def _restore(self, facts: dict[str, Any], arrays: dict[str, Any]) -> None:
        vars(self).update(facts, names=arrays["names"], rows=arrays["rows"], labels=arrays["labels"])
        self.groups = {name.split()[1]: column for name, column in arrays.items() if name.startswith("group ")}

    def name(self, position: int) -> str:
        return self.names.item(position).decode(errors="surrogatepass")

    def member(self, position: int) -> Member:
        container, *place = self.rows[position].tolist()
        return Member(self.containers[container], self.name(position), *place)


def _label_in_group(match: re.Match[str]) -> str:
    return match["label"]


def _label_in_folder(match: re.Match[str]) -> str:
    return _parent(match.string)


def _refuse_garbled_classes(labelled: Iterable[tuple[Member, str]]) -> None:
    for member, label in labelled:
        if isinstance(member.name, GarbledName) and not label.isascii():
            raise CorruptFileError(
                f"{member.container} does not say how its names are encoded, so the class {label!r} has the wrong "
                f"name and may get the wrong label. {MEND_NAMES}"
            )


def _search(expression: re.Pattern[str], name: str) -> re.Match[str] | None:
    name = composed(name)
    if match := expression.search(name):
        return match
    return None if (lowered := with_lower_suffix(name)) == name else expression.search(lowered)


class Index(Pipe):
    """Lists `source` once and gives `(member, label)` pairs, ordered by member name.

    Names are compared in Unicode's composed form (NFC), so that classes and their order are the same on every system.

    Args:
        source: An iterable of `Member`, such as a `ZipArchiveLoader`.
        pattern: A regular expression that the end of a sample's name matches, from a folder's start on.
            Its group `label` names the class, which is otherwise the parent folder. Any other named
            groups become columns of `metadata`. A lower-case suffix in it matches the file's in any case.
        labels: The classes as the files spell them, in label order, or a mapping from those spellings to
            the names to show. By default those found, sorted, with numbers in numeric order.
        listed_from: The archives and folders that `source` lists. If they are local and hold 50,000 samples or more,
            the index is kept in `~/.cache/tonicdp/listings`, and used again until one of them changes.
    """

    def __init__(
        self,
        source: Iterable[Member],
        pattern: str = r"[^/]+/[^/]+",
        labels: Sequence[str] | Mapping[str, str] = (),
        *,
        listed_from: Sequence[Any] = (),
    ) -> None:
        self.source = source
        self.pattern = pattern
        self.labels = dict(labels) if isinstance(labels, Mapping) else {label: label for label in labels}
        places = [
            Path(place).absolute() for place in listed_from if isinstance(place, str | Path) and not is_url(place)
        ]
        self._take(
            _Table(source, pattern, SavedListing(places, pattern) if 0 < len(places) == len(listed_from) else None)
        )

    def _rebuild(self) -> None:
        self._take(_Table(self.source, self.pattern))

    def _take(self, table: _Table) -> None:
        self._classes = self.labels or {label: label for label in natural_order(set(table.spellings))}
        numbers = {composed(label): number for number, label in enumerate(self._classes)}
        self._targets = np.array([numbers.get(label, -1) for label in table.spellings], np.int64)[table.labels]
        self._table = table
        for position in np.flatnonzero(self._targets < 0).tolist():
            raise CorruptFileError(
                f"{table.member(position).path} is filed under {table.spellings[table.labels[position]]!r}, which is "
                f"none of the dataset's {len(numbers)} classes. Remove it, or rename it."
            )

    def __len__(self) -> int:
        return len(self._targets)

    def __getitem__(self, index: int) -> tuple[Member, int]:
        position = self._position(index)
        return self._table.member(position), self._targets.item(position)

    @assignable
    def targets(self) -> np.ndarray:
        return read_only(self._targets)

    @assignable
    def classes(self) -> list[str]:
        return list(self._classes.values())

    @assignable
    def metadata(self) -> Mapping[str, np.ndarray]:
        return {name: read_only(column) for name, column in self._table.groups.items()}

    def sample_name(self, index: int) -> str:
        return self._table.member(index).path

    def cache_key(self) -> tuple[Any, ...]:
        """For a cache. A ZIP archive lists its members' CRCs; of other files only the disk can tell."""
        table, members = self._table, map(self._table.member, range(len(self)))
        unchecked = (member for member in members if member.storage in (Storage.FILE, Storage.TAR))
        files = files_holding(member for member in unchecked if type(member.container) is not Address)
        # The rows have the stamps of a remote folder's files.
        stamps = [each.source.cache_key() for each in table.containers if hasattr(each, "source")]
        key = list(map(table.name, range(len(self)))), table.rows, file_states(files) + stamps
        # Composing the names may have given the same files other labels than their spelling alone would.
        is_relabelled = table.has_decomposed_names and not all(map(str.isascii, table.spellings))
        return (*key, self._targets) if is_relabelled else key


def _parent(name: str) -> str:
    return f"/{name}".rsplit("/", 2)[-2]


def natural_order(labels: set[str]) -> list[str]:
    by_text = sorted(labels)
    return sorted(by_text, key=int) if all(label.isdecimal() for label in labels) else by_text


def as_column(values: Sequence[str | None]) -> np.ndarray:
    texts = [value or "" for value in values]
    return np.array([int(text) for text in texts] if all(text.isdecimal() for text in texts) else texts)


class FileReader(Pipe):
    """From `(member, target)` to `(bytes, target)`. A member larger than `max_bytes` is refused.

    Args:
        source: A pipe of `(member, target)`, such as an `Index`.
        max_bytes: The size of the largest member that is read.
    """

    def __init__(self, source: Pipe, max_bytes: int = MAX_MEMBER_BYTES) -> None:
        self.source = source
        self._reader = MemberReader(max_bytes)

    def _rebuild(self) -> None:
        """An edited chain may list its archives again, so it opens them again too."""
        self._reader = MemberReader(self._reader.max_bytes)

    def __getitem__(self, index: int) -> tuple[bytes | bytearray, Any]:
        member, target = self.source[index]
        return self._reader.read(member), target

    def _calls_functions(self) -> bool:
        plan = plan_of(self.source)
        return type(plan.source) is not Index or bool(plan.steps)

    def _ahead(self, indices: np.ndarray) -> contextlib.AbstractContextManager[None] | None:
        plan = plan_of(self.source)
        if not isinstance(plan.source, Index) or not plan.source._table.is_remote:
            return None
        return self._reader.fetching(map(plan.source._table.member, plan.in_source(indices).tolist()))

    def _read(self, request: Request) -> Rows | None:
        plan = plan_of(self.source)
        if type(plan.source) is not Index or plan.steps:
            return None
        table = plan.source._table
        indices = plan.in_source(request.indices)
        labels = Labels(plan.source._targets.take(indices))
        if table.is_remote:
            with self._reader.fetching(members := list(map(table.member, indices.tolist()))):
                return Rows(list(map(self._reader.read, members)), labels)
        opened = self._reader.opened(table.containers, table.rows.take(indices, axis=0))
        if opened is None:
            files = self._together(table, indices)
            return files and Rows(files, labels)
        read = functools.partial(self._files, table, indices)
        return Rows(Unread((), opened.table, np.arange(len(indices)), None, read, opened), labels)

    def _together(self, table: _Table, indices: np.ndarray) -> Blobs | None:
        found = self._reader.read_together(table.containers, table.rows[indices], lambda row: table.name(indices[row]))
        return found and Blobs(*found)

    def _files(self, table: _Table, indices: np.ndarray) -> Blobs | list[bytes | bytearray]:
        """If one is at fault they are read one by one, which says what is wrong."""
        return self._together(table, indices) or [self._reader.read(table.member(at)) for at in indices.tolist()]
