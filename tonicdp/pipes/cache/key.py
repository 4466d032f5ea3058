"""The hash of a chain's pickle, from which a cache's key is made.

The user's functions, classes and modules are hashed by value, and those of installed packages by name. Nothing is
ever unpickled. The pickle is not taken in one piece, but one attribute, variable or item at a time, for two reasons:

- A part that changes as samples are read, such as a count of calls, can be left out by itself.
- An error can name the part that cannot be pickled.

`Snapshot` goes through the parts. The functions below it say what the parts of each kind of value are, wherever
a plain pickle would miss something, or would differ from one process to the next.
"""

import ast
import collections
import concurrent.futures
import contextlib
import contextvars
import dataclasses
import enum
import functools
import hashlib
import importlib
import importlib.util
import inspect
import io
import linecache
import logging
import mmap
import multiprocessing.pool
import opcode
import os
import struct
import sys
import threading
import types
import typing
import weakref
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np
import torch
from tqdm import tqdm

from tonicdp._base.datapipes import IterDataPipe
from tonicdp._base.edits import without_kept
from tonicdp._storage.byte_sources import file_states

#: Raise it whenever a decoder or a dataset gives other samples for the same files. Every cache is then built again.
DECODERS_VERSION = 1

#: The names that lead from the chain to one of its parts.
_Path = tuple[str, ...]
#: A value's parts, by name.
_Parts = dict[str, Any]

_MAX_DEPTH = 200
#: The start of the name of a part that is the value of a user's `functools.cached_property`.
_CACHED_PROPERTY = "cached property "
#: The types of TorchScript, which torch is removing.
_SCRIPTS = tuple(getattr(torch.jit, name) for name in ("ScriptModule", "ScriptFunction") if hasattr(torch.jit, name))
_DECLARED_KEY = "cache_key()"

#: The types whose `repr` says all.
_SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes, range, type(...), torch.dtype, torch.device})

#: These decide no sample, and pickle refuses most of them. Only their class counts.
_MACHINERY = (
    type(threading.Lock()),
    type(threading.RLock()),
    threading.Thread,
    concurrent.futures.Executor,
    multiprocessing.pool.Pool,
    logging.Logger,
    logging.Handler,
    tqdm,
)

#: The members of a class that Python generates, or that only document it.
_CLASS_BOOKKEEPING = {
    "__annotate_func__",
    "__annotations__",
    "__annotations_cache__",
    "__classdictcell__",
    "__dataclass_fields__",
    "__dataclass_params__",
    "__dict__",
    "__doc__",
    "__firstlineno__",
    "__module__",
    "__orig_bases__",
    "__parameters__",
    "__slotnames__",
    "__weakref__",
    "_abc_impl",
}

# Two of CPython's flags of a type.
_IMMUTABLE_TYPE = 1 << 8
_HEAP_TYPE = 1 << 9


def describe(value: Any) -> str:
    """Return a hash of `value`, which is the same in every process."""
    return Snapshot(value).digest()


class Snapshot:
    """The hash of every part of a value, as it is now.

    Args:
        value: A chain, or anything else.
        known: Objects that a larger snapshot has met already, by their `id`, each with its path there.

    Attributes:
        hashes: The hash of each part, by its path. A part comes after the one that holds it.
        problems: The path of each part that could not be hashed, with the reason.
    """

    def __init__(self, value: Any, known: Mapping[int, Any] | None = None) -> None:
        walk = _Walk(known or {})
        walk.run(value)
        self.hashes = walk.hashes
        self.problems = walk.problems

    def digest(self) -> str:
        """Return one hash of all the parts."""
        return _sha256(repr(sorted(self.hashes.items())))

    def keep_what_is_constant(self, later: "Snapshot") -> None:
        """Drop the parts that differ in `later`, which was taken after some samples were read.

        Such a part, be it a counter or a log file, is no argument of the chain. The values of cached properties are
        taken over from `later`, so that it does not matter whether they had been worked out before.
        """
        constant = {}
        for path, part_hash in self.hashes.items():
            is_holder_kept = not path or path[:-1] in constant
            if is_holder_kept and later.hashes.get(path) == part_hash:
                constant[path] = part_hash
        for path, part_hash in later.hashes.items():
            if path not in self.hashes and any(name.startswith(_CACHED_PROPERTY) for name in path):
                constant[path] = part_hash
        self.hashes = constant

    def agrees_with(self, other: "Snapshot") -> bool:
        """Return whether the parts that both snapshots have are equal."""
        return all(other.hashes.get(path, part_hash) == part_hash for path, part_hash in self.hashes.items())


class _Optional(NamedTuple):
    """A part in which whatever cannot be hashed is passed over, as the chain is unlikely to depend on it."""

    value: Any


class _Pickled(NamedTuple):
    """A part that stands for the pickle of an object whose other parts are listed beside it."""

    value: Any


class _Part(NamedTuple):
    """A value that waits to be hashed."""

    path: _Path
    value: Any
    is_optional: bool
    #: Whether a path or a text in it stands for the file of that name too.
    counts_files: bool


class _Walk:
    """Visits the parts of a value, nearest first, and hashes each."""

    def __init__(self, known: Mapping[int, Any]) -> None:
        self.hashes: dict[_Path, str] = {}
        self.problems: list[tuple[_Path, str]] = []
        #: Each object that was met, with its path. Holding it keeps another object from taking its id.
        self._seen: MutableMapping[int, tuple[Any, _Path]] = collections.ChainMap({}, typing.cast(Any, known))
        self._required: collections.deque[_Part] = collections.deque()
        self._optional: collections.deque[_Part] = collections.deque()

    def run(self, value: Any) -> None:
        self._required.append(_Part((), value, is_optional=False, counts_files=True))
        # Optional parts come last, so that an object which is both is judged as a required one.
        while self._required or self._optional:
            part = (self._required or self._optional).popleft()
            try:
                self._visit(part)
            except Exception as error:  # An object may answer the plainest question in any way.
                self.hashes[part.path] = "unknown"
                if not part.is_optional:
                    self.problems.append((part.path, str(error) or repr(error)))

    def _visit(self, part: _Part) -> None:
        value = part.value
        text = _as_text(value)
        if text is not None:
            self.hashes[part.path] = _sha256(text)
            self._add_file(part, value)
            return
        if id(value) in self._seen:
            _, first_path = self._seen[id(value)]
            self.hashes[part.path] = f"the same as {first_path}"
            return
        if len(part.path) > _MAX_DEPTH:
            raise ValueError(f"it is nested more than {_MAX_DEPTH} deep")
        if _has_identity(value):
            self._seen[id(value)] = (value, part.path)

        if type(value) in (set, frozenset):
            self._visit_pickle(part, ("set", *self._in_fixed_order(value)))
        elif type(value) is _Pickled:
            self._visit_pickle(part, value.value)
        else:
            parts = _parts_of(value)
            if parts is None:
                self._visit_pickle(part, value)
            else:
                self._visit_parts(part, parts)
            if type(value) is dict:
                for key in value:
                    self._add_file(part, key)

    def _visit_parts(self, holder: _Part, parts: _Parts) -> None:
        self.hashes[holder.path] = "parts"
        for name, value in parts.items():
            self._add_part(holder, name, value)

    def _visit_pickle(self, holder: _Part, value: Any) -> None:
        """Hash the pickle of `value` alone. Each object in it becomes a part of its own."""
        pickler = _pickler_class()()
        try:
            pickler.dump(value)
        except Exception:
            if _has_native_state(type(value)):
                raise TypeError(f"pickle cannot save a {type(value).__qualname__}") from None
            self._visit_parts(holder, {"class": type(value), **_attributes_of(value)})
            return
        self.hashes[holder.path] = _sha256(pickler.file.getvalue())
        for number, inner in enumerate(pickler.objects):
            self._add_part(holder, f"item {number}", inner)
        for text in pickler.texts:
            self._add_file(holder, text)

    def _add_part(self, holder: _Part, name: str, value: Any) -> None:
        is_optional = holder.is_optional
        while type(value) is _Optional:
            value = value.value
            is_optional = True
        part = _Part((*holder.path, name), value, is_optional, _counts_files(holder, name))
        if is_optional:
            self._optional.append(part)
        else:
            self._required.append(part)

    def _add_file(self, holder: _Part, name: Any) -> None:
        """If `name` is the path of a file, as a `Path` or as text, add that file's state."""
        if holder.counts_files and issubclass(type(name), str | Path):
            state = _file_state(name)
            if state is not None:
                self.hashes[(*holder.path, f"file {name}")] = state

    def _in_fixed_order(self, members: set[Any] | frozenset[Any]) -> list[Any]:
        """Return a set's members in an order that does not depend on the process."""

        def rank(member: Any) -> str:
            return _as_text(member) or Snapshot(member, self._seen).digest()

        return sorted(members, key=rank)


@functools.cache
def _pickler_class() -> Any:
    """Return the class that pickles one value. cloudpickle is only imported once a cache needs it."""
    import cloudpickle

    class ShallowPickler(cloudpickle.Pickler):
        """Pickles one value, but only collects the objects that it holds, in `objects`."""

        def __init__(self) -> None:
            self.file = io.BytesIO()
            super().__init__(self.file, protocol=4)
            self.fast = True  # With a memo, it would matter whether two equal strings are one object.
            self.objects: list[Any] = []
            self.texts: list[str | Path] = []
            self._is_started = False

        def persistent_id(self, value: Any) -> int | None:
            is_outermost = not self._is_started
            self._is_started = True
            if type(value) is str:
                self.texts.append(value)
            if is_outermost or type(value) in (type(None), bool, int, float, str, bytes, tuple):
                return None
            self.objects.append(value)
            return 0

    return ShallowPickler


def _sha256(content: str | bytes) -> str:
    if isinstance(content, str):
        content = content.encode(errors="backslashreplace")
    return hashlib.sha256(content).hexdigest()


def _as_text(value: Any) -> str | None:
    """Return a text that says all about `value`, or `None` if it has parts."""
    kind = type(value)
    if kind is bytes:
        return f"bytes {_sha256(value)}"
    if kind in _SCALARS or issubclass(kind, np.dtype) or kind is typing.TypeVar:
        return repr(value)
    if issubclass(kind, PurePath) and not _is_users_class(kind):
        return repr(value)
    if kind is np.ndarray and not _may_hold_text(value):
        return f"array {value.dtype!r} {value.shape} {_sha256(value.tobytes())}"
    if issubclass(kind, np.number | np.bool_) and not _is_users_class(kind):  # NumPy 1 and 2 pickle these differently.
        return f"number {value.dtype!r} {value.tobytes().hex()}"
    if issubclass(kind, type) and not _is_users_class(value):
        return f"class {_module_of(value)}.{value.__qualname__}"
    if _is_module(value) and not _is_users_module(value.__name__):
        return f"module {value.__name__}"
    return None


def _has_identity(value: Any) -> bool:
    """Return whether `value` can lead back to itself. For any other, it is chance whether equal ones are one object."""
    kind = type(value)
    if kind in (list, set, frozenset):
        return any(type(item) not in _SCALARS for item in value)
    if kind is dict:
        return any(type(item) not in _SCALARS for item in value.values())
    if kind in (tuple, _Pickled, types.CodeType, types.MethodType, types.BuiltinMethodType):
        return False
    if issubclass(kind, np.generic):
        return False
    return not (_is_our_class(kind) and dataclasses.is_dataclass(kind))


def _counts_files(holder: _Part, name: str) -> bool:
    """Return whether the paths in the part `name` of `holder` stand for their files.

    They do not where an object speaks for its own files: a ZIP archive, for one, counts by its members' CRCs.
    """
    kind = type(holder.value)
    if name == _DECLARED_KEY:
        return False
    if kind in (tuple, list, dict, set, frozenset, _Pickled):
        return holder.counts_files
    if _is_our_class(kind):
        return name == "source"  # It may be a plain list of file names.
    return not _declares_its_key(holder.value) or _is_ours(kind.cache_key.__module__)


def _file_state(path: Any) -> str | None:
    """Return the size and times of a local file, or `None` if there is no such file."""
    with contextlib.suppress(OSError, ValueError):
        path = os.path.expanduser(path)  # noqa: PTH111 (never raises)
        if os.path.isfile(path):  # noqa: PTH113 (quicker, and every text is tried)
            return str(file_states([path]))
    return None


def _parts_of(value: Any) -> _Parts | None:
    """Return the parts of `value`, or `None` if its pickle will do."""
    kind = type(value)
    if kind in (tuple, list):
        return None
    if kind is dict:
        return _dict_parts(value)
    if kind is types.FunctionType:
        return _function_parts(value)
    if kind is types.CodeType:
        return _code_parts(value)
    if issubclass(kind, type):
        return _class_parts(value)
    if _is_module(value):
        return _module_parts(value)
    return _object_parts(value)


def _dict_parts(items: dict[Any, Any]) -> _Parts:
    parts = {}
    for number, (key, value) in enumerate(list(items.items())):
        if type(key) in _SCALARS:
            parts[f"key {number} {key!r}"] = value
        else:
            parts[f"key {number}"] = key
            parts[f"value {number}"] = value
    return parts


# Functions, classes and modules


def _function_parts(function: types.FunctionType) -> _Parts:
    parts: _Parts = {}
    for number, cell in enumerate(function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # The variable is not assigned yet.
            parts[f"cell {number}"] = cell.cell_contents
    if not _is_users_module(function.__globals__.get("__name__", "")):
        parts["name"] = f"{function.__module__}.{function.__qualname__}"
        if _is_ours(str(function.__module__)):
            parts["version"] = getattr(function, "version", None)
        return parts

    parts["code"] = function.__code__
    parts["defaults"] = (function.__defaults__, function.__kwdefaults__)
    parts["attributes"] = vars(function)
    for name in sorted(_global_names(function)):
        parts[f"global {name}"] = function.__globals__[name]
    if "global __file__" in parts:  # As a text it would stand for the script, and any edit would change the key.
        parts["global __file__"] = os.fsencode(parts["global __file__"])
    for module in _imported_modules(function):
        parts[f"import {module.__name__}"] = module
    return parts | _named_module_attributes(function.__code__, parts)


def _code_parts(code: types.CodeType) -> _Parts:
    """Return what decides the behaviour of `code`. Its file and its line numbers do not."""
    return {
        "instructions": (code.co_code, code.co_exceptiontable),
        "names": repr((code.co_names, code.co_varnames, code.co_argcount)).encode(),
        "constants": code.co_consts,
    }


def _with_nested_code(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _with_nested_code(constant)


def _global_names(function: types.FunctionType) -> set[str]:
    """Return the names of the global variables that `function` uses."""
    # cloudpickle cannot find a copy by its name, so it takes it by value.
    copy = types.FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    _, _, (_, state), *_ = _pickler_class()().reducer_override(copy)
    names = set(state["__globals__"])
    for code in _with_nested_code(function.__code__):
        is_class_body = not code.co_flags & inspect.CO_OPTIMIZED
        if is_class_body:  # cloudpickle does not see what these read.
            names.update(function.__globals__.keys() & code.co_names)
    return names


def _named_module_attributes(code: types.CodeType, parts: _Parts) -> _Parts:
    """Return the attributes that `code` names of the user's modules among `parts`. These are not optional."""
    names = {name for each in _with_nested_code(code) for name in each.co_names if not name.startswith("__")}
    attributes = {}
    for module in parts.values():
        if _is_module(module) and _is_users_module(module.__name__):
            for name in sorted(names & vars(module).keys()):
                attributes[f"{module.__name__}.{name}"] = vars(module)[name]
    return attributes


def _module_parts(module: types.ModuleType) -> _Parts:
    """Return everything in a user's module, as nothing tells which of it will be looked up."""
    parts = {}
    for name, value in sorted(vars(module).items()):
        if not name.startswith("__") or name == "__getattr__":
            parts[name] = _Optional(value)
    return parts


def _class_parts(kind: type) -> _Parts:
    parts: _Parts = {"class name": kind.__qualname__, "base classes": kind.__bases__, "the metaclass": type(kind)}
    for name, member in list(vars(kind).items()):
        if name in _CLASS_BOOKKEEPING:
            continue
        is_special = name.startswith("__") and name.endswith("__")
        if name == "sensor_size" and _is_our_class(type(member)):
            parts[name] = getattr(kind, name)  # A dataset's class keeps the declared size in a descriptor.
        elif inspect.isgetsetdescriptor(member) or (is_special and type(member) is not types.FunctionType):
            parts[name] = _Optional(member)
        else:
            parts[name] = member
    return parts


# Imports inside functions. A pickle does not show them, so they are looked up in the function's source.


def _imported_modules(function: types.FunctionType) -> list[types.ModuleType]:
    """Return the user's modules that `function` imports in its body, and the packages that hold them.

    They are imported now, as no sample so far may have reached that line.
    """
    codes = list(_with_nested_code(function.__code__))
    names = {name for code in codes for name in code.co_names}
    has_statement = any(opcode.opmap["IMPORT_NAME"] in code.co_code[::2] for code in codes)
    if not has_statement and not names & {"import_module", "__import__"}:
        return []

    file = function.__code__.co_filename
    linecache.checkcache(file)
    source = "".join(linecache.getlines(file, function.__globals__))
    lines = {line for code in codes for _, _, line in code.co_lines()}
    imports = [name for line, name in _imports_in(source) if line in lines]
    if not imports:
        _refuse_hidden_imports(codes)

    modules = {}
    for name in imports:
        with contextlib.suppress(Exception, SystemExit):  # The function's own import would fail as well.
            full_name = importlib.util.resolve_name(name, function.__globals__.get("__package__"))
            if _is_users_module_on_disk(full_name):
                for module in _import_with_packages(full_name):
                    modules[module.__name__] = module
    return [modules[name] for name in sorted(modules)]


@functools.lru_cache(maxsize=16)
def _imports_in(source: str) -> list[tuple[int, str]]:
    """Return the line and the name of everything that `source` imports. A relative name keeps its dots."""
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return []
    imports = []
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=aliases):
                imports += [(node.lineno, alias.name) for alias in aliases]
            case ast.ImportFrom(module=module, names=aliases, level=level):
                prefix = "." * level + (f"{module}." if module else "")
                imports += [(node.lineno, prefix + alias.name) for alias in aliases]
            case ast.Call(func=ast.Name(id=called) | ast.Attribute(attr=called), args=[ast.Constant(str(name)), *_]):
                if called in ("import_module", "__import__"):
                    imports.append((node.lineno, name))
    return imports


def _import_with_packages(name: str) -> Iterator[types.ModuleType]:
    """Import `a`, `a.b` and `a.b.c` in turn. It stops at a name that is an attribute and no module."""
    words = name.split(".")
    for count in range(1, len(words) + 1):
        try:
            yield importlib.import_module(".".join(words[:count]))
        except ModuleNotFoundError:
            return


def _refuse_hidden_imports(codes: list[types.CodeType]) -> None:
    """Raise if code whose imports cannot be read, as that of `exec`, names any of the user's modules."""
    for code in codes:
        for name in (*code.co_names, *code.co_consts):
            is_name = isinstance(name, str) and all(word.isidentifier() for word in name.split("."))
            if is_name and name != "__main__" and _is_users_module_on_disk(name):
                raise TypeError(f"it may import {name}, and there is no source that tells")


# Other objects


def _object_parts(value: Any) -> _Parts | None:
    kind = type(value)
    parts: _Parts = {"class": kind}
    if isinstance(value, _MACHINERY) or kind.__name__ == "SemLock":
        return parts
    if isinstance(value, _SCRIPTS):
        return parts | _torchscript_parts(value)
    if _module_of(kind).startswith("h5py.") and hasattr(kind, "file"):
        return parts | _hdf5_parts(value)
    if isinstance(value, io.IOBase) and not isinstance(value, io.BytesIO | io.StringIO) and not _is_users_class(kind):
        return parts | _open_file_parts(value)

    content = _content_of(value)
    is_known_class = _is_users_class(kind) or _derives_from_ours(kind)
    if content is None and not is_known_class:
        return _wrapper_parts(value)

    parts |= _declared_parts(value)
    if content is not None:
        parts["content"] = content
    elif _has_native_state(kind) or isinstance(value, enum.Enum):
        parts["pickle"] = _Pickled(value)

    if _is_our_class(kind) and hasattr(value, "__dict__"):
        return parts | _arguments_of(value)
    attributes = _attributes_of(value)
    if not is_known_class or _chooses_its_state(kind):
        # Such a class has dealt with what cannot be pickled, as with a connection that it opens again.
        attributes = {name: _Optional(attribute) for name, attribute in attributes.items()}
    return parts | attributes


def _declared_parts(value: Any) -> _Parts:
    """Return an object's `cache_key()` and its class's `version`, where it has them."""
    parts = {}
    if _declares_its_key(value):
        parts[_DECLARED_KEY] = value.cache_key()
    if _derives_from_ours(type(value)):
        parts["class version"] = getattr(type(value), "version", None)
    return parts


def _declares_its_key(value: Any) -> bool:
    kind = type(value)
    if not (_is_users_class(kind) or _derives_from_ours(kind)) or not callable(getattr(kind, "cache_key", None)):
        return False
    try:
        inspect.signature(value.cache_key).bind()
    except TypeError:  # It is a user's method of that name, with another purpose.
        return False
    return True


def _arguments_of(value: Any) -> _Parts:
    """Return the attributes that count of an object of one of this package's classes.

    These are the public ones, with any `targets`, `classes` or `metadata` that were assigned. The private ones hold
    open files, credentials and what was worked out from the rest.
    A class names further exceptions in `_outside_the_key`. A dataset's root is one, as its files count instead.
    """
    excluded = getattr(value, "_outside_the_key", ("root",))
    arguments = {}
    for stored_name, attribute in sorted(vars(value).items()):
        name = stored_name.removeprefix("_assigned_")  # An `assignable` property keeps its value under such a name.
        is_derived = isinstance(getattr(type(value), name, None), functools.cached_property)
        is_listing = isinstance(attribute, IterDataPipe)  # `Index` speaks for its listing in its `cache_key`.
        if not (name.startswith("_") or name in excluded or is_derived or is_listing):
            arguments[name] = attribute
    return arguments


def _attributes_of(value: Any) -> _Parts:
    """Return all of an object's attributes, but for those that this package keeps on it as it is used."""
    kind = type(value)
    attributes = {}
    for name, attribute in without_kept(dict(getattr(value, "__dict__", {}))).items():
        declared = inspect.getattr_static(kind, name, None)
        if not isinstance(declared, functools.cached_property):
            attributes[f".{name}"] = attribute
        elif not _is_ours(str(declared.func.__module__)):
            attributes[_CACHED_PROPERTY + name] = _Optional(attribute)
    for base in kind.__mro__:
        if "__slots__" in vars(base):
            for name, slot in vars(base).items():
                if isinstance(slot, types.MemberDescriptorType):
                    with contextlib.suppress(AttributeError):  # The slot is not assigned.
                        attributes[f".{name}"] = slot.__get__(value)
    return attributes


def _content_of(value: Any) -> Any:
    """Return what `value` holds besides its attributes, if pickle refuses that or writes it in varying ways."""
    for kind, read in _CONTENT_READERS.items():
        if issubclass(type(value), kind):
            try:
                return (read(value),)
            except (LookupError, ValueError):  # It is unset, or closed.
                return ()
    return None


def _dict_content(items: dict[Any, Any]) -> Any:
    factory = items.default_factory if isinstance(items, collections.defaultdict) else None
    pairs = items.items() if isinstance(items, collections.OrderedDict) else dict.items(items)
    return dict(pairs), factory


def _array_content(array: np.ndarray) -> Any:
    plain = np.asarray(array)
    if _may_hold_text(plain):
        return plain.dtype, plain.shape, plain.tolist()
    return plain


def _may_hold_text(array: np.ndarray) -> bool:
    return array.dtype.hasobject or array.dtype.kind == "U"


def _tensor_content(tensor: torch.Tensor) -> Any:
    dense = tensor.detach().cpu()
    dense = dense.dequantize() if dense.is_quantized else dense.to_dense()
    data = dense.resolve_conj().contiguous().reshape(-1).view(torch.uint8).numpy()
    return tensor.dtype, tuple(tensor.shape), str(tensor.layout), data


_CONTENT_READERS: dict[Any, Callable[[Any], Any]] = {
    dict: _dict_content,
    set: set,
    frozenset: set,
    np.ndarray: _array_content,
    torch.Tensor: _tensor_content,
    torch.Generator: lambda generator: generator.get_state(),
    property: lambda attribute: (attribute.fget, attribute.fset, attribute.fdel),
    weakref.ref: lambda reference: reference(),
    struct.Struct: lambda packer: packer.format,
    memoryview: lambda view: (view.format, view.shape, view.tobytes()),
    mmap.mmap: lambda data: data[:],
    contextvars.ContextVar: lambda variable: variable.get(),
    threading.local: lambda _: None,  # Its attributes are all there is.
}


def _wrapper_parts(value: Any) -> _Parts | None:
    """Return the parts of a library's object that wraps a function, whose pickle may be just the function's name."""
    wrapped = inspect.getattr_static(value, "__wrapped__", None)
    if not isinstance(wrapped, types.FunctionType):
        return None
    parts = {"class": type(value), "wrapped": wrapped}
    if _module_of(type(value)).startswith("numba."):  # Its pickle differs in every process.
        parts["options"] = _Optional(getattr(value, "targetoptions", None))
    elif isinstance(value, functools.partial):
        parts["pickle"] = _Pickled(value)
    else:
        parts["pickle"] = _Optional(_Pickled(value))
    return parts


def _torchscript_parts(script: Any) -> _Parts:
    """Return a script's graphs, and the values that they read. What `torch.jit.save` writes differs in each process."""
    if isinstance(script, torch.nn.Module):
        compiled: Any = script._c
        methods = [compiled._get_method(name) for name in sorted(compiled._method_names())]
        modules: list[Any] = list(script.named_modules())
    else:
        methods = [script]
        modules = []
    graphs = [method.inlined_graph for method in methods]
    constants = [node.output() for graph in graphs for node in graph.findAllNodes("prim::Constant")]
    parts: _Parts = {
        "graphs": [str(graph) for graph in graphs],
        "tensors": [constant.toIValue() for constant in constants if "Tensor" in str(constant.type())],
    }
    names = sorted({node.s("name") for graph in graphs for node in graph.findAllNodes("prim::GetAttr")})
    for path, module in modules:
        for name in names:
            if module._c.hasattr(name):
                attribute = module._c.getattr(name)
                if not isinstance(attribute, torch.ScriptModule):
                    parts[f"{path}.{name}"] = attribute
    return parts


def _hdf5_parts(node: Any) -> _Parts:
    if not node.id.valid:
        return {}
    return _source_parts(node.file.filename, node.name)


def _open_file_parts(file: Any) -> _Parts:
    if file.closed or not file.readable():
        return {}
    is_log = "a" in str(getattr(file, "mode", "")) or file is sys.stdout or file is sys.stderr
    if is_log:
        return {}
    position = file.tell() if file.seekable() else None
    return _source_parts(getattr(file, "name", None), position)


def _source_parts(path: Any, place: Any) -> _Parts:
    """Return the parts of an object that reads from a `place` in the file `path`."""
    state = _file_state(path) if isinstance(path, str | os.PathLike) else None
    if state is None:
        raise TypeError("it reads from something other than a named file")
    return {"file": os.fsencode(path), "file state": state, "place": place}


def _has_native_state(kind: type) -> bool:
    """Return whether a base that is not written in Python holds something outside the attributes, as `str` does."""
    for base in kind.__mro__:
        is_python_class = base.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
        has_native_constructor = isinstance(vars(base).get("__new__"), types.BuiltinFunctionType)
        if base.__basicsize__ > object.__basicsize__ and (has_native_constructor or not is_python_class):
            return True
    return False


def _chooses_its_state(kind: type) -> bool:
    """Return whether the user has said how this class is pickled."""
    methods = {"__getstate__", "__reduce__", "__reduce_ex__"}
    return any(_is_users_class(base) and methods & vars(base).keys() for base in kind.__mro__)


# Whose code it is: ours, an installed package's, or the user's, which may be edited at any time.


def _is_module(value: Any) -> bool:
    return issubclass(type(value), types.ModuleType)


def _module_of(kind: type) -> str:
    # The type of Cython's functions has its instances' `__module__` in place of its own.
    return kind.__module__ if isinstance(kind.__module__, str) else "builtins"


def _is_ours(module_name: str) -> bool:
    return module_name.partition(".")[0] == "tonicdp"


def _is_our_class(kind: type) -> bool:
    return _is_ours(_module_of(kind))


def _derives_from_ours(kind: type) -> bool:
    return any(_is_our_class(base) for base in kind.__mro__)


def _is_users_class(kind: type) -> bool:
    return _is_users_module(_module_of(kind))


def _is_users_module(module_name: str) -> bool:
    package = module_name.partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None)
    return _is_users_package(package, file or "")


def _is_users_module_on_disk(module_name: str) -> bool:
    """As `_is_users_module`, for a module that may not be imported yet, or may not exist. It imports nothing."""
    package = module_name.partition(".")[0]
    if package in sys.modules:
        file = getattr(sys.modules[package], "__file__", None)
        folders = getattr(sys.modules[package], "__path__", [""])
    else:
        spec = importlib.util.find_spec(package)
        if spec is None:
            return False
        file = spec.origin
        folders = spec.submodule_search_locations or []
    places = [file] if file else folders
    return any(_is_users_package(package, place) for place in places)


@functools.cache
def _is_users_package(package: str, file: str) -> bool:
    if package == "__main__":
        return True
    path = PurePath(file)
    if package == "tonicdp" or "site-packages" in path.parts or "dist-packages" in path.parts:
        return False
    if package not in sys.stdlib_module_names:
        return True
    # A user's file may bear the name of a standard module, as code.py does.
    return path.suffix == ".py" and not path.is_relative_to(PurePath(os.__file__).parent)
