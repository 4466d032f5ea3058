"""The list of the package's own transform classes, whose forms for one sample and for many are known to agree.

The engine runs a transform on many samples at once, or as a compiled step, only if no subclass has replaced a method
that it would thereby bypass. Every class that `tonicdp.transforms` exports is listed, with its bases.
"""

import functools
from collections.abc import Iterable
from typing import Any

_CLASSES: set[type] = set()
_EXPORTED: dict[str, type] = {}


def add_built_in(things: Iterable[Any]) -> None:
    """List the classes among `things`, with their bases."""
    for thing in things:
        if isinstance(thing, type):
            _CLASSES.update(thing.__mro__)
            if thing.__module__.startswith("tonicdp.transforms."):  # `compat` has classes of the same names.
                _EXPORTED[thing.__name__] = thing
    _is_defined_by_user.cache_clear()


def exported_class(name: str) -> type | None:
    """Return the class that `tonicdp.transforms` exports under this name, if there is one."""
    return _EXPORTED.get(name)


def is_built_in(step: Any) -> bool:
    """Return whether `step` is of a listed class, and not of a user's subclass."""
    return type(step) in _CLASSES


def is_overridden(step: Any, method: str) -> bool:
    """Return whether a class that is not listed defines this method of `step`."""
    kind: type = type(step)
    return _is_defined_by_user(kind, method)


@functools.lru_cache(maxsize=4096)
def _is_defined_by_user(kind: type, method: str) -> bool:
    return any(method in vars(base) and base not in _CLASSES for base in kind.__mro__)
