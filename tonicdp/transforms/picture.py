"""The record, in a window's target, of how its picture has been scaled and moved.

It is a 2 × 3 matrix under the key `to_sensor`, which takes a place `(x, y, 1)` in the picture back to the sensor.
Places count from the corner of the first pixel, as those of boxes do. A NaN says that no matrix leads back.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

TO_SENSOR = "to_sensor"
#: Where a window lies in its recording. They are on the recording's clock, whichever clock the events are on.
WINDOW_EDGES = {"start_us", "end_us"}
#: The move of a step that no matrix describes, such as a shift that wraps around.
NO_WAY_BACK = np.full((2, 3), np.nan)

_UNMOVED = np.eye(2, 3)
#: A weight below this is the rounding error of a 0, as in a quarter turn.
_NO_WEIGHT = 1e-9
#: In pixels. A scaled float32 is within this of the whole number that it was.
_ROUNDING_ERROR = 1e-3


def is_of_window(target: Any) -> bool:
    """Return whether this is the target of a window, a clip or a batch of them."""
    return isinstance(target, Mapping) and target.keys() >= WINDOW_EDGES


def takes_record(target: Any) -> bool:
    """Return whether a move is to be recorded in this target.

    A window with boxes has `to_sensor` from the start. If that has been dropped, a new one would hide the loss.
    """
    return is_of_window(target) and (TO_SENSOR in target or "boxes" not in target)


def with_record(target: Any) -> Any:
    """Return a window's target with `to_sensor`, which says that nothing has moved unless it is there already."""
    if not is_of_window(target) or TO_SENSOR in target:
        return target
    starts = target["start_us"]
    record = np.empty((*np.shape(starts), 2, 3))
    record[...] = _UNMOVED
    if isinstance(starts, torch.Tensor):  # In float32, as some devices have no float64.
        return {**target, TO_SENSOR: torch.from_numpy(record).to(starts.device, torch.float32)}
    return {**target, TO_SENSOR: record}


def with_records_alike(targets: Sequence[Any]) -> Sequence[Any]:
    """Return targets that can be joined: if any window has `to_sensor`, all have."""
    if is_of_window(targets[0]) and any(isinstance(target, Mapping) and TO_SENSOR in target for target in targets):
        return [_with_any_record(target) for target in targets]
    return targets


def _with_any_record(target: Any) -> Any:
    has_lost_it = is_of_window(target) and not takes_record(target)
    return after_move(target, NO_WAY_BACK) if has_lost_it else with_record(target)


def after_move(target: Mapping[str, Any], matrix: np.ndarray) -> dict[str, Any]:
    """Return a window's target whose `to_sensor` undoes one more move.

    Args:
        target: That of a window, a clip or a batch.
        matrix: The move, as a `SpatialTransform` draws it: (2, 3), or one for each place along the record's first axes.
    """
    old = with_record(target)[TO_SENSOR]
    record = old.numpy(force=True) if isinstance(old, torch.Tensor) else np.asarray(old)
    if matrix.ndim == 2:
        new = record @ _undoing(matrix)
    else:
        undoings = np.stack([_undoing(each) for each in matrix.reshape(-1, 2, 3)])
        further_axes = (1,) * (record.ndim - matrix.ndim)
        new = record @ undoings.reshape(*matrix.shape[:-2], *further_axes, 3, 3)
    return {**target, TO_SENSOR: torch.from_numpy(new).to(old) if isinstance(old, torch.Tensor) else new}


def _undoing(matrix: np.ndarray) -> np.ndarray:
    """Return the 3 × 3 inverse of a move, for places that count from the corner of the first pixel."""
    (x_by_x, x_by_y, x_shift), (y_by_x, y_by_y, y_shift) = matrix.tolist()
    # The move counts from the middle of the first pixel.
    x_shift += (1 - x_by_x - x_by_y) / 2
    y_shift += (1 - y_by_x - y_by_y) / 2
    determinant = x_by_x * y_by_y - x_by_y * y_by_x
    adjugate = [
        [y_by_y, -x_by_y, x_by_y * y_shift - y_by_y * x_shift],
        [-y_by_x, x_by_x, y_by_x * x_shift - x_by_x * y_shift],
        [0, 0, determinant],
    ]
    return np.array(adjugate) / (determinant or np.nan)


def boxes_on_sensor(boxes: np.ndarray, to_sensor: np.ndarray) -> np.ndarray:
    """Return boxes of the picture as boxes of the sensor. It raises if they would not be upright there.

    Args:
        boxes: A structured array with `x`, `y`, `w` and `h`, of shape (N,).
        to_sensor: One record for all, or one for each box.
    """
    if len(boxes) and not _keeps_boxes_upright(to_sensor).all():
        raise ValueError(
            "The boxes cannot be taken back to the sensor's pixels. A transform has turned, sheared or wrapped the "
            "picture, or moved it without its boxes or by a rule of its own. Leave that transform out of the chain "
            "that you evaluate, or set target['to_sensor'] to the 2 × 3 matrix that leads back."
        )
    return moved_boxes(boxes, to_sensor)


def boxes_in_picture(boxes: np.ndarray, to_sensor: np.ndarray) -> np.ndarray:
    """Return the upright boxes around where boxes of the sensor lie in the picture.

    Args:
        boxes: A structured array with `x`, `y`, `w` and `h`, of shape (N,).
        to_sensor: One window's record.
    """
    if len(boxes) == 0:
        return boxes
    if not np.isfinite(to_sensor).all():
        raise ValueError("The sensor's boxes have no place in this picture. Leave out the step that wraps it.")
    return moved_boxes(boxes, np.linalg.inv(np.vstack([to_sensor, [0, 0, 1]]))[:2])


def moved_boxes(boxes: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Return a copy of structured boxes, each the upright box around what its 2 × 3 matrix makes of it."""
    moved = boxes.copy()
    if (matrices == _UNMOVED).all():
        return moved
    for axis, (corner, side) in enumerate([("x", "w"), ("y", "h")]):
        by_x, by_y, shift = np.moveaxis(matrices[..., axis, :].astype(float), -1, 0)
        from_width = by_x * boxes["w"].astype(float)
        from_height = by_y * boxes["h"].astype(float)
        first_corner = by_x * boxes["x"].astype(float) + by_y * boxes["y"].astype(float) + shift
        # A negative weight makes a box's far side the near one.
        moved[corner] = _snapped(first_corner + np.minimum(from_width, 0) + np.minimum(from_height, 0))
        moved[side] = _snapped(np.abs(from_width) + np.abs(from_height))
    return moved


def _keeps_boxes_upright(matrices: np.ndarray) -> np.ndarray:
    """Return whether each matrix makes a new x and y of one old axis each. That is false for a NaN."""
    return ((np.abs(matrices[..., :2]) > _NO_WEIGHT).sum(-1) == 1).all(-1)


def _snapped(values: np.ndarray) -> np.ndarray:
    """Round what is all but whole, so that a side of 20 pixels does not come back just under a limit of 20."""
    whole = np.rint(values)
    return np.where(np.abs(values - whole) < _ROUNDING_ERROR, whole, values)
