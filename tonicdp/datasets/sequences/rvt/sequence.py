"""One sequence in RVT's layout: its windows, their times and their boxes, checked against each other."""

import re
from typing import Any

import numpy as np

from tonicdp._storage.remote import Location
from tonicdp.datasets.sequences.rvt.layout import LABELS, REPRESENTATIONS
from tonicdp.datasets.targets.boxes import BoxTruth
from tonicdp.errors import CorruptFileError, MissingFileError, naming
from tonicdp.io.formats.hdf5.file import Hdf5File
from tonicdp.io.formats.hdf5.rows import Hdf5Rows
from tonicdp.io.formats.npy import array_in, arrays_in_npz
from tonicdp.pipes.sources.windows import USUAL_WINDOW_US

#: The files that may hold the windows, by the number of the sensor's pixels to one of their own, along a side.
DATA_FILES = {1: "event_representations.h5", 2: "event_representations_ds2_nearest.h5"}

_TIMES = "timestamps_us.npy"
_LABELLED_WINDOWS = "objframe_idx_2_repr_idx.npy"
_FIRST_BOXES = "objframe_idx_2_label_idx"
_REMEDY = "Extract or preprocess the sequence again, or leave it out with sequences=."


class RvtSequence:
    """The files of one representation in a sequence's folder. All but the windows' arrays are read at once.

    Args:
        folder: The sequence's folder.
        representation: The name of a folder in its `event_representations_v2`.
        pixel_step: Chooses among the `DATA_FILES`. With `None`, there has to be only one.
    """

    def __init__(self, folder: Location, representation: str, pixel_step: int | None) -> None:
        self.name = folder.name
        windows = folder / REPRESENTATIONS / representation
        self.pixel_step = _chosen_step(folder, representation, pixel_step)
        path = windows / DATA_FILES[self.pixel_step]
        self.data = Hdf5Rows(Hdf5File(path), "data")
        if len(self.data.shape) != 4 or 0 in self.data.shape[1:] or self.data.dtype.kind not in "biuf":
            raise _damaged(path, f"its data is {self.data.dtype} of {self.data.shape}, and not numbers of (N, C, H, W)")

        ends = _rising_integers(windows / _TIMES)
        if len(ends) != self.data.shape[0]:
            raise _damaged(windows / _TIMES, f"it has {len(ends):,} times for {self.data.shape[0]:,} windows")
        #: The start and the end of each window.
        self.edges = np.stack([_starts(ends, representation), ends], axis=1)
        #: The numbers of the windows that have ground truth.
        self.labelled = _rising_integers(windows / _LABELLED_WINDOWS)
        if ((self.labelled < 0) | (self.labelled >= len(ends))).any():
            raise _damaged(windows / _LABELLED_WINDOWS, f"it lists a window that is not among the {len(ends):,}")

        self._check_label_times(folder / LABELS / _TIMES)
        boxes, owners = self._labels(folder / LABELS / "labels.npz")
        *_, height, width = self.data.shape
        is_kept = _cut_to_picture(boxes, self.pixel_step * (width - 1), self.pixel_step * (height - 1))
        #: All the boxes, on the sensor's pixels.
        self.boxes = boxes[is_kept]
        #: The position of each window's first box, and then the number of all.
        self._first_boxes = owners[is_kept].searchsorted(np.arange(len(ends) + 1))

    def __len__(self) -> int:
        return len(self.edges)

    def boxes_of(self, window: int) -> np.ndarray:
        """Return a new array with a window's boxes, on the pixels of its data."""
        boxes = self.boxes[self._first_boxes[window] : self._first_boxes[window + 1]].copy()
        if self.pixel_step != 1 and len(boxes):
            for field in "xywh":
                boxes[field] /= self.pixel_step
        return boxes

    def cache_key(self) -> Any:
        """Return which windows have which boxes. The rest that decides the samples is in the public attributes."""
        return self._first_boxes

    def _check_label_times(self, path: Location) -> None:
        """Check the list of the labelled times. Nothing else needs it, so a converted dataset may lack it."""
        if not path.exists():
            return
        times = _rising_integers(path)
        self._require_one_each(path, len(times))
        self._require_in_windows(path, times, self.labelled)

    def _labels(self, path: Location) -> tuple[np.ndarray, np.ndarray]:
        """Return the stored boxes as `BOX_DTYPE`, and the window of each."""
        with naming(path):
            arrays = arrays_in_npz(_bytes_of(path))
            for name in ("labels", _FIRST_BOXES):
                if name not in arrays:
                    raise _damaged(path, f"it has no array called {name}")
            firsts = _integers(arrays[_FIRST_BOXES], path)
            boxes = BoxTruth(arrays["labels"]).all()
        self._require_one_each(path, len(firsts))
        bounds = np.append(firsts, len(boxes))
        counts = np.diff(bounds)
        if bounds[0] != 0 or (counts < 0).any():
            raise _damaged(path, f"its {_FIRST_BOXES} does not divide up its {len(boxes):,} boxes")
        if not all(np.isfinite(boxes[field]).all() for field in "xywh"):
            raise _damaged(path, "a box has a corner or a size that is no finite number")
        owners = self.labelled.repeat(counts)
        self._require_in_windows(path, boxes["t"], owners)
        return boxes, owners

    def _require_one_each(self, path: Location, count: int) -> None:
        if count != len(self.labelled):
            raise _damaged(path, f"it has {count:,} labelled times, and {_LABELLED_WINDOWS} has {len(self.labelled):,}")

    def _require_in_windows(self, path: Location, times: np.ndarray, windows: np.ndarray) -> None:
        starts, ends = self.edges[windows].T
        outside = np.flatnonzero((times < starts) | (times > ends))
        if len(outside):
            first = outside[0]
            raise _damaged(
                path,
                f"a label at {times[first]:,} µs is listed for the window from {starts[first]:,} to {ends[first]:,} µs",
            )


def _damaged(path: Location, cause: str) -> CorruptFileError:
    return CorruptFileError(f"{path} does not fit RVT's layout, as {cause}. {_REMEDY}")


def _bytes_of(path: Location) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        raise MissingFileError(f"{path} is missing. {_REMEDY}") from None


def _integers(values: np.ndarray, path: Location) -> np.ndarray:
    # NumPy saves an empty list as floats.
    if values.ndim != 1 or (values.dtype.kind not in "iu" and len(values)):
        raise _damaged(path, f"it has {values.dtype} of {values.shape} in place of a list of integers")
    return values.astype(np.int64)


def _rising_integers(path: Location) -> np.ndarray:
    """Return the array in an NPY file, which has to be a list of whole numbers that rise."""
    with naming(path):
        values = _integers(array_in(_bytes_of(path)), path)
    if (np.diff(values) <= 0).any():
        raise _damaged(path, "its values do not rise")
    return values


def pixel_steps_in(sequence: Location, representation: str) -> list[int]:
    """Return the steps of those `DATA_FILES` that a sequence has in this representation."""
    folder = sequence / REPRESENTATIONS / representation
    return [step for step, name in DATA_FILES.items() if (folder / name).is_file()]


def _chosen_step(sequence: Location, representation: str, pixel_step: int | None) -> int:
    """Return the step that is asked for, or else the only one that the sequence has."""
    folder = sequence / REPRESENTATIONS / representation
    steps = pixel_steps_in(sequence, representation)
    if not steps:
        raise MissingFileError(f"{folder} has no {' and no '.join(DATA_FILES.values())}. {_REMEDY}")
    if pixel_step is None and len(steps) > 1:
        raise ValueError(f"{folder} has the windows both whole and halved. Pass pixel_step=1 or pixel_step=2.")
    if pixel_step is not None and pixel_step not in steps:
        raise MissingFileError(f"{folder} has no {DATA_FILES[pixel_step]}. Pass pixel_step={steps[0]}.")
    return pixel_step or steps[0]


def _starts(ends: np.ndarray, representation: str) -> np.ndarray:
    """Return where the windows start. Unless the name has their milliseconds as `dt=`, each starts at the last end."""
    stated = re.search(r"(?<![a-z])dt=?(\d+(?:\.\d+)?)", representation)
    if stated:
        return ends - round(1_000 * float(stated[1]))
    first_length = ends[1] - ends[0] if len(ends) > 1 else USUAL_WINDOW_US
    return np.concatenate([ends[:1] - first_length, ends[:-1]])


def _cut_to_picture(boxes: np.ndarray, last_x: int, last_y: int) -> np.ndarray:
    """Cut the boxes in place at 0 and at the last pixels, as RVT does. Returns which still have an area."""
    for corner, length, last in (("x", "w", last_x), ("y", "h", last_y)):
        # In float64, a box that lies inside keeps its size to the last bit.
        low = boxes[corner].astype(np.float64)
        high = (low + boxes[length]).clip(0, last)
        low = low.clip(0, last)
        boxes[corner] = low
        boxes[length] = high - low
    return (boxes["w"] > 0) & (boxes["h"] > 0)
