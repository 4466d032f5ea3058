"""What the first lines of a text file say: where its events start, what separates values, and which is which."""

import dataclasses
import re
from collections.abc import Mapping
from typing import NamedTuple

from tonicdp._base.checks import SensorSize
from tonicdp._base.field_names import field_named, field_with_longer_name, fields_of
from tonicdp.errors import CorruptFileError
from tonicdp.io.formats.text.stated_size import is_size_line, stated_size
from tonicdp.io.records import Bytes
from tonicdp.io.tables.column_names import are_event_names, check_nothing_is_missed, fields_among, positions_in
from tonicdp.io.tables.column_order import USUAL
from tonicdp.io.tables.text import COMMENT, MAX_TITLE_LINES, SEPARATORS, SplitLine, best_split, split_line

_LINE = re.compile(rb"[^\r\n]+")
_TRAILING_COMMENT = re.compile(r"\s#")
_VALUE = re.compile(r"(?i)true|false|[-+]?(?:[0-9]+(?:\.[0-9]*|,[0-9]+)?|[.,][0-9]+)(?:[eE][-+]?[0-9]+)?")
_PRINTABLE = re.compile(rb"[\t\r\n -~]+")
_ROW_OF_NUMBERS = re.compile(rb"(?m)^[ \t]*(?:[-+.0-9eE]+[ \t,;]+){3}[-+.0-9]")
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
    #: A title that may be a header with other names, unless the caller gave the order.
    unknown_title: str | None


class _Preamble(NamedTuple):
    """What comes before the first event."""

    comments: list[str]
    #: The lines that are neither comments nor events. The header is among them, unless it is in a comment.
    titles: list[str]
    #: The first event's line, which is empty if there is none, and its offset.
    first_row: str
    start: int


def is_text_table(head: bytes) -> bool:
    """Return whether a file starts with plain text that has a row of numbers."""
    return bool(_PRINTABLE.fullmatch(head) and _ROW_OF_NUMBERS.search(head))


def read_layout(data: Bytes, columns: str | None) -> TextLayout:
    """Return a text file's layout. `columns` is the order that the caller gave, if any."""
    preamble = _read_preamble(data)
    likely_separator, names = _find_header(preamble)
    positions, time_unit = fields_among(names, columns)
    if columns and "y" in columns and "y" not in positions:
        names = []
    check_nothing_is_missed(names, positions, columns)
    if not names:
        positions = positions_in(columns or USUAL)
    separator = _separator_of(preamble.first_row, positions, likely_separator)
    n_cells = len(split_line(preamble.first_row, separator))
    titles = [title for title in preamble.titles if not are_event_names(_split(title).cells)]
    return TextLayout(
        start=preamble.start,
        separator=separator,
        positions=positions,
        n_columns=len(names) or max(n_cells, max(positions.values()) + 1),
        time_unit=time_unit,
        sensor_size=stated_size(preamble.comments + titles, titles[-1] if titles else "", names),
        is_order_assumed=not columns and not names,
        names=tuple(names),
        unknown_title=None if names else _unknown_title(preamble, columns),
    )


def _read_preamble(data: Bytes) -> _Preamble:
    comments: list[str] = []
    titles: list[str] = []
    has_header = False
    starts_with_other_column = False
    has_numbered_header = False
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
        # Below such a header, the parser tells comments from rows.
        may_be_a_row = starts_with_other_column and _count_values(_split(line).cells) >= 3
        if COMMENT.match(bare) and not may_be_a_row:
            comments = [*comments[-MAX_TITLE_LINES:], bare]
            continue
        if _is_decoration(bare):
            continue

        row = _TRAILING_COMMENT.split(line)[0]
        up_to_here = _Preamble(comments, titles, row, match.start())
        if has_header:
            return up_to_here
        cells = _split(row).cells
        if not has_numbered_header and _are_column_numbers(cells):
            has_numbered_header = True
            continue
        n_values = _count_values(cells)
        starts_with_value = n_values > 0 and _VALUE.fullmatch(cells[0]) is not None
        if starts_with_value and n_values >= 3:
            return if_no_header_follows or up_to_here
        has_header = are_event_names(cells)
        has_several_values = n_values >= 3 or (n_values == 2 and starts_with_value and len(cells) >= 3)
        if has_header:
            if_no_header_follows = None
            first_field, _ = fields_of(tuple(cells))[0]
            starts_with_other_column = first_field is None
        elif has_several_values and if_no_header_follows is None:
            if_no_header_follows = up_to_here
        titles = [*titles, line.rstrip()]  # A new list, as `up_to_here` holds the old one.
    return if_no_header_follows or _Preamble(comments, titles, "", len(data))


def _count_values(cells: list[str]) -> int:
    return sum(1 for cell in cells if _VALUE.fullmatch(cell))


def _are_column_numbers(cells: list[str]) -> bool:
    """Return whether the cells are 0, 1, 2, 3 and so on, which pandas writes above columns without names."""
    numbers = [cell for cell in cells if cell]
    return len(numbers) >= len(USUAL) and numbers == [str(number) for number in range(len(numbers))]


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
    if not are_event_names(header.cells):
        return False
    positions = {field: position for position, (field, _) in enumerate(fields_of(tuple(header.cells))) if field}
    cells = split_line(row, _separator_of(row, positions, header.separator))
    return max(positions.values()) < len(cells) <= len(header.cells)


def _unknown_title(preamble: _Preamble, columns: str | None) -> str | None:
    """Return the title that may be a header with other names, in a file that has no header with known ones."""
    titles = [title for title in preamble.titles if not is_size_line(title)]
    is_settled = columns is not None and (preamble.first_row or len(titles) == 1)
    return titles[-1] if titles and not is_settled else None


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
