"""The two names of Tonic's `io` that a dataset of one's own needs. To read files, see `tonicdp.io`."""

from typing import Any

import numpy as np

__all__ = ["events_struct", "make_structured_array"]

events_struct = np.dtype([("x", np.int16), ("y", np.int16), ("t", np.int64), ("p", bool)])


def make_structured_array(*columns: Any, dtype: Any = events_struct) -> np.ndarray:
    """The columns as the fields of `dtype`, in order. One value stands for a whole column."""
    events = np.empty(len(columns[0]), dtype)
    for name, column in zip(events.dtype.names or (), columns, strict=True):
        events[name] = np.greater(column, 0) if events.dtype[name].kind == "b" else column
    return events
