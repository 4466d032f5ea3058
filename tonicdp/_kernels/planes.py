"""Moving the pixels of flattened planes."""

import numpy as np

from tonicdp._base.jit import kernel, stay_scalar
from tonicdp._kernels.steps.geometry import nearest


@kernel
def find_sources(matrices: np.ndarray, width: int, height: int, sources: np.ndarray) -> bool:
    """For each new pixel, the nearest old one or −1. Returns whether every matrix has an inverse."""
    for row in range(len(matrices)):
        a, b, d, e = matrices[row, 0, 0], matrices[row, 0, 1], matrices[row, 1, 0], matrices[row, 1, 1]
        area = a * e - b * d
        if area == 0:
            return False
        a, b, d, e = a / area, b / area, d / area, e / area
        for j in range(sources.shape[1]):
            v, line = j - matrices[row, 1, 2], sources[row, j]
            for i in range(len(line)):
                u = i - matrices[row, 0, 2]
                x, y = nearest(e * u - b * v), nearest(a * v - d * u)
                line[i] = y * width + x if (0 <= x < width) & (0 <= y < height) else -1
    return True


@kernel
def composed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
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
    """For `Canvas.paint`. `old` is (items, planes in an item, pixels)."""
    stay_scalar()
    places, size = sources[row], np.uint32(old.shape[2])
    for k in range(lengths[row]):
        for plane in range(old.shape[1]):
            source, target = old[starts[row] + k, plane], out[k * step + plane * len(places) :]
            for i in range(len(places)):
                if np.uint32(places[i]) < size:
                    target[i] = source[np.uint32(places[i])]


@kernel
def add_up(old: np.ndarray, columns: np.ndarray, rows: np.ndarray, new: np.ndarray) -> None:
    """Add each pixel of some (H, W) planes to the one that `columns` and `rows` give."""
    for plane in range(len(old)):
        for y in range(len(rows)):
            source, target = old[plane, y], new[plane, rows[y]]
            for x in range(len(columns)):
                target[np.uint64(columns[x])] += source[x]
