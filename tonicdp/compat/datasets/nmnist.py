"""N-MNIST."""

from typing import Any

import numpy as np

from tonicdp import datasets
from tonicdp._storage.files import PathLike
from tonicdp.compat._adapter import ordered_as
from tonicdp.compat.datasets._base import TrainOrTest, integers
from tonicdp.datasets.decoding import DIGITS
from tonicdp.datasets.vision.nmnist import stabilized


class NMNIST(TrainOrTest, ours=datasets.NMNIST):
    """`tonicdp.datasets.NMNIST` with Tonic's arguments, event type and labels."""

    base_url = "https://data.mendeley.com/public-files/datasets/468j46mzdv/files/"
    test_filename = "test.zip"
    test_folder = "Test"
    test_md5 = "69ca8762b2fe404d9b9bad1103e97832"
    test_url = (
        "https://data.mendeley.com/public-files/datasets/468j46mzdv/files/"
        "05a4d654-7e03-4c15-bdfa-9bb2bcbea494/file_downloaded"
    )
    train_filename = "train.zip"
    train_folder = "Train"
    train_md5 = "20959b8e626244a1b502305a9e6e2031"
    train_url = (
        "https://data.mendeley.com/public-files/datasets/468j46mzdv/files/"
        "39c25547-014b-4137-a934-9d29fa53c7a0/file_downloaded"
    )
    dtype = integers("xytp")
    classes = list(DIGITS.values())

    def __init__(
        self,
        save_to: PathLike,
        train: bool = True,
        first_saccade_only: bool = False,
        stabilize: bool = False,
        *steps: Any,
        **options: Any,
    ) -> None:
        super().__init__(save_to, train, *steps, first_saccade_only=first_saccade_only, stabilize=stabilize, **options)


def stabilize(events: np.ndarray) -> np.ndarray:
    """The events with the camera's motion cancelled, so that the digit stands still."""
    return ordered_as(events, stabilized(events))
