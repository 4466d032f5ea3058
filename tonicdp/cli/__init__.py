"""The `tonicdp` command."""

import importlib.metadata
import io
import sys
from typing import Annotated

import typer

from tonicdp.cli import caches, datasets, info, show
from tonicdp.cli.converting import convert
from tonicdp.cli.demo import demo
from tonicdp.cli.messages import reported

__all__ = ["main"]

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(demo)
app.command("list")(datasets.list_datasets)
app.command()(info.info)
app.command()(show.show)
app.command()(convert)
app.command()(datasets.prepare)
app.command()(datasets.verify)
app.command()(datasets.check_links)
app.add_typer(caches.app, name="cache")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(importlib.metadata.version("tonicdp"))
        raise typer.Exit


@app.callback()
def _main_options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, is_eager=True)] = False,
) -> None:
    """Fast, exact and reproducible event-based datasets for PyTorch."""


def main() -> None:
    """Run the command. What a user can put right is one message, with no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Windows writes redirected output in a small code page.
    with reported():
        app(prog_name="tonicdp")
