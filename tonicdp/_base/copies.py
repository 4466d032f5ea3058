"""Copying the arrays in a nested value."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from tonicdp._base.tree import is_nested, map_leaves


def with_own_arrays(value: Any, is_branch: Callable[[Any], bool] = is_nested) -> Any:
    """Return `value` with a copy of each array and tensor in it. `is_branch` says what to look into."""
    return map_leaves(_copy_of_leaf, value, is_branch)


def _copy_of_leaf(leaf: Any, path: Any) -> Any:
    if isinstance(leaf, torch.Tensor):
        return leaf.clone()
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf
