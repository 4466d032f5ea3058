"""What the datasets that go by a user's table share: finding the table and its files, clocks, and classes."""

import os
import unicodedata
import warnings
from collections.abc import Collection, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp._storage.archives.names import composed
from tonicdp._storage.byte_sources import open_source
from tonicdp._storage.files import is_url
from tonicdp._storage.remote import Location, located
from tonicdp.datasets.custom.recording_files import FileFinder
from tonicdp.errors import CorruptFileError
from tonicdp.io.registry import known
from tonicdp.io.tables.column_names import check_time_unit
from tonicdp.pipes.sources.index import natural_order

# Half of 1,000, as a table in milliseconds may run past the end of its recording.
_MILLISECOND_SCALE = 500
# By these columns of `metadata`, clips and sequential loaders tell where a sequence begins and what has a label.
SEQUENCE_COLUMNS = frozenset({"sequence", "recording", "dataset_index", "position", "labelled", "steps"})


def check_unit_and_clock(time_unit: str | None, clock: str) -> None:
    check_time_unit(time_unit)
    checks.one_of("clock", clock, ("first_event", "file"))


def open_table(table: Any, root: Location, storage_options: Mapping[str, Any] | None) -> tuple[str, Any]:
    """Return a name for errors, and the bytes of the table's file or else the mapping itself.

    A relative path that does not exist as it is may be that of a file in `root`.
    """
    if not isinstance(table, str | os.PathLike):
        return "The table", table
    if is_url(table):
        path = located(table, storage_options)
    else:
        path = located(table)
        if not path.exists() and not PurePosixPath(table).is_absolute() and (root / str(table)).is_file():
            path = root / str(table)
    source = open_source(path)
    return source.name, source.read(0, source.size)


def files_of_rows(
    root: Location, table_name: str, cells: Sequence[str], row_names: Sequence[str], reader_options: Mapping[str, Any]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted names in `root` of the files that a column's `cells` mean, and the number of each row's."""
    finder = FileFinder(root, known().named(reader_options.get("format")), table_name)
    real_names: dict[str, str] = {}  # A table may leave out a file's suffix.
    for cell, row_name in zip(cells, row_names, strict=True):
        if cell not in real_names:
            real_names[cell] = finder.named(cell, row_name)
    return np.unique([real_names[cell] for cell in cells], return_inverse=True)


def origin_of_table(
    clock: str, time_range: tuple[int, int], assumed_end: int | None, row_name: str, path: Location
) -> int:
    """Return where a table's times count from, on a file's clock. Refuse times that may as well be milliseconds.

    Args:
        clock: "first_event" or "file".
        time_range: That of the file.
        assumed_end: The table's latest time for this file, if nothing stated the unit.
        row_name: The row that an error names.
        path: The file.
    """
    first, last = time_range
    origin = first if clock == "first_event" else 0
    if assumed_end is not None and first < origin + assumed_end * _MILLISECOND_SCALE <= last:
        raise CorruptFileError(
            f"{row_name}: the table states no unit, and its times fit {path} as "
            'milliseconds too. Pass time_unit="ms" or "us".'
        )
    return origin


def outside_error(what: str, written: int, path: Location, time_range: tuple[int, int], clock: str) -> CorruptFileError:
    """Return the error for a row that misses its recording.

    `what` begins it, with the row and its times on the file's clock. `written` is its time as the table has it.
    """
    first, last = time_range
    remedy = f"Correct the row, or check time_unit= and clock=, which is {clock!r}."
    if clock == "first_event" and first <= written < last:
        remedy = f"The table's {written:,} µs was counted from the first event. If it is the camera's time, pass "
        remedy += 'clock="file".'
    events = f"whose events run from {first:,} to {last - 1:,}" if first < last else "which has no events"
    return CorruptFileError(f"{what} on the file's clock lies outside {path}, {events}. {remedy}")


def numbered_labels(
    labels: Sequence[str], classes: Sequence[Any] | None, row_names: Collection[str]
) -> tuple[list[str], np.ndarray]:
    """Return the classes, which by default are the sorted labels, and the number of each label among them."""
    labels = [composed(label) for label in labels]
    if classes is None:
        names = natural_order(set(labels))
        _refuse_lookalikes(names)
    else:
        names = [composed(str(name)) for name in classes]
    numbers = {name: number for number, name in enumerate(names)}
    for row, label in zip(row_names, labels, strict=True):
        if label not in numbers:
            raise CorruptFileError(f"{row} has the label {label!r}, which is not among {names}. Add it.")
    return names, np.array([numbers[label] for label in labels], np.int64)


def _refuse_lookalikes(classes: Sequence[str]) -> None:
    """Refuse labels that differ only in case, in Unicode's form or in a final full stop."""
    spellings: dict[str, str] = {}
    for name in classes:
        simplified = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        first = spellings.setdefault(simplified, name)
        if first != name:
            raise CorruptFileError(
                f"The labels {first!r} and {name!r} would be two classes. Spell them alike or, if they are two, list "
                "both in classes=."
            )


def rename_own_columns(columns: dict[str, np.ndarray], taken: Collection[str]) -> None:
    """Give the prefix `own_` to those of a user's columns whose names are `taken`, with a warning."""
    for name in sorted(columns.keys() & set(taken)):
        warnings.warn(
            f"Windows need the name {name!r} in their metadata, so your column is renamed 'own_{name}'.",
            stacklevel=3,
        )
        columns[f"own_{name}"] = columns.pop(name)
