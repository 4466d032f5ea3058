"""CIFAR10-DVS."""

from typing import Any

import numpy as np

from tonicdp import datasets
from tonicdp._storage.files import PathLike
from tonicdp.compat._adapter import Step
from tonicdp.compat.datasets._base import Whole
from tonicdp.datasets.vision.cifar10dvs import CLASSES


class CIFAR10DVS(Whole, ours=datasets.CIFAR10DVS):
    """`tonicdp.datasets.CIFAR10DVS` with Tonic's arguments, event type and labels."""

    data_filename = [
        "airplane.zip",
        "automobile.zip",
        "bird.zip",
        "cat.zip",
        "deer.zip",
        "dog.zip",
        "frog.zip",
        "horse.zip",
        "ship.zip",
        "truck.zip",
    ]
    file_md5 = "ce3a4a0682dc0943703bd8f749a7701c"
    filename = "CIFAR10DVS.zip"
    url = "https://figshare.com/ndownloader/files/38023437"
    dtype = np.dtype([("t", np.uint64), ("x", np.uint16), ("y", np.uint16), ("p", bool)])
    classes = {name: label for label, name in enumerate(CLASSES)}

    def _open(self, save_to: PathLike, split: str | None, steps: tuple[Step, Step, Step], **options: Any) -> None:
        super()._open(save_to, split, steps, **{"upright": False} | options)
