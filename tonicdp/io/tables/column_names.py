"""Which of a table's columns is which field, by their names or by the argument `columns=`."""

from collections.abc import Mapping, Sequence

from tonicdp._base import checks
from tonicdp._base.field_names import MICROSECONDS, UNKNOWN_UNIT, fields_of
from tonicdp.errors import CorruptFileError

#: In `columns=`, a column that is passed over.
PASSED_OVER = "_"
_MOST_LISTED = 12


def listed(names: Sequence[str]) -> str:
    """Return the first few names, for an error message."""
    shown = str(list(names[:_MOST_LISTED]))
    return f"{shown} and more" if len(names) > _MOST_LISTED else shown


def check_time_unit(time_unit: str | None) -> None:
    checks.one_of("time_unit", time_unit, (None, *MICROSECONDS))


def check_order(columns: str | None) -> None:
    if columns is None:
        return
    letters = sorted(letter for letter in columns if letter != PASSED_OVER)
    if letters not in (sorted("txyp"), sorted("txp")):
        raise ValueError(
            f"columns must be the letters t, x, y and p in the file's order, with _ for a column to pass over, "
            f"not {columns!r}."
        )


def positions_in(order: str) -> dict[str, int]:
    """Return the position of each field in an order such as "_txyp"."""
    return {field: position for position, field in enumerate(order) if field != PASSED_OVER}


def fields_among(names: Sequence[str], columns: str | None = None) -> tuple[dict[str, int], str | None]:
    """Return the position of each field, and the unit that the names state. Without t, x and p there are none.

    `columns` chooses where several names stand for one field.
    """
    if not are_event_names(names):
        return {}, None
    named = fields_of(tuple(names))
    fields = [field for field, _ in named]
    chosen = positions_in(columns or "")
    positions = {}
    for field in "txyp":
        candidates = [position for position, found in enumerate(fields) if found == field]
        if len(candidates) == 1:
            positions[field] = candidates[0]
        elif chosen.get(field) in candidates:
            positions[field] = chosen[field]
        elif candidates:
            raise CorruptFileError(
                f"The columns {[names[position] for position in candidates]} could each be {field}. Rename all but "
                f"one of them, or give the order of {listed(names)}, as in columns={_order_of_first(fields)!r}."
            )
    _, unit = named[positions["t"]]
    return positions, unit


def _order_of_first(fields: Sequence[str | None]) -> str:
    """Return the order that takes the first column for each field."""
    order = ""
    for field in fields:
        order += PASSED_OVER if field is None or field in order else field
    return order.rstrip(PASSED_OVER)


def are_event_names(names: Sequence[str]) -> bool:
    """Return whether the names include those of t, x and p."""
    return {"t", "x", "p"} <= {field for field, _ in fields_of(tuple(names))}


def unit_of(given: str | None, stated: str | None) -> str | None:
    """Return the unit that the caller gave, or else the one that the file states."""
    if given is None and stated is not None and stated.startswith(UNKNOWN_UNIT):
        raise CorruptFileError(f"The unit of time is {stated}. Pass time_unit='s', 'ms', 'us' or 'ns'.")
    return given or stated


def check_nothing_is_missed(names: Sequence[str], positions: Mapping[str, int], columns: str | None = None) -> None:
    """Raise if there is no y, but a column that may be y under another name, unless `columns` has no y either."""
    if columns is not None and "y" not in columns:
        return
    if positions and "y" not in positions and len(names) > len(positions):
        order = _order_of_first([field for field, _ in fields_of(tuple(names))])
        raise CorruptFileError(
            f"None of the columns {listed(names)} is y. Rename it or, if the sensor has no y, pass columns={order!r}."
        )


def names_of_extra(extra: str | Sequence[str]) -> tuple[str, ...]:
    """Return the argument `extra=` as a tuple."""
    return (extra,) if isinstance(extra, str) else tuple(extra)


def check_extra(extra: Sequence[str], names: Sequence[str]) -> None:
    """Raise unless each name in `extra` is that of a column other than t, x, y and p."""
    if not extra:
        return
    is_table = are_event_names(names)
    others = [
        name
        for name, (field, _) in zip(names, fields_of(tuple(names)), strict=True)
        if (field is None or not is_table) and name not in ("t", "x", "y", "p")
    ]
    for name in extra:
        if name not in others:
            cause = f"Its other columns are {listed(others)}" if others else "It has no other column with a name"
            raise CorruptFileError(f"extra= asks for {name!r}, which the file does not have. {cause}.")
