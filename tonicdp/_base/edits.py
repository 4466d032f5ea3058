"""Keeping what was worked out from a chain, until any chain is edited."""

import operator
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")

_edit_count = 0


def note_edit() -> None:
    """Have everything that is kept worked out again. Edits in place are rare, so one count serves all chains."""
    global _edit_count
    _edit_count += 1


def edit_count() -> int:
    return _edit_count


class Kept(Generic[Value]):
    """A value that holds addresses of this process. A pickle or a deep copy of it is empty."""

    __slots__ = ("_edit_count", "_lists", "value")

    def __init__(self, value: Any = None, lists: Iterable[list[Any]] = ()) -> None:
        self.value: Value = value
        self._edit_count = -1 if value is None else _edit_count
        self._lists = [(each, each.copy()) for each in lists]

    def __reduce__(self) -> tuple[Any, ...]:
        return Kept, ()

    def holds(self) -> bool:
        if self._edit_count != _edit_count:
            return False
        return not self._lists or all(_has_same_items(now, then) for now, then in self._lists)


def _has_same_items(now: list[Any], then: list[Any]) -> bool:
    return len(now) == len(then) and all(map(operator.is_, now, then))


def kept(owner: Any, name: str, make: Callable[[Any], Value]) -> Value:
    """`make(owner)`, kept in the owner's attribute `name`. It is dropped too if one of its `editable_lists` changes."""
    found = owner.__dict__.get(name)
    if found is None or not found.holds():
        value = make(owner)
        found = owner.__dict__[name] = Kept(value, getattr(value, "editable_lists", ()))
    return found.value


def without_kept(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if type(value) is not Kept}
