"""The commands that describe and draw a dataset or a file."""

import warnings
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from tonicdp import plot
from tonicdp._storage.files import absolute, is_url
from tonicdp._storage.inputs import refuse_if_input, refuse_link_into
from tonicdp._storage.remote import Location
from tonicdp.cli.datasets import Choices, Root, Verify, describe_dataset, own_arguments
from tonicdp.cli.flags import Format, Reading, with_reading_flags
from tonicdp.cli.times import length, microseconds
from tonicdp.datasets import load
from tonicdp.datasets.registry import find
from tonicdp.events import has_rows
from tonicdp.io import Recording, open_source
from tonicdp.io.recordings.recording import files_of
from tonicdp.io.registry import known
from tonicdp.plot.recordings import overview_of
from tonicdp.plot.survey import Stretch, Survey, stretch_of

Subject = Annotated[
    str, typer.Argument(metavar="NAME_OR_FILE", help="A dataset, as `tonicdp list` shows it, a file or a URL.")
]

_EVENTS_A_WINDOW = 5_000_000
_HEAD_BYTES = 2**16


@with_reading_flags
def info(reading: Reading, subject: Subject, format: Format = None) -> None:
    """Show a dataset's splits, files, licence and citation, or a file's format, sensor, events and other streams."""
    if (path := _path_in(subject, reading)) is None:
        _warn_of_unused(reading.options | reading.storage_options, format)
        describe_dataset(find(subject))
    elif reading.holds_classes(path):
        folder = reading.folder(path, format)
        for name, count in zip(folder.classes, folder.class_counts(), strict=True):
            print(f"{name}: {count:,} recordings")
    else:
        _describe(reading.recording(path, format), path, format)


def _describe(recording: Recording, path: Location, format: str | None) -> None:
    (start, end), size = recording.time_range, recording.sensor_size
    print(f"{path}\nFormat:   {_format_of(path, format)}")
    print(f"Sensor:   {' x '.join(map(str, size)) if size else 'not stated'}\nEvents:   {recording.n_events:,}")
    if recording.n_events:
        print(f"Time:     {start:,} to {end - 1:,} us, {(end - 1 - start) / 1e6:,.3f} s")
    for stream in recording.streams:
        if stream != "events":
            times, title = recording.times_of(stream), "IMU" if stream == "imu" else stream.capitalize()
            span = f", from {times.min():,} to {times.max():,} us" if len(times) else ""
            print(f"{title + ':':<10}{len(times):,}{span}")


def _format_of(path: Location, format: str | None) -> str:
    if path.is_dir():
        return "ROS 2 bag"
    found = known().of(head := open_source(path).read(0, _HEAD_BYTES), path.name, format)
    return (found.encoding(head) if found.encoding else found).name


@with_reading_flags
def show(
    reading: Reading,
    context: typer.Context,
    subject: Subject,
    index: Annotated[int, typer.Option(help="The sample or, of a file, one window of about 5 million events.")] = 0,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A .png or .gif; by default <name>-<index>.png.")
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
    root: Root = "data",
    split: Annotated[str | None, typer.Option(help="By default, the first.")] = None,
    verify: Verify = True,
    sequence: Choices = None,
    target: Choices = None,
    format: Format = None,
) -> None:
    """Draw a sample with its target, or a file with its event rate and its counts for each pixel."""
    plot.pyplot()  # Fails now, if it is going to, rather than after a download.
    times = microseconds("--start", start), length("--duration", duration)
    path = _path_in(subject, reading)
    shown = path or Path(subject)  # A URL may hold credentials, which its path does not show.
    output = output or Path(f"{shown.stem}-{index}.png")
    output = output if output.suffix else output.with_suffix(".png")
    picture = absolute(output)
    if path is not None and (sequence or target):
        warnings.warn("--sequence and --target are for datasets, and do nothing here.", stacklevel=1)
    if path is None or reading.holds_classes(path):
        if times != (None, None):
            raise ValueError(f"--start and --duration are for a file. Choose a sample of {shown} with --index.")
        refuse_link_into(picture, path or root)
        if path is not None and path.is_file():
            refuse_if_input(picture, [path])
        if path is None:
            arguments = _dataset_arguments(subject, reading, format, sequence, target)
            samples: Any = load(subject, root, split, verify=verify, **arguments)
        else:
            samples = reading.folder(path, format)
        _check_index(index, len(samples), shown)
        figure, count = _draw_sample(samples, index, shown.name, picture)
    else:
        recording = reading.recording(path, format)
        refuse_if_input(picture, files_of(recording))
        if getattr(context.get_parameter_source("index"), "name", None) == "DEFAULT":
            stretch = _stretch_from(recording, *times)
        elif times == (None, None):
            stretch = _window(recording, index, shown)
        else:
            raise ValueError(
                "--index cannot be combined with --start or --duration, as each chooses a stretch of the file."
            )
        figure, count = _draw_stretch(stretch, shown.name, picture)
    plot.pyplot().close(figure)
    print(f"Drew {count:,} events in {output}")


def _dataset_arguments(
    name: str, reading: Reading, format: str | None, sequences: list[str] | None, targets: list[str] | None
) -> dict[str, Any]:
    """Those of the flags that the dataset takes. The others give a warning."""
    options = dict(reading.options)
    choices = {"sequences": sequences, "targets": targets, "cameras": options.pop("camera", None)}
    own = {key: options.pop(key) for key in own_arguments(find(name)) & options.keys()}
    _warn_of_unused(options | reading.storage_options, format)
    return own | {key: chosen for key, chosen in choices.items() if chosen}


def _draw_sample(samples: Any, index: int, name: str, output: Path) -> tuple[Any, int]:
    (events, target), sensor_size = samples[index], samples.sensor_size
    if output.suffix.lower() == ".gif":
        return plot.animation(events, output, sensor_size=sensor_size), len(events)
    if has_rows(events):
        figure = plot.frame_grid((events, target), sensor_size=sensor_size, classes=getattr(samples, "classes", ()))
    else:
        figure = plot.spike_raster(events, sensor_size=sensor_size)
    label = samples.classes[target] if isinstance(target, int) else target if isinstance(target, str) else ""
    figure.suptitle(f"{name}{': ' * bool(label)}{label}", parse_math=False)
    figure.savefig(output)
    return figure, len(events)


def _draw_stretch(stretch: Stretch, name: str, output: Path) -> tuple[Any, int]:
    survey = Survey(stretch, None)
    count = int(survey.by_time.sum())
    if output.suffix.lower() == ".gif":
        return plot.animation(survey, output), count
    figure = overview_of(survey)
    figure.suptitle(f"{name}: {count:,} events in {(stretch.end - stretch.start) / 1e6:,.3f} s", parse_math=False)
    figure.savefig(output)
    return figure, count


def _stretch_from(recording: Recording, start: int | None, duration: int | None) -> Stretch:
    first, end = recording.time_range
    span = end - first
    if start is not None and span <= first and 0 <= start < max(span, first - span):  # Not on the file's clock.
        start += first
    return stretch_of(recording, start, duration and (first if start is None else start) + duration)


def _window(recording: Recording, index: int, shown: Location) -> Stretch:
    duration, parts = int(np.ptp(recording.time_range)), recording.n_events // _EVENTS_A_WINDOW + 1
    starts = range(*recording.time_range, max(-(-duration // parts), 1))
    _check_index(index, len(starts), shown)
    return stretch_of(recording, starts[index], starts[index] + starts.step)


def _check_index(index: int, count: int, shown: Location) -> None:
    if not -count <= index < count:
        raise ValueError(f"There is no sample {index}: {shown} has {count:,}.")


def _warn_of_unused(options: dict[str, Any], format: str | None) -> None:
    if unused := [*options, *["format"] * bool(format)]:
        warnings.warn(
            f"These options are ignored: {', '.join(unused)}. A dataset knows how to read its own files. "
            "If you meant an option of the dataset, check its spelling.",
            stacklevel=1,
        )


def _path_in(subject: str, reading: Reading) -> Location | None:
    """`None` for a dataset's name, which wins over a folder of that name."""
    if is_url(subject):
        return reading.path_of(subject)
    path = Path(subject).expanduser()
    try:
        find(subject)
    except ValueError:
        if path.exists() or path.suffix or path.name != subject:
            return reading.path_of(subject)
        raise
    return reading.path_of(subject) if path.is_file() else None
