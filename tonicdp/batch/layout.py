"""How a collated batch is laid out, for the transforms that run on one."""

import contextvars
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from tonicdp._base.tree import with_item
from tonicdp.batch.casting import fits, require_fit, torch_dtype
from tonicdp.batch.tensors import beside
from tonicdp.errors import EventError, in_sample

#: The documented names in a dict of data. Each keeps its own type.
KEEP_THEIR_TYPE = frozenset({"tokens", "steps", "idx", "time"})
#: What these are padded with, unless `pad_value` names them.
_OWN_PADDING = {"steps": 0, "idx": -1, "time": math.inf}

#: Where an array is in a sample: the keys and positions that lead to it.
Path = tuple[Any, ...]


class Layout(NamedTuple):
    """The arguments of `collate` that shape a batch."""

    batch_first: bool = True
    pad_value: float | dict[Any, float] = 0
    pad_to_multiple: int | None = None
    #: The item of the batch that holds the samples' lengths, if one does.
    lengths_at: int | None = None
    dtype: torch.dtype | None = None
    #: Whether `dtype` was left open, so that tensors of int64 are not converted to it.
    keeps_int64: bool = False
    target_pad_value: float | Mapping[Any, float] | None = None
    step_targets: bool | tuple[Any, ...] = False

    def width(self, longest: int) -> int:
        """Return the padded length of a batch whose longest sample has this one."""
        return longest + -longest % (self.pad_to_multiple or 1)

    def padded(self, arrays: Sequence[np.ndarray], path: Path = ()) -> torch.Tensor:
        """Join the arrays that a batch transform has made of the data, as `collate` would."""
        dtype = self.dtype_of(path) or torch_dtype(arrays[0].dtype)
        batch = torch.zeros((len(arrays), self.width(max(map(len, arrays))), *arrays[0].shape[1:]), dtype=dtype)
        for position, (row, array) in enumerate(zip(batch, arrays, strict=True)):
            try:
                require_fit(array, dtype)
            except ValueError as error:
                raise in_sample(error, f"sample {position} of the batch") from None
            row[: len(array)] = torch.tensor(array)
        fill_padding(batch, list(map(len, arrays)), self.padding_of(path), "pad_value")
        return batch if self.batch_first else batch.transpose(0, 1).contiguous()

    def with_lengths(self, batch: Any, lengths: Any) -> Any:
        """Return the batch with new `lengths`, if it holds any."""
        at = self.lengths_at
        if at is None:
            return batch
        return with_item(batch, at, beside(batch[at], lengths))

    def dtype_of(self, path: Path) -> torch.dtype | None:
        """The type that the data at `path` is converted to, or `None` if it keeps its own."""
        return None if path and path[-1] in KEEP_THEIR_TYPE else self.dtype

    def dtype_for(self, path: Path, is_int64_tensor: bool) -> torch.dtype | None:
        """As `dtype_of`, but by default a tensor of int64 keeps its type."""
        return None if is_int64_tensor and self.keeps_int64 else self.dtype_of(path)

    def padding_of(self, path: Path) -> float:
        """What the data at `path` is padded with."""
        usual = _OWN_PADDING.get(path[-1]) if path else None
        if isinstance(self.pad_value, dict):
            return by_name(self.pad_value, path, usual or 0)
        return self.pad_value if usual is None else usual

    def target_padding_of(self, path: Path) -> float | None:
        """What the target at `path` is padded with, or `None` if the user has not said."""
        if isinstance(self.target_pad_value, Mapping):
            return by_name(self.target_pad_value, target_names(path), None)
        return self.target_pad_value

    def has_steps(self, path: Path) -> bool:
        """Whether the target at `path` has a row for each step of the data."""
        if isinstance(self.step_targets, bool):
            return self.step_targets
        return any(name in self.step_targets for name in target_names(path))


def by_name(values: Mapping[Any, float], names: Path, default: Any) -> Any:
    """Return the value for the innermost of `names` that has one."""
    for name in reversed(names):
        if name in values:
            return values[name]
    return default


def target_names(path: Path) -> Path:
    """What a user may call the target at `path`: its position in the sample, and the names of dicts' items."""
    return (*path[:1], *(key for key in path[1:] if isinstance(key, str)))


def fill_padding(rows: torch.Tensor, lengths: Sequence[int], value: float, argument: str) -> None:
    """Put `value` in place of the zeros after each sample, in a batch that has the samples along its first axis."""
    if value == 0 or min(lengths) == rows.shape[1]:
        return
    require_padding(value, rows.dtype, argument, rows.is_sparse)
    for row, length in zip(rows, lengths, strict=True):
        row[length:] = value


@functools.lru_cache(maxsize=64)
def require_padding(value: float, dtype: torch.dtype, argument: str, is_sparse: bool = False) -> None:
    """Raise unless a batch of `dtype` can be padded with `value`, which is not 0. `argument` is what has set that."""
    if dtype.is_floating_point:
        is_held = not math.isfinite(value) or abs(value) <= torch.finfo(dtype).max
    else:
        is_held = fits(np.array([value]), dtype)
    if is_sparse or not is_held:
        batch = "sparse batch" if is_sparse else "batch"
        raise ValueError(
            f"{argument}={value} does not fit a {batch} of {dtype}. Choose another. For the parts of a dict, "
            f"{argument} may be a dict by name."
        )


class Clip(list[Any]):
    """The events of consecutive windows. A transform draws once for all, and a representation stacks their arrays.

    Clips of windows with `history` nest. The outer clip is the history, and each inner one has the steps.
    """

    @staticmethod
    def stacked(arrays: Sequence[Any]) -> np.ndarray:
        """Stack the arrays of a clip's steps, which have to have one shape."""
        if isinstance(arrays[0], Clip):  # The steps' axis comes first, as it does in the target.
            arrays = [Clip.stacked(history) for history in zip(*arrays, strict=True)]
        shapes = {array.shape for array in arrays}
        if len(shapes) > 1:
            raise EventError(f"A clip's steps give arrays of the shapes {sorted(shapes)}. Use a fixed number of bins.")
        return np.stack(arrays)


class Tokens(dict[str, Any]):
    """What `ToTokens` gives, and stored caches name. A batch goes by its keys, as it does for any dict."""


class Graph(dict[str, Any]):
    """What `ToGraph` gives. A batch joins graphs into one, rather than padding them."""

    @classmethod
    def joined(cls, graphs: Sequence["Graph"]) -> dict[str, torch.Tensor]:
        """Join graphs as PyTorch Geometric does. `batch` says which graph each node is from."""
        counts = [len(graph["x"]) for graph in graphs]
        first_nodes = np.cumsum([0, *counts[:-1]])
        edges = [graph["edge_index"] + first for graph, first in zip(graphs, first_nodes, strict=True)]
        columns = {
            name: np.concatenate([graph[name] for graph in graphs]) for name in graphs[0] if name != "edge_index"
        }
        columns |= {"edge_index": np.concatenate(edges, 1), "batch": np.arange(len(graphs)).repeat(counts)}
        return {name: torch.from_numpy(column) for name, column in columns.items()}


#: Set while a loader runs its `batch_transform`.
batch_layout: contextvars.ContextVar[Layout | None] = contextvars.ContextVar("batch_layout", default=None)
