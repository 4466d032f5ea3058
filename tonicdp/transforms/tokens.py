"""Events as numbered sequences: tokens for sequence models, and spike lists for event-driven simulators."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tonicdp._base.checks import SensorSize
from tonicdp._base.tree import with_item
from tonicdp._kernels.steps import dropping, sequences
from tonicdp._kernels.steps.sequences import LATEST_SPIKE_S
from tonicdp.batch import Drawing, Draws, EventBatch, Events
from tonicdp.batch.layout import Layout, Tokens, batch_layout
from tonicdp.batch.named import NamedDrawings
from tonicdp.batch.program import SIDE_COUNTS, Step, Written
from tonicdp.batch.sinks import Sink
from tonicdp.errors import EventError, LimitError
from tonicdp.transforms.arguments import Checked, OptionalCount, Sensor
from tonicdp.transforms.cells import OUT_OFFSETS, through_sink
from tonicdp.transforms.event_checks import require_sensor
from tonicdp.transforms.facts import FROM_PIPE
from tonicdp.transforms.representation import batch_without_off_sensor

_ITEM_BYTES = 4


class _ToSequence(Checked):
    """Base class of the transforms that give each event a number and a time. A subclass defines `_sequence_sink`."""

    sensor_size: Any

    def _sequence_sink(self) -> Sink:
        raise NotImplementedError

    def _lengths_after(self, n_events: torch.Tensor) -> torch.Tensor:
        """Return the lengths of the sequences of samples with so many events."""
        return n_events

    def apply(self, data: Any) -> Any:
        if not isinstance(data, EventBatch):
            return self._sequences_of(Events.of(data)).items()[0]
        return _as_batch(self._sequences_of(Events.of(*data.to("cpu"))).items(), data.device)

    def apply_sample(self, sample: Any) -> Any:
        layout = batch_layout.get() if isinstance(sample[0], EventBatch) else None
        if layout is not None:
            batch = batch_without_off_sensor(sample[0], self.sensor_size)
            sample = layout.with_lengths(with_item(sample, 0, batch), self._lengths_after(batch.lengths))
        return super().apply_sample(sample)

    def _sink(self) -> Sink | None:
        return None if self.sensor_size is FROM_PIPE else self._sequence_sink()

    def _on_many(self, data: Any, draws: Draws) -> Any:
        return self._sequences_of(data) if isinstance(data, Events) else None

    def _sequences_of(self, events: Events) -> NamedDrawings:
        drawings: NamedDrawings = through_sink(self._sequence_sink(), events, type(self).__name__)
        return drawings


@dataclass(frozen=True)
class ToTokens(_ToSequence):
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

    def _sequence_sink(self) -> Sink:
        return _TokenSink(self.sensor_size)

    def _lengths_after(self, n_events: torch.Tensor) -> torch.Tensor:
        return (n_events - 1).clamp(min=0)


@dataclass(frozen=True)
class ToSpikeList(_ToSequence):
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

    def _sequence_sink(self) -> Sink:
        return _SpikeSink(self.sensor_size, self.n_events)


@dataclass(frozen=True)
class _SequenceSink(Sink):
    """Base class of the sinks whose last step is one of `sequences`. A subclass defines `_last_step` and `many`."""

    sensor_size: SensorSize

    @functools.cached_property
    def steps(self) -> tuple[Step, ...]:  # type: ignore[override]
        width, height, _ = self.sensor_size
        return Step(dropping.drop_beyond_border, width, height), self._last_step()

    def _last_step(self) -> Step:
        raise NotImplementedError

    def room(self, n_events: int, n_samples: int, dtype: np.dtype) -> tuple[int, int]:
        return _ITEM_BYTES * n_events, _ITEM_BYTES * n_events


@dataclass(frozen=True)
class _TokenSink(_SequenceSink):
    """The compiled form of `ToTokens`."""

    def _last_step(self) -> Step:
        return Step(sequences.to_tokens, *self.sensor_size, refusal=functools.partial(require_sensor, self.sensor_size))

    def many(self, written: Written, dtype: np.dtype, source: Any) -> NamedDrawings:
        tokens, steps = _numbers_and_times(written)
        return NamedDrawings({"tokens": tokens, "steps": steps}, tokens.lengths, Tokens, is_sequence=True)


@dataclass(frozen=True)
class _SpikeSink(_SequenceSink):
    """The compiled form of `ToSpikeList`."""

    n_events: int | None

    def _last_step(self) -> Step:
        return Step(sequences.to_spikes, *self.sensor_size, self.n_events or 0, refusal=self._refuse)

    def room(self, n_events: int, n_samples: int, dtype: np.dtype) -> tuple[int, int]:
        n_spikes = n_events if self.n_events is None else self.n_events * n_samples
        return super().room(n_spikes, n_samples, dtype)

    def many(self, written: Written, dtype: np.dtype, source: Any) -> NamedDrawings:
        idx, time = _numbers_and_times(written)
        lengths = idx.lengths
        if self.n_events is not None:
            lengths = (idx.joined().reshape(len(lengths), -1) >= 0).sum(1)
        return NamedDrawings({"idx": idx, "time": time}, lengths, is_sequence=True)

    def _refuse(self, events: np.ndarray) -> None:
        """Raise the error that the step stopped for."""
        require_sensor(self.sensor_size, events)
        if self.n_events is not None and len(events) > self.n_events:
            raise EventError(
                f"ToSpikeList has n_events={self.n_events:,}, but a sample has {len(events):,} events. Raise it to "
                'pipe.statistics()["n_events"].max(), or keep fewer events first, as with RandomEventRun or CropTime.'
            )
        farthest = max(events["t"][[0, -1]].tolist(), key=abs)
        raise EventError(
            f"An event has t = {farthest:,} µs, but ToSpikeList gives seconds as float32, which is too coarse from "
            f"{LATEST_SPIKE_S:,} s on. Map TimeAlignment() first, or cut the recording into windows that start at 0."
        )


def _numbers_and_times(written: Written) -> tuple[Drawing, Drawing]:
    """Return what a step of `sequences` has written."""
    out, side, ends = written
    total = ends.item(OUT_OFFSETS, -1)
    lengths = ends[SIDE_COUNTS, :-1]
    numbers = np.ndarray(total, np.int32, out)
    times = np.ndarray(total, np.float32, side)
    return Drawing.of(numbers, lengths), Drawing.of(times, lengths)


def _require_int32(sensor_size: SensorSize, what: str) -> None:
    if sensor_size is not FROM_PIPE and math.prod(sensor_size) > 2**31:
        raise LimitError(f"sensor_size {sensor_size} has more {what} than int32 can number.")


def _as_batch(samples: Sequence[Mapping[str, np.ndarray]], device: torch.device) -> dict[str, torch.Tensor]:
    """Pad the samples' arrays, as the loader does whose batch transform is running."""
    layout = batch_layout.get() or Layout()
    return {name: layout.padded([sample[name] for sample in samples], (name,)).to(device) for name in samples[0]}
