"""Loops compiled by numba, which is imported only when the first one runs."""

import ctypes
import functools
import hashlib
import os
import pickle
import secrets
import sys
import threading
import time
import types
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tonicdp._base.collector import making_lasting_objects

#: The size of a line of the processor's cache.
LINE_BYTES = 64
# `_load_cached` leans on numba's internals, so only the releases that it was tested on use it.
_LOADS_WITHOUT_COMPILER = {(0, 68)}
# Held through a kernel's first call, which imports and compiles.
first_call = threading.RLock()
_newly_run: list["Kernel"] = []


class _Meter(threading.local):
    #: The time that this thread has spent in kernels, while that is being measured.
    seconds: float | None = None


meter = _Meter()


class Kernel:
    """A function that numba compiles on first use. It runs without the GIL, and has to check its own bounds."""

    # Never parallel: OpenMP kills forked workers. Threads come from the loader instead.
    _options: Mapping[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    #: Whether numba keeps its machine code on disk.
    _is_stored = True

    def __init__(self, function: Any, inner: "Kernel | None" = None) -> None:
        self.function = function
        self._inner = inner
        self.__doc__ = function.__doc__
        self._compiled: Any = None
        self._has_run = False
        self._loops: dict[Kernel, Kernel] = {}

    def __call__(self, *arguments: Any) -> Any:
        if not self._has_run:
            with first_call:
                result = self.compiled()(*arguments)
                self._note_run()
                return result
        if meter.seconds is None:
            return self._compiled(*arguments)
        started = time.perf_counter()
        result = self._compiled(*arguments)
        meter.seconds += time.perf_counter() - started
        return result

    def _note_run(self) -> None:
        self._has_run = True
        _newly_run.append(self)

    def inside(self, loop: "Kernel") -> "Kernel":
        """Return `loop`, with this kernel as what it calls `inner`."""
        if loop not in self._loops:
            self._loops.setdefault(loop, Kernel(loop.function, self))  # Of two threads, the first wins.
        return self._loops[loop]

    def load(self, kinds: Any) -> None:
        """Compile it, or load it from disk, for arguments of these numba types."""
        self.compiled().compile(kinds)
        self._has_run = True

    def compiled(self) -> Any:
        if self._compiled is None:
            self._compiled = self._compile(load_numba())
        return self._compiled

    def _callees(self) -> dict[str, "Kernel"]:
        """Return the kernels that this one calls, by name."""
        scope = self.function.__globals__ | {"inner": self._inner}
        return {name: scope[name] for name in self.function.__code__.co_names if isinstance(scope.get(name), Kernel)}

    def _sources(self) -> str:
        """Return text that changes with the file of this kernel, and with that of any that it calls."""
        own = f"{self.function.__qualname__} {_digest_of_file(self.function.__code__.co_filename)}"
        return " ".join([own, *(callee._sources() for callee in self._callees().values())])

    def _with_callees(self) -> Any:
        """A copy of the function in which the names of our kernels stand for their compiled forms."""
        own = self.function
        callees = {name: callee.compiled() for name, callee in self._callees().items()}
        return types.FunctionType(own.__code__, own.__globals__ | callees, None, own.__defaults__, own.__closure__)

    def _compile(self, numba: Any) -> Any:
        function = self._with_callees()
        if numba.config.DISABLE_JIT:
            return functools.partial(_interpreted, function)
        # numba names its cache file after this, and by itself would not notice an edit to a callee's file.
        if self._callees():
            function.__qualname__ += f"_{hashlib.sha256(self._sources().encode()).hexdigest()[:12]}"
        compile_with = functools.partial(numba.njit, **self._options)
        if not self._is_stored or isinstance(self._inner, _UsersKernel):
            return compile_with()(function)
        try:
            compiled = compile_with(cache=True)(function)
        except RuntimeError:  # Nowhere to write the cache.
            return compile_with()(function)
        _name_files_apart(compiled._cache._cache_file)
        if numba.version_info.short in _LOADS_WITHOUT_COMPILER:
            compiled._cache.load_overload = functools.partial(_load_cached, compiled._cache)
        return compiled


def kernel(function: Callable[..., Any]) -> Kernel:
    """Declare a function that is compiled on first use, and kept on disk."""
    return Kernel(function)


class _Helper(Kernel):
    """A kernel that only other kernels call. It becomes a part of them, and so compiles much sooner."""

    _options = {**Kernel._options, "no_cpython_wrapper": True}
    _is_stored = False

    @property
    def _numba_type_(self) -> Any:
        """It lets numba find the helper as a module's attribute, as in `transforms.uniform`."""
        return self.compiled()._numba_type_


def helper(function: Callable[..., Any]) -> Kernel:
    """Declare a kernel that only other kernels call."""
    return _Helper(function)


#: A kernel of ours, or a user's function: a plain one, or one from `numba.njit`.
Loop = Callable[..., Any]


class _UsersKernel(Kernel):
    """A user's function as a kernel. It is not kept on disk, where an edit to a constant would go unnoticed."""

    def __init__(self, function: Any) -> None:
        super().__init__(getattr(function, "py_func", function))
        self._given = function

    def _compile(self, numba: Any) -> Any:
        if self._given is not self.function:
            return self._given
        if numba.config.DISABLE_JIT:
            return functools.partial(_interpreted, self.function)
        return numba.njit(nogil=True, error_model="numpy", boundscheck=True)(self.function)


@functools.lru_cache(maxsize=256)
def as_kernel(function: Loop) -> Kernel:
    if not isinstance(function, Kernel | types.FunctionType) and not hasattr(function, "py_func"):
        raise TypeError(f"A kernel is a function that numba can compile, not {function!r}.")
    return function if isinstance(function, Kernel) else _UsersKernel(function)


def newly_loaded() -> list[bytes]:
    """The kernels that first ran since the last call, for `load` in another process."""
    descriptions = []
    while _newly_run:
        found = _newly_run.pop()
        names = [(part.function.__module__, part.function.__qualname__) for part in (found, found._inner) if part]
        descriptions += [pickle.dumps((names, kinds)) for kinds in getattr(found._compiled, "signatures", ())]
    return descriptions


def load(description: bytes) -> None:
    """Load a kernel without running it, if its module is imported."""
    with first_call:
        load_numba()
        names, kinds = pickle.loads(description)
        parts: list[Any] = [getattr(sys.modules.get(module), name, None) for module, name in names]
        if all(isinstance(part, Kernel | types.FunctionType) or hasattr(part, "py_func") for part in parts):
            found, *inside = map(as_kernel, parts)
            if inside:
                found = inside[0].inside(found)
            found.load(kinds)


def inner(*arguments: Any) -> Any:
    """In a loop, it stands for the kernel that the loop is put around. See `Kernel.inside`."""


class _Instruction(Kernel):
    """What a kernel cannot say in Python: a few LLVM instructions on 64-bit integers."""

    def __init__(self, function: Any, result: str, build: Callable[..., Any]) -> None:
        super().__init__(function)
        self._result = result
        self._build = build

    def _compile(self, numba: Any) -> Any:
        if numba.config.DISABLE_JIT:
            return self.function

        def typed(context: Any, *kinds: Any) -> Any:
            signature = getattr(numba.types, self._result)(numba.types.StarArgTuple.from_types(kinds))
            return signature, lambda _, builder, __, values: self._build(builder, *_unpacked(builder, values[0]))

        return numba.extending.intrinsic(typed)


def _unpacked(builder: Any, values: Any) -> list[Any]:
    return [builder.extract_value(values, place) for place in range(len(values.type))]


def _build_high_product(builder: Any, first: Any, second: Any) -> Any:
    wide = type(first.type)(128)
    product = builder.mul(builder.zext(first, wide), builder.zext(second, wide))
    return builder.trunc(builder.lshr(product, wide(64)), first.type)


def _build_call(builder: Any, address: Any, arguments: Any) -> Any:
    from llvmlite import ir

    values = _unpacked(builder, arguments)
    kind = ir.FunctionType(address.type, [value.type for value in values])
    return builder.call(builder.inttoptr(address, kind.as_pointer()), values)


def _build_scalar(builder: Any) -> Any:
    from llvmlite import ir

    builder.function.attributes.add("noimplicitfloat")
    return ir.IntType(64)(0)


def _build_prefetch(builder: Any, address: Any) -> Any:
    from llvmlite import ir

    pointer = ir.IntType(8).as_pointer()
    flag = ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
    function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
    builder.call(function, [builder.inttoptr(address, pointer), flag(0), flag(3), flag(1)])  # Data, into every level.
    return ir.IntType(64)(0)


def _build_pick_eight(builder: Any, source: Any, order: Any, target: Any) -> Any:
    from llvmlite import ir

    word = ir.IntType(32)
    eight = ir.VectorType(word, 8)
    values = builder.load(builder.inttoptr(source, eight.as_pointer()), align=1)
    order = builder.insert_element(ir.Constant(eight, None), builder.trunc(order, word), word(0))
    order = builder.shuffle_vector(order, order, ir.Constant(eight, None))
    places = builder.and_(builder.lshr(order, ir.Constant(eight, list(range(0, 32, 4)))), ir.Constant(eight, [7] * 8))
    picked = ir.Constant(eight, None)
    for lane in map(word, range(8)):  # LLVM makes this one instruction, if the processor has it.
        value = builder.extract_element(values, builder.extract_element(places, lane))
        picked = builder.insert_element(picked, value, lane)
    builder.store(picked, builder.inttoptr(target, eight.as_pointer()), align=1)
    return ir.IntType(64)(0)


def _build_stream_line(builder: Any, source: Any, target: Any) -> Any:
    from llvmlite import ir

    line = ir.VectorType(ir.IntType(64), LINE_BYTES // 8)
    source = builder.inttoptr(source, line.as_pointer())
    store = builder.store(builder.load(source, align=1), builder.inttoptr(target, line.as_pointer()), align=LINE_BYTES)
    store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))
    builder.store(ir.Constant(line, None), source, align=1)
    return ir.IntType(64)(0)


def _stream_line(source: int, target: int) -> int:
    ctypes.memmove(int(target), int(source), LINE_BYTES)
    ctypes.memset(int(source), 0, LINE_BYTES)
    return 0


def _build_fence(builder: Any) -> Any:
    from llvmlite import ir

    builder.fence("seq_cst")
    return ir.IntType(64)(0)


def _build_take_turn(builder: Any, address: Any) -> Any:
    counter = builder.inttoptr(address, address.type.as_pointer())
    return builder.atomic_rmw("add", counter, address.type(1), "monotonic")


def _take_turn(address: int) -> int:
    counter = ctypes.c_int64.from_address(int(address))
    with first_call:  # Any lock will do.
        counter.value += 1
        return counter.value - 1


def _pick_eight(source: int, order: int, target: int) -> int:
    values = (ctypes.c_uint32 * 8).from_address(int(source))
    picked = (ctypes.c_uint32 * 8).from_address(int(target))
    picked[:] = [values[int(order) >> 4 * lane & 7] for lane in range(8)]
    return 0


def _call(address: int, arguments: tuple[int, ...]) -> int:
    return ctypes.CFUNCTYPE(*[ctypes.c_int64] * (1 + len(arguments)))(int(address))(*map(int, arguments))


#: Call it in a kernel that walks over events. LLVM would gather their fields into vectors, which is far slower.
stay_scalar = _Instruction(lambda: 0, "int64", _build_scalar)
#: Have the memory at an address brought into the processor's cache, without waiting for it. Any address is safe.
prefetch = _Instruction(lambda address: 0, "int64", _build_prefetch)
#: `target[:] = source[order]`, for the eight uint32 at each of two addresses. `order` has four bits for each place.
pick_eight = _Instruction(_pick_eight, "int64", _build_pick_eight)
#: Move a cache line's bytes to an address that starts a line, and leave zeros behind. The line goes straight to
#: memory. An ordinary store would first fetch it.
stream_line = _Instruction(_stream_line, "int64", _build_stream_line)
#: Wait until other threads can see what `stream_line` has written.
finish_streaming = _Instruction(lambda: 0, "int64", _build_fence)
#: Return the int64 at an address, and add one to it. No two threads get the same number.
take_turn = _Instruction(_take_turn, "int64", _build_take_turn)
#: The upper half of the product of two uint64.
high_product = _Instruction(
    lambda first, second: np.uint64(int(first) * int(second) >> 64), "uint64", _build_high_product
)
#: Call the C function at an address with a tuple of int64. Of a C `int` result, only the low 32 bits count.
#: numba can be handed a ctypes function instead, but spends longer on each than a batch's kernel may take.
call_c = _Instruction(_call, "int64", _build_call)


@functools.cache
def load_numba() -> Any:
    with making_lasting_objects():
        import numba.extending
    return numba


@functools.cache
def _digest_of_file(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest() if Path(path).is_file() else ""


def _name_files_apart(files: Any) -> None:
    """Have numba give each stored signature of a kernel a file name that no other process takes.

    It numbers them from 1. Two workers that compiled for other types at once would both take number 1, and from then
    on one type would be run by the machine code of the other.
    """
    name_of = files._data_name
    files._data_name = lambda number: name_of(secrets.randbits(48))


def _load_cached(cache: Any, signature: Any, context: Any) -> Any:
    """Load a stored kernel. numba's own loader first sets up its compiler, which outlasts a whole first batch."""
    from numba.core.runtime import rtsys

    rtsys.initialize(context)
    with cache._guard_against_spurious_io_errors():
        return cache._load_overload(signature, context)


def _interpreted(function: Any, *arguments: Any) -> Any:
    """Run a kernel as Python, for NUMBA_DISABLE_JIT. As in compiled code, fields are attributes and integers wrap."""
    views = []
    for argument in arguments:
        has_fields = hasattr(argument, "dtype") and argument.dtype.names
        views.append(argument.view(np.recarray) if has_fields else argument)
    with np.errstate(all="ignore"):
        return function(*views)


_held_at_fork: list[Any] = []


def _before_fork() -> None:
    """Wait for any thread that is loading or compiling a kernel, or the child would wait for it for ever."""
    first_call.acquire()
    _held_at_fork.append(first_call)
    compiler = getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None)
    if compiler is not None:
        compiler.acquire()
        _held_at_fork.append(compiler)


def _after_fork() -> None:
    held = _held_at_fork[::-1]
    _held_at_fork.clear()
    for lock in held:
        lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
    os.register_at_fork(after_in_child=_newly_run.clear)
