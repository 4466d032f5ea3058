"""What slicing does to a target: labels with times are cut with the events, and what cannot be cut is refused."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tonicdp._base import tree
from tonicdp.batch import Events
from tonicdp.errors import EventError
from tonicdp.events import is_boxes
from tonicdp.transforms.slicers import WindowSlicer, streams_in
from tonicdp.transforms.targets import Kinds, as_array

_WINDOW_TIMES = ("start_us", "end_us")
_DOCUMENTED_NAMES = ("boxes", "depth", "disparity", "image", "mask", "pose", "rectify_map")


class _Place(NamedTuple):
    """Where a part lies in a sample."""

    column: int
    #: The keys of the dicts on the way to it.
    names: list[str]

    def declared_as(self, kinds: Kinds) -> str | int | None:
        """The innermost key of `kinds` that is about this part."""
        keys: list[str | int] = [*reversed(self.names), self.column]
        return next((key for key in keys if key in kinds), None)

    @property
    def key(self) -> str | int:
        return self.names[-1] if self.names else self.column

    def __str__(self) -> str:
        return f"the target's {self.names[-1]!r}" if self.names else f"item {self.column} of the sample"


def timed_labels(sample: Any, kinds: Kinds) -> list[np.ndarray]:
    """The parts after a sample's data that have a field `t`, and are not declared fixed."""
    found: list[np.ndarray] = []

    def note(part: Any, place: _Place) -> None:
        if _is_timed(part):
            found.append(part)

    for column in range(1, len(sample)):
        _map_parts(note, sample[column], column, kinds)
    return found


def cut_labels(item: Any, column: int, kinds: Kinds, start: int, end: int, origin: int) -> Any:
    """Item `column` of a sample, with only the timed labels from `start` to before `end`, counted from `origin`."""

    def cut(part: Any, place: _Place) -> Any:
        if not _is_timed(part):
            return part
        own = part[(start <= part["t"]) & (part["t"] < end)]
        for field in own.dtype.names:
            if origin and (field == "t" or field.endswith("_t")):
                own[field] = _shifted(own[field], origin, place)
        return own

    return _map_parts(cut, item, column, kinds)


def _shifted(times: np.ndarray, origin: int, place: _Place) -> np.ndarray:
    if times.dtype.kind == "f":
        return times - origin
    shifted = times.astype(np.int64) - origin
    if not np.array_equal(shifted.astype(times.dtype), shifted):
        raise EventError(f"With reset_time, the times of {place} do not fit {times.dtype}. Make them int64 first.")
    return shifted


def refuse_uncuttable(sample: Any, kinds: Kinds) -> None:
    """Raise for any part after the data that would be wrong for a slice, and has no times to cut it by."""
    for column in range(1, len(sample)):
        item = sample[column]

        def check(part: Any, place: _Place, item: Any = item) -> None:
            if reason := _why_uncuttable(part, place, item, kinds):
                raise EventError(
                    f"Each slice would get all of {place}, which {reason}. Use a dataset's shorter windows, which "
                    "clips() can join, or a slicer of your own that cuts the target. If it holds for the whole "
                    f"recording, declare it fixed with pipe.target_kinds = {{{place.key!r}: None}}."
                )

        _map_parts(check, item, column, kinds)


def _why_uncuttable(part: Any, place: _Place, item: Any, kinds: Kinds) -> str | None:
    if np.isscalar(part) or part is None:
        return None
    key = place.declared_as(kinds)
    kind = None if key is None else kinds[key]
    name = place.names[0] if place.names else ""
    # A window's boxes are those of its end, whatever their own times are.
    if (_is_window_target(item) and is_boxes(part)) or _has_own_time(name, item):
        return "is the ground truth of one time or interval"
    if _is_timed(part):
        return None
    if kind in ("track", "series"):
        return "has a row for each step of time"
    if kind == "flow" or (key is None and name.startswith("flow")):
        return "is the motion during the whole recording"
    is_known = key is not None or is_boxes(part) or any(name.startswith(_DOCUMENTED_NAMES) for name in place.names)
    if not is_known and len(getattr(as_array(part), "shape", ())) > 1:
        return "is of no known kind, and may have a row for each step of time"
    return None


def _has_own_time(name: str, item: Any) -> bool:
    """Whether a dict gives the time of its part `name`, as `depth_us` does for `depth`."""
    timed = [key.removesuffix("_us") for key in item if str(key).endswith("_us")] if isinstance(item, Mapping) else []
    return any(name == each or name.startswith(f"{each}_") for each in timed if f"{each}_us" not in _WINDOW_TIMES)


def refuse_other_clock(sample: Any, kinds: Kinds) -> None:
    """Raise for timed labels that are further from the events than those last, so that no slice would get any."""
    times = _sorted_times(sample[0])
    if len(times) == 0 or _is_window_target(sample[1]):
        return
    first, last = times.item(0), times.item(-1)
    margin = last - first
    for part in timed_labels(sample, kinds):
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


def _map_parts(function: Callable[[Any, _Place], Any], item: Any, column: int, kinds: Kinds) -> Any:
    """`item` with `function(part, place)` in place of each part that is not declared fixed."""

    def visit(part: Any, path: tuple[Any, ...]) -> Any:
        place = _Place(column, [key for key in path if isinstance(key, str)])
        key = place.declared_as(kinds)
        return part if key is not None and kinds[key] is None else function(part, place)

    return tree.map_leaves(visit, item, lambda part: tree.is_nested(part) and not _is_list_of_numbers(part))


def _is_list_of_numbers(part: Any) -> bool:
    return isinstance(part, list) and as_array(part) is not None


def _is_timed(part: Any) -> bool:
    return isinstance(part, np.ndarray) and "t" in (part.dtype.names or ())


def _is_window_target(item: Any) -> bool:
    return isinstance(item, Mapping) and "end_us" in item
