"""What the first lines of a text file say: where its events start, what separates values, and which is which."""

import csv
import dataclasses
import re

from tonicdp._checks import SensorSize
from tonicdp.errors import CorruptFileError
from tonicdp.io.columns import check_nothing_is_missed, fields_among
from tonicdp.io.records import Bytes

_LINE = re.compile(rb"[^\r\n]+")
# A spreadsheet's "#DIV/0!" is a lost value, and no comment.
_COMMENT = re.compile(r"#(?![A-Z]+[/!?])|%|//")
_TRAILING_COMMENT = re.compile(r"\s#")
_VALUE = re.compile(r"(?i)true|false|[-+]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][-+]?[0-9]+)?")
_WORD = re.compile(r'"[^"]*"|[^\s(\[]+(?:\s*[(\[][^)\]]*[)\]])?')
_SIZE_LINE = re.compile(r"([1-9][0-9]{0,3}) ([1-9][0-9]{0,3})")
_BOM = b"\xef\xbb\xbf"
_LONGEST_LINE = 10_000
_MAX_TITLE_LINES = 100


@dataclasses.dataclass(frozen=True)
class Layout:
    start: int
    delimiter: str
    #: The column of each field.
    positions: dict[str, int]
    n_columns: int
    time_unit: str | None
    sensor_size: SensorSize | None
    #: Whether the order of the columns is only the usual one.
    assumed: bool


def read_layout(data: Bytes, columns: str | None) -> Layout:
    comments, titles, first_row, start = _preamble(data)
    delimiter, cells = _split(first_row)
    names = next((names for names in (_split(title)[1] for title in reversed(titles)) if fields_among(names)[0]), [])
    for comment in comments:
        candidate = _split(_COMMENT.sub("", comment).rpartition(":")[2])[1]
        if not names and len(candidate) == len(cells) and fields_among(candidate)[0]:
            names = candidate
    positions, time_unit = fields_among(names)
    if columns and "y" not in positions:
        names = []
    check_nothing_is_missed(names, positions)
    size = _SIZE_LINE.fullmatch(titles[-1]) if titles else None
    if not names:
        if len(titles) > bool(size) and not (columns and (first_row or len(titles) == 1)):
            raise CorruptFileError(
                f"The line {titles[-1][:80]!r} is neither an event nor a header that names t, x, y and p. "
                "Rename the columns, start the line with #, or pass their order, as in columns='xypt'."
            )
        positions = {field: position for position, field in enumerate(columns or "txyp")}
        names = list(positions)
    sensor_size = (int(size[1]), int(size[2]), 2) if size else None
    assumed = not columns and names == list("txyp") and not titles[bool(size) :]
    return Layout(start, delimiter, positions, len(names), time_unit, sensor_size, assumed)


def _preamble(data: Bytes) -> tuple[list[str], list[str], str, int]:
    """The comments and other lines before the first event; that event's line; and where it starts."""
    comments: list[str] = []
    titles: list[str] = []
    has_header = False
    for match in _LINE.finditer(data, len(_BOM) if data[: len(_BOM)] == _BOM else 0):
        line = bytes(match[0][:_LONGEST_LINE]).decode(errors="replace")
        if "\0" in line or len(titles) > _MAX_TITLE_LINES:
            raise CorruptFileError("This is not a table of events in UTF-8 text. Save it as that, or name its format=.")
        values = _TRAILING_COMMENT.split(line)[0]
        cells = _split(values)[1]
        if _COMMENT.match(bare := line.strip(' \t,;"')):
            comments = [*comments[-_MAX_TITLE_LINES:], bare]
        elif sum(bool(_VALUE.fullmatch(cell)) for cell in cells) >= 3 or (bare and has_header and not _is_rule(bare)):
            return comments, titles, values, match.start()
        elif bare and not _is_rule(bare):
            titles.append(line.rstrip())
            has_header = bool(fields_among(cells)[0])
    return comments, titles, "", len(data)


def _is_rule(line: str) -> bool:
    return not line.strip("-=|: ")


def _split(line: str) -> tuple[str, list[str]]:
    """The line's delimiter, where a space stands for any run of blanks, and its cells."""
    bare = re.sub(r'"[^"]*"|\([^()]*\)', "", line)
    delimiter = next((mark for mark in ";\t,|" if mark in bare.strip()), " ")
    if delimiter == "\t" and re.search(r",\t|\t\t|[0-9] +[-0-9]", bare.strip()):  # Tabs that only align.
        delimiter = "," if ",\t" in bare else " "
    cells = _WORD.findall(line) if delimiter == " " else next(csv.reader([line], delimiter=delimiter))
    cells = [cell.strip(" \t\"'") for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return delimiter, cells
