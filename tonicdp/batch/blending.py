"""Pairs of recordings that a compiled step has yet to read and blend."""

import functools

import numpy as np

from tonicdp._base.checks import SensorSize
from tonicdp._kernels.steps import blending, control
from tonicdp.batch.drawing import multiples
from tonicdp.batch.events import Events
from tonicdp.batch.program import SourceRefused, Step
from tonicdp.batch.sinks import ToRecords, read_by_steps
from tonicdp.batch.unread import Unread, of_events
from tonicdp.events import EVENT_DTYPE, EVENT_DTYPE_1D

_TO_RECORDS = ToRecords(is_sorted=True)


def blended(pairs: Unread | Events, keys: np.ndarray, keep: float, sensor_size: SensorSize) -> Unread | Events:
    """Return a blend of each two neighbouring recordings, unread unless its events have extra fields.

    Args:
        pairs: Each sample, and then its partner.
        keys: For each pair, the key that decides which events are kept.
        keep: The chance of keeping an event.
        sensor_size: Events that leave this sensor are dropped.
    """
    recordings = of_events(pairs) if isinstance(pairs, Events) else pairs
    items = recordings.table.take(recordings.rows, 0)
    table = np.empty((len(keys), blending.PAIR_AT + 2 * items.shape[1]), np.int64)
    table[:, 0] = items[0::2, 0] + items[1::2, 0]
    table[:, blending.THINNING_KEY] = keys
    table[:, blending.PAIR_AT :] = items.reshape(len(keys), -1)
    steps = _blending_steps(recordings.steps, keep, sensor_size[0], sensor_size[1])

    def read() -> Events:
        """Have Python read the recordings, which mends what the steps refuse or raises the proper error."""
        found = recordings.read()
        events = found if isinstance(found, Events) else Events.of(*found)
        return _as_events(blended(events, keys, keep, sensor_size), events)

    unread = Unread(steps, table, multiples(len(keys), 1), recordings.dtype, read, recordings, is_exact=True)
    if isinstance(pairs, Events) and pairs.dtype not in (EVENT_DTYPE, EVENT_DTYPE_1D):
        return _as_events(unread, pairs)
    return unread


def _as_events(blends: Unread | Events, pairs: Events) -> Events:
    """Run the blending step on `pairs`, from which the events get any extra fields."""
    if isinstance(blends, Events):
        return blends
    try:
        written = read_by_steps(blends)
    except SourceRefused:
        of_events(pairs).read()  # It raises the error for the value that is beyond the limits.
        raise
    both = Events(pairs.buffer, pairs.offsets[::2], pairs.dtype)
    both.extra = pairs.extra
    return _TO_RECORDS.many(written, pairs.dtype, (both,))


@functools.cache
def _blending_steps(reading_steps: tuple[Step, ...], keep: float, width: int, height: int) -> tuple[Step, ...]:
    listed = []
    for step in (*reading_steps, Step(control.sort)):
        listed += [step.kernel.address, len(step.arguments), *step.arguments]
    return (Step(blending.from_pair, keep, width, height, *listed),)
