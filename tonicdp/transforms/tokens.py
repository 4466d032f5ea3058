"""Events as tokens, for sequence models."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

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
    """Give each event a token and the time to the next, as state-space models take them (Schöne and others, 2024).

    It gives `{"tokens": int32, "steps": float32}`, with steps in milliseconds. The last event has no step, and so gives
    no token. A token is `(p * height + y) * width + x`, which for audio is the channel. In a batch the tokens stay
    integers; pad them with `Loader(pad_value=-1)`. It also takes an `EventBatch`, as in a `batch_transform`.

    Args:
        sensor_size: (width, height, polarities). By default it is the pipe's.

    >>> from tonicdp import as_events
    >>> ToTokens((700, 1, 1))(as_events({"x": [5, 9, 2], "t": [0, 500, 2500], "p": [1, 1, 1]}))
    {'tokens': array([5, 9], dtype=int32), 'steps': array([0.5, 2. ], dtype=float32)}
    """

    sensor_size: Sensor = FROM_PIPE

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sensor_size is not FROM_PIPE and math.prod(self.sensor_size) > 2**31:
            raise LimitError(f"sensor_size {self.sensor_size} has more tokens than int32 can number.")

    def apply(self, data: Any) -> Any:
        if not isinstance(data, EventBatch):
            return self._tokens_of(Events.of(data))[0]
        samples = self._tokens_of(Events.of(*data.to("cpu")))
        layout = batch_layout.get() or Layout()
        batch = {}
        for name in ("tokens", "steps"):
            arrays = [sample[name] for sample in samples]
            batch[name] = layout.padded(arrays, (name,)).to(data.device)
        return batch

    def apply_sample(self, sample: Any) -> Any:
        layout = batch_layout.get() if isinstance(sample[0], EventBatch) else None
        if layout is not None:
            batch = batch_without_off_sensor(sample[0], self.sensor_size)
            token_counts = (batch.lengths - 1).clamp(min=0)
            sample = layout.with_lengths(with_item(sample, 0, batch), token_counts)
        return super().apply_sample(sample)

    def _on_many(self, data: Any, draws: Draws) -> Any:
        return self._tokens_of(data) if isinstance(data, Events) else None

    def _tokens_of(self, events: Events) -> list[Tokens]:
        events = without_off_sensor(events, self.sensor_size).within_limits().within(self.sensor_size)
        width, height, polarities = self.sensor_size
        if not events.has_rows:
            height = 1
        polarity_step = width * height if polarities > 1 else 0  # A lone polarity may have any value.
        n_events = events.offsets[-1]
        tokens = np.empty(n_events, np.int32)
        steps = np.empty(n_events, np.float32)
        events.visit(_tokenise, events.offsets, tokens, steps, width, polarity_step)

        samples = []
        for start, stop in itertools.pairwise(events.offsets.tolist()):
            all_but_last = slice(start, max(stop - 1, start))
            samples.append(Tokens(tokens=tokens[all_but_last], steps=steps[all_but_last]))
        return samples


@kernel
def _tokenise(
    events: np.ndarray,
    row: int,
    offsets: np.ndarray,
    tokens: np.ndarray,
    steps: np.ndarray,
    width: int,
    polarity_step: int,
) -> None:
    """Write the token of each of one sample's events but the last, and the milliseconds until the next event."""
    for i in range(len(events) - 1):
        tokens[offsets[row] + i] = events[i].p * polarity_step + events[i].y * width + events[i].x
        steps[offsets[row] + i] = (events[i + 1].t - events[i].t) / 1000
