"""The kernels that turn lines of text into events."""

from typing import Any

import numpy as np

from tonicdp._base.jit import kernel
from tonicdp.io.formats.text.survey import DECIMAL_POINT, DOUBTFUL_POINT, FRACTION, MINUS_ONE, PLAIN, ZERO
from tonicdp.io.records import Bytes
from tonicdp.io.tables.column_order import follow
from tonicdp.io.tables.columns import are_valid, to_microseconds

#: Why `parse` stopped.
FINE, NOT_A_NUMBER, TOO_FEW_VALUES, TOO_MANY_VALUES, NOT_AN_EVENT, TIME_HAS_FRACTION = range(6)

_LF, _CR, _TAB, _SPACE, _QUOTE, _HASH, _PERCENT, _SLASH, _POINT, _COMMA, _MINUS, _PLUS = b'\n\r\t "#%/.,-+'
_ZERO, _NINE, _E, _CAPITAL_A, _CAPITAL_Z, _EXCLAMATION, _QUESTION = b"09eAZ!?"
_TRUE, _FALSE = (int.from_bytes(word, "big") for word in (b"true", b"false"))
_POWERS = 10 ** np.arange(19)


def count_lines(data: Bytes) -> int:
    text = np.frombuffer(data, np.uint8)
    return int(np.count_nonzero(text == _LF) or np.count_nonzero(text == _CR))


@kernel
def most_events(text: np.ndarray) -> int:
    endings = 1
    for i in range(1, len(text)):
        endings += ((text[i] == _LF) | (text[i] == _CR)) & (text[i - 1] != _LF) & (text[i - 1] != _CR)
    return min(endings, len(text) // 5 + 1)


@kernel
def _byte(text: np.ndarray, at: int) -> Any:
    return np.int64(text[np.uint64(at)]) if at < len(text) else _LF


@kernel
def _ends_values(byte: int) -> bool:
    return byte == _LF or byte == _CR or byte == _HASH


@kernel
def _number(text: np.ndarray, at: int, decimal_mark: int) -> tuple[Any, Any, int, int]:
    """The whole part and the fraction of the number at `at`; where it ends, or −1 if it is none; how it is written."""
    byte = _byte(text, at)
    sign = -1 if byte == _MINUS else 1
    at += byte == _MINUS or byte == _PLUS
    digits = exponent = mantissa = 0
    past_point, start, way = False, at, PLAIN
    while True:
        byte = _byte(text, at)
        if _ZERO <= byte <= _NINE:
            fits = mantissa < 9 * 10**17
            mantissa = mantissa * 10 + byte - _ZERO if fits else mantissa
            digits, exponent = digits + 1, exponent + (not fits) - past_point
        elif (byte == _POINT or byte == decimal_mark) and not past_point:
            past_point, way = True, DECIMAL_POINT + (byte == _COMMA)
        else:
            break
        at += 1
    if exponent == -3 and 4 <= digits <= 6 and _byte(text, start) != _ZERO and byte | 0x20 != _E:
        way += DOUBTFUL_POINT - DECIMAL_POINT
    if digits and byte | 0x20 == _E:
        downwards = _byte(text, at + 1) == _MINUS
        at += 1 + (downwards or _byte(text, at + 1) == _PLUS)
        digits = power = 0
        while _ZERO <= _byte(text, at) <= _NINE:
            at, digits, power = at + 1, digits + 1, min(power * 10 + _byte(text, at) - _ZERO, 999)
        exponent += -power if downwards else power
    if exponent == 0 or mantissa == 0:
        return sign * mantissa, 0.0, at if digits else -1, way
    if exponent > 0:
        fits = exponent < len(_POWERS) and mantissa * 10.0**exponent < 9e18
        return sign * mantissa * _POWERS[exponent * fits], 0.0, at if fits else -1, way
    if -exponent >= len(_POWERS):
        return 0, sign * mantissa * 10.0**exponent, at, way
    whole, rest = divmod(mantissa, _POWERS[-exponent])
    return sign * whole, sign * rest / _POWERS[-exponent], at, way


@kernel
def _true_or_false(text: np.ndarray, at: int) -> tuple[int, float, int, int]:
    """As `_number`, for the words true and false."""
    word = 0
    for length in range(1, 6):
        word = word << 8 | _byte(text, at + length - 1) | 0x20
        if word == _TRUE or word == _FALSE:
            return int(word == _TRUE), 0.0, at + length, PLAIN
    return 0, 0.0, -1, PLAIN


@kernel
def _past_padding(text: np.ndarray, at: int, delimiter: int, delimiters_too: bool) -> int:
    while True:
        byte = _byte(text, at)
        is_blank = byte == _SPACE or byte == _QUOTE or (byte == _TAB and delimiter != _TAB)
        if not (is_blank or (delimiters_too and byte == delimiter)):
            return at
        at += 1


@kernel
def _past_cell(text: np.ndarray, at: int, delimiter: int) -> int:
    quoted = at > 0 and _byte(text, at - 1) == _QUOTE and (at == 1 or _byte(text, at - 2) != _QUOTE)
    while True:
        byte = _byte(text, at)
        separates = byte == delimiter or (byte == _TAB and delimiter == _SPACE)
        if byte == _LF or byte == _CR or (separates and not quoted):
            return at
        quoted, at = quoted != (byte == _QUOTE), at + 1


@kernel
def _is_spreadsheet_error(text: np.ndarray, start: int) -> bool:
    at = start
    while _CAPITAL_A <= _byte(text, at) <= _CAPITAL_Z:
        at += 1
    return at > start and _byte(text, at) in (_SLASH, _EXCLAMATION, _QUESTION)


@kernel
def parse(
    text: np.ndarray,
    events: np.ndarray,
    fields: np.ndarray,
    delimiter: int,
    scale: int,
    stop_at_fraction: bool,
    notes: np.ndarray,
    trend: np.ndarray,
) -> tuple[int, int, int]:
    """Returns the number of events and, if a line stops it, the fault and where that line starts.

    `notes` gets the place where each field is first written in each way, and `trend` follows the values.
    """
    count = at = 0
    while at < len(text):
        line = at
        first = _past_padding(text, at, delimiter, True)
        byte = _byte(text, first)
        if byte == _HASH and _is_spreadsheet_error(text, first + 1):
            return count, NOT_A_NUMBER, line
        if not (_ends_values(byte) or byte == _PERCENT or (byte == _SLASH and _byte(text, first + 1) == _SLASH)):
            t = x = y = p = 0
            t_fraction, others_whole = 0.0, True
            for column in range(len(fields)):
                field, at = fields[column], _past_padding(text, at, delimiter, False)
                if field < 0:
                    at = _past_cell(text, at, delimiter)
                elif _ends_values(_byte(text, at)):
                    return count, TOO_FEW_VALUES, line
                else:
                    is_word = field == 3 and _byte(text, at) > _NINE
                    comma_separates = delimiter == _COMMA and not (at > 0 and _byte(text, at - 1) == _QUOTE)
                    decimal_mark = _POINT if comma_separates else _COMMA
                    whole, fraction, end, way = _true_or_false(text, at) if is_word else _number(text, at, decimal_mark)
                    if end < 0:
                        return count, NOT_A_NUMBER, line
                    if notes[field, way] < 0:
                        notes[field, way] = at
                    at = _past_padding(text, end, delimiter, False)
                    byte = _byte(text, at)
                    if not (byte == delimiter or _ends_values(byte) or (delimiter == _SPACE and at > end)):
                        return count, NOT_A_NUMBER, line
                    if field == 0:
                        t, t_fraction = whole, fraction
                    else:
                        others_whole &= fraction == 0
                        x, y, p = whole if field == 1 else x, whole if field == 2 else y, whole if field == 3 else p
                at += _byte(text, at) == delimiter
            at = _past_padding(text, at, delimiter, True)
            if not _ends_values(_byte(text, at)):
                return count, TOO_MANY_VALUES, line
            if not (others_whole and are_valid(x, y, t, p, scale)) or count == len(events):
                return count, NOT_AN_EVENT, line
            if stop_at_fraction and t_fraction:
                return count, TIME_HAS_FRACTION, line
            if notes[0, FRACTION] < 0 and t_fraction:
                notes[0, FRACTION] = line
            off = MINUS_ONE if p else ZERO
            if notes[3, off] < 0 and p < 1:
                notes[3, off] = line
            for field, value in enumerate((t + t_fraction, float(x), float(y), float(p))):
                follow(trend, field, value)
            event = events[count]
            event.x, event.y, event.t, event.p = x, y, to_microseconds(t, t_fraction, scale), p > 0
            count += 1
        while _byte(text, at) != _LF and _byte(text, at) != _CR:
            at += 1
        at += 1
    return count, FINE, at
