"""MVSEC."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tonicdp._base import checks
from tonicdp._storage.files import PathLike
from tonicdp._storage.remote import Location, RemotePath
from tonicdp.datasets.targets.truths import ArrayTruth, Hdf5Rows, microseconds
from tonicdp.datasets.windowed import Names, WindowedDataset
from tonicdp.errors import CorruptFileError
from tonicdp.io import open_recording
from tonicdp.io.formats.hdf5.file import Hdf5File
from tonicdp.pipes import GDriveResource, Resource, Take

# The Google Drive ids of each sequence's data and ground truth.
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
    """Return a sequence's file of the kind "data", with the events and frames, or "gt", with the other targets."""
    name = f"{sequence}_{kind}"
    data_id, truth_id = _DRIVE_IDS[sequence]
    scene = sequence[:-1]  # Without its number.
    return GDriveResource(
        truth_id if kind == "gt" else data_id,
        f"{name}.hdf5",
        size=_SIZES.get(name),
        extracted=f"{scene}/{name}.hdf5",
    )


class MVSEC(WindowedDataset):
    """A stereo pair of DAVIS346 on a hexacopter and a car, with depth, flow and pose.

    The ground truth is that of the first camera. Flow and pose exist only for the left one. Flow map k
    is the motion from time k to time k + 1, as EV-FlowNet and E-RAFT read it. `metadata["flow_index"]` is k.
    `flow_valid` marks the flow that is finite and not 0, and `image` is the grey frame.

    Args:
        root: The folder or URL that holds the dataset's folder. It may be given as `save_to`.
        split: Only "all", as there are no official splits.
        between_frames: Let a window run from each grey frame to the n-th next, as those papers evaluate. The flow is
            then followed through the maps for just that time, and the target has the first frame as `image_before`.
        sequences: A name, several, or "all". By default, those that are on disk. Unless they are named, sequences that
            lack one of the `targets` are left out.
        cameras: "left", which is the default, or "right". One name gives bare events, and a list a dict of them.
        targets: Any of "depth", "flow", "flow_valid", "pose" and "image".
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
    known_cameras = ("left", "right")
    sensor_size = (346, 260, 2)
    citation = (
        "Zhu, Thakur, Özaslan, Pfrommer, Kumar and Daniilidis (2018), The Multi Vehicle Stereo Event Camera Dataset: "
        "An Event Camera Dataset for 3D Perception"
    )
    licence = "CC BY-SA 4.0"

    def __init__(
        self,
        root: PathLike | RemotePath,
        split: str | None = None,
        *,
        between_frames: int | None = None,
        sequences: Names | None = None,
        cameras: Names | None = None,
        targets: Names = (),
        window_us: int | None = None,
        stride_us: int | None = None,
        event_count: int | None = None,
        from_zero: bool = False,
        history: int = 0,
        train: bool | None = None,
        download: bool = True,
        verify: bool = True,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        transforms: Callable[[Any, Any], Any] | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        if between_frames is not None and (window_us or stride_us or event_count):
            raise ValueError(
                "between_frames places the windows itself, so it takes neither window_us nor stride_us nor event_count."
            )
        self.between_frames = None if between_frames is None else checks.whole("between_frames", between_frames)
        super().__init__(
            root,
            split,
            sequences=sequences,
            cameras=cameras,
            targets=targets,
            window_us=window_us,
            stride_us=stride_us,
            event_count=event_count,
            from_zero=from_zero,
            history=history,
            train=train,
            download=download,
            verify=verify,
            transform=transform,
            target_transform=target_transform,
            transforms=transforms,
            storage_options=storage_options,
        )

    @classmethod
    def check_names(cls, cameras: list[str], targets: list[str]) -> None:
        super().check_names(cameras, targets)
        if "flow_valid" in targets and "flow" not in targets:
            raise ValueError("The target 'flow_valid' needs the target 'flow'. Add that to targets.")
        if cameras[0] != "left" and {"flow", "pose"} & set(targets):
            raise ValueError("Only the left camera has flow and pose. Put 'left' first in cameras.")

    @classmethod
    def parts(cls, sequence: str, cameras: Sequence[str], targets: Sequence[str]) -> Mapping[str, Resource]:
        parts = {"data": _file(sequence, "data")}
        if any(name != "image" for name in targets):
            parts["gt"] = _file(sequence, "gt")
        return parts

    def take(self, sequence: str, files: Mapping[str, list[Location]]) -> Take:
        data = files["data"][0]
        cameras = {camera: open_recording(data, format="hdf5", camera=camera) for camera in self.variant["cameras"]}
        truths = {name: self._truth(name, files) for name in self.variant["targets"] if name != "flow_valid"}
        if not self.between_frames:
            return Take(sequence, cameras, truths)
        frame_times = StoredTruth("image", data, self.variant["cameras"][0]).times
        edges = np.stack([frame_times[: -self.between_frames], frame_times[self.between_frames :]], axis=1)
        for truth in truths.values():
            edges = edges[truth.covers(edges)]
        return Take(sequence, cameras, truths, edges=edges)

    def _truth(self, name: str, files: Mapping[str, list[Location]]) -> "StoredTruth":
        camera = self.variant["cameras"][0]
        path = files["data"][0] if name == "image" else files["gt"][0]
        if name == "flow":
            kind = FollowedFlow if self.between_frames else FlowTruth
            return kind(path, camera, with_valid="flow_valid" in self.variant["targets"])
        if name == "image" and self.between_frames:
            return FramePair(name, path, camera)
        return StoredTruth(name, path, camera)


class StoredTruth(ArrayTruth):
    """One of the arrays of an HDF5 file. Its times, in seconds, lie beside it as `<array>_ts`."""

    def __init__(self, name: str, path: Location, camera: str) -> None:
        file = Hdf5File(path)
        self.array = f"davis/{camera}/{_ARRAYS[name]}"
        if self.array not in file:
            raise CorruptFileError(
                f"{path} has no {name} for the {camera} camera. Name 'left' first, or another target."
            )
        times = microseconds(file.read(f"{self.array}_ts"))
        values = Hdf5Rows(file, self.array)
        if len(times) != len(values):
            raise CorruptFileError(f"{path} lacks a time for some of its {name}. Get a fresh copy.")
        super().__init__(name, times, values, files=[path])

    def read(self, position: int) -> dict[str, Any]:
        values = self._values[self.rows.item(position)]
        if self.name in ("depth", "flow"):
            values = values.astype(np.float32, copy=False)
        return {self.name: values}


class FramePair(StoredTruth):
    """The grey frames at a window's end and at its start."""

    def for_window(self, name: str, start: int, end: int, origin: int, ends_here: bool) -> dict[str, Any]:
        before = self.read(int(self.times.searchsorted(start)))[name]
        return super().for_window(name, start, end, origin, ends_here) | {f"{name}_before": before}


class FlowTruth(StoredTruth):
    """The flow maps. Each is stamped with the start of its interval, so the last one, which has no end, goes unused."""

    _other_windows = "Or pass between_frames=, which follows the flow from one grey frame to another."

    def __init__(self, path: Location, camera: str, with_valid: bool) -> None:
        super().__init__("flow", path, camera)
        self.with_valid = with_valid
        self.is_span = True
        self.starts = self.times[:-1]
        self.times = self.times[1:]
        self.rows = self.rows[:-1]

    def for_window(self, name: str, start: int, end: int, origin: int, ends_here: bool) -> dict[str, Any]:
        target = self._flow_of(name, start, end, origin, ends_here)
        if self.with_valid:
            flow = target[name]
            target["flow_valid"] = np.isfinite(flow).all(axis=0) & flow.any(axis=0)
        return target

    def columns(self, name: str, edges: np.ndarray, ends_here: bool) -> dict[str, np.ndarray]:
        return {"flow_index": self.rows[self._choose(edges[:, 1])]}

    def _flow_of(self, name: str, start: int, end: int, origin: int, ends_here: bool) -> dict[str, Any]:
        return super().for_window(name, start, end, origin, ends_here)


class FollowedFlow(FlowTruth):
    """The flow from each window's own start to its end."""

    def __init__(self, path: Location, camera: str, with_valid: bool) -> None:
        super().__init__(path, camera, with_valid)
        self.is_span = False  # It is worked out for each window, and has no intervals of its own.
        self._map_times = np.union1d(self.starts, self.times)  # type: ignore[arg-type]
        if not np.array_equal(self.rows, np.arange(len(self._map_times) - 1)):
            raise CorruptFileError(f"The times of the flow in {path} do not rise. Get a fresh copy.")

    def covers(self, edges: np.ndarray) -> np.ndarray:
        starts, ends = edges.T
        return (self._map_times[0] <= starts) & (starts < ends) & (ends <= self._map_times[-1])

    def columns(self, name: str, edges: np.ndarray, ends_here: bool) -> dict[str, np.ndarray]:
        return {"flow_index": self._map_times.searchsorted(edges[:, 0], "right") - 1}

    def _flow_of(self, name: str, start: int, end: int, origin: int, ends_here: bool) -> dict[str, Any]:
        flow = flow_between(self._values, self._map_times, start, end)
        return {name: flow, f"{name}_us": end - origin, f"{name}_start_us": start - origin}


def flow_between(maps: Any, times: np.ndarray, start: int, end: int) -> np.ndarray:
    """Return the flow from `start` to `end`, by following each pixel from map to map as EV-FlowNet does.

    `maps[k]`, of shape (2, H, W), is the motion from `times[k]` to `times[k + 1]`. The stretch lies within those.
    A component is 0 if any of its readings was, as off the sensor.
    """
    first = int(times.searchsorted(start, "right")) - 1
    first_interval = times[first + 1] - times[first]
    if end - start < first_interval:
        return (maps[first] * ((end - start) / first_interval)).astype(np.float32)

    shape = np.shape(maps[first])
    _, height, width = shape
    origin = np.indices((height, width), np.float32)[::-1]  # Each pixel's x, and then its y.
    places = origin.copy()
    is_known = np.ones(shape, bool)
    # EV-FlowNet reads at least two maps, so the second can make a component unknown even if it adds no motion.
    stop = max(int(times.searchsorted(end)), first + 2)
    for k in range(first, stop):
        x, y = np.rint(np.nan_to_num(places, nan=-1).clip(-1, max(shape))).astype(np.int64)
        is_inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
        # A pixel that has left the sensor looks up (0, 0), and that reading is then dropped.
        readings = np.asarray(maps[k], np.float32)[:, y * is_inside, x * is_inside]
        readings = np.where(is_inside, readings, 0)
        is_known &= readings != 0
        if end > times[k]:
            overlap = min(end, times[k + 1]) - max(start, times[k])
            places += readings * np.float32(overlap / (times[k + 1] - times[k]))
    return np.where(is_known, places - origin, np.float32(0))
