"""ST-MNIST."""

import numpy as np

from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.decoding import in_order
from tonicdp.datasets.labels import DIGITS
from tonicdp.io import decode_mat
from tonicdp.pipes import FileReader, Index, ManualResource, Pipe


class STMNIST(EventDataset):
    """Digits written by 23 people on a tactile array.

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

    splits = {"all": 6_953}
    resources = {
        "all": [
            ManualResource(
                "through the form at https://scholarbank.nus.edu.sg/bitstream/10635/168106/2/"
                "STMNIST%20dataset%20NUS%20Tee%20Research%20Group.zip",
                "STMNIST dataset NUS Tee Research Group.zip",
                sha256="825bb5a64753fff4a2a2c32e3497fa8a951d9c94993e03ba25a057e17d83b884",
                extracted="data_submission",
            )
        ]
    }
    task = "objects"
    known_classes = tuple(DIGITS.values())
    sensor_size = (10, 10, 2)
    citation = "See, Lim, Li, Yao, Cheng, Soh and Tee (2020), ST-MNIST: The Spiking Tactile MNIST Neuromorphic Dataset"
    licence = "Unconfirmed; see the download form"

    def build(self) -> Pipe:
        index = Index(self.members(), r"(?P<label>\d)/(?![^/]*LUT)[^/]+\.mat", DIGITS)
        return FileReader(index).map(read_spiketrain, input_col=0)


def read_spiketrain(data: bytes) -> np.ndarray:
    return in_order(decode_mat(data))
