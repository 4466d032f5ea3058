"""What the audio datasets share: a row of an HDF5 file is a sample."""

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
    """`(events, target)` from an HDF5 file. A subclass opens `file`, and defines `_spikes`."""

    file: Hdf5File

    def _spikes(self, rows: Sequence[int]) -> Iterable[tuple[np.ndarray, np.ndarray]]:
        """For each row, the channels and the times in seconds."""
        raise NotImplementedError

    def read_rows(self, rows: Sequence[int]) -> Any:
        channels, seconds = zip(*self._spikes(rows), strict=True)
        if all(one.ndim == 1 and one.shape == other.shape for one, other in zip(channels, seconds, strict=True)):
            offsets = offsets_of([len(each) for each in channels])
            events = Events(scratch.empty(offsets[-1], EVENT_DTYPE), offsets, EVENT_DTYPE_1D)
            times = np.concatenate(seconds, out=scratch.empty(offsets[-1], float))
            is_finite, steps_back, max_x = _fill(events.buffer, offsets, np.concatenate(channels), times)
            if is_finite:
                return events.assume_surveyed(steps_back, max_x, 0, 1).sorted()
        where = self.sample_name(rows[0]) if len(rows) == 1 else self.file.path
        raise CorruptFileError(f"{where} lacks a time for some spike. Get a fresh copy.")

    def sample_name(self, index: int) -> str:
        return f"{self.file.path} (sample {index})"


@kernel
def _fill(events: np.ndarray, offsets: np.ndarray, channels: np.ndarray, seconds: np.ndarray) -> tuple[Any, Any, Any]:
    """Returns whether every time is finite, whether one steps back, and the greatest channel."""
    stay_scalar()
    is_finite, steps_back, max_x = np.True_, np.False_, np.uint64(0)
    for row in range(len(offsets) - 1):
        previous: Any = -(2**63)
        for i in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            x, t = np.int64(channels[i]), np.int64(np.rint(seconds[i] * 1e6))
            events[i].x, events[i].y, events[i].t, events[i].p = x, 0, t, 1
            is_finite, steps_back = is_finite & np.isfinite(seconds[i]), steps_back | (t < previous)
            previous, max_x = t, max(max_x, np.uint64(x))
    return is_finite, steps_back, max_x


def as_text(names: np.ndarray) -> list[str]:
    return [name.decode() for name in names.tolist()]
