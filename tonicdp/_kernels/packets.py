"""Taking in the packets of a camera's driver."""

import numpy as np

from tonicdp._base.jit import kernel, stay_scalar


@kernel
def widen(packet: np.ndarray, events: np.ndarray) -> tuple[bool, int, int]:
    """Copy a packet, whose fields x, y, t and p have any whole type, to `events`.

    Returns whether they are in order with no negative field, and their greatest x and y.
    """
    stay_scalar()
    previous = np.int64(packet[0].t)
    signs = np.int64(0)
    max_x = np.int64(0)
    max_y = np.int64(0)
    for i in range(len(packet)):
        x = np.int64(packet[i].x)
        y = np.int64(packet[i].y)
        t = np.int64(packet[i].t)
        p = np.int64(packet[i].p)
        event = events[i]
        event.x = x
        event.y = y
        event.t = t
        event.p = p
        signs |= x | y | p | t | (t - previous)  # Its sign bit is set once any of them is negative.
        previous = t
        max_x = max(max_x, x)
        max_y = max(max_y, y)
    return signs >= 0, max_x, max_y
