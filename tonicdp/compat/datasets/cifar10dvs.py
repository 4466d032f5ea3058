"""CIFAR10-DVS."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tonicdp import datasets
from tonicdp._storage.files import PathLike
from tonicdp.compat._adapter import Step
from tonicdp.compat.datasets._base import Whole
from tonicdp.datasets.vision.cifar10dvs import CLASSES


class CIFAR10DVS(Whole, ours=datasets.CIFAR10DVS):
    """`tonicdp.datasets.CIFAR10DVS` with Tonic's arguments, event type and labels.

    Args:
        save_to: The folder or URL that holds the dataset's folder.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        upright: Exchange x and y. By default the pictures lie on their side, as Tonic's do.
        download: Fetch the files that are missing.
        verify: Check that the files are the published ones. By default that is done when they are downloaded.
        storage_options: For fsspec, if `save_to` is a URL.
    """

    data_filename = [f"{name}.zip" for name in CLASSES]
    file_md5 = "ce3a4a0682dc0943703bd8f749a7701c"
    filename = "CIFAR10DVS.zip"
    url = "https://figshare.com/ndownloader/files/38023437"
    dtype = np.dtype([("t", np.uint64), ("x", np.uint16), ("y", np.uint16), ("p", bool)])
    classes = {name: label for label, name in enumerate(CLASSES)}

    def __init__(
        self,
        save_to: PathLike,
        transform: Step = None,
        target_transform: Step = None,
        transforms: Step = None,
        *,
        upright: bool = False,
        download: bool = True,
        verify: bool | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        steps = (transform, target_transform, transforms)
        self._open(
            save_to,
            None,
            steps,
            upright=upright,
            download=download,
            verify=verify,
            storage_options=storage_options,
        )
