"""The Event-Camera Dataset."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tonicdp import datasets
from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import Location
from tonicdp.compat._adapter import Step
from tonicdp.compat.datasets._base import integers
from tonicdp.compat.datasets._long import LongDataset, chosen, table
from tonicdp.datasets.repacked import beside, file_in
from tonicdp.datasets.sequences.davisdata import Images
from tonicdp.datasets.windowed import Names
from tonicdp.io import open_recording
from tonicdp.pipes import Resource


class DAVISDATA(LongDataset):
    """The sequences in `recording`: a name, a list of them, or "all".

    A sample is `((events, imu, images), poses)`. `images` has `frames` and their times `ts`, in µs on the events'
    clock. `imu` and `poses` are the authors' tables, whose first column is in seconds, or `None`.
    """

    recordings = list(datasets.DAVISDATA.known_sequences["all"])
    sensor_size = (240, 180, 2)
    dtype = integers("txyp")
    ordering = dtype.names
    _ours = datasets.DAVISDATA

    def __init__(
        self,
        save_to: PathLike,
        recording: Names,
        transform: Step = None,
        target_transform: Step = None,
        transforms: Step = None,
        **options: Any,
    ) -> None:
        names = chosen("recording", self.recordings if recording == "all" else recording, self.recordings)
        self._open(save_to, names, (transform, target_transform, transforms), **options)

    def _parts(self, sequence: str) -> Mapping[str, Resource]:
        return datasets.DAVISDATA.parts(sequence, (), ())

    def _sample(self, sequence: str, files: Mapping[str, list[Location]]) -> tuple[Any, Any]:
        path = file_in(files["archive"][0], "events.txt")
        events = self._events(open_recording(path, time_unit="s", columns="txyp", allow_truncated=False))
        listed = Images(beside(path, "images.txt"))
        images = {"frames": np.array([listed.read(at)["image"] for at in range(len(listed.times))]), "ts": listed.times}
        return (events, table(beside(path, "imu.txt")), images), table(beside(path, "groundtruth.txt"))
