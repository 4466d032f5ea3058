"""Ground truth for windows, from the arrays, tables and pictures that it comes in."""

import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tonicdp._base.extras import optional
from tonicdp._storage.archives.members import files_holding
from tonicdp._storage.archives.places import address_of
from tonicdp._storage.files import PathLike, file_states
from tonicdp._storage.remote import Location, RemotePath, located
from tonicdp.errors import CorruptFileError, EventError, MissingFileError, naming
from tonicdp.io.formats.hdf5.file import Hdf5File
from tonicdp.io.tables.side_tables import read_rows, real_number, whole_number
from tonicdp.pipes import Member, Truth

_UNDECLARED: Any = ...
_CELL_READERS: dict[str, Callable[[str], Any]] = {"i": whole_number, "f": real_number, "U": str}


def read_table(path: Location, dtype: Any, columns: int) -> np.ndarray:
    """The first columns of a table that has no header, and whose first column is the time."""
    if not path.is_file():
        raise MissingFileError(f"{path} is missing; this sequence may have none. Leave that target out.")
    read = _CELL_READERS[np.dtype(dtype).kind]
    with naming(path):
        rows = read_rows(path.read_bytes(), {f"column {at + 1}": read for at in range(columns)}, header=False)
    table = np.array(rows, dtype).reshape(-1, columns)
    if table.dtype.kind == "f" and not np.isfinite(table[:, 0]).all():
        raise CorruptFileError(f"{path} has a row whose time is NaN or infinite. Correct that row, or remove it.")
    return table


def microseconds(seconds: np.ndarray) -> np.ndarray:
    """Rounded as the events' times are."""
    whole = np.trunc(seconds := seconds.astype(np.float64))
    return whole.astype(np.int64) * 10**6 + np.rint((seconds - whole) * 1e6).astype(np.int64)


def whole_times(times: Any) -> np.ndarray:
    times = np.asarray(times)
    is_whole = times.dtype.kind in "iu" or (
        times.dtype.kind == "f" and (np.isfinite(times) & (times == np.rint(times))).all()
    )
    if times.ndim != 1 or not is_whole:
        raise EventError("The times of ground truth must be a flat list of whole microseconds. Convert them.")
    return times.astype(np.int64)


class FileTruth(Truth):
    """Ground truth from `files`, in whatever order of time they have it. `rows` leads back to their order."""

    def __init__(self, name: str, files: list[Any], times: Any, starts: Any = None) -> None:
        self.name, self.files, times = name, files, whole_times(times)
        self.rows = np.argsort(times, kind="stable")
        self.times = times[self.rows]
        if starts is not None:
            self._require_one_each(len(starts := whole_times(starts)), "starts")
            self.starts, self.is_span = starts[self.rows], True

    def cache_key(self) -> Any:
        return file_states(self.files)

    def _declare(self, kind: Any, holds_throughout: bool) -> None:
        if kind is not _UNDECLARED:
            self.target_kinds = {self.name: kind}
        if holds_throughout:
            self.holds_throughout = True

    def _require_one_each(self, count: int, what: str) -> None:
        if count != len(self.times):
            raise ValueError(f"The target {self.name!r} has {len(self.times):,} times for {count:,} {what}.")


class ArrayTruth(FileTruth):
    """A row of an array for each time, such as a pose or a depth map.

    Args:
        name: Its key in the target, which also gets the row's time as `<name>_us`.
        times: When each row holds, in µs on the events' clock and in any order.
        values: Anything with a length and indexing, such as an array or a memory map. It has to pickle for
            worker processes that are spawned.
        starts: If each row describes a stretch of time, as flow does: where that starts, in µs. It ends at `times`.
        holds_throughout: With `starts`: a row is true of any part of its stretch too, as the name of an action is.
            Otherwise only that very stretch may be a window.
        kind: What a row is, as in a transform's `kinds`, such as `"points"`. `None` if no transform is to move it.
        files: The files that `values` is read from. A cache's key then rests on these, and not on every value.

    >>> ArrayTruth("speed", [2_000, 1_000], [0.5, 0.25]).read(0)
    {'speed': array(0.25)}
    """

    def __init__(
        self,
        name: str,
        times: Any,
        values: Any,
        *,
        starts: Any = None,
        holds_throughout: bool = False,
        kind: Any = _UNDECLARED,
        files: Sequence[PathLike | RemotePath] = (),
    ) -> None:
        super().__init__(name, list(map(located, files)), times, starts)
        self._declare(kind, holds_throughout)
        self._require_one_each(len(values), "values")
        self._values = values

    def cache_key(self) -> Any:
        return super().cache_key() or self._values

    def read(self, position: int) -> dict[str, Any]:
        return {self.name: np.array(self._values[self.rows.item(position)])}


class Hdf5Rows:
    """An array in an HDF5 file, as the `values` of an `ArrayTruth`."""

    def __init__(self, file: Hdf5File, array: str) -> None:
        self._file, self._array = file, array

    def __len__(self) -> int:
        return self._file.length(self._array)

    def __getitem__(self, row: int) -> np.ndarray:
        return self._file.read(self._array, row)


class PngTruth(FileTruth):
    """A PNG file of 8 or 16 bits for each time, which is decoded when a window needs it. It needs the `codecs` extra.

    Args:
        name: Its key in the target, which also gets the picture's time as `<name>_us`.
        times: When each picture holds, in µs on the events' clock and in any order.
        pictures: Their paths, or `Member`s of a listing, which may lie in an archive.
        shape: That of every picture: (height, width), or (height, width, channels).
        starts: As for `ArrayTruth`.
        holds_throughout: As for `ArrayTruth`.
        kind: What a picture is, as in a transform's `kinds`, such as `("map", 255)` for classes.
    """

    def __init__(
        self,
        name: str,
        times: Any,
        pictures: Sequence[PathLike | RemotePath | Member],
        shape: Sequence[int],
        *,
        starts: Any = None,
        holds_throughout: bool = False,
        kind: Any = _UNDECLARED,
    ) -> None:
        self.members, self._shape = list(map(_as_member, pictures)), tuple(shape)
        super().__init__(name, files_holding(self.members), times, starts)
        self._declare(kind, holds_throughout)
        self._require_one_each(len(self.members), "pictures")

    def read(self, position: int) -> dict[str, Any]:
        return {self.name: read_png(self.members[self.rows.item(position)], self._shape)}


def _as_member(picture: PathLike | RemotePath | Member) -> Member:
    if isinstance(picture, Member):
        return picture
    return Member(address_of((path := located(picture)).parent), path.name, 0)


def read_png(member: Member, shape: tuple[int, ...]) -> np.ndarray:
    codecs, data = optional("imagecodecs", "codecs", "Reading PNG files"), member.read()
    try:
        if (size := struct.unpack_from(">II", data, 16)[::-1]) != shape[:2]:
            raise ValueError(f"its size is {size}")
        if (image := codecs.png_decode(data)).shape != shape:
            raise ValueError(f"its shape is {image.shape}")
    except (ValueError, RuntimeError, struct.error) as error:
        raise CorruptFileError(f"{member.path} is not a PNG of shape {shape}: {error}. Get a fresh copy.") from None
    return image
