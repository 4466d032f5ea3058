"""Events as numbered sequences: tokens for sequence models, and spike lists for event-driven simulators."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tonicdp._base.checks import SensorSize
from tonicdp._base.jit import kernel
from tonicdp._base.memory import scratch
from tonicdp._base.tree import with_item
from tonicdp.batch import Drawing, Draws, EventBatch, Events
from tonicdp.batch.events import offsets_of
from tonicdp.batch.layout import Layout, Tokens, batch_layout
from tonicdp.batch.named import NamedDrawings
from tonicdp.errors import EventError, LimitError
from tonicdp.transforms.arguments import Checked, OptionalCount, Sensor
from tonicdp.transforms.facts import FROM_PIPE
from tonicdp.transforms.representation import batch_without_off_sensor, without_off_sensor

#: From this many seconds on, float32 has steps of over 0.1 ms.
_LATEST_SPIKE_S = 1024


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
        _require_int32(self.sensor_size, "tokens")

    def apply(self, data: Any) -> Any:
        if not isinstance(data, EventBatch):
            return self._tokens_of(Events.of(data))[0]
        return _as_batch(self._tokens_of(Events.of(*data.to("cpu"))), data.device)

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
        width, polarity_step = _strides(events, self.sensor_size)
        n_events = events.offsets[-1]
        tokens = np.empty(n_events, np.int32)
        steps = np.empty(n_events, np.float32)
        events.visit(_tokenise, events.offsets, tokens, steps, width, polarity_step)

        samples = []
        for start, stop in itertools.pairwise(events.offsets.tolist()):
            all_but_last = slice(start, max(stop - 1, start))
            samples.append(Tokens(tokens=tokens[all_but_last], steps=steps[all_but_last]))
        return samples


@dataclass(frozen=True)
class ToSpikeList(Checked):
    """List each event's neuron and time, as event-driven simulators take them. It is the `EventData` of NIR.

    It gives `{"idx": int32, "time": float32}`, in order of time, with times in seconds. The neuron's index is
    `(p * height + y) * width + x`, which for audio is the channel. Padding is -1 in `idx` and inf in `time`.
    float32 tells microseconds apart for 16 s, and times from 1,024 s on are refused. It also takes an `EventBatch`, as
    in a `batch_transform`.

    Args:
        sensor_size: (width, height, polarities). By default it is the pipe's.
        n_events: Pad every list to this length, so that all batches have one shape. A sample with more events is an
            error. By default a batch is padded to its longest list.

    >>> from tonicdp import as_events
    >>> ToSpikeList((700, 1, 1), n_events=3)(as_events({"x": [5, 9], "t": [0, 250_000], "p": [1, 1]}))
    {'idx': array([ 5,  9, -1], dtype=int32), 'time': array([0.  , 0.25,  inf], dtype=float32)}
    """

    sensor_size: Sensor = FROM_PIPE
    n_events: OptionalCount = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_int32(self.sensor_size, "neurons")

    def apply(self, data: Any) -> Any:
        if not isinstance(data, EventBatch):
            return self._lists_of(Events.of(data)).items()[0]
        return _as_batch(self._lists_of(Events.of(*data.to("cpu"))).items(), data.device)

    def apply_sample(self, sample: Any) -> Any:
        layout = batch_layout.get() if isinstance(sample[0], EventBatch) else None
        if layout is not None:
            batch = batch_without_off_sensor(sample[0], self.sensor_size)
            sample = layout.with_lengths(with_item(sample, 0, batch), batch.lengths)
        return super().apply_sample(sample)

    def _on_many(self, data: Any, draws: Draws) -> Any:
        return self._lists_of(data) if isinstance(data, Events) else None

    def _lists_of(self, events: Events) -> NamedDrawings:
        events = without_off_sensor(events, self.sensor_size).within(self.sensor_size)
        spans = events.spans()
        counts = spans[0]
        _, first_times, last_times = spans.tolist()  # For so few, NumPy's calls take longer.
        self._require_room(max(counts.tolist()))
        _require_float32(min(first_times), max(last_times))

        lengths = counts if self.n_events is None else np.full(len(counts), self.n_events)
        offsets = offsets_of(lengths)
        idx = scratch.empty(offsets[-1], np.int32)
        time = scratch.empty(offsets[-1], np.float32)
        events.visit(_list_spikes, offsets, idx, time, *_strides(events, self.sensor_size))
        return NamedDrawings({"idx": Drawing.of(idx, lengths), "time": Drawing.of(time, lengths)}, counts)

    def _require_room(self, count: int) -> None:
        if self.n_events is not None and count > self.n_events:
            raise EventError(
                f"ToSpikeList has n_events={self.n_events:,}, but a sample has {count:,} events. Raise it to "
                'pipe.statistics()["n_events"].max(), or keep fewer events first, as with RandomEventRun or CropTime.'
            )


def _require_int32(sensor_size: SensorSize, what: str) -> None:
    if sensor_size is not FROM_PIPE and math.prod(sensor_size) > 2**31:
        raise LimitError(f"sensor_size {sensor_size} has more {what} than int32 can number.")


def _require_float32(first_us: int, last_us: int) -> None:
    """Raise if spikes at these times would lose much of their timing as seconds in float32."""
    farthest = max(first_us, last_us, key=abs)
    if abs(farthest) >= _LATEST_SPIKE_S * 1_000_000:
        raise EventError(
            f"An event has t = {farthest:,} µs, but ToSpikeList gives seconds as float32, which is too coarse from "
            f"{_LATEST_SPIKE_S:,} s on. Map TimeAlignment() first, or cut the recording into windows that start at 0."
        )


def _strides(events: Events, sensor_size: SensorSize) -> tuple[int, int]:
    """Return by how much an event's number grows with its `y`, and with its `p`."""
    width, height, polarities = sensor_size
    if not events.has_rows:
        height = 1
    return width, width * height if polarities > 1 else 0  # A lone polarity may have any value.


def _as_batch(samples: Sequence[Mapping[str, np.ndarray]], device: torch.device) -> dict[str, torch.Tensor]:
    """Pad the samples' arrays, as the loader does whose batch transform is running."""
    layout = batch_layout.get() or Layout()
    return {name: layout.padded([sample[name] for sample in samples], (name,)).to(device) for name in samples[0]}


@kernel
def _list_spikes(
    events: np.ndarray,
    row: int,
    offsets: np.ndarray,
    idx: np.ndarray,
    time: np.ndarray,
    width: int,
    polarity_step: int,
) -> None:
    """Write the neuron and the seconds of each of one sample's events, and pad the rest of its list."""
    own_idx = idx[offsets[row] : offsets[row + 1]]
    own_time = time[offsets[row] : offsets[row + 1]]
    for i in range(len(events)):
        own_idx[i] = events[i].p * polarity_step + events[i].y * width + events[i].x
        own_time[i] = events[i].t / 1e6
    for i in range(len(events), len(own_idx)):
        own_idx[i] = -1
        own_time[i] = np.inf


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
