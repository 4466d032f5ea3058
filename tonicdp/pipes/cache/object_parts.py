"""The parts of an object: its class and what pickling it would save. Nothing is unpickled."""

import collections
import concurrent.futures
import contextlib
import contextvars
import copyreg
import enum
import functools
import inspect
import io
import logging
import mmap
import multiprocessing.pool
import os
import pickle
import struct
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterator, Mapping, MappingView
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from tonicdp._base.datapipes import IterDataPipe
from tonicdp._base.edits import without_kept
from tonicdp._storage.files import file_states
from tonicdp.pipes.cache.code_parts import class_parts, function_parts
from tonicdp.pipes.cache.marks import DETAIL, UNKNOWN, Alone, Lenient, Parts
from tonicdp.pipes.cache.origins import is_ours, is_users, module_of

#: The types whose `repr` says all.
PLAIN = (type(None), bool, int, float, complex, str, range, type(...), torch.dtype, torch.device)

#: Pickle refuses these or something in them, and they decide no sample.
_MACHINERY = (
    *(type(threading.Lock()), type(threading.RLock()), threading.Thread, concurrent.futures.Executor),
    *(multiprocessing.pool.Pool, logging.Logger, logging.Handler, tqdm),
)
#: Pickle refuses these, but their state can be read.
_READERS: dict[Any, Callable[[Any], Any]] = {
    weakref.ref: lambda reference: reference(),
    struct.Struct: lambda packer: packer.format,
    memoryview: lambda view: (view.format, view.shape, view.tobytes()),
    mmap.mmap: lambda data: data[:],
    contextvars.ContextVar: lambda variable: variable.get(),
    torch.Generator: lambda generator: generator.get_state(),
    threading.local: lambda _: None,  # Its attributes are all there is.
}
#: The arguments that classes of 0.1.0 have gained since.
_LATER_ARGUMENTS = {
    "TargetMovingTransform": {"kinds"},
    "SpatialTransform": {"min_box_side"},
    "EventDrop": {"style"},
    "ToFrame": {"flatten", "remainder"},
    "ToStackedHistogram": {"kinds", "pixel_step", "style"},
    "ToVoxelGrid": {"end_time", "squeeze", "start_time", "style"},
}
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


def parts_of(value: Any) -> Parts:
    kind = type(value)
    if isinstance(value, type):
        yield from class_parts(value)
    elif isinstance(value, types.FunctionType):
        yield from function_parts(value)
    elif isinstance(value, types.CodeType):
        names = ("co_code", "co_consts", "co_names", "co_argcount", "co_varnames", "co_exceptiontable")
        yield from ((name, getattr(value, name)) for name in names)
    elif isinstance(value, types.ModuleType):
        yield from ((name, part) for name, part in list(vars(value).items()) if not name.startswith("__"))
    elif isinstance(value, types.MethodType):
        yield from {"function": value.__func__, "self": value.__self__}.items()
    elif isinstance(value, property | functools.cached_property):
        yield "getter", value.fget if isinstance(value, property) else value.func
        if isinstance(value, property) and (value.fset or value.fdel):
            yield f"{DETAIL}setters", (value.fset, value.fdel)
        yield from _subclass_parts(value, property, functools.cached_property)
    elif isinstance(value, torch.Tensor | np.ndarray | np.generic):
        yield from _array_parts(value)
    elif kind in (tuple, list) and all(type(item) in PLAIN for item in value):
        yield from {"length": len(value), kind.__name__: repr(value).encode()}.items()
    elif kind in (tuple, list):
        yield "length", len(value)
        yield from ((f"{kind.__name__} {position}", item) for position, item in enumerate(value))
    elif kind in (set, frozenset):
        yield "set", Alone(value)
    elif issubclass(kind, Mapping) and module_of(kind) in ("builtins", "collections"):
        yield "items", Alone(value)
        if isinstance(value, collections.defaultdict):
            yield "factory", value.default_factory
        if isinstance(value, dict) and kind is not dict:
            yield f"{DETAIL}class", (kind.__name__, getattr(value, "__dict__", None))
    elif issubclass(kind, MappingView):
        yield "view", list(value)
    else:
        yield "class", kind
        yield from _declared_parts(value)
        is_machinery = isinstance(value, _MACHINERY) or kind.__name__ == "SemLock"
        for name, part in _state_parts(value):
            if not (is_machinery and name == UNKNOWN):
                yield name, Lenient(part) if is_machinery else part


def file_state(path: Any) -> str | None:
    """As one text, so that a file which the chain writes, such as a log, changes as a whole."""
    with contextlib.suppress(OSError, ValueError):
        if Path(path).is_file():
            return str(file_states([path]))
    return None


def declares_its_key(value: Any) -> bool:
    method = getattr(type(value), "cache_key", None)
    if not callable(method) or getattr(method, "__qualname__", "") in ("Transform.cache_key", "Pipe.cache_key"):
        return False  # Those of the bases declare nothing.
    try:
        inspect.signature(value.cache_key).bind()
    except TypeError:  # A user's method of that name, with another purpose.
        return False
    return True


def _array_parts(value: Any) -> Parts:
    if isinstance(value, torch.Tensor):
        dense = value.detach().cpu()
        dense = (dense.dequantize() if dense.is_quantized else dense.to_dense()).resolve_conj().contiguous()
        yield from {"tensor": (value.dtype, *value.shape), "bytes": dense.reshape(-1).view(torch.uint8).numpy()}.items()
        if value.layout != torch.strided or getattr(value, "__dict__", None):
            yield f"{DETAIL}layout and attributes", Lenient((str(value.layout), vars(value)))
    else:
        data = value.data if isinstance(value, np.ma.MaskedArray) else value
        yield "array", (value.dtype, *value.shape)
        yield "content", data.tolist() if value.dtype.hasobject else data.tobytes()
        if isinstance(value, np.ma.MaskedArray):
            yield "mask", (np.ma.getmaskarray(value), None if value is np.ma.masked else value.fill_value)
        elif isinstance(value, np.matrix | np.recarray):
            yield f"{DETAIL}class", type(value).__name__
    if module_of(type(value)).partition(".")[0] not in ("numpy", "torch"):
        yield from _subclass_parts(value)


def _subclass_parts(value: Any, *bases: type) -> Parts:
    if type(value) not in bases:
        yield "class", type(value)
        yield "attributes", (_attributes(value), _slots(value))


def _declared_parts(value: Any) -> Parts:
    kind = type(value)
    is_stage = any(map(is_ours, kind.__mro__))
    is_asked = (is_stage or is_users(module_of(kind))) and declares_its_key(value)
    if is_asked and (content := value.cache_key()) is not None:
        yield "content" if is_stage else f"{DETAIL}content", content
    if is_stage and hasattr(kind, "further_files"):
        yield f"{DETAIL}files", file_states(value.further_files())
    if is_stage and (version := getattr(kind, "version", 1)) != 1:
        yield "version", version


def _state_parts(value: Any) -> Parts:
    kind, has_dict = type(value), hasattr(value, "__dict__")
    if is_ours(kind) and has_dict:
        yield from sorted((name, part) for name, part in vars(value).items() if _is_argument(value, name, part))
    elif isinstance(value, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        yield from _script_parts(value)
    elif module_of(kind).startswith("h5py.") and hasattr(kind, "file"):
        yield from _source_parts(value.file.filename, value.name) if value.id.valid else ()
    elif is_users(module_of(kind)) and has_dict and not isinstance(value, list | dict | tuple):
        # A class that says how it is pickled has dealt with what cannot be, such as a connection that it opens again.
        state = _without_later_defaults(kind, _attributes(value))
        yield "state", Lenient(state) if _chooses_its_state(kind) else state
        if slots := _slots(value):
            yield "slots", slots
        if _has_native_state(kind) and not isinstance(value, enum.Enum):
            yield from ((name if name == UNKNOWN else f"native {name}", part) for name, part in _pickled_parts(value))
    elif isinstance(value, staticmethod | classmethod):
        yield "state", vars(value)
        if not _is_generated(value.__func__):
            yield "function", value.__func__
    elif isinstance(wrapped := inspect.getattr_static(value, "__wrapped__", None), types.FunctionType):
        yield "wrapped", wrapped
        if isinstance(value, functools.partial):
            yield "arguments", (value.func, value.args, value.keywords)
        elif module_of(kind).startswith("numba."):  # Its pickle differs in every process.
            yield f"{DETAIL}options", Lenient(getattr(value, "targetoptions", None))
        elif module_of(kind) != "functools":
            yield from ((f"{DETAIL}{name}", Lenient(part)) for name, part in _pickled_parts(value) if name != UNKNOWN)
    else:
        yield from _pickled_parts(value)


def _attributes(value: Any) -> Any:
    """Its `__dict__`, or `None`. What the engine keeps there comes and goes with use, and decides no sample."""
    attributes = getattr(value, "__dict__", None)
    if type(attributes) is not dict:
        return attributes
    own = without_kept(attributes)
    return attributes if len(own) == len(attributes) else own


def _without_later_defaults(kind: type, state: dict[str, Any]) -> dict[str, Any]:
    """So that a user's subclass of one of our classes keeps its caches when that gains an argument."""
    later = [(base, name) for base in kind.__mro__ if is_ours(base) for name in _LATER_ARGUMENTS.get(base.__name__, ())]
    unset = {name for base, name in later if name in state and repr(state[name]) == repr(getattr(base, name))}
    if not unset:
        return state
    state = {name: part for name, part in state.items() if name not in unset}
    if unset & state.get("_arguments", {}).keys():
        state["_arguments"] = {name: part for name, part in state["_arguments"].items() if name not in unset}
    return state


def _script_parts(script: Any) -> Parts:
    """Its graphs, and the values that they read. The bytes that `torch.jit.save` writes differ in every process."""
    is_module = isinstance(script, torch.nn.Module)
    methods = [script._c._get_method(name) for name in sorted(script._c._method_names())] if is_module else [script]
    graphs = [method.inlined_graph for method in methods]
    constants = [node.output() for graph in graphs for node in graph.findAllNodes("prim::Constant")]
    yield "graphs", list(map(str, graphs))
    yield "tensors", [each.toIValue() for each in constants if "Tensor" in str(each.type())]
    names = sorted({node.s("name") for graph in graphs for node in graph.findAllNodes("prim::GetAttr")})
    for path, module in script.named_modules() if is_module else ():
        for name in filter(module._c.hasattr, names):
            if not isinstance(part := module._c.getattr(name), torch.ScriptModule):
                yield f"{path}.{name}", part


def _is_argument(holder: Any, name: str, value: Any) -> bool:
    """Only public names count, and no defaults, so that a later release with a new argument finds the same cache.

    A dataset's root does not count, as its files do.
    """
    default = getattr(type(holder), name, ...)
    is_default = value is default or (type(value) in PLAIN and repr(value) == repr(default))
    is_derived = isinstance(default, functools.cached_property) or isinstance(value, IterDataPipe)  # See `Index`.
    is_excluded = name in getattr(holder, "_outside_the_key", ("root",))
    return not (name.startswith("_") or is_excluded or is_default or is_derived)


def _pickled_parts(value: Any) -> Parts:
    kind = type(value)
    try:
        recipe = copyreg.dispatch_table.get(kind, lambda value: value.__reduce_ex__(4))(value)
    except Exception:
        yield "state", _attributes(value)
        if slots := _slots(value):
            yield "slots", slots
        yield from _unpicklable_parts(value)
        return
    if isinstance(recipe, str) and not _is_found_by_name(value):
        yield UNKNOWN, f"pickle cannot find this {kind.__qualname__} by its name"
    maker, *parts = (None, recipe) if isinstance(recipe, str) else recipe
    yield "state", tuple(list(part) if isinstance(part, Iterator) else part for part in parts)
    if isinstance(value, types.BuiltinFunctionType):
        yield f"{DETAIL}module", value.__module__
    elif maker not in (None, kind, vars(copyreg)["__newobj__"]) and not is_ours(kind):
        yield f"{DETAIL}maker", Lenient(maker)
    if is_users(module_of(kind)) and any(attributes := (_attributes(value), _slots(value))):
        # Some recipes, such as a Counter's, leave them out.
        if not parts[1:] or parts[1] is None:
            yield "attributes", attributes
        elif _chooses_its_state(kind):
            yield f"{DETAIL}attributes", Lenient(attributes)


def _is_found_by_name(value: Any) -> bool:
    try:
        return bool(pickle.dumps(value))
    except (pickle.PicklingError, AttributeError):
        return False


def _unpicklable_parts(value: Any) -> Parts:
    """What it holds besides its attributes."""
    kind = type(value)
    if reader := next((reader for base, reader in _READERS.items() if issubclass(kind, base)), None):
        with contextlib.suppress(LookupError, ValueError):  # It is unset, or closed.
            if (held := reader(value)) is not None:
                yield "held", held
    elif isinstance(value, io.IOBase):
        if not value.closed and value.readable() and not _is_only_written(value):
            yield from _source_parts(getattr(value, "name", None), value.tell() if value.seekable() else None)
    elif _has_native_state(kind):
        yield UNKNOWN, f"pickle cannot save a {kind.__qualname__}"


def _is_only_written(file: Any) -> bool:
    """Whether it is a log, or stands in for the standard output."""
    return "a" in str(getattr(file, "mode", "")) or any(file is each for each in (sys.stdout, sys.stderr))


def _source_parts(path: Any, place: Any) -> Parts:
    if isinstance(path, str | os.PathLike) and (state := file_state(path)):
        yield from {"file": os.fspath(path), "file state": state, "place": place}.items()
    else:
        yield UNKNOWN, "it reads from something other than a named file"


def _slots(value: Any) -> dict[str, Any]:
    slots = {}
    for base in type(value).__mro__:
        for name, member in vars(base).items() if "__slots__" in vars(base) else ():
            if isinstance(member, types.MemberDescriptorType):
                with contextlib.suppress(AttributeError):  # Not assigned.
                    slots[name] = member.__get__(value)
    return slots


def _has_native_state(kind: type) -> bool:
    """Whether a base that is not written in Python holds something outside the attributes, as `str` does."""
    return any(
        base.__basicsize__ > object.__basicsize__
        and (
            base.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) != _HEAP_TYPE
            or isinstance(vars(base).get("__new__"), types.BuiltinFunctionType)
        )
        for base in kind.__mro__
    )


def _chooses_its_state(kind: type) -> bool:
    methods = {"__getstate__", "__reduce__", "__reduce_ex__"}
    return any(is_users(module_of(base)) and methods & vars(base).keys() for base in kind.__mro__)


def _is_generated(function: Any) -> bool:
    """Whether the standard library put it in a user's class, as it does in a named tuple or an enumeration."""
    module = getattr(function, "__globals__", {}).get("__name__", "")
    return module in ("collections", "enum", "typing") or module.startswith("namedtuple_")
