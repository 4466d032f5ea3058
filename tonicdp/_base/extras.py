"""Importing what only an extra installs."""

import importlib
from typing import Any

from tonicdp.errors import MissingExtraError


def optional(module: str, extra: str, purpose: str) -> Any:
    """Import `module`, or raise an error that says which `extra` installs it and that `purpose` needs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module if module.startswith("backports.") else module.partition(".")[0]
        # The second command also suits Windows' prompt, which keeps single quotes.
        raise MissingExtraError(
            f"{purpose} needs {package}. Install it with: pip install 'tonicdp[{extra}]' (or: pip install {package})"
        ) from error
