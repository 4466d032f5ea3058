"""`tonicdp.plot` as Tonic's two functions."""

from typing import Any

import numpy as np

from tonicdp import plot
from tonicdp.compat import transforms as transforms  # Programs may import it from here too.
from tonicdp.events import has_rows

__all__ = ["plot_animation", "plot_event_grid"]


def plot_event_grid(events: np.ndarray, axis_array: tuple[int, int] = (1, 3), plot_frame_number: bool = False) -> None:
    """Show events as a grid of frames or, if they have no rows, as a spike raster.

    Args:
        events: The events of one recording.
        axis_array: The numbers of rows and columns of the grid.
        plot_frame_number: Give each frame its number as a title.
    """
    if not has_rows(events):
        plot.spike_raster(events)
        return
    rows, columns = axis_array
    figure = plot.frame_grid(events, rows * columns, columns)
    for number, axes in enumerate(figure.axes):
        axes.set_title(str(number) if plot_frame_number else "")
    plot.pyplot().show()


def plot_animation(frames: Any, figsize: tuple[float, float] = (5, 5)) -> Any:
    """Show frames in turn, and return matplotlib's animation.

    Args:
        frames: The frames, with time as the first axis.
        figsize: The figure's width and height, in inches.
    """
    figure = plot.animation(frames, n_frames=len(frames))
    figure.set_size_inches(figsize)
    plot.pyplot().show()
    return figure.animation
