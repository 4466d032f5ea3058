"""Whose code a module holds: ours, an installed package's, or the user's, which may be edited at any time."""

import functools
import importlib.util
import os
import sys
from pathlib import PurePath


def module_of(kind: type) -> str:
    """The type of Cython's functions has its instances' `__module__` in place of its own."""
    return kind.__module__ if isinstance(kind.__module__, str) else "builtins"


def is_ours(kind: type) -> bool:
    return module_of(kind).partition(".")[0] == "tonicdp"


def is_users(module_name: str) -> bool:
    package = module_name.partition(".")[0]
    return _is_editable(package, getattr(sys.modules.get(package), "__file__", None) or "")


def would_be_users(module_name: str) -> bool:
    """As `is_users`, for a module that may not be imported yet. It imports nothing."""
    if (package := module_name.partition(".")[0]) in sys.modules:
        file = getattr(sys.modules[package], "__file__", None)
        places = [file] if file else list(getattr(sys.modules[package], "__path__", [""]))
    elif spec := importlib.util.find_spec(package):
        places = [spec.origin] if spec.origin else list(spec.submodule_search_locations or ())
    else:
        return False
    return any(_is_editable(package, place) for place in places)


@functools.cache
def _is_editable(package: str, file: str) -> bool:
    if package in ("tonicdp", "__main__"):
        return package == "__main__"
    path = PurePath(file)
    # A user's file may bear the name of a standard module, as code.py does.
    is_elsewhere = path.suffix == ".py" and not path.is_relative_to(PurePath(os.__file__).parent)
    is_standard = package in sys.stdlib_module_names and not is_elsewhere
    return not (is_standard or {"site-packages", "dist-packages"} & set(path.parts))
