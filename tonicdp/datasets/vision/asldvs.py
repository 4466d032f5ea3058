"""ASL-DVS."""

import numpy as np

from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.decoding import in_order
from tonicdp.io import decode_mat
from tonicdp.io.format import reads
from tonicdp.io.formats.tables import MAT
from tonicdp.pipes import FileReader, Index, ManualResource, Pipe


class ASLDVS(EventDataset):
    """The 24 still letters of American Sign Language, recorded by a DAVIS240C.

    Labels run from 0 to 23, with no gap for j.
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


@reads(MAT)
def read_upright(data: bytes) -> np.ndarray:
    events = decode_mat(data, time_unit="us")
    events["y"] = 179 - events["y"]  # The camera counts rows from the bottom.
    return in_order(events)
