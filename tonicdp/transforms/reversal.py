"""Playing arrays, clips and their targets backwards, for `RandomTimeReversal`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tonicdp._base import tree
from tonicdp._base.checks import SensorSize
from tonicdp.batch.layout import Clip
from tonicdp.errors import EventError


def possible_layouts(array: np.ndarray, sensor_size: SensorSize | None) -> set[str]:
    """Return the layouts that do not contradict the array.

    There are at most two polarities, and voxel grids are floats.
    """
    if array.ndim == 4:
        numbers_of_pixel_axes = [2]
    elif sensor_size is None:
        numbers_of_pixel_axes = [1, 2]
    elif sensor_size[1] == 1:
        numbers_of_pixel_axes = [1]
    else:
        numbers_of_pixel_axes = [2]

    possible = set()
    for n_pixel_axes in numbers_of_pixel_axes:
        leading = array.shape[:-n_pixel_axes]
        if len(leading) == 2 and leading[1] <= 2:
            possible.add("frames")
        if len(leading) == 1 and leading[0] <= 2:
            possible.add("image")
        if array.dtype.kind == "f" and leading[1:] in ((), (1,)):  # (K, ...) or (K, 1, ...)
            possible.add("voxels")
    # Floats alone do not make a voxel grid: stacked histograms have the same shape.
    return set() if possible == {"voxels"} else possible


def reversed_array(array: np.ndarray, layout: str, flip_polarities: bool) -> np.ndarray:
    """Return a copy of frames, an image or a voxel grid, played backwards."""
    if layout == "image":
        return array[::-1].copy() if flip_polarities else array.copy()
    if not flip_polarities:
        return array[::-1].copy()
    if layout == "frames":
        return np.flip(array, (0, 1)).copy()
    if array.dtype.kind not in "fi":
        raise EventError(f'layout="voxels" turns the signs, which an array of {array.dtype} does not have.')
    return 0 - array[::-1]  # Negation would turn each 0.0 into -0.0.


def count_real_steps(target: Mapping[str, Any]) -> int:
    """Return how many of a clip's steps are not padding."""
    return int(np.count_nonzero(~np.asarray(target["padded"])))


def reversed_steps(steps: Any, n_real_steps: int | None) -> list[Any]:
    """Return a clip's real steps in reverse order, and then its padding. With `None`, all steps are real."""
    if n_real_steps is None:
        n_real_steps = len(steps)
    return [*reversed(list(steps[:n_real_steps])), *steps[n_real_steps:]]


def with_clips_reversed(data: Any, n_real_steps: int | None) -> Any:
    """Return a sample's data, with the steps of each clip in it in reverse order."""

    def on_leaf(value: Any, path: Any) -> Any:
        return Clip(reversed_steps(value, n_real_steps)) if isinstance(value, Clip) else value

    return tree.map_leaves(on_leaf, data, lambda value: tree.is_nested(value) and not isinstance(value, Clip))


def reversed_target(value: Any, n_real_steps: int) -> Any:
    """Return a clip's target, or a part of it, for the clip played backwards."""
    if isinstance(value, Mapping):
        return {name: reversed_target(part, n_real_steps) for name, part in value.items()}
    if isinstance(value, list):
        return reversed_steps(value, n_real_steps)
    if not isinstance(value, np.ndarray) or value.ndim == 0:
        return value
    if "step" not in (value.dtype.names or ()):
        order = reversed_steps(range(len(value)), n_real_steps)
        return value[order]
    rows = value.copy()
    rows["step"] = n_real_steps - 1 - rows["step"]
    return rows
