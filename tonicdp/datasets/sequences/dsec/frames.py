"""DSEC's colour frames, and the boxes that go with them."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from tonicdp._storage.remote import Location
from tonicdp.datasets.files import members_of
from tonicdp.datasets.sample_lists import lines_like
from tonicdp.datasets.sequences.dsec.files import FRAME_TARGETS, FRAME_TIMES, HEIGHT, WIDTH, is_only_with_boxes
from tonicdp.datasets.sequences.dsec.truths import matching
from tonicdp.datasets.targets.boxes import BoxTruth
from tonicdp.datasets.targets.truths import PngTruth
from tonicdp.errors import CorruptFileError
from tonicdp.pipes import Member, Truth

_SHAPES = {"image_distorted": (HEIGHT, WIDTH, 3), "image_rectified": (1080, 1440, 3)}


class Frames(PngTruth):
    """The frames nearest to a window's end and to its start. By default a window runs from one frame to the next."""

    def __init__(self, name: str, pictures: list[Member], listing: Member) -> None:
        times = [int(time) for (time,) in lines_like(listing, r"(\d{1,18})", "49599300523")]
        if len(times) != len(pictures):
            raise CorruptFileError(
                f"{listing.path} has {len(times):,} times for {len(pictures):,} frames. Get fresh copies."
            )
        super().__init__(name, np.array(times), pictures, _SHAPES[name])
        # The first frame's window is empty, and so is left out.
        self.starts = np.concatenate([self.times[:1], self.times[:-1]])

    def cache_key(self) -> Any:
        """Return the state of the pictures' files, and their times."""
        return [super().cache_key(), self.times]

    def nearest(self, time: int) -> int:
        """Return the position of the frame that is nearest to a time."""
        return int(self._choose(np.array([time]))[0])

    def covers(self, edges: np.ndarray) -> np.ndarray:
        # A window that ends at the first frame has none at its start.
        return super().covers(edges) & (edges[:, 1] > self.times[0])

    def for_window(self, name: str, start: int, end: int, origin: int, ends_here: bool) -> dict[str, Any]:
        position = self.nearest(start)
        before = {
            f"{name}_before": self.read(position)[name],
            f"{name}_before_us": self.times.item(position) - origin,
        }
        return super().for_window(name, start, end, origin, ends_here) | before

    def _kinds(self, name: str) -> dict[str | int, Any]:
        return super()._kinds(name) | {f"{name}_before_us": None}


def frames_in(
    name: str, sequence: str, picture_files: Sequence[Location], time_files: Sequence[Location], directory: Location
) -> Frames:
    """Return one of `FRAME_TARGETS` from its files in `directory`, which may hold other sequences' frames too."""
    is_shared = is_only_with_boxes(sequence)
    members = members_of(picture_files, directory)
    if is_shared or name == "image_distorted":
        pictures = matching(members, sequence, rf"{FRAME_TARGETS[name]}/\d+\.png", directory)
    else:
        pictures = sorted(member for member in members if member.name.lower().endswith(".png"))
    members = members_of(time_files, directory)
    listings = matching(members, sequence, re.escape(FRAME_TIMES), directory) if is_shared else list(members)
    return Frames(name, pictures, listings[0])


class BoxesOfFrames(Truth):
    """A window's boxes, and as `boxes_before` those of the frame at its start."""

    def __init__(self, boxes: BoxTruth, frames: Frames) -> None:
        self.boxes = boxes
        self.frames = frames
        self.times = boxes.times
        self.starts = boxes.starts

    def covers(self, edges: np.ndarray) -> np.ndarray:
        return self.boxes.covers(edges)

    def for_window(self, name: str, start: int, end: int, origin: int, ends_here: bool) -> dict[str, Any]:
        frame_time = self.frames.times.item(self.frames.nearest(start))
        before = self.boxes.for_window(f"{name}_before", frame_time, frame_time, origin, ends_here=True)
        return self.boxes.for_window(name, start, end, origin, ends_here) | before

    def columns(self, name: str, edges: np.ndarray, ends_here: bool) -> dict[str, np.ndarray]:
        return self.boxes.columns(name, edges, ends_here)

    def _kinds(self, name: str) -> dict[str | int, Any]:
        return {name: "boxes", f"{name}_before": "boxes"}
