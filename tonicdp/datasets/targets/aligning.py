"""Windows whose ends pass through the times of the ground truth."""

import itertools

import numpy as np

_LEEWAY_US = 2_000
_RVT_STRIDE_US, _RVT_FIRST_LABEL_US = 50_000, 100_000


def through_labels(times: np.ndarray, stride: int, first_end: int) -> tuple[np.ndarray, np.ndarray]:
    """Ends about `stride` apart from `first_end` on, and the labels among them. One that comes too soon is not."""
    kept: list[int] = []
    for time in times[times >= first_end].tolist():
        if not kept or time - kept[-1] >= stride - min(_LEEWAY_US, stride // 2):
            kept.append(time)
    return _ends(kept, stride, first_end, stride, 1), np.array(kept, np.int64)


def as_rvt(times: np.ndarray, period: int | None) -> tuple[np.ndarray, np.ndarray]:
    """The same by RVT's rules. Without a `period`, labels come 30 or 60 times a second, and ten are used."""
    step = float(np.median(np.diff(times))) if len(times) > 1 else 1e6 / 60
    period = period or int(step * max(round(1e5 / step), 1))
    kept = times[times >= _RVT_FIRST_LABEL_US][:1].tolist()
    for time in times[times > kept[0]].tolist() if kept else ():
        if (periods := round((time - kept[-1]) / period)) and abs(time - kept[-1] - periods * period) <= _LEEWAY_US:
            kept.append(time)
    return _ends(kept, _RVT_STRIDE_US, _RVT_STRIDE_US + 1, period, 2), np.array(kept, np.int64)


def _ends(labels: list[int], stride: int, first_end: int, period: int, parts: int) -> np.ndarray:
    """Each `period` between two labels is cut into `parts`."""
    ends = list(range(labels[0], first_end - 1, -stride))[::-1] if labels else []
    for before, after in itertools.pairwise(labels):
        count = parts * max(round((after - before) / period), 1)
        ends += [before + part * (after - before) // count for part in range(1, count + 1)]
    return np.array(ends, np.int64)
