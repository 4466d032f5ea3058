"""The Event-Camera Dataset."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from tonicdp._storage.archives.names import with_lower_suffix
from tonicdp._storage.byte_sources import file_states
from tonicdp._storage.remote import Location
from tonicdp.datasets.files import beside, file_in
from tonicdp.datasets.targets.truths import ArrayTruth, PngTruth, microseconds, read_table
from tonicdp.datasets.windowed import WindowedDataset
from tonicdp.errors import MissingFileError
from tonicdp.io import open_recording
from tonicdp.pipes import HttpResource, Resource, Take, Truth

_SEQUENCES = [
    "boxes_6dof",
    "boxes_rotation",
    "boxes_translation",
    "calibration",
    "dynamic_6dof",
    "dynamic_rotation",
    "dynamic_translation",
    "hdr_boxes",
    "hdr_poster",
    "office_spiral",
    "office_zigzag",
    "outdoors_running",
    "outdoors_walking",
    "poster_6dof",
    "poster_rotation",
    "poster_translation",
    "shapes_6dof",
    "shapes_rotation",
    "shapes_translation",
    "slider_close",
    "slider_depth",
    "slider_far",
    "slider_hdr_close",
    "slider_hdr_far",
    "urban",
]
# This list is a user's and not the authors', so for a sequence that is named, its files decide.
_WITHOUT_POSES = ("office_spiral", "office_zigzag", "outdoors_running", "outdoors_walking", "urban")
# A pose's row has the time in seconds, the position x, y, z and the quaternion x, y, z, w.
_POSE_COLUMNS = 8
_IMAGE_SHAPE = (180, 240)


def _archive(sequence: str) -> HttpResource:
    urls = [f"{scheme}://rpg.ifi.uzh.ch/datasets/davis/{sequence}.zip" for scheme in ("https", "http")]
    return HttpResource(urls, f"{sequence}.zip", extracted=f"{sequence}/events.txt")


class DAVISDATA(WindowedDataset):
    """The Event-Camera Dataset: a DAVIS240C's events and frames, and its pose in most sequences.

    Args:
        root: The folder or URL that holds the dataset's folder. It may be given as `save_to`.
        split: Only "all", as there are no official splits.
        sequences: A name, several, or "all". By default, those that are on disk. Unless they are named, sequences that
            lack one of the `targets` are left out.
        cameras: Only "left", the one camera. In a list, it makes each sample's events a dict.
        targets: Any of "pose", a 4 x 4 matrix, and "image", the grey frame.
        window_us: A window's length in microseconds. By default it reaches back to the previous time of the first
            target or, on a grid, is `stride_us` or else 50 ms.
        stride_us: From one window's start to the next, on a grid. With `targets` and no `stride_us`, a window ends at
            each time of the first target.
        event_count: Make a window the last so many events before its end, in place of `window_us`. With no `targets`
            and no `stride_us`, such windows follow each other.
        from_zero: Count the times of each window's events and targets from its own start.
        history: Make each sample's events a clip, with so many windows of the same length before its own. The target
            stays that of the last. With 1, these are E-RAFT's pairs.
        train: Leave it out, as there are no official splits.
        download: Fetch the files that are missing, as far as these arguments need them.
        verify: Check that the files are the published ones. Turn it off for a subset or a repacked archive.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        storage_options: For fsspec, if `root` is a URL.
    """

    splits = {"all": None}
    resources = {"all": [_archive(sequence) for sequence in _SEQUENCES]}
    known_sequences = {"all": _SEQUENCES}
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
        return target != "pose" or sequence not in _WITHOUT_POSES

    @classmethod
    def parts(cls, sequence: str, cameras: Sequence[str], targets: Sequence[str]) -> Mapping[str, Resource]:
        return {"archive": _archive(sequence)}

    def take(self, sequence: str, files: Mapping[str, list[Location]]) -> Take:
        events = file_in(files["archive"][0], "events.txt")
        recording = open_recording(
            events, time_unit="s", columns="txyp", sensor_size=self.sensor_size, allow_truncated=False
        )
        truths: dict[str, Truth] = {}
        for name in self.variant["targets"]:
            if name == "pose":
                truths[name] = Poses(beside(events, "groundtruth.txt"), sequence)
            else:
                truths[name] = Images(beside(events, "images.txt"))
        return Take(sequence, recording, truths)


class Poses(ArrayTruth):
    """The camera's poses, from `groundtruth.txt`."""

    def __init__(self, path: Location, sequence: str) -> None:
        table = read_table(path, np.float64, _POSE_COLUMNS) if path.is_file() else None
        if table is None or len(table) == 0:
            raise MissingFileError(
                f"{sequence} lacks the target 'pose': {path} is missing or empty. The office, outdoor and urban "
                "sequences were recorded without poses. Leave out the sequence or the target."
            )
        super().__init__("pose", microseconds(table[:, 0]), table, files=[path])

    def read(self, position: int) -> dict[str, Any]:
        """Return the pose as a 4 × 4 transform, as MVSEC's are."""
        row = super().read(position)["pose"]
        translation = row[1:4]
        quaternion = row[4:]
        *axis, w = quaternion / np.linalg.norm(quaternion)
        cross_matrix = np.cross(np.eye(3), axis)
        pose = np.eye(4)
        pose[:3, :3] += 2 * w * cross_matrix + 2 * cross_matrix @ cross_matrix
        pose[:3, 3] = translation
        return {"pose": pose}


class Images(PngTruth):
    """The grey frames, which `images.txt` lists with a time in seconds and a path for each."""

    def __init__(self, path: Location) -> None:
        self.folder = path.parent
        # On disk, a suffix may be in another case than in the list.
        on_disk = {with_lower_suffix(file.name): file.name for file in self.folder.glob("images/*")}
        pictures = []
        for listed_path in read_table(path, str, 2)[:, 1]:
            name = PurePath(listed_path).name
            pictures.append(self.folder / "images" / on_disk.get(with_lower_suffix(name), name))
        seconds = read_table(path, np.float64, 1)[:, 0]
        super().__init__("image", microseconds(seconds), pictures, _IMAGE_SHAPE)
        self.files = [path]

    def cache_key(self) -> Any:
        """Return the state of the list, and of the pictures that are there."""
        return file_states([*self.files, *sorted(self.folder.glob("images/*"))])
