"""The reader that the audio datasets share, for which a sample is a row of an HDF5 file."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tonicdp._base.jit import kernel, stay_scalar
from tonicdp._base.memory import scratch
from tonicdp.batch import Events, offsets_of
from tonicdp.errors import CorruptFileError
from tonicdp.events import EVENT_DTYPE, EVENT_DTYPE_1D
from tonicdp.io.formats.hdf5.file import Hdf5File
from tonicdp.pipes import TablePipe


class SpikeReader(TablePipe):
    """Base class of the pipes that read spikes from an HDF5 file. A subclass opens `file` and defines `_spikes`."""

    file: Hdf5File

    def _spikes(self, rows: Sequence[int]) -> Iterable[tuple[np.ndarray, np.ndarray]]:
        """Return the spikes of each row, as their channels and their times in seconds."""
        raise NotImplementedError

    def read_rows(self, rows: Sequence[int]) -> Any:
        channels, seconds = zip(*self._spikes(rows), strict=True)
        for row_channels, row_seconds in zip(channels, seconds, strict=True):
            if row_channels.ndim != 1 or row_channels.shape != row_seconds.shape:
                raise self._missing_time(rows)
        offsets = offsets_of([len(row_channels) for row_channels in channels])
        total = offsets[-1]
        events = Events(scratch.empty(total, EVENT_DTYPE), offsets, EVENT_DTYPE_1D)
        all_seconds = np.concatenate(seconds, out=scratch.empty(total, float))
        all_channels = np.concatenate(channels)
        is_finite, steps_back, max_x = _fill(events.buffer, offsets, all_channels, all_seconds)
        if not is_finite:
            raise self._missing_time(rows)
        return events.assume_surveyed(steps_back, max_x, 0, 1).sorted()

    def _missing_time(self, rows: Sequence[int]) -> CorruptFileError:
        where = self.sample_name(rows[0]) if len(rows) == 1 else self.file.path
        return CorruptFileError(f"{where} lacks a time for some spike. Get a fresh copy.")

    def sample_name(self, index: int) -> str:
        return f"{self.file.path} (sample {index})"


@kernel
def _fill(events: np.ndarray, offsets: np.ndarray, channels: np.ndarray, seconds: np.ndarray) -> tuple[Any, Any, Any]:
    """Write the spikes into `events`.

    Return whether every time is finite, whether one steps back within its row, and the greatest channel.
    """
    stay_scalar()
    is_finite = np.True_
    steps_back = np.False_
    max_x = np.uint64(0)
    for row in range(len(offsets) - 1):
        previous: Any = -(2**63)
        for i in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            x = np.int64(channels[i])
            t = np.int64(np.rint(seconds[i] * 1e6))
            events[i].x = x
            events[i].y = 0
            events[i].t = t
            events[i].p = 1
            is_finite = is_finite & np.isfinite(seconds[i])
            steps_back = steps_back | (t < previous)
            previous = t
            max_x = max(max_x, np.uint64(x))
    return is_finite, steps_back, max_x


def as_text(names: np.ndarray) -> list[str]:
    """Decode an array of byte strings, which is how HDF5 gives names."""
    return [name.decode() for name in names.tolist()]
