"""Telling which order the columns of a table without names are in.

The evidence is a *trend*: an array with a row for each of t, x, y and p, which sums up the values that the field
would have. A time is the column that is large, or that rises.
"""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tonicdp._base.jit import kernel
from tonicdp.errors import CorruptFileError
from tonicdp.io.tables.column_names import PASSED_OVER

#: A trend's rows.
T, X, Y, P = range(4)
#: A trend's columns. The lag is how far the values fall behind the highest so far, summed.
LOW, HIGH, LAG, COUNT = range(4)

MAX_COORDINATE = 2**16 - 1
USUAL = "txyp"
#: An array with more columns is no table of events.
MOST_COLUMNS = 32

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
    fitting = _fitting(trend_as)
    if not fitting or USUAL in fitting:
        return USUAL, ""
    if len(fitting) == 1:
        [(order, trend)] = fitting.items()
        # A column that is always 0 or always 1 may as well be a row of pixels, beside a polarity that is wrong.
        is_surely_a_polarity = order.endswith("p") or trend[P, LOW] < trend[P, HIGH]
        usual = trend_as(USUAL)
        is_usual_valid = usual is not None and _has_polarities(usual)
        if is_surely_a_polarity and (not is_usual_valid or _is_surely_a_time(trend[T])):
            return order, ""
    return USUAL, f" The orders that fit are {_as_arguments(fitting)}."


def advice(n_columns: int, trend_as: Callable[[str], np.ndarray | None]) -> str:
    """Return a sentence that asks for `columns=`, with the orders that fit any four adjacent columns.

    `trend_as` is as for `choose`, but its orders may start with columns that are passed over.
    """
    fitting: list[str] = []
    for first in range(min(n_columns, MOST_COLUMNS) - len(USUAL) + 1):
        fitting += _fitting(trend_as, PASSED_OVER * first)
    if fitting:
        return f"Name the columns, or pass their order. The orders that fit are {_as_arguments(fitting)}."
    return "Name the columns, or pass columns= with the letters t, x, y and p in their order, and _ for any other."


def _fitting(trend_as: Callable[[str], np.ndarray | None], prefix: str = "") -> dict[str, np.ndarray]:
    """Return the trend of the usual order if that fits, and else those of the others that fit."""
    fitting = {}
    for order in USUAL, *_OTHER_ORDERS:
        trend = trend_as(prefix + order)
        if trend is None or not _has_polarities(trend) or _better_time(trend) is not None:
            continue
        fitting[prefix + order] = trend
        if order == USUAL:
            break
    return fitting


def _has_polarities(trend: np.ndarray) -> bool:
    """Return whether p is within -1 and 1, or within 1 and 2."""
    low = trend[P, LOW]
    high = trend[P, HIGH]
    return bool((low >= -1 and high <= 1) or (low >= 1 and high <= 2))


def _as_arguments(orders: Iterable[str]) -> str:
    return ", ".join(f"columns={order!r}" for order in orders)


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
