"""The event types, and the conversion of other arrays to them."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tonicdp._base.checks import SensorSize
from tonicdp._base.field_names import MICROSECONDS, fields_of
from tonicdp._base.memory import scratch
from tonicdp._kernels import rows
from tonicdp.errors import EventError

EVENT_DTYPE = np.dtype([("x", np.int64), ("y", np.int64), ("t", np.int64), ("p", np.int64)])
EVENT_DTYPE_1D = np.dtype([("x", np.int64), ("t", np.int64), ("p", np.int64)])


class Extent(NamedTuple):
    """The least and greatest value of each field. Without events every range is empty, from 0 to −1."""

    min_x: int
    max_x: int
    min_y: int
    max_y: int
    min_p: int
    max_p: int


def is_events(value: Any) -> bool:
    """Whether `value` is a structured array with the fields of events."""
    fields = value.dtype.fields if isinstance(value, np.ndarray) else None
    return fields is not None and "t" in fields and "x" in fields and "p" in fields


def is_raster(value: Any) -> bool:
    """Whether `value` is frames: (T, P, H, W), (P, H, W) or (T, P, W)."""
    return isinstance(value, np.ndarray) and value.dtype.names is None and value.ndim in (3, 4)


def is_boxes(value: Any) -> bool:
    return isinstance(value, np.ndarray) and {"x", "y", "w", "h"} <= set(value.dtype.names or ())


def is_sample(value: Any) -> bool:
    """Whether `value` is `(data, target, ...)` rather than bare data. A target is never events."""
    return isinstance(value, (tuple, list)) and len(value) >= 2 and not is_events(value[1])


def has_rows(events: np.ndarray) -> bool:
    """False for the events of a one-dimensional sensor."""
    return "y" in (events.dtype.names or ())


def as_events(array: np.ndarray | Mapping[str, Any] | Any) -> np.ndarray:
    """Convert a structured array, a mapping of columns, a table or a driver's packet to the package's event type.

    The fields may come in any order and numeric type, and polarity as −1/1. The result has int64 fields
    `x, y, t, p` (no `y` if there was none), then any extra fields as they were. The order of the events
    is kept. An array that needs no change is returned itself.

    Args:
        array: The events. Their columns may have any name that the file readers know, such as `timestamp` and
            `polarity`. Times are whole microseconds, unless their name states another unit, as `t_ms` does, or
            they are durations. Tables of pandas, Polars and Arrow are taken, and so are dv-processing's `EventStore`
            and evutils' `EventArray`.

    >>> as_events({"t": [5, 9], "x": [1, 2], "y": [0, 3], "p": [-1, 1]}).tolist()
    [(1, 0, 5, 0), (2, 3, 9, 1)]
    """
    events = with_native_fields(array)
    return _with_binary_polarity(events) if len(events) and events["p"].min() < 0 else events


def validate_events(array: Any, sensor_size: SensorSize | None = None) -> tuple[np.ndarray, Extent]:
    """Convert one recording, sort it stably by time and check it against the sensor. Returns it with its extent."""
    events = with_native_fields(array)
    steps_back, *ranges = rows.survey(core(events), np.array([0, len(events)]))[0].tolist()
    extent = Extent(*ranges)
    if extent.min_p < 0:
        events = _with_binary_polarity(events)
        extent = extent._replace(min_p=0, max_p=max(extent.max_p, 0))
    if sensor_size is not None:
        check_on_sensor(extent, sensor_size)
    if steps_back:
        events = sorted_by_time(events)
    return events, extent


def copied(*arrays: np.ndarray) -> np.ndarray:
    """Copy arrays end to end. NumPy copies bytes many times faster than it does a structured array."""
    if arrays[0].dtype.hasobject or not all(array.flags.c_contiguous for array in arrays):
        return np.concatenate(arrays)
    whole = scratch.empty(sum(map(len, arrays)), arrays[0].dtype)
    np.concatenate([np.frombuffer(array, np.uint8) for array in arrays], out=np.frombuffer(whole, np.uint8))
    return whole


def sorted_by_time(events: np.ndarray) -> np.ndarray:
    return events.take(time_order(core(events), np.array([0, len(events)])))


def time_order(events: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the indices that sort each of the recordings that lie end to end, stably."""
    order = scratch.empty(len(events), np.int64)
    rows.time_order(events, offsets, order, scratch.empty(len(events), np.int64))
    return order


def core(events: np.ndarray) -> np.ndarray:
    """Return native events as exactly `EVENT_DTYPE`, the one type that kernels take. A missing `y` is 0."""
    if events.dtype is EVENT_DTYPE or events.dtype == EVENT_DTYPE:
        return events
    if events.dtype == EVENT_DTYPE_1D:
        result = scratch.empty(len(events), EVENT_DTYPE)
        rows.add_row(events, result)
        return result
    result = np.zeros(len(events), EVENT_DTYPE)
    for name in "xytp" if has_rows(events) else "xtp":
        result[name] = events[name]
    return result


def check_on_sensor(extent: Extent, sensor_size: SensorSize) -> None:
    """Refuse events of this extent unless they all lie on the sensor."""
    width, height, polarities = sensor_size
    min_x, max_x, min_y, max_y, min_p, max_p = extent
    if polarities == 1:
        if min_p < max_p:
            raise EventError(
                f"Field 'p' has several values, but sensor_size {sensor_size} has one polarity. "
                "Give the sensor two, or merge the polarities first."
            )
        min_p = max_p = 0  # The one polarity may have any value.
    for name, low, high, size in (
        ("x", min_x, max_x, width),
        ("y", min_y, max_y, height),
        ("p", min_p, max_p, polarities),
    ):
        if low < 0 or high >= size:
            if width <= 2 < polarities and width <= max_x < polarities:
                raise EventError(
                    f"An event has x = {max_x}, which is off the sensor: sensor_size {sensor_size} looks like a "
                    f"frame's shape, but its order is (width, height, polarities). Pass {(polarities, height, width)}."
                )
            remedy = "merge the polarities" if name == "p" else "drop such events with DropOffSensor(sensor_size)"
            raise EventError(
                f"An event has {name} = {low if low < 0 else high}, which is off the sensor: sensor_size "
                f"{sensor_size} allows {name} from 0 to {size - 1}. Pass the true (width, height, polarities), or "
                f"first {remedy}. For that, a dataset of your own files has to be opened with no sensor_size."
            )


def sensor_around(extent: Extent) -> SensorSize:
    """Return the smallest sensor that holds the events."""
    polarities = extent.max_p + 1 if extent.min_p < extent.max_p else 1
    sensor_size = max(extent.max_x + 1, 1), max(extent.max_y + 1, 1), polarities
    check_on_sensor(extent, sensor_size)
    return sensor_size


def with_native_fields(array: Any) -> np.ndarray:
    """Convert as `as_events` does, but leave the polarities as they are."""
    if type(array) is np.ndarray and array.ndim == 1:
        dtype = array.dtype
        if dtype is EVENT_DTYPE or dtype == EVENT_DTYPE or dtype == EVENT_DTYPE_1D:
            return array if array.flags.c_contiguous else array.copy()
    columns = _columns(array)
    standard = {name: _whole_numbers(name, columns.pop(name)) for name in "xytp" if name in columns}
    fields: list[Any] = [(name, np.int64) for name in standard]
    fields += [(name, column.dtype, column.shape[1:]) for name, column in columns.items()]
    is_standard = len(standard) == 4 and not columns
    events = np.empty(len(standard["t"]), EVENT_DTYPE if is_standard else fields)
    for name, column in (standard | columns).items():
        events[name] = column
    return events


def unwrapped(packet: Any) -> Any:
    """Return the structured array that a driver's packet holds, and anything else as it is."""
    if isinstance(packet, np.ndarray):
        return packet
    if hasattr(packet, "numpy") and hasattr(packet, "polarities"):  # dv-processing's EventStore.
        return packet.numpy()
    if hasattr(packet, "to_aos"):  # evutils' EventArray.
        return np.asarray(packet)
    return packet


@functools.lru_cache(64)
def short_named(dtype: np.dtype) -> np.dtype | None:
    """Return a structured type with its fields named x, y, t and p, for a view of the same bytes.

    It is `None` if the type has other fields too, or if its values need more than widening.
    """
    if dtype.hasobject or len(dtype.names or ()) != 4:
        return None
    event = np.zeros(1, dtype)
    columns = _columns(event)
    if columns.keys() != set("xytp"):
        return None
    fields = {}
    for name, column in columns.items():
        is_whole = column.ndim == 1 and column.dtype.kind in "biu" and column.dtype.isnative
        if not is_whole or not np.shares_memory(column, event):
            return None
        fields[name] = (column.dtype, column.ctypes.data - event.ctypes.data)
    formats, offsets = zip(*fields.values(), strict=True)
    return np.dtype({"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": dtype.itemsize})


def _columns(array: Any) -> dict[str, np.ndarray]:
    """Return the columns of whatever `as_events` takes by name, and refuse anything else."""
    array = unwrapped(array)
    if isinstance(array, Mapping):
        columns = {name: np.atleast_1d(column) for name, column in array.items()}
    elif isinstance(array, np.ndarray) and array.dtype.fields and array.squeeze().ndim <= 1:
        # A field can have a title as a second name, as `on` has `p` in the `aedat` package.
        titles = {name: title[0] for name, (_, _, *title) in array.dtype.fields.items() if title}
        columns = {titles.get(name, name): array.reshape(-1)[name] for name in array.dtype.names or ()}
    elif hasattr(array, "column_names") and hasattr(array, "column"):  # A table or a record batch of Arrow.
        columns = {name: np.asarray(array.column(name)) for name in array.column_names}
    elif hasattr(array, "columns") and hasattr(array, "to_numpy"):  # A data frame of pandas or polars.
        columns = {str(name): np.asarray(array[name]) for name in array.columns}
    else:
        found = f"an array of shape {array.shape}" if isinstance(array, np.ndarray) else type(array).__name__
        remedy = "Name plain columns with as_events({'x': ..., 'y': ..., 't': ..., 'p': ...})."
        if array is None:
            remedy = "Check that the step before this one returns its result."
        elif getattr(array, "ndim", 0) > 2:
            remedy = "If these are frames, put this step before the one that makes them."
        raise EventError(
            f"Expected events, a one-dimensional structured array with fields x, y, t and p, but got {found}. {remedy}"
        )
    if not columns.keys() >= set("xytp"):
        columns = _with_short_names(columns)
    missing = [name for name in "xtp" if name not in columns]
    if missing:
        raise EventError(f"Events need the fields x, t and p; these lack {missing} and have {list(columns)}.")
    if len({len(column) for column in columns.values()}) > 1:
        lengths = {name: len(column) for name, column in columns.items()}
        raise EventError(f"The columns of events must have one length, not {lengths}.")
    if columns["t"].dtype.kind == "m":
        columns["t"] = _duration_in_microseconds(columns["t"])
    return columns


def _with_short_names(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the columns with each missing field taken from the column that has another of its names."""
    renamed = dict(columns)
    named = dict(zip(columns, fields_of(tuple(map(str, columns))), strict=True))
    for field in "xytp":
        candidates = [name for name, (found, _) in named.items() if found == field]
        if field in columns or not candidates:
            continue
        if len(candidates) > 1:
            raise EventError(f"The columns {candidates} could each be {field}. Rename one of them to {field}.")
        [name] = candidates
        _, unit = named[name]
        column = renamed.pop(name)
        needs_scaling = unit not in (None, "us") and column.dtype.kind != "m"  # A duration has its own unit.
        renamed[field] = _in_microseconds(name, column, unit) if needs_scaling else column
    return renamed


def _duration_in_microseconds(times: np.ndarray) -> np.ndarray:
    """Return times of the type `timedelta64`, to the nearest microsecond."""
    if np.isnat(times).any():
        raise EventError("Field 't' has missing values. Drop those events first.")
    unit, count = np.datetime_data(times.dtype)
    return _in_microseconds("t", times.astype(np.int64) * count, unit)


def _in_microseconds(name: str, times: np.ndarray, unit: str | None) -> np.ndarray:
    """Return times whose name states their unit, to the nearest microsecond."""
    if unit not in MICROSECONDS:
        raise EventError(f"The unit of the column {name!r} is unknown. Convert it to microseconds, and call it t.")
    scale = MICROSECONDS[unit]
    fits = times.dtype.kind in "iuf" and bool((np.abs(times.astype(np.float64)) * max(scale, 1) < 9e18).all())
    if not fits:
        raise EventError(f"Field {name!r} must hold finite numbers that fit int64 as microseconds. Correct it.")
    # The whole part and the fraction are scaled apart, so that a Unix time loses nothing.
    whole = times.astype(np.int64)
    fraction = times - whole if times.dtype.kind == "f" else 0.0
    if unit == "ns":
        return whole // 1000 + np.rint((whole % 1000 + fraction) / 1000).astype(np.int64)
    return whole * scale + np.rint(fraction * scale).astype(np.int64)


def _whole_numbers(name: str, column: np.ndarray) -> np.ndarray:
    """Return a column as it is, unless int64 would change its values."""
    kind = column.dtype.kind
    if kind not in "biuf" or column.ndim != 1:
        raise EventError(f"Field {name!r} must hold one number for each event, not {column.dtype}.")
    if kind == "f":
        not_whole = column[~np.isfinite(column) | (column != np.rint(column))]
        if len(not_whole) > 0:
            remedy = "it must be a whole number. Round it first"
            if name == "t":
                remedy = "times are whole microseconds. Multiply seconds by 1e6, or milliseconds by 1e3, and round"
            raise EventError(f"Field {name!r} holds {not_whole[0]}, but {remedy}.")
    may_overflow = kind == "f" or (kind == "u" and column.itemsize == 8)
    if may_overflow and len(column) and max(int(column.max()), -int(column.min())) >= 2**63:
        raise EventError(f"Field {name!r} holds a value too large for int64. Subtract an origin first.")
    return column


def check_polarity(lowest: int) -> None:
    if lowest < -1:
        raise EventError(f"Field 'p' holds {lowest}, but polarity is 0/1 or -1/1.")


def _with_binary_polarity(events: np.ndarray) -> np.ndarray:
    check_polarity(events["p"].min())
    events = events.copy()
    np.maximum(events["p"], 0, out=events["p"])
    return events
