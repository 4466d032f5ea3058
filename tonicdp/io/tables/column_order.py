"""Telling which order the columns of a table without names are in.

The evidence is a *trend*: an array with a row for each of t, x, y and p, which sums up the values that the field
would have. A time is the column that is large, or that rises.
"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from tonicdp._base.jit import kernel
from tonicdp.errors import CorruptFileError

#: A trend's rows.
T, X, Y, P = range(4)
#: A trend's columns. The lag is how far the values fall behind the highest so far, summed.
LOW, HIGH, LAG, COUNT = range(4)

MAX_COORDINATE = 2**16 - 1
USUAL = "txyp"

_ALL_ORDERS = ["".join(fields) for fields in itertools.permutations(USUAL)]
#: Nothing in the numbers tells x from y, so x is taken to come first.
_OTHER_ORDERS = [order for order in _ALL_ORDERS if order != USUAL and order.index("x") < order.index("y")]

_WIDEST_CAMERA = 1280
#: One column is clearly more disordered than another from this factor on.
_CLEARLY = 4
#: A lag that events which arrive a little late can explain, as a share of the column's range.
_JITTER = 0.02


def new_trend() -> np.ndarray:
    return np.tile([np.inf, -np.inf, 0, 0], (4, 1))


@kernel
def follow(trend: np.ndarray, row: int, value: Any) -> None:
    """Add a value to a row of the trend."""
    trend[row, LOW] = min(trend[row, LOW], value)
    high = max(trend[row, HIGH], value)
    trend[row, HIGH] = high
    trend[row, LAG] += high - value
    trend[row, COUNT] += 1


@kernel
def follow_all(trend: np.ndarray, row: int, values: np.ndarray) -> None:
    for value in values:
        follow(trend, row, np.float64(value))


def rule_out_a_pixel(trend: np.ndarray) -> None:
    """Mark the times as too large for a pixel. This is for times with a fraction, which no pixel has."""
    trend[T, HIGH] = np.inf


def choose(trend_as: Callable[[str], np.ndarray | None]) -> tuple[str, str]:
    """Return the usual order unless only another fits, and a sentence to add to an error if others may be meant.

    `trend_as(order)` gives the trend, or `None` if the columns are no events in that order.
    """
    usual = trend_as(USUAL)
    if usual is not None and _better_time(usual) is None:
        return USUAL, ""
    fitting = {}
    for order in _OTHER_ORDERS:
        trend = trend_as(order)
        if trend is not None and _better_time(trend) is None:
            fitting[order] = trend
    if not fitting:
        return USUAL, ""
    if len(fitting) == 1:
        [(order, trend)] = fitting.items()
        # A column that is always 0 or always 1 may as well be a row of pixels, beside a polarity that is wrong.
        is_surely_a_polarity = order.endswith("p") or trend[P, LOW] < trend[P, HIGH]
        if is_surely_a_polarity and (usual is None or _is_surely_a_time(trend[T])):
            return order, ""
    suggestions = ", ".join(f"columns={order!r}" for order in fitting)
    return USUAL, f" The orders that fit are {suggestions}."


def _is_surely_a_time(row: np.ndarray) -> bool:
    """Return whether a trend's row can only be a time. A few small values in order may be pixels that were sorted."""
    low, high, lag, count = row
    rises_far = lag == 0 and count >= 20 and high - low > count / 20 + 5
    return bool(high >= _WIDEST_CAMERA or rises_far)


def check_time(trend: np.ndarray, order: str) -> None:
    """Refuse a table in which another column makes a better time than the one that `order` takes."""
    rival = _better_time(trend)
    if rival is None:
        return
    rival_position = order.index(USUAL[rival])
    others = order.replace("t", "")
    suggested = f"{others[:rival_position]}t{others[rival_position:]}"
    flaw = "steps back" if trend[T, LAG] else f"reaches only {trend[T, HIGH]:.0f}"
    raise CorruptFileError(
        f"Columns without names are read as {' '.join(order)}, but here column {rival_position + 1} looks like the "
        f"time: it runs from {trend[rival, LOW]:.0f} to {trend[rival, HIGH]:.0f}, while column "
        f"{order.index('t') + 1} {flaw}. Name the columns, or pass their order, "
        f"as in columns='{suggested}', or columns='{order}' if that is right."
    )


def _better_time(trend: np.ndarray) -> int | None:
    """Return the field whose column makes a better time than t's does, by its size or by its order, if any."""
    low, high, lag, count = trend.T
    could_be_a_pixel = low[T] >= 0 and high[T] <= MAX_COORDINATE
    has_evidence = count[T] > 0 and (high[X] != 0 or high[Y] != 0)
    if not could_be_a_pixel or not has_evidence:
        return None
    disorder = lag / count / np.where(high > low, high - low, 1)
    is_wide = high >= _WIDEST_CAMERA
    # The polarity's column can be the time only if y's can be the polarity.
    rivals = (Y, X) if high[Y] > 1 else (Y, X, P)
    for rival in rivals:
        if is_wide[T] and not is_wide[rival]:
            continue
        if is_wide[rival] and is_wide.sum() == 1:
            is_better = disorder[T] * _CLEARLY >= disorder[rival]
        elif high[rival] > low[rival]:
            is_better = disorder[T] > disorder[rival] * _CLEARLY
        else:
            is_better = disorder[T] > _JITTER
        if is_better:
            return rival
    return None
