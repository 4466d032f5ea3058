"""Checking events against what a format can hold, on their way to its writer."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from tonicdp._base import checks
from tonicdp._base.checks import SensorSize
from tonicdp._base.field_names import field_named
from tonicdp.errors import EventError, LimitError
from tonicdp.events import Extent, has_rows, validate_events
from tonicdp.io.records import check_expansion
from tonicdp.io.tables.time_unit import LATEST_DATE_US
from tonicdp.io.writing.writer import Contents, Writer

#: The year 2286. It is far enough below the readers' limit that they also take the span between any two times.
_LARGEST_TIME = LATEST_DATE_US // 10
#: No format holds a larger x or y.
_LARGEST_COORDINATE = 2**16 - 1


def check_times(earliest: int, latest: int, writer: Writer) -> None:
    """Raise an error if the format cannot hold these times."""
    if earliest < 0 and not writer.holds_negative_times:
        raise LimitError(
            f"An event has t = {earliest:,}, and {writer.title} has no negative times. Shift the times, or write HDF5."
        )
    if max(latest, -earliest) >= _LARGEST_TIME:
        raise LimitError(
            f"The times reach {max(latest, earliest, key=abs):,} us, which is past the year 2286. If they are "
            "nanoseconds, divide them by 1,000. Otherwise subtract an origin first."
        )


def check_compressed_size(path: Path, unpacked: int, remedy: str) -> None:
    """Raise an error if a file that was just written is so small that the readers would not unpack it."""
    try:
        check_expansion(path.stat().st_size, unpacked)
    except LimitError:
        raise LimitError(
            f"The events are so alike that their file would expand further than the readers allow. {remedy}"
        ) from None


def checked_size(sensor_size: SensorSize, writer: Writer, tell: Callable[[str], None]) -> SensorSize:
    """Return the sensor's size as a tuple. Raise an error if it is too large for the format."""
    sensor_size = checks.sensor_size(sensor_size)
    width, height, _ = sensor_size
    if not writer.holds_size:
        tell(f"{writer.title} does not hold the sensor's size, {width} x {height}. Give it when you read.")
    elif max(width, height) > 2**writer.coordinate_bits:
        raise LimitError(
            f"The sensor is {width} x {height}, and {writer.title} holds sides of up to "
            f"{2**writer.coordinate_bits:,}. Crop the events, or write another format."
        )
    return sensor_size


def kept_fields(events: np.ndarray, writer: Writer, tell: Callable[[str], None]) -> dict[str, np.dtype]:
    """Return the types of the fields that the format holds, and tell the user of any others."""
    if not has_rows(events) and not writer.holds_one_dimension:
        raise EventError(f"These events have no y, which {writer.title} needs. Write NPZ or CSV, or add a y of zeros.")

    def is_kept(name: str) -> bool:
        if name in ("x", "y", "t", "p"):
            return True
        if not writer.holds_extra_fields or not has_rows(events):
            return False
        taken_for, _ = field_named(name)  # A reader must not take an extra field for one of the four.
        is_numeric = events.dtype[name].base.kind in "biuf"
        is_like_a_table_of_events = "event" in name.lower() and events.dtype[name].ndim > 0
        return name.isidentifier() and taken_for is None and is_numeric and not is_like_a_table_of_events

    names = events.dtype.names or ()
    lost = [name for name in names if not is_kept(name)]
    if lost:
        tell(
            f"The fields {lost} are left out. HDF5 and NPZ keep extra numbers beside x, y, t and p, under plain names "
            "that cannot be taken for those."
        )
    return {name: events.dtype[name] for name in names if is_kept(name)}


def checked_pieces(contents: Contents, writer: Writer, on_written: Callable[[int], object]) -> Iterator[np.ndarray]:
    """Yield each piece once it is known to fit the format, and to agree with what `contents` states.

    The encoders trust whatever passes here, also from a user's `Recording` or iterator.
    """
    written = 0
    previous = contents.first_us
    for piece in contents.pieces:
        in_order, extent = validate_events(piece)
        earliest = in_order["t"].item(0)
        latest = in_order["t"].item(-1)
        check_times(earliest, latest, writer)
        _check_values(extent, writer, contents.sensor_size)
        written += len(piece)
        steps_back = earliest < previous and not writer.holds_any_order
        if contents.n_events is not None and contents.last_us is not None:
            is_within = contents.first_us <= earliest and latest <= contents.last_us
            if written > contents.n_events or steps_back or not is_within:
                raise _not_as_stated(contents.n_events)
        elif steps_back:
            raise EventError(
                f"An array starts at t = {earliest:,}, after one that reached {previous:,}, and {writer.title} needs "
                "the events in order of time. Give arrays that follow one another, or write NPZ or CSV."
            )
        yield piece if writer.holds_any_order else in_order
        previous = latest
        on_written(len(piece))
    if contents.n_events is not None and written != contents.n_events:
        raise _not_as_stated(contents.n_events)


def _not_as_stated(n_events: int) -> EventError:
    return EventError(
        f"The recording does not give the {n_events:,} events that it states, in order and within its "
        "time_range. If it is a DAT file whose times step back, pass index=True."
    )


def _check_values(extent: Extent, writer: Writer, sensor_size: SensorSize | None) -> None:
    if extent.max_p > 1:
        raise EventError(f"An event has p = {extent.max_p}, and files hold 0 or 1. Merge the polarities first.")
    axes = [("x", extent.min_x, extent.max_x), ("y", extent.min_y, extent.max_y)]
    for axis, (name, low, high) in enumerate(axes):
        if low < 0:
            raise EventError(f"An event has {name} = {low}. Drop such events with DropOffSensor(sensor_size).")
        if sensor_size and high >= sensor_size[axis]:
            raise EventError(
                f"An event has {name} = {high}, which is off the sensor of {sensor_size[0]} x {sensor_size[1]}. "
                "Pass a larger sensor_size=, or drop such events with DropOffSensor."
            )
        if high >= 2**writer.coordinate_bits:
            remedy = "Crop the events, or write HDF5" if high <= _LARGEST_COORDINATE else "Crop the events"
            raise LimitError(
                f"An event has {name} = {high}, and {writer.title} holds up to {2**writer.coordinate_bits - 1:,}. "
                f"{remedy}."
            )
