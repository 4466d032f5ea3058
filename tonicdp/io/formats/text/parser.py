"""The kernels that turn lines of text into events. They read decimal times exactly, which a float could not."""

from typing import Any

import numpy as np

from tonicdp._base.jit import kernel
from tonicdp.io.records import Bytes
from tonicdp.io.tables.column_order import P, T, X, Y, follow
from tonicdp.io.tables.columns import are_valid, to_microseconds

#: Why `parse` stopped.
FINE, NOT_A_NUMBER, TOO_FEW_VALUES, TOO_MANY_VALUES, NOT_AN_EVENT, TIME_HAS_FRACTION, ROW_OR_COMMENT = range(7)

#: The spellings of a number. "1.250" and "1,250" are ambiguous, as they may be in thousands; "0.250" and "1,25" not.
PLAIN, DECIMAL_POINT, DECIMAL_COMMA, AMBIGUOUS_POINT, AMBIGUOUS_COMMA = range(5)
#: The spelling of "1.6E+15", as a spreadsheet shortens a long number.
SHORTENED = 5
#: What else `parse` notes like a spelling: a time with a fraction, and the polarities other than 1.
FRACTION, ZERO, MINUS_ONE, TWO = range(6, 10)
#: In place of a field, for a column that is passed over.
SKIPPED = -1

_LF = ord("\n")
_CR = ord("\r")
_TAB = ord("\t")
_SPACE = ord(" ")
_QUOTE = ord('"')
_HASH = ord("#")
_PERCENT = ord("%")
_SLASH = ord("/")
_POINT = ord(".")
_COMMA = ord(",")
_MINUS = ord("-")
_PLUS = ord("+")
_EXCLAMATION = ord("!")
_QUESTION = ord("?")
_DIGIT_0 = ord("0")
_DIGIT_9 = ord("9")
_E = ord("e")
_CAPITAL_A = ord("A")
_CAPITAL_E = ord("E")
_CAPITAL_Z = ord("Z")
_LOWER_CASE_BIT = 0x20
_TRUE = int.from_bytes(b"true", "big")
_FALSE = int.from_bytes(b"false", "big")
_POWERS_OF_TEN = 10 ** np.arange(19)
_SHORTEST_LINE = len("0 0 0")


def new_spellings() -> np.ndarray:
    """Return a table for `parse` to fill: where each field first has each spelling, or −1."""
    return np.full((P + 1, TWO + 1), -1)


def count_lines(data: Bytes) -> int:
    """Return the number of line ends, which are carriage returns only if there is no line feed."""
    text = np.frombuffer(data, np.uint8)
    return int(np.count_nonzero(text == _LF) or np.count_nonzero(text == _CR))


@kernel
def most_events(text: np.ndarray) -> int:
    """Return an upper bound on the number of events in the text."""
    endings = 1
    for i in range(1, len(text)):
        endings += ((text[i] == _LF) | (text[i] == _CR)) & (text[i - 1] != _LF) & (text[i - 1] != _CR)
    return min(endings, len(text) // _SHORTEST_LINE + 1)


@kernel
def _byte(text: np.ndarray, at: int) -> Any:
    """Return a byte of the text. Past its end, that is a line feed."""
    return np.int64(text[np.uint64(at)]) if at < len(text) else _LF


@kernel
def _ends_values(byte: int) -> bool:
    return byte == _LF or byte == _CR or byte == _HASH


@kernel
def _number(text: np.ndarray, at: int, decimal_mark: int) -> tuple[Any, Any, int, int]:
    """Return the whole part and the fraction of the number at `at`, its end or −1 if it is none, and its spelling."""
    byte = _byte(text, at)
    sign = -1 if byte == _MINUS else 1
    at += byte == _MINUS or byte == _PLUS

    # The number is mantissa * 10 ** exponent. Digits that do not fit the mantissa are dropped.
    digits = 0
    exponent = 0
    mantissa = 0
    past_point = False
    start = at
    spelling = PLAIN
    while True:
        byte = _byte(text, at)
        if _DIGIT_0 <= byte <= _DIGIT_9:
            fits = mantissa < 9 * 10**17
            mantissa = mantissa * 10 + byte - _DIGIT_0 if fits else mantissa
            digits += 1
            exponent = exponent + (not fits) - past_point
        elif (byte == _POINT or byte == decimal_mark) and not past_point:
            past_point = True
            spelling = DECIMAL_COMMA if byte == _COMMA else DECIMAL_POINT
        else:
            break
        at += 1

    has_power = byte | _LOWER_CASE_BIT == _E
    if exponent == -3 and 4 <= digits <= 6 and _byte(text, start) != _DIGIT_0 and not has_power:
        spelling += AMBIGUOUS_POINT - DECIMAL_POINT  # For a comma, this gives AMBIGUOUS_COMMA.
    if digits and has_power:
        is_as_in_a_spreadsheet = byte == _CAPITAL_E and _byte(text, at + 1) == _PLUS
        is_as_with_printf = 5 <= digits <= 7  # Of "%g" and "%e". R's "1e+05" and "1.5e+07" are exact.
        is_negative = _byte(text, at + 1) == _MINUS
        at += 1 + (is_negative or _byte(text, at + 1) == _PLUS)
        digits = 0
        power = 0
        while _DIGIT_0 <= _byte(text, at) <= _DIGIT_9:
            power = min(power * 10 + _byte(text, at) - _DIGIT_0, 999)
            digits += 1
            at += 1
        exponent += -power if is_negative else power
        if (is_as_in_a_spreadsheet and exponent > 0) or (is_as_with_printf and exponent >= 3):
            spelling = SHORTENED

    if exponent == 0 or mantissa == 0:
        end = at if digits else -1
        return sign * mantissa, 0.0, end, spelling
    if exponent > 0:
        if exponent < len(_POWERS_OF_TEN) and mantissa * 10.0**exponent < 9e18:
            return sign * mantissa * _POWERS_OF_TEN[exponent], 0.0, at, spelling
        return 0, 0.0, -1, spelling
    if -exponent >= len(_POWERS_OF_TEN):
        return 0, sign * mantissa * 10.0**exponent, at, spelling
    whole, rest = divmod(mantissa, _POWERS_OF_TEN[-exponent])
    return sign * whole, sign * rest / _POWERS_OF_TEN[-exponent], at, spelling


@kernel
def _true_or_false(text: np.ndarray, at: int) -> tuple[int, float, int, int]:
    """Return what `_number` does, for the words true and false in any letter case."""
    word = 0
    for length in range(1, 6):
        word = word << 8 | _byte(text, at + length - 1) | _LOWER_CASE_BIT
        if word == _TRUE or word == _FALSE:
            return int(word == _TRUE), 0.0, at + length, PLAIN
    return 0, 0.0, -1, PLAIN


@kernel
def _past_padding(text: np.ndarray, at: int, separator: int, separators_too: bool) -> int:
    """Return the position after any blanks and quotes."""
    while True:
        byte = _byte(text, at)
        is_blank = byte == _SPACE or byte == _QUOTE or (byte == _TAB and separator != _TAB)
        if not (is_blank or (separators_too and byte == separator)):
            return at
        at += 1


@kernel
def _past_cell(text: np.ndarray, at: int, separator: int) -> int:
    """Return the end of a cell that may hold anything. Its opening quote, if any, lies just before `at`."""
    is_quoted = at > 0 and _byte(text, at - 1) == _QUOTE and (at == 1 or _byte(text, at - 2) != _QUOTE)
    while True:
        byte = _byte(text, at)
        separates = byte == separator or (byte == _TAB and separator == _SPACE)
        if byte == _LF or byte == _CR or (separates and not is_quoted):
            return at
        is_quoted = is_quoted != (byte == _QUOTE)
        at += 1


@kernel
def _is_spreadsheet_error(text: np.ndarray, start: int) -> bool:
    """Return whether what follows a # is like "DIV/0!" or "NAME?"."""
    at = start
    while _CAPITAL_A <= _byte(text, at) <= _CAPITAL_Z:
        at += 1
    return at > start and _byte(text, at) in (_SLASH, _EXCLAMATION, _QUESTION)


@kernel
def _has_numbers(text: np.ndarray, at: int, separator: int) -> bool:
    """Return whether the rest of a line has at least three cells that start with a digit, as an event has."""
    count = 0
    while _byte(text, at) != _LF and _byte(text, at) != _CR:
        if _byte(text, at) == separator:
            at = _past_padding(text, at + 1, separator, False)
            count += _DIGIT_0 <= _byte(text, at) <= _DIGIT_9
        else:
            at += 1
    return count >= 3


@kernel
def parse(
    text: np.ndarray,
    events: np.ndarray,
    fields: np.ndarray,
    separator: int,
    scale: int,
    stop_at_fraction: bool,
    spellings: np.ndarray,
    trend: np.ndarray,
) -> tuple[int, int, int]:
    """Fill `events`. Return their number, `FINE` or the fault that stopped it, and where the faulty line starts.

    A polarity of 2 stays 2, as only the whole file shows what a 1 means.

    Args:
        text: Whole lines, as bytes.
        events: Room for `most_events(text)`.
        fields: For each column, `T`, `X`, `Y`, `P` or `SKIPPED`.
        separator: The byte between the cells.
        scale: The times' unit, as a value of `MICROSECONDS`.
        stop_at_fraction: Whether a time with a fraction stops it, as the unit was only assumed.
        spellings: A table from `new_spellings`, which this fills.
        trend: A trend, as in `column_order`, to which this adds the events.
    """
    count = 0
    at = 0
    while at < len(text):
        line_start = at
        first = _past_padding(text, at, separator, True)
        byte = _byte(text, first)
        if byte == _HASH and _is_spreadsheet_error(text, first + 1):
            return count, NOT_A_NUMBER, line_start
        is_comment = byte == _HASH or byte == _PERCENT or (byte == _SLASH and _byte(text, first + 1) == _SLASH)
        # A first column of text may start like a comment. The rule is that of `tables.text`.
        if is_comment and fields[0] < 0 and _has_numbers(text, first, separator):
            before = _byte(text, first - 1) if first > line_start else _SPACE
            after = _byte(text, first + 1 + (byte == _SLASH))
            if before == _QUOTE or (separator != _SPACE and separator in (before, after)):
                is_comment = False
            elif after != _SPACE:
                return count, ROW_OR_COMMENT, line_start
        if not (is_comment or byte == _LF or byte == _CR):
            t = x = y = p = 0
            t_fraction = 0.0
            others_whole = True
            for column in range(len(fields)):
                field = fields[column]
                at = _past_padding(text, at, separator, False)
                if field < 0:
                    at = _past_cell(text, at, separator)
                elif _ends_values(_byte(text, at)):
                    return count, TOO_FEW_VALUES, line_start
                else:
                    is_word = field == P and _byte(text, at) > _DIGIT_9
                    comma_separates = separator == _COMMA and not (at > 0 and _byte(text, at - 1) == _QUOTE)
                    decimal_mark = _POINT if comma_separates else _COMMA
                    if is_word:
                        whole, fraction, end, spelling = _true_or_false(text, at)
                    else:
                        whole, fraction, end, spelling = _number(text, at, decimal_mark)
                    if end < 0:
                        return count, NOT_A_NUMBER, line_start
                    if spellings[field, spelling] < 0:
                        spellings[field, spelling] = at
                    at = _past_padding(text, end, separator, False)
                    byte = _byte(text, at)
                    if not (byte == separator or _ends_values(byte) or (separator == _SPACE and at > end)):
                        return count, NOT_A_NUMBER, line_start
                    if field == T:
                        t = whole
                        t_fraction = fraction
                    else:
                        others_whole &= fraction == 0
                        x = whole if field == X else x
                        y = whole if field == Y else y
                        p = whole if field == P else p
                at += _byte(text, at) == separator

            at = _past_padding(text, at, separator, True)
            if not _ends_values(_byte(text, at)):
                return count, TOO_MANY_VALUES, line_start
            if not (others_whole and are_valid(x, y, t, 1 if p == 2 else p, scale)) or count == len(events):
                return count, NOT_AN_EVENT, line_start
            if stop_at_fraction and t_fraction:
                return count, TIME_HAS_FRACTION, line_start

            if spellings[T, FRACTION] < 0 and t_fraction:
                spellings[T, FRACTION] = line_start
            off = MINUS_ONE if p else ZERO
            if spellings[P, off] < 0 and p < 1:
                spellings[P, off] = line_start
            if p == 2 and spellings[P, TWO] < 0:
                spellings[P, TWO] = line_start
            for field, value in enumerate((t + t_fraction, float(x), float(y), float(p))):
                follow(trend, field, value)
            event = events[count]
            event.x = x
            event.y = y
            event.t = to_microseconds(t, t_fraction, scale)
            event.p = max(p, 0)
            count += 1
        while _byte(text, at) != _LF and _byte(text, at) != _CR:
            at += 1
        at += 1
    return count, FINE, at
