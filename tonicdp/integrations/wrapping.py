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
    """Have `wrapper(original, *arguments)` called in place of a function or method in a module of each package.

    A wrapper must hand whatever is not ours to the original, unchanged.
    """

    def register(wrapper: Wrapper) -> Wrapper:
        for package in packages:
            wrapt.register_post_import_hook(functools.partial(_replace, name, wrapper), f"{package}.{module}")
        return wrapper

    return register


def _replace(path: str, wrapper: Wrapper, module: ModuleType) -> None:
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
    for each in list(sys.modules.values()):  # Any of them may have imported the function by name.
        # Read like this, a lazy module stays unloaded.
        if issubclass(type(each), ModuleType) and object.__getattribute__(each, "__dict__").get(name) is original:
            setattr(each, name, replacement)
