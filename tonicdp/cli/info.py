"""The command `tonicdp info`."""

from typing import Annotated

import typer

from tonicdp._storage.byte_sources import file_name
from tonicdp._storage.remote import Location
from tonicdp.cli.datasets import describe_dataset
from tonicdp.cli.flags import Format, Reading, with_reading_flags
from tonicdp.cli.rvt import describe_rvt
from tonicdp.cli.saved import describe_saved, is_saved
from tonicdp.cli.subjects import path_of_subject, warn_of_unused
from tonicdp.datasets.registry import find
from tonicdp.datasets.sequences.rvt.layout import place_of
from tonicdp.io import Recording
from tonicdp.io.registry import known, open_file_or_folder

Subject = Annotated[
    str,
    typer.Argument(metavar="NAME_OR_FILE", help="A dataset, as `tonicdp list` shows it, a file, a folder or a URL."),
]

_HEAD_BYTES = 2**16


@with_reading_flags
def info(reading: Reading, subject: Subject, format: Format = None) -> None:
    """Show a dataset's splits, files and licence, a saved dataset's samples, or a file's format, sensor and streams."""
    path = path_of_subject(subject, reading)
    rvt_place = None if path is None else place_of(path)
    if path is None:
        warn_of_unused(reading.options | reading.storage_options, format)
        describe_dataset(find(subject))
    elif is_saved(path):
        warn_of_unused(reading.options, format)
        describe_saved(path)
    elif rvt_place is not None:
        warn_of_unused(reading.options, format)
        describe_rvt(path, rvt_place)
    elif reading.holds_classes(path):
        folder = reading.folder(path, format)
        for name, count in zip(folder.classes, folder.class_counts(), strict=True):
            print(f"{name}: {count:,} recordings")
    else:
        _describe_recording(reading.recording(path, format), path, format)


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
