"""A recording that is held in memory."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tonicdp._storage.byte_sources import ByteSource, path_of
from tonicdp.errors import TruncatedFileError
from tonicdp.events import validate_events
from tonicdp.io.recordings.recording import Recording, checked
from tonicdp.io.recordings.seeking import first_from


class LoadedRecording(Recording):
    """A file that has no random access, and is read whole, once in each process."""

    options: dict[str, Any]

    def __init__(self, source: ByteSource, read: Callable[[ByteSource], np.ndarray]) -> None:
        self.source, self.path, self.sensor_size, self._read_whole = source, path_of(source), None, read
        self.n_events, times = len(self._events), self._events["t"]
        self.time_range = (times.item(0), times.item(-1) + 1) if len(times) else (0, 0)

    @functools.cached_property
    def _events(self) -> np.ndarray:
        try:
            return validate_events(self._read_whole(self.source))[0]
        except TruncatedFileError as error:
            if error.events is None:
                raise
            self._cut = str(error)
            return validate_events(error.events)[0]

    def _times_near(self, places: range) -> np.ndarray:
        return self._events["t"][places]

    def _probe(self) -> np.ndarray:
        return self._events

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_events"}

    def _waits_for_a_store(self) -> bool:
        return False

    @checked
    def between(self, start: int, end: int) -> np.ndarray:
        first, stop = (first_from(self._events["t"].item, self.n_events, time) for time in (start, end))
        return self._events[first:stop].copy()
