"""Datasets whose samples are named by lists, cut out of longer files, or labelled by a second file."""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tonicdp._storage.archives.names import with_lower_suffix
from tonicdp._storage.remote import Location
from tonicdp.errors import CorruptFileError, naming
from tonicdp.io.tables.side_tables import text_lines
from tonicdp.pipes import FileReader, Index, Member, Pipe, TablePipe
from tonicdp.pipes.columns import as_targets, assignable


def near_the_top(*names: str) -> list[str]:
    """Globs for `extracted` that allow for a few folders above. Unlike `**`, they never walk a huge tree."""
    return [f"{'*/' * depth}{name}" for name in names for depth in range(4)]


def stem_of(member: Member) -> str:
    return member.name.rpartition("/")[2].rpartition(".")[0]


def lines_like(member: Member, pattern: str, example: str) -> list[tuple[str, ...]]:
    """The groups of `pattern` in each line of a list that is not blank."""
    expression, rows = re.compile(pattern), []
    with naming(member.path):
        for number, line in enumerate(text_lines(member.read()), 1):
            if match := expression.fullmatch(line := line.strip()):
                rows.append(match.groups())
            elif line and not line.startswith("#"):
                raise CorruptFileError(
                    f"Line {number:,}, {line[:80]!r}, is not like {example!r}. Correct it, or start it with #."
                )
    return rows


def names_in(path: Location, pattern: str) -> list[tuple[str, str]]:
    """Each key and name that `pattern` finds in the authors' table of classes. There are none if that is missing."""
    if not path.is_file():
        return []
    with naming(path):
        matches = filter(None, (re.search(pattern, line) for line in text_lines(path.read_bytes())))
        return [(match[1], match[2].strip(' "')) for match in matches]


def class_names(directory: Location, filename: str, pattern: str, keys: Sequence[str]) -> list[str]:
    """The names in the authors' table if it is there, and otherwise the keys. `pattern` finds a key and a name."""
    if not (path := directory / filename).is_file():
        return list(keys)
    names = {key.lstrip("0"): name for key, name in names_in(path, pattern)}
    if missing := [key for key in keys if key.lstrip("0") not in names]:
        warnings.warn(f"{path} has no name for class {missing[0]}, so it is not used. Get a fresh copy.", stacklevel=2)
        return list(keys)
    return [names[key.lstrip("0")] for key in keys]


class Files:
    """The positions of an index's files, by a key that each has. A key may be that of several kinds of file."""

    def __init__(self, index: Index, key: Callable[[Member], str] = stem_of) -> None:
        self.index = index
        self._positions: dict[str, dict[str, int]] = {}
        for position, (member, _) in enumerate(index):
            suffix = with_lower_suffix(member.name).rpartition(".")[2]
            self._positions.setdefault(suffix, {}).setdefault(key(member), position)

    def keys(self, suffix: str) -> list[str]:
        return sorted(self._positions.get(suffix, ()))

    def position(self, key: str, suffix: str) -> int:
        if (position := self._positions.get(suffix, {}).get(key)) is None:
            where = self.index[0][0].container if len(self.index) else "the dataset's folder"
            raise CorruptFileError(
                f"The .{suffix} file of {key} is missing from {where}. Download it, or extract it from its archive."
            )
        return position

    def member(self, key: str, suffix: str) -> Member:
        return self.index[self.position(key, suffix)][0]

    def listed(
        self, rows: list[Any], suffix: str, listing: Member, on_missing: Callable[[str], None]
    ) -> tuple[list[int], list[Any]]:
        """The position of each row's file, whose key is its first cell, and those rows.

        If files are missing, `on_missing` is told so. Unless it raises, their rows are left out.
        """
        known = self._positions.get(suffix, {})
        found = sorted((row for row in rows if row[0] in known), key=lambda row: known[row[0]])
        if missing := [row[0] for row in rows if row[0] not in known]:
            on_missing(
                f"{len(missing):,} of the {len(rows):,} files that {listing.path} names are missing, such as "
                f"{missing[0]}."
            )
        return [known[row[0]] for row in found], found


class Picked(TablePipe):
    """Row r is the sample at `positions[r]` of `source`, with a target of its own.

    With `cut`, its data is `cut(data, *arguments[r])`. Rows that share a file then read it once in a batch.
    """

    def __init__(
        self,
        source: Pipe,
        positions: Sequence[int],
        targets: Sequence[Any],
        cut: Callable[..., np.ndarray] | None = None,
        arguments: Any = (),
        **facts: Any,
    ) -> None:
        self.source, self.positions = source, np.array(positions, np.int64)
        self.cut, self.arguments = cut, np.array(arguments, np.int64)
        super().__init__(targets, **facts)

    def __len__(self) -> int:
        return len(self.positions)

    def read_rows(self, rows: Sequence[int]) -> Iterable[Any]:
        positions = self.positions[list(rows)]
        if self.cut is None:
            return [data for data, _ in self.source.__getitems__(positions.tolist())]
        results: list[Any] = [None] * len(positions)
        for position in np.unique(positions).tolist():
            whole = self.source[position][0]
            with naming(self.source.sample_name(position)):
                for place in np.flatnonzero(positions == position).tolist():
                    results[place] = self.cut(whole, *self.arguments[rows[place]].tolist())
        return results

    def sample_name(self, index: int) -> str:
        return self.source.sample_name(self.positions.item(index))


class Paired(Pipe):
    """A sample for each key: events from one file, and a target from another, both decoded when they are read."""

    def __init__(
        self, files: Files, keys: Sequence[str], readers: Mapping[str, Callable[[bytes], Any]], **columns: Any
    ) -> None:
        self.source, self.readers, self.metadata = FileReader(files.index), list(readers.values()), columns
        self.pairs = np.array([[files.position(key, suffix) for suffix in readers] for key in keys], np.int64)
        self.classes = []

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return tuple(self._decoded(self._position(index), (0, 1)))

    def _decoded(self, index: int, columns: Iterable[int]) -> Iterator[Any]:
        for column in columns:
            data = self.source[position := self.pairs.item(index, column)][0]
            with naming(self.source.sample_name(position)):
                item = self.readers[column](data)
            yield item

    @assignable
    def targets(self) -> np.ndarray:
        """It reads every sample's second file."""
        return as_targets([next(self._decoded(index, [1])) for index in range(len(self))])

    def sample_name(self, index: int) -> str:
        return self.source.sample_name(self.pairs.item(index, 0))
