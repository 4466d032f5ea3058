"""Windows whose ends pass through the times of the ground truth."""

import itertools

import numpy as np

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
        ends += [before + number * gap // count for number in range(1, count + 1)]
    return np.array(ends, np.int64)
