"""EBSSA."""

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
_HALF_SIDE, _PERIOD_US = 5, 10_000


class EBSSA(_Dataset, ours=datasets.EBSSA):
    """`tonicdp.datasets.EBSSA`, with a dict as the target: `recording_id`, and `bbox`, which may be `None`.

    The boxes are squares of 10 pixels round the labelled points. Unlike Tonic's, OFF events are not taken for ON.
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
        **options: Any,
    ) -> None:
        checks.one_of("split", split, ("labelled",))
        self._open(save_to, None, (transform, target_transform, transforms), **options)

    def _as_tonics(self, ours: Pipe) -> Pipe:
        pipe = ours.subset(slice(None))
        columns = (ours.metadata[key].tolist() for key in ("recording", "width", "height"))
        pipe.targets = [_target(*each) for each in zip(ours.targets, *columns, strict=True)]
        return pipe


def _target(points: np.ndarray, name: str, width: int, height: int) -> dict[str, Any]:
    boxes = np.zeros(len(points), _BOX)
    boxes["t"], boxes["id"] = np.rint(points["t"] / _PERIOD_US) * _PERIOD_US, points["id"]
    for axis, side in ("x", width), ("y", height):
        for end, sign in ("min", -1), ("max", 1):
            boxes[f"{axis}_{end}"] = np.rint(points[axis] + sign * _HALF_SIDE).clip(0, side - 1)
    return {"bbox": boxes if len(boxes) else None, "recording_id": name}
