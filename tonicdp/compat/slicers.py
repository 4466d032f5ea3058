"""The slicers, where Tonic has them. Events keep the order of their fields.

Those that count take any array, and the others any array with a field t.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tonicdp import transforms as ours
from tonicdp._base.tree import like
from tonicdp.compat._adapter import FollowingTonic, ordered_as, with_mixin
from tonicdp.events import as_events
from tonicdp.transforms import Slicer
from tonicdp.transforms.slicers import WindowSlicer, streams_in

__all__ = [
    "SliceAtIndices",
    "SliceAtTimePoints",
    "SliceByEventBins",
    "SliceByEventCount",
    "SliceByTime",
    "SliceByTimeBins",
    "Slicer",
    "slice_events_at_indices",
    "slice_events_at_timepoints",
    "slice_events_by_count",
    "slice_events_by_event_bins",
    "slice_events_by_time",
    "slice_events_by_time_bins",
]


def _stand_in(data: Any, over_time: bool) -> Any:
    """For an array that is not events, events with its rows as their x. Anything else stands for itself."""
    names = getattr(getattr(data, "dtype", None), "names", None) or ()
    if not hasattr(data, "shape") or {"x", "t", "p"} <= set(names) or (over_time and "t" not in names):
        return data
    rows = np.arange(len(data))
    return as_events({"x": rows, "t": data["t"] if over_time else rows, "p": rows * 0})


def _cut_with(function: Callable[[Any], list[Any]], data: Any, over_time: bool) -> list[Any]:
    slices = function(events := _stand_in(data, over_time))
    if streams := streams_in(data):
        return [like(data, list(map(ordered_as, streams, streams_in(each)))) for each in slices]
    if events is data:
        return ordered_as(data, slices)
    parts = [data[each["x"].copy()] for each in slices]
    for part, each in zip(parts, slices, strict=True) if over_time else ():
        part["t"] = each["t"]
    return parts


class _KeepingOrder(FollowingTonic, WindowSlicer):
    version = 2

    def get_slice_metadata(self, data: Any, targets: Any = None) -> list[Any]:
        return super().get_slice_metadata(_stand_in(data, self._windows().over_time), targets)

    def slice_with_metadata(self, data: Any, targets: Any, metadata: list[Any]) -> tuple[list[Any], Any]:
        cut = super().slice_with_metadata
        return _cut_with(lambda events: cut(events, targets, metadata)[0], data, self._windows().over_time), targets

    def slice(self, data: Any, targets: Any = None) -> tuple[list[Any], Any]:
        cut = super().slice
        return _cut_with(lambda events: cut(events, targets)[0], data, self._windows().over_time), targets


SliceAtIndices = with_mixin(_KeepingOrder, ours.SliceAtIndices)
SliceAtTimePoints = with_mixin(_KeepingOrder, ours.SliceAtTimePoints)
SliceByEventBins = with_mixin(_KeepingOrder, ours.SliceByEventBins)
SliceByEventCount = with_mixin(_KeepingOrder, ours.SliceByEventCount)
SliceByTime = with_mixin(_KeepingOrder, ours.SliceByTime)
SliceByTimeBins = with_mixin(_KeepingOrder, ours.SliceByTimeBins)
SliceByTimeBins.__doc__ = "Slices of equal duration, with Tonic's edges, which leave out the last events."


def slice_events_at_indices(events: Any, start_indices: Sequence[int], end_indices: Sequence[int]) -> list[Any]:
    return SliceAtIndices(start_indices, end_indices).slice(events)[0]


def slice_events_at_timepoints(events: Any, start_tw: Sequence[float], end_tw: Sequence[float]) -> list[Any]:
    return SliceAtTimePoints(start_tw, end_tw).slice(events)[0]


def slice_events_by_count(
    events: Any, event_count: int, overlap: int = 0, include_incomplete: bool = False
) -> list[Any]:
    return SliceByEventCount(event_count, overlap, include_incomplete).slice(events)[0]


def slice_events_by_event_bins(events: Any, bin_count: int, overlap: float = 0) -> list[Any]:
    return SliceByEventBins(bin_count, overlap).slice(events)[0]


def slice_events_by_time(
    events: Any,
    time_window: float,
    overlap: float = 0,
    include_incomplete: bool = False,
    start_time: float | None = None,
    end_time: float | None = None,
) -> list[Any]:
    return SliceByTime(time_window, overlap, include_incomplete, start_time, end_time).slice(events)[0]


def slice_events_by_time_bins(events: Any, bin_count: int, overlap: float = 0) -> list[Any]:
    return SliceByTimeBins(bin_count, overlap).slice(events)[0]
