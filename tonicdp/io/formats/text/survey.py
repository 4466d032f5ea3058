"""What no single line of a text shows: whether its marks, its polarities and its order of columns have one reading."""

from tonicdp.errors import CorruptFileError
from tonicdp.io.tables import column_order
from tonicdp.io.tables.columns import MAX_COORDINATE, MIXED_POLARITIES

#: How a number is written. "1.250" and "1,250" may be in thousands; "0.250" and "1,25" cannot be.
PLAIN, DECIMAL_POINT, DECIMAL_COMMA, DOUBTFUL_POINT, DOUBTFUL_COMMA = range(5)
#: What else is noted: a time with a fraction, and the two ways to write OFF.
FRACTION, ZERO, MINUS_ONE = range(5, 8)
NOTES_SHAPE = (4, 8)
NO_THOUSANDS = "save the file without separators of thousands"

_T, _X, _Y, _P = range(4)
_MARKS = {"point": (DECIMAL_POINT, DOUBTFUL_POINT), "comma": (DECIMAL_COMMA, DOUBTFUL_COMMA)}


class Survey:
    """Gathers the evidence while a text is parsed from its first line to its last, and then judges it."""

    def __init__(self, given_unit: str | None, unit: str | None, assumed_order: str | None) -> None:
        self.given_unit, self.unit, self.assumed_order = given_unit, unit, assumed_order
        self.trend = column_order.new_trend()
        #: For each field and way of writing it, the first such line's number and the value there.
        self.examples: dict[tuple[int, int], tuple[int, str]] = {}

    def judge(self) -> None:
        for mark in _MARKS:
            self._check_time(mark)
            self._check_coordinates(mark)
        if (zero := self.examples.get((_P, ZERO))) and (minus := self.examples.get((_P, MINUS_ONE))):
            raise CorruptFileError(f"Line {zero[0]:,} has p = 0 and line {minus[0]:,} has p = -1. {MIXED_POLARITIES}")
        if self.assumed_order and (_T, FRACTION) not in self.examples:
            column_order.check_time(self.trend, self.assumed_order)

    def _has(self, fields: tuple[int, ...], *ways: int) -> bool:
        return any((field, way) in self.examples for field in fields for way in ways)

    def _doubt(self, field: int, mark: str) -> str:
        line, value = self.examples[field, _MARKS[mark][1]]
        return f"Line {line:,}: the {mark} in {'txy'[field]} = {value} may mark decimals or thousands."

    def _check_time(self, mark: str) -> None:
        decimal, doubtful = _MARKS[mark]
        if not self._has((_T,), doubtful) or self._has((_T, _X, _Y, _P), decimal) or self._has((_P,), doubtful):
            return
        doubt = self._doubt(_T, mark)
        falls_back = self._has((_T,), PLAIN) and self.trend[_T, column_order.LAG] > 0  # As 950 before 1.250 does.
        if falls_back or self.unit in ("us", "ns") or self._has((_T,), DECIMAL_POINT, DECIMAL_COMMA):
            raise CorruptFileError(
                f"{doubt} If it marks thousands, {NO_THOUSANDS}. If it marks decimals, save the times with four or "
                "more decimal places."
            )
        if self.unit is None:
            raise CorruptFileError(f"{doubt} For decimals, pass time_unit='s' or 'ms'; for thousands, {NO_THOUSANDS}.")
        if self.unit == "ms" and self.given_unit is None:
            raise CorruptFileError(f"{doubt} For decimals, pass time_unit='ms'; for thousands, {NO_THOUSANDS}.")

    def _check_coordinates(self, mark: str) -> None:
        """A program that writes 1.000 for pixel 1 writes every pixel so."""
        decimal, doubtful = _MARKS[mark]
        for field in _X, _Y:
            is_decimal = self._has((field,), decimal) or self.trend[field, column_order.HIGH] * 1000 > MAX_COORDINATE
            if self._has((field,), doubtful) and self._has((field,) if is_decimal else (_X, _Y), PLAIN):
                raise CorruptFileError(f"{self._doubt(field, mark)} Save x and y as plain whole numbers.")
