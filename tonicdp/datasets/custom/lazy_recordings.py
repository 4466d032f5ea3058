"""The many recordings of a dataset, of which only so many stay in memory."""

import collections
import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tonicdp._base.checks import SensorSize
from tonicdp._storage.byte_sources import file_states
from tonicdp._storage.remote import Location
from tonicdp.datasets.custom.recording_files import files_of_recording
from tonicdp.io import Recording, open_recording
from tonicdp.io.recordings.loaded import LoadedRecording
from tonicdp.io.registry import known

# Of the files that have to be read whole, so many events stay in memory: 2 GB.
_MOST_EVENTS_HELD = 2**26


class Outline(NamedTuple):
    """What is remembered of a file that was opened, even after its events have left the memory."""

    time_range: tuple[int, int]
    sensor_size: SensorSize | None


class LazyRecordings:
    """The files of a dataset by number, each opened when it is first needed.

    They are not attributes of the pipe, as torch pickles a pipe's lists and dicts each time it searches its graph.
    """

    def __init__(self, paths: Sequence[Location], options: Mapping[str, Any]) -> None:
        self._paths = list(paths)
        self._options = dict(options)
        self._open: dict[int, Recording] = {}
        self._outlines: dict[int, Outline] = {}
        #: How many events have been read whole so far.
        self._n_loaded = 0
        #: For each open file that was read whole, oldest first, its number and what `_n_loaded` was before it.
        self._loaded: collections.deque[tuple[int, int]] = collections.deque()

    def __reduce__(self) -> tuple[Any, ...]:
        return LazyRecordings, (self._paths, self._options), {"_outlines": dict(self._outlines)}

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, number: int) -> Recording:
        recording = self._open.get(number)
        if recording is None:
            recording = open_recording(self._paths[number], **self._options)
            self._open[number] = recording
            if isinstance(recording, LoadedRecording):
                self._loaded.append((number, self._n_loaded))
                self._n_loaded += recording.n_events
                self._drop_oldest()
        return recording

    def _drop_oldest(self) -> None:
        """Close files that were read whole until the rest fit in memory. The newest always stays."""
        with contextlib.suppress(IndexError):  # Other threads may drop them too.
            while len(self._loaded) > 1 and self._n_loaded - self._loaded[0][1] > _MOST_EVENTS_HELD:
                oldest, _ = self._loaded.popleft()
                self._open.pop(oldest, None)

    def outline(self, number: int) -> Outline:
        if number not in self._outlines:
            recording = self[number]
            self._outlines[number] = Outline(recording.time_range, recording.sensor_size)
        return self._outlines[number]

    def path(self, number: int) -> Location:
        return self._paths[number]

    def to_keep(self, number: int) -> Recording:
        """Return a recording that may be kept for good, as it holds no events in memory itself."""
        recording = self[number]
        return _Reopened(self, number) if isinstance(recording, LoadedRecording) else recording

    def cache_key(self) -> list[Any]:
        """Return the key of all the files."""
        return self.key_of(range(len(self)))

    def key_of(self, numbers: Sequence[int]) -> list[Any]:
        """Return the state of some files, how they are opened, and the versions of the formats that may read them."""
        paths = [file for number in numbers for file in files_of_recording(self._paths[number])]
        suffixes = {path.suffix[1:].lower() for path in paths}
        formats = known().by_name
        versions = {name: formats[name].version for name in sorted(formats) if suffixes & set(formats[name].suffixes)}
        return [file_states(paths), self._options, versions]


class _Reopened(Recording):
    """One of some `LazyRecordings` that is read whole, and read again if its events have left the memory."""

    def __init__(self, recordings: LazyRecordings, number: int) -> None:
        self._recordings = recordings
        self._number = number
        recording = recordings[number]
        self.path = recording.path
        self.n_events = recording.n_events
        self.time_range = recording.time_range
        self.sensor_size = recording.sensor_size

    def between(self, start_us: int, end_us: int) -> np.ndarray:
        return self._recordings[self._number].between(start_us, end_us)

    def cache_key(self) -> list[Any]:
        """Return the state of its file, and how that is read."""
        return self._recordings.key_of([self._number])

    def _waits_for_a_store(self) -> bool:
        return False
