"""Ground truth for windows, from the arrays, tables and pictures that it comes in."""

import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tonicdp._base.extras import optional
from tonicdp._storage.archives.members import files_holding
from tonicdp._storage.byte_sources import file_states
from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import Location, RemotePath, located, path_as_text
from tonicdp.errors import CorruptFileError, EventError, MissingFileError, naming
from tonicdp.io.formats.hdf5.file import Hdf5File
from tonicdp.io.tables.text import read_rows, real_number, whole_number
from tonicdp.pipes import Member, Truth

# The default of `kind`, for which `None` has a meaning of its own.
_UNDECLARED: Any = ...
# Where a PNG file states its width and height.
_PNG_SIZE_OFFSET = 16
# By the kind of the table's dtype.
_CELL_READERS: dict[str, Callable[[str], Any]] = {"i": whole_number, "f": real_number, "U": str}


def read_table(path: Location, dtype: Any, columns: int) -> np.ndarray:
    """Return the first columns of a table that has no header, and whose first column is the time."""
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
    """Return seconds as whole microseconds, rounded as the events' times are."""
    seconds = seconds.astype(np.float64)
    whole = np.trunc(seconds)  # Kept apart from the fraction, as a Unix time in microseconds would lose digits.
    fraction = seconds - whole
    return whole.astype(np.int64) * 10**6 + np.rint(fraction * 1e6).astype(np.int64)


def whole_times(times: Any) -> np.ndarray:
    """Return `times` as 64-bit integers. They have to be a flat list of whole numbers."""
    times = np.asarray(times)
    if times.dtype.kind == "f":
        are_whole = bool((np.isfinite(times) & (times == np.rint(times))).all())
    else:
        are_whole = times.dtype.kind in "iu"
    if times.ndim != 1 or not are_whole:
        raise EventError("The times of ground truth must be a flat list of whole microseconds. Convert them.")
    return times.astype(np.int64)


class FileTruth(Truth):
    """Base class of the truths that are read from `files`, in whatever order of time those have them."""

    def __init__(self, name: str, files: list[Any], times: Any, starts: Any = None) -> None:
        self.name = name
        self.files = files
        times = whole_times(times)
        #: For each of `times`, which are sorted, its row in the files.
        self.rows = np.argsort(times, kind="stable")
        self.times = times[self.rows]
        if starts is not None:
            starts = whole_times(starts)
            self._require_one_each(len(starts), "starts")
            self.starts = starts[self.rows]
            self.is_span = True

    def cache_key(self) -> Any:
        """Return the state of the files."""
        return file_states(self.files)

    def _declare(self, kind: Any, holds_throughout: bool) -> None:
        """Take over the arguments that were given. The others stay as a subclass may have declared them."""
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
        super().__init__(name, [located(file) for file in files], times, starts)
        self._declare(kind, holds_throughout)
        self._require_one_each(len(values), "values")
        self._values = values

    def cache_key(self) -> Any:
        """Return the state of the files, or the values themselves if no file was named."""
        return super().cache_key() or self._values

    def read(self, position: int) -> dict[str, Any]:
        return {self.name: np.array(self._values[self.rows.item(position)])}


class Hdf5Rows:
    """An array in an HDF5 file, as the `values` of an `ArrayTruth`."""

    def __init__(self, file: Hdf5File, array: str) -> None:
        self._file = file
        self._array = array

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
        starts: If each picture describes a stretch of time, as flow does: where that starts, in µs. It ends at `times`.
        holds_throughout: With `starts`: a picture is true of any part of its stretch too. Otherwise only that very
            stretch may be a window.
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
        self.members = [_as_member(picture) for picture in pictures]
        self._shape = tuple(shape)
        super().__init__(name, files_holding(self.members), times, starts)
        self._declare(kind, holds_throughout)
        self._require_one_each(len(self.members), "pictures")

    def read(self, position: int) -> dict[str, Any]:
        return {self.name: read_png(self.members[self.rows.item(position)], self._shape)}


def _as_member(picture: PathLike | RemotePath | Member) -> Member:
    if isinstance(picture, Member):
        return picture
    path = located(picture)
    return Member(path_as_text(path.parent), path.name, size=0)


def read_png(member: Member, shape: tuple[int, ...]) -> np.ndarray:
    """Decode a picture of a known shape. Its header is checked first, so that a wrong one cannot fill the memory."""
    codecs = optional("imagecodecs", "codecs", "Reading PNG files")
    data = member.read()
    try:
        width, height = struct.unpack_from(">II", data, _PNG_SIZE_OFFSET)
        if (height, width) != shape[:2]:
            raise ValueError(f"its size is {(height, width)}")
        image = codecs.png_decode(data)
        if image.shape != shape:
            raise ValueError(f"its shape is {image.shape}")
    except (ValueError, RuntimeError, struct.error) as error:
        raise CorruptFileError(f"{member.path} is not a PNG of shape {shape}: {error}. Get a fresh copy.") from None
    return image
