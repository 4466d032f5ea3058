"""Noticing a function that was written for the data, but is mapped over whole samples."""

import functools
import itertools
import operator
import weakref
from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any

from tonicdp.errors import advise

_ADVICE = "A function is given the whole (data, target) sample. For the data alone, use map(fn, input_col=0)."


def on_whole_sample(function: Callable[[Any], Any], sample: tuple[Any, ...]) -> Any:
    """Return `function(sample)`. If it raises, or returns what no pipe can mean to hold, point to `input_col`."""
    try:
        result = function(sample)
    except Exception as error:
        if not _is_mapped_by_us(function):
            advise(error, _ADVICE)
        raise
    mistake = _mistake_in(result, function, sample)
    if mistake is None or _is_mapped_by_us(function):
        return result
    raise TypeError(f"The mapped function {mistake}. {_ADVICE}")


def _mistake_in(result: Any, function: Callable[[Any], Any], sample: tuple[Any, ...]) -> str | None:
    """Return what the function did wrong, or `None`. A tuple can be repeated and sliced without any error."""
    if result is None:
        return "returned None, and has to return its result"
    if type(result) is not tuple:
        return None
    if len(result) >= 2 * len(sample) and all(map(operator.is_, result, itertools.cycle(sample))):
        return "repeated the sample's items"
    if isinstance(function, FunctionType) and (result is sample or len(result) < 2):
        if function not in _returned_slices:
            _returned_slices[function] = _returned_slice(function)
        taken = _returned_slices[function]
        if taken is not None and len(result) != taken.stop:  # sample[:2] means to keep two items.
            return "sliced the sample, and not its data"
    return None


class _StandIn:
    """Takes a sample's place, and gives back whatever it is indexed with."""

    def __getitem__(self, key: Any) -> Any:
        return key

    __iter__ = None


_returned_slices: "weakref.WeakKeyDictionary[FunctionType, slice | None]" = weakref.WeakKeyDictionary()


def _returned_slice(function: FunctionType) -> slice | None:
    """Return the slice of its argument that a function returns, if it does nothing else.

    The result cannot tell: `sample[:100]` is the very tuple that a function which only logs returns too. So a copy of
    the function is tried on a stand-in. The copy sees only whole numbers, so it can change nothing.
    """
    try:
        numbers = {name: value for name, value in function.__globals__.items() if type(value) is int}
        cells = tuple(CellType(_if_whole(cell.cell_contents)) for cell in function.__closure__ or ())
        defaults = tuple(map(_if_whole, function.__defaults__ or ()))
        copy = FunctionType(function.__code__, numbers | {"__builtins__": {}}, None, defaults, cells)
        result = copy(_StandIn())
    except Exception:
        return None
    return result if isinstance(result, slice) else None


def _if_whole(value: Any) -> int | None:
    return value if type(value) is int else None


def _is_mapped_by_us(function: Any) -> bool:
    """Return whether it is a private function of the package, as behind `transforms=`, where no user called `map`."""
    if isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__name__", type(function).__name__)
    return name.startswith("_") and str(getattr(function, "__module__", "")).startswith("tonicdp.")
