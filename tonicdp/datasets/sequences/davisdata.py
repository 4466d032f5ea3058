"""The Event-Camera Dataset."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from tonicdp._storage.archives.names import with_lower_suffix
from tonicdp._storage.remote import Location
from tonicdp.datasets.files import beside, file_in
from tonicdp.datasets.targets.truths import ArrayTruth, PngTruth, microseconds, read_table
from tonicdp.datasets.windowed import WindowedDataset
from tonicdp.errors import MissingFileError
from tonicdp.io import open_recording
from tonicdp.pipes import HttpResource, Resource, Take

_SEQUENCES = """
boxes_6dof boxes_rotation boxes_translation calibration dynamic_6dof dynamic_rotation dynamic_translation hdr_boxes
hdr_poster office_spiral office_zigzag outdoors_running outdoors_walking poster_6dof poster_rotation poster_translation
shapes_6dof shapes_rotation shapes_translation slider_close slider_depth slider_far slider_hdr_close slider_hdr_far
urban
"""
_WITHOUT_POSES = "office_spiral", "office_zigzag", "outdoors_running", "outdoors_walking", "urban"


def _archive(sequence: str) -> HttpResource:
    urls = [f"{scheme}://rpg.ifi.uzh.ch/datasets/davis/{sequence}.zip" for scheme in ("https", "http")]
    return HttpResource(urls, f"{sequence}.zip", extracted=f"{sequence}/events.txt")


class DAVISDATA(WindowedDataset):
    """The Event-Camera Dataset: a DAVIS240C's events and frames, and its pose in most sequences."""

    splits = {"all": None}
    resources = {"all": list(map(_archive, _SEQUENCES.split()))}
    known_sequences = {"all": _SEQUENCES.split()}
    known_targets = ["pose", "image"]
    target_kinds = {"pose": "pose", "image": "image"}
    sensor_size = (240, 180, 2)
    citation = (
        "Mueggler, Rebecq, Gallego, Delbruck and Scaramuzza (2017), The Event-Camera Dataset and Simulator: "
        "Event-based Data for Pose Estimation, Visual Odometry, and SLAM"
    )
    licence = "Believed to be CC BY-NC-SA 3.0"

    @classmethod
    def _is_in_all(cls, sequence: str, target: str) -> bool:
        """The list is a user's and not the authors', so for a sequence that is named, its files decide."""
        return target != "pose" or sequence not in _WITHOUT_POSES

    @classmethod
    def parts(cls, sequence: str, cameras: Sequence[str], targets: Sequence[str]) -> Mapping[str, Resource]:
        return {"archive": _archive(sequence)}

    def take(self, sequence: str, files: Mapping[str, list[Location]]) -> Take:
        events = file_in(files["archive"][0], "events.txt")
        recording = open_recording(
            events, time_unit="s", columns="txyp", sensor_size=self.sensor_size, allow_truncated=False
        )
        truths = {
            name: Poses(beside(events, "groundtruth.txt"), sequence)
            if name == "pose"
            else Images(beside(events, "images.txt"))
            for name in self.variant["targets"]
        }
        return Take(sequence, recording, truths)


class Poses(ArrayTruth):
    def __init__(self, path: Location, sequence: str) -> None:
        table = read_table(path, np.float64, 8) if path.is_file() else np.zeros((0, 8))
        if len(table) == 0:
            raise MissingFileError(
                f"{sequence} lacks the target 'pose': {path} is missing or empty. The office, outdoor and urban "
                "sequences were recorded without poses. Leave out the sequence or the target."
            )
        super().__init__("pose", microseconds(table[:, 0]), table, files=[path])

    def read(self, position: int) -> dict[str, Any]:
        """A 4 × 4 transform, as MVSEC's are, from a position and a quaternion."""
        row, pose = super().read(position)["pose"], np.eye(4)
        *axis, w = row[4:] / np.linalg.norm(row[4:])
        turn = np.cross(np.eye(3), axis)
        pose[:3, :3] += 2 * w * turn + 2 * turn @ turn
        pose[:3, 3] = row[1:4]
        return {"pose": pose}


class Images(PngTruth):
    _outside_the_key = ("members",)

    def __init__(self, path: Location) -> None:
        self.folder = path.parent
        on_disk = {with_lower_suffix(file.name): file.name for file in self.folder.glob("images/*")}
        listed = (PurePath(name).name for name in read_table(path, str, 2)[:, 1])
        pictures = [self.folder / "images" / on_disk.get(with_lower_suffix(name), name) for name in listed]
        super().__init__("image", microseconds(read_table(path, np.float64, 1)[:, 0]), pictures, (180, 240))
        self.files = [path]

    def further_files(self) -> list[Location]:
        """A cache notices a change to these too, though its folder's name does not rest on them."""
        return sorted(self.folder.glob("images/*"))
