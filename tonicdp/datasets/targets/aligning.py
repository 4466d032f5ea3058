"""Windows whose ends pass through the times of the ground truth."""

import itertools
import math

import numpy as np

from tonicdp._base import checks

# By so much a label may miss the time at which it is due.
_LEEWAY_US = 2_000
_RVT_STRIDE_US = 50_000
_RVT_FIRST_LABEL_US = 100_000
# Where labels are dense, RVT uses ten a second.
_RVT_USUAL_PERIOD_US = 100_000


def through_labels(times: np.ndarray, stride: int, first_end: int) -> tuple[np.ndarray, np.ndarray]:
    """Return ends about `stride` apart from `first_end` on, and the `times` of the labels among them.

    A label that comes too soon after the one before is left out.
    """
    least_gap = stride - min(_LEEWAY_US, stride // 2)
    kept: list[int] = []
    for time in times[times >= first_end].tolist():
        if not kept or time - kept[-1] >= least_gap:
            kept.append(time)
    ends = _ends(kept, stride, first_end, period=stride, windows_per_period=1)
    return ends, np.array(kept, np.int64)


def through_every_label(times: np.ndarray, stride: int, time_range: tuple[int, int]) -> np.ndarray:
    """Return ends that include all the sorted `times`, and cover `time_range` in steps of at most about `stride`."""
    first, last = time_range
    leeway = min(_LEEWAY_US, stride // 25)  # Jitter in the labels' times is no reason for one more window.
    labels = times.tolist()
    checks.window_count((last - first) // stride, stride)
    ends = sorted(range(labels[0] - stride, first, -stride))
    ends.append(labels[0])
    for before, after in itertools.pairwise(labels):
        gap = after - before
        count = max(math.ceil((gap - leeway) / stride), 1)
        ends += _evenly_up_to(before, after, count)
    ends += range(labels[-1] + stride, last + stride, stride)
    return np.array(ends, np.int64)


def as_rvt(times: np.ndarray, period: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the same as `through_labels`, by RVT's rules: labels are whole periods apart, with two windows in each.

    Without a `period`, labels come 30 or 60 times a second, and ten a second are used.
    """
    if not period:
        step = float(np.median(np.diff(times))) if len(times) > 1 else 1e6 / 60
        steps_per_period = max(round(_RVT_USUAL_PERIOD_US / step), 1)
        period = int(step * steps_per_period)
    kept: list[int] = []
    for time in times[times >= _RVT_FIRST_LABEL_US].tolist():
        if not kept or _is_whole_periods(time - kept[-1], period):
            kept.append(time)
    ends = _ends(kept, _RVT_STRIDE_US, _RVT_STRIDE_US + 1, period, windows_per_period=2)
    return ends, np.array(kept, np.int64)


def _is_whole_periods(gap: int, period: int) -> bool:
    periods = round(gap / period)
    return periods > 0 and abs(gap - periods * period) <= _LEEWAY_US


def _ends(labels: list[int], stride: int, first_end: int, period: int, windows_per_period: int) -> np.ndarray:
    """Return ends that lead up to the first label in steps of `stride`, and divide each later gap evenly."""
    if not labels:
        return np.zeros(0, np.int64)
    ends = sorted(range(labels[0], first_end - 1, -stride))
    for before, after in itertools.pairwise(labels):
        gap = after - before
        count = windows_per_period * max(round(gap / period), 1)
        ends += _evenly_up_to(before, after, count)
    return np.array(ends, np.int64)


def _evenly_up_to(before: int, after: int, count: int) -> list[int]:
    """Return `count` ends that divide the time from `before` evenly. The last is `after`."""
    return [before + number * (after - before) // count for number in range(1, count + 1)]
