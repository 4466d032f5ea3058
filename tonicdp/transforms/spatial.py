"""`SpatialTransform`, the base class of the transforms that move pixels."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch

from tonicdp._base import checks, tree
from tonicdp._base.checks import SensorSize
from tonicdp._base.memory import scratch
from tonicdp._kernels import planes
from tonicdp._kernels.steps import control, geometry
from tonicdp.batch import Drawing, Draws
from tonicdp.batch.program import Step
from tonicdp.errors import EventError
from tonicdp.events import is_boxes
from tonicdp.transforms.arguments import sensor
from tonicdp.transforms.built_in import is_overridden
from tonicdp.transforms.event_checks import within
from tonicdp.transforms.facts import FROM_PIPE
from tonicdp.transforms.following import TargetMovingTransform
from tonicdp.transforms.picture import NO_WAY_BACK
from tonicdp.transforms.resampling import plane_of, resampled
from tonicdp.transforms.targets import BOX_KINDS, MAP_KINDS, UNKNOWN, Kinds, Part, as_array, checked_kinds, described

#: For error messages: the form that an array of each kind must have. `{}` stands for the sensor's size.
_FORMS = {
    **dict.fromkeys(MAP_KINDS, "ends in the sensor's height and width, {}"),
    "image_hwc": "ends in (H, W, C), for a sensor of {}",
    "flow": "ends in (2, H, W), for a sensor of {}",
    "rectify_map": "is (H, W, 2), for a sensor of {}",
    **dict.fromkeys(BOX_KINDS, "is (N, 4 or more), with a box's four numbers first"),
    "boxes": "has the fields x, y, w and h",
    **dict.fromkeys(("points", "track"), "is (N, 2 or more) with x and y first, or has those fields"),
}


class SpatialTransform(TargetMovingTransform):
    """Base class of the transforms that move pixels, by a 2 × 3 matrix that a subclass gives in `draw`.

    One matrix moves events or frames, and the boxes, points and maps in their target. A window's target also
    gets `to_sensor`, the matrix that leads back, by which `boxes_by_sequence` puts boxes on the sensor's own pixels.

    The matrix takes pixel `(x, y, 1)` to its new place, so a mirror is `[[-1, 0, width - 1], [0, 1, 0]]`. Events go to
    the nearest pixel, and are dropped if that is off the new sensor. Frames and maps take the nearest old pixel, or 0.
    Define `sensor_after` if the size changes.

    Args:
        sensor_size: (width, height, polarities) before the move. By default it is the pipe's.
        kinds: What the parts of a target are, such as `{"gt": "flow", "joints": "points", "calibration": None}`.
            It adds to the pipe's `target_kinds`, and wins over them. An array that neither accounts for is an error,
            unless it has a box's fields or a documented name, or is the whole target and has one axis.

    >>> from tonicdp import as_events
    >>> class Transpose(SpatialTransform):
    ...     def draw(self, draws):
    ...         return [[0, 1, 0], [1, 0, 0]]
    >>> events = as_events({"x": [3], "y": [1], "t": [0], "p": [1]})
    >>> events, target = Transpose((4, 4, 2), kinds={"eye": "points"})((events, {"eye": np.array([2.0, 0.5])}))
    >>> events.tolist(), target["eye"].tolist()
    ([(1, 3, 0, 1)], [0.5, 2.0])
    """

    sensor_size: Any
    refuses: ClassVar[tuple[str, ...]] = ("pose", "stereo disparity")
    #: Whether boxes are cut at the edge of the new sensor. Those with fields are dropped if nothing is left of them.
    cuts_boxes: ClassVar[bool] = True
    #: Such boxes are dropped too if a side is left shorter than this many pixels.
    min_box_side: float = 0
    _is_geometric = True
    _n_params = geometry.MATRIX_PARAMS

    def __init__(self, sensor_size: SensorSize | None = FROM_PIPE, *, kinds: Kinds | None = None) -> None:
        if sensor_size is None or sensor_size is FROM_PIPE:
            sensor_size = getattr(self, "sensor_size", sensor_size)
        if sensor_size is not FROM_PIPE:
            sensor_size = sensor("sensor_size", sensor_size)
        self._set(sensor_size=sensor_size, kinds=checked_kinds(kinds or self.kinds))

    def __post_init__(self) -> None:
        """Check `sensor_size` and `kinds` in a subclass that is a dataclass, which does not call `__init__`."""
        super().__post_init__()
        if self.sensor_size is not FROM_PIPE:
            self._set(sensor_size=self._sensor_before)
        checks.number("min_box_side", self.min_box_side, minimum=0)

    def draw(self, draws: Draws) -> Any:
        """Return a 2 × 3 matrix for each sample, or one for all.

        Args:
            draws: The samples' random generators. `draws.of_sequence(...)` suits recurrent models.
        """
        return super().draw(draws)

    def sensor_after(self, before: SensorSize | None) -> SensorSize | None:
        return super().sensor_after(self._sensor_before or before)

    def steps(self) -> Sequence[Step]:
        return [*within(self._sensor_before), Step(geometry.warp, *self._warp_arguments)]

    def on_frames(self, frames: Drawing, matrices: np.ndarray, draws: Draws) -> Drawing:
        """Return the moved frames.

        Args:
            frames: The frames of many samples.
            matrices: The (B, 2, 3) matrices that `draw` gave.
            draws: The samples' random generators.
        """
        before = self._sensor_before
        plane = plane_of(self, frames, before)
        if len(plane) == 1:  # The frames have no rows, so y stays as it is.
            along_x = matrices.copy()
            along_x[:, 1] = (0, 1, 0)
            return resampled(frames, plane, self.sources(along_x, before)[:, :1])
        height, width = plane
        return resampled(frames, plane, self.sources(matrices, before or (width, height, 2)))

    def sources(self, matrices: np.ndarray, before: SensorSize) -> np.ndarray:
        """Return a (B, H, W) table: for each new pixel, `y * width + x` of the old pixel that it takes, or −1.

        Args:
            matrices: The (B, 2, 3) matrices that `draw` gave.
            before: The sensor's size before the move.
        """
        width, height = self._size_after(before)
        sources = scratch.empty(len(matrices) * height * width, np.int32).reshape(len(matrices), height, width)
        if not planes.find_sources(matrices, before[0], before[1], sources):
            raise ValueError(f"{type(self).__name__} drew a matrix with no inverse, which cannot move frames or maps.")
        return sources

    def on_points(self, points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        """Return the moved points.

        Args:
            points: Floats of shape (..., 2), as x and y. Whole numbers are the middles of pixels.
            matrix: The sample's 2 × 3 matrix.
        """
        return _product(matrix[:, :2], points) + matrix[:, 2].astype(points.dtype)

    def on_boxes(self, corners: np.ndarray, sizes: np.ndarray, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the corners and sizes of the upright boxes around the moved ones.

        Args:
            corners: The top left corners, of shape (..., 2). Boxes run along the edges of pixels.
            sizes: The widths and heights, of the same shape.
            matrix: The sample's 2 × 3 matrix.
        """
        linear = matrix[:, :2]
        # The matrix counts from the middle of the first pixel, and boxes count from its corner.
        shift = np.round(matrix[:, 2] + 0.5 - linear.sum(1) / 2, 9)
        far_corners = corners + sizes
        # A negative weight takes a box's far side to the near side.
        positive = linear.clip(min=0)
        negative = linear.clip(max=0)
        low = _product(positive, corners) + _product(negative, far_corners) + shift
        if not self.cuts_boxes:
            return low, _product(np.abs(linear), far_corners - corners)
        high = _product(positive, far_corners) + _product(negative, corners) + shift
        size = self._size_after(self._sensor_before)
        low = low.clip(0, size)
        high = high.clip(0, size)
        return low, high - low

    # Sizes and matrices.

    @property
    def _sensor_before(self) -> Any:
        """`sensor_size` as three numbers, or `None`. A user's subclass may have set it without a check."""
        size = self.sensor_size
        if size is None or (type(size) is tuple and len(size) == 3):
            return size
        return sensor("sensor_size", size)

    def _size_after(self, before: SensorSize) -> tuple[int, int]:
        """Return the width and height after the move."""
        width, height, *_ = self.sensor_after(before) or before
        return int(width), int(height)

    @property
    def _warp_arguments(self) -> tuple[int, ...]:
        """The arguments of the compiled step that moves events by the drawn matrix."""
        before = self._sensor_before
        return *before[:2], *self._size_after(before), self.cuts_boxes

    def _drawing_steps(self) -> Sequence[Step]:
        raise NotImplementedError(f"{type(self).__name__} has to define draw.")

    def _params_of(self, table: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(table[:, : geometry.MATRIX_PARAMS]).reshape(-1, 2, 3)

    def _drawn(self, draws: Draws, samples: Sequence[Any] | None) -> np.ndarray:
        matrices = np.ascontiguousarray(super()._drawn(draws, samples), np.float64)
        # The comparison is false for a NaN too.
        if matrices.shape not in ((2, 3), (len(draws), 2, 3)) or not np.abs(matrices).max() < 2**31:
            raise ValueError(
                f"{type(self).__name__}.draw has to return finite numbers of shape (2, 3) or ({len(draws)}, 2, 3), a "
                f"matrix for each sample, not {np.array2string(matrices, threshold=12)} of shape {matrices.shape}."
            )
        if matrices.ndim == 2:
            return matrices[None].repeat(len(draws), 0)
        return matrices

    def _moves_picture(self) -> bool:
        return True

    def _picture_move(self, matrices: np.ndarray, row: int) -> np.ndarray:
        has_own_rule = any(is_overridden(self, method) for method in ("sources", "on_boxes", "on_points"))
        return NO_WAY_BACK if has_own_rule else matrices[row]

    # Moving a target. A method that returns `None` has found that the array does not have the form of its kind.

    def _moves(self, part: Part) -> bool:
        return part.kind not in (None, UNKNOWN, "pose", "series")

    def _moved_part(self, part: Part, matrices: np.ndarray, row: int) -> Any:
        value = part.value
        if isinstance(value, torch.Tensor) and value.dtype == torch.bfloat16:  # NumPy has no such type.
            return self._moved_part(part._replace(value=value.float()), matrices, row).to(value.dtype)
        array = value.numpy(force=True) if isinstance(value, torch.Tensor) else as_array(value)

        if not isinstance(array, np.ndarray):
            moved = None
        elif part.kind in MAP_KINDS:
            moved = self._moved_map(array, part, matrices[row])
        elif part.kind in BOX_KINDS:
            moved = self._moved_boxes(array, part.kind, matrices[row])
        else:
            moved = self._moved_points(array, matrices[row])
        if moved is None:
            form = _FORMS[str(part.kind)].format(self._sensor_before)
            raise EventError(
                f"{self._name} cannot move {described(part.key)}, of shape {tuple(getattr(array, 'shape', ()))}, as "
                f"{part.kind}. That takes an array that {form}. If it is something else, say what with "
                f"kinds={{{part.key!r}: ...}}."
            )

        if isinstance(value, torch.Tensor):
            return torch.from_numpy(moved).to(value.device)
        if isinstance(value, np.ndarray):
            return moved
        return tree.like(value, moved.tolist())

    def _moved_points(self, array: np.ndarray, matrix: np.ndarray) -> np.ndarray | None:
        """Return moved points, which have the fields x and y, or those as their first two columns."""
        fields = array.dtype.names
        if not fields:
            if not _has_columns(array, 2):
                return array if array.size == 0 else None
            moved = _as_floats(array)
            moved[..., :2] = self.on_points(moved[..., :2], matrix)
            return moved

        if "x" not in fields or "y" not in fields:
            return None
        points = self.on_points(_as_columns(array, "x", "y"), matrix)
        moved = array.copy()
        for axis, field in enumerate(("x", "y")):
            if array.dtype[field].kind == "f":
                moved[field] = points[..., axis]
                continue
            pixels = np.floor(points[..., axis] + 0.5)
            moved[field] = pixels.astype(np.int64)
            if (moved[field] != pixels).any():
                raise EventError(f"A point moves to a place that {array.dtype[field]} cannot hold. Use floats.")
        return moved

    def _moved_boxes(self, array: np.ndarray, kind: str | None, matrix: np.ndarray) -> np.ndarray | None:
        """Return moved boxes, which have fields, or four first columns in the order that `kind` names."""
        if is_boxes(array) and kind in ("boxes", "xywh"):
            return self._moved_structured_boxes(array, matrix)
        if array.dtype.names:
            return None
        if kind == "boxes" or not _has_columns(array, 4):
            return array if array.size == 0 else None

        corners = array[..., :2].astype(float)
        sizes = array[..., 2:4].astype(float)
        if kind == "xyxy":
            sizes = sizes - corners
        elif kind == "cxcywh":
            corners = corners - sizes / 2
        corners, sizes = self.on_boxes(corners, sizes, matrix)
        moved = _as_floats(array)
        moved[..., :2] = corners + sizes / 2 if kind == "cxcywh" else corners
        moved[..., 2:4] = corners + sizes if kind == "xyxy" else sizes
        return moved

    def _moved_structured_boxes(self, boxes: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        """Return moved boxes with the fields x, y, w and h, without those that the sensor's edge cuts too small."""
        corners, sizes = self.on_boxes(_as_columns(boxes, "x", "y"), _as_columns(boxes, "w", "h"), matrix)
        moved = boxes.copy()
        moved["x"] = corners[..., 0]
        moved["y"] = corners[..., 1]
        moved["w"] = sizes[..., 0]
        moved["h"] = sizes[..., 1]
        if self.cuts_boxes:
            is_kept = ((sizes > 0) & (sizes >= self.min_box_side)).all(-1)
        else:
            is_kept = np.ones(boxes.shape, bool)
        return moved[is_kept]

    def _moved_map(self, array: np.ndarray, part: Part, matrix: np.ndarray) -> np.ndarray | None:
        """Return a moved map. Each new pixel takes one old value, so no invalid value is blended into a valid one."""
        is_channels_last = part.kind in ("image_hwc", "rectify_map")
        holds_vectors = part.kind in ("flow", "rectify_map")
        least_ndim = 3 if is_channels_last or holds_vectors else 2
        if array.ndim < least_ndim or array.dtype.kind not in "biuf" or array.itemsize > 8:
            return None
        images = np.moveaxis(array, -1, -3) if is_channels_last else array
        height, width = images.shape[-2:]
        before = self._sensor_before or (width, height, 2)
        if (width, height) != before[:2] or (holds_vectors and images.shape[-3] != 2):
            return None

        sources = self.sources(matrix[None], before)
        one_sample = Drawing.of(np.ascontiguousarray(images), [len(images)])
        moved = resampled(one_sample, (height, width), sources).joined()

        # The values of some maps are themselves places or distances on the sensor.
        if holds_vectors:
            vectors = np.moveaxis(moved.astype(np.result_type(moved, np.float32)), -3, -1)
            if part.kind == "rectify_map":
                vectors = self.on_points(vectors, matrix)
            else:
                vectors = _product(matrix[:, :2], vectors)
            moved = np.moveaxis(vectors, -1, -3)
        elif part.kind == "disparity":
            if matrix[1, 0] != 0:
                raise EventError(f"{self._name} turns the rows, and a disparity cannot follow. Leave it out.")
            x_scale = abs(matrix[0, 0])
            if x_scale != 1:
                moved = moved * np.float32(x_scale)

        if part.fill != 0:
            moved = _with_edge_filled(moved, sources[0] < 0, part)
        if is_channels_last:
            moved = np.moveaxis(moved, -3, -1)
        return np.ascontiguousarray(moved)


def width_and_height(step: Any, size: Any) -> tuple[int, int]:
    """Return a transform's checked new `size` as two numbers.

    One number stands for a square but, on a sensor of one row, for the width alone.
    """
    if isinstance(size, tuple):
        return size
    has_one_row = isinstance(step.sensor_size, tuple) and step.sensor_size[1] == 1
    if has_one_row and not step._follows_tonic:
        return size, 1
    return size, size


def fixed(matrix: Sequence[Sequence[float]]) -> list[Step]:
    """Return the drawing steps of a transform whose matrix is the same for every sample."""
    return [Step(control.set_params, *matrix[0], *matrix[1])]


def scaling(x: float, y: float) -> list[list[float]]:
    """Return the matrix that scales by these factors about the sensor's corner, half a pixel before (0, 0)."""
    return [[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2]]


def sources_along(columns: np.ndarray, rows: np.ndarray, width: int, count: int) -> np.ndarray:
    """Return `SpatialTransform.sources` for `count` samples that all take these old columns and rows."""
    sources = rows[:, None] * width + columns
    return sources[None].repeat(count, 0)


def _with_edge_filled(images: np.ndarray, is_empty: np.ndarray, part: Part) -> np.ndarray:
    """Return moved maps, with the part's `fill` in the pixels that no old pixel moved to."""
    if not is_empty.any():
        return images
    with np.errstate(invalid="ignore"):
        fill = np.array(part.fill).astype(images.dtype)
    if images.dtype.kind != "f" and fill != part.fill:
        raise EventError(
            f"The empty edge of {described(part.key)} is to be {part.fill}, which {images.dtype} cannot hold. Give "
            f"another value with kinds={{{part.key!r}: ({part.kind!r}, ...)}}."
        )
    return np.where(is_empty, fill, images)


def _has_columns(array: np.ndarray, count: int) -> bool:
    """Return whether the array is rows of at least `count` numbers."""
    if array.ndim == 0 or array.shape[-1] < count:
        return False
    # A flat list with room for two boxes or points could be either one with more columns, or several.
    return array.ndim > 1 or len(array) < 2 * count


def _as_floats(array: np.ndarray) -> np.ndarray:
    """Return a copy that holds floats."""
    return array.astype(array.dtype if array.dtype.kind == "f" else np.float32)


def _as_columns(array: np.ndarray, first: str, second: str) -> np.ndarray:
    """Return two fields of a structured array, as floats of shape (..., 2)."""
    return np.stack([array[first], array[second]], -1).astype(float)


def _product(linear: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Return a 2 × 2 matrix times each vector, in the vectors' own type.

    A zero in the matrix leaves its term out, so that a NaN stays in its component.
    """
    result = np.zeros(vectors.shape, vectors.dtype)
    for new_axis, weights in enumerate(linear.tolist()):
        terms = [vectors[..., old_axis] * weight for old_axis, weight in enumerate(weights) if weight]
        if terms:
            result[..., new_axis] = sum(terms[1:], terms[0])
    return result
