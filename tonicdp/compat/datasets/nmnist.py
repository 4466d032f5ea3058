"""N-MNIST."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tonicdp import datasets
from tonicdp._storage.files import PathLike
from tonicdp.compat._adapter import Step, ordered_as
from tonicdp.compat.datasets._base import TrainOrTest, integers
from tonicdp.datasets.labels import DIGITS
from tonicdp.datasets.vision.nmnist import stabilized


class NMNIST(TrainOrTest, ours=datasets.NMNIST):
    """`tonicdp.datasets.NMNIST` with Tonic's arguments, event type and labels.

    Args:
        save_to: The folder or URL that holds the dataset's folder.
        train: `True` gives the training split, and `False` the test split.
        first_saccade_only: Keep only the events before 100 ms.
        stabilize: Cancel the camera's motion, so that the digit stands still.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        download: Fetch the files that are missing.
        verify: Check that the files are the published ones. By default that is done when they are downloaded.
        storage_options: For fsspec, if `save_to` is a URL.
    """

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
        transform: Step = None,
        target_transform: Step = None,
        transforms: Step = None,
        *,
        download: bool = True,
        verify: bool | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        steps = (transform, target_transform, transforms)
        self._open(
            save_to,
            self._set_train(train),
            steps,
            first_saccade_only=first_saccade_only,
            stabilize=stabilize,
            download=download,
            verify=verify,
            storage_options=storage_options,
        )


def stabilize(events: np.ndarray) -> np.ndarray:
    """Return the events with the camera's motion cancelled, so that the digit stands still.

    Args:
        events: A recording of N-MNIST.
    """
    return ordered_as(events, stabilized(events))
