"""The steps that end a program with a sequence: each event's number in `out`, and a float32 of its time in `side`.

Their first three arguments are the sensor's size.
"""

import numpy as np

from tonicdp._base.jit import helper
from tonicdp._kernels.steps.columns import (
    NEEDS_OUT,
    NEEDS_SIDE,
    OUT_AT,
    REFUSED,
    SIDE_AT,
    Columns,
    compact,
    step,
    wants,
)
from tonicdp._kernels.steps.sinks import find_cells, frame_height

#: From this many seconds on, float32 has steps of over 0.1 ms.
LATEST_SPIKE_S = 1024


@step
def to_tokens(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Write the token of each event but the last, and the milliseconds until the next event."""
    n = compact(events, n)
    code = _write_numbers(events, n, ints, n)
    if code < 0:
        return code
    state = events.state
    t = events.t
    later = t[1:]
    steps = events.side.view(np.float32)[state[SIDE_AT] :]
    count = max(n - 1, 0)
    for i in range(count):
        steps[i] = (later[i] - t[i]) / 1000
    state[OUT_AT] += count
    state[SIDE_AT] += count
    return n


@step
def to_spikes(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Write each event's neuron and its seconds. Unless `ints[3]` is 0, pad the list to that length."""
    n = compact(events, n)
    t = events.t
    length = ints[3] or n
    if n > length or (n > 0 and max(-t[0], t[n - 1]) >= LATEST_SPIKE_S * 1_000_000):
        return REFUSED
    code = _write_numbers(events, n, ints, length)
    if code < 0:
        return code
    state = events.state
    idx = events.out.view(np.int32)[state[OUT_AT] :]
    time = events.side.view(np.float32)[state[SIDE_AT] :]
    for i in range(n):
        time[i] = t[i] / 1e6
    for i in range(n, length):
        idx[i] = -1
        time[i] = np.inf
    state[OUT_AT] += length
    state[SIDE_AT] += length
    return n


@helper
def _write_numbers(events: Columns, n: int, sensor: np.ndarray, length: int) -> int:
    """Write the events' numbers, if there is room for a sequence of `length`. Returns `n`, or a code."""
    state = events.state
    n_bytes = 4 * (state[OUT_AT] + length)
    if len(events.out) < n_bytes:
        return wants(state, NEEDS_OUT, n_bytes)
    if len(events.side) < n_bytes:
        return wants(state, NEEDS_SIDE, n_bytes)
    numbers = events.out.view(np.uint32)[state[OUT_AT] :]
    height = frame_height(events, n, sensor[1])
    return n if find_cells(events, n, sensor[0], height, sensor[2], numbers) else REFUSED
