"""Refusing a text that can be read in two ways, which no single line shows.

Its points or commas may mark decimals or thousands, it may mix the ways to write polarity, or its columns and its
unit of time may be others than were assumed.
"""

import itertools
import re
from typing import NamedTuple

import numpy as np

from tonicdp.errors import CorruptFileError
from tonicdp.io.formats.text.parser import (
    AMBIGUOUS_COMMA,
    AMBIGUOUS_POINT,
    DECIMAL_COMMA,
    DECIMAL_POINT,
    FRACTION,
    MINUS_ONE,
    PLAIN,
    SHORTENED,
    TWO,
    ZERO,
    count_lines,
)
from tonicdp.io.records import Bytes
from tonicdp.io.tables import column_order
from tonicdp.io.tables.column_order import HIGH, LAG, MAX_COORDINATE, USUAL, P, T, X, Y
from tonicdp.io.tables.columns import MIXED_POLARITIES
from tonicdp.io.tables.thousands import LOST_DIGITS, check_marks_decimals
from tonicdp.io.tables.time_unit import TimeSurvey

_AMBIGUOUS_NUMBER = re.compile(rb"[-+]?[0-9]+[.,][0-9]{3}")
_LONGEST_AMBIGUOUS_NUMBER = len("-999.999")
#: A file may have only one of these beside 1.
_POLARITIES = {TWO: 2, ZERO: 0, MINUS_ONE: -1}


class _Mark(NamedTuple):
    """The point or the comma, and the spellings of numbers that have it."""

    name: str
    decimal: int
    ambiguous: int


_MARKS = (_Mark("point", DECIMAL_POINT, AMBIGUOUS_POINT), _Mark("comma", DECIMAL_COMMA, AMBIGUOUS_COMMA))


class _Example(NamedTuple):
    line: int
    #: The number as it is written, if it is ambiguous.
    text: str


class AmbiguityCheck:
    """The evidence that is gathered while a text is parsed from its first line to its last, and its verdict.

    Args:
        given_unit: The unit of time that the caller gave.
        unit: That unit, or else the header's.
        assumed_order: The order of the columns, if neither the caller nor a header gave it.
    """

    def __init__(self, given_unit: str | None, unit: str | None, assumed_order: str | None) -> None:
        self.given_unit = given_unit
        self.unit = unit
        self.assumed_order = assumed_order
        self.trend = column_order.new_trend()
        self.times = TimeSurvey()
        #: The first example of each field in each spelling.
        self._examples: dict[tuple[int, int], _Example] = {}

    def add(self, data: Bytes, lines_before: int, spellings: np.ndarray, trend: np.ndarray) -> None:
        """Take in what `parse` found in the next run of lines."""
        self.trend = trend
        for field, spelling in np.argwhere(spellings >= 0).tolist():
            if (field, spelling) in self._examples:
                continue
            at = spellings[field, spelling]
            number = _AMBIGUOUS_NUMBER.match(bytes(data[at : at + _LONGEST_AMBIGUOUS_NUMBER]))
            line = lines_before + count_lines(data[:at]) + 1
            self._examples[field, spelling] = _Example(line, number[0].decode() if number else "")

    def check(self) -> None:
        """Raise if the text, which has now been seen whole, can be read in two ways."""
        for mark in _MARKS:
            self._check_time(mark)
            self._check_coordinates(mark)
        if self._has(T, SHORTENED):
            raise CorruptFileError(f"Line {self._examples[T, SHORTENED].line:,}: t {LOST_DIGITS}. Save it in full.")
        for one, other in itertools.combinations(_POLARITIES, 2):
            if self._has(P, one) and self._has(P, other):
                raise CorruptFileError(
                    f"Line {self._examples[P, one].line:,} has p = {_POLARITIES[one]} and "
                    f"line {self._examples[P, other].line:,} has p = {_POLARITIES[other]}. {MIXED_POLARITIES}"
                )
        if self.assumed_order and not self._has(T, FRACTION):
            column_order.check_time(self.trend, self.assumed_order)
        if self.unit is None:
            self.times.unit()

    def _has(self, field: int, spelling: int) -> bool:
        return (field, spelling) in self._examples

    def _describe(self, field: int, mark: _Mark) -> str:
        line, text = self._examples[field, mark.ambiguous]
        return f"Line {line:,}: the {mark.name} in {USUAL[field]} = {text} may mark decimals or thousands."

    def _check_time(self, mark: _Mark) -> None:
        if not self._has(T, mark.ambiguous):
            return
        # A polarity has no thousands, so "1.000" there shows what the mark is for.
        marks_decimals = any(self._has(field, mark.decimal) for field in (T, X, Y, P)) or self._has(P, mark.ambiguous)
        if marks_decimals:
            return
        cause = self._describe(T, mark)
        falls_back = self._has(T, PLAIN) and self.trend[T, LAG] > 0  # As 950 before 1.250 does.
        has_other_mark = self._has(T, DECIMAL_POINT) or self._has(T, DECIMAL_COMMA)
        check_marks_decimals(cause, self.unit, self.given_unit, falls_back or has_other_mark)

    def _check_coordinates(self, mark: _Mark) -> None:
        """Raise if "1.000" stands beside plain pixels: a program that writes pixel 1 so writes every pixel so."""
        for field in (X, Y):
            if not self._has(field, mark.ambiguous):
                continue
            marks_decimals = self._has(field, mark.decimal) or self.trend[field, HIGH] * 1000 > MAX_COORDINATE
            compared = (field,) if marks_decimals else (X, Y)
            if any(self._has(each, PLAIN) for each in compared):
                raise CorruptFileError(f"{self._describe(field, mark)} Save x and y as plain whole numbers.")
