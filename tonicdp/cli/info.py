"""The command `tonicdp info`, and how its argument is told to be a dataset or a file."""

import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

from tonicdp._storage.byte_sources import file_name
from tonicdp._storage.files import is_url
from tonicdp._storage.remote import Location
from tonicdp.cli.datasets import describe_dataset
from tonicdp.cli.flags import Format, Reading, with_reading_flags
from tonicdp.datasets.registry import find
from tonicdp.io import Recording
from tonicdp.io.registry import known, open_file_or_folder

Subject = Annotated[
    str, typer.Argument(metavar="NAME_OR_FILE", help="A dataset, as `tonicdp list` shows it, a file or a URL.")
]

_HEAD_BYTES = 2**16


@with_reading_flags
def info(reading: Reading, subject: Subject, format: Format = None) -> None:
    """Show a dataset's splits, files, licence and citation, or a file's format, sensor, events and other streams."""
    path = path_of_subject(subject, reading)
    if path is None:
        warn_of_unused(reading.options | reading.storage_options, format)
        describe_dataset(find(subject))
    elif reading.holds_classes(path):
        folder = reading.folder(path, format)
        for name, count in zip(folder.classes, folder.class_counts(), strict=True):
            print(f"{name}: {count:,} recordings")
    else:
        _describe_recording(reading.recording(path, format), path, format)


def path_of_subject(subject: str, reading: Reading) -> Location | None:
    """Return the path that `subject` is, or `None` for a dataset's name, which wins over a folder of that name."""
    if is_url(subject):
        return reading.path_of(subject)
    path = Path(subject).expanduser()
    try:
        find(subject)
    except ValueError:
        looks_like_a_path = path.exists() or path.suffix or path.name != subject
        if looks_like_a_path:
            return reading.path_of(subject)
        raise
    return reading.path_of(subject) if path.is_file() else None


def warn_of_unused(options: dict[str, Any], format: str | None) -> None:
    """Warn of the flags for files that were given along with a dataset's name."""
    unused = list(options)
    if format:
        unused.append("format")
    if unused:
        warnings.warn(
            f"These options are ignored: {', '.join(unused)}. A dataset knows how to read its own files. "
            "If you meant an option of the dataset, check its spelling.",
            stacklevel=1,
        )


def _describe_recording(recording: Recording, path: Location, format: str | None) -> None:
    start, end = recording.time_range
    sensor = " x ".join(str(side) for side in recording.sensor_size or ())
    print(f"{path}\nFormat:   {_format_of(path, format)}")
    print(f"Sensor:   {sensor or 'not stated'}")
    print(f"Events:   {recording.n_events:,}")
    if recording.n_events:
        last = end - 1
        print(f"Time:     {start:,} to {last:,} us, {(last - start) / 1e6:,.3f} s")
    for stream in recording.streams:
        if stream == "events":
            continue
        times = recording.times_of(stream)
        title = "IMU" if stream == "imu" else stream.capitalize()
        span = f", from {times.min():,} to {times.max():,} us" if len(times) else ""
        print(f"{title + ':':<10}{len(times):,}{span}")


def _format_of(path: Location, format: str | None) -> str:
    source = open_file_or_folder(path, None)
    head = source.read(0, _HEAD_BYTES)
    found = known().of(head, file_name(source), format)
    if path.is_dir() and found.name == "rosbag":
        return "ROS 2 bag"
    return (found.encoding(head) if found.encoding else found).name
