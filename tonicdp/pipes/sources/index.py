"""`Index`, which gives a listing random access, and `FileReader`, which reads the bytes of its members."""

import array
import contextlib
import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tonicdp._base.collector import making_lasting_objects
from tonicdp._base.datapipes import items_of
from tonicdp._storage.archives.members import MAX_MEMBER_BYTES, Member, MemberReader, Storage, files_holding
from tonicdp._storage.archives.names import MEND_NAMES, GarbledName, composed, with_lower_suffix
from tonicdp._storage.byte_sources import file_states
from tonicdp._storage.files import is_url
from tonicdp._storage.remote import RemoteUrl
from tonicdp.batch import Blobs, Labels, Rows
from tonicdp.batch.drawing import multiples
from tonicdp.batch.unread import Unread
from tonicdp.errors import CorruptFileError
from tonicdp.pipes.columns import assignable, read_only
from tonicdp.pipes.pipe import Pipe
from tonicdp.pipes.plan import Request, plan_of, source_plans
from tonicdp.pipes.sources import saved_listings
from tonicdp.pipes.sources.saved_listings import SavedListing

# So many members are Python objects at a time while they are listed.
_CHUNK = 2**13
# Longer names are kept as objects, as every name in an array of bytes takes the room of the longest.
_USUAL_NAME_BYTES = 256
# A member's numbers: its container's, and the fields of `Member` after the name.
_ROW_LENGTH = 6


class _Numbering(dict[str, int]):
    """A dict that gives each new key the next number."""

    def __missing__(self, key: str) -> int:
        return self.setdefault(key, len(self))


class _MemberTable:
    """The members of an `Index` as columns, sorted by name. A million fit, as none of them stays a Python object.

    They are not attributes of the pipe, as torch pickles a pipe's lists and dicts each time it searches its graph.
    """

    #: As UTF-8, which sorts as the text does.
    names: np.ndarray
    #: The archives and folders that hold the members.
    containers: list[str]
    #: For each member, its container's number and then the fields of `Member` after the name.
    rows: np.ndarray
    #: What the pattern's named groups matched, but for `label`.
    groups: dict[str, np.ndarray]
    #: The labels as the files spell them.
    spellings: list[str]
    #: For each member, the number of its spelling.
    labels: np.ndarray
    has_decomposed_names: bool

    def __init__(self, members: Iterable[Member], pattern: str, saved: SavedListing | None = None) -> None:
        found = None if saved is None else saved.load()
        if found is not None:
            self._restore(*found)
        else:
            with making_lasting_objects():
                self._list(members, re.compile(rf"(?:^|/)(?:{composed(pattern)})$"))
                self._sort()
            if saved is not None and len(self.names) >= saved_listings.MANY and not self.names.dtype.hasobject:
                self._save(saved)
        self.is_remote = any(isinstance(container, RemoteUrl) for container in self.containers)

    def name(self, position: int) -> str:
        return self.names.item(position).decode(errors="surrogatepass")

    def member(self, position: int) -> Member:
        container, *place = self.rows[position].tolist()
        return Member(self.containers[container], self.name(position), *place)

    def _list(self, members: Iterable[Member], expression: re.Pattern[str]) -> None:
        """Fill the columns with the members whose names match, in the order in which they come."""
        containers = _Numbering()
        spellings = _Numbering()
        names = [np.zeros(0, "S1")]
        rows = array.array("q")
        labels = array.array("q")
        groups: dict[str, list[Any]] = {name: [] for name in expression.groupindex if name != "label"}
        label_of = _label_in_group if "label" in expression.groupindex else _label_in_folder
        self.has_decomposed_names = False

        matches = _matches(members, expression)
        while chunk := list(itertools.islice(matches, _CHUNK)):
            chunk_containers, chunk_names, *fields = zip(*(member for member, _ in chunk), strict=True)
            container_numbers = [containers[container] for container in chunk_containers]
            rows.frombytes(np.array([container_numbers, *fields], np.int64).T.tobytes())
            labels.extend(spellings[label_of(match)] for _, match in chunk)
            for name, column in groups.items():
                column.extend(match[name] for _, match in chunk)
            # The names are checked and encoded as one text, which is far quicker than one by one.
            joined = "\0".join(chunk_names)
            if not unicodedata.is_normalized("NFC", joined):
                self.has_decomposed_names = True
            if not joined.isascii():
                _refuse_garbled_classes((member, label_of(match)) for member, match in chunk)
            encoded = joined.encode(errors="surrogatepass").split(b"\0")
            longest = max(map(len, encoded))
            names.append(np.array(encoded, bytes if longest <= _USUAL_NAME_BYTES else object))

        self.names = np.concatenate(names)
        self.containers = list(containers)
        self.rows = np.asarray(rows, np.int64).reshape(-1, _ROW_LENGTH)
        self.groups = {name: as_column(column) for name, column in groups.items()}
        self.spellings = list(spellings)
        self.labels = np.asarray(labels, np.int64)

    def _sort(self) -> None:
        """Order the members by their composed names, and the containers by their first members."""
        order = self.names.argsort(kind="stable")
        if self.has_decomposed_names:
            composed_names = np.array([composed(self.name(position)) for position in order], object)
            order = order[composed_names.argsort(kind="stable")]
        self.names = self.names[order]
        self.labels = self.labels[order]
        self.groups = {name: column[order] for name, column in self.groups.items()}
        for column in self.rows.T:  # One column at a time, to need no second table.
            column[:] = column[order]

        container_column = self.rows[:, 0]
        _, first_members = np.unique(container_column, return_index=True)
        container_order = first_members.argsort()
        new_numbers = container_order.argsort()
        container_column[:] = new_numbers[container_column]
        self.containers = [self.containers[number] for number in container_order]

    def _save(self, saved: SavedListing) -> None:
        facts = {
            "containers": self.containers,
            "spellings": self.spellings,
            "has_decomposed_names": self.has_decomposed_names,
        }
        arrays = {"names": self.names, "rows": self.rows, "labels": self.labels}
        for name, column in self.groups.items():
            arrays[f"group {name}"] = column
        saved.save(facts, arrays, self.containers)

    def _restore(self, facts: dict[str, Any], arrays: dict[str, Any]) -> None:
        self.containers = facts["containers"]
        self.spellings = facts["spellings"]
        self.has_decomposed_names = facts["has_decomposed_names"]
        self.names = arrays["names"]
        self.rows = arrays["rows"]
        self.labels = arrays["labels"]
        self.groups = {name.removeprefix("group "): arrays[name] for name in arrays if name.startswith("group ")}


def _matches(members: Iterable[Member], expression: re.Pattern[str]) -> Iterator[tuple[Member, re.Match[str]]]:
    """Yield each member whose name matches, as it is or with its suffix in lower case, and that match."""
    for member in items_of(members):
        name = composed(member.name)
        match = expression.search(name)
        if match is None:
            lowered = with_lower_suffix(name)
            if lowered != name:
                match = expression.search(lowered)
        if match is not None:
            yield member, match


def _label_in_group(match: re.Match[str]) -> str:
    return match["label"]


def _label_in_folder(match: re.Match[str]) -> str:
    """Return the name of the folder that holds the file, which is empty at the top."""
    folders, _, _ = match.string.rpartition("/")
    return folders.rpartition("/")[-1]


def _refuse_garbled_classes(labelled: Iterable[tuple[Member, str]]) -> None:
    for member, label in labelled:
        if isinstance(member.name, GarbledName) and not label.isascii():
            raise CorruptFileError(
                f"{member.container} does not say how its names are encoded, so the class {label!r} has the wrong "
                f"name and may get the wrong label. {MEND_NAMES}"
            )


def natural_order(labels: set[str]) -> list[str]:
    """Return the labels sorted: as numbers if all of them are, and otherwise as text."""
    by_text = sorted(labels)
    return sorted(by_text, key=int) if all(label.isdecimal() for label in labels) else by_text


def as_column(values: Sequence[str | None]) -> np.ndarray:
    """Return what a pattern's group matched as a column: of numbers if all are, and otherwise of text."""
    texts = [value or "" for value in values]
    if all(text.isdecimal() for text in texts):
        return np.array([int(text) for text in texts])
    return np.array(texts)


class Index(Pipe):
    """A pipe that lists `source` once and gives `(member, label)` pairs, ordered by member name.

    Names are compared in Unicode's composed form (NFC), so that classes and their order are the same on every system.

    Args:
        source: An iterable of `Member`, such as a `ZipArchiveLoader`.
        pattern: A regular expression that the end of a sample's name matches, from a folder's start on.
            Its group `label` names the class, which is otherwise the parent folder. Any other named
            groups become columns of `metadata`. A lower-case suffix in it matches the file's in any case.
        labels: The classes as the files spell them, in label order, or a mapping from those spellings to
            the names to show. By default those found, sorted, with numbers in numeric order.
    """

    def __init__(
        self,
        source: Iterable[Member],
        pattern: str = r"[^/]+/[^/]+",
        labels: Sequence[str] | Mapping[str, str] = (),
        *,
        # The archives and folders that `source` lists. If they are local and hold very many samples, the index is
        # saved, and used again until one of them changes.
        _listed_from: Sequence[Any] = (),
    ) -> None:
        self.source = source
        self.pattern = pattern
        self.labels = dict(labels) if isinstance(labels, Mapping) else {label: label for label in labels}
        saved = None
        if len(_listed_from) > 0 and all(isinstance(place, str | Path) and not is_url(place) for place in _listed_from):
            saved = SavedListing([Path(place).absolute() for place in _listed_from], pattern)
        self._set_table(_MemberTable(source, pattern, saved))

    def _rebuild(self) -> None:
        self._set_table(_MemberTable(self.source, self.pattern))

    def _set_table(self, table: _MemberTable) -> None:
        """Keep the table, and give each of its members the number of its class."""
        self._table = table
        self._classes = self.labels or {label: label for label in natural_order(set(table.spellings))}
        numbers = {composed(label): number for number, label in enumerate(self._classes)}
        spelling_numbers = np.array([numbers.get(spelling, -1) for spelling in table.spellings], np.int64)
        self._targets = spelling_numbers[table.labels]
        unknown = np.flatnonzero(self._targets < 0)
        if len(unknown) > 0:
            position = unknown.item(0)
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
        """Return the members' names, places and labels, and the state of the files that hold them."""
        table = self._table
        positions = range(len(self))
        # The rows have the CRCs of a ZIP archive's members, and the ETags of a remote folder's files. Of other local
        # files only the disk can tell.
        members = (table.member(position) for position in positions)
        unchecked = (member for member in members if member.storage in (Storage.FILE, Storage.TAR))
        files = files_holding(member for member in unchecked if type(member.container) is not RemoteUrl)
        remote_archives = [each.source.cache_key() for each in table.containers if hasattr(each, "source")]
        names = [table.name(position) for position in positions]
        return names, table.rows, self._targets, file_states(files), remote_archives


class FileReader(Pipe):
    """A pipe that turns `(member, target)` into `(bytes, target)`.

    Args:
        source: A pipe of `(member, target)`, such as an `Index`.
        max_bytes: The size of the largest member that is read. A larger one is refused.
    """

    def __init__(self, source: Pipe, max_bytes: int = MAX_MEMBER_BYTES) -> None:
        self.source = source
        self._reader = MemberReader(max_bytes)

    def _rebuild(self) -> None:
        # An edited chain may list its archives again, so it opens them again too.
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
        table = plan.source._table
        return self._reader.fetching(table.member(position) for position in plan.in_source(indices).tolist())

    def _read(self, request: Request) -> Rows | None:
        """Read straight from the table of an `Index`. Where they can, compiled steps read the bytes later."""
        (plan,) = source_plans(self, [self.source])
        if type(plan.source) is not Index or plan.steps:
            return None
        table = plan.source._table
        indices = plan.in_source(request.indices)
        labels = Labels(plan.source._targets[indices])
        if table.is_remote:
            members = [table.member(position) for position in indices.tolist()]
            with self._reader.fetching(members):
                return Rows([self._reader.read(member) for member in members], labels)
        opened = self._reader.opened(table.containers, table.rows.take(indices, axis=0))
        if opened is None:
            files = self._read_together(table, indices)
            return None if files is None else Rows(files, labels)
        read = functools.partial(self._read_files, table, indices)
        return Rows(Unread((), opened.table, multiples(len(indices), 1), None, read, opened), labels)

    def _read_together(self, table: _MemberTable, indices: np.ndarray) -> Blobs | None:
        found = self._reader.read_together(table.containers, table.rows[indices], lambda row: table.name(indices[row]))
        return None if found is None else Blobs(*found)

    def _read_files(self, table: _MemberTable, indices: np.ndarray) -> Blobs | list[bytes | bytearray]:
        """Read the files together or, if one is at fault, one by one, which says what is wrong."""
        files = self._read_together(table, indices)
        if files is None:
            return [self._reader.read(table.member(position)) for position in indices.tolist()]
        return files
