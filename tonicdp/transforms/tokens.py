"""Events as tokens, for sequence models."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from tonicdp._base.checks import SensorSize
from tonicdp._base.jit import kernel
from tonicdp._base.tree import with_item
from tonicdp.batch import Draws, EventBatch, Events
from tonicdp.batch.layout import Layout, Tokens, batch_layout
from tonicdp.errors import LimitError
from tonicdp.transforms.arguments import Checked, Sensor
from tonicdp.transforms.facts import FROM_PIPE
from tonicdp.transforms.representation import batch_without_off_sensor, without_off_sensor


@dataclass(frozen=True)
class ToTokens(Checked):
    """A token for each event and the time to the next, as state-space models take them (Schöne and others, 2024).

    It gives `{"tokens": int32, "steps": float32}`, with steps in milliseconds. The last event has no step, and so gives
    no token. A token is `(p * height + y) * width + x`, which for audio is the channel. In a batch the tokens stay
    integers; pad them with `Loader(pad_value=-1)`. It also takes an `EventBatch`, as in a `batch_transform`.

    Args:
        sensor_size: (width, height, polarities). By default it is the pipe's.

    >>> from tonicdp import as_events
    >>> ToTokens((700, 1, 1))(as_events({"x": [5, 9, 2], "t": [0, 500, 2500], "p": [1, 1, 1]}))
    {'tokens': array([5, 9], dtype=int32), 'steps': array([0.5, 2. ], dtype=float32)}
    """

    sensor_size: SensorSize = FROM_PIPE
    _checks = {"sensor_size": Sensor}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sensor_size is not FROM_PIPE and np.prod(self.sensor_size, dtype=float) > 2**31:
            raise LimitError(f"sensor_size {self.sensor_size} has more tokens than int32 can number.")

    def apply(self, data: Any) -> Any:
        if not isinstance(data, EventBatch):
            return self._on_many(Events.of(data), Draws())[0]
        samples, layout = self._on_many(Events.of(*data.to("cpu")), Draws()), batch_layout.get() or Layout()
        pad = layout.padded
        return {name: pad([sample[name] for sample in samples], (name,)).to(data.device) for name in samples[0]}

    def apply_sample(self, sample: Any) -> Any:
        if isinstance(sample[0], EventBatch) and (layout := batch_layout.get()):
            batch = batch_without_off_sensor(sample[0], self.sensor_size)
            sample = layout.with_lengths(with_item(sample, 0, batch), (batch.lengths - 1).clamp(min=0))
        return super().apply_sample(sample)

    def _on_many(self, data: Any, draws: Draws) -> Any:
        if not isinstance(data, Events):
            return None
        data = without_off_sensor(data, self.sensor_size).within_limits()
        width, height, polarities = self.sensor_size
        tokens, steps = (np.empty(data.within(self.sensor_size).offsets[-1], kind) for kind in (np.int32, np.float32))
        plane = width * (height if data.has_rows else 1) * (polarities > 1)
        data.visit(_tokenise, data.offsets, tokens, steps, width, plane)
        runs = (slice(start, max(stop - 1, start)) for start, stop in itertools.pairwise(data.offsets.tolist()))
        return [Tokens(tokens=tokens[run], steps=steps[run]) for run in runs]


@kernel
def _tokenise(
    events: np.ndarray, row: int, offsets: np.ndarray, tokens: np.ndarray, steps: np.ndarray, width: int, plane: int
) -> None:
    for i in range(len(events) - 1):
        tokens[offsets[row] + i] = events[i].p * plane + events[i].y * width + events[i].x
        steps[offsets[row] + i] = (events[i + 1].t - events[i].t) / 1000
