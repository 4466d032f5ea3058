"""The command `tonicdp show`."""

import math
import warnings
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from tonicdp import load_from_disk, plot
from tonicdp._storage.files import absolute
from tonicdp._storage.inputs import refuse_if_input, refuse_link_into
from tonicdp._storage.remote import Location
from tonicdp.cli.datasets import own_arguments
from tonicdp.cli.flags import Choices, Format, Reading, Root, Verify, parse_duration, parse_time, with_reading_flags
from tonicdp.cli.info import Subject
from tonicdp.cli.rvt import shown_rvt
from tonicdp.cli.sample_report import data_and_target
from tonicdp.cli.saved import is_saved
from tonicdp.cli.subjects import path_of_subject, warn_of_unused
from tonicdp.datasets import load
from tonicdp.datasets.registry import find
from tonicdp.datasets.sequences.rvt.layout import place_of
from tonicdp.events import has_rows, is_events
from tonicdp.io import Recording
from tonicdp.plot.recordings import overview_of
from tonicdp.plot.saving import encoder, is_mp4, save_figure
from tonicdp.plot.scenes import CutStretch, stated_layout
from tonicdp.plot.survey import Stretch, Survey, stretch_of

_EVENTS_PER_WINDOW = 5_000_000


@with_reading_flags
def show(
    reading: Reading,
    context: typer.Context,
    subject: Subject,
    index: Annotated[int, typer.Option(help="The sample or, of a file, one window of about 5 million events.")] = 0,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A .png, .gif or .mp4; by default <name>-<index>.png.")
    ] = None,
    start: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="Such as 2.5 (seconds) or 300ms, on the file's clock. If that clock starts later than the recording "
            "is long, a time before it counts from the first event.",
        ),
    ] = None,
    duration: Annotated[str | None, typer.Option(metavar="TIME", help="By default, to the end.")] = None,
    window: Annotated[
        str | None, typer.Option(metavar="TIME", help="For an .mp4: the time in each picture; by default 1/30 s.")
    ] = None,
    fps: Annotated[float | None, typer.Option(help="For an .mp4: pictures a second; by default real time.")] = None,
    layout: Annotated[
        str | None, typer.Option(help="The order of a saved grid's channels: kp, pk (as in RVT's histograms) or k.")
    ] = None,
    root: Root = "data",
    split: Annotated[str | None, typer.Option(help="By default, the first.")] = None,
    verify: Verify = True,
    sequence: Choices = None,
    target: Choices = None,
    format: Format = None,
) -> None:
    """Draw a sample with its target, or a file with its event rate and its counts for each pixel, or film either."""
    plot.pyplot()  # Fails now, if it is going to, rather than after a download.
    start_us = parse_time("--start", start)
    duration_us = parse_duration("--duration", duration)
    has_times = start_us is not None or duration_us is not None
    path = path_of_subject(subject, reading)
    shown = path or Path(subject)  # A URL may hold credentials, which its path does not show.
    if output is None:
        output = Path(f"{shown.stem}-{index}.png")
    elif not output.suffix:
        output = output.with_suffix(".png")
    picture = absolute(output)
    window_us = parse_duration("--window", window)
    if is_mp4(picture):
        encoder()  # As for Matplotlib above.
    elif window is not None or fps is not None:
        raise ValueError("--window and --fps are for a film. Write one with -o NAME.mp4.")
    rvt_place = None if path is None else place_of(path)
    if path is not None and (target or (sequence and not rvt_place)):
        warnings.warn("--sequence and --target are for datasets, and do nothing here.", stacklevel=1)

    is_saved_dataset = path is not None and is_saved(path)
    if path is None or is_saved_dataset or rvt_place or reading.holds_classes(path):
        if has_times:
            raise ValueError(f"--start and --duration are for a file. Choose a sample of {shown} with --index.")
        refuse_link_into(picture, path or root)
        if path is None:
            arguments = _dataset_arguments(subject, reading, format, sequence, target)
            samples: Any = load(subject, root, split, verify=verify, **arguments)
        elif is_saved_dataset:
            warn_of_unused(reading.options, format)
            refuse_if_input(picture, [path])
            samples = load_from_disk(path)
        elif rvt_place:
            warn_of_unused(reading.options, format)
            samples = shown_rvt(rvt_place, split, sequence)
        else:
            if path.is_file():
                refuse_if_input(picture, [path])
            samples = reading.folder(path, format)
        _check_index(index, len(samples), shown)
        layout = layout or stated_layout(samples)
        if is_mp4(picture):
            _film(_windows_of_sample(samples, index, window_us), output, fps, layout)
            return
        figure, count = _draw_sample(samples, index, shown.name, picture, layout)
    else:
        recording = reading.recording(path, format)
        refuse_if_input(picture, recording._files_read())
        has_index = getattr(context.get_parameter_source("index"), "name", None) != "DEFAULT"
        if has_index and has_times:
            raise ValueError(
                "--index cannot be combined with --start or --duration, as each chooses a stretch of the file."
            )
        stretch = _window(recording, index, shown) if has_index else _stretch_from(recording, start_us, duration_us)
        if is_mp4(picture):
            _film(CutStretch(stretch, window_us=window_us), output, fps)
            return
        figure, count = _draw_stretch(stretch, shown.name, picture)
    plot.pyplot().close(figure)
    drawn = f"sample {index}" if count is None else f"{count:,} events"
    print(f"Drew {drawn} in {output}")


def _dataset_arguments(
    name: str, reading: Reading, format: str | None, sequences: list[str] | None, targets: list[str] | None
) -> dict[str, Any]:
    """Return those of the flags that the dataset takes. The others give a warning."""
    options = dict(reading.options)
    choices = {"sequences": sequences, "targets": targets, "cameras": options.pop("camera", None)}
    own = {key: options.pop(key) for key in own_arguments(find(name)) & options.keys()}
    warn_of_unused(options | reading.storage_options, format)
    return own | {key: chosen for key, chosen in choices.items() if chosen}


def _draw_sample(samples: Any, index: int, name: str, output: Path, layout: str | None) -> tuple[Any, int | None]:
    """Save a picture of one sample. Return the figure and the number of events, which is `None` for frames."""
    data, target = data_and_target(samples[index])
    count = len(data) if is_events(data) else None
    sensor_size = samples.sensor_size
    if output.suffix.lower() == ".gif":
        return plot.animation(data, output, sensor_size=sensor_size, layout=layout), count
    if is_events(data) and not has_rows(data):
        figure = plot.spike_raster(data, sensor_size=sensor_size)
    else:
        classes = getattr(samples, "classes", ())
        figure = plot.frame_grid((data, target), sensor_size=sensor_size, layout=layout, classes=classes)
    label = target
    if isinstance(target, int | np.integer):
        label = samples.classes[target] if 0 <= target < len(samples.classes) else str(target)
    has_label = isinstance(label, str) and label != ""
    figure.suptitle(f"{name}: {label}" if has_label else name, parse_math=False)
    save_figure(figure, output)
    return figure, count


def _draw_stretch(stretch: Stretch, name: str, output: Path) -> tuple[Any, int]:
    """Save a picture of a stretch of a recording. Return the figure and the number of events."""
    survey = Survey(stretch, None)
    count = int(survey.by_time.sum())
    if output.suffix.lower() == ".gif":
        return plot.animation(survey, output), count
    figure = overview_of(survey)
    figure.suptitle(f"{name}: {count:,} events in {(stretch.end - stretch.start) / 1e6:,.3f} s", parse_math=False)
    save_figure(figure, output)
    return figure, count


def _windows_of_sample(samples: Any, index: int, window_us: int | None) -> Any:
    """Return what a film of one sample shows: its events cut into windows or, for a window, its whole sequence."""
    metadata = samples.metadata
    is_window = "sequence" in metadata and "end_us" in metadata
    if is_window:
        windows = samples.subset(np.flatnonzero(metadata["sequence"] == metadata["sequence"][index]))
    else:
        windows, _ = data_and_target(samples[index])
    if is_events(windows):
        return CutStretch(stretch_of(windows), samples.sensor_size, window_us)
    if window_us is not None:
        raise ValueError("--window cuts events, and these samples are windows or frames already. Leave it out.")
    return windows


def _film(windows: Any, output: Path, fps: float | None, layout: str | None = None) -> None:
    film = plot.video(windows, output, fps=fps, layout=layout)
    print(f"Drew {film.n_pictures:,} pictures, which play for {film.duration_us / 1e6:,.3f} s, in {output}")


def _stretch_from(recording: Recording, start: int | None, duration: int | None) -> Stretch:
    """Return the stretch that --start and --duration choose."""
    first, end = recording.time_range
    span = end - first
    clock_starts_late = span <= first
    if start is not None and clock_starts_late and 0 <= start < max(span, first - span):
        start += first  # It cannot be meant on the file's clock, so it counts from the first event.
    if duration is None:
        return stretch_of(recording, start)
    begin = first if start is None else start
    return stretch_of(recording, start, begin + duration)


def _window(recording: Recording, index: int, shown: Location) -> Stretch:
    """Return the stretch that --index chooses, among equally long ones of about `_EVENTS_PER_WINDOW` events."""
    first, end = recording.time_range
    n_windows = recording.n_events // _EVENTS_PER_WINDOW + 1
    length = max(math.ceil((end - first) / n_windows), 1)
    starts = range(first, end, length)
    _check_index(index, len(starts), shown)
    return stretch_of(recording, starts[index], starts[index] + length)


def _check_index(index: int, count: int, shown: Location) -> None:
    if not -count <= index < count:
        raise ValueError(f"There is no sample {index}: {shown} has {count:,}.")
