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

BOX_DTYPE = np.dtype(
    [
        ("t", "i8"),
        *((name, "f4") for name in "xywh"),
        ("class_id", "i8"),
        ("class_confidence", "f4"),
        ("track_id", "i8"),
    ]
)

_OLDER_NAMES = {"t": "ts", "class_confidence": "confidence", "track_id": "object_id"}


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
        self.path = None if isinstance(boxes, np.ndarray) else located(boxes)
        if isinstance(boxes, np.ndarray):
            self._held = boxes
        super().__init__("boxes", [self.path] if self.path else [], np.unique(self._between(-(2**62), 2**62)["t"]))

    def cache_key(self) -> Any:
        return super().cache_key() or self._held

    def covers(self, edges: np.ndarray) -> np.ndarray:
        return np.ones(len(edges), bool)

    def for_window(self, name: str, start: int, end: int, origin: int, ends_here: bool) -> dict[str, Any]:
        boxes = self._between(end - 1 if ends_here else start, end)
        boxes["t"] -= origin
        return {name: boxes if self.kept is None or end in self.kept else boxes[:0]}

    def columns(self, name: str, edges: np.ndarray, ends_here: bool) -> dict[str, np.ndarray]:
        times, afters = self.times if self.kept is None else self.kept, edges[:, 1] - 1 if ends_here else edges[:, 0]
        return {"labelled": times.searchsorted(edges[:, 1], "right") > times.searchsorted(afters, "right")}

    def _kinds(self, name: str) -> dict[str | int, Any]:
        return {name: "boxes"}

    def all(self) -> np.ndarray:
        """The boxes that windows can get, as `BOX_DTYPE` on the recording's clock."""
        boxes = self._between(-(2**62), 2**62)
        return boxes if self.kept is None else boxes[np.isin(boxes["t"], self.kept)]

    @functools.cached_property
    def _held(self) -> np.ndarray:
        assert self.path
        return array_in(self.path.read_bytes())

    def _between(self, after: int, until: int) -> np.ndarray:
        with naming(self.path or "BoxTruth"):
            stored = (array_in(mapped(self.path)) if isinstance(self.path, Path) else self._held).reshape(-1)
            fields = stored.dtype.names or ()
            names = {name: name if name in fields else _OLDER_NAMES.get(name, name) for name in BOX_DTYPE.names or ()}
            if absent := [name for name in ("t", *"xywh", "class_id") if names[name] not in fields]:
                raise CorruptFileError(f"Its boxes lack the fields {absent}. Get a fresh copy, or add them.")
            times = whole_times(stored[names["t"]])
        stored = stored[(after < times) & (times <= until)]
        boxes = np.zeros(len(stored), BOX_DTYPE)
        for name in names:
            boxes[name] = stored[names[name]] if names[name] in fields else 0
        return boxes
