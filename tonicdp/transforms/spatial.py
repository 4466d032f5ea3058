"""The base of the transforms that move pixels: one matrix moves events, frames, boxes, points and maps alike."""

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
from tonicdp.transforms.checking import within
from tonicdp.transforms.facts import FROM_PIPE
from tonicdp.transforms.following import TargetMovingTransform
from tonicdp.transforms.resampling import plane_of, resampled
from tonicdp.transforms.targets import BOX_KINDS, MAP_KINDS, UNKNOWN, Kinds, Part, as_array, checked_kinds, described

_FORMS = dict.fromkeys(MAP_KINDS, "ends in the sensor's height and width, {}") | {
    "image_hwc": "ends in (H, W, C), for a sensor of {}",
    "flow": "ends in (2, H, W), for a sensor of {}",
    "rectify_map": "is (H, W, 2), for a sensor of {}",
    "boxes": "has the fields x, y, w and h",
    **dict.fromkeys(("points", "track"), "is (N, 2 or more) with x and y first, or has those fields"),
    **dict.fromkeys(BOX_KINDS[1:], "is (N, 4 or more), with a box's four numbers first"),
}


class SpatialTransform(TargetMovingTransform):
    """Moves events or frames, and their targets, by a 2 × 3 matrix that a subclass gives in `draw`.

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
        """A subclass that is a dataclass has its `sensor_size` and `kinds` checked too."""
        super().__post_init__()
        if self.sensor_size is not FROM_PIPE:
            self._set(sensor_size=self._before)
        keep_one_row(self)
        checks.number("min_box_side", self.min_box_side, minimum=0)

    def draw(self, draws: Draws) -> Any:
        """A 2 × 3 matrix for each sample, or one for all. `draws.of_sequence(...)` suits recurrent models."""
        return super().draw(draws)

    def _drawing_steps(self) -> Sequence[Step]:
        raise NotImplementedError(f"{type(self).__name__} has to define draw.")

    def _params_of(self, table: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(table[:, : geometry.MATRIX_PARAMS]).reshape(-1, 2, 3)

    def sensor_after(self, before: SensorSize | None) -> SensorSize | None:
        return super().sensor_after(self._before or before)

    def steps(self) -> Sequence[Step]:
        return [*within(self._before), Step(geometry.warp, *self._warp_arguments)]

    @property
    def _warp_arguments(self) -> tuple[int, ...]:
        before = self._before
        return *before[:2], *self._size_after(before), self.cuts_boxes

    def on_frames(self, frames: Drawing, matrices: np.ndarray, draws: Draws) -> Drawing:
        plane = plane_of(self, frames, self._before)
        if len(plane) == 1:
            return resampled(frames, plane, self.sources(matrices * [[1], [0]] + _FLAT, self._before)[:, :1])
        return resampled(frames, plane, self.sources(matrices, self._before or (plane[1], plane[0], 2)))

    def sources(self, matrices: np.ndarray, before: SensorSize) -> np.ndarray:
        """A (B, H, W) table: for each new pixel, `y * width + x` of the old pixel that it takes, or −1."""
        width, height = self._size_after(before)
        sources = scratch.empty(len(matrices) * height * width, np.int32).reshape(len(matrices), height, width)
        if not planes.find_sources(matrices, before[0], before[1], sources):
            raise ValueError(f"{type(self).__name__} drew a matrix with no inverse, which cannot move frames or maps.")
        return sources

    def on_points(self, points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        """Floats of shape (..., 2), moved. Whole numbers are the middles of pixels."""
        # Mirroring comes last, which keeps released results down to the sign of a zero.
        signs = np.where(matrix.diagonal() < 0, -1, 1).astype(points.dtype)
        return (_times(matrix[:, :2], points) * signs - (0 - matrix[:, 2] * signs).astype(points.dtype)) * signs

    @property
    def _before(self) -> Any:
        size = self.sensor_size
        return size if size is None or (type(size) is tuple and len(size) == 3) else sensor("sensor_size", size)

    def _size_after(self, before: SensorSize) -> tuple[int, int]:
        width, height, *_ = self.sensor_after(before) or before
        return int(width), int(height)

    def _drawn(self, draws: Draws, samples: Sequence[Any] | None) -> np.ndarray:
        matrices = np.ascontiguousarray(super()._drawn(draws, samples), np.float64)
        if matrices.shape not in ((2, 3), (len(draws), 2, 3)) or not np.abs(matrices).max() < 2**31:
            raise ValueError(
                f"{type(self).__name__}.draw has to return finite numbers of shape (2, 3) or ({len(draws)}, 2, 3), a "
                f"matrix for each sample, not {np.array2string(matrices, threshold=12)} of shape {matrices.shape}."
            )
        return matrices if matrices.ndim == 3 else matrices[None].repeat(len(draws), 0)

    def _moves(self, part: Part) -> bool:
        return part.kind not in (None, UNKNOWN, "pose", "series")

    def _moved_part(self, part: Part, matrices: np.ndarray, row: int) -> Any:
        value = part.value
        if isinstance(value, torch.Tensor) and value.dtype == torch.bfloat16:  # NumPy has no such type.
            return self._moved_part(part._replace(value=value.float()), matrices, row).to(value.dtype)
        array = value.numpy(force=True) if isinstance(value, torch.Tensor) else as_array(value)
        moved = self._moved(array, part, matrices[row]) if isinstance(array, np.ndarray) else None
        if moved is None:
            form = _FORMS[str(part.kind)].format(self._before)
            raise EventError(
                f"{self._name} cannot move {described(part.key)}, of shape {tuple(getattr(array, 'shape', ()))}, as "
                f"{part.kind}. That takes an array that {form}. If it is something else, say what with "
                f"kinds={{{part.key!r}: ...}}."
            )
        if isinstance(value, torch.Tensor):
            return torch.from_numpy(moved).to(value.device)
        return moved if isinstance(value, np.ndarray) else tree.like(value, moved.tolist())

    def _moved(self, array: np.ndarray, part: Part, matrix: np.ndarray) -> np.ndarray | None:
        """`None` if the array does not have the form of its kind."""
        if part.kind in MAP_KINDS:
            return self._moved_map(array, part, matrix)
        kind = "points" if part.kind == "track" else part.kind
        names, moved = array.dtype.names, array.copy() if array.dtype.names else _as_floats(array)
        if kind == "points" and names and {"x", "y"} <= set(names):
            points = self.on_points(np.stack([array["x"], array["y"]], -1).astype(float), matrix)
            for axis, name in enumerate("xy"):
                places = points[..., axis] if array.dtype[name].kind == "f" else np.floor(points[..., axis] + 0.5)
                moved[name] = places.astype(np.int64) if array.dtype[name].kind != "f" else places
                if array.dtype[name].kind != "f" and (moved[name] != places).any():
                    raise EventError(f"A point moves to a place that {array.dtype[name]} cannot hold. Use floats.")
        elif is_boxes(array) and kind in ("boxes", "xywh"):
            corners, sizes = (np.stack([array[name] for name in pair], -1).astype(float) for pair in ("xy", "wh"))
            corners, sizes = self.on_boxes(corners, sizes, matrix)
            moved["x"], moved["y"], moved["w"], moved["h"] = *np.moveaxis(corners, -1, 0), *np.moveaxis(sizes, -1, 0)
            return moved[((sizes > 0) & (sizes >= self.min_box_side)).all(-1) | (not self.cuts_boxes)]
        elif names or kind == "boxes" or not _has_columns(array, 2 if kind == "points" else 4):
            return None if names or array.size else array
        elif kind == "points":
            moved[..., :2] = self.on_points(moved[..., :2], matrix)
        else:
            first, second = array[..., :2].astype(float), array[..., 2:4].astype(float)
            sizes = second - first if kind == "xyxy" else second
            corners, sizes = self.on_boxes(first - (kind == "cxcywh") * sizes / 2, sizes, matrix)
            moved[..., :2] = corners + (kind == "cxcywh") * sizes / 2
            moved[..., 2:4] = corners + sizes if kind == "xyxy" else sizes
        return moved

    def on_boxes(self, corners: np.ndarray, sizes: np.ndarray, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The boxes around the moved ones, from and to (..., 2) arrays. They run along the edges of pixels."""
        linear, far = matrix[:, :2], corners + sizes
        shift = np.round(matrix[:, 2] + 0.5 - linear.sum(1) / 2, 9)
        low = _times(linear.clip(min=0), corners) + _times(linear.clip(max=0), far) + shift
        if not self.cuts_boxes:
            return low, _times(np.abs(linear), far - corners)
        high, size = _times(linear.clip(min=0), far) + _times(linear.clip(max=0), corners) + shift, self._before
        low, high = (edge.clip(0, self._size_after(size)) for edge in (low, high))
        return low, high - low

    def _moved_map(self, array: np.ndarray, part: Part, matrix: np.ndarray) -> np.ndarray | None:
        """Each new pixel takes one old value, so that no invalid value is blended into a valid one."""
        kind = part.kind
        is_channels_last, is_vector = kind in ("image_hwc", "rectify_map"), kind in ("flow", "rectify_map")
        if array.ndim < 2 + (is_channels_last or is_vector) or array.dtype.kind not in "biuf" or array.itemsize > 8:
            return None
        images = np.moveaxis(array, -1, -3) if is_channels_last else array
        before = self._before or (images.shape[-1], images.shape[-2], 2)
        if images.shape[-2:] != before[1::-1] or (is_vector and images.shape[-3] != 2):
            return None
        whole = Drawing.of(np.ascontiguousarray(images), [len(images)])
        sources = self.sources(matrix[None], before)
        moved = resampled(whole, images.shape[-2:], sources).joined()
        if is_vector:  # Places in a rectify map, and steps in flow.
            vectors = np.moveaxis(moved.astype(np.result_type(moved, np.float32)), -3, -1)
            vectors = self.on_points(vectors, matrix) if is_channels_last else _times(matrix[:, :2], vectors)
            moved = np.moveaxis(vectors, -1, -3)
        elif kind == "disparity":
            if matrix[1, 0]:
                raise EventError(f"{self._name} turns the rows, and a disparity cannot follow. Leave it out.")
            moved = moved if abs(matrix[0, 0]) == 1 else moved * np.float32(abs(matrix[0, 0]))
        if part.fill != 0:
            moved = _with_edge_filled(moved, sources[0] < 0, part)
        return np.ascontiguousarray(np.moveaxis(moved, -3, -1) if is_channels_last else moved)


def _with_edge_filled(images: np.ndarray, is_empty: np.ndarray, part: Part) -> np.ndarray:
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


def keep_one_row(step: TargetMovingTransform) -> None:
    """One number as a new size stands for a square but, on a sensor of one row, for the width alone."""
    arguments = step._arguments
    size = arguments.get("sensor_size")
    if size is None or size is FROM_PIPE or size[1] > 1 or step._follows_tonic:
        return
    for name in ("size", "target_size"):
        if arguments.get(name) and np.ndim(getattr(step, name)) == 0:
            arguments[name] = arguments[name][0], 1


def fixed(matrix: Sequence[Sequence[float]]) -> list[Step]:
    """The drawing steps of a transform whose matrix is the same for every sample."""
    return [Step(control.set_params, *matrix[0], *matrix[1])]


def scaling(x: float, y: float) -> list[list[float]]:
    """The matrix that scales by these factors about the sensor's corner, which is half a pixel before (0, 0)."""
    return [[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2]]


def sources_along(columns: np.ndarray, rows: np.ndarray, width: int, count: int) -> np.ndarray:
    """`SpatialTransform.sources` for `count` samples that all take these old columns and rows."""
    return (rows[:, None] * width + columns)[None].repeat(count, 0)


_FLAT = np.array([[0, 0, 0], [0, 1, 0]])


def _has_columns(array: np.ndarray, count: int) -> bool:
    """One flat list with room for two boxes or points could be either one with more columns, or several."""
    return array.ndim > 0 and count <= array.shape[-1] and (array.ndim > 1 or len(array) < 2 * count)


def _as_floats(array: np.ndarray) -> np.ndarray:
    return array.astype(array.dtype if array.dtype.kind == "f" else np.float32)


def _times(linear: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """In the vectors' own type. A zero in the matrix leaves its term out, so that a NaN stays in its component."""
    result = np.zeros(vectors.shape, vectors.dtype)
    for new, weights in enumerate(linear.tolist()):
        if terms := [vectors[..., old] * weight for old, weight in enumerate(weights) if weight]:
            result[..., new] = sum(terms[1:], terms[0])
    return result
