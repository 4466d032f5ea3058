"""The flags that say how to read a file, which `info`, `show` and `convert` share."""

import dataclasses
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
from tonicdp.pipes import FileOpener, ZipArchiveLoader

Format = Annotated[str | None, typer.Option(help="A file's format, if neither its header nor its suffix tells.")]


@dataclasses.dataclass(frozen=True)
class Reading:
    """Those of the readers' arguments that were given."""

    options: dict[str, Any]
    storage_options: dict[str, Any]

    def path_of(self, name: str) -> Location:
        if is_url(name):
            return located(name, self.storage_options)
        if not (path := Path(name).expanduser()).exists():
            raise MissingFileError(f"There is no file {path}. Check the path.")
        if self.storage_options:
            raise ValueError(f"--storage-option is for URLs, and {path} is a local path. Leave it out.")
        return path

    def holds_classes(self, path: Location) -> bool:
        """A ROS 2 bag's folder is one recording, and so is a ZIP with one file, or with a chosen one."""
        if path.is_dir():
            return not (path / "metadata.yaml").is_file()
        if path.suffix != ".zip" or "member" in self.options:
            return False
        return len(list(itertools.islice(ZipArchiveLoader(FileOpener(path)), 2))) > 1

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
    storage_option: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="For a URL: what fsspec needs; may be repeated.")
    ] = None,
) -> Reading:
    named = {"time_unit": time_unit, "columns": columns, "group": group, "topic": topic, "member": member}
    chosen = {"camera": int(camera) if camera and camera.isdecimal() else camera, "extra": extra or None}
    others = {"sensor_size": _size(sensor_size), "index": full_index or None, "allow_truncated": allow_truncated}
    given = {name: value for name, value in (named | chosen | others).items() if value is not None}
    own = _pairs("--option", option)
    if taken := own.keys() & {*given, "path", "format", "storage_options"}:
        raise ValueError(f"--option cannot set {min(taken)} here. Use its own flag or argument alone.")
    return Reading(given | own, _pairs("--storage-option", storage_option))


def with_reading_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command those flags in place of its parameter `reading`."""
    flags = inspect.signature(_flags).parameters

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        command(reading=_flags(**{name: arguments.pop(name) for name in flags}), **arguments)

    own = [each for name, each in inspect.signature(command).parameters.items() if name != "reading"]
    vars(run)["__signature__"] = inspect.Signature([*own, *flags.values()])
    run.__annotations__ = {each.name: each.annotation for each in (*own, *flags.values())}
    return run


def _size(text: str | None) -> SensorSize | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"(\d+) *[xX×,] *(\d+)(?: *[xX×,] *(\d+))?", text.strip("() "))):
        raise ValueError(f"--sensor-size is a width and a height, such as 640x480, not {text!r}.")
    return int(match[1]), int(match[2]), int(match[3] or 2)


def _pairs(flag: str, texts: list[str] | None) -> dict[str, Any]:
    """A value is read as JSON if it is that, and is otherwise text."""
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
