"""Text and CSV files with a line for each event."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from tonicdp._storage.placeholders import refuse_stand_in
from tonicdp.errors import CorruptFileError, TruncatedFileError
from tonicdp.events import EVENT_DTYPE
from tonicdp.io.formats.text.parser import (
    FINE,
    NOT_A_NUMBER,
    NOT_AN_EVENT,
    TIME_HAS_FRACTION,
    TOO_FEW_VALUES,
    TOO_MANY_VALUES,
    count_lines,
    most_events,
    parse,
)
from tonicdp.io.formats.text.survey import FRACTION, NO_THOUSANDS, NOTES_SHAPE, Survey
from tonicdp.io.records import Bytes, cut_short, decode_whole
from tonicdp.io.tables import column_order
from tonicdp.io.tables import columns as table
from tonicdp.io.tables.text_layout import THOUSANDS, read_layout

_SAMPLES, _SAMPLE_BYTES = 16, 2_048
_DOUBTFUL_NUMBER = re.compile(rb"[-+]?[0-9]+[.,][0-9]{3}")


def decode_text(
    data: Bytes, *, time_unit: str | None = None, columns: str | None = None, extra: str | Sequence[str] = ()
) -> np.ndarray:
    """The events in the bytes of a text or CSV file. See `read_events`.

    Args:
        data: The file's bytes.
        time_unit: The unit of the stored times: "s", "ms", "us" or "ns". See `read_events` for the default.
        columns: The order of the columns, such as "xytp", if they have no names.
        extra: The names of other columns to keep.

    >>> decode_text(b"X;Y;Polarity;Time\\n3;4;-1;0.25\\n").tolist()
    [(3, 4, 250000, 0)]
    """
    refuse_stand_in(data)
    return decode_whole(TextStream(data, time_unit, columns, extra), data)


class TextStream:
    """Parses any run of whole lines. With no `time_unit`, the first fractional time makes it seconds."""

    def __init__(
        self, data: Bytes, time_unit: str | None = None, columns: str | None = None, extra: str | Sequence[str] = ()
    ) -> None:
        self.layout, self._extra = read_layout(data, columns), table.names_of_extra(extra)
        table.check_extra(self._extra, self.layout.names)
        order, self._order_hint = None, ""
        if self.layout.assumed:
            order, self._order_hint = _order_in(memoryview(data)[self.layout.start :], self.layout.delimiter)
            self.layout = dataclasses.replace(self.layout, positions={field: at for at, field in enumerate(order)})
        self.start, self.sensor_size = self.layout.start, self.layout.sensor_size
        self.time_unit = table.unit_of(time_unit, self.layout.time_unit)
        self._fields = np.full(self.layout.n_columns, -1)
        for field, position in self.layout.positions.items():
            self._fields[position] = "txyp".index(field)

        self._lines_of_header = count_lines(data[: self.start])
        self._survey = Survey(time_unit, self.time_unit, order)
        #: The lines that the survey has seen, and the bytes that it has not.
        self._survey_progress = self._lines_of_header, len(data) - self.start

    def expect(self, size: int) -> None:
        """The file has `size` bytes, of which it may have been given only the first."""
        self._survey_progress = self._lines_of_header, size - self.start

    def first_state(self) -> np.ndarray:
        """The number of lines so far."""
        return np.array([self._lines_of_header], np.int64)

    def decode_bytes(self, data: Bytes, state: np.ndarray) -> np.ndarray:
        text = np.frombuffer(data, np.uint8)
        events = np.empty(most_events(text), EVENT_DTYPE)
        while True:
            scale, trend = table.MICROSECONDS[self.time_unit or "us"], self._survey.trend.copy()
            notes = np.full(NOTES_SHAPE, -1)
            count, fault, at = parse(
                text, events, self._fields, ord(self.layout.delimiter), scale, not self.time_unit, notes, trend
            )
            if fault != TIME_HAS_FRACTION:
                break
            self.time_unit = "s"
        events = events[:count] if "y" in self.layout.positions else table.without_rows(events[:count])
        error = (
            None
            if fault == FINE
            else self._error_for_line(data, at, state[0] + count_lines(data[:at]) + 1, fault, events)
        )
        if error and not isinstance(error, TruncatedFileError):
            raise error
        events = table.with_extra(events, {name: self._extra_column(text, name, len(events)) for name in self._extra})
        lines_before, (lines_seen, bytes_left) = int(state[0]), self._survey_progress
        state[0] += count_lines(data)
        if lines_before == lines_seen and bytes_left > 0:
            self._survey_progress = int(state[0]), bytes_left - len(data)
            self._add_to_survey(data, lines_before, notes, trend)
            if bytes_left == len(data):
                self._judge()
        if isinstance(error, TruncatedFileError):
            error.events = events
            raise error
        return events

    def _judge(self) -> None:
        try:
            self._survey.judge()
        except CorruptFileError as error:
            raise CorruptFileError(f"{error}{self._order_hint}") from None

    def _extra_column(self, text: np.ndarray, name: str, count: int) -> np.ndarray:
        """Another column, which is parsed in the place of the time."""
        fields, events = np.where(self._fields == 0, -1, self._fields), np.empty(count + 1, EVENT_DTYPE)
        fields[self.layout.names.index(name)] = 0
        notes, trend = np.full(NOTES_SHAPE, -1), column_order.new_trend()
        parsed, _, at = parse(text, events, fields, ord(self.layout.delimiter), 1, True, notes, trend)
        if parsed < count:
            line = bytes(text[at : at + 80]).splitlines()[0].decode(errors="replace")
            raise CorruptFileError(
                f"In {line!r}, {name} is not a whole number. An extra column of a text file can only hold whole "
                "numbers. Leave it out of extra=."
            )
        return events["t"][:count]

    def _add_to_survey(self, data: Bytes, lines_before: int, notes: np.ndarray, trend: np.ndarray) -> None:
        self._survey.trend = trend
        for field, way in np.argwhere(notes >= 0).tolist():
            if (field, way) not in self._survey.examples:
                at = notes[field, way]
                value = match[0] if (match := _DOUBTFUL_NUMBER.match(bytes(data[at : at + 8]))) else b""
                self._survey.examples[field, way] = lines_before + count_lines(data[:at]) + 1, value.decode()

    def _error_for_line(self, data: Bytes, at: int, number: int, fault: int, events: np.ndarray) -> CorruptFileError:
        line, *ending = re.split(rb"[\r\n]", bytes(data[at : at + 4096]), maxsplit=1)
        if not ending and len(line) < 4096 and (fault == TOO_FEW_VALUES or line.endswith((b"-", b"+", b"e"))):
            return cut_short(events, f"its last line is only {line.decode(errors='replace')!r}")
        if fault == TOO_FEW_VALUES and re.search(rb"#[A-Z]+[/!?]", line):
            fault = NOT_A_NUMBER
        wanted = f"{self.layout.n_columns} values ({' '.join(self.layout.positions)})"
        cause = {
            NOT_A_NUMBER: "holds something that is not a plain number. Correct it, or start the line with #.",
            TOO_FEW_VALUES: f"has fewer than {wanted}. Complete it, or start the line with #.",
            TOO_MANY_VALUES: f"has more than {wanted}. Name all the columns in a header, or correct the line.",
            NOT_AN_EVENT: f"is no event: {table.VALID_VALUES}{self._order_hint}",
        }[fault]
        shown = line[:80].decode(errors="replace")
        cells = [shown] if fault == TOO_MANY_VALUES else re.findall(rf'"[^"]*"|[^{self.layout.delimiter}]+', shown)
        if fault != TOO_FEW_VALUES and (grouped := next(filter(None, map(THOUSANDS.search, cells)), None)):
            cause += f" If {grouped[0]} is one number in thousands, {NO_THOUSANDS}."
        if line.count(b'"') % 2:
            cause += " If a quoted cell runs over several lines, put it on one."
        return CorruptFileError(f"Line {number:,}, {shown!r}, {cause}")


def _order_in(lines: memoryview, delimiter: str) -> tuple[str, str]:
    """As `column_order.choose` gives it for lines from all over the text. The survey then checks them all."""
    size = len(lines)
    if size > _SAMPLES * _SAMPLE_BYTES:
        starts = np.linspace(0, len(lines) - _SAMPLE_BYTES, _SAMPLES, dtype=int).tolist()
        pieces = (bytes(lines[start : start + _SAMPLE_BYTES]).splitlines()[bool(start) : -1] for start in starts)
        lines = memoryview(b"\n".join(line for piece in pieces for line in piece))
    text = np.frombuffer(lines, np.uint8)
    events = np.empty(most_events(text), EVENT_DTYPE)

    def trend_as(order: str) -> np.ndarray | None:
        fields = np.array(list(map(column_order.USUAL.index, order)))
        notes, trend = np.full(NOTES_SHAPE, -1), column_order.new_trend()
        _, fault, _ = parse(text, events, fields, ord(delimiter), 1, False, notes, trend)
        trend[:, [column_order.LAG, column_order.COUNT]] *= size / max(len(text), 1)
        if notes[0, FRACTION] >= 0:
            column_order.rule_out_a_pixel(trend)
        is_misplaced_word = fault == NOT_A_NUMBER and not trend[0, column_order.COUNT]  # As "true" for a time is.
        return None if fault == NOT_AN_EVENT or is_misplaced_word else trend

    return column_order.choose(trend_as)
