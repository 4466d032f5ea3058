"""MVSEC."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tonicdp import datasets
from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import Location
from tonicdp.compat._adapter import Step
from tonicdp.compat.datasets._base import integers
from tonicdp.compat.datasets._long import LongDataset, chosen
from tonicdp.io import open_recording
from tonicdp.io.formats.hdf5.file import Hdf5File
from tonicdp.pipes import Resource

_SIDES = "left", "right"


class MVSEC(LongDataset):
    """MVSEC, with a whole sequence in each sample.

    The data is `(events_left, events_right, imu_left, imu_right, images_left, images_right)`, and the target
    `(depth_rect_left, depth_rect_right, pose)`. What a sequence lacks is `None`. Times count from the first event
    of either camera.

    Args:
        save_to: The folder or URL that holds the dataset's folder.
        scene: "indoor_flying", "outdoor_day" or "outdoor_night". Its sequences are the samples.
        transform: Applied to the data.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(data, target)`, and returns the pair.
        download: Fetch the files that are missing.
        verify: Also check the files that are already there. Those that are downloaded are always checked.
    """

    sensor_size = (346, 260, 2)
    dtype = integers("xytp")
    ordering = dtype.names
    _ours = datasets.MVSEC

    def __init__(
        self,
        save_to: PathLike,
        scene: str,
        transform: Step = None,
        target_transform: Step = None,
        transforms: Step = None,
        *,
        download: bool = True,
        verify: bool | None = None,
    ) -> None:
        # A sequence's name is that of its scene, and then one digit.
        scene_of = {name: name[:-1] for name in self._ours.known_sequences["all"]}
        (self.scene,) = chosen("scene", scene, sorted(set(scene_of.values())))
        sequences = [name for name in scene_of if scene_of[name] == self.scene]
        self._open(save_to, sequences, (transform, target_transform, transforms), download, verify)

    def _parts(self, sequence: str) -> Mapping[str, Resource]:
        return datasets.MVSEC.parts(sequence, _SIDES, ["pose"])

    def _sample(self, sequence: str, files: Mapping[str, list[Location]]) -> tuple[Any, Any]:
        data_path = files["data"][0]
        cameras = [self._events(open_recording(data_path, format="hdf5", camera=side)) for side in _SIDES]
        origin = min((events["t"][0] for events in cameras if len(events)), default=0)
        for events in cameras:
            events["t"] -= origin
        others = _arrays(data_path, "left/imu", "right/imu", "left/image_raw", "right/image_raw")
        target = _arrays(files["gt"][0], "left/depth_image_rect", "right/depth_image_rect", "left/pose")
        return (*cameras, *others), target


def _arrays(path: Location, *names: str) -> tuple[np.ndarray | None, ...]:
    """Read these arrays in the group `davis` of an HDF5 file. One that is missing is `None`."""
    file = Hdf5File(path)
    return tuple(file.read(f"davis/{name}") if f"davis/{name}" in file else None for name in names)
