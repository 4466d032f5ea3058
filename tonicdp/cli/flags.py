"""The flags that several commands share, above all those that say how to read a file."""

import dataclasses
import decimal
import functools
import inspect
import itertools
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from tonicdp._base.checks import SensorSize
from tonicdp._storage.files import is_url
from tonicdp._storage.remote import Location, located
from tonicdp.datasets import EventFolder
from tonicdp.errors import MissingFileError
from tonicdp.io import Recording, open_recording
from tonicdp.io.registry import FOLDER_FORMATS
from tonicdp.pipes import FileOpener, ZipArchiveLoader

_MICROSECONDS_IN = {"s": 10**6, "ms": 10**3, "us": 1}

Root = Annotated[str, typer.Option(help="A folder or a URL. The files are in ROOT/NAME.")]
Choices = Annotated[list[str] | None, typer.Option(help="For long recordings; may be repeated.")]
Verify = Annotated[bool, typer.Option(help="Check that the files are the published ones.")]
Format = Annotated[str | None, typer.Option(help="A file's format, if neither its header nor its suffix tells.")]
StorageOptions = Annotated[
    list[str] | None, typer.Option(metavar="NAME=VALUE", help="For a URL: what fsspec needs; may be repeated.")
]


@dataclasses.dataclass(frozen=True)
class Reading:
    """The readers' arguments that the flags gave, and the ways to open something with them."""

    options: dict[str, Any]
    storage_options: dict[str, Any]

    def path_of(self, name: str) -> Location:
        """Return the URL or the existing local path that `name` is."""
        if is_url(name):
            return located(name, self.storage_options)
        path = Path(name).expanduser()
        if not path.exists():
            raise MissingFileError(f"There is no file {path}. Check the path.")
        if self.storage_options:
            raise ValueError(f"--storage-option is for URLs, and {path} is a local path. Leave it out.")
        return path

    def holds_classes(self, path: Location) -> bool:
        """Return whether `path` is a folder or an archive of classes, and not one recording.

        A ROS 2 bag or a folder of NPY arrays is one recording, and so is a ZIP with one file, or with a chosen one.
        """
        if path.is_dir():
            return not any((path / name).is_file() for name in FOLDER_FORMATS)
        if path.suffix != ".zip" or "member" in self.options:
            return False
        first_members = list(itertools.islice(ZipArchiveLoader(FileOpener(path)), 2))
        return len(first_members) > 1

    def recording(self, path: Location, format: str | None) -> Recording:
        return open_recording(path, format=format, **self.options)

    def folder(self, path: Location, format: str | None) -> EventFolder:
        if "index" in self.options:
            raise ValueError(f"--full-index is for one file, and {path} is a folder of classes. Leave it out.")
        return EventFolder(path, format=format, **self.options)


def _flags(
    time_unit: Annotated[str | None, typer.Option(help="For text and arrays: s, ms, us or ns.")] = None,
    columns: Annotated[str | None, typer.Option(help="For text and arrays: their order, such as xypt.")] = None,
    camera: Annotated[str | None, typer.Option(help="One of a file's cameras.")] = None,
    group: Annotated[str | None, typer.Option(help="One of a file's groups or arrays of events.")] = None,
    topic: Annotated[str | None, typer.Option(help="One of a bag's topics.")] = None,
    member: Annotated[str | None, typer.Option(help="One file in a ZIP archive, as the recording.")] = None,
    extra: Annotated[list[str] | None, typer.Option(help="A further column to read; may be repeated.")] = None,
    sensor_size: Annotated[
        str | None, typer.Option(metavar="WxH", help="Such as 640x480, if the file tells none or a wrong one.")
    ] = None,
    full_index: Annotated[
        bool, typer.Option("--full-index", help="Read the file through first, rather than trust its order.")
    ] = False,
    allow_truncated: Annotated[
        bool | None, typer.Option(help="Whether to read a file that is cut short. By default a single one is.")
    ] = None,
    option: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE", help="Any other option of the format, or of the dataset to show; may be repeated."
        ),
    ] = None,
    storage_option: StorageOptions = None,
) -> Reading:
    """Return what these flags say. `with_reading_flags` copies its parameters into each command."""
    arguments = {
        "time_unit": time_unit,
        "columns": columns,
        "group": group,
        "topic": topic,
        "member": member,
        "camera": int(camera) if camera and camera.isdecimal() else camera,
        "extra": extra or None,
        "sensor_size": _parse_size(sensor_size),
        "index": full_index or None,
        "allow_truncated": allow_truncated,
    }
    given = {name: value for name, value in arguments.items() if value is not None}
    further = parse_pairs("--option", option)
    taken = further.keys() & {*given, "path", "format", "storage_options"}
    if taken:
        raise ValueError(f"--option cannot set {min(taken)} here. Use its own flag or argument alone.")
    return Reading(given | further, parse_pairs("--storage-option", storage_option))


def with_reading_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the parameters of `_flags`, in place of its parameter `reading`."""
    flags = inspect.signature(_flags).parameters

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        reading = _flags(**{name: arguments.pop(name) for name in flags})
        command(reading=reading, **arguments)

    # Typer finds a command's flags in its signature and its annotations.
    own = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != "reading"]
    parameters = [*own, *flags.values()]
    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def parse_time(flag: str, text: str | None) -> int | None:
    """Return a flag's time in microseconds. A number with no unit is seconds."""
    if text is None:
        return None
    match = re.fullmatch(r"([-+]?(?:\d+\.?\d*|\.\d+)) *(s|ms|us)?", text.strip())
    if not match:
        raise ValueError(f"{flag} is seconds, or a number with its unit, such as 2.5, 300ms or 500us, not {text!r}.")
    number, unit = match.groups(default="s")
    return round(decimal.Decimal(number) * _MICROSECONDS_IN[unit])


def parse_duration(flag: str, text: str | None) -> int | None:
    """Return a flag's time as `parse_time` does, and require it to be positive."""
    duration = parse_time(flag, text)
    if duration is not None and duration <= 0:
        raise ValueError(f"{flag} must be at least 1us.")
    return duration


def _parse_size(text: str | None) -> SensorSize | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d+) *[xX×,] *(\d+)(?: *[xX×,] *(\d+))?", text.strip("() "))
    if not match:
        raise ValueError(f"--sensor-size is a width and a height, such as 640x480, not {text!r}.")
    width, height, polarities = match.groups(default="2")
    return int(width), int(height), int(polarities)


def parse_pairs(flag: str, texts: list[str] | None) -> dict[str, Any]:
    """Return a flag's NAME=VALUE pairs. A value is read as JSON if it is that, and is otherwise text."""
    pairs = {}
    for text in texts or ():
        name, sign, value = text.partition("=")
        if not (name and sign):
            raise ValueError(f"{flag} takes NAME=VALUE, with a name before the equals sign.")
        try:
            parsed = json.loads(value.lower() if value in ("True", "False") else value)
        except ValueError:
            parsed = value
        pairs[name.replace("-", "_")] = parsed
    return pairs
