"""A batch of raw events as flat tensors."""

import dataclasses
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from tonicdp._base.memory import Pool
from tonicdp._kernels.rows import to_columns
from tonicdp.batch.casting import fits
from tonicdp.batch.events import Events
from tonicdp.errors import EventError
from tonicdp.events import as_events, check_polarity, with_native_fields


@dataclasses.dataclass(eq=False)  # Not frozen, as Lightning changes a batch's precision by assigning to a copy.
class EventBatch:
    """The events of several samples, joined end to end with no padding.

    `x`, `y`, `t` and `p` are int64 columns, and sample `i` is `offsets[i]:offsets[i + 1]` of each.
    `y` is `None` for a one-dimensional sensor. Any other fields are in `extra`.

    Args:
        x: Each event's column or channel.
        y: Each event's row, or `None`.
        t: Each event's time, in microseconds.
        p: Each event's polarity: 1 for ON and 0 for OFF.
        offsets: Where each sample begins, and then where the last one ends.
        extra: Any other columns, by name.

    >>> one = as_events({"x": [1, 2], "y": [0, 0], "t": [5, 9], "p": [1, 0]})
    >>> batch = EventBatch.from_events([one, one[:1]])
    >>> batch.t, batch.offsets
    (tensor([5, 9, 5]), tensor([0, 2, 3]))
    """

    x: torch.Tensor
    y: torch.Tensor | None
    t: torch.Tensor
    p: torch.Tensor
    offsets: torch.Tensor
    extra: dict[str, torch.Tensor] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_events(cls, recordings: Sequence[np.ndarray]) -> "EventBatch":
        """Join recordings that have the same fields.

        Args:
            recordings: Each sample's events.
        """
        recordings = [with_native_fields(events) for events in recordings]
        layouts = {events.dtype.names or () for events in recordings}
        if len(layouts) != 1:
            raise EventError(f"A batch needs recordings with one set of fields, but got {sorted(layouts)}.")
        kinds = np.result_type(*{events.dtype for events in recordings})  # Extra fields may differ in type.
        return event_batch(Events.of(*(events.astype(kinds, copy=False) for events in recordings)), Pool())

    @property
    def device(self) -> torch.device:
        return self.t.device

    @property
    def lengths(self) -> torch.Tensor:
        """The number of events in each sample."""
        return self.offsets.diff()

    @property
    def sample_index(self) -> torch.Tensor:
        """For each event, the sample it belongs to."""
        return torch.repeat_interleave(self.lengths, output_size=len(self.t))

    def to(self, device: torch.device | str, non_blocking: bool = False) -> "EventBatch":
        """The batch on `device`. Pinned columns travel as they are, and others in the narrowest type that holds them.

        Args:
            device: Where the batch is to be.
            non_blocking: Do not wait for a copy from the host to a CUDA device.
        """
        target = torch.device(device)
        if target == self.device:
            return self

        def moved(column: torch.Tensor) -> torch.Tensor:
            if not column.is_cpu:
                return sent(column, target)
            if target.type == "cuda" and column.is_pinned():
                return column.to(target, non_blocking=non_blocking)
            return sent(_narrowest(column), target, non_blocking).to(held_as(column.dtype, target))

        return self._map(moved)

    def pin_memory(self) -> "EventBatch":
        """Called by torch's `DataLoader(pin_memory=True)`."""
        return self._map(torch.Tensor.pin_memory)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> np.ndarray:
        """One sample, as a structured array again."""
        index = range(len(self))[operator.index(index)]
        start, stop = self.offsets[index : index + 2].tolist()
        columns = {"x": self.x, "y": self.y, "t": self.t, "p": self.p, **self.extra}
        return as_events(
            {name: column[start:stop].cpu().numpy() for name, column in columns.items() if column is not None}
        )

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"EventBatch({len(self)} samples, {len(self.t):,} events, device='{self.device}')"

    def _map(self, change: Callable[[torch.Tensor], torch.Tensor]) -> "EventBatch":
        y = None if self.y is None else change(self.y)
        extra = {name: change(column) for name, column in self.extra.items()}
        return EventBatch(change(self.x), y, change(self.t), change(self.p), change(self.offsets), extra)


def event_batch(events: Events, pool: Pool) -> EventBatch:
    """Copy events into the columns of a batch, with memory from `pool`."""
    table, _ = pool.take((4, len(events.buffer)), np.dtype(np.int64))
    check_polarity(to_columns(events.buffer, table))
    x, y, t, p = map(torch.from_numpy, table)
    extra = {}
    if events.extra is not None:
        further = [name for name in events.dtype.names or () if name not in ("x", "y", "t", "p")]
        extra = {name: torch.from_numpy(events.extra[name].copy()) for name in further}
    return EventBatch(x, y if events.has_rows else None, t, p, torch.from_numpy(events.offsets), extra)


def held_as(dtype: torch.dtype, device: torch.device) -> torch.dtype:
    """Return the type in which `device` holds values of `dtype`. Apple's GPUs have no float64."""
    return torch.float32 if dtype == torch.float64 and device.type == "mps" else dtype


def sent(tensor: torch.Tensor, device: torch.device, non_blocking: bool = False) -> torch.Tensor:
    """Copy `tensor` to `device`. Its memory may be used again at once."""
    if non_blocking and device.type == "cuda":
        # The copy reads from pinned memory of torch's own, which torch hands out again only after the copy is done.
        return torch.empty_like(tensor, pin_memory=True).copy_(tensor).to(device, non_blocking=True)
    held = held_as(tensor.dtype, device)
    if not fits(tensor, held):
        raise ValueError(
            f"The device {device} has no float64, and float32 would round this batch's values above 2**24. If these "
            "are times, give them as whole microseconds, or count them from the start of their sample."
        )
    return tensor.to(held).to(device)


def beside(tensor: torch.Tensor, values: Any, dtype: torch.dtype | None = None) -> torch.Tensor:
    """Put `values` on the device of `tensor`. Unlike `torch.as_tensor`, it does not wait for a GPU's work."""
    own = torch.as_tensor(values, dtype=dtype)
    return sent(own, tensor.device, non_blocking=True) if own.is_cpu and not tensor.is_cpu else own.to(tensor.device)


def _narrowest(column: torch.Tensor) -> torch.Tensor:
    """Convert an int64 column to the smallest type that holds its values."""
    if column.dtype != torch.int64 or column.numel() == 0:
        return column
    low, high = (int(bound) for bound in column.aminmax())
    for dtype in torch.uint8, torch.int16, torch.int32:
        if torch.iinfo(dtype).min <= low and high <= torch.iinfo(dtype).max:
            return column.to(dtype)
    return column
