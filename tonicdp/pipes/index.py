"""From a listing to random access, and from there to bytes."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tonicdp.errors import CorruptFileError
from tonicdp.pipes.members import MAX_MEMBER_BYTES, Member, MemberReader
from tonicdp.pipes.pipe import Pipe, read_only


class _Table:
    """The index's columns. torch pickles a pipe's collections to find its graph, but skips a plain object."""

    def __init__(self, members: list[Member], facts: dict[str, np.ndarray]) -> None:
        numbers = {container: number for number, container in enumerate(dict.fromkeys(m.container for m in members))}
        self.containers = list(numbers)
        self.names = [member.name for member in members]
        self.rows = np.array([(numbers[member.container], *member[2:]) for member in members], np.int64)
        self.facts = facts

    def member(self, position: int) -> Member:
        container, *place = self.rows[position].tolist()
        return Member(self.containers[container], self.names[position], *place)


class Index(Pipe):
    """Lists `source` once and gives `(member, label)` pairs, ordered by member name.

    Args:
        source: An iterable of `Member`, such as a `ZipArchiveLoader`.
        pattern: A regular expression that the end of a sample's name matches, from a folder's start on.
            Its group `label` names the class, which is otherwise the parent folder. Any other named
            groups become columns of `metadata`.
        labels: The classes as the files spell them, in label order, or a mapping from those spellings to
            the names to show. By default those found, sorted, with numbers in numeric order.
    """

    def __init__(
        self, source: Iterable[Member], pattern: str = r"[^/]+/[^/]+", labels: Sequence[str] | Mapping[str, str] = ()
    ) -> None:
        self.source = source
        self.pattern = pattern
        self.labels = dict(labels) if isinstance(labels, Mapping) else {label: label for label in labels}
        self._rebuild()

    def _rebuild(self) -> None:
        pattern = re.compile(rf"(?:^|/)(?:{self.pattern})$")
        found = [(member, match) for member in self.source if (match := pattern.search(member.name))]
        found.sort(key=lambda pair: (pair[0].name, pair[0].container))
        members = [member for member, _ in found]
        groups = {name: [match[name] for _, match in found] for name in pattern.groupindex}
        spelled = groups.pop("label", None) or [f"/{member.name}".rsplit("/", 2)[-2] for member in members]

        self._classes = self.labels or {label: label for label in _natural_order(set(spelled))}
        numbers = {label: number for number, label in enumerate(self._classes)}
        for member, label in zip(members, spelled, strict=True):
            if label not in numbers:
                raise CorruptFileError(
                    f"{member.path} is filed under {label!r}, which is none of the dataset's "
                    f"{len(numbers)} classes. Remove it, or rename it."
                )
        self._targets = np.array([numbers[label] for label in spelled], np.int64)
        self._table = _Table(members, {name: _column(values) for name, values in groups.items()})

    def __len__(self) -> int:
        return len(self._targets)

    def __getitem__(self, index: int) -> tuple[Member, int]:
        position = self._position(index)
        return self._table.member(position), self._targets.item(position)

    @property
    def targets(self) -> np.ndarray:
        return read_only(self._targets)

    @property
    def classes(self) -> list[str]:
        return list(self._classes.values())

    @property
    def metadata(self) -> Mapping[str, np.ndarray]:
        return {name: read_only(column) for name, column in self._table.facts.items()}

    def sample_name(self, index: int) -> str:
        return self._table.member(index).path


def _natural_order(labels: set[str]) -> list[str]:
    by_text = sorted(labels)
    return sorted(by_text, key=int) if all(label.isdecimal() for label in labels) else by_text


def _column(values: list[str | None]) -> np.ndarray:
    texts = [value or "" for value in values]
    return np.array([int(text) for text in texts] if all(text.isdecimal() for text in texts) else texts)


class FileReader(Pipe):
    """From `(member, target)` to `(bytes, target)`. A member larger than `max_bytes` is refused."""

    def __init__(self, source: Pipe, max_bytes: int = MAX_MEMBER_BYTES) -> None:
        self.source = source
        self._reader = MemberReader(max_bytes)

    def __getitem__(self, index: int) -> tuple[bytes | bytearray, Any]:
        member, target = self.source[index]
        return self._reader.read(member), target
