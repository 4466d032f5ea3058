"""Decoding text and CSV files with a line for each event."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from tonicdp._storage.placeholders import refuse_placeholder
from tonicdp.errors import CorruptFileError, TruncatedFileError
from tonicdp.events import EVENT_DTYPE
from tonicdp.io.format import BuiltInFormat
from tonicdp.io.formats.text.ambiguity import NO_THOUSANDS, AmbiguityCheck
from tonicdp.io.formats.text.layout import read_layout
from tonicdp.io.formats.text.parser import (
    FINE,
    FRACTION,
    NOT_A_NUMBER,
    NOT_AN_EVENT,
    SKIPPED,
    TIME_HAS_FRACTION,
    TOO_FEW_VALUES,
    TOO_MANY_VALUES,
    count_lines,
    most_events,
    new_spellings,
    parse,
)
from tonicdp.io.formats.text.seeking import IndexedText
from tonicdp.io.formats.text.writing import CSV_WRITER
from tonicdp.io.records import Bytes, cut_short, decode_whole
from tonicdp.io.tables import column_order
from tonicdp.io.tables.column_names import MICROSECONDS, check_extra, names_of_extra, unit_of
from tonicdp.io.tables.column_order import COUNT, LAG, USUAL, T
from tonicdp.io.tables.columns import TABLE_OPTIONS, VALID_VALUES, with_extra, without_y
from tonicdp.io.tables.text import THOUSANDS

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

    With no `time_unit`, the first time with a fraction makes it seconds.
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
        if layout.is_order_assumed:
            assumed_order, self._order_hint = _order_in(memoryview(data)[layout.start :], layout.separator)
            positions = {field: position for position, field in enumerate(assumed_order)}
            layout = dataclasses.replace(layout, positions=positions)

        self.layout = layout
        self.start = layout.start
        self.sensor_size = layout.sensor_size
        self.time_unit = unit_of(time_unit, layout.time_unit)
        self._separator = ord(layout.separator)
        self._fields = np.full(layout.n_columns, SKIPPED)
        for field, position in layout.positions.items():
            self._fields[position] = USUAL.index(field)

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
        events = events[:count]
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
            if bytes_left == len(data):
                self._refuse_ambiguity()
        if truncation is not None:
            truncation.events = events
            raise truncation
        return events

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
        parsed, _, at = parse(text, events, fields, self._separator, 1, True, new_spellings(), column_order.new_trend())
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
        }
        shown = line[:_SHOWN_LINE_BYTES].decode(errors="replace")
        message = f"Line {number:,}, {shown!r}, {causes[fault]}"
        in_thousands = self._number_in_thousands(shown, fault)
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


def _order_in(lines: memoryview, separator: str) -> tuple[str, str]:
    """Return what `column_order.choose` gives for a sample of the lines. `AmbiguityCheck` later checks them all."""
    text = np.frombuffer(_sample_of(lines), np.uint8)
    events = np.empty(most_events(text), EVENT_DTYPE)

    def trend_as(order: str) -> np.ndarray | None:
        fields = np.array([USUAL.index(field) for field in order])
        spellings = new_spellings()
        trend = column_order.new_trend()
        _, fault, _ = parse(text, events, fields, ord(separator), 1, False, spellings, trend)
        trend[:, [LAG, COUNT]] *= len(lines) / max(len(text), 1)  # As if all the lines had been parsed.
        if spellings[T, FRACTION] >= 0:
            column_order.rule_out_a_pixel(trend)
        is_misplaced_word = fault == NOT_A_NUMBER and trend[T, COUNT] == 0  # As "true" for a time is.
        if fault == NOT_AN_EVENT or is_misplaced_word:
            return None
        return trend

    return column_order.choose(trend_as)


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
    version=2,
    stream=TextStream,
    indexed_by=IndexedText,
    writer=CSV_WRITER,
)
