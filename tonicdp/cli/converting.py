"""The command `tonicdp convert`."""

from pathlib import Path
from typing import Annotated

import typer
from tqdm import tqdm

from tonicdp._storage.files import absolute
from tonicdp.cli.flags import Reading, parse_duration, parse_time, with_reading_flags
from tonicdp.cli.messages import reported
from tonicdp.io import Recording
from tonicdp.io.write import WRITERS, check_compression, check_target, save, writer_for
from tonicdp.io.writing.contents import Cut
from tonicdp.transforms import Denoise, DropPixel

_SECOND_US = 1_000_000


@with_reading_flags
def convert(
    reading: Reading,
    source: Annotated[str, typer.Argument(metavar="IN", help="A file, a ROS 2 bag's folder or a URL.")],
    target: Annotated[str, typer.Argument(metavar="OUT", help="A .h5, .npz, .csv, .raw, .dat or .aedat4 file.")],
    source_format: Annotated[
        str | None, typer.Option("--from", help="The format of IN, if neither its header nor its suffix tells.")
    ] = None,
    target_format: Annotated[
        str | None, typer.Option("--to", help=f"One of {', '.join(WRITERS)}. By default the suffix's; evt3 for .raw.")
    ] = None,
    start: Annotated[
        str | None, typer.Option(metavar="TIME", help="Such as 2.5 (seconds) or 300ms, after the first event.")
    ] = None,
    duration: Annotated[str | None, typer.Option(metavar="TIME", help="By default, to the end.")] = None,
    hot_pixels: Annotated[
        bool, typer.Option("--hot-pixels", help="Drop the pixels that are hot over the whole recording.")
    ] = False,
    denoise: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Such as 10ms: drop each event if no neighbour fired that shortly before."),
    ] = None,
    compress: Annotated[bool, typer.Option("--compress", help="For HDF5: compress the arrays with gzip.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace OUT if it exists.")] = False,
) -> None:
    """Write a recording's events in another format, and cut or clean them on the way."""
    start_us = parse_time("--start", start) or 0
    duration_us = parse_duration("--duration", duration)
    filter_time = _filter_time(denoise)
    path = reading.path_of(source)
    output = absolute(target)
    with reported("--to"):  # Before the recording is opened, which may take long.
        writer = writer_for(output, target_format)
        check_compression(output, writer, compress)
        check_target(output, overwrite, [path])
    if path.is_dir() and reading.holds_classes(path):
        raise ValueError(f"{path} is a folder, but not a ROS 2 bag. Convert its files one by one.")
    with reported("--from"):
        recording = reading.recording(path, source_format)
        first, end = _time_range(recording, start_us, duration_us)
        if hot_pixels:
            hot = recording.hot_pixels()
            print(f"Hot pixels: {len(hot):,}")
            recording = recording.map(DropPixel(hot.tolist()))
        if filter_time:
            recording = recording.map(Denoise(filter_time))
        written = save(output, Cut(recording, first, end), writer, None, overwrite, compress)
    size = tqdm.format_sizeof(output.stat().st_size, "B")
    print(f"Wrote {written:,} events to {Path(target)} ({writer.title}, {size})")


def _filter_time(text: str | None) -> int | None:
    """Return the time that `--denoise` gives. A large number without a unit was hardly meant as seconds."""
    filter_time = parse_duration("--denoise", text)
    if text and filter_time and filter_time > _SECOND_US and not text.strip().endswith("s"):
        raise ValueError(f"--denoise {text} would be {text} seconds. Add the unit: us, ms or s.")
    return filter_time


def _time_range(recording: Recording, start: int, duration: int | None) -> tuple[int, int]:
    """Return the times on the file's clock that `--start` and `--duration` choose."""
    first, end = recording.time_range
    if start and not 0 <= start < end - first:
        raise ValueError(
            f"--start counts from the first event, and {start / _SECOND_US:,} s is outside the recording, which lasts "
            f"{(end - first) / _SECOND_US:,} s. A number with no unit is seconds."
        )
    if duration is not None:
        end = first + start + duration
    return first + start, end
