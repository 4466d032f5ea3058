"""The slicers, with Tonic's edges. Events keep the order of their fields.

The slicers that count take any array, and the others any array with a field `t`.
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


class _KeepingOrder(FollowingTonic, WindowSlicer):
    """Mixin for a slicer that takes any array, and whose slices have their fields in the order of the data's."""

    def get_slice_metadata(self, data: Any, targets: Any = None) -> list[Any]:
        return super().get_slice_metadata(_as_sliceable(data, self._windows().over_time), targets)

    def slice_with_metadata(self, data: Any, targets: Any, metadata: list[Any]) -> tuple[list[Any], Any]:
        cut = super().slice_with_metadata
        return self._slices_of(data, lambda events: cut(events, targets, metadata)), targets

    def slice(self, data: Any, targets: Any = None) -> tuple[list[Any], Any]:
        cut = super().slice
        return self._slices_of(data, lambda events: cut(events, targets)), targets

    def _slices_of(self, data: Any, cut: Callable[[Any], tuple[list[Any], Any]]) -> list[Any]:
        """Slice `data` with `cut`, which takes only events, and return the slices in the form of `data`."""
        over_time = self._windows().over_time
        events = _as_sliceable(data, over_time)
        slices, _ = cut(events)
        if streams_in(data):
            return [_streams_ordered_as(data, piece) for piece in slices]
        if events is data:
            return ordered_as(data, slices)
        parts = []
        for piece in slices:
            rows = piece["x"].copy()
            part = data[rows]
            if over_time:
                part["t"] = piece["t"]  # The slicer may have reset the times.
            parts.append(part)
        return parts


def _as_sliceable(data: Any, over_time: bool) -> Any:
    """Return `data` or, for an array that is not events, placeholder events whose `x` is the number of its row."""
    names = getattr(getattr(data, "dtype", None), "names", None) or ()
    has_event_fields = {"x", "t", "p"} <= set(names)
    lacks_times = over_time and "t" not in names  # The slicer refuses it.
    if not hasattr(data, "shape") or has_event_fields or lacks_times:
        return data
    rows = np.arange(len(data))
    times = data["t"] if over_time else rows
    return as_events({"x": rows, "t": times, "p": np.zeros_like(rows)})


def _streams_ordered_as(data: Any, piece: Any) -> Any:
    """Return a slice of several streams, each with its fields in the order that it has in `data`."""
    pairs = zip(streams_in(data), streams_in(piece), strict=True)
    return like(data, [ordered_as(whole, part) for whole, part in pairs])


SliceAtIndices = with_mixin(_KeepingOrder, ours.SliceAtIndices)
SliceAtTimePoints = with_mixin(_KeepingOrder, ours.SliceAtTimePoints)
SliceByEventBins = with_mixin(_KeepingOrder, ours.SliceByEventBins)
SliceByEventCount = with_mixin(_KeepingOrder, ours.SliceByEventCount)
SliceByTime = with_mixin(_KeepingOrder, ours.SliceByTime)


class SliceByTimeBins(_KeepingOrder, ours.SliceByTimeBins):
    """Cut a fixed number of slices of equal duration, with Tonic's edges, which leave out the last events.

    Args:
        bin_count: The number of slices.
        overlap: The share of a slice that the next one repeats, from 0 to below 1.
    """


def slice_events_at_indices(events: Any, start_indices: Sequence[int], end_indices: Sequence[int]) -> list[Any]:
    """Return `events[start:end]` for each pair of indices. See `SliceAtIndices`.

    Args:
        events: The events of one recording, or another array that the slicer takes.
        start_indices: The position of each slice's first event.
        end_indices: The position just past each slice's last event.
    """
    slices, _ = SliceAtIndices(start_indices, end_indices).slice(events)
    return slices


def slice_events_at_timepoints(events: Any, start_tw: Sequence[float], end_tw: Sequence[float]) -> list[Any]:
    """Return the events with `start <= t < end` for each pair of times. See `SliceAtTimePoints`.

    Args:
        events: The events of one recording, or another array that the slicer takes.
        start_tw: Each slice's start, in microseconds.
        end_tw: Each slice's end, in microseconds.
    """
    slices, _ = SliceAtTimePoints(start_tw, end_tw).slice(events)
    return slices


def slice_events_by_count(
    events: Any, event_count: int, overlap: int = 0, include_incomplete: bool = False
) -> list[Any]:
    """Return slices that all have the same number of events. See `SliceByEventCount`.

    Args:
        events: The events of one recording, or another array that the slicer takes.
        event_count: The number of events in a slice.
        overlap: The number of events that neighbouring slices share.
        include_incomplete: Keep a last slice that is not full.
    """
    slices, _ = SliceByEventCount(event_count, overlap, include_incomplete).slice(events)
    return slices


def slice_events_by_event_bins(events: Any, bin_count: int, overlap: float = 0) -> list[Any]:
    """Return a fixed number of slices that share the events evenly. See `SliceByEventBins`.

    Args:
        events: The events of one recording, or another array that the slicer takes.
        bin_count: The number of slices.
        overlap: The share of a slice that the next one repeats, from 0 to below 1.
    """
    slices, _ = SliceByEventBins(bin_count, overlap).slice(events)
    return slices


def slice_events_by_time(
    events: Any,
    time_window: float,
    overlap: float = 0,
    include_incomplete: bool = False,
    start_time: float | None = None,
    end_time: float | None = None,
) -> list[Any]:
    """Return slices that all have the same duration. See `SliceByTime`.

    Args:
        events: The events of one recording, or another array that the slicer takes.
        time_window: The length of a slice, in microseconds.
        overlap: The microseconds that neighbouring slices share.
        include_incomplete: Keep a last slice that is shorter.
        start_time: Where the first slice starts, in microseconds; by default at the first event.
        end_time: Where the slices end, in microseconds; by default at the last event.
    """
    slices, _ = SliceByTime(time_window, overlap, include_incomplete, start_time, end_time).slice(events)
    return slices


def slice_events_by_time_bins(events: Any, bin_count: int, overlap: float = 0) -> list[Any]:
    """Return a fixed number of slices of equal duration. See `SliceByTimeBins`.

    Args:
        events: The events of one recording, or another array that the slicer takes.
        bin_count: The number of slices.
        overlap: The share of a slice that the next one repeats, from 0 to below 1.
    """
    slices, _ = SliceByTimeBins(bin_count, overlap).slice(events)
    return slices
