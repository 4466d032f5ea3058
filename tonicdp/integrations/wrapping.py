"""Wrapping a function of a library, if and when the user imports that library."""

import functools
import operator
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import wrapt

Wrapper = Callable[..., Any]


def wraps(packages: tuple[str, ...], module: str, name: str) -> Callable[[Wrapper], Wrapper]:
    """Return a decorator that puts its function in place of a function or method of each package.

    The wrapper is called with the original, and then the original's arguments. It must hand whatever is not ours to
    the original, unchanged.

    Args:
        packages: The names under which the library can be imported.
        module: The module within each of them.
        name: A function's name, or `"Class.method"`.
    """

    def register(wrapper: Wrapper) -> Wrapper:
        for package in packages:
            hook = functools.partial(_replace, name, wrapper)
            wrapt.register_post_import_hook(hook, f"{package}.{module}")
        return wrapper

    return register


def _replace(path: str, wrapper: Wrapper, module: ModuleType) -> None:
    """Put `wrapper` in place of the function or method at `path` in a module that has been imported."""
    try:
        original = operator.attrgetter(path)(module)
    except AttributeError:  # A release without it has to stay importable.
        return

    @functools.wraps(original)
    def replacement(*arguments: Any, **keywords: Any) -> Any:
        return wrapper(original, *arguments, **keywords)

    owner, _, name = path.rpartition(".")
    if owner:
        setattr(getattr(module, owner), name, replacement)
        return
    for other in list(sys.modules.values()):  # Any of them may have imported the function by name.
        # Without `isinstance` and `getattr`, a lazy module stays unloaded.
        if issubclass(type(other), ModuleType):
            namespace = object.__getattribute__(other, "__dict__")
            if namespace.get(name) is original:
                setattr(other, name, replacement)
