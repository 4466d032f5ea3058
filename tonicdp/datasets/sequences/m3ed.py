"""M3ED."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tonicdp._storage.remote import Location
from tonicdp.datasets.targets.truths import ArrayTruth, Hdf5Rows
from tonicdp.datasets.windowed import WindowedDataset
from tonicdp.io import open_recording
from tonicdp.io.formats.hdf5.file import Hdf5File
from tonicdp.pipes import HttpResource, Resource, Take

_SEQUENCES = {
    "train": [
        "car_forest_sand_1",
        "car_forest_tree_tunnel",
        "car_forest_into_ponds_long",
        "car_forest_into_ponds_short",
        "car_urban_day_city_hall",
        "car_urban_day_horse",
        "car_urban_day_penno_big_loop",
        "car_urban_day_penno_small_loop",
        "car_urban_day_rittenhouse",
        "car_urban_day_ucity_small_loop",
        "car_urban_night_city_hall",
        "car_urban_night_penno_big_loop",
        "car_urban_night_penno_small_loop",
        "car_urban_night_penno_small_loop_darker",
        "car_urban_night_rittenhouse",
        "car_urban_night_ucity_small_loop",
        "falcon_forest_road_1",
        "falcon_forest_road_2",
        "falcon_forest_road_forest",
        "falcon_forest_up_down",
        "falcon_forest_into_forest_1",
        "falcon_forest_into_forest_2",
        "falcon_forest_into_forest_4",
        "falcon_indoor_flight_1",
        "falcon_indoor_flight_2",
        "falcon_indoor_flight_3",
        "falcon_outdoor_day_penno_parking_1",
        "falcon_outdoor_day_penno_parking_2",
        "falcon_outdoor_day_penno_plaza",
        "falcon_outdoor_day_penno_cars",
        "falcon_outdoor_day_penno_trees",
        "falcon_outdoor_day_fast_flight_1",
        "falcon_outdoor_day_fast_flight_2",
        "falcon_outdoor_night_penno_parking_1",
        "falcon_outdoor_night_penno_parking_2",
        "falcon_outdoor_night_high_beams",
        "spot_forest_easy_1",
        "spot_forest_easy_2",
        "spot_forest_hard",
        "spot_forest_road_1",
        "spot_forest_road_3",
        "spot_indoor_building_loop",
        "spot_indoor_obstacles",
        "spot_indoor_stairs",
        "spot_indoor_stairwell",
        "spot_outdoor_day_art_plaza_loop",
        "spot_outdoor_day_srt_green_loop",
        "spot_outdoor_day_skatepark_1",
        "spot_outdoor_day_skatepark_2",
        "spot_outdoor_day_rocky_steps",
        "spot_outdoor_day_srt_under_bridge_1",
        "spot_outdoor_day_srt_under_bridge_2",
        "spot_outdoor_day_penno_short_loop",
        "spot_outdoor_night_penno_plaza_lights",
        "spot_outdoor_night_penno_short_loop",
    ],
    "test": [
        "car_forest_sand_2",
        "car_urban_day_ucity_big_loop",
        "car_urban_day_schuylkill_tunnel",
        "car_urban_night_schuylkill_tunnel",
        "car_urban_night_ucity_big_loop",
        "falcon_forest_road_3",
        "falcon_into_forest_3",
        "falcon_outdoor_day_penno_parking_3",
        "falcon_outdoor_day_fast_flight_3",
        "spot_forest_road_2",
        "spot_outdoor_day_skatepark_3",
        "spot_outdoor_day_penno_building_loop",
        "spot_outdoor_night_penno_building_loop",
    ],
}
# Where each target lies in its HDF5 file.
_ARRAYS = {"depth": "depth/prophesee/left", "pose": "Cn_T_C0"}


def _file(sequence: str, kind: str) -> HttpResource:
    name = f"{sequence}/{sequence}_{kind}.h5"
    return HttpResource(f"https://m3ed-dist.s3.us-west-2.amazonaws.com/processed/{name}", name)


class M3ED(WindowedDataset):
    """A stereo pair of Prophesee cameras on a car, a drone and a legged robot, with depth and pose.

    The test sequences have no ground truth. `depth` is along the left camera's axis, on its distorted pixels, and NaN
    where it is unknown. It is probably in metres. `pose` is a 4 x 4 matrix from that camera to its first position.

    Args:
        root: The folder or URL that holds the dataset's folder. It may be given as `save_to`.
        split: "train" or "test". By default, the first that has the `sequences`.
        sequences: A name, several, or "all". By default, those that are on disk. Unless they are named, sequences that
            lack one of the `targets` are left out.
        cameras: "left", which is the default, or "right". One name gives bare events, and a list a dict of them.
        targets: Any of "depth" and "pose".
        window_us: A window's length in microseconds. By default it reaches back to the previous time of the first
            target or, on a grid, is `stride_us` or else 50 ms.
        stride_us: From one window's start to the next, on a grid. With `targets` and no `stride_us`, a window ends at
            each time of the first target.
        event_count: Make a window the last so many events before its end, in place of `window_us`. With no `targets`
            and no `stride_us`, such windows follow each other.
        from_zero: Count the times of each window's events and targets from its own start.
        history: Make each sample's events a clip, with so many windows of the same length before its own. The target
            stays that of the last. With 1, these are E-RAFT's pairs.
        train: `True` stands for `split="train"`, and `False` for `split="test"`.
        download: Fetch the files that are missing, as far as these arguments need them.
        verify: Check that the files are the published ones. Turn it off for a subset or a repacked archive.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        storage_options: For fsspec, if `root` is a URL.
    """

    resources = {split: [_file(name, "data") for name in names] for split, names in _SEQUENCES.items()}
    splits = {"train": None, "test": None}
    known_sequences = _SEQUENCES
    known_cameras = ("left", "right")
    known_targets = tuple(_ARRAYS)
    target_kinds = {"depth": ("depth", math.nan), "pose": "pose"}
    sensor_size = (1280, 720, 2)
    citation = (
        "Chaney, Cladera, Wang, Bisulco, Hsieh, Korpela, Kumar, Taylor and Daniilidis (2023), M3ED: Multi-Robot, "
        "Multi-Sensor, Multi-Environment Event Dataset"
    )
    licence = "Unknown"

    @classmethod
    def has_target(cls, sequence: str, target: str) -> bool:
        return sequence in _SEQUENCES["train"]

    @classmethod
    def parts(cls, sequence: str, cameras: Sequence[str], targets: Sequence[str]) -> Mapping[str, Resource]:
        truths = {name: _file(sequence, f"{name}_gt") for name in targets}
        return {"data": _file(sequence, "data"), **truths}

    def take(self, sequence: str, files: Mapping[str, list[Location]]) -> Take:
        (data,) = files["data"]
        cameras = {}
        for side in self.variant["cameras"]:
            cameras[side] = open_recording(
                data,
                format="hdf5",
                group=f"prophesee/{side}",
                time_unit="us",
                sensor_size=self.sensor_size,
            )
        truths = {name: StoredTruth(name, files[name][0]) for name in self.variant["targets"]}
        return Take(sequence, cameras, truths)


class StoredTruth(ArrayTruth):
    """The depth maps or the poses of one sequence, from their HDF5 file."""

    def __init__(self, name: str, path: Location) -> None:
        file = Hdf5File(path)
        with file.reading():
            super().__init__(name, np.ravel(file.read("ts")), Hdf5Rows(file, _ARRAYS[name]), files=[path])

    def read(self, position: int) -> dict[str, Any]:
        values = super().read(position)[self.name]
        if self.name == "pose":  # The file has the transform from the first position to this one.
            return {"pose": np.linalg.inv(values)}
        return {"depth": np.where(np.isinf(values), np.nan, values)}
