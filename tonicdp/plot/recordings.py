"""A first look at a recording of any length."""

import math
from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp._base.checks import SensorSize
from tonicdp.plot.canvas import (
    COLOUR_BAR_BOUNDS,
    TITLE_INCHES,
    WIDEST_INCHES,
    axes_or_new,
    colour_limit,
    columns_for,
    draw_balance,
    figure_of,
    matplotlib_module,
    panel_inches,
    pyplot,
)
from tonicdp.plot.panels import events_of
from tonicdp.plot.survey import Survey, stretch_of

_CHART_INCHES = 3.3
_SECOND_US = 10**6
_MOST_TRIGGER_MARKS = 2_000


def overview(
    data: Any,
    n_frames: int = 6,
    *,
    start_us: int | None = None,
    end_us: int | None = None,
    window_us: int | None = None,
    sensor_size: SensorSize | None = None,
) -> Any:
    """Draw short panels spread over a recording, above its `event_rate` and its `pixel_counts`. Return the figure.

    The recording is read through once, in pieces. A one-dimensional sensor has its channels over time for panels.

    Args:
        data: A `Recording`, events or a sample.
        n_frames: The number of panels. Each stands for an equal share of the time, and is titled on the file's clock.
        start_us: Where to start, in microseconds on the file's clock; by default at the first event.
        end_us: Where to stop; by default past the last event.
        window_us: The longest time that one panel holds. By default it is 30 ms, or more where events are sparse.
        sensor_size: By default the recording's, or else the smallest that holds the events.
    """
    count = checks.whole("n_frames", n_frames)
    window_us = None if window_us is None else checks.whole("window_us", window_us)
    survey = Survey(stretch_of(events_of(data), start_us, end_us), sensor_size)
    return overview_of(survey, count, window_us)


def overview_of(survey: Survey, count: int = 6, window_us: int | None = None) -> Any:
    """Return the figure of `overview`, for events that have been counted already."""
    area = survey.active_area() if survey.has_rows else (slice(None), slice(None))
    shape = survey.by_pixel[area].shape
    width, height = panel_inches(shape)
    columns = columns_for(count, width)
    rows = math.ceil(count / columns)
    top_inches = 3.0
    if survey.has_rows:
        enlargement = min(WIDEST_INCHES / columns / width, 1.5)
        top_inches = rows * ((height - TITLE_INCHES) * enlargement + 0.35)

    figure = pyplot().figure(figsize=(WIDEST_INCHES, top_inches + _CHART_INCHES), layout="constrained")
    top, bottom = figure.subfigures(2, height_ratios=(top_inches, _CHART_INCHES))
    rate_axes, pixel_axes = bottom.subplots(1, 2, width_ratios=(2, 1))
    _draw_rate(rate_axes, survey)
    _draw_counts(pixel_axes, survey)
    if not survey.has_rows:
        _draw_channels(top.subplots(), survey)
        return figure

    images, titles = survey.panels(count, window_us)
    limit = colour_limit(images)
    for number, (image, title) in enumerate(zip(images, titles, strict=True), start=1):
        axes = top.add_subplot(rows, columns, number)
        draw_balance(axes, image, title, limit)
        if shape != image.shape:
            _zoom_to(axes, *area)
    windows = survey.windows(count, window_us)
    panels_leave_gaps = sum(end - start for start, end in windows) < np.ptp(survey.edges)
    if panels_leave_gaps:
        _shade_windows(rate_axes, windows, _origin(survey))
    return figure


def _zoom_to(axes: Any, rows: slice, columns: slice) -> None:
    """Show only these pixels of a panel, with ticks that say which they are."""
    axes.set(xticks=[columns.start, columns.stop - 1], yticks=[rows.start, rows.stop - 1])
    axes.set(xlim=(columns.start - 0.5, columns.stop - 0.5), ylim=(rows.stop - 0.5, rows.start - 0.5))
    axes.tick_params(labelsize=7)


def event_rate(data: Any, *, start_us: int | None = None, end_us: int | None = None, ax: Any = None) -> Any:
    """Draw ON and OFF events a second over time, with a mark at each of a recording's triggers. Return the figure.

    Args:
        data: Events, or a `Recording`.
        start_us: Where to begin, in microseconds; by default at the first event.
        end_us: Where to end, in microseconds; by default after the last event.
        ax: The Matplotlib axes to draw on; by default those of a new figure.
    """
    survey = Survey(stretch_of(events_of(data), start_us, end_us), None)
    axes = axes_or_new(ax, 8, 3)
    _draw_rate(axes, survey)
    return figure_of(axes)


def pixel_counts(
    data: Any,
    *,
    start_us: int | None = None,
    end_us: int | None = None,
    sensor_size: SensorSize | None = None,
    ax: Any = None,
) -> Any:
    """Draw each pixel's number of events, on a logarithmic scale that shows hot and dead ones. Return the figure.

    Args:
        data: Events, or a `Recording`.
        start_us: Where to begin, in microseconds; by default at the first event.
        end_us: Where to end, in microseconds; by default after the last event.
        sensor_size: (width, height, polarities); by default the data's own, or the smallest that holds it.
        ax: The Matplotlib axes to draw on; by default those of a new figure.
    """
    survey = Survey(stretch_of(events_of(data), start_us, end_us), sensor_size)
    axes = axes_or_new(ax, 6, 4.5)
    _draw_counts(axes, survey)
    return figure_of(axes)


def _origin(survey: Survey) -> int:
    """Return the time from which the ticks count.

    It is 0, unless the whole seconds before the start would be most of each tick, as with Unix times.
    """
    start = survey.stretch.start
    duration = survey.stretch.end - start
    if abs(start) > max(1000 * _SECOND_US, 100 * duration):
        return start // _SECOND_US * _SECOND_US
    return 0


def _time_axis(axes: Any, survey: Survey) -> np.ndarray:
    """Make the x axis one of time, and return the edges of the survey's bins on it."""
    origin = _origin(survey)
    seconds = (survey.edges - origin) / _SECOND_US
    label = f"Time (s) after {origin // _SECOND_US:,} s" if origin else "Time (s)"
    axes.set(xlabel=label, xlim=(seconds[0], seconds[-1]))
    axes.ticklabel_format(axis="x", useOffset=False, style="plain")
    return seconds


def _draw_rate(axes: Any, survey: Survey) -> None:
    seconds = _time_axis(axes, survey)
    rates = survey.by_time / np.diff(survey.edges)[:, None] * _SECOND_US
    for polarity, name, colour in ((1, "ON", "tab:red"), (0, "OFF", "tab:blue")):
        axes.stairs(rates[:, polarity], seconds, baseline=None, color=colour, label=name, alpha=0.8, linewidth=0.8)
    if "triggers" in getattr(survey.stretch.data, "streams", ()):
        _mark_triggers(axes, survey)
    top = 1.15 * rates.max() if rates.any() else 1
    axes.set(ylabel="Events a second", ylim=(0, top))
    axes.yaxis.set_major_formatter(matplotlib_module("matplotlib.ticker").EngFormatter())
    _legend(axes)


def _mark_triggers(axes: Any, survey: Survey) -> None:
    """Mark the triggers along the top. Of those that are too close to tell apart, only the first is marked."""
    stretch = survey.stretch
    times = stretch.data.triggers(stretch.start, stretch.end)["t"]
    step = (stretch.end - stretch.start) // _MOST_TRIGGER_MARKS + 1
    _, firsts = np.unique(times // step, return_index=True)
    marks = (times[firsts] - _origin(survey)) / _SECOND_US
    axes.plot(
        marks,
        np.full(len(marks), 0.96),
        "|",
        markersize=10,
        color="tab:green",
        transform=axes.get_xaxis_transform(),
        label=f"Triggers ({len(times):,})",
    )


def _shade_windows(axes: Any, windows: list[tuple[int, int]], origin: int) -> None:
    """Show on the chart of the rate which times the panels hold."""
    for number, (start, end) in enumerate(windows):
        label = "Panels" if number == 0 else None
        axes.axvspan((start - origin) / _SECOND_US, (end - origin) / _SECOND_US, color="0.85", zorder=0, label=label)
    _legend(axes)


def _legend(axes: Any) -> None:
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, fontsize=9, frameon=False, borderaxespad=0)


def _draw_counts(axes: Any, survey: Survey) -> None:
    counts = survey.by_pixel
    if not survey.has_rows:
        axes.stairs(counts.sum(axis=0), np.arange(counts.shape[1] + 1) - 0.5, fill=True)
        axes.set(xlabel="Channel", ylabel="Events")
        return
    most = counts.max()
    scale = matplotlib_module("matplotlib.colors").SymLogNorm(1, 0.3, vmin=0, vmax=max(most, 2))
    bar_axes = axes.inset_axes(COLOUR_BAR_BOUNDS)
    image = axes.imshow(counts, norm=scale, cmap="magma")
    powers_of_ten = [10**power for power in range(len(str(most)))]
    axes.figure.colorbar(image, bar_axes, ticks=[0, *powers_of_ten], format="{x:,.0f}")
    title = "Events a pixel"
    if most > 0:
        row, column = np.unravel_index(counts.argmax(), counts.shape)
        title += f", at most {most:,} at ({column}, {row})"
    axes.set_title(title, fontsize=9)


def _draw_channels(axes: Any, survey: Survey) -> None:
    """Draw a one-dimensional sensor's counts, by channel and time."""
    seconds = _time_axis(axes, survey)
    counts = survey.by_pixel[: len(survey.by_time)].T
    extent = (seconds[0], seconds[-1], -0.5, len(counts) - 0.5)
    axes.imshow(counts, cmap="Greys", vmax=colour_limit(counts), origin="lower", aspect="auto", extent=extent)
    axes.set(ylabel="Channel")
