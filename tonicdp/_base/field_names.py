"""What the name of a column says: whether it is t, x, y or p, and in which unit its times are."""

import functools
import re
from collections.abc import Mapping, Sequence

#: The microseconds in each unit. 0 tells `to_microseconds` to divide by 1,000.
MICROSECONDS = {"s": 1_000_000, "ms": 1_000, "us": 1, "ns": 0}

#: The boundary between the words of "EventTimeMs".
CAMEL_CASE = re.compile(r"(?<=[a-z]{2})(?=[A-Z])")

_NAMES = {
    "t": r"t|ts|times?|time ?stamps?",
    "x": r"xs?|x ?(?:addr|coord|pos)\w*",
    "y": r"ys?|y ?(?:addr|coord|pos)\w*",
    "p": r"ps?|pols?|polarity|polarities|on",
}
_AXIS = r"(?:addr|coord|pos|loc|pix|idx|index)\w*"
#: These count only if no column has one of the names above, as "x_pos" beside "x" is the position of something else.
_LONGER_NAMES = {
    "t": r"(?:events? )?(?:time ?stamps?|times?|ts?)",
    "x": rf"x ?{_AXIS}|(?:{_AXIS}|events?) ?x",
    "y": rf"y ?{_AXIS}|(?:{_AXIS}|events?) ?y",
    "p": r"events? (?:p|pol|polarity)|on ?off|is on",
}
#: Seconds come last, because of "micro seconds".
_UNITS = {
    "ms": r"ms|msecs?|milli\w*",
    "us": r"[uµμ]s|usecs?|micro\w*",
    "ns": r"ns|nsecs?|nano\w*",
    "s": r"s|secs?|seconds?",
}
#: A lost µ, or a factor as in "10 us".
_ALTERED_UNIT = re.compile(rf"(?i)\ufffd|\?s|[0-9][ _](?:{'|'.join(_UNITS.values())})\b")
#: The start of a stated unit that cannot be understood. It is an error unless the caller gives the unit.
UNKNOWN_UNIT = "unknown in "
#: Words that may follow the time's name without being a unit.
_TYPE_NAMES = {"int", "int64", "uint64", "float", "float64", "double"}


def words_in(name: str) -> list[str]:
    """Return the runs of letters and digits in a name, in lower case."""
    return re.findall(r"[^\W_]+", name.lower())


def field_named(name: str, spellings: Mapping[str, str] = _NAMES) -> tuple[str | None, str | None]:
    """Return the field that a column's name stands for, and the unit of time that it states.

    >>> field_named("Timestamp [µs]"), field_named("pol"), field_named("frame")
    (('t', 'us'), ('p', None), (None, None))
    """
    words = " ".join(words_in(name))
    for field, pattern in spellings.items():
        match = re.fullmatch(rf"(?:{pattern})( .*)?", words)
        if match is None:
            continue
        rest = (match[1] or "").split()
        unit = _unit_among(rest) if field == "t" else None
        # "x (px)" and "time_us" are the field, but "x_rectified" is another column.
        is_the_field = not rest or unit or re.search(r"[(\[@]", name) or rest[0] in ("px", "pixels")
        if not is_the_field:
            continue
        if field != "t" or set(rest) <= _TYPE_NAMES:
            return field, None
        if unit is None or _ALTERED_UNIT.search(name):
            return field, f"{UNKNOWN_UNIT}{name!r}"
        return field, unit
    return None, None


def _unit_among(words: Sequence[str]) -> str | None:
    for unit, pattern in _UNITS.items():
        if any(re.fullmatch(pattern, word) for word in words):
            return unit
    return None


def field_with_longer_name(name: str) -> tuple[str | None, str | None]:
    """Return what `field_named` does, for names such as "x_pos" and "EventTimeMs"."""
    return field_named(CAMEL_CASE.sub(" ", name), _LONGER_NAMES)


@functools.lru_cache(256)
def fields_of(names: tuple[str, ...]) -> tuple[tuple[str | None, str | None], ...]:
    """Return the field and the unit of each of a table's columns. Several columns may stand for one field."""
    named = [field_named(name) for name in names]
    missing = set("txyp") - {field for field, _ in named}
    for position, name in enumerate(names):
        if missing and named[position][0] is None:
            field, unit = field_with_longer_name(name)
            if field in missing:
                named[position] = (field, unit)
    return tuple(named)
