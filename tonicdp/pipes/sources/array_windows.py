"""Windows that are stored as arrays, and are read straight into their place in a clip or a batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tonicdp.batch import Canvas, Drawing, Rows
from tonicdp.pipes.pipe import Pipe
from tonicdp.pipes.plan import Request


class ArrayWindows(Pipe):
    """Base class of the pipes of `(array, target)` whose arrays all have one shape and one type."""

    _gives_fresh_arrays = True
    _window_shape: tuple[int, ...]
    _window_dtype: np.dtype

    def _read_into(self, position: int, out: np.ndarray) -> None:
        """Write a window into `out`, which may have any strides and any type that holds its values."""
        raise NotImplementedError

    def _target(self, position: int) -> dict[str, Any]:
        raise NotImplementedError

    def __getitem__(self, index: int) -> tuple[np.ndarray, dict[str, Any]]:
        position = self._position(index)
        window = np.empty(self._window_shape, self._window_dtype)
        self._read_into(position, window)
        return window, self._target(position)

    def _calls_functions(self) -> bool:
        return False

    def _read(self, request: Request) -> Rows:
        positions = request.indices.tolist()

        def paint(canvas: Canvas) -> bool:
            if not self._fits(canvas):
                return False
            for row, position in enumerate(positions):
                self._read_into(position, _place(canvas, row, self._window_shape))
            return True

        channels, *plane = self._window_shape
        drawing = Drawing([channels] * len(positions), tuple(plane), self._window_dtype, paint=paint, n_writes=None)
        return Rows(drawing, [(None, self._target(position)) for position in positions])

    def _clips_drawing(self, clips: Sequence[list[int]], length: int) -> Drawing:
        """Return clips of `length` steps, given the positions of each one's windows. Zeros fill up a short clip."""

        def paint(canvas: Canvas) -> bool:
            if not self._fits(canvas):
                return False
            for row, positions in enumerate(clips):
                steps = _place(canvas, row, (length, *self._window_shape))
                for position, step in zip(positions, steps, strict=False):
                    self._read_into(position, step)
                if canvas.room:
                    steps[len(positions) :] = 0
            return True

        return Drawing([length] * len(clips), self._window_shape, self._window_dtype, paint=paint, n_writes=None)

    def _fits(self, canvas: Canvas) -> bool:
        """Return whether the canvas's type holds any window. If not, collation looks at the values."""
        return np.can_cast(self._window_dtype, canvas.flat.dtype)


def _place(canvas: Canvas, row: int, shape: tuple[int, ...]) -> np.ndarray:
    """Return the view of the canvas that a sample of this shape has to fill. The padding after it is cleared."""
    flat = canvas.flat
    length = shape[0]
    strides = (canvas.step * flat.itemsize, flat.itemsize)
    offset = canvas.starts.item(row) * flat.itemsize
    items = np.ndarray((max(length, canvas.room), canvas.size), flat.dtype, flat.data, offset, strides)
    items[length:] = 0
    return items[:length].reshape(shape)
