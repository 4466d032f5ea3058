"""Refusing arrays with rows that were never written, for which HDF5 would give zeros."""

import math
from pathlib import Path
from typing import Any

from tonicdp.errors import CorruptFileError
from tonicdp.io.formats.hdf5.file import Hdf5File

# Counting chunks takes a request for every few dozen of them.
_MOST_CHUNKS_COUNTED_REMOTELY = 256
_DEEPEST_VIRTUAL_ARRAY = 4


def never_written(cause: str) -> CorruptFileError:
    return CorruptFileError(
        f"Some rows were never written: {cause}. Get a whole copy or, if the recorder stopped early, read the written "
        "rows with h5py and pass them to as_events."
    )


def check_written(file: Hdf5File, name: str, is_read_through: bool = True, depth: int = 0) -> None:
    """Raise an error if HDF5 knows that a part of an array is missing.

    The chunks of a long array that is not local are counted only if it `is_read_through` anyway.
    """
    with file.reading():
        array = file.item(name)
        if not array.size:
            return
        if array.is_virtual:
            _check_sources(file, name, depth)
        elif array.chunks is not None:
            needed = math.prod(-(-side // step) for side, step in zip(array.shape, array.chunks, strict=True))
            is_worth_counting = (
                is_read_through or isinstance(file.path, Path) or needed <= _MOST_CHUNKS_COUNTED_REMOTELY
            )
            stored = array.id.get_num_chunks() if is_worth_counting else needed
            if stored < needed:
                raise never_written(f"{name} has {stored:,} of its {needed:,} chunks")
        elif array.id.get_storage_size() == 0:
            raise never_written(f"{name} has a shape, but no values")


def bytes_behind(file: Hdf5File, names: list[str]) -> int:
    """Return the size of the file, with that of the other files from which these arrays take their values."""
    others = set()
    with file.reading():
        for name in names:
            array = file.item(name)
            if array.is_virtual:
                others |= {_file_of(file, name, source).path for source in array.virtual_sources()}
    return file.size + sum(path.stat().st_size for path in others - {file.path})


def _check_sources(file: Hdf5File, name: str, depth: int) -> None:
    """Check that other arrays fill the whole of a virtual one, and that they are there."""
    if depth == _DEEPEST_VIRTUAL_ARRAY:
        raise never_written(f"the virtual array {name} leads only to other virtual arrays")
    array = file.item(name)
    n_mapped = 0
    for source in array.virtual_sources():
        n_values = source.vspace.get_select_npoints()
        other = _file_of(file, name, source)
        if source.dset_name not in other or not _covers(other.item(source.dset_name), source.src_space, n_values):
            raise never_written(f"{name} needs more of {source.dset_name} than {other.path} has")
        check_written(other, source.dset_name, depth=depth + 1)
        n_mapped += n_values
    if n_mapped < array.size:
        raise never_written(f"only {n_mapped:,} of the {array.size:,} values of the virtual array {name} have a source")


def _covers(array: Any, selection: Any, n_values: int) -> bool:
    """Return whether an array has all the values that are selected from it."""
    import h5py

    if selection.get_select_type() != h5py.h5s.SEL_HYPERSLABS:
        return array.size >= n_values
    _, last = selection.get_select_bounds()
    return all(position < side for position, side in zip(last, array.shape, strict=True))


def _file_of(file: Hdf5File, name: str, source: Any) -> Hdf5File:
    """Return the file that holds a source of a virtual array. HDF5 looks where it was, and beside this one."""
    if source.file_name == ".":
        return file
    if isinstance(file.path, Path):
        folder = file.path.parent
        stated = Path(source.file_name)
        places = [stated, folder / stated.name] if stated.is_absolute() else [folder / stated, stated]
        for place in places:
            if place.is_file():
                return Hdf5File(place)
    raise CorruptFileError(
        f"{name} is a virtual array, whose values are in {source.file_name}. Put both files into one local folder, "
        "and read this one by its path."
    )
