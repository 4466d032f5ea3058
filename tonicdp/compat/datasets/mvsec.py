"""MVSEC."""

from collections.abc import Mapping
from typing import Any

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
    """The sequences of a `scene`: "indoor_flying", "outdoor_day" or "outdoor_night".

    The data is `(events_left, events_right, imu_left, imu_right, images_left, images_right)`, and the target
    `(depth_rect_left, depth_rect_right, pose)`. What a sequence lacks is `None`. Times count from the first event
    of either camera.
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
        **options: Any,
    ) -> None:
        known = self._ours.known_sequences["all"]
        (self.scene,) = chosen("scene", scene, sorted({name[:-1] for name in known}))
        self._open(
            save_to,
            [name for name in known if name[:-1] == self.scene],
            (transform, target_transform, transforms),
            **options,
        )

    def _parts(self, sequence: str) -> Mapping[str, Resource]:
        return datasets.MVSEC.parts(sequence, _SIDES, ["pose"])

    def _sample(self, sequence: str, files: Mapping[str, list[Location]]) -> tuple[Any, Any]:
        def arrays(kind: str, *names: str) -> list[Any]:
            file = Hdf5File(files[kind][0])
            paths = [f"davis/{side}/{name}" for name in names for side in _SIDES]
            return [file.read(path) if path in file else None for path in paths]

        cameras = [self._events(open_recording(files["data"][0], format="hdf5", camera=side)) for side in _SIDES]
        origin = min((events["t"][0] for events in cameras if len(events)), default=0)
        for events in cameras:
            events["t"] -= origin
        return (*cameras, *arrays("data", "imu", "image_raw")), tuple(arrays("gt", "depth_image_rect", "pose")[:3])
