"""DSEC's ground truth: disparity, optical flow, boxes and maps of classes, and the benchmark's windows."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from tonicdp._storage.remote import Location
from tonicdp.datasets.sample_lists import lines_like
from tonicdp.datasets.sequences.dsec.files import HEIGHT, WIDTH
from tonicdp.datasets.targets.boxes import BoxTruth
from tonicdp.datasets.targets.truths import FileTruth, PngTruth, read_table
from tonicdp.errors import CorruptFileError, naming
from tonicdp.io.formats.npy import array_in
from tonicdp.pipes import Member

BOX_CLASSES = ("pedestrian", "rider", "car", "bus", "truck", "bicycle", "motorcycle", "train")
SEMANTIC_CLASSES = {
    11: [
        "background",
        "building",
        "fence",
        "person",
        "pole",
        "road",
        "sidewalk",
        "vegetation",
        "car",
        "wall",
        "traffic sign",
    ],
    19: [
        "road",
        "sidewalk",
        "building",
        "wall",
        "fence",
        "pole",
        "traffic light",
        "traffic sign",
        "vegetation",
        "terrain",
        "sky",
        "person",
        "rider",
        "car",
        "truck",
        "bus",
        "train",
        "motorcycle",
        "bicycle",
    ],
}
#: The value of a pixel that has no class.
NO_CLASS = 255

_FRAME_US = 50_000
_FLOW_US = 100_000
# A map of classes lacks the bottom rows.
_SEMANTIC_HEIGHT = 440
_USE_HISTORY = "For the events before it too, pass history=."


class Disparity(PngTruth):
    """Disparity maps: 16-bit PNG files in 1/256 of a pixel. Each belongs to the time since the one before."""

    def __init__(self, pictures: list[Member], times_file: Location) -> None:
        table = _times_of_pictures(times_file, pictures, columns=1)
        super().__init__("disparity", table[:, 0], pictures, (HEIGHT, WIDTH))
        self.files = [times_file, *self.files]
        # No events precede the first.
        self.starts = self.times[:-1]
        self.times = self.times[1:]
        self.rows = self.rows[1:]

    def read(self, position: int) -> dict[str, Any]:
        return {"disparity": super().read(position)["disparity"] / np.float32(256)}


class Flow(PngTruth):
    """Flow maps: 16-bit PNG files with x and y in 1/128 of a pixel around 2**15, and a 1 where they are valid."""

    _other_windows = _USE_HISTORY

    def __init__(self, name: str, pictures: list[Member], times_file: Location, is_masked: bool) -> None:
        table = _times_of_pictures(times_file, pictures, columns=2)
        # Backward flow lists the later time first.
        super().__init__(name, table.max(axis=1), pictures, (HEIGHT, WIDTH, 3), starts=table.min(axis=1))
        self.files = [times_file, *self.files]
        self.is_masked = bool(is_masked)

    def read(self, position: int) -> dict[str, Any]:
        channels = super().read(position)[self.name].transpose(2, 0, 1)
        flow = (channels[:2].astype(np.float32, order="C") - 2**15) / 128
        is_valid = channels[2] == 1
        if self.is_masked:
            flow = np.where(is_valid, flow, np.float32(0))
        return {self.name: flow, f"{self.name}_valid": is_valid}


def _times_of_pictures(path: Location, pictures: list[Member], columns: int) -> np.ndarray:
    table = read_table(path, np.int64, columns)
    if len(table) != len(pictures):
        raise CorruptFileError(f"{path} has {len(table):,} times for {len(pictures):,} pictures. Get fresh copies.")
    return table


class FlowTimes(FileTruth):
    """The windows whose flow the benchmark scores: 100 ms from every second picture on, but for the first and last.

    Args:
        times_file: The times of the camera's pictures.
        lists: The benchmark's CSV for the sequence, if there is one. Its third column has the pictures to submit.
    """

    _is_ground_truth = False
    _other_windows = _USE_HISTORY

    def __init__(self, times_file: Location, lists: list[Any]) -> None:
        if len(lists) > 1:
            raise CorruptFileError(f"Both {lists[0]} and {lists[1]} could list the flow to submit. Move one away.")
        times = read_table(times_file, np.int64, 1)[:, 0]
        every_second = np.arange(0, len(times), 2)
        self._indices = every_second[1:-1]
        self._asked = set(read_table(lists[0], np.int64, 3)[:, 2].tolist()) if lists else set()
        missing = self._asked - set(self._indices.tolist())
        if missing:
            raise CorruptFileError(
                f"{lists[0]} asks for picture {min(missing)}, where no flow begins. Check both files."
            )
        starts = times[self._indices]
        super().__init__("flow_times", [times_file, *lists], starts + _FLOW_US, starts)

    def read(self, position: int) -> dict[str, Any]:
        index = self._indices.item(self.rows.item(position))
        items = {"file_index": index}
        if self._asked:
            items["submit"] = index in self._asked
        return items


def boxes_in(members: Iterable[Member], sequence: str, where: Location) -> BoxTruth:
    """Return a sequence's boxes, each of which belongs to the frame period before it. `where` is for errors."""
    file = matching(members, sequence, r"object_detections/left/tracks\.npy", where)[0]
    with naming(file.path):
        truth = BoxTruth(array_in(file.read()))
    truth.starts = truth.times - _FRAME_US
    return truth


class SemanticTruth(PngTruth):
    """A sequence's maps of classes, from the archive's layout or either of the authors' own."""

    def __init__(self, members: Iterable[Member], sequence: str, n_classes: int, where: Location) -> None:
        files = list(members)
        pictures = matching(files, sequence, rf"(?:.*/)?{n_classes}classes/(?:data/)?\d+\.png", where)
        listing = matching(files, sequence, r"(?:semantic/.*|[^/]*semantic_)timestamps\.txt", where)[0]
        times = [int(time) for (time,) in lines_like(listing, r"(\d{1,18})", "49599300523")]
        if len(times) != len(pictures):
            raise CorruptFileError(
                f"{listing.path} has {len(times):,} times for {len(pictures):,} maps. Get fresh copies."
            )
        super().__init__("semantic", np.array(times), pictures, (_SEMANTIC_HEIGHT, WIDTH))

    def read(self, position: int) -> dict[str, Any]:
        picture = super().read(position)["semantic"]
        rows_below = HEIGHT - _SEMANTIC_HEIGHT
        return {"semantic": np.pad(picture, [(0, rows_below), (0, 0)], constant_values=NO_CLASS)}


def matching(members: Iterable[Member], sequence: str, pattern: str, where: Location) -> list[Member]:
    """Return, sorted, the members whose names end in `<sequence>/<pattern>`. There has to be one."""
    expression = re.compile(rf"(?:^|/){sequence}/{pattern}$", re.IGNORECASE)
    found = sorted(member for member in members if expression.search(member.name))
    if not found:
        raise CorruptFileError(f"The files in {where} lack one like {sequence}/{pattern}. Get a fresh copy.")
    return found
