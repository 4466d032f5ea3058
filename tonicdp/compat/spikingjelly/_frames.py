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


def silent(count: int) -> FramingError:
    return FramingError(
        f"One of the {count} stretches of time has no event, so SpikingJelly has no frames for this recording. "
        'Use fewer frames or split_by="number", or ToFrame(n_time_bins=, remainder="last"), which allows empty frames.'
    )


def instant() -> FramingError:
    return FramingError(
        "The events span no time, so SpikingJelly has no frames of a fixed duration for this recording. Use a fixed "
        "number of frames, or ToFrame(time_window=)."
    )


def segments(times: Any, split_by: str, count: int, *, whole: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each frame's first index, and the one past its last. With `whole`, a frame's duration is rounded down."""
    checks.one_of("split_by", split_by, ("time", "number"))
    count, times = checks.whole("frames_num", count), _signed(times)
    if split_by == "number":
        starts = np.arange(count) * (len(times) // count)
        return starts, np.append(starts[1:], len(times))
    if not len(times):
        raise silent(count)
    span = times[-1] - times[0]
    # The edges stay in the type of the times. In float16 their rounding lets frames overlap, or leaves gaps.
    step = np.array(span // count if whole else span / count, times.dtype if times.dtype.kind == "f" else None)
    opens = np.arange(count).astype(step.dtype) * step + times[0]
    wide = times.astype(np.float64) if times.dtype.kind == "f" else times
    order = np.argsort(wide, kind="stable")
    lows, highs = np.searchsorted(wide[order], [opens, opens + step])
    if (lows >= highs).any():
        raise silent(count)
    within = [order[low:high] for low, high in zip(lows, highs, strict=True)]
    return np.array([each.min() for each in within]), np.array([*(each.max() + 1 for each in within[:-1]), len(times)])


def counted_by_segment(cells: np.ndarray, size: int, starts: Any, stops: Any) -> np.ndarray:
    counts = [np.bincount(cells[start:stop], minlength=size) for start, stop in zip(starts, stops, strict=True)]
    return np.array(counts, np.float64)


def counted_by_duration(cells: np.ndarray, size: int, times: Any, duration: int) -> np.ndarray:
    checks.positive("duration", duration)
    if not len(times := _signed(times)) or times[-1] <= times[0]:
        raise instant()
    since = times - times[0]
    step = times.dtype.type(duration) if times.dtype.kind == "f" else duration  # NumPy 1 would widen float16.
    checks.window_count(count := math.ceil((since[-1:] / step).item()))
    frames = np.clip((since // step).astype(np.int64), 0, count - 1)
    return np.bincount(frames * size + cells, minlength=count * size).reshape(count, size).astype(np.float64)


def within(name: str, column: Any, size: int) -> np.ndarray:
    """The column as int64, if it runs from 0 to below `size`."""
    values = np.asarray(column).astype(np.int64)
    if len(outside := values[(values < 0) | (values >= size)]):
        raise FramingError(f"An event has {name} = {outside[0]}, outside 0 to {size - 1}. Check H and W.")
    return values


def _signed(times: Any) -> np.ndarray:
    times = np.asarray(times)
    return times if times.dtype.kind == "f" else times.astype(np.int64, copy=False)


class _ClosedWindows(TimeWindows):
    """An event on the last edge joins the window before."""

    closes = True


@dataclass(frozen=True)
class FramesByDuration(FollowingTonic, ToFrame):
    """SpikingJelly's `duration=`, given as `time_window`."""

    def __post_init__(self) -> None:
        self._prepare(_ClosedWindows(self.time_window or 0, include_incomplete=True, legacy=True), self.dtype, None)

    def prepare(self, events: Events) -> Drawing:
        _, first, last = events.spans()
        if (last <= first).any():
            raise instant()
        return super().prepare(events)

    def _sink(self) -> None:
        """A compiled step would bypass the check in `prepare`."""


@dataclass(frozen=True)
class FramesByTime(FollowingTonic, ToFrame):
    """SpikingJelly's `split_by="time"`, given as `n_time_bins` with `remainder="last"`."""

    def prepare(self, events: Events) -> Drawing:
        count = self.n_time_bins or 0
        bounds, _ = TimeBins(count, legacy=True).bounds(events.sorted())
        _, first, last = events.spans()
        if (last - first < count).any() or (bounds[:, 0] >= bounds[:, 1]).any():
            raise silent(count)
        return super().prepare(events)

    def _sink(self) -> None:
        """A compiled step would bypass the check in `prepare`."""


add_built_in([FramesByDuration, FramesByTime])
