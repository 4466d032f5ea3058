"""What slicing does to a target: labels with times are cut with the events, and what cannot be cut is refused."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tonicdp.batch import Events
from tonicdp.errors import EventError
from tonicdp.events import is_boxes
from tonicdp.transforms.clocks import retimed
from tonicdp.transforms.slicers import WindowSlicer, edges_over, streams_in
from tonicdp.transforms.targets import STEP_KINDS, UNKNOWN, Kinds, Part, as_array, described, map_parts, parts_of

_OTHER_WAYS = "Use a dataset's shorter windows, which clips() can join, or a slicer of your own that cuts the target."


def timed_labels(sample: Any) -> list[np.ndarray]:
    """Return the parts after a sample's data that have a field `t`."""
    return [part.value for part in parts_of(sample) if part.has_timed_rows]


def cut_labels(item: Any, position: int, start: int, end: int, origin: int) -> Any:
    """Return the item at `position` of a sample, with only the timed labels from `start` to before `end`.

    `origin` is subtracted from their times.
    """

    def cut(part: Part) -> Any:
        return cut_rows(part, start, end, origin) if part.has_timed_rows else part.value

    return map_parts(cut, item, position)


def cut_rows(part: Part, start: int, end: int, origin: int) -> np.ndarray:
    """Return the timed rows of a part from `start` to before `end`, with `origin` subtracted from their times."""
    rows = np.atleast_1d(part.value)
    rows = rows[(start <= rows["t"]) & (rows["t"] < end)]
    if origin == 0:
        return rows
    return retimed(part._replace(value=rows), lambda times: times - origin)


def refuse_uncuttable(sample: Any, kinds: Kinds) -> None:
    """Raise for any part after the data that would be wrong for a slice, and has no times to cut it by."""
    target = sample[1]
    for part in parts_of(sample, kinds):
        if is_of_one_time(part, target):
            raise EventError(
                f"Each slice would get all of {described(part.key)}, but that is about one time or interval. "
                f"{_OTHER_WAYS} If you do not need it, take it out of the target first."
            )
        reason = _why_uncuttable(part)
        if reason is not None:
            raise EventError(
                f"Each slice would get all of {described(part.key)}, which {reason}. {_OTHER_WAYS} If it holds for "
                f"the whole recording, declare it fixed with pipe.target_kinds = {{{part.key!r}: None}}."
            )


def is_of_one_time(part: Part, target: Any) -> bool:
    """Return whether a part is about one time or interval, as a map is whose time is given as `depth_us`."""
    if part.is_time:
        return True
    if is_window_target(target) and is_boxes(part.value):
        return True  # A window's boxes are those of its end, whatever their `t`.
    return isinstance(target, Mapping) and f"{part.key}_us" in target


def _why_uncuttable(part: Part) -> str | None:
    """Return the words that say why a slice cannot be given this part, or `None` if it can."""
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
    """Raise for timed labels that seem to be on another clock than the events, so that no slice would get any."""
    times = _sorted_times(sample[0])
    if len(times) > 0 and not is_window_target(sample[1]):
        refuse_far_labels(timed_labels(sample), times.item(0), times.item(-1))


def refuse_far_labels(label_arrays: list[np.ndarray], first: int, last: int) -> None:
    """Raise if all the labels of an array are further from the events, at `first` to `last`, than those last."""
    duration = last - first
    for labels in label_arrays:
        if labels.size == 0:
            continue
        earliest = labels["t"].min()
        latest = labels["t"].max()
        if latest < first - duration or earliest > last + duration:
            raise EventError(
                f"The labels' times, {earliest} to {latest}, lie outside the events', {first} to "
                f"{last} µs, so no slice would get any. Put them on the events' clock first."
            )


def slice_times(slicer: WindowSlicer, data: Any, entries: list[Any]) -> np.ndarray:
    """Return a row for each entry: when its slice starts, when it ends, and what is subtracted from its times.

    A slice by count lasts until the event after its last, so that no label falls between two neighbours.
    """
    times = _sorted_times(data)
    windows = slicer._windows()
    edges = np.zeros((len(entries), 2), np.int64)
    if len(entries) > 0:
        if windows.over_time:
            edges[:] = edges_over(windows, [times])
        elif len(times) > 0:
            times_and_end = np.append(times, times[-1] + 1)
            edges[:] = times_and_end[np.array(entries)[:, :2]]
    starts = edges[:, 0]
    origins = starts if slicer._resets_time() else np.zeros_like(starts)
    return np.column_stack([edges, origins])


def _sorted_times(data: Any) -> np.ndarray:
    """Return the times of the events of all the streams in `data`, in order."""
    streams = streams_in(data) or [data]
    return np.sort(np.concatenate([Events.of(stream).joined()["t"] for stream in streams]))


def is_window_target(item: Any) -> bool:
    """Return whether `item` is the target of one of a dataset's windows."""
    return isinstance(item, Mapping) and "end_us" in item
