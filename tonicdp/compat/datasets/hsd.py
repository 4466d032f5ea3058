"""The Heidelberg spiking datasets."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from tonicdp import datasets
from tonicdp._storage.files import PathLike
from tonicdp.compat._adapter import Step
from tonicdp.compat.datasets._base import TrainOrTest, integers
from tonicdp.pipes import Pipe


class SHD(TrainOrTest, ours=datasets.SHD):
    """`tonicdp.datasets.SHD` with Tonic's arguments, event type and labels.

    Args:
        save_to: The folder or URL that holds the dataset's folder.
        train: `True` gives the training split, and `False` the test split.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        download: Fetch the files that are missing.
        verify: Check that the files are the published ones. By default that is done when they are downloaded.
        storage_options: For fsspec, if `save_to` is a URL.
    """

    base_url = "https://zenkelab.org/datasets/"
    test_md5 = "1503a5064faa34311c398fb0a1ed0a6f"
    test_zip = "shd_test.h5.zip"
    train_md5 = "f3252aeb598ac776c1b526422d90eecb"
    train_zip = "shd_train.h5.zip"
    _label_type = np.int64
    dtype = integers("txp")

    def _as_tonics(self, ours: Any) -> Pipe:
        self.classes = [name.encode() for name in ours.classes]
        self.speaker = ours.metadata.get("speaker")
        # Subclasses open the HDF5 file themselves, by joining this to `location_on_system`.
        self.data_filename = os.path.relpath(str(ours.source.file.path), self.location_on_system)
        return ours


class SSC(SHD, ours=datasets.SSC):
    """`tonicdp.datasets.SSC` with Tonic's arguments, event type and labels.

    Args:
        save_to: The folder or URL that holds the dataset's folder.
        split: "train", "valid" or "test".
        transform: Applied to the events.
        target_transform: Applied to the target.
        download: Fetch the files that are missing.
        verify: Check that the files are the published ones. By default that is done when they are downloaded.
        storage_options: For fsspec, if `save_to` is a URL.
    """

    test_md5 = "a35ff1e9cffdd02a20eb850c17c37748"
    test_zip = "ssc_test.h5.zip"
    train_md5 = "d102be95e7144fcc0553d1f45ba94170"
    train_zip = "ssc_train.h5.zip"
    valid_md5 = "b4eee3516a4a90dd0c71a6ac23a8ae43"
    valid_zip = "ssc_valid.h5.zip"

    def __init__(
        self,
        save_to: PathLike,
        split: str = "train",
        transform: Step = None,
        target_transform: Step = None,
        *,
        download: bool = True,
        verify: bool | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.split = split
        steps = (transform, target_transform, None)
        self._open(save_to, split, steps, download=download, verify=verify, storage_options=storage_options)


#: Tonic's name for the base of the two.
HSD = SHD
