"""What slicing does to a target: labels with times are cut with the events, and what cannot be cut is refused."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tonicdp.batch import Events
from tonicdp.errors import EventError
from tonicdp.events import is_boxes
from tonicdp.transforms.clocks import retimed
from tonicdp.transforms.slicers import WindowSlicer, streams_in
from tonicdp.transforms.targets import STEP_KINDS, UNKNOWN, Kinds, Part, as_array, described, map_parts, parts_of

_OTHER_WAYS = "Use a dataset's shorter windows, which clips() can join, or a slicer of your own that cuts the target."


def timed_labels(sample: Any) -> list[np.ndarray]:
    """The parts after a sample's data that have a field `t`."""
    return [part.value for part in parts_of(sample) if part.has_timed_rows]


def cut_labels(item: Any, position: int, start: int, end: int, origin: int) -> Any:
    """The item at `position` of a sample, with the timed labels from `start` to before `end`, counted from `origin`."""

    def cut(part: Part) -> Any:
        if not part.has_timed_rows:
            return part.value
        rows = np.atleast_1d(part.value)
        rows = rows[(start <= rows["t"]) & (rows["t"] < end)]
        return retimed(part._replace(value=rows), lambda times: times - origin) if origin else rows

    return map_parts(cut, item, position)


def refuse_uncuttable(sample: Any, kinds: Kinds) -> None:
    """Raise for any part after the data that would be wrong for a slice, and has no times to cut it by."""
    for part in parts_of(sample, kinds):
        if _is_of_one_time(part, sample[1]):
            raise EventError(
                f"Each slice would get all of {described(part.key)}, but that is about one time or interval. "
                f"{_OTHER_WAYS} If you do not need it, take it out of the target first."
            )
        if reason := _why_uncuttable(part):
            raise EventError(
                f"Each slice would get all of {described(part.key)}, which {reason}. {_OTHER_WAYS} If it holds for "
                f"the whole recording, declare it fixed with pipe.target_kinds = {{{part.key!r}: None}}."
            )


def _is_of_one_time(part: Part, target: Any) -> bool:
    """Such as a map whose time is given as `depth_us`. A window's boxes are those of its end, whatever their `t`."""
    if part.is_time or (_is_window_target(target) and is_boxes(part.value)):
        return True
    return isinstance(target, Mapping) and f"{part.key}_us" in target


def _why_uncuttable(part: Part) -> str | None:
    if part.has_timed_rows:
        return None
    if part.kind in STEP_KINDS:
        return "has a row for each step of time"
    if part.kind == "flow":
        return "is the motion during the whole recording"
    if part.kind == UNKNOWN and getattr(as_array(part.value), "ndim", 0) > 1:
        return "is of no known kind, and may have a row for each step of time"
    return None


def refuse_other_clock(sample: Any) -> None:
    """Raise for timed labels that are further from the events than those last, so that no slice would get any."""
    times = _sorted_times(sample[0])
    if len(times) == 0 or _is_window_target(sample[1]):
        return
    first, last = times.item(0), times.item(-1)
    margin = last - first
    for part in timed_labels(sample):
        if part.size and (part["t"].max() < first - margin or part["t"].min() > last + margin):
            raise EventError(
                f"The labels' times, {part['t'].min()} to {part['t'].max()}, lie outside the events', {first} to "
                f"{last} µs, so no slice would get any. Put them on the events' clock first."
            )


def slice_times(slicer: WindowSlicer, data: Any, entries: list[Any]) -> np.ndarray:
    """A row for each entry: when its slice starts, when it ends, and what is subtracted from its times.

    A slice by count lasts until the event after its last, so that no label falls between two neighbours.
    """
    times = _sorted_times(data)
    windows = slicer._windows()
    rows = np.zeros((len(entries), 3), np.int64)
    if len(entries) == 0:
        return rows
    if windows.over_time:
        first, last = (times[0], times[-1]) if len(times) else (0, 0)
        rows[:, :2] = windows.edges(np.array([[len(times)], [first], [last]], np.int64))[0]
    elif len(times):
        rows[:, :2] = np.append(times, times[-1] + 1)[np.array(entries)[:, :2]]
    if getattr(slicer, "reset_time", False):
        rows[:, 2] = rows[:, 0]
    return rows


def _sorted_times(data: Any) -> np.ndarray:
    return np.sort(np.concatenate([Events.of(stream).joined()["t"] for stream in streams_in(data) or [data]]))


def _is_window_target(item: Any) -> bool:
    return isinstance(item, Mapping) and "end_us" in item
