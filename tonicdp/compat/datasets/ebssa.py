"""EBSSA."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tonicdp import datasets
from tonicdp._base import checks
from tonicdp._storage.files import PathLike
from tonicdp.compat._adapter import Step
from tonicdp.compat.datasets._base import _Dataset
from tonicdp.compat.io import events_struct as events_struct
from tonicdp.pipes import Pipe

_BOX = np.dtype([(name, np.int64) for name in ("t", "x_min", "y_min", "x_max", "y_max", "id")])
_HALF_SIDE = 5
#: The boxes' times are rounded to multiples of this.
_PERIOD_US = 10_000


class EBSSA(_Dataset, ours=datasets.EBSSA):
    """`tonicdp.datasets.EBSSA`, with a dict as the target: `recording_id`, and `bbox`, which may be `None`.

    The boxes are squares of 10 pixels round the labelled points. Unlike Tonic's, OFF events are not taken for ON.

    Args:
        save_to: The folder or URL that holds the dataset's folder.
        split: Only "labelled".
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        download: Fetch the files that are missing.
        verify: Check that the files are the published ones. By default that is done when they are downloaded.
        storage_options: For fsspec, if `save_to` is a URL.
    """

    filename = file_name = "labelled_ebssa.h5"
    file_id = "1lCh2HWvxEzzaBHT5TlPuyUn6XPM5OVWN"
    #: As Tonic has it, although the ATIS recordings are 304 x 240.
    sensor_size = (240, 180, 2)
    dtype = np.dtype([("x", np.int16), ("y", np.int16), ("t", np.int64), ("p", bool)])

    def __init__(
        self,
        save_to: PathLike,
        split: str = "labelled",
        transform: Step = None,
        target_transform: Step = None,
        transforms: Step = None,
        *,
        download: bool = True,
        verify: bool | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        checks.one_of("split", split, ("labelled",))
        steps = (transform, target_transform, transforms)
        self._open(save_to, None, steps, download=download, verify=verify, storage_options=storage_options)

    def _as_tonics(self, ours: Pipe) -> Pipe:
        names = ours.metadata["recording"].tolist()
        widths = ours.metadata["width"].tolist()
        heights = ours.metadata["height"].tolist()
        pipe = ours.subset(slice(None))  # The targets of the dataset itself cannot be assigned.
        pipe.targets = [_target(*sample) for sample in zip(ours.targets, names, widths, heights, strict=True)]
        return pipe


def _target(points: np.ndarray, name: str, width: int, height: int) -> dict[str, Any]:
    """Return Tonic's target for a recording: a box round each point, cut to the sensor."""
    boxes = np.zeros(len(points), _BOX)
    boxes["t"] = np.rint(points["t"] / _PERIOD_US) * _PERIOD_US
    boxes["id"] = points["id"]
    for axis, side in ("x", width), ("y", height):
        boxes[f"{axis}_min"] = np.rint(points[axis] - _HALF_SIDE).clip(0, side - 1)
        boxes[f"{axis}_max"] = np.rint(points[axis] + _HALF_SIDE).clip(0, side - 1)
    return {"bbox": boxes if len(boxes) else None, "recording_id": name}
