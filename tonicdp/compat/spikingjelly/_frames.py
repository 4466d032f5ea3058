"""SpikingJelly's rules for cutting events into frames: on plain columns, and as a step of the engine."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp.batch import Drawing, Events
from tonicdp.compat._adapter import FollowingTonic
from tonicdp.errors import EventError
from tonicdp.transforms import ToFrame
from tonicdp.transforms.built_in import add_built_in
from tonicdp.transforms.windows import TimeBins, TimeWindows


class FramingError(EventError, IndexError):
    """Events for which SpikingJelly has no frames. It raises `IndexError` there, which programs may catch."""


def _empty_frame_error(count: int) -> FramingError:
    """Return the error for a recording in which one of `count` frames by time would be empty."""
    return FramingError(
        f"One of the {count} stretches of time has no event, so SpikingJelly has no frames for this recording. "
        'Use fewer frames or split_by="number", or ToFrame(n_time_bins=, remainder="last"), which allows empty frames.'
    )


def _no_duration_error() -> FramingError:
    """Return the error for a recording whose events all have one time."""
    return FramingError(
        "The events span no time, so SpikingJelly has no frames of a fixed duration for this recording. Use a fixed "
        "number of frames, or ToFrame(time_window=)."
    )


def segments(times: Any, split_by: str, count: int, *, whole: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return each frame's first index, and the one past its last. With `whole`, a duration is rounded down."""
    checks.one_of("split_by", split_by, ("time", "number"))
    count = checks.whole("frames_num", count)
    times = _signed(times)
    if split_by == "number":
        starts = np.arange(count) * (len(times) // count)
        return starts, np.append(starts[1:], len(times))
    if len(times) == 0:
        raise _empty_frame_error(count)

    # The edges stay in the type of the times. In float16 their rounding lets frames overlap, or leaves gaps.
    is_float = times.dtype.kind == "f"
    span = times[-1] - times[0]
    duration = span // count if whole else span / count
    step = np.array(duration, times.dtype if is_float else None)
    opens = np.arange(count).astype(step.dtype) * step + times[0]

    wide = times.astype(np.float64) if is_float else times
    order = np.argsort(wide, kind="stable")
    lows, highs = np.searchsorted(wide[order], [opens, opens + step])
    if (lows >= highs).any():
        raise _empty_frame_error(count)

    # The times need not be sorted, so a frame runs from the first to the last index of the events within it.
    frames = [order[low:high] for low, high in zip(lows, highs, strict=True)]
    firsts = [indices.min() for indices in frames]
    stops = [indices.max() + 1 for indices in frames]
    stops[-1] = len(times)  # The last frame takes what is left.
    return np.array(firsts), np.array(stops)


def counted_by_segment(cells: np.ndarray, size: int, starts: Any, stops: Any) -> np.ndarray:
    """Return a row of `size` counts for each segment. `cells` has each event's place in a flattened frame."""
    counts = [np.bincount(cells[start:stop], minlength=size) for start, stop in zip(starts, stops, strict=True)]
    return np.array(counts, np.float64)


def counted_by_duration(cells: np.ndarray, size: int, times: Any, duration: int) -> np.ndarray:
    """Return a row of `size` counts for each `duration`. An event on the last edge joins the frame before."""
    checks.positive("duration", duration)
    times = _signed(times)
    if len(times) == 0 or times[-1] <= times[0]:
        raise _no_duration_error()
    since = times - times[0]
    step = times.dtype.type(duration) if times.dtype.kind == "f" else duration  # NumPy 1 would widen float16.
    count = math.ceil((since[-1:] / step).item())
    checks.window_count(count)
    frames = np.clip((since // step).astype(np.int64), 0, count - 1)
    counts = np.bincount(frames * size + cells, minlength=count * size)
    return counts.reshape(count, size).astype(np.float64)


def checked_column(name: str, column: Any, size: int) -> np.ndarray:
    """Return the column as int64. Raise unless it runs from 0 to below `size`."""
    values = np.asarray(column).astype(np.int64)
    outside = values[(values < 0) | (values >= size)]
    if len(outside) > 0:
        raise FramingError(f"An event has {name} = {outside[0]}, outside 0 to {size - 1}. Check H and W.")
    return values


def _signed(times: Any) -> np.ndarray:
    times = np.asarray(times)
    return times if times.dtype.kind == "f" else times.astype(np.int64, copy=False)


class _ClosedWindows(TimeWindows):
    """Time windows in which an event on the last edge joins the window before."""

    closes = True


@dataclass(frozen=True)
class FramesByDuration(FollowingTonic, ToFrame):
    """SpikingJelly's `duration=`, given as `time_window`."""

    def __post_init__(self) -> None:
        windows = _ClosedWindows(self.time_window or 0, include_incomplete=True, legacy=True)
        self._prepare(windows, self.dtype, None)

    def prepare(self, events: Events) -> Drawing:
        _, first, last = events.spans()
        if (last <= first).any():
            raise _no_duration_error()
        return super().prepare(events)

    def _sink(self) -> None:
        """Offer no compiled step, which would bypass the check in `prepare`."""


@dataclass(frozen=True)
class FramesByTime(FollowingTonic, ToFrame):
    """SpikingJelly's `split_by="time"`, given as `n_time_bins` with `remainder="last"`."""

    def prepare(self, events: Events) -> Drawing:
        count = self.n_time_bins or 0
        bounds, _ = TimeBins(count, legacy=True).bounds(events.sorted())
        _, first, last = events.spans()
        starts, stops = bounds.T
        if (last - first < count).any() or (starts >= stops).any():
            raise _empty_frame_error(count)
        return super().prepare(events)

    def _sink(self) -> None:
        """Offer no compiled step, which would bypass the check in `prepare`."""


add_built_in([FramesByDuration, FramesByTime])
