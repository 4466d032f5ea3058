"""PEDRo."""

from xml.etree import ElementTree

import numpy as np

from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.decoding import from_first, in_order
from tonicdp.datasets.files import near_the_top
from tonicdp.datasets.sample_lists import FilesByKey, PairedFiles
from tonicdp.datasets.targets.boxes import BOX_DTYPE
from tonicdp.errors import CorruptFileError
from tonicdp.io import decode_npy
from tonicdp.pipes import Index, ManualResource, Pipe

_HOW = "it is in the ZIP archives at https://zenodo.org/records/13331985, which may also lie in the dataset's folder"
_WINDOW_US = 40_000


class PEDRo(EventDataset):
    """People seen by a DAVIS346 that is carried by hand, in 40 ms samples with boxes.

    A target is an array of `BOX_DTYPE`. The boxes have no time of their own, so their `t` is the sample's end. Times
    count from the first event, and may pass 40 ms by a microsecond. The splits have 27,000 samples together.
    `metadata` has each sample's `frame`, the number in its name.

    Args:
        root: The folder or URL that holds the dataset's folder. It may be given as `save_to`.
        split: "train", which is the default, "val" or "test".
        train: `True` stands for `split="train"`, and `False` for `split="test"`.
        download: Fetch missing files from `TONICDP_MIRROR`, if that is set. Otherwise an error says where to get them.
        verify: Check that the files are the published ones. Turn it off for a subset or a repacked archive.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        storage_options: For fsspec, if `root` is a URL.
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
        index = Index(self.members(), rf"{self.split_name}/frame\d+\.(?:npy|xml)")
        files = FilesByKey(index)
        stems = files.keys("npy")
        frames = [int(stem.removeprefix("frame")) for stem in stems]
        pipe = PairedFiles(
            files, stems, events=("npy", read_sample), target=("xml", read_people), metadata={"frame": frames}
        )
        pipe.classes = self.known_classes
        return pipe


def read_sample(data: bytes) -> np.ndarray:
    return from_first(in_order(decode_npy(data, columns="txyp", time_unit="us")))


def read_people(data: bytes) -> np.ndarray:
    """Decode the boxes in a PASCAL VOC file to an array of `BOX_DTYPE`."""
    rows = []
    try:
        for box in ElementTree.fromstring(bytes(data)).iterfind("object/bndbox"):
            left = float(box.findtext("xmin", ""))
            top = float(box.findtext("ymin", ""))
            right = float(box.findtext("xmax", ""))
            bottom = float(box.findtext("ymax", ""))
            # The fields after t, x, y, w and h, such as the class, are 0.
            rows.append((_WINDOW_US, left, top, right - left, bottom - top, 0, 0, 0))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise CorruptFileError(f"It is not a whole PASCAL VOC file ({error}). Get a fresh copy.") from None
    return np.array(rows, BOX_DTYPE)
