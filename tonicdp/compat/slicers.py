"""The slicers, where Tonic has them."""

from tonicdp.transforms import (
    SliceAtIndices,
    SliceAtTimePoints,
    SliceByEventBins,
    SliceByEventCount,
    SliceByTime,
    SliceByTimeBins,
    Slicer,
)
from tonicdp.transforms.functional import (
    slice_events_at_indices,
    slice_events_at_timepoints,
    slice_events_by_count,
    slice_events_by_event_bins,
    slice_events_by_time,
    slice_events_by_time_bins,
)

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
