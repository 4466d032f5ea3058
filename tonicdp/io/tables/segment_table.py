"""A table with a row for each labelled stretch of a recording."""

import contextlib
import re
import unicodedata
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from tonicdp._base.field_names import CAMEL_CASE, MICROSECONDS, field_named, words_in
from tonicdp.errors import CorruptFileError
from tonicdp.io.tables.column_names import unit_of
from tonicdp.io.tables.text import THOUSANDS, read_cells
from tonicdp.io.tables.thousands import AMBIGUOUS_NUMBER, LOST_DIGITS, check_marks_decimals

#: Hours, minutes and seconds; or minutes, and seconds with a fraction. "1:30" could be either.
_LONG_CLOCK = re.compile(r"(?P<hours>\d+):(?P<minutes>[0-5]?\d):(?P<seconds>[0-5]?\d(?:[.,]\d+)?)")
_SHORT_CLOCK = re.compile(r"(?P<minutes>\d+):(?P<seconds>[0-5]?\d[.,]\d+)")
_FROM_A_BRACKET_ON = re.compile(r"[(\[].*")
_PLAIN_INT = re.compile(r"-?(?:0|[1-9]\d{0,17})")
_PLAIN_FLOAT = re.compile(r"-?(?:0|[1-9]\d{0,14})(?:\.\d+)?")
#: How `np.savetxt` writes a number unless it is told otherwise.
_SAVETXT_NUMBER = re.compile(r"-?\d\.\d{18}e\+[01]\d")
_SHORTEST_US = 1000


class SegmentTable(NamedTuple):
    """The columns of a table of segments."""

    #: What messages call each row, such as "Line 3".
    rows: list[str]
    files: list[str]
    #: Each row's start and end, in microseconds.
    edges: np.ndarray
    labels: list[str]
    others: dict[str, np.ndarray]
    #: Whether the times were taken for microseconds only because nothing said otherwise.
    is_unit_assumed: bool


def segment_table(table: bytes | Mapping[str, Any], wanted: Sequence[str], time_unit: str | None) -> SegmentTable:
    """Read a text file's bytes, or a mapping of columns.

    `wanted` names the columns of the file, the start, the end and the label.
    """
    if isinstance(table, bytes):
        names, rows, columns = _columns_of_text(table, wanted)
    else:
        names, rows, columns = _columns_of_mapping(table)
    positions = [_position_of(name, names) for name in wanted]
    if not rows:
        raise CorruptFileError("The table has no rows. Add one for each segment.")
    files, starts, ends, labels = (_texts(columns[position], names[position], rows) for position in positions)
    _, start_name, end_name, _ = (names[position] for position in positions)
    start_unit = unit_of(time_unit, _stated_unit(start_name))
    end_unit = unit_of(time_unit, _stated_unit(end_name))

    others = {}
    for position, (name, column) in enumerate(zip(names, columns, strict=True)):
        if name and position not in positions:
            others[name] = _as_numbers_or_text(column) if isinstance(table, bytes) else np.array(column)
    # A column of floats has no separators of thousands, whatever its digits.
    if all(isinstance(cell, str) for cell in columns[positions[1]] + columns[positions[2]]):
        _check_marks(starts, ends, start_unit or end_unit, time_unit, rows)
    edges, is_unit_assumed = _edges(starts, ends, start_unit, end_unit, rows)
    return SegmentTable(rows, files, edges, _plain_labels(labels), others, is_unit_assumed)


def _columns_of_text(data: bytes, wanted: Sequence[str]) -> tuple[list[str], list[str], list[list[Any]]]:
    """Return the columns' names, what messages call each row, and the columns."""

    def count_wanted(names: list[str]) -> int:
        return sum(1 for name in wanted if _candidates(name, names))

    try:
        names, lines = read_cells(data, wanted, lambda names: count_wanted(names) == len(wanted))
    except CorruptFileError:
        # A header with some of the columns lets `_position_of` say which it lacks.
        with contextlib.suppress(CorruptFileError):
            names, _ = read_cells(data, wanted, lambda names: count_wanted(names) > 1)
            if count_wanted(names) < len(wanted):
                return names, [], []
        raise
    rows = [f"Line {number:,}" for number, _ in lines]
    columns = [[cells[position] for _, cells in lines] for position in range(len(names))]
    return names, rows, columns


def _columns_of_mapping(table: Any) -> tuple[list[str], list[str], list[list[Any]]]:
    """Return the columns' names, what messages call each row, and the columns."""
    keys = list(table.keys() if hasattr(table, "keys") else table.columns)  # A data frame of polars has no keys.
    columns = [list(table[key]) for key in keys]
    lengths = {len(column) for column in columns}
    if len(lengths) > 1:
        raise ValueError(f"The table's columns must have one length, not {sorted(lengths)}.")
    rows = [f"Row {number:,}" for number in range(max(lengths, default=0))]
    return [str(key) for key in keys], rows, columns


def _words(name: str) -> list[str]:
    return words_in(CAMEL_CASE.sub(" ", name))


def _unit_in(text: str) -> str | None:
    """Return the unit that `text` would state after the name of the events' time."""
    _, unit = field_named(f"time {text}")
    return unit


def _stated_unit(name: str) -> str | None:
    """Return the unit that follows the column's own name, as in "start_ms" or "End time (s)"."""
    bracket = _FROM_A_BRACKET_ON.search(name)
    if bracket:
        return _unit_in(bracket[0])
    words = _words(name)
    return _unit_in(words[-1]) if len(words) > 1 else None


def _without_unit(name: str) -> str:
    """Return a name's words, joined, without a unit at their end."""
    words = _words(_FROM_A_BRACKET_ON.sub("", name))
    if len(words) > 1 and _unit_in(words[-1]):
        words.pop()
    return "".join(words)


def _candidates(wanted: str, names: Sequence[str]) -> list[int]:
    """Return the columns of that name or, failing that, those that add only "time", "name" or a unit to it."""
    plain = "".join(_words(wanted))
    exact = [position for position, name in enumerate(names) if "".join(_words(name)) == plain]
    if exact:
        return exact
    spellings = (plain, f"{plain}time", f"{plain}name")
    return [position for position, name in enumerate(names) if _without_unit(name) in spellings]


def _position_of(wanted: str, names: Sequence[str]) -> int:
    candidates = _candidates(wanted, names)
    if len(candidates) > 1:
        raise CorruptFileError(
            f"The columns {[names[position] for position in candidates]} could each be {wanted}. Name one."
        )
    if not candidates:
        raise CorruptFileError(
            f"No column is called {wanted}. The table has {list(names)}. Say which is which with file=, start=, end= "
            "and label=."
        )
    return candidates[0]


def _texts(column: Sequence[Any], name: str, rows: list[str]) -> list[str]:
    """Return a column's cells as text. None of them may be empty."""
    texts = []
    for cell, row in zip(column, rows, strict=True):
        is_missing = cell is None or cell != cell  # NaN is not itself.
        text = "" if is_missing else str(cell).strip()
        if not text:
            raise CorruptFileError(f"{row} has no value for {name}. Complete it, or remove it.")
        texts.append(text)
    return texts


def _plain_labels(labels: list[str]) -> list[str]:
    """Return whole numbers from `np.savetxt` in plain digits. As they are written, 10 would be sorted before 2."""
    if not all(_SAVETXT_NUMBER.fullmatch(label) for label in labels):
        return labels
    numbers = [Decimal(label) for label in labels]
    if any(number != int(number) for number in numbers):
        return labels
    return [str(int(number)) for number in numbers]


def _check_marks(starts: list[str], ends: list[str], unit: str | None, given_unit: str | None, rows: list[str]) -> None:
    """Raise if a time such as 1.250 may be in thousands, by the rule for tables of events."""
    cells = [cell for pair in zip(starts, ends, strict=True) for cell in pair]
    decimal_marks = {mark for mark in ".," for cell in cells if mark in cell and not THOUSANDS.fullmatch(cell)}
    for position, cell in enumerate(cells):
        if not AMBIGUOUS_NUMBER.fullmatch(cell) or decimal_marks.intersection(cell):
            continue
        values = [_number(each, rows[place // 2]) for place, each in enumerate(cells)]
        falls_back = any(each.isdigit() for each in cells) and values != sorted(values)
        mark = "point" if "." in cell else "comma"
        cause = f"{rows[position // 2]}: the {mark} in {cell} may mark decimals or thousands."
        check_marks_decimals(cause, unit, given_unit, falls_back or bool(decimal_marks))
        return


def _edges(
    starts: list[str],
    ends: list[str],
    start_unit: str | None,
    end_unit: str | None,
    rows: list[str],
) -> tuple[np.ndarray, bool]:
    """Return each row's start and end in microseconds, and whether that unit was only assumed."""
    cells = starts + ends
    values = {cell: _number(cell, row) for cell, row in zip(cells, rows + rows, strict=True)}
    # As in a table of events, any fraction shows the times to be seconds.
    look_like_seconds = any(value % 1 or ":" in cell for cell, value in values.items())
    stated_unit = start_unit or end_unit
    default_unit = stated_unit or ("s" if look_like_seconds else "us")

    def microseconds(cell: str, unit: str) -> int:
        if ":" in cell:
            unit = "s"
        scale = Decimal("0.001") if unit == "ns" else MICROSECONDS[unit]
        return int((values[cell] * scale).to_integral_value())

    pairs = []
    for row, start_cell, end_cell in zip(rows, starts, ends, strict=True):
        start = microseconds(start_cell, start_unit or default_unit)
        end = microseconds(end_cell, end_unit or default_unit)
        if not -(2**62) < start < end < 2**62:
            raise CorruptFileError(f"{row}: a segment cannot run from {start_cell} to {end_cell}. Correct it.")
        pairs.append((start, end))
    edges = np.array(pairs, np.int64)

    is_unit_assumed = stated_unit is None and not look_like_seconds
    if is_unit_assumed and np.ptp(edges, axis=1).max() < _SHORTEST_US:
        raise CorruptFileError(
            "The times are whole numbers, but as microseconds no segment would last a millisecond. "
            'Pass time_unit="s", "ms" or "us".'
        )
    return edges, is_unit_assumed


def _number(cell: str, row: str) -> Decimal:
    """Return a time as an exact number. One that is written as on a clock gives seconds."""
    clock = _LONG_CLOCK.fullmatch(cell) or _SHORT_CLOCK.fullmatch(cell)
    if clock:
        hours = int(clock.groupdict().get("hours", 0))
        return 3600 * hours + 60 * int(clock["minutes"]) + Decimal(clock["seconds"].replace(",", "."))
    try:
        number = Decimal(cell.replace(",", "."))
    except ArithmeticError:
        number = Decimal("nan")
    if not number.is_finite() or abs(number) >= 2**63:
        raise CorruptFileError(
            f"{row}: {cell[:80]!r} is no time, or may be read in several ways. Write a plain number with a decimal "
            "point and no separators of thousands, or hours:minutes:seconds."
        )
    exponent = int(number.as_tuple().exponent)
    is_as_with_printf = 5 <= len(number.as_tuple().digits) <= 7 and exponent >= 3
    if ("E+" in cell and exponent > 0) or is_as_with_printf:
        raise CorruptFileError(f"{row}: {cell} {LOST_DIGITS}. Correct it.")
    return number


def _as_numbers_or_text(cells: list[str]) -> np.ndarray:
    """Return numbers if all the cells would be written again as they are, which "007" would not. Otherwise, text."""
    if all(_PLAIN_INT.fullmatch(cell) for cell in cells):
        return np.array([int(cell) for cell in cells])
    if all(_PLAIN_FLOAT.fullmatch(cell) for cell in cells):
        return np.array([float(cell) for cell in cells])
    return np.array([unicodedata.normalize("NFC", cell) for cell in cells])
