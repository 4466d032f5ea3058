"""Noticing a function that was written for the data, but is mapped over whole samples."""

import dis
import functools
import itertools
import operator
from collections.abc import Callable
from types import CodeType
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
    if result is sample or len(result) < 2:
        numbers = _numbers_of_returned_slice(getattr(function, "__code__", None))
        if numbers is not None and len(result) not in numbers:  # sample[:2] means to keep two items.
            return "sliced the sample, and not its data"
    return None


@functools.lru_cache(maxsize=256)
def _numbers_of_returned_slice(code: CodeType | None) -> frozenset[int] | None:
    """If a function's only `return` is of a slice, return the numbers written in that. Otherwise return `None`.

    The result cannot tell: `sample[:100]` is the very tuple that a function which only logs returns too.
    """
    if code is None:
        return None
    instructions = list(dis.get_instructions(code))
    returns = [place for place, each in enumerate(instructions) if each.opname.startswith("RETURN")]
    if len(returns) != 1:
        return None
    # A slice takes at most three instructions for its bounds, and two to be made and applied.
    last = instructions[: returns[0]][-5:]
    if not any("SLICE" in each.opname or isinstance(each.argval, slice) for each in last[-2:]):
        return None
    constants = [each.argval for each in last if each.opname in ("LOAD_CONST", "LOAD_SMALL_INT")]
    bounds = [each.stop if isinstance(each, slice) else each for each in constants]
    return frozenset(bound for bound in bounds if type(bound) is int)


def _is_mapped_by_us(function: Any) -> bool:
    """Return whether it is a private function of the package, as behind `transforms=`, where no user called `map`."""
    if isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__name__", type(function).__name__)
    return name.startswith("_") and str(getattr(function, "__module__", "")).startswith("tonicdp.")
