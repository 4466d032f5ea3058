"""What an HDF5 file holds beside its events: Metavision's triggers, and the frames of event_utils."""

import posixpath
import re
from collections.abc import Iterator

import numpy as np

from tonicdp.errors import CorruptFileError
from tonicdp.io.formats.hdf5.file import Hdf5File
from tonicdp.io.formats.hdf5.search import is_h5py_array, prefixes_upwards
from tonicdp.io.formats.hdf5.unwritten import check_written
from tonicdp.io.recordings.side_streams import FRAME_TIMES, RAW_TRIGGER_DTYPE, frame_dtype, in_rgb_order, joined
from tonicdp.io.records import check_expansion

_FRAME_NAME = re.compile(r"image\d+")


def find_streams(file: Hdf5File, group: str) -> dict[str, str]:
    """Return the path of each stream that lies in the events' group or above it. The nearest wins."""
    found: dict[str, str] = {}
    with file.reading():
        for prefix in prefixes_upwards(group):
            if _has_frames(file, f"{prefix}images"):
                found.setdefault("frames", f"{prefix}images")
            if _has_triggers(file, f"{prefix}EXT_TRIGGER/events"):
                found.setdefault("triggers", f"{prefix}EXT_TRIGGER/events")
    return found


def _has_triggers(file: Hdf5File, path: str) -> bool:
    if path not in file:
        return False
    table = file.item(path)
    return is_h5py_array(table) and {"p", "t", "id"} <= set(table.dtype.names or ()) and bool(table.size)


def _has_frames(file: Hdf5File, group: str) -> bool:
    if group not in file or is_h5py_array(file.item(group)):
        return False
    first = next(_frames_in(file, group), None)
    return first is not None and file.attribute(first, "timestamp") is not None


def _frames_in(file: Hdf5File, group: str) -> Iterator[str]:
    for name in file.item(group):
        if _FRAME_NAME.fullmatch(name):
            yield posixpath.join(group, name)


def read_triggers(file: Hdf5File, path: str) -> np.ndarray:
    """Return all the trigger signals in a table, in file order and with their times as stored."""
    check_written(file, path)
    with file.reading():
        table = file.read(path).reshape(-1)
        triggers = np.empty(len(table), RAW_TRIGGER_DTYPE)
        for field, stored in (("t", "t"), ("channel", "id"), ("value", "p")):
            triggers[field] = table[stored]
            if not np.array_equal(triggers[field], table[stored]):
                raise CorruptFileError(f"In {path}, {stored} has values that no trigger has. Get a fresh copy.")
    return triggers


def list_frames(file: Hdf5File, group: str) -> tuple[list[str], np.ndarray]:
    """Return the path of each frame, and their times as stored."""
    with file.reading():
        paths = list(_frames_in(file, group))
    times = []
    for path in paths:
        time = np.asarray(file.attribute(path, "timestamp"))
        if time.size != 1 or time.dtype.kind not in "iuf" or not np.isfinite(time).all():
            raise CorruptFileError(f"The timestamp of {path} is {time.tolist()!r}, and not one number. Correct it.")
        times.append(time.item())
    return paths, np.array(times)


def read_frames(file: Hdf5File, paths: list[str], times: np.ndarray) -> np.ndarray:
    """Return the frames at these paths, with these times. The file states no exposure."""
    with file.reading():
        check_expansion(file.size, sum(file.item(path).nbytes for path in paths))
    frames = joined([_read_frame(file, path) for path in paths])
    for field in FRAME_TIMES:
        frames[field] = times
    return frames


def _read_frame(file: Hdf5File, path: str) -> np.ndarray:
    check_written(file, path)
    pixels = np.asarray(file.read_once(path))
    if pixels.ndim not in (2, 3) or pixels.size == 0 or pixels.dtype.kind not in "iuf":
        raise CorruptFileError(f"{path} is {pixels.dtype} {pixels.shape}, and not a picture. Correct it.")
    if pixels.shape[2:] == (1,):
        pixels = pixels[..., 0]
    if "bgr" in str(file.attribute(path, "type")):
        pixels = in_rgb_order(pixels)
    frame = np.empty(1, frame_dtype(pixels.shape, pixels.dtype.newbyteorder("=")))
    frame["pixels"] = pixels
    return frame
