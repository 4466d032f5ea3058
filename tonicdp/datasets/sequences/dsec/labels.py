"""DSEC-Detection and DSEC-Semantic, whose archives each serve many sequences."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from tonicdp.datasets.sample_lists import lines_like
from tonicdp.datasets.sequences.dsec.files import HEIGHT, WIDTH
from tonicdp.datasets.targets.boxes import BoxTruth
from tonicdp.datasets.targets.truths import PngTruth
from tonicdp.errors import CorruptFileError, naming
from tonicdp.io.formats.npy import array_in
from tonicdp.pipes import HttpResource, Member

BOX_CLASSES = "pedestrian", "rider", "car", "bus", "truck", "bicycle", "motorcycle", "train"
SEMANTIC_CLASSES = {
    11: "background,building,fence,person,pole,road,sidewalk,vegetation,car,wall,traffic sign".split(","),  # noqa: SIM905
    19: (  # noqa: SIM905
        "road,sidewalk,building,wall,fence,pole,traffic light,traffic sign,vegetation,terrain,sky,person,rider,car,"
        "truck,bus,train,motorcycle,bicycle"
    ).split(","),
}
_FRAME_US = 50_000
_MAP_SHAPE = 440, WIDTH
NO_CLASS = 255


def part(kind: str, folder: str, sequence: str) -> HttpResource:
    """`kind` is "boxes", "semantic", "semantic times" or "events/<camera>", and `folder` "train" or "test"."""
    if kind.startswith("semantic"):
        name = f"semantic/{folder}_semantic_segmentation.zip"
        inner = ["semantic", "1[19]classes" if kind == "semantic" else "*_semantic_timestamps.txt"]
    elif kind == "boxes":
        name = f"{folder}_object_detection_coarse/{folder}_object_detections.zip"
        inner = ["object_detections/left/tracks.npy"]
    else:
        name, inner = f"{folder}_object_detection_coarse/{folder}_events.zip", [f"{kind}/events.h5"]
    extracted = [f"{'*/' * depth}{sequence}/{each}" for each in inner for depth in range(3)]
    return HttpResource(f"https://download.ifi.uzh.ch/rpg/DSEC/{name}", name, extracted=extracted)


def _matching(members: Iterable[Member], sequence: str, pattern: str, where: Any) -> list[Member]:
    expression = re.compile(rf"(?:^|/){sequence}/{pattern}$", re.IGNORECASE)
    if not (found := sorted(member for member in members if expression.search(member.name))):
        raise CorruptFileError(f"The labels in {where} lack a file like {sequence}/{pattern}. Get a fresh copy.")
    return found


def boxes_in(members: Iterable[Member], sequence: str, where: Any) -> BoxTruth:
    file = _matching(members, sequence, r"object_detections/left/tracks\.npy", where)[0]
    with naming(file.path):
        truth = BoxTruth(array_in(file.read()))
    truth.starts = truth.times - _FRAME_US
    return truth


class SemanticTruth(PngTruth):
    """From the archive's layout, or either of the authors' own."""

    def __init__(self, members: Iterable[Member], sequence: str, n_classes: int, where: Any) -> None:
        files = list(members)
        pictures = _matching(files, sequence, rf"(?:.*/)?{n_classes}classes/(?:data/)?\d+\.png", where)
        listing = _matching(files, sequence, r"(?:semantic/.*|[^/]*semantic_)timestamps\.txt", where)[0]
        times = [int(time) for (time,) in lines_like(listing, r"(\d{1,18})", "49599300523")]
        if len(times) != len(pictures):
            raise CorruptFileError(
                f"{listing.path} has {len(times):,} times for {len(pictures):,} maps. Get fresh copies."
            )
        super().__init__("semantic", np.array(times), pictures, _MAP_SHAPE)

    def read(self, position: int) -> dict[str, Any]:
        rows = (0, HEIGHT - _MAP_SHAPE[0])
        return {self.name: np.pad(super().read(position)[self.name], (rows, (0, 0)), constant_values=NO_CLASS)}
