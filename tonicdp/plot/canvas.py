"""Figures, grids of axes, and one picture of ON minus OFF."""

import math
from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp._base.extras import optional

#: The height that a panel's title adds.
TITLE_INCHES = 0.3
WIDEST_INCHES = 12
#: Where a colour bar goes, in the coordinates of its picture's axes.
COLOUR_BAR_BOUNDS = (1.03, 0, 0.04, 1)
_MOST_COLUMNS = 6


def matplotlib_module(name: str) -> Any:
    """Import a module of Matplotlib, or raise an error that names the extra to install."""
    return optional(name, "plot", "Drawing")


def pyplot() -> Any:
    """Return `matplotlib.pyplot`."""
    return matplotlib_module("matplotlib.pyplot")


def axes_or_new(ax: Any, width: float, height: float) -> Any:
    """Return `ax` or, if that is `None`, the axes of a new figure with this size in inches."""
    if ax is None:
        _, ax = pyplot().subplots(figsize=(width, height), layout="constrained")
    return ax


def figure_of(axes: Any) -> Any:
    """Return the whole figure, also where the axes are in a part of it."""
    return axes.figure.figure


def panel_inches(shape: tuple[int, ...]) -> tuple[float, float]:
    """Return the width and the height of a panel, with its title, for pictures of shape (..., H, W)."""
    height, width = shape[-2:]
    inches = float(np.clip(width / 120, 1.7, 4))
    aspect = float(np.clip(height / width, 0.3, 2))
    return inches, inches * aspect + TITLE_INCHES


def columns_for(count: int, inches: float) -> int:
    """Return the number of columns for `count` panels that are each `inches` wide.

    It is the most that fit and leave no place empty. A count that has no such number, such as 13, has a short last row.
    """
    most = min(count, int(WIDEST_INCHES // inches), _MOST_COLUMNS)
    divisors = [columns for columns in range(2, _MOST_COLUMNS + 2) if count % columns == 0]
    fitting = [columns for columns in divisors if columns <= most]
    if fitting:
        return max(fitting)
    return min(divisors, default=most)


def grid_of_axes(count: int, shape: tuple[int, ...], columns: int | None, ax: Any) -> list[Any]:
    """Return the axes for `count` panels: those in `ax`, or else those of a new figure."""
    if ax is not None:
        given = list(np.ravel(ax))
        if len(given) != count:
            raise ValueError(f"There are {count} panels to draw, and ax holds {len(given)} axes. Pass one for each.")
        return given
    width, height = panel_inches(shape)
    columns = columns_for(count, width) if columns is None else checks.whole("columns", columns)
    rows = math.ceil(count / columns)
    figure = pyplot().figure(figsize=(columns * width, rows * height), layout="constrained")
    return [figure.add_subplot(rows, columns, number + 1) for number in range(count)]


def title_panel(axes: Any, title: str) -> None:
    """Give a panel its title, and take away its ticks."""
    axes.set(xticks=[], yticks=[])
    axes.set_title(title, fontsize=9, parse_math=False)


def draw_balance(axes: Any, image: np.ndarray, title: str, limit: float) -> Any:
    """Draw ON minus OFF in red and blue, which are full at `limit`. Return Matplotlib's image."""
    title_panel(axes, title)
    return axes.imshow(image, cmap="bwr", vmin=-limit, vmax=limit)


def colour_limit(images: np.ndarray) -> float:
    """Return the value at which the colours are full. A few hot pixels must not make the rest pale."""
    if not images.any():
        return 1
    return float(np.quantile(np.abs(images[images != 0]), 0.9))
