"""MVSEC."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import Location
from tonicdp.datasets.targets import truths
from tonicdp.datasets.windowed import WindowedDataset
from tonicdp.errors import CorruptFileError
from tonicdp.io import open_recording
from tonicdp.io.formats.hdf5.file import Hdf5File
from tonicdp.pipes import GDriveResource, Resource, Take

_DRIVE_IDS = {
    "indoor_flying1": ("18lISHaEtIHxTETuuNHBRHPTtsVhq29l_", "1U9NChDGHdBGVSZrQJeQLSG0_i_z3NquN"),
    "indoor_flying2": ("1BD7cVNUdDgvqTYPdzxy9Tcyl1FrjhrjF", "1zKJS-2Ayn2FitjRw40x_qVYLQDmh-C4u"),
    "indoor_flying3": ("1Q7Mm_oZrSI_cTRktY8LcUaLSrGUmAERJ", "1DnT5SOOuKP2xuM3clMd_L54qnRG-JOI6"),
    "indoor_flying4": ("1bngs9QbVX3KtESrPLyXJbGyxuZI8j9tb", "1UweN8PPaNlG27qp-ORc89gFRIzaid38o"),
    "outdoor_day1": ("1JLIrw2L24zIQBmqaWvef7G2t9tsMY3H0", "1wzUmTBxQ5wtSpB0KBogliB2IGTrCtJ7e"),
    "outdoor_day2": ("1fu9GhjYcET00mMN-YbAp3eBK1YMCd3Ox", "1zWOA92-Bw4xz1y5CzIROXWFymTFFwBBH"),
    "outdoor_night1": ("1z8b00gWoZnGuzAOSD49KFaX03q1UuKxc", "139dZNXHNUtSul0ZLmPu6N39gbvciQZme"),
    "outdoor_night2": ("1rRvRC5ZG-autd9NFV9qyB1pwsJtPX0G2", "1-UAt4ZGIJ5JyxAd72AqXWbGoeJyylRoo"),
    "outdoor_night3": ("1ADVyZmczdaEBBeCo2ebwt5nvx4-ZZf8L", "1eMVz4BziJMBobmgsA0izEJrvDmSd-MDy"),
}
_SIZES = {
    "outdoor_day1_data": 12_136_423_279,
    "outdoor_day1_gt": 6_267_453_264,
    "outdoor_day2_data": 41_506_282_485,
    "outdoor_day2_gt": 17_790_444_169,
    "outdoor_night1_data": 9_575_081_506,
}
# Depth and flow are the distorted ones, which lie on the events' own pixels.
_ARRAYS = {"depth": "depth_image_raw", "flow": "flow_dist", "pose": "pose", "image": "image_raw"}


def _file(sequence: str, kind: str) -> GDriveResource:
    name, drive_id = f"{sequence}_{kind}", _DRIVE_IDS[sequence][kind == "gt"]
    return GDriveResource(drive_id, f"{name}.hdf5", size=_SIZES.get(name), extracted=f"{sequence[:-1]}/{name}.hdf5")


class MVSEC(WindowedDataset):
    """A stereo pair of DAVIS346 on a hexacopter and a car, with depth, flow and pose.

    The ground truth is that of the first camera. Flow and pose exist only for the left one. Flow map k
    is the motion from time k to time k + 1, as EV-FlowNet and E-RAFT read it. `metadata["flow_index"]` is k.
    `flow_valid` marks the flow that is finite and not 0, and `image` is the grey frame.

    Args:
        between_frames: Let a window run from each grey frame to the n-th next, as those papers evaluate. The flow is
            then followed through the maps for just that time, and the target has the first frame as `image_before`.
    """

    splits = {"all": None}
    resources = {"all": [_file(sequence, kind) for sequence in _DRIVE_IDS for kind in ("data", "gt")]}
    known_sequences = {"all": list(_DRIVE_IDS)}
    known_targets = [*_ARRAYS, "flow_valid"]
    target_kinds = {
        "depth": ("depth", math.nan),
        "flow": "flow",
        "flow_valid": "mask",
        "image": "image",
        "image_before": "image",
        "pose": "pose",
    }
    between_frames: int | None = None
    known_cameras = ("left", "right")
    sensor_size = (346, 260, 2)
    citation = (
        "Zhu, Thakur, Özaslan, Pfrommer, Kumar and Daniilidis (2018), The Multi Vehicle Stereo Event Camera Dataset: "
        "An Event Camera Dataset for 3D Perception"
    )
    licence = "CC BY-SA 4.0"

    def __init__(
        self, root: PathLike, split: str | None = None, *, between_frames: int | None = None, **arguments: Any
    ) -> None:
        if between_frames is not None and (arguments.get("window_us") or arguments.get("stride_us")):
            raise ValueError("between_frames places the windows itself, so it takes neither window_us nor stride_us.")
        self._keep_if_given(
            between_frames=None if between_frames is None else checks.whole("between_frames", between_frames)
        )
        super().__init__(root, split, **arguments)

    @classmethod
    def check_names(cls, cameras: list[str], targets: list[str]) -> None:
        super().check_names(cameras, targets)
        if "flow_valid" in targets and "flow" not in targets:
            raise ValueError("The target 'flow_valid' needs the target 'flow'. Add that to targets.")
        if cameras[0] != "left" and {"flow", "pose"} & set(targets):
            raise ValueError("Only the left camera has flow and pose. Put 'left' first in cameras.")

    @classmethod
    def parts(cls, sequence: str, cameras: Sequence[str], targets: Sequence[str]) -> Mapping[str, Resource]:
        return {kind: _file(sequence, kind) for kind in ("data", "gt")[: 1 + bool({*targets} - {"image"})]}

    def take(self, sequence: str, files: Mapping[str, list[Location]]) -> Take:
        cameras = {
            camera: open_recording(files["data"][0], format="hdf5", camera=camera) for camera in self.variant["cameras"]
        }
        camera, names = next(iter(cameras)), self.variant["targets"]
        kinds = {"flow": FollowedFlow, "image": FramePair} if self.between_frames else {"flow": FlowTruth}
        found = {
            name: kinds.get(name, ArrayTruth)(name, files["data" if name == "image" else "gt"][0], camera)
            for name in names
            if name != "flow_valid"
        }
        if "flow_valid" in names:
            vars(found["flow"])["with_valid"] = True
        if not self.between_frames:
            return Take(sequence, cameras, found)
        times = ArrayTruth("image", files["data"][0], camera).times
        edges = np.stack([times[: -self.between_frames], times[self.between_frames :]], 1)
        for truth in found.values():
            edges = edges[truth.covers(edges)]
        return Take(sequence, cameras, found, edges=edges)


class ArrayTruth(truths.ArrayTruth):
    def __init__(self, name: str, path: Location, camera: str) -> None:
        file, self.array = Hdf5File(path), f"davis/{camera}/{_ARRAYS[name]}"
        if self.array not in file:
            raise CorruptFileError(
                f"{path} has no {name} for the {camera} camera. Name 'left' first, or another target."
            )
        times, values = truths.microseconds(file.read(f"{self.array}_ts")), truths.Hdf5Rows(file, self.array)
        if len(times) != len(values):
            raise CorruptFileError(f"{path} lacks a time for some of its {name}. Get a fresh copy.")
        super().__init__(name, times, values, files=[path])

    def read(self, position: int) -> dict[str, Any]:
        values = self._values[self.rows.item(position)]
        return {self.name: values if self.name in ("pose", "image") else values.astype(np.float32, copy=False)}


class FlowTruth(ArrayTruth):
    """A map is stamped with the start of its interval, so the last one, which has no end, goes unused."""

    version = 2
    with_valid = False
    _other_windows = "Or pass between_frames=, which follows the flow from one grey frame to another."

    def __init__(self, name: str, path: Location, camera: str) -> None:
        super().__init__(name, path, camera)
        self.starts, self.times, self.rows = self.times[:-1], self.times[1:], self.rows[:-1]
        self.is_span = True

    def for_window(self, name: str, start: int, end: int, origin: int, ends_here: bool) -> dict[str, Any]:
        target = self._flow_of(name, start, end, origin, ends_here)
        return target | {"flow_valid": is_valid(target[name])} if self.with_valid else target

    def columns(self, name: str, edges: np.ndarray, ends_here: bool) -> dict[str, np.ndarray]:
        return {"flow_index": self.rows[self._choose(edges[:, 1])]}

    def _flow_of(self, name: str, start: int, end: int, origin: int, ends_here: bool) -> dict[str, Any]:
        return super().for_window(name, start, end, origin, ends_here)


class FollowedFlow(FlowTruth):
    """The flow from each window's own start to its end."""

    def __init__(self, name: str, path: Location, camera: str) -> None:
        super().__init__(name, path, camera)
        self.is_span = False  # It is worked out for each window, and has no intervals of its own.
        self._stamps = np.union1d(self.starts, self.times)  # type: ignore[arg-type]
        if not np.array_equal(self.rows, np.arange(len(self._stamps) - 1)):
            raise CorruptFileError(f"The times of the flow in {path} do not rise. Get a fresh copy.")

    def covers(self, edges: np.ndarray) -> np.ndarray:
        return (self._stamps[0] <= edges[:, 0]) & (edges[:, 0] < edges[:, 1]) & (edges[:, 1] <= self._stamps[-1])

    def columns(self, name: str, edges: np.ndarray, ends_here: bool) -> dict[str, np.ndarray]:
        return {"flow_index": self._stamps.searchsorted(edges[:, 0], "right") - 1}

    def _flow_of(self, name: str, start: int, end: int, origin: int, ends_here: bool) -> dict[str, Any]:
        flow = flow_between(self._values, self._stamps, start, end)
        return {name: flow, f"{name}_us": end - origin, f"{name}_start_us": start - origin}


class FramePair(ArrayTruth):
    def for_window(self, name: str, start: int, end: int, origin: int, ends_here: bool) -> dict[str, Any]:
        before = self.read(int(self.times.searchsorted(start)))[name]
        return super().for_window(name, start, end, origin, ends_here) | {f"{name}_before": before}


from typing import Any

import numpy as np


def flow_between(maps: Any, times: np.ndarray, start: int, end: int) -> np.ndarray:
    """`maps[k]`, of shape (2, H, W), is the motion from `times[k]` to `times[k + 1]`. The stretch lies within those.

    A pixel is followed from map to map. A component is 0 if any of its readings was, as off the sensor.
    """
    first = int(times.searchsorted(start, "right")) - 1
    if end - start < (interval := times[first + 1] - times[first]):
        return (maps[first] * ((end - start) / interval)).astype(np.float32)
    flow = np.asarray(maps[first], np.float32)
    origin = np.indices(flow.shape[1:], np.float32)[::-1]
    places, is_known = origin.copy(), np.ones(flow.shape, bool)
    for k in range(first, max(int(times.searchsorted(end)), first + 2)):
        x, y = np.rint(np.nan_to_num(places, nan=-1).clip(-1, max(flow.shape))).astype(np.int64)
        is_inside = (x >= 0) & (x < flow.shape[2]) & (y >= 0) & (y < flow.shape[1])
        readings = np.where(is_inside, np.asarray(maps[k], np.float32)[:, y * is_inside, x * is_inside], 0)
        is_known &= readings != 0
        if end > times[k]:
            places += readings * np.float32((min(end, times[k + 1]) - max(start, times[k])) / (times[k + 1] - times[k]))
    return np.where(is_known, places - origin, np.float32(0))


def is_valid(flow: np.ndarray) -> np.ndarray:
    return np.isfinite(flow).all(0) & flow.any(0)
