"""A recording that is held in memory."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tonicdp._storage.byte_sources import ByteSource, path_of
from tonicdp.errors import TruncatedFileError
from tonicdp.events import validate_events
from tonicdp.io.recordings.recording import Recording, checked
from tonicdp.io.recordings.seeking import count_before


class LoadedRecording(Recording):
    """A recording whose file has no random access, and so is read whole, once in each process."""

    def __init__(self, source: ByteSource, read: Callable[[ByteSource], np.ndarray]) -> None:
        self.source = source
        self.path = path_of(source)
        self._read_whole = read
        times = self._events["t"]
        self.n_events = len(times)
        self.time_range = (times.item(0), times.item(-1) + 1) if len(times) else (0, 0)

    @functools.cached_property
    def _events(self) -> np.ndarray:
        try:
            events = self._read_whole(self.source)
        except TruncatedFileError as error:
            if error.events is None:
                raise
            self._cut = str(error)
            events = error.events
        in_order, _ = validate_events(events)
        return in_order

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_events"}

    @checked
    def between(self, start: int, end: int) -> np.ndarray:
        first = count_before(self._events, start)
        stop = count_before(self._events, end)
        return self._events[first:stop].copy()

    def _times_near(self, places: range) -> np.ndarray:
        return self._events["t"][places]

    def _probe(self) -> np.ndarray:
        return self._events

    def _waits_for_a_store(self) -> bool:
        return False
