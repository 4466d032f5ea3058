"""The refractory period, under Tonic's name."""

import numpy as np

from tonicdp.compat import transforms

__all__ = ["refractory_period_numpy"]


def refractory_period_numpy(events: np.ndarray, refractory_period: float) -> np.ndarray:
    """Drop the events that follow their pixel's last too soon.

    Args:
        events: The events of one recording.
        refractory_period: The longest gap that is too soon, in microseconds.
    """
    return transforms.RefractoryPeriod(refractory_period).apply(events)
