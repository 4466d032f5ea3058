"""Transforms that change the form of events, frames and targets."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tonicdp._base.checks import SensorSize
from tonicdp._kernels import grids
from tonicdp.batch import Canvas, Drawing, Draws, Events, offsets_of
from tonicdp.batch.drawing import kernels_take
from tonicdp.errors import EventError
from tonicdp.events import EVENT_DTYPE, is_events
from tonicdp.transforms.arguments import Checked, Count, NumpyType, Sensor, TorchType, for_each
from tonicdp.transforms.dropping import choose
from tonicdp.transforms.facts import FROM_PIPE, REQUIRED
from tonicdp.transforms.representation import Representation

_FLOATS: dict[torch.dtype, np.dtype] = {torch.float32: np.dtype(np.float32), torch.float64: np.dtype(np.float64)}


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

    dtype: Any
    _checks = {"dtype": NumpyType}
    _minds_fields = True

    def apply(self, data: Any) -> np.ndarray:
        return self._cast(data)

    def _on_many(self, data: Any, draws: Draws) -> Any:
        dtype = self._arguments["dtype"]
        if isinstance(data, list):
            return None
        if isinstance(data, Events) and dtype.names:
            return np.split(self._cast(data.joined()), data.offsets[1:-1])
        if not kernels_take(dtype):
            return None
        if isinstance(data, Drawing) and np.can_cast(data.dtype, dtype):
            return data.as_type(dtype, is_tensor=False)
        return Drawing.of(self._cast(data.joined()), data.lengths)

    def _cast(self, data: Any) -> np.ndarray:
        data = np.asarray(data)
        dtype = self._arguments["dtype"]
        if dtype.names is not None:
            return self._as_fields(data, dtype)
        if data.dtype == EVENT_DTYPE and data.flags.c_contiguous:
            data = data[..., None].view(np.int64)
        elif data.dtype.names is not None:
            return self._as_columns(data, dtype)
        self._require_fit("The array", data, dtype)
        return data.astype(dtype, order="C")

    def _as_columns(self, data: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """Column by column, as a type common to uint64 and signed fields would be a float."""
        names = data.dtype.names or ()
        table = np.empty((*data.shape, len(names)), dtype)
        for position, name in enumerate(names):
            self._require_fit(f"Field {name!r}", data[name], dtype)
            table[..., position] = data[name]
        return table

    def _as_fields(self, data: np.ndarray, dtype: np.dtype) -> np.ndarray:
        names = dtype.names or ()
        if data.dtype.names is None and data.shape[-1:] != (len(names),):
            raise EventError(f"An array of shape {data.shape} has no column for each of the fields {names}.")
        if missing := set(names) - set(data.dtype.names or names):
            raise EventError(f"The events lack the fields {sorted(missing)}.")
        result = np.empty(data.shape if data.dtype.names else data.shape[:-1], dtype)
        for position, name in enumerate(names):
            column = data[name] if data.dtype.names else data[..., position]
            self._require_fit(f"Field {name!r}", column, dtype[name].base)
            result[name] = column > 0 if name == "p" and dtype[name].kind == "b" else column
        return result

    def _require_fit(self, what: str, values: np.ndarray, dtype: np.dtype) -> None:
        if not self._follows_tonic and dtype.kind in "iuf" and not np.can_cast(values.dtype, dtype):
            _require_range(what, values, np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype))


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

    dtype: torch.dtype | None = torch.float32
    _checks = {"dtype": TorchType}

    def apply(self, data: Any) -> torch.Tensor:
        if is_events(data):
            return self._on_many(Events.of(data), Draws()).items()[0]
        if isinstance(data, torch.Tensor):
            self._require_fit(data)
            return data.to(self.dtype or data.dtype, copy=True)
        array = np.asarray(data)
        tensor = torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
        self._require_fit(tensor)
        return tensor.to(self.dtype)

    def _require_fit(self, tensor: torch.Tensor) -> None:
        if (limits := _limits_of(self.dtype)) is None or (own := _limits_of(tensor.dtype)) is None:
            return
        if limits.min <= own.min and own.max <= limits.max:
            return
        values = tensor if tensor.layout == torch.strided else tensor.to_sparse_coo().coalesce().values()
        if values.is_floating_point() and values.element_size() < 4:  # NumPy lacks most of these types.
            values = values.float()
        _require_range("The array", values.numpy(force=True), limits)

    def _on_many(self, data: Any, draws: Draws) -> Any:
        if isinstance(data, Events):
            return Drawing.of(_table(data.sorted()), data.lengths).as_type(np.dtype(np.int64), is_tensor=True)
        if (
            isinstance(data, list)
            or self.dtype not in (None, torch.float32, torch.float64)
            or not kernels_take(data.dtype)
        ):
            return None
        dtype = data.dtype if self.dtype is None else _FLOATS[self.dtype]
        if not np.can_cast(data.dtype, dtype):
            whole = data.joined()
            if whole.dtype.kind == "f":  # Every integer is within a float32's range.
                _require_range("The array", whole, np.finfo(dtype))
            data = Drawing.of(whole.astype(dtype), data.lengths)
        return data.as_type(dtype, is_tensor=True)


@dataclass(frozen=True)
class ToPointCloud(Checked, Representation):
    """`n_points` random events in order of time, as float32 rows of x, y, t, p, with t from the first event.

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

    sensor_size: SensorSize = FROM_PIPE
    n_points: int = REQUIRED
    normalize: bool = True
    _checks = {"sensor_size": Sensor, "n_points": Count, "normalize": bool}

    def prepare(self, events: Events, draws: Draws) -> Drawing:  # type: ignore[override]
        count = int(self.n_points)
        lengths, first, last = events.within(self.sensor_size).within_limits().spans()
        counts = for_each(len(events), count)
        is_long = lengths >= count
        if is_long.any():
            choose(events, counts, draws, is_long)
        is_short = (lengths > 0) & ~is_long
        if is_short.any():
            wanted = count - lengths[is_short]
            repeats = draws[is_short].integers(lengths[is_short], wanted) + events.offsets[:-1][is_short].repeat(wanted)
            events.take(np.sort(np.append(np.arange(len(events.buffer)), repeats)), offsets_of(count * (lengths > 0)))
        width, height, _ = self.sensor_size
        layout = width, height, events.has_rows, bool(self.normalize)
        arguments = events.buffer, events.offsets, first, last, layout

        def paint(canvas: Canvas) -> bool:
            return canvas.paint_in(np.dtype(np.float32), counts, grids.draw_points, *arguments)

        return Drawing(counts, (4 if events.has_rows else 3,), np.float32, paint=paint)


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

    n_frames: int = 1
    n_bits: int = 8
    _checks = {"n_frames": Count, "n_bits": Count}

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 2 <= self.n_bits <= 64:
            raise ValueError(f"n_bits must be from 2 to 64, not {self.n_bits}.")

    def apply(self, data: Any) -> np.ndarray:
        frames, count = np.asarray(data), math.prod(self._arguments.values())
        if frames.dtype.names or frames.ndim < 2 or len(frames) != count:
            raise ValueError(
                f"ToBinaRep needs n_frames * n_bits = {count} frames, not an array of shape {frames.shape}. "
                f"Put ToFrame(n_time_bins={count}) before it."
            )
        return self._drawing(np.greater(frames, 0, order="C").view(np.uint8)).joined()

    def _on_many(self, data: Any, draws: Draws) -> Any:
        count = math.prod(self._arguments.values())
        if not isinstance(data, Drawing) or set(data.lengths.tolist()) != {count} or not kernels_take(data.dtype):
            return None
        return self._drawing(np.ascontiguousarray(data.joined()))

    def _drawing(self, frames: np.ndarray) -> Drawing:
        """From the frames of some samples, end to end."""
        n_frames, n_bits = self._arguments.values()
        n_samples = len(frames) // (n_frames * n_bits)
        size = math.prod(frames.shape[1:])
        groups = frames.reshape(n_samples, n_frames, n_bits, size)
        largest = 2**n_bits - 1
        number = np.empty(size, np.min_scalar_type(largest))
        lengths = for_each(n_samples, n_frames)

        def paint(canvas: Canvas) -> bool:
            return canvas.paint_in(np.dtype(np.float32), lengths, grids.read_bits, groups, number, np.float32(largest))

        return Drawing(lengths, frames.shape[1:], np.float32, paint=paint)


@dataclass(frozen=True)
class Repeat(Checked):
    """For targets: a number becomes shape (n, 1), and a vector of C becomes (n, C).

    Args:
        n_repeat: The number of copies, n.

    >>> Repeat(3)(7).tolist()
    [[7], [7], [7]]
    """

    n_repeat: int
    _checks = {"n_repeat": Count}
    _column = 1

    def apply(self, data: Any) -> np.ndarray:
        return np.tile(np.asarray(data)[None], (self._arguments["n_repeat"], 1))

    def _on_many(self, data: Any, draws: Draws) -> Any:
        return _on_alike(self, data)

    def _on_stacked(self, targets: np.ndarray) -> np.ndarray | None:
        if targets.ndim > 2:
            return None
        return targets.reshape(len(targets), 1, -1).repeat(self._arguments["n_repeat"], 1)


@dataclass(frozen=True)
class ToOneHotEncoding(Checked):
    """For targets: a label becomes a float64 vector of `n_classes`. A negative label is an error.

    Args:
        n_classes: The length of the vector.

    >>> ToOneHotEncoding(3)(1).tolist()
    [0.0, 1.0, 0.0]
    """

    n_classes: int
    _checks = {"n_classes": Count}
    _column = 1

    def apply(self, data: Any) -> np.ndarray:
        n_classes = self._arguments["n_classes"]
        lowest = -n_classes if self._follows_tonic else 0
        if type(data) is int and lowest <= data < n_classes:  # Nearly always, and several times as fast.
            vector = np.zeros(n_classes)
            vector[data] = 1
            return vector
        labels = np.asarray(data)
        vectors = np.zeros((*labels.shape, n_classes))
        if labels.dtype.kind not in "iu" or not grids.mark_labels(_as_int64(labels), lowest, vectors.ravel()):
            raise ValueError(
                f"With n_classes={n_classes}, a label is an integer from 0 to below {n_classes}, not {data!r}. "
                "Filter out any samples that have no label."
            )
        return vectors

    def _on_many(self, data: Any, draws: Draws) -> Any:
        return _on_alike(self, data)

    def _on_stacked(self, targets: np.ndarray) -> np.ndarray | None:
        return self.apply(targets)


def _on_alike(transform: Checked, targets: list[Any]) -> list[Any] | None:
    """Transform targets as one array, if all are integers or all are arrays of one type and shape."""
    forms = {(target.dtype, target.shape) if type(target) is np.ndarray else type(target) for target in targets}
    if len(forms) > 1 or not isinstance(targets[0], int | np.ndarray):
        return None
    stacked = transform._on_stacked(np.array(targets))
    return None if stacked is None else list(stacked)


def _as_int64(labels: np.ndarray) -> np.ndarray:
    """Integer labels along one axis. One beyond int64 becomes its largest value, which is no class either."""
    if labels.dtype == np.uint64:
        labels = np.minimum(labels, np.uint64(2**63 - 1))
    return labels.astype(np.int64, order="C").ravel()


def _table(events: Events) -> np.ndarray:
    table = events.buffer[:, None].view(np.int64)
    return table.astype(np.int64, copy=events.is_shared) if events.has_rows else table.take((0, 2, 3), axis=1)


def _limits_of(dtype: torch.dtype | None) -> Any:
    """The range of a type of real numbers, and `None` for any other."""
    if dtype is None or dtype == torch.bool or dtype.is_complex:
        return None
    return torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)


def _require_range(what: str, values: np.ndarray, limits: Any) -> None:
    """Refuse what a cast would wrap around or make infinite. `limits` is an `iinfo` or `finfo` of NumPy or torch."""
    if values.dtype.kind not in "iuf" or not values.size:
        return
    is_float = isinstance(limits, np.finfo | torch.finfo)
    least, greatest = (float(limits.min), float(limits.max)) if is_float else (limits.min, limits.max)
    low, high = values.min().item(), values.max().item()
    if least <= low and high <= greatest:
        return
    if is_float and not (finite := np.isfinite(values)).all():  # A float keeps a NaN or an infinity as it is.
        _require_range(what, values[finite], limits)
        return
    raise EventError(
        f"{what} holds values from {low} to {high}, which do not fit {limits.dtype}. Use a wider type or, for counts, "
        "pass clip= to the transform that makes the frames."
    )
