"""Counting events into frames."""

import functools
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tonicdp import _checks
from tonicdp._checks import SensorSize
from tonicdp._kernels import kernel
from tonicdp.errors import EventError
from tonicdp.events import admit, core, has_rows, sensor_around
from tonicdp.transforms.functional.deferred import Deferred
from tonicdp.transforms.functional.windows import Windows, choose_windows


def to_frame(
    events: np.ndarray,
    sensor_size: SensorSize | None,
    time_window: float | None = None,
    event_count: int | None = None,
    n_time_bins: int | None = None,
    n_event_bins: int | None = None,
    overlap: float = 0,
    include_incomplete: bool = False,
    start_time: float | None = None,
    end_time: float | None = None,
    *,
    dtype: DTypeLike = np.int16,
    clip: int | None = None,
    legacy: bool = False,
) -> np.ndarray:
    """Count events into frames of shape (T, P, H, W). See `ToFrame`."""
    windows = choose_windows(
        time_window, event_count, n_time_bins, n_event_bins, overlap, include_incomplete, start_time, end_time, legacy
    )
    sensor_size = None if sensor_size is None else _checks.sensor_size(sensor_size)
    return Frames(events, sensor_size, windows, *check_counts(dtype, clip)).draw()


def check_counts(dtype: DTypeLike, clip: int | None) -> tuple[np.dtype, int | None]:
    try:
        checked = np.dtype(dtype)
    except TypeError:
        checked = np.dtype(object)
    if checked.kind not in "biuf":
        raise ValueError(f"dtype must be a NumPy integer, float or bool type, not {dtype!r}.")
    if clip is not None and (clip := _checks.whole("clip", clip)) > largest_count(checked):
        raise ValueError(f"clip={clip} does not fit {checked}, which counts to {largest_count(checked):,}.")
    return checked, clip


@functools.cache
def largest_count(dtype: np.dtype) -> int:
    """How far `dtype` counts in steps of one."""
    if dtype.kind == "f":
        return min(2 ** (np.finfo(dtype).nmant + 1), 2**62)
    return 1 if dtype.kind == "b" else min(np.iinfo(dtype).max, 2**62)


def overflow_error(dtype: Any, largest: int) -> EventError:
    return EventError(
        f"A pixel has more than {largest:,} events in one frame, which {dtype} cannot count. "
        "Pass a wider dtype, or clip the counts with clip=."
    )


class Frames(Deferred):
    """The frames of one recording, checked and sized but not yet counted."""

    def __init__(
        self, events: Any, sensor_size: SensorSize | None, windows: Windows, dtype: np.dtype, clip: int | None
    ) -> None:
        self.events, extent = admit(events, sensor_size)
        self.sensor_size = width, height, polarities = sensor_size or sensor_around(extent)
        self.bounds = windows.bounds(self.events)
        self.dtype, self.clip = dtype, clip
        plane = (height, width) if has_rows(self.events) else (width,)
        self.shape = (len(self.bounds), polarities, *plane)

    def draw_into(self, out: np.ndarray) -> None:
        narrower = min(self.dtype, out.dtype, key=largest_count)
        largest = largest_count(narrower)
        clipped = self.clip is not None and self.clip <= largest
        compiled = out.dtype.isnative and out.dtype.char not in "?eg"
        counts = out if compiled else np.zeros(out.shape, np.int64)

        width, height, polarities = self.sensor_size
        row_step = width if len(self.shape) == 4 else 0
        polarity_step = 0 if polarities == 1 else (row_step * height or width)
        cells, frame_step = _as_line(counts)
        ceiling = self.clip if clipped else largest
        if _count(core(self.events), self.bounds, cells, frame_step, polarity_step, row_step, ceiling) and not clipped:
            raise overflow_error(narrower, largest)
        if not compiled:
            out[...] = counts


def _as_line(frames: np.ndarray) -> tuple[np.ndarray, int]:
    """The memory under `frames` as one axis, and the distance in it from one frame to the next."""
    if frames.flags.c_contiguous:
        return frames.reshape(-1), frames.size // len(frames)
    step = frames.strides[0] // frames.itemsize
    length = step * (len(frames) - 1) + frames[0].size
    return np.lib.stride_tricks.as_strided(frames, (length,), (frames.itemsize,)), step


@kernel
def _count(
    events: np.ndarray,
    bounds: np.ndarray,
    cells: np.ndarray,
    frame_step: int,
    polarity_step: int,
    row_step: int,
    ceiling: Any,
) -> bool:
    """Returns whether a count was held at the ceiling. `admit` has checked that events are on the sensor."""
    held = False
    for k in range(len(bounds)):
        for event in events[bounds[k, 0] : bounds[k, 1]]:
            cell = np.uint64(k * frame_step + event.p * polarity_step + event.y * row_step + event.x)
            if cells[cell] < ceiling:
                cells[cell] += 1
            else:
                held = True
    return held
