"""Moving the pixels of frames by a table of sources, which gives each new pixel the old one that it takes.

Tables compose, so a chain of such steps copies the frames once. A *plane* is the last axes of frames: (H, W), or (W,)
for a sensor of one row.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tonicdp._base.checks import SensorSize
from tonicdp._kernels import planes
from tonicdp.batch import Canvas, Drawing, offsets_of
from tonicdp.batch.drawing import common_length, kernels_take
from tonicdp.errors import EventError


def plane_of(step: Any, frames: Drawing, sensor_size: SensorSize | None) -> tuple[int, ...]:
    """Return the shape of the frames' plane. It raises, in the name of `step`, unless that is the sensor's."""
    n_axes = 2 if sensor_size is None or sensor_size[1] > 1 else 1
    length = common_length(frames.lengths)
    shape = (length or max(frames.lengths.tolist()), *frames.shape)
    plane = shape[-n_axes:]
    # If a sample is just one plane, its length is a side of that plane.
    is_ragged = len(shape) == n_axes and length is None
    fits_sensor = sensor_size is None or plane == (sensor_size[1], sensor_size[0])[-n_axes:]
    if len(shape) < n_axes or is_ragged or not fits_sensor:
        raise EventError(
            f"{type(step).__name__} takes events, or frames that end in the height and width of its sensor_size "
            f"{sensor_size}, and not an array of shape {shape}."
        )
    return plane


def with_planes(frames: Drawing, plane: tuple[int, ...], change: Callable[[np.ndarray], np.ndarray]) -> Drawing:
    """Return the frames after `change`, which takes all planes as one (N, H, W) array. H is 1 for a single row."""
    height = math.prod(plane[:-1])
    changed = change(frames.joined().reshape(-1, height, plane[-1]))
    if len(plane) == 1:
        changed = changed[:, 0]
    new_plane = changed.shape[1:]
    if len(frames.shape) < len(plane):  # Each sample is one plane, whose first axis is the one that has a length.
        return Drawing.of(changed.reshape(-1, *new_plane[1:]), np.full(len(frames), new_plane[0]))
    leading_axes = frames.shape[: -len(plane)]
    return Drawing.of(changed.reshape(frames.lengths.sum(), *leading_axes, *new_plane), frames.lengths)


def resampled(frames: Drawing, plane: tuple[int, ...], sources: np.ndarray) -> Drawing:
    """Return the frames with their pixels moved. Where it can, it leaves the copying until they are drawn.

    `sources` is a (B, H, W) table of the flattened old pixel that each new one takes, or −1 for a zero.
    """
    if sources.ndim != 3 or len(sources) != len(frames):
        raise ValueError(f"sources has to return a (B, H, W) table for {len(frames)} samples, not {sources.shape}.")
    if len(frames.shape) < len(plane) or not kernels_take(frames.dtype):
        return _resampled_as_words(frames, plane, sources)

    n_pixels = math.prod(plane)
    leading_axes = frames.shape[: -len(plane)]
    shape = (*leading_axes, *sources.shape[-len(plane) :])
    table = np.ascontiguousarray(sources, np.int32).reshape(len(frames), math.prod(sources.shape[1:]))
    if isinstance(frames, _Resampled) and frames.sources.shape[1] == n_pixels:
        return dataclasses.replace(frames, shape=shape, sources=planes.composed(frames.sources, table))
    joined = frames.joined()
    items = joined.reshape(len(joined), math.prod(leading_axes), n_pixels)
    return _Resampled(
        frames.lengths,
        shape,
        frames.dtype,
        old=np.ascontiguousarray(items),
        starts=offsets_of(frames.lengths)[:-1],
        sources=table,
    )


def _resampled_as_words(frames: Drawing, plane: tuple[int, ...], sources: np.ndarray) -> Drawing:
    """Resample frames of a shape or type that the kernel does not take, as planes of unsigned integers."""
    planes_per_sample = frames.lengths * math.prod(frames.shape) // math.prod(plane)

    def change(images: np.ndarray) -> np.ndarray:
        words = Drawing.of(images.view(f"u{images.itemsize}"), planes_per_sample)
        return resampled(words, images.shape[1:], sources).joined().view(images.dtype)

    return with_planes(frames, plane, change)


@dataclasses.dataclass(slots=True, kw_only=True)
class _Resampled(Drawing):
    """Frames that are copied from `old` through `sources` once they are drawn."""

    #: The frames before, as (items, planes in an item, pixels).
    old: np.ndarray
    #: The item of `old` at which each sample begins.
    starts: np.ndarray
    #: For each sample and new pixel, the old pixel that it takes.
    sources: np.ndarray

    def draw_on(self, canvas: Canvas) -> bool:
        if not canvas.holds_values(self.old):
            return False
        canvas.paint(planes.gather, self.old, self.starts, self.lengths, self.sources)
        return True

    def parts(self, places: Sequence[np.ndarray]) -> Iterator[Drawing]:
        for rows in places:
            yield dataclasses.replace(
                self,
                lengths=self.lengths[rows],
                starts=self.starts[rows],
                sources=self.sources[rows],
            )
