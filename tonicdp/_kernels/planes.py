"""Moving the pixels of flattened planes."""

import numpy as np

from tonicdp._base.jit import kernel, stay_scalar
from tonicdp._kernels.steps.geometry import nearest


@kernel
def find_sources(matrices: np.ndarray, width: int, height: int, sources: np.ndarray) -> bool:
    """Give each new pixel the nearest old one, or −1. Returns whether every matrix has an inverse."""
    for row in range(len(matrices)):
        matrix = matrices[row]
        determinant = matrix[0, 0] * matrix[1, 1] - matrix[0, 1] * matrix[1, 0]
        if determinant == 0:
            return False
        xx = matrix[0, 0] / determinant
        xy = matrix[0, 1] / determinant
        yx = matrix[1, 0] / determinant
        yy = matrix[1, 1] / determinant
        for new_y in range(sources.shape[1]):
            v = new_y - matrix[1, 2]
            line = sources[row, new_y]
            for new_x in range(len(line)):
                u = new_x - matrix[0, 2]
                x = nearest(yy * u - xy * v)
                y = nearest(xx * v - yx * u)
                line[new_x] = y * width + x if (0 <= x < width) & (0 <= y < height) else -1
    return True


@kernel
def find_sources_around(boxes: np.ndarray, sources: np.ndarray) -> None:
    """Make each pixel its own source, but for those in the sample's box (left, top, width, height), which get none."""
    _, height, width = sources.shape
    for row in range(len(boxes)):
        left, top, box_width, box_height = boxes[row]
        for y in range(height):
            for x in range(width):
                is_in_box = (left <= x) & (x < left + box_width) & (top <= y) & (y < top + box_height)
                sources[row, y, x] = -1 if is_in_box else y * width + x


@kernel
def composed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the table of sources that moves pixels as `first` and then `second` do."""
    sources = np.full(second.shape, -1, np.int32)
    for row in range(len(second)):
        for i in range(second.shape[1]):
            if np.uint32(second[row, i]) < first.shape[1]:  # A negative one is huge.
                sources[row, i] = first[row, np.uint32(second[row, i])]
    return sources


@kernel
def gather(
    out: np.ndarray, step: int, row: int, old: np.ndarray, starts: np.ndarray, lengths: np.ndarray, sources: np.ndarray
) -> None:
    """Draw a sample's moved pixels, for `Canvas.paint`. `old` is (items, planes in an item, pixels)."""
    stay_scalar()
    places = sources[row]
    size = np.uint32(old.shape[2])
    for k in range(lengths[row]):
        for plane in range(old.shape[1]):
            source = old[starts[row] + k, plane]
            target = out[k * step + plane * len(places) :]
            for i in range(len(places)):
                if np.uint32(places[i]) < size:
                    target[i] = source[np.uint32(places[i])]


@kernel
def add_up(old: np.ndarray, columns: np.ndarray, rows: np.ndarray, new: np.ndarray) -> None:
    """Add each pixel of some (H, W) planes to the one that `columns` and `rows` give."""
    for plane in range(len(old)):
        for y in range(len(rows)):
            source = old[plane, y]
            target = new[plane, rows[y]]
            for x in range(len(columns)):
                target[np.uint64(columns[x])] += source[x]
