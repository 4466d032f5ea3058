"""The commands that show and remove caches."""

from pathlib import Path
from typing import Annotated

import typer
from tqdm import tqdm

from tonicdp._storage.files import absolute
from tonicdp.errors import MissingFileError
from tonicdp.pipes.cache.folders import FOLDER_PREFIX, caches_in, remove
from tonicdp.pipes.cache.store import summary

Directory = Annotated[Path, typer.Argument(help="The directory that was given to .cache().")]

app = typer.Typer(help="Show or remove caches.", no_args_is_help=True, rich_markup_mode=None)


@app.command("list")
def list_caches(directory: Directory) -> None:
    """Show the caches in a directory, and below it."""
    for folder in _caches(directory):
        size, content = summary(folder)
        print(f"{folder}  {tqdm.format_sizeof(size, 'B')}  {content}")


@app.command()
def clear(
    directory: Directory, name: Annotated[str, typer.Option(help="Only the caches with this in their name.")] = ""
) -> None:
    """Remove the caches in a directory, and below it. Any other files stay."""
    for folder in _caches(directory):
        if name in folder.name:
            remove(folder)
            print(f"Removed {folder}")


def _caches(directory: Path) -> list[Path]:
    """Return the caches' folders in `directory` and below it. If there is none, say so."""
    directory = absolute(directory)
    if not directory.is_dir():
        raise MissingFileError(f"{directory} is not a folder. Check the path.")
    parents = sorted({path.parent for path in directory.rglob(f"{FOLDER_PREFIX}*")})
    folders = [folder for parent in parents for folder in caches_in(parent)]
    if not folders:
        print(f"There is no cache in {directory}.")
    return folders
