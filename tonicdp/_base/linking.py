"""Calling compiled steps by their addresses, so that a chain of them needs no compiling.

This is the one module that the engine's use of numba's internals is kept in: a function's address, and numba's own
calling convention. The public way, a `cfunc`, would swallow a step's exceptions.
"""

import ctypes
import functools
import pkgutil
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from tonicdp._base.jit import Kernel, first_call, load_numba

#: With NUMBA_DISABLE_JIT, a step's address is its place in this list.
_interpreted_steps: list[Any] = []


class StepKernel(Kernel):
    """A function `step(events, n, ints, floats) -> n`, compiled once and alone for that one signature."""

    _options = {**Kernel._options, "no_cpython_wrapper": True}

    def __init__(self, function: Any, example: Callable[[], Any]) -> None:
        """`example` gives a value of the type of `events`."""
        super().__init__(function)
        self._example = example
        self._address: int | None = None

    @property
    def address(self) -> int:
        """The address of the machine code. It holds in this process, for as long as this object lives."""
        if self._address is None:
            with first_call:
                self._address = self._linked(load_numba())
                self._note_run()
        return self._address

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle must not take the address along."""
        return pkgutil.resolve_name, (f"{self.function.__module__}:{self.function.__name__}",)

    def load(self, kinds: Any) -> None:
        self._address = self._linked(load_numba())

    def _linked(self, numba: Any) -> int:
        if numba.config.DISABLE_JIT:
            _interpreted_steps.append(self.compiled())
            return len(_interpreted_steps) - 1
        kinds = numba.typeof(self._example()), numba.int64, numba.int64[::1], numba.float64[::1]
        self.compiled().compile(numba.int64(*kinds))
        result = self.compiled().overloads[kinds]
        return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


class UsersStepKernel(StepKernel):
    """A user's step. It has bounds checks, and is not kept on disk, where an edit to a constant would be missed."""

    _options = {**StepKernel._options, "boundscheck": True}
    _is_stored = False

    def __init__(self, function: Any, example: Callable[[], Any]) -> None:
        self._given = function
        function = getattr(function, "py_func", function)
        if not isinstance(function, types.FunctionType):
            raise TypeError(f"A step is a function that numba can compile, not {function!r}.")
        super().__init__(function, example)

    def __reduce__(self) -> tuple[Any, ...]:
        return UsersStepKernel, (self._given, self._example)

    def _note_run(self) -> None:
        """Note nothing, as another process could not find the step by its name."""


class _CallStep(Kernel):
    def _compile(self, numba: Any) -> Any:
        if numba.config.DISABLE_JIT:
            return self.function
        from numba.core import cgutils

        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            convention = context.call_conv
            kinds = signature.args[1:]
            pointer = convention.get_function_type(numba.int64, kinds).as_pointer()
            step = builder.inttoptr(values[0], pointer)
            status, result = convention.call_function(builder, step, numba.int64, kinds, values[1:])
            with cgutils.if_unlikely(builder, status.is_error):
                convention.return_status_propagate(builder, status)
            return result

        def typed(context: Any, address: Any, events: Any, n: Any, ints: Any, floats: Any) -> Any:
            return numba.int64(numba.int64, events, numba.int64, numba.int64[::1], numba.float64[::1]), build

        return numba.extending.intrinsic(typed)


@_CallStep
def call_step(address: int, events: Any, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Call the step at `address`. What it raises arrives in Python."""
    return int(_interpreted_steps[address](events, n, ints, floats))


class _ArrayAt(Kernel):
    def _compile(self, numba: Any) -> Any:
        return self.function if numba.config.DISABLE_JIT else _compiled_array_at(numba)


@functools.cache
def _compiled_array_at(numba: Any) -> Any:
    from numba.core import cgutils

    def typed(context: Any, address: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.inttoptr(values[0], cgutils.voidptr_t)

        return numba.types.voidptr(numba.int64), build

    pointer = numba.extending.intrinsic(typed)
    carray = numba.carray
    return numba.njit(**StepKernel._options)(lambda address, count, dtype: carray(pointer(address), count, dtype))


@_ArrayAt
def array_at(address: int, count: int, dtype: Any) -> np.ndarray:
    """The memory at `address` as an array. Whoever gave the address has to keep its owner alive."""
    size = int(count) * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(int(address)), dtype)
