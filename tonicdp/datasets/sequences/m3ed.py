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

_TRAIN = """
car_forest:sand_1,tree_tunnel,into_ponds_long,into_ponds_short
car_urban_day:city_hall,horse,penno_big_loop,penno_small_loop,rittenhouse,ucity_small_loop
car_urban_night:city_hall,penno_big_loop,penno_small_loop,penno_small_loop_darker,rittenhouse,ucity_small_loop
falcon_forest:road_1,road_2,road_forest,up_down,into_forest_1,into_forest_2,into_forest_4 falcon_indoor_flight:1,2,3
falcon_outdoor_day:penno_parking_1,penno_parking_2,penno_plaza,penno_cars,penno_trees,fast_flight_1,fast_flight_2
falcon_outdoor_night:penno_parking_1,penno_parking_2,high_beams
spot_forest:easy_1,easy_2,hard,road_1,road_3 spot_indoor:building_loop,obstacles,stairs,stairwell
spot_outdoor_day:art_plaza_loop,srt_green_loop,skatepark_1,skatepark_2,rocky_steps,srt_under_bridge_1
spot_outdoor_day:srt_under_bridge_2,penno_short_loop spot_outdoor_night:penno_plaza_lights,penno_short_loop
"""
_TEST = """
car_forest:sand_2 car_urban_day:ucity_big_loop,schuylkill_tunnel car_urban_night:schuylkill_tunnel,ucity_big_loop
falcon:forest_road_3,into_forest_3,outdoor_day_penno_parking_3,outdoor_day_fast_flight_3
spot:forest_road_2,outdoor_day_skatepark_3,outdoor_day_penno_building_loop,outdoor_night_penno_building_loop
"""
_SEQUENCES = {
    split: [f"{head}_{tail}" for head, tails in (word.split(":") for word in text.split()) for tail in tails.split(",")]
    for split, text in {"train": _TRAIN, "test": _TEST}.items()
}
_ARRAYS = {"depth": "depth/prophesee/left", "pose": "Cn_T_C0"}


def _file(sequence: str, kind: str) -> HttpResource:
    name = f"{sequence}/{sequence}_{kind}.h5"
    return HttpResource(f"https://m3ed-dist.s3.us-west-2.amazonaws.com/processed/{name}", name)


class M3ED(WindowedDataset):
    """A stereo pair of Prophesee cameras on a car, a drone and a legged robot, with depth and pose.

    The test sequences have no ground truth. `depth` is along the left camera's axis, on its distorted pixels, and NaN
    where it is unknown. It is probably in metres. `pose` is a 4 x 4 matrix from that camera to its first position.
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
        return {"data": _file(sequence, "data")} | {name: _file(sequence, f"{name}_gt") for name in targets}

    def take(self, sequence: str, files: Mapping[str, list[Location]]) -> Take:
        options: dict[str, Any] = {"format": "hdf5", "time_unit": "us", "sensor_size": self.sensor_size}
        (data,), sides = files["data"], self.variant["cameras"]
        cameras = {side: open_recording(data, group=f"prophesee/{side}", **options) for side in sides}
        return Take(sequence, cameras, {name: StoredTruth(name, *files[name]) for name in self.variant["targets"]})


class StoredTruth(ArrayTruth):
    def __init__(self, name: str, path: Location) -> None:
        file = Hdf5File(path)
        with file.reading():
            super().__init__(name, np.ravel(file.read("ts")), Hdf5Rows(file, _ARRAYS[name]), files=[path])

    def read(self, position: int) -> dict[str, Any]:
        values = super().read(position)[self.name]
        return {self.name: np.linalg.inv(values) if self.name == "pose" else np.where(np.isinf(values), np.nan, values)}
