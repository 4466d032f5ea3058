"""PEDRo."""

from xml.etree import ElementTree

import numpy as np

from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.decoding import from_first, in_order
from tonicdp.datasets.sample_lists import Files, Paired, near_the_top
from tonicdp.datasets.targets.boxes import BOX_DTYPE
from tonicdp.errors import CorruptFileError
from tonicdp.io import decode_npy
from tonicdp.io.format import reads
from tonicdp.io.formats.tables import NPY
from tonicdp.pipes import Index, ManualResource, Pipe

_HOW = "it is in the ZIP archives at https://zenodo.org/records/13331985, which may also lie in the dataset's folder"
_WINDOW_US = 40_000


class PEDRo(EventDataset):
    """People seen by a DAVIS346 that is carried by hand, in 40 ms samples with boxes.

    A target is an array of `BOX_DTYPE`. The boxes have no time of their own, so their `t` is the sample's end. Times
    count from the first event, and may pass 40 ms by a microsecond. The splits have 27,000 samples together.
    `metadata` has each sample's `frame`, the number in its name.
    """

    task = "scenes"
    splits = {"train": None, "val": None, "test": None}
    resources = {
        split: [
            ManualResource(_HOW, name, extracted=[*near_the_top(name), "[!.]*.zip"])
            for name in (f"numpy/{split}", f"xml/{split}")
        ]
        for split in splits
    }
    known_classes = ("person",)
    target_kinds = {1: "boxes"}
    sensor_size = (346, 260, 2)
    citation = (
        "Boretti, Bich, Pareschi, Prono, Rovatti and Setti (2023), PEDRo: an Event-based Dataset for Person Detection "
        "in Robotics"
    )
    licence = "Reported as CC BY 4.0"

    def build(self) -> Pipe:
        files = Files(Index(self.members(), rf"{self.split_name}/frame\d+\.(?:npy|xml)"))
        stems = files.keys("npy")
        pipe = Paired(files, stems, {"npy": read_sample, "xml": read_people}, frame=[int(stem[5:]) for stem in stems])
        pipe.classes = self.known_classes
        return pipe


@reads(NPY)
def read_sample(data: bytes) -> np.ndarray:
    return from_first(in_order(decode_npy(data, columns="txyp", time_unit="us")))


def read_people(data: bytes) -> np.ndarray:
    try:
        corners = [
            [float(box.findtext(name, "")) for name in ("xmin", "ymin", "xmax", "ymax")]
            for box in ElementTree.fromstring(bytes(data)).iterfind("object/bndbox")
        ]
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise CorruptFileError(f"It is not a whole PASCAL VOC file ({error}). Get a fresh copy.") from None
    return np.array([(_WINDOW_US, x, y, right - x, low - y, 0, 0, 0) for x, y, right, low in corners], BOX_DTYPE)
