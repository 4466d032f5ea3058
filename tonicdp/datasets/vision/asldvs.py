"""ASL-DVS."""

import numpy as np

from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.decoding import in_order
from tonicdp.io import decode_mat
from tonicdp.pipes import FileReader, Index, ManualResource, Pipe

_LAST_ROW = 179


class ASLDVS(EventDataset):
    """The 24 still letters of American Sign Language, recorded by a DAVIS240C.

    Labels run from 0 to 23, with no gap for j.

    Args:
        root: The folder or URL that holds the dataset's folder. It may be given as `save_to`.
        split: Only "all", which is the default.
        train: Leave it out, as there are no official splits.
        download: Fetch missing files from `TONICDP_MIRROR`, if that is set. Otherwise an error says where to get them.
        verify: Check that the files are the published ones. Turn it off for a subset or a repacked archive.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        storage_options: For fsspec, if `root` is a URL.
    """

    splits = {"all": 100_800}
    resources = {
        "all": [
            ManualResource(
                "the authors' link is dead, so use a copy of their ICCV2019_DVS_dataset.zip, such as the one "
                "in the OpenI dataset OpenI/ASLDVS",
                "ASLDVS.zip",
                extracted=["Yin Bi - ?.zip", "[a-y]", "ICCV2019_DVS_dataset.zip"],
            )
        ]
    }
    needs_unpacking = True
    task = "objects"
    known_classes = tuple("abcdefghiklmnopqrstuvwxy")
    sensor_size = (240, 180, 2)
    citation = (
        "Bi, Chadha, Abbas, Bourtsoulatze and Andreopoulos (2019), Graph-based Object Classification for "
        "Neuromorphic Vision Sensing"
    )
    licence = "None stated"

    def build(self) -> Pipe:
        index = Index(self.members(), r"[a-z]/[^/]+\.mat", ASLDVS.known_classes)
        return FileReader(index).map(read_upright, input_col=0)


def read_upright(data: bytes) -> np.ndarray:
    """Decode a MAT file from a DAVIS240, and flip y, as that camera counts rows from the bottom."""
    events = decode_mat(data, time_unit="us")
    events["y"] = _LAST_ROW - events["y"]
    return in_order(events)
