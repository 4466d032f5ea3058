"""Transforms that change the form of events, frames and targets."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tonicdp._base.checks import SensorSize
from tonicdp.batch import Drawing, Draws, Events, offsets_of
from tonicdp.batch.drawing import kernels_take
from tonicdp.errors import EventError
from tonicdp.events import EVENT_DTYPE, is_events
from tonicdp.transforms.arguments import Count, NumpyType, Sensor, TorchType, for_each
from tonicdp.transforms.base import Checked
from tonicdp.transforms.dropping import choose
from tonicdp.transforms.facts import FROM_PIPE, REQUIRED
from tonicdp.transforms.representation import Representation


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
            return dataclasses.replace(data, dtype=dtype, is_tensor=False)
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
            return dataclasses.replace(Drawing.of(_table(data.sorted()), data.lengths), is_tensor=True)
        if (
            isinstance(data, list)
            or self.dtype not in (None, torch.float32, torch.float64)
            or not kernels_take(data.dtype)
        ):
            return None
        dtype = data.dtype if self.dtype is None else np.dtype(f"f{self.dtype.itemsize}")
        if not np.can_cast(data.dtype, dtype):
            whole = data.joined()
            if whole.dtype.kind == "f":  # Every integer is within a float32's range.
                _require_range("The array", whole, np.finfo(dtype))
            data = Drawing.of(whole.astype(dtype), data.lengths)
        return dataclasses.replace(data, dtype=dtype, is_tensor=True)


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
        count, (lengths, first, last) = int(self.n_points), events.within(self.sensor_size).within_limits().spans()
        is_short, points = (lengths < count) & (lengths > 0), np.zeros((len(events), count, 3 + events.has_rows), "f4")
        if lengths.max() >= count:
            choose(events, for_each(len(events), count), draws, lengths >= count)
        if is_short.any():
            wanted = count - lengths[is_short]
            repeats = draws[is_short].integers(lengths[is_short], wanted) + events.offsets[:-1][is_short].repeat(wanted)
            events.take(np.sort(np.append(np.arange(len(events.buffer)), repeats)), offsets_of(count * (lengths > 0)))
        table = _table(events)
        table[:, -2] -= first[lengths > 0].repeat(count)
        points[lengths > 0] = table.reshape(-1, *points.shape[1:])
        if self.normalize:
            sides = np.ones((len(events), 1, points.shape[2]), np.float32)
            sides[:, 0, :-2], sides[:, 0, -2] = np.subtract(self.sensor_size[: points.shape[2] - 2], 1), last - first
            points /= np.maximum(sides, 1)
        return Drawing.of(points.reshape(-1, points.shape[2]), for_each(len(events), count))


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
        return self._numbers(frames)

    def _on_many(self, data: Any, draws: Draws) -> Any:
        n_frames, n_bits = self._arguments.values()
        fits = isinstance(data, Drawing) and (data.lengths == n_frames * n_bits).all()
        return Drawing.of(self._numbers(data.joined()), data.lengths // n_bits) if fits else None

    def _numbers(self, frames: np.ndarray) -> np.ndarray:
        n_bits = self._arguments["n_bits"]
        groups = frames.reshape(len(frames) // n_bits, n_bits, *frames.shape[1:])
        number = np.zeros(groups[:, 0].shape, np.min_scalar_type(2**n_bits - 1))
        for bit in range(n_bits):
            number += number
            number += groups[:, bit] > 0
        return number.astype(np.float32) / np.float32(2**n_bits - 1)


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
        targets = _alike(data)
        is_flat = targets is not None and targets.ndim <= 2
        return list(targets.reshape(len(data), 1, -1).repeat(self._arguments["n_repeat"], 1)) if is_flat else None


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
        if labels.dtype.kind not in "iu" or ((labels >= n_classes) | (labels.astype(np.int64) < lowest)).any():
            raise ValueError(
                f"With n_classes={n_classes}, a label is an integer from 0 to below {n_classes}, not {data!r}. "
                "Filter out any samples that have no label."
            )
        vectors = np.zeros((labels.size, n_classes))
        vectors[np.arange(labels.size), labels.ravel()] = 1
        return vectors.reshape(*labels.shape, n_classes)

    def _on_many(self, data: Any, draws: Draws) -> Any:
        return None if (labels := _alike(data)) is None else list(self.apply(labels))


def _alike(targets: list[Any]) -> Any:
    """The targets as one array, if all are integers or all are arrays of one type and shape."""
    forms = {(target.dtype, target.shape) if type(target) is np.ndarray else type(target) for target in targets}
    return np.array(targets) if len(forms) == 1 and isinstance(targets[0], int | np.ndarray) else None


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
