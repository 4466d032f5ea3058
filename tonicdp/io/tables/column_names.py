"""What the names of columns say: which is t, x, y or p, and in which unit the times are."""

import re
from collections.abc import Mapping, Sequence

from tonicdp._base import checks
from tonicdp.errors import CorruptFileError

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
_UNKNOWN = "unknown in "
#: Words that may follow the time's name without being a unit.
_TYPE_NAMES = {"int", "int64", "uint64", "float", "float64", "double"}
_MOST_LISTED = 12


def listed(names: Sequence[str]) -> str:
    """Return the first few names, for an error message."""
    shown = str(list(names[:_MOST_LISTED]))
    return f"{shown} and more" if len(names) > _MOST_LISTED else shown


def check_time_unit(time_unit: str | None) -> None:
    checks.one_of("time_unit", time_unit, (None, *MICROSECONDS))


def check_order(columns: str | None) -> None:
    if columns is not None and sorted(columns) not in (sorted("txyp"), sorted("txp")):
        raise ValueError(f"columns must be the letters t, x, y and p in the file's order, not {columns!r}.")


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
            return field, f"{_UNKNOWN}{name!r}"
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


def fields_among(names: Sequence[str]) -> tuple[dict[str, int], str | None]:
    """Return the position of each field, and the unit that the names state. Without t, x and p there are none."""
    named = [field_named(name) for name in names]
    fields = [field for field, _ in named]
    units = [unit for _, unit in named]
    missing = set("txyp") - set(fields)
    for position, name in enumerate(names):
        if missing and fields[position] is None:
            field, unit = field_with_longer_name(name)
            if field in missing:
                fields[position] = field
                units[position] = unit
    if not {"t", "x", "p"} <= set(fields):
        return {}, None

    for field in "txyp":
        if fields.count(field) > 1:
            candidates = [name for name, found in zip(names, fields, strict=True) if found == field]
            raise CorruptFileError(f"The columns {candidates} could each be {field}. Rename all but one of them.")
    positions = {field: fields.index(field) for field in "txyp" if field in fields}
    return positions, units[positions["t"]]


def are_event_names(names: Sequence[str]) -> bool:
    """Return whether the names include those of t, x and p."""
    positions, _ = fields_among(names)
    return bool(positions)


def unit_of(given: str | None, stated: str | None) -> str | None:
    """Return the unit that the caller gave, or else the one that the file states."""
    if given is None and stated is not None and stated.startswith(_UNKNOWN):
        raise CorruptFileError(f"The unit of time is {stated}. Pass time_unit='s', 'ms', 'us' or 'ns'.")
    return given or stated


def check_nothing_is_missed(names: Sequence[str], positions: Mapping[str, int]) -> None:
    """Raise if there is no y, but there is a column that may be y under another name."""
    if positions and "y" not in positions and len(names) > len(positions):
        raise CorruptFileError(f"None of the columns {list(names)} is y. Rename it, or keep only t, x and p.")


def names_of_extra(extra: str | Sequence[str]) -> tuple[str, ...]:
    """Return the argument `extra=` as a tuple."""
    return (extra,) if isinstance(extra, str) else tuple(extra)


def check_extra(extra: Sequence[str], names: Sequence[str]) -> None:
    """Raise unless each name in `extra` is that of a column other than t, x, y and p."""
    if not extra:
        return
    positions, _ = fields_among(names)
    others = [
        name
        for position, name in enumerate(names)
        if position not in positions.values() and name not in ("t", "x", "y", "p")
    ]
    for name in extra:
        if name not in others:
            cause = f"Its other columns are {listed(others)}" if others else "It has no other column with a name"
            raise CorruptFileError(f"extra= asks for {name!r}, which the file does not have. {cause}.")
