"""Writing events as HDF5, in DSEC's layout."""

import contextlib
import io
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from tonicdp.io.tables.columns import stored_types
from tonicdp.io.writing.checking import check_compressed_size
from tonicdp.io.writing.writer import Contents, Writer

# `ms_to_idx` grows with the time, not with the events. Past this (9 hours), they have to outnumber its entries.
_MOST_IDLE_MILLISECONDS = 2**25
_MILLISECONDS_A_WRITE = 2**20
_EVENTS_A_READ = 2**18
# A window has to inflate whole chunks, so they are small.
_VALUES_A_CHUNK = 2**14
_GZIP_LEVEL = 1


class _QuietFile(io.FileIO):
    """A file that hides a failed write from the HDF5 library, which crashes when it cannot flush or close a file."""

    _failure: BaseException | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        size = len(rest)
        with self._keeping_failure():
            while rest and self._failure is None:
                rest = rest[super().write(rest) :]
        return size

    def truncate(self, size: int | None = None) -> int:
        with self._keeping_failure():
            super().truncate(size)
        return size or 0

    def check(self) -> None:
        """Raise the first failure, if there was one."""
        if self._failure is not None:
            raise self._failure

    @contextlib.contextmanager
    def _keeping_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException as failure:  # Ctrl+C too.
            # Its traceback would keep a view of a buffer that the library frees.
            self._failure = self._failure or failure.with_traceback(None)


def _write_hdf5(path: Path, contents: Contents) -> None:
    """Write the file. Its arrays' lengths and the type of `t` come first, so if those are unknown, the events wait."""
    if contents.n_events is not None and contents.last_us is not None:
        _write_counted(path, contents, contents.n_events, contents.last_us)
        return
    packed = np.dtype(list(stored_types(contents.fields).items()))
    n_events = 0
    last_us = contents.first_us
    with tempfile.TemporaryFile(dir=path.parent) as waiting:
        for piece in contents.pieces:
            records = piece[list(contents.fields)].astype(packed)
            waiting.write(records.view(np.uint8).data)
            n_events += len(piece)
            last_us = piece["t"].item(-1)
        waiting.seek(0)
        _write_counted(path, contents._replace(pieces=_pieces_in(waiting, packed)), n_events, last_us)


def _pieces_in(file: IO[bytes], dtype: np.dtype) -> Iterator[np.ndarray]:
    while block := file.read(_EVENTS_A_READ * dtype.itemsize):
        yield np.frombuffer(block, dtype)


@contextlib.contextmanager
def _new_file(path: Path) -> Iterator[tuple[Any, _QuietFile]]:
    """Yield an `h5py.File` and the file below it. A failed write is raised at the latest once both are closed."""
    import h5py

    with _QuietFile(path, "w+") as disk:
        try:
            with h5py.File(disk, "w") as file:
                yield file, disk
        finally:
            disk.check()


def _new_array(group: Any, name: str, length: int, dtype: np.dtype, compress: bool) -> Any:
    """Return a new array of `length` rows in an HDF5 group."""
    shape = (length, *dtype.shape)
    if not compress or 0 in shape:  # A chunk cannot be empty.
        return group.create_dataset(name, shape, dtype.base)
    rows_a_chunk = max(_VALUES_A_CHUNK // math.prod(dtype.shape), 1)
    return group.create_dataset(
        name,
        shape,
        dtype.base,
        chunks=(min(rows_a_chunk, length), *dtype.shape),
        shuffle=True,
        compression="gzip",
        compression_opts=_GZIP_LEVEL,
    )


def _write_counted(path: Path, contents: Contents, n_events: int, last_us: int) -> None:
    span = last_us - contents.first_us
    types = stored_types(contents.fields)
    types["t"] = np.dtype("<u4" if span < 2**32 else "<i8")
    milliseconds = span // 1000 + 1 if n_events > 0 else 0
    with _new_file(path) as (file, disk):
        group = file.create_group("events")
        columns = {name: _new_array(group, name, n_events, dtype, contents.compress) for name, dtype in types.items()}
        file["t_offset"] = np.int64(contents.first_us)
        if contents.sensor_size is not None:
            width, height, *_ = contents.sensor_size
            group.attrs["width"] = width
            group.attrs["height"] = height
        index = None
        if milliseconds <= max(_MOST_IDLE_MILLISECONDS, n_events):
            index = _new_array(file, "ms_to_idx", milliseconds, np.dtype("<u8"), contents.compress)
        else:
            contents.tell(f"It has no ms_to_idx, which would need {milliseconds:,} entries. tonicdp seeks without one.")

        n_written = 0
        n_indexed = 0
        for piece in contents.pieces:
            times = piece["t"] - contents.first_us
            for name, column in columns.items():
                values = times if name == "t" else piece[name]
                column[n_written : n_written + len(piece)] = values.astype(column.dtype)
            n_due = times[-1] // 1000 + 1
            while index is not None and n_indexed < n_due:
                stop = min(n_due, n_indexed + _MILLISECONDS_A_WRITE)
                index[n_indexed:stop] = n_written + times.searchsorted(1000 * np.arange(n_indexed, stop))
                n_indexed = stop
            n_written += len(piece)
            disk.check()
    if contents.compress:
        event_bytes = sum(dtype.itemsize for dtype in types.values())
        check_compressed_size(path, event_bytes * n_events, "Leave out compress=True.")


HDF5_WRITER = Writer(
    "HDF5",
    _write_hdf5,
    suffixes=("h5", "hdf5"),
    coordinate_bits=16,
    holds_negative_times=True,
    holds_extra_fields=True,
    can_compress=True,
)
