"""The classes whose forms for one sample and for many are known to agree.

The engine runs a transform on many samples at once, or as a compiled step, only if no subclass has replaced a method
that it would thereby bypass. The package's own classes are listed here, and any other that defines such a method does.
"""

import functools
from collections.abc import Iterable
from typing import Any

_CLASSES: set[type] = set()


def add_built_in(things: Iterable[Any]) -> None:
    """List the classes among `things`, with their bases."""
    _CLASSES.update(base for thing in things if isinstance(thing, type) for base in thing.__mro__)
    _is_replaced.cache_clear()


def is_built_in(step: Any) -> bool:
    return type(step) in _CLASSES


def is_overridden(step: Any, method: str) -> bool:
    """Whether a class that is not listed defines this method of `step`."""
    kind: type = type(step)
    return _is_replaced(kind, method)


@functools.lru_cache(maxsize=4096)
def _is_replaced(kind: type, method: str) -> bool:
    return any(method in vars(base) and base not in _CLASSES for base in kind.__mro__)
