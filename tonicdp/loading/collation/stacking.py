"""Joining the batches of an ensemble's members along a new first axis."""

import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from tonicdp._base import tree
from tonicdp.batch import EventBatch
from tonicdp.batch.layout import Layout, Path, fill_padding

NUMBERS = (numbers.Real, np.bool_)


class Members(list[Any]):
    """A list with one item for each member, where the items cannot be stacked.

    Any other list is part of a batch's structure.
    """


def number_type(values: Iterable[Any]) -> np.dtype:
    """Return the type that holds these numbers, by their types alone. Python's floats are float64, as in torch."""
    kinds = set(map(type, values))
    if not kinds:
        return np.dtype(np.int64)
    return np.result_type(*[_numpy_type(kind) for kind in kinds])


def _numpy_type(kind: type) -> type:
    if issubclass(kind, np.generic | bool):
        return kind
    return np.int64 if issubclass(kind, numbers.Integral) else np.float64


def in_parts(items: Sequence[Any], count: int) -> list[Any]:
    """Cut `items` into `count` equal parts."""
    size = len(items) // count
    return [items[start : start + size] for start in range(0, len(items), size)]


def by_member(joined: torch.Tensor, members: int | None, batch_first: bool = True) -> torch.Tensor:
    """Return a view in which the batch axis is split by member, and the members' axis comes first."""
    if members is None:
        return joined
    axis = 0 if batch_first or joined.ndim == 1 else 1
    if joined.is_sparse:  # It has no views.
        places = torch.arange(joined.shape[axis]).chunk(members)
        return torch.stack([joined.index_select(axis, member) for member in places])
    return joined.unflatten(axis, (members, -1)).movedim(axis, 0)


def stack(items: Sequence[Any], layout: Layout | None = None) -> Any:
    """Stack one item from each source, leaf by leaf. What is not numeric, such as text or events, becomes a list.

    `layout` says what tensors of unequal length are padded with.
    """

    def stacked(leaves: Sequence[Any], path: Path) -> Any:
        if not _is_numeric(leaves[0]):
            return Members(leaves)
        tensors = [leaf if isinstance(leaf, torch.Tensor) else _as_tensor(leaf) for leaf in leaves]
        if len({tensor.shape for tensor in tensors}) == 1:
            return torch.stack(tensors)
        axis = _time_axis(tensors, path)
        value, argument = _padding(items[0], path, layout or Layout())
        return _padded(tensors, axis, value, argument)

    return tree.zip_leaves(stacked, items, _is_branch)


def unstack(batch: Any, members: int) -> list[Any]:
    """Return each member's part of a batch. It is the reverse of `stack`."""

    def is_branch(item: Any) -> bool:
        return tree.is_nested(item) and not isinstance(item, Members)

    def part(member: int) -> Any:
        return tree.map_leaves(lambda leaf, _: leaf[member], batch, is_branch)

    return [part(member) for member in range(members)]


def _is_branch(items: Sequence[Any], path: tuple[Any, ...]) -> bool:
    """Whether the items have parts that are stacked one by one. Raise if their structures differ."""
    kinds = [_kind(item) for item in items]
    for source, kind in enumerate(kinds):
        if kind != kinds[0]:
            raise ValueError(
                f"The sources' items differ in structure: {_path_text(path)} is {kinds[0]} in source 0, but {kind} in "
                f"source {source}. Give every source the same chain."
            )
    first = items[0]
    if _is_numeric(first):
        return False
    return isinstance(first, Mapping) or _is_structure(first)


def _path_text(path: tuple[Any, ...]) -> str:
    return "item" + "".join(f"[{key!r}]" for key in path)


def _is_numeric(item: Any) -> bool:
    if isinstance(item, list):
        return all(isinstance(value, NUMBERS) for value in item)
    if isinstance(item, np.ndarray):
        return item.dtype.kind in "biuf"
    return isinstance(item, (torch.Tensor, *NUMBERS))


def _is_structure(item: Any) -> bool:
    """Whether `item` is a tuple, or a list that stands for one."""
    if isinstance(item, list):  # Such as the [x, y] that torch's collation gives, and unlike a batch of names.
        return any(_is_numeric(value) or isinstance(value, Mapping | tuple | list | EventBatch) for value in item)
    return isinstance(item, tuple)


def _kind(item: Any) -> str:
    """Describe the structure of `item` at its top level."""
    if _is_numeric(item):
        return "numbers"
    if isinstance(item, Mapping):
        return f"a dict of {sorted(item, key=repr)}"
    return f"{len(item)} items" if _is_structure(item) else type(item).__name__


def _as_tensor(item: Any) -> torch.Tensor:
    if isinstance(item, np.ndarray):
        return torch.from_numpy(item.copy())
    values = item if isinstance(item, list) else [item]
    return torch.from_numpy(np.array(item, number_type(values)))


def _time_axis(tensors: list[torch.Tensor], path: Path) -> int:
    """Return the one axis in which the tensors differ.

    That has to be time, which is the first axis of a sample, and the first or second of a batch.
    """
    shapes = [tuple(tensor.shape) for tensor in tensors]
    ndims = {len(shape) for shape in shapes}
    uneven = [axis for axis, sizes in enumerate(zip(*shapes, strict=False)) if len(set(sizes)) > 1]
    if len(ndims) > 1 or ndims == {1} or uneven not in ([0], [1]):
        raise ValueError(
            f"The sources give {_path_text(path)} the shapes {shapes}. Only the time axis of frames may differ, so "
            "give the sources one sensor size and one batch size, with drop_last if their lengths differ."
        )
    return uneven[0]


def _padding(item: Any, path: Path, layout: Layout) -> tuple[float, str]:
    """Return what the tensors at `path` of such items are padded with, and the argument that sets it."""
    parent = item
    for key in path[:-1]:
        parent = parent[key]
    if isinstance(parent, Mapping) and "valid" in parent:  # Columns, such as those of boxes, mark their padding.
        return 0, "pad_value"
    if not isinstance(item, tuple | list):
        return layout.padding_of(path), "pad_value"

    position = path[0]
    within = path[1:]
    if position == 0:  # The data. All further items are targets.
        return layout.padding_of(within), "pad_value"
    value = layout.target_padding_of((position, *tree.named_path(item[position], within)))
    if value is None:
        raise ValueError(
            f"The sources give the target {_path_text(path)} different lengths, and a padding of 0 could pass for a "
            "real value. Pass target_pad_value=, or have every source pad it to one length. If it is the batches that "
            "differ in size, give the sources one batch size, with drop_last."
        )
    return value, "target_pad_value"


def _padded(tensors: list[torch.Tensor], axis: int, value: float, argument: str) -> torch.Tensor:
    """Stack the tensors, each padded with `value` at the end of `axis`."""
    lengths = [tensor.shape[axis] for tensor in tensors]
    padded = []
    for tensor in tensors:
        missing = list(tensor.shape)
        missing[axis] = max(lengths) - tensor.shape[axis]
        padded.append(torch.cat([tensor, tensor.new_zeros(missing)], axis))
    joined = torch.stack(padded)
    if value != 0:
        fill_padding(joined.transpose(1, axis + 1), lengths, value, argument)
    return joined
