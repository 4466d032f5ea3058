"""The arrays of several samples, sized but not yet drawn, so that they can be drawn straight into a batch."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from tonicdp._base import checks
from tonicdp._base.jit import Loop, as_kernel
from tonicdp._base.memory import scratch
from tonicdp._kernels import painting
from tonicdp.batch.casting import fits, torch_dtype
from tonicdp.batch.events import offsets_of

_INT64 = np.dtype(np.int64)


@functools.cache
def kernels_take(dtype: np.dtype) -> bool:
    """Whether a kernel can add in this type: not bool, float16 or long double."""
    return dtype.isnative and dtype.kind in "iuf" and dtype.char not in "eg"


@functools.lru_cache(maxsize=64)
def multiples(count: int, step: int) -> np.ndarray:
    """Return 0, `step`, 2 × `step` and so on. Callers share the array, and must not write to it."""
    return np.arange(count) * step


def for_each(count: int, number: int) -> np.ndarray:
    """Return a whole number repeated for `count` samples. `np.full` takes several times as long."""
    numbers = np.empty(count, _INT64)
    numbers.fill(number)
    return numbers


def common_length(lengths: np.ndarray) -> int | None:
    """Return the length that all samples have, or `None`. Comparing their bytes is quicker than any reduction."""
    as_bytes = lengths.tobytes()
    size = lengths.itemsize
    return lengths.item(0) if as_bytes and as_bytes[size:] == as_bytes[:-size] else None


class Canvas(NamedTuple):
    """Where samples are drawn. Item k of a sample begins at `flat[starts[row] + k * step]`.

    Args:
        flat: The batch's memory, with one axis.
        starts: Where each sample begins in `flat`.
        step: The distance in `flat` from one item of a sample to its next.
        size: The number of values in an item.
        room: The number of items that each sample has room for.
    """

    flat: np.ndarray
    starts: np.ndarray
    step: int
    size: int
    #: The number of items to clear in each sample, padding included; 0 if `flat` holds zeros.
    room: int

    @property
    def layout(self) -> tuple[int, int, int]:
        """`step`, `size` and `room`, as kernels take them."""
        return self.step, self.size, self.room

    def paint(self, kernel: Loop, *arguments: Any) -> bool:
        """Call `kernel(out, step, row, *arguments)` on each sample's zeros. Returns whether any call gave True."""
        return as_kernel(kernel).inside(painting.paint_each)(self.flat, self.starts, self.layout, arguments)

    def paint_in(self, dtype: np.dtype, lengths: np.ndarray, kernel: Loop, *arguments: Any) -> bool:
        """Fill it with what `kernel` adds up in the float type `dtype`, unless it is of integers."""
        if self.flat.dtype == dtype:
            self.paint(kernel, *arguments)
        elif self.flat.dtype.kind == "f":
            own = scratch.empty(int(lengths.max()) * self.size, dtype)
            as_kernel(kernel).inside(painting.paint_each_aside)(
                self.flat, self.starts, self.layout, lengths, own, arguments
            )
        return self.flat.dtype.kind == "f"

    def holds(self, dtype: np.dtype) -> bool:
        """Whether values of that type can be drawn in it."""
        own = self.flat.dtype
        return own.kind == "f" or own == dtype or np.can_cast(dtype, own)

    def holds_values(self, array: np.ndarray) -> bool:
        """Whether a kernel can copy these into it, with no large value rounded."""
        return kernels_take(array.dtype) and self.holds(array.dtype) and fits(array, torch_dtype(self.flat.dtype))


#: Draws on a device, given the batch as a flat tensor of zeros and a function that sends an array there. It pickles.
DeviceScatter = Callable[[torch.Tensor, Callable[[np.ndarray], torch.Tensor]], None]


@dataclasses.dataclass(slots=True)
class Drawing:
    """The arrays of several samples, which are sized but need not be drawn yet. Give `fill` or `paint`.

    Args:
        lengths: The first axis of each sample's array, which is the one that a batch pads.
        shape: Their other axes.
        dtype: Their type.
        fill: Called as `fill(out)` with zeros of shape `(samples, greatest length, *shape)`, to write into.
        paint: The quicker way, with no copy: called with a `Canvas`, which is the batch itself. It returns whether it
            could draw in the canvas's type, and must be able to in its own and in float64.
        scatters: For drawing on a GPU: given where each sample starts in a batch, and the batch's type, it returns
            the operations that draw them there.
        is_tensor: Whether the samples are handed out as tensors.
        whole: The arrays end to end, if they exist already. `Drawing.of` gives it.
        n_writes: The number of scattered cells that `paint` adds to, if known. It decides how a batch is cleared.
            `None` leaves all the clearing to `paint`.
    """

    lengths: Any
    shape: tuple[int, ...]
    dtype: Any
    fill: Callable[[np.ndarray], Any] | None = None
    paint: Callable[[Canvas], bool] | None = None
    scatters: Callable[[np.ndarray, torch.dtype], list[DeviceScatter]] | None = None
    is_tensor: bool = False
    whole: np.ndarray | None = None
    n_writes: int | None = 0

    def __post_init__(self) -> None:
        # Our own drawings are given the right types, and a look at those takes less time than a conversion.
        if type(self.lengths) is not np.ndarray or self.lengths.dtype is not _INT64:
            self.lengths = np.asarray(self.lengths, np.int64)
        if not isinstance(self.dtype, np.dtype):
            self.dtype = np.dtype(self.dtype)
        self.shape = tuple(self.shape)
        if self.fill is not None and self.whole is None:
            lengths = self.lengths.tolist()
            longest = max(lengths, default=0)
            shape = checks.array_shape((len(self), longest, *self.shape), self.dtype.itemsize)
            out = scratch.zeros(math.prod(shape), self.dtype).reshape(shape)
            returned = self.fill(out)
            if isinstance(returned, np.ndarray) and returned.size and not np.may_share_memory(returned, out):
                raise TypeError("A Drawing's fill has to write into the array that it is given, not return another.")
            if lengths.count(longest) == len(lengths):
                self.whole = out.reshape(len(lengths) * longest, *self.shape)
            else:
                self.whole = out[np.arange(longest) < self.lengths[:, None]]

    @classmethod
    def of(cls, whole: np.ndarray, lengths: Any) -> "Drawing":
        """Wrap arrays that exist already, end to end along their first axis."""
        return cls(lengths, whole.shape[1:], whole.dtype, whole=whole, n_writes=None)

    @property
    def is_int64_tensor(self) -> bool:
        """Whether the samples are handed out as tensors of int64."""
        return self.is_tensor and self.dtype == np.int64

    def as_type(self, dtype: np.dtype, is_tensor: bool) -> "Drawing":
        """The same samples in a type that holds all their values."""
        whole = self.whole
        if whole is not None and not kernels_take(whole.dtype):  # No kernel could convert it while drawing.
            whole = whole.astype(dtype)
        return Drawing(
            self.lengths,
            self.shape,
            dtype,
            paint=self.draw_on,  # A subclass may draw in its own way, and have no `paint`.
            scatters=self.scatters,
            is_tensor=is_tensor,
            whole=whole,
            n_writes=self.n_writes,
        )

    def draw_on(self, canvas: Canvas) -> bool:
        """Draw the samples. Returns False if the canvas has a type or layout that they cannot be drawn in."""
        if self.whole is None:
            return self.paint is not None and bool(self.paint(canvas))
        if not canvas.holds_values(self.whole):
            return False
        painting.copy_each(canvas.flat, canvas.starts, canvas.layout, self.whole.ravel(), self.lengths)
        return True

    @classmethod
    def merged(cls, parts: Sequence["Drawing"], places: Sequence[np.ndarray], lengths: np.ndarray) -> "Drawing":
        """Join several drawings. `places` says which row each part's samples become."""
        pairs = list(zip(parts, places, strict=True))

        def paint(canvas: Canvas) -> bool:
            return all(part.draw_on(canvas._replace(starts=canvas.starts[rows])) for part, rows in pairs)

        def scatters(starts: np.ndarray, dtype: torch.dtype) -> list[DeviceScatter]:
            return [scatter for part, rows in pairs if part.scatters for scatter in part.scatters(starts[rows], dtype)]

        first = parts[0]
        has_scatters = all(part.scatters for part in parts)
        return cls(
            lengths,
            first.shape,
            first.dtype,
            paint=paint,
            scatters=scatters if has_scatters else None,
            is_tensor=first.is_tensor,
        )

    @classmethod
    def of_clips(cls, steps: Sequence["Drawing"], count: int) -> "Drawing":
        """Join a drawing for each step of `count` clips in turn, which all have one sample of one shape."""
        length = len(steps) // count
        shape = (steps[0].lengths.item(), *steps[0].shape)

        def paint(canvas: Canvas) -> bool:
            places = (canvas.starts[:, None] + np.arange(length) * canvas.step).reshape(-1, 1)
            size = canvas.size // shape[0]
            own = canvas._replace(step=size, size=size, room=shape[0] if canvas.room else 0)
            return canvas.room <= length and all(
                step.draw_on(own._replace(starts=place)) for step, place in zip(steps, places, strict=True)
            )

        return cls([length] * count, shape, steps[0].dtype, paint=paint)

    def __len__(self) -> int:
        return len(self.lengths)

    def joined(self) -> np.ndarray:
        """The arrays end to end."""
        if self.whole is not None:
            return self.whole.astype(self.dtype, copy=False)
        count = len(self.lengths)
        length = common_length(self.lengths)
        n_items = count * length if length else sum(self.lengths.tolist())
        size = math.prod(self.shape)
        shape = checks.array_shape((n_items, *self.shape), self.dtype.itemsize)
        dtype = self.dtype if kernels_take(self.dtype) else np.dtype(np.float64)
        if length and count > 1:  # Each is then cleared as it is drawn.
            flat = scratch.empty(n_items * size, dtype)
            canvas = Canvas(flat, multiples(count, length * size), size, size, length)
        else:
            flat = scratch.zeros(n_items * size, dtype)
            canvas = Canvas(flat, offsets_of(self.lengths)[:-1] * size, size, size, 0)
        if not self.draw_on(canvas):
            raise TypeError(f"A Drawing of {self.dtype} needs a fill, or a paint that draws in {flat.dtype}.")
        joined = flat.reshape(shape)
        return joined if dtype is self.dtype else joined.astype(self.dtype)

    def parts(self, places: Sequence[np.ndarray]) -> Iterator["Drawing"]:
        """Copies of the samples in each of these sets of rows."""
        arrays = np.split(self.joined(), offsets_of(self.lengths)[1:-1])
        for rows in places:
            lengths = self.lengths[rows]
            whole = scratch.empty(lengths.sum() * math.prod(self.shape), self.dtype).reshape(lengths.sum(), *self.shape)
            np.concatenate([arrays[row] for row in rows.tolist()], out=whole)
            yield Drawing(lengths, self.shape, self.dtype, is_tensor=self.is_tensor, whole=whole)

    def items(self) -> list[Any]:
        """Each sample's array."""
        whole = self.joined()
        edges = itertools.pairwise(offsets_of(self.lengths).tolist())
        arrays = [whole[start:stop] for start, stop in edges] if len(self) > 1 else [whole]
        return list(map(torch.from_numpy, arrays)) if self.is_tensor else arrays
