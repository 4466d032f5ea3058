"""Transforms and slicers as plain data, which JSON and `torch.load(weights_only=True)` accept.

This is a stored format, so every later release has to read it. `docs/live.md` gives its layout.
"""

import base64
import dataclasses
import inspect
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch

from tonicdp.transforms.built_in import exported_class
from tonicdp.transforms.facts import FROM_PIPE

_FORMAT = "tonicdp.transform"
_VERSION = 1

_NUMPY_TYPES = [np.dtype(code) for code in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8")]
#: The classes that may stand for a type of array, as in `dtype=np.int16`.
_SCALAR_TYPES: dict[str, type] = {"bool": bool, "int": int, "float": float}
_SCALAR_TYPES |= {f"numpy.{dtype.name}": dtype.type for dtype in _NUMPY_TYPES}
_TORCH_TYPES = {str(kind): kind for kind in vars(torch).values() if type(kind) is torch.dtype}
#: Values, or letters of text, that data may repeat by reference. A tiny pickle can so stand for endless data.
_MOST_REPEATED = 100_000
_MOST_LEVELS = 200
_CURE_FOR_DAMAGE = "Pass the whole dict that to_dict gave, unchanged."


class Storable:
    """Base class of transforms and slicers, which gives them `to_dict`."""

    def to_dict(self) -> dict[str, Any]:
        """Return its class and arguments as plain data, from which `transforms.from_dict` builds it again.

        The data can go into a JSON file, or into a checkpoint that `torch.load` opens with `weights_only=True`. A plain
        function in a chain is refused. A class of your own has to keep each argument in an attribute of the same name.

        >>> from tonicdp.transforms import DropEvent
        >>> DropEvent(0.1).to_dict()["transform"]
        {'class': 'DropEvent', 'arguments': {'p': 0.1}}
        """
        return {"format": _FORMAT, "version": _VERSION, "transform": _plain_step(self)}


def from_dict(data: Mapping[str, Any], *, classes: Iterable[type] = ()) -> Any:
    """Build the transform or slicer whose `to_dict` gave `data`.

    It builds only the package's own classes and those in `classes`, and never imports anything that the data names.

    Args:
        data: What `to_dict` returned, in this release or an earlier one.
        classes: The classes of your own that the chain holds. They are matched by name.

    >>> from tonicdp.transforms import Compose, DropEvent
    >>> from_dict(Compose([DropEvent(0.1)]).to_dict())
    Compose([DropEvent(p=0.1)])
    """
    own_classes = _by_name(classes)
    _require_bounded(data)
    if not isinstance(data, Mapping) or data.get("format") != _FORMAT:
        raise ValueError(f"This is not a stored transform: {data!r:.60}. {_CURE_FOR_DAMAGE}")
    version = data.get("version")
    if type(version) is not int or version < 1:
        raise _damage(f"its version is {version!r:.60}")
    if version > _VERSION:
        raise ValueError(
            f"The transform is stored in version {version} of the format, and this release reads up to version "
            f"{_VERSION}. Upgrade tonicdp."
        )
    return _built_step(data.get("transform"), own_classes)


# Writing.


def _plain_step(step: Storable) -> dict[str, Any]:
    """Return a transform or slicer as the name of its class and its arguments."""
    kind = type(step)
    arguments = _arguments_of(step)
    plain = _plain_arguments(kind, arguments)
    if _known_class(kind.__name__) is kind:
        return {"class": kind.__name__, "arguments": plain}

    # A user's constructor may store something other than it was given, which would build another transform.
    cure = "Keep each argument unchanged in an attribute of the same name, as a dataclass does."
    try:
        rebuilt = _constructed(kind, arguments)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{kind.__name__} cannot be stored, as it does not take its own attributes. {cure}") from error
    if _plain_arguments(kind, _arguments_of(rebuilt)) != plain:
        raise TypeError(f"{kind.__name__} cannot be stored, as its constructor changes its arguments. {cure}")
    return {"own_class": kind.__name__, "arguments": plain}


def _arguments_of(step: Storable) -> dict[str, Any]:
    """Return the arguments that build `step` again. Those that it fills in later are left out."""
    arguments = {}
    for name, parameter in inspect.signature(type(step)).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD or not hasattr(step, name):
            raise TypeError(
                f"{type(step).__name__} cannot be stored, as it does not keep its argument {name!r}. Name each "
                "argument, and keep it in an attribute of the same name, as a dataclass does."
            )
        if not _is_left_out(step, name):
            arguments[name] = getattr(step, name)
    return arguments


def _is_left_out(step: Storable, name: str) -> bool:
    """Return whether an argument was not given, where passing the value that stands in for it would mean more."""
    if name == "sensor_size":
        return getattr(step, name) is FROM_PIPE or getattr(step, "_wants_size", False)
    return not getattr(step, f"_is_{name}_named", True)  # As `Resize` marks a `mode` that it chose itself.


def _plain_arguments(kind: type, arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: _plain(value, f"{kind.__name__}'s {name!r}") for name, value in arguments.items()}


def _plain(value: Any, place: str) -> Any:
    """Return an argument as plain data. What JSON has no form for becomes a dict, whose one key says what it is.

    Types are kept exactly, because a transform's `repr` seeds its draws in a sequential loader.
    """
    if value is None or type(value) in (bool, int, str):
        return value
    if type(value) is float:
        return value if math.isfinite(value) else {"float": str(value)}
    if isinstance(value, Storable):
        return _plain_step(value)
    if isinstance(value, list):
        return [_plain(item, place) for item in value]
    if isinstance(value, tuple):
        return {"tuple": [_plain(item, place) for item in value]}
    if isinstance(value, Mapping):  # As pairs, since JSON would turn a key that is a number into text.
        return {"dict": [[_plain(key, place), _plain(item, place)] for key, item in value.items()]}
    if isinstance(value, np.dtype):
        return {"dtype": _plain(np.lib.format.dtype_to_descr(value), place)}
    if isinstance(value, torch.dtype):
        return {"torch_dtype": str(value)}
    if isinstance(value, np.generic):
        return {"scalar": _plain_array(np.asarray(value), place)}
    if isinstance(value, np.ndarray):
        return {"array": _plain_array(value, place)}
    for name, kind in _SCALAR_TYPES.items():
        if value is kind:
            return {"type": name}
    if callable(value):
        raise TypeError(
            f"{place} holds {getattr(value, '__name__', type(value).__name__)}, which is code and cannot be stored. "
            "Make it a subclass of Transform and pass that to from_dict(data, classes=[...]), or apply it outside the "
            "stored chain."
        )
    raise TypeError(
        f"{place} holds a {type(value).__name__}, which cannot be stored. Give it as numbers, text, lists, dicts or "
        "NumPy arrays."
    )


def _plain_array(array: np.ndarray, place: str) -> dict[str, Any]:
    if array.dtype.hasobject:
        raise TypeError(f"{place} holds an array of objects, which cannot be stored. Give it as a list.")
    return {
        "dtype": _plain(np.lib.format.dtype_to_descr(array.dtype), place),
        "shape": list(array.shape),
        "base64": base64.b64encode(array.tobytes()).decode("ascii"),
    }


# Reading.


def _require_bounded(data: Any) -> None:
    """Refuse data that would take far longer to build, or to name in an error, than its size suggests."""
    seen = set()
    n_repeated = 0
    waiting = [(data, 0)]
    while waiting:
        value, level = waiting.pop()
        if level > _MOST_LEVELS:
            raise _damage("it is nested without end")
        if not isinstance(value, str | Mapping | list | tuple):
            continue
        is_name = isinstance(value, str) and len(value) < 100  # Python shares short text unasked.
        if id(value) in seen and not is_name:
            n_repeated += len(value)
        if n_repeated > _MOST_REPEATED:
            raise _damage("it repeats its own parts without end")
        seen.add(id(value))
        if not isinstance(value, str):
            parts = [*value, *value.values()] if isinstance(value, Mapping) else value
            waiting += [(part, level + 1) for part in parts]


def _known_class(name: str) -> type | None:
    """Return the package's transform or slicer of this name. The base classes, which have no fields, do not count."""
    kind = exported_class(name)
    if kind is not None and issubclass(kind, Storable) and dataclasses.is_dataclass(kind):
        return kind
    return None


def _by_name(classes: Iterable[type]) -> dict[str, type]:
    """Check the `classes` of `from_dict`, and return them by their names."""
    named: dict[str, type] = {}
    for kind in classes if isinstance(classes, Iterable) else [None]:
        if not isinstance(kind, type) or not issubclass(kind, Storable):
            raise TypeError(f"classes must be a list of subclasses of Transform, not {classes!r}.")
        if named.setdefault(kind.__name__, kind) is not kind:
            raise ValueError(f"classes has two classes called {kind.__name__}. Rename one, and store the chain again.")
    return named


def _built_step(plain: Any, own_classes: dict[str, type]) -> Any:
    """Return the transform or slicer that `_plain_step` wrote."""
    match plain:
        case {"class": str(name), "arguments": dict(stored), **rest} if not rest:
            kind = _known_class(name)
            cure = "If a later release stored it, upgrade tonicdp."
        case {"own_class": str(name), "arguments": dict(stored), **rest} if not rest:
            kind = own_classes.get(name)
            cure = f"Import it, and call from_dict(data, classes=[{name:.60}])."
        case _:
            raise _damage(f"{plain!r:.60} is not a class with its arguments")
    if kind is None:
        raise ValueError(f"The stored transform holds the class {name!r:.60}, which tonicdp does not have. {cure}")

    parameters = inspect.signature(kind).parameters
    for argument in stored:
        if argument not in parameters:
            raise ValueError(
                f"The stored {name} has the argument {argument!r:.60}, which this {name} does not take. Use the "
                "release or the code that stored it, or a later one."
            )
    arguments = {argument: _built(value, own_classes) for argument, value in stored.items()}
    try:
        return _constructed(kind, arguments)
    except (TypeError, ValueError, LookupError, ArithmeticError) as error:
        raise _damage(f"{name} refuses its arguments ({str(error).rstrip('.')})") from error


def _constructed(kind: type, arguments: dict[str, Any]) -> Any:
    """Call a class with arguments by their names, even those that it takes by position only."""
    bound = inspect.signature(kind).bind_partial()
    bound.arguments.update(arguments)
    return kind(*bound.args, **bound.kwargs)


def _built(plain: Any, own_classes: dict[str, type]) -> Any:
    """Return the argument that `_plain` wrote."""
    match plain:
        case None | bool() | int() | float() | str():
            return plain
        case list():
            return [_built(item, own_classes) for item in plain]
        case {"arguments": _}:
            return _built_step(plain, own_classes)
        case dict() if len(plain) == 1:
            return _built_tagged(plain, own_classes)
    raise _damage(f"{plain!r:.60} is no argument")


def _built_tagged(plain: dict[str, Any], own_classes: dict[str, type]) -> Any:
    """Return the argument for a dict whose one key says what it is."""
    match plain:
        case {"float": "inf" | "-inf" | "nan" as text}:
            return float(text)
        case {"tuple": list(items)}:
            return tuple(_built(items, own_classes))
        case {"dict": list(pairs)}:
            return _built_dict(_built(pairs, own_classes))
        case {"type": str(name)} if name in _SCALAR_TYPES:
            return _SCALAR_TYPES[name]
        case {"torch_dtype": str(name)} if name in _TORCH_TYPES:
            return _TORCH_TYPES[name]
        case {"dtype": description}:
            return _built_dtype(description)
        case {"array": array}:
            return _built_array(array)
        case {"scalar": array}:
            return _built_array(array)[()]
    raise _damage(f"{plain!r:.60} is no argument")


def _built_dict(pairs: list[Any]) -> dict[Any, Any]:
    try:
        return dict(pairs)
    except (TypeError, ValueError):
        raise _damage(f"{pairs!r:.60} are not the keys and values of a dict") from None


def _built_dtype(plain: Any) -> np.dtype:
    description = _built(plain, {})
    try:
        return np.lib.format.descr_to_dtype(description)
    except (TypeError, ValueError, LookupError, SyntaxError):
        raise _damage(f"{plain!r:.60} is no NumPy type") from None


def _built_array(plain: Any) -> np.ndarray:
    if not isinstance(plain, dict) or plain.keys() != {"dtype", "shape", "base64"}:
        raise _damage(f"{plain!r:.60} is no array")
    dtype = _built_dtype(plain["dtype"])
    try:
        values = np.frombuffer(base64.b64decode(plain["base64"], validate=True), dtype)
        return values.reshape(tuple(plain["shape"])).copy()
    except (TypeError, ValueError):
        raise _damage(f"the bytes of an array do not make {dtype} of the shape {plain['shape']!r:.60}") from None


def _damage(cause: str) -> ValueError:
    return ValueError(f"The stored transform is damaged: {cause}. {_CURE_FOR_DAMAGE}")
