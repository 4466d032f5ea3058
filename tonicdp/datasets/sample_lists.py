"""Pipes for datasets whose samples are named by a list, cut out of longer files, or labelled by a second file."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tonicdp._storage.archives.names import with_lower_suffix
from tonicdp.errors import CorruptFileError, naming
from tonicdp.io.tables.text import text_lines
from tonicdp.pipes import FileReader, Index, Member, Pipe, TablePipe
from tonicdp.pipes.columns import as_targets, assignable


def stem_of(member: Member) -> str:
    """Return a member's name without its folders and its suffix."""
    filename = member.name.rpartition("/")[2]
    return filename.rpartition(".")[0]


def lines_like(member: Member, pattern: str, example: str) -> list[tuple[str, ...]]:
    """Return the groups of `pattern` in each line of a text file.

    Blank lines and comments are passed over. Any other line that does not match is an error, which shows `example`.
    """
    expression = re.compile(pattern)
    rows = []
    with naming(member.path):
        for number, written in enumerate(text_lines(member.read()), 1):
            line = written.strip()
            match = expression.fullmatch(line)
            if match:
                rows.append(match.groups())
            elif line and not line.startswith("#"):
                raise CorruptFileError(
                    f"Line {number:,}, {line[:80]!r}, is not like {example!r}. Correct it, or start it with #."
                )
    return rows


class FilesByKey:
    """A lookup of the files of an index by key and suffix, such as a recording and its labels by their common stem.

    Args:
        index: The files.
        key: Returns a file's key. Of two files with the same key and suffix, the first is used.
    """

    def __init__(self, index: Index, key: Callable[[Member], str] = stem_of) -> None:
        self.index = index
        #: Each file's position in the index, by suffix and then by key.
        self._positions: dict[str, dict[str, int]] = {}
        for position, (member, _) in enumerate(index):
            suffix = with_lower_suffix(member.name).rpartition(".")[2]
            positions = self._positions.setdefault(suffix, {})
            positions.setdefault(key(member), position)

    def keys(self, suffix: str) -> list[str]:
        """Return the sorted keys of the files with this suffix, which is written with no dot."""
        return sorted(self._positions.get(suffix, ()))

    def position(self, key: str, suffix: str) -> int:
        """Return a file's position in the index. A file that is missing is an error."""
        position = self._positions.get(suffix, {}).get(key)
        if position is not None:
            return position
        where = "the dataset's folder"
        if len(self.index) > 0:
            first_member, _ = self.index[0]
            where = first_member.container
        raise CorruptFileError(
            f"The .{suffix} file of {key} is missing from {where}. Download it, or extract it from its archive."
        )

    def member(self, key: str, suffix: str) -> Member:
        member, _ = self.index[self.position(key, suffix)]
        return member

    def match_rows(
        self, rows: list[Any], suffix: str, listing: Member, on_missing: Callable[[str], None]
    ) -> tuple[list[int], list[Any]]:
        """Find the file that each row of a list names. Return the files' positions and the rows, in the files' order.

        Args:
            rows: The first cell of each is a file's key.
            suffix: That of the files.
            listing: The file that the rows come from, which the message names.
            on_missing: Gets a message if files are missing. Unless it raises, their rows are left out.
        """
        positions = self._positions.get(suffix, {})
        missing = [row[0] for row in rows if row[0] not in positions]
        if missing:
            on_missing(
                f"{len(missing):,} of the {len(rows):,} files that {listing.path} names are missing, such as "
                f"{missing[0]}."
            )
        found = [row for row in rows if row[0] in positions]
        found.sort(key=lambda row: positions[row[0]])
        return [positions[row[0]] for row in found], found


class ListedSamples(TablePipe):
    """A pipe whose samples are files of `source`, or parts of them, with targets from a list.

    Args:
        source: Gives the files, as bytes or decoded.
        positions: For each sample, the position of its file in `source`.
        targets: Each sample's target.
        cut: If given, a sample's data is `cut(file, *cut_arguments[sample])`. A batch reads each file once.
        cut_arguments: A row of whole numbers for each sample.
        classes: The name of each label.
        metadata: Further columns, by name.
    """

    def __init__(
        self,
        source: Pipe,
        positions: Sequence[int],
        targets: Sequence[Any],
        cut: Callable[..., np.ndarray] | None = None,
        cut_arguments: Any = (),
        *,
        classes: Sequence[str] = (),
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        self.source = source
        self.positions = np.array(positions, np.int64)
        self.cut = cut
        self.cut_arguments = np.array(cut_arguments, np.int64)
        super().__init__(targets, classes=classes, metadata=metadata)

    def __len__(self) -> int:
        return len(self.positions)

    def read_rows(self, rows: Sequence[int]) -> Iterable[Any]:
        positions = self.positions[list(rows)]
        if self.cut is None:
            return [data for data, _ in self.source.__getitems__(positions.tolist())]
        results: list[Any] = [None] * len(positions)
        for position in np.unique(positions).tolist():
            whole, _ = self.source[position]
            with naming(self.source.sample_name(position)):
                for place in np.flatnonzero(positions == position).tolist():
                    arguments = self.cut_arguments[rows[place]].tolist()
                    results[place] = self.cut(whole, *arguments)
        return results

    def sample_name(self, index: int) -> str:
        return self.source.sample_name(self.positions.item(index))


class PairedFiles(Pipe):
    """A pipe whose samples have their events in one file and their target in another. Both are decoded when read.

    Args:
        files: The files of both kinds.
        keys: The key that each sample's two files share.
        events: The suffix of the events' files, and the function that decodes one.
        target: The same for the targets' files.
        metadata: Further columns, by name.
    """

    def __init__(
        self,
        files: FilesByKey,
        keys: Sequence[str],
        events: tuple[str, Callable[[bytes], Any]],
        target: tuple[str, Callable[[bytes], Any]],
        metadata: Mapping[str, Any],
    ) -> None:
        events_suffix, self.decode_events = events
        target_suffix, self.decode_target = target
        self.source = FileReader(files.index)
        self.metadata = metadata
        self.classes = []
        pairs = [(files.position(key, events_suffix), files.position(key, target_suffix)) for key in keys]
        self.events_positions, self.target_positions = np.array(pairs, np.int64).reshape(-1, 2).T

    def __len__(self) -> int:
        return len(self.events_positions)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        index = self._position(index)
        events = self._decode_file(self.events_positions.item(index), self.decode_events)
        target = self._decode_file(self.target_positions.item(index), self.decode_target)
        return events, target

    def _decode_file(self, position: int, decode: Callable[[bytes], Any]) -> Any:
        data, _ = self.source[position]
        with naming(self.source.sample_name(position)):
            return decode(data)

    @assignable
    def targets(self) -> np.ndarray:
        """Every sample's target. Asking for them reads all the targets' files."""
        positions = self.target_positions.tolist()
        return as_targets([self._decode_file(position, self.decode_target) for position in positions])

    def sample_name(self, index: int) -> str:
        return self.source.sample_name(self.events_positions.item(index))
