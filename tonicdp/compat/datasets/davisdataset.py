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
from tonicdp.datasets.files import beside, file_in
from tonicdp.datasets.sequences.davisdata import Images
from tonicdp.datasets.windowed import Names
from tonicdp.io import open_recording
from tonicdp.pipes import Resource


class DAVISDATA(LongDataset):
    """The Event-Camera Dataset, with a whole sequence in each sample.

    A sample is `((events, imu, images), poses)`. `images` has `frames` and their times `ts`, in µs on the events'
    clock. `imu` and `poses` are the authors' tables, whose first column is in seconds, or `None`.

    Args:
        save_to: The folder or URL that holds the dataset's folder.
        recording: A name from `recordings`, a list of them, or "all".
        transform: Applied to the data.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(data, target)`, and returns the pair.
        download: Fetch the files that are missing.
        verify: Also check the files that are already there. Those that are downloaded are always checked.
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
        *,
        download: bool = True,
        verify: bool | None = None,
    ) -> None:
        names = chosen("recording", self.recordings if recording == "all" else recording, self.recordings)
        self._open(save_to, names, (transform, target_transform, transforms), download, verify)

    def _parts(self, sequence: str) -> Mapping[str, Resource]:
        return datasets.DAVISDATA.parts(sequence, (), ())

    def _sample(self, sequence: str, files: Mapping[str, list[Location]]) -> tuple[Any, Any]:
        path = file_in(files["archive"][0], "events.txt")
        events = self._events(open_recording(path, time_unit="s", columns="txyp", allow_truncated=False))
        image_list = Images(beside(path, "images.txt"))
        frames = [image_list.read(position)["image"] for position in range(len(image_list.times))]
        images = {"frames": np.array(frames), "ts": image_list.times}
        imu = table(beside(path, "imu.txt"))
        poses = table(beside(path, "groundtruth.txt"))
        return (events, imu, images), poses
