"""What a pipe knows of its samples without reading them: the forms of `targets`, `classes` and `metadata`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from tonicdp._base.copies import with_own_arrays
from tonicdp._base.tree import is_plain_nest

Value = TypeVar("Value")


def are_labels(targets: np.ndarray) -> bool:
    """Return whether each target is one whole number from 0."""
    return targets.ndim == 1 and targets.dtype.kind in "biu" and bool((targets >= 0).all())


def as_targets(values: Sequence[Any] | np.ndarray) -> np.ndarray:
    """Return targets as one read-only array: of numbers or text if they are alike, and of objects if not."""
    try:
        targets = np.array(values) if len(values) else np.zeros(0, np.int64)
        are_alike = targets.dtype.kind in "biuf" or all(isinstance(value, str) for value in values)
    except (TypeError, ValueError):
        are_alike = False
    if not are_alike:
        targets = np.fromiter(values, object, len(values))
    return read_only(targets)


def plain(targets: np.ndarray) -> Iterable[Any]:
    """Return the targets as the samples hold them, which undoes `as_targets`."""
    if targets.dtype == object:
        return [own_copy(target) for target in targets.tolist()]
    return targets.tolist() if targets.ndim == 1 else targets


def own_copy(target: Any) -> Any:
    """Return a copy of a target that a later step may edit in place."""
    return with_own_arrays(target, is_plain_nest)


def read_only(array: np.ndarray) -> np.ndarray:
    """Return a view of `array` that cannot be written to."""
    view = array.view()
    view.flags.writeable = False
    return view


def _as_metadata(columns: Mapping[str, Any]) -> dict[str, np.ndarray]:
    return {name: read_only(np.asarray(column)) for name, column in columns.items()}


_CONVERTERS: dict[str, Callable[[Any], Any]] = {"targets": as_targets, "classes": list, "metadata": _as_metadata}


class assignable(Generic[Value]):
    """A property that can be overridden by assigning to it, for `targets`, `classes` and `metadata`.

    The value is put in the form that later stages rely on, and kept as `_assigned_<name>`.
    """

    def __init__(self, getter: Callable[[Any], Value]) -> None:
        self._getter = getter
        self._name = f"_assigned_{getter.__name__}"
        self.__doc__ = getter.__doc__

    def __get__(self, pipe: Any, kind: type | None = None) -> Value:
        if pipe is None:
            return self  # type: ignore[return-value]
        value = vars(pipe).get(self._name)
        if value is None:
            return self._getter(pipe)
        # An array is read-only. A list or a dict is copied, so that a caller cannot edit the pipe's.
        return value if isinstance(value, np.ndarray) else value.copy()  # type: ignore[return-value]

    def __set__(self, pipe: Any, value: Any) -> None:
        convert = _CONVERTERS[self._getter.__name__]
        vars(pipe)[self._name] = convert(value)
