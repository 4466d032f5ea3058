"""The step that keeps a random stretch of time."""

import numpy as np

from tonicdp._base.jit import kernel
from tonicdp._kernels.steps.columns import Columns, compact, kept_range, step
from tonicdp._kernels.steps.timing import DRAWN, span_of


@kernel
def crop_start(first: int, last: int, duration: int, share: float) -> int:
    """Return the whole time that lies `share` of the way from `first` to the latest start, which is included."""
    slack = max(last - first - duration, 0)
    return first + min(int(share * (slack + 1)), slack)


@step
def crop_at_share(events: Columns, n: int, ints: np.ndarray, floats: np.ndarray) -> int:
    """Keep a stretch of time, and count from its start. The argument is its duration, and `params` has the share."""
    duration = ints[0]
    first, last = span_of(events, n)
    start = crop_start(first, last, duration, events.params[DRAWN])
    t = events.t
    marks = events.keep.view(np.uint8)
    for i in range(n):
        marks[i] &= (start <= t[i]) & (t[i] - start < duration)
    # Most of a recording is usually dropped, and later steps should not have to pass over it.
    _, stop = kept_range(events.keep, n)
    n = compact(events, stop)
    for i in range(n):
        t[i] -= start
    return n
