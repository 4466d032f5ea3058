"""From a file's arrays to events: choosing among them, and joining their columns."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tonicdp._base.field_names import MICROSECONDS
from tonicdp._base.jit import kernel
from tonicdp.errors import CorruptFileError
from tonicdp.events import EVENT_DTYPE, as_events
from tonicdp.io.tables import column_order
from tonicdp.io.tables.column_names import (
    are_event_names,
    check_extra,
    check_nothing_is_missed,
    fields_among,
    listed,
    positions_in,
    unit_of,
)
from tonicdp.io.tables.column_order import HIGH, LOW, MAX_COORDINATE, MOST_COLUMNS, USUAL
from tonicdp.io.tables.time_unit import are_whole, in_pieces, unit_by_values

#: The options that every format with columns has.
TABLE_OPTIONS = ("time_unit", "columns", "extra")

VALID_VALUES = (
    f"x and y are whole numbers from 0 to {MAX_COORDINATE:,}, p is 0/1, -1/1 or 1/2, and t fits 64 bits. "
    "Correct it or, if the columns are in another order, name them in that order."
)
MIXED_POLARITIES = "Polarity is 0/1, -1/1 or 1/2, and in a mix it is unclear which events are OFF. Save it as one."

_STORED_AS: dict[str, np.dtype] = {"x": np.dtype("<u2"), "y": np.dtype("<u2"), "p": np.dtype("u1")}


def stored_types(fields: Mapping[str, np.dtype]) -> dict[str, np.dtype]:
    """Return the type in which our writers store each field's column."""
    return {name: _STORED_AS.get(name, dtype) for name, dtype in fields.items()}


def only_group(names: Sequence[str]) -> str:
    """Return the one group that holds events, and raise if there are several."""
    # The ATIS toolbox saves exposure measurements as EM, beside the events in TD and with the same fields.
    names = [name for name in names if not (name.endswith("EM") and f"{name.removesuffix('EM')}TD" in names)]
    if len(names) > 1:
        raise CorruptFileError(f"{listed(names)} each hold events. Choose one, as in group={names[0]!r}.")
    return names[0]


def likeliest_tables(names: Sequence[str]) -> list[str]:
    """Return the tables that are called events, or else all: four columns may as well be boxes or rotations."""
    called_events = [name for name in names if "event" in name.lower()]
    return called_events or list(names)


def no_such_group(group: str, names: Sequence[str]) -> CorruptFileError:
    remedy = f"Pass one of {listed(names)}." if names else "Leave it out."
    return CorruptFileError(f"The file has no events under group={group!r}. {remedy}")


def is_table(array: Any, wide: bool = False) -> bool:
    """Return whether an array has four columns of numbers, or four rows. If `wide`, it may have further ones."""
    if array.dtype.kind not in "iuf" or array.ndim != 2:
        return False
    return len(USUAL) in array.shape or (wide and len(USUAL) < min(array.shape) <= MOST_COLUMNS)


def tables_among(arrays: Mapping[str, np.ndarray], wide: bool = False) -> list[str]:
    """Return the names of the arrays that may each hold whole events. `wide` is as for `is_table`."""
    tables = []
    for name in arrays:
        with contextlib.suppress(CorruptFileError):  # The others may hold anything.
            array = arrays[name]
            if is_table(array, wide) or are_event_names(array.dtype.names or ()):
                tables.append(name)
    return likeliest_tables(tables)


def from_named(
    arrays: Mapping[str, np.ndarray],
    time_unit: str | None,
    columns: str | None,
    extra: Sequence[str] = (),
) -> np.ndarray:
    """Return the events in a file's variables: one for each field, or one that holds them all."""
    names = list(arrays)
    positions, stated_unit = fields_among(names, columns)
    table_name = None if positions else _name_of_table(arrays)
    if table_name is None:
        if columns is not None and len(columns) <= len(names) and not set(positions) >= set(positions_in(columns)):
            positions = positions_in(columns)
        if not positions:
            raise _no_events_among(arrays)
        check_nothing_is_missed(names, positions, columns)
        check_extra(extra, names)
        fields = {field: arrays[names[position]] for field, position in positions.items()}
        events = from_columns(fields, unit_of(time_unit, stated_unit), is_whole_table=True)
        return with_extra(events, {name: arrays[name] for name in extra})

    table = arrays[table_name]
    if table.dtype.names or not extra:
        return from_array(table, time_unit, columns, extra)
    # A table without names takes its extra columns from the variables beside it.
    check_extra(extra, [name for name in names if name != table_name])
    return with_extra(from_array(table, time_unit, columns), {name: arrays[name] for name in extra})


def _name_of_table(arrays: Mapping[str, np.ndarray]) -> str | None:
    """Return the name of the one variable that holds all the fields, if there is one."""
    names = list(arrays)
    for name in names:
        if name.lower() in ("events", "data") or len(names) == 1:
            return name
    tables = tables_among(arrays) or tables_among(arrays, wide=True)
    return only_group(tables) if tables else None


def _no_events_among(arrays: Mapping[str, np.ndarray]) -> CorruptFileError:
    """Return the error for arrays whose names say nothing, such as NumPy's arr_0 to arr_3."""
    names = list(arrays)
    remedy = "Name its arrays t, x, y and p, or save one table named 'events'."
    with contextlib.suppress(CorruptFileError):  # They may not be columns at all.
        flat = [_flat_numbers(name, arrays[name]) for name in names[:MOST_COLUMNS]]
        if len(flat) >= len(USUAL) and len({len(column) for column in flat}) == 1:
            remedy = column_order.advice(len(flat), _trends_of(flat))
    return CorruptFileError(f"The file holds {listed(names)}, and no events by name. {remedy}")


def from_array(array: np.ndarray, time_unit: str | None, columns: str | None, extra: Sequence[str] = ()) -> np.ndarray:
    """Return the events in a structured array, or in a table with a row or a column for each."""
    if array.dtype.names:
        return from_named({name: array[name] for name in array.dtype.names}, time_unit, columns, extra)
    check_extra(extra, [])
    events, _ = from_unnamed(array, time_unit, columns)
    return events


def has_a_row_for_each_event(shape: tuple[int, ...], columns: str | None) -> bool:
    """Return whether a table without names has a row for each event, and not a column."""
    n_fields = len(columns or USUAL)
    if len(shape) == 2:
        n_rows, n_columns = shape
        if n_fields in shape:
            return n_columns == n_fields
        if n_fields < n_columns <= MOST_COLUMNS:
            return True
        if n_fields < n_rows <= MOST_COLUMNS < n_columns:
            return False
    raise CorruptFileError(
        f"The array has the shape {shape}, but needs one row for each event, with the columns "
        f"{' '.join(columns or USUAL)}. Save it in that shape, or as a structured array."
    )


def order_of_columns(sample: np.ndarray, columns: str | None) -> str:
    """Return the order of a table without names, given some of its events."""
    _, order = from_unnamed(sample, "ns", columns)  # Any unit will do, and in this one no time is too large.
    return order


def from_unnamed(table: np.ndarray, time_unit: str | None, columns: str | None) -> tuple[np.ndarray, str]:
    """Return the events in a table without names, and the order of its columns."""
    if table.size == 0:
        table = np.empty((0, len(columns or USUAL)))
    by_column = table.T if has_a_row_for_each_event(table.shape, columns) else table
    flat = [_flat_numbers(f"Column {number}", column) for number, column in enumerate(by_column, 1)]

    def events_in(order: str) -> np.ndarray:
        fields = {field: flat[position] for field, position in positions_in(order).items()}
        return from_columns(fields, time_unit, is_whole_table=True)

    if columns is not None:
        return events_in(columns), columns
    if len(flat) > len(USUAL):
        advice = column_order.advice(len(flat), _trends_of(flat))
        raise CorruptFileError(f"The table has {len(flat)} columns without names, and events have four. {advice}")
    order = USUAL
    try:
        events = events_in(USUAL)
        times = flat[USUAL.index("t")]
        could_be_pixels = times.max(initial=0) <= MAX_COORDINATE and are_whole(times)
        if could_be_pixels:
            column_order.check_time(_trend_of(flat), USUAL)
    except CorruptFileError as error:
        order, hint = column_order.choose(_trends_of(flat))
        if order == USUAL:
            raise CorruptFileError(f"{error}{hint}") from None
        events = events_in(order)
    return events, order


def _trend_of(columns: list[np.ndarray]) -> np.ndarray:
    trend = column_order.new_trend()
    for position, column in enumerate(columns):
        column_order.follow_all(trend, position, column)
    return trend


def _trends_of(columns: list[np.ndarray]) -> Callable[[str], np.ndarray | None]:
    """Return the function that `column_order.choose` and `column_order.advice` take."""
    trend_by_column = np.array([_trend_of([column])[0] for column in columns])
    is_whole = [are_whole(column) for column in columns]

    def trend_as(order: str) -> np.ndarray | None:
        t, x, y, p = (order.index(field) for field in "txyp")
        trend = trend_by_column[[t, x, y, p]]
        are_pixels = trend_by_column[[x, y], LOW].min() >= 0 and trend_by_column[[x, y], HIGH].max() <= MAX_COORDINATE
        if not (is_whole[x] and is_whole[y] and is_whole[p] and are_pixels and np.isfinite(trend).all()):
            return None
        if not is_whole[t]:
            column_order.rule_out_a_pixel(trend)
        return trend

    return trend_as


def from_columns(
    columns: Mapping[str, np.ndarray],
    time_unit: str | None,
    first: int = 0,
    *,
    is_whole_table: bool = False,
) -> np.ndarray:
    """Return events from an array for each of t, x, p and, if there is one, y.

    With no `time_unit`, the times show it. Error messages count the events from `first`. Only a whole table may have
    the polarities 1 and 2, as a part cannot show what a 1 means.
    """
    flat = {field: _flat_numbers(field, column) for field, column in columns.items()}
    if len({len(column) for column in flat.values()}) > 1:
        lengths = {field: len(column) for field, column in flat.items()}
        raise CorruptFileError(f"The columns differ in length: {lengths}. Save the file again.")
    x = flat["x"]
    y = flat.get("y", x)
    t = flat["t"]
    p = flat["p"]
    if time_unit is None:
        time_unit = unit_by_values(in_pieces(t))
    events = np.empty(len(t), EVENT_DTYPE)
    bad, is_signed = _gather(events, x, y, t, p, MICROSECONDS[time_unit])
    if is_whole_table and bad >= 0 and p[bad] == 2 and p.min() >= 1:
        bad, is_signed = _gather(events, x, y, t, np.where(p <= 2, p - 1, p), MICROSECONDS[time_unit])
    if bad >= 0:
        values = ", ".join(f"{field} = {column[bad]}" for field, column in flat.items())
        raise CorruptFileError(f"Event {first + bad:,} has {values}, but {VALID_VALUES}")
    if is_signed and not p.all():
        raise CorruptFileError(
            f"Event {first + (p == 0).argmax():,} has p = 0 and event {first + p.argmin():,} has p = -1. "
            + MIXED_POLARITIES
        )
    return events if "y" in flat else without_y(events)


def without_y(events: np.ndarray) -> np.ndarray:
    return as_events({field: events[field] for field in "xtp"})


def with_extra(events: np.ndarray, extra: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the events with a further field for each array in `extra`."""
    if not extra:
        return events
    fields = {field: events[field] for field in events.dtype.names or ()}
    for name, column in extra.items():
        if column.dtype.kind not in "biuf" or column.size != len(events):
            raise CorruptFileError(
                f"{name} is {column.dtype} {column.shape}, not a number for each event. Leave it out."
            )
        fields[name] = column.reshape(-1).astype(column.dtype.newbyteorder("="))
    return as_events(fields)


def _flat_numbers(field: str, column: np.ndarray) -> np.ndarray:
    """Return the column as a flat array, of one of the few types that the kernel is compiled for."""
    is_one_column = column.size in column.shape or column.size <= 1
    if column.dtype.kind not in "biuf" or not is_one_column:
        raise CorruptFileError(f"{field} should be a column of numbers, not {column.dtype} {column.shape}.")
    column = column.reshape(-1)
    if column.dtype in (np.int64, np.float32, np.float64):
        return column
    exceeds_int64 = column.dtype.kind == "u" and column.itemsize == 8 and column.max(initial=0) >= 2**63
    dtype = np.float64 if column.dtype.kind == "f" or exceeds_int64 else np.int64
    with np.errstate(all="ignore"):
        return column.astype(dtype)


@kernel
def to_microseconds(whole: Any, fraction: float, scale: int) -> int:
    """Return a time in microseconds, given a value of `MICROSECONDS`.

    The whole part and the fraction are scaled apart, so that a Unix time loses nothing.
    """
    if scale == 0:
        return whole // 1000 + np.int64(np.rint((whole % 1000 + fraction) / 1000))
    return whole * scale + np.int64(np.rint(fraction * scale))


@kernel
def are_valid(x: Any, y: Any, t: Any, p: Any, scale: int) -> bool:
    """Return whether the values are within the ranges of an event's fields."""
    is_on_a_sensor = (x >= 0) & (x <= MAX_COORDINATE) & (y >= 0) & (y <= MAX_COORDINATE)
    is_a_polarity = (p == 0) | (p == 1) | (p == -1)
    time_fits = abs(np.float64(t)) * max(scale, 1) < 9e18
    return is_on_a_sensor & is_a_polarity & time_fits


@kernel
def _gather(events: np.ndarray, x: np.ndarray, y: np.ndarray, t: np.ndarray, p: np.ndarray, scale: int) -> Any:
    """Fill `events`. Return the first that is not valid, or −1, and whether any polarity is negative."""
    is_signed = False
    for i in range(len(events)):
        event = events[i]
        whole = np.int64(t[i])
        event.x, event.y, event.p = x[i], y[i], p[i] > 0
        event.t = to_microseconds(whole, np.float64(t[i] - whole), scale)
        if not (are_valid(x[i], y[i], t[i], p[i], scale) and event.x == x[i] and event.y == y[i]):
            return i, is_signed
        is_signed |= p[i] < 0
    return -1, is_signed
