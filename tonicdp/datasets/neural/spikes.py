"""Spike trains that are few enough to be held in memory."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tonicdp.events import validate_events
from tonicdp.pipes import TablePipe


class SpikeTrains(TablePipe):
    """A pipe of spike trains in memory, which it gives as events with no `y`.

    Args:
        channels: The channel of every spike, sample after sample.
        times: The time of every spike, in microseconds.
        offsets: Sample k has the spikes from `offsets[k]` to before `offsets[k + 1]`.
        targets: Each sample's target.
        classes: The name of each label.
        metadata: Further columns, by name.
    """

    def __init__(
        self,
        channels: np.ndarray,
        times: np.ndarray,
        offsets: Any,
        targets: Any,
        classes: Sequence[str] = (),
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(targets, classes=classes, metadata=metadata)
        self.channels = channels
        self.times = times
        self.offsets = np.array(offsets, np.int64)

    @classmethod
    def from_fractions(
        cls, fractions: np.ndarray, duration_us: int, targets: Any, classes: Sequence[str], metadata: Mapping[str, Any]
    ) -> "SpikeTrains":
        """Make the pipe from an array of (samples, channels, spikes), whose times are fractions of the duration."""
        n_samples, n_channels, n_spikes = fractions.shape
        channels = np.tile(np.arange(n_channels).repeat(n_spikes), n_samples)
        times = (fractions.reshape(-1) * duration_us).astype(np.int64)
        offsets = np.arange(n_samples + 1) * n_channels * n_spikes
        return cls(channels, times, offsets, targets, classes, metadata)

    def read_rows(self, rows: Sequence[int]) -> Iterable[np.ndarray]:
        for row in rows:
            start, stop = self.offsets[row : row + 2].tolist()
            columns = {"x": self.channels[start:stop], "t": self.times[start:stop], "p": np.ones(stop - start, int)}
            events, _ = validate_events(columns)
            yield events
