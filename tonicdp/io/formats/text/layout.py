"""What the first lines of a text file say: where its events start, what separates values, and which is which."""

import dataclasses
import re
from collections.abc import Mapping
from typing import NamedTuple

from tonicdp._base.checks import SensorSize
from tonicdp.errors import CorruptFileError
from tonicdp.io.records import Bytes
from tonicdp.io.tables.column_names import (
    are_event_names,
    check_nothing_is_missed,
    field_named,
    field_with_longer_name,
    fields_among,
)
from tonicdp.io.tables.column_order import USUAL
from tonicdp.io.tables.text import COMMENT, MAX_TITLE_LINES, SEPARATORS, SplitLine, best_split, split_line

_LINE = re.compile(rb"[^\r\n]+")
_TRAILING_COMMENT = re.compile(r"\s#")
_VALUE = re.compile(r"(?i)true|false|[-+]?(?:[0-9]+(?:\.[0-9]*|,[0-9]+)?|[.,][0-9]+)(?:[eE][-+]?[0-9]+)?")
_SIZE_LINE = re.compile(r"(?P<width>[1-9][0-9]{0,3}) (?P<height>[1-9][0-9]{0,3})")
_BOM = b"\xef\xbb\xbf"
_LONGEST_LINE = 10_000


@dataclasses.dataclass(frozen=True)
class TextLayout:
    """How a text file holds its events."""

    #: The offset of the first event's line.
    start: int
    separator: str
    #: The column of each field.
    positions: dict[str, int]
    n_columns: int
    time_unit: str | None
    sensor_size: SensorSize | None
    #: Whether the order of the columns is the usual one only because nothing says otherwise.
    is_order_assumed: bool
    #: The header's cells, if there is one.
    names: tuple[str, ...]


class _Preamble(NamedTuple):
    """What comes before the first event."""

    comments: list[str]
    #: The lines that are neither comments nor events. The header is among them, unless it is in a comment.
    titles: list[str]
    #: The first event's line, which is empty if there is none, and its offset.
    first_row: str
    start: int


def read_layout(data: Bytes, columns: str | None) -> TextLayout:
    """Return a text file's layout. `columns` is the order that the caller gave, if any."""
    preamble = _read_preamble(data)
    likely_separator, names = _find_header(preamble)
    positions, time_unit = fields_among(names)
    if columns and "y" not in positions:
        names = []
    check_nothing_is_missed(names, positions)
    sensor_size = _stated_size(preamble.titles)
    if not names:
        _check_titles(preamble, sensor_size is not None, columns)
        positions = {field: position for position, field in enumerate(columns or USUAL)}
    return TextLayout(
        start=preamble.start,
        separator=_separator_of(preamble.first_row, positions, likely_separator),
        positions=positions,
        n_columns=len(names or positions),
        time_unit=time_unit,
        sensor_size=sensor_size,
        is_order_assumed=not columns and not names,
        names=tuple(names),
    )


def _read_preamble(data: Bytes) -> _Preamble:
    comments: list[str] = []
    titles: list[str] = []
    has_header = False
    # A line with several numbers is a title if a header follows, and otherwise a damaged first event.
    if_no_header_follows = None
    offset = len(_BOM) if data[: len(_BOM)] == _BOM else 0
    for match in _LINE.finditer(data, offset):
        line = bytes(match[0][:_LONGEST_LINE]).decode(errors="replace")
        if len(titles) > MAX_TITLE_LINES and if_no_header_follows:
            break
        if "\0" in line or len(titles) > MAX_TITLE_LINES:
            raise CorruptFileError("This is not a table of events in UTF-8 text. Save it as that, or name its format=.")
        bare = line.strip(' \t,;"')
        if COMMENT.match(bare):
            comments = [*comments[-MAX_TITLE_LINES:], bare]
            continue
        if _is_decoration(bare):
            continue

        row = _TRAILING_COMMENT.split(line)[0]
        up_to_here = _Preamble(comments, titles, row, match.start())
        if has_header:
            return up_to_here
        cells = _split(row).cells
        n_values = sum(1 for cell in cells if _VALUE.fullmatch(cell))
        starts_with_value = n_values > 0 and _VALUE.fullmatch(cells[0]) is not None
        if starts_with_value and n_values >= 3:
            return if_no_header_follows or up_to_here
        has_header = are_event_names(cells)
        has_several_values = n_values >= 3 or (n_values == 2 and starts_with_value and len(cells) >= 3)
        if has_header:
            if_no_header_follows = None
        elif has_several_values and if_no_header_follows is None:
            if_no_header_follows = up_to_here
        titles = [*titles, line.rstrip()]  # A new list, as `up_to_here` holds the old one.
    return if_no_header_follows or _Preamble(comments, titles, "", len(data))


def _is_decoration(line: str) -> bool:
    """Return whether a line is blank, a rule such as "-----", or the "sep=;" that some programs write for Excel."""
    return line.strip("-=|: ") in ("", "sep")


def _find_header(preamble: _Preamble) -> SplitLine:
    """Return the last title that names the fields, or else the first such comment that fits the first row.

    If there is neither, the result has no cells.
    """
    for title in reversed(preamble.titles):
        header = _split(title)
        if are_event_names(header.cells):
            return header
    for comment in preamble.comments:
        _, _, after_label = COMMENT.sub("", comment).rpartition(":")  # As in "# Columns: t x y p".
        header = _split(after_label)
        if _can_head(header, preamble.first_row):
            return header
    return SplitLine(" ", [])


def _can_head(header: SplitLine, row: str) -> bool:
    """Return whether the words of a comment can be the header of a row, whose last cells may be empty."""
    positions, _ = fields_among(header.cells)
    if not positions:
        return False
    cells = split_line(row, _separator_of(row, positions, header.separator))
    return max(positions.values()) < len(cells) <= len(header.cells)


def _stated_size(titles: list[str]) -> SensorSize | None:
    """Return the sensor's size, if the line before the events is a width and a height."""
    match = _SIZE_LINE.fullmatch(titles[-1]) if titles else None
    if match is None:
        return None
    return int(match["width"]), int(match["height"]), 2


def _check_titles(preamble: _Preamble, has_size_line: bool, columns: str | None) -> None:
    """Raise if a file without a header has a title that may be one with other names, unless `columns` settles it."""
    titles = preamble.titles
    n_explained = 1 if has_size_line else 0
    if len(titles) <= n_explained:
        return
    if columns and (preamble.first_row or len(titles) == 1):
        return
    raise CorruptFileError(
        f"The line {titles[-1][:80]!r} is neither an event nor a header that names t, x, y and p. "
        "Rename the columns, or pass their order, as in columns='xypt'."
    )


def _separator_of(row: str, positions: Mapping[str, int], likely: str) -> str:
    """Return the separator that puts a number in each field's column, whatever the other columns hold.

    `likely` is the header's, which is tried first unless it is the space.
    """

    def has_numbers(cells: list[str]) -> bool:
        return all(position < len(cells) and _VALUE.fullmatch(cells[position]) for position in positions.values())

    separators = SEPARATORS if likely == " " else likely + SEPARATORS
    separator, cells = best_split(row, has_numbers, separators)
    if has_numbers(cells):
        return separator
    # The row is damaged. The parser will say how, given the separator that was probably meant.
    if likely != " " and likely in row:
        return likely
    return _split(row).separator


def _split(line: str) -> SplitLine:
    """Split a line by the separator that gives the most numbers and names of fields."""
    separators = [separator for separator in SEPARATORS if separator == " " or separator in line]
    if "\t\t" in line.strip():  # The tabs only align the columns.
        separators.remove("\t")
    return best_split(line, _count_known, separators)


def _count_known(cells: list[str]) -> int:
    return sum(1 for cell in cells if _VALUE.fullmatch(cell) or _names_a_field(cell))


def _names_a_field(cell: str) -> bool:
    field, _ = field_named(cell)
    if field is None:
        field, _ = field_with_longer_name(cell)
    return field is not None
