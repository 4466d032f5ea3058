"""Taking in the packets of a camera's driver."""

import numpy as np

from tonicdp._base.jit import kernel, prefetch

#: Neither array is likely to be in the cache, so the event this far on is fetched early.
_AHEAD = 192


@kernel
def widen(packet: np.ndarray, events: np.ndarray) -> tuple[bool, int, int]:
    """Copy a packet, whose fields x, y, t and p have any whole type, to `events`.

    Returns whether they are in order with no negative field, and a bound on their x and on their y.
    """
    previous = np.int64(packet[0].t)
    signs = np.int64(0)
    x_bits = np.int64(0)
    y_bits = np.int64(0)
    packet_at = np.int64(packet.ctypes.data)
    events_at = np.int64(events.ctypes.data)
    for i in range(len(packet)):
        prefetch(packet_at + (i + _AHEAD) * packet.itemsize)
        prefetch(events_at + (i + _AHEAD) * events.itemsize)
        x = np.int64(packet[i].x)
        y = np.int64(packet[i].y)
        t = np.int64(packet[i].t)
        p = np.int64(packet[i].p)
        event = events[i]
        event.x = x
        event.y = y
        event.t = t
        event.p = p
        signs |= p | t | (t - previous)  # Its sign bit is set once any of them is negative.
        previous = t
        x_bits |= x
        y_bits |= y
    return (signs | x_bits | y_bits) >= 0, x_bits, y_bits
