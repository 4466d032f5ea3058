"""Writing samples' arrays, or drawing their frames, into one tensor that is padded to the longest."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from tonicdp._base import checks
from tonicdp._base.jit import LINE_BYTES
from tonicdp._base.memory import Pool
from tonicdp._kernels.painting import copy_sequences, pad_each
from tonicdp.batch import Canvas, Drawing
from tonicdp.batch.casting import fits, require_fit, torch_dtype
from tonicdp.batch.drawing import common_length, kernels_take, multiples
from tonicdp.batch.layout import fill_padding, require_padding
from tonicdp.batch.sparse import SparseFrames
from tonicdp.errors import LimitError, in_sample
from tonicdp.loading.collation.stacking import by_member
from tonicdp.loading.devices import DeferredFrames

# memset clears a block larger than this without reading it first, and so is fastest on a whole batch.
_CACHE_BYTES = 2**25
#: The torch types that NumPy has too.
NUMPY_TYPES: dict[torch.dtype, np.dtype] = {
    torch.bool: np.dtype(np.bool_),
    torch.uint8: np.dtype(np.uint8),
    torch.uint16: np.dtype(np.uint16),
    torch.uint32: np.dtype(np.uint32),
    torch.uint64: np.dtype(np.uint64),
    torch.int8: np.dtype(np.int8),
    torch.int16: np.dtype(np.int16),
    torch.int32: np.dtype(np.int32),
    torch.int64: np.dtype(np.int64),
    torch.float16: np.dtype(np.float16),
    torch.float32: np.dtype(np.float32),
    torch.float64: np.dtype(np.float64),
}
#: Those of them that the kernels can draw in.
_DRAWN_TYPES = {kind: dtype for kind, dtype in NUMPY_TYPES.items() if kernels_take(dtype)}


class FreshMemory(Pool):
    """The pool for a batch outside a loader. Its memory is not zeroed, as samples of one length fill all of it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return FreshMemory, ()

    def take(self, shape: tuple[int, ...], dtype: np.dtype) -> tuple[np.ndarray, bool]:
        return np.empty(shape, dtype), False


class Padding(NamedTuple):
    """How the arrays at one place in the samples are joined."""

    #: The batch's type, or `None` for the samples' own.
    dtype: torch.dtype | None
    #: The length after padding.
    width: int
    batch_first: bool = True
    value: float = 0
    #: The argument that sets `value`, for an error to name.
    argument: str = "pad_value"


@dataclasses.dataclass(slots=True)
class Padder:
    """The maker of one batch's padded tensors. See `Collator` for `pool`, `members` and `for_device`."""

    #: Describes a sample by its row, for errors.
    name: Callable[[int], str]
    pool: Pool
    members: int | None
    for_device: bool
    #: Whether to refuse values that the batch's type would change.
    checks_values: bool

    def drawn(self, drawing: Drawing, padding: Padding) -> Any:
        """Draw the frames straight into the batch, or defer them to the device.

        Return `None` if each sample has to be drawn by itself first.
        """
        # This runs for each batch with the GIL held, so every further call here slows all threads.
        dtype, width, batch_first, value, argument = padding
        dtype = dtype or torch_dtype(drawing.dtype)
        shape = self._shape(drawing.lengths, drawing.shape, dtype, padding)
        count = len(drawing.lengths)
        frame_size = math.prod(drawing.shape)
        if self.for_device and drawing.scatters and not value and _device_can_draw(drawing, dtype):
            scatters = drawing.scatters(np.arange(count) * (width * frame_size), dtype)
            return DeferredFrames(scatters, (count, width, *drawing.shape), dtype, batch_first, self.members)
        if dtype not in _DRAWN_TYPES:
            return None

        is_padded = value != 0 and common_length(drawing.lengths) != width
        if is_padded:
            require_padding(value, dtype, argument)

        batch, is_zero = self.pool.take(shape, _DRAWN_TYPES[dtype])
        if not is_zero and drawing.n_writes is not None and _is_cleared_at_once(batch, drawing.n_writes, batch_first):
            _clear(batch)
            is_zero = True

        if batch_first:
            sample_stride = width * frame_size
            frame_stride = frame_size
        else:
            sample_stride = frame_size
            frame_stride = frame_size * count
        flat = batch.ravel()
        starts = multiples(count, sample_stride)
        if not drawing.draw_on(Canvas(flat, starts, frame_stride, frame_size, 0 if is_zero else width)):
            return None
        if is_padded:
            pad_each(flat, starts, (frame_stride, frame_size, width), drawing.lengths, flat.dtype.type(value))
        return by_member(torch.from_numpy(batch), self.members, batch_first)

    def sequences(
        self, numbers: Drawing, times: Drawing, width: int, number_padding: float, time_padding: float
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the batches of the two drawings of `NamedDrawings.is_sequence`, with the samples first."""
        assert numbers.whole is not None
        count = len(numbers.lengths)
        shape = self._shape(numbers.lengths, (), torch.int32, Padding(None, width))
        if len(numbers.whole) < count * width:
            require_padding(number_padding, torch.int32, "pad_value")
            require_padding(time_padding, torch.float32, "pad_value")
        number_rows, _ = self.pool.take(shape, numbers.dtype)
        time_rows, _ = self.pool.take(shape, times.dtype)
        paddings = float(number_padding), float(time_padding or 0)
        copy_sequences(number_rows, time_rows, numbers.whole, times.whole, numbers.lengths, *paddings)
        members = self.members
        return by_member(torch.from_numpy(number_rows), members), by_member(torch.from_numpy(time_rows), members)

    def padded(self, items: Sequence[Any], padding: Padding) -> torch.Tensor:
        """Return one padded tensor of arrays or tensors that differ at most in the length of their first axis."""
        dtype = padding.dtype
        if dtype is None:
            dtype = functools.reduce(torch.promote_types, {torch_dtype(item.dtype) for item in items})
        lengths = [item.shape[0] for item in items]
        if self.checks_values:
            self._require_fit(items, dtype)
        if dtype not in NUMPY_TYPES or not all(map(_fits_numpy, items)):
            batch_axis = 0 if padding.batch_first else 1
            joined = _pad_in_torch(items, padding.width, batch_axis, dtype)
            return self._finished(joined, lengths, padding)

        shape = self._shape(lengths, tuple(items[0].shape[1:]), dtype, padding)
        batch, is_zero = self.pool.take(shape, NUMPY_TYPES[dtype])
        is_padded = min(lengths) < padding.width
        if is_padded and padding.value != 0:
            require_padding(padding.value, dtype, padding.argument)
            batch.fill(padding.value)
        elif is_padded and not is_zero:
            _clear(batch)
        rows = batch if padding.batch_first else batch.swapaxes(0, 1)
        for item, row, length in zip(items, rows, lengths, strict=True):
            row[:length] = item.numpy() if isinstance(item, torch.Tensor) else item
        return by_member(torch.from_numpy(batch), self.members, padding.batch_first)

    def sparse(self, frames: SparseFrames, padding: Padding) -> torch.Tensor:
        """Return the frames as one sparse tensor."""
        dtype = padding.dtype or torch_dtype(frames.values.dtype)
        if not fits(frames.values, dtype):
            return self.padded(frames.items(), padding)  # It names the sample at fault.
        batch = frames.batch(padding.width, padding.batch_first).to(dtype)
        return self._finished(batch, frames.lengths.tolist(), padding)

    def _shape(
        self, lengths: list[int] | np.ndarray, rest: tuple[int, ...], dtype: torch.dtype, padding: Padding
    ) -> tuple[int, ...]:
        """Return the batch's shape. If that is too large, the error names the longest sample."""
        leading = (len(lengths), padding.width) if padding.batch_first else (padding.width, len(lengths))
        try:
            return checks.array_shape((*leading, *rest), dtype.itemsize)
        except LimitError as error:
            raise in_sample(error, self.name(int(np.argmax(lengths)))) from None

    def _require_fit(self, items: Sequence[Any], dtype: torch.dtype) -> None:
        for position, item in enumerate(items):
            try:
                require_fit(item, dtype)
            except ValueError as error:
                raise in_sample(error, self.name(position)) from None

    def _finished(self, batch: torch.Tensor, lengths: list[int], padding: Padding) -> torch.Tensor:
        """Replace a padding of zeros by its value, and split the batch by member."""
        if padding.value != 0:
            rows = batch if padding.batch_first else batch.transpose(0, 1)
            fill_padding(rows, lengths, padding.value, padding.argument)
        return by_member(batch, self.members, padding.batch_first)


def _is_cleared_at_once(batch: np.ndarray, n_writes: int, batch_first: bool) -> bool:
    """Whether one memset is quicker than clearing each frame just before it is drawn.

    The latter fetches all of a frame's cache lines, which pays if most of them are written to.
    """
    is_sparse = batch.nbytes > max(_CACHE_BYTES, LINE_BYTES * n_writes)
    return is_sparse or not batch_first


def _device_can_draw(drawing: Drawing, dtype: torch.dtype) -> bool:
    """Whether a device may draw these frames in `dtype`.

    Floats that may not fit are drawn on the host, as a device could not refuse them without a wait.
    """
    if drawing.dtype.kind != "f":
        return True
    return dtype.is_floating_point and dtype != torch.float16


def _fits_numpy(item: Any) -> bool:
    if not isinstance(item, torch.Tensor):
        return True
    return item.is_cpu and not item.is_sparse and not item.requires_grad and item.dtype in NUMPY_TYPES


def _clear(batch: np.ndarray) -> None:
    batch.reshape(-1).view(np.uint8).fill(0)  # For bytes NumPy uses memset, which is three times as fast.


def _pad_in_torch(items: Sequence[Any], longest: int, batch_axis: int, dtype: torch.dtype) -> torch.Tensor:
    """Pad with zeros in the slower way, for what NumPy cannot hold: bfloat16, sparse tensors, other devices."""
    tensors = [item if isinstance(item, torch.Tensor) else torch.tensor(item) for item in items]
    if not tensors[0].is_sparse and longest == max(map(len, tensors)):
        tensors = _of_one_type(tensors, dtype)
        return torch.nn.utils.rnn.pad_sequence(tensors, batch_first=batch_axis == 0).to(dtype)
    padded = []
    for tensor in tensors:
        length, *rest = tensor.shape
        if length < longest:
            zeros = torch.zeros(
                (longest - length, *rest), dtype=tensor.dtype, layout=tensor.layout, device=tensor.device
            )
            tensor = torch.cat([tensor, zeros])
        padded.append(tensor)
    return torch.stack(_of_one_type(padded, dtype), batch_axis).to(dtype)


def _of_one_type(tensors: list[torch.Tensor], dtype: torch.dtype) -> list[torch.Tensor]:
    """Convert the tensors to `dtype` only if their types differ. Otherwise one conversion of the batch is faster."""
    if len({tensor.dtype for tensor in tensors}) == 1:
        return tensors
    return [tensor.to(dtype) for tensor in tensors]
