"""Voxel grids, under Tonic's name."""

from typing import Any

import numpy as np

from tonicdp.compat import transforms

__all__ = ["to_voxel_grid_numpy"]


def to_voxel_grid_numpy(
    events: np.ndarray,
    sensor_size: Any,
    n_time_bins: int = 10,
    *,
    dtype: Any = np.float64,
    legacy: bool = True,
    start_time: int | None = None,
    end_time: int | None = None,
    squeeze: bool = False,
    style: str | None = None,
) -> np.ndarray:
    """Share each event's sign between its two nearest time bins, in a grid of shape (K, 1, H, W).

    Args:
        events: The events of one recording.
        sensor_size: (width, height, polarities).
        n_time_bins: K, the number of bins.
        dtype: `np.float64` or, for speed on large sensors, `np.float32`.
        legacy: Use the weights of Tonic 1.7.0, which lose part of the last events.
        start_time: The time of the first bin, in place of the first event's. Earlier events are left out.
        end_time: The time of the last bin, in place of the last event's. Later events are left out.
        squeeze: Give the shape (K, H, W).
        style: `"eraft"` copies E-RAFT's rounding toward zero.
    """
    transform = transforms.ToVoxelGrid(
        sensor_size,
        n_time_bins,
        dtype=dtype,
        legacy=legacy,
        start_time=start_time,
        end_time=end_time,
        squeeze=squeeze,
        style=style,
    )
    return transform.apply(events)
