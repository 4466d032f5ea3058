"""Transforms that count events into frames."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from tonicdp import _checks
from tonicdp._checks import SensorSize
from tonicdp.transforms.base import Representation
from tonicdp.transforms.functional.frames import Frames, check_counts
from tonicdp.transforms.functional.windows import Windows, choose_windows


@dataclass(frozen=True)
class ToFrame(Representation):
    """Count events into frames of shape (T, P, H, W), or (T, P, W) without a `y` field.

    Give exactly one of the four modes. The two with a fixed window **drop the incomplete tail** unless
    `include_incomplete` is set; the two with bins count every event.

    Args:
        sensor_size: (width, height, polarities), or `None` for the smallest that holds each recording.
        time_window: The duration of a frame, in microseconds.
        event_count: The number of events in a frame.
        n_time_bins: The number of frames, of equal duration.
        n_event_bins: The number of frames, with equal shares of the events.
        overlap: What neighbouring frames share: microseconds, events or, with bins, a fraction of a bin.
        include_incomplete: Keep a last window that the recording does not fill.
        start_time: Where the first frame starts, in place of the first event.
        end_time: Where the frames end. Events at or after it are not counted.
        dtype: The type of the frames. A count that does not fit is an error.
        clip: The largest count; 1 gives binary spikes.
        legacy: Use the bin edges of Tonic 1.7.0, which lose events, to compare with published numbers.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 0, 1], "t": [0, 4, 9], "p": [1, 1, 1]})
    >>> ToFrame((2, 1, 1), n_time_bins=2)(events).tolist()
    [[[2, 0]], [[0, 1]]]
    """

    sensor_size: SensorSize | None
    time_window: float | None = None
    event_count: int | None = None
    n_time_bins: int | None = None
    n_event_bins: int | None = None
    overlap: float = 0
    include_incomplete: bool = False
    start_time: float | None = None
    end_time: float | None = None
    _: KW_ONLY
    dtype: Any = np.int16
    clip: int | None = None
    legacy: bool = False
    _windows: Windows = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        dtype, clip = check_counts(self.dtype, self.clip)
        windows = choose_windows(
            self.time_window,
            self.event_count,
            self.n_time_bins,
            self.n_event_bins,
            self.overlap,
            self.include_incomplete,
            self.start_time,
            self.end_time,
            self.legacy,
        )
        sensor_size = None if self.sensor_size is None else _checks.sensor_size(self.sensor_size)
        self._set(sensor_size=sensor_size, dtype=dtype, clip=clip, _windows=windows)

    def _defer(self, events: Any) -> Frames:
        return Frames(events, self.sensor_size, self._windows, self.dtype, self.clip)
