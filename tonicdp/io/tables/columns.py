"""From a file's arrays to events: choosing among them, and joining their columns."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from tonicdp._base.jit import kernel
from tonicdp.errors import CorruptFileError
from tonicdp.events import EVENT_DTYPE, as_events
from tonicdp.io.tables import column_order
from tonicdp.io.tables.column_names import (
    MICROSECONDS,
    are_event_names,
    check_extra,
    check_nothing_is_missed,
    fields_among,
    listed,
    unit_of,
)
from tonicdp.io.tables.column_order import HIGH, LOW, MAX_COORDINATE, USUAL

#: The options that every format with columns has.
TABLE_OPTIONS = ("time_unit", "columns", "extra")

VALID_VALUES = (
    f"x and y are whole numbers from 0 to {MAX_COORDINATE:,}, p is 0/1 or -1/1, and t fits 64 bits. "
    "If the columns are in another order, name them, or pass it, as in columns='xypt'."
)
MIXED_POLARITIES = "Polarity is 0/1 or -1/1, and with both it is unclear which events are OFF. Save it as one of those."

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


def counts_from_one(group: str) -> bool:
    """Return whether polarity may be 1 for OFF and 2 for ON, as some functions of the ATIS toolbox give it."""
    return PurePosixPath(group).name == "TD"


def is_table(array: Any) -> bool:
    """Return whether an array has four columns of numbers, or four rows."""
    return array.dtype.kind in "iuf" and array.ndim == 2 and 4 in array.shape


def tables_among(arrays: Mapping[str, np.ndarray]) -> list[str]:
    """Return the names of the arrays that may each hold whole events."""
    tables = []
    for name in arrays:
        with contextlib.suppress(CorruptFileError):  # The others may hold anything.
            array = arrays[name]
            if is_table(array) or are_event_names(array.dtype.names or ()):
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
    positions, stated_unit = fields_among(names)
    if positions:
        check_nothing_is_missed(names, positions)
        check_extra(extra, names)
        fields = {field: arrays[names[position]] for field, position in positions.items()}
        events = from_columns(fields, unit_of(time_unit, stated_unit))
        return with_extra(events, {name: arrays[name] for name in extra})

    table_name = _name_of_table(arrays)
    table = arrays[table_name]
    if table.dtype.names or not extra:
        return from_array(table, time_unit, columns, extra)
    # A table without names takes its extra columns from the variables beside it.
    check_extra(extra, [name for name in names if name != table_name])
    return with_extra(from_array(table, time_unit, columns), {name: arrays[name] for name in extra})


def _name_of_table(arrays: Mapping[str, np.ndarray]) -> str:
    """Return the name of the one variable that holds all the fields."""
    names = list(arrays)
    for name in names:
        if name.lower() in ("events", "data") or len(names) == 1:
            return name
    tables = tables_among(arrays)
    if not tables:
        raise CorruptFileError(
            f"The file holds {names}, and no events. Name its arrays t, x, y and p, or save one table named 'events'."
        )
    return only_group(tables)


def from_array(array: np.ndarray, time_unit: str | None, columns: str | None, extra: Sequence[str] = ()) -> np.ndarray:
    """Return the events in a structured array, or in a table with a row or a column for each."""
    if array.dtype.names:
        return from_named({name: array[name] for name in array.dtype.names}, time_unit, columns, extra)
    check_extra(extra, [])
    events, _ = from_unnamed(array, time_unit, columns)
    return events


def from_unnamed(table: np.ndarray, time_unit: str | None, columns: str | None) -> tuple[np.ndarray, str]:
    """Return the events in a table without names, and the order of its columns."""
    order = columns or USUAL
    if table.size == 0:
        table = np.empty((0, len(order)))
    if table.ndim != 2 or len(order) not in table.shape:
        raise CorruptFileError(
            f"The array has the shape {table.shape}, but needs one row for each event, with the columns "
            f"{' '.join(order)}. Save it in that shape, or as a structured array."
        )
    by_column = table.T if table.shape[1] == len(order) else table
    flat = [_flat_numbers(field, column) for field, column in zip(order, by_column, strict=True)]

    def events_in(order: str) -> np.ndarray:
        return from_columns(dict(zip(order, flat, strict=True)), time_unit)

    if columns is not None:
        return events_in(order), order
    try:
        events = events_in(USUAL)
        times = flat[USUAL.index("t")]
        could_be_pixels = times.max(initial=0) <= MAX_COORDINATE and are_whole(times)
        if could_be_pixels:
            column_order.check_time(_trend_of(flat), USUAL)
    except CorruptFileError as error:
        order, hint = _order_of(flat)
        if order == USUAL:
            raise CorruptFileError(f"{error}{hint}") from None
        events = events_in(order)
    return events, order


def _trend_of(columns: list[np.ndarray]) -> np.ndarray:
    trend = column_order.new_trend()
    for position, column in enumerate(columns):
        column_order.follow_all(trend, position, column)
    return trend


def _order_of(columns: list[np.ndarray]) -> tuple[str, str]:
    """Return what `column_order.choose` gives for four columns."""
    trend_by_column = _trend_of(columns)
    is_whole = [are_whole(column) for column in columns]

    def trend_as(order: str) -> np.ndarray | None:
        t, x, y, p = (order.index(field) for field in "txyp")
        lows = trend_by_column[[x, y, p], LOW]
        highs = trend_by_column[[x, y, p], HIGH]
        are_in_range = (lows >= (0, 0, -1)).all() and (highs <= (MAX_COORDINATE, MAX_COORDINATE, 1)).all()
        if not (is_whole[x] and is_whole[y] and is_whole[p] and are_in_range and np.isfinite(trend_by_column).all()):
            return None
        trend = trend_by_column[[t, x, y, p]]
        if not is_whole[t]:
            column_order.rule_out_a_pixel(trend)
        return trend

    return column_order.choose(trend_as)


def are_whole(column: np.ndarray) -> bool:
    return column.dtype.kind != "f" or bool((column == np.floor(column)).all())


def from_columns(columns: Mapping[str, np.ndarray], time_unit: str | None, first: int = 0) -> np.ndarray:
    """Return events from an array for each of t, x, p and, if there is one, y.

    With no `time_unit`, times are seconds if any has a fraction, and else microseconds. Error messages count the
    events from `first`.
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
        time_unit = "us" if are_whole(t) else "s"
    events = np.empty(len(t), EVENT_DTYPE)
    bad, is_signed = _gather(events, x, y, t, p, MICROSECONDS[time_unit])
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
