"""The slicers, where Tonic has them. Events keep the order of their fields."""

from typing import Any

from tonicdp import transforms as ours
from tonicdp.compat._adapter import keeping_order, ordered_as, with_mixin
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


SliceAtIndices = with_mixin(_KeepingOrder, ours.SliceAtIndices)
SliceAtTimePoints = with_mixin(_KeepingOrder, ours.SliceAtTimePoints)
SliceByEventBins = with_mixin(_KeepingOrder, ours.SliceByEventBins)
SliceByEventCount = with_mixin(_KeepingOrder, ours.SliceByEventCount)
SliceByTime = with_mixin(_KeepingOrder, ours.SliceByTime)
SliceByTimeBins = with_mixin(_KeepingOrder, ours.SliceByTimeBins)

slice_events_at_indices = keeping_order(ours.functional.slice_events_at_indices)
slice_events_at_timepoints = keeping_order(ours.functional.slice_events_at_timepoints)
slice_events_by_count = keeping_order(ours.functional.slice_events_by_count)
slice_events_by_event_bins = keeping_order(ours.functional.slice_events_by_event_bins)
slice_events_by_time = keeping_order(ours.functional.slice_events_by_time)
slice_events_by_time_bins = keeping_order(ours.functional.slice_events_by_time_bins)
