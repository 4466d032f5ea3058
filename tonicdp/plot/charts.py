"""Charts of a one-dimensional sensor, and of a dataset's classes."""

from typing import Any

import numpy as np

from tonicdp._base.checks import SensorSize
from tonicdp.events import validate_events
from tonicdp.plot.canvas import axes_or_new, figure_of
from tonicdp.plot.panels import events_of

_MOST_NAMED_CLASSES = 120


def spike_raster(events: np.ndarray, *, sensor_size: SensorSize | None = None, ax: Any = None) -> Any:
    """Draw a dot for each event of a one-dimensional sensor: its channel against its time. Return the figure.

    Args:
        events: Events, or a sample.
        sensor_size: Gives the range of channels.
        ax: The axes to draw on; by default those of a new figure.
    """
    events, _ = validate_events(events_of(events), sensor_size)
    axes = axes_or_new(ax, 7, 3.5)
    axes.scatter(events["t"] / 1000, events["x"], s=2, c="black", linewidths=0, rasterized=True)
    axes.set(xlabel="Time (ms)", ylabel="Channel")
    if sensor_size:
        axes.set_ylim(-0.5, sensor_size[0] - 0.5)
    return figure_of(axes)


def class_counts(pipe: Any, *, ax: Any = None) -> Any:
    """Draw a bar for the number of samples in each class of `pipe`. Return the figure.

    Args:
        pipe: A pipe whose targets are labels.
        ax: The Matplotlib axes to draw on; by default those of a new figure.
    """
    counts = pipe.class_counts()
    names = pipe.classes
    is_named = len(names) == len(counts) <= _MOST_NAMED_CLASSES
    height = 1 + 0.2 * len(counts) if is_named else 5
    axes = axes_or_new(ax, 6, height)
    axes.barh(range(len(counts)), counts)
    if is_named:
        axes.set_yticks(range(len(names)), names, parse_math=False)
    axes.set(xlabel="Samples", ylim=(len(counts) - 0.4, -0.6))
    return figure_of(axes)
