"""Importing what only an extra installs."""

import importlib
from typing import Any

from tonicdp.errors import MissingExtraError


def optional(module: str, extra: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs {module.partition('.')[0]}. Install it with: pip install 'tonicdp[{extra}]'"
        ) from error
