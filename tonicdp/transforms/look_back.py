"""Filters: the steps that only drop events, and judge each by a stated stretch of time before it."""

import math
from collections.abc import Callable
from typing import Any

from tonicdp._base import checks
from tonicdp.transforms.facts import Windowing


def stated_look_back(step: Any) -> float | None:
    """Return a step's `look_back_us`: `math.inf` if it needs the whole recording, and `None` if it is no filter."""
    look_back = getattr(step, "look_back_us", None)
    if look_back is None or getattr(step, "_follows_tonic", False):
        return None
    if look_back == math.inf:
        return math.inf
    return math.ceil(checks.microseconds("look_back_us", look_back, minimum=0))


def look_back_of(step: Callable[[Any], Any]) -> int:
    """Return how many microseconds before a window a filter has to see.

    It raises for a step that cannot filter a recording piece by piece.
    """
    look_back = stated_look_back(step)
    if look_back is None:
        raise ValueError(
            f"{_name(step)} states no look-back, so it cannot filter a recording piece by piece. Map it over the "
            "windows instead. If it is a filter of your own, which only drops events and draws no random numbers, give "
            "it an attribute look_back_us: how many microseconds before an event it has to see."
        )
    if look_back == math.inf:
        raise ValueError(
            f"{_name(step)} cannot filter a recording piece by piece: its windows would not hold the events that "
            "filtering the whole recording leaves. To drop hot pixels, find them once, as in "
            "DropPixel(recording.hot_pixels()). Give RefractoryPeriod one period, and not a range. Any other such "
            "filter needs whole recordings as its samples, which pipe.slice can cut afterwards."
        )
    return int(look_back)


def require_recording(step: Any, windows: Windowing | None) -> None:
    """Refuse a filter that is mapped over windows, if it cannot see what comes before each."""
    if windows is None or not stated_look_back(step):
        return
    if windows.cut_off_by:
        raise ValueError(
            f"{_name(step)} has to see the events before each sample, and cannot read them through "
            f"{windows.cut_off_by}. Put it before {windows.cut_off_by}, ahead of every step that is no filter."
        )
    look_back_of(step)  # It raises if the filter needs the whole recording.


def _name(step: Any) -> str:
    return getattr(step, "__name__", None) or repr(step)
