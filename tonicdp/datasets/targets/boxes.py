"""Bounding boxes as the ground truth of windows."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import RemotePath, located
from tonicdp.datasets.targets.truths import FileTruth, whole_times
from tonicdp.errors import CorruptFileError, naming
from tonicdp.io.formats.npy import array_in
from tonicdp.io.records import mapped

#: A box: its time in microseconds, its top left corner and its size in pixels, its class and its track.
BOX_DTYPE = np.dtype(
    [
        ("t", "i8"),
        ("x", "f4"),
        ("y", "f4"),
        ("w", "f4"),
        ("h", "f4"),
        ("class_id", "i8"),
        ("class_confidence", "f4"),
        ("track_id", "i8"),
    ]
)

#: A time in microseconds that is later than any box's.
END_OF_TIME = 2**62

_REQUIRED_FIELDS = ("t", "x", "y", "w", "h", "class_id")
# What some published files call a field.
_OTHER_NAMES = {"t": "ts", "class_confidence": "confidence", "track_id": "object_id"}


class BoxTruth(FileTruth):
    """The boxes at a window's end or, on a grid, those after its start and up to its end.

    Args:
        boxes: A structured array, or a `.npy` file of one, with the fields `t` (µs), `x`, `y`, `w`, `h` (pixels) and
            `class_id`. `class_confidence` and `track_id` are 0 where they are missing. A local file is read again
            for each window, so that a large dataset's boxes take no memory.

    >>> boxes = np.array([(900, 1, 2, 3, 4, 0)], [(name, "i8") for name in ("t", *"xywh", "class_id")])
    >>> BoxTruth(boxes).times
    array([900])
    """

    #: The times that are used, if the windows are aligned to only some of them.
    kept: np.ndarray | None = None

    def __init__(self, boxes: np.ndarray | PathLike | RemotePath) -> None:
        self.path = None
        if isinstance(boxes, np.ndarray):
            self._in_memory = boxes
        else:
            self.path = located(boxes)
        files = [] if self.path is None else [self.path]
        super().__init__("boxes", files, np.unique(self._boxes_between()["t"]))

    def cache_key(self) -> Any:
        """Return the state of the file, or the boxes themselves if they have none."""
        return super().cache_key() or self._in_memory

    def covers(self, edges: np.ndarray) -> np.ndarray:
        return np.ones(len(edges), bool)

    def for_window(self, name: str, start: int, end: int, origin: int, ends_here: bool) -> dict[str, Any]:
        after = end - 1 if ends_here else start
        boxes = self._boxes_between(after, end)
        boxes["t"] -= origin
        if self.kept is not None and end not in self.kept:
            boxes = boxes[:0]
        return {name: boxes}

    def columns(self, name: str, edges: np.ndarray, ends_here: bool) -> dict[str, np.ndarray]:
        times = self.times if self.kept is None else self.kept
        starts, ends = edges.T
        afters = ends - 1 if ends_here else starts
        return {"labelled": times.searchsorted(ends, "right") > times.searchsorted(afters, "right")}

    def all(self) -> np.ndarray:
        """Return the boxes that windows can get, as `BOX_DTYPE` on the recording's clock."""
        boxes = self._boxes_between()
        return boxes if self.kept is None else boxes[np.isin(boxes["t"], self.kept)]

    def _kinds(self, name: str) -> dict[str | int, Any]:
        return {name: "boxes"}

    @functools.cached_property
    def _in_memory(self) -> np.ndarray:
        """The array that was given, or that of a remote file, which is fetched once."""
        assert self.path
        return array_in(self.path.read_bytes())

    def _boxes_between(self, after: int = -END_OF_TIME, until: int = END_OF_TIME) -> np.ndarray:
        """Return a new array of `BOX_DTYPE` with the boxes later than `after`, up to and including `until`."""
        with naming(self.path or "BoxTruth"):
            stored = array_in(mapped(self.path)) if isinstance(self.path, Path) else self._in_memory
            stored = stored.reshape(-1)
            stored_names = _stored_names(stored.dtype)
            times = whole_times(stored[stored_names["t"]])
        stored = stored[(after < times) & (times <= until)]
        boxes = np.zeros(len(stored), BOX_DTYPE)
        for name, stored_name in stored_names.items():
            boxes[name] = stored[stored_name]
        return boxes


def _stored_names(dtype: np.dtype) -> dict[str, str]:
    """Return what `dtype` calls each field of `BOX_DTYPE` that it has. It must have the required ones."""
    fields = dtype.names or ()
    names = {}
    for name in BOX_DTYPE.names or ():
        if name in fields:
            names[name] = name
        elif _OTHER_NAMES.get(name) in fields:
            names[name] = _OTHER_NAMES[name]
    absent = [name for name in _REQUIRED_FIELDS if name not in names]
    if absent:
        raise CorruptFileError(f"Its boxes lack the fields {absent}. Get a fresh copy, or add them.")
    return names
