"""Decoding text and CSV files with a line for each event."""

import dataclasses
import re
from collections.abc import Callable, Sequence

import numpy as np

from tonicdp._base.field_names import MICROSECONDS
from tonicdp._storage.placeholders import refuse_placeholder
from tonicdp.errors import CorruptFileError, TruncatedFileError
from tonicdp.events import EVENT_DTYPE
from tonicdp.io.format import BuiltInFormat
from tonicdp.io.formats.text.ambiguity import AmbiguityCheck
from tonicdp.io.formats.text.layout import TextLayout, read_layout
from tonicdp.io.formats.text.parser import (
    FINE,
    FRACTION,
    NOT_A_NUMBER,
    NOT_AN_EVENT,
    ROW_OR_COMMENT,
    SKIPPED,
    TIME_HAS_FRACTION,
    TOO_FEW_VALUES,
    TOO_MANY_VALUES,
    TWO,
    count_lines,
    most_events,
    new_spellings,
    parse,
)
from tonicdp.io.formats.text.seeking import IndexedText
from tonicdp.io.formats.text.writing import CSV_WRITER
from tonicdp.io.records import Bytes, cut_short, decode_whole
from tonicdp.io.tables import column_order
from tonicdp.io.tables.column_names import check_extra, names_of_extra, positions_in, unit_of
from tonicdp.io.tables.column_order import COUNT, LAG, USUAL, P, T
from tonicdp.io.tables.columns import TABLE_OPTIONS, VALID_VALUES, with_extra, without_y
from tonicdp.io.tables.text import ROW_OR_COMMENT_ADVICE, THOUSANDS, split_line
from tonicdp.io.tables.thousands import NO_THOUSANDS
from tonicdp.io.tables.time_unit import beyond_any_date, in_pieces

# The order of unnamed columns is chosen from this many samples, spread over the text.
_SAMPLES = 16
_SAMPLE_BYTES = 2_048
_EXAMINED_LINE_BYTES = 4_096
_SHOWN_LINE_BYTES = 80


def decode_text(
    data: Bytes,
    *,
    time_unit: str | None = None,
    columns: str | None = None,
    extra: str | Sequence[str] = (),
) -> np.ndarray:
    """Return the events in the bytes of a text or CSV file. See `read_events`.

    Args:
        data: The file's bytes.
        time_unit: The unit of the stored times: "s", "ms", "us" or "ns". See `read_events` for the default.
        columns: The order of the columns, such as "xytp", if they have no names.
        extra: The names of other columns to keep.

    >>> decode_text(b"X;Y;Polarity;Time\\n3;4;-1;0.25\\n").tolist()
    [(3, 4, 250000, 0)]
    """
    refuse_placeholder(data)
    return decode_whole(TextStream(data, time_unit, columns, extra), data)


class TextStream:
    """A decoder of any run of a text file's whole lines. It takes the arguments of `decode_text`.

    With no `time_unit`, the first time with a fraction makes it seconds. Likewise, the first polarity of 2 makes 1 OFF.
    """

    def __init__(
        self,
        data: Bytes,
        time_unit: str | None = None,
        columns: str | None = None,
        extra: str | Sequence[str] = (),
    ) -> None:
        layout = read_layout(data, columns)
        self._extra = names_of_extra(extra)
        check_extra(self._extra, layout.names)
        assumed_order = None
        self._order_hint = ""
        if layout.is_order_assumed or layout.unknown_title is not None:
            trend_as = _trends_in(memoryview(data)[layout.start :], layout)
            _check_needs_no_order(layout, trend_as)
            assumed_order, self._order_hint = column_order.choose(trend_as)
            layout = dataclasses.replace(layout, positions=positions_in(assumed_order))

        if not layout.names:
            _check_time_is_one_cell(memoryview(data)[layout.start :], layout)

        self.layout = layout
        self.start = layout.start
        self.sensor_size = layout.sensor_size
        self.time_unit = unit_of(time_unit, layout.time_unit)
        self._separator = ord(layout.separator)
        self._fields = _fields_at(layout.positions, layout.n_columns)
        #: Whether polarity is 1 for OFF and 2 for ON.
        self.counts_from_one = False

        self._header_lines = count_lines(data[: self.start])
        self._ambiguity = AmbiguityCheck(time_unit, self.time_unit, assumed_order)
        self.expect(len(data))

    def expect(self, size: int) -> None:
        """Take note that the file has `size` bytes, of which the constructor may have had only the first."""
        # The lines that the check for ambiguity has seen, and the bytes that it has not.
        self._check_progress = (self._header_lines, size - self.start)

    def first_state(self) -> np.ndarray:
        """Return the state before the first event. A state is the number of lines so far."""
        return np.array([self._header_lines], np.int64)

    def decode_bytes(self, data: Bytes, state: np.ndarray) -> np.ndarray:
        """Return the events in a run of whole lines, and advance `state` past them."""
        text = np.frombuffer(data, np.uint8)
        lines_before = int(state[0])
        events = np.empty(most_events(text), EVENT_DTYPE)
        while True:
            scale = MICROSECONDS[self.time_unit or "us"]
            is_unit_assumed = not self.time_unit
            spellings = new_spellings()
            trend = self._ambiguity.trend.copy()
            count, fault, at = parse(
                text, events, self._fields, self._separator, scale, is_unit_assumed, spellings, trend
            )
            if fault != TIME_HAS_FRACTION:
                break
            self.time_unit = "s"
        if fault == NOT_AN_EVENT and self._ambiguity.unit is None:
            self._refuse_time_beyond_seconds(text[at:])
        events = events[:count]
        self.counts_from_one |= bool(spellings[P, TWO] >= 0)
        if self.counts_from_one:
            events["p"] -= 1
        if "y" not in self.layout.positions:
            events = without_y(events)

        # A last line that is cut short is reported at the end, along with the events before it.
        truncation = None
        if fault != FINE:
            number = lines_before + count_lines(data[:at]) + 1
            error = self._error_for_line(data, at, number, fault, events)
            if not isinstance(error, TruncatedFileError):
                raise error
            truncation = error

        events = with_extra(events, {name: self._extra_column(text, name, len(events)) for name in self._extra})
        state[0] += count_lines(data)
        lines_checked, bytes_left = self._check_progress
        if lines_before == lines_checked and bytes_left > 0:
            self._check_progress = (int(state[0]), bytes_left - len(data))
            self._ambiguity.add(data, lines_before, spellings, trend)
            self._survey_times(events["t"])
            if bytes_left == len(data):
                self._refuse_ambiguity()
        if truncation is not None:
            truncation.events = events
            raise truncation
        return events

    def _survey_times(self, times: np.ndarray) -> None:
        """Hand the times, as they are stored, to the check of a unit that was only assumed."""
        survey = self._ambiguity.times
        if self._ambiguity.unit is not None:
            return
        if self.time_unit != "s":
            survey.add(times)
            return
        for piece in in_pieces(times):
            survey.add(piece / MICROSECONDS["s"])
            if survey.is_settled:
                break

    def _refuse_time_beyond_seconds(self, text: np.ndarray) -> None:
        """Raise if the first line is no event only because its time, taken for seconds, does not fit 64 bits."""
        event = np.empty(1, EVENT_DTYPE)
        count, _, _ = parse(
            text, event, self._fields, self._separator, 1, False, new_spellings(), column_order.new_trend()
        )
        if count > 0:
            raise beyond_any_date(abs(event["t"].item()), "s")

    def _refuse_ambiguity(self) -> None:
        try:
            self._ambiguity.check()
        except CorruptFileError as error:
            raise CorruptFileError(f"{error}{self._order_hint}") from None

    def _extra_column(self, text: np.ndarray, name: str, count: int) -> np.ndarray:
        """Return another column's first `count` values, which are parsed in the place of the time."""
        fields = np.where(self._fields == T, SKIPPED, self._fields)
        fields[self.layout.names.index(name)] = T
        events = np.empty(count + 1, EVENT_DTYPE)
        scale = 1
        stop_at_fraction = True
        spellings = new_spellings()
        trend = column_order.new_trend()
        parsed, _, at = parse(text, events, fields, self._separator, scale, stop_at_fraction, spellings, trend)
        if parsed < count:
            line = bytes(text[at : at + _SHOWN_LINE_BYTES]).splitlines()[0].decode(errors="replace")
            raise CorruptFileError(
                f"In {line!r}, {name} is not a whole number. An extra column of a text file can only hold whole "
                "numbers. Leave it out of extra=."
            )
        return events["t"][:count]

    def _error_for_line(self, data: Bytes, at: int, number: int, fault: int, events: np.ndarray) -> CorruptFileError:
        """Return the error for line `number`, which starts at `at`. `events` are those before it."""
        line, *following = re.split(rb"[\r\n]", bytes(data[at : at + _EXAMINED_LINE_BYTES]), maxsplit=1)
        is_last = not following and len(line) < _EXAMINED_LINE_BYTES
        if is_last and (fault == TOO_FEW_VALUES or line.endswith((b"-", b"+", b"e"))):
            return cut_short(events, f"its last line is only {line.decode(errors='replace')!r}")
        if fault == TOO_FEW_VALUES and re.search(rb"#[A-Z]+[/!?]", line):  # A spreadsheet's "#DIV/0!"
            fault = NOT_A_NUMBER

        wanted = f"{self.layout.n_columns} values ({' '.join(self.layout.positions)})"
        causes = {
            NOT_A_NUMBER: "holds something that is not a plain number. Correct it, or start the line with #.",
            TOO_FEW_VALUES: f"has fewer than {wanted}. Complete it, or start the line with #.",
            TOO_MANY_VALUES: f"has more than {wanted}. Name all the columns in a header, or correct the line.",
            NOT_AN_EVENT: f"is no event: {VALID_VALUES}{self._order_hint}",
            ROW_OR_COMMENT: ROW_OR_COMMENT_ADVICE,
        }
        shown = line[:_SHOWN_LINE_BYTES].decode(errors="replace")
        message = f"Line {number:,}, {shown!r}, {causes[fault]}"
        in_thousands = self._number_in_thousands(shown, fault)
        if in_thousands and fault == NOT_AN_EVENT:  # The likelier cause comes first.
            return CorruptFileError(
                f"Line {number:,}: if {in_thousands} is one number in thousands, {NO_THOUSANDS}. Otherwise {shown!r} "
                f"{causes[fault]}"
            )
        if in_thousands:
            message += f" If {in_thousands} is one number in thousands, {NO_THOUSANDS}."
        if line.count(b'"') % 2:
            message += " If a quoted cell runs over several lines, put it on one."
        return CorruptFileError(message)

    def _number_in_thousands(self, line: str, fault: int) -> str | None:
        """Return a number in the line whose separators of thousands would explain the fault, if there is one."""
        if fault == TOO_FEW_VALUES:
            return None
        # If there are too many values, the number may have been cut into several cells.
        parts = [line] if fault == TOO_MANY_VALUES else re.findall(rf'"[^"]*"|[^{self.layout.separator}]+', line)
        for part in parts:
            match = THOUSANDS.search(part)
            if match:
                return match[0]
        return None


def _fields_at(positions: dict[str, int], n_columns: int) -> np.ndarray:
    """Return the field of each column, for `parse`."""
    fields = np.full(n_columns, SKIPPED)
    for field, position in positions.items():
        fields[position] = USUAL.index(field)
    return fields


def _check_needs_no_order(layout: TextLayout, trend_as: Callable[[str], np.ndarray | None]) -> None:
    """Raise if a text without known names has a header with other names, or further columns."""
    if layout.unknown_title is not None:
        cause = f"The line {layout.unknown_title[:80]!r} is neither an event nor a header that names t, x, y and p."
    elif layout.n_columns > len(USUAL):
        cause = f"The first event has more than 4 values. If some are one number in thousands, {NO_THOUSANDS}."
    else:
        return
    raise CorruptFileError(f"{cause} {column_order.advice(layout.n_columns, trend_as)}")


def _check_time_is_one_cell(lines: memoryview, layout: TextLayout) -> None:
    """Raise if the time and a further column beside it may be one number in thousands, in all the first rows."""
    time = layout.positions["t"]
    further = set(range(layout.n_columns)) - set(layout.positions.values())
    if layout.separator not in ", " or not further:
        return
    first_lines = bytes(lines[:_SAMPLE_BYTES]).decode(errors="replace").splitlines()
    if len(lines) > _SAMPLE_BYTES:
        first_lines.pop()  # It may be cut.
    rows = [split_line(line, layout.separator) for line in first_lines if line.lstrip()[:1].isdigit()]
    for neighbour in further & {time - 1, time + 1}:
        left = min(time, neighbour)
        numbers = [layout.separator.join(cells[left : left + 2]) for cells in rows]
        if numbers and all(THOUSANDS.fullmatch(number) for number in numbers):
            raise CorruptFileError(
                f"In the first event, {numbers[0]} may be two columns or one time in thousands. "
                f"Name all the columns in a header, or {NO_THOUSANDS}."
            )


def _trends_in(lines: memoryview, layout: TextLayout) -> Callable[[str], np.ndarray | None]:
    """Return the function that `column_order.choose` takes, for a sample. `AmbiguityCheck` sees all the lines."""
    text = np.frombuffer(_sample_of(lines), np.uint8)
    events = np.empty(most_events(text), EVENT_DTYPE)

    def trend_as(order: str) -> np.ndarray | None:
        fields = _fields_at(positions_in(order), layout.n_columns)
        spellings = new_spellings()
        trend = column_order.new_trend()
        separator = ord(layout.separator)
        scale = 1
        stop_at_fraction = False
        _, fault, _ = parse(text, events, fields, separator, scale, stop_at_fraction, spellings, trend)
        trend[:, [LAG, COUNT]] *= len(lines) / max(len(text), 1)  # As if all the lines had been parsed.
        if spellings[T, FRACTION] >= 0:
            column_order.rule_out_a_pixel(trend)
        fails_at_once = fault != FINE and trend[T, COUNT] == 0  # As with "true" for a time, or with too few columns.
        if fault == NOT_AN_EVENT or fails_at_once:
            return None
        return trend

    return trend_as


def _sample_of(lines: memoryview) -> bytes | memoryview:
    """Return whole lines from all over a long text, or all of a short one."""
    if len(lines) <= _SAMPLES * _SAMPLE_BYTES:
        return lines
    sample = []
    for start in np.linspace(0, len(lines) - _SAMPLE_BYTES, _SAMPLES, dtype=int).tolist():
        piece = bytes(lines[start : start + _SAMPLE_BYTES]).splitlines()
        first_whole = 0 if start == 0 else 1
        sample += piece[first_whole:-1]
    return b"\n".join(sample)


TEXT = BuiltInFormat(
    "text",
    decode_text,
    suffixes=("txt", "csv", "tsv"),
    options=TABLE_OPTIONS,
    version=3,
    stream=TextStream,
    indexed_by=IndexedText,
    writer=CSV_WRITER,
)
