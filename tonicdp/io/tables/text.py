"""Tables in text, as people save them: finding their header and separator, and reading their rows.

Tables of events are too long to read here. `formats.text` finds their header with `best_split` too, and then has a
compiled parser for their rows.
"""

import contextlib
import csv
import decimal
import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from tonicdp.errors import CorruptFileError
from tonicdp.io.tables.thousands import LOST_DIGITS

#: In order of preference. A space stands for any run of blanks.
SEPARATORS = ";,\t| "
#: The header must be among this many lines.
MAX_TITLE_LINES = 100
# A spreadsheet's "#DIV/0!" is a lost value, and no comment.
_HASH_COMMENT = re.compile(r"#(?![A-Z]+[/!?])")
COMMENT = re.compile(rf"{_HASH_COMMENT.pattern}|%|//")
ROW_OR_COMMENT_ADVICE = (
    "may be a row or a comment. For a row, put quotes round its first cell. For a comment, start it with # and a space."
)
#: A number that may have separators of thousands.
THOUSANDS = re.compile(r"(?<![0-9.])[-+]?[1-9][0-9]{0,2}(?:[.,'’_ \xa0\u202f][0-9]{3})+(?![0-9])")

#: A cell between blanks: a quoted text, or a word with any unit in brackets after it, as in "t (us)".
_WORD = re.compile(r'"[^"]*"|[^\s(\[]+(?:\s*[(\[][^)\]]*[)\]])?')
_NUMBER_OR_CLOCK = re.compile(r"[-+]?[0-9.][0-9.,:eE+-]*")
_STARTS_WITH_THOUSANDS = re.compile(r" *[1-9][0-9]{0,2},[0-9]{3}(?![0-9])")

_Columns = Mapping[str, Callable[[str], Any]]


class SplitLine(NamedTuple):
    separator: str
    cells: list[str]


def split_line(line: str, separator: str) -> list[str]:
    """Return the cells of a header or a sample row, without their quotes and without any empty ones at the end."""
    if separator == " ":
        cells = _WORD.findall(line)
    else:
        if separator != "\t":
            line = line.lstrip()
        try:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        except csv.Error:
            return []
    return _without_empty_end([cell.strip().strip(" \t\"'") for cell in cells])


def best_split(line: str, score: Callable[[list[str]], int], separators: Iterable[str] = SEPARATORS) -> SplitLine:
    """Return the separator whose cells have the highest score, and those cells. In a tie the first separator wins."""
    splits = [SplitLine(separator, split_line(line, separator)) for separator in separators]
    if len(splits) == 1:
        return splits[0]
    return max(splits, key=lambda split: score(split.cells))


def read_rows(data: bytes | bytearray, columns: _Columns, *, header: bool = True) -> list[tuple[Any, ...]]:
    """Return the values of `columns` for each row of a table. Other columns, blank rows and comments are passed over.

    Args:
        data: The file's bytes.
        columns: For each name, a function that reads a cell. If it cannot, it raises a `ValueError` that says what
            is wrong with the cell, as in "is not a number".
        header: Whether a line names the columns, in any order and letter case. If not, they are the first ones.

    >>> read_rows(b"My labels\\nEnd;Name\\n\\n20;wave\\n", {"name": str, "end": whole_number})
    [('wave', 20)]
    """
    lines = text_lines(data)
    if header:
        return _rows_below_header(lines, columns)
    return _rows_without_header(lines, columns)


def _rows_below_header(lines: list[str], columns: _Columns) -> list[tuple[Any, ...]]:
    def has_all_columns(names: list[str]) -> bool:
        return {_plain(name) for name in columns} <= {_plain(name) for name in names}

    header_number, header = _find_header(lines, columns, has_all_columns)
    names = [_plain(name) for name in header.cells]
    positions = []
    for name in columns:
        if names.count(_plain(name)) > 1:
            raise CorruptFileError(f"Line {header_number} names the column {name} twice. Rename one of them.")
        positions.append(names.index(_plain(name)))
    rows = []
    for number, cells in _rows(lines, header_number, header.separator):
        if len(cells) > len(names):
            raise _too_many_cells(lines, number)
        rows.append(_values(number, cells, columns, positions))
    return rows


def _rows_without_header(lines: list[str], columns: _Columns) -> list[tuple[Any, ...]]:
    lines = [_HASH_COMMENT.split(line)[0] for line in lines]
    separator = _separator_without_header(lines)
    positions = list(range(len(columns)))
    rows = []
    for number, cells in _rows(lines, 0, separator):
        # Further cells are fine, unless commas between thousands may have cut a number into several.
        if len(cells) > len(columns) and separator == "," and _STARTS_WITH_THOUSANDS.match(lines[number - 1]):
            raise _too_many_cells(lines, number)
        rows.append(_values(number, cells, columns, positions))
    return rows


def read_cells(
    data: bytes,
    wanted: Iterable[str],
    is_header: Callable[[list[str]], bool],
) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """Return the names in the header, and each row's line number and cells, of which there is one for each name.

    The header is the first line whose cells `is_header` accepts. If there is none, the error names `wanted`.
    """
    lines = text_lines(data)
    header_number, (separator, names) = _find_header(lines, wanted, is_header)
    rows = []
    like_comments = _rows_like_comments(lines, header_number, separator, len(names))
    for number, cells in _rows(lines, header_number, separator, like_comments):
        line = lines[number - 1]
        if cells == names or line == lines[header_number - 1]:  # Tables that were joined repeat their header.
            continue
        if len(cells) > len(names):
            raise _too_many_cells(lines, number)
        if "\ufffd" in line:
            raise CorruptFileError(f"Line {number:,} is not UTF-8 text. Save the table as that.")
        padding = [""] * (len(names) - len(cells))
        rows.append((number, cells + padding))
    return names, rows


def text_lines(data: bytes | bytearray) -> list[str]:
    """Return the lines of UTF-8 text, whichever system ended them."""
    if b"\0" in data:
        raise CorruptFileError("This is not UTF-8 text. Save it as that.")
    return re.split(r"\r\n?|\n", data.decode("utf-8-sig", errors="replace"))


def whole_number(cell: str) -> int:
    """Read a cell as an integer, for `read_rows`."""
    if THOUSANDS.fullmatch(cell):
        raise ValueError("seems to have separators of thousands")
    try:
        number = decimal.Decimal(cell.replace(",", "."))
        if abs(number) >= 2**63 or number != int(number):
            raise ValueError("is not a whole number that fits 64 bits")
    except ArithmeticError:
        raise ValueError("is not a number") from None
    if int(number.as_tuple().exponent) > 0:
        raise ValueError(LOST_DIGITS)
    return int(number)


def real_number(cell: str) -> float:
    """Read a cell as a float, with a decimal point or comma, for `read_rows`."""
    with contextlib.suppress(ValueError):
        return float(cell)
    if THOUSANDS.fullmatch(cell):
        raise ValueError("may have separators of thousands (mark decimals with a point)")
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        cause = "seems to have separators of thousands" if THOUSANDS.match(cell) else "is not a number"
        raise ValueError(cause) from None


def _plain(name: str) -> str:
    """Return a name's letters and digits, with no letter case."""
    return re.sub(r"[\W_]", "", name.casefold())


def _find_header(
    lines: list[str],
    wanted: Iterable[str],
    is_header: Callable[[list[str]], bool],
) -> tuple[int, SplitLine]:
    """Return the header's line number, counted from 1, and its separator and names. It may be in a comment."""
    for number, line in enumerate(lines[:MAX_TITLE_LINES], 1):
        uncommented = line.lstrip("#% ")
        if not _is_row(uncommented):
            continue
        split = best_split(uncommented, is_header)
        if is_header(split.cells):
            return number, split
    raise CorruptFileError(
        f"No header names the columns {', '.join(wanted)}; the first line is {lines[0][:80]!r}. "
        "Add one, with commas, semicolons, tabs or spaces between the names."
    )


def _separator_without_header(lines: list[str]) -> str:
    """Return the first row's separator. Its cells may hold anything, so there is no score for `best_split`."""
    first_row = next((line for line in lines if _is_row(line)), "")
    unquoted = re.sub(r'"[^"]*"', "cell", first_row.strip())
    for separator in ";|":
        if separator in unquoted:
            return separator
    # In "0,5 1,5" the commas mark decimals. They separate if one is beside a blank, or if there are no blanks.
    if re.search(r",\s|\s,|^\S*$", unquoted):
        return ","
    return " "


def _is_row(line: str) -> bool:
    """Return whether a line is neither blank, nor a comment, nor the "sep=;" that some programs write for Excel."""
    bare = line.strip(SEPARATORS + '"')
    return bool(bare) and not COMMENT.match(bare) and not bare.startswith("sep=")


def _rows_like_comments(lines: list[str], start: int, separator: str, n_columns: int) -> set[str]:
    """Return the rows of labels, from `lines[start]` on, that only start like comments.

    Such a line is complete if it has a start, an end and two more cells, and no more than the header. It is then a row
    if its first cell is quoted or is only the mark, and a row that was commented out if a space follows the mark.
    """
    rows = set()
    for number, line in enumerate(lines[start:], start + 1):
        if _is_row(line):
            continue
        cells = split_line(line, separator)
        n_times = sum(1 for cell in cells if _NUMBER_OR_CLOCK.fullmatch(cell))
        if n_times < 2 or not 4 <= len(cells) <= n_columns:
            continue
        mark = COMMENT.match(cells[0])
        is_only_the_mark = mark is not None and mark[0] == cells[0] and separator != " "
        if mark is None or is_only_the_mark or line.lstrip().startswith('"'):
            rows.add(line)
        elif not line.lstrip().startswith(f"{mark[0]} "):
            raise CorruptFileError(f"Line {number:,}, {line[:80]!r}, {ROW_OR_COMMENT_ADVICE}")
    return rows


def _rows(
    lines: list[str],
    start: int,
    separator: str,
    like_comments: Container[str] = (),
) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's line number and cells, from `lines[start]` on. A quoted cell may run over several lines."""
    # Other lines are emptied and not dropped, so that the reader still counts them.
    rows = (line.rstrip() + "\n" if _is_row(line) or line in like_comments else "" for line in lines[start:])
    if separator == " ":
        rows = (line.replace("\t", " ") for line in rows)
    reader = csv.reader(rows, delimiter=separator, skipinitialspace=True, strict=True)
    number = start + 1
    try:
        for row in reader:
            cells = _without_empty_end([cell.strip() for cell in row])
            if cells:
                yield number, cells
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise CorruptFileError(f"Line {number:,} cannot be cut into cells: {error}. Check its quotes.") from None


def _without_empty_end(cells: list[str]) -> list[str]:
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _values(number: int, cells: list[str], columns: _Columns, positions: list[int]) -> tuple[Any, ...]:
    """Return the value of each column in the row on line `number`."""
    values = []
    for (name, read), position in zip(columns.items(), positions, strict=True):
        if position >= len(cells) or not cells[position]:
            raise CorruptFileError(f"Line {number:,} has no value for {name}. Complete it, or start the line with #.")
        try:
            values.append(read(cells[position]))
        except ValueError as error:
            raise CorruptFileError(
                f"Line {number:,}: {name}, {cells[position][:80]!r}, {error}. Correct it, or start the line with #."
            ) from None
    return tuple(values)


def _too_many_cells(lines: list[str], number: int) -> CorruptFileError:
    return CorruptFileError(
        f"Line {number:,}, {lines[number - 1][:80]!r}, has more cells than the table has columns. "
        "Put quotes round a cell that holds a separator, and save numbers without separators of thousands."
    )
