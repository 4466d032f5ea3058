"""The slicers, where Tonic has them. Events keep the order of their fields."""

from typing import Any

from tonicdp import transforms as ours
from tonicdp.compat._adapter import keeping_order, ordered_as
from tonicdp.transforms import Slicer
from tonicdp.transforms.slicers import WindowSlicer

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


class _KeepingOrder(WindowSlicer):
    def slice_with_metadata(self, data: Any, targets: Any, metadata: list[Any]) -> tuple[list[Any], Any]:
        return ordered_as(data, super().slice_with_metadata(data, targets, metadata)[0]), targets

    def slice(self, data: Any, targets: Any = None) -> tuple[list[Any], Any]:
        return ordered_as(data, super().slice(data, targets)[0]), targets


def _keeping_order(slicer: type) -> Any:
    return type(slicer.__name__, (_KeepingOrder, slicer), {"__module__": __name__, "__doc__": slicer.__doc__})


SliceAtIndices = _keeping_order(ours.SliceAtIndices)
SliceAtTimePoints = _keeping_order(ours.SliceAtTimePoints)
SliceByEventBins = _keeping_order(ours.SliceByEventBins)
SliceByEventCount = _keeping_order(ours.SliceByEventCount)
SliceByTime = _keeping_order(ours.SliceByTime)
SliceByTimeBins = _keeping_order(ours.SliceByTimeBins)

slice_events_at_indices = keeping_order(ours.functional.slice_events_at_indices)
slice_events_at_timepoints = keeping_order(ours.functional.slice_events_at_timepoints)
slice_events_by_count = keeping_order(ours.functional.slice_events_by_count)
slice_events_by_event_bins = keeping_order(ours.functional.slice_events_by_event_bins)
slice_events_by_time = keeping_order(ours.functional.slice_events_by_time)
slice_events_by_time_bins = keeping_order(ours.functional.slice_events_by_time_bins)
