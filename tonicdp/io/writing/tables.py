"""Writers of the formats that hold columns: HDF5, NPZ and CSV."""

import contextlib
import functools
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from tonicdp._base.jit import kernel
from tonicdp.events import core
from tonicdp.io.writing.writer import Contents, Writer

_STORED_AS: dict[str, np.dtype] = {"x": np.dtype("<u2"), "y": np.dtype("<u2"), "p": np.dtype("u1")}
# `ms_to_idx` grows with the time, not with the events. Past this (9 hours), they have to outnumber its entries.
_MOST_IDLE_MILLISECONDS = 2**25
_MILLISECONDS_A_WRITE = 2**20
_EVENTS_A_READ = 2**18
_LONGEST_LINE = len("-4611686018427387904,65535,65535,1\n")
_ZERO, _COMMA, _MINUS, _NEWLINE = b"0,-\n"


def _stored_types(contents: Contents) -> dict[str, np.dtype]:
    return {name: _STORED_AS.get(name, kind) for name, kind in contents.fields.items()}


def _write_hdf5(path: Path, contents: Contents) -> None:
    """The arrays' lengths and the type of `t` come first. If those are unknown, the events wait in a file."""
    if contents.n_events is not None and contents.last_us is not None:
        _write_counted_hdf5(path, contents, contents.n_events, contents.last_us)
        return
    packed = np.dtype(list(_stored_types(contents).items()))
    n_events = 0
    last_us = contents.first_us
    with tempfile.TemporaryFile(dir=path.parent) as waiting:
        for piece in contents.pieces:
            waiting.write(piece[list(contents.fields)].astype(packed).view(np.uint8).data)
            n_events += len(piece)
            last_us = piece["t"].item(-1)
        waiting.seek(0)
        blocks = iter(functools.partial(waiting.read, _EVENTS_A_READ * packed.itemsize), b"")
        pieces = (np.frombuffer(block, packed) for block in blocks)
        _write_counted_hdf5(path, contents._replace(pieces=pieces), n_events, last_us)


def _write_counted_hdf5(path: Path, contents: Contents, n_events: int, last_us: int) -> None:
    import h5py

    span = last_us - contents.first_us
    types = _stored_types(contents) | {"t": np.dtype("<u4" if span < 2**32 else "<i8")}
    milliseconds = span // 1000 + bool(n_events)
    with h5py.File(path, "w", locking=False) as file:
        group, table = file.create_group("events"), None
        columns = {name: group.create_dataset(name, (n_events, *kind.shape), kind.base) for name, kind in types.items()}
        file["t_offset"] = np.int64(contents.first_us)
        group.attrs.update(zip(("width", "height"), contents.sensor_size or (), strict=False))
        if milliseconds <= max(_MOST_IDLE_MILLISECONDS, n_events):
            table = file.create_dataset("ms_to_idx", (milliseconds,), "<u8")
        else:
            contents.tell(f"It has no ms_to_idx, which would need {milliseconds:,} entries. tonicdp seeks without one.")
        written = indexed = 0
        for piece in contents.pieces:
            times = piece["t"] - contents.first_us
            for name, column in columns.items():
                column[written : written + len(piece)] = (times if name == "t" else piece[name]).astype(column.dtype)
            while table is not None and (due := times[-1] // 1000 + 1) > indexed:
                stop = min(due, indexed + _MILLISECONDS_A_WRITE)
                table[indexed:stop], indexed = written + times.searchsorted(1000 * np.arange(indexed, stop)), stop
            written += len(piece)


def _write_npz(path: Path, contents: Contents) -> None:
    """A ZIP takes one member at a time, so the columns wait in files of their own."""
    types = _stored_types(contents)
    with contextlib.ExitStack() as stack:
        columns = {name: stack.enter_context(tempfile.TemporaryFile(dir=path.parent)) for name in types}
        n_events = 0
        for piece in contents.pieces:
            n_events += len(piece)
            for name, column in columns.items():
                column.write(np.ascontiguousarray(piece[name], types[name].base).data)
        archive = stack.enter_context(zipfile.ZipFile(path, "w"))
        for name, column in columns.items():
            header: Any = {"descr": types[name].base.str, "shape": (n_events, *types[name].shape)}
            with column, archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array_header_1_0(member, header | {"fortran_order": False})
                column.seek(0)
                shutil.copyfileobj(column, member, 2**20)


def _write_csv(path: Path, contents: Contents) -> None:
    has_rows = "y" in contents.fields
    with path.open("wb") as file:
        file.write(b"t,x,y,p\n" if has_rows else b"t,x,p\n")
        for piece in contents.pieces:
            text = np.empty(_LONGEST_LINE * len(piece), np.uint8)
            file.write(text[_encode_lines(core(piece), text, has_rows) :].data)


_CSV = {"holds_size": False, "holds_negative_times": True, "holds_any_order": True, "holds_one_dimension": True}
CSV = Writer("CSV", _write_csv, ("csv", "txt"), 16, **_CSV)
NPZ = Writer("NPZ", _write_npz, ("npz",), 16, **_CSV, holds_extra_fields=True)
HDF5 = Writer("HDF5", _write_hdf5, ("h5", "hdf5"), 16, holds_negative_times=True, holds_extra_fields=True)


@kernel
def _put_before(text: np.ndarray, end: int, number: int, follower: int) -> int:
    """Writes a number and the character after it, up to `end`. Returns where they start."""
    text[end - 1], rest, ten = follower, np.uint64(abs(number)), np.uint64(10)
    start = end - 1
    while start == end - 1 or rest:
        start -= 1
        text[np.uint64(start)], rest = np.uint64(_ZERO) + rest % ten, rest // ten
    if number < 0:
        start -= 1
        text[start] = _MINUS
    return start


@kernel
def _encode_lines(events: np.ndarray, text: np.ndarray, has_rows: bool) -> int:
    """Fills `text` from its end, as a number's last digit is known first. Returns where the lines start."""
    start = len(text)
    for i in range(len(events) - 1, -1, -1):
        event = events[i]
        start = _put_before(text, start, event.p, np.int64(_NEWLINE))
        if has_rows:
            start = _put_before(text, start, event.y, np.int64(_COMMA))
        start = _put_before(text, start, event.x, np.int64(_COMMA))
        start = _put_before(text, start, event.t, np.int64(_COMMA))
    return start
