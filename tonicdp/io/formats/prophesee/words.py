"""Masks of up to 32 pixels in a row, inside kernels."""

from typing import Any

import numpy as np

from tonicdp._base.jit import kernel


@kernel
def count_bits(mask: Any) -> int:
    pairs = mask - (mask >> 1 & 0x55555555)
    nibbles = (pairs & 0x33333333) + (pairs >> 2 & 0x33333333)
    return (nibbles + (nibbles >> 4) & 0x0F0F0F0F) * 0x01010101 >> 24 & 0x3F


@kernel
def spread_mask(events: np.ndarray, count: Any, mask: Any, x: Any, y: Any, t: Any, p: Any) -> Any:
    """Append an event at x + i for each bit i of `mask`. Returns the new count, which is unsigned."""
    while mask != 0:
        event = events[count]
        event.x, event.y, event.t, event.p = x + count_bits((mask & -mask) - 1), y, t, p
        count += np.uint64(1)
        mask &= mask - 1
    return count
