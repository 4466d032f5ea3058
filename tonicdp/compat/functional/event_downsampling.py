"""Reducing the resolution and the number of events together, under Tonic's names."""

from typing import Any

import numpy as np

from tonicdp.compat import transforms

__all__ = ["differentiator_downsample", "integrator_downsample"]


def differentiator_downsample(
    events: np.ndarray,
    sensor_size: Any,
    target_size: Any,
    dt: float,
    differentiator_time_bins: int = 2,
    noise_threshold: int = 0,
) -> np.ndarray:
    """Downsample so that a new pixel fires where the rate of `integrator_downsample` rises.

    Args:
        events: The events of one recording.
        sensor_size: The (width, height, polarities) before.
        target_size: The (width, height) of the result, in pixels.
        dt: The time step, in **milliseconds**.
        differentiator_time_bins: The integrator's steps in each `dt`.
        noise_threshold: The integrator's threshold.
    """
    transform = transforms.EventDownsampling(
        sensor_size, target_size, "differentiator", dt, noise_threshold, differentiator_time_bins
    )
    return transform.apply(events)


def integrator_downsample(
    events: np.ndarray, sensor_size: Any, target_size: Any, dt: float, noise_threshold: int = 0
) -> np.ndarray:
    """Downsample so that a new pixel sums ON minus OFF, and fires when that reaches a threshold.

    Args:
        events: The events of one recording.
        sensor_size: The (width, height, polarities) before.
        target_size: The (width, height) of the result, in pixels.
        dt: The time step, in **milliseconds**.
        noise_threshold: The threshold.
    """
    return transforms.EventDownsampling(sensor_size, target_size, "integrator", dt, noise_threshold).apply(events)
