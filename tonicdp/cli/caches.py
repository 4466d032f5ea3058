"""The commands that show and remove caches."""

from pathlib import Path
from typing import Annotated

import typer
from tqdm import tqdm

from tonicdp.errors import MissingFileError
from tonicdp.pipes.caching.store import caches_in, remove, summary

Directory = Annotated[Path, typer.Argument(help="The directory that was given to .cache().")]

app = typer.Typer(help="Show or remove caches.", no_args_is_help=True, rich_markup_mode=None)


@app.command("list")
def list_caches(directory: Directory) -> None:
    """Show the caches in a directory."""
    for folder in _caches(directory):
        size, content = summary(folder)
        print(f"{folder.name}  {tqdm.format_sizeof(size, 'B')}  {content}")


@app.command()
def clear(
    directory: Directory, name: Annotated[str, typer.Option(help="Only the caches with this in their name.")] = ""
) -> None:
    """Remove the caches in a directory. Any other files stay."""
    for folder in _caches(directory):
        if name in folder.name:
            remove(folder)
            print(f"Removed {folder.name}")


def _caches(directory: Path) -> list[Path]:
    if not (directory := directory.expanduser()).is_dir():
        raise MissingFileError(f"{directory} is not a folder. Check the path.")
    if not (folders := caches_in(directory)):
        print(f"There is no cache in {directory}.")
    return folders
