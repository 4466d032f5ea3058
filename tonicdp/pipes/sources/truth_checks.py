"""Refusing ground truth that does not belong to the windows that would get it."""

from typing import TYPE_CHECKING

import numpy as np

from tonicdp.errors import EventError

if TYPE_CHECKING:
    from tonicdp.pipes.sources.windows import Take, Truth

# The share of an interval by which a window's edge may miss it, as cameras' timestamps jitter.
_JITTER = 0.01


def require_same_clock(take: "Take", window_us: int) -> None:
    """Refuse a truth that lies wholly outside the take's events. A window of `window_us` may end just after them."""
    first, last = take.time_range
    for name, truth in take.truths.items():
        times = truth._stated_times()
        if first == last or len(times) == 0:
            continue
        starts = truth.starts if truth.is_span and truth.starts is not None else times - window_us
        if not ((times > first) & (starts < last)).any():
            raise EventError(
                f"The target {name!r} runs from {times[0]:,} to {times[-1]:,} µs, and so lies wholly outside "
                f"{take.recordings[0].path}, whose events run from {first:,} to {last - 1:,}. Ground truth has to be "
                "in microseconds on the events' clock. If its times count from the first event, add "
                "recording.time_range[0] to them. Otherwise, check that the two belong together."
            )


def require_covered(take: "Take", name: str, edges: np.ndarray, is_covered: np.ndarray) -> None:
    """Refuse windows that were placed by hand where a truth has nothing for them."""
    if is_covered.all():
        return
    start, end = edges[~is_covered][0].tolist()
    raise EventError(
        f"The window from {start:,} to {end:,} µs of {take.recordings[0].path} has no {name!r} near its end, and would "
        "get that of another time. Keep only the windows that have one, as in edges[truth.covers(edges)]."
    )


def require_some_covered(take: "Take", name: str, is_covered: np.ndarray) -> None:
    """Refuse a truth that would leave a take without any of its windows."""
    if len(is_covered) and len(take.truths[name].times) and not is_covered.any():
        raise EventError(
            f"No window of {take.recordings[0].path} ends near a time of the target {name!r}. Check that it is on the "
            f"events' clock. To have the windows end at its times, name {name!r} first and leave out stride_us."
        )


def require_own_intervals(take: "Take", name: str, truth: "Truth", edges: np.ndarray) -> None:
    """Refuse to give a window what accrued over another interval, such as the flow of a longer one."""
    if not truth.is_span or truth.holds_throughout or len(edges) == 0:
        return
    first = take.time_range[0]
    chosen = truth._choose(edges[:, 1])
    if truth.starts is None:  # Nothing says where the first interval starts.
        starts = np.where(chosen > 0, truth.times[chosen - 1], edges[:, 0])
    else:
        starts = truth.starts[chosen]
    intervals = np.stack([starts, truth.times[chosen]], axis=1)
    leeway = _JITTER * (intervals[:, 1] - intervals[:, 0])
    # Two stretches that both start before the first event hold the same events.
    differs = np.abs(edges.clip(min=first) - intervals.clip(min=first)).max(axis=1) > leeway
    if not differs.any():
        return
    start, end = edges[differs][0].tolist()
    own_start, own_end = intervals[differs][0].tolist()
    raise EventError(
        f"The window from {start:,} to {end:,} µs of {take.recordings[0].path} would get the {name!r} of another "
        f"interval, from {own_start:,} to {own_end:,}. Leave out window_us and stride_us, and name {name!r} as the "
        f"first target, so that the windows are its intervals. {truth._other_windows}"
    )
