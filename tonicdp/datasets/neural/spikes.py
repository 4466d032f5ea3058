"""Spike trains that are few enough to be held in memory."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tonicdp.events import validate_events
from tonicdp.pipes import TablePipe


class SpikeTrains(TablePipe):
    """Row r has the spikes from `offsets[r]` to `offsets[r + 1]`, as events with no `y`."""

    def __init__(self, channels: np.ndarray, times: np.ndarray, offsets: Any, targets: Any, **facts: Any) -> None:
        super().__init__(targets, **facts)
        self.channels, self.times, self.offsets = channels, times, np.array(offsets, np.int64)

    @classmethod
    def one_each(cls, fractions: np.ndarray, duration_us: int, targets: Any, **facts: Any) -> "SpikeTrains":
        """From an array of (samples, channels, spikes), each a fraction of the duration."""
        samples, width, spikes = fractions.shape
        channels = np.tile(np.arange(width).repeat(spikes), samples)
        times = (fractions.reshape(-1) * duration_us).astype(np.int64)
        return cls(channels, times, np.arange(samples + 1) * width * spikes, targets, **facts)

    def read_rows(self, rows: Sequence[int]) -> Iterable[np.ndarray]:
        for row in rows:
            own = slice(*self.offsets[row : row + 2].tolist())
            yield validate_events(
                {"x": self.channels[own], "t": self.times[own], "p": np.ones(own.stop - own.start, int)}
            )[0]
