"""The one walk over nested tuples, lists and dicts."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any


def like(template: Any, items: list[Any]) -> Any:
    """Return `items` in the same kind of sequence as `template` or, for a mapping, under its keys."""
    if isinstance(template, Mapping):
        return dict(zip(template, items, strict=True))
    return template._make(items) if hasattr(template, "_make") else type(template)(items)


def with_item(sample: Any, column: Any, value: Any) -> Any:
    """Return a copy of a tuple, named tuple, list or dict in which one item is replaced."""
    if type(sample) is tuple and column == 0:
        return (value, *sample[1:])
    if isinstance(sample, Mapping):
        return {**sample, column: value}
    items = list(sample)
    items[column] = value
    return like(sample, items)


def is_nested(value: Any) -> bool:
    return isinstance(value, tuple | list | Mapping)


def is_plain_nest(value: Any) -> bool:
    """Return whether it is a dict, list or tuple, and not a subclass, which `like` might fail to construct."""
    return type(value) in (dict, list, tuple)


def keys_of(branch: Any) -> Sequence[Any]:
    return list(branch) if isinstance(branch, Mapping) else range(len(branch))


def named_path(value: Any, path: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return a path into `value`, with the name of a named tuple's field in place of its position."""
    named = []
    for key in path:
        named.append(value._fields[key] if hasattr(value, "_fields") else key)
        value = value[key]
    return tuple(named)


def zip_leaves(
    function: Callable[[Sequence[Any], tuple[Any, ...]], Any],
    values: Sequence[Any],
    is_branch: Callable[[Sequence[Any], tuple[Any, ...]], bool] = lambda values, path: is_nested(values[0]),
    path: tuple[Any, ...] = (),
) -> Any:
    """Walk several values of one structure side by side, and return one value of that structure.

    Each leaf of the result is `function(leaves, path)`. `path` is the keys that lead there, and `leaves` has what each
    of `values` holds there. `is_branch` takes the same arguments, and says whether to go deeper.
    """
    if not is_branch(values, path):
        return function(values, path)
    results = []
    for key in keys_of(values[0]):
        column = [value[key] for value in values]
        results.append(zip_leaves(function, column, is_branch, (*path, key)))
    return like(values[0], results)


def map_leaves(
    function: Callable[[Any, tuple[Any, ...]], Any], value: Any, is_branch: Callable[[Any], bool] = is_nested
) -> Any:
    """Return `value` with `function(leaf, path)` in place of each leaf."""
    return zip_leaves(lambda leaves, path: function(leaves[0], path), [value], lambda values, _: is_branch(values[0]))
