"""Loops compiled by numba, which is imported only when the first one runs."""

import functools
import types
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

# A quick pass over this many events takes less time than waking a thread that waits for the GIL.
_BRIEF_EVENTS = 16_000


class _Kernel:
    def __init__(self, function: Callable[..., Any], release_gil: bool) -> None:
        functools.update_wrapper(self, function)
        self._function = function
        self._release_gil = release_gil

    @functools.cached_property
    def _compiled(self) -> Any:
        import numba

        # Never parallel: OpenMP kills forked workers. Threads come from the loader instead.
        compile_with = functools.partial(numba.njit, nogil=self._release_gil, error_model="numpy")
        try:
            return compile_with(cache=True)(self._function)
        except RuntimeError:  # Nowhere to write the cache.
            return compile_with()(self._function)

    @property
    def _numba_type_(self) -> Any:
        """Lets one kernel call another."""
        return self._compiled._numba_type_

    def __call__(self, *arguments: Any) -> Any:
        return self._compiled(*arguments)


class _EventKernel(_Kernel):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function, release_gil=True)
        # numba names a cache file after the function, so the twin needs a name of its own.
        twin = types.FunctionType(function.__code__, function.__globals__)
        twin.__qualname__ = f"{function.__qualname__}_brief"
        self._brief = _Kernel(twin, release_gil=False)

    def __call__(self, *arguments: Any) -> Any:
        return (self._brief if len(arguments[0]) <= _BRIEF_EVENTS else self)._compiled(*arguments)


def event_kernel(function: Function) -> Function:
    """A kernel for one quick pass over its first argument. It releases the GIL unless that is short."""
    return cast(Function, _EventKernel(function))


def kernel(function: Function) -> Function:
    """Compile `function` on first use. It runs without the GIL, and has to check its own bounds."""
    return cast(Function, _Kernel(function, release_gil=True))


def brief_kernel(function: Function) -> Function:
    """A kernel that keeps the GIL, as it is over sooner than the lock could change hands."""
    return cast(Function, _Kernel(function, release_gil=False))
