"""The rules that all tables of labels share: finding their columns, and reading their times and labels."""

import contextlib
import re
import unicodedata
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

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
_LARGEST_TIME = 2**62
# "width" is none for "w", as many tables have the picture's width under that name.
_OTHER_SPELLINGS = {
    "t": ("ts", "time", "timestamp"),
    **{name: (f"{name}px", f"{name}pixels") for name in "xywh"},
}


class LabelTable:
    """A table of labels, whose columns are known by the keywords that a user names them with.

    Args:
        table: A text file's bytes, or a mapping of columns.
        wanted: For each keyword, the name of a column that the table must have.
        row_holds: What a row describes, such as "segment", for errors.
    """

    def __init__(self, table: bytes | Mapping[str, Any], wanted: Mapping[str, str], row_holds: str) -> None:
        self._is_text = isinstance(table, bytes)
        if isinstance(table, bytes):
            names, rows, columns = _columns_of_text(table, list(wanted.values()))
        else:
            names, rows, columns = _columns_of_mapping(table)
        self._names = names
        self._columns = columns
        #: What messages call each row, such as "Line 3".
        self.rows = rows
        self._positions = {keyword: _position_of(name, names, list(wanted)) for keyword, name in wanted.items()}
        if not rows:
            raise CorruptFileError(f"The table has no rows. Add one for each {row_holds}.")

    def has_column(self, name: str) -> bool:
        return bool(_candidates(name, self._names))

    def want(self, keyword: str, name: str) -> None:
        """Know one more column by a keyword."""
        self._positions[keyword] = _position_of(name, self._names, [keyword])

    def name(self, keyword: str) -> str:
        """Return a column's name as the table spells it."""
        return self._names[self._positions[keyword]]

    def cells(self, keyword: str) -> list[str]:
        """Return a column's cells as text, in which a missing value is empty."""
        return [_text_of(cell) for cell in self._columns[self._positions[keyword]]]

    def texts(self, keyword: str, numbers: Sequence[int] | None = None) -> list[str]:
        """Return a column's cells as text, or those in the rows with these `numbers`. None of them may be empty."""
        cells = self.cells(keyword)
        texts = []
        for number in range(len(cells)) if numbers is None else numbers:
            if not cells[number]:
                raise CorruptFileError(
                    f"{self.rows[number]} has no value for {self.name(keyword)}. Complete it, or remove it."
                )
            texts.append(cells[number])
        return texts

    def labels(self, keyword: str, numbers: Sequence[int] | None = None) -> list[str]:
        """Return the `texts` of a column of labels."""
        return _plain_labels(self.texts(keyword, numbers))

    def times(self, keywords: Sequence[str], time_unit: str | None) -> tuple[np.ndarray, bool]:
        """Return some columns of times in microseconds, side by side, and whether that unit was only assumed."""
        columns = [self.texts(keyword) for keyword in keywords]
        units = [unit_of(time_unit, _stated_unit(self.name(keyword))) for keyword in keywords]
        stated_unit = next((unit for unit in units if unit), None)
        cells = [cell for row in zip(*columns, strict=True) for cell in row]
        rows = [row for row in self.rows for _ in keywords]
        # A column of floats has no separators of thousands, whatever its digits.
        if all(isinstance(cell, str) for keyword in keywords for cell in self._columns[self._positions[keyword]]):
            _check_marks(cells, rows, stated_unit, time_unit)

        values: dict[str, Decimal] = {}
        for cell, row in zip(cells, rows, strict=True):
            if cell not in values:
                values[cell] = _number(cell, row)
        # As in a table of events, any fraction shows the times to be seconds.
        look_like_seconds = any(value % 1 or ":" in cell for cell, value in values.items())
        default_unit = stated_unit or ("s" if look_like_seconds else "us")

        times = []
        for cell, row, unit in zip(cells, rows, units * len(self.rows), strict=True):
            time = _microseconds(values[cell], "s" if ":" in cell else unit or default_unit)
            if abs(time) >= _LARGEST_TIME:
                raise CorruptFileError(f"{row}: the time {cell} is too large. Correct it, or check time_unit=.")
            times.append(time)
        is_unit_assumed = stated_unit is None and not look_like_seconds
        return np.array(times, np.int64).reshape(-1, len(keywords)), is_unit_assumed

    def others(self) -> dict[str, np.ndarray]:
        """Return the columns that no keyword names."""
        others = {}
        for position, (name, column) in enumerate(zip(self._names, self._columns, strict=True)):
            if name and position not in self._positions.values():
                others[name] = _as_numbers_or_text(column) if self._is_text else np.array(column)
        return others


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
    spellings = (plain, f"{plain}time", f"{plain}name", *_OTHER_SPELLINGS.get(plain, ()))
    return [position for position, name in enumerate(names) if _without_unit(name) in spellings]


def _position_of(wanted: str, names: Sequence[str], keywords: Sequence[str]) -> int:
    """Return the position of the one column that `wanted` means. An error offers the `keywords`."""
    candidates = _candidates(wanted, names)
    if len(candidates) > 1:
        raise CorruptFileError(
            f"The columns {[names[position] for position in candidates]} could each be {wanted}. Name one."
        )
    if not candidates:
        *first, last = (f"{keyword}=" for keyword in keywords)
        offered = f"{', '.join(first)} and {last}" if first else last
        raise CorruptFileError(
            f"No column is called {wanted}. The table has {list(names)}. Say which is which with {offered}."
        )
    return candidates[0]


def _text_of(cell: Any) -> str:
    try:
        is_missing = cell is None or bool(cell != cell)  # NaN is not itself.
    except TypeError:  # pandas' NA is neither true nor false.
        is_missing = True
    return "" if is_missing else str(cell).strip()


def _plain_labels(labels: list[str]) -> list[str]:
    """Return whole numbers from `np.savetxt` in plain digits. As they are written, 10 would be sorted before 2."""
    if not all(_SAVETXT_NUMBER.fullmatch(label) for label in labels):
        return labels
    numbers = [Decimal(label) for label in labels]
    if any(number != int(number) for number in numbers):
        return labels
    return [str(int(number)) for number in numbers]


def _check_marks(cells: list[str], rows: list[str], unit: str | None, given_unit: str | None) -> None:
    """Raise if a time such as 1.250 may be in thousands, by the rule for tables of events."""
    decimal_marks = {mark for mark in ".," for cell in cells if mark in cell and not THOUSANDS.fullmatch(cell)}
    for position, cell in enumerate(cells):
        if not AMBIGUOUS_NUMBER.fullmatch(cell) or decimal_marks.intersection(cell):
            continue
        values = [_number(each, row) for each, row in zip(cells, rows, strict=True)]
        falls_back = any(each.isdigit() for each in cells) and values != sorted(values)
        mark = "point" if "." in cell else "comma"
        cause = f"{rows[position]}: the {mark} in {cell} may mark decimals or thousands."
        check_marks_decimals(cause, unit, given_unit, falls_back or bool(decimal_marks))
        return


def _microseconds(value: Decimal, unit: str) -> int:
    scale = Decimal("0.001") if unit == "ns" else MICROSECONDS[unit]
    return int((value * scale).to_integral_value())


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
