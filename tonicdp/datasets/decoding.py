"""The steps that several datasets share in turning a file's bytes into events."""

import numpy as np

from tonicdp.batch.rows import batched_by
from tonicdp.events import validate_events
from tonicdp.io import decode_atis, decode_npz
from tonicdp.io.formats.atis import decode_many


def in_order(events: np.ndarray) -> np.ndarray:
    """Return the events, checked and sorted by time."""
    sorted_events, _ = validate_events(events)
    return sorted_events


def from_first(events: np.ndarray) -> np.ndarray:
    """Shift sorted events in place, so that their times count from the first one, and return them."""
    if len(events) > 0:
        events["t"] -= events["t"].item(0)
    return events


def transposed(events: np.ndarray) -> np.ndarray:
    """Exchange the events' x and y in place, and return them."""
    old_x = events["x"].copy()
    events["x"] = events["y"]
    events["y"] = old_x
    return events


@batched_by(lambda files: decode_many(files, sort=True))
def read_atis(data: bytes) -> np.ndarray:
    """Decode an ATIS file to sorted events."""
    return decode_atis(data, sort=True)


def read_npz(data: bytes) -> np.ndarray:
    """Decode an `.npz` file with times in microseconds to sorted events."""
    return in_order(decode_npz(data, time_unit="us"))
