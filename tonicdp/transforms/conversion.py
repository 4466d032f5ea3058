"""Transforms that change the form of events, frames and targets."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tonicdp._kernels import grids
from tonicdp.batch import Canvas, Drawing, Draws, Events, offsets_of
from tonicdp.batch.drawing import common_length, for_each, kernels_take
from tonicdp.errors import EventError
from tonicdp.events import EVENT_DTYPE, is_events
from tonicdp.transforms.arguments import Checked, Count, NumpyType, Sensor, TorchType
from tonicdp.transforms.dropping import choose
from tonicdp.transforms.facts import FROM_PIPE, REQUIRED
from tonicdp.transforms.representation import Representation

_NUMPY_FLOATS: dict[torch.dtype, np.dtype] = {torch.float32: np.dtype(np.float32), torch.float64: np.dtype(np.float64)}
#: In a table of x, y, t and p, the columns that events without a `y` have.
_COLUMNS_WITHOUT_Y = 0, 2, 3

# It is asked for each batch, and takes as long as a small batch's kernel.
_can_cast = functools.cache(np.can_cast)


@dataclass(frozen=True)
class NumpyAsType(Checked):
    """Cast to `dtype`, keeping the order of the rows. A value that does not fit is an error.

    Fields become columns, and columns fields, in order; between structured types, fields go by name.

    Args:
        dtype: A plain or structured NumPy type.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 2, 3], "y": [0, 1, 2, 3], "t": [0, 10, 20, 30], "p": [1, 0, 1, 0]})
    >>> NumpyAsType(np.int32)(events)[1].tolist()
    [1, 1, 10, 0]
    """

    dtype: NumpyType

    _minds_fields = True

    def apply(self, data: Any) -> np.ndarray:
        return self._cast(data)

    def _on_many(self, data: Any, draws: Draws) -> Any:
        if isinstance(data, list):
            return None
        if isinstance(data, Events) and self.dtype.names:
            return np.split(self._cast(data.joined()), data.offsets[1:-1])
        if not kernels_take(self.dtype):
            return None
        if isinstance(data, Drawing) and _can_cast(data.dtype, self.dtype):
            return data.as_type(self.dtype, is_tensor=False)
        if isinstance(data, Events) and data.dtype == EVENT_DTYPE and _can_cast(np.dtype(np.int64), self.dtype):
            return Drawing.of(_as_table(data), data.lengths).as_type(self.dtype, is_tensor=False)
        return Drawing.of(self._cast(data.joined()), data.lengths)

    def _cast(self, data: Any) -> np.ndarray:
        data = np.asarray(data)
        if self.dtype.names is not None:
            return self._as_fields(data)
        if data.dtype == EVENT_DTYPE and data.flags.c_contiguous:
            data = np.ndarray((*data.shape, 4), np.int64, data)  # Our own events are a table of int64 already.
        elif data.dtype.names is not None:
            return self._as_columns(data)
        self._require_fit("The array", data, self.dtype)
        return data.astype(self.dtype, order="C")

    def _as_columns(self, data: np.ndarray) -> np.ndarray:
        """Cast a structured array to a plain one.

        It goes column by column, as a type common to uint64 and signed fields would be a float.
        """
        names = data.dtype.names or ()
        table = np.empty((*data.shape, len(names)), self.dtype)
        for position, name in enumerate(names):
            self._require_fit(f"Field {name!r}", data[name], self.dtype)
            table[..., position] = data[name]
        return table

    def _as_fields(self, data: np.ndarray) -> np.ndarray:
        """Cast a plain or structured array to a structured one."""
        names = self.dtype.names
        if data.dtype.names is None:
            if data.shape[-1:] != (len(names),):
                raise EventError(f"An array of shape {data.shape} has no column for each of the fields {names}.")
            shape = data.shape[:-1]
            columns = [data[..., position] for position in range(len(names))]
        else:
            missing = set(names) - set(data.dtype.names)
            if missing:
                raise EventError(f"The events lack the fields {sorted(missing)}.")
            shape = data.shape
            columns = [data[name] for name in names]

        result = np.empty(shape, self.dtype)
        for name, column in zip(names, columns, strict=True):
            field_type = self.dtype[name]
            self._require_fit(f"Field {name!r}", column, field_type.base)
            if name == "p" and field_type.kind == "b":
                result[name] = column > 0  # A plain cast would make -1 true.
            else:
                result[name] = column
        return result

    def _require_fit(self, what: str, values: np.ndarray, dtype: np.dtype) -> None:
        if self._follows_tonic or dtype.kind not in "iuf" or _can_cast(values.dtype, dtype):
            return
        limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
        _require_range(what, values, limits)


@dataclass(frozen=True)
class ToTensor(Checked):
    """Make an array a tensor of `dtype` (`None` keeps its own), so that torchvision's transforms can follow.

    Unlike torchvision's, it neither moves axes nor scales values. A value that does not fit is an error. Events
    become int64 rows of x, y, t, p.

    Args:
        dtype: The tensor's type, or `None` to keep the array's.

    >>> ToTensor()(np.array([1, 2]))
    tensor([1., 2.])
    """

    dtype: TorchType = torch.float32

    def apply(self, data: Any) -> torch.Tensor:
        if is_events(data):
            return self._on_many(Events.of(data), Draws()).items()[0]
        if isinstance(data, torch.Tensor):
            self._require_fit(data)
            return data.to(self.dtype or data.dtype, copy=True)
        array = np.asarray(data)
        native_copy = array.astype(array.dtype.newbyteorder("="), order="C")
        tensor = torch.from_numpy(native_copy)
        self._require_fit(tensor)
        return tensor.to(self.dtype)

    def _require_fit(self, tensor: torch.Tensor) -> None:
        limits = _limits_of(self.dtype)
        if limits is None:
            return
        own_limits = _limits_of(tensor.dtype)
        if own_limits is None or (limits.min <= own_limits.min and own_limits.max <= limits.max):
            return
        values = tensor
        if tensor.layout != torch.strided:
            values = tensor.to_sparse_coo().coalesce().values()
        if values.is_floating_point() and values.element_size() < 4:  # NumPy lacks most of these types.
            values = values.float()
        _require_range("The array", values.numpy(force=True), limits)

    def _on_many(self, data: Any, draws: Draws) -> Any:
        if isinstance(data, Events):
            tables = Drawing.of(_as_table(data.sorted()), data.lengths)
            return tables.as_type(np.dtype(np.int64), is_tensor=True)
        if isinstance(data, list) or not kernels_take(data.dtype):
            return None
        dtype = data.dtype if self.dtype is None else _NUMPY_FLOATS.get(self.dtype)
        if dtype is None:
            return None
        if not np.can_cast(data.dtype, dtype):
            joined = data.joined()
            if joined.dtype.kind == "f":  # Every integer is within a float32's range.
                _require_range("The array", joined, np.finfo(dtype))
            data = Drawing.of(joined.astype(dtype), data.lengths)
        return data.as_type(dtype, is_tensor=True)


@dataclass(frozen=True)
class ToPointCloud(Checked, Representation):
    """Give `n_points` random events in order of time, as float32 rows of x, y, t, p, with t from the first event.

    A shorter recording gives all its events, and repeats some. `normalize` scales x, y and t to run from 0 to 1.

    Args:
        sensor_size: (width, height, polarities). By default it is the pipe's.
        n_points: The number of rows in the result.
        normalize: Scale x, y and t to run from 0 to 1.

    >>> from tonicdp import as_events
    >>> events = as_events({"x": [0, 1, 2, 3], "y": [0, 1, 2, 3], "t": [0, 10, 20, 30], "p": [1, 0, 1, 0]})
    >>> ToPointCloud((4, 4, 2), 16)(events).shape
    (16, 4)
    """

    sensor_size: Sensor = FROM_PIPE
    n_points: Count = REQUIRED
    normalize: bool = True

    def prepare(self, events: Events, draws: Draws) -> Drawing:  # type: ignore[override]
        lengths, first, last = events.within(self.sensor_size).within_limits().spans()
        counts = for_each(len(events), self.n_points)
        if min(lengths.tolist()) >= self.n_points:
            choose(events, counts, draws, None)
        else:
            is_long = lengths >= self.n_points
            if is_long.any():
                choose(events, counts, draws, is_long)
            is_short = (lengths > 0) & ~is_long
            if is_short.any():
                self._repeat_events(events, lengths, is_short, draws)

        width, height, _ = self.sensor_size
        layout = width, height, events.has_rows, bool(self.normalize)
        arguments = events.buffer, events.offsets, first, last, layout

        def paint(canvas: Canvas) -> bool:
            return canvas.paint_in(np.dtype(np.float32), counts, grids.draw_points, *arguments)

        n_columns = 4 if events.has_rows else 3
        return Drawing(counts, (n_columns,), np.float32, paint=paint)

    def _repeat_events(self, events: Events, lengths: np.ndarray, is_short: np.ndarray, draws: Draws) -> None:
        """Repeat random events of the short samples, in place, until each has `n_points`. Empty samples stay empty."""
        n_missing = self.n_points - lengths[is_short]
        starts = events.offsets[:-1][is_short]
        repeated = draws[is_short].integers(lengths[is_short], n_missing) + starts.repeat(n_missing)
        indices = np.sort(np.append(np.arange(len(events.buffer)), repeated))
        new_lengths = np.where(lengths > 0, self.n_points, 0)
        events.take(indices, offsets_of(new_lengths))


@dataclass(frozen=True)
class ToBinaRep(Checked):
    """Read each run of `n_bits` frames as a binary number, earliest bit highest, scaled to run from 0 to 1.

    It takes `n_frames * n_bits` frames and gives `n_frames`, as float32 (Barchid, Mennesson and Djéraba, 2022).

    Args:
        n_frames: The number of frames in the result.
        n_bits: The number of frames that go into each.

    >>> ToBinaRep(n_bits=2)(np.array([1, 1]).reshape(2, 1, 1, 1)).ravel().tolist()
    [1.0]
    """

    n_frames: Count = 1
    n_bits: Count = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 2 <= self.n_bits <= 64:
            raise ValueError(f"n_bits must be from 2 to 64, not {self.n_bits}.")

    def apply(self, data: Any) -> np.ndarray:
        frames = np.asarray(data)
        count = self.n_frames * self.n_bits
        if frames.dtype.names or frames.ndim < 2 or len(frames) != count:
            raise ValueError(
                f"ToBinaRep needs n_frames * n_bits = {count} frames, not an array of shape {frames.shape}. "
                f"Put ToFrame(n_time_bins={count}) before it."
            )
        bits = np.greater(frames, 0, order="C").view(np.uint8)
        return self._drawing(bits).joined()

    def _on_many(self, data: Any, draws: Draws) -> Any:
        if not isinstance(data, Drawing) or not kernels_take(data.dtype):
            return None
        if not data.shape or common_length(data.lengths) != self.n_frames * self.n_bits:
            return None
        return self._drawing(np.ascontiguousarray(data.joined()))

    def _drawing(self, frames: np.ndarray) -> Drawing:
        """Return the results for the frames of some samples, laid end to end."""
        n_samples = len(frames) // (self.n_frames * self.n_bits)
        frame_shape = frames.shape[1:]
        frame_size = math.prod(frame_shape)
        groups = frames.reshape(n_samples, self.n_frames, self.n_bits, frame_size)
        largest, number_type = _largest_of(self.n_bits)
        numbers = np.empty(frame_size, number_type)  # The kernel's working memory.

        def paint(canvas: Canvas) -> bool:
            if canvas.flat.dtype.kind != "f":
                return False
            canvas.paint(grids.read_bits, groups, numbers, largest)
            return True

        return Drawing(for_each(n_samples, self.n_frames), frame_shape, largest.dtype, paint=paint)


@functools.cache
def _largest_of(n_bits: int) -> tuple[np.float32, np.dtype]:
    """Return the largest number of so many bits, and the smallest type that holds it."""
    largest = 2**n_bits - 1
    return np.float32(largest), np.min_scalar_type(largest)


class _TargetTransform(Checked):
    """Base class of the transforms of targets. A subclass defines `apply` and `_on_stacked`."""

    _column = 1

    def _on_many(self, data: Any, draws: Draws) -> Any:
        """Transform the targets as one array, if all are integers or all are arrays of one type and shape."""
        forms = {(target.dtype, target.shape) if type(target) is np.ndarray else type(target) for target in data}
        if len(forms) > 1 or not isinstance(data[0], int | np.ndarray):
            return None
        stacked = self._on_stacked(np.array(data))
        return None if stacked is None else list(stacked)


@dataclass(frozen=True)
class Repeat(_TargetTransform):
    """Repeat a target: a number becomes shape (n, 1), and a vector of C becomes (n, C).

    Args:
        n_repeat: The number of copies, n.

    >>> Repeat(3)(7).tolist()
    [[7], [7], [7]]
    """

    n_repeat: Count

    def apply(self, data: Any) -> np.ndarray:
        return np.tile(np.asarray(data)[None], (self.n_repeat, 1))

    def _on_stacked(self, targets: np.ndarray) -> np.ndarray | None:
        if targets.ndim > 2:
            return None
        return targets.reshape(len(targets), 1, -1).repeat(self.n_repeat, axis=1)


@dataclass(frozen=True)
class ToOneHotEncoding(_TargetTransform):
    """Turn a target's label into a float64 vector of `n_classes`. A negative label is an error.

    Args:
        n_classes: The length of the vector.

    >>> ToOneHotEncoding(3)(1).tolist()
    [0.0, 1.0, 0.0]
    """

    n_classes: Count

    def apply(self, data: Any) -> np.ndarray:
        n_classes = self.n_classes
        lowest = -n_classes if self._follows_tonic else 0
        if type(data) is int and lowest <= data < n_classes:  # Nearly always, and several times as fast.
            vector = np.zeros(n_classes)
            vector[data] = 1
            return vector
        labels = np.asarray(data)
        vectors = np.zeros((*labels.shape, n_classes))
        if labels.dtype.kind in "iu":
            are_all_classes = grids.mark_labels(_as_int64(labels), lowest, vectors.ravel())
            if are_all_classes:
                return vectors
        raise ValueError(
            f"With n_classes={n_classes}, a label is an integer from 0 to below {n_classes}, not {data!r}. "
            "Filter out any samples that have no label."
        )

    def _on_stacked(self, targets: np.ndarray) -> np.ndarray | None:
        return self.apply(targets)


def _as_int64(labels: np.ndarray) -> np.ndarray:
    """Return integer labels along one axis. One beyond int64 becomes its largest value, which is no class either."""
    if labels.dtype == np.uint64:
        labels = np.minimum(labels, np.uint64(2**63 - 1))
    return labels.astype(np.int64, order="C").ravel()


def _as_table(events: Events) -> np.ndarray:
    """Return the events as int64 rows of x, y, t and p, in memory that no caller holds."""
    table = events.buffer[:, None].view(np.int64)
    if not events.has_rows:
        return table.take(_COLUMNS_WITHOUT_Y, axis=1)
    return table.astype(np.int64, copy=events.is_shared)


def _limits_of(dtype: torch.dtype | None) -> Any:
    """Return the range of a type of real numbers, and `None` for any other."""
    if dtype is None or dtype == torch.bool or dtype.is_complex:
        return None
    return torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)


def _require_range(what: str, values: np.ndarray, limits: Any) -> None:
    """Raise for values that a cast would wrap around or make infinite. `limits` is an `iinfo` or a `finfo`."""
    if values.dtype.kind not in "iuf" or values.size == 0:
        return
    is_float = isinstance(limits, np.finfo | torch.finfo)
    least = float(limits.min) if is_float else limits.min
    greatest = float(limits.max) if is_float else limits.max
    low = values.min().item()
    high = values.max().item()
    if least <= low and high <= greatest:
        return
    if is_float:
        # A float keeps a NaN or an infinity as it is, so only the other values count.
        is_finite = np.isfinite(values)
        if not is_finite.all():
            _require_range(what, values[is_finite], limits)
            return
    raise EventError(
        f"{what} holds values from {low} to {high}, which do not fit {limits.dtype}. Use a wider type or, for counts, "
        "pass clip= to the transform that makes the frames."
    )
