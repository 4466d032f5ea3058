"""Telling whether a command's argument is a dataset's name or a path."""

import warnings
from pathlib import Path
from typing import Any

from tonicdp._storage.files import is_url
from tonicdp._storage.remote import Location
from tonicdp.cli.flags import Reading
from tonicdp.datasets.registry import find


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
    """Warn of the flags for files that were given along with a dataset's name, or with a saved dataset."""
    unused = list(options)
    if format:
        unused.append("format")
    if unused:
        warnings.warn(
            f"These options are ignored: {', '.join(unused)}. A dataset knows how to read its own files. "
            "If you meant an option of the dataset, check its spelling.",
            stacklevel=1,
        )
