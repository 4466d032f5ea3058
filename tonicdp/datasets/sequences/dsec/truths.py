"""DSEC's disparity and optical flow, and the windows whose flow its benchmark scores."""

from typing import Any

import numpy as np

from tonicdp._storage.remote import Location
from tonicdp.datasets.sequences.dsec.files import HEIGHT, WIDTH
from tonicdp.datasets.targets.truths import FileTruth, PngTruth, read_table
from tonicdp.errors import CorruptFileError
from tonicdp.pipes import Member

_FLOW_US = 100_000


class PictureTruth(PngTruth):
    """16-bit PNG files, in the order of their times."""

    masks = False
    _other_windows = "For the events before it too, pass history=."

    def __init__(self, name: str, members: list[Member], times: Location, masks: bool) -> None:
        self.masks = bool(masks)
        table = read_table(times, np.int64, 1 if name == "disparity" else 2)
        if len(table) != len(members):
            raise CorruptFileError(f"{times} has {len(table):,} times for {len(members):,} pictures. Get fresh copies.")
        if name == "disparity":
            super().__init__(name, table.max(axis=1), members, (HEIGHT, WIDTH))
            # No events precede the first.
            self.starts, self.times, self.rows = self.times[:-1], self.times[1:], self.rows[1:]
        else:
            super().__init__(name, table.max(axis=1), members, (HEIGHT, WIDTH, 3), starts=table.min(axis=1))
        self.files = [times, *self.files]

    def read(self, position: int) -> dict[str, Any]:
        picture = super().read(position)[self.name]
        if self.name == "disparity":
            return {"disparity": picture / np.float32(256)}
        channels = picture.transpose(2, 0, 1)
        flow = (channels[:2].astype(np.float32, order="C") - 2**15) / 128
        is_valid = channels[2] == 1
        return {
            self.name: np.where(is_valid, flow, np.float32(0)) if self.masks else flow,
            f"{self.name}_valid": is_valid,
        }


class FlowTimes(FileTruth):
    """The 100 ms from every second picture on, but for the first and last of those."""

    _is_ground_truth = False
    _other_windows = "For the events before it too, pass history=."

    def __init__(self, pictures: Location, lists: list[Any]) -> None:
        if len(lists) > 1:
            raise CorruptFileError(f"Both {lists[0]} and {lists[1]} could list the flow to submit. Move one away.")
        times = read_table(pictures, np.int64, 1)[:, 0]
        self._indices = np.arange(len(times))[::2][1:-1]
        self._asked = {int(index) for path in lists for index in read_table(path, np.int64, 3)[:, 2]}
        if missing := sorted(self._asked - set(self._indices.tolist())):
            raise CorruptFileError(f"{lists[0]} asks for picture {missing[0]}, where no flow begins. Check both files.")
        starts = times[self._indices]
        super().__init__("flow_times", [pictures, *lists], starts + _FLOW_US, starts)

    def read(self, position: int) -> dict[str, Any]:
        index = self._indices.item(self.rows.item(position))
        return {"file_index": index} | ({"submit": index in self._asked} if self._asked else {})
