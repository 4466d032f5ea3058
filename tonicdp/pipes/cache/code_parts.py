"""The parts of functions and classes. The user's count by their code and what it names, and others by their names."""

import contextlib
import dis
import importlib
import importlib.util
import inspect
import itertools
import sys
import types
from collections.abc import Iterator
from typing import Any

from tonicdp.pipes.cache.marks import DETAIL, Lenient, Parts
from tonicdp.pipes.cache.origins import is_ours, is_users, module_of, would_be_users

_BOOKKEEPING = {"__module__", "__dict__", "__weakref__", "__doc__", "__slotnames__", "__firstlineno__", "_abc_impl"}
_BOOKKEEPING |= {"__annotations__", "__dataclass_fields__", "__dataclass_params__", "__parameters__", "__orig_bases__"}
_BOOKKEEPING |= {"__annotate_func__", "__annotations_cache__", "__classdictcell__"}  # Python 3.14's lazy annotations.
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_PADDING = ("EXTENDED_ARG", "PUSH_NULL")

_Steps = list[dis.Instruction]


def class_parts(kind: type) -> Parts:
    yield "name", f"compat.{kind.__qualname__}" if _has_a_namesake(kind) else _name_of(kind)
    if is_users(module_of(kind)):
        yield "bases", kind.__bases__
        for name, part in list(vars(kind).items()):
            if name not in _BOOKKEEPING:
                part = getattr(kind, name) if name == "sensor_size" and is_ours(type(part)) else part  # As declared.
                is_generated = name.startswith("__") and name.endswith("__") and type(part) is not types.FunctionType
                yield f".{name}", Lenient(part) if is_generated or inspect.isgetsetdescriptor(part) else part
        if is_users(module_of(type(kind))):
            yield "metaclass", type(kind)
    elif not is_ours(kind):
        yield "package", module_of(kind).partition(".")[0]
        if "." in module_of(kind):
            yield f"{DETAIL}module", module_of(kind)


def _name_of(kind: type) -> str:
    """One of ours that took over another's work keeps its name, and so its users' caches."""
    return vars(kind).get("_name_in_keys", kind.__qualname__) if is_ours(kind) else kind.__qualname__


def _has_a_namesake(kind: type) -> bool:
    """Whether it is compat's variant of one of our classes."""
    is_compat = module_of(kind).startswith("tonicdp.compat.")
    return is_compat and any(base.__qualname__ == kind.__qualname__ for base in kind.__mro__[1:])


def function_parts(function: types.FunctionType) -> Parts:
    cells = {f"cell {number}": _content(cell) for number, cell in enumerate(function.__closure__ or ())}
    if is_users(function.__globals__.get("__name__", "")):
        yield "code", function.__code__
        yield "defaults", function.__defaults__
        yield "keywords", function.__kwdefaults__
        yield "attributes", vars(function)
        yield from _named_by(function, cells)
        return
    module = str(function.__module__)
    package = module.partition(".")[0]
    yield "name", f"{package}.{function.__qualname__}"
    yield from cells.items()
    if package == "tonicdp" and (version := getattr(function, "version", 1)) != 1:
        yield "version", version
    if package != "tonicdp":
        yield f"{DETAIL}module", module
    elif module.startswith("tonicdp.compat."):
        yield f"{DETAIL}module", "compat"


def _content(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # Not assigned yet.
        return None


def _named_by(function: types.FunctionType, cells: dict[str, Any]) -> Parts:
    """Its closure, its globals and its imports. Of a module, the attributes that the code names count."""
    steps, scope = _steps(function.__code__), function.__globals__
    used = {name: scope[name] for name in _operands(steps, "LOAD_GLOBAL", "LOAD_NAME") if name in scope}
    read = cells | {f"global {name}": part for name, part in used.items()}
    stated, implied = _imports(steps, scope.get("__package__"))
    attributes = _operands(steps, *_ATTRIBUTE_LOADS, "IMPORT_FROM")
    modules = [part for part in read.values() if _is_module(part)] + stated
    read |= _attributes_of(modules, attributes)
    reached = _attributes_of(implied, attributes)
    read |= {name: part for name, part in reached.items() if not _is_module(part)}
    yield from ((name, part.__name__ if _is_module(part) else part) for name, part in read.items())

    # Nothing tells what is read from a module that is handed on, as to getattr or to another function.
    handed_on = _handed_on(steps)
    bound = [*used.items(), *zip(function.__code__.co_freevars, cells.values(), strict=True)]
    bound += [(module.__name__, module) for module in stated + implied]
    bound += [(name.rpartition(".")[2], part) for name, part in (read | reached).items() if name.startswith("module ")]
    for name, part in bound:
        if name in handed_on and _is_module(part) and is_users(part.__name__):
            yield f"{DETAIL}all of {part.__name__}", Lenient(part)


def _is_module(value: Any) -> bool:
    return issubclass(type(value), types.ModuleType)


def _attributes_of(modules: list[types.ModuleType], names: list[str]) -> dict[str, Any]:
    """The modules found among them are appended to `modules`, and searched too."""
    found = {}
    for module in modules:
        for name in filter(vars(module).__contains__, [*names, "__getattr__"] if is_users(module.__name__) else ()):
            found[f"module {module.__name__}.{name}"] = part = vars(module)[name]
            if _is_module(part) and part not in modules:
                modules.append(part)
    return found


def _imports(steps: _Steps, package: str | None) -> tuple[list[types.ModuleType], list[types.ModuleType]]:
    """The modules that import statements spell out, and the others that the code imports."""
    stated, implied = set[str](), set[str]()
    for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME" and (name := _imported("." * level.argval + step.argval, package)):
            (implied if level.argval else stated).add(name)
            if members.argval is None:  # `import a.b` gives a.
                implied.add(name.partition(".")[0])
            for member in set(members.argval or ()) - set(vars(sys.modules[name])):
                _imported(f"{name}.{member}", None)
    for call, step in itertools.pairwise(steps):
        is_named = call.argval in ("import_module", "__import__") and step.opname == "LOAD_CONST"
        if is_named and (name := _imported(str(step.argval), package)):
            implied.add(name)
    return [sys.modules[name] for name in sorted(stated)], [sys.modules[name] for name in sorted(implied - stated)]


def _imported(name: str, package: str | None) -> str | None:
    """The full name of a user's module, which is imported now, as no sample so far may have reached that line."""
    with contextlib.suppress(Exception, SystemExit):  # The function's own import would fail as well.
        name = importlib.util.resolve_name(name, package)
        if name not in sys.modules and would_be_users(name):
            importlib.import_module(name)
    return name if _is_module(sys.modules.get(name)) and is_users(name) else None


def _handed_on(steps: _Steps) -> set[Any]:
    """The names whose values are used whole, and not just for an attribute. An import counts by its own name."""
    names, aliases = set[Any](), []
    for step, following in itertools.pairwise(steps):
        if step.opname.startswith("IMPORT_") and following.opname.startswith("STORE_"):
            aliases.append((step.argval, _names_in(following)[0]))
        elif "LOAD_" in step.opname and step.opname != "LOAD_CONST":
            loaded = _names_in(step)[step.opname.startswith("STORE_") :]
            names.update(loaded[:-1] if following.opname in _ATTRIBUTE_LOADS else loaded)
    return names | {name for name, alias in aliases if alias in names}


def _names_in(step: dis.Instruction) -> tuple[Any, ...]:
    """From Python 3.13 on, one instruction may name two variables."""
    return step.argval if isinstance(step.argval, tuple) else (step.argval,)


def _steps(code: types.CodeType) -> _Steps:
    def within(code: types.CodeType) -> Iterator[dis.Instruction]:
        yield from (step for step in dis.get_instructions(code) if step.opname not in _PADDING)
        for inner in code.co_consts:
            yield from within(inner) if isinstance(inner, types.CodeType) else ()

    return list(within(code))


def _operands(steps: _Steps, *operations: str) -> list[str]:
    return sorted({step.argval for step in steps if step.opname in operations})
