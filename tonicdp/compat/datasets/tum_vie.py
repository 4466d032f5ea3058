"""TUM-VIE."""

from collections.abc import Mapping
from typing import Any

from tonicdp import datasets
from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import Location
from tonicdp.compat._adapter import Step
from tonicdp.compat.datasets._base import integers
from tonicdp.compat.datasets._long import LongDataset, chosen, pictures, table
from tonicdp.datasets.windowed import Names
from tonicdp.io import open_recording
from tonicdp.pipes import HttpResource, Resource, unpack

_SIDES = "left", "right"


class TUMVIE(LongDataset):
    """TUM-VIE, with a whole sequence in each sample. A real one takes tens of gigabytes in memory.

    The data is a dict of `events_left`, `events_right` and `imu`, and the target one of `images_left`,
    `images_right` and `mocap`. Images have `frames` and their times `ts`. The tables are as the authors wrote them.

    Args:
        save_to: The folder or URL that holds the dataset's folder.
        recording: A name from `recordings`, a list of them, or "all".
        transform: Applied to the data.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(data, target)`, and returns the pair.
        download: Fetch the files that are missing.
        verify: Also check the files that are already there. Those that are downloaded are always checked.
    """

    base_url = "https://tumevent-vi.vision.in.tum.de/"
    recordings = list(datasets.TUMVIE.known_sequences["all"])
    filenames = ["events_left.h5", "events_right.h5", "vi_gt_data.tar.gz"]
    sensor_size = (1280, 720, 2)
    dtype = integers("ptxy")
    ordering = dtype.names
    _ours = datasets.TUMVIE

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
        left, right, rest = (f"{sequence}/{sequence}-{name}" for name in self.filenames)
        return {
            "left": HttpResource(self.base_url + left, left),
            "right": HttpResource(self.base_url + right, right),
            "rest": HttpResource(self.base_url + rest, rest, extracted=f"{sequence}/imu_data.txt"),
        }

    def _sample(self, sequence: str, files: Mapping[str, list[Location]]) -> tuple[Any, Any]:
        (rest,) = files["rest"]
        is_extracted = rest.suffix == ".txt"
        folder = rest.parent if is_extracted else unpack(rest)
        data: dict[str, Any] = {}
        target: dict[str, Any] = {}
        for side in _SIDES:
            data[f"events_{side}"] = self._events(open_recording(files[side][0], format="hdf5"))
            times = table(folder / f"{side}_images/image_timestamps_{side}.txt", skip=1)
            frames = pictures(sorted(folder.glob(f"{side}_images/*.jpg")))
            target[f"images_{side}"] = {"frames": frames, "ts": None if times is None else times[:, 0]}
        data["imu"] = table(folder / "imu_data.txt", skip=1)
        target["mocap"] = table(folder / "mocap_data.txt", skip=1)
        return data, target
